/* Races between launches that overlap (programmatic dependent launch).
 *
 * The simulator still runs one launch at a time. Each leaves a record of the bytes that it read and
 * wrote, and a dependent launch is checked against the records of those that may still be running.
 * Until a warp is ordered after a `griddepcontrol.wait`, it may not touch what they wrote, nor
 * change what they read. A read-only load must not see their writes even afterwards.
 *
 * With launches A, B and C, where B and C are dependent:
 *
 *     B                                  C races with
 *     waits before it signals or exits   B, until it waits
 *     signals first, and waits later     A and B, until it waits
 *     never waits                        B until it waits, and A throughout
 */
#include "sim/execute/machine.h"

#include <stdlib.h>

enum { MOST_RECORDS = 64 }; /* of a chain of launches that all may be running */

struct LaunchRecord {
    Context context;
    Table pages;
    char entry[128];
    LaunchRecord *earlier; /* that may be running when a dependent of this one starts */
    bool outlasts_wait;    /* `earlier` may be running even when this one has finished */
};

/* ---- Records ---- */

static bool has_number(const void *page, const void *number) {
    return ((const TouchedPage *)page)->number == *(const uintptr_t *)number;
}

static void add_page(void *data, const TouchedPage *page) {
    LaunchRecord *record = data;
    TouchedPage *copy = context_copy(&record->context, page, 1, sizeof *page);
    table_put(&record->context, &record->pages, hash_word(0, page->number), has_number,
              &copy->number, copy);
}

void sim_record_free(LaunchRecord *record) {
    while (record) {
        LaunchRecord *earlier = record->earlier;
        context_release(&record->context);
        free(record);
        record = earlier;
    }
}

typedef struct {
    const SimGrid *grid;
    LaunchRecord *record;
} Recording;

static void fill_record(void *data) {
    const Recording *recording = data;
    sim_list_touched_pages(recording->grid->shadow, add_page, recording->record);
}

static void forget_oldest(LaunchRecord *record) {
    for (int count = 1; record->earlier && count < MOST_RECORDS; count++)
        record = record->earlier;
    sim_record_free(record->earlier);
    record->earlier = NULL;
}

/* Where the part of a chain starts that may be running even after a wait; or NULL. */
static LaunchRecord **unawaited_link(LaunchRecord *record) {
    while (record && !record->outlasts_wait)
        record = record->earlier;
    return record ? &record->earlier : NULL;
}

/* Takes from `grid->running` those that a dependent of this launch may find running. */
static void inherit_running(SimGrid *grid, LaunchRecord *record) {
    LaunchRecord **link = grid->signals_after_wait ? unawaited_link(grid->running) : &grid->running;
    if (!link)
        return;
    record->outlasts_wait = grid->signals_after_wait || !grid->has_waited;
    record->earlier = *link;
    *link = NULL;
    forget_oldest(record);
}

LaunchRecord *sim_record_launch(SimGrid *grid) {
    LaunchRecord *record = calloc(1, sizeof *record);
    if (!record || !context_try(&record->context, fill_record, &(Recording){grid, record})) {
        sim_record_free(record);
        context_fail(grid->context, ERROR_MEMORY, NULL, "out of memory");
    }
    strncpy(record->entry, sim_module_entry(grid->module), sizeof record->entry - 1);
    inherit_running(grid, record);
    return record;
}

/* ---- Checks ---- */

typedef enum { UNTOUCHED, READ, WRITTEN } Touch;

static Touch touch_of(const LaunchRecord *record, uintptr_t address, size_t bytes) {
    const TouchedPage *page = NULL;
    Touch touch = UNTOUCHED;
    for (uintptr_t at = address; at < address + bytes; at++) {
        uintptr_t number = at / SHADOW_PAGE_BYTES, byte = at % SHADOW_PAGE_BYTES;
        if (at == address || byte == 0)
            page = table_find(&record->pages, hash_word(0, number), has_number, &number);
        if (page && page->written[byte / 64] >> byte % 64 & 1)
            return WRITTEN;
        touch = page && page->read[byte / 64] >> byte % 64 & 1 ? READ : touch;
    }
    return touch;
}

static const char *missing_order(const Accessor *accessor, bool is_awaited) {
    if (is_awaited)
        return "a read-only load needs data that is constant from the kernel's start";
    return accessor->clocks->follows_grid_wait
               ? "the launch between the two never runs griddepcontrol.wait"
               : "no griddepcontrol.wait comes first";
}

void sim_check_overlap(const Accessor *accessor, const uint8_t *memory, size_t bytes, bool writes) {
    const Warp *warp = accessor->warp;
    bool is_read_only = warp->instruction->modifiers.is_read_only;
    bool is_awaited = accessor->clocks->follows_grid_wait;
    const LaunchRecord *latest = warp->cluster->grid->running;
    for (const LaunchRecord *record = latest; record; record = record->earlier) {
        Touch touch =
            is_awaited && !is_read_only ? UNTOUCHED : touch_of(record, (uintptr_t)memory, bytes);
        if (touch == WRITTEN || (touch == READ && writes))
            sim_fault(warp, accessor->access.lane,
                      "race between launches: this %s byte %zu of an array, which the earlier "
                      "launch of `%s` %s, and %s",
                      writes ? "writes" : "reads", sim_offset_in_array(accessor, memory),
                      record->entry, touch == WRITTEN ? "writes" : "reads",
                      missing_order(accessor, is_awaited));
        is_awaited &= !record->outlasts_wait;
    }
}

/* ---- Instructions ---- */

void sim_execute_grid_wait(Warp *warp, const SimInstruction *instruction) {
    (void)instruction;
    warp->clocks.follows_grid_wait = warp->cluster->grid->has_waited = true;
}

/* A block signals with any one of its threads, or else by exiting. */
void sim_execute_launch_dependents(Warp *warp, const SimInstruction *instruction) {
    (void)instruction;
    warp->block->signals_early |= !warp->clocks.follows_grid_wait;
}
