/* Constant folding and algebraic simplification, applied by the builder to each new op. */
#include "ir/fold.h"

#include "ir/evaluate.h"

static const Type *result_type(const Op *op) {
    return op_result(op)->type;
}

static bool is_all_ones(const Value *value) {
    uint64_t bits;
    return value_is_constant(value, &bits) && bits == bits_from_integer(value->type->dtype, -1);
}

/* The builder puts a commutative op's constant on the right. */
static Value *fold_identity(Builder *builder, const Op *op) {
    Value *left = op_operand(op, 0), *right = op_operand(op, 1);
    bool is_zero = value_equals_integer(right, 0);
    switch (op->code) {
    case OP_SUB:
    case OP_XOR:
        if (left == right)
            return build_constant(builder, left->type, 0);
        return is_zero ? left : NULL;
    case OP_ADD:
    case OP_SHL:
    case OP_SHR:
    case OP_RAW_SHL:
    case OP_RAW_SHR: return is_zero ? left : NULL;
    case OP_MUL:
    case OP_FLOORDIV:
    case OP_CDIV:
    case OP_QUOTIENT:
    case OP_POW: return value_equals_integer(right, 1) ? left : NULL;
    case OP_AND: return left == right || is_all_ones(right) ? left : NULL;
    case OP_OR:
        if (is_all_ones(right))
            return right;
        return left == right || is_zero ? left : NULL;
    default: return NULL;
    }
}

static Value *decided(Builder *builder, const Op *op, bool is_true, bool is_false) {
    return is_true || is_false ? build_constant(builder, result_type(op), is_true) : NULL;
}

static Value *fold_by_range(Builder *builder, const Op *op) {
    Value *left = op_operand(op, 0), *right = op_operand(op, 1);
    Range a = left->facts.range, b = right->facts.range;
    if (left->type->dtype == DTYPE_UINT64 && (a.low < 0 || b.low < 0))
        return NULL;
    bool at_most = left == right || a.high <= b.low, at_least = left == right || a.low >= b.high;
    bool below = a.high < b.low;
    bool above = a.low > b.high;
    switch (op->code) {
    case OP_LT: return decided(builder, op, below, at_least);
    case OP_LE: return decided(builder, op, at_most, above);
    case OP_EQ: return decided(builder, op, left == right, below || above);
    case OP_NE: return decided(builder, op, below || above, left == right);
    case OP_MIN: return at_most ? left : at_least ? right : NULL;
    case OP_MAX: return at_least ? left : at_most ? right : NULL;
    case OP_MOD: return a.low >= 0 && below ? left : NULL;
    default: return NULL;
    }
}

/* Whether an integer cast cannot wrap. */
static bool keeps_value(const Op *cast) {
    const Value *source = op_operand(cast, 0);
    DType from = source->type->dtype, to = result_type(cast)->dtype;
    if (!dtype_is(from, KIND_BITWISE) || !dtype_is(to, KIND_INTEGER))
        return false;
    if ((from == DTYPE_UINT64 || to == DTYPE_UINT64) && source->facts.range.low < 0)
        return false;
    return range_within(source->facts.range, dtype_range(to));
}

static Value *fold_conversion(Builder *builder, const Op *op) {
    Value *source = op_operand(op, 0);
    if (source->type == result_type(op))
        return source;
    const Op *inner = value_from(source, op->code);
    if (!inner || (op->code == OP_CAST && !keeps_value(inner)))
        return NULL;
    return build_op(builder, op->code, result_type(op), op->attributes, 1, inner->operands.items);
}

static Value *fold_select(const Op *op) {
    uint64_t condition;
    if (value_is_constant(op_operand(op, 0), &condition))
        return op_operand(op, condition ? 1 : 2);
    return op_operand(op, 1) == op_operand(op, 2) ? op_operand(op, 1) : NULL;
}

/* Sinks broadcasts: op(broadcast(a), broadcast(b)) becomes broadcast(op(a, b)) if a and b have
 * one shape. Constants match any shape. */
static Value *fold_broadcast_operands(Builder *builder, const Op *op) {
    const Type *shaped = NULL;
    Value *operands[3];
    for (int position = 0; position < op->operands.count; position++) {
        const Op *broadcast = value_from(op_operand(op, position), OP_BROADCAST);
        operands[position] = broadcast ? op_operand(broadcast, 0) : NULL;
        if (!broadcast && !value_is_constant(op_operand(op, position), NULL))
            return NULL;
        if (broadcast && shaped && !type_same_shape(shaped, operands[position]->type))
            return NULL;
        shaped = broadcast ? operands[position]->type : shaped;
    }
    if (!shaped)
        return NULL;
    for (int position = 0; position < op->operands.count; position++) {
        const Value *operand = op_operand(op, position);
        if (!operands[position])
            operands[position] = build_constant(
                builder, type_with_dtype(builder->function, shaped, operand->type->dtype),
                operand->op->attributes.bits);
    }
    const Type *type = type_with_dtype(builder->function, shaped, result_type(op)->dtype);
    Value *small = build_op(builder, op->code, type, op->attributes, op->operands.count, operands);
    return build_broadcast(builder, small, result_type(op));
}

static Value *fold_elementwise(Builder *builder, const Op *op) {
    uint64_t bits;
    if (evaluate_op(op, &bits))
        return build_constant(builder, result_type(op), bits);
    Value *simpler = NULL;
    if (op->code == OP_CAST || op->code == OP_BITCAST) {
        simpler = fold_conversion(builder, op);
    } else if (op->code == OP_SELECT) {
        simpler = fold_select(op);
    } else if (op->operands.count == 2 && dtype_is(op_operand(op, 0)->type->dtype, KIND_BITWISE)) {
        simpler = fold_identity(builder, op);
        simpler = simpler ? simpler : fold_by_range(builder, op);
    }
    return simpler ? simpler : fold_broadcast_operands(builder, op);
}

static Value *fold_permute(Builder *builder, const Op *op) {
    const Op *inner = value_from(op_operand(op, 0), OP_PERMUTE);
    int rank = result_type(op)->rank;
    int64_t *axes = NEW_ARRAY(builder->context, int64_t, rank);
    bool is_identity = true;
    for (int axis = 0; axis < rank; axis++) {
        int64_t source = op->attributes.axes[axis];
        axes[axis] = inner ? inner->attributes.axes[source] : source;
        is_identity &= source == axis;
    }
    if (is_identity || !inner)
        return is_identity ? op_operand(op, 0) : NULL;
    return build_op(builder, OP_PERMUTE, result_type(op), (Attributes){.axes = axes}, 1,
                    inner->operands.items);
}

static bool extracts_everything(const Op *op) {
    bool is_whole = op_operand(op, 0)->type == result_type(op);
    for (int axis = 0; is_whole && axis < result_type(op)->rank; axis++)
        is_whole = op->attributes.steps[axis] == 1;
    return is_whole;
}

static Value *fold_rearrangement(Builder *builder, const Op *op) {
    Value *source = op_operand(op, 0);
    const Op *broadcast = value_from(source, OP_BROADCAST);
    uint64_t bits;
    if (value_is_constant(source, &bits))
        return build_constant(builder, result_type(op), bits);
    if (broadcast && op_operand(broadcast, 0)->type->rank == 0)
        return build_broadcast(builder, op_operand(broadcast, 0), result_type(op));
    if (op->code == OP_PERMUTE)
        return fold_permute(builder, op);
    if (op->code == OP_EXTRACT)
        return extracts_everything(op) ? source : NULL;
    return fold_conversion(builder, op);
}

Value *fold(Builder *builder, const Op *op) {
    Range range = op_result(op)->facts.range;
    if (op->code == OP_CONSTANT)
        return NULL;
    if (range.low == range.high && range_is_bounded(range))
        return build_integer(builder, result_type(op), range.low);
    switch (op->code) {
    case OP_BROADCAST:
    case OP_RESHAPE:
    case OP_PERMUTE:
    case OP_EXTRACT: return fold_rearrangement(builder, op);
    case OP_CONCAT: return op->operands.count == 1 ? op_operand(op, 0) : NULL;
    case OP_OFFSET: return value_equals_integer(op_operand(op, 1), 0) ? op_operand(op, 0) : NULL;
    default: return op_has(op, TRAIT_ELEMENTWISE) ? fold_elementwise(builder, op) : NULL;
    }
}
