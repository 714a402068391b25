#include "codegen/cpu/pattern.h"

int64_t row_length(const Value *value) {
    return value->type->rank > 0 ? value->type->extents[value->type->rank - 1] : 1;
}

static AxisFacts row_facts(const Value *value) {
    return value_axis_facts(value, value->type->rank - 1);
}

static bool can_be_ramp(const Value *value) {
    return value->type->dtype == DTYPE_INT32 || value->type->dtype == DTYPE_INT64;
}

bool is_exact_ramp(const Value *value) {
    return can_be_ramp(value) && row_length(value) > 1 &&
           row_facts(value).divisibility == row_length(value);
}

bool is_prefix_mask(const Op *op) {
    if (op->code != OP_LT || !value_from(op_operand(op, 0), OP_IOTA))
        return false;
    const Op *spread = value_from(op_operand(op, 1), OP_BROADCAST);
    return spread ? op_operand(spread, 0)->type->size == 1
                  : value_is_constant(op_operand(op, 1), NULL);
}

Pattern pattern_of(const Pattern *patterns, const Value *value) {
    if (row_length(value) == 1 || row_facts(value).constancy == row_length(value))
        return PATTERN_UNIFORM;
    return is_exact_ramp(value) ? PATTERN_RAMP : patterns[value->id];
}

static bool can_follow(const Op *op) {
    switch (op->code) {
    case OP_IOTA:
    case OP_ADD:
    case OP_SUB:
    case OP_LT:
    case OP_LE:
    case OP_BROADCAST: return true;
    case OP_AND: return op_result(op)->type->dtype == DTYPE_BOOL;
    case OP_CAST: return op_result(op)->type->dtype == DTYPE_INT64;
    case OP_RESHAPE: return row_length(op_operand(op, 0)) == row_length(op_result(op));
    default: return false;
    }
}

Pattern derive_pattern(const Pattern *patterns, const Op *op) {
    const Value *result = op_result(op);
    if (!can_follow(op) || row_length(result) == 1 ||
        row_facts(result).contiguity != row_length(result))
        return PATTERN_NONE;
    for (int position = 0; position < op->operands.count; position++)
        if (pattern_of(patterns, op_operand(op, position)) == PATTERN_NONE)
            return PATTERN_NONE;
    return result->type->dtype == DTYPE_BOOL ? PATTERN_INTERVAL
           : can_be_ramp(result)             ? PATTERN_RAMP
                                             : PATTERN_NONE;
}
