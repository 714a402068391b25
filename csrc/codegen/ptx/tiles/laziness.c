#include "codegen/ptx/tiles/laziness.h"

#include "ir/rare_paths.h"

enum { MAX_LAZY_DEPTH = 24 };

static bool is_part_or_rearrangement(const Op *op) {
    return op_is_rearrangement(op) || op_is_aligned_extract(op, &(uint32_t){0});
}

/* Users come after their operands, so going backwards finds all uses of a result counted. */
static void count_factor_uses(const Block *block, TileUsage *usage, int *factor_uses) {
    FOR_EACH_OP_REVERSED (op, block) {
        for (int region = 0; region < op->region_count; region++)
            count_factor_uses(op->regions[region], usage, factor_uses);
        if (op->results.count != 1)
            continue;
        TileUsage *result = &usage[op_result(op)->id];
        result->is_only_factor = factor_uses[op_result(op)->id] == result->use_count;
        int factors = op_is_matmul(op) ? op->operands.count
                                       : result->is_only_factor && is_part_or_rearrangement(op);
        for (int position = 0; position < factors; position++)
            factor_uses[op_operand(op, position)->id] += position != 2;
    }
}

/* A part of a matmul's operand is lazy so that it can be read where the whole is staged. */
static void decide_laziness(const Op *op, TileUsage *usage) {
    bool is_part = op->code == OP_EXTRACT && usage[op_result(op)->id].is_only_factor &&
                   is_part_or_rearrangement(op);
    bool is_view = op_is_view(op) || is_part, is_flexible = !is_part;
    if (!is_view && op->code != OP_CONSTANT && op->code != OP_IOTA &&
        !op_has(op, TRAIT_ELEMENTWISE))
        return;
    int depth = 0;
    for (int position = 0; position < op->operands.count; position++) {
        const TileUsage *operand = &usage[op_operand(op, position)->id];
        depth = MAXIMUM(depth, operand->lazy_depth);
        is_flexible &= operand->is_flexible || op->code == OP_BROADCAST;
    }
    if (op_result(op)->type->size == 1 || depth == MAX_LAZY_DEPTH || !(is_view || is_flexible))
        return;
    usage[op_result(op)->id].lazy_depth = depth + 1;
    usage[op_result(op)->id].is_flexible = is_flexible;
}

const TileUsage *find_tile_usage(const Function *function) {
    TileUsage *usage = NEW_ARRAY(function->context, TileUsage, function->value_count);
    const int *use_counts = function_count_uses(function);
    for (int id = 0; id < function->value_count; id++)
        usage[id].use_count = use_counts[id];
    count_factor_uses(function->body, usage,
                      NEW_ARRAY(function->context, int, function->value_count));
    const bool *is_rare = find_rare_values(function);
    FOR_EACH_NESTED_OP (op, function->body)
        if (op->results.count == 1 && is_rare[op_result(op)->id]) {
            usage[op_result(op)->id].lazy_depth = 1;
            usage[op_result(op)->id].is_flexible = true;
        } else if (!has_rare_path(is_rare, op)) {
            decide_laziness(op, usage);
        }
    return usage;
}
