/* Who issues tcgen05 products, and how the other warps wait for them.
 *
 * A team is a warpgroup with rows of its own, or else the whole block. Its first warp issues its
 * products, from one elected thread. To wait, that thread commits them to the team's mbarrier, at
 * which every other warp arrives too. So no phase can pass before all have seen the last.
 *
 * In a pair of blocks only the first issues, and it commits to the mbarriers of both. The second
 * says that its sums are ready on one more mbarrier, whose phases alternate with those. */
#include "codegen/ptx/memory/async.h"
#include "codegen/ptx/memory/tensor_memory.h"

static int team_bits(const PtxGenerator *generator) {
    return generator->tensor_memory->plan.has_teams ? WARPGROUP_BITS : generator->code->thread_bits;
}

int count_teams(const PtxGenerator *generator) {
    return 1 << (generator->code->thread_bits - team_bits(generator));
}

static void fence_tcgen05(Code *code, const char *side) {
    emit_effect(code, ALWAYS, "tcgen05.fence::%s_thread_sync", side);
}

/* The shuffle tells ptxas that all lanes agree, which lets it use uniform registers. */
static Operand warp_number(Code *code) {
    return compute(code, WIDTH_32, "shfl.sync.idx.b32 %n, %r, 0, 31, -1",
                   shift(code, thread_number(code), -LANE_BITS));
}

static Operand is_first_warp(Code *code) {
    return integer_compare(code, UNSIGNED, warp_number(code), IS_EQUAL, word(0));
}

static Operand is_first_block(Code *code) {
    return integer_compare(code, UNSIGNED, cluster_rank(code), IS_EQUAL, word(0));
}

/* ---- Allocation ---- */

static void join_team(PtxGenerator *generator, Operand barriers) {
    Code *code = generator->code;
    TensorMemory *memory = generator->tensor_memory;
    int warp_bits = team_bits(generator) - LANE_BITS;
    memory->team = memory->plan.has_teams ? shift(code, warp_number(code), -warp_bits) : word(0);
    memory->is_issuing_warp = integer_compare(
        code, UNSIGNED, bitwise_and(code, warp_number(code), word((1 << warp_bits) - 1)), IS_EQUAL,
        word(0));
    if (is_paired(generator))
        memory->is_issuing_warp = bitwise_and(code, memory->is_issuing_warp, is_first_block(code));
    memory->base = integer_multiply_add(code, memory->team, word(memory->plan.team_columns),
                                        memory->allocation);
    memory->done =
        (PtxAddress){integer_multiply_add(code, memory->team, word(BARRIER_BYTES), barriers), 0};
    memory->phase = emit_copy(code, word(0));
}

void allocate_tensor_memory(PtxGenerator *generator) {
    Code *code = generator->code;
    TensorMemory *memory = generator->tensor_memory = NEW(generator->context, TensorMemory);
    memory->plan = plan_tensor_memory(generator->function, generator->shape);
    require_feature(code, FEATURE_TCGEN05);
    memory->half = plan_pair(generator->function, generator->shape);
    memory->blocks = memory->half.axis == NO_AXIS ? 1 : 2;
    int teams = count_teams(generator), count = teams + is_paired(generator);
    int arrivals = (1 << (team_bits(generator) - LANE_BITS)) + is_paired(generator);
    SharedBuffer *buffer = new_buffer(code, (count + 1) * BARRIER_BYTES, BARRIER_BYTES);
    buffer->lives_from_start = buffer->lives_to_end = true;
    Operand barriers = buffer_address(code, buffer);
    PtxAddress address = {barriers, count * BARRIER_BYTES};
    if (is_paired(generator))
        synchronise_cluster(code);
    emit_effect(code, is_first_warp(code),
                "tcgen05.alloc.cta_group::%d.sync.aligned.shared::cta.b32 %a, %d", memory->blocks,
                address, memory->plan.columns);
    emit_effect(code, is_first_warp(code),
                "tcgen05.relinquish_alloc_permit.cta_group::%d.sync.aligned", memory->blocks);
    for (int barrier = 0; barrier < count; barrier++)
        initialise_barrier(code, (PtxAddress){barriers, barrier * BARRIER_BYTES},
                           barrier < teams ? arrivals : 1);
    fence_tcgen05(code, "before");
    emit_effect(code, ALWAYS, "bar.sync 0");
    fence_tcgen05(code, "after");
    memory->allocation = new_register(code, WIDTH_32);
    emit_value(code, ALWAYS, "ld.shared.b32 %w, %a", memory->allocation, address);
    join_team(generator, barriers);
}

/* If more blocks shared a multiprocessor than its tensor memory can serve, two clusters could each
 * get it for one block and wait for the other's. Shared memory keeps the extra blocks out. */
int shared_bytes_to_claim(const PtxGenerator *generator) {
    if (!generator->tensor_memory || !generator->code->cluster_blocks)
        return 0;
    int served = TENSOR_MEMORY_COLUMNS / generator->tensor_memory->plan.columns;
    return generator->target->shared_bytes_per_multiprocessor / (served + 1);
}

void free_tensor_memory(PtxGenerator *generator) {
    Code *code = generator->code;
    const TensorMemory *memory = generator->tensor_memory;
    fence_tcgen05(code, "before");
    (is_paired(generator) ? synchronise_cluster : emit_barrier)(code);
    fence_tcgen05(code, "after");
    emit_effect(code, is_first_warp(code), "tcgen05.dealloc.cta_group::%d.sync.aligned.b32 %r, %d",
                memory->blocks, memory->allocation, memory->plan.columns);
}

/* ---- Issuing and waiting ---- */

void synchronise_team(PtxGenerator *generator) {
    Code *code = generator->code;
    const TensorMemory *memory = generator->tensor_memory;
    fence_tcgen05(code, "before");
    if (memory->plan.has_teams)
        emit_effect(code, ALWAYS, "bar.sync %r, %d",
                    integer_subtract(code, word(LAST_NAMED_BARRIER), memory->team),
                    WARPGROUP_THREADS);
    else
        emit_barrier(code);
    fence_tcgen05(code, "after");
}

void hand_sums_over(PtxGenerator *generator) {
    Code *code = generator->code;
    const TensorMemory *memory = generator->tensor_memory;
    synchronise_team(generator);
    if (!is_paired(generator))
        return;
    PtxAddress ready = {memory->done.base, BARRIER_BYTES};
    Operand speaks =
        bitwise_and(code, bitwise_xor(code, is_first_block(code), ALWAYS),
                    integer_compare(code, UNSIGNED, thread_number(code), IS_EQUAL, word(0)));
    emit_effect(code, speaks, "mbarrier.arrive.shared::cluster.b64 _, %a",
                address_in_block(code, ready, word(0)));
    int label = open_issuing_warp(generator);
    await_barrier(code, ready, emit_copy(code, memory->phase));
    fence_tcgen05(code, "after");
    close_issuing_warp(generator, label);
}

int open_issuing_warp(PtxGenerator *generator) {
    const TensorMemory *memory = generator->tensor_memory;
    int label = new_label(generator->code);
    emit_branch_unless(generator->code, memory->only_issuer_runs ? ALWAYS : memory->is_issuing_warp,
                       label);
    scope_open(generator->code, SCOPE_PLAIN);
    return label;
}

void close_issuing_warp(PtxGenerator *generator, int label) {
    scope_close(generator->code);
    emit_label(generator->code, label);
}

/* The same thread each time, as a commit covers only its own thread's products. */
Operand elect_thread(Code *code) {
    Operand is_elected = new_register(code, WIDTH_PREDICATE);
    emit_value(code, ALWAYS, "elect.sync _|%w, -1", is_elected);
    return is_elected;
}

void commit_products(PtxGenerator *generator, PtxAddress barrier, bool everywhere) {
    Code *code = generator->code;
    const char *commit = context_format(
        code->context, "tcgen05.commit.cta_group::%d.mbarrier::arrive::one.shared::cluster",
        generator->tensor_memory->blocks);
    if (everywhere)
        emit_effect(code, elect_thread(code), "%s.multicast::cluster.b64 %a, %v", commit, barrier,
                    cluster_mask(code));
    else
        emit_effect(code, elect_thread(code), "%s.b64 %a", commit, barrier);
}

void await_commit(PtxGenerator *generator) {
    Code *code = generator->code;
    const TensorMemory *memory = generator->tensor_memory;
    Operand arrives =
        is_paired(generator) ? ALWAYS : bitwise_xor(code, memory->is_issuing_warp, ALWAYS);
    emit_effect(code, bitwise_and(code, arrives, thread_matches(code, WARP_THREADS - 1, 0)),
                "mbarrier.arrive.shared::cta.b64 _, %a", memory->done);
    Operand phase = emit_copy(code, memory->phase);
    await_barrier(code, memory->done, phase);
    emit_move(code, memory->phase, bitwise_xor(code, phase, word(1)));
    fence_tcgen05(code, "after");
}

void await_tcgen05(PtxGenerator *generator) {
    int label = open_issuing_warp(generator);
    commit_products(generator, generator->tensor_memory->done, is_paired(generator));
    close_issuing_warp(generator, label);
    await_commit(generator);
}

static bool is_issuers_work(const PtxGenerator *generator, const Op *op) {
    switch (op->code) {
    case OP_MMA_ASYNC:
        return op->attributes.in_place && (!mma_is_scaled(op) || scales_need_no_threads(op));
    case OP_CONSUMER_WAIT:
    case OP_CONSUMER_RELEASE: return op_operand(op, 0)->op->attributes.lag;
    case OP_SLOT: return true;
    case OP_YIELD:
    case OP_NEXT: return op->target;
    default:
        return op_has(op, TRAIT_CONTROL) || op_is_replayable(op) ||
               (op->results.count == 1 && usage_of(generator, op_result(op))->lazy_depth);
    }
}

bool loop_only_issues(const PtxGenerator *generator, const Op *loop) {
    if (!generator->tensor_memory || !loop->results.count || !loop_runs_every_trip(loop))
        return false;
    for (int position = 0; position < loop->results.count; position++)
        if (!value_state(generator, loop->results.items[position])->accumulator)
            return false;
    FOR_EACH_NESTED_OP (op, loop->regions[0])
        if (!is_issuers_work(generator, op))
            return false;
    return true;
}
