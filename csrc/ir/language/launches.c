/* Launching a kernel from a tensor function. The kernel was built for any arguments of their types.
 * It is then specialised on what the tensor function knows of these: sizes, alignment, overlaps. */
#include "ir/language/language.h"

static Facts reference_facts(Value *const *arguments, int position) {
    const Value *reference = arguments[position];
    Facts facts = {RANGE_ANY, TENSOR_ALIGNMENT, 0};
    if (value_from(reference, OP_ARGUMENT))
        facts.divisor = op_operand(reference->op, 0)->facts.divisor;
    int first = 0;
    while (!references_may_alias(arguments[first], reference))
        first++;
    facts.alias_groups = (uint64_t)1 << first % 64;
    return facts;
}

/* `wide` is the value before it was narrowed to the parameter's dtype, which it fits. */
static Facts integer_facts(Context *context, Facts declared, const Value *wide) {
    int64_t divisor = dim_divisibility(language_polynomial(context, wide));
    Range known = wide->facts.range;
    return (Facts){{MAXIMUM(declared.range.low, MINIMUM(known.low, declared.range.high)),
                    MINIMUM(declared.range.high, MAXIMUM(known.high, declared.range.low))},
                   MAXIMUM(wide->facts.divisor, divisor),
                   0};
}

static Value *narrowed(Builder *builder, Value *value, DType dtype, Range allowed,
                       const char *name) {
    Value *wide = build_cast(builder, value, DTYPE_INT64);
    if (!range_within(wide->facts.range, allowed)) {
        Value *low = build_integer(builder, wide->type, allowed.low),
              *high = build_integer(builder, wide->type, allowed.high);
        Value *fits = build_binary(builder, OP_AND, build_binary(builder, OP_LE, low, wide),
                                   build_binary(builder, OP_LE, wide, high));
        language_assert(builder, operand_of(fits),
                        context_format(builder->context, "in this launch, %s must be in %s", name,
                                       range_string(builder->context, allowed)));
    }
    return build_cast(builder, value, dtype);
}

static Value *scalar_argument(Builder *builder, SourceOperand given, Value *parameter,
                              const char *name) {
    DType dtype = parameter->type->dtype;
    if (!dtype_is(dtype, KIND_SIGNED))
        return convert_explicitly(builder, given, dtype);
    Value *value = convert_explicitly(builder, given, DTYPE_INT64);
    Value *argument = narrowed(builder, value, dtype, parameter->facts.range, name);
    parameter->facts = integer_facts(builder->context, parameter->facts, value);
    return argument;
}

void language_launch(Builder *builder, int number, SourceOperands grid, SourceOperands arguments,
                     Hints hints) {
    Function *kernel = builder->function->callees.items[number];
    Value **operands = NEW_ARRAY(builder->context, Value *, grid.count + arguments.count);
    for (int axis = 0; axis < grid.count; axis++) {
        Value *extent = operand_alone(builder, grid.items[axis]);
        if (extent->type->rank > 0 || !dtype_is(extent->type->dtype, KIND_INTEGER))
            TYPE_ERROR(builder, "a grid holds integers, not %s",
                       type_string(builder->context, extent->type));
        Range allowed = {0, axis ? MAX_GRID_EXTENT : INT32_MAX};
        operands[axis] = narrowed(builder, extent, DTYPE_INT32, allowed, "the grid's extents");
    }
    Value **passed = operands + grid.count;
    for (int position = 0; position < arguments.count; position++) {
        Value *parameter = kernel->body->arguments.items[position];
        SourceOperand given = arguments.items[position];
        passed[position] = parameter->type->is_pointer
                               ? given.value
                               : scalar_argument(builder, given, parameter,
                                                 kernel->parameters.items[position].name);
        if (parameter->type->is_pointer)
            parameter->facts = reference_facts(passed, position);
    }
    kernel->hints = hints;
    build_op(builder, OP_LAUNCH, NULL, (Attributes){.offset = number}, grid.count + arguments.count,
             operands);
}

Value *language_empty(Builder *builder, Extents shape, DType dtype) {
    for (int axis = 0; axis < shape.count; axis++)
        require_extent_within(builder, shape.items[axis], (Range){0, INT64_MAX}, "a shape");
    return build_op(builder, OP_EMPTY, checked_type(builder, dtype, shape), NO_ATTRIBUTES, 0, NULL);
}
