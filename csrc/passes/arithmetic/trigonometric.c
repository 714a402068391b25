/* Circular functions. An angle of ordinary size is reduced by subtracting a multiple of pi / 2 in
 * three parts (Cody and Waite). A larger one takes a rare path, which is exact for any size (Payne
 * and Hanek): its significand is multiplied with the window of the digits of 2 / pi that decides
 * the product modulo 4. That arithmetic is on unsigned words as wide as the float. */
#include "passes/arithmetic/polynomials.h"
#include "passes/arithmetic/rewrites.h"

enum { WINDOW_WORDS = 3, MOST_WORDS = 40 };

typedef struct {
    Expression quadrant; /* of the magnitude, in the top two bits of a word */
    Expression rest;     /* within pi / 4 of zero */
} Angle;

static Expression high_product(Expression left, Expression right) {
    if (width_of(left) == 32) {
        Expression wide = times(cast(left, DTYPE_UINT64), cast(right, DTYPE_UINT64));
        return cast(shift_right(wide, 32), DTYPE_UINT32);
    }
    Expression left_low = bit_and(left, UINT32_MAX), left_high = shift_right(left, 32);
    Expression right_low = bit_and(right, UINT32_MAX), right_high = shift_right(right, 32);
    Expression first =
        plus(times(left_high, right_low), shift_right(times(left_low, right_low), 32));
    Expression second = plus(times(left_low, right_high), bit_and(first, UINT32_MAX));
    return plus(times(left_high, right_high),
                plus(shift_right(first, 32), shift_right(second, 32)));
}

/* Word 0 is the zeros before the binary point. */
static uint64_t table_word(int width, int position) {
    int start = (position - 1) * width;
    if (start < 0 || start / 64 >= COUNT_OF(TWO_OVER_PI))
        return 0;
    return TWO_OVER_PI[start / 64] << (start % 64) >> (64 - width);
}

/* The table from bit `start` on. A barrel shifter of `choose`s stands in for indexing. */
static void read_window(Expression start, int largest_start, Expression window[WINDOW_WORDS]) {
    int width = width_of(start), stride = 1;
    while (2 * stride * width <= largest_start)
        stride *= 2;
    Expression words[MOST_WORDS];
    for (int position = 0; position < 2 * stride + WINDOW_WORDS; position++)
        words[position] = like(start, table_word(width, position));
    for (; stride; stride /= 2) {
        Expression moves = differs(bit_and(start, stride * width), 0);
        for (int position = 0; position < stride + WINDOW_WORDS; position++)
            words[position] = choose(moves, words[position + stride], words[position]);
    }
    Expression offset = bit_and(start, width - 1), spare = minus(width - 1, offset);
    for (int position = 0; position < WINDOW_WORDS; position++)
        window[position] = bit_or(shift_left(words[position], offset),
                                  shift_right(shift_right(words[position + 1], 1), spare));
}

/* Radians from a fraction of a quarter turn, given as two words that are both signed. */
static Expression radians(Expression high, Expression low, Expression model) {
    int width = width_of(high);
    DType dtype = dtype_of(model), word = dtype_integer(width / 8, true);
    Expression leading = cast(as_signed(high), dtype);
    Expression missed = cast(minus(as_signed(high), cast(leading, word)), dtype);
    Expression trailing = multiply_add(cast(as_signed(low), dtype), ldexp(1, -width), missed);
    SplitConstant unit = split_constant(model, HALF_PI);
    double unit_high = ldexp(unit.high, -width), unit_low = ldexp(unit.low, -width);
    return multiply_add(leading, unit_high,
                        multiply_add(leading, unit_low, times(trailing, unit_high)));
}

static Angle reduce_large(Expression x) {
    int width = width_of(x), digits = fraction_bits_of(x);
    Expression size = magnitude(x), bits = as_unsigned(size), window[WINDOW_WORDS];
    uint64_t leading_one = (uint64_t)1 << digits;
    Expression significand = bit_or(bit_and(bits, leading_one - 1), leading_one);
    /* Earlier digits only add multiples of 4. */
    int start_of_one = width - digits - 2;
    Expression start = plus(shift_right(bits, digits), start_of_one - bias_of(x));
    read_window(start, start_of_one + bias_of(x), window);
    Expression middle = times(significand, window[1]);
    Expression low = plus(middle, high_product(significand, window[2]));
    Expression high = plus(times(significand, window[0]), high_product(significand, window[1]));
    high = plus(high, cast(is_below(low, middle), dtype_of(high)));
    /* Rounding the leading word to nearest keeps it from nearly cancelling with the other. */
    uint64_t half = (uint64_t)1 << (width - 3);
    Expression rounded = plus(low, half);
    high = plus(high, cast(is_below(rounded, low), dtype_of(high)));
    Expression leading = bit_or(shift_left(high, 2), shift_right(rounded, width - 2));
    Expression rest = radians(leading, shift_left(low, 2), x);
    return (Angle){plus(high, half), choose(is_finite(x), rest, NAN)};
}

/* The first subtraction is exact, and so is the second where the first has nearly cancelled. */
static Angle reduce_ordinary(Expression x) {
    static const double HALF_PI_PARTS[2][3] = {
        {0x1.921fb6p0, -0x1.777a5cp-25, -0x1.ee59dap-50},
        {0x1.921fb54442d18p0, 0x1.1a62633145c07p-54, -0x1.f1976b7ed8fbcp-110}};
    Expression rest = magnitude(x), shifted = multiply_add(rest, M_2_PI, rounding_shift(x));
    Expression quarters = minus(shifted, rounding_shift(x));
    for (int part = 0; part < 3; part++)
        rest = multiply_add(quarters, -HALF_PI_PARTS[is_double(x)][part], rest);
    return (Angle){shift_left(as_unsigned(shifted), width_of(x) - 2), rest};
}

/* Past these sizes, the rounding of 2 / pi could leave a rest that the polynomials do not fit. */
static Expression of_magnitude(Expression (*function)(Angle), Expression x) {
    Expression is_large = is_above(magnitude(x), is_double(x) ? 0x1p40 : 0x1p17);
    Expression large = function(reduce_large(x));
    return choose_rarely(is_large, large, function(reduce_ordinary(x)));
}

static Expression sine_of_rest(Expression rest) {
    Expression square = times(rest, rest);
    return multiply_add(times(polynomial(SINE, square), square), rest, rest);
}

static Expression cosine_of_rest(Expression rest) {
    Expression square = times(rest, rest);
    return multiply_add(polynomial(COSINE, square), square, 1);
}

static Expression is_odd_quadrant(Angle angle) {
    return has_sign_bit(shift_left(angle.quadrant, 1));
}

static Expression sine(Angle angle) {
    Expression size =
        choose(is_odd_quadrant(angle), cosine_of_rest(angle.rest), sine_of_rest(angle.rest));
    return flip_sign(size, angle.quadrant);
}

static Expression cosine(Angle angle) {
    angle.quadrant = plus(angle.quadrant, (uint64_t)1 << (width_of(angle.rest) - 2));
    return sine(angle);
}

static Expression tangent(Angle angle) {
    Expression is_odd = is_odd_quadrant(angle);
    Expression rise = sine_of_rest(angle.rest), run = cosine_of_rest(angle.rest);
    return over(choose(is_odd, negate(run), rise), choose(is_odd, rise, run));
}

Expression lower_sin(Expression x) {
    return flip_sign(of_magnitude(sine, x), as_unsigned(x));
}

Expression lower_cos(Expression x) {
    return of_magnitude(cosine, x);
}

Expression lower_tan(Expression x) {
    return flip_sign(of_magnitude(tangent, x), as_unsigned(x));
}

/* `quarters` quarter turns, less `angle`. */
static Expression reflect(Expression angle, int quarters) {
    SplitConstant turn = split_constant(angle, HALF_PI);
    return minus(quarters * turn.high, minus(angle, quarters * turn.low));
}

Expression lower_atan2(Expression y, Expression x) {
    Expression rise = magnitude(y), run = magnitude(x);
    Expression is_steep = is_above(rise, run);
    Expression slope = over(choose(is_steep, run, rise), choose(is_steep, rise, run));
    /* Two zeros or two infinities have a slope by convention. */
    slope = choose(is_equal(rise, run), cast(differs(rise, 0), dtype_of(x)), slope);
    Expression square = times(slope, slope);
    Expression angle = multiply_add(times(polynomial(ARCTANGENT, square), square), slope, slope);
    angle = choose(is_steep, reflect(angle, 1), angle);
    return flip_sign(choose(has_sign_bit(x), reflect(angle, 2), angle), as_unsigned(y));
}
