/* Creating, joining, releasing and collecting flows. */

#include "check.h"
#include "flows.h"

static mxlFlowWriter expect_writer(mxlInstance instance, char const* members, bool expect_created)
{
    mxlFlowWriter writer;
    bool created = !expect_created;
    OK(mxlCreateFlowWriter(instance, definition(ID, members), NULL, &writer, NULL, &created));
    CHECK_EQ(created, expect_created);
    return writer;
}

TEST(an_instance_counts_references_to_one_handle)
{
    struct flow flow = open_flow(domain, VIDEO);
    CHECK(expect_writer(flow.instance, VIDEO, false) == flow.writer);
    CHECK(create_reader(flow.instance, "{C0FFEE00-0000-4000-8000-00000000000A}") == flow.reader);
    OK(mxlReleaseFlowWriter(flow.instance, flow.writer));
    OK(mxlReleaseFlowReader(flow.instance, flow.reader));
    commit_grains(flow.writer, 42, 42);
    OK(read_grain(flow.reader, 42));
    OK(mxlReleaseFlowWriter(flow.instance, flow.writer));
    CHECK_EQ(entries_in(domain), 0);
    OK(mxlReleaseFlowReader(flow.instance, flow.reader));
    FAILS(MXL_ERR_FLOW_NOT_FOUND, try_reader(flow.instance));
    LAST_ERROR_HAS(ID);
    close_flow(flow);
}

TEST(joining_keeps_what_the_creator_chose_and_the_last_writer_deletes)
{
    struct flow flow = open_flow(domain, VIDEO);
    commit_grains(flow.writer, 42, 42);
    write_file(text("%s/options.json", domain), "{\"" HISTORY "\":1000000000}");
    mxlInstance other = open_domain(domain);
    mxlFlowWriter joiner;
    mxlFlowConfigInfo config;
    bool created = true;
    OK(mxlCreateFlowWriter(other, definition(ID, VIDEO ",\"label\":\"another\""), "{\"maxCommitBatchSizeHint\":1}",
        &joiner, &config, &created));
    CHECK(!created && config.discrete.grainCount == SLOTS && config.common.maxCommitBatchSizeHint == LINES);
    CHECK_EQ(status_of(in_flow(domain, "flow_def.json")).st_size, strlen(definition(ID, VIDEO)));
    CHECK_EQ(runtime_of(flow.reader).headIndex, 42);

    OK(mxlReleaseFlowWriter(flow.instance, flow.writer));
    CHECK(is_active(flow.instance));
    commit_grains(joiner, 43, 43);
    OK(read_grain(flow.reader, 43));
    OK(mxlDestroyInstance(other));
    CHECK(!exists(in_flow(domain, "")));
    close_flow(flow);
}

TEST(an_orphan_is_rejoined_and_its_readers_carry_on)
{
    leave_orphan(domain, VIDEO);
    mxlInstance instance = open_domain(domain);
    mxlFlowReader reader = create_reader(instance, ID);
    FAILS(TOO_EARLY, read_grain(reader, 42));
    commit_grains(expect_writer(instance, VIDEO, false), 42, 42);
    OK(read_grain(reader, 42));
    OK(mxlDestroyInstance(instance));
}

OUR_TEST(joining_a_live_flow_with_another_layout_is_a_conflict)
{
    struct flow flow = open_flow(domain, VIDEO);
    mxlInstance const instances[] = {flow.instance, open_domain(domain)};
    for (size_t i = 0; i < LENGTH(instances); i++) {
        FAILS(MXL_ERR_CONFLICT, try_writer(instances[i], VIDEO ",\"frame_height\":8", NULL));
        LAST_ERROR_HAS(ID);
        FAILS(MXL_ERR_CONFLICT, try_writer(instances[i], VIDEO ",\"grain_rate\":{\"numerator\":50}", NULL));
        LAST_ERROR_HAS("50");
        FAILS(MXL_ERR_CONFLICT, try_writer(instances[i], DATA, NULL));
        FAILS(MXL_ERR_CONFLICT, try_writer(instances[i], AUDIO, NULL));
        FAILS(MXL_ERR_UNKNOWN, try_writer(instances[i], VIDEO, "{broken"));
    }
    /* No refusal took a reference. */
    OK(mxlReleaseFlowWriter(flow.instance, flow.writer));
    CHECK_EQ(entries_in(domain), 0);
    OK(mxlDestroyInstance(instances[1]));
    close_flow(flow);
}

OUR_TEST(an_orphan_that_is_different_or_damaged_is_replaced)
{
    char const* damage[] = {NULL, "grains/data.1", "data", "access"};
    for (size_t i = 0; i < LENGTH(damage); i++) {
        leave_orphan(domain, damage[i] ? VIDEO : DATA);
        mxlInstance instance = open_domain(domain);
        mxlFlowReader reader = create_reader(instance, ID);
        CHECK(!damage[i] || unlink(in_flow(domain, damage[i])) == 0);
        mxlFlowWriter writer = create_writer(instance, ID, VIDEO);
        CHECK(!damage[i] || exists(in_flow(domain, damage[i])));
        commit_grains(writer, 42, 42);
        EVENTUALLY(read_grain(reader, 42) != TOO_EARLY);
        OK(read_grain(create_reader(instance, ID), 42));
        OK(mxlDestroyInstance(instance));
        CHECK_EQ(entries_in(domain), 0);
    }
}

TEST(a_deleted_flow_keeps_its_grains_and_then_is_invalid)
{
    struct flow flow = open_flow(domain, VIDEO);
    commit_grains(flow.writer, 42, 42);
    mxlGrainInfo grain;
    uint8_t* payload;
    OK(mxlFlowReaderGetGrainNonBlocking(flow.reader, 42, &grain, &payload));
    FAILS(TOO_EARLY, read_grain(flow.reader, 43));
    OK(mxlReleaseFlowWriter(flow.instance, flow.writer));

    CHECK_EQ(payload[GRAIN_SIZE - 1], 42);
    OK(read_grain(flow.reader, 42));
    CHECK_EQ(runtime_of(flow.reader).headIndex, 42);
    FAILS(MXL_ERR_FLOW_INVALID, read_grain(flow.reader, 43));
    FAILS(MXL_ERR_FLOW_INVALID, mxlFlowReaderGetGrain(flow.reader, 43, MS, &grain, &payload));
    create_writer(flow.instance, ID, VIDEO);
    FAILS(MXL_ERR_FLOW_INVALID, read_grain(flow.reader, 43));
    close_flow(flow);
}

static void* wait_for_grain(void* reader)
{
    mxlGrainInfo grain;
    uint8_t* payload;
    return (void*)(uintptr_t)mxlFlowReaderGetGrain(reader, 42, 10 * PATIENCE, &grain, &payload);
}

OUR_TEST(deletion_ends_a_long_wait_whoever_deletes)
{
    for (int by_hand = 0; by_hand <= 1; by_hand++) {
        struct flow flow = open_flow(domain, VIDEO);
        uint64_t start = monotonic();
        pthread_t waiter = start_thread(wait_for_grain, flow.reader);
        let_it_wait();
        if (by_hand) {
            remove_tree(in_flow(domain, ""));
        } else {
            OK(mxlReleaseFlowWriter(flow.instance, flow.writer));
        }
        FAILS(MXL_ERR_FLOW_INVALID, join(waiter));
        CHECK(monotonic() - start < PATIENCE);
        close_flow(flow);
    }
}

OUR_TEST(a_recreated_flow_gets_a_new_reader_while_the_stale_one_is_held)
{
    struct flow flow = open_flow(domain, VIDEO);
    remove_tree(in_flow(domain, ""));
    FAILS(MXL_ERR_FLOW_NOT_FOUND, try_reader(flow.instance));
    mxlInstance other = open_domain(domain);
    commit_grains(create_writer(other, ID, VIDEO), 42, 42);
    mxlFlowReader fresh = create_reader(flow.instance, ID);
    CHECK(fresh != flow.reader && fresh == create_reader(flow.instance, ID));
    OK(mxlReleaseFlowReader(flow.instance, flow.reader));
    CHECK(fresh == create_reader(flow.instance, ID));
    OK(read_grain(fresh, 42));

    /* The first writer's release leaves its successor's flow alone. */
    OK(mxlReleaseFlowWriter(flow.instance, flow.writer));
    CHECK(is_active(flow.instance));
    OK(mxlDestroyInstance(other));
    close_flow(flow);
}

OUR_TEST(a_removed_flow_gets_a_new_writer_while_the_stale_one_is_held)
{
    struct flow flow = open_flow(domain, VIDEO);
    remove_tree(in_flow(domain, ""));
    CHECK(expect_writer(flow.instance, VIDEO, true) != flow.writer);
    OK(mxlReleaseFlowWriter(flow.instance, flow.writer));
    CHECK(is_active(flow.instance));
    close_flow(flow);
}

TEST(collection_removes_orphans_only_and_only_on_request)
{
    leave_orphan(domain, VIDEO);
    CHECK_EQ(mkdir(text("%s/not-a-flow", domain), 0755), 0);
    mxlInstance instance = open_domain(domain);
    create_writer(instance, OTHER_ID, AUDIO);
    mxlFlowReader reader = create_reader(instance, ID);
    CHECK_EQ(entries_in(domain), 3);

    CHECK_EQ(system(text("chmod a-w '%s' '%s' '%s'", domain, in_flow(domain, ""), in_flow(domain, "grains"))), 0);
    drop_privileges();
    OK(mxlGarbageCollectFlows(instance));
    regain_privileges();
    CHECK(exists(in_flow(domain, "data")));
    CHECK_EQ(system(text("chmod -R u+w '%s'", domain)), 0);

    OK(mxlGarbageCollectFlows(instance));
    CHECK(entries_in(domain) == 2 && !exists(in_flow(domain, "")));
    FAILS(MXL_ERR_FLOW_INVALID, read_grain(reader, 42));
    bool active;
    FAILS(MXL_ERR_FLOW_NOT_FOUND, mxlIsFlowActive(instance, ID, &active));
    OK(mxlDestroyInstance(instance));
}

OUR_TEST(collection_removes_what_killed_writers_left)
{
    leave_orphan(domain, VIDEO);
    char const* staging = text("%s/.mxl-tmp-XXXXXXXXXXabc123", domain);
    CHECK_EQ(rename(in_flow(domain, ""), staging), 0);
    leave_orphan(domain, VIDEO);
    CHECK_EQ(unlink(in_flow(domain, "data")), 0);
    CHECK_EQ(system(text("find '%s' -exec touch -d '1 hour ago' {} +", domain)), 0);
    mxlInstance instance = open_domain(domain);
    OK(mxlGarbageCollectFlows(instance));
    CHECK_EQ(entries_in(domain), 0);
    OK(mxlDestroyInstance(instance));
}

OUR_TEST(ids_are_normalised_everywhere)
{
    struct flow flow = open_flow(domain, VIDEO);
    bool active = false;
    OK(mxlIsFlowActive(flow.instance, "C0FFEE00-0000-4000-8000-00000000000A", &active));
    CHECK(active);
    close_flow(flow);
}

OUR_TEST(joining_audio_leaves_no_directory_behind)
{
    struct flow flow = open_flow(domain, AUDIO);
    mxlInstance other = open_domain(domain);
    for (int i = 0; i < 100; i++) {
        OK(mxlReleaseFlowWriter(other, expect_writer(other, AUDIO, false)));
    }
    CHECK_EQ(entries_in(domain), 1);
    OK(mxlDestroyInstance(other));
    close_flow(flow);
}

static void* unlock_soon(void* file)
{
    usleep(1000);
    close((intptr_t)file);
    return NULL;
}

OUR_TEST(a_join_outlasts_another_programs_probe_but_not_a_held_lock)
{
    leave_orphan(domain, VIDEO);
    mxlInstance instance = open_domain(domain);
    intptr_t probe = open(in_flow(domain, "data"), O_RDONLY);
    CHECK_EQ(flock(probe, LOCK_EX), 0);
    FAILS(MXL_ERR_UNKNOWN, try_writer(instance, VIDEO, NULL));
    pthread_t prober = start_thread(unlock_soon, (void*)probe);
    expect_writer(instance, VIDEO, false);
    join(prober);
    OK(mxlDestroyInstance(instance));
}

static bool stop_collecting;

static void* keep_collecting(void* instance)
{
    while (!__atomic_load_n(&stop_collecting, __ATOMIC_RELAXED)) {
        OK(mxlGarbageCollectFlows(instance));
        usleep(50);
    }
    return NULL;
}

OUR_TEST(collection_never_takes_a_flow_that_was_just_joined)
{
    mxlInstance instance = open_domain(domain), other = open_domain(domain);
    pthread_t collector = start_thread(keep_collecting, other);
    for (int i = 0; i < 100; i++) {
        mxlFlowWriter writer;
        OK(mxlCreateFlowWriter(instance, definition(ID, DATA), "{\"grainline\":{\"keepOnRelease\":true}}", &writer,
            NULL, NULL));
        commit_grains(writer, 42 + i, 42 + i);
        mxlFlowReader reader = create_reader(instance, ID);
        OK(read_grain(reader, 42 + i));
        OK(mxlReleaseFlowReader(instance, reader));
        OK(mxlReleaseFlowWriter(instance, writer));
    }
    __atomic_store_n(&stop_collecting, true, __ATOMIC_RELAXED);
    join(collector);
    OK(mxlDestroyInstance(other));
    OK(mxlDestroyInstance(instance));
}

TEST(a_live_flow_that_lacks_a_file_cannot_be_opened)
{
    struct flow flow = open_flow(domain, VIDEO);
    mxlInstance other = open_domain(domain);
    CHECK_EQ(unlink(in_flow(domain, "access")), 0);
    FAILS(MXL_ERR_UNKNOWN, try_writer(other, VIDEO, NULL));
    close_flow(flow);

    flow = open_flow(domain, AUDIO);
    CHECK_EQ(unlink(in_flow(domain, "flow_def.json")), 0);
    CHECK(try_reader(other) != MXL_STATUS_OK);
    close_flow(flow);
    OK(mxlDestroyInstance(other));
}
