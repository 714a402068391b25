/* Traces the array of a load or a store back to what the launch knows, as a tensor map needs. */
#ifndef TILEWRIGHT_TARGET_ARRAY_ORIGIN_H
#define TILEWRIGHT_TARGET_ARRAY_ORIGIN_H

#include "ir/ir.h"

enum { NO_AXIS = -1, NO_SLOT = -1 };

/* A parameter, or an array of a list; perhaps sliced along one axis. */
typedef struct {
    const Value *pointer;
    const Value *list; /* the parameter that is its table, or NULL */
    const Value *row;  /* where the array's row starts in that table, in words; NULL for 0 */
    int last_column;
    int sliced_axis;    /* or NO_AXIS */
    const Value *first; /* of the slice; if NULL, `constant_first` */
    int64_t constant_first;
} ArrayOrigin;

bool find_array_origin(const Op *access, ArrayOrigin *origin);

/* The launch's slot that holds a value, or for an array of a list, its column; else NO_SLOT. */
int origin_slot(const ArrayOrigin *origin, const Value *value);

static inline bool is_known_at_launch(const ArrayOrigin *origin, const Value *value) {
    return value_is_constant(value, NULL) || origin_slot(origin, value) != NO_SLOT;
}

#endif
