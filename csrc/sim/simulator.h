/* A checking GPU simulator: devices, their memory, PTX modules, tensor maps and launches.
 *
 * Nothing here needs the GIL, and every function may be called from several threads at once.
 * A function that takes a context returns false or NULL on failure, with `context->error` filled
 * in; it never unwinds. */
#ifndef TILEWRIGHT_SIM_SIMULATOR_H
#define TILEWRIGHT_SIM_SIMULATOR_H

#include "target/target.h"

/* ---- Devices and their memory (device.c) ---- */

typedef struct SimDevice SimDevice;

/* NULL if memory has run out. Destroying a device frees whatever is still allocated on it. */
SimDevice *sim_device_create(const GpuTarget *target);
void sim_device_destroy(SimDevice *device);
const GpuTarget *sim_device_target(const SimDevice *device);

/* Device addresses are host addresses, so a copy is a memcpy. An allocation is aligned to 256
 * bytes, holds rubbish, and is checked to its exact size. The pages of a large one are not
 * touched. NULL if memory has run out; never for 0 bytes. */
void *sim_allocate(SimDevice *device, size_t bytes);

/* False if `address` is not the start of an allocation. */
bool sim_free(SimDevice *device, void *address);

/* Whether all these bytes lie in one allocation of this device. */
bool sim_owns(SimDevice *device, const void *address, size_t bytes);

/* A strided array inside an allocation. Strides count bytes, and may be negative or zero. */
typedef struct {
    const void *first_element;
    int element_bytes, rank;
    const int64_t *extents, *strides;
} SimView;

/* Optional. Once an allocation has views, touching a byte of it that is in none of them, such as
 * the gap between two rows, is out of bounds. False if the view is not inside one allocation, or
 * memory has run out. */
bool sim_add_view(SimDevice *device, const SimView *view);

/* ---- Modules (parser.c) ---- */

typedef struct SimModule SimModule;

typedef struct {
    const char *name;
    int bytes;
} SimParameter;

/* Parses, checks and decodes PTX with one entry, for `target`. The module lives in `context`,
 * keeps no pointer into `text`, and is never changed, so launches may share it. */
const SimModule *sim_module_load(Context *context, const GpuTarget *target, const char *text);

const char *sim_module_entry(const SimModule *module);
int sim_module_parameter_count(const SimModule *module);
SimParameter sim_module_parameter(const SimModule *module, int position);
int sim_module_static_shared_bytes(const SimModule *module);

/* ---- Tensor maps (tensor_map.c) ---- */

enum { SIM_TENSOR_MAP_BYTES = 128 };

/* The arguments of cuTensorMapEncodeTiled, in its order and with its enumerations' values. */
typedef struct {
    int data_type;
    uint32_t rank;
    const void *address;
    const uint64_t *extents;
    const uint64_t *strides; /* in bytes, of axes 1 and up */
    const uint32_t *box, *element_strides;
    int interleave, swizzle, l2_promotion, out_of_bounds_fill;
} SimTensorMapRequest;

/* Refuses what the driver refuses, and says why. */
bool sim_encode_tensor_map(Context *context, void *map, const SimTensorMapRequest *request);

/* ---- Launches (launch.c) ---- */

typedef struct {
    uint64_t instructions, global_sectors, bank_conflicts;
} SimCounters;

typedef struct {
    const SimModule *module;
    uint32_t grid[3], block[3];
    size_t shared_bytes;     /* dynamic; checked against the target's opt-in limit */
    void *const *parameters; /* a pointer to each value, as cudaLaunchKernel takes them */
    Interrupt interrupt;     /* polled many times a second */
    const void *stream;
    bool is_dependent; /* it may overlap the launch before it, if that was in the same stream */
} SimLaunch;

/* Runs to the end, on the calling thread. A fault is an ERROR_SIMULATION, whose location is the
 * user's line by `.file` and `.loc`, and lives in the module. Being stopped is an ERROR_RUNTIME.
 * `context` is scratch space: release it once the error has been read. */
bool sim_launch(Context *context, SimDevice *device, const SimLaunch *launch);

/* Makes the device's next launch overlap none, as a copy or a wait between the two does. */
void sim_finish_launches(SimDevice *device);

/* Sums over every `sim_launch` that the calling thread has made. A profile is a difference. */
SimCounters sim_thread_counters(void);

#endif
