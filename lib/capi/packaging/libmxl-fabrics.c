/* libmxl-fabrics.so.1. The fabrics calls share handles with the core ones, so all of them live in libmxl.
 * This library exists because programs link against its name. It defines the 25 calls and passes each on.
 */

#define _GNU_SOURCE
#include <dlfcn.h>

#include <mxl/fabrics.h>
#include <mxl/grainline.h>

/* Only Grainline's libmxl has this function, so the loader refuses to pair this library with any other. */
__attribute__((used)) static __typeof__(mxlGetLastError)* const needs_grainline = mxlGetLastError;

/* A plain look-up would find this library's own function of that name. */
static void* in_libmxl(char const* name)
{
    void* library = dlopen("libmxl.so.1", RTLD_LAZY | RTLD_NOLOAD);
    void* function = library ? dlsym(library, name) : NULL;
    if (library) {
        dlclose(library);
    }
    return function;
}

#define FORWARD(name, parameters, arguments)                            \
    static __typeof__(name)* real_##name;                               \
    __attribute__((constructor)) static void find_##name(void)          \
    {                                                                   \
        real_##name = in_libmxl(#name);                                 \
    }                                                                   \
    mxlStatus name parameters                                           \
    {                                                                   \
        return real_##name ? real_##name arguments : MXL_ERR_NO_FABRIC; \
    }

FORWARD(mxlFabricsCreateInstance, (mxlInstance a, char const* b, mxlFabricsInstance* c), (a, b, c))
FORWARD(mxlFabricsDestroyInstance, (mxlFabricsInstance a), (a))
FORWARD(mxlFabricsGetInterfaces,
    (mxlFabricsInstance a, mxlFabricsInterfaceConfig const* b, mxlFabricsInterfaceList** c), (a, b, c))
FORWARD(mxlFabricsFreeInterfaceList, (mxlFabricsInterfaceList* a), (a))
FORWARD(mxlFabricsCreateTarget, (mxlFabricsInstance a, mxlFabricsTarget* b), (a, b))
FORWARD(mxlFabricsDestroyTarget, (mxlFabricsInstance a, mxlFabricsTarget b), (a, b))
FORWARD(mxlFabricsTargetSetup,
    (mxlFabricsTarget a, mxlFabricsTargetConfig const* b, char const* c, mxlFabricsTargetInfo* d), (a, b, c, d))
FORWARD(mxlFabricsTargetReadGrainNonBlocking, (mxlFabricsTarget a, uint64_t* b), (a, b))
FORWARD(mxlFabricsTargetReadGrain, (mxlFabricsTarget a, uint16_t b, uint64_t* c), (a, b, c))
FORWARD(mxlFabricsTargetReadSamplesNonBlocking, (mxlFabricsTarget a, uint64_t* b, size_t* c), (a, b, c))
FORWARD(mxlFabricsTargetReadSamples, (mxlFabricsTarget a, uint16_t b, uint64_t* c, size_t* d), (a, b, c, d))
FORWARD(mxlFabricsCreateInitiator, (mxlFabricsInstance a, mxlFabricsInitiator* b), (a, b))
FORWARD(mxlFabricsDestroyInitiator, (mxlFabricsInstance a, mxlFabricsInitiator b), (a, b))
FORWARD(mxlFabricsInitiatorSetup, (mxlFabricsInitiator a, mxlFabricsInitiatorConfig const* b, char const* c), (a, b, c))
FORWARD(mxlFabricsInitiatorAddTarget, (mxlFabricsInitiator a, mxlFabricsTargetInfo b), (a, b))
FORWARD(mxlFabricsInitiatorRemoveTarget, (mxlFabricsInitiator a, mxlFabricsTargetInfo b), (a, b))
FORWARD(mxlFabricsInitiatorTransferGrain, (mxlFabricsInitiator a, uint64_t b, uint16_t c, uint16_t d), (a, b, c, d))
FORWARD(mxlFabricsInitiatorTransferSamples, (mxlFabricsInitiator a, uint64_t b, size_t c), (a, b, c))
FORWARD(mxlFabricsInitiatorMakeProgressNonBlocking, (mxlFabricsInitiator a), (a))
FORWARD(mxlFabricsInitiatorMakeProgressBlocking, (mxlFabricsInitiator a, uint16_t b), (a, b))
FORWARD(mxlFabricsProviderFromString, (char const* a, mxlFabricsProvider* b), (a, b))
FORWARD(mxlFabricsProviderToString, (mxlFabricsProvider a, char* b, size_t* c), (a, b, c))
FORWARD(mxlFabricsTargetInfoToString, (mxlFabricsTargetInfo a, char* b, size_t* c), (a, b, c))
FORWARD(mxlFabricsTargetInfoFromString, (char const* a, mxlFabricsTargetInfo* b), (a, b))
FORWARD(mxlFabricsFreeTargetInfo, (mxlFabricsTargetInfo a), (a))
