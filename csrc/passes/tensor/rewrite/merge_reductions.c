/* Computes equal reductions once, such as the sums in `x.mean(0)` and `x.std(0)`. The builder
 * cannot see that they are equal, since each use of an array has a `read` of its own. This comes
 * after differentiation, where a maximum's users decide how its ties share a gradient. */
#include "passes/tensor/rewrite/rewrites.h"

enum { MOST_VISITS = 32, MOST_CANDIDATES = 64 };

typedef struct {
    const Function *function;
    const Op **originals; /* by op id: the earlier reduction that takes its place, or NULL */
} ReductionMerger;

static bool is_unchanged_between(const Function *function, const Op *read, const Op *other) {
    const Op *first = read->id < other->id ? read : other, *last = first == read ? other : read;
    if (first->block != last->block || !value_is_reference(op_operand(read, 0)))
        return false;
    for (const Op *op = first; op != last; op = op_following(op, function->body)) {
        if (!op)
            return false;
        ValueList changed = changed_references(function, op);
        for (int position = 0; position < changed.count; position++)
            if (references_may_alias(changed.items[position], op_operand(read, 0)))
                return false;
    }
    return true;
}

/* Whether they differ at most in their operands. */
static bool is_same_operation(const Op *op, const Op *other) {
    return op->code == other->code && op_result(op)->type == op_result(other)->type &&
           op->operands.count == other->operands.count &&
           attributes_equal(&op->attributes, &other->attributes, op_result(op)->type->rank);
}

static const Value *original_of(const ReductionMerger *merger, const Value *value) {
    const Op *original = value->op ? merger->originals[value->op->id] : NULL;
    return original ? op_result(original) : value;
}

static bool are_equal(const ReductionMerger *merger, const Value *value, const Value *other,
                      int *budget) {
    if (original_of(merger, value) == original_of(merger, other))
        return true;
    const Op *op = value->op;
    if (!op || !other->op || --*budget < 0 || !op_has(op, TRAIT_ELEMENTWISE | TRAIT_VIEW) ||
        op->code == OP_RESHARD || !is_same_operation(op, other->op))
        return false;
    for (int position = 0; position < op->operands.count; position++)
        if (!are_equal(merger, op_operand(op, position), op_operand(other->op, position), budget))
            return false;
    return op->code != OP_READ || is_unchanged_between(merger->function, op, other->op);
}

/* A gradient's own reductions stay apart, as they may compute a value again on purpose. */
static bool can_merge(const Op *op) {
    return simple_combine_of(op) != OP_YIELD && !op->is_backward;
}

static const Op *find_original(const ReductionMerger *merger, const Op *reduce) {
    int candidates = MOST_CANDIDATES;
    for (const Op *op = reduce->previous; op && candidates > 0; op = op->previous) {
        if (!can_merge(op) || merger->originals[op->id])
            continue;
        candidates--;
        if (is_same_operation(op, reduce) && op_operand(op, 1) == op_operand(reduce, 1) &&
            is_same_operation(op->regions[0]->first, reduce->regions[0]->first) &&
            are_equal(merger, op_operand(op, 0), op_operand(reduce, 0), &(int){MOST_VISITS}))
            return op;
    }
    return NULL;
}

static bool use_original(Rewriter *rewriter, const Op *op) {
    const Op *original = ((const ReductionMerger *)rewriter->data)->originals[op->id];
    if (original)
        rewrite_replace(rewriter, op_result(op), rewrite_value(rewriter, op_result(original)));
    return original != NULL;
}

Function *merge_reductions(Function *function) {
    ReductionMerger merger = {function,
                              NEW_ARRAY(function->context, const Op *, function->op_count)};
    bool has_any = false;
    FOR_EACH_NESTED_OP (op, function->body)
        if (can_merge(op)) {
            merger.originals[op->id] = find_original(&merger, op);
            has_any |= merger.originals[op->id] != NULL;
        }
    return has_any ? rewrite_run(rewrite_begin(function, use_original, &merger)) : function;
}
