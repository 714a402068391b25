/* The gradients of reductions and scans.
 *
 * Sums and extrema have rules of their own. Any other combine function f is differentiated where it
 * stands. A scan is y[i] = f(y[i - 1], x[i]), so with A and B the Jacobians of f by its two sides,
 *
 *     total[i] = dy[i] + A[i + 1]' total[i + 1]          dx[i] = B[i]' total[i]
 *
 * The first is a linear recurrence, which one scan solves by composing affine maps. A reduction is
 * the last element of its scan. Nothing is divided, so a product may hold zeros. */
#include "ir/language/language.h"
#include "passes/tensor/gradient/sweep.h"

/* ---- Extrema ---- */

/* The reduction along another axis that the same call made just before; or NULL. */
static const Op *earlier_stage(const Sweep *sweep, const Op *op) {
    const Op *earlier = value_from(op_operand(op, 0), OP_REDUCE);
    bool is_stage = earlier && earlier->provenance == op->provenance &&
                    simple_combine_of(earlier) == simple_combine_of(op) &&
                    sole_active_user(sweep, op_result(earlier)) == op;
    return is_stage ? earlier : NULL;
}

/* Elements that tie share the gradient evenly. */
static void backward_extremum(Sweep *sweep, const Op *op) {
    Builder *builder = sweep->builder;
    const Op *first = op;
    while (earlier_stage(sweep, first))
        first = earlier_stage(sweep, first);
    Value *x = primal(sweep, op_operand(first, 0)), *gradient = adjoint_of(sweep, op_result(op));
    Value *is_best = with_broadcast(builder, OP_EQ, x, primal(sweep, op_result(op)));
    Value *share = build_cast(builder, is_best, gradient->type->dtype), *count = share;
    for (const Op *stage = op; stage; stage = earlier_stage(sweep, stage))
        count = sum_along(builder, count, stage->attributes.axis);
    add_adjoint(
        sweep, op_operand(first, 0),
        with_broadcast(builder, OP_MUL, share, build_binary(builder, OP_DIV, gradient, count)));
}

/* The scores of a softmax may be computed again with other roundings, so they cannot be compared
 * with their maximum. The first position that holds it takes the gradient. */
static void backward_softmax_max(Sweep *sweep, const Op *op) {
    Builder *builder = sweep->builder;
    Value *x = primal(sweep, op_operand(op, 0));
    int64_t axis = op->attributes.axis;
    Value *best = language_reduce(builder, "argmax", operand_of(x), (Integers){1, &axis}, true,
                                  (FloatOptions){.rounding = MODE_DEFAULT});
    Value *positions = build_cast(builder, positions_along(builder, x->type, axis), DTYPE_INT32);
    add_adjoint(sweep, op_operand(op, 0),
                keep_where(builder, with_broadcast(builder, OP_EQ, positions, best),
                           build_broadcast(builder, adjoint_of(sweep, op_result(op)), x->type)));
}

/* ---- Any combine function ---- */

/* The arrays of a scan that have gradients, and where in it they stand. */
typedef struct {
    Sweep *sweep;
    const Op *op;
    int count;
    int *positions; /* among its operands */
    DType dtype;    /* that all their adjoints fit */
} ScanState;

/* Moves each element one step with the scan or against it. `filler` is a constant. */
static Value *shifted(Builder *builder, const Op *op, Value *array, uint64_t filler,
                      bool is_along) {
    Function *function = builder->function;
    int axis = op->attributes.axis;
    bool pads_start = is_along != op->attributes.reverse;
    const Dim *extent = type_dim(function, array->type, axis);
    const Dim *longer = dim_add(builder->context, extent, dim_constant(builder->context, 1));
    Value *edge = build_constant(builder, type_with_extent(function, array->type, axis, 1), filler);
    Value *padded = build_op(
        builder, OP_CONCAT, replace_axes(builder, array->type, axis, 1, 1, &longer),
        (Attributes){.axis = axis}, VALUES(pads_start ? edge : array, pads_start ? array : edge));
    return build_subarray(builder, padded, axis, build_int64(builder, !pads_start), extent, 1);
}

static Value *is_at_end(Builder *builder, const Type *type, int axis, bool is_last) {
    Value *end = build_dim(builder, type_dim(builder->function, type, axis));
    return with_broadcast(builder, OP_EQ, positions_along(builder, type, axis),
                          is_last ? with_integer(builder, OP_SUB, end, 1)
                                  : build_int64(builder, 0));
}

/* Makes the scalars of the combine function stand for whole arrays, and its floats active. */
static void apply_combine(Sweep *sweep, const Op *op, Value *const *arguments) {
    Builder *builder = sweep->builder;
    const Block *region = op->regions[0];
    for (int position = 0; position < region->arguments.count; position++) {
        const Value *argument = region->arguments.items[position];
        rewrite_replace(sweep->rewriter, argument, arguments[position]);
        sweep->is_active[argument->id] = dtype_is(argument->type->dtype, KIND_ANY_FLOAT);
    }
    for (const Op *inner = region->first; inner != region->last; inner = inner->next) {
        const Value *result = op_result(inner);
        const Type *type =
            type_with_dtype(builder->function, arguments[0]->type, result->type->dtype);
        rewrite_replace(sweep->rewriter, result,
                        build_op(builder, inner->code, type, inner->attributes,
                                 inner->operands.count, rewrite_operands(sweep->rewriter, inner)));
        sweep->is_active[result->id] =
            dtype_is(type->dtype, KIND_ANY_FLOAT) && inner->code != OP_CONSTANT;
    }
}

/* The adjoints of one side of the combine function. `seeds` are its results', and may be NULL. */
static Value **pull_through_combine(const ScanState *state, Value *const *seeds, int side) {
    Sweep *sweep = state->sweep;
    const Block *region = state->op->regions[0];
    for (int position = 0; position < region->arguments.count; position++)
        sweep->adjoints[region->arguments.items[position]->id] = (Adjoint){0};
    for (const Op *inner = region->first; inner != region->last; inner = inner->next)
        sweep->adjoints[op_result(inner)->id] = (Adjoint){0};
    for (int row = 0; row < state->count; row++)
        if (seeds[row])
            add_adjoint(sweep, op_operand(region->last, state->positions[row]), seeds[row]);
    sweep_backward(sweep, region->first, region->last);
    Value **adjoints = NEW_ARRAY(sweep->context, Value *, state->count);
    for (int row = 0; row < state->count; row++) {
        int position = side * state->op->results.count + state->positions[row];
        adjoints[row] = build_cast(
            sweep->builder, adjoint_of(sweep, region->arguments.items[position]), state->dtype);
    }
    return adjoints;
}

/* An affine map of n numbers is n + 1 columns of n: those of its matrix, and then its constant. */
static void build_composition(Builder *builder, Op *scan, int n) {
    int size = n * (n + 1);
    Value **first = scan->regions[0]->arguments.items, **second = first + size;
    Value **composed = NEW_ARRAY(builder->context, Value *, size);
    builder_enter(builder, scan->regions[0]);
    for (int entry = 0; entry < size; entry++) {
        int column = entry / n, row = entry % n;
        Value *sum = column == n ? second[entry] : NULL;
        for (int inner = 0; inner < n; inner++) {
            Value *term =
                build_binary(builder, OP_MUL, second[inner * n + row], first[column * n + inner]);
            sum = sum ? build_binary(builder, OP_ADD, term, sum) : term;
        }
        composed[entry] = sum;
    }
    build_exit(builder, OP_YIELD, scan, size, composed);
    builder_leave(builder);
    build_close(builder, scan);
}

/* Solves the recurrence for `total`, given `dy`. */
static Value **accumulate_totals(const ScanState *state, Value *const *gradients) {
    Builder *builder = state->sweep->builder;
    int n = state->count, size = n * (n + 1);
    Value **operands = NEW_ARRAY(builder->context, Value *, 2 * size);
    for (int column = 0; column < n; column++) {
        Value **seeds = NEW_ARRAY(builder->context, Value *, n);
        seeds[column] = build_real(builder, gradients[0]->type, 1);
        Value **entries = pull_through_combine(state, seeds, 0);
        for (int row = 0; row < n; row++)
            operands[column * n + row] = shifted(builder, state->op, entries[row], 0, false);
        operands[n * n + column] = gradients[column];
    }
    for (int entry = 0; entry < size; entry++)
        operands[size + entry] = build_integer(
            builder, type_scalar(builder->function, state->dtype), entry / n == entry % n);
    Attributes attributes = {.axis = state->op->attributes.axis,
                             .reverse = !state->op->attributes.reverse};
    Op *scan = build_open(builder, OP_SCAN, attributes, 2 * size, operands);
    build_composition(builder, scan, n);
    return scan->results.items + n * n;
}

static ScanState find_scan_state(Sweep *sweep, const Op *op) {
    ScanState state = {sweep, op, 0, NEW_ARRAY(sweep->context, int, op->results.count),
                       DTYPE_FLOAT32};
    for (int position = 0; position < op->results.count; position++) {
        DType dtype = op_operand(op, position)->type->dtype;
        if (dtype_is(dtype, KIND_ANY_FLOAT))
            state.positions[state.count++] = position;
        state.dtype = dtype == DTYPE_FLOAT64 ? dtype : state.dtype;
    }
    return state;
}

/* The two sides of the combine function at each step of the scan. */
static Value **combine_arguments(Sweep *sweep, const Op *op) {
    Builder *builder = sweep->builder;
    int count = op->results.count;
    Value **operands = NEW_ARRAY(sweep->context, Value *, 2 * count);
    for (int position = 0; position < 2 * count; position++)
        operands[position] = primal(sweep, op_operand(op, position));
    Op model = *op;
    model.code = OP_SCAN;
    const Op *scan =
        op->code == OP_SCAN ? NULL : build_combine_like(builder, &model, op->attributes, operands);
    Value **arguments = NEW_ARRAY(sweep->context, Value *, 2 * count);
    for (int position = 0; position < count; position++) {
        Value *scanned =
            scan ? scan->results.items[position] : primal(sweep, op->results.items[position]);
        arguments[position] =
            shifted(builder, op, scanned, operands[count + position]->op->attributes.bits, true);
        arguments[count + position] = operands[position];
    }
    return arguments;
}

static void backward_combine(Sweep *sweep, const Op *op) {
    Builder *builder = sweep->builder;
    ScanState state = find_scan_state(sweep, op);
    const Type *type = op_operand(op, 0)->type;
    int axis = op->attributes.axis;
    Value **gradients = NEW_ARRAY(sweep->context, Value *, state.count);
    for (int row = 0; row < state.count; row++) {
        Value *gradient = adjoint_of(sweep, op->results.items[state.positions[row]]);
        gradients[row] = build_broadcast(builder, build_cast(builder, gradient, state.dtype), type);
        if (op->code == OP_REDUCE)
            gradients[row] =
                keep_where(builder, is_at_end(builder, type, axis, true), gradients[row]);
    }
    apply_combine(sweep, op, combine_arguments(sweep, op));
    Value **totals = accumulate_totals(&state, gradients);
    Value **terms = pull_through_combine(&state, totals, 1);
    /* The first element is its own result. The identity before it may be an infinity. */
    Value *is_first = is_at_end(builder, type, axis, op->attributes.reverse);
    for (int row = 0; row < state.count; row++)
        add_adjoint(sweep, op_operand(op, state.positions[row]),
                    build_select(builder, is_first, totals[row], terms[row]));
}

/* ---- The rules ---- */

void backward_reduce(Sweep *sweep, const Op *op) {
    const Value *x = op_operand(op, 0);
    Opcode combine = combine_opcode(op);
    if (combine == OP_ADD)
        add_adjoint(sweep, x,
                    build_broadcast(sweep->builder, adjoint_of(sweep, op_result(op)), x->type));
    else if (sweep->is_softmax_max[op->id])
        backward_softmax_max(sweep, op);
    else if (combine == OP_MAX || combine == OP_MIN)
        backward_extremum(sweep, op);
    else
        backward_combine(sweep, op);
}

void backward_scan(Sweep *sweep, const Op *op) {
    if (combine_opcode(op) != OP_ADD) {
        backward_combine(sweep, op);
        return;
    }
    Builder *builder = sweep->builder;
    Value *gradient = adjoint_of(sweep, op_result(op));
    Attributes attributes = op->attributes;
    attributes.reverse = !attributes.reverse;
    Value *zero = build_zeros(builder, type_scalar(builder->function, gradient->type->dtype));
    add_adjoint(
        sweep, op_operand(op, 0),
        build_simple_combine(builder, OP_SCAN, attributes, gradient, zero, OP_ADD, NO_ATTRIBUTES));
}
