/* Gives columns of tensor memory to each accumulator, and to each left factor that an earlier
 * product leaves in registers. Those that are never live together share columns, so in attention
 * the weights take the place of the scores. */
#include "codegen/ptx/matmul/accumulators.h"
#include "codegen/ptx/schedule/tcgen05.h"

typedef struct {
    int first, last; /* positions of ops in the text */
    int columns, *start;
} ColumnRange;

typedef LIST_OF(ColumnRange) ColumnRanges;

TensorMemoryShape tensor_memory_shape(const BlockShape *shape, const Type *type, bool has_teams) {
    ThreadLayout layout = tcgen05_layout(shape, type);
    uint32_t rows = last_axis_bits(type, 2), columns = last_axis_bits(type, 1);
    uint32_t between_groups = layout_warpgroup_bits(&layout);
    int64_t count =
        between_groups & columns ? 1 << bit_count(columns) : type->extents[type->rank - 1];
    return (TensorMemoryShape){
        layout, rows & ~lowest_bits(rows, WARPGROUP_BITS) & ~(has_teams ? between_groups : 0),
        (int)round_up(round_up(count * dtype_bytes(type->dtype), 4) / 4, TENSOR_MEMORY_UNIT)};
}

/* Whether each thread holds whole rows of a product's result, which no other thread has. */
static bool holds_whole_rows(const BlockShape *shape, const Op *product) {
    const Type *type = op_result(product)->type;
    return bit_count(last_axis_bits(type, 2)) >= shape->thread_bits;
}

static bool have_teams(const Function *function, const BlockShape *shape) {
    FOR_EACH_NESTED_OP (op, function->body)
        if (op->code == OP_MMA_ASYNC && !holds_whole_rows(shape, op))
            return false;
    return shape->thread_bits > WARPGROUP_BITS;
}

int tensor_memory_columns(const BlockShape *shape, const Type *type, bool has_teams) {
    TensorMemoryShape tile = tensor_memory_shape(shape, type, has_teams);
    return tile.width << bit_count(tile.bands);
}

/* A root's range covers every op that makes or uses a value of its set, loops whole. */
static void extend_range(ColumnRange *range, int first, int last) {
    range->first = range->last ? MINIMUM(range->first, first) : first;
    range->last = MAXIMUM(range->last, last);
}

static int find_ranges(const Block *block, int position, const Value *const *roots,
                       ColumnRange *by_root, ColumnRange *by_op) {
    FOR_EACH_OP (op, block) {
        int first = ++position;
        for (int region = 0; region < op->region_count; region++)
            position = find_ranges(op->regions[region], position, roots, by_root, by_op);
        by_op[op->id] = (ColumnRange){.first = first, .last = position};
        const ValueList *lists[] = {&op->operands, &op->results};
        for (int list = 0; list < COUNT_OF(lists); list++)
            for (int item = 0; item < lists[list]->count; item++)
                if (roots[lists[list]->items[item]->id])
                    extend_range(&by_root[roots[lists[list]->items[item]->id]->id], first,
                                 position);
    }
    return position;
}

bool outlasts_its_trip(const Op *product) {
    return product->next->code != OP_MMA_WAIT && op_is_in_loop(product);
}

/* First fit. Returns the columns that all take. */
static int place_ranges(const ColumnRanges *ranges) {
    int end = 0;
    for (const ColumnRange *range = ranges->items; range < ranges->items + ranges->count; range++) {
        int start = 0;
        for (int earlier = 0; earlier < range - ranges->items; earlier++) {
            const ColumnRange *other = &ranges->items[earlier];
            if (other->first <= range->last && range->first <= other->last &&
                *other->start < start + range->columns && start < *other->start + other->columns) {
                start = *other->start + other->columns;
                earlier = -1;
            }
        }
        *range->start = start;
        end = MAXIMUM(end, start + range->columns);
    }
    return end;
}

static int columns_for_scales(const Function *function, const BlockShape *shape, bool has_teams) {
    int most = 0;
    FOR_EACH_NESTED_OP (op, function->body) {
        if (op->code != OP_MMA_ASYNC || !mma_is_scaled(op))
            continue;
        uint32_t bands = tensor_memory_shape(shape, op_result(op)->type, has_teams).bands;
        most = MAXIMUM(most, scale_columns(op, 1 << bit_count(bands)));
    }
    return (int)round_up(most, TENSOR_MEMORY_UNIT);
}

static TensorMemoryPlan plan_columns(const Function *function, const BlockShape *shape,
                                     bool takes_factors) {
    Context *context = function->context;
    TensorMemoryPlan plan = {have_teams(function, shape),
                             .sum_columns = NEW_ARRAY(context, int, function->value_count),
                             .left_columns = NEW_ARRAY(context, int, function->op_count)};
    const Value *const *roots = find_accumulators(function);
    ColumnRange *by_root = NEW_ARRAY(context, ColumnRange, function->value_count);
    ColumnRange *by_op = NEW_ARRAY(context, ColumnRange, function->op_count);
    find_ranges(function->body, 0, roots, by_root, by_op);
    ColumnRanges ranges = {0};
    FOR_EACH_NESTED_OP (op, function->body) {
        if (op->code != OP_MMA_ASYNC)
            continue;
        const Value *sum = op_result(op), *left = op_operand(op, LEFT);
        if (roots[sum->id] == sum)
            LIST_APPEND(context, &ranges,
                        (ColumnRange){by_root[sum->id].first, by_root[sum->id].last,
                                      tensor_memory_columns(shape, sum->type, plan.has_teams),
                                      &plan.sum_columns[sum->id]});
        plan.left_columns[op->id] = -1;
        ColumnRange reading = by_op[(outlasts_its_trip(op) ? op->block->owner : op)->id];
        if (takes_factors && !mma_is_scaled(op) && holds_whole_rows(shape, op) &&
            left->block == op->block && is_computed_from_matmul(left))
            LIST_APPEND(context, &ranges,
                        (ColumnRange){reading.first, reading.last + 1,
                                      tensor_memory_columns(shape, left->type, plan.has_teams),
                                      &plan.left_columns[op->id]});
    }
    plan.scale_column = MAXIMUM(place_ranges(&ranges), TENSOR_MEMORY_UNIT);
    plan.team_columns = plan.scale_column + columns_for_scales(function, shape, plan.has_teams);
    plan.columns = 1 << ceiling_log2(plan.team_columns
                                     << (plan.has_teams ? shape->thread_bits - WARPGROUP_BITS : 0));
    return plan;
}

/* Left factors can go through shared memory instead. */
TensorMemoryPlan plan_tensor_memory(const Function *function, const BlockShape *shape) {
    TensorMemoryPlan plan = plan_columns(function, shape, true);
    return plan.columns <= TENSOR_MEMORY_COLUMNS ? plan : plan_columns(function, shape, false);
}
