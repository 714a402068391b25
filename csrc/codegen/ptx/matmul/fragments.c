#include "codegen/ptx/matmul/fragments.h"

#include "codegen/ptx/schedule/thread_slices.h"
#include "codegen/ptx/tiles/placements.h"

enum { LONGEST_TRACE = 64, CORE_MATRIX_ROWS = 8, WGMMA_ROW_BITS = 6, WGMMA_DEPTH_BYTES = 32 };

/* ---- Tensor cores ---- */

/* The bits of an axis, above the lowest few, that part it evenly: both values of such a bit have as
 * many real elements. */
static uint32_t even_bits(const Type *type, int distance, int lowest) {
    uint32_t bits = last_axis_bits(type, distance);
    int64_t units =
        bits ? round_up(type->extents[type->rank - distance], 1 << lowest) >> lowest : 1;
    return lowest_bits(bits & ~lowest_bits(bits, lowest), __builtin_ctzll(units));
}

typedef struct {
    uint32_t batches, rows, columns; /* that warps can still take */
    uint32_t even;
    int row_advantage;
} WarpSplit;

/* Warps split the longer side, so that each loads least, unless that would give some of them only
 * padding. But a product that is reduced along its rows, or feeds another, keeps each row in one
 * warp. */
static uint32_t take_warp_bit(const BlockShape *shape, WarpSplit *split) {
    uint32_t rows = split->rows, columns = split->columns;
    bool takes_row = bit_count(rows) + split->row_advantage >= bit_count(columns);
    if (!(rows & split->even) != !(columns & split->even))
        takes_row = rows & split->even;
    takes_row = rows && (takes_row || !columns || shape->chains_matmuls || shape->reduces_rows);
    uint32_t *source = split->batches ? &split->batches
                       : takes_row    ? &split->rows
                                      : &split->columns;
    uint32_t bit = source == &split->rows
                       ? lowest_bit(rows)
                       : highest_bit(*source & split->even ? *source & split->even : *source);
    *source ^= bit;
    return bit;
}

static ThreadLayout tensor_core_layout(const BlockShape *shape, const Type *type, bool is_wgmma) {
    uint32_t rows = last_axis_bits(type, 2), columns = last_axis_bits(type, 1);
    ThreadLayout layout = {.threads = {nth_bit(columns, 1), nth_bit(columns, 2), nth_bit(rows, 0),
                                       nth_bit(rows, 1), nth_bit(rows, 2)}};
    int row_bits = is_wgmma ? WGMMA_ROW_BITS : 4, column_bits = is_wgmma ? 6 : 3,
        thread = LANE_BITS;
    WarpSplit split = {last_axis_bits(type, 3), rows & ~lowest_bits(rows, row_bits),
                       columns & ~lowest_bits(columns, column_bits),
                       even_bits(type, 2, row_bits) | even_bits(type, 1, column_bits),
                       is_wgmma ? INDEX_BITS : 1};
    for (; is_wgmma && thread < WARPGROUP_BITS; thread++)
        layout.threads[thread] = nth_bit(rows, thread - 1);
    for (; thread < shape->thread_bits; thread++)
        layout.threads[thread] = take_warp_bit(shape, &split);
    layout_complete(&layout, type_bits(type));
    return layout;
}

/* A warp reaches only its own 32 lanes of tensor memory, which hold 32 rows of 128, or 16 of 64.
 * Further warpgroups take further rows, then columns, and then hold copies. */
ThreadLayout tcgen05_layout(const BlockShape *shape, const Type *type) {
    uint32_t rows = last_axis_bits(type, 2), columns = last_axis_bits(type, 1);
    ThreadLayout layout = {0};
    int thread = 0;
    if (bit_count(rows) < WARPGROUP_BITS) {
        layout.threads[thread++] = nth_bit(columns, 1);
        layout.threads[thread++] = nth_bit(columns, 2);
        rows &= ~nth_bit(rows, 3);
    }
    columns &= ~lowest_bits(columns, ceiling_log2(TCGEN05_COLUMN_MULTIPLE));
    for (; thread < shape->thread_bits; thread++) {
        layout.threads[thread] = rows ? take_lowest_bit(&rows) : highest_bit(columns);
        columns &= ~layout.threads[thread];
    }
    layout_complete(&layout, type_bits(type));
    return layout;
}

uint32_t layout_warpgroup_bits(const ThreadLayout *layout) {
    uint32_t bits = 0;
    for (int thread = WARPGROUP_BITS; thread < MAX_THREAD_BITS; thread++)
        bits |= layout->threads[thread];
    return bits;
}

static uint32_t warpgroup_bits(const BlockShape *shape, const Op *matmul) {
    ThreadLayout layout = tensor_core_layout(shape, op_result(matmul)->type, true);
    return layout_warpgroup_bits(&layout);
}

bool warpgroups_split_rows(const BlockShape *shape, const Op *matmul) {
    uint32_t rows = last_axis_bits(op_result(matmul)->type, 2);
    return bit_count(warpgroup_bits(shape, matmul) & rows) == shape->thread_bits - WARPGROUP_BITS;
}

int wgmma_column_multiple(const Op *matmul) {
    const Type *type = op_result(matmul)->type;
    return dtype_is(type->dtype, KIND_INTEGER) && type->extents[type->rank - 1] > 8 ? 16 : 8;
}

bool wgmma_reads_padding(const BlockShape *shape, const Op *matmul) {
    const Type *type = op_result(matmul)->type;
    uint32_t even = even_bits(type, 2, WGMMA_ROW_BITS) | even_bits(type, 1, 0);
    return warpgroup_bits(shape, matmul) & ~even || type->extents[type->rank - 2] % WGMMA_ROWS ||
           type->extents[type->rank - 1] % wgmma_column_multiple(matmul);
}

bool matmul_reads_padding(const BlockShape *shape, const Op *matmul, InstructionKind instruction) {
    const Type *type = op_result(matmul)->type;
    int64_t rows = type->extents[type->rank - 2], columns = type->extents[type->rank - 1];
    if (instruction == INSTRUCTION_TCGEN05)
        return !is_power_of_two(rows) || columns % TCGEN05_COLUMN_MULTIPLE;
    return instruction == INSTRUCTION_WGMMA && wgmma_reads_padding(shape, matmul);
}

/* Whether each of `bits`, from the lowest, steps twice as far as the one before. */
static bool steps_from(const SharedLayout *layout, uint32_t bits, uint32_t bytes, int row_bytes) {
    for (; bits; bytes *= 2)
        if (linear_apply(&layout->offsets, take_lowest_bit(&bits)) !=
            swizzled_offset(bytes, row_bytes))
            return false;
    return true;
}

/* A descriptor adds the offsets of `bits` to its start, where a layout takes an exclusive or. They
 * differ if an author's swizzle lets a part, a panel or a batch flip one of those offsets. */
static bool adds_to_every_start(const SharedLayout *layout, uint32_t bits) {
    uint32_t added = 0, starts = layout->origin;
    for (int bit = 0; bit < INDEX_BITS; bit++) {
        uint32_t offset = layout->offsets.images[bit];
        if (bits >> bit & 1)
            added |= highest_bit(offset);
        else
            starts |= offset;
    }
    return !(added & starts);
}

/* An instruction reads 32 bytes of each row, so it needs no more from panels along the depth. */
static WgmmaView view_along(const SharedLayout *layout, uint32_t along, uint32_t across,
                            int element, bool is_transposed) {
    int row_bytes = (int)highest_bit(linear_apply(&layout->offsets, lowest_bit(across)));
    if (row_bytes < (is_transposed ? VECTOR_BYTES : WGMMA_DEPTH_BYTES) ||
        row_bytes > BANK_ROW_BYTES)
        return (WgmmaView){0};
    uint32_t in_row = lowest_bits(along, ceiling_log2(row_bytes / element)),
             panels = along & ~in_row;
    if (row_bytes == VECTOR_BYTES && panels) /* with no swizzle, a descriptor has one panel */
        return (WgmmaView){0};
    uint32_t pitch = linear_apply(&layout->offsets, lowest_bit(panels));
    bool fits = 1 << bit_count(across) >= CORE_MATRIX_ROWS &&
                steps_from(layout, in_row, element, row_bytes) &&
                steps_from(layout, across, row_bytes, row_bytes) &&
                pitch % (CORE_MATRIX_ROWS * row_bytes) == 0 &&
                adds_to_every_start(layout, in_row | across);
    if (is_transposed)
        fits &= element << bit_count(in_row) == row_bytes &&
                steps_from(layout, panels, pitch, row_bytes);
    return (WgmmaView){fits ? row_bytes : 0, (int)offset_after_trimming(layout, pitch),
                       is_transposed};
}

WgmmaView wgmma_view(const Op *matmul, Side side, const SharedLayout *layout) {
    const Type *type = op_operand(matmul, side)->type;
    if (layout->pitches)
        return (WgmmaView){0};
    uint32_t depth = last_axis_bits(type, 1 + side), outer = last_axis_bits(type, 2 - side);
    int element = dtype_bytes(type->dtype);
    WgmmaView view = view_along(layout, depth, outer, element, false);
    return view.row_bytes || element != 2 ? view : view_along(layout, outer, depth, element, true);
}

static bool leads_to_matmul(const Value *value, int depth) {
    const Op *op = value->op;
    const Op *exit = op && op->code == OP_IF ? op->regions[0]->last : NULL;
    if (exit && exit->target == op && depth > 0)
        return leads_to_matmul(op_operand(exit, value->position), depth - 1);
    if (!op || depth == 0 || !op_has(op, TRAIT_ELEMENTWISE))
        return op && (op_is_matmul(op) || op->code == OP_MMA_RESULT);
    for (int position = 0; position < op->operands.count; position++)
        if (leads_to_matmul(op_operand(op, position), depth - 1))
            return true;
    return false;
}

bool is_computed_from_matmul(const Value *value) {
    enum { DEEPEST_SEARCH = 12 };
    return leads_to_matmul(value, DEEPEST_SEARCH);
}

/* ---- Operands that need turning ---- */

/* The index bit along which a value's elements are adjacent in the array that it comes from. */
static uint32_t adjacent_bit(const Value *value, int depth) {
    const Op *op = value->op;
    if (op && (op->code == OP_LOAD || op->code == OP_SLOT) && value->type->rank)
        return lowest_bit(axis_bits(value->type, staged_axis(op)));
    if (op && op->code == OP_EXTRACT && depth < LONGEST_TRACE) {
        LinearMap map = projection(op_operand(op, 0)->type, value->type);
        return linear_apply(&map, adjacent_bit(op_operand(op, 0), depth + 1));
    }
    if (!op || depth == LONGEST_TRACE || !(op_is_view(op) || op_has(op, TRAIT_ELEMENTWISE)))
        return 1;
    const Value *source = op_operand(op, 0);
    for (int position = 1; position < op->operands.count; position++)
        if (value_from(source, OP_CONSTANT) || value_from(source, OP_BROADCAST))
            source = op_operand(op, position);
    uint32_t bit = adjacent_bit(source, depth + 1);
    if (!op_is_view(op))
        return bit;
    LinearMap map = view_map(op), forwards = linear_transpose(&map);
    return linear_apply(&forwards, bit);
}

static bool runs_across_depth(const Op *matmul, Side side) {
    const Value *factor = op_operand(matmul, side);
    return adjacent_bit(factor, 0) & last_axis_bits(factor->type, 2 - side);
}

bool factor_needs_transposing(const Op *matmul, Side side) {
    return op_instruction(matmul) != INSTRUCTION_FMA &&
           dtype_bytes(op_operand(matmul, side)->type->dtype) != 2 &&
           runs_across_depth(matmul, side);
}

/* A factor from outside the matmul's loop is left to a way that can be hoisted. */
bool factor_is_turned_by_matrices(const Op *matmul, Side side) {
    const Value *factor = op_operand(matmul, side);
    const Type *type = factor->type;
    return dtype_bytes(type->dtype) == 1 && factor_needs_transposing(matmul, side) &&
           factor->block == matmul->block && !enclosing_thread_slice(matmul->block) &&
           type->extents[type->rank - 1 - side] % (1 << TURNED_DEPTH_BITS) == 0 &&
           bit_count(last_axis_bits(type, 2 - side)) >= TURNED_OUTER_BITS;
}

/* Each thread reads runs across the depth and writes words along it, where the lanes lie. */
ThreadLayout transposing_layout(const BlockShape *shape, const Op *matmul, Side side) {
    const Type *type = op_operand(matmul, side)->type;
    int bytes = dtype_bytes(type->dtype), thread_bits = shape->thread_bits;
    uint32_t depth = last_axis_bits(type, 1 + side), outer = last_axis_bits(type, 2 - side);
    depth &= ~lowest_bits(depth, ceiling_log2(BANK_BYTES / bytes));
    uint32_t run = lowest_bits(
        outer, MINIMUM(ceiling_log2(VECTOR_BYTES / bytes), bit_count(depth | outer) - thread_bits));
    uint32_t groups[] = {depth, outer & ~run, last_axis_bits(type, 3)};
    return layout_from_groups(groups, COUNT_OF(groups), thread_bits, type_bits(type));
}

/* ---- Multiply-adds ---- */

/* `count` of the result's bits for one side. Where the factor is read in runs along them, the
 * lowest stay in registers. */
static uint32_t fma_thread_bits(const Op *matmul, Side side, int count) {
    uint32_t bits = last_axis_bits(op_result(matmul)->type, 2 - side);
    int run = runs_across_depth(matmul, side) ? MINIMUM(2, bit_count(bits) - count) : 0;
    return lowest_bits(bits & ~lowest_bits(bits, run), count);
}

/* Each thread gets a block as near square as can be. */
static ThreadLayout fma_layout(const BlockShape *shape, const Op *matmul) {
    const Type *type = op_result(matmul)->type;
    int spare = shape->thread_bits, row_threads = 0, column_threads = 0;
    uint32_t batches = lowest_bits(last_axis_bits(type, 3), spare);
    for (spare -= bit_count(batches); spare > 0; spare--) {
        int rows_left = bit_count(last_axis_bits(type, 2)) - row_threads;
        int columns_left = bit_count(last_axis_bits(type, 1)) - column_threads;
        row_threads += rows_left > 0 && rows_left >= columns_left;
        column_threads += columns_left > rows_left;
    }
    uint32_t columns = fma_thread_bits(matmul, RIGHT, column_threads);
    uint32_t groups[] = {lowest_bits(columns, 3), fma_thread_bits(matmul, LEFT, row_threads),
                         columns, batches};
    return layout_from_groups(groups, COUNT_OF(groups), shape->thread_bits, type_bits(type));
}

static ThreadLayout usual_layout(const BlockShape *shape, const Op *matmul) {
    InstructionKind instruction = op_instruction(matmul);
    if (instruction == INSTRUCTION_TCGEN05)
        return tcgen05_layout(shape, op_result(matmul)->type);
    return instruction == INSTRUCTION_FMA ? fma_layout(shape, matmul)
                                          : tensor_core_layout(shape, op_result(matmul)->type,
                                                               instruction == INSTRUCTION_WGMMA);
}

ThreadLayout matmul_layout(const BlockShape *shape, const Op *matmul) {
    return split_matmul_layout(shape, matmul, usual_layout(shape, matmul));
}
