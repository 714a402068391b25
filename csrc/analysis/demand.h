/* What one op asks of one multiprocessor or core, in nanoseconds. */
#ifndef TILEWRIGHT_ANALYSIS_DEMAND_H
#define TILEWRIGHT_ANALYSIS_DEMAND_H

#include "analysis/report.h"

/* Pipes work side by side, and the blocks on a multiprocessor share each. */
typedef enum { PIPE_ISSUE, PIPE_SPECIAL, PIPE_TENSOR, PIPE_SHARED, PIPE_MEMORY, PIPE_COUNT } Pipe;

typedef struct {
    double busy[PIPE_COUNT];
    double wait; /* in which the block does nothing, and others can run */
} PipeDemand;

/* For all its runs in the mean block, while `active_units` share global memory. */
PipeDemand op_demand(const Workload *workload, const Op *op, double active_units);

#endif
