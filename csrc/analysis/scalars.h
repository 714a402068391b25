/* The profiler's abstract values: a scalar's interval over a range of blocks and loop
 * iterations. */
#ifndef TILEWRIGHT_ANALYSIS_SCALARS_H
#define TILEWRIGHT_ANALYSIS_SCALARS_H

#include "ir/ir.h"

/* Bits that say why a scalar varies: loaded data, or, for each other bit, a grid axis or a loop's
 * induction variable. */
enum { SOURCE_DATA = 1 };

typedef struct {
    Range range;      /* of the bits, for a float */
    uint64_t sources; /* 0 if it has one value */
} Scalar;

#define UNKNOWN_SCALAR ((Scalar){RANGE_ANY, SOURCE_DATA})

static inline Scalar scalar_within(Range range, uint64_t sources) {
    return (Scalar){range, range.low == range.high ? 0 : sources};
}

static inline Scalar scalar_exactly(int64_t value) {
    return (Scalar){{value, value}, 0};
}

/* A constant, or a parameter from the bits of its slot. */
Scalar scalar_from_bits(const Type *type, uint64_t bits);

/* Whether the op's one element follows from its operands alone. */
bool op_is_scalar_arithmetic(const Op *op);

/* The result of such an op, given every value by id. */
Scalar scalar_evaluate(const Op *op, const Scalar *values);

#endif
