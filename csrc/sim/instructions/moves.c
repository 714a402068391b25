/* Moves, selections, comparisons, predicate logic and conversions of addresses. */
#include "sim/instructions/lanes.h"

#include <math.h>

static void pack(Warp *warp, const SimOperand *whole, const SimOperand *pieces) {
    uint64_t values[LANES] = {0}, piece[LANES];
    for (int item = 0; item < pieces->count; item++) {
        int shift = item * pieces->items[item].bits;
        uint64_t kept = low_bits(pieces->items[item].bits);
        sim_read_integers(warp, &pieces->items[item], NULL, piece);
        FOR_EACH_LANE (lane)
            values[lane] |= (piece[lane] & kept) << (shift & 63);
    }
    sim_write_integers(warp, whole, values);
}

static void unpack(Warp *warp, const SimOperand *pieces, const SimOperand *whole) {
    uint64_t values[LANES];
    sim_read_integers(warp, whole, NULL, values);
    for (int item = 0; item < pieces->count; item++) {
        int shift = pieces->items[item].bits & 63;
        sim_write_integers(warp, &pieces->items[item], values);
        FOR_EACH_LANE (lane)
            values[lane] >>= shift;
    }
}

static void execute_move(Warp *warp, const SimInstruction *instruction) {
    const SimOperand *to = &instruction->operands[0], *from = &instruction->operands[1];
    if (to->count)
        unpack(warp, to, from);
    else if (from->count)
        pack(warp, to, from);
    else
        sim_write_rows(warp, to, rows_of(warp, from));
}

static const char *check_move(const SimInstruction *instruction) {
    return instruction->operands[0].count && instruction->operands[1].count
               ? "cannot have two lists"
               : NULL;
}

static void execute_select(Warp *warp, const SimInstruction *instruction) {
    const SimOperand *operands = instruction->operands;
    uint32_t active = warp->active, chosen = read_predicate(warp, &operands[3]);
    warp->active = active & chosen;
    sim_write_rows(warp, &operands[0], rows_of(warp, &operands[1]));
    warp->active = active & ~chosen;
    sim_write_rows(warp, &operands[0], rows_of(warp, &operands[2]));
}

static uint32_t combine_masks(AtomicOperation combination, uint32_t a, uint32_t b) {
    switch (combination) {
    case COMBINE_AND: return a & b;
    case COMBINE_OR: return a | b;
    case COMBINE_XOR: return a ^ b;
    default: return a;
    }
}

/* `not` has one source, and is computed as exclusive or with true. */
static void execute_logic(Warp *warp, const SimInstruction *instruction) {
    const SimOperand *operands = instruction->operands;
    uint32_t other =
        instruction->operand_count == 3 ? read_predicate(warp, &operands[2]) : ALL_LANES;
    write_predicate(
        warp, &operands[0],
        combine_masks(instruction->form->operation, read_predicate(warp, &operands[1]), other));
}

VECTORISED static uint32_t lanes_with_outcome(const uint32_t *outcomes, uint32_t comparison) {
    uint32_t mask = 0;
    FOR_EACH_LANE (lane)
        mask |= (uint32_t)((outcomes[lane] & comparison) != 0) << lane;
    return mask;
}

VECTORISED static uint32_t compare(const Warp *warp, const SimInstruction *instruction,
                                   const SimOperand *sides, const PtxType *type, int part) {
    uint32_t outcomes[LANES];
    if (type->kind == KIND_FLOAT) {
        double values[2][LANES], *a = values[0], *b = values[1];
        for (int side = 0; side < 2; side++) {
            sim_decode(rows_of(warp, &sides[side]), type, part, values[side]);
            if (instruction->modifiers.flushes)
                sim_flush(type, values[side]);
        }
        FOR_EACH_LANE (lane)
            outcomes[lane] = a[lane] < b[lane]    ? IS_LESS
                             : a[lane] > b[lane]  ? IS_GREATER
                             : a[lane] == b[lane] ? IS_EQUAL
                                                  : IS_UNORDERED;
    } else {
        uint64_t a[LANES], b[LANES], flip = (uint64_t)(type->kind == KIND_SIGNED) << 63;
        sim_read_integers(warp, &sides[0], type, a);
        sim_read_integers(warp, &sides[1], type, b);
        FOR_EACH_LANE (lane)
            outcomes[lane] = (a[lane] ^ flip) < (b[lane] ^ flip) ? IS_LESS
                             : a[lane] == b[lane]                ? IS_EQUAL
                                                                 : IS_GREATER;
    }
    return lanes_with_outcome(outcomes, instruction->modifiers.comparison);
}

/* `setp` may have a second result. For a packed type it is the comparison of the upper halves, and
 * otherwise it is the negated comparison. */
static void execute_compare(Warp *warp, const SimInstruction *instruction) {
    const SimOperand *operands = instruction->operands;
    const PtxType *type = instruction->types[0];
    uint32_t first = compare(warp, instruction, &operands[2], type, 0);
    uint32_t second = type->parts == 2 ? compare(warp, instruction, &operands[2], type, 1) : ~first;
    uint32_t other = read_predicate(warp, &operands[4]);
    write_predicate(warp, &operands[0],
                    combine_masks(instruction->modifiers.combination, first, other));
    write_predicate(warp, &operands[1],
                    combine_masks(instruction->modifiers.combination, second, other));
}

static const char *check_compare(const SimInstruction *instruction) {
    bool has_predicate = instruction->operand_count == 5;
    return has_predicate != (instruction->modifiers.combination != COMBINE_NONE)
               ? "takes a third source exactly when it has .and, .or or .xor"
               : NULL;
}

/* True is one in a float type, and all ones in an integer type. */
static void execute_set(Warp *warp, const SimInstruction *instruction) {
    const PtxType *to = instruction->types[0], *from = instruction->types[1];
    int width = to->bits / from->parts;
    uint64_t values[LANES] = {0};
    uint64_t truth =
        to->kind == KIND_FLOAT ? float_encode(&to->format, 1, ROUND_NEAREST_EVEN) : low_bits(width);
    for (int part = 0; part < from->parts; part++)
        FOR_EACH_BIT (lane, compare(warp, instruction, &instruction->operands[1], from, part))
            values[lane] |= truth << part * width;
    sim_write_integers(warp, &instruction->operands[0], values);
}

/* `cvta`. The form's `operation` is 1 to make an address generic, and -1 for `cvta.to`. */
static void execute_convert_address(Warp *warp, const SimInstruction *instruction) {
    uint64_t addresses[LANES],
        shift = window_of(instruction->modifiers.space) * instruction->form->operation;
    sim_read_integers(warp, &instruction->operands[1], NULL, addresses);
    FOR_EACH_LANE (lane)
        addresses[lane] += shift;
    sim_write_integers(warp, &instruction->operands[0], addresses);
}

static void execute_is_in_space(Warp *warp, const SimInstruction *instruction) {
    uint32_t mask = 0;
    FOR_EACH_LANE (lane) {
        uint64_t window =
            lane_value(warp, &instruction->operands[1], lane) & ~low_bits(WINDOW_SHIFT);
        mask |= (uint32_t)(window == window_of(instruction->modifiers.space)) << lane;
    }
    write_predicate(warp, &instruction->operands[0], mask);
}

#define VALUES " b16|b32|b64|s16|s32|s64|u16|u32|u64|f32|f64"
#define ORDERED " eq|ne|lt|le|gt|ge"
#define ANY_ORDER ORDERED "|equ|neu|ltu|leu|gtu|geu|num|nan"
#define SPACES " global|shared|shared::cta|shared::cluster|local|const"
#define COMPARE_FORM(words, ...)                                                                   \
    FORM("setp and|or|xor?" words, "P|aa?p", execute_compare, __VA_ARGS__, .check = check_compare)

const Form SIM_MOVE_FORMS[] = {
    FORM("mov" VALUES, "Nn", execute_move, .check = check_move),
    FORM("selp" VALUES, "Aaap", execute_select),
    FORM("mov pred", "Pp", execute_logic, COMBINE_NONE),
    FORM("not pred", "Pp", execute_logic, COMBINE_XOR),
    FORM("and pred", "Ppp", execute_logic, COMBINE_AND),
    FORM("or pred", "Ppp", execute_logic, COMBINE_OR),
    FORM("xor pred", "Ppp", execute_logic, COMBINE_XOR),
    COMPARE_FORM(" eq|ne b16|b32|b64", 0),
    COMPARE_FORM(ORDERED " s16|s32|s64", 0),
    COMPARE_FORM(ORDERED "|lo|ls|hi|hs u16|u32|u64", 0),
    COMPARE_FORM(ANY_ORDER " ftz? f16|f16x2|f32", 0),
    COMPARE_FORM(ANY_ORDER " f64", 0),
    COMPARE_FORM(ANY_ORDER " bf16|bf16x2", 0, 90, 78),
    FORM("set" ORDERED " u32|s32|f32 s16|s32|s64|u16|u32|u64", "Abb", execute_set),
    FORM("set" ANY_ORDER " u32|s32|f32 f32|f64", "Abb", execute_set),
    FORM("set" ANY_ORDER " ftz? f16|u16|s16 f16", "Abb", execute_set),
    FORM("set" ANY_ORDER " bf16|u16|s16 bf16", "Abb", execute_set, 0, 90, 78),
    FORM("set" ANY_ORDER " ftz? f16x2 f16x2", "Abb", execute_set),
    FORM("set" ANY_ORDER " ftz? u32|s32 f16|f16x2", "Abb", execute_set, 0, 0, 65),
    FORM("set" ANY_ORDER " u32|s32|bf16x2 bf16x2", "Abb", execute_set, 0, 90, 78),
    FORM("cvta" SPACES " u64", "Aa", execute_convert_address, 1),
    FORM("cvta to" SPACES " u64", "Aa", execute_convert_address, -1),
    FORM("cvta param|param::entry u64", "Aa", execute_convert_address, 1, 0, 77),
    FORM("cvta to param|param::entry u64", "Aa", execute_convert_address, -1, 0, 77),
    FORM("isspacep" SPACES, "Pz", execute_is_in_space),
    {0},
};
