/* Questions about which memory a read, a write or an exit touches. */
#include "passes/tensor/rewrite/rewrites.h"

bool is_read_of(const Value *part, const Value *place) {
    for (; value_from(place, OP_EXTRACT); place = op_operand(place->op, 0)) {
        const Op *slice = value_from(part, OP_EXTRACT);
        if (!slice || part->type != place->type ||
            !attributes_equal(&slice->attributes, &place->op->attributes, place->type->rank) ||
            memcmp(slice->operands.items + 1, place->op->operands.items + 1,
                   place->type->rank * sizeof(Value *)) != 0)
            return false;
        part = op_operand(slice, 0);
    }
    return value_from(part, OP_READ) && op_operand(part->op, 0) == place;
}

bool can_write_together(const OpList *others, const Op *write) {
    for (int position = 0; position < others->count; position++) {
        const Op *other = others->items[position];
        if (!type_same_shape(op_operand(other, 0)->type, op_operand(write, 0)->type) ||
            references_may_alias(written_reference(other), written_reference(write)))
            return false;
    }
    return true;
}

const Value *exit_destination(const Op *exit, int position) {
    const Op *target = exit->target;
    if (exit->code == OP_YIELD)
        return target->results.items[position];
    return target->regions[0]->arguments.items[loop_first_carried(target) + position];
}
