/* What the parts of PTX emission share.
 *
 * The passes in schedule/ have already chosen warps, instructions and waits. Emission chooses a
 * layout for each tile, and then makes one walk over the IR. A consumer asks for an operand in the
 * layout that it needs, and gets it recomputed, read from shared memory or converted. So a choice
 * of layout can make code slow, but not wrong. */
#ifndef TILEWRIGHT_CODEGEN_PTX_GENERATOR_H
#define TILEWRIGHT_CODEGEN_PTX_GENERATOR_H

#include "codegen/ptx/ptx.h"
#include "codegen/ptx/schedule/schedule.h"
#include "codegen/ptx/tiles/shared.h"
#include "ir/rare_paths.h"

typedef struct TileBinding TileBinding;
typedef struct Staging Staging;
typedef struct Ring Ring;
typedef struct TensorMemory TensorMemory;

typedef struct {
    bool has_layout;
    ThreadLayout layout;
    TileBinding *bindings;
    Staging *stagings;
    TileVariable variable;    /* of a carried value, a result of control flow, or one in flight */
    const Value *accumulator; /* if it is in flight: a value with the same registers, or itself */
    Operand element;          /* inside a combine function */
    Ring *ring;               /* that it is the handle of */
} ValueState;

typedef struct {
    int exit, next;
} OpLabels;

/* Shared memory that a wgmma may still be reading. */
typedef struct {
    const Op *matmul;
    SharedBuffer *buffer;
} UnawaitedRead;

typedef struct {
    Context *context;
    const Function *function;
    const GpuTarget *target;
    const BlockShape *shape;
    SharedBudget budget;
    const TileUsage *usage;
    const bool *is_rare; /* by value id */
    Code *code;
    ValueState *values;
    OpLabels *labels; /* by op id */
    LIST_OF(UnawaitedRead) unawaited;
    TensorMemory *tensor_memory; /* NULL unless the kernel uses tcgen05 */
    LIST_OF(const ThreadSlice *) slices;
    PtxProgram program;
    Operand block_index[3];
} PtxGenerator;

static inline ValueState *value_state(const PtxGenerator *generator, const Value *value) {
    return &generator->values[value->id];
}

static inline const TileUsage *usage_of(const PtxGenerator *generator, const Value *value) {
    return &generator->usage[value->id];
}

Arithmetic ptx_arithmetic(const GpuTarget *target);

/* ---- Before the walk ---- */

void plan_layouts(PtxGenerator *generator);
void plan_accumulators(PtxGenerator *generator);

ThreadLayout access_layout(const PtxGenerator *generator, const Op *access);

/* How many elements at a time a gather, a scatter or an atomic can move. */
int indexed_width(const PtxGenerator *generator, const Op *op);

/* For an `async_load` or an `async_gather`. */
ThreadLayout copying_layout(const PtxGenerator *generator, const Op *copy);

/* ---- Values ---- */

void bind_tile(PtxGenerator *generator, const Value *value, Tile tile);
void bind_scalar(PtxGenerator *generator, const Value *value, Operand element);
void bind_staged(PtxGenerator *generator, const Value *value, SharedTile tile);

Tile tile_in(PtxGenerator *generator, const Value *value, const ThreadLayout *layout);
Operand scalar_operand(PtxGenerator *generator, const Value *value);

/* The layout in which a value costs least. */
ThreadLayout natural_layout(const PtxGenerator *generator, const Value *value);

/* Finds a value, or what it is a view of, in shared memory. */
bool find_staged(const PtxGenerator *generator, const Value *value, SharedTile *found);

/* The same, unless shared memory only has a copy of what registers hold. */
bool find_only_staged(const PtxGenerator *generator, const Value *value, SharedTile *found);

/* After a write to shared memory, if anything in the kernel reads it other than through threads. */
void publish_to_async_proxy(PtxGenerator *generator);

SharedTile stage_tile(PtxGenerator *generator, const Tile *tile, uint32_t contiguous);

/* Puts a value in shared memory, as far outside loops as it can. */
SharedTile stage_value(PtxGenerator *generator, const Value *value, int contiguous_axis);

/* The registers that a value in flight shares with those that it comes from and becomes. */
const TileVariable *accumulator_variable(PtxGenerator *generator, const Value *value);

/* ---- Ops ---- */

void generate_block(PtxGenerator *generator, const Block *block);
void generate_op(PtxGenerator *generator, const Op *op);
void generate_place(PtxGenerator *generator, const Op *op);
void generate_thread_slice(PtxGenerator *generator, const Op *scope);
void generate_branch(PtxGenerator *generator, const Op *op);
void generate_scope(PtxGenerator *generator, const Op *op);
void generate_counted_loop(PtxGenerator *generator, const Op *op);
void generate_loop(PtxGenerator *generator, const Op *op);
void generate_exit(PtxGenerator *generator, const Op *op);
void generate_reshape(PtxGenerator *generator, const Op *op);
void generate_extract(PtxGenerator *generator, const Op *op);
void generate_concat(PtxGenerator *generator, const Op *op);
void generate_reduce(PtxGenerator *generator, const Op *op);
void generate_scan(PtxGenerator *generator, const Op *op);
void generate_matmul(PtxGenerator *generator, const Op *op);
void generate_load(PtxGenerator *generator, const Op *op);
void generate_store(PtxGenerator *generator, const Op *op);
void generate_indexed(PtxGenerator *generator, const Op *op);
void generate_async_load(PtxGenerator *generator, const Op *op);
void generate_async_gather(PtxGenerator *generator, const Op *op);
void generate_async_commit(PtxGenerator *generator, const Op *op);
void generate_async_wait(PtxGenerator *generator, const Op *op);
void generate_ring(PtxGenerator *generator, const Op *op);
void generate_slot(PtxGenerator *generator, const Op *op);
void generate_specialize(PtxGenerator *generator, const Op *op);
void generate_next_stage(PtxGenerator *generator, const Op *op);
void generate_release(PtxGenerator *generator, const Op *op);
/* Where an array is picked from a list, which is often outside the loop that loads from it. */
void acquire_maps_of_element(PtxGenerator *generator, const Op *element);
void generate_tma_load(PtxGenerator *generator, const Op *op);
void generate_mma_async(PtxGenerator *generator, const Op *op);
void generate_mma_wait(PtxGenerator *generator, const Op *op);
void generate_mma_result(PtxGenerator *generator, const Op *op);
void generate_mma_scale(PtxGenerator *generator, const Op *op);
void generate_turn(PtxGenerator *generator, const Op *op);
void generate_grid_dependency(PtxGenerator *generator, const Op *op);
void generate_block_indices(PtxGenerator *generator);
void generate_prologue(PtxGenerator *generator);

Operand emit_element(Code *code, const Op *op, const Operand *operands);
Tile emit_extract(PtxGenerator *generator, const Op *op);
Tile emit_elementwise(PtxGenerator *generator, const Op *op, const ThreadLayout *layout);
Tile emit_rare_select(PtxGenerator *generator, const Op *select, const ThreadLayout *layout);

/* ---- Placements ---- */

void add_remark(PtxGenerator *generator, const Op *op, const char *text);
void remark_on_matmul(PtxGenerator *generator, const Op *op);

/* The layout in which a matmul takes a factor from registers. */
ThreadLayout layout_for_factor(PtxGenerator *generator, const Op *op, int side);

/* ---- The order of accesses to global memory ---- */

const char *access_qualifiers(PtxGenerator *generator, const Op *op); /* ".relaxed.gpu.global" */
void order_before_access(PtxGenerator *generator, const Op *op);
void record_access(PtxGenerator *generator, const Op *op, const ThreadLayout *layout,
                   uint32_t vector, uint32_t edge_vector);
void emit_global_load(PtxGenerator *generator, const Op *op, Operand guard,
                      const VectorShape *shape, const Vector *vector, PtxAddress address);

void emit_global_store(PtxGenerator *generator, const Op *op, Operand guard,
                       const VectorShape *shape, const Vector *vector, PtxAddress address);

/* Binds what an access has read. An ordered one reads only in the first copy. */
void order_after_access(PtxGenerator *generator, const Op *op, const Tile *result);

/* ---- TMA ---- */

PtxAddress full_barrier(PtxGenerator *generator, const Op *slot);
void emit_tma_store(PtxGenerator *generator, const Op *store, const Tile *tile);

#endif
