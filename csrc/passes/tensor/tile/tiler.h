/* What the files that size a kernel's tiles share. */
#ifndef TILEWRIGHT_PASSES_TENSOR_TILE_TILER_H
#define TILEWRIGHT_PASSES_TENSOR_TILE_TILER_H

#include "passes/tensor/graph.h"

typedef struct {
    FusionPlanner *planner;
    FusedKernel *kernel;
    const CostModel *model;
    LIST_OF(VariableSet) tiles; /* the largest that the kernel has */
    VariableSet contiguous, inner;
    VariableSet accessed_in_loops; /* the counters of accesses inside an inner loop */
    VariableSet settled;           /* their sizes are final */
    int highest_rank;              /* of an access */
    NodeList products;             /* that need `mma`, each after those that it is computed from */
} Tiler;

/* Finds what each node reaches, and the kernel's tiles and products (footprints.c). */
void measure_kernel(Tiler *tiler);

int64_t count_elements(const Tiler *tiler, VariableSet set);

/* Grows variables from the last outwards, until they have `most` elements together. No tile passes
 * `budget`. */
void grow_together(Tiler *tiler, VariableSet set, int64_t most, int64_t budget);
void resize(Tiler *tiler, Variable *counter, int64_t size);

/* What one block goes over of a counter. */
const Dim *span_of(const Tiler *tiler, const Variable *counter);

/* The fewest rows worth giving a product's tile, if it has so many (products.c). */
int64_t least_rows(const CostModel *model, const FusionNode *product);

/* Settles the sides and depths of the products (products.c). */
void size_products(Tiler *tiler);

#endif
