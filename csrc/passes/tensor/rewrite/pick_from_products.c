/* Picks one element of each row of a product without storing the product, as a loss does with its
 * labels. The pick becomes a masked sum, which can share a loop with the row's other reductions
 * and gets the very bits that they see.
 *
 *     %y = take (%logits - broadcast %top), iota, %labels
 *  => %y = sum(select (iota == %labels), %logits, 0) - %top
 */
#include "ir/language/language.h"
#include "passes/tensor/rewrite/rewrites.h"

enum { DEEPEST_PICK = 8 };

typedef struct {
    Builder *builder;
    const Type *column; /* the matrix's shape, with one column */
    Value *is_picked;
} Pick;

static const Value *under_casts(const Value *value) {
    while (value_from(value, OP_CAST) && dtype_bytes(value->type->dtype) >= 4)
        value = op_operand(value->op, 0);
    return value;
}

/* Whether a row's statistics take part in it. A sum of it would have to wait for those. */
static bool has_row_term(const Value *value, int depth) {
    if (is_uniform_along(value, 1))
        return !value_is_constant(value, NULL);
    const Op *op = value->op;
    bool may_have = op && op_has(op, TRAIT_ELEMENTWISE) && depth < DEEPEST_PICK;
    for (int position = 0; may_have && position < op->operands.count; position++)
        if (has_row_term(op_operand(op, position), depth + 1))
            return true;
    return false;
}

static Value *pick_column(const Pick *pick, Value *value, int depth) {
    Builder *builder = pick->builder;
    const Op *op = value->op;
    DType dtype = value->type->dtype;
    const Type *type = type_with_dtype(builder->function, pick->column, dtype);
    if (value_is_constant(value, NULL))
        return build_constant(builder, type, op->attributes.bits);
    if (is_uniform_along(value, 1))
        return build_broadcast(builder, op_operand(op, 0), type);
    if (has_row_term(value, depth)) {
        Value *operands[3];
        for (int position = 0; position < op->operands.count; position++)
            operands[position] = pick_column(pick, op_operand(op, position), depth + 1);
        return build_op(builder, op->code, type, op->attributes, op->operands.count, operands);
    }
    bool is_narrow = dtype_bytes(dtype) < 4;
    Value *wide = is_narrow ? build_cast(builder, value, DTYPE_FLOAT32) : value;
    Value *masked =
        build_select(builder, pick->is_picked, wide, build_integer(builder, wide->type, 0));
    return build_cast(builder, sum_along(builder, masked, 1), dtype);
}

static bool picks_from_each_row(const Op *op) {
    if (op->code != OP_TAKE || op->operands.count != 3)
        return false;
    const Value *matrix = op_operand(op, 0), *rows = op_operand(op, 1);
    return matrix->type->rank == 2 && rows->type->rank == 1 &&
           value_from(under_casts(rows), OP_IOTA) &&
           type_same_extent(rows->type, 0, matrix->type, 0) && follows_product(matrix) &&
           dtype_is(matrix->type->dtype, KIND_FLOAT);
}

static bool replace_pick(Rewriter *rewriter, const Op *op) {
    if (!picks_from_each_row(op))
        return false;
    Builder *builder = rewriter->builder;
    Function *function = builder->function;
    Value *matrix = rewrite_value(rewriter, op_operand(op, 0));
    const Type *column = type_with_extent(function, matrix->type, 1, 1);
    const Dim *width = type_dim(function, matrix->type, 1);
    Value *labels = reshape_array(builder, rewrite_value(rewriter, op_operand(op, 2)),
                                  type_with_dtype(function, column, DTYPE_INT64));
    Value *end = build_broadcast(builder, language_extent(builder, width, DTYPE_INT64), column);
    Value *is_inside =
        build_binary(builder, OP_AND, build_binary(builder, OP_LT, labels, end),
                     build_binary(builder, OP_LE, build_integer(builder, labels->type, 0), labels));
    Value *columns = build_op(builder, OP_IOTA, type_symbolic(function, DTYPE_INT32, 1, &width),
                              NO_ATTRIBUTES, 0, NULL);
    Value *wanted =
        build_broadcast(builder, build_cast(builder, labels, DTYPE_INT32), matrix->type);
    Pick pick = {
        builder, column,
        build_binary(builder, OP_EQ, build_broadcast(builder, columns, matrix->type), wanted)};
    Value *picked = pick_column(&pick, matrix, 0);
    picked = build_select(builder, is_inside, picked, build_integer(builder, picked->type, 0));
    rewrite_replace(rewriter, op_result(op), reshape_array(builder, picked, op_result(op)->type));
    return true;
}

Function *sum_picked_products(Function *function) {
    FOR_EACH_NESTED_OP (op, function->body)
        if (picks_from_each_row(op))
            return rewrite_run(rewrite_begin(function, replace_pick, NULL));
    return function;
}
