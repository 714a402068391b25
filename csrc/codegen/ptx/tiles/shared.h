/* Tiles in shared memory, and changes of layout. */
#ifndef TILEWRIGHT_CODEGEN_PTX_TILES_SHARED_H
#define TILEWRIGHT_CODEGEN_PTX_TILES_SHARED_H

#include "codegen/ptx/tiles/panels.h"
#include "codegen/ptx/tiles/tile.h"

typedef struct {
    SharedBuffer *buffer;
    Operand base;
    SharedLayout layout; /* in bytes after `base` */
    DType dtype;
} SharedTile;

static inline bool shared_omits_padding(const SharedTile *tile) {
    return tile->layout.pitches && tile->layout.pitches->limit_count > 0;
}

/* Whether a transfer uses `ldmatrix` or `stmatrix`, where its layouts allow that. */
typedef enum { MATRICES_IF_BETTER, MATRICES_NEVER, MATRICES_ALWAYS } MatrixUse;

bool shared_suits_matrices(const SharedTile *tile, const ThreadLayout *layout);
bool shared_prefers_matrices(const SharedTile *tile, const ThreadLayout *layout);

/* Whether the lowest of an axis's `bits` run in order through 16 aligned bytes, in every row. */
bool shared_has_vectors_along(const SharedTile *tile, uint32_t bits);

/* A part of a shared tile: the index bits that a layout lacks come from `index`, and from
 * `variable_offset` (an image under `offsets`, whose bits are among `varying`). */
typedef struct {
    uint32_t index;
    Operand variable_offset;
    uint32_t varying;
    VectorShape order; /* register bits that the reader wants side by side, if any */
    MatrixUse matrices;
} SharedPart;

#define WHOLE_TILE (&(SharedPart){.variable_offset = word(0)})

Tile shared_read(Code *code, const SharedTile *source, const ThreadLayout *layout,
                 const SharedPart *part);

/* Of each thread's element at `index`; or of the tile's start, for padding that has no room. */
PtxAddress shared_element_address(Code *code, const SharedTile *tile, const ThreadLayout *layout,
                                  uint32_t index);

/* Where an offset of a layout ends up, once the padding before it is left out. */
Operand emit_trimming(Code *code, const SharedLayout *layout, Operand offset);

/* Starts copying the vector at `index` from global memory; or zeros, unless it `exists`. */
void shared_copy_async(Code *code, const SharedTile *target, const ThreadLayout *layout,
                       const VectorShape *shape, uint32_t index, PtxAddress source, Operand exists);

void shared_write_tile(Code *code, const SharedTile *target, const Tile *tile, MatrixUse matrices);

SharedTile shared_new_panels(Code *code, DType dtype, uint32_t bits, uint32_t contiguous);

/* A new buffer that holds `tile` as swizzled panels. */
SharedTile shared_panels(Code *code, const Tile *tile, uint32_t contiguous);

/* Lets TMA and wgmma see what this thread has written, once a barrier has followed. */
void fence_for_async_proxy(Code *code);

/* Whether each thread already holds all that it would in layout `to`. */
bool converts_in_place(const ThreadLayout *from, const ThreadLayout *to);
Tile tile_convert(Code *code, const Tile *tile, const ThreadLayout *layout);

/* Whether each warp does; and that change of layout, by shuffles (shuffles.c). */
bool converts_within_warps(const ThreadLayout *from, const ThreadLayout *to);
Tile tile_shuffle(Code *code, const Tile *tile, const ThreadLayout *layout);

/* Goes through shared memory even to the same layout, so every copy gets the first one's value. */
Tile tile_exchange(Code *code, const Tile *tile, const ThreadLayout *layout);

#endif
