/* Grainline's additions to fabrics.h. They are in libmxl. */

#pragma once

#include <mxl/fabrics.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum mxlFabricsTargetState_t {
    /** Not reached yet. */
    MXL_FABRICS_TARGET_CONNECTING = 0,
    MXL_FABRICS_TARGET_READY = 1,
    /** Transfers have been waiting for it for two seconds. */
    MXL_FABRICS_TARGET_STALLED = 2,
    /** The connection broke, and MakeProgress is making it again. */
    MXL_FABRICS_TARGET_RECONNECTING = 3,
    /** It refuses the keys, so it must have been set up anew. Remove it, and add its new information. */
    MXL_FABRICS_TARGET_ABANDONED = 4
} mxlFabricsTargetState;

typedef struct mxlFabricsTargetStatus_t {
    mxlFabricsTargetState state;
    /** How many endpoints lead to it now. */
    uint16_t lanes;
    /** Whether both ends use credits and commit notes. */
    bool guarded;
    /** Transfers that are queued or on their way. */
    uint64_t pending;
    uint64_t delivered;
    /** Transfers that met its queue full, its connection broken, or their source overwritten. */
    uint64_t lost;
    uint64_t reserved[4];
} mxlFabricsTargetStatus;

/** How an initiator stands with one target. MXL_ERR_NOT_FOUND for a target that was not added. */
MXL_EXPORT mxlStatus mxlFabricsInitiatorGetTargetStatus(
    mxlFabricsInitiator in_initiator, mxlFabricsTargetInfo in_targetInfo, mxlFabricsTargetStatus* out_status);

#ifdef __cplusplus
}
#endif
