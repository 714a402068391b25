/* `_core.Value`: an IR value as Python holds it. `tw.Tile` derives from it. */
#include "binding/builder/builder.h"

#include <structmember.h>

PyObject *value_object_new(BuilderObject *owner, Value *value, bool is_constant) {
    ValueObject *self = (ValueObject *)owner->value_class->tp_alloc(owner->value_class, 0);
    if (!self)
        return NULL;
    self->module = (ModuleObject *)Py_NewRef(owner->module);
    self->value = value;
    self->is_constant = is_constant && value->type->rank == 0 && value_is_constant(value, NULL);
    return (PyObject *)self;
}

static void value_deallocate(PyObject *self) {
    Py_XDECREF(((ValueObject *)self)->module);
    Py_XDECREF(((ValueObject *)self)->name);
    Py_TYPE(self)->tp_free(self);
}

static Value *value_of(PyObject *self) {
    return ((ValueObject *)self)->value;
}

static PyObject *get_dtype_name(PyObject *self, void *Py_UNUSED(closure)) {
    return PyUnicode_FromString(dtype_name(value_of(self)->type->dtype));
}

static PyObject *get_shape(PyObject *self, void *Py_UNUSED(closure)) {
    const Type *type = value_of(self)->type;
    PyObject *shape = PyTuple_New(type->rank);
    for (int axis = 0; shape && axis < type->rank; axis++) {
        PyObject *extent = type->dims[axis] ? dim_to_object(type->dims[axis])
                                            : PyLong_FromLongLong(type->extents[axis]);
        if (extent)
            PyTuple_SET_ITEM(shape, axis, extent);
        else
            Py_CLEAR(shape);
    }
    return shape;
}

static PyObject *get_constant(PyObject *self, void *Py_UNUSED(closure)) {
    uint64_t bits;
    if (!((ValueObject *)self)->is_constant || !value_is_constant(value_of(self), &bits))
        Py_RETURN_NONE;
    DType dtype = value_of(self)->type->dtype;
    if (dtype == DTYPE_BOOL)
        return PyBool_FromLong((long)bits);
    if (dtype_is(dtype, KIND_UNSIGNED))
        return PyLong_FromUnsignedLongLong(bits);
    if (dtype_is(dtype, KIND_SIGNED))
        return PyLong_FromLongLong(bits_to_integer(dtype, bits));
    return PyFloat_FromDouble(bits_to_real(dtype, bits));
}

static PyObject *get_identity(PyObject *self, void *Py_UNUSED(closure)) {
    return PyLong_FromLong(value_of(self)->id * 2L + ((ValueObject *)self)->is_constant);
}

static PyObject *get_type(PyObject *self, void *Py_UNUSED(closure)) {
    return PyLong_FromVoidPtr((void *)value_of(self)->type);
}

static PyObject *get_is_visible(PyObject *self, void *Py_UNUSED(closure)) {
    return PyBool_FromLong(value_of(self)->block->is_open);
}

typedef struct {
    const ValueObject *integer;
    const Dim *polynomial;
} PolynomialJob;

static void find_polynomial(void *data) {
    PolynomialJob *job = data;
    job->polynomial = language_polynomial(&job->integer->module->context, job->integer->value);
}

static PyObject *get_polynomial(PyObject *self, void *Py_UNUSED(closure)) {
    PolynomialJob job = {.integer = (ValueObject *)self};
    return run_guarded(&job.integer->module->context, find_polynomial, &job)
               ? dim_to_object(job.polynomial)
               : NULL;
}

static PyGetSetDef PROPERTIES[] = {
    {"_dtype_name", get_dtype_name, NULL, NULL, NULL},
    {"_shape", get_shape, NULL, NULL, NULL},
    {"_constant", get_constant, NULL, "Its number, if that is known at compile time.", NULL},
    {"_identity", get_identity, NULL, "Equal for objects that stand for one value.", NULL},
    {"_polynomial", get_polynomial, NULL, "An integer scalar, to compare with others.", NULL},
    {"_type", get_type, NULL, "Equal for values of one type.", NULL},
    {"_is_visible", get_is_visible, NULL, "Whether the builder is where it can be used.", NULL},
    {0},
};

static PyMemberDef MEMBERS[] = {
    {"_name", T_OBJECT, offsetof(ValueObject, name), 0, "How errors should refer to it."},
    {0},
};

PyTypeObject ValueType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "tilewright._core.Value",
    .tp_doc = "A value in a kernel that is being compiled.",
    .tp_basicsize = sizeof(ValueObject),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_dealloc = value_deallocate,
    .tp_getset = PROPERTIES,
    .tp_members = MEMBERS,
};
