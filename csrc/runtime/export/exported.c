/* One call of an exported function. It is flattened, solved and run as a call from Python is. Where
 * Python would compile a new variant, this takes the first that fits, or says what is wrong. */
#include "runtime/export/exported.h"

#include "runtime/run.h"
#include "runtime/sequence.h"

#include <inttypes.h>
#include <stdio.h>

typedef struct {
    const Exported *exported;
    const ExportedArgument *arguments;
    const int32_t *grid;
    void *stream;
    const LoadedExport *loaded;
    Call call;
} ExportedCall;

#define REFUSE(call, name, format, ...)                                                            \
    CALL_FAIL(call, ERROR_VALUE, "argument '%s' " format, name_string(&(call)->context, name),     \
              __VA_ARGS__)

static int64_t count_tensors(const Exported *exported, const ExportedArgument *arguments,
                             int position) {
    EntryKind kind = position < exported->parameters.count
                         ? exported->parameters.items[position].kind
                         : ENTRY_ARRAY;
    return kind == ENTRY_LIST ? arguments[position].integer : kind == ENTRY_ARRAY;
}

/* The first GPU that holds an array, or else the thread's current one. */
static int choose_ordinal(ExportedCall *job) {
    const Exported *exported = job->exported;
    if (!exported->current_ordinal)
        return 0;
    int current = exported->current_ordinal(&job->call.context);
    for (int position = 0; position < exported->parameters.count + exported->result_names.count;
         position++) {
        const DLTensor *tensors = job->arguments[position].tensors;
        for (int64_t index = 0;
             tensors && index < count_tensors(exported, job->arguments, position); index++)
            if (tensors[index].device_type == DLPACK_CUDA)
                return tensors[index].device_id;
    }
    return current;
}

/* ---- Arguments ---- */

static const Device *device_of(ExportedCall *job, const DLTensor *tensor, const Name *name) {
    const Device *device = &job->loaded->device;
    if (tensor->device_type == DLPACK_CPU || tensor->device_type == DLPACK_CUDA_HOST)
        return NULL;
    bool is_here = tensor->device_type == DLPACK_CUDA_MANAGED ||
                   (tensor->device_type == DLPACK_CUDA && tensor->device_id == device->ordinal);
    if (!is_here || device->kind == DEVICE_CPU)
        REFUSE(&job->call, name, "is on device %d of DLPack type %d, but the call runs on %s",
               tensor->device_id, tensor->device_type, device->name);
    return device;
}

static Array *import_array(ExportedCall *job, const DLTensor *tensor, const Name *name,
                           const Rule *rule, DType dtype, int rank) {
    Call *call = &job->call;
    if (!tensor || (tensor->rank > 0 && !tensor->extents))
        REFUSE(call, name, "%s NULL", tensor ? "has a shape that is" : "is");
    Array *array = call_new_array(call, name, rule);
    array_read_dlpack(&call->context, tensor, array);
    array->device = device_of(job, tensor, name);
    if (array->dtype != dtype || array->rank != rank)
        REFUSE(call, name, "is a %s array of rank %d, but it must be %s of rank %d",
               dtype_name(array->dtype), array->rank, dtype_name(dtype), rank);
    if ((uintptr_t)array->address % (uintptr_t)dtype_bytes(dtype))
        REFUSE(call, name, "is at an address that is no multiple of %d", dtype_bytes(dtype));
    return array;
}

static void check_fixed(Call *call, const Array *array, const char *what, const int64_t *sizes,
                        const int64_t *fixed) {
    for (int axis = 0; axis < array->rank; axis++)
        if (fixed[axis] != NOT_FIXED && sizes[axis] != fixed[axis])
            REFUSE(call, &array->name, "has %s[%d] = %" PRId64 ", but it must be %" PRId64, what,
                   axis, sizes[axis], fixed[axis]);
}

static Array *import_parameter(ExportedCall *job, const ExportedParameter *parameter,
                               const DLTensor *tensor, const Name *name) {
    Array *array =
        import_array(job, tensor, name, parameter->rule, parameter->dtype, parameter->rank);
    check_fixed(&job->call, array, "shape", array->extents, parameter->extents);
    check_fixed(&job->call, array, "strides", array->strides, parameter->strides);
    return array;
}

static void add_list(ExportedCall *job, const ExportedParameter *parameter,
                     const ExportedArgument *list, const Name *name) {
    if (list->integer < 1 || !list->tensors)
        REFUSE(&job->call, name, "must be a list of %s", "one array or more");
    for (int index = 0; index < list->integer; index++) {
        Name item = name_of_item(name, NULL, index);
        abi_add_list_element(&job->call,
                             import_parameter(job, parameter, &list->tensors[index], &item), index,
                             (int)list->integer);
    }
}

static void add_number(ExportedCall *job, const ExportedParameter *parameter,
                       const ExportedArgument *number, const Name *name) {
    Call *call = &job->call;
    const IntegerGuard *guard = abi_find_guard(&job->exported->integer_guards, call->slots.count);
    if (guard && !abi_guard_allows(guard, number->integer)) {
        if (guard->is_dim)
            REFUSE(call, name, "is %" PRId64 ", but it is a size and cannot be negative",
                   number->integer);
        REFUSE(call, name, "is %" PRId64 ", but the code was specialised on %" PRId64,
               number->integer, guard->value);
    }
    call_add_slot(call, dtype_is(parameter->dtype, KIND_ANY_FLOAT)
                            ? bits_from_real(parameter->dtype, number->real)
                            : (uint64_t)number->integer);
}

static void add_arguments(ExportedCall *job) {
    const Exported *exported = job->exported;
    Call *call = &job->call;
    for (int position = 0; position < exported->parameters.count; position++) {
        const ExportedParameter *parameter = &exported->parameters.items[position];
        const ExportedArgument *argument = &job->arguments[position];
        Name name = {.parameter = parameter->name};
        if (parameter->kind == ENTRY_ARRAY)
            abi_add_array(call, import_parameter(job, parameter, argument->tensors, &name));
        else if (parameter->kind == ENTRY_LIST)
            add_list(job, parameter, argument, &name);
        else
            add_number(job, parameter, argument, &name);
    }
    call_solve_dims(call, exported->signature);
}

/* ---- Choosing a variant ---- */

/* The entry that a variant assumed for each of the call's arrays. */
static const KeyEntry *assumed_for(const ExportedCall *job, const ExportedVariant *variant,
                                   const Array *array) {
    int position = 0;
    while (job->exported->parameters.items[position].name != array->name.parameter)
        position++;
    return &variant->assumed[position];
}

/* Arrays that are only read may overlap, whatever the code assumed. */
static const Array *find_harmful_overlap(const ExportedCall *job, const ExportedVariant *variant,
                                         const Array *array) {
    if (!variant->artefact->effects[array->slot].is_written)
        return NULL;
    FOR_EACH_ARRAY (other, &job->call)
        if (arrays_overlap(array, other) && assumed_for(job, variant, array)->alias_group !=
                                                assumed_for(job, variant, other)->alias_group)
            return other;
    return NULL;
}

/* The last variant assumes least, so what does not fit it is an error. */
static bool variant_fits(ExportedCall *job, const ExportedVariant *variant, bool is_last) {
    Call *call = &job->call;
    FOR_EACH_ARRAY (array, call) {
        const char *need = abi_unmet_need(call, array, assumed_for(job, variant, array));
        const Array *other = find_harmful_overlap(job, variant, array);
        if (need && is_last)
            REFUSE(call, &array->name, "must %s", need);
        if (other && is_last)
            REFUSE(call, &array->name, "is written, so it may not overlap '%s'",
                   name_string(&call->context, &other->name));
        if (need || other)
            return false;
    }
    return true;
}

static const Executable *choose_variant(ExportedCall *job) {
    const Exported *exported = job->exported;
    if (exported->needs_small_extents && !call_has(&job->call, CALL_SMALL_EXTENTS))
        CALL_FAIL(&job->call, ERROR_VALUE,
                  "each array must span under 16 GiB, with extents that fit int32");
    int number = 0;
    while (!variant_fits(job, &exported->variants.items[number],
                         number + 1 == exported->variants.count))
        number++;
    return &job->loaded->executables[number];
}

/* ---- Results, or a grid ---- */

static void add_result(ExportedCall *job, const Artefact *artefact, int number) {
    static const KeyEntry DENSE = {.layout = LAYOUT_ROW_MAJOR | LAYOUT_ALIGNED};
    const Exported *exported = job->exported;
    Call *call = &job->call;
    Array shape = {.name = {.parameter = exported->result_names.items[number]}};
    sequence_describe_result(artefact, call, number, &shape);
    Array *array = import_array(job, job->arguments[exported->parameters.count + number].tensors,
                                &shape.name, NULL, shape.dtype, shape.rank);
    check_fixed(call, array, "shape", array->extents, shape.extents);
    abi_add_result(call, array);
    if (abi_unmet_need(call, array, &DENSE))
        REFUSE(call, &array->name, "must %s", abi_unmet_need(call, array, &DENSE));
    for (const Array *other = call->arrays.items; other < array; other++)
        if (arrays_overlap(array, other))
            REFUSE(call, &array->name, "is a result, so it may not overlap '%s'",
                   name_string(&call->context, &other->name));
}

static int64_t grid_extent(ExportedCall *job, int axis) {
    const Exported *exported = job->exported;
    Call *call = &job->call;
    if (!exported->grid[axis] && !job->grid)
        CALL_FAIL(call, ERROR_VALUE, "the grid is NULL");
    if (!exported->grid[axis])
        return job->grid[axis];
    const AtomList *variables = &exported->signature->variables;
    const uint64_t *values = call->slots.items + call->slots.count - variables->count;
    int64_t blocks;
    return dim_evaluate(exported->grid[axis], variables, (const int64_t *)values, &blocks)
               ? blocks
               : INT64_MAX;
}

static void set_grid(ExportedCall *job) {
    int32_t grid[3];
    for (int axis = 0; axis < COUNT_OF(grid); axis++) {
        int64_t blocks = grid_extent(job, axis);
        int most =
            axis && job->loaded->device.kind != DEVICE_CPU ? MAX_CUDA_GRID_HEIGHT : MAX_GRID_EXTENT;
        if (blocks < 0 || blocks > most)
            CALL_FAIL(&job->call, ERROR_VALUE,
                      "the grid has %" PRId64 " blocks along axis %d, but it may have from 0 to %d",
                      blocks, axis, most);
        grid[axis] = (int32_t)blocks;
    }
    call_set_grid(&job->call, grid);
}

/* ---- The whole ---- */

static void execute(Call *call, const Executable *executable) {
    Run run = {executable, .call = call};
    bool has_succeeded = run_execute(&run);
    if (run.messages.output.length > 0)
        fwrite(run.messages.output.bytes, 1, run.messages.output.length, stdout);
    if (!has_succeeded)
        context_fail_again(&call->context);
    if (run.messages.failed_assertion)
        context_fail(&call->context, ERROR_RUNTIME, run.messages.failed_assertion->location, "%s",
                     run.messages.failure);
}

static void check_and_execute(void *data) {
    ExportedCall *job = data;
    Call *call = &job->call;
    const Exported *exported = job->exported;
    job->loaded = exported_load(&call->context, exported, choose_ordinal(job));
    call->is_tensor = exported->variants.items[0].artefact->schedule != NULL;
    call_meet_stream(call, job->stream);
    add_arguments(job);
    abi_seal(call, &job->loaded->device);
    if (!call->is_tensor) {
        set_grid(job);
        if (!call_has_blocks(call))
            return;
    }
    const Executable *executable = choose_variant(job);
    abi_add_integer_dims(call, &exported->integer_guards, executable->artefact->optimised);
    for (int number = 0; number < exported->result_names.count; number++)
        add_result(job, executable->artefact, number);
    execute(call, executable);
}

static TilewrightStatus report(const Diagnostic *failure, TilewrightError *error) {
    const Location *location = failure->location;
    if (error && location)
        snprintf(error->message, sizeof error->message, "%.100s:%d: %.900s", location->file,
                 location->line, failure->message);
    else if (error)
        snprintf(error->message, sizeof error->message, "%s", failure->message);
    switch (failure->kind) {
    case ERROR_TYPE:
    case ERROR_VALUE:
    case ERROR_OVERFLOW: return TILEWRIGHT_BAD_ARGUMENT;
    case ERROR_UNSUPPORTED: return TILEWRIGHT_UNSUPPORTED;
    case ERROR_MEMORY: return TILEWRIGHT_OUT_OF_MEMORY;
    default: return TILEWRIGHT_FAILED;
    }
}

TilewrightStatus exported_call(const Exported *exported, const ExportedArgument *arguments,
                               const int32_t *grid, void *stream, TilewrightError *error) {
    ExportedCall job;
    job.exported = exported;
    job.arguments = arguments;
    job.grid = grid;
    job.stream = stream;
    call_begin(&job.call);
    Context *context = &job.call.context;
    TilewrightStatus status = context_try(context, check_and_execute, &job)
                                  ? TILEWRIGHT_OK
                                  : report(&context->error, error);
    if (error && status == TILEWRIGHT_OK)
        error->message[0] = '\0';
    context_release(context);
    return status;
}
