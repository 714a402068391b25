/* Runs a call's program: when to release the GIL, and what to tell Python afterwards. */
#include "binding/launch/launch.h"

/* ---- Running ---- */

static bool execute_without_gil(Run *run, double time_limit) {
    Watch watch;
    run->call->interrupt = watch_begin(&watch, time_limit);
    bool has_succeeded = run_execute(run);
    watch_end(&watch);
    run->call->interrupt = (Interrupt){0};
    if (!watch.was_signalled && time_limit > 0 &&
        (has_succeeded ? run->seconds > time_limit : watch_is_overdue(&watch)))
        PyErr_SetString(PyExc_TimeoutError, "the launch took longer than its time limit");
    return has_succeeded && !PyErr_Occurred();
}

/* Before the run, as one that fails may still have written. */
static void mark_written(Invocation *invocation) {
    for (int position = 0; position < invocation->imports.tracked.count; position++) {
        const TrackedArray *tracked = &invocation->imports.tracked.items[position];
        PyObject *mark = PyTuple_GET_ITEM(tracked->adapter, ADAPTER_MARK_WRITTEN);
        const Array *array = &invocation->call.arrays.items[tracked->position];
        if (!array->is_result && may_write(invocation, array))
            hold(invocation,
                 PyObject_CallOneArg(mark, hold(invocation, PyTuple_Pack(1, tracked->object))));
    }
}

static void execute(Invocation *invocation, Run *run) {
    run->executable = &invocation->program->executable;
    run->call = &invocation->call;
    run->messages.handle_probe = handle_probe;
    run->messages.handler_data = invocation;
    run_check_writes(run);
    check_repairs(invocation);
    if (!run->is_timing_run)
        mark_written(invocation);
    bool has_succeeded = run_is_brief(run)
                             ? run_execute(run)
                             : execute_without_gil(run, invocation->request->time_limit);
    invocation->program->may_be_queued |= run->may_be_queued;
    if (!has_succeeded)
        context_fail_again(&invocation->call.context);
}

/* ---- Messages ---- */

static void raise_failure(Invocation *invocation, const Messages *messages, bool is_deferred) {
    Diagnostic failure = {.kind = ERROR_RUNTIME, .location = messages->failed_assertion->location};
    snprintf(failure.message, sizeof failure.message, "%s", messages->failure);
    raise_diagnostic(&failure);
    if (!is_deferred)
        fail_with_python_error(&invocation->call.context);
    Py_XSETREF(device_object(invocation->call.device)->pending_error, take_exception());
}

/* ---- Actions ---- */

double time_program(Invocation *invocation) {
    Run run = {.is_timing_run = true};
    execute(invocation, &run);
    if (run.messages.failed_assertion)
        raise_failure(invocation, &run.messages, false);
    return run.seconds;
}

void run_program(Invocation *invocation) {
    Call *call = &invocation->call;
    note_queue(call->device, call->stream);
    call->may_overlap = invocation->request->is_dependent;
    Run run = {0};
    execute(invocation, &run);
    write_back_repairs(invocation);
    if (run.messages.output.length > 0 && !flush_output(&run.messages))
        fail_with_python_error(&call->context);
    if (run.messages.failed_assertion)
        raise_failure(invocation, &run.messages, call->has_device_arrays);
}

void launch_sealed_call(Invocation *invocation) {
    Call *call = &invocation->call;
    if (!device_is_clear(call->device))
        fail_with_python_error(&call->context);
    if (invocation->request->kernel->is_tensor)
        CALL_FAIL(call, ERROR_TYPE,
                  "a tensor function takes no grid; call it as it is, or put @tw.kernel on a "
                  "function of tiles");
    if (!call_has_blocks(call))
        return;
    find_program(invocation);
    run_program(invocation);
}

void action_launch(void *data) {
    read_request(data);
    launch_sealed_call(data);
}

void action_describe(void *data) {
    Invocation *invocation = data;
    read_request(invocation);
    invocation->result = hold(invocation, PyTuple_Pack(2, device_object(invocation->call.device),
                                                       describe_parameters(invocation)));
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
    if (!call_has_blocks(&invocation->call))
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
    if (call_has_blocks(&invocation->call))
        find_program(invocation);
    invocation->result =
        hold(invocation, PyFloat_FromDouble(invocation->program ? time_program(invocation) : 0));
}
