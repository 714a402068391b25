/* Interval arithmetic on scalars. It reuses the IR's constant folder when every operand has one
 * value, and the IR's range inference otherwise. */
#include "analysis/scalars.h"

#include "ir/evaluate.h"

enum { MOST_OPERANDS = 3 };

static bool is_bitwise(const Type *type) {
    return dtype_is(type->dtype, KIND_BITWISE);
}

Scalar scalar_from_bits(const Type *type, uint64_t bits) {
    if (type->is_pointer)
        return UNKNOWN_SCALAR;
    if (!is_bitwise(type))
        return scalar_exactly((int64_t)bits);
    return scalar_exactly(
        bits_to_integer(type->dtype, bits_from_integer(type->dtype, (int64_t)bits)));
}

bool op_is_scalar_arithmetic(const Op *op) {
    bool is_view = op->code == OP_RESHAPE || op->code == OP_BROADCAST;
    return (is_view || op_has(op, TRAIT_ELEMENTWISE)) && op_result(op)->type->size == 1 &&
           !op_result(op)->type->is_pointer;
}

static Range compare_ranges(Opcode code, Range left, Range right) {
    bool are_apart = left.high < right.low || right.high < left.low;
    switch (code) {
    case OP_EQ: return (Range){0, !are_apart};
    case OP_NE: return (Range){are_apart, 1};
    case OP_LT: return (Range){left.high < right.low, left.low < right.high};
    default: return (Range){left.high <= right.low, left.low <= right.high};
    }
}

/* Tighter ranges for ops that the IR's range inference does not model. Returns false for others. */
static bool refine(const Op *op, const Scalar *operands, Range *range) {
    DType dtype = op_operand(op, 0)->type->dtype;
    if (op->operands.count != 2 || !dtype_is(dtype, KIND_BITWISE) || dtype == DTYPE_UINT64)
        return false;
    Range left = operands[0].range, right = operands[1].range;
    if (op->code == OP_EQ || op->code == OP_NE || op->code == OP_LT || op->code == OP_LE)
        *range = compare_ranges(op->code, left, right);
    else if (op->code == OP_OR && dtype == DTYPE_BOOL)
        *range = (Range){left.low | right.low, left.high | right.high};
    else if (op->code == OP_MOD && !operands[1].sources && right.low > 0 && left.low >= 0 &&
             left.low / right.low == left.high / right.low)
        *range = (Range){left.low % right.low, left.high % right.low};
    else
        return false;
    return true;
}

static Scalar evaluate_exactly(const Op *op, const Scalar *operands) {
    uint64_t bits[MOST_OPERANDS] = {0}, result;
    for (int position = 0; position < op->operands.count; position++) {
        const Type *type = op_operand(op, position)->type;
        int64_t value = operands[position].range.low;
        bits[position] = is_bitwise(type) ? bits_from_integer(type->dtype, value) : (uint64_t)value;
    }
    return evaluate_on(op, bits, &result) ? scalar_from_bits(op_result(op)->type, result)
                                          : UNKNOWN_SCALAR;
}

/* Runs range inference on a copy of the op whose operands have these ranges. */
static Range infer_range(const Op *op, const Scalar *operands) {
    const Type *type = op_result(op)->type;
    Value stand_ins[MOST_OPERANDS], result = {.type = type, .facts = facts_of_type(type)};
    Value *sources[MOST_OPERANDS], *results[] = {&result};
    for (int position = 0; position < op->operands.count; position++) {
        stand_ins[position] = *op_operand(op, position);
        stand_ins[position].facts.range = operands[position].range;
        sources[position] = &stand_ins[position];
    }
    Op copy = *op;
    copy.operands.items = sources;
    copy.results.items = results;
    facts_infer(&copy);
    return is_bitwise(type) ? result.facts.range : RANGE_ANY;
}

Scalar scalar_evaluate(const Op *op, const Scalar *values) {
    Scalar operands[MOST_OPERANDS] = {0};
    uint64_t sources = 0;
    for (int position = 0; position < op->operands.count; position++) {
        operands[position] = values[op_operand(op, position)->id];
        sources |= operands[position].sources;
    }
    if (!op_has(op, TRAIT_ELEMENTWISE))
        return operands[0];
    if (op->code == OP_SELECT && !operands[0].sources)
        return operands[operands[0].range.low ? 1 : 2];
    if (!sources)
        return evaluate_exactly(op, operands);
    Range range;
    return scalar_within(refine(op, operands, &range) ? range : infer_range(op, operands), sources);
}
