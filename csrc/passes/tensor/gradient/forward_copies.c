/* Copy propagation for kernels' arguments. Differentiation passes values between functions, and a
 * launch needs memory, so a kernel would get a copy of an array that is already there:
 *
 *     %r = read %x
 *     %v = variable %r        =>    launch %x
 *     launch %v
 *
 * The copy goes if neither array changes afterwards, and the first is laid out as a new one is. */
#include "passes/tensor/gradient/sweep.h"

/* Whether it may change after `read`, which in a loop includes the earlier ops of a later trip. */
static bool changes_after(const Function *function, const Value *reference, const Op *read) {
    const Op *loop = loop_around_use(read, reference);
    for (const Op *op = loop ? loop : read; op; op = op_following(op, function->body)) {
        ValueList changed = changed_references(function, op);
        for (int position = 0; position < changed.count; position++)
            if (references_may_alias(changed.items[position], reference))
                return true;
    }
    return false;
}

static bool forward_copy(Rewriter *rewriter, const Op *op) {
    const Op *read = op->code == OP_VARIABLE ? value_from(op_operand(op, 0), OP_READ) : NULL;
    if (!read)
        return false;
    const Value *source = op_operand(read, 0);
    const Op *argument = value_from(source, OP_ARGUMENT);
    if ((argument && op_operand(argument, 0)->facts.divisor < TENSOR_ALIGNMENT) ||
        !reference_is_row_major(rewriter->builder->function, source) ||
        changes_after(rewriter->old, source, read) ||
        changes_after(rewriter->old, op_result(op), op))
        return false;
    rewrite_replace(rewriter, op_result(op), rewrite_value(rewriter, source));
    return true;
}

Function *forward_copies(Function *function) {
    return rewrite_run(rewrite_begin(function, forward_copy, NULL));
}
