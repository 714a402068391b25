/* The rewrites of `lower_arithmetic`. Float rewrites take float32 or float64; docs/math.md gives
 * their error bounds. */
#ifndef TILEWRIGHT_PASSES_ARITHMETIC_REWRITES_H
#define TILEWRIGHT_PASSES_ARITHMETIC_REWRITES_H

#include "passes/arithmetic/expression.h"

/* integers.c: the compound ops on integers. */
Expression lower_integer_op(Opcode code, Expression left, Expression right);

/* casts.c: a cast from or to a narrow float, or with directed rounding. */
Expression lower_cast(Expression x, DType to, Rounding rounding);

/* rounding.c */
Expression lower_directed(Opcode code, Rounding rounding, const Expression *operands);
Expression flush_subnormal(Expression x);
Expression lower_float_floordiv(Expression left, Expression right);
Expression lower_float_mod(Expression left, Expression right);

/* exponential.c */
Expression lower_exp(Expression x);
Expression lower_exp2(Expression x);
Expression lower_softmax_weight(Opcode code, Expression x);
Expression lower_expm1(Expression x);
Expression lower_sinh(Expression x);
Expression lower_cosh(Expression x);
Expression lower_tanh(Expression x);
Expression lower_sigmoid(Expression x);
Expression lower_erf(Expression x);
Expression exp_of_sum(Expression high, Expression low);

/* logarithm.c */
Expression lower_log(Expression x);
Expression lower_log2(Expression x);
Expression lower_log1p(Expression x);
Expression lower_pow(Expression base, Expression exponent);

/* trigonometric.c */
Expression lower_sin(Expression x);
Expression lower_cos(Expression x);
Expression lower_tan(Expression x);
Expression lower_atan2(Expression y, Expression x);

/* approximations.c: float32 ops built on the hardware's approximations. False if there is none that
 * the op's rounding allows. */
bool lower_with_approximation(Opcode code, Attributes attributes, const Expression *operands,
                              Expression *result);

#endif
