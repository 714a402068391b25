/* A sort of which only one end is ever used is a top-k, as in argsort(distances)[:, :5]. The rest
 * of its result becomes zeros, which nothing reads.
 *
 *     %s = sort %keys : [M, 1000]           %t = sort %keys : [M, 5]
 *     %y = extract %s : [M, 5]        =>    %y = extract (concat %t, 0) : [M, 5]
 */
#include "ir/language/operands.h"
#include "passes/tensor/rewrite/rewrites.h"

enum { MOST_VISITS = 200, MOST_KEPT_SHARE = 2 /* a half */ };

typedef struct {
    const OpList *users;
    int budget;
} Search;

static Range used_positions(Search *search, const Value *value, int axis);

static Range used_by_slice(Search *search, const Op *slice, int axis) {
    int64_t start, step = slice->attributes.steps[axis];
    if (!value_is_integer(op_operand(slice, 1 + axis), &start))
        return RANGE_ANY;
    Range own = used_positions(search, op_result(slice), axis);
    return range_add(range_multiply(own, (Range){step, step}), (Range){start, start});
}

static Range used_by(Search *search, const Op *user, const Value *value, int axis) {
    if (op_has(user, TRAIT_ELEMENTWISE))
        return used_positions(search, op_result(user), axis);
    if (user->code == OP_TAKE && op_operand(user, 0) != value)
        return used_positions(search, op_result(user), user->attributes.axis + axis);
    if (user->code == OP_EXTRACT)
        return used_by_slice(search, user, axis);
    for (int moved = 0; user->code == OP_PERMUTE && moved < value->type->rank; moved++)
        if (user->attributes.axes[moved] == axis)
            return used_positions(search, op_result(user), moved);
    return RANGE_ANY;
}

/* The first and the last position along `axis` that anything depends on. */
static Range used_positions(Search *search, const Value *value, int axis) {
    const OpList *users = &search->users[value->id];
    Range used = RANGE_ANY;
    for (int position = 0; position < users->count; position++) {
        Range own =
            --search->budget > 0 ? used_by(search, users->items[position], value, axis) : RANGE_ANY;
        used = position ? range_union(used, own) : own;
    }
    int64_t extent = value->type->extents[axis];
    return (Range){MAXIMUM(used.low, 0), extent > 0 ? MINIMUM(used.high, extent - 1) : used.high};
}

static Value *reversed(Builder *builder, Value *rows) {
    int last = rows->type->rank - 1;
    return build_subarray(builder, rows, last, build_int64(builder, rows->type->extents[last] - 1),
                          type_dim(builder->function, rows->type, last), -1);
}

/* The greatest are the least of the complements. Separate positions count from the other end. */
static Value *sort_greatest(Builder *builder, const Type *kept, int count, Value **operands) {
    const Type *rows = operands[0]->type;
    operands[0] = build_not(builder, count > 1 ? reversed(builder, operands[0]) : operands[0]);
    Value *least = build_op(builder, OP_SORT, kept, NO_ATTRIBUTES, count, operands);
    Value *last = build_integer(builder, kept, count > 1 ? rows->extents[rows->rank - 1] - 1 : -1);
    return reversed(builder, build_binary(builder, OP_SUB, last, least));
}

static bool shorten_sort(Rewriter *rewriter, const Op *op) {
    if (op->code != OP_SORT)
        return false;
    Builder *builder = rewriter->builder;
    const Type *type = op_result(op)->type;
    int last = type->rank - 1;
    const Dim *extent = type_dim(builder->function, type, last);
    Range used = used_positions(&(Search){rewriter->data, MOST_VISITS}, op_result(op), last);
    int64_t shortest = dim_range(extent).low, most = shortest / MOST_KEPT_SHARE;
    bool is_front = used.high < most;
    bool is_back = type == op_operand(op, op->operands.count - 1)->type && !type->dims[last] &&
                   shortest - used.low <= most;
    if (used.low > used.high || !(is_front || is_back))
        return false;
    const Type *kept = type_with_extent(builder->function, type, last,
                                        is_front ? used.high + 1 : shortest - used.low);
    Value **operands = rewrite_operands(rewriter, op), *parts[2];
    parts[!is_front] =
        is_front ? build_op(builder, OP_SORT, kept, NO_ATTRIBUTES, op->operands.count, operands)
                 : sort_greatest(builder, kept, op->operands.count, operands);
    const Dim *rest =
        dim_subtract(builder->context, extent, type_dim(builder->function, kept, last));
    parts[is_front] = build_constant(builder, replace_axes(builder, type, last, 1, 1, &rest), 0);
    rewrite_replace(rewriter, op_result(op),
                    build_op(builder, OP_CONCAT, type, (Attributes){.axis = last}, 2, parts));
    return true;
}

/* `latest` lists the reads since memory last changed. */
static bool reuse_read(Rewriter *rewriter, const Op *op) {
    OpList *latest = rewriter->data;
    if (op_has(op, TRAIT_CONTROL | TRAIT_EXIT | TRAIT_WRITES) && op->code != OP_OUTPUT &&
        op->code != OP_ASSERT)
        latest->count = 0;
    if (op->code != OP_READ)
        return false;
    for (int position = 0; position < latest->count; position++)
        if (op_operand(latest->items[position], 0) == op_operand(op, 0)) {
            rewrite_replace(rewriter, op_result(op),
                            rewrite_value(rewriter, op_result(latest->items[position])));
            return true;
        }
    LIST_APPEND(rewriter->old->context, latest, (Op *)op);
    return false;
}

/* Once reads of one array are one value, CSE makes one op of `sort(x)` and `argsort(x)`. */
Function *shorten_sorts(Function *function) {
    function = rewrite_run(rewrite_begin(function, reuse_read, &(OpList){0}));
    return rewrite_run(rewrite_begin(function, shorten_sort, find_users(function)));
}
