/* Puts a maximum, the exponentials below it and their sums in the form that one loop can compute,
 * with a running maximum and a correction (the online softmax).
 *
 *     %top = max %x                         %top = max %x
 *     %e = exp (%x - %top)                  %e = exp (%x - max(%top, lowest)) {streamed}
 *     %total = sum %e                 =>    %total = sum %e
 *     %out = mma (%e / %total), %v          %out = (mma %e, %v) / %total
 *
 * Every use of the exponential must be linear in it, and end in a sum or a product along the
 * maximum's axis. These are the members of its family. A factor that waits for the maximum moves
 * past its member. The result is right in any order; grouping then gives the family one loop.
 *
 * If there are too few rows to keep a machine busy, the axis is cut into parts (split-K). Each
 * part has its own maximum and sums, which are stored, and then rescaled and added. */
#include "passes/tensor/rewrite/softmax_families.h"

#include <math.h>

static const char SPLIT_ROWS[] =
    "it holds a result for each part of a long row, which blocks share";

/* With the parts as a new first axis, if there are any. */
static Value *in_parts(Builder *builder, const SoftmaxFamily *family, Value *value, int axis,
                       double filler) {
    if (family->parts == 1)
        return value;
    Context *context = builder->context;
    const Dim *multiple = dim_constant(context, (int64_t)family->parts * PART_MULTIPLE);
    const Dim *count =
        dim_ceiling_divide(context, type_dim(builder->function, value->type, axis), multiple);
    value = pad_axis(builder, value, axis, dim_multiply(context, count, multiple), filler);
    return move_axis(builder, cut_axis(builder, value, axis, dim_constant(context, family->parts)),
                     axis, 0);
}

static Value *guarded(Builder *builder, Value *maximum) {
    return build_binary(builder, OP_MAX, maximum,
                        build_real(builder, maximum->type, lowest_finite(maximum->type->dtype)));
}

static Value *exponential_of(Builder *builder, const SoftmaxFamily *family, Value *x, Value *offset,
                             bool is_running) {
    Value *exponent = build_binary(builder, OP_SUB, x, build_broadcast(builder, offset, x->type));
    if (family->scale != 1)
        exponent =
            build_binary(builder, OP_MUL, exponent, build_real(builder, x->type, family->scale));
    Attributes attributes = family->exponential->attributes;
    attributes.streamed = attributes.below_maximum = is_running;
    attributes.flush = is_running && x->type->dtype == DTYPE_FLOAT32;
    return build_op(builder, family->exponential->code, NULL, attributes, VALUES(exponent));
}

static Value *reduce_like(Rewriter *rewriter, const Op *model, Value *value, int axis) {
    Attributes attributes = model->attributes;
    attributes.axis = axis;
    Value *operands[] = {value, rewrite_value(rewriter, op_operand(model, 1))};
    return op_result(build_combine_like(rewriter->builder, model, attributes, operands));
}

static Value *rewrite_maximum(Rewriter *rewriter, SoftmaxFamily *family) {
    Builder *builder = rewriter->builder;
    const Op *op = family->maximum;
    Value *x = in_parts(builder, family, rewrite_value(rewriter, op_operand(op, 0)), family->axis,
                        -INFINITY);
    Value *maximum = reduce_like(rewriter, op, x, family->axis + (family->parts > 1));
    builder_derive_from(builder, family->exponential);
    family->weights = exponential_of(builder, family, x, guarded(builder, maximum), true);
    builder_derive_from(builder, op);
    if (family->parts == 1)
        return maximum;
    family->part_maxima = through_memory(builder, maximum, SPLIT_ROWS);
    return reshape_array(builder, reduce_like(rewriter, op, family->part_maxima, 0),
                         op_result(op)->type);
}

/* Rebuilds the ops from the exponential to `value`, without the deferred ones. Those are appended
 * to `later`, to be applied after the member. A select is both rebuilt and appended. */
static Value *rewrite_chain(Rewriter *rewriter, const SoftmaxFamily *family, const Value *value,
                            OpList *later) {
    Builder *builder = rewriter->builder;
    Op *op = value->op;
    if (is_exponential(op))
        return family->weights;
    int side = linear_side(family, op);
    Value *operands[3], *linear = rewrite_chain(rewriter, family, op_operand(op, side), later);
    if (is_deferred(family, op) || op->code == OP_SELECT)
        LIST_APPEND(builder->context, later, op);
    if (is_deferred(family, op) || op->code == OP_CAST)
        return linear;
    for (int position = 0; position < op->operands.count; position++) {
        Value *other = rewrite_value(rewriter, op_operand(op, position));
        if (other->type->dtype != DTYPE_BOOL)
            other = build_cast(builder, other, linear->type->dtype);
        operands[position] =
            position == side ? linear : in_parts(builder, family, other, family->axis, 1);
    }
    return build_op(builder, op->code, NULL, NO_ATTRIBUTES, op->operands.count, operands);
}

static Value *scaled(Builder *builder, Opcode code, Value *value, Value *factor) {
    factor = build_cast(builder, factor, value->type->dtype);
    return build_binary(builder, code, value, build_broadcast(builder, factor, value->type));
}

static Value *accumulate(Rewriter *rewriter, const SoftmaxFamily *family, const Op *op,
                         Value *weights) {
    Builder *builder = rewriter->builder;
    int side = linear_side(family, op), rank = op_result(op)->type->rank;
    weights = build_cast(builder, weights, op_operand(op, side)->type->dtype);
    if (op->code == OP_REDUCE)
        return reduce_like(rewriter, op, weights, family->axis + (family->parts > 1));
    const Dim *parts = dim_constant(builder->context, family->parts);
    const Type *type = replace_axes(builder, op_result(op)->type, 0, 0, family->parts > 1, &parts);
    Value *operands[] = {weights, weights, build_integer(builder, type, 0)};
    operands[!side] = in_parts(builder, family, rewrite_value(rewriter, op_operand(op, !side)),
                               rank - 2 + side, 0);
    return build_op(builder, OP_MMA, type, op->attributes, 3, operands);
}

/* From a sum of the weights below `top` to one of the member's own exponential. In a plain softmax
 * that is 1, or makes the NaN of a row that is wholly masked. */
static Value *offset_factor(Rewriter *rewriter, const SoftmaxFamily *family, const Op *op,
                            Value *top) {
    Builder *builder = rewriter->builder;
    while (!is_exponential(op))
        op = op_operand(op, linear_side(family, op))->op;
    Exponent exponent;
    match_exponent(op, &exponent);
    Value *offset = build_cast(builder, rewrite_value(rewriter, exponent.offset), top->type->dtype);
    if (!exponent.extra)
        return exponential_of(builder, family, top, offset, false);
    Value *extra = build_cast(builder, rewrite_value(rewriter, exponent.extra), top->type->dtype);
    return exponential_of(builder, family, build_binary(builder, OP_SUB, top, offset), extra,
                          false);
}

/* A select that left nothing of a row also removed any NaN in the factors before it. `bare` is the
 * member without any of them. */
static Value *apply_deferred(Rewriter *rewriter, const SoftmaxFamily *family, const Op *step,
                             Value *sum, Value *bare) {
    Builder *builder = rewriter->builder;
    if (step->code == OP_SELECT)
        return build_select(
            builder, build_binary(builder, OP_EQ, bare, build_integer(builder, bare->type, 0)),
            bare, sum);
    const Value *factor = op_operand(step, !linear_side(family, step));
    uint64_t bits;
    return scaled(
        builder, step->code, sum,
        value_is_constant(factor, &bits)
            ? build_constant(builder, type_scalar(builder->function, factor->type->dtype), bits)
            : rewrite_value(rewriter, op_operand(factor->op, 0)));
}

static Value *rewrite_member(Rewriter *rewriter, const SoftmaxFamily *family, const Op *op) {
    Builder *builder = rewriter->builder;
    OpList later = {0};
    Value *weights =
        rewrite_chain(rewriter, family, op_operand(op, linear_side(family, op)), &later);
    Value *sum = accumulate(rewriter, family, op, weights);
    Value *top = guarded(builder, rewrite_value(rewriter, op_result(family->maximum)));
    if (family->parts > 1) {
        Value *shares = exponential_of(builder, family, family->part_maxima, top, false);
        sum = sum_along(
            builder, scaled(builder, OP_MUL, through_memory(builder, sum, SPLIT_ROWS), shares), 0);
        sum = reshape_array(builder, sum, op_result(op)->type);
    }
    Value *bare = sum;
    sum = scaled(builder, OP_MUL, sum, offset_factor(rewriter, family, op, top));
    for (int position = 0; position < later.count; position++)
        sum = apply_deferred(rewriter, family, later.items[position], sum, bare);
    return sum;
}

/* A gradient needs the product in several places. Were it stored before its division, its total
 * would be found in another loop. */
static Value *keep_for_backward(Builder *builder, const OnlineRewriter *online, const Op *member,
                                Value *sum) {
    if (member->code != OP_MMA || !online->is_used_backward[op_result(member)->id])
        return sum;
    return through_memory(builder, sum, "a gradient needs it");
}

static bool rewrite_family(Rewriter *rewriter, const Op *op) {
    const OnlineRewriter *online = rewriter->data;
    SoftmaxFamily *family = online->families[op->id];
    if (online->is_unrounded[op->id])
        rewrite_replace(rewriter, op_result(op),
                        rewrite_value(rewriter, op_operand(op_operand(op, 0)->op, 0)));
    else if (family)
        rewrite_replace(rewriter, op_result(op),
                        op == family->maximum
                            ? rewrite_maximum(rewriter, family)
                            : keep_for_backward(rewriter->builder, online, op,
                                                rewrite_member(rewriter, family, op)));
    return family || online->is_unrounded[op->id];
}

/* The backward sweep keeps the exponentials as they were written, and so does not count. */
static OpList *find_forward_users(const Function *function, bool *is_used_backward) {
    OpList *users = find_users(function);
    FOR_EACH_NESTED_OP (op, function->body) {
        if (op->is_backward || op->results.count != 1)
            continue;
        OpList *list = &users[op_result(op)->id];
        int kept = 0;
        for (int position = 0; position < list->count; position++)
            if (!list->items[position]->is_backward)
                list->items[kept++] = list->items[position];
        is_used_backward[op_result(op)->id] = kept < list->count;
        list->count = kept;
    }
    return users;
}

Function *make_reductions_online(Function *function, TensorTarget target) {
    Context *context = function->context;
    bool *is_used_backward = NEW_ARRAY(context, bool, function->value_count);
    OnlineRewriter online = {function,
                             cost_model(target),
                             infer_distributions(function),
                             find_forward_users(function, is_used_backward),
                             NEW_ARRAY(context, SoftmaxFamily *, function->op_count),
                             NEW_ARRAY(context, bool, function->op_count),
                             is_used_backward};
    return find_softmax_families(&online)
               ? rewrite_run(rewrite_begin(function, rewrite_family, &online))
               : function;
}
