/* The microkernel of a packed GEMM, as a C function. It keeps an MR x NR microtile of sums in
 * registers. For each word of the depth it loads a row of the column panel, and multiplies it by a
 * broadcast word of each row of the row panel. */
#include "codegen/cpu/gemm.h"

typedef struct {
    const Gemm *gemm;
    int rows, vectors;
    bool is_corrected, is_matrix;
    CValue sums[MAX_MICROTILE_ROWS][MAX_MICROTILE_VECTORS];
} Microtile;

static CValue load_at(Writer *writer, CValue form, const char *address) {
    return define(writer, form, "%s", memory_at(writer, form, address));
}

static const char *sum_address(const Gemm *gemm, int row, int vector) {
    return FORMAT(gemm->writer, "c + %d * c_stride + %d", row, vector * gemm->lanes * gemm->bytes);
}

/* The matrix form works on pairs of rows, so an odd last row is doubled. */
static int held_rows(const Microtile *tile) {
    return tile->rows + (tile->is_matrix && tile->rows % 2);
}

/* Turns two rows of four sums into two 2 x 2 blocks, or back. */
static void swap_blocks(Microtile *tile) {
    for (int row = 0; tile->is_matrix && row < tile->rows; row += 2)
        for (int vector = 0; vector < tile->vectors; vector++)
            exchange_lanes(tile->gemm->writer, &tile->sums[row][vector],
                           &tile->sums[row + 1][vector], 2);
}

/* The next microtile is to the right, or below if there is one column panel. */
static void prefetch_next_sums(const Microtile *tile, int row) {
    const Gemm *gemm = tile->gemm;
    int step = MAXIMUM(CACHE_LINE_BYTES / (gemm->lanes * gemm->bytes), 1);
    for (int vector = 0; vector < tile->vectors; vector += step)
        write_line(gemm->writer, "__builtin_prefetch((void *)(%s));",
                   gemm->padded_columns == gemm->nr
                       ? sum_address(gemm, row + tile->rows, vector)
                       : sum_address(gemm, row, vector + tile->vectors));
}

static void load_sums(Microtile *tile) {
    const Gemm *gemm = tile->gemm;
    Writer *writer = gemm->writer;
    CValue form = register_form(gemm->microkernel.sum, gemm->lanes);
    for (int row = 0; row < held_rows(tile); row++) {
        for (int vector = 0; vector < tile->vectors; vector++) {
            CValue sum = gemm->starts_from_zero || row == tile->rows
                             ? define(writer, form, "{0}")
                             : load_at(writer, form, sum_address(gemm, row, vector));
            const char *correction =
                FORMAT(writer, "corrections + %d", vector * gemm->lanes * gemm->bytes);
            if (tile->is_corrected)
                write_line(writer, "%s -= %s;", sum.text, memory_at(writer, form, correction));
            tile->sums[row][vector] = sum;
        }
        prefetch_next_sums(tile, row);
    }
    swap_blocks(tile);
}

static void store_sums(Microtile *tile) {
    Writer *writer = tile->gemm->writer;
    swap_blocks(tile);
    for (int row = 0; row < tile->rows; row++)
        for (int vector = 0; vector < tile->vectors; vector++) {
            CValue sum = tile->sums[row][vector];
            write_line(writer, "%s = %s;",
                       memory_at(writer, sum, sum_address(tile->gemm, row, vector)), sum.text);
        }
}

static CValue left_word(const Microtile *tile, CValue form, int row, const char *offset) {
    Writer *writer = tile->gemm->writer;
    return load_at(writer, register_form(form.dtype, 1),
                   FORMAT(writer, "a + %d * a_stride + %s", MINIMUM(row, tile->rows - 1), offset));
}

static void multiply_word(const Microtile *tile, const char *offset) {
    const Gemm *gemm = tile->gemm;
    Writer *writer = gemm->writer;
    const Microkernel *microkernel = &gemm->microkernel;
    int bytes = gemm->lanes * gemm->bytes, parts = 1 + tile->is_matrix;
    CValue form = register_form(microkernel->assembly ? dtype_integer(gemm->word_bytes, false)
                                                      : microkernel->sum,
                                gemm->lanes / parts);
    CValue right[2 * MAX_MICROTILE_VECTORS];
    for (int i = 0; i < tile->vectors * parts; i++)
        right[i] = load_at(writer, form, FORMAT(writer, "b + %d", i * bytes));
    for (int row = 0; row < tile->rows; row += parts) {
        CValue left = left_word(tile, form, row, offset);
        left = tile->is_matrix ? define(writer, form, "{%s, %s}", left.text,
                                        left_word(tile, form, row + 1, offset).text)
                               : splat(writer, left, form.lanes);
        for (int i = 0; i < tile->vectors * parts; i++)
            accumulate_products(writer, microkernel, tile->sums[row + i % parts][i / parts], left,
                                right[i]);
    }
    write_line(writer, "b += b_stride;");
}

/* A line of each row, for each line of the depth. A burst of them between calls would stall. */
static void prefetch_rows_ahead(const Gemm *gemm, const char *offset) {
    Writer *writer = gemm->writer;
    if (gemm->rows_ahead == 0)
        return;
    Section outside = open_block(
        writer,
        FORMAT(writer, "if (__builtin_expect(!(%s & %d), 0))", offset, CACHE_LINE_BYTES - 1), 0);
    for (int row = 0; row < gemm->rows_ahead; row++)
        write_line(writer, "__builtin_prefetch((void *)(ahead + %d * ahead_stride + %s), 0, 2);",
                   row, offset);
    close_block(writer, outside);
}

const char *declare_microkernel(const Gemm *gemm, int rows, int64_t columns, bool is_corrected) {
    Writer *writer = gemm->writer;
    const Microkernel *microkernel = &gemm->microkernel;
    Microtile tile = {gemm, rows, (int)(columns / gemm->lanes), is_corrected,
                      .is_matrix = microkernel->form == FORM_MATRIX};
    const char *name =
        FORMAT(writer, "%s_%s_%s_%s_%dx%" PRId64 "%s", gemm->starts_from_zero ? "product" : "mma",
               microkernel->name, dtype_name(microkernel->left), dtype_name(microkernel->right),
               rows, columns, is_corrected ? "_corrected" : "");
    name = FORMAT(writer, "%s_by%d_ahead%d", name, gemm->lanes, gemm->rows_ahead);
    if (!is_new_declaration(writer, name))
        return name;
    FunctionText function =
        open_function(writer, name,
                      FORMAT(writer,
                             "u64 a, u64 a_stride, u64 b, u64 b_stride, u64 c, u64 c_stride, "
                             "i64 depth_bytes, u64 corrections%s",
                             gemm->rows_ahead ? ", u64 ahead, u64 ahead_stride" : ""));
    load_sums(&tile);
    Loop loop = open_loop(writer, "0", "depth_bytes", gemm->word_bytes, 0);
    prefetch_rows_ahead(gemm, loop.counter);
    multiply_word(&tile, loop.counter);
    close_loop(writer, loop);
    store_sums(&tile);
    close_function(writer, function);
    return name;
}

void choose_microtile(Gemm *gemm) {
    const Machine *machine = gemm->writer->machine;
    const Microkernel *microkernel = &gemm->microkernel;
    int registers = machine->vector_registers;
    gemm->bytes = dtype_bytes(microkernel->sum);
    gemm->word_bytes = word_bytes(microkernel);
    gemm->lanes = microkernel->assembly ? machine->vector_bytes / gemm->bytes
                                        : choose_lanes(gemm->generator, gemm->bytes, gemm->columns);
    int64_t vectors = divide_up(gemm->columns, gemm->lanes);
    gemm->padded_columns = vectors * gemm->lanes;
    int nr_vectors = (int)MINIMUM(vectors, registers / (microkernel->form == FORM_MATRIX ? 16 : 8));
    gemm->nr = nr_vectors * gemm->lanes;
    /* Besides the sums, registers hold a row of the column panel and two words or products. */
    int most_rows = MINIMUM((registers - 2) / nr_vectors - 1, MAX_MICROTILE_ROWS);
    gemm->row_panels = divide_up(gemm->rows, most_rows);
    gemm->mr = (int)divide_up(gemm->rows, gemm->row_panels);
    gemm->full_row_panels = gemm->rows - gemm->row_panels * (gemm->mr - 1);
}
