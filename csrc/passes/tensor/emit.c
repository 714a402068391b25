/* Writes one kernel: which tile a block has, its loops, and each node's tile.
 *
 * A node is built once, just inside the innermost loop that it depends on. So a row's reduction
 * comes before the loop along that row, though it is first asked for inside. */
#include "passes/tensor/emitter.h"

enum { WARP_THREADS = 32, MOST_WARPS = 32 };

/* ---- Windows ---- */

static Value *wide_integer(Emitter *emitter, int64_t integer) {
    return scalar_of_dim(emitter, dim_constant(emitter->context, integer));
}

static const Dim *count_blocks(Emitter *emitter, const Variable *variable) {
    Context *context = emitter->context;
    if (variable->units)
        return variable->units;
    if (share_of(emitter->planner, variable))
        return dim_constant(context, 1);
    return dim_ceiling_divide(context, variable->extent, dim_constant(context, variable->size));
}

/* `coordinate` says which of the blocks along the variable this is. */
static void open_window(Emitter *emitter, const Variable *variable, Value *coordinate) {
    Context *context = emitter->context;
    Builder *builder = emitter->builder;
    const Dim *size = dim_constant(context, variable->size);
    const Dim *share = share_of(emitter->planner, variable);
    bool fills_share = share && dim_compare(share, size) == 0;
    TileRange *window = window_of(emitter, variable);
    window->block = builder->block;
    window->is_ragged = !dim_exact_quotient(context, share ? share : variable->extent, size) ||
                        (variable->is_whole && !fills_share);
    Value *length = scalar_of_dim(emitter, share ? share : size);
    window->start = build_binary(builder, OP_MUL, coordinate, length);
    window->limit = share && window->is_ragged
                        ? build_binary(builder, OP_ADD, window->start, length)
                        : scalar_of_dim(emitter, variable->extent);
    if (share && !fills_share && !(window->is_ragged && dim_at_most(context, share, size)))
        window->first = window->start;
}

/* The last variable varies fastest from block to block. Returns the number of blocks. */
static const Dim *open_windows(Emitter *emitter) {
    Builder *builder = emitter->builder;
    const FusedKernel *kernel = emitter->kernel;
    const Dim *blocks = dim_constant(emitter->context, 1);
    Value *rest = build_op(builder, OP_BLOCK_INDEX, type_scalar(builder->function, DTYPE_INT32),
                           NO_ATTRIBUTES, 0, NULL);
    int outermost = 0;
    while (outermost < kernel->variables.count &&
           dim_equals_integer(count_blocks(emitter, kernel->variables.items[outermost]), 1))
        outermost++;
    for (int number = kernel->variables.count - 1; number >= 0; number--) {
        const Variable *variable = kernel->variables.items[number];
        if (variable->positions)
            continue;
        const Dim *count = count_blocks(emitter, variable);
        Value *divisor = build_cast(builder, scalar_of_dim(emitter, count), DTYPE_INT32);
        Value *coordinate =
            number == outermost ? rest : build_binary(builder, OP_MOD, rest, divisor);
        rest = build_binary(builder, OP_FLOORDIV, rest, divisor);
        open_window(emitter, variable, build_cast(builder, coordinate, DTYPE_INT64));
        blocks = dim_multiply(emitter->context, blocks, count);
    }
    return blocks;
}

/* ---- Loops ---- */

Op *open_tile_loop(Emitter *emitter, const Variable *variable, bool is_reversed, int count,
                   Value *const *initial) {
    Context *context = emitter->context;
    Builder *builder = emitter->builder;
    TileRange *window = window_of(emitter, variable);
    const Dim *trips = dim_ceiling_divide(context, share_of(emitter->planner, variable),
                                          dim_constant(context, variable->size));
    ValueList operands = {0};
    LIST_APPEND(context, &operands, wide_integer(emitter, 0));
    LIST_APPEND(context, &operands, scalar_of_dim(emitter, trips));
    LIST_APPEND(context, &operands, wide_integer(emitter, 1));
    for (int position = 0; position < count; position++)
        LIST_APPEND(context, &operands, initial[position]);
    Op *loop = build_open(builder, OP_FOR, NO_ATTRIBUTES, operands.count, operands.items);
    builder_enter(builder, window->block = loop->regions[0]);
    Value *trip = loop->regions[0]->arguments.items[0];
    if (is_reversed)
        trip =
            build_binary(builder, OP_SUB,
                         build_binary(builder, OP_SUB, operands.items[1], operands.items[2]), trip);
    Value *offset = build_binary(builder, OP_MUL, trip, wide_integer(emitter, variable->size));
    window->start = build_binary(builder, OP_ADD, window->first, offset);
    return loop;
}

void close_tile_loop(Emitter *emitter, Op *loop, int count, Value *const *carried) {
    build_exit(emitter->builder, OP_NEXT, loop, count, carried);
    builder_leave(emitter->builder);
    build_close(emitter->builder, loop);
}

/* ---- Nodes ---- */

static EmittedTile emit_take(Emitter *emitter, FusionNode *node) {
    FusionNode *source = node->operands.items[1];
    EmittedTile tile = emit_node(emitter, source);
    while (!source->address.buffer && op_has(source->value->op, TRAIT_VIEW))
        source = source->operands.items[0];
    if (source->address.buffer &&
        (variables_in(emitter->kernel, source->address.offset) & node->along->bit))
        return tile;
    DType dtype = tile.value->type->dtype;
    Value *zero = build_constant(emitter->builder, type_of_axes(emitter, dtype, &(Axes){0}), 0);
    return apply_to_tiles(
        emitter, OP_SELECT, dtype, NO_ATTRIBUTES, 3,
        (EmittedTile[]){tile_is_inside(emitter, node->along), tile, {.value = zero}});
}

static EmittedTile emit_elementwise(Emitter *emitter, FusionNode *node) {
    const Op *op = node->value->op;
    EmittedTile operands[3];
    for (int position = 0; position < node->operands.count; position++)
        operands[position] = emit_node(emitter, node->operands.items[position]);
    return apply_to_tiles(emitter, op->code, node->value->type->dtype, op->attributes,
                          node->operands.count, operands);
}

static EmittedTile build_node(Emitter *emitter, FusionNode *node) {
    const Op *op = node->value->op;
    if (node->address.buffer)
        return load_tile(emitter, node);
    if (plan_of(emitter->planner, node->value)->is_on_host || op->code == OP_CONSTANT)
        return (EmittedTile){.value = host_scalar(emitter, node->value)};
    switch (op->code) {
    case OP_IOTA: return tile_of_dim(emitter, node->point.coordinates[0], DTYPE_INT32);
    case OP_TAKE: return emit_take(emitter, node);
    case OP_REDUCE: return emit_reduction(emitter, node);
    case OP_SCAN: return emit_whole_scan(emitter, node);
    case OP_MMA: return emit_product(emitter, node);
    default:
        return op_has(op, TRAIT_VIEW) ? emit_node(emitter, node->operands.items[0])
                                      : emit_elementwise(emitter, node);
    }
}

static Block *block_for(Emitter *emitter, const FusionNode *node) {
    Block *block = emitter->builder->function->body;
    FOR_EACH_VARIABLE (variable, emitter->kernel, node->reaches)
        if (window_of(emitter, variable)->block->depth > block->depth)
            block = window_of(emitter, variable)->block;
    return block;
}

/* Returns the loop in `outer` that holds `inner`. */
static Op *set_open(Block *inner, const Block *outer, bool is_open) {
    for (;; inner = inner->owner->block) {
        inner->is_open = is_open;
        if (inner->owner->block == outer)
            return inner->owner;
    }
}

/* The builder only appends, so the loop is taken out meanwhile. */
static EmittedTile build_before_loop(Emitter *emitter, FusionNode *node, Block *outer) {
    Builder *builder = emitter->builder;
    Block *inner = builder->block;
    Op *loop = set_open(inner, outer, false);
    op_unlink(loop);
    builder->block = outer;
    EmittedTile tile = build_node(emitter, node);
    op_insert(builder->function, loop, outer, NULL);
    set_open(builder->block = inner, outer, true);
    return tile;
}

/* For a load that `user` takes directly, or through views. */
static Attributes load_attributes(const Op *user) {
    Storage storage = user->attributes.storage;
    if (storage == STORAGE_GLOBAL)
        return NO_ATTRIBUTES;
    return (Attributes){.storage = storage == STORAGE_SHARED ? storage : STORAGE_GLOBAL,
                        .using = user->attributes.using};
}

EmittedTile emit_node(Emitter *emitter, FusionNode *node) {
    if (node->tile)
        return *node->tile;
    Builder *builder = emitter->builder;
    const Location *location = builder->location;
    int provenance = builder->provenance;
    const Op *op = node->value->op;
    /* A load belongs to the line that needs it, rather than to the one that named the array. */
    if (op && op->location && !node->address.buffer && op->code != OP_READ)
        builder_derive_from(builder, op);
    Attributes access = emitter->access;
    if (op && !node->address.buffer && (op->code == OP_RESHARD || !op_has(op, TRAIT_VIEW)))
        emitter->access = load_attributes(op);
    Block *block = block_for(emitter, node);
    EmittedTile tile = block == builder->block ? build_node(emitter, node)
                                               : build_before_loop(emitter, node, block);
    builder->location = location;
    builder->provenance = provenance;
    emitter->access = access;
    node->tile = context_copy(emitter->context, &tile, 1, sizeof tile);
    return tile;
}

/* ---- The kernel ---- */

/* Enough for the largest thread mesh that a value of the kernel is split over; 0 if none is. */
static int count_warps(const FusionPlanner *planner, const FusedKernel *kernel) {
    int warps = 0;
    for (int position = 0; position < kernel->nodes.count; position++) {
        const FusionNode *node = kernel->nodes.items[position];
        const SplitList *splits = &planner->distributions[node->value->id].splits;
        int64_t threads = 1;
        for (int split = 0; split < splits->count; split++)
            if (splits->items[split].is_of_threads)
                threads = saturating_product(threads, dim_range(splits->items[split].extent).high);
        while (threads > 1 && warps < MOST_WARPS && (int64_t)warps * WARP_THREADS < threads)
            warps = MAXIMUM(2 * warps, 1);
    }
    return warps;
}

static void store_root(Emitter *emitter) {
    FusionNode *root = emitter->kernel->root;
    EmittedTile tile = emit_node(emitter, root);
    const Op *reshard = root->address.buffer ? NULL : value_from(root->value, OP_RESHARD);
    if (reshard && reshard->attributes.storage == STORAGE_GLOBAL)
        emitter->access.using = reshard->attributes.using;
    store_tile(emitter, emitter->kernel->destination, tile);
}

void emit_tensor_kernel(FusionPlanner *planner, FusedKernel *kernel) {
    const Function *whole = planner->function;
    Function *function = function_new(planner->context, whole->name, whole->location);
    function->hints = whole->hints;
    function->hints.fixed_rounding = true;
    if (!function->hints.num_warps)
        function->hints.num_warps = count_warps(planner, kernel);
    Emitter emitter = {planner->context, planner, kernel, .builder = builder_new(function)};
    builder_derive_from(emitter.builder, kernel->op);
    kernel->launch.kernel = function;
    kernel->launch.blocks = open_windows(&emitter);

    Op *loops[MAX_RANK];
    int depth = 0;
    FOR_EACH_VARIABLE (variable, kernel, kernel->domain)
        if (window_of(&emitter, variable)->first && variable != kernel->scanned)
            loops[depth++] = open_tile_loop(&emitter, variable, false, 0, NULL);
    if (kernel->scanned && window_of(&emitter, kernel->scanned)->first)
        emit_looped_scan(&emitter);
    else
        store_root(&emitter);
    while (depth > 0)
        close_tile_loop(&emitter, loops[--depth], 0, NULL);
    build_exit(emitter.builder, OP_YIELD, NULL, 0, NULL);
    remove_dead_code(function);
}
