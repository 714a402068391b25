/* A libcudart with two GPUs that run nothing. It is compiled against NVIDIA's own headers, so the
 * launch code is held to the real calling conventions, and it writes down every call that matters.
 * Device memory is the host's. */
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_ALLOCATIONS = 256 };

/* The tests read and set these. */
char mock_log[1 << 16];
int mock_fail_at = -1; /* the number of calls until one fails */
int mock_status, mock_is_capturing, mock_live_objects, mock_driver_launches;
int mock_version = CUDART_VERSION, mock_driver_version = CUDART_VERSION, mock_device_count = 2;
int mock_planted_status = cudaErrorUnknown, mock_capture_mode = cudaStreamCaptureModeGlobal;
int mock_has_pools = 1, mock_pool_count, mock_contexts, mock_is_busy, mock_capture_blocks;
int mock_parameter_bytes[64];
const void *mock_latest_source;
unsigned char mock_parameters[64][128];

static struct {
    char *start;
    size_t bytes;
    int device;
} allocations[MAX_ALLOCATIONS];

static void note(const char *format, ...) {
    size_t used = strlen(mock_log);
    va_list values;
    va_start(values, format);
    vsnprintf(mock_log + used, sizeof mock_log - used, format, values);
    va_end(values);
}

#define MAY_FAIL                                                                                   \
    if (mock_fail_at >= 0 && mock_fail_at-- == 0) {                                                \
        note("failed %s\n", __func__);                                                             \
        return mock_status = mock_planted_status;                                                  \
    }

const char *cudaGetErrorString(cudaError_t status) {
    return status == cudaErrorNoDevice ? "no CUDA-capable device is detected" : "planted fault";
}

cudaError_t cudaGetLastError(void) {
    cudaError_t status = mock_status;
    mock_status = cudaSuccess;
    return status;
}

cudaError_t cudaRuntimeGetVersion(int *version) {
    *version = mock_version;
    return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int *version) {
    *version = mock_driver_version;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
    *count = mock_device_count;
    return *count ? cudaSuccess : cudaErrorNoDevice;
}

/* A context is its device's number plus 1. A thread with none is on device 0. */
static _Thread_local size_t context;
#define mock_device (context ? (int)context - 1 : 0)

int mock_current_context(void) {
    return (int)context;
}

cudaError_t cudaGetDevice(int *device) {
    MAY_FAIL
    *device = mock_device;
    return cudaSuccess;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *found, CUdevice device) {
    mock_contexts |= 1 << device;
    *found = (CUcontext)(size_t)(device + 1);
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *found) {
    *found = (CUcontext)context;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext chosen) {
    if (chosen && mock_fail_at >= 0 && mock_fail_at-- == 0) {
        note("failed %s\n", __func__);
        return CUDA_ERROR_UNKNOWN;
    }
    context = (size_t)chosen;
    return CUDA_SUCCESS;
}

cudaError_t cudaSetDevice(int device) {
    mock_contexts |= 1 << device;
    context = device + 1;
    return cudaSuccess;
}

/* An A100 and an H100. */
cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device) {
    MAY_FAIL
    switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: *value = device ? 9 : 8; break;
    case cudaDevAttrComputeCapabilityMinor: *value = 0; break;
    case cudaDevAttrMultiProcessorCount: *value = device ? 132 : 108; break;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: *value = device ? 232448 : 166912; break;
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: *value = device ? 233472 : 167936; break;
    case cudaDevAttrL2CacheSize: *value = 1024; break;
    case cudaDevAttrGlobalMemoryBusWidth: *value = 5120; break;
    case cudaDevAttrMemoryPoolsSupported: *value = mock_has_pools; break;
    default: return cudaErrorInvalidValue;
    }
    return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize(void) {
    MAY_FAIL
    note("wait for device %d\n", mock_device);
    return cudaSuccess;
}

static int allocation_at(const void *address) {
    for (int index = 0; index < MAX_ALLOCATIONS; index++)
        if (allocations[index].start && (const char *)address >= allocations[index].start &&
            (const char *)address < allocations[index].start + allocations[index].bytes)
            return index;
    return -1;
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *found, const void *address) {
    MAY_FAIL
    int index = allocation_at(address);
    memset(found, 0, sizeof *found);
    found->type = index < 0 ? cudaMemoryTypeUnregistered : cudaMemoryTypeDevice;
    found->device = index < 0 ? -2 : allocations[index].device;
    return cudaSuccess;
}

static cudaError_t allocate(void **address, size_t bytes) {
    int index = 0;
    while (allocations[index].start)
        index++;
    *address = allocations[index].start = aligned_alloc(256, bytes + -bytes % 256);
    allocations[index].bytes = bytes;
    allocations[index].device = mock_device;
    mock_live_objects++;
    return cudaSuccess;
}

static void release(void *address) {
    if (mock_is_capturing && mock_capture_mode != cudaStreamCaptureModeRelaxed)
        note("ruin the capture\n");
    allocations[allocation_at(address)].start = NULL;
    free(address);
    mock_live_objects--;
}

cudaError_t cudaMalloc(void **address, size_t bytes) {
    MAY_FAIL
    note("stall to allocate\n");
    return allocate(address, bytes);
}

/* Like the other calls that release something, it does so even when it reports a failure. */
cudaError_t cudaFree(void *address) {
    note("stall to free\n");
    release(address);
    MAY_FAIL
    return cudaSuccess;
}

/* A pool is the address of its release threshold. */
cudaError_t cudaMemPoolCreate(cudaMemPool_t *pool, const struct cudaMemPoolProps *properties) {
    if (!mock_has_pools || properties->allocType != cudaMemAllocationTypePinned ||
        properties->location.type != cudaMemLocationTypeDevice ||
        properties->location.id != mock_device || properties->maxSize)
        return cudaErrorNotSupported;
    mock_pool_count++;
    *pool = calloc(1, sizeof(cuuint64_t));
    return cudaSuccess;
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, enum cudaMemPoolAttr attribute,
                                    void *value) {
    *(cuuint64_t *)pool = *(cuuint64_t *)value;
    return attribute == cudaMemPoolAttrReleaseThreshold ? cudaSuccess : cudaErrorInvalidValue;
}

static void check_stream(cudaStream_t stream) {
    if (!stream && mock_capture_blocks)
        note("ruin the capture\n");
}

cudaError_t cudaMallocFromPoolAsync(void **address, size_t bytes, cudaMemPool_t pool,
                                    cudaStream_t stream) {
    MAY_FAIL
    check_stream(stream);
    if (*(cuuint64_t *)pool < bytes)
        note("stall to refill the pool\n");
    return allocate(address, bytes);
}

cudaError_t cudaFreeAsync(void *address, cudaStream_t stream) {
    check_stream(stream);
    release(address);
    MAY_FAIL
    return mock_has_pools ? cudaSuccess : cudaErrorNotSupported;
}

cudaError_t cudaMemsetAsync(void *address, int byte, size_t bytes, cudaStream_t stream) {
    MAY_FAIL
    memset(address, byte, bytes);
    return cudaSuccess;
}

cudaError_t cudaMemcpy2DAsync(void *to, size_t to_pitch, const void *from, size_t from_pitch,
                              size_t width, size_t height, enum cudaMemcpyKind kind,
                              cudaStream_t stream) {
    MAY_FAIL
    if (kind != cudaMemcpyDefault || width > to_pitch || width > from_pitch)
        return cudaErrorInvalidValue;
    mock_latest_source = from;
    note("copy %s %zu bytes in stream %zu\n", allocation_at(to) < 0 ? "back" : "there",
         width * height, (size_t)stream);
    for (size_t row = 0; row < height; row++)
        memcpy((char *)to + row * to_pitch, (const char *)from + row * from_pitch, width);
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
    return cudaMemcpy2DAsync(to, bytes, from, bytes, bytes, 1, kind, stream);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    MAY_FAIL
    note("wait for stream %zu\n", (size_t)stream);
    return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *state) {
    MAY_FAIL
    if (!stream && mock_capture_blocks)
        return mock_status = cudaErrorStreamCaptureImplicit;
    *state =
        mock_is_capturing && stream ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
    return cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode) {
    int outer = mock_capture_mode;
    mock_capture_mode = *mode;
    *mode = outer;
    return cudaSuccess;
}

/* An event is the stream that it was recorded in. */
cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    MAY_FAIL
    *event = malloc(sizeof(size_t));
    mock_live_objects++;
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    MAY_FAIL
    *(size_t *)event = (size_t)stream;
    return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
    return mock_is_busy ? cudaErrorNotReady : cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
    MAY_FAIL
    note("stream %zu follows %zu\n", (size_t)stream, *(size_t *)event);
    return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end) {
    MAY_FAIL
    *milliseconds = 1000.0f * (float)*(size_t *)start;
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    free(event);
    mock_live_objects--;
    MAY_FAIL
    return cudaSuccess;
}

/* A library, and its kernel, is a copy of its PTX. */
cudaError_t cudaLibraryLoadData(cudaLibrary_t *library, const void *code, enum cudaJitOption *names,
                                void **values, unsigned count, enum cudaLibraryOption *options,
                                void **option_values, unsigned option_count) {
    if (mock_fail_at == 0 && count == 2 && names[0] == cudaJitErrorLogBuffer &&
        names[1] == cudaJitErrorLogBufferSizeBytes)
        snprintf(values[0], (size_t)values[1], "the assembler's words");
    MAY_FAIL
    *library = (cudaLibrary_t)strdup(code);
    note("load %.5s\n", strstr(code, "sm_"));
    return cudaSuccess;
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t *kernel, cudaLibrary_t library, const char *name) {
    MAY_FAIL
    *kernel = (cudaKernel_t)library;
    return strstr((const char *)library, name) ? cudaSuccess : cudaErrorSymbolNotFound;
}

cudaError_t cudaLibraryUnload(cudaLibrary_t library) {
    note("unload\n");
    free(library);
    return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void *kernel, enum cudaFuncAttribute attribute, int value) {
    MAY_FAIL
    note("allow %d shared bytes\n", value);
    return attribute == cudaFuncAttributeMaxDynamicSharedMemorySize ? cudaSuccess
                                                                    : cudaErrorInvalidValue;
}

cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **parameters,
                             size_t shared_bytes, cudaStream_t stream) {
    MAY_FAIL
    for (int index = 0; mock_parameter_bytes[index]; index++)
        memcpy(mock_parameters[index], parameters[index], mock_parameter_bytes[index]);
    note("launch %ux%ux%u of %ux%ux%u with %zu shared bytes on device %d in stream %zu\n", grid.x,
         grid.y, grid.z, block.x, block.y, block.z, shared_bytes, mock_device, (size_t)stream);
    return cudaSuccess;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction kernel, void **parameters,
                          void **extra) {
    if (config->numAttrs != 1 ||
        config->attrs->id != CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION ||
        config->attrs->value.programmaticStreamSerializationAllowed != 1 ||
        !strstr((const char *)kernel, "griddepcontrol.wait"))
        return CUDA_ERROR_INVALID_VALUE;
    note("dependent ");
    return (CUresult)cudaLaunchKernel(
        kernel, (dim3){config->gridDimX, config->gridDimY, config->gridDimZ},
        (dim3){config->blockDimX, config->blockDimY, config->blockDimZ}, parameters,
        config->sharedMemBytes, config->hStream);
}

/* A graph, and an instance, is a count of its nodes and edges. A node is its number. */
typedef struct {
    size_t nodes, edges, programmatic_edges;
} MockGraph;

static void check_relaxed(void) {
    if (mock_capture_mode != cudaStreamCaptureModeRelaxed)
        note("risk another thread's capture\n");
}

CUresult cuGraphCreate(CUgraph *graph, unsigned flags) {
    MAY_FAIL
    check_relaxed();
    *graph = calloc(1, sizeof(MockGraph));
    mock_live_objects++;
    return CUDA_SUCCESS;
}

CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies,
                              size_t count, const CUDA_KERNEL_NODE_PARAMS *given) {
    MAY_FAIL
    if (given->func || given->ctx || given->extra || !given->kernelParams || !given->gridDimX ||
        given->blockDimX % 32 || given->blockDimZ != 1 || !strstr((char *)given->kern, ".entry"))
        return CUDA_ERROR_INVALID_VALUE;
    *node = (CUgraphNode)++((MockGraph *)graph)->nodes;
    return CUDA_SUCCESS;
}

CUresult cuGraphAddDependencies(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
                                const CUgraphEdgeData *edge, size_t count) {
    MAY_FAIL
    int is_programmatic = edge->type == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
    if (count != 1 || (size_t)*from + 1 != (size_t)*to || edge->to_port ||
        edge->from_port != (is_programmatic ? CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC : 0))
        return CUDA_ERROR_INVALID_VALUE;
    ((MockGraph *)graph)->edges++;
    ((MockGraph *)graph)->programmatic_edges += is_programmatic;
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *instance, CUgraph graph,
                                     unsigned long long flags) {
    MAY_FAIL
    note("instantiate\n");
    *instance = memcpy(malloc(sizeof(MockGraph)), graph, sizeof(MockGraph));
    mock_live_objects++;
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec instance, CUstream stream) {
    MAY_FAIL
    const MockGraph *graph = (MockGraph *)instance;
    note("graph of %zu nodes and %zu edges, %zu programmatic, in stream %zu\n", graph->nodes,
         graph->edges, graph->programmatic_edges, (size_t)stream);
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
    check_relaxed();
    free(graph);
    mock_live_objects--;
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec instance) {
    return cuGraphDestroy((CUgraph)instance);
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank,
                                void *address, const cuuint64_t *extents, const cuuint64_t *strides,
                                const cuuint32_t *box, const cuuint32_t *steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
    note("map %lux%lu with pitch %lu\n", extents[1], extents[0], strides[0]);
    int is_valid = (size_t)map % _Alignof(CUtensorMap) == 0 && allocation_at(address) >= 0 &&
                   type == CU_TENSOR_MAP_DATA_TYPE_UINT16 && rank <= 3 && steps[0] == 1 &&
                   interleave == CU_TENSOR_MAP_INTERLEAVE_NONE &&
                   (!swizzle || box[0] * 2 <= 16u << swizzle) &&
                   fill == CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE;
    return is_valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* The driver's own calls, for a runtime too old to have those above. */

CUresult cuLibraryLoadData(CUlibrary *library, const void *code, CUjit_option *names, void **values,
                           unsigned count, CUlibraryOption *options, void **option_values,
                           unsigned option_count) {
    _Static_assert(CU_JIT_ERROR_LOG_BUFFER == (int)cudaJitErrorLogBuffer &&
                       CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES == (int)cudaJitErrorLogBufferSizeBytes,
                   "");
    return (CUresult)cudaLibraryLoadData(library, code, (void *)names, values, count, NULL, NULL,
                                         0);
}

CUresult cuLibraryGetKernel(CUkernel *kernel, CUlibrary library, const char *name) {
    return (CUresult)cudaLibraryGetKernel(kernel, library, name);
}

CUresult cuLibraryUnload(CUlibrary library) {
    return (CUresult)cudaLibraryUnload(library);
}

CUresult cuKernelGetFunction(CUfunction *function, CUkernel kernel) {
    *function = (CUfunction)kernel;
    return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
        return CUDA_ERROR_INVALID_VALUE;
    return (CUresult)cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                          value);
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **parameters, void **extra) {
    mock_driver_launches++;
    return (CUresult)cudaLaunchKernel(function, (dim3){grid_x, grid_y, grid_z},
                                      (dim3){block_x, block_y, block_z}, parameters, shared_bytes,
                                      stream);
}
