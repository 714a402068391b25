/* How many instructions each elementwise op is lowered to. */
#ifndef TILEWRIGHT_ANALYSIS_EXPANSIONS_H
#define TILEWRIGHT_ANALYSIS_EXPANSIONS_H

#include "passes/passes.h"

/* Counts of instructions for one element. */
typedef struct {
    int plain;
    int special;   /* on a GPU's special-function unit */
    int divisions; /* and square roots, correctly rounded */
    bool is_rewritten;
} Expansion;

/* By op id, as if the kernel had this `fast_math` hint. */
Expansion *find_expansions(const Function *function, Arithmetic arithmetic, bool fast_math);

#endif
