/* Decides the comparisons that hold on every trip of a loop, and so drops the checks of slices that
 * follow its counter. A linear expression is least on the first trip or on the last:
 *
 *     for %at = 0 to N * 128 by 128 {       %at is at most N * 128 - 128,
 *       assert %at + 128 <= N * 128         so this goes
 *     }
 */
#include "algebra/polynomial.h"
#include "ir/language/language.h"
#include "passes/rewrite.h"
#include "passes/tensor/rewrite/rewrites.h"

enum { DEEPEST_EXPRESSION = 6 };

static bool is_counter(const Value *value) {
    return !value->op && value->position == 0 && value->block->owner &&
           value->block->owner->code == OP_FOR;
}

/* Whether its polynomial is its value. Sums of sizes and of 32-bit numbers fit 64 bits. */
static bool cannot_wrap(const Value *value, int depth) {
    const Op *op = value->op;
    Range range = value->facts.range, narrow = dtype_range(DTYPE_INT32);
    if (!dtype_is(value->type->dtype, KIND_SIGNED) || value->type->rank ||
        depth == DEEPEST_EXPRESSION)
        return false;
    if (is_counter(value))
        return cannot_wrap(op_operand(value->block->owner, 0), depth + 1) &&
               cannot_wrap(op_operand(value->block->owner, 1), depth + 1);
    if (!op ||
        (op->code != OP_ADD && op->code != OP_SUB && op->code != OP_MUL && op->code != OP_CAST))
        return value_from(value, OP_DIM) || range_within(range, narrow);
    bool is_safe = dtype_bytes(value->type->dtype) == 8
                       ? op->code != OP_MUL || value_is_constant(op_operand(op, 1), NULL)
                       : range.low > narrow.low || range.high < narrow.high;
    for (int position = 0; is_safe && position < op->operands.count; position++)
        is_safe = cannot_wrap(op_operand(op, position), depth + 1);
    return is_safe;
}

/* The least that `polynomial` is on any trip, if it is linear in the loop's counter. */
static const Dim *least_over(Context *context, const Dim *polynomial, const Op *loop) {
    const Dim *counter = language_polynomial(context, loop->regions[0]->arguments.items[0]);
    int64_t step, slope = 0;
    for (int term = 0; term < polynomial->count; term++) {
        Term unit = polynomial->terms[term];
        unit.coefficient = 1;
        if (dim_compare(dim_of_terms(context, &unit, 1), counter) == 0)
            slope = polynomial->terms[term].coefficient;
    }
    if (!slope || !value_is_integer(op_operand(loop, 2), &step) || step < 1)
        return polynomial;
    const Dim *start = language_polynomial(context, op_operand(loop, 0));
    const Dim *stop = language_polynomial(context, op_operand(loop, 1));
    bool ends_evenly = dim_exact_quotient(context, dim_subtract(context, stop, start),
                                          dim_constant(context, step));
    const Dim *end =
        slope > 0 ? start
                  : dim_subtract(context, stop, dim_constant(context, ends_evenly ? step : 1));
    return dim_add(
        context, polynomial,
        dim_multiply(context, dim_constant(context, slope), dim_subtract(context, end, counter)));
}

/* Whether `low + gap <= high` wherever the builder is. */
static bool is_always_below(Builder *builder, const Value *low, int gap, const Value *high) {
    Context *context = builder->context;
    const Dim *room = dim_subtract(context, language_polynomial(context, high),
                                   language_polynomial(context, low));
    for (const Op *op = builder->block->owner; op; op = op->block->owner)
        room = op->code == OP_FOR ? least_over(context, room, op) : room;
    return dim_at_most(context, dim_constant(context, gap), room);
}

static bool decide_comparison(Rewriter *rewriter, const Op *op) {
    Builder *builder = rewriter->builder;
    Value **sides = rewrite_operands(rewriter, op);
    if (!cannot_wrap(sides[0], 0) || !cannot_wrap(sides[1], 0))
        return false;
    int gap = op->code == OP_LT;
    bool holds = is_always_below(builder, sides[0], gap, sides[1]) &&
                 (op->code != OP_EQ || is_always_below(builder, sides[1], 0, sides[0]));
    if (!holds && !is_always_below(builder, sides[1], !gap, sides[0]))
        return false;
    rewrite_replace(rewriter, op_result(op), build_integer(builder, op_result(op)->type, holds));
    return true;
}

static bool is_needless(const Rewriter *rewriter, const Op *assertion) {
    const Value *condition = rewrite_value(rewriter, op_operand(assertion, 0));
    for (const Op *op = rewriter->builder->block->last; op; op = op->previous)
        if (op->code == OP_ASSERT && op_operand(op, 0) == condition)
            return true;
    return value_equals_integer(condition, 1);
}

static bool drop_check(Rewriter *rewriter, const Op *op) {
    if (!op_is_in_loop(op) || op_has(op->block->owner, TRAIT_COMBINES))
        return false;
    if (op->code == OP_ASSERT)
        return is_needless(rewriter, op);
    return (op->code == OP_LT || op->code == OP_LE || op->code == OP_EQ) &&
           decide_comparison(rewriter, op);
}

Function *drop_loop_checks(Function *function) {
    FOR_EACH_NESTED_OP (op, function->body)
        if (op->code == OP_ASSERT && op_is_in_loop(op))
            return rewrite_run(rewrite_begin(function, drop_check, NULL));
    return function;
}
