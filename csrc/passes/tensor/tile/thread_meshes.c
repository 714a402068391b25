#include "passes/tensor/tile/thread_meshes.h"

#include "algebra/linear_layout.h"

static const Dim *threads_of_kernel(const FusionPlanner *planner, const FusedKernel *kernel) {
    const Dim *most = dim_constant(planner->context, 0);
    FOR_EACH_NODE (node, &kernel->nodes) {
        const Dim *threads =
            mesh_threads(planner->context, planner->distributions[node->value->id].meshes);
        most = planner->model.gpu && bound_of(threads) > bound_of(most) ? threads : most;
    }
    return most;
}

bool has_placed_value(const FusionPlanner *planner, const FusedKernel *kernel) {
    FOR_EACH_NODE (node, &kernel->nodes)
        if (planner->distributions[node->value->id].is_placed)
            return true;
    return false;
}

int count_mesh_warps(const FusionPlanner *planner, const FusedKernel *kernel,
                     const TensorLaunch *launch) {
    const Dim *threads = threads_of_kernel(planner, kernel);
    int64_t most = bound_of(threads);
    for (int position = 0; position < launch->short_extents.count; position++)
        if (dim_compare(launch->short_extents.items[position].dim, threads) == 0)
            most = launch->short_extents.items[position].longest;
    return most ? warps_for_threads(most) : kernel->warps;
}

bool add_smaller_blocks(FusionPlanner *planner, FusedKernel *kernel) {
    const Dim *threads = threads_of_kernel(planner, kernel);
    for (int warps = warps_for_threads(dim_range(threads).low);
         warps < warps_for_threads(bound_of(threads)); warps *= 2) {
        TensorLaunch *launch = NEW(planner->context, TensorLaunch);
        LIST_APPEND(planner->context, &launch->short_extents,
                    (ShortExtent){threads, (int64_t)warps << LANE_BITS});
        FOR_EACH_NODE (node, &kernel->nodes) {
            node->tile = NULL;
            node->results = NULL;
        }
        emit_tensor_kernel(planner, kernel, launch);
        LIST_APPEND(planner->context, &kernel->launch.narrower, launch);
    }
    return kernel->launch.narrower.count > 0;
}
