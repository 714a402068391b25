/* Moves a slice or a reshape of a product's rows to its left factor. The product then has the shape
 * in which it is used, and so can be fused there, as a model's logits are with their loss.
 *
 *     %p = mma %x, (broadcast %w) : [B, T, V]          %r = reshape %x : [B * T, K]
 *     %y = reshape (cast %p) : [B * T, V]        =>    %y = cast (mma %r, %w)
 */
#include "passes/tensor/rewrite/rewrites.h"

enum { LONGEST_CHAIN = 12 };

static const Dim *last_extent(Function *function, const Type *type) {
    return type_dim(function, type, type->rank - 1);
}

static bool is_row_view(Function *function, const Op *op) {
    if (op->code != OP_RESHAPE && op->code != OP_EXTRACT)
        return false;
    const Type *from = op_operand(op, 0)->type, *to = op_result(op)->type;
    return from->rank >= 2 && to->rank >= 2 && to->size != 0 &&
           type_same_extent(from, from->rank - 1, to, to->rank - 1) &&
           !dim_equals_integer(last_extent(function, to), 1) &&
           (op->code == OP_RESHAPE || op->attributes.steps[to->rank - 1] == 1);
}

/* What `value` repeats along all but its last `kept` axes; or NULL. */
static Value *repeated_part(Value *value, int kept) {
    value = value_from(value, OP_BROADCAST) ? op_operand(value->op, 0) : value;
    for (int axis = 0; axis < value->type->rank - kept; axis++)
        if (value->type->extents[axis] != 1)
            return NULL;
    return value;
}

/* Whether it comes from products with one right factor for all rows, which nothing else needs. */
static bool can_move_through(Function *function, const OpList *users, const Value *value,
                             int depth) {
    const Op *op = value->op;
    if (!follows_product(value) || users[value->id].count != 1 || depth == LONGEST_CHAIN)
        return false;
    if (op->code == OP_MMA)
        return repeated_part(op_operand(op, 1), 2) && op_operand(op, 1)->type->size != 0;
    bool can_move = op_has(op, TRAIT_ELEMENTWISE) || is_row_view(function, op);
    for (int position = 0; can_move && position < op->operands.count; position++)
        can_move = !follows_product(op_operand(op, position)) ||
                   can_move_through(function, users, op_operand(op, position), depth + 1);
    return can_move;
}

/* The view's shape, but ending in the last `kept` extents of `value`. */
static const Type *viewed_type(Builder *builder, const Op *view, const Value *value, int kept) {
    const Type *type =
        type_with_dtype(builder->function, op_result(view)->type, value->type->dtype);
    const Dim *extents[2];
    for (int axis = 0; axis < kept; axis++)
        extents[axis] = type_dim(builder->function, value->type, value->type->rank - kept + axis);
    return replace_axes(builder, type, type->rank - kept, kept, kept, extents);
}

static Value *repeat(Builder *builder, Value *part, const Type *type, int kept) {
    if (part->type->rank > kept)
        part = reshape_array(
            builder, part, replace_axes(builder, part->type, 0, part->type->rank - kept, 0, NULL));
    return build_broadcast(builder, part, type);
}

static Value *view_rows(Rewriter *rewriter, const Op *view, Value *value) {
    Builder *builder = rewriter->builder;
    const Type *type = viewed_type(builder, view, value, 1);
    if (value_is_constant(value, NULL))
        return build_constant(builder, type, value->op->attributes.bits);
    if (value_from(value, OP_BROADCAST) && repeated_part(value, 1))
        return repeat(builder, repeated_part(value, 1), type, 1);
    Value **operands = rewrite_operands(rewriter, view);
    operands[0] = value;
    return build_op(builder, view->code, type, view->attributes, view->operands.count, operands);
}

static Value *move_view(Rewriter *rewriter, const Op *view, Value *value) {
    Builder *builder = rewriter->builder;
    const Op *op = value->op;
    bool is_product = value_from(value, OP_MMA) && repeated_part(op_operand(op, 1), 2);
    if (!is_product && !(follows_product(value) && op_has(op, TRAIT_ELEMENTWISE)))
        return view_rows(rewriter, view, value);
    Value *operands[3];
    for (int position = 0; position < op->operands.count; position++) {
        Value *operand = op_operand(op, position);
        operands[position] = !is_product     ? move_view(rewriter, view, operand)
                             : position == 1 ? repeat(builder, repeated_part(operand, 2),
                                                      viewed_type(builder, view, operand, 2), 2)
                                             : view_rows(rewriter, view, operand);
    }
    builder_derive_from(builder, op);
    return build_op(builder, op->code, viewed_type(builder, view, value, 1), op->attributes,
                    op->operands.count, operands);
}

static bool replace_view(Rewriter *rewriter, const Op *op) {
    const bool *is_moved = rewriter->data;
    if (is_moved[op->id])
        rewrite_replace(rewriter, op_result(op),
                        move_view(rewriter, op, rewrite_value(rewriter, op_operand(op, 0))));
    return is_moved[op->id];
}

Function *view_rows_before_products(Function *function, const Distribution *distributions) {
    const OpList *users = find_users(function);
    bool *is_moved = NEW_ARRAY(function->context, bool, function->op_count), has_any = false;
    FOR_EACH_NESTED_OP (op, function->body) {
        const Value *source = is_row_view(function, op) ? op_operand(op, 0) : NULL;
        is_moved[op->id] = source && source->block == op->block &&
                           !distributions[source->id].is_placed &&
                           can_move_through(function, users, source, 0);
        has_any |= is_moved[op->id];
    }
    return has_any ? rewrite_run(rewrite_begin(function, replace_view, is_moved)) : function;
}
