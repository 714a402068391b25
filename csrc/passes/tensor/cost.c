#include "passes/tensor/cost.h"

#include <math.h>

/* The first plan that does not fit a GPU narrows only products, which are the usual cause. Each
 * later one halves all tiles. */
CostModel cost_model(TensorTarget target) {
    int halvings = MAXIMUM(target.retreats - 1, 0);
    if (target.gpu)
        return (CostModel){.gpu = target.gpu,
                           .tile = 2048 >> halvings,
                           .tile_of_rows = 2048 >> halvings,
                           .looped_tile = 2048 >> halvings,
                           .run = 32,
                           .whole = 1 << 14 >> halvings,
                           .widest_product = 256 >> target.retreats,
                           .product_side = 128,
                           .most_rows = gpu_has(target.gpu, FEATURE_TCGEN05) ? 256 : 128,
                           .most_columns = 256,
                           .blocks = target.gpu->multiprocessors,
                           .operations = 100,
                           .bytes = 20,
                           .operand_bytes = 250,
                           .launch_ns = 3000,
                           .trip_ns = 20};
    return (CostModel){.tile = 8192,
                       .tile_of_rows = 1024,
                       .looped_tile = 32768,
                       .run = 64,
                       .whole = 1 << 16,
                       .widest_product = 1024,
                       .product_side = 256,
                       .most_rows = 512,
                       .most_columns = 256,
                       .blocks = 16,
                       .operations = 16,
                       .bytes = 4,
                       .operand_bytes = 6,
                       .launch_ns = 2000,
                       .trip_ns = 100};
}

bool has_tensor_cores_for(const CostModel *model, DType factor) {
    if (!model->gpu || !gpu_has(model->gpu, FEATURE_WIDE_MMA))
        return model->gpu && dtype_is(factor, KIND_ANY_FLOAT) && factor != DTYPE_BFLOAT16 &&
               dtype_bytes(factor) <= 2;
    return dtype_bytes(factor) <= 2 || factor == DTYPE_TFLOAT32;
}

double product_flops(const CostModel *model, DType factor) {
    double slowing = dtype_bytes(factor) == 8 ? 2 : 1;
    if (!has_tensor_cores_for(model, factor))
        return (model->gpu ? 300 : 90) / slowing;
    if (gpu_has(model->gpu, FEATURE_TCGEN05))
        return 15000;
    return gpu_has(model->gpu, FEATURE_WGMMA) ? 7500 : 2900;
}

double typical_extent(const Dim *extent) {
    Range range = dim_range(extent);
    return fmax(1, fmax((double)range.low, fmin((double)range.high, TYPICAL_EXTENT)));
}

double typical_size(Function *function, const Type *type) {
    double size = 1;
    for (int axis = 0; axis < type->rank; axis++)
        size *= typical_extent(type_dim(function, type, axis));
    return size;
}

double parallel_ns(const CostModel *model, double serial_ns, double blocks) {
    return serial_ns / fmax(1, fmin(blocks, (double)model->blocks));
}

double round_trip_ns(const CostModel *model, double bytes) {
    return model->launch_ns + 2 * bytes / (model->bytes * (double)model->blocks);
}
