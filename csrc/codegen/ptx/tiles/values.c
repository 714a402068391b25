/* Finds each value in the layout that a consumer asks for.
 *
 * Constants, ranges, views and arithmetic on those are lazy: they have no registers until asked,
 * and are then computed in the layout that is wanted. Anything else is converted, once, and outside
 * every loop that does not change it. */
#include "codegen/ptx/generator.h"

enum { MAX_LAZY_DEPTH = 24 };

struct TileBinding {
    Tile tile;
    const Scope *scope;
    TileBinding *older;
};

struct Staging {
    SharedTile tile;
    const Scope *scope;
    Staging *older;
};

static void plan_op_laziness(PtxGenerator *generator, const Op *op) {
    bool is_view = op_is_view(op), is_flexible = true;
    if (!is_view && op->code != OP_CONSTANT && op->code != OP_IOTA &&
        !op_has(op, TRAIT_ELEMENTWISE))
        return;
    int depth = 0;
    for (int position = 0; position < op->operands.count; position++) {
        const ValueState *operand = value_state(generator, op_operand(op, position));
        depth = MAXIMUM(depth, operand->lazy_depth);
        is_flexible &= operand->is_flexible || op->code == OP_BROADCAST;
    }
    if (op_result(op)->type->size == 1 || depth == MAX_LAZY_DEPTH || !(is_view || is_flexible))
        return;
    value_state(generator, op_result(op))->lazy_depth = depth + 1;
    value_state(generator, op_result(op))->is_flexible = is_flexible;
}

void plan_laziness(PtxGenerator *generator) {
    FOR_EACH_NESTED_OP (op, generator->function->body)
        plan_op_laziness(generator, op);
}

void bind_tile(PtxGenerator *generator, const Value *value, Tile tile) {
    ValueState *state = value_state(generator, value);
    TileBinding binding = {tile, generator->code->scope, state->bindings};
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
        if (!scope_is_visible(generator->code, binding->scope))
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
    return tile_through(generator->code, &source, layout, &map);
}

static Tile emit_pure(PtxGenerator *generator, const Op *op, const ThreadLayout *layout) {
    const Type *type = op_result(op)->type;
    if (op->code == OP_CONSTANT)
        return tile_filled(generator->code, layout, type->dtype,
                           element_constant(type->dtype, op->attributes.bits));
    if (op->code == OP_IOTA)
        return emit_iota(generator->code, type, layout);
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
    if (value_state(generator, value)->lazy_depth) {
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

/* A view that only moves elements about. */
static bool is_rearrangement(const PtxGenerator *generator, const Value *value) {
    return value_state(generator, value)->lazy_depth && op_is_view(value->op) &&
           value->op->code != OP_BROADCAST;
}

ThreadLayout natural_layout(const PtxGenerator *generator, const Value *value) {
    const ValueState *state = value_state(generator, value);
    if (is_rearrangement(generator, value) && !state->is_flexible) {
        ThreadLayout source = natural_layout(generator, op_operand(value->op, 0));
        LinearMap map = view_map(value->op), forwards = linear_transpose(&map);
        return layout_through(&source, &forwards, type_bits(value->type));
    }
    const TileBinding *oldest = state->lazy_depth ? NULL : find_binding(generator, value, NULL);
    return oldest ? oldest->tile.layout : state->layout;
}

bool find_staged(const PtxGenerator *generator, const Value *value, SharedTile *found) {
    const Staging *staging = find_staging(generator, value);
    if (staging) {
        *found = staging->tile;
        return true;
    }
    if (!is_rearrangement(generator, value) ||
        !find_staged(generator, op_operand(value->op, 0), found))
        return false;
    LinearMap map = view_map(value->op);
    found->offsets = linear_compose(&found->offsets, &map);
    return true;
}

/* The scope from which a value can be had, or the current one if that is not known. */
static const Scope *source_scope(const PtxGenerator *generator, const Value *value) {
    while (is_rearrangement(generator, value))
        value = op_operand(value->op, 0);
    if (value_from(value, OP_CONSTANT))
        return NULL;
    if (value_state(generator, value)->lazy_depth)
        return generator->code->scope;
    const TileBinding *binding = find_binding(generator, value, NULL);
    return binding ? binding->scope : find_staging(generator, value)->scope;
}

SharedTile stage_tile(PtxGenerator *generator, const Tile *tile, uint32_t contiguous) {
    SharedTile staged = shared_panels(generator->code, tile, contiguous);
    if (generator->uses_hopper)
        fence_for_async_proxy(generator->code);
    return staged;
}

SharedTile stage_value(PtxGenerator *generator, const Value *value, uint32_t contiguous) {
    Code *code = generator->code;
    Scope *current = code->scope;
    code->scope = scope_hoisted(code, source_scope(generator, value));
    ThreadLayout layout = natural_layout(generator, value);
    Tile tile = tile_in(generator, value, &layout);
    SharedTile staged = stage_tile(generator, &tile, contiguous);
    bind_staged(generator, value, staged);
    code->scope = current;
    return staged;
}

static void generate_pure(PtxGenerator *generator, const Op *op) {
    const ValueState *state = value_state(generator, op_result(op));
    if (!state->lazy_depth)
        bind_tile(generator, op_result(op), emit_pure(generator, op, &state->layout));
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

/* Ops that are not here are pure: see `emit_pure`. */
static void (*const GENERATORS[OPCODE_COUNT])(PtxGenerator *, const Op *) = {
    [OP_BLOCK_INDEX] = generate_scalar, [OP_BLOCK_COUNT] = generate_scalar,
    [OP_OFFSET] = generate_scalar,      [OP_TO_POINTER] = generate_scalar,
    [OP_RESHAPE] = generate_reshape,    [OP_EXTRACT] = generate_extract,
    [OP_CONCAT] = generate_concat,      [OP_REDUCE] = generate_reduce,
    [OP_SCAN] = generate_scan,          [OP_MMA] = generate_matmul,
    [OP_LOAD] = generate_load,          [OP_STORE] = generate_store,
    [OP_GATHER] = generate_indexed,     [OP_SCATTER] = generate_indexed,
    [OP_ATOMIC] = generate_indexed,     [OP_IF] = generate_branch,
    [OP_SCOPE] = generate_scope,        [OP_FOR] = generate_counted_loop,
    [OP_LOOP] = generate_loop,          [OP_YIELD] = generate_exit,
    [OP_NEXT] = generate_exit,
};

void generate_op(PtxGenerator *generator, const Op *op) {
    if (op->location)
        generator->code->location = op->location;
    if (op->code == OP_PRINT || op->code == OP_ASSERT)
        context_fail(generator->context, ERROR_INTERNAL, op->location,
                     "`%s` reached the PTX back end", opcode_info(op->code)->name);
    if (GENERATORS[op->code] && !op_is_view(op))
        GENERATORS[op->code](generator, op);
    else
        generate_pure(generator, op);
}

void generate_block(PtxGenerator *generator, const Block *block) {
    FOR_EACH_OP (op, block) {
        if (!generator->is_producer) {
            await_postponed(generator, op);
            generate_op(generator, op);
            release_stages(generator, op);
        } else if (op_state(generator, op)->is_for_producer) {
            generate_op(generator, op);
        }
    }
}
