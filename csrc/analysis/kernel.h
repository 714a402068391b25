/* What the parts of the analysis share about one compiled kernel.
 *
 * Everything is counted on the optimised IR, whose ops are still the author's. What the back end
 * did with each comes from its record, and from the same lowering of arithmetic that it ran. */
#ifndef TILEWRIGHT_ANALYSIS_KERNEL_H
#define TILEWRIGHT_ANALYSIS_KERNEL_H

#include "analysis/expansions.h"
#include "analysis/profile.h"
#include "codegen/record.h"

typedef enum { LEVEL_GLOBAL, LEVEL_SHARED, LEVEL_REGISTERS, LEVEL_COUNT } Level;

typedef struct {
    const Function *function;
    const CodeRecord *record;
    const Site **sites; /* by op id; NULL on a CPU, and for ops with no choice of instruction */
    const Expansion *expansions;
} AnalysedKernel;

AnalysedKernel kernel_describe(const Function *optimised, const CodeRecord *record);

/* Whether the instruction table has rows for it. */
bool op_has_choice(const Op *op);

/* Whether lowering for a GPU found that nothing needs such an op. */
bool kernel_drops(const AnalysedKernel *kernel, const Op *op);

/* Whether the op is given this instruction. */
bool kernel_uses(const AnalysedKernel *kernel, const Op *op, InstructionKind kind);

/* Whether a load goes straight to shared memory, in the background. */
bool kernel_loads_ahead(const AnalysedKernel *kernel, const Op *op);

/* A view names its operand's elements anew, and moves none. */
bool op_only_views(const Op *op);

/* The value that holds the elements of `value`, and where it holds them. */
const Value *value_holder(const Value *value);
Level kernel_level(const AnalysedKernel *kernel, const Value *value);

double type_bytes(const Type *type);

/* Arithmetic on integer scalars and pointers, which finds data and is not itself counted. */
bool op_is_addressing(const Op *op);

/* The ops of the kernel at any depth, but for those of combine functions. */
#define FOR_EACH_KERNEL_OP(op, function)                                                           \
    FOR_EACH_NESTED_OP (op, (function)->body)                                                      \
        if (!op->block->owner || !op_has(op->block->owner, TRAIT_COMBINES))

/* "matmul" for `mma`; otherwise as in IR text. */
const char *op_title(const Op *op);

#endif
