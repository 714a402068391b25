/* Prepares matrix products for the CPU, before lowering.
 *
 * Factors are cast to the dtypes of their microkernel, so that the lowered casts fuse into the
 * packing. One that lies along the depth, or meets only a few rows, is flattened (factors.c), and
 * is put on the right if the other is narrow. A matrix-vector product (GEMV) is an `mma` of one
 * row, however it was written, unless its matrix is too small for that: then it is a multiply and a
 * reduction. */
#include "codegen/cpu/prepare_gemm.h"

#include "codegen/cpu/factors.h"
#include "codegen/cpu/gemm.h"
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

/* `rows` is how many the matrix multiplies. */
static FlatFactor flattened(Rewriter *rewriter, const Value *matrix, int depth_axis, int64_t rows) {
    const GemmPreparer *preparer = rewriter->data;
    FlatFactor factor = flatten_factor(rewriter, preparer->uses, matrix, depth_axis, true);
    return factor.tile || rows > MOST_SKINNY_ROWS
               ? factor
               : flatten_factor(rewriter, preparer->uses, matrix, depth_axis, false);
}

/* Integers that were widened to be multiplied can go to a narrower microkernel. */
static Value *narrowest(Value *value) {
    const Op *cast = value_from(value, OP_CAST);
    DType source = cast ? op_operand(cast, 0)->type->dtype : DTYPE_BOOL;
    bool is_widened = value->type->dtype == DTYPE_INT32 &&
                      (source == DTYPE_INT8 || source == DTYPE_UINT8 || source == DTYPE_INT16);
    return is_widened ? op_operand(cast, 0) : value;
}

static Value *build_mma(Rewriter *rewriter, Attributes attributes, Value *left, FlatFactor right,
                        Value *sums) {
    const GemmPreparer *preparer = rewriter->data;
    Builder *builder = rewriter->builder;
    left = narrowest(left);
    right.tile = narrowest(right.tile);
    Microkernel microkernel = choose_microkernel(preparer->machine, left->type->dtype,
                                                 right.tile->type->dtype, sums->type->dtype, true);
    right.tile = build_cast(builder, right.tile, microkernel.right);
    return build_op(builder, OP_MMA, sums->type, attributes,
                    VALUES(build_cast(builder, left, microkernel.left),
                           build_right_factor(builder, right), sums));
}

/* The product of `rows` and a flattened factor, with nothing added. */
static Value *build_product(Rewriter *rewriter, Attributes attributes, Value *rows, FlatFactor flat,
                            DType dtype) {
    Builder *builder = rewriter->builder;
    int rank = rows->type->rank;
    int64_t extents[] = {rows->type->extents[0], rows->type->extents[1], 0};
    extents[rank - 1] = flat.matrix->extents[rank - 1 - flat.is_depth_major];
    Value *zeros = build_constant(builder, type_tile(builder->function, dtype, rank, extents), 0);
    return restore_columns(builder, flat, build_mma(rewriter, attributes, rows, flat, zeros));
}

static Value *multiply(Rewriter *rewriter, const Op *op, Value *left, Value *right, Value *sums) {
    Builder *builder = rewriter->builder;
    DType dtype = sums->type->dtype;
    int row = sums->type->rank - 2, column = sums->type->rank - 1;
    int64_t rows = sums->type->extents[row], columns = sums->type->extents[column];
    FlatFactor flat = {0};
    if (columns <= MOST_SWAPPED_COLUMNS && columns < rows)
        flat = flattened(rewriter, op_operand(op, 0), column, columns);
    if (flat.tile) {
        Value *product =
            build_product(rewriter, op->attributes, build_transpose(builder, right), flat, dtype);
        return build_binary(builder, OP_ADD, sums, build_transpose(builder, product));
    }
    flat = flattened(rewriter, op_operand(op, 1), row, rows);
    if (flat.interleaved > 1)
        return build_binary(builder, OP_ADD, sums,
                            build_product(rewriter, op->attributes, left, flat, dtype));
    if (flat.tile || (rows > 1 && columns > 1))
        return build_mma(rewriter, op->attributes, left,
                         flat.tile ? flat : (FlatFactor){right, .matrix = right->type}, sums);
    Value *product =
        columns == 1
            ? build_weighted_sum(builder, left, build_transpose(builder, right), column, dtype)
            : build_weighted_sum(builder, right, build_transpose(builder, left), row, dtype);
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

/* ---- A sum of products along one axis of a matrix ---- */

/* The other of the last two axes than the one that `op` sums. */
static int kept_axis(const Op *op) {
    return 2 * op_result(op)->type->rank - 3 - op->attributes.axis;
}

static bool is_sum_of_lines(const Op *op) {
    if (op->code != OP_REDUCE || combine_opcode(op) != OP_ADD)
        return false;
    const Type *type = op_operand(op, 0)->type;
    int axis = op->attributes.axis;
    return (type->rank == 2 || type->rank == 3) && axis >= type->rank - 2 &&
           (type->dtype == DTYPE_FLOAT32 || type->dtype == DTYPE_INT32) &&
           op->attributes.commutative && value_is_zero(op_operand(op, 1)) &&
           type->extents[kept_axis(op)] >= FEWEST_GEMV_LINES &&
           type->extents[axis] >= SHORTEST_GEMV && type->extents[axis] <= LONGEST_GEMV;
}

/* Which operand of the summed product is one line, broadcast; or -1 if `op` is not a GEMV. */
static int find_gemv_vector(const Op *op) {
    const Op *product = is_sum_of_lines(op) ? value_from(op_operand(op, 0), OP_MUL) : NULL;
    for (int side = 0; product && !attributes_present(&product->attributes) && side < 2; side++) {
        const Op *broadcast = value_from(op_operand(product, side), OP_BROADCAST);
        const Type *type = broadcast ? op_operand(broadcast, 0)->type : NULL;
        if (type && type->rank >= 2 && type->extents[kept_axis(op)] == 1 &&
            type->extents[op->attributes.axis] > 1)
            return side;
    }
    return -1;
}

static Value *rewrite_gemv(Rewriter *rewriter, const Op *op, int side) {
    const GemmPreparer *preparer = rewriter->data;
    Builder *builder = rewriter->builder;
    const Value *terms = op_operand(op, 0);
    if (preparer->uses[terms->id] > 1)
        return NULL;
    int rank = terms->type->rank, axis = op->attributes.axis;
    FlatFactor flat = flattened(rewriter, op_operand(terms->op, !side), axis, 1);
    if (!flat.tile)
        return NULL;
    const Value *vector = op_operand(op_operand(terms->op, side)->op, 0);
    const Value *source = value_from(vector, OP_RESHAPE) ? op_operand(vector->op, 0) : vector;
    Value *line = build_reshape(builder, narrowest(rewrite_value(rewriter, source)), rank,
                                vector->type->extents);
    line = build_broadcast(builder, line,
                           type_with_extent(builder->function, terms->type, kept_axis(op), 1));
    Value *row = axis == rank - 1 ? line : build_transpose(builder, line);
    Value *product = build_product(rewriter, NO_ATTRIBUTES, row, flat, terms->type->dtype);
    return build_reshape(builder, product, rank, op_result(op)->type->extents);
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
