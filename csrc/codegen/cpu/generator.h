/* What the parts of the CPU back end share.
 *
 * Each op that the schedule does not inline becomes a loop nest, whose body asks `evaluate` for its
 * operands at the current point. That follows inlined ops back to tiles in memory, each of which
 * has a view: of scratch, or of the user's array itself. */
#ifndef TILEWRIGHT_CODEGEN_CPU_GENERATOR_H
#define TILEWRIGHT_CODEGEN_CPU_GENERATOR_H

#include "codegen/cpu/schedule.h"
#include "codegen/cpu/writer.h"

#include <inttypes.h>

/* A piece of the thread's scratch. */
typedef struct ScratchBuffer {
    int64_t offset;
    int size_class;
    int needed_until;   /* by the tile now in it; at that time another may replace it in place */
    int reserved_until; /* a loop's carried values keep their buffers even while they are dead */
    int read_at;        /* the last op that `find_reads` saw reading it */
    int sole_reader;    /* the operand that did, if alone and element for element; else -1 */
    struct ScratchBuffer *next;
} ScratchBuffer;

typedef struct {
    int64_t bytes;
    const char *name; /* of a variable that holds them, if they are known only at run time */
} Stride;

typedef struct {
    const char *address;
    DType dtype;
    int rank;
    Stride strides[MAX_RANK];
    ScratchBuffer *buffer; /* that may hold it, densely */
    /* If not NULL, a vector bypasses the caches unless its address has one of these bits. */
    const char *unstreamed;
} View;

typedef struct {
    const char *text; /* of the first lane's index; NULL for 0 */
    int64_t step;     /* from lane to lane; 0 if the innermost loop does not move along this axis */
} Coordinate;

typedef struct {
    int lanes;
    Coordinate axes[MAX_RANK];
} LoopPoint;

/* The predicted address of the next tile of a load, which one loop over this tile prefetches. */
typedef struct {
    View view;
    int first_read_at, prefetched_at; /* times, or 0 */
    bool has_one_row;
} Prefetch;

typedef struct {
    const View *padding_row;
    const char *has_whole_rows; /* a run-time condition; if it fails, the tile is in its view */
} Halo;

/* Where the generated code holds a value. */
typedef struct {
    View *view;             /* of a tile in memory */
    CValue value;           /* of a single element; else the cached result of `evaluate` */
    const LoopPoint *point; /* at which that result was computed */
    Prefetch *prefetch;     /* of a loaded tile */
    const Halo *halo;       /* of a loaded tile whose rows are found one by one */
    const char *span;       /* if not NULL, only this many elements of each row are valid */
    const char *row_span;   /* likewise, along the first axis that is longer than 1 */
    int visit;              /* for `find_reads` */
} ValueStorage;

enum { SIZE_CLASS_COUNT = 40, SPAN_GRANULE = 64 /* divides every span */ };

typedef struct {
    int64_t bytes;
    ScratchBuffer *unused[SIZE_CLASS_COUNT];
    ScratchBuffer **expiring; /* lists, by time */
    int swept_until;
    int visit_count;
} ScratchAllocator;

typedef struct Spans Spans;

typedef struct {
    Writer *writer;
    Context *context;
    const Function *function;
    CpuSchedule schedule;
    ValueStorage *storages;
    ScratchAllocator scratch;
    Spans *spans;
    int now;          /* the time of the op being written */
    Section prologue; /* runs once for a batch of blocks */
    bool is_open_ended, has_streamed;
} CpuGenerator;

static inline ValueSchedule *schedule_of(const CpuGenerator *generator, const Value *value) {
    return &generator->schedule.values[value->id];
}

static inline ValueStorage *storage_of(const CpuGenerator *generator, const Value *value) {
    return &generator->storages[value->id];
}

/* ---- Scratch (scratch.c) ---- */

View dense_view(const char *address, DType dtype, int rank, const int64_t *extents);

/* Allocates a dense buffer that lives until the given time. */
View *reserve_view(CpuGenerator *generator, DType dtype, int rank, const int64_t *extents,
                   int until);
View *reserve_tile(CpuGenerator *generator, const Type *type, int until);

/* Records on each buffer how `op` reads it. Returns, for each operand, a buffer that the result
 * can overwrite in place, or NULL. The operands of an elementwise op all count as the first. */
ScratchBuffer **find_reads(CpuGenerator *generator, const Op *op);

/* Gives a value a variable, or a view: of `recycled`, unless that is NULL. */
void allocate_value(CpuGenerator *generator, const Value *value, ScratchBuffer *recycled);

/* ---- Reading and writing elements (evaluate.c) ---- */

CValue scalar_of(CpuGenerator *generator, const Value *value);
CValue evaluate(CpuGenerator *generator, const Value *value, const LoopPoint *point);
CValue evaluate_uncached(CpuGenerator *generator, const Op *op, const LoopPoint *point);

/* Whether the value is in memory, or is only another arrangement of one that is. */
bool find_view(CpuGenerator *generator, const Value *value, View *view);

/* `evaluate` caches by the address of the point, so each distinct point needs its own copy. */
LoopPoint *copy_point(CpuGenerator *generator, const LoopPoint *point);

/* Where a shape op reads its operand. */
LoopPoint *operand_point(CpuGenerator *generator, const Op *op, const LoopPoint *point);

/* Whether `read_view` can load whole vectors of elements that are so many bytes apart. */
bool is_vector_stride(int64_t stride, DType dtype);

const char *stride_text(CpuGenerator *generator, Stride stride);
const char *address_at(CpuGenerator *generator, const View *view, const LoopPoint *point);
CValue read_view(CpuGenerator *generator, const View *view, const LoopPoint *point);
void write_view(CpuGenerator *generator, const View *view, const LoopPoint *point, CValue value);
void write_value(CpuGenerator *generator, const Value *value, const LoopPoint *point,
                 CValue element);

/* ---- Casts of narrow integers to 32 bits (widen.c) ---- */

bool is_widening_cast(const Op *op);
CValue evaluate_widening_cast(CpuGenerator *generator, const Op *op, const LoopPoint *point);

/* ---- A `select` that has a rare path (rare_selects.c) ---- */

CValue evaluate_rare_select(CpuGenerator *generator, const Op *select, const LoopPoint *point);

/* ---- Loop nests (nest.c) ---- */

/* The bytes of the widest element involved in evaluating `value`, and the number of vector lanes
 * to use for such elements in a row of `extent`. */
int widest_in(const CpuGenerator *generator, const Value *value);
int choose_lanes(const CpuGenerator *generator, int widest, int64_t extent);

/* Loops over every axis but those in the mask `skipped`. */
typedef struct {
    LoopPoint point;
    int count;
    Loop loops[MAX_RANK];
} Rows;

void open_rows(CpuGenerator *generator, Rows *rows, const Type *type, unsigned skipped);
void open_spanned_rows(CpuGenerator *generator, Rows *rows, const Type *type, unsigned skipped,
                       const char *row_span);
void close_rows(CpuGenerator *generator, Rows *rows);

/* A vectorised loop along one axis, followed by one for the remainder. The caller writes the body,
 * at `point`, each time that `continue_vector_loop` returns true. */
typedef struct {
    const LoopPoint *row, *point;
    int axis, lanes;
    int unroll; /* vectors per trip; the caller may set it to a divisor of their number */
    int64_t done, extent;
    const char *span; /* may be set, to stop there instead */
    bool may_overlap; /* may be set, to make the remainder a whole vector that ends the row */
    Loop loop;
} VectorLoop;

VectorLoop start_vector_loop(const LoopPoint *row, int axis, int64_t extent, int lanes);
bool continue_vector_loop(CpuGenerator *generator, VectorLoop *row_loop);

/* Makes vectors of each of up to 8 columns into vectors of whole rows, by perfect shuffles. */
void interleave_vectors(Writer *writer, CValue *vectors, int count);

/* Computes all of `value` into `target`. */
void fill_view(CpuGenerator *generator, const View *target, const Value *value);

/* Likewise into a new dense buffer, which lasts for the current op. */
const View *compute_in_scratch(CpuGenerator *generator, const Value *value);

typedef struct {
    const View *target;
    const Value *value;
} Fill;

/* In one loop nest. The values have one shape. */
void compute_together(CpuGenerator *generator, const Fill *fills, int count);
void copy_view(CpuGenerator *generator, const View *target, const View *source, const Type *shape);

/* Ops that could be inlined but are not, and `concat`. */
void emit_computed(CpuGenerator *generator, const Op *op);
void emit_concat(CpuGenerator *generator, const Op *op);

/* ---- Transposes (transpose.c) ---- */

/* Swaps the lanes of two vectors so that `low` gets those of both whose number has the bit
 * `distance` clear, and `high` the others. A round of these is a step of a transpose. */
void exchange_lanes(Writer *writer, CValue *low, CValue *high, int distance);

/* A C function of (to, to_stride, from, from_stride, bytes, ahead). It transposes `side` rows of
 * `bytes`, a square at a time, and prefetches `ahead` of them. Words have 4 or 8 bytes. */
const char *declare_transpose(Writer *writer, int word_bytes, int side);

/* Copies from a view whose rows are not contiguous. */
void transpose_view(CpuGenerator *generator, const View *target, const View *source,
                    const Type *shape);

/* ---- Loads with a halo (halo.c) ---- */

bool has_halo(const Op *load);
const Halo *start_halo(CpuGenerator *generator, const Op *load, CValue has_whole_rows);

/* The row at a point, or at one of its lanes if they cross the rows. */
View halo_row(CpuGenerator *generator, const Op *load, const LoopPoint *point, int lane);
CValue read_with_halo(CpuGenerator *generator, const Op *load, const LoopPoint *point);

/* ---- Single elements of arrays (indexed.c) ---- */

/* With the atomicity, but not the fences, that `op` asks for. */
CValue read_element(CpuGenerator *generator, const Op *op, CValue mask, const char *address,
                    CValue padding);
void write_element(CpuGenerator *generator, const Op *op, CValue mask, const char *address,
                   CValue value);

/* A `gather`, `scatter` or `atomic`. */
void emit_indexed(CpuGenerator *generator, const Op *op);

/* ---- Tiles that are mostly padding (spans.c) ---- */

/* The first axis whose extent is above 1, or else the rank. */
int outer_axis(const Type *type);

void plan_spans(CpuGenerator *generator, const Function *function);

/* Defines the spans that the results of `op` are the first to need. */
void emit_spans(CpuGenerator *generator, const Op *op);

/* ---- The rest ---- */

void emit_load(CpuGenerator *generator, const Op *op); /* load_store.c */
void emit_store(CpuGenerator *generator, const Op *op);
void emit_fence(CpuGenerator *generator, const Op *op, MemoryOrder side);
void emit_combine(CpuGenerator *generator, const Op *op); /* combine.c */
void emit_sort(CpuGenerator *generator, const Op *op);    /* reorder.c */
void emit_take_along(CpuGenerator *generator, const Op *op);
void emit_mma(CpuGenerator *generator, const Op *op);         /* gemm.c */
void emit_block(CpuGenerator *generator, const Block *block); /* control.c */

#endif
