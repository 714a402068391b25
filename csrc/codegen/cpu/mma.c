/* Matrix multiplication, blocked for registers and caches.
 *
 * A small function keeps a patch of the accumulator in registers for the whole contraction. The
 * right operand is first packed into panels as wide as a patch, which then stream from the
 * second-level cache while a strip of the left operand stays in the first. Operands that are
 * computed, or narrower than the accumulator, are evaluated straight into the panels and strips. */
#include "codegen/cpu/generator.h"

enum {
    MAX_MICROTILE_ROWS = 8,
    MAX_MICROTILE_VECTORS = 4,

    LARGE_OPERAND = 64 << 10,
    /* bytes; it has probably left the nearer caches */
};

/* ---- The function for one patch ---- */

typedef struct {
    CpuGenerator *generator;
    Writer *writer;
    const Op *op;
    DType dtype;
    int bytes, lanes;
    int row_axis, column_axis; /* the last two */
    int64_t rows, columns, depth;
    int64_t padded_columns; /* whole vectors */
    int patch_rows, panel_columns;
    int64_t strips, tall_strips; /* the later strips have one row fewer than `patch_rows` */
    bool starts_from_zero;
    const char
        *depth_bytes; /* without the padding of an edge tile, where that is known to be zero */
} Gemm;

#define PATCH_HEADING                                                                              \
    "static __attribute__((noinline)) void %s(u64 a, u64 a_stride, u64 b, u64 b_stride, "          \
    "u64 c, u64 c_stride, i64 depth_bytes)"

static CValue load_at(const Gemm *product, int lanes, const char *address) {
    CValue form = register_form(product->dtype, lanes);
    return define(product->writer, form, "%s", memory_at(product->writer, form, address));
}

static const char *sum_address(const Gemm *product, int row, int vector) {
    return FORMAT(product->writer, "c + %d * c_stride + %d", row,
                  vector * product->lanes * product->bytes);
}

typedef struct {
    int rows, vectors;
    CValue sums[MAX_MICROTILE_ROWS][MAX_MICROTILE_VECTORS];
} Microtile;

static void write_step(const Gemm *product, const Microtile *patch, const char *offset) {
    Writer *writer = product->writer;
    CValue right[MAX_MICROTILE_VECTORS];
    for (int vector = 0; vector < patch->vectors; vector++)
        right[vector] = load_at(product, product->lanes,
                                FORMAT(writer, "b + %d", vector * product->lanes * product->bytes));
    for (int row = 0; row < patch->rows; row++) {
        CValue left = load_at(product, 1, FORMAT(writer, "a + %d * a_stride + %s", row, offset));
        left = splat(writer, left, product->lanes);
        for (int vector = 0; vector < patch->vectors; vector++) {
            CValue sum = patch->sums[row][vector];
            assign(writer, sum, multiply_add(writer, left, right[vector], sum));
        }
    }
    write_line(writer, "b += b_stride;");
}

static void write_patch_body(const Gemm *product, Microtile *patch) {
    Writer *writer = product->writer;
    CValue form = register_form(product->dtype, product->lanes);
    for (int row = 0; row < patch->rows; row++) {
        for (int vector = 0; vector < patch->vectors; vector++)
            patch->sums[row][vector] =
                product->starts_from_zero
                    ? define(writer, form, "{0}")
                    : load_at(product, product->lanes, sum_address(product, row, vector));
        /* The next patch's sums. */
        write_line(writer, "__builtin_prefetch((void *)(%s));",
                   sum_address(product, row, patch->vectors));
    }
    Loop loop = open_loop(writer, "0", "depth_bytes", product->bytes, 0);
    write_step(product, patch, loop.counter);
    close_loop(writer, loop);
    for (int row = 0; row < patch->rows; row++)
        for (int vector = 0; vector < patch->vectors; vector++)
            write_line(writer, "%s = %s;",
                       memory_at(writer, form, sum_address(product, row, vector)),
                       patch->sums[row][vector].text);
}

static const char *patch_function(const Gemm *product, int rows, int64_t columns) {
    Writer *writer = product->writer;
    Microtile patch = {.rows = rows, .vectors = (int)(columns / product->lanes)};
    const char *name = FORMAT(writer, "%s_%s_%dx%d", product->starts_from_zero ? "product" : "mma",
                              register_type(writer, register_form(product->dtype, product->lanes)),
                              rows, patch.vectors);
    if (!is_new_declaration(writer, name))
        return name;
    Section code = writer->code;
    Text function = {.context = writer->context};
    writer->code = (Section){.text = &function};
    Section outside = open_block(writer, FORMAT(writer, PATCH_HEADING, name), 0);
    write_patch_body(product, &patch);
    close_block(writer, outside);
    text_append(&writer->declarations, text_string(&function));
    writer->code = code;
    return name;
}

/* ---- Operands ---- */

/* Where a strip or a panel starts, and the bytes from one of its rows to the next. */
typedef struct {
    const char *address, *stride;
} Matrix;

static bool find_rows(const Gemm *product, const Value *value, View *view) {
    if (!find_view(product->generator, value, view))
        return false;
    Stride along = view->strides[product->column_axis];
    return value->type->extents[product->column_axis] == 1 ||
           (!along.name && along.bytes == product->bytes);
}

static LoopPoint *point_at(const Gemm *product, const LoopPoint *batch, const char *row,
                           const char *column) {
    LoopPoint *point = copy_point(product->generator, batch);
    point->axes[product->row_axis].text = row;
    point->axes[product->column_axis].text = column;
    return point;
}

static Matrix matrix_at(const Gemm *product, const View *view, const LoopPoint *point) {
    return (Matrix){address_at(product->generator, view, point),
                    stride_text(product->generator, view->strides[product->row_axis])};
}

/* Computes `count` elements of a row of `value`, from `start` on, to `address`. */
static void pack_row(const Gemm *product, const Value *value, const LoopPoint *start, int64_t count,
                     const char *address) {
    CpuGenerator *generator = product->generator;
    const View target = dense_view(address, product->dtype, 1, &count);
    int lanes = choose_lanes(generator, widest_in(generator, value), count);
    Sweep sweep = start_sweep(&(LoopPoint){0}, 0, count, lanes);
    while (continue_sweep(generator, &sweep)) {
        LoopPoint *point = copy_point(generator, start);
        Coordinate *column = &point->axes[product->column_axis], offset = sweep.point->axes[0];
        point->lanes = sweep.point->lanes;
        if (offset.text && column->text)
            offset.text = FORMAT(generator, "(%s + %s)", column->text, offset.text);
        if (offset.text)
            *column = offset;
        write_view(generator, &target, sweep.point, evaluate(generator, value, point));
    }
}

static const char *panel_address(const Gemm *product, const View *panels, const char *column) {
    return FORMAT(product->writer, "%s + %s * %" PRId64, panels->address, column,
                  panels->strides[0].bytes / product->panel_columns);
}

static const View *pack_right(const Gemm *product, const LoopPoint *batch) {
    Writer *writer = product->writer;
    int64_t width = product->panel_columns, rest = product->columns % width;
    /* Panels are written side by side; an odd length keeps them out of one cache set. */
    int64_t extents[] = {(product->columns + width - 1) / width, product->depth | 1, width};
    const View *panels =
        reserve_view(product->generator, product->dtype, 3, extents, product->generator->now);
    const Value *right = op_operand(product->op, 1);
    Loop down = open_counted_loop(writer, 0, product->depth, 1);
    const char *row = FORMAT(writer, "%s * %" PRId64, down.counter, width * product->bytes);
    if (product->columns >= width) {
        Loop across = open_counted_loop(writer, 0, product->columns - rest, width);
        pack_row(product, right, point_at(product, batch, down.counter, across.counter), width,
                 FORMAT(writer, "%s + %s", panel_address(product, panels, across.counter), row));
        close_loop(writer, across);
    }
    if (rest > 0) {
        const char *column = FORMAT(writer, "%" PRId64 "ll", product->columns - rest);
        const char *address =
            FORMAT(writer, "%s + %s", panel_address(product, panels, column), row);
        /* Stale bits in the spare lanes could be subnormal numbers, which are slow. */
        write_line(writer, "__builtin_memset((void *)(%s), 0, %" PRId64 ");", address,
                   width * product->bytes);
        pack_row(product, right, point_at(product, batch, down.counter, column), rest, address);
    }
    close_loop(writer, down);
    return panels;
}

/* The rows of the left operand and of the sums that one trip of the outer loop takes. */
typedef struct {
    const char *first, *is_tall;
} Strip;

static Strip locate_strip(const Gemm *product, const char *number) {
    Writer *writer = product->writer;
    const char *tall = integer_text(writer, product->tall_strips);
    Strip strip = {new_name(writer, "row"), FORMAT(writer, "(%s < %s)", number, tall)};
    write_line(writer, "i64 %s = %s * %d + %s;", strip.first, number, product->patch_rows - 1,
               smaller_of(writer, number, tall));
    return strip;
}

static Matrix prepare_strip(const Gemm *product, const LoopPoint *batch, Strip strip) {
    Writer *writer = product->writer;
    const Value *left = op_operand(product->op, 0);
    View view;
    if (find_rows(product, left, &view))
        return matrix_at(product, &view, point_at(product, batch, strip.first, NULL));
    int64_t extents[] = {product->patch_rows, product->depth};
    int64_t stride = product->depth * product->bytes;
    view = *reserve_view(product->generator, product->dtype, 2, extents, product->generator->now);
    Loop down =
        open_loop(writer, "0", FORMAT(writer, "%d + %s", product->patch_rows - 1, strip.is_tall), 1,
                  product->patch_rows);
    pack_row(product, left,
             point_at(product, batch, FORMAT(writer, "(%s + %s)", strip.first, down.counter), NULL),
             product->depth,
             FORMAT(writer, "%s + %s * %" PRId64, view.address, down.counter, stride));
    close_loop(writer, down);
    return (Matrix){view.address, integer_text(writer, stride)};
}

/* Looks back through what lowering makes of a simple cast. These ops all turn zero into zero. */
static const Value *before_widening(const Value *value) {
    while (value_from(value, OP_CAST) || value_from(value, OP_BITCAST) ||
           value_from(value, OP_RAW_SHL))
        value = op_operand(value->op, 0);
    return value;
}

/* While a strip is multiplied, each panel fetches its share of the next strip or, if the tile is
 * small, of the same strip of the next tile. */
static void prefetch_strip(const Gemm *product, const LoopPoint *batch, Strip strip,
                           const char *column) {
    Writer *writer = product->writer;
    const Value *left = before_widening(op_operand(product->op, 0));
    View view;
    int64_t row_bytes = product->depth * dtype_bytes(left->type->dtype);
    const char *first = strip.first;
    const Forecast *forecast = home_of(product->generator, left)->forecast;
    if (product->rows * row_bytes >= LARGE_OPERAND && find_view(product->generator, left, &view))
        first = FORMAT(writer, "(%s + %d)", first, product->patch_rows);
    else if (forecast)
        view = forecast->view;
    else
        return;
    Matrix next = matrix_at(product, &view, point_at(product, batch, first, NULL));
    Loop down = open_counted_loop(writer, 0, product->patch_rows, 1);
    Loop across = open_counted_loop(
        writer, 0, row_bytes * product->panel_columns / product->columns, CACHE_LINE_BYTES);
    write_line(writer,
               "__builtin_prefetch((void *)(%s + %s * %s + %s * %" PRId64 " / %" PRId64
               " + %s), 0, 2);",
               next.address, down.counter, next.stride, column, row_bytes, product->columns,
               across.counter);
    close_loop(writer, across);
    close_loop(writer, down);
}

/* ---- Edge tiles ---- */

/* How many positions along an axis of an operand come before its padding, if that is zero. */
static const char *count_before_zeros(const Gemm *product, int position, int axis) {
    const Op *load = before_widening(op_operand(product->op, position))->op;
    uint64_t padding;
    if (!load || load->code != OP_LOAD || !value_is_constant(op_operand(load, 1), &padding) ||
        padding != 0)
        return NULL;
    const char *start = scalar_of(product->generator, access_axis(load, axis).start).text;
    const char *extent = scalar_of(product->generator, access_axis(load, axis).extent).text;
    const char *size = integer_text(product->writer, access_type(load)->extents[axis]);
    return define(
               product->writer, register_form(DTYPE_UINT64, 1), "(i64)%s >= (i64)%s ? 0 : %s",
               start, extent,
               smaller_of(product->writer, FORMAT(product->writer, "%s - %s", extent, start), size))
        .text;
}

static const char *trim_depth(const Gemm *product) {
    const char *left = count_before_zeros(product, 0, product->column_axis);
    const char *right = count_before_zeros(product, 1, product->row_axis);
    if (!left || !right)
        return integer_text(product->writer, product->depth * product->bytes);
    return FORMAT(product->writer, "(%s > %s ? %s : %s) * %d", left, right, left, right,
                  product->bytes);
}

/* Rows of zeros change nothing, unless the right operand holds an infinity or a NaN. If it does,
 * then the first strip of them has just made a NaN. */
static void skip_padded_strips(const Gemm *product, Strip strip, Matrix sums) {
    Writer *writer = product->writer;
    const char *rows = count_before_zeros(product, 0, product->row_axis);
    if (!rows || product->starts_from_zero || product->strips <= 2)
        return;
    Section outside =
        open_block(writer, FORMAT(writer, "if (%s >= (i64)%s)", strip.first, rows), 0);
    write_line(writer, "int has_nan = 0;");
    Loop across = open_counted_loop(writer, 0, product->columns * product->bytes, product->bytes);
    CValue sum = load_at(product, 1, FORMAT(writer, "%s + %s", sums.address, across.counter));
    write_line(writer, "has_nan |= %s;", compute_binary(writer, OP_NE, sum, sum).text);
    close_loop(writer, across);
    write_line(writer, "if (!has_nan) break;");
    close_block(writer, outside);
}

/* ---- The loops over patches ---- */

static void call_patch(const Gemm *product, Strip strip, int64_t columns, Matrix a, Matrix b,
                       Matrix c) {
    Writer *writer = product->writer;
    const char *function = patch_function(product, product->patch_rows, columns);
    if (product->tall_strips < product->strips)
        function = FORMAT(writer, "(%s ? %s : %s)", strip.is_tall, function,
                          patch_function(product, product->patch_rows - 1, columns));
    write_line(writer, "%s(%s, %s, %s, %s, %s, %s, %s);", function, a.address, a.stride, b.address,
               b.stride, c.address, c.stride, product->depth_bytes);
    writer->cost += writer->code.trips * (double)(product->depth * product->patch_rows * columns) /
                    product->lanes;
}

static void multiply(const Gemm *product, const LoopPoint *batch, const View *sums) {
    Writer *writer = product->writer;
    View right;
    /* Packing pays only if several strips use the panels. */
    bool is_direct = product->strips <= 2 && product->columns == product->padded_columns &&
                     find_rows(product, op_operand(product->op, 1), &right);
    const View *panels = is_direct ? NULL : pack_right(product, batch);
    Loop down = open_counted_loop(writer, 0, product->strips, 1);
    Strip strip = locate_strip(product, down.counter);
    Matrix a = prepare_strip(product, batch, strip);
    for (int64_t done = 0; done < product->padded_columns;) {
        int64_t width = MINIMUM(product->panel_columns, product->padded_columns - done);
        int64_t end = product->padded_columns - (product->padded_columns - done) % width;
        Loop across = open_counted_loop(writer, done, end, width);
        Matrix b = is_direct
                       ? matrix_at(product, &right, point_at(product, batch, NULL, across.counter))
                       : (Matrix){panel_address(product, panels, across.counter),
                                  integer_text(writer, panels->strides[1].bytes)};
        prefetch_strip(product, batch, strip, across.counter);
        call_patch(product, strip, width, a, b,
                   matrix_at(product, sums, point_at(product, batch, strip.first, across.counter)));
        close_loop(writer, across);
        done = end;
    }
    skip_padded_strips(product, strip,
                       matrix_at(product, sums, point_at(product, batch, strip.first, NULL)));
    close_loop(writer, down);
}

static int64_t divide_up(int64_t numerator, int64_t denominator) {
    return (numerator + denominator - 1) / denominator;
}

static void choose_patch(Gemm *product) {
    int registers = product->writer->machine->vector_registers;
    product->lanes = choose_lanes(product->generator, product->bytes, product->columns);
    int64_t vectors = divide_up(product->columns, product->lanes);
    product->padded_columns = vectors * product->lanes;
    int patch_vectors = (int)MINIMUM(vectors, registers / 8);
    product->panel_columns = patch_vectors * product->lanes;
    /* Besides the sums, registers hold a row of the panel and two elements of the strip. */
    int most_rows = MINIMUM((registers - 2) / patch_vectors - 1, MAX_MICROTILE_ROWS);
    product->strips = divide_up(product->rows, most_rows);
    product->patch_rows = (int)divide_up(product->rows, product->strips);
    product->tall_strips = product->rows - product->strips * (product->patch_rows - 1);
}

static Gemm describe(CpuGenerator *generator, const Op *op) {
    const Type *type = op_result(op)->type;
    Gemm product = {generator, generator->writer, op, .dtype = type->dtype};
    product.bytes = dtype_bytes(type->dtype);
    product.row_axis = type->rank - 2;
    product.column_axis = type->rank - 1;
    product.rows = type->extents[product.row_axis];
    product.columns = type->extents[product.column_axis];
    product.depth = op_operand(op, 0)->type->extents[product.column_axis];
    uint64_t bits;
    product.starts_from_zero = value_is_constant(op_operand(op, 2), &bits) && bits == 0;
    choose_patch(&product);
    product.depth_bytes = trim_depth(&product);
    return product;
}

void emit_mma(CpuGenerator *generator, const Op *op) {
    Gemm product = describe(generator, op);
    const Value *result = op_result(op);
    const Type *type = result->type;
    make_home(generator, result, find_reads(generator, op)[2]);
    const View *home = home_of(generator, result)->view, *sums = home;
    if (product.padded_columns != product.columns) {
        int64_t extents[] = {type->extents[0], type->extents[1], type->extents[2]};
        extents[product.column_axis] = product.padded_columns;
        sums = reserve_view(generator, type->dtype, type->rank, extents, generator->now);
    }
    if (!product.starts_from_zero)
        fill_view(generator, sums, op_operand(op, 2));
    Rows batches;
    open_rows(generator, &batches, type, 3u << product.row_axis);
    multiply(&product, &batches.point, sums);
    close_rows(generator, &batches);
    if (sums != home)
        copy_view(generator, home, sums, type);
}
