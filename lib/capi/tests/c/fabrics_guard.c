/* What holds only between two Grainline ends: a replica never shows wrong media, however either end lags. */

#include "pair.h"

#define FIRST UINT64_C(1000)

/* Whatever a reader can get from the replica is right. */
static void check_ring(struct end* to, uint64_t newest)
{
    for (uint64_t index = newest - 12; index <= newest; index++) {
        mxlGrainInfo grain;
        uint8_t* payload;
        if (mxlFlowReaderGetGrainSliceNonBlocking(to->reader, index, 1, &grain, &payload) == MXL_STATUS_OK) {
            CHECK_EQ(grain.index, index);
            stamp_lines(to, &grain, payload, 0, grain.flags ? 0 : grain.validSlices, false);
        }
    }
}

static void lag_at_random(char const* domain, char const* definition, int lines, unsigned seed)
{
    struct end from = new_initiator(domain, "from", definition, 120 + seed % 2 * 80);
    struct end to = new_target(domain, "to", definition, 200 - seed % 2 * 80);
    join(&from, &to);
    uint64_t index = FIRST, sent = 0, arrived = 0, complete = 0, arrival;
    for (int phase = 0, line = 0; phase < 60; phase++) {
        /* Each phase stalls the source, the initiator or the target. The last ones drain. */
        int stalled = phase < 2 ? -1 : rand_r(&seed) % 4;
        for (int step = 0; step < 20; step++) {
            if (stalled != 0 && rand_r(&seed) % 2) {
                int end = rand_r(&seed) % 2 ? lines : line + (lines - line) / 2 + 1;
                write_lines(&from, index, line, end);
                sent += mxlFabricsInitiatorTransferGrain(from.initiator, index, line, end) == MXL_STATUS_OK;
                line = end % lines;
                index += line == 0;
            }
            if (stalled != 1) {
                progress(&from);
            }
            if (stalled != 2 && mxlFabricsTargetReadGrainNonBlocking(to.target, &arrival) == MXL_STATUS_OK) {
                complete += commit_grain(&to, arrival).validSlices == lines;
                arrived++;
            }
            mxlFlowRuntimeInfo runtime;
            OK(mxlFlowReaderGetRuntimeInfo(to.reader, &runtime));
            check_ring(&to, runtime.headIndex < FIRST ? FIRST : runtime.headIndex);
        }
    }
    for (; arrived < sent; arrived++) {
        complete += next_grain(&from, &to).validSlices == lines;
    }
    settle(&from, &to);
    mxlFabricsTargetStatus status = status_of(&from, &to);
    CHECK(complete > 0 && status.delivered + status.lost == sent);
    /* Only small grains are copied in time to be safe from the source's next lap. */
    CHECK_EQ(status.lost > 0, lines == LINES);
    pass_lines(&from, &to, index + 1, 0, lines);
    close_end(&from);
    close_end(&to);
}

TEST(no_order_of_stalls_publishes_a_wrong_byte)
{
    for (unsigned seed = 1; seed <= 2; seed++) {
        lag_at_random(domain, V210A, LINES, seed);
        lag_at_random(domain, PICTURE("v210a", 48, 20), 20, seed);
    }
}

/* Too large for any socket buffer, so that it is still on its way when the source moves on. */
#define HUGE PICTURE("v210", 7680, 1000)

TEST(a_grain_overwritten_while_it_is_sent_arrives_flagged)
{
    struct end from = new_initiator(domain, "from", HUGE, 80), to = new_target(domain, "to", HUGE, 80);
    join(&from, &to);
    write_lines(&from, FIRST, 0, 1000);
    OK(mxlFabricsInitiatorTransferGrain(from.initiator, FIRST, 0, 1000));
    write_lines(&from, FIRST + 2, 0, 1000);
    mxlGrainInfo grain = next_grain(&from, &to);
    CHECK_EQ(grain.index, FIRST);
    /* A device that sends by itself may have finished within the call; next_grain has then checked the bytes. */
    CHECK(provider() == MXL_FABRICS_PROVIDER_VERBS || (grain.flags == MXL_GRAIN_FLAG_INVALID && grain.validSlices == 0));
    close_end(&from);
    close_end(&to);
}

TEST(nothing_lands_in_a_slot_until_its_arrival_has_been_dealt_with)
{
    struct end from = new_initiator(domain, "from", V210, 400), to = new_target(domain, "to", V210, 80);
    join(&from, &to);
    for (uint64_t index = FIRST; index < FIRST + 10; index++) {
        write_lines(&from, index, 0, LINES);
        OK(mxlFabricsInitiatorTransferGrain(from.initiator, index, 0, LINES));
    }
    for (uint64_t index = FIRST; index < FIRST + 10; index++) {
        uint64_t arrival;
        size_t count;
        UNTIL(turn(&from, &to, &arrival, &count)) {}
        CHECK_EQ(arrival, index);
        mxlFabricsInitiatorMakeProgressBlocking(from.initiator, 2);
        CHECK_EQ(commit_grain(&to, index).validSlices, LINES);
    }
    close_end(&from);
    close_end(&to);
}

/* A program's smoke test may give both ends one flow, and repeat a transfer until it sees an arrival. */
TEST(a_flow_sent_to_itself_arrives_under_its_own_index)
{
    char const* definitions[] = {V210, DATA};
    for (int kind = 0; kind < 4; kind++) {
        struct end self = new_target(domain, "self", definitions[kind / 2], 200);
        OK(set_up_initiator(&self, local_interface(provider(), NULL), NULL));
        join(&self, &self);
        uint64_t index = kind % 2 ? FIRST : 0, arrival;
        size_t count;
        if (index > 0) {
            write_lines(&self, index, 0, LINES);
        }
        for (int arrived = 0; arrived < 3; arrived++) {
            UNTIL(turn(&self, &self, &arrival, &count)) {
                mxlFabricsInitiatorTransferGrain(self.initiator, index, 0, 1);
            }
            CHECK_EQ(arrival, index);
        }
        close_end(&self);
    }
}
