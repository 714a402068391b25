/* Calling a tensor function. It is a launch like any other, except that the results are made first
 * and join the call as more arrays. */
#include "binding/launch/launch.h"
#include "runtime/sequence.h"
#include "runtime/system.h"

/* What the library of the call's arrays gives for `field`, which may be None. */
static PyObject *library_hook(Invocation *invocation, int field) {
    if (!invocation->model || PyArray_Check(invocation->model))
        return Py_None;
    return PyTuple_GET_ITEM(adapter_for(invocation, Py_TYPE(invocation->model)), field);
}

/* The fields of `_host.interop.HostAllocator`. */
enum { ALLOCATOR_EMPTY_STRIDED, ALLOCATOR_DTYPES };

/* The library's own object for `dtype`, or NULL if its host allocator does not apply. */
static PyObject *host_dtype(Invocation *invocation, PyObject *allocator, DType dtype) {
    static PyObject *names[DTYPE_COUNT];
    if (allocator == Py_None || invocation->call.has_device_arrays)
        return NULL;
    names[dtype] = names[dtype] ? names[dtype] : PyUnicode_InternFromString(dtype_name(dtype));
    if (!names[dtype])
        fail_with_python_error(&invocation->call.context);
    return PyDict_GetItem(PyTuple_GET_ITEM(allocator, ALLOCATOR_DTYPES), names[dtype]);
}

static PyObject *row_major_strides(int rank, const npy_intp *extents) {
    npy_intp strides[MAX_RANK], step = 1;
    for (int axis = rank - 1; axis >= 0; step *= MAXIMUM(extents[axis], 1), axis--)
        strides[axis] = step;
    return PyArray_IntTupleFromIntp(rank, strides);
}

static PyObject *allocate_in_library(Invocation *invocation, int rank, const npy_intp *extents,
                                     DType dtype) {
    PyObject *allocator = library_hook(invocation, ADAPTER_HOST_ALLOCATOR);
    PyObject *own_dtype = host_dtype(invocation, allocator, dtype);
    if (own_dtype)
        return hold(invocation,
                    PyObject_CallFunction(PyTuple_GET_ITEM(allocator, ALLOCATOR_EMPTY_STRIDED),
                                          "NNO", PyArray_IntTupleFromIntp(rank, extents),
                                          row_major_strides(rank, extents), own_dtype));
    return hold(invocation,
                PyObject_CallFunction(library_hook(invocation, ADAPTER_ALLOCATE), "ONs",
                                      invocation->model, PyArray_IntTupleFromIntp(rank, extents),
                                      dtype_name(dtype)));
}

static PyObject *allocate_buffer(Invocation *invocation, Array *shape) {
    static PyObject *type;
    type = type ? type : CALL_HOST("buffers", "buffer_class", "()");
    shape->address = (char *)TENSOR_ALIGNMENT; /* anywhere, to measure its span */
    array_set_contiguous_strides(shape);
    array_find_span(&invocation->call.context, shape);
    return hold(invocation, type ? buffer_like((PyTypeObject *)type, shape, NULL) : NULL);
}

/* Of the caller's library if that can make one, and otherwise our own buffer or NumPy's array. */
static PyObject *allocate(Invocation *invocation, int number, Array *shape) {
    npy_intp extents[MAX_RANK];
    for (int axis = 0; axis < shape->rank; axis++)
        extents[axis] = shape->extents[axis];
    if (library_hook(invocation, ADAPTER_ALLOCATE) != Py_None)
        return allocate_in_library(invocation, shape->rank, extents, shape->dtype);
    if (invocation->call.has_device_arrays)
        return allocate_buffer(invocation, shape);
    PyObject *dtypes = PyTuple_GET_ITEM(invocation->program->results, RESULTS_NUMPY_DTYPES);
    PyArray_Descr *descriptor = (PyArray_Descr *)Py_NewRef(PyTuple_GET_ITEM(dtypes, number));
    return hold(invocation, PyArray_Empty(shape->rank, extents, descriptor, false));
}

static PyObject *add_result(Invocation *invocation, int number) {
    static const Name NAME = {.parameter = "a result"};
    Call *call = &invocation->call;
    Array shape = {.name = NAME, .device = call->device};
    sequence_describe_result(invocation->program->executable.artefact, call, number, &shape);
    PyObject *object = allocate(invocation, number, &shape);
    Array *array = call_new_array(call, &NAME, NULL);
    if (!import_array(invocation, object, array) || (uintptr_t)array->address % TENSOR_ALIGNMENT)
        CALL_FAIL(call, ERROR_INTERNAL, "a new %s cannot hold a result", Py_TYPE(object)->tp_name);
    abi_add_result(call, array);
    if (!array->device && !PyArray_Check(object)) /* NumPy asks for them itself */
        system_prefer_huge_pages(array->address, array->high - array->low);
    return object;
}

/* On a GPU, a library's caching allocator serves the temporaries too, so that its memory and ours
 * do not compete. It reuses a block only in the same stream, which is the call's. */
static void add_workspace(Invocation *invocation) {
    Call *call = &invocation->call;
    const Artefact *artefact = invocation->program->executable.artefact;
    if (call->device->kind != DEVICE_CUDA || !call->has_device_arrays ||
        artefact->schedule->allocations.count == 0 ||
        library_hook(invocation, ADAPTER_ALLOCATE) == Py_None)
        return;
    npy_intp bytes = (npy_intp)sequence_workspace_bytes(artefact, call);
    PyObject *object = allocate_in_library(invocation, 1, &bytes, DTYPE_UINT8);
    int tracked_count = invocation->imports.tracked.count;
    Array *workspace = call_new_array(call, &(Name){.parameter = "a workspace"}, NULL);
    call->workspace = import_array(invocation, object, workspace) ? workspace->address : NULL;
    call->arrays.count--;
    invocation->imports.tracked.count = tracked_count;
}

static void check_detached(Invocation *invocation) {
    Call *call = &invocation->call;
    static PyObject *attribute;
    attribute = attribute ? attribute : PyUnicode_InternFromString("requires_grad");
    for (int position = 0; attribute && position < invocation->imports.tracked.count; position++) {
        const TrackedArray *tracked = &invocation->imports.tracked.items[position];
        PyObject *needs_gradient = PyObject_GetAttr(tracked->object, attribute);
        if (!needs_gradient)
            fail_with_python_error(&call->context);
        Py_DECREF(needs_gradient);
        if (needs_gradient != Py_True)
            continue;
        const Name *name = &call->arrays.items[tracked->position].name;
        hold(invocation,
             PyObject_CallFunction(PyTuple_GET_ITEM(tracked->adapter, ADAPTER_CHECK_DETACHED), "Os",
                                   invocation->request->kernel, name_string(&call->context, name)));
        return;
    }
}

static void adopt_results(Invocation *invocation, PyObject **results, int count) {
    PyObject *adopt = library_hook(invocation, ADAPTER_ADOPT);
    for (int number = 0; adopt != Py_None && number < count; number++)
        results[number] = hold(invocation, PyObject_CallFunctionObjArgs(adopt, invocation->model,
                                                                        results[number], NULL));
}

static void add_results(Invocation *invocation, PyObject **results) {
    for (int number = 0; number < invocation->program->executable.artefact->schedule->results.count;
         number++) {
        PyObject *result = add_result(invocation, number);
        if (results)
            results[number] = result;
    }
    add_workspace(invocation);
    meet_buffers_stream(invocation);
}

void run_sealed_tensor_call(Invocation *invocation) {
    Call *call = &invocation->call;
    if (!device_is_clear(call->device))
        fail_with_python_error(&call->context);
    find_program(invocation);
    if (PyTuple_GET_ITEM(invocation->program->results, RESULTS_HAS_FLOATS) == Py_True)
        check_detached(invocation);
    int count = invocation->program->executable.artefact->schedule->results.count;
    PyObject *usual[8];
    PyObject **results =
        count <= COUNT_OF(usual) ? usual : NEW_ARRAY(&call->context, PyObject *, count);
    add_results(invocation, results);
    run_program(invocation);
    adopt_results(invocation, results, count);
    invocation->result = assemble_results(
        invocation, PyTuple_GET_ITEM(invocation->program->results, RESULTS_STRUCTURE), results);
}

void action_call(void *data) {
    read_request(data);
    run_sealed_tensor_call(data);
}

void action_time_call(void *data) {
    Invocation *invocation = data;
    read_request(invocation);
    find_program(invocation);
    add_results(invocation, NULL);
    invocation->result = hold(invocation, PyFloat_FromDouble(time_program(invocation)));
}
