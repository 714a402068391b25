/* Transposes squares of words in the machine's widest vectors. Small tiles, and those of narrow
 * elements, are left to the support routines, which cost no time to compile. */
#include "codegen/cpu/generator.h"

enum { MOST_LANES = 16, SMALLEST_TRANSPOSED_TILE = 2048 };

void exchange_lanes(Writer *writer, CValue *low, CValue *high, int distance) {
    int lanes = low->lanes, *picks = NEW_ARRAY(writer->context, int, 2 * lanes);
    for (int lane = 0; lane < lanes; lane++) {
        picks[lane] = lane & distance ? lanes + lane - distance : lane;
        picks[lanes + lane] = picks[lane] + distance;
    }
    CValue first = *low;
    *low = shuffle(writer, first, *high, picks);
    *high = shuffle(writer, first, *high, picks + lanes);
}

static void write_transpose_body(Writer *writer, CValue form) {
    int side = form.lanes;
    CValue rows[MOST_LANES];
    Loop along = open_loop(writer, "0", "bytes", side * form.bytes, 0);
    write_line(writer, "u64 row = from + %s;", along.counter);
    for (int row = 0; row < side; row++) {
        rows[row] = define(writer, form, "%s", memory_at(writer, form, "row"));
        write_line(writer, "__builtin_prefetch((void *)(row + ahead), 0, 2); row += from_stride;");
    }
    for (int distance = 1; distance < side; distance *= 2)
        for (int row = 0; row < side; row++)
            if (!(row & distance))
                exchange_lanes(writer, &rows[row], &rows[row + distance], distance);
    for (int row = 0; row < side; row++)
        write_line(writer, "%s = %s; to += to_stride;", memory_at(writer, form, "to"),
                   rows[row].text);
    close_loop(writer, along);
}

const char *declare_transpose(Writer *writer, int word_bytes, int side) {
    CValue form = register_form(word_bytes == 4 ? DTYPE_FLOAT32 : DTYPE_FLOAT64, side);
    const char *name = FORMAT(writer, "transpose_%s", register_type(writer, form));
    if (is_new_declaration(writer, name)) {
        FunctionText function = open_function(
            writer, name, "u64 to, u64 to_stride, u64 from, u64 from_stride, i64 bytes, u64 ahead");
        write_transpose_body(writer, form);
        close_function(writer, function);
    }
    return name;
}

static void transpose_by_support(CpuGenerator *generator, const View *target, const View *source,
                                 const Type *shape) {
    Text axes = {.context = generator->context};
    for (int axis = 0; axis < shape->rank; axis++)
        text_format(&axes, "%s{%" PRId64 ", %s, %" PRId64 ", %s, 0}", axis ? ", " : "",
                    shape->extents[axis], stride_text(generator, source->strides[axis]),
                    shape->extents[axis], stride_text(generator, target->strides[axis]));
    write_line(generator->writer, "support->write(%s, %s, %d, %d, (Axis[]){%s});", source->address,
               target->address, dtype_bytes(source->dtype), shape->rank, text_string(&axes));
}

/* The axis along which a view is contiguous for at least `side` elements, or -1. */
static int find_contiguous_axis(const View *view, const Type *shape, int side) {
    int axis = shape->rank - 1;
    while (axis >= 0 && (shape->extents[axis] < side || view->strides[axis].name ||
                         view->strides[axis].bytes != dtype_bytes(view->dtype)))
        axis--;
    return axis;
}

/* The source is contiguous `down` and the target `across`. Squares at the edges move back to
 * overlap their neighbours. */
static void transpose_planes(CpuGenerator *generator, const View *target, const View *source,
                             const Type *shape, int down, int across) {
    Writer *writer = generator->writer;
    int bytes = dtype_bytes(source->dtype), side = writer->machine->vector_bytes / bytes;
    const char *stride = stride_text(generator, source->strides[across]);
    Rows planes;
    open_rows(generator, &planes, shape, 1u << down | 1u << across);
    Loop loop = open_counted_loop(writer, 0, shape->extents[across], side);
    planes.point.axes[across].text =
        smaller_of(writer, loop.counter, integer_text(writer, shape->extents[across] - side));
    for (int64_t done = 0, length = shape->extents[down], count; done < length; done += count) {
        count = MAXIMUM((length - done) / side, 1) * side;
        planes.point.axes[down].text = integer_text(writer, MINIMUM(done, length - side));
        write_line(
            writer, "%s(%s, %s, %s, %s, %" PRId64 ", %d * %s);",
            declare_transpose(writer, bytes, side), address_at(generator, target, &planes.point),
            stride_text(generator, target->strides[down]),
            address_at(generator, source, &planes.point), stride, count * bytes, side, stride);
    }
    close_loop(writer, loop);
    close_rows(generator, &planes);
}

void transpose_view(CpuGenerator *generator, const View *target, const View *source,
                    const Type *shape) {
    Writer *writer = generator->writer;
    int bytes = dtype_bytes(source->dtype), side = writer->machine->vector_bytes / bytes;
    int down = find_contiguous_axis(source, shape, side);
    int across = find_contiguous_axis(target, shape, side);
    writer->cost += writer->code.trips * (double)shape->size / 2;
    if (bytes >= 4 && shape->size >= SMALLEST_TRANSPOSED_TILE && down >= 0 && across >= 0 &&
        down != across)
        transpose_planes(generator, target, source, shape, down, across);
    else
        transpose_by_support(generator, target, source, shape);
}
