/* Sizes, offsets and numbers that programs built for MXL have compiled in. */

#include "check.h"

#include <mxl/version.h>

#define SIZE(type, bytes) CHECK_EQ(sizeof(type), bytes)
#define AT(type, member, offset) CHECK_EQ(offsetof(type, member), offset)

TEST(status_codes_keep_their_numbers)
{
    mxlStatus const from_0[] = {MXL_STATUS_OK, MXL_ERR_UNKNOWN, MXL_ERR_FLOW_NOT_FOUND, MXL_ERR_OUT_OF_RANGE_TOO_LATE,
        MXL_ERR_OUT_OF_RANGE_TOO_EARLY, MXL_ERR_INVALID_FLOW_READER, MXL_ERR_INVALID_FLOW_WRITER, MXL_ERR_TIMEOUT,
        MXL_ERR_INVALID_ARG, MXL_ERR_CONFLICT, MXL_ERR_PERMISSION_DENIED, MXL_ERR_FLOW_INVALID};
    mxlStatus const from_1024[] = {MXL_ERR_STRLEN, MXL_ERR_INTERRUPTED, MXL_ERR_NO_FABRIC, MXL_ERR_INVALID_STATE,
        MXL_ERR_INTERNAL, MXL_ERR_NOT_READY, MXL_ERR_NOT_FOUND, MXL_ERR_EXISTS, MXL_ERR_UNSUPPORTED_OPERATION};
    for (int i = 0; i < 12; i++) {
        CHECK_EQ(from_0[i], i);
    }
    for (int i = 0; i < 9; i++) {
        CHECK_EQ(from_1024[i], 1024 + i);
    }
    SIZE(mxlStatus, 4);
}

TEST(constants_keep_their_values)
{
    CHECK(MXL_DATA_FORMAT_UNSPECIFIED == 0 && MXL_DATA_FORMAT_VIDEO == 1);
    CHECK(MXL_DATA_FORMAT_AUDIO == 2 && MXL_DATA_FORMAT_DATA == 3);
    CHECK(MXL_PAYLOAD_LOCATION_HOST_MEMORY == 0 && MXL_PAYLOAD_LOCATION_DEVICE_MEMORY == 1);
    CHECK(MXL_PAYLOAD_KIND_HOST_PTR == 0 && MXL_PAYLOAD_KIND_DEVICE_PTR == 1);
    CHECK(MXL_PAYLOAD_KIND_DMABUF == 2 && MXL_PAYLOAD_KIND_OPAQUE == 3);
    CHECK_EQ(MXL_UNDEFINED_INDEX, UINT64_MAX);
    CHECK_EQ(MXL_DATA_FORMAT_GRAIN_SIZE, 4096);
    CHECK_EQ(MXL_MAX_PLANES_PER_GRAIN, 4);
    CHECK_EQ(MXL_GRAIN_FLAG_INVALID, 1);
    CHECK(MXL_GRAIN_VALID_SLICES_ANY == 0 && MXL_GRAIN_VALID_SLICES_ALL == 65535);
}

TEST(structures_keep_their_layouts)
{
    SIZE(struct mxlVersionType, 16);
    AT(mxlVersionType, full, 8);
    SIZE(struct mxlRational_t, 16);
    SIZE(struct mxlCommonFlowConfigInfo_t, 128);
    AT(mxlCommonFlowConfigInfo, format, 16);
    AT(mxlCommonFlowConfigInfo, grainRate, 24);
    AT(mxlCommonFlowConfigInfo, maxCommitBatchSizeHint, 40);
    AT(mxlCommonFlowConfigInfo, payloadLocation, 48);
    AT(mxlCommonFlowConfigInfo, deviceIndex, 52);
    SIZE(struct mxlDiscreteFlowConfigInfo_t, 64);
    SIZE(struct mxlContinuousFlowConfigInfo_t, 64);
    SIZE(struct mxlFlowConfigInfo_t, 192);
    AT(mxlFlowConfigInfo, discrete.grainCount, 144);
    AT(mxlFlowConfigInfo, continuous.bufferLength, 132);
    SIZE(struct mxlFlowRuntimeInfo_t, 64);
    SIZE(struct mxlFlowInfo_t, 2048);
    AT(mxlFlowInfo, config, 8);
    AT(mxlFlowInfo, runtime.headIndex, 200);
    AT(mxlFlowInfo, runtime.lastReadTime, 216);
    AT(mxlFlowInfo, reserved, 264);
    SIZE(struct mxlGrainInfo_t, 4096);
    AT(mxlGrainInfo, index, 8);
    AT(mxlGrainInfo, flags, 16);
    AT(mxlGrainInfo, totalSlices, 24);
    AT(mxlGrainInfo, reserved, 28);
    SIZE(struct mxlBufferSlice_t, 16);
    SIZE(struct mxlMutableBufferSlice_t, 16);
    SIZE(struct mxlWrappedBufferSlice_t, 32);
    SIZE(struct mxlMutableWrappedBufferSlice_t, 32);
    SIZE(struct mxlWrappedMultiBufferSlice_t, 48);
    SIZE(struct mxlMutableWrappedMultiBufferSlice_t, 48);
    AT(mxlWrappedMultiBufferSlice, stride, 32);
    AT(mxlMutableWrappedMultiBufferSlice, count, 40);
    SIZE(struct mxlPayloadView, 24);
    AT(mxlPayloadView, grainSize, 4);
    AT(mxlPayloadView, deviceIndex, 8);
    AT(mxlPayloadView, u.hostPtr, 16);
}

/* This file is built without optimisation, so these are the library's definitions. */
TEST(format_predicates_are_exported)
{
    for (int format = -1; format <= 4; format++) {
        CHECK_EQ(mxlIsValidDataFormat(format), format >= 1 && format <= 3);
        CHECK_EQ(mxlIsSupportedDataFormat(format), format >= 1 && format <= 3);
        CHECK_EQ(mxlIsDiscreteDataFormat(format), format == 1 || format == 3);
        CHECK_EQ(mxlIsContinuousDataFormat(format), format == 2);
    }
}

TEST(the_version_is_the_headers)
{
    mxlVersionType version;
    OK(mxlGetVersion(&version));
    CHECK(version.major == 1 && version.minor == 2 && version.bugfix == 0 && version.build == 0);
    CHECK_EQ(strcmp(version.full, MXL_VERSION_FULL), 0);
    unsigned major, minor, patch;
    CHECK_EQ(sscanf(mxlGetGrainlineVersion(), "%u.%u.%u", &major, &minor, &patch), 3);
    FAILS(MXL_ERR_INVALID_ARG, mxlGetVersion(NULL));
    CHECK_EQ(strcmp(mxlGetLastError(), "mxlGetVersion: `out_version` is NULL"), 0);
}
