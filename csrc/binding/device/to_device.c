/* `tw.to_device`: copies any host array into a new buffer. */
#include "binding/launch/launch.h"

void action_to_device(void *data) {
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
