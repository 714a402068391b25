/* What the four ways of multiplying tiles share. */
#ifndef TILEWRIGHT_CODEGEN_PTX_MATMUL_MATMUL_H
#define TILEWRIGHT_CODEGEN_PTX_MATMUL_MATMUL_H

#include "codegen/ptx/generator.h"
#include "codegen/ptx/matmul/scales.h"

/* A factor, or its scales. Its `outer` bits are the result's rows or columns. */
typedef struct {
    const Value *value;
    uint32_t depth, outer;
    LinearMap from_result;
    bool is_staged;
    SharedTile shared; /* if it is staged */
    Tile tile;         /* if not */
} Factor;

typedef struct {
    PtxGenerator *generator;
    Code *code;
    const Op *op;
    uint32_t rows, columns; /* bits of the result */
    int64_t depth;
    int step; /* the depth of one instruction */
    ThreadLayout layout;
    Factor factors[2], scales[2]; /* the latter, if it is block-scaled */
    bool has_signed_scales;
} Matmul;

/* The element of a factor that term `term` of the result's element `index` multiplies. */
static inline uint32_t factor_index(const Factor *factor, uint32_t index, int64_t term) {
    return linear_apply(&factor->from_result, index) | bits_deposit(term, factor->depth);
}

Matmul describe_matmul(PtxGenerator *generator, const Op *op);

/* The layout in which each thread has what its own elements of the result need. */
ThreadLayout factor_layout(const Matmul *matmul, Side side);

/* The layout in which tensor cores take a factor from registers, and the bits of one operand. */
ThreadLayout fragment_layout(const Matmul *matmul, Side side);
VectorShape fragment_shape(const Matmul *matmul, Side side);

/* A factor in registers, with zeros in any padding that is read. */
Tile factor_tile(Matmul *matmul, Side side, const ThreadLayout *layout);

/* The part of a factor for the step of the contraction that starts at `part->index`. */
Tile read_step(const Matmul *matmul, Side side, ThreadLayout layout, const SharedPart *part);

/* Takes the left factor in registers, if it is there already or costs nothing to put there. */
bool fetch_fragments(Matmul *matmul);

/* Takes a factor in registers in this layout, if its author placed it there (ops/place.c). */
bool keep_in_registers(Matmul *matmul, Side side, ThreadLayout layout);

/* Writes a factor to shared memory, contiguous along its depth if it `must_follow_depth`. */
void stage_factor(Matmul *matmul, Side side, bool must_follow_depth);

/* Does the same for 8-bit elements that are in shared memory across the depth, if it can. */
bool transpose_bytes(Matmul *matmul, Side side);

const char *tensor_core_type(DType dtype);
void multiply_with_fma(Matmul *matmul, Tile *sums);

/* ---- Products that run in the background ---- */

void multiply_with_wgmma(Matmul *matmul);
void await_wgmma(PtxGenerator *generator, const Op *op);
void multiply_with_tcgen05(Matmul *matmul);

/* Just before they start. */
void mark_unawaited_reads(const Matmul *matmul);

WgmmaView factor_view(const Matmul *matmul, Side side);

/* Describes the matrix that starts at element `index` of a staged factor; `is_by_warpgroup`, from
 * the start of each warpgroup's share. */
Operand matrix_descriptor(const Matmul *matmul, Side side, uint32_t index, bool is_by_warpgroup,
                          uint64_t more_fields);

#define TCGEN05_DESCRIPTOR_VERSION (1ull << 46)

/* The same for any staged operand, given all the fields but its start. */
Operand shared_descriptor(const Matmul *matmul, const Factor *factor, uint32_t index,
                          bool is_by_warpgroup, uint64_t fields);

/* ---- Block scales (scales.c). `index` is of the result ---- */

static inline int scales_per_step(const Matmul *matmul) {
    return (int)(mma_scale_count(matmul->op) * matmul->step / matmul->depth);
}

static inline int64_t first_scale_at(const Matmul *matmul, int64_t start) {
    return start / matmul->step * scales_per_step(matmul);
}

/* For tcgen05: all threads put the scales in shared memory, and one copies them to these columns.
 */
void stage_scales(Matmul *matmul);
void copy_scales(const Matmul *matmul, Operand is_elected);
PtxAddress scale_address(const Matmul *matmul, Side side, uint32_t index, int64_t scale);

/* For `mma.sync`: brings them to registers, and gives those for the step at `start`. */
void fetch_scales(Matmul *matmul);
Operand scale_word(const Matmul *matmul, Side side, uint32_t index, int64_t start);

/* That word has no signs. This negates the elements of a fragment whose scale is negative. */
void take_signs_of_scales(const Matmul *matmul, Side side, uint32_t index, int64_t start,
                          Vector *fragment);

/* Tells the analysis which factors were read from shared memory. */
void record_factors(const Matmul *matmul);

#endif
