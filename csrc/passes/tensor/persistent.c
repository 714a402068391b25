/* A matmul with more tiles than the GPU has multiprocessors gets one block for each of those, which
 * loops over tiles. Its producer warp then loads the next tile during this one's epilogue, and the
 * TMA store of this one runs on during the next one's products.
 *
 *     %tile = block_index                for %turn in block_index, tiles, block_count {
 *     for %k { ... mma ... }      =>       %tile = %turn, in bands of rows
 *     store ...                            for %k { ... mma ... }
 *                                          store ...
 *                                        }
 *
 * That takes TMA: without a producer, nothing runs ahead of the epilogue. As in CUTLASS's default
 * kernels for sm_90 and sm_100, two blocks of 128 rows form a cluster and share their right factor.
 * Here that is one tile of 256 rows with `num_ctas` 2, which the back end splits. */
#include "passes/tensor/persistent.h"

#include "algebra/linear_layout.h"
#include "passes/tensor/emit/emitter.h"
#include "passes/tensor/host_sizes.h"
#include "passes/tensor/tile/tiler.h"
#include "target/instructions.h"

enum {
    BLOCK_ROWS = 128,
    CLUSTER_BLOCKS = 2,
    FEWEST_COLUMNS = 64,
    MOST_COLUMNS = 256,
    MOST_EPILOGUE_BYTES = 64 << 10, /* of shared memory, beside the stages */
    TILES_TO_HIDE_ONE = 8,
    DEPTH_BYTES = 128,
    BAND_ROWS = 2048,
    MOST_BLOCKS = 1 << 16,
    LONGEST_PROLOGUE = 32, /* of ops between a load and its product */
};

/* ---- Which kernels ---- */

static bool comes_by_tma(const Function *function, const GpuTarget *gpu, const Value *factor,
                         int *budget) {
    const Op *op = factor->op;
    if (op && op->code == OP_LOAD)
        return instruction_choose(&(Site){gpu, op, .feeds_matmul = true, .feeds_wgmma = true,
                                          .is_read_only = true, .producer_can_follow = true,
                                          .has_small_extents = function->hints.small_extents}) ==
               INSTRUCTION_TMA_LOAD;
    if (!op || !op_has(op, TRAIT_ELEMENTWISE | TRAIT_VIEW) || --*budget < 0)
        return false;
    for (int position = 0; position < op->operands.count; position++)
        if (comes_by_tma(function, gpu, op_operand(op, position), budget))
            return true;
    return false;
}

static bool is_fed_by_tma(const FusionPlanner *planner, const Function *function, const Op *mma) {
    const Type *left = op_operand(mma, 0)->type;
    bool is_fed = has_tensor_cores_for(&planner->model, left->dtype) && left->rank == 2 &&
                  left->extents[0] >= BLOCK_ROWS / 2;
    for (int side = 0; is_fed && side < 2; side++)
        is_fed = comes_by_tma(function, planner->target.gpu, op_operand(mma, side),
                              &(int){LONGEST_PROLOGUE});
    return is_fed;
}

/* Tuning tries the other tiles alternately without and with the loop. Larger clusters cannot cover
 * every multiprocessor, so some would have to wait for a whole loop to end. */
static bool is_worth_a_loop(const FusionPlanner *planner, const TensorLaunch *launch) {
    const GpuTarget *gpu = planner->target.gpu;
    const Hints *hints = &launch->kernel->hints;
    if (!gpu || !gpu_has(gpu, FEATURE_PERSISTENT) || planner->target.retreats ||
        hints->fixed_grid || hints->occupancy > 1 || hints->num_ctas > CLUSTER_BLOCKS ||
        hints->alternative % 2 || bound_of(launch->blocks) <= gpu->multiprocessors)
        return false;
    FOR_EACH_NESTED_OP (op, launch->kernel->body)
        if (op->code == OP_MMA && !is_fed_by_tma(planner, launch->kernel, op))
            return false;
    return true;
}

static bool is_mma(const FusionNode *node) {
    return node->tile && node_is_product(node) && product_needs_mma(node);
}

/* Products side by side, as in a gated layer, have the same sides. Chained ones give 0. */
static int count_like_products(const FusedKernel *kernel, ProductRoles *roles) {
    int count = 0;
    FOR_EACH_NODE (node, &kernel->nodes) {
        if (!is_mma(node))
            continue;
        ProductRoles own = product_roles(node);
        if (count++ && (own.rows != roles->rows || own.columns != roles->columns))
            return 0;
        *roles = own;
    }
    return count;
}

/* The rows or the columns of a product's tile. They run along `outer`, and for each of its
 * positions along `inner` elements of later variables. */
typedef struct {
    Variable *outer;
    int64_t inner;
} ProductSide;

typedef struct {
    ProductSide rows, columns;
} ProductSides;

static ProductSide find_side(const FusedKernel *kernel, VariableSet set) {
    ProductSide side = {NULL, 1};
    FOR_EACH_VARIABLE (variable, kernel, set)
        if (side.outer)
            side.inner *= variable->size;
        else if (variable->size > 1 || !next_variable(kernel, set, variable->bit))
            side.outer = variable;
    return side;
}

static int64_t size_of_side(ProductSide side) {
    return side.outer->size * side.inner;
}

/* ---- Tiles ---- */

/* What follows the counter step for step must go on doing so. */
static bool can_resize(const FusedKernel *kernel, const Variable *counter, int64_t size) {
    FOR_EACH_VARIABLE (other, kernel, ALL_VARIABLES)
        if ((other->dividend || (other->definition && MINIMUM(size, counter->size) == 1)) &&
            (other->bases & counter->bit))
            return false;
    return counter->kind == VARIABLE_COUNTER && !counter->is_whole && size > 0 &&
           size % counter->granule == 0 && size / 2 < bound_of(counter->extent);
}

static bool try_resize(FusedKernel *kernel, ProductSide side, int64_t size) {
    if (!can_resize(kernel, side.outer, size / side.inner))
        return false;
    resize(&(Tiler){.kernel = kernel}, side.outer, size / side.inner);
    FOR_EACH_VARIABLE (other, kernel, ALL_VARIABLES)
        if (other->definition && other->follows)
            other->size = other->follows->size;
    return true;
}

static bool reaches_both(const FusionNode *node, ProductSides sides) {
    return (node->reaches & sides.rows.outer->bit) && (node->reaches & sides.columns.outer->bit);
}

static int staged_bytes(const FusionNode *node, ProductSides sides) {
    int bytes = dtype_bytes(node->value->type->dtype);
    return reaches_both(node, sides) && bytes < 4 ? bytes : 0;
}

/* For each sum. Narrow results go through shared memory, and so does what the epilogue loads; wider
 * elements fill whole sectors as the tensor cores lay them out. Columns that are cut up, as into
 * heads, go through twice. */
static int epilogue_bytes(const FusedKernel *kernel, ProductSides sides) {
    int stored = 0, loaded = 0;
    for (int position = 0; position < kernel->stores.count; position++)
        stored += staged_bytes(kernel->stores.items[position].node, sides);
    FOR_EACH_NODE (node, &kernel->nodes)
        loaded = MAXIMUM(loaded, node->address.buffer ? staged_bytes(node, sides) : 0);
    return stored * (sides.columns.inner > 1 ? 2 : 1) + loaded;
}

static void limit_depths(FusedKernel *kernel) {
    FOR_EACH_NODE (node, &kernel->nodes) {
        if (!is_mma(node))
            continue;
        int64_t depth = DEPTH_BYTES / dtype_bytes(node->operands.items[0]->value->type->dtype);
        try_resize(kernel, (ProductSide){node->along, 1}, MINIMUM(depth, node->along->size));
    }
}

/* A block gets 128 rows, and `sums` in all if its epilogue leaves room for the stages. */
static void fit_block(const GpuTarget *gpu, FusedKernel *kernel, ProductSides sides, int64_t sums) {
    if (sums >= BLOCK_ROWS * FEWEST_COLUMNS)
        try_resize(kernel, sides.rows, BLOCK_ROWS);
    int64_t rows = size_of_side(sides.rows), columns = MINIMUM(sums / rows, MOST_COLUMNS);
    int64_t room = MINIMUM(MOST_EPILOGUE_BYTES, gpu->shared_bytes_per_block / 3);
    while (columns > FEWEST_COLUMNS && rows * columns * epilogue_bytes(kernel, sides) > room)
        columns /= 2;
    while (!try_resize(kernel, sides.columns, columns) && columns > size_of_side(sides.columns))
        columns /= 2;
    limit_depths(kernel);
}

/* Whether the back end will see that two blocks, each with half the rows, never meet in memory. */
static bool halves_are_independent(const FusedKernel *kernel) {
    const KernelStore *stores = kernel->stores.items;
    for (const KernelStore *store = stores; store < stores + kernel->stores.count; store++) {
        bool is_plain = !store->put;
        for (const KernelStore *other = stores; other < store; other++)
            is_plain &= other->address.buffer != store->address.buffer;
        FOR_EACH_NODE (node, &kernel->nodes)
            is_plain &= node->address.buffer != store->address.buffer ||
                        dim_compare(node->address.offset, store->address.offset) == 0;
        if (!is_plain)
            return false;
    }
    return true;
}

/* With an odd number of tiles along the rows, one block of the last cluster multiplies padding. */
static bool suits_cluster(const FusionPlanner *planner, const FusedKernel *kernel,
                          ProductSide rows) {
    int64_t tiles = (bound_of(rows.outer->extent) - 1) / BLOCK_ROWS + 1;
    return gpu_has(planner->target.gpu, FEATURE_CLUSTERS) &&
           planner->function->hints.num_ctas != 1 && rows.outer->size == BLOCK_ROWS &&
           rows.inner == 1 && rows.outer->granule == 1 &&
           (tiles % 2 == 0 || tiles >= TILES_TO_HIDE_ONE) && halves_are_independent(kernel);
}

static void emit_again(FusionPlanner *planner, FusedKernel *kernel) {
    FOR_EACH_NODE (node, &kernel->nodes) {
        node->tile = NULL;
        node->results = NULL;
    }
    kernel->launch = (TensorLaunch){0};
    emit_tensor_kernel(planner, kernel, &kernel->launch);
    pass_sizes_from_host(planner, &kernel->launch);
}

/* ---- The loop ---- */

static Value *count_of(Emitter *emitter, const Dim *count) {
    return build_cast(emitter->builder, scalar_of_dim(emitter, count), DTYPE_INT32);
}

static Value *assume_within(Builder *builder, Value *value, int64_t low, int64_t high) {
    return build_op(builder, OP_ASSUME, NULL, NO_ATTRIBUTES,
                    VALUES(value, build_int32(builder, low), build_int32(builder, high)));
}

/* Along all the variables of `set` together. */
static Value *count_tiles(Emitter *emitter, VariableSet set) {
    Context *context = emitter->context;
    const Dim *tiles = dim_constant(context, 1);
    FOR_EACH_VARIABLE (variable, emitter->kernel, set)
        if (variable->kind == VARIABLE_COUNTER && !share_of(emitter->planner, variable))
            tiles = dim_multiply(context, tiles,
                                 dim_ceiling_divide(context, variable->extent,
                                                    dim_constant(context, variable->size)));
    return assume_within(emitter->builder, count_of(emitter, tiles), 1,
                         MINIMUM(bound_of(tiles), INT32_MAX));
}

/* Tiles are numbered row by row. But those that run together should be near one another along both
 * sides, to share both factors in L2. So turns go down a band of rows, and then to its next column.
 */
static Value *tile_of_turn(Emitter *emitter, ProductSides sides, Value *turn) {
    Builder *builder = emitter->builder;
    ProductSide slow =
        sides.rows.outer->bit < sides.columns.outer->bit ? sides.rows : sides.columns;
    Value *rows = count_tiles(emitter, slow.outer->bit);
    Value *columns = count_tiles(emitter, ~(2 * slow.outer->bit - 1));
    Value *usual = build_int32(builder, MAXIMUM(BAND_ROWS / size_of_side(slow), 1));
    Value *row =
        build_binary(builder, OP_MOD, build_binary(builder, OP_FLOORDIV, turn, columns), rows);
    Value *row_in_band = build_binary(builder, OP_MOD, row, usual);
    Value *rows_left =
        build_binary(builder, OP_SUB, rows, build_binary(builder, OP_SUB, row, row_in_band));
    Value *height =
        assume_within(builder, build_binary(builder, OP_MIN, rows_left, usual), 1, BAND_ROWS);
    Value *step = build_binary(builder, OP_ADD, build_binary(builder, OP_MUL, row_in_band, columns),
                               build_binary(builder, OP_MOD, turn, columns));
    step = assume_within(builder, step, 0, INT32_MAX);
    Value *down =
        build_binary(builder, OP_MUL, build_binary(builder, OP_MOD, step, height), columns);
    Value *in_band =
        build_binary(builder, OP_ADD, down, build_binary(builder, OP_FLOORDIV, step, height));
    return build_binary(builder, OP_ADD, build_binary(builder, OP_SUB, turn, step), in_band);
}

static bool replace_block_index(Rewriter *rewriter, const Op *op) {
    if (op->code == OP_BLOCK_INDEX)
        rewrite_replace(rewriter, op_result(op), rewriter->data);
    return op->code == OP_BLOCK_INDEX;
}

static Value *build_grid_op(Builder *builder, Opcode code) {
    Value *value = build_op(builder, code, type_scalar(builder->function, DTYPE_INT32),
                            NO_ATTRIBUTES, 0, NULL);
    return assume_within(builder, value, code == OP_BLOCK_COUNT, MOST_BLOCKS);
}

static void loop_over_tiles(FusionPlanner *planner, FusedKernel *kernel, ProductSides sides) {
    TensorLaunch *launch = &kernel->launch;
    const Block *body = launch->kernel->body;
    Rewriter *rewriter = rewrite_begin(launch->kernel, replace_block_index, NULL);
    Builder *builder = rewriter->builder;
    Emitter emitter = {planner->context, planner, kernel, launch, .builder = builder};
    builder_derive_from(builder, kernel->op);
    Value *first = build_grid_op(builder, OP_BLOCK_INDEX);
    Value *step = build_grid_op(builder, OP_BLOCK_COUNT);
    Op *loop = build_open(builder, OP_FOR, (Attributes){.commutative = true},
                          VALUES(first, count_of(&emitter, launch->blocks), step));
    builder_enter(builder, loop->regions[0]);
    rewriter->data =
        assume_within(builder, tile_of_turn(&emitter, sides, loop->regions[0]->arguments.items[0]),
                      0, MINIMUM(bound_of(launch->blocks), INT32_MAX) - 1);
    for (const Op *op = body->first; op != body->last; op = op->next)
        rewrite_op(rewriter, op);
    build_exit(builder, OP_NEXT, loop, 0, NULL);
    builder_leave(builder);
    build_close(builder, loop);
    build_exit(builder, OP_YIELD, NULL, 0, NULL);
    launch->kernel = builder->function;
    launch->is_persistent = true;
}

/* The tiler chose for symbolic extents of a middling size. Its launch stays for the calls that have
 * no more than one wave of the largest tiles. */
TensorLaunch *schedule_persistently(FusionPlanner *planner, FusedKernel *kernel) {
    ProductRoles roles = {0};
    int products =
        is_worth_a_loop(planner, &kernel->launch) ? count_like_products(kernel, &roles) : 0;
    if (!products || !roles.rows || !roles.columns ||
        ((roles.rows | roles.columns) & ~kernel->domain))
        return NULL;
    TensorLaunch *plain = context_copy(planner->context, &kernel->launch, 1, sizeof *plain);
    bool is_symbolic = !dim_is_constant(plain->blocks, NULL);
    ProductSides sides = {find_side(kernel, roles.rows), find_side(kernel, roles.columns)};
    if (!planner->function->hints.alternative)
        fit_block(planner->target.gpu, kernel, sides,
                  is_symbolic ? BLOCK_ROWS * MOST_COLUMNS >> ceiling_log2(products)
                              : size_of_side(sides.rows) * size_of_side(sides.columns));
    bool is_clustered = suits_cluster(planner, kernel, sides.rows) &&
                        try_resize(kernel, sides.rows, CLUSTER_BLOCKS * BLOCK_ROWS);
    int cluster = is_clustered ? CLUSTER_BLOCKS : 1;
    emit_again(planner, kernel);
    if (is_clustered)
        kernel->launch.kernel->hints.num_ctas = cluster;
    loop_over_tiles(planner, kernel, sides);
    ShortExtent one_wave = {kernel->launch.blocks, planner->target.gpu->multiprocessors / cluster};
    if (is_symbolic && dim_range(one_wave.dim).low <= one_wave.longest) {
        LIST_APPEND(planner->context, &plain->short_extents, one_wave);
        return plain;
    }
    return NULL;
}
