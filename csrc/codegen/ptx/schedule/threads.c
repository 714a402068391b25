/* How many threads a block gets, and in what order blocks take their tiles. */
#include "codegen/ptx/generator.h"

/* All as powers of two. */
enum {
    USUAL_THREADS = 7,
    FEWEST_ELEMENTS = 2,  /* per thread, before more warps are worth having */
    FEWEST_TO_REDUCE = 4, /* the same, where each warp adds shuffles and barriers */
    USUAL_ELEMENTS = 5,
    MOST_ACCUMULATORS = 7,
    MOST_ELEMENTS = 9,
    BAND_HEIGHT = 3,
};

int hinted_warps(const Function *function) {
    int warps = function->hints.num_warps;
    return warps > 0 ? (int)highest_bit(MINIMUM(warps, 1 << (MAX_THREAD_BITS - LANE_BITS))) : 0;
}

static InstructionKind choose_matmul(const PtxGenerator *generator, const Op *op, int warps) {
    return choose_instruction(generator, (Site){generator->target, op, warps,
                                                .left = op_operand(op, 0)->type->dtype,
                                                .right = op_operand(op, 1)->type->dtype});
}

static int largest_tile_bits(const PtxGenerator *generator) {
    int largest = 0;
    FOR_EACH_NESTED_OP (op, generator->function->body) {
        for (int position = 0; position < op->results.count; position++) {
            const Type *type = op->results.items[position]->type;
            largest = MAXIMUM(largest, type_bit_count(type));
            if (largest > MAX_THREAD_BITS + MOST_ELEMENTS)
                context_fail(generator->context, ERROR_UNSUPPORTED, op->location,
                             "a %s tile is too large for a GPU: with each extent rounded up to a "
                             "power of two it has %lld elements, and a block can hold %d; use "
                             "smaller tiles, and loop over them",
                             type_string(generator->context, type), 1ll << largest,
                             1 << (MAX_THREAD_BITS + MOST_ELEMENTS));
        }
    }
    return largest;
}

/* The products in a loop's body are all live at once; elsewhere, one follows another. */
static void survey(PtxGenerator *generator, const Block *block, bool *follows_matmul) {
    int64_t accumulators = 0;
    FOR_EACH_OP (op, block) {
        bool follows = op->code == OP_MMA;
        for (int position = 0; position < op->operands.count; position++)
            follows |= follows_matmul[op_operand(op, position)->id];
        for (int position = 0; position < op->results.count; position++)
            follows_matmul[op->results.items[position]->id] = follows;
        for (int region = 0; region < op->region_count; region++)
            survey(generator, op->regions[region], follows_matmul);
        if (op_has(op, TRAIT_COMBINES))
            generator->reduces_rows |= op->attributes.axis == op_operand(op, 0)->type->rank - 1;
        if (op->code != OP_MMA)
            continue;
        generator->chains_matmuls |= follows_matmul[op_operand(op, 0)->id];
        bool continues_sum = value_from(op_operand(op, 2), OP_MMA) || !block->owner;
        int64_t size = 1ll << type_bit_count(op_result(op)->type);
        accumulators = continues_sum ? MAXIMUM(accumulators, size) : accumulators + size;
        generator->accumulators = MAXIMUM(generator->accumulators, accumulators);
    }
}

static int matmul_thread_bits(const PtxGenerator *generator, const Op *op) {
    const Type *type = op_result(op)->type;
    int size = type_bit_count(type),
        crowded = ceiling_log2(generator->accumulators) - MOST_ACCUMULATORS;
    switch (choose_matmul(generator, op, 4)) {
    case INSTRUCTION_WGMMA: /* two groups hide each other's waits */
        return MAXIMUM(MINIMUM(crowded, 9), WARPGROUP_BITS + (type->extents[type->rank - 2] > 64));
    case INSTRUCTION_MMA_SYNC:
        return MAXIMUM(MINIMUM(crowded, 9), MINIMUM(USUAL_THREADS, size - 2));
    default: return MAXIMUM(MINIMUM(crowded + 1, 9), MINIMUM(USUAL_THREADS, size));
    }
}

static int choose_thread_bits(const PtxGenerator *generator, int largest) {
    if (hinted_warps(generator->function))
        return LANE_BITS + ceiling_log2(hinted_warps(generator->function));
    int bits = MINIMUM(USUAL_THREADS,
                       largest - (generator->reduces_rows ? FEWEST_TO_REDUCE : FEWEST_ELEMENTS));
    FOR_EACH_NESTED_OP (op, generator->function->body)
        if (op->code == OP_MMA)
            bits = MAXIMUM(bits, matmul_thread_bits(generator, op));
    /* The largest blocks leave each thread too few registers to be of use. */
    int usual = MINIMUM(largest - USUAL_ELEMENTS, MAX_THREAD_BITS - 1);
    return MAXIMUM(MAXIMUM(bits, largest - MOST_ACCUMULATORS - 1),
                   generator->accumulators ? 0 : usual);
}

/* Each quarter of a multiprocessor has its own registers, and a share of the warps. */
int register_limit(const PtxGenerator *generator) {
    int threads = (1 << generator->code->thread_bits) + generator->producer_threads;
    int warpgroups = (threads + (1 << WARPGROUP_BITS) - 1) >> WARPGROUP_BITS;
    int share = REGISTERS_PER_MULTIPROCESSOR / (warpgroups << WARPGROUP_BITS) & -8;
    return generator->consumer_registers ? generator->consumer_registers : MINIMUM(share, 255);
}

void plan_threads(PtxGenerator *generator) {
    const Function *function = generator->function;
    int largest = largest_tile_bits(generator);
    survey(generator, function->body, NEW_ARRAY(generator->context, bool, function->value_count));
    int bits = MAXIMUM(choose_thread_bits(generator, largest), largest - MOST_ELEMENTS);
    generator->code->thread_bits = bits = MAXIMUM(LANE_BITS, MINIMUM(bits, MAX_THREAD_BITS));
    FOR_EACH_NESTED_OP (op, function->body) {
        if (op->code != OP_MMA)
            continue;
        op_state(generator, op)->instruction =
            choose_matmul(generator, op, 1 << (bits - LANE_BITS));
        generator->uses_hopper |= op_state(generator, op)->instruction == INSTRUCTION_WGMMA;
    }
}

/* ---- The order of blocks ---- */

/* Whether some matmul's operands each depend on a different one of the grid's first two axes. A
 * kernel whose blocks talk to each other keeps the order that the hardware gives them. */
static bool shares_operands_along_both_axes(const PtxGenerator *generator) {
    uint8_t *axes = NEW_ARRAY(generator->context, uint8_t, generator->function->value_count);
    bool shares = false;
    FOR_EACH_NESTED_OP (op, generator->function->body) {
        if (op->attributes.order != ORDER_WEAK && op->code != OP_ATOMIC)
            return false;
        if (op->code == OP_ATOMIC && value_state(generator, op_result(op))->use_count)
            return false;
        uint8_t used = op->code == OP_BLOCK_INDEX ? 1 << op->attributes.axis & 3 : 0;
        for (int position = 0; position < op->operands.count; position++)
            used |= axes[op_operand(op, position)->id];
        for (int position = 0; position < op->results.count; position++)
            axes[op->results.items[position]->id] = used;
        if (op->code == OP_MMA)
            shares |= axes[op_operand(op, 0)->id] * axes[op_operand(op, 1)->id] == 2;
    }
    return shares;
}

static Operand special_register(Code *code, const char *name) {
    return compute(code, WIDTH_32, "mov.u32 %n, %s", name);
}

/* Blocks start in order along x, so those that run together would share one operand and stream all
 * of the other through L2. Walking bands of a few rows, a column at a time, makes them a patch. */
void generate_block_indices(PtxGenerator *generator) {
    Code *code = generator->code;
    Operand *index = generator->block_index;
    index[0] = special_register(code, "%ctaid.x");
    index[1] = special_register(code, "%ctaid.y");
    index[2] = special_register(code, "%ctaid.z");
    if (!shares_operands_along_both_axes(generator))
        return;
    Operand top = bitwise_and(code, index[1], word(-(1 << BAND_HEIGHT)));
    Operand height = integer_minimum(
        code, UNSIGNED, integer_subtract(code, special_register(code, "%nctaid.y"), top),
        word(1 << BAND_HEIGHT));
    Operand in_band = integer_multiply_add(code, integer_subtract(code, index[1], top),
                                           special_register(code, "%nctaid.x"), index[0]);
    index[0] = compute(code, WIDTH_32, "div.u32 %n, %r, %r", in_band, height);
    index[1] = integer_add(
        code, top, integer_subtract(code, in_band, integer_multiply(code, index[0], height)));
}
