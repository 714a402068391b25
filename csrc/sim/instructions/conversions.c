/* `cvt`, between every pair of integer and floating-point types. */
#include "sim/instructions/lanes.h"

#include <math.h>

static uint64_t largest_of(const PtxType *type) {
    return low_bits(type->bits - (type->kind == KIND_SIGNED));
}

static uint64_t smallest_of(const PtxType *type) {
    return type->kind == KIND_SIGNED ? ~largest_of(type) : 0;
}

static bool is_single(const PtxType *type) {
    return type->format.fraction_bits == 23;
}

static void execute_between_integers(Warp *warp, const SimInstruction *instruction) {
    const PtxType *to = instruction->types[0], *from = instruction->types[1];
    uint64_t values[LANES];
    sim_read_integers(warp, &instruction->operands[1], from, values);
    if (instruction->modifiers.saturates) {
        FOR_EACH_LANE (lane) {
            bool is_negative = from->kind == KIND_SIGNED && values[lane] >> 63;
            values[lane] = is_negative
                               ? (uint64_t)MAXIMUM((int64_t)values[lane], (int64_t)smallest_of(to))
                               : MINIMUM(values[lane], largest_of(to));
        }
    }
    if (instruction->operands[0].bits > to->bits)
        FOR_EACH_LANE (lane)
            values[lane] = extend(values[lane], to);
    sim_write_integers(warp, &instruction->operands[0], values);
}

/* Converts an integer that may have more bits than a double. If double is the result type, this
 * rounds as the instruction asks. Otherwise it rounds to odd, which makes a second rounding to the
 * narrower type correct. */
static double double_of_integer(uint64_t magnitude, bool is_negative,
                                const SimInstruction *instruction) {
    int excess = magnitude >> 53 ? 11 - __builtin_clzll(magnitude) : 0;
    uint64_t kept = magnitude >> excess, is_inexact = (magnitude & low_bits(excess)) != 0;
    Rounding rounding = instruction->modifiers.rounding;
    if (instruction->types[0]->bits < 64)
        kept |= is_inexact;
    else if (rounding == ROUND_NEAREST_EVEN)
        return (double)magnitude;
    else if (rounding == (is_negative ? ROUND_DOWN : ROUND_UP))
        kept += is_inexact;
    return (double)kept * (1 << excess);
}

static void execute_from_integer(Warp *warp, const SimInstruction *instruction) {
    uint64_t integers[LANES];
    double values[LANES];
    RegisterRow result[2];
    sim_read_integers(warp, &instruction->operands[1], instruction->types[1], integers);
    FOR_EACH_LANE (lane) {
        bool is_negative = instruction->types[1]->kind == KIND_SIGNED && integers[lane] >> 63;
        double size = double_of_integer(is_negative ? -integers[lane] : integers[lane], is_negative,
                                        instruction);
        values[lane] = is_negative ? -size : size;
    }
    sim_encode(values, instruction->types[0], &instruction->modifiers, 0, result);
    sim_write_rows(warp, &instruction->operands[0], result);
}

static void read_source(Warp *warp, const SimInstruction *instruction, int source, int part,
                        double *values) {
    static double (*const ROUNDERS[])(double) = {[ROUND_NEAREST_EVEN] = rint,
                                                 [ROUND_TO_ZERO] = trunc,
                                                 [ROUND_DOWN] = floor,
                                                 [ROUND_UP] = ceil};
    const PtxType *from = instruction->types[1];
    sim_decode(rows_of(warp, &instruction->operands[source]), from, part, values);
    if (instruction->modifiers.flushes && is_single(from))
        sim_flush(from, values);
    if (instruction->modifiers.rounds_to_integer)
        FOR_EACH_LANE (lane)
            values[lane] = ROUNDERS[instruction->modifiers.rounding](values[lane]);
}

/* Float to integer always saturates. NaN becomes zero, or the value with only its top bit set if
 * either type is 64 bits wide. */
static void execute_to_integer(Warp *warp, const SimInstruction *instruction) {
    const PtxType *to = instruction->types[0];
    bool is_wide = to->bits == 64 || instruction->types[1]->bits == 64;
    double values[LANES];
    uint64_t integers[LANES];
    read_source(warp, instruction, 1, 0, values);
    FOR_EACH_LANE (lane) {
        double value = values[lane];
        if (isnan(value))
            integers[lane] = extend((uint64_t)is_wide << (to->bits - 1), to);
        else if (value >= (double)largest_of(to))
            integers[lane] = largest_of(to);
        else if (value <= (double)(int64_t)smallest_of(to))
            integers[lane] = smallest_of(to);
        else
            integers[lane] = value < 0 ? (uint64_t)(int64_t)value : (uint64_t)value;
    }
    sim_write_integers(warp, &instruction->operands[0], integers);
}

/* A packed conversion has two sources, and the first goes to the upper half of the result. */
static void execute_between_floats(Warp *warp, const SimInstruction *instruction) {
    const PtxType *to = instruction->types[0];
    Modifiers modifiers = instruction->modifiers;
    modifiers.flushes &= is_single(to);
    bool has_two_sources = instruction->operand_count == 3;
    double values[LANES];
    RegisterRow result[2] = {0};
    for (int part = 0; part < to->parts; part++) {
        read_source(warp, instruction, has_two_sources ? 2 - part : 1, has_two_sources ? 0 : part,
                    values);
        sim_encode(values, to, &modifiers, part, result);
    }
    sim_write_rows(warp, &instruction->operands[0], result);
}

static const char *check_flush(const SimInstruction *instruction) {
    bool has_single = is_single(instruction->types[0]) || is_single(instruction->types[1]);
    return instruction->modifiers.flushes && !has_single ? "can have .ftz only with an .f32" : NULL;
}

static const char *check_saturation(const SimInstruction *instruction) {
    const PtxType *to = instruction->types[0], *from = instruction->types[1];
    bool always_fits = largest_of(to) >= largest_of(from) &&
                       (int64_t)smallest_of(to) <= (int64_t)smallest_of(from);
    return instruction->modifiers.saturates && always_fits ? "cannot have .sat, as every value fits"
                                                           : NULL;
}

#define INTEGERS " s8|s16|s32|s64|u8|u16|u32|u64"
#define ROUNDING " rn|rz|rm|rp"
#define TO_INTEGER " rni|rzi|rmi|rpi"
#define EIGHTS " e4m3x2|e5m2x2"

const Form SIM_CONVERSION_FORMS[] = {
    FORM("cvt sat?" INTEGERS INTEGERS, "Ef", execute_between_integers, .check = check_saturation),
    FORM("cvt" ROUNDING " ftz? sat? f16|f32|f64" INTEGERS, "Ef", execute_from_integer,
         .check = check_flush),
    FORM("cvt" ROUNDING " bf16 s16|s32|s64|u16|u32|u64", "Af", execute_from_integer, 0, 90, 78),
    FORM("cvt" TO_INTEGER " ftz? sat?" INTEGERS " f16|f32|f64", "Ef", execute_to_integer,
         .check = check_flush),
    FORM("cvt" TO_INTEGER INTEGERS " bf16", "Eb", execute_to_integer, 0, 90, 78),
    FORM("cvt" TO_INTEGER "? sat? f16 f16", "Ef", execute_between_floats),
    FORM("cvt" TO_INTEGER "? ftz? sat? f32 f32", "Ef", execute_between_floats),
    FORM("cvt" TO_INTEGER "? sat? f64 f64", "Ef", execute_between_floats),
    FORM("cvt" TO_INTEGER "? bf16 bf16", "Ab", execute_between_floats, 0, 90, 78),
    FORM("cvt ftz? sat? f32|f64 f16", "Ef", execute_between_floats, .check = check_flush),
    FORM("cvt ftz? sat? f64 f32", "Ef", execute_between_floats),
    FORM("cvt" ROUNDING " ftz? sat? f16|f32 f64", "Ef", execute_between_floats,
         .check = check_flush),
    FORM("cvt" ROUNDING " ftz? sat? f16 f32", "Ef", execute_between_floats),
    FORM("cvt f32 bf16", "Ab", execute_between_floats, 0, 80, 71),
    FORM("cvt ftz? f32|f64 bf16", "Ab", execute_between_floats, 0, 90, 78, .check = check_flush),
    FORM("cvt rn|rz relu? f16|bf16 f32", "Ab", execute_between_floats, 0, 80, 70),
    FORM("cvt rn|rz relu? satfinite f16|bf16 f32", "Ab", execute_between_floats, 0, 80, 81),
    FORM("cvt" ROUNDING " ftz? bf16 f32|f64", "Ab", execute_between_floats, 0, 90, 78,
         .check = check_flush),
    FORM("cvt" ROUNDING "? bf16 f16", "Ab", execute_between_floats, 0, 90, 78),
    FORM("cvt" ROUNDING "? f16 bf16", "Ab", execute_between_floats, 0, 90, 78),
    FORM("cvt rn|rz relu? f16x2|bf16x2 f32", "Abb", execute_between_floats, 0, 80, 70),
    FORM("cvt rn|rz relu? satfinite f16x2|bf16x2 f32", "Abb", execute_between_floats, 0, 80, 81),
    FORM("cvt rna tf32 f32", "Ab", execute_between_floats, 0, 80, 70),
    FORM("cvt rna satfinite tf32 f32", "Ab", execute_between_floats, 0, 80, 81),
    FORM("cvt rn|rz relu? tf32 f32", "Ab", execute_between_floats, 0, 90, 78),
    FORM("cvt rn satfinite relu?" EIGHTS " f32", "Abb", execute_between_floats, 0, 89, 78),
    FORM("cvt rn satfinite relu?" EIGHTS " f16x2", "Ab", execute_between_floats, 0, 89, 78),
    FORM("cvt rn relu? f16x2" EIGHTS, "Ab", execute_between_floats, 0, 89, 78),
    FORM("cvt rn satfinite relu? e2m1x2 f32", "Abb", execute_between_floats, 0, SPECIFIC_BLACKWELL,
         86),
    FORM("cvt rn relu? f16x2 e2m1x2", "Ab", execute_between_floats, 0, SPECIFIC_BLACKWELL, 86),
    {0},
};
