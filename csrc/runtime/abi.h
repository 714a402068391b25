/* The argument ABI: how a call's arguments become 64-bit slots, and what code may assume of them.
 *
 *     argument         slots
 *     number           its bits
 *     array            address, extents, strides (in elements)
 *     list of arrays   address of a table, length; a row of the table is an array's slots
 *     tuple, record    those of its items
 *     constant         none
 *
 * The dims follow, and then the integer arguments that a program takes as dims. Then come a
 * kernel's message log and flattened grid, or a tensor function's results. The front end is told of
 * the slots by `abi_describe` alone, which reads only the key. So code never relies on a fact that
 * another call with the same key lacks. */
#ifndef TILEWRIGHT_RUNTIME_ABI_H
#define TILEWRIGHT_RUNTIME_ABI_H

#include "runtime/call.h"

static inline int abi_array_words(int rank) {
    return 1 + 2 * rank;
}

static inline DType abi_result_dtype(const Type *type) {
    return type->dtype == DTYPE_INDEX ? DTYPE_INT64 : type->dtype;
}

/* ---- At each launch ---- */

/* `array` is from `call_new_array`, and has its address, dtype, extents and strides. */
void abi_add_array(Call *call, Array *array);
void abi_add_list_element(Call *call, Array *array, int index, int length);

/* Completes the key, once all arguments are in. */
void abi_seal(Call *call, const Device *device);

/* An integer argument of a tensor function that the code takes as a dim, or was specialised on. */
typedef struct {
    int slot;
    bool is_dim;   /* it may be anything but negative */
    int64_t value; /* or else it must be this */
} IntegerGuard;

typedef LIST_OF(IntegerGuard) IntegerGuardList;

static inline bool abi_guard_allows(const IntegerGuard *guard, int64_t value) {
    return guard->is_dim ? value >= 0 : value == guard->value;
}

/* NULL if the code takes any value in this slot. */
const IntegerGuard *abi_find_guard(const IntegerGuardList *guards, int slot);

/* Once the code is chosen: a slot for each integer argument that `function` takes as a dim, and for
 * each dim that it binds as it runs. */
void abi_add_integer_dims(Call *call, const IntegerGuardList *guards, const Function *function);

/* Last of all. `array` is the call's newest, is dense, and overlaps no other. */
void abi_add_result(Call *call, Array *array);

/* ---- For exported code, which cannot be compiled again for the call at hand ---- */

/* How little a kernel's code assumes: all that its example shows; that, but no alignment; or
 * nothing of strides and overlap either. */
typedef enum { FOR_EXAMPLE, FOR_UNALIGNED, FOR_ANY_VIEW } Generality;

/* Strikes facts from a sealed call's key. */
void abi_generalise(Call *call, Generality generality);

/* What code that was compiled for the entry `assumed` needs and `array` lacks, or NULL. It does not
 * look at the dtype, the rank, static sizes or overlap. */
const char *abi_unmet_need(const Call *call, const Array *array, const KeyEntry *assumed);

/* ---- At each compile. These have the fields of the classes in `_arguments.py` ---- */

typedef struct {
    const char *name;
    DType dtype;
    bool is_pointer;
    int divisor;
    Range range;
    int alias_group;
    const Atom *variable;
} AbiSlot;

typedef LIST_OF(AbiSlot) AbiSlotList;

typedef struct {
    int slot;
    bool is_known, is_static;
    int64_t known;
    int substitute; /* or 0 */
} AbiSize;

typedef struct AbiArgument {
    const KeyEntry *entry;
    const Rule *rule;
    int slot; /* its first */
    AbiSize *extents, *strides;
    const Dim **shape;   /* of a tensor function's array */
    AbiSlotList columns; /* of a list's table */
    LIST_OF(struct AbiArgument)
    items; /* of a tuple or a record; for a list, one that describes all */
} AbiArgument;

/* Returns the tuple of all arguments, and appends every slot to `slots`. */
AbiArgument abi_describe(Call *call, const Name *names, AbiSlotList *slots);

#endif
