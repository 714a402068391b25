/* The PTX back end: from optimised IR to a kernel, and what launching it takes. */
#ifndef TILEWRIGHT_CODEGEN_PTX_PTX_H
#define TILEWRIGHT_CODEGEN_PTX_PTX_H

#include "codegen/record.h"

enum { NO_SLOT = -1 };

/* A number that the launch works out: `constant`, plus `factor` times what a slot holds. */
typedef struct {
    int slot; /* or NO_SLOT */
    int64_t constant, factor;
} LaunchValue;

/* How to encode a tiled tensor map, with zero fill and no interleave. Axis 0 is the contiguous
 * one, as in cuTensorMapEncodeTiled. Strides count elements; strides[0] is 1. */
typedef struct {
    int pointer_slot;
    int element_bytes;
    int rank;
    LaunchValue extents[MAX_TMA_RANK], strides[MAX_TMA_RANK];
    int box[MAX_TMA_RANK];
    int row_bytes; /* of a box: 32, 64 or 128, swizzled; or 16 */
} TensorMapPlan;

/* One `.param` of the entry: the low bytes of a slot, or a 128-byte tensor map. */
typedef struct {
    int slot;
    const TensorMapPlan *tensor_map; /* or NULL */
} PtxParameter;

typedef struct {
    const char *source;
    const char *entry;
    int threads;      /* of one block, along x */
    int shared_bytes; /* dynamic */
    int parts;        /* blocks along x for each block of the kernel's grid */
    LIST_OF(PtxParameter) parameters;
    CodeRecord record;
} PtxProgram;

/* The result lives in the function's context. */
PtxProgram ptx_generate(const Function *function, const GpuTarget *target,
                        const PassObserver *observer);

#endif
