/* Marks the exponentials of a softmax, which a GPU may compute in a shorter form.
 *
 *     %top = max %before, (reduce max %x)
 *     %e = exp (%x - %top)                     =>     %e = exp (%x - %top) {below_maximum}
 *
 * The short form flushes subnormal results, and for `exp` its relative error grows as the exponent
 * falls. Both are far below the rounding of the largest weight, which is 1. So it is used only
 * where the subtrahend is provably a maximum over the minuend. */
#include "ir/builder.h"
#include "passes/passes.h"

enum { MOST_STEPS = 64 };

typedef struct {
    const Type *spread; /* the shape of the subtrahend before it was broadcast */
    bool allows_any_scale;
    int steps;
} MaximumProof;

static const Value *without(const Value *value, Opcode code) {
    while (value_from(value, code) || value_from(value, OP_CAST))
        value = op_operand(value->op, 0);
    return value;
}

/* A negative scale would make the exponent positive. That does `exp2` no harm. */
static bool is_scale(const MaximumProof *proof, const Value *value) {
    uint64_t bits;
    if (value_is_constant(value, &bits))
        return proof->allows_any_scale || bits_to_real(value->type->dtype, bits) > 0;
    return proof->allows_any_scale && without(value, OP_BROADCAST)->type->size == 1;
}

static bool are_one_scale(const Value *left, const Value *right) {
    uint64_t bits[2];
    if (value_is_constant(left, &bits[0]) && value_is_constant(right, &bits[1]))
        return bits[0] == bits[1];
    return without(left, OP_BROADCAST) == without(right, OP_BROADCAST);
}

static bool is_maximum(MaximumProof *proof, const Value *top, const Value *x);

static bool is_scaled_maximum(MaximumProof *proof, const Op *top, const Op *x) {
    for (int mine = 0; x && mine < 2; mine++)
        for (int theirs = 0; theirs < 2; theirs++)
            if (is_scale(proof, op_operand(x, theirs)) &&
                are_one_scale(op_operand(top, mine), op_operand(x, theirs)) &&
                is_maximum(proof, op_operand(top, !mine), op_operand(x, !theirs)))
                return true;
    return false;
}

/* A `select` with a constant is the usual guard for a row that is wholly masked. */
static bool is_maximum(MaximumProof *proof, const Value *top, const Value *x) {
    top = without(top, OP_RESHAPE);
    x = without(x, OP_RESHAPE);
    const Op *op = top->op;
    if (top == x || !op || ++proof->steps > MOST_STEPS)
        return top == x;
    switch (op->code) {
    case OP_MAX:
        return is_maximum(proof, op_operand(op, 0), x) || is_maximum(proof, op_operand(op, 1), x);
    case OP_SELECT: {
        int kept = value_is_constant(op_operand(op, 1), NULL) ? 2 : 1;
        return value_is_constant(op_operand(op, 3 - kept), NULL) &&
               is_maximum(proof, op_operand(op, kept), x);
    }
    case OP_MUL: return is_scaled_maximum(proof, op, value_from(x, OP_MUL));
    case OP_REDUCE:
        return combine_opcode(op) == OP_MAX &&
               (proof->spread->size == 1 || type_same_shape(top->type, proof->spread)) &&
               is_maximum(proof, op_operand(op, 0), x);
    default: return false;
    }
}

static bool is_below_maximum(MaximumProof *proof, const Value *exponent) {
    const Op *op = without(exponent, OP_CAST)->op;
    if (!op || ++proof->steps > MOST_STEPS)
        return false;
    for (int side = 0; op->code == OP_MUL && side < 2; side++)
        if (is_scale(proof, op_operand(op, side)) && is_below_maximum(proof, op_operand(op, !side)))
            return true;
    if (op->code != OP_SUB)
        return false;
    const Value *top = without(op_operand(op, 1), OP_BROADCAST);
    proof->spread = top->type;
    return is_maximum(proof, top, op_operand(op, 0));
}

static bool is_softmax_exponential(const Op *op) {
    MaximumProof proof = {.allows_any_scale = op->code == OP_EXP2};
    return (op->code == OP_EXP || op->code == OP_EXP2) &&
           is_below_maximum(&proof, op_operand(op, 0));
}

void mark_softmax(Function *function) {
    FOR_EACH_NESTED_OP (op, function->body)
        op->attributes.below_maximum |= is_softmax_exponential(op);
}
