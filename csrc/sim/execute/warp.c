/* Runs one warp. Lanes that branch apart form paths; the path furthest behind goes first, so they
 * meet again as early as they can. A path that waits or spins rests until the warp's next turn, and
 * so never starves the others. */
#include "sim/instructions/lanes.h"

enum { LOOP_TRIPS_PER_TURN = 64 };

typedef struct {
    uint32_t resting; /* lanes */
    int trips_left;
} Turn;

uint64_t sim_uniform(const Warp *warp, const SimOperand *operand, const char *what) {
    uint64_t first = lane_value(warp, operand, lowest_bit(warp->active));
    if (!operand->constant)
        FOR_EACH_BIT (lane, warp->active)
            if (lane_value(warp, operand, lane) != first)
                sim_fault(warp, lane, "the threads of a warp disagree about %s", what);
    return first;
}

/* Merges paths that have met, and drops those whose lanes have exited. */
static void tidy_paths(Warp *warp, Turn *turn) {
    int kept = 0;
    for (int position = 0; position < warp->path_count; position++) {
        Path path = warp->paths[position];
        path.lanes &= warp->live;
        int other = 0;
        while (other < kept && warp->paths[other].next != path.next)
            other++;
        if (other < kept) {
            warp->paths[other].lanes |= path.lanes;
            turn->resting &= ~warp->paths[other].lanes;
        } else if (path.lanes) {
            warp->paths[kept++] = path;
        }
    }
    warp->path_count = kept;
}

static Path *choose_path(Warp *warp, const Turn *turn) {
    Path *chosen = NULL;
    for (Path *path = warp->paths; path < warp->paths + warp->path_count; path++)
        if (!(path->lanes & turn->resting) && (!chosen || path->next < chosen->next))
            chosen = path;
    return chosen;
}

/* ---- Instructions that lanes must reach together ---- */

static uint32_t lanes_to_meet(const Warp *warp, const SimInstruction *instruction) {
    if (instruction->form->meeting == MEET_WARP)
        return warp->live;
    const Row *masks = rows_of(warp, &instruction->operands[instruction->operand_count - 1]);
    uint32_t members = 0;
    FOR_EACH_BIT (lane, warp->active) {
        if (!(masks->lanes[lane] >> lane & 1))
            sim_fault(warp, lane, "the thread is not in its own member mask, 0x%x",
                      masks->lanes[lane]);
        members |= masks->lanes[lane];
    }
    return members & warp->live;
}

/* Barriers that are not .aligned may be reached at different places in the code. */
static bool meet_apart(Warp *warp, const SimInstruction *instruction, uint32_t missing) {
    if (!instruction->form->may_meet_apart || instruction->modifiers.is_aligned)
        return false;
    for (const Path *path = warp->paths; path < warp->paths + warp->path_count; path++) {
        const SimInstruction *other = instruction_at(warp, path->next);
        if (path->lanes & missing && (other->form != instruction->form || other->guard >= 0))
            return false;
    }
    for (Path *path = warp->paths; path < warp->paths + warp->path_count; path++)
        path->next += (path->lanes & missing) != 0;
    return true;
}

static bool lanes_have_met(Warp *warp, const Path *path, const SimInstruction *instruction) {
    uint32_t missing = lanes_to_meet(warp, instruction) & ~warp->active;
    if (missing & path->lanes)
        sim_fault(
            warp, lowest_bit(missing & path->lanes),
            "deadlock: the thread skips a convergent instruction, and others wait for it there");
    return !missing || meet_apart(warp, instruction, missing);
}

/* ---- Control flow ---- */

/* A trip that saw just what the last one saw is waiting for something. */
static bool should_rest(Warp *warp, Turn *turn) {
    bool is_spinning = warp->polled && warp->polled == warp->polled_before;
    warp->block->polls += is_spinning;
    warp->polled_before = warp->polled;
    warp->polled = 0;
    return --turn->trips_left < 0 || is_spinning;
}

static void take_branch(Warp *warp, Path *path, Turn *turn) {
    int target = (int)warp->instruction->operands[0].value;
    if (target < path->next && should_rest(warp, turn))
        turn->resting |= warp->active;
    if (warp->active != path->lanes)
        warp->paths[warp->path_count++] = (Path){path->lanes & ~warp->active, path->next};
    *path = (Path){warp->active, target};
}

enum { BRANCH = 1, UNIFORM_BRANCH };

static void execute_exit(Warp *warp, const SimInstruction *instruction) {
    (void)instruction;
    warp->live &= ~warp->active;
    if (!warp->live)
        sim_warp_exited(warp);
}

static void execute_trap(Warp *warp, const SimInstruction *instruction) {
    (void)instruction;
    sim_fault(warp, lowest_bit(warp->active),
              "the kernel trapped, which would end its CUDA context");
}

static void execute_nothing(Warp *warp, const SimInstruction *instruction) {
    (void)warp, (void)instruction;
}

static bool step(Warp *warp, Path *path, Turn *turn, const SimInstruction *instruction) {
    const Form *form = instruction->form;
    if (!form->execute) {
        if (form->operation == UNIFORM_BRANCH && warp->active != path->lanes)
            sim_fault(warp, ANY_LANE, "a branch that is marked uniform diverges");
        take_branch(warp, path, turn);
        return true;
    }
    if (form->meeting && !lanes_have_met(warp, path, instruction))
        return false;
    if (warp->row_uses)
        sim_check_row_uses(warp, instruction);
    warp->must_retry = false;
    form->execute(warp, instruction);
    return !warp->must_retry;
}

/* A warp in one piece runs on; otherwise the choice of path is made again after each instruction.
 */
static void run_path(Warp *warp, Path *path, Turn *turn) {
    SimGrid *grid = warp->block->grid;
    do {
        const SimInstruction *instruction = warp->instruction =
            &grid->module->instructions.items[path->next++];
        warp->active = path->lanes;
        if (instruction->guard >= 0)
            warp->active &=
                warp->rows[instruction->guard].lanes[0] ^ -(uint32_t)instruction->is_guard_negated;
        if (warp->active && !step(warp, path, turn, instruction)) {
            path->next--;
            turn->resting |= path->lanes;
            return;
        }
        grid->steps++;
        grid->counters.instructions++;
    } while (warp->path_count == 1 && path->lanes == warp->live && !warp->is_parked &&
             !(turn->resting & path->lanes));
}

void sim_run_warp(Warp *warp) {
    Turn turn = {.trips_left = LOOP_TRIPS_PER_TURN};
    while (!warp->is_parked) {
        tidy_paths(warp, &turn);
        Path *path = choose_path(warp, &turn);
        if (!path)
            return;
        run_path(warp, path, &turn);
    }
}

const Form SIM_CONTROL_FORMS[] = {
    FORM("bra", "l", NULL, BRANCH),
    FORM("bra uni", "l", NULL, UNIFORM_BRANCH),
    FORM("ret uni?", "", execute_exit),
    FORM("exit", "", execute_exit),
    FORM("trap", "", execute_trap),
    FORM("nanosleep u32", "u", execute_nothing, 0, 70, 63),
    FORM("prefetch global? L1|L2", "m", execute_nothing),
    FORM("prefetch const|param? tensormap", "m", execute_nothing, 0, 90, 80),
    FORM("griddepcontrol wait|launch_dependents", "", execute_nothing, 0, 90, 78),
    FORM("createpolicy fractional L2::evict_first|L2::evict_last|L2::evict_normal b64", "A?u",
         execute_nothing, 0, 80, 74),
    {0},
};
