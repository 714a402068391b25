/* Reductions, scans and products. Each works on one tile if its variable has only one, and
 * otherwise loops along it, carrying what has been combined so far. */
#include "passes/gemv.h"
#include "passes/tensor/emitter.h"

/* ---- Combine functions ---- */

typedef struct {
    Emitter *emitter;
    const FusionNode *node;
    const Op *op;
    int count;
    Axes axes; /* of the operands */
    Axes kept; /* the same, without the variable */
    int axis;  /* of the variable, or -1 if its size is 1 */
} ReductionEmitter;

static Value **new_values(const ReductionEmitter *combination, int times) {
    return NEW_ARRAY(combination->emitter->context, Value *, times * combination->count);
}

static Value *identity(const ReductionEmitter *combination, int position) {
    const Value *constant = op_operand(combination->op, combination->count + position);
    return host_scalar(combination->emitter, constant);
}

static Axes without_axis(Emitter *emitter, const Axes *axes, const Variable *variable) {
    Axes kept = {0};
    for (int axis = 0; axis < axes->rank; axis++)
        if (axes->variables[axis] != variable)
            append_axis(emitter, &kept, axes->variables[axis]);
    return kept;
}

/* The operands, padded with their identities, and then the identities. */
static Value **emit_operands(ReductionEmitter *combination) {
    Emitter *emitter = combination->emitter;
    const FusionNode *node = combination->node;
    Value **values = new_values(combination, 2);
    for (int position = 0; position < combination->count; position++) {
        Value *filler = values[combination->count + position] = identity(combination, position);
        EmittedTile tile =
            fill_padding(emitter, node->operands.items[position], node->along, filler);
        if (position == 0)
            combination->axes = extend_axes(emitter, tile.axes, node->reaches | node->along->bit);
        values[position] = arrange(emitter, tile, &combination->axes);
    }
    combination->axis = find_axis(&combination->axes, node->along);
    combination->kept = without_axis(emitter, &combination->axes, node->along);
    return values;
}

static Value **combine_in_tile(const ReductionEmitter *combination, Value **operands) {
    if (combination->axis < 0)
        return operands;
    Attributes attributes = combination->op->attributes;
    attributes.axis = combination->axis;
    return build_combine_like(combination->emitter->builder, combination->op, attributes, operands)
        ->results.items;
}

static Value **combine_pairs(const ReductionEmitter *combination, Value *const *earlier,
                             Value *const *later) {
    Value **arguments = new_values(combination, 2);
    for (int position = 0; position < combination->count; position++) {
        arguments[position] = earlier[position];
        arguments[combination->count + position] = later[position];
    }
    return build_combine_body(combination->emitter->builder, combination->op, arguments);
}

/* From a tile whose extent along the variable is 1. */
static EmittedTile drop_axis(const ReductionEmitter *combination, Value *value) {
    const Type *type = type_of_axes(combination->emitter, value->type->dtype, &combination->kept);
    return (EmittedTile){
        .value = build_reshape(combination->emitter->builder, value, type->rank, type->extents),
        combination->kept};
}

static ReductionEmitter start_combination(Emitter *emitter, const FusionNode *node) {
    return (ReductionEmitter){emitter, node, node->value->op,
                              .count = node->value->op->results.count};
}

static Op *open_with_identities(const ReductionEmitter *combination, const Axes *carried) {
    Value **initial = new_values(combination, 1);
    for (int position = 0; position < combination->count; position++)
        initial[position] = arrange(
            combination->emitter, (EmittedTile){.value = identity(combination, position)}, carried);
    return open_tile_loop(combination->emitter, combination->node->along,
                          combination->op->attributes.reverse, combination->count, initial);
}

static Value **carried_by(const Op *loop) {
    return loop->regions[0]->arguments.items + loop_first_carried(loop);
}

EmittedTile emit_reduction(Emitter *emitter, FusionNode *node) {
    ReductionEmitter combination = start_combination(emitter, node);
    int wanted = node->value->position;
    if (!window_of(emitter, node->along)->first)
        return drop_axis(&combination,
                         combine_in_tile(&combination, emit_operands(&combination))[wanted]);
    Axes carried = extend_axes(emitter, (Axes){0}, node->reaches);
    Op *loop = open_with_identities(&combination, &carried);
    Value **parts = combine_in_tile(&combination, emit_operands(&combination));
    Value **later = new_values(&combination, 1);
    for (int position = 0; position < combination.count; position++)
        later[position] = arrange(emitter, drop_axis(&combination, parts[position]), &carried);
    close_tile_loop(emitter, loop, combination.count,
                    combine_pairs(&combination, carried_by(loop), later));
    return (EmittedTile){.value = loop->results.items[wanted], carried};
}

EmittedTile emit_whole_scan(Emitter *emitter, FusionNode *node) {
    int wanted = node->value->position;
    if (!node->along)
        return emit_node(emitter, node->operands.items[wanted]);
    ReductionEmitter combination = start_combination(emitter, node);
    Value *scanned = combine_in_tile(&combination, emit_operands(&combination))[wanted];
    return (EmittedTile){.value = scanned, combination.axes};
}

static EmittedTile last_of_scan(const ReductionEmitter *combination, Value *scanned) {
    Builder *builder = combination->emitter->builder;
    if (combination->axis < 0)
        return drop_axis(combination, scanned);
    int rank = scanned->type->rank;
    int64_t last = combination->op->attributes.reverse ? 0 : combination->node->along->size - 1;
    Value *operands[MAX_RANK + 1] = {scanned};
    int64_t *steps = NEW_ARRAY(builder->context, int64_t, rank);
    for (int axis = 0; axis < rank; axis++) {
        steps[axis] = 1;
        operands[1 + axis] = build_integer(builder, type_scalar(builder->function, DTYPE_INT32),
                                           axis == combination->axis ? last : 0);
    }
    const Type *type = type_with_extent(builder->function, scanned->type, combination->axis, 1);
    return drop_axis(combination, build_op(builder, OP_EXTRACT, type, (Attributes){.steps = steps},
                                           rank + 1, operands));
}

void emit_looped_scan(Emitter *emitter) {
    const FusionNode *node = emitter->kernel->root;
    ReductionEmitter combination = start_combination(emitter, node);
    Axes carried = extend_axes(emitter, (Axes){0}, node->reaches & ~node->along->bit);
    Op *loop = open_with_identities(&combination, &carried);
    Value **parts = combine_in_tile(&combination, emit_operands(&combination));
    Value **totals = new_values(&combination, 1);
    for (int position = 0; position < combination.count; position++)
        totals[position] =
            arrange(emitter, (EmittedTile){.value = carried_by(loop)[position], carried},
                    &combination.axes);
    Value **scanned = combine_pairs(&combination, totals, parts);
    store_tile(emitter, emitter->kernel->destination,
               (EmittedTile){.value = scanned[node->value->position], combination.axes});
    for (int position = 0; position < combination.count; position++)
        totals[position] =
            arrange(emitter, last_of_scan(&combination, scanned[position]), &carried);
    close_tile_loop(emitter, loop, combination.count, totals);
}

/* ---- Products ---- */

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
    Builder *builder = product->emitter->builder;
    Value *zero =
        build_constant(builder, type_scalar(builder->function, factor->value->type->dtype), 0);
    return fill_padding(product->emitter, factor, product->node->along, zero);
}

/* With one row or one column there is nothing for `mma` to reuse, and no instruction multiplies
 * matrices of wide integers. */
static Value *sum_products(const MatmulEmitter *product, EmittedTile left, EmittedTile right) {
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
    EmittedTile tile =
        drop_axis(&(ReductionEmitter){emitter, .kept = without_axis(emitter, &axes, along)}, sums);
    return as_matrices(product, tile, product->roles.rows, product->roles.columns);
}

static Value *accumulate(const MatmulEmitter *product, Value *sum) {
    Builder *builder = product->emitter->builder;
    ProductRoles roles = product->roles;
    VariableSet depth = product->node->along->bit;
    EmittedTile left = emit_factor(product, 0), right = emit_factor(product, 1);
    if (!product_needs_mma(product->node))
        return build_binary(builder, OP_ADD, sum, sum_products(product, left, right));
    Value *first = as_matrices(product, left, roles.rows, depth);
    Value *second = as_matrices(product, right, depth, roles.columns);
    return build_op(builder, OP_MMA, sum->type, product->node->value->op->attributes,
                    VALUES(first, second, sum));
}

EmittedTile emit_product(Emitter *emitter, FusionNode *node) {
    Builder *builder = emitter->builder;
    MatmulEmitter product = {emitter, node, product_roles(node), node->value->type->dtype};
    EmittedTile zero = {
        .value = build_integer(builder, type_scalar(builder->function, product.dtype), 0)};
    Value *sum = as_matrices(&product, zero, product.roles.rows, product.roles.columns);
    if (window_of(emitter, node->along)->first) {
        Op *loop = open_tile_loop(emitter, node->along, false, VALUES(sum));
        sum = accumulate(&product, carried_by(loop)[0]);
        close_tile_loop(emitter, loop, VALUES(sum));
        sum = op_result(loop);
    } else {
        sum = accumulate(&product, sum);
    }
    EmittedTile tile = {.axes = product_axes(&product, product.roles.rows, product.roles.columns)};
    const Type *type = type_of_axes(emitter, product.dtype, &tile.axes);
    tile.value = build_reshape(builder, sum, type->rank, type->extents);
    EmittedTile initial = emit_node(emitter, node->operands.items[2]);
    return initial.value == zero.value ? tile : combine_tiles(emitter, OP_ADD, tile, initial);
}
