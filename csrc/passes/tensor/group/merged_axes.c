/* A reshape that merges axes has no affine inverse. But if the variable that runs along the merged
 * axis is itself split in two, each half is a coordinate, and a tile is reshaped as the array is.
 *
 *     reshape [n, 32, 128] to [n, 4096], at (i, k)   ->   operand at (i, k / 128, k % 128)
 *
 * That needs tiles which hold whole rows of 128. Windows are too large to store if it fails, so
 * around them the halves are just computed for each element, whatever the size of the tile.
 */
#include "algebra/polynomial.h"
#include "passes/tensor/group/grouper.h"

/* Of the counter that it comes from, if `variable` must hold multiples of `divisor`. */
static int64_t needed_granule(const Variable *variable, int64_t divisor) {
    if (variable->kind == VARIABLE_QUOTIENT)
        return needed_granule(variable->parent, divisor * variable->divisor);
    return variable->kind == VARIABLE_REMAINDER ? 1 : divisor;
}

static Variable *counter_of(Variable *variable) {
    return variable->parent ? counter_of(variable->parent) : variable;
}

static Variable *add_part(FusionPlanner *planner, FusedKernel *kernel, VariableKind kind,
                          Variable *parent, int64_t divisor, const Dim *extent) {
    FOR_EACH_VARIABLE (variable, kernel, ALL_VARIABLES)
        if (variable->kind == kind && variable->parent == parent && variable->divisor == divisor)
            return variable;
    Variable *part = add_variable(planner, kernel, extent);
    part->kind = kind;
    part->parent = parent;
    part->divisor = divisor;
    part->bases = parent->bit | parent->bases;
    return part;
}

static const Dim *computed_part(FusionPlanner *planner, FusedKernel *kernel, VariableKind kind,
                                Variable *dividend, int64_t divisor, const Dim *extent) {
    FOR_EACH_VARIABLE (variable, kernel, ALL_VARIABLES)
        if (variable->kind == kind && variable->dividend == dividend &&
            variable->divisor == divisor)
            return variable->symbol;
    Variable *part = add_variable(planner, kernel, extent);
    part->kind = kind;
    part->dividend = dividend;
    part->divisor = divisor;
    part->bases = dividend->bit | dividend->bases;
    dividend->period = dividend->period ? dividend->period : divisor;
    return part->symbol;
}

static bool computes_parts(const FusionPlanner *planner, const FusionNode *reshape) {
    if (reshape->kernel->unfolds_windows)
        return false;
    return plan_of(planner, reshape->value)->has_windows ||
           (reshape->is_factor && reshape->kernel->has_windows);
}

/* `variable`, as divisor * quotient + remainder; or NULL. */
static const Dim *split_variable(FusionPlanner *planner, FusionNode *reshape, Variable *variable,
                                 int64_t divisor) {
    Context *context = planner->context;
    FusedKernel *kernel = reshape->kernel;
    Variable *counter = counter_of(variable);
    const Dim *inner = dim_constant(context, divisor);
    const Dim *outer = dim_exact_quotient(context, variable->extent, inner);
    if (outer && computes_parts(planner, reshape) &&
        kernel->variables.count + 2 <= MOST_VARIABLES) {
        const Dim *quotient =
            computed_part(planner, kernel, VARIABLE_DIVIDED, variable, divisor, outer);
        return dim_add(context, dim_scale(context, quotient, divisor),
                       computed_part(planner, kernel, VARIABLE_WRAPPED, variable, divisor, inner));
    }
    int64_t needed = needed_granule(variable, divisor), granule = MAXIMUM(needed, counter->granule);
    if (!outer || counter->kind != VARIABLE_COUNTER || counter->units ||
        granule > LARGEST_GRANULE || granule % needed || granule % counter->granule ||
        kernel->variables.count + 2 > MOST_VARIABLES)
        return NULL;
    counter->granule = granule;
    const Variable *quotient =
        add_part(planner, kernel, VARIABLE_QUOTIENT, variable, divisor, outer);
    const Variable *remainder =
        add_part(planner, kernel, VARIABLE_REMAINDER, variable, divisor, inner);
    reshape->made |= quotient->bit | remainder->bit;
    return dim_add(context, dim_scale(context, quotient->symbol, divisor), remainder->symbol);
}

/* Takes the coordinate of the last axis, of this extent, out of `*position`; or gives NULL. */
static const Dim *divide(FusionPlanner *planner, FusionNode *reshape, const Dim **position,
                         int64_t extent) {
    Context *context = planner->context;
    const Dim *rest = dim_constant(context, 0);
    int64_t most = 0;
    for (int number = 0; number < (*position)->count; number++) {
        Term *term = context_copy(context, &(*position)->terms[number], 1, sizeof *term);
        int64_t step = term->coefficient;
        if (step % extent == 0)
            continue;
        Variable *variable = term->degree == 1 ? variable_in_term(reshape->kernel, term) : NULL;
        if (term->degree == 0)
            step = term->coefficient = step - floor_divide(step, extent) * extent;
        else if (!variable || step < 0 ||
                 !(dim_is_constant(variable->extent, NULL) || computes_parts(planner, reshape)))
            return NULL;
        if (variable && saturating_product(step, bound_of(variable->extent)) > extent) {
            const Dim *parts =
                extent % step ? NULL : split_variable(planner, reshape, variable, extent / step);
            if (!parts)
                return NULL;
            const Dim *change = dim_subtract(context, parts, variable->symbol);
            *position = dim_add(context, *position, dim_scale(context, change, step));
            return divide(planner, reshape, position, extent);
        }
        most += step * (variable ? bound_of(variable->extent) - 1 : 1);
        rest = dim_add(context, rest, dim_of_terms(context, term, 1));
    }
    *position = dim_exact_quotient(context, dim_subtract(context, *position, rest),
                                   dim_constant(context, extent));
    return most < extent ? rest : NULL;
}

bool separate_axes(FusionPlanner *planner, FusionNode *reshape, IndexMap *point) {
    const Type *type = op_operand(reshape->value->op, 0)->type;
    const Dim *position = point->coordinates[0];
    IndexMap separate = {0};
    bool is_possible = type->rank > 0 && type->size != 0;
    FOR_EACH_VARIABLE (variable, reshape->kernel, variables_in(reshape->kernel, position))
        is_possible &=
            counter_of(variable)->kind == VARIABLE_COUNTER || computes_parts(planner, reshape);
    for (int axis = type->rank - 1; is_possible && axis > 0; axis--) {
        separate.coordinates[axis] = type->extents[axis] > 0
                                         ? divide(planner, reshape, &position, type->extents[axis])
                                         : NULL;
        is_possible = separate.coordinates[axis];
    }
    separate.coordinates[0] = position;
    if (is_possible)
        *point = separate;
    else
        reshape->made = 0;
    return is_possible;
}
