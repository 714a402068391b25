/* The operations that Python can emit: for each, its parameters and the call that it becomes. */
#include "binding/builder/builder.h"
#include "passes/passes.h"

static Result one(Value *value) {
    return (Result){.kind = value ? RESULT_VALUE : RESULT_NONE, .value = value};
}

static Result many(ValueList values) {
    return (Result){.kind = RESULT_VALUES, .values = values};
}

static Result number(int integer) {
    return (Result){.kind = RESULT_INTEGER, .integer = integer};
}

static Result handle(BuilderCall *call, Op *op) {
    LIST_APPEND(call->builder->context, &call->owner->handles, op);
    return number(call->owner->handles.count - 1);
}

static Result three(BuilderCall *call, Elements elements) {
    Value *parts[] = {elements.pointer, elements.offsets, elements.mask};
    return many((ValueList){context_copy(call->builder->context, parts, 3, sizeof *parts), 3, 3});
}

static Value **values_of(BuilderCall *call, SourceOperands operands) {
    Value **values = NEW_ARRAY(call->builder->context, Value *, operands.count);
    for (int position = 0; position < operands.count; position++)
        values[position] = operands.items[position].value
                               ? operands.items[position].value
                               : operand_alone(call->builder, operands.items[position]);
    return values;
}

static Elements elements_of(SourceOperands parts) {
    return (Elements){parts.items[0].value, parts.items[1].value, parts.items[2].value};
}

static Result add_parameter(BuilderCall *call, const char *name, ParameterFacts declared,
                            int64_t alias_group, const Dim *dim) {
    Context *context = call->builder->context;
    AtomList variables = {0};
    if (dim)
        dim_collect_variables(context, dim, &variables);
    Parameter parameter = {context_format(context, "%s", name),
                           .variable = dim ? variables.items[0] : NULL};
    return one(language_parameter(call->builder, parameter, declared, (int)alias_group));
}

static Result known_size(BuilderCall *call, int64_t size, bool is_static) {
    call->uses_run_time_value = !is_static;
    return one(build_int64(call->builder, size));
}

static Result open_op(BuilderCall *call, Opcode code, SourceOperands operands) {
    return handle(call, build_open(call->builder, code, NO_ATTRIBUTES, operands.count,
                                   values_of(call, operands)));
}

static Result enter_region(BuilderCall *call, Op *op, int64_t region) {
    builder_enter(call->builder, op->regions[region]);
    return many(op->regions[region]->arguments);
}

static Result add_to_exit(BuilderCall *call, Op *exit, SourceOperands operands) {
    for (int position = 0; position < operands.count; position++)
        exit_add_operand(call->builder, exit, operands.items[position].value);
    return one(NULL);
}

static Result open_combine(BuilderCall *call, const char *name, Op *op) {
    call->owner->combine_name = context_format(call->builder->context, "%s", name);
    return handle(call, op);
}

static Result callee_writes(const BuilderCall *call, int64_t number, int64_t slot) {
    const Function *kernel = call->builder->function->callees.items[number];
    return (Result){RESULT_INTEGER, .integer = find_parameter_effects(kernel)[slot].is_written};
}

/* A tensor function orders its own launches, and a combine function touches no memory. */
static Result order_launches(Builder *builder, Opcode code) {
    bool is_needed = !builder->function->is_tensor && !builder->closed_scope->owner;
    return one(is_needed ? build_op(builder, code, NULL, NO_ATTRIBUTES, 0, NULL) : NULL);
}

/* In the order of `_host.compiling.USED_HINTS`. */
static Hints hints_of(Integers given) {
    return (Hints){(int)given.items[0],
                   (int)given.items[1],
                   (int)given.items[2],
                   .fast_math = given.items[3],
                   .num_ctas = (int)given.items[4],
                   .unsigned_scales = given.items[5]};
}

#define B call->builder
#define OPERAND(n) call->arguments[n].operand
#define OPERANDS(n) call->arguments[n].operands
#define VALUE(n) call->arguments[n].operand.value
#define INTEGER(n) call->arguments[n].integer
#define INTEGERS(n) call->arguments[n].integers
#define EXTENTS(n) call->arguments[n].extents
#define CHOICE(n) call->arguments[n].choice
#define FLAG(n) call->arguments[n].flag
#define TEXT(n) call->arguments[n].text
#define ARRAY(n) call->arguments[n].array
#define PARAMETER_FACTS(n) call->arguments[n].declared
#define OP(n) call->arguments[n].op
#define NOTHING(statement) (statement, one(NULL))

#define FLOAT_PARAMETERS " rounding_mode:r flush_to_zero:b propagate_nan:b"
#define FLOAT_OPTIONS(n) ((FloatOptions){CHOICE(n), FLAG((n) + 1), FLAG((n) + 2)})
#define TILING_PARAMETERS "array:a shape:J traversal_steps:J order:J"
#define TILING ARRAY(0), ((Tiling){INTEGERS(1), INTEGERS(2), INTEGERS(3)})
#define ACCESS_PARAMETERS " memory_order:m memory_scope:c allow_tma:b using:S"
#define ACCESS_OPTIONS(n)                                                                          \
    ((AccessOptions){CHOICE(n), CHOICE((n) + 1), !FLAG((n) + 2), TEXT((n) + 3)})

/* Each row: the name, whether a combine function may use it, the parameters, and the call. */
/* clang-format off */
#define OPERATIONS(X) \
    X(unary, true, "name:s x:o" FLOAT_PARAMETERS, \
      one(language_unary(B, TEXT(0), OPERAND(1), FLOAT_OPTIONS(2)))) \
    X(binary, true, "name:s x:o y:o" FLOAT_PARAMETERS, \
      one(language_binary(B, TEXT(0), OPERAND(1), OPERAND(2), FLOAT_OPTIONS(3)))) \
    X(where, true, "cond:o x:o y:o", one(language_where(B, OPERAND(0), OPERAND(1), OPERAND(2)))) \
    X(astype, true, "x:o dtype:d rounding_mode:r", \
      one(language_astype(B, OPERAND(0), CHOICE(1), CHOICE(2)))) \
    X(assume, true, "x:o divisor:i", one(language_assume(B, OPERAND(0), INTEGER(1)))) \
    X(typed, true, "x:o", one(operand_alone(B, OPERAND(0)))) \
    X(truth, true, "condition:o", one(language_truth(B, OPERAND(0)))) \
    \
    X(scalar, true, "value:o dtype:d", one(language_scalar(B, OPERAND(0), CHOICE(1)))) \
    X(number, true, "value:o is_float:b", one(language_number(B, OPERAND(0), FLAG(1)))) \
    X(full, true, "shape:E fill_value:o dtype:d", \
      one(language_full(B, EXTENTS(0), OPERAND(1), CHOICE(2)))) \
    X(arange, true, "size:e start:o step:o dtype:d", \
      one(language_arange(B, call->arguments[0].dim, OPERAND(1), OPERAND(2), CHOICE(3)))) \
    X(astile, true, "shape:I value:O dtype:d", \
      one(language_astile(B, INTEGERS(0), OPERANDS(1), CHOICE(2)))) \
    X(reshape, true, "x:o shape:E", one(language_reshape(B, OPERAND(0), EXTENTS(1)))) \
    X(expand_dims, true, "x:o axis:i", one(language_expand_dims(B, OPERAND(0), INTEGER(1)))) \
    X(broadcast_to, true, "x:o shape:E", one(language_broadcast_to(B, OPERAND(0), EXTENTS(1)))) \
    X(permute, true, "x:o axes:I", one(language_permute(B, OPERAND(0), INTEGERS(1)))) \
    X(transpose, true, "x:o axes:I", one(language_transpose(B, OPERAND(0), INTEGERS(1)))) \
    X(concat, true, "tiles:O axis:i", one(language_concat(B, OPERANDS(0), INTEGER(1)))) \
    X(extract, true, "x:o index:O shape:I", \
      one(language_extract(B, OPERAND(0), OPERANDS(1), INTEGERS(2)))) \
    X(insert, true, "x:o index:O value:o", \
      one(language_insert(B, OPERAND(0), OPERANDS(1), OPERAND(2)))) \
    X(subscript, true, "x:o starts:I steps:I shape:I", \
      one(language_subscript(B, OPERAND(0), INTEGERS(1), INTEGERS(2), INTEGERS(3)))) \
    X(bitcast, true, "x:o dtype:d", one(language_bitcast(B, OPERAND(0), CHOICE(1)))) \
    X(pack_to_bytes, false, "x:o", one(language_pack(B, OPERAND(0)))) \
    X(unpack_from_bytes, false, "x:o dtype:d", one(language_unpack(B, OPERAND(0), CHOICE(1)))) \
    \
    X(reduce, false, "name:s x:o axis:J keepdims:b" FLOAT_PARAMETERS, \
      one(language_reduce(B, TEXT(0), OPERAND(1), INTEGERS(2), FLAG(3), FLOAT_OPTIONS(4)))) \
    X(scan, false, "name:s x:o axis:i reverse:b" FLOAT_PARAMETERS, \
      one(language_scan(B, TEXT(0), OPERAND(1), INTEGER(2), FLAG(3), FLOAT_OPTIONS(4)))) \
    X(open_combine, false, "name:s is_scan:b x:O identity:O axis:i reverse:b", \
      open_combine(call, TEXT(0), \
          language_open_combine(B, FLAG(1), OPERANDS(2), OPERANDS(3), INTEGER(4), FLAG(5)))) \
    X(close_combine, true, "op:h the combine function's result:O keepdims:b", \
      many(language_close_combine(B, OP(0), OPERANDS(1), FLAG(2)))) \
    X(argsort, false, "x:o axis:i descending:b", \
      one(language_argsort(B, OPERAND(0), INTEGER(1), FLAG(2), NULL))) \
    X(argtopk, false, "x:o k:e axis:i", \
      one(language_argsort(B, OPERAND(0), INTEGER(2), true, call->arguments[1].dim))) \
    X(take_along_axis, false, "x:o indices:o axis:i", \
      one(language_take_along(B, OPERAND(0), OPERAND(1), INTEGER(2)))) \
    X(mma, false, "x:o y:o acc:o use_fast_acc:b using:S", \
      one(language_mma(B, OPERAND(0), OPERAND(1), OPERAND(2), FLAG(3), TEXT(4)))) \
    X(matmul, false, "x:o y:o using:S", one(language_matmul(B, OPERAND(0), OPERAND(1), TEXT(2)))) \
    X(mma_scaled, false, "x:o x_scale:o y:o y_scale:o acc:o", \
      one(language_mma_scaled(B, OPERAND(0), OPERAND(1), OPERAND(2), OPERAND(3), OPERAND(4)))) \
    \
    X(parameter, false, "name:s slot:q alias_group:i dim:D", \
      add_parameter(call, TEXT(0), PARAMETER_FACTS(1), INTEGER(2), call->arguments[3].dim)) \
    X(known_size, false, "size:i is_static:b", known_size(call, INTEGER(0), FLAG(1))) \
    X(list_cell, false, "table:o length:o index:o column:i column_count:i slot:q", \
      one(language_list_cell(B, VALUE(0), VALUE(1), OPERAND(2), INTEGER(3), INTEGER(4), \
                             PARAMETER_FACTS(5)))) \
    X(size, true, "size:o dtype:d is_large:b", \
      one(language_size(B, VALUE(0), CHOICE(1), FLAG(2)))) \
    X(slice, false, "array:a axis:i start:o stop:o", \
      many(language_slice(B, ARRAY(0), INTEGER(1), OPERAND(2), OPERAND(3)))) \
    X(tiled_view, false, TILING_PARAMETERS, NOTHING(language_tile_space(B, TILING))) \
    X(num_tiles, false, TILING_PARAMETERS " axis:i dtype:d is_large:b", \
      one(language_num_tiles(B, TILING, INTEGER(4), CHOICE(5), FLAG(6)))) \
    X(load, false, TILING_PARAMETERS " index:O padding_mode:g" ACCESS_PARAMETERS, \
      one(language_load(B, TILING, OPERANDS(4), CHOICE(5), ACCESS_OPTIONS(6)))) \
    X(store, false, TILING_PARAMETERS " index:O tile:o" ACCESS_PARAMETERS, \
      NOTHING(language_store(B, TILING, OPERANDS(4), OPERAND(5), ACCESS_OPTIONS(6)))) \
    X(padding, true, "dtype:d padding_mode:g", one(padding_value(B, CHOICE(0), CHOICE(1)))) \
    \
    X(at_indices, false, "array:a indices:O mask:p", \
      three(call, elements_at_indices(B, ARRAY(0), OPERANDS(1), OPERAND(2)))) \
    X(at_offsets, false, "array:a offset:o mask:p", \
      three(call, elements_at_offsets(B, ARRAY(0), OPERAND(1), OPERAND(2)))) \
    X(at_tile, false, TILING_PARAMETERS " index:O", \
      three(call, elements_of_tile(B, TILING, OPERANDS(4)))) \
    X(at_slices, false, "array:a indices:O the length of a Slice:P", \
      three(call, elements_of_slices(B, ARRAY(0), OPERANDS(1), OPERANDS(2)))) \
    X(gather, false, "elements:O padding_value:o", \
      one(language_gather(B, elements_of(OPERANDS(0)), OPERAND(1)))) \
    X(scatter, false, "elements:O value:o", \
      NOTHING(language_scatter(B, elements_of(OPERANDS(0)), OPERAND(1)))) \
    X(atomic, false, "name:s elements:O update:o desired:p memory_order:m memory_scope:c", \
      one(language_atomic(B, TEXT(0), elements_of(OPERANDS(1)), OPERAND(2), OPERAND(3), \
                          (AccessOptions){.order = CHOICE(4), .scope = CHOICE(5)}))) \
    \
    X(begin_tensor_function, false, "", NOTHING(B->function->is_tensor = true)) \
    X(argument, false, "pointer:o shape:E strides:O", \
      one(language_argument(B, VALUE(0), EXTENTS(1), OPERANDS(2)))) \
    X(variable, false, "x:o", one(language_whole(B, OP_VARIABLE, OPERAND(0)))) \
    X(empty, false, "shape:E dtype:d", one(language_empty(B, EXTENTS(0), CHOICE(1)))) \
    X(callee_writes, false, "callee:i slot:i", callee_writes(call, INTEGER(0), INTEGER(1))) \
    X(launch, false, "callee:i the grid:O an argument:O hints:I", \
      NOTHING(language_launch(B, (int)INTEGER(0), OPERANDS(1), OPERANDS(2), hints_of(INTEGERS(3))))) \
    X(read, true, "x:o", one(language_whole(B, OP_READ, OPERAND(0)))) \
    X(output, false, "a result:o", one(language_whole(B, OP_OUTPUT, OPERAND(0)))) \
    X(slice_axis, false, "x:o axis:i the start of a slice:p the stop of a slice:p its step:i", \
      one(language_slice_axis(B, VALUE(0), (int)INTEGER(1), OPERAND(2), OPERAND(3), INTEGER(4)))) \
    X(as_dim, false, "an extent:o", one(language_as_dim(B, OPERAND(0)))) \
    X(pick, false, "x:o axis:i an index:o", \
      one(language_pick(B, VALUE(0), (int)INTEGER(1), OPERAND(2)))) \
    X(take, false, "x:o axis:i an index:O wraps:b", \
      one(language_take(B, VALUE(0), (int)INTEGER(1), OPERANDS(2), FLAG(3)))) \
    X(put, false, "place:o axis:i an index:O wraps:b the assigned value:o mask:p update:s", \
      NOTHING(language_put(B, VALUE(0), (int)INTEGER(1), OPERANDS(2), FLAG(3), OPERAND(4), \
                           OPERAND(5), TEXT(6)))) \
    X(window, false, "x:o shape:E axes:I", \
      one(language_window(B, VALUE(0), EXTENTS(1), INTEGERS(2)))) \
    X(write, false, "place:o shape:E the assigned value:o", \
      NOTHING(language_write(B, VALUE(0), EXTENTS(1), OPERAND(2)))) \
    X(coordinate, false, "axis:L", one(language_coordinate(B, call->arguments[0].splits))) \
    X(reshard, false, "x:o storage:i placement:L meshes:L layout:I using:S", \
      one(language_reshard(B, OPERAND(0), (Storage)INTEGER(1), call->arguments[2].splits, \
                           call->arguments[3].splits, INTEGERS(4), TEXT(5)))) \
    \
    X(independent, false, "x:o", one(language_whole(B, OP_INDEPENDENT, OPERAND(0)))) \
    X(stop_gradient, false, "x:o", one(language_whole(B, OP_STOP_GRADIENT, OPERAND(0)))) \
    X(backward, false, "input_count:i operands:O", \
      one(build_op(B, OP_BACKWARD, NULL, (Attributes){.offset = (int)INTEGER(0)}, \
                   OPERANDS(1).count, values_of(call, OPERANDS(1))))) \
    X(mark_backward, false, "is_backward:i", NOTHING(B->is_backward = INTEGER(0))) \
    X(gradient, false, "x:o", one(language_whole(B, OP_GRADIENT, OPERAND(0)))) \
    X(open_custom_vjp, false, "inputs:O", open_op(call, OP_CUSTOM_VJP, OPERANDS(0))) \
    X(open_pullback, false, "outputs:O", open_op(call, OP_PULLBACK, OPERANDS(0))) \
    \
    X(bid, false, "axis:i", one(language_grid(B, OP_BLOCK_INDEX, INTEGER(0)))) \
    X(num_blocks, false, "axis:i", one(language_grid(B, OP_BLOCK_COUNT, INTEGER(0)))) \
    X(grid_wait, true, "", order_launches(B, OP_GRID_WAIT)) \
    X(launch_dependents, true, "", order_launches(B, OP_LAUNCH_DEPENDENTS)) \
    X(print, false, "format:s args:O allows_default:b", \
      NOTHING(language_print(B, TEXT(0), OPERANDS(1), FLAG(2)))) \
    X(probe, false, "number:i values:O", \
      NOTHING(build_op(B, OP_PROBE, NULL, (Attributes){.offset = (int)INTEGER(0)}, OPERANDS(1).count, \
                    values_of(call, OPERANDS(1))))) \
    X(assert_, false, "cond:o message:s", NOTHING(language_assert(B, OPERAND(0), TEXT(1)))) \
    \
    X(range, true, "start:o stop:o step:o", \
      many(language_range(B, OPERAND(0), OPERAND(1), OPERAND(2)))) \
    X(open_if, false, "condition:O", open_op(call, OP_IF, OPERANDS(0))) \
    X(open_for, false, "operands:O", open_op(call, OP_FOR, OPERANDS(0))) \
    X(open_loop, false, "operands:O", open_op(call, OP_LOOP, OPERANDS(0))) \
    X(open_scope, false, "operands:O", open_op(call, OP_SCOPE, OPERANDS(0))) \
    X(enter, true, "op:h region:i", enter_region(call, OP(0), INTEGER(1))) \
    X(leave, false, "", NOTHING(builder_leave(B))) \
    X(yield, false, "target:h", handle(call, build_exit(B, OP_YIELD, OP(0), 0, NULL))) \
    X(next, false, "target:h", handle(call, build_exit(B, OP_NEXT, OP(0), 0, NULL))) \
    X(join_as_index, false, "value:W", \
      one(language_join_as_index(B, OPERANDS(0).items[0].value))) \
    X(carry, false, "exit:h values:W", add_to_exit(call, OP(0), OPERANDS(1))) \
    X(close, false, "op:h", (build_close(B, OP(0)), many(OP(0)->results))) \
    X(abandon, false, "op:h", NOTHING(language_abandon(OP(0))))
/* clang-format on */

#define X(name, allowed_in_combine, parameters, result)                                            \
    static Result run_##name(BuilderCall *call) {                                                  \
        return result;                                                                             \
    }
OPERATIONS(X)
#undef X

#define X(name, allowed_in_combine, parameters, result)                                            \
    {#name, parameters, allowed_in_combine, run_##name},
const BuilderOperation BUILDER_OPERATIONS[] = {OPERATIONS(X){0}};
#undef X
