/* A libcudart whose one GPU is a simulated H100, so that the `cuda` back end can run anywhere.
 * If BROKEN_INSTRUCTION is set, a kernel that holds that text is launched and does nothing. If it
 * is `cuGraphLaunch`, graphs do nothing. */
#include "sim/device/cuda_table.h"

#include <stdlib.h>
#include <string.h>

static CudaApi simulator, table;
static const GpuTarget *gpu;
static void *broken_kernel;

static int get_version(int *version) {
    *version = 13000;
    return CUDA_OK;
}

static int count_devices(int *count) {
    *count = 1;
    return CUDA_OK;
}

static int get_attribute(int *value, int attribute, int device) {
    switch (attribute) {
    case CUDA_CAPABILITY_MAJOR: *value = gpu->capability / 10; break;
    case CUDA_CAPABILITY_MINOR: *value = gpu->capability % 10; break;
    case CUDA_MULTIPROCESSORS: *value = gpu->multiprocessors; break;
    case CUDA_SHARED_PER_BLOCK: *value = gpu->shared_bytes_per_block; break;
    case CUDA_SHARED_PER_MULTIPROCESSOR: *value = gpu->shared_bytes_per_multiprocessor; break;
    case CUDA_L2_BYTES: *value = 1024; break;
    case CUDA_MEMORY_BUS_BITS: *value = 5120; break;
    case CUDA_HAS_MEMORY_POOLS: *value = 1; break;
    default: return CUDA_INVALID_VALUE;
    }
    return device == 0 ? CUDA_OK : CUDA_INVALID_DEVICE;
}

static const char *describe_status(int status) {
    const Diagnostic *fault = simulator.last_fault();
    return fault ? fault->message : simulator.cudaGetErrorString(status);
}

static int create_pool(void **pool, const CudaPoolProperties *properties) {
    *pool = &simulator;
    return CUDA_OK;
}

static int set_pool_attribute(void *pool, int attribute, void *value) {
    return CUDA_OK;
}

static int allocate_in_stream(void **address, size_t bytes, void *pool, void *stream) {
    return simulator.cudaMalloc(address, bytes);
}

static int free_in_stream(void *address, void *stream) {
    return simulator.cudaFree(address);
}

static int query_event(void *event) {
    return CUDA_OK;
}

static int load(void **library, const void *code, int *jit_options, void **jit_values,
                unsigned jit_count, int *options, void **values, unsigned count) {
    int status = simulator.cudaLibraryLoadData(library, code, NULL, NULL, 0, NULL, NULL, 0);
    const char *broken = getenv("BROKEN_INSTRUCTION");
    broken_kernel = broken && strstr(code, broken) ? *library : NULL;
    return status;
}

static int launch(const void *kernel, CudaExtents grid, CudaExtents block, void **arguments,
                  size_t shared_bytes, void *stream) {
    if (kernel == broken_kernel)
        return CUDA_OK;
    return simulator.cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}

static int launch_with_attributes(const CudaLaunchConfig *config, void *kernel, void **arguments,
                                  void **extra) {
    if (kernel == broken_kernel)
        return CUDA_OK;
    return simulator.cuLaunchKernelEx(config, kernel, arguments, extra);
}

__attribute__((visibility("default"))) int simulated_graph_launches;

static int launch_graph(void *instance, void *stream) {
    const char *broken = getenv("BROKEN_INSTRUCTION");
    simulated_graph_launches++;
    if (broken && strcmp(broken, "cuGraphLaunch") == 0)
        return CUDA_OK;
    return simulator.cuGraphLaunch(instance, stream);
}

__attribute__((constructor)) static void start(void) {
    gpu = gpu_target_find("h100");
    sim_cuda_add_device(&(Context){0}, gpu);
    table = simulator = sim_cuda_api();
    table.cudaRuntimeGetVersion = table.cudaDriverGetVersion = get_version;
    table.cudaGetDeviceCount = count_devices;
    table.cudaDeviceGetAttribute = get_attribute;
    table.cudaGetErrorString = describe_status;
    table.cudaMemPoolCreate = create_pool;
    table.cudaMemPoolSetAttribute = set_pool_attribute;
    table.cudaMallocFromPoolAsync = allocate_in_stream;
    table.cudaFreeAsync = free_in_stream;
    table.cudaEventQuery = query_event;
    table.cudaLibraryLoadData = load;
    table.cudaLaunchKernel = launch;
    table.cuLaunchKernelEx = launch_with_attributes;
    table.cuGraphLaunch = launch_graph;
}

/* `dlsym` calls the resolver of an indirect function, and so gives the table's entry. */
#define EXPORT(Result, name, parameters)                                                           \
    static void *resolve_##name(void) {                                                            \
        return (void *)table.name;                                                                 \
    }                                                                                              \
    Result name parameters __attribute__((ifunc("resolve_" #name), visibility("default")));
CUDA_RUNTIME_FUNCTIONS(EXPORT)
CUDA_KERNEL_FUNCTIONS(EXPORT)
CUDA_DRIVER_FUNCTIONS(EXPORT)
CUDA_GRAPH_FUNCTIONS(EXPORT)
