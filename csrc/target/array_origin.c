#include "target/array_origin.h"

static bool is_parameter(const Value *value) {
    return !value->op && !value->block->owner;
}

static int parameter_slot(const Value *value) {
    while (value_from(value, OP_ASSUME) ||
           (value_from(value, OP_CAST) && value->type->dtype == DTYPE_INT64 &&
            op_operand(value->op, 0)->type->dtype == DTYPE_INT32))
        value = op_operand(value->op, 0);
    return is_parameter(value) ? value->position : NO_SLOT;
}

/* The index of a word that is loaded from `table`, under what `language_list_cell` wraps it in.
 * Only that reads a table. */
static bool find_cell(const Value *value, const Value *table, const Value **index) {
    while (value_from(value, OP_ASSUME) || value_from(value, OP_CAST) ||
           (value_from(value, OP_MAX) && value_equals_integer(op_operand(value->op, 1), 1)))
        value = op_operand(value->op, 0);
    if (!value_from(value, OP_LOAD))
        return false;
    const Value *address = op_operand(value->op, 0);
    const Op *offset = value_from(address, OP_OFFSET);
    *index = offset ? op_operand(offset, 1) : NULL;
    return (offset ? op_operand(offset, 0) : address) == table;
}

/* Takes the constant terms out of `*index`, which may leave NULL. */
static int64_t split_constant(const Value **index) {
    int64_t sum = 0, term;
    while (*index && value_from(*index, OP_ADD) &&
           value_is_integer(op_operand((*index)->op, 1), &term)) {
        sum += term;
        *index = op_operand((*index)->op, 0);
    }
    if (!*index || !value_is_integer(*index, &term))
        return sum;
    *index = NULL;
    return sum + term;
}

int origin_slot(const ArrayOrigin *origin, const Value *value) {
    if (!origin->list)
        return parameter_slot(value);
    const Value *row = origin->row, *index;
    if (value == origin->pointer)
        return 0;
    if (!find_cell(value, origin->list, &index))
        return NO_SLOT;
    int64_t column = split_constant(&index) - split_constant(&row);
    return index == row && column > 0 && column <= origin->last_column ? (int)column : NO_SLOT;
}

static bool find_pointer(const Value *pointer, ArrayOrigin *origin) {
    const Op *element = value_from(pointer, OP_TO_POINTER);
    origin->pointer = pointer;
    if (!element)
        return parameter_slot(pointer) != NO_SLOT;
    origin->list = op_operand(element, 0);
    return is_parameter(origin->list) &&
           find_cell(op_operand(element, 1), origin->list, &origin->row);
}

/* Whether `offset` is some number of steps along an axis, which is then the slice's first. */
static bool find_first(const Value *offset, const Value *stride, ArrayOrigin *origin) {
    const Op *product = value_from(offset, OP_MUL);
    int64_t constant, step;
    if (value_is_integer(offset, &constant) && value_is_integer(stride, &step)) {
        origin->constant_first = step ? constant / step : 0;
        return origin->constant_first * step == constant;
    }
    origin->constant_first = 1;
    for (int side = 0; product && side < 2; side++)
        if (op_operand(product, side) == stride)
            origin->first = op_operand(product, !side);
    return origin->first || offset == stride;
}

bool find_array_origin(const Op *access, ArrayOrigin *origin) {
    const Op *offset = value_from(op_operand(access, 0), OP_OFFSET);
    int rank = access_type(access)->rank;
    *origin = (ArrayOrigin){.last_column = 2 * rank, .sliced_axis = NO_AXIS};
    if (!find_pointer(op_operand(offset ? offset : access, 0), origin))
        return false;
    for (int axis = 0; axis < rank; axis++) {
        if (is_known_at_launch(origin, access_axis(access, axis).extent))
            continue;
        if (origin->sliced_axis != NO_AXIS)
            return false;
        origin->sliced_axis = axis;
    }
    if (!offset)
        return true;
    if (origin->sliced_axis != NO_AXIS)
        return find_first(op_operand(offset, 1), access_axis(access, origin->sliced_axis).stride,
                          origin);
    for (origin->sliced_axis = 0; origin->sliced_axis < rank; origin->sliced_axis++)
        if (find_first(op_operand(offset, 1), access_axis(access, origin->sliced_axis).stride,
                       origin))
            return true;
    return false;
}
