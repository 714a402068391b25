/* Which variables each node's tile runs along. A gathered or a shifted variable has no axis of its
 * own: it stands for those that it is computed from. */
#include "passes/tensor/tile/tiler.h"

ProductRoles product_roles(const FusionNode *product) {
    VariableSet left = product->operands.items[0]->reaches & ~product->along->bit;
    VariableSet right = product->operands.items[1]->reaches & ~product->along->bit;
    return (ProductRoles){left & right, left & ~right, right & ~left};
}

bool product_needs_mma(const FusionNode *product) {
    ProductRoles roles = product_roles(product);
    DType dtype = op_operand(product->value->op, 0)->type->dtype;
    bool is_wide_integer = dtype_is(dtype, KIND_INTEGER) && dtype_bytes(dtype) > 1;
    return (roles.rows && roles.columns && !is_wide_integer) ||
           product->value->op->attributes.using;
}

static void note_tile(Tiler *tiler, VariableSet set) {
    for (int position = 0; position < tiler->tiles.count; position++)
        if ((set & ~tiler->tiles.items[position]) == 0)
            return;
    LIST_APPEND(tiler->planner->context, &tiler->tiles, set);
}

static VariableSet measure(Tiler *tiler, FusionNode *node);

static VariableSet axes_of_dim(Tiler *tiler, const Dim *dim) {
    VariableSet axes = 0;
    FOR_EACH_VARIABLE (variable, tiler->kernel, variables_in(tiler->kernel, dim))
        axes |= variable->positions    ? measure(tiler, variable->positions)
                : variable->dividend   ? axes_of_dim(tiler, variable->dividend->symbol)
                : variable->definition ? axes_of_dim(tiler, variable->definition)
                                       : variable->bit;
    return axes;
}

static VariableSet counters_of(const FusedKernel *kernel, VariableSet set) {
    VariableSet counters = 0;
    FOR_EACH_VARIABLE (variable, kernel, set)
        counters |= variable->bit | variable->bases;
    FOR_EACH_VARIABLE (variable, kernel, counters)
        counters &= variable->kind == VARIABLE_COUNTER ? ALL_VARIABLES : ~variable->bit;
    return counters;
}

/* The counters along which `dim` goes up one at a time. */
static VariableSet unit_steps(Tiler *tiler, const Dim *dim) {
    VariableSet set = 0;
    FOR_EACH_VARIABLE (variable, tiler->kernel, variables_in(tiler->kernel, dim)) {
        const Dim *stride = coefficient_of(tiler->planner, tiler->kernel, dim, variable);
        if (dim_equals_integer(stride, 1) && !variable->positions &&
            variable->kind != VARIABLE_DIVIDED)
            set |= variable->definition ? unit_steps(tiler, variable->definition)
                                        : counters_of(tiler->kernel, variable->bit);
    }
    return set;
}

/* Only the accesses with the most axes count, as they move the most. */
static VariableSet note_address(Tiler *tiler, const Dim *offset) {
    VariableSet axes = axes_of_dim(tiler, offset);
    VariableSet counters = counters_of(tiler->kernel, axes);
    FOR_EACH_VARIABLE (variable, tiler->kernel, counters)
        tiler->accessed_in_loops |= variable->is_inner ? counters : 0;
    int rank = __builtin_popcountll(counters);
    if (rank > tiler->highest_rank)
        tiler->contiguous = 0;
    if (rank >= tiler->highest_rank)
        tiler->contiguous |= unit_steps(tiler, offset);
    tiler->highest_rank = MAXIMUM(tiler->highest_rank, rank);
    return axes;
}

/* A product that needs no `mma` is a sum of products, and has a tile of them all. */
static void note_product(Tiler *tiler, FusionNode *node, VariableSet operands) {
    ProductRoles roles = product_roles(node);
    note_tile(tiler, roles.batch | roles.rows | node->along->bit);
    note_tile(tiler, roles.batch | roles.columns | node->along->bit);
    if (roles.rows && roles.columns && product_needs_mma(node))
        LIST_APPEND(tiler->planner->context, &tiler->products, node);
    else
        note_tile(tiler, operands | node->along->bit);
}

/* A reshape's tile has the variables that it split, in place of their parts. */
static VariableSet merge_parts(const FusionNode *reshape, VariableSet set) {
    for (int number = reshape->kernel->variables.count - 1; number >= 0; number--) {
        const Variable *part = reshape->kernel->variables.items[number];
        if (part->bit & reshape->made & set)
            set = (set & ~part->bit) | part->parent->bit;
    }
    return set;
}

/* A running exponential changes with its maximum on each trip, even if its scores do not. */
static VariableSet loop_of_maximum(const FusionNode *exponential) {
    RunningExponential found;
    VariableSet loops = 0;
    if (match_running_exponential(exponential->value->op, &found))
        FOR_EACH_VARIABLE (variable, exponential->kernel, exponential->uses)
            FOR_EACH_NODE (member, &variable->sweep)
                loops |= member->value == found.maximum ? variable->bit : 0;
    return loops;
}

static VariableSet measure_op(Tiler *tiler, FusionNode *node, VariableSet operands) {
    const Op *op = node->value->op;
    switch (op->code) {
    case OP_IOTA: return axes_of_dim(tiler, node->point.coordinates[0]);
    case OP_CONCAT:
        return operands | axes_of_dim(tiler, node->point.coordinates[op->attributes.axis]);
    case OP_EXP:
    case OP_EXP2: return operands | loop_of_maximum(node);
    case OP_RESHAPE: return merge_parts(node, operands);
    case OP_MMA: note_product(tiler, node, operands); return operands & ~node->along->bit;
    case OP_SORT:
        note_tile(tiler, operands | node->along->bit);
        return (operands & ~node->along->bit) |
               (variable_of_ranks(node) ? variable_of_ranks(node)->bit : 0);
    case OP_REDUCE:
        note_tile(tiler, operands | node->along->bit);
        return operands & ~node->along->bit;
    default: return operands | (node->along ? node->along->bit : 0);
    }
}

static VariableSet measure(Tiler *tiler, FusionNode *node) {
    if (node->is_measured)
        return node->reaches;
    VariableSet set = 0;
    FOR_EACH_NODE (operand, &node->operands)
        set |= measure(tiler, operand);
    if (node->address.buffer)
        set = note_address(tiler, node->address.offset);
    else if (node->value->op)
        set = measure_op(tiler, node, set);
    note_tile(tiler, set);
    node->is_measured = true;
    return node->reaches = set;
}

void measure_kernel(Tiler *tiler) {
    for (int position = 0; position < tiler->kernel->stores.count; position++) {
        KernelStore store = tiler->kernel->stores.items[position];
        note_tile(tiler, note_address(tiler, store.address.offset));
        measure(tiler, store.node);
        if (store.put) {
            measure(tiler, store.mask);
            FOR_EACH_VARIABLE (variable, tiler->kernel, store.gathered)
                measure(tiler, variable->positions);
            note_tile(tiler, tiler->kernel->domain);
        }
    }
}
