/* From a tensor function to a schedule: kernels in tile IR, the memory between them, and the
 * host's part, which is the function's own control flow and integer arithmetic.
 *
 *     rewrite/   tensor IR to tensor IR: placement, merged writes, online reductions, split-K
 *     placed/    kernels for the regions that the author has placed
 *     group/     which values each kernel computes, and which are stored
 *     tile/      the sizes of each kernel's tiles
 *     emit/      each kernel's tile IR
 *     memory.c   the list of steps, and the temporaries' allocations
 *
 * Grouping and tiling compare their alternatives with cost.h. */
#ifndef TILEWRIGHT_PASSES_TENSOR_SCHEDULE_H
#define TILEWRIGHT_PASSES_TENSOR_SCHEDULE_H

#include "passes/passes.h"
#include "passes/remarks.h"
#include "target/target.h"

typedef struct {
    const GpuTarget *gpu; /* NULL for the CPU */
    int retreats;         /* how many plans so far have had a kernel that did not fit */
    const char *obstacle; /* what stopped the first of them */
} TensorTarget;

/* Where a value lives. An unplaced value adapts to whatever it meets. */
typedef struct {
    bool is_placed;
    Storage storage;
    SplitList splits;
    const Op *partial;       /* the product over a split contraction that awaits a `reshard` */
    const SplitList *meshes; /* the scopes that it was placed in, outermost first; or NULL */
    bool is_on_one_block;    /* it is split over a mesh of one */
} Distribution;

/* The innermost or the outermost scope of threads, or of blocks; or NULL. */
const Split *find_mesh(const SplitList *meshes, bool is_of_threads, bool is_innermost);

/* The one axis that a `take` picks along, if it is a `take_along_axis`; else NO_AXIS. */
int axis_picked_along(const Op *take);

/* Whether on some axis a split among threads comes before one among blocks. */
bool has_threads_outside_blocks(const SplitList *splits);

/* How many threads a block needs for those scopes, or 0 if none is of threads; and how many warps
 * it then has, which is a power of two. */
const Dim *mesh_threads(Context *context, const SplitList *meshes);
int warps_for_threads(int64_t threads);

/* Whether the author has said which blocks compute it. */
static inline bool distribution_fixes_grid(const Distribution *distribution) {
    return distribution->splits.count > 0 || distribution->is_on_one_block;
}

/* An array in global memory. All but arguments are row-major. */
typedef struct TensorBuffer {
    enum { TENSOR_ARGUMENT, TENSOR_RESULT, TENSOR_TEMPORARY } kind;
    int number; /* the slot of its pointer, its place among the results, or its allocation */
    const Type *type;
    const Op *argument;
    const Location *location; /* of a temporary, */
    const char *reason;       /* and why it is not fused away */
    /* Takes its next contents while the present ones are read. The two then swap addresses. */
    struct TensorBuffer *spare;
    int position; /* among the schedule's buffers */
    const Dim *bytes;
    int first_use, last_use;
} TensorBuffer;

/* What fills one parameter of a kernel: a buffer's address, a scalar that the host has, or a size
 * that it works out. */
typedef struct {
    TensorBuffer *buffer;
    const Value *scalar;
    int64_t offset; /* in bytes, added to the buffer's address */
    const Dim *size;
} ParameterSource;

typedef struct {
    const Dim *dim;
    int64_t longest;
} ShortExtent;

typedef LIST_OF(ShortExtent) ShortExtentList;

typedef struct TensorLaunch {
    Function *kernel;
    int program;          /* launches whose kernels differ only in locations share one */
    const Dim *blocks;    /* along the grid's one axis; NULL for a kernel of the author's own */
    const Value *grid[3]; /* of such a kernel */
    bool is_persistent;   /* `blocks` counts tiles, and any number of blocks can share them */
    LIST_OF(ParameterSource) sources;
    LocationList lines; /* of the ops that it computes */

    /* The same work in smaller tiles. A call takes the first whose extents are all short. */
    LIST_OF(struct TensorLaunch *) narrower;
    ShortExtentList short_extents;
} TensorLaunch;

typedef enum {
    STEP_LAUNCH,
    STEP_COMPUTE, /* the scalar result of `op` */
    STEP_FETCH,   /* `value`, from the first buffer */
    STEP_CHECK,   /* `op` is an `assert` */
    STEP_SWAP,    /* the addresses of the two buffers */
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
    const Function *placed;            /* the same, before placed regions became launches */
    const Distribution *distributions; /* by value id */
    StepList steps;
    LIST_OF(Function *) programs;
    LIST_OF(const Type *) results;
    LIST_OF(TensorBuffer *) buffers;  /* in the order of their first use */
    LIST_OF(const Dim *) allocations; /* the bytes of each */
    ParameterEffects *effects;        /* for each parameter, and then for each result */
    RemarkList remarks;
} Schedule;

/* The launch, or the one of its narrower forms, that suits a call in which dims have these values.
 */
static inline const TensorLaunch *
launch_for_sizes(const TensorLaunch *launch, int64_t (*value_of)(const void *call, const Dim *dim),
                 const void *call) {
    for (int number = 0; number < launch->narrower.count; number++) {
        const ShortExtentList *extents = &launch->narrower.items[number]->short_extents;
        int met = 0;
        while (met < extents->count &&
               value_of(call, extents->items[met].dim) <= extents->items[met].longest)
            met++;
        if (met == extents->count)
            return launch->narrower.items[number];
    }
    return launch;
}

/* A persistent kernel gets one block for each multiprocessor, counting each of a block's `parts`.
 */
static inline int64_t blocks_to_launch(const TensorLaunch *launch, int64_t blocks, int parts,
                                       const GpuTarget *gpu) {
    return launch->is_persistent ? MINIMUM(blocks, MAXIMUM(gpu->multiprocessors / parts, 1))
                                 : blocks;
}

/* Whether a `launch` is of a kernel that the author wrote, and not of a placed region. */
static inline bool is_authors_kernel(const Function *callee) {
    return !callee->hints.fixed_rounding;
}

/* The lines that a `launch` op computes. */
LocationList lines_of_launch(const Op *launch, const Function *callee);

/* Turns the variables that are never written into values. The builder ends with this. */
Function *promote_variables(const Function *function);

/* `observer` may be NULL. */
const Schedule *schedule_tensor_function(Function *function, TensorTarget target,
                                         const PassObserver *observer);

#endif
