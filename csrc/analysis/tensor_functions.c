/* Profiling the tensor function itself gives the number of times that each launch runs, without
 * unrolling host loops. Flops are counted on it too, so they do not depend on tiling, padding or
 * split-K. Bytes and time come from the generated kernels. */
#include "analysis/tensor_functions.h"

#include <math.h>
#include <string.h>

static const int64_t ONE_BLOCK[] = {1, 1, 1};

#define FOR_EACH_STEP(step, steps)                                                                 \
    for (const Step *step = (steps)->items; step < (steps)->items + (steps)->count; step++)

typedef LIST_OF(const TensorLaunch *) LaunchList;

static int64_t value_in_profile(const void *profile, const Dim *dim) {
    return profile_dim(profile, dim);
}

/* Those that run for the sizes in a profile. */
static void list_launches(Context *context, const StepList *steps, const Profile *sizes,
                          LaunchList *launches) {
    FOR_EACH_STEP (step, steps) {
        if (step->kind == STEP_LAUNCH)
            LIST_APPEND(context, launches, launch_for_sizes(step->launch, value_in_profile, sizes));
        for (int region = 0; region < COUNT_OF(step->regions); region++)
            list_launches(context, &step->regions[region], sizes, launches);
    }
}

/* Launches that share a program differ only in their source locations, so their op ids match. Using
 * the launch's own IR charges its cost to its own lines. */
static AnalysedKernel kernel_of(const TensorCall *call, const TensorLaunch *launch) {
    AnalysedKernel kernel = call->programs[launch->program];
    if (launch->kernel != call->schedule->programs.items[launch->program]) {
        const Function *own = optimise(launch->kernel, NULL);
        kernel.function = own->op_count == kernel.function->op_count ? own : kernel.function;
    }
    return kernel;
}

static Profile profile_as_written(const TensorCall *call) {
    return profile_kernel(
        &(ProfileRequest){call->written, ONE_BLOCK, .parameters = call->parameters});
}

/* ---- Cost ---- */

typedef struct {
    Report *report;
    const TensorCall *call;
    Profile host;
} Analyser;

static int64_t largest_grid(const Analyser *analyser, const Step *step, const Value *extent) {
    Range span = analyser->host.spans[extent->id];
    if (span.low != span.high)
        report_note(analyser->report, step->op->location,
                    span.high < INT32_MAX ? "this grid varies, and is counted at its largest"
                                          : "this grid is not known, and is counted as one block");
    return span.high < INT32_MAX ? MAXIMUM(span.high, 0) : 1;
}

static ArrayFacts array_of(const Analyser *analyser, ParameterSource source) {
    const TensorBuffer *buffer = source.buffer;
    double bytes = profile_size(&analyser->host, buffer->type) * dtype_bytes(buffer->type->dtype);
    ArrayFacts array = {bytes, bytes, 0};
    if (buffer->kind == TENSOR_ARGUMENT)
        array = analyser->call->arrays[buffer->number];
    array.misalignment = (int)((array.misalignment + source.offset) % SECTOR_BYTES);
    return array;
}

static Range span_of(const Profile *host, ParameterSource source) {
    int64_t size = source.size ? profile_dim(host, source.size) : 0;
    return source.size ? (Range){size, size} : host->spans[source.scalar->id];
}

/* A scalar that differs from launch to launch is known only by its range. */
static Arguments arguments_of(const Analyser *analyser, const Step *step,
                              const TensorLaunch *launch) {
    const Profile *host = &analyser->host;
    Scalar *parameters = NEW_ARRAY(analyser->report->context, Scalar, launch->sources.count);
    ArrayFacts *arrays = NEW_ARRAY(analyser->report->context, ArrayFacts, launch->sources.count);
    for (int position = 0; position < launch->sources.count; position++) {
        ParameterSource source = launch->sources.items[position];
        parameters[position] =
            source.buffer ? UNKNOWN_SCALAR : scalar_within(span_of(host, source), SOURCE_DATA);
        arrays[position] = source.buffer ? array_of(analyser, source) : UNKNOWN_ARRAY;
    }
    Arguments arguments = {{1, 1, 1},          parameters,   arrays, profile_runs(host, step->op),
                           step->op->location, launch->lines};
    for (int axis = 0; !launch->blocks && axis < COUNT_OF(launch->grid); axis++)
        arguments.grid[axis] = largest_grid(analyser, step, launch->grid[axis]);
    if (launch->blocks)
        arguments.grid[0] = blocks_to_launch(
            launch, MAXIMUM(profile_dim(host, launch->blocks), 0),
            analyser->call->programs[launch->program].record->parts, analyser->report->gpu);
    return arguments;
}

static void note_remarks(Report *report, const RemarkList *remarks) {
    for (int position = 0; position < remarks->count; position++)
        report_note(report, remarks->items[position].location, remarks->items[position].text);
}

static void report_steps(const Analyser *analyser, const StepList *steps, TimelineSpanList *spans);

static void report_loop(const Analyser *analyser, const Step *step, TimelineSpanList *spans) {
    TimelineSpan loop = {"loop", step->op->location,
                         .trips = profile_trips(&analyser->host, step->op)};
    report_steps(analyser, &step->regions[0], &loop.children);
    loop.weight = spans_weight(&loop.children);
    if (loop.children.count)
        LIST_APPEND(analyser->report->context, spans, loop);
}

static void report_steps(const Analyser *analyser, const StepList *steps, TimelineSpanList *spans) {
    FOR_EACH_STEP (step, steps) {
        if (profile_runs(&analyser->host, step->op) == 0)
            continue;
        if (step->kind == STEP_LAUNCH) {
            const TensorLaunch *launch =
                launch_for_sizes(step->launch, value_in_profile, &analyser->host);
            AnalysedKernel kernel = kernel_of(analyser->call, launch);
            Arguments arguments = arguments_of(analyser, step, launch);
            Workload workload = report_launch(analyser->report, &kernel, &arguments, spans);
            note_remarks(analyser->report, &kernel.record->remarks);
            if (is_authors_kernel(launch->kernel)) /* whose ops are not the tensor function's */
                count_flops(analyser->report, &workload.profile, arguments.repeats);
        } else if (step->kind == STEP_FETCH && analyser->report->gpu) {
            report_note(analyser->report, step->op->location,
                        "the host waits here for a value from the GPU; that time is not counted");
        } else if (step->kind == STEP_CONTROL && op_is_loop(step->op)) {
            report_loop(analyser, step, spans);
        } else if (step->kind == STEP_CONTROL) {
            for (int region = 0; region < step->op->region_count; region++)
                report_steps(analyser, &step->regions[region], spans);
        }
    }
}

static void note_crowded_registers(Report *report, const Profile *profile, const Op *reshard) {
    const Type *type = op_result(reshard)->type;
    const SplitList *splits = reshard->attributes.splits;
    double needed = profile_size(profile, type) * dtype_bytes(type->dtype) / REGISTER_BYTES;
    bool is_of_threads = false;
    for (int position = 0; splits && position < splits->count; position++) {
        const Split *split = &splits->items[position];
        needed /= split->is_of_threads ? 1 : fmax((double)profile_dim(profile, split->extent), 1);
        is_of_threads |= split->is_of_threads;
    }
    const Split *threads = find_mesh(reshard->attributes.meshes, true, true);
    if (is_of_threads && threads)
        needed /= fmax((double)profile_dim(profile, threads->extent), 1);
    int most = is_of_threads ? MOST_REGISTERS : REGISTERS_PER_MULTIPROCESSOR;
    if (needed > most)
        report_note(report, reshard->location,
                    context_format(report->context,
                                   "this needs %.0f registers in each %s, which can have %d; what "
                                   "cannot be taken a tile at a time will spill",
                                   needed, is_of_threads ? "thread" : "block", most));
}

static void list_temporaries(Report *report, const Profile *host, const Schedule *schedule) {
    for (int position = 0; position < schedule->buffers.count; position++) {
        const TensorBuffer *buffer = schedule->buffers.items[position];
        if (buffer->kind == TENSOR_TEMPORARY)
            LIST_APPEND(report->context, &report->temporaries,
                        (Temporary){buffer->location, (double)profile_dim(host, buffer->bytes),
                                    buffer->reason});
    }
}

static double result_bytes(const Profile *host, const Type *type) {
    return fmax(profile_size(host, type), 0) * dtype_bytes(type->dtype);
}

/* A call allocates all its results and temporaries before its first launch. On a CPU, a large
 * result is then paged in as it is first written. */
static void count_allocations(Report *report, const Profile *host, const Schedule *schedule) {
    TimelineSpan paging = {"page faults", schedule->function->location, .trips = 1,
                           .is_overhead = true};
    for (int number = 0; number < schedule->results.count; number++) {
        double bytes = result_bytes(host, schedule->results.items[number]);
        report->device_bytes += bytes;
        if (report->cpu && bytes >= report->cpu->fresh_size)
            paging.weight += bytes / report->cpu->fresh_rate;
    }
    for (int number = 0; number < schedule->allocations.count; number++)
        report->device_bytes +=
            fmax((double)profile_dim(host, schedule->allocations.items[number]), 0);
    if (paging.weight > 0)
        LIST_APPEND(report->context, &report->timeline, paging);
}

static void list_host_scalars(Context *context, const TensorLaunch *launch, ValueList *scalars) {
    for (int position = 0; position < launch->sources.count; position++)
        if (launch->sources.items[position].scalar)
            LIST_APPEND(context, scalars, (Value *)launch->sources.items[position].scalar);
    for (int axis = 0; !launch->blocks && axis < COUNT_OF(launch->grid); axis++)
        LIST_APPEND(context, scalars, (Value *)launch->grid[axis]);
}

/* The call, with each dim that a run-time scalar binds at the largest value that it takes. */
static TensorCall with_bound_dims(Report *report, TensorCall call) {
    const Function *function = call.schedule->function;
    ProfileRequest request = {function, ONE_BLOCK, .parameters = call.parameters};
    FOR_EACH_NESTED_OP (op, function->body)
        if (op->code == OP_BIND_DIM)
            LIST_APPEND(report->context, &request.wanted, op_operand(op, 0));
    if (request.wanted.count == 0)
        return call;
    Profile profile = profile_kernel(&request);
    Scalar *parameters = context_copy(report->context, call.parameters, function->parameters.count,
                                      sizeof *parameters);
    FOR_EACH_NESTED_OP (op, function->body) {
        if (op->code != OP_BIND_DIM)
            continue;
        Scalar *dim = &parameters[op->attributes.offset];
        int64_t largest = profile.spans[op_operand(op, 0)->id].high;
        *dim = scalar_exactly(MAXIMUM(dim->range.high, largest < INT32_MAX ? largest : 1));
        report_note(report, op->location,
                    largest < INT32_MAX ? "this extent varies, and is counted at its largest"
                                        : "this extent is not known, and is counted as 1");
    }
    call.parameters = parameters;
    return call;
}

void report_tensor_call(Report *report, const TensorCall *call) {
    const TensorCall bound = with_bound_dims(report, *call);
    call = &bound;
    ProfileRequest request = {call->schedule->function, ONE_BLOCK, .parameters = call->parameters};
    LaunchList launches = {0};
    Profile written = profile_as_written(call);
    list_launches(report->context, &call->schedule->steps, &written, &launches);
    for (int number = 0; number < launches.count; number++)
        list_host_scalars(report->context, launches.items[number], &request.wanted);
    Analyser analyser = {report, call, profile_kernel(&request)};
    report_assumptions(report, &analyser.host);
    count_allocations(report, &analyser.host, call->schedule);
    report_steps(&analyser, &call->schedule->steps, &report->timeline);
    list_temporaries(report, &analyser.host, call->schedule);
    count_flops(report, &written, 1);
    report_finish(report, call->written->location);
    note_remarks(report, &call->schedule->remarks);
    FOR_EACH_NESTED_OP (op, call->written->body)
        if (report->gpu && op->code == OP_RESHARD && op->attributes.storage == STORAGE_REGISTERS)
            note_crowded_registers(report, &written, op);
}

/* ---- Choices ---- */

static PlacementDiagram *placement_of(const Profile *profile, const Op *reshard) {
    Context *context = profile->function->context;
    const Type *type = op_result(reshard)->type;
    PlacementDiagram *placement = NEW(context, PlacementDiagram);
    for (int axis = 0; axis < type->rank; axis++)
        LIST_APPEND(context, &placement->shape, profile_extent(profile, type, axis));
    const SplitList *splits = reshard->attributes.splits;
    for (int position = 0; splits && position < splits->count; position++) {
        const Split *split = &splits->items[position];
        LIST_APPEND(context, &placement->cuts,
                    (Cut){split->axis, split->name, profile_dim(profile, split->extent)});
    }
    return placement;
}

static const char *describe_share(const Profile *profile, const Op *reshard,
                                  const PlacementDiagram *placement) {
    Text text = {.context = profile->function->context};
    text_format(&text, "%s[", dtype_name(op_result(reshard)->type->dtype));
    for (int axis = 0; axis < placement->shape.count; axis++) {
        int64_t share = placement->shape.items[axis];
        for (int cut = 0; cut < placement->cuts.count; cut++)
            if (placement->cuts.items[cut].axis == axis)
                share /= MAXIMUM(placement->cuts.items[cut].parts, 1);
        text_format(&text, "%s%lld", axis ? ", " : "", (long long)share);
    }
    text_format(&text, "] to %s", attribute_choices(FORM_STORAGE)[reshard->attributes.storage]);
    return text_string(&text);
}

/* The position of the first choice for an `op` that came from `source`, or the count of choices. */
static int find_choice(const ChoiceList *choices, const Op *source, const char *op) {
    int found = 0;
    while (found < choices->count && (choices->items[found].provenance != source->provenance ||
                                      strcmp(choices->items[found].op, op) != 0))
        found++;
    return found;
}

/* A reshard's instruction is that of the load, the store or the move that it was lowered to. One
 * that takes two steps keeps the second as a move. */
static void list_reshard(const Profile *profile, const Op *reshard, ChoiceList *choices) {
    Context *context = profile->function->context;
    const char *access = reshard->attributes.storage == STORAGE_GLOBAL ? "store" : "load";
    int found = find_choice(choices, reshard, access);
    if (found == choices->count)
        found = find_choice(choices, reshard, "move");
    if (found == choices->count) {
        Choice within = {.location = reshard->location,
                         .provenance = reshard->provenance,
                         .chosen = move_name(MOVE_NONE)};
        LIST_APPEND(context, &within.options, (Option){within.chosen, NULL});
        LIST_APPEND(context, choices, within);
    }
    Choice *choice = &choices->items[found];
    choice->op = "reshard";
    choice->placement = placement_of(profile, reshard);
    choice->detail = describe_share(profile, reshard, choice->placement);
}

void list_tensor_choices(const TensorCall *call, ChoiceList *choices) {
    LaunchList launches = {0};
    Profile profile = profile_as_written(call);
    list_launches(call->written->context, &call->schedule->steps, &profile, &launches);
    for (int number = 0; number < launches.count; number++) {
        AnalysedKernel kernel = kernel_of(call, launches.items[number]);
        list_choices(&kernel, choices);
    }
    FOR_EACH_NESTED_OP (op, call->written->body)
        if (op->code == OP_RESHARD)
            list_reshard(&profile, op, choices);
}
