/* Which rows of offsets and masks the CPU back end can treat as a contiguous access.
 *
 * Axis analysis says that a row counts up unless an integer on the way overflows. The generated
 * code checks for that by walking the ops that make the row, so it must be able to follow them. */
#ifndef TILEWRIGHT_CODEGEN_CPU_PATTERN_H
#define TILEWRIGHT_CODEGEN_CPU_PATTERN_H

#include "ir/axis_facts.h"

typedef enum {
    PATTERN_NONE,
    PATTERN_UNIFORM,  /* each row repeats one value */
    PATTERN_RAMP,     /* int32 or int64, rising by 1 unless an int32 on the way wraps */
    PATTERN_INTERVAL, /* bool, true in one stretch unless a ramp wraps */
} Pattern;

/* The extent of the last axis; 1 for a scalar. */
int64_t row_length(const Value *value);

/* Whether each row rises by 1 with no possible overflow, so that it needs no check. */
bool is_exact_ramp(const Value *value);

/* Whether it is `lt(iota, n)` for one number n. That needs no lanes as wide as its operands. */
bool is_prefix_mask(const Op *op);

/* `patterns` holds those of the earlier values, by id. */
Pattern pattern_of(const Pattern *patterns, const Value *value);

/* The pattern of the result of an op, which `pattern_of` then finds in `patterns`. */
Pattern derive_pattern(const Pattern *patterns, const Op *op);

#endif
