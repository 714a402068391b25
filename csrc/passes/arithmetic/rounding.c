/* Exact float arithmetic that a target may lack: directed rounding, flushing, and `%`. */
#include "passes/arithmetic/rewrites.h"

/* Below TINY a residual could underflow, so it is taken from operands scaled up by LIFT. */
static const double TINY = 0x1p-900, LIFT = 0x1p600;

static Expression lift_if_tiny(Expression x) {
    return choose(is_below(magnitude(x), TINY), like(x, LIFT), 1);
}

/* A float64 with the sign of (the true result - `nearest`); zero or NaN if they are equal. */
static Expression residual(Opcode code, const Expression *x, Expression nearest) {
    if (code == OP_ADD) {
        Expression is_first_larger = is_above(magnitude(x[0]), magnitude(x[1]));
        Expression larger = choose(is_first_larger, x[0], x[1]);
        return minus(choose(is_first_larger, x[1], x[0]), minus(nearest, larger));
    }
    Expression lift = lift_if_tiny(code == OP_MUL ? nearest : x[0]);
    Expression lifted = times(x[0], lift), back = negate(times(nearest, lift));
    if (code == OP_MUL)
        return multiply_add(lifted, times(x[1], lift), times(back, lift));
    if (code == OP_SQRT)
        return multiply_add(back, nearest, lifted);
    return flip_sign(multiply_add(back, x[1], lifted), as_unsigned(x[1]));
}

/* Rounds to nearest, then steps to the neighbour if that went the wrong way. An overflow needs no
 * case of its own: its residual is an infinity of the opposite sign. */
static Expression directed_double(Opcode code, Rounding rounding, const Expression *x) {
    Expression nearest =
        lower_expression(code, NO_ATTRIBUTES, DTYPE_FLOAT64, code == OP_SQRT ? 1 : 2, x);
    Expression shortfall = flip_sign(residual(code, x, nearest), as_unsigned(nearest));
    Expression bits = as_unsigned(nearest);
    Expression away = plus(bits, cast(is_above(shortfall, 0), DTYPE_UINT64));
    Expression inward = minus(bits, cast(is_below(shortfall, 0), DTYPE_UINT64));
    Expression if_negative = rounding == ROUND_DOWN ? away : inward;
    Expression if_positive = rounding == ROUND_UP ? away : inward;
    return bitcast(choose(has_sign_bit(nearest), if_negative, if_positive), DTYPE_FLOAT64);
}

Expression lower_directed(Opcode code, Rounding rounding, const Expression *operands) {
    Expression x[2] = {cast(operands[0], DTYPE_FLOAT64),
                       cast(operands[code != OP_SQRT], DTYPE_FLOAT64)};
    if (code == OP_SUB) {
        code = OP_ADD;
        x[1] = negate(x[1]);
    }
    Expression result;
    if (code == OP_ADD && rounding == ROUND_DOWN) /* so that x - x is -0, as IEEE 754 has it */
        result =
            negate(directed_double(code, ROUND_UP, (Expression[]){negate(x[0]), negate(x[1])}));
    else
        result = directed_double(code, rounding, x);
    /* Rounding twice in one direction is rounding once. */
    return lower_expression(OP_CAST, (Attributes){.rounding = rounding}, dtype_of(operands[0]), 1,
                            &result);
}

Expression flush_subnormal(Expression x) {
    Expression is_subnormal = is_below(magnitude(x), ldexp(1, 1 - bias_of(x)));
    return choose(is_subnormal, bitcast(sign_bit(x), dtype_of(x)), x);
}

Expression lower_float_floordiv(Expression left, Expression right) {
    return unary(OP_FLOOR, over(left, right));
}

enum { BITS_PER_STEP = 50 };

/* Long division, exactly: takes out the nearest multiple of divisor * 2^(50 * step), then of each
 * smaller such divisor. */
static Expression reduce_by(Expression rest, Expression divisor, int step) {
    if (step > 0) {
        Expression larger = times(divisor, ldexp(1, BITS_PER_STEP));
        rest = reduce_by(rest, choose(is_finite(larger), larger, divisor), step - 1);
    }
    double shift = rounding_shift(rest);
    Expression negated_quotient = minus(shift, plus(over(rest, divisor), shift));
    return multiply_add(negated_quotient, divisor, rest);
}

/* Python's remainder, from one of either sign that is smaller than the divisor. */
static Expression with_sign_of_divisor(Expression rest, Expression divisor) {
    Expression has_wrong_sign = bit_xor(has_sign_bit(rest), has_sign_bit(divisor));
    Expression zero = bitcast(sign_bit(divisor), dtype_of(divisor));
    return choose(is_equal(rest, 0), zero, choose(has_wrong_sign, plus(rest, divisor), rest));
}

static Expression mod_of_any_sizes(Expression left, Expression right) {
    int binades = 2 * bias_of(left) + fraction_bits_of(left);
    Expression dividend = cast(left, DTYPE_FLOAT64), divisor = cast(right, DTYPE_FLOAT64);
    Expression rest = reduce_by(dividend, divisor, binades / BITS_PER_STEP);
    rest = choose(bit_and(is_equal(magnitude(divisor), INFINITY), is_finite(dividend)), dividend,
                  rest);
    return cast(with_sign_of_divisor(rest, divisor), dtype_of(left));
}

/* One step of the division is enough unless the quotient is huge or the divisor is not finite. */
Expression lower_float_mod(Expression left, Expression right) {
    DType dtype = is_double(left) ? DTYPE_FLOAT64 : DTYPE_FLOAT32;
    Expression dividend = cast(left, dtype), divisor = cast(right, dtype);
    Expression is_short =
        is_below(magnitude(over(dividend, divisor)), ldexp(1, fraction_bits_of(dividend) - 2));
    Expression is_long = invert(bit_and(is_short, is_finite(divisor)));
    Expression by_steps = mod_of_any_sizes(left, right);
    Expression rest = with_sign_of_divisor(reduce_by(dividend, divisor, 0), divisor);
    return choose_rarely(is_long, by_steps, cast(rest, dtype_of(left)));
}
