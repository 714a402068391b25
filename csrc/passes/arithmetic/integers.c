/* Shifts, floor division and powers with NumPy's values, from machine ops that never see an
 * operand outside their domain. Where ranges rule a case out, the builder folds its guard away. */
#include "algebra/linear_layout.h"
#include "base/philox.h"
#include "passes/arithmetic/rewrites.h"

static bool is_signed(Expression x) {
    return dtype_is(dtype_of(x), KIND_SIGNED);
}

/* A negative count is a huge one. */
static Expression is_within_width(Expression count) {
    return is_below(as_unsigned(count), width_of(count));
}

static Expression shift(Opcode code, Expression value, Expression count) {
    int last = width_of(value) - 1;
    if (code == OP_SHR && is_signed(value))
        return shift_right(value, choose(is_within_width(count), count, last));
    Expression safe_count = choose(is_within_width(count), count, 0);
    return choose(is_within_width(count),
                  binary(code == OP_SHL ? OP_RAW_SHL : OP_RAW_SHR, value, safe_count), 0);
}

static Expression divide_by_power_of_two(Opcode code, Expression left, int64_t divisor) {
    Expression quotient = shift_right(left, __builtin_ctzll(divisor));
    Expression remainder = bit_and(left, divisor - 1);
    if (code == OP_CDIV)
        return plus(quotient, cast(differs(remainder, 0), dtype_of(left)));
    return code == OP_MOD ? remainder : quotient;
}

static Expression divide(Opcode code, Expression left, Expression right) {
    Expression would_trap = is_equal(right, 0);
    if (is_signed(right))
        would_trap = bit_or(would_trap, is_equal(right, -1));
    Expression divisor = choose(would_trap, 1, right);
    Expression truncated = binary(OP_QUOTIENT, left, divisor);
    /* A second division would cost far more than this product. */
    Expression remainder = minus(left, times(truncated, divisor));
    /* By 0 and by -1, the quotient is also the product. */
    Expression quotient = choose(would_trap, times(left, right), truncated);
    Expression is_inexact = differs(remainder, 0);
    Expression is_negative = bit_xor(is_below(left, 0), is_below(right, 0));
    if (code == OP_CDIV)
        return plus(quotient, cast(bit_and(is_inexact, invert(is_negative)), dtype_of(left)));
    Expression was_rounded_up = bit_and(is_inexact, is_negative);
    if (code == OP_MOD)
        return plus(remainder, choose(was_rounded_up, right, 0));
    return minus(quotient, cast(was_rounded_up, dtype_of(left)));
}

/* A negative power is the truncated reciprocal: 0 unless the base is 1 or -1. */
static Expression power(Expression base, Expression exponent) {
    Range range = exponent.value->facts.range;
    Expression result = like(base, 1), square = base;
    for (int bit = 0; bit < width_of(base) && (range.low < 0 || range.high >> bit); bit++) {
        Expression is_set = differs(bit_and(exponent, (uint64_t)1 << bit), 0);
        result = choose(is_set, times(result, square), result);
        square = times(square, square);
    }
    return choose(bit_and(is_below(exponent, 0), differs(magnitude(base), 1)), 0, result);
}

static Expression low_word(Expression x) {
    return bit_and(x, (int64_t)UINT32_MAX);
}

/* Each word is the low half of a uint64, so that a CPU's vectors never change width. */
static Expression lower_philox(Expression key, Expression counter) {
    Expression zero = bit_xor(counter, counter);
    Expression words[] = {counter, shift_right(counter, 32), zero, zero};
    Expression keys[] = {key, shift_right(key, 32)};
    for (int64_t round = 0; round < PHILOX_ROUNDS; round++) {
        Expression products[] = {times(low_word(words[0]), (int64_t)PHILOX_MULTIPLIERS[0]),
                                 times(low_word(words[2]), (int64_t)PHILOX_MULTIPLIERS[1])};
        for (int half = 0; half < 2; half++) {
            Expression round_key = plus(keys[half], round * PHILOX_KEY_STEPS[half]);
            words[2 * half] =
                bit_xor(bit_xor(shift_right(products[!half], 32), words[2 * half + 1]), round_key);
            words[2 * half + 1] = products[!half];
        }
    }
    return bit_or(shift_left(words[1], 32), low_word(words[0]));
}

Expression lower_integer_op(Opcode code, Expression left, Expression right) {
    if (code == OP_PHILOX)
        return lower_philox(left, right);
    int64_t divisor;
    if (code == OP_SHL || code == OP_SHR)
        return shift(code, left, right);
    if (code == OP_POW)
        return power(left, right);
    if (value_is_integer(right.value, &divisor) && is_power_of_two(divisor))
        return divide_by_power_of_two(code, left, divisor);
    return divide(code, left, right);
}
