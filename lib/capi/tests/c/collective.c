/* The collectives. Ranks are threads while they set up; one thread then drives them all. */

#include "check.h"

#include <pthread.h>

static struct rank {
    mxlGroupConfig config;
    mxlExchangeConfig wish;
    mxlGroup group;
    mxlExchange exchange;
    mxlStatus status;
} ranks[2];

static void* set_up(void* argument)
{
    struct rank* rank = argument;
    OK(mxlJoinGroup("c", &rank->config, &rank->group));
    rank->status = mxlCreateExchange(rank->group, &rank->wish, &rank->exchange);
    return NULL;
}

static void open_pair(char const* domain, mxlExchangeConfig first, mxlExchangeConfig second, mxlStatus expected)
{
    pthread_t threads[2];
    for (uint32_t r = 0; r < 2; r++) {
        mxlGroupConfig const config = {.rank = r, .size = 2, .domain = domain, .timeoutNs = PATIENCE};
        ranks[r] = (struct rank){.config = config, .wish = r ? second : first};
        CHECK_EQ(pthread_create(&threads[r], NULL, set_up, &ranks[r]), 0);
    }
    for (int r = 0; r < 2; r++) {
        pthread_join(threads[r], NULL);
        CHECK_EQ(ranks[r].status, expected);
    }
}

static void close_rank(int r)
{
    OK(mxlReleaseGroup(ranks[r].group));
    if (ranks[r].exchange)
        OK(mxlReleaseExchange(ranks[r].exchange));
}

static uint64_t start(int r, size_t count, void const* values, size_t size, void* output)
{
    void* input;
    uint64_t step;
    OK(mxlExchangeLoan(ranks[r].exchange, count, PATIENCE, &input));
    memcpy(input, values, size);
    OK(mxlExchangeStart(ranks[r].exchange, output, NULL, &step));
    return step;
}

OUR_TEST(an_all_gather_lends_a_part_for_each_rank)
{
    mxlExchangeConfig const wish = {.operation = MXL_OPERATION_ALL_GATHER, .element = MXL_ELEMENT_U8, .maxCount = 9};
    open_pair(domain, wish, wish, MXL_STATUS_OK);
    mxlExchange const exchange = ranks[0].exchange;
    mxlExchangeInfo info;
    OK(mxlExchangeGetInfo(exchange, 3, &info));
    CHECK(info.algorithm == MXL_ALGORITHM_ONE_SHOT && info.inputSize == 3 && info.outputSize == 6);
    for (uint64_t step = 0; step < 40; step++) {
        mxlResultPart part;
        size_t parts;
        uint32_t late;
        CHECK_EQ(start(0, 3, "abc", 3, NULL), step);
        FAILS(MXL_ERR_TIMEOUT, mxlExchangeWait(exchange, step, 0, &parts));
        CHECK(mxlGetLastRankFault(&late) == MXL_RANK_FAULT_TIMED_OUT && late == 1);
        FAILS(MXL_ERR_INVALID_STATE, mxlExchangeGetPart(exchange, step, 0, &part));
        char all[6];
        OK(mxlExchangeRun(ranks[1].exchange, 3, "xyz", all, NULL));
        CHECK(memcmp(all, "abcxyz", 6) == 0);
        OK(mxlExchangeWait(exchange, step, PATIENCE, &parts));
        OK(mxlExchangeGetPart(exchange, step, 1, &part));
        CHECK(parts == 2 && part.offset == 3 && part.size == 3 && memcmp(part.data, "xyz", 3) == 0);
        FAILS(MXL_ERR_INVALID_ARG, mxlExchangeGetPart(exchange, step, 2, &part));
        OK(mxlExchangeReleaseStep(exchange, step, NULL));
        FAILS(MXL_ERR_INVALID_ARG, mxlExchangeReleaseStep(exchange, step, NULL));
    }
    close_rank(0);
    close_rank(1);
}

OUR_TEST(an_uneven_reduction_goes_to_a_registered_buffer)
{
    mxlExtent const blocks[] = {{0, 2}, {2, 1}};
    mxlExchangeConfig const wish = {.operation = MXL_OPERATION_REDUCE_SCATTER, .element = MXL_ELEMENT_I64,
        .reduction = MXL_REDUCTION_MAX, .maxCount = 3, .flags = MXL_EXCHANGE_BLOCKS, .table = blocks, .tableLength = 2};
    open_pair(domain, wish, wish, MXL_STATUS_OK);
    int64_t const first[] = {1, 9, 3}, second[] = {5, 2, 7};
    int64_t buffer[4] = {0};
    OK(mxlGroupRegisterBuffer(ranks[0].group, buffer, sizeof buffer, NULL));
    uint64_t step = start(0, 3, first, sizeof first, buffer + 1), other;
    FAILS(MXL_ERR_INVALID_STATE, mxlGroupDeregisterBuffer(ranks[0].group, buffer));

    void* input;
    mxlResultPart part;
    OK(mxlExchangeLoan(ranks[1].exchange, 3, PATIENCE, &input));
    memcpy(input, second, sizeof second);
    FAILS(MXL_ERR_INVALID_ARG, mxlExchangeRunLoan(ranks[1].exchange, buffer, NULL, &other, NULL));
    LAST_ERROR_HAS("registered");
    OK(mxlExchangeRunLoan(ranks[1].exchange, NULL, NULL, &other, NULL));
    OK(mxlExchangeGetPart(ranks[1].exchange, other, 0, &part));
    CHECK(part.size == 8 && *(int64_t const*)part.data == 7);

    OK(mxlExchangeWait(ranks[0].exchange, step, PATIENCE, NULL));
    CHECK(buffer[0] == 0 && buffer[1] == 5 && buffer[2] == 9 && buffer[3] == 0);
    OK(mxlGroupDeregisterBuffer(ranks[0].group, buffer));
    close_rank(0);
    close_rank(1);
}

OUR_TEST(a_fault_names_the_rank_and_the_rest_can_reform)
{
    mxlExchangeConfig const barrier = {0}, scan = {.operation = MXL_OPERATION_SCAN};
    open_pair(domain, barrier, scan, MXL_ERR_CONFLICT);
    close_rank(0);
    close_rank(1);
    for (mxlRankFault fault = MXL_RANK_FAULT_LEFT; fault <= MXL_RANK_FAULT_ABORTED; fault += 2) {
        open_pair(domain, barrier, barrier, MXL_STATUS_OK);
        if (fault == MXL_RANK_FAULT_ABORTED) {
            OK(mxlExchangeAbort(ranks[0].exchange));
            OK(mxlGroupAbort(ranks[0].group));
        }
        close_rank(0);
        uint32_t culprit = 9, survivor = 1;
        FAILS(MXL_ERR_FLOW_INVALID, mxlExchangeRun(ranks[1].exchange, 0, NULL, NULL, NULL));
        CHECK(mxlGetLastRankFault(&culprit) == fault && culprit == 0);

        mxlGroup next;
        mxlGroupInfo info;
        OK(mxlGroupReform(ranks[1].group, &survivor, 1, &next));
        OK(mxlGroupGetInfo(next, &info));
        CHECK(info.epoch == 1 && info.rank == 0 && info.size == 1 && info.nodeCount == 1);
        OK(mxlReleaseGroup(next));
        close_rank(1);
    }
}

OUR_TEST(bad_arguments_are_refused)
{
    mxlGroup group;
    mxlExchange exchange;
    mxlGroupConfig config = {.version = 1, .size = 1, .domain = domain};
    FAILS(MXL_ERR_INVALID_ARG, mxlJoinGroup("c", &config, &group));
    config.version = 0;
    FAILS(MXL_ERR_INVALID_ARG, mxlJoinGroup(NULL, &config, &group));
    OK(mxlJoinGroup("c", &config, &group));
    mxlExchangeConfig const bad[] = {
        {.operation = 99}, {.element = 8}, {.reduction = 4}, {.algorithm = 6}, {.flags = 8}, {.root = 1}, {.depth = 33},
        {.operation = MXL_OPERATION_GATHER, .flags = MXL_EXCHANGE_BLOCKS},
        {.operation = MXL_OPERATION_GATHER, .maxCount = SIZE_MAX},
    };
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
        FAILS(MXL_ERR_INVALID_ARG, mxlCreateExchange(group, &bad[i], &exchange));

    mxlExchangeConfig const sum = {.operation = MXL_OPERATION_ALL_REDUCE, .maxCount = 1};
    OK(mxlCreateExchange(group, &sum, &exchange));
    float value = 1;
    void* input;
    uint64_t step;
    FAILS(MXL_ERR_INVALID_ARG, mxlExchangeRun(exchange, 1, NULL, &value, NULL));
    FAILS(MXL_ERR_INVALID_ARG, mxlExchangeRun(exchange, 2, &value, &value, NULL));
    FAILS(MXL_ERR_INVALID_ARG, mxlExchangeRun((mxlExchange)group, 1, &value, &value, NULL));
    FAILS(MXL_ERR_INVALID_STATE, mxlExchangeStart(exchange, NULL, NULL, &step));
    OK(mxlExchangeLoan(exchange, 1, 0, &input));
    FAILS(MXL_ERR_INVALID_STATE, mxlExchangeLoan(exchange, 1, 0, &input));
    OK(mxlExchangeCancelLoan(exchange));
    OK(mxlExchangeRun(exchange, 1, &value, &value, NULL));
    OK(mxlReleaseExchange(exchange));
    FAILS(MXL_ERR_INVALID_ARG, mxlReleaseExchange(exchange));
    OK(mxlReleaseGroup(group));
}
