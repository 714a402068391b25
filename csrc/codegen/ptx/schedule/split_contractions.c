/* Cuts a matmul's contraction into pieces, and loads each piece of its operands just before it.
 *
 *     %a = load ... : float16[128, 512]        %a0 = load ... : float16[128, 128]
 *     %s = mma %a, %b, %zero             =>    %s0 = mma %a0, (extract %b, 0), %zero
 *                                              %a1 = load ... + 128 : float16[128, 128]
 *                                              %s1 = mma %a1, (extract %b, 128), %s0
 *                                              ...
 *
 * That is done for operands that would not fit shared memory at all. It is also how a loop streams
 * when two stages of whole operands do not fit: its pieces then queue through one ring. */
#include "codegen/ptx/schedule/schedule.h"
#include "codegen/ptx/schedule/slicing.h"
#include "ir/block_scales.h"
#include "passes/rewrite.h"

enum { STREAMED_PIECE_BYTES = 32 * 1024, SHORTEST_PIECE_BYTES = 64, DEEPEST_SLICING = 6 };

typedef struct {
    const GpuTarget *target;
    bool streams, is_tight;
} ContractionSplitter;

/* Whether a load gives the same if it is repeated just before `matmul`. */
static bool can_sink(const Op *load, const Op *matmul) {
    if (load->block != matmul->block || load->attributes.order != ORDER_WEAK)
        return false;
    for (const Op *op = load; op != matmul; op = op_following(op, load->block))
        if (op_acquires(op) || (op_has(op, TRAIT_WRITES) &&
                                pointers_may_alias(op_operand(op, 0), op_operand(load, 0))))
            return false;
    return true;
}

/* The bytes of the loads that a factor can be recomputed from, piece by piece. */
static int64_t reloaded_bytes(const Op *matmul, const Value *value, int axis, int depth) {
    const Op *op = value->op;
    if (!op || axis == WHOLE_OPERAND || depth == DEEPEST_SLICING)
        return 0;
    if (op_is_read(op))
        return can_sink(op, matmul) ? padded_bytes(value->type) : 0;
    if (!(op_has(op, TRAIT_ELEMENTWISE) || op_is_rearrangement(op)) || !op_can_be_sliced(op, axis))
        return 0;
    int64_t bytes = 0;
    for (int position = 0; position < op->operands.count; position++)
        bytes += reloaded_bytes(matmul, op_operand(op, position),
                                sliced_operand_axis(op, axis, position), depth + 1);
    return bytes;
}

/* Offsets and masks are sliced through their arithmetic, which keeps them lazy and contiguous. */
static bool is_index_arithmetic(const Value *value, int axis) {
    const Op *op = value->op;
    return op && op_can_be_sliced(op, axis) &&
           (op->code == OP_IOTA || op_is_view(op) || op_has(op, TRAIT_ELEMENTWISE)) &&
           (op->code == OP_BROADCAST || dtype_is(value->type->dtype, KIND_BITWISE));
}

static Value *piece_of(Rewriter *rewriter, const Op *matmul, const Value *value, TileSlice slice,
                       int depth) {
    const ContractionSplitter *splitter = rewriter->data;
    if (slice.axis == WHOLE_OPERAND)
        return rewrite_value(rewriter, value);
    if (!reloaded_bytes(matmul, value, slice.axis, depth) &&
        !(depth > 0 && depth < 3 * DEEPEST_SLICING && is_index_arithmetic(value, slice.axis)))
        return build_extract(rewriter->builder, rewrite_value(rewriter, value), slice.axis,
                             slice.start, slice.length);
    Op op = *value->op;
    Value **operands = NEW_ARRAY(rewriter->old->context, Value *, op.operands.count);
    for (int position = 0; position < op.operands.count; position++) {
        TileSlice part = {sliced_operand_axis(&op, slice.axis, position), slice.start,
                          slice.length};
        operands[position] = piece_of(rewriter, matmul, op_operand(&op, position), part,
                                      op_is_read(&op) ? DEEPEST_SLICING : depth + 1);
    }
    op.attributes.streamed = op_is_read(&op) && splitter->streams && op_is_in_loop(matmul);
    builder_derive_from(rewriter->builder, &op);
    return build_slice(rewriter->builder, &op, slice, operands);
}

static int depth_axis(const Op *matmul, int side) {
    return op_result(matmul)->type->rank - 1 - side;
}

/* Of a factor, or of its scales, of which there are fewer. */
static Value *piece_of_operand(Rewriter *rewriter, const Op *matmul, int position, int64_t start,
                               int64_t length) {
    const Value *operand = op_operand(matmul, position);
    int side = position % MMA_FIRST_SCALE, axis = depth_axis(matmul, side);
    int64_t run = op_operand(matmul, side)->type->extents[axis] / operand->type->extents[axis];
    TileSlice slice = {axis, build_int32(rewriter->builder, start / run), length / run};
    return piece_of(rewriter, matmul, operand, slice, 0);
}

static int64_t halve_until(const Op *matmul, int64_t bytes, int64_t most) {
    const Type *left = op_operand(matmul, 0)->type;
    int64_t depth = 1ll << ceiling_log2(left->extents[left->rank - 1]);
    for (; bytes > most && depth * dtype_bytes(left->dtype) > SHORTEST_PIECE_BYTES; bytes /= 2)
        depth /= 2;
    return depth;
}

/* 0 to leave the matmul alone. Pieces leave room for whatever else the kernel keeps there. */
static int64_t piece_depth(const ContractionSplitter *splitter, const Op *matmul) {
    int64_t capacity = splitter->target->shared_bytes_per_block, staged = 0, loaded = 0;
    capacity /= splitter->is_tight ? 2 : 1;
    for (int side = 0; side < 2; side++) {
        staged += padded_bytes(op_operand(matmul, side)->type);
        loaded += reloaded_bytes(matmul, op_operand(matmul, side), depth_axis(matmul, side), 0);
    }
    if (splitter->streams && loaded && op_is_in_loop(matmul))
        return halve_until(matmul, loaded, MINIMUM(STREAMED_PIECE_BYTES, capacity / 4));
    return staged > capacity ? halve_until(matmul, staged, capacity / 2) : 0;
}

static bool split_matmul(Rewriter *rewriter, const Op *op) {
    int64_t piece = op->code == OP_MMA ? piece_depth(rewriter->data, op) : 0;
    if (!piece)
        return false;
    Builder *builder = rewriter->builder;
    const Type *left = op_operand(op, 0)->type;
    int64_t depth = left->extents[depth_axis(op, 0)], element = dtype_bytes(left->dtype);
    Value **operands = rewrite_operands(rewriter, op);
    for (int64_t start = 0, length; start < depth; start += length) {
        length = MINIMUM(piece, depth - start);
        /* Too short a remainder would need another instruction, so the piece before shares. */
        int64_t rest = depth - start - length;
        if (rest > 0 && rest * element < SHORTEST_PIECE_BYTES / 2)
            length /= 2;
        for (int position = 0; position < op->operands.count; position++)
            if (position != 2)
                operands[position] = piece_of_operand(rewriter, op, position, start, length);
        builder_derive_from(builder, op);
        operands[2] = build_op(builder, OP_MMA, operands[2]->type, op->attributes,
                               op->operands.count, operands);
    }
    rewrite_replace(rewriter, op_result(op), operands[2]);
    return true;
}

const Function *split_contractions(const Function *function, const GpuTarget *target,
                                   SharedBudget budget) {
    ContractionSplitter splitter = {target, budget.streams, budget.is_tight};
    FOR_EACH_NESTED_OP (op, function->body)
        if (op->code == OP_MMA && piece_depth(&splitter, op))
            return rewrite_run(rewrite_begin(function, split_matmul, &splitter));
    return function;
}
