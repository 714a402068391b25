#ifndef TILEWRIGHT_PASSES_TENSOR_HOST_SIZES_H
#define TILEWRIGHT_PASSES_TENSOR_HOST_SIZES_H

#include "passes/tensor/graph.h"

/* In a kernel that could use TMA, makes a parameter of each extent and stride that follows from
 * dims alone. */
void pass_sizes_from_host(FusionPlanner *planner, TensorLaunch *launch);

#endif
