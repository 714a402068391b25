/* Shortens loops over rows that are mostly padding, such as 300 columns in a tile of 4096.
 *
 * Past the end of the array a loaded row repeats its padding value, and so does any elementwise
 * function of it. Tiles connected by elementwise ops form a group. If a group's rows start at
 * the array's first column and are only stored or reduced, its loops stop at a `span`: a length
 * computed once from the arguments. The span includes at least one padding element, from which a
 * reduction accounts for the rest. */
#include "codegen/cpu/generator.h"

enum { SHORTEST_ROW = 4 * SPAN_GRANULE };

typedef struct {
    const Value *tile, *length;
} Bound;

typedef struct {
    const CpuSchedule *schedule;
    Context *context;
    int *parents; /* a union-find forest over ids; 0 at a root, else the parent's id plus 1 */
    bool *needs_all;
    LIST_OF(Bound) bounds;
} Grouping;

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

static void link_tiles(Grouping *grouping, const Value *left, const Value *right) {
    int first = root_of(grouping, left->id), second = root_of(grouping, right->id);
    if (first == second)
        return;
    grouping->parents[first] = second + 1;
    grouping->needs_all[second] |= grouping->needs_all[first];
}

static void require_all(Grouping *grouping, const Value *tile) {
    grouping->needs_all[root_of(grouping, tile->id)] = true;
}

/* The parameter or constant that gives every element of `value`, or NULL. */
static const Value *known_at_launch(const Value *value) {
    while (value_from(value, OP_BROADCAST) ||
           (value_from(value, OP_CAST) && value->type->dtype == DTYPE_INT64))
        value = op_operand(value->op, 0);
    bool is_parameter = !value->op && !value->block->owner;
    bool is_known = is_parameter || value_is_constant(value, NULL);
    return is_known && dtype_is(value->type->dtype, KIND_SIGNED) ? value : NULL;
}

/* A tile that is constant along its rows is valid at any length, so it joins no group. */
static bool is_uniform(const Grouping *grouping, const Value *tile) {
    return pattern_of(grouping->schedule->patterns, tile) == PATTERN_UNIFORM;
}

static bool counts_columns(const Grouping *grouping, const Value *columns) {
    if (pattern_of(grouping->schedule->patterns, columns) != PATTERN_RAMP)
        return false;
    const Value *value = columns;
    while (value_from(value, OP_CAST) || value_from(value, OP_BROADCAST) ||
           value_from(value, OP_RESHAPE))
        value = op_operand(value->op, 0);
    return value_from(value, OP_IOTA) && row_length(value) == row_length(columns);
}

/* The `length` of a mask `columns < length`, which is false from there on; else NULL. */
static const Value *length_of_mask(const Grouping *grouping, const Op *op) {
    if (op->code != OP_LT || !counts_columns(grouping, op_operand(op, 0)))
        return NULL;
    return known_at_launch(op_operand(op, 1));
}

static const Value *length_of_access(const Op *op) {
    const Type *type = access_type(op);
    if (type->rank == 0 || !value_equals_integer(access_axis(op, type->rank - 1).start, 0))
        return NULL;
    return known_at_launch(access_axis(op, type->rank - 1).extent);
}

static bool keeps_columns(const Op *op) {
    if (op->code == OP_RESHAPE)
        return !reshape_regroups(op) && row_length(op_operand(op, 0)) == row_length(op_result(op));
    return op_has(op, TRAIT_ELEMENTWISE) || op->code == OP_BROADCAST;
}

static void group_op(Grouping *grouping, const Op *op) {
    bool is_access = op->code == OP_LOAD || op->code == OP_STORE;
    const Value *length = is_access ? length_of_access(op) : length_of_mask(grouping, op);
    if (length) {
        const Value *tile = op->code == OP_STORE ? op_operand(op, 1) : op_result(op);
        if (!is_uniform(grouping, tile))
            LIST_APPEND(grouping->context, &grouping->bounds, (Bound){tile, length});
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
    for (int i = 0; op_has(op, TRAIT_CONTROL) && i < op->regions[0]->arguments.count; i++)
        require_all(grouping, op->regions[0]->arguments.items[i]);
}

static void extend_span(CpuGenerator *generator, const char **span, Bound bound) {
    Writer *writer = generator->writer;
    uint64_t bits;
    CValue length = value_is_constant(bound.length, &bits)
                        ? literal(writer, bound.length->type->dtype, bits)
                        : scalar_of(generator, bound.length);
    const char *text = convert(writer, length, DTYPE_INT64).text;
    int64_t whole = row_length(bound.tile);
    if (!*span) {
        *span = new_name(writer, "span");
        write_line(writer, "i64 %s = %d;", *span, SPAN_GRANULE);
    }
    write_line(writer,
               "if ((i64)%s >= %s) %s = (i64)%s < %" PRId64 " ? (%s | %d) + 1 : %" PRId64 ";", text,
               *span, *span, text, whole, text, SPAN_GRANULE - 1, whole);
}

void emit_spans(CpuGenerator *generator, const Function *function) {
    Context *context = generator->context;
    Grouping grouping = {&generator->schedule, context,
                         NEW_ARRAY(context, int, function->value_count),
                         .needs_all = NEW_ARRAY(context, bool, function->value_count)};
    FOR_EACH_NESTED_OP (op, function->body)
        group_op(&grouping, op);
    for (int i = 0; i < grouping.bounds.count; i++) {
        Bound bound = grouping.bounds.items[i];
        int root = root_of(&grouping, bound.tile->id);
        int64_t whole = row_length(bound.tile);
        if (!grouping.needs_all[root] && whole >= SHORTEST_ROW && whole % SPAN_GRANULE == 0)
            extend_span(generator, &generator->storages[root].span, bound);
    }
    for (int id = 0; id < function->value_count; id++)
        generator->storages[id].span = generator->storages[root_of(&grouping, id)].span;
}
