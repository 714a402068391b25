/* Makes a plain `mma` of each block-scaled one that the target has no instruction for. A factor
 * times its scale has at most six significant bits, so bfloat16 holds it.
 *
 *     mma %a, %b, %sum, %s, %t    =>    %x = cast (mul %a, repeated %s) : bfloat16
 *                                       %y = cast (mul %b, repeated %t) : bfloat16
 *                                       mma %x, %y, %sum
 *
 * One that keeps its scales gets its float4 factors as pairs in bytes, as tensor cores read them.
 *
 * They read float8_e4m3fn scales as unsigned. `mma.sync` moves the signs to the factors in its
 * registers. tcgen05 takes its factors from shared memory, so threads do that only if they must:
 *
 *     if a sign is set in %s or %t {rare}
 *       mma (xor %a, signs of %s), (xor %b, signs of %t), %sum, (abs %s), (abs %t)
 *     else
 *       mma %a, %b, %sum, %s, %t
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

/* ---- Signs of scales ---- */

enum { SIGN_POSITION = 7, SIGNS_OF_PAIR = 0x88, PAIRS_IN_RUN = 8 };

static const char SIGNS_NOTE[] =
    "mma_scaled spends instructions on the signs of its scales, which tensor cores do not take; if "
    "no scale is ever negative or -0, say so with unsigned_scales=True";

static Value *or_of_all(Builder *builder, Value *bytes) {
    Value *zero = build_integer(builder, type_scalar(builder->function, DTYPE_UINT8), 0);
    Value *all =
        build_simple_combine(builder, OP_REDUCE, (Attributes){.commutative = true},
                             reshape_along(builder, bytes, 0, 1), zero, OP_OR, NO_ATTRIBUTES);
    return build_reshape(builder, all, 0, NULL);
}

/* As they were loaded, where threads read them in vectors. */
static Value *bytes_in_any_order(Builder *builder, Value *scales) {
    while (value_from(scales, OP_PERMUTE) || value_from(scales, OP_RESHAPE))
        scales = op_operand(scales->op, 0);
    return build_bitcast(builder, scales, DTYPE_UINT8);
}

static Value *have_signs(Builder *builder, Value *const scales[2]) {
    Value *left = bytes_in_any_order(builder, scales[0]);
    Value *right = bytes_in_any_order(builder, scales[1]);
    if (left->type != right->type) {
        left = or_of_all(builder, left);
        right = or_of_all(builder, right);
    }
    Value *both = build_binary(builder, OP_OR, left, right);
    both = both->type->rank ? or_of_all(builder, both) : both;
    return build_binary(builder, OP_LE, build_integer(builder, both->type, 1 << SIGN_POSITION),
                        both);
}

/* This path is rare. With a copy of the scales, it has no say in how the usual one loads them. */
static void move_signs(Builder *builder, Value **pairs, Value **scales, int axis) {
    Value *copy = build_op(builder, OP_PLACE, (*scales)->type,
                           (Attributes){.storage = STORAGE_SHARED}, 1, scales);
    Value *bits = build_bitcast(builder, copy, DTYPE_UINT8);
    Value *signs = with_integer(builder, OP_SHR, bits, SIGN_POSITION);
    signs = with_integer(builder, OP_MUL, signs, SIGNS_OF_PAIR);
    signs = repeat_along(builder, signs, axis, PAIRS_IN_RUN, REPEAT_EACH);
    *pairs = build_binary(builder, OP_XOR, *pairs, signs);
    bits = with_integer(builder, OP_AND, bits, (1 << SIGN_POSITION) - 1);
    *scales = build_bitcast(builder, bits, DTYPE_FLOAT8_E4M3FN);
}

static Value *multiply_with_signs(Builder *builder, Value **operands) {
    const Type *type = operands[2]->type;
    Op *branch = build_open(builder, OP_IF, (Attributes){.rare = true},
                            VALUES(have_signs(builder, operands + MMA_FIRST_SCALE)));
    for (int has_signs = 0; has_signs < 2; has_signs++) {
        builder_enter(builder, branch->regions[!has_signs]);
        for (int side = 0; has_signs && side < 2; side++)
            move_signs(builder, &operands[side], &operands[MMA_FIRST_SCALE + side],
                       type->rank - 1 - side);
        Value *sum = build_op(builder, OP_MMA, type, (Attributes){.text = SIGNS_NOTE},
                              SCALED_MMA_OPERANDS, operands);
        build_exit(builder, OP_YIELD, branch, VALUES(sum));
        builder_leave(builder);
    }
    build_close(builder, branch);
    return op_result(branch);
}

/* ---- The pass ---- */

static bool lacks_instruction(const Site *site) {
    return !site->target || instruction_choose(site) == INSTRUCTION_FMA;
}

static bool must_change(const Function *function, const GpuTarget *target, const Op *op) {
    if (op->code != OP_MMA || !mma_is_scaled(op))
        return false;
    Site site = unscheduled_matmul_site(function, target, op);
    return lacks_instruction(&site) || site.left == DTYPE_FLOAT4_E2M1FN;
}

static Value *multiply_in_bfloat16(Builder *builder, const Site *site, Value **operands) {
    const Type *type = operands[2]->type;
    for (int side = 0; side < 2; side++)
        operands[side] = scaled_factor(builder, operands[side], operands[MMA_FIRST_SCALE + side],
                                       type->rank - 1 - side);
    const char *cause = site->target ? why_scales_are_applied(site) : NULL;
    Attributes attributes = {0};
    if (cause)
        attributes.text = context_format(
            builder->context,
            "mma_scaled multiplies in bfloat16, and not on the block-scaled instruction: %s",
            cause);
    return build_op(builder, OP_MMA, type, attributes, MMA_FIRST_SCALE, operands);
}

static Value *multiply_pairs(Builder *builder, const Site *site, Value **operands) {
    const Type *type = operands[2]->type;
    for (int side = 0; side < 2; side++)
        operands[side] = build_float4_pairs(builder, operands[side], type->rank - 1 - side);
    bool is_signed = mma_has_signed_scales(builder->function, site->op);
    if (is_signed && instruction_choose(site) == INSTRUCTION_TCGEN05)
        return multiply_with_signs(builder, operands);
    return build_op(builder, OP_MMA, type, (Attributes){.text = is_signed ? SIGNS_NOTE : NULL},
                    SCALED_MMA_OPERANDS, operands);
}

static bool change_matmul(Rewriter *rewriter, const Op *op) {
    if (!must_change(rewriter->old, rewriter->data, op))
        return false;
    Site site = unscheduled_matmul_site(rewriter->old, rewriter->data, op);
    Value **operands = rewrite_operands(rewriter, op);
    rewrite_replace(rewriter, op_result(op),
                    lacks_instruction(&site)
                        ? multiply_in_bfloat16(rewriter->builder, &site, operands)
                        : multiply_pairs(rewriter->builder, &site, operands));
    return true;
}

Function *apply_scales(const Function *function, const GpuTarget *target) {
    FOR_EACH_NESTED_OP (op, function->body)
        if (must_change(function, target, op))
            return rewrite_run(rewrite_begin(function, change_matmul, (void *)target));
    return (Function *)function;
}
