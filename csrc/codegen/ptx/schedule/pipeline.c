/* Software pipelines on cp.async.
 *
 * With S stages, a second counter runs S - 1 trips ahead, and each trip replays the loop's address
 * arithmetic for it. One barrier a trip does two jobs: it publishes the copies that have landed,
 * and shows that the stage about to be overwritten has been read. Every trip commits a group, empty
 * or not, so that counting groups counts trips. A wgmma that is left running still reads its stage
 * a trip later, and then the counter runs one trip less ahead. */
#include "codegen/ptx/generator.h"

static void copy_ahead(PtxGenerator *generator, const Op *loop, const LoopCounter *ahead,
                       Operand stage) {
    Code *code = generator->code;
    const Ring *ring = op_state(generator, loop)->ring;
    int skipped = new_label(code);
    emit_branch_unless(code, counter_is_running(code, ahead), skipped);
    scope_open(code, SCOPE_PLAIN);
    bind_scalar(generator, loop->regions[0]->arguments.items[0], emit_copy(code, ahead->counter));
    for (int position = 0; position < ring->addressing.count; position++)
        generate_op(generator, ring->addressing.items[position]);
    for (int position = 0; position < ring->loads.count; position++) {
        const Op *load = ring->loads.items[position];
        SharedTile target = ring_tile(generator, load, stage);
        code->location = load->location;
        (load->code == OP_GATHER ? copy_gathered : copy_loaded)(generator, load, &target);
    }
    counter_advance(code, ahead);
    scope_close(code);
    emit_label(code, skipped);
    emit_effect(code, ALWAYS, "cp.async.commit_group");
}

static void order_loads(PtxGenerator *generator, const Ring *ring) {
    for (int position = 0; position < ring->loads.count; position++)
        order_before_access(generator, ring->loads.items[position]);
}

LoopCounter pipeline_fill(PtxGenerator *generator, const Op *loop) {
    Code *code = generator->code;
    Ring *ring = op_state(generator, loop)->ring;
    LoopCounter ahead = counter_begin(generator, loop);
    int head = new_label(code);
    order_loads(generator, ring);
    mark_buffer(code, ring->buffer, true);
    ring->stage = emit_copy(code, word(0));
    scope_open(code, SCOPE_LOOP);
    emit_label(code, head);
    Operand stage = emit_copy(code, ring->stage);
    copy_ahead(generator, loop, &ahead, stage);
    Operand next = integer_add(code, stage, word(1));
    Operand has_more =
        integer_compare(code, SIGNED, next, IS_LESS, word(ring->stages - 1 - ring->lag));
    emit_move(code, ring->stage, next);
    emit_branch(code, has_more, head);
    scope_close(code);
    return ahead;
}

static Operand following_stage(Code *code, const Ring *ring, Operand stage) {
    Operand wraps = integer_compare(code, SIGNED, stage, IS_EQUAL, word(ring->stages - 1));
    return choose(code, wraps, word(0), integer_add(code, stage, word(1)));
}

/* Between trips, `ring->stage` is the stage that is free. */
void pipeline_step(PtxGenerator *generator, const Op *loop, const LoopCounter *ahead) {
    Code *code = generator->code;
    const Ring *ring = op_state(generator, loop)->ring;
    emit_effect(code, ALWAYS, "cp.async.wait_group %d", ring->stages - 2 - ring->lag);
    if (ring->feeds_wgmma)
        fence_for_async_proxy(code);
    emit_barrier(code);
    mark_buffer(code, ring->buffer, false);
    order_loads(generator, ring);
    Operand free = emit_copy(code, ring->stage);
    copy_ahead(generator, loop, ahead, free);
    Operand next = following_stage(code, ring, free);
    Operand ready = ring->lag ? following_stage(code, ring, next) : next;
    for (int position = 0; position < ring->loads.count; position++) {
        const Op *load = ring->loads.items[position];
        bind_staged(generator, op_result(load), ring_tile(generator, load, ready));
    }
    emit_move(code, ring->stage, next);
}
