/* Turns a factor of 8-bit elements in shared memory, since tensor cores take those only along the
 * contraction. A factor in registers is first written there as it lies.
 *
 * `ldmatrix.trans` moves pairs of bytes, so it leaves each register with two steps of the depth for
 * each of two rows, and `prmt` sorts two such registers into one word for each row. With k for the
 * bits of the depth and n for those across it, a warp turns 32 x 16 bytes at a time:
 *
 *                  within a word   lanes               registers
 *     as loaded    n0, k0          k2, k3, n1, n2, n3  k1 ^ k3, k4
 *     as stored    k0, k1          k2, k3, n1, n2, n3  n0 ^ n3, k4
 *
 * The exclusive ors spread each eight rows over all the banks. They cost nothing, as each thread
 * has its own selectors for `prmt`. */
#include "codegen/ptx/matmul/matmul.h"

enum { WORDS = 4 };

typedef struct {
    Code *code;
    uint32_t k[TURNED_DEPTH_BITS], n[TURNED_OUTER_BITS];
    const SharedTile *source, *target;
    ThreadLayout loading, storing; /* the element whose address each thread supplies */
    Operand selectors[2];
    Operand is_busy; /* false in warps that a small tile has no piece for */
} ByteTurner;

static void turn_piece(const ByteTurner *turner, uint32_t index) {
    Code *code = turner->code;
    Operand *loaded = new_registers(code, WIDTH_32, WORDS), words[WORDS];
    emit_value(code, ALWAYS, "ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 %W, %a", WORDS, loaded,
               shared_element_address(code, turner->source, &turner->loading, index));
    for (int at = 0; at < WORDS; at++)
        words[at] = compute(code, WIDTH_32, "prmt.b32 %n, %r, %r, %r", loaded[at & 2],
                            loaded[at | 1], turner->selectors[at & 1]);
    if (gpu_has(code->target, FEATURE_STMATRIX)) {
        emit_effect(code, turner->is_busy, "stmatrix.sync.aligned.m8n8.x4.shared.b16 %a, %R",
                    shared_element_address(code, turner->target, &turner->storing, index), WORDS,
                    words);
        return;
    }
    for (int at = 0; at < WORDS; at++) {
        uint32_t own = index | (at & 1 ? turner->n[0] : 0) | (at & 2 ? turner->k[4] : 0);
        emit_effect(code, turner->is_busy, "st.shared.b32 %a, %r",
                    shared_element_address(code, turner->target, &turner->storing, own), words[at]);
    }
}

/* Returns the index bits that are left to choose a warp's pieces. */
static uint32_t share_out(ByteTurner *turner, const Factor *factor) {
    Code *code = turner->code;
    uint32_t *k = turner->k, *n = turner->n, pieces = type_bits(factor->value->type);
    for (int bit = 0; bit < TURNED_DEPTH_BITS; bit++)
        pieces ^= k[bit] = nth_bit(factor->depth, bit);
    for (int bit = 0; bit < TURNED_OUTER_BITS; bit++)
        pieces ^= n[bit] = nth_bit(factor->outer, bit);
    turner->loading = (ThreadLayout){.threads = {k[0], k[2], k[3] | k[1], k[1], k[4]}};
    turner->storing = gpu_has(code->target, FEATURE_STMATRIX)
                          ? (ThreadLayout){.threads = {n[1], n[2], n[3] | n[0], n[0], k[4]}}
                          : (ThreadLayout){.threads = {k[2], k[3], n[1], n[2], n[3] | n[0]}};
    for (int thread = LANE_BITS; thread < code->thread_bits; thread++)
        turner->loading.threads[thread] = turner->storing.threads[thread] =
            take_lowest_bit(&pieces);
    turner->is_busy = is_first_copy(code, &turner->storing);
    return pieces;
}

static SharedTile turn_tile(Code *code, const Factor *factor, const SharedTile *source) {
    SharedTile target =
        shared_new_panels(code, source->dtype, type_bits(factor->value->type), factor->depth);
    ByteTurner turner = {code, .source = source, .target = &target};
    uint32_t pieces = share_out(&turner, factor), index = 0;
    /* Lane bit 1 gives k3, and swaps the two registers; bit 4 gives n3, and swaps the two rows. */
    Operand swaps = thread_image(code, (uint32_t[MAX_THREAD_BITS]){[1] = 0x4444, [4] = 0x1111});
    turner.selectors[0] = bitwise_xor(code, swaps, word(0x6420));
    turner.selectors[1] = bitwise_xor(code, swaps, word(0x7531));
    mark_buffer(code, source->buffer, false);
    source->buffer->is_read_by_threads = true;
    mark_buffer(code, target.buffer, true);
    do
        turn_piece(&turner, index);
    while ((index = next_subset(index, pieces)));
    mark_buffer(code, source->buffer, false); /* it lives on, so the two share no memory */
    return target;
}

bool transpose_bytes(Matmul *matmul, Side side) {
    PtxGenerator *generator = matmul->generator;
    Factor *factor = &matmul->factors[side];
    SharedTile source;
    if (!factor_is_turned_by_matrices(matmul->op, side))
        return false;
    if (!find_staged(generator, factor->value, &source) ||
        !shared_has_vectors_along(&source, factor->outer)) {
        ThreadLayout layout = natural_layout(generator, factor->value);
        Tile tile = tile_in(generator, factor->value, &layout);
        source = shared_panels(matmul->code, &tile, factor->outer);
    }
    factor->shared = turn_tile(matmul->code, factor, &source);
    publish_to_async_proxy(generator);
    bind_staged(generator, factor->value, factor->shared);
    return true;
}
