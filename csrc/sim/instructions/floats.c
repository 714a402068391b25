/* Floating-point arithmetic. Every type is computed in double and rounded once more, which gives
 * the correctly rounded result for all operations but `fma`, and that one takes extra care. */
#include "sim/instructions/lanes.h"

#include <fenv.h>
#include <math.h>

typedef enum {
    ADD,
    SUBTRACT,
    MULTIPLY,
    MULTIPLY_ADD,
    DIVIDE,
    QUICK_DIVIDE,
    RECIPROCAL,
    NEGATE,
    ABSOLUTE,
    LESSER,
    GREATER,
    COPY_SIGN,
    ROOT,
    RECIPROCAL_ROOT,
    EXP2,
    LOG2,
    SINE,
    COSINE,
    TANH,
} FloatOperation;

/* Fused multiply-add for floats narrower than double, whose product is exact in double. The sum is
 * rounded to odd, so that rounding it again to the result type gives no double-rounding error. */
static inline double multiply_add_to_odd(double a, double b, double c) {
    double product = a * b, sum = product + c, part = sum - product;
    double error = (product - (sum - part)) + (c - part);
    uint64_t bits = bits_of_double(sum), is_inexact = fabs(error) > 0;
    uint64_t is_too_large = (bits_of_double(error) ^ bits) >> 63 & is_inexact;
    return double_of_bits((bits - is_too_large) | is_inexact);
}

#define LANEWISE(expression)                                                                       \
    FOR_EACH_LANE (lane) {                                                                         \
        double a = in[0][lane], b = in[1][lane], c = in[2][lane];                                  \
        (void)b, (void)c;                                                                          \
        out[lane] = (expression);                                                                  \
    }                                                                                              \
    break

/* Never inlined, so that no arithmetic moves across a change of the rounding mode. */
VECTORISED __attribute__((noinline)) static void
compute(const SimInstruction *instruction, double (*restrict in)[LANES], double *restrict out) {
    switch ((FloatOperation)instruction->form->operation) {
    case ADD: LANEWISE(a + b);
    case SUBTRACT: LANEWISE(a - b);
    case MULTIPLY: LANEWISE(a * b);
    case MULTIPLY_ADD:
        if (instruction->types[0]->bits == 64 ||
            instruction->modifiers.rounding != ROUND_NEAREST_EVEN) {
            LANEWISE(fma(a, b, c));
        }
        LANEWISE(multiply_add_to_odd(a, b, c));
    case DIVIDE: LANEWISE(a / b);
    case QUICK_DIVIDE: LANEWISE(fabs(b) > 0x1p126 ? a * copysign(0, b) : a / b);
    case RECIPROCAL: LANEWISE(1 / a);
    case NEGATE: LANEWISE(-a);
    case ABSOLUTE: LANEWISE(fabs(a));
    case LESSER: LANEWISE(float_minimum(a, b));
    case GREATER: LANEWISE(float_maximum(a, b));
    case COPY_SIGN: LANEWISE(copysign(b, a));
    case ROOT: LANEWISE(sqrt(a));
    case RECIPROCAL_ROOT: LANEWISE(1 / sqrt(a));
    case EXP2: LANEWISE(exp2(a));
    case LOG2: LANEWISE(log2(a));
    case SINE: LANEWISE(sin(a));
    case COSINE: LANEWISE(cos(a));
    case TANH: LANEWISE(tanh(a));
    }
}

static void compute_rounded(const SimInstruction *instruction, double (*in)[LANES], double *out) {
    static const int MODES[] = {
        [ROUND_TO_ZERO] = FE_TOWARDZERO, [ROUND_DOWN] = FE_DOWNWARD, [ROUND_UP] = FE_UPWARD};
    Rounding rounding = instruction->modifiers.rounding;
    bool is_directed = rounding == ROUND_TO_ZERO || rounding == ROUND_DOWN || rounding == ROUND_UP;
    if (is_directed)
        fesetround(MODES[rounding]);
    compute(instruction, in, out);
    if (is_directed)
        fesetround(FE_TONEAREST);
}

/* Models `.approx` instructions by truncating the exact result instead of rounding it. Exact
 * results stay exact, and code that relies on correct rounding fails here as it would on hardware.
 * `rcp.approx.f64` keeps only the upper 32 bits. */
static void truncate_approximation(const SimInstruction *instruction, double *values) {
    bool is_double = instruction->types[0]->bits == 64;
    uint64_t kept = ~low_bits(!is_double ? 29 : instruction->modifiers.flushes ? 32 : 1);
    FOR_EACH_LANE (lane)
        values[lane] = double_of_bits(bits_of_double(values[lane]) & kept);
}

static void execute_float(Warp *warp, const SimInstruction *instruction) {
    const PtxType *type = instruction->types[0];
    const Modifiers *modifiers = &instruction->modifiers;
    double in[3][LANES], out[LANES];
    RegisterRow result[2];
    for (int part = 0; part < type->parts; part++) {
        for (int source = 1; source < instruction->operand_count; source++) {
            sim_decode(rows_of(warp, &instruction->operands[source]), type, part, in[source - 1]);
            if (modifiers->flushes)
                sim_flush(type, in[source - 1]);
        }
        compute_rounded(instruction, in, out);
        if (modifiers->rounding == ROUND_APPROXIMATE)
            truncate_approximation(instruction, out);
        if (modifiers->keeps_nan)
            FOR_EACH_LANE (lane)
                out[lane] = isunordered(in[0][lane], in[1][lane]) ? NAN : out[lane];
        sim_encode(out, type, modifiers, part, result);
    }
    sim_write_rows(warp, &instruction->operands[0], result);
}

enum { IS_ZERO = 1, IS_SUBNORMAL = 2, IS_NORMAL = 4, IS_INFINITE = 8, IS_NAN = 16 };

static void execute_classify(Warp *warp, const SimInstruction *instruction) {
    double values[LANES], smallest = instruction->types[0]->bits == 64 ? 0x1p-1022 : 0x1p-126;
    sim_decode(rows_of(warp, &instruction->operands[1]), instruction->types[0], 0, values);
    uint32_t mask = 0;
    FOR_EACH_LANE (lane) {
        double size = fabs(values[lane]);
        int finite_class = size == 0 ? IS_ZERO : size < smallest ? IS_SUBNORMAL : IS_NORMAL;
        int class = isnan(size) ? IS_NAN : isinf(size) ? IS_INFINITE : finite_class;
        mask |= (uint32_t)((class & instruction->form->operation) != 0) << lane;
    }
    write_predicate(warp, &instruction->operands[0], mask);
}

/* `min` and `max` on float32, which take a third operand on sm_100. */
static void execute_extreme(Warp *warp, const SimInstruction *instruction) {
    const SimOperand *given = instruction->operands;
    if (instruction->operand_count == 3) {
        execute_float(warp, instruction);
        return;
    }
    if (warp->cluster->grid->module->capability < 100)
        sim_fault(warp, ANY_LANE, "a third operand needs .target sm_100 or later");
    SimOperand partial = {.bits = 32}; /* row 0 is for discarded results */
    SimInstruction step = *instruction;
    step.operand_count = 3;
    step.operands = (SimOperand[]){partial, given[1], given[2]};
    execute_float(warp, &step);
    step.operands = (SimOperand[]){given[0], partial, given[3]};
    execute_float(warp, &step);
}

/* `.f32x2`: the same as `.f32` on each half of 64-bit operands. */
static void execute_pair(Warp *warp, const SimInstruction *instruction) {
    SimOperand halves[4];
    SimInstruction single = *instruction;
    single.types[0] = sim_type_find("f32", 3);
    single.operands = halves;
    for (int half = 0; half < 2; half++) {
        for (int position = 0; position < instruction->operand_count; position++) {
            SimOperand *operand = &halves[position];
            *operand = instruction->operands[position];
            operand->bits = 32;
            operand->row += half;
            operand->constant = operand->constant ? operand->constant + half : NULL;
        }
        execute_float(warp, &single);
    }
}

#define ROUNDING " rn|rz|rm|rp"
#define HALVES " f16|f16x2"
#define BRAINS " bf16|bf16x2"

#define PAIRS ROUNDING "? ftz? f32x2"
#define ARITHMETIC_FORMS(opcode, operation)                                                        \
    FORM(opcode ROUNDING "? ftz? sat? f32", "Aaa", execute_float, operation),                      \
        FORM(opcode ROUNDING "? f64", "Aaa", execute_float, operation),                            \
        FORM(opcode " rn? ftz? sat?" HALVES, "Aaa", execute_float, operation),                     \
        FORM(opcode " rn?" BRAINS, "Aaa", execute_float, operation, 90, 78)

#define SIGN_FORMS(opcode, operation, half_version)                                                \
    FORM(opcode " ftz? f32", "Aa", execute_float, operation),                                      \
        FORM(opcode " f64", "Aa", execute_float, operation),                                       \
        FORM(opcode " ftz?" HALVES, "Aa", execute_float, operation, 0, half_version),              \
        FORM(opcode BRAINS, "Aa", execute_float, operation, 80, 70)

#define EXTREME_FORMS(opcode, operation)                                                           \
    FORM(opcode " ftz? NaN? f32", "Aaa?a", execute_extreme, operation),                            \
        FORM(opcode " f64", "Aaa", execute_float, operation),                                      \
        FORM(opcode " ftz? NaN?" HALVES, "Aaa", execute_float, operation, 80, 70),                 \
        FORM(opcode " NaN?" BRAINS, "Aaa", execute_float, operation, 80, 70)

const Form SIM_FLOAT_FORMS[] = {
    FORM("add" PAIRS, "Zzz", execute_pair, ADD, 100, 86),
    FORM("sub" PAIRS, "Zzz", execute_pair, SUBTRACT, 100, 86),
    FORM("mul" PAIRS, "Zzz", execute_pair, MULTIPLY, 100, 86),
    FORM("fma" ROUNDING " ftz? f32x2", "Zzzz", execute_pair, MULTIPLY_ADD, 100, 86),
    ARITHMETIC_FORMS("add", ADD),
    ARITHMETIC_FORMS("sub", SUBTRACT),
    ARITHMETIC_FORMS("mul", MULTIPLY),
    SIGN_FORMS("neg", NEGATE, 60),
    SIGN_FORMS("abs", ABSOLUTE, 65),
    EXTREME_FORMS("min", LESSER),
    EXTREME_FORMS("max", GREATER),
    FORM("fma|mad" ROUNDING " ftz? sat? f32", "Aaaa", execute_float, MULTIPLY_ADD),
    FORM("fma|mad" ROUNDING " f64", "Aaaa", execute_float, MULTIPLY_ADD),
    FORM("fma rn ftz? sat|relu?" HALVES, "Aaaa", execute_float, MULTIPLY_ADD),
    FORM("fma rn relu?" BRAINS, "Aaaa", execute_float, MULTIPLY_ADD, 80, 70),
    FORM("div" ROUNDING "|full ftz? f32", "Aaa", execute_float, DIVIDE),
    FORM("div approx ftz? f32", "Aaa", execute_float, QUICK_DIVIDE),
    FORM("div" ROUNDING " f64", "Aaa", execute_float, DIVIDE),
    FORM("rcp" ROUNDING "|approx ftz? f32", "Aa", execute_float, RECIPROCAL),
    FORM("rcp" ROUNDING " f64", "Aa", execute_float, RECIPROCAL),
    FORM("rcp approx ftz f64", "Aa", execute_float, RECIPROCAL),
    FORM("sqrt" ROUNDING "|approx ftz? f32", "Aa", execute_float, ROOT),
    FORM("sqrt" ROUNDING " f64", "Aa", execute_float, ROOT),
    FORM("rsqrt approx ftz? f32|f64", "Aa", execute_float, RECIPROCAL_ROOT),
    FORM("ex2 approx ftz? f32", "Aa", execute_float, EXP2),
    FORM("ex2 approx" HALVES, "Aa", execute_float, EXP2, 75, 70),
    FORM("ex2 approx ftz" BRAINS, "Aa", execute_float, EXP2, 90, 78),
    FORM("lg2 approx ftz? f32", "Aa", execute_float, LOG2),
    FORM("sin approx ftz? f32", "Aa", execute_float, SINE),
    FORM("cos approx ftz? f32", "Aa", execute_float, COSINE),
    FORM("tanh approx" HALVES "|f32", "Aa", execute_float, TANH, 75, 70),
    FORM("tanh approx" BRAINS, "Aa", execute_float, TANH, 90, 78),
    FORM("copysign f32|f64", "Aaa", execute_float, COPY_SIGN),
    FORM("testp finite f32|f64", "Pa", execute_classify, IS_ZERO | IS_SUBNORMAL | IS_NORMAL),
    FORM("testp infinite f32|f64", "Pa", execute_classify, IS_INFINITE),
    FORM("testp number f32|f64", "Pa", execute_classify, ~IS_NAN),
    FORM("testp notanumber f32|f64", "Pa", execute_classify, IS_NAN),
    FORM("testp normal f32|f64", "Pa", execute_classify, IS_ZERO | IS_NORMAL),
    FORM("testp subnormal f32|f64", "Pa", execute_classify, IS_SUBNORMAL),
    {0},
};
