/* Exact float32 division of many elements by a few.
 *
 * ptxas gives each `div.rn` its own reciprocal and its own branch, which is slow to assemble and
 * runs one after another. With r the correctly rounded 1 / b and q = a * r, the correctly rounded
 * a / b is q + r * (a - b * q), in two fused steps (Markstein). That needs every step to stay in
 * the normal range. One test covers all of a thread's elements, and a small loop serves those that
 * fail.
 */
#include "codegen/ptx/ops/elements.h"

#include <math.h>

enum { FEWEST_SHARING = 8 };

bool division_shares_divisors(const PtxGenerator *generator, const Op *op, const Tile *divisors) {
    if (op->code != OP_DIV || divisors->dtype != DTYPE_FLOAT32 ||
        attributes_present(&op->attributes) || usage_of(generator, op_result(op))->lazy_depth)
        return false;
    Tile distinct = tile_distinct(generator->code, divisors);
    return tile_count(&distinct) * FEWEST_SHARING <= tile_count(divisors);
}

static Operand single(float value) {
    return word(bits_of_float(value));
}

/* Whether each is zero, or from 2^-64 to 2^64 in size. Twice a pattern, less one, has no sign and
 * puts zero last. */
static Operand are_moderate_dividends(Code *code, const Tile *tile) {
    Operand smallest = word(-1), squares = single(0);
    for (const Operand *each = tile->elements; each < tile->elements + tile_count(tile); each++) {
        smallest = integer_minimum(code, UNSIGNED, smallest,
                                   integer_multiply_add(code, *each, word(2), word(-1)));
        squares = compute(code, WIDTH_32, "fma.rn.f32 %n, %f, %f, %f", *each, *each, squares);
    }
    return bitwise_and(
        code, integer_compare(code, UNSIGNED, word(2 * bits_of_float(0x1p-64F)), IS_LESS, smallest),
        compare_floats(code, "lt", DTYPE_FLOAT32, squares, single(INFINITY)));
}

static Operand are_moderate_divisors(Code *code, const Tile *tile) {
    Tile distinct = tile_distinct(code, tile);
    Operand all = ALWAYS;
    for (const Operand *each = distinct.elements; each < distinct.elements + tile_count(&distinct);
         each++) {
        all = bitwise_and(code, all,
                          compare_floats(code, "gt", DTYPE_FLOAT32, *each, single(0x1p-32F)));
        all = bitwise_and(code, all,
                          compare_floats(code, "lt", DTYPE_FLOAT32, *each, single(0x1p32F)));
    }
    return all;
}

static Operand divide(Code *code, Operand dividend, Operand divisor) {
    return compute(code, WIDTH_32, "div.rn.f32 %n, %f, %f", dividend, divisor);
}

/* Rounding the remainder down makes an exact one -0, which leaves the sign of a zero alone. */
static Operand divide_moderate(Code *code, Operand dividend, Operand divisor) {
    Operand reciprocal = divide(code, single(1), divisor);
    Operand estimate = compute(code, WIDTH_32, "mul.rn.f32 %n, %f, %f", dividend, reciprocal);
    Operand remainder = compute(code, WIDTH_32, "fma.rm.f32 %n, %f, %f, %f", estimate,
                                compute(code, WIDTH_32, "neg.f32 %n, %f", divisor), dividend);
    return compute(code, WIDTH_32, "fma.rn.f32 %n, %f, %f, %f", remainder, reciprocal, estimate);
}

/* Divides variables in place, in a loop that passes each in turn through the first register. */
static void divide_in_turn(Code *code, const Tile *variables, Operand divisor) {
    int count = tile_count(variables), head = new_label(code);
    Operand counter = emit_copy(code, word(count));
    scope_open(code, SCOPE_COLD);
    emit_label(code, head);
    emit_effect(code, ALWAYS, ".pragma \"nounroll\"");
    Operand quotient = divide(code, emit_copy(code, variables->elements[0]), divisor);
    for (int position = 1; position < count; position++)
        emit_move(code, variables->elements[position - 1], variables->elements[position]);
    emit_move(code, variables->elements[count - 1], quotient);
    Operand left = integer_add(code, emit_copy(code, counter), word(-1));
    emit_move(code, counter, left);
    emit_branch(code, integer_compare(code, SIGNED, left, IS_UNEQUAL, word(0)), head);
    scope_close(code);
}

static void divide_extremes(Code *code, const Tile *dividends, const Tile *divisors,
                            const TileVariable *quotients) {
    Tile distinct = tile_distinct(code, divisors), variables = variable_in_place(code, quotients);
    variable_assign(code, quotients, dividends);
    for (int position = 0; position < tile_count(&distinct); position++) {
        Tile sharing = tile_slice(code, &variables, distinct.layout.registers,
                                  tile_index(&distinct, position));
        divide_in_turn(code, &sharing, distinct.elements[position]);
    }
}

Tile emit_shared_division(Code *code, const Tile *dividends, const Tile *divisors) {
    TileVariable quotients = variable_new(code, &dividends->layout, DTYPE_FLOAT32, 0);
    int extreme = new_label(code), done = new_label(code);
    Operand is_moderate = are_moderate_dividends(code, dividends);
    emit_branch_unless(code, bitwise_and(code, is_moderate, are_moderate_divisors(code, divisors)),
                       extreme);
    scope_open(code, SCOPE_COLD);
    for (int position = 0; position < quotients.count; position++)
        emit_move(
            code, quotients.registers[position],
            divide_moderate(code, dividends->elements[position], divisors->elements[position]));
    scope_close(code);
    emit_branch(code, ALWAYS, done);
    emit_label(code, extreme);
    divide_extremes(code, dividends, divisors, &quotients);
    emit_label(code, done);
    return variable_read(code, &quotients);
}
