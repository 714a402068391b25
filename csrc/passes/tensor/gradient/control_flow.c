/* The gradients of branches and loops. The backward sweep runs a region again (a replay), which
 * gives it the region's values, and then goes back over it. Memory that the replay would change, or
 * that has changed since, is replaced by a private copy of what it held.
 *
 * So a loop saves only its state at the start of each trip: what it carries, and the arrays that it
 * assigns to. Checkpoints that turn out to be unread are removed as dead stores.
 *
 * If the trips are not known from dims, or would take too much memory, trip t goes to the slot
 * popcount(t). Clearing t's bits from the lowest gives earlier trips that are all still held, so
 * the backward loop can run forward from the nearest. That takes log2(trips) / 2 more replays of a
 * trip on average. */
#include "ir/language/language.h"
#include "passes/tensor/gradient/sweep.h"

enum { MOST_SLOTS = 32, SMALLEST_SAVING = 4 };

static const double MOST_CHECKPOINT_BYTES = 4e9;

/* ---- What a region takes from outside ---- */

typedef struct {
    ValueList values;     /* that are active; references included */
    ValueList references; /* that some differentiated op changes */
    ValueList places;     /* views of those */
} Captures;

static const Value *reference_under(const Value *value) {
    while (value->op && op_has(value->op, TRAIT_VIEW) && value->op->code != OP_READ)
        value = op_operand(value->op, 0);
    return value_is_reference(value) ? value : NULL;
}

static bool is_listed(ValueList list, const Value *value) {
    for (int position = 0; position < list.count; position++)
        if (list.items[position] == value)
            return true;
    return false;
}

static void add_once(Context *context, ValueList *list, const Value *value) {
    if (!is_listed(*list, value))
        LIST_APPEND(context, list, (Value *)value);
}

static Captures find_captures(const Sweep *sweep, const Op *control) {
    Captures captures = {0};
    FOR_EACH_OP_WITHIN (op, control) {
        for (int position = 0; op != control && position < op->operands.count; position++) {
            const Value *operand = op_operand(op, position), *reference = reference_under(operand);
            const Value *owner = reference ? reference : operand;
            if (op_encloses(control, operand->block))
                continue;
            if (sweep->is_active[owner->id])
                add_once(sweep->context, &captures.values, owner);
            if (!sweep->is_changed[owner->id])
                continue;
            add_once(sweep->context, &captures.references, owner);
            if (operand != owner)
                add_once(sweep->context, &captures.places, operand);
            if (op->code == OP_LAUNCH && !reference_is_row_major(sweep->builder->function, owner))
                CANNOT_DIFFERENTIATE(sweep, op,
                                     "in a differentiated loop or branch, a kernel cannot take an "
                                     "argument that is assigned to and is not row-major");
        }
    }
    return captures;
}

/* Terms from inside a region can only reach an adjoint through memory. */
static void share_adjoints(Sweep *sweep, const Captures *captures) {
    for (int position = 0; position < captures->values.count; position++)
        adjoint_memory(sweep, captures->values.items[position]);
}

/* What the values stand for, with references read. */
static ValueList contents_of(const Sweep *sweep, ValueList values) {
    ValueList contents = {0};
    for (int position = 0; position < values.count; position++)
        LIST_APPEND(sweep->context, &contents, primal(sweep, values.items[position]));
    return contents;
}

static void point_to(Sweep *sweep, const Captures *captures, const Value *reference,
                     Value *memory) {
    rewrite_replace(sweep->rewriter, reference, memory);
    for (int position = 0; position < captures->places.count; position++) {
        const Value *place = captures->places.items[position];
        if (reference_under(place) == reference)
            rewrite_replace(sweep->rewriter, place, view_of(sweep, place, reference, memory));
    }
}

static void make_private(Sweep *sweep, const Captures *captures, ValueList contents) {
    for (int position = 0; position < contents.count; position++)
        point_to(sweep, captures, captures->references.items[position],
                 build_memory_op(sweep->builder, OP_VARIABLE, contents.items[position]));
}

/* A copy of the map from old values to new ones, to put back after a replay. */
static Value **remember_values(const Sweep *sweep) {
    return context_copy(sweep->context, sweep->rewriter->values, sweep->old->value_count,
                        sizeof(Value *));
}

static void replay_op(Sweep *sweep, const Op *op) {
    bool was_replaying = sweep->is_replaying;
    sweep->is_replaying = true;
    rewrite_op(sweep->rewriter, op);
    sweep->is_replaying = was_replaying;
}

static void derive_backward(const Sweep *sweep, const Op *op) {
    builder_derive_from(sweep->builder, op);
    sweep->builder->is_backward = true;
}

/* ---- Branches ---- */

void forward_if(Sweep *sweep, const Op *op) {
    sweep->saved[op->id] = contents_of(sweep, find_captures(sweep, op).references);
    rewrite_copy(sweep->rewriter, op);
}

void backward_if(Sweep *sweep, const Op *op) {
    Builder *builder = sweep->builder;
    Captures captures = find_captures(sweep, op);
    share_adjoints(sweep, &captures);
    Value **seeds = NEW_ARRAY(sweep->context, Value *, op->results.count);
    for (int position = 0; position < op->results.count; position++)
        seeds[position] = adjoint_of(sweep, op->results.items[position]);
    Value **outside = remember_values(sweep);
    Op *branch =
        build_open(builder, OP_IF, NO_ATTRIBUTES, 1, rewrite_operands(sweep->rewriter, op));
    for (int arm = 0; arm < op->region_count; arm++) {
        const Block *region = op->regions[arm];
        builder_enter(builder, branch->regions[arm]);
        make_private(sweep, &captures, sweep->saved[op->id]);
        for (const Op *inner = region->first; inner != region->last; inner = inner->next)
            replay_op(sweep, inner);
        derive_backward(sweep, op);
        for (int position = 0; position < op->results.count; position++)
            add_adjoint(sweep, op_operand(region->last, position), seeds[position]);
        sweep_backward(sweep, region->first, region->last);
        derive_backward(sweep, op);
        build_exit(builder, OP_YIELD, branch, 0, NULL);
        builder_leave(builder);
    }
    build_close(builder, branch);
    sweep->rewriter->values = outside;
}

/* ---- Checkpoints ---- */

struct Checkpoints {
    const Op *loop;
    const Op *end; /* of the ops of a trip; then come only the test and the exits */
    ValueList carried;
    Captures captures;
    Value **tapes;   /* by value id: an array with a slot for each saved trip; or NULL */
    Value *trips;    /* int64 */
    bool saves_each; /* else by popcount */
};

/* Enough for every trip; or NULL if that is not known from dims. */
static const Dim *bound_trips(Context *context, const Op *loop) {
    int64_t step;
    if (loop->code != OP_FOR || !value_is_integer(op_operand(loop, 2), &step) || step == 0)
        return NULL;
    const Dim *low = dim_of_value(context, op_operand(loop, step < 0));
    const Dim *high = dim_of_value(context, op_operand(loop, step > 0));
    if (!low || !high)
        return NULL;
    const Dim *trips = dim_ceiling_divide(context, dim_subtract(context, high, low),
                                          dim_constant(context, llabs(step)));
    int64_t fewest = MINIMUM(dim_range(trips).low, 0);
    return fewest < -MOST_SLOTS ? NULL
                                : dim_subtract(context, trips, dim_constant(context, fewest));
}

static const Dim *choose_slots(const Sweep *sweep, Checkpoints *checkpoints) {
    const Dim *trips = bound_trips(sweep->context, checkpoints->loop);
    double bytes = 0;
    for (int position = 0; position < checkpoints->carried.count; position++) {
        const Type *type = checkpoints->carried.items[position]->type;
        bytes += type->size == SYMBOLIC ? 0 : (double)type->size * dtype_bytes(type->dtype);
    }
    int64_t count = 0;
    checkpoints->saves_each = trips && !(dim_is_constant(trips, &count) && count > MOST_SLOTS &&
                                         (double)count * bytes > MOST_CHECKPOINT_BYTES);
    if (checkpoints->saves_each)
        return trips;
    return dim_constant(sweep->context, count ? 64 - __builtin_clzll(count) : MOST_SLOTS);
}

static void add_tape(const Sweep *sweep, Checkpoints *checkpoints, const Value *value,
                     const Dim *slots) {
    Builder *builder = sweep->builder;
    const Type *type = replace_axes(builder, value->type, 0, 0, 1, &slots);
    if (type->dtype == DTYPE_INDEX)
        type = type_with_dtype(builder->function, type, DTYPE_INT64);
    checkpoints->tapes[value->id] = build_op(builder, OP_EMPTY, type, NO_ATTRIBUTES, 0, NULL);
}

static bool binds_dims(const Op *loop) {
    FOR_EACH_OP_WITHIN (op, loop)
        if (op->code == OP_BIND_DIM)
            return true;
    return false;
}

/* Whether it reads a small part of an array that its loop changes, as in h[t] = f(h[t - 1]). Saving
 * those parts leaves the checkpoints of the whole array unread. */
static bool reads_small_part(const Sweep *sweep, const Checkpoints *checkpoints, const Op *op) {
    if (op->code != OP_EXTRACT && op->code != OP_TAKE)
        return false;
    if (op_result(op)->type->size == SYMBOLIC && binds_dims(checkpoints->loop))
        return false; /* its shape may differ from trip to trip */
    const Value *array = op_operand(op, 0);
    while (value_from(array, OP_EXTRACT))
        array = op_operand(array->op, 0);
    Function *function = sweep->builder->function;
    return value_from(array, OP_READ) && array->block == op->block &&
           checkpoints->tapes[op_operand(array->op, 0)->id] &&
           SMALLEST_SAVING * typical_size(function, op_result(op)->type) <=
               typical_size(function, array->type);
}

static Checkpoints *plan_checkpoints(Sweep *sweep, const Op *loop) {
    const Block *body = loop->regions[0];
    int first = loop_first_carried(loop);
    Checkpoints *checkpoints = NEW(sweep->context, Checkpoints);
    *checkpoints =
        (Checkpoints){loop,
                      loop->code == OP_FOR ? body->last : body->last->previous,
                      {body->arguments.items + first, body->arguments.count - first, 0},
                      find_captures(sweep, loop),
                      .tapes = NEW_ARRAY(sweep->context, Value *, sweep->old->value_count)};
    const Dim *slots = choose_slots(sweep, checkpoints);
    for (int position = 0; position < checkpoints->carried.count; position++)
        add_tape(sweep, checkpoints, checkpoints->carried.items[position], slots);
    FOR_EACH_OP_WITHIN (op, loop) {
        ValueList changed = changed_references(sweep->old, op);
        for (int position = 0; position < changed.count; position++)
            if (is_listed(checkpoints->captures.references, changed.items[position]))
                add_tape(sweep, checkpoints, changed.items[position], slots);
    }
    FOR_EACH_OP (op, body)
        if (checkpoints->saves_each && reads_small_part(sweep, checkpoints, op))
            add_tape(sweep, checkpoints, op_result(op), slots);
    return checkpoints;
}

static Value *count_bits(Builder *builder, Value *bits) {
    static const int64_t MASKS[] = {0x55555555, 0x33333333, 0x0F0F0F0F, 0x00FF00FF, 0x0000FFFF};
    for (int level = 0; level < COUNT_OF(MASKS); level++) {
        Value *high = with_integer(builder, OP_SHR, bits, 1 << level);
        bits = build_binary(builder, OP_ADD, with_integer(builder, OP_AND, bits, MASKS[level]),
                            with_integer(builder, OP_AND, high, MASKS[level]));
    }
    return bits;
}

static Value *slot_of(Builder *builder, const Checkpoints *checkpoints, Value *trip, Value *tape) {
    return build_subarray(builder, tape, 0,
                          checkpoints->saves_each ? trip : count_bits(builder, trip),
                          dim_constant(builder->context, 1), 1);
}

static void save(const Sweep *sweep, const Checkpoints *checkpoints, Value *trip,
                 const Value *value) {
    Builder *builder = sweep->builder;
    Value *tape = checkpoints->tapes[value->id];
    if (tape)
        build_write(builder, slot_of(builder, checkpoints, trip, tape),
                    build_cast(builder, primal(sweep, value), tape->type->dtype));
}

static Value *load(const Sweep *sweep, const Checkpoints *checkpoints, Value *trip,
                   const Value *value) {
    Builder *builder = sweep->builder;
    Value *tape = build_memory_op(builder, OP_READ, checkpoints->tapes[value->id]);
    const Type *type = type_with_dtype(builder->function, value->type, tape->type->dtype);
    return build_cast(builder,
                      reshape_array(builder, slot_of(builder, checkpoints, trip, tape), type),
                      value->type->dtype);
}

static void save_state(const Sweep *sweep, const Checkpoints *checkpoints, Value *trip) {
    for (int position = 0; position < checkpoints->carried.count; position++)
        save(sweep, checkpoints, trip, checkpoints->carried.items[position]);
    for (int position = 0; position < checkpoints->captures.references.count; position++)
        save(sweep, checkpoints, trip, checkpoints->captures.references.items[position]);
}

static void restore_state(Sweep *sweep, const Checkpoints *checkpoints, Value *trip) {
    const Op *loop = checkpoints->loop;
    if (loop->code == OP_FOR)
        rewrite_replace(
            sweep->rewriter, loop->regions[0]->arguments.items[0],
            build_counter(sweep->builder, rewrite_operands(sweep->rewriter, loop), trip));
    for (int position = 0; position < checkpoints->carried.count; position++) {
        const Value *carried = checkpoints->carried.items[position];
        rewrite_replace(sweep->rewriter, carried, load(sweep, checkpoints, trip, carried));
    }
    ValueList contents = {0};
    for (int position = 0; position < checkpoints->captures.references.count; position++) {
        const Value *reference = checkpoints->captures.references.items[position];
        LIST_APPEND(sweep->context, &contents,
                    checkpoints->tapes[reference->id] ? load(sweep, checkpoints, trip, reference)
                                                      : sweep->saved[loop->id].items[position]);
    }
    make_private(sweep, &checkpoints->captures, contents);
}

static bool has_tape(const Checkpoints *checkpoints, const Op *op) {
    return op->results.count == 1 && checkpoints->tapes[op_result(op)->id];
}

static void replay_trip(Sweep *sweep, const Checkpoints *checkpoints, Value *trip) {
    const Op *loop = checkpoints->loop;
    restore_state(sweep, checkpoints, trip);
    for (const Op *op = loop->regions[0]->first; op != checkpoints->end; op = op->next) {
        replay_op(sweep, op);
        if (has_tape(checkpoints, op))
            rewrite_replace(sweep->rewriter, op_result(op),
                            load(sweep, checkpoints, trip, op_result(op)));
    }
    derive_backward(sweep, loop);
}

/* Fills the slot of `trip`, given that the trip after it has just been reversed. */
static void recompute_checkpoint(Sweep *sweep, const Checkpoints *checkpoints, Value *trip) {
    Builder *builder = sweep->builder;
    Value *later = with_integer(builder, OP_ADD, trip, 1);
    Value *start = build_select(builder, build_binary(builder, OP_EQ, later, checkpoints->trips),
                                trip, build_binary(builder, OP_AND, later, trip));
    Op *loop =
        build_open(builder, OP_FOR, NO_ATTRIBUTES, VALUES(start, trip, build_int64(builder, 1)));
    builder_enter(builder, loop->regions[0]);
    Value *earlier = loop->regions[0]->arguments.items[0];
    replay_trip(sweep, checkpoints, earlier);
    ValueList next = contents_of(sweep, checkpoints->loop->regions[0]->last->operands);
    for (int position = 0; position < next.count; position++)
        rewrite_replace(sweep->rewriter, checkpoints->carried.items[position],
                        next.items[position]);
    save_state(sweep, checkpoints, with_integer(builder, OP_ADD, earlier, 1));
    build_exit(builder, OP_NEXT, loop, 0, NULL);
    builder_leave(builder);
    build_close(builder, loop);
}

/* ---- Loops ---- */

static void run_trip(Sweep *sweep, const Checkpoints *checkpoints, Value *trip) {
    save_state(sweep, checkpoints, trip);
    for (const Op *op = checkpoints->loop->regions[0]->first; op != checkpoints->end;
         op = op->next) {
        rewrite_op(sweep->rewriter, op);
        if (has_tape(checkpoints, op))
            save(sweep, checkpoints, trip, op_result(op));
    }
    builder_derive_from(sweep->builder, checkpoints->loop);
}

static void forward_for(Sweep *sweep, const Op *op, Checkpoints *checkpoints) {
    Builder *builder = sweep->builder;
    Value **bounds = rewrite_operands(sweep->rewriter, op);
    checkpoints->trips = build_trip_count(builder, bounds);
    const Op *loop = rewrite_open(sweep->rewriter, op, NO_VALUES);
    builder_enter(builder, loop->regions[0]);
    Value *so_far[] = {bounds[0], loop->regions[0]->arguments.items[0], bounds[2]};
    run_trip(sweep, checkpoints, build_trip_count(builder, so_far));
    rewrite_exit(sweep->rewriter, checkpoints->end, NO_VALUES);
    builder_leave(builder);
    rewrite_close(sweep->rewriter, op);
}

/* It also carries the number of its trip. */
static void forward_while(Sweep *sweep, const Op *op, Checkpoints *checkpoints) {
    Builder *builder = sweep->builder;
    int count = op->results.count;
    Op *loop = rewrite_open(sweep->rewriter, op, VALUE_LIST(build_int64(builder, 0)));
    builder_enter(builder, loop->regions[0]);
    Value *trip = loop->regions[0]->arguments.items[count];
    run_trip(sweep, checkpoints, trip);
    ValueList carried = {rewrite_operands(sweep->rewriter, op->regions[0]->last), count, count};
    LIST_APPEND(sweep->context, &carried, with_integer(builder, OP_ADD, trip, 1));
    end_trip(builder, loop, rewrite_value(sweep->rewriter, op_operand(checkpoints->end, 0)),
             carried);
    for (int position = 0; position < count; position++)
        rewrite_replace(sweep->rewriter, op->results.items[position],
                        loop->results.items[position]);
    checkpoints->trips = loop->results.items[count];
}

void forward_loop(Sweep *sweep, const Op *op) {
    Builder *builder = sweep->builder;
    Checkpoints *checkpoints = sweep->checkpoints[op->id] = plan_checkpoints(sweep, op);
    sweep->saved[op->id] = contents_of(sweep, checkpoints->captures.references);
    (op->code == OP_FOR ? forward_for : forward_while)(sweep, op, checkpoints);
    Value *fits = with_integer(builder, OP_LT, checkpoints->trips, (int64_t)1 << MOST_SLOTS);
    if (!checkpoints->saves_each && !value_equals_integer(fits, 1))
        language_assert(builder, operand_of(fits), "this loop has too many trips to differentiate");
}

/* Whether the backward loop carries an adjoint for it. */
static bool is_active_carried(const Sweep *sweep, const Checkpoints *checkpoints, int position) {
    return sweep->is_active[checkpoints->carried.items[position]->id] ||
           sweep->is_active[checkpoints->loop->results.items[position]->id];
}

static ValueList carried_adjoints(Sweep *sweep, const Checkpoints *checkpoints, ValueList list,
                                  Value *const *values) {
    for (int position = 0; position < checkpoints->carried.count; position++)
        if (is_active_carried(sweep, checkpoints, position))
            LIST_APPEND(sweep->context, &list, adjoint_of(sweep, values[position]));
    return list;
}

static void add_carried_adjoints(Sweep *sweep, const Checkpoints *checkpoints, Value *const *values,
                                 Value *const *adjoints) {
    for (int position = 0; position < checkpoints->carried.count; position++)
        if (is_active_carried(sweep, checkpoints, position))
            add_adjoint(sweep, values[position], *adjoints++);
}

void backward_loop(Sweep *sweep, const Op *op) {
    Builder *builder = sweep->builder;
    const Checkpoints *checkpoints = sweep->checkpoints[op->id];
    const Block *body = op->regions[0];
    share_adjoints(sweep, &checkpoints->captures);
    Value **outside = remember_values(sweep), *down = build_int64(builder, -1);
    ValueList bounds = VALUE_LIST(with_integer(builder, OP_SUB, checkpoints->trips, 1), down, down);
    ValueList operands = carried_adjoints(sweep, checkpoints, bounds, op->results.items);
    Op *loop = build_open(builder, OP_FOR, NO_ATTRIBUTES, operands.count, operands.items);
    builder_enter(builder, loop->regions[0]);
    Value **arguments = loop->regions[0]->arguments.items;
    if (!checkpoints->saves_each)
        recompute_checkpoint(sweep, checkpoints, arguments[0]);
    replay_trip(sweep, checkpoints, arguments[0]);
    add_carried_adjoints(sweep, checkpoints, body->last->operands.items, arguments + 1);
    sweep_backward(sweep, body->first, checkpoints->end);
    derive_backward(sweep, op);
    ValueList next = carried_adjoints(sweep, checkpoints, NO_VALUES, checkpoints->carried.items);
    build_exit(builder, OP_NEXT, loop, next.count, next.items);
    builder_leave(builder);
    build_close(builder, loop);
    sweep->rewriter->values = outside;
    add_carried_adjoints(sweep, checkpoints, op->operands.items + loop_first_initial(op),
                         loop->results.items);
}
