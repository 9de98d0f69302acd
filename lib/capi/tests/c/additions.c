/* The functions of grainline.h, and our flow options. */

#include "check.h"
#include "flows.h"

static mxlGrainInfo grain;
static mxlPayloadView view;

static void* fail_elsewhere(void* unused)
{
    CHECK_EQ(strcmp(mxlGetLastError(), ""), 0);
    FAILS(MXL_ERR_INVALID_ARG, mxlGetVersion(NULL));
    LAST_ERROR_HAS("mxlGetVersion");
    return unused;
}

OUR_TEST(the_last_error_belongs_to_its_thread_and_outlasts_other_calls)
{
    struct flow flow = open_flow(domain, VIDEO);
    FAILS(TOO_EARLY, read_grain(flow.reader, 4242));
    join(start_thread(fail_elsewhere, NULL));
    commit_grains(flow.writer, 42, 42);
    char const* message = mxlGetLastError();
    FAILS(TOO_LATE, read_grain(flow.reader, 1));
    close_flow(flow);
    CHECK(strstr(message, "mxlFlowReaderGetGrainNonBlocking") && strstr(message, ID) && strstr(message, "4242"));
}

OUR_TEST(flows_are_listed_in_order)
{
    mxlInstance instance = open_domain(domain);
    mxlFlowId ids[3];
    size_t count = 3;
    OK(mxlListFlows(instance, ids, &count));
    CHECK_EQ(count, 0);
    create_writer(instance, OTHER_ID, AUDIO);
    leave_orphan(domain, VIDEO);
    write_file(text("%s/note.mxl-flow", domain), "");
    OK(mxlListFlows(instance, NULL, &count));
    CHECK_EQ(count, 2);
    count = 1;
    FAILS(MXL_ERR_STRLEN, mxlListFlows(instance, ids, &count));
    CHECK_EQ(count, 2);
    OK(mxlListFlows(instance, ids, &count));
    CHECK(count == 2 && strcmp(ids[0].text, ID) == 0 && strcmp(ids[1].text, OTHER_ID) == 0);
    FAILS(MXL_ERR_INVALID_ARG, mxlListFlows(instance, ids, NULL));
    FAILS(MXL_ERR_INVALID_ARG, mxlListFlows(NULL, ids, &count));
    OK(mxlDestroyInstance(instance));
}

static mxlFlowState state_of(mxlInstance instance)
{
    mxlFlowState state;
    OK(mxlGetFlowState(instance, ID, &state));
    return state;
}

OUR_TEST(live_stalled_writerless_and_gone_are_told_apart)
{
    mxlInstance instance = open_domain(domain);
    mxlFlowState state;
    FAILS(MXL_ERR_FLOW_NOT_FOUND, mxlGetFlowState(instance, ID, &state));
    leave_orphan(domain, VIDEO);
    CHECK_EQ(state_of(instance), MXL_FLOW_STATE_WRITERLESS);
    mxlFlowWriter writer = create_writer(instance, ID, VIDEO);
    EVENTUALLY((commit_grains(writer, 42, 42), state_of(instance) == MXL_FLOW_STATE_LIVE));
    poke(in_flow(domain, "data"), 208, 8, mxlGetTime() - 3600 * SECOND);
    CHECK_EQ(state_of(instance), MXL_FLOW_STATE_STALLED);
    OK(mxlDestroyInstance(instance));
}

static uint64_t stamp_of(mxlFlowReader reader, uint64_t index)
{
    uint64_t stamp;
    OK(mxlFlowReaderGetGrainStamped(reader, index, 1, 0, &grain, &view, &stamp));
    CHECK_EQ(view.u.hostPtr[0], index);
    return stamp;
}

OUR_TEST(a_holder_can_tell_that_its_grain_was_overwritten)
{
    struct flow flow = open_flow(domain, VIDEO);
    commit_grains(flow.writer, 42, 46);
    uint64_t oldest = stamp_of(flow.reader, 42), rewritten = stamp_of(flow.reader, 45), kept = stamp_of(flow.reader, 44);
    OK(mxlFlowReaderCheckGrain(flow.reader, 42, oldest));
    OK(mxlFlowWriterOpenGrainEx(flow.writer, 42 + SLOTS, &grain, &view));
    FAILS(TOO_LATE, mxlFlowReaderCheckGrain(flow.reader, 42, oldest));
    LAST_ERROR_HAS("overwritten");
    commit_grains(flow.writer, 45, 45);
    FAILS(TOO_LATE, mxlFlowReaderCheckGrain(flow.reader, 45, rewritten));
    OK(mxlFlowReaderCheckGrain(flow.reader, 44, kept));

    /* More slices of the grain that is open are no rewrite. */
    commit_slices(flow.writer, 48, 1);
    uint64_t growing = stamp_of(flow.reader, 48);
    commit_slices(flow.writer, 48, LINES);
    OK(mxlFlowReaderCheckGrain(flow.reader, 48, growing));

    /* The reference's writer changes only the index. */
    poke(in_flow(domain, "grains/data.3"), 8, 8, 48 + SLOTS);
    FAILS(TOO_LATE, mxlFlowReaderCheckGrain(flow.reader, 48, growing));

    FAILS(MXL_ERR_INVALID_ARG, mxlFlowReaderGetGrainStamped(flow.reader, 48, 1, 0, &grain, &view, NULL));
    FAILS(MXL_ERR_INVALID_FLOW_READER, mxlFlowReaderCheckGrain(NULL, 48, 0));
    FAILS(MXL_ERR_INVALID_FLOW_READER, mxlFlowReaderCheckSamples(flow.reader, 48, 1, 0));
    close_flow(flow);
}

OUR_TEST(a_holder_can_tell_that_its_samples_were_overwritten)
{
    struct flow flow = open_flow(domain, AUDIO);
    mxlWrappedMultiBufferSlice run;
    uint64_t stamp;
    commit_samples(flow.writer, 96000, 480);
    OK(mxlFlowReaderGetSamplesStamped(flow.reader, 96000, 480, 0, &run, &stamp));
    commit_samples(flow.writer, 96000, 10);
    FAILS(TOO_LATE, mxlFlowReaderCheckSamples(flow.reader, 96000, 480, stamp));
    OK(mxlFlowReaderGetSamplesStamped(flow.reader, 96000, 480, 0, &run, &stamp));
    OK(mxlFlowReaderCheckSamples(flow.reader, 96000, 480, stamp));
    commit_samples(flow.writer, 96480, 480);
    OK(mxlFlowReaderCheckSamples(flow.reader, 96000, 480, stamp));
    commit_samples(flow.writer, 96000 + RING, 480);
    FAILS(TOO_LATE, mxlFlowReaderCheckSamples(flow.reader, 96000, 480, stamp));
    close_flow(flow);
}

static void* read_ten(void* reader)
{
    mxlGrainInfo grain;
    uint8_t* payload;
    for (uint64_t index = 100; index < 110; index++) {
        OK(mxlFlowReaderGetGrain(reader, index, PATIENCE, &grain, &payload));
        CHECK_EQ(payload[0], index);
    }
    return NULL;
}

OUR_TEST(every_wait_policy_delivers_and_expires)
{
    write_file(text("%s/options.json", domain), "{\"" HISTORY "\":1000000000}");
    mxlWaitPolicy const policies[] = {MXL_WAIT_POLICY_SLEEP, MXL_WAIT_POLICY_POLL, MXL_WAIT_POLICY_PACED};
    for (size_t i = 0; i < LENGTH(policies); i++) {
        struct flow flow = open_flow(domain, VIDEO);
        OK(mxlFlowReaderSetWaitPolicy(flow.reader, policies[i]));
        FAILS(MXL_ERR_INVALID_ARG, mxlFlowReaderSetWaitPolicy(flow.reader, 99));
        pthread_t reader = start_thread(read_ten, flow.reader);
        for (uint64_t index = 100; index < 110; index++) {
            usleep(1000);
            commit_grains(flow.writer, index, index);
        }
        join(reader);
        FAILS(TOO_EARLY, mxlFlowReaderGetGrainEx(flow.reader, 110, MS, &grain, &view));
        close_flow(flow);
    }
    FAILS(MXL_ERR_INVALID_FLOW_READER, mxlFlowReaderSetWaitPolicy(NULL, MXL_WAIT_POLICY_POLL));
}

OUR_TEST(writer_options_set_the_depth_keep_the_flow_and_exclude_others)
{
    mxlInstance instance = open_domain(domain), other = open_domain(domain);
    char const* options = "{\"grainline\":{\"slots\":7,\"keepOnRelease\":true,\"exclusive\":true}}";
    mxlFlowWriter writer, again;
    mxlFlowConfigInfo config;
    OK(mxlCreateFlowWriter(instance, definition(ID, VIDEO), options, &writer, &config, NULL));
    CHECK_EQ(config.discrete.grainCount, 7);
    OK(mxlCreateFlowWriter(instance, definition(ID, VIDEO), options, &again, NULL, NULL));
    CHECK(again == writer);
    FAILS(MXL_ERR_CONFLICT, try_writer(other, VIDEO, NULL));
    OK(mxlDestroyInstance(instance));
    CHECK(!is_active(other));
    OK(mxlDestroyInstance(other));
}
