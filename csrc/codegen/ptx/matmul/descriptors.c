/* The matrix descriptors through which wgmma and tcgen05 read shared memory. */
#include "codegen/ptx/matmul/matmul.h"

enum { CORE_MATRIX_ROWS = 8 };

WgmmaView factor_view(const Matmul *matmul, Side side) {
    const Factor *factor = &matmul->factors[side];
    return factor->is_staged ? wgmma_view(matmul->op, side, &factor->shared.layout)
                             : (WgmmaView){0};
}

/* A single panel of 16-byte rows has no swizzle, and a core matrix every 128 bytes. */
static uint64_t descriptor_fields(WgmmaView view) {
    uint64_t swizzle_mode = view.row_bytes == 128  ? 1
                            : view.row_bytes == 64 ? 2
                            : view.row_bytes == 32 ? 3
                                                   : 0;
    uint64_t stride = CORE_MATRIX_ROWS * view.row_bytes / 16;
    uint64_t panel = view.is_transposed && view.panel_bytes ? view.panel_bytes / 16 : 1;
    uint64_t leading = swizzle_mode ? panel : stride;
    return swizzle_mode << 62 | stride << 32 | leading << 16;
}

Operand shared_descriptor(const Matmul *matmul, const Factor *factor, uint32_t index,
                          bool is_by_warpgroup, uint64_t fields) {
    Code *code = matmul->code;
    const SharedLayout *layout = &factor->shared.layout;
    uint32_t images[MAX_THREAD_BITS] = {0};
    for (int thread = WARPGROUP_BITS; is_by_warpgroup && thread < code->thread_bits; thread++)
        images[thread] = linear_apply(
            &layout->offsets, linear_apply(&factor->from_result, matmul->layout.threads[thread]));
    Operand start = integer_add(code, factor->shared.base,
                                emit_trimming(code, layout, warp_image(code, images)));
    start = compute(code, WIDTH_32, "bfe.u32 %n, %r, 4, 14", start);
    fields += offset_after_trimming(layout, layout_offset(layout, index)) / 16;
    return integer_add(code, integer_resize(code, UNSIGNED, start, WIDTH_64),
                       immediate(WIDTH_64, (int64_t)fields));
}

Operand matrix_descriptor(const Matmul *matmul, Side side, uint32_t index, bool is_by_warpgroup,
                          uint64_t more_fields) {
    WgmmaView view = factor_view(matmul, side);
    if (!view.row_bytes)
        context_fail(matmul->code->context, ERROR_INTERNAL, matmul->code->location,
                     "no matrix descriptor fits this operand's layout");
    return shared_descriptor(matmul, &matmul->factors[side], index, is_by_warpgroup,
                             more_fields + descriptor_fields(view));
}
