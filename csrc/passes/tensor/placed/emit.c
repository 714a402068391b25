/* Writes a placed launch's tile IR. Each partition's ops come in the author's order. A share whose
 * window waits for a loop's counter is built later, when its user asks for it. */
#include "ir/language/language.h"
#include "passes/tensor/placed/emitter.h"

/* ---- Tiles ---- */

int dropped_axes(const BlockWindow *window) {
    int dropped = 0;
    while (dropped < window->rank - 2 && window->axes[dropped].length == 1)
        dropped++;
    return dropped;
}

const Type *type_of_window(PlacedEmitter *emitter, DType dtype, const BlockWindow *window) {
    int64_t extents[MAX_RANK] = {0};
    int dropped = dropped_axes(window);
    for (int axis = dropped; axis < window->rank; axis++)
        extents[axis - dropped] = window->axes[axis].length;
    return type_tile(emitter->builder->function, dtype == DTYPE_INDEX ? DTYPE_INT64 : dtype,
                     window->rank - dropped, extents);
}

Value *shape_like(PlacedEmitter *emitter, Value *tile, const BlockWindow *window) {
    const Type *type = type_of_window(emitter, tile->type->dtype, window);
    return build_reshape(emitter->builder, tile, type->rank, type->extents);
}

/* With all the window's axes from `first` on. */
static Value *with_axes_from(PlacedEmitter *emitter, Share *share, int first) {
    int64_t extents[MAX_RANK] = {0};
    for (int axis = first; axis < share->window.rank; axis++)
        extents[axis - first] = share->window.axes[axis].length;
    return build_reshape(emitter->builder, tile_of_share(emitter, share),
                         share->window.rank - first, extents);
}

Value *window_positions(PlacedEmitter *emitter, const BlockWindow *window, int axis, DType dtype) {
    Builder *builder = emitter->builder;
    BlockWindowAxis along = window->axes[axis];
    BlockWindow line = *window;
    for (int other = 0; other < line.rank; other++)
        line.axes[other].length = other == axis ? along.length : 1;
    Value *steps = build_cast(builder, build_iota(builder, along.length), dtype);
    steps = build_binary(builder, OP_MUL, steps, build_integer(builder, steps->type, along.step));
    Value *start = build_cast(builder, evaluated_dim(emitter, along.start), dtype);
    return shape_like(
        emitter, build_binary(builder, OP_ADD, steps, build_broadcast(builder, start, steps->type)),
        &line);
}

/* ---- Ops ---- */

static Value *cut_share(PlacedEmitter *emitter, const Share *share) {
    Builder *builder = emitter->builder;
    Share *whole = share->operands.items[0];
    Value *tile = tile_of_share(emitter, whole), *operands[1 + MAX_RANK] = {tile};
    int dropped = dropped_axes(&whole->window), rank = tile->type->rank;
    int64_t *steps = NEW_ARRAY(emitter->context, int64_t, MAX_RANK), lengths[MAX_RANK] = {0};
    if (windows_equal(&share->window, &whole->window))
        return tile;
    for (int axis = 0; axis < rank; axis++) {
        BlockWindowAxis part = share->window.axes[dropped + axis];
        Value *start =
            evaluated_dim(emitter, dim_subtract(emitter->context, part.start,
                                                whole->window.axes[dropped + axis].start));
        int64_t reach = (part.length - 1) * part.step;
        start = build_binary(builder, OP_MAX, start, build_int64(builder, MAXIMUM(-reach, 0)));
        start =
            build_binary(builder, OP_MIN, start,
                         build_int64(builder, tile->type->extents[axis] - 1 - MAXIMUM(reach, 0)));
        operands[1 + axis] = build_cast(builder, start, DTYPE_INT32);
        steps[axis] = part.step;
        lengths[axis] = part.length;
    }
    return build_op(builder, OP_EXTRACT,
                    type_tile(builder->function, tile->type->dtype, rank, lengths),
                    (Attributes){.steps = steps}, 1 + rank, operands);
}

/* Axes of length 1 are left out, so that moving only those is a reshape. */
static Value *permute_share(PlacedEmitter *emitter, const Share *share) {
    Share *source = share->operands.items[0];
    int64_t *order = NEW_ARRAY(emitter->context, int64_t, MAX_RANK);
    int64_t before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
    int numbers[MAX_RANK] = {0}, rank = 0;
    for (int axis = 0; axis < source->window.rank; axis++)
        if (source->window.axes[axis].length > 1)
            before[numbers[axis] = rank++] = source->window.axes[axis].length;
    for (int axis = 0, next = 0; axis < share->window.rank; axis++)
        if (share->window.axes[axis].length > 1) {
            order[next] = numbers[share->value->op->attributes.axes[axis]];
            after[next++] = share->window.axes[axis].length;
        }
    Value *tile = tile_of_share(emitter, source);
    if (rank < 2)
        return tile;
    tile = build_reshape(emitter->builder, tile, rank, before);
    return build_op(emitter->builder, OP_PERMUTE,
                    type_tile(emitter->builder->function, tile->type->dtype, rank, after),
                    (Attributes){.axes = order}, VALUES(tile));
}

/* The batch axes become one, or none. */
static Value *as_matrices(PlacedEmitter *emitter, Share *share) {
    Value *tile = tile_of_share(emitter, share);
    const int64_t *last = tile->type->extents + tile->type->rank - 2;
    int64_t extents[] = {tile->type->size / (last[0] * last[1]), last[0], last[1]};
    return tile->type->rank > 3 ? build_reshape(emitter->builder, tile, 3, extents) : tile;
}

static Value *multiply_shares(PlacedEmitter *emitter, const Share *share) {
    Value *operands[3];
    for (int position = 0; position < COUNT_OF(operands); position++)
        operands[position] = as_matrices(emitter, share->operands.items[position]);
    Attributes attributes = share->value->op->attributes;
    if (share->window.rank - dropped_axes(&share->window) <= 3)
        attributes.splits = thread_splits_of(emitter, share);
    return build_op(emitter->builder, OP_MMA, operands[2]->type, attributes, 3, operands);
}

/* For an op along one axis: the first axis that its tiles keep. */
static int first_kept_axis(const Share *share) {
    int first = MINIMUM(share->value->op->attributes.axis, dropped_axes(&share->window));
    FOR_EACH_SHARE (operand, &share->operands)
        first = operand->window.rank ? MINIMUM(first, dropped_axes(&operand->window)) : first;
    return first;
}

static Value *concatenate_shares(PlacedEmitter *emitter, const Share *share) {
    int first = first_kept_axis(share), axis = share->value->op->attributes.axis;
    Value **parts = NEW_ARRAY(emitter->context, Value *, share->operands.count);
    for (int position = 0; position < share->operands.count; position++)
        parts[position] = with_axes_from(emitter, share->operands.items[position], first);
    const Type *type = type_with_extent(emitter->builder->function, parts[0]->type, axis - first,
                                        share->window.axes[axis].length);
    return build_op(emitter->builder, OP_CONCAT, type, (Attributes){.axis = axis - first},
                    share->operands.count, parts);
}

/* Gives the shares of the op's other results their tiles too. */
static Value *combine_shares(PlacedEmitter *emitter, const Share *share) {
    const Op *op = share->value->op;
    int first = first_kept_axis(share);
    Value **operands = NEW_ARRAY(emitter->context, Value *, op->operands.count);
    for (int position = 0; position < op->operands.count; position++) {
        Share *operand = share->operands.items[position];
        Value *tile = divide_among_threads(emitter, operand, tile_of_share(emitter, operand));
        int64_t extents[MAX_RANK] = {0};
        for (int axis = first; axis < operand->window.rank; axis++)
            extents[axis - first] = operand->window.axes[axis].length;
        operands[position] = build_reshape(emitter->builder, tile,
                                           MAXIMUM(operand->window.rank - first, 0), extents);
    }
    Attributes attributes = op->attributes;
    attributes.axis -= first;
    const Op *made = build_combine_like(emitter->builder, op, attributes, operands);
    for (int position = 0; op->results.count > 1 && position < op->results.count; position++)
        demand_own_share(emitter->placer, emitter->partition, op->results.items[position])->tile =
            shape_like(emitter, made->results.items[position], &share->window);
    return made->results.items[share->value->position];
}

/* Unsigned positions do not count from the end, as these have already done. */
static Value *pick_from_share(PlacedEmitter *emitter, const Share *share) {
    int axis = axis_picked_along(share->value->op);
    Share *source = share->operands.items[0], *positions = share->operands.items[1 + axis];
    int first = MINIMUM(axis, MINIMUM(dropped_axes(&source->window), dropped_axes(&share->window)));
    Value *tile = with_axes_from(emitter, source, first);
    Value *picks =
        build_cast(emitter->builder, with_axes_from(emitter, positions, first), DTYPE_UINT64);
    return language_take_along(emitter->builder, operand_of(tile), operand_of(picks), axis - first);
}

static Value *apply_to_shares(PlacedEmitter *emitter, const Share *share, const Type *type) {
    Value *operands[3];
    for (int position = 0; position < share->operands.count; position++)
        operands[position] = tile_of_share(emitter, share->operands.items[position]);
    Attributes attributes = share->value->op->attributes;
    attributes.streamed = false;
    Value *tile = build_op(emitter->builder, share->value->op->code, type, attributes,
                           share->operands.count, operands);
    return divide_among_threads(emitter, share, tile);
}

static Value *compute_tile(PlacedEmitter *emitter, const Share *share) {
    const Op *op = share->value->op;
    const Type *type = type_of_window(emitter, share->value->type->dtype, &share->window);
    if (op_has(op, TRAIT_ELEMENTWISE) || op->code == OP_SORT)
        return apply_to_shares(emitter, share, type);
    switch (op->code) {
    case OP_CONSTANT: return build_constant(emitter->builder, type, op->attributes.bits);
    case OP_IOTA: return window_positions(emitter, &share->window, 0, type->dtype);
    case OP_PERMUTE: return permute_share(emitter, share);
    case OP_MMA: return multiply_shares(emitter, share);
    case OP_CONCAT: return concatenate_shares(emitter, share);
    case OP_TAKE:
        return picks_from_tile(emitter->placer, op) ? pick_from_share(emitter, share)
                                                    : gather_share(emitter, share);
    case OP_REDUCE:
    case OP_SCAN: return combine_shares(emitter, share);
    default: break;
    }
    Value *tile = tile_of_share(emitter, share->operands.items[0]);
    if (op->code == OP_BROADCAST)
        return build_broadcast(emitter->builder, tile, type);
    return op->code == OP_RESHARD ? emit_reshard(emitter, share, tile) : tile;
}

Value *tile_of_share(PlacedEmitter *emitter, Share *share) {
    Builder *builder = emitter->builder;
    if (share->tile && share->tile->block->is_open)
        return share->tile;
    share->tile = NULL;
    const Location *location = builder->location;
    int provenance = builder->provenance;
    /* A load belongs to the line that moves it, or else to the one that needs it. */
    const Op *source = share->source == SHARE_LOADED ? share->move : share->value->op;
    if (source && source->location)
        builder_derive_from(builder, source);
    Value *tile = share->source == SHARE_PASSED   ? passed_scalar(emitter, share->value)
                  : share->source == SHARE_LOADED ? load_share(emitter, share)
                  : share->source == SHARE_CUT    ? cut_share(emitter, share)
                                                  : compute_tile(emitter, share);
    share->tile = shape_like(emitter, tile, &share->window);
    builder->location = location;
    builder->provenance = provenance;
    return share->tile;
}

/* ---- Control flow ---- */

static Share *own_share(PlacedEmitter *emitter, const Value *value) {
    return demand_own_share(emitter->placer, emitter->partition, value);
}

static Value *tile_for_join(PlacedEmitter *emitter, const Value *source, const Value *join) {
    const Share *joined = own_share(emitter, join);
    return before_staging(joined,
                          tile_of_share(emitter, demand_share(emitter->placer, emitter->partition,
                                                              source, &joined->window)));
}

static void emit_op(PlacedEmitter *emitter, const Op *op);

static void emit_region(PlacedEmitter *emitter, const Op *op, int number) {
    const Block *block = op->regions[number];
    Block *made = emitter->controls[op->id]->regions[number];
    builder_enter(emitter->builder, made);
    for (int position = 0; position < block->arguments.count; position++) {
        Share *share = own_share(emitter, block->arguments.items[position]);
        share->tile = made->arguments.items[position];
        share->tile = staged_again(emitter, op, share);
    }
    FOR_EACH_OP (inner, block)
        emit_op(emitter, inner);
    builder_leave(emitter->builder);
}

static void emit_control(PlacedEmitter *emitter, const Op *op) {
    int first = op_is_loop(op) ? loop_first_initial(op) : op->operands.count;
    Value **operands = NEW_ARRAY(emitter->context, Value *, op->operands.count);
    for (int position = 0; position < op->operands.count; position++) {
        const Value *operand = op_operand(op, position);
        operands[position] =
            position < first
                ? tile_of_share(emitter, own_share(emitter, operand))
                : tile_for_join(
                      emitter, operand,
                      op->regions[0]->arguments.items[position - first + loop_first_carried(op)]);
    }
    Op *made = emitter->controls[op->id] =
        build_open(emitter->builder, op->code, NO_ATTRIBUTES, op->operands.count, operands);
    for (int number = 0; number < op->region_count; number++)
        emit_region(emitter, op, number);
    builder_derive_from(emitter->builder, op);
    build_close(emitter->builder, made);
    for (int position = 0; position < op->results.count; position++)
        own_share(emitter, op->results.items[position])->tile = made->results.items[position];
}

static void emit_exit(PlacedEmitter *emitter, const Op *exit) {
    Value **operands = NEW_ARRAY(emitter->context, Value *, exit->operands.count);
    for (int position = 0; position < exit->operands.count; position++)
        operands[position] =
            tile_for_join(emitter, op_operand(exit, position), exit_destination(exit, position));
    build_exit(emitter->builder, exit->code, emitter->controls[exit->target->id],
               exit->operands.count, operands);
}

static bool is_due(PlacedEmitter *emitter, const Share *share, const Op *op) {
    return share->partition == emitter->partition && !share->is_gathered &&
           share->source != SHARE_PASSED &&
           window_ready_time(emitter->placer, &share->window) <= start_of(emitter->placer, op);
}

static void emit_op(PlacedEmitter *emitter, const Op *op) {
    Builder *builder = emitter->builder;
    if (op->location)
        builder_derive_from(builder, op);
    if (op_has(op, TRAIT_CONTROL))
        emit_control(emitter, op);
    else if (op_has(op, TRAIT_EXIT))
        emit_exit(emitter, op);
    else if (op->code == OP_ASSERT && !is_checked_by_host(emitter->placer, emitter->control, op))
        build_op(builder, OP_ASSERT, NULL, op->attributes,
                 VALUES(tile_of_share(emitter, own_share(emitter, op_operand(op, 0)))));
    for (int position = 0; position < op->results.count; position++)
        FOR_EACH_SHARE (share, &holding_of(emitter->placer, op->results.items[position])->shares)
            if (is_due(emitter, share, op))
                tile_of_share(emitter, share);
    for (int position = 0; position < emitter->partition->stores.count; position++) {
        const PlacedStore *store = emitter->partition->stores.items[position];
        if (op == (store->write ? store->write : store->value->op))
            store_share(emitter, store);
    }
}

/* ---- The kernel ---- */

/* A block that would store nothing skips the partition. */
static void emit_guarded_partition(PlacedEmitter *emitter, Partition *partition) {
    Builder *builder = emitter->builder;
    emitter->partition = partition;
    emitter->guard = build_cast(builder, build_int32(builder, 0), DTYPE_BOOL);
    for (int position = 0; position < partition->stores.count; position++) {
        Value *is_owner = is_first_owner(emitter, partition->stores.items[position]->value);
        emitter->guard = is_owner == emitter->guard
                             ? is_owner
                             : build_binary(builder, OP_OR, emitter->guard, is_owner);
    }
    Op *branch = partition->stores.count ? build_open_then(builder, emitter->guard) : NULL;
    for (int position = partition->ops.count - 1; position >= 0; position--)
        emit_op(emitter, emitter->control = partition->ops.items[position]);
    build_close_then(builder, branch);
}

Function *emit_placed_kernel(Placer *placer, const PlacedLaunch *launch,
                             PlacedSourceList *sources) {
    Context *context = placer->context;
    const Function *whole = placer->function;
    Function *function = function_new(context, whole->name, whole->location);
    function->hints = whole->hints;
    function->hints.fixed_rounding = function->hints.fixed_grid = true;
    if (launch->threads && placer->target.gpu)
        function->hints.num_warps = warps_for_threads(launch->threads);
    PlacedEmitter emitter = {context,
                             placer,
                             launch,
                             .builder = builder_new(function),
                             .sources = sources,
                             .controls = NEW_ARRAY(context, Op *, whole->op_count)};
    Builder *builder = emitter.builder;
    builder_derive_from(builder, launch->op);
    Value *unit = build_op(builder, OP_BLOCK_INDEX, type_scalar(function, DTYPE_INT32),
                           NO_ATTRIBUTES, 0, NULL);
    int64_t most = MINIMUM(MAXIMUM(dim_range(launch->blocks).high, 1), INT32_MAX);
    emitter.unit = build_op(builder, OP_ASSUME, NULL, NO_ATTRIBUTES,
                            VALUES(unit, build_int32(builder, 0), build_int32(builder, most - 1)));
    for (int number = launch->partitions.count - 1; number >= 0; number--)
        emit_guarded_partition(&emitter, launch->partitions.items[number]);
    build_exit(builder, OP_YIELD, NULL, 0, NULL);
    remove_dead_code(function);
    return function;
}
