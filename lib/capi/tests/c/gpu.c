/* Device flows through the C calls: on the test backend, or on CUDA if built with -DON_CUDA. */

#ifndef ON_CUDA
/* Lets the processor stand for a block of one thread, and run the functions of grainline-device.cuh. */
#define __CUDACC__
#define __device__
#define __syncthreads()
#define __threadfence_system() __sync_synchronize()
static struct { unsigned x, y, z; } const threadIdx;
#endif

#include "check.h"
#include "flows.h"

#include <dlfcn.h>
#include <mxl/grainline.h>

#ifdef ON_CUDA
#define FAMILY "cuda"
#define DEVICE 0
#else
#define FAMILY "test"
#define DEVICE 2 /* The processor can reach its memory. */
#endif

static mxlStream const stream = {FAMILY, DEVICE, NULL};

/* Copies in either direction, as a program would with its own CUDA calls. */
static void copy(uint64_t to, uint64_t from, size_t size)
{
#ifdef ON_CUDA
    void *driver = dlopen("libcuda.so.1", RTLD_NOW), *context;
    CHECK_EQ(((int (*)(void**, int))dlsym(driver, "cuDevicePrimaryCtxRetain"))(&context, DEVICE), 0);
    CHECK_EQ(((int (*)(void*))dlsym(driver, "cuCtxSetCurrent"))(context), 0);
    CHECK_EQ(((int (*)(uint64_t, uint64_t, size_t))dlsym(driver, "cuMemcpy"))(to, from, size), 0);
#else
    memcpy((void*)to, (void const*)from, size);
#endif
}

static mxlFlowWriter device_writer(mxlInstance instance, char const* id, char const* members, char const* scheme)
{
    mxlFlowWriter writer;
    char const* options = text(
        "{\"payload\":{\"location\":\"device\",\"deviceIndex\":%d,\"backend\":\"" FAMILY "-%s\"}}", DEVICE, scheme);
    OK(mxlCreateFlowWriter(instance, definition(id, members), options, &writer, NULL, NULL));
    return writer;
}

static void write_and_read(char const* domain, char const* scheme)
{
    mxlInstance instance = open_domain(domain);
    mxlFlowWriter writer = device_writer(instance, ID, VIDEO, scheme);
    mxlFlowReader reader = create_reader(instance, ID);
    mxlGrainInfo grain;
    mxlPayloadView view;
    uint8_t *pointer, sent[GRAIN_SIZE], received[GRAIN_SIZE];
    uint64_t stamp;

    FAILS(MXL_ERR_UNSUPPORTED_OPERATION, mxlFlowWriterOpenGrain(writer, 1, &grain, &pointer));
    OK(mxlFlowWriterOpenGrainEx(writer, 1, &grain, &view));
    CHECK(view.kind == MXL_PAYLOAD_KIND_DEVICE_PTR && view.deviceIndex == DEVICE && view.grainSize == GRAIN_SIZE);
    memset(sent, 0x5a, sizeof sent);
    copy(view.u.devicePtr, (uintptr_t)sent, sizeof sent);
    for (grain.validSlices = 2; grain.validSlices <= LINES; grain.validSlices += 2) {
        mxlGrainInfo seen;
        OK(mxlFlowWriterCommitGrainOnStream(writer, &grain, &stream));
        OK(mxlFlowReaderGetGrainStamped(reader, 1, grain.validSlices, PATIENCE, &seen, &view, &stamp));
        CHECK_EQ(seen.validSlices, grain.validSlices);
    }
    OK(mxlFlowWriterFlush(writer, PATIENCE));
    FAILS(MXL_ERR_INVALID_ARG, mxlFlowWriterCommitGrainOnStream(writer, &grain, &stream));

    FAILS(MXL_ERR_UNSUPPORTED_OPERATION, mxlFlowReaderGetGrainNonBlocking(reader, 1, &grain, &pointer));
    copy((uintptr_t)received, view.u.devicePtr, sizeof received);
    CHECK_EQ(memcmp(sent, received, sizeof sent), 0);
    OK(mxlFlowReaderCheckGrainAfterStream(reader, 1, stamp, &stream, PATIENCE));
    OK(mxlFlowWriterOpenGrainEx(writer, 1 + SLOTS, &grain, &view));
    FAILS(TOO_LATE, mxlFlowReaderCheckGrainAfterStream(reader, 1, stamp, &stream, PATIENCE));
    OK(mxlDestroyInstance(instance));
}

OUR_TEST(a_linear_flow_gives_device_pointers)
{
    write_and_read(domain, "linear");
}

OUR_TEST(a_vmm_flow_gives_device_pointers)
{
    write_and_read(domain, "vmm");
}

OUR_TEST(a_picture_survives_the_kernels)
{
    mxlInstance instance = open_domain(domain);
    mxlGrainInfo grain;
    mxlPayloadView packed, planes;
    OK(mxlFlowWriterOpenGrainEx(device_writer(instance, OTHER_ID, DATA, "vmm"), 1, &grain, &planes));
    mxlFlowWriter writer = device_writer(instance, ID, VIDEO, "vmm");
    OK(mxlFlowWriterOpenGrainEx(writer, 1, &grain, &packed));

    enum { SAMPLES = 2 * 96 * LINES };
    uint16_t sent[SAMPLES], received[SAMPLES];
    for (int i = 0; i < SAMPLES; i++) {
        sent[i] = (uint16_t)(i + 4);
    }
    copy(planes.u.devicePtr, (uintptr_t)sent, sizeof sent);
    mxlSampleLayout const layout = MXL_SAMPLE_LAYOUT_PLANAR_16;
    OK(mxlPackV210(packed.u.devicePtr, planes.u.devicePtr, 96, LINES, layout, &stream));
    OK(mxlUnpackV210(planes.u.devicePtr + 2048, packed.u.devicePtr, 96, LINES, layout, &stream));
    grain.validSlices = LINES;
    OK(mxlFlowWriterCommitGrainOnStream(writer, &grain, &stream));
    OK(mxlFlowWriterFlush(writer, PATIENCE));
    copy((uintptr_t)received, planes.u.devicePtr + 2048, sizeof received);
    CHECK_EQ(memcmp(sent, received, sizeof sent), 0);

    FAILS(MXL_ERR_INVALID_ARG, mxlPackV210(packed.u.devicePtr, 0, 96, LINES, layout, &stream));
    FAILS(MXL_ERR_INVALID_ARG, mxlPackV210(packed.u.devicePtr, planes.u.devicePtr, 0, LINES, layout, &stream));
    FAILS(MXL_ERR_INVALID_ARG, mxlPackV210(packed.u.devicePtr, planes.u.devicePtr, 96, LINES, 9, &stream));
    FAILS(MXL_ERR_INVALID_ARG, mxlPackV210(packed.u.devicePtr, planes.u.devicePtr, 96, LINES, layout, NULL));
#ifndef ON_CUDA
    mxlStream const elsewhere = {FAMILY, 3, NULL};
    FAILS(MXL_ERR_INVALID_ARG, mxlPackV210(packed.u.devicePtr, planes.u.devicePtr, 96, LINES, layout, &elsewhere));
    LAST_ERROR_HAS("cannot use memory of test:2");
#endif
    OK(mxlDestroyInstance(instance));
}

OUR_TEST(a_reader_names_its_device)
{
    mxlInstance instance = open_domain(domain);
    mxlFlowWriter writer = device_writer(instance, ID, VIDEO, "vmm");
    mxlFlowReader reader;
    mxlGrainInfo grain;
    mxlPayloadView view;
    OK(mxlFlowWriterOpenGrainEx(writer, 1, &grain, &view));
    grain.validSlices = LINES;
    OK(mxlFlowWriterCommitGrain(writer, &grain));

    FAILS(MXL_ERR_INVALID_ARG, mxlCreateFlowReaderOnDevice(instance, ID, DEVICE, 2, &reader));
    FAILS(MXL_ERR_UNKNOWN, mxlCreateFlowReaderOnDevice(instance, ID, 1000, 0, &reader));
    LAST_ERROR_HAS("device 1000");
    OK(mxlCreateFlowReaderOnDevice(instance, ID, DEVICE, 0, &reader));
    CHECK(reader != create_reader(instance, ID));
    OK(mxlReleaseFlowReader(instance, reader));
#ifndef ON_CUDA
    FAILS(MXL_ERR_UNKNOWN, mxlCreateFlowReaderOnDevice(instance, ID, 3, 0, &reader));
    LAST_ERROR_HAS("no peer access");
    OK(mxlCreateFlowReaderOnDevice(instance, ID, 3, MXL_DEVICE_READER_COPY_WITHOUT_PEER_ACCESS, &reader));
    OK(mxlFlowReaderGetGrainNonBlockingEx(reader, 1, &grain, &view));
    CHECK_EQ(view.deviceIndex, 3);
#endif
    OK(mxlDestroyInstance(instance));
}

OUR_TEST(tensors_are_the_same_on_the_host_and_on_a_device)
{
    mxlInstance instance = open_domain(domain);
    mxlGrainInfo grain;
    mxlPayloadView packed, spare;
    OK(mxlFlowWriterOpenGrainEx(device_writer(instance, OTHER_ID, DATA, "vmm"), 1, &grain, &spare));
    mxlFlowWriter writer = device_writer(instance, ID, VIDEO, "vmm");
    OK(mxlFlowWriterOpenGrainEx(writer, 1, &grain, &packed));

    float white[3 * LINES * 96], small[2 * 24 * 3], from_device[2 * 24 * 3];
    uint32_t picture[GRAIN_SIZE / 4];
    for (size_t i = 0; i < sizeof white / sizeof *white; i++) {
        white[i] = 1;
    }
    mxlConversion conversion = {.flowDef = definition(ID, VIDEO ",\"component_range\":\"FULL\"")};
    OK(mxlPack((uintptr_t)picture, (uintptr_t)white, &conversion, NULL));
    CHECK_EQ(picture[0], 512 | 1023 << 10 | 512 << 20);

    conversion = (mxlConversion){conversion.flowDef, MXL_ELEMENT_F32, MXL_CONVERSION_CHANNELS_LAST, 24, 2, {0, 0.5, 1}, {0, 0.25}};
    OK(mxlUnpack((uintptr_t)small, (uintptr_t)picture, &conversion, NULL));
    CHECK(small[0] > 0.999 && small[0] < 1.001 && small[1] > 1.999 && small[2] < 0.001);

    uint64_t const word = spare.u.devicePtr + 2048;
    copy(packed.u.devicePtr, (uintptr_t)picture, sizeof picture);
    copy(word, (uintptr_t)&packed.u.devicePtr, sizeof word);
    conversion.flags |= MXL_CONVERSION_INDIRECT;
    OK(mxlUnpack(spare.u.devicePtr, word, &conversion, &stream));
    OK(mxlFlowWriterCommitGrainOnStream(writer, &grain, &stream));
    OK(mxlFlowWriterFlush(writer, PATIENCE));
    copy((uintptr_t)from_device, spare.u.devicePtr, sizeof from_device);
    CHECK_EQ(memcmp(small, from_device, sizeof small), 0);

    FAILS(MXL_ERR_INVALID_ARG, mxlUnpack((uintptr_t)small, word, &conversion, &stream));
    FAILS(MXL_ERR_INVALID_ARG, mxlUnpack(0, (uintptr_t)picture, &conversion, NULL));
    conversion.element = MXL_ELEMENT_U8;
    FAILS(MXL_ERR_INVALID_ARG, mxlUnpack(spare.u.devicePtr, word, &conversion, &stream));
    OK(mxlDestroyInstance(instance));
}

#ifndef ON_CUDA
OUR_TEST(the_device_header_marks_bands_and_sees_them)
{
    mxlInstance instance = open_domain(domain);
    mxlFlowWriter writer = device_writer(instance, ID, VIDEO, "vmm");
    mxlFlowReader reader = create_reader(instance, ID);
    mxlGrainInfo grain, seen;
    mxlPayloadView view;
    mxlKernelWriter writing;
    mxlKernelReader reading;
    uint64_t stamp;

    FAILS(MXL_ERR_INVALID_ARG, mxlFlowWriterGetKernelWriter(writer, 2, 2, &stream, &writing));
    OK(mxlFlowWriterOpenGrainEx(writer, 1, &grain, &view));
    OK(mxlFlowWriterGetKernelWriter(writer, 2, 2, &stream, &writing));
    CHECK(writing.payload == view.u.devicePtr && mxlBandStart(writing, 1) == 2 && mxlBandStart(writing, 2) == LINES);
    mxlMarkPart(writing, 0, 1);
    mxlMarkBand(writing, 0);
    mxlMarkPart(writing, 1, 1);
    mxlMarkPart(writing, 0, 2); /* No such part, and not the next band's first. */
    grain.validSlices = LINES;
    OK(mxlFlowWriterCommitGrainOnStream(writer, &grain, &stream));
    CHECK(mxlFlowWriterFlush(writer, PATIENCE) != MXL_STATUS_OK);
    LAST_ERROR_HAS("first 2 of 4");

    OK(mxlFlowReaderGetGrainStamped(reader, 1, 1, PATIENCE, &seen, &view, &stamp));
    OK(mxlFlowReaderGetKernelReader(reader, 1, stamp, &stream, &reading));
    CHECK(reading.payload == view.u.devicePtr && reading.slices == LINES && reading.index == 1);
    CHECK(mxlGrainHeld(reading) && mxlValidSlices(reading) == 2 && mxlWaitForSlices(reading, 3, 0) == 2);

    /* A rewrite of the same index, which a new stamp does not hide; and then the next lap. */
    OK(mxlFlowWriterOpenGrainEx(writer, 1, &grain, &view));
    CHECK(!mxlGrainHeld(reading));
    OK(mxlFlowReaderGetGrainStamped(reader, 1, 1, PATIENCE, &seen, &view, &stamp));
    OK(mxlFlowReaderGetKernelReader(reader, 1, stamp, &stream, &reading));
    CHECK(!mxlGrainHeld(reading));
    grain.validSlices = LINES;
    OK(mxlFlowWriterCommitGrain(writer, &grain));
    OK(mxlFlowReaderGetGrainStamped(reader, 1, 1, PATIENCE, &seen, &view, &stamp));
    OK(mxlFlowReaderGetKernelReader(reader, 1, stamp, &stream, &reading));
    CHECK_EQ(mxlWaitForSlices(reading, LINES, PATIENCE), LINES);
    OK(mxlFlowWriterOpenGrainEx(writer, 1 + SLOTS, &grain, &view));
    CHECK(!mxlGrainHeld(reading) && mxlWaitForSlices(reading, 1, PATIENCE) == 0);
    OK(mxlDestroyInstance(instance));
}
#endif
