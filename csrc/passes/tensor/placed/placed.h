/* Outlines the placed regions of a tensor function as kernels.
 *
 * A placement already says what each block holds, so nothing is tiled or searched. Each value
 * becomes one tile, the block's share of it, and each op and loop becomes the same on tiles:
 *
 *     for %k (%sum : [256, 256]) {                     %out = empty
 *       %a = reshard (extract %x, 0, %k) (i, _)   =>   launch 4 blocks of {
 *       %b = reshard (extract %y, %k, 0) (_, j)          for %k (%sum : [128, 128]) {
 *       next (mma %a, %b, %sum)                            %a = load %x, 128 * i, %k ...
 *     }                                                  store %out, %sum, 128 * i, 128 * j }
 *
 *     holding.c    forwards: which values the blocks hold, and which of those cannot be tiles
 *     launches.c    backwards from each store: which launch computes what
 *     shares.c     for one op, the windows that it needs of its operands
 *     hazards.c    whether blocks can read and write memory in place
 *     emit.c       a launch's tile IR, with accesses.c and moves.c
 *     outline.c    the tensor function that launches them
 *
 * What cannot be a tile, such as a share of symbolic size, is left to the planner, which follows
 * only its block splits. A remark says so. */
#ifndef TILEWRIGHT_PASSES_TENSOR_PLACED_PLACED_H
#define TILEWRIGHT_PASSES_TENSOR_PLACED_PLACED_H

#include "passes/tensor/rewrite/rewrites.h"
#include "target/array_origin.h"

/* The positions `start + i * step` for i below `length`. A start is a polynomial in the block's
 * mesh coordinates, the function's scalars and its dims. */
typedef struct {
    const Dim *start;
    int64_t length, step; /* the length may be SYMBOLIC */
} BlockWindowAxis;

/* The elements of an array that one block works on. */
typedef struct {
    int rank;
    BlockWindowAxis axes[MAX_RANK];
} BlockWindow;

typedef struct Share Share;
typedef struct PlacedLaunch PlacedLaunch;
typedef LIST_OF(Share *) ShareList;

/* A block's share of `value` goes to `window` of a reference: that of `write`, or else a new one.
 */
typedef struct {
    const Value *value;
    const Op *write;
    const Op *reshard; /* to global memory, if the author wrote one */
    BlockWindow window;
    Share *share;
} PlacedStore;

/* A range of a launch's blocks, and what they do. Slices of one mesh run side by side as
 * partitions. */
typedef struct {
    PlacedLaunch *launch;
    const Dim *start, *size;
    OpList ops; /* from the last to the first, without those inside its loops */
    LIST_OF(PlacedStore *) stores;
    bool is_trial;
} Partition;

struct PlacedLaunch {
    const Op *op; /* that it comes after */
    const Dim *blocks;
    int64_t threads; /* or 0, if the author has not said */
    LIST_OF(Partition *) partitions;
    bool runs_if_empty; /* with one block, for a value that no mesh axis splits */
};

typedef enum {
    SHARE_UNDECIDED,
    SHARE_COMPUTED, /* from `operands` */
    SHARE_CUT,      /* from the larger share that is its one operand */
    SHARE_LOADED,   /* from `reference`, or if that is NULL from a stored copy of the value */
    SHARE_PASSED,   /* a scalar that the host has */
} ShareSource;

/* A window of a value, as one partition needs it. */
struct Share {
    Partition *partition;
    const Value *value;
    BlockWindow window;
    ShareSource source;
    ShareList operands;
    const Value *reference;
    const Op *move;   /* the `reshard` that takes it, directly or through views */
    bool is_imported; /* other blocks have it, so it must come through global memory */
    bool is_gathered; /* its user reads single elements of it from memory */
    int depth;        /* of the chain of users that may have to build it */
    Value *tile;
};

typedef struct {
    const Value *value;
    bool is_on_host;
    bool is_held;        /* the placement says which blocks have it in their own storage */
    const char *refusal; /* why it is left to the planner all the same; or NULL */
    const char *excuse;  /* likewise, if the cause lies in what is computed from it */
    int ready;           /* the time from which a kernel could compute it */

    ShareList shares;
    bool is_needed_outside; /* of the placed kernels */
    bool is_wanted_stored;  /* and by more than other placed values that the planner computes */
    int deadline;           /* the time before which it must then be in memory */
    const Op *sink;         /* the `reshard` that sends it to global memory */
    bool is_exported;       /* a launch stores it */
} Holding;

typedef struct {
    int start, end;       /* the time of the op, and of the last op inside it */
    bool is_on_device;    /* control flow that runs in a kernel, or a `write` that one does */
    bool is_outlined;     /* some partition computes it */
    PlacedLaunch *launch; /* that comes after it */
} OpPlacement;

typedef struct {
    Context *context;
    Function *function;
    TensorTarget target;
    const Distribution *distributions;
    Holding *values;  /* by id */
    OpPlacement *ops; /* by id */
    SplitList coordinates;
    OpList changes; /* the ops that may write memory */
    RemarkList *remarks;
    bool has_remarked_on_warps;
} Placer;

static inline Holding *holding_of(const Placer *placer, const Value *value) {
    return &placer->values[value->id];
}

static inline const Distribution *distribution_of(const Placer *placer, const Value *value) {
    return &placer->distributions[value->id];
}

static inline int start_of(const Placer *placer, const Op *op) {
    return placer->ops[op->id].start;
}

static inline int end_of(const Placer *placer, const Op *op) {
    return placer->ops[op->id].end;
}

static inline bool is_integral_scalar(const Value *value) {
    return value->type->rank == 0 && dtype_is(value->type->dtype, KIND_BITWISE);
}

static inline bool op_moves_on_chip(const Op *op) {
    return op->code == OP_RESHARD && op->attributes.storage != STORAGE_GLOBAL;
}

/* Whether a `take` picks from a tile that the block holds, and does not gather from memory. */
static inline bool picks_from_tile(const Placer *placer, const Op *op) {
    return op->code == OP_TAKE && holding_of(placer, op_operand(op, 0))->is_held &&
           axis_picked_along(op) != NO_AXIS;
}

/* The list must not grow meanwhile. */
#define FOR_EACH_SHARE(share, list)                                                                \
    for (Share **share##_at = (list)->items, *share = listed_share(list, share##_at); share;       \
         share = listed_share(list, ++share##_at))

static inline Share *listed_share(const ShareList *list, Share **at) {
    return at && at < list->items + list->count ? *at : NULL;
}

/* ---- assignments.c ---- */

Function *assign_from_blocks(Function *function);

/* Whether it is more than a view of memory. */
bool value_is_computed(const Value *value);

/* ---- windows.c ---- */

/* The block's place along a mesh axis, as a variable; and the reverse, or NULL. */
const Dim *coordinate_of(Placer *placer, const Split *split);
const Split *split_named(const Placer *placer, const char *name);
const Value *value_named(const Placer *placer, const char *name); /* or NULL */

/* What the value's placement gives each block. */
BlockWindow own_window(Placer *placer, const Value *value);
bool window_axes_equal(BlockWindowAxis left, BlockWindowAxis right);
bool windows_equal(const BlockWindow *left, const BlockWindow *right);

/* Why it cannot be one tile; or NULL. */
const char *refuse_window(const Placer *placer, const BlockWindow *window);

/* The same elements of an array of type `from`, once it has type `to`. False if they are no
 * window. */
bool reshape_window(Placer *placer, const Type *from, const Type *to, BlockWindow *window);

/* Turns a window of an op's result into the one that it needs of an operand. False if there is
 * none, as for an op that kernels lack. */
bool operand_window(Placer *placer, const Op *op, int position, BlockWindow *window);

/* The time from which a kernel can work out where the window starts. */
int window_ready_time(const Placer *placer, const BlockWindow *window);

/* ---- holding.c ---- */

void find_held_values(Placer *placer);

/* Whether all of a control op's decisions and integers follow from the host's scalars. */
bool host_can_follow(const Placer *placer, const Op *control);

/* Whether the op needs more of this operand than its own block holds. */
bool crosses_blocks(const Placer *placer, const Op *op, int position);

/* The blocks of a value's innermost scope, and the grid that has every owner of a share. */
Split block_scope(const Placer *placer, const Value *value);
const Dim *grid_for(const Placer *placer, const Value *value);

int count_thread_splits(const Distribution *distribution);

/* How many blocks have different shares of it. */
const Dim *count_owners(const Placer *placer, const Value *value);

/* Why a kernel cannot store a held value; or NULL. */
const char *refuse_storing(Placer *placer, const Value *value);

/* ---- shares.c ---- */

Share *demand_share(Placer *placer, Partition *partition, const Value *value,
                    const BlockWindow *window);
Share *demand_own_share(Placer *placer, Partition *partition, const Value *value);
Share *find_scalar_share(const Placer *placer, const Partition *partition, const Value *value);

/* The scalars that say where a `write` goes. */
void demand_starts(Placer *placer, Partition *partition, const Op *write);

/* Computes a value at its own window, and cuts the partition's other shares of it from that. */
Share *hold_whole_share(Placer *placer, Partition *partition, const Value *value);

/* Decides the partition's shares of an op's results, as computed or as read in place. Returns why
 * some cannot be either, and leaves those undecided. */
const char *compute_shares(Placer *placer, Partition *partition, const Op *op);

/* ---- hazards.c ---- */

/* NULL unless the op writes a held value, whose blocks could store it straight to its place. */
PlacedStore *describe_write(Placer *placer, const Op *write);

/* Whether an op from after `first` to the end of `last` uses memory that `writer` changes. */
bool touches_written_memory(const Placer *placer, const Op *writer, const Op *last);
bool has_change_between(const Placer *placer, int first, int last);

/* Why the stores of a partition's loop could race with each other; or NULL. */
const char *refuse_loop_stores(Placer *placer, const Partition *partition, const Op *loop);

/* Whether a load in the share's launch sees what `read` saw. */
bool can_read_in_place(Placer *placer, const Share *share, const Op *read);

/* ---- launches.c and loops.c ---- */

void find_launches(Placer *placer);

/* The held value, among what a control op gives or writes, that the most blocks have a share of; or
 * NULL. */
const Value *find_model(Placer *placer, const Op *control);

/* Makes a partition run a control op, with all that is in it. Returns why it cannot, or NULL. */
const char *run_in_partition(Placer *placer, Partition *partition, const Op *control);

/* Whether the host can make this check of a device loop itself, before the launch. */
bool is_checked_by_host(const Placer *placer, const Op *control, const Op *assertion);

/* ---- emit.c ---- */

/* What fills a parameter of a placed kernel. */
typedef struct {
    enum { SOURCE_REFERENCE, SOURCE_COPY, SOURCE_SCALAR, SOURCE_DIM } kind;
    const Value *value; /* a copy is the memory in which this is, or will be, stored */
    const Dim *dim;
} PlacedSource;

typedef LIST_OF(PlacedSource) PlacedSourceList;

Function *emit_placed_kernel(Placer *placer, const PlacedLaunch *launch, PlacedSourceList *sources);

/* ---- remarks.c ---- */

void remark_on(Placer *placer, const Op *op, const char *format, ...) PRINTF_LIKE(3, 4);
void remark_on_reshards(Placer *placer);

#endif
