/* Postpones a product that ends a trip until just after the next trip has issued its first. It then
 * runs beside the arithmetic between the two, as attention's second product does beside the
 * softmax.
 *
 *     for (%sum) {                       for (%sum, %p, %held = -1) {
 *       %s = mma %q, %k                    %s = mma_async %q, %k
 *       ... softmax ...                    if %held >= 0: mma_async %p, (slot %held), %sum
 *       %p = cast ...               =>     mma_wait {pending=1}
 *       next mma %p, %v, %sum * %d         ... softmax ...
 *     }                                    mma_wait; consumer_release %held
 *                                          next %sum * %d, cast ..., the stage of %v
 *                                        }
 *                                        the last trip's product
 *
 * Two warpgroups take turns to issue the pair, as in FlashAttention-3.
 */
#include "codegen/ptx/schedule/overlap.h"

enum { SPARE_REGISTERS = 48 };

typedef struct {
    const MatmulLoop *loop;
    const Op *leader, *product;
    const Value *carried;
    const Op *awaited_before; /* the first op that needs the registers that the product uses */
    const Op *slot, *release; /* of its right factor */
} Postponement;

/* What a trip leaves to the next. */
typedef struct {
    Value *sum, *left, *stage;
} PostponedProduct;

static bool reads_value(const Op *outer, const Value *value) {
    FOR_EACH_OP_WITHIN (op, outer)
        for (int position = 0; position < op->operands.count; position++)
            if (op_operand(op, position) == value)
                return true;
    return false;
}

/* The last cast into the left factor may as well write the registers that wgmma has read. NULL if
 * they are needed too early. */
static const Op *first_to_need(const Postponement *plan) {
    const Op *op = plan->loop->body->first, *cast = op_operand(plan->product, LEFT)->op;
    bool is_after_leader = false;
    for (; op != plan->product && op != cast && !reads_value(op, plan->carried); op = op->next)
        is_after_leader |= op == plan->leader;
    return is_after_leader ? op : NULL;
}

/* The left factor must be in the leader's registers, which are then laid out as wgmma wants them.
 */
static bool can_carry_left(const Postponement *plan) {
    const BlockShape *shape = plan->loop->shape;
    const Value *left = op_operand(plan->product, LEFT);
    int64_t registers = (shape->accumulators + left->type->size / 2) >> shape->thread_bits;
    return value_from(left, OP_CAST) && dtype_bytes(left->type->dtype) == 2 &&
           type_same_shape(left->type, op_result(plan->leader)->type) &&
           warpgroups_split_rows(shape, plan->leader) &&
           warpgroups_split_rows(shape, plan->product) &&
           registers + SPARE_REGISTERS <= register_limit(shape);
}

static bool has_one_turn(const Postponement *plan) {
    int turns = 0;
    FOR_EACH_OP (op, plan->loop->body)
        turns += op->code == OP_CONSUMER_WAIT && op_operand(op, 0) == op_operand(plan->slot, 0);
    return turns == 1;
}

static bool plan_postponement(Postponement *plan) {
    const MatmulLoop *loop = plan->loop;
    plan->leader = loop->products.items[0];
    plan->product = loop->products.items[1];
    plan->carried = handed_on_as(loop, op_result(plan->product));
    plan->slot = holdable_slot(loop, plan->product, RIGHT);
    if (!plan->carried || !plan->slot || !can_carry_left(plan) || !has_one_turn(plan))
        return false;
    OpList releases = releases_after(loop, plan->product);
    for (int position = 0; position < releases.count; position++)
        if (op_operand(releases.items[position], 1) == op_operand(plan->slot, 1))
            plan->release = releases.items[position];
    plan->awaited_before = first_to_need(plan);
    return plan->release && plan->awaited_before;
}

/* The right factor, as a view of another stage. */
static Value *factor_in_stage(const Postponement *plan, const Value *value, Value *stage) {
    const Op *op = value->op;
    Value **operands = NEW_ARRAY(plan->loop->builder->context, Value *, op->operands.count);
    operands[0] = op == plan->slot ? rewrite_value(plan->loop->rewriter, op_operand(op, 0))
                                   : factor_in_stage(plan, op_operand(op, 0), stage);
    for (int position = 1; position < op->operands.count; position++)
        operands[position] = op == plan->slot
                                 ? stage
                                 : rewrite_value(plan->loop->rewriter, op_operand(op, position));
    return build_op(plan->loop->builder, op->code, value->type, op->attributes, op->operands.count,
                    operands);
}

/* With wider sums the products outlast the arithmetic, and turns would only add waits. */
static void build_turn(const Postponement *plan, Opcode code) {
    enum { WIDEST_SUMS = 128 };
    const BlockShape *shape = plan->loop->shape;
    const Type *sums = plan->carried->type;
    if (shape->thread_bits == WARPGROUP_BITS + 1 && shape->producer_threads &&
        gpu_has(shape->target, FEATURE_TURNS) && !plan->loop->rewriter->old->hints.plain_schedule &&
        sums->extents[sums->rank - 1] <= WIDEST_SUMS)
        build_op(plan->loop->builder, code, NULL, NO_ATTRIBUTES, 0, NULL);
}

/* Issues `leader`, unless it is NULL, and then the product if a trip has left one. Waits for the
 * leader. The results are the two sums, in flight. */
static const Op *issue_both(const Postponement *plan, const Op *leader,
                            PostponedProduct postponed) {
    Builder *builder = plan->loop->builder;
    Value *exists = build_binary(builder, OP_LE, build_int32(builder, 0), postponed.stage);
    if (leader)
        build_turn(plan, OP_TURN_WAIT);
    Op *branch = build_open(builder, OP_IF, NO_ATTRIBUTES, VALUES(exists));
    for (int region = 0; region < branch->region_count; region++) {
        Value *sums[] = {postponed.sum, NULL};
        builder_enter(builder, branch->regions[region]);
        if (leader) {
            builder_derive_from(builder, leader);
            sums[1] = rewrite_with(plan->loop->rewriter, leader, OP_MMA_ASYNC, NO_ATTRIBUTES);
        }
        builder_derive_from(builder, plan->product);
        if (region == 0)
            sums[0] = build_mma_async(
                builder, postponed.left,
                factor_in_stage(plan, op_operand(plan->product, RIGHT), postponed.stage),
                postponed.sum, true);
        if (leader) {
            build_turn(plan, OP_TURN_PASS);
            build_mma_wait(builder, region == 0, NO_VALUES);
        }
        build_exit(builder, OP_YIELD, branch, leader ? 2 : 1, sums);
        builder_leave(builder);
    }
    build_close(builder, branch);
    return branch;
}

static PostponedProduct postponed_in(const Postponement *plan, Value *const *carried) {
    int count = plan->loop->op->results.count;
    return (PostponedProduct){carried[plan->carried->position - 1], carried[count],
                              carried[count + 1]};
}

static void rewrite_trip(const Postponement *plan, PostponedProduct postponed) {
    const MatmulLoop *loop = plan->loop;
    Rewriter *rewriter = loop->rewriter;
    for (const Op *op = loop->body->first; op != loop->body->last; op = op->next) {
        if (op == plan->awaited_before) {
            build_mma_wait(loop->builder, 0, VALUE_LIST(postponed.left));
            build_release(loop, plan->release, postponed.stage);
            rewrite_replace(rewriter, plan->carried,
                            build_mma_result(loop->builder, postponed.sum));
        }
        if (op == plan->leader) {
            Value *const *sums = issue_both(plan, op, postponed)->results.items;
            postponed.sum = sums[0];
            rewrite_replace(rewriter, op_result(op), build_mma_result(loop->builder, sums[1]));
        } else if (op == plan->product) {
            rewrite_replace(rewriter, op_result(op), rewrite_value(rewriter, op_operand(op, 2)));
        } else if (op != plan->release) {
            rewrite_op(rewriter, op);
        }
    }
    rewrite_exit(rewriter, loop->body->last,
                 VALUE_LIST(rewrite_value(rewriter, op_operand(plan->product, LEFT)),
                            rewrite_value(rewriter, op_operand(plan->slot, 1))));
}

bool postpone_product(const MatmulLoop *loop) {
    Builder *builder = loop->builder;
    Postponement plan = {.loop = loop};
    if (loop->products.count != 2 || !plan_postponement(&plan))
        return false;
    const Op *copy =
        rewrite_open(loop->rewriter, loop->op,
                     VALUE_LIST(build_constant(builder, op_operand(plan.product, LEFT)->type, 0),
                                build_int32(builder, NOTHING_HELD)));
    builder_enter(builder, copy->regions[0]);
    rewrite_trip(&plan, postponed_in(&plan, copy->regions[0]->arguments.items + 1));
    builder_leave(builder);
    rewrite_close(loop->rewriter, loop->op);

    PostponedProduct last = postponed_in(&plan, copy->results.items);
    Value *sum = op_result(issue_both(&plan, NULL, last));
    build_mma_wait(builder, 0, VALUE_LIST(last.left));
    build_last_release(loop, plan.release, last.stage);
    rewrite_replace(loop->rewriter, loop->op->results.items[plan.carried->position - 1],
                    build_mma_result(builder, sum));
    return true;
}
