/* Quantised weights reach a product through reshapes, transposes and broadcasts, each of which
 * would need its operand in memory. This moves them all to the leaves of the expression, so that a
 * vector of weights can be computed in registers:
 *
 *     %q = reshape (and (shr %bytes, %shifts), 15) : [64, 18, 32]       from [64, 18, 16, 2]
 *     %w = reshape (mul (cast %q), (broadcast %scales)) : [64, 576]
 *  => %w = mul (cast (and (shr %bytes, %shifts), 15)), (broadcast %scales) : [64, 18, 16, 2]
 *
 * An element's position is a mixed-radix number, whose digits are the axes of the new shape. Each
 * old value lists its digits in row-major order. A reshape keeps the list, a permute reorders it
 * and a broadcast shortens it. Where an axis ends inside a digit, the digit is split in two. */
#include "codegen/cpu/factors.h"

#include "codegen/cpu/gemm.h"

enum { DEEPEST_EXPRESSION = 40, SHORTEST_COLUMN_RUN = 16 /* the most lanes of sums */ };

typedef struct {
    int count, digits[MAX_RANK];
} DigitList;

typedef struct {
    Rewriter *rewriter;
    const int *uses;
    const Block *block;
    int rank, first_inner_digit; /* of the matrix's axis that is to come last */
    int first_split_digit;       /* those before it stay whole */
    int64_t extents[MAX_RANK];
    bool has_split, is_building;
    int64_t largest_leaf; /* its size */
    int fastest_digit;    /* of that leaf */
    int moved_digit;      /* that has been made the last, or 0 */
} Flattener;

static bool try_split(Flattener *flattener, int digit, int64_t outer) {
    int64_t *extents = flattener->extents;
    if (digit < flattener->first_split_digit || extents[digit] % outer ||
        flattener->rank == MAX_RANK)
        return false;
    memmove(&extents[digit + 1], &extents[digit], (flattener->rank++ - digit) * sizeof *extents);
    flattener->first_inner_digit += digit < flattener->first_inner_digit;
    extents[digit] = outer;
    extents[digit + 1] /= outer;
    return true;
}

/* Finds where each axis of `type` starts in the list. A split makes all lists stale. */
static bool find_axes(Flattener *flattener, const DigitList *list, const Type *type, int *starts) {
    int next = 0;
    for (int axis = 0; axis < type->rank; axis++) {
        starts[axis] = next;
        for (int64_t left = type->extents[axis]; left > 1; next++) {
            int digit = list->digits[next];
            if (left % flattener->extents[digit]) {
                flattener->has_split = try_split(flattener, digit, left);
                return false;
            }
            left /= flattener->extents[digit];
        }
    }
    starts[type->rank] = next;
    return true;
}

/* Replaces the digits of a view's result with those of its operand. */
static bool pass_view(Flattener *flattener, const Op *op, DigitList *list) {
    if (op->code != OP_PERMUTE && op->code != OP_BROADCAST)
        return op->code == OP_RESHAPE;
    const Type *from = op_operand(op, 0)->type, *to = op_result(op)->type;
    int starts[MAX_RANK + 1];
    if (!find_axes(flattener, list, to, starts))
        return false;
    DigitList source = {0};
    for (int axis = 0; axis < from->rank; axis++) {
        int shown = op->code == OP_PERMUTE ? 0 : axis;
        while (op->code == OP_PERMUTE && op->attributes.axes[shown] != axis)
            shown++;
        for (int i = starts[shown]; from->extents[axis] > 1 && i < starts[shown + 1]; i++)
            source.digits[source.count++] = list->digits[i];
    }
    *list = source;
    return true;
}

static const Type *tile_of(Builder *builder, DType dtype, int rank, const int64_t *extents) {
    return type_tile(builder->function, dtype, rank, extents);
}

static Value *build_leaf(const Flattener *flattener, const Value *old, const DigitList *list) {
    Builder *builder = flattener->rewriter->builder;
    DType dtype = old->type->dtype;
    int64_t given[MAX_RANK], sorted[MAX_RANK], spread[MAX_RANK];
    int64_t *axes = NEW_ARRAY(builder->context, int64_t, MAX_RANK);
    for (int digit = 0, count = 0; digit < flattener->rank; digit++) {
        spread[digit] = 1;
        for (int i = 0; i < list->count; i++)
            if (list->digits[i] == digit) {
                given[i] = sorted[count] = spread[digit] = flattener->extents[digit];
                axes[count++] = i;
            }
    }
    Value *leaf =
        build_reshape(builder, rewrite_value(flattener->rewriter, old), list->count, given);
    if (list->count > 1)
        leaf = build_op(builder, OP_PERMUTE, tile_of(builder, dtype, list->count, sorted),
                        (Attributes){.axes = axes}, VALUES(leaf));
    return build_broadcast(builder, build_reshape(builder, leaf, flattener->rank, spread),
                           tile_of(builder, dtype, flattener->rank, flattener->extents));
}

static Value *visit_leaf(Flattener *flattener, const Value *old, const DigitList *list) {
    bool is_data = !value_from(old, OP_CONSTANT) && list->count > 0;
    if (is_data && old->type->size > flattener->largest_leaf) {
        flattener->largest_leaf = old->type->size;
        flattener->fastest_digit = list->digits[list->count - 1];
    }
    return flattener->is_building ? build_leaf(flattener, old, list) : NULL;
}

/* `budget` is how many more elementwise ops may be entered. None that has another user is, nor one
 * under a broadcast, as it would be computed again. */
static Value *visit(Flattener *flattener, const Value *old, DigitList list, int budget) {
    for (; !flattener->has_split; old = op_operand(old->op, 0)) {
        if (flattener->uses[old->id] > 1 || old->block != flattener->block ||
            value_from(old, OP_BROADCAST))
            budget = 0;
        if (!old->op || !pass_view(flattener, old->op, &list))
            break;
    }
    if (flattener->has_split)
        return NULL;
    const Op *op = old->op;
    if (budget == 0 || !op || !op_has(op, TRAIT_ELEMENTWISE) || op->code == OP_ASSUME)
        return visit_leaf(flattener, old, &list);
    Value *operands[3];
    for (int i = 0; i < op->operands.count; i++)
        operands[i] = visit(flattener, op_operand(op, i), list, budget - 1);
    if (!flattener->is_building)
        return NULL;
    Builder *builder = flattener->rewriter->builder;
    return build_op(builder, op->code,
                    tile_of(builder, old->type->dtype, flattener->rank, flattener->extents),
                    op->attributes, op->operands.count, operands);
}

static void list_digits(const Flattener *flattener, DigitList *list, int first, int end) {
    int moved = flattener->moved_digit;
    for (int place = first; place < end; place++) {
        int digit = !moved || place < moved ? place
                    : place == moved        ? flattener->rank - 1
                                            : place - 1;
        if (flattener->extents[digit] > 1)
            list->digits[list->count++] = digit;
    }
}

/* Vectors run along the last digit, so that must be the one that lies along memory, not such a one
 * as counts the codes in a word. Returns the product of the digits that it passes. */
static int64_t move_fastest_digit_last(Flattener *flattener) {
    int64_t *extents = flattener->extents, passed = 1, run = extents[flattener->fastest_digit];
    flattener->moved_digit = flattener->fastest_digit;
    for (int digit = flattener->moved_digit; digit + 1 < flattener->rank; digit++)
        passed *= extents[digit] = extents[digit + 1];
    extents[flattener->rank - 1] = run;
    return passed;
}

static bool suits_vectors(int64_t run, int64_t columns) {
    return run == columns ? run >= SHORTEST_COLUMN_RUN : run % SHORTEST_COLUMN_RUN == 0;
}

static Value *visit_matrix(Flattener *flattener, const Value *matrix, int inner) {
    DigitList list = {0};
    int outer = matrix->type->rank - 2, middle = flattener->first_inner_digit;
    int first = inner == outer ? middle : outer;
    list_digits(flattener, &list, 0, outer);
    list_digits(flattener, &list, first, flattener->rank);
    list_digits(flattener, &list, outer, first);
    flattener->has_split = false;
    flattener->largest_leaf = flattener->fastest_digit = 0;
    return visit(flattener, matrix, list, DEEPEST_EXPRESSION);
}

FlatFactor flatten_factor(Rewriter *rewriter, const int *uses, const Value *matrix, int depth_axis,
                          bool is_depth_major) {
    const Type *type = matrix->type;
    int last = type->rank - 1, inner = is_depth_major ? depth_axis : 2 * last - 1 - depth_axis;
    Flattener flattener = {rewriter,
                           uses,
                           matrix->block,
                           type->rank,
                           .first_inner_digit = last,
                           .first_split_digit = is_depth_major ? last : last - 1};
    flattener.extents[0] = type->extents[0];
    flattener.extents[last - 1] = type->extents[2 * last - 1 - inner];
    flattener.extents[last] = type->extents[inner];
    FlatFactor factor = {.is_depth_major = is_depth_major, .interleaved = 1};
    factor.matrix = tile_of(rewriter->builder, type->dtype, type->rank, flattener.extents);
    if (flattener.extents[last - 1] == 1 || flattener.extents[last] == 1)
        return factor;
    do
        visit_matrix(&flattener, matrix, inner);
    while (flattener.has_split);
    if (flattener.fastest_digit < flattener.first_inner_digit)
        return factor;
    if (!is_depth_major) {
        if (!suits_vectors(flattener.extents[flattener.fastest_digit], type->extents[inner]))
            return factor;
        factor.interleaved = move_fastest_digit_last(&flattener);
    }
    flattener.is_building = true;
    factor.tile = visit_matrix(&flattener, matrix, inner);
    return factor;
}

Value *build_transpose(Builder *builder, Value *matrix) {
    int rank = matrix->type->rank;
    int64_t *axes = NEW_ARRAY(builder->context, int64_t, rank), extents[MAX_RANK] = {0};
    for (int axis = 0; axis < rank; axis++) {
        axes[axis] = axis < rank - 2 ? axis : 2 * rank - 3 - axis;
        extents[axis] = matrix->type->extents[axes[axis]];
    }
    if (extents[rank - 1] == 1 || extents[rank - 2] == 1)
        return build_reshape(builder, matrix, rank, extents);
    return build_op(builder, OP_PERMUTE, tile_of(builder, matrix->type->dtype, rank, extents),
                    (Attributes){.axes = axes}, VALUES(matrix));
}

Value *build_right_factor(Builder *builder, FlatFactor factor) {
    Value *matrix =
        build_reshape(builder, factor.tile, factor.matrix->rank, factor.matrix->extents);
    return factor.is_depth_major ? build_transpose(builder, matrix) : matrix;
}

Value *restore_columns(Builder *builder, FlatFactor factor, Value *product) {
    if (factor.interleaved == 1)
        return product;
    int64_t run = row_length(factor.tile), whole = product->type->size;
    int64_t extents[] = {whole / factor.interleaved / run, factor.interleaved, run};
    Value *restored = build_transpose(builder, build_reshape(builder, product, 3, extents));
    return build_reshape(builder, restored, product->type->rank, product->type->extents);
}

const Value *depth_major_factor(const Op *mma) {
    const Op *permute = value_from(op_operand(mma, 1), OP_PERMUTE);
    int rank = op_result(mma)->type->rank;
    if (!permute || permute->attributes.axes[rank - 2] != rank - 1 ||
        permute->attributes.axes[rank - 1] != rank - 2)
        return NULL;
    const Value *matrix = op_operand(permute, 0);
    if (matrix->type->extents[rank - 1] == 1 || matrix->type->extents[rank - 2] == 1)
        return NULL;
    const Value *split = value_from(matrix, OP_RESHAPE) ? op_operand(matrix->op, 0) : matrix;
    bool keeps_lines = split->type->rank >= rank;
    for (int axis = 0; keeps_lines && axis < rank - 1; axis++)
        keeps_lines = split->type->extents[axis] == matrix->type->extents[axis];
    return keeps_lines ? split : matrix;
}

/* Whether the tile's axes split those of `matrix`, with a last one that suits vectors. */
static bool splits_matrix(const Type *type, const Type *matrix) {
    int64_t columns = matrix->extents[matrix->rank - 1], depth = matrix->extents[matrix->rank - 2];
    bool has_columns = false, has_depth = false;
    int64_t size = 1;
    for (int axis = type->rank - 1; axis >= 0; axis--) {
        size *= type->extents[axis];
        has_columns |= size == columns;
        has_depth |= size == columns * depth;
    }
    return has_columns && has_depth && suits_vectors(type->extents[inner_axis(type)], columns);
}

const Value *column_major_factor(const Op *mma) {
    const Value *right = op_operand(mma, 1);
    const Type *sums = op_result(mma)->type;
    if (sums->extents[sums->rank - 2] > MOST_SKINNY_ROWS ||
        sums->extents[sums->rank - 1] < SHORTEST_COLUMN_RUN || depth_major_factor(mma))
        return NULL;
    const Value *split = value_from(right, OP_RESHAPE) ? op_operand(right->op, 0) : right;
    /* A tile of the matrix's rank is taken to have its axes. */
    return split->type->rank > right->type->rank && splits_matrix(split->type, right->type) ? split
                                                                                            : right;
}

static const Value *right_factor(const Op *mma) {
    const Value *factor = depth_major_factor(mma);
    return factor ? factor : column_major_factor(mma);
}

const Value *merged_halo_rows(const Op *mma) {
    const Value *left = op_operand(mma, 0);
    const Value *tile = value_from(left, OP_RESHAPE) ? op_operand(left->op, 0) : left;
    bool is_merged = left->type->rank == 2 && tile->type->rank > 2 &&
                     left->type->extents[0] > MOST_SKINNY_ROWS &&
                     row_length(tile) == row_length(left);
    return is_merged && value_from(tile, OP_LOAD) && has_halo(tile->op) ? tile : NULL;
}

const Value *operand_as_read(const Op *op, int position) {
    const Value *factor = op->code != OP_MMA ? NULL
                          : position == 0    ? merged_halo_rows(op)
                          : position == 1    ? right_factor(op)
                                             : NULL;
    return factor ? factor : op_operand(op, position);
}
