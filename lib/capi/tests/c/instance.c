/* Instances, the domain's options, and time. */

#include "check.h"
#include "flows.h"

#include <sys/time.h>

TEST(a_domain_must_be_an_existing_directory)
{
    char const* absent = text("%s/absent", domain);
    CHECK(mxlCreateInstance(absent, NULL) == NULL);
    LAST_ERROR_HAS(absent);
    CHECK(!exists(absent));
    write_file(absent, "");
    CHECK(mxlCreateInstance(absent, NULL) == NULL);
    CHECK(mxlCreateInstance("", NULL) == NULL);
}

OUR_TEST(a_domain_may_have_any_bytes_in_its_name_but_may_not_be_null)
{
    CHECK(mxlCreateInstance(NULL, NULL) == NULL);
    LAST_ERROR_HAS("NULL");
    char const* latin1 = text("%s/caf\xe9", domain);
    CHECK_EQ(mkdir(latin1, 0755), 0);
    close_flow(open_flow(latin1, VIDEO));
}

OUR_TEST(the_path_is_resolved_once)
{
    char const* link = text("%s/link", domain);
    CHECK_EQ(symlink(".", link), 0);
    mxlInstance instance = open_domain(link);
    CHECK_EQ(unlink(link), 0);
    create_writer(instance, ID, VIDEO);
    CHECK(exists(in_flow(domain, "data")));
    OK(mxlDestroyInstance(instance));
}

static uint32_t slots_of_new_flow(mxlInstance instance)
{
    mxlFlowWriter writer;
    mxlFlowConfigInfo config;
    OK(mxlCreateFlowWriter(instance, definition(ID, VIDEO), NULL, &writer, &config, NULL));
    OK(mxlDestroyInstance(instance));
    return config.discrete.grainCount;
}

TEST(instance_options_have_no_effect)
{
    char const* options[] = {NULL, "", "{}", "not JSON", "\xff", "{\"" HISTORY "\":1000000000}"};
    for (size_t i = 0; i < LENGTH(options); i++) {
        CHECK_EQ(slots_of_new_flow(mxlCreateInstance(domain, options[i])), SLOTS);
    }
}

TEST(history_is_read_from_the_domain)
{
    struct {
        char const* file;
        uint32_t slots;
    } const cases[] = {
        {"{\"" HISTORY "\":320000000}", 8},
        {"{\"" HISTORY "\":4.000000005e8,\"other\":[]}", 10},
        {"{\"" HISTORY "\":\"320000000\"}", SLOTS},
        {"{broken", SLOTS},
        {"[]", SLOTS},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        write_file(text("%s/options.json", domain), cases[i].file);
        mxlInstance instance = open_domain(domain);
        CHECK_EQ(slots_of_new_flow(instance), cases[i].slots);
    }
}

TEST(destroying_an_instance_drops_every_reference)
{
    struct flow flow = open_flow(domain, VIDEO);
    create_writer(flow.instance, ID, VIDEO);
    create_reader(flow.instance, ID);
    create_writer(flow.instance, OTHER_ID, AUDIO);
    mxlFlowSynchronizationGroup group;
    OK(mxlCreateFlowSynchronizationGroup(flow.instance, &group));
    OK(mxlFlowSynchronizationGroupAddReader(group, flow.reader));
    close_flow(flow);
    CHECK_EQ(entries_in(domain), 0);
}

TEST(tmpfs_is_recognised)
{
    bool is_tmpfs = false;
    OK(mxlIsTmpFs(domain, &is_tmpfs));
    CHECK(is_tmpfs);
    OK(mxlIsTmpFs("/proc", &is_tmpfs));
    CHECK(!is_tmpfs);
    FAILS(MXL_ERR_UNKNOWN, mxlIsTmpFs(text("%s/absent", domain), &is_tmpfs));
    FAILS(MXL_ERR_INVALID_ARG, mxlIsTmpFs(NULL, &is_tmpfs));
    FAILS(MXL_ERR_INVALID_ARG, mxlIsTmpFs(domain, NULL));
}

static uint64_t tai(void)
{
    struct timespec now;
    CHECK_EQ(clock_gettime(CLOCK_TAI, &now), 0);
    return now.tv_sec * SECOND + now.tv_nsec;
}

TEST(the_clock_is_tai)
{
    mxlRational const rate = {50, 1};
    uint64_t before = tai(), now = mxlGetTime(), index = mxlGetCurrentIndex(&rate), after = tai();
    CHECK(before <= now && now <= after);
    CHECK(mxlTimestampToIndex(&rate, before) <= index && index <= mxlTimestampToIndex(&rate, after));

    uint64_t due = mxlIndexToTimestamp(&rate, index + 50000), left = mxlGetNsUntilIndex(index + 50000, &rate);
    CHECK(due - tai() <= left && left <= due - after);
    CHECK_EQ(mxlGetNsUntilIndex(index - 2, &rate), 0);
}

TEST(conversions_round_to_nearest_in_128_bits)
{
    mxlRational const rates[] = {{25, 1}, {30000, 1001}, {60000, 1001}, {48000, 1}, {96000, 2}, {1, 3}};
    uint64_t const times[] = {0, 1, 19999999, 20000000, 16683333, 16683334, UINT64_C(1800000000123456789)};
    for (size_t r = 0; r < LENGTH(rates); r++) {
        __int128 n = rates[r].numerator, d = rates[r].denominator;
        for (size_t t = 0; t < LENGTH(times); t++) {
            uint64_t index = (times[t] * n + 500000000 * d) / (1000000000 * d);
            CHECK_EQ(mxlTimestampToIndex(&rates[r], times[t]), index);
            CHECK_EQ(mxlIndexToTimestamp(&rates[r], index), (index * d * 1000000000 + n / 2) / n);
        }
    }
    CHECK_EQ(mxlIndexToTimestamp(&rates[1], 1), 33366667);
    /* Timestamps are signed. */
    CHECK_EQ(mxlTimestampToIndex(&rates[0], -SECOND), -24);
}

TEST(a_missing_or_zero_rate_gives_the_undefined_index)
{
    mxlRational const zero_numerator = {0, 1}, zero_denominator = {25, 0};
    mxlRational const* rates[] = {NULL, &zero_numerator, &zero_denominator};
    for (size_t i = 0; i < LENGTH(rates); i++) {
        CHECK_EQ(mxlGetCurrentIndex(rates[i]), MXL_UNDEFINED_INDEX);
        CHECK_EQ(mxlTimestampToIndex(rates[i], SECOND), MXL_UNDEFINED_INDEX);
        CHECK_EQ(mxlIndexToTimestamp(rates[i], 1), MXL_UNDEFINED_INDEX);
        CHECK_EQ(mxlGetNsUntilIndex(1, rates[i]), MXL_UNDEFINED_INDEX);
        CHECK_EQ(mxlIndexToTimestamp(rates[i], 0), rates[i] ? 0 : MXL_UNDEFINED_INDEX);
    }
}

TEST(sleeps_last_as_long_as_asked)
{
    uint64_t start = tai();
    mxlSleepForNs(5 * MS);
    CHECK(tai() >= start + 5 * MS);
    start = tai();
    mxlSleepUntil(start + 5 * MS);
    CHECK(tai() >= start + 5 * MS);
    mxlSleepUntil(1);
}

static void ignore(int signal)
{
    (void)signal;
}

static void* sleep_twice(void* done)
{
    mxlSleepForNs(10 * PATIENCE);
    mxlSleepUntil(mxlGetTime() + 10 * PATIENCE);
    __atomic_store_n((bool*)done, true, __ATOMIC_RELEASE);
    return NULL;
}

TEST(a_signal_ends_a_sleep)
{
    signal(SIGUSR1, ignore);
    bool done = false;
    pthread_t sleeper = start_thread(sleep_twice, &done);
    EVENTUALLY((pthread_kill(sleeper, SIGUSR1), __atomic_load_n(&done, __ATOMIC_ACQUIRE)));
    join(sleeper);
}
