/* A libfabric that poses as `verbs` or `efa`; see ../src/lib.rs. Only the calls that Grainline makes exist.
 *
 * Freedoms taken                                                        verbs  iWARP  efa 1.17  efa 2.6
 *   keys are the provider's, differ by adapter; addresses are virtual     x      x       x         x
 *   a transmit queue of 16, and messages of at most 192 KiB               x      x       x         x
 *   errors come late, with no flags, and a cause only strerror knows      x      x       x         x
 *   a write with data uses up a receive, and waits if none is posted      x
 *   no immediate data                                                            x
 *   IPv6 only when its address format is asked for                        x      x
 *   private data is padded to 56 bytes                                    x      x
 *   nothing is sent until the queue is read, and writes overtake                         x         x
 *   sends, writes and receives complete in any order                                     x         x
 *   a writer's completion has FI_REMOTE_CQ_DATA, a target's FI_WRITE                     x
 *   no queue to sleep on; errors on the event queue, or abort()                          x         x
 *
 * Each rule is a call of RULE().
 */

#pragma once

#define _GNU_SOURCE
#include <netinet/in.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>

#define RULE(holds, text) ((holds) ? (void)0 : (fprintf(stderr, "strict libfabric: %s\n", text), abort()))

enum { TX_SIZE = 16, RX_SIZE = 384, IOV_LIMIT = 2, MAX_MESSAGE = 192 << 10, PRIVATE_DATA = 56, EFA_ADDRESS = 32 };
/* The provider's own error number; see strerror_of. */
enum { RETRIES_EXCEEDED = 12 };
/* Inner regions all start here, which turns their offsets into virtual addresses. */
enum { INNER_BASE = 4096 };

enum profile { EFA_OLD, EFA_NEW, VERBS, IWARP };
extern enum profile profile;
#define IS_EFA (profile <= EFA_NEW)
bool has_fault(char const* name);
extern bool is_cache_off;

/* Every call holds this until it returns. */
extern pthread_mutex_t lock;
static inline void unlock(int* held)
{
    (void)held;
    pthread_mutex_unlock(&lock);
}
#define LOCKED __attribute__((cleanup(unlock), unused)) int held_lock = pthread_mutex_lock(&lock)

/* An operation, a completion, or something that has arrived and waits for a receive. */
struct item {
    struct item* next;
    struct fi_cq_err_entry entry;
    struct iovec iov[IOV_LIMIT];
    struct object* regions[IOV_LIMIT];
    size_t iov_count;
    struct fi_rma_iov remote;
    fi_addr_t peer;
    uint64_t flags;
    char bytes[];
};

/* What the caller holds is the start of this. */
struct object {
    union {
        struct fid fid;
        struct fid_fabric fabric;
        struct fid_domain domain;
        struct fid_eq eq;
        struct fid_cq cq;
        struct fid_av av;
        struct fid_mr mr;
        struct fid_pep pep;
        struct fid_ep ep;
    };
    void* inner;
    struct object* parent;
    /* Objects that were made from it or bound to it; for a region, operations. */
    int users;
    /* Of a domain, a listener or an endpoint. */
    int adapter;
    /* Of a region. */
    struct iovec range;
    uint64_t access;
    /* Of a queue. */
    struct object* endpoint;
    struct item* ready;
    size_t size;
    /* Of an endpoint. */
    struct object *completions, *events, *peers;
    struct item *unsent, *sent, *receives, *arrived, *inner_receives;
    size_t transmits, writes, most_receives;
    bool can_send, may_call_cuda;
};

/* providers.c */
int adapter_of(struct fi_info const* info);
void disguise(struct fi_info* info, int adapter, uint64_t caps);
struct fi_info* inner_info(struct fi_info const* outer);
void efa_address(int adapter, in_port_t port, char* address);
/* objects.c */
struct object* new_object(size_t class, struct object* parent);
extern struct fi_ops_fabric fabric_ops;
/* transfers.c */
extern struct fi_ops_cq cq_ops;
extern struct fi_ops_msg msg_ops;
extern struct fi_ops_rma rma_ops;
void start_receiving(struct object* endpoint);
void abandon_transfers(struct object* endpoint);
bool has_work(struct object* queue);
char const* strerror_of(int provider_error);
