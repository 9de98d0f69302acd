/* Writing and reading grains. */

#include "check.h"
#include "flows.h"

static mxlGrainInfo grain;
static uint8_t* payload;

TEST(the_readable_range_ends_at_the_head)
{
    struct flow flow = open_flow(domain, VIDEO);
    FAILS(TOO_EARLY, read_grain(flow.reader, 0));
    commit_grains(flow.writer, 40, 46);
    FAILS(TOO_LATE, read_grain(flow.reader, 41));
    LAST_ERROR_HAS(ID);
    for (uint64_t index = 43; index <= 46; index++) {
        OK(read_grain(flow.reader, index));
    }
    FAILS(TOO_EARLY, read_grain(flow.reader, 47));
    FAILS(TOO_EARLY, read_grain(flow.reader, UINT64_MAX));

    uint64_t start = monotonic();
    FAILS(TOO_LATE, mxlFlowReaderGetGrain(flow.reader, 41, 10 * PATIENCE, &grain, &payload));
    FAILS(TOO_EARLY, mxlFlowReaderGetGrain(flow.reader, 47, 10 * MS, &grain, &payload));
    CHECK(monotonic() - start >= 10 * MS && monotonic() - start < PATIENCE);
    close_flow(flow);
}

TEST(a_failed_read_leaves_the_outputs_alone)
{
    struct flow flow = open_flow(domain, VIDEO);
    commit_slices(flow.writer, 42, 1);
    mxlGrainInfo before;
    memset(&before, 0x5a, sizeof before);
    grain = before;
    payload = NULL;
    for (uint64_t index = 30; index < 45; index++) {
        if (mxlFlowReaderGetGrainNonBlocking(flow.reader, index, &grain, &payload) == MXL_STATUS_OK) {
            grain = before;
            payload = NULL;
        }
        CHECK(payload == NULL && memcmp(&grain, &before, sizeof grain) == 0);
    }
    close_flow(flow);
}

TEST(a_grain_stays_open_until_it_is_complete)
{
    struct flow flow = open_flow(domain, VIDEO);
    mxlGrainInfo open;
    OK(mxlFlowWriterOpenGrain(flow.writer, 42, &open, &payload));
    CHECK(open.version == 1 && open.size == 4096 && open.index == 42 && open.grainSize == GRAIN_SIZE);
    FAILS(TOO_EARLY, mxlFlowReaderGetGrainSliceNonBlocking(flow.reader, 42, MXL_GRAIN_VALID_SLICES_ANY, &grain, &payload));
    for (uint16_t valid = 0; valid < LINES; valid++) {
        open.validSlices = valid;
        OK(mxlFlowWriterCommitGrain(flow.writer, &open));
        OK(mxlFlowReaderGetGrainSliceNonBlocking(flow.reader, 42, valid, &grain, &payload));
        CHECK_EQ(grain.validSlices, valid);
        FAILS(TOO_EARLY, mxlFlowReaderGetGrainSliceNonBlocking(flow.reader, 42, valid + 1, &grain, &payload));
        FAILS(TOO_EARLY, mxlFlowReaderGetGrainSlice(flow.reader, 42, valid + 1, 1, &grain, &payload));
        FAILS(TOO_EARLY, mxlFlowReaderGetGrainNonBlocking(flow.reader, 42, &grain, &payload));
    }
    open.validSlices = LINES;
    OK(mxlFlowWriterCommitGrain(flow.writer, &open));
    OK(mxlFlowReaderGetGrainSlice(flow.reader, 42, LINES + 1, 0, &grain, &payload));
    FAILS(MXL_ERR_INVALID_ARG, mxlFlowWriterCommitGrain(flow.writer, &open));
    close_flow(flow);
}

TEST(only_the_open_grain_can_be_committed)
{
    struct flow flow = open_flow(domain, VIDEO);
    OK(mxlFlowWriterCancelGrain(flow.writer));
    mxlGrainInfo first, second;
    OK(mxlFlowWriterOpenGrain(flow.writer, 42, &first, &payload));
    /* The same slot, through another reference to the same handle. */
    OK(mxlFlowWriterOpenGrain(create_writer(flow.instance, ID, VIDEO), 42 + SLOTS, &second, &payload));
    FAILS(MXL_ERR_INVALID_ARG, mxlFlowWriterCommitGrain(flow.writer, &first));
    second.validSlices = 2;
    OK(mxlFlowWriterCommitGrain(flow.writer, &second));
    OK(mxlFlowWriterCancelGrain(flow.writer));
    FAILS(MXL_ERR_INVALID_ARG, mxlFlowWriterCommitGrain(flow.writer, &second));
    OK(mxlFlowReaderGetGrainSliceNonBlocking(flow.reader, 42 + SLOTS, 2, &grain, &payload));
    close_flow(flow);
}

TEST(flags_and_reserved_bytes_reach_the_reader)
{
    struct flow flow = open_flow(domain, VIDEO);
    mxlGrainInfo open;
    OK(mxlFlowWriterOpenGrain(flow.writer, 42, &open, &payload));
    for (size_t i = 0; i < sizeof open.reserved; i++) {
        open.reserved[i] = i % 251 + 1;
    }
    open.flags = MXL_GRAIN_FLAG_INVALID | 0x80000000;
    OK(mxlFlowWriterCommitGrain(flow.writer, &open));
    OK(mxlFlowReaderGetGrainNonBlocking(flow.reader, 42, &grain, &payload));
    CHECK(grain.validSlices == 0 && memcmp(&grain, &open, sizeof grain) == 0);

    /* Any index of the slot gives its header, and leaves it alone. */
    OK(mxlFlowWriterGetGrainInfo(flow.writer, 42 + 1000 * SLOTS, &grain));
    CHECK_EQ(memcmp(&grain, &open, sizeof grain), 0);
    OK(mxlFlowWriterOpenGrain(flow.writer, 42, &grain, &payload));
    CHECK_EQ(memcmp(&grain, &open, sizeof grain), 0);
    close_flow(flow);
}

TEST(an_older_index_can_be_committed)
{
    struct flow flow = open_flow(domain, VIDEO);
    commit_grains(flow.writer, 42, 44);
    commit_grains(flow.writer, 10, 10);
    CHECK_EQ(runtime_of(flow.reader).headIndex, 10);
    OK(read_grain(flow.reader, 10));
    FAILS(TOO_EARLY, read_grain(flow.reader, 44));
    close_flow(flow);
}

TEST(a_grain_that_a_fabric_delivered_can_be_opened_and_committed_untouched)
{
    struct flow flow = open_flow(domain, VIDEO);
    commit_grains(flow.writer, 35, 39);
    for (uint64_t index = 42; index <= 43; index++) {
        char const* slot = in_flow(domain, text("grains/data.%d", (int)(index % SLOTS)));
        poke(slot, 8, 8, index);
        poke(slot, 16, 4, index == 43 ? MXL_GRAIN_FLAG_INVALID : 0);
        poke(slot, 26, 2, index == 43 ? 0 : LINES);
    }
    for (uint64_t index = 42; index <= 43; index++) {
        OK(mxlFlowWriterOpenGrain(flow.writer, index, &grain, &payload));
        OK(mxlFlowWriterCommitGrain(flow.writer, &grain));
        OK(mxlFlowReaderGetGrainNonBlocking(flow.reader, index, &grain, &payload));
        CHECK(index == 43 ? grain.flags == MXL_GRAIN_FLAG_INVALID : grain.flags == 0 && grain.validSlices == LINES);
    }
    close_flow(flow);
}

static uint64_t timeout;

static void* wait_for_two_slices(void* reader)
{
    mxlGrainInfo grain;
    uint8_t* payload;
    return (void*)(uintptr_t)mxlFlowReaderGetGrainSlice(reader, 42, 2, timeout, &grain, &payload);
}

static void wake_two_waiters(char const* domain)
{
    struct flow flow = open_flow(domain, VIDEO);
    pthread_t first = start_thread(wait_for_two_slices, flow.reader);
    pthread_t second = start_thread(wait_for_two_slices, flow.reader);
    commit_slices(flow.writer, 42, 1);
    let_it_wait();
    CHECK_EQ(pthread_tryjoin_np(first, NULL), EBUSY);
    commit_slices(flow.writer, 42, 2);
    OK(join(first));
    OK(join(second));
    close_flow(flow);
}

TEST(threads_wait_on_one_reader_until_enough_is_committed)
{
    timeout = PATIENCE;
    wake_two_waiters(domain);
}

OUR_TEST(a_huge_timeout_does_not_expire_at_once)
{
    timeout = UINT64_MAX;
    wake_two_waiters(domain);
    timeout = INT64_MAX;
    wake_two_waiters(domain);
}

OUR_TEST(skipped_indices_are_invalid_and_never_an_older_picture)
{
    uint64_t const jumps[] = {2, SLOTS, 54, UINT64_C(1) << 40};
    for (size_t i = 0; i < LENGTH(jumps); i++) {
        struct flow flow = open_flow(domain, VIDEO);
        uint64_t head = 46 + jumps[i];
        commit_grains(flow.writer, 42, 46);
        commit_grains(flow.writer, head, head);
        OK(mxlFlowReaderGetGrainNonBlocking(flow.reader, head - 1, &grain, &payload));
        CHECK(grain.index == head - 1 && grain.flags == MXL_GRAIN_FLAG_INVALID && grain.validSlices == 0);
        commit_grains(flow.writer, head + 1, head - 1 + SLOTS);
        OK(mxlFlowReaderGetGrainNonBlocking(flow.reader, head - 1 + SLOTS, &grain, &payload));
        CHECK_EQ(grain.flags, 0);
        close_flow(flow);
    }
}

OUR_TEST(a_slot_that_another_writer_skipped_is_invalid_too)
{
    struct flow flow = open_flow(domain, VIDEO);
    commit_grains(flow.writer, 42, 46);
    poke(in_flow(domain, "data"), 200, 8, 48);
    OK(mxlFlowReaderGetGrainNonBlocking(flow.reader, 47, &grain, &payload));
    CHECK(grain.index == 47 && grain.flags == MXL_GRAIN_FLAG_INVALID && grain.validSlices == 0);
    close_flow(flow);
}

OUR_TEST(opening_a_slot_retires_its_old_grain)
{
    struct flow flow = open_flow(domain, VIDEO);
    commit_grains(flow.writer, 42, 46);
    OK(mxlFlowWriterOpenGrain(flow.writer, 47, &grain, &payload));
    CHECK_EQ(grain.validSlices, 0);
    FAILS(TOO_LATE, read_grain(flow.reader, 42));
    grain.validSlices = 2;
    grain.flags = MXL_GRAIN_FLAG_INVALID;
    OK(mxlFlowWriterCommitGrain(flow.writer, &grain));
    OK(mxlFlowWriterOpenGrain(flow.writer, 47, &grain, &payload));
    CHECK_EQ(grain.validSlices, 2);
    OK(mxlFlowWriterOpenGrain(flow.writer, 47 + SLOTS, &grain, &payload));
    CHECK(grain.validSlices == 0 && grain.flags == 0);
    close_flow(flow);
}

OUR_TEST(a_commit_cannot_change_the_geometry)
{
    struct flow flow = open_flow(domain, VIDEO);
    OK(mxlFlowWriterOpenGrain(flow.writer, 42, &grain, &payload));
    grain = (mxlGrainInfo){.version = 2, .index = 42, .grainSize = UINT32_MAX, .totalSlices = 9, .validSlices = 9};
    OK(mxlFlowWriterCommitGrain(flow.writer, &grain));
    OK(mxlFlowWriterGetGrainInfo(flow.writer, 42, &grain));
    CHECK(grain.version == 1 && grain.size == 4096 && grain.grainSize == GRAIN_SIZE);
    CHECK(grain.totalSlices == LINES && grain.validSlices == LINES);
    close_flow(flow);
}

OUR_TEST(the_largest_index_is_no_special_case)
{
    struct flow flow = open_flow(domain, VIDEO);
    commit_grains(flow.writer, 42, 42);
    commit_slices(flow.writer, UINT64_MAX, LINES);
    OK(read_grain(flow.reader, UINT64_MAX));
    FAILS(TOO_LATE, read_grain(flow.reader, 42));
    close_flow(flow);
}
