/* Builds and inspects the ops on whole arrays that several rewrites need. */
#include "ir/language/language.h"
#include "passes/tensor/rewrite/rewrites.h"

bool reference_is_row_major(Function *function, const Value *reference) {
    Context *context = function->context;
    const Op *argument = value_from(reference, OP_ARGUMENT);
    const Dim *dense = dim_constant(context, 1);
    for (int axis = reference->type->rank - 1; argument && axis >= 0; axis--) {
        if (dim_compare(dense, language_polynomial(context, op_operand(argument, 1 + axis))) != 0)
            return false;
        dense = dim_multiply(context, dense, type_dim(function, reference->type, axis));
    }
    return true;
}

enum { LONGEST_EPILOGUE = 64 };

const Type *replace_axes(Builder *builder, const Type *type, int axis, int count, int added_count,
                         const Dim *const *added) {
    const Dim *extents[MAX_RANK + 2];
    int rank = type->rank - count + added_count;
    for (int other = 0; other < rank; other++)
        extents[other] = other < axis ? type_dim(builder->function, type, other)
                         : other < axis + added_count
                             ? added[other - axis]
                             : type_dim(builder->function, type, other + count - added_count);
    return type_symbolic(builder->function, type->dtype, rank, extents);
}

Value *reshape_array(Builder *builder, Value *value, const Type *type) {
    return build_op(builder, OP_RESHAPE, type, NO_ATTRIBUTES, VALUES(value));
}

Value *cut_axis(Builder *builder, Value *value, int axis, const Dim *parts) {
    const Dim *length =
        dim_exact_quotient(builder->context, type_dim(builder->function, value->type, axis), parts);
    return reshape_array(
        builder, value,
        replace_axes(builder, value->type, axis, 1, 2, (const Dim *[]){parts, length}));
}

Value *slice_array(Builder *builder, Value *value, int axis, int64_t start, int64_t length) {
    return build_extract(builder, value, axis, build_int64(builder, start), length);
}

Value *leading_corner(Builder *builder, Value *value, const Type *shaped) {
    Value *operands[MAX_RANK + 1] = {value};
    int64_t *steps = NEW_ARRAY(builder->context, int64_t, shaped->rank);
    for (int axis = 0; axis < shaped->rank; axis++) {
        steps[axis] = 1;
        operands[1 + axis] = build_int64(builder, 0);
    }
    return build_op(builder, OP_EXTRACT,
                    type_with_dtype(builder->function, shaped, value->type->dtype),
                    (Attributes){.steps = steps}, shaped->rank + 1, operands);
}

Value *move_axis(Builder *builder, Value *value, int from, int to) {
    const Type *type = value->type;
    int64_t *order = NEW_ARRAY(builder->context, int64_t, type->rank);
    const Dim *extents[MAX_RANK];
    for (int axis = 0; axis < type->rank; axis++) {
        int without = axis - (axis > to);
        order[axis] = axis == to ? from : without + (without >= from);
        extents[axis] = type_dim(builder->function, type, (int)order[axis]);
    }
    return build_op(builder, OP_PERMUTE,
                    type_symbolic(builder->function, type->dtype, type->rank, extents),
                    (Attributes){.axes = order}, VALUES(value));
}

Value *pad_axis(Builder *builder, Value *value, int axis, const Dim *extent, double filler) {
    const Dim *added =
        dim_subtract(builder->context, extent, type_dim(builder->function, value->type, axis));
    if (dim_equals_integer(added, 0))
        return value;
    Value *padding =
        build_real(builder, replace_axes(builder, value->type, axis, 1, 1, &added), filler);
    return build_op(builder, OP_CONCAT, replace_axes(builder, value->type, axis, 1, 1, &extent),
                    (Attributes){.axis = axis}, VALUES(value, padding));
}

Value *sum_along(Builder *builder, Value *value, int axis) {
    Value *zero = build_integer(builder, type_scalar(builder->function, value->type->dtype), 0);
    return build_simple_combine(builder, OP_REDUCE, (Attributes){.axis = axis, .commutative = true},
                                value, zero, OP_ADD, NO_ATTRIBUTES);
}

bool is_uniform_along(const Value *value, int axis) {
    const Op *broadcast = value_from(value, OP_BROADCAST);
    const Type *from = broadcast ? op_operand(broadcast, 0)->type : NULL;
    return value_is_constant(value, NULL) ||
           (from && (from->rank == 0 || from->extents[axis] == 1));
}

static bool search_for_product(const Value *value, int *budget) {
    const Op *op = value->op;
    if (!op ||
        !(op_has(op, TRAIT_ELEMENTWISE) || op->code == OP_RESHAPE || op->code == OP_EXTRACT) ||
        --*budget < 0)
        return op && op->code == OP_MMA;
    for (int position = 0; position < op->operands.count; position++)
        if (search_for_product(op_operand(op, position), budget))
            return true;
    return false;
}

bool follows_product(const Value *value) {
    return search_for_product(value, &(int){LONGEST_EPILOGUE});
}

static bool search_for_online_softmax(const Value *value, int *budget) {
    const Op *op = value->op;
    if (!op || !op_has(op, TRAIT_ELEMENTWISE | TRAIT_VIEW) || --*budget < 0)
        return false;
    bool is_found = op->attributes.streamed;
    for (int position = 0; position < op->operands.count && !is_found; position++)
        is_found = search_for_online_softmax(op_operand(op, position), budget);
    return is_found;
}

bool follows_online_softmax(const Value *value) {
    return search_for_online_softmax(value, &(int){LONGEST_EPILOGUE});
}

OpList *find_users(const Function *function) {
    OpList *users = NEW_ARRAY(function->context, OpList, function->value_count);
    FOR_EACH_NESTED_OP (op, function->body)
        for (int position = 0; position < op->operands.count; position++)
            LIST_APPEND(function->context, &users[op_operand(op, position)->id], op);
    return users;
}

static bool is_widened_integer(const Value *value) {
    return value_from(value, OP_CAST) &&
           dtype_is(op_operand(value->op, 0)->type->dtype, KIND_SIGNED) &&
           dtype_is(value->type->dtype, KIND_SIGNED) && dtype_bytes(value->type->dtype) >= 4;
}

static bool is_line_along(const Type *type, int axis) {
    for (int other = 0; other < type->rank; other++)
        if (other != axis && type->extents[other] != 1)
            return false;
    return true;
}

bool counts_along(const Value *value, int axis) {
    const Type *whole = value->type;
    while (is_widened_integer(value) || value_from(value, OP_BROADCAST))
        value = op_operand(value->op, 0);
    if (value->type->rank != whole->rank || !is_line_along(value->type, axis))
        return false;
    while (is_widened_integer(value) || value_from(value, OP_RESHAPE))
        value = op_operand(value->op, 0);
    return value_from(value, OP_IOTA) && type_same_extent(value->type, 0, whole, axis);
}

int axis_counted_by(Function *function, const Value *positions, const Dim *extent) {
    for (int axis = 0; axis < positions->type->rank; axis++)
        if (counts_along(positions, axis) &&
            dim_at_most(function->context, type_dim(function, positions->type, axis), extent))
            return axis;
    return -1;
}

Value *build_memory_op(Builder *builder, Opcode code, Value *operand) {
    return build_op(builder, code, operand->type, NO_ATTRIBUTES, VALUES(operand));
}

Value *through_memory(Builder *builder, Value *value, const char *reason) {
    Value *variable =
        build_op(builder, OP_VARIABLE, value->type, (Attributes){.text = reason}, VALUES(value));
    return build_memory_op(builder, OP_READ, variable);
}

void build_exit_if(Builder *builder, Value *condition, Opcode code, Op *target, int count,
                   Value *const *operands) {
    Op *branch = build_open(builder, OP_IF, NO_ATTRIBUTES, VALUES(condition));
    builder_enter(builder, branch->regions[0]);
    build_exit(builder, code, target, count, operands);
    builder_leave(builder);
    builder_enter(builder, branch->regions[1]);
    build_exit(builder, OP_YIELD, branch, 0, NULL);
    builder_leave(builder);
    build_close(builder, branch);
}
