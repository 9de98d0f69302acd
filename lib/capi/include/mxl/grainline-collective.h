/* Collective operations. Ranks join a group, and make an exchange for each operation that they repeat.
 *
 * A step is: loan, fill, start, wait, read the parts, release. mxlExchangeRun does it all from buffer to buffer.
 * Handles may be used from any thread. Besides the usual codes, a call that involves other ranks can give:
 *
 *   MXL_ERR_TIMEOUT        a rank is late; mxlExchangeLoan and mxlExchangeWait can then be called again
 *   MXL_ERR_CONFLICT       ranks disagree
 *   MXL_ERR_FLOW_INVALID   the exchange has ended, because a rank died, left or gave up
 *   MXL_ERR_INVALID_STATE  the caller still holds something that the call needs
 */

#pragma once

#include <mxl/grainline-gpu.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct mxlGroup_t* mxlGroup;
typedef struct mxlExchange_t* mxlExchange;

/** Zero it first. Whatever is left 0 or NULL comes from the environment and the launcher's variables. */
typedef struct mxlGroupConfig_t {
    /** 0. */
    uint32_t version;
    /** Used only if `size` is not 0. */
    uint32_t rank;
    uint32_t size;
    uint32_t lanes;
    uint64_t epoch;
    /** The limit on joining, on making an exchange and on the Run calls. The default is 30 s. */
    uint64_t timeoutNs;
    char const* domain;
    /** The HOST:PORT at which rank 0 listens, for ranks in several domains. */
    char const* rendezvous;
    char const* tokenFile;
    /** "tcp", "verbs", "shm", "efa" or "auto", which are in the clear. NULL is an encrypted stream. */
    char const* provider;
} mxlGroupConfig;

typedef struct mxlGroupInfo_t {
    uint64_t epoch;
    uint32_t rank;
    uint32_t size;
    /** This rank's position among those of its node. */
    uint32_t localRank;
    uint32_t nodeCount;
} mxlGroupInfo;

/** Waits until all ranks have joined. `config` may be NULL. */
MXL_EXPORT mxlStatus mxlJoinGroup(char const* name, mxlGroupConfig const* config, mxlGroup* group);

/** Waits for no other rank. The group's exchanges work until they are released too. */
MXL_EXPORT mxlStatus mxlReleaseGroup(mxlGroup group);

MXL_EXPORT mxlStatus mxlGroupGetInfo(mxlGroup group, mxlGroupInfo* info);

/** Ends the group's waits on every rank, now and later. */
MXL_EXPORT mxlStatus mxlGroupAbort(mxlGroup group);

/** Forms the next epoch. Each of `members` calls this with the same list; its new rank is its position in it. */
MXL_EXPORT mxlStatus mxlGroupReform(mxlGroup group, uint32_t const* members, size_t count, mxlGroup* next);

/**
 * Lets steps write their results anywhere inside a buffer, which must stay valid until it is deregistered.
 * `backend` is NULL for host memory, or a payload backend such as "cuda".
 */
MXL_EXPORT mxlStatus mxlGroupRegisterBuffer(mxlGroup group, void* base, size_t size, char const* backend);

/** Gives MXL_ERR_INVALID_STATE while a step may still write to the buffer. */
MXL_EXPORT mxlStatus mxlGroupDeregisterBuffer(mxlGroup group, void* base);

typedef enum mxlRankFault_t {
    MXL_RANK_FAULT_NONE = 0,
    MXL_RANK_FAULT_TIMED_OUT = 1,
    MXL_RANK_FAULT_LOST = 2,
    MXL_RANK_FAULT_LEFT = 3,
    MXL_RANK_FAULT_MISMATCH = 4,
    MXL_RANK_FAULT_ABORTED = 5
} mxlRankFault;

/** The last fault of a rank that a call on this thread met. Stores that rank, unless `rank` is NULL. */
MXL_EXPORT mxlRankFault mxlGetLastRankFault(uint32_t* rank);

typedef enum mxlOperation_t {
    MXL_OPERATION_BARRIER = 0,
    MXL_OPERATION_BROADCAST = 1,
    MXL_OPERATION_GATHER = 2,
    MXL_OPERATION_SCATTER = 3,
    MXL_OPERATION_ALL_GATHER = 4,
    MXL_OPERATION_ALL_TO_ALL = 5,
    MXL_OPERATION_REDUCE = 6,
    MXL_OPERATION_REDUCE_SCATTER = 7,
    MXL_OPERATION_ALL_REDUCE = 8,
    MXL_OPERATION_SCAN = 9,
    MXL_OPERATION_EXCLUSIVE_SCAN = 10
} mxlOperation;

typedef enum mxlReduction_t {
    MXL_REDUCTION_SUM = 0,
    MXL_REDUCTION_PRODUCT = 1,
    MXL_REDUCTION_MIN = 2,
    MXL_REDUCTION_MAX = 3
} mxlReduction;

typedef enum mxlAlgorithm_t {
    MXL_ALGORITHM_AUTO = 0,
    MXL_ALGORITHM_ONE_SHOT = 1,
    MXL_ALGORITHM_TWO_SHOT = 2,
    MXL_ALGORITHM_PAIRWISE = 3,
    MXL_ALGORITHM_AGGREGATED = 4,
    MXL_ALGORITHM_HIERARCHICAL = 5
} mxlAlgorithm;

/** Lets a floating-point sum or product be folded node by node, which changes how it is rounded. */
#define MXL_EXCHANGE_REGROUP_FLOATS 1u
/** The table gives each rank's block a place and length of its own. `maxCount` is the whole buffer's length. */
#define MXL_EXCHANGE_BLOCKS 2u
/** The table splits each block into segments. The whole buffer is ordered by segment, then by rank. */
#define MXL_EXCHANGE_SEGMENTS 4u

/** In elements. */
typedef struct mxlExtent_t {
    size_t offset;
    size_t length;
} mxlExtent;

/** Zero it first. Every rank gives the same, apart from `deviceIndex`. */
typedef struct mxlExchangeConfig_t {
    /** 0. */
    uint32_t version;
    mxlOperation operation;
    mxlElement element;
    mxlReduction reduction;
    /** The most elements in one block, counted as in MPI. */
    size_t maxCount;
    uint32_t root;
    /** How many steps may be in flight or held, from 2 to 32. The default is 4. */
    uint32_t depth;
    mxlAlgorithm algorithm;
    uint32_t flags;
    mxlExtent const* table;
    size_t tableLength;
    /** NULL for host memory. With a payload backend such as "cuda", all of the exchange's buffers are on the device. */
    char const* backend;
    uint32_t deviceIndex;
} mxlExchangeConfig;

typedef struct mxlExchangeInfo_t {
    /** The one that runs. */
    mxlAlgorithm algorithm;
    /** The bytes that this rank gives and gets. */
    size_t inputSize;
    size_t outputSize;
} mxlExchangeInfo;

/** A stretch of a result, in bytes. It stays valid until the step is released. */
typedef struct mxlResultPart_t {
    void const* data;
    /** Where it belongs in the whole result. */
    size_t offset;
    size_t size;
} mxlResultPart;

/** Every rank of the group makes the same exchanges in the same order. */
MXL_EXPORT mxlStatus mxlCreateExchange(mxlGroup group, mxlExchangeConfig const* config, mxlExchange* exchange);

/** Also ends its loan and its steps. Waits for no other rank. */
MXL_EXPORT mxlStatus mxlReleaseExchange(mxlExchange exchange);

/** Describes a step of `count` elements a block. */
MXL_EXPORT mxlStatus mxlExchangeGetInfo(mxlExchange exchange, size_t count, mxlExchangeInfo* info);

/** Ends the exchange on every rank. */
MXL_EXPORT mxlStatus mxlExchangeAbort(mxlExchange exchange);

/** Lends the memory for this rank's next input. There is one loan at a time. */
MXL_EXPORT mxlStatus mxlExchangeLoan(mxlExchange exchange, size_t count, uint64_t timeoutNs, void** input);

MXL_EXPORT mxlStatus mxlExchangeCancelLoan(mxlExchange exchange);

/**
 * Lets a running kernel start the loaned step, by marking `parts` parts of band 0 as it fills the loan. Launch it with
 * the handle, then start or run the step with no stream. If a mark never comes, the step times out and nothing is sent.
 */
MXL_EXPORT mxlStatus mxlExchangeGetKernelWriter(mxlExchange exchange, uint32_t parts, mxlKernelWriter* handle);

/**
 * Starts the loaned step and returns at once, with its number.
 *
 * `output` is NULL, or lies inside a registered buffer and gets the result. `stream` is NULL, or the step waits for
 * the work queued on it so far. If an argument is refused, the loan is kept.
 */
MXL_EXPORT mxlStatus mxlExchangeStart(mxlExchange exchange, void* output, mxlStream const* stream, uint64_t* step);

/** Waits until a step is complete, on a device too. `partCount` may be NULL. */
MXL_EXPORT mxlStatus mxlExchangeWait(mxlExchange exchange, uint64_t step, uint64_t timeoutNs, size_t* partCount);

/** Start and Wait in one, which wakes no other thread. A timeout ends the exchange. */
MXL_EXPORT mxlStatus mxlExchangeRunLoan(mxlExchange exchange, void* output, mxlStream const* stream, uint64_t* step,
    size_t* partCount);

/** A gather, all-gather or all-to-all has a part for each rank (and each segment); the others have one. */
MXL_EXPORT mxlStatus mxlExchangeGetPart(mxlExchange exchange, uint64_t step, size_t index, mxlResultPart* part);

/**
 * Lets go of a step, now or once `stream` has done the work queued so far. Every step that was started must be
 * released. One that has not been waited for still completes.
 */
MXL_EXPORT mxlStatus mxlExchangeReleaseStep(mxlExchange exchange, uint64_t step, mxlStream const* stream);

/**
 * Runs a whole step from buffer to buffer. They need no registering, may overlap, and may be NULL where this rank has
 * no bytes. A timeout ends the exchange.
 */
MXL_EXPORT mxlStatus mxlExchangeRun(mxlExchange exchange, size_t count, void const* input, void* output,
    mxlStream const* stream);

#ifdef __cplusplus
}
#endif
