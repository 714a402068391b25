/* Brings the scales of a block-scaled product to the tensor cores: to tensor memory for tcgen05,
 * and to registers for `mma.sync`. */
#include "codegen/ptx/matmul/scales.h"

#include "codegen/ptx/matmul/matmul.h"
#include "codegen/ptx/memory/tensor_memory.h"

enum { SCALE_BITS = 2, LINE_BITS = 7, CHUNK_ROW_BYTES = 16 };

/* ---- Chunks ---- */

/* The offsets in a chunk of the lowest bits of each axis. */
static LinearMap offsets_in_chunk(uint32_t depth, uint32_t outer) {
    LinearMap offsets = {0};
    linear_connect(&offsets, depth, CHUNK_SCALES - 1);
    linear_connect(&offsets, outer, CHUNK_BYTES - CHUNK_ROW_BYTES);
    linear_connect(&offsets, outer & ~lowest_bits(outer, LANE_BITS),
                   CHUNK_ROW_BYTES - CHUNK_SCALES);
    return offsets;
}

static bool is_in_chunks(const Type *type, Side side, const SharedLayout *layout) {
    uint32_t depth = last_axis_bits(type, 1 + side), outer = last_axis_bits(type, 2 - side);
    LinearMap within = offsets_in_chunk(depth, outer);
    if (type->extents[type->rank - 1 - side] % CHUNK_SCALES ||
        type->extents[type->rank - 2 + side] % CHUNK_LINES || layout->origin % CHUNK_BYTES)
        return false;
    for (int bit = 0; bit < type_bit_count(type); bit++)
        if (within.images[bit] ? layout->offsets.images[bit] != within.images[bit]
                               : layout->offsets.images[bit] % CHUNK_BYTES != 0)
            return false;
    return true;
}

/* A load counts as the slot that it would become with no swizzle. */
static const Op *find_source(const Value *value, SharedLayout *layout) {
    const Op *op = value->op;
    if (op && (op->code == OP_SLOT || (op->code == OP_LOAD && unswizzled_row_bytes(op)))) {
        Op slot = *op;
        slot.attributes.bytes =
            op->code == OP_LOAD ? unswizzled_row_bytes(op) : op->attributes.bytes;
        *layout = slot_layout(&slot);
        return op;
    }
    bool is_view = op && (op_is_rearrangement(op) || op_is_aligned_extract(op, &(uint32_t){0}));
    const Op *source = is_view ? find_source(op_operand(op, 0), layout) : NULL;
    if (source)
        *layout = layout_of_view(layout, op);
    return source;
}

static const Op *find_chunks(const Value *scales, Side side) {
    SharedLayout layout;
    const Op *source = find_source(scales, &layout);
    return source && is_in_chunks(scales->type, side, &layout) ? source : NULL;
}

const Op *source_of_chunks(const Op *matmul, Side side) {
    return find_chunks(mma_scales(matmul, side), side);
}

bool scales_are_cut_from_chunks(const Op *matmul, Side side) {
    const Value *scales = mma_scales(matmul, side);
    return find_chunks(value_from(scales, OP_EXTRACT) ? op_operand(scales->op, 0) : scales, side);
}

bool scales_need_no_threads(const Op *matmul) {
    for (Side side = LEFT; side <= RIGHT; side++) {
        const Op *slot = source_of_chunks(matmul, side);
        if (!slot || slot->code != OP_SLOT || !value_from(op_operand(slot, 1), OP_CONSUMER_WAIT) ||
            !op_operand(slot, 0)->op->attributes.lag)
            return false;
    }
    return true;
}

/* ---- Tensor memory: for each four scales, the rows' chunks and then the columns' ---- */

static int right_chunks(const Op *matmul) {
    const Type *type = op_result(matmul)->type;
    return (int)round_up(type->extents[type->rank - 1], CHUNK_LINES) / CHUNK_LINES;
}

int scale_columns(const Op *matmul, int bands) {
    return (int)round_up(mma_scale_count(matmul), CHUNK_SCALES) / CHUNK_SCALES *
           (bands + right_chunks(matmul)) * CHUNK_COLUMNS;
}

static uint32_t band_bits(const Matmul *matmul) {
    return sums_of(matmul->generator, op_result(matmul->op)).shape.bands;
}

PtxAddress scale_address(const Matmul *matmul, Side side, uint32_t index, int64_t scale) {
    int bands = 1 << bit_count(band_bits(matmul));
    int chunk = side == LEFT ? (int)bits_extract(index, band_bits(matmul))
                             : bands + (int)bits_extract(index, matmul->columns) / CHUNK_LINES;
    chunk += (int)scale / CHUNK_SCALES * (bands + right_chunks(matmul->op));
    const TensorMemory *memory = matmul->generator->tensor_memory;
    return (PtxAddress){memory->base, memory->plan.scale_column + chunk * CHUNK_COLUMNS};
}

/* Whatever is in the padding might be no valid scale. */
static Tile scales_in(const Matmul *matmul, Side side, const ThreadLayout *layout) {
    const Value *value = matmul->scales[side].value;
    Tile tile = tile_in(matmul->generator, value, layout);
    for (int axis = 0; axis < value->type->rank; axis++)
        if (!is_power_of_two(value->type->extents[axis]))
            tile = tile_padded_with(matmul->code, &tile, value->type, axis, word(0));
    return tile;
}

/* The tile with more index bits, along which it repeats. Threads that hold copies take `spread`. */
static Tile repeated(Code *code, const Tile *tile, uint32_t all_bits, uint32_t spread) {
    ThreadLayout layout = tile->layout;
    LinearMap original = linear_identity(layout_all_bits(&layout));
    for (int thread = 0; thread < code->thread_bits; thread++)
        if (!layout.threads[thread])
            layout.threads[thread] = take_lowest_bit(&spread);
    layout_complete(&layout, all_bits);
    return tile_through(code, tile, &layout, &original);
}

static uint32_t at_least(uint32_t bits, int count, uint32_t taken) {
    return bits | lowest_bits(~taken, MAXIMUM(0, count - bit_count(bits)));
}

static SharedTile new_chunks(Code *code, DType dtype, uint32_t depth, uint32_t outer) {
    uint32_t between =
        (depth | outer) & ~(lowest_bits(depth, SCALE_BITS) | lowest_bits(outer, LINE_BITS));
    SharedBuffer *buffer =
        new_buffer(code, (int64_t)CHUNK_BYTES << bit_count(between), BANK_ROW_BYTES);
    SharedLayout layout = {.offsets = offsets_in_chunk(depth, outer)};
    linear_connect(&layout.offsets, between, ~(uint32_t)(CHUNK_BYTES - 1));
    return (SharedTile){buffer, buffer_address(code, buffer), layout, dtype};
}

/* A tile that is smaller than a chunk fills it with copies. */
static SharedTile stage_chunks(const Matmul *matmul, Side side) {
    const Factor *scales = &matmul->scales[side];
    uint32_t depth = at_least(scales->depth, SCALE_BITS, scales->depth | scales->outer);
    uint32_t outer = at_least(scales->outer, LINE_BITS, depth | scales->outer);
    ThreadLayout layout = natural_layout(matmul->generator, scales->value);
    Tile tile = scales_in(matmul, side, &layout);
    tile = repeated(matmul->code, &tile, depth | outer, outer & ~scales->outer);
    SharedTile staged = new_chunks(matmul->code, tile.dtype, depth, outer);
    shared_write_tile(matmul->code, &staged, &tile, MATRICES_NEVER);
    publish_to_async_proxy(matmul->generator);
    return staged;
}

void stage_scales(Matmul *matmul) {
    for (Side side = LEFT; side <= RIGHT; side++) {
        Factor *scales = &matmul->scales[side];
        const Op *source = source_of_chunks(matmul->op, side);
        if (!source || source->code != OP_SLOT ||
            !find_staged(matmul->generator, scales->value, &scales->shared))
            scales->shared = stage_chunks(matmul, side);
    }
}

static void copy_chunk(const Matmul *matmul, Operand is_elected, Side side, uint32_t index,
                       int64_t first_scale) {
    static const uint64_t FIELDS = TCGEN05_DESCRIPTOR_VERSION | 8ull << 32; /* 8 rows of 16 bytes */
    const TensorMemory *memory = matmul->generator->tensor_memory;
    const Factor *scales = &matmul->scales[side];
    emit_effect(matmul->code, is_elected, "tcgen05.cp.cta_group::%d.warpx4.32x128b %a, %r",
                memory->blocks, scale_address(matmul, side, index, first_scale),
                shared_descriptor(matmul, scales, factor_index(scales, index, first_scale),
                                  memory->plan.has_teams, FIELDS));
}

void copy_scales(const Matmul *matmul, Operand is_elected) {
    const Type *type = op_result(matmul->op)->type;
    for (int64_t first = 0; first < mma_scale_count(matmul->op); first += CHUNK_SCALES) {
        uint32_t band = 0;
        do
            if (bits_extract(band, matmul->rows) < type->extents[type->rank - 2])
                copy_chunk(matmul, is_elected, LEFT, band, first);
        while ((band = next_subset(band, band_bits(matmul))));
        for (int chunk = 0; chunk < right_chunks(matmul->op); chunk++)
            copy_chunk(matmul, is_elected, RIGHT,
                       bits_deposit(chunk * CHUNK_LINES, matmul->columns), first);
    }
}

/* ---- Registers ---- */

/* Each lane has the scales of its own rows, or columns, of a factor's fragments. */
static ThreadLayout scale_layout(const Matmul *matmul, Side side, uint32_t by_first_lane_bit) {
    const Factor *scales = &matmul->scales[side];
    uint32_t bits = type_bits(scales->value->type);
    ThreadLayout layout = layout_through(&matmul->layout, &scales->from_result, bits);
    layout.threads[0] = by_first_lane_bit;
    layout.threads[1] = 0;
    for (int lane = 2; lane < LANE_BITS; lane++)
        layout.threads[lane] = nth_bit(scales->outer, lane - 2);
    layout_complete(&layout, bits);
    return layout;
}

/* Of the four lanes that share a row, the first gives its scales, and the second those of the row
 * eight below. Of those that share a column, the first gives its scales. For their signs, all four
 * need those of both rows. */
void fetch_scales(Matmul *matmul) {
    for (Side side = LEFT; side <= RIGHT; side++) {
        Factor *scales = &matmul->scales[side];
        bool is_split = side == LEFT && !matmul->has_signed_scales;
        ThreadLayout layout = scale_layout(matmul, side, is_split ? nth_bit(scales->outer, 3) : 0);
        scales->tile = scales_in(matmul, side, &layout);
    }
}

static Operand packed_scales(const Matmul *matmul, Side side, uint32_t index, int64_t start) {
    const Factor *scales = &matmul->scales[side];
    VectorShape shape =
        vector_shape(lowest_bits(scales->depth, ceiling_log2(scales_per_step(matmul))));
    index = factor_index(scales, index, first_scale_at(matmul, start));
    return in_register(matmul->code,
                       vector_pack(matmul->code, &scales->tile, &shape, index).words[0]);
}

Operand scale_word(const Matmul *matmul, Side side, uint32_t index, int64_t start) {
    Code *code = matmul->code;
    Operand scales = packed_scales(matmul, side, index, start);
    if (!matmul->has_signed_scales)
        return scales;
    if (side == LEFT)
        scales = choose(code, thread_matches(code, 1, 0), scales,
                        packed_scales(matmul, side, index | nth_bit(matmul->rows, 3), start));
    return bitwise_and(code, scales, word(0x7F7F7F7F));
}

/* A word holds half a run. Lanes 0 and 1 of four have the first run, and then the third; lanes 2
 * and 3 the second, and then the fourth. With 8 in a selector, `prmt` spreads that byte's sign. */
void take_signs_of_scales(const Matmul *matmul, Side side, uint32_t index, int64_t start,
                          Vector *fragment) {
    Code *code = matmul->code;
    int lines = side == LEFT ? 2 : 1;
    for (int position = 0; position < fragment->count; position++) {
        uint32_t line = position % lines ? nth_bit(matmul->rows, 3) : 0;
        int selectors = 0x1111 * (8 + position / lines * 2);
        Operand signs = compute(
            code, WIDTH_32, "prmt.b32 %n, %r, 0, %r",
            packed_scales(matmul, side, index | line, start),
            choose(code, thread_matches(code, 2, 0), word(selectors), word(selectors + 0x1111)));
        fragment->words[position] =
            compute(code, WIDTH_32, "lop3.b32 %n, %v, %r, 0x88888888, 0x78", /* a ^ (b & c) */
                    fragment->words[position], signs);
    }
}
