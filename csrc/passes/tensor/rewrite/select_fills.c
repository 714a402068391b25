/* A product that only has slices of it set to scalars need not be stored. Each such fill becomes a
 * select on positions, which fuses like any other mask. Cheaper arrays are left alone: storing the
 * slice is faster than a select for every element.
 *
 *     %v = variable %s
 *     %p = extract %v, %start            %inside = 0 <= iota - %start < length
 *     write %p, -inf              =>     %r = select %inside, -inf, %s
 *     %r = read %v
 */
#include "ir/language/language.h"
#include "ir/language/operands.h"
#include "passes/tensor/rewrite/rewrites.h"

#include <stdlib.h>

enum { MOST_FILLS = 8 }; /* of one array; each costs a select for every element */

/* ---- Matching ---- */

/* The constant or the scalar that all of `value` equals; or NULL. */
static const Value *uniform_source(const Value *value) {
    while (value_from(value, OP_BROADCAST) || value_from(value, OP_RESHAPE))
        value = op_operand(value->op, 0);
    return value_is_constant(value, NULL) || value->type->rank == 0 ? value : NULL;
}

/* Whether `place`, which is `variable` or a slice of it, is written only by fills outside any inner
 * loop or branch, and is otherwise only read whole. */
static bool is_only_filled(const OpList *users, const Op *variable, const Value *place,
                           int *fills) {
    for (int position = 0; position < users[place->id].count; position++) {
        const Op *user = users[place->id].items[position];
        bool is_allowed = user->code == OP_READ && place->op == variable;
        if (user->code == OP_EXTRACT)
            is_allowed = is_only_filled(users, variable, op_result(user), fills);
        if (user->code == OP_WRITE)
            is_allowed = user->block == variable->block && uniform_source(op_operand(user, 1)) &&
                         ++*fills <= MOST_FILLS;
        if (!is_allowed)
            return false;
    }
    return true;
}

/* For each value, whether it is a product or is made from one by elementwise ops and views.
 * Unlike `follows_product`, this looks through transposes, broadcasts and variables. */
static const bool *find_epilogues(Function *function) {
    bool *is_epilogue = NEW_ARRAY(function->context, bool, function->value_count);
    FOR_EACH_NESTED_OP (op, function->body) {
        bool is_copy = op->code == OP_VARIABLE || op->code == OP_READ;
        if (op->code != OP_MMA && !is_copy && !op_has(op, TRAIT_ELEMENTWISE | TRAIT_VIEW))
            continue;
        for (int position = 0; position < op->operands.count; position++)
            is_epilogue[op_result(op)->id] |=
                op->code == OP_MMA || is_epilogue[op_operand(op, position)->id];
    }
    return is_epilogue;
}

static const Op *sliced_source(const Value *place) {
    return value_from(place, OP_EXTRACT) ? sliced_source(op_operand(place->op, 0)) : place->op;
}

/* ---- Rewriting ---- */

/* A slice's positions along one axis of the whole array are start + i * step. */
typedef struct {
    Value *start;
    int64_t step;
} Progression;

static Progression positions_of(Rewriter *rewriter, const Value *place, int axis) {
    Builder *builder = rewriter->builder;
    const Op *slice = value_from(place, OP_EXTRACT);
    if (!slice)
        return (Progression){build_int64(builder, 0), 1};
    Progression outer = positions_of(rewriter, op_operand(slice, 0), axis);
    Value *offset =
        build_binary(builder, OP_MUL, rewrite_value(rewriter, op_operand(slice, 1 + axis)),
                     build_int64(builder, outer.step));
    return (Progression){build_binary(builder, OP_ADD, outer.start, offset),
                         outer.step * slice->attributes.steps[axis]};
}

/* A bool for each position along `axis` of `whole`, shaped to broadcast against it. */
static Value *is_inside_along(Rewriter *rewriter, const Value *place, const Type *whole, int axis) {
    Builder *builder = rewriter->builder;
    Function *function = builder->function;
    Progression slice = positions_of(rewriter, place, axis);
    const Dim *extent = type_dim(function, whole, axis);
    const Type *line = type_symbolic(function, DTYPE_INT64, 1, &extent);
    Value *distance = build_op(builder, OP_IOTA, line, NO_ATTRIBUTES, 0, NULL);
    for (int later = axis + 1; later < whole->rank; later++)
        line = replace_axes(builder, line, line->rank, 0, 1,
                            (const Dim *[]){dim_constant(builder->context, 1)});
    distance = with_broadcast(builder, OP_SUB, reshape_array(builder, distance, line), slice.start);
    if (slice.step < 0)
        distance = build_unary(builder, OP_NEG, distance);
    Value *zero = build_int64(builder, 0), *stride = build_int64(builder, llabs(slice.step));
    Value *count = language_extent(builder, type_dim(function, place->type, axis), DTYPE_INT64);
    Value *inside = build_binary(
        builder, OP_AND, build_not(builder, with_broadcast(builder, OP_LT, distance, zero)),
        with_broadcast(builder, OP_LT, distance, build_binary(builder, OP_MUL, count, stride)));
    if (llabs(slice.step) == 1)
        return inside;
    Value *remainder = with_broadcast(builder, OP_MOD, distance, stride);
    return build_binary(builder, OP_AND, inside, with_broadcast(builder, OP_EQ, remainder, zero));
}

static Value *select_fill(Rewriter *rewriter, const Op *write, Value *old) {
    Builder *builder = rewriter->builder;
    const Value *place = op_operand(write, 0);
    const Type *mask = type_with_dtype(builder->function, old->type, DTYPE_BOOL);
    Value *inside = build_integer(builder, mask, 1);
    for (int axis = 0; axis < mask->rank; axis++)
        if (!type_same_extent(place->type, axis, mask, axis))
            inside = build_binary(
                builder, OP_AND, inside,
                build_broadcast(builder, is_inside_along(rewriter, place, mask, axis), mask));
    const Value *source = uniform_source(op_operand(write, 1));
    uint64_t bits;
    Value *fill = value_is_constant(source, &bits)
                      ? build_constant(builder, old->type, bits)
                      : build_broadcast(builder, rewrite_value(rewriter, source), old->type);
    return build_select(builder, inside, fill, old);
}

/* The variable's replacement is always what it holds at this point. */
static bool replace_access(Rewriter *rewriter, const Op *op) {
    const bool *is_chosen = rewriter->data;
    bool is_access = op->code == OP_EXTRACT || op->code == OP_READ || op->code == OP_WRITE;
    const Op *variable = is_access ? sliced_source(op_operand(op, 0)) : op;
    if (!variable || !is_chosen[variable->id])
        return false;
    const Value *array = op_result(variable);
    if (op->code == OP_WRITE)
        rewrite_replace(rewriter, array, select_fill(rewriter, op, rewrite_value(rewriter, array)));
    else if (op->code != OP_EXTRACT)
        rewrite_replace(rewriter, op_result(op), rewrite_value(rewriter, op_operand(op, 0)));
    return true;
}

Function *select_fills(Function *function) {
    const OpList *users = find_users(function);
    const bool *is_epilogue = find_epilogues(function);
    bool *is_chosen = NEW_ARRAY(function->context, bool, function->op_count), has_any = false;
    FOR_EACH_NESTED_OP (op, function->body) {
        if (op->code == OP_RESHARD) /* the author says what is stored */
            return function;
        is_chosen[op->id] = op->code == OP_VARIABLE && is_epilogue[op_operand(op, 0)->id] &&
                            is_only_filled(users, op, op_result(op), &(int){0});
        has_any |= is_chosen[op->id];
    }
    return has_any ? rewrite_run(rewrite_begin(function, replace_access, is_chosen)) : function;
}
