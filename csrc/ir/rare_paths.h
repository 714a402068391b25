/* The work that a back end may skip because of a `select {rare}`, whose condition is seldom true.
 *
 *     %large = lt %limit, %x
 *     %a = mul %x, %c                   rare: only %b needs it
 *     %b = add %a, %x                   rare
 *     %y = select {rare} %large, %b, %x
 *
 * The rare path of %y is %a and %b, and its inputs are %x and %c. A back end runs the path behind a
 * branch, where some element needs it. Paths that share a value each compute it. */
#ifndef TILEWRIGHT_IR_RARE_PATHS_H
#define TILEWRIGHT_IR_RARE_PATHS_H

#include "ir/ir.h"

typedef struct {
    OpList ops; /* each after those that it uses; the last gives the `select` its operand */
    ValueList inputs;
} RarePath;

/* By value id. A rare value is a tile made by an elementwise op. */
const bool *find_rare_values(const Function *function);

static inline bool has_rare_path(const bool *is_rare, const Op *op) {
    return op->code == OP_SELECT && op->attributes.rare && is_rare[op_operand(op, 1)->id] &&
           !is_rare[op_result(op)->id];
}

RarePath find_rare_path(const Function *function, const bool *is_rare, const Op *select);

#endif
