/* The order in which blocks take their tiles. */
#include "codegen/ptx/memory/async.h"

enum { BAND_HEIGHT = 8 };

/* For each value, by id, the set of the grid's first two axes that it depends on. */
static void track_axes(uint8_t *axes, const Op *op) {
    uint8_t used = op->code == OP_BLOCK_INDEX ? 1 << op->attributes.axis & 3 : 0;
    for (int position = 0; position < op->operands.count; position++)
        used |= axes[op_operand(op, position)->id];
    for (int position = 0; position < op->results.count; position++)
        axes[op->results.items[position]->id] = used;
}

/* Whether some matmul's operands each depend on a different one of the grid's first two axes. */
static bool shares_operands_along_both_axes(const Function *function) {
    uint8_t *axes = NEW_ARRAY(function->context, uint8_t, function->value_count);
    FOR_EACH_NESTED_OP (op, function->body) {
        track_axes(axes, op);
        if (op->code == OP_MMA && axes[op_operand(op, 0)->id] * axes[op_operand(op, 1)->id] == 2)
            return true;
    }
    return false;
}

/* The sets of the grid's axes with which a scalar tends to rise, and to fall. This is only a guess,
 * since every order of blocks gives the same result. */
typedef struct {
    uint8_t rises, falls;
} Trend;

static Trend combine_trends(Trend first, Trend second, bool subtracts) {
    return (Trend){first.rises | (subtracts ? second.falls : second.rises),
                   first.falls | (subtracts ? second.rises : second.falls)};
}

static Trend trend_of(const Trend *trends, const Op *op) {
    Trend trend = {.rises = op->code == OP_BLOCK_INDEX ? 1 << op->attributes.axis : 0};
    if (op_has(op, TRAIT_READS | TRAIT_CONTROL) || op_result(op)->type->dtype == DTYPE_BOOL)
        return trend;
    const Value *last = op->operands.count ? op_operand(op, op->operands.count - 1) : NULL;
    bool negates = op->code == OP_NEG || (op->code == OP_MUL && last->facts.range.high < 0);
    for (int position = 0; position < op->operands.count; position++)
        trend = combine_trends(trend, trends[op_operand(op, position)->id],
                               negates || (op->code == OP_SUB && position));
    return trend;
}

/* The axes along which later blocks have more products to make, as in causal attention. Loops that
 * each start where the last stopped count as one. */
static int axes_of_growing_work(const Function *function) {
    Trend *trends = NEW_ARRAY(function->context, Trend, function->value_count), work = {0};
    const Value *stop = NULL;
    FOR_EACH_NESTED_OP (op, function->body) {
        if (op->results.count == 1)
            trends[op_result(op)->id] = trend_of(trends, op);
        if (op->code != OP_FOR || !op_holds_matmul(op))
            continue;
        if (op_operand(op, 0) != stop)
            work = combine_trends(work, trends[op_operand(op, 0)->id], true);
        stop = op_operand(op, 1);
        work = combine_trends(work, trends[stop->id], false);
    }
    return work.rises & ~work.falls;
}

static Operand special_register(Code *code, const char *name) {
    return compute(code, WIDTH_32, "mov.u32 %n, %s", name);
}

/* Blocks start in order along x, so those that run together would share one operand and stream all
 * of the other through L2. Walking bands of a few rows, a column at a time, makes them share both.
 * A cluster moves as one. */
static void walk_in_bands(Code *code, Operand *index) {
    int cluster_bits = ceiling_log2(MAXIMUM(code->cluster_blocks, 1));
    Operand top = bitwise_and(code, index[1], word(-BAND_HEIGHT));
    Operand height = integer_minimum(
        code, UNSIGNED, integer_subtract(code, special_register(code, "%nctaid.y"), top),
        word(BAND_HEIGHT));
    Operand in_band =
        integer_multiply_add(code, integer_subtract(code, index[1], top),
                             shift(code, special_register(code, "%nctaid.x"), -cluster_bits),
                             shift(code, index[0], -cluster_bits));
    Operand column = compute(code, WIDTH_32, "div.u32 %n, %r, %r", in_band, height);
    index[0] = integer_add(code, shift(code, column, cluster_bits),
                           cluster_bits ? cluster_rank(code) : word(0));
    index[1] = integer_add(code, top,
                           integer_subtract(code, in_band, integer_multiply(code, column, height)));
}

/* The longest blocks start first, so that the last to finish are short. */
static void walk_backwards(Code *code, Operand *index, int axes) {
    static const char *const COUNTS[] = {"%nctaid.x", "%nctaid.y", "%nctaid.z"};
    for (int axis = 0; axis < COUNT_OF(COUNTS); axis++)
        if (axes >> axis & 1)
            index[axis] = integer_subtract(
                code, integer_add(code, special_register(code, COUNTS[axis]), word(-1)),
                index[axis]);
}

/* A kernel whose blocks talk to each other keeps the order that the hardware gives them. */
void generate_block_indices(PtxGenerator *generator) {
    Code *code = generator->code;
    Operand *index = generator->block_index;
    index[0] = special_register(code, "%ctaid.x");
    index[1] = special_register(code, "%ctaid.y");
    index[2] = special_register(code, "%ctaid.z");
    const Function *lowered = generator->program.record.function;
    if (!generator->shape->accumulators || !blocks_are_independent(lowered))
        return;
    int growing = axes_of_growing_work(lowered);
    if (growing)
        walk_backwards(code, index, growing);
    else if (shares_operands_along_both_axes(lowered))
        walk_in_bands(code, index);
}
