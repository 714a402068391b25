/* Sums that several blocks share, as the author split a contraction or a reduction. Each gets a new
 * axis with one position for each part, and then a second reduction along that axis. */
#include "passes/tensor/rewrite/rewrites.h"

enum { MOST_TERMS = 64 };

typedef struct {
    Context *context;
    const Distribution *distributions;
    const int *use_counts;
} Splitting;

/* ---- Contractions ---- */

static const Dim *count_contracting_blocks(Context *context, const Splitting *splitting,
                                           const Op *product) {
    int rank = op_result(product)->type->rank;
    const SplitList *left = &splitting->distributions[op_operand(product, 0)->id].splits;
    const SplitList *right = &splitting->distributions[op_operand(product, 1)->id].splits;
    const Dim *first = splits_count_units(context, left, rank - 1, false);
    const Dim *second = splits_count_units(context, right, rank - 2, false);
    return dim_exact_quotient(context, first, second) ? first : second;
}

static const Type *stacked_type(Builder *builder, const Type *type, const Dim *parts) {
    return replace_axes(builder, type, type->rank - 2, 0, 1, &parts);
}

/* Each block's own product, added to `sums` if that is given. */
static Value *stack_products(Rewriter *rewriter, const Op *op, const Dim *parts, Value *sums) {
    Builder *builder = rewriter->builder;
    Value **operands = rewrite_operands(rewriter, op);
    const Type *stacked = stacked_type(builder, op_result(op)->type, parts);
    int row = op_result(op)->type->rank - 2;
    builder_derive_from(builder, op);
    Value *left = move_axis(builder, cut_axis(builder, operands[0], row + 1, parts), row + 1, row);
    Value *right = cut_axis(builder, operands[1], row, parts);
    return build_op(builder, OP_MMA, stacked, op->attributes,
                    VALUES(left, right, sums ? sums : build_integer(builder, stacked, 0)));
}

static Value *complete_sum(Builder *builder, Value *stacked, Value *initial) {
    Value *sum =
        reshape_array(builder, sum_along(builder, stacked, initial->type->rank - 2), initial->type);
    return value_is_zero(initial) ? sum : build_binary(builder, OP_ADD, sum, initial);
}

static bool split_contraction(Rewriter *rewriter, const Op *op) {
    const Dim *parts = count_contracting_blocks(rewriter->builder->context, rewriter->data, op);
    if (dim_equals_integer(parts, 1))
        return false;
    rewrite_replace(rewriter, op_result(op),
                    complete_sum(rewriter->builder, stack_products(rewriter, op, parts, NULL),
                                 rewrite_value(rewriter, op_operand(op, 2))));
    return true;
}

/* ---- Loops that add up such products. Each block keeps its own sum until the loop ends ---- */

/* The product that a term is, perhaps after casts between floats; or NULL. */
static const Op *product_under(const Value *term) {
    while (value_from(term, OP_CAST) && dtype_is(term->type->dtype, KIND_ANY_FLOAT) &&
           dtype_is(op_operand(term->op, 0)->type->dtype, KIND_ANY_FLOAT))
        term = op_operand(term->op, 0);
    const Op *product = value_from(term, OP_MMA);
    return product && value_is_zero(op_operand(product, 2)) ? product : NULL;
}

/* The operand of an `mma` or an `add` that has the sum so far; or -1. */
static int running_operand(const Op *op) {
    if (op->code != OP_ADD)
        return op->code == OP_MMA ? 2 : -1;
    return product_under(op_operand(op, 1)) ? 0 : product_under(op_operand(op, 0)) ? 1 : -1;
}

/* Into how many parts a carried value's products are all split, if it only adds those up. */
static const Dim *count_carried_parts(const Splitting *splitting, const Op *loop, int position) {
    const Block *body = loop->regions[0];
    const Value *value = op_operand(body->last, position);
    const Dim *parts = NULL;
    for (int length = 0; splitting->use_counts[value->id] == 1 && length < MOST_TERMS; length++) {
        int running = value->op && value->block == body ? running_operand(value->op) : -1;
        if (running < 0)
            return value == body->arguments.items[1 + position] ? parts : NULL;
        const Dim *own = count_contracting_blocks(
            splitting->context, splitting,
            running == 2 ? value->op : product_under(op_operand(value->op, !running)));
        if (dim_equals_integer(own, 1) || (parts && dim_compare(parts, own) != 0))
            return NULL;
        parts = own;
        value = op_operand(value->op, running);
    }
    return NULL;
}

static Value *stack_term(Rewriter *rewriter, const Value *term, const Dim *parts) {
    if (value_from(term, OP_MMA))
        return stack_products(rewriter, term->op, parts, NULL);
    Value *inner = stack_term(rewriter, op_operand(term->op, 0), parts);
    return build_op(rewriter->builder, OP_CAST, stacked_type(rewriter->builder, term->type, parts),
                    term->op->attributes, VALUES(inner));
}

static Value *add_terms(Rewriter *rewriter, const Value *value, const Dim *parts, Value *sums) {
    const Op *op = value->op;
    if (!op)
        return sums;
    int running = running_operand(op);
    sums = add_terms(rewriter, op_operand(op, running), parts, sums);
    if (op->code == OP_MMA)
        return stack_products(rewriter, op, parts, sums);
    Value *term = stack_term(rewriter, op_operand(op, !running), parts);
    return build_op(rewriter->builder, OP_ADD, NULL, op->attributes, VALUES(sums, term));
}

/* The old sums are left with no use. */
static bool split_loop(Rewriter *rewriter, const Op *loop) {
    Builder *builder = rewriter->builder;
    int count = loop->results.count;
    const Dim **parts = NEW_ARRAY(builder->context, const Dim *, count);
    ValueList zeros = {0}, sums = {0};
    for (int position = 0; loop_runs_every_trip(loop) && position < count; position++) {
        parts[position] = count_carried_parts(rewriter->data, loop, position);
        if (!parts[position])
            continue;
        const Type *type =
            stacked_type(builder, loop->results.items[position]->type, parts[position]);
        LIST_APPEND(builder->context, &zeros, build_integer(builder, type, 0));
    }
    if (zeros.count == 0)
        return false;
    const Op *copy = rewrite_open(rewriter, loop, zeros), *exit = loop->regions[0]->last;
    builder_enter(builder, copy->regions[0]);
    for (const Op *op = loop->regions[0]->first; op != exit; op = op->next)
        rewrite_op(rewriter, op);
    for (int position = 0; position < count; position++)
        if (parts[position]) {
            Value *sum = add_terms(rewriter, op_operand(exit, position), parts[position],
                                   copy->regions[0]->arguments.items[1 + count + sums.count]);
            LIST_APPEND(builder->context, &sums, sum);
        }
    rewrite_exit(rewriter, exit, sums);
    builder_leave(builder);
    rewrite_close(rewriter, loop);
    for (int position = 0, next = count; position < count; position++)
        if (parts[position])
            rewrite_replace(rewriter, loop->results.items[position],
                            complete_sum(builder, copy->results.items[next++],
                                         op_operand(copy, loop_first_initial(copy) + position)));
    return true;
}

/* ---- Reductions along a split axis ---- */

/* NULL if the axis has threads outside its blocks, so that no reshape parts the blocks' shares. */
static const Dim *count_reducing_blocks(const Splitting *splitting, const Op *op) {
    const Dim *most = dim_constant(splitting->context, 1);
    for (int position = 0; position < op->results.count; position++) {
        const SplitList *splits = &splitting->distributions[op_operand(op, position)->id].splits;
        const Dim *blocks =
            splits_count_units(splitting->context, splits, op->attributes.axis, false);
        most = dim_exact_quotient(splitting->context, blocks, most) ? blocks : most;
        if (has_threads_outside_blocks(splits))
            return NULL;
    }
    return most;
}

/* Each block reduces its own share first, so that only those results meet in global memory. */
static bool reduce_by_block(Rewriter *rewriter, const Op *op) {
    Builder *builder = rewriter->builder;
    const Dim *parts = count_reducing_blocks(rewriter->data, op);
    const Type *type = op_operand(op, 0)->type;
    int axis = op->attributes.axis;
    if (!parts || dim_equals_integer(parts, 1) || type->rank == MAX_RANK ||
        dim_compare(parts, type_dim(builder->function, type, axis)) == 0)
        return false;
    Value **values = rewrite_operands(rewriter, op);
    for (int position = 0; position < op->results.count; position++)
        values[position] = cut_axis(builder, values[position], axis, parts);
    reduce_in_two_steps(rewriter, op, values, axis);
    return true;
}

static bool split_sum(Rewriter *rewriter, const Op *op) {
    return (op->code == OP_MMA && split_contraction(rewriter, op)) ||
           (op->code == OP_FOR && split_loop(rewriter, op)) ||
           (op->code == OP_REDUCE && reduce_by_block(rewriter, op));
}

Function *split_sums(Function *function, const Distribution *distributions) {
    Splitting splitting = {function->context, distributions, function_count_uses(function)};
    return rewrite_run(rewrite_begin(function, split_sum, &splitting));
}
