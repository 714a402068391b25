/* One rule for each kind of op gives the facts of its result from those of its operands. */
#include "ir/axis_facts.h"

#include <string.h>

/* A length is stored as its base-2 logarithm, or as this if it is the whole extent. */
enum { WHOLE_AXIS = UINT8_MAX };

static const AxisFacts NO_AXIS_FACTS = {1, 1, 1};

static int64_t common_run(int64_t left, int64_t right) {
    return right ? common_run(right, left % right) : left;
}

static int64_t unpack_run(uint8_t packed, int64_t extent) {
    return packed == WHOLE_AXIS ? extent : (int64_t)1 << packed;
}

static uint8_t pack_run(int64_t run, int64_t extent) {
    run = common_run(run, extent);
    return run == extent && run > 1 ? WHOLE_AXIS : (uint8_t)__builtin_ctzll(run);
}

AxisFacts value_axis_facts(const Value *value, int axis) {
    PackedAxisFacts packed = value->axes[axis];
    int64_t extent = value->type->extents[axis];
    return (AxisFacts){unpack_run(packed.constancy, extent), unpack_run(packed.contiguity, extent),
                       (int64_t)1 << packed.divisibility};
}

/* A byte wraps at 128, so it counts no further than that from any multiple. */
static void set_axis_facts(Value *value, int axis, AxisFacts facts) {
    int64_t extent = value->type->extents[axis];
    int64_t contiguity = common_run(facts.contiguity, extent);
    int64_t period = (int64_t)1 << MINIMUM(8 * dtype_bytes(value->type->dtype) - 1, 30);
    value->axes[axis] =
        (PackedAxisFacts){pack_run(facts.constancy, extent), pack_run(contiguity, extent),
                          (uint8_t)__builtin_ctzll(facts.divisibility | contiguity | period)};
}

static AxisFacts operand_facts(const Op *op, int operand, int axis) {
    return value_axis_facts(op_operand(op, operand), axis);
}

/* What remains true if the axis is also cut at every multiple of `length`. */
static AxisFacts cut_at(AxisFacts facts, int64_t length) {
    return (AxisFacts){common_run(facts.constancy, length), common_run(facts.contiguity, length),
                       common_run(facts.divisibility, length)};
}

static AxisFacts either(AxisFacts left, AxisFacts right) {
    return (AxisFacts){common_run(left.constancy, right.constancy),
                       common_run(left.contiguity, right.contiguity),
                       MINIMUM(left.divisibility, right.divisibility)};
}

/* ---- Elementwise ops ---- */

/* An op between a `counter` that counts up and a `base` that is constant. The result has the runs
 * in which both hold, and the divisibility that the base shares. */
static AxisFacts counting_against(const Value *counter, const Value *base, int axis) {
    AxisFacts facts =
        cut_at(value_axis_facts(counter, axis), value_axis_facts(base, axis).constancy);
    facts.divisibility = MINIMUM(facts.divisibility, MAXIMUM(base->facts.divisor, 1));
    return facts;
}

static AxisFacts counting_either_way(const Op *op, int axis) {
    AxisFacts forwards = counting_against(op_operand(op, 0), op_operand(op, 1), axis);
    AxisFacts backwards = counting_against(op_operand(op, 1), op_operand(op, 0), axis);
    return backwards.contiguity > forwards.contiguity ? backwards : forwards;
}

/* The run in which `counter` stays between two multiples of `period`. */
static int64_t run_within_period(const Value *counter, int64_t period, int axis) {
    return MINIMUM(value_axis_facts(counter, axis).divisibility, period & -period);
}

static AxisFacts remainder_facts(const Op *op, int axis) {
    AxisFacts facts = counting_against(op_operand(op, 0), op_operand(op, 1), axis);
    if (op_operand(op, 1)->facts.range.low <= 0)
        facts.divisibility = 1;
    facts.contiguity = facts.divisibility;
    return facts;
}

/* The low bits of a counter count up, and its high bits are constant. */
static AxisFacts masking_facts(const Op *op, int axis, AxisFacts facts) {
    int64_t mask;
    if (!value_is_integer(op_operand(op, 1), &mask) || mask == 0 || mask == -1)
        return facts;
    uint64_t low_bits = (uint64_t)(mask & 1 ? ~mask : mask);
    int64_t run =
        run_within_period(op_operand(op, 0), 1 << __builtin_ctzll(low_bits | 1 << 30), axis);
    if (mask & 1)
        facts.contiguity = facts.divisibility = run;
    else
        facts.constancy = MAXIMUM(facts.constancy, run);
    return facts;
}

/* `counter < base` changes only where the counter reaches the base; so does `base <= counter`. */
static AxisFacts comparison_facts(const Op *op, int axis) {
    AxisFacts facts = counting_either_way(op, axis);
    int counter = op->code == OP_LE;
    AxisFacts aligned = counting_against(op_operand(op, counter), op_operand(op, !counter), axis);
    facts.constancy = MAXIMUM(facts.constancy, aligned.divisibility);
    facts.divisibility = 1;
    return facts;
}

/* `facts` has only the constancy that all operands share. */
static AxisFacts integer_op_facts(const Op *op, int axis, AxisFacts facts) {
    const Value *first = op_operand(op, 0), *last = op_operand(op, op->operands.count - 1);
    int64_t run = 1, count;
    switch (op->code) {
    case OP_ADD: return counting_either_way(op, axis);
    case OP_SUB: return counting_against(first, last, axis);
    case OP_MOD: return remainder_facts(op, axis);
    case OP_AND: return masking_facts(op, axis, facts);
    case OP_LT:
    case OP_LE: return comparison_facts(op, axis);
    case OP_ASSUME:
    case OP_CAST:
    case OP_BITCAST:
        return dtype_is(op_result(op)->type->dtype, KIND_INTEGER) ? value_axis_facts(first, axis)
                                                                  : facts;
    case OP_FLOORDIV:
        if (last->facts.range.low >= 0)
            run = counting_against(first, last, axis).divisibility;
        break;
    case OP_SHR:
    case OP_RAW_SHR:
        if (value_is_integer(last, &count) && count >= 0)
            run = run_within_period(first, 1 << MINIMUM(count, 30), axis);
        break;
    default: break;
    }
    facts.constancy = MAXIMUM(facts.constancy, run);
    return facts;
}

static int64_t interval_run(AxisFacts mask) {
    return MAXIMUM(mask.contiguity, mask.constancy);
}

static AxisFacts shared_constancy(const Op *op, int first_operand, int axis) {
    AxisFacts facts = {op_result(op)->type->extents[axis], 1, 1};
    for (int operand = first_operand; operand < op->operands.count; operand++)
        facts = cut_at(facts, operand_facts(op, operand, axis).constancy);
    return facts;
}

static AxisFacts elementwise_facts(const Op *op, int axis) {
    AxisFacts facts = shared_constancy(op, 0, axis);
    DType dtype = op_operand(op, 0)->type->dtype;
    if (facts.constancy == op_result(op)->type->extents[axis])
        return facts;
    if (dtype_is(dtype, KIND_INTEGER))
        return integer_op_facts(op, axis, facts);
    if (op->code == OP_SELECT)
        return cut_at(either(operand_facts(op, 1, axis), operand_facts(op, 2, axis)),
                      operand_facts(op, 0, axis).constancy);
    if (op->code == OP_AND && dtype == DTYPE_BOOL)
        facts.contiguity = common_run(interval_run(operand_facts(op, 0, axis)),
                                      interval_run(operand_facts(op, 1, axis)));
    return facts;
}

/* ---- Shape ops ---- */

/* The distance, in row-major order, between neighbours along an axis. */
static int64_t row_major_stride(const Type *type, int axis) {
    int64_t stride = 1;
    while (++axis < type->rank)
        stride *= type->extents[axis];
    return stride;
}

/* A step along the result's axis is some steps along one axis of the operand. */
static AxisFacts reshape_facts(const Op *op, int axis) {
    const Type *from = op_operand(op, 0)->type;
    int64_t stride = row_major_stride(op_result(op)->type, axis);
    for (int source = 0; source < from->rank; source++) {
        int64_t source_stride = row_major_stride(from, source), steps = stride / source_stride;
        if (stride % source_stride != 0 || steps >= from->extents[source])
            continue;
        AxisFacts facts = operand_facts(op, 0, source);
        if (steps == 1)
            return facts;
        if (facts.constancy % steps == 0)
            return (AxisFacts){facts.constancy / steps, 1, 1};
    }
    return NO_AXIS_FACTS;
}

static AxisFacts extract_facts(const Op *op, int axis) {
    AxisFacts facts = operand_facts(op, 0, axis);
    int64_t whole = op_operand(op, 0)->type->extents[axis];
    int64_t extent = op_result(op)->type->extents[axis];
    bool is_dense = !op->attributes.steps || op->attributes.steps[axis] == 1;
    AxisFacts part = cut_at(facts, is_dense ? op_operand(op, 1 + axis)->facts.divisor : 1);
    if (facts.constancy == whole)
        part.constancy = extent;
    if (facts.contiguity == whole && is_dense)
        part.contiguity = extent;
    return part;
}

static AxisFacts concat_facts(const Op *op, int axis) {
    AxisFacts facts = operand_facts(op, 0, axis);
    for (int operand = 1; operand < op->operands.count; operand++)
        facts = either(facts, operand_facts(op, operand, axis));
    return facts;
}

static AxisFacts result_facts(const Op *op, int axis) {
    int64_t extent = op_result(op)->type->extents[axis];
    const AxisFacts constant = {extent, 1, 1};
    switch (op->code) {
    case OP_CONSTANT: return constant;
    case OP_IOTA: return (AxisFacts){1, extent, extent & -extent};
    case OP_BROADCAST: {
        const Type *from = op_operand(op, 0)->type;
        return from->rank == 0 || from->extents[axis] == 1 ? constant : operand_facts(op, 0, axis);
    }
    case OP_PERMUTE: return operand_facts(op, 0, (int)op->attributes.axes[axis]);
    case OP_RESHAPE: return reshape_facts(op, axis);
    case OP_EXTRACT: return extract_facts(op, axis);
    case OP_CONCAT: return concat_facts(op, axis);
    case OP_GATHER:
        return op->attributes.order == ORDER_WEAK ? shared_constancy(op, 1, axis) : NO_AXIS_FACTS;
    default: return op_has(op, TRAIT_ELEMENTWISE) ? elementwise_facts(op, axis) : NO_AXIS_FACTS;
    }
}

void axis_facts_infer(const Op *op) {
    if (op->results.count != 1 || op_result(op)->type->size <= 1)
        return;
    for (int operand = 0; operand < op->operands.count; operand++)
        if (op_operand(op, operand)->type->size < 1)
            return;
    for (int axis = 0; axis < op_result(op)->type->rank; axis++)
        if (op_result(op)->type->extents[axis] > 1)
            set_axis_facts(op_result(op), axis, result_facts(op, axis));
}

/* ---- Joins ---- */

bool axis_facts_join(Value *value, const Value *source) {
    bool has_changed = false;
    for (int axis = 0; value->type->size > 1 && axis < value->type->rank; axis++) {
        PackedAxisFacts before = value->axes[axis];
        set_axis_facts(value, axis,
                       either(value_axis_facts(value, axis), value_axis_facts(source, axis)));
        has_changed |= memcmp(&before, &value->axes[axis], sizeof before) != 0;
    }
    return has_changed;
}

void axis_facts_learn(Value *value, const Value *equal) {
    for (int axis = 0; axis < value->type->rank; axis++) {
        PackedAxisFacts *known = &value->axes[axis], other = equal->axes[axis];
        known->constancy = MAXIMUM(known->constancy, other.constancy);
        known->divisibility = MAXIMUM(known->divisibility, other.divisibility);
        known->contiguity = MAXIMUM(known->contiguity, other.contiguity);
    }
}

/* ---- Gathers, scatters and atomics ---- */

int inner_axis(const Type *type) {
    int axis = type->rank - 1;
    while (axis >= 0 && type->extents[axis] == 1)
        axis--;
    return axis;
}

static int vector_length_along(const Op *op, int axis) {
    const Value *pointer = op_operand(op, 0);
    int64_t aligned = MAXIMUM(pointer->facts.divisor / dtype_bytes(pointer->type->dtype), 1);
    int64_t run =
        common_run(operand_facts(op, 1, axis).divisibility, operand_facts(op, 2, axis).constancy);
    return (int)MINIMUM(run, aligned);
}

/* Sure vectors count most, then contiguity that needs a check at run time. */
static int contiguity_rank(const Op *op, int axis) {
    return operand_facts(op, 1, axis).contiguity == 1 ? 0 : vector_length_along(op, axis);
}

int indexed_contiguous_axis(const Op *op) {
    int best = inner_axis(op_operand(op, 1)->type);
    for (int axis = best - 1; axis >= 0; axis--)
        if (contiguity_rank(op, axis) > contiguity_rank(op, best))
            best = axis;
    return best;
}

int indexed_vector_length(const Op *op) {
    int axis = inner_axis(op_operand(op, 1)->type);
    return axis < 0 ? 1 : vector_length_along(op, axis);
}
