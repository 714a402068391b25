/* Tiles are sized for long extents. If a symbolic one turns out short, most of each tile would be
 * padding, so the kernel is also compiled with narrow tiles, and each call picks by its sizes.
 *
 *     x[M, K] @ w[K, 4096]     for M and K both short; for M short; for K short; and for any
 */
#include "passes/tensor/tile/tiler.h"

enum { LEAST_WASTEFUL_SIZE = 64, MOST_EXTENTS = 3 };

static int64_t short_size(const FusionPlanner *planner, const FusedKernel *kernel) {
    int64_t size = planner->model.gpu ? 16 : 8;
    FOR_EACH_NODE (node, &kernel->nodes)
        if (planner->model.gpu && node_is_product(node))
            size = MAXIMUM(size, least_rows(&planner->model, node));
    return size;
}

/* One axis alone wastes at most a tile, which is no time at all. */
static ShortExtentList find_short_extents(const FusionPlanner *planner, const FusedKernel *kernel) {
    ShortExtentList found = {0};
    FOR_EACH_VARIABLE (variable, kernel, kernel->variables.count > 1 ? ALL_VARIABLES : 0) {
        ShortExtent extent = {variable->extent,
                              MAXIMUM(variable->size / 8, short_size(planner, kernel))};
        bool is_new = variable->kind == VARIABLE_COUNTER && !variable->is_whole &&
                      !variable->units && variable->size >= LEAST_WASTEFUL_SIZE &&
                      !dim_is_constant(extent.dim, NULL) &&
                      dim_range(extent.dim).low <= extent.longest && found.count < MOST_EXTENTS;
        for (int position = 0; position < found.count; position++)
            is_new &= dim_compare(found.items[position].dim, extent.dim) != 0;
        if (is_new)
            LIST_APPEND(planner->context, &found, extent);
    }
    return found;
}

static void add_narrow_launch(FusionPlanner *planner, FusedKernel *kernel,
                              ShortExtentList extents) {
    FOR_EACH_VARIABLE (variable, kernel, ALL_VARIABLES) {
        variable->size = 1;
        variable->largest_size = 0;
        for (int position = 0; !variable->is_whole && position < extents.count; position++)
            if (dim_compare(variable->extent, extents.items[position].dim) == 0)
                variable->largest_size =
                    MINIMUM(short_size(planner, kernel), extents.items[position].longest);
    }
    FOR_EACH_NODE (node, &kernel->nodes) {
        node->is_measured = false;
        node->tile = NULL;
        node->results = NULL;
    }
    TensorLaunch *launch = NEW(planner->context, TensorLaunch);
    launch->short_extents = extents;
    choose_tiles(planner, kernel);
    emit_tensor_kernel(planner, kernel, launch);
    LIST_APPEND(planner->context, &kernel->launch.narrower, launch);
}

/* Whether it counts the rows of a linear layer on a CPU. A decoding model has just one. */
static bool may_be_one_row(const FusionPlanner *planner, const FusedKernel *kernel,
                           const Dim *extent) {
    VariableSet rows = 0, others = 0;
    FOR_EACH_NODE (node, &kernel->nodes)
        if (node_is_product(node) && node->is_measured) {
            rows |= product_roles(node).rows;
            others |= product_roles(node).columns | product_roles(node).batch;
        }
    FOR_EACH_VARIABLE (variable, kernel, others)
        if (variable->is_inner)
            return false;
    FOR_EACH_VARIABLE (variable, kernel, planner->model.gpu ? 0 : rows)
        if (dim_compare(variable->extent, extent) == 0)
            return dim_range(extent).low <= 1;
    return false;
}

void add_narrow_launches(FusionPlanner *planner, FusedKernel *kernel) {
    ShortExtentList extents = find_short_extents(planner, kernel);
    if (extents.count == 1 && may_be_one_row(planner, kernel, extents.items[0].dim)) {
        ShortExtentList one_row = {0};
        LIST_APPEND(planner->context, &one_row, (ShortExtent){extents.items[0].dim, 1});
        add_narrow_launch(planner, kernel, one_row);
    }
    if (extents.count > 1)
        add_narrow_launch(planner, kernel, extents);
    for (int position = 0; position < extents.count; position++)
        add_narrow_launch(planner, kernel, (ShortExtentList){extents.items + position, 1, 1});
}
