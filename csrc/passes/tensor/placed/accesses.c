/* A placed kernel's loads and stores. Each has the axes of its whole array, as an author's own
 * would, so that the back end can give it to TMA. */
#include "passes/tensor/placed/emitter.h"

/* Memory that holds an array of `type`. */
typedef struct {
    Value *pointer;
    const Type *type;
    Value *strides[MAX_RANK];
} StoredArray;

/* Each array that the kernel writes may overlap only itself. */
static uint64_t alias_group(const PlacedLaunch *launch, PlacedSource source) {
    int number = 0;
    for (int partition = 0; partition < launch->partitions.count; partition++)
        for (int position = 0; position < launch->partitions.items[partition]->stores.count;
             position++) {
            const PlacedStore *store = launch->partitions.items[partition]->stores.items[position];
            if (source.value == (store->write ? written_reference(store->write) : store->value))
                return (uint64_t)2 << number % 63;
            number++;
        }
    return 1;
}

/* With no reference, the stored copy of `value`. */
static StoredArray find_array(PlacedEmitter *emitter, const Value *reference, const Value *value) {
    const Op *argument = reference ? value_from(reference, OP_ARGUMENT) : NULL;
    PlacedSource source = {reference ? SOURCE_REFERENCE : SOURCE_COPY,
                           .value = reference ? reference : value};
    DType dtype = type_of_window(emitter, value->type->dtype, &(BlockWindow){0})->dtype;
    int alignment = emitter->placer->target.gpu ? TENSOR_ALIGNMENT : dtype_bytes(dtype);
    Facts facts = {RANGE_ANY,
                   argument ? MINIMUM(op_operand(argument, 0)->facts.divisor, alignment)
                            : alignment,
                   alias_group(emitter->launch, source)};
    StoredArray array = {
        placed_parameter(emitter, source, type_pointer(emitter->builder->function, dtype), facts),
        .type = value->type};
    const Dim *dense = dim_constant(emitter->context, 1);
    for (int axis = array.type->rank - 1; axis >= 0; axis--) {
        array.strides[axis] = argument && reference->type == array.type
                                  ? passed_scalar(emitter, op_operand(argument, 1 + axis))
                                  : passed_dim(emitter, dense);
        dense = dim_multiply(emitter->context, dense,
                             type_dim(emitter->placer->function, array.type, axis));
    }
    /* A launch checks the extents of its arguments, and not those of their reshapings. */
    if (reference && reference->type != array.type && array.type->size == SYMBOLIC)
        emitter->builder->function->hints.small_extents = false;
    return array;
}

static Value *build_access(PlacedEmitter *emitter, Opcode code, Attributes attributes,
                           StoredArray array, const BlockWindow *window, Value *data) {
    Builder *builder = emitter->builder;
    Value *operands[ACCESS_FIRST_AXIS + ACCESS_OPERANDS_PER_AXIS * MAX_RANK] = {array.pointer};
    int64_t lengths[MAX_RANK] = {0};
    int count = ACCESS_FIRST_AXIS;
    for (int axis = 0; axis < window->rank; axis++) {
        BlockWindowAxis along = window->axes[axis];
        Value *stride = array.strides[axis], *start = evaluated_dim(emitter, along.start);
        bool is_run = along.step == 1;
        if (!is_run)
            operands[0] =
                build_op(builder, OP_OFFSET, array.pointer->type, NO_ATTRIBUTES,
                         VALUES(operands[0], build_binary(builder, OP_MUL, start, stride)));
        lengths[axis] = along.length;
        operands[count++] =
            is_run ? passed_dim(emitter, type_dim(emitter->placer->function, array.type, axis))
                   : build_int64(builder, along.length);
        operands[count++] = build_binary(builder, OP_MUL, stride, build_int64(builder, along.step));
        operands[count++] = is_run ? start : build_int64(builder, 0);
    }
    const Type *type = type_tile(builder->function, data->type->dtype, window->rank, lengths);
    operands[1] = code == OP_LOAD ? data : build_reshape(builder, data, window->rank, lengths);
    return build_op(builder, code, code == OP_LOAD ? type : NULL, attributes, count, operands);
}

Value *load_share(PlacedEmitter *emitter, const Share *share) {
    StoredArray array = find_array(emitter, share->reference, share->value);
    Value *zero = build_constant(
        emitter->builder, type_of_window(emitter, share->value->type->dtype, &(BlockWindow){0}), 0);
    Value *tile = build_access(emitter, OP_LOAD, load_attributes_for(emitter, share), array,
                               &share->window, zero);
    return shape_like(emitter, tile, &share->window);
}

void store_share(PlacedEmitter *emitter, const PlacedStore *store) {
    Builder *builder = emitter->builder;
    Value *tile = divide_among_threads(emitter, store->share, tile_of_share(emitter, store->share));
    const Op *source = store->reshard ? store->reshard : store->write;
    if (source)
        builder_derive_from(builder, source);
    const Value *reference = store->write ? written_reference(store->write) : NULL;
    StoredArray array = find_array(emitter, reference, reference ? reference : store->value);
    Value *is_owner = is_first_owner(emitter, store->value);
    Op *branch = is_owner == emitter->guard ? NULL : build_open_then(builder, is_owner);
    build_access(emitter, OP_STORE, store_attributes_for(emitter, store), array, &store->window,
                 tile);
    build_close_then(builder, branch);
}

/* ---- Gathers ---- */

static Value *spread_to(Builder *builder, Opcode code, Value *tile, Value *other) {
    return build_binary(builder, code, tile, build_broadcast(builder, other, tile->type));
}

/* The positions for one gathered axis, broadcast over the axes that follow them. */
static Value *gathered_positions(PlacedEmitter *emitter, const Share *share, int number) {
    Share *positions = share->operands.items[1 + number];
    int first = share->value->op->attributes.axis;
    BlockWindow spread = share->window;
    for (int axis = 0; axis < spread.rank; axis++)
        if (axis < first || axis >= first + positions->window.rank)
            spread.axes[axis].length = 1;
    return build_broadcast(emitter->builder,
                           shape_like(emitter, tile_of_share(emitter, positions), &spread),
                           type_of_window(emitter, DTYPE_INT64, &share->window));
}

Value *gather_share(PlacedEmitter *emitter, const Share *share) {
    Builder *builder = emitter->builder;
    const Share *source = share->operands.items[0];
    StoredArray array = find_array(emitter, source->reference, source->value);
    int first = share->value->op->attributes.axis, count = share->operands.count - 1;
    const Type *type = type_of_window(emitter, DTYPE_INT64, &share->window);
    Value *zeros = build_integer(builder, type, 0), *offsets = zeros;
    Value *mask = build_integer(builder, type_with_dtype(builder->function, type, DTYPE_BOOL), 1);
    for (int axis = 0; axis < array.type->rank; axis++) {
        bool is_gathered = axis >= first && axis < first + count;
        int moved = axis < first ? axis : axis + share->window.rank - array.type->rank;
        Value *positions = is_gathered
                               ? gathered_positions(emitter, share, axis - first)
                               : window_positions(emitter, &share->window, moved, DTYPE_INT64);
        offsets = spread_to(builder, OP_ADD, offsets,
                            spread_to(builder, OP_MUL, positions, array.strides[axis]));
        if (!is_gathered)
            continue;
        Value *extent = passed_dim(emitter, type_dim(emitter->placer->function, array.type, axis));
        mask = build_binary(builder, OP_AND, mask, build_binary(builder, OP_LE, zeros, positions));
        mask = build_binary(builder, OP_AND, mask, spread_to(builder, OP_LT, positions, extent));
    }
    type = type_of_window(emitter, share->value->type->dtype, &share->window);
    return build_op(builder, OP_GATHER, type, NO_ATTRIBUTES,
                    VALUES(array.pointer, offsets, mask, build_constant(builder, type, 0)));
}
