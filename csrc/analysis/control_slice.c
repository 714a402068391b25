/* A backward slice from conditions, bounds and positions. It stops at loads and tiles. */
#include "analysis/control_slice.h"

static void list_deciders(Context *context, const Op *op, ValueList *pending) {
    int count = op->code == OP_IF ? 1 : op->code == OP_FOR ? loop_first_initial(op) : 0;
    for (int position = 0; position < count; position++)
        LIST_APPEND(context, pending, op_operand(op, position));
    if (op->code != OP_LOAD && op->code != OP_STORE)
        return;
    for (int axis = 0; axis < access_type(op)->rank; axis++) {
        LIST_APPEND(context, pending, access_axis(op, axis).extent);
        LIST_APPEND(context, pending, access_axis(op, axis).start);
    }
}

static void mark_loops_left(const Op *exit, bool *is_serial) {
    const Op *owner = exit->block->owner;
    for (; owner != exit->target; owner = owner->block->owner)
        is_serial[owner->id] = true;
    if (owner && exit->code == OP_YIELD)
        is_serial[owner->id] = true;
}

ControlSlice find_control_slice(const Function *function, ValueList wanted) {
    Context *context = function->context;
    ControlSlice slice = {NEW_ARRAY(context, bool, function->value_count),
                          NEW_ARRAY(context, bool, function->op_count)};
    ValueList pending = {0};
    for (int position = 0; position < wanted.count; position++)
        LIST_APPEND(context, &pending, wanted.items[position]);
    FOR_EACH_NESTED_OP (op, function->body) {
        list_deciders(context, op, &pending);
        if (op_has(op, TRAIT_EXIT))
            mark_loops_left(op, slice.is_serial);
    }
    while (pending.count) {
        const Value *value = pending.items[--pending.count];
        if (slice.is_in_slice[value->id] || value->type->size != 1)
            continue;
        slice.is_in_slice[value->id] = true;
        const Op *op = value->op ? value->op : value->block->owner;
        if (op && op_is_loop(op) && (value->op || value->position >= loop_first_carried(op)))
            slice.is_serial[op->id] = true;
        value_collect_sources(context, value, &pending);
        for (int position = 0; op && op_is_scalar_arithmetic(op) && position < op->operands.count;
             position++)
            LIST_APPEND(context, &pending, op_operand(op, position));
    }
    return slice;
}
