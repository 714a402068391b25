#ifndef TILEWRIGHT_CODEGEN_CPU_PREPARE_GEMM_H
#define TILEWRIGHT_CODEGEN_CPU_PREPARE_GEMM_H

#include "ir/ir.h"

/* Leaves only those `mma` ops that have several rows and columns, and one dtype throughout:
 * float32, float64, or an integer of at least 32 bits. */
const Function *prepare_gemm(const Function *function);

#endif
