/* A kernel's parameters, and its loads and stores. An address is affine in the variables, so each
 * becomes an axis of a plain strided access. Only a variable that stands for data needs a gather.
 */
#include "passes/tensor/emitter.h"

#include <stdlib.h>

/* ---- Parameters. They are named by position alone, so that like kernels print alike ---- */

static Value *parameter_for(Emitter *emitter, ParameterSource source, const Type *type,
                            Facts facts) {
    Function *function = emitter->builder->function;
    TensorLaunch *launch = &emitter->kernel->launch;
    for (int position = 0; position < launch->sources.count; position++)
        if (launch->sources.items[position].buffer == source.buffer &&
            launch->sources.items[position].scalar == source.scalar)
            return function->body->arguments.items[position];
    const char *name = context_format(emitter->context, "%s%d", source.buffer ? "array" : "scalar",
                                      launch->sources.count);
    LIST_APPEND(emitter->context, &launch->sources, source);
    Value *parameter = function_add_parameter(function, type, (Parameter){.name = name});
    parameter->facts = facts;
    return parameter;
}

Value *host_scalar(Emitter *emitter, const Value *scalar) {
    const Type *type = type_of_axes(emitter, scalar->type->dtype, &(Axes){0});
    uint64_t bits;
    if (value_is_constant(scalar, &bits))
        return build_constant(emitter->builder, type, bits);
    return parameter_for(emitter, (ParameterSource){.scalar = scalar}, type, scalar->facts);
}

/* If a kernel reads what it writes, it does so through the one parameter. */
static Value *pointer_to(Emitter *emitter, TensorBuffer *buffer) {
    Facts facts = {RANGE_ANY, TENSOR_ALIGNMENT, 0};
    if (buffer->argument)
        facts = op_operand(buffer->argument, 0)->facts;
    facts.alias_groups = buffer == emitter->kernel->destination.buffer ? 2 : 1;
    DType dtype = type_of_axes(emitter, buffer->type->dtype, &(Axes){0})->dtype;
    return parameter_for(emitter, (ParameterSource){.buffer = buffer},
                         type_pointer(emitter->builder->function, dtype), facts);
}

/* ---- Dims ---- */

static Value *scalar_of_atom(Emitter *emitter, const Atom *atom) {
    Builder *builder = emitter->builder;
    if (atom->name)
        return build_cast(builder, host_scalar(emitter, scalar_named(emitter->planner, atom->name)),
                          DTYPE_INT64);
    Value *numerator = scalar_of_dim(emitter, atom->numerator);
    return build_binary(builder, OP_FLOORDIV, numerator, scalar_of_dim(emitter, atom->denominator));
}

Value *scalar_of_dim(Emitter *emitter, const Dim *dim) {
    Builder *builder = emitter->builder;
    const Type *type = type_scalar(builder->function, DTYPE_INT64);
    Value *sum = build_integer(builder, type, 0);
    for (int term = 0; term < dim->count; term++) {
        Value *product = build_integer(builder, type, dim->terms[term].coefficient);
        for (int factor = 0; factor < dim->terms[term].degree; factor++)
            product = build_binary(builder, OP_MUL, product,
                                   scalar_of_atom(emitter, dim->terms[term].factors[factor]));
        sum = build_binary(builder, OP_ADD, sum, product);
    }
    return sum;
}

static Value *coefficient(Emitter *emitter, const Dim *dim, const Variable *variable) {
    return scalar_of_dim(emitter, coefficient_of(emitter->planner, emitter->kernel, dim, variable));
}

static EmittedTile cast_tile(Emitter *emitter, EmittedTile tile, DType dtype) {
    tile.value = build_cast(emitter->builder, tile.value, dtype);
    return tile;
}

/* Counting from the start of the tile. */
static EmittedTile steps_along(Emitter *emitter, const Variable *variable) {
    Builder *builder = emitter->builder;
    EmittedTile tile = {.axes = extend_axes(emitter, (Axes){0}, variable->bit)};
    tile.value = variable->size > 1
                     ? build_iota(builder, variable->size)
                     : build_integer(builder, type_scalar(builder->function, DTYPE_INT32), 0);
    return tile;
}

EmittedTile tile_of_dim(Emitter *emitter, const Dim *dim, DType dtype) {
    Builder *builder = emitter->builder;
    VariableSet set = variables_in(emitter->kernel, dim);
    Value *first = coefficient(emitter, dim, NULL);
    FOR_EACH_VARIABLE (variable, emitter->kernel, set) {
        if (!variable->positions)
            first = build_binary(builder, OP_ADD, first,
                                 build_binary(builder, OP_MUL, window_of(emitter, variable)->start,
                                              coefficient(emitter, dim, variable)));
    }
    EmittedTile sum = cast_tile(emitter, (EmittedTile){.value = first}, dtype);
    FOR_EACH_VARIABLE (variable, emitter->kernel, set) {
        EmittedTile steps = variable->positions ? emit_node(emitter, variable->positions)
                                                : steps_along(emitter, variable);
        EmittedTile stride =
            cast_tile(emitter, (EmittedTile){.value = coefficient(emitter, dim, variable)}, dtype);
        sum =
            combine_tiles(emitter, OP_ADD, sum,
                          combine_tiles(emitter, OP_MUL, cast_tile(emitter, steps, dtype), stride));
    }
    return sum;
}

EmittedTile tile_is_inside(Emitter *emitter, const Variable *variable) {
    Builder *builder = emitter->builder;
    const Type *wide = type_scalar(builder->function, DTYPE_INT64);
    Value *zero = build_integer(builder, wide, 0);
    if (variable->positions) {
        EmittedTile positions = emit_node(emitter, variable->positions);
        EmittedTile extent = {.value = scalar_of_dim(emitter, variable->extent)};
        return combine_tiles(emitter, OP_AND,
                             combine_tiles(emitter, OP_LE, (EmittedTile){.value = zero}, positions),
                             combine_tiles(emitter, OP_LT, positions, extent));
    }
    const TileRange *window = window_of(emitter, variable);
    Value *left = build_binary(builder, OP_SUB, window->limit, window->start);
    left = build_binary(builder, OP_MIN, left, build_integer(builder, wide, variable->size));
    return combine_tiles(emitter, OP_LT, steps_along(emitter, variable),
                         cast_tile(emitter, (EmittedTile){.value = left}, DTYPE_INT32));
}

/* ---- Accesses ---- */

static int64_t stride_magnitude(Emitter *emitter, const Dim *offset, const Variable *variable) {
    int64_t stride;
    const Dim *dim = coefficient_of(emitter->planner, emitter->kernel, offset, variable);
    return dim_is_constant(dim, &stride) ? llabs(stride) : INT64_MAX;
}

/* All the variables of an address, those of size 1 too, from the longest stride to the shortest. */
static Axes memory_order(Emitter *emitter, const Dim *offset) {
    Axes axes = {0};
    int64_t strides[MAX_RANK];
    FOR_EACH_VARIABLE (variable, emitter->kernel, variables_in(emitter->kernel, offset)) {
        int64_t stride = stride_magnitude(emitter, offset, variable);
        int axis = axes.rank;
        append_axis(emitter, &axes, variable);
        for (; axis > 0 && strides[axis - 1] < stride; axis--) {
            strides[axis] = strides[axis - 1];
            axes.variables[axis] = axes.variables[axis - 1];
        }
        strides[axis] = stride;
        axes.variables[axis] = variable;
    }
    return axes;
}

static Axes without_unit_axes(Emitter *emitter, const Axes *axes) {
    Axes kept = {0};
    for (int axis = 0; axis < axes->rank; axis++)
        kept = extend_axes(emitter, kept, axes->variables[axis]->bit);
    return kept;
}

static Value *build_access(Emitter *emitter, Opcode code, BufferAddress address, const Axes *axes,
                           Value *data) {
    Builder *builder = emitter->builder;
    Value *pointer = pointer_to(emitter, address.buffer);
    Value *operands[ACCESS_FIRST_AXIS + ACCESS_OPERANDS_PER_AXIS * MAX_RANK] = {NULL, data};
    operands[0] = build_op(builder, OP_OFFSET, pointer->type, NO_ATTRIBUTES,
                           VALUES(pointer, coefficient(emitter, address.offset, NULL)));
    int count = ACCESS_FIRST_AXIS;
    for (int axis = 0; axis < axes->rank; axis++) {
        const TileRange *window = window_of(emitter, axes->variables[axis]);
        operands[count++] = window->limit;
        operands[count++] = coefficient(emitter, address.offset, axes->variables[axis]);
        operands[count++] = window->start;
    }
    const Type *type = code == OP_LOAD ? type_of_axes(emitter, data->type->dtype, axes) : NULL;
    return build_op(builder, code, type, emitter->access, count, operands);
}

static EmittedTile gather_tile(Emitter *emitter, const FusionNode *node, Value *zero) {
    Builder *builder = emitter->builder;
    const FusedKernel *kernel = emitter->kernel;
    EmittedTile tile = {.axes = extend_axes(emitter, (Axes){0}, node->reaches)};
    EmittedTile mask = {.value =
                            build_integer(builder, type_scalar(builder->function, DTYPE_BOOL), 1)};
    FOR_EACH_VARIABLE (variable, kernel, variables_in(kernel, node->address.offset))
        if (variable->positions || window_of(emitter, variable)->is_ragged)
            mask = combine_tiles(emitter, OP_AND, mask, tile_is_inside(emitter, variable));
    Value *offsets =
        arrange(emitter, tile_of_dim(emitter, node->address.offset, DTYPE_INT64), &tile.axes);
    Value *wanted = arrange(emitter, mask, &tile.axes);
    Value *padding = arrange(emitter, (EmittedTile){.value = zero}, &tile.axes);
    tile.value = build_op(
        builder, OP_GATHER, padding->type, (Attributes){.storage = emitter->access.storage},
        VALUES(pointer_to(emitter, node->address.buffer), offsets, wanted, padding));
    return tile;
}

EmittedTile load_tile(Emitter *emitter, FusionNode *node) {
    Builder *builder = emitter->builder;
    BufferAddress address = node->address;
    for (int position = 0; position < emitter->loads.count; position++) {
        const FusionNode *other = emitter->loads.items[position];
        if (other->tile && other->address.buffer == address.buffer &&
            !attributes_present(&emitter->access) &&
            dim_compare(other->address.offset, address.offset) == 0)
            return *other->tile;
    }
    LIST_APPEND(emitter->context, &emitter->loads, node);
    Value *zero =
        build_constant(builder, type_of_axes(emitter, node->value->type->dtype, &(Axes){0}), 0);
    if (variables_in(emitter->kernel, address.offset) != node->reaches)
        return gather_tile(emitter, node, zero);
    Axes order = memory_order(emitter, address.offset);
    EmittedTile tile = {.value = build_access(emitter, OP_LOAD, address, &order, zero),
                        without_unit_axes(emitter, &order)};
    const Type *type = type_of_axes(emitter, zero->type->dtype, &tile.axes);
    tile.value = build_reshape(builder, tile.value, type->rank, type->extents);
    return tile;
}

void store_tile(Emitter *emitter, BufferAddress address, EmittedTile tile) {
    Axes order = memory_order(emitter, address.offset);
    build_access(emitter, OP_STORE, address, &order, arrange(emitter, tile, &order));
}
