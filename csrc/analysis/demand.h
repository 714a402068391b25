/* The time, in nanoseconds, for which one op occupies each pipe of a multiprocessor or core. */
#ifndef TILEWRIGHT_ANALYSIS_DEMAND_H
#define TILEWRIGHT_ANALYSIS_DEMAND_H

#include "analysis/report.h"

/* Pipes run concurrently. The blocks on a multiprocessor share each pipe. */
typedef enum { PIPE_ISSUE, PIPE_SPECIAL, PIPE_TENSOR, PIPE_SHARED, PIPE_MEMORY, PIPE_COUNT } Pipe;

typedef struct {
    double busy[PIPE_COUNT];
    double wait; /* latency: the block is idle, and others can run */
} PipeDemand;

/* Summed over all the op's executions in an average block. `active_units` multiprocessors share the
 * bandwidth of global memory. */
PipeDemand op_demand(const Workload *workload, const Op *op, double active_units);

#endif
