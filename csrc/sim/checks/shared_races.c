/* Races on shared memory, and reads of bytes that are unwritten or still being copied.
 *
 * Each cell of shadow memory holds its last write, and every agent's latest read since then. An
 * unordered write of the value that is already there is harmless, and compilers emit such writes.
 * It is called redundant here, and is recorded as reads are. So is a plain write that an atomic has
 * replaced, since the atomics of other threads must follow it too. */
#include "sim/execute/machine.h"

static int plane_of(const Accessor *accessor, uint32_t address) {
    const Warp *warp = accessor->warp;
    int kind = accessor->access.agent / warp->cluster->grid->warp_count;
    if (rank_of(address) != warp->block->rank)
        return BLOCK_PLANES + warp->block->rank;
    if (kind == AGENT_WARP)
        return warp->number;
    return kind >= AGENT_TCGEN05 ? WARPGROUP_PLANES + warp->number / WARPGROUP_WARPS : BULK_PLANE;
}

static SimAccess *allocated(const SimGrid *grid, SimAccess **plane) {
    if (!*plane)
        *plane = NEW_ARRAY(grid->context, SimAccess, shared_cell_count(grid));
    return *plane;
}

static bool is_ordered(const Accessor *accessor, const SimAccess *earlier) {
    const SimCluster *cluster = accessor->warp->cluster;
    return follows(accessor, earlier) ||
           (earlier->kind == ACCESS_STRONG && accessor->access.kind == ACCESS_STRONG) ||
           sim_follows_by_atomics(accessor, cluster->serial, earlier, cluster->first_age);
}

static int offset_of(const Accessor *accessor, uint32_t cell) {
    const SimGrid *grid = accessor->warp->cluster->grid;
    return (int)((cell << grid->cell_shift) % grid->shared_stride) - grid->module->shared_start;
}

static _Noreturn void report_conflict(const Accessor *accessor, uint32_t cell, const char *verb,
                                      const SimAccess *earlier, const char *earlier_verb) {
    const Warp *warp = accessor->warp;
    const char *other = sim_describe_access(warp, earlier);
    int offset = offset_of(accessor, cell), lane = accessor->access.lane;
    if (earlier->kind == ACCESS_MBARRIER && accessor->access.kind != ACCESS_MBARRIER)
        sim_fault(warp, lane,
                  "this %s shared byte %d, which holds the mbarrier of %s; invalidate that first",
                  verb, offset, other);
    if (earlier->kind == ACCESS_COPYING || earlier->agent >= warp->cluster->grid->warp_count)
        sim_fault(warp, lane,
                  "race with an unfinished asynchronous operation: this %s shared byte %d, which "
                  "%s %s, and no wait for that comes first",
                  verb, offset, other, earlier_verb);
    sim_fault(warp, lane,
              "race on shared memory: this %s byte %d, which %s %s, with no barrier between them",
              verb, offset, other, earlier_verb);
}

static bool follows_redundant_write(const Accessor *accessor, uint32_t cell) {
    const SimCluster *cluster = accessor->warp->cluster;
    FOR_EACH_BIT (plane, cluster->cells[cell].writers) {
        const SimAccess *other = &cluster->writes[plane][cell];
        if (other->is_redundant && is_ordered(accessor, other))
            return true;
    }
    return false;
}

/* False while a cp.async is filling the cell, or if it holds an mbarrier and this is another kind
 * of access. */
static bool is_accessible(const Accessor *accessor, const SimAccess *write) {
    return write->kind != ACCESS_COPYING &&
           (write->kind != ACCESS_MBARRIER || accessor->access.kind == ACCESS_MBARRIER);
}

static void check_proxy(const Accessor *accessor, uint32_t cell, const SimAccess *write) {
    bool is_generic =
        write->kind != ACCESS_NONE && write->agent < accessor->warp->cluster->grid->warp_count;
    if (accessor->access.kind == ACCESS_ASYNC_PROXY && is_generic &&
        accessor->clocks->fenced_shared[write->agent] < write->clock)
        sim_fault(accessor->warp, accessor->access.lane,
                  "missing proxy fence: shared byte %d was written by %s, and no fence.proxy.async "
                  "comes between",
                  offset_of(accessor, cell), sim_describe_access(accessor->warp, write));
}

static void check_replaced_write(const Accessor *accessor, uint32_t cell) {
    const SimCluster *cluster = accessor->warp->cluster;
    if (!(cluster->cells[cell].writers >> REPLACED_PLANE & 1))
        return;
    const SimAccess *write = &cluster->writes[REPLACED_PLANE][cell];
    if (!is_ordered(accessor, write))
        report_conflict(accessor, cell, "reads", write, "writes");
}

/* Returns whether any cell with the same last write would pass too. */
static bool check_readable(const Accessor *accessor, uint32_t cell) {
    const SimAccess *write = &accessor->warp->cluster->cells[cell].write;
    if (write->kind == ACCESS_NONE)
        sim_fault(accessor->warp, accessor->access.lane,
                  "read of unwritten shared memory, at byte %d", offset_of(accessor, cell));
    bool is_after = is_ordered(accessor, write);
    if (!is_accessible(accessor, write) || !(is_after || follows_redundant_write(accessor, cell)))
        report_conflict(accessor, cell, "reads", write, "writes");
    check_proxy(accessor, cell, write);
    return is_after;
}

void sim_check_shared_read(const Accessor *accessor, uint32_t address, uint32_t bytes) {
    SimCluster *cluster = accessor->warp->cluster;
    int shift = cluster->grid->cell_shift, plane = plane_of(accessor, address);
    address = shared_index(cluster->grid, address);
    SimAccess *reads = allocated(cluster->grid, &cluster->reads[plane]), read = accessor->access;
    read.lane = ANY_LANE;
    const SimAccess *passed = NULL;
    for (uint32_t cell = address >> shift; cell < (address + bytes) >> shift; cell++) {
        SharedCell *state = &cluster->cells[cell];
        if (!passed || memcmp(passed, &state->write, sizeof *passed) != 0)
            passed = check_readable(accessor, cell) ? &state->write : NULL;
        if (read.kind == ACCESS_STRONG)
            check_replaced_write(accessor, cell);
        state->readers |= 1ull << plane;
        reads[cell] = read;
    }
}

typedef struct {
    const SimAccess *access; /* that a write races with, or NULL */
    const char *verb;
} Conflict;

static Conflict find_conflict(const Accessor *accessor, uint32_t cell) {
    const SimCluster *cluster = accessor->warp->cluster;
    const SharedCell *state = &cluster->cells[cell];
    if (!is_accessible(accessor, &state->write) ||
        (state->write.kind != ACCESS_NONE && !is_ordered(accessor, &state->write)))
        return (Conflict){&state->write, "writes"};
    FOR_EACH_BIT (plane, state->readers)
        if (!is_ordered(accessor, &cluster->reads[plane][cell]))
            return (Conflict){&cluster->reads[plane][cell], "reads"};
    FOR_EACH_BIT (plane, state->writers)
        if (!is_ordered(accessor, &cluster->writes[plane][cell]))
            return (Conflict){&cluster->writes[plane][cell], "writes"};
    return (Conflict){0};
}

static void record_in_plane(SimCluster *cluster, uint32_t cell, int plane, SimAccess write) {
    write.lane = ANY_LANE;
    write.is_redundant = plane != REPLACED_PLANE;
    allocated(cluster->grid, &cluster->writes[plane])[cell] = write;
    cluster->cells[cell].writers |= 1ull << plane;
}

static void replace_write(const Accessor *accessor, uint32_t cell) {
    SimCluster *cluster = accessor->warp->cluster;
    SharedCell *state = &cluster->cells[cell];
    bool is_atomic = accessor->access.kind == ACCESS_STRONG;
    if (is_atomic && state->write.kind != ACCESS_NONE && state->write.kind != ACCESS_STRONG)
        record_in_plane(cluster, cell, REPLACED_PLANE, state->write);
    *state = (SharedCell){accessor->access,
                          .writers = is_atomic ? state->writers & 1ull << REPLACED_PLANE : 0};
}

void sim_check_shared_write(const Accessor *accessor, uint32_t address, uint32_t bytes,
                            const uint8_t *fresh) {
    SimCluster *cluster = accessor->warp->cluster;
    int shift = cluster->grid->cell_shift, plane = plane_of(accessor, address);
    address = shared_index(cluster->grid, address);
    for (uint32_t cell = address >> shift; cell < (address + bytes) >> shift; cell++) {
        SharedCell *state = &cluster->cells[cell];
        Conflict conflict = find_conflict(accessor, cell);
        if (!conflict.access) {
            check_proxy(accessor, cell, &state->write);
            replace_write(accessor, cell);
            continue;
        }
        bool is_redundant = fresh && is_accessible(accessor, &state->write) &&
                            conflict.access->kind != ACCESS_ASYNC_PROXY &&
                            memcmp(cluster->shared + (cell << shift),
                                   fresh + ((cell << shift) - address), 1 << shift) == 0;
        if (!is_redundant)
            report_conflict(accessor, cell, "writes", conflict.access, conflict.verb);
        record_in_plane(cluster, cell, plane, accessor->access);
    }
}

void sim_reassign_shared(SimCluster *cluster, uint32_t address, uint32_t bytes, SimAccess access) {
    int shift = cluster->grid->cell_shift;
    address = shared_index(cluster->grid, address);
    for (uint32_t cell = address >> shift; cell < (address + bytes) >> shift; cell++)
        cluster->cells[cell].write = access;
}
