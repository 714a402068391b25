/* Matrix products. The running sum has the shape that `mma` takes: batch, rows and columns, each
 * of which may stand for several variables. */
#include "passes/gemv.h"
#include "passes/tensor/emit/emitter.h"

typedef struct {
    Emitter *emitter;
    const FusionNode *node;
    ProductRoles roles;
    DType dtype;
} MatmulEmitter;

static Axes product_axes(const MatmulEmitter *product, VariableSet rows, VariableSet columns) {
    Axes axes = extend_axes(product->emitter, (Axes){0}, product->roles.batch);
    return extend_axes(product->emitter, extend_axes(product->emitter, axes, rows), columns);
}

static int64_t size_of_set(const MatmulEmitter *product, VariableSet set) {
    int64_t size = 1;
    FOR_EACH_VARIABLE (variable, product->emitter->kernel, set)
        size *= variable->size;
    return size;
}

static Value *as_matrices(const MatmulEmitter *product, EmittedTile tile, VariableSet rows,
                          VariableSet columns) {
    Axes axes = product_axes(product, rows, columns);
    int64_t extents[] = {size_of_set(product, product->roles.batch), size_of_set(product, rows),
                         size_of_set(product, columns)};
    int rank = extents[0] > 1 ? 3 : 2;
    return build_reshape(product->emitter->builder, arrange(product->emitter, tile, &axes), rank,
                         extents + 3 - rank);
}

static EmittedTile emit_factor(const MatmulEmitter *product, int position) {
    FusionNode *factor = product->node->operands.items[position];
    Value *zero = zero_tile(product->emitter, factor->value->type->dtype).value;
    return fill_padding(product->emitter, factor, product->node->along, zero);
}

/* With one row or one column there is nothing for `mma` to reuse, and no instruction multiplies
 * matrices of wide integers. */
static EmittedTile sum_products(const MatmulEmitter *product, EmittedTile left, EmittedTile right) {
    Emitter *emitter = product->emitter;
    Builder *builder = emitter->builder;
    const Variable *along = product->node->along;
    Axes axes = extend_axes(emitter, left.axes.rank > right.axes.rank ? left.axes : right.axes,
                            left.axes.set | right.axes.set | along->bit);
    Value *matrix = build_cast(builder, arrange(emitter, left, &axes), product->dtype);
    Value *weights = build_cast(builder, arrange(emitter, right, &axes), product->dtype);
    Value *sums = along->size == 1 ? build_binary(builder, OP_MUL, matrix, weights)
                                   : build_weighted_sum(builder, matrix, weights,
                                                        find_axis(&axes, along), product->dtype);
    return shape_as(emitter, sums, without_axis(emitter, &axes, along));
}

static MatmulEmitter matmul_of(Emitter *emitter, const FusionNode *node) {
    return (MatmulEmitter){emitter, node, product_roles(node), node->value->type->dtype};
}

static Value *as_sum(const MatmulEmitter *product, EmittedTile tile) {
    return as_matrices(product, tile, product->roles.rows, product->roles.columns);
}

Value *start_product(Emitter *emitter, const FusionNode *node) {
    MatmulEmitter product = matmul_of(emitter, node);
    return as_sum(&product, zero_tile(emitter, product.dtype));
}

Value *step_product(Emitter *emitter, const FusionNode *node, Value *sum) {
    MatmulEmitter product = matmul_of(emitter, node);
    EmittedTile left = emit_factor(&product, 0), right = emit_factor(&product, 1);
    if (!product_needs_mma(node))
        return build_binary(emitter->builder, OP_ADD, sum,
                            as_sum(&product, sum_products(&product, left, right)));
    Value *first = as_matrices(&product, left, product.roles.rows, node->along->bit);
    Value *second = as_matrices(&product, right, node->along->bit, product.roles.columns);
    return build_op(emitter->builder, OP_MMA, sum->type, node->value->op->attributes,
                    VALUES(first, second, sum));
}

Value *scale_product(Emitter *emitter, const FusionNode *node, Value *sum, EmittedTile factor) {
    MatmulEmitter product = matmul_of(emitter, node);
    return build_binary(emitter->builder, OP_MUL, sum,
                        as_sum(&product, cast_tile(emitter, factor, product.dtype)));
}

EmittedTile finish_product(Emitter *emitter, const FusionNode *node, Value *sum) {
    MatmulEmitter product = matmul_of(emitter, node);
    EmittedTile tile =
        shape_as(emitter, sum, product_axes(&product, product.roles.rows, product.roles.columns));
    EmittedTile initial = emit_node(emitter, node->operands.items[2]);
    bool starts_at_zero = initial.value == zero_tile(emitter, product.dtype).value;
    return starts_at_zero ? tile : combine_tiles(emitter, OP_ADD, tile, initial);
}
