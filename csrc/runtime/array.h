/* One array of a launch: where its elements are, and how to copy just those. */
#ifndef TILEWRIGHT_RUNTIME_ARRAY_H
#define TILEWRIGHT_RUNTIME_ARRAY_H

#include "runtime/device.h"
#include "runtime/dlpack.h"
#include "runtime/signature.h"

enum { NAMED_DEPTH = 4 };

/* Where a value is among the arguments, as in `layers[1].bias`. Made into text only for an error.
 */
typedef struct {
    const char *parameter;
    int depth;
    int indices[NAMED_DEPTH];
    const RecordType *records[NAMED_DEPTH]; /* NULL where the index is into a tuple or a list */
} Name;

Name name_of_item(const Name *name, const RecordType *record, int index);
const char *name_string(Context *context, const Name *name);

typedef struct {
    Name name;
    const Rule *rule;
    const Device *device; /* NULL for a host array */
    char *address;        /* of the first element */
    uintptr_t low, high;  /* the bytes that it spans; equal if it is empty */
    DType dtype;
    bool is_read_only;
    bool is_result; /* of a tensor function, so it holds nothing yet */
    int entry;      /* in the key; the arrays of a list share one */
    int slot;       /* of its pointer, or of its list's table */
    int row;        /* where it starts among the rows of the tables, or -1 outside a list */
    int cluster; /* the lowest of the arrays that its span overlaps, directly or through others */
    int rank;
    int64_t extents[MAX_RANK], strides[MAX_RANK]; /* in elements */
} Array;

/* Sets the dtype, the address, the extents and the strides; the device is the caller's to find. */
void array_read_dlpack(Context *context, const DLTensor *tensor, Array *array);
void array_set_rank(Context *context, Array *array, int64_t rank);

/* Sets `low` and `high`, and refuses a shape that no memory could hold. */
void array_find_span(Context *context, Array *array);

/* Whether their spans do. They may still share no element. */
static inline bool arrays_overlap(const Array *left, const Array *right) {
    return MAXIMUM(left->low, right->low) < MINIMUM(left->high, right->high);
}

void array_set_contiguous_strides(Array *array);

/* Needs the span. The stride along an axis that is never stepped along does not matter. */
bool array_is_row_major(const Array *array);

/* Zero along an axis that is never stepped along. `strides` may be the array's own. */
void array_strides_in_bytes(const Array *array, int64_t *strides);

/* Copy an array's elements to or from a staged one with the same strides, whose first element is at
 * `staged`. Gaps may be read, but those of the array itself are never written. */
void array_copy_to_staging(Session *session, const Array *array, char *staged);
void array_copy_from_staging(Session *session, const Array *array, const char *staged);

#endif
