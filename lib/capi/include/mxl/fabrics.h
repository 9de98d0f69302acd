/* Transfers between hosts: an initiator writes grains or samples straight into a target's flow.
 *
 * There are no threads. Data moves only inside the Read, Transfer and MakeProgress calls, so both ends must keep
 * calling. A NULL pointer or a handle that is not live gives MXL_ERR_INVALID_ARG, and a target or initiator that
 * has not been set up gives MXL_ERR_INVALID_STATE. libfabric is loaded on first need; MXL_ERR_NO_FABRIC if it is
 * not installed.
 */

#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <mxl/flow.h>
#include <mxl/mxl.h>
#include <mxl/platform.h>

#ifdef __cplusplus
extern "C" {
#endif

/** For the `version` members below, which are not checked. */
#define MXL_FABRICS_API_VERSION 0
#define MXL_FABRICS_FLAG(n) (1 << (n))

/** Owns targets and initiators. */
typedef struct mxlFabricsInstance_t* mxlFabricsInstance;
/** Receives into one flow, from one initiator at a time. */
typedef struct mxlFabricsTarget_t* mxlFabricsTarget;
/** A target's address and keys. Whoever has it can write into the flow: keep it secret. */
typedef struct mxlFabricsTargetInfo_t* mxlFabricsTargetInfo;
/** Sends one flow to any number of targets. */
typedef struct mxlFabricsInitiator_t* mxlFabricsInitiator;

typedef enum mxlFabricsProvider_t {
    /** Only for listing interfaces. */
    MXL_FABRICS_PROVIDER_ANY = 0,
    MXL_FABRICS_PROVIDER_TCP = 1,
    MXL_FABRICS_PROVIDER_VERBS = 2,
    MXL_FABRICS_PROVIDER_EFA = 3,
    MXL_FABRICS_PROVIDER_SHM = 4
} mxlFabricsProvider;

typedef enum mxlFabricsInterfaceCapFlags_t {
    MXL_FABRICS_IFACE_CAP_BLOCKING_OPERATIONS = MXL_FABRICS_FLAG(0),
    /** Every set-up needs this one. */
    MXL_FABRICS_IFACE_CAP_REMOTE_WRITE = MXL_FABRICS_FLAG(1),
    MXL_FABRICS_IFACE_CAP_SEND_RECEIVE = MXL_FABRICS_FLAG(2),
    /** The network reaches device memory. In a set-up, it forbids staging a device flow through the host. */
    MXL_FABRICS_IFACE_CAP_HMEM = MXL_FABRICS_FLAG(3)
} mxlFabricsInterfaceCapFlags;

/** NULL and "" both mean "any". On shm, both members are free names. */
typedef struct mxlFabricsEndpointAddress_t {
    /** A numeric IP address. */
    char const* node;
    /** A target's port. It needs a node. */
    char const* service;
} mxlFabricsEndpointAddress;

typedef struct mxlFabricsInterfaceCaps_t {
    int version;
    /** Of mxlFabricsInterfaceCapFlags. */
    uint64_t flags;
    /** The provider's longest write. Longer transfers are split, and a set-up ignores the value. */
    uint64_t maxMessageSize;
} mxlFabricsInterfaceCaps;

typedef struct mxlFabricsInterfaceConfig_t {
    int version;
    mxlFabricsProvider provider;
    mxlFabricsInterfaceCaps caps;
    mxlFabricsEndpointAddress address;
    /** In a listing, a JSON object that describes the device and its link. A set-up ignores it. */
    char const* attr;
} mxlFabricsInterfaceConfig;

typedef struct mxlFabricsInterfaceList_t {
    struct mxlFabricsInterfaceList_t* next;
    mxlFabricsInterfaceConfig interface;
} mxlFabricsInterfaceList;

typedef struct mxlFabricsTargetConfig_t {
    int version;
    mxlFabricsInterfaceConfig interface;
    mxlFlowWriter writer;
} mxlFabricsTargetConfig;

typedef struct mxlFabricsInitiatorConfig_t {
    int version;
    mxlFabricsInterfaceConfig interface;
    mxlFlowReader reader;
} mxlFabricsInitiatorConfig;

/** The options may be NULL, and have no effect. */
MXL_EXPORT mxlStatus mxlFabricsCreateInstance(
    mxlInstance in_instance, char const* options, mxlFabricsInstance* out_fabricsInstance);

/** Destroys its targets and initiators too. */
MXL_EXPORT mxlStatus mxlFabricsDestroyInstance(mxlFabricsInstance in_instance);

/** Lists interfaces, filtered by the provider and node of the query if there is one. No match gives a NULL list. */
MXL_EXPORT mxlStatus mxlFabricsGetInterfaces(
    mxlFabricsInstance in_instance, mxlFabricsInterfaceConfig const* in_query, mxlFabricsInterfaceList** out_list);

/** Frees a whole list and its strings, given its first entry. NULL is accepted. */
MXL_EXPORT mxlStatus mxlFabricsFreeInterfaceList(mxlFabricsInterfaceList* interfaceList);

MXL_EXPORT mxlStatus mxlFabricsCreateTarget(mxlFabricsInstance in_fabricsInstance, mxlFabricsTarget* out_target);

MXL_EXPORT mxlStatus mxlFabricsDestroyTarget(mxlFabricsInstance in_fabricsInstance, mxlFabricsTarget in_target);

/** Discards any earlier set-up and starts to listen. Free the result with mxlFabricsFreeTargetInfo.
 *
 * The options are NULL, "" or a JSON object such as {"cqDepth": 4096, "grainline": {"lanes": 4, "guard": true}}.
 */
MXL_EXPORT mxlStatus mxlFabricsTargetSetup(mxlFabricsTarget in_target, mxlFabricsTargetConfig const* in_config,
    char const* in_options, mxlFabricsTargetInfo* out_info);

/** Reports one transfer that has landed, or MXL_ERR_NOT_READY.
 *
 * It commits nothing. Before reading again, call mxlFlowWriterOpenGrain with the index, and give the grain
 * information unchanged to mxlFlowWriterCommitGrain.
 */
MXL_EXPORT mxlStatus mxlFabricsTargetReadGrainNonBlocking(mxlFabricsTarget in_target, uint64_t* out_grainIndex);

/** The same with a wait, which a connection step ends early. A signal gives MXL_ERR_INTERRUPTED, and loses nothing. */
MXL_EXPORT mxlStatus mxlFabricsTargetReadGrain(
    mxlFabricsTarget in_target, uint16_t in_timeoutMs, uint64_t* out_entryIndex);

/** Copies one transfer into the ring, or gives MXL_ERR_NOT_READY.
 *
 * It commits nothing. Call mxlFlowWriterOpenSamples with both results, then mxlFlowWriterCommitSamples.
 */
MXL_EXPORT mxlStatus mxlFabricsTargetReadSamplesNonBlocking(
    mxlFabricsTarget in_target, uint64_t* out_headIndex, size_t* out_count);

/** The same with a wait, as for mxlFabricsTargetReadGrain. */
MXL_EXPORT mxlStatus mxlFabricsTargetReadSamples(
    mxlFabricsTarget in_target, uint16_t in_timeoutMs, uint64_t* out_headIndex, size_t* out_count);

MXL_EXPORT mxlStatus mxlFabricsCreateInitiator(
    mxlFabricsInstance in_fabricsInstance, mxlFabricsInitiator* out_initiator);

MXL_EXPORT mxlStatus mxlFabricsDestroyInitiator(
    mxlFabricsInstance in_fabricsInstance, mxlFabricsInitiator in_initiator);

/** Discards any earlier set-up, with its targets. Of the options, only {"grainline": {"guard": false}} has an effect. */
MXL_EXPORT mxlStatus mxlFabricsInitiatorSetup(
    mxlFabricsInitiator in_initiator, mxlFabricsInitiatorConfig const* in_config, char const* in_options);

/** Copies the information; MakeProgress connects. MXL_ERR_INVALID_ARG if the target's geometry is not the flow's.
 *
 * Adding a target twice changes nothing, and on shm and efa gives MXL_ERR_EXISTS.
 */
MXL_EXPORT mxlStatus mxlFabricsInitiatorAddTarget(mxlFabricsInitiator in_initiator, mxlFabricsTargetInfo in_targetInfo);

/** Disconnects, dropping queued transfers. MXL_ERR_NOT_FOUND for a target that was not added. */
MXL_EXPORT mxlStatus mxlFabricsInitiatorRemoveTarget(
    mxlFabricsInitiator in_initiator, mxlFabricsTargetInfo in_targetInfo);

/** Queues slices [start, end) for each connected target. Send an invalid grain as (0, 0).
 *
 * MXL_ERR_NOT_READY means that every target's queue is full and nothing was queued: make progress and try again.
 */
MXL_EXPORT mxlStatus mxlFabricsInitiatorTransferGrain(
    mxlFabricsInitiator in_initiator, uint64_t in_grainIndex, uint16_t in_startSlice, uint16_t in_endSlice);

/** The same for samples [headIndex - count, headIndex). The count is at most each target's maxSyncBatchSizeHint. */
MXL_EXPORT mxlStatus mxlFabricsInitiatorTransferSamples(
    mxlFabricsInitiator in_initiator, uint64_t in_headIndex, size_t in_count);

/** OK once every target is connected and has all its transfers; until then MXL_ERR_NOT_READY, and call again.
 *
 * On tcp and verbs, MXL_ERR_INTERRUPTED when no target is left. Later calls reconnect to one that was lost.
 */
MXL_EXPORT mxlStatus mxlFabricsInitiatorMakeProgressNonBlocking(mxlFabricsInitiator in_initiator);

/** The same with a wait. A signal gives MXL_ERR_INTERRUPTED. */
MXL_EXPORT mxlStatus mxlFabricsInitiatorMakeProgressBlocking(mxlFabricsInitiator in_initiator, uint16_t in_timeoutMs);

/** Reads "any", "tcp", "verbs", "efa" or "shm". */
MXL_EXPORT mxlStatus mxlFabricsProviderFromString(char const* in_string, mxlFabricsProvider* out_provider);

/** With a NULL buffer, stores the size needed, NUL included. A shorter buffer gives MXL_ERR_STRLEN. */
MXL_EXPORT mxlStatus mxlFabricsProviderToString(mxlFabricsProvider in_provider, char* out_string, size_t* in_stringSize);

/** Writes JSON to carry to the initiator's host. The buffer is treated as by mxlFabricsProviderToString. */
MXL_EXPORT mxlStatus mxlFabricsTargetInfoToString(
    mxlFabricsTargetInfo in_targetInfo, char* out_string, size_t* in_stringSize);

/** MXL_ERR_INVALID_ARG for text that is no JSON object or has an unknown address format, MXL_ERR_UNKNOWN for other damage. */
MXL_EXPORT mxlStatus mxlFabricsTargetInfoFromString(char const* in_string, mxlFabricsTargetInfo* out_targetInfo);

MXL_EXPORT mxlStatus mxlFabricsFreeTargetInfo(mxlFabricsTargetInfo in_info);

#ifdef __cplusplus
}
#endif
