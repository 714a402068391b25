/* Lists the steps in order, finds which launches share a kernel, and lets temporaries that are
 * never needed at once share an allocation. */
#include "passes/tensor/graph.h"

#include <limits.h>

typedef struct {
    const char *text;
    int number;
} Program;

typedef struct {
    FusionPlanner *planner;
    Table programs;
    int time;
} Lister;

/* ---- Steps ---- */

/* A buffer and its spare trade places, so they live as long as each other. */
static void note_use(Lister *lister, TensorBuffer *buffer) {
    Schedule *schedule = lister->planner->schedule;
    if (!buffer)
        return;
    if (!buffer->first_use) {
        buffer->first_use = lister->time;
        buffer->position = schedule->buffers.count;
        LIST_APPEND(lister->planner->context, &schedule->buffers, buffer);
    }
    buffer->last_use = lister->time;
    note_use(lister, buffer->spare);
}

static void note_effects(Schedule *schedule, const TensorBuffer *buffer, ParameterEffects effects) {
    if (!buffer || buffer->kind == TENSOR_TEMPORARY)
        return;
    int first = buffer->kind == TENSOR_RESULT ? schedule->function->parameters.count : 0;
    schedule->effects[first + buffer->number].is_read |= effects.is_read || buffer->spare;
    schedule->effects[first + buffer->number].is_written |= effects.is_written || buffer->spare;
}

static bool has_text(const void *program, const void *text) {
    return strcmp(((const Program *)program)->text, text) == 0;
}

static int number_program(Lister *lister, Function *kernel) {
    Context *context = lister->planner->context;
    Schedule *schedule = lister->planner->schedule;
    const char *text = function_print(kernel);
    uint64_t hash = hash_bytes(text, strlen(text));
    Program *program = table_find(&lister->programs, hash, has_text, text);
    if (!program) {
        program =
            context_copy(context, &(Program){text, schedule->programs.count}, 1, sizeof *program);
        table_put(context, &lister->programs, hash, has_text, text, program);
        LIST_APPEND(context, &schedule->programs, kernel);
    }
    return program->number;
}

static void list_launch(Lister *lister, TensorLaunch *launch) {
    Schedule *schedule = lister->planner->schedule;
    launch->program = number_program(lister, launch->kernel);
    for (int number = 0; number < launch->narrower.count; number++)
        list_launch(lister, launch->narrower.items[number]);
    const ParameterEffects *effects = find_parameter_effects(launch->kernel);
    for (int position = 0; position < launch->sources.count; position++) {
        TensorBuffer *buffer = launch->sources.items[position].buffer;
        note_use(lister, buffer);
        note_effects(schedule, buffer, effects[position]);
    }
}

static StepList list_steps(Lister *lister, const Block *block);

/* What a loop takes from before it must last through every trip. So must an argument's spare, which
 * holds the argument's values from the end of one trip into the next. */
static void list_regions(Lister *lister, Step *step) {
    const Schedule *schedule = lister->planner->schedule;
    int start = lister->time, earlier = schedule->buffers.count;
    for (int region = 0; region < step->op->region_count; region++)
        step->regions[region] = list_steps(lister, step->op->regions[region]);
    for (int position = 0; position < earlier; position++)
        if (schedule->buffers.items[position]->last_use > start)
            schedule->buffers.items[position]->last_use = lister->time;
    for (int position = earlier; position < schedule->buffers.count; position++) {
        const TensorBuffer *buffer = schedule->buffers.items[position];
        if (buffer->kind != TENSOR_TEMPORARY && buffer->spare)
            buffer->spare->first_use = start;
    }
}

static StepList list_steps(Lister *lister, const Block *block) {
    StepList steps = {0};
    FOR_EACH_OP (op, block) {
        if (op->code == OP_EMPTY) { /* it has no step, but a loop may fill it over all its trips */
            lister->time++;
            note_use(lister, plan_of(lister->planner, op_result(op))->home);
        }
        const StepList *own = &lister->planner->steps[op->id];
        for (int position = 0; position < own->count; position++) {
            Step step = own->items[position];
            lister->time++;
            note_use(lister, step.buffers[0]);
            note_use(lister, step.buffers[1]);
            note_effects(lister->planner->schedule, step.buffers[step.kind == STEP_SWAP],
                         (ParameterEffects){.is_read = true});
            if (step.kind == STEP_LAUNCH)
                list_launch(lister, step.launch);
            else if (step.kind == STEP_CONTROL)
                list_regions(lister, &step);
            LIST_APPEND(lister->planner->context, &steps, step);
        }
    }
    return steps;
}

/* ---- Allocations ---- */

/* A free allocation that is provably large enough, or else one that can provably be enlarged. */
static int find_allocation(const FusionPlanner *planner, const int *busy_until,
                           const TensorBuffer *buffer) {
    const Schedule *schedule = planner->schedule;
    const Dim *bytes = buffer->bytes;
    int found = schedule->allocations.count;
    for (int number = 0; number < schedule->allocations.count; number++) {
        if (busy_until[number] >= buffer->first_use)
            continue;
        if (dim_at_most(planner->context, bytes, schedule->allocations.items[number]))
            return number;
        if (dim_at_most(planner->context, schedule->allocations.items[number], bytes))
            found = number;
    }
    return found;
}

/* An argument or a result may end up in its spare, which the call's last act copies back. */
static void assign_allocations(FusionPlanner *planner) {
    Context *context = planner->context;
    Schedule *schedule = planner->schedule;
    int *busy_until = NEW_ARRAY(context, int, schedule->buffers.count);
    for (int position = 0; position < schedule->buffers.count; position++) {
        TensorBuffer *buffer = schedule->buffers.items[position];
        buffer->bytes = dim_multiply(context, type_size(planner->function, buffer->type),
                                     dim_constant(context, dtype_bytes(buffer->type->dtype)));
        if (buffer->kind != TENSOR_TEMPORARY && buffer->spare)
            buffer->spare->last_use = INT_MAX;
        if (buffer->kind != TENSOR_TEMPORARY)
            continue;
        buffer->number = find_allocation(planner, busy_until, buffer);
        if (buffer->number == schedule->allocations.count)
            LIST_APPEND(context, &schedule->allocations, buffer->bytes);
        else if (!dim_at_most(context, buffer->bytes, schedule->allocations.items[buffer->number]))
            schedule->allocations.items[buffer->number] = buffer->bytes;
        busy_until[buffer->number] = buffer->last_use;
    }
}

void plan_memory(FusionPlanner *planner) {
    Lister lister = {.planner = planner};
    planner->schedule->steps = list_steps(&lister, planner->function->body);
    assign_allocations(planner);
}
