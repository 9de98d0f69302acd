/* A target and an initiator driven by one thread. The environment chooses the link:
 * PROVIDER (tcp by default), and TARGET_OPTIONS (none by default).
 */

#pragma once

#include "check.h"
#include "replica.h"

#define PLAIN "{\"grainline\": {\"guard\": false}}"

static inline mxlFabricsProvider provider(void)
{
    mxlFabricsProvider chosen;
    OK(mxlFabricsProviderFromString(getenv("PROVIDER") ? getenv("PROVIDER") : "tcp", &chosen));
    return chosen;
}

static inline bool has_connections(void)
{
    return provider() == MXL_FABRICS_PROVIDER_TCP || provider() == MXL_FABRICS_PROVIDER_VERBS;
}

static inline struct end new_target(char const* domain, char const* name, char const* definition, int history_ms)
{
    struct end end = open_end(domain, name, definition, history_ms);
    OK(set_up_target(&end, local_interface(provider(), NULL), getenv("TARGET_OPTIONS")));
    return end;
}

static inline struct end new_initiator(char const* domain, char const* name, char const* definition, int history_ms)
{
    struct end end = open_end(domain, name, definition, history_ms);
    OK(set_up_initiator(&end, local_interface(provider(), NULL), NULL));
    return end;
}

static inline mxlFabricsTargetStatus status_of(struct end* from, struct end* to)
{
    mxlFabricsTargetStatus status;
    OK(mxlFabricsInitiatorGetTargetStatus(from->initiator, to->info, &status));
    return status;
}

static inline mxlStatus progress(struct end* from)
{
    return mxlFabricsInitiatorMakeProgressNonBlocking(from->initiator);
}

/* One turn of each end. Says whether something arrived; `count` is 0 for a grain. */
static inline bool turn(struct end* from, struct end* to, uint64_t* index, size_t* count)
{
    progress(from);
    *count = 0;
    mxlStatus status = is_audio(to) ? mxlFabricsTargetReadSamples(to->target, 1, index, count)
                                    : mxlFabricsTargetReadGrain(to->target, 1, index);
    CHECK(status == MXL_STATUS_OK || status == MXL_ERR_NOT_READY || status == MXL_ERR_INTERRUPTED);
    return status == MXL_STATUS_OK;
}

static inline void quiet_turn(struct end* from, struct end* to)
{
    uint64_t index;
    size_t count;
    CHECK(!turn(from, to, &index, &count));
}

/* Runs both ends until the initiator is done. Nothing may arrive meanwhile. */
static inline void settle(struct end* from, struct end* to)
{
    UNTIL(progress(from) == MXL_STATUS_OK) {
        quiet_turn(from, to);
    }
}

static inline void join(struct end* from, struct end* to)
{
    OK(mxlFabricsInitiatorAddTarget(from->initiator, to->info));
    settle(from, to);
}

static inline mxlGrainInfo next_grain(struct end* from, struct end* to)
{
    uint64_t index;
    size_t count;
    UNTIL(turn(from, to, &index, &count)) {}
    return commit_grain(to, index);
}

/* Writes lines, sends them, and checks that just those arrive. */
static inline void pass_lines(struct end* from, struct end* to, uint64_t index, int start, int end)
{
    write_lines(from, index, start, end);
    OK(mxlFabricsInitiatorTransferGrain(from->initiator, index, start, end));
    mxlGrainInfo grain = next_grain(from, to);
    CHECK_EQ(grain.index, index);
    CHECK_EQ(grain.validSlices, end);
    CHECK_EQ(grain.flags, 0);
}

static inline void pass_samples(struct end* from, struct end* to, uint64_t head, size_t count)
{
    uint64_t arrived;
    size_t arrived_count;
    write_samples(from, head, count);
    mxlStatus status;
    UNTIL((status = mxlFabricsInitiatorTransferSamples(from->initiator, head, count)) != MXL_ERR_NOT_READY) {}
    OK(status);
    UNTIL(turn(from, to, &arrived, &arrived_count)) {}
    CHECK_EQ(arrived, head);
    CHECK_EQ(arrived_count, count);
    commit_and_check_samples(to, head, count);
}

/* Overwrites the index in the header of the slot that `index` maps to. */
static inline void relabel_slot(struct end* end, uint64_t index, uint64_t label)
{
    char path[700];
    int slot = index % end->flow.discrete.grainCount;
    snprintf(path, sizeof path, "%s/" FLOW_ID ".mxl-flow/grains/data.%d", end->domain, slot);
    FILE* file = fopen(path, "r+");
    CHECK(file && fseek(file, offsetof(mxlGrainInfo, index), SEEK_SET) == 0 && fwrite(&label, sizeof label, 1, file) == 1);
    CHECK_EQ(fclose(file), 0);
}

/* Target information made from `text` with the first `from` replaced by `to`. */
static inline mxlStatus edited_info(char const* text, char const* from, char const* to, mxlFabricsTargetInfo* info)
{
    static char edited[1 << 14];
    char const* at = strstr(text, from);
    CHECK(at != NULL);
    snprintf(edited, sizeof edited, "%.*s%s%s", (int)(at - text), text, to, at + strlen(from));
    return mxlFabricsTargetInfoFromString(edited, info);
}

/* The same target as stock MXL would describe it. */
static inline mxlFabricsTargetInfo as_stock(mxlFabricsTargetInfo info)
{
    mxlFabricsTargetInfo stock;
    OK(edited_info(info_text(info), "\"grainline\"", "\"unknown\"", &stock));
    return stock;
}
