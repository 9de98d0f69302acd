/* Transfers, on whichever link the environment chooses; see pair.h. */

#include "pair.h"

#include <signal.h>
#include <sys/time.h>

#define FIRST UINT64_C(45000000003)
#define FIRST_SAMPLE UINT64_C(86400000005444)

/* Declares `from` and `to`, connected. */
#define LINK(definition, from_history_ms, to_history_ms)                      \
    struct end from = new_initiator(domain, "from", definition, from_history_ms); \
    struct end to = new_target(domain, "to", definition, to_history_ms);      \
    join(&from, &to)
#define UNLINK()      \
    close_end(&from); \
    close_end(&to)

TEST(whole_grains_cross_between_rings_of_any_depth)
{
    char const* definitions[] = {V210, V210A, DATA};
    for (int kind = 0; kind < 6; kind++) {
        LINK(definitions[kind / 2], kind % 2 ? 100 : 200, kind % 2 ? 200 : 100);
        for (uint64_t index = FIRST; index < FIRST + 12; index++) {
            pass_lines(&from, &to, index, 0, kind < 4 ? LINES : 4096);
        }
        settle(&from, &to);
        CHECK(status_of(&from, &to).delivered == 12 && status_of(&from, &to).lost == 0);
        UNLINK();
    }
}

/* Longer than the longest write of Soft-RoCE, and long enough to be striped. */
TEST(a_large_grain_crosses)
{
    LINK(PICTURE("v210a", 1920, 1100), 80, 80);
    pass_lines(&from, &to, FIRST, 0, 1100);
    pass_lines(&from, &to, FIRST + 1, 0, 300);
    pass_lines(&from, &to, FIRST + 1, 300, 1100);
    char const* options = getenv("TARGET_OPTIONS") ? getenv("TARGET_OPTIONS") : "";
    CHECK_EQ(status_of(&from, &to).lanes, strstr(options, "lanes") ? 4 : 1);
    CHECK_EQ(status_of(&from, &to).guarded, !strstr(options, "guard"));
    UNLINK();
}

TEST(thirty_bands_cross_for_three_laps)
{
    char const* definitions[] = {V210, V210A, PICTURE("v210a", 48, 60)};
    for (int kind = 0; kind < 3; kind++) {
        LINK(definitions[kind], 120, 120);
        int band = kind < 2 ? 3 : 2;
        for (uint64_t index = FIRST; index < FIRST + 9; index++) {
            for (int line = 0; line < 30 * band; line += band) {
                pass_lines(&from, &to, index, line, line + band);
            }
        }
        UNLINK();
    }
}

TEST(eight_channels_cross_the_wrap_between_rings_of_any_length)
{
    for (int swap = 0; swap < 2; swap++) {
        LINK(AUDIO, swap ? 100 : 200, swap ? 200 : 100);
        uint64_t head = FIRST_SAMPLE;
        for (int batch = 0; batch < 70; batch++) {
            size_t count = batch % 7 ? BATCH : 1 + batch;
            pass_samples(&from, &to, head += count, count);
        }
        UNLINK();
    }
}

TEST(an_invalid_grain_stays_flagged_until_its_slot_is_reused)
{
    char const* definitions[] = {V210A, DATA};
    for (int kind = 0; kind < 2; kind++) {
        LINK(definitions[kind], 200, 200);
        write_invalid(&from, FIRST);
        OK(mxlFabricsInitiatorTransferGrain(from.initiator, FIRST, 0, 0));
        mxlGrainInfo grain = next_grain(&from, &to);
        CHECK(grain.index == FIRST && grain.flags == MXL_GRAIN_FLAG_INVALID && grain.validSlices == 0);
        pass_lines(&from, &to, FIRST + 5, 0, LINES);
        UNLINK();
    }
}

TEST(a_grain_may_be_sent_twice_and_a_range_may_be_empty)
{
    LINK(V210A, 200, 200);
    write_lines(&from, FIRST, 0, LINES);
    int const ranges[][2] = {{0, LINES}, {0, LINES}, {0, 30}, {30, 30}, {20, LINES}};
    for (int i = 0; i < 5; i++) {
        OK(mxlFabricsInitiatorTransferGrain(from.initiator, FIRST, ranges[i][0], ranges[i][1]));
        CHECK_EQ(next_grain(&from, &to).validSlices, ranges[i][1]);
    }
    UNLINK();
}

TEST(a_target_that_joins_in_mid_grain_gets_the_slices_that_it_missed)
{
    struct end from = new_initiator(domain, "from", V210A, 200), to = new_target(domain, "to", V210A, 200);
    OK(mxlFabricsInitiatorAddTarget(from.initiator, to.info));
    write_lines(&from, FIRST, 0, 30);
    OK(mxlFabricsInitiatorTransferGrain(from.initiator, FIRST, 0, 30));
    CHECK_EQ(status_of(&from, &to).state, MXL_FABRICS_TARGET_CONNECTING);
    settle(&from, &to);
    pass_lines(&from, &to, FIRST, 30, 40);
    write_lines(&from, FIRST, 40, 60);
    pass_lines(&from, &to, FIRST, 60, LINES);
    UNLINK();
}

TEST(the_target_reports_the_index_that_the_slot_held)
{
    LINK(V210, 200, 200);
    OK(mxlFabricsInitiatorTransferGrain(from.initiator, 0, 0, 0));
    CHECK_EQ(next_grain(&from, &to).index, 0);
    write_lines(&from, FIRST + 5, 0, 10);
    OK(mxlFabricsInitiatorTransferGrain(from.initiator, FIRST, 0, LINES));
    mxlGrainInfo grain = next_grain(&from, &to);
    CHECK(grain.index == FIRST + 5 && grain.validSlices == 10);
    UNLINK();
}

TEST(a_flow_may_be_its_own_target)
{
    struct end end = new_target(domain, "both", V210, 200);
    OK(set_up_initiator(&end, local_interface(provider(), NULL), NULL));
    join(&end, &end);
    for (uint64_t index = 0; index < 12; index++) {
        pass_lines(&end, &end, index, 0, LINES);
    }
    close_end(&end);
}

/* As in a replica whose next lap is landing, and behind a stock writer that skips an index. */
TEST(a_slot_between_grains_or_jumped_over_arrives_as_the_invalid_grain_that_was_named)
{
    char const* definitions[] = {V210, DATA};
    for (int kind = 0; kind < 4; kind++) {
        LINK(definitions[kind / 2], 200, 200);
        write_lines(&from, FIRST, 0, LINES);
        write_lines(&from, FIRST + 1, 0, LINES);
        relabel_slot(&from, FIRST, kind % 2 ? UINT64_MAX : FIRST - 5);
        for (int end = 0; end <= LINES; end += LINES) {
            OK(mxlFabricsInitiatorTransferGrain(from.initiator, FIRST, 0, end));
            mxlGrainInfo grain = next_grain(&from, &to);
            CHECK(grain.index == FIRST && grain.flags == MXL_GRAIN_FLAG_INVALID && grain.validSlices == 0);
        }
        pass_lines(&from, &to, FIRST + 5, 0, LINES);
        UNLINK();
    }
}

TEST(samples_arrive_while_the_program_has_a_run_open)
{
    LINK(AUDIO, 200, 200);
    pass_samples(&from, &to, FIRST_SAMPLE, BATCH);
    /* First a run that is then replaced, then the very run that arrives. */
    for (int batch = 1; batch <= 2; batch++) {
        uint64_t expected = FIRST_SAMPLE + batch * BATCH, head;
        size_t count;
        mxlMutableWrappedMultiBufferSlice open;
        mxlWrappedMultiBufferSlice slices;
        OK(mxlFlowWriterOpenSamples(to.writer, batch == 1 ? expected + BATCH : expected, BATCH, &open));
        write_samples(&from, expected, BATCH);
        OK(mxlFabricsInitiatorTransferSamples(from.initiator, expected, BATCH));
        UNTIL(turn(&from, &to, &head, &count)) {}
        CHECK(head == expected && count == BATCH);
        if (batch == 1) {
            OK(mxlFlowWriterOpenSamples(to.writer, head, count, &open));
        }
        OK(mxlFlowWriterCommitSamples(to.writer));
        OK(mxlFlowReaderGetSamplesNonBlocking(to.reader, head, (batch + 1) * BATCH, &slices));
        stamp_samples(&slices, head, (batch + 1) * BATCH, false);
    }
    UNLINK();
}

TEST(the_wrong_read_consumes_an_arrival)
{
    uint64_t index;
    size_t count;
    mxlStatus status;
    for (int audio = 0; audio < 2; audio++) {
        LINK(audio ? AUDIO : V210, 200, 200);
        OK(audio ? mxlFabricsInitiatorTransferSamples(from.initiator, BATCH, BATCH)
                 : mxlFabricsInitiatorTransferGrain(from.initiator, 0, 0, 1));
        UNTIL((status = audio ? mxlFabricsTargetReadGrain(to.target, 1, &index)
                              : mxlFabricsTargetReadSamples(to.target, 1, &index, &count)) != MXL_ERR_NOT_READY) {
            progress(&from);
        }
        CHECK_EQ(status, MXL_ERR_INVALID_STATE);
        settle(&from, &to);
        quiet_turn(&from, &to);
        UNLINK();
    }
}

TEST(targets_are_added_and_removed_by_id)
{
    struct end from = new_initiator(domain, "from", V210, 200), to = new_target(domain, "to", V210, 200);
    mxlStatus none_left = has_connections() ? MXL_ERR_INTERRUPTED : MXL_STATUS_OK;
    FAILS(none_left, mxlFabricsInitiatorMakeProgressBlocking(from.initiator, 60000));
    FAILS(MXL_ERR_NOT_FOUND, mxlFabricsInitiatorRemoveTarget(from.initiator, to.info));
    /* The target keeps its address and keys for the next initiator. */
    for (uint64_t index = FIRST; index < FIRST + 3; index++) {
        mxlFabricsTargetInfo copy;
        OK(mxlFabricsTargetInfoFromString(info_text(to.info), &copy));
        OK(mxlFabricsInitiatorAddTarget(from.initiator, copy));
        OK(mxlFabricsFreeTargetInfo(copy));
        FAILS(has_connections() ? MXL_STATUS_OK : MXL_ERR_EXISTS, mxlFabricsInitiatorAddTarget(from.initiator, to.info));
        settle(&from, &to);
        pass_lines(&from, &to, index, 0, LINES);
        OK(mxlFabricsInitiatorRemoveTarget(from.initiator, to.info));
        FAILS(none_left, progress(&from));
        quiet_turn(&from, &to);
    }
    UNLINK();
}

TEST(a_second_initiator_waits_for_the_first_to_leave)
{
    LINK(V210, 200, 200);
    struct end next = new_initiator(domain, "next", V210, 200);
    pass_lines(&from, &to, FIRST, 0, LINES);
    OK(mxlFabricsInitiatorAddTarget(next.initiator, to.info));
    for (double until = seconds() + 0.1; has_connections() && seconds() < until;) {
        quiet_turn(&next, &to);
        FAILS(MXL_ERR_NOT_READY, progress(&next));
    }
    pass_lines(&from, &to, FIRST + 1, 0, 30);
    close_end(&from);
    settle(&next, &to);
    pass_lines(&next, &to, FIRST + 2, 0, LINES);
    close_end(&to);
    /* Nothing tells an idle initiator on efa. */
    UNTIL(provider() == MXL_FABRICS_PROVIDER_EFA || progress(&next) == MXL_ERR_INTERRUPTED) {}
    close_end(&next);
}

TEST(waits_last_as_long_as_they_are_told)
{
    LINK(V210, 200, 200);
    uint64_t index;
    pass_lines(&from, &to, FIRST, 0, LINES);
    settle(&from, &to);
    OK(mxlFabricsInitiatorMakeProgressBlocking(from.initiator, 60000));
    FAILS(MXL_ERR_NOT_READY, mxlFabricsTargetReadGrain(to.target, 0, &index));
    /* A connection step may end a wait early, and there are few of those. */
    double waited = 0;
    for (int i = 0; i < 20 && waited < 0.05; i++) {
        double start = seconds();
        FAILS(MXL_ERR_NOT_READY, mxlFabricsTargetReadGrain(to.target, 50, &index));
        waited = seconds() - start;
    }
    CHECK(waited >= 0.05 && waited < 30);
    UNLINK();
}

TEST(a_full_queue_is_retryable_and_no_completion_is_lost)
{
    char const* definitions[] = {V210, DATA, AUDIO};
    for (int kind = 0; kind < 3; kind++) {
        LINK(definitions[kind], 200, 200);
        kind < 2 ? write_lines(&from, FIRST, 0, LINES) : write_samples(&from, FIRST_SAMPLE, BATCH);
        uint64_t accepted = 0, index;
        size_t count;
        mxlStatus status;
        while (accepted < 2000 && (status = kind < 2 ? mxlFabricsInitiatorTransferGrain(from.initiator, FIRST, 0, 1)
                                  : mxlFabricsInitiatorTransferSamples(from.initiator, FIRST_SAMPLE, BATCH)) == MXL_STATUS_OK) {
            accepted++;
        }
        CHECK(accepted >= 41);
        CHECK_EQ(status, MXL_ERR_NOT_READY);
        for (uint64_t arrived = 0; arrived < accepted; arrived++) {
            UNTIL(turn(&from, &to, &index, &count)) {}
        }
        settle(&from, &to);
        CHECK_EQ(status_of(&from, &to).delivered, accepted);
        UNLINK();
    }
}

TEST(a_paused_target_holds_back_no_other)
{
    struct end from = new_initiator(domain, "from", V210, 200);
    struct end to[] = {new_target(domain, "a", V210, 200), new_target(domain, "b", V210, 200), new_target(domain, "c", V210, 200)};
    for (int i = 0; i < 3; i++) {
        join(&from, &to[i]);
    }
    /* More than the paused target's queue holds. */
    for (uint64_t index = FIRST; index < FIRST + 30; index++) {
        for (int line = 0; line < LINES; line += 6) {
            pass_lines(&from, &to[1], index, line, line + 6);
            CHECK_EQ(next_grain(&from, &to[2]).validSlices, line + 6);
        }
    }
    CHECK(status_of(&from, &to[1]).lost == 0 && status_of(&from, &to[2]).lost == 0);
    close_end(&from);
    for (int i = 0; i < 3; i++) {
        close_end(&to[i]);
    }
}

static void ignore(int signal)
{
    (void)signal;
}

TEST(signals_interrupt_a_read_and_lose_nothing)
{
    LINK(V210, 200, 200);
    CHECK_EQ(sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL), 0);
    CHECK_EQ(setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL), 0);
    for (uint64_t index = FIRST, none; index < FIRST + 20; index++) {
        pass_lines(&from, &to, index, 0, LINES);
        UNTIL(mxlFabricsTargetReadGrain(to.target, 60000, &none) == MXL_ERR_INTERRUPTED) {}
    }
    CHECK_EQ(setitimer(ITIMER_REAL, &(struct itimerval){{0, 0}, {0, 0}}, NULL), 0);
    UNLINK();
}

TEST(samples_that_left_the_ring_arrive_as_silence)
{
    LINK(AUDIO, 200, 200);
    uint64_t head;
    size_t count;
    for (int batch = 0; batch < 45; batch++) {
        write_samples(&from, FIRST_SAMPLE + batch * BATCH, BATCH);
    }
    OK(mxlFabricsInitiatorTransferSamples(from.initiator, FIRST_SAMPLE, BATCH));
    UNTIL(turn(&from, &to, &head, &count)) {}
    mxlBufferSlice first = commit_samples(&to, head, count).base.fragments[0];
    for (size_t i = 0; i < first.size / sizeof(float); i++) {
        CHECK(((float const*)first.pointer)[i] == 0);
    }
    settle(&from, &to);
    CHECK_EQ(status_of(&from, &to).lost, 1);
    UNLINK();
}
