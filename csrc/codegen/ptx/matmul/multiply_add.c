/* Matrix products that no tensor core takes: each thread sums its own block of the result, term by
 * term, from factors in shared memory. */
#include "codegen/ptx/matmul/matmul.h"

enum { MOST_UNROLLED_FMAS = 4096, FMA_STEP = 4, LONGEST_TRIP = 64 };

static Operand multiply_add(Code *code, DType dtype, Operand left, Operand right, Operand sum) {
    if (dtype_is(dtype, KIND_INTEGER))
        return integer_multiply_add(code, left, right, sum);
    return compute(code, sum.width, "fma.rn.f%d %n, %f, %f, %f", width_bits(sum.width), left, right,
                   sum);
}

/* The step of a factor that starts at `term`, plus `base`, a multiple of `span`. */
static Tile read_terms(const Matmul *matmul, Side side, int64_t term, Operand base, int64_t span) {
    Code *code = matmul->code;
    const Factor *factor = &matmul->factors[side];
    SharedPart part = {bits_deposit(term, factor->depth), .variable_offset = word(0)};
    for (int64_t bit = span; base.is_register && bit < matmul->depth; bit *= 2) {
        uint32_t offset =
            linear_apply(&factor->shared.layout.offsets, bits_deposit(bit, factor->depth));
        Operand is_set = shift(code, bitwise_and(code, base, word(bit)), -ceiling_log2(bit));
        part.variable_offset =
            bitwise_xor(code, part.variable_offset, integer_multiply(code, is_set, word(offset)));
        part.varying |= offset;
    }
    return read_step(matmul, side, factor_layout(matmul, side), &part);
}

static void add_terms(const Matmul *matmul, Tile *sums, int64_t start, int64_t end, Operand base,
                      int64_t span) {
    Tile factors[2] = {0};
    for (int64_t term = start; term < end; term++) {
        for (Side side = LEFT; side <= RIGHT && term % matmul->step == 0; side++)
            factors[side] = read_terms(matmul, side, term, base, span);
        for (int position = 0; position < tile_count(sums); position++) {
            Operand terms[2], *sum = &sums->elements[position];
            for (Side side = LEFT; side <= RIGHT; side++)
                terms[side] =
                    *tile_at(&factors[side], factor_index(&matmul->factors[side],
                                                          tile_index(sums, position), term));
            *sum = multiply_add(matmul->code, sums->dtype, terms[LEFT], terms[RIGHT], *sum);
        }
    }
}

/* Adds the terms before `end` in a loop, `span` to a trip. */
static void add_terms_in_loop(const Matmul *matmul, Tile *sums, int64_t end, int64_t span) {
    Code *code = matmul->code;
    TileVariable carried = variable_new(code, &sums->layout, sums->dtype, 0);
    Operand counter = emit_copy(code, word(0));
    int head = new_label(code);
    variable_assign(code, &carried, sums);
    await_footprint(code, (Footprint){.shared_reads = UINT64_MAX});
    scope_open(code, SCOPE_LOOP);
    emit_label(code, head);
    Operand base = emit_copy(code, counter);
    *sums = variable_read(code, &carried);
    add_terms(matmul, sums, 0, span, base, span);
    variable_assign(code, &carried, sums);
    Operand next = integer_add(code, base, word(span));
    Operand continues = integer_compare(code, SIGNED, next, IS_LESS, word(end));
    emit_move(code, counter, next);
    emit_branch(code, continues, head);
    scope_close(code);
    *sums = variable_read(code, &carried);
}

void multiply_with_fma(Matmul *matmul, Tile *sums) {
    if (matmul->factors[LEFT].value->type->dtype != sums->dtype)
        context_fail(matmul->code->context, ERROR_INTERNAL, matmul->op->location,
                     "the factors of a matmul were not widened for multiply-adds");
    for (Side side = LEFT; side <= RIGHT; side++)
        if (!matmul->factors[side].is_staged &&
            !keep_in_registers(matmul, side, factor_layout(matmul, side)))
            stage_factor(matmul, side, false);
    matmul->step = FMA_STEP;
    int64_t looped = 0;
    int64_t span =
        MAXIMUM(FMA_STEP, MINIMUM(LONGEST_TRIP, MOST_UNROLLED_FMAS / 4 / tile_count(sums)));
    bool are_staged = matmul->factors[LEFT].is_staged && matmul->factors[RIGHT].is_staged;
    if (are_staged && matmul->depth * tile_count(sums) > MOST_UNROLLED_FMAS &&
        matmul->depth >= 2 * span) {
        looped = matmul->depth / span * span;
        add_terms_in_loop(matmul, sums, looped, span);
    }
    add_terms(matmul, sums, looped, matmul->depth, word(0), 0);
}
