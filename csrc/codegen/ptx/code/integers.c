#include "codegen/ptx/code/integers.h"

static const char *integer_type(Signedness signedness, Width width) {
    static const char *const TYPES[][WIDTH_COUNT] = {{"", "u16", "u32", "u64"},
                                                     {"", "s16", "s32", "s64"}};
    return TYPES[signedness][width];
}

static uint64_t unsigned_value(Operand constant) {
    return (uint64_t)constant.value & UINT64_MAX >> (64 - width_bits(constant.width));
}

/* Puts a constant on the right. Returns whether both are constants. */
static bool order_operands(Operand *left, Operand *right) {
    if (!left->is_register) {
        Operand constant = *left;
        *left = *right;
        *right = constant;
    }
    return !left->is_register;
}

static Operand binary(Code *code, const char *name, const char *type, Operand left, Operand right) {
    return compute(code, left.width, "%s.%s %n, %r, %r", name, type, left, right);
}

Operand integer_add(Code *code, Operand left, Operand right) {
    if (order_operands(&left, &right))
        return like(left, (uint64_t)left.value + right.value);
    if (operand_is(right, 0))
        return left;
    return binary(code, "add", integer_type(SIGNED, left.width), left, right);
}

Operand integer_subtract(Code *code, Operand left, Operand right) {
    if (!right.is_register)
        return integer_add(code, left, like(right, -(uint64_t)right.value));
    return binary(code, "sub", integer_type(SIGNED, left.width), left, right);
}

Operand integer_multiply(Code *code, Operand left, Operand right) {
    if (order_operands(&left, &right) || operand_is(right, 0))
        return like(left, (uint64_t)left.value * right.value);
    if (!right.is_register && is_power_of_two(right.value))
        return shift(code, left, ceiling_log2(right.value));
    return binary(code, "mul.lo", integer_type(SIGNED, left.width), left, right);
}

Operand integer_multiply_add(Code *code, Operand left, Operand right, Operand addend) {
    if (order_operands(&left, &right) || operand_is(right, 0) || operand_is(right, 1) ||
        operand_is(addend, 0))
        return integer_add(code, integer_multiply(code, left, right), addend);
    return compute(code, left.width, "mad.lo.%s %n, %r, %r, %r", integer_type(SIGNED, left.width),
                   left, right, addend);
}

static bool constant_is_less(Signedness signedness, Operand left, Operand right) {
    return signedness == SIGNED ? left.value < right.value
                                : unsigned_value(left) < unsigned_value(right);
}

Operand integer_minimum(Code *code, Signedness signedness, Operand left, Operand right) {
    if (order_operands(&left, &right))
        return constant_is_less(signedness, left, right) ? left : right;
    if (signedness == UNSIGNED && operand_is(right, 0))
        return right;
    return binary(code, "min", integer_type(signedness, left.width), left, right);
}

Operand integer_maximum(Code *code, Signedness signedness, Operand left, Operand right) {
    if (order_operands(&left, &right))
        return constant_is_less(signedness, left, right) ? right : left;
    return binary(code, "max", integer_type(signedness, left.width), left, right);
}

Operand integer_resize(Code *code, Signedness signedness, Operand operand, Width width) {
    if (!operand.is_register)
        return immediate(width,
                         signedness == SIGNED ? operand.value : (int64_t)unsigned_value(operand));
    if (operand.width == width)
        return operand;
    Operand original = code->registers.items[operand.value].widened_from;
    if (original.is_register && original.width == width)
        return original;
    if (width < operand.width)
        signedness = UNSIGNED;
    Operand resized = compute(code, width, "cvt.%s.%s %n, %r", integer_type(signedness, width),
                              integer_type(signedness, operand.width), operand);
    if (width > operand.width)
        code->registers.items[resized.value].widened_from = operand;
    return resized;
}

Operand integer_compare(Code *code, Signedness signedness, Operand left, Comparison comparison,
                        Operand right) {
    static const char *const NAMES[][4] = {{"eq", "ne", "lt", "le"}, {"eq", "ne", "gt", "ge"}};
    bool is_swapped = !left.is_register;
    if (is_swapped && !right.is_register) {
        bool is_equal = left.value == right.value;
        bool is_less = constant_is_less(signedness, left, right);
        bool outcomes[] = {is_equal, !is_equal, is_less, is_less || is_equal};
        return immediate(WIDTH_PREDICATE, outcomes[comparison]);
    }
    order_operands(&left, &right);
    return compute(code, WIDTH_PREDICATE, "setp.%s.%s %n, %r, %r", NAMES[is_swapped][comparison],
                   integer_type(signedness, left.width), left, right);
}

static bool is_all_ones(Operand operand) {
    return operands_equal(operand, like(operand, -1));
}

Operand bitwise_and(Code *code, Operand left, Operand right) {
    if (order_operands(&left, &right) || operand_is(right, 0))
        return like(left, left.value & right.value);
    if (is_all_ones(right) || operands_equal(left, right))
        return left;
    return binary(code, "and", width_type(left.width), left, right);
}

Operand bitwise_or(Code *code, Operand left, Operand right) {
    if (order_operands(&left, &right) || is_all_ones(right))
        return like(left, left.value | right.value);
    if (operand_is(right, 0))
        return left;
    return binary(code, "or", width_type(left.width), left, right);
}

Operand bitwise_xor(Code *code, Operand left, Operand right) {
    if (order_operands(&left, &right))
        return like(left, left.value ^ right.value);
    if (operand_is(right, 0))
        return left;
    if (is_all_ones(right))
        return compute(code, left.width, "not.%s %n, %r", width_type(left.width), left);
    return binary(code, "xor", width_type(left.width), left, right);
}

Operand choose(Code *code, Operand condition, Operand if_true, Operand if_false) {
    if (!condition.is_register || operands_equal(if_true, if_false))
        return operand_is(condition, 0) ? if_false : if_true;
    if (if_true.width != WIDTH_PREDICATE)
        return compute(code, if_true.width, "selp.%s %n, %r, %r, %r", width_type(if_true.width),
                       if_true, if_false, condition);
    Operand otherwise = bitwise_and(code, bitwise_xor(code, condition, ALWAYS), if_false);
    return bitwise_or(code, bitwise_and(code, condition, if_true), otherwise);
}

Operand shift(Code *code, Operand operand, int count) {
    if (count == 0)
        return operand;
    if (!operand.is_register)
        return like(operand, count > 0 ? unsigned_value(operand) << count
                                       : unsigned_value(operand) >> -count);
    if (count > 0)
        return binary(code, "shl", width_type(operand.width), operand, word(count));
    return binary(code, "shr", integer_type(UNSIGNED, operand.width), operand, word(-count));
}

Operand thread_number(Code *code) {
    Operand number = compute(code, WIDTH_32, "mov.u32 %n, %s", "%tid.x");
    return code->slice ? integer_subtract(code, number, word(code->slice->first)) : number;
}

static Operand thread_field(Code *code, uint32_t mask) {
    if (mask == (1u << code->thread_bits) - 1)
        return thread_number(code);
    return bitwise_and(code, thread_number(code), word(mask));
}

/* Bits that move by the same distance move together. */
Operand thread_image(Code *code, const uint32_t images[MAX_THREAD_BITS]) {
    uint32_t moved_by[MAX_THREAD_BITS + INDEX_BITS] = {0};
    for (int thread = 0; thread < code->thread_bits; thread++)
        for (uint32_t image = images[thread]; image;)
            moved_by[MAX_THREAD_BITS + bit_position(take_lowest_bit(&image)) - thread] |= 1u
                                                                                          << thread;
    Operand total = word(0);
    for (int distance = 0; distance < COUNT_OF(moved_by); distance++)
        if (moved_by[distance])
            total = bitwise_xor(
                code, total,
                shift(code, thread_field(code, moved_by[distance]), distance - MAX_THREAD_BITS));
    return total;
}

Operand thread_matches(Code *code, uint32_t mask, uint32_t bits) {
    if (mask == 0)
        return ALWAYS;
    return integer_compare(code, UNSIGNED, thread_field(code, mask), IS_EQUAL, word(bits));
}

/* The shuffle tells ptxas that the lanes agree, so it can use the warp's uniform registers. */
Operand warp_image(Code *code, const uint32_t images[MAX_THREAD_BITS]) {
    Operand image = thread_image(code, images);
    if (!image.is_register)
        return image;
    return compute(code, WIDTH_32, "shfl.sync.idx.b32 %n, %r, 0, 31, -1", image);
}
