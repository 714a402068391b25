#include "ir/rare_paths.h"

/* Going backwards, every use of a result is counted before its op is reached. */
static void mark_block(const Block *block, int *common_uses, bool *is_rare) {
    FOR_EACH_OP_REVERSED (op, block) {
        for (int region = 0; region < op->region_count; region++)
            mark_block(op->regions[region], common_uses, is_rare);
        if (!op_has(op, TRAIT_ELEMENTWISE) || op_result(op)->type->size == 1)
            continue;
        int id = op_result(op)->id;
        is_rare[id] &= common_uses[id] == 0;
        for (int position = 0; position < op->operands.count; position++) {
            const Value *operand = op_operand(op, position);
            if (!(is_rare[id] || (op->attributes.rare && position == 1)) ||
                operand->block != block || !operand->op || !op_has(operand->op, TRAIT_ELEMENTWISE))
                continue;
            common_uses[operand->id]--;
            is_rare[operand->id] = true;
        }
    }
}

const bool *find_rare_values(const Function *function) {
    bool *is_rare = NEW_ARRAY(function->context, bool, function->value_count);
    mark_block(function->body, function_count_uses(function), is_rare);
    return is_rare;
}

static bool is_in_path(const RarePath *path, const Value *value) {
    for (int position = 0; position < path->ops.count; position++)
        if (path->ops.items[position] == value->op)
            return true;
    for (int position = 0; position < path->inputs.count; position++)
        if (path->inputs.items[position] == value)
            return true;
    return false;
}

static void extend_path(Context *context, RarePath *path, const bool *is_rare, Value *value) {
    if (is_in_path(path, value))
        return;
    if (!is_rare[value->id]) {
        LIST_APPEND(context, &path->inputs, value);
        return;
    }
    for (int position = 0; position < value->op->operands.count; position++)
        extend_path(context, path, is_rare, op_operand(value->op, position));
    LIST_APPEND(context, &path->ops, value->op);
}

RarePath find_rare_path(const Function *function, const bool *is_rare, const Op *select) {
    RarePath path = {0};
    extend_path(function->context, &path, is_rare, op_operand(select, 1));
    return path;
}
