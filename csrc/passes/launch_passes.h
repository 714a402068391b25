/* Passes that only work together with the launch. Most append parameters that it must fill. */
#ifndef TILEWRIGHT_PASSES_LAUNCH_PASSES_H
#define TILEWRIGHT_PASSES_LAUNCH_PASSES_H

#include "ir/ir.h"

/* The log is an array of int64 words: this header, a word for each probe, and then the records.
 * The launch zeroes all but the records. */
enum {
    LOG_CLAIMED_WORDS, /* by all records, whether or not they fitted */
    LOG_DROPPED_WORDS, /* by those that did not, which all come after those that did */
    LOG_DROPPED_RECORDS,
    LOG_FAILED_SITE, /* one more than the site of the first failed `assert`, or zero */
    LOG_FAILED_BLOCK,
    LOG_HEADER_WORDS,
};

/* A record: these, then the bits of every printed element, one word each, in row-major order.
 * Blocks are numbered with axis 0 of the grid varying fastest. */
enum { RECORD_SITE, RECORD_BLOCK, RECORD_HEADER_WORDS };

typedef struct {
    bool is_used;
    LIST_OF(const Op *)
    sites;            /* each `print`, `probe` and `assert` of the function that was lowered */
    int64_t capacity; /* in words, for records */
    int probe_count;
} MessageLog;

static inline int log_first_record(const MessageLog *log) {
    return LOG_HEADER_WORDS + log->probe_count;
}

int64_t record_words(const Op *print);

/* Replaces `print`, `probe` and `assert` with accesses to the log, whose address becomes a last
 * parameter. A function that has none comes back as it is. */
const Function *lower_messages(const Function *function, MessageLog *log);

/* Makes the kernel run on a one-dimensional grid of as many blocks. The original extents of the
 * grid become three last int32 parameters. */
Function *flatten_grid(const Function *function);

typedef enum {
    OVERLAP_NONE,
    OVERLAP_AS_WRITTEN,  /* by the kernel's author */
    OVERLAP_IN_SEQUENCE, /* among the launches of a tensor function, whatever they touch */
} LaunchOverlap;

/* Leaves at most one `grid_wait` and one `launch_dependents`, directly in the body. */
void place_grid_dependencies(Function *function, LaunchOverlap overlap);

enum { MAX_CUDA_GRID_HEIGHT = 65535 }; /* along y and z */

#endif
