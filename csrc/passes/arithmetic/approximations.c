/* float32 math on a GPU's special-function unit. Its `exp2` and `rsqrt` are within 2 ULPs, so they
 * serve the exact ops too; its other functions serve only approximate ones. */
#include "passes/arithmetic/rewrites.h"

static Attributes approximately(Attributes attributes) {
    return (Attributes){.rounding = ROUND_APPROXIMATE, .flush = attributes.flush};
}

/* exp(x) is 2^t (1 + x - t log 2), which makes up for the rounding of t. For an infinite x that
 * factor is NaN, and `greater` replaces it. */
static Expression hardware_exp(Expression x, Attributes attributes) {
    Expression t = times(x, LOG2_OF_E.high);
    Expression power = unary_with(OP_EXP2, approximately(attributes), t);
    if (attributes.rounding == ROUND_APPROXIMATE)
        return power;
    SplitConstant log_of_2 = split_constant(x, LOG_OF_2);
    Expression missed = multiply_add(t, -log_of_2.low, multiply_add(t, -log_of_2.high, x));
    return times(power, greater(plus(missed, 1), 0.5));
}

static Expression hardware_sigmoid(Expression x, Attributes attributes) {
    Expression bottom = plus(hardware_exp(negate(x), attributes), 1);
    return binary_with(OP_DIV, attributes, like(x, 1), bottom);
}

bool lower_with_approximation(Opcode code, Attributes attributes, const Expression *operands,
                              Expression *result) {
    Expression x = operands[0];
    Attributes fast = approximately(attributes);
    bool is_approximate = attributes.rounding == ROUND_APPROXIMATE;
    if (dtype_of(x) != DTYPE_FLOAT32)
        return false;
    if ((code == OP_EXP2 || code == OP_RSQRT) && target_has(code, fast, x))
        *result = unary_with(code, fast, x);
    else if (code == OP_EXP && target_has(OP_EXP2, fast, x))
        *result = hardware_exp(x, attributes);
    else if (code == OP_SIGMOID && is_approximate && target_has(OP_EXP2, fast, x))
        *result = hardware_sigmoid(x, attributes);
    else if (code == OP_LOG && is_approximate && target_has(OP_LOG2, fast, x))
        *result = times(unary_with(OP_LOG2, fast, x), LOG_OF_2.high);
    else
        return false;
    return true;
}
