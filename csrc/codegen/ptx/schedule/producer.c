/* The producer warp.
 *
 * One thread of an extra warp runs the kernel's skeleton: its control flow, and the scalars that
 * the TMA loads need. It runs ahead of the others as far as the rings allow, across loops and
 * branches. Each stage of a ring has two barriers: `full` completes when its bytes have landed, and
 * `empty` when every other warp has finished with them. Both sides meet the loads in the same
 * order, so each need only count stages and laps. */
#include "codegen/ptx/generator.h"

enum { BARRIER_BYTES = 8, NOTHING_HELD = -1 };
typedef enum { FULL, EMPTY } BarrierKind;

/* With two groups of consumers, the registers of a third are worth handing over. */
enum { ENTRY_REGISTERS = 168, PRODUCER_REGISTERS = 40, CONSUMER_REGISTERS = 232 };
enum { ACCUMULATORS_THAT_NEED_MORE = 96 * 256, MOST_THREAD_BITS_WITH_PRODUCER = 9 };

/* ---- What the producer runs ---- */

typedef struct {
    PtxGenerator *generator;
    OpList ops;
    ValueList values;
} Skeleton;

static void need_value(Skeleton *skeleton, Value *value) {
    ValueState *state = value_state(skeleton->generator, value);
    if (!state->is_for_producer)
        LIST_APPEND(skeleton->generator->context, &skeleton->values, value);
    state->is_for_producer = true;
}

static void need_op(Skeleton *skeleton, Op *op) {
    OpState *state = op_state(skeleton->generator, op);
    if (!state->is_for_producer)
        LIST_APPEND(skeleton->generator->context, &skeleton->ops, op);
    state->is_for_producer = true;
}

static void trace_op(Skeleton *skeleton, const Op *op) {
    if (op->block->owner)
        need_op(skeleton, op->block->owner);
    for (int position = 0; position < op->exits.count; position++)
        need_op(skeleton, op->exits.items[position]);
    int steering = op_has(op, TRAIT_EXIT)                      ? 0
                   : op->code == OP_FOR || op->code == OP_LOOP ? loop_first_initial(op)
                                                               : op->operands.count;
    for (int position = 0; position < steering; position++)
        need_value(skeleton, op_operand(op, position));
}

static bool trace_value(Skeleton *skeleton, const Value *value) {
    Op *source = value->op ? value->op : value->block->owner;
    if (!source)
        return true;
    need_op(skeleton, source);
    if (!op_has(source, TRAIT_CONTROL))
        return op_is_replayable(skeleton->generator, source);
    if (!value->op && value->position < loop_first_carried(source))
        return true;
    if (source->code == OP_FOR) { /* its results and its carried values share variables */
        int position = value->position - (value->op ? 0 : loop_first_carried(source));
        need_value(skeleton, source->results.items[position]);
        need_value(skeleton,
                   source->regions[0]->arguments.items[loop_first_carried(source) + position]);
    }
    ValueList sources = {0};
    value_collect_sources(skeleton->generator->context, value, &sources);
    for (int position = 0; position < sources.count; position++)
        need_value(skeleton, sources.items[position]);
    return value->type->size == 1;
}

/* The producer must leave the kernel wherever the others do, while it still has loads to come. */
static void need_early_returns(Skeleton *skeleton, const Op *last_load) {
    const Block *body = skeleton->generator->function->body;
    while (last_load->block != body)
        last_load = last_load->block->owner;
    for (Op *op = body->first; op != last_load->next; op = op_following(op, body))
        if (op->code == OP_YIELD && !op->target)
            need_op(skeleton, op);
}

bool plan_producer(PtxGenerator *generator, const OpList *loads) {
    if (generator->code->thread_bits > MOST_THREAD_BITS_WITH_PRODUCER)
        return false;
    Skeleton skeleton = {.generator = generator};
    for (int position = 0; position < loads->count; position++)
        need_op(&skeleton, loads->items[position]);
    need_early_returns(&skeleton, loads->items[loads->count - 1]);
    while (skeleton.ops.count || skeleton.values.count) {
        if (skeleton.ops.count)
            trace_op(&skeleton, skeleton.ops.items[--skeleton.ops.count]);
        else if (!trace_value(&skeleton, skeleton.values.items[--skeleton.values.count]))
            return false;
    }
    bool hands_over = generator->code->thread_bits == WARPGROUP_BITS + 1 &&
                      generator->accumulators >= ACCUMULATORS_THAT_NEED_MORE;
    generator->producer_threads = hands_over ? 1 << WARPGROUP_BITS : WARP_THREADS;
    generator->entry_registers = hands_over ? ENTRY_REGISTERS : 0;
    generator->consumer_registers = hands_over ? CONSUMER_REGISTERS : 0;
    return true;
}

/* ---- Barriers ---- */

static PtxAddress barrier_at(Code *code, const Ring *ring, BarrierKind kind, Operand stage) {
    return (PtxAddress){integer_multiply_add(code, stage, word(BARRIER_BYTES),
                                             buffer_address(code, ring->barriers)),
                        (int64_t)kind * ring->stages * BARRIER_BYTES};
}

static Operand current_stage(Code *code, const Ring *ring) {
    return ring->stages > 1 ? emit_copy(code, ring->stage) : word(0);
}

static void await_barrier(Code *code, const Ring *ring, BarrierKind kind, Operand stage) {
    PtxAddress barrier = barrier_at(code, ring, kind, stage);
    Operand phase = emit_copy(code, ring->phase), has_passed = new_register(code, WIDTH_PREDICATE);
    int retry = new_label(code);
    emit_label(code, retry);
    emit_effect(code, ALWAYS, "mbarrier.try_wait.parity.shared::cta.b64 %w, %a, %r", has_passed,
                barrier, phase);
    emit_branch_unless(code, has_passed, retry);
}

static void advance(Code *code, const Ring *ring) {
    Operand next = integer_add(code, current_stage(code, ring), word(1));
    Operand wraps = integer_compare(code, SIGNED, next, IS_EQUAL, word(ring->stages));
    emit_move(code, ring->stage, choose(code, wraps, word(0), next));
    Operand flip = choose(code, wraps, word(1), word(0));
    emit_move(code, ring->phase, bitwise_xor(code, emit_copy(code, ring->phase), flip));
}

/* One lane speaks for its warp, once the others have finished reading. */
static void release(Code *code, const Ring *ring, Operand stage, Operand guard) {
    if (ring->buffer->is_read_by_threads)
        fence_for_async_proxy(code);
    emit_effect(code, ALWAYS, "bar.warp.sync -1");
    emit_effect(code, bitwise_and(code, guard, thread_matches(code, WARP_THREADS - 1, 0)),
                "mbarrier.arrive.shared::cta.b64 _, %a", barrier_at(code, ring, EMPTY, stage));
}

void release_held(Code *code, const Ring *ring) {
    Operand held = emit_copy(code, ring->held);
    release(code, ring, held, integer_compare(code, SIGNED, held, IS_UNEQUAL, word(NOTHING_HELD)));
}

static void set_up_barriers(Code *code, Ring *ring) {
    ring->buffer->lives_from_start = true;
    ring->barriers = new_buffer(code, 2 * ring->stages * BARRIER_BYTES, BARRIER_BYTES);
    ring->barriers->lives_from_start = ring->barriers->lives_to_end = true;
    Operand is_first = integer_compare(code, UNSIGNED, thread_number(code), IS_EQUAL, word(0));
    for (BarrierKind kind = FULL; kind <= EMPTY; kind++)
        for (int stage = 0; stage < ring->stages; stage++)
            emit_effect(code, is_first, "mbarrier.init.shared::cta.b64 %a, %d",
                        barrier_at(code, ring, kind, word(stage)),
                        kind == FULL ? 1 : 1 << (code->thread_bits - LANE_BITS));
}

/* ---- The two sides ---- */

/* A fresh barrier counts as having passed phase 1, so the producer finds every stage empty. */
static void begin_side(PtxGenerator *generator, bool is_producer) {
    generator->is_producer = is_producer;
    for (int position = 0; position < generator->rings.count; position++) {
        Ring *ring = generator->rings.items[position];
        ring->stage = emit_copy(generator->code, word(0));
        ring->phase = emit_copy(generator->code, word(is_producer));
    }
}

void generate_producer(PtxGenerator *generator) {
    Code *code = generator->code;
    for (int position = 0; position < generator->rings.count; position++)
        if (generator->rings.items[position]->is_tma)
            set_up_barriers(code, generator->rings.items[position]);
    fence_for_async_proxy(code);
    emit_effect(code, ALWAYS, "bar.sync 0");

    int consumers = new_label(code);
    Operand thread = thread_number(code), producer = word(1 << code->thread_bits);
    emit_branch(code, integer_compare(code, UNSIGNED, thread, IS_LESS, producer), consumers);
    scope_open(code, SCOPE_PLAIN);
    if (generator->entry_registers)
        emit_effect(code, ALWAYS, "setmaxnreg.dec.sync.aligned.u32 %d", PRODUCER_REGISTERS);
    emit_return(code, integer_compare(code, UNSIGNED, thread, IS_UNEQUAL, producer));
    begin_side(generator, true);
    generate_block(generator, generator->function->body);
    emit_return(code, ALWAYS);
    scope_close(code);

    emit_label(code, consumers);
    if (generator->entry_registers)
        emit_effect(code, ALWAYS, "setmaxnreg.inc.sync.aligned.u32 %d", CONSUMER_REGISTERS);
    begin_side(generator, false);
}

static void produce(PtxGenerator *generator, const Ring *ring, Operand stage) {
    Code *code = generator->code;
    int bytes = 0;
    for (int position = 0; position < ring->loads.count; position++)
        bytes += padded_bytes(access_type(ring->loads.items[position]));
    await_barrier(code, ring, EMPTY, stage);
    emit_effect(code, ALWAYS, "mbarrier.arrive.expect_tx.shared::cta.b64 _, %a, %d",
                barrier_at(code, ring, FULL, stage), bytes);
}

void generate_tma_load(PtxGenerator *generator, const Op *load) {
    Code *code = generator->code;
    const Ring *ring = op_state(generator, load)->ring;
    Operand stage = current_stage(code, ring);
    SharedTile tile = ring_tile(generator, load, stage);
    bool is_first = load == ring->loads.items[0];
    if (!generator->is_producer) {
        if (is_first)
            await_barrier(code, ring, FULL, stage);
        mark_buffer(code, ring->buffer, false);
        bind_staged(generator, op_result(load), tile);
        return;
    }
    if (is_first)
        produce(generator, ring, stage);
    emit_tma_load(generator, load, &tile, barrier_at(code, ring, FULL, stage));
    if (load == ring->loads.items[ring->loads.count - 1])
        advance(code, ring);
}

void release_stages(PtxGenerator *generator, const Op *finished) {
    Code *code = generator->code;
    for (int position = 0; position < generator->rings.count; position++) {
        const Ring *ring = generator->rings.items[position];
        if (ring->last_use != finished || !op_is_in_loop(finished))
            continue;
        if (ring->held.is_register)
            emit_move(code, ring->held, current_stage(code, ring));
        else
            release(code, ring, current_stage(code, ring), ALWAYS);
        advance(code, ring);
    }
}

void hold_stages(Code *code, Ring *ring) {
    ring->held = emit_copy(code, word(NOTHING_HELD));
}
