/* Sorts of rows that are too long for one tile, or may be. A row is cut into chunks, which are
 * sorted each in a tile.
 *
 * If few of the least elements are wanted, each chunk gives only so many, and the sort goes on with
 * those candidates. Otherwise a loop on the host merges the chunks in pairs, to and fro between the
 * halves of one buffer. On a GPU, a row of unknown length takes small chunks in calls where it is
 * short. */
#include "ir/language/language.h"
#include "passes/tensor/rewrite/rewrites.h"

#include <math.h>

enum { SHORT_ROW = 128, USUAL_CHUNK = 4096, LONGEST_CPU_CHUNK = 1 << 17, FEWEST_PER_CANDIDATE = 4 };

enum { LEAST_FIXED_COUNT = 8, COUNT_STEP = 4, MOST_FIXED_COUNT = 128, MOST_COPIED_OPS = 40 };

typedef struct {
    Builder *builder;
    bool is_on_gpu;
    Value *keys;     /* if the words that are sorted are positions in these; else NULL */
    const Dim *kept; /* or NULL, for all */
} Sorter;

/* The operands of a `sort`. */
typedef struct {
    int count;
    Value *words[2];
} SortOperands;

static const Dim *length_of(const Sorter *sorter, const Value *rows) {
    return type_dim(sorter->builder->function, rows->type, rows->type->rank - 1);
}

static const Type *with_length(const Sorter *sorter, const Type *type, const Dim *length) {
    return replace_axes(sorter->builder, type, type->rank - 1, 1, 1, &length);
}

static Value *sort_in_tiles(const Sorter *sorter, SortOperands rows, const Dim *kept) {
    const Type *type = rows.words[rows.count - 1]->type;
    return build_op(sorter->builder, OP_SORT, kept ? with_length(sorter, type, kept) : type,
                    NO_ATTRIBUTES, rows.count, rows.words);
}

/* Adds an axis. The last chunk is padded with words that sort last. */
static SortOperands cut_into_chunks(const Sorter *sorter, SortOperands rows, int64_t chunk) {
    Builder *builder = sorter->builder;
    const Dim *extents[] = {NULL, dim_constant(builder->context, chunk)};
    extents[0] = dim_ceiling_divide(builder->context, length_of(sorter, rows.words[0]), extents[1]);
    for (int word = 0; word < rows.count; word++) {
        int last = rows.words[word]->type->rank - 1;
        Value *padded = pad_axis(builder, rows.words[word], last,
                                 dim_multiply(builder->context, extents[0], extents[1]), INFINITY);
        rows.words[word] = reshape_array(builder, padded,
                                         replace_axes(builder, padded->type, last, 1, 2, extents));
    }
    return rows;
}

static Value *join_chunks(const Sorter *sorter, Value *chunks) {
    Builder *builder = sorter->builder;
    int axis = chunks->type->rank - 2;
    const Dim *length =
        dim_multiply(builder->context, type_dim(builder->function, chunks->type, axis),
                     length_of(sorter, chunks));
    return reshape_array(builder, chunks, replace_axes(builder, chunks->type, axis, 2, 1, &length));
}

/* Sorted words, with their keys if they are positions. */
static SortOperands with_keys(const Sorter *sorter, Value *words) {
    Builder *builder = sorter->builder;
    if (!sorter->keys)
        return (SortOperands){1, {words}};
    Value *keys = language_take_along(builder, operand_of(sorter->keys), operand_of(words), -1);
    keys = build_select(builder, with_integer(builder, OP_EQ, words, UINT32_MAX),
                        build_integer(builder, keys->type, -1), keys);
    return (SortOperands){2, {keys, words}};
}

/* ---- Merging ---- */

static Value *count_passes(Builder *builder, Value *length, int64_t chunk) {
    Value *passes = build_int64(builder, 0);
    for (int64_t run = chunk; run <= INT32_MAX; run *= 2)
        passes = build_binary(
            builder, OP_ADD, passes,
            build_cast(builder, build_binary(builder, OP_LT, build_int64(builder, run), length),
                       DTYPE_INT64));
    return passes;
}

/* The half of a buffer that a number of passes leaves the words in. */
static Value *half_after(Builder *builder, Value *buffer, Value *passes) {
    return build_extract(builder, buffer, 0, with_integer(builder, OP_AND, passes, 1), 1);
}

static Value *buffer_starting_with(Builder *builder, Value *words) {
    const Dim *one = dim_constant(builder->context, 1), *two = dim_constant(builder->context, 2);
    Value *buffer = build_op(builder, OP_EMPTY, replace_axes(builder, words->type, 0, 0, 1, &two),
                             (Attributes){.text = "it holds the runs of a merge sort"}, 0, NULL);
    Value *first_half = half_after(builder, buffer, build_int64(builder, 0));
    words = reshape_array(builder, words, replace_axes(builder, words->type, 0, 0, 1, &one));
    build_op(builder, OP_WRITE, NULL, NO_ATTRIBUTES, VALUES(first_half, words));
    return buffer;
}

/* As whole rows. */
static Value *read_after(const Sorter *sorter, Value *buffer, Value *passes) {
    Builder *builder = sorter->builder;
    Value *half =
        half_after(builder, join_chunks(sorter, build_memory_op(builder, OP_READ, buffer)), passes);
    return reshape_array(builder, half, replace_axes(builder, half->type, 0, 1, 0, NULL));
}

/* Returns the number of passes. */
static Value *launch_passes(Builder *builder, SortOperands buffers, const Type *rows,
                            int64_t chunk) {
    Function *function = builder->function;
    Attributes callee = {.offset = function->callees.count};
    LIST_APPEND(builder->context, &function->callees,
                make_merge_kernel(builder, buffers.count, buffers.words));
    Value *size = language_extent(builder, type_size(function, rows), DTYPE_INT64),
          *one = build_int32(builder, 1);
    Value *blocks =
        build_cast(builder, with_integer(builder, OP_FLOORDIV, size, MERGED_TILE), DTYPE_INT32);
    Value *operands[3 + MERGE_BUFFERS + COUNT_OF(buffers.words)] = {blocks, one, one},
                                        **arguments = operands + 3;
    memcpy(arguments + MERGE_BUFFERS, buffers.words, sizeof buffers.words);
    arguments[MERGE_ROW] =
        language_extent(builder, type_dim(function, rows, rows->rank - 1), DTYPE_INT64);
    Value *passes = count_passes(builder, arguments[MERGE_ROW], chunk);

    Op *loop = build_open(builder, OP_FOR, NO_ATTRIBUTES,
                          VALUES(build_int64(builder, 0), passes, build_int64(builder, 1)));
    builder_enter(builder, loop->regions[0]);
    Value *pass = loop->regions[0]->arguments.items[0];
    arguments[MERGE_RUN] = build_binary(builder, OP_SHL, build_int64(builder, chunk), pass);
    arguments[MERGE_FROM] =
        build_binary(builder, OP_MUL, with_integer(builder, OP_AND, pass, 1), size);
    arguments[MERGE_TO] = build_binary(builder, OP_SUB, size, arguments[MERGE_FROM]);
    build_op(builder, OP_LAUNCH, NULL, callee, 3 + MERGE_BUFFERS + buffers.count, operands);
    build_exit(builder, OP_NEXT, loop, 0, NULL);
    builder_leave(builder);
    build_close(builder, loop);
    return passes;
}

static Value *merge_chunks(const Sorter *sorter, Value *chunks, int64_t chunk) {
    Builder *builder = sorter->builder;
    Value *buffer = buffer_starting_with(builder, chunks);
    SortOperands rows = with_keys(sorter, read_after(sorter, buffer, build_int64(builder, 0)));
    SortOperands buffers = {1, {buffer}};
    if (sorter->keys)
        buffers = (SortOperands){2, {buffer_starting_with(builder, rows.words[0]), buffer}};
    return read_after(sorter, buffer, launch_passes(builder, buffers, rows.words[0]->type, chunk));
}

/* ---- Branches ---- */

static Value *copy_integer_ops(Builder *builder, Value *value, int *budget) {
    const Op *op = value->op;
    if (!op || !op_has(op, TRAIT_ELEMENTWISE) || !dtype_is(value->type->dtype, KIND_BITWISE) ||
        --*budget < 0)
        return value;
    Value *operands[3];
    for (int position = 0; position < op->operands.count; position++)
        operands[position] = copy_integer_ops(builder, op_operand(op, position), budget);
    return build_op(builder, op->code, value->type, op->attributes, op->operands.count, operands);
}

/* Keys from before a branch would be stored, so each arm computes them again. CSE must not undo
 * that before the originals have gone. */
static void enter_arm(Sorter *sorter, SortOperands *rows, Block *arm) {
    Builder *builder = sorter->builder;
    builder_enter(builder, arm);
    builder->cse_table = (Table){0};
    rows->words[0] = copy_integer_ops(builder, rows->words[0], &(int){MOST_COPIED_OPS});
    if (sorter->keys)
        sorter->keys = copy_integer_ops(builder, sorter->keys, &(int){MOST_COPIED_OPS});
}

/* ---- Any row ---- */

static Value *sort_any(const Sorter *sorter, SortOperands rows, bool has_been_thinned);

static int64_t longest_in_tile(const Sorter *sorter) {
    return sorter->is_on_gpu ? USUAL_CHUNK : LONGEST_CPU_CHUNK;
}

static Value *first_words(const Sorter *sorter, Value *sorted, const Dim *length) {
    return leading_corner(sorter->builder, sorted,
                          with_length(sorter, sorted->type, sorter->kept ? sorter->kept : length));
}

static Value *sort_long(const Sorter *sorter, SortOperands rows, bool has_been_thinned) {
    const Dim *length = length_of(sorter, rows.words[0]);
    int64_t known, chunk = USUAL_CHUNK;
    bool is_static = dim_is_constant(length, &known);
    if (is_static) {
        int64_t longest = longest_in_tile(sorter);
        int64_t tiles = (known - 1) / MERGED_TILE + 1, chunks = (known - 1) / longest + 1;
        chunk = ((tiles - 1) / chunks + 1) * MERGED_TILE;
    }
    rows = cut_into_chunks(sorter, rows, chunk);
    if (sorter->kept && dim_range(sorter->kept).high <= chunk / FEWEST_PER_CANDIDATE &&
        (is_static || !has_been_thinned)) {
        Value *least = join_chunks(sorter, sort_in_tiles(sorter, rows, sorter->kept));
        return sort_any(sorter, with_keys(sorter, least), true);
    }
    return first_words(sorter, merge_chunks(sorter, sort_in_tiles(sorter, rows, NULL), chunk),
                       length);
}

static Value *sort_short(const Sorter *sorter, SortOperands rows) {
    Value *sorted = sort_in_tiles(sorter, cut_into_chunks(sorter, rows, SHORT_ROW), sorter->kept);
    return first_words(sorter, join_chunks(sorter, sorted), length_of(sorter, rows.words[0]));
}

static void check_rank(Builder *builder, SortOperands rows) {
    if (rows.words[0]->type->rank > MAX_RANK - 2)
        BUILDER_FAIL(builder, ERROR_UNSUPPORTED,
                     "sorting long rows takes at most %d axes; merge some with tw.reshape",
                     MAX_RANK - 2);
}

static Value *sort_in_memory(const Sorter *sorter, SortOperands rows) {
    const Type *type = rows.words[rows.count - 1]->type;
    check_rank(sorter->builder, rows);
    return sort_rows_in_memory(sorter->builder,
                               sorter->kept ? with_length(sorter, type, sorter->kept) : type,
                               rows.count, rows.words);
}

static Value *sort_any(const Sorter *sorter, SortOperands rows, bool has_been_thinned) {
    Builder *builder = sorter->builder;
    const Dim *length = length_of(sorter, rows.words[0]);
    Range range = dim_range(length);
    bool is_in_memory = range.low != range.high && !sorter->is_on_gpu;
    if (range.high <= (is_in_memory ? SHORT_ROW : longest_in_tile(sorter)))
        return sort_in_tiles(sorter, rows, sorter->kept);
    if (is_in_memory)
        return sort_in_memory(sorter, rows);
    check_rank(builder, rows);
    if (range.low > SHORT_ROW || (sorter->kept && dim_range(sorter->kept).low > SHORT_ROW))
        return sort_long(sorter, rows, has_been_thinned);
    Value *is_short =
        with_integer(builder, OP_LE, language_extent(builder, length, DTYPE_INT64), SHORT_ROW);
    Op *branch = build_open(builder, OP_IF, NO_ATTRIBUTES, VALUES(is_short));
    for (int arm = 0; arm < 2; arm++) {
        Sorter inner = *sorter;
        SortOperands own = rows;
        enter_arm(&inner, &own, branch->regions[arm]);
        Value *sorted = arm ? sort_long(&inner, own, has_been_thinned) : sort_short(&inner, own);
        build_exit(builder, OP_YIELD, branch, VALUES(sorted));
        builder_leave(builder);
    }
    build_close(builder, branch);
    return op_result(branch);
}

/* ---- A k that is known only at run time ---- */

static Value *sort_keeping(const Sorter *sorter, SortOperands rows, const Dim *kept) {
    Sorter fixed = *sorter;
    fixed.kept = kept;
    return first_words(sorter, sort_any(&fixed, rows, false), NULL);
}

/* Each call keeps the first of `fewest`, a multiple of that, and so on, that is at least its k. */
static Value *sort_by_count(const Sorter *sorter, SortOperands rows, int64_t fewest) {
    Builder *builder = sorter->builder;
    Range length = dim_range(length_of(sorter, rows.words[0]));
    bool is_worthwhile = fewest <= MOST_FIXED_COUNT && fewest < length.high;
    if (!sorter->is_on_gpu && (!is_worthwhile || length.low != length.high))
        return sort_in_memory(sorter, rows);
    if (!is_worthwhile)
        return sort_keeping(sorter, rows, NULL);
    Value *count = language_extent(builder, sorter->kept, DTYPE_INT64);
    Op *branch = build_open(builder, OP_IF, NO_ATTRIBUTES,
                            VALUES(with_integer(builder, OP_LE, count, fewest)));
    for (int arm = 0; arm < 2; arm++) {
        Sorter inner = *sorter;
        SortOperands own = rows;
        enter_arm(&inner, &own, branch->regions[arm]);
        Value *sorted = arm ? sort_by_count(&inner, own, fewest * COUNT_STEP)
                            : sort_keeping(&inner, own, dim_constant(builder->context, fewest));
        build_exit(builder, OP_YIELD, branch, VALUES(sorted));
        builder_leave(builder);
    }
    build_close(builder, branch);
    return op_result(branch);
}

/* ---- The pass ---- */

static bool split_sort(Rewriter *rewriter, const Op *op) {
    if (op->code != OP_SORT)
        return false;
    SortOperands rows = {.count = op->operands.count};
    memcpy(rows.words, rewrite_operands(rewriter, op), rows.count * sizeof(Value *));
    Sorter sorter = {rewriter->builder, ((const TensorTarget *)rewriter->data)->gpu,
                     .keys = rows.count > 1 ? rows.words[0] : NULL};
    if (!type_same_shape(op_result(op)->type, op_operand(op, 0)->type))
        sorter.kept = length_of(&sorter, op_result(op));
    bool is_fixed = !sorter.kept || dim_is_constant(sorter.kept, NULL);
    rewrite_replace(rewriter, op_result(op),
                    is_fixed ? sort_any(&sorter, rows, false)
                             : sort_by_count(&sorter, rows, LEAST_FIXED_COUNT));
    return true;
}

Function *split_sorts(Function *function, TensorTarget target) {
    FOR_EACH_NESTED_OP (op, function->body)
        if (op->code == OP_SORT)
            return rewrite_run(rewrite_begin(shorten_sorts(function), split_sort, &target));
    return function;
}
