/* One MXL call or check for each line of input, so that a test can drive two libraries in step.
 *
 * Usage: peer DOMAIN. A line is `NUMBER COMMAND ARGUMENTS`, and its answer is `NUMBER: STATUS DETAILS`. Payloads
 * follow the patterns of the golden domains. It uses only functions that the reference has.
 */

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <mxl/flow.h>

static mxlInstance instance;
static mxlFlowWriter writer;
static mxlFlowReader reader;
static mxlFlowConfigInfo config;
static char details[8192];

#define DETAILS(...) snprintf(details, sizeof details, __VA_ARGS__)

/* Fills the valid slices of each plane with the pattern, or counts the bytes that differ from it. */
static size_t visit_slices(mxlGrainInfo const* grain, uint8_t* payload, uint64_t seed, bool fill)
{
    size_t plane = 0, wrong = 0;
    for (int p = 0; p < MXL_MAX_PLANES_PER_GRAIN; p++) {
        size_t slice = config.discrete.sliceSizes[p];
        for (size_t at = plane; at < plane + slice * grain->validSlices; at++) {
            uint8_t expected = (at + 16 * seed + 1) % 251;
            if (fill) {
                payload[at] = expected;
            }
            wrong += payload[at] != expected;
        }
        plane += slice * grain->totalSlices;
    }
    return wrong;
}

/* The same for a run of samples, whose first is sample `seed` of the pattern. */
static size_t visit_samples(mxlWrappedMultiBufferSlice const* run, int64_t seed, bool fill)
{
    size_t wrong = 0;
    for (size_t channel = 0; channel < run->count; channel++) {
        int64_t number = seed;
        for (int f = 0; f < 2; f++) {
            float* samples = (float*)((char*)run->base.fragments[f].pointer + channel * run->stride);
            for (size_t i = 0; i < run->base.fragments[f].size / sizeof(float); i++, number++) {
                float expected = number < 0 ? 0 : (number + 1) / 2048.0f * (channel == 0 ? 1.0f : -(float)channel);
                if (fill) {
                    samples[i] = expected;
                }
                wrong += samples[i] != expected;
            }
        }
    }
    return wrong;
}

static mxlStatus put_grain(uint64_t index, uint16_t slices, uint64_t seed, uint32_t flags)
{
    mxlGrainInfo grain;
    uint8_t* payload;
    mxlStatus status = mxlFlowWriterOpenGrain(writer, index, &grain, &payload);
    if (status != MXL_STATUS_OK) {
        return status;
    }
    grain.flags = flags;
    grain.validSlices = slices < grain.totalSlices ? slices : grain.totalSlices;
    visit_slices(&grain, payload, seed, true);
    return mxlFlowWriterCommitGrain(writer, &grain);
}

static mxlStatus get_grain(uint64_t index, uint16_t slices, uint64_t seed, uint64_t timeout)
{
    mxlGrainInfo grain;
    uint8_t* payload;
    mxlStatus status = slices == MXL_GRAIN_VALID_SLICES_ALL
        ? timeout ? mxlFlowReaderGetGrain(reader, index, timeout, &grain, &payload)
                  : mxlFlowReaderGetGrainNonBlocking(reader, index, &grain, &payload)
        : timeout ? mxlFlowReaderGetGrainSlice(reader, index, slices, timeout, &grain, &payload)
                  : mxlFlowReaderGetGrainSliceNonBlocking(reader, index, slices, &grain, &payload);
    if (status == MXL_STATUS_OK) {
        DETAILS(" index=%" PRIu64 " flags=%u valid=%u/%u%s", grain.index, grain.flags, grain.validSlices,
            grain.totalSlices, visit_slices(&grain, payload, seed, false) ? " WRONG" : "");
    }
    return status;
}

static mxlStatus put_samples(uint64_t end, size_t count, int64_t seed)
{
    union {
        mxlMutableWrappedMultiBufferSlice to_write;
        mxlWrappedMultiBufferSlice to_visit;
    } run;
    mxlStatus status = mxlFlowWriterOpenSamples(writer, end, count, &run.to_write);
    if (status != MXL_STATUS_OK) {
        return status;
    }
    visit_samples(&run.to_visit, seed, true);
    return mxlFlowWriterCommitSamples(writer);
}

static mxlStatus get_samples(uint64_t end, size_t count, int64_t seed, uint64_t timeout)
{
    mxlWrappedMultiBufferSlice run = {0};
    mxlStatus status = timeout ? mxlFlowReaderGetSamples(reader, end, count, timeout, &run)
                               : mxlFlowReaderGetSamplesNonBlocking(reader, end, count, &run);
    DETAILS(" fragBytes=%zu+%zu stride=%zu count=%zu%s", run.base.fragments[0].size, run.base.fragments[1].size,
        run.stride, run.count, visit_samples(&run, seed, false) ? " WRONG" : "");
    return status;
}

static mxlStatus obey(char const* command, char* rest)
{
    uint64_t a = 0, b = 0, c = 0, d = 0;
    sscanf(rest, "%" SCNu64 " %" SCNu64 " %" SCNd64 " %" SCNu64, &a, &b, (int64_t*)&c, &d);
    mxlStatus status = MXL_STATUS_OK;
    bool flag = false;
    if (!strcmp(command, "create")) {
        /* The options, with no space in them, come before the definition. */
        char* definition = strchr(rest, ' ');
        *definition++ = 0;
        status = mxlCreateFlowWriter(instance, definition, rest, &writer, &config, &flag);
        DETAILS(" created=%d", flag);
    } else if (!strcmp(command, "release")) {
        status = mxlReleaseFlowWriter(instance, writer);
    } else if (!strcmp(command, "open")) {
        status = mxlCreateFlowReader(instance, rest, NULL, &reader);
        status = status ? status : mxlFlowReaderGetConfigInfo(reader, &config);
    } else if (!strcmp(command, "config")) {
        for (size_t i = 0; i < sizeof config; i++) {
            sprintf(details + 3 * i, " %02x", ((uint8_t*)&config)[i]);
        }
    } else if (!strcmp(command, "runtime")) {
        mxlFlowRuntimeInfo runtime = {0};
        status = mxlFlowReaderGetRuntimeInfo(reader, &runtime);
        DETAILS(" head=%" PRIu64 " read=%" PRIu64, runtime.headIndex, runtime.lastReadTime);
    } else if (!strcmp(command, "longest-read")) {
        size_t length = 0;
        status = mxlFlowReaderGetMaxReadLengthSamples(reader, &length);
        DETAILS(" %zu", length);
    } else if (!strcmp(command, "definition")) {
        details[0] = ' ';
        status = mxlGetFlowDef(instance, rest, details + 1, &(size_t){sizeof details - 1});
    } else if (!strcmp(command, "active")) {
        status = mxlIsFlowActive(instance, rest, &flag);
        DETAILS(" active=%d", flag);
    } else if (!strcmp(command, "collect")) {
        status = mxlGarbageCollectFlows(instance);
    } else if (!strcmp(command, "put-grain")) {
        status = put_grain(a, b, c, d);
    } else if (!strcmp(command, "get-grain")) {
        status = get_grain(a, b, c, d);
    } else if (!strcmp(command, "put-samples")) {
        status = put_samples(a, b, c);
    } else if (!strcmp(command, "get-samples")) {
        status = get_samples(a, b, c, d);
    } else {
        abort();
    }
    return status;
}

int main(int argc, char** argv)
{
    if (argc != 2 || !(instance = mxlCreateInstance(argv[1], NULL))) {
        return 1;
    }
    for (char line[8192]; fgets(line, sizeof line, stdin);) {
        char *number = strtok(line, " "), *command = strtok(NULL, " \n"), *rest = strtok(NULL, "\n");
        details[0] = 0;
        mxlStatus status = obey(command, rest ? rest : "");
        printf("%s: %d%s\n", number, status, details);
        fflush(stdout);
    }
    return mxlDestroyInstance(instance);
}
