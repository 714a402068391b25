/* Values of all 32 lanes at once. Instructions widen their operands to 64-bit integers or to
 * doubles, compute in one loop that the C compiler can vectorise, and narrow the result. */
#ifndef TILEWRIGHT_SIM_INSTRUCTIONS_LANES_H
#define TILEWRIGHT_SIM_INSTRUCTIONS_LANES_H

/* A VECTORISED function is also compiled for AVX2, which is picked when the library is loaded. No
 * one reads the exception flags, and GCC must know that to turn choices between floats into masks.
 */
#if defined(__x86_64__) && !defined(__clang__) && __has_include(<gnu/libc-version.h>)
#pragma GCC optimize("no-trapping-math")
#define VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define VECTORISED
#endif

#include "sim/execute/machine.h"

#include <math.h>

static inline const RegisterRow *rows_of(const Warp *warp, const SimOperand *operand) {
    return operand->constant ? operand->constant : &warp->rows[operand->row];
}

static inline uint64_t lane_value(const Warp *warp, const SimOperand *operand, int lane) {
    const RegisterRow *rows = rows_of(warp, operand);
    return rows[0].lanes[lane] | (operand->bits == 64 ? (uint64_t)rows[1].lanes[lane] << 32 : 0);
}

static inline uint32_t read_predicate(const Warp *warp, const SimOperand *operand) {
    return rows_of(warp, operand)->lanes[0] ^ -(uint32_t)operand->is_negated;
}

static inline void write_predicate(Warp *warp, const SimOperand *operand, uint32_t mask) {
    uint32_t *held = warp->rows[operand->row].lanes;
    *held = (*held & ~warp->active) | (mask & warp->active);
}

static inline uint64_t low_bits(int count) {
    return count >= 64 ? ~0ull : (1ull << count) - 1;
}

/* The low bits of `value` as an integer of `type`. */
static inline uint64_t extend(uint64_t value, const PtxType *type) {
    uint64_t sign = (uint64_t)(type->kind == KIND_SIGNED) << (type->bits - 1);
    return ((value & low_bits(type->bits)) ^ sign) - sign;
}

/* PTX's `min`: negative zero is less than zero, and if one operand is NaN the other is returned. */
static inline double float_minimum(double a, double b) {
    double tied = double_of_bits(bits_of_double(a) | bits_of_double(b));
    double least = (a < b) | isnan(b) ? a : b;
    return a == b ? tied : least;
}

static inline double float_maximum(double a, double b) {
    return -float_minimum(-a, -b);
}

/* `type` may be NULL, for all the operand's bits. */
void sim_read_integers(const Warp *warp, const SimOperand *operand, const PtxType *type,
                       uint64_t *restrict values);

/* These write the active lanes, and keep as many bits as the register has. */
void sim_write_integers(Warp *warp, const SimOperand *operand, const uint64_t *restrict values);
void sim_write_rows(Warp *warp, const SimOperand *operand, const RegisterRow *rows);

/* The `part`th element of `type` in each lane's bits, from the low end. */
void sim_decode(const RegisterRow *rows, const PtxType *type, int part, double *restrict values);

/* Rounds to a float type, as the modifiers say. Part 0 sets `rows`; others add their bits. */
void sim_encode(const double *restrict values, const PtxType *type, const Modifiers *modifiers,
                int part, RegisterRow *restrict rows);

/* Turns what is subnormal in `type` into zero. */
void sim_flush(const PtxType *type, double *values);

#endif
