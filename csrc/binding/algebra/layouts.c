/* `_core.layout_call(name, is_row_major, *operands)`: the layout and mesh algebra for Python.
 *
 * A layout crosses as a (shape, stride) pair of like trees, and a tiler as a list of layouts. */
#include "algebra/mesh.h"
#include "binding/binding.h"

enum { MAX_LAYOUT_DEPTH = 32, MAX_LAYOUT_MODES = 256 };

typedef struct {
    Context *context;
    bool is_row_major;
    PyObject *const *operands;
    int modes_read;
} LayoutCall;

static bool are_like_tuples(PyObject *shape, PyObject *stride) {
    return PyTuple_Check(stride) && PyTuple_GET_SIZE(shape) == PyTuple_GET_SIZE(stride);
}

static void count_mode(LayoutCall *call, int depth) {
    if (depth > MAX_LAYOUT_DEPTH || ++call->modes_read > MAX_LAYOUT_MODES)
        context_fail(call->context, ERROR_VALUE, NULL,
                     "a layout has at most %d modes, nested at most %d deep", MAX_LAYOUT_MODES,
                     MAX_LAYOUT_DEPTH);
}

static Layout read_tree(LayoutCall *call, PyObject *shape, PyObject *stride, int depth) {
    Context *context = call->context;
    count_mode(call, depth);
    if (PyTuple_Check(shape) ? !are_like_tuples(shape, stride) : PyTuple_Check(stride))
        context_fail(context, ERROR_VALUE, NULL, "a layout's shape and stride must nest alike");
    if (!PyTuple_Check(shape)) {
        const Dim *extent = dim_from_object(context, shape);
        if (dim_range(extent).high < 1)
            context_fail(context, ERROR_VALUE, NULL, "an extent must be at least 1, not %s",
                         dim_string(context, extent));
        return (Layout){.extent = extent, .stride = dim_from_object(context, stride)};
    }
    int count = (int)MINIMUM(PyTuple_GET_SIZE(shape), MAX_LAYOUT_MODES);
    Layout *modes = NEW_ARRAY(context, Layout, count);
    for (int mode = 0; mode < count; mode++)
        modes[mode] = read_tree(call, PyTuple_GET_ITEM(shape, mode), PyTuple_GET_ITEM(stride, mode),
                                depth + 1);
    return (Layout){.count = count, .modes = modes};
}

static Layout read_layout(LayoutCall *call, PyObject *object, int depth) {
    PyObject *shape, *stride;
    if (!PyList_Check(object)) {
        if (!PyArg_Parse(object, "(OO)", &shape, &stride))
            fail_with_python_error(call->context);
        return read_tree(call, shape, stride, depth);
    }
    count_mode(call, depth);
    int count = (int)MINIMUM(PyList_GET_SIZE(object), MAX_LAYOUT_MODES);
    Layout *modes = NEW_ARRAY(call->context, Layout, count);
    for (int mode = 0; mode < count; mode++)
        modes[mode] = read_layout(call, PyList_GET_ITEM(object, mode), depth + 1);
    return (Layout){.count = count, .modes = modes, .is_tiler = true};
}

static Layout oriented(const LayoutCall *call, Layout layout) {
    return call->is_row_major ? layout_mirror(call->context, layout) : layout;
}

static Layout layout_at(LayoutCall *call, int position) {
    call->modes_read = 0;
    return oriented(call, read_layout(call, call->operands[position], 0));
}

static const Dim *dim_at(const LayoutCall *call, int position) {
    return dim_from_object(call->context, call->operands[position]);
}

static const Dim *optional_dim_at(const LayoutCall *call, int position) {
    return call->operands[position] == Py_None ? NULL : dim_at(call, position);
}

static int64_t integer_at(const LayoutCall *call, int position) {
    int64_t integer;
    if (!dim_is_constant(dim_at(call, position), &integer))
        context_fail(call->context, ERROR_TYPE, NULL, "this needs an integer, not the dim %s",
                     dim_string(call->context, dim_at(call, position)));
    return integer;
}

/* A mesh takes two operands: its start and its layout. */
static Mesh mesh_at(LayoutCall *call, int position) {
    return (Mesh){dim_at(call, position), layout_at(call, position + 1)};
}

static PyObject *write_tree(Layout layout, bool strides) {
    if (layout.extent)
        return dim_to_object(strides ? layout.stride : layout.extent);
    PyObject *tree = PyTuple_New(layout.count);
    for (int mode = 0; tree && mode < layout.count; mode++) {
        PyObject *item = write_tree(layout.modes[mode], strides);
        PyTuple_SET_ITEM(tree, mode, item);
        if (!item)
            Py_CLEAR(tree);
    }
    return tree;
}

static PyObject *write_layout(const LayoutCall *call, Layout layout) {
    layout = oriented(call, layout);
    return Py_BuildValue("NN", write_tree(layout, false), write_tree(layout, true));
}

static PyObject *call_offset(LayoutCall *call) {
    return dim_to_object(layout_offset(call->context, layout_at(call, 0), dim_at(call, 1)));
}

static PyObject *call_is_contiguous(LayoutCall *call) {
    return PyBool_FromLong(layout_is_contiguous(call->context, layout_at(call, 0)));
}

static PyObject *call_complement(LayoutCall *call) {
    return write_layout(call,
                        layout_complement(call->context, layout_at(call, 0), dim_at(call, 1)));
}

static PyObject *call_swizzle(LayoutCall *call) {
    int64_t bits = integer_at(call, 0), base = integer_at(call, 1), shift = integer_at(call, 2);
    const Range width = {0, 62};
    if (!range_within((Range){MINIMUM(bits, base), MAXIMUM(base, llabs(shift))}, width) ||
        llabs(shift) < bits || bits + base + llabs(shift) > width.high)
        context_fail(call->context, ERROR_VALUE, NULL,
                     "a swizzle needs 0 <= bits <= |shift| and 0 <= base, within 62 bits in all");
    Swizzle swizzle = {(int)bits, (int)base, (int)shift};
    return PyLong_FromLongLong(swizzle_offset(swizzle, integer_at(call, 3)));
}

static PyObject *call_within(LayoutCall *call) {
    return PyBool_FromLong(mesh_within(call->context, mesh_at(call, 0), mesh_at(call, 2)));
}

static PyObject *call_slice(LayoutCall *call) {
    Mesh mesh = mesh_at(call, 0);
    int64_t axis = integer_at(call, 2);
    if (axis < 0 || axis >= mesh.layout.count)
        context_fail(call->context, ERROR_VALUE, NULL, "too many indices for a mesh of %d axes",
                     mesh.layout.count);
    mesh = mesh_slice(call->context, mesh, (int)axis, optional_dim_at(call, 3),
                      optional_dim_at(call, 4), integer_at(call, 5));
    PyObject *layout = write_layout(call, mesh.layout);
    return Py_BuildValue("NN", dim_to_object(mesh.start), layout);
}

static PyObject *call_share(LayoutCall *call) {
    return dim_to_object(mesh_share(call->context, NULL, dim_at(call, 0), dim_at(call, 1), ""));
}

/* Each has one of the four functions. */
typedef struct {
    const char *name;
    int operand_count;
    PyObject *(*special)(LayoutCall *);
    const Dim *(*measure)(Context *, Layout);
    Layout (*transform)(Context *, Layout);
    Layout (*combine)(Context *, Layout, Layout);
} LayoutFunction;

static const LayoutFunction OPERATIONS[] = {
    {"size", 1, .measure = layout_size},
    {"cosize", 1, .measure = layout_cosize},
    {"compact", 1, .transform = layout_compact},
    {"coalesce", 1, .transform = layout_coalesce},
    {"filter", 1, .transform = layout_filter},
    {"composition", 2, .combine = layout_composition},
    {"logical_divide", 2, .combine = layout_logical_divide},
    {"zipped_divide", 2, .combine = layout_zipped_divide},
    {"offset", 2, .special = call_offset},
    {"is_contiguous", 1, .special = call_is_contiguous},
    {"complement", 2, .special = call_complement},
    {"swizzle", 4, .special = call_swizzle},
    {"within", 4, .special = call_within},
    {"slice", 6, .special = call_slice},
    {"share", 2, .special = call_share},
};

typedef struct {
    LayoutCall call;
    const LayoutFunction *operation;
    PyObject *result;
} LayoutJob;

static void run_operation(void *data) {
    LayoutJob *job = data;
    LayoutCall *call = &job->call;
    const LayoutFunction *operation = job->operation;
    if (operation->special)
        job->result = operation->special(call);
    else if (operation->measure)
        job->result = dim_to_object(operation->measure(call->context, layout_at(call, 0)));
    else if (operation->transform)
        job->result = write_layout(call, operation->transform(call->context, layout_at(call, 0)));
    else
        job->result = write_layout(
            call, operation->combine(call->context, layout_at(call, 0), layout_at(call, 1)));
}

static PyObject *layout_call(PyObject *Py_UNUSED(core), PyObject *const *arguments,
                             Py_ssize_t count) {
    for (const LayoutFunction *row = OPERATIONS; row < OPERATIONS + COUNT_OF(OPERATIONS); row++) {
        if (count != 2 + row->operand_count || !PyUnicode_Check(arguments[0]) ||
            PyUnicode_CompareWithASCIIString(arguments[0], row->name) != 0)
            continue;
        Context context = {0};
        LayoutJob job = {.call = {&context, arguments[1] == Py_True, arguments + 2, 0},
                         .operation = row};
        run_guarded(&context, run_operation, &job);
        context_release(&context);
        return job.result;
    }
    return raise_error(ERROR_INTERNAL, "no layout operation takes these arguments");
}

static PyMethodDef FUNCTIONS[] = {
    {"layout_call", AS_METHOD(layout_call), METH_FASTCALL,
     "Run one operation of the layout algebra."},
    {0},
};

int register_layouts(PyObject *core) {
    return PyModule_AddFunctions(core, FUNCTIONS);
}
