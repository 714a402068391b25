/* Says which parts of a placement the code does not follow, and why. The back end adds its own. */
#include "algebra/linear_layout.h"
#include "passes/tensor/placed/placed.h"
#include "target/moves.h"

#include <stdarg.h>

void remark_on(Placer *placer, const Op *op, const char *format, ...) {
    Text text = {.context = placer->context};
    va_list arguments;
    va_start(arguments, format);
    text_format_list(&text, format, arguments);
    va_end(arguments);
    LIST_APPEND(placer->context, placer->remarks, (Remark){op->location, text_string(&text)});
}

/* The planner numbers blocks from 0, with the last split varying fastest. */
static bool has_planners_order(const Placer *placer, const SplitList *splits) {
    const Dim *stride = dim_constant(placer->context, 1);
    for (int position = splits->count - 1; position >= 0; position--) {
        const Split *split = &splits->items[position];
        if (split->is_of_threads)
            continue;
        if (split->start->count > 0 || !dim_at_most(placer->context, stride, split->stride))
            return false;
        stride = dim_multiply(placer->context, split->stride, split->extent);
    }
    return true;
}

static bool feeds_matmul(const Placer *placer, const Value *value) {
    FOR_EACH_NESTED_OP (op, placer->function->body)
        if (op->code == OP_MMA && (op_operand(op, 0) == value || op_operand(op, 1) == value))
            return true;
    return false;
}

/* What the planner would not follow; or NULL. */
static const char *find_unfollowed(const Placer *placer, const Op *reshard) {
    const Attributes *attributes = &reshard->attributes;
    const SplitList *splits = &distribution_of(placer, op_result(reshard))->splits;
    const Split *slice = find_mesh(attributes->meshes, true, true);
    if (count_thread_splits(distribution_of(placer, op_result(reshard))))
        return "which thread holds which element";
    if (slice != find_mesh(attributes->meshes, true, false))
        return "which threads take part";
    if (attributes->layout)
        return "the layout of shared memory";
    if (attributes->using && is_move_name(attributes->using))
        return "the instruction";
    if (attributes->storage == STORAGE_SHARED && value_is_computed(op_operand(reshard, 0)))
        return "the storage";
    if (!has_planners_order(placer, splits))
        return "which block does which share";
    return attributes->storage == STORAGE_REGISTERS && feeds_matmul(placer, op_result(reshard))
               ? "the storage"
               : NULL;
}

static void remark_on_threads(Placer *placer, const Op *op) {
    const Split *slice = find_mesh(op->attributes.meshes, true, true);
    int64_t threads, start, count;
    if (!slice ||
        !dim_is_constant(mesh_threads(placer->context, op->attributes.meshes), &threads) ||
        !dim_is_constant(slice->start, &start) || !dim_is_constant(slice->extent, &count))
        return;
    int launched = warps_for_threads(threads) * WARP_THREADS;
    if (launched >= threads + WARP_THREADS && !placer->has_remarked_on_warps)
        remark_on(placer, op,
                  "a block has a power of two of warps, so this mesh of %d threads launches %d",
                  (int)threads, launched);
    placer->has_remarked_on_warps |= launched >= threads + WARP_THREADS;
    bool is_own_block =
        count >= WARP_THREADS && is_power_of_two(count) && start % WARP_THREADS == 0;
    if (count < threads && (!is_own_block || op->attributes.storage == STORAGE_SHARED))
        remark_on(placer, op, "all of the block's threads take part here, since %s",
                  is_own_block ? "they fill shared memory together"
                               : "only a power of two of whole warps can run by themselves");
}

static void remark_on_reshard(Placer *placer, const Op *op) {
    const Holding *holding = holding_of(placer, op_result(op));
    const char *unfollowed = find_unfollowed(placer, op);
    const char *reason = holding->refusal ? holding->refusal : holding->excuse;
    if (!placer->ops[op->id].is_outlined && unfollowed && reason)
        remark_on(placer, op, "the compiler chooses %s here, since %s", unfollowed, reason);
    else if (has_threads_outside_blocks(&distribution_of(placer, op_result(op))->splits))
        remark_on(placer, op,
                  "a block's share is contiguous, so the blocks divide this axis before the "
                  "threads do");
    remark_on_threads(placer, op);
}

void remark_on_reshards(Placer *placer) {
    FOR_EACH_NESTED_OP (op, placer->function->body)
        if (op->code == OP_RESHARD && placer->target.gpu &&
            distribution_of(placer, op_result(op))->is_placed)
            remark_on_reshard(placer, op);
}
