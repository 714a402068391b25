/* One call of a kernel, flattened: the slots that its code reads, and the key that finds that code.
 *
 * A Call lives on the stack, with room for the usual kernel; only larger ones reach the allocator.
 * abi.h says what the slots are. */
#ifndef TILEWRIGHT_RUNTIME_CALL_H
#define TILEWRIGHT_RUNTIME_CALL_H

#include "runtime/array.h"
#include "runtime/graphs.h"

typedef enum {
    ENTRY_DEVICE, /* always first; `layout` holds the CALL_ bits, and `alias_group` tells apart the
                     signatures that a function has had */
    ENTRY_ARRAY,  /* followed by an ENTRY_INTEGER for each extent and stride that is known */
    ENTRY_LIST,   /* as an array, with what holds for all its elements */
    ENTRY_SCALAR, /* `layout` is 1 for a weak float; `value` is 1 + a NumPy scalar's own dtype */
    ENTRY_TUPLE,  /* `value` is the length, and `layout` is 1 for a list; the items follow */
    ENTRY_RECORD, /* `value` is the address of a RecordType; the fields follow */
    ENTRY_NONE,   /* this and the rest are constants */
    ENTRY_BOOL,
    ENTRY_INTEGER,
    ENTRY_REAL,   /* `value` holds the bits */
    ENTRY_OBJECT, /* `value` is the address of an object that the kernel holds */
} EntryKind;

enum { VECTOR_BYTES = 16 };

enum { CALL_FLAT_GRID = 1, CALL_SMALL_EXTENTS = 2, CALL_CHECKS_NANS = 4 };

/* Only GPU code gains from the first three, so only its keys have them. */
enum {
    LAYOUT_ALIGNED = 1,       /* the address, and each stride but the unit ones, by VECTOR_BYTES */
    LAYOUT_WHOLE_VECTORS = 2, /* and so are the extents of the unit axes */
    LAYOUT_POSITIVE = 4,      /* every extent and stride is */
    LAYOUT_ROW_MAJOR = 8,     /* of a tensor function's array */
};

/* Keys are compared as bytes, so this has no padding. */
typedef struct {
    uint8_t kind, dtype, rank, layout;
    int32_t alias_group; /* the first entry whose arrays may overlap this one's */
    union {
        int64_t value;
        struct {
            uint16_t unit_axes, wide_extents, wide_strides,
                ignored_strides; /* a bit for each axis */
        };
    };
} KeyEntry;

typedef struct {
    Context context;
    LIST_OF(KeyEntry) key;
    LIST_OF(uint64_t) slots;
    LIST_OF(Array) arrays;
    LIST_OF(int64_t) rows;      /* the tables of all lists, one after another */
    const Signature *signature; /* that its dims were solved by */
    int32_t grid[3];
    const Device *device;
    bool has_device_arrays;
    bool is_tensor;  /* it is of a tensor function, whose key holds shapes */
    char *workspace; /* for its temporaries, from the arrays' own library; or NULL */
    Interrupt interrupt;
    bool may_overlap;  /* a kernel that has a `grid_wait` may start before the one before ends */
    GraphDraft *graph; /* that takes its launches in place of the stream; or NULL */

    void *stream;
    bool has_stream;
    LIST_OF(void *) other_streams; /* that also use these arrays */
    bool has_hidden_stream; /* a library uses one that cannot be made to wait for the launch */

    KeyEntry key_storage[24];
    uint64_t slot_storage[64];
    Array array_storage[8];
} Call;

#define CALL_FAIL(call, kind, ...) context_fail(&(call)->context, kind, NULL, __VA_ARGS__)

#define FOR_EACH_ARRAY(array, call)                                                                \
    for (const Array *array = (call)->arrays.items;                                                \
         array < (call)->arrays.items + (call)->arrays.count; array++)

void call_begin(Call *call);

static inline void call_add_entry(Call *call, KeyEntry entry) {
    LIST_APPEND(&call->context, &call->key, entry);
}

static inline void call_add_slot(Call *call, uint64_t bits) {
    LIST_APPEND(&call->context, &call->slots, bits);
}

Array *call_new_array(Call *call, const Name *name, const Rule *rule);

/* The first stream that a call meets is the one that it runs in. */
void call_meet_stream(Call *call, void *stream);

/* Appends a slot for each dim, and checks every annotated shape (dims.c). */
void call_solve_dims(Call *call, const Signature *signature);

/* The device that the device arrays are on, or NULL if there are none. */
const Device *call_find_device(Call *call);

/* Puts in the key which arrays may overlap. */
void call_find_alias_groups(Call *call);

/* Once the call is sealed. */
void call_set_grid(Call *call, const int32_t grid[3]);

static inline bool call_has_blocks(const Call *call) {
    return call->grid[0] > 0 && call->grid[1] > 0 && call->grid[2] > 0;
}

/* For errors. */
static inline const char *call_noun(const Call *call) {
    return call->is_tensor ? "function" : "kernel";
}

static inline bool call_has(const Call *call, unsigned bit) {
    return call->key.items[0].layout & bit;
}

#endif
