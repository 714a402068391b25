/* The bits of an element's index. Each extent is padded to a power of two, so each axis owns a
 * run of them, and views of a tile are linear maps between indices. */
#ifndef TILEWRIGHT_CODEGEN_PTX_TILES_BITS_H
#define TILEWRIGHT_CODEGEN_PTX_TILES_BITS_H

#include "algebra/linear_layout.h"
#include "ir/ir.h"

int type_bit_count(const Type *type);
uint32_t type_bits(const Type *type);
int64_t padded_bytes(const Type *type);
uint32_t axis_bits(const Type *type, int axis);
uint32_t last_axis_bits(const Type *type, int distance); /* 1 is the last; 0 if there is none */

static inline uint32_t nth_bit(uint32_t bits, int position) {
    return bits_deposit(1u << position, bits);
}

static inline int64_t round_up(int64_t value, int64_t multiple) {
    return (value + multiple - 1) / multiple * multiple;
}

/* Keeps each coordinate, or as many of its low bits as `to` has room for. */
LinearMap projection(const Type *from, const Type *to);

/* A view is a broadcast or a rearrangement: a permutation, a reshape that keeps its bits, or a
 * bitcast of bytes. */
bool op_is_view(const Op *op);
bool op_is_rearrangement(const Op *op);
const Value *value_before_rearranging(const Value *value);
LinearMap view_map(const Op *view); /* from an index of the result to one of the operand */

/* Whether the op is an `extract` that only fixes high bits of the index, to those of `corner`. */
bool op_is_aligned_extract(const Op *op, uint32_t *corner);

#endif
