/* Gathers, scatters and atomics. Each way of naming elements comes down to int64 offsets and a
 * mask that always includes the bounds check. Both are worked out on each index tile at its own
 * shape, and broadcast only to be combined. */
#include "ir/language/language.h"

/* ---- Offsets and masks ---- */

static Value *integer_tile(Builder *builder, SourceOperand operand, const char *role) {
    Value *value = operand_alone(builder, operand);
    if (!dtype_is(value->type->dtype, KIND_INTEGER))
        TYPE_ERROR(builder, "%s must be integers, not %s; cast them with tw.astype", role,
                   dtype_name(value->type->dtype));
    return build_cast(builder, value, DTYPE_INT64);
}

static Value *always(Builder *builder) {
    return build_integer(builder, type_scalar(builder->function, DTYPE_BOOL), 1);
}

static Value *is_between(Builder *builder, Value *low, Value *value, Value *end) {
    Value *from_low = with_broadcast(builder, OP_LE, low, value);
    return build_binary(builder, OP_AND, from_low, with_broadcast(builder, OP_LT, value, end));
}

/* `positions` has an int64 tile for each axis. */
static Elements elements_at(Builder *builder, const ArrayValue *array, Value *const *positions) {
    Value *zero = build_int64(builder, 0);
    Elements elements = {array->pointer, zero, always(builder)};
    for (int axis = 0; axis < array->rank; axis++) {
        Value *offsets = with_broadcast(builder, OP_MUL, positions[axis], array->strides[axis]);
        Value *mask = is_between(builder, zero, positions[axis], array->extents[axis]);
        elements.offsets =
            axis ? with_broadcast(builder, OP_ADD, elements.offsets, offsets) : offsets;
        elements.mask = axis ? with_broadcast(builder, OP_AND, elements.mask, mask) : mask;
    }
    return elements;
}

static Elements restrict_to(Builder *builder, Elements elements, SourceOperand mask) {
    if (!operand_is_present(mask))
        return elements;
    Value *value = operand_alone(builder, mask);
    if (value->type->dtype != DTYPE_BOOL)
        TYPE_ERROR(builder, "the mask must be bool, not %s; write a comparison such as `mask != 0`",
                   dtype_name(value->type->dtype));
    value = broadcast_checked(builder, value, elements.mask->type, "the mask");
    elements.mask = build_binary(builder, OP_AND, elements.mask, value);
    return elements;
}

static void check_index_count(Builder *builder, const ArrayValue *array, int count) {
    if (count != array->rank)
        TYPE_ERROR(builder, "the array has rank %d, so it needs a tuple of %d indices, not %d",
                   array->rank, array->rank, count);
}

Elements elements_at_indices(Builder *builder, const ArrayValue *array, SourceOperands indices,
                             SourceOperand mask) {
    check_index_count(builder, array, indices.count);
    Value *positions[MAX_RANK];
    for (int axis = 0; axis < array->rank; axis++)
        positions[axis] = integer_tile(builder, indices.items[axis], "indices");
    return restrict_to(builder, elements_at(builder, array, positions), mask);
}

/* An offset is in bounds if it lies between the array's lowest and highest elements. */
Elements elements_at_offsets(Builder *builder, const ArrayValue *array, SourceOperand offsets,
                             SourceOperand mask) {
    Value *low = build_int64(builder, 0), *end = build_int64(builder, 1);
    Value *has_elements = always(builder);
    for (int axis = 0; axis < array->rank; axis++) {
        Value *last = with_integer(builder, OP_SUB, array->extents[axis], 1);
        Value *reach = build_binary(builder, OP_MUL, last, array->strides[axis]);
        low = build_binary(builder, OP_ADD, low, with_integer(builder, OP_MIN, reach, 0));
        end = build_binary(builder, OP_ADD, end, with_integer(builder, OP_MAX, reach, 0));
        has_elements = build_binary(builder, OP_AND, has_elements,
                                    with_integer(builder, OP_NE, array->extents[axis], 0));
    }
    end = build_select(builder, has_elements, end, low);
    Value *tile = integer_tile(builder, offsets, "offsets");
    Elements elements = {array->pointer, tile, is_between(builder, low, tile, end)};
    return restrict_to(builder, elements, mask);
}

static Value *run_from(Builder *builder, Value *start, int64_t length, int axis, int rank) {
    return with_broadcast(builder, OP_ADD, start,
                          iota_along(builder, DTYPE_INT64, length, axis, rank));
}

Elements elements_of_tile(Builder *builder, const ArrayValue *array, Tiling tiling,
                          SourceOperands index) {
    TileSpace space = language_tile_space(builder, array, tiling);
    Value *positions[MAX_RANK];
    tile_space_starts(builder, &space, index, positions);
    for (int axis = 0; axis < array->rank; axis++)
        positions[axis] =
            run_from(builder, positions[axis], space.tile->extents[axis], axis, array->rank);
    return elements_at(builder, &space.array, positions);
}

static Value *dense_positions(Builder *builder, SourceOperand start, SourceOperand length, int axis,
                              int rank) {
    int64_t extent;
    if (!value_is_integer(operand_alone(builder, length), &extent))
        TYPE_ERROR(builder, "the length of a Slice must be an integer known at compile time");
    checked_tile_type(builder, DTYPE_INT64, (Integers){1, &extent});
    Value *first = operand_as_position(builder, start, "the start of a Slice");
    return run_from(builder, first, extent, axis, rank);
}

static Value *sparse_positions(Builder *builder, SourceOperand indices, int axis, int rank) {
    Value *tile = integer_tile(builder, indices, "indices");
    if (tile->type->rank != 1)
        TYPE_ERROR(builder, "the tile of indices must have rank 1, but its shape is %s",
                   shape_string(builder, tile->type));
    return reshape_along(builder, tile, axis, rank);
}

Elements elements_of_slices(Builder *builder, const ArrayValue *array, SourceOperands starts,
                            SourceOperands lengths) {
    check_index_count(builder, array, starts.count);
    Value *positions[MAX_RANK];
    int sparse_count = 0;
    for (int axis = 0; axis < array->rank; axis++) {
        SourceOperand start = starts.items[axis], length = lengths.items[axis];
        sparse_count += !operand_is_present(length);
        positions[axis] = operand_is_present(length)
                              ? dense_positions(builder, start, length, axis, array->rank)
                              : sparse_positions(builder, start, axis, array->rank);
    }
    if (sparse_count != 1)
        TYPE_ERROR(builder,
                   "exactly one index must be a tile and the others tw.Slice, but %d are tiles; "
                   "tw.gather and tw.scatter take any number",
                   sparse_count);
    return elements_at(builder, array, positions);
}

/* ---- Accesses ---- */

static Value *data_for(Builder *builder, Elements elements, SourceOperand operand,
                       const char *role) {
    Value *value = convert_implicitly(builder, operand, elements.pointer->type->dtype);
    return broadcast_checked(builder, value, elements.offsets->type, role);
}

Value *language_gather(Builder *builder, Elements elements, SourceOperand padding) {
    Value *outside = data_for(builder, elements, padding, "the padding value");
    return build_op(builder, OP_GATHER, outside->type, NO_ATTRIBUTES,
                    VALUES(elements.pointer, elements.offsets, elements.mask, outside));
}

void language_scatter(Builder *builder, Elements elements, SourceOperand values) {
    Value *stored = data_for(builder, elements, values, "the stored value");
    build_op(builder, OP_SCATTER, NULL, NO_ATTRIBUTES,
             VALUES(elements.pointer, elements.offsets, elements.mask, stored));
}

typedef struct {
    const char *name;
    AtomicUpdate update;
    int min_float_bytes; /* 0 if it takes only integers */
    bool is_bitwise;
} Atomic;

static const Atomic ATOMICS[] = {
    {"add", UPDATE_ADD, 2, false}, {"xchg", UPDATE_EXCHANGE, 4, false},
    {"cas", UPDATE_CAS, 4, false}, {"min", UPDATE_MIN, 0, false},
    {"max", UPDATE_MAX, 0, false}, {"and", UPDATE_AND, 0, true},
    {"or", UPDATE_OR, 0, true},    {"xor", UPDATE_XOR, 0, true},
};

static const Atomic *find_atomic(Builder *builder, const char *name) {
    for (int row = 0; row < COUNT_OF(ATOMICS); row++)
        if (strcmp(ATOMICS[row].name, name) == 0)
            return &ATOMICS[row];
    BUILDER_FAIL(builder, ERROR_INTERNAL, "there is no atomic operation '%s'", name);
}

static void check_atomic(Builder *builder, const Atomic *atomic, DType dtype,
                         SourceOperand update) {
    int least = dtype_is(dtype, KIND_FLOAT) ? atomic->min_float_bytes : 4;
    if (!dtype_is(dtype, KIND_NUMBER) || least == 0 || dtype_bytes(dtype) < least)
        TYPE_ERROR(builder, "atomic %s does not take an array of %s; it takes 32- and 64-bit %s",
                   atomic->name, dtype_name(dtype),
                   atomic->min_float_bytes ? "integers and floats" : "integers");
    if (atomic->is_bitwise && update.value && update.value->type->dtype != dtype)
        TYPE_ERROR(builder, "atomic %s needs an update of the array's dtype, %s, but it is %s",
                   atomic->name, dtype_name(dtype), dtype_name(update.value->type->dtype));
}

Value *language_atomic(Builder *builder, const char *name, Elements elements, SourceOperand update,
                       SourceOperand desired, AccessOptions options) {
    const Atomic *atomic = find_atomic(builder, name);
    check_atomic(builder, atomic, elements.pointer->type->dtype, update);
    Attributes attributes = access_attributes(builder, OP_ATOMIC, options);
    attributes.update = atomic->update;
    bool compares = atomic->update == UPDATE_CAS;
    Value *operands[5] = {elements.pointer, elements.offsets, elements.mask};
    operands[3] = data_for(builder, elements, update, compares ? "expected" : "the update");
    if (compares && !operand_is_present(desired))
        TYPE_ERROR(builder, "desired must be a tile or a number, but it is None");
    if (compares)
        operands[4] = data_for(builder, elements, desired, "desired");
    return build_op(builder, OP_ATOMIC, operands[3]->type, attributes, 4 + compares, operands);
}
