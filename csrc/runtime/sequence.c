/* The host steps through a schedule's control flow and scalar arithmetic, and queues the kernels as
 * it meets them. It waits for the device only where a branch, a bound or an index depends on data.
 */
#include "runtime/sequence.h"

#include "ir/evaluate.h"
#include "runtime/abi.h"
#include "runtime/memory.h"

#include <inttypes.h>

enum { TRIPS_BETWEEN_INTERRUPT_CHECKS = 64, MOST_BRIEF_STEPS = 32, USUAL_WORDS = 256 };

/* Such as ". Here M = 5, N = 0", for an error that may name them. */
static const char *dim_values(Context *context, const Artefact *artefact, const uint64_t *slots) {
    Text text = {.context = context};
    for (int position = 0; position < artefact->dims.count; position++)
        text_format(&text, "%s %s = %" PRId64, position ? "," : ". Here",
                    artefact->dims.items[position]->name,
                    (int64_t)slots[artefact->first_dim_slot + position]);
    return text_string(&text);
}

static int64_t evaluate_size(Context *context, const Artefact *artefact, const uint64_t *slots,
                             const Dim *size) {
    int64_t value;
    if (!dim_evaluate(size, &artefact->dims, (const int64_t *)slots + artefact->first_dim_slot,
                      &value))
        context_fail(context, ERROR_VALUE, artefact->optimised->location,
                     "the size %s overflows or divides by zero%s", dim_string(context, size),
                     dim_values(context, artefact, slots));
    return value;
}

/* A negative size counts as zero: the schedule fails a check before it touches anything of it. */
static int64_t clamped_size(const Artefact *artefact, Call *call, const Dim *size) {
    int64_t value = evaluate_size(&call->context, artefact, call->slots.items, size);
    return MAXIMUM(value, 0);
}

void sequence_describe_result(const Artefact *artefact, Call *call, int number, Array *shape) {
    const Type *type = artefact->schedule->results.items[number];
    shape->dtype = abi_result_dtype(type);
    shape->rank = type->rank;
    for (int axis = 0; axis < type->rank; axis++)
        shape->extents[axis] =
            type->dims[axis] ? clamped_size(artefact, call, type->dims[axis]) : type->extents[axis];
}

static size_t temporary_bytes(const Artefact *artefact, Call *call, int number) {
    return (size_t)clamped_size(artefact, call, artefact->schedule->allocations.items[number]);
}

static size_t aligned(size_t bytes) {
    return bytes + -bytes % CUDA_ALLOCATION_ALIGNMENT;
}

size_t sequence_workspace_bytes(const Artefact *artefact, Call *call) {
    size_t total = 0;
    for (int number = 0; number < artefact->schedule->allocations.count; number++)
        if (__builtin_add_overflow(total, aligned(temporary_bytes(artefact, call, number)), &total))
            CALL_FAIL(call, ERROR_MEMORY, "out of memory");
    return total;
}

/* ---- Running ---- */

typedef struct {
    Session *session;
    const Executable *executable;
    Call *call;
    uint64_t *slots;      /* of the call; its own list is used for each kernel in turn */
    uint64_t *scalars;    /* by value id */
    uint64_t *addresses;  /* where each of the schedule's buffers is now */
    int64_t *capacities;  /* the bytes there; made at the first `bind_dim` */
    uint64_t *in_transit; /* what an exit carries; made at the first one that carries any */
    Messages *messages;
    int64_t **logs; /* by program; made at the first launch that has one */
    unsigned trips;
    int64_t launches;
} Host;

static int64_t size_of(const void *data, const Dim *size) {
    const Host *host = data;
    return evaluate_size(&host->call->context, host->executable->artefact, host->slots, size);
}

bool sequence_is_brief(const Executable *executable, Call *call) {
    const Host host = {.executable = executable, .call = call, .slots = call->slots.items};
    const StepList *steps = &executable->artefact->schedule->steps;
    bool is_brief = steps->count <= MOST_BRIEF_STEPS;
    for (const Step *step = steps->items; is_brief && step < steps->items + steps->count; step++) {
        is_brief = step->kind != STEP_CONTROL && step->op->code != OP_LAUNCH;
        if (!is_brief || step->kind != STEP_LAUNCH)
            continue;
        const TensorLaunch *launch = launch_for_sizes(step->launch, size_of, &host);
        int64_t blocks = clamped_size(executable->artefact, call, launch->blocks);
        is_brief = pool_launch_is_brief(&(CpuLaunch){&executable->kernels[launch->program].cpu,
                                                     .grid = {MINIMUM(blocks, INT32_MAX), 1, 1}});
    }
    return is_brief;
}

static void *address_of(const Host *host, const TensorBuffer *buffer) {
    return (void *)host->addresses[buffer->position];
}

static uint64_t given_address(const Host *host, const TensorBuffer *buffer) {
    int first =
        buffer->kind == TENSOR_RESULT ? host->executable->artefact->optimised->parameters.count : 0;
    return host->slots[first + buffer->number];
}

/* Returns whether the grid has any blocks. */
static bool set_grid(const Host *host, const Step *step, const TensorLaunch *launch) {
    const Executable *executable = host->executable;
    bool has_blocks = true;
    for (int axis = 0; axis < COUNT_OF(launch->grid); axis++) {
        const Value *given = launch->grid[axis];
        int64_t blocks = given  ? bits_to_integer(given->type->dtype, host->scalars[given->id])
                         : axis ? 1
                                : MAXIMUM(size_of(host, launch->blocks), 0);
        if (blocks > INT32_MAX || blocks < 0)
            context_fail(&host->call->context, ERROR_VALUE, step->op->location,
                         "this needs %" PRId64 " blocks, but a launch may have from 0 to %d",
                         blocks, INT32_MAX);
        host->call->grid[axis] = (int32_t)blocks_to_launch(
            launch, blocks, executable->artefact->kernels.items[launch->program].ptx.parts,
            &executable->device->target);
        has_blocks &= blocks > 0;
    }
    return has_blocks;
}

static void launch_with_log(Host *host, int program) {
    const Artefact *artefact = host->executable->artefact;
    const MessageLog *log = &artefact->kernels.items[program].log;
    host->logs = host->logs ? host->logs
                            : NEW_ARRAY(host->session->context, int64_t *, artefact->kernels.count);
    host->logs[program] = messages_open(host->session, host->call, log, host->logs[program]);
    executable_launch(host->session, host->executable, program, host->call);
    messages_collect(host->session, host->call, log, host->logs[program], host->messages);
}

/* A temporary whose size depends on a loop's counter outgrows what the call began with. It holds
 * nothing then, as that size is fixed for as long as its value is needed. */
static void make_room(const Host *host, const TensorBuffer *buffer) {
    int64_t bytes = size_of(host, buffer->bytes), *capacity = &host->capacities[buffer->position];
    if (bytes <= *capacity)
        return;
    *capacity = MAXIMUM(bytes, 2 * *capacity);
    host->addresses[buffer->position] = (uintptr_t)session_allocate(host->session, *capacity);
}

static void launch(Host *host, const Step *step) {
    const TensorLaunch *launch = launch_for_sizes(step->launch, size_of, host);
    Call *call = host->call;
    if (!set_grid(host, step, launch))
        return;
    host->launches++;
    call->slots.count = 0;
    for (int position = 0; position < launch->sources.count; position++) {
        ParameterSource source = launch->sources.items[position];
        if (source.buffer && host->capacities)
            make_room(host, source.buffer);
        call_add_slot(call, source.buffer
                                ? (uintptr_t)address_of(host, source.buffer) + source.offset
                            : source.size ? (uint64_t)size_of(host, source.size)
                                          : host->scalars[source.scalar->id]);
    }
    if (host->executable->artefact->kernels.items[launch->program].log.is_used)
        launch_with_log(host, launch->program);
    else
        executable_launch(host->session, host->executable, launch->program, call);
}

static void bind_dim(Host *host, const Op *op) {
    const Schedule *schedule = host->executable->artefact->schedule;
    if (!host->capacities) {
        host->capacities = NEW_ARRAY(host->session->context, int64_t, schedule->buffers.count);
        for (int position = 0; position < schedule->buffers.count; position++)
            host->capacities[position] = size_of(host, schedule->buffers.items[position]->bytes);
    }
    const Value *scalar = op_operand(op, 0);
    int64_t slot = op->attributes.offset;
    Range range = schedule->function->parameters.items[slot].variable->range;
    int64_t value = bits_to_integer(scalar->type->dtype, host->scalars[scalar->id]);
    host->slots[slot] = host->scalars[schedule->function->body->arguments.items[slot]->id] =
        MINIMUM(MAXIMUM(value, range.low), range.high);
}

static void compute(const Host *host, const Op *op) {
    uint64_t operands[3] = {0}, *result = &host->scalars[op_result(op)->id];
    for (int position = 0; position < op->operands.count; position++)
        operands[position] = host->scalars[op_operand(op, position)->id];
    if (op->code == OP_CONSTANT)
        *result = op->attributes.bits;
    else if (op->code == OP_DIM)
        *result = (uint64_t)size_of(host, op->attributes.dim);
    else
        evaluate_on(op, operands, result);
}

static void check(const Host *host, const Op *assertion) {
    Context *context = host->session->context;
    if (!host->scalars[op_operand(assertion, 0)->id])
        context_fail(context, ERROR_RUNTIME, assertion->location, "%s%s",
                     assertion->attributes.text ? assertion->attributes.text
                                                : "an assertion failed",
                     dim_values(context, host->executable->artefact, host->slots));
}

static void fetch(const Host *host, const Step *step) {
    uint64_t *bits = &host->scalars[step->value->id];
    *bits = 0;
    session_copy(host->session, bits, address_of(host, step->buffers[0]),
                 (size_t)dtype_bytes(step->value->type->dtype));
    session_wait(host->session);
}

static void swap(const Host *host, const Step *step) {
    uint64_t *first = &host->addresses[step->buffers[0]->position], address = *first;
    *first = host->addresses[step->buffers[1]->position];
    host->addresses[step->buffers[1]->position] = address;
    if (host->capacities) {
        int64_t capacity = host->capacities[step->buffers[0]->position];
        host->capacities[step->buffers[0]->position] = host->capacities[step->buffers[1]->position];
        host->capacities[step->buffers[1]->position] = capacity;
    }
}

/* All are read before any is written. Those that are no scalars of the host carry nothing. */
static void move(Host *host, int count, Value *const *sources, Value *const *destinations) {
    if (count > 0 && !host->in_transit)
        host->in_transit = NEW_ARRAY(host->session->context, uint64_t,
                                     host->executable->artefact->optimised->value_count);
    for (int position = 0; position < count; position++)
        host->in_transit[position] = host->scalars[sources[position]->id];
    for (int position = 0; position < count; position++)
        host->scalars[destinations[position]->id] = host->in_transit[position];
}

static Value *const *carried_by(const Op *loop) {
    return loop->regions[0]->arguments.items + loop_first_carried(loop);
}

static const Op *take_exit(Host *host, const Op *exit) {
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

/* Stopping while a graph is built would pass for the driver's refusal. */
static void check_interrupt(Host *host) {
    if (!host->call->graph && ++host->trips % TRIPS_BETWEEN_INTERRUPT_CHECKS == 0 &&
        is_interrupted(host->call->interrupt))
        CALL_FAIL(host->call, ERROR_RUNTIME, "the call was stopped");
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
    if (op_is_loop(op))
        return run_loop(host, step);
    bool is_false = op->code == OP_IF && !host->scalars[op_operand(op, 0)->id];
    return run_steps(host, &step->regions[is_false]);
}

static const Op *run_steps(Host *host, const StepList *steps) {
    static const Op LEAVE_FUNCTION = {.code = OP_YIELD};
    for (const Step *step = steps->items;; step++) {
        const Op *op = step->op, *exit;
        switch (step->kind) {
        case STEP_LAUNCH:
            launch(host, step);
            if (host->messages->failed_assertion)
                return &LEAVE_FUNCTION;
            break;
        case STEP_COMPUTE: op->code == OP_BIND_DIM ? bind_dim(host, op) : compute(host, op); break;
        case STEP_FETCH: fetch(host, step); break;
        case STEP_SWAP: swap(host, step); break;
        case STEP_CHECK: check(host, op); break;
        case STEP_CONTROL:
            exit = run_control(host, step);
            if (exit && exit->target != op)
                return exit;
            break;
        case STEP_EXIT: return take_exit(host, op);
        }
    }
}

static void place_buffers(const Host *host, uint64_t *allocations) {
    const Artefact *artefact = host->executable->artefact;
    const Schedule *schedule = artefact->schedule;
    char *free_start = host->call->workspace;
    for (int number = 0; number < schedule->allocations.count; number++) {
        size_t bytes = temporary_bytes(artefact, host->call, number);
        allocations[number] =
            (uintptr_t)(free_start ? free_start : session_allocate(host->session, bytes));
        free_start = free_start ? free_start + aligned(bytes) : NULL;
    }
    for (int position = 0; position < schedule->buffers.count; position++) {
        const TensorBuffer *buffer = schedule->buffers.items[position];
        host->addresses[position] = buffer->kind == TENSOR_TEMPORARY ? allocations[buffer->number]
                                                                     : given_address(host, buffer);
    }
}

/* An argument or a result that has swapped an odd number of times is still in its spare. */
static void restore_buffers(const Host *host) {
    const Schedule *schedule = host->executable->artefact->schedule;
    for (int position = 0; position < schedule->buffers.count; position++) {
        const TensorBuffer *buffer = schedule->buffers.items[position];
        if (buffer->kind != TENSOR_TEMPORARY &&
            host->addresses[position] != given_address(host, buffer))
            session_copy(host->session, (void *)given_address(host, buffer),
                         address_of(host, buffer),
                         (size_t)MAXIMUM(size_of(host, buffer->bytes), 0));
    }
}

/* A launch that allocates, as the tensor map of an empty array does, cannot be replayed. */
static int64_t run_schedule(void *data, GraphDraft *graph) {
    Host *host = data;
    host->call->graph = graph;
    host->launches = 0;
    int allocations = host->session->memory.count;
    run_steps(host, &host->executable->artefact->schedule->steps);
    return host->session->memory.count == allocations ? host->launches : 0;
}

void sequence_run(Session *session, const Executable *executable, Call *call, Messages *messages,
                  bool may_replay) {
    const Schedule *schedule = executable->artefact->schedule;
    const Function *function = schedule->function;
    int count = call->slots.count + function->value_count + schedule->buffers.count +
                schedule->allocations.count;
    uint64_t usual[USUAL_WORDS];
    uint64_t *slots = count <= USUAL_WORDS ? memset(usual, 0, (size_t)count * sizeof *usual)
                                           : NEW_ARRAY(session->context, uint64_t, count);
    memcpy(slots, call->slots.items, (size_t)call->slots.count * sizeof *slots);
    uint64_t *scalars = slots + call->slots.count;
    Host host = {session,
                 executable,
                 call,
                 slots,
                 scalars,
                 .messages = messages,
                 .addresses = scalars + function->value_count};
    for (int position = 0; position < function->parameters.count; position++) {
        const Value *parameter = function->body->arguments.items[position];
        DType dtype = parameter->type->dtype;
        scalars[parameter->id] = dtype_is(dtype, KIND_BITWISE)
                                     ? bits_from_integer(dtype, (int64_t)slots[position])
                                     : slots[position];
    }
    place_buffers(&host, host.addresses + schedule->buffers.count);
    call->may_overlap = true;
    if (may_replay && executable->graphs)
        graph_run_or_replay(session, executable->graphs,
                            &(RepeatableCall){slots, host.addresses, call->slots.count,
                                              schedule->buffers.count, run_schedule, &host});
    else
        run_schedule(&host, NULL);
    restore_buffers(&host);
}
