/* Two writers of one flow, in two processes, and what other programs do to a flow that is in use. */

#include "check.h"
#include "flows.h"

static mxlGrainInfo grain;
static uint8_t* payload;
static mxlMutableWrappedMultiBufferSlice run;

/* Starts a process that joins the flow, does `work`, and stays until it is killed. */
static pid_t start_writer(char const* domain, char const* members, void (*work)(mxlFlowWriter))
{
    pid_t child = fork();
    if (child == 0) {
        alarm(PATIENCE / SECOND);
        work(create_writer(open_domain(domain), ID, members));
        for (;;) {
            raise(SIGSTOP);
        }
    }
    return child;
}

static void wait_for_work(pid_t child)
{
    int status;
    CHECK(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
}

static void kill_writer(pid_t child)
{
    CHECK(kill(child, SIGKILL) == 0 && waitpid(child, NULL, 0) == child);
}

enum { RACED = 200 };

/* Fills every grain that it can get with a byte of its own, line by line. */
static void race(mxlFlowWriter writer)
{
    for (uint64_t index = 1; index < RACED; index++) {
        mxlStatus status = mxlFlowWriterOpenGrain(writer, index, &grain, &payload);
        if (status == MXL_ERR_CONFLICT) {
            continue;
        }
        OK(status);
        /* Nobody has written to this slot. */
        CHECK(grain.validSlices == 0 && payload[0] == 0);
        for (int line = 0; line < LINES; line++) {
            memset(payload + line * GRAIN_SIZE / LINES, getpid() % 255 + 1, GRAIN_SIZE / LINES);
            usleep(20);
            grain.validSlices++;
            OK(mxlFlowWriterCommitGrain(writer, &grain));
        }
    }
}

OUR_TEST(two_writers_never_fill_one_grain)
{
    write_file(text("%s/options.json", domain), "{\"" HISTORY "\":10000000000}");
    struct flow flow = open_flow(domain, VIDEO);
    pid_t first = start_writer(domain, VIDEO, race), second = start_writer(domain, VIDEO, race);
    wait_for_work(first);
    wait_for_work(second);
    kill_writer(first);
    kill_writer(second);
    commit_grains(flow.writer, RACED, RACED);
    for (uint64_t index = 1; index < RACED; index++) {
        OK(mxlFlowReaderGetGrainNonBlocking(flow.reader, index, &grain, &payload));
        CHECK(grain.flags == 0 && payload[0] != 0 && memcmp(payload, payload + 1, GRAIN_SIZE - 1) == 0);
    }
    close_flow(flow);
}

static void hold_a_grain(mxlFlowWriter writer)
{
    commit_grains(writer, 42, 42);
    commit_slices(writer, 43, 1);
}

OUR_TEST(a_grain_is_its_owners_until_that_dies)
{
    struct flow flow = open_flow(domain, VIDEO);
    pid_t owner = start_writer(domain, VIDEO, hold_a_grain);
    wait_for_work(owner);
    mxlStatus committed = mxlFlowWriterOpenGrain(flow.writer, 42, &grain, &payload);
    mxlStatus open = mxlFlowWriterOpenGrain(flow.writer, 43, &grain, &payload);
    kill_writer(owner);
    CHECK(committed == MXL_ERR_CONFLICT && open == MXL_ERR_CONFLICT);
    LAST_ERROR_HAS("another writer");
    commit_grains(flow.writer, 42, 43);
    OK(read_grain(flow.reader, 43));
    close_flow(flow);
}

static void hold_samples(mxlFlowWriter writer)
{
    OK(mxlFlowWriterOpenSamples(writer, 96000, 480, &run));
}

static void write_samples(mxlFlowWriter writer)
{
    commit_samples(writer, 96000, 480);
}

OUR_TEST(samples_are_their_owners_until_that_dies)
{
    void (*const works[])(mxlFlowWriter) = {hold_samples, write_samples};
    for (size_t i = 0; i < LENGTH(works); i++) {
        struct flow flow = open_flow(domain, AUDIO);
        pid_t owner = start_writer(domain, AUDIO, works[i]);
        wait_for_work(owner);
        mxlStatus status = mxlFlowWriterOpenSamples(flow.writer, 96240, 480, &run);
        kill_writer(owner);
        FAILS(MXL_ERR_CONFLICT, status);
        commit_samples(flow.writer, 96240, 480);
        expect_samples(flow.reader, 96240, 480, false);
        close_flow(flow);
    }
}

OUR_TEST(a_writer_can_refuse_to_share)
{
    struct flow flow = open_flow(domain, VIDEO);
    mxlInstance other = open_domain(domain);
    FAILS(MXL_ERR_CONFLICT, try_writer(other, VIDEO, "{\"grainline\":{\"share\":false}}"));
    OK(try_writer(other, VIDEO, NULL));
    OK(mxlDestroyInstance(other));
    close_flow(flow);
}

OUR_TEST(a_writer_learns_that_its_folder_was_removed)
{
    struct flow flow = open_flow(domain, VIDEO);
    remove_tree(in_flow(domain, ""));
    uint64_t index = 42;
    EVENTUALLY(mxlFlowWriterOpenGrain(flow.writer, index++, &grain, &payload) == MXL_ERR_FLOW_INVALID);
    commit_grains(create_writer(flow.instance, ID, VIDEO), 42, 42);
    OK(read_grain(create_reader(flow.instance, ID), 42));
    close_flow(flow);
}

OUR_TEST(options_json_is_read_again_for_each_new_flow)
{
    mxlInstance instance = open_domain(domain);
    write_file(text("%s/options.json", domain), "{\"" HISTORY "\":400000000}");
    mxlFlowWriter writer;
    mxlFlowConfigInfo config;
    OK(mxlCreateFlowWriter(instance, definition(ID, VIDEO), NULL, &writer, &config, NULL));
    CHECK_EQ(config.discrete.grainCount, 2 * SLOTS);
    OK(mxlDestroyInstance(instance));
}
