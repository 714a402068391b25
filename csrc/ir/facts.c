/* Ranges, divisibility and alias groups. Each value's facts follow from its operands' in one step,
 * as it is built. A carried value gets only what its type implies, until `facts_propagate`. */
#include "ir/axis_facts.h"

#include <string.h>

Facts facts_of_type(const Type *type) {
    if (type->is_pointer)
        return (Facts){RANGE_ANY, dtype_bytes(type->dtype), UINT64_MAX};
    return (Facts){dtype_range(type->dtype), 1, 0};
}

static Facts either(Facts left, Facts right) {
    return (Facts){range_union(left.range, right.range), MINIMUM(left.divisor, right.divisor),
                   left.alias_groups | right.alias_groups};
}

static Facts facts_at(const Op *op, int operand) {
    return op_operand(op, operand)->facts;
}

static Facts facts_of_integer(int64_t integer) {
    int64_t divisor = (int64_t)1 << __builtin_ctzll((uint64_t)integer | LARGEST_POWER_OF_TWO);
    /* The ends of int64 mean "no limit" in a range, so no inner bound may come near them. */
    const int64_t far = (int64_t)1 << 62;
    return (Facts){{MINIMUM(integer, far), MAXIMUM(integer, -far)}, divisor, 0};
}

/* The range of arithmetic that wraps when it leaves the dtype. */
static Range unless_wrapped(Range range, DType dtype) {
    bool fits = range_is_bounded(range) && range_within(range, dtype_range(dtype));
    return fits ? range : dtype_range(dtype);
}

static Facts product(Facts left, Facts right, DType dtype) {
    return (Facts){unless_wrapped(range_multiply(left.range, right.range), dtype),
                   MINIMUM(left.divisor * right.divisor, LARGEST_POWER_OF_TWO), 0};
}

static Facts sum(Facts left, Facts right, DType dtype) {
    return (Facts){unless_wrapped(range_add(left.range, right.range), dtype),
                   MINIMUM(left.divisor, right.divisor), 0};
}

static Facts negation(Facts facts) {
    return (Facts){range_negate(facts.range), facts.divisor, 0};
}

/* 2 to the power of a constant shift count, as facts; false if the count is anything else. */
static bool shift_factor(const Op *op, Facts *factor) {
    int64_t count;
    if (!value_is_integer(op_operand(op, 1), &count) || count < 0 || count > 62)
        return false;
    *factor = facts_of_integer((int64_t)1 << count);
    return true;
}

static Range quotient_range(Opcode code, Range left, Range right, Range unknown) {
    if (right.low <= 0 || (code == OP_QUOTIENT && left.low < 0))
        return unknown;
    if (code == OP_CDIV)
        return range_negate(range_floor_divide(range_negate(left), right));
    return range_floor_divide(left, right);
}

/* Even a value with no limit has 64 bits, so a long enough shift gives it one. */
static Range shifted_range(Range left, Range factor) {
    if (factor.low < 4)
        return range_floor_divide(left, factor);
    return (Range){floor_divide(left.low, factor.low), floor_divide(left.high, factor.low)};
}

/* The range of an op that compares or divides its operands. The caller excludes uint64 values
 * above INT64_MAX, which a range reads as negative. */
static Range ordered_range(const Op *op, Range left, Range right, Range unknown) {
    Facts factor;
    switch (op->code) {
    case OP_MIN: return (Range){MINIMUM(left.low, right.low), MINIMUM(left.high, right.high)};
    case OP_MAX: return (Range){MAXIMUM(left.low, right.low), MAXIMUM(left.high, right.high)};
    case OP_FLOORDIV:
    case OP_QUOTIENT:
    case OP_CDIV: return quotient_range(op->code, left, right, unknown);
    case OP_MOD: return right.low > 0 ? (Range){0, right.high - 1} : unknown;
    case OP_SHR:
    case OP_RAW_SHR: return shift_factor(op, &factor) ? shifted_range(left, factor.range) : unknown;
    default: return unknown;
    }
}

static Facts conjunction(Facts left, Facts right, Facts facts) {
    if (left.range.low >= 0 || right.range.low >= 0)
        facts.range = (Range){0, MINIMUM(left.range.low >= 0 ? left.range.high : INT64_MAX,
                                         right.range.low >= 0 ? right.range.high : INT64_MAX)};
    facts.divisor = MAXIMUM(left.divisor, right.divisor);
    return facts;
}

static Facts binary_facts(const Op *op, DType dtype, Facts facts) {
    Facts left = facts_at(op, 0), right = facts_at(op, 1);
    switch (op->code) {
    case OP_ADD: return sum(left, right, dtype);
    case OP_SUB: return sum(left, negation(right), dtype);
    case OP_MUL: return product(left, right, dtype);
    case OP_SHL:
    case OP_RAW_SHL: return shift_factor(op, &right) ? product(left, right, dtype) : facts;
    case OP_AND: return conjunction(left, right, facts);
    case OP_MIN:
    case OP_MAX: facts.divisor = MINIMUM(left.divisor, right.divisor); break;
    default: break;
    }
    if (dtype != DTYPE_UINT64 || (left.range.low >= 0 && right.range.low >= 0))
        facts.range = ordered_range(op, left.range, right.range, facts.range);
    return facts;
}

static Facts cast_facts(const Op *op, DType dtype, Facts facts) {
    Facts source = facts_at(op, 0);
    if (!dtype_is(op_operand(op, 0)->type->dtype, KIND_BITWISE) || dtype == DTYPE_BOOL)
        return facts;
    if (range_within(source.range, facts.range))
        facts.range = source.range;
    facts.divisor = source.divisor;
    return facts;
}

static Facts assumed_facts(const Op *op) {
    Facts facts = facts_at(op, 0);
    facts.divisor =
        MAXIMUM(facts.divisor, facts_of_integer(MAXIMUM(op->attributes.divisor, 1)).divisor);
    if (op->operands.count == 3)
        facts.range = (Range){facts_at(op, 1).range.low, facts_at(op, 2).range.high};
    return facts;
}

static Facts integer_facts(const Op *op, const Type *type, Facts facts) {
    switch (op->code) {
    case OP_CONSTANT: return facts_of_integer(bits_to_integer(type->dtype, op->attributes.bits));
    case OP_IOTA:
        return (Facts){{0, type->size < 1 ? dtype_range(type->dtype).high : type->size - 1}, 1, 0};
    case OP_DIM: return (Facts){dim_range(op->attributes.dim), 1, 0};
    case OP_BLOCK_INDEX: return (Facts){{0, INT32_MAX - 1}, 1, 0};
    case OP_BLOCK_COUNT: return (Facts){{1, INT32_MAX}, 1, 0};
    case OP_ASSUME: return assumed_facts(op);
    case OP_NEG: return sum(facts_of_integer(0), negation(facts_at(op, 0)), type->dtype);
    case OP_CAST:
    case OP_BITCAST: return cast_facts(op, type->dtype, facts);
    case OP_SELECT: return either(facts_at(op, 1), facts_at(op, 2));
    case OP_BROADCAST:
    case OP_RESHAPE:
    case OP_PERMUTE:
    case OP_WINDOW:
    case OP_EXTRACT: return facts_at(op, 0);
    default:
        if (op_has(op, TRAIT_ELEMENTWISE) && op->operands.count == 2)
            return binary_facts(op, type->dtype, facts);
        return facts;
    }
}

static Facts pointer_facts(const Op *op, const Type *type, Facts facts) {
    if (op->code == OP_SELECT)
        return either(facts_at(op, 1), facts_at(op, 2));
    facts.alias_groups = facts_at(op, 0).alias_groups;
    if (op->code == OP_OFFSET)
        facts.divisor =
            MINIMUM(facts_at(op, 0).divisor, facts_at(op, 1).divisor * dtype_bytes(type->dtype));
    else if (op->code == OP_TO_POINTER)
        facts.divisor = MAXIMUM(facts.divisor, facts_at(op, 1).divisor);
    return facts;
}

static void infer_counter(const Op *loop, Value *counter) {
    Facts start = facts_at(loop, 0), stop = facts_at(loop, 1), step = facts_at(loop, 2);
    counter->facts.divisor = MINIMUM(start.divisor, step.divisor);
    if (counter->type->dtype == DTYPE_UINT64)
        return;
    Range range = range_union(start.range, stop.range);
    if (step.range.low > 0 && stop.range.high > start.range.low)
        range = (Range){start.range.low, stop.range.high - 1};
    counter->facts.range = range;
}

void value_copy_facts(Value *value, const Value *source) {
    value->facts = source->facts;
    memcpy(value->axes, source->axes, sizeof value->axes);
}

/* A `for` that runs to its end gives what it carries. */
static void infer_join(const Op *op, Value *result) {
    bool is_first = op->code != OP_FOR;
    if (!is_first)
        value_copy_facts(result, op->regions[0]->arguments.items[1 + result->position]);
    for (int position = 0; position < op->exits.count; position++) {
        const Op *exit = op->exits.items[position];
        if (exit->code != OP_YIELD)
            continue;
        const Value *source = op_operand(exit, result->position);
        if (is_first)
            value_copy_facts(result, source);
        result->facts = either(result->facts, source->facts);
        axis_facts_join(result, source);
        is_first = false;
    }
}

void facts_infer(Op *op) {
    if (op->code == OP_FOR)
        infer_counter(op, op->regions[0]->arguments.items[0]);
    for (int position = 0; position < op->results.count; position++) {
        Value *result = op->results.items[position];
        if (op_has(op, TRAIT_CONTROL))
            infer_join(op, result);
        else if (result->type->is_pointer)
            result->facts = pointer_facts(op, result->type, result->facts);
        else if (dtype_is(result->type->dtype, KIND_BITWISE))
            result->facts = integer_facts(op, result->type, result->facts);
    }
    if (!op->region_count)
        axis_facts_infer(op);
}
