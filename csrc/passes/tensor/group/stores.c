/* Chooses the kernel that stores a value. Grouping goes backwards, so the kernels that exist all
 * run later. The store joins one of them if nothing needs it sooner, and either that kernel
 * computes the value anyway, or it has the same iteration space and some of the same inputs. */
#include "passes/tensor/group/grouper.h"

#include <limits.h>

enum { MOST_STORES = 16, MOST_SIBLING_PRODUCTS = 3, NEAREST_KERNELS = 8, MOST_UNEVEN_PARTS = 4 };

void add_step(FusionPlanner *planner, const Op *op, Step step) {
    step.op = op;
    LIST_APPEND(planner->context, &planner->steps[op->id], step);
}

/* One that must be stored may hold what its operand no longer would. */
const Value *before_reshapes(const FusionPlanner *planner, const Value *value) {
    while (value_from(value, OP_RESHAPE) && !plan_of(planner, value)->must_store)
        value = op_operand(value->op, 0);
    return value;
}

static int time_of(const FusionPlanner *planner, const FusedKernel *kernel) {
    return planner->starts[kernel->op->id];
}

int first_demand(const FusionPlanner *planner, const Value *value) {
    int first = INT_MAX;
    FOR_EACH_NODE (node, &plan_of(planner, value)->demands)
        first = MINIMUM(first, time_of(planner, node->kernel));
    return first;
}

static bool is_empty(const FusionPlanner *planner, const Value *value) {
    return type_size(planner->function, value->type)->count == 0;
}

static void add_store(FusionPlanner *planner, FusionNode *node, BufferAddress address) {
    FusedKernel *kernel = node->kernel;
    LIST_APPEND(planner->context, &kernel->stores, (KernelStore){node, .address = address});
    kernel->takes_more_stores &= kernel->stores.count < MOST_STORES;
}

/* ---- New kernels ---- */

/* The splits that the blocks which store a value follow, or NULL if the choice is the compiler's.
 * A value goes to global memory from the blocks that have it. */
static const SplitList *splits_to_store(const FusionPlanner *planner, const Value *value) {
    const Op *reshard = value_from(value, OP_RESHARD);
    if (reshard && reshard->attributes.storage == STORAGE_GLOBAL &&
        planner->distributions[op_operand(reshard, 0)->id].is_placed)
        value = op_operand(reshard, 0);
    return distribution_fixes_grid(&planner->distributions[value->id])
               ? &planner->distributions[value->id].splits
               : NULL;
}

static const Dim *extent_at(FusionPlanner *planner, const Type *type, const IndexMap *point,
                            int axis) {
    return point->is_flat ? type_size(planner->function, type)
                          : type_dim(planner->function, type, axis);
}

static Variable *add_to_domain(FusionPlanner *planner, FusedKernel *kernel, const Dim *extent) {
    Variable *variable = add_variable(planner, kernel, extent);
    kernel->domain |= variable->bit;
    return variable;
}

/* A kernel at `op` that runs over the elements of `value`, and their point. */
static FusedKernel *new_kernel(FusionPlanner *planner, const Op *op, const Value *value,
                               bool is_flat, IndexMap *point) {
    const SplitList *splits = op->code == OP_PUT ? NULL : splits_to_store(planner, value);
    FusedKernel *kernel = NEW(planner->context, FusedKernel);
    *kernel = (FusedKernel){
        .op = op, .is_flat = is_flat && !splits, .takes_more_stores = !splits, .whole_elements = 1};
    *point = (IndexMap){.is_flat = kernel->is_flat};
    for (int axis = 0; axis < count_coordinates(point, value->type); axis++) {
        const Dim *extent = extent_at(planner, value->type, point, axis);
        point->coordinates[axis] = dim_constant(planner->context, 0);
        if (dim_equals_integer(extent, 1))
            continue;
        Variable *variable = add_to_domain(planner, kernel, extent);
        variable->units = splits ? splits_count_units(planner->context, splits, axis, false) : NULL;
        point->coordinates[axis] = variable->symbol;
    }
    LIST_APPEND(planner->context, &planner->kernels, kernel);
    add_step(planner, op, (Step){.kind = STEP_LAUNCH, .launch = &kernel->launch});
    return kernel;
}

/* ---- Joining later kernels ---- */

static bool can_wait_for(const FusionPlanner *planner, const Op *op, const Value *value,
                         const FusedKernel *kernel) {
    return kernel->takes_more_stores && kernel->op->block == op->block &&
           !planner->distributions[value->id].is_placed &&
           (kernel->op == op || plan_of(planner, value)->expiry > time_of(planner, kernel));
}

/* Whether the node goes over each element of its value, as the blocks go over the domain. */
static bool covers_value(FusionPlanner *planner, const FusionNode *node) {
    VariableSet seen = 0;
    for (int axis = 0; axis < count_coordinates(&node->point, node->value->type); axis++) {
        const Dim *extent = extent_at(planner, node->value->type, &node->point, axis);
        const Variable *variable = variable_named_by(node->kernel, node->point.coordinates[axis]);
        if (dim_equals_integer(extent, 1) && dim_equals_integer(node->point.coordinates[axis], 0))
            continue;
        if (!variable || !(variable->bit & node->kernel->domain & ~seen) ||
            dim_compare(variable->extent, extent) != 0)
            return false;
        seen |= variable->bit;
    }
    /* An empty domain has no blocks, which would leave a smaller value unstored. */
    FOR_EACH_VARIABLE (variable, node->kernel, node->kernel->domain & ~seen)
        if (dim_range(variable->extent).low < 1)
            return false;
    return true;
}

/* The demand of a kernel that can store the value as it computes it; or NULL. */
static FusionNode *find_first_user(FusionPlanner *planner, const Value *value) {
    FusionNode *first = NULL;
    int time = first_demand(planner, value), count = 0;
    FOR_EACH_NODE (node, &plan_of(planner, value)->demands)
        if (time_of(planner, node->kernel) == time && ++count == 1)
            first = node;
    bool can_store = count == 1 && can_wait_for(planner, value->op, value, first->kernel) &&
                     !op_has(first->kernel->op, TRAIT_CONTROL) && covers_value(planner, first);
    return can_store ? first : NULL;
}

static bool store_from_user(FusionPlanner *planner, const Value *value) {
    ValuePlan *plan = plan_of(planner, value);
    FusionNode *user = plan->is_fetched ? NULL : find_first_user(planner, value);
    Proposal proposal =
        user ? propose_fusing(planner, value, &(NodeList){&user, 1, 1}) : (Proposal){0};
    if (!user || proposal.refusal)
        return false;
    accept_proposal(proposal);
    FOR_EACH_NODE (node, &plan->demands)
        if (node != user)
            load_from_home(planner, node);
    expand(planner, user);
    add_store(planner, user, address_in(planner, plan->home, value->type, &user->point));
    return true;
}

static bool is_sibling(const FusionPlanner *planner, const FusedKernel *kernel,
                       const Value *value) {
    const Value *first = kernel->stores.items[0].node->value;
    bool has_product = plan_of(planner, value)->has_product;
    if (has_product != plan_of(planner, first)->has_product ||
        (has_product && kernel->stores.count == MOST_SIBLING_PRODUCTS))
        return false;
    ScoresUse use = scores_use(planner->is_scores, value);
    if (use != TAKES_NO_SCORES || scores_use(planner->is_scores, first) != TAKES_NO_SCORES)
        return use == scores_use(planner->is_scores, first) && value->type == first->type;
    double least = typical_size(planner->function, value->type) / 8;
    for (int position = 0; position < kernel->stores.count; position++)
        if (share_a_source(planner, kernel->stores.items[position].node->value, value, least))
            return true;
    return false;
}

/* A wider product would have too few rows in its tile to pay for packing its right factor. */
static int64_t widest_added(const FusionPlanner *planner) {
    return MINIMUM(planner->model.widest_product, planner->model.most_columns);
}

/* The value's axes are the first of the domain's. If it is smaller, as a row's total is, one tile
 * must cover the others; if larger, one tile must cover those that it adds. */
static bool fit_domain(FusionPlanner *planner, FusedKernel *kernel, const Value *value,
                       IndexMap *point) {
    *point = (IndexMap){.is_flat = kernel->is_flat};
    Variable *next = next_variable(kernel, kernel->domain, 0);
    int count = count_coordinates(point, value->type), added_axis = count;
    for (int axis = 0; axis < count; axis++) {
        const Dim *extent = extent_at(planner, value->type, point, axis);
        point->coordinates[axis] = dim_constant(planner->context, 0);
        if (dim_equals_integer(extent, 1))
            continue;
        if (!next && added_axis == count && plan_of(planner, value)->has_product &&
            dim_range(extent).low > 0 && bound_of(extent) <= widest_added(planner)) {
            added_axis = axis;
        } else if (next && dim_compare(next->extent, extent) == 0) {
            point->coordinates[axis] = next->symbol;
            next = next_variable(kernel, kernel->domain, next->bit);
        } else {
            return false;
        }
    }
    VariableSet whole = next ? kernel->domain & ~(next->bit - 1) : 0;
    FOR_EACH_VARIABLE (variable, kernel, whole)
        if (dim_range(variable->extent).low < 1 ||
            (whole == kernel->domain && value->op && !value->op->is_backward &&
             kernel->op->is_backward) || /* a loss would leave a gradient one block */
            bound_of(variable->extent) > planner->model.widest_product)
            return false;
    /* A GPU's block has room for the factors of one matrix, and not for a batch of them. */
    bool spans_batch = planner->model.gpu && plan_of(planner, value)->has_product &&
                       __builtin_popcountll(whole) > 2;
    if (spans_batch || !can_be_whole(planner, kernel, whole) ||
        kernel->variables.count > MOST_VARIABLES / 2)
        return false;
    if (added_axis < count) {
        const Variable *added =
            add_to_domain(planner, kernel, extent_at(planner, value->type, point, added_axis));
        point->coordinates[added_axis] = added->symbol;
        whole = added->bit;
    }
    accept_proposal((Proposal){.kernel = kernel, .whole = whole});
    return true;
}

static FusedKernel *kernel_to_store(FusionPlanner *planner, const Op *op, const Value *value,
                                    int deadline, IndexMap *point) {
    bool is_dense = plan_of(planner, value)->is_dense;
    bool needs_own_domain = value_from(value, OP_SCAN) || value_from(value, OP_SORT);
    int oldest = MAXIMUM(planner->kernels.count - NEAREST_KERNELS, 0);
    for (int number = planner->kernels.count - 1; number >= oldest && !needs_own_domain; number--) {
        FusedKernel *kernel = planner->kernels.items[number];
        if (time_of(planner, kernel) < deadline && can_wait_for(planner, op, value, kernel) &&
            (is_dense || !kernel->is_flat) && is_sibling(planner, kernel, value) &&
            fit_domain(planner, kernel, value, point))
            return kernel;
    }
    return new_kernel(planner, op, value, is_dense, point);
}

/* ---- What is stored ---- */

/* A row-major buffer is filled alike by every reshaping of the value. */
void store_copy(FusionPlanner *planner, const Op *op, const Value *value, TensorBuffer *buffer,
                int deadline) {
    if (is_empty(planner, value))
        return;
    const Value *source = before_reshapes(planner, value);
    IndexMap point;
    FusedKernel *kernel = kernel_to_store(planner, op, source, deadline, &point);
    add_store(planner, demand(planner, kernel, source, &point),
              address_in(planner, buffer, source->type, &point));
}

/* The part of a `concat` whose blocks can serve all the others, which are not much shorter; or
 * NULL. */
static const Value *longest_part(const FusionPlanner *planner, const Op *concat) {
    int axis = concat->attributes.axis;
    const Value *longest = op_operand(concat, 0);
    for (int position = 1; position < concat->operands.count; position++)
        if (op_operand(concat, position)->type->extents[axis] > longest->type->extents[axis])
            longest = op_operand(concat, position);
    for (int position = 0; position < concat->operands.count; position++) {
        const Value *part = op_operand(concat, position);
        int64_t extent = part->type->extents[axis];
        if (part->type != longest->type &&
            (extent < 2 || extent < longest->type->extents[axis] / MOST_UNEVEN_PARTS ||
             plan_of(planner, op_result(concat))->work == MOST_WORK ||
             planner->distributions[op_result(concat)->id].is_placed))
            return NULL;
    }
    return longest;
}

/* The point at which a kernel over a longer part computes this one. */
static IndexMap point_in_part(FusionPlanner *planner, FusedKernel *kernel, IndexMap point,
                              const Type *type, int axis) {
    const Variable *counter = variable_named_by(kernel, point.coordinates[axis]);
    const Dim *extent = type_dim(planner->function, type, axis);
    if (!counter || dim_compare(counter->extent, extent) == 0)
        return point;
    Variable *shorter = add_variable(planner, kernel, extent);
    shorter->kind = VARIABLE_SHIFTED;
    shorter->definition = counter->symbol;
    shorter->bases = counter->bit;
    point.coordinates[axis] = shorter->symbol;
    return point;
}

/* Where a `concat` is in the array that is stored, which may be one around it. */
typedef struct {
    const Op *outermost;
    TensorBuffer *buffer;
    IndexMap corner;
} PartOfArray;

/* A costly `concat` that only another needs, as when a product is padded along two axes. */
static bool is_nested_concat(const FusionPlanner *planner, const Value *part, const Op *outermost) {
    const ValuePlan *plan = plan_of(planner, part);
    return value_from(part, OP_CONCAT) && part->block == outermost->block &&
           plan->work == MOST_WORK && !plan->must_store && !plan->home &&
           plan->demands.count == 0 && !planner->distributions[part->id].is_placed;
}

static void store_part(FusionPlanner *planner, FusedKernel *kernel, const Value *part,
                       IndexMap point, const PartOfArray *where) {
    IndexMap moved = point;
    for (int axis = 0; axis < part->type->rank; axis++)
        moved.coordinates[axis] =
            dim_add(planner->context, point.coordinates[axis], where->corner.coordinates[axis]);
    add_store(planner, demand(planner, kernel, part, &point),
              address_in(planner, where->buffer, op_result(where->outermost)->type, &moved));
}

/* Parts of about one shape share a kernel. */
static void store_parts(FusionPlanner *planner, const Op *concat, PartOfArray where) {
    int axis = concat->attributes.axis;
    const Value *longest = longest_part(planner, concat);
    FusedKernel *kernel = NULL;
    IndexMap domain;
    for (int position = 0; position < concat->operands.count; position++) {
        const Value *part = op_operand(concat, position);
        if (is_empty(planner, part))
            continue;
        if (is_nested_concat(planner, part, where.outermost)) {
            store_parts(planner, part->op, where);
        } else {
            if (!kernel || !kernel->takes_more_stores ||
                (!longest && kernel->stores.items[0].node->value->type != part->type) ||
                (plan_of(planner, part)->work == MOST_WORK && !is_sibling(planner, kernel, part)))
                kernel = new_kernel(planner, where.outermost,
                                    longest && longest->type != part->type ? longest : part, false,
                                    &domain);
            store_part(planner, kernel, part,
                       point_in_part(planner, kernel, domain, part->type, axis), &where);
        }
        where.corner.coordinates[axis] = dim_add(planner->context, where.corner.coordinates[axis],
                                                 type_dim(planner->function, part->type, axis));
    }
}

static IndexMap first_point(FusionPlanner *planner, const Type *type) {
    IndexMap point = {0};
    for (int axis = 0; axis < type->rank; axis++)
        point.coordinates[axis] = dim_constant(planner->context, 0);
    return point;
}

static bool is_stored_in_parts(FusionPlanner *planner, const Value *value) {
    const Op *concat = value_from(value, OP_CONCAT);
    return concat && (longest_part(planner, concat) || plan_of(planner, value)->work == MOST_WORK ||
                      refuse_concat(planner, concat));
}

static void store_by_itself(FusionPlanner *planner, const Value *value) {
    const ValuePlan *plan = plan_of(planner, value);
    const Op *op = value->op;
    int deadline = plan->is_fetched ? 0 : first_demand(planner, value);
    if (op->code == OP_RESHAPE) {
        store_copy(planner, op, op_operand(op, 0), plan->home, deadline);
        return;
    }
    IndexMap point;
    FusedKernel *kernel = kernel_to_store(planner, op, value, deadline, &point);
    FusionNode *node = new_node(planner, kernel, value, &point);
    expand(planner, node);
    add_store(planner, node, address_in(planner, plan->home, value->type, &point));
}

void store_definition(FusionPlanner *planner, const Value *value) {
    if (!is_empty(planner, value) && store_from_user(planner, value))
        return;
    FOR_EACH_NODE (node, &plan_of(planner, value)->demands)
        load_from_home(planner, node);
    if (is_stored_in_parts(planner, value))
        store_parts(planner, value->op,
                    (PartOfArray){value->op, plan_of(planner, value)->home,
                                  first_point(planner, value->type)});
    else if (!is_empty(planner, value))
        store_by_itself(planner, value);
}

/* ---- Writes ---- */

static BufferAddress address_of_place(FusionPlanner *planner, const Value *place, IndexMap point) {
    for (; !value_is_reference(place); place = op_operand(place->op, 0)) {
        point = point_through_view(planner, place->op, &point);
        if (point.is_flat && !(value_is_reference(op_operand(place->op, 0)) &&
                               plan_of(planner, op_operand(place->op, 0))->is_dense))
            context_fail(planner->context, ERROR_UNSUPPORTED, place->op->location,
                         "this assigns to a reshaping that merges the axes of a slice or of a "
                         "strided array; index each axis instead");
    }
    return address_in(planner, plan_of(planner, place)->home, place->type, &point);
}

/* Copies one slab of a row-major array to its spare: `length` positions of an axis, from `start`.
 */
static void copy_slab(FusionPlanner *planner, const Op *write, int axis, const Dim *start,
                      const Dim *length) {
    const Value *reference = written_reference(write);
    if (dim_equals_integer(length, 0))
        return;
    Value slab = *reference;
    const Dim *extents[MAX_RANK];
    for (int other = 0; other < slab.type->rank; other++)
        extents[other] = other == axis ? length : type_dim(planner->function, slab.type, other);
    slab.type = type_symbolic(planner->function, slab.type->dtype, slab.type->rank, extents);
    IndexMap point;
    FusedKernel *kernel = new_kernel(planner, plan_of(planner, op_operand(write, 1))->copies_border,
                                     &slab, false, &point);
    point.coordinates[axis] = dim_add(planner->context, point.coordinates[axis], start);
    add_store(
        planner, demand(planner, kernel, reference, &point),
        address_in(planner, plan_of(planner, reference)->home->spare, reference->type, &point));
    kernel->takes_more_stores = false;
}

/* The new values have gone to the spare. The borders around them follow, and then the two swap. */
static void complete_spare(FusionPlanner *planner, const Op *write) {
    Context *context = planner->context;
    const Value *place = op_operand(write, 0), *reference = written_reference(write);
    IndexMap corner = first_point(planner, place->type);
    for (const Value *part = place; part != reference; part = op_operand(part->op, 0))
        corner = point_through_view(planner, part->op, &corner);
    for (int axis = 0; axis < place->type->rank; axis++) {
        const Dim *start = corner.coordinates[axis];
        const Dim *end = dim_add(context, start, type_dim(planner->function, place->type, axis));
        copy_slab(planner, write, axis, dim_constant(context, 0), start);
        copy_slab(planner, write, axis, end,
                  dim_subtract(context, type_dim(planner->function, reference->type, axis), end));
    }
    TensorBuffer *home = plan_of(planner, reference)->home;
    add_step(planner, write, (Step){.kind = STEP_SWAP, .buffers = {home->spare, home}});
}

void store_writes(FusionPlanner *planner, const OpList *writes) {
    const Op *first = writes->items[0];
    if (is_empty(planner, op_operand(first, 1)))
        return;
    bool is_flat = true;
    for (int position = 0; position < writes->count; position++) {
        const Value *place = op_operand(writes->items[position], 0);
        is_flat &= value_is_reference(place) && plan_of(planner, place)->is_dense &&
                   plan_of(planner, op_operand(writes->items[position], 1))->is_dense;
    }
    IndexMap point;
    FusedKernel *kernel = new_kernel(planner, first, op_operand(first, 1), is_flat, &point);
    bool is_double_buffered = plan_of(planner, op_operand(first, 1))->double_buffered_by == first;
    for (int position = 0; position < writes->count; position++) {
        const Op *write = writes->items[position];
        BufferAddress address = address_of_place(planner, op_operand(write, 0), point);
        address.buffer = is_double_buffered ? spare_of(planner, address.buffer) : address.buffer;
        add_store(planner, demand(planner, kernel, op_operand(write, 1), &point), address);
    }
    if (is_double_buffered)
        complete_spare(planner, first);
}

/* On a CPU, each block goes over all of the values that may collide, so it needs no atomics. */
void store_scattered(FusionPlanner *planner, const Op *put) {
    const Value *place = op_operand(put, 0), *values = op_operand(put, PUT_VALUES);
    if (is_empty(planner, values) || is_empty(planner, place))
        return;
    IndexMap point;
    FusedKernel *kernel = new_kernel(planner, put, values, false, &point);
    kernel->takes_more_stores = false;
    unsigned colliding = planner->target.gpu ? 0 : colliding_axes(planner->function, put);
    for (int axis = 0; axis < values->type->rank; axis++)
        if (colliding >> axis & 1)
            variable_named_by(kernel, point.coordinates[axis])->is_local = true;
    FusionNode user = {.kernel = kernel, .point = point, .context = kernel->domain};
    KernelStore store = {demand(planner, kernel, values, &point), .put = put};
    store.mask = demand(planner, kernel, op_operand(put, PUT_MASK), &point);
    store.address = address_of_place(planner, place, point_at_positions(planner, &user, put));
    store.gathered = user.made;
    LIST_APPEND(planner->context, &kernel->stores, store);
}
