/* Dead code elimination (DCE): removes ops, results and carried values that no effect depends on.
 * Liveness is marked backwards from the effects, so a value that only feeds itself in a loop goes.
 */
#include "passes/passes.h"

typedef struct {
    Context *context;
    bool *op_is_live, *value_is_live; /* by id */
    OpList ops;                       /* marked, but not yet followed */
    ValueList values;                 /* needed, but not yet marked */
    OpList *stores; /* by value id: the ops that matter only if that reference does; or NULL */
} Marker;

static bool is_in_producer(const Op *op) {
    const Block *block = op->block;
    while (block->owner && block->owner->code != OP_SPECIALIZE)
        block = block->owner->block;
    return block->owner && block == block->owner->regions[0];
}

/* An ordered read synchronises with other blocks, and a `loop` may be there to wait for one. A
 * producer warp is only there to start copies, so it leaves those effects to the consumers. */
static bool has_effect(const Op *op) {
    if (op_has(op, TRAIT_ASYNC) || (op->code == OP_YIELD && !op->target))
        return true;
    bool is_visible = op_has(op, TRAIT_WRITES) || op->attributes.order != ORDER_WEAK;
    return (is_visible || op->code == OP_LOOP) && !is_in_producer(op);
}

static void mark_op(Marker *marker, Op *op) {
    if (op && !marker->op_is_live[op->id]) {
        marker->op_is_live[op->id] = true;
        LIST_APPEND(marker->context, &marker->ops, op);
    }
}

/* The leading operands that a live op needs; the others matter only if what they feed is live. */
static int count_needed_operands(const Op *op) {
    if (op_is_loop(op))
        return loop_first_initial(op);
    return op->target && op_has(op->target, TRAIT_CONTROL) ? 0 : op->operands.count;
}

static void follow_op(Marker *marker, const Op *op) {
    mark_op(marker, op->block->owner);
    for (int exit = 0; exit < op->exits.count; exit++)
        mark_op(marker, op->exits.items[exit]);
    for (int position = 0; position < count_needed_operands(op); position++)
        LIST_APPEND(marker->context, &marker->values, op_operand(op, position));
}

/* A `for` has one list of carried values, seen both as arguments and as results. */
static Value *paired_value(const Value *value) {
    if (value_from(value, OP_FOR))
        return value->op->regions[0]->arguments.items[value->position + 1];
    const Op *owner = value->op ? NULL : value->block->owner;
    bool is_carried = owner && owner->code == OP_FOR && value->position > 0;
    return is_carried ? owner->results.items[value->position - 1] : NULL;
}

static void mark_value(Marker *marker, const Value *value) {
    if (marker->value_is_live[value->id])
        return;
    marker->value_is_live[value->id] = true;
    mark_op(marker, value->op);
    for (int store = 0; marker->stores && store < marker->stores[value->id].count; store++)
        mark_op(marker, marker->stores[value->id].items[store]);
    value_collect_sources(marker->context, value, &marker->values);
    if (paired_value(value))
        LIST_APPEND(marker->context, &marker->values, paired_value(value));
}

/* Removes each entry of `list`, from `first` on, whose counterpart in `model`, from
 * `model_first` on, is dead. */
static void filter(const Marker *marker, ValueList *list, int first, const ValueList *model,
                   int model_first) {
    int kept = first;
    for (int position = first; position < list->count; position++)
        if (marker->value_is_live[model->items[position - first + model_first]->id])
            list->items[kept++] = list->items[position];
    list->count = kept;
}

static void filter_definitions(const Marker *marker, ValueList *list, int first) {
    filter(marker, list, first, list, first);
    for (int position = 0; position < list->count; position++)
        list->items[position]->position = position;
}

static void drop_dead_joins(const Marker *marker, Op *op) {
    ValueList *arguments = &op->regions[0]->arguments;
    int first_carried = loop_first_carried(op);
    for (int position = 0; position < op->exits.count; position++) {
        Op *exit = op->exits.items[position];
        if (exit->code == OP_YIELD)
            filter(marker, &exit->operands, 0, &op->results, 0);
        else
            filter(marker, &exit->operands, 0, arguments, first_carried);
    }
    if (op_is_loop(op)) {
        filter(marker, &op->operands, loop_first_initial(op), arguments, first_carried);
        filter_definitions(marker, arguments, first_carried);
    }
    filter_definitions(marker, &op->results, 0);
}

static void sweep(const Marker *marker, Block *block) {
    FOR_EACH_OP (op, block) {
        if (!marker->op_is_live[op->id]) {
            op_unlink(op);
            continue;
        }
        if (op_has(op, TRAIT_CONTROL))
            drop_dead_joins(marker, op);
        for (int region = 0; region < op->region_count; region++)
            sweep(marker, op->regions[region]);
    }
}

static bool has_message(const Function *kernel) {
    FOR_EACH_NESTED_OP (op, kernel->body)
        if (op->code == OP_PRINT || op->code == OP_PROBE || op->code == OP_ASSERT)
            return true;
    return false;
}

/* Returns whether the op changes only the function's own arrays, and has been listed under them. */
static bool defer_store(Marker *marker, const Function *function, Op *op) {
    ValueList changed = marker->stores ? changed_references(function, op) : (ValueList){0};
    bool is_private =
        changed.count > 0 &&
        !(op->code == OP_LAUNCH && has_message(function->callees.items[op->attributes.offset]));
    for (int position = 0; position < changed.count; position++) {
        is_private &= !value_from(changed.items[position], OP_ARGUMENT);
        LIST_APPEND(marker->context, &marker->stores[changed.items[position]->id], op);
    }
    return is_private;
}

static void mark_and_sweep(Function *function, OpList *stores) {
    Marker marker = {.context = function->context,
                     .op_is_live = NEW_ARRAY(function->context, bool, function->op_count),
                     .value_is_live = NEW_ARRAY(function->context, bool, function->value_count),
                     .stores = stores};
    FOR_EACH_NESTED_OP (op, function->body)
        if (has_effect(op) && !defer_store(&marker, function, op))
            mark_op(&marker, op);
    while (marker.ops.count || marker.values.count) {
        if (marker.ops.count)
            follow_op(&marker, marker.ops.items[--marker.ops.count]);
        else
            mark_value(&marker, marker.values.items[--marker.values.count]);
    }
    sweep(&marker, function->body);
}

void remove_dead_code(Function *function) {
    mark_and_sweep(function, NULL);
}

void remove_dead_stores(Function *function) {
    mark_and_sweep(function, NEW_ARRAY(function->context, OpList, function->value_count));
}
