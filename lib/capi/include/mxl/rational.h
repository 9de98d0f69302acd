/* Rates. */

#pragma once

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/** What the functions of time.h return when they have no answer. */
#define MXL_UNDEFINED_INDEX UINT64_MAX

/** Grains or samples a second, such as 30000/1001. */
typedef struct mxlRational_t {
    int64_t numerator;
    int64_t denominator;
} mxlRational;

#ifdef __cplusplus
}
#endif
