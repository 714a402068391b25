/* GEMM for `mma`, blocked for registers and caches as in BLIS.
 *
 *     pack the right factor into column panels, depth x NR                             (pack.c)
 *     for each block of column panels that fills half of the L2 cache:
 *         for each row panel of the left factor, MR x depth:    (packed only if it must be)
 *             for each column panel of the block:
 *                 microkernel: sums[MR x NR] += row panel @ column panel          (microtile.c)
 *
 * Column panels stream from the L2 cache while the row panel stays in L1. The cache's size is read
 * at run time, so the code, and the order of every sum, is the same on all processors of a kind.
 * microkernels.c has the instructions, and skinny.c the products whose rows are too few to pack. */
#include "codegen/cpu/gemm.h"

#include "codegen/cpu/factors.h"
#include "codegen/cpu/skinny.h"

enum {
    LARGE_OPERAND_BYTES = 64 << 10, /* too large to have stayed in the L1 cache */
    SMALLEST_COLUMN_BLOCK_BYTES = 128 << 10,
    LONGEST_UNPACKED_ROW = 1000, /* in bytes; longer strides crowd into few sets of the cache */
};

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

/* Skips the ops that a widening cast was lowered to. All of them map zero to zero. */
static const Value *before_widening(const Value *value) {
    while (value_from(value, OP_CAST) || value_from(value, OP_BITCAST) ||
           value_from(value, OP_RAW_SHL))
        value = op_operand(value->op, 0);
    return value;
}

/* The rows that the microkernel prefetches as it goes: the next row panel or, if the tile is small,
 * the same row panel of the next tile. Its address is NULL if there are none. */
static Matrix rows_ahead(const Gemm *gemm, const LoopPoint *batch, const char *first) {
    const Value *left = before_widening(op_operand(gemm->op, 0));
    if (merged_halo_rows(gemm->op))
        return (Matrix){0};
    View view;
    const Prefetch *prefetch = storage_of(gemm->generator, left)->prefetch;
    if (gemm->rows * gemm->depth * dtype_bytes(left->type->dtype) >= LARGE_OPERAND_BYTES &&
        find_view(gemm->generator, left, &view))
        first = FORMAT(gemm->writer, "(%s + %d)", first, gemm->mr);
    else if (prefetch)
        view = prefetch->view;
    else
        return (Matrix){0};
    return matrix_at(gemm, &view, matrix_point(gemm, batch, first, NULL));
}

/* Each call along a row panel takes a share of those rows. Gives the arguments that say which. */
static const char *share_rows_ahead(Gemm *gemm, const LoopPoint *batch, const char *first,
                                    const char *column) {
    Writer *writer = gemm->writer;
    Matrix ahead = rows_ahead(gemm, batch, first);
    if (!ahead.address)
        return "";
    int share = gemm->rows_ahead = (int)divide_up(gemm->mr, divide_up(gemm->columns, gemm->nr));
    const char *row = smaller_of(writer, FORMAT(writer, "%s / %d * %d", column, gemm->nr, share),
                                 integer_text(writer, gemm->mr - share));
    return FORMAT(writer, ", %s + %s * %s, %s", ahead.address, row, ahead.stride, ahead.stride);
}

/* ---- Edge tiles ---- */

/* The in-bounds length of a zero-padded load along `axis`; NULL for any other operand. */
static const char *count_before_zeros(const Gemm *gemm, int position, int axis) {
    const Op *load = before_widening(operand_as_read(gemm->op, position))->op;
    uint64_t padding;
    if (!load || load->code != OP_LOAD || access_type(load)->rank != gemm->column_axis + 1 ||
        !value_is_constant(op_operand(load, 1), &padding) || padding != 0)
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
    const char *right =
        count_before_zeros(gemm, 1, gemm->weights.value ? gemm->column_axis : gemm->row_axis);
    int bytes = dtype_bytes(gemm->microkernel.left);
    if (!left || !right)
        return integer_text(gemm->writer, gemm->depth * bytes);
    return FORMAT(gemm->writer, "(%s > %s ? %s : %s) * %d", left, right, left, right, bytes);
}

/* ---- The macrokernel: loops around the microkernel ---- */

typedef struct {
    const Gemm *gemm;
    const LoopPoint *batch;
    const View *sums;
    const View *panels; /* NULL if the right factor is read in place */
    View right;
    const char *corrections; /* for a biased left factor, what to take off each column */
} Macrokernel;

static Matrix column_panel(const Macrokernel *macro, const char *column) {
    const Gemm *gemm = macro->gemm;
    if (!macro->panels)
        return matrix_at(gemm, &macro->right, matrix_point(gemm, macro->batch, NULL, column));
    return (Matrix){panel_address(gemm, macro->panels, column),
                    integer_text(gemm->writer, macro->panels->strides[1].bytes)};
}

/* The bias is a row of its own, whose product with the right factor is the correction. */
static const char *compute_corrections(const Macrokernel *macro) {
    Gemm gemm = *macro->gemm;
    CpuGenerator *generator = gemm.generator;
    Writer *writer = gemm.writer;
    int64_t bytes = gemm.depth + gemm.word_bytes, columns = gemm.padded_columns + gemm.nr;
    const char *bias = reserve_view(generator, DTYPE_UINT8, 1, &bytes, generator->now)->address;
    const char *sums = reserve_view(generator, DTYPE_INT32, 1, &columns, generator->now)->address;
    write_line(writer, "__builtin_memset((void *)(%s), 128, %" PRId64 ");", bias, bytes);
    gemm.starts_from_zero = true;
    Loop across = open_counted_loop(writer, 0, gemm.padded_columns, gemm.nr);
    Matrix b = column_panel(macro, across.counter);
    write_line(writer, "%s(%s, 0, %s, %s, %s + %s * %d, 0, %s, 0);",
               declare_microkernel(&gemm, 1, gemm.nr, false), bias, b.address, b.stride, sums,
               across.counter, gemm.bytes, gemm.depth_bytes);
    close_loop(writer, across);
    return sums;
}

static void call_microkernel(const Macrokernel *macro, RowPanel row_panel, Matrix a,
                             const char *column, int64_t columns) {
    Gemm *gemm = context_copy(macro->gemm->writer->context, macro->gemm, 1, sizeof *gemm);
    Writer *writer = gemm->writer;
    const char *ahead = share_rows_ahead(gemm, macro->batch, row_panel.first, column);
    const char *function = declare_microkernel(gemm, gemm->mr, columns, macro->corrections);
    if (gemm->full_row_panels < gemm->row_panels)
        function = FORMAT(writer, "(%s ? %s : %s)", row_panel.is_full, function,
                          declare_microkernel(gemm, gemm->mr - 1, columns, macro->corrections));
    Matrix b = column_panel(macro, column);
    Matrix c =
        matrix_at(gemm, macro->sums, matrix_point(gemm, macro->batch, row_panel.first, column));
    write_line(writer, "%s(%s, %s, %s, %s, %s, %s, %s, %s%s);", function, a.address, a.stride,
               b.address, b.stride, c.address, c.stride, gemm->depth_bytes,
               macro->corrections
                   ? FORMAT(writer, "%s + %s * %d", macro->corrections, column, gemm->bytes)
                   : "0",
               ahead);
    writer->cost += writer->code.trips * (double)(gemm->depth * gemm->mr * columns) /
                    (gemm->lanes * gemm->microkernel.group);
}

/* Multiplies every row by the columns from `first` up to `end`. */
static void emit_column_block(const Macrokernel *macro, const char *first, const char *end) {
    const Gemm *gemm = macro->gemm;
    Writer *writer = gemm->writer;
    int64_t rest = gemm->padded_columns % gemm->nr, whole = gemm->padded_columns - rest;
    Loop down = open_counted_loop(writer, 0, gemm->row_panels, 1);
    RowPanel row_panel = locate_row_panel(gemm, down.counter);
    Matrix a = pack_left(gemm, macro->batch, row_panel.first,
                         FORMAT(writer, "%d + %s", gemm->mr - 1, row_panel.is_full));
    Loop across = open_loop(writer, first, smaller_of(writer, end, integer_text(writer, whole)),
                            gemm->nr, (double)whole / gemm->nr);
    call_microkernel(macro, row_panel, a, across.counter, gemm->nr);
    close_loop(writer, across);
    if (rest > 0) {
        Section outside =
            open_block(writer, FORMAT(writer, "if (%s > %" PRId64 ")", end, whole), 1);
        call_microkernel(macro, row_panel, a, FORMAT(writer, "%" PRId64 "ll", whole), rest);
        close_block(writer, outside);
    }
    const LoopPoint *start = matrix_point(gemm, macro->batch, row_panel.first, NULL);
    if (!gemm->starts_from_zero && gemm->row_panels > 2)
        jump_if_padding(gemm, row_panel.first, matrix_at(gemm, macro->sums, start).address,
                        gemm->columns, "break");
    close_loop(writer, down);
}

/* Packing pays only if several row panels reuse the column panels, and then not for a factor that
 * is in scratch, where its vectors are aligned and in the cache. */
static bool reads_right_in_place(const Gemm *gemm, View *view) {
    if (gemm->columns != gemm->padded_columns || gemm->microkernel.group > 1 ||
        gemm->weights.value || !find_rows(gemm, op_operand(gemm->op, 1), view))
        return false;
    Stride down = view->strides[gemm->row_axis];
    return gemm->row_panels <= 2 || (!down.name && down.bytes <= LONGEST_UNPACKED_ROW);
}

static void emit_macrokernel(const Gemm *gemm, const LoopPoint *batch, const View *sums) {
    Writer *writer = gemm->writer;
    Macrokernel macro = {gemm, batch, .sums = sums};
    bool is_direct = reads_right_in_place(gemm, &macro.right);
    macro.panels = is_direct ? NULL : pack_right(gemm, batch);
    if (gemm->microkernel.form == FORM_BIASED_DOT)
        macro.corrections = compute_corrections(&macro);
    int64_t panel_bytes = gemm->depth * dtype_bytes(gemm->microkernel.right) * gemm->nr;
    if (is_direct || panel_bytes * (gemm->columns / gemm->nr) <= SMALLEST_COLUMN_BLOCK_BYTES) {
        emit_column_block(&macro, "0", integer_text(writer, gemm->padded_columns));
        return;
    }
    const char *width = new_name(writer, "width"), *first = new_name(writer, "column");
    write_line(writer, "i64 %s = ((support->l2_bytes / 2 - 1) / %" PRId64 " + 1) * %d;", width,
               panel_bytes, gemm->nr);
    Section outside = open_block(writer,
                                 FORMAT(writer, "for (i64 %s = 0; %s < %" PRId64 "; %s += %s)",
                                        first, first, gemm->padded_columns, first, width),
                                 1);
    emit_column_block(&macro, first, FORMAT(writer, "(%s + %s)", first, width));
    close_block(writer, outside);
}

static Gemm describe_gemm(CpuGenerator *generator, const Op *op) {
    const Type *type = op_result(op)->type;
    Gemm gemm = {generator, generator->writer, op,
                 choose_microkernel(generator->writer->machine, op_operand(op, 0)->type->dtype,
                                    op_operand(op, 1)->type->dtype, type->dtype, true),
                 .weights = describe_depth_major(generator, op)};
    gemm.row_axis = type->rank - 2;
    gemm.column_axis = type->rank - 1;
    gemm.rows = type->extents[gemm.row_axis];
    gemm.columns = type->extents[gemm.column_axis];
    gemm.depth = op_operand(op, 0)->type->extents[gemm.column_axis];
    gemm.starts_from_zero = value_is_zero(op_operand(op, 2));
    choose_microtile(&gemm);
    gemm.depth_bytes = trim_depth(&gemm);
    gemm.real_rows = count_before_zeros(&gemm, 0, gemm.row_axis);
    return gemm;
}

void emit_mma(CpuGenerator *generator, const Op *op) {
    Gemm gemm = describe_gemm(generator, op);
    const Value *result = op_result(op);
    const Type *type = result->type;
    allocate_value(generator, result, find_reads(generator, op)[2]);
    const View *storage = storage_of(generator, result)->view, *sums = storage;
    bool takes_dots = suits_dot_products(&gemm), is_skinny = takes_dots || column_major_factor(op);
    if (gemm.padded_columns != gemm.columns && !takes_dots) {
        int64_t extents[] = {type->extents[0], type->extents[1], type->extents[2]};
        extents[gemm.column_axis] = gemm.padded_columns;
        sums = reserve_view(generator, type->dtype, type->rank, extents, generator->now);
    }
    if (!gemm.starts_from_zero || is_skinny)
        fill_view(generator, sums, op_operand(op, 2));
    Rows batches;
    open_rows(generator, &batches, type, 3u << gemm.row_axis);
    if (is_skinny)
        (takes_dots ? emit_dot_products : emit_column_products)(&gemm, &batches.point, sums);
    else
        emit_macrokernel(&gemm, &batches.point, sums);
    close_rows(generator, &batches);
    if (sums != storage)
        copy_view(generator, storage, sums, type);
}
