/* Which thread holds which element of a matmul, and how wgmma sees shared memory. */
#ifndef TILEWRIGHT_CODEGEN_PTX_MATMUL_FRAGMENTS_H
#define TILEWRIGHT_CODEGEN_PTX_MATMUL_FRAGMENTS_H

#include "codegen/ptx/schedule/block_shape.h"
#include "codegen/ptx/tiles/panels.h"

typedef enum { LEFT, RIGHT } Side;

enum { TCGEN05_COLUMN_MULTIPLE = 16 };

ThreadLayout matmul_layout(const BlockShape *shape, const Op *matmul);

/* Of a tile that passes through tensor memory: a result, or a left factor. */
ThreadLayout tcgen05_layout(const BlockShape *shape, const Type *type);

uint32_t layout_warpgroup_bits(const ThreadLayout *layout); /* the index bits that those give */

/* Whether a value is a matmul's result, or elementwise arithmetic on one, perhaps in a branch. */
bool is_computed_from_matmul(const Value *value);

/* Tensor cores transpose only 16-bit operands. Others pass through registers to be turned. */
bool factor_needs_transposing(const Op *matmul, Side side);
ThreadLayout transposing_layout(const BlockShape *shape, const Op *matmul, Side side);

/* Whether transpose_bytes.c does that, in pieces with these many bits of each axis. */
enum { TURNED_DEPTH_BITS = 5, TURNED_OUTER_BITS = 4 };
bool factor_is_turned_by_matrices(const Op *matmul, Side side);

/* These take any matmul, and answer as if it were a wgmma. */
bool warpgroups_split_rows(const BlockShape *shape, const Op *matmul); /* and nothing else */
bool wgmma_reads_padding(const BlockShape *shape, const Op *matmul);
int wgmma_column_multiple(const Op *matmul);

/* Whether `instruction` would read shared memory beyond the extents of a factor. */
bool matmul_reads_padding(const BlockShape *shape, const Op *matmul, InstructionKind instruction);

/* The fields of a matrix descriptor. */
typedef struct {
    int row_bytes;   /* 0 if wgmma cannot read the factor there */
    int panel_bytes; /* from one panel to the next, if it is transposed */
    bool is_transposed;
} WgmmaView;

WgmmaView wgmma_view(const Op *matmul, Side side, const SharedLayout *layout);

#endif
