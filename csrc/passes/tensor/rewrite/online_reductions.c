/* Puts a maximum, the exponentials below it and their sums in the form that one loop can compute,
 * with a running maximum and a correction (the online softmax).
 *
 *     %top = max %x                         %top = max %x
 *     %e = exp (%x - %top)                  %e = exp (%x - max(%top, lowest)) {streamed}
 *     %total = sum %e                 =>    %total = sum %e
 *     %out = mma (%e / %total), %v          %out = (mma %e, %v) / %total
 *
 * Every use of the exponential must be linear in it, and end in a sum or a product along the
 * maximum's axis. These are the members of its family. A factor that waits for the maximum moves
 * past its member. The result is right in any order; grouping then gives the family one loop.
 *
 * If there are too few rows to keep a machine busy, the axis is cut into parts (split-K). Each
 * part has its own maximum and sums, which are stored, and then rescaled and added. */
#include "passes/tensor/rewrite/rewrites.h"

#include <float.h>
#include <math.h>

enum { ROWS_OF_A_BLOCK = 16, PART_MULTIPLE = 128, MOST_PARTS = 32, DEEPEST_OFFSET = 3 };

/* The exponent is scale * (x - offset - extra). Both are the same all along the axis. */
typedef struct {
    const Value *x;
    const Value *offset; /* the maximum, or something computed from it */
    const Value *extra;  /* or NULL */
    double scale;
} Exponent;

typedef struct {
    const Op *exponential; /* the first; others differ only in their offsets */
    const Op *maximum;
    double scale;
    int axis, parts;
    OpList members;
    bool *waits;     /* by value id: it depends on the maximum */
    bool *is_linear; /* by value id: it is on the way from the exponential to a member */
    Value *weights, *part_maxima; /* in the new function */
} SoftmaxFamily;

typedef struct {
    Function *function;
    CostModel model;
    const Distribution *distributions;
    OpList *users;
    SoftmaxFamily **families; /* by op id, of a maximum or a member */
    bool *is_unrounded;       /* by op id: a cast of a product that is left out */
} OnlineRewriter;

double lowest_finite(DType dtype) {
    return dtype == DTYPE_FLOAT64 ? -DBL_MAX : -FLT_MAX;
}

/* ---- Matching ---- */

static bool is_exponential(const Op *op) {
    return op->code == OP_EXP || op->code == OP_EXP2;
}

static bool is_widening(const Value *value) {
    const Op *cast = value_from(value, OP_CAST);
    return cast && dtype_is(op_operand(cast, 0)->type->dtype, KIND_FLOAT) &&
           dtype_bytes(op_operand(cast, 0)->type->dtype) < dtype_bytes(value->type->dtype);
}

static const Value *before_widening(const Value *value) {
    return is_widening(value) ? before_widening(op_operand(value->op, 0)) : value;
}

/* Goes from an exponent to its subtraction, through casts and positive constant factors. */
static const Op *find_subtraction(const Value *exponent, double *scale) {
    uint64_t bits;
    for (*scale = 1;; exponent = op_operand(exponent->op, 0)) {
        if (value_from(exponent, OP_MUL) && value_is_constant(op_operand(exponent->op, 1), &bits))
            *scale *= bits_to_real(exponent->type->dtype, bits);
        else if (!is_widening(exponent))
            return *scale > 0 && isfinite(*scale) ? value_from(exponent, OP_SUB) : NULL;
    }
}

bool match_running_exponential(const Op *op, RunningExponential *found) {
    if (!is_exponential(op) || !op->attributes.streamed)
        return false;
    const Op *subtraction = find_subtraction(op_operand(op, 0), &found->scale);
    const Op *spread = subtraction ? value_from(op_operand(subtraction, 1), OP_BROADCAST) : NULL;
    const Op *guard = spread ? value_from(op_operand(spread, 0), OP_MAX) : NULL;
    if (!guard)
        return false;
    found->x = op_operand(subtraction, 0);
    found->maximum = op_operand(guard, 0);
    return true;
}

static const Value *spread_subtrahend(const Op *subtraction) {
    const Op *spread = subtraction ? value_from(op_operand(subtraction, 1), OP_BROADCAST) : NULL;
    return spread ? op_operand(spread, 0) : NULL;
}

/* The maximum of `x` that `offset` is computed from. */
static const Op *find_maximum(const Value *offset, const Value *x, int depth) {
    const Op *op = offset ? offset->op : NULL, *found = NULL;
    if (op && simple_combine_of(op) == OP_MAX)
        return before_widening(op_operand(op, 0)) == before_widening(x) ? op : NULL;
    bool is_step = op && op_has(op, TRAIT_ELEMENTWISE) && depth > 0;
    for (int position = 0; is_step && !found && position < op->operands.count; position++)
        found = find_maximum(op_operand(op, position), x, depth - 1);
    return found;
}

/* Gives the maximum that the exponential is taken below, or NULL. */
static const Op *match_exponent(const Op *exponential, Exponent *found) {
    const Op *subtraction = find_subtraction(op_operand(exponential, 0), &found->scale);
    found->extra = NULL;
    for (int level = 0; level < 2 && subtraction; level++) {
        found->x = op_operand(subtraction, 0);
        found->offset = spread_subtrahend(subtraction);
        const Op *maximum = find_maximum(found->offset, found->x, DEEPEST_OFFSET);
        if (maximum)
            return !found->extra || type_same_shape(found->extra->type, found->offset->type)
                       ? maximum
                       : NULL;
        found->extra = found->offset;
        subtraction = found->extra ? value_from(found->x, OP_SUB) : NULL;
    }
    return NULL;
}

static bool *find_dependents(const Function *function, const Op *maximum) {
    bool *waits = NEW_ARRAY(function->context, bool, function->value_count);
    waits[op_result(maximum)->id] = true;
    for (const Op *op = maximum->next; op; op = op->next) {
        bool depends = op_has(op, TRAIT_CONTROL);
        for (int position = 0; position < op->operands.count; position++)
            depends |= waits[op_operand(op, position)->id];
        for (int position = 0; position < op->results.count; position++)
            waits[op->results.items[position]->id] = depends;
    }
    return waits;
}

static bool is_zero(const Value *value) {
    uint64_t bits;
    return value_is_constant(value, &bits) && bits == 0;
}

static bool is_member(const SoftmaxFamily *family, const Op *op, int side) {
    if (op->code != OP_MMA)
        return simple_combine_of(op) == OP_ADD && op->attributes.axis == family->axis &&
               dtype_bytes(op_result(op)->type->dtype) >= 4;
    return side < 2 && family->axis == op_result(op)->type->rank - 1 - side &&
           !family->waits[op_operand(op, !side)->id] && is_zero(op_operand(op, 2));
}

static bool is_linear_in(const SoftmaxFamily *family, const Op *op, int side) {
    if (op->code == OP_CAST || op->code == OP_NEG)
        return dtype_is(op_result(op)->type->dtype, KIND_FLOAT) ||
               op_result(op)->type->dtype == DTYPE_TFLOAT32;
    if (op->code == OP_SELECT)
        return side > 0 && is_zero(op_operand(op, 3 - side)) &&
               !family->waits[op_operand(op, 0)->id];
    if (op->code != OP_MUL && !(op->code == OP_DIV && side == 0))
        return false;
    const Value *factor = op_operand(op, !side);
    return !family->waits[factor->id] || is_uniform_along(factor, family->axis);
}

static bool find_members(const OnlineRewriter *online, SoftmaxFamily *family, const Value *value,
                         int depth) {
    const OpList *users = &online->users[value->id];
    family->is_linear[value->id] = true;
    for (int position = 0; position < users->count; position++) {
        Op *user = users->items[position];
        int side = 0;
        while (op_operand(user, side) != value)
            side++;
        if (user->block != family->maximum->block || online->families[user->id])
            return false;
        if (is_member(family, user, side))
            LIST_APPEND(online->function->context, &family->members, user);
        else if (depth == LONGEST_LINEAR_CHAIN || !is_linear_in(family, user, side) ||
                 !find_members(online, family, op_result(user), depth + 1))
            return false;
    }
    return true;
}

/* A row that fits a tile, and has no product on either side, gains nothing. */
static bool is_worthwhile(const OnlineRewriter *online, const SoftmaxFamily *family) {
    const Value *x = op_operand(family->maximum, 0);
    bool gains =
        follows_product(x) ||
        dim_range(type_dim(online->function, x->type, family->axis)).high > online->model.whole;
    for (int position = 0; position < family->members.count; position++)
        gains |= family->members.items[position]->code == OP_MMA;
    return gains && x->type->extents[family->axis] != 1 && dtype_bytes(x->type->dtype) >= 4 &&
           !online->distributions[x->id].is_placed;
}

static int count_parts(const OnlineRewriter *online, const SoftmaxFamily *family) {
    const Type *rows = op_result(family->maximum)->type;
    if (rows->size == SYMBOLIC || rows->size == 0 || rows->rank == MAX_RANK)
        return 1;
    int across = family->axis == rows->rank - 1 ? rows->rank - 2 : rows->rank - 1;
    int64_t side = across < 0 ? 1 : rows->extents[across];
    int64_t blocks = rows->size / side * ((side + ROWS_OF_A_BLOCK - 1) / ROWS_OF_A_BLOCK);
    const Dim *length =
        type_dim(online->function, op_operand(family->maximum, 0)->type, family->axis);
    int64_t parts =
        MINIMUM(online->model.blocks / blocks, dim_range(length).high / (4 * PART_MULTIPLE));
    return parts < 4 ? 1 : (int)MINIMUM(parts, MOST_PARTS);
}

static bool has_one_user(const OnlineRewriter *online, const Value *value) {
    return online->users[value->id].count == 1;
}

/* A product of narrow floats is summed in float32. If it only becomes these scores, and is widened
 * again at once, rounding it in between would cost time and accuracy. */
static void skip_rounding(OnlineRewriter *online, const Value *value, int budget) {
    const Op *op = value->op;
    if (!op || !op_has(op, TRAIT_ELEMENTWISE) || budget == 0)
        return;
    for (int position = 0; position < op->operands.count; position++) {
        const Value *operand = op_operand(op, position);
        if (!has_one_user(online, operand))
            continue;
        const Value *source = value_from(operand, OP_CAST) ? op_operand(operand->op, 0) : NULL;
        if (is_widening(value) && source && value_from(source, OP_MMA) &&
            source->type == value->type)
            online->is_unrounded[op->id] = true;
        skip_rounding(online, operand, budget - 1);
    }
}

/* The family that an exponential would make, with the members that its maximum has so far. */
static SoftmaxFamily start_family(const OnlineRewriter *online, const Op *exponential,
                                  const Op *maximum, double scale) {
    Function *function = online->function;
    if (online->families[maximum->id])
        return *online->families[maximum->id];
    return (SoftmaxFamily){exponential,
                           maximum,
                           scale,
                           maximum->attributes.axis,
                           .waits = find_dependents(function, maximum),
                           .is_linear = NEW_ARRAY(function->context, bool, function->value_count)};
}

static void find_family(OnlineRewriter *online, const Op *exponential) {
    Exponent exponent;
    const Op *maximum = match_exponent(exponential, &exponent);
    if (!maximum || dtype_bytes(op_result(exponential)->type->dtype) >
                        dtype_bytes(op_result(maximum)->type->dtype))
        return;
    SoftmaxFamily family = start_family(online, exponential, maximum, exponent.scale);
    if (family.scale != exponent.scale || family.exponential->code != exponential->code ||
        !find_members(online, &family, op_result(exponential), 0))
        return;
    SoftmaxFamily **kept = &online->families[maximum->id];
    if (!*kept)
        *kept = NEW(online->function->context, SoftmaxFamily);
    **kept = family;
    for (int position = 0; position < family.members.count; position++)
        online->families[family.members.items[position]->id] = *kept;
}

/* Returns whether the family of a maximum is kept. */
static bool settle_family(OnlineRewriter *online, SoftmaxFamily *family) {
    const Value *x = op_operand(family->maximum, 0);
    if (!is_worthwhile(online, family)) {
        online->families[family->maximum->id] = NULL;
        for (int position = 0; position < family->members.count; position++)
            online->families[family->members.items[position]->id] = NULL;
        return false;
    }
    family->parts = count_parts(online, family);
    if (online->users[x->id].count == 2)
        skip_rounding(online, x, LONGEST_LINEAR_CHAIN);
    return true;
}

/* ---- Rewriting ---- */

/* With the parts as a new first axis, if there are any. */
static Value *in_parts(Builder *builder, const SoftmaxFamily *family, Value *value, int axis,
                       double filler) {
    if (family->parts == 1)
        return value;
    Context *context = builder->context;
    const Dim *multiple = dim_constant(context, (int64_t)family->parts * PART_MULTIPLE);
    const Dim *count =
        dim_ceiling_divide(context, type_dim(builder->function, value->type, axis), multiple);
    value = pad_axis(builder, value, axis, dim_multiply(context, count, multiple), filler);
    return move_axis(builder, cut_axis(builder, value, axis, dim_constant(context, family->parts)),
                     axis, 0);
}

static Value *guarded(Builder *builder, Value *maximum) {
    return build_binary(builder, OP_MAX, maximum,
                        build_real(builder, maximum->type, lowest_finite(maximum->type->dtype)));
}

static Value *exponential_of(Builder *builder, const SoftmaxFamily *family, Value *x, Value *offset,
                             bool is_running) {
    Value *exponent = build_binary(builder, OP_SUB, x, build_broadcast(builder, offset, x->type));
    if (family->scale != 1)
        exponent =
            build_binary(builder, OP_MUL, exponent, build_real(builder, x->type, family->scale));
    Attributes attributes = family->exponential->attributes;
    attributes.streamed = attributes.below_maximum = is_running;
    attributes.flush = is_running && x->type->dtype == DTYPE_FLOAT32;
    return build_op(builder, family->exponential->code, NULL, attributes, VALUES(exponent));
}

/* Makes a value go through global memory. */
static Value *stored(Builder *builder, Value *value) {
    Value *variable = build_op(builder, OP_VARIABLE, value->type, NO_ATTRIBUTES, VALUES(value));
    return build_op(builder, OP_READ, value->type, NO_ATTRIBUTES, VALUES(variable));
}

static Value *reduce_like(Rewriter *rewriter, const Op *model, Value *value, int axis) {
    Attributes attributes = model->attributes;
    attributes.axis = axis;
    Value *operands[] = {value, rewrite_value(rewriter, op_operand(model, 1))};
    return op_result(build_combine_like(rewriter->builder, model, attributes, operands));
}

static Value *rewrite_maximum(Rewriter *rewriter, SoftmaxFamily *family) {
    Builder *builder = rewriter->builder;
    const Op *op = family->maximum;
    Value *x = in_parts(builder, family, rewrite_value(rewriter, op_operand(op, 0)), family->axis,
                        -INFINITY);
    Value *maximum = reduce_like(rewriter, op, x, family->axis + (family->parts > 1));
    builder_derive_from(builder, family->exponential);
    family->weights = exponential_of(builder, family, x, guarded(builder, maximum), true);
    builder_derive_from(builder, op);
    if (family->parts == 1)
        return maximum;
    family->part_maxima = stored(builder, maximum);
    return reshape_array(builder, reduce_like(rewriter, op, family->part_maxima, 0),
                         op_result(op)->type);
}

static int linear_side(const SoftmaxFamily *family, const Op *op) {
    int side = 0;
    while (!family->is_linear[op_operand(op, side)->id])
        side++;
    return side;
}

/* The steps from the exponential to `value`, but for those that are put off, which go in `later`.
 */
static Value *rewrite_chain(Rewriter *rewriter, const SoftmaxFamily *family, const Value *value,
                            OpList *later) {
    Builder *builder = rewriter->builder;
    Op *op = value->op;
    if (is_exponential(op))
        return family->weights;
    int side = linear_side(family, op);
    Value *operands[3], *linear = rewrite_chain(rewriter, family, op_operand(op, side), later);
    if (op->operands.count == 2 && family->waits[op_operand(op, !side)->id]) {
        LIST_APPEND(builder->context, later, op);
        return linear;
    }
    if (op->code == OP_CAST)
        return linear;
    for (int position = 0; position < op->operands.count; position++) {
        Value *other = rewrite_value(rewriter, op_operand(op, position));
        if (other->type->dtype != DTYPE_BOOL)
            other = build_cast(builder, other, linear->type->dtype);
        operands[position] =
            position == side ? linear : in_parts(builder, family, other, family->axis, 1);
    }
    return build_op(builder, op->code, NULL, NO_ATTRIBUTES, op->operands.count, operands);
}

static Value *scaled(Builder *builder, Opcode code, Value *value, Value *factor) {
    factor = build_cast(builder, factor, value->type->dtype);
    return build_binary(builder, code, value, build_broadcast(builder, factor, value->type));
}

static Value *accumulate(Rewriter *rewriter, const SoftmaxFamily *family, const Op *op,
                         Value *weights) {
    Builder *builder = rewriter->builder;
    int side = linear_side(family, op), rank = op_result(op)->type->rank;
    weights = build_cast(builder, weights, op_operand(op, side)->type->dtype);
    if (op->code == OP_REDUCE)
        return reduce_like(rewriter, op, weights, family->axis + (family->parts > 1));
    const Dim *parts = dim_constant(builder->context, family->parts);
    const Type *type = replace_axes(builder, op_result(op)->type, 0, 0, family->parts > 1, &parts);
    Value *operands[] = {weights, weights, build_integer(builder, type, 0)};
    operands[!side] = in_parts(builder, family, rewrite_value(rewriter, op_operand(op, !side)),
                               rank - 2 + side, 0);
    return build_op(builder, OP_MMA, type, op->attributes, 3, operands);
}

/* From a sum of the weights below `top` to one of the member's own exponential. In a plain softmax
 * that is 1, or makes the NaN of a row that is wholly masked. */
static Value *offset_factor(Rewriter *rewriter, const SoftmaxFamily *family, const Op *op,
                            Value *top) {
    Builder *builder = rewriter->builder;
    while (!is_exponential(op))
        op = op_operand(op, linear_side(family, op))->op;
    Exponent exponent;
    match_exponent(op, &exponent);
    Value *offset = build_cast(builder, rewrite_value(rewriter, exponent.offset), top->type->dtype);
    if (!exponent.extra)
        return exponential_of(builder, family, top, offset, false);
    Value *extra = build_cast(builder, rewrite_value(rewriter, exponent.extra), top->type->dtype);
    return exponential_of(builder, family, build_binary(builder, OP_SUB, top, offset), extra,
                          false);
}

static Value *rewrite_member(Rewriter *rewriter, const SoftmaxFamily *family, const Op *op) {
    Builder *builder = rewriter->builder;
    OpList later = {0};
    Value *weights =
        rewrite_chain(rewriter, family, op_operand(op, linear_side(family, op)), &later);
    Value *sum = accumulate(rewriter, family, op, weights);
    Value *top = guarded(builder, rewrite_value(rewriter, op_result(family->maximum)));
    if (family->parts > 1) {
        Value *shares = exponential_of(builder, family, family->part_maxima, top, false);
        sum = sum_along(builder, scaled(builder, OP_MUL, stored(builder, sum), shares), 0);
        sum = reshape_array(builder, sum, op_result(op)->type);
    }
    sum = scaled(builder, OP_MUL, sum, offset_factor(rewriter, family, op, top));
    for (int position = 0; position < later.count; position++) {
        const Op *step = later.items[position];
        const Value *spread = op_operand(step, !linear_side(family, step));
        sum = scaled(builder, step->code, sum, rewrite_value(rewriter, op_operand(spread->op, 0)));
    }
    return sum;
}

static bool rewrite_family(Rewriter *rewriter, const Op *op) {
    const OnlineRewriter *online = rewriter->data;
    SoftmaxFamily *family = online->families[op->id];
    if (online->is_unrounded[op->id])
        rewrite_replace(rewriter, op_result(op),
                        rewrite_value(rewriter, op_operand(op_operand(op, 0)->op, 0)));
    else if (family)
        rewrite_replace(rewriter, op_result(op),
                        op == family->maximum ? rewrite_maximum(rewriter, family)
                                              : rewrite_member(rewriter, family, op));
    return family || online->is_unrounded[op->id];
}

Function *make_reductions_online(Function *function, TensorTarget target) {
    Context *context = function->context;
    OnlineRewriter online = {function,
                             cost_model(target),
                             infer_distributions(function),
                             find_users(function),
                             NEW_ARRAY(context, SoftmaxFamily *, function->op_count),
                             NEW_ARRAY(context, bool, function->op_count)};
    bool has_any = false;
    FOR_EACH_NESTED_OP (op, function->body)
        if (is_exponential(op))
            find_family(&online, op);
    FOR_EACH_NESTED_OP (op, function->body)
        if (online.families[op->id] && online.families[op->id]->maximum == op)
            has_any |= settle_family(&online, online.families[op->id]);
    return has_any ? rewrite_run(rewrite_begin(function, rewrite_family, &online)) : function;
}
