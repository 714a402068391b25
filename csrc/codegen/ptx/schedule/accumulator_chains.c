/* Finds the sums that never need to leave tensor memory.
 *
 * A chain leads from a loop's carried value back to itself, through products that add to it,
 * scalings, and inner loops and branches that do the same. Nothing else uses any value on the way,
 * so one place can hold them all:
 *
 *     for (%sum) {                              chained: %sum, %scaled, %new
 *       %scaled = mul %sum, (broadcast %decay)
 *       %new = mma %p, %v, %scaled
 *       next %new
 *     }
 *
 * Outside such loops, a product is chained only to another that is sure to follow it, since the
 * wait for both comes after the second. */
#include "codegen/ptx/schedule/tcgen05.h"

typedef struct {
    const Function *function;
    const GpuTarget *target;
    const int *uses;
    bool *is_chained;
} ChainFinder;

/* A value, and how many of its uses a chain accounts for. */
typedef struct {
    const Value *value;
    int uses, products;
} ChainLink;

static bool is_tcgen05(const ChainFinder *finder, const Op *op) {
    if (!op || op->code != OP_MMA)
        return false;
    Site site = unscheduled_matmul_site(finder->function, finder->target, op);
    return instruction_choose(&site) == INSTRUCTION_TCGEN05;
}

const Value *scaled_operand(const Op *op) {
    if (op->code != OP_MUL || op_result(op)->type->dtype != DTYPE_FLOAT32 ||
        op->attributes.rounding || op->attributes.flush)
        return NULL;
    for (int position = 0; position < 2; position++) {
        const Value *factor = op_operand(op, position);
        if (value_from(factor, OP_BROADCAST) || value_from(factor, OP_CONSTANT))
            return op_operand(op, !position);
    }
    return NULL;
}

static ChainLink trace_block(const ChainFinder *finder, const Block *block, int position,
                             bool marks);

/* The products on the way round, or 0 if a loop's carried value is not chained to itself. */
static int trace_loop(const ChainFinder *finder, const Op *loop, int position, bool marks) {
    if (loop->code != OP_FOR || !loop_runs_every_trip(loop))
        return 0;
    const Value *carried = loop->regions[0]->arguments.items[1 + position];
    ChainLink first = trace_block(finder, loop->regions[0], position, marks);
    return first.value == carried && finder->uses[carried->id] == first.uses ? first.products : 0;
}

static bool yields_to(const Block *region, const Op *branch) {
    return region->last->code == OP_YIELD && region->last->target == branch;
}

/* What an op makes `value` from; its `value` is NULL if that is no step of a chain. */
static ChainLink step_back(const ChainFinder *finder, const Value *value, bool marks) {
    const Op *op = value->op;
    if (is_tcgen05(finder, op))
        return (ChainLink){op_operand(op, 2), 1, 1};
    if (op->code == OP_FOR) {
        int products = trace_loop(finder, op, value->position, marks);
        return (ChainLink){products ? op_operand(op, loop_first_initial(op) + value->position)
                                    : NULL,
                           1, products};
    }
    if (op->code != OP_IF)
        return (ChainLink){scaled_operand(op), 1, 0};
    if (op_has_escape(op) || !yields_to(op->regions[0], op) || !yields_to(op->regions[1], op))
        return (ChainLink){0};
    ChainLink first = trace_block(finder, op->regions[0], value->position, marks);
    ChainLink second = trace_block(finder, op->regions[1], value->position, marks);
    return (ChainLink){
        first.value == second.value && first.value->block != op->regions[0] ? first.value : NULL,
        first.uses + second.uses, first.products + second.products};
}

/* Follows an operand of a block's exit back as far as the chain goes within the block. */
static ChainLink trace_block(const ChainFinder *finder, const Block *block, int position,
                             bool marks) {
    ChainLink link = {op_operand(block->last, position), 1, 0};
    for (;;) {
        const Value *value = link.value;
        finder->is_chained[value->id] |= marks;
        if (!value->op || value->block != block || finder->uses[value->id] != link.uses)
            return link;
        ChainLink earlier = step_back(finder, value, marks);
        if (!earlier.value)
            return link;
        link = (ChainLink){earlier.value, earlier.uses, link.products + earlier.products};
    }
}

const bool *find_chained_sums(const Function *function, const GpuTarget *target) {
    ChainFinder finder = {function, target,
                          .is_chained = NEW_ARRAY(function->context, bool, function->value_count)};
    if (!gpu_has(target, FEATURE_TCGEN05))
        return finder.is_chained;
    finder.uses = function_count_uses(function);
    FOR_EACH_NESTED_OP (op, function->body) {
        for (int position = 0; position < op->results.count; position++)
            if (trace_loop(&finder, op, position, false))
                trace_loop(&finder, op, position, true);
        const Value *sum = is_tcgen05(&finder, op) ? op_operand(op, 2) : NULL;
        if (sum && is_tcgen05(&finder, sum->op) && sum->block == op->block &&
            finder.uses[sum->id] == 1 && !block_can_be_left(sum->op, op))
            finder.is_chained[sum->id] = true;
    }
    return finder.is_chained;
}
