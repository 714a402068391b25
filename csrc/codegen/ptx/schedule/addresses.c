/* What can be worked out ahead of its turn: by a producer warp, or for a later trip of a loop. */
#include "codegen/ptx/schedule/schedule.h"

bool op_is_replayable(const Op *op) {
    if (op->results.count != 1 || op_result(op)->type->size != 1 || op->region_count)
        return false;
    for (int position = 0; position < op->operands.count; position++)
        if (op_operand(op, position)->type->size != 1)
            return false;
    return op_has(op, TRAIT_READS | TRAIT_WRITES) ? op->attributes.read_only : op->code != OP_MMA;
}

bool block_can_be_left(const Op *first, const Op *last) {
    for (const Op *op = first; op != last->next; op = op->next)
        if (op_has(op, TRAIT_EXIT) || op_has_escape(op))
            return true;
    return false;
}

uint64_t changing_groups(const Block *block) {
    uint64_t groups = 0;
    FOR_EACH_NESTED_OP (op, block) {
        if (op_acquires(op))
            return UINT64_MAX;
        if (op_has(op, TRAIT_WRITES))
            groups |= op_operand(op, 0)->facts.alias_groups;
    }
    return groups;
}

bool may_see_changes(const Op *read, uint64_t groups) {
    return read->attributes.order != ORDER_WEAK ||
           (!read->attributes.read_only && op_operand(read, 0)->facts.alias_groups & groups);
}

/* Unlike the producer, the threads that copy can work out whole tiles of offsets early. They also
 * do so for trips that the loop then skips, in which an assumption need not hold. */
static bool can_run_early(const Op *outer, uint64_t changing) {
    FOR_EACH_OP_WITHIN (op, outer) {
        if (op_has(op, TRAIT_WRITES | TRAIT_COMBINES) || op_is_loop(op) || op->code == OP_MMA)
            return false;
        if (op_is_read(op) && may_see_changes(op, changing))
            return false;
        if (op->code == OP_ASSUME && !loop_runs_every_trip(outer->block->owner))
            return false;
    }
    return !op_has_escape(outer);
}

static bool mark_operands(const Op *outer, bool *is_needed) {
    FOR_EACH_OP_WITHIN (op, outer)
        for (int position = 0; position < op->operands.count; position++) {
            const Value *operand = op_operand(op, position);
            if (operand->block == outer->block && operand->op)
                is_needed[operand->op->id] = true;
            else if (operand->block == outer->block && operand->position != 0)
                return false;
        }
    return true;
}

bool trace_address(const Op *load, bool *is_needed) {
    uint64_t changing = changing_groups(load->block);
    for (const Op *op = load; op; op = op->previous)
        if ((op == load || is_needed[op->id]) &&
            !(can_run_early(op, changing) && mark_operands(op, is_needed)))
            return false;
    return true;
}

Rewriter replay_trip(const Rewriter *outer, const Block *body, Value *counter,
                     const bool *is_needed) {
    const Function *old = outer->old;
    Rewriter ahead = *outer;
    Builder *builder = ahead.builder;
    ahead.rule = NULL;
    ahead.values =
        context_copy(old->context, outer->values, old->value_count, sizeof *ahead.values);
    Range range = body->arguments.items[0]->facts.range;
    rewrite_replace(&ahead, body->arguments.items[0],
                    build_op(builder, OP_ASSUME, NULL, NO_ATTRIBUTES,
                             VALUES(counter, build_integer(builder, counter->type, range.low),
                                    build_integer(builder, counter->type, range.high))));
    FOR_EACH_OP (op, body)
        if (is_needed[op->id])
            rewrite_op(&ahead, op);
    return ahead;
}

bool loop_counts_up(const Op *loop) {
    return loop->code == OP_FOR && loop_runs_every_trip(loop) &&
           op_operand(loop, 0)->facts.range.low >= 0 && op_operand(loop, 2)->facts.range.low > 0;
}

/* The distance to the stop cannot overflow, as the next counter could. */
Value *build_has_next_trip(Builder *builder, Value *const *bounds, Value *counter) {
    return build_binary(builder, OP_LT, bounds[2],
                        build_binary(builder, OP_SUB, bounds[1], counter));
}
