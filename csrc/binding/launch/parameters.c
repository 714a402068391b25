/* Turns what `abi_describe` says into the classes of `_arguments.py`, for the front end.
 * Py_BuildValue passes on a NULL that it is given for `N`, so failures need no checks here. */
#include "binding/launch/launch.h"

#define MAKE(class, ...) call_python("tilewright._arguments", class, __VA_ARGS__)

static PyObject *bound_to_object(int64_t bound) {
    return bound == INT64_MIN || bound == INT64_MAX ? Py_NewRef(Py_None)
                                                    : PyLong_FromLongLong(bound);
}

static PyObject *convert_slot(const void *item) {
    const AbiSlot *slot = item;
    Term term = {.coefficient = 1, .degree = 1, .factors = (const Atom **)&slot->variable};
    PyObject *dim =
        slot->variable ? dim_to_object(&(Dim){.count = 1, .terms = &term}) : Py_NewRef(Py_None);
    return MAKE("Slot", "ssNiNNiN", slot->name, dtype_name(slot->dtype),
                PyBool_FromLong(slot->is_pointer), slot->divisor, bound_to_object(slot->range.low),
                bound_to_object(slot->range.high), slot->alias_group, dim);
}

static PyObject *convert_size(const void *item) {
    const AbiSize *size = item;
    return MAKE("Size", "iNNi", size->slot,
                size->is_known ? PyLong_FromLongLong(size->known) : Py_NewRef(Py_None),
                PyBool_FromLong(size->is_static), size->substitute);
}

static PyObject *convert_extent(const void *item) {
    return dim_to_object(*(const Dim *const *)item);
}

static PyObject *convert_array(const AbiArgument *array) {
    int rank = array->entry->rank;
    return MAKE("ArrayArgument", "siNNsNN", dtype_name(array->entry->dtype), array->slot,
                tuple_of(array->extents, rank, sizeof(AbiSize), convert_size),
                tuple_of(array->strides, rank, sizeof(AbiSize), convert_size),
                array->rule->is_wide ? "int64" : "int32",
                tuple_of(array->shape, array->shape ? rank : 0, sizeof(Dim *), convert_extent),
                PyBool_FromLong(array->entry->layout & LAYOUT_ROW_MAJOR));
}

static PyObject *convert_scalar(const AbiArgument *scalar) {
    const KeyEntry *entry = scalar->entry;
    return MAKE("ScalarArgument", "iNNz", scalar->slot, PyBool_FromLong(entry->layout),
                PyBool_FromLong(scalar->rule->is_typed),
                entry->value ? dtype_name((DType)(entry->value - 1)) : NULL);
}

static PyObject *constant_of(const KeyEntry *entry) {
    switch (entry->kind) {
    case ENTRY_BOOL: return PyBool_FromLong(entry->value != 0);
    case ENTRY_INTEGER: return PyLong_FromLongLong(entry->value);
    case ENTRY_REAL: return PyFloat_FromDouble(double_of_bits(entry->value));
    case ENTRY_OBJECT: return Py_NewRef((PyObject *)entry->value);
    default: return Py_NewRef(Py_None);
    }
}

static PyObject *convert_argument(const void *item) {
    const AbiArgument *argument = item;
    switch (argument->entry->kind) {
    case ENTRY_ARRAY: return convert_array(argument);
    case ENTRY_LIST:
        return MAKE("ListArgument", "iiNN", argument->slot, argument->slot + 1,
                    convert_array(argument->items.items),
                    TUPLE_OF(argument->columns, convert_slot));
    case ENTRY_SCALAR: return convert_scalar(argument);
    case ENTRY_TUPLE:
        return MAKE("TupleArgument", "NN", TUPLE_OF(argument->items, convert_argument),
                    PyBool_FromLong(argument->entry->layout));
    case ENTRY_RECORD:
        return MAKE("RecordArgument", "NO", TUPLE_OF(argument->items, convert_argument),
                    ((const RecordType *)argument->entry->value)->description);
    default: return MAKE("ConstantArgument", "(N)", constant_of(argument->entry));
    }
}

static PyObject *convert_number(const void *item) {
    const GivenNumber *number = item;
    return Py_BuildValue("iO", number->slot, number->object);
}

PyObject *describe_parameters(Invocation *invocation) {
    const DispatcherObject *kernel = invocation->request->kernel;
    Call *call = &invocation->call;
    AbiSlotList slots = {0};
    AbiArgument all = abi_describe(call, kernel->names, &slots);
    return hold(invocation,
                MAKE("Parameters", "NNNNNN", TUPLE_OF(all.items, convert_argument),
                     TUPLE_OF(slots, convert_slot), PyBool_FromLong(call_has(call, CALL_FLAT_GRID)),
                     PyBool_FromLong(call_has(call, CALL_SMALL_EXTENTS)),
                     TUPLE_OF(invocation->numbers, convert_number),
                     PyBool_FromLong(call_has(call, CALL_CHECKS_NANS))));
}
