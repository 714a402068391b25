/* Decides which loads run ahead of their use, and how far.
 *
 * Operands of a matmul are worth it. On Hopper a producer warp fetches them by TMA. Elsewhere, and
 * for arrays that TMA cannot take, their loop copies them some trips early with cp.async. */
#include "codegen/ptx/generator.h"

enum { RESERVED_BYTES = 1024, ACCUMULATORS_OF_HALF_A_CORE = 128 * 128 };

bool op_is_in_loop(const Op *op) {
    while ((op = op->block->owner))
        if (op->code == OP_FOR || op->code == OP_LOOP)
            return true;
    return false;
}

/* Whether an exit inside it leaves more than it. */
static bool op_has_escape(const Op *op) {
    for (int region = 0; region < op->region_count; region++)
        FOR_EACH_NESTED_OP (inner, op->regions[region])
            if (op_has(inner, TRAIT_EXIT) && inner->target != op &&
                !(inner->target && op_encloses(op, inner->target->block)))
                return true;
    return false;
}

bool loop_runs_every_trip(const Op *loop) {
    const Op *last = loop->regions[0]->last;
    return loop->code == OP_FOR && loop->exits.count == 1 && last->code == OP_NEXT &&
           !op_has_escape(loop);
}

/* The alias groups that `block` may change, or see changed by others. */
static uint64_t changing_groups(const Block *block, bool counts_acquires) {
    uint64_t groups = 0;
    FOR_EACH_NESTED_OP (op, block) {
        if (counts_acquires && op_acquires(op))
            return UINT64_MAX;
        if (op_has(op, TRAIT_WRITES))
            groups |= op_operand(op, 0)->facts.alias_groups;
    }
    return groups;
}

static bool is_read(const Op *op) {
    return op->code == OP_LOAD || op->code == OP_GATHER;
}

static void find_read_only(PtxGenerator *generator) {
    uint64_t changing = changing_groups(generator->function->body, false);
    int position = 0;
    FOR_EACH_NESTED_OP (op, generator->function->body) {
        if (op_acquires(op))
            changing = UINT64_MAX;
        if ((op->code == OP_FOR || op->code == OP_LOOP) && !op_is_in_loop(op))
            changing |= changing_groups(op->regions[0], true);
        op_state(generator, op)->position = position++;
        op_state(generator, op)->is_read_only = is_read(op) && op->attributes.order == ORDER_WEAK &&
                                                !(op_operand(op, 0)->facts.alias_groups & changing);
    }
}

/* Elementwise ops count only in the matmul's own block: what comes before is done just once. */
static void find_matmul_feeds(PtxGenerator *generator, const Block *block) {
    FOR_EACH_OP_REVERSED (op, block) {
        for (int region = 0; region < op->region_count; region++)
            find_matmul_feeds(generator, op->regions[region]);
        bool is_matmul = op->code == OP_MMA;
        bool passes_on = (op_is_view(op) && op->code != OP_BROADCAST) ||
                         (op_has(op, TRAIT_ELEMENTWISE) && op_is_in_loop(op));
        if (!is_matmul && !passes_on)
            continue;
        const ValueState *result = value_state(generator, op_result(op));
        for (int position = 0; position < (is_matmul ? 2 : op->operands.count); position++) {
            ValueState *operand = value_state(generator, op_operand(op, position));
            operand->feeds_matmul |= is_matmul || result->feeds_matmul;
            operand->feeds_wgmma |= is_matmul
                                        ? op_state(generator, op)->instruction == INSTRUCTION_WGMMA
                                        : result->feeds_wgmma;
        }
    }
}

bool op_is_replayable(const PtxGenerator *generator, const Op *op) {
    if (op->results.count != 1 || op_result(op)->type->size != 1 || op->region_count)
        return false;
    for (int position = 0; position < op->operands.count; position++)
        if (op_operand(op, position)->type->size != 1)
            return false;
    if (op_has(op, TRAIT_READS | TRAIT_WRITES))
        return op_state(generator, op)->is_read_only;
    return op->code != OP_MMA;
}

/* Unlike the producer, the threads that copy can work out whole tiles of offsets early. */
static bool can_run_early(const PtxGenerator *generator, const Op *op) {
    if (is_read(op))
        return op_state(generator, op)->is_read_only &&
               !value_state(generator, op_result(op))->feeds_matmul;
    return op_is_replayable(generator, op) || op_is_view(op) || op_has(op, TRAIT_ELEMENTWISE) ||
           op->code == OP_IOTA;
}

/* Marks the ops of a loop's body that a load depends on. Fails if they need more than the counter.
 */
static bool trace_address(const PtxGenerator *generator, const Op *load, bool *is_needed) {
    const Block *body = load->block;
    for (const Op *op = load; op; op = op->previous) {
        if (op != load && !is_needed[op->id])
            continue;
        if (op != load && !can_run_early(generator, op))
            return false;
        for (int position = 0; position < op->operands.count; position++) {
            const Value *operand = op_operand(op, position);
            if (operand->block == body && operand->op)
                is_needed[operand->op->id] = true;
            else if (operand->block == body && operand->position != 0)
                return false;
        }
    }
    return true;
}

static bool loop_can_prefetch(const PtxGenerator *generator, const Op *load) {
    const Op *loop = load->block->owner;
    if (!loop || !loop_runs_every_trip(loop) || generator->budget.most_stages < 2)
        return false;
    return !(changing_groups(load->block, true) & op_operand(load, 0)->facts.alias_groups) &&
           trace_address(generator, load,
                         NEW_ARRAY(generator->context, bool, generator->function->op_count));
}

/* The last op of a load's block that reads its tile, itself or through a lazy value. NULL if the
 * block can be left before that op is done. */
static const Op *find_last_use(const PtxGenerator *generator, const Op *load) {
    bool *reads_tile = NEW_ARRAY(generator->context, bool, generator->function->value_count);
    reads_tile[op_result(load)->id] = true;
    const Op *last = load, *outermost = load;
    for (const Op *op = load; op; op = op_following(op, load->block)) {
        outermost = op->block == load->block ? op : outermost;
        for (int position = 0; position < op->operands.count; position++) {
            if (!reads_tile[op_operand(op, position)->id])
                continue;
            last = outermost;
            if (op->results.count && value_state(generator, op_result(op))->lazy_depth)
                reads_tile[op_result(op)->id] = true;
        }
    }
    for (const Op *op = load; op != last->next; op = op->next)
        if (op_has(op, TRAIT_EXIT) || op_has_escape(op))
            return NULL;
    return last;
}

static InstructionKind choose_load(const PtxGenerator *generator, const Op *load,
                                   bool has_producer) {
    const ValueState *tile = value_state(generator, op_result(load));
    Site site = {generator->target,
                 load,
                 .run = load->code == OP_GATHER ? indexed_run(load) : 0,
                 .feeds_matmul = tile->feeds_matmul,
                 .lacks_room = !generator->budget.most_stages,
                 .feeds_wgmma = tile->feeds_wgmma,
                 .is_read_only = op_state(generator, load)->is_read_only,
                 .loop_can_prefetch = tile->feeds_matmul && loop_can_prefetch(generator, load),
                 .producer_can_follow =
                     tile->feeds_matmul && has_producer && find_last_use(generator, load)};
    return choose_instruction(generator, site);
}

/* Returns the loads that go by TMA. */
static OpList choose_loads(PtxGenerator *generator, bool has_producer) {
    OpList by_tma = {0};
    FOR_EACH_NESTED_OP (op, generator->function->body) {
        if (!is_read(op))
            continue;
        op_state(generator, op)->instruction = choose_load(generator, op, has_producer);
        if (op_state(generator, op)->instruction == INSTRUCTION_TMA_LOAD)
            LIST_APPEND(generator->context, &by_tma, op);
    }
    return by_tma;
}

static int staged_bytes(const Op *load) {
    return MAXIMUM(PANEL_ALIGNMENT, MINIMUM(padded_bytes(op_result(load)->type), 1 << 20));
}

/* TMA loads share a ring, and so its barriers, if one op consumes them and no matmul parts them. */
static Ring *find_ring(PtxGenerator *generator, const Op *load) {
    bool is_tma = op_state(generator, load)->instruction == INSTRUCTION_TMA_LOAD;
    Ring fresh = {.last_use = is_tma ? find_last_use(generator, load) : NULL, .is_tma = is_tma};
    for (const Op *op = load->previous; op; op = op->previous) {
        if (is_tma && (op->code == OP_MMA || op->region_count))
            break;
        Ring *ring = is_read(op) ? op_state(generator, op)->ring : NULL;
        if (ring && ring->last_use == fresh.last_use)
            return ring;
    }
    Ring *ring = context_copy(generator->context, &fresh, 1, sizeof fresh);
    LIST_APPEND(generator->context, &generator->rings, ring);
    if (!is_tma)
        op_state(generator, load->block->owner)->ring = ring;
    return ring;
}

static void join_ring(PtxGenerator *generator, Op *load) {
    Ring *ring = find_ring(generator, load);
    op_state(generator, load)->ring = ring;
    op_state(generator, load)->ring_offset = ring->stage_bytes;
    ring->stage_bytes = MINIMUM(ring->stage_bytes + staged_bytes(load), 1 << 20);
    ring->feeds_wgmma |= value_state(generator, op_result(load))->feeds_wgmma;
    LIST_APPEND(generator->context, &ring->loads, load);
}

static void list_addressing(PtxGenerator *generator, Ring *ring) {
    bool *is_needed = NEW_ARRAY(generator->context, bool, generator->function->op_count);
    for (int position = 0; position < ring->loads.count; position++)
        trace_address(generator, ring->loads.items[position], is_needed);
    FOR_EACH_OP (op, ring->loads.items[0]->block)
        if (is_needed[op->id])
            LIST_APPEND(generator->context, &ring->addressing, op);
}

/* As many as leave room for the blocks that the registers allow on one multiprocessor. */
static int choose_stages(const PtxGenerator *generator) {
    const Hints *hints = &generator->function->hints;
    if (hints->num_stages > 0)
        return hints->num_stages;
    int blocks = hints->occupancy > 0                                     ? hints->occupancy
                 : generator->accumulators <= ACCUMULATORS_OF_HALF_A_CORE ? 2
                                                                          : 1;
    int64_t room = generator->target->shared_bytes_per_multiprocessor / blocks - 2 * RESERVED_BYTES;
    int64_t stage_bytes = 0;
    FOR_EACH_NESTED_OP (op, generator->function->body) {
        if (!is_read(op) || !value_state(generator, op_result(op))->feeds_matmul)
            continue;
        if (op_state(generator, op)->ring && op_is_in_loop(op))
            stage_bytes += staged_bytes(op);
        else
            room -= staged_bytes(op);
    }
    return MAXIMUM(2, room / MAXIMUM(stage_bytes, 1));
}

void plan_rings(PtxGenerator *generator) {
    find_read_only(generator);
    find_matmul_feeds(generator, generator->function->body);
    OpList by_tma = choose_loads(generator, true);
    if (by_tma.count && !plan_producer(generator, &by_tma))
        choose_loads(generator, false);
    FOR_EACH_NESTED_OP (op, generator->function->body)
        if (is_read(op) && op_state(generator, op)->instruction != INSTRUCTION_LOAD &&
            op_state(generator, op)->instruction != INSTRUCTION_GATHER)
            join_ring(generator, op);
    int stages = MINIMUM(choose_stages(generator), generator->budget.most_stages);
    generator->budget.most_stages = stages;
    for (int position = 0; position < generator->rings.count; position++) {
        Ring *ring = generator->rings.items[position];
        ring->stages = op_is_in_loop(ring->loads.items[0]) ? stages : 1;
        ring->buffer =
            new_buffer(generator->code, (int64_t)ring->stages * ring->stage_bytes, PANEL_ALIGNMENT);
        if (!ring->is_tma)
            list_addressing(generator, ring);
    }
}

uint32_t contiguous_bits(const Op *load) {
    const Type *type = op_result(load)->type;
    int axis = load->code == OP_LOAD ? access_contiguous_axis(load) : NO_AXIS;
    return axis_bits(type, axis == NO_AXIS ? type->rank - 1 : axis);
}

/* Threads follow shared memory, so that they write whole rows of banks. */
ThreadLayout copying_layout(const PtxGenerator *generator, const Op *load, int run) {
    const Type *type = op_result(load)->type;
    uint32_t along = contiguous_bits(load);
    uint32_t in_panel = lowest_bits(along, ceiling_log2(BANK_ROW_BYTES / dtype_bytes(type->dtype)));
    uint32_t groups[] = {in_panel & ~lowest_bits(along, ceiling_log2(run)),
                         type_bits(type) & ~along, along & ~in_panel};
    return layout_from_groups(groups, COUNT_OF(groups), generator->code->thread_bits,
                              type_bits(type));
}

SharedTile ring_tile(PtxGenerator *generator, const Op *load, Operand stage) {
    Code *code = generator->code;
    const OpState *state = op_state(generator, load);
    const Type *type = op_result(load)->type;
    Operand first =
        integer_add(code, buffer_address(code, state->ring->buffer), word(state->ring_offset));
    return (SharedTile){
        state->ring->buffer,
        integer_multiply_add(code, stage, word(state->ring->stage_bytes), first),
        swizzled_panels(type_bits(type), contiguous_bits(load), dtype_bytes(type->dtype)),
        type->dtype};
}
