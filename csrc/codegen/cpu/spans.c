/* Shortens the loops over a tile that is mostly padding, such as 300 columns in a tile of 4096, or
 * 3 rows in one of 128. Along its last axis and along its first, tiles that keep their positions
 * from one to the next form a group. Its loops stop at a span, computed before its first op.
 *
 * Past the end of the array a loaded row repeats its padding value, and so does any elementwise
 * function of it. So a group's columns may be stored or reduced: their span includes at least one
 * padding element, from which a reduction accounts for the rest. Its rows may only be stored, and
 * those that no store keeps are left undefined.
 *
 * Some loops ignore spans, and compute on whatever scratch holds past them. Only an integer
 * division could trap on that, so its divisor is computed whole. */
#include "codegen/cpu/generator.h"

enum { SHORTEST_ROW = 2 * SPAN_GRANULE, SMALLEST_TILE = 1024, MOST_EARLY_OPS = 32 };

/* A tile matters up to `end - start`. `start` may be NULL. */
typedef struct {
    const Value *tile, *start, *end;
} Bound;

typedef struct {
    const Op *first; /* that makes one of its tiles */
    bool needs_all, has_large_rows;
    LIST_OF(Bound) bounds;
    const char *span;
} Group;

typedef struct {
    const CpuSchedule *schedule;
    Context *context;
    bool is_of_rows;
    int *parents;  /* a union-find forest over ids; 0 at a root, else the parent's id plus 1 */
    Group *groups; /* at the roots */
    LIST_OF(Bound) bounds;
} Grouping;

struct Spans {
    Grouping columns, rows;
};

static int root_of(Grouping *grouping, int id) {
    int root = id;
    while (grouping->parents[root])
        root = grouping->parents[root] - 1;
    for (int parent; id != root; id = parent) {
        parent = grouping->parents[id] - 1;
        grouping->parents[id] = root + 1;
    }
    return root;
}

static Group *group_of(Grouping *grouping, const Value *tile) {
    return &grouping->groups[root_of(grouping, tile->id)];
}

static void link_tiles(Grouping *grouping, const Value *left, const Value *right) {
    int first = root_of(grouping, left->id), second = root_of(grouping, right->id);
    if (first == second)
        return;
    grouping->parents[first] = second + 1;
    grouping->groups[second].needs_all |= grouping->groups[first].needs_all;
}

static void require_all(Grouping *grouping, const Value *tile) {
    group_of(grouping, tile)->needs_all = true;
}

static void require_arguments(Grouping *grouping, const Op *op) {
    for (int i = 0; op_has(op, TRAIT_CONTROL) && i < op->regions[0]->arguments.count; i++)
        require_all(grouping, op->regions[0]->arguments.items[i]);
}

static Bound bound_of_access(const Op *op, int axis) {
    const Value *tile = op->code == OP_STORE ? op_operand(op, 1) : op_result(op);
    return (Bound){tile, access_axis(op, axis).start, access_axis(op, axis).extent};
}

/* ---- Groups of columns ---- */

/* A tile that is constant along its rows is valid at any length, so it joins no group. */
static bool is_uniform(const Grouping *grouping, const Value *tile) {
    return pattern_of(grouping->schedule->patterns, tile) == PATTERN_UNIFORM;
}

/* Skips the ops that only repeat or widen an integer. */
static const Value *source_of(const Value *value) {
    while (value_from(value, OP_BROADCAST) || value_from(value, OP_RESHAPE) ||
           (value_from(value, OP_CAST) && value->type->dtype == DTYPE_INT64))
        value = op_operand(value->op, 0);
    return value;
}

static bool is_signed_scalar(const Value *value) {
    return (value->type->size == 1 || value_is_constant(value, NULL)) &&
           dtype_is(value->type->dtype, KIND_SIGNED);
}

static bool counts_columns(const Value *value, const Value *mask) {
    return value_from(value, OP_IOTA) && row_length(value) == row_length(mask);
}

/* Of a mask `columns < end` or `start + columns < end`, which is false from there on. */
static Bound bound_of_mask(const Grouping *grouping, const Op *op) {
    if (op->code != OP_LT ||
        pattern_of(grouping->schedule->patterns, op_operand(op, 0)) != PATTERN_RAMP)
        return (Bound){0};
    const Value *ramp = source_of(op_operand(op, 0)), *mask = op_result(op);
    Bound bound = {mask, .end = source_of(op_operand(op, 1))};
    if (!is_signed_scalar(bound.end))
        return (Bound){0};
    int64_t most = (ramp->type->dtype == DTYPE_INT64 ? INT64_MAX : INT32_MAX) - row_length(mask);
    for (int side = 0; value_from(ramp, OP_ADD) && side < 2; side++) {
        const Value *start = source_of(op_operand(ramp->op, side));
        if (is_signed_scalar(start) && start->facts.range.high <= most + 1 &&
            counts_columns(source_of(op_operand(ramp->op, !side)), mask))
            return (Bound){mask, start, bound.end};
    }
    return counts_columns(ramp, mask) ? bound : (Bound){0};
}

/* A load with a halo is read in place, and has no padding to skip. */
static Bound bound_columns(const Grouping *grouping, const Op *op) {
    if (op->code != OP_LOAD && op->code != OP_STORE)
        return bound_of_mask(grouping, op);
    int last = access_type(op)->rank - 1;
    return last < 0 || (op->code == OP_LOAD && has_halo(op)) ? (Bound){0}
                                                             : bound_of_access(op, last);
}

static bool keeps_columns(const Op *op) {
    if (op->code == OP_RESHAPE)
        return !reshape_regroups(op) && row_length(op_operand(op, 0)) == row_length(op_result(op));
    return op_has(op, TRAIT_ELEMENTWISE) || op->code == OP_BROADCAST;
}

static void group_columns(Grouping *grouping, const Op *op) {
    Bound bound = bound_columns(grouping, op);
    if (bound.tile) {
        if (!is_uniform(grouping, bound.tile))
            LIST_APPEND(grouping->context, &grouping->bounds, bound);
        return;
    }
    bool reduces_rows =
        op->code == OP_REDUCE && op->attributes.axis == op_result(op)->type->rank - 1;
    const Value *linked =
        keeps_columns(op) && !is_uniform(grouping, op_result(op)) ? op_result(op) : NULL;
    for (int i = 0; i < op->operands.count; i++) {
        const Value *operand = op_operand(op, i);
        if (is_uniform(grouping, operand) && (linked || reduces_rows))
            continue;
        if (reduces_rows && !linked)
            linked = operand;
        if (linked)
            link_tiles(grouping, operand, linked);
        else
            require_all(grouping, operand);
    }
    for (int i = 0; !keeps_columns(op) && i < op->results.count; i++)
        require_all(grouping, op->results.items[i]);
    require_arguments(grouping, op);
}

/* ---- Groups of rows ---- */

int outer_axis(const Type *type) {
    int axis = 0;
    while (axis < type->rank && type->extents[axis] == 1)
        axis++;
    return axis;
}

static int64_t count_rows(const Value *tile) {
    return tile->type->size > 1 ? tile->type->extents[outer_axis(tile->type)] : 1;
}

/* Whether each row of the results comes from the same row of `operand` alone. */
static bool keeps_rows(const Op *op, const Value *operand) {
    int axis = outer_axis(operand->type);
    switch (op->code) {
    case OP_RESHAPE: return count_rows(op_result(op)) == count_rows(operand);
    case OP_BROADCAST: return operand->type->size > 1 && outer_axis(op_result(op)->type) == axis;
    case OP_PERMUTE: return op->attributes.axes[outer_axis(op_result(op)->type)] == axis;
    case OP_REDUCE:
    case OP_SCAN: return op->attributes.axis != axis;
    default: return op_has(op, TRAIT_ELEMENTWISE);
    }
}

/* Such a tile joins no group, as unrelated ones may share it. */
static bool repeats_one_row(const Value *tile) {
    return tile->type->size == 1 || value_from(tile, OP_CONSTANT) ||
           (value_from(tile, OP_BROADCAST) && !keeps_rows(tile->op, op_operand(tile->op, 0)));
}

static void group_rows(Grouping *grouping, const Op *op) {
    for (int i = 0; i < op->operands.count; i++) {
        const Value *operand = op_operand(op, i);
        if (repeats_one_row(operand))
            continue;
        if (op->code == OP_STORE)
            LIST_APPEND(grouping->context, &grouping->bounds,
                        bound_of_access(op, outer_axis(operand->type)));
        else if (keeps_rows(op, operand))
            for (int position = 0; position < op->results.count; position++)
                link_tiles(grouping, operand, op->results.items[position]);
        else
            require_all(grouping, operand);
    }
    require_arguments(grouping, op);
}

/* ---- Spans ---- */

static bool comes_before(const CpuSchedule *schedule, const Value *value, const Op *op) {
    const Op *maker = value->op ? value->op : value->block->owner;
    return !maker || schedule->ops[maker->id].start < schedule->ops[op->id].start;
}

/* Whether a scalar is known before `op`, or is arithmetic on such scalars. */
static bool can_be_early(const CpuSchedule *schedule, const Value *value, const Op *op,
                         int *budget) {
    if (!value || value_is_constant(value, NULL) || comes_before(schedule, value, op))
        return true;
    bool can = value->op && op_has(value->op, TRAIT_ELEMENTWISE) && --*budget >= 0;
    for (int i = 0; can && i < value->op->operands.count; i++)
        can = can_be_early(schedule, op_operand(value->op, i), op, budget);
    return can;
}

static CValue compute_early(CpuGenerator *generator, const Value *value, const Op *op) {
    uint64_t bits;
    if (value_is_constant(value, &bits))
        return literal(generator->writer, value->type->dtype, bits);
    if (comes_before(&generator->schedule, value, op))
        return scalar_of(generator, value);
    CValue operands[3];
    for (int i = 0; i < value->op->operands.count; i++)
        operands[i] = compute_early(generator, op_operand(value->op, i), op);
    return compute_elementwise(generator->writer, value->op, operands);
}

static Grouping find_groups(CpuGenerator *generator, const Function *function, bool is_of_rows) {
    Context *context = generator->context;
    Grouping grouping = {&generator->schedule, context, is_of_rows,
                         NEW_ARRAY(context, int, function->value_count),
                         .groups = NEW_ARRAY(context, Group, function->value_count)};
    FOR_EACH_NESTED_OP (op, function->body) {
        (is_of_rows ? group_rows : group_columns)(&grouping, op);
        if (op->code == OP_QUOTIENT)
            require_all(&grouping, op_operand(op, 1));
    }
    FOR_EACH_NESTED_OP (op, function->body)
        for (int i = 0; i < op->results.count; i++) {
            const Type *type = op->results.items[i]->type;
            Group *group = group_of(&grouping, op->results.items[i]);
            group->has_large_rows |=
                type->size >= SMALLEST_TILE && outer_axis(type) < inner_axis(type);
            group->first = group->first ? group->first : op;
        }
    return grouping;
}

static int64_t whole_length(const Grouping *grouping, const Value *tile) {
    return grouping->is_of_rows ? count_rows(tile) : row_length(tile);
}

/* Little is gained if the array is known to be at least as long as the tile. */
static bool can_shorten(const Grouping *grouping, const Group *group, Bound bound) {
    int64_t whole = whole_length(grouping, bound.tile);
    int budget = MOST_EARLY_OPS;
    bool is_large = grouping->is_of_rows ? group->has_large_rows
                                         : whole >= SHORTEST_ROW && whole % SPAN_GRANULE == 0;
    return is_large && !group->needs_all && bound.end->facts.range.low < whole &&
           can_be_early(grouping->schedule, bound.start, group->first, &budget) &&
           can_be_early(grouping->schedule, bound.end, group->first, &budget);
}

static void name_spans(CpuGenerator *generator, const Function *function, Grouping *grouping) {
    for (int i = 0; i < grouping->bounds.count; i++) {
        Bound bound = grouping->bounds.items[i];
        Group *group = group_of(grouping, bound.tile);
        group->needs_all = !can_shorten(grouping, group, bound);
        LIST_APPEND(grouping->context, &group->bounds, bound);
    }
    for (int id = 0; id < function->value_count; id++) {
        Group *group = &grouping->groups[root_of(grouping, id)];
        if (!group->span && !group->needs_all && group->bounds.count > 0)
            group->span = new_name(generator->writer, grouping->is_of_rows ? "rows" : "span");
        ValueStorage *storage = &generator->storages[id];
        *(grouping->is_of_rows ? &storage->row_span : &storage->span) = group->span;
    }
}

void plan_spans(CpuGenerator *generator, const Function *function) {
    Spans *spans = generator->spans = NEW(generator->context, Spans);
    spans->columns = find_groups(generator, function, false);
    spans->rows = find_groups(generator, function, true);
    name_spans(generator, function, &spans->columns);
    name_spans(generator, function, &spans->rows);
}

/* A span of columns is rounded up past the bound, so that it takes in some padding. */
static void extend_span(CpuGenerator *generator, const Grouping *grouping, const Group *group,
                        Bound bound) {
    Writer *writer = generator->writer;
    const char *end =
        convert(writer, compute_early(generator, bound.end, group->first), DTYPE_INT64).text;
    const char *start =
        bound.start
            ? convert(writer, compute_early(generator, bound.start, group->first), DTYPE_INT64).text
            : "0";
    const char *length = define(writer, register_form(DTYPE_UINT64, 1),
                                "(i64)%s < (i64)%s ? %s - %s : 0", start, end, end, start)
                             .text;
    int64_t whole = whole_length(grouping, bound.tile);
    const char *rounded =
        grouping->is_of_rows ? length : FORMAT(writer, "(%s | %d) + 1", length, SPAN_GRANULE - 1);
    write_line(writer, "if (%s >= (u64)%s) %s = %s < %" PRId64 " ? %s : %" PRId64 ";", length,
               group->span, group->span, length, whole, rounded, whole);
}

static void define_span(CpuGenerator *generator, Grouping *grouping, const Value *tile) {
    Group *group = group_of(grouping, tile);
    if (!group->span || group->bounds.count == 0)
        return;
    write_line(generator->writer, "i64 %s = %d;", group->span,
               grouping->is_of_rows ? 0 : SPAN_GRANULE);
    for (int i = 0; i < group->bounds.count; i++)
        extend_span(generator, grouping, group, group->bounds.items[i]);
    group->bounds.count = 0;
}

void emit_spans(CpuGenerator *generator, const Op *op) {
    for (int i = 0; i < op->results.count; i++) {
        define_span(generator, &generator->spans->columns, op->results.items[i]);
        define_span(generator, &generator->spans->rows, op->results.items[i]);
    }
}
