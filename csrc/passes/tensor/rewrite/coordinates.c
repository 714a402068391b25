/* Mesh coordinates as values. A coordinate, and any scalar made from one, varies from unit to unit,
 * but every value has one whole shape. The two meet in an elementwise op on a value that the mesh
 * axis splits: there each element sees the coordinate of the unit that owns it. */
#include "passes/rewrite.h"
#include "passes/tensor/rewrite/rewrites.h"

enum { LONGEST_EXPRESSION = 500 };

typedef struct {
    Rewriter *rewriter;
    const Distribution *distributions;
    const Split **varies; /* by value id: a mesh axis that it varies along, or NULL */
    const Op *user;
    int steps;
} Spreader;

/* The coordinate along `split` of the owner of each element of the user's result. */
static Value *owners_along(const Spreader *spreader, const Split *split, const Dim *units) {
    Builder *builder = spreader->rewriter->builder;
    Function *function = builder->function;
    const Type *shaped = op_result(spreader->user)->type;
    const Dim *extent = type_dim(function, shaped, split->axis), *extents[MAX_RANK];
    for (int axis = 0; axis < shaped->rank; axis++)
        extents[axis] = axis == split->axis ? extent : dim_constant(builder->context, 1);
    Value *owners = build_op(builder, OP_IOTA, type_symbolic(function, DTYPE_INT32, 1, &extent),
                             NO_ATTRIBUTES, 0, NULL);
    const Dim *divisors[] = {dim_exact_quotient(builder->context, extent, units), split->extent};
    for (int step = 0; step < COUNT_OF(divisors); step++) {
        Value *divisor = build_op(builder, OP_DIM, type_scalar(function, DTYPE_INDEX),
                                  (Attributes){.dim = divisors[step]}, 0, NULL);
        divisor = build_broadcast(builder, build_cast(builder, divisor, DTYPE_INT32), owners->type);
        owners = build_binary(builder, step ? OP_MOD : OP_FLOORDIV, owners, divisor);
    }
    owners =
        build_op(builder, OP_RESHAPE, type_symbolic(function, DTYPE_INT32, shaped->rank, extents),
                 NO_ATTRIBUTES, VALUES(owners));
    return build_cast(builder, build_broadcast(builder, owners, shaped), DTYPE_INDEX);
}

static Value *spread_coordinate(const Spreader *spreader, const Split *wanted) {
    Builder *builder = spreader->rewriter->builder;
    SplitList splits = spreader->distributions[op_result(spreader->user)->id].splits;
    if (dim_equals_integer(wanted->extent, 1))
        return build_integer(
            builder,
            type_with_dtype(builder->function, op_result(spreader->user)->type, DTYPE_INDEX), 0);
    for (; splits.count > 0; splits.count--) {
        const Split *split = &splits.items[splits.count - 1];
        if (splits_share_mesh_axis(split, wanted))
            return owners_along(spreader, split,
                                splits_count_units(builder->context, &splits, split->axis, true));
    }
    BUILDER_FAIL(builder, ERROR_TYPE,
                 "the coordinate %s differs from unit to unit, so it combines only with a value "
                 "that is split over %s; reshard the other operand first",
                 wanted->name, wanted->name);
}

static Value *spread(Spreader *spreader, const Value *value) {
    Builder *builder = spreader->rewriter->builder;
    const Type *shaped = op_result(spreader->user)->type;
    if (!spreader->varies[value->id])
        return build_broadcast(builder, rewrite_value(spreader->rewriter, value), shaped);
    if (++spreader->steps > LONGEST_EXPRESSION)
        BUILDER_FAIL(builder, ERROR_UNSUPPORTED, "this expression in mesh coordinates is too long");
    const Op *op = value->op;
    if (op->code == OP_COORDINATE)
        return spread_coordinate(spreader, op->attributes.splits->items);
    if (!op_has(op, TRAIT_ELEMENTWISE))
        return spread(spreader, op_operand(op, 0));
    Value *operands[3];
    for (int position = 0; position < op->operands.count; position++)
        operands[position] = spread(spreader, op_operand(op, position));
    return build_op(builder, op->code,
                    type_with_dtype(builder->function, shaped, value->type->dtype), op->attributes,
                    op->operands.count, operands);
}

static bool spread_operands(Rewriter *rewriter, const Op *op) {
    Spreader *spreader = rewriter->data;
    const Split *axis = op->code == OP_COORDINATE ? op->attributes.splits->items : NULL;
    for (int position = 0; !axis && position < op->operands.count; position++)
        axis = spreader->varies[op_operand(op, position)->id];
    if (!axis)
        return false;
    bool is_elementwise = op_has(op, TRAIT_ELEMENTWISE);
    if (!is_elementwise && op->code != OP_COORDINATE && op->code != OP_BROADCAST &&
        op->code != OP_RESHAPE)
        BUILDER_FAIL(rewriter->builder, ERROR_TYPE,
                     "the coordinate %s differs from unit to unit, so it can only be combined "
                     "elementwise with a value that it splits; to give each unit its own part of "
                     "an array, use tw.reshard",
                     axis->name);
    spreader->varies[op_result(op)->id] = axis;
    if (!is_elementwise || op_result(op)->type->rank == 0)
        return false;
    spreader->user = op;
    spreader->steps = 0;
    rewrite_replace(rewriter, op_result(op), spread(spreader, op_result(op)));
    spreader->varies[op_result(op)->id] = NULL;
    return true;
}

Function *spread_coordinates(Function *function) {
    Spreader spreader = {.distributions = infer_distributions(function),
                         .varies =
                             NEW_ARRAY(function->context, const Split *, function->value_count)};
    spreader.rewriter = rewrite_begin(function, spread_operands, &spreader);
    return rewrite_run(spreader.rewriter);
}
