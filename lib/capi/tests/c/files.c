/* What a flow looks like to another process: names, modes, bytes, locks and the futex word. */

#include "check.h"
#include "flows.h"

#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>

static void expect_mode(char const* domain, char const* name, mode_t mode)
{
    check_equal(status_of(in_flow(domain, name)).st_mode & 0777, mode, name, __FILE__, __LINE__);
}

TEST(modes_follow_the_umask_except_for_the_directory)
{
    mode_t const masks[] = {0, 022, 077};
    for (size_t i = 0; i < LENGTH(masks); i++) {
        umask(masks[i]);
        struct flow flow = open_flow(domain, VIDEO);
        expect_mode(domain, ".", 0755);
        expect_mode(domain, "flow_def.json", 0666 & ~masks[i]);
        expect_mode(domain, "data", 0664 & ~masks[i]);
        expect_mode(domain, "access", 0666 & ~masks[i]);
        expect_mode(domain, "grains", 0777 & ~masks[i]);
        expect_mode(domain, "grains/data.4", 0664 & ~masks[i]);
        close_flow(flow);
        flow = open_flow(domain, AUDIO);
        expect_mode(domain, "channels", 0664 & ~masks[i]);
        close_flow(flow);
    }
    umask(022);
}

TEST(the_data_file_of_a_video_flow)
{
    uint64_t before = mxlGetTime();
    struct flow flow = open_flow(domain, VIDEO);
    char const* data = in_flow(domain, "data");
    CHECK(entries_in(domain) == 1 && status_of(data).st_size >= 2064);
    CHECK_EQ(status_of(in_flow(domain, "access")).st_size, 0);

    uint64_t const fields[][3] = {{0, 4, 1}, {4, 4, 2048}, {8, 4, 0x00eeffc0}, {23, 1, 0x0a}, {24, 4, 1}, {28, 4, 0},
        {32, 8, 25}, {40, 8, 1}, {48, 4, LINES}, {52, 4, LINES}, {56, 4, 0}, {60, 4, UINT32_MAX}, {136, 8, 256},
        {144, 8, 0}, {152, 4, SLOTS}, {200, 8, 0}, {2048, 8, status_of(data).st_ino}, {2056, 8, 0}};
    for (size_t i = 0; i < LENGTH(fields); i++) {
        CHECK_EQ(peek(data, fields[i][0], fields[i][1]), fields[i][2]);
    }
    for (int offset = 64; offset < 2048; offset += 4) {
        bool reserved = offset < 136 || (offset >= 156 && offset < 200) || offset >= 224;
        CHECK(!reserved || peek(data, offset, 4) == 0);
    }
    CHECK(before <= peek(data, 208, 8) && peek(data, 208, 8) <= mxlGetTime());
    CHECK(before <= peek(data, 216, 8) && peek(data, 216, 8) <= mxlGetTime());

    before = mxlGetTime();
    commit_slices(flow.writer, 42, 1);
    commit_slices(flow.writer, 42, LINES);
    CHECK(peek(data, 200, 8) == 42 && peek(data, 208, 8) >= before && peek(data, 2056, 4) == 2);

    /* The three info calls are copies of this file, reserved bytes included. */
    poke(data, 2040, 8, 77);
    mxlFlowInfo info, stored;
    mxlFlowConfigInfo config;
    int file = open(data, O_RDONLY);
    CHECK_EQ(read(file, &stored, sizeof stored), sizeof stored);
    close(file);
    OK(mxlFlowReaderGetInfo(flow.reader, &info));
    OK(mxlFlowReaderGetConfigInfo(flow.reader, &config));
    mxlFlowRuntimeInfo runtime = runtime_of(flow.reader);
    CHECK_EQ(memcmp(&info, &stored, sizeof info), 0);
    CHECK_EQ(memcmp(&config, &stored.config, sizeof config), 0);
    CHECK_EQ(memcmp(&runtime, &stored.runtime, sizeof runtime), 0);
    close_flow(flow);
}

TEST(grain_files)
{
    struct flow flow = open_flow(domain, VIDEO);
    CHECK_EQ(entries_in(in_flow(domain, "grains")), SLOTS);
    char const* slot = in_flow(domain, "grains/data.2");
    CHECK(status_of(slot).st_size >= 8192 + GRAIN_SIZE);
    CHECK(peek(slot, 0, 4) == 1 && peek(slot, 4, 4) == 4096 && peek(slot, 8, 8) == 0 && peek(slot, 16, 4) == 0);
    CHECK(peek(slot, 20, 4) == GRAIN_SIZE && peek(slot, 24, 2) == LINES && peek(slot, 26, 2) == 0);
    commit_slices(flow.writer, 42, 3);
    CHECK(peek(slot, 8, 8) == 42 && peek(slot, 26, 2) == 3);
    CHECK(peek(slot, 8191, 1) == 0 && peek(slot, 8192, 1) == 42 && peek(slot, 8192 + GRAIN_SIZE - 1, 1) == 42);
    close_flow(flow);
}

TEST(the_files_of_an_audio_flow)
{
    struct flow flow = open_flow(domain, AUDIO);
    char const *data = in_flow(domain, "data"), *channels = in_flow(domain, "channels");
    CHECK(!exists(in_flow(domain, "grains")));
    CHECK(peek(data, 24, 4) == 2 && peek(data, 32, 8) == 48000 && peek(data, 136, 4) == 2 && peek(data, 140, 4) == RING);
    CHECK_EQ(status_of(channels).st_size, 2 * RING * 4);
    commit_samples(flow.writer, 3 * RING + 480, 480);
    union {
        uint32_t bits;
        float value;
    } stored = {.bits = peek(channels, (RING + 7) * 4, 4)};
    CHECK(stored.value == sample_value(1, 3 * RING + 7));
    CHECK(peek(data, 200, 8) == 3 * RING + 480 && peek(data, 2056, 4) == 1);
    close_flow(flow);
}

TEST(a_writer_holds_a_shared_lock_and_a_reader_holds_none)
{
    leave_orphan(domain, VIDEO);
    mxlInstance instance = open_domain(domain);
    create_reader(instance, ID);
    CHECK(can_lock(in_flow(domain, "data"), LOCK_EX) && !is_active(instance));
    create_writer(instance, ID, VIDEO);
    CHECK(!can_lock(in_flow(domain, "data"), LOCK_EX) && is_active(instance));
    CHECK(can_lock(in_flow(domain, "data"), LOCK_SH) && can_lock(in_flow(domain, "grains/data.0"), LOCK_SH));
    OK(mxlDestroyInstance(instance));
}

static void* sleep_on(void* word)
{
    struct timespec const patience = {.tv_sec = PATIENCE / SECOND};
    bool woken = syscall(SYS_futex, word, FUTEX_WAIT, 0, &patience, NULL, 0) == 0 || errno == EAGAIN;
    return (void*)(uintptr_t)woken;
}

TEST(a_commit_wakes_every_waiter_that_mapped_the_file_itself)
{
    struct flow flow = open_flow(domain, VIDEO);
    int file = open(in_flow(domain, "data"), O_RDONLY);
    char* data = mmap(NULL, 2064, PROT_READ, MAP_SHARED, file, 0);
    pthread_t first = start_thread(sleep_on, data + 2056), second = start_thread(sleep_on, data + 2056);
    let_it_wait();
    commit_slices(flow.writer, 42, 1);
    CHECK(join(first) && join(second));
    munmap(data, 2064);
    close(file);
    close_flow(flow);
}

TEST(reads_reach_the_writer_through_the_access_file)
{
    struct flow flow = open_flow(domain, VIDEO);
    commit_grains(flow.writer, 42, 42);
    uint64_t before = mxlGetTime(), index = 42;
    OK(read_grain(flow.reader, index));
    EVENTUALLY((commit_grains(flow.writer, index + 1, index + 1), read_grain(flow.reader, ++index),
        runtime_of(flow.reader).lastReadTime >= before));
    close_flow(flow);

    /* The reference's readers set the access time alone. */
    flow = open_flow(domain, VIDEO);
    before = mxlGetTime();
    struct timespec const access_time[] = {{.tv_nsec = UTIME_NOW}, {.tv_nsec = UTIME_OMIT}};
    EVENTUALLY((utimensat(AT_FDCWD, in_flow(domain, "access"), access_time, 0), index++,
        commit_grains(flow.writer, index, index), runtime_of(flow.reader).lastReadTime >= before));
    close_flow(flow);
}

TEST(a_reader_needs_no_write_permission_and_no_access_file)
{
    struct flow flow = open_flow(domain, VIDEO);
    commit_grains(flow.writer, 42, 42);
    CHECK_EQ(unlink(in_flow(domain, "access")), 0);
    CHECK_EQ(system(text("chmod -R a-w '%s'", domain)), 0);
    drop_privileges();
    mxlInstance other = open_domain(domain);
    OK(read_grain(create_reader(other, ID), 42));
    OK(mxlDestroyInstance(other));
    regain_privileges();
    CHECK_EQ(system(text("chmod -R u+w '%s'", domain)), 0);
    close_flow(flow);
}

TEST(lack_of_permission)
{
    mxlInstance instance = open_domain(domain);
    CHECK_EQ(chmod(domain, 0555), 0);
    drop_privileges();
    FAILS(MXL_ERR_PERMISSION_DENIED, try_writer(instance, VIDEO, NULL));
    LAST_ERROR_HAS(domain);
    regain_privileges();

    CHECK_EQ(chmod(domain, 0777), 0);
    struct flow flow = open_flow(domain, VIDEO);
    CHECK_EQ(chmod(in_flow(domain, "data"), 0444), 0);
    drop_privileges();
    FAILS(MXL_ERR_UNKNOWN, try_writer(instance, VIDEO, NULL));
    regain_privileges();

    CHECK_EQ(chmod(in_flow(domain, "data"), 0), 0);
    drop_privileges();
    bool active;
    FAILS(MXL_ERR_UNKNOWN, try_reader(instance));
    FAILS(MXL_ERR_FLOW_NOT_FOUND, mxlIsFlowActive(instance, ID, &active));
    regain_privileges();
    close_flow(flow);
    OK(mxlDestroyInstance(instance));
}

/* What a new reader gets after a shell command has run in the directory of a new orphan. */
static mxlStatus reader_after(char const* domain, char const* members, char const* command)
{
    leave_orphan(domain, members);
    CHECK_EQ(system(text("cd '%s' && %s", in_flow(domain, ""), command)), 0);
    mxlInstance instance = open_domain(domain);
    mxlStatus status = try_reader(instance);
    OK(mxlDestroyInstance(instance));
    remove_tree(in_flow(domain, ""));
    return status;
}

#define SET_BYTE(file, offset, octal) "printf '\\" #octal "' | dd status=none conv=notrunc bs=1 seek=" #offset " of=" file

TEST(a_reader_refuses_damaged_files)
{
    FAILS(MXL_ERR_FLOW_NOT_FOUND, reader_after(domain, VIDEO, "rm data"));
    FAILS(MXL_ERR_FLOW_NOT_FOUND, reader_after(domain, VIDEO, "rm -r grains"));
    FAILS(MXL_ERR_UNKNOWN, reader_after(domain, VIDEO, "truncate -s 2063 data"));
    FAILS(MXL_ERR_UNKNOWN, reader_after(domain, VIDEO, SET_BYTE("data", 0, 2)));
    FAILS(MXL_ERR_UNKNOWN, reader_after(domain, VIDEO, SET_BYTE("data", 24, 4)));
    FAILS(MXL_ERR_UNKNOWN, reader_after(domain, VIDEO, "truncate -s 8191 grains/data.3"));
    FAILS(MXL_ERR_UNKNOWN, reader_after(domain, VIDEO, SET_BYTE("grains/data.3", 0, 2)));
    FAILS(MXL_ERR_UNKNOWN, reader_after(domain, AUDIO, SET_BYTE("data", 136, 0)));
}

OUR_TEST(a_reader_checks_sizes_against_the_files)
{
    FAILS(MXL_ERR_UNKNOWN, reader_after(domain, VIDEO, "truncate -s 9215 grains/data.3"));
    FAILS(MXL_ERR_UNKNOWN, reader_after(domain, VIDEO, "rm grains/data.3"));
    FAILS(MXL_ERR_UNKNOWN, reader_after(domain, VIDEO, SET_BYTE("data", 152, 0)));
    FAILS(MXL_ERR_UNKNOWN, reader_after(domain, AUDIO, "truncate -s 4096 channels"));

    struct flow flow = open_flow(domain, VIDEO);
    commit_grains(flow.writer, 42, 42);
    poke(in_flow(domain, "grains/data.2"), 20, 4, UINT32_MAX);
    poke(in_flow(domain, "grains/data.2"), 24, 4, UINT32_MAX);
    poke(in_flow(domain, "data"), 152, 4, 0);
    mxlGrainInfo grain;
    uint8_t* payload;
    OK(mxlFlowReaderGetGrainNonBlocking(flow.reader, 42, &grain, &payload));
    CHECK(grain.grainSize == GRAIN_SIZE && grain.totalSlices == LINES && grain.validSlices == LINES);
    close_flow(flow);
}

TEST(other_programs_extensions_are_ignored)
{
    OK(reader_after(domain, VIDEO, "truncate -s 100000 data grains/data.1 && mkdir extra && touch extra/file"));
    OK(reader_after(domain, VIDEO, SET_BYTE("data", 28, 377) " && " SET_BYTE("data", 300, 377)));
    struct flow flow = open_flow(domain, VIDEO);
    write_file(in_flow(domain, "extra"), "");
    poke(in_flow(domain, "grains/data.2"), 5000, 8, 77);
    commit_grains(flow.writer, 42, 42);
    CHECK_EQ(peek(in_flow(domain, "grains/data.2"), 5000, 8), 77);
    close_flow(flow);
    CHECK_EQ(entries_in(domain), 0);
}
