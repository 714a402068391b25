/* `_core.Buffer`: a row-major copy of a host array on a device. `tw.to_device` adds the Python. */
#include "binding/launch/launch.h"

/* ---- Making, reading and freeing ---- */

typedef struct {
    Array *array;
    void *host;
} BufferTransfer;

static size_t bytes_of(const Array *array) {
    return array->high - array->low;
}

/* From pageable memory, a copy can return before it has reached the device. */
static void allocate_and_fill(Session *session, void *data) {
    BufferTransfer *transfer = data;
    Array *array = transfer->array;
    size_t bytes = bytes_of(array);
    CUDA_CALL(session, cudaMalloc, (void **)&array->address, MAXIMUM(bytes, 1));
    if (!transfer->host)
        return;
    session_copy(session, array->address, transfer->host, bytes);
    session_wait(session);
}

static void read_back(Session *session, void *data) {
    const BufferTransfer *transfer = data;
    session_copy(session, transfer->host, transfer->array->address, bytes_of(transfer->array));
    session_wait(session);
}

static void release(Session *session, void *address) {
    CUDA_CALL(session, cudaFree, address);
}

PyObject *buffer_like(PyTypeObject *type, const Array *model, void *host) {
    BufferObject *buffer = (BufferObject *)type->tp_alloc(type, 0);
    if (!buffer)
        return NULL;
    buffer->array = *model;
    buffer->array.address = NULL;
    device_object(model->device)->is_used = true;
    if (!device_work(model->device, allocate_and_fill, &(BufferTransfer){&buffer->array, host}))
        Py_CLEAR(buffer);
    return (PyObject *)buffer;
}

static void make_buffer(void *data) {
    static const Name NAME = {.parameter = "array"};
    Invocation *invocation = data;
    Call *call = &invocation->call;
    PyTypeObject *type = (PyTypeObject *)invocation->request->arguments[0];
    PyObject *object = invocation->request->arguments[1];
    Array *source = call_new_array(call, &NAME, NULL);
    if (!import_array(invocation, object, source))
        CALL_FAIL(call, ERROR_TYPE, "to_device takes an array, not a %s", Py_TYPE(object)->tp_name);
    if (source->device)
        CALL_FAIL(call, ERROR_VALUE, "the array is already on %s; pass it to kernels as it is",
                  source->device->name);
    array_find_span(&call->context, source);
    if (!array_is_row_major(source))
        repair_array(invocation, source);
    array_set_contiguous_strides(source);
    array_find_span(&call->context, source);

    source->device = device_for_host_arrays(&call->context);
    invocation->result = hold(invocation, buffer_like(type, source, source->address));
}

static PyObject *buffer_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    (void)keywords;
    PyObject *operands[] = {(PyObject *)type, NULL};
    if (!PyArg_ParseTuple(arguments, "O", &operands[1]))
        return NULL;
    return invoke(&(LaunchRequest){.arguments = operands}, make_buffer);
}

static void buffer_free(PyObject *self) {
    const Array *array = &((BufferObject *)self)->array;
    if (array->address)
        device_tidy(array->device, release, array->address);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *buffer_read(PyObject *self, PyObject *unused) {
    (void)unused;
    Array *array = &((BufferObject *)self)->array;
    npy_intp bytes = (npy_intp)bytes_of(array);
    PyObject *host = PyArray_SimpleNew(1, &bytes, NPY_UINT8);
    if (host && !device_work(array->device, read_back,
                             &(BufferTransfer){array, PyArray_DATA((PyArrayObject *)host)}))
        Py_CLEAR(host);
    return host;
}

static PyObject *buffer_facts(PyObject *self, PyObject *unused) {
    (void)unused;
    const Array *array = &((BufferObject *)self)->array;
    npy_intp extents[MAX_RANK];
    for (int axis = 0; axis < array->rank; axis++)
        extents[axis] = array->extents[axis];
    return Py_BuildValue("OKsN", device_object(array->device), (unsigned long long)array->address,
                         dtype_name(array->dtype), PyArray_IntTupleFromIntp(array->rank, extents));
}

/* ---- Lending through DLPack ---- */

/* A borrower may end a loan from any thread, even after Python has gone. */
static void end_any_loan(void *loan, PyObject *owner) {
    if (Py_IsInitialized()) {
        PyGILState_STATE state = PyGILState_Ensure();
        Py_DECREF(owner);
        PyGILState_Release(state);
    }
    free(loan);
}

static void end_loan(DLManagedTensor *loan) {
    end_any_loan(loan, loan->owner);
}

static void end_versioned_loan(DLManagedTensorVersioned *loan) {
    end_any_loan(loan, loan->owner);
}

/* A borrower renames the capsule, and then ending the loan is its task. */
static void end_unclaimed_loan(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, DLPACK_CAPSULE))
        end_loan(PyCapsule_GetPointer(capsule, DLPACK_CAPSULE));
    else if (PyCapsule_IsValid(capsule, DLPACK_VERSIONED_CAPSULE))
        end_versioned_loan(PyCapsule_GetPointer(capsule, DLPACK_VERSIONED_CAPSULE));
}

static int dlpack_code(DType dtype) {
#define X(identifier, code)                                                                        \
    if (dtype == DTYPE_##identifier)                                                               \
        return code;
    DLPACK_CODES(X)
#undef X
    return -1;
}

static DLTensor tensor_of(Array *array) {
    bool is_on_gpu = array->device->kind == DEVICE_CUDA;
    return (DLTensor){
        .data = array->address,
        .device_type = is_on_gpu ? DLPACK_CUDA : DLPACK_CPU,
        .device_id = is_on_gpu ? array->device->ordinal : 0,
        .rank = array->rank,
        .code = (uint8_t)dlpack_code(array->dtype),
        .bits = (uint8_t)(8 * dtype_bytes(array->dtype)),
        .lanes = 1,
        .extents = array->extents,
        .strides = array->strides,
    };
}

static PyObject *buffer_lend(PyObject *self, PyObject *versioned) {
    Array *array = &((BufferObject *)self)->array;
    if (dlpack_code(array->dtype) < 0)
        return PyErr_Format(PyExc_BufferError, "DLPack cannot carry %s", dtype_name(array->dtype));
    void *loan = malloc(MAXIMUM(sizeof(DLManagedTensor), sizeof(DLManagedTensorVersioned)));
    if (!loan)
        return PyErr_NoMemory();
    if (versioned == Py_True)
        *(DLManagedTensorVersioned *)loan = (DLManagedTensorVersioned){
            DLPACK_MAJOR, DLPACK_MINOR, self, end_versioned_loan, 0, tensor_of(array)};
    else
        *(DLManagedTensor *)loan = (DLManagedTensor){tensor_of(array), self, end_loan};
    PyObject *capsule = PyCapsule_New(
        loan, versioned == Py_True ? DLPACK_VERSIONED_CAPSULE : DLPACK_CAPSULE, end_unclaimed_loan);
    if (capsule)
        Py_INCREF(self);
    else
        free(loan);
    return capsule;
}

static PyMethodDef methods[] = {
    {"_read", buffer_read, METH_NOARGS, NULL},
    {"_facts", buffer_facts, METH_NOARGS, NULL},
    {"_lend", buffer_lend, METH_O, NULL},
    {0},
};

PyTypeObject BufferType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "tilewright._core.Buffer",
    .tp_doc = "A row-major copy of a host array, on the device that this thread has chosen.",
    .tp_basicsize = sizeof(BufferObject),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = buffer_new,
    .tp_dealloc = buffer_free,
    .tp_methods = methods,
};
