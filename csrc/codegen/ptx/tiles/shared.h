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

/* A part of a shared tile: the index bits that a layout lacks come from `index`, and from
 * `variable_offset` (an image under `offsets`, whose bits are among `varying`). */
typedef struct {
    uint32_t index;
    Operand variable_offset;
    uint32_t varying;
    VectorShape order; /* register bits that the reader wants side by side, if any */
} SharedPart;

#define WHOLE_TILE (&(SharedPart){.variable_offset = word(0)})

Tile shared_read(Code *code, const SharedTile *source, const ThreadLayout *layout,
                 const SharedPart *part);

/* Where an offset of a layout ends up, once the padding before it is left out. */
Operand emit_trimming(Code *code, const SharedLayout *layout, Operand offset);

/* Starts copying the vector at `index` from global memory; or zeros, unless it `exists`. */
void shared_copy_async(Code *code, const SharedTile *target, const ThreadLayout *layout,
                       const VectorShape *shape, uint32_t index, PtxAddress source, Operand exists);

/* A new buffer that holds `tile` as swizzled panels. */
SharedTile shared_panels(Code *code, const Tile *tile, uint32_t contiguous);

/* Lets TMA and wgmma see what this thread has written, once a barrier has followed. */
void fence_for_async_proxy(Code *code);

/* Whether each thread already holds all that it would in layout `to`. */
bool converts_in_place(const ThreadLayout *from, const ThreadLayout *to);
Tile tile_convert(Code *code, const Tile *tile, const ThreadLayout *layout);

/* Goes through shared memory even to the same layout, so every copy gets the first one's value. */
Tile tile_exchange(Code *code, const Tile *tile, const ThreadLayout *layout);

#endif
