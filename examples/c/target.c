/* Receives the flow of writer.c from initiator.c, into a domain of its own.
 *
 *     cc target.c -o target $(pkg-config --cflags --libs libmxl-fabrics)
 *     ./target /dev/shm/replica ADDRESS [GRAINS]
 *
 * ADDRESS is this host's. The first line printed is the initiator's last argument; it is a secret.
 */

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include <mxl/fabrics.h>
#include <mxl/grainline.h>

/* The replica needs the source's geometry. A real program would fetch this with mxlGetFlowDef over there. */
static char const definition[] =
    "{\"id\": \"c0de0000-0000-4000-8000-000000000001\", \"label\": \"C example\", \"description\": \"C example\","
    " \"tags\": {\"urn:x-nmos:tag:grouphint/v1.0\": [\"example:video\"]},"
    " \"format\": \"urn:x-nmos:format:video\", \"media_type\": \"video/v210\", \"colorspace\": \"BT709\","
    " \"frame_width\": 1920, \"frame_height\": 1080, \"interlace_mode\": \"progressive\","
    " \"grain_rate\": {\"numerator\": 25, \"denominator\": 1}}";

static void require(bool success)
{
    if (!success) {
        fprintf(stderr, "%s\n", mxlGetLastError());
        exit(1);
    }
}

int main(int argc, char** argv)
{
    if (argc < 3) {
        fprintf(stderr, "usage: %s DOMAIN ADDRESS [GRAINS]\n", argv[0]);
        return 2;
    }
    long grains = argc > 3 ? atol(argv[3]) : 100;
    setvbuf(stdout, NULL, _IOLBF, 0);

    mxlInstance instance = mxlCreateInstance(argv[1], NULL);
    require(instance != NULL);
    mxlFabricsTargetConfig config = {
        .interface.provider = MXL_FABRICS_PROVIDER_TCP,
        .interface.caps.flags = MXL_FABRICS_IFACE_CAP_REMOTE_WRITE,
        .interface.address.node = argv[2],
    };
    require(mxlCreateFlowWriter(instance, definition, NULL, &config.writer, NULL, NULL) == MXL_STATUS_OK);

    mxlFabricsInstance fabrics;
    mxlFabricsTarget target;
    mxlFabricsTargetInfo info;
    require(mxlFabricsCreateInstance(instance, NULL, &fabrics) == MXL_STATUS_OK);
    require(mxlFabricsCreateTarget(fabrics, &target) == MXL_STATUS_OK);
    require(mxlFabricsTargetSetup(target, &config, NULL, &info) == MXL_STATUS_OK);
    char text[16384];
    size_t size = sizeof text;
    require(mxlFabricsTargetInfoToString(info, text, &size) == MXL_STATUS_OK);
    mxlFabricsFreeTargetInfo(info);
    puts(text);

    while (grains > 0) {
        uint64_t index;
        mxlStatus status = mxlFabricsTargetReadGrain(target, 1000, &index);
        if (status == MXL_ERR_NOT_READY || status == MXL_ERR_INTERRUPTED) {
            continue;
        }
        require(status == MXL_STATUS_OK);

        /* The bytes are in the ring already. Committing them untouched wakes the readers. */
        mxlGrainInfo grain;
        uint8_t* payload;
        require(mxlFlowWriterOpenGrain(config.writer, index, &grain, &payload) == MXL_STATUS_OK);
        require(mxlFlowWriterCommitGrain(config.writer, &grain) == MXL_STATUS_OK);
        if (grain.validSlices == grain.totalSlices && !(grain.flags & MXL_GRAIN_FLAG_INVALID)) {
            printf("grain %" PRIu64 " ends in %d\n", index, payload[grain.grainSize - 1]);
            grains--;
        }
    }

    mxlFabricsDestroyInstance(fabrics);
    mxlDestroyInstance(instance);
    return 0;
}
