/* The compiler's one entry: a function and a target in, an artefact out.
 *
 *     kernel            optimise -> lower_messages -> flatten_grid -> C or PTX
 *     tensor function   schedule -> each of its kernels, as above
 *
 * The artefact depends on the arguments alone. Nothing from here down reads the environment or
 * the machine that it runs on, so any target can be compiled for anywhere. Launching, the disk
 * cache and analysis all start from the artefact, and none of them changes it. */
#ifndef TILEWRIGHT_DRIVER_DRIVER_H
#define TILEWRIGHT_DRIVER_DRIVER_H

#include "codegen/cpu/cpu.h"
#include "codegen/ptx/ptx.h"
#include "passes/launch_passes.h"
#include "passes/tensor/schedule.h"

/* Exactly one of `gpu` and `cpu` is set. */
typedef struct {
    const GpuTarget *gpu;
    const Machine *cpu;
} Target;

typedef struct {
    bool checks_passes; /* verify and round-trip the IR after each pass, and keep its text */
} CompileOptions;

/* The code of one kernel, and what launching it takes. */
typedef struct {
    const Function *optimised;
    MessageLog log;
    const char *source;
    CodeRecord record;
    CpuProgram cpu; /* this or the next, by the target */
    PtxProgram ptx;
} CompiledKernel;

typedef struct {
    const char *pass, *text;
} PassText;

typedef struct {
    Target target;
    CompileOptions options;
    const Function *optimised;
    const ParameterEffects *effects; /* for each parameter, and then for each result */
    LIST_OF(CompiledKernel) kernels; /* one, or one for each program of the schedule */
    const char *source;              /* of them all */
    LIST_OF(PassText) passes;

    /* Only a tensor function has these. Its dims are its last parameters. */
    const Schedule *schedule;
    AtomList dims;
    int first_dim_slot;
    bool
        depends_on_data; /* the host reads a value back, for a branch, a bound, an index or a log */
    bool can_be_graph;   /* its launches follow from the call's slots and addresses alone */
} Artefact;

/* The artefact, its target included, lives in the function's context. */
const Artefact *compile_function(Function *function, Target target, CompileOptions options);

#endif
