/* The passes from tensor IR to tensor IR, which come before grouping, and what they share. */
#ifndef TILEWRIGHT_PASSES_TENSOR_REWRITE_REWRITES_H
#define TILEWRIGHT_PASSES_TENSOR_REWRITE_REWRITES_H

#include "passes/rewrite.h"
#include "passes/tensor/cost.h"

/* By value id. Refuses what cannot be placed (placement.c). */
Distribution *infer_distributions(Function *function);

void check_shared_memory(Function *function, const Distribution *distributions,
                         const GpuTarget *gpu);

/* Replaces placed regions with launches of kernels (placed/outline.c). */
Function *outline_placed(Function *function, TensorTarget target, RemarkList *remarks);

/* Removes the checks that hold on every trip of their loop (loop_checks.c). */
Function *drop_loop_checks(Function *function);

/* Replaces each use of a mesh coordinate with an array of the coordinates of its elements' owners
 * (coordinates.c). */
Function *spread_coordinates(Function *function);

/* Spells out the sums that blocks share, as a part for each block and then a sum of the parts. */
Function *split_sums(Function *function, const Distribution *distributions);

/* Shares long reductions and scans that have few rows among blocks (long_axes.c). */
Function *split_long_axes(Function *function, TensorTarget target);

/* Leaves only the `put`s that one kernel can do on the target (scatters.c). */
Function *legalise_puts(Function *function, TensorTarget target);

/* A bit for each axis of a `put`'s values along which two of them may go to one element. */
unsigned colliding_axes(Function *function, const Op *put);

/* Leaves only the sorts whose rows fit a tile (long_sorts.c). */
Function *split_sorts(Function *function, TensorTarget target);

/* A `sort` on the CPU for rows of any length, whose operands are the front end's (row_sorts.c). */
Value *sort_rows_in_memory(Builder *builder, const Type *result, int count, Value *const *operands);

/* Makes a top-k of each sort of which only one end is used (partial_sorts.c). */
Function *shorten_sorts(Function *function);

/* The kernel for one pass of a merge sort, with these parameters: the lengths of a row and of a
 * run, the offsets to read and to write at, and a buffer for each operand of a `sort`
 * (merge_kernel.c). */
enum { MERGE_ROW, MERGE_RUN, MERGE_FROM, MERGE_TO, MERGE_BUFFERS };
enum { MERGED_TILE = 2048 }; /* that one block makes; it divides all those scalars */

Function *make_merge_kernel(const Builder *caller, int count, Value *const *buffers);

/* Whether it is made from overlapping windows by views and elementwise ops. */
bool has_windows(const Value *value);

Function *select_fills(Function *function);
Function *merge_writes(Function *function);
Function *merge_reductions(Function *function);
Function *view_rows_before_products(Function *function, const Distribution *distributions);
Function *sum_picked_products(Function *function);
Function *make_reductions_online(Function *function, TensorTarget target);

/* `exp(scale * (x - max(maximum, lowest)))`, as `make_reductions_online` leaves it. Every use is
 * linear in it, and ends in a sum along the maximum's axis. */
typedef struct {
    const Value *x, *maximum;
    double scale;
} RunningExponential;

enum { LONGEST_LINEAR_CHAIN = 8 };

bool match_running_exponential(const Op *op, RunningExponential *found);
double lowest_finite(DType dtype);

/* ---- combine_copies.c ---- */

/* What the combine function of `model` gives for these arguments, which have one shape. */
Value **build_combine_body(Builder *builder, const Op *model, Value *const *arguments);
Op *build_combine_like(Builder *builder, const Op *model, Attributes attributes,
                       Value *const *operands);

/* A `reduce` or a `scan` with the function of `model`. The identities follow the operands, and
 * follow the results too. */
Value **combine_like_along(Builder *builder, Opcode code, const Op *model, int axis,
                           Value *const *operands);

/* Replaces a reduction, given its operands with parts along `axis` and their elements after it. */
void reduce_in_two_steps(Rewriter *rewriter, const Op *op, Value **parts, int axis);

/* As `combine_opcode`, but OP_YIELD for a scan too. */
Opcode simple_combine_of(const Op *op);

/* ---- array_ops.c ---- */

/* Whether it is laid out as a new array is. Only an argument may not be. */
bool reference_is_row_major(Function *function, const Value *reference);

/* Gives `count` axes from `axis` on the extents `added` instead. */
const Type *replace_axes(Builder *builder, const Type *type, int axis, int count, int added_count,
                         const Dim *const *added);
Value *reshape_array(Builder *builder, Value *value, const Type *type);
Value *move_axis(Builder *builder, Value *value, int from, int to);

/* Makes one axis two, of which the first has `parts` positions. */
Value *cut_axis(Builder *builder, Value *value, int axis, const Dim *parts);
Value *slice_array(Builder *builder, Value *value, int axis, int64_t start, int64_t length);

/* The part of that shape which starts at the first element. */
Value *leading_corner(Builder *builder, Value *value, const Type *shaped);

/* Adds elements that equal `filler` at the end of an axis, up to `extent`. */
Value *pad_axis(Builder *builder, Value *value, int axis, const Dim *extent, double filler);
Value *sum_along(Builder *builder, Value *value, int axis);

/* Whether it is a broadcast along `axis`, or is the same everywhere. */
bool is_uniform_along(const Value *value, int axis);

/* Whether a matrix product is among what it is computed from, by elementwise ops, slices and
 * reshapes. */
bool follows_product(const Value *value);

/* Whether it is computed from a running exponential, by elementwise ops and views. Its sums are
 * left to `make_reductions_online` to split. */
bool follows_online_softmax(const Value *value);

/* Leaves or restarts `target` if `condition` holds. */
void build_exit_if(Builder *builder, Value *condition, Opcode code, Op *target, int count,
                   Value *const *operands);

/* A `read` or a `variable`. */
Value *build_memory_op(Builder *builder, Opcode code, Value *operand);

/* The same value, stored and read back. A report gives `reason` for that. */
Value *through_memory(Builder *builder, Value *value, const char *reason);

/* Whether each element is its own position along `axis`. */
bool counts_along(const Value *value, int axis);

/* The axis that some positions count along, if they stay below `extent`; or -1. */
int axis_counted_by(Function *function, const Value *positions, const Dim *extent);

/* By value id, the ops that use it. */
OpList *find_users(const Function *function);

/* ---- memory_hazards.c ---- */

/* Whether `part` is what a `read` gave of just the elements that `place` stands for. */
bool is_read_of(const Value *part, const Value *place);

/* Whether `write` can happen at the same time as each of `others`, in one kernel. */
bool can_write_together(const OpList *others, const Op *write);

/* What an exit's operand becomes. */
const Value *exit_destination(const Op *exit, int position);

#endif
