/* Uses a `reduce`'s or a `scan`'s combine function again: in a new op, or directly on tiles. */
#include "passes/tensor/rewrite/rewrites.h"

static Value *counterpart(const Value *value, Value *const *arguments, const ValueList *results) {
    if (!value->op)
        return arguments[value->position];
    int position = 0;
    for (const Op *op = value->op; op->previous; op = op->previous)
        position++;
    return results->items[position];
}

Value **build_combine_body(Builder *builder, const Op *model, Value *const *arguments) {
    ValueList results = {0};
    for (const Op *op = model->regions[0]->first;; op = op->next) {
        Value **operands = NEW_ARRAY(builder->context, Value *, op->operands.count);
        for (int position = 0; position < op->operands.count; position++)
            operands[position] = counterpart(op_operand(op, position), arguments, &results);
        if (op->code == OP_YIELD)
            return operands;
        const Type *type =
            type_with_dtype(builder->function, arguments[0]->type, op_result(op)->type->dtype);
        LIST_APPEND(
            builder->context, &results,
            build_op(builder, op->code, type, op->attributes, op->operands.count, operands));
    }
}

static Op *build_combine_as(Builder *builder, Opcode code, const Op *model, Attributes attributes,
                            Value *const *operands) {
    Op *op = build_open(builder, code, attributes, model->operands.count, operands);
    builder_enter(builder, op->regions[0]);
    build_exit(builder, OP_YIELD, op, model->results.count,
               build_combine_body(builder, model, op->regions[0]->arguments.items));
    builder_leave(builder);
    build_close(builder, op);
    return op;
}

Op *build_combine_like(Builder *builder, const Op *model, Attributes attributes,
                       Value *const *operands) {
    return build_combine_as(builder, model->code, model, attributes, operands);
}

Value **combine_like_along(Builder *builder, Opcode code, const Op *model, int axis,
                           Value *const *operands) {
    Attributes attributes = model->attributes;
    attributes.axis = axis;
    attributes.reverse &= code == OP_SCAN;
    const Op *op = build_combine_as(builder, code, model, attributes, operands);
    Value **results =
        context_copy(builder->context, operands, model->operands.count, sizeof(Value *));
    for (int position = 0; position < op->results.count; position++)
        results[position] = op->results.items[position];
    return results;
}

void reduce_in_two_steps(Rewriter *rewriter, const Op *op, Value **parts, int axis) {
    Builder *builder = rewriter->builder;
    Value **own = combine_like_along(builder, OP_REDUCE, op, axis + 1, parts);
    Value **all = combine_like_along(builder, OP_REDUCE, op, axis, own);
    for (int position = 0; position < op->results.count; position++)
        rewrite_replace(rewriter, op->results.items[position],
                        reshape_array(builder, all[position], op->results.items[position]->type));
}

Opcode simple_combine_of(const Op *op) {
    return op->code == OP_REDUCE ? combine_opcode(op) : OP_YIELD;
}
