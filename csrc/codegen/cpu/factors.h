/* Factors of a product, by how their elements lie in memory: along the depth, as the weights of
 * `x @ w.T`, or along the columns, as those of `x @ w`. */
#ifndef TILEWRIGHT_CODEGEN_CPU_FACTORS_H
#define TILEWRIGHT_CODEGEN_CPU_FACTORS_H

#include "passes/rewrite.h"

/* A factor with no view between its elementwise ops. Its axes are [batch, column, depth...] if it
 * is depth-major, and otherwise [batch, depth..., columns...]. */
typedef struct {
    Value *tile;
    const Type *matrix; /* its shape, with those axes merged */
    bool is_depth_major;
    int64_t
        interleaved; /* above 1 if this many runs of columns follow each other, but should mix */
} FlatFactor;

/* Rebuilds an old matrix, or gives no tile if it does not lie that way. `depth_axis` is one of its
 * last two axes, and `uses` counts the uses of the old values. */
FlatFactor flatten_factor(Rewriter *rewriter, const int *uses, const Value *matrix, int depth_axis,
                          bool is_depth_major);

/* The right operand of an `mma`. */
Value *build_right_factor(Builder *builder, FlatFactor factor);

/* Puts the columns of a product with it back in their order. */
Value *restore_columns(Builder *builder, FlatFactor factor, Value *product);

/* The inverse of `build_right_factor`: a depth-major tile under the right operand, or NULL. The
 * back end reads it directly, and never computes the transpose and the reshape. */
const Value *depth_major_factor(const Op *mma);

/* Likewise the tile that lies along the columns, if the rows are few. */
const Value *column_major_factor(const Op *mma);

/* Likewise under the left operand, a load with a halo whose outer axes make the rows, as the
 * positions of a convolution do; or NULL. */
const Value *merged_halo_rows(const Op *mma);

/* What `op` reads for an operand. */
const Value *operand_as_read(const Op *op, int position);

/* Swaps the last two axes. */
Value *build_transpose(Builder *builder, Value *matrix);

#endif
