// Writes 50 grains in two halves and 100 batches of audio. Usage: DOMAIN VIDEO_JSON AUDIO_JSON
#include <mxl/flow.h>
#include <mxl/mxl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void must(mxlStatus status) {
    if (status != MXL_STATUS_OK) {
        fprintf(stderr, "status %d\n", (int)status);
        exit(1);
    }
}

int main(int argc, char **argv) {
    if (argc != 4) {
        return 2;
    }
    mxlInstance instance = mxlCreateInstance(argv[1], "");
    mxlFlowWriter video, audio;
    mxlFlowConfigInfo config;
    bool created;
    must(mxlCreateFlowWriter(instance, argv[2], "{\"maxCommitBatchSizeHint\": 4}", &video, &config, &created));
    must(mxlCreateFlowWriter(instance, argv[3], "", &audio, &config, &created));
    puts("ready");
    fflush(stdout);
    getchar();
    for (uint64_t step = 0; step < 100; step++) {
        mxlGrainInfo grain;
        uint8_t *payload;
        must(mxlFlowWriterOpenGrain(video, 1000 + step / 2, &grain, &payload));
        grain.validSlices = step % 2 ? 8 : 4;
        must(mxlFlowWriterCommitGrain(video, &grain));
        mxlMutableWrappedMultiBufferSlice samples;
        must(mxlFlowWriterOpenSamples(audio, 960000 + step * 480, 480, &samples));
        must(mxlFlowWriterCommitSamples(audio));
        usleep(10000);
    }
    must(mxlReleaseFlowWriter(instance, video));
    must(mxlReleaseFlowWriter(instance, audio));
    must(mxlDestroyInstance(instance));
}
