#include "driver/driver.h"

#include "passes/apply_scales.h"

enum { MOST_RETREATS = 3 };

static void check_pass(void *data, const char *pass, Function *function) {
    Artefact *artefact = data;
    function_verify(function);
    const char *text = function_print(function);
    LIST_APPEND(function->context, &artefact->passes, (PassText){pass, text});
    if (strcmp(text, function_print(function_parse(function->context, text))) != 0)
        context_fail(function->context, ERROR_INTERNAL, NULL,
                     "after the pass '%s', the IR does not survive printing and parsing", pass);
}

static const Function *observed(const PassObserver *observer, const char *pass,
                                const Function *function) {
    if (observer)
        observer->observe(observer->data, pass, (Function *)function);
    return function;
}

static int count_launches(const StepList *steps) {
    int count = 0;
    for (const Step *step = steps->items; step < steps->items + steps->count; step++) {
        int inside = count_launches(step->regions) + count_launches(step->regions + 1);
        count += (step->kind == STEP_LAUNCH) + (inside && op_is_loop(step->op) ? 2 : inside);
    }
    return count;
}

static bool target_has(Target target, GpuFeature feature) {
    return target.gpu && gpu_has(target.gpu, feature);
}

/* A kernel that waits gives up read-only loads, which a lone launch would get nothing for. */
static LaunchOverlap choose_overlap(const Artefact *artefact) {
    if (!target_has(artefact->target, FEATURE_OVERLAP))
        return OVERLAP_NONE;
    if (!artefact->schedule)
        return OVERLAP_AS_WRITTEN;
    return count_launches(&artefact->schedule->steps) > 1 ? OVERLAP_IN_SEQUENCE : OVERLAP_NONE;
}

static void overlap_launches(const StepList *steps, LaunchOverlap overlap) {
    for (const Step *step = steps->items; step < steps->items + steps->count; step++) {
        overlap_launches(&step->regions[0], overlap);
        overlap_launches(&step->regions[1], overlap);
        if (step->kind != STEP_LAUNCH)
            continue;
        place_grid_dependencies(step->launch->kernel, overlap);
        for (int number = 0; number < step->launch->narrower.count; number++)
            place_grid_dependencies(step->launch->narrower.items[number]->kernel, overlap);
    }
}

static void add_kernel(Artefact *artefact, Function *function, const PassObserver *observer) {
    function = apply_scales(function, artefact->target.gpu);
    CompiledKernel kernel = {.optimised = optimise(function, observer)};
    const Function *lowered = lower_messages(kernel.optimised, &kernel.log);
    if (kernel.log.is_used)
        observed(observer, "lower_messages", lowered);
    if (function->hints.flat_grid)
        lowered = observed(observer, "flatten_grid", flatten_grid(lowered));
    if (artefact->target.gpu) {
        kernel.ptx = ptx_generate(lowered, artefact->target.gpu, observer);
        kernel.source = kernel.ptx.source;
        kernel.record = kernel.ptx.record;
    } else {
        kernel.cpu = cpu_generate(lowered, artefact->target.cpu, observer);
        kernel.source = kernel.cpu.source;
        kernel.record = kernel.cpu.record;
    }
    LIST_APPEND(function->context, &artefact->kernels, kernel);
}

static void compile_kernel(Artefact *artefact, Function *function, const PassObserver *observer) {
    place_grid_dependencies(function, choose_overlap(artefact));
    add_kernel(artefact, function, observer);
    artefact->optimised = artefact->kernels.items[0].optimised;
    artefact->effects = find_parameter_effects(artefact->optimised);
    artefact->source = artefact->kernels.items[0].source;
}

static void find_dims(Artefact *artefact, const Function *function) {
    for (int position = 0; position < function->parameters.count; position++)
        if (function->parameters.items[position].variable)
            LIST_APPEND(function->context, &artefact->dims,
                        function->parameters.items[position].variable);
    artefact->first_dim_slot = function->parameters.count - artefact->dims.count;
}

static bool has_fetch(const StepList *steps) {
    for (const Step *step = steps->items; step < steps->items + steps->count; step++)
        if (step->kind == STEP_FETCH || has_fetch(step->regions) || has_fetch(step->regions + 1))
            return true;
    return false;
}

/* Its temporaries may then grow, and so move, in the middle of a call. */
static bool rebinds_dims(const Function *function) {
    FOR_EACH_NESTED_OP (op, function->body)
        if (op->code == OP_BIND_DIM)
            return true;
    return false;
}

typedef struct {
    Artefact *artefact;
    Function *function;
    const PassObserver *observer;
    TensorTarget target;
} TensorCompile;

static void plan_and_generate(void *data) {
    const TensorCompile *compile = data;
    Artefact *artefact = compile->artefact;
    artefact->kernels.count = artefact->passes.count = 0;
    artefact->schedule = NULL;
    artefact->schedule =
        schedule_tensor_function(compile->function, compile->target, compile->observer);
    overlap_launches(&artefact->schedule->steps, choose_overlap(artefact));
    for (int number = 0; number < artefact->schedule->programs.count; number++)
        add_kernel(artefact, artefact->schedule->programs.items[number], compile->observer);
}

/* The planner only estimates what a kernel needs. If a GPU cannot hold one, it plans smaller. */
static void compile_tensor_function(Artefact *artefact, Function *function,
                                    const PassObserver *observer) {
    Context *context = function->context;
    TensorCompile compile = {artefact, function, observer, {.gpu = artefact->target.gpu}};
    Diagnostic *first = NULL;
    while (!context_try(context, plan_and_generate, &compile)) {
        if (!compile.target.gpu || !artefact->schedule || context->error.kind != ERROR_UNSUPPORTED)
            context_fail_again(context);
        first = first ? first : context_copy(context, &context->error, 1, sizeof *first);
        compile.target.obstacle = first->message;
        if (++compile.target.retreats > MOST_RETREATS)
            context_fail(context, first->kind, first->location, "%s", first->message);
    }
    const Schedule *schedule = artefact->schedule;
    Text sources = {.context = function->context};
    for (int number = 0; number < artefact->kernels.count; number++)
        text_format(&sources, "%s%s", number ? "\n// ---- The next kernel ----\n\n" : "",
                    artefact->kernels.items[number].source);
    find_dims(artefact, function);
    artefact->depends_on_data = has_fetch(&schedule->steps);
    for (int number = 0; number < artefact->kernels.count; number++)
        artefact->depends_on_data |= artefact->kernels.items[number].log.is_used;
    artefact->can_be_graph = target_has(artefact->target, FEATURE_GRAPHS) &&
                             !artefact->depends_on_data && !rebinds_dims(schedule->function) &&
                             count_launches(&schedule->steps) > 1;
    artefact->optimised = schedule->function;
    artefact->effects = schedule->effects;
    artefact->source = text_string(&sources);
}

const Artefact *compile_function(Function *function, Target target, CompileOptions options) {
    Artefact *artefact = NEW(function->context, Artefact);
    if (target.gpu)
        target.gpu = context_copy(function->context, target.gpu, 1, sizeof *target.gpu);
    *artefact = (Artefact){.target = target, .options = options};
    PassObserver checker = {check_pass, artefact};
    const PassObserver *observer = options.checks_passes ? &checker : NULL;
    if (function->is_tensor)
        compile_tensor_function(artefact, function, observer);
    else
        compile_kernel(artefact, function, observer);
    return artefact;
}
