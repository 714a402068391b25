/* Makes each tcgen05 product asynchronous, and decides when it is awaited.
 *
 * One thread issues the instructions, and the sums are in tensor memory. A chained sum (see
 * accumulator_chains.c) stays there. If its factors come straight from TMA, no thread need wait for
 * it either: the ring is marked `lag`, so that the tensor cores release each stage themselves.
 *
 *     %ring = ring                           %ring = ring {lag=1}
 *     %r = for (%sum) {                      %t = for (%sum) {
 *       %s = consumer_wait %ring               %s = consumer_wait %ring
 *       %new = mma %a, %b, %sum        =>      %new = mma_async %a, %b, %sum {in_place}
 *       consumer_release %ring, %s             consumer_release %ring, %s
 *       next %new                              next %new
 *     }                                      }
 *                                            mma_wait
 *                                            %r = mma_result %t
 *
 * Any other product is awaited at once, unless prefetch_product.c can hide it. Two warpgroups with
 * rows of their own then take turns, as one multiplies while the other works on its result. */
#include "codegen/ptx/schedule/overlap.h"
#include "codegen/ptx/schedule/tcgen05.h"

static bool is_tcgen05(const Op *op) {
    return op->code == OP_MMA && op_instruction(op) == INSTRUCTION_TCGEN05;
}

/* The ring whose slot a value is, or is a view or a part of. */
static const Op *ring_under(const Value *value) {
    while (value->op && (op_is_rearrangement(value->op) || value->op->code == OP_EXTRACT))
        value = op_operand(value->op, 0);
    return value_from(value, OP_SLOT) ? op_operand(value->op, 0)->op : NULL;
}

static void find_thread_readers(const Issuer *issuer, const Function *function) {
    FOR_EACH_NESTED_OP (op, function->body) {
        if (op->code == OP_RING && op_instruction(op) != INSTRUCTION_TMA_LOAD)
            issuer->is_read_by_threads[op->id] = true;
        if (op->code == OP_SLOT && value_from(op_operand(op, 1), OP_CONSUMER_WAIT) &&
            !issuer->usage[op_result(op)->id].is_only_factor)
            issuer->is_read_by_threads[op_operand(op, 0)->op->id] = true;
        for (Side side = LEFT; op->code == OP_MMA && side <= RIGHT; side++) {
            const Op *ring = ring_under(op_operand(op, side));
            if (ring && !(is_tcgen05(op) && described_slot(issuer->shape, issuer->usage, op, side)))
                issuer->is_read_by_threads[ring->id] = true;
            ring = mma_is_scaled(op) ? ring_under(mma_scales(op, side)) : NULL;
            if (ring && !(is_tcgen05(op) && source_of_chunks(op, side)))
                issuer->is_read_by_threads[ring->id] = true;
        }
    }
}

const Op *issued_slot(const Issuer *issuer, const Op *product, Side side) {
    const Op *slot = described_slot(issuer->shape, issuer->usage, product, side);
    return slot && !issuer->is_read_by_threads[op_operand(slot, 0)->op->id] ? slot : NULL;
}

static bool can_be_left_running(const Issuer *issuer, const Op *product) {
    return issuer->is_chained[op_result(product)->id] && issued_slot(issuer, product, LEFT) &&
           issued_slot(issuer, product, RIGHT);
}

static bool leaves_any_running(const Issuer *issuer, const Block *block) {
    FOR_EACH_NESTED_OP (op, block)
        if (is_tcgen05(op) && can_be_left_running(issuer, op))
            return true;
    return false;
}

Value *start_tcgen05(Rewriter *rewriter, const Op *product) {
    const Issuer *issuer = rewriter->data;
    Attributes attributes = {.in_place = issuer->is_chained[op_operand(product, 2)->id],
                             .using = product->attributes.using};
    return rewrite_with(rewriter, product, OP_MMA_ASYNC, attributes);
}

static void issue_product(Rewriter *rewriter, const Op *product) {
    const Issuer *issuer = rewriter->data;
    Value *sum = start_tcgen05(rewriter, product);
    if (!can_be_left_running(issuer, product))
        build_mma_wait(rewriter->builder, 0, NO_VALUES);
    if (!issuer->is_chained[op_result(product)->id])
        rewrite_replace(rewriter, op_result(product), build_mma_result(rewriter->builder, sum));
}

static void scale_sum(Rewriter *rewriter, const Op *op) {
    const Value *sum = scaled_operand(op), *factor = op_operand(op, op_operand(op, 0) == sum);
    if (leaves_any_running(rewriter->data, rewriter->old->body))
        build_mma_wait(rewriter->builder, 0, NO_VALUES);
    rewrite_replace(
        rewriter, op_result(op),
        build_op(rewriter->builder, OP_MMA_SCALE, rewrite_value(rewriter, sum)->type, NO_ATTRIBUTES,
                 VALUES(rewrite_value(rewriter, sum), rewrite_value(rewriter, factor))));
}

static bool has_scaled_product(const Op *loop) {
    FOR_EACH_NESTED_OP (op, loop->regions[0])
        if (op->code == OP_MMA && mma_is_scaled(op))
            return true;
    return false;
}

/* A chain ends at the results of its outermost loop. */
static void drain_loop(Rewriter *rewriter, const Op *loop) {
    const Issuer *issuer = rewriter->data;
    bool is_prefetched = !has_scaled_product(loop) && prefetch_product(rewriter, loop);
    bool must_wait = !is_prefetched && leaves_any_running(issuer, loop->regions[0]);
    if (!is_prefetched)
        rewrite_copy(rewriter, loop);
    for (int position = 0; position < loop->results.count; position++) {
        const Value *result = loop->results.items[position];
        if (issuer->is_chained[result->id] ||
            !issuer->is_chained[loop->regions[0]->arguments.items[1 + position]->id])
            continue;
        if (must_wait)
            build_mma_wait(rewriter->builder, 0, NO_VALUES);
        must_wait = false;
        rewrite_replace(rewriter, result,
                        build_mma_result(rewriter->builder, rewrite_value(rewriter, result)));
    }
}

static bool issue_op(Rewriter *rewriter, const Op *op) {
    const Issuer *issuer = rewriter->data;
    if (is_tcgen05(op)) {
        issue_product(rewriter, op);
    } else if (op->code == OP_MUL && issuer->is_chained[op_result(op)->id]) {
        scale_sum(rewriter, op);
    } else if (op->code == OP_FOR) {
        drain_loop(rewriter, op);
    } else if (op->code == OP_RING && !issuer->is_read_by_threads[op->id]) {
        Attributes attributes = op->attributes;
        attributes.lag = 1;
        rewrite_with(rewriter, op, OP_RING, attributes);
    } else {
        return false;
    }
    return true;
}

Function *issue_tcgen05(Function *function, const BlockShape *shape) {
    if (!shape->uses_tcgen05)
        return function;
    Issuer issuer = {shape, find_tile_usage(function), find_chained_sums(function, shape->target),
                     NEW_ARRAY(function->context, bool, function->op_count)};
    find_thread_readers(&issuer, function);
    function = rewrite_run(rewrite_begin(function, issue_op, &issuer));
    remove_dead_code(function);
    return function;
}
