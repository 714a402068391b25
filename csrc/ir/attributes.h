/* The compile-time settings of an op. Zero is always the default, and is not printed. */
#ifndef TILEWRIGHT_IR_ATTRIBUTES_H
#define TILEWRIGHT_IR_ATTRIBUTES_H

#include "algebra/dim.h"
#include "algebra/swizzle.h"
#include "base/floats.h"

typedef enum { ORDER_WEAK, ORDER_RELAXED, ORDER_ACQUIRE, ORDER_RELEASE, ORDER_ACQ_REL } MemoryOrder;
typedef enum { SCOPE_NONE, SCOPE_BLOCK, SCOPE_CLUSTER, SCOPE_DEVICE, SCOPE_SYSTEM } MemoryScope;

typedef enum {
    UPDATE_EXCHANGE,
    UPDATE_ADD,
    UPDATE_MIN,
    UPDATE_MAX,
    UPDATE_AND,
    UPDATE_OR,
    UPDATE_XOR,
    UPDATE_CAS,
    UPDATE_MUL, /* not atomic */
} AtomicUpdate;

typedef enum { STORAGE_GLOBAL, STORAGE_SHARED, STORAGE_REGISTERS } Storage;

/* A mesh axis that splits one axis of a whole array. Its units are `start + i * stride`. */
typedef struct {
    int axis;
    const char *name; /* the user's, for messages */
    bool is_of_threads;
    const Dim *extent, *stride, *start;
} Split;

/* By axis, and for one axis outermost first. */
typedef LIST_OF(Split) SplitList;

bool splits_share_mesh_axis(const Split *left, const Split *right);

/* Among how many blocks, or blocks and threads, an axis is split. */
const Dim *splits_count_units(Context *context, const SplitList *splits, int axis,
                              bool counts_threads);

/* Those on one axis, outermost first. */
SplitList splits_on(Context *context, const SplitList *splits, int axis, bool includes_threads);

/* One digit of a coordinate along `axis`, and how many elements a step of it moves in memory. */
typedef struct {
    int axis;
    int64_t extent, stride;
} LayoutMode;

/* How an author arranges a tile in shared memory. An axis's fastest mode comes first. */
typedef struct {
    LIST_OF(LayoutMode) modes;
    Swizzle swizzle;
} MemoryLayout;

/* Each row: the attribute, its field and name in IR text, its C type and its form in IR text. */
#define ATTRIBUTES(X)                                                                              \
    X(BITS, bits, uint64_t, FORM_BITS)                                                             \
    X(AXIS, axis, int, FORM_INTEGER)                                                               \
    X(DIVISOR, divisor, int, FORM_INTEGER)                                                         \
    X(ROUNDING, rounding, Rounding, FORM_ROUNDING)                                                 \
    X(ORDER, order, MemoryOrder, FORM_ORDER)                                                       \
    X(SCOPE, scope, MemoryScope, FORM_SCOPE)                                                       \
    X(UPDATE, update, AtomicUpdate, FORM_UPDATE)                                                   \
    X(FLUSH, flush, bool, FORM_FLAG) /* subnormal operands and results count as zero */            \
    X(PROPAGATE_NAN, propagate_nan, bool, FORM_FLAG)                                               \
    X(COMMUTATIVE, commutative, bool, FORM_FLAG)                                                   \
    X(REVERSE, reverse, bool, FORM_FLAG)                                                           \
    X(FAST_ACCUMULATE, fast_accumulate, bool, FORM_FLAG)                                           \
    X(NO_TMA, no_tma, bool, FORM_FLAG)                                                             \
    X(BELOW_MAXIMUM, below_maximum, bool,                                                          \
      FORM_FLAG)                             /* an exponent is x - max(x), as in a softmax */      \
    X(READ_ONLY, read_only, bool, FORM_FLAG) /* the kernel changes nothing that this can see */    \
    X(STREAMED, streamed, bool, FORM_FLAG)   /* in pieces: through a ring, or online */            \
    X(TRIMMED, trimmed, bool, FORM_FLAG)     /* shared memory holds no padding for it */           \
    X(RARE, rare, bool, FORM_FLAG)           /* the condition is seldom true */                    \
    X(IN_PLACE, in_place, bool, FORM_FLAG)                                                         \
    X(STAGES, stages, int, FORM_INTEGER)                                                           \
    X(LAG, lag, int, FORM_INTEGER)                                                                 \
    X(BYTES, bytes, int, FORM_INTEGER)                                                             \
    X(OFFSET, offset, int, FORM_INTEGER)                                                           \
    X(PENDING, pending, int, FORM_INTEGER)                                                         \
    X(STORAGE, storage, Storage, FORM_STORAGE)                                                     \
    X(SPLITS, splits, const SplitList *, FORM_SPLITS)                                              \
    X(AXES, axes, const int64_t *, FORM_PER_AXIS)                                                  \
    X(STEPS, steps, const int64_t *, FORM_PER_AXIS)                                                \
    X(TEXT, text, const char *, FORM_TEXT)                                                         \
    X(USING, using, const char *, FORM_TEXT) /* the instruction that the author pinned */          \
    X(DIM, dim, const Dim *, FORM_DIM)                                                             \
    X(LAYOUT, layout, const MemoryLayout *, FORM_LAYOUT)                                           \
    /* The open scopes, outermost first, each as one axis over all of its units. */                \
    X(MESHES, meshes, const SplitList *, FORM_SPLITS)

/* What the pointers lead to must live as long as the function's context. */
#define X(identifier, field, Field, form) Field field;
typedef struct {
    ATTRIBUTES(X)
} Attributes;
#undef X

#define X(identifier, ...) ATTRIBUTE_POSITION_##identifier,
enum { ATTRIBUTES(X) ATTRIBUTE_COUNT };
#undef X

typedef uint64_t AttributeSet;

#define X(identifier, ...)                                                                         \
    ATTRIBUTE_##identifier = (AttributeSet)1 << ATTRIBUTE_POSITION_##identifier,
enum { ATTRIBUTES(X) };
#undef X

typedef enum {
    FORM_FLAG,
    FORM_INTEGER,
    FORM_ROUNDING,
    FORM_ORDER,
    FORM_SCOPE,
    FORM_UPDATE,
    FORM_STORAGE,
    FORM_SPLITS,
    FORM_BITS,
    FORM_PER_AXIS, /* one integer for each axis of the result */
    FORM_TEXT,
    FORM_DIM,
    FORM_LAYOUT,
} AttributeForm;

typedef struct {
    const char *name;
    AttributeForm form;
    size_t offset, size;
} AttributeInfo;

const AttributeInfo *attribute_info(int position);

/* The names of an enumerated form's values, ending with NULL; NULL for other forms. */
const char *const *attribute_choices(AttributeForm form);

/* The mask of attributes that are not at their default. */
AttributeSet attributes_present(const Attributes *attributes);
bool attributes_equal(const Attributes *left, const Attributes *right, int rank);

#endif
