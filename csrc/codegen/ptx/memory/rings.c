/* Rings in shared memory, the waits on them, and the two sides of a specialised block.
 *
 * Each stage of a TMA ring has two mbarriers: `full` completes when its bytes have landed, and
 * `empty` when every consumer warp has released it. Each side keeps its own cursor: a stage, and
 * the parity of its lap; with a power of two of stages, both are bits of one count. A cp.async ring
 * has neither, as the IR names its stages.
 *
 * If only tcgen05 reads a ring, only the warps that issue products wait on it, and their commits
 * release it. If the blocks of a cluster fill it for one another, each releases it in all. In a
 * pair, the loads of both blocks complete on the first one's `full`. */
#include "codegen/ptx/memory/async.h"
#include "codegen/ptx/memory/tensor_memory.h"

typedef enum { FULL, EMPTY } BarrierKind;

struct Ring {
    int stages, stage_bytes;
    SharedBuffer *buffer, *barriers;
    bool is_for_tcgen05, is_multicast, is_paired;
    Operand count, stage, phase; /* variables: the first, or the other two */
};

static Ring *ring_of(const PtxGenerator *generator, const Op *op) {
    return value_state(generator, op_operand(op, 0))->ring;
}

static PtxAddress barrier_at(Code *code, const Ring *ring, BarrierKind kind, Operand stage) {
    Operand first = buffer_address(code, ring->barriers);
    int64_t offset = (int64_t)kind * ring->stages * BARRIER_BYTES;
    if (!stage.is_register)
        return (PtxAddress){first, offset + stage.value * BARRIER_BYTES};
    return (PtxAddress){integer_multiply_add(code, stage, word(BARRIER_BYTES), first), offset};
}

static PtxAddress filled_barrier(Code *code, const Ring *ring, Operand stage) {
    PtxAddress barrier = barrier_at(code, ring, FULL, stage);
    return ring->is_paired ? address_in_block(code, barrier, word(0)) : barrier;
}

PtxAddress full_barrier(PtxGenerator *generator, const Op *slot) {
    return filled_barrier(generator->code, ring_of(generator, slot),
                          scalar_operand(generator, op_operand(slot, 1)));
}

static void set_up_barriers(PtxGenerator *generator, const Op *op, Ring *ring) {
    Code *code = generator->code;
    ring->is_for_tcgen05 = op->attributes.lag;
    ring->is_multicast = op->attributes.scope == SCOPE_CLUSTER;
    ring->buffer->lives_from_start = true;
    ring->barriers = new_buffer(code, 2 * ring->stages * BARRIER_BYTES, BARRIER_BYTES);
    ring->barriers->lives_from_start = ring->barriers->lives_to_end = true;
    int releases =
        ring->is_for_tcgen05 ? count_teams(generator) : 1 << (code->thread_bits - LANE_BITS);
    ring->is_paired = ring->is_multicast && is_paired(generator);
    if (ring->is_multicast && !ring->is_paired)
        releases *= code->cluster_blocks;
    for (BarrierKind kind = FULL; kind <= EMPTY; kind++)
        for (int stage = 0; stage < ring->stages; stage++)
            initialise_barrier(code, barrier_at(code, ring, kind, word(stage)),
                               kind == FULL ? 1 + ring->is_paired : releases);
}

void generate_ring(PtxGenerator *generator, const Op *op) {
    Code *code = generator->code;
    Ring *ring = value_state(generator, op_result(op))->ring = NEW(generator->context, Ring);
    *ring = (Ring){op->attributes.stages, op->attributes.bytes,
                   .buffer = new_buffer(code, (int64_t)op->attributes.stages * op->attributes.bytes,
                                        PANEL_ALIGNMENT)};
    if (op_instruction(op) == INSTRUCTION_TMA_LOAD)
        set_up_barriers(generator, op, ring);
    else
        claim_buffer(code, ring->buffer);
}

void generate_slot(PtxGenerator *generator, const Op *op) {
    Code *code = generator->code;
    const Ring *ring = ring_of(generator, op);
    Operand first =
        integer_add(code, buffer_address(code, ring->buffer), word(op->attributes.offset));
    Operand base = integer_multiply_add(code, scalar_operand(generator, op_operand(op, 1)),
                                        word(ring->stage_bytes), first);
    bind_staged(generator, op_result(op),
                (SharedTile){ring->buffer, base, slot_layout(op), op_result(op)->type->dtype});
}

/* ---- cp.async ---- */

/* Threads follow shared memory, so that they write whole rows of banks. */
ThreadLayout copying_layout(const PtxGenerator *generator, const Op *copy) {
    bool is_gather = copy->code == OP_ASYNC_GATHER;
    const Op *slot = op_operand(copy, is_gather ? 3 : 1)->op;
    const Type *type = op_result(slot)->type;
    int element = dtype_bytes(type->dtype);
    int run = is_gather ? indexed_run(copy) : access_vector_bytes(copy) / element;
    uint32_t along = axis_bits(type, slot->attributes.axis);
    uint32_t in_row = lowest_bits(along, ceiling_log2(panels_of_op(slot).row_bytes / element));
    uint32_t groups[] = {in_row & ~lowest_bits(along, ceiling_log2(run)), type_bits(type) & ~along,
                         along & ~in_row};
    return layout_from_groups(groups, COUNT_OF(groups), generator->code->thread_bits,
                              type_bits(type));
}

void generate_async_commit(PtxGenerator *generator, const Op *op) {
    (void)op;
    emit_effect(generator->code, ALWAYS, "cp.async.commit_group");
}

void generate_async_wait(PtxGenerator *generator, const Op *op) {
    Code *code = generator->code;
    emit_effect(code, ALWAYS, "cp.async.wait_group %d", op->attributes.pending);
    if (generator->shape->uses_wgmma || generator->shape->uses_tcgen05)
        fence_for_async_proxy(code);
    mark_buffer(code, ring_of(generator, op)->buffer, false);
    emit_barrier(code);
}

/* ---- TMA ---- */

static void start_cursor(Code *code, Ring *ring, int lap) {
    if (is_power_of_two(ring->stages)) {
        ring->count = emit_copy(code, word((int64_t)lap * ring->stages));
        return;
    }
    ring->stage = emit_copy(code, word(0));
    ring->phase = emit_copy(code, word(lap));
}

static Operand cursor_stage(Code *code, const Ring *ring) {
    return ring->count.is_register
               ? bitwise_and(code, emit_copy(code, ring->count), word(ring->stages - 1))
               : emit_copy(code, ring->stage);
}

static Operand cursor_phase(Code *code, const Ring *ring) {
    return ring->count.is_register
               ? compute(code, WIDTH_32, "bfe.u32 %n, %r, %d, 1", emit_copy(code, ring->count),
                         ceiling_log2(ring->stages))
               : emit_copy(code, ring->phase);
}

static void await_stage(PtxGenerator *generator, const Ring *ring, BarrierKind kind,
                        Operand stage) {
    Code *code = generator->code;
    bool is_for_issuer = kind == FULL && ring->is_for_tcgen05;
    int label = is_for_issuer ? open_issuing_warp(generator) : 0;
    await_barrier(code, barrier_at(code, ring, kind, stage), cursor_phase(code, ring));
    if (is_for_issuer)
        close_issuing_warp(generator, label);
}

static void advance(Code *code, const Ring *ring, Operand stage) {
    if (ring->count.is_register) {
        emit_move(code, ring->count, integer_add(code, emit_copy(code, ring->count), word(1)));
        return;
    }
    Operand next = integer_add(code, stage, word(1));
    Operand wraps = integer_compare(code, SIGNED, next, IS_EQUAL, word(ring->stages));
    emit_move(code, ring->stage, choose(code, wraps, word(0), next));
    Operand flip = choose(code, wraps, word(1), word(0));
    emit_move(code, ring->phase, bitwise_xor(code, emit_copy(code, ring->phase), flip));
}

void generate_next_stage(PtxGenerator *generator, const Op *op) {
    Code *code = generator->code;
    const Ring *ring = ring_of(generator, op);
    bool is_producer = op->code == OP_PRODUCER_ACQUIRE;
    Operand stage = cursor_stage(code, ring);
    await_stage(generator, ring, is_producer ? EMPTY : FULL, stage);
    if (is_producer)
        emit_effect(code, ALWAYS, "mbarrier.arrive.expect_tx.shared::%s.b64 _, %a, %d",
                    ring->is_paired ? "cluster" : "cta", filled_barrier(code, ring, stage),
                    op->attributes.bytes -
                        (ring->is_paired ? (int)generator->tensor_memory->half.total_bytes : 0));
    else
        mark_buffer(code, ring->buffer, false);
    advance(code, ring, stage);
    bind_scalar(generator, op_result(op), stage);
}

/* Lane r of each warp arrives in the block of rank r. */
static void arrive_in_cluster(Code *code, Operand guard, PtxAddress barrier) {
    Operand rank = bitwise_and(code, thread_number(code), word(code->cluster_blocks - 1));
    emit_effect(
        code,
        bitwise_and(code, guard, thread_matches(code, WARP_THREADS - code->cluster_blocks, 0)),
        "mbarrier.arrive.shared::cluster.b64 _, %a", address_in_block(code, barrier, rank));
}

/* One lane speaks for its warp, once the others have finished reading. The wait for a wgmma is one
 * that all lanes make together. */
void generate_release(PtxGenerator *generator, const Op *op) {
    Code *code = generator->code;
    const Ring *ring = ring_of(generator, op);
    Operand stage = scalar_operand(generator, op_operand(op, 1));
    if (ring->is_for_tcgen05) {
        int label = open_issuing_warp(generator);
        commit_products(generator, barrier_at(code, ring, EMPTY, stage), ring->is_multicast);
        close_issuing_warp(generator, label);
        return;
    }
    Operand is_held = value_from(op_operand(op, 1), OP_CONSUMER_WAIT)
                          ? ALWAYS
                          : integer_compare(code, SIGNED, word(0), IS_AT_MOST, stage);
    if (ring->buffer->is_read_by_threads) {
        fence_for_async_proxy(code);
        emit_effect(code, ALWAYS, "bar.warp.sync -1");
    }
    if (ring->is_multicast)
        arrive_in_cluster(code, is_held, barrier_at(code, ring, EMPTY, stage));
    else
        emit_effect(code, bitwise_and(code, is_held, thread_matches(code, WARP_THREADS - 1, 0)),
                    "mbarrier.arrive.shared::cta.b64 _, %a", barrier_at(code, ring, EMPTY, stage));
}

/* A fresh barrier counts as having passed phase 1, so the producer finds every stage empty. */
static void generate_side(PtxGenerator *generator, const Op *op, bool is_producer) {
    Code *code = generator->code;
    for (const Op *earlier = op->previous; earlier; earlier = earlier->previous)
        if (earlier->code == OP_RING)
            start_cursor(code, value_state(generator, op_result(earlier))->ring, is_producer);
    scope_open(code, SCOPE_PLAIN);
    generate_block(generator, op->regions[!is_producer]);
    scope_close(code);
}

void generate_specialize(PtxGenerator *generator, const Op *op) {
    Code *code = generator->code;
    const BlockShape *shape = generator->shape;
    fence_for_async_proxy(code);
    if (code->cluster_blocks) {
        emit_effect(code, ALWAYS, "fence.mbarrier_init.release.cluster");
        synchronise_cluster(code);
    } else {
        emit_effect(code, ALWAYS, "bar.sync 0");
    }
    int consumers = new_label(code);
    Operand thread = thread_number(code), producer = word(1 << code->thread_bits);
    emit_branch(code, integer_compare(code, UNSIGNED, thread, IS_LESS, producer), consumers);
    scope_open(code, SCOPE_PLAIN);
    if (shape->entry_registers) {
        require_feature(code, FEATURE_SETMAXNREG);
        emit_effect(code, ALWAYS, "setmaxnreg.dec.sync.aligned.u32 %d", shape->producer_registers);
    }
    emit_return(code, integer_compare(code, UNSIGNED, thread, IS_UNEQUAL, producer));
    generate_side(generator, op, true);
    scope_close(code);
    emit_label(code, consumers);
    if (shape->entry_registers)
        emit_effect(code, ALWAYS, "setmaxnreg.inc.sync.aligned.u32 %d", shape->consumer_registers);
    start_turns(generator);
    generate_side(generator, op, false);
}
