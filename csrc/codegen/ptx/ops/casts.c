/* Casts. Where the hardware's differ from the IR's, at NaN or past the largest value, a few more
 * instructions put that right. */
#include "codegen/ptx/ops/elements.h"

static bool is_wide_float(DType dtype) {
    return dtype == DTYPE_FLOAT32 || dtype == DTYPE_FLOAT64;
}

bool has_cast(const GpuTarget *target, const ArithmeticQuery *query) {
    DType from = query->operand, to = query->result;
    Rounding rounding = query->attributes.rounding;
    if (rounding > ROUND_UP)
        return false;
    if (dtype_is_float8(from))
        return gpu_has(target, FEATURE_FLOAT8_CASTS) &&
               (to == DTYPE_FLOAT16 || to == DTYPE_FLOAT32);
    if (from == DTYPE_FLOAT4_E2M1FN)
        return gpu_has(target, FEATURE_SCALES) && (to == DTYPE_FLOAT16 || to == DTYPE_FLOAT32);
    if (is_half(from))
        return to == DTYPE_FLOAT32;
    if (to == DTYPE_FLOAT4_E2M1FN)
        return gpu_has(target, FEATURE_SCALES) && from == DTYPE_FLOAT32 &&
               rounding == ROUND_NEAREST_EVEN;
    if (dtype_is_float8(to))
        return gpu_has(target, FEATURE_FLOAT8_CASTS) && from == DTYPE_FLOAT32 &&
               rounding == ROUND_NEAREST_EVEN;
    if (to == DTYPE_FLOAT16)
        return is_wide_float(from) && rounding <= ROUND_TO_ZERO;
    if (to == DTYPE_BFLOAT16)
        return gpu_has(target, FEATURE_BFLOAT16) && from == DTYPE_FLOAT32 &&
               rounding <= ROUND_TO_ZERO;
    return is_wide_float(to) && (is_wide_float(from) || dtype_is(from, KIND_INTEGER));
}

const char *rounding_suffix(Rounding rounding) {
    static const char *const SUFFIXES[] = {".rn", ".rz", ".rm", ".rp"};
    return SUFFIXES[rounding];
}

const char *type_suffix(DType dtype) {
    static const char *const SUFFIXES[DTYPE_COUNT] = {
        [DTYPE_INT8] = "s32",           [DTYPE_INT16] = "s16",        [DTYPE_INT32] = "s32",
        [DTYPE_INT64] = "s64",          [DTYPE_UINT8] = "u32",        [DTYPE_UINT16] = "u16",
        [DTYPE_UINT32] = "u32",         [DTYPE_UINT64] = "u64",       [DTYPE_FLOAT16] = "f16",
        [DTYPE_FLOAT32] = "f32",        [DTYPE_BFLOAT16] = "bf16",    [DTYPE_FLOAT64] = "f64",
        [DTYPE_FLOAT8_E4M3FN] = "e4m3", [DTYPE_FLOAT8_E5M2] = "e5m2",
    };
    return SUFFIXES[dtype];
}

Operand compare_floats(Code *code, const char *comparison, DType dtype, Operand left,
                       Operand right) {
    return compute(code, WIDTH_PREDICATE, "setp.%s.%s %n, %f, %f", comparison, type_suffix(dtype),
                   left, right);
}

static Operand float_to_integer(Code *code, DType from, DType to, Operand operand) {
    DType wide = dtype_bytes(to) < 4 ? DTYPE_INT32 : to;
    Operand result = compute(code, dtype_width(wide), "cvt.rzi.%s.%s %n, %v", type_suffix(wide),
                             type_suffix(from), operand);
    /* Only from float32 to 32 bits does the hardware turn NaN into zero. */
    if (from == DTYPE_FLOAT64 || dtype_bytes(to) == 8)
        result = choose(code, compare_floats(code, "nan", from, operand, operand), like(result, 0),
                        result);
    if (wide == to)
        return result;
    result = integer_maximum(code, SIGNED, result, word(dtype_range(to).low));
    result = integer_minimum(code, SIGNED, result, word(dtype_range(to).high));
    return integer_resize(code, SIGNED, result, dtype_width(to));
}

static void widen_halves(Code *code, Operand halves, DType to, Operand results[2]) {
    unpack_halves(code, halves, results);
    for (int part = 0; part < 2 && to == DTYPE_FLOAT32; part++)
        results[part] = compute(code, WIDTH_32, "cvt.f32.f16 %n, %r", results[part]);
}

static void widen_float8(Code *code, DType from, DType to, const Operand operands[2],
                         Operand results[2]) {
    Operand pair = integer_resize(code, UNSIGNED, pack_bytes(code, operands, 2), WIDTH_16);
    widen_halves(code, compute(code, WIDTH_32, "cvt.rn.f16x2.%sx2 %n, %v", type_suffix(from), pair),
                 to, results);
}

/* A pair of float4 elements needs a register of 8 bits, which nothing else does. */
static void widen_float4(Code *code, DType to, const Operand operands[2], Operand results[2]) {
    Operand pair = integer_multiply_add(code, operands[1], word(16), operands[0]);
    Operand halves =
        compute(code, WIDTH_32,
                "{ .reg .b8 pair; cvt.u8.u32 pair, %v; cvt.rn.f16x2.e2m1x2 %n, pair; }", pair);
    widen_halves(code, halves, to, results);
}

/* The hardware turns NaN into the largest value, and the IR into a zero of its sign. */
static void narrow_to_float4(Code *code, const Operand operands[2], Operand results[2]) {
    Operand numbers[2];
    for (int part = 0; part < 2; part++)
        numbers[part] =
            choose(code, compare_floats(code, "nan", DTYPE_FLOAT32, operands[part], operands[part]),
                   bitwise_and(code, operands[part], word(INT32_MIN)), operands[part]);
    Operand pair =
        compute(code, WIDTH_32,
                "{ .reg .b8 pair; cvt.rn.satfinite.e2m1x2.f32 pair, %v, %v; cvt.u32.u8 %n, pair; }",
                numbers[1], numbers[0]);
    results[0] = bitwise_and(code, pair, word(15));
    results[1] = shift(code, pair, -4);
}

/* The hardware saturates at the largest finite value. Adding 1 to its bits gives the infinity or
 * NaN that overflow needs. */
static void narrow_to_float8(Code *code, DType to, const Operand operands[2], Operand results[2]) {
    bool is_e4m3 = to == DTYPE_FLOAT8_E4M3FN;
    Operand halfway = word(bits_of_float(is_e4m3 ? 464.0F : 61440.0F));
    Operand pair = compute(code, WIDTH_16, "cvt.rn.satfinite.%sx2.f32 %n, %v, %v", type_suffix(to),
                           operands[1], operands[0]);
    pair = integer_resize(code, UNSIGNED, pair, WIDTH_32);
    for (int part = 0; part < 2; part++) {
        Operand size = compute(code, WIDTH_32, "abs.f32 %n, %f", operands[part]);
        Operand overflows =
            compare_floats(code, is_e4m3 ? "gt" : "ge", DTYPE_FLOAT32, size, halfway);
        pair = choose(code, overflows, integer_add(code, pair, word(1 << 8 * part)), pair);
    }
    unpack_bytes(code, to, pair, 2, results);
}

bool emit_cast_pair(Code *code, const Op *op, const Operand operands[2], Operand results[2]) {
    DType from = op_operand(op, 0)->type->dtype, to = op_result(op)->type->dtype;
    if (dtype_is_float8(from) || dtype_is_float8(to)) {
        require_feature(code, FEATURE_FLOAT8_CASTS);
        if (dtype_is_float8(from))
            widen_float8(code, from, to, operands, results);
        else
            narrow_to_float8(code, to, operands, results);
        return true;
    }
    if (from == DTYPE_FLOAT4_E2M1FN || to == DTYPE_FLOAT4_E2M1FN) {
        require_feature(code, FEATURE_SCALES);
        if (from == DTYPE_FLOAT4_E2M1FN)
            widen_float4(code, to, operands, results);
        else
            narrow_to_float4(code, operands, results);
        return true;
    }
    if (from != DTYPE_FLOAT32 || !is_half(to) || !gpu_has(code->target, FEATURE_BFLOAT16))
        return false;
    unpack_halves(code,
                  compute(code, WIDTH_32, "cvt%s.%sx2.f32 %n, %v, %v",
                          rounding_suffix(op->attributes.rounding), type_suffix(to), operands[1],
                          operands[0]),
                  results);
    return true;
}

static Operand widen_bfloat16(Code *code, Operand operand) {
    const PtxRegister *part = operand.is_register ? &code->registers.items[operand.value] : NULL;
    if (!part || !part->whole.is_register)
        return shift(code, integer_resize(code, UNSIGNED, operand, WIDTH_32), 16);
    return part->part ? bitwise_and(code, part->whole, word(0xFFFF0000))
                      : shift(code, part->whole, 16);
}

/* Zero extension is cheaper than sign extension, and lets ptxas use 32 x 32-bit multiplies. */
static Operand cast_integer(Code *code, const Value *source, DType to, Operand operand) {
    Signedness signedness =
        source->facts.range.low < 0 ? dtype_signedness(source->type->dtype) : UNSIGNED;
    return element_wrapped(code, to, integer_resize(code, signedness, operand, dtype_width(to)));
}

Operand emit_cast(Code *code, const Op *op, Operand operand) {
    DType from = op_operand(op, 0)->type->dtype, to = op_result(op)->type->dtype;
    bool from_float = dtype_is(from, KIND_ANY_FLOAT), to_float = dtype_is(to, KIND_ANY_FLOAT);
    Operand results[2];
    if (from == to)
        return operand;
    if (from == DTYPE_BOOL)
        return choose(code, operand, element_constant(to, to_float ? bits_from_real(to, 1) : 1),
                      element_constant(to, 0));
    if (to == DTYPE_BOOL)
        return from_float ? compare_floats(code, "neu", from, operand, like(operand, 0))
                          : integer_compare(code, UNSIGNED, operand, IS_UNEQUAL, like(operand, 0));
    if (!to_float)
        return from_float ? float_to_integer(code, from, to, operand)
                          : cast_integer(code, op_operand(op, 0), to, operand);
    if (from == DTYPE_BFLOAT16)
        return widen_bfloat16(code, operand);
    if (emit_cast_pair(code, op, (Operand[]){operand, like(operand, 0)}, results))
        return results[0];
    bool is_exact = from_float && dtype_bytes(to) > dtype_bytes(from);
    return compute(code, dtype_width(to), "cvt%s.%s.%s %n, %v",
                   is_exact ? "" : rounding_suffix(op->attributes.rounding), type_suffix(to),
                   type_suffix(from), operand);
}
