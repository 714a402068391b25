/* A compiled kernel, as every part of the analysis sees it.
 *
 * Costs are counted on the optimised IR, whose ops still correspond to the author's source. How
 * each op was compiled comes from the back end's record, and from rerunning its lowering of
 * arithmetic. */
#ifndef TILEWRIGHT_ANALYSIS_KERNEL_H
#define TILEWRIGHT_ANALYSIS_KERNEL_H

#include "analysis/expansions.h"
#include "analysis/profile.h"
#include "analysis/requests.h"

typedef enum { LEVEL_GLOBAL, LEVEL_SHARED, LEVEL_REGISTERS, LEVEL_COUNT } Level;

typedef struct {
    const Function *function;
    const CodeRecord *record;
    const Site **sites; /* by op id; NULL on a CPU, and for ops with no choice of instruction */
    const Expansion *expansions;
    const RequestShape *requests; /* by op id */
    int registers;                /* that a thread needs; 0 on a CPU */
} AnalysedKernel;

AnalysedKernel kernel_describe(const Function *optimised, const CodeRecord *record);

/* Whether the op goes through instruction selection: a matmul, load, gather or store. */
bool op_has_choice(const Op *op);

/* Whether such an op was removed as dead code during lowering for a GPU. */
bool kernel_drops(const AnalysedKernel *kernel, const Op *op);

/* Whether the op is given this instruction. */
bool kernel_uses(const AnalysedKernel *kernel, const Op *op, InstructionKind kind);

/* How a `place` moves its tile; NULL for other ops. */
const MoveSite *kernel_move(const AnalysedKernel *kernel, const Op *op);

/* Whether a load goes straight to shared memory, in the background. */
bool kernel_prefetches(const AnalysedKernel *kernel, const Op *op);

/* Whether the op only reindexes its operand, and moves no data. */
bool op_only_views(const Op *op);

/* Looks through views to the value that stores the elements; and that value's memory level. */
const Value *value_under_views(const Value *value);
Level kernel_level(const AnalysedKernel *kernel, const Value *value);

double type_bytes(const Type *type);

/* Address arithmetic, on integer scalars and pointers. It is not counted as work. */
bool op_is_addressing(const Op *op);

/* Whether it is in the first region of an `if` that is marked `rare`. Reports leave that out. */
bool op_is_on_rare_path(const Op *op);

/* The ops of the kernel at any depth, but for those of combine functions. */
#define FOR_EACH_KERNEL_OP(op, function)                                                           \
    FOR_EACH_NESTED_OP (op, (function)->body)                                                      \
        if (!op->block->owner || !op_has(op->block->owner, TRAIT_COMBINES))

/* "matmul" for `mma`; otherwise as in IR text. */
const char *op_title(const Op *op);

#endif
