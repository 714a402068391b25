/* The backward pass that decides which launch computes what.
 *
 * A held value that is needed outside the kernels starts a launch, or joins a later one if nothing
 * needs it sooner. Its share demands shares of its operands, and so on back to the loads. What a
 * partition cannot compute, or what other blocks hold, it loads from a stored copy, which makes
 * that value needed outside in its turn. */
#include "passes/tensor/placed/placed.h"

#include <limits.h>

enum { NEAREST_LAUNCHES = 8 };

typedef LIST_OF(Partition *) PartitionList;

/* The launches of one block of the host's, from the last to the first. */
typedef struct {
    Placer *placer;
    const Block *block;
    LIST_OF(PlacedLaunch *) launches;
} HostBlock;

static int time_of(const Placer *placer, const PlacedLaunch *launch) {
    return start_of(placer, launch->op);
}

/* ---- Launches ---- */

static PlacedLaunch *new_launch(Placer *placer, const Op *op, const Dim *blocks) {
    PlacedLaunch launch = {op, .blocks = blocks};
    return context_copy(placer->context, &launch, 1, sizeof launch);
}

static Partition *partition_in(Placer *placer, PlacedLaunch *launch, const Value *value) {
    Split scope = block_scope(placer, value);
    for (int position = 0; position < launch->partitions.count; position++) {
        Partition *partition = launch->partitions.items[position];
        if (dim_compare(partition->start, scope.start) == 0 &&
            dim_compare(partition->size, scope.extent) == 0)
            return partition;
    }
    Partition partition = {launch, scope.start, .size = scope.extent};
    LIST_APPEND(placer->context, &launch->partitions,
                context_copy(placer->context, &partition, 1, sizeof partition));
    return launch->partitions.items[launch->partitions.count - 1];
}

static bool can_wait_for(const Placer *placer, const Op *op, const PlacedLaunch *launch,
                         const Value *model, int deadline) {
    return time_of(placer, launch) < deadline &&
           dim_compare(launch->blocks, grid_for(placer, model)) == 0 &&
           !touches_written_memory(placer, op, launch->op);
}

static int64_t threads_of(const Placer *placer, const Value *value) {
    return dim_range(mesh_threads(placer->context, distribution_of(placer, value)->meshes)).high;
}

/* The launch for an op whose blocks are those of `model`, and which must run before `deadline`. */
static PlacedLaunch *launch_for(HostBlock *host, const Op *op, const Value *model, int deadline) {
    Placer *placer = host->placer;
    int oldest = MAXIMUM(host->launches.count - NEAREST_LAUNCHES, 0);
    for (int number = host->launches.count - 1; number >= oldest; number--) {
        PlacedLaunch *launch = host->launches.items[number];
        int64_t threads = threads_of(placer, model);
        if (can_wait_for(placer, op, launch, model, deadline) &&
            (!threads || !launch->threads || threads == launch->threads) &&
            !has_change_between(placer, end_of(placer, op), end_of(placer, launch->op)))
            return launch;
    }
    PlacedLaunch *launch = new_launch(placer, op, grid_for(placer, model));
    LIST_APPEND(placer->context, &host->launches, launch);
    return placer->ops[op->id].launch = launch;
}

static void add_op(Placer *placer, Partition *partition, const Op *op) {
    if (!partition->ops.count || partition->ops.items[partition->ops.count - 1] != op)
        LIST_APPEND(placer->context, &partition->ops, (Op *)op);
}

static void add_store(Placer *placer, Partition *partition, PlacedStore *store) {
    store->share = demand_own_share(placer, partition, store->value);
    store->share->depth = 0;
    LIST_APPEND(placer->context, &partition->stores, store);
    partition->launch->threads =
        MAXIMUM(partition->launch->threads, threads_of(placer, store->value));
}

static void note_threads(const Placer *placer, const Partition *partition, const Op *op) {
    if (op_moves_on_chip(op))
        partition->launch->threads =
            MAXIMUM(partition->launch->threads, threads_of(placer, op_result(op)));
}

/* ---- Values that are needed outside ---- */

static void need_outside(Placer *placer, const Value *value, int deadline, bool wants_stored) {
    Holding *holding = holding_of(placer, value);
    holding->is_needed_outside = true;
    holding->is_wanted_stored |= wants_stored;
    holding->deadline = MINIMUM(holding->deadline, deadline);
}

/* The planner will do the op. A pure one can wait until its own result is needed. */
static void leave_to_planner(Placer *placer, const Op *op) {
    bool is_pure = !op_has(op, TRAIT_READS | TRAIT_WRITES | TRAIT_CONTROL | TRAIT_EXIT);
    int deadline = is_pure ? INT_MAX : start_of(placer, op);
    const Holding *result = is_pure ? holding_of(placer, op_result(op)) : NULL;
    for (int position = 0; is_pure && position < op->results.count; position++)
        deadline = MINIMUM(deadline, holding_of(placer, op->results.items[position])->deadline);
    for (int position = 0; position < op->operands.count; position++) {
        Holding *operand = holding_of(placer, op_operand(op, position));
        bool continues_chain = result && result->is_held && !crosses_blocks(placer, op, position);
        need_outside(placer, operand->value, deadline, !continues_chain);
        if (op->code == OP_RESHARD && !op_moves_on_chip(op))
            operand->sink = op;
        if (continues_chain && !operand->excuse)
            operand->excuse = result->refusal ? result->refusal : result->excuse;
    }
}

static void import_share(Placer *placer, Share *share) {
    if (share->partition->is_trial || share->source != SHARE_UNDECIDED)
        return;
    share->source = holding_of(placer, share->value)->is_on_host ? SHARE_PASSED : SHARE_LOADED;
    need_outside(placer, share->value, time_of(placer, share->partition->launch), true);
}

/* Those that are still undecided, except for what `kept` may yet compute. */
static void import_shares(Placer *placer, const ValueList *values, const PlacedLaunch *kept) {
    for (int position = 0; position < values->count; position++)
        FOR_EACH_SHARE (share, &holding_of(placer, values->items[position])->shares)
            if (share->partition->launch != kept || share->is_imported)
                import_share(placer, share);
}

static PartitionList partitions_demanding(const Placer *placer, const Op *op) {
    PartitionList partitions = {0};
    for (int position = 0; position < op->results.count; position++)
        FOR_EACH_SHARE (share, &holding_of(placer, op->results.items[position])->shares) {
            bool is_new = !share->partition->is_trial && share->source == SHARE_UNDECIDED &&
                          !share->is_imported;
            for (int known = 0; is_new && known < partitions.count; known++)
                is_new = partitions.items[known] != share->partition;
            if (is_new)
                LIST_APPEND(placer->context, &partitions, share->partition);
        }
    return partitions;
}

/* What an op's results have in common. */
typedef struct {
    bool is_needed_outside, is_wanted_stored;
    int deadline;
    PlacedLaunch *first; /* the earliest launch in its own block that demands one */
    int launches, shares;
    const char *refusal; /* why they cannot be stored */
} Needs;

static Needs needs_of(HostBlock *host, const Op *op) {
    Placer *placer = host->placer;
    Needs needs = {.deadline = INT_MAX};
    const PlacedLaunch *previous = NULL;
    for (int position = 0; position < op->results.count; position++) {
        const Holding *holding = holding_of(placer, op->results.items[position]);
        if (holding->is_on_host)
            continue;
        FOR_EACH_SHARE (share, &holding->shares) {
            PlacedLaunch *launch = share->partition->launch;
            if (share->is_imported)
                import_share(placer, share);
            if (share->partition->is_trial || share->source != SHARE_UNDECIDED)
                continue;
            needs.shares++;
            needs.launches += launch != previous || launch->op->block != host->block;
            previous = launch;
            if (launch->op->block != host->block)
                needs.deadline = MINIMUM(needs.deadline, time_of(placer, launch));
            else if (!needs.first || time_of(placer, launch) < time_of(placer, needs.first))
                needs.first = launch;
        }
        needs.is_needed_outside |= holding->is_needed_outside;
        needs.is_wanted_stored |= holding->is_wanted_stored;
        needs.deadline = MINIMUM(needs.deadline, holding->deadline);
    }
    return needs;
}

static void export_results(Placer *placer, const Op *op, PlacedLaunch *launch,
                           Partition *partition) {
    for (int position = 0; position < op->results.count; position++) {
        Holding *holding = holding_of(placer, op->results.items[position]);
        if (!holding->is_needed_outside || holding->is_on_host)
            continue;
        PlacedStore store = {holding->value, NULL, holding->sink,
                             .window = own_window(placer, holding->value)};
        holding->is_exported = true;
        launch->runs_if_empty |=
            !dim_at_most(placer->context, grid_for(placer, holding->value), launch->blocks);
        add_store(placer, partition ? partition : partition_in(placer, launch, holding->value),
                  context_copy(placer->context, &store, 1, sizeof store));
    }
}

/* The one launch that computes an op. All others load its results. */
static PlacedLaunch *choose_owner(HostBlock *host, const Op *op, const Value *model, Needs needs) {
    Placer *placer = host->placer;
    PlacedLaunch *owner = needs.first;
    if (!owner || !can_wait_for(placer, op, owner, model, needs.deadline))
        owner = launch_for(host, op, model,
                           MINIMUM(needs.deadline, owner ? time_of(placer, owner) : INT_MAX));
    import_shares(placer, &op->results, owner);
    return owner;
}

/* ---- Ops ---- */

static bool is_costly(const Op *op) {
    return op_has(op, TRAIT_COMBINES) || op->code == OP_MMA || op->code == OP_SORT;
}

/* A load, or a view, is better repeated than stored. */
static bool is_free_to_repeat(const Placer *placer, const Op *op) {
    const Value *source = op_has(op, TRAIT_VIEW) ? op_operand(op, 0) : NULL;
    return source && (!op_moves_on_chip(op) || !holding_of(placer, source)->is_held);
}

static void store_if_needed(HostBlock *host, const Op *op, Needs needs) {
    Placer *placer = host->placer;
    Holding *holding = holding_of(placer, op_result(op));
    bool is_shared = needs.launches > 1 || (needs.shares > 0 && !needs.first);
    if (!needs.is_wanted_stored && (is_free_to_repeat(placer, op) ||
                                    !(is_shared || (needs.shares && needs.is_needed_outside))))
        return;
    const char *refusal = refuse_storing(placer, holding->value);
    if (!refusal && op->code == OP_RESHAPE) {
        BlockWindow window = own_window(placer, holding->value);
        refusal = operand_window(placer, op, 0, &window) ? NULL : "a reshape parts a block's share";
    }
    if (refusal)
        holding->excuse = refusal;
    else
        export_results(placer, op, choose_owner(host, op, holding->value, needs), NULL);
}

/* An unplaced reduction is computed in a partition only if no one else would compute it too. */
static bool is_worth_computing(const Placer *placer, const Op *op, Needs needs) {
    const Holding *holding = holding_of(placer, op_result(op));
    if (holding->is_on_host)
        return op->code == OP_CONSTANT;
    if (holding->is_held || !is_costly(op))
        return !holding->refusal;
    return op->code != OP_MMA && needs.first && needs.launches == 1 && !needs.is_needed_outside &&
           needs.shares <= op->results.count;
}

static void visit_value(HostBlock *host, const Op *op) {
    Placer *placer = host->placer;
    const Holding *holding = holding_of(placer, op_result(op));
    Needs needs = needs_of(host, op);
    if (holding->is_held && !holding->refusal)
        store_if_needed(host, op, needs);
    PartitionList partitions = partitions_demanding(placer, op);
    for (int number = 0; is_worth_computing(placer, op, needs) && number < partitions.count;
         number++) {
        placer->ops[op->id].is_outlined |= !compute_shares(placer, partitions.items[number], op);
        note_threads(placer, partitions.items[number], op);
    }
    import_shares(placer, &op->results, NULL);
    bool is_left = false;
    for (int position = 0; position < op->results.count; position++) {
        const Holding *result = holding_of(placer, op->results.items[position]);
        is_left |= result->is_needed_outside && !result->is_exported;
        FOR_EACH_SHARE (share, &result->shares)
            add_op(placer, share->partition, op);
    }
    if (is_left || value_is_reference(op_result(op)))
        leave_to_planner(placer, op);
}

static void visit_effect(HostBlock *host, const Op *op) {
    Placer *placer = host->placer;
    PlacedStore *store = describe_write(placer, op);
    if (!store) {
        import_shares(placer, &op->results, NULL);
        leave_to_planner(placer, op);
        return;
    }
    Partition *partition =
        partition_in(placer, launch_for(host, op, store->value, INT_MAX), store->value);
    add_store(placer, partition, store);
    add_op(placer, partition, op);
    placer->ops[op->id].is_on_device = true;
    demand_starts(placer, partition, op);
}

/* ---- Control flow ---- */

static bool has_owners_within(Placer *placer, const Value *value, const Partition *partition) {
    Split scope = block_scope(placer, value);
    return dim_compare(scope.start, partition->start) == 0 &&
           (dim_equals_integer(count_owners(placer, value), 1) ||
            dim_at_most(placer->context, scope.extent, partition->size));
}

/* Walks it once for a partition that is then forgotten. */
static const char *refuse_control(Placer *placer, const Op *op, const Value *model) {
    Partition *trial = partition_in(placer, new_launch(placer, op, grid_for(placer, model)), model);
    trial->is_trial = true;
    const char *refusal = run_in_partition(placer, trial, op);
    for (int position = 0; !refusal && position < op->results.count; position++) {
        const Value *result = op->results.items[position];
        refusal = refuse_storing(placer, result);
        const Dim *grid = grid_for(placer, result);
        if (!refusal && !dim_equals_integer(grid, 1) &&
            !dim_at_most(placer->context, grid, trial->launch->blocks))
            refusal = "it gives values of different meshes";
        /* Every block that runs it would also do its writes. */
        if (!refusal && trial->stores.count && !holding_of(placer, result)->is_on_host &&
            !has_owners_within(placer, result, trial))
            refusal = "it writes from some blocks, and gives a value that others hold";
    }
    return refusal;
}

static void visit_device_control(HostBlock *host, const Op *op, const Value *model) {
    Placer *placer = host->placer;
    for (int position = 0; position < op->results.count; position++)
        if (holding_of(placer, op->results.items[position])->is_on_host)
            import_shares(placer, &VALUE_LIST(op->results.items[position]), NULL);
    PlacedLaunch *launch = choose_owner(host, op, model, needs_of(host, op));
    Partition *partition = partition_in(placer, launch, model);
    PartitionList others = partitions_demanding(placer, op);
    if (others.count > 1 || (others.count == 1 && others.items[0] != partition)) {
        import_shares(placer, &op->results, NULL);
        partition =
            partition_in(placer, launch_for(host, op, model, time_of(placer, launch)), model);
    }
    export_results(placer, op, partition->launch, partition);
    run_in_partition(placer, partition, op);
    add_op(placer, partition, op);
    placer->ops[op->id].is_on_device = true;
    FOR_EACH_OP_WITHIN (inner, op) {
        placer->ops[inner->id].is_outlined = true;
        placer->ops[inner->id].is_on_device |= inner->code == OP_WRITE;
        note_threads(placer, partition, inner);
        for (int position = 0; position < inner->operands.count; position++) {
            const Value *scalar = op_operand(inner, position); /* for the host's own checks */
            if (holding_of(placer, scalar)->is_on_host && !op_encloses(op, scalar->block))
                need_outside(placer, scalar, start_of(placer, op), true);
        }
    }
}

/* For control flow that gives and writes nothing placed: NULL, unless it has placed work inside. */
static const char *why_unplaced(const Placer *placer, const Op *control) {
    const char *reason = NULL;
    FOR_EACH_OP_WITHIN (op, control) {
        const Holding *holding = op->results.count ? holding_of(placer, op_result(op)) : NULL;
        if (!holding || !holding->is_held)
            continue;
        if (holding->refusal)
            return holding->refusal;
        reason = "what it carries or assigns is in global memory, and not placed";
    }
    return reason;
}

static void visit_block(Placer *placer, const Block *block);

static void visit_control(HostBlock *host, const Op *op) {
    Placer *placer = host->placer;
    const Value *model = find_model(placer, op);
    const char *refusal = model ? refuse_control(placer, op, model) : why_unplaced(placer, op);
    if (model && !refusal) {
        visit_device_control(host, op, model);
        return;
    }
    if (refusal && op_is_loop(op))
        remark_on(placer, op, "this loop runs on the host, between launches, since %s", refusal);
    import_shares(placer, &op->results, NULL);
    for (int region = op->region_count - 1; region >= 0; region--)
        visit_block(placer, op->regions[region]);
    leave_to_planner(placer, op);
}

static void visit_block(Placer *placer, const Block *block) {
    HostBlock host = {placer, .block = block};
    FOR_EACH_OP_REVERSED (op, block) {
        if (op_has(op, TRAIT_CONTROL))
            visit_control(&host, op);
        else if (op_has(op, TRAIT_WRITES | TRAIT_EXIT))
            visit_effect(&host, op);
        else
            visit_value(&host, op);
    }
    import_shares(placer, &block->arguments, NULL);
}

void find_launches(Placer *placer) {
    visit_block(placer, placer->function->body);
}
