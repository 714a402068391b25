/* Packs the factors of a GEMM into panels of words. A word is the few consecutive elements along
 * the depth that one lane of the microkernel's instruction multiplies: one float32, two bfloat16
 * or four bytes. A factor that is computed, or narrower than the microkernel's dtype, is evaluated
 * directly into its panels. The depth is padded with zeros to whole words. */
#include "codegen/cpu/gemm.h"

#include "codegen/cpu/factors.h"

LoopPoint *matrix_point(const Gemm *gemm, const LoopPoint *batch, const char *row,
                        const char *column) {
    LoopPoint *point = copy_point(gemm->generator, batch);
    point->axes[gemm->row_axis].text = row;
    point->axes[gemm->column_axis].text = column;
    return point;
}

Matrix matrix_at(const Gemm *gemm, const View *view, const LoopPoint *point) {
    return (Matrix){address_at(gemm->generator, view, point),
                    stride_text(gemm->generator, view->strides[gemm->row_axis])};
}

bool find_rows(const Gemm *gemm, const Value *value, View *view) {
    if (value->type->rank != gemm->column_axis + 1 || !find_view(gemm->generator, value, view))
        return false;
    Stride along = view->strides[gemm->column_axis];
    return value->type->extents[gemm->column_axis] == 1 ||
           (!along.name && along.bytes == dtype_bytes(value->type->dtype));
}

static void write_zeros(Writer *writer, const char *address, int64_t bytes) {
    write_line(writer, "__builtin_memset((void *)(%s), 0, %" PRId64 ");", address, bytes);
}

/* The point of `start`, moved along its row to where a loop over part of that row has come. */
static LoopPoint *point_in_row(const Gemm *gemm, const LoopPoint *start, const VectorLoop *loop) {
    LoopPoint *point = copy_point(gemm->generator, start);
    Coordinate *column = &point->axes[gemm->column_axis], offset = loop->point->axes[0];
    point->lanes = loop->point->lanes;
    if (offset.text && column->text)
        offset.text = FORMAT(gemm->writer, "(%s + %s)", column->text, offset.text);
    if (offset.text)
        *column = offset;
    return point;
}

/* ---- The left factor ---- */

CValue bias_left(const Gemm *gemm, CValue elements) {
    if (gemm->microkernel.form != FORM_BIASED_DOT)
        return elements;
    return compute_binary(gemm->writer, OP_XOR, elements,
                          literal(gemm->writer, elements.dtype, 128));
}

/* Where a row of the left factor starts in the tile that is read for it. */
static LoopPoint *left_row(const Gemm *gemm, const LoopPoint *batch, const char *row) {
    const Value *tile = merged_halo_rows(gemm->op);
    if (!tile)
        return matrix_point(gemm, batch, row, NULL);
    LoopPoint *point = copy_point(gemm->generator, &(LoopPoint){.lanes = 1});
    for (int axis = tile->type->rank - 2; axis >= 0; axis--) {
        int64_t extent = tile->type->extents[axis];
        point->axes[axis].text =
            define(gemm->writer, register_form(DTYPE_UINT64, 1), "(u32)%s %% %" PRId64, row, extent)
                .text;
        row = FORMAT(gemm->writer, "%s / %" PRId64, row, extent);
    }
    return point;
}

static Matrix copy_left(const Gemm *gemm, const LoopPoint *batch, const char *first,
                        const char *count) {
    CpuGenerator *generator = gemm->generator;
    Writer *writer = gemm->writer;
    const Value *left = operand_as_read(gemm->op, 0);
    int group = gemm->microkernel.group;
    int64_t extents[] = {gemm->mr, divide_up(gemm->depth, group) * group};
    const View *panel = reserve_view(generator, left->type->dtype, 2, extents, generator->now);
    int64_t stride = panel->strides[0].bytes;
    Loop down = open_loop(writer, "0", count, 1, gemm->mr);
    const char *address =
        FORMAT(writer, "%s + %s * %" PRId64, panel->address, down.counter, stride);
    if (gemm->depth % group)
        write_zeros(writer, FORMAT(writer, "%s + %" PRId64, address, stride - gemm->word_bytes),
                    gemm->word_bytes);
    const View target = dense_view(address, left->type->dtype, 1, &gemm->depth);
    const LoopPoint *start =
        left_row(gemm, batch, FORMAT(writer, "(%s + %s)", first, down.counter));
    int lanes = choose_lanes(generator, widest_in(generator, left), gemm->depth);
    VectorLoop loop = start_vector_loop(&(LoopPoint){0}, 0, gemm->depth, lanes);
    loop.may_overlap = true;
    while (continue_vector_loop(generator, &loop)) {
        LoopPoint *point = copy_point(generator, start);
        point->lanes = loop.point->lanes;
        point->axes[left->type->rank - 1] = loop.point->axes[0];
        write_view(generator, &target, loop.point,
                   bias_left(gemm, evaluate(generator, left, point)));
    }
    close_loop(writer, down);
    return (Matrix){panel->address, integer_text(writer, stride)};
}

/* Most row panels of a convolution lie in one line of the image, clear of its padding. */
static Matrix pack_halo_rows(const Gemm *gemm, const Op *load, const char *first,
                             const char *count) {
    CpuGenerator *generator = gemm->generator;
    Writer *writer = gemm->writer;
    const Halo *halo = storage_of(generator, op_result(load))->halo;
    int axis = access_type(load)->rank - 2;
    LoopPoint *point = left_row(gemm, NULL, first);
    CValue form = register_form(DTYPE_UINT64, 1);
    stop_hoisting(writer);
    Matrix panel = {halo_row(generator, load, point, 0).address,
                    define(writer, form, "%s * %d",
                           scalar_of(generator, access_axis(load, axis).stride).text,
                           dtype_bytes(gemm->microkernel.left))
                        .text};
    const char *last = FORMAT(writer, "(%s + %s - 1)", point->axes[axis].text, count);
    point->axes[axis].text = last;
    const char *padding = halo->padding_row->address;
    Section outside = open_block(
        writer,
        FORMAT(writer, "if (!%s | (%s >= %" PRId64 ") | (%s == %s) | (%s == %s))",
               halo->has_whole_rows, last, access_type(load)->extents[axis], panel.address, padding,
               halo_row(generator, load, point, 0).address, padding),
        1);
    Matrix copy = copy_left(gemm, NULL, first, count);
    write_line(writer, "%s = %s; %s = %s;", panel.address, copy.address, panel.stride, copy.stride);
    close_block(writer, outside);
    return panel;
}

Matrix pack_left(const Gemm *gemm, const LoopPoint *batch, const char *first, const char *count) {
    const Value *merged = merged_halo_rows(gemm->op);
    bool needs_change =
        gemm->depth % gemm->microkernel.group || gemm->microkernel.form == FORM_BIASED_DOT;
    View view;
    if (!needs_change && merged && storage_of(gemm->generator, merged)->halo)
        return pack_halo_rows(gemm, merged->op, first, count);
    if (!needs_change && !merged && find_rows(gemm, op_operand(gemm->op, 0), &view))
        return matrix_at(gemm, &view, matrix_point(gemm, batch, first, NULL));
    return copy_left(gemm, batch, first, count);
}

/* ---- A right factor that lies along the columns ---- */

const char *panel_address(const Gemm *gemm, const View *panels, const char *column) {
    return FORMAT(gemm->writer, "%s + %s * %" PRId64, panels->address, column,
                  panels->strides[0].bytes / gemm->nr);
}

CValue insert_in_word(const Gemm *gemm, CValue word, CValue elements, int position) {
    Writer *writer = gemm->writer;
    if (gemm->microkernel.group == 1)
        return elements;
    DType dtype = dtype_integer(gemm->word_bytes, false);
    CValue bits = reinterpret(writer, elements, dtype_integer(elements.bytes, false));
    bits = convert(writer, bits, dtype);
    if (position == 0)
        return bits;
    CValue shift = literal(writer, dtype, 8ull * position * elements.bytes);
    return compute_binary(writer, OP_OR, word, compute_binary(writer, OP_RAW_SHL, bits, shift));
}

/* Some rows that make one word of each column. */
typedef struct {
    const LoopPoint *batch;
    const char *first;
    int count;
} WordRows;

static void pack_words(const Gemm *gemm, const View *panels, WordRows rows, const char *column,
                       int64_t columns) {
    CpuGenerator *generator = gemm->generator;
    Writer *writer = gemm->writer;
    const Value *right = op_operand(gemm->op, 1);
    const char *address = FORMAT(writer, "%s + %s * %" PRId64, panel_address(gemm, panels, column),
                                 rows.first, panels->strides[1].bytes / gemm->microkernel.group);
    /* Stale bits in the spare lanes could be subnormal numbers, which are slow. */
    int64_t whole = columns - columns % gemm->lanes;
    if (columns < gemm->nr)
        write_zeros(writer, FORMAT(writer, "%s + %" PRId64, address, whole * gemm->word_bytes),
                    (gemm->nr - whole) * gemm->word_bytes);
    const View target = dense_view(address, panels->dtype, 1, &columns);
    int widest = MAXIMUM(widest_in(generator, right), gemm->word_bytes);
    VectorLoop loop =
        start_vector_loop(&(LoopPoint){0}, 0, columns, choose_lanes(generator, widest, columns));
    loop.may_overlap = true;
    while (continue_vector_loop(generator, &loop)) {
        CValue word = {0};
        for (int i = 0; i < rows.count; i++) {
            const LoopPoint *start =
                matrix_point(gemm, rows.batch, FORMAT(writer, "(%s + %d)", rows.first, i), column);
            word = insert_in_word(gemm, word,
                                  evaluate(generator, right, point_in_row(gemm, start, &loop)), i);
        }
        write_view(generator, &target, loop.point, word);
    }
}

static void pack_rows_of_right(const Gemm *gemm, const LoopPoint *batch, const View *panels,
                               int64_t first, int64_t end) {
    Writer *writer = gemm->writer;
    if (first == end)
        return;
    int64_t whole = gemm->columns - gemm->columns % gemm->nr;
    Loop down = open_counted_loop(writer, first, end, gemm->microkernel.group);
    WordRows rows = {batch, down.counter, (int)MINIMUM(gemm->microkernel.group, end - first)};
    if (whole > 0) {
        Loop across = open_counted_loop(writer, 0, whole, gemm->nr);
        pack_words(gemm, panels, rows, across.counter, gemm->nr);
        close_loop(writer, across);
    }
    if (whole < gemm->columns)
        pack_words(gemm, panels, rows, FORMAT(writer, "%" PRId64 "ll", whole),
                   gemm->columns - whole);
    close_loop(writer, down);
}

/* ---- A right factor that lies along the depth: squares of words are transposed ---- */

/* Computes all of one column to `address`. */
static void stage_column(const Gemm *gemm, const LoopPoint *batch, const char *column,
                         const char *address) {
    Writer *writer = gemm->writer;
    const DepthMajor *weights = &gemm->weights;
    int step = (int)weights->strides[weights->vector_axis];
    DepthLoop loop;
    open_depth(&loop, weights, batch);
    CValue table = compute_weight_table(&loop, column), vectors[MOST_PHASES];
    while (continue_depth(&loop)) {
        for (int phase = 0; phase < weights->phases; phase++)
            vectors[phase] = read_weights(&loop, column, phase, table);
        if (weights->lanes > 1)
            interleave_vectors(writer, vectors, step);
        for (int phase = 0; phase < weights->phases; phase++) {
            const char *target = FORMAT(writer, "%s + (%s + %d) * %d", address,
                                        depth_position(&loop, phase - phase % step).text,
                                        phase % step * weights->lanes, vectors[phase].bytes);
            write_line(writer, "%s = %s;", memory_at(writer, vectors[phase], target),
                       vectors[phase].text);
        }
    }
}

/* Computes up to `side` columns into rows of scratch, and pads them with zeros. */
static Matrix stage_columns(const Gemm *gemm, const LoopPoint *batch, const char *first, int side,
                            int64_t row_bytes) {
    Writer *writer = gemm->writer;
    const View *staged = reserve_view(gemm->generator, DTYPE_UINT8, 2, (int64_t[]){side, row_bytes},
                                      gemm->generator->now);
    int64_t used = gemm->depth * dtype_bytes(gemm->microkernel.right);
    Loop down = open_counted_loop(writer, 0, side, 1);
    const char *column = FORMAT(writer, "(%s + %s)", first, down.counter);
    const char *address =
        FORMAT(writer, "%s + %s * %" PRId64, staged->address, down.counter, row_bytes);
    if (gemm->columns % side) {
        Section outside =
            open_block(writer, FORMAT(writer, "if (%s >= %" PRId64 ")", column, gemm->columns), 0);
        write_zeros(writer, address, row_bytes);
        write_line(writer, "continue;");
        close_block(writer, outside);
    }
    if (used < row_bytes)
        write_zeros(writer, FORMAT(writer, "%s + %" PRId64, address, used), row_bytes - used);
    stage_column(gemm, batch, column, address);
    close_loop(writer, down);
    return (Matrix){staged->address, integer_text(writer, row_bytes)};
}

static void pack_columns_of_right(const Gemm *gemm, const LoopPoint *batch, const View *panels,
                                  int side) {
    Writer *writer = gemm->writer;
    int64_t bytes = gemm->depth * dtype_bytes(gemm->microkernel.right);
    int64_t row_bytes = divide_up(bytes, side * gemm->word_bytes) * side * gemm->word_bytes;
    View view;
    bool is_in_place = bytes == row_bytes && gemm->columns % side == 0 &&
                       find_rows(gemm, gemm->weights.value, &view);
    Loop across = open_counted_loop(writer, 0, gemm->columns, side);
    const char *first = across.counter;
    Matrix source = is_in_place ? matrix_at(gemm, &view, matrix_point(gemm, batch, first, NULL))
                                : stage_columns(gemm, batch, first, side, row_bytes);
    const char *panel =
        panel_address(gemm, panels, FORMAT(writer, "(%s - %s %% %d)", first, first, gemm->nr));
    write_line(writer, "%s(%s + %s %% %d * %d, %" PRId64 ", %s, %s, %" PRId64 ", %d * %s);",
               declare_transpose(writer, gemm->word_bytes, side), panel, first, gemm->nr,
               gemm->word_bytes, panels->strides[1].bytes, source.address, source.stride, row_bytes,
               is_in_place ? side : 0, source.stride);
    writer->cost += writer->code.trips * (double)row_bytes * 2;
    close_loop(writer, across);
}

const View *pack_right(const Gemm *gemm, const LoopPoint *batch) {
    int group = gemm->microkernel.group,
        side = MAXIMUM(gemm->lanes * gemm->bytes / gemm->word_bytes, 1);
    DType word = group == 1 ? gemm->microkernel.right : dtype_integer(gemm->word_bytes, false);
    /* Panels are written side by side; an odd length keeps them out of one cache set. */
    int64_t extents[] = {divide_up(gemm->columns, gemm->nr),
                         divide_up(gemm->depth, group * side) * side | 1, gemm->nr};
    const View *panels = reserve_view(gemm->generator, word, 3, extents, gemm->generator->now);
    int64_t whole = gemm->depth - gemm->depth % group;
    if (gemm->weights.value) {
        pack_columns_of_right(gemm, batch, panels, side);
    } else {
        pack_rows_of_right(gemm, batch, panels, 0, whole);
        pack_rows_of_right(gemm, batch, panels, whole, gemm->depth);
    }
    return panels;
}
