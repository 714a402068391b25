/* Products of a few rows with weights that lie along the depth, as when a model decodes. Memory
 * bounds them, so the weights are not packed: each vector is read once, unpacked in registers and
 * multiplied by every row.
 *
 *     pack the rows, in the order that the loops below read them
 *     for each block of columns, each group of `mr` rows, and each `nr` columns of the block:
 *         along the depth: sums[row][column] += rows[row] * weights[column]       all vectors
 *         add up the lanes of each sum
 *
 * A group of rows stays in the L1 cache, and later groups find the block in L2. If it is costly to
 * unpack, the first group leaves them a copy.
 */
#include "codegen/cpu/skinny.h"

enum {
    MAX_MICROTILE_COLUMNS = 4,
    BLOCK_COLUMNS = 16,
    MOST_REPEATED_WORK = 2,
};

typedef struct {
    const Gemm *gemm;
    Writer *writer;
    Microkernel microkernel;
    DepthMajor weights;
    const LoopPoint *batch;
    const View *sums;
    int mr, nr, row_groups;
    int block_columns;
    int vector_bytes; /* of a factor's vector */
    CValue sum_form;
    const View *packed; /* as [row group, trip, phase, mr] vectors */
    const Value *load;  /* of the weights, if it is prefetched */
    const View *copy;   /* of a block, as [microtile, trip, phase, nr] vectors; or NULL */
} Skinny;

Microkernel dot_microkernel(const Gemm *gemm) {
    return choose_microkernel(gemm->writer->machine, gemm->microkernel.left,
                              gemm->microkernel.right, gemm->microkernel.sum, false);
}

/* Adding up lanes costs about three instructions for each sum, and packing about six for each
 * vector of weights. */
bool suits_dot_products(const Gemm *gemm) {
    const DepthMajor *weights = &gemm->weights;
    if (!weights->value || gemm->rows > MOST_SKINNY_ROWS)
        return false;
    Microkernel microkernel = dot_microkernel(gemm);
    bool fills_registers =
        weights->lanes * dtype_bytes(microkernel.right) == gemm->writer->machine->vector_bytes;
    return microkernel.left == gemm->microkernel.left &&
           microkernel.right == gemm->microkernel.right &&
           (fills_registers || !microkernel.assembly) &&
           gemm->rows * weights->lanes <= 2 * gemm->depth;
}

static CValue clear_first_lanes(Writer *writer, CValue vector, int count) {
    if (count == 0)
        return vector;
    int *picks = NEW_ARRAY(writer->context, int, vector.lanes);
    for (int lane = 0; lane < vector.lanes; lane++)
        picks[lane] = lane + (lane < count ? vector.lanes : 0);
    return shuffle(writer, vector, literal(writer, vector.dtype, 0), picks);
}

const char *new_cursor(Writer *writer, const char *address) {
    return define(writer, register_form(DTYPE_UINT64, 1), "%s", address).text;
}

/* Afterwards lane i of vector j is the total of what was vector j * lanes + i. */
static int add_up_lanes(Writer *writer, CValue *vectors, int count) {
    for (int distance = 1; distance < vectors[0].lanes; distance *= 2, count = (count + 1) / 2)
        for (int i = 0; i < count; i += 2) {
            CValue low = vectors[i], high = vectors[MINIMUM(i + 1, count - 1)];
            exchange_lanes(writer, &low, &high, distance);
            vectors[i / 2] = compute_binary(writer, OP_ADD, low, high);
        }
    return count;
}

void jump_if_padding(const Gemm *gemm, const char *row, const char *sums, int64_t count,
                     const char *jump) {
    Writer *writer = gemm->writer;
    if (!gemm->real_rows)
        return;
    Section outside =
        open_block(writer, FORMAT(writer, "if (%s >= (i64)%s)", row, gemm->real_rows), 0);
    CValue form = register_form(gemm->microkernel.sum,
                                choose_lanes(gemm->generator, gemm->bytes, count & -count));
    CValue total = define(writer, form, "{0}");
    Loop across = open_counted_loop(writer, 0, count * gemm->bytes, form.lanes * gemm->bytes);
    write_line(writer, "%s += %s;", total.text,
               memory_at(writer, form, FORMAT(writer, "%s + %s", sums, across.counter)));
    close_loop(writer, across);
    add_up_lanes(writer, &total, 1);
    total = first_lane(writer, total);
    write_line(writer, "if (%s) %s;", compute_binary(writer, OP_EQ, total, total).text, jump);
    close_block(writer, outside);
}

/* ---- The rows ---- */

/* The last group is filled up with copies of the last row. */
static const View *pack_rows(const Skinny *skinny) {
    const Gemm *gemm = skinny->gemm;
    CpuGenerator *generator = gemm->generator;
    Writer *writer = skinny->writer;
    const Value *left = op_operand(gemm->op, 0);
    bool is_wide =
        widest_in(generator, left) * skinny->weights.lanes > writer->machine->vector_bytes;
    const View *staged = is_wide ? compute_in_scratch(generator, left) : NULL;
    int64_t extents[] = {skinny->row_groups,
                         count_depth_trips(&skinny->weights) * skinny->weights.phases, skinny->mr,
                         skinny->vector_bytes};
    const View *packed = reserve_view(generator, DTYPE_UINT8, 4, extents, generator->now);
    Loop down = open_counted_loop(writer, 0, skinny->row_groups * skinny->mr, 1);
    const char *cursor = new_cursor(
        writer, FORMAT(writer, "%s + %s / %d * %" PRId64 " + %s %% %d * %d", packed->address,
                       down.counter, skinny->mr, packed->strides[0].bytes, down.counter, skinny->mr,
                       skinny->vector_bytes));
    const char *row = smaller_of(writer, down.counter, integer_text(writer, gemm->rows - 1));
    DepthLoop loop;
    open_depth(&loop, &skinny->weights, skinny->batch);
    while (continue_depth(&loop))
        for (int phase = 0; phase < skinny->weights.phases; phase++) {
            LoopPoint *point = matrix_point(gemm, skinny->batch, row, NULL);
            point->lanes = skinny->weights.lanes;
            point->axes[gemm->column_axis] = depth_position(&loop, phase);
            CValue vector =
                staged ? read_view(generator, staged, point) : evaluate(generator, left, point);
            vector = clear_first_lanes(writer, splat(writer, vector, point->lanes), loop.overlap);
            write_line(writer, "%s = %s; %s += %" PRId64 ";", memory_at(writer, vector, cursor),
                       bias_left(gemm, vector).text, cursor, packed->strides[1].bytes);
        }
    close_loop(writer, down);
    return packed;
}

/* ---- Prefetching ---- */

/* While some columns are multiplied, later ones are prefetched, a few lines on each trip. Each
 * group of rows does its share. */
typedef struct {
    const char *cursor, *stride;
    int streams;     /* 1 if the columns follow each other in memory */
    int64_t advance; /* of each stream in a trip */
} WeightPrefetch;

static WeightPrefetch start_prefetch(const Skinny *skinny, const char *column, const char *row) {
    if (!skinny->load)
        return (WeightPrefetch){0};
    const Gemm *gemm = skinny->gemm;
    const Type *type = skinny->load->type;
    const View *view = storage_of(gemm->generator, skinny->load)->view;
    int axis = gemm->row_axis;
    int64_t bytes = view->strides[axis].bytes;
    bool is_dense = value_equals_integer(access_axis(skinny->load->op, axis).stride,
                                         bytes / dtype_bytes(type->dtype));
    int64_t ahead =
        skinny->block_columns * divide_up(PREFETCH_DISTANCE, skinny->block_columns * bytes);
    const LoopPoint *point = matrix_point(
        gemm, skinny->batch, FORMAT(skinny->writer, "(%s + %" PRId64 ")", column, ahead), NULL);
    int streams = is_dense ? 1 : skinny->nr;
    int64_t trips = count_depth_trips(&skinny->weights);
    int64_t advance = divide_up(bytes * skinny->nr / streams, trips * skinny->row_groups);
    const char *start =
        FORMAT(skinny->writer, "%s + %s / %d * %" PRId64, address_at(gemm->generator, view, point),
               row, skinny->mr, advance * trips);
    return (WeightPrefetch){new_cursor(skinny->writer, start),
                            stride_text(gemm->generator, view->strides[axis]), streams, advance};
}

static void advance_prefetch(Writer *writer, const WeightPrefetch *prefetch) {
    for (int stream = 0; stream < prefetch->streams; stream++)
        for (int64_t offset = 0; offset < prefetch->advance; offset += CACHE_LINE_BYTES)
            write_line(writer, "__builtin_prefetch((void *)(%s + %d * %s + %" PRId64 "), 0, 2);",
                       prefetch->cursor, stream, prefetch->stride, offset);
    if (prefetch->cursor)
        write_line(writer, "%s += %" PRId64 ";", prefetch->cursor, prefetch->advance);
}

/* The load of the weights, if its leading axes are the factor's. It needs no other prefetch. */
static const Value *claim_prefetch(const Gemm *gemm) {
    const Value *load = find_streamed_load(gemm->generator, gemm->weights.value);
    if (!load || load->type->rank <= gemm->column_axis)
        return NULL;
    for (int axis = 0; axis <= gemm->row_axis; axis++)
        if (load->type->extents[axis] != gemm->weights.value->type->extents[axis])
            return NULL;
    storage_of(gemm->generator, load)->prefetch = NULL;
    return load;
}

/* ---- A microtile ---- */

typedef struct {
    int columns;
    const char *column[MAX_MICROTILE_COLUMNS];
    const char *copy; /* a cursor, or NULL */
    bool reads_copy;
    CValue tables[MAX_MICROTILE_COLUMNS];
    CValue sums[MAX_MICROTILE_ROWS + 1][MAX_MICROTILE_COLUMNS]; /* the last row is the bias's */
} DotTile;

static CValue weights_of(const Skinny *skinny, const DotTile *tile, const DepthLoop *loop,
                         int column, int phase) {
    Writer *writer = skinny->writer;
    CValue weights = register_form(skinny->microkernel.right, skinny->weights.lanes);
    const char *kept = tile->copy
                           ? memory_at(writer, weights,
                                       FORMAT(writer, "%s + %d", tile->copy,
                                              (phase * skinny->nr + column) * skinny->vector_bytes))
                           : NULL;
    if (tile->reads_copy)
        return define(writer, weights, "%s", kept);
    weights = read_weights(loop, tile->column[column], phase, tile->tables[column]);
    weights = clear_first_lanes(writer, weights, loop->overlap);
    if (kept)
        write_line(writer, "%s = %s;", kept, weights.text);
    return weights;
}

static void multiply_phase(const Skinny *skinny, const DotTile *tile, const DepthLoop *loop,
                           int phase, const char *cursor) {
    Writer *writer = skinny->writer;
    CValue weights[MAX_MICROTILE_COLUMNS];
    for (int column = 0; column < tile->columns; column++)
        weights[column] = weights_of(skinny, tile, loop, column, phase);
    CValue form = register_form(skinny->microkernel.left, skinny->weights.lanes);
    for (int row = 0; row < skinny->mr + is_biased(&skinny->microkernel); row++) {
        const char *address =
            FORMAT(writer, "%s + %d", cursor, (phase * skinny->mr + row) * skinny->vector_bytes);
        CValue left = row < skinny->mr
                          ? define(writer, form, "%s", memory_at(writer, form, address))
                          : splat(writer, literal(writer, DTYPE_UINT8, 128), form.lanes);
        for (int column = 0; column < tile->columns; column++)
            accumulate_products(writer, &skinny->microkernel, tile->sums[row][column], left,
                                weights[column]);
    }
}

static void store_sums(const Skinny *skinny, const DotTile *tile, const char *first_row) {
    const Gemm *gemm = skinny->gemm;
    CpuGenerator *generator = gemm->generator;
    Writer *writer = skinny->writer;
    CValue vectors[MAX_MICROTILE_ROWS * MAX_MICROTILE_COLUMNS] = {0};
    int count = skinny->mr * tile->columns;
    for (int i = 0; i < count; i++) {
        vectors[i] = tile->sums[i / tile->columns][i % tile->columns];
        if (is_biased(&skinny->microkernel))
            vectors[i] = compute_binary(writer, OP_SUB, vectors[i],
                                        tile->sums[skinny->mr][i % tile->columns]);
    }
    count = add_up_lanes(writer, vectors, count);
    const char *totals = new_name(writer, "totals");
    write_line(writer, "%s %s[%d];", register_type(writer, skinny->sum_form), totals, count);
    for (int i = 0; i < count; i++)
        write_line(writer, "%s[%d] = %s;", totals, i, vectors[i].text);

    const char *left = FORMAT(writer, "%" PRId64 " - %s", gemm->rows, first_row);
    Loop down = open_loop(writer, "0", smaller_of(writer, left, integer_text(writer, skinny->mr)),
                          1, skinny->mr);
    CValue form = register_form(skinny->microkernel.sum, tile->columns);
    const char *row = FORMAT(writer, "(%s + %s)", first_row, down.counter);
    const LoopPoint *point = matrix_point(gemm, skinny->batch, row, tile->column[0]);
    write_line(writer, "%s += %s;",
               memory_at(writer, form, address_at(generator, skinny->sums, point)),
               memory_at(writer, form,
                         FORMAT(writer, "(char *)%s + %s * %d", totals, down.counter,
                                form.lanes * form.bytes)));
    close_loop(writer, down);
}

/* Where the loops around a microtile have come to. */
typedef struct {
    const char *row, *column, *copy;
    bool reads_copy;
} DotPosition;

static void emit_microtile(const Skinny *skinny, DotPosition at, int columns) {
    Writer *writer = skinny->writer;
    WeightPrefetch prefetch = start_prefetch(skinny, at.column, at.row);
    const char *cursor =
        new_cursor(writer, FORMAT(writer, "%s + %s * %" PRId64, skinny->packed->address, at.row,
                                  skinny->packed->strides[0].bytes / skinny->mr));
    DotTile tile = {.columns = columns, .copy = at.copy, .reads_copy = at.reads_copy};
    for (int column = 0; column < columns; column++) {
        tile.column[column] = FORMAT(writer, "(%s + %d)", at.column, column);
        for (int row = 0; row < skinny->mr + is_biased(&skinny->microkernel); row++)
            tile.sums[row][column] = define(writer, skinny->sum_form, "{0}");
    }
    DepthLoop loop;
    open_depth(&loop, &skinny->weights, skinny->batch);
    loop.hides_end = skinny->microkernel.assembly;
    for (int column = 0; !at.reads_copy && column < columns; column++)
        tile.tables[column] = compute_weight_table(&loop, tile.column[column]);
    int trip_bytes = skinny->weights.phases * skinny->vector_bytes;
    while (continue_depth(&loop)) {
        advance_prefetch(writer, &prefetch);
        for (int phase = 0; phase < skinny->weights.phases; phase++)
            multiply_phase(skinny, &tile, &loop, phase, cursor);
        write_line(writer, "%s += %d;", cursor, skinny->mr * trip_bytes);
        if (at.copy)
            write_line(writer, "%s += %d;", at.copy, skinny->nr * trip_bytes);
    }
    store_sums(skinny, &tile, at.row);
}

/* ---- Loops around microtiles ---- */

typedef struct {
    const char *first, *end;
    int step;
} ColumnBlock;

/* Multiplies a block by the groups of rows from `first` up to `end`. */
static void emit_row_groups(const Skinny *skinny, ColumnBlock block, int64_t first, int64_t end) {
    Writer *writer = skinny->writer;
    Loop down = open_counted_loop(writer, first, end, skinny->mr);
    if (end > skinny->mr) {
        const char *above = FORMAT(writer, "(%s - 1)", down.counter);
        int64_t count = MINIMUM(skinny->block_columns, skinny->gemm->columns);
        const char *column =
            smaller_of(writer, block.first, integer_text(writer, skinny->gemm->columns - count));
        const LoopPoint *point = matrix_point(skinny->gemm, skinny->batch, above, column);
        jump_if_padding(skinny->gemm, above,
                        address_at(skinny->gemm->generator, skinny->sums, point), count, "break");
    }
    const char *copy = skinny->copy ? new_cursor(writer, skinny->copy->address) : NULL;
    Loop across = open_loop(writer, block.first, block.end, block.step,
                            (double)skinny->block_columns / skinny->nr);
    emit_microtile(skinny, (DotPosition){down.counter, across.counter, copy, copy && first > 0},
                   block.step);
    close_loop(writer, across);
    close_loop(writer, down);
}

static void emit_blocks(const Skinny *skinny, int64_t first, int64_t end, int step) {
    Writer *writer = skinny->writer;
    if (first == end)
        return;
    int width = skinny->block_columns / skinny->nr * step;
    Loop blocks = open_counted_loop(writer, first, end, width);
    const char *next = FORMAT(writer, "(%s + %d)", blocks.counter, width);
    ColumnBlock block = {
        blocks.counter,
        (end - first) % width ? smaller_of(writer, next, integer_text(writer, end)) : next, step};
    int64_t rows = skinny->gemm->rows;
    emit_row_groups(skinny, block, 0, skinny->copy ? skinny->mr : rows);
    if (skinny->copy)
        emit_row_groups(skinny, block, skinny->mr, rows);
    close_loop(writer, blocks);
}

static const View *reserve_copy(const Skinny *skinny) {
    CpuGenerator *generator = skinny->gemm->generator;
    const DepthMajor *weights = &skinny->weights;
    const ValueSchedule *schedule = schedule_of(generator, weights->value);
    if (skinny->row_groups <= 2 || weights->code || !schedule->is_inlined ||
        schedule->work <= MOST_REPEATED_WORK)
        return NULL;
    int64_t bytes =
        skinny->block_columns * count_depth_trips(weights) * weights->phases * skinny->vector_bytes;
    return reserve_view(generator, DTYPE_UINT8, 1, &bytes, generator->now);
}

/* Besides the sums, registers hold a vector of each column, and what unpacks it. */
static void choose_dot_tile(Skinny *skinny) {
    int registers = skinny->writer->machine->vector_registers;
    int64_t rows = skinny->gemm->rows;
    skinny->nr = registers > 16 || rows == 1 ? MAX_MICROTILE_COLUMNS : MAX_MICROTILE_COLUMNS / 2;
    int spare_rows = 1 + is_biased(&skinny->microkernel) + (skinny->weights.code ? 2 : 0);
    int most_rows = MINIMUM((registers - 2) / skinny->nr - spare_rows, MAX_MICROTILE_ROWS);
    skinny->row_groups = (int)divide_up(rows, most_rows);
    skinny->mr = (int)divide_up(rows, skinny->row_groups);
    skinny->block_columns = skinny->row_groups > 1 ? BLOCK_COLUMNS : skinny->nr;
}

void emit_dot_products(const Gemm *gemm, const LoopPoint *batch, const View *sums) {
    Writer *writer = gemm->writer;
    Skinny skinny = {gemm,  writer, dot_microkernel(gemm),       gemm->weights,
                     batch, sums,   .load = claim_prefetch(gemm)};
    skinny.vector_bytes = skinny.weights.lanes * dtype_bytes(skinny.microkernel.left);
    skinny.sum_form =
        register_form(skinny.microkernel.sum, skinny.weights.lanes / skinny.microkernel.group);
    choose_dot_tile(&skinny);
    skinny.packed = pack_rows(&skinny);
    int64_t whole = gemm->columns - gemm->columns % skinny.nr;
    skinny.copy = reserve_copy(&skinny);
    emit_blocks(&skinny, 0, whole, skinny.nr);
    emit_blocks(&skinny, whole, gemm->columns, 1);
}
