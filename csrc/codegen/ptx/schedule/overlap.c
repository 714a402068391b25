/* When wgmma runs, and when it is awaited.
 *
 * The instructions run in the background, on registers that nothing may touch meanwhile. Usually
 * the wait follows at once. But a product that a loop only hands to its next trip can do better:
 *
 *   - If nothing else reads the sum, it is left running while the next trip's is issued.
 *   - If it ends a trip that starts with another product, it is postponed until just after the next
 *     trip has issued that one. It then runs beside whatever arithmetic lies between the two, as
 *     attention's second product does beside the softmax.
 *
 * Either way the stage that it reads is held until the wait that shows it to be done. */
#include "codegen/ptx/matmul/matmul.h"

enum { SPARE_REGISTERS = 48, FEWEST_STAGES_TO_LAG = 4 };

struct Postponed {
    const Op *leader, *product;
    const Op *awaited_before; /* the first op that needs the registers that it uses */
    const Op *load;           /* of its right factor */
    const Value *carried;
    TileVariable left;
};

static void await_wgmma(Code *code, int still_running) {
    emit_effect(code, ALWAYS, "wgmma.wait_group.sync.aligned %d", still_running);
}

static void fetch_factors(Matmul *matmul) {
    for (Side side = LEFT; side <= RIGHT; side++) {
        Factor *factor = &matmul->factors[side];
        if (wgmma_can_read(factor))
            continue;
        factor->is_staged = false;
        if (side == RIGHT || !fetch_fragments(matmul))
            stage_factor(matmul, side, dtype_bytes(factor->value->type->dtype) != 2);
    }
}

/* The carried value that a product's result becomes, if that is its only use; else NULL. */
static const Value *handed_on_as(const PtxGenerator *generator, const Op *product) {
    const Op *loop = product->block->owner, *next = product->block->last;
    if (!loop || !loop_runs_every_trip(loop) ||
        value_state(generator, op_result(product))->use_count != 1)
        return NULL;
    ThreadLayout layout = matmul_layout(generator, product);
    for (int position = 0; position < next->operands.count; position++) {
        const Value *carried = product->block->arguments.items[loop_first_carried(loop) + position];
        if (op_operand(next, position) == op_result(product))
            return layout_equal(&value_state(generator, carried)->layout, &layout) ? carried : NULL;
    }
    return NULL;
}

/* The load that a factor is a view of, if its ring can spare the stage for another trip. */
static const Op *holdable_load(const PtxGenerator *generator, const Op *product, Side side) {
    const Op *source = op_operand(product, side)->op;
    while (source && op_is_view(source))
        source = op_operand(source, 0)->op;
    const Ring *ring = source && source->block == product->block && op_has(source, TRAIT_READS)
                           ? op_state(generator, source)->ring
                           : NULL;
    if (!ring || ring->stages < (ring->is_tma ? 2 : FEWEST_STAGES_TO_LAG))
        return NULL;
    return !ring->is_tma || ring->last_use == product ? source : NULL;
}

static Ring *ring_of(const PtxGenerator *generator, const Op *load) {
    return op_state(generator, load)->ring;
}

/* Whether wgmma reads a factor straight from the ring of `load`. */
static bool reads_ring(PtxGenerator *generator, const Op *product, Side side, const Op *load) {
    if (!load)
        return false;
    scope_open(generator->code, SCOPE_PLAIN);
    bind_staged(generator, op_result(load), ring_tile(generator, load, word(0)));
    Matmul matmul = describe_matmul(generator, product);
    scope_close(generator->code);
    return wgmma_can_read(&matmul.factors[side]);
}

/* ---- Planning a loop ---- */

static bool plan_left_running(PtxGenerator *generator, const Op *product, const Value *carried) {
    const Op *loads[] = {holdable_load(generator, product, LEFT),
                         holdable_load(generator, product, RIGHT)};
    if (op_operand(product, 2) != carried || value_state(generator, carried)->use_count != 1 ||
        !reads_ring(generator, product, LEFT, loads[LEFT]) ||
        !reads_ring(generator, product, RIGHT, loads[RIGHT]))
        return false;
    for (Side side = LEFT; side <= RIGHT; side++) {
        Ring *ring = ring_of(generator, loads[side]);
        if (ring->is_tma)
            hold_stages(generator->code, ring);
        else
            ring->lag = 1;
    }
    return true;
}

static bool reads_value(const Op *op, const Value *value) {
    for (const Op *inner = op; inner && inner != op->next; inner = op_following(inner, op->block))
        for (int position = 0; position < inner->operands.count; position++)
            if (op_operand(inner, position) == value)
                return true;
    return false;
}

/* The last cast into the left factor may as well write the registers that wgmma has read. */
static const Op *first_to_need(const Op *product, const Value *carried) {
    const Op *op = product->block->first, *cast = value_from(op_operand(product, LEFT), OP_CAST);
    while (op != product && op != cast && !reads_value(op, carried))
        op = op->next;
    return op;
}

static bool plan_postponed(PtxGenerator *generator, const Op *leader, const Op *product,
                           const Value *carried) {
    Postponed plan = {leader, product, first_to_need(product, carried),
                      .load = holdable_load(generator, product, RIGHT), .carried = carried};
    Matmul matmul = describe_matmul(generator, product);
    ThreadLayout fragments = fragment_layout(&matmul, LEFT);
    const Type *left = op_operand(product, LEFT)->type;
    int64_t registers =
        (generator->accumulators + padded_bytes(left) / 4) >> generator->code->thread_bits;
    if (op_state(generator, plan.awaited_before)->position <=
            op_state(generator, leader)->position ||
        !converts_in_place(&value_state(generator, op_operand(product, LEFT))->layout,
                           &fragments) ||
        registers + SPARE_REGISTERS > register_limit(generator) ||
        !reads_ring(generator, product, RIGHT, plan.load) || !ring_of(generator, plan.load)->is_tma)
        return false;
    plan.left = variable_new(generator->code, &fragments, left->dtype, matmul.factors[LEFT].depth);
    Tile zeros =
        tile_filled(generator->code, &fragments, left->dtype, element_constant(left->dtype, 0));
    variable_assign(generator->code, &plan.left, &zeros);
    hold_stages(generator->code, ring_of(generator, plan.load));
    op_state(generator, product->block->owner)->postponed =
        context_copy(generator->context, &plan, 1, sizeof plan);
    return true;
}

void plan_overlap(PtxGenerator *generator, const Op *loop) {
    OpList products = {0};
    FOR_EACH_NESTED_OP (op, loop->regions[0]) {
        if (op->code != OP_MMA)
            continue;
        if (op->block != loop->regions[0] ||
            op_state(generator, op)->instruction != INSTRUCTION_WGMMA)
            return;
        LIST_APPEND(generator->context, &products, op);
    }
    for (int position = 0; position < products.count; position++) {
        const Op *product = products.items[position];
        const Value *carried = handed_on_as(generator, product);
        bool may_postpone = position == 1 && products.count == 2 &&
                            !op_state(generator, loop)->leaves_wgmma_in_flight;
        if (carried &&
            (plan_left_running(generator, product, carried) ||
             (may_postpone && plan_postponed(generator, products.items[0], product, carried)))) {
            op_state(generator, loop)->leaves_wgmma_in_flight = true;
            value_state(generator, op_result(product))->is_in_flight = true;
            value_state(generator, carried)->is_in_flight = true;
        }
    }
}

/* ---- Postponed products ---- */

static const Postponed *postponed_around(const PtxGenerator *generator, const Op *op) {
    return op->block->owner ? op_state(generator, op->block->owner)->postponed : NULL;
}

/* Returns the label to go on from if no trip has left one. The caller closes a scope. */
static int begin_postponed(PtxGenerator *generator, const Postponed *postponed, Matmul *matmul) {
    Code *code = generator->code;
    Operand stage = emit_copy(code, ring_of(generator, postponed->load)->held);
    int none = new_label(code);
    emit_branch(code, integer_compare(code, SIGNED, stage, IS_LESS, word(0)), none);
    scope_open(code, SCOPE_PLAIN);
    bind_staged(generator, op_result(postponed->load),
                ring_tile(generator, postponed->load, stage));
    *matmul = describe_matmul(generator, postponed->product);
    matmul->factors[LEFT].is_staged = false;
    matmul->factors[LEFT].tile = variable_in_place(code, &postponed->left);
    return none;
}

static void issue_postponed(PtxGenerator *generator, const Postponed *postponed) {
    Matmul matmul;
    int none = begin_postponed(generator, postponed, &matmul);
    issue_wgmma(&matmul, &value_state(generator, postponed->carried)->variable, false);
    scope_close(generator->code);
    emit_label(generator->code, none);
}

/* The first trip has nothing postponed, and so a different wait. */
static void issue_with_postponed(const Matmul *leader, const TileVariable *sums, bool overwrites,
                                 const Postponed *postponed) {
    Code *code = leader->code;
    Matmul matmul;
    int none = begin_postponed(leader->generator, postponed, &matmul), done = new_label(code);
    issue_wgmma(leader, sums, overwrites);
    issue_wgmma(&matmul, &value_state(leader->generator, postponed->carried)->variable, false);
    await_wgmma(code, 1);
    emit_branch(code, ALWAYS, done);
    scope_close(code);
    emit_label(code, none);
    scope_open(code, SCOPE_COLD);
    issue_wgmma(leader, sums, overwrites);
    await_wgmma(code, 0);
    scope_close(code);
    emit_label(code, done);
}

void await_postponed(PtxGenerator *generator, const Op *op) {
    const Postponed *postponed = postponed_around(generator, op);
    if (!postponed || postponed->awaited_before != op)
        return;
    const TileVariable *sums = &value_state(generator, postponed->carried)->variable;
    await_wgmma(generator->code, 0);
    emit_hold(generator->code, postponed->left.count, postponed->left.registers);
    emit_hold(generator->code, sums->count, sums->registers);
    release_held(generator->code, ring_of(generator, postponed->load));
    bind_tile(generator, postponed->carried, variable_read(generator->code, sums));
}

static void postpone(Matmul *matmul, const Postponed *postponed) {
    Tile left = factor_tile(matmul, LEFT, &postponed->left.layout);
    Tile sums = tile_in(matmul->generator, op_operand(matmul->op, 2), &matmul->layout);
    variable_assign(matmul->code, &postponed->left, &left);
    variable_assign(matmul->code, &value_state(matmul->generator, postponed->carried)->variable,
                    &sums);
}

/* ---- The products themselves ---- */

static void release_finished(PtxGenerator *generator, const Op *product) {
    for (int position = 0; position < generator->rings.count; position++) {
        const Ring *ring = generator->rings.items[position];
        if (ring->held.is_register && ring->last_use == product)
            release_held(generator->code, ring);
    }
}

static void multiply_and_wait(Matmul *matmul, const Postponed *postponed) {
    Code *code = matmul->code;
    const Value *before = op_operand(matmul->op, 2);
    TileVariable sums = variable_new(code, &matmul->layout, before->type->dtype, 0);
    uint64_t bits;
    bool starts_at_zero = value_is_constant(before, &bits) && bits == 0;
    if (!starts_at_zero) {
        Tile initial = tile_in(matmul->generator, before, &matmul->layout);
        variable_assign(code, &sums, &initial);
    }
    if (postponed) {
        issue_with_postponed(matmul, &sums, starts_at_zero, postponed);
    } else {
        issue_wgmma(matmul, &sums, starts_at_zero);
        await_wgmma(code, 0);
    }
    bind_tile(matmul->generator, op_result(matmul->op), variable_read(code, &sums));
}

void generate_wgmma(Matmul *matmul) {
    PtxGenerator *generator = matmul->generator;
    const Op *op = matmul->op;
    const Postponed *postponed = postponed_around(generator, op);
    if (postponed && postponed->product == op) {
        postpone(matmul, postponed);
        return;
    }
    fetch_factors(matmul);
    if (!value_state(generator, op_result(op))->is_in_flight) {
        multiply_and_wait(matmul, postponed);
        return;
    }
    issue_wgmma(matmul, &value_state(generator, op_operand(op, 2))->variable, false);
    await_wgmma(matmul->code, 1);
    release_finished(generator, op);
}

void drain_wgmma(PtxGenerator *generator, const Op *loop) {
    if (op_state(generator, loop)->postponed)
        issue_postponed(generator, op_state(generator, loop)->postponed);
    await_wgmma(generator->code, 0);
    for (int position = 0; position < generator->rings.count; position++) {
        const Ring *ring = generator->rings.items[position];
        if (ring->loads.items[0]->block != loop->regions[0])
            continue;
        mark_buffer(generator->code, ring->buffer, false);
        if (ring->held.is_register && op_is_in_loop(loop))
            release_held(generator->code, ring);
    }
}
