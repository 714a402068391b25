/* The size of a tile along each variable. Sizes start at 1 and grow in order of importance, for as
 * long as every tile of the kernel stays within a budget: first the sides of products, then runs
 * along contiguous memory, then what is reduced, then the rest from the last axis outwards. */
#include "algebra/linear_layout.h"
#include "passes/tensor/tile/tiler.h"

enum {
    REDUCED_RUN = 64, /* also keeps the chain of roundings in a long sum short */
    VECTOR_ELEMENTS = 16,
    CONFLICTING_WIDTH = 256,   /* rows a multiple of this long cause conflict misses */
    STREAMED_RUN = 128,        /* that a CPU's prefetcher keeps up with */
    LONGEST_UNKNOWN_RUN = 256, /* rows that turn out short would be mostly padding */
};

const Dim *share_of(FusionPlanner *planner, const Variable *variable) {
    if (variable->units)
        return dim_exact_quotient(planner->context, variable->extent, variable->units);
    bool is_in_one_block = variable->is_inner || variable->is_local || variable->is_whole;
    return is_in_one_block ? variable->extent : NULL;
}

const Dim *span_of(const Tiler *tiler, const Variable *counter) {
    return counter->units ? share_of(tiler->planner, counter) : counter->extent;
}

/* ---- Growing ---- */

static int64_t divide_up(int64_t numerator, int64_t denominator) {
    return numerator / denominator + (numerator % denominator != 0);
}

static int64_t power_of_two_above(int64_t least) {
    return least <= 1 ? 1 : (int64_t)1 << (64 - __builtin_clzll((uint64_t)least - 1));
}

/* The largest size that divides its period, unless that is too small to be of use; else 0. */
static int64_t size_within_period(const Tiler *tiler, const Variable *variable, int64_t most) {
    int64_t period = variable->is_whole ? 0 : variable->period;
    for (int64_t size = MINIMUM(period, most); size >= VECTOR_ELEMENTS; size--)
        if (period % size == 0 && (!tiler->model->gpu || is_power_of_two(size)))
            return size;
    return 0;
}

/* A CPU copies an edge tile, so it is best to have none. This is a divisor of `bound` near `most`,
 * in granules, or else 0. Whole vectors come first. A reduction down columns, for which the copy
 * costs as much as the work, also takes a size that ends in a partial vector. */
static int64_t size_without_edge(const Tiler *tiler, const Variable *variable, int64_t bound,
                                 int64_t most) {
    bool reduces_columns = tiler->products.count == 0 && (tiler->inner & ~tiler->contiguous);
    int64_t ragged = 0;
    for (int64_t size = most; 3 * size >= 2 * most; size--) {
        if (bound % size != 0)
            continue;
        if (variable->granule * size % VECTOR_ELEMENTS == 0)
            return size;
        if (!ragged && reduces_columns && (size >= REDUCED_RUN || variable->is_inner))
            ragged = size;
    }
    return ragged;
}

/* A size up to about `most` that wastes little of the last tile. */
static int64_t fitting_size(const Tiler *tiler, const Variable *variable, int64_t most) {
    int64_t granule = variable->granule;
    int64_t bound = divide_up(MAXIMUM(bound_of(span_of(tiler, variable)), 1), granule);
    most = variable->largest_size ? MINIMUM(most, variable->largest_size) : most;
    most = MAXIMUM(most / granule, 1);
    int64_t dividing =
        variable->is_inner && granule == 1 ? size_within_period(tiler, variable, most) : 0;
    if (dividing)
        return dividing;
    bool is_static = dim_is_constant(span_of(tiler, variable), NULL);
    if (tiler->model->gpu || (!is_static && most < bound))
        return granule *
               MINIMUM(power_of_two_above(most / 2 + 1), power_of_two_above(MINIMUM(bound, most)));
    dividing = is_static && most < bound ? size_without_edge(tiler, variable, bound, most) : 0;
    if (dividing)
        return granule * dividing;
    int64_t size = divide_up(bound, divide_up(bound, most));
    if (size < bound && size > VECTOR_ELEMENTS)
        size = divide_up(size, VECTOR_ELEMENTS) * VECTOR_ELEMENTS;
    return granule * MINIMUM(size, bound);
}

void resize(Tiler *tiler, Variable *counter, int64_t size) {
    counter->size = size;
    FOR_EACH_VARIABLE (part, tiler->kernel, ALL_VARIABLES)
        if (part->parent && (part->bases & counter->bit))
            part->size = size == 1                          ? 1
                         : part->kind == VARIABLE_REMAINDER ? part->divisor
                                                            : part->parent->size / part->divisor;
}

int64_t count_elements(const Tiler *tiler, VariableSet set) {
    int64_t elements = 1;
    FOR_EACH_VARIABLE (variable, tiler->kernel, set)
        elements = saturating_product(elements, variable->size);
    return elements;
}

static void grow(Tiler *tiler, Variable *variable, int64_t most, int64_t budget) {
    if ((tiler->settled & variable->bit) || variable->kind != VARIABLE_COUNTER)
        return;
    for (int position = 0; position < tiler->tiles.count; position++) {
        VariableSet tile = tiler->tiles.items[position];
        if (tile & variable->bit)
            most = MINIMUM(most, budget / count_elements(tiler, tile & ~variable->bit));
    }
    if (bound_of(variable->extent) > TYPICAL_EXTENT && !dim_is_constant(variable->extent, NULL) &&
        tiler->kernel->variables.count > 1)
        most = MINIMUM(most, LONGEST_UNKNOWN_RUN);
    if (most > variable->size)
        resize(tiler, variable, MAXIMUM(variable->size, fitting_size(tiler, variable, most)));
}

static Variable *last_variable(const FusedKernel *kernel, VariableSet set) {
    return kernel->variables.items[63 - __builtin_clzll(set)];
}

void grow_together(Tiler *tiler, VariableSet set, int64_t most, int64_t budget) {
    for (VariableSet rest = set; rest;) {
        Variable *variable = last_variable(tiler->kernel, rest);
        rest &= ~variable->bit;
        grow(tiler, variable, most / count_elements(tiler, set & ~variable->bit), budget);
    }
}

/* A block that loops is long, so blocks must stay many. */
static int64_t most_for_sharing(const Tiler *tiler, const Variable *variable) {
    bool has_loops = (tiler->inner & ~tiler->settled) != 0 || tiler->products.count > 0;
    if (!has_loops || share_of(tiler->planner, variable))
        return INT64_MAX;
    double blocks = 1;
    FOR_EACH_VARIABLE (other, tiler->kernel, tiler->kernel->domain)
        if (!share_of(tiler->planner, other))
            blocks *= typical_extent(other->extent) / (other == variable ? 1 : (double)other->size);
    int64_t most = (int64_t)MINIMUM(blocks / (double)tiler->model->blocks, INT32_MAX);
    return !tiler->model->gpu && (tiler->contiguous & variable->bit) ? MAXIMUM(most, STREAMED_RUN)
                                                                     : most;
}

/* A block's share is one tile, as its author pictures it, unless it is far too large. A CPU packs
 * the vector of a GEMV for each tile, so those are larger. */
static int64_t usual_budget(const Tiler *tiler) {
    const FusedKernel *kernel = tiler->kernel;
    if (kernel->domain && last_variable(kernel, kernel->domain)->units)
        return tiler->model->whole / 2;
    bool packs_vector =
        kernel->has_product && !tiler->model->gpu && (tiler->inner & tiler->contiguous);
    if ((tiler->inner & ~tiler->settled) && !(tiler->inner & kernel->domain))
        return tiler->model->looped_tile * (packs_vector ? 4 : 1);
    return kernel->whole_elements > 1 ? tiler->model->tile_of_rows : tiler->model->tile;
}

/* How many elements a tile may have while it grows along the contiguous `variable`. On a CPU, a
 * narrow tile of rows that map to the same cache sets is evicted early, so it may be wider. */
static int64_t budget_for_run(const CostModel *model, const Variable *variable) {
    bool conflicts = !model->gpu && bound_of(variable->extent) % CONFLICTING_WIDTH == 0;
    return MAXIMUM(model->tile, model->whole / (conflicts ? 2 : 4));
}

/* The alternatives that tuning tries are twice, half, four times, a quarter, and so on. */
static int64_t choose_budget(const Tiler *tiler) {
    int alternative = tiler->planner->function->hints.alternative, shift = (alternative + 1) / 2;
    return alternative % 2 ? usual_budget(tiler) << shift : usual_budget(tiler) >> shift;
}

/* ---- Shifted variables ---- */

/* In `part * 4096 + k`, a tile of one part is a plain run along k; one of several is a gather. */
static void pin_outer_variables(Tiler *tiler, const Variable *shifted) {
    VariableSet outer = 0;
    bool has_long_run = false;
    FOR_EACH_VARIABLE (variable, tiler->kernel, variables_in(tiler->kernel, shifted->definition)) {
        const Dim *step =
            coefficient_of(tiler->planner, tiler->kernel, shifted->definition, variable);
        if (dim_equals_integer(step, 1))
            has_long_run |= typical_extent(variable->extent) >= (double)tiler->model->run;
        else
            outer |= variable->bit;
    }
    tiler->settled |= has_long_run ? outer : 0;
}

static void follow_definition(const Tiler *tiler, Variable *shifted) {
    int moving = 0;
    shifted->follows = shifted;
    FOR_EACH_VARIABLE (variable, tiler->kernel, variables_in(tiler->kernel, shifted->definition)) {
        if (variable->follows && variable->size == 1)
            continue;
        const Dim *step =
            coefficient_of(tiler->planner, tiler->kernel, shifted->definition, variable);
        shifted->follows = ++moving == 1 && dim_equals_integer(step, 1) ? variable->follows : NULL;
    }
    shifted->size = moving && shifted->follows ? shifted->follows->size : 1;
}

/* Within one period, the quotient is a scalar and the remainder follows the dividend. */
static void follow_dividend(Variable *part) {
    const Variable *dividend = part->dividend;
    bool is_affine =
        dividend->follows &&
        (dividend->size == 1 || (dividend->kind == VARIABLE_COUNTER && !dividend->units &&
                                 part->divisor % dividend->size == 0));
    bool moves = is_affine && part->kind == VARIABLE_WRAPPED && dividend->size > 1;
    part->follows = moves ? dividend : is_affine ? part : NULL;
    part->size = moves ? dividend->size : 1;
}

/* ---- The kernel ---- */

static void start_sizes(Tiler *tiler) {
    FOR_EACH_VARIABLE (variable, tiler->kernel, ALL_VARIABLES) {
        tiler->inner |= variable->is_inner || variable->is_local ? variable->bit : 0;
        tiler->settled |= variable->is_whole ? variable->bit : 0;
        if (variable->kind == VARIABLE_COUNTER)
            resize(tiler, variable,
                   variable->is_whole ? fitting_size(tiler, variable, 4 * tiler->model->whole)
                                      : variable->granule);
        else if (variable->definition)
            pin_outer_variables(tiler, variable);
    }
    /* A product is best taken one matrix at a time, even if its batch is several axes merged. */
    FOR_EACH_NODE (product, &tiler->products)
        FOR_EACH_VARIABLE (variable, tiler->kernel, product_roles(product).batch & ~tiler->settled)
            if (variable->granule > 1) {
                resize(tiler, variable, 1);
                tiler->settled |= variable->bit;
            }
}

/* A run along what a block reads only once, before a long loop, is not worth having few blocks. */
static void drop_needless_runs(Tiler *tiler) {
    double positions = 1;
    FOR_EACH_VARIABLE (variable, tiler->kernel, tiler->kernel->domain)
        positions *= typical_extent(variable->extent);
    if ((tiler->contiguous & tiler->accessed_in_loops & tiler->inner & ~tiler->settled) &&
        positions < (double)(tiler->model->run * tiler->model->blocks))
        tiler->contiguous &= tiler->accessed_in_loops;
}

void choose_tiles(FusionPlanner *planner, FusedKernel *kernel) {
    const CostModel *model = &planner->model;
    Tiler tiler = {planner, kernel, .model = model};
    measure_kernel(&tiler);
    start_sizes(&tiler);
    if (tiler.products.count > 0)
        size_products(&tiler);
    else
        drop_needless_runs(&tiler);
    int64_t budget = choose_budget(&tiler);
    FOR_EACH_VARIABLE (variable, kernel, tiler.contiguous)
        grow(&tiler, variable, model->run, budget_for_run(model, variable));
    grow_together(&tiler, tiler.inner & ~tiler.contiguous, REDUCED_RUN, budget);
    FOR_EACH_VARIABLE (variable, kernel, tiler.contiguous)
        grow(&tiler, variable, most_for_sharing(&tiler, variable), budget);
    for (int number = kernel->variables.count - 1; number >= 0; number--) {
        Variable *variable = kernel->variables.items[number];
        grow(&tiler, variable, most_for_sharing(&tiler, variable), budget);
    }
    FOR_EACH_VARIABLE (variable, kernel, ALL_VARIABLES) {
        variable->follows = variable->positions ? NULL : variable;
        if (variable->definition)
            follow_definition(&tiler, variable);
        if (variable->dividend)
            follow_dividend(variable);
    }
}
