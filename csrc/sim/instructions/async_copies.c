/* `cp.async`: each thread's copies from global to shared memory, awaited in groups. Nothing may
 * touch the destination, or change the source, until the thread that issued the copy has waited for
 * it. */
#include "sim/instructions/lanes.h"

/* The optional fourth operand is how many bytes to read, or a predicate that means none. The rest
 * of the destination is filled with zeros. */
static uint32_t bytes_to_read(const Warp *warp, const SimInstruction *instruction, int lane) {
    const SimOperand *limit = &instruction->operands[3];
    uint32_t bytes = (uint32_t)instruction->operands[2].value;
    if (limit->bits == 1)
        return read_predicate(warp, limit) >> lane & 1 ? 0 : bytes;
    uint32_t wanted = limit->bits == 32 ? (uint32_t)lane_value(warp, limit, lane) : bytes;
    if (wanted > bytes)
        sim_fault(warp, lane, "a copy of %u bytes cannot read %u", bytes, wanted);
    return wanted;
}

static void execute_copy(Warp *warp, const SimInstruction *instruction) {
    SimGrid *grid = warp->cluster->grid;
    const SimOperand *source = &instruction->operands[1];
    int bytes = (int)instruction->operands[2].value;
    MemoryRequest to, from = {.space = SPACE_GLOBAL};
    sim_resolve(warp, &instruction->operands[0], SPACE_SHARED, warp->active, bytes, &to);
    Accessor reader = accessor_of(warp, ACCESS_PLAIN), writer = accessor_of(warp, ACCESS_COPYING);
    PendingCopy pending = {warp->active, current_position(warp), reader.access.clock,
                           .bytes = bytes};
    FOR_EACH_BIT (lane, warp->active) {
        reader.access.lane = writer.access.lane = lane;
        pending.addresses[lane] = (uint32_t)to.addresses[lane];
        pending.groups[lane] = warp->copy_groups[lane];
        sim_check_shared_write(&writer, pending.addresses[lane], bytes, NULL);
        memset(to.memory[lane], 0, bytes);
        from.bytes = (int)bytes_to_read(warp, instruction, lane);
        if (from.bytes) {
            from.lanes |= 1u << lane;
            from.addresses[lane] = lane_value(warp, source, lane) + source->offset;
            from.memory[lane] =
                sim_locate(warp, lane, SPACE_GLOBAL, from.addresses[lane], from.bytes, bytes);
            sim_load(&reader, &from, lane, to.memory[lane]);
            pending.sources[lane] = from.memory[lane];
            pending.source_bytes[lane] = from.bytes;
        }
    }
    LIST_APPEND(grid->context, &warp->copies, pending);
    sim_count(grid, &to);
    sim_count(grid, &from);
}

static const char *check_copy(const SimInstruction *instruction) {
    int64_t bytes = instruction->operands[2].value;
    bool is_allowed =
        bytes == 16 || (bytes >= instruction->form->operation && (bytes == 4 || bytes == 8));
    return is_allowed ? NULL : "copies 4, 8 or 16 bytes, and only 16 with .cg";
}

static void execute_commit(Warp *warp, const SimInstruction *instruction) {
    (void)instruction;
    FOR_EACH_BIT (lane, warp->active)
        warp->copy_groups[lane]++;
}

/* A copy may read as late as its wait. So its source must still be the same, and a later write must
 * follow the wait and not only the issue. */
static void finish_reading(Accessor *reader, const PendingCopy *copy, int lane) {
    const Warp *warp = reader->warp;
    const SimCluster *cluster = warp->cluster;
    const uint8_t *copied = cluster->shared + shared_index(cluster->grid, copy->addresses[lane]);
    if (memcmp(copy->sources[lane], copied, copy->source_bytes[lane]) != 0)
        sim_fault(warp, lane,
                  "race with an unfinished asynchronous operation: the source of %s, at byte %zu "
                  "of a global array, has changed before this wait",
                  sim_describe(warp, copy->instruction),
                  sim_offset_in_array(reader, copy->sources[lane]));
    if (reader->access.agent != warp->index || reader->access.clock != copy->clock)
        sim_check_global_read(reader, copy->sources[lane], copy->source_bytes[lane]);
}

/* Completes the pending copies of `lanes`, except those in the newest `spared_groups` groups, and
 * records `finished` as the write of their destinations. If `spared_groups` is -1, uncommitted
 * copies complete too. */
static void finish_copies(Warp *warp, uint32_t lanes, int64_t spared_groups, SimAccess finished) {
    int kept = 0;
    for (PendingCopy *copy = warp->copies.items; copy < warp->copies.items + warp->copies.count;
         copy++) {
        finished.instruction = copy->instruction;
        Accessor finisher = {warp, &warp->clocks, .access = finished};
        FOR_EACH_BIT (lane, copy->lanes & lanes) {
            if (copy->groups[lane] + spared_groups >= warp->copy_groups[lane])
                continue;
            finisher.access.lane = lane;
            if (copy->source_bytes[lane])
                finish_reading(&finisher, copy, (int)lane);
            sim_reassign_shared(warp->cluster, copy->addresses[lane], copy->bytes, finisher.access);
            copy->lanes &= ~(1u << lane);
        }
        if (copy->lanes)
            warp->copies.items[kept++] = *copy;
    }
    warp->copies.count = kept;
}

static void execute_wait(Warp *warp, const SimInstruction *instruction) {
    int64_t spared_groups = instruction->operand_count ? instruction->operands[0].value : -1;
    finish_copies(warp, warp->active, spared_groups, accessor_of(warp, ACCESS_PLAIN).access);
}

static uint32_t lanes_agreeing(const Warp *warp, const SimOperand *operand, int lane) {
    uint32_t lanes = 0;
    FOR_EACH_BIT (other, warp->active)
        lanes |= (uint32_t)(lane_value(warp, operand, other) == lane_value(warp, operand, lane))
                 << other;
    return lanes;
}

/* `cp.async.mbarrier.arrive`. The form's `operation` is its net number of arrivals: 1 with
 * `.noinc`, and otherwise 0. */
static void execute_arrive_when_done(Warp *warp, const SimInstruction *instruction) {
    uint32_t finished = 0;
    FOR_EACH_BIT (lane, warp->active) {
        Mbarrier *barrier = sim_mbarrier_at(warp, &instruction->operands[0], lane);
        if (!(finished >> lane & 1)) {
            uint32_t lanes = lanes_agreeing(warp, &instruction->operands[0], lane);
            finish_copies(warp, lanes, -1, sim_mbarrier_copy(warp, barrier, ACCESS_PLAIN));
            finished |= lanes;
        }
        sim_mbarrier_update(warp, lane, barrier, instruction->form->operation, 0);
    }
}

#define ROUTE " shared|shared::cta global L2::cache_hint? L2::64B|L2::128B|L2::256B?"

const Form SIM_COPY_FORMS[] = {
    FORM("cp async ca" ROUTE, "mmi?xz", execute_copy, 4, 80, 70, .check = check_copy),
    FORM("cp async cg" ROUTE, "mmi?xz", execute_copy, 16, 80, 70, .check = check_copy),
    FORM("cp async commit_group", "", execute_commit, 0, 80, 70),
    FORM("cp async wait_group", "i", execute_wait, 0, 80, 70),
    FORM("cp async wait_all", "", execute_wait, 0, 80, 70),
    FORM("cp async mbarrier arrive shared|shared::cta? b64", "m", execute_arrive_when_done, 0, 80,
         70),
    FORM("cp async mbarrier arrive noinc shared|shared::cta? b64", "m", execute_arrive_when_done, 1,
         80, 70),
    {0},
};
