/* Makes devices, and knows which one a thread's host arrays run on. `_host.devices` makes the
 * choices; they are remembered here, so that a launch need not ask it. */
#include "binding/launch/launch.h"
#include "sim/device/cuda_table.h"

enum { REMEMBERED_GPUS = 64 };

static _Thread_local DeviceObject *chosen;

static _Thread_local struct {
    const Device *device;
    void *stream;
} last_queue;

/* Guarded by the GIL. */
static struct {
    CudaApi cuda; /* zeroed until libcudart is open */
    DeviceObject *gpus[REMEMBERED_GPUS];
    DeviceObject *by_default;
    char default_setting[16]; /* what TILEWRIGHT_BACKEND was then */
} known;

static DeviceObject *expect_device(Context *context, PyObject *answer) {
    if (!answer)
        fail_with_python_error(context);
    Py_DECREF(answer); /* devices live for good */
    return (DeviceObject *)answer;
}

static const Device *current_gpu(Context *context, const Device *any) {
    int ordinal = 0;
    device_check(context, any, "cudaGetDevice", any->api.cudaGetDevice(&ordinal));
    return device_holding(context, NULL, ordinal);
}

const Device *device_for_host_arrays(Context *context) {
    if (chosen)
        return &chosen->device;
    const char *setting = getenv("TILEWRIGHT_BACKEND");
    setting = setting ? setting : "";
    if (!known.by_default || strcmp(setting, known.default_setting) != 0) {
        setting = context_format(context, "%s", setting);
        known.by_default = expect_device(context, CALL_HOST("devices", "default_device", "(N)",
                                                            PyUnicode_DecodeFSDefault(setting)));
        snprintf(known.default_setting, sizeof known.default_setting, "%s", setting);
    }
    const Device *device = &known.by_default->device;
    return device->kind == DEVICE_CUDA ? current_gpu(context, device) : device;
}

const Device *device_holding(Context *context, const void *address, int ordinal) {
    if (ordinal >= 0 && ordinal < REMEMBERED_GPUS && known.gpus[ordinal])
        return &known.gpus[ordinal]->device;
    return &expect_device(context, CALL_HOST("devices", "device_holding", "(Ki)",
                                             (unsigned long long)address, ordinal))
                ->device;
}

/* ---- Making devices ---- */

typedef struct {
    Context context;
    Device device;
    const char *text; /* a target, or the path of libcudart */
    int count;
    const Device *found;
} Setup;

static bool run_setup(Setup *setup, void (*job)(void *data)) {
    bool has_succeeded = run_guarded(&setup->context, job, setup);
    context_release(&setup->context);
    return has_succeeded;
}

static DeviceObject *device_new(const Device *device) {
    DeviceObject *self = PyObject_New(DeviceObject, &DeviceType);
    if (self) {
        self->device = *device;
        self->device.state = &self->state;
        self->state = (DeviceState){.lock = PTHREAD_MUTEX_INITIALIZER};
        self->pending_error = NULL;
        self->is_used = false;
        Py_INCREF(self); /* keys and executables point to it without counting */
    }
    return self;
}

static PyObject *new_cpu_device(PyObject *core, PyObject *arguments) {
    (void)core;
    const char *name = NULL;
    if (!PyArg_ParseTuple(arguments, "|z", &name))
        return NULL;
    Device device = {DEVICE_CPU, host_api(), .name = "cpu",
                     .machine = name ? machine_find(name) : NULL};
    if (name && !device.machine)
        return raise_error(ERROR_VALUE, "'%.80s' is not a kind of processor", name);
    return (PyObject *)device_new(&device);
}

static void find_target(void *data) {
    Setup *setup = data;
    const GpuTarget *target = gpu_target_find(setup->text);
    if (!target)
        context_fail(&setup->context, ERROR_VALUE, NULL,
                     "there is no GPU target '%.80s'; the choices are %s", setup->text,
                     gpu_target_names(&setup->context));
    setup->device.target = *target;
}

static PyObject *gpu_name(PyObject *core, PyObject *arguments) {
    (void)core;
    Setup setup = {0};
    if (!PyArg_ParseTuple(arguments, "s", &setup.text) || !run_setup(&setup, find_target))
        return NULL;
    return PyUnicode_FromString(setup.device.target.name);
}

static void add_simulated(void *data) {
    Setup *setup = data;
    find_target(setup);
    setup->device.ordinal = sim_cuda_add_device(&setup->context, gpu_target_find(setup->text));
}

static PyObject *new_sim_device(PyObject *core, PyObject *arguments) {
    (void)core;
    Setup setup = {.device = {.kind = DEVICE_SIM, .api = sim_cuda_api()}};
    int number;
    if (!PyArg_ParseTuple(arguments, "si", &setup.text, &number) ||
        !run_setup(&setup, add_simulated))
        return NULL;
    snprintf(setup.device.name, sizeof setup.device.name, "sim:%d (%s)", number,
             setup.device.target.name);
    return (PyObject *)device_new(&setup.device);
}

static void query_gpu(void *data) {
    device_query(&((Setup *)data)->context, &((Setup *)data)->device);
}

static PyObject *new_cuda_device(PyObject *core, PyObject *arguments) {
    (void)core;
    Setup setup = {.device = {.kind = DEVICE_CUDA, .api = known.cuda}};
    int *ordinal = &setup.device.ordinal;
    if (!PyArg_ParseTuple(arguments, "i", ordinal))
        return NULL;
    snprintf(setup.device.name, sizeof setup.device.name, "cuda:%d", *ordinal);
    DeviceObject *self = run_setup(&setup, query_gpu) ? device_new(&setup.device) : NULL;
    if (self)
        self->device.target.name = self->device.name;
    return (PyObject *)self;
}

static PyObject *remember_gpu(PyObject *core, PyObject *object) {
    (void)core;
    DeviceObject *gpu = (DeviceObject *)object;
    if (PyObject_TypeCheck(object, &DeviceType) && gpu->device.ordinal < REMEMBERED_GPUS)
        known.gpus[gpu->device.ordinal] = gpu;
    Py_RETURN_NONE;
}

static void open_library(void *data) {
    Setup *setup = data;
    cuda_library_open(&setup->context, setup->text, &setup->device.api);
    known.cuda = setup->device.api;
}

static PyObject *open_cuda(PyObject *core, PyObject *arguments) {
    (void)core;
    Setup setup = {0};
    if (!PyArg_ParseTuple(arguments, "y", &setup.text) || !run_setup(&setup, open_library))
        return NULL;
    Py_RETURN_NONE;
}

static void count_gpus(void *data) {
    Setup *setup = data;
    Session *session = &(Session){.context = &setup->context, .device = &setup->device};
    CUDA_CALL(session, cudaGetDeviceCount, &setup->count);
    CUDA_CALL(session, cudaGetDevice, &setup->device.ordinal);
}

static PyObject *query_gpus(PyObject *core, PyObject *unused) {
    (void)core, (void)unused;
    Setup setup = {.device = {.api = known.cuda, .name = "cuda"}};
    return run_setup(&setup, count_gpus) ? Py_BuildValue("ii", setup.count, setup.device.ordinal)
                                         : NULL;
}

static PyObject *ordinal_holding(PyObject *core, PyObject *arguments) {
    (void)core;
    unsigned long long address;
    int is_simulated;
    if (!PyArg_ParseTuple(arguments, "Kp", &address, &is_simulated))
        return NULL;
    CudaApi api = is_simulated ? sim_cuda_api() : known.cuda;
    CudaPointerAttributes attributes = {0};
    int status = api.cudaPointerGetAttributes(&attributes, (const void *)address);
    if (status != CUDA_OK) {
        api.cudaGetLastError();
        return raise_error(ERROR_RUNTIME, "cudaPointerGetAttributes failed: %s",
                           api.cudaGetErrorString(status));
    }
    return attributes.memory_type == CUDA_MEMORY_UNKNOWN ? Py_NewRef(Py_None)
                                                         : PyLong_FromLong(attributes.device);
}

/* ---- The thread's choice ---- */

static PyObject *choose_device(PyObject *core, PyObject *device) {
    (void)core;
    PyObject *previous = chosen ? (PyObject *)chosen : Py_None;
    chosen = PyObject_TypeCheck(device, &DeviceType) ? (DeviceObject *)device : NULL;
    return Py_NewRef(previous);
}

static void find_current_device(void *data) {
    Setup *setup = data;
    setup->found = device_for_host_arrays(&setup->context);
}

static PyObject *current_device(PyObject *core, PyObject *unused) {
    (void)core, (void)unused;
    Setup setup = {0};
    return run_setup(&setup, find_current_device) ? Py_NewRef(device_object(setup.found)) : NULL;
}

void note_queue(const Device *device, void *stream) {
    device_object(device)->is_used = true;
    last_queue.device = device;
    last_queue.stream = stream;
}

static PyObject *take_last_queue(PyObject *core, PyObject *unused) {
    (void)core, (void)unused;
    const Device *device = last_queue.device;
    last_queue.device = NULL;
    return device
               ? Py_BuildValue("OK", device_object(device), (unsigned long long)last_queue.stream)
               : Py_NewRef(Py_None);
}

PyMethodDef device_functions[] = {
    {"take_last_queue", take_last_queue, METH_NOARGS, NULL},
    {"new_cpu_device", new_cpu_device, METH_VARARGS, NULL},
    {"new_sim_device", new_sim_device, METH_VARARGS, NULL},
    {"new_cuda_device", new_cuda_device, METH_VARARGS, NULL},
    {"remember_gpu", remember_gpu, METH_O, NULL},
    {"gpu_name", gpu_name, METH_VARARGS, NULL},
    {"open_cuda", open_cuda, METH_VARARGS, NULL},
    {"query_gpus", query_gpus, METH_NOARGS, NULL},
    {"ordinal_holding", ordinal_holding, METH_VARARGS, NULL},
    {"choose_device", choose_device, METH_O, NULL},
    {"current_device", current_device, METH_NOARGS, NULL},
    {0},
};
