// The benchmark's own kernels. backends/cuda/kernels/generate.py compiles them.

#include <mxl/grainline-device.cuh>

typedef unsigned long long u64;

// Mirrors `Arguments` in marks.rs.
struct Arguments {
    mxlKernelWriter writer;
    u64 duration, line, value;
    volatile u64 *question, *answer;
    u64 *times;
};

__device__ void waitUntil(u64 time) {
    while (mxlDeviceTimeNs() < time) {}
}

extern "C" __global__ void spin(u64 duration) { waitUntil(mxlDeviceTimeNs() + duration); }

// Times each mark until the reading process has answered, for at most `duration` in all. With a
// `question`, a bare store to that word takes the mark's place.
extern "C" __global__ void ask(const Arguments a) {
    const u64 deadline = mxlDeviceTimeNs() + a.duration;
    for (unsigned band = 0; band < a.writer.bands; band++) {
        waitUntil(mxlDeviceTimeNs() + 50000);
        const u64 start = mxlDeviceTimeNs();
        if (a.question) *a.question = a.value + band;
        else mxlMarkBand(a.writer, band);
        while (*a.answer < a.value + band && mxlDeviceTimeNs() < deadline) {}
        a.times[band] = mxlDeviceTimeNs() - start;
    }
}

// Fills a grain from top to bottom in `duration`, and marks its bands if the handle has marks.
extern "C" __global__ void render(const Arguments a) {
    const u64 start = mxlDeviceTimeNs(), words = a.line / 8;
    for (unsigned band = 0; band < a.writer.bands; band++) {
        waitUntil(start + a.duration * (band + 1) / a.writer.bands);
        const u64 first = mxlBandStart(a.writer, band) * words, end = mxlBandStart(a.writer, band + 1) * words;
        for (u64 at = first + blockIdx.x * blockDim.x + threadIdx.x; at < end; at += gridDim.x * blockDim.x)
            ((u64 *)a.writer.payload)[at] = a.value;
        if (a.writer.marks) mxlMarkPart(a.writer, band, blockIdx.x);
    }
}
