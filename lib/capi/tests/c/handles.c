/* NULL pointers, and handles that are NULL, of the wrong kind or released. */

#include "check.h"
#include "flows.h"

#define BAD_ARG(call) FAILS(MXL_ERR_INVALID_ARG, call)
#define BAD_READER(call) FAILS(MXL_ERR_INVALID_FLOW_READER, call)
#define BAD_WRITER(call) FAILS(MXL_ERR_INVALID_FLOW_WRITER, call)

static mxlGrainInfo grain;
static uint8_t* payload;
static size_t length;

static void refuses_to_read_grains(mxlFlowReader reader)
{
    BAD_READER(mxlFlowReaderGetGrain(reader, 0, 0, &grain, &payload));
    BAD_READER(mxlFlowReaderGetGrainSlice(reader, 0, 1, 0, &grain, &payload));
    BAD_READER(mxlFlowReaderGetGrainNonBlocking(reader, 0, &grain, &payload));
    BAD_READER(mxlFlowReaderGetGrainSliceNonBlocking(reader, 0, 1, &grain, &payload));
}

static void refuses_to_read_samples(mxlFlowReader reader)
{
    mxlWrappedMultiBufferSlice run;
    BAD_READER(mxlFlowReaderGetMaxReadLengthSamples(reader, &length));
    BAD_READER(mxlFlowReaderGetSamples(reader, 1, 1, 0, &run));
    BAD_READER(mxlFlowReaderGetSamplesNonBlocking(reader, 1, 1, &run));
}

static void refuses_to_write_grains(mxlFlowWriter writer)
{
    BAD_WRITER(mxlFlowWriterGetGrainInfo(writer, 0, &grain));
    BAD_WRITER(mxlFlowWriterOpenGrain(writer, 0, &grain, &payload));
    BAD_WRITER(mxlFlowWriterCancelGrain(writer));
    BAD_WRITER(mxlFlowWriterCommitGrain(writer, &grain));
}

static void refuses_to_write_samples(mxlFlowWriter writer)
{
    mxlMutableWrappedMultiBufferSlice run;
    BAD_WRITER(mxlFlowWriterGetMaxWriteLengthSamples(writer, &length));
    BAD_WRITER(mxlFlowWriterOpenSamples(writer, 1, 1, &run));
    BAD_WRITER(mxlFlowWriterCancelSamples(writer));
    BAD_WRITER(mxlFlowWriterCommitSamples(writer));
}

static void is_no_reader(void* handle)
{
    mxlFlowInfo info;
    BAD_READER(mxlFlowReaderGetInfo(handle, &info));
    BAD_READER(mxlFlowReaderGetConfigInfo(handle, &info.config));
    BAD_READER(mxlFlowReaderGetRuntimeInfo(handle, &info.runtime));
    refuses_to_read_grains(handle);
    refuses_to_read_samples(handle);
}

static void is_no_writer(void* handle)
{
    refuses_to_write_grains(handle);
    refuses_to_write_samples(handle);
}

static void is_no_instance(void* handle, struct flow flow)
{
    bool active;
    BAD_ARG(try_writer(handle, VIDEO, NULL));
    BAD_ARG(try_reader(handle));
    BAD_ARG(mxlReleaseFlowWriter(handle, flow.writer));
    BAD_ARG(mxlReleaseFlowReader(handle, flow.reader));
    BAD_ARG(mxlIsFlowActive(handle, ID, &active));
    BAD_ARG(mxlGetFlowDef(handle, ID, NULL, &length));
    BAD_ARG(mxlGarbageCollectFlows(handle));
    BAD_ARG(mxlDestroyInstance(handle));
}

TEST(null_handles_and_the_wrong_kind_of_flow)
{
    struct flow flow = open_flow(domain, VIDEO);
    is_no_instance(NULL, flow);
    is_no_reader(NULL);
    is_no_writer(NULL);
    refuses_to_read_samples(flow.reader);
    refuses_to_write_samples(flow.writer);
    refuses_to_write_grains(create_writer(flow.instance, OTHER_ID, AUDIO));
    refuses_to_read_grains(create_reader(flow.instance, OTHER_ID));
    close_flow(flow);
}

TEST(null_pointers_are_tested_before_the_handle)
{
    BAD_ARG(mxlFlowReaderGetInfo(NULL, NULL));
    BAD_ARG(mxlFlowReaderGetConfigInfo(NULL, NULL));
    BAD_ARG(mxlFlowReaderGetRuntimeInfo(NULL, NULL));
    for (int i = 0; i <= 1; i++) {
        mxlGrainInfo* info = i ? &grain : NULL;
        uint8_t** bytes = i ? NULL : &payload;
        BAD_ARG(mxlFlowReaderGetGrain(NULL, 0, 0, info, bytes));
        BAD_ARG(mxlFlowReaderGetGrainSlice(NULL, 0, 1, 0, info, bytes));
        BAD_ARG(mxlFlowReaderGetGrainNonBlocking(NULL, 0, info, bytes));
        BAD_ARG(mxlFlowReaderGetGrainSliceNonBlocking(NULL, 0, 1, info, bytes));
        BAD_ARG(mxlFlowWriterOpenGrain(NULL, 0, info, bytes));
    }
    BAD_ARG(mxlFlowWriterGetGrainInfo(NULL, 0, NULL));
    BAD_ARG(mxlFlowWriterCommitGrain(NULL, NULL));
    BAD_ARG(mxlFlowReaderGetMaxReadLengthSamples(NULL, NULL));
    BAD_ARG(mxlFlowReaderGetSamples(NULL, 1, 1, 0, NULL));
    BAD_ARG(mxlFlowReaderGetSamplesNonBlocking(NULL, 1, 1, NULL));
    BAD_ARG(mxlFlowWriterGetMaxWriteLengthSamples(NULL, NULL));
    BAD_ARG(mxlFlowWriterOpenSamples(NULL, 1, 1, NULL));
}

TEST(null_pointers_and_bad_ids_in_calls_on_an_instance)
{
    mxlInstance instance = open_domain(domain);
    mxlFlowWriter writer;
    mxlFlowReader reader;
    bool active;
    BAD_ARG(mxlCreateFlowWriter(instance, NULL, NULL, &writer, NULL, NULL));
    BAD_ARG(mxlCreateFlowWriter(instance, definition(ID, VIDEO), NULL, NULL, NULL, NULL));
    CHECK_EQ(entries_in(domain), 0);
    BAD_ARG(mxlReleaseFlowWriter(instance, NULL));
    BAD_ARG(mxlReleaseFlowReader(instance, NULL));
    BAD_ARG(mxlCreateFlowReader(instance, ID, NULL, NULL));
    BAD_ARG(mxlIsFlowActive(instance, ID, NULL));
    BAD_ARG(mxlGetFlowDef(instance, ID, NULL, NULL));
    char const* ids[] = {NULL, "", "c0ffee", "../" ID, "\xff"};
    for (size_t i = 0; i < LENGTH(ids); i++) {
        BAD_ARG(mxlCreateFlowReader(instance, ids[i], NULL, &reader));
        BAD_ARG(mxlIsFlowActive(instance, ids[i], &active));
        BAD_ARG(mxlGetFlowDef(instance, ids[i], NULL, &length));
    }
    create_writer(instance, ID, VIDEO);
    OK(mxlCreateFlowReader(instance, ID, "reader options are ignored", &reader));
    OK(mxlDestroyInstance(instance));
}

OUR_TEST(a_handle_of_another_type_is_refused)
{
    struct flow flow = open_flow(domain, VIDEO);
    mxlFlowSynchronizationGroup group;
    OK(mxlCreateFlowSynchronizationGroup(flow.instance, &group));
    void* handles[] = {flow.instance, flow.reader, flow.writer, group, &grain, (void*)8, (void*)UINTPTR_MAX};
    for (size_t i = 0; i < LENGTH(handles); i++) {
        if (handles[i] != flow.instance) {
            is_no_instance(handles[i], flow);
        }
        if (handles[i] != flow.reader) {
            is_no_reader(handles[i]);
            BAD_READER(mxlReleaseFlowReader(flow.instance, handles[i]));
            BAD_READER(mxlFlowSynchronizationGroupAddReader(group, handles[i]));
        }
        if (handles[i] != flow.writer) {
            is_no_writer(handles[i]);
            BAD_WRITER(mxlReleaseFlowWriter(flow.instance, handles[i]));
        }
        if (handles[i] != group) {
            BAD_ARG(mxlFlowSynchronizationGroupWaitForDataAt(handles[i], 0, 0));
        }
    }
    close_flow(flow);
}

OUR_TEST(a_released_handle_is_refused_even_after_others_are_made)
{
    struct flow old = open_flow(domain, VIDEO);
    OK(mxlReleaseFlowReader(old.instance, old.reader));
    OK(mxlReleaseFlowWriter(old.instance, old.writer));
    struct flow new = {old.instance, create_writer(old.instance, ID, VIDEO), NULL};
    new.reader = create_reader(old.instance, ID);
    is_no_reader(old.reader);
    is_no_writer(old.writer);
    BAD_READER(mxlReleaseFlowReader(old.instance, old.reader));
    BAD_WRITER(mxlReleaseFlowWriter(old.instance, old.writer));
    commit_grains(new.writer, 42, 42);
    OK(read_grain(new.reader, 42));

    close_flow(new);
    struct flow newest = open_flow(domain, VIDEO);
    is_no_instance(new.instance, newest);
    is_no_reader(new.reader);
    is_no_writer(new.writer);
    close_flow(newest);
}

OUR_TEST(a_release_through_the_wrong_instance_releases_nothing)
{
    struct flow first = open_flow(domain, VIDEO), second = open_flow(domain, VIDEO);
    OK(mxlReleaseFlowReader(second.instance, first.reader));
    OK(mxlReleaseFlowWriter(second.instance, first.writer));
    commit_grains(first.writer, 42, 42);
    commit_grains(second.writer, 43, 43);
    OK(read_grain(first.reader, 43));
    OK(read_grain(second.reader, 42));
    close_flow(first);
    close_flow(second);
}

static void* wait_without_limit(void* reader)
{
    mxlGrainInfo grain;
    uint8_t* payload;
    return (void*)(uintptr_t)mxlFlowReaderGetGrain(reader, 42, UINT64_MAX, &grain, &payload);
}

OUR_TEST(releasing_a_reader_ends_its_waits)
{
    struct flow flow = open_flow(domain, VIDEO);
    pthread_t waiter = start_thread(wait_without_limit, flow.reader);
    let_it_wait();
    OK(mxlReleaseFlowReader(flow.instance, flow.reader));
    BAD_READER(join(waiter));
    close_flow(flow);
}

static void* open_and_release(void* instance)
{
    for (int i = 0; i < 200; i++) {
        mxlFlowReader reader = create_reader(instance, ID);
        OK(read_grain(reader, 42));
        OK(mxlReleaseFlowReader(instance, reader));
    }
    return NULL;
}

TEST(threads_share_an_instance)
{
    struct flow flow = open_flow(domain, VIDEO);
    commit_grains(flow.writer, 42, 42);
    OK(mxlReleaseFlowReader(flow.instance, flow.reader));
    pthread_t first = start_thread(open_and_release, flow.instance), second = start_thread(open_and_release, flow.instance);
    join(first);
    join(second);
    close_flow(flow);
}
