/* The size of a tile along each variable. Sizes start at 1 and grow in order of importance, for as
 * long as every tile of the kernel stays within a budget: first the sides of products, then runs
 * along contiguous memory, then what is reduced, then the rest from the last axis outwards. */
#include "passes/tensor/graph.h"

enum {
    REDUCED_RUN = 64, /* also keeps the chain of roundings in a long sum short */
    VECTOR_ELEMENTS = 16,
    LEAST_PRODUCT_SIDE = 64,
    LONGEST_UNKNOWN_RUN = 256, /* rows that turn out short would be mostly padding */
    TYPICAL_EXTENT = 1024,     /* of a dim with no small bound */
};

typedef struct {
    FusionPlanner *planner;
    FusedKernel *kernel;
    const TileHeuristics *heuristics;
    LIST_OF(VariableSet) tiles;
    VariableSet contiguous, inner;
    VariableSet settled;
    int highest_rank; /* of an access */
    NodeList products;
} Tiler;

TileHeuristics tile_heuristics(TensorTarget target) {
    if (target.gpu)
        return (TileHeuristics){.tile = 2048,
                                .tile_of_rows = 2048,
                                .looped_tile = 2048,
                                .run = 32,
                                .whole = 1 << 14,
                                .widest_product = 256,
                                .product_tile = 1 << 14,
                                .rows = 128,
                                .columns = 128,
                                .depth_bytes = 128,
                                .blocks = target.gpu->multiprocessors};
    return (TileHeuristics){.tile = 8192,
                            .tile_of_rows = 1024,
                            .looped_tile = 32768,
                            .run = 64,
                            .whole = 1 << 16,
                            .widest_product = 1024,
                            .product_tile = 1 << 17,
                            .rows = 512,
                            .columns = 256,
                            .depth_bytes = 1024,
                            .blocks = 16};
}

const Dim *share_of(FusionPlanner *planner, const Variable *variable) {
    if (variable->units)
        return dim_exact_quotient(planner->context, variable->extent, variable->units);
    bool is_in_one_block = variable->is_inner || variable->is_local || variable->is_whole;
    return is_in_one_block ? variable->extent : NULL;
}

ProductRoles product_roles(const FusionNode *product) {
    VariableSet left = product->operands.items[0]->reaches & ~product->along->bit;
    VariableSet right = product->operands.items[1]->reaches & ~product->along->bit;
    return (ProductRoles){left & right, left & ~right, right & ~left};
}

bool product_needs_mma(const FusionNode *product) {
    ProductRoles roles = product_roles(product);
    DType dtype = op_operand(product->value->op, 0)->type->dtype;
    bool is_wide_integer = dtype_is(dtype, KIND_INTEGER) && dtype_bytes(dtype) > 1;
    return (roles.rows && roles.columns && !is_wide_integer) ||
           product->value->op->attributes.using;
}

/* ---- Which tiles there are ---- */

static void note_tile(Tiler *tiler, VariableSet set) {
    for (int position = 0; position < tiler->tiles.count; position++)
        if ((set & ~tiler->tiles.items[position]) == 0)
            return;
    LIST_APPEND(tiler->planner->context, &tiler->tiles, set);
}

/* Only the accesses with the most axes count, as they move the most. */
static VariableSet note_address(Tiler *tiler, const Dim *offset) {
    VariableSet set = variables_in(tiler->kernel, offset);
    int rank = __builtin_popcountll(set);
    if (rank < tiler->highest_rank)
        return set;
    if (rank > tiler->highest_rank)
        tiler->contiguous = 0;
    tiler->highest_rank = rank;
    FOR_EACH_VARIABLE (variable, tiler->kernel, set) {
        const Dim *stride = coefficient_of(tiler->planner, tiler->kernel, offset, variable);
        if (dim_equals_integer(stride, 1) && !variable->positions)
            tiler->contiguous |= variable->bit;
    }
    return set;
}

static VariableSet measure(Tiler *tiler, FusionNode *node);

static VariableSet with_positions(Tiler *tiler, VariableSet set) {
    FOR_EACH_VARIABLE (variable, tiler->kernel, set)
        if (variable->positions)
            set = (set & ~variable->bit) | measure(tiler, variable->positions);
    return set;
}

/* A product that needs no `mma` is a sum of products, and has a tile of them all. */
static void note_product(Tiler *tiler, FusionNode *node, VariableSet operands) {
    ProductRoles roles = product_roles(node);
    note_tile(tiler, roles.batch | roles.rows | node->along->bit);
    note_tile(tiler, roles.batch | roles.columns | node->along->bit);
    if (roles.rows && roles.columns && product_needs_mma(node))
        LIST_APPEND(tiler->planner->context, &tiler->products, node);
    else
        note_tile(tiler, operands | node->along->bit);
}

static VariableSet measure(Tiler *tiler, FusionNode *node) {
    if (node->is_measured)
        return node->reaches;
    const Op *op = node->address.buffer ? NULL : node->value->op;
    VariableSet set = 0;
    for (int position = 0; position < node->operands.count; position++)
        set |= measure(tiler, node->operands.items[position]);
    if (node->address.buffer) {
        set = with_positions(tiler, note_address(tiler, node->address.offset));
    } else if (op && op->code == OP_IOTA) {
        set = with_positions(tiler, variables_in(tiler->kernel, node->point.coordinates[0]));
    } else if (op && op->code == OP_MMA) {
        note_product(tiler, node, set);
        set &= ~node->along->bit;
    } else if (op && op_has(op, TRAIT_COMBINES) && node->along) {
        note_tile(tiler, set |= node->along->bit);
        set &= op->code == OP_REDUCE ? ~node->along->bit : set;
    }
    note_tile(tiler, set);
    node->is_measured = true;
    return node->reaches = set;
}

/* ---- Growing ---- */

static int64_t divide_up(int64_t numerator, int64_t denominator) {
    return numerator / denominator + (numerator % denominator != 0);
}

static int64_t power_of_two_above(int64_t least) {
    return least <= 1 ? 1 : (int64_t)1 << (64 - __builtin_clzll((uint64_t)least - 1));
}

static const Dim *span_of(const Tiler *tiler, const Variable *variable) {
    return variable->units ? share_of(tiler->planner, variable) : variable->extent;
}

/* A size up to about `most` that wastes little of the last tile. */
static int64_t fitting_size(const Tiler *tiler, const Variable *variable, int64_t most) {
    int64_t bound = MAXIMUM(dim_range(span_of(tiler, variable)).high, 1);
    bool is_static = dim_is_constant(span_of(tiler, variable), NULL);
    if (tiler->planner->target.gpu || (!is_static && most < bound))
        return MINIMUM(power_of_two_above(most / 2 + 1), power_of_two_above(MINIMUM(bound, most)));
    int64_t size = divide_up(bound, divide_up(bound, most));
    if (size < bound && size > VECTOR_ELEMENTS)
        size = divide_up(size, VECTOR_ELEMENTS) * VECTOR_ELEMENTS;
    return MINIMUM(size, bound);
}

static int64_t count_elements(const Tiler *tiler, VariableSet set) {
    int64_t elements = 1;
    FOR_EACH_VARIABLE (variable, tiler->kernel, set)
        elements *= variable->size;
    return elements;
}

static void grow(Tiler *tiler, Variable *variable, int64_t most, int64_t budget) {
    if ((tiler->settled & variable->bit) || variable->positions)
        return;
    for (int position = 0; position < tiler->tiles.count; position++) {
        VariableSet tile = tiler->tiles.items[position];
        if (tile & variable->bit)
            most = MINIMUM(most, budget / count_elements(tiler, tile & ~variable->bit));
    }
    if (!dim_is_constant(variable->extent, NULL) && tiler->kernel->variables.count > 1)
        most = MINIMUM(most, LONGEST_UNKNOWN_RUN);
    if (most > variable->size)
        variable->size = MAXIMUM(variable->size, fitting_size(tiler, variable, most));
}

static Variable *last_variable(const FusedKernel *kernel, VariableSet set) {
    return kernel->variables.items[63 - __builtin_clzll(set)];
}

/* From the last of them outwards, until they have `most` elements together. */
static void grow_together(Tiler *tiler, VariableSet set, int64_t most, int64_t budget) {
    for (VariableSet rest = set; rest;) {
        Variable *variable = last_variable(tiler->kernel, rest);
        rest &= ~variable->bit;
        grow(tiler, variable, most / count_elements(tiler, set & ~variable->bit), budget);
    }
}

static int64_t typical_positions(const Tiler *tiler, VariableSet set) {
    int64_t count = 1;
    FOR_EACH_VARIABLE (variable, tiler->kernel, set) {
        int64_t bound = dim_range(variable->extent).high;
        bool is_static = dim_is_constant(variable->extent, NULL);
        count = saturating_product(count, is_static ? bound : MINIMUM(bound, TYPICAL_EXTENT));
    }
    return MINIMUM(MAXIMUM(count, 1), INT32_MAX);
}

/* A large tile along an extent that turns out small would be mostly padding. */
static int64_t longest_side(const Tiler *tiler, VariableSet set, int64_t wanted) {
    if (!dim_is_constant(span_of(tiler, last_variable(tiler->kernel, set)), NULL))
        wanted = MINIMUM(wanted, tiler->planner->target.gpu ? wanted : LEAST_PRODUCT_SIDE);
    return MINIMUM(wanted, power_of_two_above(typical_positions(tiler, set)));
}

static void size_product(Tiler *tiler, const FusionNode *product) {
    const TileHeuristics *heuristics = tiler->heuristics;
    ProductRoles roles = product_roles(product);
    int64_t rows = longest_side(tiler, roles.rows, heuristics->rows);
    int64_t columns = longest_side(tiler, roles.columns, heuristics->columns);
    int64_t wanted = divide_up(heuristics->blocks, typical_positions(tiler, roles.batch));
    bool is_placed = last_variable(tiler->kernel, roles.rows)->units;
    while (!is_placed && MAXIMUM(rows, columns) > LEAST_PRODUCT_SIDE &&
           divide_up(typical_positions(tiler, roles.rows), rows) *
                   divide_up(typical_positions(tiler, roles.columns), columns) <
               wanted)
        *(rows > columns ? &rows : &columns) /= 2;

    int bytes = dtype_bytes(op_operand(product->value->op, 0)->type->dtype);
    int64_t depth =
        heuristics->depth_bytes / (tiler->planner->target.gpu ? bytes : MAXIMUM(bytes, 4));
    int64_t budget =
        tiler->kernel->whole_elements > 1 ? heuristics->whole : heuristics->product_tile;
    grow_together(tiler, roles.columns, columns, budget);
    grow_together(tiler, product->along->bit, longest_side(tiler, product->along->bit, depth),
                  budget);
    grow_together(tiler, roles.rows, rows, budget);
    tiler->settled |= roles.rows | roles.columns | product->along->bit;
    if (tiler->planner->target.gpu)
        tiler->settled |= roles.batch;
}

/* A block that loops is long, so blocks must stay many. */
static int64_t most_for_sharing(const Tiler *tiler, const Variable *variable) {
    bool has_loops = (tiler->inner & ~tiler->settled) != 0;
    if (!has_loops || share_of(tiler->planner, variable))
        return INT64_MAX;
    return typical_positions(tiler, tiler->kernel->domain) / tiler->heuristics->blocks;
}

/* A block's share is one tile, as its author pictures it, unless it is far too large. */
static int64_t choose_budget(const Tiler *tiler) {
    const FusedKernel *kernel = tiler->kernel;
    if (kernel->domain && last_variable(kernel, kernel->domain)->units)
        return tiler->heuristics->whole / 2;
    if ((tiler->inner & ~tiler->settled) && !(tiler->inner & kernel->domain))
        return tiler->heuristics->looped_tile;
    return kernel->whole_elements > 1 ? tiler->heuristics->tile_of_rows : tiler->heuristics->tile;
}

void choose_tiles(FusionPlanner *planner, FusedKernel *kernel) {
    const TileHeuristics *heuristics = &planner->heuristics;
    Tiler tiler = {planner, kernel, .heuristics = heuristics};
    note_tile(&tiler, note_address(&tiler, kernel->destination.offset));
    measure(&tiler, kernel->root);
    VariableSet all = 0;
    FOR_EACH_VARIABLE (variable, kernel, ~(VariableSet)0) {
        all |= variable->bit;
        tiler.inner |= variable->is_inner || variable->is_local ? variable->bit : 0;
        if (variable->is_whole) {
            variable->size = fitting_size(&tiler, variable, 2 * heuristics->whole);
            tiler.settled |= variable->bit;
        }
    }
    for (int position = tiler.products.count - 1; position >= 0; position--)
        size_product(&tiler, tiler.products.items[position]);
    int64_t budget = choose_budget(&tiler);
    FOR_EACH_VARIABLE (variable, kernel, tiler.contiguous)
        grow(&tiler, variable, heuristics->run, MAXIMUM(heuristics->tile, heuristics->whole / 4));
    grow_together(&tiler, tiler.inner & ~tiler.contiguous, REDUCED_RUN, budget);
    FOR_EACH_VARIABLE (variable, kernel, tiler.contiguous)
        grow(&tiler, variable, most_for_sharing(&tiler, variable), budget);
    while (all) {
        Variable *variable = last_variable(kernel, all);
        grow(&tiler, variable, most_for_sharing(&tiler, variable), budget);
        all &= ~variable->bit;
    }
}
