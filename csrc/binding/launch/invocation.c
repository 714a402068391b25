/* One call of a kernel from start to end: the order of its steps, the GIL, and what it reports. */
#include "binding/launch/launch.h"

PyObject *hold(Invocation *invocation, PyObject *object) {
    if (!object)
        fail_with_python_error(&invocation->call.context);
    LIST_APPEND(&invocation->call.context, &invocation->borrowed.references, object);
    return object;
}

static void give_back(const Borrowings *borrowed) {
    if (borrowed->references.count + borrowed->loans.count + borrowed->versioned_loans.count == 0)
        return;
    /* A lender may run Python code, which must not meet our exception. */
    PyObject *error = take_exception();
    for (int position = 0; position < borrowed->loans.count; position++)
        if (borrowed->loans.items[position]->end)
            borrowed->loans.items[position]->end(borrowed->loans.items[position]);
    for (int position = 0; position < borrowed->versioned_loans.count; position++)
        if (borrowed->versioned_loans.items[position]->end)
            borrowed->versioned_loans.items[position]->end(
                borrowed->versioned_loans.items[position]);
    for (int position = 0; position < borrowed->references.count; position++)
        Py_DECREF(borrowed->references.items[position]);
    restore_exception(error);
}

/* The code on a miss is Python, whose frames would come between the user's call and the cause. */
static void hide_our_frames(void) {
    PyObject *error = take_exception();
    Py_XDECREF(CALL_HOST("kernels", "without_our_frames", "(O)", error));
    restore_exception(error);
}

PyObject *invoke(const LaunchRequest *request, void (*action)(void *invocation)) {
    Invocation invocation;
    invocation.request = request;
    invocation.program = NULL;
    invocation.model = NULL;
    invocation.result = Py_None;
    invocation.borrowed = (Borrowings){
        .versioned_loans = {invocation.loan_storage, 0, COUNT_OF(invocation.loan_storage)}};
    call_begin(&invocation.call);
    bool has_succeeded = run_guarded(&invocation.call.context, action, &invocation);
    PyObject *result = has_succeeded ? Py_NewRef(invocation.result) : NULL;
    if (!has_succeeded)
        hide_our_frames();
    give_back(&invocation.borrowed);
    Py_XDECREF(invocation.program);
    context_release(&invocation.call.context);
    return result;
}

void read_request(Invocation *invocation) {
    const LaunchRequest *request = invocation->request;
    Call *call = &invocation->call;
    memcpy(call->grid, request->grid, sizeof call->grid);
    if (request->stream && request->stream != Py_None) {
        void *stream;
        if (!parse_stream(request->stream, &stream))
            fail_with_python_error(&call->context);
        call_meet_stream(call, stream);
        invocation->borrowed.was_given_stream = true;
    }
    if (!request->kernel->keywords)
        read_signature(invocation);
    flatten_arguments(invocation);
    call_solve_dims(call, &request->kernel->signature);
    if (invocation->borrowed.has_own_buffers && !invocation->borrowed.was_given_stream)
        call_meet_stream(call, NULL);
    const Device *device = request->device ? request->device : call_find_device(call);
    call_seal(call, device ? device : device_for_host_arrays(&call->context));
    if (request->kernel->is_tensor)
        key_shapes(call);
}

static bool has_blocks(const Call *call) {
    return call->grid[0] > 0 && call->grid[1] > 0 && call->grid[2] > 0;
}

/* ---- Running ---- */

static bool execute_without_gil(Run *run, double time_limit) {
    Watch watch;
    run->interrupt = watch_begin(&watch, time_limit);
    bool has_succeeded = run_execute(run);
    watch_end(&watch);
    run->interrupt = (Interrupt){0};
    if (!watch.was_signalled && time_limit > 0 &&
        (has_succeeded ? run->seconds > time_limit : watch_is_overdue(&watch)))
        PyErr_SetString(PyExc_TimeoutError, "the launch took longer than its time limit");
    return has_succeeded && !PyErr_Occurred();
}

static void execute(Invocation *invocation, Run *run) {
    run->plan = &invocation->program->plan;
    run->call = &invocation->call;
    run_check_writes(run);
    check_repairs(invocation);
    bool has_succeeded = run_is_brief(run)
                             ? run_execute(run)
                             : execute_without_gil(run, invocation->request->time_limit);
    invocation->program->may_be_queued |= run->may_be_queued;
    if (!has_succeeded)
        context_fail_again(&invocation->call.context);
}

/* ---- Messages ---- */

/* Through Python's stream, which reaches a notebook's cell as well as a terminal. */
static void print_output(Invocation *invocation, const Run *run) {
    PyObject *stream = PySys_GetObject("stdout");
    if (!stream || stream == Py_None)
        return;
    hold(invocation, Py_NewRef(stream));
    PyObject *text = hold(
        invocation, PyUnicode_DecodeUTF8(run->output, (Py_ssize_t)run->output_length, "replace"));
    hold(invocation, PyObject_CallMethod(stream, "write", "O", text));
    hold(invocation, PyObject_CallMethod(stream, "flush", NULL));
}

static void raise_failure(Invocation *invocation, const Run *run, bool is_deferred) {
    Diagnostic failure = {.kind = ERROR_RUNTIME, .location = run->failed_assertion->location};
    snprintf(failure.message, sizeof failure.message, "%s", run->failure);
    raise_diagnostic(&failure);
    if (!is_deferred)
        fail_with_python_error(&invocation->call.context);
    Py_XSETREF(device_object(invocation->call.device)->pending_error, take_exception());
}

/* ---- Actions ---- */

void run_program(Invocation *invocation) {
    Call *call = &invocation->call;
    note_queue(call->device, call->stream);
    Run run = {0};
    execute(invocation, &run);
    write_back_repairs(invocation);
    if (run.output)
        print_output(invocation, &run);
    if (run.failed_assertion)
        raise_failure(invocation, &run, call->has_device_arrays);
}

void action_launch(void *data) {
    Invocation *invocation = data;
    Call *call = &invocation->call;
    read_request(invocation);
    if (!device_is_clear(call->device))
        fail_with_python_error(&call->context);
    if (invocation->request->kernel->is_tensor)
        CALL_FAIL(call, ERROR_TYPE, "a tensor function takes no grid; call it as it is");
    if (!has_blocks(call))
        return;
    find_program(invocation);
    run_program(invocation);
}

void action_describe(void *data) {
    Invocation *invocation = data;
    read_request(invocation);
    invocation->result = hold(
        invocation, PyTuple_Pack(2, device_object(invocation->call.device), key_facts(invocation)));
}

void action_identify(void *data) {
    Invocation *invocation = data;
    read_request(invocation);
    invocation->result = key_object(invocation);
}

void action_prepare(void *data) {
    Invocation *invocation = data;
    read_request(invocation);
    PyObject *spans = invocation->result = hold(invocation, PyList_New(0));
    if (!has_blocks(&invocation->call))
        return;
    find_program(invocation);
    FOR_EACH_ARRAY (array, &invocation->call) {
        const Array *own = array_as_given(invocation, array);
        if (may_write(invocation, array) &&
            PyList_Append(spans, hold(invocation, Py_BuildValue("KK", (unsigned long long)own->low,
                                                                (unsigned long long)own->high))) <
                0)
            fail_with_python_error(&invocation->call.context);
    }
}

void action_time_launch(void *data) {
    Invocation *invocation = data;
    read_request(invocation);
    Run run = {.is_timing_run = true};
    if (has_blocks(&invocation->call)) {
        find_program(invocation);
        execute(invocation, &run);
    }
    if (run.failed_assertion)
        raise_failure(invocation, &run, false);
    invocation->result = hold(invocation, PyFloat_FromDouble(run.seconds));
}
