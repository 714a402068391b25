/* Matches a mnemonic, such as `ld.global.v4.b32`, against the forms that the simulator knows, and
 * checks that the module's target and PTX version have it. */
#include "sim/parse/module.h"

#include <ctype.h>
#include <stdlib.h>

#define HALF {5, 10, 0, SPECIALS_IEEE, false}
#define BFLOAT16 {8, 7, 0, SPECIALS_IEEE, false}
#define E4M3 {4, 3, 0, SPECIALS_NAN, false}
#define E5M2 {5, 2, 0, SPECIALS_IEEE, false}
#define E2M1 {2, 1, 0, SPECIALS_NONE, false}

static const PtxType TYPES[] = {
    {"b32", KIND_BITS, 32, 1, {0}},
    {"s32", KIND_SIGNED, 32, 1, {0}},
    {"u32", KIND_UNSIGNED, 32, 1, {0}},
    {"f32", KIND_FLOAT, 32, 1, {8, 23, 0, SPECIALS_IEEE, false}},
    {"b64", KIND_BITS, 64, 1, {0}},
    {"s64", KIND_SIGNED, 64, 1, {0}},
    {"u64", KIND_UNSIGNED, 64, 1, {0}},
    {"f64", KIND_FLOAT, 64, 1, {0}},
    {"b16", KIND_BITS, 16, 1, {0}},
    {"s16", KIND_SIGNED, 16, 1, {0}},
    {"u16", KIND_UNSIGNED, 16, 1, {0}},
    {"b8", KIND_BITS, 8, 1, {0}},
    {"s8", KIND_SIGNED, 8, 1, {0}},
    {"u8", KIND_UNSIGNED, 8, 1, {0}},
    {"pred", KIND_PREDICATE, 1, 1, {0}},
    {"f16", KIND_FLOAT, 16, 1, HALF},
    {"f16x2", KIND_FLOAT, 32, 2, HALF},
    {"bf16", KIND_FLOAT, 16, 1, BFLOAT16},
    {"bf16x2", KIND_FLOAT, 32, 2, BFLOAT16},
    {"f32x2", KIND_FLOAT, 64, 2, {8, 23, 0, SPECIALS_IEEE, false}},
    {"tf32", KIND_FLOAT, 32, 1, {8, 10, 13, SPECIALS_IEEE, false}},
    {"e4m3", KIND_FLOAT, 8, 1, E4M3},
    {"e4m3x2", KIND_FLOAT, 16, 2, E4M3},
    {"e5m2", KIND_FLOAT, 8, 1, E5M2},
    {"e5m2x2", KIND_FLOAT, 16, 2, E5M2},
    {"e2m1", KIND_FLOAT, 4, 1, E2M1},
    {"e2m1x2", KIND_FLOAT, 8, 2, E2M1},
};

typedef struct {
    const char *text;
    size_t field; /* in Modifiers */
    int value;
    int capability, version;
} ModifierInfo;

#define SETS(text_, field_, ...)                                                                   \
    {.text = text_, .field = offsetof(Modifiers, field_), .value = __VA_ARGS__}
#define NEEDS(text_, capability_, version_)                                                        \
    {.text = text_, .capability = capability_, .version = version_}

/* What each modifier sets in `Modifiers`. One may have several rows, or none if it is only a
 * hint. */
static const ModifierInfo MODIFIERS[] = {
    SETS("rz|rzi", rounding, ROUND_TO_ZERO),
    SETS("rm|rmi", rounding, ROUND_DOWN),
    SETS("rp|rpi", rounding, ROUND_UP),
    SETS("rna", rounding, ROUND_NEAREST_AWAY),
    SETS("approx|full", rounding, ROUND_APPROXIMATE),
    SETS("rni|rzi|rmi|rpi", rounds_to_integer, true),
    SETS("ftz", flushes, true),
    SETS("sat", saturates, true),
    SETS("satfinite", is_satfinite, true),
    SETS("relu", is_relu, true, 80, 70),
    SETS("NaN", keeps_nan, true, 80, 70),
    SETS("cc", writes_carry, true),
    SETS("global", space, SPACE_GLOBAL),
    SETS("shared|shared::cta|shared::cluster", space, SPACE_SHARED),
    SETS("local", space, SPACE_LOCAL),
    SETS("param|param::entry", space, SPACE_PARAM),
    SETS("const", space, SPACE_CONST),
    SETS("relaxed|volatile", order, ORDER_STRONG),
    SETS("acquire", order, ORDER_STRONG | ORDER_ACQUIRE),
    SETS("release", order, ORDER_STRONG | ORDER_RELEASE),
    SETS("acq_rel|sc", order, ORDER_STRONG | ORDER_ACQUIRE | ORDER_RELEASE),
    SETS("cta|cluster", is_block_scoped, true),
    SETS("nc", is_read_only, true),
    SETS("trans", is_transposed, true),
    SETS("aligned", is_aligned, true),
    SETS("eq", comparison, IS_EQUAL),
    SETS("ne", comparison, IS_LESS | IS_GREATER),
    SETS("lt|lo", comparison, IS_LESS),
    SETS("le|ls", comparison, IS_LESS | IS_EQUAL),
    SETS("gt|hi", comparison, IS_GREATER),
    SETS("ge|hs", comparison, IS_GREATER | IS_EQUAL),
    SETS("equ", comparison, IS_UNORDERED | IS_EQUAL),
    SETS("neu", comparison, IS_UNORDERED | IS_LESS | IS_GREATER),
    SETS("ltu", comparison, IS_UNORDERED | IS_LESS),
    SETS("leu", comparison, IS_UNORDERED | IS_LESS | IS_EQUAL),
    SETS("gtu", comparison, IS_UNORDERED | IS_GREATER),
    SETS("geu", comparison, IS_UNORDERED | IS_GREATER | IS_EQUAL),
    SETS("num", comparison, IS_LESS | IS_EQUAL | IS_GREATER),
    SETS("nan", comparison, IS_UNORDERED),
    SETS("add|popc", combination, COMBINE_ADD),
    SETS("min", combination, COMBINE_MIN),
    SETS("max", combination, COMBINE_MAX),
    SETS("and", combination, COMBINE_AND),
    SETS("or", combination, COMBINE_OR),
    SETS("xor", combination, COMBINE_XOR),
    SETS("inc", combination, COMBINE_INCREMENT),
    SETS("dec", combination, COMBINE_DECREMENT),
    SETS("exch", combination, COMBINE_EXCHANGE),
    SETS("cas", combination, COMBINE_COMPARE_AND_SWAP),
    SETS("v2|x2|2d", count, 2),
    SETS("3d", count, 3),
    SETS("v4|x4|4d", count, 4),
    SETS("5d", count, 5),
    SETS("v8|x8", count, 8),
    SETS("x16", count, 16),
    SETS("x32", count, 32),
    SETS("x64", count, 64),
    SETS("x128", count, 128),
    SETS("shared::cluster", reaches_cluster, true),
    SETS("cta_group::1", group_blocks, 1),
    SETS("cta_group::2", group_blocks, 2),
    SETS("multicast::cluster", is_multicast, true),
    SETS("block16|scale_vec::4X", scaled_elements, 16),
    SETS("block32|scale_vec::1X|scale_vec::2X", scaled_elements, 32),
    SETS("ue4m3", has_e4m3_scales, true),
    NEEDS("block16|block32", 0, 88),
    NEEDS("shared::cta", 0, 78),
    NEEDS("shared::cluster|cluster", 90, 78),
    NEEDS("param::entry", 0, 83),
    NEEDS("L1::evict_normal|L1::evict_first|L1::evict_last|L1::no_allocate", 0, 74),
    NEEDS("L2::64B|L2::128B", 75, 74),
    NEEDS("L2::256B|L2::cache_hint", 80, 74),
};

static const Form *const FORM_TABLES[] = {
    SIM_INTEGER_FORMS,       SIM_FLOAT_FORMS,      SIM_CONVERSION_FORMS, SIM_MOVE_FORMS,
    SIM_CONTROL_FORMS,       SIM_COLLECTIVE_FORMS, SIM_MEMORY_FORMS,     SIM_ATOMIC_FORMS,
    SIM_FENCE_FORMS,         SIM_BARRIER_FORMS,    SIM_MBARRIER_FORMS,   SIM_COPY_FORMS,
    SIM_BULK_FORMS,          SIM_MATRIX_FORMS,     SIM_WARPGROUP_FORMS,  SIM_CLUSTER_FORMS,
    SIM_TENSOR_MEMORY_FORMS, SIM_TCGEN05_FORMS,
};

enum { MOST_WORDS = 16 };

typedef struct {
    const char *text;
    size_t length;
    const PtxType *type; /* if it names one */
} Word;

typedef struct {
    Word items[MOST_WORDS];
    int count;
} Words;

const PtxType *sim_type_find(const char *name, size_t length) {
    for (const PtxType *type = TYPES; type < TYPES + COUNT_OF(TYPES); type++)
        if (strncmp(type->name, name, length) == 0 && !type->name[length])
            return type;
    return NULL;
}

static bool ends_choice(char letter) {
    return letter == '|' || letter == '?' || letter == ' ' || !letter;
}

static bool is_choice(const char *choice, const Word *word) {
    const char *at = word->text, *end = at + word->length;
    for (; !ends_choice(*choice); choice++) {
        if (at == end || (*choice == '#' ? !isdigit((unsigned char)*at) : *choice != *at))
            return false;
        at += *choice == '#' ? strspn(at, "0123456789") : 1;
    }
    return at == end;
}

static bool is_in_group(const char *group, const Word *word) {
    while (!is_choice(group, word)) {
        while (!ends_choice(*group))
            group++;
        if (*group++ != '|')
            return false;
    }
    return true;
}

/* Marks as taken the word of the mnemonic that matches `group`. Types must match in order, so only
 * the first type not yet taken is considered. */
static bool take_word(const char *group, const Words *words, bool *is_taken) {
    bool may_take_type = true;
    for (int position = 1; position < words->count; position++) {
        const Word *word = &words->items[position];
        if (is_taken[position])
            continue;
        if ((may_take_type || !word->type) && is_in_group(group, word)) {
            is_taken[position] = true;
            return true;
        }
        may_take_type &= !word->type;
    }
    return false;
}

static bool matches(const char *pattern, const Words *words) {
    if (!is_in_group(pattern, &words->items[0]))
        return false;
    bool is_taken[MOST_WORDS] = {false};
    int left = words->count - 1;
    for (const char *group = strchr(pattern, ' '); group; group = strchr(group, ' ')) {
        group++;
        if (take_word(group, words, is_taken))
            left--;
        else if (group[strcspn(group, " ") - 1] != '?')
            return false;
    }
    return left == 0;
}

static bool split(const char *mnemonic, Words *words) {
    for (const char *at = mnemonic; words->count < MOST_WORDS; at++) {
        size_t length = strcspn(at, ".");
        words->items[words->count++] = (Word){at, length, sim_type_find(at, length)};
        at += length;
        if (!*at)
            return true;
    }
    return false;
}

static const Form *find_form(const Words *words) {
    for (int table = 0; table < COUNT_OF(FORM_TABLES); table++)
        for (const Form *form = FORM_TABLES[table]; form->pattern; form++)
            if (matches(form->pattern, words))
                return form;
    return NULL;
}

static const char *missing_feature(Context *context, const SimModule *module, int capability,
                                   int version) {
    if (capability == ANY_SPECIFIC && !module->is_specific)
        return "needs a .target such as sm_90a";
    if (capability == SPECIFIC_BLACKWELL && !(module->is_specific && module->capability >= 100))
        return "needs a .target such as sm_100a";
    if (capability < SPECIFIC_BLACKWELL &&
        !(module->is_specific && module->capability == -capability))
        return context_format(context, "needs .target sm_%da", -capability);
    if (capability > module->capability)
        return context_format(context, "needs .target sm_%d or later", capability);
    if (version > module->version)
        return context_format(context, "needs .version %d.%d or later", version / 10, version % 10);
    return NULL;
}

static void read_shape(const Word *word, SimInstruction *instruction) {
    int *sizes[] = {&instruction->m, &instruction->n, &instruction->k};
    char *at = (char *)word->text;
    for (int axis = 0; axis < 3 && at < word->text + word->length; axis++) {
        long size = strtol(at + 1, &at, 10);
        *sizes[axis] = (int)MINIMUM(size, 1024);
    }
}

static const char *apply_word(Context *context, const SimModule *module, const Word *word,
                              SimInstruction *instruction) {
    if (is_in_group("m#n#|m#n#k#", word))
        read_shape(word, instruction);
    for (const ModifierInfo *modifier = MODIFIERS; modifier < MODIFIERS + COUNT_OF(MODIFIERS);
         modifier++) {
        if (!is_in_group(modifier->text, word))
            continue;
        const char *problem =
            missing_feature(context, module, modifier->capability, modifier->version);
        if (problem)
            return problem;
        if (modifier->value)
            ((uint8_t *)&instruction->modifiers)[modifier->field] = modifier->value;
    }
    return NULL;
}

const char *sim_decode_mnemonic(Context *context, const SimModule *module,
                                SimInstruction *instruction) {
    Words words = {.count = 0};
    const Form *form = split(instruction->mnemonic, &words) ? find_form(&words) : NULL;
    if (!form)
        return "is not an instruction that the simulator knows, with these modifiers and types";
    instruction->form = form;
    instruction->modifiers.count = 1;
    const char *problem = missing_feature(context, module, form->capability, form->version);
    int type_count = 0;
    for (const Word *word = words.items + 1; word < words.items + words.count && !problem; word++) {
        if (word->type)
            instruction->types[type_count++] = word->type;
        else
            problem = apply_word(context, module, word, instruction);
    }
    return problem;
}
