/* Matrix products on the B200: one thread has the tensor cores add to sums in tensor memory. The
 * right factor is in shared memory, and the left one there or in tensor memory. One instruction
 * makes 64 or 128 rows by up to 256 columns, for one step of the contraction. Block scales are
 * copied to tensor memory first (scales.c). */
#include "codegen/ptx/matmul/matmul.h"
#include "codegen/ptx/memory/tensor_memory.h"

enum { MOST_COLUMNS = 256 };

typedef struct {
    const Matmul *matmul;
    TensorTile sums, left; /* the latter, unless that factor is staged */
    WgmmaView views[2];
    Operand is_elected;
    bool awaits_scales; /* the team waits until they have left shared memory */
} Product;

static const char *kind_of(DType factor) {
    return dtype_is(factor, KIND_INTEGER) ? "i8"
           : dtype_is_float8(factor)      ? "f8f6f4"
           : factor == DTYPE_TFLOAT32     ? "tf32"
                                          : "f16";
}

static const char *scaled_kind(const Op *op) {
    return !mma_is_of_float4(op)      ? "mxf8f6f4.block_scale.block32"
           : mma_scaled_run(op) == 32 ? "mxf4.block_scale.block32"
                                      : "mxf4nvf4.block_scale.block16";
}

/* The type of the scales, and the byte of their word at which each side's start. */
static int scale_fields(const Matmul *matmul, int64_t start) {
    int byte = (int)(first_scale_at(matmul, start) % CHUNK_SCALES);
    return (matmul->scales[LEFT].value->type->dtype == DTYPE_FLOAT8_E8M0FNU) << 23 | byte << 29 |
           byte << 4;
}

static int instruction_descriptor(const Product *product, int columns, int64_t start) {
    enum { FLOAT4_FORMAT = 1 };
    static const int FORMATS[DTYPE_COUNT] = {[DTYPE_BFLOAT16] = 1,    [DTYPE_TFLOAT32] = 2,
                                             [DTYPE_FLOAT8_E5M2] = 1, [DTYPE_INT8] = 1,
                                             [DTYPE_FLOAT32] = 1,     [DTYPE_INT32] = 2};
    const Matmul *matmul = product->matmul;
    int rows = matmul->generator->tensor_memory->blocks
               << MINIMUM(bit_count(matmul->rows), WARPGROUP_BITS);
    int bits = columns >> 3 << 17 | rows >> 4 << 24;
    bits |= mma_is_scaled(matmul->op) ? scale_fields(matmul, start)
                                      : FORMATS[product->sums.type->dtype] << 4;
    for (Side side = LEFT; side <= RIGHT; side++) {
        int format = mma_is_of_float4(matmul->op)
                         ? FLOAT4_FORMAT
                         : FORMATS[matmul->factors[side].value->type->dtype];
        bits |= format << (7 + 3 * side) | product->views[side].is_transposed << (15 + side);
    }
    return bits;
}

static Operand describe(const Product *product, Side side, uint32_t index) {
    bool has_teams = product->matmul->generator->tensor_memory->plan.has_teams;
    return matrix_descriptor(product->matmul, side, index, has_teams, TCGEN05_DESCRIPTOR_VERSION);
}

/* For the result's tile at `index`, and the step of the contraction at `start`. */
static void emit_instruction(const Product *product, uint32_t index, int columns, int64_t start,
                             bool overwrites) {
    const Matmul *matmul = product->matmul;
    Code *code = matmul->code;
    Operand base = matmul->generator->tensor_memory->base;
    const Factor *left = &matmul->factors[LEFT];
    uint32_t left_index = factor_index(left, index, start);
    int blocks = matmul->generator->tensor_memory->blocks;
    const char *kind = kind_of(left->value->type->dtype);
    PtxAddress sums = {base, tensor_column(&product->sums, index)};
    Operand right = describe(product, RIGHT, factor_index(&matmul->factors[RIGHT], index, start));
    Operand shape = word(instruction_descriptor(product, columns, start)),
            adds = overwrites ? NEVER : ALWAYS;
    if (mma_is_scaled(matmul->op))
        emit_effect(code, product->is_elected,
                    "tcgen05.mma.cta_group::%d.kind::%s %a, %r, %r, %v, %a, %a, %v", blocks,
                    scaled_kind(matmul->op), sums, describe(product, LEFT, left_index), right,
                    shape, scale_address(matmul, LEFT, index, first_scale_at(matmul, start)),
                    scale_address(matmul, RIGHT, index, first_scale_at(matmul, start)), adds);
    else if (left->is_staged)
        emit_effect(code, product->is_elected,
                    "tcgen05.mma.cta_group::%d.kind::%s %a, %r, %r, %v, %v", blocks, kind, sums,
                    describe(product, LEFT, left_index), right, shape, adds);
    else
        emit_effect(code, product->is_elected,
                    "tcgen05.mma.cta_group::%d.kind::%s %a, %a, %r, %v, %v", blocks, kind, sums,
                    (PtxAddress){base, tensor_column(&product->left, left_index)}, right, shape,
                    adds);
}

static void issue(Product *product, bool overwrites) {
    const Matmul *matmul = product->matmul;
    const Type *type = product->sums.type;
    int64_t rows = type->extents[type->rank - 2],
            columns = round_up(type->extents[type->rank - 1], TCGEN05_COLUMN_MULTIPLE);
    int label = open_issuing_warp(matmul->generator);
    product->is_elected = elect_thread(matmul->code);
    if (mma_is_scaled(matmul->op))
        copy_scales(matmul, product->is_elected);
    if (product->awaits_scales)
        commit_products(matmul->generator, matmul->generator->tensor_memory->done, false);
    for (int64_t start = 0; start < matmul->depth; start += matmul->step) {
        uint32_t band = 0;
        do
            for (int64_t first = 0; first < columns && bits_extract(band, matmul->rows) < rows;
                 first += MOST_COLUMNS)
                emit_instruction(product, band | bits_deposit(first, matmul->columns),
                                 (int)MINIMUM(columns - first, MOST_COLUMNS), start,
                                 overwrites && start == 0);
        while ((band = next_subset(band, product->sums.shape.bands)));
    }
    close_issuing_warp(matmul->generator, label);
}

static void fetch_factor(Matmul *matmul, Product *product, Side side) {
    Factor *factor = &matmul->factors[side];
    int column =
        side == LEFT ? matmul->generator->tensor_memory->plan.left_columns[matmul->op->id] : -1;
    if (column >= 0) {
        factor->is_staged = false;
        product->left = tensor_tile(matmul->generator, factor->value->type, column);
        Tile tile = factor_tile(matmul, LEFT, &product->left.shape.layout);
        store_tensor_tile(matmul->generator, &product->left, &tile);
        return;
    }
    if (!factor_view(matmul, side).row_bytes) {
        stage_factor(matmul, side, dtype_bytes(factor->value->type->dtype) != 2);
        if (outlasts_its_trip(matmul->op))
            factor->shared.buffer->lives_from_start = factor->shared.buffer->lives_to_end = true;
    }
    product->views[side] = factor_view(matmul, side);
}

static void mark_scales(const Matmul *matmul) {
    for (Side side = LEFT; side <= RIGHT; side++)
        mark_buffer(matmul->code, matmul->scales[side].shared.buffer, false);
}

/* Scales that threads have staged are awaited apart from the product, which starts only once they
 * are copied. So the next ones can be staged while it runs. */
static void issue_scaled(Product *product, bool overwrites) {
    const Matmul *matmul = product->matmul;
    require_feature(matmul->code, FEATURE_SCALES);
    product->awaits_scales = !scales_need_no_threads(matmul->op);
    mark_scales(matmul);
    issue(product, overwrites);
    if (!product->awaits_scales)
        return;
    await_commit(matmul->generator);
    mark_scales(matmul);
}

void multiply_with_tcgen05(Matmul *matmul) {
    PtxGenerator *generator = matmul->generator;
    const Op *op = matmul->op;
    const Value *before = op_operand(op, 2);
    Product product = {matmul, .sums = sums_of(generator, op_result(op))};
    for (Side side = LEFT; side <= RIGHT; side++)
        fetch_factor(matmul, &product, side);
    if (mma_is_scaled(op))
        stage_scales(matmul);
    if (!op->attributes.in_place && !value_is_zero(before))
        store_sums(generator, op_result(op), before);
    if (!op->attributes.in_place || !matmul->factors[LEFT].is_staged ||
        value_from(before, OP_MMA_SCALE))
        synchronise_team(generator);
    mark_unawaited_reads(matmul);
    (mma_is_scaled(op) ? issue_scaled : issue)(&product, value_is_zero(before));
}
