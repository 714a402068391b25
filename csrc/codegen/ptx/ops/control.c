/* Branches, loops and exits. Every thread of a block takes the same path, so barriers and shuffles
 * are safe anywhere. What control flow carries lives in variables, which each exit assigns. */
#include "codegen/ptx/generator.h"

/* The producer warp carries only the scalars that it needs. */
static bool is_carried(const PtxGenerator *generator, const Value *value) {
    return !generator->is_producer || value_state(generator, value)->is_for_producer;
}

static ValueList carried_values(const Op *loop) {
    const ValueList *arguments = &loop->regions[0]->arguments;
    int first = loop_first_carried(loop);
    return (ValueList){arguments->items + first, .count = arguments->count - first};
}

static void declare(PtxGenerator *generator, ValueList values) {
    for (int position = 0; position < values.count; position++) {
        const Value *value = values.items[position];
        ValueState *state = value_state(generator, value);
        if (is_carried(generator, value))
            state->variable =
                variable_new(generator->code, &state->layout, held_dtype(value->type), 0);
    }
}

static void assign(PtxGenerator *generator, ValueList values, Value *const *sources) {
    for (int position = 0; position < values.count; position++) {
        const TileVariable *variable = &value_state(generator, values.items[position])->variable;
        if (!is_carried(generator, values.items[position]) ||
            (sources[position]->op && value_state(generator, sources[position])->is_in_flight))
            continue;
        Tile tile = tile_in(generator, sources[position], &variable->layout);
        variable_assign(generator->code, variable, &tile);
    }
}

static void read_variables(PtxGenerator *generator, ValueList values) {
    for (int position = 0; position < values.count; position++) {
        const Value *value = values.items[position];
        if (is_carried(generator, value) && !value_state(generator, value)->is_in_flight)
            bind_tile(generator, value,
                      variable_read(generator->code, &value_state(generator, value)->variable));
    }
}

static OpState *open_op(PtxGenerator *generator, const Op *op) {
    OpState *state = op_state(generator, op);
    state->exit_label = new_label(generator->code);
    state->next_label = new_label(generator->code);
    declare(generator, op->results);
    return state;
}

static void close_op(PtxGenerator *generator, const Op *op) {
    emit_label(generator->code, op_state(generator, op)->exit_label);
    if (op_state(generator, op)->leaves_wgmma_in_flight)
        drain_wgmma(generator, op);
    read_variables(generator, op->results);
}

static void generate_region(PtxGenerator *generator, const Block *region) {
    scope_open(generator->code, SCOPE_PLAIN);
    generate_block(generator, region);
    scope_close(generator->code);
}

void generate_branch(PtxGenerator *generator, const Op *op) {
    Code *code = generator->code;
    int otherwise = open_op(generator, op)->next_label;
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

void generate_exit(PtxGenerator *generator, const Op *op) {
    if (!op->target) {
        emit_return(generator->code, ALWAYS);
        return;
    }
    const OpState *target = op_state(generator, op->target);
    bool is_next = op->code == OP_NEXT;
    assign(generator, is_next ? carried_values(op->target) : op->target->results,
           op->operands.items);
    emit_branch(generator->code, ALWAYS, is_next ? target->next_label : target->exit_label);
}

/* Writes to shared memory get their barrier before the loop, and not in each trip. */
static void open_loop_scope(PtxGenerator *generator) {
    scope_open(generator->code, SCOPE_LOOP);
    await_footprint(generator->code, (Footprint){.shared_reads = UINT64_MAX});
}

void generate_loop(PtxGenerator *generator, const Op *op) {
    const OpState *state = open_op(generator, op);
    declare(generator, carried_values(op));
    assign(generator, carried_values(op), op->operands.items + loop_first_initial(op));
    open_loop_scope(generator);
    emit_label(generator->code, state->next_label);
    read_variables(generator, carried_values(op));
    generate_block(generator, op->regions[0]);
    scope_close(generator->code);
    close_op(generator, op);
}

/* The distance left to go, unsigned, cannot overflow as the counter can. */
LoopCounter counter_begin(PtxGenerator *generator, const Op *loop) {
    Code *code = generator->code;
    Signedness signedness = dtype_signedness(op_operand(loop, 0)->type->dtype);
    Operand start = scalar_operand(generator, op_operand(loop, 0));
    Operand stop = scalar_operand(generator, op_operand(loop, 1));
    Operand step = scalar_operand(generator, op_operand(loop, 2)), zero = like(step, 0);
    Operand is_rising = integer_compare(code, signedness, zero, IS_LESS, step);
    Operand low = choose(code, is_rising, start, stop), high = choose(code, is_rising, stop, start);
    Operand distance = integer_subtract(code, integer_maximum(code, signedness, high, low), low);
    distance = choose(code, integer_compare(code, UNSIGNED, step, IS_EQUAL, zero), zero, distance);
    return (LoopCounter){emit_copy(code, start), emit_copy(code, distance), step,
                         choose(code, is_rising, step, integer_subtract(code, zero, step))};
}

Operand counter_is_running(Code *code, const LoopCounter *counter) {
    Operand remaining = emit_copy(code, counter->remaining);
    return integer_compare(code, UNSIGNED, remaining, IS_UNEQUAL, like(remaining, 0));
}

/* Only while it is running. */
void counter_advance(Code *code, const LoopCounter *counter) {
    Operand remaining = emit_copy(code, counter->remaining);
    if (!operand_is(counter->magnitude, 1))
        remaining = integer_maximum(code, UNSIGNED, remaining, counter->magnitude);
    emit_move(code, counter->remaining, integer_subtract(code, remaining, counter->magnitude));
    emit_move(code, counter->counter,
              integer_add(code, emit_copy(code, counter->counter), counter->step));
}

void generate_counted_loop(PtxGenerator *generator, const Op *op) {
    Code *code = generator->code;
    const OpState *state = open_op(generator, op);
    ValueList carried = carried_values(op);
    if (generator->uses_hopper && !generator->is_producer)
        plan_overlap(generator, op);
    bool is_pipelined = state->ring && !generator->is_producer;
    LoopCounter ahead = is_pipelined ? pipeline_fill(generator, op) : (LoopCounter){0};
    LoopCounter counter = counter_begin(generator, op);
    declare(generator, carried);
    for (int position = 0; position < carried.count; position++)
        value_state(generator, op->results.items[position])->variable =
            value_state(generator, carried.items[position])->variable;
    assign(generator, carried, op->operands.items + loop_first_initial(op));

    int head = new_label(code);
    if (is_pipelined) /* each trip starts with a barrier anyway */
        scope_open(code, SCOPE_LOOP);
    else
        open_loop_scope(generator);
    emit_branch_unless(code, counter_is_running(code, &counter), state->exit_label);
    emit_label(code, head);
    if (is_pipelined)
        pipeline_step(generator, op, &ahead);
    scope_open(code, SCOPE_PLAIN);
    bind_scalar(generator, op->regions[0]->arguments.items[0], emit_copy(code, counter.counter));
    read_variables(generator, carried);
    generate_block(generator, op->regions[0]);
    scope_close(code);
    emit_label(code, state->next_label);
    code->location = op->location;
    counter_advance(code, &counter);
    emit_branch(code, counter_is_running(code, &counter), head);
    scope_close(code);
    close_op(generator, op);
}
