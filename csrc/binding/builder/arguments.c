/* Python objects to the arguments of the language layer. Each parameter has a letter for its kind:
 *
 *     o  operand      p  operand or None     O  operands     P  operands or Nones
 *     i  integer      I  integers            J  integers or None
 *     b  bool         s  string              d  dtype        a  array
 *     r  rounding     g  padding mode        m  memory order c  memory scope
 *     h  op or None   D  dim or None         q  the facts in a `Slot`
 *     S  string or None, kept for as long as the function
 *     e  extent       E  extents, which may be dims in a tensor function   L  splits
 *     W  the operands of an exit, whose block the builder has left
 *
 * One item may stand for a tuple of one. Errors unwind, so no reference is held across them. */
#include "binding/builder/builder.h"

#include <math.h>

typedef struct {
    BuilderCall *call;
    const char *name; /* ends at a colon */
    PyObject *object;
} PythonArgument;

static PyObject *checked(Builder *builder, PyObject *object) {
    if (!object)
        fail_with_python_error(builder->context);
    return object;
}

/* Valid while `text` lives. */
static const char *utf8_of(Builder *builder, PyObject *text) {
    Py_ssize_t length;
    const char *bytes = PyUnicode_AsUTF8AndSize(text, &length);
    if (!bytes || strlen(bytes) != (size_t)length) {
        PyErr_Clear();
        BUILDER_FAIL(builder, ERROR_VALUE,
                     "text in a kernel cannot hold a NUL or a lone surrogate");
    }
    return bytes;
}

static _Noreturn void refuse(PythonArgument given, const char *expected) {
    Builder *builder = given.call->builder;
    PyObject *words =
        checked(builder, PyObject_CallOneArg(given.call->owner->describe, given.object));
    char description[300];
    const char *bytes = PyUnicode_AsUTF8(words);
    snprintf(description, sizeof description, "%s", bytes ? bytes : "");
    Py_DECREF(words);
    TYPE_ERROR(builder, "`%.*s` must be %s, but it is %s", (int)strcspn(given.name, ":"),
               given.name, expected, description);
}

/* A borrowed reference to an attribute that the object itself holds, or NULL. */
static PyObject *field_of(PyObject *object, const char *name) {
    PyObject *field = PyObject_GetAttrString(object, name);
    if (!field)
        PyErr_Clear();
    Py_XDECREF(field);
    return field;
}

static bool has_class(PyObject *object, const char *name) {
    return strcmp(Py_TYPE(object)->tp_name, name) == 0;
}

typedef struct {
    int count;
    PyObject *const *items;
} Items;

static Items items_of(PyObject *const *object) {
    if (!PyTuple_Check(*object))
        return (Items){1, object};
    return (Items){(int)PyTuple_GET_SIZE(*object), PySequence_Fast_ITEMS(*object)};
}

/* ---- Operands ---- */

static _Noreturn void refuse_capture(BuilderCall *call, const char *name) {
    TYPE_ERROR(call->builder,
               "the combine function %s uses `%s`, which is not a scalar known at compile time; it "
               "may use only its parameters and constants, so pass the value as one more tile",
               call->owner->combine_name, name ? name : "a value from outside");
}

static SourceOperand operand_from_value(BuilderCall *call, const ValueObject *object) {
    Builder *builder = call->builder;
    SourceOperand operand = {.value = object->value};
    if (object->module != call->owner->module || !object->value->block->is_open)
        TYPE_ERROR(builder, "this value was made in a branch, a loop or a kernel that has ended; "
                            "pass it out through a variable or a return value");
    if (object->name && PyUnicode_Check(object->name))
        operand.name = utf8_of(builder, object->name);
    call->uses_run_time_value |= !object->is_constant;
    if (builder->closed_scope->owner && object->value->block != builder->closed_scope) {
        if (!object->is_constant)
            refuse_capture(call, operand.name);
        operand.value =
            build_constant(builder, operand.value->type, operand.value->op->attributes.bits);
    }
    return operand;
}

static SourceOperand operand_from_dim(BuilderCall *call, PyObject *object) {
    Builder *builder = call->builder;
    const Dim *dim = dim_from_object(builder->context, object);
    const char *name = dim_string(builder->context, dim);
    if (builder->closed_scope->owner)
        refuse_capture(call, name);
    call->uses_run_time_value = true;
    return (SourceOperand){.value = language_dim(builder, dim), .name = name};
}

static SourceOperand operand_from_integer(PyObject *object) {
    int overflow;
    int64_t integer = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (!overflow)
        return (SourceOperand){.literal = PyBool_Check(object) ? LITERAL_BOOL : LITERAL_SIGNED,
                               .integer = integer,
                               .real = (double)integer};
    uint64_t bits = PyLong_AsUnsignedLongLong(object);
    if (!PyErr_Occurred())
        return (SourceOperand){.literal = LITERAL_UNSIGNED, .integer = (int64_t)bits};
    PyErr_Clear();
    double real = PyLong_AsDouble(object);
    if (PyErr_Occurred())
        real = overflow * (double)INFINITY;
    PyErr_Clear();
    return (SourceOperand){.literal = LITERAL_HUGE, .real = real};
}

/* Absent if the object is no operand. */
static SourceOperand operand_from(BuilderCall *call, PyObject *object) {
    if (PyObject_TypeCheck(object, &ValueType))
        return operand_from_value(call, (ValueObject *)object);
    if (PyLong_Check(object))
        return operand_from_integer(object);
    if (PyFloat_Check(object))
        return (SourceOperand){.literal = LITERAL_REAL, .real = PyFloat_AS_DOUBLE(object)};
    return Py_IS_TYPE(object, &DimType) ? operand_from_dim(call, object) : (SourceOperand){0};
}

static SourceOperand to_operand(PythonArgument given, bool allows_none) {
    SourceOperand operand = operand_from(given.call, given.object);
    if (!operand_is_present(operand) && !(allows_none && Py_IsNone(given.object)))
        refuse(given, "a tile or a number");
    return operand;
}

static SourceOperands to_operands(PythonArgument given, bool allows_none) {
    Items items = items_of(&given.object);
    SourceOperand *operands = NEW_ARRAY(given.call->builder->context, SourceOperand, items.count);
    for (int position = 0; position < items.count; position++) {
        operands[position] = operand_from(given.call, items.items[position]);
        if (!operand_is_present(operands[position]) &&
            !(allows_none && Py_IsNone(items.items[position])))
            refuse(given, "tiles or numbers");
    }
    return (SourceOperands){items.count, operands};
}

static SourceOperands to_exit_operands(PythonArgument given) {
    Items items = items_of(&given.object);
    SourceOperand *operands = NEW_ARRAY(given.call->builder->context, SourceOperand, items.count);
    for (int position = 0; position < items.count; position++) {
        const ValueObject *object = (ValueObject *)items.items[position];
        if (!PyObject_TypeCheck(items.items[position], &ValueType) ||
            object->module != given.call->owner->module)
            refuse(given, "values of this kernel");
        operands[position] = operand_of(object->value);
    }
    return (SourceOperands){items.count, operands};
}

/* ---- Compile-time values ---- */

static bool constant_from(PyObject *object, Kind kinds, int64_t *integer) {
    if (PyLong_Check(object)) {
        int overflow;
        *integer = PyLong_AsLongLongAndOverflow(object, &overflow);
        return !overflow && (kinds & (PyBool_Check(object) ? KIND_BOOL : KIND_INTEGER));
    }
    const ValueObject *typed = (ValueObject *)object;
    return PyObject_TypeCheck(object, &ValueType) && typed->is_constant &&
           dtype_is(typed->value->type->dtype, kinds) && value_is_integer(typed->value, integer);
}

static int64_t to_constant(PythonArgument given, Kind kinds, const char *expected) {
    int64_t integer;
    if (!constant_from(given.object, kinds, &integer))
        refuse(given, expected);
    return integer;
}

static Integers to_integers(PythonArgument given, bool allows_none) {
    if (allows_none && Py_IsNone(given.object))
        return (Integers){0};
    Items items = items_of(&given.object);
    int64_t *integers = NEW_ARRAY(given.call->builder->context, int64_t, items.count + 1);
    for (int position = 0; position < items.count; position++)
        if (!constant_from(items.items[position], KIND_INTEGER, &integers[position]))
            refuse(given, "integers known at compile time, such as tw.Constant[int] parameters");
    return (Integers){items.count, integers};
}

static const Dim *to_extent(PythonArgument given) {
    Builder *builder = given.call->builder;
    if (builder->function->is_tensor && Py_IS_TYPE(given.object, &DimType))
        return dim_from_object(builder->context, given.object);
    return dim_constant(builder->context,
                        to_constant(given, KIND_INTEGER, "an integer known at compile time"));
}

static Extents to_extents(PythonArgument given) {
    Builder *builder = given.call->builder;
    Items items = items_of(&given.object);
    Extents extents = {items.count, NEW_ARRAY(builder->context, const Dim *, items.count)};
    for (int axis = 0; axis < items.count; axis++) {
        int64_t integer;
        bool is_dim = builder->function->is_tensor && Py_IS_TYPE(items.items[axis], &DimType);
        if (!is_dim && !constant_from(items.items[axis], KIND_INTEGER, &integer))
            refuse(given, "integers known at compile time, such as tw.Constant[int] parameters");
        extents.items[axis] =
            to_extent((PythonArgument){given.call, given.name, items.items[axis]});
    }
    return extents;
}

static const char *to_text(PythonArgument given) {
    if (!PyUnicode_Check(given.object))
        refuse(given, "a string known at compile time");
    return utf8_of(given.call->builder, given.object);
}

static DType dtype_named(Builder *builder, PyObject *name) {
    const char *text = name ? utf8_of(builder, name) : "";
    DType dtype = dtype_from_name(text);
    if (dtype == DTYPE_COUNT)
        BUILDER_FAIL(builder, ERROR_INTERNAL, "there is no dtype '%s'", text);
    return dtype;
}

static DType to_dtype(PythonArgument given) {
    if (!has_class(given.object, "DType"))
        refuse(given, "a dtype, such as tw.float32");
    return dtype_named(given.call->builder, field_of(given.object, "_name"));
}

/* An enum's class, then its members in the order of the core's enum. */
#define X(name) #name,
static const char *const ROUNDING_NAMES[] = {"RoundingMode", ROUNDING_MODES(X) NULL};
static const char *const PADDING_NAMES[] = {"PaddingMode", PADDING_MODES(X) NULL};
#undef X
static const char *const ORDER_NAMES[] = {"MemoryOrder", "WEAK",    "RELAXED", "ACQUIRE",
                                          "RELEASE",     "ACQ_REL", NULL};
static const char *const SCOPE_NAMES[] = {"MemoryScope", "NONE", "BLOCK", "CLUSTER",
                                          "DEVICE",      "SYS",  NULL};

static int to_choice(PythonArgument given, const char *const *names) {
    Builder *builder = given.call->builder;
    PyObject *name = has_class(given.object, names[0]) ? field_of(given.object, "_name_") : NULL;
    for (int choice = 0; name && names[choice + 1]; choice++)
        if (PyUnicode_CompareWithASCIIString(name, names[choice + 1]) == 0)
            return choice;
    refuse(given, context_format(builder->context, "a member of tw.%s", names[0]));
}

/* ---- The front end's own objects ---- */

/* `_parts` is the pointer, then the extents, then the strides. */
static const ArrayValue *to_array(PythonArgument given) {
    PyObject *parts = has_class(given.object, "Array") ? field_of(given.object, "_parts") : NULL;
    if (!parts || !PyTuple_Check(parts) || PyTuple_GET_SIZE(parts) == 0)
        refuse(given, "an array that was passed to the kernel");
    ArrayValue *array = NEW(given.call->builder->context, ArrayValue);
    array->rank = (int)PyTuple_GET_SIZE(parts) / 2;
    if (array->rank > MAX_RANK)
        TYPE_ERROR(given.call->builder, "an array has at most %d axes, but this one has %d",
                   MAX_RANK, array->rank);
    /* What is worked out from an array's static sizes is still a constant. */
    BuilderCall aside = *given.call;
    const SourceOperand *values =
        to_operands((PythonArgument){&aside, given.name, parts}, false).items;
    array->pointer = values[0].value;
    if (!array->pointer || !array->pointer->type->is_pointer)
        refuse(given, "an array that was passed to the kernel");
    for (int axis = 0; axis < array->rank; axis++) {
        array->extents[axis] = values[1 + axis].value;
        array->strides[axis] = values[1 + array->rank + axis].value;
    }
    return array;
}

static Op *to_op(PythonArgument given) {
    if (Py_IsNone(given.object))
        return NULL;
    const OpList *handles = &given.call->owner->handles;
    int64_t handle = to_constant(given, KIND_INTEGER, "a handle");
    if (handle < 0 || handle >= handles->count)
        refuse(given, "a handle");
    return handles->items[handle];
}

static int64_t integer_field(PyObject *object, const char *name, int64_t otherwise) {
    PyObject *field = field_of(object, name);
    int64_t integer;
    return field && constant_from(field, KIND_BITWISE, &integer) ? integer : otherwise;
}

static ParameterFacts to_parameter_facts(PythonArgument given) {
    PyObject *slot = given.object;
    return (ParameterFacts){
        .dtype = dtype_named(given.call->builder, field_of(slot, "dtype")),
        .is_pointer = integer_field(slot, "is_pointer", 0),
        .divisor = integer_field(slot, "divisor", 1),
        .range = {integer_field(slot, "low", INT64_MIN), integer_field(slot, "high", INT64_MAX)},
    };
}

/* From a tuple of the fields of each. */
static const SplitList *to_splits(PythonArgument given) {
    Context *context = given.call->builder->context;
    Items items = items_of(&given.object);
    SplitList *splits = NEW(context, SplitList);
    for (int position = 0; position < items.count; position++) {
        int axis, is_of_threads;
        const char *name;
        PyObject *extent, *stride, *start;
        if (!PyArg_ParseTuple(items.items[position], "ispOOO", &axis, &name, &is_of_threads,
                              &extent, &stride, &start))
            fail_with_python_error(context);
        LIST_APPEND(context, splits,
                    (Split){axis, context_format(context, "%s", name), is_of_threads,
                            dim_from_object(context, extent), dim_from_object(context, stride),
                            dim_from_object(context, start)});
    }
    return splits;
}

static BuilderArgument convert(PythonArgument given, char kind) {
    bool is_none = Py_IsNone(given.object);
    Context *context = given.call->builder->context;
    switch (kind) {
    case 'o':
    case 'p': return (BuilderArgument){.operand = to_operand(given, kind == 'p')};
    case 'O':
    case 'P': return (BuilderArgument){.operands = to_operands(given, kind == 'P')};
    case 'W': return (BuilderArgument){.operands = to_exit_operands(given)};
    case 'I':
    case 'J': return (BuilderArgument){.integers = to_integers(given, kind == 'J')};
    case 'e': return (BuilderArgument){.dim = to_extent(given)};
    case 'E': return (BuilderArgument){.extents = to_extents(given)};
    case 'L': return (BuilderArgument){.splits = to_splits(given)};
    case 'i':
        return (BuilderArgument){
            .integer = to_constant(given, KIND_INTEGER, "an integer known at compile time")};
    case 'b':
        return (BuilderArgument){
            .flag = to_constant(given, KIND_BITWISE, "a bool known at compile time")};
    case 's': return (BuilderArgument){.text = to_text(given)};
    case 'S':
        return (BuilderArgument){.text = is_none ? NULL
                                                 : context_format(context, "%s", to_text(given))};
    case 'd': return (BuilderArgument){.choice = to_dtype(given)};
    case 'r':
        return (BuilderArgument){.choice =
                                     is_none ? MODE_DEFAULT : to_choice(given, ROUNDING_NAMES)};
    case 'g': return (BuilderArgument){.choice = to_choice(given, PADDING_NAMES)};
    case 'm': return (BuilderArgument){.choice = to_choice(given, ORDER_NAMES)};
    case 'c': return (BuilderArgument){.choice = to_choice(given, SCOPE_NAMES)};
    case 'a': return (BuilderArgument){.array = to_array(given)};
    case 'h': return (BuilderArgument){.op = to_op(given)};
    case 'D':
        return (BuilderArgument){.dim = is_none ? NULL : dim_from_object(context, given.object)};
    default: return (BuilderArgument){.declared = to_parameter_facts(given)};
    }
}

void convert_arguments(BuilderCall *call, const char *parameters, PyObject *const *objects,
                       int count) {
    int position = 0;
    for (; position < count && *parameters; position++) {
        const char *colon = strchr(parameters, ':');
        call->arguments[position] =
            convert((PythonArgument){call, parameters, objects[position]}, colon[1]);
        parameters = colon + 2 + (colon[2] == ' ');
    }
    if (position < count || *parameters)
        BUILDER_FAIL(call->builder, ERROR_INTERNAL, "an operation got %d arguments", count);
}
