/* Calling a tensor function. It is a launch like any other, except that shapes are part of the key,
 * and that the results are made first and join the call as more arrays. */
#include "binding/launch/launch.h"

/* The fields of a `_tensor.translator.Results`. */
enum { RESULTS_STRUCTURE, RESULTS_NUMPY_DTYPES };

/* ---- The key ---- */

/* Extents, and the strides of rows, come from the shapes, so what a kernel's key says of their
 * slots would only make one function compile again for some of its sizes. */
static void forget_sizes(KeyEntry *entry, const Array *array, bool is_row_major) {
    entry->layout &= LAYOUT_ALIGNED;
    entry->wide_extents = 0;
    if (!is_row_major)
        return;
    entry->value = 0;
    entry->layout = (uintptr_t)array->address % VECTOR_BYTES ? 0 : LAYOUT_ALIGNED;
}

void key_shapes(Call *call) {
    FOR_EACH_ARRAY (array, call) {
        bool is_row_major = array_is_row_major(array);
        forget_sizes(&call->key.items[array->entry], array, is_row_major);
        if (call->device->kind == DEVICE_CPU)
            call->key.items[array->entry].layout = 0;
        call_add_entry(call, (KeyEntry){.kind = ENTRY_BOOL, .value = is_row_major});
        for (int axis = 0; !array->rule->is_typed && axis < array->rank; axis++)
            call_add_entry(call, (KeyEntry){.kind = ENTRY_INTEGER, .value = array->extents[axis]});
    }
}

/* ---- Results ---- */

static bool is_numpy(const Invocation *invocation) {
    return !invocation->model || PyArray_Check(invocation->model);
}

/* Of the caller's library if that can make one, and otherwise NumPy's or our own buffer. */
static PyObject *allocate(Invocation *invocation, int number, Array *shape) {
    Call *call = &invocation->call;
    npy_intp extents[MAX_RANK];
    for (int axis = 0; axis < shape->rank; axis++)
        extents[axis] = shape->extents[axis];
    if (!is_numpy(invocation)) {
        PyObject *made = hold(
            invocation,
            call_python("tilewright._tensor.results", "allocate", "(ONsO)", invocation->model,
                        PyArray_IntTupleFromIntp(shape->rank, extents), dtype_name(shape->dtype),
                        call->has_device_arrays ? Py_True : Py_False));
        if (PyType_Check(made)) {
            shape->address = (char *)TENSOR_ALIGNMENT; /* anywhere, to measure its span */
            array_set_contiguous_strides(shape);
            array_find_span(&call->context, shape);
            return hold(invocation, buffer_like((PyTypeObject *)made, shape, NULL));
        }
        if (made != Py_None)
            return made;
    }
    PyObject *dtypes = PyTuple_GET_ITEM(invocation->program->results, RESULTS_NUMPY_DTYPES);
    PyArray_Descr *descriptor = (PyArray_Descr *)Py_NewRef(PyTuple_GET_ITEM(dtypes, number));
    return hold(invocation, PyArray_Empty(shape->rank, extents, descriptor, false));
}

static PyObject *add_result(Invocation *invocation, int number) {
    static const Name NAME = {.parameter = "a result"};
    Call *call = &invocation->call;
    const Sequence *sequence = invocation->program->plan.sequence;
    const Type *type = sequence->schedule->results.items[number];
    Array shape = {.name = NAME, .device = call->device, .dtype = type->dtype, .rank = type->rank};
    for (int axis = 0; axis < type->rank; axis++)
        shape.extents[axis] = type->dims[axis] ? sequence_size(&call->context, sequence,
                                                               call->slots.items, type->dims[axis])
                                               : type->extents[axis];
    PyObject *object = allocate(invocation, number, &shape);
    Array *array = call_new_array(call, &NAME, NULL);
    if (!import_array(invocation, object, array) || (uintptr_t)array->address % TENSOR_ALIGNMENT)
        CALL_FAIL(call, ERROR_INTERNAL, "a new %s cannot hold a result", Py_TYPE(object)->tp_name);
    array_find_span(&call->context, array);
    array->is_result = true;
    array->cluster = call->arrays.count - 1;
    array->slot = call->slots.count;
    call_add_slot(call, (uintptr_t)array->address);
    return object;
}

/* `structure` is None, the number of a result, or a tuple of such. */
static PyObject *assemble(Invocation *invocation, PyObject *structure, PyObject *const *results) {
    if (PyLong_Check(structure)) {
        PyObject *result = results[PyLong_AsLong(structure)];
        if (is_numpy(invocation) || Py_TYPE(result) == Py_TYPE(invocation->model))
            return result;
        return hold(invocation, call_python("tilewright._tensor.results", "adopt", "(OO)",
                                            invocation->model, result));
    }
    if (!PyTuple_Check(structure))
        return structure;
    PyObject *items = hold(invocation, PyTuple_New(PyTuple_GET_SIZE(structure)));
    for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(structure); index++)
        PyTuple_SET_ITEM(
            items, index,
            Py_NewRef(assemble(invocation, PyTuple_GET_ITEM(structure, index), results)));
    if (PyTuple_CheckExact(structure))
        return items;
    return hold(invocation, PyObject_CallMethod(structure, "_make", "(O)", items));
}

void action_call(void *data) {
    Invocation *invocation = data;
    Call *call = &invocation->call;
    read_request(invocation);
    if (!device_is_clear(call->device))
        fail_with_python_error(&call->context);
    find_program(invocation);
    const Sequence *sequence = invocation->program->plan.sequence;
    if (!sequence || !invocation->program->results)
        CALL_FAIL(call, ERROR_TYPE, "only a tensor function can be called without a grid");
    PyObject **results = NEW_ARRAY(&call->context, PyObject *, sequence->schedule->results.count);
    for (int number = 0; number < sequence->schedule->results.count; number++)
        results[number] = add_result(invocation, number);
    run_program(invocation);
    invocation->result = assemble(
        invocation, PyTuple_GET_ITEM(invocation->program->results, RESULTS_STRUCTURE), results);
}
