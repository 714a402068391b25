/* Branches, loops and exits. Every thread of a block takes the same path, so barriers and shuffles
 * are safe anywhere. What control flow carries lives in variables, which each exit assigns. */
#include "codegen/ptx/memory/async.h"
#include "codegen/ptx/memory/tensor_memory.h"

static ValueList carried_values(const Op *loop) {
    const ValueList *arguments = &loop->regions[0]->arguments;
    int first = loop_first_carried(loop);
    return (ValueList){arguments->items + first, .count = arguments->count - first};
}

static void declare(PtxGenerator *generator, ValueList values) {
    for (int position = 0; position < values.count; position++) {
        const Value *value = values.items[position];
        ValueState *state = value_state(generator, value);
        if (state->accumulator && generator->tensor_memory)
            continue;
        state->variable = state->accumulator ? *accumulator_variable(generator, value)
                                             : variable_new(generator->code, &state->layout,
                                                            held_dtype(value->type), 0);
    }
}

/* A value in flight is in its variable already, and must not be touched. */
static void assign(PtxGenerator *generator, ValueList values, Value *const *sources) {
    for (int position = 0; position < values.count; position++) {
        const TileVariable *variable = &value_state(generator, values.items[position])->variable;
        if (value_state(generator, sources[position])->accumulator)
            continue;
        if (value_state(generator, values.items[position])->accumulator &&
            generator->tensor_memory) {
            store_sums(generator, values.items[position], sources[position]);
            hand_sums_over(generator);
            continue;
        }
        Tile tile = tile_in(generator, sources[position], &variable->layout);
        variable_assign(generator->code, variable, &tile);
    }
}

static void read_variables(PtxGenerator *generator, ValueList values) {
    for (int position = 0; position < values.count; position++) {
        const ValueState *state = value_state(generator, values.items[position]);
        if (!state->accumulator)
            bind_tile(generator, values.items[position],
                      variable_read(generator->code, &state->variable));
    }
}

static OpLabels open_op(PtxGenerator *generator, const Op *op) {
    declare(generator, op->results);
    OpLabels labels = {.exit = new_label(generator->code)};
    labels.next = new_label(generator->code);
    return generator->labels[op->id] = labels;
}

static void close_op(PtxGenerator *generator, const Op *op) {
    emit_label(generator->code, generator->labels[op->id].exit);
    read_variables(generator, op->results);
}

static void generate_region(PtxGenerator *generator, const Block *region) {
    scope_open(generator->code, SCOPE_PLAIN);
    generate_block(generator, region);
    scope_close(generator->code);
}

void generate_branch(PtxGenerator *generator, const Op *op) {
    Code *code = generator->code;
    int otherwise = open_op(generator, op).next;
    emit_branch_unless(code, scalar_operand(generator, op_operand(op, 0)), otherwise);
    generate_region(generator, op->regions[0]);
    emit_label(code, otherwise);
    generate_region(generator, op->regions[1]);
    close_op(generator, op);
}

void generate_scope(PtxGenerator *generator, const Op *op) {
    open_op(generator, op);
    generate_region(generator, op->regions[0]);
    close_op(generator, op);
}

static bool is_of_producer(const Op *op) {
    const Block *block = op->block;
    while (block->owner && block->owner->code != OP_SPECIALIZE)
        block = block->owner->block;
    return block->owner && block == block->owner->regions[0];
}

/* Other blocks of a cluster may still arrive at this one's mbarriers, so all leave together. */
static void finish_consumers(PtxGenerator *generator) {
    if (generator->tensor_memory)
        free_tensor_memory(generator);
    finish_turns(generator);
    finish_tma_stores(generator);
    if (generator->code->cluster_blocks)
        synchronise_cluster(generator->code);
}

static void leave_kernel(PtxGenerator *generator, const Op *exit) {
    if (!is_of_producer(exit))
        finish_consumers(generator);
    emit_return(generator->code, ALWAYS);
}

void generate_exit(PtxGenerator *generator, const Op *op) {
    if (!op->target) {
        leave_kernel(generator, op);
        return;
    }
    OpLabels target = generator->labels[op->target->id];
    bool is_next = op->code == OP_NEXT;
    assign(generator, is_next ? carried_values(op->target) : op->target->results,
           op->operands.items);
    emit_branch(generator->code, ALWAYS, is_next ? target.next : target.exit);
}

/* Writes to shared memory get their barrier before the loop, unless each trip starts with one. */
static void open_loop_scope(PtxGenerator *generator, const Op *loop) {
    scope_open(generator->code, SCOPE_LOOP);
    if (loop->regions[0]->first->code != OP_ASYNC_WAIT)
        await_footprint(generator->code, (Footprint){.shared_reads = UINT64_MAX});
}

void generate_loop(PtxGenerator *generator, const Op *op) {
    OpLabels labels = open_op(generator, op);
    declare(generator, carried_values(op));
    assign(generator, carried_values(op), op->operands.items + loop_first_initial(op));
    open_loop_scope(generator, op);
    emit_label(generator->code, labels.next);
    read_variables(generator, carried_values(op));
    generate_block(generator, op->regions[0]);
    scope_close(generator->code);
    close_op(generator, op);
}

/* Steps as Python's range does. `counter` and `remaining` are variables. */
typedef struct {
    Operand counter, step, stop;
    Signedness signedness;
    Operand remaining, magnitude; /* only if the counter could overflow, or fall */
} LoopCounter;

static bool rises_without_overflow(const Op *loop) {
    Range step = op_operand(loop, 2)->facts.range, stop = op_operand(loop, 1)->facts.range;
    DType dtype = op_operand(loop, 0)->type->dtype;
    if (step.low <= 0 || step.high == 1)
        return step.low > 0;
    Range past = range_add(stop, (Range){0, step.high - 1});
    return dtype != DTYPE_UINT64 && range_is_bounded(past) &&
           range_within(past, dtype_range(dtype));
}

/* The distance left to go, unsigned, cannot overflow as the counter can. */
static LoopCounter counter_begin(PtxGenerator *generator, const Op *loop) {
    Code *code = generator->code;
    Signedness signedness = dtype_signedness(op_operand(loop, 0)->type->dtype);
    Operand start = scalar_operand(generator, op_operand(loop, 0));
    Operand stop = scalar_operand(generator, op_operand(loop, 1));
    Operand step = scalar_operand(generator, op_operand(loop, 2)), zero = like(step, 0);
    LoopCounter counter = {emit_copy(code, start), step, stop, .signedness = signedness};
    if (rises_without_overflow(loop))
        return counter;
    Operand is_rising = integer_compare(code, signedness, zero, IS_LESS, step);
    Operand low = choose(code, is_rising, start, stop), high = choose(code, is_rising, stop, start);
    Operand distance = integer_subtract(code, integer_maximum(code, signedness, high, low), low);
    distance = choose(code, integer_compare(code, UNSIGNED, step, IS_EQUAL, zero), zero, distance);
    counter.remaining = emit_copy(code, distance);
    counter.magnitude = choose(code, is_rising, step, integer_subtract(code, zero, step));
    return counter;
}

static Operand counter_is_running(Code *code, const LoopCounter *counter) {
    if (!counter->remaining.is_register)
        return integer_compare(code, counter->signedness, emit_copy(code, counter->counter),
                               IS_LESS, counter->stop);
    Operand remaining = emit_copy(code, counter->remaining);
    return integer_compare(code, UNSIGNED, remaining, IS_UNEQUAL, like(remaining, 0));
}

/* Only while it is running. */
static void counter_advance(Code *code, const LoopCounter *counter) {
    emit_move(code, counter->counter,
              integer_add(code, emit_copy(code, counter->counter), counter->step));
    if (!counter->remaining.is_register)
        return;
    Operand remaining = emit_copy(code, counter->remaining);
    if (!operand_is(counter->magnitude, 1))
        remaining = integer_maximum(code, UNSIGNED, remaining, counter->magnitude);
    emit_move(code, counter->remaining, integer_subtract(code, remaining, counter->magnitude));
}

void generate_counted_loop(PtxGenerator *generator, const Op *op) {
    Code *code = generator->code;
    OpLabels labels = open_op(generator, op);
    ValueList carried = carried_values(op);
    LoopCounter counter = counter_begin(generator, op);
    declare(generator, carried);
    for (int position = 0; position < carried.count; position++)
        value_state(generator, op->results.items[position])->variable =
            value_state(generator, carried.items[position])->variable;
    assign(generator, carried, op->operands.items + loop_first_initial(op));

    int head = new_label(code);
    open_loop_scope(generator, op);
    bool is_for_issuer =
        loop_only_issues(generator, op) && !generator->tensor_memory->only_issuer_runs;
    if (is_for_issuer) {
        emit_branch_unless(code, generator->tensor_memory->is_issuing_warp, labels.exit);
        generator->tensor_memory->only_issuer_runs = true;
    }
    emit_branch_unless(code, counter_is_running(code, &counter), labels.exit);
    emit_label(code, head);
    scope_open(code, SCOPE_PLAIN);
    bind_scalar(generator, op->regions[0]->arguments.items[0], emit_copy(code, counter.counter));
    read_variables(generator, carried);
    generate_block(generator, op->regions[0]);
    scope_close(code);
    emit_label(code, labels.next);
    code->location = op->location;
    counter_advance(code, &counter);
    emit_branch(code, counter_is_running(code, &counter), head);
    if (is_for_issuer)
        generator->tensor_memory->only_issuer_runs = false;
    scope_close(code);
    close_op(generator, op);
}
