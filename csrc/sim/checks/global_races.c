/* Races on global memory, within a block and between blocks.
 *
 * Each cell of shadow memory holds the last write that changed it, and the list of reads since
 * then. A read must be ordered after that write. A write that changes the cell must be ordered
 * after the write and all the reads, and then empties the list. So a race is found whichever of
 * its two accesses the simulator happens to run first.
 *
 * A write of the value that is already there can change nothing that anyone reads. It is called
 * redundant, and is recorded with the reads.
 *
 * Atomics need no order among themselves, so following one says nothing of what came before it. An
 * atomic write therefore keeps the latest plain access, which the next atomics must follow too.
 *
 * Only pages that are touched have shadow memory, in cells as wide as the narrowest access to the
 * page. The lists share their tails, so a warp that reads adjacent elements adds one event in all,
 * and not one for each cell. */
#include "sim/execute/machine.h"

enum {
    WIDEST_CELL = 16,
    /* After this many events, a list that has reads from two blocks takes no more plain reads. Two
     * are enough to find every race between blocks that do not synchronise. */
    MOST_EVENTS_FOR_FULL_LISTS = 1 << 20,
    MOST_EVENTS = 1 << 24, /* later accesses are checked, and then forgotten */
};

/* One warp-wide access. Events are named by their position in `GlobalShadow.events`; 0 is none. */
typedef struct {
    SimAccess access;
    uint32_t serial, age;      /* of its block, and of the ordering graph when it was made */
    uint32_t previous : 29;    /* in a list; for an atomic write, the plain access that it keeps */
    uint32_t changes : 1;      /* it is a write, and not a redundant one */
    uint32_t spans_blocks : 1; /* the list that starts here has events of several blocks */
    uint32_t has_write : 1;    /* it has a redundant write */
} GlobalEvent;

typedef struct {
    uint32_t write : 26, write_lane : 6;
    uint32_t reads; /* the newest */
} GlobalCell;

typedef struct {
    uintptr_t number;
    int shift;
    GlobalCell *cells;
} ShadowPage;

struct GlobalShadow {
    Table pages;
    LIST_OF(ShadowPage *) listed; /* the same pages */
    ShadowPage *latest_page;
    LIST_OF(GlobalEvent) events;
};

/* ---- Shadow memory ---- */

GlobalShadow *sim_global_shadow_create(Context *context) {
    GlobalShadow *shadow = NEW(context, GlobalShadow);
    LIST_APPEND(context, &shadow->events, (GlobalEvent){0});
    return shadow;
}

static bool has_number(const void *item, const void *number) {
    return ((const ShadowPage *)item)->number == *(const uintptr_t *)number;
}

static void narrow_cells(Context *context, ShadowPage *page, int shift) {
    GlobalCell *finer = NEW_ARRAY(context, GlobalCell, 1 << (SHADOW_PAGE_SHIFT - shift));
    for (int cell = 0; page->cells && cell < 1 << (SHADOW_PAGE_SHIFT - shift); cell++)
        finer[cell] = page->cells[cell >> (page->shift - shift)];
    page->cells = finer;
    page->shift = shift;
}

static ShadowPage *find_page(SimGrid *grid, uintptr_t number) {
    GlobalShadow *shadow = grid->shadow;
    ShadowPage *page = table_find(&shadow->pages, hash_word(0, number), has_number, &number);
    if (!page) {
        page = NEW(grid->context, ShadowPage);
        *page = (ShadowPage){number, SHADOW_PAGE_SHIFT, NULL};
        table_put(grid->context, &shadow->pages, hash_word(0, number), has_number, &number, page);
        LIST_APPEND(grid->context, &shadow->listed, page);
    }
    return page;
}

/* The cell that starts at `at`, no wider than the access allows; `bytes` gets its width. */
static inline GlobalCell *cell_at(SimGrid *grid, const uint8_t *at, int widest_shift,
                                  size_t *bytes) {
    ShadowPage *page = grid->shadow->latest_page;
    if (!page || page->number != (uintptr_t)at >> SHADOW_PAGE_SHIFT)
        page = grid->shadow->latest_page = find_page(grid, (uintptr_t)at >> SHADOW_PAGE_SHIFT);
    if (page->shift > widest_shift)
        narrow_cells(grid->context, page, widest_shift);
    *bytes = (size_t)1 << page->shift;
    return &page->cells[((uintptr_t)at & ((1 << SHADOW_PAGE_SHIFT) - 1)) >> page->shift];
}

/* ---- Events ---- */

static SimGrid *grid_of(const Accessor *accessor) {
    return accessor->warp->cluster->grid;
}

static const GlobalEvent *event_at(const Accessor *accessor, uint32_t number) {
    return &grid_of(accessor)->shadow->events.items[number];
}

static GlobalEvent last_write(const Accessor *accessor, const GlobalCell *cell) {
    GlobalEvent write = *event_at(accessor, cell->write);
    write.access.lane = cell->write_lane;
    return write;
}

static bool is_own_block(const Accessor *accessor, const GlobalEvent *event) {
    return event->serial == accessor->warp->cluster->serial;
}

/* Puts the access in front of the list `previous`. Returns 0 if there is no more room. */
static uint32_t add_event(const Accessor *accessor, uint32_t previous, bool is_redundant) {
    SimGrid *grid = grid_of(accessor);
    if (grid->shadow->events.count == MOST_EVENTS)
        return 0;
    const GlobalEvent *rest = event_at(accessor, previous);
    GlobalEvent event = {accessor->access,
                         accessor->warp->cluster->serial,
                         sim_ordering_age(grid),
                         previous,
                         false,
                         previous && (rest->spans_blocks || !is_own_block(accessor, rest)),
                         is_redundant || rest->has_write};
    event.access.lane = ANY_LANE;
    event.access.is_redundant = is_redundant;
    LIST_APPEND(grid->context, &grid->shadow->events, event);
    return grid->shadow->events.count - 1;
}

static bool happens_before(const GlobalEvent *event, const Accessor *accessor) {
    return (is_own_block(accessor, event) && follows(accessor, &event->access)) ||
           sim_follows_by_atomics(accessor, event->serial, &event->access, event->age);
}

static bool are_both_strong(const GlobalEvent *event, const Accessor *accessor) {
    return event->access.kind == ACCESS_STRONG && accessor->access.kind == ACCESS_STRONG;
}

static bool are_in_scope(const GlobalEvent *event, const Accessor *accessor) {
    const Warp *warp = accessor->warp;
    return is_own_block(accessor, event) ||
           !(warp->instruction->modifiers.is_block_scoped ||
             instruction_at(warp, event->access.instruction)->modifiers.is_block_scoped);
}

static bool may_race(const GlobalEvent *event, const Accessor *accessor) {
    return !(are_both_strong(event, accessor) && are_in_scope(event, accessor)) &&
           !happens_before(event, accessor);
}

/* ---- Faults ---- */

size_t sim_offset_in_array(const Accessor *accessor, const uint8_t *at) {
    sim_locate(accessor->warp, accessor->access.lane, SPACE_GLOBAL, (uintptr_t)at, 1, 1);
    return at - grid_of(accessor)->latest_allocation->start;
}

static _Noreturn void report_race(const Accessor *accessor, const uint8_t *at, bool writes,
                                  const GlobalEvent *earlier, bool earlier_writes) {
    const Warp *warp = accessor->warp;
    const char *other = sim_describe_access(warp, &earlier->access);
    if (!is_own_block(accessor, earlier))
        sim_fault(warp, accessor->access.lane,
                  "race between blocks: this %s byte %zu of a global array, which %s %s in %s, "
                  "%s",
                  writes ? "changes" : "reads", sim_offset_in_array(accessor, at),
                  sim_describe_cluster(warp->cluster->grid, earlier->serial),
                  earlier_writes ? "wrote" : "read", other,
                  are_both_strong(earlier, accessor)
                      ? "and the scope of one leaves out the other's block"
                      : "with no release and acquire between them");
    bool is_copy = earlier->access.kind == ACCESS_ASYNC_PROXY;
    sim_fault(
        warp, accessor->access.lane,
        "race on global memory: this %s byte %zu of an array, which %s %s, with no %s between them",
        writes ? "writes" : "reads", sim_offset_in_array(accessor, at), other,
        earlier_writes ? "writes" : "reads",
        is_copy ? "wait for that asynchronous copy" : "barrier");
}

/* ---- Reads ---- */

/* A redundant write has put the cell's value there itself, and an atomic read has observed it. So
 * whatever is ordered after either one will read that value too. */
static bool fixes_value(const SimAccess *access) {
    return access->is_redundant || access->kind == ACCESS_STRONG;
}

static bool is_value_fixed(const Accessor *accessor, const GlobalCell *cell) {
    for (uint32_t number = cell->reads; number; number = event_at(accessor, number)->previous) {
        const GlobalEvent *event = event_at(accessor, number);
        if (fixes_value(&event->access) && happens_before(event, accessor))
            return true;
    }
    return false;
}

static void check_read_after_write(const Accessor *accessor, const GlobalCell *cell,
                                   const uint8_t *at) {
    const Warp *warp = accessor->warp;
    GlobalEvent write = last_write(accessor, cell);
    if (warp->instruction->modifiers.is_read_only)
        sim_fault(warp, accessor->access.lane,
                  "a read-only load reads byte %zu of an array, which %s wrote in this launch",
                  sim_offset_in_array(accessor, at), sim_describe_access(warp, &write.access));
    if (may_race(&write, accessor) && !is_value_fixed(accessor, cell))
        report_race(accessor, at, false, &write, true);
    const GlobalEvent *plain = event_at(accessor, write.previous);
    if (accessor->access.kind == ACCESS_STRONG && plain->changes &&
        !happens_before(plain, accessor))
        report_race(accessor, at, false, plain, true);
    if (accessor->access.kind == ACCESS_ASYNC_PROXY && is_own_block(accessor, &write) &&
        write.access.agent < warp->cluster->grid->warp_count &&
        accessor->clocks->fenced_global[write.access.agent] < write.access.clock)
        sim_fault(warp, accessor->access.lane,
                  "missing proxy fence: global byte %zu was written by %s, and no "
                  "fence.proxy.async comes between",
                  sim_offset_in_array(accessor, at), sim_describe_access(warp, &write.access));
}

/* Whether recording the access after `event` would tell later accesses nothing more. */
static bool is_repeat_of(const Accessor *accessor, bool is_redundant, const GlobalEvent *event) {
    const SimAccess *now = &accessor->access, *then = &event->access;
    return is_own_block(accessor, event) && now->agent == then->agent &&
           now->clock == then->clock && now->kind == then->kind &&
           is_redundant <= then->is_redundant;
}

/* Drops the block's own plain reads that this access follows: a write that races with one of those
 * races with this access too. */
static uint32_t without_superseded(const Accessor *accessor, uint32_t reads) {
    while (reads && accessor->access.kind != ACCESS_STRONG) {
        const GlobalEvent *read = event_at(accessor, reads);
        if (fixes_value(&read->access) || !is_own_block(accessor, read) ||
            !follows(accessor, &read->access))
            break;
        reads = read->previous;
    }
    return reads;
}

/* The list `reads` with the access added; or 0 if there is no more room. */
static uint32_t extend_reads(Accessor *accessor, uint32_t reads, bool is_redundant) {
    const GlobalEvent *newest = event_at(accessor, reads);
    bool is_optional = newest->spans_blocks && !is_redundant && !fixes_value(&accessor->access);
    if ((reads && is_repeat_of(accessor, is_redundant, newest)) ||
        (is_optional && grid_of(accessor)->shadow->events.count > MOST_EVENTS_FOR_FULL_LISTS))
        return reads;
    uint32_t kept = is_redundant ? reads : without_superseded(accessor, reads);
    uint32_t *latest = &accessor->latest_events[is_redundant];
    if (!*latest || event_at(accessor, *latest)->previous != kept)
        *latest = add_event(accessor, kept, is_redundant);
    return *latest;
}

/* A cell whose history is incomplete is forgotten, since it could cause a false report. */
static inline void record_read(Accessor *accessor, GlobalCell *cell, bool is_redundant) {
    cell->reads = extend_reads(accessor, cell->reads, is_redundant);
    if (!cell->reads)
        cell->write = 0;
}

void sim_check_global_read(Accessor *accessor, const uint8_t *memory, size_t bytes) {
    if (grid_of(accessor)->running)
        sim_check_overlap(accessor, memory, bytes, false);
    int shift = lowest_bit((uintptr_t)memory | bytes | WIDEST_CELL);
    for (size_t done = 0, width; done < bytes; done += width) {
        GlobalCell *cell = cell_at(grid_of(accessor), memory + done, shift, &width);
        if (cell->write)
            check_read_after_write(accessor, cell, memory + done);
        record_read(accessor, cell, false);
    }
}

/* ---- Writes ---- */

/* One operation may scatter several values to one place, and any of them may win. */
static bool is_same_operation(const Accessor *accessor, const GlobalEvent *write) {
    const SimInstruction *now = accessor->warp->instruction,
                         *then = instruction_at(accessor->warp, write->access.instruction);
    const Location *here = now->location, *there = then->location;
    bool is_same_line = here && there && here->line == there->line && here->file == there->file;
    return is_own_block(accessor, write) && (now == then || is_same_line);
}

static void check_write_after_reads(Accessor *accessor, uint32_t reads, const uint8_t *at) {
    if (reads == accessor->checked_reads)
        return;
    for (uint32_t number = reads; number; number = event_at(accessor, number)->previous) {
        const GlobalEvent *event = event_at(accessor, number);
        bool is_write = event->access.is_redundant;
        if (may_race(event, accessor) && !(is_write && is_same_operation(accessor, event)))
            report_race(accessor, at, true, event, is_write);
    }
    accessor->checked_reads = reads;
}

/* The latest access to the cell that is not atomic, or 0. */
static uint32_t latest_plain_access(const Accessor *accessor, const GlobalCell *cell) {
    for (uint32_t number = cell->reads; number; number = event_at(accessor, number)->previous)
        if (event_at(accessor, number)->access.kind != ACCESS_STRONG)
            return number;
    const GlobalEvent *write = event_at(accessor, cell->write);
    return write->access.kind == ACCESS_STRONG ? write->previous : cell->write;
}

static uint32_t write_event(Accessor *accessor, uint32_t kept) {
    if (!accessor->write_event || event_at(accessor, accessor->write_event)->previous != kept) {
        uint32_t number = accessor->write_event = add_event(accessor, kept, false);
        grid_of(accessor)->shadow->events.items[number].changes = number != 0;
    }
    return accessor->write_event;
}

static inline void change_cell(Accessor *accessor, GlobalCell *cell, const uint8_t *at) {
    if (cell->write) {
        GlobalEvent write = last_write(accessor, cell);
        if (may_race(&write, accessor) && !is_same_operation(accessor, &write))
            report_race(accessor, at, true, &write, true);
    }
    if (cell->reads)
        check_write_after_reads(accessor, cell->reads, at);
    uint32_t kept =
        accessor->access.kind == ACCESS_STRONG ? latest_plain_access(accessor, cell) : 0;
    const GlobalEvent *plain = event_at(accessor, kept);
    if (kept && !happens_before(plain, accessor) && !is_same_operation(accessor, plain))
        report_race(accessor, at, true, plain, plain->changes || plain->access.is_redundant);
    *cell = (GlobalCell){write_event(accessor, kept), accessor->access.lane, 0};
}

void sim_check_global_write(Accessor *accessor, const uint8_t *memory, size_t bytes,
                            const uint8_t *fresh) {
    SimGrid *grid = grid_of(accessor);
    int shift = lowest_bit((uintptr_t)memory | bytes | WIDEST_CELL);
    if (grid->running)
        sim_check_overlap(accessor, memory, bytes, true);
    bool changes = memcmp(memory, fresh, bytes) != 0;
    grid->changes += changes;
    for (size_t done = 0, width; done < bytes; done += width) {
        GlobalCell *cell = cell_at(grid, memory + done, shift, &width);
        if (changes && (width == bytes || memcmp(memory + done, fresh + done, width) != 0))
            change_cell(accessor, cell, memory + done);
        else
            record_read(accessor, cell, true);
    }
}

/* ---- What a whole launch touched ---- */

/* A write of the value that was there counts, since on another run it may differ. */
static bool was_written(const GlobalShadow *shadow, GlobalCell cell) {
    return cell.write || shadow->events.items[cell.reads].has_write;
}

void sim_list_touched_pages(const GlobalShadow *shadow,
                            void (*take)(void *data, const TouchedPage *page), void *data) {
    for (int position = 0; position < shadow->listed.count; position++) {
        const ShadowPage *page = shadow->listed.items[position];
        TouchedPage touched = {.number = page->number};
        for (int byte = 0, width = 1 << page->shift; byte < SHADOW_PAGE_BYTES; byte += width) {
            GlobalCell cell = page->cells[byte >> page->shift];
            uint64_t bits = (((uint64_t)1 << width) - 1) << byte % 64;
            touched.read[byte / 64] |= cell.reads ? bits : 0;
            touched.written[byte / 64] |= was_written(shadow, cell) ? bits : 0;
        }
        take(data, &touched);
    }
}
