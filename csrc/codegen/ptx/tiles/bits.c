#include "codegen/ptx/tiles/bits.h"

#include <string.h>

static int bits_after(const Type *type, int axis) {
    int count = 0;
    while (++axis < type->rank)
        count += ceiling_log2(type->extents[axis]);
    return count;
}

int type_bit_count(const Type *type) {
    return bits_after(type, -1);
}

uint32_t type_bits(const Type *type) {
    return (1u << type_bit_count(type)) - 1;
}

int64_t padded_bytes(const Type *type) {
    return (int64_t)dtype_bytes(type->dtype) << MINIMUM(type_bit_count(type), 48);
}

uint32_t axis_bits(const Type *type, int axis) {
    return ((1u << ceiling_log2(type->extents[axis])) - 1) << bits_after(type, axis);
}

uint32_t last_axis_bits(const Type *type, int distance) {
    return distance <= type->rank ? axis_bits(type, type->rank - distance) : 0;
}

LinearMap projection(const Type *from, const Type *to) {
    LinearMap map = {0};
    for (int axis = 0; axis < to->rank; axis++)
        linear_connect(&map, axis_bits(from, axis), axis_bits(to, axis));
    return map;
}

/* The extents once each power of two has been merged into the axis before it, where it adds no
 * padding. Returns how many remain. */
static int padded_runs(const Type *type, int64_t runs[MAX_RANK]) {
    int count = 0;
    for (int axis = 0; axis < type->rank; axis++) {
        int64_t extent = type->extents[axis];
        if (count > 0 && is_power_of_two(extent))
            runs[count - 1] *= extent;
        else if (extent > 1)
            runs[count++] = extent;
    }
    return count;
}

/* Whether a reshape leaves every padded index as it is. */
static bool reshape_keeps_bits(const Type *from, const Type *to) {
    int64_t before[MAX_RANK], after[MAX_RANK];
    int count = padded_runs(from, before);
    return count == padded_runs(to, after) && memcmp(before, after, count * sizeof *before) == 0;
}

/* A register extends an int8 by its sign, and any other byte with zeros. */
static bool is_plain_byte(const Value *value) {
    return dtype_bytes(value->type->dtype) == 1 && value->type->dtype != DTYPE_INT8;
}

bool op_is_view(const Op *op) {
    if (op->code == OP_BITCAST)
        return is_plain_byte(op_operand(op, 0)) && is_plain_byte(op_result(op));
    if (op->code == OP_RESHAPE)
        return reshape_keeps_bits(op_operand(op, 0)->type, op_result(op)->type);
    return op_has(op, TRAIT_VIEW) && op->code != OP_EXTRACT;
}

LinearMap view_map(const Op *view) {
    const Type *result = op_result(view)->type, *operand = op_operand(view, 0)->type;
    if (view->code == OP_BROADCAST)
        return projection(result, operand);
    LinearMap map = linear_identity(type_bits(result));
    for (int axis = 0; view->code == OP_PERMUTE && axis < result->rank; axis++)
        linear_connect(&map, axis_bits(result, axis),
                       axis_bits(operand, view->attributes.axes[axis]));
    return map;
}

bool op_is_rearrangement(const Op *op) {
    return op_is_view(op) && op->code != OP_BROADCAST;
}

const Value *value_before_rearranging(const Value *value) {
    while (value->op && op_is_rearrangement(value->op))
        value = op_operand(value->op, 0);
    return value;
}

bool op_is_aligned_extract(const Op *op, uint32_t *corner) {
    if (op->code != OP_EXTRACT)
        return false;
    const Type *from = op_operand(op, 0)->type, *to = op_result(op)->type;
    *corner = 0;
    for (int axis = 0; axis < from->rank; axis++) {
        int64_t start;
        if (!value_is_integer(op_operand(op, 1 + axis), &start) ||
            op->attributes.steps[axis] != 1 || start % (1ll << ceiling_log2(to->extents[axis])))
            return false;
        *corner |= bits_deposit(start, axis_bits(from, axis));
    }
    return true;
}
