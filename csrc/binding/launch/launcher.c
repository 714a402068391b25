/* `kernel[grid]`: a kernel, tuned or not, bound to a grid. */
#include "binding/launch/launch.h"

typedef struct {
    PyObject ob_base;
    vectorcallfunc call;
    LaunchFunction launch;
    PyObject *target, *grid;
    int32_t extents[3];
} LauncherObject;

static PyObject *launcher_call(PyObject *object, PyObject *const *arguments, size_t flagged_count,
                               PyObject *keywords) {
    const LauncherObject *self = (LauncherObject *)object;
    LaunchRequest request = {
        .arguments = arguments,
        .positional_count = PyVectorcall_NARGS(flagged_count),
        .keywords = keywords,
        .grid = {self->extents[0], self->extents[1], self->extents[2]},
    };
    return self->launch(self->target, self->grid, &request);
}

static int launcher_traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(((LauncherObject *)self)->target);
    Py_VISIT(((LauncherObject *)self)->grid);
    return 0;
}

static void launcher_free(PyObject *self) {
    PyObject_GC_UnTrack(self);
    Py_DECREF(((LauncherObject *)self)->target);
    Py_XDECREF(((LauncherObject *)self)->grid);
    PyObject_GC_Del(self);
}

static PyObject *launcher_reduce(PyObject *object, PyObject *unused) {
    (void)unused;
    const LauncherObject *self = (LauncherObject *)object;
    const int32_t *extents = self->extents;
    PyObject *grid = self->grid ? Py_NewRef(self->grid)
                                : Py_BuildValue("iii", extents[0], extents[1], extents[2]);
    return Py_BuildValue("N(N)", PyObject_GetAttrString(self->target, "__getitem__"), grid);
}

PyTypeObject LauncherType = {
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

PyObject *launcher_new(LaunchFunction launch, PyObject *target, PyObject *grid,
                       const int32_t extents[3]) {
    LauncherObject *self = PyObject_GC_New(LauncherObject, &LauncherType);
    if (!self)
        return NULL;
    self->call = launcher_call;
    self->launch = launch;
    self->target = Py_NewRef(target);
    self->grid = Py_XNewRef(grid);
    memcpy(self->extents, extents, sizeof self->extents);
    PyObject_GC_Track(self);
    return (PyObject *)self;
}
