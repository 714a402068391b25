/* What the files of differentiation share. differentiate.c explains the method. */
#ifndef TILEWRIGHT_PASSES_TENSOR_GRADIENT_SWEEP_H
#define TILEWRIGHT_PASSES_TENSOR_GRADIENT_SWEEP_H

#include "passes/tensor/rewrite/rewrites.h"

#include <stdlib.h>

/* The adjoint of one slice, which starts at `start` along some axis. */
typedef struct {
    const Dim *start;
    Value *value;
} AdjointPart;

/* The gradient of the result with respect to a value, as far as it is known. Empty, it is zero.
 * It is either `sum` plus the parts, or what `memory` holds. */
typedef struct {
    Value *sum;
    LIST_OF(AdjointPart) parts; /* disjoint, and in order */
    int axis;                   /* of the parts */
    Value *memory;
} Adjoint;

typedef struct Checkpoints Checkpoints;

/* The differentiation that one `backward` asks for. Arrays are by the ids of the old function. */
typedef struct {
    Context *context;
    const Function *old;
    const Op *first, *backward; /* the ops between these two are differentiated */
    Rewriter *rewriter;
    Builder *builder;
    const OpList *users;

    bool *is_differentiated; /* by op id: it lies between those two, and in no `custom_vjp` */
    bool *is_active;         /* it depends on an input, and a result depends on it */
    bool *is_changed;        /* a reference that some differentiated op writes */
    bool *is_placed;         /* it may come from a `reshard` */
    bool *is_softmax_max;    /* by op id: the maximum of products that a softmax subtracts */

    Adjoint *adjoints;
    ValueList *saved;          /* by op id: what memory held when the op ran */
    Checkpoints **checkpoints; /* by op id, of a loop */
    bool is_replaying;
} Sweep;

#define CANNOT_DIFFERENTIATE(sweep, op, ...)                                                       \
    context_fail((sweep)->context, ERROR_UNSUPPORTED, (op)->location, __VA_ARGS__)

/* ---- Preparing and tidying ---- */

Function *structure_exits(Function *function);
Function *forward_copies(Function *function);

/* How many trips a `for` with these bounds makes, and its counter in trip `trip`; both int64. */
Value *build_trip_count(Builder *builder, Value *const *bounds);
Value *build_counter(Builder *builder, Value *const *bounds, Value *trip);

/* Ends the body of a `loop` in the one way that `structure_exits` leaves, and closes it. */
void end_trip(Builder *builder, Op *loop, Value *is_done, ValueList carried);

/* The first op that a `backward` differentiates. */
static inline const Op *first_differentiated(const Op *backward) {
    return op_operand(backward, 0)->op;
}

/* ---- activity.c and shift_invariance.c ---- */

void analyse_activity(Sweep *sweep);

/* Whether a gradient can pass through the op. */
bool is_active_op(const Sweep *sweep, const Op *op);

/* Whether the results stay the same if any number is added to each element of `offset`. */
bool is_shift_invariant(const Sweep *sweep, const Value *offset);

/* ---- adjoints.c. Arguments that are `const` are of the old function ---- */

/* Adjoints of floats narrower than float32 are float32. */
DType adjoint_dtype(DType dtype);
const Type *adjoint_type(const Sweep *sweep, const Value *value);

/* What the forward sweep computed; and the same in the dtype of its adjoint. */
Value *primal(const Sweep *sweep, const Value *value);
Value *wide_primal(const Sweep *sweep, const Value *value);

bool has_adjoint(const Sweep *sweep, const Value *value);
Value *adjoint_of(Sweep *sweep, const Value *value);
void add_adjoint(Sweep *sweep, const Value *value, Value *term);

/* Adds to the slice that starts at `start` along `axis`. The adjoint must not be in memory. */
void add_adjoint_part(Sweep *sweep, const Value *value, int axis, const Dim *start, Value *term);

/* Moves the adjoint to memory, where slices and inner regions can update it. */
Value *adjoint_memory(Sweep *sweep, const Value *value);

/* ---- Small builders (adjoints.c) ---- */

Value *build_zeros(Builder *builder, const Type *type);
Value *keep_where(Builder *builder, Value *condition, Value *value); /* and zero elsewhere */
void build_write(Builder *builder, Value *place, Value *value);

Value *build_dim(Builder *builder, const Dim *dim); /* as an int64 */

/* The dim that an integer scalar equals; or NULL if it depends on more than dims. */
const Dim *dim_of_value(Context *context, const Value *value);

/* ---- The sweeps (differentiate.c) and the table of rules (rules.c) ---- */

/* Goes back from the op before `end` to `first`. */
void sweep_backward(Sweep *sweep, const Op *first, const Op *end);

/* Adds to the adjoints of the op's operands, given those of its results. */
void apply_rule(Sweep *sweep, const Op *op);

/* Builds an active op in the forward sweep, and saves what its rule will need. Returns false if
 * a plain copy will do. */
bool apply_forward_rule(Sweep *sweep, const Op *op);

typedef void SweepRule(Sweep *sweep, const Op *op);

SweepRule backward_mma;                                               /* products.c */
SweepRule backward_reduce, backward_scan;                             /* reductions.c */
SweepRule backward_extract, backward_concat, backward_take;           /* indexing.c */
SweepRule backward_window, backward_write, forward_put, backward_put; /* indexing.c */
SweepRule forward_if, backward_if, forward_loop, backward_loop;       /* control_flow.c */
SweepRule forward_custom_vjp, backward_custom_vjp;                    /* differentiate.c */

/* The same view of `array` as `view` is of `root` (indexing.c). */
Value *view_of(const Sweep *sweep, const Value *view, const Value *root, Value *array);

/* The sum along `axis` of a value times its adjoint, if that can be had from the result of a
 * product; or else NULL (products.c). */
Value *row_dot_from_product(Sweep *sweep, const Value *value, int axis);

/* The only op that gives the value a gradient; or NULL. */
const Op *sole_active_user(const Sweep *sweep, const Value *value);

#endif
