/* Tiles whose axes are named by variables, so that operands line up by name. */
#include "passes/tensor/emit/emitter.h"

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

Axes without_axis(Emitter *emitter, const Axes *axes, const Variable *variable) {
    Axes kept = {0};
    for (int axis = 0; axis < axes->rank; axis++)
        if (axes->variables[axis] != variable)
            append_axis(emitter, &kept, axes->variables[axis]);
    return kept;
}

int find_axis(const Axes *axes, const Variable *variable) {
    int axis = axes->rank - 1;
    while (axis >= 0 && axes->variables[axis] != variable)
        axis--;
    return axis;
}

const Type *type_of_axes(Emitter *emitter, DType dtype, const Axes *axes) {
    int64_t extents[MAX_RANK] = {0};
    for (int axis = 0; axis < axes->rank; axis++)
        extents[axis] = axes->variables[axis]->size;
    return type_tile(emitter->builder->function, dtype == DTYPE_INDEX ? DTYPE_INT64 : dtype,
                     axes->rank, extents);
}

EmittedTile shape_as(Emitter *emitter, Value *value, Axes axes) {
    const Type *type = type_of_axes(emitter, value->type->dtype, &axes);
    return (EmittedTile){build_reshape(emitter->builder, value, type->rank, type->extents),
                         .axes = axes};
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

EmittedTile select_tiles(Emitter *emitter, EmittedTile condition, EmittedTile if_true,
                         EmittedTile if_false) {
    return apply_to_tiles(emitter, OP_SELECT, if_true.value->type->dtype, NO_ATTRIBUTES, 3,
                          (EmittedTile[]){condition, if_true, if_false});
}

EmittedTile cast_tile(Emitter *emitter, EmittedTile tile, DType dtype) {
    return (EmittedTile){build_cast(emitter->builder, tile.value, dtype), .axes = tile.axes};
}

EmittedTile zero_tile(Emitter *emitter, DType dtype) {
    return (EmittedTile){
        .value = build_constant(emitter->builder, type_of_axes(emitter, dtype, &(Axes){0}), 0)};
}

EmittedTile real_tile(Emitter *emitter, DType dtype, double real) {
    Builder *builder = emitter->builder;
    return (EmittedTile){.value = build_real(builder, type_scalar(builder->function, dtype), real)};
}

EmittedTile fill_padding(Emitter *emitter, FusionNode *node, const Variable *counter,
                         Value *filler) {
    EmittedTile tile = emit_node(emitter, node);
    bool is_filled = filler->op->attributes.bits == 0 && (tile.zeros & counter->bit);
    if (is_filled || !window_of(emitter, counter)->is_ragged)
        return tile;
    return select_tiles(emitter, tile_is_inside(emitter, counter->bit), tile,
                        (EmittedTile){.value = filler});
}
