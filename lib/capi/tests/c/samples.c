/* Writing and reading audio. */

#include "check.h"
#include "flows.h"

static mxlWrappedMultiBufferSlice run;
static mxlMutableWrappedMultiBufferSlice open_run;

TEST(half_the_ring_can_be_written_or_read_at_once)
{
    struct flow flow = open_flow(domain, AUDIO);
    size_t length;
    OK(mxlFlowReaderGetMaxReadLengthSamples(flow.reader, &length));
    CHECK_EQ(length, RING / 2);
    OK(mxlFlowWriterGetMaxWriteLengthSamples(flow.writer, &length));
    CHECK_EQ(length, RING / 2);
    FAILS(MXL_ERR_INVALID_ARG, mxlFlowWriterOpenSamples(flow.writer, 100000, length + 1, &open_run));
    commit_samples(flow.writer, 100000, length);
    expect_samples(flow.reader, 100000, length, false);
    expect_samples(flow.reader, 100000 - length + 1, 1, false);
    FAILS(TOO_LATE, mxlFlowReaderGetSamplesNonBlocking(flow.reader, 100000, length + 1, &run));
    FAILS(TOO_LATE, mxlFlowReaderGetSamples(flow.reader, 100000 - length, 1, 10 * PATIENCE, &run));
    FAILS(TOO_EARLY, mxlFlowReaderGetSamplesNonBlocking(flow.reader, 100001, 1, &run));
    uint64_t start = monotonic();
    FAILS(TOO_EARLY, mxlFlowReaderGetSamples(flow.reader, 100001, 1, 10 * MS, &run));
    CHECK(monotonic() - start >= 10 * MS);
    close_flow(flow);
}

TEST(a_run_that_wraps_has_two_fragments)
{
    for (size_t width = 4; width <= 8; width += 4) {
        struct flow flow = open_flow(domain, text(AUDIO ",\"channel_count\":3,\"bit_depth\":%zu", width * 8));
        OK(mxlFlowWriterOpenSamples(flow.writer, 5 * RING + 260, 480, &open_run));
        OK(mxlFlowWriterCommitSamples(flow.writer));
        OK(mxlFlowReaderGetSamplesNonBlocking(flow.reader, 5 * RING + 260, 480, &run));
        CHECK(run.count == 3 && run.stride == RING * width && open_run.count == 3 && open_run.stride == run.stride);
        CHECK(run.base.fragments[0].size == 220 * width && open_run.base.fragments[0].size == 220 * width);
        CHECK(run.base.fragments[1].size == 260 * width && open_run.base.fragments[1].size == 260 * width);
        char const* base = run.base.fragments[1].pointer;
        CHECK(run.base.fragments[0].pointer == base + (RING - 220) * width);

        OK(mxlFlowReaderGetSamplesNonBlocking(flow.reader, 5 * RING + 260, 200, &run));
        CHECK(run.base.fragments[0].pointer == base + 60 * width && run.base.fragments[0].size == 200 * width);
        CHECK(run.base.fragments[1].pointer == base && run.base.fragments[1].size == 0);
        close_flow(flow);
    }
}

TEST(opening_keeps_the_samples_and_cancelling_publishes_nothing)
{
    struct flow flow = open_flow(domain, AUDIO);
    OK(mxlFlowWriterCancelSamples(flow.writer));
    OK(mxlFlowWriterOpenSamples(flow.writer, 100480, 480, &open_run));
    SAMPLE(open_run, 1, (size_t)5) = 0.5f;
    OK(mxlFlowWriterCancelSamples(flow.writer));
    CHECK_EQ(runtime_of(flow.reader).headIndex, 0);

    OK(mxlFlowWriterOpenSamples(flow.writer, 7, 100, &open_run));
    OK(mxlFlowWriterOpenSamples(flow.writer, 100480, 480, &open_run));
    OK(mxlFlowWriterCommitSamples(flow.writer));
    OK(mxlFlowReaderGetSamplesNonBlocking(flow.reader, 100480, 480, &run));
    CHECK(SAMPLE(run, 1, (size_t)5) == 0.5f);
    close_flow(flow);
}

static void* wait_for_samples(void* reader)
{
    mxlWrappedMultiBufferSlice run;
    return (void*)(uintptr_t)mxlFlowReaderGetSamples(reader, 96960, 960, PATIENCE, &run);
}

TEST(a_read_waits_for_the_head_and_then_for_the_flow)
{
    struct flow flow = open_flow(domain, AUDIO);
    pthread_t waiter = start_thread(wait_for_samples, flow.reader);
    commit_samples(flow.writer, 96480, 480);
    let_it_wait();
    CHECK_EQ(pthread_tryjoin_np(waiter, NULL), EBUSY);
    commit_samples(flow.writer, 96960, 480);
    OK(join(waiter));
    OK(mxlReleaseFlowWriter(flow.instance, flow.writer));
    expect_samples(flow.reader, 96960, 960, false);
    FAILS(MXL_ERR_FLOW_INVALID, mxlFlowReaderGetSamplesNonBlocking(flow.reader, 96961, 1, &run));
    FAILS(MXL_ERR_FLOW_INVALID, mxlFlowReaderGetSamples(flow.reader, 96961, 1, MS, &run));
    close_flow(flow);
}

OUR_TEST(a_head_that_moves_without_a_wake_is_noticed)
{
    struct flow flow = open_flow(domain, AUDIO);
    uint64_t start = monotonic();
    pthread_t waiter = start_thread(wait_for_samples, flow.reader);
    let_it_wait();
    poke(in_flow(domain, "data"), 200, 8, 96960);
    OK(join(waiter));
    CHECK(monotonic() - start < PATIENCE);
    close_flow(flow);
}

OUR_TEST(a_gap_is_silence_on_every_channel)
{
    uint64_t const ends[] = {5 * RING + 5000, 6 * RING - 400};
    for (size_t i = 0; i < LENGTH(ends); i++) {
        struct flow flow = open_flow(domain, AUDIO);
        commit_samples(flow.writer, ends[i] - RING / 2, RING / 2);
        commit_samples(flow.writer, ends[i], RING / 2);
        commit_samples(flow.writer, ends[i] + 960 + 480, 480);
        expect_samples(flow.reader, ends[i], 480, false);
        expect_samples(flow.reader, ends[i] + 960, 960, true);
        expect_samples(flow.reader, ends[i] + 960 + 480, 480, false);
        close_flow(flow);
    }
}

OUR_TEST(an_empty_run_has_two_empty_fragments)
{
    struct flow flow = open_flow(domain, AUDIO);
    OK(mxlFlowWriterOpenSamples(flow.writer, 100000, 0, &open_run));
    CHECK(open_run.base.fragments[0].size == 0 && open_run.base.fragments[1].size == 0);
    OK(mxlFlowWriterCommitSamples(flow.writer));
    OK(mxlFlowReaderGetSamplesNonBlocking(flow.reader, 100000, 0, &run));
    CHECK(run.base.fragments[0].size == 0 && run.base.fragments[1].size == 0);
    FAILS(TOO_LATE, mxlFlowReaderGetSamplesNonBlocking(flow.reader, 100000, SIZE_MAX, &run));
    close_flow(flow);
}

OUR_TEST(a_commit_needs_an_open_run_and_moves_the_write_time)
{
    struct flow flow = open_flow(domain, AUDIO);
    FAILS(MXL_ERR_INVALID_ARG, mxlFlowWriterCommitSamples(flow.writer));
    uint64_t before = mxlGetTime();
    commit_samples(flow.writer, 100000, 480);
    FAILS(MXL_ERR_INVALID_ARG, mxlFlowWriterCommitSamples(flow.writer));
    OK(mxlFlowWriterOpenSamples(flow.writer, 100480, 480, &open_run));
    OK(mxlFlowWriterCancelSamples(flow.writer));
    FAILS(MXL_ERR_INVALID_ARG, mxlFlowWriterCommitSamples(flow.writer));
    CHECK(runtime_of(flow.reader).headIndex == 100000 && runtime_of(flow.reader).lastWriteTime >= before);
    close_flow(flow);
}

OUR_TEST(a_head_that_moves_backwards_still_wakes)
{
    struct flow flow = open_flow(domain, AUDIO);
    commit_samples(flow.writer, 960000, 480);
    commit_samples(flow.writer, 96000, 480);
    uint64_t wakes = peek(in_flow(domain, "data"), 2056, 4);
    commit_samples(flow.writer, 96480, 480);
    CHECK_EQ(peek(in_flow(domain, "data"), 2056, 4), wakes + 1);
    expect_samples(flow.reader, 96480, 960, false);

    /* What the reference's writer publishes when it commits with nothing open. */
    poke(in_flow(domain, "data"), 200, 8, UINT64_MAX);
    FAILS(TOO_LATE, mxlFlowReaderGetSamplesNonBlocking(flow.reader, 96480, 480, &run));
    commit_samples(flow.writer, 96960, 480);
    expect_samples(flow.reader, 96960, 480, false);
    close_flow(flow);
}
