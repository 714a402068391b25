/* A kernel's parameters, and its loads and stores. An address is affine in the variables, so each
 * becomes an axis of a plain strided access. Only a variable that stands for data needs a gather.
 */
#include "algebra/polynomial.h"
#include "passes/tensor/emit/emitter.h"

#include <stdlib.h>

/* ---- Parameters. They are named by position alone, so that like kernels print alike ---- */

static Value *parameter_for(Emitter *emitter, ParameterSource source, const Type *type,
                            Facts facts) {
    Function *function = emitter->builder->function;
    TensorLaunch *launch = emitter->launch;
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

/* Each buffer that the kernel writes may overlap only itself. */
static uint64_t alias_group(const FusedKernel *kernel, const TensorBuffer *buffer) {
    for (int position = 0; position < kernel->stores.count; position++)
        if (kernel->stores.items[position].address.buffer == buffer)
            return (uint64_t)2 << position;
    return 1;
}

/* The constant part of a buffer's first address is added by the host, as far as that keeps the
 * alignment. So the kernels for the parts of an array come out the same. */
Value *pointer_to(Emitter *emitter, BufferAddress address) {
    Builder *builder = emitter->builder;
    TensorBuffer *buffer = address.buffer;
    DType dtype = type_of_axes(emitter, buffer->type->dtype, &(Axes){0})->dtype;
    int alignment = emitter->planner->target.gpu ? TENSOR_ALIGNMENT : dtype_bytes(dtype);
    Facts facts = {RANGE_ANY, alignment, alias_group(emitter->kernel, buffer)};
    if (buffer->argument)
        facts.divisor = MINIMUM(op_operand(buffer->argument, 0)->facts.divisor, alignment);
    int64_t bytes = MAXIMUM(dim_constant_term(address.offset), 0) * dtype_bytes(dtype);
    ParameterSource source = {buffer, .offset = bytes - bytes % alignment};
    Value *base = parameter_for(emitter, source, type_pointer(builder->function, dtype), facts);
    int64_t added = emitter->launch->sources.items[base->position].offset / dtype_bytes(dtype);
    const Dim *rest =
        dim_subtract(emitter->context, address.offset, dim_constant(emitter->context, added));
    return build_op(builder, OP_OFFSET, base->type, NO_ATTRIBUTES,
                    VALUES(base, coefficient(emitter, rest, NULL)));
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

/* Windows are loaded as the rows of their factor, with the positions along each row. */
static Axes depth_first(Emitter *emitter, const Axes *order) {
    VariableSet inner = 0;
    FOR_EACH_VARIABLE (variable, emitter->kernel, ALL_VARIABLES)
        inner |= variable->is_inner || (variable->bases & inner) ? variable->bit : 0;
    Axes axes = {0};
    for (int pass = 0; pass < 2; pass++)
        for (int axis = 0; axis < order->rank; axis++)
            if (order->variables[axis]->bit & (pass == 0 ? inner : ~inner))
                append_axis(emitter, &axes, order->variables[axis]);
    return axes;
}

/* The axes of the tile that a strided access in this order gives. False if there is none. */
static bool find_tile_axes(Emitter *emitter, const Axes *order, Axes *axes) {
    for (int axis = 0; axis < order->rank; axis++) {
        const Variable *variable = order->variables[axis];
        if (!variable->follows || (variable->size > 1 && (axes->set & variable->follows->bit)))
            return false;
        if (variable->size > 1)
            append_axis(emitter, axes, variable->follows);
    }
    return true;
}

static Value *build_access(Emitter *emitter, Opcode code, BufferAddress address, const Axes *axes,
                           Value *data) {
    Value *operands[ACCESS_FIRST_AXIS + ACCESS_OPERANDS_PER_AXIS * MAX_RANK] = {
        pointer_to(emitter, address), data};
    int count = ACCESS_FIRST_AXIS;
    for (int axis = 0; axis < axes->rank; axis++) {
        TileRange range = range_of(emitter, axes->variables[axis]);
        operands[count++] = range.limit;
        operands[count++] = coefficient(emitter, address.offset, axes->variables[axis]);
        operands[count++] = range.start;
    }
    const Type *type = code == OP_LOAD ? type_of_axes(emitter, data->type->dtype, axes) : NULL;
    return build_op(emitter->builder, code, type, emitter->access, count, operands);
}

EmittedTile offsets_of(Emitter *emitter, const Dim *offset) {
    const Dim *base = coefficient_of(emitter->planner, emitter->kernel, offset, NULL);
    return tile_of_dim(emitter, dim_subtract(emitter->context, offset, base), DTYPE_INT64);
}

static EmittedTile gather_tile(Emitter *emitter, const FusionNode *node, EmittedTile zero) {
    const Dim *offset = node->address.offset;
    EmittedTile tile = {.axes = extend_axes(emitter, (Axes){0}, node->reaches)};
    EmittedTile mask = tile_is_inside(emitter, variables_in(emitter->kernel, offset));
    Value *offsets = arrange(emitter, offsets_of(emitter, offset), &tile.axes);
    Value *wanted = arrange(emitter, mask, &tile.axes);
    Value *padding = arrange(emitter, zero, &tile.axes);
    tile.value = build_op(emitter->builder, OP_GATHER, padding->type,
                          (Attributes){.storage = emitter->access.storage},
                          VALUES(pointer_to(emitter, node->address), offsets, wanted, padding));
    return tile;
}

EmittedTile load_tile(Emitter *emitter, FusionNode *node) {
    BufferAddress address = node->address;
    FOR_EACH_NODE (other, &emitter->loads)
        if (other->tile && other->address.buffer == address.buffer &&
            !attributes_present(&emitter->access) &&
            dim_compare(other->address.offset, address.offset) == 0)
            return *other->tile;
    LIST_APPEND(emitter->context, &emitter->loads, node);
    EmittedTile zero = zero_tile(emitter, node->value->type->dtype);
    Axes order = memory_order(emitter, address.offset), axes = {0};
    if (node->overlap > 1 && emitter->kernel->unfolds_windows)
        order = depth_first(emitter, &order);
    EmittedTile tile =
        find_tile_axes(emitter, &order, &axes)
            ? shape_as(emitter, build_access(emitter, OP_LOAD, address, &order, zero.value), axes)
            : gather_tile(emitter, node, zero);
    tile.zeros = order.set;
    return tile;
}

void store_tile(Emitter *emitter, BufferAddress address, EmittedTile tile) {
    Axes order = memory_order(emitter, address.offset), axes = {0};
    find_tile_axes(emitter, &order, &axes);
    build_access(emitter, OP_STORE, address, &order,
                 shape_as(emitter, arrange(emitter, tile, &axes), order).value);
}
