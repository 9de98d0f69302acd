/*
 * Commits and reads from inside a running kernel. It includes nothing, so nvcc and NVRTC both take it. Host code in C
 * sees only the two handles, which a kernel takes by value.
 */

#pragma once

/**
 * One grain, or one step's input, cut into bands that a kernel finishes in any order. Readers get each run of finished
 * bands from the top. It is good for one grain or step.
 */
typedef struct mxlKernelWriter_t {
    /** The device address to fill. */
    unsigned long long payload;
    /** Slices in the grain, or elements in the step's input. */
    unsigned long long slices;
    unsigned int bands;
    /** How many parts of each band are marked, one by one. */
    unsigned int parts;
    /* Private. */
    unsigned long long marks;
    unsigned long long token;
} mxlKernelWriter;

/** One grain, which may still be growing. */
typedef struct mxlKernelReader_t {
    /** The device address to read, with ordinary loads: __ldg and `const __restrict__` may give older bytes. */
    unsigned long long payload;
    /** Slices in the whole grain. */
    unsigned long long slices;
    unsigned long long index;
    /* Private. */
    unsigned long long stamp;
    unsigned long long header;
    unsigned long long trailer;
} mxlKernelReader;

#ifdef __CUDACC__

/** A band's first slice. It ends where the next starts, and `bands` gives the end of the last. */
static __device__ inline unsigned long long mxlBandStart(mxlKernelWriter writer, unsigned int band)
{
    return writer.slices * band / writer.bands;
}

/** Every thread of a block calls this, once it has written its share of one part of a band. */
static __device__ inline void mxlMarkPart(mxlKernelWriter writer, unsigned int band, unsigned int part)
{
    __syncthreads();
    if (threadIdx.x == 0 && threadIdx.y == 0 && threadIdx.z == 0 && band < writer.bands && part < writer.parts) {
        __threadfence_system();
        ((unsigned long long volatile*)writer.marks)[band * writer.parts + part] = writer.token;
    }
}

/** The same, for a band of one part. */
static __device__ inline void mxlMarkBand(mxlKernelWriter writer, unsigned int band)
{
    mxlMarkPart(writer, band, 0);
}

/** Whether all that this thread has read from valid slices so far was the grain's own. */
static __device__ inline int mxlGrainHeld(mxlKernelReader reader)
{
    unsigned long long const volatile* header = (unsigned long long const volatile*)reader.header;
    unsigned long long const volatile* trailer = (unsigned long long const volatile*)reader.trailer;
    __threadfence_system();
    /* The trailer marks a grain that is being rewritten, and counts writes. Stock MXL's flows have none. */
    if (trailer && trailer[3] == reader.index + 1) {
        return 0;
    }
    __threadfence_system();
    return header[1] == reader.index && (!trailer || trailer[1] == reader.stamp);
}

/**
 * How many slices may be read now: 0 if the grain is invalid or has left its slot. Each call crosses the bus, so let one
 * thread of a block ask, and pass the answer on through __syncthreads.
 */
static __device__ inline unsigned int mxlValidSlices(mxlKernelReader reader)
{
    unsigned int const valid = ((unsigned short const volatile*)reader.header)[13];
    if (!mxlGrainHeld(reader) || ((unsigned int const volatile*)reader.header)[4] & 1) {
        return 0;
    }
    return valid < reader.slices ? valid : (unsigned int)reader.slices;
}

static __device__ inline unsigned long long mxlDeviceTimeNs(void)
{
    unsigned long long now = 0;
#ifdef __CUDA_ARCH__
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
#endif
    return now;
}

/** As mxlValidSlices, once that is `slices` or 0, or the time is up. */
static __device__ inline unsigned int mxlWaitForSlices(mxlKernelReader reader, unsigned int slices,
    unsigned long long timeoutNs)
{
    unsigned long long const start = mxlDeviceTimeNs();
    unsigned int valid;
    do {
        valid = mxlValidSlices(reader);
    } while (valid > 0 && valid < slices && valid < reader.slices && mxlDeviceTimeNs() - start < timeoutNs);
    return valid;
}

#endif
