/* The state of a running launch: its grid, the clusters that are resident, their blocks and
 * their warps. A kernel that asks for no clusters has one block in each. Warps and other agents are
 * numbered through a whole cluster, so one analysis orders the accesses of all its blocks.
 *
 * Races are found by happens-before analysis with vector clocks, so finding one does not depend on
 * the schedule. Every access records the clock of the agent that made it: a warp, or an
 * asynchronous unit that works for one. A warp's vector clock says how much of each agent's work it
 * is ordered after, and advances only by synchronisation. Asynchronous work can therefore be
 * executed as soon as it is issued: touching its results before the wait is reported as a race. */
#ifndef TILEWRIGHT_SIM_EXECUTE_MACHINE_H
#define TILEWRIGHT_SIM_EXECUTE_MACHINE_H

#include "base/table.h"
#include "sim/device/device.h"
#include "sim/parse/module.h"

#define FOR_EACH_LANE(lane) for (int lane = 0; lane < LANES; lane++)
#define FOR_EACH_BIT(bit, mask)                                                                    \
    for (int64_t bit##_left = (mask), bit; bit##_left && (bit = lowest_bit(bit##_left), true);     \
         bit##_left &= bit##_left - 1)

#define ALL_LANES 0xFFFFFFFFu

/* What unwritten registers hold: a NaN in every float type, and no valid address. */
#define POISON 0x7FFF7FFF7FFF7FFFull

static inline int lowest_bit(uint64_t mask) {
    return __builtin_ctzll(mask);
}

enum { BLOCK_WARPS = 32, WARPGROUP_WARPS = 4, NAMED_BARRIERS = 16 };
enum { MOST_WARPS = 160, MOST_AGENTS = 1024 }; /* in a cluster */

typedef struct SimCluster SimCluster;
typedef struct ThreadBlock ThreadBlock;
typedef struct SimTensorMemory SimTensorMemory;
typedef struct SimGrid SimGrid;

/* ---- Order ---- */

/* Agents are numbered kind by kind; then come the cluster's mbarriers, which stand for the copies
 * that complete on them, and whose clocks count phases. */
typedef enum {
    AGENT_WARP,
    AGENT_BULK_WRITES,
    AGENT_BULK_READS,
    AGENT_TCGEN05,
    AGENT_WARPGROUP
} AgentKind;

/* A set of release operations, as a node in the graph of ordering.c. 0 is the empty set. */
typedef uint32_t ReleaseSet;

typedef struct {
    ReleaseSet acquired; /* the releases, by any block, that it has acquired */
    bool follows_grid_wait;
    uint32_t seen[MOST_AGENTS];
    /* For each warp, the clock up to which a proxy fence covers its writes. */
    uint32_t fenced_shared[MOST_WARPS], fenced_global[MOST_WARPS];
} VectorClock;

typedef enum {
    ACCESS_NONE,
    ACCESS_PLAIN,
    ACCESS_STRONG,      /* atomic, relaxed or volatile: two in scope never race */
    ACCESS_COPYING,     /* by a cp.async that has not been awaited */
    ACCESS_ASYNC_PROXY, /* by a bulk copy or wgmma */
    ACCESS_MBARRIER,
} AccessKind;

enum { ANY_LANE = LANES };

typedef struct {
    uint32_t clock, instruction;
    uint16_t agent;
    uint8_t lane;
    uint8_t kind : 7, is_redundant : 1; /* the latter: a write of the value that was there */
} SimAccess;

/* An access that is being made, and what it is ordered after. */
typedef struct {
    Warp *warp;
    const VectorClock *clocks;
    SimAccess access;
    /* What global_races.c has worked out for earlier lanes, and can reuse for later ones. */
    uint32_t write_event, checked_reads;
    uint32_t latest_events[2]; /* as a read, and as a redundant write */
} Accessor;

/* ---- Warps ---- */

/* Lanes that are at the same instruction. */
typedef struct {
    uint32_t lanes;
    int next;
} WarpPath;

typedef struct {
    uint32_t lanes, instruction, clock;
    int bytes;
    uint32_t addresses[LANES], groups[LANES];
    const uint8_t *sources[LANES];
    uint8_t source_bytes[LANES];
} PendingCopy;

/* How wgmma has used a register. */
typedef struct {
    uint32_t group;  /* it is in flight until this group has been awaited */
    uint32_t fences; /* how many wgmma.fence the warp had run when it was last written otherwise */
    uint32_t instruction;
    bool is_accumulator;
} RowUse;

struct Warp {
    SimCluster *cluster;
    ThreadBlock *block;
    int index, number; /* in the cluster, and in the block */
    RegisterRow *rows;
    uint8_t *local_memory;
    uint32_t live, carries;
    WarpPath paths[LANES];
    int path_count;

    const SimInstruction *instruction; /* the latest to be tried */
    uint32_t active;                   /* the lanes that run it */
    bool must_retry;                   /* it could not complete */
    bool is_blocked;                   /* it waits at a barrier that another warp will complete */
    uint64_t polled, polled_before;    /* hashes of what this loop trip, and the last, waited on */

    VectorClock clocks;
    /* A release fence's set is published by later relaxed writes. What relaxed reads observe is
     * acquired at the next acquire fence; by one of block scope, only if this block wrote it. */
    ReleaseSet released_by_fence, awaiting_fence, awaiting_block_fence;

    LIST_OF(PendingCopy) copies;
    uint32_t copy_groups[LANES];
    uint32_t bulk_groups, bulk_issuers;
    const SimInstruction *latest_bulk_store;
    uint32_t latest_bulk_group;
    uint64_t acquired_maps[32]; /* the addresses of the latest in global memory */
    uint32_t acquired_map_count;

    RowUse *row_uses; /* NULL unless the module is for sm_90a */
    uint32_t matrix_groups, awaited_matrix_groups, matrix_fences;
    int registers;

    uint32_t cluster_arrivals, cluster_waits;
    uint32_t initialised; /* its clock at its latest `fence.mbarrier_init` */

    uint32_t tcgen05_products;
    VectorClock *tcgen05_clocks; /* at its latest `tcgen05.fence::after_thread_sync` */
};

/* ---- Blocks ---- */

typedef struct {
    int arrivals, expected; /* in warps; 0 expects every warp that has not exited */
    uint32_t waiting;       /* by number in the block */
    int true_votes, votes;
    VectorClock clocks;
} NamedBarrier;

/* A warp's latest successful wait on an mbarrier. */
typedef struct {
    uint32_t clock, instruction, matrix_groups;
} Wait;

typedef struct {
    uint32_t address;
    int agent;
    uint32_t completed, first_phase; /* phases are numbered on, when it is initialised again */
    int expected, pending;
    int64_t pending_bytes;
    uint32_t latest_copy_phase, awaited_phase;
    const SimInstruction *latest_copy;
    uint32_t waiters; /* the warps that have waited since the last phase completed */
    Wait waits[BLOCK_WARPS];
    VectorClock arriving, released;
} Mbarrier;

typedef struct {
    SimAccess write;
    uint64_t readers, writers; /* the planes of `reads` and `writes` that have an access */
} SharedCell;

/* One for each warp and each warpgroup of the block, one for its bulk copies, and one for each
 * other block. The last holds a plain write that atomics have replaced. */
enum {
    WARPGROUP_PLANES = BLOCK_WARPS,
    BULK_PLANE = WARPGROUP_PLANES + BLOCK_WARPS / WARPGROUP_WARPS,
    BLOCK_PLANES,
    REPLACED_PLANE = BLOCK_PLANES + MOST_BLOCKS,
    PLANES,
};

struct ThreadBlock {
    int rank;
    uint32_t position[3];
    Warp *warps;
    int live_warps, spare_registers;
    NamedBarrier barriers[NAMED_BARRIERS];
    VectorClock exited;
    bool signals_early; /* that dependent launches may start, before its own wait */
    uint32_t at_wgmma;  /* the warps that wait for the rest of their warpgroup */
    SimAccess *visits;  /* by warp of another block: its latest access to this one's memory */
    SimTensorMemory *tensor_memory; /* or NULL */
};

typedef struct {
    uint32_t completed; /* phases */
    VectorClock arriving, released;
} ClusterBarrier;

struct SimCluster {
    SimGrid *grid;
    uint32_t serial;
    uint32_t first_age; /* `sim_ordering_age` when it started */
    ThreadBlock *blocks;
    Warp *warps; /* each block's start at a warpgroup, and any between are never live */
    int live_warps, agent_count;

    uint8_t *shared; /* indexed by `shared_index`, like `cells` and each plane */
    SharedCell *cells;
    SimAccess *reads[PLANES], *writes[PLANES];

    ClusterBarrier barrier;
    /* Kept for the next cluster; `agent_count` says how many are used. */
    LIST_OF(Mbarrier *) mbarriers;

    bool waits_time_out; /* a wait on an mbarrier times out */
    uint64_t polls;      /* loop trips that found nothing new */
};

/* ---- The grid ---- */

typedef struct Ordering Ordering;
typedef struct GlobalShadow GlobalShadow;

struct SimGrid {
    Context *context;
    SimDevice *device;
    const SimModule *module;
    const SimLaunch *launch;
    int threads, block_warps;    /* of a block */
    int warp_stride, warp_count; /* from block to block, and in a cluster */
    uint32_t shared_end, shared_stride;
    int cell_shift; /* shared memory is checked in cells as wide as the narrowest access to it */
    uint8_t *parameters, *variables;

    LIST_OF(Allocation *) allocations; /* those touched so far */
    const Allocation *latest_allocation;
    GlobalShadow *shadow;
    Ordering *ordering;
    LaunchRecord *running;               /* earlier launches that this one may overlap; or NULL */
    bool has_waited, signals_after_wait; /* in some block */
    double *matrix_space;                /* for wgmma and tcgen05 to work in */

    uint64_t steps;   /* instructions completed, whether counted or not */
    uint64_t changes; /* writes that changed global memory */
    SimCounters counters;
};

static inline int agent_of(const Warp *warp, AgentKind kind) {
    int position = kind == AGENT_WARPGROUP ? warp->index / WARPGROUP_WARPS : warp->index;
    return (int)kind * warp->cluster->grid->warp_count + position;
}

static inline int first_mbarrier_agent(const SimGrid *grid) {
    return AGENT_WARPGROUP * grid->warp_count +
           (grid->warp_count + WARPGROUP_WARPS - 1) / WARPGROUP_WARPS;
}

static inline int rank_of(uint32_t shared_address) {
    return (int)(shared_address >> RANK_SHIFT);
}

/* The same place in the shared memory of the block with this rank. */
static inline uint32_t in_block(uint32_t shared_address, int rank) {
    return (shared_address & ((1 << RANK_SHIFT) - 1)) | (uint32_t)rank << RANK_SHIFT;
}

static inline uint32_t shared_index(const SimGrid *grid, uint32_t shared_address) {
    return rank_of(shared_address) * grid->shared_stride + in_block(shared_address, 0);
}

static inline size_t shared_cell_count(const SimGrid *grid) {
    return ((size_t)grid->module->cluster_blocks * grid->shared_stride >> grid->cell_shift) + 1;
}

static inline const SimInstruction *instruction_at(const Warp *warp, uint32_t position) {
    return &warp->cluster->grid->module->instructions.items[position];
}

static inline uint32_t current_position(const Warp *warp) {
    return (uint32_t)(warp->instruction - instruction_at(warp, 0));
}

/* ---- faults.c ---- */

/* Ends the launch at the warp's instruction. `lane` may be ANY_LANE. */
_Noreturn void sim_fault(const Warp *warp, int lane, const char *format, ...) PRINTF_LIKE(3, 4);

/* Names an instruction and its source line, for the other party to a fault. */
const char *sim_describe(const Warp *warp, uint32_t position);
const char *sim_describe_access(const Warp *warp, const SimAccess *access);
const char *sim_describe_cluster(const SimGrid *grid, uint32_t serial);
_Noreturn void sim_report_deadlock(const SimCluster *cluster, const char *cause);

/* ---- warp.c and cluster.c ---- */

/* Runs until the warp exits, has to wait, or has had its turn. */
void sim_run_warp(Warp *warp);

/* The value of an operand that every active lane must agree on. */
uint64_t sim_uniform(const Warp *warp, const SimOperand *operand, const char *what);

SimCluster *sim_cluster_create(SimGrid *grid);
void sim_cluster_start(SimCluster *cluster, uint64_t number);

/* Gives each warp a turn. */
void sim_cluster_run_round(SimCluster *cluster);
uint64_t sim_cluster_hash(const SimCluster *cluster);

/* ---- ordering.c ---- */

static inline Accessor accessor_of(Warp *warp, AccessKind kind) {
    SimAccess access = {
        warp->clocks.seen[warp->index], current_position(warp), warp->index, ANY_LANE, kind, false};
    return (Accessor){warp, &warp->clocks, .access = access};
}

/* Whether synchronisation within the block puts `earlier` before the accessor. Two lanes of one
 * warp need it too. */
static inline bool follows(const Accessor *accessor, const SimAccess *earlier) {
    uint32_t seen = accessor->clocks->seen[earlier->agent];
    if (seen != earlier->clock)
        return seen > earlier->clock;
    int lane = accessor->access.lane;
    return earlier->agent != accessor->warp->index || earlier->lane == lane ||
           ((earlier->lane | lane) & ANY_LANE);
}

/* Whether atomics do, for an access by block `serial`, made when `sim_ordering_age` was `age`. */
bool sim_follows_by_atomics(const Accessor *accessor, uint32_t serial, const SimAccess *earlier,
                            uint32_t age);
uint32_t sim_ordering_age(const SimGrid *grid);
Ordering *sim_ordering_create(Context *context);

void sim_join(const SimCluster *cluster, VectorClock *into, const VectorClock *from);

/* Adds the warp's past to `into`, which may be NULL. What it does next is not included. */
void sim_release(Warp *warp, VectorClock *into);

/* What strong writes of this order hand to whoever reads them. */
ReleaseSet sim_releases_to_publish(Warp *warp, int order);
void sim_publish(Warp *warp, const void *place, ReleaseSet releases, bool keeps_earlier);
void sim_observe(Warp *warp, const void *place, int order);

/* ---- addresses.c ---- */

/* One instruction's accesses to one space. */
typedef struct {
    Space space;
    uint32_t lanes;
    int bytes;
    uint64_t addresses[LANES];
    uint8_t *memory[LANES];
} MemoryRequest;

/* Resolves and checks the addresses of `lanes`, each aligned to `bytes`. Of generic addresses, it
 * takes only the lanes that share the first one's space. */
void sim_resolve(Warp *warp, const SimOperand *address, Space space, uint32_t lanes, int bytes,
                 MemoryRequest *request);

/* These check bounds and alignment. */
uint8_t *sim_locate(Warp *warp, int lane, Space space, uint64_t address, uint64_t bytes,
                    int alignment);
uint32_t sim_shared_address(Warp *warp, const SimOperand *address, int lane, uint64_t bytes,
                            int alignment);

/* Adds the request's sectors or bank conflicts to the counters. */
void sim_count(SimGrid *grid, const MemoryRequest *request);

/* ---- shared_races.c and global_races.c ---- */

/* A write comes before the bytes change; `fresh` is what they will be, or NULL if unknown. */
void sim_check_shared_read(const Accessor *accessor, uint32_t address, uint32_t bytes);
void sim_check_shared_write(const Accessor *accessor, uint32_t address, uint32_t bytes,
                            const uint8_t *fresh);

/* Records `access` as the last write of these bytes, with no checks. */
void sim_reassign_shared(SimCluster *cluster, uint32_t address, uint32_t bytes, SimAccess access);

GlobalShadow *sim_global_shadow_create(Context *context);
void sim_check_global_read(Accessor *accessor, const uint8_t *memory, size_t bytes);
void sim_check_global_write(Accessor *accessor, const uint8_t *memory, size_t bytes,
                            const uint8_t *fresh);

size_t sim_offset_in_array(const Accessor *accessor, const uint8_t *at);

enum { SHADOW_PAGE_SHIFT = 10, SHADOW_PAGE_BYTES = 1 << SHADOW_PAGE_SHIFT };

/* A bit for each byte. */
typedef struct {
    uintptr_t number;
    uint64_t read[SHADOW_PAGE_BYTES / 64], written[SHADOW_PAGE_BYTES / 64];
} TouchedPage;

void sim_list_touched_pages(const GlobalShadow *shadow,
                            void (*take)(void *data, const TouchedPage *page), void *data);

/* ---- overlap_races.c ---- */

void sim_check_overlap(const Accessor *accessor, const uint8_t *memory, size_t bytes, bool writes);
void sim_execute_grid_wait(Warp *warp, const SimInstruction *instruction);
void sim_execute_launch_dependents(Warp *warp, const SimInstruction *instruction);

/* Of a launch that has finished. It takes over what it needs of `grid->running`. */
LaunchRecord *sim_record_launch(SimGrid *grid);

/* ---- memory.c and atomics.c ---- */

/* Check and make one lane's access. */
void sim_load(Accessor *accessor, const MemoryRequest *request, int lane, void *value);
void sim_store(Accessor *accessor, const MemoryRequest *request, int lane, const void *value);

/* Notes that the warp looked at something that another agent might be about to change. */
static inline void note_poll(Warp *warp, uint64_t what) {
    warp->polled = hash_word(warp->polled, what) | 1;
}

uint64_t sim_combine(AtomicOperation combination, const PtxType *type, uint64_t old,
                     uint64_t value);

/* ---- barriers.c and mbarriers.c ---- */

void sim_warp_exited(Warp *warp);

/* The mbarrier that `lane` names, checked. */
Mbarrier *sim_mbarrier_at(Warp *warp, const SimOperand *address, int lane);
Mbarrier *sim_mbarrier_in(Warp *warp, uint32_t address, int lane);

/* The access to record for a copy that completes on the mbarrier's current phase. */
SimAccess sim_mbarrier_copy(Warp *warp, Mbarrier *barrier, AccessKind kind);
void sim_mbarrier_update(Warp *warp, int lane, Mbarrier *barrier, int64_t arrivals, int64_t bytes);

/* ---- clusters.c ---- */

/* Checks that another block's shared memory exists, and notes that the warp has used it. */
void sim_visit_block(Warp *warp, int lane, int rank);
void sim_check_visits(const ThreadBlock *block);    /* once it has exited */
void sim_open_cluster_barrier(SimCluster *cluster); /* if every live warp has arrived */

/* The blocks that an instruction reaches, as a mask of ranks: those in `mask` if it is multicast,
 * and else the one that holds `address`. */
uint32_t sim_destinations(const Warp *warp, int lane, const SimOperand *mask, uint32_t address);

/* ---- tensor_memory.c ---- */

enum { TENSOR_LANES = 128, TENSOR_COLUMNS = 512 };

SimTensorMemory *sim_tensor_memory_create(Context *context);
void sim_tensor_memory_start(ThreadBlock *block);
void sim_tensor_memory_finish(const ThreadBlock *block);

/* Checks and records an access to `columns` columns of the 16 lanes from `address` on. Returns the
 * first word; lanes are TENSOR_COLUMNS words apart. */
uint32_t *sim_access_tensor_memory(const Accessor *accessor, const ThreadBlock *block,
                                   uint32_t address, int columns, bool writes);

/* Writes in turn by one warp's products of one shape are ordered with no wait. */
uint32_t *sim_accumulate_in_tensor_memory(const Accessor *accessor, const ThreadBlock *block,
                                          uint32_t address, int columns);

/* ---- matrices.c, descriptors.c and warpgroups.c ---- */

enum { WIDEST_MATRIX = 256, DEEPEST_MATRIX = 64 };

/* One warp's share of a product. Rows of `b` and `sums` are packed, `n` to a row. */
typedef struct {
    int m, n, k;
    double a[16][DEEPEST_MATRIX];
    double *b, *sums;
} WarpMma;

/* An operand in shared memory, as a matrix descriptor gives it. */
typedef struct {
    uint32_t start, leading_offset, stride_offset;
    int swizzle_bytes;
    bool is_transposed; /* rows of memory run along M or N, not along K */
    const PtxType *type;
} Descriptor;

/* The fields that wgmma and tcgen05 have in common. */
Descriptor sim_decode_descriptor(const Warp *warp, uint64_t bits, int swizzle_bytes);

/* Reads `count` rows or columns from `first` on; the steps say how `values` is laid out. */
void sim_read_shared_matrix(const Accessor *accessor, const Descriptor *matrix, int first,
                            int count, double *values, int outer_step, int depth_step);

/* 16 rows by `n` columns, with the grid's space for its operand B and its sums. */
WarpMma sim_wide_product(SimGrid *grid, int n, int k);
void sim_accumulate(const WarpMma *product);

/* Lays out the 8 rows that one register holds. */
void sim_unpack_fragment(const RegisterRow *rows, const PtxType *type, double *matrix, int row_step,
                         int column_step);
void sim_read_left_fragment(const Warp *warp, const SimOperand *list, const PtxType *type,
                            WarpMma *product);
void sim_read_accumulator(const Warp *warp, const SimOperand *list, const PtxType *type,
                          WarpMma *product);
void sim_multiply_into(Warp *warp, const SimOperand *list, const PtxType *type, WarpMma *product);

/* Whether a list of registers holds `elements` of `type` for each lane. */
bool sim_holds_fragment(const SimOperand *list, const PtxType *type, int elements);

/* Checks the instruction's registers against the wgmma in flight, and notes those that it writes.
 */
void sim_check_row_uses(Warp *warp, const SimInstruction *instruction);

#endif
