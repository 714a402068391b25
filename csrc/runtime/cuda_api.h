/* The part of the CUDA Runtime that launches use, as one table of functions.
 *
 * libcudart supplies one table and the simulator another, so everything above this line of
 * calls is the same code on both. The declarations are ours, so that building needs no toolkit; a
 * test holds them against NVIDIA's headers. Every enumeration is an int, every handle a pointer. */
#ifndef TILEWRIGHT_RUNTIME_CUDA_API_H
#define TILEWRIGHT_RUNTIME_CUDA_API_H

#include "base/context.h"

#include <stdalign.h>

/* Each row: our name, NVIDIA's, and the value. */
#define CUDA_CONSTANTS(X)                                                                          \
    X(CUDA_OK, cudaSuccess, 0)                                                                     \
    X(CUDA_INVALID_VALUE, cudaErrorInvalidValue, 1)                                                \
    X(CUDA_OUT_OF_MEMORY, cudaErrorMemoryAllocation, 2)                                            \
    X(CUDA_NOT_INITIALISED, cudaErrorInitializationError, 3)                                       \
    X(CUDA_INVALID_DEVICE, cudaErrorInvalidDevice, 101)                                            \
    X(CUDA_ILLEGAL_ADDRESS, cudaErrorIllegalAddress, 700)                                          \
    X(CUDA_MISALIGNED_ADDRESS, cudaErrorMisalignedAddress, 716)                                    \
    X(CUDA_LAUNCH_FAILURE, cudaErrorLaunchFailure, 719)                                            \
    X(CUDA_NOT_READY, cudaErrorNotReady, 600)                                                      \
    X(CUDA_COPY_ANY_WAY, cudaMemcpyDefault, 4)                                                     \
    X(CUDA_MULTIPROCESSORS, cudaDevAttrMultiProcessorCount, 16)                                    \
    X(CUDA_MEMORY_BUS_BITS, cudaDevAttrGlobalMemoryBusWidth, 37)                                   \
    X(CUDA_L2_BYTES, cudaDevAttrL2CacheSize, 38)                                                   \
    X(CUDA_CAPABILITY_MAJOR, cudaDevAttrComputeCapabilityMajor, 75)                                \
    X(CUDA_CAPABILITY_MINOR, cudaDevAttrComputeCapabilityMinor, 76)                                \
    X(CUDA_SHARED_PER_MULTIPROCESSOR, cudaDevAttrMaxSharedMemoryPerMultiprocessor, 81)             \
    X(CUDA_SHARED_PER_BLOCK, cudaDevAttrMaxSharedMemoryPerBlockOptin, 97)                          \
    X(CUDA_HAS_MEMORY_POOLS, cudaDevAttrMemoryPoolsSupported, 115)                                 \
    X(CUDA_POOL_RELEASE_THRESHOLD, cudaMemPoolAttrReleaseThreshold, 4)                             \
    X(CUDA_ALLOCATION_PINNED, cudaMemAllocationTypePinned, 1)                                      \
    X(CUDA_LOCATION_DEVICE, cudaMemLocationTypeDevice, 1)                                          \
    X(CUDA_DYNAMIC_SHARED_LIMIT, cudaFuncAttributeMaxDynamicSharedMemorySize, 8)                   \
    X(CUDA_JIT_ERROR_LOG, cudaJitErrorLogBuffer, 5)                                                \
    X(CUDA_JIT_ERROR_LOG_BYTES, cudaJitErrorLogBufferSizeBytes, 6)                                 \
    X(CUDA_EVENT_TIMED, cudaEventDefault, 0)                                                       \
    X(CUDA_EVENT_UNTIMED, cudaEventDisableTiming, 2)                                               \
    X(CUDA_NOT_CAPTURING, cudaStreamCaptureStatusNone, 0)                                          \
    X(CUDA_CAPTURE_RELAXED, cudaStreamCaptureModeRelaxed, 2)                                       \
    X(CUDA_MEMORY_UNKNOWN, cudaMemoryTypeUnregistered, 0)                                          \
    X(CUDA_MEMORY_DEVICE, cudaMemoryTypeDevice, 2)                                                 \
    X(CUDA_LEGACY_STREAM, cudaStreamLegacy, 1)                                                     \
    X(CUDA_LAUNCH_OVERLAPS, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 6)              \
    X(CUDA_PORT_PROGRAMMATIC, CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC, 1)                           \
    X(CUDA_EDGE_PROGRAMMATIC, CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC, 1)                            \
    X(CUDA_MAP_UINT8, CU_TENSOR_MAP_DATA_TYPE_UINT8, 0)                                            \
    X(CUDA_MAP_UINT16, CU_TENSOR_MAP_DATA_TYPE_UINT16, 1)                                          \
    X(CUDA_MAP_UINT32, CU_TENSOR_MAP_DATA_TYPE_UINT32, 2)                                          \
    X(CUDA_MAP_UINT64, CU_TENSOR_MAP_DATA_TYPE_UINT64, 4)                                          \
    X(CUDA_MAP_NO_INTERLEAVE, CU_TENSOR_MAP_INTERLEAVE_NONE, 0)                                    \
    X(CUDA_MAP_NO_SWIZZLE, CU_TENSOR_MAP_SWIZZLE_NONE, 0)                                          \
    X(CUDA_MAP_SWIZZLE_32, CU_TENSOR_MAP_SWIZZLE_32B, 1)                                           \
    X(CUDA_MAP_SWIZZLE_64, CU_TENSOR_MAP_SWIZZLE_64B, 2)                                           \
    X(CUDA_MAP_SWIZZLE_128, CU_TENSOR_MAP_SWIZZLE_128B, 3)                                         \
    X(CUDA_MAP_PROMOTE_128, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, 2)                                 \
    X(CUDA_MAP_FILL_ZERO, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE, 0)

#define X(name, original, value) name = value,
enum { CUDA_CONSTANTS(X) };
#undef X

enum { CUDA_ALLOCATION_ALIGNMENT = 256 };

typedef struct {
    unsigned x, y, z;
} CudaExtents;

typedef struct {
    alignas(128) uint64_t words[16];
} CudaTensorMap;

typedef struct {
    int memory_type, device;
    void *device_address, *host_address;
    long reserved[8]; /* since CUDA 13 */
} CudaPointerAttributes;

typedef struct {
    int allocation_type, handle_types, location_type, device;
    void *reserved[9];
} CudaPoolProperties;

typedef struct {
    int name;
    alignas(8) int value;
    char rest_of_value[60];
} CudaLaunchAttribute;

typedef struct {
    CudaExtents grid, block;
    unsigned shared_bytes;
    void *stream;
    CudaLaunchAttribute *attributes;
    unsigned attribute_count;
} CudaLaunchConfig;

/* With no `function`, it is `kernel` in `context`; and no `context` means the current one. */
typedef struct {
    void *function;
    CudaExtents grid, block;
    unsigned shared_bytes;
    void **arguments, **extra;
    void *kernel, *context;
} CudaKernelNode;

typedef struct {
    unsigned char from_port, to_port, type, reserved[5];
} CudaGraphEdge;

/* Each row: the result, the name and the parameters. */
/* clang-format off */
#define CUDA_RUNTIME_FUNCTIONS(X) \
    X(const char *, cudaGetErrorString, (int status)) \
    X(int, cudaGetLastError, (void)) \
    X(int, cudaRuntimeGetVersion, (int *version)) \
    X(int, cudaDriverGetVersion, (int *version)) \
    X(int, cudaGetDeviceCount, (int *count)) \
    X(int, cudaGetDevice, (int *device)) \
    X(int, cudaDeviceGetAttribute, (int *value, int attribute, int device)) \
    X(int, cudaDeviceSynchronize, (void)) \
    X(int, cudaPointerGetAttributes, (CudaPointerAttributes *attributes, const void *address)) \
    X(int, cudaMalloc, (void **address, size_t bytes)) \
    X(int, cudaFree, (void *address)) \
    X(int, cudaMemPoolCreate, (void **pool, const CudaPoolProperties *properties)) \
    X(int, cudaMemPoolSetAttribute, (void *pool, int attribute, void *value)) \
    X(int, cudaMallocFromPoolAsync, (void **address, size_t bytes, void *pool, void *stream)) \
    X(int, cudaFreeAsync, (void *address, void *stream)) \
    X(int, cudaMemsetAsync, (void *address, int byte, size_t bytes, void *stream)) \
    X(int, cudaMemcpyAsync, (void *to, const void *from, size_t bytes, int kind, void *stream)) \
    X(int, cudaMemcpy2DAsync, (void *to, size_t to_pitch, const void *from, size_t from_pitch, \
                               size_t width, size_t height, int kind, void *stream)) \
    X(int, cudaStreamSynchronize, (void *stream)) \
    X(int, cudaStreamIsCapturing, (void *stream, int *state)) \
    X(int, cudaThreadExchangeStreamCaptureMode, (int *mode)) \
    X(int, cudaStreamWaitEvent, (void *stream, void *event, unsigned flags)) \
    X(int, cudaEventCreateWithFlags, (void **event, unsigned flags)) \
    X(int, cudaEventRecord, (void *event, void *stream)) \
    X(int, cudaEventQuery, (void *event)) \
    X(int, cudaEventElapsedTime, (float *milliseconds, void *start, void *end)) \
    X(int, cudaEventDestroy, (void *event))

/* The runtime has taken kernels from PTX since 12.8. */
#define CUDA_KERNEL_FUNCTIONS(X) \
    X(int, cudaLibraryLoadData, (void **library, const void *code, int *jit_options, \
                                 void **jit_values, unsigned jit_count, int *options, \
                                 void **values, unsigned count)) \
    X(int, cudaLibraryGetKernel, (void **kernel, void *library, const char *name)) \
    X(int, cudaLibraryUnload, (void *library)) \
    X(int, cudaFuncSetAttribute, (const void *kernel, int attribute, int value)) \
    X(int, cudaLaunchKernel, (const void *kernel, CudaExtents grid, CudaExtents block, \
                              void **arguments, size_t shared_bytes, void *stream))

/* Before that, these of the driver stand in for them. */
#define CUDA_KERNEL_SUBSTITUTES(X) \
    X(int, cuLibraryLoadData, (void **library, const void *code, int *jit_options, \
                               void **jit_values, unsigned jit_count, int *options, \
                               void **values, unsigned count)) \
    X(int, cuLibraryGetKernel, (void **kernel, void *library, const char *name)) \
    X(int, cuLibraryUnload, (void *library)) \
    X(int, cuKernelGetFunction, (void **function, void *kernel)) \
    X(int, cuFuncSetAttribute, (void *function, int attribute, int value)) \
    X(int, cuLaunchKernel, (void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, \
                            unsigned block_x, unsigned block_y, unsigned block_z, \
                            unsigned shared_bytes, void *stream, void **arguments, void **extra))

#define CUDA_DRIVER_FUNCTIONS(X) \
    X(int, cuDeviceGet, (int *device, int ordinal)) \
    X(int, cuDevicePrimaryCtxRetain, (void **context, int device)) \
    X(int, cuCtxGetCurrent, (void **context)) \
    X(int, cuCtxSetCurrent, (void *context)) \
    X(int, cuLaunchKernelEx, (const CudaLaunchConfig *config, void *kernel, void **arguments, \
                              void **extra)) \
    X(int, cuTensorMapEncodeTiled, (CudaTensorMap *map, int data_type, uint32_t rank, \
                                    void *address, const uint64_t *extents, \
                                    const uint64_t *strides, const uint32_t *box, \
                                    const uint32_t *element_strides, int interleave, int swizzle, \
                                    int promotion, int fill))

/* A driver from before 12.3 lacks edges that overlap, and is given no graphs. These are the
 * driver's calls because the runtime's changed their parameters in CUDA 13. */
#define CUDA_GRAPH_FUNCTIONS(X) \
    X(int, cuGraphCreate, (void **graph, unsigned flags)) \
    X(int, cuGraphAddKernelNode_v2, (void **node, void *graph, void *const *dependencies, \
                                     size_t count, const CudaKernelNode *parameters)) \
    X(int, cuGraphAddDependencies_v2, (void *graph, void *const *from, void *const *to, \
                                       const CudaGraphEdge *edges, size_t count)) \
    X(int, cuGraphInstantiateWithFlags, (void **instance, void *graph, unsigned long long flags)) \
    X(int, cuGraphLaunch, (void *instance, void *stream)) \
    X(int, cuGraphDestroy, (void *graph)) \
    X(int, cuGraphExecDestroy, (void *instance))
/* clang-format on */

#define CUDA_FUNCTION_FIELD(Result, name, parameters) Result(*name) parameters;

typedef struct {
    CUDA_RUNTIME_FUNCTIONS(CUDA_FUNCTION_FIELD)
    CUDA_KERNEL_FUNCTIONS(CUDA_FUNCTION_FIELD)
    CUDA_DRIVER_FUNCTIONS(CUDA_FUNCTION_FIELD)
    CUDA_GRAPH_FUNCTIONS(CUDA_FUNCTION_FIELD)

    /* Only the simulator has these. It can say more than a status, can be stopped, and can treat
     * the gaps of a view, whose strides count bytes, as out of bounds. */
    const Diagnostic *(*last_fault)(void);
    void (*set_interrupt)(Interrupt interrupt);
    int (*declare_view)(const void *first_element, int element_bytes, int rank,
                        const int64_t *extents, const int64_t *strides);
} CudaApi;

/* Fills the table from the libcudart at `path`, which stays loaded (cuda_library.c). */
void cuda_library_open(Context *context, const char *path, CudaApi *api);

/* Just the memory, stream and event calls, on the host's own memory and clock. The CPU uses them
 * as its table, and the simulator builds on them (host_api.c). */
CudaApi host_api(void);

#endif
