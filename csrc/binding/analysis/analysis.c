/* Analysis of a `_core.Program`. A call's arguments are flattened as a launch would flatten them,
 * and the work is done in the program's own context, so the program should be a fresh one. */
#include "binding/analysis/analysis.h"

#include <math.h>
#include <stdlib.h>

typedef struct {
    LaunchRequest request; /* first, so that an action can find the rest */
    ProgramObject *program;
    int wants_choices;
    CpuRates cpu_rates;
    const Call *call;
    PyObject *result;
} AnalysisJob;

static Context *context_of(const AnalysisJob *job) {
    return &job->program->module->context;
}

/* Views may overlap themselves, or have gaps. An array that is aligned for vectors is taken to
 * start a sector, as a GPU's own would, wherever the host's allocator happened to put it. */
static ArrayFacts facts_of(const Array *array) {
    double bytes = dtype_bytes(array->dtype);
    uintptr_t start = array->low - array->low % VECTOR_BYTES;
    int64_t strides[MAX_RANK];
    array_strides_in_bytes(array, strides);
    for (int axis = 0; axis < array->rank; axis++)
        bytes *= (double)array->extents[axis];
    return (ArrayFacts){
        fmin(bytes, (double)(array->high - array->low)),
        runs_footprint(box_runs(dtype_bytes(array->dtype), array->rank, array->extents, strides)),
        (int)(((uintptr_t)array->address - start) % SECTOR_BYTES)};
}

static int compare_starts(const void *left, const void *right) {
    uintptr_t first = ((const Array *)left)->low, second = ((const Array *)right)->low;
    return (first > second) - (first < second);
}

/* A view holds the gaps between its elements too, and views that overlap share their bytes. */
static double argument_bytes(Context *context, const Call *call) {
    int count = call->arrays.count;
    Array *arrays = context_copy(context, call->arrays.items, count, sizeof *arrays);
    qsort(arrays, (size_t)count, sizeof *arrays, compare_starts);
    double bytes = 0;
    uintptr_t counted_to = 0;
    for (const Array *array = arrays; array < arrays + count; array++) {
        uintptr_t start = MAXIMUM(array->low, counted_to);
        counted_to = MAXIMUM(array->high, counted_to);
        bytes += (double)(counted_to - start);
    }
    return bytes;
}

static Arguments read_call(const Call *call, const Function *function) {
    int count = function->parameters.count;
    if (count != call->slots.count)
        context_fail(function->context, ERROR_INTERNAL, NULL, "the program is for another call");
    Scalar *parameters = NEW_ARRAY(function->context, Scalar, count);
    ArrayFacts *arrays = NEW_ARRAY(function->context, ArrayFacts, count);
    for (int slot = 0; slot < count; slot++) {
        parameters[slot] =
            scalar_from_bits(function->body->arguments.items[slot]->type, call->slots.items[slot]);
        arrays[slot] = UNKNOWN_ARRAY;
    }
    FOR_EACH_ARRAY (array, call)
        if (array->row < 0)
            arrays[array->slot] = facts_of(array);
    return (Arguments){{call->grid[0], call->grid[1], call->grid[2]},
                       parameters,
                       arrays,
                       1,
                       .location = function->location};
}

static TensorCall describe_tensor_call(const AnalysisJob *job, const Arguments *arguments) {
    const Artefact *artefact = job->program->executable.artefact;
    AnalysedKernel *programs = NEW_ARRAY(context_of(job), AnalysedKernel, artefact->kernels.count);
    for (int number = 0; number < artefact->kernels.count; number++) {
        const CompiledKernel *kernel = &artefact->kernels.items[number];
        programs[number] = kernel_describe(kernel->optimised, &kernel->record);
    }
    return (TensorCall){job->program->module->function, artefact->schedule, programs,
                        arguments->parameters, arguments->arrays};
}

static void analyse(void *data) {
    AnalysisJob *job = data;
    const Artefact *artefact = job->program->executable.artefact;
    const GpuTarget *gpu = artefact->target.gpu;
    Report report = {context_of(job), gpu, gpu ? NULL : &job->cpu_rates,
                     gpu ? &gpu->rates : &job->cpu_rates.rates,
                     .device_bytes = argument_bytes(context_of(job), job->call)};
    ChoiceList choices = {0};
    Arguments arguments = read_call(job->call, artefact->optimised);
    if (artefact->schedule) {
        TensorCall call = describe_tensor_call(job, &arguments);
        job->wants_choices ? list_tensor_choices(&call, &choices)
                           : report_tensor_call(&report, &call);
    } else {
        AnalysedKernel kernel =
            kernel_describe(artefact->optimised, &artefact->kernels.items[0].record);
        job->wants_choices ? list_choices(&kernel, &choices)
                           : report_kernel(&report, &kernel, &arguments);
    }
    job->result = job->wants_choices ? choices_to_object(&choices) : report_to_object(&report);
}

static void action_analyse(void *data) {
    Invocation *invocation = data;
    AnalysisJob *job = (AnalysisJob *)invocation->request;
    read_request(invocation);
    abi_add_integer_dims(&invocation->call, &job->program->integer_guards,
                         job->program->executable.artefact->optimised);
    job->call = &invocation->call;
    invocation->result =
        hold(invocation, run_guarded(context_of(job), analyse, job) ? job->result : NULL);
}

/* The fields of `_analysis.measuring.CpuRates`. */
static bool parse_cpu_rates(PyObject *tuple, CpuRates *cpu) {
    Rates *rates = &cpu->rates;
    double *sizes = cpu->copy_sizes, *copies = cpu->copy_rates;
    return PyArg_ParseTuple(tuple, "ddddddd(dddd)(dddd)ddd", &rates->units, &rates->float32_flops,
                            &rates->float64_flops, &rates->issue_share, &rates->least_lanes,
                            &rates->cache_bytes, &rates->launch_ns, sizes, sizes + 1, sizes + 2,
                            sizes + 3, copies, copies + 1, copies + 2, copies + 3,
                            &cpu->division_cost, &cpu->fresh_size, &cpu->fresh_rate);
}

static PyObject *analyse_call(PyObject *core, PyObject *arguments) {
    (void)core;
    AnalysisJob job = {0};
    PyObject *grid, *rates, *values, *keywords;
    if (!PyArg_ParseTuple(arguments, "O!O!OO!O!pO", &ProgramType, &job.program, &DispatcherType,
                          &job.request.kernel, &grid, &PyTuple_Type, &values, &PyTuple_Type,
                          &keywords, &job.wants_choices, &rates) ||
        !parse_grid(grid, job.request.grid) ||
        (rates != Py_None && !parse_cpu_rates(rates, &job.cpu_rates)))
        return NULL;
    job.request.arguments = PySequence_Fast_ITEMS(values);
    job.request.positional_count = PyTuple_GET_SIZE(values) - PyTuple_GET_SIZE(keywords);
    job.request.keywords = PyTuple_GET_SIZE(keywords) ? keywords : NULL;
    job.request.device = job.program->executable.device;
    return invoke(&job.request, action_analyse);
}

static PyObject *program_passes(PyObject *core, PyObject *object) {
    (void)core;
    ProgramObject *program;
    return PyArg_Parse(object, "O!", &ProgramType, &program)
               ? passes_to_object(program->executable.artefact)
               : NULL;
}

static PyObject *cpu_thread_count(PyObject *core, PyObject *unused) {
    (void)core, (void)unused;
    return PyLong_FromLong(pool_thread_count());
}

/* ---- Dims that the caller binds by hand ---- */

typedef struct {
    Context context;
    PyObject *dim, *values;
    int64_t result;
} Substitution;

static void substitute(void *data) {
    Substitution *job = data;
    const Dim *dim = dim_from_object(&job->context, job->dim);
    AtomList variables = {0};
    dim_collect_variables(&job->context, dim, &variables);
    int64_t *values = NEW_ARRAY(&job->context, int64_t, variables.count);
    for (int position = 0; position < variables.count; position++) {
        PyObject *value = PyMapping_GetItemString(job->values, variables.items[position]->name);
        values[position] = value ? PyLong_AsLongLong(value) : -1;
        Py_XDECREF(value);
        if (PyErr_Occurred())
            fail_with_python_error(&job->context);
    }
    if (!dim_evaluate(dim, &variables, values, &job->result))
        context_fail(&job->context, ERROR_OVERFLOW, NULL,
                     "%s overflows or divides by zero for these dims",
                     dim_string(&job->context, dim));
}

static PyObject *evaluate_dim(PyObject *core, PyObject *arguments) {
    (void)core;
    Substitution job = {0};
    bool has_succeeded = PyArg_ParseTuple(arguments, "OO", &job.dim, &job.values) &&
                         run_guarded(&job.context, substitute, &job);
    context_release(&job.context);
    return has_succeeded ? PyLong_FromLongLong(job.result) : NULL;
}

static PyMethodDef functions[] = {
    {"analyse_call", analyse_call, METH_VARARGS, NULL},
    {"program_passes", program_passes, METH_O, NULL},
    {"cpu_thread_count", cpu_thread_count, METH_NOARGS, NULL},
    {"evaluate_dim", evaluate_dim, METH_VARARGS, NULL},
    {0},
};

int register_analysis(PyObject *core) {
    return PyModule_AddFunctions(core, functions);
}
