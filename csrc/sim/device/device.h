/* What a launch needs to know of a device's memory. */
#ifndef TILEWRIGHT_SIM_DEVICE_DEVICE_H
#define TILEWRIGHT_SIM_DEVICE_DEVICE_H

#include "sim/simulator.h"

typedef struct {
    uint8_t *start;
    size_t bytes;
    uint8_t *usable;     /* a bit for each byte that is in a view, or NULL if there are no views */
    bool has_whole_view; /* then `usable` means nothing */
    int holders;         /* the device, until it is freed, and each launch that has touched it */
} Allocation;

/* The allocation nearest to `address`, or NULL if there is none. It stays in being, even if it is
 * freed, until it is let go. */
Allocation *sim_hold_nearest(SimDevice *device, uintptr_t address);
void sim_let_go(Allocation *allocation);

/* What a launch touched (checks/overlap_races.c). The device keeps that of its latest. */
typedef struct LaunchRecord LaunchRecord;
void sim_record_free(LaunchRecord *record);

/* Gives the device a record, and returns the one that it had if that is of the same stream. */
LaunchRecord *sim_exchange_record(SimDevice *device, const void *stream, LaunchRecord *record);

/* One lock, held briefly, guards every list of allocations and makes atomics atomic. */
void sim_lock_memory(void);
void sim_unlock_memory(void);

static inline bool allocation_contains(const Allocation *allocation, uintptr_t address,
                                       size_t bytes) {
    uintptr_t offset = address - (uintptr_t)allocation->start;
    return offset <= allocation->bytes && bytes <= allocation->bytes - offset;
}

#endif
