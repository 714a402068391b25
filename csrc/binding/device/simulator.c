/* `tw.sim.launch` and the counters: runs PTX on a device that lasts for the one call. */
#include "binding/binding.h"

#include "sim/simulator.h"

/* An array that is copied to the device, perhaps behind a tensor map, or a value's bytes. */
typedef struct {
    Py_buffer host;
    void *device; /* NULL for a value */
    uint8_t tensor_map[SIM_TENSOR_MAP_BYTES];
} SimArgument;

typedef struct {
    Context context;
    SimDevice *device;
    const char *ptx;
    PyObject *given;
    SimArgument *arguments;
    int acquired;
    int dependents; /* more launches of the same, each of which may overlap the one before */
    SimLaunch launch;
} SimCall;

/* One array that is passed twice is one allocation. */
static void *copy_to_device(SimCall *call, const Py_buffer *host) {
    for (const SimArgument *other = call->arguments; &other->host != host; other++)
        if (other->device && other->host.buf == host->buf && other->host.len == host->len)
            return other->device;
    void *memory = sim_allocate(call->device, host->len);
    if (!memory)
        context_fail(&call->context, ERROR_MEMORY, NULL, "out of memory");
    return memcpy(memory, host->buf, host->len);
}

/* The description is (data type, swizzle mode, extents, strides, box), with the arrays as bytes. */
static void encode_map(SimCall *call, SimArgument *argument, PyObject *description) {
    SimTensorMapRequest request = {.address = argument->device,
                                   .element_strides = (uint32_t[]){1, 1, 1, 1, 1}};
    Py_ssize_t extent_bytes, stride_bytes, box_bytes;
    if (!PyArg_ParseTuple(description, "iiy#y#y#", &request.data_type, &request.swizzle,
                          &request.extents, &extent_bytes, &request.strides, &stride_bytes,
                          &request.box, &box_bytes))
        fail_with_python_error(&call->context);
    request.rank =
        (uint32_t)MINIMUM(MINIMUM(extent_bytes / 8, stride_bytes / 8 + 1), box_bytes / 4);
    if (!sim_encode_tensor_map(&call->context, argument->tensor_map, &request))
        context_fail_again(&call->context);
}

static void *prepare_argument(SimCall *call, int position) {
    SimArgument *argument = &call->arguments[position];
    int is_array;
    PyObject *description;
    if (!PyArg_ParseTuple(PyTuple_GET_ITEM(call->given, position), "y*pO", &argument->host,
                          &is_array, &description))
        fail_with_python_error(&call->context);
    call->acquired++;
    void *value = argument->host.buf;
    Py_ssize_t bytes = argument->host.len;
    if (is_array) {
        argument->device = copy_to_device(call, &argument->host);
        value = &argument->device, bytes = sizeof argument->device;
    }
    if (description != Py_None) {
        encode_map(call, argument, description);
        value = argument->tensor_map, bytes = sizeof argument->tensor_map;
    }
    SimParameter parameter = sim_module_parameter(call->launch.module, position);
    if (bytes != parameter.bytes)
        context_fail(&call->context, ERROR_TYPE, NULL,
                     "argument %d passes %zd bytes, but parameter `%s` takes %d", position, bytes,
                     parameter.name, parameter.bytes);
    return value;
}

static void run_call(void *data) {
    SimCall *call = data;
    Context *context = &call->context;
    const SimModule *module = call->launch.module =
        sim_module_load(context, sim_device_target(call->device), call->ptx);
    if (!module)
        context_fail_again(context);
    int count = sim_module_parameter_count(module);
    if (PyTuple_GET_SIZE(call->given) != count)
        context_fail(context, ERROR_TYPE, NULL, "`%s` takes %d arguments, not %zd",
                     sim_module_entry(module), count, PyTuple_GET_SIZE(call->given));
    call->arguments = NEW_ARRAY(context, SimArgument, count);
    void **parameters = NEW_ARRAY(context, void *, count);
    for (int position = 0; position < count; position++)
        parameters[position] = prepare_argument(call, position);
    call->launch.parameters = parameters;
    Watch watch;
    call->launch.interrupt = watch_begin(&watch, 0);
    bool has_finished = sim_launch(context, call->device, &call->launch);
    call->launch.is_dependent = true;
    for (int number = 0; has_finished && number < call->dependents; number++)
        has_finished = sim_launch(context, call->device, &call->launch);
    watch_end(&watch);
    if (!has_finished)
        context_fail_again(context);
    for (const SimArgument *argument = call->arguments; argument < call->arguments + count;
         argument++)
        if (argument->device && !argument->host.readonly)
            memcpy(argument->host.buf, argument->device, argument->host.len);
}

static PyObject *simulate(PyObject *core, PyObject *arguments) {
    (void)core;
    SimCall call = {0};
    uint32_t *grid = call.launch.grid, *block = call.launch.block;
    const char *target_name;
    if (!PyArg_ParseTuple(arguments, "ss(III)(III)nO!|i", &call.ptx, &target_name, &grid[0],
                          &grid[1], &grid[2], &block[0], &block[1], &block[2],
                          &call.launch.shared_bytes, &PyTuple_Type, &call.given, &call.dependents))
        return NULL;
    const GpuTarget *target = gpu_target_find(target_name);
    if (!target)
        return raise_error(ERROR_VALUE, "the simulator has no target '%s'", target_name);
    call.device = sim_device_create(target);
    if (!call.device)
        return PyErr_NoMemory();
    bool has_finished = run_guarded(&call.context, run_call, &call);
    for (int position = 0; position < call.acquired; position++)
        PyBuffer_Release(&call.arguments[position].host);
    sim_device_destroy(call.device);
    context_release(&call.context);
    return has_finished ? Py_NewRef(Py_None) : NULL;
}

static PyObject *simulator_counters(PyObject *core, PyObject *unused) {
    (void)core, (void)unused;
    SimCounters counters = sim_thread_counters();
    return Py_BuildValue("KKK", counters.instructions, counters.global_sectors,
                         counters.bank_conflicts);
}

static PyMethodDef METHODS[] = {
    {"simulate", simulate, METH_VARARGS, "Run PTX on a fresh simulated device."},
    {"simulator_counters", simulator_counters, METH_NOARGS,
     "The totals of this thread's simulated launches."},
    {0},
};

int register_simulator(PyObject *core) {
    return PyModule_AddFunctions(core, METHODS);
}
