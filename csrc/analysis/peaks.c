/* Peak memory use of a block at each level, by liveness analysis. Ops are numbered in program
 * order, a tile is live from its definition to its last use, and a running sum finds the peak. */
#include "analysis/report.h"

#include <math.h>

typedef struct {
    const Value *value;
    int birth, death;
    bool is_recomputed; /* rematerialised from scalars and indices at each use */
} TileLifetime;

typedef struct {
    const AnalysedKernel *kernel;
    int *starts, *ends; /* by op id; an op starts at an even time, and ends after its regions */
    int now;
    TileLifetime *lifetimes; /* by value id */
} ValueLiveness;

static void number_block(ValueLiveness *liveness, const Block *block) {
    FOR_EACH_OP (op, block) {
        liveness->starts[op->id] = liveness->now += 2;
        for (int region = 0; op_has(op, TRAIT_CONTROL) && region < op->region_count; region++)
            number_block(liveness, op->regions[region]);
        liveness->ends[op->id] = op_has(op, TRAIT_CONTROL) ? liveness->now += 2 : liveness->now;
    }
}

/* A result can take the place of an operand that it reads an element at a time. */
static bool can_reuse(const Op *op, int position) {
    return op_has(op, TRAIT_ELEMENTWISE | TRAIT_CONTROL) || op->code == OP_PLACE ||
           (op->code == OP_MMA && position == 2);
}

static void use(ValueLiveness *liveness, const Op *user, int position) {
    const Value *value = value_under_views(op_operand(user, position));
    const Op *loop = loop_around_use(user, value);
    int time = loop ? liveness->ends[loop->id] - 1
                    : liveness->starts[user->id] - can_reuse(user, position);
    TileLifetime *lifetime = &liveness->lifetimes[value->id];
    lifetime->death = MAXIMUM(lifetime->death, time);
}

static bool is_recomputed(const ValueLiveness *liveness, const Op *op) {
    if (op->code == OP_CONSTANT || op->code == OP_IOTA || op_only_views(op))
        return true;
    if (!op_has(op, TRAIT_ELEMENTWISE) || !dtype_is(op_result(op)->type->dtype, KIND_BITWISE))
        return false;
    for (int position = 0; position < op->operands.count; position++) {
        const Value *operand = value_under_views(op_operand(op, position));
        if (operand->type->rank > 0 && !liveness->lifetimes[operand->id].is_recomputed)
            return false;
    }
    return true;
}

static void define(ValueLiveness *liveness, const ValueList *values, int time, bool is_free) {
    for (int position = 0; position < values->count; position++)
        liveness->lifetimes[values->items[position]->id] =
            (TileLifetime){values->items[position], time, time, is_free};
}

static ValueLiveness find_lives(const AnalysedKernel *kernel) {
    const Function *function = kernel->function;
    Context *context = function->context;
    ValueLiveness liveness = {kernel, NEW_ARRAY(context, int, function->op_count),
                              NEW_ARRAY(context, int, function->op_count),
                              .lifetimes = NEW_ARRAY(context, TileLifetime, function->value_count)};
    number_block(&liveness, function->body);
    FOR_EACH_KERNEL_OP (op, function) {
        if (op_is_on_rare_path(op))
            continue;
        for (int position = 0; position < op->operands.count; position++)
            use(&liveness, op, position);
        define(&liveness, &op->results, liveness.ends[op->id], is_recomputed(&liveness, op));
        if (op_is_loop(op))
            define(&liveness, &op->regions[0]->arguments, liveness.starts[op->id], false);
    }
    return liveness;
}

/* The bytes that are live at one level, by time. */
static double *live_bytes(const ValueLiveness *liveness, Level level) {
    const AnalysedKernel *kernel = liveness->kernel;
    double *bytes = NEW_ARRAY(kernel->function->context, double, liveness->now + 2);
    for (int id = 0; id < kernel->function->value_count; id++) {
        const TileLifetime *lifetime = &liveness->lifetimes[id];
        const Value *value = lifetime->value;
        if (!value || lifetime->is_recomputed || value->type->rank == 0 ||
            kernel_level(kernel, value) != level)
            continue;
        bytes[lifetime->birth] += type_bytes(value->type);
        bytes[lifetime->death + 1] -= type_bytes(value->type);
    }
    for (int time = 1; time <= liveness->now; time++)
        bytes[time] += bytes[time - 1];
    return bytes;
}

static void raise_to(double *peak, double bytes) {
    *peak = fmax(*peak, isfinite(bytes) ? bytes : 0);
}

static double all_array_bytes(const Workload *workload) {
    const ValueList *parameters = &workload->kernel->function->body->arguments;
    double bytes = 0;
    for (int position = 0; position < parameters->count; position++)
        if (isfinite(workload->arguments->arrays[position].bytes))
            bytes += workload->arguments->arrays[position].bytes;
    return bytes;
}

/* The launch's shared memory also includes pipeline stages and staging buffers for layout
 * conversions. */
void count_peaks(Workload *workload) {
    Report *report = workload->report;
    ValueLiveness liveness = find_lives(workload->kernel);
    const double *in_registers = live_bytes(&liveness, LEVEL_REGISTERS);
    const double *in_shared = live_bytes(&liveness, LEVEL_SHARED);
    FOR_EACH_KERNEL_OP (op, workload->kernel->function) {
        if (profile_runs(&workload->profile, op) == 0 || op_has(op, TRAIT_EXIT) ||
            op->code == OP_CONSTANT || op_is_addressing(op))
            continue;
        double *peak = report_line(report, op->location)->peak;
        int time = liveness.starts[op->id];
        raise_to(&peak[LEVEL_GLOBAL], array_bytes_of(workload, op));
        raise_to(&peak[LEVEL_SHARED], in_shared[time]);
        raise_to(&peak[LEVEL_REGISTERS], in_registers[time]);
        raise_to(&report->total.peak[LEVEL_REGISTERS], in_registers[time]);
    }
    raise_to(&report->total.peak[LEVEL_GLOBAL], all_array_bytes(workload));
    raise_to(&report->total.peak[LEVEL_SHARED], workload->kernel->record->shared_bytes);
}
