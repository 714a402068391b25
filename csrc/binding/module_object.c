/* `_core.Module`, and the functions that read IR text and run single passes on it. */
#include "binding/binding.h"
#include "codegen/ptx/schedule/schedule.h"

enum { MAX_TEXT_BYTES = 16 << 20 };

ModuleObject *module_object_new(void) {
    return (ModuleObject *)PyType_GenericAlloc(&ModuleType, 0);
}

static void module_deallocate(PyObject *self) {
    context_release(&((ModuleObject *)self)->context);
    Py_TYPE(self)->tp_free(self);
}

typedef struct {
    ModuleObject *module;
    const char *text;
    const char *pass;
} ModuleJob;

static void print_job(void *data) {
    ModuleJob *job = data;
    job->text = function_print(job->module->function);
}

static PyObject *module_text(PyObject *self) {
    ModuleJob job = {.module = (ModuleObject *)self};
    if (!run_guarded(&job.module->context, print_job, &job))
        return NULL;
    return PyUnicode_FromString(job.text);
}

PyTypeObject ModuleType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "tilewright._core.Module",
    .tp_doc = "A kernel's IR. `str()` gives its text.",
    .tp_basicsize = sizeof(ModuleObject),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = module_deallocate,
    .tp_str = module_text,
};

static void parse_job(void *data) {
    ModuleJob *job = data;
    job->module->function = function_parse(&job->module->context, job->text);
}

static PyObject *parse_ir(PyObject *Py_UNUSED(core), PyObject *text) {
    if (!PyUnicode_Check(text))
        return raise_error(ERROR_TYPE, "IR text must be a str, not %s", Py_TYPE(text)->tp_name);
    Py_ssize_t length;
    ModuleJob job = {.text = PyUnicode_AsUTF8AndSize(text, &length)};
    if (job.text && length > MAX_TEXT_BYTES)
        return raise_error(ERROR_VALUE, "IR text can have at most %d bytes, but this has %zd",
                           MAX_TEXT_BYTES, length);
    if (job.text && strlen(job.text) != (size_t)length)
        return raise_error(ERROR_SYNTAX, "IR text cannot hold a NUL character");
    job.module = job.text ? module_object_new() : NULL;
    if (job.module && !run_guarded(&job.module->context, parse_job, &job))
        Py_CLEAR(job.module);
    return (PyObject *)job.module;
}

/* These take their stages from the function's hint, and are for an H100. */
static Function *run_gpu_pass(Function *function, const char *pass) {
    if (strcmp(pass, "specialize_warps") == 0) {
        Function *specialized = specialize_warps(function, MAXIMUM(function->hints.num_stages, 1));
        return specialized ? specialized : function;
    }
    if (strcmp(pass, "pipeline_copies") == 0)
        return pipeline_copies(function, MAXIMUM(function->hints.num_stages, 2));
    BlockShape shape = choose_block_shape(function, gpu_target_find("h100"));
    if (strcmp(pass, "overlap_matmuls") != 0)
        context_fail(function->context, ERROR_VALUE, NULL, "no pass is named %s", pass);
    return overlap_matmuls(function, &shape);
}

static void pass_job(void *data) {
    ModuleJob *job = data;
    Function **function = &job->module->function;
    if (strcmp(job->pass, "remove_dead_code") == 0)
        remove_dead_code(*function);
    else if (strcmp(job->pass, "hoist_invariants") == 0)
        hoist_invariants(*function);
    else if (strcmp(job->pass, "simplify") == 0)
        *function = simplify(*function);
    else if (strcmp(job->pass, "fuse_multiply_add") == 0)
        *function = fuse_multiply_add(*function);
    else if (strcmp(job->pass, "lower_index") == 0)
        *function = lower_index(*function);
    else
        *function = run_gpu_pass(*function, job->pass);
    function_verify(*function);
}

static PyObject *run_pass(PyObject *Py_UNUSED(core), PyObject *arguments) {
    ModuleJob job;
    if (!PyArg_ParseTuple(arguments, "O!s", &ModuleType, &job.module, &job.pass) ||
        !run_guarded(&job.module->context, pass_job, &job))
        return NULL;
    return Py_NewRef(job.module);
}

static PyMethodDef FUNCTIONS[] = {
    {"parse_ir", parse_ir, METH_O, "Read and verify IR text."},
    {"run_pass", run_pass, METH_VARARGS, "Run one pass on a module, verify it, and return it."},
    {0},
};

int register_ir(PyObject *core) {
    return PyModule_AddType(core, &ModuleType) < 0 ? -1 : PyModule_AddFunctions(core, FUNCTIONS);
}
