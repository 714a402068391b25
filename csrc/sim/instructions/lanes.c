/* Moves values between registers and the wide forms that instructions compute in. The loops have
 * no branches, so that they become vector code. */
#include "sim/instructions/lanes.h"

#include <math.h>

VECTORISED void sim_read_integers(const Warp *warp, const SimOperand *operand, const PtxType *type,
                                  uint64_t *restrict values) {
    const RegisterRow *rows = rows_of(warp, operand);
    if ((type ? type->bits : operand->bits) == 64) {
        FOR_EACH_LANE (lane)
            values[lane] = rows[0].lanes[lane] | (uint64_t)rows[1].lanes[lane] << 32;
        return;
    }
    uint32_t kept = type ? (uint32_t)low_bits(type->bits) : ~0u;
    uint32_t sign = type && type->kind == KIND_SIGNED ? 1u << (type->bits - 1) : 0;
    FOR_EACH_LANE (lane)
        values[lane] = (uint64_t)((rows->lanes[lane] & kept) ^ sign) - sign;
}

VECTORISED static void write_row(RegisterRow *restrict to, const RegisterRow *restrict from,
                                 uint32_t active, uint32_t kept) {
    if (active == ALL_LANES) {
        FOR_EACH_LANE (lane)
            to->lanes[lane] = from->lanes[lane] & kept;
        return;
    }
    FOR_EACH_LANE (lane) {
        uint32_t changed = -(active >> lane & 1);
        to->lanes[lane] = (from->lanes[lane] & kept & changed) | (to->lanes[lane] & ~changed);
    }
}

void sim_write_rows(Warp *warp, const SimOperand *operand, const RegisterRow *rows) {
    RegisterRow *to = &warp->rows[operand->row];
    if (to == rows)
        return;
    write_row(to, rows, warp->active, (uint32_t)low_bits(operand->bits));
    if (operand->bits == 64)
        write_row(to + 1, rows + 1, warp->active, ~0u);
}

VECTORISED void sim_write_integers(Warp *warp, const SimOperand *operand,
                                   const uint64_t *restrict values) {
    RegisterRow rows[2];
    FOR_EACH_LANE (lane)
        rows[0].lanes[lane] = (uint32_t)values[lane];
    if (operand->bits == 64)
        FOR_EACH_LANE (lane)
            rows[1].lanes[lane] = (uint32_t)(values[lane] >> 32);
    sim_write_rows(warp, operand, rows);
}

static double power_of_two(int exponent) {
    return double_of_bits((uint64_t)(exponent + 1023) << 52);
}

/* Formats with fewer exponent bits than float32, all of whose values are normal in float32. */
VECTORISED static void decode_small(const RegisterRow *row, const FloatFormat *format, int shift,
                                    double *restrict values) {
    int fraction_bits = format->fraction_bits, width = format->exponent_bits + fraction_bits,
        bias = float_bias(format);
    int32_t largest = (int32_t)float_largest_finite(format);
    int32_t infinite = format->specials == SPECIALS_IEEE ? largest + 1 : -1;
    float unit = (float)power_of_two(1 - bias - fraction_bits);
    FOR_EACH_LANE (lane) {
        uint32_t bits = row->lanes[lane] >> shift;
        int32_t magnitude = (int32_t)(bits & ((1u << width) - 1));
        uint32_t normal = ((uint32_t)magnitude << (23 - fraction_bits)) + ((127u - bias) << 23);
        uint32_t wide =
            magnitude >> fraction_bits ? normal : bits_of_float((float)magnitude * unit);
        wide = magnitude > largest ? 0x7FFFFFFF : wide;
        wide = magnitude == infinite ? 0x7F800000 : wide;
        values[lane] = float_of_bits(wide | bits >> width << 31);
    }
}

VECTORISED void sim_decode(const RegisterRow *rows, const PtxType *type, int part,
                           double *restrict values) {
    int width = type->bits / type->parts, above = 32 - width * (part + 1);
    if (width == 64) {
        FOR_EACH_LANE (lane)
            values[lane] =
                double_of_bits(rows[0].lanes[lane] | (uint64_t)rows[1].lanes[lane] << 32);
    } else if (type->kind == KIND_SIGNED) {
        FOR_EACH_LANE (lane)
            values[lane] = (int32_t)(rows->lanes[lane] << above) >> (32 - width);
    } else if (type->kind != KIND_FLOAT) {
        FOR_EACH_LANE (lane)
            values[lane] = rows->lanes[lane] << above >> (32 - width);
    } else if (type->format.exponent_bits == 8) {
        uint32_t kept = ~0u << (23 - type->format.fraction_bits);
        FOR_EACH_LANE (lane)
            values[lane] = float_of_bits(rows->lanes[lane] << above & kept);
    } else {
        decode_small(rows, &type->format, width * part, values);
    }
}

VECTORISED void sim_flush(const PtxType *type, double *values) {
    double smallest = type->bits == 64 ? 0x1p-1022 : power_of_two(1 - float_bias(&type->format));
    FOR_EACH_LANE (lane)
        values[lane] = fabs(values[lane]) < smallest ? copysign(0, values[lane]) : values[lane];
}

/* Rounds by adding and then subtracting a power of two so large that the last place of the sum is
 * the last place of the target format. */
VECTORISED static void round_to_nearest(const double *restrict values, const FloatFormat *format,
                                        RegisterRow *restrict magnitudes) {
    int fraction_bits = format->fraction_bits;
    double smallest = power_of_two(1 - float_bias(format)),
           huge = power_of_two(float_bias(format) + 2);
    FOR_EACH_LANE (lane) {
        double magnitude = fabs(values[lane]) < huge ? fabs(values[lane]) : huge;
        uint64_t exponent = bits_of_double(magnitude > smallest ? magnitude : smallest) >> 52;
        uint64_t magic = (exponent + 52 - fraction_bits) << 52;
        uint64_t units = bits_of_double(magnitude + double_of_bits(magic)) - magic;
        magnitudes->lanes[lane] =
            (uint32_t)(((exponent - (bits_of_double(smallest) >> 52)) << fraction_bits) + units);
    }
}

static void round_magnitudes(const double *values, const FloatFormat *format, Rounding rounding,
                             RegisterRow *magnitudes) {
    if (rounding == ROUND_NEAREST_EVEN || rounding == ROUND_APPROXIMATE) {
        round_to_nearest(values, format, magnitudes);
        return;
    }
    FOR_EACH_LANE (lane)
        magnitudes->lanes[lane] =
            float_encode(format, values[lane], rounding) >> format->padding_bits &
            low_bits(format->exponent_bits + format->fraction_bits);
}

/* Every NaN becomes the GPU's canonical NaN: positive, with all other bits set. */
VECTORISED static void encode_any(const double *restrict values, const FloatFormat *format,
                                  const Modifiers *modifiers, RegisterRow *restrict row) {
    round_magnitudes(values, format, modifiers->rounding, row);
    int width = format->exponent_bits + format->fraction_bits, padding = format->padding_bits;
    uint32_t limit = float_largest_finite(format) + !modifiers->is_satfinite;
    uint32_t smallest = modifiers->flushes ? 1u << format->fraction_bits : 0;
    FOR_EACH_LANE (lane) {
        uint32_t magnitude = row->lanes[lane] < smallest ? 0 : MINIMUM(row->lanes[lane], limit);
        uint32_t sign = (uint32_t)(bits_of_double(values[lane]) >> 63) << width;
        row->lanes[lane] = (isnan(values[lane]) ? (1u << width) - 1 : sign | magnitude) << padding;
    }
}

VECTORISED static void encode_single(const double *restrict values, bool flushes,
                                     RegisterRow *restrict row) {
    int32_t smallest = flushes ? 1 << 23 : 0;
    FOR_EACH_LANE (lane) {
        uint32_t bits = bits_of_float((float)values[lane]);
        int32_t magnitude = (int32_t)(bits & 0x7FFFFFFF);
        bits = magnitude < smallest ? bits & 0x80000000 : bits;
        row->lanes[lane] = magnitude > 0x7F800000 ? 0x7FFFFFFF : bits;
    }
}

static void clamp(const double *values, const Modifiers *modifiers, double *clamped) {
    FOR_EACH_LANE (lane) {
        double value = values[lane];
        if (modifiers->saturates)
            clamped[lane] = value > 0 ? MINIMUM(value, 1) : 0;
        else
            clamped[lane] = value <= 0 ? 0 : value;
    }
}

void sim_encode(const double *restrict values, const PtxType *type, const Modifiers *modifiers,
                int part, RegisterRow *restrict rows) {
    double clamped[LANES];
    if (modifiers->saturates || modifiers->is_relu) {
        clamp(values, modifiers, clamped);
        values = clamped;
    }
    bool is_nearest =
        modifiers->rounding == ROUND_NEAREST_EVEN || modifiers->rounding == ROUND_APPROXIMATE;
    if (type->bits == 64) {
        FOR_EACH_LANE (lane) {
            rows[0].lanes[lane] = (uint32_t)bits_of_double(values[lane]);
            rows[1].lanes[lane] = (uint32_t)(bits_of_double(values[lane]) >> 32);
        }
    } else if (type->format.fraction_bits == 23 && is_nearest) {
        encode_single(values, modifiers->flushes, rows);
    } else if (part == 0) {
        encode_any(values, &type->format, modifiers, rows);
    } else {
        RegisterRow upper;
        encode_any(values, &type->format, modifiers, &upper);
        int shift = type->bits / type->parts;
        FOR_EACH_LANE (lane)
            rows->lanes[lane] |= upper.lanes[lane] << shift;
    }
}
