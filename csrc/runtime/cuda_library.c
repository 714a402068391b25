/* The table of the real CUDA Runtime, looked up in a libcudart that is loaded at first use.
 *
 * PyTorch pins its runtime to the patch, and a process can load only one of each major version. So
 * a runtime from before 12.8 has to do, and the driver supplies the calls that it lacks. The two
 * number their statuses, options and attributes alike. A driver from before 12.8 is asked directly
 * too, as a newer runtime may refuse its newer calls on one. */
#include "runtime/cuda_api.h"
#include "target/target.h"

#include <dlfcn.h>

enum { FIRST_VERSION_WITH_KERNELS = 12080 };

/* Written once, when the library is opened. */
static struct {
    CUDA_KERNEL_SUBSTITUTES(CUDA_FUNCTION_FIELD)
} older;

static int set_attribute_by_driver(const void *kernel, int attribute, int value) {
    void *function = NULL;
    int status = older.cuKernelGetFunction(&function, (void *)kernel);
    return status ? status : older.cuFuncSetAttribute(function, attribute, value);
}

static int launch_by_driver(const void *kernel, CudaExtents grid, CudaExtents block,
                            void **arguments, size_t shared_bytes, void *stream) {
    void *function = NULL;
    int status = older.cuKernelGetFunction(&function, (void *)kernel);
    return status ? status
                  : older.cuLaunchKernel(function, grid.x, grid.y, grid.z, block.x, block.y,
                                         block.z, (unsigned)shared_bytes, stream, arguments, NULL);
}

typedef struct {
    Context *context;
    const char *path;
    void *handle;
} CudaLibrary;

static CudaLibrary open_library(Context *context, const char *path) {
    CudaLibrary library = {context, path, dlopen(path, RTLD_NOW | RTLD_LOCAL)};
    if (!library.handle)
        context_fail(context, ERROR_RUNTIME, NULL, "%s", dlerror());
    return library;
}

static void *find_symbol(const CudaLibrary *library, const char *name) {
    void *symbol = dlsym(library->handle, name);
    if (!symbol)
        context_fail(library->context, ERROR_RUNTIME, NULL,
                     "%s has no %s; CUDA 12 or later is needed", library->path, name);
    return symbol;
}

/* Sets a field of `table` from `library`, both of which must be in scope. */
#define FIND(Result, name, parameters) *(void **)&table->name = find_symbol(library, #name);

static void find_runtime_functions(const CudaLibrary *library, CudaApi *table) {
    CUDA_RUNTIME_FUNCTIONS(FIND)
}

static void find_kernel_functions(const CudaLibrary *library, CudaApi *table) {
    CUDA_KERNEL_FUNCTIONS(FIND)
}

static void find_driver_functions(const CudaLibrary *library, CudaApi *table) {
    CUDA_DRIVER_FUNCTIONS(FIND)
}

static void find_graph_functions(const CudaLibrary *library, CudaApi *table) {
    CUDA_GRAPH_FUNCTIONS(FIND)
}

static void substitute_kernel_functions(const CudaLibrary *library, CudaApi *api) {
    __typeof__(older) *table = &older;
    CUDA_KERNEL_SUBSTITUTES(FIND)
    api->cudaLibraryLoadData = older.cuLibraryLoadData;
    api->cudaLibraryGetKernel = older.cuLibraryGetKernel;
    api->cudaLibraryUnload = older.cuLibraryUnload;
    api->cudaFuncSetAttribute = set_attribute_by_driver;
    api->cudaLaunchKernel = launch_by_driver;
}

void cuda_library_open(Context *context, const char *path, CudaApi *api) {
    CudaLibrary runtime = open_library(context, path);
    find_runtime_functions(&runtime, api);
    int version = 0, driver_version = 0, count = 0, status = api->cudaRuntimeGetVersion(&version);
    if (version >= FIRST_VERSION_WITH_KERNELS)
        find_kernel_functions(&runtime, api);
    status = status ? status : api->cudaDriverGetVersion(&driver_version);
    status = status ? status : api->cudaGetDeviceCount(&count);
    if (status != CUDA_OK) {
        api->cudaGetLastError();
        context_fail(context, ERROR_RUNTIME, NULL, "%s says: %s", path,
                     api->cudaGetErrorString(status));
    }
    CudaLibrary driver = open_library(context, "libcuda.so.1");
    find_driver_functions(&driver, api);
    if (driver_version >= FIRST_DRIVER_WITH_OVERLAP_IN_GRAPHS)
        find_graph_functions(&driver, api);
    if (MINIMUM(version, driver_version) < FIRST_VERSION_WITH_KERNELS)
        substitute_kernel_functions(&driver, api);
}
