/* Reductions and scans, on one tile or as the steps of a loop. */
#include "passes/tensor/emit/emitter.h"

typedef struct {
    Emitter *emitter;
    const FusionNode *node;
    const Op *op;
    int count;
    Axes axes; /* of the operands */
    Axes kept; /* the same, without the variable */
    int axis;  /* of the variable, or -1 if its size is 1 */
} ReductionEmitter;

static Value **new_values(const ReductionEmitter *combination, int times) {
    return NEW_ARRAY(combination->emitter->context, Value *, times * combination->count);
}

static Value *identity(const ReductionEmitter *combination, int position) {
    const Value *constant = op_operand(combination->op, combination->count + position);
    return host_scalar(combination->emitter, constant);
}

/* The operands, padded with their identities, and then the identities. */
static Value **emit_operands(ReductionEmitter *combination) {
    Emitter *emitter = combination->emitter;
    const FusionNode *node = combination->node;
    Value **values = new_values(combination, 2);
    for (int position = 0; position < combination->count; position++) {
        Value *filler = values[combination->count + position] = identity(combination, position);
        EmittedTile tile =
            fill_padding(emitter, node->operands.items[position], node->along, filler);
        if (position == 0)
            combination->axes = extend_axes(emitter, tile.axes, node->reaches | node->along->bit);
        values[position] = arrange(emitter, tile, &combination->axes);
    }
    combination->axis = find_axis(&combination->axes, node->along);
    combination->kept = without_axis(emitter, &combination->axes, node->along);
    return values;
}

static Value **combine_in_tile(const ReductionEmitter *combination, Value **operands) {
    if (combination->axis < 0)
        return operands;
    Attributes attributes = combination->op->attributes;
    attributes.axis = combination->axis;
    return build_combine_like(combination->emitter->builder, combination->op, attributes, operands)
        ->results.items;
}

static Value **combine_pairs(const ReductionEmitter *combination, Value *const *earlier,
                             Value *const *later) {
    Value **arguments = new_values(combination, 2);
    for (int position = 0; position < combination->count; position++) {
        arguments[position] = earlier[position];
        arguments[combination->count + position] = later[position];
    }
    return build_combine_body(combination->emitter->builder, combination->op, arguments);
}

/* From a tile whose extent along the variable is 1. */
static EmittedTile drop_axis(const ReductionEmitter *combination, Value *value) {
    return shape_as(combination->emitter, value, combination->kept);
}

static ReductionEmitter start_combination(Emitter *emitter, const FusionNode *node) {
    return (ReductionEmitter){emitter, node, node->value->op,
                              .count = node->value->op->results.count};
}

static Axes running_axes(Emitter *emitter, const FusionNode *node) {
    return extend_axes(emitter, (Axes){0}, node->reaches & ~node->along->bit);
}

void start_reduction(Emitter *emitter, const FusionNode *node, ValueList *running) {
    ReductionEmitter combination = start_combination(emitter, node);
    Axes axes = running_axes(emitter, node);
    for (int position = 0; position < combination.count; position++)
        LIST_APPEND(
            emitter->context, running,
            arrange(emitter, (EmittedTile){.value = identity(&combination, position)}, &axes));
}

void step_reduction(Emitter *emitter, const FusionNode *node, Value **running) {
    ReductionEmitter combination = start_combination(emitter, node);
    Axes axes = running_axes(emitter, node);
    Value **parts = combine_in_tile(&combination, emit_operands(&combination));
    Value **later = new_values(&combination, 1);
    for (int position = 0; position < combination.count; position++)
        later[position] = arrange(emitter, drop_axis(&combination, parts[position]), &axes);
    Value **combined = combine_pairs(&combination, running, later);
    for (int position = 0; position < combination.count; position++)
        running[position] = combined[position];
}

EmittedTile finish_reduction(Emitter *emitter, const FusionNode *node, Value *const *running) {
    return (EmittedTile){running[node->value->position], .axes = running_axes(emitter, node)};
}

bool is_same_reduction(const FusionNode *node, const FusionNode *other) {
    if (node->value == other->value || node->value->op != other->value->op)
        return node == other;
    bool is_same = node->along == other->along && node->reaches == other->reaches;
    for (int position = 0; is_same && position < node->operands.count; position++)
        is_same = node->operands.items[position] == other->operands.items[position];
    return is_same;
}

EmittedTile emit_whole_reduction(Emitter *emitter, FusionNode *node) {
    ReductionEmitter combination = start_combination(emitter, node);
    Value **operands = emit_operands(&combination);
    FOR_EACH_NODE (other, &emitter->kernel->nodes)
        if (other->results && is_same_reduction(node, other))
            node->results = other->results;
    if (!node->results)
        node->results = combine_in_tile(&combination, operands);
    return drop_axis(&combination, node->results[node->value->position]);
}

/* ---- Scans ---- */

EmittedTile emit_whole_scan(Emitter *emitter, const FusionNode *node) {
    int wanted = node->value->position;
    if (!node->along)
        return emit_node(emitter, node->operands.items[wanted]);
    ReductionEmitter combination = start_combination(emitter, node);
    Value *scanned = combine_in_tile(&combination, emit_operands(&combination))[wanted];
    return (EmittedTile){scanned, .axes = combination.axes};
}

static EmittedTile last_of_scan(const ReductionEmitter *combination, Value *scanned) {
    Builder *builder = combination->emitter->builder;
    if (combination->axis < 0)
        return drop_axis(combination, scanned);
    int rank = scanned->type->rank;
    int64_t last = combination->op->attributes.reverse ? 0 : combination->node->along->size - 1;
    Value *operands[MAX_RANK + 1] = {scanned};
    int64_t *steps = NEW_ARRAY(builder->context, int64_t, rank);
    for (int axis = 0; axis < rank; axis++) {
        steps[axis] = 1;
        operands[1 + axis] = build_integer(builder, type_scalar(builder->function, DTYPE_INT32),
                                           axis == combination->axis ? last : 0);
    }
    const Type *type = type_with_extent(builder->function, scanned->type, combination->axis, 1);
    return drop_axis(combination, build_op(builder, OP_EXTRACT, type, (Attributes){.steps = steps},
                                           rank + 1, operands));
}

void emit_looped_scan(Emitter *emitter) {
    KernelStore store = emitter->kernel->stores.items[0];
    const FusionNode *node = store.node;
    ReductionEmitter combination = start_combination(emitter, node);
    Axes carried = running_axes(emitter, node);
    ValueList totals = {0};
    start_reduction(emitter, node, &totals);
    TripRange trips = all_trips(emitter, node->along);
    trips.is_reversed = combination.op->attributes.reverse;
    Op *loop = open_tile_loop(emitter, node->along, trips, &totals);
    Value **parts = combine_in_tile(&combination, emit_operands(&combination));
    for (int position = 0; position < combination.count; position++) {
        Value *total = loop->regions[0]->arguments.items[loop_first_carried(loop) + position];
        totals.items[position] =
            arrange(emitter, (EmittedTile){total, .axes = carried}, &combination.axes);
    }
    Value **scanned = combine_pairs(&combination, totals.items, parts);
    store_tile(emitter, store.address,
               (EmittedTile){scanned[node->value->position], .axes = combination.axes});
    for (int position = 0; position < combination.count; position++)
        totals.items[position] =
            arrange(emitter, last_of_scan(&combination, scanned[position]), &carried);
    close_tile_loop(emitter, loop, totals.items);
}
