/* Device flows through the C calls: on the test backend, or on CUDA if built with -DON_CUDA. */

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
