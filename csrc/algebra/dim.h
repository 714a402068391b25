/* Dims: sizes that are known only at launch.
 *
 * A dim is a polynomial with integer coefficients, kept in one canonical form so that two
 * spellings of a size compare equal. Its factors are atoms: named variables with inclusive
 * ranges, and floor divisions that do not simplify. Dims are immutable and may share parts, so a
 * result lives only as long as the contexts of its operands; `dim_copy` cuts that tie.
 * Arithmetic that overflows 64 bits is an error. */
#ifndef TILEWRIGHT_ALGEBRA_DIM_H
#define TILEWRIGHT_ALGEBRA_DIM_H

#include "algebra/range.h"
#include "base/list.h"
#include "base/text.h"

typedef struct Dim Dim;

/* The compiler's own variables are named by one of these and a number. No user's name starts so. */
enum { MARK_OF_VALUE = 1, MARK_OF_COUNTER = 2 };

typedef struct {
    const char *name; /* NULL for a floor division */
    Range range;
    const Dim *numerator, *denominator;
} Atom;

typedef struct {
    int64_t coefficient;
    int degree;
    const Atom **factors; /* sorted; a square lists its atom twice */
} Term;

struct Dim {
    int count;
    int weight;  /* terms and factors at any depth; its limit bounds every recursive walk */
    Term *terms; /* highest degree first, so a constant comes last; zero has none */
};

typedef LIST_OF(const Atom *) AtomList;

const Dim *dim_constant(Context *context, int64_t value);
const Dim *dim_variable(Context *context, const char *name, Range range);
const Dim *dim_add(Context *context, const Dim *left, const Dim *right);
const Dim *dim_subtract(Context *context, const Dim *left, const Dim *right);
const Dim *dim_multiply(Context *context, const Dim *left, const Dim *right);
const Dim *dim_floor_divide(Context *context, const Dim *numerator, const Dim *denominator);
const Dim *dim_ceiling_divide(Context *context, const Dim *numerator, const Dim *denominator);
const Dim *dim_modulo(Context *context, const Dim *numerator, const Dim *denominator);

/* The dim q with q * denominator == numerator for every value of the variables, or NULL. */
const Dim *dim_exact_quotient(Context *context, const Dim *numerator, const Dim *denominator);

const Dim *dim_copy(Context *context, const Dim *dim);

/* A total order on forms; 0 means the same form. */
int dim_compare(const Dim *left, const Dim *right);
bool dim_is_constant(const Dim *dim, int64_t *value);
bool dim_equals_integer(const Dim *dim, int64_t value);
Range dim_range(const Dim *dim);

/* The largest power of two, up to LARGEST_POWER_OF_TWO, that divides all its coefficients. */
enum { LARGEST_POWER_OF_TWO = 1 << 30 };
int64_t dim_divisibility(const Dim *dim);

/* Whether left <= right provably holds for every value of the variables. */
bool dim_at_most(Context *context, const Dim *left, const Dim *right);

/* Appends the variables of `dim` that `variables` lacks. One name with two ranges is an error. */
void dim_collect_variables(Context *context, const Dim *dim, AtomList *variables);

/* The value of `dim` when each of `variables` has the matching entry of `values`. Returns false on
 * overflow, division by zero or an unlisted variable. Allocates nothing, for use at launch. */
bool dim_evaluate(const Dim *dim, const AtomList *variables, const int64_t *values,
                  int64_t *result);

/* Writes the dim as a user would: `M * 2 + 1`, `cdiv(M, 8)`. */
void dim_print(Text *text, const Dim *dim);
const char *dim_string(Context *context, const Dim *dim);
const char *range_string(Context *context, Range range);

#endif
