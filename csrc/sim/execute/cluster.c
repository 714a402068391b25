/* A cluster's storage, which is reused for the clusters that follow it, and its rounds of turns. */
#include "sim/instructions/lanes.h"

enum { REGISTER_FILE = 1 << 16, PARTITIONS = 4, MOST_REGISTERS = 255 };

static void create_block(SimCluster *cluster, int rank) {
    const SimGrid *grid = cluster->grid;
    const SimModule *module = grid->module;
    Context *context = grid->context;
    ThreadBlock *block = &cluster->blocks[rank];
    block->rank = rank;
    block->warps = &cluster->warps[rank * grid->warp_stride];
    block->visits = NEW_ARRAY(context, SimAccess, grid->warp_count);
    block->tensor_memory = module->uses_tensor_memory ? sim_tensor_memory_create(context) : NULL;
    for (Warp *warp = block->warps; warp < block->warps + grid->block_warps; warp++) {
        warp->rows = NEW_ARRAY(context, RegisterRow, module->row_count);
        warp->local_memory = NEW_ARRAY(context, uint8_t, (size_t)LANES * module->local_bytes);
        if (module->is_specific && module->capability == -HOPPER_ONLY)
            warp->row_uses = NEW_ARRAY(context, RowUse, module->row_count);
        if (module->has_tcgen05_fences)
            warp->tcgen05_clocks = NEW(context, VectorClock);
    }
}

SimCluster *sim_cluster_create(SimGrid *grid) {
    Context *context = grid->context;
    int blocks = grid->module->cluster_blocks;
    SimCluster *cluster = NEW(context, SimCluster);
    cluster->grid = grid;
    cluster->shared = NEW_ARRAY(context, uint8_t, (size_t)blocks * grid->shared_stride);
    cluster->cells = NEW_ARRAY(context, SharedCell, shared_cell_count(grid));
    cluster->blocks = NEW_ARRAY(context, ThreadBlock, blocks);
    cluster->warps = NEW_ARRAY(context, Warp, grid->warp_count);
    for (int rank = 0; rank < blocks; rank++)
        create_block(cluster, rank);
    return cluster;
}

static uint32_t value_along_axis(const Warp *warp, Special first, int axis) {
    const SimGrid *grid = warp->cluster->grid;
    uint32_t position = warp->block->position[axis], size = axis ? 1 : grid->module->cluster_blocks;
    switch (first) {
    case SPECIAL_BLOCK_SIZE: return grid->launch->block[axis];
    case SPECIAL_BLOCK: return position;
    case SPECIAL_GRID_SIZE: return grid->launch->grid[axis];
    case SPECIAL_CLUSTER: return position / size;
    case SPECIAL_CLUSTERS: return grid->launch->grid[axis] / size;
    case SPECIAL_PLACE_IN_CLUSTER: return position % size;
    default: return size;
    }
}

static uint64_t special_value(const Warp *warp, Special special, int lane) {
    const SimCluster *cluster = warp->cluster;
    const SimLaunch *launch = cluster->grid->launch;
    uint32_t thread = warp->number * LANES + lane, own = 1u << lane;
    uint32_t multiprocessors = sim_device_target(cluster->grid->device)->multiprocessors;
    int blocks = cluster->grid->module->cluster_blocks;
    if (special < SPECIAL_BLOCK_SIZE) {
        for (Special axis = 0; axis < special; axis++)
            thread /= launch->block[axis];
        return thread % launch->block[special];
    }
    if (special < SPECIAL_LANE)
        return value_along_axis(warp, special / 3 * 3, (int)special % 3);
    switch (special) {
    case SPECIAL_LANE: return lane;
    case SPECIAL_RANK: return warp->block->rank;
    case SPECIAL_RANKS: return blocks;
    case SPECIAL_WARP: return warp->number;
    case SPECIAL_LANES_EQUAL: return own;
    case SPECIAL_LANES_BELOW: return own - 1;
    case SPECIAL_LANES_UP_TO: return 2 * own - 1;
    case SPECIAL_LANES_ABOVE: return -(2 * own);
    case SPECIAL_LANES_FROM: return -own;
    case SPECIAL_DYNAMIC_SHARED_BYTES: return launch->shared_bytes;
    case SPECIAL_MULTIPROCESSOR:
        return (cluster->serial * blocks + warp->block->rank) % multiprocessors;
    case SPECIAL_MULTIPROCESSORS: return multiprocessors;
    default: return cluster->grid->steps;
    }
}

static void set_lane(Warp *warp, int row, int lane, uint64_t value) {
    warp->rows[row].lanes[lane] = (uint32_t)value;
    warp->rows[row + 1].lanes[lane] = (uint32_t)(value >> 32);
}

static void fill_special(Warp *warp, Special special) {
    int row = warp->cluster->grid->module->special_rows[special];
    if (!row)
        return;
    FOR_EACH_LANE (lane)
        set_lane(warp, row, lane, special_value(warp, special, lane));
}

static void fill_own_addresses(Warp *warp) {
    const SimModule *module = warp->cluster->grid->module;
    for (int position = 0; position < module->own_addresses.count; position++) {
        OwnAddress own = module->own_addresses.items[position];
        FOR_EACH_LANE (lane)
            set_lane(warp, own.row, lane, own.address | (uint64_t)warp->block->rank << RANK_SHIFT);
    }
}

/* The registers that ptxas gives each thread at the start of a kernel that uses `setmaxnreg`. */
static int registers_at_entry(const SimGrid *grid) {
    const SimModule *module = grid->module;
    int64_t warps = (int64_t)(MAXIMUM(module->most_threads, grid->threads) + LANES - 1) / LANES *
                    MAXIMUM(module->least_blocks, 1);
    int64_t threads = (warps + PARTITIONS - 1) / PARTITIONS * PARTITIONS * LANES;
    int limit = module->most_registers ? module->most_registers : MOST_REGISTERS;
    return (int)MINIMUM(limit, REGISTER_FILE / threads) & ~7;
}

VECTORISED static void poison_rows(RegisterRow *rows, int count) {
    for (RegisterRow *row = rows; row < rows + count; row++)
        FOR_EACH_LANE (lane)
            row->lanes[lane] = (uint32_t)POISON;
}

static void start_warp(SimCluster *cluster, ThreadBlock *block, int number) {
    const SimModule *module = cluster->grid->module;
    Warp *warp = &block->warps[number];
    uint32_t lanes = (uint32_t)low_bits(MINIMUM(cluster->grid->threads - number * LANES, LANES));
    *warp = (Warp){.cluster = cluster,
                   .block = block,
                   .index = (int)(warp - cluster->warps),
                   .number = number,
                   .rows = warp->rows,
                   .local_memory = warp->local_memory,
                   .row_uses = warp->row_uses,
                   .tcgen05_clocks = warp->tcgen05_clocks,
                   .copies = warp->copies,
                   .live = lanes,
                   .paths = {{lanes, 0}},
                   .path_count = 1,
                   .registers = registers_at_entry(cluster->grid)};
    warp->copies.count = 0;
    warp->clocks.seen[warp->index] = 1;
    poison_rows(warp->rows, module->row_count);
    memset(warp->local_memory, 0xFF, (size_t)LANES * module->local_bytes);
    if (warp->row_uses)
        memset(warp->row_uses, 0, module->row_count * sizeof(RowUse));
    if (warp->tcgen05_clocks)
        *warp->tcgen05_clocks = (VectorClock){0};
    for (Special special = 0; special < SPECIAL_COUNT; special++)
        fill_special(warp, special);
    fill_own_addresses(warp);
}

static void start_block(SimCluster *cluster, ThreadBlock *block, uint64_t number) {
    const SimGrid *grid = cluster->grid;
    for (int axis = 0; axis < 3; axis++) {
        block->position[axis] = number % grid->launch->grid[axis];
        number /= grid->launch->grid[axis];
    }
    block->live_warps = grid->block_warps;
    block->spare_registers = 0;
    block->exited = (VectorClock){0};
    block->signals_early = false;
    memset(block->visits, 0, grid->warp_count * sizeof *block->visits);
    for (int barrier = 0; barrier < NAMED_BARRIERS; barrier++)
        block->barriers[barrier].arrivals = 0;
    if (block->tensor_memory)
        sim_tensor_memory_start(block);
    for (int warp = 0; warp < grid->block_warps; warp++)
        start_warp(cluster, block, warp);
}

void sim_cluster_start(SimCluster *cluster, uint64_t number) {
    SimGrid *grid = cluster->grid;
    int blocks = grid->module->cluster_blocks;
    cluster->serial = (uint32_t)number;
    cluster->first_age = sim_ordering_age(grid);
    cluster->live_warps = blocks * grid->block_warps;
    cluster->agent_count = first_mbarrier_agent(grid);
    cluster->waits_time_out = false;
    cluster->barrier = (ClusterBarrier){0};
    memset(cluster->cells, 0, shared_cell_count(grid) * sizeof(SharedCell));
    for (int rank = 0; rank < blocks; rank++)
        start_block(cluster, &cluster->blocks[rank], number * blocks + rank);
}

/* Shared memory passes to another block at once, so no bulk copy may still be using it. */
static void check_nothing_in_flight(const SimCluster *cluster, const ThreadBlock *block) {
    const SimGrid *grid = cluster->grid;
    for (int position = 0; position < cluster->agent_count - first_mbarrier_agent(grid);
         position++) {
        const Mbarrier *barrier = cluster->mbarriers.items[position];
        if (rank_of(barrier->address) == block->rank &&
            barrier->latest_copy_phase > barrier->awaited_phase) {
            block->warps->instruction = barrier->latest_copy;
            sim_fault(block->warps, ANY_LANE,
                      "the block exits with an unfinished asynchronous copy into its shared "
                      "memory: nothing waits for the mbarrier's phase");
        }
    }
    for (Warp *warp = block->warps; warp < block->warps + grid->block_warps; warp++) {
        if (warp->latest_bulk_group > warp->clocks.seen[agent_of(warp, AGENT_BULK_READS)]) {
            warp->instruction = warp->latest_bulk_store;
            sim_fault(warp, ANY_LANE,
                      "the block exits with an unfinished asynchronous copy out of its shared "
                      "memory: the issuing thread must commit it and wait");
        }
    }
}

static void finish_block(const SimCluster *cluster, const ThreadBlock *block) {
    check_nothing_in_flight(cluster, block);
    sim_check_visits(block);
    cluster->grid->signals_after_wait |= block->exited.follows_grid_wait && !block->signals_early;
    if (block->tensor_memory)
        sim_tensor_memory_finish(block);
}

void sim_cluster_run_round(SimCluster *cluster) {
    for (Warp *warp = cluster->warps; warp < cluster->warps + cluster->grid->warp_count; warp++) {
        if (!warp->live)
            continue;
        fill_special(warp, SPECIAL_CLOCK);
        sim_run_warp(warp);
        if (!warp->block->live_warps)
            finish_block(cluster, warp->block);
    }
}

static uint64_t hash_memory(uint64_t hash, const void *memory, size_t bytes) {
    return hash_word(hash, hash_bytes(memory, bytes));
}

/* Covers all that decides what the cluster does next, other than global memory. */
uint64_t sim_cluster_hash(const SimCluster *cluster) {
    const SimGrid *grid = cluster->grid;
    uint64_t hash =
        hash_memory(0, cluster->shared, (size_t)grid->module->cluster_blocks * grid->shared_stride);
    for (const Warp *warp = cluster->warps; warp < cluster->warps + grid->warp_count; warp++) {
        if (!warp->live)
            continue;
        hash = hash_memory(hash, warp->rows, grid->module->row_count * sizeof(RegisterRow));
        hash = hash_memory(hash, warp->local_memory, (size_t)LANES * grid->module->local_bytes);
        hash = hash_memory(hash, warp->paths, warp->path_count * sizeof(WarpPath));
    }
    for (int position = 0; position < cluster->agent_count - first_mbarrier_agent(grid);
         position++) {
        const Mbarrier *barrier = cluster->mbarriers.items[position];
        hash = hash_word(hash_word(hash, barrier->pending), barrier->completed % 2);
    }
    return hash;
}
