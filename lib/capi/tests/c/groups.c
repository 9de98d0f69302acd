/* Synchronization groups. */

#include "check.h"
#include "flows.h"

/* Grain 250 and sample 480000. */
#define WHEN (10 * SECOND)

static struct flow video, audio;
static mxlFlowSynchronizationGroup group;

static void set_up(char const* domain)
{
    video = open_flow(domain, VIDEO);
    audio.writer = create_writer(video.instance, OTHER_ID, AUDIO);
    audio.reader = create_reader(video.instance, OTHER_ID);
    OK(mxlCreateFlowSynchronizationGroup(video.instance, &group));
}

static mxlStatus wait_briefly(uint64_t timestamp)
{
    return mxlFlowSynchronizationGroupWaitForDataAt(group, timestamp, MS);
}

static void* wait_long(void* unused)
{
    (void)unused;
    return (void*)(uintptr_t)mxlFlowSynchronizationGroupWaitForDataAt(group, WHEN, PATIENCE);
}

TEST(arguments)
{
    set_up(domain);
    mxlFlowSynchronizationGroup other;
    FAILS(MXL_ERR_INVALID_ARG, mxlCreateFlowSynchronizationGroup(NULL, &other));
    FAILS(MXL_ERR_INVALID_ARG, mxlReleaseFlowSynchronizationGroup(NULL, group));
    FAILS(MXL_ERR_INVALID_ARG, mxlReleaseFlowSynchronizationGroup(video.instance, NULL));
    FAILS(MXL_ERR_INVALID_ARG, mxlFlowSynchronizationGroupAddReader(NULL, video.reader));
    FAILS(MXL_ERR_INVALID_ARG, mxlFlowSynchronizationGroupAddPartialGrainReader(NULL, video.reader, 1));
    FAILS(MXL_ERR_INVALID_ARG, mxlFlowSynchronizationGroupRemoveReader(NULL, video.reader));
    FAILS(MXL_ERR_INVALID_ARG, mxlFlowSynchronizationGroupWaitForDataAt(NULL, WHEN, 0));
    FAILS(MXL_ERR_INVALID_FLOW_READER, mxlFlowSynchronizationGroupAddReader(group, NULL));
    FAILS(MXL_ERR_INVALID_FLOW_READER, mxlFlowSynchronizationGroupAddPartialGrainReader(group, NULL, 1));
    FAILS(MXL_ERR_INVALID_FLOW_READER, mxlFlowSynchronizationGroupAddPartialGrainReader(group, audio.reader, 1));
    FAILS(MXL_ERR_INVALID_ARG, mxlFlowSynchronizationGroupRemoveReader(group, NULL));

    /* A group that the instance does not know is no error, and is not released. */
    mxlInstance stranger = open_domain(domain);
    OK(mxlReleaseFlowSynchronizationGroup(stranger, group));
    OK(wait_briefly(WHEN));
    OK(mxlDestroyInstance(stranger));
    OK(mxlReleaseFlowSynchronizationGroup(video.instance, group));
    close_flow(video);
}

TEST(membership)
{
    set_up(domain);
    OK(wait_briefly(WHEN));
    OK(mxlFlowSynchronizationGroupRemoveReader(group, video.reader));
    OK(mxlFlowSynchronizationGroupAddReader(group, video.reader));
    OK(mxlFlowSynchronizationGroupAddPartialGrainReader(group, video.reader, 1));
    FAILS(TOO_EARLY, wait_briefly(WHEN));
    OK(mxlFlowSynchronizationGroupRemoveReader(group, video.reader));
    OK(wait_briefly(WHEN));

    OK(mxlFlowSynchronizationGroupAddReader(group, create_reader(video.instance, OTHER_ID)));
    OK(mxlReleaseFlowReader(video.instance, audio.reader));
    FAILS(TOO_EARLY, wait_briefly(WHEN));
    OK(mxlReleaseFlowReader(video.instance, audio.reader));
    OK(wait_briefly(WHEN));
    close_flow(video);
}

TEST(a_wait_ends_when_every_member_has_the_time)
{
    set_up(domain);
    OK(mxlFlowSynchronizationGroupAddReader(group, audio.reader));
    OK(mxlFlowSynchronizationGroupAddPartialGrainReader(group, video.reader, 2));
    pthread_t waiter = start_thread(wait_long, NULL);
    commit_samples(audio.writer, 480000, 480);
    let_it_wait();
    CHECK_EQ(pthread_tryjoin_np(waiter, NULL), EBUSY);
    commit_slices(video.writer, 250, 2);
    OK(join(waiter));
    close_flow(video);
}

TEST(old_times_pass_and_a_deleted_flow_fails)
{
    set_up(domain);
    OK(mxlFlowSynchronizationGroupAddReader(group, video.reader));
    commit_grains(video.writer, 250, 250);
    struct timespec const long_ago[] = {{.tv_sec = 1}, {.tv_sec = 1}};
    CHECK_EQ(utimensat(AT_FDCWD, in_flow(domain, "access"), long_ago, 0), 0);
    OK(wait_briefly(WHEN));
    OK(wait_briefly(SECOND));
    CHECK_EQ(status_of(in_flow(domain, "access")).st_atim.tv_sec, 1);
    OK(mxlReleaseFlowWriter(video.instance, video.writer));
    FAILS(MXL_ERR_FLOW_INVALID, wait_briefly(WHEN + SECOND));
    close_flow(video);
}

OUR_TEST(the_slice_threshold_applies_at_the_head)
{
    set_up(domain);
    commit_slices(video.writer, 250, 2);
    OK(mxlFlowSynchronizationGroupAddPartialGrainReader(group, video.reader, 3));
    FAILS(TOO_EARLY, wait_briefly(WHEN));
    OK(mxlFlowSynchronizationGroupAddPartialGrainReader(group, video.reader, 2));
    OK(wait_briefly(WHEN));
    OK(mxlFlowSynchronizationGroupAddReader(group, video.reader));
    FAILS(TOO_EARLY, wait_briefly(WHEN));
    close_flow(video);
}

OUR_TEST(every_wait_covers_every_member)
{
    for (int video_is_late = 0; video_is_late <= 1; video_is_late++) {
        set_up(domain);
        OK(mxlFlowSynchronizationGroupAddReader(group, video.reader));
        OK(mxlFlowSynchronizationGroupAddReader(group, audio.reader));
        pthread_t waiter = start_thread(wait_long, NULL);
        for (int late = 0; late <= 1; late++) {
            late == video_is_late ? commit_grains(video.writer, 250, 250) : commit_samples(audio.writer, 480000, 480);
            let_it_wait();
        }
        OK(join(waiter));
        commit_grains(video.writer, 251, 251);
        FAILS(TOO_EARLY, wait_briefly(WHEN + 40 * MS));
        commit_samples(audio.writer, 483840, 3840);
        OK(wait_briefly(WHEN + 40 * MS));
        FAILS(TOO_EARLY, wait_briefly(WHEN + 80 * MS));
        close_flow(video);
    }
}

OUR_TEST(a_member_may_be_released_during_a_wait_even_by_another_instance)
{
    set_up(domain);
    FAILS(MXL_ERR_INVALID_ARG, mxlCreateFlowSynchronizationGroup(video.instance, NULL));
    mxlInstance other = open_domain(domain);
    OK(mxlFlowSynchronizationGroupAddReader(group, create_reader(other, ID)));
    pthread_t waiter = start_thread(wait_long, NULL);
    let_it_wait();
    OK(mxlDestroyInstance(other));
    OK(join(waiter));
    OK(mxlReleaseFlowSynchronizationGroup(video.instance, group));
    FAILS(MXL_ERR_INVALID_ARG, wait_briefly(WHEN));
    close_flow(video);
}
