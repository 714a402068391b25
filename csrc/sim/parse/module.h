/* A PTX module, decoded once so that running an instruction parses and looks up nothing.
 *
 * A register is a row of 32 words, one for each lane of a warp; a 64-bit register is two rows, low
 * then high. Immediates are rows too, held by the module. A predicate is a mask in a row's first
 * word. Each file that executes instructions lists their forms, and all else is refused. */
#ifndef TILEWRIGHT_SIM_PARSE_MODULE_H
#define TILEWRIGHT_SIM_PARSE_MODULE_H

#include "base/floats.h"
#include "base/list.h"
#include "sim/simulator.h"

enum { LANES = 32 };

typedef struct {
    uint32_t lanes[LANES];
} RegisterRow;

typedef enum { KIND_BITS, KIND_UNSIGNED, KIND_SIGNED, KIND_FLOAT, KIND_PREDICATE } TypeKind;

typedef struct {
    const char *name;
    TypeKind kind;
    int bits;
    int parts;          /* 2 for a packed pair */
    FloatFormat format; /* of one part, if it is a float of up to 32 bits */
} PtxType;

typedef enum {
    SPACE_GENERIC,
    SPACE_GLOBAL,
    SPACE_SHARED,
    SPACE_LOCAL,
    SPACE_PARAM,
    SPACE_CONST
} Space;

/* A generic address holds its space in the top byte, which is zero in every host address. The
 * module's own .global variables lie with its constants. */
enum { WINDOW_SHIFT = 56 };

static inline uint64_t window_of(Space space) {
    return space <= SPACE_GLOBAL ? 0 : (uint64_t)space << WINDOW_SHIFT;
}

typedef struct SimOperand {
    const RegisterRow *constant; /* or NULL, for the register at `row` */
    int row;
    uint8_t bits; /* 1 for a predicate; 0 for a list, a label or an operand that was left out */
    bool is_negated, is_written;
    int count;                      /* of `items` */
    const struct SimOperand *items; /* a list in braces, or a tensor's coordinates */
    int64_t value;                  /* an immediate, or a label's instruction */
    int64_t offset;                 /* added to an address */
} SimOperand;

/* Acquire and release are bits, and every order but the weak one has ORDER_STRONG. */
enum { ORDER_STRONG = 1, ORDER_ACQUIRE = 2, ORDER_RELEASE = 4 };

/* A comparison is the set of outcomes for which it holds. */
enum { IS_LESS = 1, IS_EQUAL = 2, IS_GREATER = 4, IS_UNORDERED = 8 };

typedef enum {
    COMBINE_NONE,
    COMBINE_ADD,
    COMBINE_MIN,
    COMBINE_MAX,
    COMBINE_AND,
    COMBINE_OR,
    COMBINE_XOR,
    COMBINE_INCREMENT,
    COMBINE_DECREMENT,
    COMBINE_EXCHANGE,
    COMBINE_COMPARE_AND_SWAP,
} AtomicOperation;

/* The modifiers after an opcode, such as `.rn` or `.global`. A field is zero unless one sets it. */
typedef struct {
    uint8_t rounding;    /* a Rounding */
    uint8_t space;       /* a Space */
    uint8_t order;       /* ORDER_ bits */
    uint8_t comparison;  /* IS_ bits */
    uint8_t combination; /* an AtomicOperation */
    uint8_t count;       /* of .v2, .x4 or .3d; else 1 */
    uint8_t reaches_cluster, is_multicast;
    uint8_t group_blocks;    /* of .cta_group */
    uint8_t scaled_elements; /* that share a scale, in a block-scaled product */
    uint8_t has_e4m3_scales;
    uint8_t rounds_to_integer, flushes, saturates, is_satfinite, is_relu, keeps_nan;
    uint8_t is_block_scoped, is_read_only, is_transposed, is_aligned, writes_carry;
} Modifiers;

/* Which lanes must reach an instruction before any of them runs it. */
typedef enum {
    CONVERGE_NONE,
    CONVERGE_MEMBERS, /* those that its last operand names */
    CONVERGE_WARP,
} Convergence;

typedef struct Warp Warp;
typedef struct SimInstruction SimInstruction;

/* One syntactic form of an instruction, and how to execute it. Each table ends with a zeroed
 * form. */
typedef struct {
    /* The opcode, then groups of words, as in "add rn|rz? ftz? f32". A group gives one word, or
     * may give none if it ends in `?`. Types keep their order; `#` stands for a number. */
    const char *pattern;
    const char *operands; /* a letter each; see operands.c */
    void (*execute)(Warp *warp, const SimInstruction *instruction); /* NULL for a branch */
    int operation;           /* tells apart the forms that share `execute` */
    int capability, version; /* the least that have it, as in 80 and 70 for sm_80 and PTX 7.0 */
    Convergence convergence;
    bool may_converge_apart; /* the lanes may be at different instructions of this form */
    /* What is wrong with a decoded instruction, or NULL. May be NULL itself. */
    const char *(*check)(const SimInstruction *instruction);
} Form;

/* As a form's capability: one of sm_90a, sm_100a and sm_120a, or any target of that kind. */
enum { HOPPER_ONLY = -90, BLACKWELL_ONLY = -100, SM_120_ONLY = -120, ANY_SPECIFIC = -1 };
enum { SPECIFIC_BLACKWELL = -2 }; /* sm_100a, or a later one of that kind */

#define FORM(pattern_, operands_, ...)                                                             \
    {.pattern = pattern_, .operands = operands_, .execute = __VA_ARGS__}

extern const Form SIM_INTEGER_FORMS[], SIM_FLOAT_FORMS[], SIM_CONVERSION_FORMS[], SIM_MOVE_FORMS[],
    SIM_CONTROL_FORMS[], SIM_COLLECTIVE_FORMS[], SIM_MEMORY_FORMS[], SIM_ATOMIC_FORMS[],
    SIM_FENCE_FORMS[], SIM_BARRIER_FORMS[], SIM_MBARRIER_FORMS[], SIM_COPY_FORMS[],
    SIM_BULK_FORMS[], SIM_MATRIX_FORMS[], SIM_WARPGROUP_FORMS[], SIM_CLUSTER_FORMS[],
    SIM_TENSOR_MEMORY_FORMS[], SIM_TCGEN05_FORMS[];

struct SimInstruction {
    const Form *form;
    SimOperand *operands;
    int operand_count;
    int guard; /* a predicate's row, or -1 */
    bool is_guard_negated;
    Modifiers modifiers;
    const PtxType *types[4];
    int m, n, k;              /* of a matrix shape */
    const Location *location; /* may be NULL */
    int line;                 /* in the PTX */
    const char *mnemonic;
};

/* For each lane of a load, store or atomic. */
static inline int access_bytes(const SimInstruction *instruction) {
    return instruction->types[0]->bits / 8 * instruction->modifiers.count;
}

typedef struct {
    const char *name;
    int offset, bytes;
} EntryParameter;

/* The special registers. Those with axes take three numbers each. */
typedef enum {
    SPECIAL_THREAD = 0,
    SPECIAL_BLOCK_SIZE = 3,
    SPECIAL_BLOCK = 6,
    SPECIAL_GRID_SIZE = 9,
    SPECIAL_CLUSTER = 12,
    SPECIAL_CLUSTERS = 15,
    SPECIAL_PLACE_IN_CLUSTER = 18,
    SPECIAL_CLUSTER_SIZE = 21,
    SPECIAL_LANE = 24,
    SPECIAL_RANK,
    SPECIAL_RANKS,
    SPECIAL_WARP,
    SPECIAL_LANES_EQUAL,
    SPECIAL_LANES_BELOW,
    SPECIAL_LANES_UP_TO,
    SPECIAL_LANES_ABOVE,
    SPECIAL_LANES_FROM,
    SPECIAL_DYNAMIC_SHARED_BYTES,
    SPECIAL_MULTIPROCESSOR,
    SPECIAL_MULTIPROCESSORS,
    SPECIAL_CLOCK,
    SPECIAL_COUNT,
} Special;

/* A shared address holds the rank of its block above this bit, as on hardware. Triton and CUTLASS
 * both rely on that. */
enum { RANK_SHIFT = 24, MOST_BLOCKS = 8 };

/* A register that starts as the address of a shared variable in the warp's own block. */
typedef struct {
    int row;
    uint64_t address;
} OwnAddress;

struct SimModule {
    const char *entry;
    int capability, version;
    bool is_specific; /* to one architecture, as sm_90a is */
    LIST_OF(EntryParameter) parameters;
    LIST_OF(SimInstruction) instructions; /* the last one exits */
    int row_count;
    int special_rows[SPECIAL_COUNT]; /* 0 if unused: rows 0 and 1 take discarded results */
    int parameter_bytes, local_bytes, variable_bytes;
    uint8_t *variables; /* initial contents of the .const and .global variables */
    int shared_start, static_shared_end, dynamic_shared_start; /* addresses */
    int shared_access_sizes; /* the bitwise or of the sizes of all that may access shared memory */
    int required_threads[3], most_threads, most_registers, least_blocks; /* 0 if not given */
    int cluster_blocks;                /* along x, and at least 1 */
    LIST_OF(OwnAddress) own_addresses; /* only if there are several */
    int tcgen05_blocks;                /* the .cta_group of all those instructions, or 0 */
    bool uses_tensor_memory, has_tcgen05_fences;
};

/* ---- mnemonics.c ---- */

/* NULL if there is none. */
const PtxType *sim_type_find(const char *name, size_t length);

/* Fills in the form, types, shape and modifiers. Returns what is wrong, or NULL. */
const char *sim_decode_mnemonic(Context *context, const SimModule *module,
                                SimInstruction *instruction);

#endif
