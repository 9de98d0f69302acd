/* Full and read-only file systems. This needs the right to make a mount namespace. */

#include "check.h"
#include "flows.h"

#include <sched.h>
#include <sys/mount.h>

__attribute__((constructor)) static void keep_mounts_private(void)
{
    CHECK_EQ(unshare(CLONE_NEWNS), 0);
    CHECK_EQ(mount("none", "/", "none", MS_REC | MS_PRIVATE, NULL), 0);
}

OUR_TEST(a_full_domain_refuses_a_new_flow_but_can_be_joined)
{
    CHECK_EQ(mount("test", domain, "tmpfs", 0, "size=1m"), 0);
    mxlInstance instance = open_domain(domain);
    FAILS(MXL_ERR_UNKNOWN, try_writer(instance, VIDEO ",\"frame_width\":1920,\"frame_height\":1080", NULL));
    LAST_ERROR_HAS("bytes");
    CHECK_EQ(entries_in(domain), 0);
    struct flow flow = open_flow(domain, VIDEO);
    CHECK(system(text("cat /dev/zero > '%s/ballast' 2> /dev/null", domain)) != 0);
    commit_grains(create_writer(instance, ID, VIDEO), 42, 42);
    OK(read_grain(flow.reader, 42));
    close_flow(flow);
    OK(mxlDestroyInstance(instance));
}

OUR_TEST(a_read_only_mount_can_be_read_by_another_user)
{
    struct flow flow = open_flow(domain, VIDEO);
    commit_grains(flow.writer, 42, 42);
    char const* view = text("%s/view", domain);
    CHECK_EQ(mkdir(view, 0755), 0);
    CHECK_EQ(mount(domain, view, "none", MS_BIND, NULL), 0);
    CHECK_EQ(mount("none", view, "none", MS_BIND | MS_REMOUNT | MS_RDONLY, NULL), 0);
    mxlInstance instance = open_domain(view);
    FAILS(MXL_ERR_PERMISSION_DENIED, try_writer(instance, VIDEO ",\"id\":\"" OTHER_ID "\"", NULL));
    LAST_ERROR_HAS(view);
    drop_privileges();
    OK(read_grain(create_reader(instance, ID), 42));
    regain_privileges();
    OK(mxlDestroyInstance(instance));
    close_flow(flow);
}

OUR_TEST(ramfs_counts_as_tmpfs)
{
    CHECK_EQ(mount("test", domain, "ramfs", 0, NULL), 0);
    bool is_tmpfs = false;
    OK(mxlIsTmpFs(domain, &is_tmpfs));
    CHECK(is_tmpfs);
}

OUR_TEST(other_users_flows_are_collected_and_their_reads_recorded)
{
    umask(0);
    CHECK_EQ(chmod(domain, 0777), 0);
    leave_orphan(domain, VIDEO);
    umask(022);
    CHECK_EQ(chmod(in_flow(domain, ""), 0777), 0);
    mxlInstance instance = open_domain(domain);
    poke(in_flow(domain, "data"), 200, 8, 42);
    poke(in_flow(domain, "grains/data.2"), 8, 8, 42);
    poke(in_flow(domain, "grains/data.2"), 16, 4, MXL_GRAIN_FLAG_INVALID);
    struct timespec const long_ago[] = {{.tv_sec = 1}, {.tv_sec = 1}};
    CHECK_EQ(utimensat(AT_FDCWD, in_flow(domain, "access"), long_ago, 0), 0);
    drop_privileges();
    OK(read_grain(create_reader(instance, ID), 42));
    CHECK(status_of(in_flow(domain, "access")).st_atim.tv_sec > 1);
    OK(mxlGarbageCollectFlows(instance));
    regain_privileges();
    CHECK_EQ(entries_in(domain), 0);
    OK(mxlDestroyInstance(instance));
}
