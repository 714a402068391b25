/* Finds the facts of loop-carried values, by optimistic iteration to a fixed point.
 *
 *     for (%p = %base) {              %base is aligned to 16 bytes, so assume that %p is
 *       %q = offset %p, 2 * %n        then %q is aligned to 8
 *       next %q                       so assume only 8 of %p, and go round again
 *     }
 */
#include "ir/axis_facts.h"

#include <string.h>

/* A long chain of carried values could take a round for each. After this many, nothing is assumed.
 */
enum { MAX_ROUNDS = 8 };

static void forget_facts(Value *value) {
    value->facts = facts_of_type(value->type);
    memset(value->axes, 0, sizeof value->axes);
}

/* A bound that moves goes straight to the end of the dtype, so that ranges converge. */
static bool weaken(Value *carried, const Value *source) {
    Facts *facts = &carried->facts, before = *facts;
    Range widest = facts_of_type(carried->type).range;
    facts->divisor = MINIMUM(facts->divisor, source->facts.divisor);
    facts->alias_groups |= source->facts.alias_groups;
    if (source->facts.range.low < facts->range.low)
        facts->range.low = widest.low;
    if (source->facts.range.high > facts->range.high)
        facts->range.high = widest.high;
    bool has_changed = memcmp(&before, facts, sizeof before) != 0;
    return axis_facts_join(carried, source) || has_changed;
}

/* Returns whether the assumption changed. */
static bool revise_carried(const Op *loop, int position, int round) {
    Value *carried = loop->regions[0]->arguments.items[loop_first_carried(loop) + position];
    const Value *initial = op_operand(loop, loop_first_initial(loop) + position);
    if (round == MAX_ROUNDS) {
        forget_facts(carried);
        return false;
    }
    if (round == 0) {
        value_copy_facts(carried, initial);
        return true;
    }
    bool has_changed = weaken(carried, initial);
    for (int exit = 0; exit < loop->exits.count; exit++)
        if (loop->exits.items[exit]->code == OP_NEXT)
            has_changed |= weaken(carried, op_operand(loop->exits.items[exit], position));
    return has_changed;
}

static bool infer_block(const Block *block, int round) {
    bool has_changed = false;
    FOR_EACH_OP (op, block) {
        if (op->code == OP_FOR)
            facts_infer(op);
        if (op_is_loop(op))
            for (int carried = 0; carried < op->operands.count - loop_first_initial(op); carried++)
                has_changed |= revise_carried(op, carried, round);
        for (int region = 0; op_has(op, TRAIT_CONTROL) && region < op->region_count; region++)
            has_changed |= infer_block(op->regions[region], round);
        for (int position = 0; position < op->results.count; position++)
            forget_facts(op->results.items[position]);
        facts_infer(op);
    }
    return has_changed;
}

static bool carries_indices(const Op *op) {
    if (!op_is_loop(op))
        return false;
    for (int position = loop_first_initial(op); position < op->operands.count; position++) {
        const Type *type = op_operand(op, position)->type;
        if (type->is_pointer || dtype_is(type->dtype, KIND_BITWISE))
            return true;
    }
    return false;
}

void facts_propagate(Function *function) {
    bool is_needed = false;
    FOR_EACH_NESTED_OP (op, function->body)
        is_needed |= carries_indices(op);
    for (int round = 0; is_needed; round++)
        is_needed = infer_block(function->body, round);
}
