/* Decides which tiles are kept in memory, and for how long.
 *
 * A tile of one element is a C variable. Any other is either held in memory or inlined: computed,
 * a vector at a time, inside whichever loop needs it. Inlining is what fuses loops. */
#ifndef TILEWRIGHT_CODEGEN_CPU_SCHEDULE_H
#define TILEWRIGHT_CODEGEN_CPU_SCHEDULE_H

#include "codegen/cpu/pattern.h"
#include "ir/rare_paths.h"

/* Times number the ops in program order: an op runs at an even time, and its regions end at an
 * odd one. */
typedef struct {
    int start, end;
    OpList stores; /* of a store: those that its loop nest does. Empty if a later one does it */
    int site;      /* that those share */
    ValueList last_readers; /* of a store: in-place loads that it both reads and may overwrite */
} OpSchedule;

typedef struct {
    bool is_inlined;
    bool is_deferred; /* a `scan` or `gather` that writes directly to its only user, a store */
    bool needs_copy;  /* a loaded or gathered tile that may not be read from its array */
    bool is_read_by_element; /* a load that no user needs in memory, from an unchanging array */
    bool is_reread;          /* many rows are computed from each of its own */
    int last_use; /* through inlined values, and to the end of any loop entered on the way */
    int widest;   /* the bytes of the widest element that reading it involves */
    int work;     /* roughly, the instructions that reading a vector of it takes */
} ValueSchedule;

typedef struct {
    OpSchedule *ops;
    ValueSchedule *values;
    Pattern *patterns;   /* only inlined values count as ramps and intervals */
    const bool *is_rare; /* by value id. Those are inlined, and cost their loop nothing */
    int end_time;
    uint64_t observed_groups; /* the alias groups that are read; all, if the kernel has a fence */
} CpuSchedule;

CpuSchedule schedule_function(const Function *function);

/* Whether a `reshape` does more than add and drop axes of extent 1. */
bool reshape_regroups(const Op *reshape);

/* Whether it merges no axes, so that it can show an operand with any strides. */
bool reshape_only_splits(const Op *reshape);

#endif
