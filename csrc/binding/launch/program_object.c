/* `_core.Program`: compiles a module for a device, loads it, and knows when it has gone stale. */
#include "binding/launch/launch.h"
#include "runtime/processor.h"

/* ---- Guards. The fields are those of `_arguments.Guard` ---- */

enum { GUARD_HOLDER, GUARD_NAME, GUARD_VALUE, GUARD_FIELDS };

/* A loop that sets a global to 0.5 each time makes new objects, but should not compile again. */
static bool is_same_value(PyObject *now, PyObject *then) {
    if (now == then || Py_TYPE(now) != Py_TYPE(then))
        return now == then;
    if (PyFloat_CheckExact(now))
        return bits_of_double(PyFloat_AS_DOUBLE(now)) == bits_of_double(PyFloat_AS_DOUBLE(then));
    return (PyLong_CheckExact(now) || PyUnicode_CheckExact(now)) &&
           PyObject_RichCompareBool(now, then, Py_EQ) == 1;
}

static bool has_same_items(Context *context, PyObject *container, PyObject *then) {
    PyObject *now = PySequence_Tuple(container);
    if (!now)
        fail_with_python_error(context);
    bool is_same = PyTuple_Check(then) && PyTuple_GET_SIZE(now) == PyTuple_GET_SIZE(then);
    for (Py_ssize_t index = 0; is_same && index < PyTuple_GET_SIZE(now); index++)
        is_same = is_same_value(PyTuple_GET_ITEM(now, index), PyTuple_GET_ITEM(then, index));
    Py_DECREF(now);
    return is_same;
}

static bool guard_holds(Context *context, PyObject *guard, PyObject *unbound) {
    PyObject *holder = PyTuple_GET_ITEM(guard, GUARD_HOLDER);
    PyObject *name = PyTuple_GET_ITEM(guard, GUARD_NAME);
    PyObject *then = PyTuple_GET_ITEM(guard, GUARD_VALUE);
    if (name == unbound)
        return has_same_items(context, holder, then);
    PyObject *now = PyDict_Check(holder)   ? Py_XNewRef(PyDict_GetItemWithError(holder, name))
                    : PyCell_Check(holder) ? Py_XNewRef(PyCell_GET(holder))
                                           : PyObject_GetAttr(holder, name);
    if (!now && PyErr_Occurred()) {
        if (!PyErr_ExceptionMatches(PyExc_Exception))
            fail_with_python_error(context);
        PyErr_Clear();
    }
    bool holds = is_same_value(now ? now : unbound, then);
    Py_XDECREF(now);
    return holds;
}

bool program_is_fresh(Context *context, const ProgramObject *program) {
    for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(program->guards); index++)
        if (!guard_holds(context, PyTuple_GET_ITEM(program->guards, index), program->unbound))
            return false;
    return true;
}

static bool are_guards(PyObject *guards) {
    for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(guards); index++) {
        PyObject *guard = PyTuple_GET_ITEM(guards, index);
        if (!PyTuple_Check(guard) || PyTuple_GET_SIZE(guard) != GUARD_FIELDS)
            return raise_error(ERROR_INTERNAL, "%R is not a guard", guard);
    }
    return true;
}

/* ---- Compiling and loading ---- */

typedef struct {
    ProgramObject *program;
    const Device *device;
    CompileOptions options;
} Compilation;

/* From pairs of a slot and its value, which is None for a dim. */
static void read_integer_guards(void *data) {
    ProgramObject *program = data;
    Context *context = &program->module->context;
    PyObject *pairs = PyTuple_GET_ITEM(program->results, RESULTS_INTEGER_GUARDS), *value;
    for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(pairs); index++) {
        int slot;
        if (!PyArg_ParseTuple(PyTuple_GET_ITEM(pairs, index), "iO", &slot, &value))
            fail_with_python_error(context);
        bool is_dim = value == Py_None;
        LIST_APPEND(context, &program->integer_guards,
                    (IntegerGuard){slot, is_dim, is_dim ? 0 : PyLong_AsLongLong(value)});
    }
}

static void compile(void *data) {
    const Compilation *job = data;
    Function *function = job->program->module->function;
    const Artefact *artefact =
        compile_function(function, device_target(function->context, job->device), job->options);
    job->program->executable = executable_new(function->context, artefact, job->device);
}

static bool compile_without_gil(Compilation *job) {
    Context *context = &job->program->module->context;
    Watch watch;
    context->interrupt = watch_begin(&watch, 0);
    bool has_compiled = context_try(context, compile, job);
    watch_end(&watch);
    context->interrupt = (Interrupt){0};
    return has_compiled || raise_diagnostic(&context->error);
}

/* The program takes the module over: nothing else may use its context from now on. */
static PyObject *program_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {
        "module",         "guards",          "unbound",     "device",    "has_flat_grid",
        "checks_passes",  "num_warps",       "num_stages",  "occupancy", "fast_math",
        "small_extents",  "results",         "alternative", "num_ctas",  "probes",
        "plain_schedule", "unsigned_scales", NULL};
    ModuleObject *module;
    PyObject *guards, *unbound, *results = NULL, *probes = NULL;
    DeviceObject *device;
    int has_flat_grid, checks_passes, fast_math = false, small_extents = false,
                                      plain_schedule = false, unsigned_scales = false;
    Hints hints = {0};
    if (!PyArg_ParseTupleAndKeywords(
            arguments, keywords, "O!O!OO!pp|iiippOiiO!pp", names, &ModuleType, &module,
            &PyTuple_Type, &guards, &unbound, &DeviceType, &device, &has_flat_grid, &checks_passes,
            &hints.num_warps, &hints.num_stages, &hints.occupancy, &fast_math, &small_extents,
            &results, &hints.alternative, &hints.num_ctas, &PyTuple_Type, &probes, &plain_schedule,
            &unsigned_scales) ||
        !are_guards(guards))
        return NULL;
    ProgramObject *self = (ProgramObject *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->module = (ModuleObject *)Py_NewRef(module);
    self->guards = Py_NewRef(guards);
    self->unbound = Py_NewRef(unbound);
    self->results = Py_XNewRef(results);
    self->probes = probes ? Py_NewRef(probes) : PyTuple_New(0);
    hints.flat_grid = has_flat_grid;
    hints.fast_math = fast_math;
    hints.unsigned_scales = unsigned_scales;
    hints.plain_schedule = plain_schedule;
    hints.small_extents = small_extents;
    module->function->hints = hints;
    bool is_tensor = results && results != Py_None;
    if ((is_tensor && !run_guarded(&module->context, read_integer_guards, self)) ||
        !compile_without_gil(&(Compilation){self, &device->device, {checks_passes}}))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static Executable *executable_of(PyObject *program) {
    return &((ProgramObject *)program)->executable;
}

static PyObject *program_load_on_gpu(PyObject *object, PyObject *unused) {
    (void)unused;
    Executable *executable = executable_of(object);
    return device_work(executable->device, executable_load, executable) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *program_set_cpu_entries(PyObject *object, PyObject *arguments) {
    const Executable *executable = executable_of(object);
    PyObject *addresses, *owner;
    if (!PyArg_ParseTuple(arguments, "O!O", &PyTuple_Type, &addresses, &owner))
        return NULL;
    if (PyTuple_GET_SIZE(addresses) != executable->artefact->kernels.count)
        return raise_error(ERROR_INTERNAL, "each kernel needs one entry");
    const Machine *machine = executable->artefact->target.cpu;
    if (!processor_can_run(machine))
        return raise_error(ERROR_UNSUPPORTED,
                           "TILEWRIGHT_CPU_MACHINE is '%s', which this processor cannot run; "
                           "its best is '%s'",
                           machine->name, processor_best_machine()->name);
    for (int number = 0; number < executable->artefact->kernels.count; number++)
        executable->kernels[number].cpu.entry =
            (CpuEntry)PyLong_AsVoidPtr(PyTuple_GET_ITEM(addresses, number));
    Py_XSETREF(((ProgramObject *)object)->cpu_code, Py_NewRef(owner));
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *convert_source(const void *kernel) {
    return PyUnicode_FromString(((const CompiledKernel *)kernel)->source);
}

static PyObject *program_kernel_sources(PyObject *object, PyObject *unused) {
    (void)unused;
    return TUPLE_OF(executable_of(object)->artefact->kernels, convert_source);
}

static PyObject *program_temporary_count(PyObject *object, PyObject *unused) {
    (void)unused;
    const Schedule *schedule = executable_of(object)->artefact->schedule;
    return PyLong_FromLong(schedule ? schedule->allocations.count : 0);
}

static PyObject *program_source(PyObject *object, PyObject *unused) {
    (void)unused;
    return PyUnicode_FromString(executable_of(object)->artefact->source);
}

static PyObject *program_device(PyObject *object, PyObject *unused) {
    (void)unused;
    return Py_NewRef(device_object(executable_of(object)->device));
}

typedef struct {
    const Function *function;
    const char *text;
} Printing;

static void print_function(void *data) {
    Printing *printing = data;
    printing->text = function_print(printing->function);
}

static PyObject *program_ir(PyObject *object, PyObject *unused) {
    (void)unused;
    const ProgramObject *self = (ProgramObject *)object;
    const Artefact *artefact = self->executable.artefact;
    Printing printing = {.function =
                             artefact->schedule ? artefact->schedule->placed : artefact->optimised};
    if (!run_guarded(&self->module->context, print_function, &printing))
        return NULL;
    return PyUnicode_FromString(printing.text);
}

static int program_traverse(PyObject *object, visitproc visit, void *arg) {
    Py_VISIT(((ProgramObject *)object)->guards);
    Py_VISIT(((ProgramObject *)object)->results);
    Py_VISIT(((ProgramObject *)object)->probes);
    return 0;
}

static void program_free(PyObject *object) {
    ProgramObject *self = (ProgramObject *)object;
    PyObject_GC_UnTrack(object);
    Executable *executable = &self->executable;
    if (executable->graphs && executable->kernels[0].library)
        device_tidy(executable->device, graph_cache_clear, executable->graphs);
    if (executable->artefact && executable->artefact->kernels.count > 0 &&
        executable->kernels[0].library && !self->may_be_queued)
        device_tidy(executable->device, executable_unload, executable);
    Py_XDECREF(self->key);
    Py_XDECREF(self->results);
    Py_XDECREF(self->probes);
    Py_XDECREF(self->cpu_code);
    Py_DECREF(self->unbound);
    Py_DECREF(self->guards);
    Py_DECREF(self->module);
    Py_TYPE(object)->tp_free(object);
}

static PyMethodDef methods[] = {
    {"load_on_gpu", program_load_on_gpu, METH_NOARGS, NULL},
    {"set_cpu_entries", program_set_cpu_entries, METH_VARARGS, NULL},
    {"temporary_count", program_temporary_count, METH_NOARGS, NULL},
    {"kernel_sources", program_kernel_sources, METH_NOARGS, NULL},
    {"device", program_device, METH_NOARGS, NULL},
    {"source", program_source, METH_NOARGS, NULL},
    {"ir", program_ir, METH_NOARGS, NULL},
    {0},
};

PyTypeObject ProgramType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "tilewright._core.Program",
    .tp_doc = "One variant of a kernel, compiled for one device.",
    .tp_basicsize = sizeof(ProgramObject),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_new = program_new,
    .tp_traverse = program_traverse,
    .tp_dealloc = program_free,
    .tp_methods = methods,
};
