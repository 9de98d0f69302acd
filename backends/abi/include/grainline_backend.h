/* The table that a Grainline payload backend exports.
 *
 * The Rust crate grainline-backend documents every member, under the same name. */
#ifndef GRAINLINE_BACKEND_H
#define GRAINLINE_BACKEND_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define GRAINLINE_BACKEND_ABI_VERSION 1
#define GRAINLINE_HANDLE_LEN 64
#define GRAINLINE_MAX_FOLD_INPUTS 128

typedef uint32_t GrainlineStatus;
enum {
    GRAINLINE_STATUS_OK,
    GRAINLINE_STATUS_FAILED,
    GRAINLINE_STATUS_NO_DRIVER,
    GRAINLINE_STATUS_NO_DEVICE,
    GRAINLINE_STATUS_OUT_OF_MEMORY,
    GRAINLINE_STATUS_UNSUPPORTED,
    GRAINLINE_STATUS_INVALID
};
enum { GRAINLINE_INTERFACE_NONE, GRAINLINE_INTERFACE_SYSTEM, GRAINLINE_INTERFACE_CUDA };
enum { GRAINLINE_SHARES_DESCRIPTORS = 1, GRAINLINE_EXPORTS_DMA_BUF = 2 };
enum { GRAINLINE_ACCESS_NONE, GRAINLINE_ACCESS_READ, GRAINLINE_ACCESS_READ_WRITE };
enum { GRAINLINE_SHARING_HANDLE, GRAINLINE_SHARING_DESCRIPTOR };
enum {
    GRAINLINE_ELEMENT_F32,
    GRAINLINE_ELEMENT_F64,
    GRAINLINE_ELEMENT_F16,
    GRAINLINE_ELEMENT_BF16,
    GRAINLINE_ELEMENT_I32,
    GRAINLINE_ELEMENT_U32,
    GRAINLINE_ELEMENT_I64,
    GRAINLINE_ELEMENT_U8
};
enum { GRAINLINE_OPERATOR_SUM, GRAINLINE_OPERATOR_PRODUCT, GRAINLINE_OPERATOR_MIN, GRAINLINE_OPERATOR_MAX };
enum { GRAINLINE_SAMPLES_PLANAR_16, GRAINLINE_SAMPLES_RGB_F32 };
enum { GRAINLINE_PIXELS_V210, GRAINLINE_PIXELS_NV12, GRAINLINE_PIXELS_P010, GRAINLINE_PIXELS_RGBA };
enum { GRAINLINE_CHANNELS_LAST = 1, GRAINLINE_INDIRECT = 2 };

typedef struct {
    uint32_t devices;
    char description[128];
} GrainlineDriver;

typedef struct {
    uint8_t uuid[16];
    uint64_t memory;
    uint32_t interface;
    uint32_t features;
    char name[128];
} GrainlineDeviceInfo;

typedef struct {
    uint64_t id, address, len;
} GrainlineMemory;

typedef struct {
    GrainlineMemory memory;
    uint8_t handle[GRAINLINE_HANDLE_LEN];
} GrainlineExport;

typedef struct {
    uint64_t offset;
    int32_t fd;
} GrainlineDmaBuf;

typedef struct {
    uint64_t handle; /* 0 is the default stream, of the thread's current context if that is on the device */
    uint32_t device;
} GrainlineStream;

typedef struct {
    uint64_t address, stride;
    int32_t device; /* -1 for the host */
} GrainlinePlace;

typedef struct {
    GrainlinePlace to, from;
    uint64_t row_len, rows;
} GrainlineTransfer;

typedef struct {
    uint32_t element, operation;
    uint64_t count, output, input_count;
    uint64_t inputs[GRAINLINE_MAX_FOLD_INPUTS];
} GrainlineFold;

typedef struct {
    uint32_t width, height, samples;
    float kr, kb;
} GrainlinePicture;

typedef struct {
    uint32_t pixels, element, flags;
    uint32_t width, height, tensor_width, tensor_height;
    float before[3], matrix[3][3], after[3], limits[2];
} GrainlineConversion;

/* Only optional functions may be NULL; one that a device cannot offer returns GRAINLINE_STATUS_UNSUPPORTED.
 * Results are written through the last argument, and only on success. */
typedef struct {
    uint32_t version; /* GRAINLINE_BACKEND_ABI_VERSION */
    uint32_t size;    /* sizeof(GrainlineTable) */
    char const *(*last_error)(void);

    GrainlineStatus (*open)(GrainlineDriver *driver);
    GrainlineStatus (*describe)(uint32_t device, GrainlineDeviceInfo *info);
    GrainlineStatus (*free_memory)(uint32_t device, uint64_t *bytes);
    GrainlineStatus (*can_access)(uint32_t device, uint32_t peer, bool *reachable);
    GrainlineStatus (*device_of)(uint64_t address, uint32_t *device);
    GrainlineStatus (*context)(uint32_t device, uint64_t *context);
    GrainlineStatus (*enter)(uint32_t device);
    GrainlineStatus (*leave)(void);

    GrainlineStatus (*allocate)(uint32_t device, uint32_t sharing, uint64_t len, GrainlineMemory *memory);
    GrainlineStatus (*release)(uint64_t id);
    GrainlineStatus (*export_handle)(uint32_t device, uint64_t address, uint64_t len, GrainlineExport *exported);
    GrainlineStatus (*import_handle)(uint32_t device, uint8_t const *handle, GrainlineMemory *memory);
    GrainlineStatus (*export_descriptor)(uint64_t id, int32_t *fd);
    GrainlineStatus (*import_descriptor)(uint32_t device, int32_t fd, uint64_t len, bool writable,
                                         GrainlineMemory *memory);
    GrainlineStatus (*dma_buf)(uint32_t device, uint64_t address, uint64_t len, GrainlineDmaBuf *dma_buf);
    GrainlineStatus (*pin)(uint32_t device, uint64_t address, uint64_t len, bool writable, uint64_t *id);

    GrainlineStatus (*create_stream)(uint32_t device, uint64_t *handle);
    GrainlineStatus (*destroy_stream)(GrainlineStream stream);
    GrainlineStatus (*synchronize)(GrainlineStream stream);
    GrainlineStatus (*create_event)(uint32_t device, uint64_t *event);
    GrainlineStatus (*destroy_event)(uint32_t device, uint64_t event);
    GrainlineStatus (*record_event)(GrainlineStream stream, uint64_t event);
    GrainlineStatus (*query_event)(uint32_t device, uint64_t event, bool *complete);
    GrainlineStatus (*wait_event)(GrainlineStream stream, uint64_t event);
    GrainlineStatus (*signal)(GrainlineStream stream, uint64_t address, uint64_t value);

    GrainlineStatus (*copy)(GrainlineStream stream, GrainlineTransfer const *transfer);
    GrainlineStatus (*fill)(GrainlineStream stream, uint64_t address, uint64_t len, uint8_t byte);
    GrainlineStatus (*fold)(GrainlineStream stream, GrainlineFold const *fold);
    GrainlineStatus (*unpack_v210)(GrainlineStream stream, GrainlinePicture const *picture, uint64_t to,
                                   uint64_t from);
    GrainlineStatus (*pack_v210)(GrainlineStream stream, GrainlinePicture const *picture, uint64_t to,
                                 uint64_t from);

    /* Optional. */
    GrainlineStatus (*access)(uint32_t device, uint64_t address, uint32_t *access);
    GrainlineStatus (*copy_peer)(GrainlineStream stream, GrainlineTransfer const *transfer);
    GrainlineStatus (*is_capturing)(GrainlineStream stream, bool *capturing);
    GrainlineStatus (*flush_remote_writes)(uint32_t device);
    GrainlineStatus (*pci_address)(uint32_t device, char (*address)[128]);
    GrainlineStatus (*map_host)(uint32_t device, uint64_t address, uint64_t *mapped);
    GrainlineStatus (*is_idle)(GrainlineStream stream, bool *idle);
    GrainlineStatus (*store)(GrainlineStream stream, uint64_t address, uint64_t value);
    GrainlineStatus (*unpack)(GrainlineStream stream, GrainlineConversion const *conversion, uint64_t to, uint64_t from);
    GrainlineStatus (*pack)(GrainlineStream stream, GrainlineConversion const *conversion, uint64_t to, uint64_t from);
} GrainlineTable;

__attribute__((visibility("default"))) GrainlineTable const *grainline_payload_backend(void);

#ifdef __cplusplus
}
#endif

#endif
