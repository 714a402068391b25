/* Reductions and scans. The combine function is straight-line arithmetic, so it is applied to whole
 * vectors, and the tiles are computed in the same loop.
 *
 * Along an outer axis, lanes are independent and rows are taken in order, so any function will do.
 * Along the inner axis, a scan takes log2(lanes) steps within each vector, also in order; a
 * reduction that commutes keeps several vectors of partial results and folds them at the end. */
#include "codegen/cpu/generator.h"

#include <math.h>

enum {
    MOST_LANES = 64,
    MOST_ACCUMULATORS = 4,
    WORK_THAT_HIDES_LATENCY = 12,
    LONGEST_COLUMN = 1024, /* that is summed row after row */
    LONGEST_RUN = 64,      /* trips of one accumulator; rounding errors grow with it */
};

/* An array of one register for each tile of the op. */
typedef CValue *Tuple;

typedef struct {
    CpuGenerator *generator;
    Writer *writer;
    const Op *op;
    const Type *shape;
    int count, axis, widest, work;
    int64_t extent;
    const char *span; /* of the tiles' rows, if they have one */
    Tuple identity;
} CpuCombiner;

static CpuCombiner start_combiner(CpuGenerator *generator, const Op *op) {
    const Type *shape = op_operand(op, 0)->type;
    CpuCombiner combiner = {generator,
                            generator->writer,
                            op,
                            shape,
                            .count = op->results.count,
                            .axis = op->attributes.axis,
                            .extent = shape->extents[op->attributes.axis]};
    combiner.identity = NEW_ARRAY(generator->context, CValue, combiner.count);
    for (int i = 0; i < combiner.count; i++) {
        combiner.identity[i] = scalar_of(generator, op_operand(op, combiner.count + i));
        const ValueSchedule *tile = schedule_of(generator, op_operand(op, i));
        combiner.widest = MAXIMUM(combiner.widest, widest_in(generator, op_operand(op, i)));
        combiner.work += tile->is_inlined ? tile->work : 0;
        if (storage_of(generator, op_operand(op, i))->span)
            combiner.span = storage_of(generator, op_operand(op, i))->span;
        allocate_value(generator, op->results.items[i], NULL);
    }
    int steps = 0;
    FOR_EACH_OP (step, op->regions[0]) {
        steps += step->results.count;
        if (step->results.count > 0)
            combiner.widest = MAXIMUM(combiner.widest, dtype_bytes(op_result(step)->type->dtype));
    }
    combiner.work += (steps + 1) / 2; /* about half of them wait for one another */
    return combiner;
}

/* ---- Tuples ---- */

static Tuple new_tuple(const CpuCombiner *combiner) {
    return NEW_ARRAY(combiner->generator->context, CValue, combiner->count);
}

static Tuple combine(const CpuCombiner *combiner, Tuple earlier, Tuple later) {
    CpuGenerator *generator = combiner->generator;
    const Block *region = combiner->op->regions[0];
    for (int i = 0; i < combiner->count; i++) {
        storage_of(generator, region->arguments.items[i])->value = earlier[i];
        storage_of(generator, region->arguments.items[combiner->count + i])->value = later[i];
    }
    for (const Op *op = region->first; op != region->last; op = op->next) {
        CValue operands[3];
        for (int i = 0; i < MINIMUM(op->operands.count, COUNT_OF(operands)); i++)
            operands[i] = storage_of(generator, op_operand(op, i))->value;
        CValue result = op->code == OP_CONSTANT
                            ? evaluate_uncached(generator, op, NULL)
                            : compute_elementwise(combiner->writer, op, operands);
        storage_of(generator, op_result(op))->value = result;
    }
    Tuple results = new_tuple(combiner);
    for (int i = 0; i < combiner->count; i++)
        results[i] = storage_of(generator, op_operand(region->last, i))->value;
    return results;
}

static Tuple read_tiles(const CpuCombiner *combiner, const LoopPoint *point) {
    Tuple elements = new_tuple(combiner);
    for (int i = 0; i < combiner->count; i++)
        elements[i] = evaluate(combiner->generator, op_operand(combiner->op, i), point);
    return elements;
}

static void write_results(const CpuCombiner *combiner, const LoopPoint *point, Tuple elements) {
    for (int i = 0; i < combiner->count; i++)
        write_value(combiner->generator, combiner->op->results.items[i], point, elements[i]);
}

/* Whether the function is a plain minimum or maximum, whose result is NaN only if both operands
 * are. */
static bool ignores_nan(const CpuCombiner *combiner) {
    const Block *region = combiner->op->regions[0];
    const Op *only = region->first;
    return combiner->count == 1 && (only->code == OP_MIN || only->code == OP_MAX) &&
           !only->attributes.propagate_nan && op_operand(only, 0) != op_operand(only, 1) &&
           op_operand(region->last, 0) == op_result(only);
}

static Tuple new_accumulator(const CpuCombiner *combiner, Tuple initial, int lanes) {
    Tuple variables = new_tuple(combiner);
    for (int i = 0; i < combiner->count; i++) {
        variables[i] =
            define_variable(combiner->writer, splat(combiner->writer, initial[i], lanes));
        variables[i].is_never_nan = initial[i].is_never_nan && ignores_nan(combiner);
    }
    return variables;
}

static void accumulate(const CpuCombiner *combiner, Tuple variables, Tuple later) {
    Tuple results = combine(combiner, variables, later);
    for (int i = 0; combiner->count > 1 && i < combiner->count; i++)
        results[i] = define_variable(combiner->writer, results[i]); /* it may be a variable */
    for (int i = 0; i < combiner->count; i++)
        assign(combiner->writer, variables[i], results[i]);
}

static Tuple shuffle_tuple(const CpuCombiner *combiner, Tuple first, Tuple second, const int *picks,
                           int lanes) {
    Tuple results = new_tuple(combiner);
    for (int i = 0; i < combiner->count; i++)
        results[i] =
            shuffle(combiner->writer, splat(combiner->writer, first[i], lanes), second[i], picks);
    return results;
}

static Tuple first_lanes(const CpuCombiner *combiner, Tuple vectors) {
    Tuple results = new_tuple(combiner);
    for (int i = 0; i < combiner->count; i++)
        results[i] = first_lane(combiner->writer, vectors[i]);
    return results;
}

/* The point `offset` past `counter` along the op's axis, counting from the end for a reverse scan.
 * `width` is the number of elements that it covers there. */
static LoopPoint *point_along(const CpuCombiner *combiner, const LoopPoint *base,
                              const char *counter, int64_t offset, int width) {
    LoopPoint *point = copy_point(combiner->generator, base);
    const char *text =
        offset ? FORMAT(combiner->writer, "(%s + %" PRId64 ")", counter, offset) : counter;
    if (combiner->op->attributes.reverse)
        text = FORMAT(combiner->writer, "(%" PRId64 " - %s)", combiner->extent - width, text);
    bool is_inner = combiner->axis >= inner_axis(combiner->shape);
    point->axes[combiner->axis] = (Coordinate){text, is_inner};
    point->lanes = is_inner ? width : base->lanes;
    return point;
}

/* ---- Along an outer axis: each row is combined into a row of accumulators in memory ---- */

static void combine_rows(const CpuCombiner *combiner) {
    CpuGenerator *generator = combiner->generator;
    int inner = inner_axis(combiner->shape);
    int64_t width = combiner->shape->extents[inner];
    int lanes = choose_lanes(generator, combiner->widest, width);
    bool is_scan = combiner->op->code == OP_SCAN;
    View *running = NEW_ARRAY(generator->context, View, combiner->count);
    for (int i = 0; i < combiner->count; i++) {
        const Value *result = combiner->op->results.items[i];
        int64_t extents[MAX_RANK];
        for (int axis = 0; axis < result->type->rank; axis++)
            extents[axis] = axis == inner ? width : 1;
        running[i] = is_scan ? *reserve_view(generator, result->type->dtype, result->type->rank,
                                             extents, generator->now)
                             : *storage_of(generator, result)->view;
        for (int axis = 0; axis < inner; axis++)
            if (is_scan || axis == combiner->axis)
                running[i].strides[axis].bytes = 0;
    }
    Rows rows;
    open_rows(generator, &rows, combiner->shape, 1u << inner | 1u << combiner->axis);
    for (VectorLoop row_loop = start_vector_loop(&rows.point, inner, width, lanes);
         continue_vector_loop(generator, &row_loop);)
        for (int i = 0; i < combiner->count; i++)
            write_view(generator, &running[i], row_loop.point, combiner->identity[i]);
    Loop down = open_counted_loop(combiner->writer, 0, combiner->extent, 1);
    LoopPoint *row = point_along(combiner, &rows.point, down.counter, 0, 1);

    for (VectorLoop row_loop = start_vector_loop(row, inner, width, lanes);
         continue_vector_loop(generator, &row_loop);) {
        Tuple earlier = new_tuple(combiner);
        for (int i = 0; i < combiner->count; i++) {
            earlier[i] = read_view(generator, &running[i], row_loop.point);
            earlier[i].is_never_nan = combiner->identity[i].is_never_nan && ignores_nan(combiner);
        }
        Tuple results = combine(combiner, earlier, read_tiles(combiner, row_loop.point));
        for (int i = 0; i < combiner->count; i++)
            write_view(generator, &running[i], row_loop.point, results[i]);
        if (is_scan)
            write_results(combiner, row_loop.point, results);
    }
    close_loop(combiner->writer, down);
    close_rows(generator, &rows);
}

/* ---- Reductions in registers ---- */

/* A reduction loop with `unroll` independent accumulators. */
typedef struct {
    const LoopPoint *base;
    int unroll;
    int width; /* of a register along the axis: its lanes, or 1 if they lie across the axis */
} ReductionLoop;

static void reduce_run(const CpuCombiner *combiner, ReductionLoop reduction, Tuple total,
                       const char *from, const char *to, int64_t length) {
    Tuple partial[MOST_ACCUMULATORS] = {total};
    for (int copy = 1; copy < reduction.unroll; copy++)
        partial[copy] = new_accumulator(combiner, combiner->identity, total[0].lanes);
    int step = reduction.unroll * reduction.width;
    Loop loop = open_loop(combiner->writer, from, to, step, (double)length / step);
    if (combiner->axis < inner_axis(combiner->shape))
        stop_hoisting(combiner->writer); /* what is the same across lanes differs between trips */
    for (int copy = 0; copy < reduction.unroll; copy++) {
        const LoopPoint *point = point_along(combiner, reduction.base, loop.counter,
                                             copy * reduction.width, reduction.width);
        accumulate(combiner, partial[copy], read_tiles(combiner, point));
    }
    close_loop(combiner->writer, loop);
    for (int half = reduction.unroll / 2; half > 0; half /= 2)
        for (int copy = 0; copy < half; copy++)
            accumulate(combiner, partial[copy], partial[copy + half]);
}

/* Blocked summation: a long row is cut, recursively, into parts with their own accumulators,
 * which bounds the rounding error. */
static void reduce_in_parts(const CpuCombiner *combiner, ReductionLoop reduction, Tuple total,
                            const char *from, const char *to, int64_t length) {
    Writer *writer = combiner->writer;
    int64_t step = reduction.unroll * reduction.width, part = step;
    while (2 * LONGEST_RUN * part < length)
        part *= LONGEST_RUN;
    if (part == step) {
        reduce_run(combiner, reduction, total, from, to, length);
        return;
    }
    Loop parts = open_loop(writer, from, to, part, (double)length / (double)part);
    Tuple partial = new_accumulator(combiner, combiner->identity, total[0].lanes);
    const char *end = FORMAT(writer, "%s + %" PRId64, parts.counter, part);
    reduce_in_parts(combiner, reduction, partial, parts.counter, smaller_of(writer, end, to), part);
    accumulate(combiner, total, partial);
    close_loop(writer, parts);
}

/* Reduces as many whole trips as fit from `start` on. Returns where they end. */
static int64_t reduce_from(const CpuCombiner *combiner, ReductionLoop reduction, Tuple total,
                           int64_t start) {
    int64_t end =
        combiner->extent - (combiner->extent - start) % (reduction.unroll * reduction.width);
    const char *to = combiner->span ? combiner->span : integer_text(combiner->writer, end);
    if (end > start)
        reduce_in_parts(combiner, reduction, total, integer_text(combiner->writer, start), to,
                        end - start);
    return end;
}

/* Several accumulators hide the function's latency, unless other work already does. */
static int64_t reduce_whole_registers(const CpuCombiner *combiner, const LoopPoint *base,
                                      Tuple total, int width) {
    int unroll = combiner->op->attributes.commutative ? MOST_ACCUMULATORS : 1;
    while (unroll > 1 && (unroll * width > MINIMUM(combiner->extent / 2, SPAN_GRANULE) ||
                          unroll * combiner->work > 2 * WORK_THAT_HIDES_LATENCY))
        unroll /= 2;
    int64_t done = reduce_from(combiner, (ReductionLoop){base, unroll, width}, total, 0);
    return reduce_from(combiner, (ReductionLoop){base, 1, width}, total, done);
}

/* Along an outer axis, a vector of columns at a time. */
static void reduce_columns(const CpuCombiner *combiner) {
    CpuGenerator *generator = combiner->generator;
    int inner = inner_axis(combiner->shape);
    int64_t width = combiner->shape->extents[inner];
    Rows rows;
    open_rows(generator, &rows, combiner->shape, 1u << inner | 1u << combiner->axis);
    VectorLoop row_loop = start_vector_loop(&rows.point, inner, width,
                                            choose_lanes(generator, combiner->widest, width));
    while (continue_vector_loop(generator, &row_loop)) {
        Tuple total = new_accumulator(combiner, combiner->identity, row_loop.point->lanes);
        reduce_whole_registers(combiner, row_loop.point, total, 1);
        write_results(combiner, row_loop.point, total);
    }
    close_rows(generator, &rows);
}

static Tuple fold_lanes(const CpuCombiner *combiner, Tuple vectors, int lanes) {
    for (int distance = lanes / 2; distance > 0; distance /= 2) {
        int picks[MOST_LANES];
        for (int lane = 0; lane < lanes; lane++)
            picks[lane] = lane ^ distance;
        vectors =
            combine(combiner, vectors, shuffle_tuple(combiner, vectors, vectors, picks, lanes));
    }
    return first_lanes(combiner, vectors);
}

/* Every element past the span equals the last one in it, so they are combined by repeated
 * doubling. */
static void reduce_beyond_span(const CpuCombiner *combiner, const LoopPoint *row, Tuple total) {
    Writer *writer = combiner->writer;
    Section outside = open_block(
        writer, FORMAT(writer, "if (%s < %" PRId64 ")", combiner->span, combiner->extent), 1);
    Tuple last = read_tiles(combiner, point_along(combiner, row, combiner->span, -1, 1));
    Tuple run = new_accumulator(combiner, last, 1);
    Section doubling =
        open_block(writer,
                   FORMAT(writer, "for (i64 left = %" PRId64 " - %s; left; left /= 2)",
                          combiner->extent, combiner->span),
                   1);
    Section odd = open_block(writer, "if (left & 1)", 1);
    accumulate(combiner, total, run);
    close_block(writer, odd);
    accumulate(combiner, run, run);
    close_block(writer, doubling);
    close_block(writer, outside);
}

static Tuple reduce_row_exactly(const CpuCombiner *combiner, const LoopPoint *row) {
    bool commutes = combiner->op->attributes.commutative;
    int lanes =
        commutes ? choose_lanes(combiner->generator, combiner->widest, combiner->extent) : 1;
    Tuple total = new_accumulator(combiner, combiner->identity, lanes);
    int64_t done = reduce_whole_registers(combiner, row, total, lanes);
    total = fold_lanes(combiner, total, lanes);
    total = new_accumulator(combiner, total, 1);
    reduce_from(combiner, (ReductionLoop){row, 1, 1}, total, done);
    if (combiner->span)
        reduce_beyond_span(combiner, row, total);
    return total;
}

/* The identity of a minimum or maximum that ignores NaN is NaN, but starting from an infinity takes
 * a third of the instructions. If that infinity is the result, the row may be all NaN. */
static Tuple reduce_row(const CpuCombiner *combiner, const LoopPoint *row) {
    Writer *writer = combiner->writer;
    DType dtype = combiner->shape->dtype;
    uint64_t bits;
    if (!ignores_nan(combiner) || !dtype_is(dtype, KIND_FLOAT) ||
        !value_is_constant(op_operand(combiner->op, 1), &bits) || !isnan(bits_to_real(dtype, bits)))
        return reduce_row_exactly(combiner, row);
    bool is_max = combiner->op->regions[0]->first->code == OP_MAX;
    CValue infinity = literal(writer, dtype, bits_from_real(dtype, is_max ? -INFINITY : INFINITY));
    CpuCombiner variant = *combiner;
    variant.identity = &infinity;
    Tuple result = reduce_row_exactly(&variant, row);
    result->is_never_nan = false;
    Section outside =
        open_block(writer, FORMAT(writer, "if (%s == %s)", result->text, infinity.text), 0);
    variant.identity = combiner->identity;
    variant.work = WORK_THAT_HIDES_LATENCY * MOST_ACCUMULATORS; /* rare, so best kept short */
    assign(writer, *result, *reduce_row_exactly(&variant, row));
    close_block(writer, outside);
    return result;
}

/* ---- Scans along the inner axis ---- */

/* In each step, the later half of every group of lanes takes in the total of the earlier half.
 * Only the last steps cross the halves of a register, which is slow. */
static Tuple scan_lanes(const CpuCombiner *combiner, Tuple vectors, int lanes) {
    int mirror = combiner->op->attributes.reverse ? lanes - 1 : 0;
    for (int half = 1; half < lanes; half *= 2) {
        int totals[MOST_LANES], later_only[MOST_LANES];
        for (int lane = 0; lane < lanes; lane++) {
            totals[lane ^ mirror] = ((lane & ~half) | (half - 1)) ^ mirror;
            later_only[lane ^ mirror] = (lane ^ mirror) + (lane & half ? 0 : lanes);
        }
        Tuple earlier = shuffle_tuple(combiner, vectors, vectors, totals, lanes);
        vectors = combine(combiner,
                          shuffle_tuple(combiner, earlier, combiner->identity, later_only, lanes),
                          vectors);
    }
    return vectors;
}

/* The carry is updated from the local scan, not from the results, so the loop-carried dependency
 * is a single combine. */
static void scan_range(const CpuCombiner *combiner, const LoopPoint *row, Tuple carry,
                       int64_t start, int64_t end) {
    int lanes = carry[0].lanes, picks[MOST_LANES];
    for (int lane = 0; lane < lanes; lane++)
        picks[lane] = combiner->op->attributes.reverse ? 0 : lanes - 1;
    Loop loop = open_counted_loop(combiner->writer, start, end, lanes);
    const LoopPoint *point = point_along(combiner, row, loop.counter, 0, lanes);
    Tuple local = scan_lanes(combiner, read_tiles(combiner, point), lanes);
    if (lanes > 1) {
        write_results(combiner, point, combine(combiner, carry, local));
        accumulate(combiner, carry, shuffle_tuple(combiner, local, local, picks, lanes));
    } else {
        accumulate(combiner, carry, local);
        write_results(combiner, point, carry);
    }
    close_loop(combiner->writer, loop);
}

static void scan_row(const CpuCombiner *combiner, const LoopPoint *row) {
    int lanes = choose_lanes(combiner->generator, combiner->widest, combiner->extent);
    int64_t whole = combiner->extent - combiner->extent % lanes;
    Tuple carry = new_accumulator(combiner, combiner->identity, lanes);
    scan_range(combiner, row, carry, 0, whole);
    if (whole < combiner->extent)
        scan_range(combiner, row, new_accumulator(combiner, first_lanes(combiner, carry), 1), whole,
                   combiner->extent);
}

void emit_combine(CpuGenerator *generator, const Op *op) {
    CpuCombiner combiner = start_combiner(generator, op);
    int inner = inner_axis(combiner.shape);
    if (combiner.axis < inner) {
        bool is_narrow = combiner.shape->extents[inner] * combiner.widest <= CACHE_LINE_BYTES;
        if (op->code == OP_REDUCE && (is_narrow || combiner.extent > LONGEST_COLUMN))
            reduce_columns(&combiner);
        else
            combine_rows(&combiner);
        return;
    }
    Rows rows;
    open_spanned_rows(generator, &rows, combiner.shape, 1u << combiner.axis,
                      storage_of(generator, op_operand(op, 0))->row_span);
    if (op->code == OP_SCAN)
        scan_row(&combiner, &rows.point);
    else
        write_results(&combiner, &rows.point, reduce_row(&combiner, &rows.point));
    close_rows(generator, &rows);
}
