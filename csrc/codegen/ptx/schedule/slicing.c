#include "codegen/ptx/schedule/slicing.h"

#include "ir/block_scales.h"

const Type *moved_type(const Op *op) {
    return op->results.count ? op_result(op)->type : op_operand(op, 1)->type;
}

static int64_t elements_after(const Type *type, int axis) {
    int64_t count = 1;
    while (++axis < type->rank)
        count *= type->extents[axis];
    return count;
}

/* The operand's axis that a reshape leaves whole as `axis`, if there is one. */
static int reshaped_axis(const Op *op, int axis) {
    const Type *from = op_operand(op, 0)->type, *to = op_result(op)->type;
    for (int source = 0; source < from->rank; source++)
        if (from->extents[source] == to->extents[axis] &&
            elements_after(from, source) == elements_after(to, axis))
            return source;
    return WHOLE_OPERAND;
}

bool op_can_be_sliced(const Op *op, int axis) {
    switch (op->code) {
    case OP_RESHAPE: return reshaped_axis(op, axis) != WHOLE_OPERAND;
    case OP_EXTRACT:
        return op->attributes.steps[axis] == 1 &&
               op_operand(op, 0)->type->extents[axis] == op_result(op)->type->extents[axis];
    case OP_PLACE: return false;
    case OP_SORT:
    case OP_BITONIC_MERGE: return axis != op_result(op)->type->rank - 1;
    case OP_TAKE_ALONG:
    case OP_CONCAT:
    case OP_REDUCE:
    case OP_SCAN: return axis != op->attributes.axis;
    default: return true;
    }
}

int sliced_operand_axis(const Op *op, int axis, int position) {
    const Type *type = op_operand(op, position)->type;
    if (type->rank == 0)
        return WHOLE_OPERAND;
    switch (op->code) {
    case OP_BROADCAST: return type->extents[axis] == 1 ? WHOLE_OPERAND : axis;
    case OP_RESHAPE: return reshaped_axis(op, axis);
    case OP_PERMUTE: return (int)op->attributes.axes[axis];
    case OP_MMA:
        return axis == type->rank - 1 - position % MMA_FIRST_SCALE && position != 2 ? WHOLE_OPERAND
                                                                                    : axis;
    default: return axis;
    }
}

/* Equal parts of two axes are the same elements if as many come before each. */
static int parted_axis(const Op *reshape, int axis, int parts) {
    const Type *from = op_operand(reshape, 0)->type, *to = op_result(reshape)->type;
    for (int source = 0; source < from->rank; source++)
        if (from->extents[source] % parts == 0 &&
            from->extents[source] * elements_after(from, source) ==
                to->extents[axis] * elements_after(to, axis))
            return source;
    return WHOLE_OPERAND;
}

bool op_can_be_parted(const Op *op, int axis, int parts) {
    return op->code == OP_RESHAPE ? parted_axis(op, axis, parts) != WHOLE_OPERAND
                                  : op_can_be_sliced(op, axis);
}

int parted_operand_axis(const Op *op, int axis, int position, int parts) {
    return op->code == OP_RESHAPE ? parted_axis(op, axis, parts)
                                  : sliced_operand_axis(op, axis, position);
}

Value *build_slice(Builder *builder, const Op *op, TileSlice slice, Value **operands) {
    const Type *type =
        type_with_extent(builder->function, moved_type(op), slice.axis, slice.length);
    if (op->code == OP_IOTA)
        return build_binary(builder, OP_ADD, build_iota(builder, slice.length),
                            build_broadcast(builder, slice.start, type));
    if (op->code == OP_LOAD || op->code == OP_STORE) {
        Value **start = &operands[ACCESS_FIRST_AXIS + ACCESS_OPERANDS_PER_AXIS * slice.axis + 2];
        *start =
            build_binary(builder, OP_ADD, *start, build_cast(builder, slice.start, DTYPE_INT64));
    }
    return build_op(builder, op->code, op->results.count ? type : NULL, op->attributes,
                    op->operands.count, operands);
}
