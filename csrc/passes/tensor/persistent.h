/* Persistent schedules for the large matmuls of tensor functions. */
#ifndef TILEWRIGHT_PASSES_TENSOR_PERSISTENT_H
#define TILEWRIGHT_PASSES_TENSOR_PERSISTENT_H

#include "passes/tensor/graph.h"

/* Replaces the kernel's main launch, which has just been emitted, if it gains from that.
 * Returns the old one if smaller calls should still take it; else NULL. */
TensorLaunch *schedule_persistently(FusionPlanner *planner, FusedKernel *kernel);

#endif
