/* Checked calls into a device's table, and the clean-up that follows them. */
#include "runtime/device.h"

#include "runtime/processor.h"

#include <stdlib.h>

static const char *advice_on(int status) {
    switch (status) {
    case CUDA_NOT_INITIALISED:
        return ". CUDA does not survive a fork; in a child process, use the 'spawn' start method "
               "or the 'cpu' back end";
    case CUDA_ILLEGAL_ADDRESS:
    case CUDA_MISALIGNED_ADDRESS:
    case CUDA_LAUNCH_FAILURE:
        return ". An earlier kernel, of any library, has faulted, and CUDA refuses all work until "
               "the process ends. The 'sim' back end finds the line of a tile kernel's fault";
    default: return "";
    }
}

void device_check(Context *context, const Device *device, const char *name, int status) {
    if (status == CUDA_OK)
        return;
    /* Other libraries share this runtime, and would take a status left behind for their own. */
    device->api.cudaGetLastError();
    const Diagnostic *fault = device->api.last_fault ? device->api.last_fault() : NULL;
    if (fault)
        context_fail(context, fault->kind, fault->location, "%s", fault->message);
    context_fail(context, ERROR_RUNTIME, NULL, "%s failed on %s: %s (error %d)%s", name,
                 device->name, device->api.cudaGetErrorString(status), status, advice_on(status));
}

static int attribute(Context *context, const Device *device, int which) {
    int value = 0;
    device_check(context, device, "cudaDeviceGetAttribute",
                 device->api.cudaDeviceGetAttribute(&value, which, device->ordinal));
    return value;
}

void device_query(Context *context, Device *device) {
    device->target = (GpuTarget){
        .name = device->name,
        .capability = attribute(context, device, CUDA_CAPABILITY_MAJOR) * 10 +
                      attribute(context, device, CUDA_CAPABILITY_MINOR),
        .multiprocessors = attribute(context, device, CUDA_MULTIPROCESSORS),
        .shared_bytes_per_block = attribute(context, device, CUDA_SHARED_PER_BLOCK),
        .shared_bytes_per_multiprocessor =
            attribute(context, device, CUDA_SHARED_PER_MULTIPROCESSOR),
    };
    device->cache_bytes = attribute(context, device, CUDA_L2_BYTES);
    device->memory_bus_bits = attribute(context, device, CUDA_MEMORY_BUS_BITS);
    device->has_memory_pools = attribute(context, device, CUDA_HAS_MEMORY_POOLS);
    if (!gpu_architecture(&device->target))
        context_fail(context, ERROR_UNSUPPORTED, NULL, "%s is sm_%d, but sm_75 or later is needed",
                     device->name, device->target.capability);
    int version = 0;
    device_check(context, device, "cudaDriverGetVersion",
                 device->api.cudaDriverGetVersion(&version));
    gpu_limit_to_driver(&device->target, version);
    device->has_tensor_map_erratum = version <= 13010;
}

Target device_target(Context *context, const Device *device) {
    if (device->kind != DEVICE_CPU)
        return (Target){
            .gpu = gpu_target_without(context, &device->target, getenv("TILEWRIGHT_GPU_DISABLE"))};
    if (device->machine)
        return (Target){.cpu = device->machine};
    const char *name = getenv("TILEWRIGHT_CPU_MACHINE");
    const Machine *machine = name && *name ? machine_find(name) : processor_best_machine();
    if (!machine)
        context_fail(context, ERROR_VALUE, NULL,
                     "TILEWRIGHT_CPU_MACHINE is '%s', which is not a kind of processor; unset it",
                     name);
    return (Target){.cpu = machine};
}

/* ---- Sessions ---- */

typedef struct {
    Session *session;
    void (*job)(Session *session, void *data);
    void *data;
} Work;

static void *primary_context(Session *session) {
    DeviceState *state = session->device->state;
    if (!state->primary_context) {
        int device = 0;
        void *context = NULL;
        CUDA_CALL(session, cuDeviceGet, &device, session->device->ordinal);
        CUDA_CALL(session, cuDevicePrimaryCtxRetain, &context, device);
        state->primary_context = context;
    }
    return state->primary_context;
}

/* This swaps the driver's context. A thread that has none is on device 0, and going back there
 * with cudaSetDevice would create a context on a GPU that the process may never use. */
static void make_current(Session *session) {
    int ordinal = 0;
    CUDA_CALL(session, cudaGetDevice, &ordinal);
    CUDA_CALL(session, cuCtxGetCurrent, &session->outer_context);
    if (session->outer_context && ordinal == session->device->ordinal)
        return;
    CUDA_CALL(session, cuCtxSetCurrent, primary_context(session));
    session->has_switched_context = true;
}

static void enter_and_work(void *data) {
    const Work *work = data;
    Session *session = work->session;
    make_current(session);
    if (session->is_outside_capture)
        CUDA_CALL(session, cudaThreadExchangeStreamCaptureMode, &session->outer_capture_mode);
    work->job(session, work->data);
}

/* Each step is struck off before it is tried, so a second call goes on after one that failed. */
static void leave(void *data) {
    Session *session = data;
    while (session->memory.count > 0) {
        void *address = session->memory.items[--session->memory.count];
        if (address && session->device->has_memory_pools)
            CUDA_CALL(session, cudaFreeAsync, address, session->stream);
        else if (address)
            CUDA_CALL(session, cudaFree, address); /* which waits for the device */
    }
    while (session->events.count > 0) {
        void *event = session->events.items[--session->events.count];
        if (event)
            CUDA_CALL(session, cudaEventDestroy, event);
    }
    int mode = session->outer_capture_mode;
    session->outer_capture_mode = CUDA_CAPTURE_RELAXED;
    if (mode != CUDA_CAPTURE_RELAXED)
        CUDA_CALL(session, cudaThreadExchangeStreamCaptureMode, &mode);
    if (session->has_switched_context) {
        session->has_switched_context = false;
        CUDA_CALL(session, cuCtxSetCurrent, session->outer_context);
    }
}

static void leave_keeping_error(Session *session) {
    Diagnostic first = session->context->error;
    while (!context_try(session->context, leave, session))
        continue;
    session->context->error = first;
}

bool session_run(Session *session, void (*job)(Session *session, void *data), void *data) {
    session->outer_capture_mode = CUDA_CAPTURE_RELAXED;
    Work work = {session, job, data};
    if (context_try(session->context, enter_and_work, &work) &&
        context_try(session->context, leave, session))
        return true;
    leave_keeping_error(session);
    return false;
}

void session_copy(Session *session, void *to, const void *from, size_t bytes) {
    if (bytes > 0)
        CUDA_CALL(session, cudaMemcpyAsync, to, from, bytes, CUDA_COPY_ANY_WAY, session->stream);
}

void session_wait(Session *session) {
    CUDA_CALL(session, cudaStreamSynchronize, session->stream);
}

bool session_is_capturing(Session *session) {
    int state = CUDA_NOT_CAPTURING;
    CUDA_CALL(session, cudaStreamIsCapturing, session->stream, &state);
    return state != CUDA_NOT_CAPTURING;
}

void *session_record_event(Session *session, void *stream, unsigned flags) {
    LIST_APPEND(session->context, &session->events, NULL);
    void *event = NULL;
    CUDA_CALL(session, cudaEventCreateWithFlags, &event, flags);
    session->events.items[session->events.count - 1] = event;
    CUDA_CALL(session, cudaEventRecord, event, stream);
    return event;
}

void session_order(Session *session, void *leader, void *follower) {
    void *event = session_record_event(session, leader, CUDA_EVENT_UNTIMED);
    CUDA_CALL(session, cudaStreamWaitEvent, follower, event, 0);
}

void *session_start_clock(Session *session) {
    return session_record_event(session, session->stream, CUDA_EVENT_TIMED);
}

double session_read_clock(Session *session, void *start) {
    void *end = session_record_event(session, session->stream, CUDA_EVENT_TIMED);
    session_wait(session);
    float milliseconds = 0;
    CUDA_CALL(session, cudaEventElapsedTime, &milliseconds, start, end);
    return milliseconds * 1e-3;
}
