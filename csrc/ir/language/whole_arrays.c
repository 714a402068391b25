/* What only tensor functions have: references to memory, and NumPy's subscripts.
 *
 * The length of a slice is part of a type, so it must come out as a dim, though its bounds may be
 * run-time values. Whatever cannot be proved of the bounds is asserted when the function runs. */
#include "ir/language/language.h"

#include <stdlib.h>

enum { MAX_EXPRESSION_DEPTH = 16 };

/* ---- References and results ---- */

Value *language_argument(Builder *builder, Value *pointer, Extents shape, SourceOperands strides) {
    const Type *type = checked_type(builder, pointer->type->dtype, shape);
    Value *operands[MAX_RANK + 1] = {pointer};
    const Dim *dense = dim_constant(builder->context, 1);
    for (int axis = type->rank - 1; axis >= 0; axis--) {
        operands[1 + axis] = strides.count
                                 ? convert_explicitly(builder, strides.items[axis], DTYPE_INT64)
                                 : language_extent(builder, dense, DTYPE_INT64);
        dense = dim_multiply(builder->context, dense, shape.items[axis]);
    }
    return build_op(builder, OP_ARGUMENT, type, NO_ATTRIBUTES, type->rank + 1, operands);
}

Value *language_whole(Builder *builder, Opcode code, SourceOperand array) {
    Value *value = operand_alone(builder, array);
    if (operand_is_index(array))
        value = build_cast(builder, value, DTYPE_INT64);
    return build_op(builder, code, code == OP_OUTPUT ? NULL : value->type, NO_ATTRIBUTES,
                    VALUES(value));
}

Value *assigned_value(Builder *builder, SourceOperand value, const Type *type) {
    Value *written = convert_implicitly(builder, value, type->dtype);
    int extra = 0;
    while (extra < written->type->rank - type->rank && written->type->extents[extra] == 1)
        extra++;
    written = drop_unit_axes(builder, written, (1u << extra) - 1);
    return broadcast_checked(builder, written, type, "the value");
}

void language_write(Builder *builder, Value *place, Extents shape, SourceOperand value) {
    Value *written =
        assigned_value(builder, value, checked_type(builder, place->type->dtype, shape));
    written = reshape_to(builder, written, extents_of(builder, place->type));
    build_op(builder, OP_WRITE, NULL, NO_ATTRIBUTES, VALUES(place, written));
}

/* ---- Positions along an axis ---- */

/* An int64 scalar, and the same as a polynomial whose variables are dims and run-time scalars. */
typedef struct {
    Value *value;
    const Dim *symbolic;
} Position;

static Position position_of_dim(Builder *builder, const Dim *dim) {
    return (Position){language_extent(builder, dim, DTYPE_INT64), dim};
}

static Position position_of_integer(Builder *builder, int64_t integer) {
    return position_of_dim(builder, dim_constant(builder->context, integer));
}

static Position add_positions(Builder *builder, Position left, Position right) {
    return (Position){build_binary(builder, OP_ADD, left.value, right.value),
                      dim_add(builder->context, left.symbolic, right.symbolic)};
}

static bool is_wide_signed(const Value *value) {
    return dtype_is(value->type->dtype, KIND_SIGNED) && dtype_bytes(value->type->dtype) >= 4;
}

static void require(Builder *builder, Value *condition, const char *message) {
    if (!value_equals_integer(condition, 1))
        build_op(builder, OP_ASSERT, NULL, (Attributes){.text = message}, VALUES(condition));
}

/* An argument is refused, so that the front end makes it a dim that is known before the call. */
static const Dim *bound_variable(Builder *builder, Value *scalar) {
    const Value *source = value_from(scalar, OP_CAST) ? op_operand(scalar->op, 0) : scalar;
    if (!source->op && source->block == builder->function->body)
        TYPE_ERROR(builder,
                   "'%s' is a run-time scalar, but a shape holds only integers and dims; "
                   "leave out its annotation, or make that tw.Constant[int]",
                   builder->function->parameters.items[source->position].name);
    Value *wide = build_cast(builder, scalar, DTYPE_INT64);
    Range known = wide->facts.range;
    Range range = {MINIMUM(MAXIMUM(known.low, 0), INT32_MAX - 1), 0};
    range.high = MAXIMUM(MINIMUM(known.high, INT32_MAX), range.low + 1);
    require(builder,
            build_binary(builder, OP_AND, build_not(builder, with_integer(builder, OP_LT, wide, 0)),
                         with_integer(builder, OP_LE, wide, INT32_MAX)),
            "a run-time integer that an extent depends on must be from 0 to 2147483647");
    return language_bind_dim(builder, scalar, range);
}

/* With a `binder`, the scalars that it is computed from become dims. */
static const Dim *symbolic_value(Context *context, Builder *binder, const Value *value, int depth) {
    static const Dim *(*const RULES[OPCODE_COUNT])(Context *, const Dim *, const Dim *) = {
        [OP_ADD] = dim_add, [OP_SUB] = dim_subtract, [OP_MUL] = dim_multiply};
    int64_t integer;
    if (value_is_integer(value, &integer))
        return dim_constant(context, integer);
    const Op *op = depth < MAX_EXPRESSION_DEPTH && is_wide_signed(value) ? value->op : NULL;
    if (op && op->code == OP_DIM)
        return op->attributes.dim;
    if (op && op->code == OP_CAST && is_wide_signed(op_operand(op, 0)))
        return symbolic_value(context, binder, op_operand(op, 0), depth + 1);
    if (op && op->code == OP_NEG)
        return dim_subtract(context, dim_constant(context, 0),
                            symbolic_value(context, binder, op_operand(op, 0), depth + 1));
    if (op && RULES[op->code]) {
        const Dim *left = symbolic_value(context, binder, op_operand(op, 0), depth + 2);
        return RULES[op->code](context, left,
                               symbolic_value(context, binder, op_operand(op, 1), depth + 2));
    }
    if (binder)
        return bound_variable(binder, (Value *)value);
    return dim_variable(context, context_format(context, "%c%d", MARK_OF_VALUE, value->id),
                        value->facts.range);
}

const Dim *language_polynomial(Context *context, const Value *integer) {
    return symbolic_value(context, NULL, integer, 0);
}

static bool is_dim(Context *context, const Dim *symbolic) {
    AtomList variables = {0};
    dim_collect_variables(context, symbolic, &variables);
    for (int position = 0; position < variables.count; position++)
        if (variables.items[position]->name[0] == MARK_OF_VALUE)
            return false;
    return true;
}

static Position read_position(Builder *builder, SourceOperand operand, const char *role) {
    Value *value = operand_alone(builder, operand);
    if (value->type->rank > 0 || !dtype_is(value->type->dtype, KIND_INTEGER))
        TYPE_ERROR(builder, "%s must be an integer, but it is %s", role,
                   type_string(builder->context, value->type));
    if (value->type->dtype == DTYPE_UINT64)
        value = with_integer(builder, OP_MIN, value, INT64_MAX);
    value = build_cast(builder, value, DTYPE_INT64);
    const Dim *symbolic = language_polynomial(builder->context, value);
    return is_dim(builder->context, symbolic) ? position_of_dim(builder, symbolic)
                                              : (Position){value, symbolic};
}

Value *language_as_dim(Builder *builder, SourceOperand integer) {
    Value *value = read_position(builder, integer, "an extent").value;
    return language_dim(builder, symbolic_value(builder->context, builder, value, 0));
}

/* Only for dims: arithmetic on run-time scalars may wrap, so their polynomials prove nothing. */
static bool provably_at_most(Context *context, const Dim *left, const Dim *right) {
    return is_dim(context, left) && is_dim(context, right) && dim_at_most(context, left, right);
}

static void require_at_most(Builder *builder, Position left, Position right, const char *message) {
    if (!provably_at_most(builder->context, left.symbolic, right.symbolic))
        require(builder, build_binary(builder, OP_LE, left.value, right.value), message);
}

void require_extent_within(Builder *builder, const Dim *extent, Range allowed, const char *user) {
    Range range = dim_range(extent);
    if (range_within(range, allowed))
        return;
    const char *message = context_format(builder->context, "%s needs an extent in %s, not %s", user,
                                         range_string(builder->context, allowed),
                                         dim_string(builder->context, extent));
    if (range.low > allowed.high || range.high < allowed.low)
        BUILDER_FAIL(builder, ERROR_VALUE, "%s", message);
    Position given = position_of_dim(builder, extent);
    require_at_most(builder, position_of_integer(builder, allowed.low), given, message);
    if (range.high > allowed.high)
        require_at_most(builder, given, position_of_integer(builder, allowed.high), message);
}

/* ---- Subscripts ---- */

Value *count_from_start(Builder *builder, Value *positions, Value *extent) {
    return build_select(builder, with_integer(builder, OP_LT, positions, 0),
                        with_broadcast(builder, OP_ADD, positions, extent), positions);
}

Value *language_window(Builder *builder, Value *array, Extents shape, Integers axes) {
    Context *context = builder->context;
    for (int axis = 0; axis < shape.count; axis++)
        require_extent_within(builder, shape.items[axis], (Range){0, INT64_MAX}, "a window");
    const Type *type = checked_type(builder, array->type->dtype, shape);
    for (int source = 0; type->size != 0 && source < array->type->rank; source++) {
        const Dim *reach = dim_constant(context, 1), *one = reach;
        for (int axis = 0; axis < shape.count; axis++)
            if (axes.items[axis] >> source & 1)
                reach = dim_add(context, reach, dim_subtract(context, shape.items[axis], one));
        require_at_most(builder, position_of_dim(builder, reach),
                        position_of_dim(builder, type_dim(builder->function, array->type, source)),
                        "this window does not fit its array");
    }
    Attributes attributes = {.axes =
                                 context_copy(context, axes.items, axes.count, sizeof(int64_t))};
    return build_op(builder, OP_WINDOW, type, attributes, VALUES(array));
}

/* The range of a slice's bounds: 0 and the extent, or one less each if it runs backwards. */
typedef struct {
    Position extent, lowest, highest;
    const char *message;
} SlicedAxis;

static Position read_bound(Builder *builder, const SlicedAxis *axis, SourceOperand given) {
    Context *context = builder->context;
    Position bound = read_position(builder, given, "the bound of a slice");
    Range range = dim_range(bound.symbolic);
    if (!is_dim(context, bound.symbolic)) {
        bound.value = count_from_start(builder, bound.value, axis->extent.value);
        require_at_most(builder, position_of_integer(builder, 0), bound, axis->message);
    } else if (range.low < 0 && range.high <= 0) {
        require_at_most(builder, bound, position_of_integer(builder, -1), axis->message);
        bound = add_positions(builder, bound, axis->extent);
    } else {
        require_at_most(builder, position_of_integer(builder, 0), bound, axis->message);
    }
    if (provably_at_most(context, bound.symbolic, axis->lowest.symbolic))
        return axis->lowest;
    if (provably_at_most(context, axis->highest.symbolic, bound.symbolic))
        return axis->highest;
    require_at_most(builder, axis->lowest, bound, axis->message);
    require_at_most(builder, bound, axis->highest, axis->message);
    return bound;
}

static SlicedAxis describe_axis(Builder *builder, const Type *type, int axis, bool is_backwards) {
    const Dim *extent = type_dim(builder->function, type, axis);
    SlicedAxis sliced = {.extent = position_of_dim(builder, extent),
                         .lowest = position_of_integer(builder, -is_backwards)};
    sliced.highest = add_positions(builder, sliced.extent, sliced.lowest);
    sliced.message = context_format(
        builder->context,
        "this slice does not fit axis %d, whose extent is %s; bounds that are known only when "
        "the function runs must lie inside the axis, in order",
        axis, dim_string(builder->context, extent));
    return sliced;
}

Value *language_slice_axis(Builder *builder, Value *array, int axis, SourceOperand start,
                           SourceOperand stop, int64_t step) {
    Context *context = builder->context;
    if (step == 0 || step < -INT32_MAX || step > INT32_MAX)
        TYPE_ERROR(builder, "the step of a slice must fit int32 and not be zero");
    SlicedAxis sliced = describe_axis(builder, array->type, axis, step < 0);
    SourceOperand from = step > 0 ? start : stop, to = step > 0 ? stop : start;
    Position low = operand_is_present(from) ? read_bound(builder, &sliced, from) : sliced.lowest;
    Position high = operand_is_present(to) ? read_bound(builder, &sliced, to) : sliced.highest;
    const Dim *span = dim_subtract(context, high.symbolic, low.symbolic);
    if (!is_dim(context, span))
        TYPE_ERROR(builder,
                   "the length of this slice depends on a run-time value, but a shape holds only "
                   "integers and dims; write it as in x[i : i + 4], use a tw.Dim or a tw.Constant, "
                   "or mask with tw.where");
    if (dim_range(span).high <= 0) {
        if (!is_dim(context, low.symbolic))
            require_at_most(builder, high, low, sliced.message);
        span = dim_constant(context, 0);
    } else {
        Position length = position_of_dim(builder, span);
        require_at_most(builder, position_of_integer(builder, 0), length, sliced.message);
        Position end = add_positions(builder, low, length);
        require_at_most(builder, end, sliced.highest, sliced.message);
        if (!is_dim(context, low.symbolic)) /* x[-2:0] is empty, as only one bound wraps around */
            require(builder, build_binary(builder, OP_EQ, end.value, high.value), sliced.message);
    }
    const Dim *length = dim_ceiling_divide(context, span, dim_constant(context, llabs(step)));
    Value *first =
        step > 0 ? low.value : add_positions(builder, low, position_of_dim(builder, span)).value;
    return build_subarray(builder, array, axis, first, length, step);
}

Value *language_pick(Builder *builder, Value *array, int axis, SourceOperand position) {
    Context *context = builder->context;
    const Dim *extent = type_dim(builder->function, array->type, axis);
    Position given = read_position(builder, position, "an index");
    Value *end = language_extent(builder, extent, DTYPE_INT64);
    Value *start = count_from_start(builder, given.value, end);
    Value *is_inside = build_binary(builder, OP_AND, build_binary(builder, OP_LT, start, end),
                                    build_not(builder, with_integer(builder, OP_LT, start, 0)));
    const char *message =
        context_format(context, "%s%s is out of range for axis %d, whose extent is %s",
                       is_dim(context, given.symbolic) ? "index " : "this index",
                       is_dim(context, given.symbolic) ? dim_string(context, given.symbolic) : "",
                       axis, dim_string(context, extent));
    if (value_equals_integer(is_inside, 0) && position.literal)
        BUILDER_FAIL(builder, ERROR_VALUE, "%s", message);
    if (!builder->function->is_tensor) {
        start = with_integer(builder, OP_MAX, start, 0);
        start = with_integer(builder, OP_MIN, start, array->type->extents[axis] - 1);
        return build_extract(builder, array, axis, build_cast(builder, start, DTYPE_INT32), 1);
    }
    require(builder, is_inside, message);
    return build_extract(builder, array, axis, start, 1);
}
