/* Whether a value is computed inside the kernels that use it, or stored for them.
 *
 * Any value could be fused; the question is whether work would be repeated. A node is computed
 * again for each tile along the variables that are in its context but not in its point. So an
 * expensive value is fused only if one tile can cover those variables, or if each block can loop
 * over them with the value computed before the loop. Either leaves fewer blocks, and the cost model
 * weighs that against a store and a load. */
#include "passes/tensor/group/grouper.h"
#include "passes/tensor/rewrite/windows.h"

#include <math.h>

enum {
    MOST_CHEAP_WORK = 3,
    MOST_REPEATS = 4, /* of an elementwise value */
    MOST_REMATERIALISED = 12,
    DEEPEST_NODE = 36,
    WIDEST_FUSED_FACTOR = 128,
    WIDEST_SECOND_PRODUCT = 256,
    FEWEST_PRODUCT_ROWS = 32,
    MOST_REPEATED_WORK = 20, /* which keeps the code small */
    MOST_CONCATENATED_WORK = 6,
    MOST_PADDED_READS = 12, /* of an element of a `concat`, each with its selects */
    SHORTEST_PADDED_ROW = 32,
    MOST_FUSED_PARTS = 8, /* of a `concat` */
};

static const char TOO_WIDE[] =
    "its users would each compute it again, as their rows are too long for one tile";
static const char TOO_FEW_BLOCKS[] = "fusing it would leave too few blocks";

typedef struct {
    VariableSet whole, local, inner, scattered, split;
} VariableKinds;

static bool is_split(const Variable *variable) {
    return variable->units && !dim_equals_integer(variable->units, 1);
}

static VariableKinds sort_variables(const FusedKernel *kernel) {
    VariableKinds kinds = {0};
    FOR_EACH_VARIABLE (variable, kernel, ALL_VARIABLES) {
        kinds.whole |= variable->is_whole ? variable->bit : 0;
        kinds.local |= variable->is_local ? variable->bit : 0;
        kinds.inner |= variable->is_inner ? variable->bit : 0;
        kinds.scattered |=
            variable->positions || variable->parent || variable->dividend ? variable->bit : 0;
        kinds.split |= is_split(variable) ? variable->bit : 0;
    }
    return kinds;
}

static int64_t most_positions(const FusedKernel *kernel, VariableSet set) {
    int64_t count = 1;
    FOR_EACH_VARIABLE (variable, kernel, set)
        count = saturating_product(count, bound_of(variable->extent));
    return count;
}

static double typical_positions(const FusedKernel *kernel, VariableSet set) {
    double count = 1;
    FOR_EACH_VARIABLE (variable, kernel, set)
        count *= typical_extent(variable->extent);
    return count;
}

/* The counters along which it would be computed again and again. */
static VariableSet repeats_of(const FusionNode *node) {
    VariableSet repeats = node->context & ~node->uses;
    FOR_EACH_VARIABLE (variable, node->kernel, repeats)
        repeats &= variable->kind == VARIABLE_COUNTER ? ALL_VARIABLES : ~variable->bit;
    return repeats;
}

/* ---- Whole variables ---- */

bool can_be_whole(const FusionPlanner *planner, const FusedKernel *kernel, VariableSet set) {
    int64_t elements = kernel->whole_elements;
    FOR_EACH_VARIABLE (variable, kernel, set) {
        int64_t bound = bound_of(variable->extent);
        if (variable->is_whole)
            continue;
        if (bound < 1 || variable->kind != VARIABLE_COUNTER || is_split(variable) ||
            variable == kernel->scanned)
            return false;
        elements = saturating_product(elements, bound);
    }
    return elements <= planner->model.whole;
}

void accept_proposal(Proposal proposal) {
    FOR_EACH_VARIABLE (variable, proposal.kernel, proposal.whole) {
        proposal.kernel->whole_elements *= variable->is_whole ? 1 : bound_of(variable->extent);
        variable->is_whole = true;
    }
    FOR_EACH_VARIABLE (variable, proposal.kernel, proposal.local)
        variable->is_local = true;
}

static bool make_whole(const FusionPlanner *planner, FusedKernel *kernel, VariableSet set) {
    bool is_possible = can_be_whole(planner, kernel, set);
    accept_proposal((Proposal){.kernel = kernel, .whole = is_possible ? set : 0});
    return is_possible;
}

/* Whether a product that a gradient computes again is yet to be fused below it. */
static bool reduces_scores(const FusionPlanner *planner, const FusionNode *node) {
    return value_from(node->value, OP_REDUCE) &&
           planner->is_scores[op_operand(node->value->op, 0)->id];
}

/* A variable that is a side of a product's tile can be whole only up to `widest`. */
static bool suits_products(const FusionPlanner *planner, const FusedKernel *kernel, VariableSet set,
                           int64_t widest) {
    VariableSet sides = 0;
    FOR_EACH_NODE (node, &kernel->nodes)
        if (node_is_product(node) || (node->along && reduces_scores(planner, node)))
            sides |= node->uses | node->along->bit;
    FOR_EACH_VARIABLE (variable, kernel, set & sides)
        if (!variable->is_whole && bound_of(variable->extent) > widest)
            return false;
    return true;
}

static Proposal propose_whole(const FusionPlanner *planner, FusedKernel *kernel, VariableSet set,
                              int64_t widest) {
    bool is_possible =
        can_be_whole(planner, kernel, set) && suits_products(planner, kernel, set, widest);
    return (Proposal){is_possible ? NULL : TOO_WIDE, kernel, .whole = set};
}

/* ---- The variables that reductions and products consume ---- */

/* A tile that spans any other axis than the last must leave room for a run along that one, beside
 * the axes that it spans already. */
static bool suits_one_tile(const FusionPlanner *planner, const FusionNode *node) {
    FusedKernel *kernel = node->kernel;
    const Op *combine = node->value->op;
    const Type *type = op_operand(combine, 0)->type;
    int64_t elements = 1;
    for (int axis = combine->attributes.axis + 1; axis < type->rank; axis++)
        elements = saturating_product(elements, bound_of(type_dim(planner->function, type, axis)));
    VariableSet own = variables_in(kernel, node->point.coordinates[combine->attributes.axis]) |
                      variables_in(kernel, node->point.coordinates[type->rank - 1]);
    VariableSet spanned = elements > 1 ? node->uses & sort_variables(kernel).whole & ~own : 0;
    elements = MINIMUM(elements, planner->model.run) * most_positions(kernel, spanned);
    int64_t length = bound_of(type_dim(planner->function, type, combine->attributes.axis));
    return saturating_product(elements, length) <= planner->model.whole;
}

static Variable *add_inner(FusionPlanner *planner, FusedKernel *kernel, const Dim *extent) {
    Variable *variable = add_variable(planner, kernel, extent);
    variable->is_inner = true;
    return variable;
}

/* A row of a product that is too wide to be one tile is better looped over than stored. So is its
 * batch on a GPU, where a block has room for the factors of one matrix. */
static bool loops_over_product(const FusionPlanner *planner, const Op *reduce, const Dim *extent) {
    const Value *operand = op_operand(reduce, 0);
    bool is_batch = reduce->attributes.axis < operand->type->rank - 2;
    return plan_of(planner, operand)->has_product &&
           (bound_of(extent) > planner->model.widest_product || (planner->model.gpu && is_batch));
}

/* Sharing a variable with the reduction's consumers lets them share its operand's tile too. */
static Variable *variable_to_reduce(FusionPlanner *planner, const FusionNode *node) {
    FusedKernel *kernel = node->kernel;
    const Op *op = node->value->op;
    const Dim *extent = type_dim(planner->function, op_operand(op, 0)->type, op->attributes.axis);
    int64_t widest = planner->model.widest_product;
    if (reduces_scores(planner, node) && bound_of(extent) > widest)
        return add_inner(planner, kernel, extent);
    bool suits = suits_one_tile(planner, node);
    FOR_EACH_VARIABLE (variable, kernel, ~node->uses) {
        bool is_wanted = variable->is_whole || (suits && (node->context & variable->bit));
        if (is_wanted && dim_compare(variable->extent, extent) == 0 &&
            suits_products(planner, kernel, variable->bit, widest) &&
            make_whole(planner, kernel, variable->bit))
            return variable;
    }
    Variable *variable = add_inner(planner, kernel, extent);
    if (suits && !loops_over_product(planner, op, extent))
        make_whole(planner, kernel, variable->bit);
    return variable;
}

/* The counter that runs along one axis of a node, unless it moves along another too, as it does on
 * a diagonal; or NULL. */
static Variable *counter_along_only(const FusionNode *node, int axis) {
    Variable *counter = variable_named_by(node->kernel, node->point.coordinates[axis]);
    VariableSet others = 0;
    for (int other = 0; other < node->value->type->rank; other++)
        others |= other == axis ? 0 : variables_in(node->kernel, node->point.coordinates[other]);
    FOR_EACH_VARIABLE (variable, node->kernel, others)
        others |= variable->bases;
    return counter && counter->kind == VARIABLE_COUNTER && !(others & counter->bit) ? counter
                                                                                    : NULL;
}

static Variable *variable_to_scan(const FusionNode *node) {
    return counter_along_only(node, node->value->op->attributes.axis);
}

static void choose_scanned(FusionPlanner *planner, FusionNode *node) {
    Variable *along = node->along = variable_to_scan(node);
    if (!along || along->is_whole ||
        (suits_one_tile(planner, node) && make_whole(planner, node->kernel, along->bit)))
        return;
    node->kernel->scanned = along;
    node->kernel->takes_more_stores = false;
    along->is_local = true;
}

void choose_along(FusionPlanner *planner, FusionNode *node) {
    const Op *op = node->value->op;
    if (op->code == OP_SCAN) {
        choose_scanned(planner, node);
        return;
    }
    const Type *type = op_operand(op, 0)->type;
    node->kernel->has_product |= op->code == OP_MMA;
    for (int side = 0; op->code == OP_MMA && side < 2; side++)
        node->kernel->has_windows |= plan_of(planner, op_operand(op, side))->has_windows;
    node->kernel->unfolds_windows |= unfolds_windows(op, planner->target);
    if (stores_filters(op, planner->target))
        plan_of(planner, before_reshapes(planner, op_operand(op, 0)))->must_store =
            "its filters are rearranged once for all blocks";
    if (stores_windows(op, planner->target))
        plan_of(planner, before_reshapes(planner, op_operand(op, 1)))->must_store =
            "its windows are quicker to store than its filters are to rearrange";
    Variable *along = find_sweep(planner, node);
    if (!along && op->code == OP_MMA)
        along = add_inner(planner, node->kernel, type_dim(planner->function, type, type->rank - 1));
    node->along = along ? along : variable_to_reduce(planner, node);
    if (!node->along->is_whole)
        LIST_APPEND(planner->context, &node->along->sweep, node);
}

/* One tile holds the row, and one its result. No tile runs along both. */
void choose_sorted(FusionPlanner *planner, FusionNode *node) {
    FusedKernel *kernel = node->kernel;
    const Type *type = op_operand(node->value->op, 0)->type;
    const Dim *extent = type_dim(planner->function, type, type->rank - 1);
    Variable *ranks = variable_of_ranks(node);
    accept_proposal((Proposal){.kernel = kernel, .whole = ranks ? ranks->bit : 0});
    node->along =
        ranks && !dim_compare(ranks->extent, extent) ? ranks : add_inner(planner, kernel, extent);
    node->along->is_whole = true;
    kernel->whole_elements = MAXIMUM(kernel->whole_elements, bound_of(extent));
}

/* ---- Reductions, scans and products ---- */

static double bytes_of(const FusionPlanner *planner, const Value *value) {
    return typical_size(planner->function, value->type) * dtype_bytes(value->type->dtype);
}

/* On one unit. */
static double serial_ns(const FusionPlanner *planner, const Op *op) {
    double inputs = typical_size(planner->function, op_operand(op, 0)->type);
    if (op->code != OP_MMA)
        return bytes_of(planner, op_operand(op, 0)) / planner->model.bytes;
    const Type *type = op_result(op)->type;
    double columns = typical_extent(type_dim(planner->function, type, type->rank - 1));
    return 2 * inputs * columns / product_flops(&planner->model, op_operand(op, 0)->type->dtype) +
           bytes_of(planner, op_operand(op, 1)) / planner->model.bytes / 8;
}

/* If a product's tiles span its rows, they are short so that blocks stay many, and a CPU packs the
 * right factor again for each. This is the time that it adds, on one unit. */
static double repacking_ns(const FusionPlanner *planner, const Op *mma) {
    const CostModel *model = &planner->model;
    const Type *type = op_result(mma)->type, *left = op_operand(mma, 0)->type;
    double columns = typical_extent(type_dim(planner->function, type, type->rank - 1));
    double depth = typical_extent(type_dim(planner->function, left, left->rank - 1));
    double rows = typical_size(planner->function, type) / columns;
    double sharing = value_from(op_operand(mma, 1), OP_BROADCAST)
                         ? rows
                         : typical_extent(type_dim(planner->function, type, type->rank - 2));
    double usual = fmin(sharing, (double)model->product_side);
    double fused = fmin(usual, fmax(FEWEST_PRODUCT_ROWS, 2 * rows / (double)model->blocks));
    return (rows / fused - rows / usual) * depth * columns * sizeof(float) / model->operand_bytes;
}

/* How many positions of `shared` one block takes, if the node reduces down columns. */
static double run_of_columns(const FusionPlanner *planner, const FusionNode *node,
                             VariableSet shared) {
    const Op *op = node->value->op;
    int last = node->value->type->rank - 1;
    if (op->code != OP_REDUCE || op->attributes.axis == last)
        return 1;
    VariableSet columns = shared & variables_in(node->kernel, node->point.coordinates[last]);
    return fmin(typical_positions(node->kernel, columns), (double)planner->model.run);
}

/* The largest nest of loops that a reduction's users run in, or else the domain's part of `lost`.
 * Loops that follow one another, as a softmax's do, are no nest. */
static VariableSet nest_of_users(const FusionNode *node, VariableSet lost) {
    const FusedKernel *kernel = node->kernel;
    VariableSet nest = lost & kernel->domain, repeats = repeats_of(node);
    if (!nest || node->value->op->code != OP_REDUCE || kernel->has_product)
        return nest;
    FOR_EACH_NODE (other, &kernel->nodes)
        if (most_positions(kernel, other->uses & repeats) > most_positions(kernel, nest))
            nest = other->uses & repeats;
    return nest;
}

/* Compares fusing, when blocks can no longer share the variables in `lost`, with storing. */
static bool is_cheaper_fused(const FusionPlanner *planner, const FusionNode *node,
                             VariableSet lost) {
    const CostModel *model = &planner->model;
    const FusedKernel *kernel = node->kernel;
    const Op *op = node->value->op;
    VariableKinds kinds = sort_variables(kernel);
    VariableSet shared = kernel->domain & ~(kinds.whole | kinds.local);
    double rows = op->code == OP_MMA || kernel->has_product ? FEWEST_PRODUCT_ROWS : 1;
    double run = run_of_columns(planner, node, shared & ~lost);
    double blocks = typical_positions(kernel, shared & ~lost) / fmax(rows, run);
    double own_ns = serial_ns(planner, op);
    double elements = typical_positions(kernel, kernel->domain | nest_of_users(node, lost));
    double users_ns = elements * sizeof(float) / model->bytes;
    double own_blocks = typical_size(planner->function, node->value->type) / fmax(rows * rows, run);
    const Type *type = node->value->type;
    if (op->code == OP_MMA && !model->gpu) /* however few its rows, blocks share its columns */
        own_blocks = fmax(own_blocks,
                          typical_extent(type_dim(planner->function, type, type->rank - 1)) / rows);
    double stored_ns = round_trip_ns(model, bytes_of(planner, node->value)) +
                       parallel_ns(model, own_ns, own_blocks) +
                       parallel_ns(model, users_ns, elements / (double)model->tile);
    if (op->code == OP_MMA && !model->gpu && (lost & node->uses))
        own_ns += repacking_ns(planner, op);
    return parallel_ns(model, own_ns + users_ns, blocks) <= stored_ns;
}

static Proposal propose_reduction(FusionPlanner *planner, const FusionNode *node) {
    FusedKernel *kernel = node->kernel;
    const Op *op = node->value->op;
    const Variable *sweep = find_sweep(planner, node);
    VariableKinds kinds = sort_variables(kernel);
    VariableSet repeats = repeats_of(node) & ~kinds.whole & ~(sweep ? sweep->bit : 0);
    VariableSet looped = node->uses & (kinds.inner | kinds.local) & ~kinds.whole;
    const Dim *extent = type_dim(planner->function, op_operand(op, 0)->type, op->attributes.axis);
    /* Its users go over the row that it reduces, so the blocks that remain are those it would have.
     */
    bool is_one_axis = !(node->uses & (kinds.inner | kinds.whole | kinds.local)) &&
                       most_positions(kernel, nest_of_users(node, repeats)) <= bound_of(extent);
    if (repeats & kinds.split)
        return (Proposal){.refusal =
                              "its users are split among blocks along the axis that it reduces"};
    if (reduces_scores(planner, node) &&
        most_positions(kernel, repeats) > planner->model.widest_product)
        return (Proposal){.refusal = TOO_WIDE};
    if (!(sweep || is_one_axis || is_cheaper_fused(planner, node, repeats)))
        return (Proposal){.refusal = TOO_FEW_BLOCKS};
    if (node->is_factor || kernel->has_product || looped || op->code == OP_SCAN)
        return propose_whole(planner, kernel, repeats, planner->model.widest_product);
    return (Proposal){.kernel = kernel, .local = repeats & kernel->domain};
}

static Proposal propose_scan(FusionPlanner *planner, const FusionNode *node) {
    const Op *op = node->value->op;
    const Variable *variable = variable_to_scan(node);
    const Dim *extent = type_dim(planner->function, node->value->type, op->attributes.axis);
    if (!variable || dim_compare(variable->extent, extent) != 0 || !suits_one_tile(planner, node) ||
        propose_whole(planner, node->kernel, variable->bit | repeats_of(node),
                      planner->model.widest_product)
            .refusal)
        return (Proposal){.refusal = "its users do not go over its whole axis in one tile"};
    return propose_reduction(planner, node);
}

static Proposal propose_sort(FusionPlanner *planner, const FusionNode *node) {
    const Type *type = node->value->type;
    const Variable *ranks = counter_along_only(node, type->rank - 1);
    VariableSet own = ranks ? ranks->bit : 0;
    VariableKinds kinds = sort_variables(node->kernel);
    bool is_covered =
        ranks ? !dim_compare(ranks->extent, type_dim(planner->function, type, type->rank - 1))
              : type->extents[type->rank - 1] == 1 && !variable_of_ranks(node);
    if (!is_covered || node->kernel->has_product ||
        (node->uses & ~own & (kinds.inner | kinds.local | kinds.whole)))
        return (Proposal){.refusal = "its users do not go over each sorted row in one tile"};
    return propose_whole(planner, node->kernel, own | repeats_of(node), planner->model.whole);
}

static Proposal propose_product(FusionPlanner *planner, const FusionNode *node) {
    FusedKernel *kernel = node->kernel;
    VariableKinds kinds = sort_variables(kernel);
    VariableSet wanted = repeats_of(node) | (node->uses & (kinds.local | kinds.whole));
    FOR_EACH_VARIABLE (variable, kernel, wanted)
        if (bound_of(variable->extent) > planner->model.widest_product)
            return (Proposal){.refusal = TOO_WIDE};
    bool costs_blocks = wanted || (node->uses & kinds.inner);
    bool is_online = false;
    FOR_EACH_VARIABLE (variable, kernel, node->uses & kinds.inner)
        is_online |= variable->sweep.count > 1;
    if (costs_blocks && !is_online && !planner->distributions[node->value->id].is_placed &&
        !is_cheaper_fused(planner, node, wanted))
        return (Proposal){.refusal = TOO_FEW_BLOCKS};
    return propose_whole(planner, kernel, wanted, planner->model.widest_product);
}

/* A scatter whose values all go through a few blocks. */
static bool is_serial_scatter(const FusionPlanner *planner, const FusedKernel *kernel) {
    VariableSet local = sort_variables(kernel).local;
    double run = (double)planner->model.run;
    double blocks = 1;
    FOR_EACH_VARIABLE (variable, kernel, kernel->domain & ~local)
        blocks *= variable->bit > local ? ceil(typical_extent(variable->extent) / run)
                                        : typical_extent(variable->extent);
    return kernel->op->code == OP_PUT && local && blocks < (double)planner->model.blocks;
}

static Proposal propose_expensive(FusionPlanner *planner, const FusionNode *node) {
    if (node->uses & sort_variables(node->kernel).scattered)
        return (Proposal){.refusal = "its users gather from it, or merge its axes"};
    if (is_serial_scatter(planner, node->kernel))
        return (Proposal){.refusal = TOO_FEW_BLOCKS};
    switch (node->value->op->code) {
    case OP_MMA: return propose_product(planner, node);
    case OP_SORT: return propose_sort(planner, node);
    case OP_SCAN: return propose_scan(planner, node);
    default: return propose_reduction(planner, node);
    }
}

/* ---- Elementwise values ---- */

/* Compares computing a value `times` in all with computing it once and storing it. */
static bool is_cheaper_repeated(const FusionPlanner *planner, const Value *value, double times) {
    const CostModel *model = &planner->model;
    int work = plan_of(planner, value)->work;
    double operations = typical_size(planner->function, value->type) * work * (times - 1);
    return work < MOST_WORK && parallel_ns(model, operations / model->operations, INFINITY) <=
                                   round_trip_ns(model, bytes_of(planner, value));
}

/* A wide tile has few rows, and the other factor is packed again for each such tile. That pays only
 * to keep the weights of a softmax out of memory. */
static bool is_softmax_weights(const FusionPlanner *planner, const Value *value,
                               FusedKernel *kernel) {
    FOR_EACH_VARIABLE (variable, kernel, sort_variables(kernel).inner)
        if (variable->sweep.count > 1)
            return true;
    return planner->is_scores[value->id];
}

/* A product's prologue runs again for each tile of the other factor. */
static Proposal propose_prologue(const FusionPlanner *planner, const Value *value,
                                 FusedKernel *kernel, VariableSet repeats) {
    int64_t widest =
        plan_of(planner, value)->has_product ? planner->model.widest_product : WIDEST_FUSED_FACTOR;
    Proposal once =
        propose_whole(planner, kernel, repeats, MINIMUM(widest, planner->model.widest_product));
    double side = (double)planner->model.product_side, lines = typical_positions(kernel, repeats);
    /* With few rows, a CPU's threads share the work only by its columns. */
    if (!planner->model.gpu && lines > WIDEST_FUSED_FACTOR && (repeats & kernel->domain) &&
        typical_positions(kernel, kernel->domain & ~repeats) <= FEWEST_PRODUCT_ROWS) {
        once.refusal = TOO_FEW_BLOCKS;
        side = FEWEST_PRODUCT_ROWS;
    }
    if (plan_of(planner, value)->has_product && lines > WIDEST_SECOND_PRODUCT &&
        !is_softmax_weights(planner, value, kernel))
        once.refusal = TOO_WIDE;
    double times = ceil(lines / side);
    return once.refusal && is_cheaper_repeated(planner, value, times) ? (Proposal){.kernel = kernel}
                                                                      : once;
}

/* Padding and stacking cost a select. Any other `concat` computes every part everywhere. */
const char *refuse_concat(const FusionPlanner *planner, const Op *op) {
    int computed = 0;
    for (int position = 0; position < op->operands.count; position++)
        computed += !value_is_constant(op_operand(op, position), NULL) &&
                    op_result(op)->type->extents[op->attributes.axis] != op->operands.count;
    if (computed > 1 && plan_of(planner, op_result(op))->work > MOST_CONCATENATED_WORK)
        return "its parts are computed, and a user would compute each of them everywhere";
    return op->operands.count > MOST_FUSED_PARTS ? "it has many parts" : NULL;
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

static const char *find_obstacle(const FusionPlanner *planner, const FusionNode *node,
                                 int demands) {
    const Op *op = node->value->op;
    bool makes_variables = op->code == OP_TAKE || op->code == OP_CONCAT || op->code == OP_MMA ||
                           op->code == OP_SORT || op->region_count;
    /* A view may be far larger than what it is taken from. */
    if (node->depth >= (op_has(op, TRAIT_VIEW) ? 2 * DEEPEST_NODE : DEEPEST_NODE) ||
        (makes_variables &&
         node->kernel->variables.count + demands * op->operands.count > MOST_VARIABLES))
        return "the kernel that uses it is long enough";
    if (node->point.is_flat && !plan_of(planner, node->value)->is_dense && op->code != OP_RESHAPE)
        return "a reshape merges its axes";
    if (node->overlap > 1 && !op_has(op, TRAIT_VIEW) && op->code != OP_CONCAT &&
        plan_of(planner, node->value)->work > MOST_CHEAP_WORK &&
        !is_cheaper_repeated(planner, node->value, node->overlap))
        return "overlapping windows would compute each element again";
    if (op->code == OP_CONCAT && node->overlap > 1 && node->kernel->unfolds_windows)
        return "windows are quicker to read from a padded copy";
    if (op->code == OP_CONCAT && !node->factor_repeats &&
        fmax(node->overlap, demands) > MOST_PADDED_READS)
        return "each of its elements is read many times";
    if (!op_has(op, TRAIT_VIEW) && !keeps_placement(planner, node))
        return "its users are split among blocks in another way";
    return op->code == OP_CONCAT ? refuse_concat(planner, op) : NULL;
}

/* Whether it only adds whole rows of zeros to an array, which a CPU reads at no cost. */
static bool pads_with_rows(const Value *value) {
    if (!value_from(value, OP_CONCAT))
        return value_from(value, OP_READ) || value_is_zero(value);
    int arrays = 0;
    for (int position = 0; position < value->op->operands.count; position++) {
        const Value *part = op_operand(value->op, position);
        arrays += !value_is_zero(part);
        if (arrays > 1 || !pads_with_rows(part))
            return false;
    }
    return value->op->attributes.axis < value->type->rank - 1 &&
           value->type->extents[value->type->rank - 1] >= SHORTEST_PADDED_ROW;
}

Proposal propose_fusing(FusionPlanner *planner, const Value *value, const NodeList *demands) {
    const Op *op = value->op;
    FusedKernel *kernel = demands->items[0]->kernel;
    VariableSet factor_repeats = 0;
    bool has_one_kernel = true, stays_in_block = true;
    FOR_EACH_NODE (node, demands) {
        const char *obstacle = find_obstacle(planner, node, demands->count);
        if (obstacle)
            return (Proposal){.refusal = obstacle};
        has_one_kernel &= node->kernel == kernel;
        stays_in_block &= node->kernel->op->block == op->block;
        factor_repeats |= repeats_of(node) & node->factor_repeats;
    }
    if (op_has(op, TRAIT_VIEW) || plan_of(planner, value)->work <= MOST_CHEAP_WORK ||
        (!planner->model.gpu && has_one_kernel && pads_with_rows(value)))
        return (Proposal){.kernel = kernel};
    if (!stays_in_block)
        return (Proposal){.refusal = "it is used inside a loop or a branch that it comes before"};
    if (has_one_kernel && demands->count <= (is_expensive(value) ? 1 : MOST_REPEATS))
        return is_expensive(value) ? propose_expensive(planner, demands->items[0])
                                   : propose_prologue(planner, value, kernel, factor_repeats);
    if (demands->count <= MOST_REPEATS && !factor_repeats &&
        is_cheaper_repeated(planner, value, demands->count) &&
        plan_of(planner, value)->work <= MOST_REPEATED_WORK)
        return (Proposal){.kernel = kernel};
    return (Proposal){.refusal = has_one_kernel
                                     ? "it is needed at several places of one kernel"
                                     : "several kernels need it, and it is costly to compute"};
}

static Proposal propose_alone(FusionPlanner *planner, const FusionNode *node) {
    if (is_expensive(node->value))
        return propose_expensive(planner, node);
    return propose_prologue(planner, node->value, node->kernel,
                            repeats_of(node) & node->factor_repeats);
}

bool rematerialise(FusionPlanner *planner, const Value *value, const NodeList *demands) {
    bool is_light = planner->is_light[value->id] && demands->count > 1;
    FOR_EACH_NODE (node, demands)
        is_light &= node->kernel->op->block == value->block && !node->is_factor;
    if (!(is_light || planner->is_scores[value->id]) || op_has(value->op, TRAIT_VIEW) ||
        demands->count > MOST_REMATERIALISED)
        return false;
    FOR_EACH_NODE (node, demands)
        if (find_obstacle(planner, node, demands->count) || propose_alone(planner, node).refusal)
            return false;
    FOR_EACH_NODE (node, demands) {
        Proposal proposal = propose_alone(planner, node);
        if (!proposal.refusal)
            accept_proposal(proposal);
        expand(planner, node);
    }
    return true;
}
