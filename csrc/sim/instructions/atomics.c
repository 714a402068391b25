/* `atom` and `red`. Lanes take their turns in order. */
#include "sim/instructions/lanes.h"

static double combine_floats(AtomicOperation combination, double old, double value) {
    return combination == COMBINE_ADD   ? old + value
           : combination == COMBINE_MIN ? float_minimum(old, value)
                                        : float_maximum(old, value);
}

static uint64_t combine_float_bits(AtomicOperation combination, const PtxType *type, uint64_t old,
                                   uint64_t value) {
    if (type->bits == 64)
        return bits_of_double(
            combine_floats(combination, double_of_bits(old), double_of_bits(value)));
    if (type->format.fraction_bits == 23)
        return bits_of_float(
            (float)combine_floats(combination, float_of_bits(old), float_of_bits(value)));
    uint64_t result = 0;
    for (int shift = 0; shift < type->bits; shift += 16) {
        double combined =
            combine_floats(combination, float_decode(&type->format, old >> shift & 0xFFFF),
                           float_decode(&type->format, value >> shift & 0xFFFF));
        result |= (uint64_t)float_encode(&type->format, combined, ROUND_NEAREST_EVEN) << shift;
    }
    return result;
}

uint64_t sim_combine(AtomicOperation combination, const PtxType *type, uint64_t old,
                     uint64_t value) {
    if (type->kind == KIND_FLOAT)
        return combine_float_bits(combination, type, old, value);
    old = extend(old, type);
    value = extend(value, type);
    bool is_less = type->kind == KIND_SIGNED ? (int64_t)old < (int64_t)value : old < value;
    switch (combination) {
    case COMBINE_ADD: return old + value;
    case COMBINE_MIN: return is_less ? old : value;
    case COMBINE_MAX: return is_less ? value : old;
    case COMBINE_AND: return old & value;
    case COMBINE_OR: return old | value;
    case COMBINE_XOR: return old ^ value;
    case COMBINE_INCREMENT: return is_less ? old + 1 : 0;
    case COMBINE_DECREMENT: return old == 0 || old > value ? value : old - 1;
    default: return value;
    }
}

static uint64_t flush_single(uint64_t bits) {
    return bits & 0x7F800000 ? bits : bits & 0x80000000;
}

/* Adding float32 in global memory flushes subnormals; in shared memory it does not. */
static uint64_t new_value(const Warp *warp, const MemoryRequest *request, const SimOperand *source,
                          int lane, uint64_t old) {
    const PtxType *type = warp->instruction->types[0];
    AtomicOperation combination = warp->instruction->modifiers.combination;
    uint64_t value = lane_value(warp, source, lane);
    if (combination == COMBINE_COMPARE_AND_SWAP)
        return old == value ? lane_value(warp, source + 1, lane) : old;
    if (type->format.fraction_bits == 23 && request->space != SPACE_SHARED)
        return flush_single(sim_combine(combination, type, flush_single(old), flush_single(value)));
    return sim_combine(combination, type, old, value);
}

typedef struct {
    Warp *warp;
    MemoryRequest request;
    const SimOperand *sources; /* one for each element of a vector */
    uint64_t olds[8][LANES];
} Update;

/* Returns whether it wrote. */
static bool update_lane(Update *update, Accessor *accessor, int lane) {
    Warp *warp = update->warp;
    const MemoryRequest *request = &update->request;
    const Modifiers *modifiers = &warp->instruction->modifiers;
    int width = warp->instruction->types[0]->bits / 8;
    uint8_t before[16], after[16];
    accessor->access.lane = lane;
    sim_load(accessor, request, lane, before);
    for (int item = 0; item < modifiers->count; item++) {
        uint64_t old = 0;
        memcpy(&old, before + item * width, width);
        update->olds[item][lane] = old;
        uint64_t fresh = new_value(warp, request, &update->sources[item], lane, old);
        memcpy(after + item * width, &fresh, width);
    }
    if (memcmp(before, after, request->bytes) == 0)
        note_poll(warp, request->addresses[lane] ^ update->olds[0][lane]);
    if (modifiers->combination == COMBINE_COMPARE_AND_SWAP &&
        update->olds[0][lane] != lane_value(warp, update->sources, lane))
        return false;
    sim_store(accessor, request, lane, after);
    return true;
}

/* What an atomic acquires orders later accesses and not its own, which might have come first. */
static void update_lanes(void *data) {
    Update *update = data;
    Warp *warp = update->warp;
    int order = warp->instruction->modifiers.order;
    Accessor accessor = accessor_of(warp, ACCESS_STRONG);
    ReleaseSet published = sim_releases_to_publish(warp, order);
    uint32_t written = 0;
    FOR_EACH_BIT (lane, update->request.lanes)
        written |= (uint32_t)update_lane(update, &accessor, lane) << lane;
    FOR_EACH_BIT (lane, update->request.lanes) {
        sim_observe(warp, update->request.memory[lane], order);
        if (written >> lane & 1)
            sim_publish(warp, update->request.memory[lane], published, true);
    }
}

/* Launches on other threads may be working on the same memory. */
static void update_exclusively(Update *update) {
    Context *context = update->warp->cluster->grid->context;
    if (update->request.space == SPACE_LOCAL)
        sim_fault(update->warp, lowest_bit(update->request.lanes), "local memory has no atomics");
    sim_lock_memory();
    bool has_finished = context_try(context, update_lanes, update);
    sim_unlock_memory();
    if (!has_finished)
        context_fail_again(context);
}

/* The form's `operation` is the address's position among the operands: 1 for `atom`, which has a
 * result, and 0 for `red`. */
static void execute_atomic(Warp *warp, const SimInstruction *instruction) {
    const SimOperand *address = &instruction->operands[instruction->form->operation];
    Update update = {.warp = warp, .sources = address[1].count ? address[1].items : &address[1]};
    for (uint32_t left = warp->active; left; left &= ~update.request.lanes) {
        sim_resolve(warp, address, instruction->modifiers.space, left, access_bytes(instruction),
                    &update.request);
        sim_count(warp->cluster->grid, &update.request);
        update_exclusively(&update);
    }
    for (int item = 0; instruction->form->operation && item < instruction->modifiers.count; item++)
        sim_write_integers(warp, &instruction->operands[0].items[item], update.olds[item]);
}

static const char *check_vector(const SimInstruction *instruction) {
    return instruction->modifiers.space == SPACE_SHARED ? "works on global memory only" : NULL;
}

#define VECTOR 90, 81, .check = check_vector
#define PLACE " cta|cluster|gpu|sys? global|shared|shared::cta|shared::cluster? "
#define ATOM "atom relaxed|acquire|release|acq_rel?" PLACE
#define ATOMIC_FORMS(words, ...)                                                                   \
    FORM(ATOM words, "Vmv", execute_atomic, 1, __VA_ARGS__),                                       \
        FORM("red relaxed|release?" PLACE words, "mv", execute_atomic, 0, __VA_ARGS__)

const Form SIM_ATOMIC_FORMS[] = {
    ATOMIC_FORMS("add u32|s32|u64|f32|f64", 0),
    ATOMIC_FORMS("min|max u32|s32|u64|s64", 0),
    ATOMIC_FORMS("and|or|xor b32|b64", 0),
    ATOMIC_FORMS("inc|dec u32", 0),
    ATOMIC_FORMS("add noftz f16|f16x2", 0),
    ATOMIC_FORMS("add noftz bf16|bf16x2", 90, 78),
    ATOMIC_FORMS("add v2|v4 f32", VECTOR),
    ATOMIC_FORMS("add|min|max noftz v2|v4|v8 f16|bf16", VECTOR),
    ATOMIC_FORMS("add|min|max noftz v2|v4 f16x2|bf16x2", VECTOR),
    FORM(ATOM "exch b32|b64", "Vmv", execute_atomic, 1),
    FORM(ATOM "cas b16|b32|b64", "Vmaa", execute_atomic, 1),
    {0},
};
