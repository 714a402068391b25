/* Products of a few rows with weights that lie along the columns, as in `x @ w`. As in skinny.c the
 * weights are not packed, but here a vector holds several columns, so no lanes are added up.
 *
 *     for each slab of the depth:
 *         for each panel of `nr` columns:
 *             along the slab: sums[row] += rows[row][k] * weights[k]      unpacked in registers
 *             likewise for any further rows, by the microkernel, from a copy in the L1 cache
 *
 * Going down a panel jumps from one row of the weights to the next, which no hardware prefetcher
 * follows. So the next slab is prefetched meanwhile, in the order of memory. */
#include "algebra/linear_layout.h"
#include "codegen/cpu/factors.h"
#include "codegen/cpu/skinny.h"

enum { SLAB_WORDS = 32, THIN_SLAB_WORDS = MOST_PHASES };

/* A cursor that moves along the rows of a loaded tile, and on past its end. */
typedef struct {
    const char *row, *offset, *stride;
    int64_t row_bytes;
    double bytes_per_weight;
} SlabPrefetch;

typedef struct {
    Gemm gemm; /* with a microkernel that takes one row at a time */
    Writer *writer;
    const Value *weights;
    const LoopPoint *batch;
    const View *sums;
    const View *staged; /* the weights, if they cannot be computed in whole registers */
    const View *copy;   /* of one panel of a slab, if there are further rows */
    Matrix left;
    const char *corrections; /* of that copy, for a biased left factor */
    int first_rows;          /* that are multiplied as the weights are read */
    int step;                /* along the depth, in one trip */
    int64_t slab_depth;
    const char *slab_start, *slab_end;
    SlabPrefetch prefetch;
} ColumnProduct;

typedef struct {
    const char *first_column;
    int vectors;
    int padding; /* the columns of the last vector that are past the end of the tile */
    CValue sums[MAX_MICROTILE_ROWS + 1][MAX_MICROTILE_VECTORS]; /* the last row is the bias's */
} ColumnTile;

/* ---- Prefetching ---- */

static SlabPrefetch start_prefetch(const ColumnProduct *product) {
    const Gemm *gemm = &product->gemm;
    CpuGenerator *generator = gemm->generator;
    Writer *writer = product->writer;
    const Value *load = find_streamed_load(generator, product->weights);
    int inner = load ? inner_axis(load->type) : 0, down = inner - 1;
    while (down >= 0 && load->type->extents[down] == 1)
        down--;
    if (down < 0 || storage_of(generator, load)->halo)
        return (SlabPrefetch){0};
    const View *view = storage_of(generator, load)->view;
    storage_of(generator, load)->prefetch = NULL;
    int bytes = dtype_bytes(load->type->dtype);
    SlabPrefetch prefetch = {.stride = stride_text(generator, view->strides[down]),
                             .row_bytes = load->type->extents[inner] * bytes,
                             .bytes_per_weight = (double)load->type->size * bytes /
                                                 (double)product->weights->type->size};
    double slab_bytes = prefetch.bytes_per_weight * (double)(product->slab_depth * gemm->columns);
    int64_t ahead = divide_up(MAXIMUM((int64_t)slab_bytes, PREFETCH_DISTANCE), prefetch.row_bytes);
    const char *first = gemm->row_axis > 0 && load->type->extents[0] > 1 && down > 0
                            ? address_at(generator, view, product->batch)
                            : view->address;
    prefetch.row =
        new_cursor(writer, FORMAT(writer, "%s + %" PRId64 " * %s", first, ahead, prefetch.stride));
    prefetch.offset = new_cursor(writer, "0");
    return prefetch;
}

/* Keeps pace with a trip that reads this many weights. */
static void advance_prefetch(Writer *writer, const SlabPrefetch *prefetch, int weights) {
    int64_t bytes = (int64_t)(prefetch->bytes_per_weight * weights);
    for (int64_t done = 0; done < bytes; done += prefetch->row_bytes) {
        int64_t advance = MINIMUM(bytes - done, prefetch->row_bytes);
        for (int64_t line = 0; line < advance; line += CACHE_LINE_BYTES)
            write_line(writer, "__builtin_prefetch((void *)(%s + %s + %" PRId64 "), 0, 2);",
                       prefetch->row, prefetch->offset, line);
        write_line(writer, "if ((%s += %" PRId64 ") >= %" PRId64 ") %s = 0, %s += %s;",
                   prefetch->offset, advance, prefetch->row_bytes, prefetch->offset, prefetch->row,
                   prefetch->stride);
    }
}

/* ---- The weights ---- */

/* `base + offset` along the batch, the depth or the columns. `base` is a multiple of `unit`. */
typedef struct {
    const char *base;
    int unit, offset;
} MergedIndex;

/* Sets the coordinates of the axes that are merged into one of `extent`, `scale` elements apart. */
static void split_position(const ColumnProduct *product, LoopPoint *point, MergedIndex position,
                           int64_t scale, int64_t extent) {
    Writer *writer = product->writer;
    const Type *type = product->weights->type;
    int64_t elements = 1;
    for (int axis = type->rank - 1; axis >= 0; elements *= type->extents[axis--]) {
        int64_t stride = elements / scale, size = type->extents[axis];
        if (size == 1 || stride == 0 || stride >= extent)
            continue;
        const char *text = FORMAT(writer, "(u64)(%s + %d) / %" PRId64, position.base,
                                  stride % position.unit ? position.offset : 0, stride);
        if (position.unit % (stride * size) == 0)
            text = integer_text(writer, position.offset / stride % size);
        else if (stride * size < extent)
            text = FORMAT(writer, "%s %% %" PRId64, text, size);
        point->axes[axis].text = FORMAT(writer, "(i64)(%s)", text);
    }
}

static int padding_of(const ColumnTile *tile, int vector) {
    return vector + 1 == tile->vectors ? tile->padding : 0;
}

/* A last, partial vector is read from further back, so that it ends with the tile. */
static CValue read_weights_at(const ColumnProduct *product, const ColumnTile *tile, int vector,
                              MergedIndex depth) {
    const Gemm *gemm = &product->gemm;
    LoopPoint *point = copy_point(gemm->generator, &(LoopPoint){.lanes = gemm->lanes});
    /* In a panel that lies within one run, only the last coordinate differs between vectors. */
    const Type *type = product->weights->type;
    int inner = inner_axis(type);
    int offset = vector * gemm->lanes - padding_of(tile, vector);
    MergedIndex column = {FORMAT(product->writer, "%s + %d", tile->first_column, offset), 1, 0};
    if (type->extents[inner] % gemm->nr == 0)
        column = (MergedIndex){tile->first_column, gemm->nr, offset};
    split_position(product, point, column, 1, gemm->columns);
    split_position(product, point, depth, gemm->columns, gemm->depth);
    if (product->batch->axes[0].text)
        split_position(product, point, (MergedIndex){product->batch->axes[0].text, 1, 0},
                       gemm->columns * gemm->depth, op_result(gemm->op)->type->extents[0]);
    point->axes[inner].step = 1;
    return splat(product->writer,
                 product->staged ? read_view(gemm->generator, product->staged, point)
                                 : evaluate(gemm->generator, product->weights, point),
                 gemm->lanes);
}

static CValue word_form(const Gemm *gemm, int lanes) {
    return register_form(gemm->microkernel.group > 1 ? DTYPE_UINT32 : gemm->microkernel.right,
                         lanes);
}

static CValue rotate_lanes(Writer *writer, CValue vector, int count) {
    int *picks = NEW_ARRAY(writer->context, int, vector.lanes);
    for (int lane = 0; lane < vector.lanes; lane++)
        picks[lane] = (lane + count) % vector.lanes;
    return count ? shuffle(writer, vector, vector, picks) : vector;
}

/* A vector of words, of which `count` elements are inside the depth. */
static CValue read_words(const ColumnProduct *product, const ColumnTile *tile, int vector,
                         MergedIndex depth, int count) {
    const Gemm *gemm = &product->gemm;
    Writer *writer = product->writer;
    const char *row =
        FORMAT(writer, "(%s + %d - %s)", depth.base, depth.offset, product->slab_start);
    CValue words = {0};
    for (int i = 0; i < count; i++, depth.offset++)
        words = insert_in_word(gemm, words, read_weights_at(product, tile, vector, depth), i);
    words = rotate_lanes(writer, words, padding_of(tile, vector));
    if (!product->copy)
        return words;
    const char *address = FORMAT(writer, "%s + %s * %" PRId64 " + %d", product->copy->address, row,
                                 product->copy->strides[0].bytes / gemm->microkernel.group,
                                 vector * gemm->lanes * gemm->bytes);
    write_line(writer, "%s = %s;", memory_at(writer, words, address), words.text);
    return words;
}

/* ---- The first rows ---- */

static const char *left_address(const ColumnProduct *product, int row, const char *depth) {
    return FORMAT(product->writer, "%s + %d * %s + (%s) * %d", product->left.address, row,
                  product->left.stride, depth, dtype_bytes(product->gemm.microkernel.left));
}

static CValue left_word(const ColumnProduct *product, int row, MergedIndex depth) {
    Writer *writer = product->writer;
    CValue form = word_form(&product->gemm, 1);
    if (row == product->first_rows)
        return literal(writer, form.dtype, 0x80808080);
    const char *address =
        left_address(product, row, FORMAT(writer, "%s + %d", depth.base, depth.offset));
    return define(writer, form, "%s", memory_at(writer, form, address));
}

static int held_rows(const ColumnProduct *product) {
    return product->first_rows + is_biased(&product->gemm.microkernel);
}

static void multiply_words(const ColumnProduct *product, const ColumnTile *tile, MergedIndex depth,
                           int count) {
    Writer *writer = product->writer;
    CValue left[MAX_MICROTILE_ROWS + 1];
    for (int row = 0; row < held_rows(product); row++)
        left[row] = splat(writer, left_word(product, row, depth), product->gemm.lanes);
    for (int vector = 0; vector < tile->vectors; vector++) {
        CValue words = read_words(product, tile, vector, depth, count);
        for (int row = 0; row < held_rows(product); row++)
            accumulate_products(writer, &product->gemm.microkernel, tile->sums[row][vector],
                                left[row], words);
    }
}

static void multiply_slab(const ColumnProduct *product, const ColumnTile *tile) {
    const Gemm *gemm = &product->gemm;
    Writer *writer = product->writer;
    int group = gemm->microkernel.group, step = product->step;
    int64_t whole = gemm->depth - gemm->depth % group;
    const char *end = smaller_of(writer, product->slab_end, integer_text(writer, whole));
    Loop along = open_loop(writer, product->slab_start,
                           gemm->microkernel.assembly ? hide_bound(writer, end) : end, step,
                           (double)product->slab_depth / step);
    stop_hoisting(writer);
    advance_prefetch(writer, &product->prefetch, step * tile->vectors * gemm->lanes);
    for (int offset = 0; offset < step; offset += group)
        multiply_words(product, tile, (MergedIndex){along.counter, step, offset}, group);
    close_loop(writer, along);
    if (whole == gemm->depth)
        return;
    Section outside =
        open_block(writer, FORMAT(writer, "if (%s > %" PRId64 ")", product->slab_end, whole), 1);
    multiply_words(product, tile, (MergedIndex){integer_text(writer, whole), group, 0},
                   (int)(gemm->depth - whole));
    close_block(writer, outside);
}

static Matrix sums_at(const ColumnProduct *product, const ColumnTile *tile, int row) {
    const Gemm *gemm = &product->gemm;
    return matrix_at(
        gemm, product->sums,
        matrix_point(gemm, product->batch, integer_text(product->writer, row), tile->first_column));
}

static const char *vector_at(const ColumnProduct *product, const char *address, int vector) {
    const Gemm *gemm = &product->gemm;
    return memory_at(
        product->writer, register_form(gemm->microkernel.sum, gemm->lanes),
        FORMAT(product->writer, "%s + %d", address, vector * gemm->lanes * gemm->bytes));
}

/* Each slab's sums start from zero, which also keeps the chains of roundings short. */
static void multiply_first_rows(const ColumnProduct *product, ColumnTile *tile) {
    const Gemm *gemm = &product->gemm;
    Writer *writer = product->writer;
    for (int row = 0; row < held_rows(product); row++)
        for (int vector = 0; vector < tile->vectors; vector++)
            tile->sums[row][vector] =
                define(writer, register_form(gemm->microkernel.sum, gemm->lanes), "{0}");
    multiply_slab(product, tile);
    const CValue *biases = tile->sums[product->first_rows];
    for (int row = 0; row < product->first_rows; row++)
        for (int vector = 0; vector < tile->vectors; vector++) {
            CValue sum = tile->sums[row][vector];
            if (is_biased(&gemm->microkernel))
                sum = compute_binary(writer, OP_SUB, sum, biases[vector]);
            write_line(writer, "%s += %s;",
                       vector_at(product, sums_at(product, tile, row).address, vector), sum.text);
        }
    for (int vector = 0; product->corrections && vector < tile->vectors; vector++)
        write_line(writer, "%s = %s;", vector_at(product, product->corrections, vector),
                   biases[vector].text);
}

/* ---- Further rows ---- */

static void continue_if_padding(const ColumnProduct *product, const ColumnTile *tile, int row) {
    const Gemm *gemm = &product->gemm;
    jump_if_padding(gemm, integer_text(product->writer, row), sums_at(product, tile, row).address,
                    tile->vectors * gemm->lanes, "continue");
}

static void multiply_further_rows(const ColumnProduct *product, const ColumnTile *tile) {
    const Gemm *gemm = &product->gemm;
    Writer *writer = product->writer;
    int row = product->first_rows, columns = tile->vectors * gemm->lanes;
    for (int64_t panels = divide_up(gemm->rows - row, gemm->mr); panels > 0; panels--) {
        continue_if_padding(product, tile, row - 1);
        int count = (int)divide_up(gemm->rows - row, panels);
        Matrix sums = sums_at(product, tile, row);
        write_line(writer, "%s(%s, %s, %s, %" PRId64 ", %s, %s, (%s - %s) * %d, %s);",
                   declare_microkernel(gemm, count, columns, product->corrections),
                   left_address(product, row, product->slab_start), product->left.stride,
                   product->copy->address, product->copy->strides[0].bytes, sums.address,
                   sums.stride, product->slab_end, product->slab_start,
                   dtype_bytes(gemm->microkernel.left),
                   product->corrections ? product->corrections : "0");
        writer->cost += writer->code.trips * (double)(product->slab_depth * count * tile->vectors) /
                        gemm->microkernel.group;
        row += count;
    }
}

/* ---- The whole ---- */

static void emit_panels(const ColumnProduct *product, int64_t first, int64_t end, int width) {
    if (first == end)
        return;
    Loop across = open_counted_loop(product->writer, first, end, width);
    stop_hoisting(product->writer);
    ColumnTile tile = {across.counter, width / product->gemm.lanes,
                       .padding = (int)MAXIMUM(width - (end - first), 0)};
    multiply_first_rows(product, &tile);
    multiply_further_rows(product, &tile);
    close_loop(product->writer, across);
}

/* Short axes that end the depth, such as that of a word's eight codes, are unrolled. */
static int count_phases(const ColumnProduct *product) {
    const Type *type = product->weights->type;
    int64_t phases = 1, elements = 1;
    for (int axis = type->rank - 1; axis >= 0; axis--) {
        elements *= type->extents[axis];
        int64_t depth = elements / product->gemm.columns;
        if (depth > phases && depth <= MOST_PHASES && is_power_of_two(depth) &&
            depth < product->gemm.depth)
            phases = depth;
    }
    return (int)phases;
}

/* One or two rows wait only for their float32 weights, which come sooner from fewer streams. */
static int slab_words(const ColumnProduct *product) {
    const Value *load = find_streamed_load(product->gemm.generator, product->weights);
    bool is_thin = product->gemm.rows <= 2 && load && load->type->dtype == DTYPE_FLOAT32;
    return is_thin ? THIN_SLAB_WORDS : SLAB_WORDS;
}

/* Besides the sums, registers hold a word of each row, and the weights as they are unpacked. */
static void choose_column_tile(ColumnProduct *product) {
    Gemm *gemm = &product->gemm;
    const Machine *machine = product->writer->machine;
    int registers = machine->vector_registers;
    gemm->microkernel = dot_microkernel(gemm);
    gemm->word_bytes = word_bytes(&gemm->microkernel);
    gemm->starts_from_zero = false;
    int vectors = (int)MINIMUM(divide_up(gemm->columns, gemm->lanes),
                               MAX_MICROTILE_VECTORS / (registers > 16 || gemm->rows == 1 ? 1 : 2));
    int most_rows = 3 * registers / 4 / (vectors + 1) - is_biased(&gemm->microkernel);
    gemm->nr = vectors * gemm->lanes;
    gemm->mr = MINIMUM((registers - 2) / vectors - 1, MAX_MICROTILE_ROWS);
    product->first_rows = (int)MINIMUM(gemm->rows, MINIMUM(most_rows, MAX_MICROTILE_ROWS));
    product->step = MAXIMUM(gemm->microkernel.group, count_phases(product));
    product->slab_depth = MINIMUM(slab_words(product) * gemm->microkernel.group, gemm->depth);
}

static void prepare_factors(ColumnProduct *product) {
    const Gemm *gemm = &product->gemm;
    CpuGenerator *generator = gemm->generator;
    const Value *weights = product->weights;
    Gemm one_panel = *gemm;
    one_panel.mr = (int)gemm->rows;
    product->left =
        pack_left(&one_panel, product->batch, "0", integer_text(product->writer, gemm->rows));
    if (widest_in(generator, weights) > gemm->bytes)
        product->staged = compute_in_scratch(generator, weights);
    if (product->first_rows < gemm->rows)
        product->copy = reserve_view(generator, word_form(gemm, 1).dtype, 2,
                                     (int64_t[]){SLAB_WORDS, gemm->nr}, generator->now);
    if (product->copy && is_biased(&gemm->microkernel))
        product->corrections =
            reserve_view(generator, DTYPE_INT32, 1, &(int64_t){gemm->nr}, generator->now)->address;
    product->prefetch = start_prefetch(product);
}

void emit_column_products(const Gemm *original, const LoopPoint *batch, const View *sums) {
    Writer *writer = original->writer;
    ColumnProduct product = {*original, writer, column_major_factor(original->op), batch,
                             .sums = sums};
    const Gemm *gemm = &product.gemm;
    choose_column_tile(&product);
    prepare_factors(&product);
    const char *depth =
        FORMAT(writer, "(i64)(%s) / %d", gemm->depth_bytes, dtype_bytes(gemm->microkernel.left));
    Loop slabs = open_loop(writer, "0", depth, product.slab_depth,
                           (double)gemm->depth / (double)product.slab_depth);
    product.slab_start = slabs.counter;
    product.slab_end = new_name(writer, "end");
    write_line(writer, "i64 %s = %s;", product.slab_end,
               smaller_of(writer,
                          FORMAT(writer, "%s + %" PRId64, slabs.counter, product.slab_depth),
                          depth));
    int64_t rest = gemm->columns % gemm->nr;
    emit_panels(&product, 0, gemm->columns - rest, gemm->nr);
    emit_panels(&product, gemm->columns - rest, gemm->columns,
                (int)(divide_up(rest, gemm->lanes) * gemm->lanes));
    close_loop(writer, slabs);
}
