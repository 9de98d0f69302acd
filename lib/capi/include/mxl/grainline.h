/* What Grainline adds to the MXL API. The reference library has none of these functions. */

#pragma once

#include <mxl/flow.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Why this thread's latest failed call failed, or "" if none has. Never NULL.
 *
 * Successful calls leave it alone. The text lasts until this thread calls the function again or exits.
 */
MXL_EXPORT char const* mxlGetLastError(void);

/** Grainline's own version, such as "0.1.0". Static storage. */
MXL_EXPORT char const* mxlGetGrainlineVersion(void);

#ifdef __cplusplus
}
#endif
