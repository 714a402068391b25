/* Private to the dim algebra: making dims term by term. */
#ifndef TILEWRIGHT_ALGEBRA_POLYNOMIAL_H
#define TILEWRIGHT_ALGEBRA_POLYNOMIAL_H

#include "algebra/dim.h"

int atom_compare(const Atom *left, const Atom *right);

/* Sorts and merges `terms`, which the result keeps. */
const Dim *dim_of_terms(Context *context, Term *terms, int count);
const Dim *dim_of_atom(Context *context, Atom atom);
const Dim *dim_scale(Context *context, const Dim *dim, int64_t factor);
const Dim *dim_merge_divisions(Context *context, const Dim *dim);
int64_t dim_constant_term(const Dim *dim);

#endif
