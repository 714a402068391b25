/* Makes each matmul one that an instruction takes: its operands are widened, with casts that lose
 * nothing, and its contraction is cut into pieces if they would not fit shared memory. */
#include "codegen/ptx/generator.h"
#include "passes/rewrite.h"

enum { SHORTEST_PIECE = 32 };

static bool fits_float16(DType dtype) {
    return dtype_is_float8(dtype) || dtype == DTYPE_FLOAT4_E2M1FN;
}

static Site choose_dtypes(const Rewriter *rewriter, const Op *op, DType sum) {
    int warps = hinted_warps(rewriter->old);
    Site site = {rewriter->data, op, warps ? warps : 4, .left = op_operand(op, 0)->type->dtype,
                 .right = op_operand(op, 1)->type->dtype};
    if (instruction_choose(&site) == INSTRUCTION_FMA && fits_float16(site.left) &&
        fits_float16(site.right))
        site.left = site.right = DTYPE_FLOAT16;
    if (instruction_choose(&site) == INSTRUCTION_FMA || dtype_bytes(sum) != 4)
        site.left = site.right = sum;
    return site;
}

static Value *slice_along(Builder *builder, Value *tile, int axis, int64_t start, int64_t length) {
    const Type *type = tile->type;
    if (length == type->extents[axis])
        return tile;
    int64_t *steps = NEW_ARRAY(builder->context, int64_t, type->rank);
    Value *operands[1 + MAX_RANK] = {tile};
    for (int each = 0; each < type->rank; each++) {
        steps[each] = 1;
        operands[1 + each] = build_integer(builder, type_scalar(builder->function, DTYPE_INT32),
                                           each == axis ? start : 0);
    }
    return build_op(builder, OP_EXTRACT, type_with_extent(builder->function, type, axis, length),
                    (Attributes){.steps = steps}, 1 + type->rank, operands);
}

/* Pieces leave room for whatever else the kernel keeps there. */
static int64_t piece_depth(const GpuTarget *target, const Type *left, const Type *right) {
    int64_t depth = 1ll << ceiling_log2(left->extents[left->rank - 1]);
    int64_t bytes = padded_bytes(left) + padded_bytes(right);
    if (bytes <= target->shared_bytes_per_block)
        return depth;
    for (; bytes > target->shared_bytes_per_block / 2 && depth > 2 * SHORTEST_PIECE; bytes /= 2)
        depth /= 2;
    return depth;
}

/* Tensor cores add float8 products with too few bits, so their sum starts afresh each time. */
static Value *multiply(Builder *builder, const Op *op, Value *left, Value *right, Value *sum) {
    bool adds_apart = fits_float16(left->type->dtype) && !op->attributes.fast_accumulate;
    Value *start = adds_apart ? build_constant(builder, sum->type, 0) : sum;
    Value *product =
        build_op(builder, OP_MMA, sum->type, op->attributes, VALUES(left, right, start));
    return adds_apart ? build_binary(builder, OP_ADD, sum, product) : product;
}

static bool widen_matmul(Rewriter *rewriter, const Op *op) {
    if (op->code != OP_MMA)
        return false;
    Builder *builder = rewriter->builder;
    Value **operands = rewrite_operands(rewriter, op);
    DType declared = operands[2]->type->dtype;
    Value *sum =
        build_cast(builder, operands[2], dtype_bytes(declared) == 2 ? DTYPE_FLOAT32 : declared);
    Site site = choose_dtypes(rewriter, op, sum->type->dtype);
    Value *left = build_cast(builder, operands[0], site.left);
    Value *right = build_cast(builder, operands[1], site.right);
    int axis = left->type->rank - 1;
    int64_t depth = left->type->extents[axis],
            piece = piece_depth(site.target, left->type, right->type);
    for (int64_t start = 0, length; start < depth; start += length) {
        length = MINIMUM(piece, depth - start);
        /* Too short a remainder would need another instruction, so the piece before shares. */
        if (length < depth - start && depth - start - length < SHORTEST_PIECE)
            length /= 2;
        sum = multiply(builder, op, slice_along(builder, left, axis, start, length),
                       slice_along(builder, right, axis - 1, start, length), sum);
    }
    rewrite_replace(rewriter, op_result(op), build_cast(builder, sum, declared));
    return true;
}

const Function *widen_matmuls(const Function *function, const GpuTarget *target) {
    FOR_EACH_NESTED_OP (op, function->body)
        if (op->code == OP_MMA)
            return rewrite_run(rewrite_begin(function, widen_matmul, (void *)target));
    return function;
}
