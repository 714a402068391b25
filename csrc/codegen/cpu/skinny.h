/* Products of few rows, whose weights are not packed. Both kinds add to `sums`. */
#ifndef TILEWRIGHT_CODEGEN_CPU_SKINNY_H
#define TILEWRIGHT_CODEGEN_CPU_SKINNY_H

#include "codegen/cpu/gemm.h"

/* With weights that lie along the depth (skinny.c). */
bool suits_dot_products(const Gemm *gemm);
void emit_dot_products(const Gemm *gemm, const LoopPoint *batch, const View *sums);

/* With a `column_major_factor` (skinny_columns.c). */
void emit_column_products(const Gemm *original, const LoopPoint *batch, const View *sums);

/* ---- What the two share (skinny.c) ---- */

enum { PREFETCH_DISTANCE = 4096 }; /* bytes, at least */

/* The microkernel for the same dtypes that takes one row at a time. */
Microkernel dot_microkernel(const Gemm *gemm);

static inline bool is_biased(const Microkernel *microkernel) {
    return microkernel->form == FORM_BIASED_DOT;
}

/* A C variable that starts at `address`, for a loop to advance. */
const char *new_cursor(Writer *writer, const char *address);

/* Writes `jump` for when `row` is padding, and so are all after it. They add nothing unless a
 * weight is not finite, and in that case there is a NaN among this row's `count` sums, which are at
 * the address `sums`. */
void jump_if_padding(const Gemm *gemm, const char *row, const char *sums, int64_t count,
                     const char *jump);

#endif
