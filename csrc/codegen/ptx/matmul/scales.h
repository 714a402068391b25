/* Where the scales of a block-scaled tcgen05 product are, on their way to tensor memory.
 *
 * One `tcgen05.cp` moves a chunk: four scales for each of 128 rows, or columns, of the result. In
 * shared memory that is 512 bytes, with scale k of row r at r % 32 * 16 + r / 32 * 4 + k. A tile
 * that TMA has left so is copied from where it is. Threads rearrange any other. */
#ifndef TILEWRIGHT_CODEGEN_PTX_MATMUL_SCALES_H
#define TILEWRIGHT_CODEGEN_PTX_MATMUL_SCALES_H

#include "codegen/ptx/matmul/fragments.h"
#include "ir/block_scales.h"

enum { CHUNK_SCALES = 4, CHUNK_LINES = 128, CHUNK_COLUMNS = 4, CHUNK_BYTES = 512 };

/* The load or the slot that holds a side's scales, if it has them as chunks; or NULL. */
const Op *source_of_chunks(const Op *matmul, Side side);

/* Whether they are such a tile, or a part of one. */
bool scales_are_cut_from_chunks(const Op *matmul, Side side);

/* Whether both sides' are in a slot which only the tensor cores read and release. */
bool scales_need_no_threads(const Op *matmul);

/* The columns of tensor memory for a product's scales, if its team has this many bands of rows. */
int scale_columns(const Op *matmul, int bands);

#endif
