/* A launch plan: one variant of a kernel, compiled for one device, and how to run it. */
#ifndef TILEWRIGHT_RUNTIME_PLAN_H
#define TILEWRIGHT_RUNTIME_PLAN_H

#include "codegen/ptx/ptx.h"
#include "passes/launch_passes.h"
#include "runtime/call.h"
#include "runtime/pool.h"

/* The driver keeps these for as long as the library, as it may put the assembling off. */
typedef struct {
    int names[2];
    void *values[2];
    char errors[768];
} JitOptions;

typedef struct {
    const char *pass, *text;
} PassText;

typedef struct Sequence Sequence;

typedef struct {
    /* Set by the caller of `plan_compile`. */
    const Device *device;
    bool has_flat_grid;
    bool checks_passes; /* verify and round-trip the IR after each */

    const Sequence *sequence; /* of a tensor function, whose kernels have plans of their own */
    const Function *optimised;
    const ParameterEffects *effects;
    MessageLog log;
    const char *source;
    CodeRecord record;
    LIST_OF(PassText) passes; /* if it checks them */
    CpuKernel cpu; /* its entry comes from outside, once `source` has been through a C compiler */
    PtxProgram ptx;
    JitOptions jit;
    void *library, *kernel;
} Plan;

/* Everything that the plan points to lives in the function's context (plan.c). */
void plan_compile(Plan *plan, Function *function);

/* Jobs for a session: hand a plan's PTX to its GPU, and take it back (gpu.c). */
void plan_load(Session *session, void *unloaded);
void plan_unload(Session *session, void *plan);

void plan_launch_on_gpu(Session *session, const Plan *plan, Call *call);

/* ---- Running (run.c) ---- */

typedef struct {
    const Plan *plan;
    Call *call;
    Interrupt interrupt;
    bool is_timing_run; /* time the kernel on copies of what it writes, and print nothing */

    bool may_be_queued; /* a real GPU may still hold the kernel, in a stream or a graph */
    const char *output; /* what the kernel printed, or NULL */
    size_t output_length;
    const Op *failed_assertion;
    const char *failure;
    double seconds; /* of a timing run */
} Run;

/* Refuses a read-only array that the kernel may write. */
void run_check_writes(const Run *run);

/* Whether the run is over sooner than the GIL could change hands. */
bool run_is_brief(const Run *run);

/* Never unwinds: returns false with the call's error filled in. Needs no GIL. Work on device
 * arrays may still be queued when it returns. */
bool run_execute(Run *run);

/* One kernel, once its slots hold addresses on the device. */
void run_launch(Session *session, Run *run);

/* Fills in the output and the failure from the log's header and its records (messages.c). */
void run_read_log(Run *run, const int64_t *header, const int64_t *records, int64_t word_count);

#endif
