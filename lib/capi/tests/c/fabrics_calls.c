/* The arguments and status codes of each fabrics call. */

#include "pair.h"

#include <arpa/inet.h>
#include <dlfcn.h>

#define TCP local_interface(MXL_FABRICS_PROVIDER_TCP, NULL)
#define HAS(text, part) CHECK(strstr(text, part) != NULL)

static char const stock_info[] = "{\"addressFormat\":2,\"fabricAddress\":\"AgD\\/\\/38AAAEAAAAAAAAAAA==\",\"id\":\"95\","
                                 "\"provider\":\"tcp\",\"regions\":[{\"addr\":\"0\",\"len\":\"54272\",\"rkey\":\"15\"}]}";

static int occurrences(char const* text, char const* part)
{
    return (text = strstr(text, part)) ? 1 + occurrences(text + 1, part) : 0;
}

TEST(structures_have_the_sizes_of_mxl)
{
    CHECK_EQ(sizeof(mxlFabricsEndpointAddress), 16);
    CHECK_EQ(sizeof(mxlFabricsInterfaceCaps), 24);
    CHECK_EQ(sizeof(mxlFabricsInterfaceConfig), 56);
    CHECK_EQ(offsetof(mxlFabricsInterfaceConfig, provider), 4);
    CHECK_EQ(offsetof(mxlFabricsInterfaceConfig, address), 32);
    CHECK_EQ(offsetof(mxlFabricsInterfaceConfig, attr), 48);
    CHECK_EQ(offsetof(mxlFabricsInterfaceList, interface), 8);
    CHECK_EQ(offsetof(mxlFabricsTargetConfig, writer), 64);
    CHECK_EQ(offsetof(mxlFabricsInitiatorConfig, reader), 64);
}

TEST(handles_need_no_libfabric)
{
    struct end end = open_end(domain, "a", V210, 200);
    CHECK(dlopen("libfabric.so.1", RTLD_LAZY | RTLD_NOLOAD) == NULL);
    close_end(&end);
}

TEST(null_is_an_invalid_argument)
{
    struct end end = new_target(domain, "a", V210, 200);
    mxlFabricsTargetConfig target = {.interface = TCP, .writer = end.writer};
    mxlFabricsInitiatorConfig initiator = {.interface = TCP, .reader = end.reader};
    mxlFabricsInterfaceList* list;
    mxlFabricsTargetInfo info;
    mxlFabricsProvider chosen;
    uint64_t index;
    size_t size = 0;
    mxlStatus const statuses[] = {
        mxlFabricsCreateInstance(NULL, NULL, &end.fabrics),
        mxlFabricsCreateInstance(end.instance, NULL, NULL),
        mxlFabricsDestroyInstance(NULL),
        mxlFabricsGetInterfaces(NULL, NULL, &list),
        mxlFabricsGetInterfaces(end.fabrics, NULL, NULL),
        mxlFabricsCreateTarget(NULL, &end.target),
        mxlFabricsCreateTarget(end.fabrics, NULL),
        mxlFabricsDestroyTarget(NULL, end.target),
        mxlFabricsDestroyTarget(end.fabrics, NULL),
        mxlFabricsTargetSetup(NULL, &target, NULL, &info),
        mxlFabricsTargetSetup(end.target, NULL, NULL, &info),
        mxlFabricsTargetSetup(end.target, &target, NULL, NULL),
        mxlFabricsTargetReadGrainNonBlocking(NULL, &index),
        mxlFabricsTargetReadGrainNonBlocking(end.target, NULL),
        mxlFabricsTargetReadGrain(NULL, 1, &index),
        mxlFabricsTargetReadGrain(end.target, 1, NULL),
        mxlFabricsTargetReadSamplesNonBlocking(NULL, &index, &size),
        mxlFabricsTargetReadSamplesNonBlocking(end.target, NULL, &size),
        mxlFabricsTargetReadSamples(NULL, 1, &index, &size),
        mxlFabricsTargetReadSamples(end.target, 1, &index, NULL),
        mxlFabricsCreateInitiator(NULL, &end.initiator),
        mxlFabricsCreateInitiator(end.fabrics, NULL),
        mxlFabricsDestroyInitiator(NULL, end.initiator),
        mxlFabricsDestroyInitiator(end.fabrics, NULL),
        mxlFabricsInitiatorSetup(NULL, &initiator, NULL),
        mxlFabricsInitiatorSetup(end.initiator, NULL, NULL),
        mxlFabricsInitiatorAddTarget(NULL, end.info),
        mxlFabricsInitiatorAddTarget(end.initiator, NULL),
        mxlFabricsInitiatorRemoveTarget(NULL, end.info),
        mxlFabricsInitiatorRemoveTarget(end.initiator, NULL),
        mxlFabricsInitiatorGetTargetStatus(end.initiator, end.info, NULL),
        mxlFabricsInitiatorTransferGrain(NULL, 0, 0, 1),
        mxlFabricsInitiatorTransferSamples(NULL, 1, 1),
        mxlFabricsInitiatorMakeProgressNonBlocking(NULL),
        mxlFabricsInitiatorMakeProgressBlocking(NULL, 1),
        mxlFabricsProviderFromString(NULL, &chosen),
        mxlFabricsProviderFromString("tcp", NULL),
        mxlFabricsProviderToString(MXL_FABRICS_PROVIDER_TCP, NULL, NULL),
        mxlFabricsTargetInfoToString(NULL, NULL, &size),
        mxlFabricsTargetInfoToString(end.info, NULL, NULL),
        mxlFabricsTargetInfoFromString(NULL, &info),
        mxlFabricsTargetInfoFromString(stock_info, NULL),
        mxlFabricsFreeTargetInfo(NULL),
    };
    for (size_t i = 0; i < sizeof statuses / sizeof *statuses; i++) {
        CHECK_EQ(i * 10000 + statuses[i], i * 10000 + MXL_ERR_INVALID_ARG);
    }
    OK(mxlFabricsFreeInterfaceList(NULL));
    target.writer = NULL;
    initiator.reader = (mxlFlowReader)end.writer;
    FAILS(MXL_ERR_INVALID_ARG, mxlFabricsTargetSetup(end.target, &target, NULL, &info));
    FAILS(MXL_ERR_INVALID_ARG, mxlFabricsInitiatorSetup(end.initiator, &initiator, NULL));
    close_end(&end);
}

TEST(use_before_set_up_is_an_invalid_state)
{
    struct end end = open_end(domain, "a", V210, 200);
    uint64_t index;
    size_t count;
    OK(mxlFabricsTargetInfoFromString(stock_info, &end.info));
    FAILS(MXL_ERR_INVALID_STATE, mxlFabricsTargetReadGrainNonBlocking(end.target, &index));
    FAILS(MXL_ERR_INVALID_STATE, mxlFabricsTargetReadGrain(end.target, 1, &index));
    FAILS(MXL_ERR_INVALID_STATE, mxlFabricsTargetReadSamplesNonBlocking(end.target, &index, &count));
    FAILS(MXL_ERR_INVALID_STATE, mxlFabricsTargetReadSamples(end.target, 1, &index, &count));
    FAILS(MXL_ERR_INVALID_STATE, mxlFabricsInitiatorAddTarget(end.initiator, end.info));
    FAILS(MXL_ERR_INVALID_STATE, mxlFabricsInitiatorRemoveTarget(end.initiator, end.info));
    FAILS(MXL_ERR_INVALID_STATE, mxlFabricsInitiatorTransferGrain(end.initiator, 0, 0, 1));
    FAILS(MXL_ERR_INVALID_STATE, mxlFabricsInitiatorTransferSamples(end.initiator, 1, 1));
    FAILS(MXL_ERR_INVALID_STATE, mxlFabricsInitiatorMakeProgressNonBlocking(end.initiator));
    FAILS(MXL_ERR_INVALID_STATE, mxlFabricsInitiatorMakeProgressBlocking(end.initiator, 1));
    close_end(&end);
}

TEST(an_instance_owns_its_targets_and_initiators)
{
    struct end a = new_target(domain, "a", V210, 200), b = open_end(domain, "b", V210, 200);
    uint64_t index;
    FAILS(MXL_ERR_INVALID_ARG, mxlFabricsDestroyTarget(b.fabrics, a.target));
    FAILS(MXL_ERR_INVALID_ARG, mxlFabricsDestroyInitiator(b.fabrics, a.initiator));
    FAILS(MXL_ERR_INVALID_ARG, mxlFabricsDestroyTarget(b.fabrics, (mxlFabricsTarget)b.initiator));
    FAILS(MXL_ERR_NOT_READY, mxlFabricsTargetReadGrainNonBlocking(a.target, &index));
    OK(mxlFabricsDestroyTarget(b.fabrics, b.target));
    OK(mxlFabricsDestroyInitiator(b.fabrics, b.initiator));
    FAILS(MXL_ERR_INVALID_ARG, mxlFabricsDestroyTarget(b.fabrics, b.target));
    close_end(&a);
    FAILS(MXL_ERR_INVALID_ARG, mxlFabricsTargetReadGrainNonBlocking(a.target, &index));
    FAILS(MXL_ERR_INVALID_ARG, mxlFabricsInitiatorMakeProgressNonBlocking(a.initiator));
    FAILS(MXL_ERR_INVALID_ARG, mxlFabricsDestroyInstance(a.fabrics));
    FAILS(MXL_ERR_INVALID_ARG, mxlFabricsFreeTargetInfo(a.info));
    close_end(&b);
}

TEST(providers_have_names)
{
    char const* names[] = {"any", "tcp", "verbs", "efa", "shm"};
    mxlFabricsProvider read;
    char text[16];
    size_t size;
    for (mxlFabricsProvider each = 0; each < 5; each++) {
        OK(mxlFabricsProviderFromString(names[each], &read));
        CHECK_EQ(read, each);
        OK(mxlFabricsProviderToString(each, NULL, &size));
        CHECK_EQ(size--, strlen(names[each]) + 1);
        FAILS(MXL_ERR_STRLEN, mxlFabricsProviderToString(each, text, &size));
        CHECK_EQ(size, strlen(names[each]));
        size = sizeof text;
        OK(mxlFabricsProviderToString(each, text, &size));
        CHECK(strcmp(text, names[each]) == 0 && size == sizeof text);
    }
    FAILS(MXL_ERR_INVALID_ARG, mxlFabricsProviderFromString("TCP", &read));
    FAILS(MXL_ERR_INVALID_ARG, mxlFabricsProviderToString(5, text, &size));
}

TEST(target_information_is_read_and_written)
{
    mxlFabricsTargetInfo info;
    char text[sizeof stock_info];
    size_t size;
    OK(edited_info(stock_info, "{", "{ \"later\": [], ", &info));
    OK(mxlFabricsTargetInfoToString(info, NULL, &size));
    CHECK_EQ(size, sizeof stock_info);
    OK(mxlFabricsTargetInfoToString(info, text, &size));
    CHECK(strcmp(text, stock_info) == 0);
    size--;
    FAILS(MXL_ERR_STRLEN, mxlFabricsTargetInfoToString(info, text, &size));
    OK(mxlFabricsFreeTargetInfo(info));

    char const* formats[] = {":1,", ":3,", ":4,", ":9,", ":12,", ":17,"};
    for (int i = 0; i < 6; i++) {
        OK(edited_info(stock_info, ":2,", formats[i], &info));
        HAS(info_text(info), formats[i]);
        OK(mxlFabricsFreeTargetInfo(info));
    }
    FAILS(MXL_ERR_INVALID_ARG, edited_info(stock_info, ":2,", ":5,", &info));
    FAILS(MXL_ERR_INVALID_ARG, mxlFabricsTargetInfoFromString("", &info));
    FAILS(MXL_ERR_INVALID_ARG, mxlFabricsTargetInfoFromString("[1]", &info));
    char const* damage[][2] = {{"addressFormat", "x"}, {"fabricAddress", "x"}, {"\"id", "\"x"}, {"provider", "x"},
        {"regions", "x"}, {"rkey", "x"}, {":2,", ":\"2\","}, {"\"95\"", "95"}, {"\"15\"", "\"x\""},
        {"\"15\"", "\"18446744073709551616\""}, {"AgD", "A!D"}, {"{", "{\"bounceBufferInfo\":{\"entryCount\":\"1\"},"}};
    for (size_t i = 0; i < sizeof damage / sizeof *damage; i++) {
        FAILS(MXL_ERR_UNKNOWN, edited_info(stock_info, damage[i][0], damage[i][1], &info));
    }
}

TEST(interfaces_are_listed_and_filtered)
{
    struct end end = open_end(domain, "a", V210, 200);
    mxlFabricsInterfaceConfig query = TCP;
    mxlFabricsInterfaceList* list;
    unsigned seen = 0;
    OK(mxlFabricsGetInterfaces(end.fabrics, NULL, &list));
    for (mxlFabricsInterfaceList* entry = list; entry; entry = entry->next) {
        seen |= 1 << entry->interface.provider;
        CHECK_EQ(entry->interface.address.service[0] != 0, entry->interface.provider == MXL_FABRICS_PROVIDER_SHM);
    }
    CHECK(seen & 1 << MXL_FABRICS_PROVIDER_TCP && seen & 1 << MXL_FABRICS_PROVIDER_SHM);
    FAILS(MXL_ERR_INVALID_ARG, mxlFabricsFreeInterfaceList(list->next));
    OK(mxlFabricsFreeInterfaceList(list));

    OK(mxlFabricsGetInterfaces(end.fabrics, &query, &list));
    CHECK(list->next == NULL && strcmp(list->interface.address.node, "127.0.0.1") == 0);
    CHECK_EQ(list->interface.caps.flags, 7);
    CHECK(list->interface.caps.maxMessageSize > 1 << 30);
    HAS(list->interface.attr, "\"ep_protocol\":\"FI_PROTO_SOCK_TCP\",\"ep_type\":\"FI_EP_MSG\"");
    OK(set_up_target(&end, list->interface, NULL));
    OK(mxlFabricsFreeInterfaceList(list));

    char host[256];
    CHECK_EQ(gethostname(host, sizeof host), 0);
    query = (mxlFabricsInterfaceConfig){.provider = MXL_FABRICS_PROVIDER_SHM, .address.node = host};
    OK(mxlFabricsGetInterfaces(end.fabrics, &query, &list));
    CHECK(list->next == NULL && list->interface.caps.flags & MXL_FABRICS_IFACE_CAP_HMEM);
    OK(set_up_target(&end, list->interface, NULL));
    OK(set_up_initiator(&end, list->interface, NULL));
    OK(mxlFabricsFreeInterfaceList(list));

    query = (mxlFabricsInterfaceConfig){.address.node = "127.9.9.9"};
    OK(mxlFabricsGetInterfaces(end.fabrics, &query, &list));
    CHECK(list == NULL);
    close_end(&end);
}

static void both_set_ups_give(mxlStatus status, struct end* end, mxlFabricsInterfaceConfig interface)
{
    FAILS(status, set_up_target(end, interface, NULL));
    FAILS(status, set_up_initiator(end, interface, NULL));
}

TEST(set_up_checks_the_interface)
{
    struct end end = open_end(domain, "a", V210, 200);
    mxlFabricsInterfaceConfig with = TCP;
    with.version = with.caps.version = 99;
    with.caps.flags = 7;
    with.address.service = "";
    both_set_ups_give(MXL_STATUS_OK, &end, with);
    with.caps.flags = MXL_FABRICS_IFACE_CAP_BLOCKING_OPERATIONS;
    both_set_ups_give(MXL_ERR_INVALID_ARG, &end, with);
    FAILS(MXL_ERR_INVALID_STATE, progress(&end));
    with.caps.flags = MXL_FABRICS_IFACE_CAP_SEND_RECEIVE;
    both_set_ups_give(MXL_ERR_NO_FABRIC, &end, with);
    with.caps.flags = MXL_FABRICS_IFACE_CAP_REMOTE_WRITE | MXL_FABRICS_IFACE_CAP_HMEM;
    both_set_ups_give(MXL_ERR_NO_FABRIC, &end, with);
    both_set_ups_give(MXL_ERR_INVALID_STATE, &end, local_interface(MXL_FABRICS_PROVIDER_ANY, NULL));
    both_set_ups_give(MXL_ERR_UNKNOWN, &end, local_interface(MXL_FABRICS_PROVIDER_TCP, "http"));
    both_set_ups_give(MXL_ERR_UNKNOWN, &end, local_interface(MXL_FABRICS_PROVIDER_EFA, NULL));
    LAST_ERROR_HAS("efa has no interface");
    with = TCP;
    with.address.node = "localhost";
    both_set_ups_give(MXL_ERR_INVALID_ARG, &end, with);
    with.address = (mxlFabricsEndpointAddress){NULL, "0"};
    both_set_ups_give(MXL_ERR_INVALID_ARG, &end, with);
    close_end(&end);
}

TEST(set_up_checks_only_a_targets_options)
{
    struct end end = open_end(domain, "a", V210, 200);
    char const* good[] = {"", "{}", "{\"cqDepth\": 1}", "{\"cqDepth\": 1e12, \"other\": 0}"};
    char const* bad[] = {"{", "[]", "{\"cqDepth\": 0}", "{\"cqDepth\": \"8\"}", "{\"grainline\": {\"lanes\": 17}}",
        "{\"grainline\": {\"lanes\": 0}}", "{\"grainline\": {\"guard\": 0}}", "{\"grainline\": {\"lane\": 2}}"};
    for (size_t i = 0; i < sizeof good / sizeof *good; i++) {
        OK(set_up_target(&end, TCP, good[i]));
    }
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) {
        FAILS(MXL_ERR_INVALID_ARG, set_up_target(&end, TCP, bad[i]));
    }
    OK(set_up_initiator(&end, TCP, "{"));
    setenv("GRAINLINE_LANES", "3", 1);
    OK(set_up_target(&end, TCP, NULL));
    unsetenv("GRAINLINE_LANES");
    HAS(info_text(end.info), "\"lanes\":3");
    close_end(&end);
}

TEST(a_target_describes_its_ring_or_its_bounce_buffer)
{
    struct end video = new_target(domain, "a", V210, 200), audio = new_target(domain, "b", SOUND(2), 200);
    HAS(info_text(video.info), "{\"addressFormat\":2,\"fabricAddress\":\"Ag");
    HAS(info_text(video.info), "\"provider\":\"tcp\",\"regions\":[");
    CHECK_EQ(occurrences(info_text(video.info), "{\"addr\":\"0\",\"len\":\"54272\",\"rkey\":\""), 5);
    HAS(info_text(audio.info), "\"bounceBufferInfo\":{\"entryCount\":\"41\",\"entrySize\":\"3856\"}");
    CHECK_EQ(occurrences(info_text(audio.info), "\"len\":\"3856\""), 41);
    close_end(&video);
    close_end(&audio);
}

TEST(a_second_set_up_replaces_the_first_on_its_port)
{
    /* A bound socket that does not listen keeps others from being given the port. */
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    int holder = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    CHECK_EQ(setsockopt(holder, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on), 0);
    CHECK_EQ(bind(holder, (struct sockaddr*)&address, size), 0);
    CHECK_EQ(getsockname(holder, (struct sockaddr*)&address, &size), 0);
    char port[8];
    snprintf(port, sizeof port, "%d", ntohs(address.sin_port));

    struct end from = new_initiator(domain, "a", V210, 200), to = open_end(domain, "b", V210, 200);
    mxlFabricsTargetInfo old;
    OK(set_up_target(&to, local_interface(MXL_FABRICS_PROVIDER_TCP, port), NULL));
    OK(mxlFabricsTargetInfoFromString(info_text(to.info), &old));
    FAILS(MXL_ERR_UNKNOWN, set_up_target(&from, local_interface(MXL_FABRICS_PROVIDER_TCP, port), NULL));
    join(&from, &to);
    OK(set_up_target(&to, local_interface(MXL_FABRICS_PROVIDER_TCP, port), NULL));
    UNTIL(progress(&from) == MXL_ERR_INTERRUPTED) {}

    /* The old information keeps knocking at the same port, and does not lock the new one out. */
    for (double until = seconds() + 0.1; seconds() < until;) {
        quiet_turn(&from, &to);
    }
    join(&from, &to);
    pass_lines(&from, &to, 1, 0, LINES);
    mxlFabricsTargetStatus status;
    OK(mxlFabricsInitiatorGetTargetStatus(from.initiator, old, &status));
    CHECK(status.state == MXL_FABRICS_TARGET_RECONNECTING && status.lost == 1);
    OK(mxlFabricsFreeTargetInfo(old));
    close(holder);
    close_end(&from);
    close_end(&to);
}

static void refused(char const* domain, char const* source, char const* replica, bool even_by_lengths)
{
    struct end from = new_initiator(domain, "a", source, 200), to = new_target(domain, "b", replica, 200);
    FAILS(MXL_ERR_INVALID_ARG, mxlFabricsInitiatorAddTarget(from.initiator, to.info));
    LAST_ERROR_HAS("does not fit flow " FLOW_ID);
    mxlFabricsTargetInfo stock = as_stock(to.info);
    CHECK_EQ(mxlFabricsInitiatorAddTarget(from.initiator, stock), even_by_lengths ? MXL_ERR_INVALID_ARG : MXL_STATUS_OK);
    OK(mxlFabricsFreeTargetInfo(stock));
    close_end(&from);
    close_end(&to);
}

TEST(a_target_of_another_geometry_is_refused)
{
    refused(domain, PICTURE("v210", 1920, 1080), PICTURE("v210", 1280, 720), true);
    refused(domain, V210, V210A, true);
    refused(domain, V210, PICTURE("v210", 96, 180), false);
    refused(domain, V210, AUDIO, true);
    refused(domain, AUDIO, V210, true);
    refused(domain, SOUND(7), AUDIO, true);
    refused(domain, SOUND(2), AUDIO, false);

    struct end from = new_initiator(domain, "a", V210, 200);
    char const* damage[][2] = {{"\"regions\":", "\"regions\":[],\"x\":"}, {":2,", ":9,"}, {"AgD\\/\\/38AAAEAAAAAAAAAAA==", "Ag=="}};
    for (int i = 0; i < 3; i++) {
        mxlFabricsTargetInfo info;
        OK(edited_info(stock_info, damage[i][0], damage[i][1], &info));
        FAILS(MXL_ERR_INVALID_ARG, mxlFabricsInitiatorAddTarget(from.initiator, info));
        OK(mxlFabricsFreeTargetInfo(info));
    }
    close_end(&from);
}

TEST(transfers_check_their_ranges)
{
    struct end video = new_initiator(domain, "a", V210, 200), audio = new_initiator(domain, "b", AUDIO, 200);
    struct end to = new_target(domain, "c", AUDIO, 200);
    OK(mxlFabricsInitiatorTransferGrain(video.initiator, 0, 0, LINES));
    FAILS(MXL_ERR_INVALID_ARG, mxlFabricsInitiatorTransferGrain(video.initiator, 0, 2, 1));
    FAILS(MXL_ERR_INVALID_STATE, mxlFabricsInitiatorTransferGrain(video.initiator, 0, 0, LINES + 1));
    FAILS(MXL_ERR_INVALID_STATE, mxlFabricsInitiatorTransferSamples(video.initiator, BATCH, BATCH));
    FAILS(MXL_ERR_INVALID_STATE, mxlFabricsInitiatorTransferGrain(audio.initiator, 0, 0, 1));
    join(&audio, &to);
    FAILS(MXL_ERR_INVALID_ARG, mxlFabricsInitiatorTransferSamples(audio.initiator, BATCH, 0));
    FAILS(MXL_ERR_INVALID_ARG, mxlFabricsInitiatorTransferSamples(audio.initiator, BATCH + 1, BATCH + 1));
    close_end(&video);
    close_end(&audio);
    close_end(&to);
}

/* Lets an initiator write through information that misdescribes the target, as a faulty peer would. */
static void mislead(struct end* from, char const* text, char const* part, char const* replacement)
{
    OK(edited_info(text, part, replacement, &from->info));
    OK(mxlFabricsInitiatorAddTarget(from->initiator, from->info));
}

TEST(a_target_drops_a_bad_slot_or_slice_count_and_mends_the_header)
{
    /* As many bytes as the target's grains, in twice as many slices. */
    struct end from = new_initiator(domain, "a", PICTURE("v210", 96, 180), 200), to = new_target(domain, "b", V210, 200);
    mxlFabricsTargetInfo stock = as_stock(to.info);
    char* text = info_text(stock);
    char longer[200];
    char const* last = strrchr(text, '{');
    snprintf(longer, sizeof longer, ",%s", last);
    mislead(&from, text, "]}", longer);
    settle(&from, &to);
    for (uint64_t index = 5; index >= 4; index--) {
        write_lines(&from, index, 0, 180);
        OK(mxlFabricsInitiatorTransferGrain(from.initiator, index, 0, index == 4 ? 180 : 10));
        settle(&from, &to);
    }
    uint64_t index;
    size_t count;
    write_lines(&from, 6 * 5, 0, 180);
    OK(mxlFabricsInitiatorTransferGrain(from.initiator, 6 * 5, 0, 10));
    UNTIL(turn(&from, &to, &index, &count)) {}
    CHECK_EQ(index, 6 * 5);

    /* What a stock reader would see. */
    char path[700];
    mxlGrainInfo header;
    snprintf(path, sizeof path, "%s/" FLOW_ID ".mxl-flow/grains/data.0", to.domain);
    FILE* file = fopen(path, "r");
    CHECK(file && fread(&header, sizeof header, 1, file) == 1);
    fclose(file);
    CHECK(header.version == 1 && header.totalSlices == LINES && header.validSlices == 10);
    OK(mxlFlowWriterGetGrainInfo(to.writer, 4, &header));
    CHECK(header.validSlices == 0 && header.flags == MXL_GRAIN_FLAG_INVALID);
    OK(mxlFabricsFreeTargetInfo(stock));
    close_end(&from);
    close_end(&to);
}

/* What a stock initiator sends when it relays a replica's slot that is between two grains. */
TEST(a_target_drops_a_grain_that_has_no_index)
{
    struct end from = new_initiator(domain, "a", V210, 200), to = open_end(domain, "b", V210, 200);
    OK(set_up_target(&to, local_interface(provider(), NULL), PLAIN));
    join(&from, &to);
    pass_lines(&from, &to, 42, 0, 30);
    relabel_slot(&to, 42, UINT64_MAX);
    write_lines(&from, 42, 30, LINES);
    OK(mxlFabricsInitiatorTransferGrain(from.initiator, 42, 30, LINES));
    pass_lines(&from, &to, 43, 0, LINES);
    close_end(&from);
    close_end(&to);
}

TEST(a_target_reports_a_bad_sample_count_or_entry_and_carries_on)
{
    struct end from = new_initiator(domain, "a", SOUND(1), 200), to = new_target(domain, "b", SOUND(2), 5);
    mxlFabricsTargetInfo stock = as_stock(to.info), miscounted;
    OK(edited_info(info_text(stock), "\"entryCount\":\"3\"", "\"entryCount\":\"4\"", &miscounted));
    char* text = info_text(miscounted);
    char longer[200];
    snprintf(longer, sizeof longer, ",%s", strrchr(text, '{'));
    mislead(&from, text, "]}", longer);
    settle(&from, &to);
    mxlStatus const expected[] = {MXL_ERR_INVALID_ARG, MXL_STATUS_OK, MXL_STATUS_OK, MXL_ERR_UNKNOWN, MXL_STATUS_OK};
    for (int i = 0; i < 5; i++) {
        uint64_t head;
        size_t count;
        mxlStatus status;
        UNTIL(progress(&from) == MXL_STATUS_OK) {}
        OK(mxlFabricsInitiatorTransferSamples(from.initiator, 1000 * (i + 1), i == 0 ? 2 * BATCH : 10));
        UNTIL((status = mxlFabricsTargetReadSamples(to.target, 1, &head, &count)) != MXL_ERR_NOT_READY) {
            progress(&from);
        }
        CHECK_EQ(status, expected[i]);
    }
    OK(mxlFabricsFreeTargetInfo(stock));
    OK(mxlFabricsFreeTargetInfo(miscounted));
    close_end(&from);
    close_end(&to);
}

TEST(a_write_with_a_wrong_key_does_not_hang_the_initiator)
{
    struct end from = new_initiator(domain, "a", V210, 200), to = new_target(domain, "b", V210, 200);
    mxlFabricsTargetInfo stock = as_stock(to.info);
    mislead(&from, info_text(stock), "\"rkey\":", "\"rkey\":\"1\",\"x\":");
    mxlFabricsTargetStatus status = {0};
    write_lines(&from, 0, 0, LINES);
    UNTIL(status.state == MXL_FABRICS_TARGET_ABANDONED) {
        if (progress(&from) == MXL_STATUS_OK) {
            OK(mxlFabricsInitiatorTransferGrain(from.initiator, 0, 0, LINES));
        }
        quiet_turn(&from, &to);
        status = status_of(&from, &to);
    }
    CHECK(status.delivered == 0 && status.lost == 2);
    FAILS(MXL_ERR_INTERRUPTED, progress(&from));
    OK(mxlFabricsInitiatorRemoveTarget(from.initiator, to.info));
    join(&from, &to);
    pass_lines(&from, &to, 5, 0, LINES);
    OK(mxlFabricsFreeTargetInfo(stock));
    close_end(&from);
    close_end(&to);
}
