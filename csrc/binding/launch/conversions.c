/* Calls into the Python package, and the small objects that launches take from Python. */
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

PyObject *tuple_of(const void *items, int count, size_t item_size,
                   PyObject *(*convert)(const void *item)) {
    PyObject *tuple = PyTuple_New(count);
    for (int position = 0; tuple && position < count; position++) {
        PyObject *item = convert((const char *)items + (size_t)position * item_size);
        if (item)
            PyTuple_SET_ITEM(tuple, position, item);
        else
            Py_CLEAR(tuple);
    }
    return tuple;
}

DType dtype_from_numpy(const PyArray_Descr *descriptor) {
    switch (descriptor->type_num) {
    case NPY_FLOAT: return DTYPE_FLOAT32;
    case NPY_DOUBLE: return DTYPE_FLOAT64;
    case NPY_HALF: return DTYPE_FLOAT16;
    case NPY_BOOL: return DTYPE_BOOL;
    default: break;
    }
    if (PyTypeNum_ISINTEGER(descriptor->type_num))
        return dtype_integer((int)PyDataType_ELSIZE(descriptor),
                             PyTypeNum_ISSIGNED(descriptor->type_num));
    static const char PREFIX[] = "ml_dtypes.";
    const char *name = descriptor->typeobj->tp_name;
    bool is_narrow_float = strncmp(name, PREFIX, sizeof PREFIX - 1) == 0;
    return is_narrow_float ? dtype_from_name(name + sizeof PREFIX - 1) : DTYPE_COUNT;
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
