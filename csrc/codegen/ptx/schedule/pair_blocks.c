/* Decides whether the two blocks of a cluster multiply as a pair.
 *
 * Each then loads only half the columns of the factor that they share, and the first block's
 * instructions make the rows of both. That halves what shared memory takes in and gives out for
 * that factor. It is done for a plain matmul: one product of 128 rows in each block, chained
 * through its loop, whose factors come straight from one ring. */
#include "codegen/ptx/schedule/rings.h"
#include "codegen/ptx/schedule/tcgen05.h"

enum { FEWEST_COLUMNS = 32, MOST_COLUMNS = 256 };

/* The one op of its kind, with this scope; or NULL. */
static const Op *only_op(const Function *function, Opcode code, MemoryScope scope) {
    const Op *found = NULL;
    FOR_EACH_NESTED_OP (op, function->body) {
        if (op->code == code && op->attributes.scope == scope && found)
            return NULL;
        found = op->code == code && op->attributes.scope == scope ? op : found;
    }
    return found;
}

/* The sums must be given to the tensor cores and taken back strictly in turn. */
static bool has_one_round_trip(const Function *function) {
    FOR_EACH_NESTED_OP (op, function->body) {
        const Op *around = op->block->owner;
        bool leaves_early =
            op->code == OP_YIELD && !op->target && around && around->code != OP_SPECIALIZE;
        if (leaves_early || op->code == OP_MMA_SCALE)
            return false;
    }
    return only_op(function, OP_MMA_WAIT, SCOPE_NONE);
}

static const Op *slot_of(const Op *product, Side side) {
    return value_from(value_before_rearranging(op_operand(product, side)), OP_SLOT);
}

static bool has_shape_for_pair(const Op *product) {
    const Type *type = op_result(product)->type;
    int64_t rows = type->extents[type->rank - 2], columns = type->extents[type->rank - 1];
    return rows == WARPGROUP_THREADS && columns >= FEWEST_COLUMNS && columns <= MOST_COLUMNS &&
           columns == highest_bit(columns);
}

static SharedLayout layout_of_factor(const Value *factor) {
    if (value_from(factor, OP_SLOT))
        return slot_layout(factor->op);
    SharedLayout whole = layout_of_factor(op_operand(factor->op, 0));
    return layout_of_view(&whole, factor->op);
}

/* The first block must know when the scales of both have come. */
static bool scales_come_with(const Op *product, const Op *slot) {
    return !mma_is_scaled(product) ||
           (scales_need_no_threads(product) &&
            op_operand(source_of_chunks(product, LEFT), 0) == op_operand(slot, 0) &&
            op_operand(source_of_chunks(product, RIGHT), 0) == op_operand(slot, 0));
}

/* The factor may be any view of the slot, so the cut is the one that falls at its middle column. */
static MulticastShare half_of_columns(const Value *factor, const Op *slot) {
    SharedLayout layout = layout_of_factor(factor);
    uint32_t middle = offset_after_trimming(
        &layout, layout_offset(&layout, highest_bit(last_axis_bits(factor->type, 1))));
    MulticastShare cuts[] = {share_of_panels(slot, 2), share_of_rows(slot, 2)};
    for (const MulticastShare *cut = cuts; cut < cuts + COUNT_OF(cuts); cut++)
        if (cut->bytes == middle)
            return *cut;
    return (MulticastShare){.axis = NO_AXIS};
}

MulticastShare plan_pair(const Function *function, const BlockShape *shape) {
    const MulticastShare unpaired = {.axis = NO_AXIS};
    if (function->hints.num_ctas != 2 || function->hints.plain_schedule ||
        !gpu_has(shape->target, FEATURE_PAIRS))
        return unpaired;
    const Op *product = only_op(function, OP_MMA_ASYNC, SCOPE_NONE);
    const Op *shared = only_op(function, OP_TMA_LOAD, SCOPE_CLUSTER);
    if (!product || !shared || !product->attributes.in_place || !outlasts_its_trip(product) ||
        !has_shape_for_pair(product) || !has_one_round_trip(function))
        return unpaired;
    const Op *left = slot_of(product, LEFT), *right = slot_of(product, RIGHT),
             *filled = op_operand(shared, 1)->op;
    if (!left || !right || op_operand(left, 0) != op_operand(filled, 0) ||
        op_operand(right, 0) != op_operand(filled, 0) ||
        right->attributes.offset != filled->attributes.offset ||
        left->attributes.offset == filled->attributes.offset || !scales_come_with(product, filled))
        return unpaired;
    return half_of_columns(op_operand(product, RIGHT), filled);
}
