/* Index maps. Coordinates, strides and offsets are all dims, over three kinds of name: the user's
 * dims, host scalars by their ids, and a kernel's variables by their numbers. */
#include "algebra/polynomial.h"
#include "passes/tensor/graph.h"

#include <stdlib.h>

/* ---- Names ---- */

Variable *add_variable(FusionPlanner *planner, FusedKernel *kernel, const Dim *extent) {
    Context *context = planner->context;
    int number = kernel->variables.count;
    Variable *variable = NEW(context, Variable);
    *variable = (Variable){
        .bit = (VariableSet)1 << number,
        .symbol = dim_variable(context, context_format(context, "%c%d", MARK_OF_COUNTER, number),
                               RANGE_ANY),
        .extent = extent,
        .granule = 1,
        .size = 1};
    LIST_APPEND(context, &kernel->variables, variable);
    return variable;
}

Variable *variable_in_term(const FusedKernel *kernel, const Term *term) {
    for (int factor = 0; factor < term->degree; factor++) {
        const char *name = term->factors[factor]->name;
        if (name && name[0] == MARK_OF_COUNTER)
            return kernel->variables.items[strtol(name + 1, NULL, 10)];
    }
    return NULL;
}

VariableSet variables_in(const FusedKernel *kernel, const Dim *dim) {
    VariableSet set = 0;
    for (int term = 0; term < dim->count; term++) {
        const Variable *variable = variable_in_term(kernel, &dim->terms[term]);
        set |= variable ? variable->bit : 0;
    }
    return set;
}

Variable *variable_named_by(const FusedKernel *kernel, const Dim *dim) {
    Variable *variable = dim->count == 1 ? variable_in_term(kernel, dim->terms) : NULL;
    return variable && dim_compare(dim, variable->symbol) == 0 ? variable : NULL;
}

Variable *variable_of_ranks(const FusionNode *sort) {
    return variable_named_by(sort->kernel, sort->point.coordinates[sort->value->type->rank - 1]);
}

const Dim *coefficient_of(FusionPlanner *planner, const FusedKernel *kernel, const Dim *dim,
                          const Variable *variable) {
    Term *terms = NEW_ARRAY(planner->context, Term, dim->count);
    int count = 0;
    for (int term = 0; term < dim->count; term++)
        if (variable_in_term(kernel, &dim->terms[term]) == variable)
            terms[count++] = dim->terms[term];
    const Dim *part = dim_of_terms(planner->context, terms, count);
    return variable ? dim_exact_quotient(planner->context, part, variable->symbol) : part;
}

const Dim *dim_of_scalar(FusionPlanner *planner, const Value *scalar) {
    int64_t integer;
    if (value_is_integer(scalar, &integer))
        return dim_constant(planner->context, integer);
    const Op *cast = value_from(scalar, OP_CAST);
    if (cast && value_from(op_operand(cast, 0), OP_DIM))
        return op_operand(cast, 0)->op->attributes.dim;
    return dim_variable(planner->context,
                        context_format(planner->context, "%c%d", MARK_OF_VALUE, scalar->id),
                        RANGE_ANY);
}

const Value *scalar_named(const FusionPlanner *planner, const char *name) {
    if (name[0] == MARK_OF_VALUE)
        return planner->values[strtol(name + 1, NULL, 10)].value;
    const Function *function = planner->function;
    for (int position = 0; position < function->parameters.count; position++) {
        const Atom *variable = function->parameters.items[position].variable;
        if (variable && strcmp(variable->name, name) == 0)
            return function->body->arguments.items[position];
    }
    context_fail(planner->context, ERROR_TYPE, function->location,
                 "the dim %s has no value here; use it in the tw.Tensor[...] annotation of a "
                 "parameter",
                 name);
}

/* ---- Views ---- */

int count_coordinates(const IndexMap *point, const Type *type) {
    return point->is_flat ? 1 : type->rank;
}

bool points_equal(const IndexMap *left, const IndexMap *right, const Type *type) {
    bool is_same = left->is_flat == right->is_flat;
    for (int axis = 0; is_same && axis < count_coordinates(left, type); axis++)
        is_same = dim_compare(left->coordinates[axis], right->coordinates[axis]) == 0;
    return is_same;
}

/* The row-major position among the axes from `first` to before `end`. */
static const Dim *linearise(Function *function, const Type *type, const IndexMap *point, int first,
                            int end) {
    Context *context = function->context;
    if (point->is_flat)
        return point->coordinates[0];
    const Dim *position = dim_constant(context, 0);
    for (int axis = first; axis < end; axis++)
        position = dim_add(context, dim_multiply(context, position, type_dim(function, type, axis)),
                           point->coordinates[axis]);
    return position;
}

/* For each axis of the operand, the end of the run of the result's axes that it becomes. */
static bool find_groups(Function *function, const Op *reshape, int *ends) {
    const Type *from = op_operand(reshape, 0)->type, *to = op_result(reshape)->type;
    int next = 0;
    for (int axis = 0; axis < from->rank; axis++) {
        const Dim *covered = dim_constant(function->context, 1);
        while (dim_compare(covered, type_dim(function, from, axis)) != 0) {
            if (next == to->rank || to->extents[next] == 0)
                return false;
            covered = dim_multiply(function->context, covered, type_dim(function, to, next++));
        }
        ends[axis] = next;
    }
    return true;
}

/* No affine map undoes a merging of axes, so then the operand is wanted at a flat point. */
static IndexMap through_reshape(Function *function, const Op *op, const IndexMap *point) {
    const Type *to = op_result(op)->type;
    int ends[MAX_RANK];
    if (point->is_flat || !find_groups(function, op, ends))
        return (IndexMap){true, {linearise(function, to, point, 0, to->rank)}};
    IndexMap source = {0};
    for (int axis = 0; axis < op_operand(op, 0)->type->rank; axis++)
        source.coordinates[axis] =
            linearise(function, to, point, axis ? ends[axis - 1] : 0, ends[axis]);
    return source;
}

static IndexMap through_window(Context *context, const Op *op, const IndexMap *point) {
    IndexMap source = {0};
    for (int axis = 0; axis < op_operand(op, 0)->type->rank; axis++) {
        const Dim *sum = dim_constant(context, 0);
        for (int own = 0; own < op_result(op)->type->rank; own++)
            if (op->attributes.axes[own] >> axis & 1)
                sum = dim_add(context, sum, point->coordinates[own]);
        source.coordinates[axis] = sum;
    }
    return source;
}

IndexMap point_through_view(FusionPlanner *planner, const Op *view, const IndexMap *point) {
    Context *context = planner->context;
    const Type *from = op_operand(view, 0)->type;
    if (view->code == OP_RESHAPE)
        return through_reshape(planner->function, view, point);
    if (view->code == OP_READ || view->code == OP_RESHARD)
        return *point;
    if (view->code == OP_WINDOW)
        return through_window(context, view, point);
    IndexMap source = {0};
    for (int axis = 0; axis < from->rank; axis++) {
        const Dim *coordinate = point->coordinates[axis];
        if (view->code == OP_PERMUTE) {
            source.coordinates[view->attributes.axes[axis]] = coordinate;
        } else if (view->code == OP_BROADCAST) {
            source.coordinates[axis] =
                from->extents[axis] == 1 ? dim_constant(context, 0) : coordinate;
        } else {
            const Dim *step = dim_constant(context, view->attributes.steps[axis]);
            source.coordinates[axis] =
                dim_add(context, dim_of_scalar(planner, op_operand(view, 1 + axis)),
                        dim_multiply(context, coordinate, step));
        }
    }
    return source;
}

/* ---- Addresses ---- */

BufferAddress address_in(FusionPlanner *planner, TensorBuffer *buffer, const Type *type,
                         const IndexMap *point) {
    Context *context = planner->context;
    if (!buffer->argument || point->is_flat)
        return (BufferAddress){buffer, linearise(planner->function, type, point, 0, type->rank)};
    const Dim *offset = dim_constant(context, 0);
    for (int axis = 0; axis < type->rank; axis++) {
        const Dim *stride = dim_of_scalar(planner, op_operand(buffer->argument, 1 + axis));
        offset = dim_add(context, offset, dim_multiply(context, point->coordinates[axis], stride));
    }
    return (BufferAddress){buffer, offset};
}
