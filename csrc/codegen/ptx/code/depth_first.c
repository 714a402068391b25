/* Code is emitted an op at a time, for all of a thread's elements, and ptxas reorders it as it
 * likes. But it gives each `div.rn` a branch, and moves nothing across that. So an epilogue such as
 * a sigmoid would hold every dividend and divisor at once, and spill. A stretch of arithmetic with
 * many divisions is therefore put in the order of its results:
 *
 *     ex2 a0; ex2 a1; ...; add b0; add b1; ...; div c0; div c1; ...
 *  => ex2 a0; add b0; div c0; ex2 a1; add b1; div c1; ...
 */
#include "codegen/ptx/code/depth_first.h"

#include <stdio.h>
#include <string.h>

enum { FEWEST_DIVISIONS = 64 };

typedef struct {
    Code *code;
    int *write_counts, *writers;   /* by register; the latter is a position in the listing */
    bool *is_consumed, *is_placed; /* by position */
} Orderer;

static bool is_division(const PtxInstruction *instruction) {
    return instruction->role == ROLE_VALUE && strncmp(instruction->text, "div.rn.", 7) == 0;
}

/* Whether only the registers that it reads decide where it may stand. */
static bool is_arithmetic(const Orderer *orderer, int position) {
    static const char NAMES[] = " abs add and copysign cvt div ex2 fma lg2 max min mov mul neg not "
                                "or prmt rcp selp setp shl shr sub xor ";
    const PtxInstruction *instruction = orderer->code->listing.items[position];
    if (instruction->role != ROLE_VALUE)
        return instruction->role == ROLE_REMOVED;
    for (const RegisterUse *use = instruction->uses;
         use < instruction->uses + instruction->use_count; use++) {
        bool is_variable = orderer->write_counts[use->number] != 1;
        if (is_variable ? use->is_written : orderer->writers[use->number] > position)
            return false;
    }
    char name[16];
    snprintf(name, sizeof name, " %.*s ", (int)strcspn(instruction->text, "."), instruction->text);
    return strstr(NAMES, name) && !strstr(instruction->text, ".cc");
}

/* The position, from `start` on, of what writes a register that an instruction reads; or -1. */
static int source_of(const Orderer *orderer, int position, int use, int start) {
    const PtxInstruction *instruction = orderer->code->listing.items[position];
    int writer = orderer->writers[instruction->uses[use].number];
    bool is_read = instruction->role != ROLE_REMOVED && instruction->uses[use].is_read;
    return is_read && writer >= start && writer < position ? writer : -1;
}

static int first_unplaced_source(const Orderer *orderer, int position, int start) {
    for (int use = 0; use < orderer->code->listing.items[position]->use_count; use++) {
        int source = source_of(orderer, position, use, start);
        if (source >= 0 && !orderer->is_placed[source])
            return source;
    }
    return -1;
}

static void reorder(const Orderer *orderer, int start, int end) {
    PtxInstruction **listing = orderer->code->listing.items;
    for (int position = start; position < end; position++)
        for (int use = 0; use < listing[position]->use_count; use++)
            if (source_of(orderer, position, use, start) >= 0)
                orderer->is_consumed[source_of(orderer, position, use, start)] = true;
    PtxInstruction **ordered = NEW_ARRAY(orderer->code->context, PtxInstruction *, end - start);
    int *stack = NEW_ARRAY(orderer->code->context, int, end - start), count = 0;
    for (int result = start; result < end; result++) {
        stack[0] = result;
        for (int depth = !orderer->is_consumed[result]; depth > 0;) {
            int source = first_unplaced_source(orderer, stack[depth - 1], start);
            if (source >= 0) {
                stack[depth++] = source;
                continue;
            }
            orderer->is_placed[stack[--depth]] = true;
            ordered[count++] = listing[stack[depth]];
        }
    }
    memcpy(listing + start, ordered, (size_t)count * sizeof *ordered);
}

static void find_writers(const Orderer *orderer) {
    for (int position = 0; position < orderer->code->listing.count; position++) {
        const PtxInstruction *instruction = orderer->code->listing.items[position];
        for (int use = 0; instruction->role != ROLE_REMOVED && use < instruction->use_count; use++)
            if (instruction->uses[use].is_written) {
                orderer->write_counts[instruction->uses[use].number]++;
                orderer->writers[instruction->uses[use].number] = position;
            }
    }
}

static int count_divisions(const Code *code, int start, int end) {
    int count = 0;
    for (int position = start; position < end; position++)
        count += is_division(code->listing.items[position]);
    return count;
}

void order_divisions_depth_first(Code *code) {
    Context *context = code->context;
    int count = code->listing.count;
    if (count_divisions(code, 0, count) < FEWEST_DIVISIONS)
        return;
    Orderer orderer = {code, NEW_ARRAY(context, int, code->registers.count),
                       NEW_ARRAY(context, int, code->registers.count),
                       NEW_ARRAY(context, bool, count), NEW_ARRAY(context, bool, count)};
    find_writers(&orderer);
    for (int start = 0, end = 0; start < count; start = ++end) {
        while (end < count && is_arithmetic(&orderer, end))
            end++;
        if (count_divisions(code, start, end) >= FEWEST_DIVISIONS)
            reorder(&orderer, start, end);
    }
}
