/* The order of the passes for a GPU. */
#include "codegen/ptx/schedule/rings.h"
#include "codegen/ptx/schedule/tcgen05.h"
#include "codegen/ptx/schedule/thread_slices.h"

enum { ACCUMULATORS_OF_HALF_A_CORE = 128 * 128 };

static Function *after(const char *pass, const Function *function, const Function *before,
                       const PassObserver *observer) {
    if (observer && function != before)
        observer->observe(observer->data, pass, (Function *)function);
    return (Function *)function;
}

const Function *legalise_for_gpu(const Function *function, const GpuTarget *target, int *parts,
                                 const PassObserver *observer) {
    function = after("widen_matmuls", widen_matmuls(function, target), function, observer);
    function = after("relax_atomics", relax_atomics(function), function, observer);
    function = after("split_tiles", split_tiles(function, target, parts), function, observer);
    /* A part may be too small for the instruction that the whole would have had. */
    return *parts > 1 ? after("widen_matmuls", widen_matmuls(function, target), function, observer)
                      : function;
}

/* Staged operands that do not go through a ring. */
static int64_t resident_bytes(const SiteList *sites) {
    int64_t bytes = 0;
    for (const Site *site = sites->items; site < sites->items + sites->count; site++) {
        InstructionKind kind = instruction_choose(site);
        if (site->feeds_matmul && (kind == INSTRUCTION_LOAD || kind == INSTRUCTION_GATHER))
            bytes += MAXIMUM(PANEL_ALIGNMENT, padded_bytes(op_result(site->op)->type));
    }
    return bytes;
}

/* Whether a loop works through many tiles of a product, and stores each. */
static bool is_persistent(const Function *function) {
    FOR_EACH_NESTED_OP (op, function->body) {
        if (op->code != OP_STORE || !op_is_in_loop(op))
            continue;
        for (const Op *earlier = op->previous; earlier; earlier = earlier->previous)
            if (op_is_loop(earlier))
                return true;
    }
    return false;
}

/* As many as leave room for the blocks that the registers allow on one multiprocessor. */
static int choose_stages(const GpuSchedule *schedule, RingMemory memory) {
    const Hints *hints = &schedule->function->hints;
    const BlockShape *shape = &schedule->shape;
    if (hints->num_stages > 0)
        return hints->num_stages;
    bool shares_multiprocessor = shape->accumulators <= ACCUMULATORS_OF_HALF_A_CORE &&
                                 !(shape->takes_tma && is_persistent(schedule->function));
    int blocks = hints->occupancy > 0 ? hints->occupancy : 1 + shares_multiprocessor;
    int64_t fixed = memory.fixed + resident_bytes(&schedule->sites) + 2 * RESERVED_SHARED_BYTES;
    int64_t whole = shape->target->shared_bytes_per_multiprocessor;
    blocks = MINIMUM(blocks, MAXIMUM(1, whole / (fixed + 2 * memory.per_stage)));
    return MAXIMUM(2, (whole / blocks - fixed) / MAXIMUM(memory.per_stage, 1));
}

/* Returns false if the producer cannot follow the kernel. */
static bool select_and_specialize(GpuSchedule *schedule, SharedBudget budget, bool has_producer,
                                  const PassObserver *observer) {
    schedule->sites = (SiteList){0};
    Function *selected = select_instructions(schedule->lowered, &schedule->shape,
                                             budget.most_stages, has_producer, &schedule->sites);
    schedule->function = after("select_instructions", selected, NULL, observer);
    RingMemory memory = measure_rings(selected);
    schedule->stages = memory.per_stage
                           ? MINIMUM(choose_stages(schedule, memory), budget.most_stages)
                           : MINIMUM(budget.most_stages, memory.fixed > 0);
    schedule->ring_bytes = memory.least_fixed + schedule->stages * memory.least_per_stage;
    if (!memory.has_tma)
        return true;
    Function *specialized = specialize_warps(selected, schedule->stages);
    if (!specialized)
        return false;
    schedule->function = after("specialize_warps", specialized, NULL, observer);
    schedule->shape = with_producer(schedule->shape);
    return true;
}

static GpuSchedule begin_schedule(Function *lowered, const GpuTarget *target,
                                  const PassObserver *observer) {
    BlockShape shape = choose_block_shape(lowered, target);
    Function *widened =
        after("widen_placed_matmuls", widen_placed_matmuls(lowered, &shape), lowered, observer);
    if (widened != lowered)
        return begin_schedule(widened, target, observer);
    if (!shape.accumulators)
        group_loads(lowered, &shape);
    return (GpuSchedule){lowered, .shape = shape};
}

/* Block scales give way first, and then tcgen05 itself. */
static const GpuTarget *with_less_tensor_memory(const Function *function, const GpuTarget *target) {
    GpuFeature feature = FEATURE_TCGEN05;
    FOR_EACH_NESTED_OP (op, function->body)
        feature = op->code == OP_MMA && mma_is_scaled(op) ? FEATURE_SCALES : feature;
    GpuTarget *reduced = context_copy(function->context, target, 1, sizeof *target);
    reduced->disabled |= feature;
    reduced->outgrown |= feature;
    return reduced;
}

GpuSchedule schedule_for_gpu(const Function *legal, const GpuTarget *target, Arithmetic arithmetic,
                             SharedBudget budget, const PassObserver *observer) {
    const Function *split =
        after("split_contractions", split_contractions(legal, target, budget), legal, observer);
    Function *function = lower(split, arithmetic, observer);
    function =
        after("separate_thread_slices", separate_thread_slices(function), function, observer);
    GpuSchedule schedule = begin_schedule(function, target, observer);
    if (!select_and_specialize(&schedule, budget, can_have_producer(&schedule.shape), observer))
        select_and_specialize(&schedule, budget, false, observer);
    function = schedule.function;
    function =
        after("pipeline_copies", pipeline_copies(function, schedule.stages), function, observer);
    function =
        after("prefetch_loads", prefetch_loads(function, &schedule.shape, budget.most_stages),
              function, observer);
    function =
        after("overlap_matmuls", overlap_matmuls(function, &schedule.shape), function, observer);
    schedule.function =
        after("issue_tcgen05", issue_tcgen05(function, &schedule.shape), function, observer);
    if (!schedule.shape.uses_tcgen05 ||
        plan_tensor_memory(schedule.function, &schedule.shape).columns <= TENSOR_MEMORY_COLUMNS)
        return schedule;
    target = with_less_tensor_memory(legal, target);
    legal = after("widen_matmuls", widen_matmuls(legal, target), legal, observer);
    return schedule_for_gpu(legal, target, arithmetic, budget, observer);
}
