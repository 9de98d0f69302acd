/* Files, threads and processes, for the C tests. Include check.h first. */

#pragma once

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define LENGTH(array) (sizeof(array) / sizeof *(array))

#define EVENTUALLY(condition)                                         \
    for (uint64_t end = monotonic() + PATIENCE; !(condition); usleep(1000)) { \
        check_that(monotonic() < end, #condition, __FILE__, __LINE__); \
    }

static inline uint64_t monotonic(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

/* Formats into one of several buffers that are used in turn. Main thread only. */
__attribute__((format(printf, 1, 2))) static inline char const* text(char const* format, ...)
{
    static char buffers[64][1024];
    static size_t next;
    char* buffer = buffers[next++ % LENGTH(buffers)];
    va_list arguments;
    va_start(arguments, format);
    CHECK(vsnprintf(buffer, sizeof *buffers, format, arguments) < (int)sizeof *buffers);
    va_end(arguments);
    return buffer;
}

static inline bool exists(char const* path)
{
    return access(path, F_OK) == 0;
}

static inline struct stat status_of(char const* path)
{
    struct stat status;
    check_that(stat(path, &status) == 0, path, __FILE__, __LINE__);
    return status;
}

static inline size_t entries_in(char const* path)
{
    DIR* directory = opendir(path);
    CHECK(directory != NULL);
    size_t count = 0;
    while (readdir(directory) != NULL) {
        count++;
    }
    closedir(directory);
    return count - 2;
}

static inline void write_file(char const* path, char const* content)
{
    FILE* file = fopen(path, "w");
    CHECK(file != NULL && fputs(content, file) >= 0 && fclose(file) == 0);
}

/* The little-endian integer of `size` bytes at `offset` in a file. */
static inline uint64_t peek(char const* path, off_t offset, size_t size)
{
    uint64_t value = 0;
    int file = open(path, O_RDONLY);
    CHECK_EQ(pread(file, &value, size, offset), size);
    close(file);
    return value;
}

static inline void poke(char const* path, off_t offset, size_t size, uint64_t value)
{
    int file = open(path, O_WRONLY);
    CHECK_EQ(pwrite(file, &value, size, offset), size);
    close(file);
}

/* Whether `flock` with `operation` would be granted now. */
static inline bool can_lock(char const* path, int operation)
{
    int file = open(path, O_RDONLY);
    CHECK(file >= 0);
    bool granted = flock(file, operation | LOCK_NB) == 0;
    close(file);
    return granted;
}

static inline void remove_tree(char const* path)
{
    CHECK_EQ(system(text("rm -r '%s'", path)), 0);
}

/* Between these two calls, permission bits bind even if the tests run as root. */
static inline void drop_privileges(void)
{
    CHECK(getuid() != 0 || seteuid(65534) == 0);
}

static inline void regain_privileges(void)
{
    CHECK_EQ(seteuid(getuid()), 0);
}

static inline pthread_t start_thread(void* (*run)(void*), void* argument)
{
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, run, argument), 0);
    return thread;
}

/* A thread's result, which by convention is a status. */
static inline uintptr_t join(pthread_t thread)
{
    void* result;
    CHECK_EQ(pthread_join(thread, &result), 0);
    return (uintptr_t)result;
}

/* Gives a new thread time to start waiting. Tests pass whether or not it has. */
static inline void let_it_wait(void)
{
    usleep(20000);
}
