/* The IR: SSA values, and ops that hold single-block regions.
 *
 * A kernel is one Function, with every call inlined. Arrays do not exist here: an array is a
 * pointer with scalar extents and strides, so slices and arrays chosen by a branch need nothing
 * special. Every block ends with an exit (`yield` or `next`) that names an op around it, or with
 * a control op that is never left by its own end. opcodes.h says what each op means. */
#ifndef TILEWRIGHT_IR_IR_H
#define TILEWRIGHT_IR_IR_H

#include "base/table.h"
#include "ir/opcodes.h"

enum {
    MAX_RANK = 16,
    MAX_NESTING = 256, /* of regions; bounds every recursive walk */
    MAX_TILE_ELEMENTS = 1 << 24,
    MAX_VALUES = 1 << 19,
    MAX_GRID_EXTENT = (1 << 24) - 1,
    SYMBOLIC = -1,
};

/* Types are interned in their function's context: equal types are the same pointer. */
typedef struct {
    DType dtype;
    bool is_pointer; /* to global memory that holds `dtype`; always of rank 0 */
    int rank;
    int64_t extents[MAX_RANK]; /* SYMBOLIC, or at least 1 unless it is a whole array */
    const Dim *dims[MAX_RANK]; /* where the extent is SYMBOLIC; back ends never see one */
    int64_t size;              /* the number of elements, or SYMBOLIC */
} Type;

/* What is known of every element of a value. The builder works it out as it goes. */
typedef struct {
    Range range;           /* of a bool or an integer */
    int64_t divisor;       /* divisibility: a power of two that divides the integer or address */
    uint64_t alias_groups; /* a pointer may overlap only pointers that share a bit with it */
} Facts;

/* How a tile varies along one axis; read it with `value_axis_facts`. Zero says nothing. */
typedef struct {
    uint8_t constancy, contiguity, divisibility;
} PackedAxisFacts;

typedef struct Op Op;
typedef struct Block Block;

typedef struct {
    int id; /* below `value_count`, to index side tables */
    const Type *type;
    Op *op;       /* that has it as a result; NULL for an argument of `block` */
    Block *block; /* where it is defined */
    int position; /* among the results or arguments */
    Facts facts;
    PackedAxisFacts axes[MAX_RANK];
} Value;

typedef LIST_OF(Value *) ValueList;
typedef LIST_OF(Op *) OpList;
typedef LIST_OF(const Location *) LocationList;

struct Op {
    Opcode code;
    int id; /* below `op_count` */
    ValueList operands, results;
    Attributes attributes;
    const Location *location; /* may be NULL */
    /* The source operation that this op came from, numbered from 1 by the front end; or 0. A pass
     * gives the ops that it builds the provenance of the op that they replace, so the id ties
     * together the forms of one operation in every stage of the IR. */
    int provenance;
    bool is_backward; /* differentiation made it; handed on like the provenance */
    Block *block;
    Op *previous, *next;
    int region_count;
    Block *regions[2];
    Op *target;   /* of an exit */
    OpList exits; /* that have this op as their target */
};

struct Block {
    Op *owner; /* NULL for a function's body */
    ValueList arguments;
    Op *first, *last;
    int depth;
    bool is_open; /* the builder is in it, so its values can be used */
};

/* Overrides of the compiler's choices; zero leaves the choice to it. */
typedef struct {
    int num_warps, num_stages, occupancy, num_ctas;
    int alternative; /* of a tensor function's tiles, counting from the best that is predicted */
    bool fast_math;
    bool unsigned_scales; /* the author promises that no scale of a product has its sign set */
    bool plain_schedule;  /* warpgroups take no turns and blocks make no pairs; tuning tries it */
    bool small_extents;   /* any extent that TMA could take fits 32 bits; the launch checks that */
    bool flat_grid;       /* its grid may be too tall for a GPU; see `flatten_grid` */
    bool fixed_grid;      /* its blocks are those of the author's mesh, so none may be split */
    bool fixed_rounding;  /* `decide_rounding` ran on the tensor function that this came from */
} Hints;

typedef struct {
    const char *name;     /* the user's text, for messages; unsafe as an identifier */
    const Atom *variable; /* the dim whose value this is, or NULL */
    bool is_rebound;      /* it starts at its least value, and `bind_dim` changes it */
} Parameter;

/* The arguments of `body` are the parameters: one for each 64-bit slot that a launch fills, in
 * order, used or not. Passes never remove or reorder them, but may append more. */
typedef struct Function {
    Context *context;
    const char *name; /* the user's text */
    const Location *location;
    bool is_tensor; /* its values are whole arrays; passes/tensor makes kernels of it */
    Hints hints;
    Block *body;
    LIST_OF(Parameter) parameters;
    LIST_OF(struct Function *) callees; /* the kernels that a tensor function launches */
    int value_count, op_count;
    Table *types;
} Function;

/* ---- Types (type.c) ---- */

const Type *type_scalar(Function *function, DType dtype);
const Type *type_pointer(Function *function, DType dtype);
const Type *type_tile(Function *function, DType dtype, int rank, const int64_t *extents);
const Type *type_symbolic(Function *function, DType dtype, int rank, const Dim *const *dims);
const Type *type_with_dtype(Function *function, const Type *type, DType dtype);
const Type *type_with_extent(Function *function, const Type *type, int axis, int64_t extent);
const Dim *type_dim(Function *function, const Type *type, int axis);
const Dim *type_size(Function *function, const Type *type);
bool type_same_extent(const Type *left, int left_axis, const Type *right, int right_axis);
bool type_same_shape(const Type *left, const Type *right);

/* As in IR text: `float32[4, M * 2]`, `int32`, `*float16`. */
const char *type_string(Context *context, const Type *type);

/* ---- Structure (ir.c). New ops come from the builder; these serve it and in-place passes ---- */

Function *function_new(Context *context, const char *name, const Location *location);
Value *function_add_parameter(Function *function, const Type *type, Parameter parameter);

/* An op in no block yet, with copies of the operands and as many empty regions as it needs. */
Op *op_new(Function *function, Opcode code, int count, Value *const *operands);
Value *op_add_result(Function *function, Op *op, const Type *type);
Value *block_add_argument(Function *function, Block *block, const Type *type);

/* Puts an op that is in no block before `before`, or last if that is NULL. */
void op_insert(Function *function, Op *op, Block *block, Op *before);
void op_unlink(Op *op);
void op_set_target(Function *function, Op *exit, Op *target);

#define FOR_EACH_OP(op, block) for (Op *op = (block)->first; op; op = op->next)
#define FOR_EACH_OP_REVERSED(op, block) for (Op *op = (block)->last; op; op = op->previous)

/* Every op in `block` at any depth, in the order of the text. */
#define FOR_EACH_NESTED_OP(op, block)                                                              \
    for (Op *op = (block)->first; op; op = op_following(op, block))
Op *op_following(const Op *op, const Block *root);

/* An op, and then every op in its regions. */
#define FOR_EACH_OP_WITHIN(op, outer)                                                              \
    for (const Op *op = (outer); op != (outer)->next; op = op_following(op, (outer)->block))

/* ---- Questions (ir.c) ---- */

static inline bool op_has(const Op *op, unsigned traits) {
    return (opcode_info(op->code)->traits & traits) != 0;
}

static inline bool op_acquires(const Op *op) {
    return op->attributes.order == ORDER_ACQUIRE || op->attributes.order == ORDER_ACQ_REL;
}

static inline bool op_is_loop(const Op *op) {
    return op->code == OP_FOR || op->code == OP_LOOP;
}

static inline bool op_sorts(const Op *op) {
    return op->code == OP_SORT || op->code == OP_BITONIC_MERGE;
}

static inline Value *op_operand(const Op *op, int position) {
    return op->operands.items[position];
}

static inline Value *op_result(const Op *op) {
    return op->results.items[0];
}

/* The op that defines `value`, if it has this opcode; else NULL. */
static inline Op *value_from(const Value *value, Opcode code) {
    return value->op && value->op->code == code ? value->op : NULL;
}

static inline bool value_is_reference(const Value *value) {
    return value_from(value, OP_ARGUMENT) || value_from(value, OP_VARIABLE) ||
           value_from(value, OP_EMPTY);
}

enum { PUT_VALUES = 1, PUT_MASK, PUT_POSITIONS }; /* among the operands of a `put` */

/* The reference that a `write` or a `put` changes, all of it or a part. */
static inline const Value *written_reference(const Op *write) {
    const Value *place = op_operand(write, 0);
    while (!value_is_reference(place))
        place = op_operand(place->op, 0);
    return place;
}

bool value_is_constant(const Value *value, uint64_t *bits); /* `bits` may be NULL */
bool value_is_integer(const Value *value, int64_t *integer);
bool value_equals_integer(const Value *value, int64_t integer);
bool value_is_zero(const Value *value); /* a constant with no bit set, so not -0.0 */

/* Whether `block` is one of the regions of `op`, or inside one. */
bool op_encloses(const Op *op, const Block *block);

/* The outermost loop that holds `user` but not the definition of `value`, or NULL. The value must
 * stay alive until that loop ends. */
const Op *loop_around_use(const Op *user, const Value *value);

bool op_is_in_loop(const Op *op);

/* Whether an exit inside an op leaves more than that op; and whether the op has such an exit. */
bool exit_escapes(const Op *exit, const Op *around);
bool op_has_escape(const Op *op);

/* Whether it is a `for` with no `break`, `continue` or `return`. */
bool loop_runs_every_trip(const Op *loop);

/* Whether control can reach the end of `op` and go on to the op after it. */
bool op_falls_through(const Op *op);

/* Where a loop's carried values start among its operands and its region's arguments. */
int loop_first_initial(const Op *loop);
int loop_first_carried(const Op *loop);

/* Appends all values that can flow into a carried value or into a result of a control op. */
void value_collect_sources(Context *context, const Value *value, ValueList *sources);

/* The number of uses of each value, by id. */
int *function_count_uses(const Function *function);

enum { ACCESS_FIRST_AXIS = 2, ACCESS_OPERANDS_PER_AXIS = 3 };

typedef struct {
    Value *extent, *stride, *start;
} AccessAxis;

/* The type of the tile that a `load` or a `store` moves, and one of its axes. */
const Type *access_type(const Op *access);
AccessAxis access_axis(const Op *access, int axis);

static inline bool pointers_may_alias(const Value *left, const Value *right) {
    return (left->facts.alias_groups & right->facts.alias_groups) != 0;
}

enum { TENSOR_ALIGNMENT = 16 }; /* of a tensor function's results and temporaries, in bytes */

/* Whether two references may stand for the same memory. */
static inline bool references_may_alias(const Value *left, const Value *right) {
    return left == right || (value_from(left, OP_ARGUMENT) && value_from(right, OP_ARGUMENT) &&
                             pointers_may_alias(op_operand(left->op, 0), op_operand(right->op, 0)));
}

/* ---- Facts (facts.c) ---- */

/* What the type alone implies. */
Facts facts_of_type(const Type *type);

/* Sets the facts of the results of `op`, and of the counter of a `for`. */
void facts_infer(Op *op);
void value_copy_facts(Value *value, const Value *source);

/* ---- Checking and text (typing.c, verify.c, print.c, parse.c) ---- */

const Type *combine_result_type(Function *function, const Op *op, int position);
void op_check_types(Function *function, const Op *op); /* and those of its exits */
void function_verify(Function *function);
const char *function_print(const Function *function);
Function *function_parse(Context *context, const char *text); /* also verifies */

#endif
