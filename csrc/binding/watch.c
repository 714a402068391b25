/* Lets long work in the core run without the GIL, and still be stopped by Ctrl-C or a deadline. */
#include "binding/binding.h"
#include "runtime/system.h"

static double now(void) {
    return (double)system_nanoseconds() * 1e-9;
}

bool watch_is_overdue(const Watch *watch) {
    return watch->deadline > 0 && now() > watch->deadline;
}

static bool should_stop(void *data) {
    Watch *watch = data;
    if (!watch->was_signalled) {
        PyEval_RestoreThread(watch->thread);
        watch->was_signalled = PyErr_CheckSignals() < 0;
        PyEval_SaveThread();
    }
    return watch->was_signalled || watch_is_overdue(watch);
}

Interrupt watch_begin(Watch *watch, double time_limit) {
    *watch = (Watch){PyEval_SaveThread(), time_limit > 0 ? now() + time_limit : 0, false};
    return (Interrupt){should_stop, watch};
}

void watch_end(const Watch *watch) {
    PyEval_RestoreThread(watch->thread);
}
