/* The two ways in: `tw.launch(stream, grid, kernel, args)` and `kernel[grid](...)`. */
#include "binding/launch/launch.h"

PyObject *call_python(const char *module, const char *function, const char *format, ...) {
    va_list values;
    va_start(values, format);
    PyObject *arguments = Py_VaBuildValue(format, values);
    va_end(values);
    PyObject *imported = arguments ? PyImport_ImportModule(module) : NULL;
    PyObject *callee = imported ? PyObject_GetAttrString(imported, function) : NULL;
    PyObject *result = callee ? PyObject_CallObject(callee, arguments) : NULL;
    Py_XDECREF(callee);
    Py_XDECREF(imported);
    Py_XDECREF(arguments);
    return result;
}

/* ---- Grids and streams ---- */

static bool refuse_grid(PyObject *grid) {
    PyErr_Clear();
    return raise_error(ERROR_TYPE,
                       "a grid is an integer or a sequence of up to three, but this is %.80R. To "
                       "round a quotient up, use tw.cdiv",
                       grid);
}

static bool parse_grid_axis(PyObject *grid, PyObject *item, int axis, int32_t *extent) {
    int overflow;
    long long value = PyLong_AsLongLongAndOverflow(item, &overflow);
    if (value == -1 && PyErr_Occurred())
        return refuse_grid(grid);
    if (overflow || value < 0 || value > MAX_GRID_EXTENT)
        return raise_error(
            ERROR_VALUE, "axis %d of the grid is %.80S, but it must be from 0 to %d%s", axis, item,
            MAX_GRID_EXTENT, value > 0 || overflow > 0 ? "; use larger tiles or another axis" : "");
    *extent = (int32_t)value;
    return true;
}

bool parse_grid(PyObject *object, int32_t grid[3]) {
    grid[0] = grid[1] = grid[2] = 1;
    if (PyLong_Check(object) || !PySequence_Check(object))
        return parse_grid_axis(object, object, 0, grid);
    Py_ssize_t rank = PySequence_Size(object);
    if (rank < 0 || PyUnicode_Check(object))
        return refuse_grid(object);
    if (rank > 3)
        return raise_error(ERROR_VALUE, "a grid has at most three axes, but this has %zd", rank);
    for (int axis = 0; axis < rank; axis++) {
        PyObject *item = PySequence_GetItem(object, axis);
        bool is_valid = item && parse_grid_axis(object, item, axis, &grid[axis]);
        Py_XDECREF(item);
        if (!is_valid)
            return false;
    }
    int64_t blocks;
    if (__builtin_mul_overflow((int64_t)grid[0] * grid[1], grid[2], &blocks))
        return raise_error(ERROR_VALUE, "the grid %R has more than 2^63 blocks", object);
    return true;
}

bool parse_stream(PyObject *object, void **stream) {
    /* PyTorch's streams are common enough to be spared the trip through Python. */
    PyObject *handle =
        PyLong_Check(object) ? Py_NewRef(object) : PyObject_GetAttrString(object, "cuda_stream");
    if (!handle || !PyLong_Check(handle)) {
        PyErr_Clear();
        Py_XSETREF(handle, CALL_HOST("interop", "stream_handle", "(O)", object));
    }
    if (!handle)
        return false;
    *stream = (void *)PyLong_AsSize_t(handle);
    Py_DECREF(handle);
    if (!PyErr_Occurred())
        return true;
    PyErr_Clear();
    return raise_error(ERROR_VALUE, "%.80R is not the handle of a CUDA stream", object);
}

/* ---- kernel[grid] ---- */

typedef struct {
    PyObject ob_base;
    vectorcallfunc call;
    DispatcherObject *kernel;
    int32_t grid[3];
} LauncherObject;

static PyObject *launcher_call(PyObject *object, PyObject *const *arguments, size_t flagged_count,
                               PyObject *keywords) {
    const LauncherObject *self = (LauncherObject *)object;
    LaunchRequest request = {
        .kernel = self->kernel,
        .arguments = arguments,
        .positional_count = PyVectorcall_NARGS(flagged_count),
        .keywords = keywords,
        .grid = {self->grid[0], self->grid[1], self->grid[2]},
    };
    return invoke(&request, action_launch);
}

static int launcher_traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(((LauncherObject *)self)->kernel);
    return 0;
}

static void launcher_free(PyObject *self) {
    PyObject_GC_UnTrack(self);
    Py_DECREF(((LauncherObject *)self)->kernel);
    PyObject_GC_Del(self);
}

static PyObject *launcher_reduce(PyObject *object, PyObject *unused) {
    (void)unused;
    const LauncherObject *self = (LauncherObject *)object;
    return Py_BuildValue("N((iii))",
                         PyObject_GetAttrString((PyObject *)self->kernel, "__getitem__"),
                         self->grid[0], self->grid[1], self->grid[2]);
}

static PyTypeObject LauncherType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "tilewright._core.Launcher",
    .tp_doc = "A kernel and a grid. Call it with the kernel's arguments.",
    .tp_basicsize = sizeof(LauncherObject),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_vectorcall_offset = offsetof(LauncherObject, call),
    .tp_call = PyVectorcall_Call,
    .tp_traverse = launcher_traverse,
    .tp_dealloc = launcher_free,
    .tp_methods = (PyMethodDef[]){{"__reduce__", launcher_reduce, METH_NOARGS, NULL}, {0}},
};

PyObject *launcher_new(PyObject *kernel, PyObject *grid) {
    int32_t extents[3];
    LauncherObject *self =
        parse_grid(grid, extents) ? PyObject_GC_New(LauncherObject, &LauncherType) : NULL;
    if (!self)
        return NULL;
    self->call = launcher_call;
    self->kernel = (DispatcherObject *)Py_NewRef(kernel);
    memcpy(self->grid, extents, sizeof extents);
    PyObject_GC_Track(self);
    return (PyObject *)self;
}

/* ---- tw.launch ---- */

static bool has_only_known_options(PyObject *keywords) {
    for (Py_ssize_t position = 0; keywords && position < PyTuple_GET_SIZE(keywords); position++) {
        PyObject *keyword = PyTuple_GET_ITEM(keywords, position);
        if (PyUnicode_CompareWithASCIIString(keyword, "programmatic_dependent_launch") != 0)
            return raise_error(ERROR_TYPE, "launch() has no option %R", keyword);
    }
    return true;
}

static PyObject *launch(PyObject *core, PyObject *const *given, Py_ssize_t count,
                        PyObject *keywords) {
    (void)core;
    if (!has_only_known_options(keywords))
        return NULL;
    if (count != 4)
        return raise_error(ERROR_TYPE, "call it as launch(stream, grid, kernel, (arguments, ...))");
    PyObject *stream = given[0], *grid = given[1], *kernel = given[2], *arguments = given[3];
    if (!PyTuple_Check(arguments) && !PyList_Check(arguments))
        return raise_error(ERROR_TYPE,
                           "launch() takes the kernel's arguments as a tuple, such as (x,), not as "
                           "a %s",
                           Py_TYPE(arguments)->tp_name);
    if (!PyObject_TypeCheck(kernel, &DispatcherType))
        return CALL_HOST("autotuning", "launch_tuned", "(OOOO)", stream, grid, kernel, arguments);
    LaunchRequest request = {.kernel = (DispatcherObject *)kernel, .stream = stream};
    arguments = parse_grid(grid, request.grid) ? PySequence_Tuple(arguments) : NULL;
    if (!arguments)
        return NULL;
    request.arguments = &PyTuple_GET_ITEM(arguments, 0);
    request.positional_count = PyTuple_GET_SIZE(arguments);
    PyObject *result = invoke(&request, action_launch);
    Py_DECREF(arguments);
    return result;
}

static void give_example_extent(void *data) {
    Invocation *invocation = data;
    Context *context = &invocation->call.context;
    const Dim *dim = dim_from_object(context, invocation->request->arguments[0]);
    invocation->result = hold(invocation, PyLong_FromLongLong(dim_example(context, dim)));
}

static PyObject *example_extent(PyObject *core, PyObject *dim) {
    (void)core;
    return invoke(&(LaunchRequest){.arguments = &dim}, give_example_extent);
}

static PyMethodDef functions[] = {
    {"example_extent", example_extent, METH_O, NULL},
    {"launch", AS_METHOD(launch), METH_FASTCALL | METH_KEYWORDS,
     "launch(stream, grid, kernel, kernel_args, /, *, programmatic_dependent_launch=False)\n--\n\n"
     "Run `kernel` once for each block of `grid`, with the tuple `kernel_args`.\n\n"
     "`stream` is a CUDA stream of any library, its handle, or None for the current stream of the\n"
     "arrays' own library. On host arrays the results are there when this returns. A dependent\n"
     "launch is accepted, and runs after the kernel before it, as any other does."},
    {0},
};

int register_launch(PyObject *core) {
    PyTypeObject *types[] = {&DeviceType, &BufferType, &ProgramType, &DispatcherType,
                             &LauncherType};
    for (int position = 0; position < COUNT_OF(types); position++)
        if (PyModule_AddType(core, types[position]) < 0)
            return -1;
    return PyModule_AddFunctions(core, functions) < 0
               ? -1
               : PyModule_AddFunctions(core, device_functions);
}
