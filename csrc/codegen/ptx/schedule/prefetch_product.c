/* Issues a loop's first tcgen05 product a trip early, and leaves its second running into the next
 * trip. Both then run beside the arithmetic between them, as in attention beside the softmax.
 *
 *     for (%sum) {                      %first = mma_async %q, %k; mma_wait
 *       %s = mma %q, %k, 0              for (%sum, %ready = %first) {
 *       ... softmax ...                   %s = mma_result %ready
 *       %t = mul %sum, %d       =>        %early = if there is a next trip: mma_async %q, its %k
 *       next mma %p, %v, %t               ... softmax ...
 *     }                                   mma_wait
 *                                         next mma_async %p, %v, (mma_scale %sum, %d), %early
 *                                       }
 */
#include "codegen/ptx/schedule/overlap.h"
#include "codegen/ptx/schedule/tcgen05.h"

typedef struct {
    Rewriter *rewriter;
    const Op *loop, *leader, *product;
    const Op *wait, *release; /* of the stage that the leader reads */
} EarlyProduct;

static bool list_products(EarlyProduct *plan) {
    const Block *body = plan->loop->regions[0];
    int count = 0;
    FOR_EACH_NESTED_OP (op, body) {
        if (op->code != OP_MMA)
            continue;
        if (op->block != body || op_instruction(op) != INSTRUCTION_TCGEN05)
            return false;
        *(count++ ? &plan->product : &plan->leader) = op;
    }
    return count == 2;
}

/* The leader must have a ring to itself, so that it can take its stages early. */
static bool find_stage(EarlyProduct *plan, const Issuer *issuer) {
    const Block *body = plan->loop->regions[0];
    const Op *left = issued_slot(issuer, plan->leader, LEFT),
             *right = issued_slot(issuer, plan->leader, RIGHT);
    if (!left || !right || op_encloses(plan->loop, left->block) || right->block != body)
        return false;
    int ring_uses = 0;
    FOR_EACH_NESTED_OP (op, body)
        ring_uses += op->operands.count && op_operand(op, 0) == op_operand(right, 0);
    plan->wait = op_operand(right, 1)->op;
    plan->release = plan->leader->next;
    return ring_uses == 3 && plan->release->code == OP_CONSUMER_RELEASE &&
           op_operand(plan->release, 1) == op_result(plan->wait);
}

static int count_waits(const Block *body, const Value *ring) {
    int count = 0;
    FOR_EACH_OP (op, body)
        count += op->code == OP_CONSUMER_WAIT && op_operand(op, 0) == ring;
    return count;
}

/* The producer loads in order. To reach the leader's next stage while this trip's are held, it
 * needs room for two trips in every other ring. */
static bool producer_can_run_ahead(const EarlyProduct *plan) {
    const Block *body = plan->loop->regions[0];
    FOR_EACH_NESTED_OP (op, body) {
        if (op->code != OP_CONSUMER_WAIT || op == plan->wait)
            continue;
        const Value *ring = op_operand(op, 0);
        if (op->block != body || ring->op->attributes.stages < 2 * count_waits(body, ring))
            return false;
    }
    return true;
}

static bool fits_tensor_memory(const EarlyProduct *plan, const BlockShape *shape) {
    const Value *tiles[] = {op_result(plan->leader), op_result(plan->product),
                            op_operand(plan->product, LEFT)};
    int columns = 0;
    for (int position = 0; position < COUNT_OF(tiles); position++)
        columns += tensor_memory_columns(shape, tiles[position]->type, false);
    return columns <= TENSOR_MEMORY_COLUMNS;
}

static bool plan_prefetch(EarlyProduct *plan, const Issuer *issuer) {
    return loop_counts_up(plan->loop) && list_products(plan) &&
           value_is_zero(op_operand(plan->leader, 2)) &&
           !issuer->is_chained[op_result(plan->leader)->id] &&
           issuer->is_chained[op_result(plan->product)->id] &&
           is_computed_from_matmul(op_operand(plan->product, LEFT)) &&
           issued_slot(issuer, plan->product, RIGHT) && find_stage(plan, issuer) &&
           producer_can_run_ahead(plan) && fits_tensor_memory(plan, issuer->shape);
}

/* Builds a factor of the leader again, with its views, on whatever `stage` holds. */
static Value *factor_in_stage(const EarlyProduct *plan, const Value *value, Value *stage) {
    if (value == op_result(plan->wait))
        return stage;
    if (value->block != plan->loop->regions[0])
        return rewrite_value(plan->rewriter, value);
    const Op *op = value->op;
    Value **operands = NEW_ARRAY(plan->rewriter->builder->context, Value *, op->operands.count);
    for (int position = 0; position < op->operands.count; position++)
        operands[position] = factor_in_stage(plan, op_operand(op, position), stage);
    return build_op(plan->rewriter->builder, op->code, value->type, op->attributes,
                    op->operands.count, operands);
}

static Value *issue_leader_if(const EarlyProduct *plan, Value *is_needed, Value *otherwise) {
    Builder *builder = plan->rewriter->builder;
    const Op *leader = plan->leader;
    Value *ring = rewrite_value(plan->rewriter, op_operand(plan->wait, 0));
    builder_derive_from(builder, leader);
    Op *branch = build_open(builder, OP_IF, NO_ATTRIBUTES, VALUES(is_needed));
    builder_enter(builder, branch->regions[0]);
    Value *stage = build_op(builder, OP_CONSUMER_WAIT, ring->type, NO_ATTRIBUTES, VALUES(ring));
    Value *left = factor_in_stage(plan, op_operand(leader, LEFT), stage);
    Value *right = factor_in_stage(plan, op_operand(leader, RIGHT), stage);
    Value *sum = build_op(builder, OP_MMA_ASYNC, otherwise->type,
                          (Attributes){.using = leader->attributes.using},
                          VALUES(left, right, build_constant(builder, otherwise->type, 0)));
    build_op(builder, OP_CONSUMER_RELEASE, NULL, NO_ATTRIBUTES, VALUES(ring, stage));
    build_exit(builder, OP_YIELD, branch, VALUES(sum));
    builder_leave(builder);
    builder_enter(builder, branch->regions[1]);
    build_exit(builder, OP_YIELD, branch, VALUES(otherwise));
    builder_leave(builder);
    build_close(builder, branch);
    return op_result(branch);
}

static bool reads_stage(const EarlyProduct *plan, const Op *op) {
    const Op *source = op;
    while (source && source->code != OP_SLOT &&
           (op_is_rearrangement(source) || source->code == OP_EXTRACT))
        source = op_operand(source, 0)->op;
    return op == plan->wait || op == plan->release ||
           (source && source->code == OP_SLOT && op_operand(source, 1) == op_result(plan->wait));
}

static bool touches_chain(const Issuer *issuer, const Op *op) {
    for (int position = 0; position < op->results.count; position++)
        if (issuer->is_chained[op->results.items[position]->id])
            return true;
    return false;
}

static void rewrite_trip(const EarlyProduct *plan, Value *const *bounds, const Block *copy) {
    Rewriter *rewriter = plan->rewriter;
    Builder *builder = rewriter->builder;
    const Block *body = plan->loop->regions[0];
    Value *ready = copy->arguments.items[copy->arguments.count - 1];
    bool has_waited = false;
    for (const Op *op = body->first; op != body->last; op = op->next) {
        if (op == plan->leader) {
            rewrite_replace(rewriter, op_result(op), build_mma_result(builder, ready));
            ready = issue_leader_if(
                plan, build_has_next_trip(builder, bounds, copy->arguments.items[0]), ready);
            has_waited = false;
        } else if (touches_chain(rewriter->data, op)) {
            if (!has_waited)
                build_mma_wait(builder, 0, NO_VALUES);
            has_waited = op != plan->product;
            builder_derive_from(builder, op);
            if (op == plan->product)
                start_tcgen05(rewriter, op);
            else
                rewrite_op(rewriter, op);
        } else if (!reads_stage(plan, op)) {
            rewrite_op(rewriter, op);
        }
    }
    rewrite_exit(rewriter, body->last, VALUE_LIST(ready));
}

bool prefetch_product(Rewriter *rewriter, const Op *loop) {
    Builder *builder = rewriter->builder;
    EarlyProduct plan = {.rewriter = rewriter, .loop = loop};
    if (!plan_prefetch(&plan, rewriter->data))
        return false;
    Value **bounds = rewrite_operands(rewriter, loop);
    Value *first = issue_leader_if(&plan, build_binary(builder, OP_LT, bounds[0], bounds[1]),
                                   build_constant(builder, op_result(plan.leader)->type, 0));
    build_mma_wait(builder, 0, NO_VALUES);
    builder_derive_from(builder, loop);
    const Op *copy = rewrite_open(rewriter, loop, VALUE_LIST(first));
    builder_enter(builder, copy->regions[0]);
    rewrite_trip(&plan, bounds, copy->regions[0]);
    builder_leave(builder);
    rewrite_close(rewriter, loop);
    build_mma_wait(builder, 0, NO_VALUES);
    return true;
}
