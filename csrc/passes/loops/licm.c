/* Loop-invariant code motion (LICM).
 *
 *     for %i {                     %s = mul %a, %b
 *       %s = mul %a, %b     =>     for %i {
 *       %t = add %s, %i              %t = add %s, %i
 *     }                            }
 *
 * Pure ops cannot fault, so they may leave a loop that never runs. Nothing is hoisted out of a
 * branch, which may be there to skip the work, or out of a combine function. A reduction is
 * hoisted whole, like any other op. */
#include "passes/passes.h"

typedef enum { VARIANT, INVARIANT, MOVING } Motion;

static bool is_invariant(const Op *op, const Motion *motions) {
    if (op_has(op, TRAIT_READS | TRAIT_WRITES | TRAIT_ASYNC | TRAIT_CONTROL | TRAIT_EXIT))
        return false;
    for (int position = 0; position < op->operands.count; position++) {
        const Value *operand = op_operand(op, position);
        if (operand->block == op->block && (!operand->op || motions[operand->op->id] == VARIANT))
            return false;
    }
    return true;
}

/* A broadcast is free where it is used but takes much storage if live across a loop, so it is
 * hoisted only when a hoisted op needs it. */
static void choose_ops(const Block *body, Motion *motions) {
    FOR_EACH_OP (op, body)
        motions[op->id] = is_invariant(op, motions) ? INVARIANT : VARIANT;
    FOR_EACH_OP_REVERSED (op, body) {
        if (motions[op->id] == INVARIANT && op->code != OP_BROADCAST)
            motions[op->id] = MOVING;
        for (int position = 0; motions[op->id] == MOVING && position < op->operands.count;
             position++)
            if (op_operand(op, position)->block == body)
                motions[op_operand(op, position)->op->id] = MOVING;
    }
}

static void hoist_from(Function *function, Op *loop, Motion *motions) {
    choose_ops(loop->regions[0], motions);
    for (Op *op = loop->regions[0]->first, *next; op; op = next) {
        next = op->next;
        if (motions[op->id] == MOVING) {
            op_unlink(op);
            op_insert(function, op, loop->block, loop);
        }
    }
}

/* Inner loops go first, so that an op can leave several. */
static void hoist_in(Function *function, const Block *block, Motion *motions) {
    FOR_EACH_OP (op, block) {
        for (int region = 0; op_has(op, TRAIT_CONTROL) && region < op->region_count; region++)
            hoist_in(function, op->regions[region], motions);
        if (op_is_loop(op))
            hoist_from(function, op, motions);
    }
}

void hoist_invariants(Function *function) {
    hoist_in(function, function->body, NEW_ARRAY(function->context, Motion, function->op_count));
}
