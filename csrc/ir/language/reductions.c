/* Reductions and scans: the built-in ones, and those with the user's combine function.
 *
 * Built-in ones work on 16-bit floats in float32, and round once at the end. Several axes are
 * reduced one after another, which moves no data between them. */
#include "ir/language/language.h"

#include <math.h>

typedef enum { GIVES_VALUE, GIVES_MEAN, GIVES_POSITION } Outcome;

typedef struct {
    const char *name;
    Opcode combine;
    Outcome outcome;
} Reduction;

static const Reduction REDUCTIONS[] = {
    {"sum", OP_ADD, GIVES_VALUE},       {"prod", OP_MUL, GIVES_VALUE},
    {"max", OP_MAX, GIVES_VALUE},       {"min", OP_MIN, GIVES_VALUE},
    {"mean", OP_ADD, GIVES_MEAN},       {"argmax", OP_MAX, GIVES_POSITION},
    {"argmin", OP_MIN, GIVES_POSITION}, {"cumsum", OP_ADD, GIVES_VALUE},
    {"cumprod", OP_MUL, GIVES_VALUE},
};

/* A tile that is ready to be combined. */
typedef struct {
    const Reduction *reduction;
    Value *tile;
    DType result;
    Attributes arithmetic;
} ReductionInput;

static const Reduction *find_reduction(Builder *builder, const char *name) {
    for (int row = 0; row < COUNT_OF(REDUCTIONS); row++)
        if (strcmp(REDUCTIONS[row].name, name) == 0)
            return &REDUCTIONS[row];
    BUILDER_FAIL(builder, ERROR_INTERNAL, "there is no reduction '%s'", name);
}

static ReductionInput prepare(Builder *builder, const char *name, SourceOperand tile,
                              FloatOptions options) {
    ReductionInput job = {.reduction = find_reduction(builder, name),
                          .tile = operand_as_data(builder, tile)};
    job.result = job.tile->type->dtype;
    if (!dtype_is(job.result, KIND_ARITHMETIC))
        TYPE_ERROR(builder, "%s does not take %s; cast it first, as in tw.astype(..., tw.float32)",
                   name, dtype_name(job.result));
    if (job.reduction->outcome == GIVES_MEAN && !dtype_is(job.result, KIND_FLOAT))
        job.result = DTYPE_FLOAT32;
    else if (job.result == DTYPE_BOOL)
        job.result = DTYPE_INT32;
    job.arithmetic = float_attributes(builder, name, job.reduction->combine, job.result, options);
    bool widens = dtype_is(job.result, KIND_FLOAT) && dtype_bytes(job.result) == 2 &&
                  job.arithmetic.rounding == ROUND_NEAREST_EVEN;
    job.tile = build_cast(builder, job.tile, widens ? DTYPE_FLOAT32 : job.result);
    return job;
}

/* The identity of `min` or `max`: the largest or the smallest value of the dtype. */
static Value *extremum_identity(Builder *builder, const Type *type, Opcode combine) {
    if (dtype_is(type->dtype, KIND_FLOAT))
        return build_real(builder, type, combine == OP_MAX ? -INFINITY : INFINITY);
    Range range = type->dtype == DTYPE_UINT64 ? (Range){0, -1} : dtype_range(type->dtype);
    return build_integer(builder, type, combine == OP_MAX ? range.low : range.high);
}

static Value *identity_of(Builder *builder, const ReductionInput *job, Opcode code) {
    const Type *type = type_scalar(builder->function, job->tile->type->dtype);
    Opcode combine = job->reduction->combine;
    /* As in NumPy, a running sum starts from its first element, even if that is -0. */
    if (combine == OP_ADD && code == OP_SCAN && job->arithmetic.rounding != ROUND_DOWN)
        return build_real(builder, type, -0.0);
    if (combine == OP_ADD || combine == OP_MUL)
        return build_integer(builder, type, combine == OP_MUL);
    if (dtype_is(type->dtype, KIND_FLOAT) && !job->arithmetic.propagate_nan)
        return build_real(builder, type, NAN);
    return extremum_identity(builder, type, combine);
}

static Value *combine_along(Builder *builder, const ReductionInput *job, Opcode code,
                            Attributes attributes) {
    if (job->tile->type->extents[attributes.axis] == 1)
        return job->tile;
    if (job->reduction->combine == OP_MAX || job->reduction->combine == OP_MIN)
        require_extent_within(builder,
                              type_dim(builder->function, job->tile->type, attributes.axis),
                              (Range){1, INT64_MAX}, job->reduction->name);
    attributes.commutative = true;
    return build_simple_combine(builder, code, attributes, job->tile,
                                identity_of(builder, job, code), job->reduction->combine,
                                job->arithmetic);
}

/* ---- argmax and argmin ---- */

static void build_best_of_two(Builder *builder, Op *reduce, Opcode combine) {
    Value **pair = reduce->regions[0]->arguments.items;
    Value *first = pair[0], *first_at = pair[1], *second = pair[2], *second_at = pair[3];
    builder_enter(builder, reduce->regions[0]);
    Value *is_better = combine == OP_MAX ? build_binary(builder, OP_LT, first, second)
                                         : build_binary(builder, OP_LT, second, first);
    Value *is_equal = build_binary(builder, OP_EQ, first, second);
    Value *is_sooner = build_binary(builder, OP_LT, second_at, first_at);
    Value *wins_tie = build_binary(builder, OP_AND, is_equal, is_sooner);
    Value *wins = build_binary(builder, OP_OR, is_better, wins_tie);
    Value *best = build_select(builder, wins, second, first);
    build_exit(builder, OP_YIELD, reduce,
               VALUES(best, build_select(builder, wins, second_at, first_at)));
    builder_leave(builder);
}

/* A NaN is replaced by the worst or the best number, and its position is moved by a multiple of
 * NAN_SHIFT so that it loses or wins ties. The combine function then needs no case for it. */
enum { NAN_SHIFT = 1 << 30 };

static Value *position_along(Builder *builder, const ReductionInput *job, int axis) {
    Value *tile = job->tile;
    const Type *type = tile->type;
    Opcode combine = job->reduction->combine, opposite = combine == OP_MAX ? OP_MIN : OP_MAX;
    const Dim *extent = type_dim(builder->function, type, axis);
    require_extent_within(builder, extent, (Range){1, NAN_SHIFT - 1}, job->reduction->name);
    const Type *row = type_symbolic(builder->function, DTYPE_INT32, 1, &extent);
    Value *positions = build_op(builder, OP_IOTA, row, NO_ATTRIBUTES, 0, NULL);
    positions = build_broadcast(builder, reshape_along(builder, positions, axis, type->rank), type);
    if (dtype_is(type->dtype, KIND_FLOAT)) {
        bool wins = job->arithmetic.propagate_nan;
        Value *is_nan = build_binary(builder, OP_NE, tile, tile);
        Value *moved = with_integer(builder, OP_ADD, positions, wins ? -NAN_SHIFT : NAN_SHIFT);
        positions = build_select(builder, is_nan, moved, positions);
        tile = build_select(builder, is_nan,
                            extremum_identity(builder, type, wins ? opposite : combine), tile);
    }
    Value *worst = extremum_identity(builder, type_scalar(builder->function, type->dtype), combine);
    Value *last = build_integer(builder, type_scalar(builder->function, DTYPE_INT32), INT32_MAX);
    Op *reduce = build_open(builder, OP_REDUCE, (Attributes){.axis = axis, .commutative = true},
                            VALUES(tile, positions, worst, last));
    build_best_of_two(builder, reduce, combine);
    build_close(builder, reduce);
    return with_integer(builder, OP_AND, reduce->results.items[1], NAN_SHIFT - 1);
}

/* ---- Built-in reductions and scans ---- */

static unsigned axis_set(Builder *builder, Integers axes, int rank) {
    if (!axes.items)
        return (1u << rank) - 1;
    unsigned set = 0;
    for (int position = 0; position < axes.count; position++) {
        int axis = checked_axis(builder, axes.items[position], rank);
        if (set >> axis & 1)
            TYPE_ERROR(builder, "axis %d is listed twice in %s", axis,
                       integers_string(builder, axes));
        set |= 1u << axis;
    }
    return set;
}

/* Gives a result the shape of `source`, with the reduced axes dropped or made 1. */
static Value *shape_result(Builder *builder, Value *result, const Type *source, unsigned reduced,
                           bool keeps_axes) {
    for (int axis = 0; axis < source->rank; axis++)
        if (reduced >> axis & 1)
            source = type_with_extent(builder->function, source, axis, 1);
    result = reshape_to(builder, result, extents_of(builder, source));
    return drop_unit_axes(builder, result, keeps_axes ? 0 : reduced);
}

static Value *reduce_to_position(Builder *builder, ReductionInput job, Integers axes) {
    if (!axes.items) {
        job.tile = reshape_along(builder, job.tile, 0, 1);
        return position_along(builder, &job, 0);
    }
    if (axes.count != 1)
        TYPE_ERROR(builder, "%s takes one axis or None, but it has %s", job.reduction->name,
                   integers_string(builder, axes));
    return position_along(builder, &job,
                          checked_axis(builder, axes.items[0], job.tile->type->rank));
}

static Value *reduce_to_value(Builder *builder, ReductionInput job, unsigned reduced) {
    const Type *source = job.tile->type;
    const Dim *count = dim_constant(builder->context, 1);
    for (int axis = 0; axis < source->rank; axis++) {
        if (!(reduced >> axis & 1))
            continue;
        job.tile = combine_along(builder, &job, OP_REDUCE, (Attributes){.axis = axis});
        count = dim_multiply(builder->context, count, type_dim(builder->function, source, axis));
    }
    if (job.reduction->outcome == GIVES_MEAN)
        job.tile = with_broadcast(builder, OP_DIV, job.tile,
                                  language_extent(builder, count, source->dtype));
    return build_cast(builder, job.tile, job.result);
}

Value *language_reduce(Builder *builder, const char *name, SourceOperand tile, Integers axes,
                       bool keeps_axes, FloatOptions options) {
    ReductionInput job = prepare(builder, name, tile, options);
    unsigned reduced = axis_set(builder, axes, job.tile->type->rank);
    Value *result = job.reduction->outcome == GIVES_POSITION
                        ? reduce_to_position(builder, job, axes)
                        : reduce_to_value(builder, job, reduced);
    return shape_result(builder, result, job.tile->type, reduced, keeps_axes);
}

Value *language_scan(Builder *builder, const char *name, SourceOperand tile, int64_t axis,
                     bool reverse, FloatOptions options) {
    ReductionInput job = prepare(builder, name, tile, options);
    Attributes attributes = {.axis = checked_axis(builder, axis, job.tile->type->rank),
                             .reverse = reverse};
    return build_cast(builder, combine_along(builder, &job, OP_SCAN, attributes), job.result);
}

/* ---- The user's combine functions ---- */

static Value *checked_identity(Builder *builder, SourceOperand identity, DType dtype) {
    Value *value = convert_implicitly(builder, identity, dtype);
    if (value->type->rank > 0 || !value_is_constant(value, NULL))
        TYPE_ERROR(builder, "the identity must be a scalar that is known at compile time");
    return value;
}

Op *language_open_combine(Builder *builder, bool is_scan, SourceOperands tiles,
                          SourceOperands identities, int64_t axis, bool reverse) {
    int count = tiles.count;
    if (count == 0 || identities.count != count)
        TYPE_ERROR(builder, "give at least one tile and an identity for each; there are %d and %d",
                   count, identities.count);
    Value **operands = NEW_ARRAY(builder->context, Value *, 2 * count);
    const Type *shaped = type_scalar(builder->function, DTYPE_BOOL);
    for (int position = 0; position < count; position++) {
        operands[position] = operand_as_data(builder, tiles.items[position]);
        shaped = common_shape(builder, shaped, operands[position]->type);
    }
    for (int position = 0; position < count; position++) {
        operands[position] = build_broadcast(builder, operands[position], shaped);
        operands[count + position] =
            checked_identity(builder, identities.items[position], operands[position]->type->dtype);
    }
    Attributes attributes = {.axis = checked_axis(builder, axis, shaped->rank), .reverse = reverse};
    Op *op = build_open(builder, is_scan ? OP_SCAN : OP_REDUCE, attributes, 2 * count, operands);
    builder_enter(builder, op->regions[0]);
    return op;
}

static void check_all_scalars(Builder *builder, const Block *region) {
    FOR_EACH_OP (op, region)
        if (op->results.count > 0 && op_result(op)->type->rank > 0)
            context_fail(builder->context, ERROR_TYPE,
                         op->location ? op->location : builder->location,
                         "a combine function holds only scalars, but this is a tile of shape %s",
                         shape_string(builder, op_result(op)->type));
}

ValueList language_close_combine(Builder *builder, Op *op, SourceOperands combined,
                                 bool keeps_axis) {
    int count = op->operands.count / 2;
    check_all_scalars(builder, op->regions[0]);
    if (combined.count != count)
        TYPE_ERROR(builder, "the combine function must return %d values, one for each tile, not %d",
                   count, combined.count);
    Value **yielded = NEW_ARRAY(builder->context, Value *, count);
    for (int position = 0; position < count; position++)
        yielded[position] = convert_implicitly(builder, combined.items[position],
                                               op_operand(op, position)->type->dtype);
    build_exit(builder, OP_YIELD, op, count, yielded);
    builder_leave(builder);
    build_close(builder, op);
    op->attributes.commutative = opcode_info(combine_opcode(op))->traits & TRAIT_COMMUTATIVE;

    ValueList results = {0};
    unsigned dropped = keeps_axis ? 0 : 1u << op->attributes.axis;
    for (int position = 0; position < count; position++) {
        Value *result = op->results.items[position];
        LIST_APPEND(builder->context, &results,
                    shape_result(builder, result, result->type, dropped, false));
    }
    return results;
}
