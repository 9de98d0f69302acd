// One kernel renders each frame of a 1080p25 flow, and readers get its bands while it runs.
//
//     nvcc bands.cu -o bands $(pkg-config --cflags --libs libmxl)
//     ./bands /dev/shm/mxl [FRAMES]

#include <cstdio>
#include <cstdlib>

#include <mxl/grainline.h>
#include <mxl/time.h>

static char const definition[] = R"({"id": "c0de0000-0000-4000-8000-000000000002", "label": "Kernel example",
    "tags": {"urn:x-nmos:tag:grouphint/v1.0": ["example:video"]}, "format": "urn:x-nmos:format:video",
    "media_type": "video/v210", "frame_width": 1920, "frame_height": 1080, "grain_rate": {"numerator": 25}})";

constexpr unsigned BANDS = 30, PARTS = 4, GROUPS_IN_A_LINE = 1920 / 6;

// A grey ramp that moves down the picture. Each block draws one part of one band.
__global__ void render(mxlKernelWriter writer, unsigned frame)
{
    unsigned const band = blockIdx.y, part = blockIdx.x;
    for (unsigned line = mxlBandStart(writer, band) + part; line < mxlBandStart(writer, band + 1); line += PARTS) {
        unsigned const y = 64 + (line + 876 - frame % 876) % 876;
        unsigned const even = 512 | y << 10 | 512 << 20, odd = y | 512 << 10 | y << 20;
        ((uint4*)writer.payload)[line * GROUPS_IN_A_LINE + threadIdx.x] = make_uint4(even, odd, even, odd);
    }
    mxlMarkPart(writer, band, part);
}

static void require(mxlStatus status)
{
    if (status != MXL_STATUS_OK) {
        std::fprintf(stderr, "%s\n", mxlGetLastError());
        std::exit(1);
    }
}

int main(int argc, char** argv)
{
    if (argc < 2) {
        std::fprintf(stderr, "usage: %s DOMAIN [FRAMES]\n", argv[0]);
        return 2;
    }
    mxlInstance instance = mxlCreateInstance(argv[1], nullptr);
    require(instance ? MXL_STATUS_OK : MXL_ERR_UNKNOWN);
    mxlFlowWriter writer;
    mxlFlowConfigInfo config;
    require(mxlCreateFlowWriter(instance, definition, R"({"payload": {"backend": "cuda"}})", &writer, &config, nullptr));
    mxlStream const stream = {};

    uint64_t index = mxlGetCurrentIndex(&config.common.grainRate);
    for (long frames = argc > 2 ? std::atol(argv[2]) : 250; frames > 0; frames--, index++) {
        mxlGrainInfo grain;
        mxlPayloadView payload;
        mxlKernelWriter handle;
        require(mxlFlowWriterOpenGrainEx(writer, index, &grain, &payload));
        require(mxlFlowWriterGetKernelWriter(writer, BANDS, PARTS, &stream, &handle));
        render<<<dim3(PARTS, BANDS), GROUPS_IN_A_LINE>>>(handle, index);
        grain.validSlices = grain.totalSlices;
        require(mxlFlowWriterCommitGrainOnStream(writer, &grain, &stream));
        mxlSleepUntil(mxlIndexToTimestamp(&config.common.grainRate, index + 1));
    }
    // This fails if a kernel faulted, or left a band unmarked.
    require(mxlFlowWriterFlush(writer, 1000000000));
    mxlDestroyInstance(instance);
}
