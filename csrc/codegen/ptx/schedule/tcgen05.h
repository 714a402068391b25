/* What the passes for Blackwell's tensor cores share; see issue_tcgen05.c. */
#ifndef TILEWRIGHT_CODEGEN_PTX_SCHEDULE_TCGEN05_H
#define TILEWRIGHT_CODEGEN_PTX_SCHEDULE_TCGEN05_H

#include "codegen/ptx/matmul/scales.h"
#include "codegen/ptx/schedule/rings.h"
#include "passes/rewrite.h"

enum { TENSOR_MEMORY_COLUMNS = 512, TENSOR_MEMORY_UNIT = 32 };

/* ---- accumulator_chains.c ---- */

/* By value id: whether it is a sum that stays in tensor memory, since all that follows adds to it,
 * scales it or passes it on. */
const bool *find_chained_sums(const Function *function, const GpuTarget *target);

/* The operand that a `mul` scales by a broadcast; or NULL. */
const Value *scaled_operand(const Op *op);

/* ---- issue_tcgen05.c and prefetch_product.c ---- */

/* The data of the pass's rewriter. */
typedef struct {
    const BlockShape *shape;
    const TileUsage *usage;
    const bool *is_chained;
    bool *is_read_by_threads; /* by the op id of a ring */
} Issuer;

/* The slot that a factor is read from, if only tcgen05 reads its ring; or NULL. */
const Op *issued_slot(const Issuer *issuer, const Op *product, Side side);

Value *start_tcgen05(Rewriter *rewriter, const Op *product); /* with no wait */

/* Rewrites the loop, with a wait after it, and returns true; or returns false. */
bool prefetch_product(Rewriter *rewriter, const Op *loop);

Function *issue_tcgen05(Function *function, const BlockShape *shape);

/* ---- pair_blocks.c ---- */

/* Each block's half of the right factor, if the two of a cluster multiply as a pair. Its `axis` is
 * NO_AXIS if they do not. */
MulticastShare plan_pair(const Function *function, const BlockShape *shape);

/* ---- plan_tensor_memory.c ---- */

typedef struct {
    /* Each warpgroup has rows of its own in every product. It is then a team: it issues its own
     * products, in its own columns. Otherwise the whole block is one. */
    bool has_teams;
    int team_columns, columns; /* the latter is what the block allocates */
    int *sum_columns;          /* by the id of an accumulator's root: where it starts */
    int *left_columns;         /* by op id, for a product whose left factor goes there; else -1 */
    int scale_column;          /* where block-scaled products take turns to have their scales */
} TensorMemoryPlan;

/* Whether an `mma_async` in a loop may still read its factors when the next trip starts. */
bool outlasts_its_trip(const Op *product);

TensorMemoryPlan plan_tensor_memory(const Function *function, const BlockShape *shape);

/* How a team's share of a tile lies in tensor memory: a row to a lane, and each further 128 rows
 * `width` columns on. */
typedef struct {
    ThreadLayout layout; /* of the registers that it is loaded into */
    uint32_t bands;      /* the index bits that choose 128 rows */
    int width;
} TensorMemoryShape;

TensorMemoryShape tensor_memory_shape(const BlockShape *shape, const Type *type, bool has_teams);
int tensor_memory_columns(const BlockShape *shape, const Type *type, bool has_teams);

#endif
