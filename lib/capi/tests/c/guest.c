/* The library leaves its host program as it found it. */

#include "check.h"
#include "flows.h"

#include <sys/resource.h>

/* Valgrind replaces this, so it counts only in the run at full speed. */
static _Thread_local size_t allocations;

void* malloc(size_t size)
{
    extern void* __libc_malloc(size_t);
    allocations++;
    return __libc_malloc(size);
}

static size_t descriptors(void)
{
    return entries_in("/proc/self/fd");
}

static size_t mappings_under(char const* path)
{
    FILE* maps = fopen("/proc/self/maps", "r");
    size_t count = 0;
    for (char line[1024]; fgets(line, sizeof line, maps);) {
        count += strstr(line, path) != NULL;
    }
    fclose(maps);
    return count;
}

static char const* numbered_id(int number)
{
    return text("c0ffee00-0000-4000-8000-%012d", number);
}

OUR_TEST(signal_handlers_and_the_environment_are_left_alone)
{
    extern char** environ;
    char** environment = environ;
    struct sigaction before[NSIG] = {0}, after = {0};
    for (int signal = 1; signal < NSIG; signal++) {
        sigaction(signal, NULL, &before[signal]);
    }
    struct flow flow = open_flow(domain, VIDEO);
    commit_grains(flow.writer, 42, 42);
    OK(read_grain(flow.reader, 42));
    for (int signal = 1; signal < NSIG; signal++) {
        CHECK(sigaction(signal, NULL, &after) != 0 || after.sa_handler == before[signal].sa_handler);
    }
    CHECK(environ == environment);
    CHECK(mappings_under("libfabric") == 0 && mappings_under("libcuda") == 0);

    /* A program that blocks a signal to wait for it must not lose it to a thread of ours. */
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGUSR2);
    CHECK_EQ(pthread_sigmask(SIG_BLOCK, &wanted, NULL), 0);
    CHECK_EQ(kill(getpid(), SIGUSR2), 0);
    let_it_wait();
    CHECK_EQ(sigwaitinfo(&wanted, NULL), SIGUSR2);
    close_flow(flow);
}

OUR_TEST(steady_calls_and_misses_allocate_nothing)
{
    struct flow flow = open_flow(domain, VIDEO);
    mxlFlowWriter audio_writer = create_writer(flow.instance, OTHER_ID, AUDIO);
    mxlFlowReader audio_reader = create_reader(flow.instance, OTHER_ID);
    mxlFlowSynchronizationGroup group;
    OK(mxlCreateFlowSynchronizationGroup(flow.instance, &group));
    OK(mxlFlowSynchronizationGroupAddReader(group, flow.reader));
    CHECK(allocations > 0 || mappings_under("vgpreload") > 0);
    for (uint64_t index = 100; index < 120; index++) {
        allocations = 0;
        commit_grains(flow.writer, index, index);
        OK(read_grain(flow.reader, index));
        FAILS(TOO_EARLY, read_grain(flow.reader, index + 1));
        FAILS(TOO_LATE, read_grain(flow.reader, 1));
        FAILS(TOO_EARLY, mxlFlowSynchronizationGroupWaitForDataAt(group, 3600 * SECOND, MS / 10));
        commit_samples(audio_writer, index * 48, 48);
        expect_samples(audio_reader, index * 48, 48, false);
        CHECK(allocations == 0 || index == 100);
    }
    close_flow(flow);
}

OUR_TEST(two_hundred_instances_and_flows_fit_in_1024_descriptors)
{
    struct rlimit limit, lowered;
    CHECK_EQ(getrlimit(RLIMIT_NOFILE, &limit), 0);
    lowered = (struct rlimit){1024, limit.rlim_max};
    CHECK_EQ(setrlimit(RLIMIT_NOFILE, &lowered), 0);
    mxlInstance instances[200];
    for (int i = 0; i < 200; i++) {
        instances[i] = open_domain(domain);
        commit_grains(create_writer(instances[i], numbered_id(i), VIDEO), 42, 42);
        OK(read_grain(create_reader(instances[i], numbered_id(i)), 42));
    }
    for (int i = 0; i < 200; i++) {
        OK(mxlDestroyInstance(instances[i]));
    }
    CHECK_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
}

OUR_TEST(opening_and_closing_leaves_no_descriptor_mapping_or_thread)
{
    EVENTUALLY(entries_in("/proc/self/task") == 1);
    size_t before = descriptors();
    for (int i = 0; i < 200; i++) {
        close_flow(open_flow(domain, i % 2 ? VIDEO : AUDIO));
    }
    EVENTUALLY(entries_in("/proc/self/task") == 1);
    CHECK(descriptors() == before && mappings_under(domain) == 0 && entries_in(domain) == 0);
}

OUR_TEST(a_program_that_it_starts_inherits_nothing)
{
    struct flow flow = open_flow(domain, VIDEO);
    create_writer(flow.instance, OTHER_ID, AUDIO);
    commit_grains(flow.writer, 42, 42);
    OK(read_grain(flow.reader, 42));
    CHECK_EQ(system(text("! ls -l /proc/self/fd | grep -e '%s' -e inotify -e eventfd", domain)), 0);
    close_flow(flow);
}

OUR_TEST(a_forked_child_neither_keeps_the_flow_alive_nor_deletes_it)
{
    struct flow flow = open_flow(domain, VIDEO);
    int ready[2];
    CHECK_EQ(pipe(ready), 0);
    pid_t children[2];
    for (int destroys = 0; destroys <= 1; destroys++) {
        if ((children[destroys] = fork()) == 0) {
            if (destroys) {
                close_flow(flow);
            }
            CHECK_EQ(write(ready[1], "", 1), 1);
            sleep(PATIENCE / SECOND);
            _Exit(1);
        }
        CHECK_EQ(read(ready[0], &(char){0}, 1), 1);
    }
    CHECK(is_active(flow.instance));
    close_flow(flow);
    CHECK_EQ(entries_in(domain), 0);
    for (int i = 0; i <= 1; i++) {
        CHECK(kill(children[i], SIGKILL) == 0 && waitpid(children[i], NULL, 0) > 0);
        close(ready[i]);
    }
}
