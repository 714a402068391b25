/* The order of the stages, and the last of them: listing the steps, finding which launches share a
 * kernel, and letting temporaries that are never needed at once share an allocation. */
#include "passes/tensor/graph.h"

typedef struct {
    const char *text;
    int number;
} Program;

typedef struct {
    FusionPlanner *planner;
    Table programs;
    LIST_OF(TensorBuffer *) temporaries; /* in the order of their first use */
    int time;
} Lister;

/* ---- Steps ---- */

static void note_use(Lister *lister, TensorBuffer *buffer) {
    if (!buffer || buffer->kind != TENSOR_TEMPORARY)
        return;
    if (!buffer->first_use) {
        buffer->first_use = lister->time;
        LIST_APPEND(lister->planner->context, &lister->temporaries, buffer);
    }
    buffer->last_use = lister->time;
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
    const ParameterEffects *effects = find_parameter_effects(launch->kernel);
    for (int position = 0; position < launch->sources.count; position++) {
        TensorBuffer *buffer = launch->sources.items[position].buffer;
        note_use(lister, buffer);
        if (!buffer || buffer->kind == TENSOR_TEMPORARY)
            continue;
        int first = buffer->kind == TENSOR_RESULT ? schedule->function->parameters.count : 0;
        schedule->effects[first + buffer->number].is_read |= effects[position].is_read;
        schedule->effects[first + buffer->number].is_written |= effects[position].is_written;
    }
}

static StepList list_steps(Lister *lister, const Block *block);

/* What a loop takes from before it must last through every trip. */
static void list_regions(Lister *lister, Step *step) {
    int start = lister->time, earlier = lister->temporaries.count;
    for (int region = 0; region < step->op->region_count; region++)
        step->regions[region] = list_steps(lister, step->op->regions[region]);
    for (int position = 0; position < earlier; position++)
        if (lister->temporaries.items[position]->last_use > start)
            lister->temporaries.items[position]->last_use = lister->time;
}

static StepList list_steps(Lister *lister, const Block *block) {
    StepList steps = {0};
    FOR_EACH_OP (op, block) {
        const StepList *own = &lister->planner->steps[op->id];
        for (int position = 0; position < own->count; position++) {
            Step step = own->items[position];
            lister->time++;
            note_use(lister, step.buffers[0]);
            note_use(lister, step.buffers[1]);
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
                           const TensorBuffer *buffer, const Dim *bytes) {
    const Schedule *schedule = planner->schedule;
    int found = schedule->allocations.count;
    for (int number = 0; !buffer->is_swapped && number < schedule->allocations.count; number++) {
        if (busy_until[number] >= buffer->first_use)
            continue;
        if (dim_at_most(planner->context, bytes, schedule->allocations.items[number]))
            return number;
        if (dim_at_most(planner->context, schedule->allocations.items[number], bytes))
            found = number;
    }
    return found;
}

static void assign_allocations(const Lister *lister) {
    FusionPlanner *planner = lister->planner;
    Context *context = planner->context;
    Schedule *schedule = planner->schedule;
    int *busy_until = NEW_ARRAY(context, int, lister->temporaries.count);
    for (int position = 0; position < lister->temporaries.count; position++) {
        TensorBuffer *buffer = lister->temporaries.items[position];
        const Dim *bytes = dim_multiply(context, type_size(planner->function, buffer->type),
                                        dim_constant(context, dtype_bytes(buffer->type->dtype)));
        buffer->number = find_allocation(planner, busy_until, buffer, bytes);
        if (buffer->number == schedule->allocations.count)
            LIST_APPEND(context, &schedule->allocations, bytes);
        else if (!dim_at_most(context, bytes, schedule->allocations.items[buffer->number]))
            schedule->allocations.items[buffer->number] = bytes;
        busy_until[buffer->number] = buffer->is_swapped ? lister->time + 1 : buffer->last_use;
    }
}

/* ---- The stages ---- */

static void observe(const PassObserver *observer, const char *pass, Function *function) {
    if (observer)
        observer->observe(observer->data, pass, function);
}

static Schedule *start_schedule(Function *function, TensorTarget target,
                                const PassObserver *observer) {
    Context *context = function->context;
    function = spread_coordinates(function);
    const Distribution *written = infer_distributions(function);
    remove_dead_code(function);
    observe(observer, "remove_dead_code", function);
    if (target.gpu)
        check_shared_memory(function, written, target.gpu);
    Schedule *schedule = NEW(context, Schedule);
    function = split_sums(function, written, target);
    remove_dead_code(function);
    observe(observer, "split_sums", function);
    function = schedule->function = decide_rounding(function, observer);
    remove_dead_code(function);
    schedule->distributions = infer_distributions(function);
    FOR_EACH_OP (op, function->body)
        if (op->code == OP_OUTPUT)
            LIST_APPEND(context, &schedule->results, op_operand(op, 0)->type);
    schedule->effects =
        NEW_ARRAY(context, ParameterEffects, function->parameters.count + schedule->results.count);
    return schedule;
}

const Schedule *schedule_tensor_function(Function *function, TensorTarget target,
                                         const PassObserver *observer) {
    Context *context = function->context;
    Schedule *schedule = start_schedule(function, target, observer);
    function = schedule->function;
    FusionPlanner planner = {context,
                             function,
                             target,
                             tile_heuristics(target),
                             schedule->distributions,
                             NEW_ARRAY(context, ValuePlan, function->value_count),
                             NEW_ARRAY(context, StepList, function->op_count),
                             .schedule = schedule};
    survey_values(&planner);
    fuse_kernels(&planner);
    for (int position = 0; position < planner.kernels.count; position++) {
        FusedKernel *kernel = planner.kernels.items[position];
        choose_tiles(&planner, kernel);
        emit_tensor_kernel(&planner, kernel);
    }
    Lister lister = {.planner = &planner};
    schedule->steps = list_steps(&lister, function->body);
    assign_allocations(&lister);
    return schedule;
}
