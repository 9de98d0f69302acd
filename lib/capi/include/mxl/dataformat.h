/* The kinds of media that a flow can carry. */

#pragma once

#include <mxl/platform.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The payload bytes in each grain of a data flow. */
#define MXL_DATA_FORMAT_GRAIN_SIZE 4096

typedef enum mxlDataFormat {
    MXL_DATA_FORMAT_UNSPECIFIED = 0,
    MXL_DATA_FORMAT_VIDEO = 1,
    MXL_DATA_FORMAT_AUDIO = 2,
    MXL_DATA_FORMAT_DATA = 3
} mxlDataFormat;

/* The library exports these four as well, for C code built without inlining. */

/** 1 for formats that move as grains: video and data. */
MXL_NODISCARD MXL_CONSTEXPR int mxlIsDiscreteDataFormat(int format)
{
    return format == MXL_DATA_FORMAT_VIDEO || format == MXL_DATA_FORMAT_DATA;
}

/** 1 for formats that move as runs of samples: audio. */
MXL_NODISCARD MXL_CONSTEXPR int mxlIsContinuousDataFormat(int format)
{
    return format == MXL_DATA_FORMAT_AUDIO;
}

/** 1 for video, audio and data. */
MXL_NODISCARD MXL_CONSTEXPR int mxlIsValidDataFormat(int format)
{
    return mxlIsDiscreteDataFormat(format) || mxlIsContinuousDataFormat(format);
}

/** 1 for formats that the library can carry, which is every valid one. */
MXL_NODISCARD MXL_CONSTEXPR int mxlIsSupportedDataFormat(int format)
{
    return mxlIsValidDataFormat(format);
}

#ifdef __cplusplus
}
#endif
