/* Induction variable canonicalisation: a carried value that advances by a loop-invariant step
 * becomes a function of the loop's counter.
 *
 *     %r = for %i in 0..%n (%p = %first) {        for %i in 0..%n {
 *       gather %base, %p                    =>      gather %base, %first + %i * 32
 *       next %p + 32                              }
 *     }                                           %r = %first + max(%n, 0) * 32
 *
 * Addresses then depend on the counter alone, so a pipeliner can compute them for any trip, and
 * offsets keep their axis facts. Repeated addition and multiplication wrap alike, so the values are
 * exact. The old carried value stays for DCE to remove; it lives on only if a `break` returns it.
 */
#include "passes/loops/recurrence.h"
#include "passes/passes.h"

/* The value on trip t is initial + t * step. */
typedef struct {
    Value *initial;
    Value *step; /* NULL if it never changes */
    bool is_linear;
} LinearVariable;

/* The operands of the new `for`. */
typedef struct {
    Value *start, *stop, *step;
} LoopBounds;

static Value *like(Builder *builder, const Value *model, int64_t integer) {
    return build_integer(builder, model->type, integer);
}

static Value *as_unsigned(Builder *builder, Value *value) {
    return build_cast(builder, value, dtype_integer(dtype_bytes(value->type->dtype), false));
}

/* The distance from the start to `position` in the loop's direction, which always fits unsigned. */
static Value *distance_to(Builder *builder, LoopBounds bounds, Value *position) {
    Value *is_rising = build_binary(builder, OP_LT, like(builder, bounds.step, 0), bounds.step);
    Value *forwards = build_binary(builder, OP_SUB, position, bounds.start);
    Value *backwards = build_binary(builder, OP_SUB, bounds.start, position);
    return as_unsigned(builder, build_select(builder, is_rising, forwards, backwards));
}

static Value *step_size(Builder *builder, LoopBounds bounds) {
    bool is_positive = bounds.step->facts.range.low > 0;
    return as_unsigned(builder,
                       is_positive ? bounds.step : build_unary(builder, OP_ABS, bounds.step));
}

static Value *trip_number(Builder *builder, LoopBounds bounds, Value *counter) {
    return build_binary(builder, OP_FLOORDIV, distance_to(builder, bounds, counter),
                        step_size(builder, bounds));
}

/* A step of zero gives zero trips, as division by zero gives zero. */
static Value *trip_count(Builder *builder, LoopBounds bounds) {
    Value *is_rising = build_binary(builder, OP_LT, like(builder, bounds.step, 0), bounds.step);
    Value *end =
        build_select(builder, is_rising, build_binary(builder, OP_MAX, bounds.start, bounds.stop),
                     build_binary(builder, OP_MIN, bounds.start, bounds.stop));
    return build_binary(builder, OP_CDIV, distance_to(builder, bounds, end),
                        step_size(builder, bounds));
}

/* `scalar`, wrapped to the dtype of `model` and broadcast to its shape. */
static Value *converted_like(Builder *builder, const Value *model, Value *scalar) {
    return build_broadcast(builder, build_cast(builder, scalar, model->type->dtype), model->type);
}

static Value *advanced_by(Builder *builder, Value *initial, Value *distance) {
    Opcode code = initial->type->is_pointer ? OP_OFFSET : OP_ADD;
    return build_op(builder, code, initial->type, NO_ATTRIBUTES, VALUES(initial, distance));
}

static Value *value_after(Builder *builder, LinearVariable variable, Value *trips) {
    if (!variable.step)
        return variable.initial;
    Value *factor = converted_like(builder, variable.step, trips);
    return advanced_by(builder, variable.initial,
                       build_binary(builder, OP_MUL, factor, variable.step));
}

static const Value *before_broadcast(const Value *value) {
    return value_from(value, OP_BROADCAST) ? op_operand(value->op, 0) : value;
}

/* Whether the variable takes the same step as the counter. */
static bool keeps_pace(LinearVariable variable, LoopBounds bounds) {
    int64_t step;
    if (!variable.step || variable.step->type->dtype != bounds.step->type->dtype)
        return false;
    return before_broadcast(variable.step) == bounds.step ||
           (value_is_integer(bounds.step, &step) && value_equals_integer(variable.step, step));
}

static Value *value_at(Builder *builder, LinearVariable variable, LoopBounds bounds,
                       Value *counter) {
    if (!keeps_pace(variable, bounds))
        return value_after(builder, variable, trip_number(builder, bounds, counter));
    if (variable.initial == bounds.start)
        return counter;
    Value *distance = build_binary(builder, OP_SUB, counter, bounds.start);
    return advanced_by(builder, variable.initial, converted_like(builder, variable.step, distance));
}

static bool has_break(const Op *loop) {
    for (int exit = 0; exit < loop->exits.count; exit++)
        if (loop->exits.items[exit]->code == OP_YIELD)
            return true;
    return false;
}

static LinearVariable describe_variable(Rewriter *rewriter, const Op *loop, int position) {
    const Value *carried = loop->regions[0]->arguments.items[loop_first_carried(loop) + position];
    InductionStep step = {0};
    if (!find_induction_step(rewriter->old->context, carried, &step))
        return (LinearVariable){0};
    return (LinearVariable){
        rewrite_value(rewriter, op_operand(loop, loop_first_initial(loop) + position)),
        step.count ? build_induction_step(rewriter, loop, step) : NULL, true};
}

static bool rewrite_loop(Rewriter *rewriter, const Op *loop) {
    if (loop->code != OP_FOR)
        return false;
    Builder *builder = rewriter->builder;
    int count = loop->results.count;
    LinearVariable *variables = NEW_ARRAY(builder->context, LinearVariable, count);
    for (int position = 0; position < count; position++)
        variables[position] = describe_variable(rewriter, loop, position);

    Op *copy = rewrite_open(rewriter, loop, NO_VALUES);
    LoopBounds bounds = {op_operand(copy, 0), op_operand(copy, 1), op_operand(copy, 2)};
    Value *counter = copy->regions[0]->arguments.items[0];
    builder_enter(builder, copy->regions[0]);
    for (int position = 0; position < count; position++)
        if (variables[position].is_linear)
            rewrite_replace(rewriter, loop->regions[0]->arguments.items[1 + position],
                            value_at(builder, variables[position], bounds, counter));
    rewrite_block(rewriter, loop->regions[0]);
    builder_leave(builder);
    rewrite_close(rewriter, loop);

    for (int position = 0; position < count && !has_break(loop); position++)
        if (variables[position].is_linear)
            rewrite_replace(rewriter, loop->results.items[position],
                            value_after(builder, variables[position], trip_count(builder, bounds)));
    return true;
}

static bool has_induction_variable(const Function *function) {
    FOR_EACH_NESTED_OP (op, function->body)
        for (int position = 0; op->code == OP_FOR && position < op->results.count; position++)
            if (find_induction_step(function->context,
                                    op->regions[0]->arguments.items[1 + position],
                                    &(InductionStep){0}))
                return true;
    return false;
}

/* A variable that an inner loop advances is seen to be linear in the outer loop one round later. */
enum { MAX_LOOP_NEST = 4 };

Function *canonicalise_induction_variables(Function *function) {
    for (int round = 0; round < MAX_LOOP_NEST && has_induction_variable(function); round++) {
        function = rewrite_run(rewrite_begin(function, rewrite_loop, NULL));
        remove_dead_code(function);
    }
    return function;
}
