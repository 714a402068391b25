/* The planner's cost model: what a target holds, and roughly how long things take on it.
 *
 * It only ranks alternatives, so it uses round figures for each kind of machine. Those of the CPU
 * never depend on the host: a plan decides the order of sums, which must not vary with the threads.
 */
#ifndef TILEWRIGHT_PASSES_TENSOR_COST_H
#define TILEWRIGHT_PASSES_TENSOR_COST_H

#include "passes/tensor/schedule.h"

enum { TYPICAL_EXTENT = 1024 }; /* of a dim with no small bound */
enum { LARGEST_GRANULE = 512 }; /* that a tile holds multiples of, so as to split a merged axis */

typedef struct {
    const GpuTarget *gpu;

    /* Sizes, in elements. */
    int64_t tile;                    /* for elementwise work */
    int64_t tile_of_rows;            /* for whole rows, which are gone over several times */
    int64_t looped_tile;             /* for what a block reduces as it streams by */
    int64_t run;                     /* along a contiguous axis, at least */
    int64_t whole;                   /* of all whole variables together */
    int64_t widest_product;          /* of a row of a product that stays in its kernel */
    int64_t product_side;            /* of a usual tile of a product */
    int64_t most_rows, most_columns; /* of such a tile */
    int64_t blocks;                  /* that keep the machine busy */

    /* What one of `blocks` units does in a nanosecond. */
    double operations, bytes;
    double operand_bytes; /* of a product's factors, which a cache holds */
    double launch_ns, trip_ns;
} CostModel;

CostModel cost_model(TensorTarget target);

bool has_tensor_cores_for(const CostModel *model, DType factor);

/* Of one unit, in a nanosecond. */
double product_flops(const CostModel *model, DType factor);

double typical_extent(const Dim *extent);
double typical_size(Function *function, const Type *type);

/* Of work that takes one unit `serial_ns`, and that `blocks` can share. */
double parallel_ns(const CostModel *model, double serial_ns, double blocks);

/* Of one more launch, and of writing so many bytes and reading them back. */
double round_trip_ns(const CostModel *model, double bytes);

static inline int64_t saturating_product(int64_t left, int64_t right) {
    return range_multiply((Range){left, left}, (Range){right, right}).high;
}

#endif
