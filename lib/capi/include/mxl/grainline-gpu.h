/* Flows on GPUs: readers on other devices, commits that follow a stream or a kernel, and tensors. */

#pragma once

#include <mxl/flow.h>
#include <mxl/grainline-device.cuh>

#ifdef __cplusplus
extern "C" {
#endif

/** One of the caller's streams. */
typedef struct mxlStream_t {
    /** The payload backend's family. NULL means "cuda". */
    char const* backend;
    /** The ordinal of the stream's device in this process. */
    uint32_t deviceIndex;
    /** The cudaStream_t or CUstream. NULL is the default stream of the current context, if that is on the device. */
    void* handle;
} mxlStream;

/** Copy each grain to the reader's device if that has no peer access to the writer's, instead of failing. */
#define MXL_DEVICE_READER_COPY_WITHOUT_PEER_ACCESS 1u

/**
 * As mxlCreateFlowReader, but the Ex calls give a device flow's grains on the device with this ordinal, and the
 * payloads are imported now. `flags` is 0 or the flag above. Each call makes a handle of its own.
 */
MXL_EXPORT mxlStatus mxlCreateFlowReaderOnDevice(mxlInstance instance, char const* flowId, uint32_t deviceIndex,
    uint32_t flags, mxlFlowReader* reader);

/**
 * As mxlFlowWriterCommitGrain, but returns at once, and publishes when the stream has done the work queued so far.
 * A writer's commits on streams are made in the order of these calls. mxlFlowWriterCommitGrain itself waits for no
 * GPU work.
 */
MXL_EXPORT mxlStatus mxlFlowWriterCommitGrainOnStream(mxlFlowWriter writer, mxlGrainInfo const* grain,
    mxlStream const* stream);

/** Waits for the writer's commits on streams, or gives MXL_ERR_TIMEOUT. Reports the first of them that has failed. */
MXL_EXPORT mxlStatus mxlFlowWriterFlush(mxlFlowWriter writer, uint64_t timeoutNs);

/** Waits for the work queued on the stream so far, or gives MXL_ERR_TIMEOUT; then as mxlFlowReaderCheckGrain. */
MXL_EXPORT mxlStatus mxlFlowReaderCheckGrainAfterStream(mxlFlowReader reader, uint64_t index, uint64_t stamp,
    mxlStream const* stream, uint64_t timeoutNs);

/**
 * Lets a kernel on the stream's device commit the open grain as it goes, in `bands` of `parts` each: at most 65,536 in
 * all. Launch the kernel with the handle, then call mxlFlowWriterCommitGrainOnStream for all slices. Readers get each run
 * of marked bands at once, and never a slice that was not marked.
 */
MXL_EXPORT mxlStatus mxlFlowWriterGetKernelWriter(mxlFlowWriter writer, uint32_t bands, uint32_t parts,
    mxlStream const* stream, mxlKernelWriter* handle);

/** For a kernel on the stream's device, and a grain from mxlFlowReaderGetGrainStamped. The reader must outlive the kernel. */
MXL_EXPORT mxlStatus mxlFlowReaderGetKernelReader(mxlFlowReader reader, uint64_t index, uint64_t stamp,
    mxlStream const* stream, mxlKernelReader* handle);

typedef enum mxlElement_t {
    MXL_ELEMENT_F32 = 0,
    MXL_ELEMENT_F64 = 1,
    MXL_ELEMENT_F16 = 2,
    MXL_ELEMENT_BF16 = 3,
    MXL_ELEMENT_I32 = 4,
    MXL_ELEMENT_U32 = 5,
    MXL_ELEMENT_I64 = 6,
    MXL_ELEMENT_U8 = 7
} mxlElement;

/** The tensor is lines x width x 3, instead of 3 x lines x width. */
#define MXL_CONVERSION_CHANNELS_LAST 1u
/**
 * For graphs: `picture` is the address of a uint64_t on the device, which holds the grain's address when the kernel runs.
 * While that is 0, the kernel does nothing.
 */
#define MXL_CONVERSION_INDIRECT 2u

/** How grains correspond to tensors of R, G and B. Zero it, and set `flowDef`: black is then 0 and white 1, in floats. */
typedef struct mxlConversion_t {
    /** The flow's definition, which gives the size, pixel format, matrix and range. */
    char const* flowDef;
    /** F32, F16 or BF16. */
    mxlElement element;
    uint32_t flags;
    /** Unless 0, unpacking resizes to this with an antialiased bilinear filter. */
    uint32_t width;
    uint32_t height;
    /** Each channel of the tensor is (value - mean) / deviation. A deviation of 0 stands for 1. */
    float mean[3];
    float deviation[3];
} mxlConversion;

/**
 * Queues the unpacking of a grain. Both addresses are on the stream's device, and `picture` is a multiple of 16. With no
 * stream, both are in host memory and this thread does the work.
 */
MXL_EXPORT mxlStatus mxlUnpack(uint64_t tensor, uint64_t picture, mxlConversion const* conversion,
    mxlStream const* stream);

/** The reverse. */
MXL_EXPORT mxlStatus mxlPack(uint64_t picture, uint64_t tensor, mxlConversion const* conversion, mxlStream const* stream);

/** Layouts of an unpacked picture. Planes follow each other, and rows have no padding. */
typedef enum mxlSampleLayout_t {
    /** Y, Cb and Cr planes of uint16_t from 0 to 1023, with chroma at half the width, rounded up. */
    MXL_SAMPLE_LAYOUT_PLANAR_16 = 0,
    /** R, G and B planes of float, where black is 0 and white is 1, by the named matrix in narrow range. */
    MXL_SAMPLE_LAYOUT_RGB_F32_BT601 = 1,
    MXL_SAMPLE_LAYOUT_RGB_F32_BT709 = 2,
    MXL_SAMPLE_LAYOUT_RGB_F32_BT2020 = 3
} mxlSampleLayout;

/** Queues the unpacking of a v210 picture. Both addresses are on the stream's device; `v210` is a multiple of 16. */
MXL_EXPORT mxlStatus mxlUnpackV210(uint64_t planes, uint64_t v210, uint32_t width, uint32_t height,
    mxlSampleLayout layout, mxlStream const* stream);

/** Queues the reverse. */
MXL_EXPORT mxlStatus mxlPackV210(uint64_t v210, uint64_t planes, uint32_t width, uint32_t height,
    mxlSampleLayout layout, mxlStream const* stream);

#ifdef __cplusplus
}
#endif
