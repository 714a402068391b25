/* Each op reads its operands and writes its result, at the level that holds them. Global memory is
 * charged only for the elements inside an array. */
#include "analysis/report.h"

#include <math.h>

enum { NO_PARAMETER = -1 };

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
    return kernel_uses(kernel, op, INSTRUCTION_TMA_STORE);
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

static bool is_access(const Op *op) {
    return op_has(op, TRAIT_READS | TRAIT_WRITES) && op->operands.count > 0 &&
           op_operand(op, 0)->type->is_pointer;
}

static int parameter_of(const Op *access) {
    const Value *pointer = op_operand(access, 0);
    while (value_from(pointer, OP_OFFSET))
        pointer = op_operand(pointer->op, 0);
    return pointer->op || pointer->block->owner ? NO_PARAMETER : pointer->position;
}

double array_bytes_of(const Workload *workload, const Op *access) {
    int parameter = is_access(access) ? parameter_of(access) : NO_PARAMETER;
    return parameter == NO_PARAMETER ? INFINITY : workload->arguments->array_bytes[parameter];
}

/* A mask is data, so a gather or a scatter moves every element. */
static double bytes_moved(const Profile *profile, const Op *access) {
    double elements =
        access->code == OP_LOAD || access->code == OP_STORE
            ? profile->ops[access->id].elements
            : profile_runs(profile, access) * (double)op_operand(access, 1)->type->size;
    return elements * dtype_bytes(op_operand(access, 0)->type->dtype);
}

/* The bytes in the bounding box of all that an access touches, if its pointer is fixed and the box
 * is known. */
static double bytes_reached(const Profile *profile, const Op *access) {
    const Range *reached = profile->ops[access->id].reached;
    if (!reached || profile->is_sampled || op_operand(access, 0)->op)
        return INFINITY;
    double bytes = dtype_bytes(access_type(access)->dtype);
    for (int axis = 0; axis < access_type(access)->rank; axis++)
        bytes *= (double)(reached[axis].high - reached[axis].low);
    return bytes;
}

/* The compulsory traffic of all loads, or of all stores: what they would move with perfect
 * caches. */
static double distinct_bytes(const Workload *workload, Trait direction) {
    const Function *function = workload->kernel->function;
    double *by_array = NEW_ARRAY(function->context, double, function->parameters.count), total = 0;
    FOR_EACH_KERNEL_OP(op, function) {
        if (!is_access(op) || !op_has(op, direction))
            continue;
        int parameter = parameter_of(op);
        *(parameter == NO_PARAMETER ? &total : &by_array[parameter]) +=
            fmin(workload->global_bytes[op->id], bytes_reached(&workload->profile, op));
    }
    for (int parameter = 0; parameter < function->parameters.count; parameter++)
        total += fmin(by_array[parameter], workload->arguments->array_bytes[parameter]);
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
    workload->global_bytes = NEW_ARRAY(function->context, double, function->op_count);
    FOR_EACH_KERNEL_OP(op, function) {
        double runs = profile_runs(&workload->profile, op);
        if (runs == 0 || !moves_data(op) || kernel_drops(workload->kernel, op))
            continue;
        Cost *cost = report_line(report, op->location);
        count_on_chip(workload->kernel, op, runs * repeats, is_fetched, cost);
        double bytes = is_access(op) ? bytes_moved(&workload->profile, op) : 0;
        workload->global_bytes[op->id] = bytes;
        workload->moved_bytes += bytes;
        cost->read[LEVEL_GLOBAL] += op_has(op, TRAIT_READS) * bytes * repeats;
        cost->written[LEVEL_GLOBAL] += op_has(op, TRAIT_WRITES) * bytes * repeats;
    }
    double distinct =
        distinct_bytes(workload, TRAIT_READS) + distinct_bytes(workload, TRAIT_WRITES);
    workload->distinct_bytes = distinct;
    report->distinct_bytes += distinct * repeats;
    report->memory_ns += distinct * repeats / rates_memory_bytes(report->rates, distinct);
}
