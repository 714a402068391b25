/* Reads an array of any library, without copying it.
 *
 * NumPy's arrays and our own buffers are read directly. For every other type, `_host.interop` is
 * asked once for an adapter: DLPack's C functions if the type has them, else a Python function that
 * gives a DLPack capsule or the fields of the CUDA Array Interface. */
#include "binding/launch/launch.h"

#define REFUSE(invocation, array, kind, format, ...)                                               \
    CALL_FAIL(&(invocation)->call, kind, "argument '%s' " format,                                  \
              name_string(&(invocation)->call.context, &(array)->name), __VA_ARGS__)

static const char *text_of(Invocation *invocation, PyObject *object) {
    const char *text = PyUnicode_AsUTF8(hold(invocation, PyObject_Str(object)));
    if (!text)
        fail_with_python_error(&invocation->call.context);
    return text;
}

static void import_numpy(Invocation *invocation, PyArrayObject *source, Array *array) {
    array->dtype = dtype_from_numpy(PyArray_DESCR(source));
    if (array->dtype == DTYPE_COUNT)
        REFUSE(invocation, array, ERROR_TYPE,
               "has dtype %s, but only bools, integers and real floats are supported; convert it",
               text_of(invocation, (PyObject *)PyArray_DESCR(source)));
    array_set_rank(&invocation->call.context, array, PyArray_NDIM(source));
    array->address = PyArray_DATA(source);
    array->is_read_only = !PyArray_ISWRITEABLE(source);
    uintptr_t offsets = 0;
    for (int axis = 0; axis < array->rank; axis++) {
        array->extents[axis] = PyArray_DIM(source, axis);
        array->strides[axis] = PyArray_STRIDE(source, axis);
        offsets |= array->extents[axis] > 1 ? (uintptr_t)array->strides[axis] : 0;
    }
    unsigned bytes = (unsigned)PyArray_ITEMSIZE(source);
    if (PyArray_ISBYTESWAPPED(source) || (offsets & (bytes - 1))) {
        repair_raw_array(invocation, array, PyArray_ISBYTESWAPPED(source));
        return;
    }
    for (int axis = 0; axis < array->rank; axis++)
        array->strides[axis] >>= __builtin_ctz(bytes);
    if ((uintptr_t)array->address & (bytes - 1))
        align_array(invocation, array);
}

static void import_buffer(Invocation *invocation, BufferObject *buffer, Array *array) {
    const Array *source = &buffer->array;
    array->device = source->device;
    array->address = source->address;
    array->dtype = source->dtype;
    array->rank = source->rank;
    memcpy(array->extents, source->extents, (size_t)source->rank * sizeof(int64_t));
    memcpy(array->strides, source->strides, (size_t)source->rank * sizeof(int64_t));
    LIST_APPEND(&invocation->call.context, &invocation->imports.buffers, buffer);
}

void meet_buffers_stream(Invocation *invocation) {
    const Imports *imports = &invocation->imports;
    if (imports->buffers.count > 0 && !imports->was_given_stream)
        call_meet_stream(&invocation->call, NULL);
    for (int position = 0; position < imports->buffers.count; position++)
        imports->buffers.items[position]->allocation.is_shared |= invocation->call.stream != NULL;
}

/* ---- Other libraries ---- */

/* Adds the argument's name to whatever its library raised. */
_Noreturn static void refuse_with_cause(Invocation *invocation, const Array *array) {
    if (!PyErr_ExceptionMatches(PyExc_Exception))
        fail_with_python_error(&invocation->call.context);
    PyObject *error = take_exception();
    REFUSE(invocation, array, ERROR_TYPE, "cannot be used as an array: %.400s",
           text_of(invocation, hold(invocation, error)));
}

static void require_alignment(Invocation *invocation, Array *array) {
    int bytes = dtype_bytes(array->dtype);
    if (((uintptr_t)array->address & (uintptr_t)(bytes - 1)) == 0)
        return;
    if (array->device)
        REFUSE(invocation, array, ERROR_VALUE, "is on %s at an address that is no multiple of %d",
               array->device->name, bytes);
    align_array(invocation, array);
}

static void import_tensor(Invocation *invocation, const DLTensor *tensor, Array *array) {
    array_read_dlpack(&invocation->call.context, tensor, array);
    if (tensor->device_type == DLPACK_CUDA || tensor->device_type == DLPACK_CUDA_MANAGED)
        array->device = device_holding(&invocation->call.context, array->address,
                                       tensor->device_type == DLPACK_CUDA ? tensor->device_id : -1);
    else if (tensor->device_type != DLPACK_CPU && tensor->device_type != DLPACK_CUDA_HOST)
        REFUSE(invocation, array, ERROR_UNSUPPORTED,
               "is neither on the host nor on a CUDA GPU (DLPack device type %d); copy it to one",
               tensor->device_type);
}

static void import_versioned(Invocation *invocation, DLManagedTensorVersioned *managed,
                             Array *array) {
    LIST_APPEND(&invocation->call.context, &invocation->imports.versioned_tensors, managed);
    if (managed->major != DLPACK_MAJOR)
        REFUSE(invocation, array, ERROR_UNSUPPORTED, "uses DLPack %u, but only version %d is known",
               managed->major, DLPACK_MAJOR);
    /* What a kernel wrote to a copy would be lost. */
    array->is_read_only = managed->flags & (DLPACK_READ_ONLY | DLPACK_IS_COPY);
    import_tensor(invocation, &managed->tensor, array);
}

static void import_by_exchange(Invocation *invocation, const DLPackExchangeAPI *exchange,
                               PyObject *object, Array *array) {
    DLManagedTensorVersioned *managed;
    if (exchange->export_tensor(object, &managed) != 0)
        refuse_with_cause(invocation, array);
    import_versioned(invocation, managed, array);
    if (!array->device || invocation->imports.was_given_stream)
        return;
    void *stream = NULL;
    if (exchange->current_stream(managed->tensor.device_type, managed->tensor.device_id, &stream) !=
        0)
        refuse_with_cause(invocation, array);
    call_meet_stream(&invocation->call, stream);
}

static void import_capsule(Invocation *invocation, PyObject *capsule, Array *array) {
    bool is_versioned = PyCapsule_IsValid(capsule, DLPACK_VERSIONED_CAPSULE);
    void *managed =
        PyCapsule_GetPointer(capsule, is_versioned ? DLPACK_VERSIONED_CAPSULE : DLPACK_CAPSULE);
    if (!managed || PyCapsule_SetName(capsule, is_versioned ? "used_" DLPACK_VERSIONED_CAPSULE
                                                            : "used_" DLPACK_CAPSULE) < 0)
        refuse_with_cause(invocation, array);
    if (is_versioned) {
        import_versioned(invocation, managed, array);
    } else {
        LIST_APPEND(&invocation->call.context, &invocation->imports.tensors, managed);
        import_tensor(invocation, &((DLManagedTensor *)managed)->tensor, array);
    }
}

static void meet_stream(Invocation *invocation, PyObject *handle) {
    void *stream;
    if (!parse_stream(handle, &stream))
        fail_with_python_error(&invocation->call.context);
    call_meet_stream(&invocation->call, stream);
}

/* From a `_host.interop.Fields`. */
static void import_fields(Invocation *invocation, PyObject *fields, Array *array) {
    unsigned long long address;
    const char *dtype;
    PyObject *axes, *stream;
    int is_read_only, is_on_device;
    if (!PyArg_ParseTuple(fields, "KsO!ppO", &address, &dtype, &PyTuple_Type, &axes, &is_read_only,
                          &is_on_device, &stream))
        refuse_with_cause(invocation, array);
    array->address = (char *)address;
    array->dtype = dtype_from_name(dtype);
    array->is_read_only = is_read_only;
    array_set_rank(&invocation->call.context, array, PyTuple_GET_SIZE(axes));
    for (int axis = 0; axis < array->rank; axis++) {
        long long extent, stride;
        if (!PyArg_ParseTuple(PyTuple_GET_ITEM(axes, axis), "LL", &extent, &stride))
            refuse_with_cause(invocation, array);
        array->extents[axis] = extent;
        array->strides[axis] = stride;
    }
    if (is_on_device)
        array->device = device_holding(&invocation->call.context, array->address, -1);
    if (stream != Py_None)
        meet_stream(invocation, stream);
}

static bool import_by_export(Invocation *invocation, PyObject *adapter, PyObject *object,
                             Array *array) {
    Call *call = &invocation->call;
    PyObject *exported = PyObject_CallFunction(PyTuple_GET_ITEM(adapter, ADAPTER_EXPORT), "OK",
                                               object, (unsigned long long)call->stream);
    if (!exported)
        refuse_with_cause(invocation, array);
    if (hold(invocation, exported) == Py_None)
        return false;
    if (PyTuple_Check(exported)) {
        import_fields(invocation, exported, array);
        return true;
    }
    import_capsule(invocation, exported, array);
    PyObject *current_stream = PyTuple_GET_ITEM(adapter, ADAPTER_CURRENT_STREAM);
    if (!array->device || invocation->imports.was_given_stream)
        return true;
    if (current_stream == Py_None) {
        call_meet_stream(call, call->stream); /* the library has made the array ready for it */
        call->has_hidden_stream = true;
    } else {
        meet_stream(invocation, hold(invocation, PyObject_CallFunction(current_stream, "i",
                                                                       array->device->ordinal)));
    }
    return true;
}

PyObject *adapter_for(Invocation *invocation, PyTypeObject *type) {
    static PyObject *adapters, *last_adapter; /* the dict keeps both of the last pair alive */
    static const PyTypeObject *last_type;
    if (type == last_type)
        return last_adapter;
    adapters = adapters ? adapters : PyDict_New();
    if (!adapters)
        fail_with_python_error(&invocation->call.context);
    PyObject *adapter = PyDict_GetItem(adapters, (PyObject *)type);
    if (!adapter)
        adapter =
            PyDict_SetDefault(adapters, (PyObject *)type,
                              hold(invocation, CALL_HOST("interop", "adapter_for", "(O)", type)));
    if (!adapter)
        fail_with_python_error(&invocation->call.context);
    last_type = type;
    return last_adapter = adapter;
}

static const DLPackExchangeAPI *exchange_of(PyObject *adapter) {
    static const char NAME[] = "dlpack_exchange_api";
    PyObject *capsule = PyTuple_GET_ITEM(adapter, ADAPTER_EXCHANGE);
    const DLPackExchangeAPI *exchange =
        PyCapsule_IsValid(capsule, NAME) ? PyCapsule_GetPointer(capsule, NAME) : NULL;
    while (exchange && exchange->major != DLPACK_MAJOR)
        exchange = exchange->older;
    return exchange;
}

static void check_if_strided(Invocation *invocation, PyObject *check, PyObject *object,
                             const Array *array) {
    bool is_strided = check != Py_None;
    for (int axis = 0; axis < array->rank; axis++)
        is_strided &= array->strides[axis] != 1 || array->extents[axis] <= 1;
    if (!is_strided)
        return;
    PyObject *passed = PyObject_CallOneArg(check, object);
    if (!passed)
        refuse_with_cause(invocation, array);
    Py_DECREF(passed);
}

static void check_subclass(Invocation *invocation, PyObject *object, const Array *array) {
    PyObject *kernel = (PyObject *)invocation->request->kernel;
    PyObject *check =
        PyTuple_GET_ITEM(adapter_for(invocation, Py_TYPE(object)), ADAPTER_CHECK_MASK);
    if (check != Py_None)
        hold(invocation,
             PyObject_CallFunction(check, "OOs", object, kernel ? kernel : Py_None,
                                   name_string(&invocation->call.context, &array->name)));
}

bool import_array(Invocation *invocation, PyObject *object, Array *array) {
    if (PyArray_Check(object)) {
        if (!PyArray_CheckExact(object))
            check_subclass(invocation, object, array);
        import_numpy(invocation, (PyArrayObject *)object, array);
        return true;
    }
    if (PyObject_TypeCheck(object, &BufferType)) {
        import_buffer(invocation, (BufferObject *)object, array);
        return true;
    }
    PyObject *adapter = adapter_for(invocation, Py_TYPE(object));
    const DLPackExchangeAPI *exchange = exchange_of(adapter);
    if (exchange)
        import_by_exchange(invocation, exchange, object, array);
    else if (!import_by_export(invocation, adapter, object, array))
        return false;
    array->is_read_only |= PyTuple_GET_ITEM(adapter, ADAPTER_IS_READ_ONLY) == Py_True;
    check_if_strided(invocation, PyTuple_GET_ITEM(adapter, ADAPTER_CHECK_STRIDED), object, array);
    require_alignment(invocation, array);
    if (PyTuple_GET_ITEM(adapter, ADAPTER_MARK_WRITTEN) != Py_None)
        LIST_APPEND(&invocation->call.context, &invocation->imports.tracked,
                    (TrackedArray){object, adapter, (int)(array - invocation->call.arrays.items)});
    return true;
}
