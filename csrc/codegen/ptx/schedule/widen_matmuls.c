/* Makes each matmul one that an instruction takes, by widening its operands with casts that lose
 * nothing. A block-scaled one that has lost its instruction gets its scales applied first. */
#include "codegen/ptx/schedule/schedule.h"
#include "ir/block_scales.h"
#include "passes/apply_scales.h"
#include "passes/rewrite.h"

static bool fits_float16(DType dtype) {
    return dtype_is_float8(dtype) || dtype == DTYPE_FLOAT4_E2M1FN;
}

static Site choose_dtypes(const Rewriter *rewriter, const Op *op, DType sum) {
    Site site = unscheduled_matmul_site(rewriter->old, rewriter->data, op);
    if (instruction_choose(&site) == INSTRUCTION_FMA && fits_float16(site.left) &&
        fits_float16(site.right))
        site.left = site.right = DTYPE_FLOAT16;
    if (instruction_choose(&site) == INSTRUCTION_FMA || dtype_bytes(sum) != 4)
        site.left = site.right = sum;
    return site;
}

/* `mma.sync` and wgmma add float8 products with too few bits, so their sum starts afresh each time.
 */
static Value *multiply(Builder *builder, const Site *site, Value *left, Value *right, Value *sum) {
    const Op *op = site->op;
    bool adds_apart = fits_float16(site->left) && instruction_choose(site) != INSTRUCTION_TCGEN05 &&
                      !op->attributes.fast_accumulate && !value_is_zero(sum);
    Value *start = adds_apart ? build_constant(builder, sum->type, 0) : sum;
    Value *product =
        build_op(builder, OP_MMA, sum->type, op->attributes, VALUES(left, right, start));
    return adds_apart ? build_binary(builder, OP_ADD, sum, product) : product;
}

static bool widen_matmul(Rewriter *rewriter, const Op *op) {
    if (op->code != OP_MMA || mma_is_scaled(op))
        return false;
    Builder *builder = rewriter->builder;
    Value **operands = rewrite_operands(rewriter, op);
    DType declared = operands[2]->type->dtype;
    Value *sum =
        build_cast(builder, operands[2], dtype_bytes(declared) == 2 ? DTYPE_FLOAT32 : declared);
    Site site = choose_dtypes(rewriter, op, sum->type->dtype);
    Value *left = build_cast(builder, operands[0], site.left);
    Value *right = build_cast(builder, operands[1], site.right);
    sum = multiply(builder, &site, left, right, sum);
    rewrite_replace(rewriter, op_result(op), build_cast(builder, sum, declared));
    return true;
}

const Function *widen_matmuls(const Function *function, const GpuTarget *target) {
    function = apply_scales(function, target);
    FOR_EACH_NESTED_OP (op, function->body)
        if (op->code == OP_MMA)
            return rewrite_run(rewrite_begin(function, widen_matmul, (void *)target));
    return function;
}

/* ---- Once the block's shape is known ---- */

static bool is_displaced_float8(const BlockShape *shape, const Op *op) {
    if (op->code != OP_MMA || !dtype_is_float8(op_operand(op, 0)->type->dtype))
        return false;
    Site site = matmul_site(shape, op);
    return instruction_choose(&site) == INSTRUCTION_FMA;
}

/* Every GPU that multiplies float8 has these casts, so they need no lowering. */
static bool widen_displaced(Rewriter *rewriter, const Op *op) {
    if (!is_displaced_float8(rewriter->data, op))
        return false;
    Builder *builder = rewriter->builder;
    Value **operands = rewrite_operands(rewriter, op);
    for (int side = 0; side < 2; side++)
        operands[side] = build_cast(builder, operands[side], DTYPE_FLOAT16);
    rewrite_replace(
        rewriter, op_result(op),
        build_op(builder, OP_MMA, operands[2]->type, op->attributes, op->operands.count, operands));
    return true;
}

Function *widen_placed_matmuls(Function *function, const BlockShape *shape) {
    FOR_EACH_NESTED_OP (op, function->body)
        if (is_displaced_float8(shape, op))
            return rewrite_run(rewrite_begin(function, widen_displaced, (void *)shape));
    return function;
}
