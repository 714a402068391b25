/* A `select` with a rare path (ir/rare_paths.h). A thread runs the path only if one of its elements
 * needs it, and then in a loop, so that the path is written once and needs few registers. Registers
 * cannot be indexed, so each trip takes the first element of every tile and moves the others down.
 * The path's inputs are in registers first, so no barrier is inside the branch. */
#include "codegen/ptx/ops/elements.h"

typedef struct {
    int count;
    Operand *registers; /* variables, one for each element */
} Queue;

static Queue new_queue(Code *code, const Tile *tile) {
    Queue queue = {tile_count(tile), new_registers(code, tile->elements->width, tile_count(tile))};
    for (int position = 0; position < queue.count; position++)
        emit_move(code, queue.registers[position], tile->elements[position]);
    return queue;
}

static void shift_queue(Code *code, Queue queue, Operand last) {
    for (int position = 1; position < queue.count; position++)
        emit_move(code, queue.registers[position - 1], emit_copy(code, queue.registers[position]));
    emit_move(code, queue.registers[queue.count - 1], last);
}

static Operand rotate_queue(Code *code, Queue queue) {
    Operand first = emit_copy(code, queue.registers[0]);
    shift_queue(code, queue, first);
    return first;
}

static Operand any_element(Code *code, const Tile *mask) {
    Tile distinct = tile_distinct(code, mask);
    Operand any = NEVER;
    for (int position = 0; position < tile_count(&distinct); position++)
        any = bitwise_or(code, any, distinct.elements[position]);
    return any;
}

/* `held` is by value id, and has an element of each input. */
static Operand compute_path(Code *code, const RarePath *path, Operand *held) {
    Operand result = {0};
    for (int position = 0; position < path->ops.count; position++) {
        const Op *op = path->ops.items[position];
        Operand operands[3] = {0};
        for (int operand = 0; operand < op->operands.count; operand++)
            operands[operand] = held[op_operand(op, operand)->id];
        result = held[op_result(op)->id] = emit_element(code, op, operands);
    }
    return result;
}

static void run_path(PtxGenerator *generator, const RarePath *path, const Tile *inputs,
                     const Tile *condition, Queue results) {
    Code *code = generator->code;
    Operand *held = NEW_ARRAY(code->context, Operand, generator->function->value_count);
    Queue conditions = new_queue(code, condition);
    Queue *queues = NEW_ARRAY(code->context, Queue, path->inputs.count);
    for (int position = 0; position < path->inputs.count; position++) {
        Tile distinct = tile_distinct(code, &inputs[position]);
        if (tile_count(&distinct) > 1)
            queues[position] = new_queue(code, &inputs[position]);
    }
    Operand counter = emit_copy(code, word(results.count));
    int head = new_label(code);
    scope_open(code, SCOPE_LOOP);
    emit_label(code, head);
    for (int position = 0; position < path->inputs.count; position++)
        held[path->inputs.items[position]->id] = queues[position].count
                                                     ? rotate_queue(code, queues[position])
                                                     : inputs[position].elements[0];
    Operand rare = compute_path(code, path, held), usual = emit_copy(code, results.registers[0]);
    shift_queue(code, results, choose(code, rotate_queue(code, conditions), rare, usual));
    Operand left = integer_subtract(code, emit_copy(code, counter), word(1));
    Operand continues = integer_compare(code, SIGNED, left, IS_UNEQUAL, word(0));
    emit_move(code, counter, left);
    emit_branch(code, continues, head);
    scope_close(code);
}

Tile emit_rare_select(PtxGenerator *generator, const Op *select, const ThreadLayout *layout) {
    Code *code = generator->code;
    RarePath path = find_rare_path(generator->function, generator->is_rare, select);
    Tile *inputs = NEW_ARRAY(code->context, Tile, path.inputs.count);
    for (int position = 0; position < path.inputs.count; position++)
        inputs[position] = tile_in(generator, path.inputs.items[position], layout);
    Tile condition = tile_in(generator, op_operand(select, 0), layout);
    Tile usual = tile_in(generator, op_operand(select, 2), layout);
    Queue results = new_queue(code, &usual);
    int done = new_label(code);
    emit_branch_unless(code, any_element(code, &condition), done);
    scope_open(code, SCOPE_COLD);
    run_path(generator, &path, inputs, &condition, results);
    scope_close(code);
    emit_label(code, done);
    Tile result = tile_new(code, layout, usual.dtype);
    for (int position = 0; position < results.count; position++)
        result.elements[position] = emit_copy(code, results.registers[position]);
    return result;
}
