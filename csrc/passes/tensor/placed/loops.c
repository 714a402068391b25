/* Control flow that runs inside a kernel. What it carries stays in its blocks, so nothing in it may
 * need another block's share, or any memory that the host would have to fill meanwhile. */
#include "passes/tensor/placed/placed.h"

const Value *find_model(Placer *placer, const Op *control) {
    const Value *model = NULL;
    FOR_EACH_OP_WITHIN (op, control) {
        const PlacedStore *store = describe_write(placer, op);
        if (store)
            return store->value;
    }
    const ValueList *lists[] = {&control->results, &control->regions[0]->arguments};
    for (int list = 0; list < COUNT_OF(lists); list++)
        for (int position = 0; position < lists[list]->count; position++) {
            const Value *value = lists[list]->items[position];
            if (holding_of(placer, value)->is_held &&
                (!model || distribution_of(placer, value)->splits.count >
                               distribution_of(placer, model)->splits.count))
                model = value;
        }
    return model;
}

/* A check in a kernel would make each call wait for the device. */
bool is_checked_by_host(const Placer *placer, const Op *control, const Op *assertion) {
    return assertion->operands.count == 1 &&
           holding_of(placer, op_operand(assertion, 0))->is_on_host &&
           host_can_follow(placer, control);
}

/* ---- The walk, from the last op to the first ---- */

typedef struct {
    Placer *placer;
    Partition *partition;
    const Op *control;
    const char *refusal;
} LoopWalk;

static void refuse(LoopWalk *walk, const Op *op, const char *reason) {
    if (reason && !walk->refusal)
        walk->refusal = context_format(walk->placer->context, "on line %d %s",
                                       op->location ? op->location->line : 0, reason);
}

static void check_stays_in_block(LoopWalk *walk, const Value *value) {
    FOR_EACH_SHARE (share, &holding_of(walk->placer, value)->shares)
        if (share->partition == walk->partition && share->is_imported &&
            op_encloses(walk->control, value->block))
            refuse(walk, value->op ? value->op : value->block->owner,
                   "it makes a value that other blocks need, or that goes to global memory");
}

static void hold_joins(LoopWalk *walk, const Op *op, const ValueList *joins) {
    for (int position = 0; position < joins->count; position++) {
        const Share *share =
            hold_whole_share(walk->placer, walk->partition, joins->items[position]);
        refuse(walk, op, refuse_window(walk->placer, &share->window));
        check_stays_in_block(walk, share->value);
    }
}

/* `source` flows into `join`. */
static void demand_for(LoopWalk *walk, const Value *source, const Value *join) {
    BlockWindow window = own_window(walk->placer, join);
    if (!refuse_window(walk->placer, &window))
        demand_share(walk->placer, walk->partition, source, &window);
}

static void walk_block(LoopWalk *walk, const Block *block);

static void walk_control(LoopWalk *walk, const Op *op) {
    hold_joins(walk, op, &op->results);
    for (int region = op->region_count - 1; region >= 0; region--) {
        walk_block(walk, op->regions[region]);
        hold_joins(walk, op, &op->regions[region]->arguments);
    }
    int first = op_is_loop(op) ? loop_first_initial(op) : op->operands.count;
    for (int position = 0; position < op->operands.count; position++) {
        const Value *operand = op_operand(op, position);
        demand_for(
            walk, operand,
            position < first
                ? operand
                : op->regions[0]->arguments.items[position - first + loop_first_carried(op)]);
    }
}

static void walk_op(LoopWalk *walk, const Op *op) {
    Placer *placer = walk->placer;
    if (op_has(op, TRAIT_CONTROL)) {
        walk_control(walk, op);
    } else if (op_has(op, TRAIT_EXIT)) {
        for (int position = 0; position < op->operands.count; position++)
            demand_for(walk, op_operand(op, position), exit_destination(op, position));
    } else if (op->code == OP_ASSERT && op->operands.count == 1) {
        if (!is_checked_by_host(placer, walk->control, op))
            demand_own_share(placer, walk->partition, op_operand(op, 0));
    } else if (op_has(op, TRAIT_WRITES) || value_is_reference(op_result(op))) {
        refuse(walk, op,
               describe_write(placer, op)
                   ? NULL
                   : "it launches, prints, or assigns something that is not placed");
    } else {
        refuse(walk, op, compute_shares(placer, walk->partition, op));
        for (int position = 0; position < op->results.count; position++)
            check_stays_in_block(walk, op->results.items[position]);
    }
}

static void walk_block(LoopWalk *walk, const Block *block) {
    FOR_EACH_OP_REVERSED (op, block)
        if (!walk->refusal)
            walk_op(walk, op);
}

const char *run_in_partition(Placer *placer, Partition *partition, const Op *control) {
    if (op_has_escape(control))
        return "it can return, or leave an outer loop";
    FOR_EACH_OP_WITHIN (op, control) {
        PlacedStore *store = describe_write(placer, op);
        if (!store)
            continue;
        if (dim_compare(grid_for(placer, store->value), partition->launch->blocks) != 0 ||
            dim_compare(block_scope(placer, store->value).start, partition->start) != 0)
            return "it writes values of different meshes";
        store->share = demand_own_share(placer, partition, store->value);
        LIST_APPEND(placer->context, &partition->stores, store);
        demand_starts(placer, partition, op);
    }
    LoopWalk walk = {placer, partition, control, refuse_loop_stores(placer, partition, control)};
    if (!walk.refusal)
        walk_control(&walk, control);
    return walk.refusal;
}
