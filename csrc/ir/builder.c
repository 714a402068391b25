#include "ir/builder.h"

#include "ir/evaluate.h"
#include "ir/fold.h"

Builder *builder_new(Function *function) {
    Builder *builder = NEW(function->context, Builder);
    *builder = (Builder){.context = function->context,
                         .function = function,
                         .block = function->body,
                         .closed_scope = function->body,
                         .location = function->location};
    function->body->is_open = true;
    return builder;
}

static Op *start_op(Builder *builder, Opcode code, Attributes attributes, int count,
                    Value *const *operands) {
    Op *op = op_new(builder->function, code, count, operands);
    op->attributes = attributes;
    op->location = builder->location;
    op->provenance = builder->provenance;
    op->is_backward = builder->is_backward;
    return op;
}

static void append(Builder *builder, Op *op) {
    op_insert(builder->function, op, builder->block, NULL);
}

/* ---- Common subexpression elimination ---- */

/* Operands are summed so that both orders of a commutative op hash alike. The scope is part of
 * the hash so that a combine function never finds the kernel's constants. */
static uint64_t hash_op(const Builder *builder, const Op *op) {
    uint64_t hash = hash_word((uintptr_t)builder->closed_scope, op->code);
    hash = hash_word(hash_word(hash, (uintptr_t)op_result(op)->type), op->attributes.bits);
    for (int position = 0; position < op->operands.count; position++)
        hash += hash_word(op->code, op_operand(op, position)->id);
    return hash;
}

static bool is_same_op(const void *item, const void *key) {
    const Op *left = item, *right = key;
    const Type *type = op_result(left)->type;
    if (left->code != right->code || type != op_result(right)->type ||
        left->operands.count != right->operands.count ||
        !attributes_equal(&left->attributes, &right->attributes, type->rank))
        return false;
    if (op_has(left, TRAIT_COMMUTATIVE) && op_operand(left, 0) == op_operand(right, 1))
        return op_operand(left, 1) == op_operand(right, 0);
    for (int position = 0; position < left->operands.count; position++)
        if (op_operand(left, position) != op_operand(right, position))
            return false;
    return true;
}

static Value *place_pure_op(Builder *builder, Op *op) {
    uint64_t hash = hash_op(builder, op);
    const Op *earlier = table_find(&builder->cse_table, hash, is_same_op, op);
    if (earlier && earlier->block->is_open)
        return op_result(earlier);
    if (op->code == OP_CONSTANT)
        op_insert(builder->function, op, builder->closed_scope, builder->closed_scope->first);
    else
        append(builder, op);
    table_put(builder->context, &builder->cse_table, hash, is_same_op, op, op);
    return op_result(op);
}

/* ---- Ops without regions ---- */

static const Type *elementwise_type(Builder *builder, const Op *op) {
    const Type *last = op_operand(op, op->operands.count - 1)->type;
    return type_with_dtype(builder->function, last, elementwise_dtype(op->code, last->dtype));
}

Value *build_op(Builder *builder, Opcode code, const Type *type, Attributes attributes, int count,
                Value *const *operands) {
    Op *op = start_op(builder, code, attributes, count, operands);
    if (!type && count && op_has(op, TRAIT_ELEMENTWISE))
        type = elementwise_type(builder, op);
    Value *result = type ? op_add_result(builder->function, op, type) : NULL;
    op_check_types(builder->function, op);
    if (op_has(op, TRAIT_COMMUTATIVE) && value_is_constant(operands[0], NULL)) {
        op->operands.items[0] = operands[1];
        op->operands.items[1] = operands[0];
    }
    facts_infer(op);
    if (op_has(op, TRAIT_READS | TRAIT_WRITES | TRAIT_ASYNC)) {
        append(builder, op);
        return result;
    }
    Value *simpler = fold(builder, op);
    return simpler ? simpler : place_pure_op(builder, op);
}

Value *build_constant(Builder *builder, const Type *type, uint64_t bits) {
    return build_op(builder, OP_CONSTANT, type, (Attributes){.bits = bits}, 0, NULL);
}

Value *build_integer(Builder *builder, const Type *type, int64_t value) {
    return build_constant(builder, type,
                          evaluate_cast(DTYPE_INT64, type->dtype, ROUND_NEAREST_EVEN, value));
}

Value *build_int32(Builder *builder, int64_t value) {
    return build_integer(builder, type_scalar(builder->function, DTYPE_INT32), value);
}

Value *build_int64(Builder *builder, int64_t value) {
    return build_integer(builder, type_scalar(builder->function, DTYPE_INT64), value);
}

Value *build_real(Builder *builder, const Type *type, double value) {
    return build_constant(
        builder, type,
        evaluate_cast(DTYPE_FLOAT64, type->dtype, ROUND_NEAREST_EVEN, bits_of_double(value)));
}

Value *build_unary(Builder *builder, Opcode code, Value *operand) {
    return build_op(builder, code, NULL, NO_ATTRIBUTES, 1, &operand);
}

Value *build_binary(Builder *builder, Opcode code, Value *left, Value *right) {
    return build_op(builder, code, NULL, NO_ATTRIBUTES, VALUES(left, right));
}

Value *build_not(Builder *builder, Value *operand) {
    return build_binary(builder, OP_XOR, operand, build_integer(builder, operand->type, -1));
}

Value *build_select(Builder *builder, Value *condition, Value *if_true, Value *if_false) {
    return build_op(builder, OP_SELECT, NULL, NO_ATTRIBUTES, VALUES(condition, if_true, if_false));
}

static Value *convert(Builder *builder, Opcode code, Value *operand, const Type *type) {
    return type == operand->type ? operand
                                 : build_op(builder, code, type, NO_ATTRIBUTES, 1, &operand);
}

Value *build_cast(Builder *builder, Value *operand, DType dtype) {
    return convert(builder, OP_CAST, operand,
                   type_with_dtype(builder->function, operand->type, dtype));
}

Value *build_bitcast(Builder *builder, Value *operand, DType dtype) {
    return convert(builder, OP_BITCAST, operand,
                   type_with_dtype(builder->function, operand->type, dtype));
}

Value *build_reshape(Builder *builder, Value *operand, int rank, const int64_t *extents) {
    return convert(builder, OP_RESHAPE, operand,
                   type_tile(builder->function, operand->type->dtype, rank, extents));
}

Value *build_subarray(Builder *builder, Value *array, int axis, Value *start, const Dim *length,
                      int64_t step) {
    const Type *type = array->type;
    int64_t *steps = NEW_ARRAY(builder->context, int64_t, type->rank);
    Value *operands[1 + MAX_RANK] = {array};
    const Dim *extents[MAX_RANK];
    for (int each = 0; each < type->rank; each++) {
        steps[each] = each == axis ? step : 1;
        operands[1 + each] = each == axis ? start : build_constant(builder, start->type, 0);
        extents[each] = each == axis ? length : type_dim(builder->function, type, each);
    }
    return build_op(builder, OP_EXTRACT,
                    type_symbolic(builder->function, type->dtype, type->rank, extents),
                    (Attributes){.steps = steps}, 1 + type->rank, operands);
}

Value *build_extract(Builder *builder, Value *tile, int axis, Value *start, int64_t length) {
    return build_subarray(builder, tile, axis, start, dim_constant(builder->context, length), 1);
}

Value *build_iota(Builder *builder, int64_t extent) {
    const Type *type = type_tile(builder->function, DTYPE_INT32, 1, &extent);
    return build_op(builder, OP_IOTA, type, NO_ATTRIBUTES, 0, NULL);
}

Value *build_broadcast(Builder *builder, Value *operand, const Type *shaped) {
    Function *function = builder->function;
    const Type *type = operand->type;
    int added = shaped->rank - type->rank;
    if (type->rank > 0 && added > 0) {
        const Dim *dims[MAX_RANK];
        for (int axis = 0; axis < shaped->rank; axis++)
            dims[axis] = axis < added ? dim_constant(builder->context, 1)
                                      : type_dim(function, type, axis - added);
        operand = convert(builder, OP_RESHAPE, operand,
                          type_symbolic(function, type->dtype, shaped->rank, dims));
    }
    return convert(builder, OP_BROADCAST, operand, type_with_dtype(function, shaped, type->dtype));
}

/* ---- Ops with regions ---- */

static void add_arguments(Function *function, Op *op, int first_operand, int end_operand) {
    for (int position = first_operand; position < end_operand; position++)
        block_add_argument(function, op->regions[0], op_operand(op, position)->type);
}

Op *build_open(Builder *builder, Opcode code, Attributes attributes, int count,
               Value *const *operands) {
    Op *op = start_op(builder, code, attributes, count, operands);
    append(builder, op);
    if (code == OP_FOR) {
        add_arguments(builder->function, op, 0, 1);
        facts_infer(op);
    }
    if (op_is_loop(op) || code == OP_CUSTOM_VJP || code == OP_PULLBACK)
        add_arguments(builder->function, op, loop_first_initial(op), count);
    for (int side = 0; op_has(op, TRAIT_COMBINES) && side < 2; side++)
        add_arguments(builder->function, op, count / 2, count);
    return op;
}

void builder_enter(Builder *builder, Block *region) {
    region->is_open = true;
    builder->block = region;
    if (op_has(region->owner, TRAIT_COMBINES))
        builder->closed_scope = region;
}

void builder_leave(Builder *builder) {
    builder->block->is_open = false;
    if (builder->closed_scope == builder->block)
        builder->closed_scope = builder->function->body;
    builder->block = builder->block->owner->block;
}

Op *build_exit(Builder *builder, Opcode code, Op *target, int count, Value *const *operands) {
    Op *exit = start_op(builder, code, NO_ATTRIBUTES, count, operands);
    op_set_target(builder->function, exit, target);
    append(builder, exit);
    return exit;
}

void exit_add_operand(Builder *builder, Op *exit, Value *operand) {
    LIST_APPEND(builder->context, &exit->operands, operand);
}

static void add_results_like(Function *function, Op *op, const Op *model, int first_operand) {
    for (int position = first_operand; position < model->operands.count; position++)
        op_add_result(function, op, op_operand(model, position)->type);
}

static void add_results(Function *function, Op *op) {
    if (op->code == OP_FOR) {
        add_results_like(function, op, op, loop_first_initial(op));
    } else if (op_has(op, TRAIT_COMBINES)) {
        for (int position = 0; position < op->operands.count / 2; position++)
            op_add_result(function, op, combine_result_type(function, op, position));
    } else {
        int exit = 0;
        while (exit < op->exits.count && op->exits.items[exit]->code != OP_YIELD)
            exit++;
        if (exit < op->exits.count)
            add_results_like(function, op, op->exits.items[exit], 0);
    }
}

void build_close(Builder *builder, Op *op) {
    add_results(builder->function, op);
    op_check_types(builder->function, op);
    facts_infer(op);
}

Op *build_open_then(Builder *builder, Value *condition) {
    if (value_equals_integer(condition, 1))
        return NULL;
    Op *branch = build_open(builder, OP_IF, NO_ATTRIBUTES, VALUES(condition));
    builder_enter(builder, branch->regions[0]);
    return branch;
}

void build_close_then(Builder *builder, Op *branch) {
    if (!branch)
        return;
    build_exit(builder, OP_YIELD, branch, 0, NULL);
    builder_leave(builder);
    builder_enter(builder, branch->regions[1]);
    build_exit(builder, OP_YIELD, branch, 0, NULL);
    builder_leave(builder);
    build_close(builder, branch);
}

Value *build_simple_combine(Builder *builder, Opcode code, Attributes attributes, Value *tile,
                            Value *identity, Opcode combine, Attributes combine_attributes) {
    Op *op = build_open(builder, code, attributes, VALUES(tile, identity));
    builder_enter(builder, op->regions[0]);
    Value *combined =
        build_op(builder, combine, NULL, combine_attributes, 2, op->regions[0]->arguments.items);
    build_exit(builder, OP_YIELD, op, 1, &combined);
    builder_leave(builder);
    build_close(builder, op);
    return op_result(op);
}

Opcode combine_opcode(const Op *op) {
    const Op *first =
        op_has(op, TRAIT_COMBINES) && op->results.count == 1 ? op->regions[0]->first : NULL;
    bool is_simple = first && first->operands.count == 2 && first->next && !first->next->next &&
                     !op_operand(first, 0)->op && !op_operand(first, 1)->op &&
                     op_operand(first, 0) != op_operand(first, 1) &&
                     op_operand(first->next, 0) == op_result(first);
    return is_simple ? first->code : OP_YIELD;
}
