/* Each op reads its operands and writes its result, at the level that holds them. Global memory is
 * charged for the sectors that sectors.c counts. */
#include "analysis/report.h"

#include <math.h>
#include <stdlib.h>

/* A literal is one element, whatever shape it is given. */
static double operand_bytes(const Value *operand) {
    const Value *holder = value_under_views(operand);
    return value_is_constant(holder, NULL) ? dtype_bytes(holder->type->dtype)
                                           : type_bytes(holder->type);
}

/* A load's operands only say where it reads, as do most of a store's. */
static bool is_data_operand(const Op *op, int position) {
    if (op->code == OP_LOAD || op->code == OP_STORE)
        return op->code == OP_STORE && position == 1;
    if (op_has(op, TRAIT_COMBINES))
        return position < op->results.count;
    return op->code == OP_EXTRACT ? position == 0 : !op_operand(op, position)->type->is_pointer;
}

static bool passes_through_shared(const AnalysedKernel *kernel, const Op *op, int position) {
    const Site *site = kernel->sites[op->id];
    if (op->code == OP_MMA)
        return site && position < COUNT_OF(site->reads_shared) && site->reads_shared[position];
    const MoveSite *move = kernel_move(kernel, op);
    return move ? move->chosen == MOVE_EXCHANGE : kernel_uses(kernel, op, INSTRUCTION_TMA_STORE);
}

/* Only a matmul reads its operands straight from shared memory. For any other op, the tile is first
 * loaded into registers, once. */
static Level fetch(const AnalysedKernel *kernel, const Op *op, const Value *operand, double runs,
                   bool *is_fetched, Cost *cost) {
    Level level = kernel_level(kernel, operand);
    const Value *holder = value_under_views(operand);
    if (level != LEVEL_SHARED || op->code == OP_MMA)
        return level;
    if (!is_fetched[holder->id]) {
        cost->read[LEVEL_SHARED] += runs * type_bytes(holder->type);
        cost->written[LEVEL_REGISTERS] += runs * type_bytes(holder->type);
    }
    is_fetched[holder->id] = true;
    return LEVEL_REGISTERS;
}

static void count_on_chip(const AnalysedKernel *kernel, const Op *op, double runs, bool *is_fetched,
                          Cost *cost) {
    for (int position = 0; position < op->operands.count; position++) {
        if (!is_data_operand(op, position))
            continue;
        const Value *operand = op_operand(op, position);
        double bytes = operand_bytes(operand);
        if (op->code == OP_EXTRACT)
            bytes = fmin(bytes, type_bytes(op_result(op)->type));
        Level level = fetch(kernel, op, operand, runs, is_fetched, cost);
        cost->read[level] += runs * bytes;
        if (level != LEVEL_SHARED && passes_through_shared(kernel, op, position)) {
            cost->written[LEVEL_SHARED] += runs * type_bytes(operand->type);
            cost->read[LEVEL_SHARED] += runs * type_bytes(operand->type);
        }
    }
    for (int position = 0; position < op->results.count; position++) {
        const Value *result = op->results.items[position];
        cost->written[kernel_level(kernel, result)] += runs * type_bytes(result->type);
    }
}

/* ---- Global memory ---- */

double array_bytes_of(const Workload *workload, const Op *access) {
    int parameter = op_is_access(access) ? accessed_parameter(access) : NO_PARAMETER;
    return parameter == NO_PARAMETER ? INFINITY : workload->arguments->arrays[parameter].bytes;
}

typedef struct {
    double extent, stride;
} BoxAxis;

static int compare_strides(const void *left, const void *right) {
    double first = ((const BoxAxis *)left)->stride, second = ((const BoxAxis *)right)->stride;
    return (first > second) - (first < second);
}

/* From the shortest stride up, an axis lengthens a run if its gaps are under a sector. Otherwise it
 * makes more runs. */
Runs box_runs(int element_bytes, int rank, const int64_t *extents, const int64_t *strides) {
    BoxAxis axes[MAX_RANK];
    for (int axis = 0; axis < rank; axis++)
        axes[axis] = (BoxAxis){(double)extents[axis], fabs((double)strides[axis])};
    qsort(axes, (size_t)rank, sizeof *axes, compare_strides);
    double run = element_bytes, runs = 1;
    for (const BoxAxis *axis = axes; axis < axes + rank; axis++)
        if (axis->extent == 0 || axis->stride >= run + SECTOR_BYTES)
            runs *= axis->extent;
        else
            run += axis->stride * (axis->extent - 1);
    return (Runs){runs, run};
}

double runs_footprint(Runs runs) {
    return runs.count == 1 ? runs.bytes
                           : runs.count * ceil(runs.bytes / SECTOR_BYTES) * SECTOR_BYTES;
}

/* The footprint of the bounding box of all that an access touches, if its pointer is fixed and the
 * box is known. */
static double bytes_reached(const Workload *workload, const Op *access) {
    const Range *reached = workload->profile.ops[access->id].reached;
    const int64_t *strides = workload->accesses[access->id].strides;
    if (!reached || !strides || workload->profile.is_sampled || op_operand(access, 0)->op)
        return INFINITY;
    const Type *type = access_type(access);
    int64_t extents[MAX_RANK];
    for (int axis = 0; axis < type->rank; axis++)
        extents[axis] = reached[axis].high - reached[axis].low;
    return runs_footprint(box_runs(dtype_bytes(type->dtype), type->rank, extents, strides));
}

/* The compulsory traffic of all loads, or of all stores: what they would move with perfect
 * caches. */
static double distinct_bytes(const Workload *workload, Trait direction) {
    const Function *function = workload->kernel->function;
    double *by_array = NEW_ARRAY(function->context, double, function->parameters.count), total = 0;
    FOR_EACH_KERNEL_OP (op, function) {
        if (!op_is_access(op) || !op_has(op, direction))
            continue;
        int parameter = accessed_parameter(op);
        *(parameter == NO_PARAMETER ? &total : &by_array[parameter]) +=
            fmin(workload->accesses[op->id].bytes, bytes_reached(workload, op));
    }
    for (int parameter = 0; parameter < function->parameters.count; parameter++)
        total += fmin(by_array[parameter], workload->arguments->arrays[parameter].footprint);
    return total;
}

static bool moves_data(const Op *op) {
    return !op_has(op, TRAIT_CONTROL | TRAIT_EXIT) && op->code != OP_CONSTANT &&
           !op_only_views(op) && !op_is_addressing(op);
}

void count_traffic(Workload *workload) {
    Report *report = workload->report;
    const Function *function = workload->kernel->function;
    double repeats = workload->arguments->repeats;
    bool *is_fetched = NEW_ARRAY(function->context, bool, function->value_count);
    FOR_EACH_KERNEL_OP (op, function) {
        double runs = profile_runs(&workload->profile, op);
        if (runs == 0 || !moves_data(op) || kernel_drops(workload->kernel, op))
            continue;
        Cost *cost = report_line(report, op->location);
        count_on_chip(workload->kernel, op, runs * repeats, is_fetched, cost);
        double bytes = workload->accesses[op->id].bytes;
        if (workload->accesses[op->id].is_guessed)
            report_note(report, op->location,
                        "these indices depend on data; they are taken to be random");
        workload->moved_bytes += bytes;
        cost->read[LEVEL_GLOBAL] += op_has(op, TRAIT_READS) * bytes * repeats;
        cost->written[LEVEL_GLOBAL] += op_has(op, TRAIT_WRITES) * bytes * repeats;
    }
    double distinct =
        distinct_bytes(workload, TRAIT_READS) + distinct_bytes(workload, TRAIT_WRITES);
    workload->distinct_bytes = distinct;
    report->distinct_bytes += distinct * repeats;
    report->memory_ns += distinct * repeats / report_memory_rate(report, distinct);
}
