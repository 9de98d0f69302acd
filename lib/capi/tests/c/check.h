/* The harness of the C tests. Include it first: it supplies main.
 *
 * Usage: PROGRAM SCRATCH_DIRECTORY [TEST]. Each test gets an empty directory named by `domain`, and the first
 * failed check ends the program. A TEST holds for the reference library too, which is how the tests themselves
 * are checked. An OUR_TEST is about something that Grainline adds or does differently.
 */

#pragma once

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include <mxl/grainline.h>

#define MS UINT64_C(1000000)
#define SECOND (1000 * MS)
/* For waits that must not expire, however busy the machine is. */
#define PATIENCE (60 * SECOND)

#define CHECK(condition) check_that((condition), #condition, __FILE__, __LINE__)
#define CHECK_EQ(actual, expected) check_equal((uint64_t)(actual), (uint64_t)(expected), #actual, __FILE__, __LINE__)
#define OK(call) CHECK_EQ(call, MXL_STATUS_OK)
#define FAILS(status, call) CHECK_EQ(call, status)
#define LAST_ERROR_HAS(text) CHECK(on_reference || strstr(mxlGetLastError(), text) != NULL)

#define TEST(name) REGISTER_TEST(name, false)
#define OUR_TEST(name) REGISTER_TEST(name, true)
#define REGISTER_TEST(name, ours_only)                               \
    static void name(char const* domain);                            \
    __attribute__((constructor)) static void register_##name(void)   \
    {                                                                \
        CHECK(test_count < sizeof tests / sizeof *tests);            \
        tests[test_count++] = (struct test){#name, name, ours_only}; \
    }                                                                \
    static void name(char const* domain __attribute__((unused)))

static struct test {
    char const* name;
    void (*run)(char const* domain);
    bool ours_only;
} tests[128];
static size_t test_count;
static bool on_reference;

static inline void fail(void)
{
    fprintf(stderr, "last error: %s\n", on_reference ? "" : mxlGetLastError());
    _Exit(1);
}

static inline void check_that(bool holds, char const* text, char const* file, int line)
{
    if (!holds) {
        fprintf(stderr, "%s:%d: %s does not hold\n", file, line, text);
        fail();
    }
}

static inline void check_equal(uint64_t actual, uint64_t expected, char const* text, char const* file, int line)
{
    if (actual != expected) {
        fprintf(stderr, "%s:%d: %s is %llu, not %llu\n", file, line, text, (unsigned long long)actual,
            (unsigned long long)expected);
        fail();
    }
}

int main(int argc, char** argv)
{
    CHECK(argc == 2 || argc == 3);
    on_reference = getenv("TEST_ON_REFERENCE") != NULL;
    CHECK(on_reference == (dlsym(RTLD_DEFAULT, "mxlGetLastError") == NULL));
    umask(022);
    CHECK_EQ(chmod(argv[1], 0755), 0);
    size_t ran = 0;
    for (size_t i = 0; i < test_count; i++) {
        if (argc == 3 ? strcmp(argv[2], tests[i].name) != 0 : on_reference && tests[i].ours_only) {
            continue;
        }
        char domain[512];
        snprintf(domain, sizeof domain, "%s/%zu", argv[1], i);
        CHECK_EQ(mkdir(domain, 0755), 0);
        fprintf(stderr, "test %s\n", tests[i].name);
        tests[i].run(domain);
        ran++;
    }
    CHECK(ran > 0);
    return 0;
}
