/* Makes nodes, and works out at which points a node needs its operands. */
#include "passes/tensor/group/grouper.h"

#include <math.h>

FusionNode *new_node(FusionPlanner *planner, FusedKernel *kernel, const Value *value,
                     const IndexMap *point) {
    FusionNode *node = NEW(planner->context, FusionNode);
    *node = (FusionNode){.kernel = kernel, .value = value, .point = *point};
    for (int axis = 0; axis < count_coordinates(point, value->type); axis++)
        node->uses |= variables_in(kernel, point->coordinates[axis]);
    FOR_EACH_VARIABLE (variable, kernel, node->uses)
        node->uses |= variable->bases;
    node->context = node->uses;
    LIST_APPEND(planner->context, &kernel->nodes, node);
    return node;
}

void load_from_home(FusionPlanner *planner, FusionNode *node) {
    node->address =
        address_in(planner, plan_of(planner, node->value)->home, node->value->type, &node->point);
}

FusionNode *demand(FusionPlanner *planner, FusedKernel *kernel, const Value *value,
                   const IndexMap *point) {
    ValuePlan *plan = plan_of(planner, value);
    for (int position = plan->demands.count - 1; position >= 0; position--)
        if (plan->demands.items[position]->kernel == kernel &&
            points_equal(&plan->demands.items[position]->point, point, value->type))
            return plan->demands.items[position];
    FusionNode *node = new_node(planner, kernel, value, point);
    LIST_APPEND(planner->context, &plan->demands, node);
    if (plan->is_given)
        load_from_home(planner, node);
    return node;
}

static FusionNode *demand_for(FusionPlanner *planner, FusionNode *user, const Op *op, int position,
                              IndexMap point) {
    FusionNode *node = demand(planner, user->kernel, op_operand(op, position), &point);
    node->context |= user->context |
                     (user->along && !(op->code == OP_MMA && position == 2) ? user->along->bit : 0);
    node->depth = MAXIMUM(node->depth, user->depth + 1);
    double growth = op->code != OP_WINDOW ? 1
                                          : typical_size(planner->function, op_result(op)->type) /
                                                typical_size(planner->function, node->value->type);
    node->overlap = fmax(node->overlap, fmax(user->overlap, 1) * growth);
    bool is_factor = op->code == OP_MMA && position < 2;
    node->is_factor |= is_factor || user->is_factor;
    node->factor_repeats |= is_factor ? user->context & ~node->uses : user->factor_repeats;
    LIST_APPEND(planner->context, &user->operands, node);
    return node;
}

static FusionNode *demand_operand(FusionPlanner *planner, FusionNode *user, int position,
                                  IndexMap point) {
    return demand_for(planner, user, user->value->op, position, point);
}

static Variable *derive(FusionPlanner *planner, FusionNode *node, VariableKind kind,
                        const Dim *extent, VariableSet from) {
    Variable *derived = add_variable(planner, node->kernel, extent);
    derived->kind = kind;
    FOR_EACH_VARIABLE (variable, node->kernel, from)
        derived->bases |= variable->bit | variable->bases;
    node->made |= derived->bit;
    return derived;
}

/* Positions that only count along an axis, as in x[arange(n), labels], are no gather. */
IndexMap point_at_positions(FusionPlanner *planner, FusionNode *user, const Op *op) {
    const Type *from = op_operand(op, 0)->type;
    int operand = op->code == OP_PUT ? PUT_POSITIONS : 1;
    int first = op->attributes.axis, count = op->operands.count - operand;
    int added = op_operand(op, operand)->type->rank;
    IndexMap positions = {0}, source = {0};
    for (int axis = 0; axis < added; axis++)
        positions.coordinates[axis] = user->point.coordinates[first + axis];
    for (int axis = 0; axis < from->rank; axis++) {
        if (axis < first || axis >= first + count) {
            source.coordinates[axis] =
                user->point.coordinates[axis < first ? axis : axis + added - count];
            continue;
        }
        const Dim *extent = type_dim(planner->function, from, axis);
        int counted = axis_counted_by(planner->function, op_operand(op, operand), extent);
        if (counted >= 0) {
            source.coordinates[axis] = positions.coordinates[counted];
        } else {
            FusionNode *wanted = demand_for(planner, user, op, operand, positions);
            Variable *variable = derive(planner, user, VARIABLE_GATHERED, extent, wanted->uses);
            variable->positions = wanted;
            source.coordinates[axis] = variable->symbol;
        }
        operand++;
    }
    return source;
}

/* Values that are padded alike share the variable, and so share their operands' tiles. */
static const Variable *shifted_variable(FusionPlanner *planner, FusionNode *node,
                                        const Dim *definition, const Dim *extent) {
    FOR_EACH_VARIABLE (variable, node->kernel, ALL_VARIABLES)
        if (variable->kind == VARIABLE_SHIFTED && !dim_compare(variable->definition, definition) &&
            !dim_compare(variable->extent, extent)) {
            node->made |= variable->bit;
            return variable;
        }
    Variable *shifted =
        derive(planner, node, VARIABLE_SHIFTED, extent, variables_in(node->kernel, definition));
    shifted->definition = definition;
    return shifted;
}

/* Each part is computed at every point, and is padding where the point is another part's. */
static void expand_concat(FusionPlanner *planner, FusionNode *node) {
    const Op *op = node->value->op;
    int axis = op->attributes.axis;
    const Dim *coordinate = node->point.coordinates[axis];
    for (int position = 0; position < op->operands.count; position++) {
        const Value *part = op_operand(op, position);
        const Dim *extent = type_dim(planner->function, part->type, axis);
        IndexMap point = node->point;
        point.coordinates[axis] = dim_constant(planner->context, 0);
        if (!dim_equals_integer(extent, 1) && !value_is_constant(part, NULL))
            point.coordinates[axis] = shifted_variable(planner, node, coordinate, extent)->symbol;
        demand_operand(planner, node, position, point);
        coordinate = dim_subtract(planner->context, coordinate, extent);
    }
}

static void expand_view(FusionPlanner *planner, FusionNode *node) {
    const Op *op = node->value->op;
    IndexMap point = point_through_view(planner, op, &node->point);
    const ValuePlan *operand = plan_of(planner, op_operand(op, 0));
    if (point.is_flat && !node->point.is_flat && !operand->is_dense && !operand->must_store &&
        (operand->work < MOST_WORK || operand->has_windows))
        separate_axes(planner, node, &point);
    demand_operand(planner, node, 0, point);
}

void expand(FusionPlanner *planner, FusionNode *node) {
    const Op *op = node->value->op;
    if (op_has(op, TRAIT_VIEW)) {
        expand_view(planner, node);
    } else if (op->code == OP_TAKE) {
        demand_operand(planner, node, 0, point_at_positions(planner, node, op));
    } else if (op->code == OP_CONCAT) {
        expand_concat(planner, node);
    } else if (op->code == OP_SORT) {
        choose_sorted(planner, node);
        IndexMap point = node->point;
        point.coordinates[node->value->type->rank - 1] = node->along->symbol;
        for (int position = 0; position < op->operands.count; position++)
            demand_operand(planner, node, position, point);
    } else if (op->code == OP_MMA || op_has(op, TRAIT_COMBINES)) {
        choose_along(planner, node);
        for (int position = 0; position < (op->code == OP_MMA ? 3 : op->results.count); position++)
            demand_operand(planner, node, position, point_along(node, position, node->along));
    } else {
        for (int position = 0; position < op->operands.count; position++)
            demand_operand(planner, node, position, node->point);
    }
}
