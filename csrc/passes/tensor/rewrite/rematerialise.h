/* What the planner does only for gradients: chiefly, choosing what to compute again. */
#ifndef TILEWRIGHT_PASSES_TENSOR_REWRITE_REMATERIALISE_H
#define TILEWRIGHT_PASSES_TENSOR_REWRITE_REMATERIALISE_H

#include "passes/tensor/rewrite/rewrites.h"

/* By value id: whether each kernel that needs it should compute it again (rematerialise.c). */
const bool *find_scores(Function *function);

/* By value id: whether it is quickly computed from one array, as an activation or a normalised row
 * is. Kernels that need it then load that array, which the backward sweep is likely to need too. */
const bool *find_light_values(Function *function);

typedef enum { TAKES_NO_SCORES, TAKES_SCORES, TAKES_TRANSPOSED_SCORES } ScoresUse;

/* Of a product of the backward sweep, or a cast of one. Two that take their scores alike can share
 * each tile of them, and skip the same tiles under a mask. */
ScoresUse scores_use(const bool *is_scores, const Value *value);

/* Gives scores that no kernel could fuse to their users a chunk at a time (chunk_products.c). */
Function *chunk_products(Function *function, TensorTarget target);

/* Shares long contractions and biases' gradients among more blocks (split_batches.c). */
Function *split_batches(Function *function, TensorTarget target);

#endif
