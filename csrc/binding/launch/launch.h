/* What the files of the launch path share. Each calls only those that come before it here.
 *
 * A launch is one job under `run_guarded`: bind the arguments to parameters (signature.c), flatten
 * them (arguments.c, arrays.c), find or build the program (programs.c), and run it (running.c).
 * Anything may unwind; the invocation then releases what it holds. */
#ifndef TILEWRIGHT_BINDING_LAUNCH_LAUNCH_H
#define TILEWRIGHT_BINDING_LAUNCH_LAUNCH_H

#include "binding/binding.h"
#include "runtime/abi.h"
#include "runtime/memory.h"
#include "runtime/run.h"

/* ---- Calls into Python, and what it passes us (conversions.c) ---- */

/* Calls a module's function, with a tuple of arguments from Py_BuildValue. */
PyObject *call_python(const char *module, const char *function, const char *format, ...);
#define CALL_HOST(module, function, ...)                                                           \
    call_python("tilewright._host." module, function, __VA_ARGS__)

PyObject *tuple_of(const void *items, int count, size_t item_size,
                   PyObject *(*convert)(const void *item));
#define TUPLE_OF(list, convert) tuple_of((list).items, (list).count, sizeof *(list).items, convert)

/* These return false with an exception set. */
bool parse_grid(PyObject *object, int32_t grid[3]);
bool parse_stream(PyObject *object, void **stream);

/* DTYPE_COUNT if there is no such dtype. */
DType dtype_from_numpy(const PyArray_Descr *descriptor);

/* ---- `_core.Device`, which is never freed (device_object.c) ---- */

typedef struct {
    PyObject ob_base;
    Device device;
    DeviceState state;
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
    DeviceMemory allocation;
} BufferObject;

extern PyTypeObject BufferType;

/* A new buffer with the shape, dtype, span and device of `model`; NULL with an exception set.
 * `host` is what to fill it with, or NULL. */
PyObject *buffer_like(PyTypeObject *type, const Array *model, void *host);

/* ---- `_core.Program`: an executable, and what it was compiled from (program_object.c) ---- */

/* The fields of a `_tensor.results.Results`. */
enum { RESULTS_STRUCTURE, RESULTS_NUMPY_DTYPES, RESULTS_HAS_FLOATS, RESULTS_INTEGER_GUARDS };

typedef struct {
    PyObject ob_base;
    Executable executable;
    ModuleObject *module; /* owns the memory of that, and of its artefact */
    PyObject *guards, *unbound;
    PyObject *results;  /* of a tensor function: a `_tensor.results.Results`; else NULL */
    PyObject *probes;   /* a tuple of `_frontend.probes.Probe` */
    PyObject *cpu_code; /* keeps that loaded. It is hidden from the collector, so it dies last */
    IntegerGuardList integer_guards;
    PyObject *key;      /* bytes, once a dispatcher holds it */
    uint64_t last_use;  /* by its dispatcher's count of calls */
    bool may_be_queued; /* in a stream or a CUDA graph, so its code must stay loaded */
} ProgramObject;

extern PyTypeObject ProgramType;

/* Whether every global, cell and attribute that it read is as it was. May unwind. */
bool program_is_fresh(Context *context, const ProgramObject *program);

/* ---- One call (invocation.c) ---- */

/* `_core.Dispatcher`, the base of `tw.kernel` and `tw.jit`. */
typedef struct {
    PyObject ob_base;
    vectorcallfunc call; /* of a tensor function */
    Context context;
    const Signature *signature;
    bool is_tensor;
    bool is_method; /* an instance that it is read from becomes its first argument */
    Name *names;
    int positional_only, positional; /* counts of the parameters that come first */
    PyObject *keywords;              /* a tuple of the names; NULL until the signature is read */
    PyObject *defaults;              /* a dict */
    PyObject *constants;             /* a list of those that a key can hold only by address */
    PyObject *programs;              /* a dict whose keys own what `table` finds */
    PyObject *record_types;          /* a dict, by class or by a dict's keys (records.c) */
    Table table;
    uint64_t calls;
} DispatcherObject;

typedef struct {
    DispatcherObject *kernel;
    PyObject *const *arguments; /* as vectorcall has them */
    Py_ssize_t positional_count;
    PyObject *keywords;
    PyObject *presets; /* from a tuned config: for each parameter, None or (value,) */
    PyObject *stream;  /* NULL or None leaves it to the arrays */
    int32_t grid[3];
    const Device *device; /* overrides the choice of one, to compile for a target */
    bool is_dependent;    /* it may overlap the launch before it */
    double time_limit;    /* of a timing run, in seconds; 0 for none */
} LaunchRequest;

/* A clean copy that stands in for a misaligned or byte-swapped host array. */
typedef struct {
    Array before;
    PyArrayObject *original, *copy;
    int position; /* among the call's arrays */
} Repair;

/* An array whose library must be told if it is written, or read in a way that autograd misses. */
typedef struct {
    PyObject *object, *adapter;
    int position; /* among the call's arrays */
} TrackedArray;

typedef struct {
    LIST_OF(PyObject *) references;
    LIST_OF(DLManagedTensor *) tensors;
    LIST_OF(DLManagedTensorVersioned *) versioned_tensors;
    LIST_OF(Repair) repairs;
    LIST_OF(TrackedArray) tracked;
    LIST_OF(BufferObject *) buffers; /* our own */
    bool was_given_stream;
    bool has_misaligned;    /* some were left in place */
    bool copies_misaligned; /* none may be. Setting this and unwinding starts the call again */
} Imports;

/* A run-time scalar among the arguments. */
typedef struct {
    int slot;
    PyObject *object;
    const char *parameter; /* that it is, or is part of */
} GivenNumber;

typedef struct {
    const LaunchRequest *request;
    PyObject *const *values; /* one for each parameter */
    ProgramObject *program;
    PyObject *result;
    PyObject *model; /* the first array on a device, or else the first array */
    Imports imports;
    LIST_OF(GivenNumber) numbers;
    GivenNumber number_storage[32];
    PyObject *value_storage[32], *reference_storage[16];
    DLManagedTensorVersioned *tensor_storage[8];
    TrackedArray tracked_storage[8];
    BufferObject *buffer_storage[8];
    Call call;
} Invocation;

/* Runs `action`, which may unwind, and then cleans up. Returns its result, by default None. */
PyObject *invoke(const LaunchRequest *request, void (*action)(void *invocation));

/* Keeps a new reference until the invocation ends. Unwinds if it is NULL. */
PyObject *hold(Invocation *invocation, PyObject *object);

static inline bool may_write(const Invocation *invocation, const Array *array) {
    return invocation->program->executable.artefact->effects[array->slot].is_written;
}

/* ---- Its steps; all may unwind ---- */

/* Point a host array at a clean row-major copy of itself. For the second, its strides count bytes
 * on the way in (repairs.c). */
void repair_array(Invocation *invocation, Array *array);
void repair_raw_array(Invocation *invocation, Array *array, bool is_swapped);
void align_array(Invocation *invocation, Array *array); /* repairs it, unless a CPU will read it */
void check_misaligned(Invocation *invocation);          /* once the program is known */
const Array *array_as_given(const Invocation *invocation, const Array *array);
void check_repairs(Invocation *invocation);
void write_back_repairs(Invocation *invocation);

/* The fields of `_host.interop.Adapter`. */
enum {
    ADAPTER_EXCHANGE,
    ADAPTER_EXPORT,
    ADAPTER_CURRENT_STREAM,
    ADAPTER_IS_READ_ONLY,
    ADAPTER_CHECK_STRIDED,
    ADAPTER_CHECK_MASK,
    ADAPTER_MARK_WRITTEN,
    ADAPTER_CHECK_DETACHED,
    ADAPTER_ALLOCATE,
    ADAPTER_ADOPT,
    ADAPTER_HOST_ALLOCATOR,
};

/* Fills in `array` from any kind of array, or returns false if it is none (arrays.c). */
bool import_array(Invocation *invocation, PyObject *object, Array *array);
PyObject *adapter_for(Invocation *invocation, PyTypeObject *type);

/* Our own buffers belong to the default stream. Call it once they have all been imported. */
void meet_buffers_stream(Invocation *invocation);

void read_signature(Invocation *invocation); /* signature.c */
void bind_arguments(Invocation *invocation);
Rule read_rule(Context *context, PyObject *fields); /* from a `_host.signatures.Rule` */

/* One value among the arguments. */
typedef struct {
    Invocation *invocation;
    PyObject *object;
    const Rule *rule;
    const Name *name;
    bool was_list; /* a tensor function takes one as a tuple */
} LaunchArgument;

typedef struct {
    const RecordType *type; /* NULL if the argument is no dict, dataclass or named tuple */
    PyObject *values;       /* a tuple */
} Record;

Record read_record(const LaunchArgument *argument); /* records.c */

/* All the steps above, up to a sealed call with no grid yet (arguments.c). */
void read_arguments(Invocation *invocation);
void read_request(Invocation *invocation); /* and its grid */

/* A borrowed `_arguments.Parameters` (parameters.c). */
PyObject *describe_parameters(Invocation *invocation);

void find_program(Invocation *invocation);    /* programs.c */
PyObject *key_object(Invocation *invocation); /* as bytes; borrowed */

/* What a tensor function returns, borrowed (results.c). */
PyObject *assemble_results(Invocation *invocation, PyObject *node, PyObject *const *results);

/* Returns false with an exception set (debugging.c). */
bool flush_output(Messages *messages);
const char *handle_probe(Messages *messages, const ProbeRecord *record);
extern bool checks_nans;
PyObject *set_nan_checks(PyObject *core, PyObject *setting); /* returns the one before */

void run_program(Invocation *invocation); /* running.c */
double time_program(Invocation *invocation);
void launch_sealed_call(Invocation *invocation);
void run_sealed_tensor_call(Invocation *invocation); /* tensor_call.c */

/* ---- Actions. Each takes the Invocation ---- */

void action_launch(void *data);      /* running.c */
void action_describe(void *data);    /* gives the device and the parameters */
void action_identify(void *data);    /* gives the key */
void action_prepare(void *data);     /* compiles, and gives the spans that may be written */
void action_time_launch(void *data); /* gives the seconds */
void action_call(void *data);        /* gives a tensor function's results (tensor_call.c) */
void action_time_call(void *data);   /* gives the seconds */
void action_to_device(void *data);   /* takes a class of buffers and an array (to_device.c) */

/* ---- The ways in ---- */

extern PyTypeObject LauncherType; /* `kernel[grid]` (launcher.c) */

typedef PyObject *(*LaunchFunction)(PyObject *target, PyObject *grid, LaunchRequest *request);

/* `grid` is passed on as it is; if it is NULL, `request->grid` is set from `extents`. */
PyObject *launcher_new(LaunchFunction launch, PyObject *target, PyObject *grid,
                       const int32_t extents[3]);

extern PyTypeObject DispatcherType, JitDispatcherType; /* dispatcher.c */

extern PyTypeObject TunerType; /* the base of what `tw.autotune` gives (tuner.c) */
PyObject *launch_tuned(PyObject *tuner, PyObject *grid, LaunchRequest *request);

#endif
