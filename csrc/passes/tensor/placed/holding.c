/* Which values the blocks hold in their own storage: those that are resharded to it, and those
 * that are computed from placed values. A slice of global memory is held by none, split or not.
 *
 * If one of them cannot be a tile, all that follows from it is left to the planner too, which can
 * then still fuse the whole chain. */
#include "algebra/linear_layout.h"
#include "ir/evaluate.h"
#include "passes/tensor/placed/placed.h"

#include <limits.h>

enum { MOST_THREAD_REGISTERS = 256, MOST_THREAD_ELEMENTS = 512 };

/* ---- Blocks ---- */

/* Whether each block's share under `inner` lies within its share under `outer`. */
static bool refines(Context *context, const SplitList *inner, const SplitList *outer, int rank) {
    for (int axis = 0; axis < rank; axis++) {
        SplitList fine = splits_on(context, inner, axis, false);
        SplitList coarse = splits_on(context, outer, axis, false);
        for (int position = 0; position < coarse.count; position++)
            if (position >= fine.count ||
                !splits_share_mesh_axis(&fine.items[position], &coarse.items[position]))
                return false;
    }
    return true;
}

bool crosses_blocks(const Placer *placer, const Op *op, int position) {
    Context *context = placer->context;
    const Value *operand = op_operand(op, position);
    const SplitList *splits = &distribution_of(placer, operand)->splits;
    if (!holding_of(placer, operand)->is_held)
        return false;
    if (op->code == OP_RESHARD)
        return !op_moves_on_chip(op) ||
               !refines(context, &distribution_of(placer, op_result(op))->splits, splits,
                        operand->type->rank);
    if (op->code == OP_MMA && position < 2)
        return splits_on(context, splits, operand->type->rank - 1 - position, false).count > 0;
    if (op->code == OP_REDUCE)
        return splits_on(context, splits, op->attributes.axis, false).count > 0;
    /* A thread split outside a block split does not keep these from merging or parting blocks. */
    return op->code == OP_RESHAPE &&
           dim_compare(count_owners(placer, operand), count_owners(placer, op_result(op))) != 0;
}

const Dim *count_owners(const Placer *placer, const Value *value) {
    const Dim *count = dim_constant(placer->context, 1);
    for (int axis = 0; axis < value->type->rank; axis++)
        count =
            dim_multiply(placer->context, count,
                         splits_count_units(placer->context,
                                            &distribution_of(placer, value)->splits, axis, false));
    return count;
}

Split block_scope(const Placer *placer, const Value *value) {
    const Distribution *distribution = distribution_of(placer, value);
    const Split *innermost = find_mesh(distribution->meshes, false, true);
    Split scope = {.extent = dim_constant(placer->context, 1),
                   .start = dim_constant(placer->context, 0)};
    if (innermost)
        scope = *innermost;
    for (int position = 0; position < distribution->splits.count; position++)
        if (!distribution->splits.items[position].is_of_threads)
            scope.start = distribution->splits.items[position].start;
    return scope;
}

const Dim *grid_for(const Placer *placer, const Value *value) {
    Context *context = placer->context;
    const Distribution *distribution = distribution_of(placer, value);
    const Dim *one = dim_constant(context, 1);
    const Dim *needed = dim_add(context, block_scope(placer, value).start, one);
    const SplitList *splits = &distribution->splits;
    for (const Split *split = splits->items; split < splits->items + splits->count; split++)
        if (!split->is_of_threads)
            needed = dim_add(
                context, needed,
                dim_multiply(context, dim_subtract(context, split->extent, one), split->stride));
    const Split *outermost = find_mesh(distribution->meshes, false, false);
    const Dim *whole = outermost ? dim_add(context, outermost->start, outermost->extent) : needed;
    return dim_at_most(context, needed, whole) ? whole : needed;
}

/* A mesh can turn out empty along an axis that does not split a value, which is not empty then. */
const char *refuse_storing(Placer *placer, const Value *value) {
    const SplitList *splits = &distribution_of(placer, value)->splits;
    bool covers_scope =
        dim_compare(count_owners(placer, value), block_scope(placer, value).extent) == 0;
    for (const Split *split = splits->items; split < splits->items + splits->count; split++)
        if (!split->is_of_threads && !covers_scope && dim_range(split->stride).low < 1)
            return "its mesh may have no blocks; give the mesh's dims a lower bound of 1";
    BlockWindow window = own_window(placer, value);
    return refuse_window(placer, &window);
}

/* ---- Ops ---- */

int count_thread_splits(const Distribution *distribution) {
    int count = 0;
    for (int position = 0; position < distribution->splits.count; position++)
        count += distribution->splits.items[position].is_of_threads;
    return count;
}

static bool has_constant_threads(const Placer *placer, const Distribution *distribution) {
    bool is_constant = dim_is_constant(mesh_threads(placer->context, distribution->meshes), NULL);
    const SplitList *splits = &distribution->splits;
    for (const Split *split = splits->items; split < splits->items + splits->count; split++)
        is_constant &= !split->is_of_threads || (dim_is_constant(split->extent, NULL) &&
                                                 dim_is_constant(split->stride, NULL) &&
                                                 dim_is_constant(split->start, NULL));
    return is_constant;
}

static bool overflows_threads(const Placer *placer, const Op *reshard, const BlockWindow *window) {
    const Distribution *distribution = distribution_of(placer, op_result(reshard));
    int64_t threads = dim_range(mesh_threads(placer->context, distribution->meshes)).high;
    int64_t elements = 1, holders = 1;
    for (int position = 0; position < distribution->splits.count; position++)
        if (distribution->splits.items[position].is_of_threads)
            holders *= dim_range(distribution->splits.items[position].extent).high;
    for (int axis = 0; axis < window->rank; axis++)
        elements *= window->axes[axis].length;
    if (reshard->attributes.storage == STORAGE_REGISTERS && holders == threads)
        return elements > threads * MOST_THREAD_REGISTERS;
    return threads && elements > MAXIMUM(threads, 1 << LANE_BITS) * MOST_THREAD_ELEMENTS;
}

/* Views and elementwise ops are computed on whatever window is asked of them. */
static const char *refuse_op(Placer *placer, const Op *op) {
    if (placer->target.gpu && !has_constant_threads(placer, distribution_of(placer, op_result(op))))
        return "the number of threads is symbolic";
    bool is_plain_view = op->code == OP_BROADCAST || op->code == OP_PERMUTE ||
                         op->code == OP_EXTRACT || op->code == OP_RESHAPE;
    if (is_plain_view || op_has(op, TRAIT_ELEMENTWISE))
        return NULL;
    const BlockWindow own = own_window(placer, op_result(op));
    const char *refusal = refuse_window(placer, &own);
    for (int position = 0; !refusal && position < op->operands.count; position++) {
        BlockWindow window = own;
        refusal = operand_window(placer, op, position, &window)
                      ? refuse_window(placer, &window)
                      : context_format(placer->context, "`%s` cannot be done on a block's share",
                                       opcode_info(op->code)->name);
    }
    if (!refusal && op->code == OP_TAKE && !value_from(op_operand(op, 0), OP_READ) &&
        !picks_from_tile(placer, op))
        return "it gathers from a value that is not a whole array in global memory";
    if (!refusal && op->code == OP_RESHARD && placer->target.gpu &&
        overflows_threads(placer, op, &own))
        return "a thread's share is too large for its registers";
    return refusal;
}

static bool is_computed_on_host(const Placer *placer, const Op *op) {
    bool is_on_host =
        op_has(op, TRAIT_ELEMENTWISE) || op->code == OP_CONSTANT || op->code == OP_DIM;
    for (int position = 0; position < op->operands.count; position++)
        is_on_host &= holding_of(placer, op_operand(op, position))->is_on_host;
    return is_on_host && op_result(op)->type->rank == 0 &&
           (op->operands.count == 0 || can_always_evaluate(op));
}

static Holding describe_result(Placer *placer, const Op *op, const Value *result) {
    bool is_view = op_has(op, TRAIT_VIEW),
         is_scalar_work =
             result->type->rank == 0 && (op_has(op, TRAIT_ELEMENTWISE) || op->operands.count == 0);
    Holding holding = {result, is_computed_on_host(placer, op),
                       op_moves_on_chip(op) ||
                           (!is_view && distribution_fixes_grid(distribution_of(placer, result))),
                       .ready = is_scalar_work ? 0 : start_of(placer, op), .deadline = INT_MAX};
    for (int position = 0; position < op->operands.count; position++) {
        const Holding *operand = holding_of(placer, op_operand(op, position));
        holding.ready = MAXIMUM(holding.ready, operand->ready);
        if (!operand->is_held || crosses_blocks(placer, op, position))
            continue;
        holding.is_held = true;
        holding.refusal = holding.refusal ? holding.refusal : operand->refusal;
    }
    holding.is_held &= !value_is_reference(result);
    if (holding.is_held && !holding.refusal)
        holding.refusal = refuse_op(placer, op);
    return holding;
}

bool host_can_follow(const Placer *placer, const Op *control) {
    FOR_EACH_OP_WITHIN (op, control)
        for (int position = 0; position < op->operands.count; position++) {
            const Value *operand = op_operand(op, position);
            bool steers =
                op_has(op, TRAIT_CONTROL) || (op->target && op_has(op->target, TRAIT_CONTROL));
            if (steers && is_integral_scalar(operand) && !holding_of(placer, operand)->is_on_host)
                return false;
        }
    return true;
}

static void describe_joins(Placer *placer, const ValueList *joins, int time) {
    for (int position = 0; position < joins->count; position++) {
        const Value *join = joins->items[position];
        bool is_parameter = !join->block->owner && !join->op;
        *holding_of(placer, join) =
            (Holding){join, is_parameter || is_integral_scalar(join),
                      distribution_of(placer, join)->is_placed, .ready = time, .deadline = INT_MAX};
    }
}

/* Integers that a device loop works out from data are not the host's. */
static void describe_results(Placer *placer, const Op *control, int time) {
    describe_joins(placer, &control->results, time);
    if (find_model(placer, control) && !host_can_follow(placer, control))
        for (int position = 0; position < control->results.count; position++)
            holding_of(placer, control->results.items[position])->is_on_host = false;
}

static int describe_block(Placer *placer, const Block *block, int time) {
    describe_joins(placer, &block->arguments, time);
    FOR_EACH_OP (op, block) {
        placer->ops[op->id].start = ++time;
        for (int region = 0; op_has(op, TRAIT_CONTROL) && region < op->region_count; region++)
            time = describe_block(placer, op->regions[region], time + 1);
        placer->ops[op->id].end = time;
        if (op_has(op, TRAIT_CONTROL))
            describe_results(placer, op, time);
        for (int position = 0; !op_has(op, TRAIT_CONTROL) && position < op->results.count;
             position++)
            *holding_of(placer, op->results.items[position]) =
                describe_result(placer, op, op->results.items[position]);
        if (op_has(op, TRAIT_WRITES) && op->code != OP_ASSERT && op->code != OP_OUTPUT)
            LIST_APPEND(placer->context, &placer->changes, op);
    }
    return time;
}

void find_held_values(Placer *placer) {
    describe_block(placer, placer->function->body, 0);
}
