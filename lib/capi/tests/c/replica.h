/* The two ends of a fabrics link, and media whose every line and sample says where it belongs.
 * It uses only what stock MXL has, so that a program built on it runs on either library.
 */

#pragma once

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include <mxl/fabrics.h>

#ifndef CHECK
#define CHECK(holds) ((holds) ? (void)0 : (fprintf(stderr, "%s:%d: %s does not hold\n", __FILE__, __LINE__, #holds), _Exit(1)))
#define CHECK_EQ(actual, expected) CHECK((uint64_t)(actual) == (uint64_t)(expected))
#define OK(call) CHECK_EQ(call, MXL_STATUS_OK)
#endif

#define FLOW_ID "fab00000-0000-4000-8000-000000000001"
#define FLOW(members) \
    "{\"id\":\"" FLOW_ID "\",\"label\":\"test\",\"tags\":{\"urn:x-nmos:tag:grouphint/v1.0\":[\"a:b\"]}," members "}"
#define PICTURE(type, width, height)                                                                    \
    FLOW("\"format\":\"urn:x-nmos:format:video\",\"media_type\":\"video/" type "\",\"frame_width\":" #width \
         ",\"frame_height\":" #height ",\"grain_rate\":{\"numerator\":25}")
#define SOUND(channels)                                                                   \
    FLOW("\"format\":\"urn:x-nmos:format:audio\",\"bit_depth\":32,\"channel_count\":" #channels \
         ",\"sample_rate\":{\"numerator\":48000}")

/* Too large to travel inside a note, which DATA does. With 200 ms of history each has five slots. */
#define LINES 90
#define V210 PICTURE("v210", 192, 90)
#define V210A PICTURE("v210a", 192, 90)
#define DATA FLOW("\"format\":\"urn:x-nmos:format:data\",\"media_type\":\"video/smpte291\",\"grain_rate\":{\"numerator\":25}")
#define AUDIO SOUND(8)
#define BATCH 480

/* A domain with one flow, and a target or an initiator on it. */
struct end {
    char domain[600];
    mxlInstance instance;
    mxlFabricsInstance fabrics;
    mxlFlowWriter writer;
    mxlFlowReader reader;
    mxlFlowConfigInfo flow;
    mxlFabricsTarget target;
    mxlFabricsTargetInfo info;
    mxlFabricsInitiator initiator;
};

static inline double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

/* Repeats its body until `done` holds, and fails if that takes a minute. */
#define UNTIL(done) for (double deadline = seconds() + 60; !(done); CHECK(seconds() < deadline))

static inline struct end open_end(char const* parent, char const* name, char const* definition, int history_ms)
{
    struct end end = {0};
    char path[700];
    snprintf(end.domain, sizeof end.domain, "%s/%s", parent, name);
    mkdir(end.domain, 0755);
    snprintf(path, sizeof path, "%s/options.json", end.domain);
    FILE* options = fopen(path, "w");
    CHECK(options != NULL);
    fprintf(options, "{\"urn:x-mxl:option:history_duration/v1.0\": %d000000}", history_ms);
    fclose(options);

    end.instance = mxlCreateInstance(end.domain, NULL);
    CHECK(end.instance != NULL);
    OK(mxlFabricsCreateInstance(end.instance, NULL, &end.fabrics));
    OK(mxlCreateFlowWriter(end.instance, definition, NULL, &end.writer, &end.flow, NULL));
    OK(mxlCreateFlowReader(end.instance, FLOW_ID, NULL, &end.reader));
    OK(mxlFabricsCreateTarget(end.fabrics, &end.target));
    OK(mxlFabricsCreateInitiator(end.fabrics, &end.initiator));
    return end;
}

static inline void close_end(struct end* end)
{
    if (end->info) {
        OK(mxlFabricsFreeTargetInfo(end->info));
    }
    OK(mxlFabricsDestroyInstance(end->fabrics));
    OK(mxlDestroyInstance(end->instance));
}

/* Loopback, the RDMA device of the verbs guest, or the first efa adapter. */
static inline mxlFabricsInterfaceConfig local_interface(mxlFabricsProvider provider, char const* service)
{
    char const* node = provider == MXL_FABRICS_PROVIDER_VERBS ? getenv("VERBS_GUEST_ADDRESS") : "127.0.0.1";
    CHECK(node != NULL);
    node = provider == MXL_FABRICS_PROVIDER_EFA ? NULL : node;
    return (mxlFabricsInterfaceConfig){
        .provider = provider, .caps.flags = MXL_FABRICS_IFACE_CAP_REMOTE_WRITE, .address = {node, service}};
}

static inline mxlStatus set_up_target(struct end* end, mxlFabricsInterfaceConfig interface, char const* options)
{
    if (end->info) {
        OK(mxlFabricsFreeTargetInfo(end->info));
        end->info = NULL;
    }
    mxlFabricsTargetConfig config = {.interface = interface, .writer = end->writer};
    return mxlFabricsTargetSetup(end->target, &config, options, &end->info);
}

static inline mxlStatus set_up_initiator(struct end* end, mxlFabricsInterfaceConfig interface, char const* options)
{
    mxlFabricsInitiatorConfig config = {.interface = interface, .reader = end->reader};
    return mxlFabricsInitiatorSetup(end->initiator, &config, options);
}

/* The result lasts until the next call. */
static inline char* info_text(mxlFabricsTargetInfo info)
{
    static char text[1 << 14];
    size_t size = sizeof text;
    OK(mxlFabricsTargetInfoToString(info, text, &size));
    return text;
}

static inline bool is_audio(struct end const* end)
{
    return end->flow.common.format == MXL_DATA_FORMAT_AUDIO;
}

/* Writes, or else checks, lines [from, to) of every plane. */
static inline void stamp_lines(struct end* end, mxlGrainInfo const* grain, uint8_t* plane, int from, int to, bool write)
{
    static uint8_t expected[1 << 15];
    for (int p = 0; p < MXL_MAX_PLANES_PER_GRAIN; p++) {
        size_t size = end->flow.discrete.sliceSizes[p];
        for (int line = from; line < to && size > 0; line++) {
            uint64_t stamp[2] = {grain->index * 131 + line, line};
            uint8_t* bytes = write ? plane + line * size : expected;
            memset(bytes, (grain->index * 31 + line * 7 + p) % 251, size);
            memcpy(bytes, stamp, size < sizeof stamp ? size : sizeof stamp);
            CHECK(write || memcmp(plane + line * size, expected, size) == 0);
        }
        plane += size * grain->totalSlices;
    }
}

static inline void write_lines(struct end* end, uint64_t index, int from, int to)
{
    mxlGrainInfo grain;
    uint8_t* payload;
    OK(mxlFlowWriterOpenGrain(end->writer, index, &grain, &payload));
    stamp_lines(end, &grain, payload, from, to, true);
    grain.flags = 0;
    grain.validSlices = to;
    grain.reserved[100] = index;
    OK(mxlFlowWriterCommitGrain(end->writer, &grain));
}

static inline void write_invalid(struct end* end, uint64_t index)
{
    mxlGrainInfo grain;
    uint8_t* payload;
    OK(mxlFlowWriterOpenGrain(end->writer, index, &grain, &payload));
    grain.flags = MXL_GRAIN_FLAG_INVALID;
    grain.validSlices = 0;
    OK(mxlFlowWriterCommitGrain(end->writer, &grain));
}

/* Commits an arrival untouched, and checks all that a reader is then shown. */
static inline mxlGrainInfo commit_grain(struct end* end, uint64_t index)
{
    mxlGrainInfo grain;
    uint8_t* payload;
    OK(mxlFlowWriterOpenGrain(end->writer, index, &grain, &payload));
    OK(mxlFlowWriterCommitGrain(end->writer, &grain));
    OK(mxlFlowReaderGetGrainSliceNonBlocking(end->reader, index, MXL_GRAIN_VALID_SLICES_ANY, &grain, &payload));
    CHECK_EQ(grain.index, index);
    CHECK(grain.validSlices == 0 || grain.reserved[100] == (uint8_t)index);
    stamp_lines(end, &grain, payload, 0, grain.validSlices, false);
    return grain;
}

static inline float sample_value(size_t channel, uint64_t index)
{
    return (float)(index % 1000003) + channel / 8.0f;
}

/* Writes, or else checks, the `count` samples before `head`. */
static inline void stamp_samples(mxlWrappedMultiBufferSlice const* slices, uint64_t head, size_t count, bool write)
{
    for (size_t channel = 0; channel < slices->count; channel++) {
        uint64_t index = head - count;
        for (int part = 0; part < 2; part++) {
            float* samples = (float*)((char*)slices->base.fragments[part].pointer + channel * slices->stride);
            for (size_t i = 0; i < slices->base.fragments[part].size / sizeof(float); i++, index++) {
                if (write) {
                    samples[i] = sample_value(channel, index);
                }
                CHECK(samples[i] == sample_value(channel, index));
            }
        }
        CHECK_EQ(index, head);
    }
}

static inline void write_samples(struct end* end, uint64_t head, size_t count)
{
    union {
        mxlMutableWrappedMultiBufferSlice open;
        mxlWrappedMultiBufferSlice view;
    } slices;
    OK(mxlFlowWriterOpenSamples(end->writer, head, count, &slices.open));
    stamp_samples(&slices.view, head, count, true);
    OK(mxlFlowWriterCommitSamples(end->writer));
}

static inline mxlWrappedMultiBufferSlice commit_samples(struct end* end, uint64_t head, size_t count)
{
    mxlMutableWrappedMultiBufferSlice open;
    mxlWrappedMultiBufferSlice slices;
    OK(mxlFlowWriterOpenSamples(end->writer, head, count, &open));
    OK(mxlFlowWriterCommitSamples(end->writer));
    OK(mxlFlowReaderGetSamplesNonBlocking(end->reader, head, count, &slices));
    return slices;
}

static inline void commit_and_check_samples(struct end* end, uint64_t head, size_t count)
{
    mxlWrappedMultiBufferSlice slices = commit_samples(end, head, count);
    stamp_samples(&slices, head, count, false);
}
