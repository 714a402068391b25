/* Tensor memory, and the teams of warps that multiply in it. */
#ifndef TILEWRIGHT_CODEGEN_PTX_MEMORY_TENSOR_MEMORY_H
#define TILEWRIGHT_CODEGEN_PTX_MEMORY_TENSOR_MEMORY_H

#include "codegen/ptx/generator.h"
#include "codegen/ptx/schedule/tcgen05.h"

struct TensorMemory {
    TensorMemoryPlan plan;
    MulticastShare half;      /* see `plan_pair` */
    int blocks;               /* that make each product: 1, or 2 for a pair */
    Operand allocation, base; /* the first column of the block, and of the team */
    Operand team, is_issuing_warp;
    PtxAddress done;       /* the team's mbarrier */
    Operand phase;         /* a variable: its parity */
    bool only_issuer_runs; /* the code that is being written */
};

/* A team's share of a tile, from column `start` of its own on. */
typedef struct {
    const Type *type;
    TensorMemoryShape shape;
    int start;
} TensorTile;

/* ---- teams.c ---- */

void allocate_tensor_memory(PtxGenerator *generator);
void free_tensor_memory(PtxGenerator *generator);

static inline bool is_paired(const PtxGenerator *generator) {
    return generator->tensor_memory && generator->tensor_memory->blocks == 2;
}

/* The least shared memory that a block should ask for, whatever it uses. */
int shared_bytes_to_claim(const PtxGenerator *generator);

int count_teams(const PtxGenerator *generator);

/* Orders what a team's warps have done in tensor memory before what any of them does next. */
void synchronise_team(PtxGenerator *generator);

/* Does that once new sums have been stored. The first block of a pair also waits for the second. */
void hand_sums_over(PtxGenerator *generator);

/* What is emitted between these runs only in the first warp of each team. */
int open_issuing_warp(PtxGenerator *generator);
void close_issuing_warp(PtxGenerator *generator, int label);
Operand elect_thread(Code *code);

/* In that warp: arrives at an mbarrier once its products so far are done; with `everywhere`, in
 * every block of the cluster. */
void commit_products(PtxGenerator *generator, PtxAddress barrier, bool everywhere);

/* In the whole team: waits for such a commit to its own mbarrier; and makes one and waits. */
void await_commit(PtxGenerator *generator);
void await_tcgen05(PtxGenerator *generator);

/* Whether a loop only issues products, so that the other warps can skip it. */
bool loop_only_issues(const PtxGenerator *generator, const Op *loop);

/* ---- tensor_memory.c ---- */

TensorTile tensor_tile(const PtxGenerator *generator, const Type *type, int start);
TensorTile sums_of(const PtxGenerator *generator, const Value *in_flight);
int tensor_column(const TensorTile *tile, uint32_t index); /* after the team's first */

/* Each waits until its own warp's part is done. */
void store_tensor_tile(PtxGenerator *generator, const TensorTile *target, const Tile *tile);
Tile load_sums(PtxGenerator *generator, const Value *in_flight);

/* Gives a value in flight the contents of one that is not. */
void store_sums(PtxGenerator *generator, const Value *in_flight, const Value *contents);

#endif
