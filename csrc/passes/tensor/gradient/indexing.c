/* The gradients of slices, windows, gathers and assignments. The adjoint of a reference stands for
 * what it holds at the present point of the backward sweep, so an assignment moves a part of that
 * to the assigned value and leaves zeros. */
#include "ir/language/operands.h"
#include "passes/tensor/gradient/sweep.h"

Value *view_of(const Sweep *sweep, const Value *view, const Value *root, Value *array) {
    if (view == root)
        return array;
    const Op *op = view->op;
    Value **operands = rewrite_operands(sweep->rewriter, op);
    operands[0] = view_of(sweep, op_operand(op, 0), root, array);
    return build_op(sweep->builder, op->code,
                    type_with_dtype(sweep->builder->function, view->type, array->type->dtype),
                    op->attributes, op->operands.count, operands);
}

/* ---- Slices ---- */

static bool has_change_between(const Sweep *sweep, const Op *first, const Op *last) {
    for (const Op *op = first; op != last; op = op->next)
        if (op_has(op, TRAIT_CONTROL) || changed_references(sweep->old, op).count > 0)
            return true;
    return false;
}

/* What a slice is cut from, through the other slices in its block. */
static const Value *sliced_array(const Op *slice) {
    const Value *array = op_operand(slice, 0);
    return value_from(array, OP_EXTRACT) && array->block == slice->block ? sliced_array(array->op)
                                                                         : array;
}

/* The value whose adjoint a slice of `array` adds to: its reference, if that has not changed. */
static const Value *owner_of(const Sweep *sweep, const Value *array, const Op *slice) {
    bool is_current = value_from(array, OP_READ) && array->block == slice->block &&
                      !has_change_between(sweep, array->op, slice);
    return is_current ? op_operand(array->op, 0) : array;
}

/* The one axis that it cuts, if it takes a run of neighbours that is provably inside; or -1. */
static int axis_of_run(const Sweep *sweep, const Op *slice, const Dim **start) {
    Context *context = sweep->context;
    Function *function = sweep->builder->function;
    const Type *from = op_operand(slice, 0)->type, *to = op_result(slice)->type;
    int cut = -1, count = 0;
    for (int axis = 0; axis < to->rank; axis++)
        if (slice->attributes.steps[axis] != 1 || !type_same_extent(from, axis, to, axis))
            cut = axis, count++;
    *start = count == 1 ? dim_of_value(context, op_operand(slice, 1 + cut)) : NULL;
    if (!*start || llabs(slice->attributes.steps[cut]) != 1)
        return -1;
    const Dim *length = type_dim(function, to, cut);
    if (slice->attributes.steps[cut] < 0)
        *start = dim_subtract(context, dim_add(context, *start, dim_constant(context, 1)), length);
    bool is_inside =
        dim_range(*start).low >= 0 &&
        dim_at_most(context, dim_add(context, *start, length), type_dim(function, from, cut));
    return is_inside ? cut : -1;
}

static Value *reversed(Builder *builder, Value *array, int axis) {
    const Dim *extent = type_dim(builder->function, array->type, axis);
    return build_subarray(builder, array, axis,
                          with_integer(builder, OP_SUB, build_dim(builder, extent), 1), extent, -1);
}

/* A slice in a loop updates only its own part of the adjoint, so that a trip's cost does not grow
 * with the array. */
void backward_extract(Sweep *sweep, const Op *op) {
    Builder *builder = sweep->builder;
    const Value *array = sliced_array(op), *owner = owner_of(sweep, array, op);
    Value *gradient = adjoint_of(sweep, op_result(op));
    const Dim *start;
    int axis = sweep->adjoints[owner->id].memory ? -1 : axis_of_run(sweep, op, &start);
    if (axis >= 0 && !sweep->adjoints[op_operand(op, 0)->id].memory) {
        add_adjoint_part(sweep, op_operand(op, 0), axis, start,
                         op->attributes.steps[axis] < 0 ? reversed(builder, gradient, axis)
                                                        : gradient);
        return;
    }
    Value *memory = adjoint_memory(sweep, owner);
    Value *part = view_of(sweep, op_result(op), array, build_memory_op(builder, OP_READ, memory));
    build_write(builder, view_of(sweep, op_result(op), array, memory),
                build_binary(builder, OP_ADD, part, gradient));
}

void backward_concat(Sweep *sweep, const Op *op) {
    Builder *builder = sweep->builder;
    Value *gradient = adjoint_of(sweep, op_result(op));
    const Dim *start = dim_constant(sweep->context, 0);
    for (int position = 0; position < op->operands.count; position++) {
        const Value *part = op_operand(op, position);
        const Dim *length = type_dim(builder->function, part->type, op->attributes.axis);
        add_adjoint(sweep, part,
                    build_subarray(builder, gradient, op->attributes.axis,
                                   build_dim(builder, start), length, 1));
        start = dim_add(sweep->context, start, length);
    }
}

void backward_write(Sweep *sweep, const Op *op) {
    Builder *builder = sweep->builder;
    const Value *place = op_operand(op, 0), *reference = written_reference(op);
    Value *gradient = view_of(sweep, place, reference, adjoint_of(sweep, reference));
    if (place == reference && !sweep->adjoints[reference->id].memory)
        sweep->adjoints[reference->id] = (Adjoint){0};
    else
        build_write(builder, view_of(sweep, place, reference, adjoint_memory(sweep, reference)),
                    build_zeros(builder, gradient->type));
    add_adjoint(sweep, op_operand(op, 1), gradient);
}

/* ---- Gathers ---- */

/* Elements of an array, as a `take` or a `put` names them. */
typedef struct {
    int axis, count;
    Value *positions[MAX_RANK];
    Value *mask; /* in the shape of the elements */
} Selection;

static Selection selection_of(const Sweep *sweep, const Op *op, int first, Value *mask) {
    Selection selection = {op->attributes.axis, op->operands.count - first, .mask = mask};
    for (int position = 0; position < selection.count; position++)
        selection.positions[position] = primal(sweep, op_operand(op, first + position));
    return selection;
}

static Value *all_true(Builder *builder, const Type *shaped) {
    return build_integer(builder, type_with_dtype(builder->function, shaped, DTYPE_BOOL), 1);
}

/* Zero where the mask is false. */
static Value *take_from(Builder *builder, Value *array, const Selection *selection) {
    Value *operands[1 + MAX_RANK] = {array};
    memcpy(operands + 1, selection->positions, selection->count * sizeof(Value *));
    const Type *type =
        type_with_dtype(builder->function, selection->mask->type, array->type->dtype);
    Value *taken = build_op(builder, OP_TAKE, type, (Attributes){.axis = selection->axis},
                            1 + selection->count, operands);
    return keep_where(builder, selection->mask, taken);
}

static void put_into(Builder *builder, Value *place, const Selection *selection,
                     AtomicUpdate update, Value *values) {
    Value *operands[PUT_POSITIONS + MAX_RANK] = {place, values, selection->mask};
    memcpy(operands + PUT_POSITIONS, selection->positions, selection->count * sizeof(Value *));
    build_op(builder, OP_PUT, NULL, (Attributes){.axis = selection->axis, .update = update},
             PUT_POSITIONS + selection->count, operands);
}

/* If a `take` picks one element of each row, as a loss does by its labels, the number of the
 * positions that choose it; or else -1. */
static int find_labels(const Op *take) {
    const Type *array = op_operand(take, 0)->type, *shape = op_operand(take, 1)->type;
    int labels = -1, next = 0;
    for (int position = 0; position < take->operands.count - 1; position++) {
        const Value *positions = op_operand(take, 1 + position);
        int axis = take->attributes.axis + position;
        while (next < shape->rank && shape->extents[next] == 1)
            next++;
        if (array->extents[axis] == 1 && value_equals_integer(positions, 0))
            continue;
        if (next < shape->rank && counts_along(positions, next) &&
            type_same_extent(array, axis, shape, next))
            next++;
        else if (labels < 0)
            labels = position;
        else
            return -1;
    }
    while (next < shape->rank && shape->extents[next] == 1)
        next++;
    return next == shape->rank && take->operands.count > 2 ? labels : -1;
}

/* A one-hot mask fuses with the row's other terms, where a scatter would store them. */
static Value *spread_by_labels(Sweep *sweep, const Op *take, int position) {
    Builder *builder = sweep->builder;
    const Type *type = adjoint_type(sweep, op_operand(take, 0));
    int first = take->attributes.axis, axis = first + position;
    const Type *column = type_with_extent(builder->function, type, axis, 1), *rows = column;
    for (int other = 0; other < type->rank; other++)
        if (other < first || other >= first + take->operands.count - 1)
            rows = type_with_extent(builder->function, rows, other, 1);
    Value *labels = reshape_array(builder, primal(sweep, op_operand(take, 1 + position)),
                                  type_with_dtype(builder->function, rows, DTYPE_INT64));
    Value *gradient = reshape_array(builder, adjoint_of(sweep, op_result(take)), column);
    Value *positions = positions_along(builder, type, axis);
    if (dim_range(type_dim(builder->function, type, axis)).high < INT32_MAX) {
        labels =
            with_integer(builder, OP_MIN, with_integer(builder, OP_MAX, labels, -1), INT32_MAX);
        labels = build_cast(builder, labels, DTYPE_INT32);
        positions = build_cast(builder, positions, DTYPE_INT32);
    }
    return keep_where(builder, with_broadcast(builder, OP_EQ, positions, labels),
                      build_broadcast(builder, gradient, type));
}

void backward_take(Sweep *sweep, const Op *op) {
    const Value *array = op_operand(op, 0), *owner = owner_of(sweep, array, op);
    int labels = find_labels(op);
    if (labels >= 0) {
        add_adjoint(sweep, array, spread_by_labels(sweep, op, labels));
        return;
    }
    Value *gradient = adjoint_of(sweep, op_result(op));
    Selection taken = selection_of(sweep, op, 1, all_true(sweep->builder, gradient->type));
    put_into(sweep->builder, adjoint_memory(sweep, owner), &taken, UPDATE_ADD, gradient);
}

/* ---- Windows ---- */

static Value *padded(Builder *builder, Value *array, int axis, const Dim *before,
                     const Dim *extent) {
    const Dim *end =
        dim_add(builder->context, before, type_dim(builder->function, array->type, axis));
    Value *zeros = build_zeros(builder, replace_axes(builder, array->type, axis, 1, 1, &before));
    array = build_op(builder, OP_CONCAT, replace_axes(builder, array->type, axis, 1, 1, &end),
                     (Attributes){.axis = axis}, VALUES(zeros, array));
    return pad_axis(builder, array, axis, extent, 0);
}

/* Adds up what overlapping windows give each element: out[p] = sum over k of g[p - k, k]. That is
 * itself a window of the padded `g`, so nothing is scattered. The axis `across` is left with extent
 * 1. */
static Value *overlap_add(Builder *builder, Value *windows, int along, int across,
                          const Dim *extent) {
    Context *context = builder->context;
    const Dim *margin = dim_subtract(context, type_dim(builder->function, windows->type, across),
                                     dim_constant(context, 1));
    Value *source = padded(builder, reversed(builder, windows, across), along, margin,
                           dim_add(context, extent, margin));
    int64_t *axes = NEW_ARRAY(context, int64_t, source->type->rank);
    for (int axis = 0; axis < source->type->rank; axis++)
        axes[axis] = 1 << axis | (axis == across) << along;
    Value *terms =
        build_op(builder, OP_WINDOW, replace_axes(builder, source->type, along, 1, 1, &extent),
                 (Attributes){.axes = axes}, VALUES(source));
    return sum_along(builder, terms, across);
}

/* Whether it keeps the operand's axes, and adds ones for windows that slide along one each. */
static bool is_sliding(Function *function, const Op *window) {
    const Type *from = op_operand(window, 0)->type, *to = op_result(window)->type;
    const int64_t *axes = window->attributes.axes;
    int64_t slid = 0;
    for (int axis = from->rank; axis < to->rank; axis++) {
        if (__builtin_popcountll(axes[axis]) != 1 || (slid & axes[axis]) ||
            dim_range(type_dim(function, to, axis)).low < 1)
            return false;
        slid |= axes[axis];
    }
    for (int axis = 0; axis < from->rank; axis++)
        if (axis >= to->rank || axes[axis] != 1 << axis ||
            !((slid >> axis & 1) || type_same_extent(from, axis, to, axis)))
            return false;
    return true;
}

void backward_window(Sweep *sweep, const Op *op) {
    Builder *builder = sweep->builder;
    const Value *array = op_operand(op, 0);
    const int64_t *axes = op->attributes.axes;
    Value *gradient = adjoint_of(sweep, op_result(op));
    const Type *type = gradient->type;
    int rank = array->type->rank;
    if (is_sliding(builder->function, op)) {
        for (int axis = type->rank - 1; axis >= rank; axis--) {
            int along = __builtin_ctzll(axes[axis]);
            gradient = overlap_add(builder, gradient, along, axis,
                                   type_dim(builder->function, array->type, along));
        }
        add_adjoint(sweep, array, reshape_array(builder, gradient, adjoint_type(sweep, array)));
        return;
    }
    Selection seen = {.count = rank, .mask = all_true(builder, type)};
    for (int source = 0; source < rank; source++) {
        seen.positions[source] =
            build_zeros(builder, type_with_dtype(builder->function, type, DTYPE_INT64));
        for (int axis = 0; axis < type->rank; axis++)
            if (axes[axis] >> source & 1)
                seen.positions[source] = build_binary(builder, OP_ADD, seen.positions[source],
                                                      positions_along(builder, type, axis));
    }
    put_into(builder, adjoint_memory(sweep, array), &seen, UPDATE_ADD, gradient);
}

/* ---- Scatters ---- */

typedef struct {
    Sweep *sweep;
    const Op *op;
    Selection updated;
    Value *values, *gradient; /* those put, and the adjoint of the whole array afterwards */
} PutAdjoint;

/* The elements that the `put` updates, of an array like its whole reference. */
static Value *updated_elements(const PutAdjoint *put, Value *array) {
    return take_from(put->sweep->builder,
                     view_of(put->sweep, op_operand(put->op, 0), written_reference(put->op), array),
                     &put->updated);
}

/* What an array like that reference becomes if other values are put into it. */
static Value *after_putting(const PutAdjoint *put, Value *array, AtomicUpdate update,
                            Value *values) {
    Builder *builder = put->sweep->builder;
    Value *memory = build_memory_op(builder, OP_VARIABLE, array);
    put_into(builder,
             view_of(put->sweep, op_operand(put->op, 0), written_reference(put->op), memory),
             &put->updated, update, values);
    return build_memory_op(builder, OP_READ, memory);
}

/* Of several values for one element, only the last counts. */
static Value *pull_through_assignment(const PutAdjoint *put) {
    Builder *builder = put->sweep->builder;
    const Value *reference = written_reference(put->op);
    Value *terms = updated_elements(put, put->gradient);
    const Type *table = type_with_dtype(builder->function, reference->type, DTYPE_INT64);
    for (unsigned axes = colliding_axes(builder->function, put->op); axes; axes &= axes - 1) {
        Value *positions = positions_along(builder, terms->type, __builtin_ctz(axes));
        Value *winners =
            after_putting(put, build_zeros(builder, table), UPDATE_EXCHANGE, positions);
        terms = keep_where(builder,
                           build_binary(builder, OP_EQ, updated_elements(put, winners), positions),
                           terms);
    }
    put_into(builder,
             view_of(put->sweep, op_operand(put->op, 0), reference,
                     adjoint_memory(put->sweep, reference)),
             &put->updated, UPDATE_EXCHANGE, build_zeros(builder, terms->type));
    return terms;
}

/* The values and the old element share the gradient if they tie. */
static Value *pull_through_extremum(const PutAdjoint *put, Value *before, Value *after) {
    Builder *builder = put->sweep->builder;
    DType dtype = after->type->dtype;
    Value *has_changed = build_binary(builder, OP_OR, build_binary(builder, OP_LT, before, after),
                                      build_binary(builder, OP_LT, after, before));
    Value *stays = build_cast(builder, build_not(builder, has_changed), dtype);
    Value *wins = build_cast(
        builder, build_binary(builder, OP_EQ, put->values, updated_elements(put, after)), dtype);
    Value *share =
        build_binary(builder, OP_DIV, put->gradient, after_putting(put, stays, UPDATE_ADD, wins));
    build_write(builder, adjoint_memory(put->sweep, written_reference(put->op)),
                build_binary(builder, OP_MUL, share, stays));
    return build_binary(builder, OP_MUL, updated_elements(put, share), wins);
}

/* Each factor's gradient has the product of the others, so zeros are counted apart. */
static Value *pull_through_product(const PutAdjoint *put, Value *before) {
    Builder *builder = put->sweep->builder;
    Value *one = build_integer(builder, put->values->type, 1),
          *none = build_zeros(builder, before->type);
    Value *is_zero = with_integer(builder, OP_EQ, put->values, 0);
    Value *factors = build_select(builder, is_zero, one, put->values);
    Value *own_zeros = keep_where(builder, is_zero, one);
    Value *zeros = after_putting(put, none, UPDATE_ADD, own_zeros);
    Value *scaled = after_putting(put, put->gradient, UPDATE_MUL, factors);
    build_write(builder, adjoint_memory(put->sweep, written_reference(put->op)),
                keep_where(builder, build_binary(builder, OP_EQ, zeros, none), scaled));
    Value *all = updated_elements(put, build_binary(builder, OP_MUL, scaled, before));
    return keep_where(builder,
                      build_binary(builder, OP_EQ, updated_elements(put, zeros), own_zeros),
                      build_binary(builder, OP_DIV, all, factors));
}

/* Saves what the array holds before and after. */
void forward_put(Sweep *sweep, const Op *op) {
    ValueList *saved = &sweep->saved[op->id];
    *saved = NO_VALUES;
    LIST_APPEND(sweep->context, saved, wide_primal(sweep, written_reference(op)));
    rewrite_copy(sweep->rewriter, op);
    LIST_APPEND(sweep->context, saved, wide_primal(sweep, written_reference(op)));
}

void backward_put(Sweep *sweep, const Op *op) {
    Value *const *saved = sweep->saved[op->id].items;
    PutAdjoint put = {
        sweep, op, selection_of(sweep, op, PUT_POSITIONS, primal(sweep, op_operand(op, PUT_MASK))),
        wide_primal(sweep, op_operand(op, PUT_VALUES)), adjoint_of(sweep, written_reference(op))};
    AtomicUpdate update = op->attributes.update;
    add_adjoint(sweep, op_operand(op, PUT_VALUES),
                update == UPDATE_ADD        ? updated_elements(&put, put.gradient)
                : update == UPDATE_EXCHANGE ? pull_through_assignment(&put)
                : update == UPDATE_MUL      ? pull_through_product(&put, saved[0])
                                            : pull_through_extremum(&put, saved[0], saved[1]));
}
