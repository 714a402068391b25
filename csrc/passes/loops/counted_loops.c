/* Turns a `while` loop that counts into a `for`, which can be pipelined.
 *
 *     %r = loop (%k = 0, %x = %x0) {           _, %r = for %i in range(0, %n, 32)
 *       if not %k < %n { yield %x }                        (%k = 0, %x = %x0) {
 *       ...                              =>      ...
 *       next %k + 32, %y                         next %k + 32, %y
 *     }                                        }
 *
 * The test must come first and be the only way out. A `for` never overflows, so either the ranges
 * must show that the `while` does not, or overflow must mean that it would never have ended. */
#include "algebra/linear_layout.h"
#include "passes/loops/recurrence.h"
#include "passes/passes.h"

typedef struct {
    const Op *test;  /* the `if` that leaves the loop; only pure ops precede it */
    const Op *leave; /* its `yield` */
    const Value *counter, *bound;
    InductionStep step;
    bool is_rising, is_inclusive;
} WhileLoop;

/* Finds the test, and whether the loop goes on when its condition is true or when it is false. */
static bool find_test(const Op *loop, WhileLoop *found, bool *continues_if) {
    const Op *test = loop->regions[0]->first;
    while (!test->region_count && !op_has(test, TRAIT_READS | TRAIT_WRITES | TRAIT_EXIT))
        test = test->next;
    if (test->code != OP_IF || test->results.count)
        return false;
    *continues_if = test->regions[0]->first->target == test;
    found->test = test;
    found->leave = test->regions[*continues_if]->first;
    return test->regions[!*continues_if]->first->target == test && found->leave->code == OP_YIELD &&
           found->leave->target == loop;
}

static bool has_other_way_out(const Op *loop, const Op *leave) {
    FOR_EACH_NESTED_OP (op, loop->regions[0]) {
        bool stays = op->target && (op->target == loop ? op->code == OP_NEXT
                                                       : op_encloses(loop, op->target->block));
        if (op->code == OP_ASSERT || (op_has(op, TRAIT_EXIT) && op != leave && !stays))
            return true;
    }
    return false;
}

/* The counter may be widened to be compared with a bound that would have fitted its dtype. */
static const Value *find_counter(const Op *loop, const Value *compared, const Value *bound) {
    const Value *value = value_from(compared, OP_CAST) ? op_operand(compared->op, 0) : compared;
    DType dtype = value->type->dtype, wide = compared->type->dtype;
    bool is_comparable = dtype_is(dtype, KIND_SIGNED) && dtype_is(wide, KIND_SIGNED) &&
                         dtype_bytes(wide) >= dtype_bytes(dtype) &&
                         range_within(bound->facts.range, dtype_range(dtype));
    bool is_carried = !value->op && value->block == loop->regions[0];
    return is_comparable && is_carried && is_loop_invariant(loop, bound) ? value : NULL;
}

static bool find_comparison(const Op *loop, WhileLoop *found, bool continues_if) {
    const Op *comparison = op_operand(found->test, 0)->op;
    if (!comparison || (comparison->code != OP_LT && comparison->code != OP_LE))
        return false;
    found->is_inclusive = (comparison->code == OP_LE) == continues_if;
    for (int side = 0; side < 2 && !found->counter; side++) {
        found->bound = op_operand(comparison, !side);
        found->counter = find_counter(loop, op_operand(comparison, side), found->bound);
        found->is_rising = (side == 0) == continues_if;
    }
    return found->counter != NULL;
}

/* The range of the step, measured towards the bound. */
static Range step_range(const WhileLoop *found) {
    Range sum = {0, 0};
    for (int term = 0; term < found->step.count; term++) {
        Range range = found->step.items[term].value->facts.range;
        bool is_backwards = found->step.items[term].is_subtracted == found->is_rising;
        sum = range_add(sum, is_backwards ? range_negate(range) : range);
    }
    return sum;
}

/* A step that is a power of two returns to the same values after an overflow. If none of them
 * passed the bound the first time, none ever will. */
static bool counts_exactly(const WhileLoop *found) {
    Range step = step_range(found), values = dtype_range(found->counter->type->dtype);
    if (step.low <= 0 || !range_is_bounded(step) || !range_within(step, values))
        return false;
    if (step.low == step.high && is_power_of_two(step.low))
        return true;
    Range overshoot = {0, step.high - !found->is_inclusive};
    Range last = range_add(found->bound->facts.range,
                           found->is_rising ? overshoot : range_negate(overshoot));
    return range_is_bounded(last) && range_within(last, values);
}

static bool is_counted(Context *context, const Op *loop, WhileLoop *found) {
    bool continues_if;
    return loop->code == OP_LOOP && find_test(loop, found, &continues_if) &&
           find_comparison(loop, found, continues_if) &&
           find_induction_step(context, found->counter, &found->step) && counts_exactly(found) &&
           !has_other_way_out(loop, found->leave);
}

static Op *open_for(Rewriter *rewriter, const Op *loop, const WhileLoop *found) {
    Builder *builder = rewriter->builder;
    const Type *type = found->counter->type;
    Value **initial = rewrite_operands(rewriter, loop);
    Value *bound =
        build_cast(builder, build_loop_invariant(rewriter, loop, found->bound), type->dtype);
    int beyond = !found->is_inclusive ? 0 : found->is_rising ? 1 : -1;
    Value *stop = build_binary(builder, OP_ADD, bound, build_integer(builder, type, beyond));
    Value *bounds[] = {initial[found->counter->position], stop,
                       build_induction_step(rewriter, loop, found->step)};
    int count = COUNT_OF(bounds) + loop->operands.count;
    Value **operands = NEW_ARRAY(builder->context, Value *, count);
    for (int position = 0; position < count; position++)
        operands[position] =
            position < COUNT_OF(bounds) ? bounds[position] : initial[position - COUNT_OF(bounds)];
    return build_open(builder, OP_FOR, NO_ATTRIBUTES, count, operands);
}

/* Copies the ops before the test, with `values` in place of what the loop carries. */
static void copy_header(Rewriter *rewriter, const Op *test, Value *const *values) {
    const ValueList *carried = &test->block->arguments;
    for (int position = 0; position < carried->count; position++)
        rewrite_replace(rewriter, carried->items[position], values[position]);
    for (const Op *op = test->block->first; op != test; op = op->next)
        rewrite_op(rewriter, op);
}

static bool rewrite_loop(Rewriter *rewriter, const Op *loop) {
    Builder *builder = rewriter->builder;
    WhileLoop found = {0};
    if (!is_counted(builder->context, loop, &found))
        return false;
    Op *counted = rewriter->ops[loop->id] = open_for(rewriter, loop, &found);
    builder_enter(builder, counted->regions[0]);
    copy_header(rewriter, found.test, counted->regions[0]->arguments.items + 1);
    for (const Op *op = found.test->next; op; op = op->next)
        rewrite_op(rewriter, op);
    builder_leave(builder);
    build_close(builder, counted);

    copy_header(rewriter, found.test, counted->results.items);
    for (int position = 0; position < loop->results.count; position++)
        rewrite_replace(rewriter, loop->results.items[position],
                        rewrite_value(rewriter, op_operand(found.leave, position)));
    return true;
}

Function *count_while_loops(Function *function) {
    FOR_EACH_NESTED_OP (op, function->body)
        if (is_counted(function->context, op, &(WhileLoop){0}))
            return rewrite_run(rewrite_begin(function, rewrite_loop, NULL));
    return function;
}
