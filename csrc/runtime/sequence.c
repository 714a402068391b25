/* Compiles a tensor function's kernels, and runs its schedule: the host steps through the control
 * flow and the integer arithmetic, and queues the kernels as it meets them. It waits for the device
 * only where a branch, a bound or an index depends on data. */
#include "runtime/sequence.h"

#include "ir/evaluate.h"

#include <inttypes.h>

enum { TRIPS_BETWEEN_CHECKS = 64 }; /* for an interrupt */

void sequence_compile(Plan *plan, Function *function, const PassObserver *observer) {
    Context *context = function->context;
    const GpuTarget *gpu = plan->device->kind == DEVICE_CPU ? NULL : &plan->device->target;
    TensorTarget target = {gpu};
    const Schedule *schedule = schedule_tensor_function(function, target, observer);
    Sequence *sequence = NEW(context, Sequence);
    *sequence = (Sequence){schedule, .kernels = {NEW_ARRAY(context, Plan, schedule->programs.count),
                                                 schedule->programs.count}};
    for (int position = 0; position < function->parameters.count; position++)
        if (function->parameters.items[position].variable)
            LIST_APPEND(context, &sequence->variables,
                        function->parameters.items[position].variable);
    sequence->first_dim_slot = function->parameters.count - sequence->variables.count;

    Text sources = {.context = context};
    for (int number = 0; number < sequence->kernels.count; number++) {
        Plan *kernel = &sequence->kernels.items[number];
        *kernel = *plan;
        plan_compile(kernel, schedule->programs.items[number]);
        plan->passes = kernel->passes;
        text_format(&sources, "%s%s", number ? "\n// ---- The next kernel ----\n\n" : "",
                    kernel->source);
    }
    plan->sequence = sequence;
    plan->optimised = schedule->function;
    plan->effects = schedule->effects;
    plan->source = text_string(&sources);
}

int64_t sequence_size(Context *context, const Sequence *sequence, const uint64_t *slots,
                      const Dim *size) {
    int64_t value;
    if (!dim_evaluate(size, &sequence->variables, (const int64_t *)slots + sequence->first_dim_slot,
                      &value))
        context_fail(context, ERROR_VALUE, sequence->schedule->function->location,
                     "the size %s overflows or divides by zero for these arguments",
                     dim_string(context, size));
    return MAXIMUM(value, 0);
}

/* ---- Running ---- */

typedef struct {
    Session *session;
    Run *run;
    const Sequence *sequence;
    const uint64_t *slots; /* of the call; its own list is used for each kernel in turn */
    uint64_t *scalars;     /* by value id */
    uint64_t *in_transit;  /* what an exit carries */
    void **allocations;
    unsigned trips;
} Host;

static int64_t size_of(const Host *host, const Dim *size) {
    return sequence_size(host->session->context, host->sequence, host->slots, size);
}

static void *address_of(const Host *host, const TensorBuffer *buffer) {
    if (buffer->kind == TENSOR_TEMPORARY)
        return host->allocations[buffer->number];
    int first =
        buffer->kind == TENSOR_RESULT ? host->sequence->schedule->function->parameters.count : 0;
    return (void *)host->slots[first + buffer->number];
}

static void launch(const Host *host, const Step *step) {
    const TensorLaunch *launch = step->launch;
    Call *call = host->run->call;
    int64_t blocks = size_of(host, launch->blocks);
    if (blocks > INT32_MAX)
        context_fail(&call->context, ERROR_VALUE, step->op->location,
                     "this needs %" PRId64 " blocks, but a launch may have %d", blocks, INT32_MAX);
    if (blocks == 0)
        return;
    call->grid[0] = (int32_t)blocks;
    call->slots.count = 0;
    for (int position = 0; position < launch->sources.count; position++) {
        ParameterSource source = launch->sources.items[position];
        call_add_slot(call, source.buffer
                                ? (uintptr_t)address_of(host, source.buffer) + source.offset
                                : host->scalars[source.scalar->id]);
    }
    run_launch(host->session, &(Run){.plan = &host->sequence->kernels.items[launch->program],
                                     .call = call,
                                     .interrupt = host->run->interrupt});
}

static void compute(const Host *host, const Op *op) {
    uint64_t operands[3] = {0}, *result = &host->scalars[op_result(op)->id];
    for (int position = 0; position < op->operands.count; position++)
        operands[position] = host->scalars[op_operand(op, position)->id];
    if (op->code == OP_CONSTANT)
        *result = op->attributes.bits;
    else if (op->code != OP_DIM)
        evaluate_on(op, operands, result);
    else if (!dim_evaluate(op->attributes.dim, &host->sequence->variables,
                           (const int64_t *)host->slots + host->sequence->first_dim_slot,
                           (int64_t *)result))
        size_of(host, op->attributes.dim); /* which says why */
}

static void fetch(const Host *host, const Step *step) {
    uint64_t *bits = &host->scalars[step->value->id];
    *bits = 0;
    session_copy(host->session, bits, address_of(host, step->buffers[0]),
                 (size_t)dtype_bytes(step->value->type->dtype));
    session_wait(host->session);
}

static void swap(const Host *host, const Step *step) {
    void **first = &host->allocations[step->buffers[0]->number], *address = *first;
    *first = host->allocations[step->buffers[1]->number];
    host->allocations[step->buffers[1]->number] = address;
}

/* All are read before any is written. Those that are no scalars of the host carry nothing. */
static void move(const Host *host, int count, Value *const *sources, Value *const *destinations) {
    for (int position = 0; position < count; position++)
        host->in_transit[position] = host->scalars[sources[position]->id];
    for (int position = 0; position < count; position++)
        host->scalars[destinations[position]->id] = host->in_transit[position];
}

static Value *const *carried_by(const Op *loop) {
    return loop->regions[0]->arguments.items + loop_first_carried(loop);
}

static const Op *take_exit(const Host *host, const Op *exit) {
    if (exit->target)
        move(host, exit->operands.count, exit->operands.items,
             exit->code == OP_NEXT ? carried_by(exit->target) : exit->target->results.items);
    return exit;
}

static uint64_t count_trips(const Host *host, const Op *loop) {
    int64_t bounds[3];
    for (int position = 0; position < COUNT_OF(bounds); position++)
        bounds[position] = bits_to_integer(op_operand(loop, position)->type->dtype,
                                           host->scalars[op_operand(loop, position)->id]);
    return range_length(bounds[0], bounds[1], bounds[2]);
}

static void check_interrupt(Host *host) {
    if (++host->trips % TRIPS_BETWEEN_CHECKS == 0 && is_interrupted(host->run->interrupt))
        CALL_FAIL(host->run->call, ERROR_RUNTIME, "the call was stopped");
}

static const Op *run_steps(Host *host, const StepList *steps);

/* This and the next return the exit that was taken last, or NULL if a range ran out. */
static const Op *run_loop(Host *host, const Step *step) {
    const Op *loop = step->op;
    int count = loop->operands.count - loop_first_initial(loop);
    move(host, count, loop->operands.items + loop_first_initial(loop), carried_by(loop));
    uint64_t trips = loop->code == OP_FOR ? count_trips(host, loop) : UINT64_MAX;
    for (uint64_t trip = 0; trip < trips; trip++) {
        if (loop->code == OP_FOR) {
            const Value *counter = loop->regions[0]->arguments.items[0];
            uint64_t position = host->scalars[op_operand(loop, 0)->id] +
                                trip * host->scalars[op_operand(loop, 2)->id];
            host->scalars[counter->id] = bits_from_integer(counter->type->dtype, (int64_t)position);
        }
        check_interrupt(host);
        const Op *exit = run_steps(host, &step->regions[0]);
        if (exit->code != OP_NEXT || exit->target != loop)
            return exit;
    }
    move(host, count, carried_by(loop), loop->results.items);
    return NULL;
}

static const Op *run_control(Host *host, const Step *step) {
    const Op *op = step->op;
    if (op->code == OP_FOR || op->code == OP_LOOP)
        return run_loop(host, step);
    bool is_false = op->code == OP_IF && !host->scalars[op_operand(op, 0)->id];
    return run_steps(host, &step->regions[is_false]);
}

static const Op *run_steps(Host *host, const StepList *steps) {
    for (const Step *step = steps->items;; step++) {
        const Op *op = step->op, *exit;
        switch (step->kind) {
        case STEP_LAUNCH: launch(host, step); break;
        case STEP_COMPUTE: compute(host, op); break;
        case STEP_FETCH: fetch(host, step); break;
        case STEP_SWAP: swap(host, step); break;
        case STEP_CHECK:
            if (!host->scalars[op_operand(op, 0)->id])
                context_fail(host->session->context, ERROR_RUNTIME, op->location, "%s",
                             op->attributes.text ? op->attributes.text : "an assertion failed");
            break;
        case STEP_CONTROL:
            exit = run_control(host, step);
            if (exit && exit->target != op)
                return exit;
            break;
        case STEP_EXIT: return take_exit(host, op);
        }
    }
}

void sequence_run(Session *session, Run *run) {
    Context *context = session->context;
    const Sequence *sequence = run->plan->sequence;
    const Schedule *schedule = sequence->schedule;
    const Function *function = schedule->function;
    Call *call = run->call;
    Host host = {session,
                 run,
                 sequence,
                 context_copy(context, call->slots.items, call->slots.count, sizeof(uint64_t)),
                 NEW_ARRAY(context, uint64_t, function->value_count),
                 NEW_ARRAY(context, uint64_t, function->value_count),
                 .allocations = NEW_ARRAY(context, void *, schedule->allocations.count)};
    for (int position = 0; position < function->parameters.count; position++) {
        const Value *parameter = function->body->arguments.items[position];
        uint64_t bits = host.slots[position];
        bool is_integer = dtype_is(parameter->type->dtype, KIND_BITWISE);
        host.scalars[parameter->id] =
            is_integer ? bits_from_integer(parameter->type->dtype, (int64_t)bits) : bits;
    }
    for (int number = 0; number < schedule->allocations.count; number++)
        host.allocations[number] =
            session_allocate(session, (size_t)size_of(&host, schedule->allocations.items[number]));
    run_steps(&host, &schedule->steps);
}
