/* The target information in MXL_GOLDEN. Nothing is sent: the targets that it describes are long gone. */

#include "pair.h"

/* Keeps the keys, the lengths and the counts; drops the values that differ from run to run. */
static char* outline(char const* text, char* kept)
{
    char const* varying[] = {"\"fabricAddress\":\"", "\"id\":\"", "\"addr\":\"", "\"rkey\":\""};
    strcpy(kept, text);
    for (int i = 0; i < 4; i++) {
        for (char* at = kept; (at = strstr(at, varying[i]));) {
            at += strlen(varying[i]);
            memmove(at, strchr(at, '"'), strlen(strchr(at, '"')) + 1);
        }
    }
    return kept;
}

static void compare(char const* domain, char const* name, mxlFabricsProvider provider, char const* definition)
{
    static char path[600], golden[1 << 14], theirs[1 << 14], ours[1 << 14];
    CHECK(getenv("MXL_GOLDEN") != NULL);
    snprintf(path, sizeof path, "%s/targetinfo-%s.json", getenv("MXL_GOLDEN"), name);
    FILE* file = fopen(path, "r");
    CHECK(file != NULL);
    golden[fread(golden, 1, sizeof golden - 1, file)] = 0;
    fclose(file);

    mxlFabricsTargetInfo info;
    OK(mxlFabricsTargetInfoFromString(golden, &info));
    CHECK(strcmp(info_text(info), golden) == 0);

    struct end end = open_end(domain, name, definition, 200);
    OK(set_up_initiator(&end, local_interface(provider, NULL), NULL));
    OK(mxlFabricsInitiatorAddTarget(end.initiator, info));
    OK(set_up_target(&end, local_interface(provider, NULL), NULL));
    mxlFabricsTargetInfo stock = as_stock(end.info);
    CHECK(strcmp(outline(info_text(stock), ours), outline(golden, theirs)) == 0);
    OK(mxlFabricsFreeTargetInfo(stock));
    OK(mxlFabricsFreeTargetInfo(info));
    close_end(&end);
}

TEST(golden_information)
{
    compare(domain, "tcp-v210", MXL_FABRICS_PROVIDER_TCP, PICTURE("v210", 96, 4));
    compare(domain, "shm-v210", MXL_FABRICS_PROVIDER_SHM, PICTURE("v210", 96, 4));
    compare(domain, "tcp-audio", MXL_FABRICS_PROVIDER_TCP, SOUND(2));
    compare(domain, "shm-audio", MXL_FABRICS_PROVIDER_SHM, SOUND(2));
}
