/* Follows a video or data flow until it ends, or for FRAMES frames.
 *
 *     cc reader.c -o reader $(pkg-config --cflags --libs libmxl)
 *     ./reader /dev/shm/mxl c0de0000-0000-4000-8000-000000000001 [FRAMES]
 */

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include <mxl/grainline.h>

#define TIMEOUT_NS 100000000

static void require(bool success)
{
    if (!success) {
        fprintf(stderr, "%s\n", mxlGetLastError());
        exit(1);
    }
}

static uint64_t head_of(mxlFlowReader reader)
{
    mxlFlowRuntimeInfo runtime;
    require(mxlFlowReaderGetRuntimeInfo(reader, &runtime) == MXL_STATUS_OK);
    return runtime.headIndex;
}

int main(int argc, char** argv)
{
    if (argc < 3) {
        fprintf(stderr, "usage: %s DOMAIN FLOW [FRAMES]\n", argv[0]);
        return 2;
    }
    long frames = argc > 3 ? atol(argv[3]) : LONG_MAX;

    mxlInstance instance = mxlCreateInstance(argv[1], NULL);
    require(instance != NULL);
    mxlFlowReader reader;
    require(mxlCreateFlowReader(instance, argv[2], NULL, &reader) == MXL_STATUS_OK);

    uint64_t index = head_of(reader);
    while (frames > 0) {
        mxlGrainInfo grain;
        mxlPayloadView payload;
        uint64_t stamp;
        mxlStatus status = mxlFlowReaderGetGrainStamped(reader, index, MXL_GRAIN_VALID_SLICES_ALL, TIMEOUT_NS, &grain,
            &payload, &stamp);
        if (status == MXL_ERR_FLOW_INVALID) {
            puts("the flow has ended");
            break;
        }
        if (status == MXL_ERR_OUT_OF_RANGE_TOO_LATE || status == MXL_ERR_OUT_OF_RANGE_TOO_EARLY) {
            /* If the writer has moved on without us, catch up. */
            uint64_t head = head_of(reader);
            index = head > index ? head : index;
            continue;
        }
        require(status == MXL_STATUS_OK);

        if (!(grain.flags & MXL_GRAIN_FLAG_INVALID) && payload.kind == MXL_PAYLOAD_KIND_HOST_PTR) {
            uint8_t last_byte = payload.u.hostPtr[grain.grainSize - 1];
            /* The writer waits for nobody, so trust what was read only if the grain is still there afterwards. */
            if (mxlFlowReaderCheckGrain(reader, index, stamp) == MXL_STATUS_OK) {
                printf("grain %" PRIu64 ": %" PRIu32 " bytes, ending in %d\n", index, grain.grainSize, last_byte);
                frames--;
            }
        }
        index++;
    }

    mxlDestroyInstance(instance);
    return 0;
}
