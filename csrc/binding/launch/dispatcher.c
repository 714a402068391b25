/* `_core.Dispatcher`: a kernel's programs, by key. `tw.kernel` adds the Python that a miss runs.
 *
 * Threads that miss at once each build a program, and the last one stays. That wastes a little
 * work, but needs no lock that a fork or a signal could find held. */
#include "binding/launch/launch.h"

static uint64_t hash_key(const Call *call) {
    uint64_t hash = 0;
    for (int position = 0; position < call->key.count; position++) {
        uint64_t words[2];
        memcpy(words, &call->key.items[position], sizeof words);
        hash = hash_word(hash, words[0] + words[1] * 0x100000001B3u);
    }
    return hash;
}

static Py_ssize_t key_bytes(const Call *call) {
    return call->key.count * (Py_ssize_t)sizeof(KeyEntry);
}

static bool has_key(const void *item, const void *call) {
    PyObject *key = ((const ProgramObject *)item)->key;
    return PyBytes_GET_SIZE(key) == key_bytes(call) &&
           memcmp(PyBytes_AS_STRING(key), ((const Call *)call)->key.items, key_bytes(call)) == 0;
}

PyObject *key_object(Invocation *invocation) {
    const Call *call = &invocation->call;
    return hold(invocation,
                PyBytes_FromStringAndSize((const char *)call->key.items, key_bytes(call)));
}

static void enter_in_table(void *data) {
    Invocation *invocation = data;
    DispatcherObject *kernel = invocation->request->kernel;
    table_put(&kernel->context, &kernel->table, hash_key(&invocation->call), has_key,
              &invocation->call, invocation->program);
}

static void build_program(Invocation *invocation) {
    DispatcherObject *kernel = invocation->request->kernel;
    Call *call = &invocation->call;
    PyObject *built =
        hold(invocation,
             PyObject_CallMethod((PyObject *)kernel, "_build", "OOi", device_object(call->device),
                                 key_facts(invocation), call_has_flat_grid(call)));
    if (!PyObject_TypeCheck(built, &ProgramType) || ((ProgramObject *)built)->key)
        CALL_FAIL(call, ERROR_INTERNAL, "_build must return a new Program");
    PyObject *key = key_object(invocation);
    invocation->program = (ProgramObject *)Py_NewRef(built);
    invocation->program->key = Py_NewRef(key);
    /* The table still points to a stale program, which must live until it no longer does. */
    PyObject *stale = PyDict_GetItem(kernel->programs, key);
    if (stale)
        hold(invocation, Py_NewRef(stale));
    if (PyDict_SetItem(kernel->programs, key, built) < 0 ||
        !run_guarded(&kernel->context, enter_in_table, invocation)) {
        kernel->table = (Table){0};
        fail_with_python_error(&call->context);
    }
}

void find_program(Invocation *invocation) {
    Call *call = &invocation->call;
    PyObject *found =
        table_find(&invocation->request->kernel->table, hash_key(call), has_key, call);
    invocation->program = (ProgramObject *)Py_XNewRef(found);
    if (found && program_is_fresh(&call->context, invocation->program))
        return;
    Py_CLEAR(invocation->program);
    build_program(invocation);
}

/* ---- Methods. Each takes its own arguments first, and then the kernel's ---- */

static bool split_arguments(LaunchRequest *request, PyObject *self, PyObject *const *arguments,
                            Py_ssize_t count, PyObject *keywords, int own_count) {
    *request = (LaunchRequest){.kernel = (DispatcherObject *)self,
                               .arguments = arguments + own_count,
                               .positional_count = count - own_count,
                               .keywords = keywords,
                               .grid = {1, 1, 1}};
    return count >= own_count || raise_error(ERROR_TYPE, "too few arguments");
}

static PyObject *invoke_on_grid(PyObject *self, PyObject *const *arguments, Py_ssize_t count,
                                PyObject *keywords, void (*action)(void *invocation)) {
    bool has_limit = action == action_time_launch;
    LaunchRequest request;
    if (!split_arguments(&request, self, arguments, count, keywords, 2 + has_limit) ||
        !parse_grid(arguments[1], request.grid))
        return NULL;
    request.stream = arguments[0];
    request.time_limit = has_limit ? PyFloat_AsDouble(arguments[2]) : 0;
    return PyErr_Occurred() ? NULL : invoke(&request, action);
}

#define METHOD_ON_GRID(name)                                                                       \
    static PyObject *dispatcher_##name(PyObject *self, PyObject *const *arguments,                 \
                                       Py_ssize_t count, PyObject *keywords) {                     \
        return invoke_on_grid(self, arguments, count, keywords, action_##name);                    \
    }
METHOD_ON_GRID(launch)
METHOD_ON_GRID(prepare)
METHOD_ON_GRID(time_launch)

static PyObject *dispatcher_call(PyObject *self, PyObject *const *arguments, Py_ssize_t count,
                                 PyObject *keywords) {
    LaunchRequest request;
    split_arguments(&request, self, arguments, count, keywords, 0);
    return invoke(&request, action_call);
}

static PyObject *dispatcher_describe(PyObject *self, PyObject *const *arguments, Py_ssize_t count,
                                     PyObject *keywords) {
    LaunchRequest request;
    if (!split_arguments(&request, self, arguments, count, keywords, 1))
        return NULL;
    if (PyObject_TypeCheck(arguments[0], &DeviceType))
        request.device = &((DeviceObject *)arguments[0])->device;
    return invoke(&request, action_describe);
}

static PyObject *dispatcher_identify(PyObject *self, PyObject *const *arguments, Py_ssize_t count,
                                     PyObject *keywords) {
    LaunchRequest request;
    split_arguments(&request, self, arguments, count, keywords, 0);
    return invoke(&request, action_identify);
}

static PyObject *dispatcher_variables(PyObject *self, PyObject *unused) {
    (void)unused;
    const AtomList *variables = &((DispatcherObject *)self)->signature.variables;
    PyObject *dims = PyTuple_New(variables->count);
    for (int position = 0; dims && position < variables->count; position++) {
        Term term = {.coefficient = 1, .degree = 1, .factors = &variables->items[position]};
        PyObject *dim = dim_to_object(&(Dim){.count = 1, .terms = &term});
        if (dim)
            PyTuple_SET_ITEM(dims, position, dim);
        else
            Py_CLEAR(dims);
    }
    return dims;
}

static PyObject *dispatcher_programs(PyObject *self, PyObject *unused) {
    (void)unused;
    return PyDict_Values(((DispatcherObject *)self)->programs);
}

/* ---- The type ---- */

static PyObject *dispatcher_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    (void)arguments, (void)keywords;
    DispatcherObject *self = (DispatcherObject *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->constants = PyList_New(0);
    self->programs = PyDict_New();
    if (!self->constants || !self->programs)
        Py_CLEAR(self);
    return (PyObject *)self;
}

/* Every cycle passes through one of these containers, which the collector can empty. */
static int dispatcher_traverse(PyObject *object, visitproc visit, void *arg) {
    const DispatcherObject *self = (DispatcherObject *)object;
    Py_VISIT(self->defaults);
    Py_VISIT(self->constants);
    Py_VISIT(self->programs);
    return 0;
}

static void dispatcher_free(PyObject *object) {
    DispatcherObject *self = (DispatcherObject *)object;
    PyObject_GC_UnTrack(object);
    Py_XDECREF(self->keywords);
    Py_XDECREF(self->defaults);
    Py_XDECREF(self->constants);
    Py_XDECREF(self->programs);
    context_release(&self->context);
    Py_TYPE(object)->tp_free(object);
}

enum { WITH_KEYWORDS = METH_FASTCALL | METH_KEYWORDS };

static PyMethodDef methods[] = {
    {"_launch", AS_METHOD(dispatcher_launch), WITH_KEYWORDS, NULL},
    {"_call", AS_METHOD(dispatcher_call), WITH_KEYWORDS, NULL},
    {"_prepare", AS_METHOD(dispatcher_prepare), WITH_KEYWORDS, NULL},
    {"_time_launch", AS_METHOD(dispatcher_time_launch), WITH_KEYWORDS, NULL},
    {"_describe", AS_METHOD(dispatcher_describe), WITH_KEYWORDS, NULL},
    {"_identify", AS_METHOD(dispatcher_identify), WITH_KEYWORDS, NULL},
    {"_programs", dispatcher_programs, METH_NOARGS, NULL},
    {"_variables", dispatcher_variables, METH_NOARGS, NULL},
    {0},
};

PyTypeObject DispatcherType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "tilewright._core.Dispatcher",
    .tp_doc = "Finds the compiled code for a call's arguments, and runs it.",
    .tp_basicsize = sizeof(DispatcherObject),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .tp_new = dispatcher_new,
    .tp_traverse = dispatcher_traverse,
    .tp_dealloc = dispatcher_free,
    .tp_as_mapping = &(PyMappingMethods){.mp_subscript = launcher_new},
    .tp_methods = methods,
};
