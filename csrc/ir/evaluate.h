/* Elementwise ops on constants, with the same bits that every back end computes. */
#ifndef TILEWRIGHT_IR_EVALUATE_H
#define TILEWRIGHT_IR_EVALUATE_H

#include "ir/ir.h"

uint64_t evaluate_cast(DType from, DType to, Rounding rounding, uint64_t bits);

/* False if an operand is no constant, or if the result is left to the back end: that of a
 * transcendental, of special rounding, or a NaN, whose payload is the hardware's. */
bool evaluate_op(const Op *op, uint64_t *result);

/* The same with `bits` as the operands. It always succeeds on bools and integers. */
bool evaluate_on(const Op *op, const uint64_t bits[3], uint64_t *result);

/* Whether `evaluate_on` gives the op's value for any operands, but for the payload of a NaN. */
bool can_always_evaluate(const Op *op);

#endif
