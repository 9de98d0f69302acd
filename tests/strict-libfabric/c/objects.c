/* Opening, binding, connecting and closing. */

#include "strict.h"

#include <sys/random.h>

#define OBJECT(pointer) ((struct object*)(pointer))
#define INNER(pointer) (OBJECT(pointer)->inner)
#define OUT(object) ((void*)&(object)->inner)
/* From 1.18. */
#define CUDA_API_PERMITTED 10

static int close_object(struct fid* fid)
{
    LOCKED;
    struct object* object = OBJECT(fid);
    RULE(object->users == 0 || fid->fclass != FI_CLASS_MR, "a region was closed under an operation that uses it");
    RULE(object->users == 0, "an object was closed before those that depend on it");
    if (object->inner) {
        fi_close(object->inner);
    }
    if (fid->fclass == FI_CLASS_EP) {
        abandon_transfers(object);
    }
    struct object* used[] = {object->parent, object->completions, object->events, object->peers};
    for (int i = 0; i < 4; i++) {
        if (used[i]) {
            used[i]->users--;
        }
    }
    /* It is never freed, so that a later use breaks a rule instead of the heap. */
    fid->fclass = FI_CLASS_UNSPEC;
    return 0;
}

static int bind_object(struct fid* fid, struct fid* other, uint64_t flags)
{
    LOCKED;
    struct object *object = OBJECT(fid), *bound = OBJECT(other);
    if (other->fclass == FI_CLASS_EQ) {
        object->events = bound;
    } else {
        RULE(bound->parent == object->parent, "an endpoint was bound to an object of another domain");
        *(other->fclass == FI_CLASS_AV ? &object->peers : &object->completions) = bound;
        RULE(!bound->endpoint, "this stand-in gives a queue or an address vector to one endpoint");
        bound->endpoint = object;
    }
    bound->users++;
    return bound->inner ? ((struct fid*)object->inner)->ops->bind(object->inner, bound->inner, flags) : 0;
}

static int control_object(struct fid* fid, int command, void* argument)
{
    LOCKED;
    struct object* object = OBJECT(fid);
    if (command != FI_ENABLE) {
        return object->inner ? fi_control(object->inner, command, argument) : -FI_ENOSYS;
    }
    RULE(object->completions && (IS_EFA ? object->peers : object->events), "an endpoint was enabled without its queues");
    RULE(!object->may_call_cuda, "efa may call CUDA, which fails on cuMemCreate memory");
    object->can_send = IS_EFA;
    int status = fi_enable(object->inner);
    if (status == 0) {
        start_receiving(object);
    }
    return status;
}

struct object* new_object(size_t class, struct object* parent)
{
    static struct fi_ops ops = {.size = sizeof ops, .close = close_object, .bind = bind_object, .control = control_object};
    struct object* object = calloc(1, sizeof *object);
    object->fid = (struct fid){.fclass = class, .ops = &ops};
    if ((object->parent = parent)) {
        parent->users++;
        object->adapter = parent->adapter;
    }
    return object;
}

/* Hands an object over if its inner one has opened. */
static int opened(int status, struct object* object, void* out)
{
    if (status == 0) {
        *(struct object**)out = object;
    } else {
        object->inner = NULL;
        close_object(&object->fid);
    }
    return status;
}

static int get_name(fid_t fid, void* address, size_t* len)
{
    LOCKED;
    int status = fi_getname(INNER(fid), address, len);
    if (status == 0 && IS_EFA) {
        efa_address(OBJECT(fid)->adapter, ((struct sockaddr_in*)address)->sin_port, address);
        *len = EFA_ADDRESS;
    }
    return status;
}

static int connect_to(struct fid_ep* endpoint, void const* address, void const* data, size_t len)
{
    LOCKED;
    char padded[PRIVATE_DATA] = {0};
    RULE(len <= PRIVATE_DATA, "the private data is too long");
    memcpy(padded, data ? data : "", len);
    return fi_connect(INNER(endpoint), address, padded, sizeof padded);
}

static int listen_on(struct fid_pep* listener)
{
    LOCKED;
    return fi_listen(INNER(listener));
}

static int accept_request(struct fid_ep* endpoint, void const* data, size_t len)
{
    LOCKED;
    return fi_accept(INNER(endpoint), data, len);
}

static int reject_request(struct fid_pep* listener, fid_t request, void const* data, size_t len)
{
    LOCKED;
    return fi_reject(INNER(listener), request, data, len);
}

static int shut_down(struct fid_ep* endpoint, uint64_t flags)
{
    LOCKED;
    return fi_shutdown(INNER(endpoint), flags);
}

static struct fi_ops_cm cm_ops = {.size = sizeof cm_ops, .getname = get_name, .connect = connect_to, .listen = listen_on,
    .accept = accept_request, .reject = reject_request, .shutdown = shut_down};

static int set_option(fid_t fid, int level, int name, void const* value, size_t len)
{
    if (profile != EFA_NEW || level != FI_OPT_ENDPOINT || name != CUDA_API_PERMITTED || len != sizeof(bool)) {
        return -FI_ENOPROTOOPT;
    }
    RULE(!OBJECT(fid)->can_send, "an option was set after the endpoint was enabled");
    if (has_fault("no-gpudirect")) {
        return -FI_EOPNOTSUPP;
    }
    OBJECT(fid)->may_call_cuda = *(bool const*)value;
    return 0;
}

static int open_endpoint(struct fid_domain* domain, struct fi_info* info, struct fid_ep** out, void* context)
{
    LOCKED;
    static struct fi_ops_ep ops = {.size = sizeof ops, .setopt = set_option};
    RULE(adapter_of(info) == OBJECT(domain)->adapter, "an endpoint was opened on the domain of another adapter");
    struct object* endpoint = new_object(FI_CLASS_EP, OBJECT(domain));
    endpoint->ep = (struct fid_ep){.fid = endpoint->fid, .ops = &ops, .cm = &cm_ops, .msg = &msg_ops, .rma = &rma_ops};
    endpoint->may_call_cuda = info->caps & FI_HMEM;
    struct fi_info* inner = inner_info(info);
    int status = fi_endpoint(INNER(domain), inner, OUT(endpoint), endpoint);
    fi_freeinfo(inner);
    return opened(status, endpoint, out);
}

static int insert_address(struct fid_av* vector, void const* address, size_t count, fi_addr_t* peer, uint64_t flags, void* context)
{
    LOCKED;
    struct sockaddr_in inner = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    memcpy(&inner.sin_port, (char const*)address + 16, sizeof inner.sin_port);
    return fi_av_insert(INNER(vector), &inner, 1, peer, flags, context);
}

static int open_vector(struct fid_domain* domain, struct fi_av_attr* attributes, struct fid_av** out, void* context)
{
    LOCKED;
    static struct fi_ops_av ops = {.size = sizeof ops, .insert = insert_address};
    struct object* vector = new_object(FI_CLASS_AV, OBJECT(domain));
    vector->av.ops = &ops;
    return opened(fi_av_open(INNER(domain), attributes, OUT(vector), NULL), vector, out);
}

static int open_completions(struct fid_domain* domain, struct fi_cq_attr* attributes, struct fid_cq** out, void* context)
{
    LOCKED;
    if (IS_EFA && attributes->wait_obj != FI_WAIT_NONE) {
        return -FI_ENOSYS;
    }
    struct object* queue = new_object(FI_CLASS_CQ, OBJECT(domain));
    queue->cq.ops = &cq_ops;
    queue->size = attributes->size;
    return opened(fi_cq_open(INNER(domain), attributes, OUT(queue), NULL), queue, out);
}

static int register_memory(struct fid* domain, struct fi_mr_attr const* attributes, uint64_t flags, struct fid_mr** out)
{
    LOCKED;
    RULE(IS_EFA || is_cache_off, "the registration cache lets peers read this memory, and keeps its key alive");
    RULE(attributes->iov_count == 1, "a region has one range");
    if (attributes->iface != FI_HMEM_SYSTEM) {
        return -FI_EFAULT;
    }
    if (has_fault("memlock") && attributes->mr_iov->iov_len > 4 << 20) {
        return -FI_ENOMEM;
    }
    struct object* region = new_object(FI_CLASS_MR, OBJECT(domain));
    region->range = *attributes->mr_iov;
    region->access = attributes->access;
    region->mr.mem_desc = region;
    RULE(getrandom(&region->mr.key, 4, 0) == 4, "there are no random numbers");
    size_t len = (size_t)region->range.iov_base + region->range.iov_len - INNER_BASE;
    uint64_t access = FI_SEND | (region->access & FI_REMOTE_WRITE);
    return opened(fi_mr_reg(INNER(domain), (void*)INNER_BASE, len, access, 0, region->mr.key, 0, OUT(region), NULL), region, out);
}

static int open_domain(struct fid_fabric* fabric, struct fi_info* info, struct fid_domain** out, void* context)
{
    LOCKED;
    static struct fi_ops_domain ops = {.size = sizeof ops, .av_open = open_vector, .cq_open = open_completions, .endpoint = open_endpoint};
    static struct fi_ops_mr mr_ops = {.size = sizeof mr_ops, .regattr = register_memory};
    struct object* domain = new_object(FI_CLASS_DOMAIN, OBJECT(fabric));
    domain->domain.ops = &ops;
    domain->domain.mr = &mr_ops;
    domain->adapter = adapter_of(info);
    struct fi_info* inner = inner_info(NULL);
    int status = fi_domain(INNER(fabric), inner, OUT(domain), NULL);
    fi_freeinfo(inner);
    return opened(status, domain, out);
}

static int open_listener(struct fid_fabric* fabric, struct fi_info* info, struct fid_pep** out, void* context)
{
    LOCKED;
    struct object* listener = new_object(FI_CLASS_PEP, OBJECT(fabric));
    listener->pep.cm = &cm_ops;
    listener->adapter = adapter_of(info);
    struct fi_info* inner = inner_info(info);
    int status = fi_passive_ep(INNER(fabric), inner, OUT(listener), listener);
    fi_freeinfo(inner);
    return opened(status, listener, out);
}

static ssize_t read_event(struct fid_eq* queue, uint32_t* kind, void* buffer, size_t len, uint64_t flags)
{
    LOCKED;
    if (IS_EFA) {
        return OBJECT(queue)->size ? -FI_EAVAIL : -FI_EAGAIN;
    }
    struct fi_eq_cm_entry* entry = buffer;
    ssize_t status = fi_eq_read(INNER(queue), kind, buffer, len, flags);
    if (status > 0) {
        struct object* object = entry->fid->context;
        entry->fid = &object->fid;
        object->can_send |= *kind == FI_CONNECTED;
        if (*kind == FI_CONNREQ) {
            disguise(entry->info, object->adapter, FI_MSG | FI_RMA);
        }
    }
    return status;
}

static ssize_t read_event_error(struct fid_eq* queue, struct fi_eq_err_entry* entry, uint64_t flags)
{
    LOCKED;
    if (IS_EFA) {
        /* It names no endpoint. */
        *entry = (struct fi_eq_err_entry){.err = FI_EIO, .prov_errno = RETRIES_EXCEEDED};
        return OBJECT(queue)->size ? (OBJECT(queue)->size--, (ssize_t)sizeof *entry) : -FI_EAGAIN;
    }
    ssize_t status = fi_eq_readerr(INNER(queue), entry, flags);
    if (status > 0) {
        entry->fid = entry->fid->context;
        entry->prov_errno = 0;
    }
    return status;
}

static char const* describe_event(struct fid_eq* queue, int provider_error, void const* data, char* buffer, size_t len)
{
    return strerror_of(provider_error);
}

static int open_events(struct fid_fabric* fabric, struct fi_eq_attr* attributes, struct fid_eq** out, void* context)
{
    LOCKED;
    static struct fi_ops_eq ops = {.size = sizeof ops, .read = read_event, .readerr = read_event_error, .strerror = describe_event};
    struct object* queue = new_object(FI_CLASS_EQ, OBJECT(fabric));
    queue->eq.ops = &ops;
    return opened(IS_EFA ? 0 : fi_eq_open(INNER(fabric), attributes, OUT(queue), NULL), queue, out);
}

static int try_wait(struct fid_fabric* fabric, struct fid** queues, int count)
{
    LOCKED;
    struct object* queue = OBJECT(queues[0]);
    RULE(count == 1 && !IS_EFA, "verbs waits for one kind of queue at a time, and efa for none");
    bool is_events = queue->fid.fclass == FI_CLASS_EQ;
    RULE((is_events ? queue->parent : queue->parent->parent) == OBJECT(fabric), "a queue was waited for on another fabric");
    return !is_events && has_work(queue) ? -FI_EAGAIN : fi_trywait(INNER(fabric), OUT(queue), 1);
}

struct fi_ops_fabric fabric_ops = {
    .size = sizeof fabric_ops, .domain = open_domain, .passive_ep = open_listener, .eq_open = open_events, .trywait = try_wait};
