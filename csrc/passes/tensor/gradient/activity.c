/* Activity analysis. A value is active if it depends on an input and a result depends on it, both
 * through floats alone. Only active values get adjoints. A reference counts as one value
 * throughout.
 */
#include "passes/tensor/gradient/sweep.h"
#include "passes/tensor/rewrite/softmax_families.h"

/* The graph of data flow, with its edges listed both ways by value id. */
typedef struct {
    Sweep *sweep;
    ValueList *successors, *predecessors;
    bool *is_barrier; /* no gradient passes it */
} DataFlow;

#define FOR_EACH_DIFFERENTIATED_OP(op, sweep)                                                      \
    for (const Op *op = (sweep)->first; op != (sweep)->backward;                                   \
         op = op_following(op, (sweep)->backward->block))

static bool is_float(const Value *value) {
    return dtype_is(value->type->dtype, KIND_ANY_FLOAT);
}

/* ---- The graph ---- */

static void connect(DataFlow *flow, const ValueList *sources, const ValueList *targets) {
    Context *context = flow->sweep->context;
    for (int pair = 0; pair < sources->count * targets->count; pair++) {
        Value *source = sources->items[pair / targets->count];
        Value *target = targets->items[pair % targets->count];
        LIST_APPEND(context, &flow->successors[source->id], target);
        LIST_APPEND(context, &flow->predecessors[target->id], source);
    }
}

static void connect_joins(DataFlow *flow, const ValueList *joins) {
    for (int position = 0; position < joins->count; position++) {
        ValueList sources = {0};
        value_collect_sources(flow->sweep->context, joins->items[position], &sources);
        connect(flow, &sources, &VALUE_LIST(joins->items[position]));
    }
}

static void add_edges(DataFlow *flow, const Op *op) {
    ValueList changed = changed_references(flow->sweep->old, op);
    for (int position = 0; position < changed.count; position++)
        flow->sweep->is_changed[changed.items[position]->id] = true;
    connect(flow, &op->operands, &changed);
    if (op->code == OP_CUSTOM_VJP || !op_has(op, TRAIT_CONTROL))
        connect(flow, &op->operands, &op->results);
    else if (op_is_loop(op))
        connect_joins(flow, &op->regions[0]->arguments);
    if (op_has(op, TRAIT_CONTROL))
        connect_joins(flow, &op->results);
    for (int position = 0; position < op->results.count; position++)
        flow->is_barrier[op->results.items[position]->id] =
            !is_float(op->results.items[position]) || op->code == OP_STOP_GRADIENT;
}

/* By value id. `barriers` may be NULL. */
static bool *find_reachable(const DataFlow *flow, const ValueList *edges, ValueList pending,
                            const bool *barriers) {
    Context *context = flow->sweep->context;
    bool *is_reached = NEW_ARRAY(context, bool, flow->sweep->old->value_count);
    while (pending.count > 0) {
        const Value *value = pending.items[--pending.count];
        if (is_reached[value->id] || (barriers && (barriers[value->id] || !is_float(value))))
            continue;
        is_reached[value->id] = true;
        for (int position = 0; position < edges[value->id].count; position++)
            LIST_APPEND(context, &pending, edges[value->id].items[position]);
    }
    return is_reached;
}

static void find_active(const DataFlow *flow) {
    Sweep *sweep = flow->sweep;
    const Op *backward = sweep->backward;
    ValueList inputs = {0}, results = {0};
    for (int position = 0; position < backward->attributes.offset; position++)
        LIST_APPEND(sweep->context, &inputs, op_operand(backward, position));
    for (int position = inputs.count; position < backward->operands.count; position += 2)
        LIST_APPEND(sweep->context, &results, op_operand(backward, position));
    const bool *is_useful = find_reachable(flow, flow->predecessors, results, flow->is_barrier);
    sweep->is_active = find_reachable(flow, flow->successors, inputs, flow->is_barrier);
    for (int id = 0; id < sweep->old->value_count; id++)
        sweep->is_active[id] &= is_useful[id];
}

static void find_placed(const DataFlow *flow) {
    Sweep *sweep = flow->sweep;
    ValueList placed = {0};
    FOR_EACH_DIFFERENTIATED_OP (op, sweep)
        if (op->code == OP_RESHARD)
            LIST_APPEND(sweep->context, &placed, op_result(op));
    sweep->is_placed = find_reachable(flow, flow->successors, placed, NULL);
}

/* The maximum that a softmax subtracts does not change its result, so it needs no gradient. */
static void cancel_offsets(const DataFlow *flow) {
    Sweep *sweep = flow->sweep;
    FOR_EACH_DIFFERENTIATED_OP (op, sweep) {
        Exponent exponent;
        const Op *maximum = is_exponential(op) ? match_exponent(op, &exponent) : NULL;
        if (!maximum || !sweep->is_active[exponent.offset->id])
            continue;
        sweep->is_softmax_max[maximum->id] = follows_product(exponent.x);
        flow->is_barrier[exponent.offset->id] = is_shift_invariant(sweep, exponent.offset);
    }
}

/* ---- What cannot be differentiated ---- */

static void check_closure(const Sweep *sweep, const Op *custom) {
    const Block *region = custom->regions[0];
    for (const Op *op = region->first; op != region->last->previous; op = op_following(op, region))
        if (is_active_op(sweep, op))
            CANNOT_DIFFERENTIATE(sweep, op,
                                 "a custom_vjp function uses a differentiated value here that its "
                                 "backward function gives no gradient for. Pass it as an argument, "
                                 "and leave that out of nondiff_argnums");
}

static void check_aliases(const Sweep *sweep, const Op *op) {
    ValueList changed = changed_references(sweep->old, op);
    for (int position = 0; position < changed.count; position++)
        FOR_EACH_OP (other, sweep->old->body)
            if (other->code == OP_ARGUMENT && op_result(other) != changed.items[position] &&
                references_may_alias(op_result(other), changed.items[position]))
                CANNOT_DIFFERENTIATE(
                    sweep, op,
                    "a differentiated function assigns to an argument that overlaps '%s'; pass a "
                    "copy of one of them",
                    sweep->old->parameters.items[op_operand(other, 0)->position].name);
}

/* ---- The analysis ---- */

void analyse_activity(Sweep *sweep) {
    Context *context = sweep->context;
    int count = sweep->old->value_count;
    DataFlow flow = {sweep, NEW_ARRAY(context, ValueList, count),
                     NEW_ARRAY(context, ValueList, count), NEW_ARRAY(context, bool, count)};
    sweep->is_changed = NEW_ARRAY(context, bool, count);
    sweep->is_softmax_max = NEW_ARRAY(context, bool, sweep->old->op_count);
    sweep->is_differentiated = NEW_ARRAY(context, bool, sweep->old->op_count);
    FOR_EACH_DIFFERENTIATED_OP (op, sweep) {
        const Op *owner = op->block == sweep->backward->block ? NULL : op->block->owner;
        sweep->is_differentiated[op->id] =
            !owner || (sweep->is_differentiated[owner->id] && owner->code != OP_CUSTOM_VJP);
        add_edges(&flow, op);
    }
    find_placed(&flow);
    find_active(&flow);
    cancel_offsets(&flow);
    find_active(&flow);
    FOR_EACH_DIFFERENTIATED_OP (op, sweep) {
        check_aliases(sweep, op);
        if (op->code == OP_CUSTOM_VJP)
            check_closure(sweep, op);
    }
}

static bool has_active(const Sweep *sweep, const ValueList *values) {
    for (int position = 0; position < values->count; position++)
        if (sweep->is_active[values->items[position]->id])
            return true;
    return false;
}

bool is_active_op(const Sweep *sweep, const Op *op) {
    if (op == sweep->backward || op_has(op, TRAIT_EXIT))
        return has_active(sweep, &op->operands) && (!op->target || op->target->code != OP_PULLBACK);
    ValueList changed = changed_references(sweep->old, op);
    if (has_active(sweep, &op->results) || has_active(sweep, &changed))
        return true;
    for (int region = 0; op_has(op, TRAIT_CONTROL) && region < op->region_count; region++)
        FOR_EACH_OP (inner, op->regions[region])
            if (!op_has(inner, TRAIT_EXIT) && is_active_op(sweep, inner))
                return true;
    return false;
}

const Op *sole_active_user(const Sweep *sweep, const Value *value) {
    const OpList *users = &sweep->users[value->id];
    const Op *found = NULL;
    for (int position = 0; position < users->count; position++) {
        if (!is_active_op(sweep, users->items[position]))
            continue;
        if (found)
            return NULL;
        found = users->items[position];
    }
    return found && found->block == value->block ? found : NULL;
}
