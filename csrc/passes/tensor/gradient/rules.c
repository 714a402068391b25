/* The table of gradient rules, and the short ones among them. Ties and kinks follow PyTorch. */
#include "ir/language/operands.h"
#include "passes/tensor/gradient/sweep.h"

#include <math.h>

/* ---- Elementwise ops ----
 *
 * A rule gives the term for operand number `side`, from the operands `x`, `y` and `z`, the result
 * `r` and its adjoint `g`. All are at least as wide as float32. */

typedef struct {
    Builder *builder;
    const Op *op;
    Value *x, *y, *z, *r, *g;
} Terms;

typedef Value *PartialRule(const Terms *t, int side);

static bool equals_real(const Value *value, double real) {
    uint64_t bits;
    return value_is_constant(value, &bits) && bits_to_real(value->type->dtype, bits) == real;
}

static Value *multiply(Builder *builder, Value *left, Value *right) {
    return equals_real(left, 1)    ? right
           : equals_real(right, 1) ? left
                                   : build_binary(builder, OP_MUL, left, right);
}

#define NUMBER(real) build_real(t->builder, t->g->type, real)
#define UNARY(code, x) build_unary(t->builder, OP_##code, x)
#define BINARY(code, x, y) build_binary(t->builder, OP_##code, x, y)
#define TIMES(x, y) multiply(t->builder, x, y)
#define WHERE(condition, x, y) build_select(t->builder, condition, x, y)

static Value *extremum_partial(const Terms *t, int side) {
    Value *own = side ? t->y : t->x, *other = side ? t->x : t->y;
    Value *loses = t->op->code == OP_MAX ? BINARY(LT, own, other) : BINARY(LT, other, own);
    if (!t->op->attributes.propagate_nan)
        loses = BINARY(OR, loses, BINARY(NE, own, own));
    return WHERE(loses, NUMBER(0), WHERE(BINARY(EQ, own, other), TIMES(t->g, NUMBER(0.5)), t->g));
}

static Value *pow_partial(const Terms *t, int side) {
    Value *zero = NUMBER(0);
    if (side == 1) {
        Value *is_flat = BINARY(AND, BINARY(EQ, t->x, zero), BINARY(LE, zero, t->y));
        return TIMES(t->g, WHERE(is_flat, zero, TIMES(t->r, UNARY(LOG, t->x))));
    }
    Value *lower = equals_real(t->y, 2) ? t->x : BINARY(POW, t->x, BINARY(SUB, t->y, NUMBER(1)));
    return WHERE(BINARY(EQ, t->y, zero), zero, TIMES(t->g, TIMES(t->y, lower)));
}

static Value *atan2_partial(const Terms *t, int side) {
    Value *square = BINARY(ADD, TIMES(t->x, t->x), TIMES(t->y, t->y));
    Value *slope = BINARY(DIV, side ? UNARY(NEG, t->x) : t->y, square);
    return TIMES(t->g, WHERE(BINARY(EQ, square, NUMBER(0)), square, slope));
}

/* The rounded x / y may reach a whole number that the exact one falls short of. */
static Value *quotient_of_mod(const Terms *t) {
    Value *quotient = BINARY(FLOORDIV, t->x, t->y);
    Value *rest =
        build_op(t->builder, OP_FMA, NULL, NO_ATTRIBUTES, VALUES(UNARY(NEG, quotient), t->y, t->x));
    return WHERE(BINARY(LT, BINARY(DIV, rest, t->y), NUMBER(0)), BINARY(SUB, quotient, NUMBER(1)),
                 quotient);
}

static Value *sign_of(const Terms *t, Value *x) {
    Value *zero = NUMBER(0);
    return WHERE(BINARY(LT, zero, x), NUMBER(1), WHERE(BINARY(LT, x, zero), NUMBER(-1), zero));
}

/* clang-format off */
#define PARTIALS(X) \
    X(CAST, g) \
    X(ADD, g) \
    X(SUB, side ? UNARY(NEG, g) : g) \
    X(NEG, UNARY(NEG, g)) \
    X(MUL, TIMES(g, side ? x : y)) \
    X(DIV, side ? UNARY(NEG, TIMES(BINARY(DIV, g, y), r)) : BINARY(DIV, g, y)) \
    X(FMA, side == 2 ? g : TIMES(g, side ? x : y)) \
    X(MOD, side ? UNARY(NEG, TIMES(g, quotient_of_mod(t))) : g) \
    X(FLOORDIV, NUMBER(0)) \
    X(FLOOR, NUMBER(0)) \
    X(CEIL, NUMBER(0)) \
    X(ABS, TIMES(g, sign_of(t, x))) \
    X(MIN, extremum_partial(t, side)) \
    X(MAX, extremum_partial(t, side)) \
    X(SELECT, side == 1 ? WHERE(x, g, NUMBER(0)) : WHERE(x, NUMBER(0), g)) \
    X(POW, pow_partial(t, side)) \
    X(ATAN2, atan2_partial(t, side)) \
    X(SQRT, BINARY(DIV, g, TIMES(r, NUMBER(2)))) \
    X(RSQRT, TIMES(TIMES(g, NUMBER(-0.5)), TIMES(r, TIMES(r, r)))) \
    X(EXP, TIMES(g, r)) \
    X(EXP2, TIMES(TIMES(g, r), NUMBER(M_LN2))) \
    X(EXPM1, TIMES(g, UNARY(EXP, x))) \
    X(LOG, BINARY(DIV, g, x)) \
    X(LOG2, BINARY(DIV, g, TIMES(x, NUMBER(M_LN2)))) \
    X(LOG1P, BINARY(DIV, g, BINARY(ADD, x, NUMBER(1)))) \
    X(SIN, TIMES(g, UNARY(COS, x))) \
    X(COS, UNARY(NEG, TIMES(g, UNARY(SIN, x)))) \
    X(TAN, TIMES(g, BINARY(ADD, TIMES(r, r), NUMBER(1)))) \
    X(SINH, TIMES(g, UNARY(COSH, x))) \
    X(COSH, TIMES(g, UNARY(SINH, x))) \
    X(TANH, TIMES(g, BINARY(SUB, NUMBER(1), TIMES(r, r)))) \
    X(ERF, TIMES(g, TIMES(UNARY(EXP, UNARY(NEG, TIMES(x, x))), NUMBER(M_2_SQRTPI)))) \
    X(SIGMOID, TIMES(g, TIMES(r, BINARY(SUB, NUMBER(1), r))))
/* clang-format on */

#define X(code, term)                                                                              \
    static Value *partial_##code(const Terms *t, int side) {                                       \
        Value *x = t->x, *y = t->y, *r = t->r, *g = t->g;                                          \
        (void)x, (void)y, (void)r, (void)g, (void)side;                                            \
        return term;                                                                               \
    }
PARTIALS(X)
#undef X

static Value *term_for(const Sweep *sweep, const Op *op, int position) {
    if (position >= op->operands.count)
        return NULL;
    const Value *operand = op_operand(op, position);
    return operand->type->dtype == DTYPE_BOOL ? primal(sweep, operand)
                                              : wide_primal(sweep, operand);
}

/* The one axis along which a broadcast in `block` stretches its operand; or -1. */
static int stretched_axis(const Value *value, const Block *block) {
    const Op *broadcast = value->block == block ? value_from(value, OP_BROADCAST) : NULL;
    const Type *from = broadcast ? op_operand(broadcast, 0)->type : NULL;
    int found = -1, count = 0;
    for (int axis = 0; from && axis < from->rank; axis++)
        if (!type_same_extent(from, axis, value->type, axis))
            found = axis, count++;
    return count == 1 ? found : -1;
}

/* A row that is normalised, as `e / total` or as `exp(x - total)`, and then multiplied by a matrix
 * gives its total's adjoint without a pass over the row. Returns whether that was the case. */
static bool add_normaliser_adjoint(Sweep *sweep, const Op *op) {
    Builder *builder = sweep->builder;
    const Op *user = op->code == OP_SUB ? sole_active_user(sweep, op_result(op)) : NULL;
    const Op *weights = op->code == OP_DIV ? op : user && user->code == OP_EXP ? user : NULL;
    int axis = weights ? stretched_axis(op_operand(op, 1), op->block) : -1;
    Value *term = axis < 0 ? NULL : row_dot_from_product(sweep, op_result(weights), axis);
    if (!term)
        return false;
    const Value *total = op_operand(op_operand(op, 1)->op, 0);
    term = build_cast(builder, term, adjoint_dtype(total->type->dtype));
    if (op->code == OP_DIV)
        term = build_binary(builder, OP_DIV, term, wide_primal(sweep, total));
    add_adjoint(sweep, total, build_unary(builder, OP_NEG, term));
    return true;
}

static void apply_partials(Sweep *sweep, const Op *op, PartialRule *rule) {
    Terms terms = {sweep->builder,
                   op,
                   term_for(sweep, op, 0),
                   term_for(sweep, op, 1),
                   term_for(sweep, op, 2),
                   wide_primal(sweep, op_result(op)),
                   adjoint_of(sweep, op_result(op))};
    for (int side = 0; side < op->operands.count; side++)
        if (sweep->is_active[op_operand(op, side)->id] &&
            !(side == 1 && add_normaliser_adjoint(sweep, op)))
            add_adjoint(sweep, op_operand(op, side), rule(&terms, side));
}

/* ---- Views and copies ---- */

static void backward_identity(Sweep *sweep, const Op *op) {
    add_adjoint(sweep, op_operand(op, 0), adjoint_of(sweep, op_result(op)));
}

static void backward_nothing(Sweep *sweep, const Op *op) {
    (void)sweep, (void)op;
}

static void backward_reshape(Sweep *sweep, const Op *op) {
    const Value *x = op_operand(op, 0);
    add_adjoint(
        sweep, x,
        reshape_array(sweep->builder, adjoint_of(sweep, op_result(op)), adjoint_type(sweep, x)));
}

static void backward_broadcast(Sweep *sweep, const Op *op) {
    const Type *type = adjoint_type(sweep, op_operand(op, 0));
    Value *sum = adjoint_of(sweep, op_result(op));
    for (int axis = sum->type->rank - 1; axis >= 0; axis--)
        if (sum->type->extents[axis] != 1 && (type->rank == 0 || type->extents[axis] == 1))
            sum = sum_along(sweep->builder, sum, axis);
    add_adjoint(sweep, op_operand(op, 0), reshape_array(sweep->builder, sum, type));
}

static void backward_permute(Sweep *sweep, const Op *op) {
    const Type *type = adjoint_type(sweep, op_operand(op, 0));
    int64_t *inverse = NEW_ARRAY(sweep->context, int64_t, type->rank);
    for (int axis = 0; axis < type->rank; axis++)
        inverse[op->attributes.axes[axis]] = axis;
    add_adjoint(sweep, op_operand(op, 0),
                build_op(sweep->builder, OP_PERMUTE, type, (Attributes){.axes = inverse},
                         VALUES(adjoint_of(sweep, op_result(op)))));
}

static void refuse_launch(Sweep *sweep, const Op *op) {
    CANNOT_DIFFERENTIATE(sweep, op,
                         "the launch of %s cannot be differentiated. Put it in a function under "
                         "@tw.custom_vjp, or give it tw.stop_gradient of its inputs",
                         sweep->old->callees.items[op->attributes.offset]->name);
}

/* ---- The table ---- */

typedef struct {
    PartialRule *partial; /* of an elementwise op */
    SweepRule *backward;  /* of any other */
    SweepRule *forward;   /* if it must save more than its operands and results */
} GradientRule;

#define X(code, term) [OP_##code] = {.partial = partial_##code},
static const GradientRule RULES[OPCODE_COUNT] = {
    [OP_BROADCAST] = {.backward = backward_broadcast},
    [OP_RESHAPE] = {.backward = backward_reshape},
    [OP_PERMUTE] = {.backward = backward_permute},
    [OP_RESHARD] = {.backward = backward_identity},
    [OP_EXTRACT] = {.backward = backward_extract},
    [OP_CONCAT] = {.backward = backward_concat},
    [OP_WINDOW] = {.backward = backward_window},
    [OP_TAKE] = {.backward = backward_take},
    [OP_REDUCE] = {.backward = backward_reduce},
    [OP_SCAN] = {.backward = backward_scan},
    [OP_MMA] = {.backward = backward_mma},
    [OP_INDEPENDENT] = {.backward = backward_nothing},
    [OP_EMPTY] = {.backward = backward_nothing},
    [OP_VARIABLE] = {.backward = backward_identity},
    [OP_READ] = {.backward = backward_identity},
    [OP_WRITE] = {.backward = backward_write},
    [OP_PUT] = {.backward = backward_put, .forward = forward_put},
    [OP_LAUNCH] = {.backward = refuse_launch},
    [OP_CUSTOM_VJP] = {.backward = backward_custom_vjp, .forward = forward_custom_vjp},
    [OP_IF] = {.backward = backward_if, .forward = forward_if},
    [OP_FOR] = {.backward = backward_loop, .forward = forward_loop},
    [OP_LOOP] = {.backward = backward_loop, .forward = forward_loop},
    PARTIALS(X)};
#undef X

static bool any_has_adjoint(const Sweep *sweep, ValueList values) {
    for (int position = 0; position < values.count; position++)
        if (has_adjoint(sweep, values.items[position]))
            return true;
    return false;
}

static bool gets_gradient(const Sweep *sweep, const Op *op) {
    if (op_has(op, TRAIT_CONTROL) && op->code != OP_CUSTOM_VJP)
        return is_active_op(sweep, op);
    return any_has_adjoint(sweep, op->results) ||
           any_has_adjoint(sweep, changed_references(sweep->old, op));
}

void apply_rule(Sweep *sweep, const Op *op) {
    const GradientRule *rule = &RULES[op->code];
    if (!gets_gradient(sweep, op))
        return;
    if (rule->partial)
        apply_partials(sweep, op, rule->partial);
    else if (rule->backward)
        rule->backward(sweep, op);
    else
        CANNOT_DIFFERENTIATE(sweep, op,
                             "%s cannot be differentiated. Give it tw.stop_gradient of its "
                             "operand, or put it in a function under @tw.custom_vjp",
                             opcode_info(op->code)->name);
}

bool apply_forward_rule(Sweep *sweep, const Op *op) {
    SweepRule *rule = RULES[op->code].forward;
    if (!rule || !sweep->is_differentiated[op->id] || !is_active_op(sweep, op))
        return false;
    rule(sweep, op);
    return true;
}
