/* Simulated devices. Their memory is host memory, with a margin around each allocation so that a
 * stray access lands in no other. */
#include "sim/device/device.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 256, MARGIN = 4096, LARGEST_POISONED = 1 << 24, MOST_AXES = 64 };

struct SimDevice {
    GpuTarget target;
    Allocation **allocations; /* in order of address */
    size_t count, capacity;
    LaunchRecord *latest_launch;
    const void *latest_stream;
};

static pthread_mutex_t memory_lock = PTHREAD_MUTEX_INITIALIZER;

void sim_lock_memory(void) {
    pthread_mutex_lock(&memory_lock);
}

void sim_unlock_memory(void) {
    pthread_mutex_unlock(&memory_lock);
}

/* A child process must not inherit the lock from a thread that it does not have. */
static void hold_lock_across_forks(void) {
    pthread_atfork(sim_lock_memory, sim_unlock_memory, sim_unlock_memory);
}

SimDevice *sim_device_create(const GpuTarget *target) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, hold_lock_across_forks);
    SimDevice *device = calloc(1, sizeof *device);
    if (device)
        device->target = *target;
    return device;
}

static void destroy_allocation(Allocation *allocation) {
    free(allocation->usable);
    free(allocation);
}

void sim_device_destroy(SimDevice *device) {
    for (size_t position = 0; position < device->count; position++)
        destroy_allocation(device->allocations[position]);
    sim_record_free(device->latest_launch);
    free(device->allocations);
    free(device);
}

const GpuTarget *sim_device_target(const SimDevice *device) {
    return &device->target;
}

LaunchRecord *sim_exchange_record(SimDevice *device, const void *stream, LaunchRecord *record) {
    sim_lock_memory();
    LaunchRecord *latest = device->latest_launch;
    bool is_same_stream = stream == device->latest_stream;
    device->latest_launch = record;
    device->latest_stream = stream;
    sim_unlock_memory();
    if (is_same_stream)
        return latest;
    sim_record_free(latest);
    return NULL;
}

void sim_finish_launches(SimDevice *device) {
    sim_record_free(sim_exchange_record(device, NULL, NULL));
}

static size_t count_starting_by(const SimDevice *device, uintptr_t address) {
    size_t low = 0, high = device->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if ((uintptr_t)device->allocations[middle]->start <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool insert(SimDevice *device, Allocation *allocation) {
    if (device->count == device->capacity) {
        size_t capacity = 2 * device->capacity + 16;
        Allocation **larger = realloc(device->allocations, capacity * sizeof *larger);
        if (!larger)
            return false;
        device->allocations = larger;
        device->capacity = capacity;
    }
    size_t position = count_starting_by(device, (uintptr_t)allocation->start);
    Allocation **slot = &device->allocations[position];
    memmove(slot + 1, slot, (device->count++ - position) * sizeof *slot);
    *slot = allocation;
    return true;
}

/* The record lies at the start of the storage, in the margin. */
void *sim_allocate(SimDevice *device, size_t bytes) {
    Allocation *allocation = bytes < SIZE_MAX / 2 ? malloc(bytes + 2 * MARGIN) : NULL;
    if (!allocation)
        return NULL;
    uint8_t *start = (uint8_t *)allocation + MARGIN - (uintptr_t)allocation % ALIGNMENT;
    *allocation = (Allocation){.start = start, .bytes = bytes, .holders = 1};
    if (bytes <= LARGEST_POISONED)
        memset(start, 0xFF, bytes);
    sim_lock_memory();
    bool is_inserted = insert(device, allocation);
    sim_unlock_memory();
    if (!is_inserted)
        destroy_allocation(allocation);
    return is_inserted ? start : NULL;
}

bool sim_free(SimDevice *device, void *address) {
    sim_lock_memory();
    size_t after = count_starting_by(device, (uintptr_t)address);
    Allocation *allocation = after ? device->allocations[after - 1] : NULL;
    bool is_found = allocation && allocation->start == address;
    if (is_found) {
        Allocation **slot = &device->allocations[after];
        memmove(slot - 1, slot, (device->count-- - after) * sizeof *slot);
    }
    sim_unlock_memory();
    if (is_found)
        sim_let_go(allocation);
    return is_found;
}

Allocation *sim_hold_nearest(SimDevice *device, uintptr_t address) {
    sim_lock_memory();
    size_t after = count_starting_by(device, address);
    Allocation *nearest = after ? device->allocations[after - 1] : NULL;
    if (after < device->count) {
        Allocation *above = device->allocations[after];
        uintptr_t end = nearest ? (uintptr_t)nearest->start + nearest->bytes : 0;
        if (!nearest || (address > end && (uintptr_t)above->start - address < address - end))
            nearest = above;
    }
    if (nearest)
        nearest->holders++;
    sim_unlock_memory();
    return nearest;
}

void sim_let_go(Allocation *allocation) {
    sim_lock_memory();
    bool is_last = --allocation->holders == 0;
    sim_unlock_memory();
    if (is_last)
        destroy_allocation(allocation);
}

bool sim_owns(SimDevice *device, const void *address, size_t bytes) {
    Allocation *allocation = sim_hold_nearest(device, (uintptr_t)address);
    if (!allocation)
        return false;
    bool owns = allocation_contains(allocation, (uintptr_t)address, bytes);
    sim_let_go(allocation);
    return owns;
}

/* ---- Views ---- */

/* A view as runs of adjacent bytes, repeated along axes with positive strides. */
typedef struct {
    uintptr_t start;
    size_t run, span;
    int rank;
    size_t extents[MOST_AXES], strides[MOST_AXES];
} ViewRuns;

static ViewRuns runs_of(const SimView *view) {
    ViewRuns runs = {
        (uintptr_t)view->first_element, view->element_bytes, view->element_bytes, 0, {0}, {0}};
    for (int axis = 0; axis < view->rank; axis++) {
        size_t stride = llabs(view->strides[axis]), reach = stride * (view->extents[axis] - 1);
        runs.start -= view->strides[axis] < 0 ? reach : 0;
        runs.span += reach;
        runs.extents[runs.rank] = view->extents[axis];
        runs.strides[runs.rank++] = stride;
    }
    for (int axis = 0; axis < runs.rank; axis++) {
        if (runs.strides[axis] <= runs.run) {
            runs.run += runs.strides[axis] * (runs.extents[axis] - 1);
            runs.extents[axis] = runs.extents[--runs.rank];
            runs.strides[axis] = runs.strides[runs.rank];
            axis = -1;
        }
    }
    return runs;
}

static void mark_runs(uint8_t *usable, const ViewRuns *runs, size_t offset, int axis) {
    if (axis < runs->rank) {
        for (size_t step = 0; step < runs->extents[axis]; step++)
            mark_runs(usable, runs, offset + step * runs->strides[axis], axis + 1);
        return;
    }
    for (size_t at = offset, end = offset + runs->run; at < end;) {
        size_t count = MINIMUM(8 - at % 8, end - at);
        usable[at / 8] |= ((1 << count) - 1) << at % 8;
        at += count;
    }
}

static bool add_runs(Allocation *allocation, const ViewRuns *runs) {
    if (!allocation_contains(allocation, runs->start, runs->span))
        return false;
    allocation->has_whole_view |= runs->run == allocation->bytes;
    if (allocation->has_whole_view)
        return true;
    if (!allocation->usable)
        allocation->usable = calloc(allocation->bytes / 8 + 1, 1);
    if (allocation->usable)
        mark_runs(allocation->usable, runs, runs->start - (uintptr_t)allocation->start, 0);
    return allocation->usable;
}

bool sim_add_view(SimDevice *device, const SimView *view) {
    for (int axis = 0; axis < view->rank; axis++)
        if (view->extents[axis] == 0)
            return true;
    Allocation *allocation = sim_hold_nearest(device, (uintptr_t)view->first_element);
    if (!allocation)
        return false;
    bool is_added = false;
    if (view->rank <= MOST_AXES) {
        ViewRuns runs = runs_of(view);
        is_added = add_runs(allocation, &runs);
    }
    sim_let_go(allocation);
    return is_added;
}
