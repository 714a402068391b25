/* The rules for dtypes.
 *
 * Categories rank bool < integer < float. Across categories the higher operand's dtype wins, and
 * within one the wider does. A literal takes its partner's dtype unless its category is higher.
 * An `index` absorbs integer scalars and refuses to meet anything else. */
#include "ir/language/operands.h"

#include <inttypes.h>
#include <math.h>

typedef enum { CATEGORY_BOOL, CATEGORY_INTEGER, CATEGORY_FLOAT } Category;

static Category category_of(DType dtype) {
    if (dtype == DTYPE_BOOL)
        return CATEGORY_BOOL;
    return dtype_is(dtype, KIND_INTEGER) ? CATEGORY_INTEGER : CATEGORY_FLOAT;
}

static Category operand_category(SourceOperand operand) {
    if (operand.value)
        return category_of(operand.value->type->dtype);
    if (operand.literal == LITERAL_BOOL)
        return CATEGORY_BOOL;
    return operand.literal == LITERAL_REAL ? CATEGORY_FLOAT : CATEGORY_INTEGER;
}

/* ---- Literals ---- */

static const char *literal_string(Builder *builder, SourceOperand operand) {
    if (operand.literal == LITERAL_UNSIGNED)
        return context_format(builder->context, "%" PRIu64, (uint64_t)operand.integer);
    if (operand.literal >= LITERAL_HUGE)
        return context_format(builder->context, "%g", operand.real);
    return context_format(builder->context, "%" PRId64, operand.integer);
}

static bool literal_fits(SourceOperand operand, DType dtype) {
    if (operand.literal >= LITERAL_HUGE)
        return false;
    if (dtype == DTYPE_UINT64)
        return operand.literal == LITERAL_UNSIGNED || operand.integer >= 0;
    return operand.literal != LITERAL_UNSIGNED &&
           range_within((Range){operand.integer, operand.integer}, dtype_range(dtype));
}

DType operand_dtype(Builder *builder, SourceOperand operand) {
    if (operand.value)
        return operand.value->type->dtype;
    if (operand.literal == LITERAL_HUGE)
        BUILDER_FAIL(builder, ERROR_VALUE,
                     "the integer %s does not fit in 64 bits; write it as a float",
                     literal_string(builder, operand));
    if (operand.literal == LITERAL_SIGNED)
        return literal_fits(operand, DTYPE_INT32) ? DTYPE_INT32 : DTYPE_INT64;
    if (operand.literal == LITERAL_UNSIGNED)
        return DTYPE_UINT64;
    return operand.literal == LITERAL_BOOL ? DTYPE_BOOL : DTYPE_FLOAT32;
}

static void check_float_literal(Builder *builder, SourceOperand operand, DType dtype) {
    const FloatFormat *format = dtype_format(dtype);
    bool lacks_sign = format->is_unsigned && signbit(operand.real);
    if (lacks_sign || (format->specials == SPECIALS_NONE && isnan(operand.real)))
        BUILDER_FAIL(builder, ERROR_VALUE, "%s cannot hold %s: it has no %s", dtype_name(dtype),
                     literal_string(builder, operand), lacks_sign ? "sign" : "NaN");
}

/* A literal goes straight to its dtype, so that it is rounded once. */
Value *convert_explicitly(Builder *builder, SourceOperand operand, DType dtype) {
    if (operand.value)
        return build_cast(builder, operand.value, dtype);
    const Type *type = type_scalar(builder->function, dtype);
    if (dtype_is(dtype, KIND_STORAGE_FLOAT))
        check_float_literal(builder, operand, dtype);
    if (operand.literal == LITERAL_REAL ||
        (operand.literal == LITERAL_HUGE && dtype_is(dtype, KIND_ANY_FLOAT)))
        return build_real(builder, type, operand.real);
    if (operand_dtype(builder, operand) != DTYPE_UINT64)
        return build_integer(builder, type, operand.integer);
    const Type *widest = type_scalar(builder->function, DTYPE_UINT64);
    return build_cast(builder, build_constant(builder, widest, (uint64_t)operand.integer), dtype);
}

/* A float rounds an integer, but must not turn it into infinity. */
static bool literal_overflows(Builder *builder, SourceOperand operand, DType dtype) {
    if (dtype_is(dtype, KIND_BITWISE))
        return !literal_fits(operand, dtype);
    uint64_t bits;
    return operand.literal != LITERAL_REAL && dtype_is(dtype, KIND_FLOAT) &&
           value_is_constant(convert_explicitly(builder, operand, dtype), &bits) &&
           isinf(bits_to_real(dtype, bits));
}

Value *convert_promoted(Builder *builder, SourceOperand operand, DType dtype) {
    if (operand.literal && literal_overflows(builder, operand, dtype))
        BUILDER_FAIL(builder, ERROR_VALUE,
                     "the integer %s does not fit in %s; cast the other operand to a dtype that "
                     "holds it, or convert it with tw.%s(...)",
                     literal_string(builder, operand), dtype_name(dtype),
                     dtype_name(dtype == DTYPE_INDEX ? DTYPE_INT64 : dtype));
    return convert_explicitly(builder, operand, dtype);
}

Value *operand_alone(Builder *builder, SourceOperand operand) {
    return convert_explicitly(builder, operand, operand_dtype(builder, operand));
}

/* ---- Index values ---- */

bool operand_is_index(SourceOperand operand) {
    return operand.value && operand.value->type->dtype == DTYPE_INDEX;
}

void refuse_index(Builder *builder, SourceOperand index) {
    const char *name = index.name ? index.name : "...";
    TYPE_ERROR(builder,
               "`%s` is an index value, which measures sizes and does not mix with tile or float "
               "data; cast it, as in tw.astype(%s, tw.int32)",
               name, name);
}

Value *operand_as_data(Builder *builder, SourceOperand operand) {
    if (operand_is_index(operand))
        refuse_index(builder, operand);
    return operand_alone(builder, operand);
}

Value *operand_as_position(Builder *builder, SourceOperand operand, const char *role) {
    Value *value = operand_alone(builder, operand);
    if (value->type->rank > 0 || !dtype_is(value->type->dtype, KIND_SIGNED))
        TYPE_ERROR(builder, "%s must be a signed integer scalar, but it is %s", role,
                   type_string(builder->context, value->type));
    return build_cast(builder, value, DTYPE_INT64);
}

/* ---- Promotion ---- */

/* DTYPE_COUNT if neither dtype holds the other. */
static DType common_dtype(DType left, DType right) {
    if (left == right)
        return left;
    if (dtype_is(left, KIND_STORAGE_FLOAT) || dtype_is(right, KIND_STORAGE_FLOAT))
        return DTYPE_COUNT;
    if (category_of(left) != category_of(right))
        return category_of(left) > category_of(right) ? left : right;
    if (dtype_is(left, KIND_SIGNED) != dtype_is(right, KIND_SIGNED) ||
        dtype_bytes(left) == dtype_bytes(right))
        return DTYPE_COUNT;
    return dtype_bytes(left) > dtype_bytes(right) ? left : right;
}

static DType promote_index(Builder *builder, SourceOperand index, SourceOperand other) {
    if (operand_category(other) == CATEGORY_FLOAT || (other.value && other.value->type->rank > 0))
        refuse_index(builder, index);
    return DTYPE_INDEX;
}

static bool adapts_to(SourceOperand literal, SourceOperand partner) {
    if (!literal.literal)
        return false;
    if (partner.literal)
        return operand_category(literal) < operand_category(partner);
    return operand_category(literal) <= operand_category(partner);
}

DType promote(Builder *builder, SourceOperand left, SourceOperand right) {
    if (operand_is_index(left))
        return promote_index(builder, left, right);
    if (operand_is_index(right))
        return promote_index(builder, right, left);
    if (adapts_to(left, right))
        return operand_dtype(builder, right);
    if (adapts_to(right, left))
        return operand_dtype(builder, left);
    DType first = operand_dtype(builder, left), second = operand_dtype(builder, right);
    DType common = common_dtype(first, second);
    if (common == DTYPE_COUNT)
        TYPE_ERROR(builder, "%s and %s have no common dtype; cast one of them with tw.astype",
                   dtype_name(first), dtype_name(second));
    return common;
}

Value *convert_implicitly(Builder *builder, SourceOperand operand, DType dtype) {
    if (operand_is_index(operand))
        refuse_index(builder, operand);
    /* The default padding of a gather is 0, whatever the array holds. */
    bool is_truth = operand.literal == LITERAL_SIGNED && literal_fits(operand, DTYPE_BOOL);
    bool is_safe = operand.literal ? is_truth || operand_category(operand) <= category_of(dtype)
                                   : common_dtype(operand.value->type->dtype, dtype) == dtype;
    if (!is_safe)
        TYPE_ERROR(builder, "%s is not cast to %s implicitly; write tw.astype(..., tw.%s)",
                   dtype_name(operand_dtype(builder, operand)), dtype_name(dtype),
                   dtype_name(dtype));
    return convert_promoted(builder, operand, dtype);
}
