/* Split-K. A long sum into a small array would leave most of a machine idle, so it is cut into
 * parts, whose sums are stored and then added, always in the same order:
 *
 *     %c = mma %a, %b : [64, 64]   =>   %parts = mma %a', %b' : [32, 64, 64]
 *                                       %c = sum %parts
 *
 * What the parts leave over of the contraction is multiplied by the kernel that adds them. A CPU
 * has fewer units to fill, so there a product is split only if it is very long, or if it is a
 * gradient's sum over the batch. A bias's gradient is split too. */
#include "ir/language/language.h"
#include "passes/tensor/rewrite/rematerialise.h"

#include <math.h>

enum {
    SHORTEST_SUM = 128,
    SHORTEST_PRODUCT = 512, /* CUTLASS's least for 16-bit floats: eight trips of 64 */
    SHORTEST_ON_CPU = 4096,
    BATCH_ALIGNMENT = 16,
    PART_ALIGNMENT = 128,
    TILE_SIDE = 64,
    FEWEST_PARTS = 4
};

typedef struct {
    CostModel model;
    const bool *is_scores;
    const Distribution *distributions;
} BatchSplitter;

/* The most parts that divide the batch evenly, of those that help; or NULL. */
static const Dim *choose_parts(Context *context, const Dim *batch, double idle, int64_t shortest) {
    for (int64_t parts = (int64_t)fmin(idle, typical_extent(batch) / (double)shortest);
         parts >= FEWEST_PARTS; parts--)
        if (dim_exact_quotient(context, batch, dim_constant(context, parts * BATCH_ALIGNMENT)))
            return dim_constant(context, parts);
    return NULL;
}

static Value *total_of(Builder *builder, const Type *type, Value *parts, int axis) {
    const char *reason =
        builder->is_backward
            ? "it holds a gradient's sum over each part of a long batch"
            : "it holds a product's sum over each part of a long contraction (split-K)";
    Value *total = sum_along(builder, through_memory(builder, parts, reason), axis);
    return reshape_array(builder, total, type);
}

static bool split_column_sums(Rewriter *rewriter, const Op *op, const CostModel *model) {
    Builder *builder = rewriter->builder;
    Value *terms = rewrite_value(rewriter, op_operand(op, 0));
    int axis = op->attributes.axis;
    double blocks = ceil(typical_size(builder->function, op_result(op)->type) / (double)model->run);
    const Dim *parts =
        choose_parts(builder->context, type_dim(builder->function, terms->type, axis),
                     2 * (double)model->blocks / blocks, SHORTEST_SUM);
    if (!parts || axis == terms->type->rank - 1)
        return false;
    Value *sums = sum_along(builder, cut_axis(builder, terms, axis, parts), axis + 1);
    rewrite_replace(rewriter, op_result(op), total_of(builder, op_result(op)->type, sums, axis));
    return true;
}

/* ---- Products ---- */

/* `count` parts of one `length`, from the start of the contraction. None if `count` is NULL. */
typedef struct {
    const Dim *count, *length;
} Parts;

static const Dim *contraction_of(Function *function, const Op *product) {
    const Type *left = op_operand(product, 0)->type;
    return type_dim(function, left, left->rank - 1);
}

static Parts parts_of_batch(Function *function, const Op *op, const CostModel *model) {
    const Dim *depth = contraction_of(function, op);
    double tiles = ceil(typical_size(function, op_result(op)->type) / (TILE_SIDE * TILE_SIDE));
    const Dim *count =
        choose_parts(function->context, depth, (double)model->blocks / tiles, SHORTEST_PRODUCT);
    return (Parts){count, count ? dim_exact_quotient(function->context, depth, count) : NULL};
}

static double largest_extent(const Dim *extent) {
    return fmax((double)dim_range(extent).high, 1);
}

static double count_tiles(Function *function, const Type *type, double (*size_of)(const Dim *)) {
    double tiles = 1;
    for (int axis = 0; axis < type->rank; axis++)
        tiles *=
            ceil(size_of(type_dim(function, type, axis)) / (axis < type->rank - 2 ? 1 : TILE_SIDE));
    return tiles;
}

/* A part's sums are written and read again. Where only a call can tell whether splitting was
 * needed, or how many parts there are, that traffic is kept to a share of the factors'. */
static int64_t shortest_part(Function *function, const Op *op, const CostModel *model) {
    const Type *type = op_result(op)->type;
    double rows = largest_extent(type_dim(function, type, type->rank - 2));
    double columns = largest_extent(type_dim(function, type, type->rank - 1));
    double even = 2 * dtype_bytes(type->dtype) * rows * columns /
                  ((rows + columns) * dtype_bytes(op_operand(op, 0)->type->dtype));
    bool may_be_needless = count_tiles(function, type, largest_extent) > (double)model->blocks;
    double factor = may_be_needless                                       ? 4
                    : dim_is_constant(contraction_of(function, op), NULL) ? 0
                                                                          : 2;
    double length = fmin(fmax(factor * even, SHORTEST_PRODUCT), INT32_MAX);
    return (int64_t)ceil(length / PART_ALIGNMENT) * PART_ALIGNMENT;
}

/* Parts that leave nothing over, if at least half as many as `most` can. */
static int64_t length_of_parts(int64_t depth, int64_t most) {
    for (int64_t count = most; count >= MAXIMUM(most / 2, FEWEST_PARTS); count--)
        if (depth % (count * PART_ALIGNMENT) == 0)
            return depth / count;
    return depth / (most * PART_ALIGNMENT) * PART_ALIGNMENT;
}

/* A symbolic contraction has as many parts as fit, which for a short one is none. */
static Parts parts_of_contraction(Function *function, const Op *op, const CostModel *model) {
    const Dim *depth = contraction_of(function, op);
    double idle =
        (double)model->blocks / count_tiles(function, op_result(op)->type, typical_extent);
    int64_t length = model->gpu ? shortest_part(function, op, model) : SHORTEST_ON_CPU, known;
    int64_t most = MINIMUM((int64_t)idle, dim_range(depth).high / length);
    bool is_allowed =
        model->gpu ? gpu_has(model->gpu, FEATURE_SPLIT_K) : dim_is_constant(depth, NULL);
    if (most < FEWEST_PARTS || !is_allowed)
        return (Parts){0};
    if (dim_is_constant(depth, &known))
        length = length_of_parts(known, most);
    const Dim *each = dim_constant(function->context, length);
    return (Parts){dim_floor_divide(function->context, depth, each), each};
}

static Value *slice_along(Builder *builder, Value *value, int axis, const Dim *start,
                          const Dim *length) {
    Value *first = build_cast(builder, language_dim(builder, start), DTYPE_INT64);
    return build_subarray(builder, value, axis, first, length, 1);
}

static Value *in_parts(Builder *builder, Value *factor, int axis, Parts parts) {
    const Dim *covered = dim_multiply(builder->context, parts.count, parts.length);
    factor =
        leading_corner(builder, factor, replace_axes(builder, factor->type, axis, 1, 1, &covered));
    return reshape_array(builder, factor,
                         replace_axes(builder, factor->type, axis, 1, 2,
                                      (const Dim *[]){parts.count, parts.length}));
}

static Value *add_remainder(Rewriter *rewriter, const Op *op, Parts parts, Value *total) {
    Builder *builder = rewriter->builder;
    Value **factors = rewrite_operands(rewriter, op);
    const Dim *start = dim_multiply(builder->context, parts.count, parts.length);
    const Dim *length =
        dim_subtract(builder->context, contraction_of(builder->function, op), start);
    if (dim_equals_integer(length, 0))
        return total;
    int row = total->type->rank - 2;
    return build_op(builder, OP_MMA, total->type, op->attributes,
                    VALUES(slice_along(builder, factors[0], row + 1, start, length),
                           slice_along(builder, factors[1], row, start, length), total));
}

static bool can_split_contraction(const Op *op) {
    bool can_split = dtype_bytes(op_result(op)->type->dtype) >= 4 && !op->attributes.using;
    for (int side = 0; can_split && side < 2; side++)
        can_split = !follows_online_softmax(op_operand(op, side)) &&
                    (op->is_backward || !has_windows(op_operand(op, side)));
    return can_split;
}

static bool split_product(Rewriter *rewriter, const Op *op, const CostModel *model) {
    Builder *builder = rewriter->builder;
    const Type *type = op_result(op)->type;
    Value **factors = rewrite_operands(rewriter, op);
    int row = type->rank - 2;
    bool is_batch = op->is_backward && !model->gpu;
    Parts parts = (is_batch ? parts_of_batch : parts_of_contraction)(builder->function, op, model);
    if (!parts.count || !(is_batch ? value_is_zero(factors[2]) : can_split_contraction(op)))
        return false;
    const Type *stacked = replace_axes(builder, type, row, 0, 1, &parts.count);
    Value *left = move_axis(builder, in_parts(builder, factors[0], row + 1, parts), row + 1, row);
    Value *products = build_op(builder, OP_MMA, stacked, op->attributes,
                               VALUES(left, in_parts(builder, factors[1], row, parts),
                                      build_integer(builder, stacked, 0)));
    Value *total = add_remainder(rewriter, op, parts, total_of(builder, type, products, row));
    if (!value_is_zero(factors[2]))
        total = build_binary(builder, OP_ADD, total, factors[2]);
    rewrite_replace(rewriter, op_result(op), total);
    return true;
}

static bool may_split(const Op *op) {
    if (op->code == OP_MMA)
        return op->operands.count == 3;
    return op->is_backward && simple_combine_of(op) == OP_ADD;
}

static bool split_batch(Rewriter *rewriter, const Op *op) {
    const BatchSplitter *splitter = rewriter->data;
    if (!may_split(op) || op_result(op)->type->rank == MAX_RANK ||
        splitter->distributions[op_result(op)->id].is_placed ||
        splitter->is_scores[op_operand(op, 0)->id] || splitter->is_scores[op_operand(op, 1)->id])
        return false;
    return (op->code == OP_MMA ? split_product : split_column_sums)(rewriter, op, &splitter->model);
}

Function *split_batches(Function *function, TensorTarget target) {
    FOR_EACH_NESTED_OP (op, function->body)
        if (may_split(op)) {
            BatchSplitter splitter = {cost_model(target), find_scores(function),
                                      infer_distributions(function)};
            return rewrite_run(rewrite_begin(function, split_batch, &splitter));
        }
    return function;
}
