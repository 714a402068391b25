/* Matrix-vector products (GEMV). Each matrix element is used once, so a matrix unit or a packed
 * GEMM has nothing to reuse, and the product is a multiplication and a sum. */
#ifndef TILEWRIGHT_PASSES_GEMV_H
#define TILEWRIGHT_PASSES_GEMV_H

#include "ir/builder.h"

/* The sum of `matrix * weights` along `axis`, computed in `dtype`. `weights` is broadcast to the
 * matrix, and the result keeps the axis, with extent 1. */
Value *build_weighted_sum(Builder *builder, Value *matrix, Value *weights, int axis, DType dtype);

#endif
