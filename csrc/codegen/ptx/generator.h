/* What the parts of the PTX back end share.
 *
 * Planning comes first: how many warps, which instruction for each matmul and load, and a layout
 * for each tile. Then one walk over the IR emits code. A consumer asks for an operand in the layout
 * that it needs, and gets it recomputed, read from shared memory or converted. So a plan can make
 * code slow, but not wrong. */
#ifndef TILEWRIGHT_CODEGEN_PTX_GENERATOR_H
#define TILEWRIGHT_CODEGEN_PTX_GENERATOR_H

#include "codegen/ptx/ptx.h"
#include "codegen/ptx/tiles/shared.h"
#include "target/instructions.h"

enum { WARP_THREADS = 32, WARPGROUP_BITS = 7, REGISTERS_PER_MULTIPROCESSOR = 65536 };

typedef struct TileBinding TileBinding;
typedef struct Staging Staging;
typedef struct Postponed Postponed;

typedef struct {
    int use_count;
    int lazy_depth;   /* above 0, it is computed only on demand, in the layout that is asked for */
    bool is_flexible; /* and no layout suits it better than another */
    bool has_layout;
    ThreadLayout layout;
    bool feeds_matmul, feeds_wgmma;
    bool is_for_producer;
    bool is_in_flight; /* a wgmma is still writing it, in the registers that its loop carries */
    TileBinding *bindings;
    Staging *stagings;
    TileVariable variable; /* of a carried value, or a result of control flow */
    Operand element;       /* inside a combine function */
} ValueState;

/* Loads that reach shared memory ahead of their use, through one circular queue. */
typedef struct {
    bool is_tma;
    OpList loads;
    int stage_bytes, stages;
    OpList addressing;  /* cp.async: the ops of the loop that the loads depend on */
    const Op *last_use; /* TMA: the stage is free after this op */
    bool feeds_wgmma;
    SharedBuffer *buffer, *barriers;
    int lag;              /* cp.async: trips for which a stage is still read after its own */
    Operand stage, phase; /* variables */
    Operand held;         /* TMA: a variable, if each stage is released a trip late */
} Ring;

typedef struct {
    InstructionKind instruction; /* of a matmul or a load */
    bool is_read_only;           /* of a load or a gather, as in Site */
    bool is_for_producer;
    int position;    /* in the order of the text */
    Ring *ring;      /* that a load goes through, or that a loop fills with cp.async */
    int ring_offset; /* of a load, within a stage */
    int exit_label, next_label;
    bool leaves_wgmma_in_flight; /* of a loop */
    Postponed *postponed;
} OpState;

/* What gives way, a step at a time, if the kernel does not fit shared memory. */
typedef struct {
    int most_stages; /* 0: no rings */
    int scratch_bytes;
} Budget;

typedef struct {
    Context *context;
    Function *function;
    const GpuTarget *target;
    Budget budget;
    Code *code;
    ValueState *values;
    OpState *ops;
    LIST_OF(Ring *) rings;
    PtxProgram program;
    int64_t accumulators; /* elements of matmul results that are live together */
    bool reduces_rows, chains_matmuls;
    bool uses_hopper; /* instructions that only sm_90a has */
    int producer_threads;
    int entry_registers, consumer_registers; /* if the producer hands some over; else 0 */
    bool is_producer;                        /* the walk is for the warp that issues TMA loads */
    Operand block_index[3];
} PtxGenerator;

static inline ValueState *value_state(const PtxGenerator *generator, const Value *value) {
    return &generator->values[value->id];
}

static inline OpState *op_state(const PtxGenerator *generator, const Op *op) {
    return &generator->ops[op->id];
}

/* Every choice goes through here, so that the last one for each op is on record. */
static inline InstructionKind choose_instruction(const PtxGenerator *generator, Site site) {
    generator->program.record.sites[site.op->id] = site;
    return instruction_choose(&site);
}

/* ---- Before planning ---- */

Arithmetic ptx_arithmetic(const GpuTarget *target);

/* Leaves only matmuls whose dtypes some instruction takes. */
const Function *widen_matmuls(const Function *function, const GpuTarget *target);

/* ---- Planning ---- */

int hinted_warps(const Function *function); /* or 0 */
void plan_threads(PtxGenerator *generator);
void plan_early_loads(PtxGenerator *generator);
void plan_laziness(PtxGenerator *generator);
void plan_rings(PtxGenerator *generator);
void plan_layouts(PtxGenerator *generator);

/* Marks what the producer must run to issue these loads. Fails if it cannot follow the kernel. */
bool plan_producer(PtxGenerator *generator, const OpList *loads);

/* Whether any thread can work out the op's result from its operands, at any time. */
bool op_is_replayable(const PtxGenerator *generator, const Op *op);
bool op_is_in_loop(const Op *op);
bool loop_runs_every_trip(const Op *loop); /* a `for` with no `break`, `continue` or `return` */
int register_limit(const PtxGenerator *generator); /* of a thread that holds tiles */

/* How many elements at a time a gather or a scatter could move. */
int indexed_run(const Op *op);

ThreadLayout access_layout(const PtxGenerator *generator, const Op *access);
ThreadLayout matmul_layout(const PtxGenerator *generator, const Op *matmul);

/* Tensor cores transpose only 16-bit operands. Others pass through registers to be turned. */
bool factor_needs_transposing(const PtxGenerator *generator, const Op *matmul, int side);
ThreadLayout transposing_layout(const PtxGenerator *generator, const Op *matmul, int side);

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

SharedTile stage_tile(PtxGenerator *generator, const Tile *tile, uint32_t contiguous);

/* Puts a value in shared memory, as far outside loops as it can. */
SharedTile stage_value(PtxGenerator *generator, const Value *value, uint32_t contiguous);

/* ---- Ops ---- */

void generate_block(PtxGenerator *generator, const Block *block);
void generate_op(PtxGenerator *generator, const Op *op);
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
void generate_block_indices(PtxGenerator *generator);

Operand emit_element(Code *code, const Op *op, const Operand *operands);
Tile emit_elementwise(PtxGenerator *generator, const Op *op, const ThreadLayout *layout);

/* ---- The order of accesses to global memory ---- */

bool op_acquires(const Op *op);
const char *access_qualifiers(PtxGenerator *generator, const Op *op); /* ".relaxed.gpu.global" */
void order_before_access(PtxGenerator *generator, const Op *op);
void emit_global_load(PtxGenerator *generator, const Op *op, Operand guard,
                      const VectorShape *shape, const Vector *vector, PtxAddress address);

void emit_global_store(PtxGenerator *generator, const Op *op, Operand guard,
                       const VectorShape *shape, const Vector *vector, PtxAddress address);

/* Binds what an access has read. An ordered one reads only in the first copy. */
void order_after_access(PtxGenerator *generator, const Op *op, const Tile *result);

/* ---- Rings ---- */

/* Steps as Python's range does. All but the step and its magnitude are variables. */
typedef struct {
    Operand counter, remaining;
    Operand step, magnitude;
} LoopCounter;

LoopCounter counter_begin(PtxGenerator *generator, const Op *loop);
Operand counter_is_running(Code *code, const LoopCounter *counter);
void counter_advance(Code *code, const LoopCounter *counter);

/* Where a load's tile is in the given stage of its ring. */
SharedTile ring_tile(PtxGenerator *generator, const Op *load, Operand stage);
uint32_t contiguous_bits(const Op *load); /* along which its tile is laid out in shared memory */

/* cp.async, for loads and for gathers. */
ThreadLayout copying_layout(const PtxGenerator *generator, const Op *load, int run);
void copy_loaded(PtxGenerator *generator, const Op *load, const SharedTile *target);
void copy_gathered(PtxGenerator *generator, const Op *gather, const SharedTile *target);

/* cp.async: before a loop, and at the top of each trip. */
LoopCounter pipeline_fill(PtxGenerator *generator, const Op *loop);
void pipeline_step(PtxGenerator *generator, const Op *loop, const LoopCounter *ahead);

/* TMA. The first emits the producer's whole program, and leaves the other warps to go on. */
void generate_producer(PtxGenerator *generator);
void generate_tma_load(PtxGenerator *generator, const Op *load);
void release_stages(PtxGenerator *generator, const Op *finished);
void hold_stages(Code *code, Ring *ring); /* until `release_held`, a trip later */
void release_held(Code *code, const Ring *ring);
void emit_tma_load(PtxGenerator *generator, const Op *load, const SharedTile *target,
                   PtxAddress barrier);
void emit_tma_store(PtxGenerator *generator, const Op *store, const Tile *tile);

/* wgmma across the trips of a loop: before the loop, before each op in it, and after it. */
void plan_overlap(PtxGenerator *generator, const Op *loop);
void await_postponed(PtxGenerator *generator, const Op *op);
void drain_wgmma(PtxGenerator *generator, const Op *loop);

#endif
