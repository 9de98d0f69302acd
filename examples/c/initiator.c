/* Sends a video or data flow to target.c, until the target leaves.
 *
 *     cc initiator.c -o initiator $(pkg-config --cflags --libs libmxl-fabrics)
 *     ./initiator /dev/shm/mxl FLOW_ID ADDRESS 'TARGET_INFO'
 *
 * ADDRESS is this host's.
 */

#include <stdio.h>
#include <stdlib.h>

#include <mxl/fabrics.h>
#include <mxl/grainline.h>

static void require(bool success)
{
    if (!success) {
        fprintf(stderr, "%s\n", mxlGetLastError());
        exit(1);
    }
}

/* Nothing moves between calls, so this runs until the target has everything. False if it has left. */
static bool finish(mxlFabricsInitiator initiator)
{
    mxlStatus status;
    do {
        status = mxlFabricsInitiatorMakeProgressBlocking(initiator, 1000);
    } while (status == MXL_ERR_NOT_READY);
    require(status == MXL_STATUS_OK || status == MXL_ERR_INTERRUPTED);
    return status == MXL_STATUS_OK;
}

int main(int argc, char** argv)
{
    if (argc != 5) {
        fprintf(stderr, "usage: %s DOMAIN FLOW_ID ADDRESS TARGET_INFO\n", argv[0]);
        return 2;
    }
    mxlInstance instance = mxlCreateInstance(argv[1], NULL);
    require(instance != NULL);
    mxlFabricsInitiatorConfig config = {
        .interface.provider = MXL_FABRICS_PROVIDER_TCP,
        .interface.caps.flags = MXL_FABRICS_IFACE_CAP_REMOTE_WRITE,
        .interface.address.node = argv[3],
    };
    require(mxlCreateFlowReader(instance, argv[2], NULL, &config.reader) == MXL_STATUS_OK);

    mxlFabricsInstance fabrics;
    mxlFabricsInitiator initiator;
    mxlFabricsTargetInfo info;
    require(mxlFabricsCreateInstance(instance, NULL, &fabrics) == MXL_STATUS_OK);
    require(mxlFabricsCreateInitiator(fabrics, &initiator) == MXL_STATUS_OK);
    require(mxlFabricsInitiatorSetup(initiator, &config, NULL) == MXL_STATUS_OK);
    require(mxlFabricsTargetInfoFromString(argv[4], &info) == MXL_STATUS_OK);
    require(mxlFabricsInitiatorAddTarget(initiator, info) == MXL_STATUS_OK);
    mxlFabricsFreeTargetInfo(info);

    uint64_t index = 0;
    while (finish(initiator)) {
        mxlGrainInfo grain;
        uint8_t* payload;
        mxlStatus status = mxlFlowReaderGetGrain(config.reader, index, 100000000, &grain, &payload);
        if (status == MXL_STATUS_OK) {
            uint16_t slices = grain.flags & MXL_GRAIN_FLAG_INVALID ? 0 : grain.totalSlices;
            require(mxlFabricsInitiatorTransferGrain(initiator, index++, 0, slices) == MXL_STATUS_OK);
        } else if (status == MXL_ERR_OUT_OF_RANGE_TOO_LATE) {
            /* At the start, and after falling behind: go on from the newest grain. */
            mxlFlowRuntimeInfo runtime;
            require(mxlFlowReaderGetRuntimeInfo(config.reader, &runtime) == MXL_STATUS_OK);
            index = runtime.headIndex;
        } else {
            require(status == MXL_ERR_OUT_OF_RANGE_TOO_EARLY);
        }
    }

    mxlFabricsDestroyInstance(fabrics);
    mxlDestroyInstance(instance);
    return 0;
}
