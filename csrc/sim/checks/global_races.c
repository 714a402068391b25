/* Races on global memory: between blocks, writes of different values; within a block, reads too.
 *
 * Only pages that are touched have a record, in cells as wide as the narrowest access to the page.
 * A cell holds two words, which point into a list of the warp-wide events behind them. Reads are
 * recorded only in allocations that are small or that the launch has written. */
#include "sim/execute/machine.h"

enum {
    PAGE_SHIFT = 10,
    WIDEST_CELL = 16,
    MOST_EVENTS = 1 << 24, /* later accesses are checked, and then forgotten */
};

typedef struct {
    AccessRecord access;
    uint32_t serial, age;
} Event;

typedef struct {
    uint32_t event : 25; /* 0 if there is none */
    uint32_t lane : 6;
    uint32_t has_redundant_write : 1; /* another thread wrote the same value, unordered */
} GlobalAccess;

typedef struct {
    GlobalAccess write, read;
} Cell;

typedef struct {
    uintptr_t number;
    int shift;
    Cell *cells;
} Page;

struct GlobalRecord {
    Table pages;
    Page *latest_page;
    LIST_OF(Event) events;
};

GlobalRecord *sim_global_record_create(Context *context) {
    GlobalRecord *record = NEW(context, GlobalRecord);
    LIST_APPEND(context, &record->events, (Event){0});
    return record;
}

static bool has_number(const void *item, const void *number) {
    return ((const Page *)item)->number == *(const uintptr_t *)number;
}

static void refine(Context *context, Page *page, int shift) {
    Cell *finer = NEW_ARRAY(context, Cell, 1 << (PAGE_SHIFT - shift));
    for (int cell = 0; page->cells && cell < 1 << (PAGE_SHIFT - shift); cell++)
        finer[cell] = page->cells[cell >> (page->shift - shift)];
    page->cells = finer;
    page->shift = shift;
}

static Page *find_page(SimGrid *grid, uintptr_t number) {
    GlobalRecord *record = grid->record;
    Page *page = table_find(&record->pages, hash_word(0, number), has_number, &number);
    if (!page) {
        page = NEW(grid->context, Page);
        *page = (Page){number, PAGE_SHIFT, NULL};
        table_put(grid->context, &record->pages, hash_word(0, number), has_number, &number, page);
    }
    return page;
}

/* The cell that starts at `at`, no wider than the access allows; `bytes` gets its width. */
static inline Cell *cell_at(SimGrid *grid, const uint8_t *at, int widest_shift, size_t *bytes) {
    Page *page = grid->record->latest_page;
    if (!page || page->number != (uintptr_t)at >> PAGE_SHIFT)
        page = grid->record->latest_page = find_page(grid, (uintptr_t)at >> PAGE_SHIFT);
    if (page->shift > widest_shift)
        refine(grid->context, page, widest_shift);
    *bytes = (size_t)1 << page->shift;
    return &page->cells[((uintptr_t)at & ((1 << PAGE_SHIFT) - 1)) >> page->shift];
}

static inline GlobalAccess mark_of(Accessor *accessor) {
    const ThreadBlock *block = accessor->warp->block;
    SimGrid *grid = block->grid;
    if (!accessor->event && grid->record->events.count < MOST_EVENTS) {
        accessor->event = grid->record->events.count;
        LIST_APPEND(grid->context, &grid->record->events,
                    (Event){accessor->access, block->serial, sim_ordering_age(grid)});
    }
    return (GlobalAccess){accessor->event, accessor->access.lane, false};
}

static Event event_of(const Accessor *accessor, GlobalAccess mark) {
    Event event = accessor->warp->block->grid->record->events.items[mark.event];
    event.access.lane = mark.lane;
    return event;
}

static bool is_own_block(const Accessor *accessor, const Event *event) {
    return event->serial == accessor->warp->block->serial;
}

static bool is_ordered(const Accessor *accessor, const Event *event) {
    return (is_own_block(accessor, event) && follows(accessor, &event->access)) ||
           (event->access.kind == ACCESS_STRONG && accessor->access.kind == ACCESS_STRONG) ||
           sim_follows_by_atomics(accessor, event->serial, &event->access, event->age);
}

static size_t offset_of(const Accessor *accessor, const uint8_t *at) {
    return at - accessor->warp->block->grid->latest_region->allocation->start;
}

static _Noreturn void report_race(const Accessor *accessor, const uint8_t *at, const char *verb,
                                  const Event *earlier, const char *earlier_verb) {
    const Warp *warp = accessor->warp;
    const char *other = sim_describe_access(warp, &earlier->access);
    if (!is_own_block(accessor, earlier))
        sim_fault(warp, accessor->access.lane,
                  "race between blocks: this changes byte %zu of a global array, which block %u "
                  "wrote in %s, with no release and acquire between them",
                  offset_of(accessor, at), earlier->serial, other);
    bool is_copy = earlier->access.kind == ACCESS_ASYNC_PROXY;
    sim_fault(
        warp, accessor->access.lane,
        "race on global memory: this %s byte %zu of an array, which %s %s, with no %s between them",
        verb, offset_of(accessor, at), other, earlier_verb,
        is_copy ? "wait for that asynchronous copy" : "barrier");
}

static void check_written_read(const Accessor *accessor, const uint8_t *at, GlobalAccess mark) {
    const Warp *warp = accessor->warp;
    Event write = event_of(accessor, mark);
    if (warp->instruction->modifiers.is_read_only)
        sim_fault(warp, accessor->access.lane,
                  "a read-only load reads byte %zu of an array, which %s wrote in this launch",
                  offset_of(accessor, at), sim_describe_access(warp, &write.access));
    if (!is_own_block(accessor, &write))
        return;
    if (!mark.has_redundant_write && !is_ordered(accessor, &write))
        report_race(accessor, at, "reads", &write, "writes");
    if (accessor->access.kind == ACCESS_ASYNC_PROXY &&
        write.access.agent < warp->block->grid->warp_count &&
        accessor->clocks->fenced_global[write.access.agent] < write.access.clock)
        sim_fault(warp, accessor->access.lane,
                  "missing proxy fence: global byte %zu was written by %s, and no "
                  "fence.proxy.async comes between",
                  offset_of(accessor, at), sim_describe_access(warp, &write.access));
}

static bool is_unordered_read(const Accessor *accessor, GlobalAccess mark) {
    if (!mark.event || mark.event == accessor->event)
        return false;
    Event read = event_of(accessor, mark);
    read.access.lane = ANY_LANE;
    return is_own_block(accessor, &read) && !is_ordered(accessor, &read);
}

static const Region *select_region(const Accessor *accessor, const uint8_t *memory, size_t bytes) {
    const SimGrid *grid = accessor->warp->block->grid;
    if (!allocation_contains(grid->latest_region->allocation, (uintptr_t)memory, bytes))
        sim_locate(accessor->warp, accessor->access.lane, SPACE_GLOBAL, (uintptr_t)memory, bytes,
                   1);
    return grid->latest_region;
}

/* Of concurrent reads the first is kept: the later readers will meet any write that it leads to. */
void sim_check_global_read(Accessor *accessor, const uint8_t *memory, size_t bytes) {
    if (!select_region(accessor, memory, bytes)->is_watched)
        return;
    int shift = lowest_bit((uintptr_t)memory | bytes | WIDEST_CELL);
    for (size_t done = 0, width; done < bytes; done += width) {
        Cell *cell = cell_at(accessor->warp->block->grid, memory + done, shift, &width);
        if (cell->write.event)
            check_written_read(accessor, memory + done, cell->write);
        if (!is_unordered_read(accessor, cell->read))
            cell->read = mark_of(accessor);
    }
}

/* One operation may scatter several values to one place, and any of them may win. */
static bool is_same_operation(const Accessor *accessor, const Event *write) {
    const SimInstruction *now = accessor->warp->instruction,
                         *then = instruction_at(accessor->warp, write->access.instruction);
    const Location *here = now->location, *there = then->location;
    bool is_same_line = here && there && here->line == there->line && here->file == there->file;
    return is_own_block(accessor, write) && (now == then || is_same_line);
}

static void write_cell(Accessor *accessor, Cell *cell, const uint8_t *at, bool changes) {
    if (changes && is_unordered_read(accessor, cell->read)) {
        Event read = event_of(accessor, cell->read);
        report_race(accessor, at, "writes", &read, "reads");
    }
    if (cell->write.event) {
        Event write = event_of(accessor, cell->write);
        if (!is_ordered(accessor, &write)) {
            if (changes && !is_same_operation(accessor, &write))
                report_race(accessor, at, "writes", &write, "writes");
            cell->write.has_redundant_write |= !changes;
            return;
        }
    }
    cell->write = mark_of(accessor);
}

void sim_check_global_write(Accessor *accessor, const uint8_t *memory, size_t bytes,
                            const uint8_t *fresh) {
    SimGrid *grid = accessor->warp->block->grid;
    select_region(accessor, memory, bytes);
    grid->latest_region->is_watched = true;
    int shift = lowest_bit((uintptr_t)memory | bytes | WIDEST_CELL);
    bool changes = memcmp(memory, fresh, bytes) != 0;
    grid->changes += changes;
    for (size_t done = 0, width; done < bytes; done += width) {
        Cell *cell = cell_at(grid, memory + done, shift, &width);
        if (cell->write.event || cell->read.event)
            write_cell(accessor, cell, memory + done,
                       changes && memcmp(memory + done, fresh + done, width) != 0);
        else
            cell->write = mark_of(accessor);
    }
}
