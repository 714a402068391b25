/* Prepares matrix products for the CPU, before lowering.
 *
 * Operands are cast to the dtype in which they are multiplied, so that the lowered casts fuse
 * into the packing. A matrix-vector product (GEMV) reads each matrix element once, so packing
 * cannot pay: it becomes a multiply and a reduction over the matrix in place. */
#include "codegen/cpu/prepare_gemm.h"

#include "passes/gemv.h"
#include "passes/rewrite.h"

static const Type *swapped_type(Builder *builder, const Type *type) {
    int row = type->rank - 2, column = type->rank - 1;
    const Type *half_done = type_with_extent(builder->function, type, row, 1);
    half_done = type_with_extent(builder->function, half_done, column, type->extents[row]);
    return type_with_extent(builder->function, half_done, row, type->extents[column]);
}

static Value *transpose(Builder *builder, Value *matrix) {
    int rank = matrix->type->rank;
    int64_t *axes = NEW_ARRAY(builder->context, int64_t, rank);
    for (int axis = 0; axis < rank; axis++)
        axes[axis] = axis < rank - 2 ? axis : 2 * rank - 3 - axis;
    return build_op(builder, OP_PERMUTE, swapped_type(builder, matrix->type),
                    (Attributes){.axes = axes}, VALUES(matrix));
}

/* The matrix that `value` is the transpose of, or NULL. */
static Value *untransposed(const Value *value) {
    const Op *permute = value_from(value, OP_PERMUTE);
    int rank = value->type->rank;
    bool swaps = permute && permute->attributes.axes[rank - 2] == rank - 1 &&
                 permute->attributes.axes[rank - 1] == rank - 2;
    return swaps ? op_operand(permute, 0) : NULL;
}

/* A row becomes a column, or a column a row. */
static Value *turn(Builder *builder, Value *vector) {
    const Type *type = swapped_type(builder, vector->type);
    return build_reshape(builder, vector, type->rank, type->extents);
}

static Value *multiply(Builder *builder, const Op *op, Value *left, Value *right, Value *sums) {
    DType dtype = sums->type->dtype;
    int row = sums->type->rank - 2, column = sums->type->rank - 1;
    Value *product;
    if (sums->type->extents[column] == 1)
        product = build_weighted_sum(builder, left, turn(builder, right), column, dtype);
    else if (sums->type->extents[row] == 1 && untransposed(right))
        product =
            turn(builder, build_weighted_sum(builder, untransposed(right), left, column, dtype));
    else if (sums->type->extents[row] == 1)
        product = build_weighted_sum(builder, right, turn(builder, left), row, dtype);
    else
        return build_op(
            builder, OP_MMA, sums->type, op->attributes,
            VALUES(build_cast(builder, left, dtype), build_cast(builder, right, dtype), sums));
    return build_binary(builder, OP_ADD, sums, product);
}

static Value *rewrite_mma(Rewriter *rewriter, const Op *op) {
    Builder *builder = rewriter->builder;
    DType result = op_result(op)->type->dtype, working = result;
    if (dtype_bytes(result) < 4)
        working = dtype_is(result, KIND_INTEGER) ? DTYPE_INT32 : DTYPE_FLOAT32;
    Value **operands = rewrite_operands(rewriter, op);
    Value *sums = build_cast(builder, operands[2], working);
    return build_cast(builder, multiply(builder, op, operands[0], operands[1], sums), result);
}

static bool loads_columns(const Op *op) {
    const Type *type = op->code == OP_LOAD ? access_type(op) : NULL;
    return type && type->rank >= 2 && type->extents[type->rank - 2] > 1 &&
           type->extents[type->rank - 1] > 1 &&
           value_equals_integer(access_axis(op, type->rank - 2).stride, 1) &&
           !value_equals_integer(access_axis(op, type->rank - 1).stride, 1);
}

/* A column-major matrix is loaded in memory order and then transposed. */
static Value *rewrite_load(Rewriter *rewriter, const Op *op) {
    Value **operands = rewrite_operands(rewriter, op);
    int count = op->operands.count;
    for (int last = count - ACCESS_OPERANDS_PER_AXIS; last < count; last++) {
        Value *earlier = operands[last - ACCESS_OPERANDS_PER_AXIS];
        operands[last - ACCESS_OPERANDS_PER_AXIS] = operands[last];
        operands[last] = earlier;
    }
    Builder *builder = rewriter->builder;
    const Type *old = access_type(op);
    const Type *type =
        swapped_type(builder, type_tile(builder->function, old->dtype, old->rank, old->extents));
    return transpose(builder, build_op(builder, OP_LOAD, type, op->attributes, count, operands));
}

static bool prepare_op(Rewriter *rewriter, const Op *op) {
    if (op->code != OP_MMA && !loads_columns(op))
        return false;
    Value *replacement =
        op->code == OP_MMA ? rewrite_mma(rewriter, op) : rewrite_load(rewriter, op);
    rewrite_replace(rewriter, op_result(op), replacement);
    return true;
}

const Function *prepare_gemm(const Function *function) {
    FOR_EACH_NESTED_OP (op, function->body)
        if (op->code == OP_MMA)
            return rewrite_run(rewrite_begin(function, prepare_op, NULL));
    return function;
}
