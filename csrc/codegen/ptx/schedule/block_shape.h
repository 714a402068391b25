/* The threads of a block, and the registers that each can have. */
#ifndef TILEWRIGHT_CODEGEN_PTX_SCHEDULE_BLOCK_SHAPE_H
#define TILEWRIGHT_CODEGEN_PTX_SCHEDULE_BLOCK_SHAPE_H

#include "codegen/ptx/tiles/laziness.h"
#include "target/instructions.h"

enum { WARPGROUP_BITS = 7, WARPGROUP_THREADS = 128, WGMMA_ROWS = 64 };

typedef struct {
    Context *context;
    const GpuTarget *target;
    int thread_bits;      /* 2 to this power threads hold the tiles: the consumers */
    int64_t accumulators; /* elements of matmul results that are live together */
    int tile_registers;   /* that a consumer needs at once, by `peak_register_bytes` */
    bool reduces_rows, chains_matmuls, uses_wgmma;
    bool uses_tcgen05;
    bool takes_tma; /* the GPU has it, and some matmul is best fed by it */
    bool pins_tma;  /* the author has asked for it somewhere */
    int producer_threads;
    /* Before and after the producer hands registers to the consumers; 0 if it does not. */
    int entry_registers, producer_registers, consumer_registers;
} BlockShape;

BlockShape choose_block_shape(const Function *function, const GpuTarget *target);

bool can_have_producer(const BlockShape *shape);
BlockShape with_producer(BlockShape shape);

int register_limit(const BlockShape *shape);                   /* of a consumer */
int register_limit_among(const BlockShape *shape, int blocks); /* that share a multiprocessor */
bool tiles_fit_registers(const BlockShape *shape);

/* How many blocks the registers of one multiprocessor can serve without spilling; at least 1. */
int blocks_within_registers(const BlockShape *shape);

Site matmul_site(const BlockShape *shape, const Op *matmul);

#endif
