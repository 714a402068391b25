/* Finds each value in the layout that a consumer asks for.
 *
 * A lazy value (laziness.h) is computed in that layout. Anything else is converted, once, and
 * outside every loop that does not change it. */
#include "codegen/ptx/ops/reorder.h"

enum { LARGEST_STAGED_FOR_PARTS = 64 * 1024 }; /* in bytes */

struct TileBinding {
    Tile tile;
    const Scope *scope;
    const ThreadSlice *slice; /* whose threads the layout numbers */
    TileBinding *older;
};

struct Staging {
    SharedTile tile;
    const Scope *scope;
    Staging *older;
};

/* A register that holds only padding becomes a constant, so that what computed it is dead. */
static Tile without_padding(Code *code, const Type *type, Tile tile) {
    if (type->size == 1ll << type_bit_count(type))
        return tile;
    Tile kept = tile_slice(code, &tile, 0, 0);
    for (int position = 0; position < tile_count(&kept); position++)
        for (int axis = 0; axis < type->rank; axis++)
            if (bits_extract(tile_index(&kept, position), axis_bits(type, axis)) >=
                type->extents[axis])
                kept.elements[position] = element_constant(kept.dtype, 0);
    return kept;
}

void bind_tile(PtxGenerator *generator, const Value *value, Tile tile) {
    ValueState *state = value_state(generator, value);
    if (!usage_of(generator, value)->lazy_depth)
        tile = without_padding(generator->code, value->type, tile);
    TileBinding binding = {tile, generator->code->scope, generator->code->slice, state->bindings};
    state->bindings = context_copy(generator->context, &binding, 1, sizeof binding);
}

void bind_scalar(PtxGenerator *generator, const Value *value, Operand element) {
    bind_tile(generator, value,
              tile_filled(generator->code, &(ThreadLayout){0}, held_dtype(value->type), element));
}

void bind_staged(PtxGenerator *generator, const Value *value, SharedTile tile) {
    ValueState *state = value_state(generator, value);
    Staging staging = {tile, generator->code->scope, state->stagings};
    state->stagings = context_copy(generator->context, &staging, 1, sizeof staging);
}

/* The newest binding that has the layout; failing that, the cheapest to convert. */
static const TileBinding *find_binding(const PtxGenerator *generator, const Value *value,
                                       const ThreadLayout *layout) {
    const TileBinding *best = NULL;
    for (const TileBinding *binding = value_state(generator, value)->bindings; binding;
         binding = binding->older) {
        if (!scope_is_visible(generator->code, binding->scope) ||
            (binding->slice != generator->code->slice && value->type->size > 1))
            continue;
        if (layout && layout_equal(&binding->tile.layout, layout))
            return binding;
        if (!best || !layout || !converts_in_place(&best->tile.layout, layout))
            best = binding;
    }
    return best;
}

static const Staging *find_staging(const PtxGenerator *generator, const Value *value) {
    const Staging *staging = value_state(generator, value)->stagings;
    while (staging && !scope_is_visible(generator->code, staging->scope))
        staging = staging->older;
    return staging;
}

static Tile emit_iota(Code *code, const Type *type, const ThreadLayout *layout) {
    Tile tile = tile_new(code, layout, type->dtype);
    Operand first = thread_coordinate(code, layout, type_bits(type));
    for (int position = 0; position < tile_count(&tile); position++)
        tile.elements[position] = integer_add(code, first, word(tile_index(&tile, position)));
    return tile;
}

static Tile emit_view(PtxGenerator *generator, const Op *op, const ThreadLayout *layout) {
    const Value *operand = op_operand(op, 0);
    LinearMap map = view_map(op);
    ThreadLayout wanted = layout_through(layout, &map, type_bits(operand->type));
    Tile source = tile_in(generator, operand, &wanted);
    source.dtype = held_dtype(op_result(op)->type);
    return tile_through(generator->code, &source, layout, &map);
}

static Tile emit_part(PtxGenerator *generator, const Op *op, const ThreadLayout *layout) {
    SharedTile staged;
    if (find_staged(generator, op_result(op), &staged))
        return shared_read(generator->code, &staged, layout, WHOLE_TILE);
    Tile part = emit_extract(generator, op);
    return tile_convert(generator->code, &part, layout);
}

static Tile emit_pure(PtxGenerator *generator, const Op *op, const ThreadLayout *layout) {
    const Type *type = op_result(op)->type;
    if (op->code == OP_CONSTANT)
        return tile_filled(generator->code, layout, type->dtype,
                           element_constant(type->dtype, op->attributes.bits));
    if (op->code == OP_IOTA)
        return emit_iota(generator->code, type, layout);
    if (op->code == OP_EXTRACT)
        return emit_part(generator, op, layout);
    if (has_rare_path(generator->is_rare, op))
        return emit_rare_select(generator, op, layout);
    return op_is_view(op) ? emit_view(generator, op, layout)
                          : emit_elementwise(generator, op, layout);
}

Tile tile_in(PtxGenerator *generator, const Value *value, const ThreadLayout *layout) {
    Code *code = generator->code;
    const TileBinding *binding = find_binding(generator, value, layout);
    if (binding && layout_equal(&binding->tile.layout, layout))
        return binding->tile;
    Scope *current = code->scope;
    const Staging *staging = find_staging(generator, value);
    Tile tile;
    if (usage_of(generator, value)->lazy_depth) {
        tile = emit_pure(generator, value->op, layout);
    } else if (binding && (!staging || converts_in_place(&binding->tile.layout, layout))) {
        code->scope = scope_hoisted(code, binding->scope);
        tile = tile_convert(code, &binding->tile, layout);
    } else if (staging) {
        code->scope = scope_hoisted(code, staging->scope);
        tile = shared_read(code, &staging->tile, layout, WHOLE_TILE);
    } else {
        context_fail(code->context, ERROR_INTERNAL, code->location,
                     "a value is used before it is made");
    }
    bind_tile(generator, value, tile);
    code->scope = current;
    return tile;
}

Operand scalar_operand(PtxGenerator *generator, const Value *value) {
    return tile_in(generator, value, &(ThreadLayout){0}).elements[0];
}

static bool is_rearrangement(const PtxGenerator *generator, const Value *value) {
    return usage_of(generator, value)->lazy_depth && op_is_rearrangement(value->op);
}

ThreadLayout natural_layout(const PtxGenerator *generator, const Value *value) {
    const TileUsage *usage = usage_of(generator, value);
    if (is_rearrangement(generator, value) && !usage->is_flexible) {
        ThreadLayout source = natural_layout(generator, op_operand(value->op, 0));
        LinearMap map = view_map(value->op), forwards = linear_transpose(&map);
        return layout_through(&source, &forwards, type_bits(value->type));
    }
    const TileBinding *oldest = usage->lazy_depth ? NULL : find_binding(generator, value, NULL);
    return oldest
               ? oldest->tile.layout
               : layout_among(value_state(generator, value)->layout, generator->code->thread_bits);
}

bool find_staged(const PtxGenerator *generator, const Value *value, SharedTile *found) {
    const Staging *staging = find_staging(generator, value);
    if (staging) {
        *found = staging->tile;
        return true;
    }
    if (!is_lazy_view(generator->usage, value) ||
        !find_staged(generator, op_operand(value->op, 0), found))
        return false;
    found->layout = layout_of_view(&found->layout, value->op);
    found->dtype = value->type->dtype;
    return true;
}

bool find_only_staged(const PtxGenerator *generator, const Value *value, SharedTile *found) {
    const Value *source = value;
    while (usage_of(generator, source)->lazy_depth && op_is_view(source->op))
        source = op_operand(source->op, 0);
    bool is_placed = source->op && (source->op->code == OP_SLOT ||
                                    source->op->attributes.storage == STORAGE_SHARED);
    return (is_placed || !find_binding(generator, source, NULL)) &&
           find_staged(generator, value, found);
}

/* The scope from which a value can be had, or the current one if that is not known. */
static const Scope *source_scope(const PtxGenerator *generator, const Value *value) {
    while (is_rearrangement(generator, value))
        value = op_operand(value->op, 0);
    if (value_from(value, OP_CONSTANT))
        return NULL;
    if (usage_of(generator, value)->lazy_depth)
        return generator->code->scope;
    const TileBinding *binding = find_binding(generator, value, NULL);
    return binding ? binding->scope : find_staging(generator, value)->scope;
}

void publish_to_async_proxy(PtxGenerator *generator) {
    const BlockShape *shape = generator->shape;
    if (shape->uses_wgmma || shape->uses_tcgen05 || shape->takes_tma || shape->pins_tma)
        fence_for_async_proxy(generator->code);
}

SharedTile stage_tile(PtxGenerator *generator, const Tile *tile, uint32_t contiguous) {
    SharedTile staged = shared_panels(generator->code, tile, contiguous);
    publish_to_async_proxy(generator);
    return staged;
}

/* The parts of a tile are staged together, unless they were cut to save room. */
SharedTile stage_value(PtxGenerator *generator, const Value *value, int contiguous_axis) {
    Code *code = generator->code;
    const Op *part = is_lazy_view(generator->usage, value) ? value_from(value, OP_EXTRACT) : NULL;
    if (part && padded_bytes(op_operand(part, 0)->type) <= LARGEST_STAGED_FOR_PARTS) {
        SharedTile whole = stage_value(generator, op_operand(part, 0), contiguous_axis);
        whole.layout = layout_of_view(&whole.layout, part);
        return whole;
    }
    Scope *current = code->scope;
    code->scope = scope_hoisted(code, source_scope(generator, value));
    ThreadLayout layout = natural_layout(generator, value);
    Tile tile = tile_in(generator, value, &layout);
    SharedTile staged = stage_tile(generator, &tile, axis_bits(value->type, contiguous_axis));
    bind_staged(generator, value, staged);
    code->scope = current;
    return staged;
}

static void generate_scalar(PtxGenerator *generator, const Op *op) {
    Code *code = generator->code;
    Operand result;
    if (op->code == OP_BLOCK_INDEX) {
        result = generator->block_index[op->attributes.axis];
    } else if (op->code == OP_BLOCK_COUNT) {
        result = compute(code, WIDTH_32, "mov.u32 %n, %s%s", "%nctaid.",
                         (const char *[]){"x", "y", "z"}[op->attributes.axis]);
    } else {
        result = scalar_operand(generator, op_operand(op, 1));
        if (op->code == OP_OFFSET)
            result = integer_multiply_add(code, result,
                                          like(result, dtype_bytes(op_result(op)->type->dtype)),
                                          scalar_operand(generator, op_operand(op, 0)));
    }
    bind_scalar(generator, op_result(op), result);
}

static void generate_list_element(PtxGenerator *generator, const Op *op) {
    generate_scalar(generator, op);
    acquire_maps_of_element(generator, op);
}

/* Ops that are not here are pure: see `emit_pure`. */
static void (*const GENERATORS[OPCODE_COUNT])(PtxGenerator *, const Op *) = {
    [OP_BLOCK_INDEX] = generate_scalar,
    [OP_BLOCK_COUNT] = generate_scalar,
    [OP_OFFSET] = generate_scalar,
    [OP_TO_POINTER] = generate_list_element,
    [OP_RESHAPE] = generate_reshape,
    [OP_EXTRACT] = generate_extract,
    [OP_CONCAT] = generate_concat,
    [OP_REDUCE] = generate_reduce,
    [OP_SCAN] = generate_scan,
    [OP_SORT] = generate_sort,
    [OP_BITONIC_MERGE] = generate_sort,
    [OP_TAKE_ALONG] = generate_take_along,
    [OP_MMA] = generate_matmul,
    [OP_PLACE] = generate_place,
    [OP_LOAD] = generate_load,
    [OP_STORE] = generate_store,
    [OP_GATHER] = generate_indexed,
    [OP_SCATTER] = generate_indexed,
    [OP_ATOMIC] = generate_indexed,
    [OP_GRID_WAIT] = generate_grid_dependency,
    [OP_LAUNCH_DEPENDENTS] = generate_grid_dependency,
    [OP_IF] = generate_branch,
    [OP_SCOPE] = generate_scope,
    [OP_FOR] = generate_counted_loop,
    [OP_LOOP] = generate_loop,
    [OP_YIELD] = generate_exit,
    [OP_NEXT] = generate_exit,
    [OP_RING] = generate_ring,
    [OP_SLOT] = generate_slot,
    [OP_ASYNC_LOAD] = generate_async_load,
    [OP_ASYNC_GATHER] = generate_async_gather,
    [OP_ASYNC_COMMIT] = generate_async_commit,
    [OP_ASYNC_WAIT] = generate_async_wait,
    [OP_SPECIALIZE] = generate_specialize,
    [OP_PRODUCER_ACQUIRE] = generate_next_stage,
    [OP_CONSUMER_WAIT] = generate_next_stage,
    [OP_CONSUMER_RELEASE] = generate_release,
    [OP_TMA_LOAD] = generate_tma_load,
    [OP_MMA_ASYNC] = generate_mma_async,
    [OP_MMA_WAIT] = generate_mma_wait,
    [OP_MMA_SCALE] = generate_mma_scale,
    [OP_TURN_WAIT] = generate_turn,
    [OP_TURN_PASS] = generate_turn,
    [OP_MMA_RESULT] = generate_mma_result,
};

void generate_op(PtxGenerator *generator, const Op *op) {
    if (op->location)
        generator->code->location = op->location;
    if (op->code == OP_PRINT || op->code == OP_ASSERT)
        context_fail(generator->context, ERROR_INTERNAL, op->location,
                     "`%s` reached the PTX back end", opcode_info(op->code)->name);
    if (op->results.count == 1 && usage_of(generator, op_result(op))->lazy_depth)
        return;
    if (op->code == OP_SCOPE && op->attributes.meshes)
        generate_thread_slice(generator, op);
    else if (GENERATORS[op->code] && !op_is_view(op))
        GENERATORS[op->code](generator, op);
    else
        bind_tile(generator, op_result(op),
                  emit_pure(generator, op, &value_state(generator, op_result(op))->layout));
    if (op_is_matmul(op))
        remark_on_matmul(generator, op);
}

void generate_block(PtxGenerator *generator, const Block *block) {
    FOR_EACH_OP (op, block)
        generate_op(generator, op);
}
