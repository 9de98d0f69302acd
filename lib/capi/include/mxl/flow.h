/* Writing and reading flows.
 *
 * Video and data move as grains, audio as runs of samples. Functions named mxlFlowReader... and mxlFlowWriter...
 * check their pointers first (MXL_ERR_INVALID_ARG). A handle that is NULL, released or for the other kind of flow
 * then gives MXL_ERR_INVALID_FLOW_READER or MXL_ERR_INVALID_FLOW_WRITER.
 *
 * Any thread may use any handle. Payload pointers last until the last release of the handle that gave them, even
 * if the flow is deleted. Those from a reader are read-only, whatever their type says.
 */

#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <mxl/flowinfo.h>
#include <mxl/mxl.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The grain stands for a gap: its payload means nothing. */
#define MXL_GRAIN_FLAG_INVALID 0x00000001

/* Values for `minValidSlices`. */
#define MXL_GRAIN_VALID_SLICES_ANY ((uint16_t)0)
#define MXL_GRAIN_VALID_SLICES_ALL ((uint16_t)UINT16_MAX)

typedef struct mxlFlowReader_t* mxlFlowReader;
typedef struct mxlFlowWriter_t* mxlFlowWriter;
typedef struct mxlFlowSynchronizationGroup_t* mxlFlowSynchronizationGroup;

/** A grain's header. */
typedef struct mxlGrainInfo_t {
    /** 1. */
    uint32_t version;
    /** The size of this structure. */
    uint32_t size;
    uint64_t index;
    /** MXL_GRAIN_FLAG_... bits. */
    uint32_t flags;
    /** The payload's bytes, over all planes. */
    uint32_t grainSize;
    /** Lines for video, bytes for data. */
    uint16_t totalSlices;
    /** How many slices, from the first, have been committed. */
    uint16_t validSlices;
    /** Carried from the writer to readers untouched. */
    uint8_t reserved[4068];
} mxlGrainInfo;

typedef struct mxlBufferSlice_t {
    void const* pointer;
    /** In bytes. */
    size_t size;
} mxlBufferSlice;

typedef struct mxlMutableBufferSlice_t {
    void* pointer;
    /** In bytes. */
    size_t size;
} mxlMutableBufferSlice;

/** A range of a ring. The second fragment is empty unless the range wraps. */
typedef struct mxlWrappedBufferSlice_t {
    mxlBufferSlice fragments[2];
} mxlWrappedBufferSlice;

typedef struct mxlMutableWrappedBufferSlice_t {
    mxlMutableBufferSlice fragments[2];
} mxlMutableWrappedBufferSlice;

/** One range in each of `count` channels. For channel c, add c * `stride` bytes to both pointers of `base`. */
typedef struct mxlWrappedMultiBufferSlice_t {
    mxlWrappedBufferSlice base;
    size_t stride;
    size_t count;
} mxlWrappedMultiBufferSlice;

typedef struct mxlMutableWrappedMultiBufferSlice_t {
    mxlMutableWrappedBufferSlice base;
    size_t stride;
    size_t count;
} mxlMutableWrappedMultiBufferSlice;

/* Flows */

/**
 * Creates the flow that an NMOS IS-04 flow object defines, or joins it if it exists.
 *
 * An instance has one writer for each flow: asking again gives the same handle and adds a reference. `options` (a
 * JSON object), `configInfo` and `created` may be NULL. Fails with MXL_ERR_CONFLICT if the live flow has another
 * layout, MXL_ERR_PERMISSION_DENIED if the domain is not writable, and MXL_ERR_UNKNOWN for bad JSON or a full disk.
 */
MXL_EXPORT mxlStatus mxlCreateFlowWriter(mxlInstance instance, char const* flowDef, char const* options,
    mxlFlowWriter* writer, mxlFlowConfigInfo* configInfo, bool* created);

/** Drops one reference. The last one deletes the flow, unless another writer holds it. */
MXL_EXPORT mxlStatus mxlReleaseFlowWriter(mxlInstance instance, mxlFlowWriter writer);

/**
 * Opens a flow for reading, whether or not it has a writer. The options have no effect.
 *
 * Asking again gives the same handle and adds a reference, unless the flow has been replaced since.
 */
MXL_EXPORT mxlStatus mxlCreateFlowReader(mxlInstance instance, char const* flowId, char const* options,
    mxlFlowReader* reader);

/** Drops one reference. The last one also takes the reader out of its groups and ends its waits. */
MXL_EXPORT mxlStatus mxlReleaseFlowReader(mxlInstance instance, mxlFlowReader reader);

/** Tells whether any process holds a writer of the flow. */
MXL_EXPORT mxlStatus mxlIsFlowActive(mxlInstance instance, char const* flowId, bool* isActive);

/**
 * Copies the flow's definition as its creator gave it, and a NUL.
 *
 * `*bufferSize` becomes the size needed, even when a NULL or short buffer makes the call fail with
 * MXL_ERR_INVALID_ARG.
 */
MXL_EXPORT mxlStatus mxlGetFlowDef(mxlInstance instance, char const* flowId, char* buffer, size_t* bufferSize);

/* These three succeed even after the flow has been deleted. */
MXL_EXPORT mxlStatus mxlFlowReaderGetInfo(mxlFlowReader reader, mxlFlowInfo* info);
MXL_EXPORT mxlStatus mxlFlowReaderGetConfigInfo(mxlFlowReader reader, mxlFlowConfigInfo* info);
MXL_EXPORT mxlStatus mxlFlowReaderGetRuntimeInfo(mxlFlowReader reader, mxlFlowRuntimeInfo* info);

/* Reading grains */

/**
 * Waits until a grain is complete or flagged invalid.
 *
 * Fails at once with MXL_ERR_OUT_OF_RANGE_TOO_LATE if the grain has left the ring, with MXL_ERR_FLOW_INVALID if the
 * flow is gone and never had it, and with MXL_ERR_OUT_OF_RANGE_TOO_EARLY when the time is up. A timeout of
 * UINT64_MAX waits without limit. On a device flow, success becomes MXL_ERR_UNSUPPORTED_OPERATION with `*grain`
 * filled in: use the Ex form.
 */
MXL_EXPORT mxlStatus mxlFlowReaderGetGrain(mxlFlowReader reader, uint64_t index, uint64_t timeoutNs,
    mxlGrainInfo* grain, uint8_t** payload);

/** As mxlFlowReaderGetGrain, but content with the first `minValidSlices` slices. */
MXL_EXPORT mxlStatus mxlFlowReaderGetGrainSlice(mxlFlowReader reader, uint64_t index, uint16_t minValidSlices,
    uint64_t timeoutNs, mxlGrainInfo* grain, uint8_t** payload);

/* The same two, without waiting. */
MXL_EXPORT mxlStatus mxlFlowReaderGetGrainNonBlocking(mxlFlowReader reader, uint64_t index, mxlGrainInfo* grain,
    uint8_t** payload);
MXL_EXPORT mxlStatus mxlFlowReaderGetGrainSliceNonBlocking(mxlFlowReader reader, uint64_t index,
    uint16_t minValidSlices, mxlGrainInfo* grain, uint8_t** payload);

/* The same four, for payloads in host or device memory. */
MXL_EXPORT mxlStatus mxlFlowReaderGetGrainEx(mxlFlowReader reader, uint64_t index, uint64_t timeoutNs,
    mxlGrainInfo* grain, mxlPayloadView* payload);
MXL_EXPORT mxlStatus mxlFlowReaderGetGrainSliceEx(mxlFlowReader reader, uint64_t index, uint16_t minValidSlices,
    uint64_t timeoutNs, mxlGrainInfo* grain, mxlPayloadView* payload);
MXL_EXPORT mxlStatus mxlFlowReaderGetGrainNonBlockingEx(mxlFlowReader reader, uint64_t index, mxlGrainInfo* grain,
    mxlPayloadView* payload);
MXL_EXPORT mxlStatus mxlFlowReaderGetGrainSliceNonBlockingEx(mxlFlowReader reader, uint64_t index,
    uint16_t minValidSlices, mxlGrainInfo* grain, mxlPayloadView* payload);

/* Writing grains */

/** Copies the header of the slot that `index` would use, whichever grain it holds. Changes nothing. */
MXL_EXPORT mxlStatus mxlFlowWriterGetGrainInfo(mxlFlowWriter writer, uint64_t index, mxlGrainInfo* grain);

/**
 * Opens a grain for writing, in place of any that is open. The slot's previous grain stops being readable.
 *
 * `flags` and `validSlices` start at 0, unless the slot already holds this index.
 */
MXL_EXPORT mxlStatus mxlFlowWriterOpenGrain(mxlFlowWriter writer, uint64_t index, mxlGrainInfo* grain,
    uint8_t** payload);

/** As mxlFlowWriterOpenGrain, for payloads in host or device memory. */
MXL_EXPORT mxlStatus mxlFlowWriterOpenGrainEx(mxlFlowWriter writer, uint64_t index, mxlGrainInfo* grain,
    mxlPayloadView* payload);

/** Forgets the open grain, if any. Slices already committed stay readable. */
MXL_EXPORT mxlStatus mxlFlowWriterCancelGrain(mxlFlowWriter writer);

/**
 * Publishes `flags`, `validSlices` and `reserved`, and wakes readers. The grain stays open until all its slices
 * are valid. Indices jumped over become invalid grains. MXL_ERR_INVALID_ARG unless `grain->index` is open.
 */
MXL_EXPORT mxlStatus mxlFlowWriterCommitGrain(mxlFlowWriter writer, mxlGrainInfo const* grain);

/* Samples. A run is named by its end: `index` and `count` mean samples index - count to index - 1. */

/** How far a read can reach back from the head: half the ring. */
MXL_EXPORT mxlStatus mxlFlowReaderGetMaxReadLengthSamples(mxlFlowReader reader, size_t* maxReadLength);

/** Waits until the head reaches `index`. Fails as mxlFlowReaderGetGrain does; too long a run is too late. */
MXL_EXPORT mxlStatus mxlFlowReaderGetSamples(mxlFlowReader reader, uint64_t index, size_t count, uint64_t timeoutNs,
    mxlWrappedMultiBufferSlice* payloadBuffersSlices);

MXL_EXPORT mxlStatus mxlFlowReaderGetSamplesNonBlocking(mxlFlowReader reader, uint64_t index, size_t count,
    mxlWrappedMultiBufferSlice* payloadBuffersSlices);

/** The longest run that can be opened: half the ring. */
MXL_EXPORT mxlStatus mxlFlowWriterGetMaxWriteLengthSamples(mxlFlowWriter writer, size_t* maxWriteLength);

/** Opens a run for writing, in place of any that is open. Its samples keep their old values. */
MXL_EXPORT mxlStatus mxlFlowWriterOpenSamples(mxlFlowWriter writer, uint64_t index, size_t count,
    mxlMutableWrappedMultiBufferSlice* payloadBuffersSlices);

/** Forgets the open run, if any. */
MXL_EXPORT mxlStatus mxlFlowWriterCancelSamples(mxlFlowWriter writer);

/** Moves the head to the end of the open run. A gap before it becomes silence. MXL_ERR_INVALID_ARG if none is open. */
MXL_EXPORT mxlStatus mxlFlowWriterCommitSamples(mxlFlowWriter writer);

/* Synchronization groups: one wait for several flows. A group holds no reference to its readers. */

MXL_EXPORT mxlStatus mxlCreateFlowSynchronizationGroup(mxlInstance instance, mxlFlowSynchronizationGroup* group);

MXL_EXPORT mxlStatus mxlReleaseFlowSynchronizationGroup(mxlInstance instance, mxlFlowSynchronizationGroup group);

/** Adds a reader of any kind, or makes a member wait for complete grains. */
MXL_EXPORT mxlStatus mxlFlowSynchronizationGroupAddReader(mxlFlowSynchronizationGroup group, mxlFlowReader reader);

/** Adds a reader of grains, or changes how many slices a member waits for. */
MXL_EXPORT mxlStatus mxlFlowSynchronizationGroupAddPartialGrainReader(mxlFlowSynchronizationGroup group,
    mxlFlowReader reader, uint16_t minValidSlices);

/** Succeeds even if the reader is not a member. */
MXL_EXPORT mxlStatus mxlFlowSynchronizationGroupRemoveReader(mxlFlowSynchronizationGroup group, mxlFlowReader reader);

/** Waits until every member has reached `timestamp`, under one deadline. Returns the first member's failure. */
MXL_EXPORT mxlStatus mxlFlowSynchronizationGroupWaitForDataAt(mxlFlowSynchronizationGroup group, uint64_t timestamp,
    uint64_t timeoutNs);

#ifdef __cplusplus
}
#endif
