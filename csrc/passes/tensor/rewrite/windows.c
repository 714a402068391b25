/* A convolution is a product whose contraction merges the channels with the offsets in a window.
 * Its longest axis is put innermost, in both factors, so that a tile of the contraction has one
 * offset and is a plain strided load:
 *
 *     mma (reshape %windows[r, c, i, j]), (reshape %weights[c, i, j, f])
 *  => mma (reshape %windows[r, i, j, c]), (reshape %weights[i, j, c, f])
 *
 * Filters that lie in memory as [f, c, i, j] would then be read with a stride. So a CPU keeps that
 * order, and each block unfolds its windows into its cache (im2col), by one strided load of whole
 * windows and whole rows of positions. Elsewhere, if the filters are many, the windows are stored.
 */
#include "passes/tensor/rewrite/windows.h"

#include "passes/tensor/rewrite/rewrites.h"

enum {
    LONG_RUN = 16,
    MOST_VISITS = 16,
    MANY_FILTERS = 64,
    MOST_POSITIONS_PER_FILTER = 8,
    LONGEST_UNFOLDED_ROW = 512
};

static bool overlaps(const Op *window) {
    int64_t seen = 0, shared = 0;
    for (int axis = 0; axis < op_result(window)->type->rank; axis++) {
        int64_t moved =
            op_result(window)->type->extents[axis] == 1 ? 0 : window->attributes.axes[axis];
        shared |= seen & moved;
        seen |= moved;
    }
    return shared;
}

static bool search_for_windows(const Value *value, int *budget) {
    const Op *op = value->op;
    if (!op || !op_has(op, TRAIT_ELEMENTWISE | TRAIT_VIEW) || --*budget < 0)
        return false;
    bool is_found = op->code == OP_WINDOW && overlaps(op);
    for (int position = 0; position < (op_has(op, TRAIT_VIEW) ? 1 : op->operands.count); position++)
        is_found = is_found || search_for_windows(op_operand(op, position), budget);
    return is_found;
}

bool has_windows(const Value *value) {
    return search_for_windows(value, &(int){MOST_VISITS});
}

/* A contraction, as what comes before its longest part, that part, and what comes after. */
typedef struct {
    int64_t before, longest, after;
} ContractionParts;

/* `after` is 1 if there is nothing to gain. */
static ContractionParts find_parts(const Value *factor, int axis) {
    const Type *merged = factor->type;
    ContractionParts parts = {1, 1, 1};
    if (!value_from(factor, OP_RESHAPE) || merged->extents[axis] < 1 ||
        merged->rank + 2 > MAX_RANK || !has_windows(factor))
        return parts;
    const Type *apart = op_operand(factor->op, 0)->type;
    int64_t skipped = axis == merged->rank - 1 ? 1 : merged->extents[axis + 1], inner = 1;
    int source = apart->rank - 1;
    for (; source >= 0 && skipped > 1 && apart->extents[source] > 0 &&
           skipped % apart->extents[source] == 0;
         source--)
        skipped /= apart->extents[source];
    for (;
         source >= 0 && skipped == 1 && inner < merged->extents[axis] && apart->extents[source] > 0;
         inner *= apart->extents[source--])
        if (apart->extents[source] > parts.longest && parts.longest < LONG_RUN)
            parts = (ContractionParts){.longest = apart->extents[source], .after = inner};
    parts.before = inner / parts.longest / parts.after;
    return inner == merged->extents[axis] ? parts : (ContractionParts){1, 1, 1};
}

static bool is_in_memory_order(const Value *value) {
    while (value_from(value, OP_RESHAPE) || value_from(value, OP_BROADCAST))
        value = op_operand(value->op, 0);
    return value_from(value, OP_READ);
}

/* Whether each axis of the windows is short enough for a tile to hold all of it. */
static bool has_short_axes(const Value *factor) {
    const Type *apart = op_operand(factor->op, 0)->type;
    int64_t positions = factor->type->extents[factor->type->rank - 1];
    int64_t length = apart->extents[apart->rank - 1];
    return positions > 0 && length > 0 && (length == positions || length <= LONGEST_UNFOLDED_ROW);
}

bool unfolds_windows(const Op *op, TensorTarget target) {
    return !target.gpu && op->code == OP_MMA && is_in_memory_order(op_operand(op, 0)) &&
           find_parts(op_operand(op, 1), op_result(op)->type->rank - 2).longest > 1 &&
           has_short_axes(op_operand(op, 1));
}

bool stores_windows(const Op *op, TensorTarget target) {
    if (op->code != OP_MMA || unfolds_windows(op, target))
        return false;
    const Type *type = op_result(op)->type;
    int64_t filters = type->extents[type->rank - 2], positions = type->extents[type->rank - 1];
    return filters >= MANY_FILTERS && positions > 0 &&
           positions <= MOST_POSITIONS_PER_FILTER * filters &&
           is_in_memory_order(op_operand(op, 0)) &&
           find_parts(op_operand(op, 1), type->rank - 2).after > 1;
}

static ContractionParts parts_of_contraction(const Op *op, TensorTarget target) {
    if (op->code != OP_MMA || stores_windows(op, target) || unfolds_windows(op, target))
        return (ContractionParts){1, 1, 1};
    int last = op_result(op)->type->rank - 1;
    ContractionParts left = find_parts(op_operand(op, 0), last);
    return left.after > 1 ? left : find_parts(op_operand(op, 1), last - 1);
}

static Value *reorder(Builder *builder, Value *factor, int axis, ContractionParts parts) {
    Context *context = builder->context;
    const Dim *extents[] = {dim_constant(context, parts.before),
                            dim_constant(context, parts.longest),
                            dim_constant(context, parts.after)};
    Value *apart =
        reshape_array(builder, factor, replace_axes(builder, factor->type, axis, 1, 3, extents));
    return reshape_array(builder, move_axis(builder, apart, axis + 1, axis + 2), factor->type);
}

static bool order_contraction(Rewriter *rewriter, const Op *op) {
    ContractionParts parts = parts_of_contraction(op, *(const TensorTarget *)rewriter->data);
    if (parts.after == 1)
        return false;
    Value **operands = rewrite_operands(rewriter, op);
    for (int side = 0; side < 2; side++)
        operands[side] =
            reorder(rewriter->builder, operands[side], op_result(op)->type->rank - 1 - side, parts);
    rewrite_replace(
        rewriter, op_result(op),
        build_op(rewriter->builder, OP_MMA, op_result(op)->type, op->attributes, 3, operands));
    return true;
}

Function *order_windows(Function *function, TensorTarget target) {
    FOR_EACH_NESTED_OP (op, function->body)
        if (parts_of_contraction(op, target).after > 1)
            return rewrite_run(rewrite_begin(function, order_contraction, &target));
    return function;
}
