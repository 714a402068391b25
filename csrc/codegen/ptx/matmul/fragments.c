/* The layouts of a matmul's result and of its factors. */
#include "codegen/ptx/matmul/matmul.h"

enum { LONGEST_TRACE = 64 };

uint32_t last_axis_bits(const Type *type, int distance) {
    return distance <= type->rank ? axis_bits(type, type->rank - distance) : 0;
}

/* Warps split the longer side, so that each loads least. But a product that is reduced along its
 * rows, or feeds another, keeps each row in one warp. */
static void assign_warps(const PtxGenerator *generator, ThreadLayout *layout, int thread,
                         uint32_t batches, uint32_t rows, uint32_t columns, int row_advantage) {
    bool keeps_rows = generator->chains_matmuls || generator->reduces_rows;
    for (; thread < generator->code->thread_bits; thread++) {
        bool takes_row =
            rows && (keeps_rows || bit_count(rows) + row_advantage >= bit_count(columns));
        uint32_t *source = batches ? &batches : takes_row ? &rows : &columns;
        layout->threads[thread] = source == &rows ? lowest_bit(rows) : highest_bit(*source);
        *source ^= layout->threads[thread];
    }
}

static ThreadLayout tensor_core_layout(const PtxGenerator *generator, const Type *type,
                                       bool is_wgmma) {
    uint32_t batches = last_axis_bits(type, 3), rows = last_axis_bits(type, 2);
    uint32_t columns = last_axis_bits(type, 1);
    ThreadLayout layout = {.threads = {nth_bit(columns, 1), nth_bit(columns, 2), nth_bit(rows, 0),
                                       nth_bit(rows, 1), nth_bit(rows, 2)}};
    if (is_wgmma) {
        layout.threads[LANE_BITS] = nth_bit(rows, 4);
        layout.threads[LANE_BITS + 1] = nth_bit(rows, 5);
        assign_warps(generator, &layout, WARPGROUP_BITS, 0, rows & ~lowest_bits(rows, 6),
                     columns & ~lowest_bits(columns, 6), INDEX_BITS);
    } else {
        assign_warps(generator, &layout, LANE_BITS, batches, rows & ~lowest_bits(rows, 4),
                     columns & ~lowest_bits(columns, 3), 1);
    }
    layout_complete(&layout, type_bits(type));
    return layout;
}

/* The index bit along which a value's elements are adjacent in the array that it comes from. */
static uint32_t adjacent_bit(const Value *value, int depth) {
    const Op *op = value->op;
    if (op && op->code == OP_LOAD && access_contiguous_axis(op) != NO_AXIS)
        return lowest_bit(axis_bits(value->type, access_contiguous_axis(op)));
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

/* `count` of the result's bits for one side. Where the factor is read in runs along them, the
 * lowest stay in registers. */
static uint32_t fma_thread_bits(const Op *matmul, Side side, int count) {
    uint32_t bits = last_axis_bits(op_result(matmul)->type, 2 - side);
    int run = runs_across_depth(matmul, side) ? MINIMUM(2, bit_count(bits) - count) : 0;
    return lowest_bits(bits & ~lowest_bits(bits, run), count);
}

/* Each thread gets a patch as near square as can be. */
static ThreadLayout fma_layout(const PtxGenerator *generator, const Op *matmul) {
    const Type *type = op_result(matmul)->type;
    int spare = generator->code->thread_bits, row_threads = 0, column_threads = 0;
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
    return layout_from_groups(groups, COUNT_OF(groups), generator->code->thread_bits,
                              type_bits(type));
}

ThreadLayout matmul_layout(const PtxGenerator *generator, const Op *matmul) {
    InstructionKind instruction = op_state(generator, matmul)->instruction;
    return instruction == INSTRUCTION_FMA ? fma_layout(generator, matmul)
                                          : tensor_core_layout(generator, op_result(matmul)->type,
                                                               instruction == INSTRUCTION_WGMMA);
}

bool factor_needs_transposing(const PtxGenerator *generator, const Op *matmul, int side) {
    return op_state(generator, matmul)->instruction != INSTRUCTION_FMA &&
           dtype_bytes(op_operand(matmul, side)->type->dtype) != 2 &&
           runs_across_depth(matmul, side);
}

/* Each thread reads runs across the depth and writes words along it, where the lanes lie. */
ThreadLayout transposing_layout(const PtxGenerator *generator, const Op *matmul, int side) {
    const Type *type = op_operand(matmul, side)->type;
    int bytes = dtype_bytes(type->dtype), thread_bits = generator->code->thread_bits;
    uint32_t depth = last_axis_bits(type, 1 + side), outer = last_axis_bits(type, 2 - side);
    depth &= ~lowest_bits(depth, ceiling_log2(BANK_BYTES / bytes));
    uint32_t run = lowest_bits(
        outer, MINIMUM(ceiling_log2(VECTOR_BYTES / bytes), bit_count(depth | outer) - thread_bits));
    uint32_t groups[] = {depth, outer & ~run, last_axis_bits(type, 3)};
    return layout_from_groups(groups, COUNT_OF(groups), thread_bits, type_bits(type));
}

static int bits_per_word(const Factor *factor) {
    return ceiling_log2(BANK_BYTES / dtype_bytes(factor->value->type->dtype));
}

ThreadLayout factor_layout(const Matmul *matmul, Side side) {
    const Factor *factor = &matmul->factors[side];
    return layout_through(&matmul->layout, &factor->from_result, type_bits(factor->value->type));
}

ThreadLayout fragment_layout(const Matmul *matmul, Side side) {
    const Factor *factor = &matmul->factors[side];
    ThreadLayout layout = factor_layout(matmul, side);
    for (int lane = 0; lane < LANE_BITS; lane++)
        layout.threads[lane] = lane < 2 ? nth_bit(factor->depth, bits_per_word(factor) + lane)
                                        : nth_bit(factor->outer, lane - 2);
    layout_complete(&layout, type_bits(factor->value->type));
    return layout;
}

VectorShape fragment_shape(const Matmul *matmul, Side side) {
    const Factor *factor = &matmul->factors[side];
    int packed = bits_per_word(factor);
    VectorShape shape = vector_shape(lowest_bits(factor->depth, packed));
    if (side == LEFT)
        shape.bits[shape.count++] = nth_bit(factor->outer, 3);
    if (matmul->step > 4 << packed)
        shape.bits[shape.count++] = nth_bit(factor->depth, packed + 2);
    return shape;
}
