/* Which tiles need no registers of their own.
 *
 * Constants, ranges, views and arithmetic on those are lazy: they are rematerialised at each use,
 * in the layout that it wants. So a lazy value keeps its operands alive until its own last use.
 * The values of a rare path (ir/rare_paths.h) are lazy too, and are computed behind its branch. */
#ifndef TILEWRIGHT_CODEGEN_PTX_TILES_LAZINESS_H
#define TILEWRIGHT_CODEGEN_PTX_TILES_LAZINESS_H

#include "codegen/ptx/tiles/bits.h"

typedef struct {
    int use_count;
    int lazy_depth;   /* above 0 if it is lazy */
    bool is_flexible; /* lazy, and no layout suits it better than another */
    /* Every use takes it, or a rearrangement or part of it, as a matmul's factor or scales. */
    bool is_only_factor;
} TileUsage;

/* By value id. */
const TileUsage *find_tile_usage(const Function *function);

/* Whether a value is read from wherever its operand is, as a rearrangement or a part of it. */
static inline bool is_lazy_view(const TileUsage *usage, const Value *value) {
    return usage[value->id].lazy_depth &&
           (op_is_rearrangement(value->op) || value->op->code == OP_EXTRACT);
}

static inline bool op_is_matmul(const Op *op) {
    return op->code == OP_MMA || op->code == OP_MMA_ASYNC;
}

#endif
