#include "algebra/linear_layout.h"

#include <string.h>

int ceiling_log2(int64_t value) {
    return value <= 1 ? 0 : 64 - __builtin_clzll((uint64_t)value - 1);
}

uint32_t lowest_bits(uint32_t bits, int count) {
    uint32_t taken = 0;
    while (count-- > 0)
        taken |= take_lowest_bit(&bits);
    return taken;
}

uint32_t bits_extract(uint32_t value, uint32_t mask) {
    uint32_t result = 0;
    for (uint32_t bit = 1; value & mask; bit <<= 1)
        if (value & take_lowest_bit(&mask))
            result |= bit;
    return result;
}

uint32_t bits_deposit(uint32_t value, uint32_t mask) {
    uint32_t result = 0;
    for (; value; value >>= 1) {
        uint32_t bit = take_lowest_bit(&mask);
        if (value & 1)
            result |= bit;
    }
    return result;
}

uint32_t linear_apply(const LinearMap *map, uint32_t bits) {
    uint32_t image = 0;
    while (bits)
        image ^= map->images[bit_position(take_lowest_bit(&bits))];
    return image;
}

void linear_connect(LinearMap *map, uint32_t from, uint32_t to) {
    while (from && to)
        map->images[bit_position(take_lowest_bit(&from))] = take_lowest_bit(&to);
}

LinearMap linear_identity(uint32_t bits) {
    LinearMap map = {0};
    linear_connect(&map, bits, bits);
    return map;
}

LinearMap linear_compose(const LinearMap *outer, const LinearMap *inner) {
    LinearMap map;
    for (int bit = 0; bit < INDEX_BITS; bit++)
        map.images[bit] = linear_apply(outer, inner->images[bit]);
    return map;
}

LinearMap linear_transpose(const LinearMap *map) {
    LinearMap transposed = {0};
    for (int bit = 0; bit < INDEX_BITS; bit++)
        for (uint32_t image = map->images[bit]; image;)
            transposed.images[bit_position(take_lowest_bit(&image))] |= 1u << bit;
    return transposed;
}

bool linear_equal(const LinearMap *left, const LinearMap *right) {
    return memcmp(left, right, sizeof *left) == 0;
}

static uint32_t first_threads_bits(const ThreadLayout *layout, int count) {
    uint32_t bits = 0;
    for (int thread = 0; thread < count; thread++)
        bits |= layout->threads[thread];
    return bits;
}

uint32_t layout_thread_bits(const ThreadLayout *layout) {
    return first_threads_bits(layout, MAX_THREAD_BITS);
}

uint32_t layout_lane_bits(const ThreadLayout *layout) {
    return first_threads_bits(layout, LANE_BITS);
}

uint32_t layout_all_bits(const ThreadLayout *layout) {
    return layout->registers | layout_thread_bits(layout);
}

bool layout_equal(const ThreadLayout *left, const ThreadLayout *right) {
    return memcmp(left, right, sizeof *left) == 0;
}

void layout_complete(ThreadLayout *layout, uint32_t all_bits) {
    layout->registers = all_bits & ~layout_thread_bits(layout);
}

ThreadLayout layout_from_groups(const uint32_t *groups, int count, int thread_bits,
                                uint32_t all_bits) {
    ThreadLayout layout = {.registers = all_bits};
    for (int group = 0, thread = 0; group < count; group++)
        for (; groups[group] & layout.registers && thread < thread_bits; thread++) {
            layout.threads[thread] = lowest_bit(groups[group] & layout.registers);
            layout.registers ^= layout.threads[thread];
        }
    return layout;
}

ThreadLayout layout_through(const ThreadLayout *layout, const LinearMap *map, uint32_t all_bits) {
    ThreadLayout mapped;
    for (int thread = 0; thread < MAX_THREAD_BITS; thread++)
        mapped.threads[thread] = linear_apply(map, layout->threads[thread]);
    layout_complete(&mapped, all_bits);
    return mapped;
}

/* Fills the address bits of a map from the bottom. */
typedef struct {
    LinearMap map;
    uint32_t unplaced;
    uint32_t next_offset;
} Arrangement;

/* Places those of `bits` that still need it, until the arrangement spans `limit` bytes. */
static uint32_t place(Arrangement *arrangement, uint32_t bits, uint32_t limit) {
    uint32_t placed = 0;
    for (bits &= arrangement->unplaced; bits && arrangement->next_offset < limit;) {
        uint32_t bit = take_lowest_bit(&bits);
        arrangement->map.images[bit_position(bit)] = arrangement->next_offset;
        arrangement->next_offset <<= 1;
        placed |= bit;
    }
    arrangement->unplaced &= ~placed;
    return placed;
}

int panel_row_bytes(uint32_t contiguous, int element_bytes) {
    int64_t bytes = (int64_t)element_bytes << bit_count(contiguous);
    return bytes < BANK_ROW_BYTES ? (int)bytes : BANK_ROW_BYTES;
}

uint32_t swizzled_offset(uint32_t offset, int row_bytes) {
    return offset ^ (offset / (BANK_ROW_BYTES / VECTOR_BYTES) & (row_bytes - 1) & -VECTOR_BYTES);
}

LinearMap swizzled_panels(uint32_t all_bits, uint32_t contiguous, int element_bytes,
                          int row_bytes) {
    Arrangement panels = {.unplaced = all_bits, .next_offset = element_bytes};
    place(&panels, contiguous, row_bytes);
    place(&panels, ~contiguous, UINT32_MAX);
    place(&panels, contiguous, UINT32_MAX);
    for (int bit = 0; bit < INDEX_BITS; bit++)
        panels.map.images[bit] = swizzled_offset(panels.map.images[bit], row_bytes);
    return panels.map;
}

/* The lanes that are served together: the wider their vectors, the fewer. */
static int lanes_together(uint32_t vector_bytes) {
    return LANE_BITS - ceiling_log2(vector_bytes / BANK_BYTES);
}

/* Beyond the register bits that both layouts share, only the `wide` side's vectors can grow, and
 * only over bits that select adjacent lanes on the `narrow` side. Their size is returned in
 * `wide_bytes`. */
static LinearMap exchange_between(const ThreadLayout *narrow, const ThreadLayout *wide,
                                  uint32_t bits, int element_bytes, uint32_t *wide_bytes) {
    Arrangement exchange = {.unplaced = bits, .next_offset = element_bytes};
    place(&exchange, narrow->registers & wide->registers, VECTOR_BYTES);
    uint32_t narrow_lanes = first_threads_bits(narrow, lanes_together(exchange.next_offset));
    place(&exchange, narrow_lanes & wide->registers, VECTOR_BYTES);
    *wide_bytes = exchange.next_offset;
    uint32_t wide_lanes = first_threads_bits(wide, lanes_together(*wide_bytes));

    place(&exchange, narrow_lanes, BANK_BYTES);
    place(&exchange, bits, BANK_BYTES);
    uint32_t banks = place(&exchange, narrow_lanes, BANK_ROW_BYTES);
    banks |= place(&exchange, wide_lanes, BANK_ROW_BYTES);

    banks |= place(&exchange, bits, BANK_ROW_BYTES);

    /* A lane bit that was given no bank bit is XORed into one that no other lane bit of its side
     * uses. */
    uint32_t without_bank = wide_lanes & exchange.unplaced, spare = banks & ~wide_lanes;
    place(&exchange, bits, UINT32_MAX);
    while (without_bank)
        exchange.map.images[bit_position(take_lowest_bit(&without_bank))] ^=
            linear_apply(&exchange.map, take_lowest_bit(&spare));
    return exchange.map;
}

LinearMap swizzled_exchange(const ThreadLayout *writer, const ThreadLayout *reader, uint32_t bits,
                            int element_bytes) {
    uint32_t read_bytes, written_bytes;
    LinearMap wide_reads = exchange_between(writer, reader, bits, element_bytes, &read_bytes);
    LinearMap wide_writes = exchange_between(reader, writer, bits, element_bytes, &written_bytes);
    return read_bytes >= written_bytes ? wide_reads : wide_writes;
}
