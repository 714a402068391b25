/* Legalises elementwise ops: rewrites each one that the target lacks in terms of ops that it
 * has.
 *
 *     %y = rsqrt %x : float16    =>    %w = cast %x : float32
 *                                      %r = sqrt %w
 *                                      %q = div 1.0, %r
 *                                      %y = cast %q : float16
 *
 * Each step removes one obstacle: a narrow dtype, then an attribute, then the op itself. What a
 * step builds goes through `lower_expression` again, so a target's own instruction is used as
 * soon as one fits. */
#include "passes/arithmetic/rewrites.h"
#include "passes/rewrite.h"

static Expression lower_rsqrt(Expression x) {
    return over(1, unary(OP_SQRT, x));
}

static Expression (*const UNARY_REWRITES[OPCODE_COUNT])(Expression) = {
    [OP_RSQRT] = lower_rsqrt, [OP_EXP] = lower_exp,         [OP_EXP2] = lower_exp2,
    [OP_EXPM1] = lower_expm1, [OP_LOG] = lower_log,         [OP_LOG2] = lower_log2,
    [OP_LOG1P] = lower_log1p, [OP_SIN] = lower_sin,         [OP_COS] = lower_cos,
    [OP_TAN] = lower_tan,     [OP_SINH] = lower_sinh,       [OP_COSH] = lower_cosh,
    [OP_TANH] = lower_tanh,   [OP_SIGMOID] = lower_sigmoid, [OP_ERF] = lower_erf,
};

static Expression (*const BINARY_REWRITES[OPCODE_COUNT])(Expression, Expression) = {
    [OP_FLOORDIV] = lower_float_floordiv,
    [OP_MOD] = lower_float_mod,
    [OP_POW] = lower_pow,
    [OP_ATAN2] = lower_atan2,
};

static Rounding exact_rounding(Attributes attributes) {
    return attributes.rounding == ROUND_APPROXIMATE ? ROUND_NEAREST_EVEN : attributes.rounding;
}

static bool is_base_dtype(DType dtype) {
    return !dtype_is(dtype, KIND_ANY_FLOAT) || dtype == DTYPE_FLOAT32 || dtype == DTYPE_FLOAT64;
}

static bool is_native(const Lowering *lowering, ArithmeticQuery query) {
    if (query.code == OP_SELECT || query.code == OP_BITCAST || query.code == OP_ASSUME)
        return true;
    bool is_base = !(opcode_info(query.code)->traits & TRAIT_COMPOUND) &&
                   !attributes_present(&query.attributes) && is_base_dtype(query.operand) &&
                   is_base_dtype(query.result);
    return is_base || lowering->arithmetic.has(lowering->arithmetic.target, &query);
}

bool target_has(Opcode code, Attributes attributes, Expression operand) {
    DType dtype = dtype_of(operand);
    return is_native(operand.lowering, (ArithmeticQuery){code, dtype, dtype, attributes});
}

/* Computes a narrow float op in float32, which has over twice the digits, so double rounding is
 * harmless. With that margin even the approximate `exp` is accurate enough. */
static Expression in_float32(Opcode code, Attributes attributes, DType result, int count,
                             const Expression *operands) {
    Expression wide[3];
    for (int position = 0; position < count; position++)
        wide[position] = cast(operands[position], DTYPE_FLOAT32);
    Attributes narrowing = {.rounding = exact_rounding(attributes)};
    attributes.flush = false;
    if (code == OP_EXP)
        attributes.rounding = ROUND_APPROXIMATE;
    Expression value = lower_expression(code, attributes, DTYPE_FLOAT32, count, wide);
    return lower_expression(OP_CAST, narrowing, result, 1, &value);
}

static Expression with_flushing(Opcode code, Attributes attributes, int count,
                                const Expression *operands) {
    Expression flushed[3];
    for (int position = 0; position < count; position++)
        flushed[position] = flush_subnormal(operands[position]);
    attributes.flush = false;
    return flush_subnormal(
        lower_expression(code, attributes, dtype_of(operands[0]), count, flushed));
}

static Expression lower_float_op(Opcode code, Attributes attributes, int count,
                                 const Expression *x) {
    Expression result;
    if (lower_with_approximation(code, attributes, x, &result))
        return result;
    if (attributes.flush)
        return with_flushing(code, attributes, count, x);
    if (attributes.propagate_nan)
        return choose(bit_or(is_nan(x[0]), is_nan(x[1])), plus(x[0], x[1]),
                      binary(code, x[0], x[1]));
    if (opcode_info(code)->traits & TRAIT_COMPOUND)
        return count == 1 ? UNARY_REWRITES[code](x[0]) : BINARY_REWRITES[code](x[0], x[1]);
    if (attributes.rounding == ROUND_NEAREST_AWAY)
        BUILDER_FAIL(x->lowering->builder, ERROR_TYPE, "only a cast can round ties away from zero");
    if (attributes.rounding != ROUND_APPROXIMATE)
        return lower_directed(code, attributes.rounding, x);
    return lower_expression(code, NO_ATTRIBUTES, dtype_of(x[0]), count, x);
}

static Expression lower_op(ArithmeticQuery query, int count, const Expression *operands) {
    Opcode code = query.code;
    if (code == OP_CAST)
        return lower_cast(operands[0], query.result, exact_rounding(query.attributes));
    if (dtype_is(query.operand, KIND_BITWISE)) {
        if (opcode_info(code)->traits & TRAIT_COMPOUND)
            return lower_integer_op(code, operands[0], operands[1]);
        return lower_expression(code, NO_ATTRIBUTES, query.result, count, operands);
    }
    /* These two round part-way, in their own dtype. */
    if (code == OP_FLOORDIV || code == OP_MOD)
        return BINARY_REWRITES[code](operands[0], operands[1]);
    if (!is_base_dtype(query.operand))
        return in_float32(code, query.attributes, query.result, count, operands);
    return lower_float_op(code, query.attributes, count, operands);
}

Expression lower_expression(Opcode code, Attributes attributes, DType result, int count,
                            const Expression *operands) {
    Expression last = operands[count - 1];
    Builder *builder = last.lowering->builder;
    bool converts = code == OP_CAST || code == OP_BITCAST;
    if (converts && dtype_of(last) == result)
        return last;
    ArithmeticQuery query = {code, dtype_of(last),
                             converts ? result : elementwise_dtype(code, dtype_of(last)),
                             attributes};
    if (!is_native(last.lowering, query))
        return lower_op(query, count, operands);
    Value *values[3];
    for (int position = 0; position < count; position++)
        values[position] = operands[position].value;
    const Type *type = type_with_dtype(builder->function, last.value->type, query.result);
    last.value = build_op(builder, code, type, attributes, count, values);
    return last;
}

/* Keeping subnormals costs the special-function unit three more instructions. */
static bool flushing_is_quicker(Opcode code, Expression x) {
    const Attributes flushing = {.rounding = ROUND_APPROXIMATE, .flush = true};
    Opcode instruction = code == OP_EXP || code == OP_SIGMOID ? OP_EXP2
                         : code == OP_LOG                     ? OP_LOG2
                                                              : code;
    return dtype_of(x) == DTYPE_FLOAT32 && target_has(instruction, flushing, x);
}

static Attributes chosen_attributes(const Function *function, const Op *op, Expression x) {
    Attributes attributes = op->attributes;
    attributes.below_maximum = false;
    bool has_approximation = op->code == OP_DIV || op->code == OP_SQRT || UNARY_REWRITES[op->code];
    if (attributes.rounding == ROUND_FULL) {
        attributes.rounding = ROUND_NEAREST_EVEN;
    } else if (has_approximation && !attributes.rounding &&
               (function->hints.fast_math || op->attributes.below_maximum)) {
        attributes.rounding = ROUND_APPROXIMATE;
        attributes.flush |= flushing_is_quicker(op->code, x);
    }
    return attributes;
}

static bool lower_elementwise(Rewriter *rewriter, const Op *op) {
    if (!op_has(op, TRAIT_ELEMENTWISE))
        return false;
    Expression operands[3] = {0};
    for (int position = 0; position < op->operands.count; position++)
        operands[position] = (Expression){
            .lowering = rewriter->data, .value = rewrite_value(rewriter, op_operand(op, position))};
    bool is_weight = op->attributes.below_maximum && op->attributes.flush &&
                     !flushing_is_quicker(op->code, operands[0]);
    Expression result =
        is_weight ? lower_softmax_weight(op->code, operands[0])
                  : lower_expression(op->code, chosen_attributes(rewriter->old, op, operands[0]),
                                     op_result(op)->type->dtype, op->operands.count, operands);
    rewrite_replace(rewriter, op_result(op), result.value);
    return true;
}

Function *lower_arithmetic(const Function *function, Arithmetic arithmetic) {
    Lowering lowering = {.arithmetic = arithmetic};
    Rewriter *rewriter = rewrite_begin(function, lower_elementwise, &lowering);
    lowering.builder = rewriter->builder;
    return rewrite_run(rewriter);
}
