/* Making and linking the IR's nodes, and simple questions about them. */
#include "ir/ir.h"

static Value *value_new(Function *function, const Type *type, ValueList *list) {
    if (function->value_count >= MAX_VALUES)
        context_fail(function->context, ERROR_VALUE, function->location,
                     "this kernel is too long: it computes over %d values; unroll less",
                     MAX_VALUES);
    Value *value = NEW(function->context, Value);
    *value = (Value){.id = function->value_count++,
                     .type = type,
                     .position = list->count,
                     .facts = facts_of_type(type)};
    LIST_APPEND(function->context, list, value);
    return value;
}

Function *function_new(Context *context, const char *name, const Location *location) {
    Function *function = NEW(context, Function);
    *function = (Function){.context = context,
                           .name = context_format(context, "%s", name),
                           .location = location,
                           .body = NEW(context, Block),
                           .types = NEW(context, Table)};
    return function;
}

Value *function_add_parameter(Function *function, const Type *type, Parameter parameter) {
    LIST_APPEND(function->context, &function->parameters, parameter);
    return block_add_argument(function, function->body, type);
}

Op *op_new(Function *function, Opcode code, int count, Value *const *operands) {
    Context *context = function->context;
    Op *op = NEW(context, Op);
    op->code = code;
    op->id = function->op_count++;
    op->operands =
        (ValueList){context_copy(context, operands, count, sizeof(Value *)), count, count};
    bool has_two = code == OP_IF || code == OP_SPECIALIZE;
    op->region_count = has_two ? 2 : op_has(op, TRAIT_CONTROL | TRAIT_COMBINES);
    for (int region = 0; region < op->region_count; region++) {
        op->regions[region] = NEW(context, Block);
        op->regions[region]->owner = op;
    }
    return op;
}

Value *op_add_result(Function *function, Op *op, const Type *type) {
    Value *result = value_new(function, type, &op->results);
    result->op = op;
    result->block = op->block;
    return result;
}

Value *block_add_argument(Function *function, Block *block, const Type *type) {
    Value *argument = value_new(function, type, &block->arguments);
    argument->block = block;
    return argument;
}

static void set_depths(Function *function, Op *op) {
    if (op->region_count && op->block->depth >= MAX_NESTING)
        context_fail(function->context, ERROR_RECURSION, op->location,
                     "branches, loops and calls nest more than %d deep", MAX_NESTING);
    for (int region = 0; region < op->region_count; region++) {
        op->regions[region]->depth = op->block->depth + 1;
        FOR_EACH_OP (inner, op->regions[region])
            set_depths(function, inner);
    }
}

void op_insert(Function *function, Op *op, Block *block, Op *before) {
    op->block = block;
    op->next = before;
    op->previous = before ? before->previous : block->last;
    *(op->previous ? &op->previous->next : &block->first) = op;
    *(before ? &before->previous : &block->last) = op;
    for (int result = 0; result < op->results.count; result++)
        op->results.items[result]->block = block;
    set_depths(function, op);
}

/* Leaves `next` alone, so that a walk can go on from an op that it has removed. */
void op_unlink(Op *op) {
    *(op->previous ? &op->previous->next : &op->block->first) = op->next;
    *(op->next ? &op->next->previous : &op->block->last) = op->previous;
    op->block = NULL;
}

void op_set_target(Function *function, Op *exit, Op *target) {
    exit->target = target;
    if (target)
        LIST_APPEND(function->context, &target->exits, exit);
}

Op *op_following(const Op *op, const Block *root) {
    for (int region = 0; region < op->region_count; region++)
        if (op->regions[region]->first)
            return op->regions[region]->first;
    for (; !op->next; op = op->block->owner) {
        if (op->block == root)
            return NULL;
        const Block *sibling = op->block->owner->regions[1];
        if (sibling && sibling != op->block && sibling->first)
            return sibling->first;
    }
    return op->next;
}

bool value_is_constant(const Value *value, uint64_t *bits) {
    const Op *constant = value_from(value, OP_CONSTANT);
    if (constant && bits)
        *bits = constant->attributes.bits;
    return constant != NULL;
}

bool value_is_integer(const Value *value, int64_t *integer) {
    uint64_t bits;
    if (!value_is_constant(value, &bits) || !dtype_is(value->type->dtype, KIND_BITWISE))
        return false;
    *integer = bits_to_integer(value->type->dtype, bits);
    return true;
}

bool value_equals_integer(const Value *value, int64_t integer) {
    int64_t actual;
    return value_is_integer(value, &actual) && actual == integer;
}

bool value_is_zero(const Value *value) {
    uint64_t bits;
    return value_is_constant(value, &bits) && bits == 0;
}

bool op_encloses(const Op *op, const Block *block) {
    for (; block->owner; block = block->owner->block)
        if (block->owner == op)
            return true;
    return false;
}

const Op *loop_around_use(const Op *user, const Value *value) {
    const Op *loop = NULL;
    for (const Block *block = user->block; block != value->block; block = block->owner->block)
        if (op_is_loop(block->owner))
            loop = block->owner;
    return loop;
}

bool op_is_in_loop(const Op *op) {
    while ((op = op->block->owner))
        if (op_is_loop(op))
            return true;
    return false;
}

bool exit_escapes(const Op *exit, const Op *around) {
    return exit->target != around && !(exit->target && op_encloses(around, exit->target->block));
}

bool op_has_escape(const Op *op) {
    for (int region = 0; region < op->region_count; region++)
        FOR_EACH_NESTED_OP (inner, op->regions[region])
            if (op_has(inner, TRAIT_EXIT) && exit_escapes(inner, op))
                return true;
    return false;
}

bool loop_runs_every_trip(const Op *loop) {
    return loop->code == OP_FOR && loop->exits.count == 1 &&
           loop->regions[0]->last->code == OP_NEXT && !op_has_escape(loop);
}

bool op_falls_through(const Op *op) {
    if (!op_has(op, TRAIT_CONTROL) || op->code == OP_FOR)
        return !op_has(op, TRAIT_EXIT);
    for (int exit = 0; exit < op->exits.count; exit++)
        if (op->exits.items[exit]->code == OP_YIELD)
            return true;
    return false;
}

int loop_first_initial(const Op *loop) {
    return loop->code == OP_FOR ? 3 : 0;
}

int loop_first_carried(const Op *loop) {
    return loop->code == OP_FOR ? 1 : 0;
}

static void collect_exits(Context *context, const Op *op, Opcode code, int position,
                          ValueList *sources) {
    for (int exit = 0; exit < op->exits.count; exit++)
        if (op->exits.items[exit]->code == code)
            LIST_APPEND(context, sources, op_operand(op->exits.items[exit], position));
}

void value_collect_sources(Context *context, const Value *value, ValueList *sources) {
    const Op *op = value->op ? value->op : value->block->owner;
    if (!op || !op_has(op, TRAIT_CONTROL))
        return;
    int position = value->position - (value->op ? 0 : loop_first_carried(op));
    if (position < 0)
        return;
    if (value->op)
        collect_exits(context, op, OP_YIELD, position, sources);
    if (!value->op || op->code == OP_FOR) {
        LIST_APPEND(context, sources, op_operand(op, loop_first_initial(op) + position));
        collect_exits(context, op, OP_NEXT, position, sources);
    }
}

int *function_count_uses(const Function *function) {
    int *uses = NEW_ARRAY(function->context, int, function->value_count);
    FOR_EACH_NESTED_OP (op, function->body)
        for (int operand = 0; operand < op->operands.count; operand++)
            uses[op_operand(op, operand)->id]++;
    return uses;
}

const Type *access_type(const Op *access) {
    return access->code == OP_LOAD ? op_result(access)->type : op_operand(access, 1)->type;
}

AccessAxis access_axis(const Op *access, int axis) {
    Value **first = access->operands.items + ACCESS_FIRST_AXIS + ACCESS_OPERANDS_PER_AXIS * axis;
    return (AccessAxis){first[0], first[1], first[2]};
}
