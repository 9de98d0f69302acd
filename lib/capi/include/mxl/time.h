/* The clock, and conversions between times and indices.
 *
 * Times are nanoseconds of CLOCK_TAI, and index 0 is time 0. Conversions round to the nearest value. A function
 * that takes a rate returns MXL_UNDEFINED_INDEX if the rate is NULL or has a zero in it.
 */

#pragma once

#include <stdint.h>

#include <mxl/platform.h>
#include <mxl/rational.h>

#ifdef __cplusplus
extern "C" {
#endif

MXL_EXPORT uint64_t mxlGetTime(void);

/** The index nearest to now. It steps half a period before that index's timestamp. */
MXL_EXPORT uint64_t mxlGetCurrentIndex(mxlRational const* editRate);

MXL_EXPORT uint64_t mxlTimestampToIndex(mxlRational const* editRate, uint64_t timestamp);

MXL_EXPORT uint64_t mxlIndexToTimestamp(mxlRational const* editRate, uint64_t index);

/** The time left until an index's timestamp, or 0 once that has passed. */
MXL_EXPORT uint64_t mxlGetNsUntilIndex(uint64_t index, mxlRational const* editRate);

/** Sleeps for a duration. A signal ends the sleep early. */
MXL_EXPORT void mxlSleepForNs(uint64_t ns);

/** Sleeps until a time. A signal ends the sleep early. */
MXL_EXPORT void mxlSleepUntil(uint64_t timestamp);

#ifdef __cplusplus
}
#endif
