/* Matrix products. `matmul` and `mma_scaled` both come down to one `mma`. */
#include "ir/language/language.h"

/* The accumulators that an input dtype allows. `matmul` uses the wide one. */
typedef struct {
    DType input, wide, narrow;
} Accumulation;

static const Accumulation ACCUMULATIONS[] = {
    {DTYPE_FLOAT16, DTYPE_FLOAT32, DTYPE_FLOAT16},
    {DTYPE_BFLOAT16, DTYPE_FLOAT32, DTYPE_FLOAT32},
    {DTYPE_FLOAT32, DTYPE_FLOAT32, DTYPE_FLOAT32},
    {DTYPE_FLOAT64, DTYPE_FLOAT64, DTYPE_FLOAT64},
    {DTYPE_TFLOAT32, DTYPE_FLOAT32, DTYPE_FLOAT32},
    {DTYPE_FLOAT8_E4M3FN, DTYPE_FLOAT32, DTYPE_FLOAT16},
    {DTYPE_FLOAT8_E5M2, DTYPE_FLOAT32, DTYPE_FLOAT16},
    {DTYPE_INT8, DTYPE_INT32, DTYPE_INT32},
    {DTYPE_UINT8, DTYPE_INT32, DTYPE_INT32},
};

static const Accumulation *accumulation_of(Builder *builder, DType input) {
    for (int row = 0; row < COUNT_OF(ACCUMULATIONS); row++)
        if (ACCUMULATIONS[row].input == input)
            return &ACCUMULATIONS[row];
    TYPE_ERROR(builder,
               "a matrix product does not take %s; cast to a float dtype, int8 or uint8 first",
               dtype_name(input));
}

static void check_matrix(Builder *builder, const Type *type) {
    if (type->rank < 2 || (type->rank > 3 && !builder->function->is_tensor))
        TYPE_ERROR(builder, "expected a matrix or a batch of them, but the tile has shape %s",
                   shape_string(builder, type));
}

/* Counting from the last axis; 1 before the first. */
static const Dim *extent_from_end(Builder *builder, const Type *type, int from_end) {
    return from_end <= type->rank ? type_dim(builder->function, type, type->rank - from_end)
                                  : dim_constant(builder->context, 1);
}

static const Type *product_type(Builder *builder, const Type *left, const Type *right,
                                DType dtype) {
    check_matrix(builder, left);
    check_matrix(builder, right);
    Extents shape = extents_of(builder, left->rank >= right->rank ? left : right);
    bool batches_agree = true;
    for (int from_end = 3; from_end <= shape.count; from_end++) {
        const Dim *first = extent_from_end(builder, left, from_end);
        const Dim *second = extent_from_end(builder, right, from_end);
        const Dim *batch = dim_equals_integer(first, 1) ? second : first;
        batches_agree &= dim_equals_integer(second, 1) || dim_compare(batch, second) == 0;
        shape.items[shape.count - from_end] = batch;
    }
    if (!batches_agree || !type_same_extent(left, left->rank - 1, right, right->rank - 2))
        TYPE_ERROR(builder,
                   "tiles of shapes %s and %s cannot be multiplied: their %s extents differ",
                   shape_string(builder, left), shape_string(builder, right),
                   batches_agree ? "inner" : "batch");
    shape.items[shape.count - 2] = extent_from_end(builder, left, 2);
    shape.items[shape.count - 1] = extent_from_end(builder, right, 1);
    return checked_type(builder, dtype, shape);
}

static Value *broadcast_batch(Builder *builder, Value *matrix, const Type *product) {
    Extents shape = extents_of(builder, product);
    for (int from_end = 1; from_end <= 2; from_end++)
        shape.items[shape.count - from_end] = extent_from_end(builder, matrix->type, from_end);
    return build_broadcast(builder, matrix, checked_type(builder, DTYPE_BOOL, shape));
}

/* The operands are those of the op: the factors, the accumulator, and perhaps the scales. */
static Value *multiply(Builder *builder, Attributes attributes, int count, Value **operands) {
    const Value *accumulator = operands[2];
    const Type *type =
        product_type(builder, operands[0]->type, operands[1]->type, accumulator->type->dtype);
    if (type != accumulator->type)
        TYPE_ERROR(builder, "the product has shape %s, but the accumulator has shape %s",
                   shape_string(builder, type), shape_string(builder, accumulator->type));
    for (int position = 0; position < count; position++)
        operands[position] = broadcast_batch(builder, operands[position], type);
    return build_op(builder, OP_MMA, type, attributes, count, operands);
}

static bool is_byte_integer(DType dtype) {
    return dtype == DTYPE_INT8 || dtype == DTYPE_UINT8;
}

static DType one_dtype(Builder *builder, const char *role, const Value *left, const Value *right) {
    DType first = left->type->dtype, second = right->type->dtype;
    if (first != second && !(is_byte_integer(first) && is_byte_integer(second)))
        TYPE_ERROR(builder, "the %s must have one dtype, but they are %s and %s; cast one of them",
                   role, dtype_name(first), dtype_name(second));
    return first;
}

static void check_accumulator(Builder *builder, DType input, Accumulation allowed, DType given) {
    if (given != allowed.wide && given != allowed.narrow)
        TYPE_ERROR(builder, "products of %s do not accumulate in %s; make the accumulator %s",
                   dtype_name(input), dtype_name(given), dtype_name(allowed.wide));
}

Value *language_mma(Builder *builder, SourceOperand left, SourceOperand right,
                    SourceOperand accumulator, bool is_fast, const char *using) {
    Value *first = operand_as_data(builder, left), *second = operand_as_data(builder, right);
    Value *sum = operand_as_data(builder, accumulator);
    DType input = one_dtype(builder, "factors of mma", first, second);
    check_accumulator(builder, input, *accumulation_of(builder, input), sum->type->dtype);
    if (is_fast && input != DTYPE_FLOAT8_E4M3FN && input != DTYPE_FLOAT8_E5M2)
        TYPE_ERROR(builder, "use_fast_acc is for float8 factors, not %s; leave it out",
                   dtype_name(input));
    return multiply(builder, (Attributes){.fast_accumulate = is_fast, .using = using},
                    VALUES(first, second, sum));
}

Value *language_matmul(Builder *builder, SourceOperand left, SourceOperand right,
                       const char *using) {
    DType dtype = promote(builder, left, right);
    bool is_wide_integer = dtype_is(dtype, KIND_INTEGER) && dtype_bytes(dtype) > 1;
    DType wide = builder->function->is_tensor && is_wide_integer
                     ? dtype
                     : accumulation_of(builder, dtype)->wide;
    Value *first = convert_promoted(builder, left, dtype);
    Value *second = convert_promoted(builder, right, dtype);
    bool is_row = first->type->rank == 1, is_column = second->type->rank == 1;
    if (is_row)
        first = reshape_along(builder, first, 1, 2);
    if (is_column)
        second = reshape_along(builder, second, 0, 2);
    const Type *type = product_type(builder, first->type, second->type, wide);
    Value *product = multiply(builder, (Attributes){.using = using},
                              VALUES(first, second, build_integer(builder, type, 0)));
    unsigned added = (unsigned)is_row << (type->rank - 2) | (unsigned)is_column << (type->rank - 1);
    return drop_unit_axes(builder, build_cast(builder, product, dtype), added);
}

/* ---- Block scaling ---- */

/* How many elements of the contraction may share a scale. */
typedef struct {
    DType input, scale;
    int smallest_block, largest_block;
} Scaling;

static const Scaling SCALINGS[] = {
    {DTYPE_FLOAT8_E4M3FN, DTYPE_FLOAT8_E8M0FNU, 32, 32},
    {DTYPE_FLOAT8_E5M2, DTYPE_FLOAT8_E8M0FNU, 32, 32},
    {DTYPE_FLOAT4_E2M1FN, DTYPE_FLOAT8_E8M0FNU, 16, 32},
    {DTYPE_FLOAT4_E2M1FN, DTYPE_FLOAT8_E4M3FN, 16, 16},
    {DTYPE_FLOAT4_E2M1FN, DTYPE_FLOAT8_E5M3FNU, 16, 32},
};

static const Scaling *scaling_of(Builder *builder, DType input, DType scale) {
    for (int row = 0; row < COUNT_OF(SCALINGS); row++)
        if (SCALINGS[row].input == input && SCALINGS[row].scale == scale)
            return &SCALINGS[row];
    TYPE_ERROR(builder,
               "mma_scaled does not take factors of %s with scales of %s; it takes float8 or "
               "float4 factors with float8_e8m0fnu scales, for one",
               dtype_name(input), dtype_name(scale));
}

static void check_scales(Builder *builder, const Scaling *scaling, const Value *factor,
                         const Value *scale, int axis_from_end) {
    const Type *type = factor->type;
    check_matrix(builder, type);
    int axis = type->rank - axis_from_end;
    int64_t count = scale->type->rank == type->rank ? scale->type->extents[axis] : 1;
    int64_t block = type->extents[axis] / count;
    if (!type_same_shape(scale->type, type_with_extent(builder->function, type, axis, count)) ||
        block * count != type->extents[axis] ||
        (block != scaling->smallest_block && block != scaling->largest_block))
        TYPE_ERROR(builder,
                   "scales of shape %s do not suit a factor of shape %s: give one scale for every "
                   "%d elements along axis %d",
                   shape_string(builder, scale->type), shape_string(builder, type),
                   scaling->largest_block, axis);
}

/* One side's runs may be twice as long as the other's. */
static Value *with_count(Builder *builder, Value *scales, int axis_from_end, int64_t count) {
    int axis = scales->type->rank - axis_from_end;
    int64_t own = scales->type->extents[axis];
    return own < count ? repeat_along(builder, scales, axis, count / own, REPEAT_EACH) : scales;
}

Value *language_mma_scaled(Builder *builder, SourceOperand left, SourceOperand left_scale,
                           SourceOperand right, SourceOperand right_scale,
                           SourceOperand accumulator) {
    Value *first = operand_as_data(builder, left), *second = operand_as_data(builder, right);
    Value *first_scale = operand_as_data(builder, left_scale);
    Value *second_scale = operand_as_data(builder, right_scale);
    Value *sum = operand_as_data(builder, accumulator);
    DType input = one_dtype(builder, "factors of mma_scaled", first, second);
    DType scale = one_dtype(builder, "scales of mma_scaled", first_scale, second_scale);
    const Scaling *scaling = scaling_of(builder, input, scale);
    check_accumulator(builder, input, *accumulation_of(builder, DTYPE_BFLOAT16), sum->type->dtype);
    check_scales(builder, scaling, first, first_scale, 1);
    check_scales(builder, scaling, second, second_scale, 2);
    product_type(builder, first->type, second->type, DTYPE_FLOAT32);
    first_scale =
        with_count(builder, first_scale, 1, second_scale->type->extents[second->type->rank - 2]);
    second_scale =
        with_count(builder, second_scale, 2, first_scale->type->extents[first->type->rank - 1]);
    return multiply(builder, NO_ATTRIBUTES, VALUES(first, second, sum, first_scale, second_scale));
}
