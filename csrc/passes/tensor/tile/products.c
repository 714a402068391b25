/* The tiles of a kernel's matrix products. Each choice of rows, columns and depth for the outermost
 * product is tried, with the products inside it sized to match. Those that fit the target are
 * ranked by the cost model, and the function's `alternative` hint picks among them. */
#include "passes/tensor/tile/tiler.h"

#include <math.h>
#include <stdlib.h>

enum {
    LEAST_SIDE = 16,
    LONGEST_WHOLE_DEPTH = 256,
    USUAL_WINDOW = 512,    /* of a mask with two sides */
    ROW_START_BYTES = 128, /* that a CPU could read in the time that it takes to start on a row */
    WARPGROUP_ROWS = 64,
    WARPS_OF_TWO_WARPGROUPS = 8,
    ROW_STATISTICS_NS = 8,   /* on a CPU, to finish one row's reductions across a vector */
    WIDEST_INNER_TILE = 128, /* whose rows a thread holds twice, while it works on them */
    CPU_WORKING_BYTES = 1300 << 10,
    MOST_STREAMING_ROWS = 32,
    MICROTILE_ROWS = 6,
    MICROTILE_ROW_BYTES = 4096, /* so that each group of rows stays in the L1 cache in turn */
    STREAMING_RIGHT_ELEMENTS = 1 << 16, /* of a tile of weights that lie along the columns */
    STREAMING_LEFT_ELEMENTS = 1 << 16,  /* of the left factor's tile, which stays in the L2 cache */
};

/* Expected along a symbolic extent. It is under a half, as many lengths are round. */
static const double LAST_TILE_WASTE = 0.2;

/* What reading a factor in place costs, over what packing it does. */
static const double UNPACKED_FACTOR_WEIGHT = 0.2;

typedef struct {
    int64_t rows, columns, depth;
    double excess; /* the largest share of a limit that it takes, if that is over 1; else 1 */
    double ns;
} TileChoice;

static DType factor_dtype(const FusionNode *product) {
    return product->operands.items[0]->value->type->dtype;
}

/* Most CPUs widen narrow floats as they pack them. */
static int factor_bytes(const Tiler *tiler, const FusionNode *product) {
    bool is_widened = !tiler->model->gpu && !dtype_is(factor_dtype(product), KIND_INTEGER);
    return MAXIMUM(dtype_bytes(factor_dtype(product)), is_widened ? 4 : 1);
}

static int64_t usual_depth(const Tiler *tiler, const FusionNode *product) {
    return (tiler->model->gpu ? 128 : 1024) / factor_bytes(tiler, product);
}

/* Fewer rows than a warpgroup's would give up `wgmma`, and TMA with it. */
int64_t least_rows(const CostModel *model, const FusionNode *product) {
    bool takes_wgmma = has_tensor_cores_for(model, factor_dtype(product)) &&
                       gpu_has(model->gpu, FEATURE_WGMMA | FEATURE_TCGEN05);
    return takes_wgmma ? WARPGROUP_ROWS : LEAST_SIDE;
}

static const FusionNode *outermost(const Tiler *tiler) {
    return tiler->products.items[tiler->products.count - 1];
}

static VariableSet all_sides(const Tiler *tiler) {
    VariableSet sides = 0;
    FOR_EACH_NODE (product, &tiler->products)
        sides |= product_roles(product).rows | product_roles(product).columns;
    return sides;
}

static VariableSet looped(const Tiler *tiler, VariableSet set) {
    FOR_EACH_VARIABLE (variable, tiler->kernel, set)
        if (!share_of(tiler->planner, variable) ||
            variable->size >= bound_of(span_of(tiler, variable)))
            set &= ~variable->bit;
    return set;
}

/* ---- Applying a choice ---- */

static void settle(Tiler *tiler, VariableSet set, int64_t size) {
    grow_together(tiler, set, size, MAX_TILE_ELEMENTS);
    tiler->settled |= set;
}

/* A short depth is taken whole in a product that a loop repeats, so that one factor stays put. */
static int64_t depth_inside(const Tiler *tiler, const FusionNode *product, TileChoice choice) {
    bool is_repeated = looped(tiler, product->reaches) != 0;
    bool is_short = bound_of(product->along->extent) * factor_bytes(tiler, product) <=
                    (2 * LONGEST_WHOLE_DEPTH << !tiler->model->gpu) >>
                    tiler->planner->target.retreats;
    if (is_repeated && is_short)
        return LONGEST_WHOLE_DEPTH;
    return MINIMUM(usual_depth(tiler, product), choice.depth);
}

static void apply_choice(Tiler *tiler, TileChoice choice) {
    for (int position = tiler->products.count - 1; position >= 0; position--) {
        const FusionNode *product = tiler->products.items[position];
        ProductRoles roles = product_roles(product);
        settle(tiler, roles.columns, choice.columns);
        settle(tiler, roles.rows, choice.rows);
        settle(tiler, product->along->bit,
               product == outermost(tiler) ? choice.depth : depth_inside(tiler, product, choice));
        tiler->settled |= tiler->model->gpu ? roles.batch : 0;
    }
}

/* ---- Limits ---- */

typedef struct {
    double rows, columns, depth, batch;
    bool moves[2]; /* each factor changes from one trip to the next */
} ProductShape;

static ProductShape shape_of(const Tiler *tiler, const FusionNode *product) {
    ProductRoles roles = product_roles(product);
    ProductShape shape = {
        (double)count_elements(tiler, roles.rows), (double)count_elements(tiler, roles.columns),
        (double)product->along->size, .batch = (double)count_elements(tiler, roles.batch)};
    for (int side = 0; side < 2; side++)
        shape.moves[side] = looped(tiler, product->operands.items[side]->reaches) != 0;
    return shape;
}

/* In 32-bit registers. Products inside others leave less room, as their results are worked on. */
static double most_accumulators(const Tiler *tiler) {
    const CostModel *model = tiler->model;
    if (!has_tensor_cores_for(model, factor_dtype(outermost(tiler))) ||
        !gpu_has(model->gpu, FEATURE_CP_ASYNC))
        return 1 << 14;
    bool is_nested = (all_sides(tiler) & tiler->inner) != 0;
    if (is_nested && gpu_has(model->gpu, FEATURE_TCGEN05))
        return 1 << 16; /* the outer sums stay in tensor memory */
    return is_nested && !gpu_has(model->gpu, FEATURE_WGMMA) ? 3 << 13 : 1 << 15;
}

/* Whether the result of an inner product meets a loaded tile or a long function, such as `tanh`,
 * which takes about as many registers again. */
static bool is_worked_on(const Tiler *tiler, const FusionNode *product) {
    FOR_EACH_NODE (node, &tiler->kernel->nodes) {
        const Op *op = node->value->op;
        if ((node->reaches & product->reaches) == product->reaches &&
            (product->reaches & tiler->inner) &&
            (node->address.buffer ||
             ((op_has(op, TRAIT_COMPOUND) || op->code == OP_DIV) && !op->attributes.streamed)))
            return true;
    }
    return false;
}

static double measure_excess(const Tiler *tiler) {
    const GpuTarget *gpu = tiler->model->gpu;
    double sums = 0, factors = 0, widest = 0;
    double stages = !gpu || !gpu_has(gpu, FEATURE_CP_ASYNC) ? 1 : tiler->products.count > 1 ? 2 : 4;
    FOR_EACH_NODE (product, &tiler->products) {
        ProductShape shape = shape_of(tiler, product);
        double lines[] = {shape.rows, shape.columns};
        sums += shape.batch * shape.rows * shape.columns *
                MAXIMUM(dtype_bytes(product->value->type->dtype), 4) *
                (1 + (gpu && is_worked_on(tiler, product)));
        widest = fmax(widest, product->reaches & tiler->inner ? shape.columns : 0);
        for (int side = 0; side < 2; side++) {
            bool is_staged =
                !plan_of(tiler->planner, product->operands.items[side]->value)->has_product;
            factors += shape.batch * lines[side] * shape.depth * factor_bytes(tiler, product) *
                       (shape.moves[side] && is_staged ? stages : 1);
        }
    }
    double share =
        gpu ? fmax(sums / 4 / most_accumulators(tiler), factors / gpu->shared_bytes_per_block)
            : (sums + factors) / CPU_WORKING_BYTES;
    share = gpu ? fmax(share, widest / WIDEST_INNER_TILE) : share;
    return fmax(1, ldexp(share, tiler->planner->target.retreats));
}

/* ---- Time ---- */

/* How many comparisons of positions bound an online sweep, whose other tiles will be skipped. */
static int count_mask_sides(const Tiler *tiler, const Variable *variable) {
    int sides = 0;
    FOR_EACH_NODE (node, &tiler->kernel->nodes) {
        const Op *op = node->operands.count == 2 ? node->value->op : NULL;
        if (op && (op->code == OP_LT || op->code == OP_LE || op->code == OP_EQ) &&
            dtype_is(op_operand(op, 0)->type->dtype, KIND_INTEGER) &&
            (node->reaches & variable->bit))
            sides += 1 + (value_from(op_operand(op, 0), OP_ABS) || op->code == OP_EQ);
    }
    return tiler->products.count > 1 && variable->sweep.count > 1 ? sides : 0;
}

static double count_tiles(const Tiler *tiler, const Variable *variable, double rows) {
    const Dim *span = span_of(tiler, variable);
    double length = typical_extent(span), size = (double)variable->size;
    if (variable->largest_size)
        return (double)variable->largest_size / size;
    double tiles =
        length < (double)bound_of(span) ? length / size + LAST_TILE_WASTE : ceil(length / size);
    int sides = variable->is_inner ? count_mask_sides(tiler, variable) : 0;
    double live = sides > 1 ? fmin(length / 2, USUAL_WINDOW) : length / 2;
    return sides ? fmin(tiles, (live + fmax(rows, size) * sides / 2) / size) : tiles;
}

static double count_blocks(const Tiler *tiler) {
    double blocks = 1;
    FOR_EACH_VARIABLE (variable, tiler->kernel, tiler->kernel->domain)
        blocks *= variable->units                      ? typical_extent(variable->units)
                  : share_of(tiler->planner, variable) ? 1
                                                       : count_tiles(tiler, variable, 0);
    return blocks;
}

/* Whether a factor is only a view of an array, and is contiguous along the depth. */
static bool is_loaded_along_depth(const Tiler *tiler, const FusionNode *product, int side) {
    const FusionNode *factor = product->operands.items[side];
    while (!factor->address.buffer && factor->operands.count == 1 &&
           op_has(factor->value->op, TRAIT_VIEW))
        factor = factor->operands.items[0];
    return factor->address.buffer &&
           dim_equals_integer(coefficient_of(tiler->planner, tiler->kernel, factor->address.offset,
                                             product->along),
                              1);
}

/* A CPU packs the right factor, but reads a left one with contiguous rows where it is, and
 * prefetches it while it multiplies. */
static double left_factor_weight(const Tiler *tiler, const FusionNode *product) {
    bool is_in_place = !tiler->model->gpu && is_loaded_along_depth(tiler, product, 0) &&
                       factor_bytes(tiler, product) == dtype_bytes(factor_dtype(product));
    return is_in_place ? UNPACKED_FACTOR_WEIGHT : 1;
}

/* In columns, what a CPU pays to start on each row of a right factor. */
static double short_row_cost(const Tiler *tiler, const FusionNode *product) {
    bool has_rows = !tiler->model->gpu && !is_loaded_along_depth(tiler, product, 1);
    return has_rows ? (double)ROW_START_BYTES / factor_bytes(tiler, product) : 0;
}

/* A CPU multiplies whole vectors of columns, and needs three or four to hide its loads. */
static double microtile_efficiency(double columns) {
    double vectors = ceil(columns / LEAST_SIDE);
    return columns / (vectors * LEAST_SIDE) * (vectors > 2 ? 1 : vectors > 1 ? 0.8 : 0.6);
}

/* Of one `mma` on one unit, with the loads or the packing that feed it. */
static double step_ns(const Tiler *tiler, const FusionNode *product) {
    const CostModel *model = tiler->model;
    ProductShape shape = shape_of(tiler, product);
    bool is_once = !shape.moves[0] && !shape.moves[1];
    double lines = (shape.moves[0] || is_once) * shape.rows * left_factor_weight(tiler, product) +
                   (shape.moves[1] || is_once) * (shape.columns + short_row_cost(tiler, product));
    double bytes = lines * shape.depth * factor_bytes(tiler, product);
    double flops = product_flops(model, factor_dtype(product));
    if (model->gpu && has_tensor_cores_for(model, factor_dtype(product)))
        flops *= gpu_has(model->gpu, FEATURE_TCGEN05) ? fmin(1, shape.rows / (2 * WARPGROUP_ROWS))
                                                      : fmin(1, sqrt(shape.rows / WARPGROUP_ROWS));
    if (!model->gpu && dtype_is(factor_dtype(product), KIND_INTEGER))
        flops *= 4; /* with dot-product instructions */
    if (!model->gpu)
        flops *= microtile_efficiency(shape.columns);
    double sums = model->gpu
                      ? 0
                      : shape.rows * (shape.columns / 8 +
                                      (product->reaches & tiler->inner ? ROW_STATISTICS_NS : 0));
    return shape.batch * (2 * shape.rows * shape.columns * shape.depth / flops + sums +
                          bytes / model->operand_bytes) +
           model->trip_ns;
}

/* What a CPU pays to start on each row of the tiles that it loads and stores beside the result. */
static double epilogue_ns(const Tiler *tiler) {
    ProductRoles roles = product_roles(outermost(tiler));
    int accesses = tiler->kernel->stores.count;
    FOR_EACH_NODE (node, &tiler->kernel->nodes)
        accesses +=
            node->address.buffer && (node->reaches & roles.rows) && (node->reaches & roles.columns);
    double rows = (double)count_elements(tiler, roles.batch | roles.rows);
    return tiler->model->gpu ? 0 : accesses * rows * ROW_START_BYTES / tiler->model->operand_bytes;
}

/* A GPU runs blocks in waves. A CPU's threads take them in turn, and the last ones end unevenly. */
static double predict_ns(const Tiler *tiler) {
    double block_ns = 4 * tiler->model->trip_ns + epilogue_ns(tiler), blocks = count_blocks(tiler);
    FOR_EACH_NODE (product, &tiler->products) {
        double ns = step_ns(tiler, product), rows = shape_of(tiler, product).rows;
        FOR_EACH_VARIABLE (variable, tiler->kernel,
                           looped(tiler, product->reaches | product->along->bit))
            ns *= count_tiles(tiler, variable, rows);
        block_ns += ns;
    }
    return block_ns *
           (tiler->model->gpu ? ceil(blocks / (double)tiler->model->blocks) : blocks + 2);
}

/* ---- The search ---- */

typedef LIST_OF(TileChoice) TileChoiceList;

/* Adds the choice to the list, unless the extents cut it down to one that is there already. */
static void try_choice(const Tiler *tiler, TileChoice choice, TileChoiceList *choices) {
    Tiler trial = *tiler;
    int64_t sizes[MOST_VARIABLES];
    for (int number = 0; number < tiler->kernel->variables.count; number++)
        sizes[number] = tiler->kernel->variables.items[number]->size;
    apply_choice(&trial, choice);
    choice.excess = measure_excess(&trial);
    choice.ns = predict_ns(&trial);
    for (int number = 0; number < tiler->kernel->variables.count; number++)
        tiler->kernel->variables.items[number]->size = sizes[number];
    for (int position = 0; position < choices->count; position++)
        if (choices->items[position].ns == choice.ns &&
            choices->items[position].excess == choice.excess)
            return;
    LIST_APPEND(tiler->planner->context, choices, choice);
}

/* Tensor cores can take a deep tile. Multiply-adds are unrolled along it. */
static int64_t deepest(const Tiler *tiler) {
    const FusionNode *product = outermost(tiler);
    if (all_sides(tiler) & product->along->bit)
        return tiler->model->gpu ? 128 : 512;
    return usual_depth(tiler, product) << has_tensor_cores_for(tiler->model, factor_dtype(product));
}

static int compare_choices(const void *first, const void *second) {
    const TileChoice *left = first, *right = second;
    double difference =
        left->excess != right->excess ? left->excess - right->excess : left->ns - right->ns;
    return (difference > 0) - (difference < 0);
}

/* ---- Few rows on a CPU ---- */

/* Whether the weights, which are the loads that no row changes, lie along the depth. */
static bool has_weights_along_depth(const Tiler *tiler, ProductRoles roles) {
    bool has_weights = false;
    FOR_EACH_NODE (node, &tiler->kernel->nodes) {
        if (!node->address.buffer || (node->reaches & roles.rows) ||
            !(node->reaches & ~roles.batch & ~roles.columns))
            continue;
        FOR_EACH_VARIABLE (column, tiler->kernel, node->reaches & roles.columns) {
            const Dim *stride =
                coefficient_of(tiler->planner, tiler->kernel, node->address.offset, column);
            if (dim_equals_integer(stride, 1))
                return false;
            has_weights = true;
        }
    }
    return has_weights;
}

static double count_lines(const Tiler *tiler, VariableSet set) {
    double lines = 1;
    FOR_EACH_VARIABLE (variable, tiler->kernel, set)
        lines *= variable->largest_size ? (double)variable->largest_size
                                        : typical_extent(span_of(tiler, variable));
    return lines;
}

/* With few rows, the time goes on reading the weights, so tiles are long in the direction that
 * those lie in. */
static bool try_streaming(Tiler *tiler) {
    ProductRoles roles = product_roles(outermost(tiler));
    double rows = count_lines(tiler, roles.rows);
    if (tiler->model->gpu || rows > MOST_STREAMING_ROWS || (all_sides(tiler) & tiler->inner) ||
        tiler->planner->function->hints.alternative)
        return false;
    double columns = count_lines(tiler, roles.columns | roles.batch) / (double)tiler->model->blocks;
    TileChoice choice = {MOST_STREAMING_ROWS, (int64_t)fmin(fmax(columns, 32), 128),
                         .depth = STREAMING_LEFT_ELEMENTS / (int64_t)fmax(rows, 4)};
    if (rows > MICROTILE_ROWS)
        choice.depth = MICROTILE_ROW_BYTES / MAXIMUM(factor_bytes(tiler, outermost(tiler)), 2);
    if (!has_weights_along_depth(tiler, roles)) {
        choice.columns = (int64_t)fmin(fmax(2 * columns, 64), 512);
        choice.depth = STREAMING_RIGHT_ELEMENTS / choice.columns;
    }
    FOR_EACH_NODE (product, &tiler->products)
        settle(tiler, product->along->bit, choice.depth);
    apply_choice(tiler, choice);
    return true;
}

/* Of choices that cost the same, the one with longer rows is kept. */
void size_products(Tiler *tiler) {
    const CostModel *model = tiler->model;
    if (try_streaming(tiler))
        return;
    TileChoiceList choices = {0};
    for (int64_t columns = model->most_columns; columns >= LEAST_SIDE; columns /= 2)
        for (int64_t rows = model->most_rows; rows >= least_rows(model, outermost(tiler));
             rows /= 2)
            for (int64_t depth = deepest(tiler); depth >= MAXIMUM(deepest(tiler) / 8, 8);
                 depth /= 2)
                try_choice(tiler, (TileChoice){rows, columns, .depth = depth}, &choices);
    qsort(choices.items, (size_t)choices.count, sizeof *choices.items, compare_choices);
    int wanted = MINIMUM(tiler->planner->function->hints.alternative, choices.count - 1);
    while (wanted > 0 && choices.items[wanted].excess > 1)
        wanted--;
    apply_choice(tiler, choices.items[wanted]);
    tiler->kernel->warps = 0;
    FOR_EACH_NODE (product, &tiler->products)
        if (model->gpu && !gpu_has(model->gpu, FEATURE_TCGEN05) && is_worked_on(tiler, product) &&
            shape_of(tiler, product).rows > WARPGROUP_ROWS)
            tiler->kernel->warps = WARPS_OF_TWO_WARPGROUPS;
}
