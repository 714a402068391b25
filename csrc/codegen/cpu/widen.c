/* Casts of narrow integers to 32 bits. The integers are widened first, and the arithmetic that
 * leads to the cast is done after, wherever that gives the same number:
 *
 *     float(int8(bytes >> 4) - 8)   becomes   float((int32(bytes) >> 4) - 8)
 *
 * The widening is then part of the load, and the fields of a byte share it. */
#include "codegen/cpu/generator.h"

enum { WIDE_BYTES = 4, MOST_STEPS = 16 };

typedef struct {
    CpuGenerator *generator;
    int steps; /* no result is cached, so this bounds what is computed twice */
} Widening;

static bool is_narrow_integer(const Value *value) {
    DType dtype = value->type->dtype;
    return dtype_is(dtype, KIND_INTEGER) && dtype_bytes(dtype) < WIDE_BYTES;
}

static Range operand_range(const Op *op, int position) {
    return op_operand(op, position)->facts.range;
}

/* Whether it gives the same number in 32 bits. */
static bool never_wraps(const Op *op) {
    Range fitting = dtype_range(op_result(op)->type->dtype);
    switch (op->code) {
    case OP_AND:
    case OP_OR:
    case OP_XOR:
    case OP_RAW_SHR: return true;
    case OP_ADD:
        return range_within(range_add(operand_range(op, 0), operand_range(op, 1)), fitting);
    case OP_SUB:
        return range_within(range_add(operand_range(op, 0), range_negate(operand_range(op, 1))),
                            fitting);
    case OP_CAST:
    case OP_BITCAST:
        return is_narrow_integer(op_operand(op, 0)) && range_within(operand_range(op, 0), fitting);
    default: return false;
    }
}

static CValue widen(Widening *widening, const Value *value, const LoopPoint *point);

/* These give up, with an empty value, if the condition or the right operand is a vector. */

static CValue widen_select(Widening *widening, const Op *op, const LoopPoint *point) {
    CValue condition = evaluate(widening->generator, op_operand(op, 0), point);
    if (condition.lanes > 1)
        return (CValue){0};
    CValue if_true = widen(widening, op_operand(op, 1), point);
    CValue if_false = widen(widening, op_operand(op, 2), point);
    /* The C compiler folds `?:` on a constant condition, but not a blend in inline assembly. */
    Writer *writer = widening->generator->writer;
    CValue form = register_form(DTYPE_INT32, MAXIMUM(if_true.lanes, if_false.lanes));
    form.is_invariant = condition.is_invariant && if_true.is_invariant && if_false.is_invariant;
    const char *first = splat(writer, if_true, form.lanes).text;
    const char *second = splat(writer, if_false, form.lanes).text;
    return define(writer, form, "%s ? %s : %s", condition.text, first, second);
}

static CValue widen_binary(Widening *widening, const Op *op, const LoopPoint *point) {
    Writer *writer = widening->generator->writer;
    CValue right = evaluate(widening->generator, op_operand(op, 1), point);
    if (right.lanes > 1)
        return (CValue){0};
    CValue left = widen(widening, op_operand(op, 0), point);
    return compute_binary(writer, op->code, left, convert(writer, right, DTYPE_INT32));
}

static CValue widen_op(Widening *widening, const Op *op, const LoopPoint *point) {
    if (op->code == OP_BROADCAST || (op->code == OP_RESHAPE && !reshape_regroups(op)))
        return widen(widening, op_operand(op, 0), operand_point(widening->generator, op, point));
    if (op->code == OP_SELECT)
        return widen_select(widening, op, point);
    if (!never_wraps(op))
        return (CValue){0};
    return op->operands.count == 1 ? widen(widening, op_operand(op, 0), point)
                                   : widen_binary(widening, op, point);
}

static CValue widen(Widening *widening, const Value *value, const LoopPoint *point) {
    CpuGenerator *generator = widening->generator;
    const ValueStorage *storage = storage_of(generator, value);
    bool is_pending = value->type->size > 1 && !storage->view && !storage->halo &&
                      storage->point != point && widening->steps++ < MOST_STEPS;
    CValue wide = is_pending ? widen_op(widening, value->op, point) : (CValue){0};
    return wide.text ? wide
                     : convert(generator->writer, evaluate(generator, value, point), DTYPE_INT32);
}

bool is_widening_cast(const Op *op) {
    return op->code == OP_CAST && is_narrow_integer(op_operand(op, 0)) &&
           dtype_bytes(op_result(op)->type->dtype) == WIDE_BYTES;
}

CValue evaluate_widening_cast(CpuGenerator *generator, const Op *op, const LoopPoint *point) {
    CValue wide = widen(&(Widening){.generator = generator}, op_operand(op, 0), point);
    return convert(generator->writer, wide, op_result(op)->type->dtype);
}
