/* GEMM for `mma`, blocked for registers and caches as in BLIS.
 *
 *     pack the right operand into column panels, depth x NR
 *     for each row panel of the left operand, MR x depth:    (packed only if it must be)
 *         for each column panel:
 *             microkernel: sums[MR x NR] += row panel @ column panel
 *
 * The microkernel keeps its MR x NR microtile of sums in registers for the whole contraction.
 * Column panels stream from the L2 cache while the row panel stays in L1. An operand that is
 * computed, or narrower than the accumulator, is evaluated directly into its packed panels. */
#include "codegen/cpu/generator.h"

enum {
    MAX_MICROTILE_ROWS = 8,
    MAX_MICROTILE_VECTORS = 4,
    LARGE_OPERAND_BYTES = 64 << 10, /* too large to have stayed in the L1 cache */
};

/* ---- The microkernel ---- */

typedef struct {
    CpuGenerator *generator;
    Writer *writer;
    const Op *op;
    DType dtype;
    int bytes, lanes;
    int row_axis, column_axis; /* the last two */
    int64_t rows, columns, depth;
    int64_t padded_columns;              /* whole vectors */
    int mr, nr;                          /* the rows and columns of a microtile */
    int64_t row_panels, full_row_panels; /* the others have `mr - 1` rows */
    bool starts_from_zero;
    const char *depth_bytes; /* excludes the zero padding of an edge tile */
} Gemm;

#define MICROKERNEL_HEADING                                                                        \
    "static __attribute__((noinline)) void %s(u64 a, u64 a_stride, u64 b, u64 b_stride, "          \
    "u64 c, u64 c_stride, i64 depth_bytes)"

static CValue load_at(const Gemm *gemm, int lanes, const char *address) {
    CValue form = register_form(gemm->dtype, lanes);
    return define(gemm->writer, form, "%s", memory_at(gemm->writer, form, address));
}

static const char *sum_address(const Gemm *gemm, int row, int vector) {
    return FORMAT(gemm->writer, "c + %d * c_stride + %d", row, vector * gemm->lanes * gemm->bytes);
}

typedef struct {
    int rows, vectors;
    CValue sums[MAX_MICROTILE_ROWS][MAX_MICROTILE_VECTORS];
} Microtile;

static void write_rank_one_update(const Gemm *gemm, const Microtile *microtile,
                                  const char *offset) {
    Writer *writer = gemm->writer;
    CValue right[MAX_MICROTILE_VECTORS];
    for (int vector = 0; vector < microtile->vectors; vector++)
        right[vector] = load_at(gemm, gemm->lanes,
                                FORMAT(writer, "b + %d", vector * gemm->lanes * gemm->bytes));
    for (int row = 0; row < microtile->rows; row++) {
        CValue left = load_at(gemm, 1, FORMAT(writer, "a + %d * a_stride + %s", row, offset));
        left = splat(writer, left, gemm->lanes);
        for (int vector = 0; vector < microtile->vectors; vector++) {
            CValue sum = microtile->sums[row][vector];
            assign(writer, sum, multiply_add(writer, left, right[vector], sum));
        }
    }
    write_line(writer, "b += b_stride;");
}

static void write_microkernel_body(const Gemm *gemm, Microtile *microtile) {
    Writer *writer = gemm->writer;
    CValue form = register_form(gemm->dtype, gemm->lanes);
    for (int row = 0; row < microtile->rows; row++) {
        for (int vector = 0; vector < microtile->vectors; vector++)
            microtile->sums[row][vector] =
                gemm->starts_from_zero ? define(writer, form, "{0}")
                                       : load_at(gemm, gemm->lanes, sum_address(gemm, row, vector));
        /* Prefetch the next microtile. */
        write_line(writer, "__builtin_prefetch((void *)(%s));",
                   sum_address(gemm, row, microtile->vectors));
    }
    Loop loop = open_loop(writer, "0", "depth_bytes", gemm->bytes, 0);
    write_rank_one_update(gemm, microtile, loop.counter);
    close_loop(writer, loop);
    for (int row = 0; row < microtile->rows; row++)
        for (int vector = 0; vector < microtile->vectors; vector++)
            write_line(writer, "%s = %s;", memory_at(writer, form, sum_address(gemm, row, vector)),
                       microtile->sums[row][vector].text);
}

static const char *declare_microkernel(const Gemm *gemm, int rows, int64_t columns) {
    Writer *writer = gemm->writer;
    Microtile microtile = {.rows = rows, .vectors = (int)(columns / gemm->lanes)};
    const char *name = FORMAT(writer, "%s_%s_%dx%d", gemm->starts_from_zero ? "product" : "mma",
                              register_type(writer, register_form(gemm->dtype, gemm->lanes)), rows,
                              microtile.vectors);
    if (!is_new_declaration(writer, name))
        return name;
    Section code = writer->code;
    Text function = {.context = writer->context};
    writer->code = (Section){.text = &function};
    Section outside = open_block(writer, FORMAT(writer, MICROKERNEL_HEADING, name), 0);
    write_microkernel_body(gemm, &microtile);
    close_block(writer, outside);
    text_append(&writer->declarations, text_string(&function));
    writer->code = code;
    return name;
}

/* ---- Packing ---- */

/* The address of a panel, and its row stride in bytes. */
typedef struct {
    const char *address, *stride;
} Matrix;

static bool find_rows(const Gemm *gemm, const Value *value, View *view) {
    if (!find_view(gemm->generator, value, view))
        return false;
    Stride along = view->strides[gemm->column_axis];
    return value->type->extents[gemm->column_axis] == 1 ||
           (!along.name && along.bytes == gemm->bytes);
}

static LoopPoint *point_at(const Gemm *gemm, const LoopPoint *batch, const char *row,
                           const char *column) {
    LoopPoint *point = copy_point(gemm->generator, batch);
    point->axes[gemm->row_axis].text = row;
    point->axes[gemm->column_axis].text = column;
    return point;
}

static Matrix matrix_at(const Gemm *gemm, const View *view, const LoopPoint *point) {
    return (Matrix){address_at(gemm->generator, view, point),
                    stride_text(gemm->generator, view->strides[gemm->row_axis])};
}

/* Computes `count` elements of a row of `value`, from `start` on, to `address`. */
static void pack_row(const Gemm *gemm, const Value *value, const LoopPoint *start, int64_t count,
                     const char *address) {
    CpuGenerator *generator = gemm->generator;
    const View target = dense_view(address, gemm->dtype, 1, &count);
    int lanes = choose_lanes(generator, widest_in(generator, value), count);
    VectorLoop row_loop = start_vector_loop(&(LoopPoint){0}, 0, count, lanes);
    while (continue_vector_loop(generator, &row_loop)) {
        LoopPoint *point = copy_point(generator, start);
        Coordinate *column = &point->axes[gemm->column_axis], offset = row_loop.point->axes[0];
        point->lanes = row_loop.point->lanes;
        if (offset.text && column->text)
            offset.text = FORMAT(generator, "(%s + %s)", column->text, offset.text);
        if (offset.text)
            *column = offset;
        write_view(generator, &target, row_loop.point, evaluate(generator, value, point));
    }
}

static const char *panel_address(const Gemm *gemm, const View *panels, const char *column) {
    return FORMAT(gemm->writer, "%s + %s * %" PRId64, panels->address, column,
                  panels->strides[0].bytes / gemm->nr);
}

static const View *pack_right(const Gemm *gemm, const LoopPoint *batch) {
    Writer *writer = gemm->writer;
    int64_t width = gemm->nr, rest = gemm->columns % width;
    /* Panels are written side by side; an odd length keeps them out of one cache set. */
    int64_t extents[] = {(gemm->columns + width - 1) / width, gemm->depth | 1, width};
    const View *panels =
        reserve_view(gemm->generator, gemm->dtype, 3, extents, gemm->generator->now);
    const Value *right = op_operand(gemm->op, 1);
    Loop down = open_counted_loop(writer, 0, gemm->depth, 1);
    const char *row = FORMAT(writer, "%s * %" PRId64, down.counter, width * gemm->bytes);
    if (gemm->columns >= width) {
        Loop across = open_counted_loop(writer, 0, gemm->columns - rest, width);
        pack_row(gemm, right, point_at(gemm, batch, down.counter, across.counter), width,
                 FORMAT(writer, "%s + %s", panel_address(gemm, panels, across.counter), row));
        close_loop(writer, across);
    }
    if (rest > 0) {
        const char *column = FORMAT(writer, "%" PRId64 "ll", gemm->columns - rest);
        const char *address = FORMAT(writer, "%s + %s", panel_address(gemm, panels, column), row);
        /* Stale bits in the spare lanes could be subnormal numbers, which are slow. */
        write_line(writer, "__builtin_memset((void *)(%s), 0, %" PRId64 ");", address,
                   width * gemm->bytes);
        pack_row(gemm, right, point_at(gemm, batch, down.counter, column), rest, address);
    }
    close_loop(writer, down);
    return panels;
}

/* A row panel: C expressions for its first row, and for whether it has all `mr` rows. */
typedef struct {
    const char *first, *is_full;
} RowPanel;

static RowPanel locate_row_panel(const Gemm *gemm, const char *number) {
    Writer *writer = gemm->writer;
    const char *full = integer_text(writer, gemm->full_row_panels);
    RowPanel row_panel = {new_name(writer, "row"), FORMAT(writer, "(%s < %s)", number, full)};
    write_line(writer, "i64 %s = %s * %d + %s;", row_panel.first, number, gemm->mr - 1,
               smaller_of(writer, number, full));
    return row_panel;
}

static Matrix pack_left(const Gemm *gemm, const LoopPoint *batch, RowPanel row_panel) {
    Writer *writer = gemm->writer;
    const Value *left = op_operand(gemm->op, 0);
    View view;
    if (find_rows(gemm, left, &view))
        return matrix_at(gemm, &view, point_at(gemm, batch, row_panel.first, NULL));
    int64_t extents[] = {gemm->mr, gemm->depth};
    int64_t stride = gemm->depth * gemm->bytes;
    view = *reserve_view(gemm->generator, gemm->dtype, 2, extents, gemm->generator->now);
    Loop down = open_loop(writer, "0", FORMAT(writer, "%d + %s", gemm->mr - 1, row_panel.is_full),
                          1, gemm->mr);
    pack_row(
        gemm, left,
        point_at(gemm, batch, FORMAT(writer, "(%s + %s)", row_panel.first, down.counter), NULL),
        gemm->depth, FORMAT(writer, "%s + %s * %" PRId64, view.address, down.counter, stride));
    close_loop(writer, down);
    return (Matrix){view.address, integer_text(writer, stride)};
}

/* Skips the ops that a widening cast was lowered to. All of them map zero to zero. */
static const Value *before_widening(const Value *value) {
    while (value_from(value, OP_CAST) || value_from(value, OP_BITCAST) ||
           value_from(value, OP_RAW_SHL))
        value = op_operand(value->op, 0);
    return value;
}

/* Each microkernel call prefetches a share of the next row panel or, if the tile is small, of
 * the same row panel of the next tile. */
static void prefetch_row_panel(const Gemm *gemm, const LoopPoint *batch, RowPanel row_panel,
                               const char *column) {
    Writer *writer = gemm->writer;
    const Value *left = before_widening(op_operand(gemm->op, 0));
    View view;
    int64_t row_bytes = gemm->depth * dtype_bytes(left->type->dtype);
    const char *first = row_panel.first;
    const Prefetch *prefetch = storage_of(gemm->generator, left)->prefetch;
    if (gemm->rows * row_bytes >= LARGE_OPERAND_BYTES && find_view(gemm->generator, left, &view))
        first = FORMAT(writer, "(%s + %d)", first, gemm->mr);
    else if (prefetch)
        view = prefetch->view;
    else
        return;
    Matrix next = matrix_at(gemm, &view, point_at(gemm, batch, first, NULL));
    Loop down = open_counted_loop(writer, 0, gemm->mr, 1);
    Loop across =
        open_counted_loop(writer, 0, row_bytes * gemm->nr / gemm->columns, CACHE_LINE_BYTES);
    write_line(
        writer,
        "__builtin_prefetch((void *)(%s + %s * %s + %s * %" PRId64 " / %" PRId64 " + %s), 0, 2);",
        next.address, down.counter, next.stride, column, row_bytes, gemm->columns, across.counter);
    close_loop(writer, across);
    close_loop(writer, down);
}

/* ---- Edge tiles ---- */

/* The in-bounds length of a zero-padded load along `axis`; NULL for any other operand. */
static const char *count_before_zeros(const Gemm *gemm, int position, int axis) {
    const Op *load = before_widening(op_operand(gemm->op, position))->op;
    uint64_t padding;
    if (!load || load->code != OP_LOAD || !value_is_constant(op_operand(load, 1), &padding) ||
        padding != 0)
        return NULL;
    const char *start = scalar_of(gemm->generator, access_axis(load, axis).start).text;
    const char *extent = scalar_of(gemm->generator, access_axis(load, axis).extent).text;
    const char *size = integer_text(gemm->writer, access_type(load)->extents[axis]);
    return define(gemm->writer, register_form(DTYPE_UINT64, 1), "(i64)%s >= (i64)%s ? 0 : %s",
                  start, extent,
                  smaller_of(gemm->writer, FORMAT(gemm->writer, "%s - %s", extent, start), size))
        .text;
}

static const char *trim_depth(const Gemm *gemm) {
    const char *left = count_before_zeros(gemm, 0, gemm->column_axis);
    const char *right = count_before_zeros(gemm, 1, gemm->row_axis);
    if (!left || !right)
        return integer_text(gemm->writer, gemm->depth * gemm->bytes);
    return FORMAT(gemm->writer, "(%s > %s ? %s : %s) * %d", left, right, left, right, gemm->bytes);
}

/* Leaves the loop after the first row panel that is all padding. Rows of zeros add nothing
 * unless the right operand holds an infinity or a NaN, and in that case this panel has just
 * produced a NaN, so the loop goes on. */
static void skip_padded_rows(const Gemm *gemm, RowPanel row_panel, Matrix sums) {
    Writer *writer = gemm->writer;
    const char *rows = count_before_zeros(gemm, 0, gemm->row_axis);
    if (!rows || gemm->starts_from_zero || gemm->row_panels <= 2)
        return;
    Section outside =
        open_block(writer, FORMAT(writer, "if (%s >= (i64)%s)", row_panel.first, rows), 0);
    write_line(writer, "int has_nan = 0;");
    Loop across = open_counted_loop(writer, 0, gemm->columns * gemm->bytes, gemm->bytes);
    CValue sum = load_at(gemm, 1, FORMAT(writer, "%s + %s", sums.address, across.counter));
    write_line(writer, "has_nan |= %s;", compute_binary(writer, OP_NE, sum, sum).text);
    close_loop(writer, across);
    write_line(writer, "if (!has_nan) break;");
    close_block(writer, outside);
}

/* ---- The macrokernel: loops around the microkernel ---- */

static void call_microkernel(const Gemm *gemm, RowPanel row_panel, int64_t columns, Matrix a,
                             Matrix b, Matrix c) {
    Writer *writer = gemm->writer;
    const char *function = declare_microkernel(gemm, gemm->mr, columns);
    if (gemm->full_row_panels < gemm->row_panels)
        function = FORMAT(writer, "(%s ? %s : %s)", row_panel.is_full, function,
                          declare_microkernel(gemm, gemm->mr - 1, columns));
    write_line(writer, "%s(%s, %s, %s, %s, %s, %s, %s);", function, a.address, a.stride, b.address,
               b.stride, c.address, c.stride, gemm->depth_bytes);
    writer->cost += writer->code.trips * (double)(gemm->depth * gemm->mr * columns) / gemm->lanes;
}

static void emit_macrokernel(const Gemm *gemm, const LoopPoint *batch, const View *sums) {
    Writer *writer = gemm->writer;
    View right;
    /* Packing pays only if several row panels reuse the column panels. */
    bool is_direct = gemm->row_panels <= 2 && gemm->columns == gemm->padded_columns &&
                     find_rows(gemm, op_operand(gemm->op, 1), &right);
    const View *panels = is_direct ? NULL : pack_right(gemm, batch);
    Loop down = open_counted_loop(writer, 0, gemm->row_panels, 1);
    RowPanel row_panel = locate_row_panel(gemm, down.counter);
    Matrix a = pack_left(gemm, batch, row_panel);
    for (int64_t done = 0; done < gemm->padded_columns;) {
        int64_t width = MINIMUM(gemm->nr, gemm->padded_columns - done);
        int64_t end = gemm->padded_columns - (gemm->padded_columns - done) % width;
        Loop across = open_counted_loop(writer, done, end, width);
        Matrix b = is_direct ? matrix_at(gemm, &right, point_at(gemm, batch, NULL, across.counter))
                             : (Matrix){panel_address(gemm, panels, across.counter),
                                        integer_text(writer, panels->strides[1].bytes)};
        prefetch_row_panel(gemm, batch, row_panel, across.counter);
        call_microkernel(
            gemm, row_panel, width, a, b,
            matrix_at(gemm, sums, point_at(gemm, batch, row_panel.first, across.counter)));
        close_loop(writer, across);
        done = end;
    }
    skip_padded_rows(gemm, row_panel,
                     matrix_at(gemm, sums, point_at(gemm, batch, row_panel.first, NULL)));
    close_loop(writer, down);
}

static int64_t divide_up(int64_t numerator, int64_t denominator) {
    return (numerator + denominator - 1) / denominator;
}

static void choose_microtile(Gemm *gemm) {
    int registers = gemm->writer->machine->vector_registers;
    gemm->lanes = choose_lanes(gemm->generator, gemm->bytes, gemm->columns);
    int64_t vectors = divide_up(gemm->columns, gemm->lanes);
    gemm->padded_columns = vectors * gemm->lanes;
    int nr_vectors = (int)MINIMUM(vectors, registers / 8);
    gemm->nr = nr_vectors * gemm->lanes;
    /* Besides the sums, registers hold a row of the column panel and two elements of the row panel.
     */
    int most_rows = MINIMUM((registers - 2) / nr_vectors - 1, MAX_MICROTILE_ROWS);
    gemm->row_panels = divide_up(gemm->rows, most_rows);
    gemm->mr = (int)divide_up(gemm->rows, gemm->row_panels);
    gemm->full_row_panels = gemm->rows - gemm->row_panels * (gemm->mr - 1);
}

static Gemm describe_gemm(CpuGenerator *generator, const Op *op) {
    const Type *type = op_result(op)->type;
    Gemm gemm = {generator, generator->writer, op, .dtype = type->dtype};
    gemm.bytes = dtype_bytes(type->dtype);
    gemm.row_axis = type->rank - 2;
    gemm.column_axis = type->rank - 1;
    gemm.rows = type->extents[gemm.row_axis];
    gemm.columns = type->extents[gemm.column_axis];
    gemm.depth = op_operand(op, 0)->type->extents[gemm.column_axis];
    gemm.starts_from_zero = value_is_zero(op_operand(op, 2));
    choose_microtile(&gemm);
    gemm.depth_bytes = trim_depth(&gemm);
    return gemm;
}

void emit_mma(CpuGenerator *generator, const Op *op) {
    Gemm gemm = describe_gemm(generator, op);
    const Value *result = op_result(op);
    const Type *type = result->type;
    allocate_value(generator, result, find_reads(generator, op)[2]);
    const View *storage = storage_of(generator, result)->view, *sums = storage;
    if (gemm.padded_columns != gemm.columns) {
        int64_t extents[] = {type->extents[0], type->extents[1], type->extents[2]};
        extents[gemm.column_axis] = gemm.padded_columns;
        sums = reserve_view(generator, type->dtype, type->rank, extents, generator->now);
    }
    if (!gemm.starts_from_zero)
        fill_view(generator, sums, op_operand(op, 2));
    Rows batches;
    open_rows(generator, &batches, type, 3u << gemm.row_axis);
    emit_macrokernel(&gemm, &batches.point, sums);
    close_rows(generator, &batches);
    if (sums != storage)
        copy_view(generator, storage, sums, type);
}
