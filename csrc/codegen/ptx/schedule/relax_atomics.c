/* Drops the acquire from atomics in a kernel that never looks at an ordered read's result.
 *
 *     %unused = atomic ... {order=acq_rel}     =>     %unused = atomic ... {order=release}
 *
 * An acquire is of use only to code that has learnt which write it came after. Without one, an
 * atomic needs no reply from memory (`red`), and later loads can start early. */
#include "codegen/ptx/schedule/schedule.h"
#include "passes/rewrite.h"

static bool relax(Rewriter *rewriter, const Op *op) {
    if (op->code != OP_ATOMIC || !op_acquires(op))
        return false;
    Attributes attributes = op->attributes;
    attributes.order = attributes.order == ORDER_ACQ_REL ? ORDER_RELEASE : ORDER_RELAXED;
    rewrite_with(rewriter, op, OP_ATOMIC, attributes);
    return true;
}

const Function *relax_atomics(const Function *function) {
    const int *uses = function_count_uses(function);
    bool has_acquire = false;
    FOR_EACH_NESTED_OP (op, function->body) {
        if (op_has(op, TRAIT_READS) && op->attributes.order != ORDER_WEAK &&
            uses[op_result(op)->id])
            return function;
        has_acquire |= op->code == OP_ATOMIC && op_acquires(op);
    }
    return has_acquire ? rewrite_run(rewrite_begin(function, relax, NULL)) : function;
}
