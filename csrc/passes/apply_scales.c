/* Makes a plain `mma` of each block-scaled one that the target has no instruction for. A factor
 * times its scale has at most six significant bits, so bfloat16 holds it.
 *
 *     mma %a, %b, %sum, %s, %t    =>    %x = cast (mul %a, repeated %s) : bfloat16
 *                                       %y = cast (mul %b, repeated %t) : bfloat16
 *                                       mma %x, %y, %sum
 *
 * One that keeps its scales gets its float4 factors as pairs in bytes, as tensor cores read them.
 */
#include "passes/apply_scales.h"

#include "ir/block_scales.h"
#include "ir/language/operands.h"
#include "passes/rewrite.h"
#include "target/instructions.h"

static Value *scaled_factor(Builder *builder, Value *factor, Value *scales, int axis) {
    if (factor->type->dtype == DTYPE_UINT8)
        factor = build_float4_elements(builder, factor, axis);
    int64_t run = factor->type->extents[axis] / scales->type->extents[axis];
    scales =
        repeat_along(builder, build_cast(builder, scales, DTYPE_FLOAT32), axis, run, REPEAT_EACH);
    factor = build_binary(builder, OP_MUL, build_cast(builder, factor, DTYPE_FLOAT32), scales);
    return build_cast(builder, factor, DTYPE_BFLOAT16);
}

static Site site_of(const Function *function, const GpuTarget *target, const Op *op) {
    DType dtype = op_operand(op, 0)->type->dtype;
    int warps = function->hints.num_warps;
    return (Site){target, op, warps > 0 ? warps : 4, .left = dtype, .right = dtype};
}

static bool lacks_instruction(const Site *site) {
    return !site->target || instruction_choose(site) == INSTRUCTION_FMA;
}

static bool must_change(const Function *function, const GpuTarget *target, const Op *op) {
    if (op->code != OP_MMA || !mma_is_scaled(op))
        return false;
    Site site = site_of(function, target, op);
    return lacks_instruction(&site) || site.left == DTYPE_FLOAT4_E2M1FN;
}

static bool change_matmul(Rewriter *rewriter, const Op *op) {
    if (!must_change(rewriter->old, rewriter->data, op))
        return false;
    Builder *builder = rewriter->builder;
    Site site = site_of(rewriter->old, rewriter->data, op);
    bool applies = lacks_instruction(&site);
    Value **operands = rewrite_operands(rewriter, op);
    const Type *type = operands[2]->type;
    for (int side = 0; side < 2; side++) {
        Value *factor = operands[side], *scales = operands[MMA_FIRST_SCALE + side];
        int axis = type->rank - 1 - side;
        operands[side] = applies ? scaled_factor(builder, factor, scales, axis)
                                 : build_float4_pairs(builder, factor, axis);
    }
    Attributes attributes = {.text = applies && site.target ? why_scales_are_applied(&site) : NULL};
    rewrite_replace(
        rewriter, op_result(op),
        build_op(builder, OP_MMA, type, attributes, applies ? 3 : SCALED_MMA_OPERANDS, operands));
    return true;
}

Function *apply_scales(const Function *function, const GpuTarget *target) {
    FOR_EACH_NESTED_OP (op, function->body)
        if (must_change(function, target, op))
            return rewrite_run(rewrite_begin(function, change_matmul, (void *)target));
    return (Function *)function;
}
