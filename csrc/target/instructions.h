/* The instructions that a matmul, a load or a store can become, and what each requires. */
#ifndef TILEWRIGHT_TARGET_INSTRUCTIONS_H
#define TILEWRIGHT_TARGET_INSTRUCTIONS_H

#include "target/array_origin.h"
#include "target/target.h"

/* For each opcode, the best comes first and the last always serves. */
typedef enum {
    INSTRUCTION_TCGEN05,
    INSTRUCTION_WGMMA,
    INSTRUCTION_MMA_SYNC,
    INSTRUCTION_FMA,
    INSTRUCTION_TMA_LOAD,
    INSTRUCTION_CP_ASYNC,
    INSTRUCTION_LOAD,
    INSTRUCTION_CP_ASYNC_GATHER,
    INSTRUCTION_GATHER,
    INSTRUCTION_TMA_STORE,
    INSTRUCTION_STORE,
    INSTRUCTION_KIND_COUNT,
} InstructionKind;

/* An op, and what the kernel around it allows. */
typedef struct {
    const GpuTarget *target;
    const Op *op;

    int warps;            /* of a matmul's block */
    DType left, right;    /* that it would multiply */
    bool reads_shared[2]; /* for each of those, once its code is written */

    bool feeds_matmul, feeds_wgmma; /* a load's tile, through views and elementwise ops */
    bool is_unswizzled;             /* a load's tile, in shared memory */
    bool has_loose_scales;          /* for tcgen05, but not in the order that it copies */
    bool is_read_only;              /* nothing that the load could see is written by the kernel */
    bool runs_once;                 /* it is in no loop */
    bool loop_can_prefetch;         /* it is in a counted loop that can work out later addresses */
    bool producer_can_follow;       /* a warp with no tiles can tell when and where it loads */

    bool has_small_extents; /* see `Hints` */
    bool lacks_room; /* shared memory is too full to pass a load's or a store's tile through */

    bool follows_wgmma; /* a store is in a kernel that uses it */
    bool is_rearranged; /* a store's tile must pass through shared memory anyway */
    bool is_unordered;  /* it runs once, and nothing else in the kernel must follow it */

    bool is_placed;   /* the author has said where a load's tile goes, or a store's comes from */
    unsigned avoided; /* a bit for each kind that could serve, but is chosen only if pinned */
} Site;

typedef LIST_OF(Site) SiteList;

typedef struct {
    const char *name;
    Opcode code;
    const char *(*refusal)(const Site *site); /* why it cannot serve; NULL if it can */
} InstructionInfo;

/* For the passes that run before a block's warps are chosen. Unless hinted, there will be as many
 * as the best instruction takes. */
Site unscheduled_matmul_site(const Function *function, const GpuTarget *target, const Op *matmul);

const InstructionInfo *instruction_info(InstructionKind kind);

/* Whether a report on this GPU should mention it. */
bool instruction_is_listed(const GpuTarget *target, InstructionKind kind);

/* The best that is not refused. If the op pins one, that or else the one that always serves. */
InstructionKind instruction_choose(const Site *site);

/* The instruction that selection has written on a matmul, a load, a gather or a ring. */
InstructionKind op_instruction(const Op *op);

/* Why no instruction takes a block-scaled matmul; NULL if the GPU has none that ever could. */
const char *why_scales_are_applied(const Site *site);

/* Whether TMA, where the GPU has it, is the way to load and store the tiles of such a matmul. */
bool instruction_is_fed_by_tma(const GpuTarget *target, InstructionKind matmul);

bool dtype_is_float8(DType dtype); /* of a kind that hardware has */

/* The contraction of one tensor-core instruction. */
int tensor_core_depth(const GpuTarget *target, DType operand);

enum { MAX_TMA_RANK = 5 };

/* The axis of a load or a store along which its elements are adjacent, or NO_AXIS. */
int access_contiguous_axis(const Op *access);

/* The bytes, up to 16, in the aligned runs that a tile inside its array divides into; and in those
 * that are also wholly inside or wholly outside any array. */
int access_vector_bytes(const Op *access);
int access_edge_vector_bytes(const Op *access);

/* How many elements at a time a gather or a scatter can move. */
int indexed_run(const Op *op);

#endif
