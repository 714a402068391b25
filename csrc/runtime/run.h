/* Runs an executable on a call's arguments. */
#ifndef TILEWRIGHT_RUNTIME_RUN_H
#define TILEWRIGHT_RUNTIME_RUN_H

#include "runtime/executable.h"
#include "runtime/messages.h"

typedef struct {
    const Executable *executable;
    Call *call;
    bool is_timing_run; /* time the kernel on copies of what it writes, and print nothing */

    bool may_be_queued; /* a real GPU may still hold the kernel, in a stream or a graph */
    Messages messages;
    double seconds; /* of a timing run */
} Run;

/* Refuses a read-only array that the kernel may write. */
void run_check_writes(const Run *run);

/* Whether the run is over sooner than the GIL could change hands. */
bool run_is_brief(const Run *run);

/* Never unwinds: returns false with the call's error filled in. Needs no GIL. Work on device
 * arrays may still be queued when it returns. */
bool run_execute(Run *run);

#endif
