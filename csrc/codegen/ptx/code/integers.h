/* Integer and predicate arithmetic that folds what it can, for addresses and bounds. */
#ifndef TILEWRIGHT_CODEGEN_PTX_CODE_INTEGERS_H
#define TILEWRIGHT_CODEGEN_PTX_CODE_INTEGERS_H

#include "algebra/linear_layout.h"
#include "codegen/ptx/code/code.h"

typedef enum { IS_EQUAL, IS_UNEQUAL, IS_LESS, IS_AT_MOST } Comparison;
typedef enum { UNSIGNED, SIGNED } Signedness;

static inline Operand word(int64_t value) {
    return immediate(WIDTH_32, value);
}

/* A constant as wide as `model`. */
static inline Operand like(Operand model, int64_t value) {
    return immediate(model.width, value);
}

Operand integer_add(Code *code, Operand left, Operand right);
Operand integer_subtract(Code *code, Operand left, Operand right);
Operand integer_multiply(Code *code, Operand left, Operand right);
Operand integer_multiply_add(Code *code, Operand left, Operand right, Operand addend);
Operand integer_minimum(Code *code, Signedness signedness, Operand left, Operand right);
Operand integer_maximum(Code *code, Signedness signedness, Operand left, Operand right);
Operand integer_resize(Code *code, Signedness signedness, Operand operand, Width width);
Operand integer_compare(Code *code, Signedness signedness, Operand left, Comparison comparison,
                        Operand right);

/* These take predicates too. */
Operand bitwise_and(Code *code, Operand left, Operand right);
Operand bitwise_or(Code *code, Operand left, Operand right);
Operand bitwise_xor(Code *code, Operand left, Operand right);
Operand choose(Code *code, Operand condition, Operand if_true, Operand if_false);

/* Left by a positive count; right, with zeros, by a negative one. */
Operand shift(Code *code, Operand operand, int count);

Operand thread_number(Code *code);

/* The exclusive or of `images[t]` over the set bits t of the thread's number. */
Operand thread_image(Code *code, const uint32_t images[MAX_THREAD_BITS]);
Operand warp_image(Code *code, const uint32_t images[MAX_THREAD_BITS]); /* if no lane has one */

/* Whether the bits of the thread's number under `mask` are `bits`. */
Operand thread_matches(Code *code, uint32_t mask, uint32_t bits);

#endif
