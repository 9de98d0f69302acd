/* Many links in one process. */

#include "pair.h"

#include <pthread.h>

#define LINKS 32

static void* run_link(void* domain)
{
    char name[32];
    snprintf(name, sizeof name, "from-%d", gettid());
    struct end from = new_initiator(domain, name, AUDIO, 200);
    snprintf(name, sizeof name, "to-%d", gettid());
    struct end to = new_target(domain, name, AUDIO, 200);
    join(&from, &to);
    for (uint64_t batch = 1; batch <= 10; batch++) {
        pass_samples(&from, &to, batch * BATCH, BATCH);
    }
    close_end(&from);
    close_end(&to);
    return NULL;
}

TEST(links_are_set_up_at_once)
{
    pthread_t threads[LINKS];
    for (int i = 0; i < LINKS; i++) {
        CHECK_EQ(pthread_create(&threads[i], NULL, run_link, (void*)domain), 0);
    }
    for (int i = 0; i < LINKS; i++) {
        CHECK_EQ(pthread_join(threads[i], NULL), 0);
    }
}
