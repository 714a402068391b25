/* Gives differentiated code three forms of control flow, each of which can be run in reverse:
 *
 *     if %c { ...; yield } else { ...; yield }
 *     for ... { ...; next }
 *     loop { ...; if %done { yield (the loop) %carried }; next %carried }
 *
 * `break`, `continue` and `return` become data. A region gives a number for the exit that it came
 * to, and the operands of every exit that it has, with zeros for those not taken. Whatever follows
 * it runs under an `if` on that number. */
#include "ir/language/operands.h"
#include "passes/tensor/gradient/sweep.h"

/* Where exits go: out of `target`, or to its next trip. */
typedef struct {
    const Op *target;
    Opcode code;
} Destination;

typedef LIST_OF(Destination) DestinationList;

/* Each function below that builds part of a region gives its outcome: the exit's number, and then
 * the operands for each of a list of destinations. */

Value *build_trip_count(Builder *builder, Value *const *bounds) {
    Value *span = build_binary(builder, OP_SUB, build_cast(builder, bounds[1], DTYPE_INT64),
                               build_cast(builder, bounds[0], DTYPE_INT64));
    Value *count =
        build_binary(builder, OP_CDIV, span, build_cast(builder, bounds[2], DTYPE_INT64));
    return with_integer(builder, OP_MAX, count, 0);
}

Value *build_counter(Builder *builder, Value *const *bounds, Value *trip) {
    Value *offset =
        build_binary(builder, OP_MUL, trip, build_cast(builder, bounds[2], DTYPE_INT64));
    Value *counter =
        build_binary(builder, OP_ADD, build_cast(builder, bounds[0], DTYPE_INT64), offset);
    return build_cast(builder, counter, bounds[0]->type->dtype);
}

/* ---- Outcomes ---- */

static int number_of(Destination destination) {
    return 2 * destination.target->id + (destination.code == OP_NEXT);
}

/* The values that an exit's operands become. */
static ValueList receivers_of(Destination destination) {
    const Op *target = destination.target;
    if (destination.code == OP_YIELD)
        return target->results;
    const ValueList *arguments = &target->regions[0]->arguments;
    int first = loop_first_carried(target);
    return (ValueList){arguments->items + first, arguments->count - first, 0};
}

/* Its operands in an outcome, or NULL if it is not listed. */
static Value **operands_in(ValueList outcome, DestinationList listed, Destination wanted) {
    Value **operands = outcome.items + 1;
    for (int position = 0; position < listed.count; position++) {
        if (number_of(listed.items[position]) == number_of(wanted))
            return operands;
        operands += receivers_of(listed.items[position]).count;
    }
    return NULL;
}

/* The same outcome, for another list of destinations. */
static ValueList relist(Builder *builder, ValueList outcome, DestinationList from,
                        DestinationList to) {
    ValueList result = {0};
    LIST_APPEND(builder->context, &result, outcome.items[0]);
    for (int position = 0; position < to.count; position++) {
        Value **operands = operands_in(outcome, from, to.items[position]);
        ValueList receivers = receivers_of(to.items[position]);
        for (int each = 0; each < receivers.count; each++)
            LIST_APPEND(builder->context, &result,
                        operands ? operands[each]
                                 : build_zeros(builder, receivers.items[each]->type));
    }
    return result;
}

static Value *as_value(Builder *builder, Value *operand) {
    return value_is_reference(operand) ? build_memory_op(builder, OP_READ, operand) : operand;
}

static ValueList outcome_of(Builder *builder, Destination taken, Value *const *operands,
                            DestinationList listed) {
    ValueList outcome = {0};
    LIST_APPEND(builder->context, &outcome, build_int32(builder, number_of(taken)));
    for (int position = 0; position < receivers_of(taken).count; position++)
        LIST_APPEND(builder->context, &outcome, as_value(builder, operands[position]));
    return relist(builder, outcome, (DestinationList){&taken, 1, 1}, listed);
}

static void receive(Rewriter *rewriter, Destination destination, Value *const *operands) {
    ValueList receivers = receivers_of(destination);
    for (int position = 0; position < receivers.count; position++)
        rewrite_replace(rewriter, receivers.items[position],
                        as_value(rewriter->builder, operands[position]));
}

/* Where the exits in an op go, apart from those to ops inside it, and `also`. */
static DestinationList destinations_of(Context *context, const Op *op, Destination also) {
    DestinationList found = {0};
    LIST_APPEND(context, &found, also);
    FOR_EACH_OP_WITHIN (inner, op) {
        if (!op_has(inner, TRAIT_EXIT) || (inner->target != op && !exit_escapes(inner, op)))
            continue;
        Destination destination = {inner->target, inner->code};
        bool is_new = true;
        for (int position = 0; position < found.count; position++)
            is_new &= number_of(found.items[position]) != number_of(destination);
        if (is_new)
            LIST_APPEND(context, &found, destination);
    }
    return found;
}

/* ---- Regions ---- */

static bool is_structured(const Op *op) {
    if (op->code == OP_IF)
        return op->exits.count == 2 && op->regions[0]->last->target == op &&
               op->regions[1]->last->target == op && !op_has_escape(op);
    return op->code == OP_FOR ? loop_runs_every_trip(op)
                              : op->code != OP_LOOP && op->code != OP_SCOPE;
}

/* An `if` that only one arm's end leads past. What follows it can simply follow that arm. */
static bool has_one_way_on(const Op *op) {
    return op->code == OP_IF && op->exits.count == 1 && op->exits.items[0]->block->owner == op &&
           op_has_escape(op);
}

static Op *open_branch(Builder *builder, Value *condition) {
    Op *branch = build_open(builder, OP_IF, NO_ATTRIBUTES, VALUES(condition));
    builder_enter(builder, branch->regions[0]);
    return branch;
}

/* Ends the current arm, and goes on to the other or closes the `if`. */
static ValueList end_arm(Builder *builder, Op *branch, ValueList outcome) {
    bool is_first = builder->block == branch->regions[0];
    build_exit(builder, OP_YIELD, branch, outcome.count, outcome.items);
    builder_leave(builder);
    if (is_first)
        builder_enter(builder, branch->regions[1]);
    else
        build_close(builder, branch);
    return branch->results;
}

static ValueList build_from(Rewriter *rewriter, const Op *op, DestinationList listed);

static ValueList build_trip(Rewriter *rewriter, const Op *old, Value *trip, Value **carried,
                            DestinationList listed) {
    Builder *builder = rewriter->builder;
    receive(rewriter, (Destination){old, OP_NEXT}, carried);
    if (old->code == OP_LOOP)
        return build_from(rewriter, old->regions[0]->first, listed);
    Value **bounds = rewrite_operands(rewriter, old);
    Op *branch =
        open_branch(builder, build_binary(builder, OP_LT, trip, build_trip_count(builder, bounds)));
    rewrite_replace(rewriter, old->regions[0]->arguments.items[0],
                    build_counter(builder, bounds, trip));
    end_arm(builder, branch, build_from(rewriter, old->regions[0]->first, listed));
    return end_arm(builder, branch,
                   outcome_of(builder, (Destination){old, OP_YIELD}, carried, listed));
}

/* It carries the outcome of the last trip, and then the number of this one. */
static ValueList build_loop(Rewriter *rewriter, const Op *old, DestinationList listed) {
    Builder *builder = rewriter->builder;
    Destination next = {old, OP_NEXT};
    DestinationList inner = destinations_of(builder->context, old, next);
    if (old->code == OP_FOR && !operands_in(VALUE_LIST(NULL), inner, (Destination){old, OP_YIELD}))
        LIST_APPEND(builder->context, &inner, (Destination){old, OP_YIELD});
    ValueList carried =
        outcome_of(builder, next, rewrite_operands(rewriter, old) + loop_first_initial(old), inner);
    LIST_APPEND(builder->context, &carried, build_int64(builder, 0));
    Op *loop = build_open(builder, OP_LOOP, NO_ATTRIBUTES, carried.count, carried.items);
    builder_enter(builder, loop->regions[0]);
    Value **arguments = loop->regions[0]->arguments.items, *trip = arguments[carried.count - 1];
    carried = relist(builder, build_trip(rewriter, old, trip, arguments + 1, inner), inner, inner);
    builder_derive_from(builder, old);
    LIST_APPEND(builder->context, &carried, with_integer(builder, OP_ADD, trip, 1));
    end_trip(builder, loop, with_integer(builder, OP_NE, carried.items[0], number_of(next)),
             carried);
    return relist(builder, loop->results, inner, listed);
}

/* A `for` whose only early exit is `continue` stays one. */
static bool rebuild_counted_loop(Rewriter *rewriter, const Op *old) {
    Builder *builder = rewriter->builder;
    DestinationList listed = destinations_of(builder->context, old, (Destination){old, OP_NEXT});
    if (old->code != OP_FOR || listed.count > 1)
        return false;
    Op *loop = rewrite_open(rewriter, old, NO_VALUES);
    builder_enter(builder, loop->regions[0]);
    ValueList outcome = build_from(rewriter, old->regions[0]->first, listed);
    build_exit(builder, OP_NEXT, loop, outcome.count - 1, outcome.items + 1);
    builder_leave(builder);
    rewrite_close(rewriter, old);
    return true;
}

static ValueList build_control(Rewriter *rewriter, const Op *op, DestinationList listed) {
    Builder *builder = rewriter->builder;
    builder_derive_from(builder, op);
    if (op_is_loop(op))
        return build_loop(rewriter, op, listed);
    if (op->code == OP_SCOPE)
        return build_from(rewriter, op->regions[0]->first, listed);
    Op *branch = open_branch(builder, rewrite_value(rewriter, op_operand(op, 0)));
    end_arm(builder, branch, build_from(rewriter, op->regions[0]->first, listed));
    return end_arm(builder, branch, build_from(rewriter, op->regions[1]->first, listed));
}

/* An op that control may leave for good, and the rest of its block. */
static ValueList build_escaping(Rewriter *rewriter, const Op *op, DestinationList listed) {
    Builder *builder = rewriter->builder;
    if (has_one_way_on(op) || !op_falls_through(op))
        return build_control(rewriter, op, listed);
    Destination past = {op, OP_YIELD};
    DestinationList inner = destinations_of(builder->context, op, past);
    ValueList outcome = build_control(rewriter, op, inner);
    Op *branch =
        open_branch(builder, with_integer(builder, OP_EQ, outcome.items[0], number_of(past)));
    receive(rewriter, past, outcome.items + 1);
    end_arm(builder, branch, build_from(rewriter, op->next, listed));
    return end_arm(builder, branch, relist(builder, outcome, inner, listed));
}

static ValueList build_from(Rewriter *rewriter, const Op *op, DestinationList listed) {
    for (;; op = op->next) {
        if (op_has(op, TRAIT_CONTROL) && op_has_escape(op))
            return build_escaping(rewriter, op, listed);
        if (!op_has(op, TRAIT_EXIT)) {
            rewrite_op(rewriter, op);
            continue;
        }
        Destination taken = {op->target, op->code};
        builder_derive_from(rewriter->builder, op);
        if (!has_one_way_on(op->target))
            return outcome_of(rewriter->builder, taken, rewrite_operands(rewriter, op), listed);
        receive(rewriter, taken, rewrite_operands(rewriter, op));
        op = op->target;
    }
}

/* Sees only ops that no exit escapes from. */
static bool structure(Rewriter *rewriter, const Op *op) {
    const bool *is_differentiated = rewriter->data;
    if (!is_differentiated[op->id] || is_structured(op))
        return false;
    Destination past = {op, OP_YIELD};
    if (!rebuild_counted_loop(rewriter, op))
        receive(rewriter, past,
                build_control(rewriter, op, (DestinationList){&past, 1, 1}).items + 1);
    return true;
}

void end_trip(Builder *builder, Op *loop, Value *is_done, ValueList carried) {
    Op *branch = open_branch(builder, is_done);
    build_exit(builder, OP_YIELD, loop, carried.count, carried.items);
    builder_leave(builder);
    builder_enter(builder, branch->regions[1]);
    end_arm(builder, branch, NO_VALUES);
    build_exit(builder, OP_NEXT, loop, carried.count, carried.items);
    builder_leave(builder);
    build_close(builder, loop);
}

Function *structure_exits(Function *function) {
    bool *is_differentiated = NEW_ARRAY(function->context, bool, function->op_count);
    FOR_EACH_NESTED_OP (backward, function->body)
        if (backward->code == OP_BACKWARD)
            for (const Op *op = first_differentiated(backward); op != backward;
                 op = op_following(op, backward->block))
                is_differentiated[op->id] = true;
    return rewrite_run(rewrite_begin(function, structure, is_differentiated));
}
