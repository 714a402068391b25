/* Elementwise arithmetic written as nested calls, for the rewrites of `lower_arithmetic`.
 *
 * Each call builds one op, through `lower_expression`, which lowers it further if the target lacks
 * it. Any operand may be a C number, which takes the type of the operand beside it. There is no
 * control flow here, so a rewrite vectorises and may stand in a combine function. */
#ifndef TILEWRIGHT_PASSES_ARITHMETIC_EXPRESSION_H
#define TILEWRIGHT_PASSES_ARITHMETIC_EXPRESSION_H

#include "ir/builder.h"
#include "passes/passes.h"

#include <math.h>

typedef struct {
    Builder *builder;
    Arithmetic arithmetic;
} Lowering;

/* A value, or if that is NULL, a C number. */
typedef struct {
    const Lowering *lowering;
    Value *value;
    bool is_real;
    int64_t integer;
    double real;
} Expression;

typedef struct {
    int count;
    double coefficients[32];
} Polynomial;

static inline Expression expression_itself(Expression expression) {
    return expression;
}

static inline Expression expression_of_integer(int64_t integer) {
    return (Expression){.integer = integer};
}

static inline Expression expression_of_real(double real) {
    return (Expression){.is_real = true, .real = real};
}

#define OPERAND(x)                                                                                 \
    _Generic((x),                                                                                  \
        Expression: expression_itself,                                                             \
        double: expression_of_real,                                                                \
        float: expression_of_real,                                                                 \
        default: expression_of_integer)(x)

/* ---- lower_arithmetic.c ---- */

/* `result` matters only to a cast or a bitcast. */
Expression lower_expression(Opcode code, Attributes attributes, DType result, int count,
                            const Expression *operands);
bool target_has(Opcode code, Attributes attributes, Expression operand);

/* ---- On any dtype ---- */

static inline DType dtype_of(Expression x) {
    return x.value->type->dtype;
}

static inline int width_of(Expression x) {
    return 8 * dtype_bytes(dtype_of(x));
}

static inline bool is_double(Expression x) {
    return dtype_of(x) == DTYPE_FLOAT64;
}

static inline Expression number_like(Expression model, Expression number) {
    if (number.value)
        return number;
    Builder *builder = model.lowering->builder;
    model.value = number.is_real ? build_real(builder, model.value->type, number.real)
                                 : build_integer(builder, model.value->type, number.integer);
    return model;
}

static inline Expression unary_with(Opcode code, Attributes attributes, Expression x) {
    return lower_expression(code, attributes, dtype_of(x), 1, &x);
}

static inline Expression unary(Opcode code, Expression x) {
    return unary_with(code, NO_ATTRIBUTES, x);
}

static inline Expression binary_with(Opcode code, Attributes attributes, Expression left,
                                     Expression right) {
    Expression operands[] = {number_like(right, left), number_like(left, right)};
    return lower_expression(code, attributes, dtype_of(operands[0]), 2, operands);
}

static inline Expression ternary(Opcode code, Expression first, Expression second,
                                 Expression third) {
    Expression model = third.value ? third : second.value ? second : first;
    Expression operands[] = {number_like(model, first), number_like(model, second),
                             number_like(model, third)};
    return lower_expression(code, NO_ATTRIBUTES, dtype_of(model), 3, operands);
}

static inline Expression cast(Expression x, DType dtype) {
    return lower_expression(OP_CAST, NO_ATTRIBUTES, dtype, 1, &x);
}

static inline Expression bitcast(Expression x, DType dtype) {
    return lower_expression(OP_BITCAST, NO_ATTRIBUTES, dtype, 1, &x);
}

static inline Expression as_unsigned(Expression x) {
    return bitcast(x, dtype_integer(width_of(x) / 8, false));
}

static inline Expression as_signed(Expression x) {
    return bitcast(x, dtype_integer(width_of(x) / 8, true));
}

#define like(model, number) number_like(model, OPERAND(number))
#define binary(code, left, right) binary_with(code, NO_ATTRIBUTES, OPERAND(left), OPERAND(right))
#define plus(left, right) binary(OP_ADD, left, right)
#define minus(left, right) binary(OP_SUB, left, right)
#define times(left, right) binary(OP_MUL, left, right)
#define over(left, right) binary(OP_DIV, left, right)
#define lesser(left, right) binary(OP_MIN, left, right)
#define greater(left, right) binary(OP_MAX, left, right)
#define bit_and(left, right) binary(OP_AND, left, right)
#define bit_or(left, right) binary(OP_OR, left, right)
#define bit_xor(left, right) binary(OP_XOR, left, right)
#define shift_left(value, count) binary(OP_RAW_SHL, value, count)
#define shift_right(value, count) binary(OP_RAW_SHR, value, count)
#define is_equal(left, right) binary(OP_EQ, left, right)
#define differs(left, right) binary(OP_NE, left, right)
#define is_below(left, right) binary(OP_LT, left, right)
#define is_above(left, right) binary(OP_LT, right, left)
#define is_at_most(left, right) binary(OP_LE, left, right)
#define multiply_add(a, b, c) ternary(OP_FMA, OPERAND(a), OPERAND(b), OPERAND(c))
#define choose(condition, yes, no) ternary(OP_SELECT, condition, OPERAND(yes), OPERAND(no))

/* A `choose` whose `yes` is seldom wanted, and is worth a branch to skip. */
static inline Expression choose_rarely(Expression condition, Expression yes, Expression no) {
    return lower_expression(OP_SELECT, (Attributes){.rare = true}, dtype_of(no), 3,
                            (Expression[]){condition, yes, no});
}

static inline Expression negate(Expression x) {
    return unary(OP_NEG, x);
}

static inline Expression magnitude(Expression x) {
    return unary(OP_ABS, x);
}

static inline Expression invert(Expression x) {
    return bit_xor(x, -1);
}

static inline Expression top_bit(Expression bits) {
    return bit_and(bits, (uint64_t)1 << (width_of(bits) - 1));
}

/* ---- On float32 and float64 ---- */

static inline int fraction_bits_of(Expression x) {
    return dtype_format(dtype_of(x))->fraction_bits;
}

static inline int bias_of(Expression x) {
    return float_bias(dtype_format(dtype_of(x)));
}

static inline Expression is_nan(Expression x) {
    return differs(x, x);
}

static inline Expression is_finite(Expression x) {
    return is_below(magnitude(x), INFINITY);
}

static inline Expression has_sign_bit(Expression x) {
    return is_below(as_signed(x), 0);
}

/* in place, in an unsigned integer */
static inline Expression sign_bit(Expression x) {
    return top_bit(as_unsigned(x));
}

/* `x`, negated where the top bit of the unsigned `bits` is set. */
static inline Expression flip_sign(Expression x, Expression bits) {
    return bitcast(bit_xor(as_unsigned(x), top_bit(bits)), dtype_of(x));
}

/* Adding this to a float of under a quarter its size rounds that to an integer, which then stands
 * in the low bits of the sum. */
static inline double rounding_shift(Expression x) {
    return ldexp(1.5, fraction_bits_of(x));
}

/* `pair` holds the polynomials for float32 and float64. */
static inline Expression polynomial(const Polynomial pair[2], Expression x) {
    const Polynomial *chosen = &pair[is_double(x)];
    Expression sum = like(x, chosen->coefficients[chosen->count - 1]);
    for (int power = chosen->count - 2; power >= 0; power--)
        sum = multiply_add(sum, x, chosen->coefficients[power]);
    return sum;
}

/* The exact rounding error of `sum`, which is left + right. */
static inline Expression sum_error(Expression left, Expression right, Expression sum) {
    Expression right_share = minus(sum, left);
    Expression left_share = minus(sum, right_share);
    return plus(minus(left, left_share), minus(right, right_share));
}

/* A constant as the nearest number of x's dtype, and the rest of it. */
typedef struct {
    double high, low;
} SplitConstant;

static inline SplitConstant split_constant(Expression x, SplitConstant constant) {
    double high = is_double(x) ? constant.high : (float)constant.high;
    return (SplitConstant){high, (constant.high - high) + constant.low};
}

#define LOG_OF_2 ((SplitConstant){0.6931471805599453, 2.3190468138462996e-17})
#define LOG2_OF_E ((SplitConstant){1.4426950408889634, 2.0355273740931033e-17})
#define HALF_PI ((SplitConstant){1.5707963267948966, 6.123233995736766e-17})

#endif
