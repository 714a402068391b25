/* The CUDA Runtime's calls, on simulated devices.
 *
 * It refuses what the real one refuses, so that a fault in the launch code shows here too. As
 * there, the devices belong to the process and the current one to the thread. Work is finished
 * when a call returns, so streams and events are the host's. But a dependent launch is checked
 * against the one before it, unless a copy or a wait has come between them. */
#include "sim/device/cuda_table.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_DEVICES = 256, SHARED_BYTES_WITHOUT_ASKING = 48 * 1024 };

static SimDevice *devices[MAX_DEVICES];
static atomic_int device_count;

static _Thread_local struct {
    int ordinal;
    Interrupt interrupt;
    bool has_fault;
    Diagnostic fault;
} thread;

/* It has one entry, so it stands for its kernel too. */
typedef struct {
    Context context;
    const SimModule *module;
    int dynamic_shared_limit;
} SimLibrary;

int sim_cuda_add_device(Context *context, const GpuTarget *target) {
    int ordinal = device_count;
    if (ordinal == MAX_DEVICES)
        context_fail(context, ERROR_VALUE, NULL, "at most %d devices can be simulated", ordinal);
    devices[ordinal] = sim_device_create(target);
    if (!devices[ordinal])
        context_fail(context, ERROR_MEMORY, NULL, "out of memory");
    return device_count++;
}

static SimDevice *current(void) {
    return devices[thread.ordinal];
}

static int report(const Context *context) {
    thread.fault = context->error;
    thread.has_fault = true;
    return CUDA_LAUNCH_FAILURE;
}

static const Diagnostic *take_fault(void) {
    bool has_fault = thread.has_fault;
    thread.has_fault = false;
    return has_fault ? &thread.fault : NULL;
}

static void set_interrupt(Interrupt interrupt) {
    thread.interrupt = interrupt;
}

/* ---- Devices and memory ---- */

static int get_device(int *ordinal) {
    *ordinal = thread.ordinal;
    return CUDA_OK;
}

/* A device's primary context is its entry in `devices`. */
static int find_device(int *device, int ordinal) {
    *device = ordinal;
    return ordinal >= 0 && ordinal < device_count ? CUDA_OK : CUDA_INVALID_DEVICE;
}

static int retain_context(void **context, int device) {
    *context = (void *)&devices[device];
    return CUDA_OK;
}

static int get_context(void **context) {
    return retain_context(context, thread.ordinal);
}

static int set_context(void *context) {
    thread.ordinal = (int)((SimDevice **)context - devices);
    return CUDA_OK;
}

static int describe_pointer(CudaPointerAttributes *attributes, const void *address) {
    *attributes = (CudaPointerAttributes){.memory_type = CUDA_MEMORY_UNKNOWN};
    for (int ordinal = 0; ordinal < device_count; ordinal++)
        if (sim_owns(devices[ordinal], address, 1))
            *attributes = (CudaPointerAttributes){CUDA_MEMORY_DEVICE, ordinal, .host_address = NULL,
                                                  .device_address = (void *)address};
    return CUDA_OK;
}

static int allocate(void **address, size_t bytes) {
    *address = sim_allocate(current(), bytes);
    return *address ? CUDA_OK : CUDA_OUT_OF_MEMORY;
}

static int release(void *address) {
    sim_finish_launches(current());
    return !address || sim_free(current(), address) ? CUDA_OK : CUDA_INVALID_VALUE;
}

/* One side must be on the device, and a side that starts there must end there. */
static bool can_copy(const void *to, size_t to_bytes, const void *from, size_t from_bytes) {
    bool writes_device = sim_owns(current(), to, 1), reads_device = sim_owns(current(), from, 1);
    return (writes_device || reads_device) &&
           (!writes_device || sim_owns(current(), to, to_bytes)) &&
           (!reads_device || sim_owns(current(), from, from_bytes));
}

static int copy(void *to, const void *from, size_t bytes, int kind, void *stream) {
    if (!can_copy(to, bytes, from, bytes))
        return CUDA_INVALID_VALUE;
    sim_finish_launches(current());
    return host_api().cudaMemcpyAsync(to, from, bytes, kind, stream);
}

static int copy_rows(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width,
                     size_t height, int kind, void *stream) {
    if (width > MINIMUM(to_pitch, from_pitch) || MAXIMUM(to_pitch, from_pitch) > INT32_MAX ||
        !can_copy(to, (height - 1) * to_pitch + width, from, (height - 1) * from_pitch + width))
        return CUDA_INVALID_VALUE;
    sim_finish_launches(current());
    return host_api().cudaMemcpy2DAsync(to, to_pitch, from, from_pitch, width, height, kind,
                                        stream);
}

static int fill(void *address, int byte, size_t bytes, void *stream) {
    sim_finish_launches(current());
    return host_api().cudaMemsetAsync(address, byte, bytes, stream);
}

static int wait_for_device(void) {
    sim_finish_launches(current());
    return CUDA_OK;
}

static int wait_for_stream(void *stream) {
    (void)stream;
    return wait_for_device();
}

static int declare_view(const void *first_element, int element_bytes, int rank,
                        const int64_t *extents, const int64_t *strides) {
    SimView view = {first_element, element_bytes, rank, extents, strides};
    return sim_add_view(current(), &view) ? CUDA_OK : CUDA_INVALID_VALUE;
}

/* ---- Kernels ---- */

static int unload(void *handle) {
    context_release(&((SimLibrary *)handle)->context);
    free(handle);
    return CUDA_OK;
}

static int load(void **handle, const void *code, int *jit_options, void **jit_values,
                unsigned jit_count, int *options, void **values, unsigned count) {
    (void)jit_options, (void)jit_values, (void)jit_count, (void)options, (void)values, (void)count;
    SimLibrary *library = calloc(1, sizeof *library);
    if (!library)
        return CUDA_OUT_OF_MEMORY;
    library->module = sim_module_load(&library->context, sim_device_target(current()), code);
    if (!library->module) {
        library->context.error.location = NULL; /* it would not outlive the library */
        int status = report(&library->context);
        unload(library);
        return status;
    }
    library->dynamic_shared_limit =
        SHARED_BYTES_WITHOUT_ASKING - sim_module_static_shared_bytes(library->module);
    *handle = library;
    return CUDA_OK;
}

static int get_kernel(void **kernel, void *handle, const char *name) {
    *kernel = handle;
    const char *entry = sim_module_entry(((SimLibrary *)handle)->module);
    return strcmp(name, entry) == 0 ? CUDA_OK : CUDA_INVALID_VALUE;
}

static int set_kernel_attribute(const void *kernel, int attribute, int value) {
    SimLibrary *library = (SimLibrary *)kernel;
    int room = sim_device_target(current())->shared_bytes_per_block -
               sim_module_static_shared_bytes(library->module);
    if (attribute != CUDA_DYNAMIC_SHARED_LIMIT || value < 0 || value > room)
        return CUDA_INVALID_VALUE;
    library->dynamic_shared_limit = value;
    return CUDA_OK;
}

const SimModule *sim_cuda_module_of(const void *kernel) {
    return ((const SimLibrary *)kernel)->module;
}

static int run_kernel(const void *kernel, CudaExtents grid, CudaExtents block, void **arguments,
                      size_t shared_bytes, void *stream, bool is_dependent) {
    const SimLibrary *library = kernel;
    if (shared_bytes > (size_t)library->dynamic_shared_limit)
        return CUDA_INVALID_VALUE;
    SimLaunch request = {
        .module = library->module,
        .grid = {grid.x, grid.y, grid.z},
        .block = {block.x, block.y, block.z},
        .shared_bytes = shared_bytes,
        .parameters = arguments,
        .interrupt = thread.interrupt,
        .stream = stream,
        .is_dependent = is_dependent,
    };
    Context scratch = {0};
    int status = sim_launch(&scratch, current(), &request) ? CUDA_OK : report(&scratch);
    context_release(&scratch);
    return status;
}

static int launch(const void *kernel, CudaExtents grid, CudaExtents block, void **arguments,
                  size_t shared_bytes, void *stream) {
    return run_kernel(kernel, grid, block, arguments, shared_bytes, stream, false);
}

static int launch_with_attributes(const CudaLaunchConfig *config, void *kernel, void **arguments,
                                  void **extra) {
    const CudaLaunchAttribute *overlap = config->attribute_count ? config->attributes : NULL;
    if (extra || config->attribute_count > 1 || (overlap && overlap->name != CUDA_LAUNCH_OVERLAPS))
        return CUDA_INVALID_VALUE;
    return run_kernel(kernel, config->grid, config->block, arguments, config->shared_bytes,
                      config->stream, overlap && overlap->value);
}

static int encode_tensor_map(CudaTensorMap *map, int data_type, uint32_t rank, void *address,
                             const uint64_t *extents, const uint64_t *strides, const uint32_t *box,
                             const uint32_t *element_strides, int interleave, int swizzle,
                             int promotion, int fill) {
    SimTensorMapRequest request = {data_type,       rank,       address, extents,   strides, box,
                                   element_strides, interleave, swizzle, promotion, fill};
    Context scratch = {0};
    int status = sim_encode_tensor_map(&scratch, map, &request) ? CUDA_OK : report(&scratch);
    context_release(&scratch);
    return status;
}

CudaApi sim_cuda_api(void) {
    CudaApi api = host_api();
    api.cudaGetDevice = get_device;
    api.cuDeviceGet = find_device;
    api.cuDevicePrimaryCtxRetain = retain_context;
    api.cuCtxGetCurrent = get_context;
    api.cuCtxSetCurrent = set_context;
    api.cudaPointerGetAttributes = describe_pointer;
    api.cudaMalloc = allocate;
    api.cudaFree = release;
    api.cudaMemcpyAsync = copy;
    api.cudaMemcpy2DAsync = copy_rows;
    api.cudaMemsetAsync = fill;
    api.cudaDeviceSynchronize = wait_for_device;
    api.cudaStreamSynchronize = wait_for_stream;
    api.cudaLibraryLoadData = load;
    api.cudaLibraryGetKernel = get_kernel;
    api.cudaLibraryUnload = unload;
    api.cudaFuncSetAttribute = set_kernel_attribute;
    api.cudaLaunchKernel = launch;
    api.cuLaunchKernelEx = launch_with_attributes;
    sim_cuda_add_graphs(&api);
    api.cuTensorMapEncodeTiled = encode_tensor_map;
    api.last_fault = take_fault;
    api.set_interrupt = set_interrupt;
    api.declare_view = declare_view;
    return api;
}
