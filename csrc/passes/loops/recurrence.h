/* Recognises induction variables: loop-carried values that advance by the same step on every trip.
 */
#ifndef TILEWRIGHT_PASSES_LOOPS_RECURRENCE_H
#define TILEWRIGHT_PASSES_LOOPS_RECURRENCE_H

#include "passes/rewrite.h"

typedef struct {
    const Value *value; /* loop-invariant */
    bool is_subtracted;
} StepTerm;

/* A sum of integers, which wraps. For a pointer it counts elements. With no terms the value never
 * changes, and may have any dtype. */
typedef LIST_OF(StepTerm) InductionStep;

/* Whether `carried`, an argument of a loop's region, is an induction variable. */
bool find_induction_step(Context *context, const Value *carried, InductionStep *step);

/* Whether the value is defined outside the loop, or is a little pure arithmetic on such values. */
bool is_loop_invariant(const Op *loop, const Value *value);

/* These build copies, for use before the loop. A step must have a term. */
Value *build_loop_invariant(Rewriter *rewriter, const Op *loop, const Value *value);
Value *build_induction_step(Rewriter *rewriter, const Op *loop, InductionStep step);

#endif
