/* `tw.Dim`: the dim algebra on the host. Each object owns a copy of its dim. */
#include "binding/binding.h"

typedef const Dim *(*DimOperation)(Context *, const Dim *, const Dim *);

typedef struct {
    Context context; /* for what the job needs only while it runs */
    DimOperation operation;
    PyObject *left, *right, *result;
    const char *name;
    const Dim *dim;
    DimObject *object;
} DimJob;

static PyObject *run_job(void (*body)(void *), DimJob job) {
    if (!run_guarded(&job.context, body, &job))
        Py_CLEAR(job.result);
    context_release(&job.context);
    return job.result;
}

static const Dim *dim_of(PyObject *object) {
    return ((DimObject *)object)->dim;
}

static bool is_dim(PyObject *object) {
    return Py_IS_TYPE(object, &DimType);
}

static int64_t integer_from_object(Context *context, PyObject *object) {
    if (!PyIndex_Check(object))
        context_fail(context, ERROR_TYPE, NULL, "a size must be an integer, not %s",
                     Py_TYPE(object)->tp_name);
    int overflow;
    int64_t integer = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (overflow)
        context_fail(context, ERROR_OVERFLOW, NULL, "a size must fit in 64 bits");
    if (integer == -1 && PyErr_Occurred())
        fail_with_python_error(context);
    return integer;
}

const Dim *dim_from_object(Context *context, PyObject *object) {
    if (is_dim(object))
        return dim_copy(context, dim_of(object));
    return dim_constant(context, integer_from_object(context, object));
}

static void copy_job(void *data) {
    DimJob *job = data;
    job->object->dim = dim_copy(&job->object->context, job->dim);
}

PyObject *dim_to_object(const Dim *dim) {
    int64_t constant;
    if (dim_is_constant(dim, &constant))
        return PyLong_FromLongLong(constant);
    DimJob job = {.dim = dim, .object = (DimObject *)PyType_GenericAlloc(&DimType, 0)};
    if (job.object && !run_guarded(&job.object->context, copy_job, &job))
        Py_CLEAR(job.object);
    return (PyObject *)job.object;
}

static void dim_deallocate(PyObject *self) {
    context_release(&((DimObject *)self)->context);
    Py_TYPE(self)->tp_free(self);
}

static void variable_job(void *data) {
    DimJob *job = data;
    Context *context = &job->context;
    Range range = {job->left ? integer_from_object(context, job->left) : 0,
                   job->right == Py_None ? INT64_MAX : integer_from_object(context, job->right)};
    if ((unsigned char)*job->name < ' ')
        context_fail(context, ERROR_VALUE, NULL, "a dim needs a name");
    if (range.low < 0 || range.low > range.high)
        context_fail(context, ERROR_VALUE, NULL, "the dim %s needs 0 <= low <= high, but has %s",
                     job->name, range_string(context, range));
    job->result = dim_to_object(dim_variable(context, job->name, range));
}

static PyObject *dim_new(PyTypeObject *Py_UNUSED(type), PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"name", "low", "high", NULL};
    DimJob job = {.right = Py_None};
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "s|OO:Dim", names, &job.name, &job.left,
                                     &job.right))
        return NULL;
    return run_job(variable_job, job);
}

/* ---- Arithmetic ---- */

static void operation_job(void *data) {
    DimJob *job = data;
    const Dim *left = dim_from_object(&job->context, job->left);
    const Dim *dim =
        job->operation(&job->context, left, dim_from_object(&job->context, job->right));
    job->result = dim ? dim_to_object(dim) : Py_NewRef(Py_None);
}

static PyObject *operate(DimOperation operation, PyObject *left, PyObject *right) {
    if (!(is_dim(left) || PyIndex_Check(left)) || !(is_dim(right) || PyIndex_Check(right)))
        Py_RETURN_NOTIMPLEMENTED;
    return run_job(operation_job, (DimJob){.operation = operation, .left = left, .right = right});
}

static const Dim *negate_left(Context *context, const Dim *left, const Dim *Py_UNUSED(right)) {
    return dim_subtract(context, dim_constant(context, 0), left);
}

static PyObject *add_slot(PyObject *left, PyObject *right) {
    return operate(dim_add, left, right);
}

static PyObject *subtract_slot(PyObject *left, PyObject *right) {
    return operate(dim_subtract, left, right);
}

static PyObject *multiply_slot(PyObject *left, PyObject *right) {
    return operate(dim_multiply, left, right);
}

static PyObject *floor_divide_slot(PyObject *left, PyObject *right) {
    return operate(dim_floor_divide, left, right);
}

static PyObject *remainder_slot(PyObject *left, PyObject *right) {
    return operate(dim_modulo, left, right);
}

static PyObject *negative_slot(PyObject *self) {
    return operate(negate_left, self, self);
}

static PyObject *exact_quotient(PyObject *Py_UNUSED(core), PyObject *arguments) {
    DimJob job = {.operation = dim_exact_quotient};
    if (!PyArg_ParseTuple(arguments, "OO:exact_quotient", &job.left, &job.right))
        return NULL;
    return run_job(operation_job, job);
}

/* ---- Comparison and text ---- */

static PyObject *compare(PyObject *self, PyObject *other, int operation) {
    if (!is_dim(other) || (operation != Py_EQ && operation != Py_NE))
        Py_RETURN_NOTIMPLEMENTED;
    return PyBool_FromLong((dim_compare(dim_of(self), dim_of(other)) == 0) == (operation == Py_EQ));
}

static void text_job(void *data) {
    DimJob *job = data;
    job->result = PyUnicode_FromString(dim_string(&job->context, job->dim));
}

static PyObject *dim_text(PyObject *self) {
    return run_job(text_job, (DimJob){.dim = dim_of(self)});
}

static Py_hash_t dim_hash(PyObject *self) {
    PyObject *text = dim_text(self);
    Py_hash_t hash = text ? PyObject_Hash(text) : -1;
    Py_XDECREF(text);
    return hash;
}

/* ---- What the package itself asks of a dim ---- */

static AtomList variables_of(DimJob *job) {
    AtomList variables = {0};
    dim_collect_variables(&job->context, job->dim, &variables);
    return variables;
}

static void variables_job(void *data) {
    DimJob *job = data;
    AtomList variables = variables_of(job);
    job->result = PyTuple_New(variables.count);
    for (int position = 0; job->result && position < variables.count; position++) {
        const Atom *atom = variables.items[position];
        PyObject *variable = dim_to_object(dim_variable(&job->context, atom->name, atom->range));
        if (!variable)
            fail_with_python_error(&job->context);
        PyTuple_SET_ITEM(job->result, position, variable);
    }
}

static PyObject *dim_variables(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    return run_job(variables_job, (DimJob){.dim = dim_of(self)});
}

static PyObject *bound_object(int64_t bound) {
    bool has_limit = range_is_bounded((Range){bound, bound});
    return has_limit ? PyLong_FromLongLong(bound) : Py_NewRef(Py_None);
}

static PyObject *dim_bounds(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    Range range = dim_range(dim_of(self));
    return Py_BuildValue("NN", bound_object(range.low), bound_object(range.high));
}

/* ---- Pickling: a variable as its constructor's arguments, anything else as one operation ---- */

static PyObject *reduce_to(const char *name, const Dim *left, const Dim *right) {
    PyObject *operators = PyImport_ImportModule("operator");
    if (!operators)
        return NULL;
    PyObject *function = PyObject_GetAttrString(operators, name);
    Py_DECREF(operators);
    return function ? Py_BuildValue("N(NN)", function, dim_to_object(left), dim_to_object(right))
                    : NULL;
}

static PyObject *reduce_term(const Dim *dim) {
    Term term = dim->terms[0];
    const Atom *atom = term.factors[0];
    Term first = {1, 1, term.factors}, rest = {term.coefficient, term.degree - 1, term.factors + 1};
    if (term.degree > 1 || term.coefficient != 1)
        return reduce_to("mul", &(Dim){1, dim->weight, &first}, &(Dim){1, dim->weight, &rest});
    if (!atom->name)
        return reduce_to("floordiv", atom->numerator, atom->denominator);
    return Py_BuildValue("O(sLN)", &DimType, atom->name, (long long)atom->range.low,
                         bound_object(atom->range.high));
}

static PyObject *dim_reduce(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    const Dim *dim = dim_of(self);
    if (dim->count == 1)
        return reduce_term(dim);
    int half = dim->count / 2;
    return reduce_to("add", &(Dim){half, dim->weight, dim->terms},
                     &(Dim){dim->count - half, dim->weight, dim->terms + half});
}

static PyNumberMethods NUMBER_SLOTS = {
    .nb_add = add_slot,
    .nb_subtract = subtract_slot,
    .nb_multiply = multiply_slot,
    .nb_floor_divide = floor_divide_slot,
    .nb_remainder = remainder_slot,
    .nb_negative = negative_slot,
};

static PyMethodDef METHODS[] = {
    {"_variables", dim_variables, METH_NOARGS, "The named dims that this one is made of."},
    {"_range", dim_bounds, METH_NOARGS, "Inclusive bounds; None for no limit."},
    {"__reduce__", dim_reduce, METH_NOARGS, NULL},
    {0},
};

PyTypeObject DimType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "tilewright.Dim",
    .tp_doc =
        "Dim(name, low=0, high=None)\n--\n\n"
        "A named size, bound at launch from the shapes of the arguments.\n\n"
        "The bounds are inclusive. Dims and integers combine with +, -, *, //, % and `cdiv`.\n"
        "On the host `==` compares forms, so `M * 2 == M + M`; in a kernel it compares values.",
    .tp_basicsize = sizeof(DimObject),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = dim_new,
    .tp_dealloc = dim_deallocate,
    .tp_repr = dim_text,
    .tp_hash = dim_hash,
    .tp_richcompare = compare,
    .tp_as_number = &NUMBER_SLOTS,
    .tp_methods = METHODS,
};

static PyMethodDef FUNCTIONS[] = {
    {"exact_quotient", exact_quotient, METH_VARARGS,
     "exact_quotient(numerator, denominator, /)\n--\n\n"
     "The dim or int that gives `numerator` when multiplied by `denominator`, or None."},
    {0},
};

int register_dims(PyObject *core) {
    return PyModule_AddType(core, &DimType) < 0 ? -1 : PyModule_AddFunctions(core, FUNCTIONS);
}
