/* Checks a launch against the GPU's limits, and schedules its blocks.
 *
 * The blocks of a cluster always run together, and "block" stands for all of them below.
 * Blocks run one after another, until one starts to wait on memory. Then more are made resident,
 * as many as the GPU could hold, and they take turns. A block is stuck when its whole state comes
 * round again, or it has polled for very long, while global memory stayed the same. */
#include "sim/execute/machine.h"

#include <fenv.h>
#include <time.h>

enum {
    MOST_THREADS = 1024,
    STEPS_PER_SLICE = 1 << 18,
    POLLS_PER_SLICE = 8,
    STEPS_BETWEEN_CLOCK_READS = 1 << 11,
    NANOSECONDS_BETWEEN_STOP_CHECKS = 20 * 1000 * 1000,
    MOST_POLLS = 1 << 21,
    MOST_POLLS_AFTER_FIRST_BLOCK = 1 << 12,
};

static _Thread_local SimCounters thread_counters;

SimCounters sim_thread_counters(void) {
    return thread_counters;
}

/* A resident block's progress since global memory last changed. */
typedef struct {
    SimCluster *cluster;
    uint64_t changes, polls, slices, remembered_hash;
    bool has_cycled;
} Resident;

typedef struct {
    SimGrid grid;
    uint64_t cluster_count, started;
    int most_resident;
    LIST_OF(Resident) residents;
    uint64_t next_clock_read;
    int64_t next_stop_check;
} GridScheduler;

/* ---- Limits ---- */

static void check_shape(Context *context, const char *what, const uint32_t *sizes,
                        const uint32_t *limits) {
    for (int axis = 0; axis < 3; axis++)
        if (sizes[axis] < 1 || sizes[axis] > limits[axis])
            context_fail(context, ERROR_SIMULATION, NULL,
                         "the %s is %u along %c, and must be from 1 to %u", what, sizes[axis],
                         "xyz"[axis], limits[axis]);
}

static void check_threads(SimGrid *grid) {
    const uint32_t *block = grid->launch->block;
    const int *required = grid->module->required_threads;
    check_shape(grid->context, "grid", grid->launch->grid, (uint32_t[]){INT32_MAX, 65535, 65535});
    check_shape(grid->context, "block", block, (uint32_t[]){MOST_THREADS, MOST_THREADS, 64});
    grid->threads = (int)(block[0] * block[1] * block[2]);
    grid->block_warps = (grid->threads + LANES - 1) / LANES;
    int limit = grid->module->most_threads ? MINIMUM(grid->module->most_threads, MOST_THREADS)
                                           : MOST_THREADS;
    if (required[0] && memcmp(required, block, sizeof(int[3])) != 0)
        context_fail(grid->context, ERROR_SIMULATION, NULL,
                     "the kernel requires a block of (%d, %d, %d) threads, not (%u, %u, %u)",
                     required[0], required[1], required[2], block[0], block[1], block[2]);
    if (grid->threads > limit)
        context_fail(grid->context, ERROR_SIMULATION, NULL,
                     "the block has %d threads, and the limit is %d", grid->threads, limit);
}

static void check_clusters(SimGrid *grid) {
    int blocks = grid->module->cluster_blocks;
    grid->warp_stride = (grid->block_warps + WARPGROUP_WARPS - 1) & -WARPGROUP_WARPS;
    grid->warp_count = (blocks - 1) * grid->warp_stride + grid->block_warps;
    if (grid->launch->grid[0] % blocks)
        context_fail(grid->context, ERROR_SIMULATION, NULL,
                     "the grid is %u along x, which is not a multiple of its clusters' %d blocks",
                     grid->launch->grid[0], blocks);
    if (grid->warp_count > MOST_WARPS)
        context_fail(grid->context, ERROR_SIMULATION, NULL,
                     "the simulator cannot follow more than %d warps in a cluster", MOST_WARPS);
}

static void check_shared_memory(SimGrid *grid) {
    const SimModule *module = grid->module;
    const GpuTarget *target = sim_device_target(grid->device);
    size_t dynamic = grid->launch->shared_bytes, limit = target->shared_bytes_per_block;
    size_t fixed =
        (dynamic ? module->dynamic_shared_start : module->static_shared_end) - module->shared_start;
    if (dynamic > limit || fixed + dynamic > limit)
        context_fail(grid->context, ERROR_SIMULATION, NULL,
                     "a block needs %zu static and %zu dynamic bytes of shared memory, and the "
                     "%s's limit is %zu in all",
                     fixed, dynamic, target->name, limit);
    grid->shared_end = (uint32_t)(module->shared_start + fixed + dynamic);
    grid->shared_stride = (grid->shared_end + 15) & -16u;
}

/* Registers would lower this further, but only the assembler knows how many there are. */
static int most_resident_clusters(const SimGrid *grid) {
    const GpuTarget *target = sim_device_target(grid->device);
    int most_warps = target->threads_per_multiprocessor / LANES;
    int by_shared_memory =
        target->shared_bytes_per_multiprocessor / MAXIMUM((int)grid->shared_end, 1);
    int each = MINIMUM(MINIMUM(target->blocks_per_multiprocessor, most_warps / grid->block_warps),
                       by_shared_memory);
    return MAXIMUM(each, 1) * target->multiprocessors / grid->module->cluster_blocks;
}

static void prepare_memory(SimGrid *grid) {
    const SimModule *module = grid->module;
    grid->variables = context_copy(grid->context, module->variables, module->variable_bytes, 1);
    grid->parameters = NEW_ARRAY(grid->context, uint8_t, module->parameter_bytes);
    for (int position = 0; position < module->parameters.count; position++) {
        const EntryParameter *parameter = &module->parameters.items[position];
        memcpy(grid->parameters + parameter->offset, grid->launch->parameters[position],
               parameter->bytes);
    }
    grid->cell_shift = lowest_bit(module->shared_access_sizes | 16);
    grid->shadow = sim_global_shadow_create(grid->context);
    grid->ordering = sim_ordering_create(grid->context);
}

/* ---- Scheduling ---- */

static void stop_if_asked(GridScheduler *scheduler) {
    const SimGrid *grid = &scheduler->grid;
    if (!grid->launch->interrupt.should_stop || grid->steps < scheduler->next_clock_read)
        return;
    scheduler->next_clock_read = grid->steps + STEPS_BETWEEN_CLOCK_READS;
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    int64_t now = time.tv_sec * 1000000000ll + time.tv_nsec;
    if (now < scheduler->next_stop_check)
        return;
    if (scheduler->next_stop_check && is_interrupted(grid->launch->interrupt))
        context_fail(grid->context, ERROR_RUNTIME, NULL, "the launch was interrupted");
    scheduler->next_stop_check = now + NANOSECONDS_BETWEEN_STOP_CHECKS;
}

/* Waits on mbarriers time out only when nothing else moves the block on. */
static void run_slice(GridScheduler *scheduler, SimCluster *cluster) {
    SimGrid *grid = &scheduler->grid;
    uint64_t last_step = grid->steps + STEPS_PER_SLICE;
    cluster->polls = 0;
    while (cluster->live_warps && cluster->polls < POLLS_PER_SLICE && grid->steps < last_step) {
        uint64_t steps = grid->steps, polls = cluster->polls;
        sim_cluster_run_round(cluster);
        if (grid->steps == steps && cluster->waits_time_out)
            sim_report_deadlock(cluster, "every warp of the block is waiting");
        cluster->waits_time_out = grid->steps == steps || cluster->polls > polls;
        stop_if_asked(scheduler);
    }
}

/* Detects a repeating block state with Brent's cycle-finding method. After the first 64 slices the
 * state is hashed only at every 64th, since hashing is expensive. */
static void detect_livelock(const GridScheduler *scheduler, Resident *resident) {
    if (resident->changes != scheduler->grid.changes) {
        *resident = (Resident){.cluster = resident->cluster, .changes = scheduler->grid.changes};
        return;
    }
    resident->polls += resident->cluster->polls;
    uint64_t slices = ++resident->slices;

    if (slices > 64 && slices % 64)
        return;
    uint64_t hash = sim_cluster_hash(resident->cluster);
    resident->has_cycled = hash == resident->remembered_hash;
    if (!(slices & (slices - 1)))
        resident->remembered_hash = hash;
}

static void start_next_cluster(GridScheduler *scheduler, Resident *resident) {
    *resident = (Resident){.cluster = resident->cluster, .changes = scheduler->grid.changes};
    sim_cluster_start(resident->cluster, scheduler->started++);
}

/* Doubling keeps a grid-wide barrier from taking quadratic time. */
static bool admit_clusters(GridScheduler *scheduler) {
    int before = scheduler->residents.count,
        wanted = MINIMUM(MAXIMUM(2 * before, 1), scheduler->most_resident);
    while (scheduler->residents.count < wanted && scheduler->started < scheduler->cluster_count) {
        Resident resident = {.cluster = sim_cluster_create(&scheduler->grid)};
        start_next_cluster(scheduler, &resident);
        LIST_APPEND(scheduler->grid.context, &scheduler->residents, resident);
    }
    return scheduler->residents.count > before;
}

typedef enum { ALL_STUCK, ALL_WAITING, SOME_WORKING } Progress;

/* A block that polls without repeating its state may be in a long loop that will end. The first
 * such block gets the full poll limit and the others a short one, so that a deadlock is reported in
 * bounded time. */
static Progress run_residents(GridScheduler *scheduler) {
    Progress progress = ALL_STUCK;
    uint64_t poll_limit = MOST_POLLS;
    for (int position = 0; position < scheduler->residents.count; position++) {
        Resident *resident = &scheduler->residents.items[position];
        bool is_stuck = resident->has_cycled || resident->polls > poll_limit;
        if (!resident->has_cycled)
            poll_limit = MOST_POLLS_AFTER_FIRST_BLOCK;
        if (is_stuck && resident->changes == scheduler->grid.changes)
            continue;
        run_slice(scheduler, resident->cluster);
        bool is_waiting = resident->cluster->live_warps && resident->cluster->polls;
        progress = MAXIMUM(progress, is_waiting ? ALL_WAITING : SOME_WORKING);
        if (resident->cluster->live_warps)
            detect_livelock(scheduler, resident);
        else if (scheduler->started < scheduler->cluster_count)
            start_next_cluster(scheduler, resident);
        else
            *resident = scheduler->residents.items[--scheduler->residents.count];
    }
    return progress;
}

static void run_grid(void *data) {
    GridScheduler *scheduler = data;
    SimGrid *grid = &scheduler->grid;
    check_threads(grid);
    check_clusters(grid);
    check_shared_memory(grid);
    prepare_memory(grid);
    const uint32_t *sizes = grid->launch->grid;
    scheduler->cluster_count =
        (uint64_t)sizes[0] * sizes[1] * sizes[2] / grid->module->cluster_blocks;
    scheduler->most_resident = most_resident_clusters(grid);
    admit_clusters(scheduler);
    while (scheduler->residents.count) {
        Progress progress = run_residents(scheduler);
        if (progress == SOME_WORKING || admit_clusters(scheduler) || progress == ALL_WAITING)
            continue;
        const char *cause = "the block waits for something that will never happen";
        if (scheduler->started < scheduler->cluster_count)
            cause = context_format(
                grid->context,
                "all %d blocks that the GPU can hold at once are waiting, so the rest cannot start",
                scheduler->most_resident * grid->module->cluster_blocks);
        sim_report_deadlock(scheduler->residents.items[0].cluster, cause);
    }
    if (gpu_has(sim_device_target(grid->device), FEATURE_OVERLAP))
        sim_record_free(
            sim_exchange_record(grid->device, grid->launch->stream, sim_record_launch(grid)));
}

/* Another library may have left the processor flushing subnormals. */
bool sim_launch(Context *context, SimDevice *device, const SimLaunch *launch) {
    GridScheduler scheduler = {
        .grid = {.context = context, .device = device, .module = launch->module, .launch = launch}};
    const SimGrid *grid = &scheduler.grid;
    if (launch->is_dependent)
        scheduler.grid.running = sim_exchange_record(device, launch->stream, NULL);
    else
        sim_finish_launches(device);
    fenv_t environment;
    fegetenv(&environment);
    fesetenv(FE_DFL_ENV);
    bool has_finished = context_try(context, run_grid, &scheduler);
    fesetenv(&environment);
    sim_record_free(grid->running);
    for (int position = 0; position < grid->allocations.count; position++)
        sim_let_go(grid->allocations.items[position]);
    thread_counters.instructions += grid->counters.instructions;
    thread_counters.global_sectors += grid->counters.global_sectors;
    thread_counters.bank_conflicts += grid->counters.bank_conflicts;
    return has_finished;
}
