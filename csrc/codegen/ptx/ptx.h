/* The PTX back end: from optimised IR to a kernel, and what launching it takes. */
#ifndef TILEWRIGHT_CODEGEN_PTX_PTX_H
#define TILEWRIGHT_CODEGEN_PTX_PTX_H

#include "codegen/record.h"

enum { LIST_MAP_BYTES_PER_WORD = 64 };

/* A number that the launch works out: `constant`, plus `factor` times what a slot holds. */
typedef struct {
    int slot; /* or NO_SLOT */
    int64_t constant, factor;
} LaunchValue;

/* How to encode a tiled tensor map, with zero fill and no interleave. Axis 0 is the contiguous
 * one, as in cuTensorMapEncodeTiled. Strides count elements; strides[0] is 1.
 *
 * An array of a list has its map in global memory, and the parameter is the address of them all.
 * The slots of such a plan are columns of the list's table. The map of the row that starts at word
 * w of the table is at byte w * LIST_MAP_BYTES_PER_WORD. */
typedef struct {
    int list_slot; /* of the table, or NO_SLOT */
    int pointer_slot;
    int element_bytes;
    int rank;
    LaunchValue extents[MAX_TMA_RANK], strides[MAX_TMA_RANK];
    int box[MAX_TMA_RANK];
    int row_bytes; /* of a box: 32, 64 or 128, swizzled; or 16 */
} TensorMapPlan;

/* One `.param` of the entry: the low bytes of a slot, a 128-byte tensor map, or the address of a
 * list's maps. */
typedef struct {
    int slot;
    const TensorMapPlan *tensor_map; /* or NULL */
} PtxParameter;

typedef struct {
    const char *source;
    const char *entry;
    int threads;        /* of one block, along x */
    int shared_bytes;   /* dynamic */
    int parts;          /* blocks along x for each block of the kernel's grid */
    bool has_grid_wait; /* so it may start before the kernel before it has finished */
    LIST_OF(PtxParameter) parameters;
    CodeRecord record;
} PtxProgram;

/* The result lives in the function's context. */
PtxProgram ptx_generate(const Function *function, const GpuTarget *target,
                        const PassObserver *observer);

#endif
