/* Finds the reductions that can run online: each maximum, the exponentials that are taken below it,
 * and the sums and products that are linear in those. */
#include "passes/tensor/rewrite/softmax_families.h"

#include <float.h>
#include <math.h>

enum { ROWS_OF_A_BLOCK = 16, MOST_PARTS = 64, DEEPEST_OFFSET = 3 };

double lowest_finite(DType dtype) {
    return dtype == DTYPE_FLOAT64 ? -DBL_MAX : -FLT_MAX;
}

/* ---- Exponents ---- */

bool is_exponential(const Op *op) {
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
        else if (value_from(exponent, OP_DIV) &&
                 value_is_constant(op_operand(exponent->op, 1), &bits))
            *scale /= bits_to_real(exponent->type->dtype, bits);
        else if (!is_widening(exponent))
            return *scale > 0 && isfinite(*scale) ? value_from(exponent, OP_SUB) : NULL;
    }
}

/* The `y` of `x - broadcast y`; or NULL. */
static const Value *broadcast_subtrahend(const Op *subtraction) {
    const Op *spread = subtraction ? value_from(op_operand(subtraction, 1), OP_BROADCAST) : NULL;
    return spread ? op_operand(spread, 0) : NULL;
}

bool match_running_exponential(const Op *op, RunningExponential *found) {
    if (!is_exponential(op) || !op->attributes.streamed)
        return false;
    const Op *subtraction = find_subtraction(op_operand(op, 0), &found->scale);
    const Value *offset = broadcast_subtrahend(subtraction);
    const Op *guard = offset ? value_from(offset, OP_MAX) : NULL;
    if (!guard)
        return false;
    found->x = op_operand(subtraction, 0);
    found->maximum = op_operand(guard, 0);
    return true;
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

const Op *match_exponent(const Op *exponential, Exponent *found) {
    const Op *subtraction = find_subtraction(op_operand(exponential, 0), &found->scale);
    found->extra = NULL;
    for (int level = 0; level < 2 && subtraction; level++) {
        found->x = op_operand(subtraction, 0);
        found->offset = broadcast_subtrahend(subtraction);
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

/* ---- Members ---- */

static bool *find_dependents(const Function *function, const Op *maximum) {
    bool *needs_maximum = NEW_ARRAY(function->context, bool, function->value_count);
    needs_maximum[op_result(maximum)->id] = true;
    for (const Op *op = maximum->next; op; op = op->next) {
        bool depends = op_has(op, TRAIT_CONTROL);
        for (int position = 0; position < op->operands.count; position++)
            depends |= needs_maximum[op_operand(op, position)->id];
        for (int position = 0; position < op->results.count; position++)
            needs_maximum[op->results.items[position]->id] = depends;
    }
    return needs_maximum;
}

static bool is_member(const SoftmaxFamily *family, const Op *op, int side) {
    if (op->code != OP_MMA)
        return simple_combine_of(op) == OP_ADD && op->attributes.axis == family->axis &&
               dtype_bytes(op_result(op)->type->dtype) >= 4;
    return side < 2 && family->axis == op_result(op)->type->rank - 1 - side &&
           !family->needs_maximum[op_operand(op, !side)->id] && value_is_zero(op_operand(op, 2));
}

static bool is_linear_in(const SoftmaxFamily *family, const Op *op, int side) {
    if (op->code == OP_CAST || op->code == OP_NEG)
        return dtype_is(op_result(op)->type->dtype, KIND_FLOAT) ||
               op_result(op)->type->dtype == DTYPE_TFLOAT32;
    if (op->code == OP_SELECT)
        return side > 0 && value_is_zero(op_operand(op, 3 - side)) &&
               !family->needs_maximum[op_operand(op, 0)->id];
    if (op->code != OP_MUL && !(op->code == OP_DIV && side == 0))
        return false;
    const Value *factor = op_operand(op, !side);
    return !family->needs_maximum[factor->id] || is_uniform_along(factor, family->axis);
}

int linear_side(const SoftmaxFamily *family, const Op *op) {
    int side = 0;
    while (!family->is_linear[op_operand(op, side)->id])
        side++;
    return side;
}

bool is_deferred(const SoftmaxFamily *family, const Op *op) {
    return op->operands.count == 2 &&
           is_uniform_along(op_operand(op, !linear_side(family, op)), family->axis);
}

static bool is_zero_or_one(const Value *value) {
    while (value_from(value, OP_BROADCAST) || value_from(value, OP_RESHAPE) ||
           value_from(value, OP_CAST))
        value = op_operand(value->op, 0);
    return value->type->dtype == DTYPE_BOOL;
}

/* Without its division a weight is larger. Any factor but 0 or 1 could then overflow a float16. */
static bool stays_in_range(const SoftmaxFamily *family, const Op *member) {
    const Value *weights = op_operand(member, linear_side(family, member));
    if (weights->type->dtype != DTYPE_FLOAT16 && dtype_bytes(weights->type->dtype) > 1)
        return true;
    for (const Op *op = weights->op; !is_exponential(op);
         op = op_operand(op, linear_side(family, op))->op)
        if (op->operands.count == 2 && !is_deferred(family, op) &&
            (op->code == OP_DIV || !is_zero_or_one(op_operand(op, !linear_side(family, op)))))
            return false;
    return true;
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
        if (is_member(family, user, side) && stays_in_range(family, user))
            LIST_APPEND(online->function->context, &family->members, user);
        else if (depth == LONGEST_LINEAR_CHAIN || !is_linear_in(family, user, side) ||
                 !find_members(online, family, op_result(user), depth + 1))
            return false;
    }
    return true;
}

/* ---- Families ---- */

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
    /* A GPU needs several blocks on each multiprocessor to keep its memory busy. */
    int64_t wanted = online->model.blocks * (online->model.gpu && side < ROWS_OF_A_BLOCK ? 4 : 1);
    int64_t parts = MINIMUM(wanted / blocks, dim_range(length).high / (4 * PART_MULTIPLE));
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
                           .needs_maximum = find_dependents(function, maximum),
                           .is_linear = NEW_ARRAY(function->context, bool, function->value_count)};
}

/* Records `owner`, which may be NULL, as the family of this one's maximum and members. */
static void assign_ops(OnlineRewriter *online, const SoftmaxFamily *family, SoftmaxFamily *owner) {
    online->families[family->maximum->id] = owner;
    for (int position = 0; position < family->members.count; position++)
        online->families[family->members.items[position]->id] = owner;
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
    SoftmaxFamily *kept = online->families[maximum->id];
    if (!kept)
        kept = NEW(online->function->context, SoftmaxFamily);
    *kept = family;
    assign_ops(online, kept, kept);
}

/* Returns whether the family of a maximum is kept. */
static bool settle_family(OnlineRewriter *online, SoftmaxFamily *family) {
    const Value *x = op_operand(family->maximum, 0);
    if (!is_worthwhile(online, family)) {
        assign_ops(online, family, NULL);
        return false;
    }
    family->parts = count_parts(online, family);
    if (online->users[x->id].count == 2)
        skip_rounding(online, x, LONGEST_LINEAR_CHAIN);
    return true;
}

bool find_softmax_families(OnlineRewriter *online) {
    bool has_any = false;
    FOR_EACH_NESTED_OP (op, online->function->body)
        if (is_exponential(op))
            find_family(online, op);
    FOR_EACH_NESTED_OP (op, online->function->body)
        if (online->families[op->id] && online->families[op->id]->maximum == op)
            has_any |= settle_family(online, online->families[op->id]);
    return has_any;
}
