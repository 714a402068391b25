/* Gives each wgmma accumulator one set of registers for as long as it is in flight.
 *
 * A move would read registers that the hardware is still writing. So the result of an `mma_async`,
 * the sum that it adds to in place, and whatever control flow makes of those all share one
 * variable. The sets are found by union-find, with the result of an `mma_async` as each root. */
#include "codegen/ptx/matmul/matmul.h"

static const Value *root_of(const PtxGenerator *generator, const Value *value) {
    while (value && value_state(generator, value)->accumulator != value)
        value = value_state(generator, value)->accumulator;
    return value;
}

/* Puts `value` in the set of `member`, if that is in flight. Returns whether that is news. */
static bool join(PtxGenerator *generator, const Value *value, const Value *member) {
    const Value *root = root_of(generator, member), *own = root_of(generator, value);
    if (root && own != root)
        value_state(generator, own ? own : value)->accumulator = root;
    return root && own != root;
}

static bool join_sources(PtxGenerator *generator, const ValueList *values) {
    bool has_changed = false;
    for (int position = 0; position < values->count; position++) {
        ValueList sources = {0};
        value_collect_sources(generator->context, values->items[position], &sources);
        for (int source = 0; source < sources.count; source++)
            has_changed |= join(generator, values->items[position], sources.items[source]);
    }
    return has_changed;
}

static bool join_through(PtxGenerator *generator, const Op *op) {
    if (op->code == OP_MMA_ASYNC)
        return op->attributes.in_place && join(generator, op_operand(op, 2), op_result(op));
    if (!op_has(op, TRAIT_CONTROL))
        return false;
    bool has_changed = join_sources(generator, &op->results);
    has_changed |= join_sources(generator, &op->regions[0]->arguments);
    for (int position = 0; op->code == OP_FOR && position < op->results.count; position++)
        has_changed |= join(generator, op->results.items[position],
                            op->regions[0]->arguments.items[1 + position]);
    return has_changed;
}

void plan_accumulators(PtxGenerator *generator) {
    FOR_EACH_NESTED_OP (op, generator->function->body)
        if (op->code == OP_MMA_ASYNC)
            value_state(generator, op_result(op))->accumulator = op_result(op);
    for (bool has_changed = generator->shape->uses_wgmma; has_changed;) {
        has_changed = false;
        FOR_EACH_NESTED_OP (op, generator->function->body)
            has_changed |= join_through(generator, op);
    }
}

const TileVariable *accumulator_variable(PtxGenerator *generator, const Value *value) {
    const Value *root = root_of(generator, value);
    TileVariable *variable = &value_state(generator, root)->variable;
    if (!variable->registers) {
        ThreadLayout layout = matmul_layout(generator->shape, root->op);
        *variable = variable_new(generator->code, &layout, root->type->dtype, 0);
    }
    return variable;
}

void generate_mma_result(PtxGenerator *generator, const Op *op) {
    bind_tile(generator, op_result(op),
              variable_read(generator->code, accumulator_variable(generator, op_operand(op, 0))));
}
