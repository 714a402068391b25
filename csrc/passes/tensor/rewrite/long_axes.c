/* A long reduction or scan with few rows would leave most of a machine idle. Its axis is cut into
 * parts, which blocks share:
 *
 *     %s = reduce %x : [1]     =>   %s = reduce (reduce %parts)          %parts : [64, 16384]
 *
 *     %c = scan %x             =>   %before = exclusive scan (reduce %parts)
 *                                   %c = combine(%before, scan %parts)
 *
 * The parts keep their order, so the combine function need not commute. */
#include "passes/tensor/rewrite/rewrites.h"

enum { LEAST_TILES = 16, LONGEST_FUSED_ROW = 1 << 22, LONGEST_CHAIN = 64 };

typedef struct {
    CostModel model;
    const Distribution *distributions;
    const bool *is_spread; /* by value id: it is broadcast later, as a row's total is */
} AxisSplitter;

static bool *find_spread_values(const Function *function) {
    bool *is_spread = NEW_ARRAY(function->context, bool, function->value_count);
    OpList ops = {0};
    FOR_EACH_NESTED_OP (op, function->body)
        if (op_has(op, TRAIT_ELEMENTWISE) || op_has(op, TRAIT_VIEW))
            LIST_APPEND(function->context, &ops, op);
    while (ops.count > 0) {
        const Op *op = ops.items[--ops.count];
        for (int position = 0; position < op->operands.count; position++)
            is_spread[op_operand(op, position)->id] |=
                op->code == OP_BROADCAST || is_spread[op_result(op)->id];
    }
    return is_spread;
}

/* ---- The length of a part, or 0 if the axis is best left whole ---- */

/* The elements after `axis`, in the order that they had before any transposition. */
static int64_t count_columns(const Value *value, int axis) {
    for (int step = 0; step < LONGEST_CHAIN && value->op; step++) {
        const Op *op = value->op;
        if (op->code != OP_PERMUTE && !op_has(op, TRAIT_ELEMENTWISE))
            break;
        axis = op->code == OP_PERMUTE ? (int)op->attributes.axes[axis] : axis;
        value = op_operand(op, 0);
    }
    int64_t columns = 1;
    while (++axis < value->type->rank)
        columns *= value->type->extents[axis];
    return columns;
}

/* The shortest axis that is worth splitting, in tiles. Rows that are normalised, as in a softmax,
 * would take several more launches. A CPU has fewer units to fill. */
static int64_t least_tiles(const AxisSplitter *splitter, const Op *op, int64_t width) {
    if (op->code == OP_SCAN || width > 1 || !splitter->is_spread[op_result(op)->id])
        return splitter->model.gpu ? LEAST_TILES / 4 : LEAST_TILES;
    return op_result(op)->type->size > 1 ? LONGEST_FUSED_ROW / splitter->model.whole + 1
                                         : LEAST_TILES;
}

/* Parts that divide the axis need no padding. */
static int64_t dividing_length(int64_t extent, int64_t longest) {
    for (int64_t length = longest; 4 * length > 3 * longest; length--)
        if (extent % length == 0)
            return length;
    return longest;
}

/* A block takes a run of the columns. A part of a scan fits one tile, so that what came before it
 * is added as it is stored. */
static int64_t length_of_parts(const AxisSplitter *splitter, const Op *op) {
    const CostModel *model = &splitter->model;
    const Type *type = op_operand(op, 0)->type;
    if (type->size == SYMBOLIC || type->size == 0 || type->rank == MAX_RANK ||
        splitter->distributions[op_result(op)->id].is_placed ||
        follows_online_softmax(op_operand(op, 0)))
        return 0;
    int64_t extent = type->extents[op->attributes.axis];
    int64_t width = MINIMUM(count_columns(op_operand(op, 0), op->attributes.axis), model->run);
    int64_t blocks = type->size / extent / width, length = model->whole / width;
    if (extent < least_tiles(splitter, op, width) * length || blocks >= model->blocks / 4)
        return 0;
    if (op->code == OP_SCAN)
        return dividing_length(extent, length / 4);
    if (width == 1)
        return extent < LEAST_TILES * length ? length / 4 : length;
    return dividing_length(extent, MAXIMUM(4 * length / 3, extent * blocks / (4 * model->blocks)));
}

/* ---- Splitting ---- */

static Value *concatenate(Builder *builder, int axis, Value *first, Value *second) {
    int64_t extent = first->type->extents[axis] + second->type->extents[axis];
    return build_op(builder, OP_CONCAT,
                    type_with_extent(builder->function, first->type, axis, extent),
                    (Attributes){.axis = axis}, VALUES(first, second));
}

static Value *filled_like(Builder *builder, Value *filler, const Value *model, int axis,
                          int64_t extent) {
    return build_broadcast(builder, filler,
                           type_with_extent(builder->function, model->type, axis, extent));
}

/* The op's operands, with its axis moved to `axis` and cut. The identity fills up the last part. */
static Value **cut_operands(Rewriter *rewriter, const Op *op, int axis, int64_t length) {
    Builder *builder = rewriter->builder;
    Value **values = rewrite_operands(rewriter, op), **identities = values + op->results.count;
    int64_t extent = values[0]->type->extents[op->attributes.axis];
    int64_t parts = (extent - 1) / length + 1, padding = parts * length - extent;
    for (int position = 0; position < op->results.count; position++) {
        Value *value = move_axis(builder, values[position], op->attributes.axis, axis);
        if (padding)
            value = concatenate(builder, axis, value,
                                filled_like(builder, identities[position], value, axis, padding));
        values[position] = cut_axis(builder, value, axis, dim_constant(builder->context, parts));
    }
    return values;
}

/* An exclusive scan, from an inclusive one. */
static Value *to_exclusive(Builder *builder, Value *totals, int axis, bool is_reversed,
                           Value *identity) {
    Value *first = filled_like(builder, identity, totals, axis, 1);
    Value *rest = slice_array(builder, totals, axis, is_reversed, totals->type->extents[axis] - 1);
    return is_reversed ? concatenate(builder, axis, rest, first)
                       : concatenate(builder, axis, first, rest);
}

static Value *join_parts(Builder *builder, Value *parts, int axis, int64_t extent) {
    const int64_t *extents = parts->type->extents;
    const Dim *all = dim_constant(builder->context, extents[axis] * extents[axis + 1]);
    parts = reshape_array(builder, parts, replace_axes(builder, parts->type, axis, 2, 1, &all));
    return slice_array(builder, parts, axis, 0, extent);
}

static void scan_in_two_steps(Rewriter *rewriter, const Op *op, Value **parts, int axis) {
    Builder *builder = rewriter->builder;
    int count = op->results.count, original = op->attributes.axis;
    Value **totals = combine_like_along(builder, OP_REDUCE, op, axis + 1, parts);
    Value **pairs = combine_like_along(builder, OP_SCAN, op, axis, totals);
    Value **own = combine_like_along(builder, OP_SCAN, op, axis + 1, parts);
    for (int position = 0; position < count; position++) {
        Value *before = to_exclusive(builder, pairs[position], axis, op->attributes.reverse,
                                     parts[count + position]);
        pairs[position] = build_broadcast(builder, before, own[position]->type);
        pairs[count + position] = own[position];
    }
    Value **results = build_combine_body(builder, op, pairs);
    for (int position = 0; position < count; position++) {
        Value *whole =
            join_parts(builder, results[position], axis, op_result(op)->type->extents[original]);
        rewrite_replace(rewriter, op->results.items[position],
                        move_axis(builder, whole, axis, original));
    }
}

/* A reduction has no reverse, so a reverse scan's function must commute to total a part. */
static bool can_split(const Op *op) {
    return op_has(op, TRAIT_COMBINES) && (!op->attributes.reverse || op->attributes.commutative);
}

/* Rows that are a transpose's columns are turned back, as tiles are planned by the last axis. */
static bool split_axis(Rewriter *rewriter, const Op *op) {
    int64_t length = can_split(op) ? length_of_parts(rewriter->data, op) : 0;
    if (length == 0)
        return false;
    const Value *first = op_operand(op, 0);
    int axis = op->attributes.axis;
    if (axis == first->type->rank - 1 && count_columns(first, axis) > 1)
        axis = 0;
    (op->code == OP_SCAN ? scan_in_two_steps : reduce_in_two_steps)(
        rewriter, op, cut_operands(rewriter, op, axis, length), axis);
    return true;
}

Function *split_long_axes(Function *function, TensorTarget target) {
    AxisSplitter splitter = {cost_model(target), infer_distributions(function),
                             find_spread_values(function)};
    FOR_EACH_NESTED_OP (op, function->body)
        if (can_split(op) && length_of_parts(&splitter, op))
            return rewrite_run(rewrite_begin(function, split_axis, &splitter));
    return function;
}
