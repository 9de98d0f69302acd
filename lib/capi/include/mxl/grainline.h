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

/* Finding flows */

typedef struct mxlFlowId_t {
    /** The UUID in lower case with hyphens, and a NUL. */
    char text[37];
} mxlFlowId;

typedef enum mxlFlowState_t {
    /** A writer holds the flow and is committing. */
    MXL_FLOW_STATE_LIVE = 0,
    /** A writer holds the flow but has not committed lately. */
    MXL_FLOW_STATE_STALLED = 1,
    /** No writer holds the flow, so garbage collection would delete it. */
    MXL_FLOW_STATE_WRITERLESS = 2
} mxlFlowState;

/**
 * Lists the domain's flows in order of id.
 *
 * `*count` is the room in `ids` going in, and the number of flows coming out. With `ids` NULL it only counts. Too
 * little room gives MXL_ERR_STRLEN, with `*count` set.
 */
MXL_EXPORT mxlStatus mxlListFlows(mxlInstance instance, mxlFlowId* ids, size_t* count);

/** MXL_ERR_FLOW_NOT_FOUND if there is no such flow. */
MXL_EXPORT mxlStatus mxlGetFlowState(mxlInstance instance, char const* flowId, mxlFlowState* state);

/* The overwrite check. A writer waits for nobody, so a payload can change while it is being read. Use it, then ask. */

/** As mxlFlowReaderGetGrainSliceEx, and gives the stamp that mxlFlowReaderCheckGrain needs. */
MXL_EXPORT mxlStatus mxlFlowReaderGetGrainStamped(mxlFlowReader reader, uint64_t index, uint16_t minValidSlices,
    uint64_t timeoutNs, mxlGrainInfo* grain, mxlPayloadView* payload, uint64_t* stamp);

/**
 * Succeeds if everything read from the grain's valid slices since it was stamped belongs to it. Gives
 * MXL_ERR_OUT_OF_RANGE_TOO_LATE if a writer has opened its slot again. Makes no system call.
 */
MXL_EXPORT mxlStatus mxlFlowReaderCheckGrain(mxlFlowReader reader, uint64_t index, uint64_t stamp);

/* The same two for samples. */
MXL_EXPORT mxlStatus mxlFlowReaderGetSamplesStamped(mxlFlowReader reader, uint64_t index, size_t count,
    uint64_t timeoutNs, mxlWrappedMultiBufferSlice* payloadBuffersSlices, uint64_t* stamp);
MXL_EXPORT mxlStatus mxlFlowReaderCheckSamples(mxlFlowReader reader, uint64_t index, size_t count, uint64_t stamp);

/* Waiting */

typedef enum mxlWaitPolicy_t {
    /** Sleep until a commit. The default. */
    MXL_WAIT_POLICY_SLEEP = 0,
    /** Spin. The lowest latency, for a whole core. */
    MXL_WAIT_POLICY_POLL = 1,
    /** Sleep until just before a commit is due, then spin briefly. For writers that keep to their rate. */
    MXL_WAIT_POLICY_PACED = 2
} mxlWaitPolicy;

/** Sets how the reader's later calls wait, for everyone who shares the handle. */
MXL_EXPORT mxlStatus mxlFlowReaderSetWaitPolicy(mxlFlowReader reader, mxlWaitPolicy policy);

#ifdef __cplusplus
}
#endif

#include <mxl/grainline-fabrics.h>
#include <mxl/grainline-gpu.h>
#include <mxl/grainline-collective.h>
