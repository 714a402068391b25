/* Flattens Python values into a call's slots and key. */
#include "binding/launch/launch.h"

#include <inttypes.h>

enum { MAX_TUPLE_DEPTH = 32 };

static const Rule ANYTHING = {.kind = RULE_ANY};

#define REFUSE(argument, kind, format, ...)                                                        \
    CALL_FAIL(&(argument)->invocation->call, kind, "argument '%s' " format,                        \
              name_string(&(argument)->invocation->call.context, (argument)->name), __VA_ARGS__)

static const char *type_name(const LaunchArgument *argument) {
    return Py_TYPE(argument->object)->tp_name;
}

static void check_python(const LaunchArgument *argument) {
    if (PyErr_Occurred())
        fail_with_python_error(&argument->invocation->call.context);
}

/* ---- Numbers ---- */

/* That of a NumPy scalar, and DTYPE_COUNT for anything else. */
static DType numpy_scalar_dtype(PyObject *object) {
    if (PyLong_Check(object) || PyFloat_CheckExact(object) || !PyArray_IsScalar(object, Generic))
        return DTYPE_COUNT;
    PyArray_Descr *descriptor = PyArray_DescrFromScalar(object);
    DType own = descriptor ? dtype_from_numpy(descriptor) : DTYPE_COUNT;
    Py_XDECREF(descriptor);
    return own;
}

/* The dtype that a number has unless it is annotated, or DTYPE_COUNT if it is no number. */
static DType default_dtype(PyObject *object) {
    if (PyLong_Check(object))
        return PyBool_Check(object) ? DTYPE_BOOL : DTYPE_INT32;
    if (PyFloat_Check(object))
        return DTYPE_FLOAT32;
    DType own = numpy_scalar_dtype(object);
    if (own == DTYPE_COUNT || own == DTYPE_BOOL)
        return own;
    return dtype_is(own, KIND_INTEGER) ? DTYPE_INT32 : DTYPE_FLOAT32;
}

static double real_value(const LaunchArgument *argument) {
    double value = PyFloat_AsDouble(argument->object);
    if (value == -1.0 && PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_OverflowError)) {
        PyErr_Clear();
        REFUSE(argument, ERROR_OVERFLOW, "does not fit %s", dtype_name(argument->rule->dtype));
    }
    if (value == -1.0)
        check_python(argument);
    return value;
}

/* Returns false if it does not fit an int64. */
static bool integer_value(const LaunchArgument *argument, DType natural, int64_t *value) {
    int overflow = 0;
    *value = natural == DTYPE_BOOL ? PyObject_IsTrue(argument->object)
                                   : PyLong_AsLongLongAndOverflow(argument->object, &overflow);
    if (*value == -1)
        check_python(argument);
    return !overflow;
}

static uint64_t integer_bits(const LaunchArgument *argument, DType natural, DType dtype) {
    Range range = dtype == DTYPE_UINT64 ? (Range){0, INT64_MAX} : dtype_range(dtype);
    int64_t value;
    if (integer_value(argument, natural, &value)) {
        if (value < range.low || value > range.high)
            REFUSE(argument, ERROR_OVERFLOW, "is %" PRId64 ", which does not fit %s%s", value,
                   dtype_name(dtype),
                   argument->rule->is_typed ? "" : "; annotate the parameter with tw.int64");
        return (uint64_t)value;
    }
    uint64_t bits =
        PyLong_AsUnsignedLongLong(hold(argument->invocation, PyNumber_Index(argument->object)));
    if (dtype == DTYPE_UINT64 && !PyErr_Occurred())
        return bits;
    PyErr_Clear();
    REFUSE(argument, ERROR_OVERFLOW, "does not fit %s", dtype_name(dtype));
}

static KeyEntry scalar_entry(const LaunchArgument *argument, DType natural) {
    if (argument->rule->is_typed)
        return (KeyEntry){.kind = ENTRY_SCALAR, .dtype = argument->rule->dtype};
    KeyEntry entry = {.kind = ENTRY_SCALAR, .dtype = natural};
    if (!argument->invocation->call.is_tensor)
        return entry;
    if (PyFloat_Check(argument->object)) {
        entry.dtype = DTYPE_FLOAT64;
        entry.layout = 1;
    }
    DType own = numpy_scalar_dtype(argument->object);
    entry.value = own == DTYPE_COUNT ? 0 : 1 + own;
    return entry;
}

static void flatten_scalar(const LaunchArgument *argument, DType natural) {
    Call *call = &argument->invocation->call;
    KeyEntry entry = scalar_entry(argument, natural);
    DType dtype = entry.dtype;
    uint64_t bits;
    if (dtype == DTYPE_FLOAT32)
        bits = bits_of_float((float)real_value(argument));
    else if (dtype == DTYPE_FLOAT64)
        bits = bits_of_double(real_value(argument));
    else if (dtype_is(dtype, KIND_ANY_FLOAT))
        bits = bits_from_real(dtype, real_value(argument));
    else if (natural == DTYPE_FLOAT32)
        REFUSE(argument, ERROR_TYPE, "is a float, but its annotation says %s", dtype_name(dtype));
    else
        bits = integer_bits(argument, natural, dtype);
    call_add_entry(call, entry);
    LIST_APPEND(&call->context, &argument->invocation->numbers,
                (GivenNumber){call->slots.count, argument->object, argument->name->parameter});
    call_add_slot(call, bits);
}

/* ---- Constants ---- */

/* The first of its like that the kernel was given, which the kernel keeps alive. */
static PyObject *representative(const LaunchArgument *argument) {
    Invocation *invocation = argument->invocation;
    DispatcherObject *kernel = invocation->request->kernel;
    for (Py_ssize_t position = 0; position < PyList_GET_SIZE(kernel->constants); position++)
        if (PyList_GET_ITEM(kernel->constants, position) == argument->object)
            return argument->object;
    const char *name = name_string(&invocation->call.context, argument->name);
    PyObject *first = hold(invocation, PyObject_CallMethod((PyObject *)kernel, "_representative",
                                                           "Os", argument->object, name));
    if (first == argument->object && PyList_Append(kernel->constants, first) < 0)
        fail_with_python_error(&invocation->call.context);
    return first;
}

static KeyEntry constant_entry(const LaunchArgument *argument) {
    PyObject *object = argument->object;
    if (object == Py_None)
        return (KeyEntry){.kind = ENTRY_NONE};
    /* A subclass of a number, such as an IntEnum, means more than its value. */
    bool is_plain = PyLong_CheckExact(object) || PyBool_Check(object) ||
                    PyFloat_CheckExact(object) || PyArray_IsScalar(object, Generic);
    DType natural = is_plain ? default_dtype(object) : DTYPE_COUNT;
    if (natural == DTYPE_FLOAT32)
        return (KeyEntry){.kind = ENTRY_REAL, .value = bits_of_double(real_value(argument))};
    int64_t value;
    if (natural != DTYPE_COUNT && integer_value(argument, natural, &value))
        return (KeyEntry){.kind = natural == DTYPE_BOOL ? ENTRY_BOOL : ENTRY_INTEGER,
                          .value = value};
    return (KeyEntry){.kind = ENTRY_OBJECT, .value = (intptr_t)representative(argument)};
}

/* ---- Arrays and containers ---- */

_Noreturn static void refuse_kind(const LaunchArgument *argument) {
    static const char *const EXPECTED[] = {
        [RULE_ANY] = "an array, a number, a plain tuple, a list of arrays or a tw.Constant",
        [RULE_SCALAR] = "a number",
        [RULE_ARRAY] = "an array",
        [RULE_LIST] = "a list of arrays",
        [RULE_TUPLE] = "a plain tuple",
        [RULE_REPEATED] = "a plain tuple",
        [RULE_DICT] = "a dict",
    };
    REFUSE(argument, ERROR_TYPE, "is of type %s, but it must be %s", type_name(argument),
           EXPECTED[argument->rule->kind]);
}

/* A tensor function needs no annotation for a string, a dtype, a function and their like. */
static void flatten_implicit_constant(const LaunchArgument *argument) {
    Invocation *invocation = argument->invocation;
    PyObject *object = argument->object;
    if (!invocation->call.is_tensor || argument->rule->kind != RULE_ANY)
        refuse_kind(argument);
    if (!PyUnicode_Check(object) && !PyFunction_Check(object) && !PyType_Check(object) &&
        hold(invocation, CALL_HOST("constants", "is_implicit_constant", "(O)", object)) != Py_True)
        REFUSE(argument, ERROR_TYPE,
               "is of type %s, but it must be an array, a number, a tuple, a list, a dict, a "
               "dataclass, a named tuple or a tw.Constant",
               type_name(argument));
    call_add_entry(&invocation->call, constant_entry(argument));
}

static void flatten_array(const LaunchArgument *argument) {
    Call *call = &argument->invocation->call;
    Array *array = call_new_array(call, argument->name, argument->rule);
    if (!import_array(argument->invocation, argument->object, array)) {
        call->arrays.count--;
        flatten_implicit_constant(argument);
        return;
    }
    abi_add_array(call, array);
    if (!argument->invocation->model || (array->device && !call->has_device_arrays))
        argument->invocation->model = argument->object;
    call->has_device_arrays |= array->device != NULL;
}

static void flatten_list(const LaunchArgument *argument) {
    Invocation *invocation = argument->invocation;
    /* Another thread could empty the list, and free its arrays, while the kernel runs. */
    PyObject *items = hold(invocation, PyList_AsTuple(argument->object));
    int length = (int)MINIMUM(PyTuple_GET_SIZE(items), INT_MAX);
    if (length == 0)
        REFUSE(argument, ERROR_TYPE, "is an empty list, so %s", "it has no dtype or rank");
    const Rule *rule = argument->rule->kind == RULE_LIST ? argument->rule->items.items : &ANYTHING;
    for (int index = 0; index < length; index++) {
        Name name = name_of_item(argument->name, NULL, index);
        LaunchArgument item = {invocation, PyTuple_GET_ITEM(items, index), rule, .name = &name};
        Array *array = call_new_array(&invocation->call, &name, rule);
        if (default_dtype(item.object) != DTYPE_COUNT ||
            !import_array(invocation, item.object, array))
            REFUSE(&item, ERROR_TYPE,
                   "is of type %s, but a list may hold only arrays; pass a tuple, or one array",
                   type_name(&item));
        abi_add_list_element(&invocation->call, array, index, length);
    }
}

static void flatten(const LaunchArgument *argument);

/* `record` is NULL for a tuple. */
static void flatten_items(const LaunchArgument *argument, PyObject *items, const Rule *rule,
                          const RecordType *record) {
    if (argument->name->depth == MAX_TUPLE_DEPTH)
        REFUSE(argument, ERROR_RECURSION, "nests %s more than %d deep",
               record ? "structures" : "tuples", MAX_TUPLE_DEPTH);
    for (int index = 0; index < PyTuple_GET_SIZE(items); index++) {
        Name name = name_of_item(argument->name, record, index);
        flatten(&(LaunchArgument){argument->invocation, PyTuple_GET_ITEM(items, index),
                                  rule_of_item(rule, index), .name = &name});
    }
}

/* Returns false if it is none. A Constant that is a dataclass or a named tuple stays whole. */
static bool flatten_record(const LaunchArgument *argument) {
    RuleKind kind = argument->rule->kind;
    bool is_allowed = kind == RULE_ANY || ((kind == RULE_DICT || kind == RULE_CONSTANT) &&
                                           PyDict_Check(argument->object));
    Record record = is_allowed ? read_record(argument) : (Record){0};
    if (!record.type)
        return false;
    call_add_entry(&argument->invocation->call,
                   (KeyEntry){.kind = ENTRY_RECORD, .value = (intptr_t)record.type});
    flatten_items(argument, record.values, rule_of_record(argument->rule, record.type),
                  record.type);
    return true;
}

static void flatten_tuple(const LaunchArgument *argument) {
    const Rule *rule = argument->rule;
    Py_ssize_t length = PyTuple_GET_SIZE(argument->object);
    if (rule->kind == RULE_TUPLE && length != rule->items.count)
        REFUSE(argument, ERROR_TYPE, "is a tuple of length %zd, but its annotation has length %d",
               length, rule->items.count);
    call_add_entry(&argument->invocation->call,
                   (KeyEntry){.kind = ENTRY_TUPLE, .layout = argument->was_list, .value = length});
    flatten_items(argument, argument->object, rule, NULL);
}

/* A tensor function is compiled for each array's own shape. */
static void flatten_list_as_tuple(const LaunchArgument *argument) {
    LaunchArgument items = *argument;
    Rule repeated = {.kind = RULE_REPEATED, .items = argument->rule->items};
    items.object = hold(argument->invocation, PyList_AsTuple(argument->object));
    items.was_list = true;
    if (argument->rule->kind == RULE_LIST)
        items.rule = &repeated;
    flatten(&items);
}

static void flatten(const LaunchArgument *argument) {
    PyObject *object = argument->object;
    RuleKind kind = argument->rule->kind;
    bool may_be_array = kind == RULE_ANY || kind == RULE_ARRAY;
    if (may_be_array && PyArray_CheckExact(object)) {
        flatten_array(argument);
        return;
    }
    DType natural = kind == RULE_CONSTANT ? DTYPE_COUNT : default_dtype(object);
    bool is_tensor = argument->invocation->call.is_tensor;
    bool takes_none = argument->rule->allows_none || (is_tensor && kind == RULE_ANY);
    if (is_tensor && natural == DTYPE_COUNT && flatten_record(argument))
        return;
    if (PyList_Check(object) && is_tensor)
        flatten_list_as_tuple(argument);
    else if (PyTuple_CheckExact(object) && kind != RULE_SCALAR && kind != RULE_ARRAY &&
             kind != RULE_LIST && kind != RULE_DICT)
        flatten_tuple(argument);
    else if (kind == RULE_CONSTANT || (object == Py_None && takes_none))
        call_add_entry(&argument->invocation->call, constant_entry(argument));
    else if (natural != DTYPE_COUNT && (kind == RULE_ANY || kind == RULE_SCALAR))
        flatten_scalar(argument, natural);
    else if (PyList_Check(object) && (kind == RULE_ANY || kind == RULE_LIST))
        flatten_list(argument);
    else if (natural == DTYPE_COUNT && may_be_array)
        flatten_array(argument);
    else
        refuse_kind(argument);
}

static void meet_given_stream(Invocation *invocation, PyObject *given) {
    void *stream;
    if (!parse_stream(given, &stream))
        fail_with_python_error(&invocation->call.context);
    call_meet_stream(&invocation->call, stream);
    invocation->imports.was_given_stream = true;
}

void read_arguments(Invocation *invocation) {
    const LaunchRequest *request = invocation->request;
    const DispatcherObject *kernel = request->kernel;
    Call *call = &invocation->call;
    if (request->stream && request->stream != Py_None)
        meet_given_stream(invocation, request->stream);
    if (!kernel->keywords)
        read_signature(invocation);
    call->is_tensor = kernel->is_tensor;
    call->key.items[0].layout = checks_nans ? CALL_CHECKS_NANS : 0;
    bind_arguments(invocation);
    const Rule *parameters = &kernel->signature->parameters;
    for (int position = 0; position < parameters->items.count; position++)
        flatten(&(LaunchArgument){invocation, invocation->values[position],
                                  &parameters->items.items[position],
                                  .name = &kernel->names[position]});
    call_solve_dims(call, kernel->signature);
    meet_buffers_stream(invocation);
    const Device *device = request->device ? request->device : call_find_device(call);
    abi_seal(call, device ? device : device_for_host_arrays(&call->context));
}

void read_request(Invocation *invocation) {
    read_arguments(invocation);
    call_set_grid(&invocation->call, invocation->request->grid);
}
