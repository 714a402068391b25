#include "passes/gemv.h"

Value *build_weighted_sum(Builder *builder, Value *matrix, Value *weights, int axis, DType dtype) {
    matrix = build_cast(builder, matrix, dtype);
    weights = build_broadcast(builder, build_cast(builder, weights, dtype), matrix->type);
    Value *zero = build_integer(builder, type_scalar(builder->function, dtype), 0);
    return build_simple_combine(builder, OP_REDUCE, (Attributes){.axis = axis, .commutative = true},
                                build_binary(builder, OP_MUL, matrix, weights), zero, OP_ADD,
                                NO_ATTRIBUTES);
}
