/* What the files of the launch path share.
 *
 * A launch is one job under `run_guarded`: bind the arguments to parameters (launch_signature.c),
 * flatten them (launch_arguments.c, launch_arrays.c), find or build the program (dispatcher.c),
 * and run it (invocation.c). Anything may unwind; the invocation gives back what was borrowed. */
#ifndef TILEWRIGHT_BINDING_LAUNCH_LAUNCH_H
#define TILEWRIGHT_BINDING_LAUNCH_LAUNCH_H

#include "binding/binding.h"
#include "binding/launch/dlpack.h"
#include "runtime/sequence.h"

/* ---- `_core.Device`, which is never freed (device_object.c) ---- */

typedef struct {
    PyObject ob_base;
    Device device;
    PyObject *pending_error; /* a failed assertion, for the next launch or wait to raise */
    bool is_used; /* by this process. Waiting for an unused GPU would make a context there */
} DeviceObject;

extern PyTypeObject DeviceType;

static inline DeviceObject *device_object(const Device *device) {
    return (DeviceObject *)((char *)device - offsetof(DeviceObject, device));
}

/* Returns false, having raised it, if the device has a pending error. */
bool device_is_clear(const Device *device);

/* `session_run` in the default stream, without the GIL, raising in Python on failure. */
bool device_work(const Device *device, void (*job)(Session *session, void *data), void *data);

/* The same for a destructor, which can only report a failure. */
void device_tidy(const Device *device, void (*job)(Session *session, void *data), void *data);

/* ---- Choosing one (device_choice.c) ---- */

extern PyMethodDef device_functions[];

/* Where this thread runs host arrays. This and the next may unwind. */
const Device *device_for_host_arrays(Context *context);

/* The device that holds `address`. `ordinal` is that of a real GPU, or -1 if it is not known. */
const Device *device_holding(Context *context, const void *address, int ordinal);

/* Tells `tw.benchmark` and `tw.synchronize` where this thread's work went. */
void note_queue(const Device *device, void *stream);

/* ---- `_core.Buffer`: a row-major array on a device (buffer_object.c) ---- */

typedef struct {
    PyObject ob_base;
    Array array;
} BufferObject;

extern PyTypeObject BufferType;

/* A new buffer with the shape, dtype, span and device of `model`; NULL with an exception set.
 * `host` is what to fill it with, or NULL. */
PyObject *buffer_like(PyTypeObject *type, const Array *model, void *host);

/* ---- `_core.Program`: a plan, and what it was compiled from (program_object.c) ---- */

typedef struct {
    PyObject ob_base;
    Plan plan;
    ModuleObject *module; /* owns the plan's memory */
    PyObject *guards, *unbound;
    PyObject *results;  /* of a tensor function: a `_tensor.translator.Results`; else NULL */
    PyObject *key;      /* bytes, once a dispatcher holds it */
    bool may_be_queued; /* in a stream or a CUDA graph, so its code must stay loaded */
} ProgramObject;

extern PyTypeObject ProgramType;

/* Whether every global, cell and attribute that it read is as it was. May unwind. */
bool program_is_fresh(Context *context, const ProgramObject *program);

/* ---- `_core.Dispatcher`: the base of `tw.kernel` (dispatcher.c) ---- */

typedef struct {
    PyObject ob_base;
    Context context;
    Signature signature;
    bool is_tensor;
    Name *names;
    int positional_only, positional; /* counts of the parameters that come first */
    PyObject *keywords;              /* a tuple of the names; NULL until the signature is read */
    PyObject *defaults;              /* a dict */
    PyObject *constants;             /* a list of those that a key can hold only by address */
    PyObject *programs;              /* a dict by key, which owns what `table` finds */
    Table table;
} DispatcherObject;

extern PyTypeObject DispatcherType;

/* ---- One call (invocation.c) ---- */

typedef struct {
    DispatcherObject *kernel;
    PyObject *const *arguments; /* as vectorcall has them */
    Py_ssize_t positional_count;
    PyObject *keywords;
    PyObject *stream; /* NULL or None leaves it to the arrays */
    int32_t grid[3];
    const Device *device; /* overrides the choice of one, to compile for a target */
    double time_limit;    /* of a timing run, in seconds; 0 for none */
} LaunchRequest;

/* A clean copy that stands in for a misaligned or byte-swapped host array. */
typedef struct {
    Array before;
    PyArrayObject *original, *copy;
    int position; /* among the call's arrays */
} Repair;

typedef struct {
    LIST_OF(PyObject *) references;
    LIST_OF(DLManagedTensor *) loans;
    LIST_OF(DLManagedTensorVersioned *) versioned_loans;
    LIST_OF(Repair) repairs;
    bool was_given_stream, has_own_buffers;
} Borrowings;

typedef struct {
    const LaunchRequest *request;
    ProgramObject *program;
    PyObject *result;
    PyObject *model; /* the first array on a device, or else the first array */
    Borrowings borrowed;
    DLManagedTensorVersioned *loan_storage[8];
    Call call;
} Invocation;

/* Runs `action`, which may unwind, and then cleans up. Returns its result, by default None. */
PyObject *invoke(const LaunchRequest *request, void (*action)(void *invocation));

/* Each takes the Invocation. */
void action_launch(void *data);
void action_describe(void *data);    /* gives the device and the key's facts */
void action_identify(void *data);    /* gives the key */
void action_prepare(void *data);     /* compiles, and gives the spans that may be written */
void action_time_launch(void *data); /* gives the seconds */
void action_call(void *data);        /* gives a tensor function's results (tensor_call.c) */

/* Keeps a new reference until the invocation ends. Unwinds if it is NULL. */
PyObject *hold(Invocation *invocation, PyObject *object);

/* ---- Its steps; all may unwind ---- */

void read_signature(Invocation *invocation);             /* launch_signature.c */
PyObject *const *bind_arguments(Invocation *invocation); /* one for each parameter */

void flatten_arguments(Invocation *invocation); /* launch_arguments.c */
PyObject *key_facts(Invocation *invocation);    /* for `_host.describing`; borrowed */

void key_shapes(Call *call);               /* tensor_call.c */
void read_request(Invocation *invocation); /* all the steps above, up to a sealed call */

void run_program(Invocation *invocation);

void find_program(Invocation *invocation);    /* dispatcher.c */
PyObject *key_object(Invocation *invocation); /* as bytes; borrowed */

/* Fills in `array` from any kind of array, or returns false if it is none (launch_arrays.c). */
bool import_array(Invocation *invocation, PyObject *object, Array *array);

/* Point a host array at a clean row-major copy of itself. For the second, its strides count bytes
 * on the way in (launch_repairs.c). */
void repair_array(Invocation *invocation, Array *array);
void repair_raw_array(Invocation *invocation, Array *array, bool is_swapped);
const Array *array_as_given(const Invocation *invocation, const Array *array);
void check_repairs(Invocation *invocation);
void write_back_repairs(Invocation *invocation);

static inline bool may_write(const Invocation *invocation, const Array *array) {
    return invocation->program->plan.effects[array->slot].is_written;
}

/* DTYPE_COUNT if there is no such dtype. */
DType dtype_from_numpy(const PyArray_Descr *descriptor);

/* Calls a module's function, with a tuple of arguments from Py_BuildValue (launch.c). */
#define CALL_HOST(module, function, ...)                                                           \
    call_python("tilewright._host." module, function, __VA_ARGS__)
PyObject *call_python(const char *module, const char *function, const char *format, ...);

/* Returns false with an exception set (launch.c). */
bool parse_grid(PyObject *object, int32_t grid[3]);
bool parse_stream(PyObject *object, void **stream);

/* `kernel[grid]`. */
PyObject *launcher_new(PyObject *kernel, PyObject *grid);

#endif
