/* Removes instructions whose results nobody reads, and moves between registers that can be one.
 *
 * ptxas would do both. But it serialises a `wgmma` whose accumulators are moved about, and PTX
 * without the litter assembles and simulates faster and can be read. */
#include "codegen/ptx/code/code.h"

#include <string.h>

static bool is_wanted(const PtxInstruction *instruction, const bool *is_read) {
    if (instruction->role != ROLE_VALUE && instruction->role != ROLE_MOVE)
        return true;
    for (int use = 0; use < instruction->use_count; use++)
        if (instruction->uses[use].is_written && is_read[instruction->uses[use].number])
            return true;
    return false;
}

void remove_dead_instructions(Code *code) {
    PtxInstruction **listing = code->listing.items;
    bool *is_read = NEW_ARRAY(code->context, bool, code->registers.count);
    bool *is_kept = NEW_ARRAY(code->context, bool, code->listing.count);
    for (bool changed = true; changed;) {
        changed = false;
        for (int position = code->listing.count - 1; position >= 0; position--) {
            const PtxInstruction *instruction = listing[position];
            if (is_kept[position] || !is_wanted(instruction, is_read))
                continue;
            is_kept[position] = changed = true;
            for (int use = 0; use < instruction->use_count; use++)
                is_read[instruction->uses[use].number] |= instruction->uses[use].is_read;
        }
    }
    int kept = 0;
    for (int position = 0; position < code->listing.count; position++)
        if (is_kept[position])
            listing[kept++] = listing[position];
    code->listing.count = kept;
}

/* Instruction i reads at time 2i and writes at time 2i + 1. */
typedef struct LiveRange {
    int start, end;
    struct LiveRange *next;
} LiveRange;

/* A register that some move names. */
typedef struct Candidate {
    int number;
    int live_until;
    int writes;       /* instructions that write it, or any that is merged into it */
    LiveRange *spans; /* in order of time */
    struct Candidate *merged_into;
} Candidate;

typedef struct {
    Code *code;
    LIST_OF(Candidate) candidates;
    int *candidate_of; /* by register, counting from 1 */
    int words;         /* in a set of candidates */
    uint64_t *live, *live_at_label;
    bool records_spans;
} RegisterLiveness;

enum { MAX_LIVENESS_WORDS = 1 << 18 };

static void set_live(RegisterLiveness *liveness, int member, bool is_live, int time) {
    uint64_t *word = &liveness->live[member / 64], bit = 1ull << member % 64;
    if (is_live == ((*word & bit) != 0))
        return;
    *word ^= bit;
    Candidate *candidate = &liveness->candidates.items[member];
    if (is_live) {
        candidate->live_until = time;
    } else if (liveness->records_spans) {
        LiveRange span = {time, candidate->live_until, candidate->spans};
        candidate->spans = context_copy(liveness->code->context, &span, 1, sizeof span);
    }
}

/* Steps back over a jump, to a label with the set `target` or, if that is NULL, out. */
static void cross_jump(RegisterLiveness *liveness, const uint64_t *target, bool is_guarded,
                       int time) {
    for (int word = 0; word < liveness->words; word++) {
        uint64_t wanted = (target ? target[word] : 0) | (is_guarded ? liveness->live[word] : 0);
        for (uint64_t changes = wanted ^ liveness->live[word]; changes; changes &= changes - 1) {
            int bit = __builtin_ctzll(changes);
            bool is_live = wanted >> bit & 1;
            set_live(liveness, word * 64 + bit, is_live, is_live ? time : time + 1);
        }
    }
}

static void cross_uses(RegisterLiveness *liveness, const PtxInstruction *instruction, int time) {
    const RegisterUse *end = instruction->uses + instruction->use_count;
    for (const RegisterUse *use = instruction->uses; use < end; use++) {
        int member = liveness->candidate_of[use->number] - 1;
        if (member >= 0 && use->is_written) {
            liveness->candidates.items[member].writes += liveness->records_spans;
            set_live(liveness, member, true, time + 1);
            set_live(liveness, member, false, time + 1);
        }
    }
    for (const RegisterUse *use = instruction->uses; use < end; use++)
        if (liveness->candidate_of[use->number] && use->is_read)
            set_live(liveness, liveness->candidate_of[use->number] - 1, true, time);
}

/* Returns whether anything more was found to be live at a label. */
static bool sweep_backwards(RegisterLiveness *liveness) {
    bool changed = false;
    size_t set_bytes = liveness->words * sizeof(uint64_t);
    for (int position = liveness->code->listing.count - 1; position >= 0; position--) {
        const PtxInstruction *instruction = liveness->code->listing.items[position];
        uint64_t *at_label = liveness->live_at_label + instruction->label * liveness->words;
        if (instruction->role == ROLE_BRANCH || instruction->role == ROLE_RETURN)
            cross_jump(liveness, instruction->role == ROLE_BRANCH ? at_label : NULL,
                       instruction->is_guarded, 2 * position + 1);
        if (instruction->role == ROLE_LABEL && memcmp(at_label, liveness->live, set_bytes) != 0) {
            memcpy(at_label, liveness->live, set_bytes);
            changed = true;
        }
        cross_uses(liveness, instruction, 2 * position);
    }
    cross_jump(liveness, NULL, false, -1);
    return changed;
}

static Candidate *representative(const RegisterLiveness *liveness, int number) {
    Candidate *candidate = &liveness->candidates.items[liveness->candidate_of[number] - 1];
    while (candidate->merged_into)
        candidate = candidate->merged_into;
    return candidate;
}

static bool spans_overlap(const LiveRange *left, const LiveRange *right) {
    while (left && right) {
        if (left->end < right->start)
            left = left->next;
        else if (right->end < left->start)
            right = right->next;
        else
            return true;
    }
    return false;
}

static LiveRange *spans_merged(LiveRange *left, LiveRange *right) {
    LiveRange *first = NULL, **tail = &first;
    while (left && right) {
        LiveRange **earlier = left->start < right->start ? &left : &right;
        *tail = *earlier;
        tail = &(*earlier)->next;
        *earlier = *tail;
    }
    *tail = left ? left : right;
    return first;
}

static bool starts_within(const LiveRange *starting, const LiveRange *around) {
    for (; starting && around; starting = starting->next) {
        while (around && around->end < starting->start)
            around = around->next;
        if (around && around->start <= starting->start)
            return true;
    }
    return false;
}

/* A mere copy can share a register with a source that outlives it, unless that is written anew. */
static void try_to_remove(RegisterLiveness *liveness, PtxInstruction *move, bool allows_sharing) {
    Candidate *target = representative(liveness, move->uses[0].number);
    Candidate *source = representative(liveness, move->uses[1].number);
    if (target != source) {
        bool can_share =
            allows_sharing && target->writes == 1 && !starts_within(source->spans, target->spans);
        if (!can_share && spans_overlap(target->spans, source->spans))
            return;
        source->spans = spans_merged(source->spans, target->spans);
        source->writes += target->writes;
        target->merged_into = source;
    }
    move->role = ROLE_REMOVED;
}

/* Returns the depth in loops of the deepest move. */
static int find_candidates(RegisterLiveness *liveness) {
    Code *code = liveness->code;
    int deepest = 0;
    for (int position = 0; position < code->listing.count; position++) {
        const PtxInstruction *move = code->listing.items[position];
        for (int use = 0; move->role == ROLE_MOVE && use < move->use_count; use++) {
            int number = move->uses[use].number;
            deepest = MAXIMUM(deepest, move->scope->loop_depth);
            if (liveness->candidate_of[number])
                continue;
            LIST_APPEND(code->context, &liveness->candidates, (Candidate){.number = number});
            liveness->candidate_of[number] = liveness->candidates.count;
        }
    }
    return deepest;
}

static void rename_registers(const RegisterLiveness *liveness) {
    for (int position = 0; position < liveness->code->listing.count; position++) {
        PtxInstruction *instruction = liveness->code->listing.items[position];
        for (int use = 0; use < instruction->use_count; use++) {
            int *number = &instruction->uses[use].number;
            if (liveness->candidate_of[*number])
                *number = representative(liveness, *number)->number;
        }
    }
}

void coalesce_moves(Code *code) {
    RegisterLiveness liveness = {code, .candidate_of =
                                           NEW_ARRAY(code->context, int, code->registers.count)};
    int deepest = find_candidates(&liveness);
    liveness.words = (liveness.candidates.count + 63) / 64;
    int64_t table_words = (int64_t)liveness.words * (code->label_count + 1);
    if (table_words == 0 || table_words > MAX_LIVENESS_WORDS)
        return;
    liveness.live = NEW_ARRAY(code->context, uint64_t, liveness.words);
    liveness.live_at_label = NEW_ARRAY(code->context, uint64_t, table_words);
    while (sweep_backwards(&liveness))
        continue;
    liveness.records_spans = true;
    sweep_backwards(&liveness);

    for (int depth = deepest; depth >= 0; depth--)
        for (int position = 0; position < code->listing.count; position++) {
            PtxInstruction *move = code->listing.items[position];
            if (move->role == ROLE_MOVE && move->scope->loop_depth == depth)
                try_to_remove(&liveness, move, false);
        }
    for (int position = 0; position < code->listing.count; position++)
        if (code->listing.items[position]->role == ROLE_MOVE)
            try_to_remove(&liveness, code->listing.items[position], true);
    rename_registers(&liveness);
}
