/* The scales of block-scaled products, for `mma.sync` and `tcgen05.mma`. */
#ifndef TILEWRIGHT_SIM_INSTRUCTIONS_BLOCK_SCALES_H
#define TILEWRIGHT_SIM_INSTRUCTIONS_BLOCK_SCALES_H

#include "sim/instructions/lanes.h"

/* Where one instruction's scales are in a word, and how to read them. */
typedef struct {
    int first_byte, count;
    bool is_e4m3; /* and else e8m0 */
} ScaleBytes;

/* Scales one row or column of a factor, whose `depth` elements are `step` apart (matrices.c). */
void sim_apply_scales(const Warp *warp, ScaleBytes bytes, uint32_t word, double *elements,
                      int depth, int step);

/* As `sim_access_tensor_memory`, for a write by `tcgen05.cp` (tensor_memory.c). */
uint32_t *sim_copy_to_tensor_memory(const Accessor *accessor, const ThreadBlock *block,
                                    uint32_t address, int columns);

#endif
