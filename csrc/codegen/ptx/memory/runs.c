/* Finds gathers and scatters that can move vectors.
 *
 * Along the last axis, a tile divides into aligned runs in which it is constant, and into aligned
 * runs in which it counts up from a multiple of the run's length. Such a run never straddles a
 * wrap-around, or a bound that is also such a multiple. */
#include "codegen/ptx/generator.h"

enum { LONGEST_RUN = VECTOR_BYTES };

static int64_t last_extent(const Value *value) {
    return value->type->rank ? value->type->extents[value->type->rank - 1] : 1;
}

static AxisRuns runs_of(const PtxGenerator *generator, const Value *value) {
    AxisRuns runs = value_state(generator, value)->runs;
    return (AxisRuns){MAXIMUM(runs.constant, 1), MAXIMUM(runs.counting, 1)};
}

/* The runs in which `counter` counts up, and `base` is one multiple of their length. */
static int counting_against(const PtxGenerator *generator, const Value *counter,
                            const Value *base) {
    int64_t steady = MINIMUM(runs_of(generator, base).constant, MAXIMUM(base->facts.divisor, 1));
    return MINIMUM(runs_of(generator, counter).counting, steady);
}

static AxisRuns elementwise_runs(const PtxGenerator *generator, const Op *op) {
    AxisRuns runs = {LONGEST_RUN, 1};
    for (int position = 0; position < op->operands.count; position++)
        runs.constant =
            MINIMUM(runs.constant, runs_of(generator, op_operand(op, position)).constant);
    const Value *first = op_operand(op, 0), *last = op_operand(op, op->operands.count - 1);
    if (!dtype_is(first->type->dtype, KIND_INTEGER))
        return runs;
    int forwards = counting_against(generator, first, last);
    int backwards = counting_against(generator, last, first);
    if (op->code == OP_ADD || op->code == OP_SUB)
        runs.counting = MAXIMUM(forwards, op->code == OP_ADD ? backwards : 1);
    if (op->code == OP_LT || op->code == OP_LE)
        runs.constant = MAXIMUM(runs.constant, op->code == OP_LT ? forwards : backwards);
    if ((op->code == OP_CAST || op->code == OP_BITCAST) &&
        dtype_is(op_result(op)->type->dtype, KIND_INTEGER))
        runs.counting = runs_of(generator, first).counting;
    return runs;
}

static AxisRuns find_runs(const PtxGenerator *generator, const Op *op) {
    if (op->code == OP_CONSTANT ||
        (op->code == OP_BROADCAST && last_extent(op_operand(op, 0)) == 1))
        return (AxisRuns){LONGEST_RUN, 1};
    if (op->code == OP_IOTA)
        return (AxisRuns){1, LONGEST_RUN};
    if (op_has(op, TRAIT_ELEMENTWISE))
        return elementwise_runs(generator, op);
    if (op->code == OP_BROADCAST || op->code == OP_RESHAPE)
        return runs_of(generator, op_operand(op, 0));
    return (AxisRuns){1, 1};
}

void plan_runs(PtxGenerator *generator) {
    FOR_EACH_NESTED_OP (op, generator->function->body) {
        if (op->results.count != 1)
            continue;
        AxisRuns runs = find_runs(generator, op);
        int64_t extent = last_extent(op_result(op)), longest = extent & -extent;
        value_state(generator, op_result(op))->runs =
            (AxisRuns){MINIMUM(runs.constant, longest), MINIMUM(runs.counting, longest)};
    }
}

int indexed_run(const PtxGenerator *generator, const Op *op) {
    if (op->code == OP_ATOMIC || op->attributes.order != ORDER_WEAK)
        return 1;
    const Value *pointer = op_operand(op, 0);
    int aligned = MINIMUM(pointer->facts.divisor, VECTOR_BYTES) / dtype_bytes(pointer->type->dtype);
    int run = MINIMUM(runs_of(generator, op_operand(op, 1)).counting,
                      runs_of(generator, op_operand(op, 2)).constant);
    return MAXIMUM(1, MINIMUM(run, aligned));
}
