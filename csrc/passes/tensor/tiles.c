/* Tiles whose axes are named by variables, so that operands line up by name. */
#include "passes/tensor/emitter.h"

void append_axis(Emitter *emitter, Axes *axes, const Variable *variable) {
    if (axes->rank == MAX_RANK)
        BUILDER_FAIL(emitter->builder, ERROR_UNSUPPORTED,
                     "this needs a tile of more than %d axes; merge some with tw.reshape",
                     MAX_RANK);
    axes->variables[axes->rank++] = variable;
    axes->set |= variable->bit;
}

Axes extend_axes(Emitter *emitter, Axes axes, VariableSet set) {
    set &= ~axes.set;
    FOR_EACH_VARIABLE (variable, emitter->kernel, set)
        if (variable->size > 1)
            append_axis(emitter, &axes, variable);
    return axes;
}

int find_axis(const Axes *axes, const Variable *variable) {
    int axis = axes->rank - 1;
    while (axis >= 0 && axes->variables[axis] != variable)
        axis--;
    return axis;
}

const Type *type_of_axes(Emitter *emitter, DType dtype, const Axes *axes) {
    int64_t extents[MAX_RANK];
    for (int axis = 0; axis < axes->rank; axis++)
        extents[axis] = axes->variables[axis]->size;
    return type_tile(emitter->builder->function, dtype == DTYPE_INDEX ? DTYPE_INT64 : dtype,
                     axes->rank, extents);
}

Value *arrange(Emitter *emitter, EmittedTile tile, const Axes *axes) {
    Builder *builder = emitter->builder;
    Value *value = tile.value;
    DType dtype = value->type->dtype;
    int64_t *order = NEW_ARRAY(emitter->context, int64_t, tile.axes.rank), extents[MAX_RANK];
    Axes permuted = {0};
    for (int axis = 0; axis < axes->rank; axis++) {
        int source = find_axis(&tile.axes, axes->variables[axis]);
        extents[axis] = source < 0 ? 1 : axes->variables[axis]->size;
        if (source >= 0) {
            order[permuted.rank] = source;
            append_axis(emitter, &permuted, axes->variables[axis]);
        }
    }
    if (permuted.rank > 1)
        value = build_op(builder, OP_PERMUTE, type_of_axes(emitter, dtype, &permuted),
                         (Attributes){.axes = order}, VALUES(value));
    if (permuted.rank > 0)
        value = build_reshape(builder, value, axes->rank, extents);
    return build_broadcast(builder, value, type_of_axes(emitter, dtype, axes));
}

/* The order of the first operand that has all the axes, so that it at least is not permuted. */
static Axes common_axes(Emitter *emitter, int count, const EmittedTile *operands) {
    VariableSet set = 0;
    for (int position = 0; position < count; position++)
        set |= operands[position].axes.set;
    for (int position = 0; position < count; position++)
        if (operands[position].axes.set == set)
            return operands[position].axes;
    return extend_axes(emitter, (Axes){0}, set);
}

EmittedTile apply_to_tiles(Emitter *emitter, Opcode code, DType dtype, Attributes attributes,
                           int count, const EmittedTile *operands) {
    EmittedTile result = {.axes = common_axes(emitter, count, operands)};
    Value *values[3];
    for (int position = 0; position < count; position++)
        values[position] = arrange(emitter, operands[position], &result.axes);
    result.value = build_op(emitter->builder, code, type_of_axes(emitter, dtype, &result.axes),
                            attributes, count, values);
    return result;
}

EmittedTile combine_tiles(Emitter *emitter, Opcode code, EmittedTile left, EmittedTile right) {
    return apply_to_tiles(emitter, code, elementwise_dtype(code, left.value->type->dtype),
                          NO_ATTRIBUTES, 2, (EmittedTile[]){left, right});
}

/* Loads pad with zero, and so do their views and casts. */
static bool is_padded_with_zero(const FusionNode *node, const Variable *variable) {
    while (!node->address.buffer && node->operands.count == 1 &&
           (op_has(node->value->op, TRAIT_VIEW) || node->value->op->code == OP_CAST) &&
           node->operands.items[0]->value->type->dtype != DTYPE_FLOAT8_E8M0FNU)
        node = node->operands.items[0];
    return node->address.buffer &&
           (variables_in(node->kernel, node->address.offset) & variable->bit);
}

EmittedTile fill_padding(Emitter *emitter, FusionNode *node, const Variable *variable,
                         Value *filler) {
    EmittedTile tile = emit_node(emitter, node);
    bool fills_with_zero = filler->op->attributes.bits == 0;
    if (!window_of(emitter, variable)->is_ragged ||
        (fills_with_zero && is_padded_with_zero(node, variable)))
        return tile;
    EmittedTile operands[] = {tile_is_inside(emitter, variable), tile, {.value = filler}};
    return apply_to_tiles(emitter, OP_SELECT, filler->type->dtype, NO_ATTRIBUTES, 3, operands);
}
