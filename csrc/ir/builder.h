/* The builder: the one way to make ops. It checks types, folds constants and eliminates common
 * subexpressions (CSE) as it goes, so what comes back may be a constant or an older value.
 * Constants of any shape go to the top of the kernel, or of the combine function being built. */
#ifndef TILEWRIGHT_IR_BUILDER_H
#define TILEWRIGHT_IR_BUILDER_H

#include "ir/ir.h"

typedef struct {
    Context *context;
    Function *function;
    Block *block;             /* new ops go at its end */
    Block *closed_scope;      /* the function's body, or the combine region being built */
    const Location *location; /* given to new ops and to errors */
    int provenance;           /* given to new ops */
    bool is_backward;         /* likewise */
    Table cse_table;          /* pure ops, by opcode and operands */
} Builder;

Builder *builder_new(Function *function);

/* New ops will have the location and the provenance of `source`. */
static inline void builder_derive_from(Builder *builder, const Op *source) {
    builder->location = source->location;
    builder->provenance = source->provenance;
    builder->is_backward = source->is_backward;
}

#define BUILDER_FAIL(builder, kind, ...)                                                           \
    context_fail((builder)->context, kind, (builder)->location, __VA_ARGS__)

/* Expands to a count and an array, for the functions below. */
#define VALUES(...) COUNT_OF(((Value *[]){__VA_ARGS__})), ((Value *[]){__VA_ARGS__})
#define NO_ATTRIBUTES ((Attributes){0})

/* ---- Ops without regions ---- */

/* Any op with no regions. `type` is that of the result: NULL if there is none, or if the op is
 * elementwise and no cast. Returns the result, or NULL. */
Value *build_op(Builder *builder, Opcode code, const Type *type, Attributes attributes, int count,
                Value *const *operands);

Value *build_constant(Builder *builder, const Type *type, uint64_t bits);

/* A number in any dtype, converted as `cast` would convert an int64 or a float64. */
Value *build_integer(Builder *builder, const Type *type, int64_t value);
Value *build_int32(Builder *builder, int64_t value);
Value *build_int64(Builder *builder, int64_t value);
Value *build_real(Builder *builder, const Type *type, double value);

Value *build_unary(Builder *builder, Opcode code, Value *operand);
Value *build_binary(Builder *builder, Opcode code, Value *left, Value *right);
Value *build_not(Builder *builder, Value *operand);
Value *build_select(Builder *builder, Value *condition, Value *if_true, Value *if_false);
Value *build_cast(Builder *builder, Value *operand, DType dtype);
Value *build_bitcast(Builder *builder, Value *operand, DType dtype);
Value *build_reshape(Builder *builder, Value *operand, int rank, const int64_t *extents);
Value *build_iota(Builder *builder, int64_t extent);

/* `length` elements along one axis, from `start` on, and all of the other axes. */
Value *build_extract(Builder *builder, Value *tile, int axis, Value *start, int64_t length);

/* The same of a whole array: the elements `start + i * step`. */
Value *build_subarray(Builder *builder, Value *array, int axis, Value *start, const Dim *length,
                      int64_t step);

/* To the shape of `shaped`, by NumPy's rule: leading axes are added as needed. */
Value *build_broadcast(Builder *builder, Value *operand, const Type *shaped);

/* ---- Ops with regions ----
 *
 *     Op *branch = build_open(builder, OP_IF, NO_ATTRIBUTES, VALUES(condition));
 *     builder_enter(builder, branch->regions[0]);
 *     ...
 *     build_exit(builder, OP_YIELD, branch, VALUES(first));
 *     builder_leave(builder);
 *     ... the same for regions[1] ...
 *     build_close(builder, branch);    // now branch->results exist
 *
 * A front end learns what an exit must carry only after it has seen all the others. So until the
 * target is closed, `exit_add_operand` may add to an exit whose block has been left. */

/* Appends the op and gives its regions their arguments, which follow from the operands. */
Op *build_open(Builder *builder, Opcode code, Attributes attributes, int count,
               Value *const *operands);
void builder_enter(Builder *builder, Block *region);
void builder_leave(Builder *builder);

/* Ends the current block. A `yield` with a NULL target leaves the kernel. */
Op *build_exit(Builder *builder, Opcode code, Op *target, int count, Value *const *operands);
void exit_add_operand(Builder *builder, Op *exit, Value *operand);

/* Makes the results, from the operands of a `for`, a `reduce` or a `scan` and otherwise from the
 * first `yield`, and checks every exit against them. */
void build_close(Builder *builder, Op *op);

/* An `if` with no `else` and no results: what is built between these runs if `condition` holds. A
 * condition that is always true makes no op, and gives NULL. */
Op *build_open_then(Builder *builder, Value *condition);
void build_close_then(Builder *builder, Op *branch);

/* A reduction or scan (`code`) of one tile, whose region is the binary op `combine`. */
Value *build_simple_combine(Builder *builder, Opcode code, Attributes attributes, Value *tile,
                            Value *identity, Opcode combine, Attributes combine_attributes);

/* That binary op, such as OP_ADD, if a reduction or a scan has this form; or else OP_YIELD. */
Opcode combine_opcode(const Op *op);

#endif
