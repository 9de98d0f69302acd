/* The exported functions, and the interfaces that they list. */

#include "strict.h"

#include <arpa/inet.h>
#include <dlfcn.h>

#define API FI_VERSION(1, 17)
#define MR_MODES (FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY)

enum profile profile;
bool is_cache_off;
pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

static struct {
    typeof(fi_getinfo)* getinfo;
    typeof(fi_dupinfo)* dupinfo;
    typeof(fi_freeinfo)* freeinfo;
    typeof(fi_fabric)* fabric;
    typeof(fi_strerror)* strerror;
} real;

static struct {
    int adapter;
    char const* node;
} const addresses[] = {{0, "127.0.0.1"}, {0, "::1"}, {1, "127.0.0.2"}};

__attribute__((constructor)) static void load(void)
{
    char const *names[] = {"EfaOld", "EfaNew", "Verbs", "Iwarp"}, *name = getenv("STRICT_LIBFABRIC_PROFILE");
    for (profile = 0; !name || strcmp(name, names[profile]); profile++) {
        RULE(profile < IWARP, "STRICT_LIBFABRIC_PROFILE names no profile");
    }
    /* Its calls of its own functions must not come here. */
    void* library = dlopen("libfabric.so.1", RTLD_NOW | RTLD_DEEPBIND);
    RULE(library, "the system has no libfabric");
    real.getinfo = dlvsym(library, "fi_getinfo", "FABRIC_1.3");
    real.dupinfo = dlvsym(library, "fi_dupinfo", "FABRIC_1.3");
    real.freeinfo = dlvsym(library, "fi_freeinfo", "FABRIC_1.3");
    real.fabric = dlvsym(library, "fi_fabric", "FABRIC_1.1");
    real.strerror = dlvsym(library, "fi_strerror", "FABRIC_1.0");
}

bool has_fault(char const* name)
{
    char const* fault = getenv("STRICT_LIBFABRIC_FAULT");
    return fault && strcmp(fault, name) == 0;
}

uint32_t fi_version(void)
{
    return profile == EFA_NEW ? FI_VERSION(2, 6) : API;
}

char const* fi_strerror(int code)
{
    return real.strerror(code);
}

struct fi_info* fi_dupinfo(struct fi_info const* info)
{
    return real.dupinfo(info);
}

void fi_freeinfo(struct fi_info* info)
{
    real.freeinfo(info);
}

static void* copy(void const* bytes, size_t len)
{
    return bytes ? memcpy(malloc(len), bytes, len) : NULL;
}

static void set_text(char** field, char const* text)
{
    free(*field);
    *field = strdup(text);
}

static char const* provider(void)
{
    return IS_EFA ? "efa" : "verbs";
}

void efa_address(int adapter, in_port_t port, char* address)
{
    memset(address, 0, EFA_ADDRESS);
    inet_pton(AF_INET6, adapter ? "fe80::2" : "fe80::1", address);
    memcpy(address + 16, &port, sizeof port);
}

int adapter_of(struct fi_info const* info)
{
    return info->domain_attr->name[strlen("strict")] - '0';
}

/* Asks the provider that moves the bytes. `like` may have addresses. */
static struct fi_info* ask_inner(char const* node, char const* service, struct fi_info const* like)
{
    struct fi_info *hints = real.dupinfo(NULL), *found = NULL;
    hints->caps = FI_MSG | FI_RMA;
    hints->ep_attr->type = IS_EFA ? FI_EP_RDM : FI_EP_MSG;
    hints->domain_attr->threading = FI_THREAD_SAFE;
    hints->tx_attr->size = hints->rx_attr->size = 128;
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
    hints->fabric_attr->prov_name = strdup(IS_EFA ? "tcp;ofi_rxm" : "tcp");
    if (like) {
        hints->addr_format = like->addr_format;
        hints->src_addr = copy(like->src_addr, hints->src_addrlen = like->src_addrlen);
        hints->dest_addr = copy(like->dest_addr, hints->dest_addrlen = like->dest_addrlen);
    }
    real.getinfo(API, node, service, node ? FI_SOURCE : 0, hints, &found);
    real.freeinfo(hints);
    if (found) {
        real.freeinfo(found->next);
        found->next = NULL;
    }
    return found;
}

struct fi_info* inner_info(struct fi_info const* outer)
{
    struct fi_info* inner = ask_inner("127.0.0.1", "0", NULL);
    RULE(inner, "the system's libfabric has no tcp provider");
    if (outer && !IS_EFA) {
        free(inner->src_addr);
        inner->addr_format = outer->addr_format;
        inner->src_addr = copy(outer->src_addr, inner->src_addrlen = outer->src_addrlen);
        inner->dest_addr = copy(outer->dest_addr, inner->dest_addrlen = outer->dest_addrlen);
        inner->handle = outer->handle;
    }
    return inner;
}

void disguise(struct fi_info* info, int adapter, uint64_t caps)
{
    char name[32];
    snprintf(name, sizeof name, "strict%d%s", adapter, IS_EFA ? "-rdm" : "");
    set_text(&info->domain_attr->name, name);
    set_text(&info->fabric_attr->prov_name, provider());
    info->caps = caps;
    info->mode = info->rx_attr->mode = IS_EFA ? 0 : FI_RX_CQ_DATA;
    info->domain_attr->mr_mode = MR_MODES | (caps & FI_HMEM ? FI_MR_HMEM : 0);
    info->domain_attr->mr_key_size = 4;
    info->domain_attr->cq_data_size = profile == IWARP ? 0 : 4;
    info->ep_attr->protocol = IS_EFA ? FI_PROTO_EFA : profile == IWARP ? FI_PROTO_IWARP : FI_PROTO_RDMA_CM_IB_RC;
    info->ep_attr->max_msg_size = MAX_MESSAGE;
    info->tx_attr->size = TX_SIZE;
    info->tx_attr->iov_limit = IOV_LIMIT;
    info->rx_attr->size = RX_SIZE;
    if (IS_EFA) {
        free(info->src_addr);
        info->addr_format = FI_ADDR_EFA;
        efa_address(adapter, 0, info->src_addr = malloc(info->src_addrlen = EFA_ADDRESS));
    }
}

static bool is_at(void const* address, char const* node)
{
    struct sockaddr_in const* v4 = address;
    struct sockaddr_in6 const* v6 = address;
    char text[INET6_ADDRSTRLEN];
    inet_ntop(v4->sin_family, v4->sin_family == AF_INET ? (void*)&v4->sin_addr : (void*)&v6->sin6_addr, text, sizeof text);
    return strcmp(text, node) == 0;
}

static bool can_meet(struct fi_info const* hints)
{
    uint64_t orders = FI_ORDER_SAS | (IS_EFA ? 0 : FI_ORDER_SAW | FI_ORDER_WAW | FI_ORDER_RMA_WAW);
    return hints->ep_attr->type == (IS_EFA ? FI_EP_RDM : FI_EP_MSG) && (IS_EFA || hints->mode & FI_RX_CQ_DATA) &&
           (hints->domain_attr->mr_mode & MR_MODES) == MR_MODES && !(hints->tx_attr->msg_order & ~orders) &&
           hints->domain_attr->cq_data_size <= (profile == IWARP ? 0 : 4) &&
           (!(hints->caps & FI_HMEM) || (profile == EFA_NEW && hints->domain_attr->mr_mode & FI_MR_HMEM));
}

int fi_getinfo(uint32_t version, char const* node, char const* service, uint64_t flags, struct fi_info const* hints, struct fi_info** list)
{
    RULE(!FI_VERSION_LT(fi_version(), version), "the API version asked for is newer than the library");
    if (!hints || !hints->fabric_attr->prov_name || strcmp(hints->fabric_attr->prov_name, provider())) {
        return real.getinfo(API, node, service, flags & (FI_SOURCE | FI_PROV_ATTR_ONLY), hints, list);
    }
    struct fi_info** end = list;
    *list = NULL;
    for (int i = 0; i < 3 && can_meet(hints); i++) {
        int adapter = addresses[i].adapter;
        char const* own = addresses[i].node;
        void const* wanted = hints->src_addr ? hints->src_addr : hints->dest_addr;
        if (IS_EFA) {
            bool matches = i != 1 && (!node || strcmp(node, adapter ? "fe80::2" : "fe80::1") == 0);
            *end = matches ? inner_info(NULL) : NULL;
        } else if (node) {
            bool matches = strcmp(node, own) == 0 && (!strchr(own, ':') || hints->addr_format == FI_SOCKADDR_IN6);
            *end = matches ? ask_inner(own, service, NULL) : NULL;
        } else if (wanted) {
            *end = is_at(wanted, own) ? ask_inner(NULL, NULL, hints) : NULL;
        } else {
            *end = ask_inner(own, "0", NULL);
        }
        if (*end) {
            disguise(*end, adapter, hints->caps);
            end = &(*end)->next;
        }
    }
    return *list ? 0 : -FI_ENODATA;
}

int fi_fabric(struct fi_fabric_attr* attributes, struct fid_fabric** out, void* context)
{
    if (strcmp(attributes->prov_name, provider())) {
        return real.fabric(attributes, out, context);
    }
    LOCKED;
    struct fi_info* inner = inner_info(NULL);
    struct object* fabric = new_object(FI_CLASS_FABRIC, NULL);
    fabric->fabric.ops = &fabric_ops;
    int status = real.fabric(inner->fabric_attr, (struct fid_fabric**)&fabric->inner, NULL);
    real.freeinfo(inner);
    *out = &fabric->fabric;
    return status;
}

static int close_nothing(struct fid* fid)
{
    return 0;
}

/* A monitor that does not start leaves every later domain without a registration cache. */
static int import_monitor(struct fid* cache, struct fid* fid, uint64_t flags)
{
    static struct fi_ops closable = {.size = sizeof closable, .close = close_nothing};
    struct monitor {
        struct fid fid;
        struct {
            size_t size;
            int (*start)(struct monitor*);
        }* functions;
    }* monitor = (struct monitor*)fid;
    RULE(fid->fclass == FI_CLASS_MEM_MONITOR, "the registration cache takes only a memory monitor");
    is_cache_off = monitor->functions->start(monitor) != 0;
    fid->ops = &closable;
    return 0;
}

int fi_open(uint32_t version, char const* name, void* attributes, size_t len, uint64_t flags, struct fid** out, void* context)
{
    static struct fi_ops ops = {.size = sizeof ops, .close = close_nothing, .bind = import_monitor};
    static struct fid cache = {.ops = &ops};
    *out = &cache;
    return strcmp(name, "mr_cache") ? -FI_ENOSYS : 0;
}
