/* Which scalars a census must follow, and which loops it must take a trip at a time. */
#ifndef TILEWRIGHT_ANALYSIS_STEERING_H
#define TILEWRIGHT_ANALYSIS_STEERING_H

#include "analysis/profile.h"

typedef struct {
    bool *steers;    /* by value id: it decides a branch, a loop, or where an access falls */
    bool *is_serial; /* by op id: a trip can end the loop, or steer the trips after it */
} Steering;

Steering find_steering(const Function *function, ValueList wanted);

#endif
