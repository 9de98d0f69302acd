/* Opens the library that its first argument names, and calls each function that the others name. */

#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char** argv)
{
    void* library = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        fprintf(stderr, "%s\n", dlerror());
        return 1;
    }
    for (int i = 2; i < argc; i++) {
        /* No function takes more than four arguments, and zeros are safe for them all. */
        int (*function)(void*, void*, void*, void*) = dlsym(library, argv[i]);
        printf("%s %d\n", argv[i], function(0, 0, 0, 0));
    }
    return 0;
}
