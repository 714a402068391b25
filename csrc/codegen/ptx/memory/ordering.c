/* The order of accesses to global memory.
 *
 * To its author a block is one thread. So a barrier parts accesses that may overlap, comes before
 * a release, which then covers every thread's writes, and follows an acquire. */
#include "codegen/ptx/generator.h"

static const char *const SCOPES[] = {"gpu", "cta", "gpu", "gpu", "sys"};

/* Hardware spends a fence on each ordered instruction, so a thread with many shares one. */
static bool shares_fences(const PtxGenerator *generator, const Op *op) {
    const Type *type = op->results.count ? op_result(op)->type
                                         : op_operand(op, op->code == OP_STORE ? 1 : 3)->type;
    return op->attributes.order > ORDER_RELAXED &&
           type_bit_count(type) > generator->code->thread_bits;
}

static void emit_shared_fence(const PtxGenerator *generator, const Op *op) {
    if (shares_fences(generator, op))
        emit_effect(generator->code, ALWAYS, "fence.acq_rel.%s", SCOPES[op->attributes.scope]);
}

const char *access_qualifiers(PtxGenerator *generator, const Op *op) {
    static const char *const ORDERS[] = {"relaxed", "relaxed", "acquire", "release", "acq_rel"};
    /* `.nc` is for data that is constant for as long as the kernel lives, its wait included. */
    bool is_constant = op->attributes.read_only && !generator->program.has_grid_wait;
    if (op->attributes.order == ORDER_WEAK && op->code != OP_ATOMIC)
        return is_constant ? ".global.nc" : ".global";
    MemoryOrder order = shares_fences(generator, op) ? ORDER_RELAXED : op->attributes.order;
    return context_format(generator->context, ".%s.%s.global", ORDERS[order],
                          SCOPES[op->attributes.scope]);
}

void order_before_access(PtxGenerator *generator, const Op *op) {
    uint64_t groups = op_operand(op, 0)->facts.alias_groups;
    if (op->attributes.order == ORDER_RELEASE || op->attributes.order == ORDER_ACQ_REL) {
        await_footprint(generator->code, (Footprint){.global_writes = UINT64_MAX});
        emit_shared_fence(generator, op);
    }
    if (!op->attributes.read_only)
        mark_global(generator->code, op_has(op, TRAIT_READS) ? groups : 0,
                    op_has(op, TRAIT_WRITES) ? groups : 0);
}

void order_after_access(PtxGenerator *generator, const Op *op, const Tile *result) {
    Code *code = generator->code;
    bool is_ordered = op->code == OP_ATOMIC || op->attributes.order != ORDER_WEAK;
    if (op_acquires(op))
        emit_shared_fence(generator, op);
    if (is_ordered && threads_copying(code, &result->layout) &&
        usage_of(generator, op_result(op))->use_count) {
        bind_tile(generator, op_result(op), tile_exchange(code, result, &result->layout));
        return;
    }
    if (op->attributes.storage == STORAGE_SHARED && op_result(op)->type->size > 1)
        bind_staged(generator, op_result(op),
                    stage_tile(generator, result, axis_bits(op_result(op)->type, staged_axis(op))));
    else
        bind_tile(generator, op_result(op), *result);
    if (op_acquires(op))
        emit_barrier(code);
}

void generate_grid_dependency(PtxGenerator *generator, const Op *op) {
    emit_effect(generator->code, ALWAYS, "griddepcontrol.%s",
                op->code == OP_GRID_WAIT ? "wait" : "launch_dependents");
}

void record_access(PtxGenerator *generator, const Op *op, const ThreadLayout *layout,
                   uint32_t vector, uint32_t edge_vector) {
    bool all_copies_act = !op_has(op, TRAIT_WRITES) && op->attributes.order == ORDER_WEAK;
    uint32_t copying_warps = threads_copying(generator->code, layout) >> LANE_BITS;
    LIST_APPEND(generator->context, &generator->program.record.accesses,
                (AccessRecord){op, layout_lane_bits(layout), vector, edge_vector,
                               all_copies_act ? 1 << bit_count(copying_warps) : 1});
}

/* An ordered load stays even if nothing reads its result. */
void emit_global_load(PtxGenerator *generator, const Op *op, Operand guard,
                      const VectorShape *shape, const Vector *vector, PtxAddress address) {
    (op->attributes.order == ORDER_WEAK ? emit_value : emit_effect)(
        generator->code, guard, "ld%s.%s %W, %a", access_qualifiers(generator, op),
        vector_type(op_result(op)->type->dtype, shape), vector->count, vector->words, address);
}

void emit_global_store(PtxGenerator *generator, const Op *op, Operand guard,
                       const VectorShape *shape, const Vector *vector, PtxAddress address) {
    emit_effect(generator->code, guard, "st%s.%s %a, %R", access_qualifiers(generator, op),
                vector_type(op_operand(op, 0)->type->dtype, shape), address, vector->count,
                vector->words);
}
