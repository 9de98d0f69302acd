/* The Ex functions, and flows whose payloads are not in host memory. */

#include "check.h"
#include "flows.h"

#define PLACEHOLDER "{\"payload\":{\"location\":\"device\",\"deviceIndex\":3,\"backend\":\"placeholder\"}}"

static mxlGrainInfo grain;
static mxlPayloadView view;
static uint8_t* payload;

static void expect_host_view(mxlStatus status)
{
    OK(status);
    CHECK(view.kind == MXL_PAYLOAD_KIND_HOST_PTR && view.grainSize == GRAIN_SIZE && view.deviceIndex == -1);
    CHECK(view.reserved == 0 && view.u.hostPtr == payload && grain.index == 42);
    memset(&view, 0xff, sizeof view);
}

OUR_TEST(on_a_host_flow_they_follow_the_plain_functions)
{
    struct flow flow = open_flow(domain, VIDEO);
    OK(mxlFlowWriterOpenGrain(flow.writer, 42, &grain, &payload));
    expect_host_view(mxlFlowWriterOpenGrainEx(flow.writer, 42, &grain, &view));
    grain.validSlices = 2;
    OK(mxlFlowWriterCommitGrain(flow.writer, &grain));
    OK(mxlFlowReaderGetGrainSlice(flow.reader, 42, 2, 0, &grain, &payload));
    expect_host_view(mxlFlowReaderGetGrainSliceEx(flow.reader, 42, 2, MS, &grain, &view));
    expect_host_view(mxlFlowReaderGetGrainSliceNonBlockingEx(flow.reader, 42, 2, &grain, &view));
    FAILS(TOO_EARLY, mxlFlowReaderGetGrainEx(flow.reader, 42, MS, &grain, &view));
    FAILS(TOO_EARLY, mxlFlowReaderGetGrainNonBlockingEx(flow.reader, 42, &grain, &view));
    commit_grains(flow.writer, 42, 42);
    expect_host_view(mxlFlowReaderGetGrainEx(flow.reader, 42, MS, &grain, &view));
    expect_host_view(mxlFlowReaderGetGrainNonBlockingEx(flow.reader, 42, &grain, &view));
    FAILS(TOO_LATE, mxlFlowReaderGetGrainEx(flow.reader, 1, MS, &grain, &view));

    FAILS(MXL_ERR_INVALID_ARG, mxlFlowReaderGetGrainEx(NULL, 42, 0, &grain, NULL));
    FAILS(MXL_ERR_INVALID_ARG, mxlFlowWriterOpenGrainEx(NULL, 42, NULL, &view));
    FAILS(MXL_ERR_INVALID_FLOW_READER, mxlFlowReaderGetGrainEx(NULL, 42, 0, &grain, &view));
    FAILS(MXL_ERR_INVALID_FLOW_WRITER, mxlFlowWriterOpenGrainEx(NULL, 42, &grain, &view));
    CHECK(!exists(in_flow(domain, "payload.json")));
    close_flow(flow);
}

static void expect_location(char const* domain, char const* members, char const* options, int device)
{
    mxlInstance instance = open_domain(domain);
    mxlFlowWriter writer;
    mxlFlowConfigInfo config;
    OK(mxlCreateFlowWriter(instance, definition(ID, members), options, &writer, &config, NULL));
    CHECK_EQ(config.common.payloadLocation, device >= 0);
    CHECK_EQ(config.common.deviceIndex, device);
    OK(mxlDestroyInstance(instance));
}

OUR_TEST(options_have_a_nested_and_a_flat_form)
{
    char const *hosts[] = {"\"host\"", "\"HOST\"", "\"host_memory\"", "0"};
    char const *devices[] = {"\"device\"", "\"DEVICE\"", "\"device_memory\"", "1"};
    for (size_t i = 0; i < LENGTH(hosts); i++) {
        expect_location(domain, VIDEO, text("{\"payload\":{\"location\":%s,\"backend\":\"host\"}}", hosts[i]), -1);
        expect_location(domain, VIDEO, text("{\"payloadLocation\":%s,\"payloadBackend\":\"placeholder\"}", devices[i]), 0);
    }
    expect_location(domain, VIDEO, PLACEHOLDER, 3);
    expect_location(domain, VIDEO, "{\"payload\":{},\"payloadLocation\":\"device\"}", -1);
    expect_location(domain, VIDEO, "{\"payload\":{\"backend\":\"placeholder\"}}", 0);

    mxlInstance instance = open_domain(domain);
    char const* refused[] = {"{\"location\":\"disk\"}", "{\"location\":2}", "{\"deviceIndex\":0}",
        "{\"location\":1,\"deviceIndex\":-1}", "{\"location\":0,\"backend\":\"placeholder\"}", "{\"location\":1,\"backend\":\"host\"}",
        "{\"location\":1,\"backend\":\"absent\"}", "{\"location\":1,\"backend\":\"../path\"}",
        "{\"location\":1,\"backend\":\"cuda-linear\",\"deviceIndex\":9999}"};
    for (size_t i = 0; i < LENGTH(refused); i++) {
        check_that(try_writer(instance, VIDEO, text("{\"payload\":%s}", refused[i])) == MXL_ERR_UNKNOWN, refused[i],
            __FILE__, __LINE__);
    }
    CHECK_EQ(entries_in(domain), 0);
    OK(mxlDestroyInstance(instance));
}

OUR_TEST(audio_records_the_device_but_stays_in_host_memory)
{
    expect_location(domain, AUDIO, PLACEHOLDER, 3);
    mxlInstance instance = open_domain(domain);
    mxlFlowWriter writer;
    OK(mxlCreateFlowWriter(instance, definition(ID, AUDIO), PLACEHOLDER, &writer, NULL, NULL));
    commit_samples(writer, 96000, 480);
    expect_samples(create_reader(instance, ID), 96000, 480, false);
    OK(mxlDestroyInstance(instance));
}

OUR_TEST(a_placeholder_flow_opens_but_has_no_grains)
{
    mxlInstance instance = open_domain(domain);
    mxlFlowWriter writer;
    OK(mxlCreateFlowWriter(instance, definition(ID, VIDEO), PLACEHOLDER, &writer, NULL, NULL));
    mxlFlowReader reader = create_reader(instance, ID);
    CHECK_EQ(system(text("grep -q '\"backend\": \"placeholder\"' '%s'", in_flow(domain, "payload.json"))), 0);

    FAILS(MXL_ERR_UNSUPPORTED_OPERATION, mxlFlowWriterOpenGrain(writer, 42, &grain, &payload));
    memset(&view, 0xff, sizeof view);
    FAILS(MXL_ERR_UNSUPPORTED_OPERATION, mxlFlowWriterOpenGrainEx(writer, 42, &grain, &view));
    CHECK(view.kind == MXL_PAYLOAD_KIND_DEVICE_PTR && view.u.devicePtr == 0 && view.deviceIndex == 3);
    grain.index = 42;
    FAILS(MXL_ERR_INVALID_ARG, mxlFlowWriterCommitGrain(writer, &grain));
    FAILS(TOO_EARLY, mxlFlowReaderGetGrainNonBlocking(reader, 42, &grain, &payload));
    FAILS(MXL_ERR_UNSUPPORTED_OPERATION, mxlFlowReaderGetGrainSliceNonBlocking(reader, 0, 0, &grain, &payload));
    FAILS(MXL_ERR_UNSUPPORTED_OPERATION, mxlFlowReaderGetGrainSliceNonBlockingEx(reader, 0, 0, &grain, &view));

    write_file(in_flow(domain, "payload.json"), "{\"backend\":\"../absent\",\"deviceIndex\":0,\"location\":\"device\"}");
    mxlInstance other = open_domain(domain);
    FAILS(MXL_ERR_UNKNOWN, try_reader(other));
    OK(mxlDestroyInstance(other));
    OK(mxlDestroyInstance(instance));
}
