/* Status codes and instances.
 *
 * Unless a function says otherwise, a NULL pointer or a handle that is not live gives MXL_ERR_INVALID_ARG, and
 * outputs are written only on success. mxlGetLastError in grainline.h explains any failure.
 */

#pragma once

#include <stdbool.h>
#include <stdint.h>

#include <mxl/platform.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum mxlStatus {
    MXL_STATUS_OK = 0,
    /** A cause with no code of its own, such as a bad flow definition or a full disk. */
    MXL_ERR_UNKNOWN = 1,
    MXL_ERR_FLOW_NOT_FOUND = 2,
    /** The ring no longer holds the index. */
    MXL_ERR_OUT_OF_RANGE_TOO_LATE = 3,
    /** The index has not been committed yet. Waits that expire return this too. */
    MXL_ERR_OUT_OF_RANGE_TOO_EARLY = 4,
    MXL_ERR_INVALID_FLOW_READER = 5,
    MXL_ERR_INVALID_FLOW_WRITER = 6,
    MXL_ERR_TIMEOUT = 7,
    MXL_ERR_INVALID_ARG = 8,
    /** A live flow with this id has another layout, or a writer that admits no other. */
    MXL_ERR_CONFLICT = 9,
    MXL_ERR_PERMISSION_DENIED = 10,
    /** The flow was deleted or replaced. Create a new reader. */
    MXL_ERR_FLOW_INVALID = 11,

    /** The buffer is too short for the result. */
    MXL_ERR_STRLEN = 1024,
    MXL_ERR_INTERRUPTED = 1025,
    MXL_ERR_NO_FABRIC = 1026,
    MXL_ERR_INVALID_STATE = 1027,
    /** A fault in the library. */
    MXL_ERR_INTERNAL = 1028,
    /** Nothing has happened yet. Call again. */
    MXL_ERR_NOT_READY = 1029,
    MXL_ERR_NOT_FOUND = 1030,
    MXL_ERR_EXISTS = 1031,
    MXL_ERR_UNSUPPORTED_OPERATION = 1032
} mxlStatus;

typedef struct mxlVersionType {
    uint16_t major;
    uint16_t minor;
    uint16_t bugfix;
    uint16_t build;
    /** Static storage. */
    char const* full;
} mxlVersionType;

/** An open domain, which owns the readers, writers and groups made through it. */
typedef struct mxlInstance_t* mxlInstance;

/** The values of version.h that the library was built with. */
MXL_EXPORT mxlStatus mxlGetVersion(mxlVersionType* out_version);

/** Opens a domain, which must be an existing directory. Returns NULL on failure. The options have no effect. */
MXL_EXPORT mxlInstance mxlCreateInstance(char const* in_mxlDomain, char const* in_options);

/** Releases all the instance's readers, writers and groups, whatever their reference counts. */
MXL_EXPORT mxlStatus mxlDestroyInstance(mxlInstance in_instance);

/** Deletes the flows that have no writer, even those being read. Flows that cannot be deleted are left. */
MXL_EXPORT mxlStatus mxlGarbageCollectFlows(mxlInstance in_instance);

/** Tells whether a path is on tmpfs or ramfs. MXL_ERR_UNKNOWN if the path cannot be examined. */
MXL_EXPORT mxlStatus mxlIsTmpFs(char const* in_path, bool* out_isTmpFs);

#ifdef __cplusplus
}
#endif
