/* One end of a tcp link as a process of its own. It runs on Grainline and on stock MXL alike.
 *
 *     fabrics_peer DIRECTORY KIND HISTORY_MS target
 *     fabrics_peer DIRECTORY KIND HISTORY_MS initiator
 *
 * A target prints its information, then "complete N;" or "invalid N;" for what it has checked.
 * An initiator obeys the lines "add INFO", "remove INFO", "send N", "invalid N" and "tail N" (the second half of a
 * grain alone), answers each with "done K;", and prints "status CODE after K;" when its progress status changes.
 */

#include "replica.h"

#include <poll.h>

static struct end end;
static int bands = 1;

static void run_target(void)
{
    OK(set_up_target(&end, local_interface(MXL_FABRICS_PROVIDER_TCP, NULL), NULL));
    printf("%s\n", info_text(end.info));
    for (;;) {
        uint64_t index;
        size_t count;
        mxlStatus status = is_audio(&end) ? mxlFabricsTargetReadSamples(end.target, 100, &index, &count)
                                          : mxlFabricsTargetReadGrain(end.target, 100, &index);
        if (status == MXL_ERR_NOT_READY || status == MXL_ERR_INTERRUPTED) {
            continue;
        }
        OK(status);
        if (is_audio(&end)) {
            commit_and_check_samples(&end, index, count);
            printf("complete %" PRIu64 ";\n", index / BATCH);
            continue;
        }
        mxlGrainInfo grain = commit_grain(&end, index);
        if (grain.flags || grain.validSlices == grain.totalSlices) {
            printf("%s %" PRIu64 ";\n", grain.flags ? "invalid" : "complete", index);
        }
    }
}

static void transfer(uint64_t index, int start, int stop)
{
    mxlStatus status;
    UNTIL((status = is_audio(&end) ? mxlFabricsInitiatorTransferSamples(end.initiator, index * BATCH, BATCH)
                                   : mxlFabricsInitiatorTransferGrain(end.initiator, index, start, stop)) != MXL_ERR_NOT_READY) {
        mxlFabricsInitiatorMakeProgressBlocking(end.initiator, 1);
    }
    OK(status);
    /* Stock MXL's queue holds eight completions. */
    mxlFabricsInitiatorMakeProgressBlocking(end.initiator, 5);
}

static void obey(char const* command, char const* argument)
{
    uint64_t index = strtoull(argument, NULL, 10);
    int lines = end.flow.common.format == MXL_DATA_FORMAT_DATA ? 4096 : LINES;
    if (strcmp(command, "add") == 0 || strcmp(command, "remove") == 0) {
        mxlFabricsTargetInfo info;
        OK(mxlFabricsTargetInfoFromString(argument, &info));
        OK((command[0] == 'a' ? mxlFabricsInitiatorAddTarget : mxlFabricsInitiatorRemoveTarget)(end.initiator, info));
        OK(mxlFabricsFreeTargetInfo(info));
    } else if (strcmp(command, "invalid") == 0) {
        write_invalid(&end, index);
        transfer(index, 0, 0);
    } else if (strcmp(command, "tail") == 0) {
        write_lines(&end, index, 0, lines);
        transfer(index, lines / 2, lines);
    } else if (is_audio(&end)) {
        write_samples(&end, index * BATCH, BATCH);
        transfer(index, 0, 0);
    } else {
        for (int line = 0; line < lines; line += lines / bands) {
            write_lines(&end, index, line, line + lines / bands);
            transfer(index, line, line + lines / bands);
        }
    }
}

static void run_initiator(void)
{
    static char command[16], argument[1 << 14];
    OK(set_up_initiator(&end, local_interface(MXL_FABRICS_PROVIDER_TCP, NULL), NULL));
    setvbuf(stdin, NULL, _IONBF, 0);
    for (int obeyed = 0, reported = -1;;) {
        int status = mxlFabricsInitiatorMakeProgressBlocking(end.initiator, 5);
        if (status != reported) {
            printf("status %d after %d;\n", reported = status, obeyed);
        }
        if (poll(&(struct pollfd){.events = POLLIN}, 1, status == MXL_ERR_NOT_READY ? 0 : 20) == 1) {
            if (scanf("%15s %16383s", command, argument) != 2 || getchar() != '\n') {
                return;
            }
            obey(command, argument);
            printf("done %d;\n", ++obeyed);
            reported = -1;
        }
    }
}

int main(int argc, char** argv)
{
    CHECK(argc == 5);
    setvbuf(stdout, NULL, _IOLBF, 0);
    char const* kinds[][2] = {{"video", V210}, {"sliced-v210a", V210A}, {"data", DATA}, {"audio", AUDIO}};
    int kind = 0;
    while (strcmp(argv[2], kinds[kind][0]) != 0) {
        CHECK(++kind < 4);
    }
    bands = kind == 1 ? 30 : 1;
    end = open_end(argv[1], argv[4], kinds[kind][1], atoi(argv[3]));
    (strcmp(argv[4], "target") == 0 ? run_target : run_initiator)();
    close_end(&end);
    return 0;
}
