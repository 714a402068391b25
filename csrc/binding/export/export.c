/* The two steps of `tw.export` that need a flattened call: describing its arguments to the front
 * end once for each variant, and writing the compiled variants as C data. */
#include "binding/launch/launch.h"
#include "runtime/export/serialise.h"

typedef struct {
    LaunchRequest request; /* first, so that an action can find the rest */
    int generality;
    PyObject *variants; /* a tuple of pairs of a generality and a Program */
    PyObject *grid, *result_names;
} ExportJob;

static bool parse_call(PyObject *call, LaunchRequest *request) {
    DeviceObject *device;
    PyObject *values, *keywords;
    if (!PyArg_ParseTuple(call, "O!O!O!O!", &DispatcherType, &request->kernel, &DeviceType, &device,
                          &PyTuple_Type, &values, &PyTuple_Type, &keywords))
        return false;
    request->device = &device->device;
    request->arguments = PySequence_Fast_ITEMS(values);
    request->positional_count = PyTuple_GET_SIZE(values) - PyTuple_GET_SIZE(keywords);
    request->keywords = PyTuple_GET_SIZE(keywords) ? keywords : NULL;
    return true;
}

static void action_describe_variant(void *data) {
    Invocation *invocation = data;
    read_arguments(invocation);
    abi_generalise(&invocation->call, ((const ExportJob *)invocation->request)->generality);
    invocation->result = describe_parameters(invocation);
}

static PyObject *describe_variant(PyObject *core, PyObject *arguments) {
    (void)core;
    ExportJob job = {0};
    PyObject *call;
    if (!PyArg_ParseTuple(arguments, "O!i", &PyTuple_Type, &call, &job.generality) ||
        !parse_call(call, &job.request))
        return NULL;
    return invoke(&job.request, action_describe_variant);
}

/* ---- Parameters ---- */

typedef LIST_OF(const AbiArgument *) LeafList;

/* Constants have no place in the C function. */
static void collect_leaves(Context *context, const AbiArgument *argument, LeafList *leaves) {
    EntryKind kind = argument->entry ? argument->entry->kind : ENTRY_TUPLE;
    if (kind == ENTRY_ARRAY || kind == ENTRY_LIST || kind == ENTRY_SCALAR)
        LIST_APPEND(context, leaves, argument);
    else
        for (int position = 0; position < argument->items.count; position++)
            collect_leaves(context, &argument->items.items[position], leaves);
}

static void describe_array(Context *context, const AbiArgument *array,
                           ExportedParameter *parameter) {
    int rank = array->entry->rank;
    int64_t *extents = NEW_ARRAY(context, int64_t, rank),
            *strides = NEW_ARRAY(context, int64_t, rank);
    for (int axis = 0; axis < rank; axis++) {
        extents[axis] = array->extents[axis].is_static ? array->extents[axis].known : NOT_FIXED;
        strides[axis] = array->strides[axis].is_static ? array->strides[axis].known : NOT_FIXED;
        int64_t extent;
        if (array->shape && dim_is_constant(array->shape[axis], &extent))
            extents[axis] = extent;
    }
    parameter->rule = array->rule;
    parameter->rank = rank;
    parameter->extents = extents;
    parameter->strides = strides;
}

static ExportedParameter describe_leaf(Context *context, const AbiArgument *leaf,
                                       const char *name) {
    ExportedParameter parameter = {leaf->entry->kind, name, .dtype = leaf->entry->dtype};
    if (parameter.kind != ENTRY_SCALAR)
        describe_array(context, parameter.kind == ENTRY_LIST ? leaf->items.items : leaf,
                       &parameter);
    return parameter;
}

/* ---- What the header says ---- */

static const char *shape_text(Context *context, const ExportedParameter *parameter) {
    Text text = {.context = context};
    for (int axis = 0; axis < parameter->rank; axis++) {
        text_append(&text, axis ? ", " : "");
        if (parameter->extents[axis] != NOT_FIXED)
            text_format(&text, "%lld", (long long)parameter->extents[axis]);
        else if (parameter->rule->is_typed)
            dim_print(&text, parameter->rule->shape.items[axis]);
        else
            text_append(&text, ":");
    }
    return text_string(&text);
}

/* The fields of `_export.header.Parameter`. */
static PyObject *convert_parameter(Context *context, const Exported *exported, int position,
                                   int slot) {
    const ExportedParameter *parameter = &exported->parameters.items[position];
    const IntegerGuard *guard = abi_find_guard(&exported->integer_guards, slot);
    bool is_written = exported->variants.items[0].artefact->effects[slot].is_written;
    const char *kind = parameter->kind == ENTRY_SCALAR ? "number"
                       : parameter->kind == ENTRY_LIST ? "list"
                                                       : "array";
    return Py_BuildValue("ssssNNN", parameter->name, kind, dtype_name(parameter->dtype),
                         shape_text(context, parameter), PyBool_FromLong(is_written),
                         guard && !guard->is_dim ? PyLong_FromLongLong(guard->value)
                                                 : Py_NewRef(Py_None),
                         PyBool_FromLong(guard && guard->is_dim));
}

static PyObject *convert_result(Context *context, const char *name, const Type *type) {
    Text shape = {.context = context};
    for (int axis = 0; axis < type->rank; axis++) {
        text_append(&shape, axis ? ", " : "");
        dim_print(&shape,
                  type->dims[axis] ? type->dims[axis] : dim_constant(context, type->extents[axis]));
    }
    return Py_BuildValue("ssssOOO", name, "result", dtype_name(abi_result_dtype(type)),
                         text_string(&shape), Py_True, Py_None, Py_False);
}

static PyObject *convert_interface(Invocation *invocation, const Exported *exported,
                                   const LeafList *leaves) {
    Context *context = &invocation->call.context;
    const Artefact *artefact = exported->variants.items[0].artefact;
    PyObject *interface = hold(invocation, PyList_New(0));
    for (int position = 0; position < leaves->count + exported->result_names.count; position++) {
        int number = position - leaves->count;
        PyObject *item = number < 0 ? convert_parameter(context, exported, position,
                                                        leaves->items[position]->slot)
                                    : convert_result(context, exported->result_names.items[number],
                                                     artefact->schedule->results.items[number]);
        if (PyList_Append(interface, hold(invocation, item)) < 0)
            fail_with_python_error(context);
    }
    return interface;
}

/* ---- The whole ---- */

static const ProgramObject *read_variant(Invocation *invocation, Py_ssize_t number,
                                         int *generality) {
    PyObject *pair = PyTuple_GetItem(((const ExportJob *)invocation->request)->variants, number);
    ProgramObject *program;
    if (!pair || !PyArg_ParseTuple(pair, "iO!", generality, &ProgramType, &program))
        fail_with_python_error(&invocation->call.context);
    return program;
}

/* The variants come in order of generality, so each strikes more from the same key. */
static void add_variants(Invocation *invocation, const LeafList *leaves, Exported *exported) {
    Context *context = &invocation->call.context;
    for (Py_ssize_t number = 0;
         number < PyTuple_GET_SIZE(((const ExportJob *)invocation->request)->variants); number++) {
        int generality;
        const Artefact *artefact =
            read_variant(invocation, number, &generality)->executable.artefact;
        abi_generalise(&invocation->call, generality);
        KeyEntry *assumed = NEW_ARRAY(context, KeyEntry, leaves->count);
        for (int position = 0; position < leaves->count; position++)
            assumed[position] = *leaves->items[position]->entry;
        LIST_APPEND(context, &exported->variants, (ExportedVariant){artefact, .assumed = assumed});
    }
}

/* A target such as `sm_90a` has instructions that later GPUs lack. */
static void describe_target(Exported *exported) {
    Target target = exported->variants.items[0].artefact->target;
    exported->machine = target.gpu ? NULL : target.cpu->name;
    exported->capability = target.gpu ? target.gpu->capability : 0;
    for (int number = 0; target.gpu && number < exported->variants.count; number++)
        exported->is_for_one_architecture |=
            strstr(exported->variants.items[number].artefact->source, "a\n.address_size") != NULL;
}

static void action_serialise(void *data) {
    Invocation *invocation = data;
    const ExportJob *job = (const ExportJob *)invocation->request;
    Call *call = &invocation->call;
    Context *context = &call->context;
    read_arguments(invocation);
    AbiSlotList slots = {0};
    AbiArgument all = abi_describe(call, job->request.kernel->names, &slots);
    LeafList leaves = {0};
    collect_leaves(context, &all, &leaves);
    const ProgramObject *program = read_variant(invocation, 0, &(int){0});
    Exported exported = {.integer_guards = program->integer_guards,
                         .signature = call->signature,
                         .needs_small_extents = call_has(call, CALL_SMALL_EXTENTS)};
    for (int position = 0; position < leaves.count; position++)
        LIST_APPEND(context, &exported.parameters,
                    describe_leaf(context, leaves.items[position],
                                  slots.items[leaves.items[position]->slot].name));
    for (Py_ssize_t number = 0; number < PyTuple_GET_SIZE(job->result_names); number++)
        LIST_APPEND(context, &exported.result_names,
                    PyBytes_AsString(PyTuple_GET_ITEM(job->result_names, number)));
    for (int axis = 0; axis < MINIMUM(PyTuple_GET_SIZE(job->grid), COUNT_OF(exported.grid)); axis++)
        exported.grid[axis] = dim_from_object(context, PyTuple_GET_ITEM(job->grid, axis));
    add_variants(invocation, &leaves, &exported);
    describe_target(&exported);
    invocation->result =
        hold(invocation,
             Py_BuildValue("sOz", serialise_export(context, &exported),
                           convert_interface(invocation, &exported, &leaves), exported.machine));
}

static PyObject *serialise_variants(PyObject *core, PyObject *arguments) {
    (void)core;
    ExportJob job = {0};
    PyObject *call;
    if (!PyArg_ParseTuple(arguments, "O!O!O!O!", &PyTuple_Type, &call, &PyTuple_Type, &job.variants,
                          &PyTuple_Type, &job.grid, &PyTuple_Type, &job.result_names) ||
        !parse_call(call, &job.request))
        return NULL;
    return invoke(&job.request, action_serialise);
}

static PyObject *program_results_and_probes(PyObject *core, PyObject *object) {
    (void)core;
    ProgramObject *program;
    if (!PyArg_Parse(object, "O!", &ProgramType, &program))
        return NULL;
    return PyTuple_Pack(2, program->results ? program->results : Py_None, program->probes);
}

static PyMethodDef functions[] = {
    {"describe_variant", describe_variant, METH_VARARGS, NULL},
    {"serialise_variants", serialise_variants, METH_VARARGS, NULL},
    {"program_results_and_probes", program_results_and_probes, METH_O, NULL},
    {0},
};

int register_export(PyObject *core) {
    return PyModule_AddFunctions(core, functions);
}
