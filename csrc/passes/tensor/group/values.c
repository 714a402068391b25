/* The forward pass before grouping. It finds the scalars that the host computes, gives references
 * and joins their memory, and marks the values that must be stored whatever fusion would prefer:
 * those that the host needs, those that outlive the memory that they read, and those that the
 * author stores. */
#include "ir/evaluate.h"
#include "passes/tensor/group/grouper.h"

#include <limits.h>

enum {
    EXPENSIVE_WORK = 8,
    PHILOX_WORK = 40,
    LONGEST_UPDATE = 400,
    WIDEST_BORDER = 16,
    MOST_ROLLED_WORK = 2
};

/* An op that changes a reference. */
typedef struct {
    int time;
    const Value *reference;
} MemoryChange;

typedef struct {
    FusionPlanner *planner;
    LIST_OF(MemoryChange) changes;
} ValueAnalyser;

TensorBuffer *new_temporary(FusionPlanner *planner, const Type *type, const Location *location,
                            const char *reason) {
    TensorBuffer *buffer = NEW(planner->context, TensorBuffer);
    *buffer = (TensorBuffer){
        .kind = TENSOR_TEMPORARY, .type = type, .location = location, .reason = reason};
    return buffer;
}

TensorBuffer *spare_of(FusionPlanner *planner, TensorBuffer *buffer) {
    if (!buffer->spare)
        buffer->spare =
            new_temporary(planner, buffer->type, buffer->location,
                          "it takes an array's next values while the present ones are read");
    return buffer->spare;
}

/* ---- Time ---- */

OpList writes_from(Context *context, const Op *first) {
    OpList writes = {0};
    for (const Op *op = first; op && op->code == OP_WRITE && can_write_together(&writes, op);
         op = op->next)
        LIST_APPEND(context, &writes, (Op *)op);
    return writes;
}

static void note_change(ValueAnalyser *analyser, int time, const Value *reference) {
    LIST_APPEND(analyser->planner->context, &analyser->changes, (MemoryChange){time, reference});
}

static void note_launch(ValueAnalyser *analyser, int time, const Op *launch) {
    const Function *kernel = analyser->planner->function->callees.items[launch->attributes.offset];
    const ParameterEffects *effects = find_parameter_effects(kernel);
    int first = launch->operands.count - kernel->parameters.count;
    for (int position = 0; position < kernel->parameters.count; position++) {
        plan_of(analyser->planner, op_operand(launch, first + position))->is_launched = true;
        if (effects[position].is_written)
            note_change(analyser, time, op_operand(launch, first + position));
    }
}

/* Writes that happen at once have one time. */
static int number_ops(ValueAnalyser *analyser, const Block *block, int time) {
    FusionPlanner *planner = analyser->planner;
    int together = 0;
    FOR_EACH_OP (op, block) {
        if (together == 0)
            time++, together = op->code == OP_WRITE ? writes_from(planner->context, op).count : 1;
        together--;
        planner->starts[op->id] = time;
        if (op->code == OP_WRITE || op->code == OP_PUT)
            note_change(analyser, time, written_reference(op));
        if (op->code == OP_LAUNCH)
            note_launch(analyser, time, op);
        for (int region = 0; region < op->region_count; region++)
            time = number_ops(analyser, op->regions[region], time);
        planner->ends[op->id] = time;
    }
    return time;
}

static int next_change(const ValueAnalyser *analyser, int time, const Value *reference) {
    for (int position = 0; position < analyser->changes.count; position++) {
        MemoryChange change = analyser->changes.items[position];
        if (change.time > time && references_may_alias(change.reference, reference))
            return change.time;
    }
    return INT_MAX;
}

/* A value from outside a loop is needed until the loop ends. */
static int time_of_use(const FusionPlanner *planner, const Op *user, const Value *value) {
    const Op *loop = loop_around_use(user, value);
    return loop ? planner->ends[loop->id] : planner->starts[user->id];
}

static void find_last_uses(FusionPlanner *planner, const Block *block) {
    FOR_EACH_OP_REVERSED (op, block) {
        int lazily = 0;
        for (int region = 0; op_has(op, TRAIT_CONTROL) && region < op->region_count; region++)
            find_last_uses(planner, op->regions[region]);
        for (int position = 0; !op_has(op, TRAIT_CONTROL) && position < op->results.count;
             position++)
            lazily = MAXIMUM(lazily, plan_of(planner, op->results.items[position])->last_use);
        for (int position = 0; position < op->operands.count; position++) {
            ValuePlan *plan = plan_of(planner, op_operand(op, position));
            int time = time_of_use(planner, op, op_operand(op, position));
            plan->last_use = MAXIMUM(plan->last_use, MAXIMUM(time, lazily));
        }
    }
}

/* ---- The host's scalars ---- */

static bool is_integral_scalar(const Value *value) {
    return value->type->rank == 0 && dtype_is(value->type->dtype, KIND_BITWISE);
}

/* Python floats are float64, which a GPU is slow at, and are the same for every thread. */
static bool is_computed_on_host(const FusionPlanner *planner, const Op *op) {
    bool is_on_host =
        op_has(op, TRAIT_ELEMENTWISE) || op->code == OP_CONSTANT || op->code == OP_DIM;
    for (int position = 0; position < op->operands.count; position++)
        is_on_host &= plan_of(planner, op_operand(op, position))->is_on_host;
    return is_on_host && op_result(op)->type->rank == 0 &&
           (op->operands.count == 0 || can_always_evaluate(op));
}

static bool host_needs_operand(const Op *op, int position) {
    const Value *operand = op_operand(op, position);
    if (op->code == OP_EXTRACT)
        return position > 0;
    if (op->code == OP_LAUNCH || op->code == OP_BIND_DIM)
        return !value_is_reference(operand);
    return (op_has(op, TRAIT_CONTROL | TRAIT_EXIT) || op->code == OP_ASSERT) &&
           is_integral_scalar(operand);
}

/* ---- Sources ---- */

static void add_source(Sources *sources, const Value *value) {
    bool is_new = sources->count < MOST_SOURCES;
    for (int position = 0; position < sources->count; position++)
        is_new &= sources->items[position] != value;
    if (is_new)
        sources->items[sources->count++] = value;
}

bool is_expensive(const Value *value) {
    return value->op && (op_has(value->op, TRAIT_COMBINES) || value->op->code == OP_MMA ||
                         value->op->code == OP_SORT);
}

bool share_a_source(const FusionPlanner *planner, const Value *left, const Value *right,
                    double least) {
    const Sources *first = &plan_of(planner, left)->sources,
                  *second = &plan_of(planner, right)->sources;
    for (int pair = 0; pair < first->count * second->count; pair++) {
        const Value *source = first->items[pair / second->count];
        if (source == second->items[pair % second->count] &&
            (is_expensive(source) || typical_size(planner->function, source->type) >= least))
            return true;
    }
    return false;
}

/* The nearest come first, and push the others out. */
static void find_sources(const FusionPlanner *planner, const Op *op, ValuePlan *plan) {
    if (is_expensive(plan->value))
        add_source(&plan->sources, plan->value);
    for (int rank = 0; rank < MOST_SOURCES; rank++)
        for (int position = 0; position < op->operands.count; position++) {
            const ValuePlan *operand = plan_of(planner, op_operand(op, position));
            if (operand->must_store && rank == 0)
                add_source(&plan->sources, operand->value);
            else if (!operand->must_store && rank < operand->sources.count)
                add_source(&plan->sources, operand->sources.items[rank]);
        }
}

/* ---- Values ---- */

static ValuePlan *start_plan(FusionPlanner *planner, const Value *value) {
    ValuePlan *plan = plan_of(planner, value);
    *plan = (ValuePlan){.value = value,
                        .expiry = INT_MAX,
                        .last_use = plan->last_use,
                        .is_launched = plan->is_launched};
    return plan;
}

static void give_home(ValuePlan *plan, TensorBuffer *home) {
    plan->is_given = true;
    plan->home = home;
    add_source(&plan->sources, plan->value);
}

/* The home of an earlier join that nothing needs after `time`, and so need not be copied. */
static TensorBuffer *take_over_home(FusionPlanner *planner, const Op *user, const Value *value,
                                    int time) {
    ValuePlan *plan = plan_of(planner, value);
    bool is_free = plan->is_given && !value_is_reference(value) && plan->last_use <= time &&
                   !loop_around_use(user, value);
    plan->last_use = is_free ? INT_MAX : plan->last_use; /* so that no other join takes it too */
    return is_free ? plan->home : NULL;
}

static TensorBuffer *inherited_home(FusionPlanner *planner, const Op *op, const Value *join) {
    if (!join->op) {
        int position = join->position - loop_first_carried(op) + loop_first_initial(op);
        return take_over_home(planner, op, op_operand(op, position), planner->starts[op->id]);
    }
    if (op->code == OP_FOR)
        return plan_of(planner, op->regions[0]->arguments.items[join->position + 1])->home;
    TensorBuffer *home = NULL;
    for (int exit = 0; op->code == OP_IF && !home && exit < op->exits.count; exit++) {
        const Value *value = op_operand(op->exits.items[exit], join->position);
        if (!op_encloses(op, value->block) && !op_has_escape(op))
            home = take_over_home(planner, op, value, planner->ends[op->id]);
    }
    return home;
}

static void analyse_joins(FusionPlanner *planner, const ValueList *joins) {
    for (int position = 0; position < joins->count; position++) {
        const Value *join = joins->items[position];
        ValuePlan *plan = start_plan(planner, join);
        const Op *control = join->op ? join->op : join->block->owner;
        plan->is_dense = true;
        plan->is_on_host = is_integral_scalar(join);
        TensorBuffer *home = plan->is_on_host ? NULL : inherited_home(planner, control, join);
        plan->inherits_home = home;
        if (!plan->is_on_host)
            give_home(plan, home ? home
                                 : new_temporary(planner, join->type, control->location,
                                                 "a loop or a branch gives it"));
    }
}

static bool is_used_in_place(const ValueAnalyser *analyser, const Value *reference) {
    return plan_of(analyser->planner, reference)->is_launched ||
           next_change(analyser, 0, reference) != INT_MAX;
}

static void analyse_reference(const ValueAnalyser *analyser, const Op *op) {
    FusionPlanner *planner = analyser->planner;
    ValuePlan *plan = start_plan(planner, op_result(op));
    plan->is_dense = reference_is_row_major(planner->function, op_result(op));
    plan->is_used_in_place = is_used_in_place(analyser, op_result(op));
    give_home(plan,
              new_temporary(planner, op_result(op)->type, op->location,
                            op->attributes.text ? op->attributes.text
                            : plan->is_used_in_place
                                ? "it is assigned to, or passed to a kernel"
                                : "it holds what each block found for its part of a long axis"));
    /* A placed launch only reads its copy of a join, so the join's own memory serves. */
    if (op->code == OP_VARIABLE && op->attributes.text &&
        plan_of(planner, op_operand(op, 0))->is_given)
        plan->home = plan_of(planner, op_operand(op, 0))->home;
    if (op->code == OP_ARGUMENT)
        *plan->home = (TensorBuffer){TENSOR_ARGUMENT, op_operand(op, 0)->position,
                                     op_result(op)->type, .argument = op, .location = op->location};
}

static int own_work(const Op *op) {
    if (is_expensive(op_result(op)))
        return MOST_WORK;
    if (op_has(op, TRAIT_COMPOUND) || op->code == OP_DIV || op->code == OP_SQRT ||
        op->code == OP_TAKE)
        return op->code == OP_PHILOX ? PHILOX_WORK : EXPENSIVE_WORK;
    return op->code == OP_CONCAT ? op->operands.count : op_has(op, TRAIT_ELEMENTWISE);
}

static bool keeps_order(const Op *op) {
    if (op->code == OP_BROADCAST)
        return op_operand(op, 0)->type->size == 1;
    return op_has(op, TRAIT_ELEMENTWISE) || op->code == OP_CONSTANT || op->code == OP_RESHAPE ||
           op->code == OP_READ || op->code == OP_RESHARD;
}

static void analyse_result(const ValueAnalyser *analyser, const Op *op, const Value *result) {
    FusionPlanner *planner = analyser->planner;
    ValuePlan *plan = start_plan(planner, result);
    plan->is_on_host = is_computed_on_host(planner, op);
    plan->is_dense = keeps_order(op);
    plan->has_product = op->code == OP_MMA;
    plan->work = plan->is_on_host ? 0 : own_work(op);
    if (op->code == OP_READ)
        plan->expiry = next_change(analyser, planner->starts[op->id], op_operand(op, 0));
    for (int position = 0; position < op->operands.count; position++) {
        const ValuePlan *operand = plan_of(planner, op_operand(op, position));
        if (operand->must_store)
            continue;
        plan->is_dense &= operand->is_dense || op->code == OP_BROADCAST;
        plan->has_product |= operand->has_product;
        plan->work = MINIMUM(plan->work + operand->work, MOST_WORK);
        plan->expiry = MINIMUM(plan->expiry, operand->expiry);
    }
    plan->has_windows = has_windows(result);
    find_sources(planner, op, plan);
    if (op->code == OP_RESHARD && op->attributes.storage == STORAGE_GLOBAL &&
        planner->distributions[op_operand(op, 0)->id].is_placed)
        plan->must_store = "it is placed in global memory";
}

/* If a `concat` joins slices of one costly value, as in rolling it, that value is better stored
 * than the rolled copy. */
static void analyse_rolled(const ValueAnalyser *analyser, const Op *concat) {
    const Op *first = value_from(op_operand(concat, 0), OP_EXTRACT),
             *second = value_from(op_operand(concat, concat->operands.count - 1), OP_EXTRACT);
    if (!first || !second || first == second || op_operand(first, 0) != op_operand(second, 0))
        return;
    ValuePlan *source = plan_of(analyser->planner, op_operand(first, 0));
    if (source->work <= MOST_ROLLED_WORK || source->must_store)
        return;
    source->must_store = "it is rolled, so each element would be computed several times";
    for (const Op *op = source->value->op->next; op && op != concat; op = op->next)
        if (op->code == OP_EXTRACT && op_operand(op, 0) == source->value &&
            !plan_of(analyser->planner, op_result(op))->must_store)
            analyse_result(analyser, op, op_result(op));
}

/* ---- Updates ---- */

static const char OVERWRITTEN[] =
    "the memory that it is computed from is overwritten before it is used";

/* Whether each element of `value` needs, of the memory that `writes` change, only the element that
 * it replaces. Then one kernel can do it all. What it broadcasts is small, and goes in `early`. */
static bool updates_in_place(FusionPlanner *planner, const OpList *writes, const Value *value,
                             ValueList *early, int *budget) {
    const ValuePlan *plan = plan_of(planner, value);
    const Op *write = writes->items[0], *op = value->op;
    if (plan->must_store || plan->expiry > time_of_use(planner, write, value))
        return true;
    if (value->block != write->block || --*budget < 0)
        return false;
    for (int position = 0; position < writes->count; position++)
        if (is_read_of(value, op_operand(writes->items[position], 0)))
            return plan->expiry == planner->starts[write->id];
    if (op->code == OP_BROADCAST) {
        LIST_APPEND(planner->context, early, op_operand(op, 0));
        return true;
    }
    bool is_safe = op_has(op, TRAIT_ELEMENTWISE) || op->code == OP_RESHAPE;
    for (int position = 0; is_safe && position < op->operands.count; position++)
        is_safe = updates_in_place(planner, writes, op_operand(op, position), early, budget);
    return is_safe;
}

static bool is_nearly_whole(FusionPlanner *planner, const Value *place) {
    for (; !value_is_reference(place); place = op_operand(place->op, 0))
        for (int axis = 0; axis < place->type->rank; axis++) {
            const Dim *outer = type_dim(planner->function, op_operand(place->op, 0)->type, axis);
            const Dim *inner = type_dim(planner->function, place->type, axis);
            int64_t border;
            if (!dim_is_constant(dim_subtract(planner->context, outer, inner), &border) ||
                border > WIDEST_BORDER || (double)border > typical_extent(inner) ||
                place->op->attributes.steps[axis] != 1 ||
                !value_is_constant(op_operand(place->op, 1 + axis), NULL))
                return false;
        }
    return true;
}

static bool overlaps_another_argument(const FusionPlanner *planner, const Value *reference) {
    FOR_EACH_OP (op, planner->function->body)
        if (op->code == OP_ARGUMENT && op_result(op) != reference &&
            references_may_alias(op_result(op), reference))
            return true;
    return false;
}

/* A stencil in a loop reads one copy of its array and writes the other, as by hand. */
static bool can_double_buffer(FusionPlanner *planner, const OpList *writes) {
    const Op *write = writes->items[0];
    const Value *value = op_operand(write, 1), *reference = written_reference(write);
    return writes->count == 1 && op_is_in_loop(write) && value->block == write->block &&
           plan_of(planner, value)->expiry == planner->starts[write->id] &&
           !planner->distributions[value->id].is_placed && plan_of(planner, reference)->is_dense &&
           value->type->rank > 0 && is_nearly_whole(planner, op_operand(write, 0)) &&
           !overlaps_another_argument(planner, reference);
}

/* If nothing else in its loop changes the array, the two copies keep one border throughout. */
static const Op *where_border_is_copied(const ValueAnalyser *analyser, const Op *write) {
    const FusionPlanner *planner = analyser->planner;
    const Value *reference = written_reference(write);
    const Op *loop = write->block->owner;
    while (!op_is_loop(loop))
        loop = loop->block->owner;
    bool is_alone =
        !op_encloses(loop, reference->block) &&
        next_change(analyser, planner->starts[loop->id], reference) == planner->starts[write->id] &&
        next_change(analyser, planner->starts[write->id], reference) > planner->ends[loop->id];
    return is_alone ? loop : write;
}

static void analyse_update(const ValueAnalyser *analyser, const Op *write) {
    FusionPlanner *planner = analyser->planner;
    const Op *first = write;
    while (first->previous && planner->starts[first->previous->id] == planner->starts[write->id])
        first = first->previous;
    OpList writes = writes_from(planner->context, first);
    ValuePlan *plan = plan_of(planner, op_operand(write, 1));
    ValueList early = {0};
    if (updates_in_place(planner, &writes, plan->value, &early, &(int){LONGEST_UPDATE}))
        for (int position = 0; position < early.count; position++)
            plan_of(planner, early.items[position])->must_store = OVERWRITTEN;
    else if (can_double_buffer(planner, &writes))
        plan->double_buffered_by = write;
    else
        plan->must_store = OVERWRITTEN;
    if (plan->double_buffered_by == write)
        plan->copies_border = where_border_is_copied(analyser, write);
}

static void analyse_operands(const ValueAnalyser *analyser, const Op *op) {
    FusionPlanner *planner = analyser->planner;
    for (int position = 0; position < op->operands.count; position++) {
        ValuePlan *plan = plan_of(planner, op_operand(op, position));
        if (!plan->is_on_host && host_needs_operand(op, position)) {
            plan->is_fetched = true;
            plan->must_store = "the host needs it for a branch, a bound, an index or a launch";
        }
        if (plan->must_store || time_of_use(planner, op, plan->value) < plan->expiry)
            continue;
        if (op->code == OP_WRITE)
            analyse_update(analyser, op);
        else
            plan->must_store = OVERWRITTEN;
    }
}

static void analyse_block(const ValueAnalyser *analyser, const Block *block) {
    FusionPlanner *planner = analyser->planner;
    FOR_EACH_OP (op, block) {
        if (op->code == OP_CONCAT)
            analyse_rolled(analyser, op);
        analyse_operands(analyser, op);
        if (op_has(op, TRAIT_CONTROL)) {
            for (int region = 0; region < op->region_count; region++) {
                analyse_joins(planner, &op->regions[region]->arguments);
                analyse_block(analyser, op->regions[region]);
            }
            analyse_joins(planner, &op->results);
        } else if (op->results.count && value_is_reference(op_result(op))) {
            analyse_reference(analyser, op);
        } else {
            for (int position = 0; position < op->results.count; position++)
                analyse_result(analyser, op, op->results.items[position]);
        }
    }
}

void analyse_values(FusionPlanner *planner) {
    const Function *function = planner->function;
    ValueAnalyser analyser = {.planner = planner};
    number_ops(&analyser, function->body, 0);
    find_last_uses(planner, function->body);
    for (int position = 0; position < function->parameters.count; position++) {
        ValuePlan *plan = start_plan(planner, function->body->arguments.items[position]);
        plan->is_on_host = plan->is_dense = true;
    }
    analyse_block(&analyser, function->body);
}
