/* Spreads a block over several, each of which works out one part of every stored tile. That is done
 * if its tiles overflow the registers, or if `num_ctas` asks for it.
 *
 *     %q = load Q, 256 * %i : [256, 128]        %i, %part = divmod(block_index, 2)
 *     for (%acc : [256, 128]) {                 %q = load Q, 256 * %i + 128 * %part : [128, 128]
 *       %k = load K : [128, 128]          =>    for (%acc : [128, 128]) {
 *       %s = mma %q, %k : [256, 128]              %k = load K {scope=cluster} : [128, 128]
 *       ...                                       %s = mma %q, %k : [128, 128]
 *
 * Demand flows backwards from each store, as a set of ways in which each value is needed: whole, or
 * sliced along some axis. What is needed whole is repeated in each part, so each store takes the
 * axis that repeats least. The parts run in no order, so they may not meet in memory.
 * A load that is repeated gets the scope of a cluster, if there is one, so that it can be
 * multicast. */
#include "codegen/ptx/schedule/pressure.h"
#include "codegen/ptx/schedule/schedule.h"
#include "codegen/ptx/schedule/slicing.h"
#include "codegen/ptx/schedule/tcgen05.h"
#include "ir/axis_facts.h"
#include "passes/rewrite.h"

enum { WHOLE_DEMAND = 1 << MAX_RANK, MOST_PARTS = 64, LARGEST_CLUSTER = 8, TERMS_PER_ELEMENT = 32 };
static const double MOST_WORK_TO_FIT = 2.25, MOST_WORK_FOR_HINT = 1.9;

/* Rows are split unless a later axis saves more than a bias does: only rows make a pair. */
static const double LEAST_GAIN = 0.98;

typedef struct {
    const Value *value;
    int axis;
} Need;

typedef struct {
    const Function *function;
    int parts, cluster_blocks; /* the latter is 0 if there is no cluster */
    int full_rows;             /* of a matmul that runs at full speed */
    uint32_t *demands;         /* by value id: a bit for each axis, and WHOLE_DEMAND */
    int *write_axes;           /* by op id */
    Value *part;
    Value *(*slices)[MAX_RANK]; /* by value id and axis */
} TileSplitter;

/* ---- Demand ---- */

static bool is_join(const Value *value) {
    const Op *source = value->op ? value->op : value->block->owner;
    return source && op_has(source, TRAIT_CONTROL);
}

/* A `for` has one list of carried values, seen both as arguments and as results. */
static const Value *other_view_of_carried(const Value *value) {
    if (value_from(value, OP_FOR))
        return value->op->regions[0]->arguments.items[value->position + 1];
    const Op *owner = value->op ? NULL : value->block->owner;
    return owner && owner->code == OP_FOR ? owner->results.items[value->position - 1] : NULL;
}

typedef LIST_OF(Need) NeedList;

/* What a loop starts with is needed only as its carried values are. */
static void need_operands(const TileSplitter *splitter, NeedList *needs, const Op *op, int axis) {
    int count = op_is_loop(op) ? loop_first_initial(op) : op->operands.count;
    for (int position = 0; position < count; position++)
        LIST_APPEND(splitter->function->context, needs,
                    (Need){op_operand(op, position),
                           axis == WHOLE_OPERAND
                               ? axis
                               : parted_operand_axis(op, axis, position, splitter->parts)});
}

static void follow_need(const TileSplitter *splitter, NeedList *needs, Need need) {
    Context *context = splitter->function->context;
    const Value *value = need.value;
    if (is_join(value)) {
        ValueList sources = {0};
        value_collect_sources(context, value, &sources);
        for (int position = 0; position < sources.count; position++)
            LIST_APPEND(context, needs, (Need){sources.items[position], need.axis});
        if (sources.count && other_view_of_carried(value))
            LIST_APPEND(context, needs, (Need){other_view_of_carried(value), need.axis});
    } else if (value->op && need.axis != WHOLE_OPERAND &&
               !op_can_be_parted(value->op, need.axis, splitter->parts)) {
        LIST_APPEND(context, needs, (Need){value, WHOLE_OPERAND});
    } else if (value->op) {
        need_operands(splitter, needs, value->op, need.axis);
    }
}

static void demand_operands(const TileSplitter *splitter, const Op *op, int axis) {
    NeedList needs = {0};
    need_operands(splitter, &needs, op, axis);
    while (needs.count) {
        Need need = needs.items[--needs.count];
        uint32_t bit = need.axis == WHOLE_OPERAND ? WHOLE_DEMAND : 1u << need.axis;
        if (!(splitter->demands[need.value->id] & bit))
            follow_need(splitter, &needs, need);
        splitter->demands[need.value->id] |= bit;
    }
}

/* A matmul with fewer rows than its instruction takes runs at half the speed, or less. A
 * block-scaled one loses its instruction. */
static int lost_to_short_rows(const TileSplitter *splitter, const Op *matmul) {
    const Type *type = op_result(matmul)->type;
    int64_t rows = type->extents[type->rank - 2];
    bool is_short = splitter->demands[op_result(matmul)->id] >> (type->rank - 2) & 1 &&
                    rows >= WGMMA_ROWS &&
                    rows / splitter->parts < MINIMUM(rows, splitter->full_rows);
    return is_short * (mma_is_scaled(matmul) && splitter->full_rows > WGMMA_ROWS ? 8 : 1);
}

/* Roughly in instructions, over all parts, and relative to doing each op once. */
static double relative_work(const TileSplitter *splitter) {
    double before = 1, after = 1;
    FOR_EACH_NESTED_OP (op, splitter->function->body) {
        if (op->results.count != 1 || op_has(op, TRAIT_CONTROL | TRAIT_VIEW) || !op->operands.count)
            continue;
        const Type *left = op_operand(op, 0)->type;
        double work = (double)MAXIMUM(op_result(op)->type->size, left->size);
        if (op->code == OP_MMA)
            work = (double)op_result(op)->type->size * (double)left->extents[left->rank - 1] /
                   TERMS_PER_ELEMENT;
        uint32_t demand = splitter->demands[op_result(op)->id];
        before += work;
        after += op->code == OP_MMA ? work * lost_to_short_rows(splitter, op) : 0;
        after += work * (bit_count(demand & ~WHOLE_DEMAND) +
                         (demand & WHOLE_DEMAND ? splitter->parts : 0));
    }
    return after / before;
}

static bool divides_well(int64_t extent, int parts) {
    int64_t length = extent / parts;
    return extent % parts == 0 && (length % WGMMA_ROWS == 0 || is_power_of_two(length));
}

static void choose_write_axis(TileSplitter *splitter, const Op *write) {
    const Function *function = splitter->function;
    const Type *type = moved_type(write);
    int best = WHOLE_OPERAND;
    double least = 0;
    for (int axis = 0; axis < type->rank; axis++) {
        if (!divides_well(type->extents[axis], splitter->parts))
            continue;
        TileSplitter trial = *splitter;
        trial.demands = context_copy(function->context, splitter->demands, function->value_count,
                                     sizeof *trial.demands);
        demand_operands(&trial, write, axis);
        if (best == WHOLE_OPERAND || relative_work(&trial) < LEAST_GAIN * least) {
            least = relative_work(&trial);
            best = axis;
        }
    }
    splitter->write_axes[write->id] = best;
    demand_operands(splitter, write, best);
}

/* ---- Independence ---- */

static bool is_multiple_of(const Value *value, int64_t factor) {
    return value->facts.divisor % factor == 0 ||
           (value_from(value, OP_MUL) && value_equals_integer(op_operand(value->op, 1), factor));
}

static uint32_t access_demand(const TileSplitter *splitter, const Op *op) {
    if (!op_has(op, TRAIT_WRITES))
        return splitter->demands[op_result(op)->id];
    int axis = splitter->write_axes[op->id];
    return axis == WHOLE_OPERAND ? 0 : 1u << axis;
}

/* Whether each element of an array falls to the same part in both a write and another access. */
static bool share_partition(const TileSplitter *splitter, const Op *write, const Op *other) {
    uint32_t demand = access_demand(splitter, write);
    if (demand != access_demand(splitter, other))
        return false;
    if (!demand ||
        (write->code == OP_ATOMIC && other->code == OP_ATOMIC &&
         write->attributes.update == UPDATE_ADD && other->attributes.update == UPDATE_ADD))
        return true;
    if (write == other && !op_is_in_loop(write))
        return true;
    if (write->code != OP_STORE || (other->code != OP_STORE && other->code != OP_LOAD) ||
        op_operand(write, 0) != op_operand(other, 0) || access_type(write) != access_type(other))
        return false;
    const Type *type = access_type(write);
    for (int axis = 0; axis < type->rank; axis++) {
        AccessAxis mine = access_axis(write, axis), theirs = access_axis(other, axis);
        if (mine.stride != theirs.stride || !is_multiple_of(mine.start, type->extents[axis]) ||
            !is_multiple_of(theirs.start, type->extents[axis]))
            return false;
    }
    return true;
}

static bool parts_are_independent(const TileSplitter *splitter, const OpList *accesses) {
    for (int first = 0; first < accesses->count; first++)
        for (int second = 0; second < accesses->count; second++) {
            const Op *write = accesses->items[first], *other = accesses->items[second];
            if (op_has(write, TRAIT_WRITES) &&
                pointers_may_alias(op_operand(write, 0), op_operand(other, 0)) &&
                !share_partition(splitter, write, other))
                return false;
        }
    return true;
}

bool blocks_are_independent(const Function *function) {
    const int *uses = function_count_uses(function);
    FOR_EACH_NESTED_OP (op, function->body)
        if (op->code == OP_ATOMIC ? uses[op_result(op)->id] : op->attributes.order != ORDER_WEAK)
            return false;
    return true;
}

static OpList list_accesses(const Function *function) {
    OpList accesses = {0};
    FOR_EACH_NESTED_OP (op, function->body)
        if (op_has(op, TRAIT_READS | TRAIT_WRITES) && !op->attributes.read_only)
            LIST_APPEND(function->context, &accesses, op);
    return accesses;
}

/* ---- Rewriting. Each op is also copied whole, and DCE removes the copies that nothing needs ----
 */

#define FOR_EACH_DEMANDED_AXIS(axis, splitter, value)                                              \
    for (int axis = 0; axis < (value)->type->rank; axis++)                                         \
        if ((splitter)->demands[(value)->id] >> axis & 1)

static TileSlice slice_of(Rewriter *rewriter, const Type *type, int axis) {
    const TileSplitter *splitter = rewriter->data;
    int64_t length = type->extents[axis] / splitter->parts;
    Value *start = build_binary(rewriter->builder, OP_MUL, splitter->part,
                                build_int32(rewriter->builder, length));
    return (TileSlice){axis, start, length};
}

static Value **sliced_operands(Rewriter *rewriter, const Op *op, int axis) {
    const TileSplitter *splitter = rewriter->data;
    Value **operands = rewrite_operands(rewriter, op);
    for (int position = 0; position < op->operands.count; position++) {
        int along = parted_operand_axis(op, axis, position, splitter->parts);
        if (along != WHOLE_OPERAND)
            operands[position] = splitter->slices[op_operand(op, position)->id][along];
    }
    return operands;
}

/* The slices of `sources` that the joined `values` need, in the order in which they are carried. */
static ValueList joined_slices(const TileSplitter *splitter, Value *const *values,
                               Value *const *sources, int count) {
    ValueList slices = {0};
    for (int position = 0; position < count; position++)
        FOR_EACH_DEMANDED_AXIS (axis, splitter, values[position])
            LIST_APPEND(splitter->function->context, &slices,
                        splitter->slices[sources[position]->id][axis]);
    return slices;
}

static void bind_joined(const TileSplitter *splitter, const ValueList *old,
                        const ValueList *copies) {
    int next = old->count;
    for (int position = 0; position < old->count; position++)
        FOR_EACH_DEMANDED_AXIS (axis, splitter, old->items[position])
            splitter->slices[old->items[position]->id][axis] = copies->items[next++];
}

static Value *const *carried_by(const Op *loop) {
    return loop->regions[0]->arguments.items + loop_first_carried(loop);
}

static void split_control(Rewriter *rewriter, const Op *op) {
    const TileSplitter *splitter = rewriter->data;
    int first = loop_first_initial(op), carried = op_is_loop(op) ? op->operands.count - first : 0;
    const Op *copy = rewrite_open(
        rewriter, op,
        carried ? joined_slices(splitter, carried_by(op), op->operands.items + first, carried)
                : NO_VALUES);
    bind_joined(splitter, &op->regions[0]->arguments, &copy->regions[0]->arguments);
    for (int region = 0; region < op->region_count; region++) {
        builder_enter(rewriter->builder, copy->regions[region]);
        rewrite_block(rewriter, op->regions[region]);
        builder_leave(rewriter->builder);
    }
    rewrite_close(rewriter, op);
    bind_joined(splitter, &op->results, &copy->results);
}

static void split_exit(Rewriter *rewriter, const Op *exit) {
    Value *const *values = exit->code == OP_NEXT && exit->operands.count
                               ? carried_by(exit->target)
                               : exit->target->results.items;
    rewrite_exit(rewriter, exit,
                 joined_slices(rewriter->data, values, exit->operands.items, exit->operands.count));
}

static void split_write(Rewriter *rewriter, const Op *op) {
    const TileSplitter *splitter = rewriter->data;
    Builder *builder = rewriter->builder;
    int axis = splitter->write_axes[op->id];
    if (axis != WHOLE_OPERAND) {
        Op widened = *op; /* the parts' atomics may meet, and each part is a block to the GPU */
        if (op->attributes.scope == SCOPE_BLOCK)
            widened.attributes.scope = SCOPE_DEVICE;
        build_slice(builder, &widened, slice_of(rewriter, moved_type(op), axis),
                    sliced_operands(rewriter, op, axis));
        return;
    }
    Op *branch = build_open_then(
        builder, build_binary(builder, OP_EQ, splitter->part, build_int32(builder, 0)));
    rewrite_copy(rewriter, op);
    build_close_then(builder, branch);
}

static Value *slice_combine(Rewriter *rewriter, const Value *result, int axis) {
    Builder *builder = rewriter->builder;
    const Op *op = result->op;
    Op *copy = rewriter->ops[op->id] = build_open(
        builder, op->code, op->attributes, op->operands.count, sliced_operands(rewriter, op, axis));
    const ValueList *arguments = &op->regions[0]->arguments;
    for (int position = 0; position < arguments->count; position++)
        rewrite_replace(rewriter, arguments->items[position],
                        copy->regions[0]->arguments.items[position]);
    builder_enter(builder, copy->regions[0]);
    rewrite_block(rewriter, op->regions[0]);
    builder_leave(builder);
    build_close(builder, copy);
    return copy->results.items[result->position];
}

static Value *slice_result(Rewriter *rewriter, const Value *result, int axis) {
    const TileSplitter *splitter = rewriter->data;
    TileSlice slice = slice_of(rewriter, result->type, axis);
    if (!op_can_be_parted(result->op, axis, splitter->parts))
        return build_extract(rewriter->builder, rewrite_value(rewriter, result), axis, slice.start,
                             slice.length);
    if (result->op->region_count)
        return slice_combine(rewriter, result, axis);
    return build_slice(rewriter->builder, result->op, slice,
                       sliced_operands(rewriter, result->op, axis));
}

static void split_computation(Rewriter *rewriter, const Op *op) {
    const TileSplitter *splitter = rewriter->data;
    if (op->code == OP_LOAD && splitter->cluster_blocks) {
        Attributes attributes = op->attributes;
        attributes.scope = SCOPE_CLUSTER;
        rewrite_with(rewriter, op, OP_LOAD, attributes);
    } else {
        rewrite_copy(rewriter, op);
    }
    for (int position = 0; position < op->results.count; position++) {
        const Value *result = op->results.items[position];
        FOR_EACH_DEMANDED_AXIS (axis, splitter, result)
            splitter->slices[result->id][axis] = slice_result(rewriter, result, axis);
    }
    if ((op->code == OP_BLOCK_INDEX || op->code == OP_BLOCK_COUNT) && op->attributes.axis == 0)
        rewrite_replace(rewriter, op_result(op),
                        build_binary(rewriter->builder, OP_FLOORDIV,
                                     rewrite_value(rewriter, op_result(op)),
                                     build_int32(rewriter->builder, splitter->parts)));
}

static bool split_op(Rewriter *rewriter, const Op *op) {
    if (op_has(op, TRAIT_CONTROL))
        split_control(rewriter, op);
    else if (op->target && op_has(op->target, TRAIT_CONTROL))
        split_exit(rewriter, op);
    else if (op_has(op, TRAIT_WRITES))
        split_write(rewriter, op);
    else
        split_computation(rewriter, op);
    return true;
}

static Function *rewrite_in_parts(TileSplitter *splitter) {
    const Function *old = splitter->function;
    Rewriter *rewriter = rewrite_begin(old, split_op, splitter);
    Builder *builder = rewriter->builder;
    Value *parts = build_int32(builder, splitter->parts);
    Value *block = build_op(builder, OP_BLOCK_INDEX, parts->type, NO_ATTRIBUTES, 0, NULL);
    splitter->part = build_binary(builder, OP_MOD, block, parts);
    splitter->slices = context_allocate(old->context, old->value_count, sizeof *splitter->slices);
    Function *function = rewrite_run(rewriter);
    function->hints.num_ctas = splitter->cluster_blocks;
    remove_dead_code(function);
    facts_propagate(function);
    return function;
}

/* NULL if the parts would meet in memory, or make more than `most_work`. */
static Function *try_parts(const Function *function, const GpuTarget *target, int parts,
                           double most_work) {
    if (!blocks_are_independent(function))
        return NULL;
    OpList accesses = list_accesses(function);
    int wanted =
        gpu_has(target, FEATURE_CLUSTERS) ? MINIMUM(function->hints.num_ctas, LARGEST_CLUSTER) : 0;
    TileSplitter splitter = {function,
                             parts,
                             wanted > 1 && parts % wanted == 0 ? wanted : 0,
                             gpu_has(target, FEATURE_TCGEN05) ? WARPGROUP_THREADS : WGMMA_ROWS,
                             NEW_ARRAY(function->context, uint32_t, function->value_count),
                             .write_axes = NEW_ARRAY(function->context, int, function->op_count)};
    /* Every part follows all of the control flow. */
    FOR_EACH_NESTED_OP (op, function->body)
        if (op_has(op, TRAIT_CONTROL))
            demand_operands(&splitter, op, WHOLE_OPERAND);
    for (int position = 0; position < accesses.count; position++)
        if (op_has(accesses.items[position], TRAIT_WRITES))
            choose_write_axis(&splitter, accesses.items[position]);
    if (relative_work(&splitter) > most_work || !parts_are_independent(&splitter, &accesses))
        return NULL;
    return rewrite_in_parts(&splitter);
}

static bool tiles_fit(const Function *function, const GpuTarget *target) {
    BlockShape shape = choose_block_shape(function, target);
    return tiles_fit_registers(&shape) &&
           (!shape.uses_tcgen05 || shape.accumulators <= WARPGROUP_THREADS * TENSOR_MEMORY_COLUMNS);
}

/* The fewest parts that fit, from those that `num_ctas` asks for on; failing that, those that come
 * nearest. */
const Function *split_tiles(const Function *function, const GpuTarget *target, int *parts) {
    static const int COUNTS[] = {2, 3, 4, 6, 8, 12, 16, 32, MOST_PARTS};
    int hinted = gpu_has(target, FEATURE_CLUSTERS) ? function->hints.num_ctas : 0;
    const Function *spread =
        hinted > 1 ? try_parts(function, target, hinted, MOST_WORK_FOR_HINT) : NULL;
    const Function *best = spread ? spread : function;
    int least = *parts = spread ? hinted : 1;
    bool fits = function->hints.fixed_grid || tiles_fit(best, target);
    for (const int *count = COUNTS; count < COUNTS + COUNT_OF(COUNTS) && !fits; count++) {
        const Function *split = *count > least && *count % least == 0
                                    ? try_parts(function, target, *count, MOST_WORK_TO_FIT)
                                    : NULL;
        if (!split ||
            5 * peak_register_bytes(split, target) > 4 * peak_register_bytes(best, target))
            continue;
        best = split;
        fits = tiles_fit(split, target);
        *parts = *count;
    }
    return best;
}
