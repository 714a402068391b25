/* Infers where each value lives from the author's `reshard`s, and refuses what cannot be placed.
 *
 * A unit that holds all of an axis also holds any part of it, so the splits of two operands agree
 * if, on each axis, one list begins the other. Facts only grow, so loops need just a few sweeps. */
#include "algebra/linear_layout.h"
#include "passes/tensor/rewrite/rewrites.h"
#include "target/array_origin.h"

typedef struct {
    Context *context;
    Function *function;
    Distribution *distributions;
    const Op *op;
    bool has_changed;
} Inference;

#define REFUSE(inference, ...)                                                                     \
    context_fail((inference)->context, ERROR_TYPE, (inference)->op->location, __VA_ARGS__)

static const Distribution *operand(const Inference *inference, int position) {
    return &inference->distributions[op_operand(inference->op, position)->id];
}

static const char *splits_string(Context *context, SplitList splits) {
    Text text = {.context = context};
    for (int position = 0; position < splits.count; position++)
        text_format(&text, "%s%s=%s", position ? ", " : "", splits.items[position].name,
                    dim_string(context, splits.items[position].extent));
    if (splits.count > 0 && splits.items[0].start->count > 0)
        text_format(&text, " from unit %s", dim_string(context, splits.items[0].start));
    return text_string(&text);
}

static const char *axis_string(Context *context, int axis) {
    return axis == MAX_RANK ? "the contraction" : context_format(context, "axis %d", axis);
}

const Split *find_mesh(const SplitList *meshes, bool is_of_threads, bool is_innermost) {
    const Split *found = NULL;
    for (int position = 0; meshes && position < meshes->count; position++)
        if (meshes->items[position].is_of_threads == is_of_threads && (!found || is_innermost))
            found = &meshes->items[position];
    return found;
}

const Dim *mesh_threads(Context *context, const SplitList *meshes) {
    const Split *mesh = find_mesh(meshes, true, false);
    return mesh ? dim_add(context, mesh->start, mesh->extent) : dim_constant(context, 0);
}

int warps_for_threads(int64_t threads) {
    return 1 << (MINIMUM(MAXIMUM(ceiling_log2(MINIMUM(threads, INT32_MAX)), LANE_BITS),
                         MAX_THREAD_BITS) -
                 LANE_BITS);
}

bool has_threads_outside_blocks(const SplitList *splits) {
    for (int position = 1; position < splits->count; position++)
        for (int outer = 0; outer < position; outer++)
            if (splits->items[outer].axis == splits->items[position].axis &&
                splits->items[outer].is_of_threads && !splits->items[position].is_of_threads)
                return true;
    return false;
}

/* ---- Agreement ---- */

static bool lies_outside(Context *context, const Split *outer, const Split *inner) {
    return dim_exact_quotient(context, outer->stride,
                              dim_multiply(context, inner->stride, inner->extent)) != NULL;
}

/* Each unit must have one part, so the mesh axes must number the units independently. */
static void check_independent(const Inference *inference, const SplitList *splits) {
    Context *context = inference->context;
    for (int second = 1; second < splits->count; second++) {
        for (Split *a = splits->items, *b = a + second; a < b; a++) {
            if (a->is_of_threads != b->is_of_threads ||
                (dim_compare(a->start, b->start) == 0 &&
                 (lies_outside(context, a, b) || lies_outside(context, b, a))))
                continue;
            REFUSE(inference,
                   "conflicting placements: %s splits %s and %s splits %s, but they number the "
                   "same %s; reshard one operand to match the other",
                   splits_string(context, (SplitList){a, 1, 1}), axis_string(context, a->axis),
                   splits_string(context, (SplitList){b, 1, 1}), axis_string(context, b->axis),
                   a->is_of_threads ? "threads" : "blocks");
        }
    }
}

/* The scopes of the operand that says more about where the result is. */
static const SplitList *narrower_meshes(const Distribution *left, const Distribution *right) {
    if (!left->meshes || !right->meshes)
        return left->meshes ? left->meshes : right->meshes;
    int lead = left->splits.count - right->splits.count;
    return (lead ? lead > 0 : left->meshes->count >= right->meshes->count) ? left->meshes
                                                                           : right->meshes;
}

static Distribution merge(const Inference *inference, Distribution left, Distribution right) {
    Context *context = inference->context;
    Distribution merged = {left.is_placed || right.is_placed, MAXIMUM(left.storage, right.storage),
                           .partial = left.partial ? left.partial : right.partial,
                           .meshes = narrower_meshes(&left, &right),
                           .is_on_one_block = left.is_on_one_block || right.is_on_one_block};
    for (int axis = 0; left.splits.count + right.splits.count > 0 && axis <= MAX_RANK; axis++) {
        SplitList first = splits_on(context, &left.splits, axis, true);
        SplitList second = splits_on(context, &right.splits, axis, true);
        for (int position = 0; position < MINIMUM(first.count, second.count); position++)
            if (!splits_share_mesh_axis(&first.items[position], &second.items[position]))
                REFUSE(inference,
                       "conflicting placements: %s is split over (%s) in one value and over (%s) "
                       "in the other; reshard one to match",
                       axis_string(context, axis), splits_string(context, first),
                       splits_string(context, second));
        SplitList longer = first.count >= second.count ? first : second;
        for (int position = 0; position < longer.count; position++)
            LIST_APPEND(context, &merged.splits, longer.items[position]);
    }
    check_independent(inference, &merged.splits);
    return merged;
}

static Distribution merge_operands(const Inference *inference, int count) {
    Distribution merged = {0};
    for (int position = 0; position < count; position++)
        merged = merge(inference, merged, *operand(inference, position));
    return merged;
}

/* Moves the splits of the axes from `first` to before `end` by `shift`. */
static Distribution shifted(Context *context, Distribution distribution, int first, int end,
                            int shift) {
    SplitList *splits = &distribution.splits;
    splits->items = context_copy(context, splits->items, splits->count, sizeof(Split));
    splits->capacity = splits->count;
    for (Split *split = splits->items; split < splits->items + splits->count; split++)
        split->axis += split->axis >= first && split->axis < end ? shift : 0;
    return distribution;
}

static Distribution without_splits_on(Context *context, Distribution distribution, int axis) {
    SplitList all = distribution.splits;
    distribution.splits = (SplitList){0};
    for (int position = 0; position < all.count; position++)
        if (all.items[position].axis != axis)
            LIST_APPEND(context, &distribution.splits, all.items[position]);
    return distribution;
}

static void require_unsplit(const Inference *inference, const Distribution *distribution, int axis,
                            const char *action) {
    SplitList splits = splits_on(inference->context, &distribution->splits, axis, true);
    if (splits.count > 0)
        REFUSE(inference,
               "axis %d is split over (%s), so no unit can %s along it; reshard the value first, "
               "with None for that axis",
               axis, splits_string(inference->context, splits), action);
}

/* ---- Partial values ---- */

static bool is_linear_in(const Inference *inference, int position) {
    const Op *op = inference->op;
    switch (op->code) {
    case OP_ADD:
    case OP_SUB:
    case OP_NEG:
    case OP_CONCAT: return true;
    case OP_MUL:
    case OP_FMA:
    case OP_MMA: return position == 2 || !operand(inference, 1 - position)->partial;
    case OP_DIV:
    case OP_TAKE: return position == 0;
    case OP_SELECT: return position > 0;
    case OP_CAST:
        return dtype_is(op_result(op)->type->dtype,
                        dtype_is(op_operand(op, 0)->type->dtype, KIND_INTEGER) ? KIND_NUMBER
                                                                               : KIND_ANY_FLOAT);
    case OP_REDUCE:
    case OP_SCAN: return combine_opcode(op) == OP_ADD;
    case OP_IF: return false;
    default: return op_has(op, TRAIT_VIEW) || op_has(op, TRAIT_CONTROL | TRAIT_EXIT);
    }
}

static void check_partials(const Inference *inference) {
    const Op *op = inference->op;
    for (int position = 0; position < op->operands.count; position++) {
        const Op *product = operand(inference, position)->partial;
        if (!product || is_linear_in(inference, position))
            continue;
        bool is_kept = op_has(op, TRAIT_WHOLE);
        REFUSE(inference,
               "this value is partial: each unit has only its own terms of the matmul on line %d, "
               "whose contraction is split, %s%s%s; complete the sum with tw.reshard first",
               product->location ? product->location->line : 0,
               is_kept ? "so it cannot be stored" : "and '",
               is_kept ? "" : opcode_info(op->code)->name, is_kept ? "" : "' is not linear in it");
    }
}

/* ---- Ops ---- */

static Distribution through_reshard(const Inference *inference) {
    const Attributes *attributes = &inference->op->attributes;
    Distribution placed = {attributes->storage != STORAGE_GLOBAL || attributes->splits,
                           .storage = attributes->storage};
    for (int position = 0; attributes->splits && position < attributes->splits->count; position++)
        if (!dim_equals_integer(attributes->splits->items[position].extent, 1))
            LIST_APPEND(inference->context, &placed.splits, attributes->splits->items[position]);
    check_independent(inference, &placed.splits);
    const Split *blocks = find_mesh(attributes->meshes, false, true);
    placed.meshes = placed.is_placed ? attributes->meshes : NULL;
    placed.is_on_one_block = placed.is_placed && blocks && dim_equals_integer(blocks->extent, 1);
    return placed;
}

static const Dim *count_before(Function *function, const Type *type, int axis) {
    const Dim *count = dim_constant(function->context, 1);
    for (int earlier = 0; earlier < axis; earlier++)
        count = dim_multiply(function->context, count, type_dim(function, type, earlier));
    return count;
}

/* A split cuts the row-major order after so many pieces. It goes to the axis that cuts it there. */
static Distribution through_reshape(const Inference *inference) {
    Context *context = inference->context;
    Function *function = inference->function;
    const Type *from = op_operand(inference->op, 0)->type, *to = op_result(inference->op)->type;
    Distribution placed = *operand(inference, 0);
    SplitList given = placed.splits, seen = {0};
    placed.splits = (SplitList){0};
    for (int position = 0; position < given.count; position++) {
        Split split = given.items[position];
        const Dim *pieces = dim_multiply(context, count_before(function, from, split.axis),
                                         splits_count_units(context, &seen, split.axis, true));
        LIST_APPEND(context, &seen, split);
        for (split.axis = 0; split.axis < to->rank; split.axis++) {
            const Dim *units = splits_count_units(context, &placed.splits, split.axis, true);
            const Dim *before =
                dim_multiply(context, count_before(function, to, split.axis), units);
            if (dim_compare(before, pieces) == 0 &&
                dim_exact_quotient(context, type_dim(function, to, split.axis),
                                   dim_multiply(context, units, split.extent)))
                break;
        }
        if (split.axis == to->rank)
            REFUSE(inference,
                   "axis %d of %s is split over (%s), which is no split of any axis of %s; reshard "
                   "the value before reshaping it",
                   given.items[position].axis, type_string(context, from),
                   splits_string(context, (SplitList){&split, 1, 1}), type_string(context, to));
        LIST_APPEND(context, &placed.splits, split);
    }
    return placed;
}

static Distribution through_permute(const Inference *inference) {
    Distribution placed = shifted(inference->context, *operand(inference, 0), 0, 0, 0);
    for (int position = 0; position < placed.splits.count; position++) {
        Split *split = &placed.splits.items[position];
        int axis = 0;
        while (inference->op->attributes.axes[axis] != split->axis)
            axis++;
        split->axis = axis;
    }
    return placed;
}

static Distribution through_extract(const Inference *inference) {
    const Op *op = inference->op;
    const Type *from = op_operand(op, 0)->type;
    for (int axis = 0; axis < from->rank; axis++)
        if (!type_same_extent(from, axis, op_result(op)->type, axis) ||
            op->attributes.steps[axis] != 1)
            require_unsplit(inference, operand(inference, 0), axis, "slice");
    return *operand(inference, 0);
}

int axis_picked_along(const Op *take) {
    const Type *source = op_operand(take, 0)->type;
    int picked = NO_AXIS;
    if (take->operands.count != 1 + source->rank || op_result(take)->type->rank != source->rank)
        return NO_AXIS;
    for (int axis = 0; axis < source->rank; axis++) {
        const Value *positions = op_operand(take, 1 + axis);
        if (type_same_extent(positions->type, axis, source, axis) &&
            (source->extents[axis] == 1 ? value_is_zero(positions) : counts_along(positions, axis)))
            continue;
        if (picked != NO_AXIS)
            return NO_AXIS;
        picked = axis;
    }
    return picked;
}

static Distribution through_take(const Inference *inference) {
    Context *context = inference->context;
    int picked = axis_picked_along(inference->op);
    if (picked != NO_AXIS) {
        require_unsplit(inference, operand(inference, 0), picked, "gather");
        return merge(inference, *operand(inference, 0), *operand(inference, 1 + picked));
    }
    int axis = inference->op->attributes.axis, added = op_operand(inference->op, 1)->type->rank;
    int count = inference->op->operands.count - 1;
    Distribution placed = shifted(context, *operand(inference, 0), axis, MAX_RANK, added - count);
    for (int position = 0; position < count; position++) {
        require_unsplit(inference, operand(inference, 0), axis + position, "gather");
        placed = merge(inference, placed,
                       shifted(context, *operand(inference, 1 + position), 0, MAX_RANK, axis));
    }
    return placed;
}

/* The contraction counts as the axis after the last there could be. */
static Distribution through_product(const Inference *inference) {
    Context *context = inference->context;
    int rank = op_result(inference->op)->type->rank;
    Distribution left =
        shifted(context, *operand(inference, 0), rank - 1, rank, MAX_RANK - rank + 1);
    Distribution right =
        shifted(context, *operand(inference, 1), rank - 2, rank - 1, MAX_RANK - rank + 2);
    Distribution all = merge(inference, merge(inference, left, right), *operand(inference, 2));
    Distribution placed = without_splits_on(context, all, MAX_RANK);
    if (placed.splits.count < all.splits.count)
        placed.partial = inference->op;
    return placed;
}

static Distribution through_op(const Inference *inference) {
    const Op *op = inference->op;
    int axis = op->attributes.axis;
    switch (op->code) {
    case OP_RESHARD: return through_reshard(inference);
    case OP_RESHAPE: return through_reshape(inference);
    case OP_PERMUTE: return through_permute(inference);
    case OP_EXTRACT: return through_extract(inference);
    case OP_TAKE: return through_take(inference);
    case OP_MMA: return through_product(inference);
    case OP_EMPTY:
    case OP_VARIABLE: return (Distribution){0};
    default: break;
    }
    Distribution merged = merge_operands(inference, op->operands.count);
    if (op->code == OP_SCAN || op->code == OP_CONCAT)
        require_unsplit(inference, &merged, axis, op->code == OP_SCAN ? "scan" : "concatenate");
    if (op->code == OP_SORT)
        require_unsplit(inference, &merged, op_result(op)->type->rank - 1, "sort");
    for (int each = 0; op->code == OP_WINDOW && each < op_operand(op, 0)->type->rank; each++)
        require_unsplit(inference, &merged, each, "take windows");
    return op->code == OP_REDUCE ? without_splits_on(inference->context, merged, axis) : merged;
}

/* ---- The function ---- */

static void flow_into(Inference *inference, const Value *join, const Value *source) {
    Distribution *known = &inference->distributions[join->id];
    Distribution merged = merge(inference, *known, inference->distributions[source->id]);
    inference->has_changed |=
        merged.is_placed != known->is_placed || merged.splits.count != known->splits.count ||
        merged.partial != known->partial || merged.is_on_one_block != known->is_on_one_block;
    *known = merged;
}

static void infer_op(Inference *inference, const Op *op) {
    check_partials(inference);
    if (op_has(op, TRAIT_EXIT)) {
        for (int position = 0; position < op->operands.count; position++)
            flow_into(inference, exit_destination(op, position), op_operand(op, position));
    } else if (op_is_loop(op)) {
        Value **carried = op->regions[0]->arguments.items + loop_first_carried(op);
        for (int position = 0; position < op->operands.count - loop_first_initial(op); position++) {
            flow_into(inference, carried[position],
                      op_operand(op, loop_first_initial(op) + position));
            if (op->code == OP_FOR)
                flow_into(inference, op->results.items[position], carried[position]);
        }
    } else if (!op_has(op, TRAIT_CONTROL)) {
        for (int position = 0; position < op->results.count; position++)
            inference->distributions[op->results.items[position]->id] = through_op(inference);
    }
}

Distribution *infer_distributions(Function *function) {
    Context *context = function->context;
    Inference inference = {context, function,
                           .distributions =
                               NEW_ARRAY(context, Distribution, function->value_count)};
    FOR_EACH_NESTED_OP (op, function->body)
        inference.has_changed |= op->code == OP_RESHARD;
    while (inference.has_changed) {
        inference.has_changed = false;
        FOR_EACH_NESTED_OP (op, function->body)
            if (!op->block->owner || !op_has(op->block->owner, TRAIT_COMBINES))
                infer_op(&inference, inference.op = op);
    }
    return inference.distributions;
}
