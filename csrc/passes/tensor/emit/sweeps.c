/* The loop that computes all the members of a sweep. If one is a running maximum, each trip first
 * raises it, and scales down the sums of the exponentials that were taken below its old value.
 *
 *     top' = max(top, max x)
 *     e = exp(x - top'),  decay = exp(top - top')
 *     total' = total * decay + sum e,  out' = out * decay + e @ v
 */
#include "passes/tensor/emit/emitter.h"

#include <math.h>

typedef struct {
    FusionNode *node;
    int first;                         /* of its values, among those that the loop carries */
    FusionNode *exponential, *maximum; /* that it is linear in, and that one's maximum; or NULL */
} SweepMember;

typedef struct {
    Emitter *emitter;
    const Variable *variable;
    LIST_OF(SweepMember) members;
    ValueList running;
    Value *const *previous; /* what the trip began with */
} SweepEmitter;

/* The member that computes the node's reduction, or NULL if none has been started yet. */
static const SweepMember *member_of(const SweepEmitter *sweep, const FusionNode *node) {
    for (int position = 0; position < sweep->members.count; position++)
        if (is_same_reduction(sweep->members.items[position].node, node))
            return &sweep->members.items[position];
    return NULL;
}

static bool has_family(const SweepEmitter *sweep, const FusionNode *node) {
    for (int position = 0; position < sweep->members.count; position++)
        if (sweep->members.items[position].maximum == node)
            return true;
    return false;
}

/* In the order of the function, so that a maximum comes before its users. */
static void start_members(SweepEmitter *sweep) {
    Emitter *emitter = sweep->emitter;
    for (int position = sweep->variable->sweep.count - 1; position >= 0; position--) {
        SweepMember member = {sweep->variable->sweep.items[position],
                              .first = sweep->running.count};
        if (!member.node->is_measured || member_of(sweep, member.node))
            continue;
        member.exponential = running_exponential_of(member.node, &member.maximum);
        LIST_APPEND(emitter->context, &sweep->members, member);
        if (node_is_product(member.node))
            LIST_APPEND(emitter->context, &sweep->running, start_product(emitter, member.node));
        else
            start_reduction(emitter, member.node, &sweep->running);
    }
}

/* In a gradient, a tile of scores that a mask has emptied adds nothing to a product or a sum. */
static TripRange skip_zero_trips(const SweepEmitter *sweep) {
    Emitter *emitter = sweep->emitter;
    NodeList terms = {0};
    for (int position = 0; position < sweep->members.count; position++) {
        const FusionNode *node = sweep->members.items[position].node;
        const Op *op = node->value->op;
        const bool *is_scores = emitter->planner->is_scores;
        int side = op->code == OP_MMA && !is_scores[op_operand(op, 0)->id];
        if (!op->is_backward || !is_scores[op_operand(op, side)->id] ||
            (op->code != OP_MMA && simple_combine_of(op) != OP_ADD))
            return all_trips(emitter, sweep->variable);
        LIST_APPEND(emitter->context, &terms, node->operands.items[side]);
    }
    return nonzero_trips(emitter, &terms, sweep->variable);
}

/* A tile of minus infinities adds nothing to a family. The maximum starts as if it had seen it. */
static TripRange skip_masked_trips(SweepEmitter *sweep) {
    Emitter *emitter = sweep->emitter;
    Builder *builder = emitter->builder;
    const FusionNode *maximum = sweep->members.items[0].node;
    TripRange all = all_trips(emitter, sweep->variable);
    bool is_one_family = sweep->members.count > 1;
    for (int position = 1; position < sweep->members.count; position++)
        is_one_family &= sweep->members.items[position].maximum == maximum;
    if (!is_one_family)
        return skip_zero_trips(sweep);
    TripRange kept = unmasked_trips(emitter, maximum->operands.items[0], sweep->variable);
    Value *skips = build_binary(builder, OP_OR, build_binary(builder, OP_NE, kept.first, all.first),
                                build_binary(builder, OP_NE, kept.end, all.end));
    sweep->running.items[0] =
        select_tiles(emitter, (EmittedTile){.value = skips},
                     real_tile(emitter, maximum->value->type->dtype, -INFINITY),
                     finish_reduction(emitter, maximum, sweep->running.items))
            .value;
    return kept;
}

/* Finite even before the first number, so that subtracting it makes no NaN. */
static EmittedTile guarded_maximum(Emitter *emitter, const FusionNode *maximum,
                                   Value *const *running) {
    DType dtype = maximum->value->type->dtype;
    return combine_tiles(emitter, OP_MAX, finish_reduction(emitter, maximum, running),
                         real_tile(emitter, dtype, lowest_finite(dtype)));
}

/* The member's exponential, of `x` and the maximum so far. */
static EmittedTile below_maximum(const SweepEmitter *sweep, const SweepMember *member,
                                 EmittedTile x) {
    Emitter *emitter = sweep->emitter;
    const Op *op = member->exponential->value->op;
    DType dtype = x.value->type->dtype;
    RunningExponential form;
    match_running_exponential(op, &form);
    builder_derive_from(emitter->builder, op);
    Value **running = sweep->running.items + member_of(sweep, member->maximum)->first;
    EmittedTile exponent =
        combine_tiles(emitter, OP_SUB, x, guarded_maximum(emitter, member->maximum, running));
    if (form.scale != 1)
        exponent = combine_tiles(emitter, OP_MUL, exponent, real_tile(emitter, dtype, form.scale));
    Attributes attributes = op->attributes;
    attributes.streamed = false;
    return apply_to_tiles(emitter, op->code, dtype, attributes, 1, &exponent);
}

static void correct_member(const SweepEmitter *sweep, const SweepMember *member) {
    Emitter *emitter = sweep->emitter;
    const FusionNode *maximum = member->maximum;
    if (!member->exponential->tile) {
        EmittedTile weights = below_maximum(sweep, member, *maximum->operands.items[0]->tile);
        weights.zeros = sweep->variable->bit;
        member->exponential->tile = context_copy(emitter->context, &weights, 1, sizeof weights);
    }
    EmittedTile old =
        guarded_maximum(emitter, maximum, sweep->previous + member_of(sweep, maximum)->first);
    EmittedTile decay = below_maximum(sweep, member, old);
    Value **sum = sweep->running.items + member->first;
    builder_derive_from(emitter->builder, member->node->value->op);
    if (node_is_product(member->node)) {
        *sum = scale_product(emitter, member->node, *sum, decay);
    } else {
        EmittedTile total = finish_reduction(emitter, member->node, sum);
        *sum = combine_tiles(emitter, OP_MUL, total,
                             cast_tile(emitter, decay, total.value->type->dtype))
                   .value;
    }
}

static void emit_sweep(Emitter *emitter, const Variable *variable) {
    SweepEmitter sweep = {emitter, .variable = variable};
    start_members(&sweep);
    TripRange trips = skip_masked_trips(&sweep);
    Op *loop = open_tile_loop(emitter, variable, trips, &sweep.running);
    sweep.previous = loop->regions[0]->arguments.items + loop_first_carried(loop);
    for (int position = 0; position < sweep.running.count; position++)
        sweep.running.items[position] = sweep.previous[position];
    for (int position = 0; position < sweep.members.count; position++) {
        const SweepMember *member = &sweep.members.items[position];
        Value **running = sweep.running.items + member->first;
        builder_derive_from(emitter->builder, member->node->value->op);
        if (member->exponential)
            correct_member(&sweep, member);
        if (node_is_product(member->node))
            *running = step_product(emitter, member->node, *running);
        else if (has_family(&sweep, member->node))
            step_maximum(emitter, member->node, running);
        else
            step_reduction(emitter, member->node, running);
    }
    close_tile_loop(emitter, loop, sweep.running.items);
    FOR_EACH_NODE (node, &variable->sweep)
        if (node->is_measured)
            node->results = loop->results.items + member_of(&sweep, node)->first;
}

EmittedTile emit_contraction(Emitter *emitter, FusionNode *node) {
    if (!window_of(emitter, node->along)->first)
        return node_is_product(node)
                   ? finish_product(emitter, node,
                                    step_product(emitter, node, start_product(emitter, node)))
                   : emit_whole_reduction(emitter, node);
    if (!node->results)
        emit_sweep(emitter, node->along);
    builder_derive_from(emitter->builder, node->value->op);
    return node_is_product(node) ? finish_product(emitter, node, *node->results)
                                 : finish_reduction(emitter, node, node->results);
}
