/* Runs the real lowering pass on a copy of the kernel in which each op's provenance is its own id,
 * and then counts the lowered ops by provenance. Rare paths are left out. */
#include "analysis/expansions.h"

#include "ir/rare_paths.h"
#include "passes/rewrite.h"

static bool number_op(Rewriter *rewriter, const Op *op) {
    const Op **origins = rewriter->data;
    rewriter->builder->provenance = op->id + 1;
    origins[op->id + 1] = op;
    return false;
}

static void count_instruction(Expansion *expansion, const Op *op, const Op *origin) {
    bool divides = op->code == OP_DIV || op->code == OP_SQRT || op->code == OP_QUOTIENT;
    if (op->attributes.rounding == ROUND_APPROXIMATE)
        expansion->special++;
    else if (divides)
        expansion->divisions++;
    else if (op->code != OP_BITCAST && op->code != OP_ASSUME)
        expansion->plain++;
    expansion->is_rewritten |=
        op->code != origin->code || expansion->plain + expansion->divisions > 1;
}

Expansion *find_expansions(const Function *function, Arithmetic arithmetic, bool fast_math) {
    const Op **origins = NEW_ARRAY(function->context, const Op *, function->op_count + 1);
    Function *numbered = rewrite_run(rewrite_begin(function, number_op, origins));
    numbered->hints.fast_math = fast_math;
    Function *lowered = lower_arithmetic(lower_index(numbered), arithmetic);
    remove_dead_code(lowered);
    const bool *is_rare = find_rare_values(lowered);
    Expansion *expansions = NEW_ARRAY(function->context, Expansion, function->op_count);
    FOR_EACH_NESTED_OP (op, lowered->body) {
        /* Ops with regions, and exits, keep the provenance that they had. */
        const Op *origin = op->provenance <= function->op_count ? origins[op->provenance] : NULL;
        if (origin && op_has(op, TRAIT_ELEMENTWISE) && !is_rare[op_result(op)->id])
            count_instruction(&expansions[origin->id], op, origin);
    }
    return expansions;
}
