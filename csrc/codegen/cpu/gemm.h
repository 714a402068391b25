/* What the files that generate an `mma` share. gemm.c describes the design. */
#ifndef TILEWRIGHT_CODEGEN_CPU_GEMM_H
#define TILEWRIGHT_CODEGEN_CPU_GEMM_H

#include "codegen/cpu/generator.h"
#include "codegen/cpu/microkernels.h"

enum { MOST_PHASES = 8, MOST_SKINNY_ROWS = 32, MAX_MICROTILE_ROWS = 8, MAX_MICROTILE_VECTORS = 4 };

static inline int64_t divide_up(int64_t numerator, int64_t denominator) {
    return (numerator + denominator - 1) / denominator;
}

/* A right factor that lies along the depth: a tile of [batch, column, depth...]. Vectors run along
 * one depth axis. Short ones, such as that of a byte's two halves, are unrolled as phases. Loops go
 * over the others, as over groups of weights that share a scale. */
typedef struct {
    CpuGenerator *generator;
    const Value *value;
    int column_axis, vector_axis, lanes;
    int64_t strides[MAX_RANK]; /* of each depth axis, in the merged depth */
    unsigned unrolled;         /* a mask of axes */
    int phases;
    const Value *code; /* a float made from 4 bits, if the weights are looked up by it */
} DepthMajor;

typedef struct {
    CpuGenerator *generator;
    Writer *writer;
    const Op *op;
    Microkernel microkernel;
    DepthMajor weights;        /* its `value` is NULL if the right factor lies along the columns */
    int row_axis, column_axis; /* the last two */
    int64_t rows, columns, depth;
    bool starts_from_zero;
    const char *real_rows; /* how many come before the zero padding of an edge tile, or NULL */

    /* For a packed product. */
    int bytes, lanes;                    /* of sums */
    int word_bytes;                      /* of packed factors */
    int64_t padded_columns;              /* whole vectors */
    int mr, nr;                          /* the rows and columns of a microtile */
    int64_t row_panels, full_row_panels; /* the others have `mr - 1` rows */
    const char *depth_bytes;             /* excludes the zero padding of an edge tile */
    int rows_ahead; /* of the left factor, which each call of the microkernel prefetches */
} Gemm;

/* The address of a panel, and its row stride in bytes. */
typedef struct {
    const char *address, *stride;
} Matrix;

/* ---- Reading a depth-major factor (weights.c) ---- */

DepthMajor describe_depth_major(CpuGenerator *generator, const Op *mma);

/* The loops along the whole depth. The caller writes their body each time that `continue_depth`
 * returns true. A last, partial vector is moved back to overlap the one before it. */
typedef struct {
    const DepthMajor *factor;
    Rows groups;
    Loop loop;
    int64_t done;
    int overlap;    /* the first lanes, which an earlier trip has covered */
    bool hides_end; /* may be set, for a loop of dot-product instructions */
} DepthLoop;

void open_depth(DepthLoop *loop, const DepthMajor *factor, const LoopPoint *batch);
bool continue_depth(DepthLoop *loop);
int64_t count_depth_trips(const DepthMajor *factor);

/* Where a phase of the current trip is in the merged depth. */
Coordinate depth_position(const DepthLoop *loop, int phase);

/* Call this for each column between `open_depth` and the first `continue_depth`. */
CValue compute_weight_table(const DepthLoop *loop, const char *column);
CValue read_weights(const DepthLoop *loop, const char *column, int phase, CValue table);

/* A copy of a loop's bound that the C compiler knows nothing of. If gcc knows that a loop runs, it
 * gives each sum of a dot-product instruction a second register, and they spill. */
const char *hide_bound(Writer *writer, const char *bound);

/* The largest load that `value` is computed from, or NULL. */
const Value *find_streamed_load(CpuGenerator *generator, const Value *value);

/* ---- Packing (pack.c) ---- */

LoopPoint *matrix_point(const Gemm *gemm, const LoopPoint *batch, const char *row,
                        const char *column);
Matrix matrix_at(const Gemm *gemm, const View *view, const LoopPoint *point);

/* Whether a factor is in memory with contiguous rows. */
bool find_rows(const Gemm *gemm, const Value *value, View *view);

/* Makes left elements what the microkernel's instruction takes. */
CValue bias_left(const Gemm *gemm, CValue elements);

/* `word`, with `elements` as its element number `position`. */
CValue insert_in_word(const Gemm *gemm, CValue word, CValue elements, int position);

/* Column panels, as [panel, depth word, nr] words. */
const View *pack_right(const Gemm *gemm, const LoopPoint *batch);
const char *panel_address(const Gemm *gemm, const View *panels, const char *column);

/* A row panel, which is left in place if it can be. */
Matrix pack_left(const Gemm *gemm, const LoopPoint *batch, const char *first, const char *count);

/* ---- The packed microkernel (microtile.c) ---- */

void choose_microtile(Gemm *gemm);

/* A C function of (a, a_stride, b, b_stride, c, c_stride, depth_bytes, corrections). If
 * it prefetches rows, their address and stride follow. */
const char *declare_microkernel(const Gemm *gemm, int rows, int64_t columns, bool is_corrected);

#endif
