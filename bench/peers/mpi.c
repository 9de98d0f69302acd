/* Times MPI in the way that src/collective/steps.rs times Grainline.
 * Each argument is OPERATION:COUNT:STEPS; rank 0 prints a line of JSON for each. */
#define _GNU_SOURCE
#include <mpi.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { WARM_UP = 10 };
enum operation { ALL_REDUCE, ALL_GATHER, ALL_TO_ALL };

struct job {
    enum operation operation;
    int count;
    size_t inputs, outputs;
    float *input, *output;
};

static int rank, ranks;

static void fail(char const* why)
{
    fprintf(stderr, "rank %d: %s\n", rank, why);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static void* allocate(size_t bytes)
{
    void* memory = NULL;
    if (posix_memalign(&memory, 4096, bytes + 1) != 0)
        fail("out of memory");
    return memset(memory, 1, bytes);
}

/* Takes the rank's own core, if there is one for each. */
static void pin(void)
{
    cpu_set_t allowed, one;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0 || CPU_COUNT(&allowed) < ranks)
        return;
    for (int core = 0, seen = 0; core < CPU_SETSIZE; core++) {
        if (CPU_ISSET(core, &allowed) && seen++ == rank) {
            CPU_ZERO(&one);
            CPU_SET(core, &one);
            sched_setaffinity(0, sizeof one, &one);
        }
    }
}

static double microseconds(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

static void operate(struct job const* job)
{
    if (job->operation == ALL_REDUCE)
        MPI_Allreduce(job->input, job->output, job->count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    else if (job->operation == ALL_GATHER)
        MPI_Allgather(job->input, job->count, MPI_FLOAT, job->output, job->count, MPI_FLOAT, MPI_COMM_WORLD);
    else
        MPI_Alltoall(job->input, job->count, MPI_FLOAT, job->output, job->count, MPI_FLOAT, MPI_COMM_WORLD);
}

/* Reads every whole word of the result. */
static void read_all(struct job const* job)
{
    static uint64_t volatile kept;
    uint64_t sum = 0, word;
    for (size_t i = 0; i + 2 <= job->outputs; i += 2) {
        memcpy(&word, job->output + i, sizeof word);
        sum += word;
    }
    kept += sum;
}

static double step(struct job const* job, int number, clockid_t clock)
{
    double begun = microseconds(clock);
    memset(job->input, 0x3c + (number + rank) % 4, job->inputs * sizeof(float));
    double const writing = microseconds(clock) - begun;
    MPI_Barrier(MPI_COMM_WORLD);
    begun = microseconds(clock);
    operate(job);
    read_all(job);
    return writing + microseconds(clock) - begun;
}

static void check(struct job const* job)
{
    for (size_t i = 0; i < job->inputs; i++)
        job->input[i] = rank + 1;
    operate(job);
    for (size_t i = 0; i < job->outputs; i += 61) {
        size_t const expected = job->operation == ALL_REDUCE ? (size_t)ranks * (ranks + 1) / 2 : i / job->count + 1;
        if (job->output[i] != expected)
            fail("wrong result");
    }
}

static void measure(char const* argument)
{
    char name[16];
    int steps = 0;
    struct job job = { 0 };
    if (sscanf(argument, "%15[^:]:%d:%d", name, &job.count, &steps) != 3 || steps < 1)
        fail("an argument is OPERATION:COUNT:STEPS");
    job.operation = !strcmp(name, "all-reduce") ? ALL_REDUCE : !strcmp(name, "all-gather") ? ALL_GATHER : ALL_TO_ALL;
    job.inputs = (size_t)job.count * (job.operation == ALL_TO_ALL ? ranks : 1);
    job.outputs = (size_t)job.count * (job.operation == ALL_REDUCE ? 1 : ranks);
    job.input = allocate(job.inputs * sizeof(float));
    job.output = allocate(job.outputs * sizeof(float));

    double* times = allocate(steps * sizeof(double));
    double cpu = 0;
    int const cpu_steps = (steps + 3) / 4;
    for (int i = 0; i < WARM_UP; i++)
        step(&job, i, CLOCK_MONOTONIC);
    for (int i = 0; i < steps; i++)
        times[i] = step(&job, i, CLOCK_MONOTONIC);
    for (int i = 0; i < cpu_steps; i++)
        cpu += step(&job, i, CLOCK_PROCESS_CPUTIME_ID) / cpu_steps;
    check(&job);

    MPI_Allreduce(MPI_IN_PLACE, times, steps, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    MPI_Allreduce(MPI_IN_PLACE, &cpu, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0) {
        printf("{\"algorithm\": \"default\", \"cpu_us\": %.3f, \"steps_us\": [", cpu);
        for (int i = 0; i < steps; i++)
            printf("%s%.3f", i ? "," : "", times[i]);
        printf("]}\n");
        fflush(stdout);
    }
    free(times);
    free(job.input);
    free(job.output);
}

int main(int argc, char** argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    pin();
    for (int i = 1; i < argc; i++)
        measure(argv[i]);
    return MPI_Finalize();
}
