/* Where a matmul's operand lies in shared memory.
 *
 * It is cut along its contiguous axis into panels, whose rows have up to 128 bytes and are
 * swizzled. TMA writes a panel at a time, and wgmma reads them. Offsets are first worked out as if
 * each extent were a power of two. A trimmed tile then leaves the padding out:
 *
 *     float16[176, 96]     padded: 2 panels of 256 rows of 128 bytes    65,536 bytes
 *                         trimmed: 3 panels of 176 rows of  64 bytes    33,792 bytes
 */
#ifndef TILEWRIGHT_CODEGEN_PTX_TILES_PANELS_H
#define TILEWRIGHT_CODEGEN_PTX_TILES_PANELS_H

#include "codegen/ptx/tiles/bits.h"

/* Swizzled panels repeat with this period, and the hardware counts it from address zero. */
enum { PANEL_ALIGNMENT = 1024 };

typedef struct {
    int row_bytes, count;
    bool is_unswizzled;          /* whatever the length of its rows */
    int64_t bytes, padded_bytes; /* of one panel */
    int64_t extents[MAX_RANK];   /* that are stored, with the contiguous one for a single panel */
} Panels;

Panels panels_of(const Type *type, int contiguous_axis, bool is_trimmed);

/* The same, for a `slot`; and for a load or a gather that is to become one. */
Panels panels_of_op(const Op *op);
int staged_axis(const Op *op);

/* The `bytes` with which a load's tile would be one plain row-major panel; 0 if it cannot be. */
int unswizzled_row_bytes(const Op *load);

/* An author's layout that is not linear over bits, such as one with padded rows. Each bit of an
 * offset adds a weight to the address, and the sum is swizzled. */
typedef struct {
    uint32_t weights[INDEX_BITS];
    Swizzle swizzle;
    int vector_bytes; /* of the aligned runs that stay whole */
    /* Padding has no room. An offset is real if its bits under each mask are below the limit. */
    int limit_count;
    uint32_t masks[MAX_RANK], limits[MAX_RANK];
} Pitches;

typedef struct {
    LinearMap offsets;      /* from an index to bytes, before trimming */
    uint32_t origin;        /* the offset of index 0; offsets combine by exclusive or */
    Panels panels;          /* zero if nothing is trimmed */
    const Pitches *pitches; /* or NULL */
} SharedLayout;

SharedLayout slot_layout(const Op *slot);

/* The layout of the result of a rearrangement or an aligned extract, given that of its operand. */
SharedLayout layout_of_view(const SharedLayout *layout, const Op *view);

static inline uint32_t layout_offset(const SharedLayout *layout, uint32_t index) {
    return linear_apply(&layout->offsets, index) ^ layout->origin;
}

bool offset_is_trimmed_away(const SharedLayout *layout, uint32_t offset);
uint32_t offset_after_trimming(const SharedLayout *layout, uint32_t offset);

#endif
