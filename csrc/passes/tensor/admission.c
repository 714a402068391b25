/* Which values are computed inside the kernels that use them.
 *
 * Any value could be; the question is whether work would be repeated. A node is computed again for
 * each tile along the variables that are in its context but not in its point. So a dear value is
 * admitted if those variables can be made whole, or can be looped over within a block, with the
 * value computed before the loop, and if enough blocks then remain. */
#include "passes/tensor/graph.h"

enum {
    MOST_CHEAP_WORK = 3,
    MOST_REDONE_WORK = 20, /* about what storing a value and loading it again would cost */
    MOST_REPEATS = 4,      /* of an elementwise value */
    DEEPEST_NODE = 30,
    WIDEST_FUSED_FACTOR = 128,
    ROWS_FOR_A_BLOCK = 32,
    SMALL_PRODUCT = 1 << 21, /* multiplications; below this, one block is as quick as many */
};

static int64_t bound_of(const Dim *extent) {
    return dim_range(extent).high;
}

static int64_t count_positions(const FusedKernel *kernel, VariableSet set) {
    int64_t count = 1;
    FOR_EACH_VARIABLE (variable, kernel, set)
        count = saturating_product(count, bound_of(variable->extent));
    return count;
}

static bool is_split(const Variable *variable) {
    return variable->units && !dim_equals_integer(variable->units, 1);
}

typedef struct {
    VariableSet whole, local, inner, gathered, split;
} Kinds;

static Kinds sort_variables(const FusedKernel *kernel) {
    Kinds kinds = {0};
    FOR_EACH_VARIABLE (variable, kernel, ~(VariableSet)0) {
        kinds.whole |= variable->is_whole ? variable->bit : 0;
        kinds.local |= variable->is_local ? variable->bit : 0;
        kinds.inner |= variable->is_inner ? variable->bit : 0;
        kinds.gathered |= variable->positions ? variable->bit : 0;
        kinds.split |= is_split(variable) ? variable->bit : 0;
    }
    return kinds;
}

/* ---- Whole variables ---- */

static bool can_be_whole(const FusionPlanner *planner, const FusedKernel *kernel, VariableSet set) {
    int64_t elements = kernel->whole_elements;
    FOR_EACH_VARIABLE (variable, kernel, set) {
        int64_t bound = bound_of(variable->extent);
        if (variable->is_whole)
            continue;
        if (bound < 1 || bound > variable->widest || variable->positions || is_split(variable) ||
            variable == kernel->scanned)
            return false;
        elements = saturating_product(elements, bound);
    }
    return elements <= planner->heuristics.whole;
}

static bool make_whole(const FusionPlanner *planner, FusedKernel *kernel, VariableSet set) {
    if (!can_be_whole(planner, kernel, set))
        return false;
    FOR_EACH_VARIABLE (variable, kernel, set) {
        kernel->whole_elements *= variable->is_whole ? 1 : bound_of(variable->extent);
        variable->is_whole = true;
    }
    return true;
}

/* A tile that spans any other axis than the last must leave room for a run along that one. */
static bool suits_one_tile(const FusionPlanner *planner, const Op *combine) {
    const Type *type = op_operand(combine, 0)->type;
    int64_t elements = 1;
    for (int axis = combine->attributes.axis + 1; axis < type->rank; axis++)
        elements = saturating_product(elements, bound_of(type_dim(planner->function, type, axis)));
    const Dim *extent = type_dim(planner->function, type, combine->attributes.axis);
    return saturating_product(MINIMUM(elements, planner->heuristics.run), bound_of(extent)) <=
           planner->heuristics.whole;
}

/* Sharing a variable with the reduction's consumers lets them share its operand's tile too. */
static Variable *variable_to_reduce(FusionPlanner *planner, const FusionNode *node,
                                    const Dim *extent) {
    FusedKernel *kernel = node->kernel;
    bool suits = suits_one_tile(planner, node->value->op);
    FOR_EACH_VARIABLE (variable, kernel, ~node->uses) {
        bool is_wanted = variable->is_whole || (suits && (node->context & variable->bit));
        if (is_wanted && dim_compare(variable->extent, extent) == 0 &&
            make_whole(planner, kernel, variable->bit))
            return variable;
    }
    Variable *variable = add_variable(planner, kernel, extent);
    variable->is_inner = true;
    if (suits)
        make_whole(planner, kernel, variable->bit);
    return variable;
}

static Variable *variable_to_contract(FusionPlanner *planner, const FusionNode *node) {
    const Type *left = op_operand(node->value->op, 0)->type;
    FusedKernel *kernel = node->kernel;
    kernel->has_product = true;
    FOR_EACH_VARIABLE (variable, kernel, node->uses)
        variable->widest = MINIMUM(variable->widest, WIDEST_FUSED_FACTOR);
    Variable *variable =
        add_variable(planner, kernel, type_dim(planner->function, left, left->rank - 1));
    variable->is_inner = true;
    variable->widest = planner->heuristics.widest_product;
    return variable;
}

static Variable *variable_to_scan(const FusionNode *node) {
    return variable_named_by(node->kernel,
                             node->point.coordinates[node->value->op->attributes.axis]);
}

void choose_along(FusionPlanner *planner, FusionNode *node) {
    const Op *op = node->value->op;
    FusedKernel *kernel = node->kernel;
    if (op->code == OP_MMA) {
        node->along = variable_to_contract(planner, node);
    } else if (op->code == OP_REDUCE) {
        const Type *operand = op_operand(op, 0)->type;
        node->along = variable_to_reduce(planner, node,
                                         type_dim(planner->function, operand, op->attributes.axis));
    } else {
        node->along = variable_to_scan(node);
        if (!node->along || node->along->is_whole ||
            (suits_one_tile(planner, op) && make_whole(planner, kernel, node->along->bit)))
            return;
        kernel->scanned = node->along;
        node->along->is_local = true;
    }
}

/* ---- Dear values ---- */

static VariableSet repeats_of(const FusionNode *node) {
    return node->context & ~node->uses;
}

static int64_t count_inputs(const FusionPlanner *planner, const Op *op) {
    return bound_of(type_size(planner->function, op_operand(op, 0)->type));
}

/* How many positions of the domain blocks can still share, if `lost` joins the local variables. */
static int64_t count_shared(const FusedKernel *kernel, VariableSet lost) {
    Kinds kinds = sort_variables(kernel);
    return count_positions(kernel, kernel->domain & ~(kinds.whole | kinds.local | lost));
}

static bool admit_reduction(FusionPlanner *planner, FusionNode *node) {
    FusedKernel *kernel = node->kernel;
    const Op *op = node->value->op;
    Kinds kinds = sort_variables(kernel);
    VariableSet repeats = repeats_of(node) & ~kinds.whole;
    VariableSet looped = node->uses & (kinds.inner | kinds.local) & ~kinds.whole;
    const Dim *extent = type_dim(planner->function, op_operand(op, 0)->type, op->attributes.axis);
    bool is_one_axis = !(node->uses & kinds.inner) &&
                       count_positions(kernel, repeats & kernel->domain) <= bound_of(extent);
    bool is_small = count_inputs(planner, op) <= planner->heuristics.tile &&
                    count_positions(kernel, repeats) <= planner->heuristics.tile;
    if ((repeats & kinds.split) ||
        !(is_one_axis || is_small || count_shared(kernel, repeats) >= planner->heuristics.blocks))
        return false;
    if (node->is_factor || kernel->has_product || looped || op->code == OP_SCAN)
        return make_whole(planner, kernel, repeats);
    FOR_EACH_VARIABLE (variable, kernel, repeats & kernel->domain)
        variable->is_local = true;
    return true;
}

static bool admit_scan(FusionPlanner *planner, FusionNode *node) {
    const Op *op = node->value->op;
    const Variable *variable = variable_to_scan(node);
    const Dim *extent = type_dim(planner->function, node->value->type, op->attributes.axis);
    return variable && dim_compare(variable->extent, extent) == 0 && suits_one_tile(planner, op) &&
           can_be_whole(planner, node->kernel, variable->bit | repeats_of(node)) &&
           admit_reduction(planner, node);
}

static bool admit_product(FusionPlanner *planner, FusionNode *node) {
    FusedKernel *kernel = node->kernel;
    Kinds kinds = sort_variables(kernel);
    VariableSet wanted =
        repeats_of(node) | (node->uses & (kinds.inner | kinds.local | kinds.whole));
    FOR_EACH_VARIABLE (variable, kernel, wanted)
        if (bound_of(variable->extent) > planner->heuristics.widest_product)
            return false;
    const Type *type = node->value->type;
    int64_t columns = bound_of(type_dim(planner->function, type, type->rank - 1));
    bool is_small =
        saturating_product(count_inputs(planner, node->value->op), columns) <= SMALL_PRODUCT;
    bool has_blocks = count_shared(kernel, wanted) >= planner->heuristics.blocks * ROWS_FOR_A_BLOCK;
    bool is_placed = planner->distributions[node->value->id].is_placed;
    return (!wanted || is_small || has_blocks || is_placed) && make_whole(planner, kernel, wanted);
}

static bool admit_dear_node(FusionPlanner *planner, FusionNode *node) {
    if ((node->uses & sort_variables(node->kernel).gathered) ||
        node->kernel->variables.count == MOST_VARIABLES)
        return false;
    switch (node->value->op->code) {
    case OP_MMA: return admit_product(planner, node);
    case OP_SCAN: return admit_scan(planner, node);
    default: return admit_reduction(planner, node);
    }
}

/* ---- Any value ---- */

/* Whether the kernel's blocks would each compute just the part that the author gave them. */
static bool keeps_placement(const FusionPlanner *planner, const FusionNode *node) {
    const SplitList *splits = &planner->distributions[node->value->id].splits;
    for (int axis = 0; splits->count && axis < node->value->type->rank; axis++) {
        const Dim *units = splits_count_units(planner->context, splits, axis, false);
        if (dim_equals_integer(units, 1))
            continue;
        const Variable *variable =
            node->point.is_flat ? NULL
                                : variable_named_by(node->kernel, node->point.coordinates[axis]);
        if (!variable || !variable->units || dim_compare(variable->units, units) != 0)
            return false;
    }
    return true;
}

static bool could_compute(const FusionPlanner *planner, const FusionNode *node) {
    const Op *op = node->value->op;
    const ValuePlan *plan = plan_of(planner, node->value);
    if (node->depth >= DEEPEST_NODE ||
        (node->point.is_flat && !plan->is_dense && op->code != OP_RESHAPE))
        return false;
    if (op->code == OP_TAKE && node->kernel->variables.count + plan->demands.count > MOST_VARIABLES)
        return false;
    return op_has(op, TRAIT_VIEW) || keeps_placement(planner, node);
}

bool admit_value(FusionPlanner *planner, const Value *value) {
    const Op *op = value->op;
    const ValuePlan *plan = plan_of(planner, value);
    FusionNode *first = plan->demands.items[0];
    VariableSet factor_repeats = 0;
    bool has_one_kernel = true, stays_in_block = true;
    for (int position = 0; position < plan->demands.count; position++) {
        const FusionNode *node = plan->demands.items[position];
        if (!could_compute(planner, node))
            return false;
        has_one_kernel &= node->kernel == first->kernel;
        stays_in_block &= node->kernel->op->block == op->block;
        factor_repeats |= node->is_factor ? repeats_of(node) : 0;
    }
    if (op_has(op, TRAIT_VIEW) || plan->work <= MOST_CHEAP_WORK)
        return true;
    if (!stays_in_block || plan->demands.count > MOST_REPEATS)
        return false;
    if (op_has(op, TRAIT_COMBINES) || op->code == OP_MMA)
        return plan->demands.count == 1 && admit_dear_node(planner, first);
    if (!has_one_kernel)
        return plan->work <= MOST_REDONE_WORK && !factor_repeats;
    return make_whole(planner, first->kernel, factor_repeats);
}
