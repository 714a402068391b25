/* Memory that queued work may still use is "retired": it waits on the device's list, to be freed
 * later. The host's copy of an upload waits for an event. A shared allocation may be in use in any
 * stream, so it waits until the whole device is next waited for. */
#include "runtime/memory.h"

#include <stdlib.h>

enum { MOST_RETIRED_BYTES = 256 << 20 };

struct Retired {
    Retired *next;
    DeviceMemory allocation;
    void *event; /* of an upload, whose bytes follow */
    char host[];
};

static void create_pool(void *data) {
    Session *session = data;
    CudaPoolProperties properties = {CUDA_ALLOCATION_PINNED, .location_type = CUDA_LOCATION_DEVICE,
                                     .device = session->device->ordinal};
    /* By default a pool gives its free memory back at every wait. The driver can still take it
     * back when another allocator runs short. */
    uint64_t threshold = UINT64_MAX;
    void *pool = NULL;
    if (session->device->state->pool)
        return;
    CUDA_CALL(session, cudaMemPoolCreate, &pool, &properties);
    CUDA_CALL(session, cudaMemPoolSetAttribute, pool, CUDA_POOL_RELEASE_THRESHOLD, &threshold);
    session->device->state->pool = pool;
}

/* Runs `job` under the device's lock, in the capture mode that allows calls outside any stream. */
static void with_state(Session *session, void (*job)(void *session)) {
    const Device *device = session->device;
    int mode = CUDA_CAPTURE_RELAXED;
    CUDA_CALL(session, cudaThreadExchangeStreamCaptureMode, &mode);
    pthread_mutex_lock(&device->state->lock);
    bool has_succeeded = context_try(session->context, job, session);
    pthread_mutex_unlock(&device->state->lock);
    device->api.cudaThreadExchangeStreamCaptureMode(&mode);
    if (!has_succeeded)
        context_fail_again(session->context);
}

static int try_allocate(Session *session, DeviceMemory *allocation) {
    const Device *device = session->device;
    size_t bytes = MAXIMUM(allocation->bytes, 1);
    if (!allocation->is_pooled)
        return device->api.cudaMalloc(&allocation->address, bytes);
    if (!device->state->pool)
        with_state(session, create_pool);
    return device->api.cudaMallocFromPoolAsync(&allocation->address, bytes, device->state->pool,
                                               session->stream);
}

static DeviceMemory allocate(Session *session, size_t bytes, bool is_pooled) {
    DeviceMemory allocation = {.bytes = bytes, .is_pooled = is_pooled};
    int status = try_allocate(session, &allocation);
    if (status == CUDA_OUT_OF_MEMORY && session->device->state->retired_device_bytes > 0) {
        session->device->api.cudaGetLastError();
        memory_synchronize(session);
        status = try_allocate(session, &allocation);
    }
    if (status != CUDA_OK)
        device_check(session->context, session->device,
                     context_format(session->context, "allocating %zu bytes", bytes), status);
    return allocation;
}

void *session_allocate(Session *session, size_t bytes) {
    LIST_APPEND(session->context, &session->memory, NULL);
    return session->memory.items[session->memory.count - 1] =
               allocate(session, bytes, session->device->has_memory_pools).address;
}

/* ---- Retiring ---- */

static Retired *retired_new(Session *session, size_t host_bytes) {
    Retired *retired = calloc(1, sizeof *retired + host_bytes);
    if (!retired)
        context_fail(session->context, ERROR_MEMORY, NULL, "out of memory");
    return retired;
}

static void retire(DeviceState *state, Retired *retired) {
    pthread_mutex_lock(&state->lock);
    retired->next = state->retired;
    state->retired = retired;
    state->retired_device_bytes += retired->allocation.bytes;
    pthread_mutex_unlock(&state->lock);
}

static void free_first(Session *session, Retired **link) {
    Retired retired = **link;
    free(*link);
    *link = retired.next;
    session->device->state->retired_device_bytes -= retired.allocation.bytes;
    if (retired.event)
        CUDA_CALL(session, cudaEventDestroy, retired.event);
    else
        CUDA_CALL(session, cudaFreeAsync, retired.allocation.address, session->stream);
}

static void free_finished_uploads(void *data) {
    Session *session = data;
    for (Retired **link = &session->device->state->retired; *link;) {
        void *event = (*link)->event;
        int status = event ? session->device->api.cudaEventQuery(event) : CUDA_NOT_READY;
        if (status == CUDA_NOT_READY) {
            link = &(*link)->next;
        } else {
            device_check(session->context, session->device, "cudaEventQuery", status);
            free_first(session, link);
        }
    }
}

static void wait_and_free_all(void *data) {
    Session *session = data;
    const Device *device = session->device;
    device_check(session->context, device, "cudaDeviceSynchronize",
                 device->api.cudaDeviceSynchronize());
    while (device->state->retired)
        free_first(session, &device->state->retired);
}

void memory_synchronize(Session *session) {
    if (session->device->kind == DEVICE_CUDA)
        with_state(session, wait_and_free_all);
    else
        session_wait(session);
}

void *session_upload(Session *session, const void *host, size_t bytes) {
    const CudaApi *api = &session->device->api;
    void *address = session_allocate(session, bytes);
    if (session->device->kind != DEVICE_CUDA) {
        session_copy(session, address, host, bytes);
        return address;
    }
    with_state(session, free_finished_uploads);
    void *event = session_record_event(session, session->stream, CUDA_EVENT_UNTIMED);
    Retired *upload = retired_new(session, bytes);
    memcpy(upload->host, host, bytes);
    upload->event = event;
    session->events.count--;
    int copied =
        api->cudaMemcpyAsync(address, upload->host, bytes, CUDA_COPY_ANY_WAY, session->stream);
    int recorded = api->cudaEventRecord(event, session->stream);
    retire(session->device->state, upload);
    device_check(session->context, session->device, "cudaMemcpyAsync", copied);
    device_check(session->context, session->device, "cudaEventRecord", recorded);
    return address;
}

/* ---- Lasting memory ---- */

/* Work in the default stream would ruin a capture in any stream that synchronises with it. */
static bool can_use_default_stream(Session *session) {
    int state = CUDA_NOT_CAPTURING;
    if (session->device->api.cudaStreamIsCapturing(NULL, &state) == CUDA_OK)
        return state == CUDA_NOT_CAPTURING;
    session->device->api.cudaGetLastError();
    return false;
}

DeviceMemory memory_allocate(Session *session, size_t bytes) {
    bool is_pooled = session->device->has_memory_pools && can_use_default_stream(session);
    if (is_pooled && session->device->state->retired_device_bytes > MOST_RETIRED_BYTES)
        memory_synchronize(session);
    return allocate(session, bytes, is_pooled);
}

void memory_free(Session *session, DeviceMemory allocation) {
    if (!allocation.is_pooled) {
        CUDA_CALL(session, cudaFree, allocation.address);
    } else if (!allocation.is_shared && can_use_default_stream(session)) {
        CUDA_CALL(session, cudaFreeAsync, allocation.address, session->stream);
    } else {
        Retired *retired = retired_new(session, 0);
        retired->allocation = allocation;
        retire(session->device->state, retired);
    }
}
