/* Computing a slice of an op's result from slices of its operands. */
#ifndef TILEWRIGHT_CODEGEN_PTX_SCHEDULE_SLICING_H
#define TILEWRIGHT_CODEGEN_PTX_SCHEDULE_SLICING_H

#include "ir/builder.h"

enum { WHOLE_OPERAND = -1 };

typedef struct {
    int axis;
    Value *start; /* int32 */
    int64_t length;
} TileSlice;

/* The tile that an op makes or writes. */
const Type *moved_type(const Op *op);

/* Whether elements at different places along an axis of that tile are independent. The op may not
 * be control flow. */
bool op_can_be_sliced(const Op *op, int axis);

/* The axis of an operand that is sliced with it, or WHOLE_OPERAND. */
int sliced_operand_axis(const Op *op, int axis, int position);

/* The same two, where a slice is one of some equal parts. An operand's may then have another
 * length, as when a reshape merges two axes. */
bool op_can_be_parted(const Op *op, int axis, int parts);
int parted_operand_axis(const Op *op, int axis, int position, int parts);

/* Builds the slice of an op that has no region, from operands that are sliced as above. */
Value *build_slice(Builder *builder, const Op *op, TileSlice slice, Value **operands);

#endif
