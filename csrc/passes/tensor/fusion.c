/* The backward sweep, which makes kernels. Each user of a value has demanded it, as a node of some
 * kernel, before the sweep gets to the value. If it is admitted there, those nodes demand its
 * operands in turn. Otherwise they become loads, and the value is the root of a new kernel. */
#include "passes/tensor/graph.h"

static void add_step(FusionPlanner *planner, const Op *op, Step step) {
    step.op = op;
    LIST_APPEND(planner->context, &planner->steps[op->id], step);
}

/* ---- Nodes ---- */

static FusionNode *new_node(FusionPlanner *planner, FusedKernel *kernel, const Value *value,
                            const IndexMap *point) {
    FusionNode *node = NEW(planner->context, FusionNode);
    *node = (FusionNode){.kernel = kernel, .value = value, .point = *point};
    for (int axis = 0; axis < count_coordinates(point, value->type); axis++)
        node->uses |= variables_in(kernel, point->coordinates[axis]);
    FOR_EACH_VARIABLE (variable, kernel, node->uses)
        node->uses |= variable->positions ? variable->positions->uses : 0;
    node->context = node->uses;
    LIST_APPEND(planner->context, &kernel->nodes, node);
    return node;
}

static bool is_at(const FusionNode *node, const FusedKernel *kernel, const IndexMap *point) {
    bool is_same = node->kernel == kernel && node->point.is_flat == point->is_flat;
    for (int axis = 0; is_same && axis < count_coordinates(point, node->value->type); axis++)
        is_same = dim_compare(node->point.coordinates[axis], point->coordinates[axis]) == 0;
    return is_same;
}

static void load_from_home(FusionPlanner *planner, FusionNode *node) {
    node->address =
        address_in(planner, plan_of(planner, node->value)->home, node->value->type, &node->point);
}

static FusionNode *demand(FusionPlanner *planner, FusedKernel *kernel, const Value *value,
                          const IndexMap *point) {
    ValuePlan *plan = plan_of(planner, value);
    for (int position = plan->demands.count - 1; position >= 0; position--)
        if (is_at(plan->demands.items[position], kernel, point))
            return plan->demands.items[position];
    FusionNode *node = new_node(planner, kernel, value, point);
    LIST_APPEND(planner->context, &plan->demands, node);
    if (plan->is_given)
        load_from_home(planner, node);
    return node;
}

static FusionNode *demand_operand(FusionPlanner *planner, FusionNode *user, int position,
                                  IndexMap point) {
    const Op *op = user->value->op;
    FusionNode *node = demand(planner, user->kernel, op_operand(op, position), &point);
    node->context |= user->context | (user->along && op->code != OP_TAKE ? user->along->bit : 0);
    node->depth = MAXIMUM(node->depth, user->depth + 1);
    node->is_factor |= op->code == OP_MMA ? position < 2 : user->is_factor;
    LIST_APPEND(planner->context, &user->operands, node);
    return node;
}

static IndexMap moved_along(const FusionNode *node, int axis) {
    IndexMap point = node->point;
    if (node->along)
        point.coordinates[axis] = node->along->symbol;
    return point;
}

static void expand_take(FusionPlanner *planner, FusionNode *node) {
    const Op *op = node->value->op;
    const Type *from = op_operand(op, 0)->type;
    int taken = op->attributes.axis, added = op_operand(op, 1)->type->rank;
    IndexMap positions = {0}, source = {0};
    for (int axis = 0; axis < added; axis++)
        positions.coordinates[axis] = node->point.coordinates[taken + axis];
    node->along = add_variable(planner, node->kernel, type_dim(planner->function, from, taken));
    node->along->positions = demand_operand(planner, node, 1, positions);
    for (int axis = 0; axis < from->rank; axis++)
        source.coordinates[axis] =
            axis == taken ? node->along->symbol
                          : node->point.coordinates[axis + (axis > taken) * (added - 1)];
    demand_operand(planner, node, 0, source);
}

static void expand(FusionPlanner *planner, FusionNode *node) {
    const Op *op = node->value->op;
    int rank = node->value->type->rank;
    if (op_has(op, TRAIT_VIEW)) {
        demand_operand(planner, node, 0, point_through_view(planner, op, &node->point));
    } else if (op->code == OP_TAKE) {
        expand_take(planner, node);
    } else if (op->code == OP_MMA) {
        choose_along(planner, node);
        demand_operand(planner, node, 0, moved_along(node, rank - 1));
        demand_operand(planner, node, 1, moved_along(node, rank - 2));
        Variable *contracted = node->along;
        node->along = NULL; /* which the accumulator is not computed for */
        demand_operand(planner, node, 2, node->point);
        node->along = contracted;
    } else if (op_has(op, TRAIT_COMBINES)) {
        choose_along(planner, node);
        for (int position = 0; position < op->results.count; position++)
            demand_operand(planner, node, position, moved_along(node, op->attributes.axis));
    } else {
        for (int position = 0; position < op->operands.count; position++)
            demand_operand(planner, node, position, node->point);
    }
}

/* ---- Kernels ---- */

/* One that must be stored may hold what its operand no longer would. */
static const Value *before_reshapes(const FusionPlanner *planner, const Value *value) {
    while (value_from(value, OP_RESHAPE) && !plan_of(planner, value)->is_required)
        value = op_operand(value->op, 0);
    return value;
}

/* The splits that the blocks which store a value follow, or NULL if the choice is the compiler's.
 * A value goes to global memory from the blocks that have it. */
static const SplitList *splits_to_store(const FusionPlanner *planner, const Value *value) {
    const Op *reshard = value_from(value, OP_RESHARD);
    if (reshard && reshard->attributes.storage == STORAGE_GLOBAL &&
        planner->distributions[op_operand(reshard, 0)->id].is_placed)
        value = op_operand(reshard, 0);
    const SplitList *splits = &planner->distributions[value->id].splits;
    return splits->count > 0 ? splits : NULL;
}

/* A kernel at `op` that runs over the elements of `value`, and their point. */
static FusedKernel *new_kernel(FusionPlanner *planner, const Op *op, const Value *value,
                               bool may_be_flat, IndexMap *point) {
    FusedKernel *kernel = NEW(planner->context, FusedKernel);
    *kernel = (FusedKernel){.op = op, .whole_elements = 1};
    const SplitList *splits = splits_to_store(planner, value);
    *point = (IndexMap){.is_flat = may_be_flat && plan_of(planner, value)->is_dense && !splits};
    for (int axis = 0; axis < count_coordinates(point, value->type); axis++) {
        const Dim *extent = point->is_flat ? type_size(planner->function, value->type)
                                           : type_dim(planner->function, value->type, axis);
        point->coordinates[axis] = dim_constant(planner->context, 0);
        if (dim_equals_integer(extent, 1))
            continue;
        Variable *variable = add_variable(planner, kernel, extent);
        variable->units = splits ? splits_count_units(planner->context, splits, axis, false) : NULL;
        point->coordinates[axis] = variable->symbol;
        kernel->domain |= variable->bit;
    }
    LIST_APPEND(planner->context, &planner->kernels, kernel);
    add_step(planner, op, (Step){.kind = STEP_LAUNCH, .launch = &kernel->launch});
    return kernel;
}

static bool is_empty(const FusionPlanner *planner, const Value *value) {
    return type_size(planner->function, value->type)->count == 0;
}

/* Fills a row-major buffer, which every reshaping of the value fills alike. With `defines`, the
 * kernel computes the value itself and does not wait for it to be admitted. */
static void store(FusionPlanner *planner, const Op *op, const Value *value, TensorBuffer *buffer,
                  bool defines) {
    if (is_empty(planner, value))
        return;
    const Op *reshape = defines ? value_from(value, OP_RESHAPE) : NULL;
    const Value *source = before_reshapes(planner, reshape ? op_operand(reshape, 0) : value);
    IndexMap point;
    FusedKernel *kernel = new_kernel(planner, op, source, true, &point);
    kernel->destination = address_in(planner, buffer, source->type, &point);
    if (defines && source == value)
        expand(planner, kernel->root = new_node(planner, kernel, value, &point));
    else
        kernel->root = demand(planner, kernel, source, &point);
}

static void store_parts(FusionPlanner *planner, const Op *concat, TensorBuffer *buffer) {
    int axis = concat->attributes.axis;
    const Dim *offset = dim_constant(planner->context, 0);
    for (int position = 0; position < concat->operands.count; position++) {
        const Value *part = op_operand(concat, position);
        if (is_empty(planner, part))
            continue;
        IndexMap point;
        FusedKernel *kernel = new_kernel(planner, concat, part, false, &point);
        kernel->root = demand(planner, kernel, part, &point);
        point.coordinates[axis] = dim_add(planner->context, point.coordinates[axis], offset);
        kernel->destination = address_in(planner, buffer, op_result(concat)->type, &point);
        offset = dim_add(planner->context, offset, type_dim(planner->function, part->type, axis));
    }
}

static void plan_write(FusionPlanner *planner, const Op *write) {
    const Value *place = op_operand(write, 0), *value = op_operand(write, 1);
    if (is_empty(planner, value))
        return;
    IndexMap point;
    FusedKernel *kernel = new_kernel(planner, write, value, false, &point);
    kernel->root = demand(planner, kernel, value, &point);
    for (; !value_is_reference(place); place = op_operand(place->op, 0))
        point = point_through_view(planner, place->op, &point);
    kernel->destination = address_in(planner, plan_of(planner, place)->home, place->type, &point);
}

/* ---- Ops ---- */

static void plan_value(FusionPlanner *planner, const Op *op, const Value *value) {
    ValuePlan *plan = plan_of(planner, value);
    if (plan->is_on_host) {
        add_step(planner, op, (Step){.kind = STEP_COMPUTE});
        return;
    }
    if (plan->demands.count == 0 && !plan->is_fetched && !plan->home)
        return;
    if (!plan->is_required && admit_value(planner, value)) {
        for (int position = 0; position < plan->demands.count; position++)
            expand(planner, plan->demands.items[position]);
        return;
    }
    if (!plan->home)
        plan->home = new_temporary(planner, value->type);
    for (int position = 0; position < plan->demands.count; position++)
        load_from_home(planner, plan->demands.items[position]);
    if (op->code == OP_CONCAT)
        store_parts(planner, op, plan->home);
    else
        store(planner, op, value, plan->home, true);
    if (plan->is_fetched)
        add_step(planner, op, (Step){.kind = STEP_FETCH, .value = value, .buffers = {plan->home}});
}

/* A result is computed straight into its array, where later kernels can read it too. */
static void plan_output(FusionPlanner *planner, const Op *op, int number) {
    const Value *value = op_operand(op, 0);
    TensorBuffer *buffer = NEW(planner->context, TensorBuffer);
    *buffer = (TensorBuffer){TENSOR_RESULT, number, .type = value->type};
    ValuePlan *source = plan_of(planner, before_reshapes(planner, value));
    if (source->home || source->is_on_host || (source->work == 0 && !source->is_required)) {
        store(planner, op, value, buffer, false);
    } else {
        source->home = buffer;
        source->is_required = true;
    }
}

static void plan_loop_entry(FusionPlanner *planner, const Op *loop) {
    for (int position = loop_first_initial(loop); position < loop->operands.count; position++) {
        int carried = position - loop_first_initial(loop) + loop_first_carried(loop);
        const ValuePlan *plan = plan_of(planner, loop->regions[0]->arguments.items[carried]);
        if (plan->home)
            store(planner, loop, op_operand(loop, position), plan->home, false);
    }
}

/* What a loop carries may still be read while its next value is computed, so each has a spare. */
static void plan_exit(FusionPlanner *planner, const Op *exit) {
    StepList swaps = {0};
    for (int position = 0; position < exit->operands.count; position++) {
        const Value *value = op_operand(exit, position);
        TensorBuffer *home = plan_of(planner, exit_destination(exit, position))->home;
        if (!home && value_is_reference(value))
            add_step(planner, exit,
                     (Step){.kind = STEP_FETCH,
                            .value = value,
                            .buffers = {plan_of(planner, value)->home}});
        if (!home || home == plan_of(planner, value)->home)
            continue;
        TensorBuffer *buffer = home;
        if (exit->code == OP_NEXT || exit->target->code == OP_FOR) {
            buffer = new_temporary(planner, value->type);
            buffer->is_swapped = home->is_swapped = true;
            LIST_APPEND(planner->context, &swaps,
                        (Step){.kind = STEP_SWAP, .buffers = {buffer, home}});
        }
        store(planner, exit, value, buffer, false);
    }
    for (int position = 0; position < swaps.count; position++)
        add_step(planner, exit, swaps.items[position]);
    add_step(planner, exit, (Step){.kind = STEP_EXIT});
}

static void plan_block(FusionPlanner *planner, const Block *block) {
    int outputs = planner->schedule->results.count;
    FOR_EACH_OP_REVERSED (op, block) {
        if (op_has(op, TRAIT_CONTROL)) {
            for (int region = 0; region < op->region_count; region++)
                plan_block(planner, op->regions[region]);
            if (op->code == OP_FOR || op->code == OP_LOOP)
                plan_loop_entry(planner, op);
            add_step(planner, op, (Step){.kind = STEP_CONTROL});
        } else if (op_has(op, TRAIT_EXIT)) {
            plan_exit(planner, op);
        } else if (op->code == OP_OUTPUT) {
            plan_output(planner, op, --outputs);
        } else if (op->code == OP_WRITE) {
            plan_write(planner, op);
        } else if (op->code == OP_ASSERT) {
            add_step(planner, op, (Step){.kind = STEP_CHECK});
        } else if (op->code == OP_VARIABLE) {
            store(planner, op, op_operand(op, 0), plan_of(planner, op_result(op))->home, false);
        } else if (op->code != OP_ARGUMENT) {
            for (int position = 0; position < op->results.count; position++)
                plan_value(planner, op, op->results.items[position]);
        }
    }
}

void fuse_kernels(FusionPlanner *planner) {
    plan_block(planner, planner->function->body);
}
