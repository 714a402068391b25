/* Making tiles, and operations that move elements without changing them. */
#include "ir/language/language.h"

#include <inttypes.h>

/* ---- Making tiles ---- */

Value *language_scalar(Builder *builder, SourceOperand operand, DType dtype) {
    if (operand.value && operand.value->type->rank > 0)
        TYPE_ERROR(builder, "expected a scalar, but got a tile of shape %s; use tw.astype on tiles",
                   shape_string(builder, operand.value->type));
    return convert_explicitly(builder, operand, dtype);
}

Value *language_number(Builder *builder, SourceOperand operand, bool is_float) {
    DType source = operand_dtype(builder, operand), dtype = is_float ? DTYPE_FLOAT32 : DTYPE_INT32;
    if (dtype_is(source, is_float ? KIND_FLOAT : KIND_INTEGER) && dtype_bytes(source) >= 4)
        dtype = source;
    else if (source == DTYPE_FLOAT64)
        dtype = DTYPE_INT64;
    return language_scalar(builder, operand, dtype);
}

/* A dim such as M - 3 may turn out negative. */
static const Type *given_type(Builder *builder, DType dtype, Extents shape) {
    const Type *type = checked_type(builder, dtype, shape);
    for (int axis = 0; axis < shape.count; axis++)
        require_extent_within(builder, shape.items[axis], (Range){0, INT64_MAX}, "an array");
    return type;
}

static const Type *data_tile_type(Builder *builder, const Type *type) {
    if (type->dtype == DTYPE_INDEX && type->rank > 0)
        TYPE_ERROR(builder, "only a scalar can be an index value; use tw.int64 for a tile");
    return type;
}

Value *language_full(Builder *builder, Extents shape, SourceOperand fill, DType dtype) {
    const Type *type = data_tile_type(builder, given_type(builder, dtype, shape));
    if (fill.value && fill.value->type->size == 1)
        fill.value = build_reshape(builder, fill.value, 0, NULL);
    return build_broadcast(builder, language_scalar(builder, fill, dtype), type);
}

Value *language_arange(Builder *builder, const Dim *size, SourceOperand start, SourceOperand step,
                       DType dtype) {
    const Type *type = data_tile_type(builder, checked_type(builder, dtype, (Extents){1, &size}));
    require_extent_within(builder, size, (Range){0, INT32_MAX}, "arange");
    /* Narrow floats would lose the count, so they are rounded once, at the end. */
    bool is_wide = dtype_is(dtype, KIND_INTEGER) || dtype == DTYPE_FLOAT64;
    DType working = is_wide ? dtype : DTYPE_FLOAT32;
    type = type_with_dtype(builder->function, type, DTYPE_INT32);
    Value *tile =
        build_cast(builder, build_op(builder, OP_IOTA, type, NO_ATTRIBUTES, 0, NULL), working);
    if (step.literal != LITERAL_SIGNED || step.integer != 1)
        tile = with_broadcast(builder, OP_MUL, tile, language_scalar(builder, step, working));
    if (start.literal != LITERAL_SIGNED || start.integer != 0)
        tile = with_broadcast(builder, OP_ADD, tile, language_scalar(builder, start, working));
    return build_cast(builder, tile, dtype);
}

static Value *join_along(Builder *builder, int count, Value *const *tiles, int axis) {
    if (count == 1)
        return tiles[0];
    Extents joined = extents_of(builder, tiles[0]->type);
    for (int position = 1; position < count; position++)
        joined.items[axis] = dim_add(builder->context, joined.items[axis],
                                     type_dim(builder->function, tiles[position]->type, axis));
    const Type *type = checked_type(builder, tiles[0]->type->dtype, joined);
    return build_op(builder, OP_CONCAT, type, (Attributes){.axis = axis}, count, tiles);
}

/* A vector of scalars as a chain of selects on an iota, which fuses with its consumers. */
static Value *choose_by_position(Builder *builder, int count, Value *const *elements) {
    Value *positions = build_iota(builder, count);
    Value *chosen = build_broadcast(builder, elements[0], positions->type);
    for (int position = 1; position < count; position++)
        chosen =
            build_select(builder, with_integer(builder, OP_EQ, positions, position),
                         build_broadcast(builder, elements[position], positions->type), chosen);
    return chosen;
}

Value *language_astile(Builder *builder, Integers shape, SourceOperands elements, DType dtype) {
    data_tile_type(builder, checked_tile_type(builder, dtype, shape));
    Value **pieces = NEW_ARRAY(builder->context, Value *, elements.count);
    for (int position = 0; position < elements.count; position++) {
        Value *element = language_scalar(builder, elements.items[position], dtype);
        if (shape.count == 0)
            return element;
        pieces[position] = reshape_along(builder, element, 0, 1);
    }
    Value *flat = builder->function->is_tensor && elements.count > 0
                      ? choose_by_position(builder, elements.count, pieces)
                      : join_along(builder, elements.count, pieces, 0);
    return build_reshape(builder, flat, shape.count, shape.items);
}

/* ---- Reshaping ---- */

Value *language_reshape(Builder *builder, SourceOperand tile, Extents shape) {
    Context *context = builder->context;
    Value *value = shape.count ? operand_as_data(builder, tile) : operand_alone(builder, tile);
    Extents extents = {shape.count, context_copy(context, shape.items, shape.count, sizeof(Dim *))};
    int inferred = -1;
    for (int axis = 0; axis < shape.count; axis++) {
        if (!dim_equals_integer(shape.items[axis], -1))
            continue;
        if (inferred >= 0)
            TYPE_ERROR(builder, "only one extent may be -1, but the shape is %s",
                       extents_string(builder, shape));
        extents.items[inferred = axis] = dim_constant(context, 1);
    }
    const Dim *size = type_size(builder->function, value->type);
    const Dim *given = type_size(builder->function, given_type(builder, DTYPE_BOOL, extents));
    if (inferred >= 0)
        extents.items[inferred] = given->count ? dim_exact_quotient(context, size, given) : NULL;
    if (inferred >= 0 ? !extents.items[inferred] : dim_compare(size, given) != 0)
        TYPE_ERROR(builder, "a tile of shape %s has %s elements, so it cannot become %s",
                   shape_string(builder, value->type), dim_string(context, size),
                   extents_string(builder, shape));
    return reshape_to(builder, value, extents);
}

Value *language_expand_dims(Builder *builder, SourceOperand tile, int64_t axis) {
    Value *value = operand_as_data(builder, tile);
    Extents shape = extents_of(builder, value->type);
    int added = checked_axis(builder, axis, ++shape.count);
    for (int other = shape.count - 1; other > added; other--)
        shape.items[other] = shape.items[other - 1];
    shape.items[added] = dim_constant(builder->context, 1);
    return reshape_to(builder, value, shape);
}

Value *language_broadcast_to(Builder *builder, SourceOperand tile, Extents shape) {
    Value *value = operand_as_data(builder, tile);
    const Type *type = given_type(builder, value->type->dtype, shape);
    return broadcast_checked(builder, value, type, "the tile");
}

Value *language_permute(Builder *builder, SourceOperand tile, Integers axes) {
    Value *value = operand_as_data(builder, tile);
    const int64_t *order = checked_permutation(builder, axes, value->type->rank);
    const Dim *extents[MAX_RANK];
    for (int axis = 0; axis < axes.count; axis++)
        extents[axis] = type_dim(builder->function, value->type, (int)order[axis]);
    if (axes.count < 2)
        return value;
    const Type *type = type_symbolic(builder->function, value->type->dtype, axes.count, extents);
    return build_op(builder, OP_PERMUTE, type, (Attributes){.axes = order}, VALUES(value));
}

Value *language_transpose(Builder *builder, SourceOperand tile, Integers axes) {
    int rank = operand_as_data(builder, tile)->type->rank;
    if (rank < 2)
        TYPE_ERROR(builder, "transpose needs two axes, but the tile has %d", rank);
    if (axes.count != 2 && (axes.count != 0 || rank != 2))
        TYPE_ERROR(builder, "give both axes to swap in this tile of rank %d", rank);
    int first = axes.count ? checked_axis(builder, axes.items[0], rank) : 0;
    int second = axes.count ? checked_axis(builder, axes.items[1], rank) : 1;
    int64_t order[MAX_RANK];
    for (int axis = 0; axis < rank; axis++)
        order[axis] = axis;
    order[first] = second;
    order[second] = first;
    return language_permute(builder, tile, (Integers){rank, order});
}

Value *language_concat(Builder *builder, SourceOperands tiles, int64_t axis) {
    if (tiles.count == 0)
        TYPE_ERROR(builder, "there are no tiles to join; give at least one");
    const Type *first = operand_as_data(builder, tiles.items[0])->type;
    int joined = checked_axis(builder, axis, first->rank);
    Value **values = NEW_ARRAY(builder->context, Value *, tiles.count);
    for (int position = 0; position < tiles.count; position++) {
        values[position] = operand_as_data(builder, tiles.items[position]);
        const Type *type = values[position]->type;
        if (type->rank != first->rank || type_with_extent(builder->function, type, joined, 1) !=
                                             type_with_extent(builder->function, first, joined, 1))
            TYPE_ERROR(builder,
                       "%s and %s cannot be joined: they must agree in dtype and on every axis "
                       "but axis %d",
                       type_string(builder->context, first), type_string(builder->context, type),
                       joined);
    }
    return join_along(builder, tiles.count, values, joined);
}

/* ---- Parts of tiles ---- */

Value *language_subscript(Builder *builder, SourceOperand tile, Integers starts, Integers steps,
                          Integers shape) {
    Value *operands[MAX_RANK + 1] = {operand_as_data(builder, tile)};
    const Type *type = checked_tile_type(builder, operands[0]->type->dtype, shape);
    const Type *position = type_scalar(builder->function, DTYPE_INT32);
    bool is_dense = true;
    for (int axis = 0; axis < shape.count; axis++) {
        operands[axis + 1] = build_integer(builder, position, starts.items[axis]);
        is_dense &= steps.items[axis] == 1;
    }
    if (is_dense && type == operands[0]->type)
        return operands[0];
    Attributes attributes = {.steps = steps.items};
    return build_op(builder, OP_EXTRACT, type, attributes, shape.count + 1, operands);
}

/* The type of a part of `whole`, with its rank. A scalar part is one element. */
static const Type *part_type(Builder *builder, const Type *whole, const Type *part, int indices) {
    if (indices != whole->rank || (part->rank != whole->rank && part->rank != 0))
        TYPE_ERROR(builder,
                   "the tile has rank %d, but the index has %d entries and the part has rank %d",
                   whole->rank, indices, part->rank);
    int64_t extents[MAX_RANK];
    for (int axis = 0; axis < whole->rank; axis++) {
        extents[axis] = part->rank ? part->extents[axis] : 1;
        if (whole->extents[axis] % extents[axis] != 0)
            TYPE_ERROR(builder, "parts of shape %s do not divide a tile of shape %s evenly",
                       shape_string(builder, part), shape_string(builder, whole));
    }
    return type_tile(builder->function, whole->dtype, whole->rank, extents);
}

/* Which of `count` parts along an axis is meant, as int32. At run time, the nearest there is. */
static Value *part_index(Builder *builder, SourceOperand index, int64_t count) {
    Value *value = operand_as_position(builder, index, "the index of a part");
    if (index.literal && (index.integer < 0 || index.integer >= count))
        TYPE_ERROR(builder,
                   "part %" PRId64 " is out of bounds: the index counts parts, not elements, and "
                   "this axis has %" PRId64,
                   index.integer, count);
    value = with_integer(builder, OP_MIN, with_integer(builder, OP_MAX, value, 0), count - 1);
    return build_cast(builder, value, DTYPE_INT32);
}

Value *language_extract(Builder *builder, SourceOperand tile, SourceOperands index,
                        Integers shape) {
    Value *operands[MAX_RANK + 1] = {operand_as_data(builder, tile)};
    const Type *whole = operands[0]->type;
    const Type *asked = checked_tile_type(builder, whole->dtype, shape);
    const Type *part = part_type(builder, whole, asked, index.count);
    int64_t *steps = NEW_ARRAY(builder->context, int64_t, whole->rank);
    for (int axis = 0; axis < whole->rank; axis++) {
        int64_t extent = part->extents[axis];
        steps[axis] = 1;
        Value *which = part_index(builder, index.items[axis], whole->extents[axis] / extent);
        operands[axis + 1] = with_integer(builder, OP_MUL, which, extent);
    }
    Value *result = operands[0];
    if (part != whole)
        result = build_op(builder, OP_EXTRACT, part, (Attributes){.steps = steps}, whole->rank + 1,
                          operands);
    return build_reshape(builder, result, asked->rank, asked->extents);
}

/* The part is repeated to fill the tile, and a mask picks the one copy that is wanted. */
Value *language_insert(Builder *builder, SourceOperand tile, SourceOperands index,
                       SourceOperand part) {
    Value *whole = operand_as_data(builder, tile);
    const Type *type = whole->type;
    Value *value = part.literal ? convert_implicitly(builder, part, type->dtype)
                                : operand_as_data(builder, part);
    if (value->type->dtype != type->dtype)
        TYPE_ERROR(builder, "a part of %s cannot go in a tile of %s; cast it with tw.astype",
                   dtype_name(value->type->dtype), dtype_name(type->dtype));
    const Type *unit = part_type(builder, type, value->type, index.count);
    value = build_reshape(builder, value, unit->rank, unit->extents);
    Value *mask = build_integer(builder, type_scalar(builder->function, DTYPE_BOOL), 1);
    for (int axis = 0; axis < type->rank; axis++) {
        int64_t count = type->extents[axis] / unit->extents[axis];
        Value *which = part_index(builder, index.items[axis], count);
        Value *owner = iota_along(builder, DTYPE_INT32, type->extents[axis], axis, type->rank);
        owner = with_integer(builder, OP_FLOORDIV, owner, unit->extents[axis]);
        mask = with_broadcast(builder, OP_AND, mask, with_broadcast(builder, OP_EQ, owner, which));
        value = repeat_along(builder, value, axis, count, REPEAT_WHOLE);
    }
    return build_select(builder, build_broadcast(builder, mask, type), value, whole);
}
