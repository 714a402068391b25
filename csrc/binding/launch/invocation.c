/* The lifetime of one call: what it holds, and the boundary that its errors unwind to. */
#include "binding/launch/launch.h"

#define IN_STORAGE(storage) {(storage), 0, COUNT_OF(storage)}

PyObject *hold(Invocation *invocation, PyObject *object) {
    if (!object)
        fail_with_python_error(&invocation->call.context);
    LIST_APPEND(&invocation->call.context, &invocation->imports.references, object);
    return object;
}

static void release(const Imports *imports) {
    if (imports->references.count + imports->tensors.count + imports->versioned_tensors.count == 0)
        return;
    /* A deleter may run Python code, which must not meet our exception. */
    PyObject *error = take_exception();
    for (int position = 0; position < imports->tensors.count; position++) {
        DLManagedTensor *tensor = imports->tensors.items[position];
        if (tensor->deleter)
            tensor->deleter(tensor);
    }
    for (int position = 0; position < imports->versioned_tensors.count; position++) {
        DLManagedTensorVersioned *tensor = imports->versioned_tensors.items[position];
        if (tensor->deleter)
            tensor->deleter(tensor);
    }
    for (int position = 0; position < imports->references.count; position++)
        Py_DECREF(imports->references.items[position]);
    restore_exception(error);
}

/* The code on a miss is Python, whose frames would come between the user's call and the cause. */
static void hide_our_frames(void) {
    PyObject *error = take_exception();
    Py_XDECREF(CALL_HOST("kernels", "without_our_frames", "(O)", error));
    restore_exception(error);
}

static PyObject *attempt(const LaunchRequest *request, void (*action)(void *invocation),
                         bool copies_misaligned) {
    Invocation invocation;
    invocation.request = request;
    invocation.program = NULL;
    invocation.model = NULL;
    invocation.result = Py_None;
    invocation.imports = (Imports){.references = IN_STORAGE(invocation.reference_storage),
                                   .versioned_tensors = IN_STORAGE(invocation.tensor_storage),
                                   .tracked = IN_STORAGE(invocation.tracked_storage),
                                   .buffers = IN_STORAGE(invocation.buffer_storage),
                                   .copies_misaligned = copies_misaligned};
    invocation.numbers.items = invocation.number_storage;
    invocation.numbers.count = 0;
    invocation.numbers.capacity = COUNT_OF(invocation.number_storage);
    call_begin(&invocation.call);
    bool has_succeeded = run_guarded(&invocation.call.context, action, &invocation);
    PyObject *result = has_succeeded ? Py_NewRef(invocation.result) : NULL;
    bool starts_again = invocation.imports.copies_misaligned != copies_misaligned;
    if (starts_again)
        PyErr_Clear();
    else if (!has_succeeded)
        hide_our_frames();
    release(&invocation.imports);
    Py_XDECREF(invocation.program);
    context_release(&invocation.call.context);
    return starts_again ? attempt(request, action, true) : result;
}

PyObject *invoke(const LaunchRequest *request, void (*action)(void *invocation)) {
    return attempt(request, action, false);
}
