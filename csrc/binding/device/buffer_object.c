/* `_core.Buffer`: a row-major copy of a host array on a device. `tw.to_device` adds the Python. */
#include "binding/launch/launch.h"

/* ---- Making, reading and freeing ---- */

typedef struct {
    BufferObject *buffer;
    void *host;
} BufferTransfer;

static size_t bytes_of(const Array *array) {
    return array->high - array->low;
}

/* From pageable memory, a copy can return before it has reached the device. */
static void allocate_and_fill(Session *session, void *data) {
    BufferTransfer *transfer = data;
    Array *array = &transfer->buffer->array;
    size_t bytes = bytes_of(array);
    transfer->buffer->allocation = memory_allocate(session, bytes);
    array->address = transfer->buffer->allocation.address;
    if (!transfer->host)
        return;
    session_copy(session, array->address, transfer->host, bytes);
    session_wait(session);
}

static void read_back(Session *session, void *data) {
    const BufferTransfer *transfer = data;
    const Array *array = &transfer->buffer->array;
    session_copy(session, transfer->host, array->address, bytes_of(array));
    session_wait(session);
}

static void release(Session *session, void *buffer) {
    memory_free(session, ((BufferObject *)buffer)->allocation);
}

PyObject *buffer_like(PyTypeObject *type, const Array *model, void *host) {
    BufferObject *buffer = (BufferObject *)type->tp_alloc(type, 0);
    if (!buffer)
        return NULL;
    buffer->array = *model;
    buffer->array.address = NULL;
    device_object(model->device)->is_used = true;
    if (!device_work(model->device, allocate_and_fill, &(BufferTransfer){buffer, host}))
        Py_CLEAR(buffer);
    return (PyObject *)buffer;
}

static void buffer_free(PyObject *self) {
    const Array *array = &((BufferObject *)self)->array;
    if (array->address)
        device_tidy(array->device, release, self);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *buffer_read(PyObject *self, PyObject *unused) {
    (void)unused;
    Array *array = &((BufferObject *)self)->array;
    npy_intp bytes = (npy_intp)bytes_of(array);
    PyObject *host = PyArray_SimpleNew(1, &bytes, NPY_UINT8);
    if (host &&
        !device_work(array->device, read_back,
                     &(BufferTransfer){(BufferObject *)self, PyArray_DATA((PyArrayObject *)host)}))
        Py_CLEAR(host);
    return host;
}

static PyObject *buffer_facts(PyObject *self, PyObject *unused) {
    (void)unused;
    const Array *array = &((BufferObject *)self)->array;
    npy_intp extents[MAX_RANK];
    for (int axis = 0; axis < array->rank; axis++)
        extents[axis] = array->extents[axis];
    return Py_BuildValue("OsN", device_object(array->device), dtype_name(array->dtype),
                         PyArray_IntTupleFromIntp(array->rank, extents));
}

/* ---- Exporting ---- */

static PyObject *buffer_export_address(PyObject *self, PyObject *unused) {
    (void)unused;
    ((BufferObject *)self)->allocation.is_shared = true;
    return PyLong_FromVoidPtr(((BufferObject *)self)->array.address);
}

/* A consumer may call the deleter from any thread, even after Python has gone. */
static void delete_any(void *managed, PyObject *owner) {
    if (Py_IsInitialized()) {
        PyGILState_STATE state = PyGILState_Ensure();
        Py_DECREF(owner);
        PyGILState_Release(state);
    }
    free(managed);
}

static void delete_tensor(DLManagedTensor *managed) {
    delete_any(managed, managed->manager_ctx);
}

static void delete_versioned_tensor(DLManagedTensorVersioned *managed) {
    delete_any(managed, managed->manager_ctx);
}

/* A consumer renames the capsule, and then calling the deleter is its task. */
static void delete_unconsumed(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, DLPACK_CAPSULE))
        delete_tensor(PyCapsule_GetPointer(capsule, DLPACK_CAPSULE));
    else if (PyCapsule_IsValid(capsule, DLPACK_VERSIONED_CAPSULE))
        delete_versioned_tensor(PyCapsule_GetPointer(capsule, DLPACK_VERSIONED_CAPSULE));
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

static PyObject *buffer_export(PyObject *self, PyObject *versioned) {
    Array *array = &((BufferObject *)self)->array;
    if (dlpack_code(array->dtype) < 0)
        return PyErr_Format(PyExc_BufferError, "DLPack cannot carry %s", dtype_name(array->dtype));
    void *managed = malloc(MAXIMUM(sizeof(DLManagedTensor), sizeof(DLManagedTensorVersioned)));
    if (!managed)
        return PyErr_NoMemory();
    if (versioned == Py_True)
        *(DLManagedTensorVersioned *)managed = (DLManagedTensorVersioned){
            DLPACK_MAJOR, DLPACK_MINOR, self, delete_versioned_tensor, 0, tensor_of(array)};
    else
        *(DLManagedTensor *)managed = (DLManagedTensor){tensor_of(array), self, delete_tensor};
    PyObject *capsule =
        PyCapsule_New(managed, versioned == Py_True ? DLPACK_VERSIONED_CAPSULE : DLPACK_CAPSULE,
                      delete_unconsumed);
    ((BufferObject *)self)->allocation.is_shared = true;
    if (capsule)
        Py_INCREF(self);
    else
        free(managed);
    return capsule;
}

static PyMethodDef methods[] = {
    {"_read", buffer_read, METH_NOARGS, NULL},
    {"_facts", buffer_facts, METH_NOARGS, NULL},
    {"_export_address", buffer_export_address, METH_NOARGS, NULL},
    {"_export", buffer_export, METH_O, NULL},
    {0},
};

PyTypeObject BufferType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "tilewright._core.Buffer",
    .tp_doc = "A row-major copy of a host array, on the device that this thread has chosen.",
    .tp_basicsize = sizeof(BufferObject),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_dealloc = buffer_free,
    .tp_methods = methods,
};
