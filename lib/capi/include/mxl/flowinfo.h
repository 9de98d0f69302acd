/* What a flow says about itself. */

#pragma once

#include <stdint.h>

#include <mxl/dataformat.h>
#include <mxl/rational.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MXL_MAX_PLANES_PER_GRAIN 4

typedef enum mxlPayloadLocation {
    MXL_PAYLOAD_LOCATION_HOST_MEMORY = 0,
    MXL_PAYLOAD_LOCATION_DEVICE_MEMORY = 1
} mxlPayloadLocation;

typedef enum mxlPayloadKind {
    MXL_PAYLOAD_KIND_HOST_PTR = 0,
    MXL_PAYLOAD_KIND_DEVICE_PTR = 1,
    MXL_PAYLOAD_KIND_DMABUF = 2,
    MXL_PAYLOAD_KIND_OPAQUE = 3
} mxlPayloadKind;

/** Where a grain's payload is. */
typedef struct mxlPayloadView {
    /** An mxlPayloadKind, which selects the member of `u`. */
    uint32_t kind;
    uint32_t grainSize;
    /** -1 for host memory. */
    int32_t deviceIndex;
    uint32_t reserved;
    union {
        uint8_t* hostPtr;
        uint64_t devicePtr;
        int64_t dmaBufFd;
        uint64_t opaqueHandle;
    } u;
} mxlPayloadView;

typedef struct mxlCommonFlowConfigInfo_t {
    /** The UUID's bytes, in the order of its text. */
    uint8_t id[16];
    /** An mxlDataFormat. */
    uint32_t format;
    uint32_t flags;
    /** In lowest terms. The sample rate for audio, and the field rate for interlaced video. */
    mxlRational grainRate;
    /** The most slices or samples that the writer expects to commit at once. */
    uint32_t maxCommitBatchSizeHint;
    /** The most slices or samples that a link should gather before it sends. */
    uint32_t maxSyncBatchSizeHint;
    /** An mxlPayloadLocation. */
    uint32_t payloadLocation;
    /** -1 for host memory. */
    int32_t deviceIndex;
    uint8_t reserved[72];
} mxlCommonFlowConfigInfo;

typedef struct mxlDiscreteFlowConfigInfo_t {
    /** The bytes in one slice of each plane; 0 for planes not in use. */
    uint32_t sliceSizes[MXL_MAX_PLANES_PER_GRAIN];
    /** The slots in the ring. */
    uint32_t grainCount;
    uint8_t reserved[44];
} mxlDiscreteFlowConfigInfo;

typedef struct mxlContinuousFlowConfigInfo_t {
    uint32_t channelCount;
    /** The samples in each channel's ring. The newer half can be read. */
    uint32_t bufferLength;
    uint8_t reserved[56];
} mxlContinuousFlowConfigInfo;

/** What is fixed when a flow is created. `common.format` selects the member of the union. */
typedef struct mxlFlowConfigInfo_t {
    mxlCommonFlowConfigInfo common;
    __extension__ union {
        mxlDiscreteFlowConfigInfo discrete;
        mxlContinuousFlowConfigInfo continuous;
    };
} mxlFlowConfigInfo;

/** What changes while a flow runs. Times are TAI nanoseconds. */
typedef struct mxlFlowRuntimeInfo_t {
    /** The index of the latest commit; 0 before the first. */
    uint64_t headIndex;
    uint64_t lastWriteTime;
    uint64_t lastReadTime;
    uint8_t reserved[40];
} mxlFlowRuntimeInfo;

typedef struct mxlFlowInfo_t {
    /** 1. */
    uint32_t version;
    /** The size of this structure. */
    uint32_t size;
    mxlFlowConfigInfo config;
    mxlFlowRuntimeInfo runtime;
    uint8_t reserved[1784];
} mxlFlowInfo;

#ifdef __cplusplus
}
#endif
