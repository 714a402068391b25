/* From a tensor function to a schedule: kernels in tile IR, the memory between them, and the
 * host's part, which is the function's own control flow and integer arithmetic.
 *
 * The stages, in order: placement.c, coordinates.c, splitting.c, survey.c, fusion.c (which asks
 * admission.c), tiling.c, emit.c and schedule.c. */
#ifndef TILEWRIGHT_PASSES_TENSOR_SCHEDULE_H
#define TILEWRIGHT_PASSES_TENSOR_SCHEDULE_H

#include "passes/passes.h"
#include "target/target.h"

/* It has no thread count: plans decide the order of sums, which must not vary with the threads. */
typedef struct {
    const GpuTarget *gpu; /* NULL for the CPU */
} TensorTarget;

/* Where a value lives. An unplaced value adapts to whatever it meets. */
typedef struct {
    bool is_placed;
    Storage storage;
    SplitList splits;
    const Op *partial; /* the product over a split contraction that awaits a `reshard` */
} Distribution;

enum { TENSOR_ALIGNMENT = 16 }; /* of results and temporaries, in bytes */

/* An array in global memory. All but arguments are row-major. */
typedef struct {
    enum { TENSOR_ARGUMENT, TENSOR_RESULT, TENSOR_TEMPORARY } kind;
    int number; /* the slot of its pointer, its place among the results, or its allocation */
    const Type *type;
    const Op *argument;
    bool is_swapped; /* it trades allocations with another of its type, so it shares none */
    int first_use, last_use;
} TensorBuffer;

/* What fills one parameter of a kernel: a buffer's address, or a scalar that the host has. */
typedef struct {
    TensorBuffer *buffer;
    const Value *scalar;
    int64_t offset; /* in bytes, added to the buffer's address */
} ParameterSource;

typedef struct {
    Function *kernel;
    int program;       /* launches whose kernels differ only in locations share one */
    const Dim *blocks; /* along the grid's one axis */
    LIST_OF(ParameterSource) sources;
} TensorLaunch;

typedef enum {
    STEP_LAUNCH,
    STEP_COMPUTE, /* the scalar result of `op` */
    STEP_FETCH,   /* `value`, from the first buffer */
    STEP_CHECK,   /* `op` is an `assert` */
    STEP_SWAP,    /* the allocations of the two buffers */
    STEP_CONTROL, /* `op`, whose regions have their own steps */
    STEP_EXIT,
} StepKind;

typedef struct Step Step;
typedef LIST_OF(Step) StepList;

struct Step {
    StepKind kind;
    const Op *op;
    const Value *value;
    TensorLaunch *launch;
    TensorBuffer *buffers[2];
    StepList regions[2];
};

typedef struct {
    Function *function;                /* of whole arrays; steps refer to its ops and values */
    const Distribution *distributions; /* by value id */
    StepList steps;
    LIST_OF(Function *) programs;
    LIST_OF(const Type *) results;
    LIST_OF(const Dim *) allocations; /* the bytes of each */
    ParameterEffects *effects;        /* for each parameter, and then for each result */
} Schedule;

/* Turns the variables that are never written into values. The builder ends with this. */
Function *promote_variables(const Function *function);

/* `observer` may be NULL. */
const Schedule *schedule_tensor_function(Function *function, TensorTarget target,
                                         const PassObserver *observer);

#endif
