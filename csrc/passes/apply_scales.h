/* Fits block-scaled matmuls to a target. */
#ifndef TILEWRIGHT_PASSES_APPLY_SCALES_H
#define TILEWRIGHT_PASSES_APPLY_SCALES_H

#include "ir/ir.h"
#include "target/target.h"

/* `target` is NULL for a CPU. Returns the function itself if nothing changes. */
Function *apply_scales(const Function *function, const GpuTarget *target);

#endif
