/* Sends, receives, writes and their completions. */

#include "strict.h"

/* Messages arrive in buffers of our own, since on verbs a write may take the caller's next one. */
enum { INNER_RECEIVES = 8, INNER_MESSAGE = 64 << 10, ENOUGH_RECEIVES = 128, FAULTY_WRITE = 10 };

static unsigned seed = 1;

static void append(struct item** list, struct item* item)
{
    while (*list) {
        list = &(*list)->next;
    }
    *list = item;
    item->next = NULL;
}

static struct item* take(struct item** list, struct item* item)
{
    while (*list != item) {
        list = &(*list)->next;
    }
    *list = item->next;
    return item;
}

static size_t length(struct item const* list)
{
    size_t count = 0;
    for (; list; list = list->next) {
        count++;
    }
    return count;
}

static void release_regions(struct item* item)
{
    for (; item->iov_count > 0; item->iov_count--) {
        item->regions[item->iov_count - 1]->users--;
    }
}

static struct item* new_operation(
    struct object* endpoint, uint64_t kind, struct iovec const* iov, void** descriptors, size_t count, void* context)
{
    RULE(count <= IOV_LIMIT, "an operation has more segments than iov_limit");
    struct item* item = calloc(1, sizeof *item);
    item->entry = (struct fi_cq_err_entry){.op_context = context, .flags = kind | (kind == FI_WRITE ? FI_RMA : FI_MSG)};
    for (; item->iov_count < count; item->iov_count++, iov++) {
        struct object* region = descriptors[item->iov_count];
        RULE(region && region->fid.fclass == FI_CLASS_MR, "FI_MR_LOCAL: a buffer has no live descriptor");
        RULE(region->parent == endpoint->parent, "a descriptor is of another domain");
        RULE(region->access & kind, "a buffer was not registered for this operation");
        size_t offset = (char*)iov->iov_base - (char*)region->range.iov_base;
        RULE(offset <= region->range.iov_len && iov->iov_len <= region->range.iov_len - offset, "a buffer is outside its region");
        region->users++;
        item->regions[item->iov_count] = region;
        item->iov[item->iov_count] = *iov;
        item->entry.len += iov->iov_len;
    }
    RULE(item->entry.len <= MAX_MESSAGE, "an operation is longer than max_msg_size");
    return item;
}

static void complete(struct object* endpoint, struct item* item, int error, int provider_error)
{
    release_regions(item);
    if (error) {
        item->entry = (struct fi_cq_err_entry){.op_context = item->entry.op_context, .err = error, .prov_errno = provider_error};
    }
    append(&endpoint->completions->ready, item);
    RULE(IS_EFA || length(endpoint->completions->ready) <= endpoint->completions->size, "a completion queue has overrun");
}

/* Gives the inner provider what it will take. On efa some operations wait, and only sends keep their order. */
static void transmit(struct object* endpoint)
{
    bool is_send_waiting = false;
    for (struct item *item = endpoint->unsent, *next; item; item = next) {
        next = item->next;
        bool is_send = item->entry.flags & FI_SEND;
        if (IS_EFA && ((is_send && is_send_waiting) || (next && rand_r(&seed) % 2))) {
            is_send_waiting |= is_send;
            continue;
        }
        struct fi_msg_rma write = {item->iov, NULL, item->iov_count, item->peer, &item->remote, 1, item, item->entry.data};
        ssize_t status = is_send ? fi_send(endpoint->inner, item->iov->iov_base, item->iov->iov_len, NULL, item->peer, item)
                                 : fi_writemsg(endpoint->inner, &write, item->flags);
        if (status == -FI_EAGAIN) {
            return;
        }
        take(&endpoint->unsent, item);
        status ? complete(endpoint, item, -status, 0) : append(&endpoint->sent, item);
    }
}

static ssize_t submit(struct object* endpoint, struct item* item)
{
    RULE(endpoint->can_send, "an endpoint transmitted before it was connected");
    if (endpoint->transmits == TX_SIZE) {
        release_regions(item);
        free(item);
        return -FI_EAGAIN;
    }
    endpoint->transmits++;
    item->flags |= FI_COMPLETION;
    endpoint->writes += (item->entry.flags & FI_WRITE) != 0;
    if (has_fault("event") && endpoint->writes == FAULTY_WRITE) {
        RULE(endpoint->events, "efa aborts, having no event queue for an error");
        endpoint->events->size++;
    }
    if (has_fault("retries") && endpoint->writes >= FAULTY_WRITE) {
        complete(endpoint, item, FI_EIO, RETRIES_EXCEEDED);
    } else if (has_fault("mtu") && item->entry.len > 4096) {
        append(&endpoint->sent, item);
    } else {
        append(&endpoint->unsent, item);
        if (!IS_EFA) {
            transmit(endpoint);
        }
    }
    return 0;
}

static ssize_t send_message(struct fid_ep* ep, void const* bytes, size_t len, void* descriptor, fi_addr_t peer, void* context)
{
    LOCKED;
    struct item* item = new_operation((struct object*)ep, FI_SEND, &(struct iovec){(void*)bytes, len}, &descriptor, 1, context);
    item->peer = peer;
    return submit((struct object*)ep, item);
}

static ssize_t write_message(struct fid_ep* ep, struct fi_msg_rma const* write, uint64_t flags)
{
    LOCKED;
    RULE(write->rma_iov_count == 1, "a write has one remote segment");
    RULE(profile != IWARP || !(flags & FI_REMOTE_CQ_DATA), "cq_data_size is 0, so the target would never hear of this write");
    RULE(write->data <= UINT32_MAX, "the immediate data is longer than cq_data_size");
    struct item* item = new_operation((struct object*)ep, FI_WRITE, write->msg_iov, write->desc, write->iov_count, write->context);
    item->peer = write->addr;
    item->remote = *write->rma_iov;
    RULE(item->remote.len == item->entry.len, "a write's two lengths differ");
    RULE(item->remote.addr >= 1 << 24, "FI_MR_VIRT_ADDR: a write names an offset");
    item->remote.addr -= INNER_BASE;
    item->flags = flags;
    item->entry.data = write->data;
    item->entry.flags |= profile == EFA_OLD ? flags & FI_REMOTE_CQ_DATA : 0;
    return submit((struct object*)ep, item);
}

static ssize_t post_receive(struct fid_ep* ep, void* bytes, size_t len, void* descriptor, fi_addr_t peer, void* context)
{
    LOCKED;
    struct object* endpoint = (struct object*)ep;
    size_t posted = length(endpoint->receives);
    if (posted == RX_SIZE) {
        return -FI_EAGAIN;
    }
    append(&endpoint->receives, new_operation(endpoint, FI_RECV, &(struct iovec){bytes, len}, &descriptor, 1, context));
    endpoint->most_receives += posted == endpoint->most_receives;
    return 0;
}

struct fi_ops_msg msg_ops = {.size = sizeof msg_ops, .recv = post_receive, .send = send_message};
struct fi_ops_rma rma_ops = {.size = sizeof rma_ops, .writemsg = write_message};

static void post_inner_receive(struct object* endpoint, struct item* buffer)
{
    fi_recv(endpoint->inner, buffer->bytes, INNER_MESSAGE, NULL, FI_ADDR_UNSPEC, buffer);
}

void start_receiving(struct object* endpoint)
{
    for (int i = 0; i < INNER_RECEIVES; i++) {
        struct item* buffer = calloc(1, sizeof *buffer + INNER_MESSAGE);
        buffer->entry.flags = FI_RECV;
        append(&endpoint->inner_receives, buffer);
        post_inner_receive(endpoint, buffer);
    }
}

void abandon_transfers(struct object* endpoint)
{
    struct item* none = NULL;
    struct item** lists[] = {&endpoint->unsent, &endpoint->sent, &endpoint->receives, &endpoint->arrived, &endpoint->inner_receives,
        endpoint->completions ? &endpoint->completions->ready : &none};
    for (int i = 0; i < 6; i++) {
        while (*lists[i]) {
            struct item* item = take(lists[i], *lists[i]);
            release_regions(item);
            free(item);
        }
    }
    if (endpoint->completions) {
        endpoint->completions->endpoint = NULL;
    }
}

/* Matches what has arrived with the caller's receives, both in order. */
static void match(struct object* endpoint)
{
    while (endpoint->arrived) {
        struct item *arrival = endpoint->arrived, *receive = endpoint->receives;
        bool is_write = arrival->entry.flags & FI_REMOTE_WRITE;
        if (is_write && IS_EFA) {
            complete(endpoint, take(&endpoint->arrived, arrival), 0, 0);
            continue;
        }
        RULE(endpoint->most_receives >= ENOUGH_RECEIVES, "with so few receives, a fast sender meets receiver-not-ready back-off");
        if (!receive) {
            return;
        }
        bool fits = is_write || arrival->entry.len <= receive->iov->iov_len;
        if (fits && !is_write) {
            memcpy(receive->iov->iov_base, arrival->bytes, arrival->entry.len);
        }
        arrival->entry.op_context = receive->entry.op_context;
        receive->entry = arrival->entry;
        free(take(&endpoint->arrived, arrival));
        complete(endpoint, take(&endpoint->receives, receive), fits ? 0 : FI_ETRUNC, 0);
    }
}

/* Handles one completion of the inner provider, and says whether there was one. */
static bool read_inner(struct object* endpoint)
{
    /* The second is room for the members of later releases. */
    struct fi_cq_err_entry entry[2] = {0};
    ssize_t status = fi_cq_read(endpoint->completions->inner, entry, 1);
    if (status == -FI_EAVAIL) {
        status = fi_cq_readerr(endpoint->completions->inner, entry, 0);
    }
    if (status <= 0) {
        return false;
    }
    struct item* item = entry->op_context;
    if (item && !(item->entry.flags & FI_RECV)) {
        complete(endpoint, take(&endpoint->sent, item), entry->err, 0);
    } else if (entry->err) {
        /* A broken connection flushes its receives. */
        if (!IS_EFA && endpoint->receives) {
            complete(endpoint, take(&endpoint->receives, endpoint->receives), FI_ECANCELED, 0);
        }
    } else if (item) {
        struct item* message = calloc(1, sizeof *message + entry->len);
        message->entry = (struct fi_cq_err_entry){.flags = FI_MSG | FI_RECV, .len = entry->len};
        memcpy(message->bytes, item->bytes, entry->len);
        append(&endpoint->arrived, message);
        post_inner_receive(endpoint, item);
    } else if (entry->flags & FI_REMOTE_CQ_DATA) {
        struct item* write = calloc(1, sizeof *write);
        write->entry.flags = FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA | (profile == EFA_OLD ? FI_WRITE : 0);
        write->entry.data = entry->data;
        append(&endpoint->arrived, write);
    }
    match(endpoint);
    return true;
}

bool has_work(struct object* queue)
{
    if (queue->endpoint) {
        transmit(queue->endpoint);
        match(queue->endpoint);
        while (read_inner(queue->endpoint)) {}
    }
    return queue->ready != NULL;
}

/* On efa, a completion changes places with the next, unless both are of peers' writes or either is an error. */
static void shuffle(struct item** list)
{
    for (; *list && (*list)->next; list = &(*list)->next) {
        struct item *first = *list, *second = first->next;
        bool are_remote = first->entry.flags & second->entry.flags & FI_REMOTE_WRITE;
        if (!are_remote && !first->entry.err && !second->entry.err && rand_r(&seed) % 2) {
            first->next = second->next;
            second->next = first;
            *list = second;
        }
    }
}

static void hand_over(struct object* queue, void* out, size_t len)
{
    struct item* item = take(&queue->ready, queue->ready);
    /* Only the caller's own transmissions have flags of their own. */
    queue->endpoint->transmits -= item->flags != 0;
    memcpy(out, &item->entry, len);
    free(item);
}

static ssize_t read_completions(struct fid_cq* cq, void* buffer, size_t room)
{
    LOCKED;
    struct object* queue = (struct object*)cq;
    if (!has_work(queue)) {
        return -FI_EAGAIN;
    }
    if (IS_EFA) {
        shuffle(&queue->ready);
    }
    size_t count = 0;
    for (; count < room && queue->ready && !queue->ready->entry.err; count++) {
        hand_over(queue, (struct fi_cq_data_entry*)buffer + count, sizeof(struct fi_cq_data_entry));
    }
    return count ? (ssize_t)count : -FI_EAVAIL;
}

static ssize_t read_error(struct fid_cq* cq, struct fi_cq_err_entry* entry, uint64_t flags)
{
    LOCKED;
    struct object* queue = (struct object*)cq;
    if (!queue->ready || !queue->ready->entry.err) {
        return -FI_EAGAIN;
    }
    hand_over(queue, entry, sizeof *entry);
    return 1;
}

char const* strerror_of(int provider_error)
{
    return provider_error == RETRIES_EXCEEDED ? "transport retry counter exceeded" : "unknown";
}

static char const* describe(struct fid_cq* cq, int provider_error, void const* data, char* buffer, size_t len)
{
    return strerror_of(provider_error);
}

struct fi_ops_cq cq_ops = {.size = sizeof cq_ops, .read = read_completions, .readerr = read_error, .strerror = describe};
