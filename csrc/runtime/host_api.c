/* The CUDA Runtime's memory, stream and event calls for a device that is the host itself. Work
 * is done when a call returns, so streams mean nothing and an event is a reading of the clock. */
#include "runtime/cuda_api.h"
#include "runtime/system.h"

#include <stdlib.h>
#include <string.h>

static const char *describe_status(int status) {
    return status == CUDA_OUT_OF_MEMORY ? "out of memory" : "invalid argument";
}

static int succeed(void) {
    return CUDA_OK;
}

static int get_device(int *device) {
    *device = 0;
    return CUDA_OK;
}

/* The host is always current. */
static int get_context(void **context) {
    static char host;
    *context = &host;
    return CUDA_OK;
}

static int allocate(void **address, size_t bytes) {
    if (posix_memalign(address, CUDA_ALLOCATION_ALIGNMENT, MAXIMUM(bytes, 1)) != 0)
        return CUDA_OUT_OF_MEMORY;
    system_prefer_huge_pages(*address, bytes);
    return CUDA_OK;
}

static int release(void *address) {
    free(address);
    return CUDA_OK;
}

static int fill(void *address, int byte, size_t bytes, void *stream) {
    (void)stream;
    memset(address, byte, bytes);
    return CUDA_OK;
}

static int copy_rows(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width,
                     size_t height, int kind, void *stream) {
    (void)kind, (void)stream;
    for (size_t row = 0; row < height; row++)
        memcpy((char *)to + row * to_pitch, (const char *)from + row * from_pitch, width);
    return CUDA_OK;
}

static int copy(void *to, const void *from, size_t bytes, int kind, void *stream) {
    return copy_rows(to, bytes, from, bytes, bytes, 1, kind, stream);
}

static int wait_for_stream(void *stream) {
    (void)stream;
    return CUDA_OK;
}

static int query_capture(void *stream, int *state) {
    (void)stream;
    *state = CUDA_NOT_CAPTURING;
    return CUDA_OK;
}

static int exchange_capture_mode(int *mode) {
    *mode = CUDA_CAPTURE_RELAXED;
    return CUDA_OK;
}

static int wait_for_event(void *stream, void *event, unsigned flags) {
    (void)stream, (void)event, (void)flags;
    return CUDA_OK;
}

static int create_event(void **event, unsigned flags) {
    (void)flags;
    *event = malloc(sizeof(int64_t));
    return *event ? CUDA_OK : CUDA_OUT_OF_MEMORY;
}

static int record_event(void *event, void *stream) {
    (void)stream;
    *(int64_t *)event = system_nanoseconds();
    return CUDA_OK;
}

static int time_between(float *milliseconds, void *start, void *end) {
    *milliseconds = (float)((double)(*(int64_t *)end - *(int64_t *)start) * 1e-6);
    return CUDA_OK;
}

CudaApi host_api(void) {
    return (CudaApi){
        .cudaGetErrorString = describe_status,
        .cudaGetLastError = succeed,
        .cudaGetDevice = get_device,
        .cuCtxGetCurrent = get_context,
        .cudaDeviceSynchronize = succeed,
        .cudaMalloc = allocate,
        .cudaFree = release,
        .cudaMemsetAsync = fill,
        .cudaMemcpyAsync = copy,
        .cudaMemcpy2DAsync = copy_rows,
        .cudaStreamSynchronize = wait_for_stream,
        .cudaStreamIsCapturing = query_capture,
        .cudaThreadExchangeStreamCaptureMode = exchange_capture_mode,
        .cudaStreamWaitEvent = wait_for_event,
        .cudaEventCreateWithFlags = create_event,
        .cudaEventRecord = record_event,
        .cudaEventElapsedTime = time_between,
        .cudaEventDestroy = release,
    };
}
