#include "codegen/ptx/schedule/rings.h"

enum { MOST_STAGE_BYTES = 1 << 20 }; /* more than any GPU has, and safe to add */

const Op *find_last_use(const Function *function, const TileUsage *usage, const Op *load) {
    bool *reads_tile = NEW_ARRAY(function->context, bool, function->value_count);
    reads_tile[op_result(load)->id] = true;
    const Op *last = load, *outermost = load;
    for (const Op *op = load; op; op = op_following(op, load->block)) {
        outermost = op->block == load->block ? op : outermost;
        for (int position = 0; position < op->operands.count; position++) {
            if (!reads_tile[op_operand(op, position)->id])
                continue;
            last = outermost;
            if (op->results.count && usage[op_result(op)->id].lazy_depth)
                reads_tile[op_result(op)->id] = true;
        }
    }
    return block_can_be_left(load, last) ? NULL : last;
}

static bool is_by_tma(const Op *load) {
    return op_instruction(load) == INSTRUCTION_TMA_LOAD;
}

MulticastShare share_of_panels(const Op *op, int blocks) {
    MulticastShare share = {panels_of_op(op), .axis = staged_axis(op)};
    Panels *panels = &share.panels;
    if (panels->count % blocks)
        return (MulticastShare){.axis = NO_AXIS};
    panels->count /= blocks;
    share.length = panels->count * panels->extents[share.axis];
    share.total_bytes = share.bytes = panels->count * panels->bytes;
    return share;
}

MulticastShare share_of_rows(const Op *op, int blocks) {
    enum { ROWS_IN_SWIZZLE = 8 };
    MulticastShare share = {.panels = panels_of_op(op)};
    int64_t *extents = share.panels.extents;
    int rank = op_result(op)->type->rank;
    while (share.axis < rank && (share.axis == staged_axis(op) || extents[share.axis] == 1))
        share.axis++;
    if (share.axis == rank || extents[share.axis] % (ROWS_IN_SWIZZLE * blocks))
        return (MulticastShare){.axis = NO_AXIS};
    share.length = extents[share.axis] /= blocks;
    share.bytes = share.panels.bytes / blocks;
    share.total_bytes = share.bytes * share.panels.count;
    return share;
}

MulticastShare multicast_share(const Op *op, int blocks) {
    MulticastShare share = share_of_panels(op, blocks);
    return share.axis != NO_AXIS ? share : share_of_rows(op, blocks);
}

/* `split_tiles` gives the scope of a cluster to the loads that all its blocks make alike. */
bool is_multicast(const Function *function, const Op *load) {
    return is_by_tma(load) && load->attributes.scope == SCOPE_CLUSTER &&
           multicast_share(load, function->hints.num_ctas).axis != NO_AXIS;
}

static bool is_in_background(const Op *op) {
    return op_is_read(op) && op_instruction(op) != INSTRUCTION_LOAD &&
           op_instruction(op) != INSTRUCTION_GATHER;
}

/* A piece lasts until the matmul that it was loaded for, which may be in a slice of threads. */
static const Op *end_of_turn(const Function *function, const TileUsage *usage, const Op *load) {
    if (!load->attributes.streamed)
        return is_by_tma(load) ? find_last_use(function, usage, load) : NULL;
    while (!op_holds_matmul(load))
        load = load->next;
    return load;
}

/* The copies of a trip go together. TMA loads do if one op consumes them and no matmul parts them.
 */
static LoadGroup *find_group(const RingAssignment *assignment, const Op *load, const Op *last_use) {
    if (!is_by_tma(load) && !op_is_in_loop(load))
        return NULL;
    for (const Op *op = load->previous; op; op = op->previous) {
        if (last_use && (op->code == OP_MMA || op->region_count))
            break;
        LoadGroup *group = assignment->group_of[op->id];
        if (group && group->last_use == last_use && is_by_tma(op) == is_by_tma(load) &&
            op->attributes.streamed == load->attributes.streamed)
            return group;
    }
    return NULL;
}

static void join_group(const RingAssignment *assignment, Context *context, LoadGroup *group,
                       Op *load) {
    Panels panels = panels_of_op(load);
    assignment->group_of[load->id] = group;
    assignment->offsets[load->id] = group->bytes;
    group->bytes = MINIMUM(group->bytes + round_up(panels.bytes * panels.count, PANEL_ALIGNMENT),
                           MOST_STAGE_BYTES);
    LIST_APPEND(context, &group->loads, load);
}

static const Op *innermost_loop(const Op *op) {
    while (!op_is_loop(op))
        op = op->block->owner;
    return op;
}

/* Whether one group's stages are all released before the other's are needed, or soon after. */
static bool can_take_turns(const LoadGroup *earlier, const LoadGroup *later) {
    const Op *first = earlier->loads.items[0], *second = later->loads.items[0];
    if (is_by_tma(first) != is_by_tma(second) || !op_is_in_loop(first) || !op_is_in_loop(second))
        return false;
    if (first->block == second->block)
        return first->attributes.streamed && second->attributes.streamed;
    bool are_alike = first->attributes.streamed
                         ? second->attributes.streamed
                         : !second->attributes.streamed && earlier->bytes == later->bytes;
    return is_by_tma(first) && are_alike && !op_encloses(innermost_loop(first), second->block) &&
           !op_encloses(innermost_loop(second), first->block);
}

/* Only a multicast tells a block that the others have seen their stage emptied. Without one in
 * every turn, its releases could reach them a phase early. */
static bool can_join_ring(const RingPlan *ring, const LoadGroup *group) {
    if (ring->is_multicast != group->is_multicast)
        return false;
    for (int position = 0; position < ring->groups.count; position++)
        if (!can_take_turns(ring->groups.items[position], group))
            return false;
    return true;
}

static void join_ring(RingAssignment *assignment, Context *context, LoadGroup *group) {
    for (int position = 0; position < assignment->rings.count && !group->ring; position++)
        if (can_join_ring(assignment->rings.items[position], group))
            group->ring = assignment->rings.items[position];
    if (!group->ring) {
        group->ring = NEW(context, RingPlan);
        group->ring->is_tma = is_by_tma(group->loads.items[0]);
        group->ring->is_multicast = group->is_multicast;
        group->ring->is_in_loop = op_is_in_loop(group->loads.items[0]);
        LIST_APPEND(context, &assignment->rings, group->ring);
    }
    group->ring->bytes = MAXIMUM(group->ring->bytes, group->bytes);
    LIST_APPEND(context, &group->ring->groups, group);
}

RingAssignment assign_rings(const Function *function) {
    Context *context = function->context;
    RingAssignment assignment = {.group_of = NEW_ARRAY(context, LoadGroup *, function->op_count),
                                 .offsets = NEW_ARRAY(context, int, function->op_count)};
    const TileUsage *usage = NULL;
    LIST_OF(LoadGroup *) groups = {0};
    FOR_EACH_NESTED_OP (op, function->body) {
        if (!is_in_background(op))
            continue;
        usage = usage ? usage : find_tile_usage(function);
        const Op *last_use = end_of_turn(function, usage, op);
        LoadGroup *group = find_group(&assignment, op, last_use);
        if (!group) {
            group = context_copy(context, &(LoadGroup){.last_use = last_use}, 1, sizeof *group);
            LIST_APPEND(context, &groups, group);
        }
        join_group(&assignment, context, group, op);
        group->is_multicast |= is_multicast(function, op);
    }
    for (int position = 0; position < groups.count; position++)
        join_ring(&assignment, context, groups.items[position]);
    return assignment;
}

/* TMA rings all live from the start. Those of cp.async may share memory, if their loops are apart.
 */
RingMemory measure_rings(const Function *function) {
    RingAssignment assignment = assign_rings(function);
    RingMemory memory = {0};
    int64_t largest_copied = 0;
    for (int position = 0; position < assignment.rings.count; position++) {
        const RingPlan *ring = assignment.rings.items[position];
        memory.has_tma |= ring->is_tma;
        if (ring->is_tma)
            *(ring->is_in_loop ? &memory.least_per_stage : &memory.least_fixed) += ring->bytes;
        else if (ring->is_in_loop)
            largest_copied = MAXIMUM(largest_copied, ring->bytes);
        else
            memory.fixed += ring->bytes;
    }
    memory.fixed += memory.least_fixed;
    memory.per_stage = memory.least_per_stage + largest_copied;
    memory.least_per_stage = MAXIMUM(memory.least_per_stage, largest_copied);
    return memory;
}

void build_ring(Builder *builder, RingPlan *ring, int stages, int lag) {
    Attributes attributes = {.stages = ring->is_in_loop ? stages : 1,
                             .bytes = ring->bytes,
                             .lag = lag,
                             .scope = ring->is_multicast ? SCOPE_CLUSTER : SCOPE_NONE,
                             .using = ring->groups.items[0]->loads.items[0]->attributes.using};
    ring->handle = build_op(builder, OP_RING, type_scalar(builder->function, DTYPE_INT32),
                            attributes, 0, NULL);
}

Value *build_slot(Builder *builder, const RingAssignment *assignment, const Op *load,
                  Value *stage) {
    Attributes attributes = {.offset = assignment->offsets[load->id],
                             .axis = staged_axis(load),
                             .bytes = load->attributes.bytes,
                             .trimmed = load->attributes.trimmed};
    return build_op(builder, OP_SLOT, op_result(load)->type, attributes,
                    VALUES(assignment->group_of[load->id]->ring->handle, stage));
}
