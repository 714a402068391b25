/* Moves loads up beside earlier ones, so that they wait for memory together.
 *
 * ptxas moves no load across a barrier, or across the branch that another load's bounds check is.
 * Each load that moves holds its registers for longer, so a group has a budget. */
#include "codegen/ptx/schedule/schedule.h"

enum { GROUP_BYTES_PER_THREAD = 256, LONGEST_MOVE = 256, MOST_SCALARS = 16 };

typedef struct {
    Op *ops[MOST_SCALARS + 1]; /* the load first, then back through the block */
    int count;
} Move;

static bool is_needed(const Move *move, const Op *op) {
    for (int moved = 0; moved < move->count; moved++)
        for (int position = 0; position < move->ops[moved]->operands.count; position++)
            if (op_operand(move->ops[moved], position)->op == op)
                return true;
    return false;
}

static bool can_pass(const Op *load, const Op *op) {
    if (op_has(op, TRAIT_CONTROL) || op->code == OP_MMA || op->code == OP_GRID_WAIT ||
        op->attributes.order != ORDER_WEAK)
        return false;
    return !op_has(op, TRAIT_WRITES) || !pointers_may_alias(op_operand(op, 0), op_operand(load, 0));
}

/* The scalar arithmetic that the address needs goes along. */
static bool move_after(Function *function, Op *load, const Op *anchor) {
    Move move = {{load}, 1};
    int distance = 0;
    for (Op *op = load->previous; op != anchor; op = op->previous) {
        if (!can_pass(load, op) || ++distance > LONGEST_MOVE)
            return false;
        if (!is_needed(&move, op))
            continue;
        if (!op_is_replayable(op) || move.count > MOST_SCALARS)
            return false;
        move.ops[move.count++] = op;
    }
    for (int moved = 0; moved < move.count; moved++) {
        op_unlink(move.ops[moved]);
        op_insert(function, move.ops[moved], anchor->block, anchor->next);
    }
    return true;
}

static void group_within(Function *function, int thread_bits, const Block *block) {
    const Op *anchor = NULL;
    int64_t room = 0;
    for (Op *op = block->first, *following; op; op = following) {
        following = op->next;
        for (int region = 0; region < op->region_count; region++)
            group_within(function, thread_bits, op->regions[region]);
        if (op->code != OP_LOAD || op->attributes.order != ORDER_WEAK)
            continue;
        int64_t bytes = padded_bytes(op_result(op)->type) >> thread_bits;
        if (!anchor || bytes > room || !move_after(function, op, anchor))
            room = GROUP_BYTES_PER_THREAD;
        room -= bytes;
        anchor = op;
    }
}

void group_loads(Function *function, const BlockShape *shape) {
    group_within(function, shape->thread_bits, function->body);
}
