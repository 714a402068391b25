/* Axis analysis: how a tile's elements vary along each axis. It decides which gathers, scatters
 * and atomics move vectors, on every back end.
 *
 *                                        constancy  contiguity  divisibility
 *     %i = iota : int32[64]                      1          64            64
 *     %a = %i + 16 * %n                          1          64            16
 *     %b = %i + %n                               1          64             1
 *     %q = %i // 8                               8           1             1
 *     %o = %q * 1024 + %i % 8                    1           8             8
 *     %m = %a < 4 * %n                           4          64             1
 *
 * The builder infers these facts with each op, `facts_propagate` extends them to loop-carried
 * values, and rewrites keep them. */
#ifndef TILEWRIGHT_IR_AXIS_FACTS_H
#define TILEWRIGHT_IR_AXIS_FACTS_H

#include "ir/ir.h"

/* Each length divides the extent, and cuts the axis into runs that start at its multiples. */
typedef struct {
    /* Each run holds a single value. */
    int64_t constancy;

    /* Each run of integers counts up by one, and in each run of bools the true ones are adjacent,
     * unless an integer on the way overflows. Code that relies on more than `divisibility`
     * elements must check for that at run time. */
    int64_t contiguity;

    /* A power of two. Each run counts up by one from a multiple of it, without exception. */
    int64_t divisibility;
} AxisFacts;

AxisFacts value_axis_facts(const Value *value, int axis);

/* Sets the facts of the result of an op that has no regions. */
void axis_facts_infer(const Op *op);

/* Keeps only what is true of `source` too. Returns whether that changed anything. */
bool axis_facts_join(Value *value, const Value *source);

/* Adds what is known of `equal`, a value with the same shape and elements. */
void axis_facts_learn(Value *value, const Value *equal);

/* Extends all facts to loop-carried values (propagate_facts.c). */
void facts_propagate(Function *function);

/* ---- Gathers, scatters and atomics ---- */

/* The last axis with more than one element, along which vectors lie; -1 for a single element. */
int inner_axis(const Type *type);

/* The axis along which the op is most nearly contiguous. After `lower` it is the inner axis. */
int indexed_contiguous_axis(const Op *op);

/* How many elements along the inner axis are sure to be adjacent in memory, aligned as a whole and
 * masked alike: a power of two. */
int indexed_vector_length(const Op *op);

#endif
