/* Follows each `next` operand back to the carried value, through additions and branches. */
#include "passes/loops/recurrence.h"

/* Searches treat the IR as a tree, which can be exponentially larger, so each has a budget. */
enum { MAX_INVARIANT_OPS = 64, MAX_TRACED_VALUES = 256 };

typedef struct {
    Context *context;
    const Value *carried;
    int budget;
} StepSearch;

static bool is_pure_leaf_op(const Op *op) {
    return op && !op->region_count && !op_has(op, TRAIT_READS | TRAIT_WRITES);
}

static bool is_invariant_within(const Op *loop, const Value *value, int *budget) {
    if (!op_encloses(loop, value->block))
        return true;
    if (!is_pure_leaf_op(value->op) || --*budget < 0)
        return false;
    for (int position = 0; position < value->op->operands.count; position++)
        if (!is_invariant_within(loop, op_operand(value->op, position), budget))
            return false;
    return true;
}

bool is_loop_invariant(const Op *loop, const Value *value) {
    int budget = MAX_INVARIANT_OPS;
    return is_invariant_within(loop, value, &budget);
}

/* CSE does not merge ops from different branches, so this compares by structure. */
static bool are_equal_invariants(const Op *loop, const Value *left, const Value *right) {
    if (left == right || !op_encloses(loop, left->block) || !op_encloses(loop, right->block))
        return left == right;
    const Op *first = left->op, *second = right->op;
    bool is_same = first->code == second->code && left->type == right->type &&
                   first->operands.count == second->operands.count &&
                   attributes_equal(&first->attributes, &second->attributes, left->type->rank);
    for (int position = 0; is_same && position < first->operands.count; position++)
        is_same =
            are_equal_invariants(loop, op_operand(first, position), op_operand(second, position));
    return is_same;
}

static bool are_equal_steps(const Op *loop, InductionStep left, InductionStep right) {
    bool is_same = left.count == right.count;
    for (int term = 0; is_same && term < left.count; term++)
        is_same = left.items[term].is_subtracted == right.items[term].is_subtracted &&
                  are_equal_invariants(loop, left.items[term].value, right.items[term].value);
    return is_same;
}

static bool trace_step(StepSearch *search, const Value *value, InductionStep *step);

/* Operand `position` of every exit of `op` that has this opcode must take the same step. */
static bool trace_exits(StepSearch *search, const Op *op, Opcode code, int position,
                        InductionStep *step) {
    bool is_found = false;
    for (int number = 0; number < op->exits.count; number++) {
        const Op *exit = op->exits.items[number];
        InductionStep own = {0};
        if (exit->code != code)
            continue;
        if (!trace_step(search, op_operand(exit, position), &own) ||
            (is_found && !are_equal_steps(search->carried->block->owner, *step, own)))
            return false;
        *step = own;
        is_found = true;
    }
    return is_found;
}

static bool is_wrapping_sum(const Op *op) {
    return op->code == OP_OFFSET || ((op->code == OP_ADD || op->code == OP_SUB) &&
                                     dtype_is(op_result(op)->type->dtype, KIND_INTEGER));
}

/* Whether `value` is the carried value plus invariants. `step` must be empty. */
static bool trace_step(StepSearch *search, const Value *value, InductionStep *step) {
    const Op *op = value->op, *loop = search->carried->block->owner;
    if (value == search->carried)
        return true;
    if (!op || !op_encloses(loop, op->block) || --search->budget < 0)
        return false;
    if (op->code == OP_IF || op->code == OP_SCOPE)
        return trace_exits(search, op, OP_YIELD, value->position, step);
    if (!is_wrapping_sum(op))
        return false;
    int term = op->code == OP_ADD && is_loop_invariant(loop, op_operand(op, 0)) ? 0 : 1;
    if (!is_loop_invariant(loop, op_operand(op, term)) ||
        !trace_step(search, op_operand(op, !term), step))
        return false;
    LIST_APPEND(search->context, step, (StepTerm){op_operand(op, term), op->code == OP_SUB});
    return true;
}

bool find_induction_step(Context *context, const Value *carried, InductionStep *step) {
    const Op *loop = carried->block->owner;
    StepSearch search = {context, carried, MAX_TRACED_VALUES};
    return trace_exits(&search, loop, OP_NEXT, carried->position - loop_first_carried(loop), step);
}

Value *build_loop_invariant(Rewriter *rewriter, const Op *loop, const Value *value) {
    if (!op_encloses(loop, value->block))
        return rewrite_value(rewriter, value);
    const Op *op = value->op;
    Value **operands = NEW_ARRAY(rewriter->old->context, Value *, op->operands.count);
    for (int position = 0; position < op->operands.count; position++)
        operands[position] = build_loop_invariant(rewriter, loop, op_operand(op, position));
    return build_op(rewriter->builder, op->code, value->type, op->attributes, op->operands.count,
                    operands);
}

Value *build_induction_step(Rewriter *rewriter, const Op *loop, InductionStep step) {
    Builder *builder = rewriter->builder;
    Value *sum = build_constant(builder, step.items[0].value->type, 0);
    for (const StepTerm *term = step.items; term < step.items + step.count; term++)
        sum = build_binary(builder, term->is_subtracted ? OP_SUB : OP_ADD, sum,
                           build_loop_invariant(rewriter, loop, term->value));
    return sum;
}
