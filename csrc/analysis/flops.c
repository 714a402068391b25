/* Counts arithmetic as the author wrote it: an `exp` is one flop, whatever it is lowered to. */
#include "analysis/report.h"

#include "ir/block_scales.h"

static int flops_per_element(const Op *op) {
    switch (op->code) {
    case OP_CAST:
    case OP_BITCAST:
    case OP_SELECT: return 0;
    case OP_FMA: return 2;
    default: return 1;
    }
}

/* A reduction over several axes is a chain of ops, of which the first has seen every element. */
static bool continues_reduction(const Op *op) {
    const Op *earlier = value_from(value_under_views(op_operand(op, 0)), OP_REDUCE);
    return op->code == OP_REDUCE && earlier && earlier->provenance == op->provenance;
}

double op_flops(const Profile *profile, const Op *op) {
    if (op->code == OP_MMA) {
        const Type *left = op_operand(op, 0)->type;
        return 2 * mma_terms_per_element(op) * profile_size(profile, op_result(op)->type) *
               (double)profile_extent(profile, left, left->rank - 1);
    }
    if (!op_has(op, TRAIT_ELEMENTWISE | TRAIT_COMBINES) ||
        !dtype_is(op_result(op)->type->dtype, KIND_FLOAT) || op_result(op)->type->is_pointer ||
        continues_reduction(op))
        return 0;
    return flops_per_element(op) * profile_size(profile, op_operand(op, 0)->type);
}

void count_flops(Report *report, const Profile *profile, double repeats) {
    FOR_EACH_KERNEL_OP (op, profile->function) {
        double flops = op_flops(profile, op) * profile_runs(profile, op) * repeats;
        if (flops == 0)
            continue;
        report_line(report, op->location)->flops += flops;
        DType dtype = op_operand(op, 0)->type->dtype;
        double on_tensor_cores = op->code == OP_MMA ? mma_terms_per_element(op) *
                                                          rates_tensor_flops(report->rates, dtype)
                                                    : 0;
        if (on_tensor_cores > 0)
            report->matmul_ns += flops / on_tensor_cores;
        else
            report->vector_ns += flops / rates_vector_flops(report->rates, dtype);
    }
}
