/* What the files that write a placed kernel's tile IR share. */
#ifndef TILEWRIGHT_PASSES_TENSOR_PLACED_EMITTER_H
#define TILEWRIGHT_PASSES_TENSOR_PLACED_EMITTER_H

#include "passes/tensor/placed/placed.h"

typedef struct {
    Context *context;
    Placer *placer;
    const PlacedLaunch *launch;
    Partition *partition;
    Builder *builder;
    PlacedSourceList *sources;
    Value *unit;       /* the block's number, as an int32 */
    Value *guard;      /* which is true wherever the partition is running */
    const Op *control; /* the outermost that is being built */
    Op **controls;     /* the tile op for each control op, by id */
} PlacedEmitter;

/* ---- emit.c ---- */

Value *tile_of_share(PlacedEmitter *emitter, Share *share);

/* A tile drops the leading axes of length 1 that take it above rank 2. */
int dropped_axes(const BlockWindow *window);
const Type *type_of_window(PlacedEmitter *emitter, DType dtype, const BlockWindow *window);
Value *shape_like(PlacedEmitter *emitter, Value *tile, const BlockWindow *window);

/* `start + i * step` along one axis of a window, as a tile that broadcasts to the window's. */
Value *window_positions(PlacedEmitter *emitter, const BlockWindow *window, int axis, DType dtype);

/* ---- scalars.c ---- */

Value *placed_parameter(PlacedEmitter *emitter, PlacedSource source, const Type *type, Facts facts);
Value *passed_scalar(PlacedEmitter *emitter, const Value *scalar);

/* As int64. The first is one parameter, which TMA can use as an extent or a stride. */
Value *passed_dim(PlacedEmitter *emitter, const Dim *dim);
Value *evaluated_dim(PlacedEmitter *emitter, const Dim *dim);

/* Whether this block is the first of those that have its share of a value. */
Value *is_first_owner(PlacedEmitter *emitter, const Value *value);

/* ---- accesses.c ---- */

Value *load_share(PlacedEmitter *emitter, const Share *share);
Value *gather_share(PlacedEmitter *emitter, const Share *share);
void store_share(PlacedEmitter *emitter, const PlacedStore *store);

/* ---- moves.c ---- */

Attributes load_attributes_for(const PlacedEmitter *emitter, const Share *share);
Attributes store_attributes_for(PlacedEmitter *emitter, const PlacedStore *store);
Value *emit_reshard(PlacedEmitter *emitter, const Share *share, Value *tile);

/* The thread splits of a share's tile, on a GPU; or NULL. */
const SplitList *thread_splits_of(PlacedEmitter *emitter, const Share *share);

/* Asks for the share's thread splits, if nothing that it comes from has. */
Value *divide_among_threads(PlacedEmitter *emitter, const Share *share, Value *tile);

/* What a loop carries in shared memory is stored there at the start of each trip. */
Value *before_staging(const Share *carried, Value *tile);
Value *staged_again(PlacedEmitter *emitter, const Op *loop, const Share *carried);

#endif
