/* Flow definitions and flow options, and the rings that they give. */

#include "check.h"
#include "flows.h"

#define RATE(n, d) ",\"grain_rate\":{\"numerator\":" #n ",\"denominator\":" #d "}"
#define SAMPLE_RATE(n) ",\"sample_rate\":{\"numerator\":" #n "}"
#define KEYED ",\"media_type\":\"video/v210a\""
#define TAGS(list) ",\"tags\":{\"" HINTS "\":" list "}"

/* Set by config_of for flows of grains. */
static mxlGrainInfo grain;

static mxlFlowConfigInfo config_of(char const* domain, char const* members, char const* options)
{
    mxlInstance instance = open_domain(domain);
    mxlFlowWriter writer;
    mxlFlowConfigInfo config;
    OK(mxlCreateFlowWriter(instance, definition(ID, members), options, &writer, &config, NULL));
    if (config.common.format != MXL_DATA_FORMAT_AUDIO) {
        OK(mxlFlowWriterGetGrainInfo(writer, 0, &grain));
    }
    OK(mxlDestroyInstance(instance));
    return config;
}

static void expect_refusal(char const* domain, char const* flow, char const* options, char const* cause)
{
    mxlInstance instance = open_domain(domain);
    mxlFlowWriter writer = NULL;
    check_that(mxlCreateFlowWriter(instance, flow, options, &writer, NULL, NULL) == MXL_ERR_UNKNOWN,
        options ? options : flow, __FILE__, __LINE__);
    LAST_ERROR_HAS(cause);
    CHECK(writer == NULL);
    CHECK_EQ(entries_in(domain), 0);
    OK(mxlDestroyInstance(instance));
}

TEST(video_sizes_follow_the_width)
{
    uint32_t const widths[] = {2, 47, 48, 49, 720, 1280, 1920, 1921, 7680};
    for (size_t i = 0; i < LENGTH(widths); i++) {
        uint32_t fill = (widths[i] + 47) / 48 * 128, key = (widths[i] + 2) / 3 * 4;
        mxlFlowConfigInfo config = config_of(domain, text(VIDEO ",\"frame_width\":%u", widths[i]), NULL);
        CHECK(config.discrete.sliceSizes[0] == fill && config.discrete.sliceSizes[1] == 0);
        CHECK(grain.totalSlices == LINES && grain.grainSize == fill * LINES);
        config = config_of(domain, text(VIDEO KEYED ",\"frame_width\":%u", widths[i]), NULL);
        CHECK(config.discrete.sliceSizes[0] == fill && config.discrete.sliceSizes[1] == key);
        CHECK(grain.totalSlices == LINES && grain.grainSize == (fill + key) * LINES);
    }
}

TEST(full_hd_has_the_sizes_of_mxl)
{
    char const* hd = VIDEO ",\"frame_width\":1920,\"frame_height\":1080";
    CHECK(config_of(domain, hd, NULL).discrete.sliceSizes[0] == 5120 && grain.grainSize == 5529600);
    CHECK(config_of(domain, text("%s" KEYED, hd), NULL).discrete.sliceSizes[1] == 2560 && grain.grainSize == 8294400);
}

TEST(an_interlaced_grain_is_one_field)
{
    mxlFlowConfigInfo config = config_of(domain, VIDEO ",\"interlace_mode\":\"interlaced_tff\"", NULL);
    CHECK(config.common.grainRate.numerator == 50 && config.discrete.grainCount == 10);
    CHECK(grain.totalSlices == LINES / 2 && grain.grainSize == GRAIN_SIZE / 2);
    config = config_of(domain, VIDEO RATE(30000, 1001) ",\"interlace_mode\":\"interlaced_bff\"", NULL);
    CHECK(config.common.grainRate.numerator == 60000 && config.common.grainRate.denominator == 1001);
}

TEST(a_data_grain_is_4096_slices_of_one_byte)
{
    mxlFlowConfigInfo config = config_of(domain, DATA, NULL);
    CHECK(config.common.format == MXL_DATA_FORMAT_DATA && config.discrete.sliceSizes[0] == 1);
    CHECK(grain.totalSlices == 4096 && grain.grainSize == MXL_DATA_FORMAT_GRAIN_SIZE);
}

TEST(ring_depth_follows_the_rate)
{
    CHECK_EQ(config_of(domain, VIDEO RATE(24000, 1001), NULL).discrete.grainCount, 4);
    CHECK_EQ(config_of(domain, VIDEO RATE(30000, 1001), NULL).discrete.grainCount, 5);
    CHECK_EQ(config_of(domain, VIDEO RATE(60000, 1001), NULL).discrete.grainCount, 11);
    CHECK_EQ(config_of(domain, VIDEO RATE(60, 1), NULL).discrete.grainCount, 12);
    mxlFlowConfigInfo config = config_of(domain, VIDEO RATE(100, 2), NULL);
    CHECK(config.common.grainRate.numerator == 50 && config.common.grainRate.denominator == 1);
    CHECK_EQ(config.discrete.grainCount, 10);

    CHECK_EQ(config_of(domain, AUDIO SAMPLE_RATE(44100), NULL).continuous.bufferLength, 18432);
    CHECK_EQ(config_of(domain, AUDIO, NULL).continuous.bufferLength, 19456);
    CHECK_EQ(config_of(domain, AUDIO SAMPLE_RATE(96000), NULL).continuous.bufferLength, 38912);
    CHECK_EQ(config_of(domain, AUDIO SAMPLE_RATE(44100) ",\"bit_depth\":64", NULL).continuous.bufferLength, 17920);
}

OUR_TEST(a_slow_flow_still_has_two_slots)
{
    CHECK_EQ(config_of(domain, VIDEO RATE(1, 1), NULL).discrete.grainCount, 2);
}

TEST(definitions_are_read_leniently)
{
    char const* ids[] = {"C0FFEE00-0000-4000-8000-00000000000A", "{" ID "}", "c0ffee0000004000800000000000000a",
        "c0-ffee00000040008000000000-00000a"};
    for (size_t i = 0; i < LENGTH(ids); i++) {
        mxlFlowConfigInfo config = config_of(domain, text(VIDEO ",\"id\":\"%s\"", ids[i]), NULL);
        CHECK_EQ(memcmp(config.common.id, "\xc0\xff\xee\0\0\0\x40\0\x80\0\0\0\0\0\0\x0a", 16), 0);
    }
    config_of(domain, VIDEO ",\"$comment\":\"ignored\",\"format\":\"urn:x-nmos:format:video\"", NULL);
    config_of(domain, VIDEO TAGS("[\"a:b:device\",\"c:d:node\"]"), NULL);
    config_of(domain, VIDEO ",\"frame_height\":6.9", NULL);
    CHECK_EQ(grain.totalSlices, 6);
    char const* mono = "\"format\":\"urn:x-nmos:format:audio\",\"bit_depth\":32,\"media_type\":7" SAMPLE_RATE(48000);
    CHECK_EQ(config_of(domain, mono, NULL).continuous.channelCount, 1);
}

OUR_TEST(a_definition_needs_no_group_hint)
{
    CHECK_EQ(config_of(domain, VIDEO ",\"tags\":{}", NULL).discrete.grainCount, SLOTS);
}

TEST(a_bad_definition_is_refused_with_its_cause)
{
    char const* const cases[][2] = {
        {VIDEO ",\"id\":\"c0ffee\"", "id"},
        {VIDEO ",\"format\":\"urn:x-nmos:format:mux\"", "format"},
        {VIDEO ",\"label\":\"\"", "label"},
        {VIDEO TAGS("[]"), "hint"},
        {VIDEO TAGS("[\"group\"]"), "hint"},
        {VIDEO TAGS("[\":role\"]"), "hint"},
        {VIDEO TAGS("[\"group:\"]"), "hint"},
        {VIDEO TAGS("[\"group:role:planet\"]"), "hint"},
        {VIDEO ",\"grain_rate\":{\"denominator\":1}", "numerator"},
        {VIDEO ",\"grain_rate\":25", "grain_rate"},
        {VIDEO ",\"media_type\":\"video/H264\"", "media_type"},
        {DATA ",\"media_type\":\"video/v210\"", "media_type"},
        {VIDEO ",\"frame_width\":1", "frame_width"},
        {VIDEO ",\"frame_width\":7681", "frame_width"},
        {VIDEO ",\"frame_height\":0", "frame_height"},
        {VIDEO ",\"frame_height\":4321", "frame_height"},
        {VIDEO ",\"interlace_mode\":\"interlaced_psf\"", "interlace_mode"},
        {VIDEO RATE(50, 1) ",\"interlace_mode\":\"interlaced_tff\"", "interlaced"},
        {VIDEO ",\"frame_height\":5,\"interlace_mode\":\"interlaced_tff\"", "interlaced"},
        {AUDIO ",\"bit_depth\":24", "bit_depth"},
        {AUDIO ",\"channel_count\":0", "channel_count"},
        {AUDIO ",\"channel_count\":1.5", "channel_count"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        expect_refusal(domain, definition(ID, cases[i][0]), NULL, cases[i][1]);
    }
    expect_refusal(domain, "{broken", NULL, "JSON");
    expect_refusal(domain, "[]", NULL, "object");
    expect_refusal(domain, "", NULL, "empty");
}

OUR_TEST(a_definition_that_would_crash_the_reference_is_refused)
{
    expect_refusal(domain, definition(ID, VIDEO RATE(25, 0)), NULL, "grain_rate");
    expect_refusal(domain, definition(ID, VIDEO RATE(0, 1)), NULL, "grain_rate");
    expect_refusal(domain, definition(ID, VIDEO RATE(-25, 1)), NULL, "grain_rate");
    expect_refusal(domain, definition(ID, AUDIO ",\"channel_count\":4194304"), NULL, "channel");
    expect_refusal(domain, definition(ID, VIDEO ",\"label\":\"\xff\""), NULL, "UTF-8");
}

static void expect_hints(mxlFlowConfigInfo config, uint32_t commit, uint32_t sync)
{
    CHECK_EQ(config.common.maxCommitBatchSizeHint, commit);
    CHECK_EQ(config.common.maxSyncBatchSizeHint, sync);
}

TEST(batch_hints_default_independently)
{
    char const* none[] = {NULL, "", "{}", "{\"unknown\":[1]}"};
    for (size_t i = 0; i < LENGTH(none); i++) {
        expect_hints(config_of(domain, VIDEO, none[i]), LINES, LINES);
    }
    expect_hints(config_of(domain, AUDIO, NULL), 480, 480);
    expect_hints(config_of(domain, VIDEO, "{\"maxCommitBatchSizeHint\":3.7}"), 3, LINES);
    expect_hints(config_of(domain, AUDIO, "{\"maxSyncBatchSizeHint\":100000}"), 480, 100000);
    expect_hints(config_of(domain, VIDEO, "{\"maxCommitBatchSizeHint\":1,\"maxSyncBatchSizeHint\":2}"), 1, 2);
}

TEST(bad_options_are_refused_with_their_cause)
{
    char const* const cases[][2] = {
        {"{broken", "JSON"},
        {"[]", "object"},
        {"{\"maxCommitBatchSizeHint\":0}", "maxCommitBatchSizeHint"},
        {"{\"maxSyncBatchSizeHint\":\"2\"}", "maxSyncBatchSizeHint"},
        {"{\"maxCommitBatchSizeHint\":2,\"maxSyncBatchSizeHint\":3}", "multiple"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        expect_refusal(domain, definition(ID, VIDEO), cases[i][0], cases[i][1]);
    }
}

TEST(the_definition_comes_back_byte_for_byte)
{
    mxlInstance instance = open_domain(domain);
    char const* given = definition(ID, VIDEO " ,\n\t\"z\" : 1.50 , \"label\" : \"again\" ");
    mxlFlowWriter writer;
    OK(mxlCreateFlowWriter(instance, given, NULL, &writer, NULL, NULL));
    CHECK_EQ(status_of(in_flow(domain, "flow_def.json")).st_size, strlen(given));

    char buffer[1024] = "untouched";
    size_t size = 0;
    FAILS(MXL_ERR_INVALID_ARG, mxlGetFlowDef(instance, ID, NULL, &size));
    CHECK_EQ(size, strlen(given) + 1);
    size--;
    FAILS(MXL_ERR_INVALID_ARG, mxlGetFlowDef(instance, ID, buffer, &size));
    CHECK(size == strlen(given) + 1 && strcmp(buffer, "untouched") == 0);
    size = sizeof buffer;
    OK(mxlGetFlowDef(instance, ID, buffer, &size));
    CHECK(size == strlen(given) + 1 && strcmp(buffer, given) == 0);

    FAILS(MXL_ERR_FLOW_NOT_FOUND, mxlGetFlowDef(instance, OTHER_ID, buffer, &size));
    CHECK_EQ(chmod(in_flow(domain, "flow_def.json"), 0), 0);
    drop_privileges();
    FAILS(MXL_ERR_UNKNOWN, mxlGetFlowDef(instance, ID, buffer, &size));
    regain_privileges();
    OK(mxlDestroyInstance(instance));
}
