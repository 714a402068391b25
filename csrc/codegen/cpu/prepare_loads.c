/* Rewrites the loads of a kernel with products, so that more factors are read where they lie.
 *
 *     %x = load : [2, 128, 64]        all 128 rows of two matrices that follow one another
 *     %a = reshape %x : [256, 64]     would need a copy
 *  => %a = load : [256, 64]
 */
#include "codegen/cpu/factors.h"
#include "codegen/cpu/generator.h"
#include "codegen/cpu/prepare_gemm.h"

static bool loads_columns(const Op *op) {
    const Type *type = op->code == OP_LOAD ? access_type(op) : NULL;
    return type && type->rank >= 2 && type->extents[type->rank - 2] > 1 &&
           type->extents[type->rank - 1] > 1 &&
           value_equals_integer(access_axis(op, type->rank - 2).stride, 1) &&
           !value_equals_integer(access_axis(op, type->rank - 1).stride, 1);
}

/* A column-major matrix is loaded in memory order and then transposed. */
static bool load_in_memory_order(Rewriter *rewriter, const Op *op) {
    if (!loads_columns(op))
        return false;
    Value **operands = rewrite_operands(rewriter, op);
    int count = op->operands.count;
    for (int last = count - ACCESS_OPERANDS_PER_AXIS; last < count; last++) {
        Value *earlier = operands[last - ACCESS_OPERANDS_PER_AXIS];
        operands[last - ACCESS_OPERANDS_PER_AXIS] = operands[last];
        operands[last] = earlier;
    }
    Builder *builder = rewriter->builder;
    const Type *old = access_type(op);
    int row = old->rank - 2, column = old->rank - 1;
    const Type *type = type_with_extent(builder->function, old, row, 1);
    type = type_with_extent(builder->function, type, column, old->extents[row]);
    type = type_with_extent(builder->function, type, row, old->extents[column]);
    Value *loaded = build_op(builder, OP_LOAD, type, op->attributes, count, operands);
    rewrite_replace(rewriter, op_result(op), build_transpose(builder, loaded));
    return true;
}

/* ---- Merging axes ---- */

/* Whether multiplying it by an extent of a tile cannot overflow. */
static bool is_safe_to_scale(const Value *value) {
    const int64_t limit = (int64_t)1 << 42;
    return value->facts.range.low > -limit && value->facts.range.high < limit;
}

/* Whether the tile has all of `axis`, which the axis before it continues in memory. */
static bool continues_in_memory(const Op *load, int axis) {
    const int64_t *extents = access_type(load)->extents;
    AccessAxis outer = access_axis(load, axis - 1), inner = access_axis(load, axis);
    return extents[axis - 1] > 1 && extents[axis] > 1 && value_equals_integer(inner.start, 0) &&
           value_equals_integer(inner.extent, extents[axis]) &&
           value_is_constant(inner.stride, NULL) && is_safe_to_scale(inner.stride) &&
           value_equals_integer(outer.stride, extents[axis] * inner.stride->facts.range.low) &&
           is_safe_to_scale(outer.start) && is_safe_to_scale(outer.extent);
}

/* The axes of `tile` that start none of `shape`, which has as many elements. */
static unsigned axes_within(const Type *tile, int rank, const int64_t *shape) {
    unsigned within = 0;
    int64_t outer = 1, reached = 1;
    for (int axis = 0, next = 0; axis < tile->rank; outer *= tile->extents[axis++]) {
        while (reached < outer && next < rank)
            reached *= shape[next++];
        within |= (unsigned)(reached != outer) << axis;
    }
    return within;
}

/* By op id, the axes of each load that a reshape of it, or of its transpose, merges with the axis
 * before. Other loads keep their shape, by which the products of few rows prefetch them. */
static unsigned *find_merged_axes(const Function *function) {
    unsigned *merged = NEW_ARRAY(function->context, unsigned, function->op_count);
    FOR_EACH_NESTED_OP (op, function->body) {
        if (op->code != OP_RESHAPE)
            continue;
        const Type *shape = op_result(op)->type;
        const Value *source = op_operand(op, 0);
        bool is_transposed = value_from(source, OP_PERMUTE) && shape->rank == 2;
        source = is_transposed ? op_operand(source->op, 0) : source;
        source = value_from(source, OP_RESHAPE) ? op_operand(source->op, 0) : source;
        if (value_from(source, OP_LOAD))
            merged[source->op->id] = axes_within(
                source->type, shape->rank,
                is_transposed ? (int64_t[]){shape->extents[1], shape->extents[0]} : shape->extents);
    }
    return merged;
}

static bool merge_load_axes(Rewriter *rewriter, const Op *op) {
    const unsigned *wanted = rewriter->data;
    if (!wanted[op->id] || has_halo(op))
        return false;
    Builder *builder = rewriter->builder;
    const Type *old = access_type(op);
    Value **operands = rewrite_operands(rewriter, op), **next = operands + ACCESS_FIRST_AXIS;
    int64_t extents[MAX_RANK];
    int rank = 0;
    for (int axis = 0; axis < old->rank; axis++) {
        Value **own = operands + ACCESS_FIRST_AXIS + axis * ACCESS_OPERANDS_PER_AXIS;
        if ((wanted[op->id] >> axis & 1) && continues_in_memory(op, axis)) {
            next -= ACCESS_OPERANDS_PER_AXIS;
            Value *extent = own[0], *stride = own[1];
            next[0] = build_binary(builder, OP_MUL, next[0], extent);
            next[1] = stride;
            next[2] = build_binary(builder, OP_MUL, next[2], extent);
            extents[rank - 1] *= old->extents[axis];
        } else {
            memmove(next, own, ACCESS_OPERANDS_PER_AXIS * sizeof(Value *));
            extents[rank++] = old->extents[axis];
        }
        next += ACCESS_OPERANDS_PER_AXIS;
    }
    if (rank == old->rank)
        return false;
    Value *loaded =
        build_op(builder, OP_LOAD, type_tile(builder->function, old->dtype, rank, extents),
                 op->attributes, (int)(next - operands), operands);
    rewrite_replace(rewriter, op_result(op),
                    build_reshape(builder, loaded, old->rank, old->extents));
    return true;
}

/* Merges axes before a permute that only rotates them, which leaves a plain transpose:
 *
 *     reshape (permute %x[4, 32, 64] to [64, 4, 32]) to [64, 128]
 *  => permute (reshape %x to [128, 64])
 */
static bool merge_before_transposing(Rewriter *rewriter, const Op *op) {
    const Op *permute = op->code == OP_RESHAPE
                            ? value_from(rewrite_value(rewriter, op_operand(op, 0)), OP_PERMUTE)
                            : NULL;
    if (!permute || op_result(op)->type->rank != 2)
        return false;
    const Type *moved = op_result(permute)->type, *matrix = op_result(op)->type;
    int64_t rows = 1;
    for (int axis = 0; axis < moved->rank; axis++) {
        if (permute->attributes.axes[axis] != (permute->attributes.axes[0] + axis) % moved->rank)
            return false;
        rows *= axis < moved->rank - permute->attributes.axes[0] ? moved->extents[axis] : 1;
    }
    if (rows != matrix->extents[0])
        return false;
    Value *merged = build_reshape(rewriter->builder, op_operand(permute, 0), 2,
                                  (int64_t[]){matrix->extents[1], rows});
    rewrite_replace(rewriter, op_result(op), build_transpose(rewriter->builder, merged));
    return true;
}

static bool prepare_load(Rewriter *rewriter, const Op *op) {
    return load_in_memory_order(rewriter, op) || merge_load_axes(rewriter, op) ||
           merge_before_transposing(rewriter, op);
}

Function *prepare_loads(const Function *function) {
    Function *prepared =
        rewrite_run(rewrite_begin(function, prepare_load, find_merged_axes(function)));
    remove_dead_code(prepared);
    return prepared;
}
