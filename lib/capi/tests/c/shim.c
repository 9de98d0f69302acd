/* A preloaded shim like that of mxl-k8s, which fetches a flow when a program first looks for it.
 *
 * When one of four libc functions is asked for a path that starts with $SHIM_FLOW, $SHIM_SOURCE is renamed to that.
 */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void* fetch_then(char const* function, char const* path)
{
    char const* flow = getenv("SHIM_FLOW");
    if (strncmp(path, flow, strlen(flow)) == 0) {
        rename(getenv("SHIM_SOURCE"), flow);
    }
    return dlsym(RTLD_NEXT, function);
}

int open(char const* path, int flags, unsigned mode)
{
    return ((__typeof__(&open))fetch_then("open", path))(path, flags, mode);
}

int openat(int directory, char const* path, int flags, unsigned mode)
{
    return ((__typeof__(&openat))fetch_then("openat", path))(directory, path, flags, mode);
}

int stat(char const* path, void* status)
{
    return ((__typeof__(&stat))fetch_then("stat", path))(path, status);
}

int access(char const* path, int mode)
{
    return ((__typeof__(&access))fetch_then("access", path))(path, mode);
}
