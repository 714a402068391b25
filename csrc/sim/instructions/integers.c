/* Integer arithmetic and bit manipulation. Operands are extended to 64 bits by their type, so one
 * loop serves every width. */
#include "sim/instructions/lanes.h"

typedef enum {
    ADD,
    SUBTRACT,
    MULTIPLY,
    NEGATE,
    ABSOLUTE,
    LESSER,
    GREATER,
    AND,
    OR,
    XOR,
    NOT,
    IS_ZERO,
    SHIFT_LEFT,
    SHIFT_RIGHT,
    /* The operations from here on are not vectorised: they run one lane at a time. */
    MULTIPLY_HIGH,
    DIVIDE,
    REMAINDER,
    DIFFERENCE,
    COUNT_ONES,
    LEADING_ZEROS,
    REVERSE,
    FIND_TOP,
    FIND_SHIFT,
    EXTRACT,
    INSERT,
    MASK,
    FUNNEL_LEFT,
    FUNNEL_RIGHT,
    CLAMPED_LEFT,
    CLAMPED_RIGHT,
    PERMUTE,
    TRUTH_TABLE,
} IntegerOperation;

static uint64_t multiply_high(uint64_t a, uint64_t b, const PtxType *type) {
    if (type->bits < 64)
        return a * b >> type->bits;
    uint64_t high = (uint64_t)((unsigned __int128)a * b >> 64);
    return type->kind == KIND_SIGNED ? high - (a >> 63) * b - (b >> 63) * a : high;
}

/* PTX leaves division by zero unspecified, so this returns an arbitrary value. */
static uint64_t divide(uint64_t a, uint64_t b, bool is_signed) {
    if (b == 0)
        return POISON;
    if (!is_signed)
        return a / b;
    return b == ~0ull ? -a : (uint64_t)((int64_t)a / (int64_t)b);
}

static int bit_length(uint64_t value) {
    return value ? 64 - __builtin_clzll(value) : 0;
}

static uint64_t reverse(uint64_t value, int bits) {
    uint64_t reversed = 0;
    for (int bit = 0; bit < bits; bit++)
        reversed = reversed << 1 | (value >> bit & 1);
    return reversed;
}

static uint64_t extract(uint64_t value, int start, int length, const PtxType *type) {
    if (length == 0)
        return 0;
    int top = type->bits - 1;
    uint64_t inside = start > top ? 0 : low_bits(MINIMUM(length, type->bits - start));
    bool is_negative = type->kind == KIND_SIGNED && value >> MINIMUM(start + length - 1, top) & 1;
    return (value >> MINIMUM(start, top) & inside) | (is_negative ? ~inside : 0);
}

static uint64_t insert(uint64_t field, uint64_t value, int start, int length) {
    return start > 63
               ? value
               : (value & ~(low_bits(length) << start)) | (field & low_bits(length)) << start;
}

static uint64_t permute(uint64_t bytes, uint64_t selectors) {
    uint64_t result = 0;
    for (int place = 0; place < 4; place++, selectors >>= 4) {
        uint64_t byte = bytes >> 8 * (selectors & 7) & 0xFF;
        result |= (selectors & 8 ? (byte >> 7) * 0xFF : byte) << 8 * place;
    }
    return result;
}

static uint64_t truth_table(uint64_t a, uint64_t b, uint64_t c, uint64_t table) {
    uint64_t result = 0;
    for (int row = 0; row < 8; row++)
        if (table >> row & 1)
            result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    return result;
}

static uint64_t compute_lane(IntegerOperation operation, const PtxType *type, uint64_t a,
                             uint64_t b, uint64_t c, uint64_t d) {
    bool is_signed = type->kind == KIND_SIGNED;
    int top = bit_length(is_signed && a >> 63 ? ~a : a) - 1;
    switch (operation) {
    case MULTIPLY_HIGH: return multiply_high(a, b, type) + c;
    case DIVIDE: return divide(a, b, is_signed);
    case REMAINDER: return b ? a - divide(a, b, is_signed) * b : POISON;
    case DIFFERENCE: return c + ((is_signed ? (int64_t)a < (int64_t)b : a < b) ? b - a : a - b);
    case COUNT_ONES: return __builtin_popcountll(a);
    case LEADING_ZEROS: return type->bits - bit_length(a);
    case REVERSE: return reverse(a, type->bits);
    case FIND_TOP: return top;
    case FIND_SHIFT: return top < 0 ? top : type->bits - 1 - top;
    case EXTRACT: return extract(a, b & 0xFF, c & 0xFF, type);
    case INSERT: return insert(a, b, c & 0xFF, d & 0xFF);
    case MASK: return low_bits(MINIMUM(b, 32)) << MINIMUM(a, 32);
    case FUNNEL_LEFT: return (b << 32 | a) << (c & 31) >> 32;
    case FUNNEL_RIGHT: return (b << 32 | a) >> (c & 31);
    case CLAMPED_LEFT: return (b << 32 | a) << MINIMUM(c, 32) >> 32;
    case CLAMPED_RIGHT: return (b << 32 | a) >> MINIMUM(c, 32);
    case PERMUTE: return permute(b << 32 | a, c);
    default: return truth_table(a, b, c, d);
    }
}

#define LANEWISE(expression)                                                                       \
    FOR_EACH_LANE (lane) {                                                                         \
        uint64_t a = in[0][lane], b = in[1][lane], c = in[2][lane];                                \
        (void)a, (void)b, (void)c;                                                                 \
        out[lane] = (expression);                                                                  \
    }                                                                                              \
    break

/* Flipping the top bit makes an unsigned comparison serve for signed values. */
VECTORISED static void compute(IntegerOperation operation, const PtxType *type,
                               uint64_t (*restrict in)[LANES], uint64_t *restrict out) {
    uint64_t is_signed = type->kind == KIND_SIGNED, flip = is_signed << 63;
    switch (operation) {
    case ADD: LANEWISE(a + b);
    case SUBTRACT: LANEWISE(a - b);
    case MULTIPLY: LANEWISE(a * b + c);
    case NEGATE: LANEWISE(-a);
    case ABSOLUTE: LANEWISE(a >> 63 ? -a : a);
    case LESSER: LANEWISE((a ^ flip) < (b ^ flip) ? a : b);
    case GREATER: LANEWISE((a ^ flip) > (b ^ flip) ? a : b);
    case AND: LANEWISE(a & b);
    case OR: LANEWISE(a | b);
    case XOR: LANEWISE(a ^ b);
    case NOT: LANEWISE(~a);
    case IS_ZERO: LANEWISE(a == 0);
    case SHIFT_LEFT: LANEWISE((a << (b & 63)) & -(uint64_t)(b < 64));
    case SHIFT_RIGHT:
        LANEWISE(((a ^ -(a >> 63 & is_signed)) >> (b & 63) & -(uint64_t)(b < 64)) ^
                 -(a >> 63 & is_signed));
    default: LANEWISE(compute_lane(operation, type, a, b, c, in[3][lane]));
    }
}

static void execute_integer(Warp *warp, const SimInstruction *instruction) {
    uint64_t in[4][LANES], out[LANES];
    const PtxType *type = instruction->types[0];
    const Form *form = instruction->form;
    for (int source = 1; source < instruction->operand_count; source++)
        sim_read_integers(warp, &instruction->operands[source],
                          form->operands[source] == 'a' ? type : NULL, in[source - 1]);
    if (instruction->operand_count < 4 &&
        (form->operation == MULTIPLY || form->operation == MULTIPLY_HIGH))
        memset(in[2], 0, sizeof in[2]);
    compute(form->operation, type, in, out);
    if (instruction->modifiers.saturates)
        FOR_EACH_LANE (lane)
            out[lane] = MAXIMUM(MINIMUM((int64_t)out[lane], INT32_MAX), INT32_MIN);
    sim_write_integers(warp, &instruction->operands[0], out);
}

/* `addc`, `subc` and `madc` read the carry flag that an earlier `.cc` instruction set. */
static void execute_with_carry(Warp *warp, const SimInstruction *instruction) {
    const PtxType *type = instruction->types[0];
    IntegerOperation operation = instruction->form->operation;
    uint64_t in[3][LANES], out[LANES], kept = low_bits(type->bits);
    int last = instruction->operand_count - 2;
    for (int source = 0; source <= last; source++)
        sim_read_integers(warp, &instruction->operands[source + 1], type, in[source]);
    uint32_t carries = instruction->mnemonic[3] == 'c' ? warp->carries : 0;
    FOR_EACH_LANE (lane) {
        uint64_t left = in[0][lane];
        if (last == 2)
            left =
                operation == MULTIPLY ? left * in[1][lane] : multiply_high(left, in[1][lane], type);
        unsigned __int128 right =
            (unsigned __int128)(in[last][lane] & kept) + (carries >> lane & 1);
        unsigned __int128 sum =
            operation == SUBTRACT ? (left & kept) - right : (left & kept) + right;
        out[lane] = (uint64_t)sum;
        if (instruction->modifiers.writes_carry && warp->active >> lane & 1)
            warp->carries = (warp->carries & ~(1u << lane)) | (uint32_t)(sum > kept) << lane;
    }
    sim_write_integers(warp, &instruction->operands[0], out);
}

static void execute_byte_dot(Warp *warp, const SimInstruction *instruction) {
    const SimOperand *operands = instruction->operands;
    uint64_t sums[LANES];
    sim_read_integers(warp, &operands[3], NULL, sums);
    FOR_EACH_LANE (lane) {
        for (int shift = 0; shift < 32; shift += 8) {
            int product = 1;
            for (int side = 0; side < 2; side++) {
                uint8_t byte = lane_value(warp, &operands[1 + side], lane) >> shift;
                product *= instruction->types[side]->kind == KIND_SIGNED ? (int8_t)byte : byte;
            }
            sums[lane] += product;
        }
    }
    sim_write_integers(warp, &operands[0], sums);
}

#define SIGNED "s16|s32|s64"
#define INTEGERS SIGNED "|u16|u32|u64"
#define WORDS "s32|s64|u32|u64"
#define BITS "b16|b32|b64"

const Form SIM_INTEGER_FORMS[] = {
    FORM("add " INTEGERS, "Aaa", execute_integer, ADD),
    FORM("add sat s32", "Aaa", execute_integer, ADD),
    FORM("sub " INTEGERS, "Aaa", execute_integer, SUBTRACT),
    FORM("sub sat s32", "Aaa", execute_integer, SUBTRACT),
    FORM("mul lo " INTEGERS, "Aaa", execute_integer, MULTIPLY),
    FORM("mul hi " INTEGERS, "Aaa", execute_integer, MULTIPLY_HIGH),
    FORM("mul wide s16|s32|u16|u32", "Waa", execute_integer, MULTIPLY),
    FORM("mad lo " INTEGERS, "Aaaa", execute_integer, MULTIPLY),
    FORM("mad hi " INTEGERS, "Aaaa", execute_integer, MULTIPLY_HIGH),
    FORM("mad wide s16|s32|u16|u32", "Waaw", execute_integer, MULTIPLY),
    FORM("div " INTEGERS, "Aaa", execute_integer, DIVIDE),
    FORM("rem " INTEGERS, "Aaa", execute_integer, REMAINDER),
    FORM("sad " INTEGERS, "Aaaa", execute_integer, DIFFERENCE),
    FORM("neg " SIGNED, "Aa", execute_integer, NEGATE),
    FORM("abs " SIGNED, "Aa", execute_integer, ABSOLUTE),
    FORM("min " INTEGERS, "Aaa", execute_integer, LESSER),
    FORM("max " INTEGERS, "Aaa", execute_integer, GREATER),
    FORM("and " BITS, "Aaa", execute_integer, AND),
    FORM("or " BITS, "Aaa", execute_integer, OR),
    FORM("xor " BITS, "Aaa", execute_integer, XOR),
    FORM("not " BITS, "Aa", execute_integer, NOT),
    FORM("cnot " BITS, "Aa", execute_integer, IS_ZERO),
    FORM("shl " BITS, "Aau", execute_integer, SHIFT_LEFT),
    FORM("shr " BITS "|" INTEGERS, "Aau", execute_integer, SHIFT_RIGHT),
    FORM("popc b32|b64", "Ua", execute_integer, COUNT_ONES),
    FORM("clz b32|b64", "Ua", execute_integer, LEADING_ZEROS),
    FORM("brev b32|b64", "Aa", execute_integer, REVERSE),
    FORM("bfind " WORDS, "Ua", execute_integer, FIND_TOP),
    FORM("bfind shiftamt " WORDS, "Ua", execute_integer, FIND_SHIFT),
    FORM("bfe " WORDS, "Aauu", execute_integer, EXTRACT),
    FORM("bfi b32|b64", "Aaauu", execute_integer, INSERT),
    FORM("bmsk clamp b32", "Aaa", execute_integer, MASK, 70, 76),
    FORM("shf l wrap b32", "Aaau", execute_integer, FUNNEL_LEFT),
    FORM("shf r wrap b32", "Aaau", execute_integer, FUNNEL_RIGHT),
    FORM("shf l clamp b32", "Aaau", execute_integer, CLAMPED_LEFT),
    FORM("shf r clamp b32", "Aaau", execute_integer, CLAMPED_RIGHT),
    FORM("prmt b32", "Aaaa", execute_integer, PERMUTE),
    FORM("lop3 b32", "Aaaai", execute_integer, TRUTH_TABLE),
    FORM("add|addc cc? " WORDS, "Aaa", execute_with_carry, ADD),
    FORM("sub|subc cc? " WORDS, "Aaa", execute_with_carry, SUBTRACT),
    FORM("mad|madc lo cc? " WORDS, "Aaaa", execute_with_carry, MULTIPLY),
    FORM("mad|madc hi cc? " WORDS, "Aaaa", execute_with_carry, MULTIPLY_HIGH),
    FORM("dp4a s32|u32 s32|u32", "Uabu", execute_byte_dot),
    {0},
};
