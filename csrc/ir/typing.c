/* The type rules that the op table names. The builder and the verifier both apply them. The
 * language layer reports users' mistakes first, in their terms; these messages speak of the IR. */
#include "algebra/linear_layout.h"
#include "ir/block_scales.h"
#include "ir/ir.h"

typedef struct {
    Function *function;
    const Op *op;
} Check;

static void append_types(Text *text, const ValueList *values) {
    for (int position = 0; position < values->count; position++)
        text_format(text, "%s%s", position ? ", " : "",
                    type_string(text->context, values->items[position]->type));
}

static void require(Check check, bool holds, const char *requirement) {
    if (holds)
        return;
    Text types = {.context = check.function->context};
    append_types(&types, &check.op->operands);
    text_append(&types, ") -> (");
    append_types(&types, &check.op->results);
    context_fail(types.context, ERROR_TYPE, check.op->location, "'%s' needs %s, but has (%s)",
                 opcode_info(check.op->code)->name, requirement, text_string(&types));
}

static const Type *operand(Check check, int position) {
    return op_operand(check.op, position)->type;
}

static const Type *result(Check check) {
    return op_result(check.op)->type;
}

static void require_counts(Check check, int operands, int results) {
    require(check, check.op->operands.count == operands, "another number of operands");
    require(check, check.op->results.count == results, "another number of results");
}

static bool is_scalar(const Type *type, DType dtype) {
    return !type->is_pointer && type->rank == 0 && type->dtype == dtype;
}

static bool is_like(const Type *type, DType dtype, const Type *shaped) {
    return !type->is_pointer && type->dtype == dtype && type_same_shape(type, shaped);
}

static void require_data(Check check, const Type *type) {
    require(check, !type->is_pointer && dtype_is(type->dtype, opcode_info(check.op->code)->kinds),
            "another dtype");
}

static void require_axis(Check check, int rank) {
    int axis = check.op->attributes.axis;
    require(check, axis >= 0 && axis < rank, "an axis that exists");
}

/* ---- Values from nothing ---- */

static void check_constant(Check check) {
    require_counts(check, 0, 1);
    require_data(check, result(check));
    uint64_t bits = check.op->attributes.bits;
    require(check, bits == bits_from_integer(result(check)->dtype, (int64_t)bits),
            "bits that fit its dtype");
}

static void check_iota(Check check) {
    require_counts(check, 0, 1);
    bool is_wide = check.function->is_tensor && result(check)->dtype == DTYPE_INT64;
    require(check, result(check)->rank == 1 && (result(check)->dtype == DTYPE_INT32 || is_wide),
            "an int32 result of rank 1, or int64 in a tensor function");
}

static void check_dim(Check check) {
    require_counts(check, 0, 1);
    require(check, is_scalar(result(check), DTYPE_INDEX) && check.op->attributes.dim,
            "a dim and an index result");
}

static void check_bind_dim(Check check) {
    require_counts(check, 1, 0);
    int64_t position = check.op->attributes.offset;
    require(check,
            operand(check, 0)->rank == 0 && dtype_is(operand(check, 0)->dtype, KIND_INTEGER) &&
                position >= 0 && position < check.function->parameters.count &&
                check.function->parameters.items[position].variable,
            "an integer scalar, and the number of a parameter that binds a dim");
}

static void check_grid(Check check) {
    require_counts(check, 0, 1);
    require(check, is_scalar(result(check), DTYPE_INT32), "an int32 result");
    require_axis(check, 3);
}

/* ---- Elementwise ---- */

static void check_uniform(Check check, int count) {
    require_counts(check, count, 1);
    require_data(check, result(check));
    for (int position = 0; position < count; position++)
        require(check, operand(check, position) == result(check), "one type throughout");
}

static void check_unary(Check check) {
    check_uniform(check, 1);
}

static void check_binary(Check check) {
    check_uniform(check, 2);
}

static void check_ternary(Check check) {
    check_uniform(check, 3);
}

static void check_assume(Check check) {
    check_uniform(check, check.op->operands.count == 3 ? 3 : 1);
}

static void check_compare(Check check) {
    require_counts(check, 2, 1);
    require_data(check, operand(check, 0));
    require(check, operand(check, 0) == operand(check, 1), "operands of one type");
    require(check, is_like(result(check), DTYPE_BOOL, operand(check, 0)), "a bool result");
}

static void check_select(Check check) {
    require_counts(check, 3, 1);
    require_data(check, result(check));
    require(check, is_like(operand(check, 0), DTYPE_BOOL, result(check)), "a bool condition");
    require(check, operand(check, 1) == result(check) && operand(check, 2) == result(check),
            "choices of the result's type");
}

static void check_cast(Check check) {
    require_counts(check, 1, 1);
    require_data(check, operand(check, 0));
    require_data(check, result(check));
    require(check, type_same_shape(operand(check, 0), result(check)), "one shape");
}

static void check_bitcast(Check check) {
    check_cast(check);
    DType from = operand(check, 0)->dtype, to = result(check)->dtype;
    require(check, dtype_bytes(from) == dtype_bytes(to) && from != DTYPE_BOOL && to != DTYPE_BOOL,
            "dtypes of one width, other than bool");
}

/* ---- Shapes ---- */

static void check_rearrangement(Check check, int operands) {
    require_counts(check, operands, 1);
    require_data(check, operand(check, 0));
    require_data(check, result(check));
    require(check, operand(check, 0)->dtype == result(check)->dtype, "one dtype");
}

static void check_broadcast(Check check) {
    check_rearrangement(check, 1);
    const Type *from = operand(check, 0), *to = result(check);
    require(check, from->rank == 0 || from->rank == to->rank, "a scalar, or equal ranks");
    for (int axis = 0; axis < from->rank; axis++)
        require(check, from->extents[axis] == 1 || type_same_extent(from, axis, to, axis),
                "each extent to be 1 or unchanged");
}

static void check_reshape(Check check) {
    check_rearrangement(check, 1);
    const Type *from = operand(check, 0), *to = result(check);
    bool same = from->size == to->size;
    if (from->size == SYMBOLIC || to->size == SYMBOLIC)
        same = !dim_compare(type_size(check.function, from), type_size(check.function, to));
    require(check, same, "as many elements after as before");
}

static void check_permute(Check check) {
    check_rearrangement(check, 1);
    const Type *from = operand(check, 0), *to = result(check);
    const int64_t *axes = check.op->attributes.axes;
    require(check, from->rank == to->rank && axes, "axes, and equal ranks");
    unsigned taken = 0;
    for (int axis = 0; axis < to->rank; axis++) {
        require(check, axes[axis] >= 0 && axes[axis] < to->rank && !(taken >> axes[axis] & 1),
                "each axis once");
        taken |= 1u << axes[axis];
        require(check, type_same_extent(from, axes[axis], to, axis), "permuted extents");
    }
}

static void check_extract(Check check) {
    require(check, check.op->operands.count > 0, "a tile");
    const Type *from = operand(check, 0);
    check_rearrangement(check, 1 + from->rank);
    const Type *to = result(check);
    const int64_t *steps = check.op->attributes.steps;
    require(check, from->rank == to->rank && steps, "steps, and equal ranks");
    for (int axis = 0; axis < to->rank; axis++) {
        bool is_whole = check.function->is_tensor;
        require(check, is_scalar(operand(check, 1 + axis), is_whole ? DTYPE_INT64 : DTYPE_INT32),
                is_whole ? "int64 starts" : "int32 starts");
        int64_t start;
        if (is_whole || from->dims[axis] ||
            !value_is_integer(op_operand(check.op, 1 + axis), &start))
            continue;
        Range reach =
            range_multiply((Range){0, to->extents[axis] - 1}, (Range){steps[axis], steps[axis]});
        require(check,
                range_within(range_add(reach, (Range){start, start}),
                             (Range){0, from->extents[axis] - 1}),
                "a part that lies inside the tile");
    }
}

static void check_concat(Check check) {
    check_rearrangement(check, MAXIMUM(check.op->operands.count, 1));
    Function *function = check.function;
    int axis = check.op->attributes.axis;
    require_axis(check, result(check)->rank);
    const Type *slice = type_with_extent(function, result(check), axis, 1);
    const Dim *rest = type_dim(function, result(check), axis);
    for (int position = 0; position < check.op->operands.count; position++) {
        const Type *part = operand(check, position);
        require(check,
                part->rank == slice->rank && type_with_extent(function, part, axis, 1) == slice,
                "tiles that differ only along its axis");
        rest = dim_subtract(function->context, rest, type_dim(function, part, axis));
    }
    require(check, rest->count == 0, "extents that add up to the result's");
}

static bool differ_only_along(Check check, const Type *left, const Type *right, int axis) {
    Function *function = check.function;
    return left->rank == right->rank && type_same_shape(type_with_extent(function, left, axis, 1),
                                                        type_with_extent(function, right, axis, 1));
}

static void check_sort(Check check) {
    bool has_positions = check.op->operands.count == 2;
    require_counts(check, 1 + has_positions, 1);
    const Type *keys = operand(check, 0), *sorted = operand(check, has_positions),
               *to = result(check);
    require(check,
            keys->rank > 0 &&
                (keys->dtype == DTYPE_UINT64 || (keys->dtype == DTYPE_UINT32 && !has_positions)) &&
                is_like(sorted, has_positions ? DTYPE_UINT32 : keys->dtype, keys),
            "uint32 or uint64 keys, or uint64 keys and uint32 positions");
    int last = keys->rank - 1;
    require(check,
            to->dtype == sorted->dtype && differ_only_along(check, keys, to, last) &&
                (keys->dims[last] || to->extents[last] <= keys->extents[last]),
            "a result like its last operand, or shorter");
    require(check,
            check.op->code == OP_SORT || (to == sorted && is_power_of_two(keys->extents[last])),
            "rows whose length is a power of two");
}

static void check_take_along(Check check) {
    check_rearrangement(check, 2);
    require_axis(check, result(check)->rank);
    require(
        check,
        is_like(operand(check, 1), DTYPE_INT32, result(check)) &&
            differ_only_along(check, operand(check, 0), result(check), check.op->attributes.axis),
        "int32 positions, shaped as the tile but along its axis");
}

/* Each side has as many scales, in a tile that is otherwise shaped as its factor. */
static void check_scales(Check check) {
    int rank = operand(check, 0)->rank;
    const Type *first = operand(check, MMA_FIRST_SCALE);
    require(check, !check.function->is_tensor && first->rank == rank,
            "scales of its factors' rank");
    for (int side = 0; side < 2; side++) {
        const Type *factor = operand(check, side), *scales = operand(check, MMA_FIRST_SCALE + side);
        int axis = rank - 1 - side;
        require(check,
                scales->rank == rank && scales->extents[axis] == first->extents[rank - 1] &&
                    factor->extents[axis] % scales->extents[axis] == 0,
                "one scale for each equal run of the contraction");
        for (int other = 0; other < rank; other++)
            require(check, other == axis || type_same_extent(factor, other, scales, other),
                    "scales for each row and column");
        require(check,
                factor->dtype == operand(check, 0)->dtype && scales->dtype == first->dtype &&
                    dtype_is(scales->dtype, KIND_STORAGE_FLOAT) &&
                    result(check)->dtype == DTYPE_FLOAT32 &&
                    (dtype_is(factor->dtype, KIND_STORAGE_FLOAT) || factor->dtype == DTYPE_UINT8),
                "narrow floats for its factors and their scales, and a float32 sum");
    }
}

static void check_mma(Check check) {
    require_counts(check, mma_is_scaled(check.op) ? SCALED_MMA_OPERANDS : 3, 1);
    const Type *left = operand(check, 0), *right = operand(check, 1), *sum = operand(check, 2);
    int rank = sum->rank, row = rank - 2, column = rank - 1;
    bool has_rank = rank == 2 || rank == 3 || (rank > 3 && check.function->is_tensor);
    require(check, has_rank && left->rank == rank && right->rank == rank,
            "operands all of rank 2, or all of rank 3");
    for (int axis = 0; axis < row; axis++)
        require(check,
                type_same_extent(left, axis, sum, axis) && type_same_extent(right, axis, sum, axis),
                "one batch extent");
    require(check,
            type_same_extent(left, column, right, row) && type_same_extent(left, row, sum, row) &&
                type_same_extent(right, column, sum, column) && sum == result(check),
            "the shapes of a matrix product");
    if (mma_is_scaled(check.op)) {
        check_scales(check);
        return;
    }
    Kind kind = dtype_is(sum->dtype, KIND_FLOAT) ? KIND_ANY_FLOAT : KIND_INTEGER;
    require(check,
            dtype_is(sum->dtype, KIND_NUMBER) && dtype_is(left->dtype, kind) &&
                dtype_is(right->dtype, kind),
            "floats throughout, or integers throughout");
}

/* ---- Memory ---- */

static DType pointee(Check check) {
    require(check, check.op->operands.count >= 2 && operand(check, 0)->is_pointer,
            "a pointer, then more operands");
    return operand(check, 0)->dtype;
}

static void check_offset(Check check) {
    require_counts(check, 2, 1);
    require(check,
            result(check) == type_pointer(check.function, pointee(check)) &&
                is_scalar(operand(check, 1), DTYPE_INT64),
            "an int64 count and a result like its pointer");
}

static void check_to_pointer(Check check) {
    require_counts(check, 2, 1);
    require(check,
            pointee(check) == DTYPE_INT64 && is_scalar(operand(check, 1), DTYPE_INT64) &&
                result(check)->is_pointer,
            "an int64 table, an int64 address and a pointer as its result");
}

static void check_access(Check check, int results) {
    DType dtype = pointee(check);
    require_counts(check, check.op->operands.count, results);
    const Type *tile = access_type(check.op);
    require(check, is_like(tile, dtype, tile), "a tile of its pointer's dtype");
    require_counts(check, ACCESS_FIRST_AXIS + ACCESS_OPERANDS_PER_AXIS * tile->rank, results);
    for (int position = ACCESS_FIRST_AXIS; position < check.op->operands.count; position++)
        require(check, is_scalar(operand(check, position), DTYPE_INT64),
                "int64 extents, strides and starts");
}

static void check_load(Check check) {
    check_access(check, 1);
    require(check, is_scalar(operand(check, 1), pointee(check)), "scalar padding of its dtype");
}

static void check_store(Check check) {
    check_access(check, 0);
}

static void check_indexed(Check check, int operands, int results) {
    require_counts(check, operands, results);
    const Type *values = operand(check, 3);
    require_data(check, values);
    require(check,
            values->dtype == pointee(check) && is_like(operand(check, 1), DTYPE_INT64, values) &&
                is_like(operand(check, 2), DTYPE_BOOL, values) &&
                operand(check, operands - 1) == values && (!results || result(check) == values),
            "int64 offsets, a mask and values of its pointer's dtype, all of one shape");
}

static void check_gather(Check check) {
    check_indexed(check, 4, 1);
}

static void check_scatter(Check check) {
    check_indexed(check, 4, 0);
}

static void check_atomic(Check check) {
    check_indexed(check, check.op->attributes.update == UPDATE_CAS ? 5 : 4, 1);
}

static void check_probe(Check check) {
    require_counts(check, check.op->operands.count, 0);
    for (int position = 0; position < check.op->operands.count; position++)
        require_data(check, operand(check, position));
}

static void check_sort_row(Check check) {
    require_counts(check, 4, 0);
    for (int position = 1; position < 4; position++)
        require(check,
                pointee(check) == DTYPE_UINT64 && is_scalar(operand(check, position), DTYPE_INT64),
                "a pointer to uint64, and int64 scalars");
}

static void check_print(Check check) {
    check_probe(check);
    require(check, check.op->attributes.text, "a text");
}

static void check_assert(Check check) {
    require_counts(check, 1, 0);
    require_data(check, operand(check, 0));
}

/* ---- Asynchronous work ---- */

static void check_ring(Check check) {
    require_counts(check, 0, 1);
    require(check, is_scalar(result(check), DTYPE_INT32) && check.op->attributes.stages > 0,
            "stages, and an int32 result");
}

static void check_on_ring(Check check, int operands, int results) {
    require_counts(check, operands, results);
    require(check, value_from(op_operand(check.op, 0), OP_RING), "a ring");
    require(check, is_scalar(operand(check, operands - 1), DTYPE_INT32), "an int32 stage");
}

static void check_slot(Check check) {
    check_on_ring(check, 2, 1);
    require_data(check, result(check));
    require_axis(check, result(check)->rank);
}

static void check_ring_wait(Check check) {
    check_on_ring(check, 1, 0);
}

static void check_next_stage(Check check) {
    check_on_ring(check, 1, 1);
    require(check, is_scalar(result(check), DTYPE_INT32), "an int32 result");
}

static void check_release(Check check) {
    check_on_ring(check, 2, 0);
}

static void check_wait(Check check) {
    require_counts(check, check.op->operands.count, 0);
}

/* ---- Whole arrays ---- */

static void check_argument(Check check) {
    require(check, check.op->results.count == 1, "one result");
    require_counts(check, 1 + result(check)->rank, 1);
    require(check, operand(check, 0) == type_pointer(check.function, result(check)->dtype),
            "a pointer to its dtype");
    for (int position = 1; position < check.op->operands.count; position++)
        require(check, is_scalar(operand(check, position), DTYPE_INT64), "int64 strides");
}

static void check_write(Check check) {
    require_counts(check, 2, 0);
    require(check, operand(check, 0) == operand(check, 1), "operands of one type");
    const Value *place = op_operand(check.op, 0);
    while (value_from(place, OP_EXTRACT))
        place = op_operand(place->op, 0);
    require(check, value_is_reference(place), "a reference, or a part of one");
}

static void check_output(Check check) {
    require_counts(check, 1, 0);
    require_data(check, operand(check, 0));
}

static void check_empty(Check check) {
    require_counts(check, 0, 1);
}

static void check_launch(Check check) {
    require(check, check.op->operands.count >= 3 && check.op->results.count == 0, "a grid");
    for (int position = 0; position < check.op->operands.count; position++)
        require(check,
                position < 3 ? is_scalar(operand(check, position), DTYPE_INT32)
                             : operand(check, position)->rank == 0 ||
                                   value_is_reference(op_operand(check.op, position)),
                "an int32 grid, and then references and scalars");
}

/* The operands from `first` on are positions in operand 0, and select an array like `to`. */
static void check_positions(Check check, int first, const Type *to) {
    const Type *from = operand(check, 0), *positions = operand(check, first);
    int count = check.op->operands.count - first, taken = check.op->attributes.axis;
    require_axis(check, from->rank - count + 1);
    require(check,
            positions->dtype == DTYPE_INT64 && to->rank == from->rank + positions->rank - count,
            "int64 positions, whose axes replace those that they index");
    for (int position = 1; position < count; position++)
        require(check, operand(check, first + position) == positions, "positions of one type");
    for (int axis = 0; axis < to->rank; axis++) {
        bool is_added = axis >= taken && axis < taken + positions->rank;
        int source = axis < taken ? axis : is_added ? axis - taken : axis - positions->rank + count;
        require(check, type_same_extent(is_added ? positions : from, source, to, axis),
                "the extents of the array and the positions");
    }
}

static void check_take(Check check) {
    require(check, check.op->operands.count >= 2, "an array and positions");
    check_rearrangement(check, check.op->operands.count);
    check_positions(check, 1, result(check));
}

static void check_put(Check check) {
    require_counts(check, MAXIMUM(check.op->operands.count, PUT_POSITIONS + 1), 0);
    const Type *values = operand(check, PUT_VALUES);
    require(check,
            is_like(values, operand(check, 0)->dtype, values) &&
                is_like(operand(check, PUT_MASK), DTYPE_BOOL, values),
            "values of its array's dtype, and a mask of their shape");
    check_positions(check, PUT_POSITIONS, values);
    const Value *place = op_operand(check.op, 0);
    while (value_from(place, OP_EXTRACT) || value_from(place, OP_PERMUTE) ||
           value_from(place, OP_RESHAPE))
        place = op_operand(place->op, 0);
    require(check, value_is_reference(place), "a reference, or a view of one");
}

static void check_window(Check check) {
    check_rearrangement(check, 1);
    const int64_t *axes = check.op->attributes.axes;
    require(check, axes, "axes");
    for (int axis = 0; axis < result(check)->rank; axis++)
        require(check, axes[axis] >> operand(check, 0)->rank == 0, "axes that exist");
}

static void check_coordinate(Check check) {
    require_counts(check, 0, 1);
    const SplitList *axes = check.op->attributes.splits;
    require(check, is_scalar(result(check), DTYPE_INDEX) && axes && axes->count == 1,
            "one mesh axis and an index result");
}

static void check_reshard(Check check) {
    check_unary(check);
    const SplitList *splits = check.op->attributes.splits;
    for (int position = 0; splits && position < splits->count; position++)
        require(check, splits->items[position].axis < result(check)->rank, "axes that exist");
}

/* ---- Regions ---- */

/* Whether `left` and `right`, each from a position to its end, have the same types. */
static bool same_types(const ValueList *left, int left_start, const ValueList *right,
                       int right_start) {
    bool same = left->count - left_start == right->count - right_start;
    for (int offset = 0; same && left_start + offset < left->count; offset++)
        same = left->items[left_start + offset]->type == right->items[right_start + offset]->type;
    return same;
}

static void check_combine(Check check) {
    int count = check.op->results.count;
    require_counts(check, 2 * count, MAXIMUM(count, 1));
    require_axis(check, operand(check, 0)->rank);
    const ValueList *arguments = &check.op->regions[0]->arguments;
    require(check, arguments->count == 2 * count, "two arguments for each tile");
    for (int position = 0; position < count; position++) {
        const Type *tile = operand(check, position), *scalar = operand(check, count + position);
        require(check, type_same_shape(tile, operand(check, 0)), "tiles of one shape");
        require(check,
                is_scalar(scalar, tile->dtype) &&
                    value_is_constant(op_operand(check.op, count + position), NULL),
                "a scalar constant as each identity");
        require(check,
                arguments->items[position]->type == scalar &&
                    arguments->items[count + position]->type == scalar,
                "scalar arguments of its tiles' dtypes");
        require(check,
                check.op->results.items[position]->type ==
                    combine_result_type(check.function, check.op, position),
                "results shaped like its tiles");
    }
}

const Type *combine_result_type(Function *function, const Op *op, int position) {
    const Type *tile = op_operand(op, position)->type;
    bool shrinks =
        op->code == OP_REDUCE && op->attributes.axis >= 0 && op->attributes.axis < tile->rank;
    return shrinks ? type_with_extent(function, tile, op->attributes.axis, 1) : tile;
}

static void check_scope(Check check) {
    require(check, check.op->operands.count == (check.op->code == OP_IF),
            "another number of operands");
    for (int region = 0; region < check.op->region_count; region++)
        require(check, check.op->regions[region]->arguments.count == 0, "no region arguments");
}

static void check_branch(Check check) {
    check_scope(check);
    require(check, is_scalar(operand(check, 0), DTYPE_BOOL), "a scalar bool condition");
}

static void check_loop(Check check) {
    require(check,
            same_types(&check.op->operands, loop_first_initial(check.op),
                       &check.op->regions[0]->arguments, loop_first_carried(check.op)),
            "an initial value for each carried one, of its type");
}

static void check_counted_loop(Check check) {
    const ValueList *arguments = &check.op->regions[0]->arguments;
    require(check, check.op->operands.count >= 3 && arguments->count >= 1,
            "a start, a stop, a step and a counter");
    const Type *counter = arguments->items[0]->type;
    require_data(check, counter);
    for (int position = 0; position < 3; position++)
        require(check, counter->rank == 0 && operand(check, position) == counter,
                "scalar bounds of its counter's dtype");
    check_loop(check);
    require(check, same_types(&check.op->results, 0, arguments, 1),
            "a result for each carried value, of its type");
}

static void check_yield(Check check) {
    const Op *target = check.op->target;
    require_counts(check, target ? target->results.count : 0, 0);
    if (target && op_has(target, TRAIT_COMBINES))
        require(check, same_types(&check.op->operands, 0, &target->operands, target->results.count),
                "a scalar for each tile, of its dtype");
    else if (target)
        require(check, same_types(&check.op->operands, 0, &target->results, 0),
                "the types of its target's results");
}

static void check_next(Check check) {
    const Op *loop = check.op->target;
    require(check, loop && op_is_loop(loop), "a loop as its target");
    require_counts(check, check.op->operands.count, 0);
    require(check, same_types(&check.op->operands, 0, &loop->operands, loop_first_initial(loop)),
            "the types that its loop carries");
}

#define X(identifier, name, rule, ...) check_##rule,
static void (*const RULES[])(Check) = {OPCODES(X)};
#undef X

void op_check_types(Function *function, const Op *op) {
    Check check = {function, op};
    require(check, !(attributes_present(&op->attributes) & ~opcode_info(op->code)->attributes),
            "only attributes of its own");
    RULES[op->code](check);
    for (int exit = 0; exit < op->exits.count; exit++)
        op_check_types(function, op->exits.items[exit]);
}
