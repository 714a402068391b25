/* Holds the values that an author places in shared memory to what a block of the GPU has. */
#include "passes/tensor/rewrite/rewrites.h"

static const Dim *shared_bytes(Function *function, const Distribution *distributions,
                               const Value *value) {
    Context *context = function->context;
    const SplitList *splits = &distributions[value->id].splits;
    const Dim *bytes = dim_constant(context, dtype_bytes(value->type->dtype));
    for (int axis = 0; axis < value->type->rank; axis++)
        bytes = dim_multiply(context, bytes,
                             dim_exact_quotient(context, type_dim(function, value->type, axis),
                                                splits_count_units(context, splits, axis, false)));
    return bytes;
}

static Op *insert_before(Function *function, Op *user, Opcode code, Attributes attributes,
                         int count, Value *const *operands) {
    Op *op = op_new(function, code, count, operands);
    op->attributes = attributes;
    op->location = user->location;
    op_insert(function, op, user->block, user);
    return op;
}

/* Fails now if it cannot fit, and at the call if it turns out not to. */
static void require_room(Function *function, Op *reshard, const Dim *own, const Dim *live,
                         const GpuTarget *gpu) {
    Context *context = function->context;
    const Dim *sides[] = {dim_add(context, own, live),
                          dim_constant(context, gpu->shared_bytes_per_block)};
    Range total = dim_range(sides[0]);
    if (total.high <= gpu->shared_bytes_per_block)
        return;
    const char *complaint = context_format(
        context,
        "this takes %s bytes of shared memory in each block, beside the %s in use, but %s allows "
        "%d; split it over more blocks",
        dim_string(context, own), dim_string(context, live), gpu->name,
        gpu->shared_bytes_per_block);
    if (total.low > gpu->shared_bytes_per_block)
        context_fail(context, ERROR_VALUE, reshard->location, "%s", complaint);
    Value *values[2];
    for (int side = 0; side < COUNT_OF(sides); side++)
        values[side] = op_add_result(
            function,
            insert_before(function, reshard, OP_DIM, (Attributes){.dim = sides[side]}, 0, NULL),
            type_scalar(function, DTYPE_INDEX));
    Value *fits =
        op_add_result(function, insert_before(function, reshard, OP_LE, NO_ATTRIBUTES, 2, values),
                      type_scalar(function, DTYPE_BOOL));
    insert_before(function, reshard, OP_ASSERT, (Attributes){.text = complaint}, 1, &fits);
}

/* A value holds its shared memory from its `reshard` to the last use of it or of a view of it. */
void check_shared_memory(Function *function, const Distribution *distributions,
                         const GpuTarget *gpu) {
    const Value **holders = NEW_ARRAY(function->context, const Value *, function->value_count);
    const Op **last_users = NEW_ARRAY(function->context, const Op *, function->value_count);
    FOR_EACH_NESTED_OP (op, function->body) {
        for (int position = 0; position < op->operands.count; position++)
            if (holders[op_operand(op, position)->id])
                last_users[holders[op_operand(op, position)->id]->id] = op;
        if (op->code == OP_RESHARD && op->attributes.storage == STORAGE_SHARED)
            holders[op_result(op)->id] = op_result(op);
        else if (op_has(op, TRAIT_VIEW) && op->code != OP_RESHARD)
            holders[op_result(op)->id] = holders[op_operand(op, 0)->id];
    }
    const Dim *live = dim_constant(function->context, 0);
    FOR_EACH_NESTED_OP (op, function->body) {
        if (op->code == OP_RESHARD && holders[op_result(op)->id]) {
            const Dim *own = shared_bytes(function, distributions, op_result(op));
            require_room(function, op, own, live, gpu);
            live = dim_add(function->context, live, own);
        }
        for (int position = 0; position < op->operands.count; position++) {
            const Value *holder = holders[op_operand(op, position)->id];
            if (holder && last_users[holder->id] == op) {
                live = dim_subtract(function->context, live,
                                    shared_bytes(function, distributions, holder));
                last_users[holder->id] = NULL;
            }
        }
    }
}
