/* A mix bus: every rank adds a millisecond of 64 channels, and gets the sum of all.
 *
 *     cc all_reduce.c -o all_reduce $(pkg-config --cflags --libs libmxl)
 *     MXL_DOMAIN=/dev/shm/mxl mpirun -n 3 ./all_reduce
 */

#include <stdio.h>
#include <stdlib.h>

#include <mxl/grainline.h>

#define SAMPLES (64 * 48)
#define TIMEOUT_NS UINT64_C(30000000000)

static void require(mxlStatus status)
{
    if (status != MXL_STATUS_OK) {
        fprintf(stderr, "%s\n", mxlGetLastError());
        exit(1);
    }
}

int main(void)
{
    mxlGroup group;
    mxlGroupInfo me;
    require(mxlJoinGroup("mix-bus", NULL, &group));
    require(mxlGroupGetInfo(group, &me));

    mxlExchangeConfig const config = {.operation = MXL_OPERATION_ALL_REDUCE, .element = MXL_ELEMENT_F32, .maxCount = SAMPLES};
    mxlExchange bus;
    require(mxlCreateExchange(group, &config, &bus));

    float const own = me.rank + 1;
    float mix = 0;
    for (int millisecond = 0; millisecond < 100; millisecond++) {
        void* input;
        require(mxlExchangeLoan(bus, SAMPLES, TIMEOUT_NS, &input));
        for (int i = 0; i < SAMPLES; i++)
            ((float*)input)[i] = own;

        uint64_t step;
        require(mxlExchangeStart(bus, NULL, NULL, &step));
        /* Other work can go here. */
        require(mxlExchangeWait(bus, step, TIMEOUT_NS, NULL));

        mxlResultPart sum;
        require(mxlExchangeGetPart(bus, step, 0, &sum));
        mix = ((float const*)sum.data)[SAMPLES - 1];
        require(mxlExchangeReleaseStep(bus, step, NULL));
    }
    printf("rank %u: the bus is at %g, and its mix-minus at %g\n", me.rank, mix, mix - own);

    require(mxlReleaseExchange(bus));
    require(mxlReleaseGroup(group));
    return 0;
}
