/* The host encodes a tensor map, so TMA needs extents and strides that are parameters. Those that a
 * kernel would work out from dims, as under a batch or a split contraction, are passed in instead:
 *
 *     %stride = mul %T, 1024                 =>     load %x, ..., %size, ...
 *     load %x, ..., %stride, ...                    with `1024 * T` as the source of %size
 */
#include "passes/tensor/host_sizes.h"

enum { MOST_OPS = 64 };

typedef struct {
    FusionPlanner *planner;
    TensorLaunch *launch;
    int budget;
} SizeFinder;

static const Dim *dim_of_parameter(const SizeFinder *finder, const Value *parameter) {
    const Function *whole = finder->planner->function;
    const Value *scalar = finder->launch->sources.items[parameter->position].scalar;
    const Atom *variable = scalar && !scalar->op && scalar->block == whole->body
                               ? whole->parameters.items[scalar->position].variable
                               : NULL;
    return variable ? dim_variable(finder->planner->context, variable->name, variable->range)
                    : NULL;
}

/* The dim that `scalar_of_dim` made a value of; or NULL. */
static const Dim *dim_of_value(SizeFinder *finder, const Value *value) {
    Context *context = finder->planner->context;
    const Op *op = value->op;
    int64_t constant;
    if (value_is_integer(value, &constant))
        return dim_constant(context, constant);
    if (!op)
        return value->block->owner ? NULL : dim_of_parameter(finder, value);
    if (value->type->dtype != DTYPE_INT64 || --finder->budget < 0)
        return NULL;
    if (op->code == OP_CAST)
        return dim_of_value(finder, op_operand(op, 0));
    bool divides =
        op->code == OP_FLOORDIV && value_is_integer(op_operand(op, 1), &constant) && constant > 0;
    if (op->code != OP_ADD && op->code != OP_MUL && !divides)
        return NULL;
    const Dim *left = dim_of_value(finder, op_operand(op, 0));
    const Dim *right = left ? dim_of_value(finder, op_operand(op, 1)) : NULL;
    if (!right)
        return NULL;
    return (divides              ? dim_floor_divide
            : op->code == OP_ADD ? dim_add
                                 : dim_multiply)(context, left, right);
}

/* NULL unless it takes arithmetic, on dims alone. */
static const Dim *derived_size(SizeFinder *finder, const Value *value) {
    bool is_arithmetic = value->op && value->op->operands.count == 2;
    finder->budget = MOST_OPS;
    return is_arithmetic ? dim_of_value(finder, value) : NULL;
}

static Value *parameter_for_size(Rewriter *rewriter, const Dim *size, Facts facts) {
    Function *function = rewriter->builder->function;
    TensorLaunch *launch = ((SizeFinder *)rewriter->data)->launch;
    for (int position = 0; position < launch->sources.count; position++) {
        const Dim *known = launch->sources.items[position].size;
        if (known && dim_compare(known, size) == 0)
            return function->body->arguments.items[position];
    }
    const char *name = context_format(function->context, "size%d", launch->sources.count);
    LIST_APPEND(function->context, &launch->sources, (ParameterSource){.size = size});
    Value *parameter = function_add_parameter(function, type_scalar(function, DTYPE_INT64),
                                              (Parameter){.name = name});
    parameter->facts = (Facts){dim_range(size), .divisor = facts.divisor};
    return parameter;
}

static bool replace_sizes(Rewriter *rewriter, const Op *op) {
    if (op->code != OP_LOAD && op->code != OP_STORE)
        return false;
    Value **operands = rewrite_operands(rewriter, op);
    for (int position = ACCESS_FIRST_AXIS; position < op->operands.count; position++) {
        const Dim *size = derived_size(rewriter->data, op_operand(op, position));
        bool is_start = (position - ACCESS_FIRST_AXIS + 1) % ACCESS_OPERANDS_PER_AXIS == 0;
        if (size && !is_start)
            operands[position] =
                parameter_for_size(rewriter, size, op_operand(op, position)->facts);
    }
    Value *loaded =
        build_op(rewriter->builder, op->code, op->results.count ? op_result(op)->type : NULL,
                 op->attributes, op->operands.count, operands);
    if (loaded)
        rewrite_replace(rewriter, op_result(op), loaded);
    return true;
}

void pass_sizes_from_host(FusionPlanner *planner, TensorLaunch *launch) {
    bool has_product = false, has_scalars = false;
    if (!planner->target.gpu || !gpu_has(planner->target.gpu, FEATURE_TMA))
        return;
    for (int position = 0; position < launch->sources.count; position++)
        has_scalars |= launch->sources.items[position].scalar != NULL;
    FOR_EACH_NESTED_OP (op, launch->kernel->body)
        has_product |= op->code == OP_MMA;
    if (has_product && has_scalars)
        launch->kernel = rewrite_run(
            rewrite_begin(launch->kernel, replace_sizes, &(SizeFinder){planner, launch, 0}));
}
