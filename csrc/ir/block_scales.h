/* An `mma` with two more operands, which scale equal runs of its factors along the contraction.
 *
 *     mma %left : e4m3[128, 64], %right : e4m3[64, 256], %sum, %s : e8m0[128, 2], %t : e8m0[2, 256]
 *
 * A uint8 factor of such an op holds two float4 elements of the contraction in each byte, the first
 * one low. Only `apply_scales` makes those. */
#ifndef TILEWRIGHT_IR_BLOCK_SCALES_H
#define TILEWRIGHT_IR_BLOCK_SCALES_H

#include "ir/builder.h"

enum { MMA_FIRST_SCALE = 3, SCALED_MMA_OPERANDS = 5 };

static inline bool mma_is_scaled(const Op *matmul) {
    return matmul->operands.count == SCALED_MMA_OPERANDS;
}

static inline Value *mma_scales(const Op *matmul, int side) {
    return op_operand(matmul, MMA_FIRST_SCALE + side);
}

/* The instructions take scales as unsigned, so any signs must be moved to the factors. */
static inline bool mma_has_signed_scales(const Function *function, const Op *matmul) {
    return mma_is_scaled(matmul) && mma_scales(matmul, 0)->type->dtype == DTYPE_FLOAT8_E4M3FN &&
           !function->hints.unsigned_scales;
}

/* How many scales each row of the left factor has. */
static inline int64_t mma_scale_count(const Op *matmul) {
    const Type *type = mma_scales(matmul, 0)->type;
    return type->extents[type->rank - 1];
}

static inline bool mma_is_of_float4(const Op *matmul) {
    DType dtype = op_operand(matmul, 0)->type->dtype;
    return mma_is_scaled(matmul) && (dtype == DTYPE_FLOAT4_E2M1FN || dtype == DTYPE_UINT8);
}

/* Of any `mma`: 2 if its factors hold pairs, which tensor cores multiply as fast as bytes. */
static inline int mma_terms_per_element(const Op *matmul) {
    return mma_is_scaled(matmul) && op_operand(matmul, 0)->type->dtype == DTYPE_UINT8 ? 2 : 1;
}

/* The bytes of a row of the left factor, as tensor cores read it. */
static inline int64_t mma_depth_bytes(const Op *matmul) {
    const Type *type = op_operand(matmul, 0)->type;
    return type->extents[type->rank - 1] / (type->dtype == DTYPE_FLOAT4_E2M1FN ? 2 : 1);
}

/* How many elements share a scale. */
static inline int64_t mma_scaled_run(const Op *matmul) {
    return mma_depth_bytes(matmul) * (mma_is_of_float4(matmul) ? 2 : 1) / mma_scale_count(matmul);
}

/* ---- ir/language/packing.c ---- */

/* A float4 tile as bytes, each with two neighbours along one of its last two axes; and back. What
 * was unpacked from such bytes costs nothing to pack. */
Value *build_float4_pairs(Builder *builder, Value *tile, int axis);
Value *build_float4_elements(Builder *builder, Value *pairs, int axis);

#endif
