/* What the files that write a kernel's tile IR share. */
#ifndef TILEWRIGHT_PASSES_TENSOR_EMIT_EMITTER_H
#define TILEWRIGHT_PASSES_TENSOR_EMIT_EMITTER_H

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
    VariableSet zeros; /* it is zero wherever one of these is outside its extent */
} EmittedTile;

/* The positions of a variable that the current tile covers. */
typedef struct {
    Value *start, *limit; /* int64; those from the limit on are padding */
    Value *first;         /* of this block's share, if the block loops over it */
    Value *number;        /* of the tile, counting along the variable */
    Block *block;         /* where `start` is known */
    bool is_ragged;       /* some tile may reach past the limit */
} TileRange;

typedef struct {
    Context *context;
    FusionPlanner *planner;
    FusedKernel *kernel;
    TensorLaunch *launch;
    Builder *builder;
    TileRange windows[MOST_VARIABLES];
    NodeList loads;
    Attributes access; /* what the `reshard` that this access serves asks of it */
} Emitter;

static inline TileRange *window_of(Emitter *emitter, const Variable *counter) {
    return &emitter->windows[__builtin_ctzll(counter->bit)];
}

/* ---- nodes.c ---- */

EmittedTile emit_node(Emitter *emitter, FusionNode *node);

/* ---- positions.c ---- */

Value *wide_integer(Emitter *emitter, int64_t integer);
Value *scalar_of_dim(Emitter *emitter, const Dim *dim); /* int64 */
Value *coefficient(Emitter *emitter, const Dim *dim, const Variable *variable);

/* Gives this block its tile along each counter. Returns the number of blocks. */
const Dim *open_windows(Emitter *emitter);

/* Of any variable that is not gathered. */
TileRange range_of(Emitter *emitter, const Variable *variable);
EmittedTile tile_of_dim(Emitter *emitter, const Dim *dim, DType dtype);
EmittedTile tile_is_below(Emitter *emitter, const Dim *dim, const Dim *bound);

/* Whether each position is within the extents of all the variables in `set`. */
EmittedTile tile_is_inside(Emitter *emitter, VariableSet set);

/* The numbers of some tiles in a block's share of a counter, as int64. */
typedef struct {
    Value *first, *end;
    bool is_reversed;
} TripRange;

TripRange all_trips(Emitter *emitter, const Variable *counter);

/* Opens the loop along a counter, and enters it. */
Op *open_tile_loop(Emitter *emitter, const Variable *counter, TripRange trips,
                   const ValueList *initial);
void close_tile_loop(Emitter *emitter, Op *loop, Value *const *carried);

/* ---- tiles.c ---- */

void append_axis(Emitter *emitter, Axes *axes, const Variable *variable);

/* With those of `set` that it lacks at the end. */
Axes extend_axes(Emitter *emitter, Axes axes, VariableSet set);
Axes without_axis(Emitter *emitter, const Axes *axes, const Variable *variable);
int find_axis(const Axes *axes, const Variable *variable);
const Type *type_of_axes(Emitter *emitter, DType dtype, const Axes *axes);

/* Reshapes a value that has as many elements as the axes. */
EmittedTile shape_as(Emitter *emitter, Value *value, Axes axes);

/* Permutes and broadcasts a tile to axes that include its own. */
Value *arrange(Emitter *emitter, EmittedTile tile, const Axes *axes);
EmittedTile apply_to_tiles(Emitter *emitter, Opcode code, DType dtype, Attributes attributes,
                           int count, const EmittedTile *operands);
EmittedTile combine_tiles(Emitter *emitter, Opcode code, EmittedTile left, EmittedTile right);
EmittedTile select_tiles(Emitter *emitter, EmittedTile condition, EmittedTile if_true,
                         EmittedTile if_false);
EmittedTile cast_tile(Emitter *emitter, EmittedTile tile, DType dtype);
EmittedTile zero_tile(Emitter *emitter, DType dtype);
EmittedTile real_tile(Emitter *emitter, DType dtype, double real);

/* Replaces the elements past the limit of `counter` with the scalar `filler`. */
EmittedTile fill_padding(Emitter *emitter, FusionNode *node, const Variable *counter,
                         Value *filler);

/* ---- accesses.c ---- */

Value *host_scalar(Emitter *emitter, const Value *scalar);
EmittedTile load_tile(Emitter *emitter, FusionNode *node);
void store_tile(Emitter *emitter, BufferAddress address, EmittedTile tile);

/* The part of an address that no variable changes, and the rest of it. */
Value *pointer_to(Emitter *emitter, BufferAddress address);
EmittedTile offsets_of(Emitter *emitter, const Dim *offset);

/* ---- scatters.c ---- */

void scatter_tile(Emitter *emitter, KernelStore store);

/* ---- reductions.c and products.c ----
 *
 * A loop carries a running result: `start` gives its first value, `step` takes in the current
 * tile, and `finish` gives the node's tile. */

void start_reduction(Emitter *emitter, const FusionNode *node, ValueList *running);
void step_reduction(Emitter *emitter, const FusionNode *node, Value **running);
EmittedTile finish_reduction(Emitter *emitter, const FusionNode *node, Value *const *running);

/* Whether one reduction gives both, as it does a maximum and its position. */
bool is_same_reduction(const FusionNode *node, const FusionNode *other);

/* Where one tile covers the variable. */
EmittedTile emit_whole_reduction(Emitter *emitter, FusionNode *node);
EmittedTile emit_whole_scan(Emitter *emitter, const FusionNode *node);
void emit_looped_scan(Emitter *emitter);

Value *start_product(Emitter *emitter, const FusionNode *node);
Value *step_product(Emitter *emitter, const FusionNode *node, Value *sum);
Value *scale_product(Emitter *emitter, const FusionNode *node, Value *sum, EmittedTile factor);
EmittedTile finish_product(Emitter *emitter, const FusionNode *node, Value *sum);

/* ---- sweeps.c ---- */

/* The tile of a reduction or a product. */
EmittedTile emit_contraction(Emitter *emitter, FusionNode *node);

/* ---- masks.c ---- */

/* The trips along `counter` outside which `node` is provably minus infinity. */
TripRange unmasked_trips(Emitter *emitter, FusionNode *node, const Variable *counter);

/* Likewise the trips in which any of the nodes may be other than zero. */
TripRange nonzero_trips(Emitter *emitter, const NodeList *nodes, const Variable *counter);

/* A bool scalar that is false only if no element of this tile of `condition` has that outcome. */
Value *may_have_outcome(Emitter *emitter, FusionNode *condition, bool outcome,
                        const Variable *counter);

/* ---- edge_tiles.c ---- */

/* `step_reduction` for a running maximum. Leaves its operand's tile padded with minus infinity. */
void step_maximum(Emitter *emitter, const FusionNode *maximum, Value **running);

#endif
