/* The scalars that the profiler must evaluate, and the loops that it must run one iteration at a
 * time. */
#ifndef TILEWRIGHT_ANALYSIS_CONTROL_SLICE_H
#define TILEWRIGHT_ANALYSIS_CONTROL_SLICE_H

#include "analysis/profile.h"

typedef struct {
    bool *is_in_slice; /* by value id: it decides a branch, a loop or an address */
    bool *is_serial;   /* by op id: an iteration can end the loop, or affect later ones */
} ControlSlice;

ControlSlice find_control_slice(const Function *function, ValueList wanted);

#endif
