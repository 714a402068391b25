/* Runs one warp. Lanes that diverge form paths. The path with the lowest program counter runs
 * first, so paths reconverge as early as they can. A path that waits or spins is suspended until
 * the warp's next turn, so that it cannot starve the others. */
#include "sim/instructions/lanes.h"

enum { LOOP_TRIPS_PER_TURN = 64 };

typedef struct {
    uint32_t suspended; /* lanes */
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

/* Merges paths that have met, and drops those whose lanes have exited. A merged path goes on,
 * unless the turn is used up: else lanes that meet on every trip of a loop would never give way. */
static void reconverge_paths(Warp *warp, Turn *turn) {
    int kept = 0;
    for (int position = 0; position < warp->path_count; position++) {
        WarpPath path = warp->paths[position];
        path.lanes &= warp->live;
        int other = 0;
        while (other < kept && warp->paths[other].next != path.next)
            other++;
        if (other < kept) {
            warp->paths[other].lanes |= path.lanes;
            turn->suspended &= turn->trips_left < 0 ? ALL_LANES : ~warp->paths[other].lanes;
        } else if (path.lanes) {
            warp->paths[kept++] = path;
        }
    }
    warp->path_count = kept;
}

static WarpPath *choose_path(Warp *warp, const Turn *turn) {
    WarpPath *chosen = NULL;
    for (WarpPath *path = warp->paths; path < warp->paths + warp->path_count; path++)
        if (!(path->lanes & turn->suspended) && (!chosen || path->next < chosen->next))
            chosen = path;
    return chosen;
}

/* ---- Instructions that lanes must reach together ---- */

static uint32_t lanes_required(const Warp *warp, const SimInstruction *instruction) {
    if (instruction->form->convergence == CONVERGE_WARP)
        return warp->live;
    const RegisterRow *masks =
        rows_of(warp, &instruction->operands[instruction->operand_count - 1]);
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
static bool converge_apart(Warp *warp, const SimInstruction *instruction, uint32_t missing) {
    if (!instruction->form->may_converge_apart || instruction->modifiers.is_aligned)
        return false;
    for (const WarpPath *path = warp->paths; path < warp->paths + warp->path_count; path++) {
        const SimInstruction *other = instruction_at(warp, path->next);
        if (path->lanes & missing && (other->form != instruction->form || other->guard >= 0))
            return false;
    }
    for (WarpPath *path = warp->paths; path < warp->paths + warp->path_count; path++)
        path->next += (path->lanes & missing) != 0;
    return true;
}

static bool lanes_have_converged(Warp *warp, const WarpPath *path,
                                 const SimInstruction *instruction) {
    uint32_t missing = lanes_required(warp, instruction) & ~warp->active;
    if (missing & path->lanes)
        sim_fault(
            warp, lowest_bit(missing & path->lanes),
            "deadlock: the thread skips a convergent instruction, and others wait for it there");
    return !missing || converge_apart(warp, instruction, missing);
}

/* ---- Control flow ---- */

/* A loop iteration that polled the same values as the previous one is a spin-wait. */
static bool should_suspend(Warp *warp, Turn *turn) {
    bool is_spinning = warp->polled && warp->polled == warp->polled_before;
    warp->cluster->polls += is_spinning;
    warp->polled_before = warp->polled;
    warp->polled = 0;
    return --turn->trips_left < 0 || is_spinning;
}

static void take_branch(Warp *warp, WarpPath *path, Turn *turn) {
    int target = (int)warp->instruction->operands[0].value;
    if (target < path->next && should_suspend(warp, turn))
        turn->suspended |= warp->active;
    if (warp->active != path->lanes)
        warp->paths[warp->path_count++] = (WarpPath){path->lanes & ~warp->active, path->next};
    *path = (WarpPath){warp->active, target};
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

static bool step(Warp *warp, WarpPath *path, Turn *turn, const SimInstruction *instruction) {
    const Form *form = instruction->form;
    if (!form->execute) {
        if (form->operation == UNIFORM_BRANCH && warp->active != path->lanes)
            sim_fault(warp, ANY_LANE, "a branch that is marked uniform diverges");
        take_branch(warp, path, turn);
        return true;
    }
    if (form->convergence && !lanes_have_converged(warp, path, instruction))
        return false;
    if (warp->row_uses)
        sim_check_row_uses(warp, instruction);
    warp->must_retry = false;
    form->execute(warp, instruction);
    return !warp->must_retry;
}

/* A converged warp runs on. A diverged one chooses its path again after each instruction. */
static void run_path(Warp *warp, WarpPath *path, Turn *turn) {
    SimGrid *grid = warp->cluster->grid;
    do {
        const SimInstruction *instruction = warp->instruction =
            &grid->module->instructions.items[path->next++];
        warp->active = path->lanes;
        if (instruction->guard >= 0)
            warp->active &=
                warp->rows[instruction->guard].lanes[0] ^ -(uint32_t)instruction->is_guard_negated;
        if (warp->active && !step(warp, path, turn, instruction)) {
            path->next--;
            turn->suspended |= path->lanes;
            return;
        }
        grid->steps++;
        grid->counters.instructions++;
    } while (warp->path_count == 1 && path->lanes == warp->live && !warp->is_blocked &&
             !(turn->suspended & path->lanes));
}

void sim_run_warp(Warp *warp) {
    Turn turn = {.trips_left = LOOP_TRIPS_PER_TURN};
    while (!warp->is_blocked) {
        reconverge_paths(warp, &turn);
        WarpPath *path = choose_path(warp, &turn);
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
    FORM("griddepcontrol wait", "", sim_execute_grid_wait, 0, 90, 78),
    FORM("griddepcontrol launch_dependents", "", sim_execute_launch_dependents, 0, 90, 78),
    FORM("createpolicy fractional L2::evict_first|L2::evict_last|L2::evict_normal b64", "A?u",
         execute_nothing, 0, 80, 74),
    {0},
};
