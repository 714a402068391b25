/* `tw.launch`, and the other names that the launch path adds to `_core`. */
#include "binding/launch/launch.h"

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
    bool is_tuned = PyObject_TypeCheck(kernel, &TunerType);
    if (!is_tuned && !PyObject_TypeCheck(kernel, &DispatcherType))
        return raise_error(ERROR_TYPE, "launch takes a function under @tw.kernel, not %R", kernel);
    int is_dependent = keywords && PyTuple_GET_SIZE(keywords) ? PyObject_IsTrue(given[count]) : 0;
    if (is_dependent < 0)
        return NULL;
    LaunchRequest request = {
        .kernel = (DispatcherObject *)kernel, .stream = stream, .is_dependent = is_dependent};
    arguments = is_tuned || parse_grid(grid, request.grid) ? PySequence_Tuple(arguments) : NULL;
    if (!arguments)
        return NULL;
    request.arguments = &PyTuple_GET_ITEM(arguments, 0);
    request.positional_count = PyTuple_GET_SIZE(arguments);
    PyObject *result =
        is_tuned ? launch_tuned(kernel, grid, &request) : invoke(&request, action_launch);
    Py_DECREF(arguments);
    return result;
}

static PyObject *to_device(PyObject *core, PyObject *arguments) {
    (void)core;
    PyObject *operands[2];
    if (!PyArg_ParseTuple(arguments, "O!O", &PyType_Type, &operands[0], &operands[1]))
        return NULL;
    return invoke(&(LaunchRequest){.arguments = operands}, action_to_device);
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

static PyObject *count_graphs(PyObject *core, PyObject *unused) {
    (void)core, (void)unused;
    GraphCounts counts = graph_counts();
    return Py_BuildValue("KK", counts.launched, counts.refused);
}

static PyMethodDef functions[] = {
    {"count_graphs", count_graphs, METH_NOARGS, "How many CUDA graphs were launched, and refused."},
    {"to_device", to_device, METH_VARARGS, NULL},
    {"set_nan_checks", set_nan_checks, METH_O, NULL},
    {"example_extent", example_extent, METH_O, NULL},
    {"launch", AS_METHOD(launch), METH_FASTCALL | METH_KEYWORDS,
     "launch(stream, grid, kernel, kernel_args, /, *, programmatic_dependent_launch=False)\n--\n\n"
     "Run `kernel` once for each block of `grid`, with the tuple `kernel_args`.\n\n"
     "`stream` is a CUDA stream of any library, its handle, or None for the current stream of the\n"
     "arrays' own library. On host arrays the results are there when this returns.\n\n"
     "With `programmatic_dependent_launch`, on sm_90 and later, a kernel that calls\n"
     "`grid_dependency_control_wait` may run up to that call while the kernel before it finishes."},
    {0},
};

int register_launch(PyObject *core) {
    PyTypeObject *types[] = {&DeviceType,        &BufferType,   &ProgramType, &DispatcherType,
                             &JitDispatcherType, &LauncherType, &TunerType};
    for (int position = 0; position < COUNT_OF(types); position++)
        if (PyModule_AddType(core, types[position]) < 0)
            return -1;
    return PyModule_AddFunctions(core, functions) < 0
               ? -1
               : PyModule_AddFunctions(core, device_functions);
}
