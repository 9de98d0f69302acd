/* Writes ten seconds of 1080p25 video, or FRAMES frames of it.
 *
 *     cc writer.c -o writer $(pkg-config --cflags --libs libmxl)
 *     ./writer /dev/shm/mxl [FRAMES]
 */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <mxl/grainline.h>
#include <mxl/time.h>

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
    if (argc < 2) {
        fprintf(stderr, "usage: %s DOMAIN [FRAMES]\n", argv[0]);
        return 2;
    }
    long frames = argc > 2 ? atol(argv[2]) : 250;

    mxlInstance instance = mxlCreateInstance(argv[1], NULL);
    require(instance != NULL);
    mxlFlowWriter writer;
    mxlFlowConfigInfo config;
    require(mxlCreateFlowWriter(instance, definition, NULL, &writer, &config, NULL) == MXL_STATUS_OK);
    puts("writing c0de0000-0000-4000-8000-000000000001");
    fflush(stdout);

    /* An index is a time, so a live writer starts at the clock and keeps to it. */
    mxlRational const* rate = &config.common.grainRate;
    for (uint64_t index = mxlGetCurrentIndex(rate); frames-- > 0; index++) {
        mxlGrainInfo grain;
        uint8_t* payload;
        require(mxlFlowWriterOpenGrain(writer, index, &grain, &payload) == MXL_STATUS_OK);
        memset(payload, index % 256, grain.grainSize);
        grain.validSlices = grain.totalSlices;
        require(mxlFlowWriterCommitGrain(writer, &grain) == MXL_STATUS_OK);
        mxlSleepUntil(mxlIndexToTimestamp(rate, index + 1));
    }

    /* This releases the writer too, which deletes the flow. */
    mxlDestroyInstance(instance);
    return 0;
}
