/* CUDA allows only 65535 blocks along y and z, but 2^31 - 1 along x. A kernel for a larger grid
 * gets all its blocks along x, and works out its own coordinates. */
#include "passes/launch_passes.h"
#include "passes/rewrite.h"

typedef struct {
    Value *indices[3], *counts[3];
} GridValues;

static bool replace_grid_query(Rewriter *rewriter, const Op *op) {
    if (op->code != OP_BLOCK_INDEX && op->code != OP_BLOCK_COUNT)
        return false;
    const GridValues *grid = rewriter->data;
    Value *const *values = op->code == OP_BLOCK_INDEX ? grid->indices : grid->counts;
    rewrite_replace(rewriter, op_result(op), values[op->attributes.axis]);
    return true;
}

Function *flatten_grid(const Function *function) {
    static const char *const NAMES[] = {"num_blocks(0)", "num_blocks(1)", "num_blocks(2)"};
    GridValues grid;
    Rewriter *rewriter = rewrite_begin(function, replace_grid_query, &grid);
    Builder *builder = rewriter->builder;
    const Type *int32 = type_scalar(builder->function, DTYPE_INT32);
    Value *rest = build_op(builder, OP_BLOCK_INDEX, int32, NO_ATTRIBUTES, 0, NULL);
    for (int axis = 0; axis < 3; axis++) {
        Value *count =
            function_add_parameter(builder->function, int32, (Parameter){.name = NAMES[axis]});
        count->facts.range = (Range){1, MAX_GRID_EXTENT};
        grid.counts[axis] = count;
        grid.indices[axis] = build_binary(builder, OP_MOD, rest, count);
        rest = build_binary(builder, OP_FLOORDIV, rest, count);
    }
    return rewrite_run(rewriter);
}
