/* Loop nests over a tile, and the ops that are nothing more than one. */
#include "codegen/cpu/generator.h"

enum {
    MOST_WAYS = 4,
    LONG_CHAIN = 16,
    LONGEST_INTERLEAVED_BODY = 256,
    SMALLEST_INTERLEAVED_TILE = 2048
};

int widest_in(const CpuGenerator *generator, const Value *value) {
    int widest = home_of(generator, value)->view ? 0 : placement_of(generator, value)->widest;
    return MAXIMUM(widest, dtype_bytes(value->type->dtype));
}

int choose_lanes(const CpuGenerator *generator, int widest, int64_t extent) {
    int lanes = generator->writer->machine->vector_bytes / widest;
    while (lanes > extent)
        lanes /= 2;
    return lanes * widest < SMALLEST_VECTOR_BYTES ? 1 : lanes;
}

void open_rows(CpuGenerator *generator, Rows *rows, const Type *type, unsigned skipped) {
    rows->point = (LoopPoint){.lanes = 1};
    rows->count = 0;
    for (int axis = 0; axis < type->rank; axis++)
        if (type->extents[axis] > 1 && !(skipped >> axis & 1)) {
            Loop loop = open_counted_loop(generator->writer, 0, type->extents[axis], 1);
            rows->point.axes[axis].text = loop.counter;
            rows->loops[rows->count++] = loop;
        }
    stop_hoisting(generator->writer); /* what is invariant along a row differs between rows */
}

void close_rows(CpuGenerator *generator, Rows *rows) {
    while (rows->count > 0)
        close_loop(generator->writer, rows->loops[--rows->count]);
}

Sweep start_sweep(const LoopPoint *row, int axis, int64_t extent, int lanes) {
    return (Sweep){.row = row, .axis = axis, .lanes = lanes, .ways = 1, .extent = extent};
}

bool continue_sweep(CpuGenerator *generator, Sweep *sweep) {
    if (sweep->point)
        close_loop(generator->writer, sweep->loop);
    int64_t left = sweep->extent - sweep->done;
    if (left == 0)
        return false;
    LoopPoint *point = copy_point(generator, sweep->row);
    point->lanes = left >= sweep->lanes ? sweep->lanes : 1;
    int64_t end = sweep->extent - left % point->lanes;
    if (sweep->done > 0)
        sweep->ways = 1;
    int step = sweep->ways * point->lanes;
    sweep->loop = sweep->span
                      ? open_loop(generator->writer, "0", sweep->span, step, (double)end / step)
                      : open_counted_loop(generator->writer, sweep->done, end, step);
    if (sweep->axis >= 0 && sweep->extent > 1)
        point->axes[sweep->axis] = (Coordinate){sweep->loop.counter, 1};
    sweep->point = point;
    sweep->done = end;
    return true;
}

/* A long chain of dependent instructions leaves the processor idle, unless the chains of a few
 * vectors are woven together. Small tiles are not worth the time to compile that. */
static int choose_ways(const CpuGenerator *generator, const Value *value, const Sweep *sweep) {
    int work = placement_of(generator, value)->work;
    int ways = work >= LONG_CHAIN && value->type->size >= SMALLEST_INTERLEAVED_TILE ? MOST_WAYS : 1;
    int64_t vectors = (sweep->span ? SPAN_GRANULE : sweep->extent) / sweep->lanes;
    while (ways > 1 && (vectors % ways != 0 || ways * work > LONGEST_INTERLEAVED_BODY))
        ways /= 2;
    return ways;
}

static void fill_trip(CpuGenerator *generator, const View *target, const Value *value,
                      const Sweep *sweep) {
    Writer *writer = generator->writer;
    Text *body = writer->code.text, texts[MOST_WAYS];
    for (int way = 0; way < sweep->ways; way++) {
        LoopPoint *point = copy_point(generator, sweep->point);
        if (way > 0)
            point->axes[sweep->axis].text =
                FORMAT(generator, "(%s + %d)", sweep->loop.counter, way * point->lanes);
        texts[way] = (Text){.context = generator->context};
        writer->code.text = &texts[way];
        write_view(generator, target, point, evaluate(generator, value, point));
    }
    writer->code.text = body;
    interleave_lines(writer, sweep->ways, texts);
}

static Sweep start_nest(CpuGenerator *generator, Rows *rows, const Type *shape, int widest) {
    int axis = inner_axis(shape);
    int64_t extent = axis < 0 ? 1 : shape->extents[axis];
    open_rows(generator, rows, shape, axis < 0 ? 0 : 1u << axis);
    return start_sweep(&rows->point, axis, extent, choose_lanes(generator, widest, extent));
}

static void compute_into(CpuGenerator *generator, const View *target, const Value *value) {
    Rows rows;
    Sweep sweep = start_nest(generator, &rows, value->type, widest_in(generator, value));
    sweep.span = home_of(generator, value)->span;
    sweep.ways = choose_ways(generator, value, &sweep);

    while (continue_sweep(generator, &sweep))
        fill_trip(generator, target, value, &sweep);

    close_rows(generator, &rows);
}

static void transpose_view(CpuGenerator *generator, const View *target, const View *source,
                           const Type *shape) {
    Text axes = {.context = generator->context};
    for (int axis = 0; axis < shape->rank; axis++)
        text_format(&axes, "%s{%" PRId64 ", %s, %" PRId64 ", %s, 0}", axis ? ", " : "",
                    shape->extents[axis], stride_text(generator, source->strides[axis]),
                    shape->extents[axis], stride_text(generator, target->strides[axis]));
    write_line(generator->writer, "support->write(%s, %s, %d, %d, (Axis[]){%s});", source->address,
               target->address, dtype_bytes(source->dtype), shape->rank, text_string(&axes));
    generator->writer->cost += generator->writer->code.trips * (double)shape->size / 2;
}

void copy_view(CpuGenerator *generator, const View *target, const View *source, const Type *shape) {
    int axis = inner_axis(shape);
    bool is_across = axis >= 0 && (source->strides[axis].name ||
                                   source->strides[axis].bytes != dtype_bytes(source->dtype));
    if (is_across && source->dtype != DTYPE_BOOL) {
        transpose_view(generator, target, source, shape);
        return;
    }
    Rows rows;
    Sweep sweep = start_nest(generator, &rows, shape, dtype_bytes(source->dtype));
    while (continue_sweep(generator, &sweep))
        write_view(generator, target, sweep.point, read_view(generator, source, sweep.point));
    close_rows(generator, &rows);
}

void fill_view(CpuGenerator *generator, const View *target, const Value *value) {
    View source;
    if (!find_view(generator, value, &source))
        compute_into(generator, target, value);
    else if (strcmp(source.address, target->address) != 0)
        copy_view(generator, target, &source, value->type);
}

void emit_computed(CpuGenerator *generator, const Op *op) {
    const Value *result = op_result(op);
    Home *home = home_of(generator, result);
    if (result->type->size == 1) {
        home->value =
            evaluate_afresh(generator, op, copy_point(generator, &(LoopPoint){.lanes = 1}));
        return;
    }
    bool is_elementwise = op_has(op, TRAIT_ELEMENTWISE);
    make_home(generator, result, is_elementwise ? find_reads(generator, op)[0] : NULL);
    View *target = home->view;
    home->view = NULL; /* so that it is computed, not read */
    fill_view(generator, target, result);
    home->view = target;
}

void emit_concat(CpuGenerator *generator, const Op *op) {
    const Value *result = op_result(op);
    if (result->type->size == 1) {
        home_of(generator, result)->value = scalar_of(generator, op_operand(op, 0));
        return;
    }
    make_home(generator, result, NULL);
    const View *whole = home_of(generator, result)->view;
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
