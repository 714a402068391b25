/* PTX has any number of registers, and ptxas assigns the real ones. This follows what it does when
 * they are short:
 *
 *   1. A value that is written once, the same in all threads, lives in the constant bank or a
 *      uniform register, and a predicate in a register of its own kind. Those cost nothing.
 *   2. Half of a word, or an integer that is a step or two from another, is rematerialised at each
 *      use. It only keeps its source alive.
 *   3. Liveness analysis finds what enters and leaves each basic block.
 *   4. Each block is reordered to need few registers (list_schedule.c). The worst one decides.
 */
#include "analysis/registers.h"

#include "analysis/list_schedule.h"

#include <string.h>

enum {
    NO_REGISTER = -1,
    DEEPEST_REMATERIALISATION = 2,
    SCRATCH_REGISTERS = 10, /* for rematerialised values, and for gaps left by aligning vectors */
};

typedef struct {
    int writes;
    bool varies; /* from thread to thread */
    int holder;  /* the register that is kept for its sake: itself, or its source */
    int depth;   /* the instructions that rematerialise it from that */
    int bytes;
    int member;             /* its number in the sets of live registers, from 1; or 0 */
    int block;              /* the last that was seen to write it, from 1 */
    Definition *definition; /* while a block's graph is made */
} Register;

typedef struct {
    int first, end; /* positions in the listing */
    int successors[2], successor_count;
    uint64_t *written, *live_in, *live_out;
} BasicBlock;

typedef struct {
    Context *context;
    const Code *code;
    Register *registers;
    LIST_OF(BasicBlock) blocks;
    LIST_OF(int) members; /* the registers that are live from one block into another */
    int words;            /* in a set of those */
} Allocator;

#define FOR_EACH_USE(use, instruction)                                                             \
    for (const RegisterUse *use = (instruction)->uses;                                             \
         (instruction)->role != ROLE_REMOVED &&                                                    \
         use < (instruction)->uses + (instruction)->use_count;                                     \
         use++)

/* Whether the mnemonic starts with one of a list of prefixes, which ends in NULL. */
static bool is_one_of(const PtxInstruction *instruction, const char *const *prefixes) {
    const char *text = instruction->text ? instruction->text : "";
    text = instruction->is_guarded ? strchr(text, ' ') + 1 : text;
    while (*prefixes && strncmp(text, *prefixes, strlen(*prefixes)) != 0)
        prefixes++;
    return *prefixes;
}

#define IS_ONE_OF(instruction, ...) is_one_of(instruction, (const char *const[]){__VA_ARGS__, NULL})

/* ---- What each register costs ---- */

static bool is_load(const PtxInstruction *instruction) {
    return IS_ONE_OF(instruction, "ld") && !IS_ONE_OF(instruction, "ld.param");
}

static bool result_varies(const Allocator *allocator, const PtxInstruction *instruction) {
    if (IS_ONE_OF(instruction, "shfl.sync.idx")) /* which broadcasts one lane's value */
        return false;
    if (instruction->role == ROLE_EFFECT || is_load(instruction) ||
        IS_ONE_OF(instruction, "mma", "mov.u32 $, %tid"))
        return true;
    FOR_EACH_USE (use, instruction)
        if (use->is_read && allocator->registers[use->number].varies)
            return true;
    return false;
}

static void find_varying(const Allocator *allocator) {
    for (bool changed = true; changed;) {
        changed = false;
        for (int position = 0; position < allocator->code->listing.count; position++) {
            const PtxInstruction *instruction = allocator->code->listing.items[position];
            bool varies = result_varies(allocator, instruction);
            FOR_EACH_USE (use, instruction) {
                Register *target = &allocator->registers[use->number];
                if (varies && use->is_written && !target->varies)
                    changed = target->varies = true;
            }
        }
    }
}

/* The one costly operand from which an instruction can be redone, or NULL. */
static const Register *sole_source(const Allocator *allocator, const PtxInstruction *instruction) {
    const Register *source = NULL;
    FOR_EACH_USE (use, instruction) {
        const Register *operand = &allocator->registers[use->number];
        bool is_costly = use->is_read && operand->bytes;
        if ((is_costly && source) || ((is_costly || use->is_written) && operand->writes != 1))
            return NULL;
        source = is_costly ? operand : source;
    }
    return source;
}

static void rematerialise(const Allocator *allocator, const PtxInstruction *instruction) {
    bool is_cheap = IS_ONE_OF(instruction, "mov.", "add.s", "xor.b", "or.b", "and.b", "shl.",
                              "shr.", "bfe.", "cvt.s64.s", "cvt.u64.u");
    const Register *source = is_cheap ? sole_source(allocator, instruction) : NULL;
    if (!source || source->depth == DEEPEST_REMATERIALISATION)
        return;
    FOR_EACH_USE (use, instruction)
        if (use->is_written) {
            allocator->registers[use->number].holder = source->holder;
            allocator->registers[use->number].depth = source->depth + 1;
        }
}

static void price_registers(const Allocator *allocator) {
    const Code *code = allocator->code;
    find_varying(allocator);
    for (int position = 0; position < code->listing.count; position++)
        FOR_EACH_USE (use, code->listing.items[position])
            allocator->registers[use->number].writes += use->is_written;
    for (int number = 0; number < code->registers.count; number++) {
        Register *each = &allocator->registers[number];
        Width width = code->registers.items[number].width;
        each->holder = number;
        bool is_free = width == WIDTH_PREDICATE || (!each->varies && each->writes == 1);
        each->bytes = is_free ? 0 : width_bits(width) / 8;
    }
    for (int position = 0; position < code->listing.count; position++)
        rematerialise(allocator, code->listing.items[position]);
}

/* The register that a use keeps alive or fills; NULL for the write of one that is rematerialised.
 */
static Register *holder_of(const Allocator *allocator, const RegisterUse *use) {
    int holder = allocator->registers[use->number].holder;
    return holder == use->number || use->is_read ? &allocator->registers[holder] : NULL;
}

/* ---- Liveness ---- */

static void find_blocks(Allocator *allocator) {
    const Code *code = allocator->code;
    int *by_label = NEW_ARRAY(allocator->context, int, code->label_count), first = 0;
    for (int end = 1; end <= code->listing.count; end++) {
        const PtxInstruction *last = code->listing.items[end - 1];
        if (last->role == ROLE_LABEL)
            by_label[last->label] = allocator->blocks.count;
        if (end == code->listing.count || last->role == ROLE_BRANCH || last->role == ROLE_RETURN ||
            code->listing.items[end]->role == ROLE_LABEL) {
            LIST_APPEND(allocator->context, &allocator->blocks,
                        (BasicBlock){.first = first, .end = end});
            first = end;
        }
    }
    for (int number = 0; number < allocator->blocks.count; number++) {
        BasicBlock *block = &allocator->blocks.items[number];
        const PtxInstruction *last = code->listing.items[block->end - 1];
        bool leaves = (last->role == ROLE_BRANCH || last->role == ROLE_RETURN) && !last->is_guarded;
        if (last->role == ROLE_BRANCH)
            block->successors[block->successor_count++] = by_label[last->label];
        if (!leaves && number + 1 < allocator->blocks.count)
            block->successors[block->successor_count++] = number + 1;
    }
}

static bool set_has(const uint64_t *set, int member) {
    return set[member / 64] >> member % 64 & 1;
}

static void set_add(uint64_t *set, int member) {
    set[member / 64] |= 1ull << member % 64;
}

typedef void (*UseVisitor)(Allocator *allocator, BasicBlock *block, Register *holder,
                           bool is_exposed);

/* Visits each write, and each read that is exposed: that no write in its block comes before. */
static void visit_uses(Allocator *allocator, UseVisitor visit) {
    for (int number = 0; number < allocator->code->registers.count; number++)
        allocator->registers[number].block = 0;
    for (int number = 1; number <= allocator->blocks.count; number++) {
        BasicBlock *block = &allocator->blocks.items[number - 1];
        for (int position = block->first; position < block->end; position++) {
            FOR_EACH_USE (use, allocator->code->listing.items[position])
                if (use->is_read && holder_of(allocator, use)->block != number)
                    visit(allocator, block, holder_of(allocator, use), true);
            FOR_EACH_USE (use, allocator->code->listing.items[position])
                if (use->is_written && holder_of(allocator, use)) {
                    holder_of(allocator, use)->block = number;
                    visit(allocator, block, holder_of(allocator, use), false);
                }
        }
    }
}

static void number_member(Allocator *allocator, BasicBlock *block, Register *holder,
                          bool is_exposed) {
    (void)block;
    if (!is_exposed || holder->member)
        return;
    LIST_APPEND(allocator->context, &allocator->members, holder->holder);
    holder->member = allocator->members.count;
}

static void enter_member(Allocator *allocator, BasicBlock *block, Register *holder,
                         bool is_exposed) {
    (void)allocator;
    if (holder->member)
        set_add(is_exposed ? block->live_in : block->written, holder->member - 1);
}

static bool propagate(const Allocator *allocator, BasicBlock *block) {
    bool changed = false;
    for (int word = 0; word < allocator->words; word++) {
        for (int successor = 0; successor < block->successor_count; successor++)
            block->live_out[word] |=
                allocator->blocks.items[block->successors[successor]].live_in[word];
        uint64_t passing = block->live_out[word] & ~block->written[word];
        changed |= (passing & ~block->live_in[word]) != 0;
        block->live_in[word] |= passing;
    }
    return changed;
}

static void find_liveness(Allocator *allocator) {
    visit_uses(allocator, number_member);
    allocator->words = (allocator->members.count + 63) / 64;
    for (int number = 0; number < allocator->blocks.count; number++) {
        BasicBlock *block = &allocator->blocks.items[number];
        block->written = NEW_ARRAY(allocator->context, uint64_t, allocator->words);
        block->live_in = NEW_ARRAY(allocator->context, uint64_t, allocator->words);
        block->live_out = NEW_ARRAY(allocator->context, uint64_t, allocator->words);
    }
    visit_uses(allocator, enter_member);
    for (bool changed = true; changed;) {
        changed = false;
        for (int number = allocator->blocks.count - 1; number >= 0; number--)
            changed |= propagate(allocator, &allocator->blocks.items[number]);
    }
}

/* ---- One block's graph ---- */

static Definition *define(const Allocator *allocator, Register *holder, Task *writer) {
    holder->definition = NEW(allocator->context, Definition);
    *holder->definition = (Definition){.bytes = holder->bytes, .writer = writer};
    return holder->definition;
}

static void add_read(Context *context, Task *task, Definition *definition) {
    int count = definition->readers.count;
    if (count && definition->readers.items[count - 1] == task)
        return;
    LIST_APPEND(context, &definition->readers, task);
    LIST_APPEND(context, &task->reads, definition);
}

/* ptxas leaves the order of matrix instructions and shuffles much as it is. */
static Mobility mobility_of(const PtxInstruction *instruction) {
    if ((instruction->role != ROLE_VALUE && instruction->role != ROLE_MOVE) ||
        IS_ONE_OF(instruction, "mma", "shfl"))
        return MOBILITY_NONE;
    return IS_ONE_OF(instruction, "fma") ? MOBILITY_MULTIPLY_ADD : MOBILITY_ANY;
}

static void describe_task(const Allocator *allocator, const PtxInstruction *instruction,
                          Task *task) {
    *task =
        (Task){.mobility = mobility_of(instruction),
               .is_barrier = instruction->role == ROLE_BARRIER || IS_ONE_OF(instruction, "wgmma"),
               .is_load = is_load(instruction)};
    FOR_EACH_USE (use, instruction)
        if (use->is_read)
            add_read(allocator->context, task, holder_of(allocator, use)->definition);
    FOR_EACH_USE (use, instruction)
        if (use->is_written && holder_of(allocator, use))
            LIST_APPEND(allocator->context, &task->writes,
                        define(allocator, holder_of(allocator, use), task));
}

static int block_pressure(const Allocator *allocator, const BasicBlock *block) {
    Context *context = allocator->context;
    TaskGraph graph = {NEW_ARRAY(context, Task, block->end - block->first),
                       .count = block->end - block->first};
    for (int member = 0; member < allocator->members.count; member++)
        if (set_has(block->live_in, member))
            LIST_APPEND(
                context, &graph.live_in,
                define(allocator, &allocator->registers[allocator->members.items[member]], NULL));
    for (int position = 0; position < graph.count; position++)
        describe_task(allocator, allocator->code->listing.items[block->first + position],
                      &graph.tasks[position]);
    for (int member = 0; member < allocator->members.count; member++)
        if (set_has(block->live_out, member))
            allocator->registers[allocator->members.items[member]].definition->is_live_out = true;
    return least_pressure(context, &graph);
}

int registers_needed(const Code *code) {
    Allocator allocator = {code->context, code,
                           .registers = NEW_ARRAY(code->context, Register, code->registers.count)};
    price_registers(&allocator);
    find_blocks(&allocator);
    find_liveness(&allocator);
    int bytes = 0;
    for (int number = 0; number < allocator.blocks.count; number++) {
        int pressure = block_pressure(&allocator, &allocator.blocks.items[number]);
        bytes = MAXIMUM(bytes, pressure);
    }
    return (bytes + REGISTER_BYTES - 1) / REGISTER_BYTES + SCRATCH_REGISTERS;
}
