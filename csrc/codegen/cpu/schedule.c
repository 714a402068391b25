/* Chooses which tiles to inline into their consumers' loops (loop fusion) and which to store in
 * scratch, and computes their live ranges.
 *
 *     %e = exp %x            used by two loop nests and expensive: stored
 *     %s = reduce %e
 *     %b = broadcast %s      only changes indices: inlined
 *     %y = div %e, %b        one consumer: inlined into the store's loop
 *     store %y
 *
 * There are three passes over the ops. The first, forwards, estimates the cost of
 * rematerialising each tile. The second, backwards, inlines the cheap tiles and those whose uses
 * are all at one site: one loop nest, with one mapping of indices. The third, forwards, totals
 * the cost of reading each tile given those choices. */
#include "codegen/cpu/schedule.h"

#include "codegen/cpu/factors.h"

#include <limits.h>

enum {
    MAX_REMATERIALISED_WORK = 3,
    MOST_REPEATED_INDEX_WORK = 64,
    MOST_WORK = 1 << 20,
    DEEPEST_INLINING = 150, /* keeps the recursion of `evaluate` within a small thread stack */
    FEWEST_REREADS = 16,
    FEWEST_REREAD_ELEMENTS = 4096,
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
    CpuSchedule schedule;
    ValueDemand *demands;
    OpList ops;
    int site_count;
    int next_write[ALIAS_GROUP_COUNT];
} CpuScheduler;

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

bool reshape_only_splits(const Op *reshape) {
    const Type *from = op_operand(reshape, 0)->type, *to = op_result(reshape)->type;
    for (int axis = 0, next = 0; axis < from->rank; axis++) {
        int64_t covered = 1;
        while (covered < from->extents[axis])
            covered *= to->extents[next++];
        if (covered != from->extents[axis])
            return false;
    }
    return true;
}

/* Whether it changes which axis is the inner one. */
static bool permute_transposes(const Op *permute) {
    int axis = inner_axis(op_result(permute)->type);
    return axis >= 0 && permute->attributes.axes[axis] != inner_axis(op_operand(permute, 0)->type);
}

static bool can_inline(const Op *op) {
    bool is_computed = op_has(op, TRAIT_ELEMENTWISE) || op_has(op, TRAIT_VIEW) ||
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
    default: return op_has(op, TRAIT_VIEW) ? 0 : 1;
    }
}

/* ---- Forwards: times and full work ---- */

static bool is_index_pattern(Pattern pattern) {
    return pattern == PATTERN_RAMP || pattern == PATTERN_INTERVAL;
}

static void estimate_work(CpuScheduler *scheduler, const Op *op) {
    int work = own_work(op), index_work = 1;
    for (int i = 0; i < op->operands.count; i++) {
        work += scheduler->demands[op_operand(op, i)->id].full_work;
        index_work += scheduler->demands[op_operand(op, i)->id].index_work;
    }
    int id = op_result(op)->id;
    scheduler->demands[id].full_work = MINIMUM(work, MOST_WORK);
    if (index_work <= MOST_REPEATED_INDEX_WORK)
        scheduler->schedule.patterns[id] = derive_pattern(scheduler->schedule.patterns, op);
    if (is_index_pattern(scheduler->schedule.patterns[id]))
        scheduler->demands[id].index_work = index_work;
}

static bool can_share_nest(const Op *store) {
    const Value *tile = op_operand(store, 1);
    while (value_from(tile, OP_RESHAPE) && !reshape_regroups(tile->op))
        tile = op_operand(tile->op, 0);
    return tile->op && op_has(tile->op, TRAIT_ELEMENTWISE) && tile->type->size > 1 &&
           store->attributes.order == ORDER_WEAK;
}

static bool can_join_stores(const OpList *stores, const Op *store) {
    bool can_join = can_share_nest(store);
    for (int i = 0; i < stores->count; i++)
        can_join &= can_share_nest(stores->items[i]) &&
                    type_same_shape(access_type(stores->items[i]), access_type(store)) &&
                    !pointers_may_alias(op_operand(stores->items[i], 0), op_operand(store, 0));
    return can_join;
}

/* Stores of one shape with no other access between them all run with the last, in one loop nest. */
static void group_stores(CpuScheduler *scheduler, const Block *block) {
    OpSchedule *ops = scheduler->schedule.ops, *open = NULL;
    FOR_EACH_OP (op, block) {
        if (op->code != OP_STORE) {
            open = op_has(op, TRAIT_READS | TRAIT_WRITES | TRAIT_CONTROL) ? NULL : open;
            continue;
        }
        OpSchedule *own = &ops[op->id];
        if (open && can_join_stores(&open->stores, op)) {
            own->stores = open->stores;
            open->stores = (OpList){0};
        }
        LIST_APPEND(scheduler->context, &own->stores, op);
        own->site = own->stores.count > 1 ? ++scheduler->site_count : NO_SITE;
        for (int i = 0; i < own->stores.count; i++) {
            ops[own->stores.items[i]->id].start = own->start;
            ops[own->stores.items[i]->id].site = own->site;
        }
        open = own;
    }
}

static void number_block(CpuScheduler *scheduler, const Block *block) {
    FOR_EACH_OP (op, block) {
        scheduler->schedule.ops[op->id].start = 2 * scheduler->ops.count;
        LIST_APPEND(scheduler->context, &scheduler->ops, op);
        for (int i = 0; op_has(op, TRAIT_CONTROL) && i < op->region_count; i++)
            number_block(scheduler, op->regions[i]);
        scheduler->schedule.ops[op->id].end = 2 * scheduler->ops.count - 1;
        if (can_inline(op))
            estimate_work(scheduler, op);
    }
    group_stores(scheduler, block);
}

/* ---- Backwards: sites, inlining and last uses ---- */

static bool should_inline(const Op *op, const ValueDemand *demand) {
    if (op->code == OP_RESHAPE && demand->depth < DEEPEST_INLINING)
        return true; /* it passes any need for memory on to its operand */
    if (demand->needs_memory || (demand->depth >= DEEPEST_INLINING && op->operands.count > 0))
        return false;
    if (op->code == OP_PERMUTE && permute_transposes(op))
        return demand->is_only_copied;
    return op_has(op, TRAIT_VIEW) || demand->full_work <= MAX_REMATERIALISED_WORK ||
           demand->index_work > 0 || demand->site != MANY_SITES;
}

static int time_of_use(const CpuScheduler *scheduler, const Op *user, const Value *value) {
    const Op *loop = loop_around_use(user, value);
    return loop ? scheduler->schedule.ops[loop->id].end : scheduler->schedule.ops[user->id].start;
}

/* The demand that `op` puts on its operands. `own` is the demand on its result, if that is
 * inlined. */
static ValueDemand demand_of(CpuScheduler *scheduler, const Op *op, const ValueDemand *own) {
    ValueDemand demand = {.site = ++scheduler->site_count, .depth = own ? own->depth + 1 : 0};
    if (own && scheduler->schedule.is_rare[op_result(op)->id])
        demand.depth = own->depth;
    if (scheduler->schedule.ops[op->id].site)
        demand.site = scheduler->schedule.ops[op->id].site;
    if (own && (own->site == MANY_SITES || !op_has(op, TRAIT_VIEW)))
        demand.site = own->site;
    if (op->code == OP_BROADCAST) {
        const Value *source = op_operand(op, 0);
        demand.site = MANY_SITES;
        demand.needs_memory = dtype_is(source->type->dtype, KIND_FLOAT) &&
                              scheduler->demands[source->id].full_work > 0;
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
static int next_change(const CpuScheduler *scheduler, const Op *op) {
    int time = op->attributes.order == ORDER_WEAK ? INT_MAX : 0;
    for (uint64_t groups = op_operand(op, 0)->facts.alias_groups; groups; groups &= groups - 1)
        time = MINIMUM(time, scheduler->next_write[__builtin_ctzll(groups)]);
    return time;
}

/* A loaded tile is read in place until its array may be written. If that write is the store that
 * last uses the tile, the store handles the overlap, so no copy is needed either. */
static void place_read(CpuScheduler *scheduler, const Op *op, ValueSchedule *result) {
    int change = next_change(scheduler, op);
    const Op *changer =
        change == result->last_use && change > 0 ? scheduler->ops.items[change / 2] : NULL;
    result->is_read_by_element = change > result->last_use && !result->needs_copy &&
                                 !scheduler->demands[op_result(op)->id].needs_memory;
    if (op->code == OP_LOAD && changer && changer->code == OP_STORE && !result->needs_copy)
        LIST_APPEND(scheduler->context, &scheduler->schedule.ops[changer->id].last_readers,
                    op_result(op));
    else
        result->needs_copy |= change <= result->last_use;
}

static void place_result(CpuScheduler *scheduler, const Op *op) {
    ValueSchedule *result = &scheduler->schedule.values[op_result(op)->id];
    const ValueDemand *demand = &scheduler->demands[op_result(op)->id];
    if (op_result(op)->type->size == 1)
        return;
    result->is_inlined = scheduler->schedule.is_rare[op_result(op)->id] ||
                         (can_inline(op) && should_inline(op, demand));
    if (op->code == OP_LOAD || op->code == OP_GATHER)
        place_read(scheduler, op, result);
    if (op->code == OP_SCAN || (op->code == OP_GATHER && !result->needs_copy))
        result->is_deferred =
            demand->is_only_copied && demand->depth == 0 && demand->site != MANY_SITES;
}

static bool repeats_rows(const Op *op) {
    if (op->code != OP_BROADCAST)
        return false;
    const Value *rows = op_operand(op, 0);
    int64_t size = op_result(op)->type->size;
    return row_length(rows) > 1 && size >= FEWEST_REREAD_ELEMENTS &&
           size >= FEWEST_REREADS * rows->type->size;
}

static void place_operands(CpuScheduler *scheduler, const Op *op) {
    ValueSchedule result =
        op->results.count ? scheduler->schedule.values[op_result(op)->id] : (ValueSchedule){0};
    int later_use = result.is_inlined || result.is_deferred ? result.last_use : 0;
    bool has_nest_per_operand = op_has(op, TRAIT_CONTROL | TRAIT_EXIT) || op->code == OP_MMA ||
                                op->code == OP_CONCAT || op_sorts(op) || op->code == OP_TAKE_ALONG;
    ValueDemand shared =
        demand_of(scheduler, op, result.is_inlined ? &scheduler->demands[op_result(op)->id] : NULL);
    for (int i = 0; i < op->operands.count; i++) {
        const Value *operand = operand_as_read(op, i);
        ValueDemand demand = shared;
        if (operand->block != op->block)
            demand.site = MANY_SITES;
        else if (has_nest_per_operand)
            demand.site = ++scheduler->site_count;
        add_demand(&scheduler->demands[operand->id], demand);
        ValueSchedule *schedule = &scheduler->schedule.values[operand->id];
        int time = MAXIMUM(time_of_use(scheduler, op, operand), later_use);
        schedule->last_use = MAXIMUM(schedule->last_use, time);
        schedule->is_reread |= op->code == OP_RESHAPE ? result.is_reread : repeats_rows(op);
        /* A reshape that merges axes needs a dense operand. */
        if (op->code == OP_RESHAPE)
            schedule->needs_copy |=
                !reshape_only_splits(op) || (result.is_inlined && result.needs_copy);
    }
}

/* Whether it is a view whose only users are products, which read its operand instead. */
static bool is_bypassed(const CpuScheduler *scheduler, const Op *op) {
    return can_inline(op) && scheduler->demands[op_result(op)->id].site == NO_SITE;
}

/* Ordered accesses count as changing everything, since they let other blocks' writes in. */
static void track_accesses(CpuScheduler *scheduler, const Op *op) {
    if (!op_has(op, TRAIT_READS | TRAIT_WRITES))
        return;
    bool is_fence = op->attributes.order > ORDER_RELAXED;
    uint64_t groups = is_fence ? UINT64_MAX : op_operand(op, 0)->facts.alias_groups;
    if (is_fence || op_has(op, TRAIT_READS))
        scheduler->schedule.observed_groups |= groups;
    for (; groups && (is_fence || op_has(op, TRAIT_WRITES)); groups &= groups - 1)
        scheduler->next_write[__builtin_ctzll(groups)] = scheduler->schedule.ops[op->id].start;
}

/* ---- Forwards: what reading a value involves ---- */

static void total_read_cost(CpuScheduler *scheduler, const Op *op) {
    CpuSchedule *schedule = &scheduler->schedule;
    ValueSchedule *result = &schedule->values[op_result(op)->id];
    Pattern *pattern = &schedule->patterns[op_result(op)->id];
    if (is_index_pattern(*pattern))
        *pattern = result->is_inlined ? derive_pattern(schedule->patterns, op) : PATTERN_NONE;
    result->work = schedule->is_rare[op_result(op)->id] ? 0 : own_work(op);
    for (int i = 0; i < op->operands.count; i++) {
        const Value *operand = op_operand(op, i);
        const ValueSchedule *source = &schedule->values[operand->id];
        ValueDemand *demand = &scheduler->demands[operand->id];
        if (operand->type->size > 1 && !schedule->is_rare[operand->id])
            result->widest = MAXIMUM(result->widest, dtype_bytes(operand->type->dtype));
        if (!source->is_inlined)
            continue;
        result->widest = MAXIMUM(result->widest, source->widest);
        /* At one site, it is computed once for all its users. */
        if (!demand->is_counted || demand->site == MANY_SITES)
            result->work = MINIMUM(result->work + source->work, MOST_WORK);
        demand->is_counted = true;
    }
    if (is_prefix_mask(op))
        result->widest = 1;
}

CpuSchedule schedule_function(const Function *function) {
    Context *context = function->context;
    CpuScheduler scheduler = {
        .context = context,
        .schedule.ops = NEW_ARRAY(context, OpSchedule, function->op_count),
        .schedule.values = NEW_ARRAY(context, ValueSchedule, function->value_count),
        .schedule.patterns = NEW_ARRAY(context, Pattern, function->value_count),
        .schedule.is_rare = find_rare_values(function),
        .demands = NEW_ARRAY(context, ValueDemand, function->value_count),
    };
    for (int group = 0; group < ALIAS_GROUP_COUNT; group++)
        scheduler.next_write[group] = INT_MAX;
    number_block(&scheduler, function->body);
    scheduler.schedule.end_time = 2 * scheduler.ops.count;
    for (int i = scheduler.ops.count - 1; i >= 0; i--) {
        if (is_bypassed(&scheduler, scheduler.ops.items[i])) {
            scheduler.schedule.values[op_result(scheduler.ops.items[i])->id].is_inlined = true;
            continue;
        }
        if (scheduler.ops.items[i]->results.count == 1)
            place_result(&scheduler, scheduler.ops.items[i]);
        place_operands(&scheduler, scheduler.ops.items[i]);
        track_accesses(&scheduler, scheduler.ops.items[i]);
    }
    for (int i = 0; i < scheduler.ops.count; i++)
        if (can_inline(scheduler.ops.items[i]))
            total_read_cost(&scheduler, scheduler.ops.items[i]);
    return scheduler.schedule;
}
