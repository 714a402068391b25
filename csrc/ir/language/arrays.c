/* Arrays: where they come from, their slices, and loading and storing whole tiles.
 *
 * Every array that a kernel can make lies inside one that it was given, and every access is clamped
 * to an array's extents, so no kernel can reach other memory. */
#include "ir/language/language.h"

#include <math.h>

/* ---- Parameters and lists ---- */

static Range declared_range(ParameterFacts declared) {
    Range widest = dtype_range(declared.dtype);
    return (Range){MAXIMUM(declared.range.low, widest.low),
                   MINIMUM(declared.range.high, widest.high)};
}

Value *language_parameter(Builder *builder, Parameter parameter, ParameterFacts declared,
                          int alias_group) {
    Function *function = builder->function;
    const Type *type = declared.is_pointer ? type_pointer(function, declared.dtype)
                                           : type_scalar(function, declared.dtype);
    Value *value = function_add_parameter(function, type, parameter);
    value->facts.divisor = declared.divisor;
    if (declared.is_pointer)
        value->facts.alias_groups = (uint64_t)1 << alias_group % 64;
    else if (dtype_is(declared.dtype, KIND_BITWISE))
        value->facts.range = declared_range(declared);
    return value;
}

static Value *zero_of(Builder *builder, DType dtype) {
    return build_constant(builder, type_scalar(builder->function, dtype), 0);
}

static Value *list_row(Builder *builder, Value *length, SourceOperand position) {
    Value *row = operand_as_position(builder, position, "the index into a list of arrays");
    length = build_cast(builder, length, DTYPE_INT64);
    Value *from_end = build_binary(builder, OP_ADD, row, length);
    row = build_select(builder, with_integer(builder, OP_LT, row, 0), from_end, row);
    row = build_binary(builder, OP_MIN, row, with_integer(builder, OP_SUB, length, 1));
    return with_integer(builder, OP_MAX, row, 0);
}

Value *language_list_cell(Builder *builder, Value *table, Value *length, SourceOperand position,
                          int64_t column, int64_t column_count, ParameterFacts declared) {
    Value *first = with_integer(builder, OP_MUL, list_row(builder, length, position), column_count);
    Value *offset = with_integer(builder, OP_ADD, first, column);
    Value *address =
        build_op(builder, OP_OFFSET, table->type, NO_ATTRIBUTES, VALUES(table, offset));
    Value *zero = zero_of(builder, DTYPE_INT64);
    Value *cell = build_op(builder, OP_LOAD, zero->type, (Attributes){.read_only = true},
                           VALUES(address, zero));
    if (!declared.is_pointer)
        cell = build_cast(builder, cell, declared.dtype);
    if (!declared.is_pointer && declared.range.low > 0) /* which changes only what is known */
        cell = with_integer(builder, OP_MAX, cell, declared.range.low);
    cell = language_assume(builder, operand_of(cell), declared.divisor);
    if (!declared.is_pointer)
        return cell;
    return build_op(builder, OP_TO_POINTER, type_pointer(builder->function, declared.dtype),
                    NO_ATTRIBUTES, VALUES(table, cell));
}

Value *language_size(Builder *builder, Value *size, DType dtype, bool is_large) {
    if (is_large && !range_within(size->facts.range, dtype_range(dtype)))
        return NULL;
    return build_cast(builder, size, dtype);
}

/* ---- Slices ---- */

ValueList language_slice(Builder *builder, const ArrayValue *array, int64_t axis,
                         SourceOperand start, SourceOperand stop) {
    int sliced = checked_axis(builder, axis, array->rank);
    Value *first = operand_as_position(builder, start, "the start of a slice");
    Value *end = operand_as_position(builder, stop, "the stop of a slice");
    if ((start.literal && start.integer < 0) ||
        (stop.literal && stop.integer < (start.literal ? start.integer : 0)))
        TYPE_ERROR(builder, "a slice of an array needs 0 <= start <= stop; negative positions do "
                            "not count from the end");
    first = with_integer(builder, OP_MAX, first, 0);
    end = build_binary(builder, OP_MAX, end, first);
    Value *inside = build_binary(builder, OP_MIN, end, array->extents[sliced]);
    Value *offset = build_binary(builder, OP_MUL, first, array->strides[sliced]);

    ValueList parts = {0};
    LIST_APPEND(builder->context, &parts,
                build_op(builder, OP_OFFSET, array->pointer->type, NO_ATTRIBUTES,
                         VALUES(array->pointer, offset)));
    LIST_APPEND(builder->context, &parts,
                with_integer(builder, OP_MAX, build_binary(builder, OP_SUB, inside, first), 0));
    LIST_APPEND(builder->context, &parts, build_binary(builder, OP_SUB, end, first));
    return parts;
}

/* ---- Tile spaces ---- */

static void check_entries(Builder *builder, const char *role, int count, int rank) {
    if (count != rank)
        TYPE_ERROR(builder, "%s has %d %s, but the array has rank %d; give one for each axis", role,
                   count, count == 1 ? "entry" : "entries", rank);
}

TileSpace language_tile_space(Builder *builder, const ArrayValue *array, Tiling tiling) {
    int rank = array->rank;
    if (tiling.shape.count > 0)
        check_entries(builder, "the tile's shape", tiling.shape.count, rank);
    if (tiling.steps.items)
        check_entries(builder, "traversal_steps", tiling.steps.count, rank);
    const int64_t *order =
        tiling.order.items ? checked_permutation(builder, tiling.order, rank) : NULL;

    TileSpace space = {.array = *array};
    int64_t extents[MAX_RANK];
    for (int axis = 0; axis < rank; axis++) {
        space.array.extents[axis] = array->extents[order ? order[axis] : axis];
        space.array.strides[axis] = array->strides[order ? order[axis] : axis];
        extents[axis] = tiling.shape.count ? tiling.shape.items[axis] : 1;
        space.steps[axis] = tiling.steps.items ? tiling.steps.items[axis] : extents[axis];
        if (tiling.steps.items && space.steps[axis] < 1)
            TYPE_ERROR(builder, "traversal_steps must be positive, but they are %s",
                       integers_string(builder, tiling.steps));
    }
    space.tile = checked_tile_type(builder, array->pointer->type->dtype, (Integers){rank, extents});
    return space;
}

/* An int64 tile index is clamped, so that index * step cannot overflow back into the array. */
static Value *start_of_tile(Builder *builder, SourceOperand index, int64_t step) {
    Value *position = operand_as_position(builder, index, "the index of a tile");
    int64_t far = MAXIMUM(((int64_t)1 << 62) / step, 1);
    if (!operand_is_index(index))
        position =
            with_integer(builder, OP_MAX, with_integer(builder, OP_MIN, position, far), -far);
    return with_integer(builder, OP_MUL, position, step);
}

void tile_space_starts(Builder *builder, const TileSpace *space, SourceOperands index,
                       Value **starts) {
    check_entries(builder, "the index", index.count, space->array.rank);
    for (int axis = 0; axis < index.count; axis++)
        starts[axis] = start_of_tile(builder, index.items[axis], space->steps[axis]);
}

Value *language_num_tiles(Builder *builder, const ArrayValue *array, Tiling tiling, int64_t axis,
                          DType dtype, bool is_large) {
    TileSpace space = language_tile_space(builder, array, tiling);
    int counted = checked_axis(builder, axis, array->rank);
    Value *extent = space.array.extents[counted];
    int64_t step = space.steps[counted];
    if (range_within(extent->facts.range, RANGE_INT32) && step <= INT32_MAX)
        extent = build_cast(builder, extent, DTYPE_INT32);
    Value *count = with_integer(builder, OP_CDIV, extent, step);
    Value *narrow = language_size(builder, count, dtype, is_large);
    if (narrow || step == 1)
        return narrow;
    /* The count usually fits where the extent does not, but only the launch can tell. */
    language_assert(builder, operand_of(with_integer(builder, OP_LE, count, INT32_MAX)),
                    "int32 cannot count this array's tiles; annotate it with tw.IndexedWithInt64");
    return build_cast(builder, count, dtype);
}

/* ---- Loads and stores ---- */

Value *padding_value(Builder *builder, DType dtype, PaddingMode padding) {
    static const double REALS[] = {
        [PADDING_NEG_ZERO] = -0.0,
        [PADDING_NAN] = NAN,
        [PADDING_POS_INF] = INFINITY,
        [PADDING_NEG_INF] = -INFINITY,
    };
    if (padding == PADDING_UNDETERMINED || padding == PADDING_ZERO)
        return zero_of(builder, dtype);
    if (!dtype_is(dtype, KIND_ANY_FLOAT))
        TYPE_ERROR(builder,
                   "an array of %s can be padded only with zero; use tw.where, or tw.gather with "
                   "a padding_value",
                   dtype_name(dtype));
    if (isinf(REALS[padding]) && dtype_format(dtype)->specials != SPECIALS_IEEE)
        TYPE_ERROR(builder, "%s has no infinity to pad with; cast the tile, then use tw.where",
                   dtype_name(dtype));
    return convert_explicitly(
        builder, (SourceOperand){.literal = LITERAL_REAL, .real = REALS[padding]}, dtype);
}

Attributes access_attributes(Builder *builder, Opcode code, AccessOptions options) {
    MemoryOrder order = options.order;
    if (code == OP_LOAD && (order == ORDER_RELEASE || order == ORDER_ACQ_REL))
        TYPE_ERROR(builder, "the memory order of a load is WEAK, RELAXED or ACQUIRE");
    if (code == OP_STORE && (order == ORDER_ACQUIRE || order == ORDER_ACQ_REL))
        TYPE_ERROR(builder, "the memory order of a store is WEAK, RELAXED or RELEASE");
    if (code == OP_ATOMIC && order == ORDER_WEAK)
        TYPE_ERROR(builder, "an atomic operation cannot be WEAK; the weakest order is RELAXED");
    if ((order == ORDER_WEAK) != (options.scope == SCOPE_NONE))
        TYPE_ERROR(builder, "MemoryOrder.WEAK takes no memory_scope, and every other order needs "
                            "one, such as MemoryScope.DEVICE");
    return (Attributes){
        .order = order, .scope = options.scope, .no_tma = options.no_tma, .using = options.using};
}

/* `data` is the padding of a load, or the tile of a store. */
static Value *access_tile(Builder *builder, Opcode code, const TileSpace *space,
                          SourceOperands index, Value *data, AccessOptions options) {
    Value *starts[MAX_RANK];
    tile_space_starts(builder, space, index, starts);
    Value *operands[ACCESS_FIRST_AXIS + MAX_RANK * ACCESS_OPERANDS_PER_AXIS] = {
        space->array.pointer, data};
    int count = ACCESS_FIRST_AXIS;
    for (int axis = 0; axis < space->array.rank; axis++) {
        operands[count++] = space->array.extents[axis];
        operands[count++] = space->array.strides[axis];
        operands[count++] = starts[axis];
    }
    return build_op(builder, code, code == OP_LOAD ? space->tile : NULL,
                    access_attributes(builder, code, options), count, operands);
}

Value *language_load(Builder *builder, const ArrayValue *array, Tiling tiling, SourceOperands index,
                     PaddingMode padding, AccessOptions options) {
    TileSpace space = language_tile_space(builder, array, tiling);
    Value *outside = padding_value(builder, space.tile->dtype, padding);
    Value *tile = access_tile(builder, OP_LOAD, &space, index, outside, options);
    return build_reshape(builder, tile, tiling.shape.count, tiling.shape.items);
}

void language_store(Builder *builder, const ArrayValue *array, Tiling tiling, SourceOperands index,
                    SourceOperand tile, AccessOptions options) {
    Value *value = convert_implicitly(builder, tile, array->pointer->type->dtype);
    if (!tiling.shape.items)
        tiling.shape = (Integers){value->type->rank, value->type->extents};
    TileSpace space = language_tile_space(builder, array, tiling);
    value = broadcast_checked(builder, value, space.tile, "the stored tile");
    access_tile(builder, OP_STORE, &space, index, value, options);
}
