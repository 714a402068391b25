/* Scores cannot be fused into a product whose result is wider than a tile, as the gradient of a
 * model's last layer is. They are then computed a chunk of columns at a time, in a loop on the
 * host. Each chunk is stored, serves all the products and sums that take it, and is overwritten:
 *
 *                                for each chunk c:
 *     %dx = mma %g, %wt              %part = %g[:, c], with only that much of %g computed
 *     %dw = mma %xt, %g     =>       dx += mma %part, %wt[c, :]
 *                                    dw[:, c] = mma %xt, %part
 */
#include "ir/language/language.h"
#include "passes/tensor/rewrite/rematerialise.h"

enum {
    WIDEST_FUSED = 256, /* beyond this, computing scores for each user costs more than storing */
    USUAL_CHUNKS = 16,
    CHUNK_MULTIPLE = 128,
    WIDEST_CHUNK = 4096,
    FEWEST_CHUNKS = 4,
    FEWEST_IN_CHUNK = 1 << 18,
};

typedef struct {
    Rewriter *rewriter;
    CostModel model;
    const bool *is_scores; /* by value id */
    const OpList *users;
    bool *is_done; /* by op id: an earlier loop has computed it */
} Chunker;

typedef struct {
    const Op *op;
    int side;            /* of the operand that holds the scores */
    const Value *scores; /* before the views that lead to that operand */
    int axis;            /* of the operand: the last of the scores */
    bool merges_axes;
    const Op *last; /* `op`, or the cast that alone uses it */
    Value *result;  /* a reference */
    Value *part;    /* the present chunk of the scores */
} Consumer;

typedef LIST_OF(Consumer) ConsumerList;

typedef struct {
    Value *start; /* int64 */
    const Dim *length;
} ColumnChunk;

/* ---- Building scores ---- */

/* Scores are divided once for each user, so a row's total is inverted beforehand. */
static bool multiply_by_inverse(Chunker *chunker, const Op *op) {
    Builder *builder = chunker->rewriter->builder;
    if (op->code != OP_DIV || !chunker->is_scores[op_result(op)->id] ||
        dtype_bytes(op_result(op)->type->dtype) < 4)
        return false;
    Value **operands = rewrite_operands(chunker->rewriter, op);
    Value *totals = value_from(operands[1], OP_BROADCAST) ? op_operand(operands[1]->op, 0) : NULL;
    if (!totals)
        return false;
    Value *inverse = build_binary(builder, OP_DIV, build_real(builder, totals->type, 1), totals);
    rewrite_replace(chunker->rewriter, op_result(op),
                    with_broadcast(builder, OP_MUL, operands[0], inverse));
    return true;
}

/* Builds it now if it has been put off, or comes later. */
static Value *make_available(Chunker *chunker, const Value *value) {
    const Op *op = value->op;
    if (!rewrite_value(chunker->rewriter, value)) {
        for (int position = 0; position < op->operands.count; position++)
            make_available(chunker, op_operand(op, position));
        builder_derive_from(chunker->rewriter->builder, op);
        if (!multiply_by_inverse(chunker, op))
            rewrite_copy(chunker->rewriter, op);
    }
    return rewrite_value(chunker->rewriter, value);
}

/* The inverse is stored. Made before the last product of a softmax, it would split that from the
 * loop that finds the total. So a division, and what follows it, waits for its first use. */
static bool can_wait(const Chunker *chunker, const Op *op) {
    if (op->results.count != 1 || !chunker->is_scores[op_result(op)->id] || op->code == OP_MMA)
        return false;
    bool waits = op->code == OP_DIV;
    for (int position = 0; position < op->operands.count; position++)
        waits |= !rewrite_value(chunker->rewriter, op_operand(op, position));
    const OpList *users = &chunker->users[op_result(op)->id];
    for (int position = 0; position < users->count; position++)
        waits &= users->items[position]->block == op->block;
    return waits;
}

/* ---- Finding the consumers ---- */

/* Sets `scores`. Gives the axis of `value` that is their last, or -1 if a reshape has lost it. */
static int trace_views(const Value *value, Consumer *consumer) {
    const Op *op = value->op;
    int last = value->type->rank - 1;
    if (!op || (op->code != OP_PERMUTE && op->code != OP_RESHAPE)) {
        consumer->scores = value;
        return last;
    }
    const Type *from = op_operand(op, 0)->type;
    int source = trace_views(op_operand(op, 0), consumer);
    for (int axis = 0; op->code == OP_PERMUTE && axis <= last; axis++)
        if (op->attributes.axes[axis] == source)
            return axis;
    consumer->merges_axes |= value->type->rank < from->rank;
    bool is_kept = op->code == OP_RESHAPE && source == from->rank - 1 && last >= 0 &&
                   type_same_extent(from, source, value->type, last);
    return is_kept ? last : -1;
}

/* Whether it exists, or is a view or a cast of something that does. */
static bool is_available(const Chunker *chunker, const Value *value) {
    const Op *op = value->op;
    return rewrite_value(chunker->rewriter, value) ||
           ((op->code == OP_PERMUTE || op->code == OP_RESHAPE || op->code == OP_CAST) &&
            is_available(chunker, op_operand(op, 0)));
}

static bool consumes_scores(const Chunker *chunker, const Op *op) {
    return op->is_backward && (op->code == OP_MMA || op->code == OP_REDUCE) &&
           (chunker->is_scores[op_operand(op, 0)->id] || chunker->is_scores[op_operand(op, 1)->id]);
}

/* Returns whether chunks can serve it. */
static bool describe_consumer(const Chunker *chunker, const Op *op, Consumer *consumer) {
    if (!consumes_scores(chunker, op) || chunker->is_done[op->id])
        return false;
    *consumer = (Consumer){op, .side = !chunker->is_scores[op_operand(op, 0)->id]};
    consumer->axis = trace_views(op_operand(op, consumer->side), consumer);
    if (consumer->axis < 0 || !is_available(chunker, consumer->scores))
        return false;
    if (op->code == OP_REDUCE)
        return simple_combine_of(op) == OP_ADD;
    const Value *other = op_operand(op, !consumer->side);
    return consumer->axis >= other->type->rank - 2 && value_is_zero(op_operand(op, 2)) &&
           !chunker->is_scores[other->id] && is_available(chunker, other);
}

static const Value *before_cast(const Value *value) {
    return value_from(value, OP_CAST) ? op_operand(value->op, 0) : value;
}

static ConsumerList find_consumers(const Chunker *chunker, const Op *first) {
    ConsumerList found = {0};
    for (const Op *op = first; op && (op == first || found.count > 0); op = op->next) {
        Consumer consumer;
        if (describe_consumer(chunker, op, &consumer) &&
            (op == first || before_cast(consumer.scores) == before_cast(found.items[0].scores)))
            LIST_APPEND(chunker->rewriter->builder->context, &found, consumer);
    }
    return found;
}

static bool can_fuse(const Chunker *chunker, const Consumer *consumer) {
    const Type *type = op_result(consumer->op)->type;
    if (consumer->op->code != OP_MMA)
        return true;
    const Dim *width =
        type_dim(chunker->rewriter->builder->function, type, type->rank - 1 - consumer->side);
    return !consumer->merges_axes &&
           dim_range(width).high <= MINIMUM(WIDEST_FUSED, chunker->model.widest_product);
}

/* ---- The loop ---- */

static Value *columns_of(Builder *builder, Value *array, int axis, ColumnChunk chunk) {
    return build_subarray(builder, array, axis, chunk.start, chunk.length, 1);
}

/* The same views of the consumer's part as `value` is of its scores. */
static Value *view_part(Builder *builder, const Consumer *consumer, const Value *value,
                        ColumnChunk chunk) {
    if (value == consumer->scores)
        return consumer->part;
    const Op *op = value->op;
    const Type *type =
        replace_axes(builder, value->type, trace_views(value, &(Consumer){0}), 1, 1, &chunk.length);
    return build_op(builder, op->code, type, op->attributes,
                    VALUES(view_part(builder, consumer, op_operand(op, 0), chunk)));
}

static bool sums_over_chunks(const Consumer *consumer) {
    const Op *op = consumer->op;
    return consumer->axis == (op->code == OP_MMA ? op_result(op)->type->rank - 1 - consumer->side
                                                 : op->attributes.axis);
}

static void consume_chunk(Chunker *chunker, const Consumer *consumer, ColumnChunk chunk) {
    Builder *builder = chunker->rewriter->builder;
    const Op *op = consumer->op;
    int side = consumer->side, axis = consumer->axis;
    bool adds = sums_over_chunks(consumer);
    Value *operands[3];
    operands[side] = view_part(builder, consumer, op_operand(op, side), chunk);
    operands[!side] = rewrite_value(chunker->rewriter, op_operand(op, !side));
    builder_derive_from(builder, op);
    Value *place = adds ? consumer->result : columns_of(builder, consumer->result, axis, chunk),
          *term;
    if (op->code == OP_MMA) {
        if (adds)
            operands[!side] = columns_of(builder, operands[!side], axis + (side ? 1 : -1), chunk);
        const Type *type =
            type_with_dtype(builder->function, place->type, op_result(op)->type->dtype);
        operands[2] = build_integer(builder, type, 0);
        term = build_op(builder, OP_MMA, type, op->attributes, 3, operands);
    } else {
        term = sum_along(builder, operands[0], op->attributes.axis);
    }
    if (adds)
        term = build_binary(builder, OP_ADD, build_memory_op(builder, OP_READ, place), term);
    build_op(builder, OP_WRITE, NULL, NO_ATTRIBUTES,
             VALUES(place, build_cast(builder, term, place->type->dtype)));
}

static Value *store_chunk(Builder *builder, Value *scores, ColumnChunk chunk) {
    Value *part = columns_of(builder, scores, scores->type->rank - 1, chunk);
    return through_memory(builder, part,
                          "it holds one chunk of a product that a gradient computes again");
}

static void consume_by_all(Chunker *chunker, ConsumerList consumers, ColumnChunk chunk) {
    Builder *builder = chunker->rewriter->builder;
    for (Consumer *each = consumers.items; each < consumers.items + consumers.count; each++) {
        const Consumer *same = consumers.items;
        while (same->scores != each->scores)
            same++;
        each->part =
            same == each
                ? store_chunk(builder, rewrite_value(chunker->rewriter, each->scores), chunk)
                : same->part;
    }
    for (int position = 0; position < consumers.count; position++)
        consume_chunk(chunker, &consumers.items[position], chunk);
}

static void build_chunk_loop(Chunker *chunker, ConsumerList consumers, const Dim *columns,
                             int64_t width) {
    Builder *builder = chunker->rewriter->builder;
    const Dim *length = dim_constant(builder->context, width),
              *rest = dim_modulo(builder->context, columns, length);
    Value *end =
        language_extent(builder, dim_subtract(builder->context, columns, rest), DTYPE_INT64);
    Op *loop = build_open(builder, OP_FOR, NO_ATTRIBUTES,
                          VALUES(build_int64(builder, 0), end, build_int64(builder, width)));
    builder_enter(builder, loop->regions[0]);
    consume_by_all(chunker, consumers, (ColumnChunk){loop->regions[0]->arguments.items[0], length});
    build_exit(builder, OP_NEXT, loop, 0, NULL);
    builder_leave(builder);
    build_close(builder, loop);
    if (!dim_equals_integer(rest, 0))
        consume_by_all(chunker, consumers, (ColumnChunk){end, rest});
}

/* The columns of a chunk; or 0 if there would be too few chunks to save much. */
static int64_t choose_width(Function *function, const Type *scores) {
    double columns = typical_extent(type_dim(function, scores, scores->rank - 1));
    double rows = typical_size(function, scores) / columns;
    double wanted = MAXIMUM(MINIMUM(columns / USUAL_CHUNKS, WIDEST_CHUNK), FEWEST_IN_CHUNK / rows);
    int64_t width = ((int64_t)wanted + CHUNK_MULTIPLE - 1) / CHUNK_MULTIPLE * CHUNK_MULTIPLE;
    if (scores->extents[scores->rank - 1] == SYMBOLIC)
        return MAXIMUM(width, (int64_t)columns);
    return columns < (double)(FEWEST_CHUNKS * width) ? 0 : width;
}

/* A result that is only rounded afterwards is stored rounded. */
static const Op *last_op_of(const Chunker *chunker, const Consumer *consumer) {
    const OpList *users = &chunker->users[op_result(consumer->op)->id];
    bool is_rounded =
        users->count == 1 && users->items[0]->code == OP_CAST && users->items[0]->is_backward;
    return is_rounded && !sums_over_chunks(consumer) ? users->items[0] : consumer->op;
}

static Value *new_result(Builder *builder, const Consumer *consumer) {
    const Type *type = op_result(consumer->last)->type;
    return sums_over_chunks(consumer)
               ? build_memory_op(builder, OP_VARIABLE, build_integer(builder, type, 0))
               : build_op(builder, OP_EMPTY, type, NO_ATTRIBUTES, 0, NULL);
}

/* Returns whether it computed the op, and the later ones that take the same scores. */
static bool compute_in_chunks(Chunker *chunker, const Op *consumer) {
    Builder *builder = chunker->rewriter->builder;
    ConsumerList consumers = find_consumers(chunker, consumer);
    bool all_fuse = true;
    for (int position = 0; position < consumers.count; position++)
        all_fuse &= can_fuse(chunker, &consumers.items[position]);
    if (all_fuse)
        return false;
    const Type *scores = consumers.items[0].scores->type;
    int64_t width = choose_width(builder->function, scores);
    if (width == 0)
        return false;
    for (Consumer *each = consumers.items; each < consumers.items + consumers.count; each++) {
        make_available(chunker, each->scores);
        make_available(chunker, op_operand(each->op, !each->side));
        builder_derive_from(builder, each->op);
        each->last = last_op_of(chunker, each);
        each->result = new_result(builder, each);
    }
    build_chunk_loop(chunker, consumers, type_dim(builder->function, scores, scores->rank - 1),
                     width);
    for (int position = 0; position < consumers.count; position++) {
        const Consumer *done = &consumers.items[position];
        chunker->is_done[done->op->id] = chunker->is_done[done->last->id] = true;
        rewrite_replace(chunker->rewriter, op_result(done->last),
                        build_memory_op(builder, OP_READ, done->result));
    }
    return true;
}

static bool rewrite_scores(Rewriter *rewriter, const Op *op) {
    Chunker *chunker = rewriter->data;
    if (chunker->is_done[op->id] || can_wait(chunker, op))
        return true;
    for (int position = 0; position < op->operands.count; position++)
        make_available(chunker, op_operand(op, position));
    builder_derive_from(rewriter->builder, op);
    return multiply_by_inverse(chunker, op) ||
           (consumes_scores(chunker, op) && compute_in_chunks(chunker, op));
}

Function *chunk_products(Function *function, TensorTarget target) {
    Chunker chunker = {.model = cost_model(target), .is_scores = find_scores(function)};
    if (!memchr(chunker.is_scores, true, function->value_count))
        return function;
    chunker.users = find_users(function);
    chunker.is_done = NEW_ARRAY(function->context, bool, function->op_count);
    chunker.rewriter = rewrite_begin(function, rewrite_scores, &chunker);
    return rewrite_run(chunker.rewriter);
}
