/* Flows for the C tests. Include check.h first. */

#pragma once

#include <mxl/time.h>

#include "system.h"

#define ID "c0ffee00-0000-4000-8000-00000000000a"
#define OTHER_ID "c0ffee00-0000-4000-8000-00000000000b"
#define THIRD_ID "c0ffee00-0000-4000-8000-00000000000c"
#define HISTORY "urn:x-mxl:option:history_duration/v1.0"
#define HINTS "urn:x-nmos:tag:grouphint/v1.0"

/* The members of a definition that depend on its format. With 200 ms of history, VIDEO has SLOTS slots of LINES
 * lines, and AUDIO has RING samples in each of two channels. */
#define VIDEO \
    "\"format\":\"urn:x-nmos:format:video\",\"media_type\":\"video/v210\",\"frame_width\":96,\"frame_height\":4," \
    "\"grain_rate\":{\"numerator\":25}"
#define AUDIO \
    "\"format\":\"urn:x-nmos:format:audio\",\"bit_depth\":32,\"channel_count\":2,\"sample_rate\":{\"numerator\":48000}"
#define DATA "\"format\":\"urn:x-nmos:format:data\",\"media_type\":\"video/smpte291\",\"grain_rate\":{\"numerator\":25}"
enum { SLOTS = 5, LINES = 4, GRAIN_SIZE = 1024, RING = 19456 };

#define TOO_LATE MXL_ERR_OUT_OF_RANGE_TOO_LATE
#define TOO_EARLY MXL_ERR_OUT_OF_RANGE_TOO_EARLY

/* Since the last of a repeated key wins, `members` can override anything. */
static inline char const* definition(char const* id, char const* members)
{
    return text("{\"id\":\"%s\",\"label\":\"test\",\"tags\":{\"" HINTS "\":[\"group:role\"]},%s}", id, members);
}

/* A path inside the directory of the flow ID. */
static inline char const* in_flow(char const* domain, char const* name)
{
    return text("%s/" ID ".mxl-flow/%s", domain, name);
}

static inline mxlInstance open_domain(char const* domain)
{
    mxlInstance instance = mxlCreateInstance(domain, NULL);
    CHECK(instance != NULL);
    return instance;
}

static inline mxlFlowWriter create_writer(mxlInstance instance, char const* id, char const* members)
{
    mxlFlowWriter writer;
    OK(mxlCreateFlowWriter(instance, definition(id, members), NULL, &writer, NULL, NULL));
    return writer;
}

static inline mxlStatus try_writer(mxlInstance instance, char const* members, char const* options)
{
    mxlFlowWriter writer;
    return mxlCreateFlowWriter(instance, definition(ID, members), options, &writer, NULL, NULL);
}

static inline mxlFlowReader create_reader(mxlInstance instance, char const* id)
{
    mxlFlowReader reader;
    OK(mxlCreateFlowReader(instance, id, NULL, &reader));
    return reader;
}

static inline mxlStatus try_reader(mxlInstance instance)
{
    mxlFlowReader reader;
    return mxlCreateFlowReader(instance, ID, NULL, &reader);
}

/* The flow ID with a writer and a reader, in one instance. */
struct flow {
    mxlInstance instance;
    mxlFlowWriter writer;
    mxlFlowReader reader;
};

static inline struct flow open_flow(char const* domain, char const* members)
{
    struct flow flow = {.instance = open_domain(domain)};
    flow.writer = create_writer(flow.instance, ID, members);
    flow.reader = create_reader(flow.instance, ID);
    return flow;
}

static inline void close_flow(struct flow flow)
{
    OK(mxlDestroyInstance(flow.instance));
}

/* Leaves the flow ID behind as a killed writer would. */
static inline void leave_orphan(char const* domain, char const* members)
{
    struct flow flow = open_flow(domain, members);
    int other_writer = open(in_flow(domain, "data"), O_RDONLY);
    CHECK_EQ(flock(other_writer, LOCK_SH), 0);
    close_flow(flow);
    close(other_writer);
}

static inline bool is_active(mxlInstance instance)
{
    bool active;
    OK(mxlIsFlowActive(instance, ID, &active));
    return active;
}

static inline mxlFlowRuntimeInfo runtime_of(mxlFlowReader reader)
{
    mxlFlowRuntimeInfo runtime;
    OK(mxlFlowReaderGetRuntimeInfo(reader, &runtime));
    return runtime;
}

/* Commits the first `slices` slices of a grain whose every byte is the low byte of its index. */
static inline void commit_slices(mxlFlowWriter writer, uint64_t index, uint16_t slices)
{
    mxlGrainInfo grain;
    uint8_t* payload;
    OK(mxlFlowWriterOpenGrain(writer, index, &grain, &payload));
    memset(payload, (uint8_t)index, grain.grainSize);
    grain.validSlices = slices < grain.totalSlices ? slices : grain.totalSlices;
    OK(mxlFlowWriterCommitGrain(writer, &grain));
}

static inline void commit_grains(mxlFlowWriter writer, uint64_t first, uint64_t last)
{
    for (uint64_t index = first; index <= last; index++) {
        commit_slices(writer, index, MXL_GRAIN_VALID_SLICES_ALL);
    }
}

/* Reads without waiting. A grain that is not flagged must be the one that commit_slices wrote. */
static inline mxlStatus read_grain(mxlFlowReader reader, uint64_t index)
{
    mxlGrainInfo grain;
    uint8_t* payload;
    mxlStatus status = mxlFlowReaderGetGrainNonBlocking(reader, index, &grain, &payload);
    if (status == MXL_STATUS_OK && !(grain.flags & MXL_GRAIN_FLAG_INVALID)) {
        CHECK_EQ(grain.index, index);
        CHECK(payload[0] == (uint8_t)index && payload[grain.grainSize - 1] == (uint8_t)index);
    }
    return status;
}

/* Sample `position` of a channel in a run. */
#define SAMPLE(run, channel, position)                                                              \
    (*((position) < (run).base.fragments[0].size / 4                                                \
            ? (float*)((char*)(run).base.fragments[0].pointer + (channel) * (run).stride) + (position) \
            : (float*)((char*)(run).base.fragments[1].pointer + (channel) * (run).stride) + (position) \
                - (run).base.fragments[0].size / 4))

/* Never zero, so that it differs from silence. */
static inline float sample_value(size_t channel, uint64_t index)
{
    return (float)(index % 100000 * 8 + channel + 1);
}

static inline void commit_samples(mxlFlowWriter writer, uint64_t end, size_t count)
{
    mxlMutableWrappedMultiBufferSlice run;
    OK(mxlFlowWriterOpenSamples(writer, end, count, &run));
    for (size_t channel = 0; channel < run.count; channel++) {
        for (size_t i = 0; i < count; i++) {
            SAMPLE(run, channel, i) = sample_value(channel, end - count + i);
        }
    }
    OK(mxlFlowWriterCommitSamples(writer));
}

static inline void expect_samples(mxlFlowReader reader, uint64_t end, size_t count, bool silent)
{
    mxlWrappedMultiBufferSlice run;
    OK(mxlFlowReaderGetSamplesNonBlocking(reader, end, count, &run));
    for (size_t channel = 0; channel < run.count; channel++) {
        for (size_t i = 0; i < count; i++) {
            CHECK(SAMPLE(run, channel, i) == (silent ? 0 : sample_value(channel, end - count + i)));
        }
    }
}
