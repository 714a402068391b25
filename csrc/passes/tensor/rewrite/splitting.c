/* Sums that several blocks share: a contraction that the author split, and a long reduction with
 * too few results to keep a machine busy. Each gets a new axis with one position for each part,
 * and then a second reduction along that axis. */
#include "passes/tensor/rewrite/rewrites.h"

enum {
    LEAST_PARTS = 16,
    LONGEST_FUSED_ROW = 1 << 22,
};

typedef struct {
    const Distribution *distributions;
    CostModel model;
    bool *is_spread; /* by value id: it is broadcast later, as a row's total is over the row */
} Splitting;

/* ---- Contractions ---- */

static const Dim *count_contracting_blocks(Context *context, const Splitting *splitting,
                                           const Op *product) {
    int rank = op_result(product)->type->rank;
    const SplitList *left = &splitting->distributions[op_operand(product, 0)->id].splits;
    const SplitList *right = &splitting->distributions[op_operand(product, 1)->id].splits;
    const Dim *first = splits_count_units(context, left, rank - 1, false);
    const Dim *second = splits_count_units(context, right, rank - 2, false);
    return dim_exact_quotient(context, first, second) ? first : second;
}

static bool split_contraction(Rewriter *rewriter, const Op *op) {
    Builder *builder = rewriter->builder;
    const Dim *parts = count_contracting_blocks(builder->context, rewriter->data, op);
    if (dim_equals_integer(parts, 1))
        return false;
    Value **operands = rewrite_operands(rewriter, op);
    const Type *type = op_result(op)->type;
    int row = type->rank - 2;
    Value *left = move_axis(builder, cut_axis(builder, operands[0], row + 1, parts), row + 1, row);
    Value *right = cut_axis(builder, operands[1], row, parts);
    const Type *stacked = replace_axes(builder, type, row, 0, 1, &parts);
    Value *products = build_op(builder, OP_MMA, stacked, op->attributes,
                               VALUES(left, right, build_integer(builder, stacked, 0)));
    Value *sum = reshape_array(builder, sum_along(builder, products, row), type);
    uint64_t bits;
    if (!value_is_constant(operands[2], &bits) || bits != 0)
        sum = build_binary(builder, OP_ADD, sum, operands[2]);
    rewrite_replace(rewriter, op_result(op), sum);
    return true;
}

/* ---- Long reductions ---- */

/* Reduces `parts` runs of `length` elements each, from `start` on, to one element each. */
static Value **reduce_runs(Rewriter *rewriter, const Op *op, int64_t start, int64_t parts,
                           int64_t length) {
    Builder *builder = rewriter->builder;
    Attributes attributes = op->attributes;
    int axis = attributes.axis++;
    Value **values = rewrite_operands(rewriter, op);
    for (int position = 0; position < op->results.count; position++)
        values[position] =
            cut_axis(builder, slice_array(builder, values[position], axis, start, parts * length),
                     axis, dim_constant(builder->context, parts));
    const Op *reduce = build_combine_like(builder, op, attributes, values);
    for (int position = 0; position < op->results.count; position++)
        values[position] = reshape_array(
            builder, reduce->results.items[position],
            type_with_extent(builder->function, op_operand(op, position)->type, axis, parts));
    return values;
}

static bool split_reduction(Rewriter *rewriter, const Op *op) {
    const Splitting *splitting = rewriter->data;
    Builder *builder = rewriter->builder;
    const Type *type = op_operand(op, 0)->type;
    int axis = op->attributes.axis;
    int64_t length = splitting->model.whole, extent = type->extents[axis];
    int64_t results = op_result(op)->type->size, parts = extent / length;
    if (splitting->is_spread[op_result(op)->id] && extent <= LONGEST_FUSED_ROW)
        return false;
    if (parts < LEAST_PARTS || results == SYMBOLIC || results >= splitting->model.blocks / 4 ||
        type->rank == MAX_RANK || splitting->distributions[op_result(op)->id].is_placed)
        return false;
    Value **values = reduce_runs(rewriter, op, 0, parts, length);
    Value **rest =
        extent % length ? reduce_runs(rewriter, op, parts * length, 1, extent % length) : NULL;
    for (int position = 0; rest && position < op->results.count; position++)
        values[position] =
            build_op(builder, OP_CONCAT,
                     type_with_extent(builder->function, values[position]->type, axis, parts + 1),
                     (Attributes){.axis = axis}, VALUES(values[position], rest[position]));
    const Op *reduce = build_combine_like(builder, op, op->attributes, values);
    for (int position = 0; position < op->results.count; position++)
        rewrite_replace(rewriter, op->results.items[position], reduce->results.items[position]);
    return true;
}

static bool split_sum(Rewriter *rewriter, const Op *op) {
    return (op->code == OP_MMA && split_contraction(rewriter, op)) ||
           (op->code == OP_REDUCE && split_reduction(rewriter, op));
}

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

Function *split_sums(Function *function, const Distribution *distributions, TensorTarget target) {
    Splitting splitting = {distributions, cost_model(target), find_spread_values(function)};
    return rewrite_run(rewrite_begin(function, split_sum, &splitting));
}
