/* Transposes a gather, scatter or atomic so that its contiguous axis is the inner one. Back ends
 * then look for vectors along that axis alone.
 *
 *     %o = %k[:, None] + %starts[None, :]          %o = %k[None, :] + %starts[:, None]
 *     %t = gather %p, %o                     =>    %g = gather %p, %o
 *                                                  %t = permute %g
 *
 * The permutation is pushed down through the index arithmetic, so offsets and masks are computed in
 * the new order and never transposed as data. */
#include "ir/axis_facts.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

enum { MAX_SUNK_OPS = 64 };

typedef struct {
    Builder *builder;
    const int64_t *axes;
    int budget; /* of ops to push the permutation through */
} Transposition;

static const Type *permuted_type(Builder *builder, const Type *type, const int64_t *axes) {
    int64_t extents[MAX_RANK];
    for (int axis = 0; axis < type->rank; axis++)
        extents[axis] = type->extents[axes[axis]];
    return type_tile(builder->function, type->dtype, type->rank, extents);
}

static Value *build_permute(Builder *builder, Value *value, const int64_t *axes) {
    return build_op(builder, OP_PERMUTE, permuted_type(builder, value->type, axes),
                    (Attributes){.axes = axes}, VALUES(value));
}

static bool is_index_arithmetic(const Value *value) {
    int axis = inner_axis(value->type);
    return value->op && op_has(value->op, TRAIT_ELEMENTWISE) &&
           dtype_is(op_operand(value->op, 0)->type->dtype, KIND_BITWISE) && axis >= 0 &&
           value->type->size > value->type->extents[axis];
}

static Value *transposed(Transposition *transposition, Value *value) {
    Builder *builder = transposition->builder;
    const Op *op = value->op;
    if (value->type->rank == 0)
        return value;
    if ((!value_from(value, OP_BROADCAST) && !is_index_arithmetic(value)) ||
        --transposition->budget < 0)
        return build_permute(builder, value, transposition->axes);
    Value *operands[3];
    for (int position = 0; position < op->operands.count; position++)
        operands[position] = transposed(transposition, op_operand(op, position));
    return build_op(builder, op->code, permuted_type(builder, value->type, transposition->axes),
                    op->attributes, op->operands.count, operands);
}

static bool needs_transposing(const Op *op) {
    return (op->code == OP_GATHER || op->code == OP_SCATTER || op->code == OP_ATOMIC) &&
           indexed_contiguous_axis(op) != inner_axis(op_operand(op, 1)->type);
}

static bool orient_op(Rewriter *rewriter, const Op *op) {
    if (!needs_transposing(op))
        return false;
    Builder *builder = rewriter->builder;
    int rank = op_operand(op, 1)->type->rank, contiguous = indexed_contiguous_axis(op);
    int64_t *swap = NEW_ARRAY(builder->context, int64_t, rank);
    for (int axis = 0; axis < rank; axis++)
        swap[axis] = axis == contiguous ? rank - 1 : axis == rank - 1 ? contiguous : axis;
    Value **operands = rewrite_operands(rewriter, op);
    for (int position = 1; position < op->operands.count; position++)
        operands[position] =
            transposed(&(Transposition){builder, swap, MAX_SUNK_OPS}, operands[position]);
    Value *result = build_op(builder, op->code, op->results.count ? operands[3]->type : NULL,
                             op->attributes, op->operands.count, operands);
    if (result)
        rewrite_replace(rewriter, op_result(op), build_permute(builder, result, swap));
    return true;
}

Function *orient_indexed(Function *function) {
    FOR_EACH_NESTED_OP (op, function->body)
        if (needs_transposing(op))
            return rewrite_run(rewrite_begin(function, orient_op, NULL));
    return function;
}
