/* The exponential and its relatives. x = n log 2 + r with r small, so exp(x) = 2^n exp(r).
 * Arguments out of range make garbage, which a last `choose` replaces. That is cheaper than
 * clamping them, and keeps the -inf of masks and padding away from slow subnormal arithmetic. */
#include "passes/arithmetic/polynomials.h"
#include "passes/arithmetic/rewrites.h"

typedef struct {
    Expression count; /* n plus an offset, in the low bits of an unsigned integer */
    Expression rest;  /* r */
} RangeReduction;

static RangeReduction reduce_with(Expression x, int offset) {
    SplitConstant log_of_2 = split_constant(x, LOG_OF_2);
    Expression shifted = multiply_add(x, LOG2_OF_E.high, rounding_shift(x) + offset);
    Expression n = minus(shifted, rounding_shift(x) + offset);
    Expression rest = multiply_add(n, -log_of_2.low, multiply_add(n, -log_of_2.high, x));
    return (RangeReduction){as_unsigned(shifted), rest};
}

static RangeReduction reduce_base_2(Expression x, int offset) {
    Expression shifted = plus(x, rounding_shift(x) + offset);
    Expression fraction = minus(x, minus(shifted, rounding_shift(x) + offset));
    return (RangeReduction){as_unsigned(shifted), times(fraction, LOG_OF_2.high)};
}

/* With the offset that `scale` takes. */
static RangeReduction reduce(Expression x) {
    return reduce_with(x, 2 * bias_of(x));
}

/* x * 2^n, in two factors so that the result may be subnormal or nearly overflow. */
static Expression scale(Expression x, Expression count) {
    int digits = fraction_bits_of(x);
    uint64_t exponent_mask = (uint64_t)(2 * bias_of(x) + 1) << digits;
    Expression first = bit_and(shift_left(count, digits - 1), exponent_mask);
    Expression second = minus(shift_left(count, digits), first);
    return times(times(x, bitcast(first, dtype_of(x))), bitcast(second, dtype_of(x)));
}

static Expression exp_of_rest(Expression rest) {
    return multiply_add(multiply_add(polynomial(EXPM1, rest), rest, 1), rest, 1);
}

/* `unit` is how much x grows for each doubling of the result. */
static Expression guard_range(Expression x, double unit, Expression result) {
    double underflow = -(bias_of(x) + fraction_bits_of(x) + 1) * unit;
    double overflow = (bias_of(x) + 2) * unit;
    return choose(is_below(x, underflow), 0, choose(is_above(x, overflow), INFINITY, result));
}

Expression exp_of_sum(Expression high, Expression low) {
    RangeReduction reduction = reduce(high);
    Expression result = scale(exp_of_rest(plus(reduction.rest, low)), reduction.count);
    return guard_range(high, LOG_OF_2.high, result);
}

Expression lower_exp(Expression x) {
    RangeReduction reduction = reduce(x);
    return guard_range(x, LOG_OF_2.high, scale(exp_of_rest(reduction.rest), reduction.count));
}

Expression lower_exp2(Expression x) {
    RangeReduction reduction = reduce_base_2(x, 2 * bias_of(x));
    return guard_range(x, 1, scale(exp_of_rest(reduction.rest), reduction.count));
}

/* The same bits as `exp` or `exp2`, but zero below 2^-125, so that one power of two can scale it.
 * That is a half of the true one, which would overflow too soon. */
Expression lower_softmax_weight(Opcode code, Expression x) {
    double unit = code == OP_EXP ? LOG_OF_2.high : 1;
    Expression bounds[] = {x, like(x, (bias_of(x) + 1) * unit * 1.001)};
    x = lower_expression(OP_MIN, (Attributes){.propagate_nan = true}, dtype_of(x), 2, bounds);
    RangeReduction reduction = (code == OP_EXP ? reduce_with : reduce_base_2)(x, bias_of(x) - 1);
    Expression half = bitcast(shift_left(reduction.count, fraction_bits_of(x)), dtype_of(x));
    Expression slope = multiply_add(polynomial(EXPM1, reduction.rest), reduction.rest, 1);
    Expression twice = multiply_add(slope, plus(reduction.rest, reduction.rest), 2);
    return choose(is_below(x, (2 - bias_of(x)) * unit), 0, times(twice, half));
}

/* Beyond this size, adding 1 to exp(x) changes nothing. */
static double absorption_threshold(Expression x) {
    return (fraction_bits_of(x) + 3) * LOG_OF_2.high;
}

/* For |x| up to about `absorption_threshold`. */
static Expression moderate_expm1(Expression x) {
    RangeReduction reduction = reduce(x);
    Expression rest = reduction.rest;
    Expression small = multiply_add(times(rest, rest), polynomial(EXPM1, rest), rest);
    Expression exponent = shift_left(minus(reduction.count, bias_of(x)), fraction_bits_of(x));
    Expression power = bitcast(exponent, dtype_of(x));
    return multiply_add(power, small, minus(power, 1));
}

Expression lower_expm1(Expression x) {
    Expression result =
        choose(is_above(x, absorption_threshold(x)), lower_exp(x), moderate_expm1(x));
    return choose(is_equal(x, 0), x, choose(is_below(x, -absorption_threshold(x)), -1, result));
}

/* exp(x) / 2 for x >= 0, which overflows later than exp(x). */
static Expression half_exp(Expression x) {
    RangeReduction reduction = reduce(x);
    Expression result = scale(exp_of_rest(reduction.rest), minus(reduction.count, 1));
    return choose(is_above(x, (bias_of(x) + 3) * LOG_OF_2.high), INFINITY, result);
}

Expression lower_sinh(Expression x) {
    Expression size = magnitude(x), t = moderate_expm1(size);
    Expression moderate = times(plus(t, over(t, plus(t, 1))), 0.5);
    return flip_sign(choose(is_above(size, absorption_threshold(x)), half_exp(size), moderate),
                     as_unsigned(x));
}

Expression lower_cosh(Expression x) {
    Expression half = half_exp(magnitude(x));
    return plus(half, over(0.25, half));
}

Expression lower_tanh(Expression x) {
    Expression twice = times(magnitude(x), 2), t = moderate_expm1(twice);
    Expression size = choose(is_above(twice, absorption_threshold(x)), 1, over(t, plus(t, 2)));
    return flip_sign(size, as_unsigned(x));
}

Expression lower_sigmoid(Expression x) {
    Expression small = unary(OP_EXP, negate(magnitude(x)));
    return over(choose(is_below(x, 0), small, 1), plus(small, 1));
}

Expression lower_erf(Expression x) {
    Expression bounds[] = {magnitude(x), like(x, is_double(x) ? 6 : 4)};
    Expression size =
        lower_expression(OP_MIN, (Attributes){.propagate_nan = true}, dtype_of(x), 2, bounds);
    Expression tail = moderate_expm1(negate(multiply_add(size, polynomial(ERF, size), size)));
    return flip_sign(magnitude(tail), as_unsigned(x));
}
