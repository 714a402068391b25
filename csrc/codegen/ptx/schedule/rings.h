/* Assigns the loads that run in the background to rings in shared memory.
 *
 * A group is the loads that fill one stage together, and are awaited together. A ring usually
 * serves one group. The pieces of a streaming loop take turns in one, and so do like groups of TMA
 * loads in loops that follow one another. */
#ifndef TILEWRIGHT_CODEGEN_PTX_SCHEDULE_RINGS_H
#define TILEWRIGHT_CODEGEN_PTX_SCHEDULE_RINGS_H

#include "codegen/ptx/schedule/schedule.h"
#include "codegen/ptx/tiles/panels.h"
#include "ir/builder.h"

typedef struct RingPlan RingPlan;

typedef struct {
    OpList loads;
    const Op
        *last_use; /* the stage is free after this op; NULL for cp.async that does not stream */
    int bytes;
    bool is_multicast; /* some of its loads are */
    RingPlan *ring;
    Value *stage; /* for the pass that is rewriting */
} LoadGroup;

struct RingPlan {
    bool is_tma, is_in_loop, is_multicast;
    LIST_OF(LoadGroup *) groups;
    int bytes;
    Value *handle; /* for the pass that is rewriting */
};

typedef struct {
    LIST_OF(RingPlan *) rings;
    LoadGroup **group_of; /* by op id */
    int *offsets;         /* of a load within its stage, by op id */
} RingAssignment;

RingAssignment assign_rings(const Function *function);

bool is_multicast(const Function *function, const Op *load);

/* The last op of a load's block that reads its tile, itself or through a lazy value. NULL if the
 * block can be left before that op is done. */
const Op *find_last_use(const Function *function, const TileUsage *usage, const Op *load);

/* One block's share of a load or a slot that a cluster loads together: some of its panels, or some
 * rows of each. `axis` is NO_AXIS if the tile does not divide so. */
typedef struct {
    Panels panels;
    int axis;
    int64_t length, bytes; /* from one block's share to the next */
    int64_t total_bytes;   /* of one share */
} MulticastShare;

MulticastShare share_of_panels(const Op *op, int blocks);
MulticastShare share_of_rows(const Op *op, int blocks);
MulticastShare multicast_share(const Op *op, int blocks); /* whichever of those divides it */

/* The shared memory of all rings, in bytes; and of those that are sure to be alive together. */
typedef struct {
    int64_t fixed, per_stage;
    int64_t least_fixed, least_per_stage;
    bool has_tma;
} RingMemory;

RingMemory measure_rings(const Function *function);

void build_ring(Builder *builder, RingPlan *ring, int stages, int lag);
Value *build_slot(Builder *builder, const RingAssignment *assignment, const Op *load, Value *stage);

#endif
