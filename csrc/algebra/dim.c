/* The canonical form of dims, and their ring arithmetic. */
#include "algebra/polynomial.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_WEIGHT = 1000 };

static int order_of(int64_t left, int64_t right) {
    return (left > right) - (left < right);
}

/* Variables come before divisions. */
int atom_compare(const Atom *left, const Atom *right) {
    if (!left->name != !right->name)
        return left->name ? -1 : 1;
    if (!left->name) {
        int order = dim_compare(left->numerator, right->numerator);
        return order ? order : dim_compare(left->denominator, right->denominator);
    }
    int order = strcmp(left->name, right->name);
    order = order ? order : order_of(left->range.low, right->range.low);
    return order ? order : order_of(left->range.high, right->range.high);
}

static int compare_factors(const void *left, const void *right) {
    return atom_compare(*(const Atom *const *)left, *(const Atom *const *)right);
}

/* Graded lexicographic order. Multiplication preserves it, which long division relies on. */
static int compare_monomials(const void *left_term, const void *right_term) {
    const Term *left = left_term, *right = right_term;
    int order = order_of(right->degree, left->degree);
    for (int factor = 0; !order && factor < left->degree; factor++)
        order = atom_compare(left->factors[factor], right->factors[factor]);
    return order;
}

int dim_compare(const Dim *left, const Dim *right) {
    int order = order_of(left->count, right->count);
    for (int term = 0; !order && left != right && term < left->count; term++) {
        order = compare_monomials(&left->terms[term], &right->terms[term]);
        if (!order)
            order = order_of(left->terms[term].coefficient, right->terms[term].coefficient);
    }
    return order;
}

/* INT64_MIN is refused too, so that every coefficient can be negated. */
static int64_t checked(Context *context, bool overflowed, const int64_t *result) {
    if (overflowed || *result == INT64_MIN)
        context_fail(context, ERROR_OVERFLOW, NULL, "arithmetic on dims overflows 64 bits");
    return *result;
}

static int weight_of(const Term *term) {
    int weight = 1 + term->degree;
    for (int factor = 0; factor < term->degree; factor++) {
        const Atom *atom = term->factors[factor];
        if (!atom->name)
            weight += atom->numerator->weight + atom->denominator->weight;
    }
    return weight;
}

const Dim *dim_of_terms(Context *context, Term *terms, int count) {
    qsort(terms, count, sizeof *terms, compare_monomials);
    Dim *dim = NEW(context, Dim);
    dim->terms = terms;
    for (int next = 0; next < count;) {
        Term term = terms[next++];
        int64_t *sum = &term.coefficient;
        for (; next < count && compare_monomials(&term, &terms[next]) == 0; next++)
            checked(context, __builtin_add_overflow(*sum, terms[next].coefficient, sum), sum);
        if (checked(context, false, sum) == 0)
            continue;
        terms[dim->count++] = term;
        dim->weight += weight_of(&term);
        if (dim->weight > MAX_WEIGHT)
            context_fail(context, ERROR_VALUE, NULL,
                         "this dim is too complex: it has over %d terms and factors", MAX_WEIGHT);
    }
    return dim;
}

const Dim *dim_constant(Context *context, int64_t value) {
    Term *term = NEW(context, Term);
    term->coefficient = value;
    return dim_of_terms(context, term, 1);
}

const Dim *dim_of_atom(Context *context, Atom atom) {
    Term *term = NEW(context, Term);
    *term = (Term){1, 1, NEW(context, const Atom *)};
    term->factors[0] = context_copy(context, &atom, 1, sizeof atom);
    return dim_of_terms(context, term, 1);
}

const Dim *dim_variable(Context *context, const char *name, Range range) {
    return dim_of_atom(context, (Atom){.name = context_format(context, "%s", name), range});
}

const Dim *dim_add(Context *context, const Dim *left, const Dim *right) {
    Term *terms = NEW_ARRAY(context, Term, left->count + right->count);
    memcpy(terms, left->terms, left->count * sizeof *terms);
    memcpy(terms + left->count, right->terms, right->count * sizeof *terms);
    return dim_merge_divisions(context, dim_of_terms(context, terms, left->count + right->count));
}

static Term multiply_terms(Context *context, const Term *left, const Term *right) {
    Term product = {.degree = left->degree + right->degree};
    int64_t *result = &product.coefficient;
    checked(context, __builtin_mul_overflow(left->coefficient, right->coefficient, result), result);
    product.factors = NEW_ARRAY(context, const Atom *, product.degree);
    for (int factor = 0; factor < product.degree; factor++)
        product.factors[factor] =
            factor < left->degree ? left->factors[factor] : right->factors[factor - left->degree];
    qsort(product.factors, product.degree, sizeof *product.factors, compare_factors);
    return product;
}

const Dim *dim_multiply(Context *context, const Dim *left, const Dim *right) {
    int count = left->count * right->count;
    Term *terms = NEW_ARRAY(context, Term, count);
    for (int pair = 0; pair < count; pair++)
        terms[pair] = multiply_terms(context, &left->terms[pair / right->count],
                                     &right->terms[pair % right->count]);
    return dim_of_terms(context, terms, count);
}

const Dim *dim_scale(Context *context, const Dim *dim, int64_t factor) {
    return dim_multiply(context, dim, dim_constant(context, factor));
}

const Dim *dim_subtract(Context *context, const Dim *left, const Dim *right) {
    return dim_add(context, left, dim_scale(context, right, -1));
}

static const Atom *copy_atom(Context *context, const Atom *atom) {
    Atom *copy = context_copy(context, atom, 1, sizeof *atom);
    if (atom->name) {
        copy->name = context_format(context, "%s", atom->name);
    } else {
        copy->numerator = dim_copy(context, atom->numerator);
        copy->denominator = dim_copy(context, atom->denominator);
    }
    return copy;
}

const Dim *dim_copy(Context *context, const Dim *dim) {
    Dim *copy = context_copy(context, dim, 1, sizeof *dim);
    copy->terms = context_copy(context, dim->terms, dim->count, sizeof(Term));
    for (Term *term = copy->terms; term < copy->terms + copy->count; term++) {
        term->factors = context_copy(context, term->factors, term->degree, sizeof *term->factors);
        for (int factor = 0; factor < term->degree; factor++)
            term->factors[factor] = copy_atom(context, term->factors[factor]);
    }
    return copy;
}

int64_t dim_constant_term(const Dim *dim) {
    bool has_one = dim->count && dim->terms[dim->count - 1].degree == 0;
    return has_one ? dim->terms[dim->count - 1].coefficient : 0;
}

bool dim_is_constant(const Dim *dim, int64_t *value) {
    if (dim->count && dim->terms[0].degree)
        return false;
    if (value)
        *value = dim_constant_term(dim);
    return true;
}

bool dim_equals_integer(const Dim *dim, int64_t value) {
    return dim_is_constant(dim, NULL) && dim_constant_term(dim) == value;
}

int64_t dim_divisibility(const Dim *dim) {
    uint64_t multiples = LARGEST_POWER_OF_TWO;
    for (int term = 0; term < dim->count; term++)
        multiples |= (uint64_t)dim->terms[term].coefficient;
    return (int64_t)(multiples & -multiples);
}

/* By interval arithmetic, with `common` taken out of the terms that have it, unless it is NULL. */
static Range range_with_factor(const Dim *dim, const Atom *common) {
    Range sums[2] = {{0, 0}, {0, 0}}; /* of the terms without it, and with it */
    for (const Term *term = dim->terms; term < dim->terms + dim->count; term++) {
        Range product = {term->coefficient, term->coefficient};
        bool has_common = false;
        for (int factor = 0; factor < term->degree; factor++)
            if (common && !has_common && atom_compare(term->factors[factor], common) == 0)
                has_common = true;
            else
                product = range_multiply(product, term->factors[factor]->range);
        sums[has_common] = range_add(sums[has_common], product);
    }
    return common ? range_add(sums[0], range_multiply(sums[1], common->range)) : sums[0];
}

/* M * N - M has no bound term by term, but as M * (N - 1) it has. */
Range dim_range(const Dim *dim) {
    Range best = range_with_factor(dim, NULL);
    for (int factor = 0; dim->count > 1 && dim->terms->degree > 1 && factor < dim->terms->degree;
         factor++) {
        Range other = range_with_factor(dim, dim->terms->factors[factor]);
        best = (Range){MAXIMUM(best.low, other.low), MINIMUM(best.high, other.high)};
    }
    return best;
}

static int find_variable(const AtomList *variables, const char *name) {
    for (int position = 0; position < variables->count; position++)
        if (strcmp(variables->items[position]->name, name) == 0)
            return position;
    return -1;
}

static void collect_atom(Context *context, const Atom *atom, AtomList *variables) {
    if (!atom->name) {
        dim_collect_variables(context, atom->numerator, variables);
        dim_collect_variables(context, atom->denominator, variables);
        return;
    }
    int position = find_variable(variables, atom->name);
    if (position < 0)
        LIST_APPEND(context, variables, atom);
    else if (atom_compare(variables->items[position], atom) != 0)
        context_fail(context, ERROR_VALUE, NULL,
                     "the dim %s has two ranges, %s and %s; give it one, or use two names",
                     atom->name, range_string(context, variables->items[position]->range),
                     range_string(context, atom->range));
}

void dim_collect_variables(Context *context, const Dim *dim, AtomList *variables) {
    for (const Term *term = dim->terms; term < dim->terms + dim->count; term++)
        for (int factor = 0; factor < term->degree; factor++)
            collect_atom(context, term->factors[factor], variables);
}

static bool evaluate_atom(const Atom *atom, const AtomList *variables, const int64_t *values,
                          int64_t *result) {
    if (atom->name) {
        int position = find_variable(variables, atom->name);
        *result = position < 0 ? 0 : values[position];
        return position >= 0;
    }
    int64_t numerator, denominator;
    if (!dim_evaluate(atom->numerator, variables, values, &numerator) ||
        !dim_evaluate(atom->denominator, variables, values, &denominator) || denominator == 0 ||
        numerator == INT64_MIN)
        return false;
    *result = floor_divide(numerator, denominator);
    return true;
}

bool dim_evaluate(const Dim *dim, const AtomList *variables, const int64_t *values,
                  int64_t *result) {
    *result = 0;
    for (const Term *term = dim->terms; term < dim->terms + dim->count; term++) {
        int64_t product = term->coefficient, value;
        for (int factor = 0; factor < term->degree; factor++)
            if (!evaluate_atom(term->factors[factor], variables, values, &value) ||
                __builtin_mul_overflow(product, value, &product))
                return false;
        if (__builtin_add_overflow(*result, product, result))
            return false;
    }
    return true;
}
