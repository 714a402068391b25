/* Every transfer between registers and shared memory is planned from the two layouts alone: the
 * widest vector that they allow, or `ldmatrix` and `stmatrix` where the lanes happen to fit. */
#include "codegen/ptx/tiles/shared.h"

typedef struct {
    VectorShape shape;
    ThreadLayout addressing; /* the element whose address each thread supplies */
    bool is_matrix, is_transposed;
} SharedTransfer;

/* Where the elements of one layout are, for the thread that is running. */
typedef struct {
    const SharedTile *tile;
    Operand thread_offset;
    uint32_t varying; /* the bits that `thread_offset` may have */
} SharedCursor;

static uint32_t offset_of(const SharedTile *tile, uint32_t index) {
    return linear_apply(&tile->layout.offsets, index);
}

/* The one of `candidates` that steps by `bytes`, if no other bit disturbs that step. For a part of
 * a swizzled tile, the bits that chose the part may do so too. */
static uint32_t bit_stepping(const SharedTile *tile, uint32_t candidates, uint32_t bytes) {
    if (tile->layout.origin & bytes)
        return 0;
    uint32_t found = 0;
    for (int bit = 0; bit < INDEX_BITS; bit++) {
        uint32_t offset = tile->layout.offsets.images[bit];
        if (!(offset & bytes))
            continue;
        if (offset != bytes || found)
            return 0;
        found = 1u << bit;
    }
    return found & candidates;
}

static SharedTransfer vector_transfer(const SharedTile *tile, const ThreadLayout *layout,
                                      uint32_t limit) {
    SharedTransfer transfer = {.addressing = *layout};
    for (uint32_t bytes = dtype_bytes(tile->dtype); bytes < limit; bytes *= 2) {
        uint32_t bit = bit_stepping(tile, layout->registers, bytes);
        if (!bit)
            break;
        transfer.shape.bits[transfer.shape.count++] = bit;
    }
    return transfer;
}

static bool lanes_step(const SharedTile *tile, const uint32_t *lanes, uint32_t first_bytes) {
    for (uint32_t bytes = first_bytes; bytes < VECTOR_BYTES; bytes *= 2)
        if (!bit_stepping(tile, *lanes++, bytes))
            return false;
    return true;
}

bool shared_has_vectors_along(const SharedTile *tile, uint32_t bits) {
    for (uint32_t bytes = dtype_bytes(tile->dtype); bytes < VECTOR_BYTES; bytes *= 2)
        if (!bit_stepping(tile, take_lowest_bit(&bits), bytes))
            return false;
    return !tile->layout.pitches;
}

/* Adds the next register bit to a transfer, and returns it. */
static uint32_t widen(SharedTransfer *transfer, const ThreadLayout *layout,
                      const VectorShape *order) {
    uint32_t unused = layout->registers & ~vector_bits(&transfer->shape), bit = lowest_bit(unused);
    for (int position = order->count - 1; position >= 0; position--)
        if (order->bits[position] & unused)
            bit = order->bits[position];
    if (bit)
        transfer->shape.bits[transfer->shape.count++] = bit;
    return bit;
}

/* A matrix is eight rows of 16 bytes. Four lanes share a row; or, transposed, a column. */
static SharedTransfer matrix_transfer(const SharedTile *tile, const ThreadLayout *layout,
                                      const VectorShape *order) {
    int bytes = dtype_bytes(tile->dtype);
    const uint32_t *lanes = layout->threads;
    SharedTransfer transfer = vector_transfer(tile, layout, BANK_BYTES);
    uint32_t *rows = transfer.addressing.threads;
    if (bytes << transfer.shape.count == BANK_BYTES && lanes_step(tile, lanes, BANK_BYTES)) {
        for (int row = 0; row < 3; row++)
            rows[row] = lanes[row + 2];
    } else if (bytes == 2 && layout->registers && lanes_step(tile, lanes + 2, 2)) {
        transfer.is_transposed = true;
        rows[0] = widen(&transfer, layout, order);
        rows[1] = lanes[0];
        rows[2] = lanes[1];
    } else {
        return transfer;
    }
    rows[3] = widen(&transfer, layout, order);
    rows[4] = widen(&transfer, layout, order);
    transfer.is_matrix = true;
    return transfer;
}

static SharedTransfer plan_transfer(const SharedTile *tile, const ThreadLayout *layout,
                                    const VectorShape *order, MatrixUse use) {
    int widest = tile->layout.pitches ? tile->layout.pitches->vector_bytes : VECTOR_BYTES;
    SharedTransfer vectors = vector_transfer(tile, layout, widest);
    if (use == MATRICES_NEVER || widest < VECTOR_BYTES)
        return vectors;
    SharedTransfer matrices = matrix_transfer(tile, layout, order);
    return matrices.is_matrix &&
                   (use == MATRICES_ALWAYS || matrices.shape.count > vectors.shape.count)
               ? matrices
               : vectors;
}

bool shared_suits_matrices(const SharedTile *tile, const ThreadLayout *layout) {
    return plan_transfer(tile, layout, &(VectorShape){0}, MATRICES_ALWAYS).is_matrix;
}

bool shared_prefers_matrices(const SharedTile *tile, const ThreadLayout *layout) {
    return plan_transfer(tile, layout, &(VectorShape){0}, MATRICES_IF_BETTER).is_matrix;
}

static SharedCursor shared_cursor(Code *code, const SharedTile *tile, const ThreadLayout *layout) {
    SharedCursor cursor = {.tile = tile};
    uint32_t images[MAX_THREAD_BITS];
    for (int thread = 0; thread < MAX_THREAD_BITS; thread++) {
        images[thread] = offset_of(tile, layout->threads[thread]);
        cursor.varying |= images[thread];
    }
    cursor.thread_offset = thread_image(code, images);
    return cursor;
}

Operand emit_trimming(Code *code, const SharedLayout *layout, Operand offset) {
    const Panels *panels = &layout->panels;
    if (panels->bytes == panels->padded_bytes)
        return offset;
    Operand panel = shift(code, offset, -ceiling_log2(panels->padded_bytes));
    return integer_multiply_add(code, panel, word(panels->bytes - panels->padded_bytes), offset);
}

/* An offset, in two parts with no bit in common. So their exclusive or is their sum, which an
 * address does for free. */
typedef struct {
    Operand varying;
    uint32_t constant;
} SplitOffset;

static SplitOffset split_offset(Code *code, const SharedCursor *cursor, uint32_t index) {
    uint32_t offset = layout_offset(&cursor->tile->layout, index);
    return (SplitOffset){bitwise_xor(code, cursor->thread_offset, word(offset & cursor->varying)),
                         offset & ~cursor->varying};
}

/* The sum of the weights of an offset's bits, which are among `bits`. Those that double from one to
 * the next take one multiplication together. */
static Operand weigh(Code *code, const Pitches *pitches, Operand offset, uint32_t bits) {
    Operand sum = word(0);
    while (bits) {
        int first = bit_position(bits), end = first + 1;
        while (bits >> end & 1 && pitches->weights[end] == 2 * pitches->weights[end - 1])
            end++;
        uint32_t field = (1u << end) - (1u << first);
        sum =
            integer_multiply_add(code, shift(code, bitwise_and(code, offset, word(field)), -first),
                                 word(pitches->weights[first]), sum);
        bits &= ~field;
    }
    return sum;
}

static PtxAddress pitched_address(Code *code, const SharedCursor *cursor, SplitOffset offset) {
    const Pitches *pitches = cursor->tile->layout.pitches;
    Operand varying = weigh(code, pitches, offset.varying, cursor->varying);
    Operand constant = weigh(code, pitches, word(offset.constant), offset.constant);
    Swizzle swizzle = pitches->swizzle;
    if (!swizzle.bits)
        return (PtxAddress){integer_add(code, cursor->tile->base, varying), constant.value};
    Operand sum = integer_add(code, varying, constant);
    int64_t source = ((1ll << swizzle.bits) - 1) << (swizzle.base + MAXIMUM(swizzle.shift, 0));
    Operand flips = shift(code, bitwise_and(code, sum, word(source)), -swizzle.shift);
    return (PtxAddress){integer_add(code, cursor->tile->base, bitwise_xor(code, sum, flips)), 0};
}

static PtxAddress shared_address(Code *code, const SharedCursor *cursor, uint32_t index) {
    const SharedLayout *layout = &cursor->tile->layout;
    SplitOffset offset = split_offset(code, cursor, index);
    if (layout->pitches)
        return pitched_address(code, cursor, offset);
    if (cursor->varying >= layout->panels.padded_bytes)
        offset.varying = emit_trimming(code, layout, offset.varying);
    return (PtxAddress){integer_add(code, cursor->tile->base, offset.varying),
                        offset_after_trimming(layout, offset.constant)};
}

static Operand is_within_limits(Code *code, const SharedCursor *cursor, uint32_t index) {
    const Pitches *pitches = cursor->tile->layout.pitches;
    Operand is_real = ALWAYS;
    for (int number = 0; number < pitches->limit_count; number++) {
        SplitOffset offset = split_offset(code, cursor, index);
        uint32_t mask = pitches->masks[number];
        Operand varying = bitwise_and(code, offset.varying, word(cursor->varying & mask));
        int64_t room = (int64_t)pitches->limits[number] - (offset.constant & mask);
        if (room <= (cursor->varying & mask))
            is_real = bitwise_and(code, is_real,
                                  integer_compare(code, SIGNED, varying, IS_LESS, word(room)));
    }
    return is_real;
}

/* False for padding that a trimmed or a pitched tile has no room for. */
static Operand is_stored(Code *code, const SharedCursor *cursor, uint32_t index) {
    const SharedLayout *layout = &cursor->tile->layout;
    if (layout->pitches)
        return is_within_limits(code, cursor, index);
    const Panels *panels = &layout->panels;
    uint32_t least = layout_offset(layout, index) & ~cursor->varying;
    if (offset_is_trimmed_away(layout, least) ||
        !offset_is_trimmed_away(layout, least | cursor->varying))
        return offset_is_trimmed_away(layout, least) ? NEVER : ALWAYS;
    Operand offset = integer_add(code, split_offset(code, cursor, index).varying, word(least));
    Operand in_panel = bitwise_and(code, offset, word(panels->padded_bytes - 1));
    return bitwise_and(code,
                       integer_compare(code, UNSIGNED, in_panel, IS_LESS, word(panels->bytes)),
                       integer_compare(code, UNSIGNED, offset, IS_LESS,
                                       word(panels->count * panels->padded_bytes)));
}

/* Every lane must take part in `ldmatrix`, so those with only padding read the first row instead.
 */
static PtxAddress readable_address(Code *code, const SharedCursor *cursor, uint32_t index) {
    Operand exists = is_stored(code, cursor, index);
    PtxAddress address = shared_address(code, cursor, index);
    if (operand_is(exists, 1))
        return address;
    return (PtxAddress){choose(code, exists, integer_add(code, address.base, word(address.offset)),
                               cursor->tile->base),
                        0};
}

PtxAddress shared_element_address(Code *code, const SharedTile *tile, const ThreadLayout *layout,
                                  uint32_t index) {
    SharedCursor cursor = shared_cursor(code, tile, layout);
    return readable_address(code, &cursor, index);
}

Tile shared_read(Code *code, const SharedTile *source, const ThreadLayout *layout,
                 const SharedPart *part) {
    SharedTransfer transfer = plan_transfer(source, layout, &part->order, part->matrices);
    SharedCursor cursor = shared_cursor(code, source, &transfer.addressing);
    cursor.thread_offset = bitwise_xor(code, cursor.thread_offset, part->variable_offset);
    cursor.varying |= part->varying;
    mark_buffer(code, source->buffer, false);
    source->buffer->is_read_by_threads = true;
    Tile tile = tile_new(code, layout, source->dtype);
    uint32_t steps = layout->registers & ~vector_bits(&transfer.shape), index = 0;
    do {
        PtxAddress address = readable_address(code, &cursor, index | part->index);
        Vector vector = vector_new(code, tile.dtype, &transfer.shape);
        if (transfer.is_matrix)
            emit_value(code, ALWAYS, "ldmatrix.sync.aligned.m8n8.x%d%s.shared.b16 %W, %a",
                       vector.count, transfer.is_transposed ? ".trans" : "", vector.count,
                       vector.words, address);
        else
            emit_value(code, ALWAYS, "ld.shared.%s %W, %a",
                       vector_type(tile.dtype, &transfer.shape), vector.count, vector.words,
                       address);
        vector_unpack(code, &vector, &tile, &transfer.shape, index);
    } while ((index = next_subset(index, steps)));
    return tile;
}

/* Only threads that pass `guard`, and hold the first copy, write. */
static void shared_write(Code *code, const SharedTile *target, const Tile *tile, Operand guard,
                         MatrixUse matrices) {
    guard = bitwise_and(code, guard, is_first_copy(code, &tile->layout));
    if (!gpu_has(code->target, FEATURE_STMATRIX) || guard.is_register ||
        shared_omits_padding(target))
        matrices = MATRICES_NEVER;
    SharedTransfer transfer = plan_transfer(target, &tile->layout, &(VectorShape){0}, matrices);
    SharedCursor cursor = shared_cursor(code, target, &transfer.addressing);
    mark_buffer(code, target->buffer, true);
    uint32_t steps = tile->layout.registers & ~vector_bits(&transfer.shape), index = 0;
    do {
        PtxAddress address = shared_address(code, &cursor, index);
        Vector vector = vector_pack(code, tile, &transfer.shape, index);
        Operand is_real = is_stored(code, &cursor, index);
        if (transfer.is_matrix)
            emit_effect(code, guard, "stmatrix.sync.aligned.m8n8.x%d%s.shared.b16 %a, %R",
                        vector.count, transfer.is_transposed ? ".trans" : "", address, vector.count,
                        vector.words);
        else
            emit_effect(code, bitwise_and(code, guard, is_real), "st.shared.%s %a, %R",
                        vector_type(tile->dtype, &transfer.shape), address, vector.count,
                        vector.words);
    } while ((index = next_subset(index, steps)));
}

void shared_write_tile(Code *code, const SharedTile *target, const Tile *tile, MatrixUse matrices) {
    shared_write(code, target, tile, ALWAYS, matrices);
}

void shared_copy_async(Code *code, const SharedTile *target, const ThreadLayout *layout,
                       const VectorShape *shape, uint32_t index, PtxAddress source,
                       Operand exists) {
    int bytes = dtype_bytes(target->dtype) << shape->count;
    SharedCursor cursor = shared_cursor(code, target, layout);
    Operand guard = bitwise_and(code, is_first_copy(code, layout), is_stored(code, &cursor, index));
    emit_effect(code, guard, "cp.async.%s.shared.global %a, %a, %d, %r",
                bytes == VECTOR_BYTES ? "cg" : "ca", shared_address(code, &cursor, index), source,
                bytes, choose(code, exists, word(bytes), word(0)));
}

static SharedTile shared_new(Code *code, DType dtype, uint32_t bits, int alignment) {
    SharedBuffer *buffer =
        new_buffer(code, (int64_t)dtype_bytes(dtype) << bit_count(bits), alignment);
    return (SharedTile){buffer, buffer_address(code, buffer), .dtype = dtype};
}

SharedTile shared_new_panels(Code *code, DType dtype, uint32_t bits, uint32_t contiguous) {
    SharedTile panels = shared_new(code, dtype, bits, PANEL_ALIGNMENT);
    int element = dtype_bytes(dtype);
    panels.layout.offsets =
        swizzled_panels(bits, contiguous, element, panel_row_bytes(contiguous, element));
    return panels;
}

SharedTile shared_panels(Code *code, const Tile *tile, uint32_t contiguous) {
    SharedTile panels =
        shared_new_panels(code, tile->dtype, layout_all_bits(&tile->layout), contiguous);
    shared_write_tile(code, &panels, tile, MATRICES_IF_BETTER);
    return panels;
}

void fence_for_async_proxy(Code *code) {
    require_version(code, 80);
    emit_effect(code, ALWAYS, "fence.proxy.async.shared::cta");
}

/* ---- Changes of layout ---- */

/* Whether the thread's part of an index agrees with `index` on `bits`. */
static Operand thread_holds(Code *code, const ThreadLayout *layout, uint32_t bits, uint32_t index) {
    return thread_matches(code, threads_giving(layout, bits), threads_giving(layout, bits & index));
}

/* A tile too large for the scratch space goes in rounds, each filling some of the registers. */
static uint32_t round_bits(const Code *code, const Tile *tile, const ThreadLayout *layout) {
    uint32_t rounds = 0;
    int64_t bytes = (int64_t)dtype_bytes(tile->dtype) << bit_count(layout_all_bits(layout));
    for (; bytes > code->scratch_bytes; bytes /= 2) {
        uint32_t left = layout->registers & ~rounds, common = left & tile->layout.registers;
        rounds |= highest_bit(common ? common : left);
    }
    return rounds;
}

Tile tile_exchange(Code *code, const Tile *tile, const ThreadLayout *layout) {
    uint32_t rounds = round_bits(code, tile, layout), bits = layout_all_bits(layout) & ~rounds;
    SharedTile scratch = shared_new(code, tile->dtype, bits, BANK_ROW_BYTES);
    scratch.layout.offsets =
        swizzled_exchange(&tile->layout, layout, bits, dtype_bytes(tile->dtype));
    ThreadLayout each_round = *layout;
    each_round.registers &= ~rounds;
    Tile result = tile_new(code, layout, tile->dtype);
    uint32_t round = 0;
    do {
        Tile sent = tile_slice(code, tile, rounds, round);
        shared_write(code, &scratch, &sent, thread_holds(code, &tile->layout, rounds, round),
                     MATRICES_IF_BETTER);
        Tile received = shared_read(code, &scratch, &each_round, WHOLE_TILE);
        tile_insert(&result, &received, round);
    } while ((round = next_subset(round, rounds)));
    return result;
}

bool converts_in_place(const ThreadLayout *from, const ThreadLayout *to) {
    for (int thread = 0; thread < MAX_THREAD_BITS; thread++)
        if (from->threads[thread] && from->threads[thread] != to->threads[thread])
            return false;
    return true;
}

/* Threads that held copies each keep a half. */
static Tile split_between_threads(Code *code, const Tile *tile, int thread, uint32_t bit) {
    Tile kept = tile_slice(code, tile, bit, 0), other = tile_slice(code, tile, bit, bit);
    Operand is_lower = thread_matches(code, 1u << thread, 0);
    for (int position = 0; position < tile_count(&kept); position++)
        kept.elements[position] =
            choose(code, is_lower, kept.elements[position], other.elements[position]);
    kept.layout.threads[thread] = bit;
    return kept;
}

Tile tile_convert(Code *code, const Tile *tile, const ThreadLayout *layout) {
    if (!converts_in_place(&tile->layout, layout))
        return tile_exchange(code, tile, layout);
    Tile result = *tile;
    for (int thread = 0; thread < MAX_THREAD_BITS; thread++)
        if (result.layout.threads[thread] != layout->threads[thread])
            result = split_between_threads(code, &result, thread, layout->threads[thread]);
    return result;
}
