/* Prepares matrix products for the CPU, before lowering.
 *
 * Factors are cast to the dtypes of their microkernel, so that the lowered casts fuse into the
 * packing. One that lies along the depth is flattened (factors.c), and is put on the right if the
 * other is narrow. A matrix-vector product (GEMV) with such a matrix is an `mma` of one row,
 * however it was written. With any other matrix it becomes a multiply and a reduction. */
#include "codegen/cpu/prepare_gemm.h"

#include "codegen/cpu/factors.h"
#include "codegen/cpu/microkernels.h"
#include "passes/gemv.h"

enum {
    MOST_SWAPPED_COLUMNS = 8,
    FEWEST_GEMV_LINES = 4,
    SHORTEST_GEMV = 32,
    LONGEST_GEMV = 1 << 14, /* longer sums are left to the blocked, more accurate reduction */
};

typedef struct {
    const Machine *machine;
    const int *uses;
} GemmPreparer;

static Value *flattened(Rewriter *rewriter, const Value *matrix, int depth_axis) {
    const GemmPreparer *preparer = rewriter->data;
    return flatten_factor(rewriter, preparer->uses, matrix, depth_axis);
}

/* Integers that were widened to be multiplied can go to a narrower microkernel. */
static Value *narrowest(Value *value) {
    const Op *cast = value_from(value, OP_CAST);
    DType source = cast ? op_operand(cast, 0)->type->dtype : DTYPE_BOOL;
    bool is_widened = value->type->dtype == DTYPE_INT32 &&
                      (source == DTYPE_INT8 || source == DTYPE_UINT8 || source == DTYPE_INT16);
    return is_widened ? op_operand(cast, 0) : value;
}

/* `right` is a flattened factor if `is_flat`. */
static Value *build_mma(Rewriter *rewriter, Attributes attributes, Value *left, Value *right,
                        bool is_flat, Value *sums) {
    const GemmPreparer *preparer = rewriter->data;
    Builder *builder = rewriter->builder;
    left = narrowest(left);
    right = narrowest(right);
    Microkernel microkernel = choose_microkernel(preparer->machine, left->type->dtype,
                                                 right->type->dtype, sums->type->dtype, true);
    right = build_cast(builder, right, microkernel.right);
    if (is_flat)
        right = build_right_factor(builder, right, sums->type->rank);
    return build_op(builder, OP_MMA, sums->type, attributes,
                    VALUES(build_cast(builder, left, microkernel.left), right, sums));
}

/* The product of a flattened factor and the transpose of `rows`. */
static Value *build_swapped_mma(Rewriter *rewriter, Attributes attributes, Value *flat, Value *rows,
                                DType dtype) {
    Builder *builder = rewriter->builder;
    int rank = rows->type->rank;
    int64_t extents[] = {rows->type->extents[0], rows->type->extents[1], 0};
    extents[rank - 1] = flat->type->extents[rank - 2];
    Value *zeros = build_constant(builder, type_tile(builder->function, dtype, rank, extents), 0);
    return build_transpose(builder, build_mma(rewriter, attributes, rows, flat, true, zeros));
}

static Value *multiply(Rewriter *rewriter, const Op *op, Value *left, Value *right, Value *sums) {
    Builder *builder = rewriter->builder;
    DType dtype = sums->type->dtype;
    int row = sums->type->rank - 2, column = sums->type->rank - 1;
    int64_t rows = sums->type->extents[row], columns = sums->type->extents[column];
    bool is_narrow = columns <= MOST_SWAPPED_COLUMNS && columns < rows;
    Value *flat_left = is_narrow ? flattened(rewriter, op_operand(op, 0), column) : NULL;
    Value *flat = flat_left ? NULL : flattened(rewriter, op_operand(op, 1), row), *product;
    if (flat_left)
        product = build_swapped_mma(rewriter, op->attributes, flat_left,
                                    build_transpose(builder, right), dtype);
    else if (flat)
        return build_mma(rewriter, op->attributes, left, flat, true, sums);
    else if (columns == 1)
        product = build_weighted_sum(builder, left, build_transpose(builder, right), column, dtype);
    else if (rows == 1)
        product = build_weighted_sum(builder, right, build_transpose(builder, left), row, dtype);
    else
        return build_mma(rewriter, op->attributes, left, right, false, sums);
    return build_binary(builder, OP_ADD, sums, product);
}

static Value *rewrite_mma(Rewriter *rewriter, const Op *op) {
    Builder *builder = rewriter->builder;
    DType result = op_result(op)->type->dtype, working = result;
    if (dtype_bytes(result) < 4)
        working = dtype_is(result, KIND_INTEGER) ? DTYPE_INT32 : DTYPE_FLOAT32;
    Value **operands = rewrite_operands(rewriter, op);
    Value *sums = build_cast(builder, operands[2], working);
    return build_cast(builder, multiply(rewriter, op, operands[0], operands[1], sums), result);
}

/* ---- A sum of products along rows ---- */

static bool is_sum_of_rows(const Op *op) {
    if (op->code != OP_REDUCE || op->results.count != 1)
        return false;
    const Type *type = op_operand(op, 0)->type;
    const Op *add = op->regions[0]->first;
    int last = type->rank - 1;
    return (type->rank == 2 || type->rank == 3) && op->attributes.axis == last &&
           (type->dtype == DTYPE_FLOAT32 || type->dtype == DTYPE_INT32) &&
           op->attributes.commutative && add->code == OP_ADD &&
           op_operand(add, 0) != op_operand(add, 1) && add->next == op->regions[0]->last &&
           op_operand(add->next, 0) == op_result(add) && value_is_zero(op_operand(op, 1)) &&
           type->extents[last - 1] >= FEWEST_GEMV_LINES && type->extents[last] >= SHORTEST_GEMV &&
           type->extents[last] <= LONGEST_GEMV;
}

/* Which operand of the summed product is one row, broadcast; or -1 if `op` is not a GEMV. */
static int find_gemv_vector(const Op *op) {
    const Op *product = is_sum_of_rows(op) ? value_from(op_operand(op, 0), OP_MUL) : NULL;
    for (int side = 0; product && !attributes_present(&product->attributes) && side < 2; side++) {
        const Op *broadcast = value_from(op_operand(product, side), OP_BROADCAST);
        const Type *type = broadcast ? op_operand(broadcast, 0)->type : NULL;
        if (type && type->rank >= 2 && type->extents[type->rank - 2] == 1 &&
            type->extents[type->rank - 1] > 1)
            return side;
    }
    return -1;
}

static Value *rewrite_gemv(Rewriter *rewriter, const Op *op, int side) {
    const GemmPreparer *preparer = rewriter->data;
    Builder *builder = rewriter->builder;
    const Value *terms = op_operand(op, 0);
    int last = terms->type->rank - 1;
    Value *flat = preparer->uses[terms->id] == 1
                      ? flattened(rewriter, op_operand(terms->op, !side), last)
                      : NULL;
    if (!flat)
        return NULL;
    const Value *vector = op_operand(op_operand(terms->op, side)->op, 0);
    const Value *source = value_from(vector, OP_RESHAPE) ? op_operand(vector->op, 0) : vector;
    Value *row = build_reshape(builder, narrowest(rewrite_value(rewriter, source)), last + 1,
                               vector->type->extents);
    row = build_broadcast(builder, row,
                          type_with_extent(builder->function, terms->type, last - 1, 1));
    return build_swapped_mma(rewriter, NO_ATTRIBUTES, flat, row, terms->type->dtype);
}

static bool prepare_product(Rewriter *rewriter, const Op *op) {
    int side = find_gemv_vector(op);
    Value *replacement = op->code == OP_MMA ? rewrite_mma(rewriter, op)
                         : side >= 0        ? rewrite_gemv(rewriter, op, side)
                                            : NULL;
    if (replacement)
        rewrite_replace(rewriter, op_result(op), replacement);
    return replacement;
}

static bool has_product(const Function *function) {
    FOR_EACH_NESTED_OP (op, function->body)
        if (op->code == OP_MMA || find_gemv_vector(op) >= 0)
            return true;
    return false;
}

const Function *prepare_gemm(const Function *function, const Machine *machine) {
    if (!has_product(function))
        return function;
    Function *loaded = prepare_loads(function);
    GemmPreparer preparer = {machine, function_count_uses(loaded)};
    return rewrite_run(rewrite_begin(loaded, prepare_product, &preparer));
}
