/* Three sweeps over the ops. The first, forwards, finds the tiles that are cheap enough to compute
 * again for every use. The second, backwards, inlines those, and any other whose uses are all at
 * one site, a site being one loop nest seen through one mapping of indices. The third, forwards,
 * sums up what reading each tile then involves. */
#include "codegen/cpu/plan.h"

#include <limits.h>

enum {
    MOST_REPEATED_WORK = 3,
    MOST_REPEATED_INDEX_WORK = 64,
    MOST_WORK = 1 << 20,
    DEEPEST_INLINING = 200, /* bounds the recursion of `evaluate` */
    ALIAS_GROUP_COUNT = 64,
    NO_SITE = 0,
    MANY_SITES = -1,
};

typedef struct {
    int site, depth;
    int full_work;  /* if all its operands were inlined */
    int index_work; /* likewise, but only on ramps and intervals; 0 if it is neither */
    bool needs_memory, is_only_copied, is_counted;
} ValueDemand;

typedef struct {
    Context *context;
    CpuSchedule plan;
    ValueDemand *demands;
    OpList ops;
    int site_count;
    int next_write[ALIAS_GROUP_COUNT];
} CpuScheduler;

int inner_axis(const Type *type) {
    int axis = type->rank - 1;
    while (axis >= 0 && type->extents[axis] == 1)
        axis--;
    return axis;
}

bool reshape_regroups(const Op *reshape) {
    const Type *from = op_operand(reshape, 0)->type, *to = op_result(reshape)->type;
    int next = 0;
    for (int axis = 0; axis < from->rank; axis++) {
        if (from->extents[axis] == 1)
            continue;
        while (to->extents[next] == 1)
            next++;
        if (to->extents[next++] != from->extents[axis])
            return true;
    }
    return false;
}

/* Whether it changes which axis is the inner one. */
static bool permute_transposes(const Op *permute) {
    int axis = inner_axis(op_result(permute)->type);
    return axis >= 0 && permute->attributes.axes[axis] != inner_axis(op_operand(permute, 0)->type);
}

static bool moves_indices(const Op *op) {
    return op->code == OP_BROADCAST || op->code == OP_RESHAPE || op->code == OP_PERMUTE ||
           op->code == OP_EXTRACT;
}

static bool can_inline(const Op *op) {
    bool is_computed = op_has(op, TRAIT_ELEMENTWISE) || moves_indices(op) ||
                       op->code == OP_CONSTANT || op->code == OP_IOTA;
    return is_computed && op_result(op)->type->size > 1;
}

static int own_work(const Op *op) {
    switch (op->code) {
    case OP_CONSTANT:
    case OP_BITCAST:
    case OP_ASSUME: return 0;
    case OP_DIV:
    case OP_SQRT:
    case OP_QUOTIENT: return 8;
    default: return moves_indices(op) ? 0 : 1;
    }
}

/* ---- Forwards: times and full work ---- */

static bool is_index_pattern(Pattern pattern) {
    return pattern == PATTERN_RAMP || pattern == PATTERN_INTERVAL;
}

static void estimate_work(CpuScheduler *planner, const Op *op) {
    int work = own_work(op), index_work = 1;
    for (int i = 0; i < op->operands.count; i++) {
        work += planner->demands[op_operand(op, i)->id].full_work;
        index_work += planner->demands[op_operand(op, i)->id].index_work;
    }
    int id = op_result(op)->id;
    planner->demands[id].full_work = MINIMUM(work, MOST_WORK);
    if (index_work <= MOST_REPEATED_INDEX_WORK)
        planner->plan.patterns[id] = derive_pattern(planner->plan.patterns, op);
    if (is_index_pattern(planner->plan.patterns[id]))
        planner->demands[id].index_work = index_work;
}

static void number_block(CpuScheduler *planner, const Block *block) {
    FOR_EACH_OP (op, block) {
        planner->plan.ops[op->id].start = 2 * planner->ops.count;
        LIST_APPEND(planner->context, &planner->ops, op);
        for (int i = 0; op_has(op, TRAIT_CONTROL) && i < op->region_count; i++)
            number_block(planner, op->regions[i]);
        planner->plan.ops[op->id].end = 2 * planner->ops.count - 1;
        if (can_inline(op))
            estimate_work(planner, op);
    }
}

/* ---- Backwards: sites, inlining and last uses ---- */

static bool should_inline(const Op *op, const ValueDemand *demand) {
    if (op->code == OP_RESHAPE && demand->depth < DEEPEST_INLINING)
        return true; /* it passes any need for memory on to its operand */
    if (demand->needs_memory || (demand->depth >= DEEPEST_INLINING && op->operands.count > 0))
        return false;
    if (op->code == OP_PERMUTE && permute_transposes(op))
        return demand->is_only_copied;
    return moves_indices(op) || demand->full_work <= MOST_REPEATED_WORK || demand->index_work > 0 ||
           demand->site != MANY_SITES;
}

static int time_of_use(const CpuScheduler *planner, const Op *user, const Value *value) {
    int time = planner->plan.ops[user->id].start;
    for (const Block *block = user->block; block != value->block; block = block->owner->block)
        if (block->owner->code == OP_FOR || block->owner->code == OP_LOOP)
            time = planner->plan.ops[block->owner->id].end;
    return time;
}

/* What `op` asks of its operands. `own` is what is asked of its result, if that is inlined. */
static ValueDemand demand_of(CpuScheduler *planner, const Op *op, const ValueDemand *own) {
    ValueDemand demand = {.site = ++planner->site_count, .depth = own ? own->depth + 1 : 0};
    if (own && (own->site == MANY_SITES || !moves_indices(op)))
        demand.site = own->site;
    if (op->code == OP_BROADCAST) {
        const Value *source = op_operand(op, 0);
        demand.site = MANY_SITES;
        demand.needs_memory =
            dtype_is(source->type->dtype, KIND_FLOAT) && planner->demands[source->id].full_work > 0;
    }
    if (op->code == OP_RESHAPE)
        demand.needs_memory = reshape_regroups(op) || (own && own->needs_memory);
    if (op->code == OP_PERMUTE)
        demand.needs_memory = permute_transposes(op);
    demand.is_only_copied = op->code == OP_STORE || (op->code == OP_RESHAPE && own &&
                                                     own->is_only_copied && !demand.needs_memory);
    return demand;
}

static void add_demand(ValueDemand *total, ValueDemand demand) {
    total->is_only_copied = demand.is_only_copied && total->site == NO_SITE;
    total->site = total->site == NO_SITE || total->site == demand.site ? demand.site : MANY_SITES;
    total->depth = MAXIMUM(total->depth, demand.depth);
    total->needs_memory |= demand.needs_memory;
}

/* The time at which memory that `op` reads may next change. */
static int next_change(const CpuScheduler *planner, const Op *op) {
    int time = op->attributes.order == ORDER_WEAK ? INT_MAX : 0;
    for (uint64_t groups = op_operand(op, 0)->facts.alias_groups; groups; groups &= groups - 1)
        time = MINIMUM(time, planner->next_write[__builtin_ctzll(groups)]);
    return time;
}

/* A tile can stay in its array until that changes. If the change is the store that last uses the
 * tile, the store can look after the overlap. */
static void place_read(CpuScheduler *planner, const Op *op, ValueSchedule *result) {
    int change = next_change(planner, op);
    const Op *changer =
        change == result->last_use && change > 0 ? planner->ops.items[change / 2] : NULL;
    if (op->code == OP_LOAD && changer && changer->code == OP_STORE && !result->needs_copy)
        LIST_APPEND(planner->context, &planner->plan.ops[changer->id].last_readers, op_result(op));
    else
        result->needs_copy |= change <= result->last_use;
}

static void place_result(CpuScheduler *planner, const Op *op) {
    ValueSchedule *result = &planner->plan.values[op_result(op)->id];
    const ValueDemand *demand = &planner->demands[op_result(op)->id];
    if (op_result(op)->type->size == 1)
        return;
    result->is_inlined = can_inline(op) && should_inline(op, demand);
    if (op->code == OP_LOAD || op->code == OP_GATHER)
        place_read(planner, op, result);
    if (op->code == OP_SCAN || (op->code == OP_GATHER && !result->needs_copy))
        result->is_deferred =
            demand->is_only_copied && demand->depth == 0 && demand->site != MANY_SITES;
}

static void place_operands(CpuScheduler *planner, const Op *op) {
    ValueSchedule result =
        op->results.count ? planner->plan.values[op_result(op)->id] : (ValueSchedule){0};
    int later_use = result.is_inlined || result.is_deferred ? result.last_use : 0;
    bool has_nest_per_operand =
        op_has(op, TRAIT_CONTROL | TRAIT_EXIT) || op->code == OP_MMA || op->code == OP_CONCAT;
    ValueDemand shared =
        demand_of(planner, op, result.is_inlined ? &planner->demands[op_result(op)->id] : NULL);
    for (int i = 0; i < op->operands.count; i++) {
        const Value *operand = op_operand(op, i);
        ValueDemand demand = shared;
        if (operand->block != op->block)
            demand.site = MANY_SITES;
        else if (has_nest_per_operand)
            demand.site = ++planner->site_count;
        add_demand(&planner->demands[operand->id], demand);
        ValueSchedule *placement = &planner->plan.values[operand->id];
        int time = MAXIMUM(time_of_use(planner, op, operand), later_use);
        placement->last_use = MAXIMUM(placement->last_use, time);
        /* A new grouping needs the rows to lie end to end. */
        if (op->code == OP_RESHAPE)
            placement->needs_copy |=
                reshape_regroups(op) || (result.is_inlined && result.needs_copy);
    }
}

/* Ordered accesses count as changing everything, since they let other blocks' writes in. */
static void track_accesses(CpuScheduler *planner, const Op *op) {
    if (!op_has(op, TRAIT_READS | TRAIT_WRITES))
        return;
    bool is_fence = op->attributes.order > ORDER_RELAXED;
    uint64_t groups = is_fence ? UINT64_MAX : op_operand(op, 0)->facts.alias_groups;
    if (is_fence || op_has(op, TRAIT_READS))
        planner->plan.observed_groups |= groups;
    for (; groups && (is_fence || op_has(op, TRAIT_WRITES)); groups &= groups - 1)
        planner->next_write[__builtin_ctzll(groups)] = planner->plan.ops[op->id].start;
}

/* ---- Forwards: what reading a value involves ---- */

static void sum_up(CpuScheduler *planner, const Op *op) {
    CpuSchedule *plan = &planner->plan;
    ValueSchedule *result = &plan->values[op_result(op)->id];
    Pattern *pattern = &plan->patterns[op_result(op)->id];
    if (is_index_pattern(*pattern))
        *pattern = result->is_inlined ? derive_pattern(plan->patterns, op) : PATTERN_NONE;
    result->work = own_work(op);
    for (int i = 0; i < op->operands.count; i++) {
        const Value *operand = op_operand(op, i);
        const ValueSchedule *placement = &plan->values[operand->id];
        ValueDemand *demand = &planner->demands[operand->id];
        if (operand->type->size > 1)
            result->widest = MAXIMUM(result->widest, dtype_bytes(operand->type->dtype));
        if (!placement->is_inlined)
            continue;
        result->widest = MAXIMUM(result->widest, placement->widest);
        /* At one site, it is computed once for all its users. */
        if (!demand->is_counted || demand->site == MANY_SITES)
            result->work = MINIMUM(result->work + placement->work, MOST_WORK);
        demand->is_counted = true;
    }
}

CpuSchedule plan_function(const Function *function) {
    Context *context = function->context;
    CpuScheduler planner = {
        .context = context,
        .plan.ops = NEW_ARRAY(context, OpSchedule, function->op_count),
        .plan.values = NEW_ARRAY(context, ValueSchedule, function->value_count),
        .plan.patterns = NEW_ARRAY(context, Pattern, function->value_count),
        .demands = NEW_ARRAY(context, ValueDemand, function->value_count),
    };
    for (int group = 0; group < ALIAS_GROUP_COUNT; group++)
        planner.next_write[group] = INT_MAX;
    number_block(&planner, function->body);
    planner.plan.end_time = 2 * planner.ops.count;
    for (int i = planner.ops.count - 1; i >= 0; i--) {
        if (planner.ops.items[i]->results.count == 1)
            place_result(&planner, planner.ops.items[i]);
        place_operands(&planner, planner.ops.items[i]);
        track_accesses(&planner, planner.ops.items[i]);
    }
    for (int i = 0; i < planner.ops.count; i++)
        if (can_inline(planner.ops.items[i]))
            sum_up(&planner, planner.ops.items[i]);
    return planner.plan;
}
