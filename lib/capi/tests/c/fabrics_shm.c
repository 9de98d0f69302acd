/* Endpoints of one process on shm, which libfabric lets point into each other's memory. */

#include "pair.h"

#include <sys/mman.h>

static struct end named_target(char const* domain, char const* name)
{
    struct end end = open_end(domain, name, V210, 200);
    OK(set_up_target(&end, local_interface(MXL_FABRICS_PROVIDER_SHM, "same"), getenv("TARGET_OPTIONS")));
    return end;
}

/* A closed endpoint's memory is harmless if the next one happens to get its address. */
static void take_freed_addresses(void)
{
    for (int i = 0; i < 8; i++) {
        CHECK(mmap(NULL, 16 << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
    }
}

TEST(two_targets_may_have_one_node_and_service)
{
    struct end from = new_initiator(domain, "from", V210, 200), to[] = {named_target(domain, "a"), named_target(domain, "b")};
    join(&from, &to[0]);
    join(&from, &to[1]);
    pass_lines(&from, &to[0], 5, 0, LINES);
    CHECK_EQ(next_grain(&from, &to[1]).index, 5);
    close_end(&from);
    close_end(&to[0]);
    close_end(&to[1]);
}

TEST(a_node_and_service_may_be_used_again)
{
    for (uint64_t index = 0; index < 3; index++) {
        struct end from = new_initiator(domain, "from", V210, 200), to = named_target(domain, "to");
        join(&from, &to);
        pass_lines(&from, &to, index, 0, LINES);
        close_end(&from);
        close_end(&to);
        take_freed_addresses();
    }
}

TEST(a_target_may_be_closed_before_it_is_reached)
{
    struct end from = new_initiator(domain, "from", V210, 200), to = named_target(domain, "to");
    OK(mxlFabricsInitiatorAddTarget(from.initiator, to.info));
    close_end(&to);
    take_freed_addresses();
    FAILS(MXL_ERR_NOT_READY, progress(&from));
    close_end(&from);
}

TEST(an_initiator_may_be_closed_before_its_writes_are_read)
{
    struct end from = new_initiator(domain, "from", V210, 200), to = named_target(domain, "to");
    join(&from, &to);
    write_lines(&from, 5, 0, LINES);
    OK(mxlFabricsInitiatorTransferGrain(from.initiator, 5, 0, LINES));
    close_end(&from);
    take_freed_addresses();
    struct end next = new_initiator(domain, "next", V210, 200);
    join(&next, &to);
    pass_lines(&next, &to, 6, 0, LINES);
    close_end(&next);
    close_end(&to);
}
