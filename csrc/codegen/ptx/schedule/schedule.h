/* The passes that fit a kernel to a GPU, from IR to IR. schedule.c lists them in order. After them
 * every copy, wait and warp role is an op, and emission only spells those out. */
#ifndef TILEWRIGHT_CODEGEN_PTX_SCHEDULE_SCHEDULE_H
#define TILEWRIGHT_CODEGEN_PTX_SCHEDULE_SCHEDULE_H

#include "codegen/ptx/schedule/block_shape.h"
#include "codegen/record.h"
#include "passes/rewrite.h"

/* What gives way, a step at a time, if the kernel does not fit shared memory. */
typedef struct {
    bool streams;    /* loops take their matmuls' operands in pieces */
    int most_stages; /* 0: no rings */
    int scratch_bytes;
    bool is_tight; /* even the operands that would fit are taken in pieces */
} SharedBudget;

typedef struct {
    const Function *lowered; /* before instructions were selected */
    Function *function;
    BlockShape shape;
    int stages;
    int64_t ring_bytes; /* a lower bound on the shared memory that it needs */
    SiteList sites;
} GpuSchedule;

/* The passes that do not depend on the budget. `*parts` blocks then do the work of each one. */
const Function *legalise_for_gpu(const Function *function, const GpuTarget *target, int *parts,
                                 const PassObserver *observer);

GpuSchedule schedule_for_gpu(const Function *legal, const GpuTarget *target, Arithmetic arithmetic,
                             SharedBudget budget, const PassObserver *observer);

/* ---- Single passes ---- */

const Function *widen_matmuls(const Function *function, const GpuTarget *target);
const Function *relax_atomics(const Function *function);
const Function *split_tiles(const Function *function, const GpuTarget *target, int *parts);
const Function *split_contractions(const Function *function, const GpuTarget *target,
                                   SharedBudget budget);

/* Widens float8 factors if their placement rules out the only tensor cores that take them. */
Function *widen_placed_matmuls(Function *function, const BlockShape *shape);
void group_loads(Function *function, const BlockShape *shape);

/* Gives each matmul, load and gather a `using`, and records why in `sites`. */
Function *select_instructions(const Function *function, const BlockShape *shape, int most_stages,
                              bool has_producer, SiteList *sites);

/* NULL if a producer warp, which holds no tiles, could not follow the kernel. */
Function *specialize_warps(const Function *function, int stages);
Function *pipeline_copies(Function *function, int stages);
Function *prefetch_loads(Function *function, const BlockShape *shape, int most_stages);
Function *overlap_matmuls(Function *function, const BlockShape *shape);

/* ---- What the passes share ---- */

static inline bool op_is_read(const Op *op) {
    return op->code == OP_LOAD || op->code == OP_GATHER;
}

/* Whether it is an `mma`, or has one in a region. */
static inline bool op_holds_matmul(const Op *outer) {
    FOR_EACH_OP_WITHIN (op, outer)
        if (op->code == OP_MMA)
            return true;
    return false;
}

/* Whether it is scalar work that any thread can repeat, at any time. */
bool op_is_replayable(const Op *op);

/* Whether no block reads what another writes while they run, as far as orders and atomics show. */
bool blocks_are_independent(const Function *function);

/* Whether control can leave a block at an op of it from `first` to `last`, both included. */
bool block_can_be_left(const Op *first, const Op *last);

/* The alias groups that `block` may change; all, if it acquires what others have changed. */
uint64_t changing_groups(const Block *block);
bool may_see_changes(const Op *read, uint64_t groups);

/* Marks, by id, the ops of a `for` loop's body that a load in it depends on. Fails if they need
 * more than the loop's counter, or memory that the loop changes. */
bool trace_address(const Op *load, bool *is_needed);

/* Builds those ops for another value of the counter, with a rewriter of its own so that the values
 * of the present trip stay as they are. */
Rewriter replay_trip(const Rewriter *outer, const Block *body, Value *counter,
                     const bool *is_needed);

/* Whether it is a `for` that runs every trip, upwards from zero or more; and for such a loop, given
 * its start, stop and step, whether a trip follows the one at `counter`. */
bool loop_counts_up(const Op *loop);
Value *build_has_next_trip(Builder *builder, Value *const *bounds, Value *counter);

#endif
