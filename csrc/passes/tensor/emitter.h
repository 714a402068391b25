/* What the files that write a kernel's tile IR share. */
#ifndef TILEWRIGHT_PASSES_TENSOR_EMITTER_H
#define TILEWRIGHT_PASSES_TENSOR_EMITTER_H

#include "passes/tensor/graph.h"

/* Variables in some order. A tile has no axis for one whose size is 1. */
typedef struct {
    int rank;
    VariableSet set;
    const Variable *variables[MAX_RANK];
} Axes;

/* A tile keeps the order that its memory had, until a consumer needs another. */
typedef struct EmittedTile {
    Value *value;
    Axes axes;
} EmittedTile;

/* The positions of a variable that the current tile covers. */
typedef struct {
    Value *start, *limit; /* int64; those from the limit on are padding */
    Value *first;         /* of this block's share, if the block loops over it */
    Block *block;         /* where `start` is known */
    bool is_ragged;       /* some tile may reach past the limit */
} TileRange;

typedef struct {
    Context *context;
    FusionPlanner *planner;
    FusedKernel *kernel;
    Builder *builder;
    TileRange windows[MOST_VARIABLES];
    NodeList loads;
    Attributes access; /* what the `reshard` that this access serves asks of it */
} Emitter;

static inline TileRange *window_of(Emitter *emitter, const Variable *variable) {
    return &emitter->windows[__builtin_ctzll(variable->bit)];
}

/* ---- emit.c ---- */

EmittedTile emit_node(Emitter *emitter, FusionNode *node);

/* Opens the loop over a block's share of a variable, and enters it. */
Op *open_tile_loop(Emitter *emitter, const Variable *variable, bool is_reversed, int count,
                   Value *const *initial);
void close_tile_loop(Emitter *emitter, Op *loop, int count, Value *const *carried);

/* ---- tiles.c ---- */

void append_axis(Emitter *emitter, Axes *axes, const Variable *variable);

/* With those of `set` that it lacks at the end. */
Axes extend_axes(Emitter *emitter, Axes axes, VariableSet set);
int find_axis(const Axes *axes, const Variable *variable);
const Type *type_of_axes(Emitter *emitter, DType dtype, const Axes *axes);

/* Permutes and broadcasts a tile to axes that include its own. */
Value *arrange(Emitter *emitter, EmittedTile tile, const Axes *axes);
EmittedTile apply_to_tiles(Emitter *emitter, Opcode code, DType dtype, Attributes attributes,
                           int count, const EmittedTile *operands);
EmittedTile combine_tiles(Emitter *emitter, Opcode code, EmittedTile left, EmittedTile right);

/* Replaces the elements past the limit of `variable` with the scalar `filler`. */
EmittedTile fill_padding(Emitter *emitter, FusionNode *node, const Variable *variable,
                         Value *filler);

/* ---- accesses.c ---- */

Value *host_scalar(Emitter *emitter, const Value *scalar);
Value *scalar_of_dim(Emitter *emitter, const Dim *dim); /* int64 */
EmittedTile tile_of_dim(Emitter *emitter, const Dim *dim, DType dtype);

/* Whether each position of a variable is one of its own. */
EmittedTile tile_is_inside(Emitter *emitter, const Variable *variable);
EmittedTile load_tile(Emitter *emitter, FusionNode *node);
void store_tile(Emitter *emitter, BufferAddress address, EmittedTile tile);

/* ---- combines.c ---- */

EmittedTile emit_reduction(Emitter *emitter, FusionNode *node);
EmittedTile emit_whole_scan(Emitter *emitter, FusionNode *node);
void emit_looped_scan(Emitter *emitter);
EmittedTile emit_product(Emitter *emitter, FusionNode *node);

#endif
