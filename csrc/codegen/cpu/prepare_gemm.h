#ifndef TILEWRIGHT_CODEGEN_CPU_PREPARE_GEMM_H
#define TILEWRIGHT_CODEGEN_CPU_PREPARE_GEMM_H

#include "codegen/cpu/machine.h"
#include "ir/ir.h"

/* Afterwards the factors and sums of each `mma` have the dtypes of one of the machine's
 * microkernels. Runs before lowering. */
const Function *prepare_gemm(const Function *function, const Machine *machine);

/* Its first step (prepare_loads.c). */
Function *prepare_loads(const Function *function);

#endif
