/* The cost of each kind of op. docs/analysis.md states the model; the figures here are assumptions
 * about generated code, and those of the hardware are in target/. */
#include "analysis/demand.h"

#include "ir/block_scales.h"

#include <math.h>

enum {
    DIVISION_INSTRUCTIONS = 8,
    SPECIAL_LANES = 16, /* of a multiprocessor */
    SHARED_BYTES_PER_CYCLE = 128,
    PORT_BYTES_PER_CYCLE = 64, /* between a multiprocessor and the L2 cache */
    REDUCTION_CYCLES = 150,    /* shuffles within a warp, and a barrier among them */
    SCAN_PASSES = 4,
    STAGE_INSTRUCTIONS = 4,  /* of a sort, for each element */
    WARP_FRAGMENT_REUSE = 2, /* warps that each read one operand for `mma.sync` */
    WGMMA_ROWS = 64,
    BUSY_THREADS = 128, /* fewer leave some of a multiprocessor's schedulers idle */
};

/* A CPU's prefetcher follows a few rows at once. With more, each row starts with a wait, in which
 * so many bytes could have come. Tiles that are read again are mostly in the nearest cache. */
enum { PREFETCHED_ROWS = 16, ROW_START_BYTES = 512, NEAREST_CACHE_SPEEDUP = 3 };

/* The shares of the peak that good code reaches. */
static const double WGMMA_SHARE = 0.85, MMA_SYNC_SHARE = 0.85, MMA_SYNC_SHARE_ON_HOPPER = 0.62,
                    FMA_MATMUL_SHARE = 0.7, DRAM_SHARE = 0.9;

/* One instruction on each element. Only float64 makes a GPU's instructions slower. */
static double instruction_ns(const Workload *workload, const Type *type) {
    const Rates *rates = workload->report->rates;
    bool is_double = workload->report->gpu ? type->dtype == DTYPE_FLOAT64
                                           : dtype_bytes(type->dtype) == sizeof(double);
    double flops = is_double ? rates->float64_flops : rates->float32_flops;
    return fmax((double)type->size, rates->least_lanes) * rates->units /
           (flops / 2 * rates->issue_share);
}

static double cycles_ns(const Workload *workload, double cycles) {
    return workload->report->gpu ? cycles / workload->report->gpu->clock_ghz : 0;
}

static void add_arithmetic(const Workload *workload, const Op *op, const Type *type, double passes,
                           PipeDemand *demand) {
    Expansion each = workload->kernel->expansions[op->id];
    const CpuRates *cpu = workload->report->cpu;
    double instructions = each.plain + each.special +
                          each.divisions * (cpu ? cpu->division_cost : DIVISION_INSTRUCTIONS);
    demand->busy[PIPE_ISSUE] += passes * instructions * instruction_ns(workload, type);
    demand->busy[PIPE_SPECIAL] += cycles_ns(workload, passes * (each.special + each.divisions) *
                                                          (double)type->size / SPECIAL_LANES);
}

static void add_combine(const Workload *workload, const Op *op, PipeDemand *demand) {
    FOR_EACH_OP (inner, op->regions[0])
        add_arithmetic(workload, inner, op_operand(op, 0)->type,
                       op->code == OP_SCAN ? SCAN_PASSES : 1, demand);
    demand->wait = cycles_ns(workload, REDUCTION_CYCLES);
}

/* A bitonic network has a stage for each bit of each run that it merges. A top-k sorts only short
 * runs, and then halves the data with each merge. */
static double sort_instructions(const Op *op) {
    const Type *from = op_operand(op, 0)->type, *to = op_result(op)->type;
    double bits = ceil(log2((double)to->extents[to->rank - 1]));
    double stages = op->code == OP_BITONIC_MERGE ? bits : bits * (bits + 1) / 2;
    return (stages + (to->size < from->size) * (bits + 1)) * op->operands.count *
           STAGE_INSTRUCTIONS;
}

/* A CPU's peak is itself measured on a matmul. */
static void add_cpu_matmul(const Workload *workload, const Op *op, PipeDemand *demand) {
    const Rates *rates = workload->report->rates;
    demand->busy[PIPE_ISSUE] = op_flops(&workload->profile, op) * rates->units /
                               rates_vector_flops(rates, op_result(op)->type->dtype);
}

static void add_gpu_matmul(const Workload *workload, const Op *op, const Site *site,
                           PipeDemand *demand) {
    const Rates *rates = workload->report->rates;
    double flops = op_flops(&workload->profile, op) * rates->units;
    InstructionKind kind = instruction_choose(site);
    const Type *result = op_result(op)->type;
    double reads[] = {WARP_FRAGMENT_REUSE, WARP_FRAGMENT_REUSE}, share = MMA_SYNC_SHARE;
    if (kind == INSTRUCTION_WGMMA || kind == INSTRUCTION_TCGEN05) {
        reads[0] = 1;
        reads[1] = (double)result->extents[result->rank - 2] /
                   (kind == INSTRUCTION_WGMMA ? WGMMA_ROWS : 2 * WGMMA_ROWS);
        share = WGMMA_SHARE;
    } else if (gpu_architecture(site->target)->features & (FEATURE_WGMMA | FEATURE_TCGEN05)) {
        share = MMA_SYNC_SHARE_ON_HOPPER;
    }
    if (kind == INSTRUCTION_FMA)
        demand->busy[PIPE_ISSUE] =
            flops / (rates_vector_flops(rates, site->left) * FMA_MATMUL_SHARE);
    else
        demand->busy[PIPE_TENSOR] =
            flops / (mma_terms_per_element(op) * rates_tensor_flops(rates, site->left) * share);
    for (int side = 0; side < COUNT_OF(reads); side++) {
        const Value *operand = op_operand(op, side);
        double passes = reads[side] + (kernel_level(workload->kernel, operand) != LEVEL_SHARED);
        if (site->reads_shared[side])
            demand->busy[PIPE_SHARED] +=
                cycles_ns(workload, passes * type_bytes(operand->type) / SHARED_BYTES_PER_CYCLE);
    }
}

static double slowdown_of_short_rows(const Workload *workload, const Op *access) {
    const int64_t *strides = workload->accesses[access->id].strides;
    if (!strides || workload->distinct_bytes < workload->report->cpu->copy_sizes[1])
        return 1;
    const Type *type = access_type(access);
    Runs rows = box_runs(dtype_bytes(type->dtype), type->rank, type->extents, strides);
    return rows.count > PREFETCHED_ROWS && rows.bytes > SECTOR_BYTES
               ? 1 + ROW_START_BYTES / rows.bytes
               : 1;
}

/* Each distinct byte comes from memory once; the rest are taken to hit the cache. */
static double transfer_ns(const Workload *workload, const Op *access, double active_units) {
    const Rates *rates = workload->report->rates;
    double bytes = workload->accesses[access->id].bytes / profile_runs(&workload->profile, access);
    double missed = bytes * fmin(1, workload->distinct_bytes / workload->moved_bytes);
    double memory_rate = report_memory_rate(workload->report, workload->distinct_bytes);
    if (workload->report->cpu) {
        double cache_rate =
            rates->cache_bytes * (op_is_indexed(access) ? 1 : NEAREST_CACHE_SPEEDUP);
        return rates->units * (missed * slowdown_of_short_rows(workload, access) / memory_rate +
                               (bytes - missed) / cache_rate);
    }
    double from_memory = missed / (memory_rate * DRAM_SHARE);
    return fmax(active_units * fmax(from_memory, bytes / rates->cache_bytes),
                cycles_ns(workload, bytes / PORT_BYTES_PER_CYCLE));
}

static PipeDemand demand_of_one_run(const Workload *workload, const Op *op, double active_units) {
    PipeDemand demand = {0};
    const Site *site = workload->kernel->sites[op->id];
    if (workload->accesses[op->id].bytes > 0)
        demand.busy[PIPE_MEMORY] = transfer_ns(workload, op, active_units);
    if (op->code == OP_LOAD && kernel_level(workload->kernel, op_result(op)) == LEVEL_SHARED)
        demand.busy[PIPE_SHARED] =
            cycles_ns(workload, type_bytes(access_type(op)) / SHARED_BYTES_PER_CYCLE);
    if (op->code == OP_MMA && site)
        add_gpu_matmul(workload, op, site, &demand);
    else if (op->code == OP_MMA)
        add_cpu_matmul(workload, op, &demand);
    else if (op_has(op, TRAIT_COMBINES))
        add_combine(workload, op, &demand);
    else if (op_has(op, TRAIT_ELEMENTWISE) && !op_is_addressing(op))
        add_arithmetic(workload, op, op_result(op)->type, 1, &demand);
    else if (op->code == OP_GATHER || op->code == OP_SCATTER || op->code == OP_ATOMIC)
        demand.busy[PIPE_ISSUE] = instruction_ns(workload, op_operand(op, 1)->type);
    else if (op_sorts(op))
        demand.busy[PIPE_ISSUE] =
            sort_instructions(op) * instruction_ns(workload, op_operand(op, 0)->type);
    else if (op->code == OP_EXTRACT || op->code == OP_CONCAT || op->code == OP_TAKE_ALONG)
        demand.busy[PIPE_ISSUE] = instruction_ns(workload, op_result(op)->type);
    return demand;
}

PipeDemand op_demand(const Workload *workload, const Op *op, double active_units) {
    double runs = profile_runs(&workload->profile, op) / workload->profile.blocks;
    PipeDemand demand = demand_of_one_run(workload, op, active_units);
    int threads = workload->kernel->record->threads;
    if (threads && threads < BUSY_THREADS)
        demand.wait += (demand.busy[PIPE_ISSUE] + demand.busy[PIPE_TENSOR]) *
                       ((double)BUSY_THREADS / threads - 1);
    for (Pipe pipe = 0; pipe < PIPE_COUNT; pipe++)
        demand.busy[pipe] *= runs;
    demand.wait *= runs;
    return demand;
}
