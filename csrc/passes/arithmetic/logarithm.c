/* Logarithms and powers. x = 2^n (1 + f), with 1 + f between sqrt(1/2) and sqrt(2). */
#include "passes/arithmetic/polynomials.h"
#include "passes/arithmetic/rewrites.h"

typedef struct {
    Expression exponent, fraction; /* n and f */
} LogarithmParts;

static LogarithmParts split(Expression x) {
    int digits = fraction_bits_of(x);
    Expression is_subnormal = is_below(x, ldexp(1, 1 - bias_of(x)));
    Expression bits = as_signed(choose(is_subnormal, times(x, ldexp(1, digits)), x));
    Expression exponent = shift_right(minus(bits, as_signed(like(x, M_SQRT1_2))), digits);
    Expression significand = bitcast(minus(bits, shift_left(exponent, digits)), dtype_of(x));
    exponent = choose(is_subnormal, minus(exponent, digits), exponent);
    return (LogarithmParts){cast(cast(exponent, DTYPE_INT32), dtype_of(x)), minus(significand, 1)};
}

/* log1p(f) - f */
static Expression curvature(Expression f) {
    return times(times(f, f), multiply_add(polynomial(LOG1P, f), f, -0.5));
}

static Expression guard_domain(Expression x, Expression result) {
    Expression outside = choose(is_equal(x, 0), like(x, -INFINITY), NAN);
    return choose(is_above(x, 0), choose(is_equal(x, INFINITY), x, result), outside);
}

/* log(x) + tiny, for x in the domain. */
static Expression log_plus(Expression x, Expression tiny) {
    LogarithmParts parts = split(x);
    SplitConstant log_of_2 = split_constant(x, LOG_OF_2);
    Expression small =
        plus(multiply_add(parts.exponent, log_of_2.low, tiny), curvature(parts.fraction));
    return multiply_add(parts.exponent, log_of_2.high, plus(small, parts.fraction));
}

Expression lower_log(Expression x) {
    return guard_domain(x, log_plus(x, like(x, 0)));
}

Expression lower_log2(Expression x) {
    LogarithmParts parts = split(x);
    SplitConstant factor = split_constant(x, LOG2_OF_E);
    Expression f = parts.fraction;
    Expression small = multiply_add(curvature(f), factor.high, times(f, factor.low));
    return guard_domain(x, plus(multiply_add(f, factor.high, small), parts.exponent));
}

Expression lower_log1p(Expression x) {
    Expression sum = plus(x, 1);
    Expression lost = over(minus(x, minus(sum, 1)), sum);
    return choose(is_equal(sum, 1), x, guard_domain(sum, log_plus(sum, lost)));
}

/* ---- Powers. exp magnifies the error of y log(x), so that needs more digits than the result ----
 */

/* An unevaluated sum of two float64s. */
typedef struct {
    Expression high, low;
} Pair;

static Pair pair_product(Pair left, Pair right) {
    Expression high = times(left.high, right.high);
    Expression error = multiply_add(left.high, right.high, negate(high));
    return (Pair){high,
                  multiply_add(left.high, right.low, multiply_add(left.low, right.high, error))};
}

static Pair pair_sum(Pair left, Pair right) {
    Expression high = plus(left.high, right.high);
    return (Pair){high, plus(sum_error(left.high, right.high, high), plus(left.low, right.low))};
}

static Pair pair_constant(Expression model, SplitConstant constant) {
    return (Pair){like(model, constant.high), like(model, constant.low)};
}

/* log(1 + f) is 2 atanh(s), with s = f / (2 + f). */
static Pair precise_log(Expression x) {
    const SplitConstant two_thirds = {0.6666666666666666, 3.700743415417188e-17};
    LogarithmParts parts = split(x);
    Expression f = parts.fraction, zero = like(x, 0);
    Expression bottom = plus(f, 2), bottom_low = minus(f, minus(bottom, 2));
    Expression ratio = over(f, bottom), back = negate(ratio);
    Pair s = {ratio, over(multiply_add(back, bottom_low, multiply_add(back, bottom, f)), bottom)};
    Pair square = pair_product(s, s);
    Expression tail = times(plus(square.high, square.low), polynomial(ATANH_TAIL, square.high));
    Pair series = pair_sum(pair_constant(x, two_thirds), (Pair){tail, zero});
    series = pair_sum((Pair){like(x, 2), zero}, pair_product(square, series));
    Pair whole = pair_product((Pair){parts.exponent, zero}, pair_constant(x, LOG_OF_2));
    return pair_sum(whole, pair_product(s, series));
}

/* x^y for x >= 0, apart from the cases that are 1 by definition. */
static Expression positive_power(Expression x, Expression y) {
    if (!is_double(x)) {
        Expression product = times(lower_log(cast(x, DTYPE_FLOAT64)), cast(y, DTYPE_FLOAT64));
        return cast(lower_exp(product), dtype_of(x));
    }
    Pair logarithm = precise_log(x);
    logarithm.high = guard_domain(x, logarithm.high);
    Pair product = pair_product(logarithm, (Pair){y, like(y, 0)});
    return exp_of_sum(product.high, product.low);
}

static Expression is_whole(Expression x) {
    return is_equal(unary(OP_FLOOR, x), x);
}

/* The special cases are C's. */
static Expression general_power(Expression x, Expression y) {
    Expression size = magnitude(x), result = positive_power(size, y);
    Expression is_odd = bit_and(is_whole(y), invert(is_whole(times(y, 0.5))));
    Expression is_unit = bit_and(is_equal(size, 1), is_equal(magnitude(y), INFINITY));
    Expression is_complex = bit_and(bit_and(is_below(x, 0), is_finite(x)), invert(is_whole(y)));
    result = choose(is_complex, NAN, choose(is_odd, flip_sign(result, as_unsigned(x)), result));
    return choose(bit_or(bit_or(is_equal(y, 0), is_equal(x, 1)), is_unit), 1, result);
}

Expression lower_pow(Expression base, Expression exponent) {
    uint64_t bits;
    double constant =
        value_is_constant(exponent.value, &bits) ? bits_to_real(dtype_of(exponent), bits) : NAN;
    if (constant == 1)
        return base;
    if (constant == 2)
        return times(base, base);
    if (constant == 3)
        return times(times(base, base), base);
    return constant == -1 ? over(1, base) : general_power(base, exponent);
}
