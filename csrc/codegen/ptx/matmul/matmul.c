/* Matrix products in general, and with `mma.sync`.
 *
 * The result's layout dictates those of the operands. The left one stays in registers if it is
 * already in its own, as the result of an earlier product is. Anything else is read from shared
 * memory, one step of the contraction at a time. */
#include "codegen/ptx/matmul/matmul.h"

/* ---- Operands ---- */

static int bits_per_word(const Factor *factor) {
    return ceiling_log2(BANK_BYTES / dtype_bytes(factor->value->type->dtype));
}

ThreadLayout factor_layout(const Matmul *matmul, Side side) {
    const Factor *factor = &matmul->factors[side];
    return layout_through(&matmul->layout, &factor->from_result, type_bits(factor->value->type));
}

ThreadLayout fragment_layout(const Matmul *matmul, Side side) {
    const Factor *factor = &matmul->factors[side];
    ThreadLayout layout = factor_layout(matmul, side);
    for (int lane = 0; lane < LANE_BITS; lane++)
        layout.threads[lane] = lane < 2 ? nth_bit(factor->depth, bits_per_word(factor) + lane)
                                        : nth_bit(factor->outer, lane - 2);
    layout_complete(&layout, type_bits(factor->value->type));
    return layout;
}

VectorShape fragment_shape(const Matmul *matmul, Side side) {
    const Factor *factor = &matmul->factors[side];
    int packed = bits_per_word(factor);
    VectorShape shape = vector_shape(lowest_bits(factor->depth, packed));
    if (side == LEFT)
        shape.bits[shape.count++] = nth_bit(factor->outer, 3);
    if (matmul->step > 4 << packed)
        shape.bits[shape.count++] = nth_bit(factor->depth, packed + 2);
    return shape;
}

/* Whether the last instruction reads the padding of the contraction, which must then be zero. */
static bool reads_padding(const Matmul *matmul) {
    return matmul->depth % matmul->step != 0;
}

Tile factor_tile(Matmul *matmul, Side side, const ThreadLayout *layout) {
    const Value *value = matmul->factors[side].value;
    Tile tile = tile_in(matmul->generator, value, layout);
    if (!reads_padding(matmul))
        return tile;
    return tile_padded_with(matmul->code, &tile, value->type, value->type->rank - 1 - side,
                            element_constant(tile.dtype, 0));
}

bool fetch_fragments(Matmul *matmul) {
    Factor *left = &matmul->factors[LEFT];
    ThreadLayout wanted = fragment_layout(matmul, LEFT);
    ThreadLayout natural = natural_layout(matmul->generator, left->value);
    if (left->is_staged || (!usage_of(matmul->generator, left->value)->is_flexible &&
                            !converts_in_place(&natural, &wanted)))
        return false;
    left->tile = factor_tile(matmul, LEFT, &wanted);
    return true;
}

void stage_factor(Matmul *matmul, Side side, bool must_follow_depth) {
    Factor *factor = &matmul->factors[side];
    ThreadLayout layout = natural_layout(matmul->generator, factor->value);
    /* Follows whichever axis the threads hold runs of, or else the one that the lanes run along. */
    uint32_t first_bits = lowest_bit(factor->depth) | lowest_bit(factor->outer);
    uint32_t runs = layout.registers & first_bits ? layout.registers : layout.threads[0];
    bool follows_outer = !must_follow_depth && lowest_bit(runs & first_bits) & factor->outer;
    int axis = factor->value->type->rank - 1 - (follows_outer ? !side : (int)side);
    factor->is_staged = true;
    if (!reads_padding(matmul)) {
        if (!must_follow_depth || !transpose_bytes(matmul, side))
            factor->shared = stage_value(matmul->generator, factor->value, axis);
        /* A part of a tile that is staged whole may be too narrow for a descriptor. */
        if (matmul->op->code != OP_MMA_ASYNC || factor_view(matmul, side).row_bytes)
            return;
    }
    Tile tile = factor_tile(matmul, side, &layout);
    factor->shared = stage_tile(matmul->generator, &tile, axis_bits(factor->value->type, axis));
}

Tile read_step(const Matmul *matmul, Side side, ThreadLayout layout, const SharedPart *part) {
    const Factor *factor = &matmul->factors[side];
    uint32_t steps = factor->depth & ~lowest_bits(factor->depth, ceiling_log2(matmul->step));
    if (!factor->is_staged)
        return tile_slice(matmul->code, &factor->tile, steps, part->index);
    layout.registers &= ~steps;
    return shared_read(matmul->code, &factor->shared, &layout, part);
}

/* ---- mma.sync ---- */

const char *tensor_core_type(DType dtype) {
    static const char *const TYPES[DTYPE_COUNT] = {
        [DTYPE_FLOAT16] = "f16", [DTYPE_BFLOAT16] = "bf16",      [DTYPE_TFLOAT32] = "tf32",
        [DTYPE_INT8] = "s8",     [DTYPE_UINT8] = "u8",           [DTYPE_INT32] = "s32",
        [DTYPE_FLOAT32] = "f32", [DTYPE_FLOAT8_E4M3FN] = "e4m3", [DTYPE_FLOAT8_E5M2] = "e5m2"};
    return TYPES[dtype];
}

static const char *scaled_instruction(const Matmul *matmul) {
    bool is_float4 = mma_is_of_float4(matmul->op);
    const char *type =
        is_float4 ? "e2m1" : tensor_core_type(matmul->factors[LEFT].value->type->dtype);
    require_feature(matmul->code, FEATURE_SCALES);
    return context_format(
        matmul->code->context,
        "mma.sync.aligned.m16n8k%d.row.col.kind::%s.block_scale.scale_vec::%dX.f32.%s.%s.f32.%s",
        is_float4 ? 64 : 32, is_float4 ? "mxf4nvf4" : "mxf8f6f4", scales_per_step(matmul), type,
        type, matmul->scales[LEFT].value->type->dtype == DTYPE_FLOAT8_E4M3FN ? "ue4m3" : "ue8m0");
}

static const char *plain_instruction(const Matmul *matmul) {
    DType left = matmul->factors[LEFT].value->type->dtype,
          right = matmul->factors[RIGHT].value->type->dtype;
    const char *sum = tensor_core_type(op_result(matmul->op)->type->dtype);
    if (dtype_is_float8(left))
        require_feature(matmul->code, FEATURE_FLOAT8_MMA);
    return context_format(matmul->code->context, "mma.sync.aligned.m16n8k%d.row.col.%s.%s.%s.%s",
                          matmul->step, sum, tensor_core_type(left), tensor_core_type(right), sum);
}

/* A tile with fewer rows or columns than the instruction fills it with copies. */
static void emit_mma_sync(const Matmul *matmul, const char *name, const Tile factors[2], Tile *sums,
                          uint32_t index, int64_t start) {
    Code *code = matmul->code;
    Vector operands[2];
    for (Side side = LEFT; side <= RIGHT; side++) {
        VectorShape shape = fragment_shape(matmul, side);
        operands[side] = vector_pack(code, &factors[side], &shape,
                                     linear_apply(&matmul->factors[side].from_result, index));
        if (matmul->has_signed_scales)
            take_signs_of_scales(matmul, side, index, start, &operands[side]);
    }
    VectorShape shape = {2, {nth_bit(matmul->columns, 0), nth_bit(matmul->rows, 3)}};
    Vector before = vector_pack(code, sums, &shape, index);
    Vector after = vector_new(code, sums->dtype, &shape);
    if (mma_is_scaled(matmul->op))
        emit_value(code, ALWAYS, "%s %W, %R, %R, %R, %r, {0, 0}, %r, {0, 0}", name, after.count,
                   after.words, operands[LEFT].count, operands[LEFT].words, operands[RIGHT].count,
                   operands[RIGHT].words, before.count, before.words,
                   scale_word(matmul, LEFT, index, start), scale_word(matmul, RIGHT, index, start));
    else
        emit_value(code, ALWAYS, "%s %W, %R, %R, %R", name, after.count, after.words,
                   operands[LEFT].count, operands[LEFT].words, operands[RIGHT].count,
                   operands[RIGHT].words, before.count, before.words);
    vector_unpack(code, &after, sums, &shape, index);
}

static void multiply_with_tensor_cores(Matmul *matmul, Tile *sums) {
    for (Side side = LEFT; side <= RIGHT; side++)
        if (!matmul->factors[side].is_staged &&
            !keep_in_registers(matmul, side, fragment_layout(matmul, side)) &&
            (side == RIGHT || !fetch_fragments(matmul)))
            stage_factor(matmul, side, dtype_bytes(matmul->factors[side].value->type->dtype) != 2);
    if (mma_is_scaled(matmul->op))
        fetch_scales(matmul);
    const char *name =
        mma_is_scaled(matmul->op) ? scaled_instruction(matmul) : plain_instruction(matmul);
    uint32_t fragments =
        sums->layout.registers & ~(nth_bit(matmul->columns, 0) | nth_bit(matmul->rows, 3));
    for (int64_t start = 0; start < matmul->depth; start += matmul->step) {
        Tile factors[2];
        for (Side side = LEFT; side <= RIGHT; side++) {
            SharedPart part = {bits_deposit(start, matmul->factors[side].depth), word(0),
                               .order = fragment_shape(matmul, side)};
            factors[side] = read_step(matmul, side, fragment_layout(matmul, side), &part);
        }
        uint32_t index = 0;
        do
            emit_mma_sync(matmul, name, factors, sums, index, start);
        while ((index = next_subset(index, fragments)));
    }
}

static Factor describe_operand(const Matmul *matmul, Side side, const Value *value) {
    Factor factor = {value, .depth = last_axis_bits(value->type, 1 + side),
                     .outer = last_axis_bits(value->type, 2 - side)};
    linear_connect(&factor.from_result, side == LEFT ? matmul->rows : matmul->columns,
                   factor.outer);
    linear_connect(&factor.from_result, last_axis_bits(op_result(matmul->op)->type, 3),
                   last_axis_bits(value->type, 3));
    return factor;
}

static Factor describe_factor(const Matmul *matmul, Side side) {
    const Value *value = op_operand(matmul->op, side);
    Factor factor = describe_operand(matmul, side, value);
    factor.is_staged =
        !reads_padding(matmul) && find_staged(matmul->generator, value, &factor.shared);
    bool follows_depth = linear_apply(&factor.shared.layout.offsets, lowest_bit(factor.depth)) ==
                         (uint32_t)dtype_bytes(value->type->dtype);
    if (factor_needs_transposing(matmul->op, side) && !follows_depth)
        factor.is_staged = false;
    return factor;
}

Matmul describe_matmul(PtxGenerator *generator, const Op *op) {
    const Type *type = op_result(op)->type, *left = op_operand(op, 0)->type;
    bool is_fma = op_instruction(op) == INSTRUCTION_FMA;
    Matmul matmul = {generator,
                     generator->code,
                     op,
                     last_axis_bits(type, 2),
                     last_axis_bits(type, 1),
                     left->extents[left->rank - 1],
                     is_fma ? 1 : tensor_core_depth(generator->target, left->dtype),
                     .layout = matmul_layout(generator->shape, op),
                     .has_signed_scales = mma_has_signed_scales(generator->function, op)};
    for (Side side = LEFT; side <= RIGHT; side++)
        matmul.factors[side] = describe_factor(&matmul, side);
    for (Side side = LEFT; mma_is_scaled(op) && side <= RIGHT; side++)
        matmul.scales[side] = describe_operand(&matmul, side, mma_scales(op, side));
    return matmul;
}

void record_factors(const Matmul *matmul) {
    const SiteList *sites = &matmul->generator->program.record.sites;
    for (Site *site = sites->items; site < sites->items + sites->count; site++)
        if (site->op->code == OP_MMA && site->op->provenance == matmul->op->provenance)
            for (Side side = LEFT; side <= RIGHT; side++)
                site->reads_shared[side] = matmul->factors[side].is_staged;
}

void generate_matmul(PtxGenerator *generator, const Op *op) {
    Matmul matmul = describe_matmul(generator, op);
    Tile before = tile_in(generator, op_operand(op, 2), &matmul.layout);
    Tile sums = tile_slice(generator->code, &before, 0, 0);
    if (op_instruction(op) == INSTRUCTION_FMA)
        multiply_with_fma(&matmul, &sums);
    else
        multiply_with_tensor_cores(&matmul, &sums);
    bind_tile(generator, op_result(op), sums);
    record_factors(&matmul);
}
