/* Loads a library by name as MXL's Rust crate does, and resolves the functions named after it. */

#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>

static int print_object(struct dl_phdr_info* object, size_t size, void* unused)
{
    (void)size;
    (void)unused;
    printf("loaded %s\n", object->dlpi_name);
    return 0;
}

int main(int argc, char** argv)
{
    void* library = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
    for (int i = 2; i < argc; i++) {
        if (!library || !dlsym(library, argv[i])) {
            fprintf(stderr, "%s\n", dlerror());
            return 1;
        }
    }
    dl_iterate_phdr(print_object, NULL);

    int threads = -2;
    for (DIR* tasks = opendir("/proc/self/task"); readdir(tasks);) {
        threads++;
    }
    printf("threads %d\n", threads);
    return dlclose(library);
}
