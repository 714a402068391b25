/* Chooses a block's warps, its producer and each one's registers, from one budget.
 *
 * A multiprocessor has 65,536 registers, and a thread can name 255. Beside its share of the tiles,
 * each thread needs some for addresses, counters and values in passing. So the fewer the threads,
 * the more is left for tiles, and 256 threads can hold the most:
 *
 *     consumers   producer   registers each   for tiles, in all
 *           128       warp              255              27,520
 *           256   warpgroup             240              51,200
 *           512   warpgroup             112              36,864
 */
#include "codegen/ptx/schedule/block_shape.h"

#include "codegen/ptx/schedule/pressure.h"
#include "codegen/ptx/schedule/thread_slices.h"
#include "codegen/ptx/tiles/placements.h"
#include "ir/block_scales.h"

#include <string.h>

enum {
    REGISTER_FILE = 65536,
    MOST_REGISTERS = 255,
    REGISTER_GRANULE = 8,
    LEAST_OVERHEAD = 40, /* registers that do not hold tiles; and a number that is seldom short */
    USUAL_OVERHEAD = 64,
    SCALE_REGISTERS = 32, /* for the scales of a block-scaled `mma.sync` */
    FEWEST_PRODUCER_REGISTERS = 24,
    USUAL_PRODUCER_REGISTERS = 40,
};

/* All as powers of two. */
enum {
    USUAL_THREADS = 7,
    ROOMIEST_THREADS = 8,
    MOST_THREADS_WITH_PRODUCER = 9,
    FEWEST_ELEMENTS = 2,  /* per thread, before more warps are worth having */
    FEWEST_TO_REDUCE = 4, /* the same, where each warp adds shuffles and barriers */
    USUAL_ELEMENTS = 5,
    MOST_ACCUMULATORS = 7,
    MOST_ELEMENTS = 9,
};

/* 0 if there is no hint. */
static int hinted_warps(const Function *function) {
    int warps = function->hints.num_warps;
    return warps > 0 ? (int)highest_bit(MINIMUM(warps, 1 << (MAX_THREAD_BITS - LANE_BITS))) : 0;
}

Site matmul_site(const BlockShape *shape, const Op *matmul) {
    BlockShape own = shape_within(shape, matmul->block);
    /* The background instructions' rings and waits are for the whole block. */
    unsigned avoided = enclosing_thread_slice(matmul->block)
                           ? (1u << INSTRUCTION_MMA_SYNC) - 1
                           : instructions_against_placement(shape, matmul);
    return (Site){shape->target,
                  matmul,
                  1 << (own.thread_bits - LANE_BITS),
                  .avoided = avoided,
                  .left = op_operand(matmul, 0)->type->dtype,
                  .right = op_operand(matmul, 1)->type->dtype};
}

static InstructionKind matmul_instruction(const BlockShape *shape, const Op *matmul) {
    Site site = matmul_site(shape, matmul);
    return instruction_choose(&site);
}

static int largest_tile_bits(const Function *function) {
    int largest = 0;
    FOR_EACH_NESTED_OP (op, function->body) {
        for (int position = 0; position < op->results.count; position++) {
            const Type *type = op->results.items[position]->type;
            largest = MAXIMUM(largest, type_bit_count(type));
            if (largest > MAX_THREAD_BITS + MOST_ELEMENTS)
                context_fail(function->context, ERROR_UNSUPPORTED, op->location,
                             "a %s tile is too large for a GPU: with each extent rounded up to a "
                             "power of two it has %lld elements, and a block can hold %d; use "
                             "smaller tiles, and loop over them",
                             type_string(function->context, type), 1ll << largest,
                             1 << (MAX_THREAD_BITS + MOST_ELEMENTS));
        }
    }
    return largest;
}

/* The products in a loop's body are all live at once; elsewhere, one follows another. */
static void count_accumulators(BlockShape *shape, const Block *block, bool *follows_matmul) {
    int64_t accumulators = 0;
    FOR_EACH_OP (op, block) {
        bool follows = op->code == OP_MMA;
        for (int position = 0; position < op->operands.count; position++)
            follows |= follows_matmul[op_operand(op, position)->id];
        for (int position = 0; position < op->results.count; position++)
            follows_matmul[op->results.items[position]->id] = follows;
        for (int region = 0; region < op->region_count; region++)
            count_accumulators(shape, op->regions[region], follows_matmul);
        if (op_has(op, TRAIT_COMBINES))
            shape->reduces_rows |= op->attributes.axis == op_operand(op, 0)->type->rank - 1;
        if (op->code != OP_MMA)
            continue;
        shape->chains_matmuls |= follows_matmul[op_operand(op, 0)->id];
        bool continues_sum = value_from(op_operand(op, 2), OP_MMA) || !block->owner;
        int64_t size = op_result(op)->type->size;
        accumulators = continues_sum ? MAXIMUM(accumulators, size) : accumulators + size;
        shape->accumulators = MAXIMUM(shape->accumulators, accumulators);
    }
}

/* Two warpgroups hide each other's waits. But where each must hold whole rows, an odd number of
 * groups of 64 rows would leave one of them multiplying padding. */
static int wgmma_thread_bits(const BlockShape *shape, const Type *type, int crowded) {
    int64_t groups = round_up(type->extents[type->rank - 2], WGMMA_ROWS) / WGMMA_ROWS;
    if (groups == 3 && shape->chains_matmuls)
        return WARPGROUP_BITS;
    return MAXIMUM(crowded, WARPGROUP_BITS + (groups > 1));
}

/* Threads copy the operands of `mma.sync` themselves, and keep an address for each copy. */
static bool needs_many_addresses(const Op *matmul) {
    enum { USUAL_OPERAND_BYTES = 32 * 1024 };
    int64_t bytes = 0;
    for (int side = 0; side < 2; side++) {
        const Value *source = value_before_rearranging(op_operand(matmul, side));
        bytes += padded_bytes(source->type) * (value_from(source, OP_GATHER) ? 2 : 1);
    }
    return bytes > USUAL_OPERAND_BYTES;
}

static int matmul_thread_bits(const BlockShape *shape, const Op *op, int64_t pressure) {
    const Type *type = op_result(op)->type;
    int size = type_bit_count(type), needed = ceiling_log2(shape->accumulators) - MOST_ACCUMULATORS;
    bool overflows_warpgroup = pressure / 4 / WARPGROUP_THREADS + USUAL_OVERHEAD > MOST_REGISTERS;
    int crowded = overflows_warpgroup ? ROOMIEST_THREADS : MINIMUM(needed, ROOMIEST_THREADS);
    switch (matmul_instruction(shape, op)) {
    case INSTRUCTION_TCGEN05:
        return WARPGROUP_BITS +
               (overflows_warpgroup || type->extents[type->rank - 2] > WARPGROUP_THREADS);
    case INSTRUCTION_WGMMA: return wgmma_thread_bits(shape, type, crowded);
    case INSTRUCTION_MMA_SYNC:
        if (needed == USUAL_THREADS && (needs_many_addresses(op) || mma_is_scaled(op)))
            return ROOMIEST_THREADS;
        return MAXIMUM(crowded, MINIMUM(USUAL_THREADS, size - 2));
    default:
        return MAXIMUM(MAXIMUM(crowded, MINIMUM(needed + 1, ROOMIEST_THREADS)),
                       MINIMUM(USUAL_THREADS, size));
    }
}

static int choose_thread_bits(const BlockShape *shape, const Function *function, int largest,
                              int64_t pressure) {
    if (hinted_warps(function))
        return LANE_BITS + ceiling_log2(hinted_warps(function));
    int bits = MINIMUM(USUAL_THREADS,
                       largest - (shape->reduces_rows ? FEWEST_TO_REDUCE : FEWEST_ELEMENTS));
    FOR_EACH_NESTED_OP (op, function->body)
        if (op->code == OP_MMA)
            bits = MAXIMUM(bits, matmul_thread_bits(shape, op, pressure));
    if (shape->accumulators)
        return bits;
    /* The largest blocks leave each thread too few registers to be of use. */
    int usual = MINIMUM(largest - USUAL_ELEMENTS, MAX_THREAD_BITS - 1);
    return MAXIMUM(MAXIMUM(bits, largest - MOST_ACCUMULATORS - 1), usual);
}

BlockShape choose_block_shape(const Function *function, const GpuTarget *target) {
    BlockShape shape = {function->context, target, .thread_bits = USUAL_THREADS};
    int largest = largest_tile_bits(function);
    int64_t pressure = peak_register_bytes(function, target);
    count_accumulators(&shape, function->body,
                       NEW_ARRAY(function->context, bool, function->value_count));
    int bits =
        MAXIMUM(choose_thread_bits(&shape, function, largest, pressure), largest - MOST_ELEMENTS);
    shape.thread_bits = MAXIMUM(LANE_BITS, MINIMUM(bits, MAX_THREAD_BITS));
    shape.tile_registers = pressure / 4 >> shape.thread_bits;
    FOR_EACH_NESTED_OP (op, function->body) {
        InstructionKind kind =
            op->code == OP_MMA ? matmul_instruction(&shape, op) : INSTRUCTION_FMA;
        shape.pins_tma |= gpu_has(target, FEATURE_TMA) && op->attributes.using &&
                          strcmp(op->attributes.using, "tma") == 0;
        if (kind == INSTRUCTION_MMA_SYNC && mma_is_scaled(op))
            shape.tile_registers = (pressure / 4 >> shape.thread_bits) + SCALE_REGISTERS;
        shape.uses_wgmma |= kind == INSTRUCTION_WGMMA;
        shape.uses_tcgen05 |= kind == INSTRUCTION_TCGEN05;
        shape.takes_tma |= gpu_has(target, FEATURE_TMA) && instruction_is_fed_by_tma(target, kind);
    }
    return shape;
}

/* Each quarter of a multiprocessor has its own registers and a share of the warps, so threads are
 * counted in whole warpgroups. */
static int counted_threads(const BlockShape *shape) {
    return round_up((1 << shape->thread_bits) + shape->producer_threads, WARPGROUP_THREADS);
}

int register_limit_among(const BlockShape *shape, int blocks) {
    int threads = (1 << shape->thread_bits) + shape->producer_threads;
    int counted = round_up(MAXIMUM(blocks, 1) * threads, WARPGROUP_THREADS);
    int share = REGISTER_FILE / counted & -REGISTER_GRANULE;
    return shape->consumer_registers ? shape->consumer_registers : MINIMUM(share, MOST_REGISTERS);
}

int register_limit(const BlockShape *shape) {
    return register_limit_among(shape, 1);
}

bool can_have_producer(const BlockShape *shape) {
    return (shape->takes_tma || shape->pins_tma) &&
           shape->thread_bits <= MOST_THREADS_WITH_PRODUCER;
}

static BlockShape handing_over(BlockShape shape, int kept) {
    int entry = register_limit(&shape), warpgroups = 1 << (shape.thread_bits - WARPGROUP_BITS);
    shape.producer_threads = WARPGROUP_THREADS;
    shape.entry_registers = entry;
    shape.producer_registers = kept;
    shape.consumer_registers = (entry + (entry - kept) / warpgroups) & -REGISTER_GRANULE;
    return shape;
}

/* `setmaxnreg` moves registers between warpgroups, so a producer that gives some away is one. */
BlockShape with_producer(BlockShape shape) {
    enum { OVERHEAD_WITH_OVERLAP = 72 };
    shape.producer_threads = WARP_THREADS;
    /* The arithmetic between chained products may need many registers that hold no tile. */
    int overhead = OVERHEAD_WITH_OVERLAP + (shape.chains_matmuls ? LEAST_OVERHEAD : 0);
    if (shape.thread_bits <= WARPGROUP_BITS ||
        shape.tile_registers + overhead < register_limit(&shape))
        return shape;
    BlockShape usual = handing_over(shape, USUAL_PRODUCER_REGISTERS);
    bool is_enough = shape.tile_registers + USUAL_OVERHEAD <= usual.consumer_registers;
    return is_enough ? usual : handing_over(shape, FEWEST_PRODUCER_REGISTERS);
}

bool tiles_fit_registers(const BlockShape *shape) {
    BlockShape whole = can_have_producer(shape) ? with_producer(*shape) : *shape;
    bool keeps_row_statistics = shape->accumulators && shape->reduces_rows;
    return shape->tile_registers + (keeps_row_statistics ? USUAL_OVERHEAD : LEAST_OVERHEAD) <=
           register_limit(&whole);
}

int blocks_within_registers(const BlockShape *shape) {
    int registers = shape->tile_registers + (shape->accumulators ? USUAL_OVERHEAD : LEAST_OVERHEAD);
    return MAXIMUM(1, REGISTER_FILE / (registers * counted_threads(shape)));
}
