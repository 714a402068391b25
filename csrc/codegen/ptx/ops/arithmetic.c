/* Elementwise ops: which the hardware has, and the instructions for them.
 *
 * Rounding is always spelled out, which stops ptxas from fusing what the IR left apart. */
#include "codegen/ptx/ops/elements.h"

/* ---- What the hardware has ---- */

typedef struct {
    const char *name;
    const char *approximation;     /* on float32 */
    bool rounds;                   /* it takes a rounding mode */
    unsigned on_half, on_bfloat16; /* what it needs on those; without the second, neither has it */
} FloatForm;

static const FloatForm FLOAT_FORMS[OPCODE_COUNT] = {
    [OP_ADD] = {"add", NULL, true, 0, FEATURE_BFLOAT16_ADD},
    [OP_SUB] = {"sub", NULL, true, 0, FEATURE_BFLOAT16_ADD},
    [OP_MUL] = {"mul", NULL, true, 0, FEATURE_BFLOAT16_ADD},
    [OP_FMA] = {"fma", NULL, true, 0, FEATURE_BFLOAT16},
    [OP_NEG] = {"neg", NULL, false, 0, FEATURE_BFLOAT16},
    [OP_ABS] = {"abs", NULL, false, 0, FEATURE_BFLOAT16},
    [OP_MIN] = {"min", NULL, false, FEATURE_HALF_MIN_MAX, FEATURE_BFLOAT16},
    [OP_MAX] = {"max", NULL, false, FEATURE_HALF_MIN_MAX, FEATURE_BFLOAT16},
    [OP_DIV] = {"div", "div.full", .rounds = true},
    [OP_SQRT] = {"sqrt", "sqrt.approx", .rounds = true},
    [OP_RSQRT] = {.approximation = "rsqrt.approx"},
    [OP_EXP2] = {.approximation = "ex2.approx"},
    [OP_LOG2] = {.approximation = "lg2.approx"},
    [OP_SIN] = {.approximation = "sin.approx"},
    [OP_COS] = {.approximation = "cos.approx"},
    [OP_TANH] = {.approximation = "tanh.approx"},
};

static bool has_instruction(const void *target, const ArithmeticQuery *query) {
    const Attributes *attributes = &query->attributes;
    const FloatForm *form = &FLOAT_FORMS[query->code];
    if (query->code == OP_CAST)
        return has_cast(target, query);
    if (is_half(query->operand)) {
        unsigned needed = query->operand == DTYPE_FLOAT16 ? form->on_half : form->on_bfloat16;
        return form->on_bfloat16 && (!needed || gpu_has(target, needed)) && !attributes->rounding &&
               !attributes->flush;
    }
    if (attributes->rounding == ROUND_APPROXIMATE)
        return query->operand == DTYPE_FLOAT32 && form->approximation &&
               !(query->code == OP_TANH && attributes->flush);
    if (!form->name || attributes->rounding > ROUND_UP)
        return false;
    if (query->operand == DTYPE_FLOAT32)
        return !attributes->propagate_nan || gpu_has(target, FEATURE_NAN_MIN_MAX);
    return query->operand == DTYPE_FLOAT64 && !attributes->flush && !attributes->propagate_nan;
}

Arithmetic ptx_arithmetic(const GpuTarget *target) {
    return (Arithmetic){has_instruction, target};
}

/* ---- Instructions ---- */

static _Noreturn void fail_unlowered(Code *code, const Op *op) {
    context_fail(code->context, ERROR_INTERNAL, op->location, "PTX has no `%s` on %s",
                 opcode_info(op->code)->name, dtype_name(op_operand(op, 0)->type->dtype));
}

/* `packing` is "x2" if each operand holds two halves. */
static Operand emit_float_form(Code *code, const Op *op, const char *packing, const Operand *in) {
    static const char *const FORMATS[][3] = {
        {"%s%s%s%s.%s%s %n, %f", "%s%s%s%s.%s%s %n, %f, %f", "%s%s%s%s.%s%s %n, %f, %f, %f"},
        {"%s%s%s%s.%s%s %n, %v", "%s%s%s%s.%s%s %n, %v, %v", "%s%s%s%s.%s%s %n, %v, %v, %v"}};
    const FloatForm *form = &FLOAT_FORMS[op->code];
    const Attributes *attributes = &op->attributes;
    bool is_approximate = attributes->rounding == ROUND_APPROXIMATE;
    const char *name = is_approximate ? form->approximation : form->name;
    if (!name)
        fail_unlowered(code, op);
    if (op->code == OP_TANH)
        require_version(code, 70);
    return compute(code, in[0].width, FORMATS[*packing != '\0'][op->operands.count - 1], name,
                   form->rounds && !is_approximate ? rounding_suffix(attributes->rounding) : "",
                   attributes->flush ? ".ftz" : "", attributes->propagate_nan ? ".NaN" : "",
                   type_suffix(op_result(op)->type->dtype), packing, in[0], in[1], in[2]);
}

static Operand emit_float(Code *code, const Op *op, DType dtype, const Operand *in) {
    const char *type = type_suffix(dtype);
    switch (op->code) {
    case OP_FLOOR: return compute(code, in[0].width, "cvt.rmi.%s.%s %n, %v", type, type, in[0]);
    case OP_CEIL: return compute(code, in[0].width, "cvt.rpi.%s.%s %n, %v", type, type, in[0]);
    case OP_EQ: return compare_floats(code, "eq", dtype, in[0], in[1]);
    case OP_NE: return compare_floats(code, "neu", dtype, in[0], in[1]);
    case OP_LT: return compare_floats(code, "lt", dtype, in[0], in[1]);
    case OP_LE: return compare_floats(code, "le", dtype, in[0], in[1]);
    default: return emit_float_form(code, op, "", in);
    }
}

/* Ops that can carry a byte out of its range. */
static Operand emit_wrapping(Code *code, const Op *op, DType dtype, Operand left, Operand right) {
    switch (op->code) {
    case OP_ADD: return integer_add(code, left, right);
    case OP_SUB: return integer_subtract(code, left, right);
    case OP_MUL: return integer_multiply(code, left, right);
    case OP_NEG: return integer_subtract(code, like(left, 0), left);
    case OP_ABS:
        if (dtype_signedness(dtype) == UNSIGNED)
            return left;
        return compute(code, left.width, "abs.%s %n, %v", type_suffix(dtype), left);
    case OP_RAW_SHL:
        return compute(code, left.width, "shl.%s %n, %v, %r", width_type(left.width), left,
                       integer_resize(code, UNSIGNED, right, WIDTH_32));
    default: fail_unlowered(code, op);
    }
}

static Operand emit_integer(Code *code, const Op *op, DType dtype, Operand left, Operand right) {
    Signedness signedness = dtype_signedness(dtype);
    const char *type = type_suffix(dtype);
    switch (op->code) {
    case OP_ASSUME: return left;
    case OP_MIN: return integer_minimum(code, signedness, left, right);
    case OP_MAX: return integer_maximum(code, signedness, left, right);
    case OP_AND: return bitwise_and(code, left, right);
    case OP_OR: return bitwise_or(code, left, right);
    case OP_XOR: return bitwise_xor(code, left, right);
    case OP_EQ: return integer_compare(code, signedness, left, IS_EQUAL, right);
    case OP_NE: return integer_compare(code, signedness, left, IS_UNEQUAL, right);
    case OP_LT: return integer_compare(code, signedness, left, IS_LESS, right);
    case OP_LE: return integer_compare(code, signedness, left, IS_AT_MOST, right);
    case OP_QUOTIENT: return compute(code, left.width, "div.%s %n, %v, %r", type, left, right);
    case OP_RAW_SHR:
        return compute(code, left.width, "shr.%s %n, %v, %r", type, left,
                       integer_resize(code, UNSIGNED, right, WIDTH_32));
    default: return element_wrapped(code, dtype, emit_wrapping(code, op, dtype, left, right));
    }
}

Operand emit_element(Code *code, const Op *op, const Operand *operands) {
    DType from = op_operand(op, 0)->type->dtype, to = op_result(op)->type->dtype;
    if (op->code == OP_SELECT)
        return choose(code, operands[0], operands[1], operands[2]);
    if (op->code == OP_CAST)
        return emit_cast(code, op, operands[0]);
    if (op->code == OP_BITCAST)
        return from == DTYPE_INT8 || to == DTYPE_INT8 ? element_wrapped(code, to, operands[0])
                                                      : operands[0];
    return dtype_is(from, KIND_FLOAT) ? emit_float(code, op, from, operands)
                                      : emit_integer(code, op, from, operands[0], operands[1]);
}

/* Does elements `position` and `position + 1` with one instruction, if there is one. */
static bool emit_pair(Code *code, const Op *op, const Tile *in, int position, Operand results[2]) {
    if (op->code == OP_CAST)
        return emit_cast_pair(code, op, in->elements + position, results);
    if (!is_half(in->dtype) || !FLOAT_FORMS[op->code].on_bfloat16)
        return false;
    Operand packed[3] = {0};
    for (int operand = 0; operand < op->operands.count; operand++)
        packed[operand] =
            pack_halves(code, in[operand].elements[position], in[operand].elements[position + 1]);
    unpack_halves(code, emit_float_form(code, op, "x2", packed), results);
    return true;
}

Tile emit_each_element(PtxGenerator *generator, const Op *op, const ThreadLayout *layout) {
    Code *code = generator->code;
    Tile in[3] = {0}, result = tile_new(code, layout, held_dtype(op_result(op)->type));
    for (int operand = 0; operand < op->operands.count; operand++)
        in[operand] = tile_in(generator, op_operand(op, operand), layout);
    if (division_shares_divisors(generator, op, &in[1]))
        return emit_shared_division(code, &in[0], &in[1]);
    int count = tile_count(&result), position = 0;
    while (position + 1 < count && emit_pair(code, op, in, position, result.elements + position))
        position += 2;
    for (; position < count; position++) {
        Operand operands[3] = {0};
        for (int operand = 0; operand < op->operands.count; operand++)
            operands[operand] = in[operand].elements[position];
        result.elements[position] = emit_element(code, op, operands);
    }
    return result;
}
