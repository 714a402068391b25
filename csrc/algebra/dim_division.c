/* Division of dims. Whatever divides out becomes polynomial; the rest becomes one atom, in lowest
 * terms and with a positive leading coefficient, so that `-(-M // 8)` is `(M + 7) // 8`. */
#include "algebra/polynomial.h"

#include <stdlib.h>

static bool divide_term(Context *context, const Term *top, const Term *bottom, Term *quotient) {
    if (top->coefficient % bottom->coefficient != 0)
        return false;
    *quotient = (Term){.coefficient = top->coefficient / bottom->coefficient,
                       .factors = NEW_ARRAY(context, const Atom *, top->degree)};
    int cancelled = 0;
    for (int factor = 0; factor < top->degree; factor++) {
        const Atom *atom = top->factors[factor];
        if (cancelled < bottom->degree && atom_compare(atom, bottom->factors[cancelled]) == 0)
            cancelled++;
        else
            quotient->factors[quotient->degree++] = atom;
    }
    return cancelled == bottom->degree;
}

const Dim *dim_exact_quotient(Context *context, const Dim *numerator, const Dim *denominator) {
    if (denominator->count == 0)
        return NULL;
    const Dim *quotient = dim_constant(context, 0);
    while (numerator->count) {
        Term *term = NEW(context, Term);
        if (!divide_term(context, &numerator->terms[0], &denominator->terms[0], term))
            return NULL;
        const Dim *step = dim_of_terms(context, term, 1);
        quotient = dim_add(context, quotient, step);
        numerator = dim_subtract(context, numerator, dim_multiply(context, step, denominator));
    }
    return quotient;
}

static int64_t greatest_common_divisor(int64_t left, int64_t right) {
    return right ? greatest_common_divisor(right, left % right) : llabs(left);
}

/* Truncates every coefficient but the constant one, which is floored. */
static const Dim *divide_coefficients(Context *context, const Dim *dim, int64_t divisor) {
    Term *terms = context_copy(context, dim->terms, dim->count, sizeof *terms);
    for (Term *term = terms; term < terms + dim->count; term++)
        term->coefficient =
            term->degree ? term->coefficient / divisor : floor_divide(term->coefficient, divisor);
    return dim_of_terms(context, terms, dim->count);
}

static const Dim *division_atom(Context *context, const Dim *numerator, const Dim *denominator) {
    Range divisors = dim_range(denominator);
    /* Division by zero has no value, so it does not widen the range. */
    divisors.low += divisors.low == 0 && divisors.high > 0;
    Range range = range_floor_divide(dim_range(numerator), divisors);
    if (range.low == range.high)
        return dim_constant(context, range.low);
    return dim_of_atom(context, (Atom){NULL, range, numerator, denominator});
}

/* The atom in `n // d + k`, where d and k are constants; or NULL. */
static const Atom *sole_division(const Dim *dim) {
    const Term *leading = &dim->terms[0];
    if (dim->count != 1 + (dim_constant_term(dim) != 0) || leading->degree != 1 ||
        leading->coefficient != 1 || leading->factors[0]->name)
        return NULL;
    return dim_is_constant(leading->factors[0]->denominator, NULL) ? leading->factors[0] : NULL;
}

static const Dim *divide_by_constant(Context *context, const Dim *numerator, int64_t divisor) {
    const Dim *denominator = dim_constant(context, divisor);
    const Dim *whole = divide_coefficients(context, numerator, divisor);
    if (whole->count) {
        const Dim *rest = dim_subtract(context, numerator, dim_scale(context, whole, divisor));
        return dim_add(context, whole, dim_floor_divide(context, rest, denominator));
    }
    if (dim_is_constant(numerator, NULL))
        return whole;
    int64_t common = divisor;
    for (int term = 0; term < numerator->count && numerator->terms[term].degree; term++)
        common = greatest_common_divisor(common, numerator->terms[term].coefficient);
    if (common > 1)
        return divide_by_constant(context, divide_coefficients(context, numerator, common),
                                  divisor / common);
    const Atom *inner = sole_division(numerator);
    if (!inner)
        return division_atom(context, numerator, denominator);
    const Dim *shift = dim_scale(context, inner->denominator, dim_constant_term(numerator));
    return dim_floor_divide(context, dim_add(context, inner->numerator, shift),
                            dim_scale(context, inner->denominator, divisor));
}

const Dim *dim_floor_divide(Context *context, const Dim *numerator, const Dim *denominator) {
    if (denominator->count == 0)
        context_fail(context, ERROR_VALUE, NULL, "the dim %s is divided by zero",
                     dim_string(context, numerator));
    const Dim *exact = dim_exact_quotient(context, numerator, denominator);
    if (exact)
        return exact;
    if (denominator->terms[0].coefficient < 0)
        return dim_floor_divide(context, dim_scale(context, numerator, -1),
                                dim_scale(context, denominator, -1));
    const Term *leading = &numerator->terms[0];
    if (leading->coefficient < 0 && leading->degree && dim_range(denominator).low >= 0) {
        /* floor(-n / d) is -floor((n + d - 1) / d) */
        const Dim *raised = dim_add(context, dim_subtract(context, denominator, numerator),
                                    dim_constant(context, -1));
        return dim_scale(context, dim_floor_divide(context, raised, denominator), -1);
    }
    int64_t divisor;
    if (dim_is_constant(denominator, &divisor))
        return divide_by_constant(context, numerator, divisor);
    return division_atom(context, numerator, denominator);
}

const Dim *dim_ceiling_divide(Context *context, const Dim *numerator, const Dim *denominator) {
    const Dim *negated = dim_scale(context, numerator, -1);
    return dim_scale(context, dim_floor_divide(context, negated, denominator), -1);
}

const Dim *dim_modulo(Context *context, const Dim *numerator, const Dim *denominator) {
    const Dim *quotient = dim_floor_divide(context, numerator, denominator);
    return dim_subtract(context, numerator, dim_multiply(context, quotient, denominator));
}

static const Atom *division_by_constant(const Term *term, int64_t *divisor) {
    const Atom *atom = term->degree == 1 && !term->factors[0]->name ? term->factors[0] : NULL;
    return atom && dim_is_constant(atom->denominator, divisor) ? atom : NULL;
}

/* Whether `term` is `first`, but for a constant below `divisor` that is added to its numerator. */
static bool is_shift_of(Context *context, const Term *term, const Term *first, int64_t divisor) {
    int64_t own_divisor, shift;
    const Atom *atom = division_by_constant(term, &own_divisor);
    return atom && own_divisor == divisor && term->coefficient == first->coefficient &&
           dim_is_constant(dim_subtract(context, atom->numerator, first->factors[0]->numerator),
                           &shift) &&
           shift >= 0 && shift < divisor;
}

/* Hermite's identity: n // d + (n + 1) // d + ... + (n + d - 1) // d is n. So the lengths of
 * x[0::2] and x[1::2] add up to that of x. */
const Dim *dim_merge_divisions(Context *context, const Dim *dim) {
    for (const Term *first = dim->terms; first < dim->terms + dim->count; first++) {
        int64_t divisor;
        const Atom *atom = division_by_constant(first, &divisor);
        if (!atom || divisor > dim->count)
            continue;
        Term *rest = NEW_ARRAY(context, Term, dim->count);
        int kept = 0;
        for (const Term *term = dim->terms; term < dim->terms + dim->count; term++)
            if (!is_shift_of(context, term, first, divisor))
                rest[kept++] = *term;
        if (dim->count - kept == divisor)
            return dim_add(context, dim_of_terms(context, rest, kept),
                           dim_scale(context, atom->numerator, first->coefficient));
    }
    return dim;
}
