/* The forward sweep. It finds the scalars that the host computes, gives references and joins their
 * memory, and marks the values that must be stored whatever fusion would prefer: those that the
 * host needs, those that outlive the memory that they read, and those that the author stores. */
#include "passes/tensor/graph.h"

#include <limits.h>

enum { EXPENSIVE_WORK = 8, MOST_WORK = 1 << 20, LONGEST_UPDATE = 200 };

typedef struct {
    FusionPlanner *planner;
    int *starts, *ends; /* the time of each op, and of the last op inside it, by id */
    OpList writes;
} Survey;

TensorBuffer *new_temporary(FusionPlanner *planner, const Type *type) {
    TensorBuffer *buffer = NEW(planner->context, TensorBuffer);
    *buffer = (TensorBuffer){.kind = TENSOR_TEMPORARY, .type = type};
    return buffer;
}

const Value *exit_destination(const Op *exit, int position) {
    const Op *target = exit->target;
    if (exit->code == OP_YIELD)
        return target->results.items[position];
    return target->regions[0]->arguments.items[loop_first_carried(target) + position];
}

/* ---- Time ---- */

static int number_ops(Survey *survey, const Block *block, int time) {
    FOR_EACH_OP (op, block) {
        survey->starts[op->id] = ++time;
        if (op->code == OP_WRITE)
            LIST_APPEND(survey->planner->context, &survey->writes, op);
        for (int region = 0; region < op->region_count; region++)
            time = number_ops(survey, op->regions[region], time);
        survey->ends[op->id] = time;
    }
    return time;
}

static bool may_change(const Op *write, const Value *reference) {
    const Value *place = written_reference(write);
    return place == reference ||
           (value_from(place, OP_ARGUMENT) && value_from(reference, OP_ARGUMENT) &&
            pointers_may_alias(op_operand(place->op, 0), op_operand(reference->op, 0)));
}

static int next_write(const Survey *survey, const Op *read) {
    for (int position = 0; position < survey->writes.count; position++) {
        const Op *write = survey->writes.items[position];
        if (survey->starts[write->id] > survey->starts[read->id] &&
            may_change(write, op_operand(read, 0)))
            return survey->starts[write->id];
    }
    return INT_MAX;
}

/* A value from outside a loop is needed until the loop ends. */
static int time_of_use(const Survey *survey, const Op *user, const Value *value) {
    const Op *loop = loop_around_use(user, value);
    return loop ? survey->ends[loop->id] : survey->starts[user->id];
}

/* ---- The host's scalars ---- */

static bool suits_host(const Value *value) {
    return value->type->rank == 0 && dtype_is(value->type->dtype, KIND_BITWISE);
}

static bool is_computed_on_host(const FusionPlanner *planner, const Op *op) {
    bool is_on_host =
        op_has(op, TRAIT_ELEMENTWISE) || op->code == OP_CONSTANT || op->code == OP_DIM;
    for (int position = 0; position < op->operands.count; position++) {
        const Value *operand = op_operand(op, position);
        is_on_host &= suits_host(operand) && plan_of(planner, operand)->is_on_host;
    }
    return is_on_host && suits_host(op_result(op));
}

static bool host_needs_operand(const Op *op, int position) {
    if (op->code == OP_EXTRACT)
        return position > 0;
    if (op_has(op, TRAIT_CONTROL | TRAIT_EXIT) || op->code == OP_ASSERT)
        return suits_host(op_operand(op, position));
    return false;
}

/* ---- Values ---- */

static ValuePlan *start_plan(FusionPlanner *planner, const Value *value) {
    ValuePlan *plan = plan_of(planner, value);
    *plan = (ValuePlan){.value = value, .expiry = INT_MAX};
    return plan;
}

static void survey_joins(FusionPlanner *planner, const ValueList *joins) {
    for (int position = 0; position < joins->count; position++) {
        const Value *join = joins->items[position];
        ValuePlan *plan = start_plan(planner, join);
        plan->is_dense = true;
        plan->is_on_host = suits_host(join);
        plan->is_given = !plan->is_on_host;
        if (plan->is_given && value_from(join, OP_FOR))
            plan->home =
                plan_of(planner, join->op->regions[0]->arguments.items[position + 1])->home;
        else if (plan->is_given)
            plan->home = new_temporary(planner, join->type);
    }
}

static void survey_reference(FusionPlanner *planner, const Op *op) {
    ValuePlan *plan = start_plan(planner, op_result(op));
    plan->is_given = true;
    plan->home = new_temporary(planner, op_result(op)->type);
    plan->is_dense = op->code == OP_VARIABLE || is_row_major(planner, op);
    if (op->code == OP_ARGUMENT)
        *plan->home = (TensorBuffer){TENSOR_ARGUMENT, op_operand(op, 0)->position,
                                     op_result(op)->type, .argument = op};
}

static int own_work(const Op *op) {
    if (op_has(op, TRAIT_COMBINES) || op->code == OP_MMA)
        return MOST_WORK;
    if (op_has(op, TRAIT_COMPOUND) || op->code == OP_DIV || op->code == OP_SQRT ||
        op->code == OP_TAKE)
        return EXPENSIVE_WORK;
    return op_has(op, TRAIT_ELEMENTWISE);
}

static bool keeps_order(const Op *op) {
    if (op->code == OP_BROADCAST)
        return op_operand(op, 0)->type->size == 1;
    return op_has(op, TRAIT_ELEMENTWISE) || op->code == OP_CONSTANT || op->code == OP_RESHAPE ||
           op->code == OP_READ || op->code == OP_RESHARD;
}

static void survey_result(Survey *survey, const Op *op, const Value *result) {
    FusionPlanner *planner = survey->planner;
    ValuePlan *plan = start_plan(planner, result);
    plan->is_on_host = is_computed_on_host(planner, op);
    plan->is_dense = keeps_order(op);
    plan->work = plan->is_on_host ? 0 : own_work(op);
    if (op->code == OP_READ)
        plan->expiry = next_write(survey, op);
    for (int position = 0; position < op->operands.count; position++) {
        const ValuePlan *operand = plan_of(planner, op_operand(op, position));
        if (operand->is_required)
            continue;
        plan->is_dense &= operand->is_dense || op->code == OP_BROADCAST;
        plan->work = MINIMUM(plan->work + operand->work, MOST_WORK);
        plan->expiry = MINIMUM(plan->expiry, operand->expiry);
    }
    plan->is_required = op->code == OP_CONCAT ||
                        (op->code == OP_RESHARD && op->attributes.storage == STORAGE_GLOBAL &&
                         planner->distributions[op_operand(op, 0)->id].is_placed);
}

/* Whether `part` is what a `read` gave of just the elements that `place` stands for. */
static bool is_read_of(const Value *part, const Value *place) {
    for (; value_from(place, OP_EXTRACT); place = op_operand(place->op, 0)) {
        const Op *slice = value_from(part, OP_EXTRACT);
        if (!slice || part->type != place->type ||
            !attributes_equal(&slice->attributes, &place->op->attributes, place->type->rank) ||
            memcmp(slice->operands.items + 1, place->op->operands.items + 1,
                   place->type->rank * sizeof(Value *)) != 0)
            return false;
        part = op_operand(slice, 0);
    }
    return value_from(part, OP_READ) && op_operand(part->op, 0) == place;
}

/* Whether each element of `value` needs, of the memory that `write` changes, only the element that
 * it replaces. Then one kernel can do both. `patience` bounds the search. */
static bool updates_in_place(const Survey *survey, const Op *write, const Value *value,
                             int *patience) {
    const ValuePlan *plan = plan_of(survey->planner, value);
    if (plan->is_required || plan->expiry > time_of_use(survey, write, value))
        return true;
    if (value->block != write->block || --*patience < 0)
        return false;
    if (is_read_of(value, op_operand(write, 0)))
        return true;
    bool is_safe = op_has(value->op, TRAIT_ELEMENTWISE) || value->op->code == OP_RESHAPE;
    for (int position = 0; is_safe && position < value->op->operands.count; position++)
        is_safe = updates_in_place(survey, write, op_operand(value->op, position), patience);
    return is_safe;
}

static void survey_operands(Survey *survey, const Op *op) {
    FusionPlanner *planner = survey->planner;
    for (int position = 0; position < op->operands.count; position++) {
        const Value *operand = op_operand(op, position);
        ValuePlan *plan = plan_of(planner, operand);
        plan->is_fetched |= !plan->is_on_host && host_needs_operand(op, position);
        bool has_expired = time_of_use(survey, op, operand) >= plan->expiry;
        if (has_expired && op->code == OP_WRITE)
            has_expired = !updates_in_place(survey, op, operand, &(int){LONGEST_UPDATE});
        plan->is_required |= plan->is_fetched || has_expired;
    }
}

static void survey_block(Survey *survey, const Block *block) {
    FusionPlanner *planner = survey->planner;
    FOR_EACH_OP (op, block) {
        survey_operands(survey, op);
        if (op_has(op, TRAIT_CONTROL)) {
            for (int region = 0; region < op->region_count; region++) {
                survey_joins(planner, &op->regions[region]->arguments);
                survey_block(survey, op->regions[region]);
            }
            survey_joins(planner, &op->results);
        } else if (op->code == OP_ARGUMENT || op->code == OP_VARIABLE) {
            survey_reference(planner, op);
        } else {
            for (int position = 0; position < op->results.count; position++)
                survey_result(survey, op, op->results.items[position]);
        }
    }
}

void survey_values(FusionPlanner *planner) {
    const Function *function = planner->function;
    Survey survey = {planner, NEW_ARRAY(planner->context, int, function->op_count),
                     .ends = NEW_ARRAY(planner->context, int, function->op_count)};
    for (int position = 0; position < function->parameters.count; position++) {
        ValuePlan *plan = start_plan(planner, function->body->arguments.items[position]);
        plan->is_on_host = plan->is_dense = true;
    }
    number_ops(&survey, function->body, 0);
    survey_block(&survey, function->body);
}
