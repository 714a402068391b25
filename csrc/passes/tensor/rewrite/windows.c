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

#include "passes/tensor/cost.h"
#include "passes/tensor/rewrite/rewrites.h"

enum { LONG_RUN = 16, MOST_VISITS = 16, MANY_FILTERS = 64, MOST_POSITIONS_PER_FILTER = 8 };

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

/* ---- Unfolding ---- */

/* The number of elements in the axes after `axis`, or 0 if that is symbolic. */
static int64_t size_after(const Type *type, int axis) {
    int64_t size = 1;
    while (++axis < type->rank)
        size = saturating_product(size, MAXIMUM(type->extents[axis], 0));
    return size;
}

static bool view_shows(const Op *view, int axis, int source) {
    const Type *from = op_operand(view, 0)->type, *to = op_result(view)->type;
    switch (view->code) {
    case OP_PERMUTE: return view->attributes.axes[axis] == source;
    case OP_WINDOW: return view->attributes.axes[axis] >> source & 1;
    case OP_RESHAPE: return size_after(to, axis) == size_after(from, source);
    default: return to->rank - axis == from->rank - source;
    }
}

/* The axes that run along the last one of the array that `value` is a padded view of. */
static unsigned contiguous_axes(const Value *value, int budget) {
    const Op *op = value->op;
    if (!op || !(op_has(op, TRAIT_VIEW) || op->code == OP_CONCAT) || budget == 0)
        return value->type->rank ? 1u << (value->type->rank - 1) : 0;
    const Value *source = op_operand(op, 0);
    for (int part = 1; op->code == OP_CONCAT && part < op->operands.count; part++)
        source = value_is_constant(source, NULL) ? op_operand(op, part) : source;
    unsigned axes = 0, sources = contiguous_axes(source, budget - 1);
    for (int axis = 0; axis < value->type->rank; axis++)
        for (int shown = 0; shown < source->type->rank; shown++)
            if ((sources >> shown & 1) && view_shows(op, axis, shown))
                axes |= 1u << axis;
    return axes;
}

/* Of the axes that make up the `length` elements which end with `*axis`, how many elements the
 * outermost one steps over. A tile must hold a multiple of that. Moves `*axis` past them. */
static int64_t measure_granule(const Type *apart, int *axis, int64_t length) {
    int64_t granule = 1;
    for (int64_t size = 1; size < length; size *= apart->extents[(*axis)--]) {
        if (*axis < 0 || apart->extents[*axis] < 1)
            return INT64_MAX;
        granule = size;
    }
    return granule;
}

bool unfolds_windows(const Op *op, TensorTarget target) {
    const Value *factor = op->code == OP_MMA && !target.gpu ? op_operand(op, 1) : NULL;
    if (!factor || !value_from(factor, OP_RESHAPE) || !has_windows(factor))
        return false;
    const Type *apart = op_operand(factor->op, 0)->type;
    int axis = apart->rank - 1;
    int64_t depth = factor->type->extents[factor->type->rank - 2];
    int64_t columns = factor->type->extents[factor->type->rank - 1];
    if (depth < 2 || columns < 2 ||
        !(contiguous_axes(op_operand(factor->op, 0), 2 * MOST_VISITS) >> axis & 1))
        return false;
    /* The columns may well be several variables, so only a row of them must fit a tile. */
    int64_t row = apart->extents[axis];
    if ((row != columns && row > LARGEST_GRANULE) ||
        measure_granule(apart, &axis, columns) == INT64_MAX)
        return false;
    bool has_taps_in_depth = axis >= 0 && apart->extents[axis] <= row;
    return has_taps_in_depth && measure_granule(apart, &axis, depth) <= LARGEST_GRANULE;
}

bool stores_filters(const Op *op, TensorTarget target) {
    return unfolds_windows(op, target) && !is_in_memory_order(op_operand(op, 0));
}

/* ---- Storing and ordering ---- */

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
