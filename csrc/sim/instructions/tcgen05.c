/* Blackwell's products: `tcgen05.mma`, which one thread issues, `tcgen05.cp` and `tcgen05.commit`.
 *
 * The sums are in tensor memory, a row to a lane. With 64 rows, each 16 take the first half of one
 * warp's 32 lanes. A left operand in tensor memory lies the same way, with its elements packed into
 * the columns. The product is computed at once, and counts as running until a wait on an mbarrier
 * that a later commit arrives at.
 *
 * With `.cta_group::2`, each block of a pair has 128 rows of the sums and of the left factor, and
 * half the columns of the right one, all at the same addresses.
 *
 * The scales of a block-scaled product are in tensor memory too. Those of row or column i are in
 * one word, in lane i % 32 and column i / 32, and again in each further 32 lanes. */
#include "sim/instructions/block_scales.h"

enum { SUMS, LEFT, RIGHT, SHAPE, LEFT_SCALES, RIGHT_SCALES };
enum { DEPTH_WORDS = 8, SLAB_ROWS = 16 };
typedef enum { KIND_F16, KIND_TF32, KIND_F8, KIND_I8, KIND_F4 } ProductKind;

/* What an instruction descriptor says. */
typedef struct {
    int m, n; /* the rows are those of one block */
    const PtxType *types[3];
    bool is_transposed[3], is_negated;
    ScaleBytes scales[3]; /* whose counts are 0 unless it is block-scaled */
} Tcgen05Shape;

static const PtxType *type_named(const char *name) {
    return name ? sim_type_find(name, strlen(name)) : NULL;
}

/* A block-scaled descriptor has these fields where others have the sums' type and some unused bits.
 * Returns what such another would say. */
static uint32_t take_scale_fields(const Warp *warp, int lane, uint32_t bits, ScaleBytes scales[3]) {
    static const uint32_t FIELDS = 0x60800030, FLOAT32_SUMS = 1 << 4;
    int block = warp->instruction->modifiers.scaled_elements;
    int count = (warp->instruction->form->operation == KIND_F4 ? 64 : 32) / block;
    bool is_e4m3 = !(bits >> 23 & 1);
    if (is_e4m3 != (block == 16) || (bits >> 24 & 7))
        sim_fault(warp, lane, "the simulator does not know the instruction descriptor 0x%x", bits);
    scales[LEFT] = (ScaleBytes){(int)(bits >> 29 & 3), count, is_e4m3};
    scales[RIGHT] = (ScaleBytes){(int)(bits >> 4 & 3), count, is_e4m3};
    return (bits & ~FIELDS) | FLOAT32_SUMS;
}

static Tcgen05Shape read_shape(const Warp *warp, int lane) {
    /* Sparsity, saturation, shifts and the reserved bits. */
    static const uint32_t UNKNOWN_BITS = 0xE080004F;
    static const char *const SUM_TYPES[][4] = {[KIND_F16] = {[1] = "f32"},
                                               [KIND_TF32] = {[1] = "f32"},
                                               [KIND_F8] = {[1] = "f32"},
                                               [KIND_I8] = {[2] = "s32"},
                                               [KIND_F4] = {[1] = "f32"}};
    static const char *const FACTOR_TYPES[][8] = {[KIND_F16] = {"f16", "bf16"},
                                                  [KIND_TF32] = {[2] = "tf32"},
                                                  [KIND_F8] = {"e4m3", "e5m2"},
                                                  [KIND_I8] = {"u8", "s8"},
                                                  [KIND_F4] = {[1] = "e2m1"}};
    ProductKind kind = warp->instruction->form->operation;
    uint32_t given = (uint32_t)lane_value(warp, &warp->instruction->operands[SHAPE], lane);
    ScaleBytes scales[3] = {0};
    uint32_t bits = warp->instruction->modifiers.scaled_elements
                        ? take_scale_fields(warp, lane, given, scales)
                        : given;
    Tcgen05Shape shape = {(int)(bits >> 24 & 31) << 4,
                          (int)(bits >> 17 & 63) << 3,
                          {type_named(SUM_TYPES[kind][bits >> 4 & 3]),
                           type_named(FACTOR_TYPES[kind][bits >> 7 & 7]),
                           type_named(FACTOR_TYPES[kind][bits >> 10 & 7])},
                          {false, bits >> 15 & 1, bits >> 16 & 1},
                          (bits >> 13 ^ bits >> 14) & 1,
                          {[LEFT] = scales[LEFT], scales[RIGHT]}};
    if (bits & UNKNOWN_BITS || !shape.types[SUMS] || !shape.types[LEFT] || !shape.types[RIGHT] ||
        (kind != KIND_F16 && (shape.is_transposed[LEFT] || shape.is_transposed[RIGHT])))
        sim_fault(warp, lane, "the simulator does not know the instruction descriptor 0x%x", given);
    bool is_pair = warp->instruction->modifiers.group_blocks == 2;
    if (is_pair && (shape.m != 2 * TENSOR_LANES || shape.n % 32))
        sim_fault(warp, lane,
                  "the simulator knows pairs only for 256 rows, and columns in multiples of 32");
    shape.m >>= is_pair;
    if ((shape.m != 64 && shape.m != 128) || shape.n < 8 || shape.n > WIDEST_MATRIX ||
        (kind == KIND_I8 && shape.n > 32 && shape.n % 16))
        sim_fault(warp, lane, "no tcgen05.mma makes %d rows by %d columns", shape.m, shape.n);
    return shape;
}

static Descriptor decode_descriptor(const Warp *warp, int lane, int operand) {
    static const int SWIZZLES[] = {0, 128, 64, 32};
    uint64_t bits = lane_value(warp, &warp->instruction->operands[operand], lane);
    if ((bits >> 46 & 7) != 1 || bits >> 52 & 0x3FF)
        sim_fault(warp, lane, "the simulator does not know the matrix descriptor 0x%llx",
                  (unsigned long long)bits);
    return sim_decode_descriptor(warp, bits, SWIZZLES[bits >> 62]);
}

static Descriptor read_descriptor(const Warp *warp, int lane, const Tcgen05Shape *shape, int side) {
    Descriptor matrix = decode_descriptor(warp, lane, side);
    matrix.type = shape->types[side];
    matrix.is_transposed = shape->is_transposed[side];
    return matrix;
}

static uint32_t tensor_address(const Warp *warp, int lane, int operand) {
    const SimOperand *place = &warp->instruction->operands[operand];
    return (uint32_t)(lane_value(warp, place, lane) + place->offset);
}

/* The address of an operand's `slab`th 16 rows. */
static uint32_t slab_address(const Warp *warp, int lane, const Tcgen05Shape *shape, int operand,
                             int slab) {
    uint32_t first_lane = slab * SLAB_ROWS * TENSOR_LANES / shape->m;
    return tensor_address(warp, lane, operand) + (first_lane << 16);
}

static void read_left(const Accessor *accessor, const ThreadBlock *block, int lane,
                      const Tcgen05Shape *shape, int slab, WarpMma *product) {
    const Warp *warp = accessor->warp;
    if (warp->instruction->operands[LEFT].bits == 64) {
        Descriptor left = read_descriptor(warp, lane, shape, LEFT);
        left.start = in_block(left.start, block->rank);
        sim_read_shared_matrix(accessor, &left, slab * SLAB_ROWS, SLAB_ROWS, product->a[0],
                               DEEPEST_MATRIX, 1);
        return;
    }
    if (shape->is_transposed[LEFT])
        sim_fault(warp, lane, "an operand in tensor memory cannot be transposed");
    const uint32_t *words = sim_access_tensor_memory(
        accessor, block, slab_address(warp, lane, shape, LEFT, slab), DEPTH_WORDS, false);
    for (int part = 0; part < 4; part++) {
        int top = part % 2 * 8, half = part / 2;
        RegisterRow core;
        for (int row = 0; row < 8; row++)
            memcpy(&core.lanes[4 * row], &words[(top + row) * TENSOR_COLUMNS + half * 4], 16);
        sim_unpack_fragment(&core, shape->types[LEFT], &product->a[top][half * product->k / 2],
                            DEEPEST_MATRIX, 1);
    }
}

/* The word of each of `count` rows or columns. */
static void read_scales(const Accessor *accessor, const ThreadBlock *block, uint32_t address,
                        int count, uint32_t *scales) {
    for (int top = 0; top < TENSOR_LANES; top += SLAB_ROWS) {
        const uint32_t *words = sim_access_tensor_memory(accessor, block, address + (top << 16),
                                                         (count + LANES - 1) / LANES, false);
        for (int first = top % LANES; first < count; first += LANES)
            for (int at = first; at < MINIMUM(first + SLAB_ROWS, count); at++) {
                uint32_t word = words[at % SLAB_ROWS * TENSOR_COLUMNS + at / LANES];
                if (top >= LANES && word != scales[at])
                    sim_fault(accessor->warp, ANY_LANE,
                              "the scales in tensor memory must be the same in each 32 lanes");
                scales[at] = word;
            }
    }
}

static void add_slab(const WarpMma *product, uint32_t *words, bool is_float, bool keeps_sums) {
    for (int row = 0; row < SLAB_ROWS; row++)
        for (int column = 0; column < product->n; column++) {
            uint32_t word = keeps_sums ? words[row * TENSOR_COLUMNS + column] : 0;
            product->sums[row * product->n + column] =
                is_float ? (double)float_of_bits(word) : (int32_t)word;
        }
    sim_accumulate(product);
    for (int row = 0; row < SLAB_ROWS; row++)
        for (int column = 0; column < product->n; column++) {
            double sum = product->sums[row * product->n + column];
            words[row * TENSOR_COLUMNS + column] =
                is_float ? bits_of_float((float)sum) : (uint32_t)(int64_t)sum;
        }
}

static void multiply_rows(const Accessor *accessor, const ThreadBlock *block, int lane,
                          const Tcgen05Shape *shape, WarpMma *product) {
    const Warp *warp = accessor->warp;
    const SimInstruction *instruction = warp->instruction;
    bool keeps_sums =
        read_predicate(warp, &instruction->operands[instruction->operand_count - 1]) >> lane & 1;
    uint32_t scales[TENSOR_LANES] = {0};
    if (shape->scales[LEFT].count)
        read_scales(accessor, block, tensor_address(warp, lane, LEFT_SCALES), shape->m, scales);
    for (int slab = 0; slab < shape->m / SLAB_ROWS; slab++) {
        read_left(accessor, block, lane, shape, slab, product);
        for (int row = 0; shape->scales[LEFT].count && row < SLAB_ROWS; row++)
            sim_apply_scales(warp, shape->scales[LEFT], scales[slab * SLAB_ROWS + row],
                             product->a[row], product->k, 1);
        uint32_t address = slab_address(warp, lane, shape, SUMS, slab);
        add_slab(product, sim_accumulate_in_tensor_memory(accessor, block, address, shape->n),
                 shape->types[SUMS]->kind == KIND_FLOAT, keeps_sums);
    }
}

/* The accessor of a new product or copy, which runs in the background. */
static Accessor start_work(Warp *warp) {
    Accessor accessor = accessor_of(warp, ACCESS_ASYNC_PROXY);
    accessor.access.agent = agent_of(warp, AGENT_TCGEN05);
    accessor.access.clock = ++warp->tcgen05_products;
    return accessor;
}

/* The one block that an instruction works for, or the first of its pair. */
static const ThreadBlock *first_block(const Warp *warp) {
    return &warp->cluster->blocks[warp->block->rank & -warp->instruction->modifiers.group_blocks];
}

static void read_right(const Accessor *accessor, int lane, const Tcgen05Shape *shape,
                       WarpMma *product) {
    const Warp *warp = accessor->warp;
    Descriptor right = read_descriptor(warp, lane, shape, RIGHT);
    int blocks = warp->instruction->modifiers.group_blocks, share = shape->n / blocks;
    for (int part = 0; part < blocks; part++) {
        right.start = in_block(right.start, first_block(warp)[part].rank);
        sim_read_shared_matrix(accessor, &right, 0, share, product->b + part * share, 1, shape->n);
    }
    for (int at = 0; shape->is_negated && at < product->k * shape->n; at++)
        product->b[at] *= -1;
}

/* Each block of a pair has the scales of all the columns. */
static void scale_right(const Accessor *accessor, const ThreadBlock *block, int lane,
                        const Tcgen05Shape *shape, WarpMma *product) {
    uint32_t scales[WIDEST_MATRIX] = {0};
    read_scales(accessor, block, tensor_address(accessor->warp, lane, RIGHT_SCALES), shape->n,
                scales);
    for (int column = 0; column < shape->n; column++)
        sim_apply_scales(accessor->warp, shape->scales[RIGHT], scales[column], product->b + column,
                         product->k, shape->n);
}

static void multiply(Warp *warp, int lane) {
    Tcgen05Shape shape = read_shape(warp, lane);
    WarpMma product =
        sim_wide_product(warp->cluster->grid, shape.n, DEPTH_WORDS * 32 / shape.types[LEFT]->bits);
    Accessor accessor = start_work(warp);
    for (int part = 0; part < warp->instruction->modifiers.group_blocks; part++) {
        const ThreadBlock *block = &first_block(warp)[part];
        if (part == 0 || shape.scales[RIGHT].count)
            read_right(&accessor, lane, &shape, &product);
        if (shape.scales[RIGHT].count)
            scale_right(&accessor, block, lane, &shape, &product);
        multiply_rows(&accessor, block, lane, &shape, &product);
    }
}

static void execute_multiply(Warp *warp, const SimInstruction *instruction) {
    (void)instruction;
    FOR_EACH_BIT (lane, warp->active)
        multiply(warp, (int)lane);
}

/* 32 rows of 16 bytes go from a block's shared memory to each 32 lanes of its tensor memory. */
static void copy_rows(const Accessor *accessor, const ThreadBlock *block, int lane) {
    enum { TARGET, SOURCE, ROW_BYTES = 16 };
    Warp *warp = accessor->warp;
    Descriptor source = decode_descriptor(warp, lane, SOURCE);
    if (source.swizzle_bytes)
        sim_fault(warp, lane, "the simulator knows tcgen05.cp only with no swizzle");
    for (int top = 0; top < TENSOR_LANES; top += SLAB_ROWS) {
        uint32_t *words = sim_copy_to_tensor_memory(
            accessor, block, tensor_address(warp, lane, TARGET) + (top << 16), ROW_BYTES / 4);
        for (int row = top % LANES; row < top % LANES + SLAB_ROWS; row++) {
            uint32_t address = in_block(source.start, block->rank) +
                               row / 8 * source.stride_offset + row % 8 * ROW_BYTES;
            memcpy(&words[row % SLAB_ROWS * TENSOR_COLUMNS],
                   sim_locate(warp, ANY_LANE, SPACE_SHARED, address, ROW_BYTES, ROW_BYTES),
                   ROW_BYTES);
            sim_check_shared_read(accessor, address, ROW_BYTES);
        }
    }
}

static void execute_copy(Warp *warp, const SimInstruction *instruction) {
    FOR_EACH_BIT (lane, warp->active) {
        Accessor accessor = start_work(warp);
        for (int part = 0; part < instruction->modifiers.group_blocks; part++)
            copy_rows(&accessor, &first_block(warp)[part], (int)lane);
    }
}

/* Multicast arrivals reach all their mbarriers at once, as Triton relies on. So a thread that has
 * seen a phase of its own block's complete knows the same of the others. */
static void execute_commit(Warp *warp, const SimInstruction *instruction) {
    FOR_EACH_BIT (lane, warp->active) {
        const Mbarrier *named = sim_mbarrier_at(warp, &instruction->operands[0], lane);
        uint32_t address = named->address, *seen = warp->clocks.seen;
        FOR_EACH_BIT (rank, sim_destinations(warp, lane, &instruction->operands[1], address)) {
            Mbarrier *barrier = sim_mbarrier_in(warp, in_block(address, (int)rank), lane);
            seen[barrier->agent] = MAXIMUM(seen[barrier->agent], seen[named->agent]);
            sim_join(warp->cluster, &barrier->arriving, &warp->clocks);
            barrier->arriving.seen[agent_of(warp, AGENT_TCGEN05)] = warp->tcgen05_products;
            sim_mbarrier_update(warp, lane, barrier, 1, 0);
        }
    }
    sim_release(warp, NULL);
}

#define MULTIPLY_FORM(name, kind)                                                                  \
    FORM("tcgen05 mma cta_group::1|cta_group::2 kind::" name, "mozup", execute_multiply, kind,     \
         BLACKWELL_ONLY, 86)
#define SCALED_FORM(words, kind)                                                                   \
    FORM("tcgen05 mma cta_group::1|cta_group::2 block_scale " words, "mzzummp", execute_multiply,  \
         kind, BLACKWELL_ONLY, 86)
#define COMMIT "tcgen05 commit cta_group::1|cta_group::2 mbarrier::arrive::one shared::cluster? b64"

const Form SIM_TCGEN05_FORMS[] = {
    MULTIPLY_FORM("f16", KIND_F16),
    MULTIPLY_FORM("tf32", KIND_TF32),
    MULTIPLY_FORM("f8f6f4", KIND_F8),
    MULTIPLY_FORM("i8", KIND_I8),
    SCALED_FORM("kind::mxf8f6f4 block32|scale_vec::1X", KIND_F8),
    SCALED_FORM("kind::mxf4|kind::mxf4nvf4 block32|scale_vec::2X", KIND_F4),
    SCALED_FORM("kind::mxf4nvf4 block16|scale_vec::4X", KIND_F4),
    FORM("tcgen05 cp cta_group::1|cta_group::2 32x128b warpx4", "mz", execute_copy, 0,
         BLACKWELL_ONLY, 86),
    FORM(COMMIT, "m", execute_commit, 0, BLACKWELL_ONLY, 86),
    FORM(COMMIT " multicast::cluster", "mh", execute_commit, 0, BLACKWELL_ONLY, 86),
    {0},
};
