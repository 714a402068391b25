/* Loop nests over a tile, and the ops that are nothing more than one. */
#include "algebra/linear_layout.h"
#include "codegen/cpu/generator.h"

enum {
    MAX_UNROLL = 4,
    MOST_INTERLEAVED = 8,
    LONG_CHAIN = 16,
    LONGEST_INTERLEAVED_BODY = 256,
    SMALLEST_INTERLEAVED_TILE = 2048
};

int widest_in(const CpuGenerator *generator, const Value *value) {
    int widest = storage_of(generator, value)->view ? 0 : schedule_of(generator, value)->widest;
    return MAXIMUM(widest, dtype_bytes(value->type->dtype));
}

int choose_lanes(const CpuGenerator *generator, int widest, int64_t extent) {
    int lanes = generator->writer->machine->vector_bytes / widest;
    while (lanes > extent)
        lanes /= 2;
    return lanes * widest < SMALLEST_VECTOR_BYTES ? 1 : lanes;
}

void open_spanned_rows(CpuGenerator *generator, Rows *rows, const Type *type, unsigned skipped,
                       const char *row_span) {
    rows->point = (LoopPoint){.lanes = 1};
    rows->count = 0;
    for (int axis = 0; axis < type->rank; axis++)
        if (type->extents[axis] > 1 && !(skipped >> axis & 1)) {
            Loop loop =
                row_span && axis == outer_axis(type)
                    ? open_loop(generator->writer, "0", row_span, 1, (double)type->extents[axis])
                    : open_counted_loop(generator->writer, 0, type->extents[axis], 1);
            rows->point.axes[axis].text = loop.counter;
            rows->loops[rows->count++] = loop;
        }
    stop_hoisting(generator->writer); /* what is invariant along a row differs between rows */
}

void open_rows(CpuGenerator *generator, Rows *rows, const Type *type, unsigned skipped) {
    open_spanned_rows(generator, rows, type, skipped, NULL);
}

void close_rows(CpuGenerator *generator, Rows *rows) {
    while (rows->count > 0)
        close_loop(generator->writer, rows->loops[--rows->count]);
}

VectorLoop start_vector_loop(const LoopPoint *row, int axis, int64_t extent, int lanes) {
    return (VectorLoop){.row = row, .axis = axis, .lanes = lanes, .unroll = 1, .extent = extent};
}

bool continue_vector_loop(CpuGenerator *generator, VectorLoop *row_loop) {
    if (row_loop->point)
        close_loop(generator->writer, row_loop->loop);
    int64_t left = row_loop->extent - row_loop->done;
    if (left == 0)
        return false;
    if (row_loop->may_overlap && left < row_loop->lanes) {
        left = row_loop->lanes;
        row_loop->done = row_loop->extent - left;
    }
    LoopPoint *point = copy_point(generator, row_loop->row);
    point->lanes = left >= row_loop->lanes ? row_loop->lanes : 1;
    int64_t end = row_loop->extent - left % point->lanes;
    if (row_loop->done > 0)
        row_loop->unroll = 1;
    int step = row_loop->unroll * point->lanes;
    row_loop->loop =
        row_loop->span ? open_loop(generator->writer, "0", row_loop->span, step, (double)end / step)
                       : open_counted_loop(generator->writer, row_loop->done, end, step);
    if (row_loop->axis >= 0 && row_loop->extent > 1)
        point->axes[row_loop->axis] = (Coordinate){row_loop->loop.counter, 1};
    row_loop->point = point;
    row_loop->done = end;
    return true;
}

/* A long dependency chain leaves the processor idle, so the loop is unrolled and the chains of
 * several vectors are interleaved. For small tiles that is not worth the compile time. */
static int choose_unroll(int work, const Type *shape, const VectorLoop *row_loop) {
    int unroll = work >= LONG_CHAIN && shape->size >= SMALLEST_INTERLEAVED_TILE ? MAX_UNROLL : 1;
    int64_t vectors = (row_loop->span ? SPAN_GRANULE : row_loop->extent) / row_loop->lanes;
    while (unroll > 1 && (vectors % unroll != 0 || unroll * work > LONGEST_INTERLEAVED_BODY))
        unroll /= 2;
    return unroll;
}

/* Every value is computed before any is written, as one may replace what another reads. */
static void fill_trip(CpuGenerator *generator, const Fill *fills, int count,
                      const VectorLoop *row_loop) {
    Writer *writer = generator->writer;
    Text *body = writer->code.text, texts[MAX_UNROLL];
    for (int copy = 0; copy < row_loop->unroll; copy++) {
        LoopPoint *point = copy_point(generator, row_loop->point);
        if (copy > 0)
            point->axes[row_loop->axis].text =
                FORMAT(generator, "(%s + %d)", row_loop->loop.counter, copy * point->lanes);
        texts[copy] = (Text){.context = generator->context};
        writer->code.text = &texts[copy];
        for (int i = 0; count > 1 && i < count; i++)
            evaluate(generator, fills[i].value, point);
        for (int i = 0; i < count; i++)
            write_view(generator, fills[i].target, point,
                       evaluate(generator, fills[i].value, point));
    }
    writer->code.text = body;
    interleave_lines(writer, row_loop->unroll, texts);
}

static VectorLoop start_nest(CpuGenerator *generator, Rows *rows, const Type *shape, int widest,
                             const char *row_span) {
    int axis = inner_axis(shape);
    int64_t extent = axis < 0 ? 1 : shape->extents[axis];
    open_spanned_rows(generator, rows, shape, axis < 0 ? 0 : 1u << axis, row_span);
    return start_vector_loop(&rows->point, axis, extent, choose_lanes(generator, widest, extent));
}

/* The last vector of a row that is no whole number of them. It overlaps the one before, so it is
 * computed first and written last, in case the row is updated in place. */
typedef struct {
    LoopPoint *point;
    CValue *vectors;
} RowEnd;

static RowEnd compute_row_end(CpuGenerator *generator, const Fill *fills, int count,
                              VectorLoop *row_loop) {
    if (row_loop->span || row_loop->extent % row_loop->lanes == 0)
        return (RowEnd){0};
    RowEnd end = {copy_point(generator, row_loop->row),
                  NEW_ARRAY(generator->context, CValue, count)};
    end.point->lanes = row_loop->lanes;
    end.point->axes[row_loop->axis] =
        (Coordinate){FORMAT(generator, "%" PRId64 "ll", row_loop->extent - row_loop->lanes), 1};
    for (int i = 0; i < count; i++)
        end.vectors[i] = evaluate(generator, fills[i].value, end.point);
    row_loop->extent -= row_loop->extent % row_loop->lanes;
    return end;
}

void compute_together(CpuGenerator *generator, const Fill *fills, int count) {
    const Type *shape = fills[0].value->type;
    const char *span = storage_of(generator, fills[0].value)->span;
    const char *row_span = storage_of(generator, fills[0].value)->row_span;
    int widest = 0, work = 0;
    for (int i = 0; i < count; i++) {
        const char *own = storage_of(generator, fills[i].value)->span;
        widest = MAXIMUM(widest, widest_in(generator, fills[i].value));
        work += schedule_of(generator, fills[i].value)->work;
        row_span = storage_of(generator, fills[i].value)->row_span == row_span ? row_span : NULL;
        span = span && own && strcmp(span, own) == 0 ? span : NULL;
    }
    Rows rows;
    VectorLoop row_loop = start_nest(generator, &rows, shape, widest, row_span);
    row_loop.span = span;
    RowEnd end = compute_row_end(generator, fills, count, &row_loop);
    row_loop.unroll = choose_unroll(work, shape, &row_loop);
    while (continue_vector_loop(generator, &row_loop))
        fill_trip(generator, fills, count, &row_loop);
    for (int i = 0; end.point && i < count; i++)
        write_view(generator, fills[i].target, end.point, end.vectors[i]);
    close_rows(generator, &rows);
}

void interleave_vectors(Writer *writer, CValue *vectors, int count) {
    int lanes = vectors[0].lanes, *picks = NEW_ARRAY(writer->context, int, 2 * lanes);
    for (int lane = 0; lane < 2 * lanes; lane++)
        picks[lane] = lane / 2 + lane % 2 * lanes;
    for (int round = 1; round < count; round *= 2) {
        CValue zipped[MOST_INTERLEAVED];
        for (int i = 0; i < count; i++)
            zipped[i] = shuffle(writer, vectors[i / 2], vectors[i / 2 + count / 2],
                                &picks[i % 2 ? lanes : 0]);
        memcpy(vectors, zipped, (size_t)count * sizeof *vectors);
    }
}

/* Rows too short for a vector, such as the nibbles of each byte, are computed a column at a time,
 * with vectors along the axis before them. Returns false if that does not suit this tile. */
static bool compute_by_columns(CpuGenerator *generator, const View *target, const Value *value) {
    const Type *type = value->type;
    int inner = inner_axis(type), outer = inner - 1, widest = widest_in(generator, value);
    if (outer < 0 || type->dtype == DTYPE_BOOL || storage_of(generator, value)->span)
        return false;
    int64_t count = type->extents[inner], bytes = dtype_bytes(type->dtype);
    int lanes = choose_lanes(generator, widest, type->extents[outer]);
    if (count > MOST_INTERLEAVED || !is_power_of_two(count) ||
        count * bytes >= SMALLEST_VECTOR_BYTES || lanes < count || type->extents[outer] % lanes ||
        target->strides[outer].name || target->strides[outer].bytes != count * bytes)
        return false;
    Rows rows;
    open_rows(generator, &rows, type, 3u << outer);
    VectorLoop loop = start_vector_loop(&rows.point, outer, type->extents[outer], lanes);
    while (continue_vector_loop(generator, &loop)) {
        CValue vectors[MOST_INTERLEAVED];
        for (int column = 0; column < count; column++) {
            LoopPoint *point = copy_point(generator, loop.point);
            point->axes[inner].text = FORMAT(generator, "%d", column);
            vectors[column] = splat(generator->writer, evaluate(generator, value, point), lanes);
        }
        interleave_vectors(generator->writer, vectors, (int)count);
        LoopPoint along_rows = *loop.point;
        along_rows.axes[outer].step = 0;
        for (int part = 0; part < count; part++) {
            along_rows.axes[inner] = (Coordinate){FORMAT(generator, "%d", part * lanes), 1};
            write_view(generator, target, &along_rows, vectors[part]);
        }
    }
    close_rows(generator, &rows);
    return true;
}

void copy_view(CpuGenerator *generator, const View *target, const View *source, const Type *shape) {
    int axis = inner_axis(shape);
    bool is_across = axis >= 0 && (source->strides[axis].name ||
                                   !is_vector_stride(source->strides[axis].bytes, source->dtype));
    if (is_across && source->dtype != DTYPE_BOOL) {
        transpose_view(generator, target, source, shape);
        return;
    }
    Rows rows;
    VectorLoop row_loop = start_nest(generator, &rows, shape, dtype_bytes(source->dtype), NULL);
    row_loop.may_overlap = true;
    while (continue_vector_loop(generator, &row_loop))
        write_view(generator, target, row_loop.point, read_view(generator, source, row_loop.point));
    close_rows(generator, &rows);
}

void fill_view(CpuGenerator *generator, const View *target, const Value *value) {
    View source;
    if (find_view(generator, value, &source)) {
        if (strcmp(source.address, target->address) != 0)
            copy_view(generator, target, &source, value->type);
    } else if (!compute_by_columns(generator, target, value)) {
        compute_together(generator, &(Fill){target, value}, 1);
    }
}

const View *compute_in_scratch(CpuGenerator *generator, const Value *value) {
    const View *copy = reserve_tile(generator, value->type, generator->now);
    fill_view(generator, copy, value);
    return copy;
}

void emit_computed(CpuGenerator *generator, const Op *op) {
    const Value *result = op_result(op);
    ValueStorage *storage = storage_of(generator, result);
    if (result->type->size == 1) {
        storage->value =
            evaluate_uncached(generator, op, copy_point(generator, &(LoopPoint){.lanes = 1}));
        return;
    }
    bool is_elementwise = op_has(op, TRAIT_ELEMENTWISE);
    allocate_value(generator, result, is_elementwise ? find_reads(generator, op)[0] : NULL);
    View *target = storage->view;
    storage->view = NULL; /* so that it is computed, not read */
    fill_view(generator, target, result);
    storage->view = target;
}

void emit_concat(CpuGenerator *generator, const Op *op) {
    const Value *result = op_result(op);
    if (result->type->size == 1) {
        storage_of(generator, result)->value = scalar_of(generator, op_operand(op, 0));
        return;
    }
    allocate_value(generator, result, NULL);
    const View *whole = storage_of(generator, result)->view;
    int axis = op->attributes.axis;
    int64_t start = 0;
    for (int i = 0; i < op->operands.count; i++) {
        View part = *whole;
        part.address =
            FORMAT(generator, "%s + %" PRId64, whole->address, start * whole->strides[axis].bytes);
        fill_view(generator, &part, op_operand(op, i));
        start += op_operand(op, i)->type->extents[axis];
    }
}
