/* Matrix products on Hopper: groups of four warps multiply straight from shared memory, or take the
 * left factor from registers. This file spells the instructions; overlap.c says when they run. */
#include "codegen/ptx/matmul/matmul.h"

enum {
    MAX_COLUMN_BITS = 8,
    PATCH_ROW_BITS = 6,
    CORE_MATRIX_ROWS = 8,
    SMALLEST_SWIZZLE = 32,
    SPARE_REGISTERS = 32
};

/* The bits along which wgmma can take a staged factor to be contiguous; 0 if it cannot read it. */
static uint32_t readable_along(const Factor *factor) {
    const Type *type = factor->value->type;
    int bytes = dtype_bytes(type->dtype);
    uint32_t axes[] = {factor->depth, bytes == 2 ? factor->outer : 0};
    for (int axis = 0; axis < COUNT_OF(axes) && factor->is_staged; axis++) {
        LinearMap panels = swizzled_panels(type_bits(type), axes[axis], bytes);
        if (panel_row_bytes(axes[axis], bytes) >= SMALLEST_SWIZZLE &&
            linear_equal(&panels, &factor->shared.offsets))
            return axes[axis];
    }
    return 0;
}

bool wgmma_can_read(const Factor *factor) {
    return readable_along(factor) != 0;
}

/* Describes the matrix that starts at element `index` of a factor, plus the warpgroup's share. */
static Operand descriptor(const Matmul *matmul, const Factor *factor, uint32_t index) {
    Code *code = matmul->code;
    uint32_t along = readable_along(factor), images[MAX_THREAD_BITS] = {0};
    int64_t row_bytes = panel_row_bytes(along, dtype_bytes(factor->shared.dtype));
    int64_t panel_bytes = row_bytes << bit_count((factor->depth | factor->outer) & ~along);
    int64_t swizzle_mode = row_bytes == 128 ? 1 : row_bytes == 64 ? 2 : 3;
    uint64_t fields = (uint64_t)swizzle_mode << 62 | (CORE_MATRIX_ROWS * row_bytes / 16) << 32 |
                      (along == factor->outer ? panel_bytes / 16 : 1) << 16;
    for (int thread = WARPGROUP_BITS; thread < code->thread_bits; thread++)
        images[thread] =
            linear_apply(&factor->shared.offsets,
                         linear_apply(&factor->from_result, matmul->layout.threads[thread]));
    Operand start = integer_add(code, factor->shared.base, warp_image(code, images));
    start = compute(code, WIDTH_32, "bfe.u32 %n, %r, 4, 14", start);
    fields += linear_apply(&factor->shared.offsets, index) / 16;
    return integer_add(code, integer_resize(code, UNSIGNED, start, WIDTH_64),
                       immediate(WIDTH_64, (int64_t)fields));
}

/* One instruction's accumulators must all be in registers, and leave some over. */
static uint32_t patch_columns(const Matmul *matmul) {
    uint32_t between_groups =
        layout_thread_bits(&matmul->layout) & ~layout_lane_bits(&matmul->layout);
    int most = bit_position(highest_bit(register_limit(matmul->generator) - SPARE_REGISTERS)) + 1;
    return lowest_bits(matmul->columns & ~between_groups, MINIMUM(most, MAX_COLUMN_BITS));
}

/* One instruction: 64 rows by up to 256 columns of the result, and one step of the contraction. */
typedef struct {
    uint32_t index;
    int64_t start;
    Vector fragment; /* of the left factor, if that is in registers */
} WgmmaTile;

typedef LIST_OF(WgmmaTile) PatchList;

/* Every fragment is in its registers before the fence that the first instruction follows. */
static PatchList list_patches(const Matmul *matmul) {
    const Factor *left = &matmul->factors[LEFT];
    uint32_t bits = matmul->layout.registers &
                    ~(patch_columns(matmul) | lowest_bits(matmul->rows, PATCH_ROW_BITS));
    PatchList patches = {0};
    VectorShape shape = fragment_shape(matmul, LEFT);
    for (WgmmaTile patch = {0}; patch.start < matmul->depth; patch.start += matmul->step) {
        do {
            if (!left->is_staged)
                patch.fragment = vector_pack(matmul->code, &left->tile, &shape,
                                             factor_index(left, patch.index, patch.start));
            for (Operand *each = patch.fragment.words;
                 each < patch.fragment.words + patch.fragment.count; each++)
                *each = in_register(matmul->code, *each);
            LIST_APPEND(matmul->code->context, &patches, patch);
        } while ((patch.index = next_subset(patch.index, bits)));
    }
    return patches;
}

static const char *instruction_name(const Matmul *matmul) {
    return context_format(matmul->code->context, "wgmma.mma_async.sync.aligned.m64n%dk%d.%s.%s.%s",
                          1 << bit_count(patch_columns(matmul)), matmul->step,
                          tensor_core_type(op_result(matmul->op)->type->dtype),
                          tensor_core_type(matmul->factors[LEFT].value->type->dtype),
                          tensor_core_type(matmul->factors[RIGHT].value->type->dtype));
}

/* Floats take a sign for each factor, and 16-bit ones say whether each staged one is transposed. */
static const char *trailing_operands(const Matmul *matmul) {
    DType dtype = matmul->factors[RIGHT].shared.dtype;
    Text text = {.context = matmul->code->context};
    text_append(&text, dtype_is(dtype, KIND_INTEGER) ? "" : ", 1, 1");
    for (const Factor *factor = matmul->factors; factor <= &matmul->factors[RIGHT]; factor++)
        if (factor->is_staged && dtype_bytes(dtype) == 2)
            text_append(&text, readable_along(factor) == factor->outer ? ", 1" : ", 0");
    return text_string(&text);
}

static void emit_patch(const Matmul *matmul, const WgmmaTile *patch, const Tile *sums,
                       bool overwrites) {
    const Factor *left = &matmul->factors[LEFT], *right = &matmul->factors[RIGHT];
    Operand registers[1 << (MAX_COLUMN_BITS - 1)], accumulates = overwrites ? NEVER : ALWAYS;
    uint32_t columns = patch_columns(matmul);
    int count = 1 << (bit_count(columns) - 1);
    /* Registers step by one column, then eight rows, then eight columns. */
    for (int position = 0; position < count; position++)
        registers[position] = *tile_at(
            sums, patch->index | bits_deposit((position & 1) | position >> 2 << 3, columns) |
                      (position & 2 ? nth_bit(matmul->rows, 3) : 0));
    Operand second = descriptor(matmul, right, factor_index(right, patch->index, patch->start));
    if (left->is_staged)
        emit_effect(matmul->code, ALWAYS,
                    overwrites ? "%s %W, %r, %r, %v%s" : "%s %M, %r, %r, %v%s",
                    instruction_name(matmul), count, registers,
                    descriptor(matmul, left, factor_index(left, patch->index, patch->start)),
                    second, accumulates, trailing_operands(matmul));
    else
        emit_effect(matmul->code, ALWAYS,
                    overwrites ? "%s %W, %R, %r, %v%s" : "%s %M, %R, %r, %v%s",
                    instruction_name(matmul), count, registers, patch->fragment.count,
                    patch->fragment.words, second, accumulates, trailing_operands(matmul));
}

static void mark_factors(const Matmul *matmul) {
    for (Side side = LEFT; side <= RIGHT; side++)
        if (matmul->factors[side].is_staged)
            mark_buffer(matmul->code, matmul->factors[side].shared.buffer, false);
}

void issue_wgmma(const Matmul *matmul, const TileVariable *sums, bool overwrites) {
    Code *code = matmul->code;
    PatchList patches = list_patches(matmul);
    mark_factors(matmul);
    emit_effect(code, ALWAYS, "wgmma.fence.sync.aligned");
    for (const WgmmaTile *patch = patches.items; patch < patches.items + patches.count; patch++)
        emit_patch(matmul, patch, &(Tile){sums->layout, sums->dtype, sums->registers},
                   overwrites && patch->start == 0);
    emit_effect(code, ALWAYS, "wgmma.commit_group.sync.aligned");
    /* Again, since a barrier for the second factor would hide the read of the first. */
    mark_factors(matmul);
}
