/* Flows on GPUs: readers on other devices, commits and checks that follow a stream, and v210 kernels. */

#pragma once

#include <mxl/flow.h>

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

/** Layouts of an unpacked picture. Planes follow each other, and rows have no padding. */
typedef enum mxlSampleLayout_t {
    /** Y, Cb and Cr planes of uint16_t from 0 to 1023, with chroma at half the width, rounded up. */
    MXL_SAMPLE_LAYOUT_PLANAR_16 = 0,
    /** R, G and B planes of float, where black is 0 and white is 1, by the named matrix. */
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
