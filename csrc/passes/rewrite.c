#include "passes/rewrite.h"

#include "ir/axis_facts.h"
#include "passes/passes.h"

static const Type *copy_type(const Rewriter *rewriter, const Type *type) {
    if (rewriter->index_as_int64 && type->dtype == DTYPE_INDEX)
        return type_with_dtype(rewriter->builder->function, type, DTYPE_INT64);
    return type;
}

Rewriter *rewrite_begin(const Function *old, RewriteRule rule, void *data) {
    Context *context = old->context;
    Function *function = function_new(context, old->name, old->location);
    function->is_tensor = old->is_tensor;
    function->hints = old->hints;
    function->callees = old->callees;
    function->types = old->types;
    Rewriter *rewriter = NEW(context, Rewriter);
    *rewriter = (Rewriter){.builder = builder_new(function),
                           .old = old,
                           .rule = rule,
                           .data = data,
                           .values = NEW_ARRAY(context, Value *, old->value_count),
                           .ops = NEW_ARRAY(context, Op *, old->op_count)};
    for (int position = 0; position < old->parameters.count; position++) {
        const Value *parameter = old->body->arguments.items[position];
        Value *copy =
            function_add_parameter(function, parameter->type, old->parameters.items[position]);
        copy->facts = parameter->facts;
        rewrite_replace(rewriter, parameter, copy);
    }
    return rewriter;
}

Value *rewrite_value(const Rewriter *rewriter, const Value *old) {
    return rewriter->values[old->id];
}

Value **rewrite_operands(const Rewriter *rewriter, const Op *old) {
    Value **operands = NEW_ARRAY(rewriter->old->context, Value *, old->operands.count);
    for (int position = 0; position < old->operands.count; position++)
        operands[position] = rewrite_value(rewriter, op_operand(old, position));
    return operands;
}

void rewrite_replace(Rewriter *rewriter, const Value *old, Value *replacement) {
    rewriter->values[old->id] = replacement;
    if (replacement && replacement->type == old->type)
        axis_facts_learn(replacement, old);
}

static void replace_all(Rewriter *rewriter, const ValueList *old, const ValueList *replacements) {
    for (int position = 0; position < old->count; position++)
        rewrite_replace(rewriter, old->items[position], replacements->items[position]);
}

void rewrite_op(Rewriter *rewriter, const Op *op) {
    builder_derive_from(rewriter->builder, op);
    if (!rewriter->rule || !rewriter->rule(rewriter, op))
        rewrite_copy(rewriter, op);
}

void rewrite_block(Rewriter *rewriter, const Block *block) {
    FOR_EACH_OP (op, block)
        rewrite_op(rewriter, op);
}

Op *rewrite_open(Rewriter *rewriter, const Op *op, ValueList more_carried) {
    ValueList operands = {rewrite_operands(rewriter, op), op->operands.count, op->operands.count};
    for (int position = 0; position < more_carried.count; position++)
        LIST_APPEND(rewriter->old->context, &operands, more_carried.items[position]);
    builder_derive_from(rewriter->builder, op);
    Op *copy =
        build_open(rewriter->builder, op->code, op->attributes, operands.count, operands.items);
    const ValueList *old = &op->regions[0]->arguments, *arguments = &copy->regions[0]->arguments;
    for (int position = loop_first_carried(op); position < old->count; position++)
        value_copy_facts(arguments->items[position], old->items[position]);
    replace_all(rewriter, old, arguments);
    return rewriter->ops[op->id] = copy;
}

void rewrite_exit(Rewriter *rewriter, const Op *exit, ValueList more) {
    builder_derive_from(rewriter->builder, exit);
    Op *copy = build_exit(rewriter->builder, exit->code,
                          exit->target ? rewriter->ops[exit->target->id] : NULL,
                          exit->operands.count, rewrite_operands(rewriter, exit));
    for (int position = 0; position < more.count; position++)
        exit_add_operand(rewriter->builder, copy, more.items[position]);
}

Value *rewrite_with(Rewriter *rewriter, const Op *op, Opcode code, Attributes attributes) {
    const Type *type = op->results.count ? copy_type(rewriter, op_result(op)->type) : NULL;
    Value *result = build_op(rewriter->builder, code, type, attributes, op->operands.count,
                             rewrite_operands(rewriter, op));
    if (result)
        rewrite_replace(rewriter, op_result(op), result);
    return result;
}

void rewrite_close(Rewriter *rewriter, const Op *op) {
    Op *copy = rewriter->ops[op->id];
    builder_derive_from(rewriter->builder, op);
    build_close(rewriter->builder, copy);
    replace_all(rewriter, &op->results, &copy->results);
}

static void copy_with_regions(Rewriter *rewriter, const Op *op) {
    const Op *copy = rewrite_open(rewriter, op, NO_VALUES);
    for (int region = 0; region < op->region_count; region++) {
        builder_enter(rewriter->builder, copy->regions[region]);
        rewrite_block(rewriter, op->regions[region]);
        builder_leave(rewriter->builder);
    }
    rewrite_close(rewriter, op);
}

void rewrite_copy(Rewriter *rewriter, const Op *op) {
    if (op->region_count)
        copy_with_regions(rewriter, op);
    else if (op_has(op, TRAIT_EXIT))
        rewrite_exit(rewriter, op, NO_VALUES);
    else
        rewrite_with(rewriter, op, op->code, op->attributes);
}

Function *rewrite_run(Rewriter *rewriter) {
    Function *function = rewriter->builder->function;
    for (int position = 0; position < function->parameters.count; position++) {
        Value *parameter = function->body->arguments.items[position];
        parameter->type = copy_type(rewriter, parameter->type);
    }
    rewrite_block(rewriter, rewriter->old->body);
    return function;
}

Function *simplify(const Function *function) {
    return rewrite_run(rewrite_begin(function, NULL, NULL));
}
