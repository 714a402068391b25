/* Accumulates adjoints. One is a plain value for as long as it can be, so that it fuses. The
 * adjoints of disjoint slices are joined by one `concat`, where padding each would multiply the
 * work.
 */
#include "ir/language/language.h"
#include "passes/tensor/gradient/sweep.h"

/* ---- Small builders ---- */

Value *build_zeros(Builder *builder, const Type *type) {
    return build_integer(builder, type, 0);
}

Value *keep_where(Builder *builder, Value *condition, Value *value) {
    return build_select(builder, condition, value, build_zeros(builder, value->type));
}

void build_write(Builder *builder, Value *place, Value *value) {
    build_op(builder, OP_WRITE, NULL, NO_ATTRIBUTES,
             VALUES(place, reshape_array(builder, value, place->type)));
}

Value *build_dim(Builder *builder, const Dim *dim) {
    return language_extent(builder, dim, DTYPE_INT64);
}

const Dim *dim_of_value(Context *context, const Value *value) {
    const Dim *polynomial = language_polynomial(context, value);
    AtomList variables = {0};
    dim_collect_variables(context, polynomial, &variables);
    for (int position = 0; position < variables.count; position++)
        if (variables.items[position]->name[0] == MARK_OF_VALUE)
            return NULL;
    return polynomial;
}

/* ---- Forward values ---- */

DType adjoint_dtype(DType dtype) {
    return dtype == DTYPE_FLOAT64 ? dtype : DTYPE_FLOAT32;
}

/* In a combine function's rule, whole arrays stand for the old scalars. So the new value decides.
 */
const Type *adjoint_type(const Sweep *sweep, const Value *value) {
    const Type *type = rewrite_value(sweep->rewriter, value)->type;
    return type_with_dtype(sweep->builder->function, type, adjoint_dtype(type->dtype));
}

/* The backward sweep is not placed, so it takes placed values from global memory. */
Value *primal(const Sweep *sweep, const Value *value) {
    Value *computed = rewrite_value(sweep->rewriter, value);
    if (value_is_reference(computed))
        return build_memory_op(sweep->builder, OP_READ, computed);
    if (!sweep->is_placed[value->id] || computed->type->rank == 0)
        return computed;
    return build_op(sweep->builder, OP_RESHARD, computed->type,
                    (Attributes){.storage = STORAGE_GLOBAL}, VALUES(computed));
}

Value *wide_primal(const Sweep *sweep, const Value *value) {
    return build_cast(sweep->builder, primal(sweep, value), adjoint_dtype(value->type->dtype));
}

/* ---- Slices ---- */

static const Dim *end_of_part(const Sweep *sweep, AdjointPart part, int axis) {
    return dim_add(sweep->context, part.start,
                   type_dim(sweep->builder->function, part.value->type, axis));
}

static void add_gap(const Sweep *sweep, ValueList *pieces, const Type *type, int axis,
                    const Dim *start, const Dim *end) {
    const Dim *length = dim_subtract(sweep->context, end, start);
    if (!dim_equals_integer(length, 0))
        LIST_APPEND(
            sweep->context, pieces,
            build_zeros(sweep->builder, replace_axes(sweep->builder, type, axis, 1, 1, &length)));
}

static void join_parts(Sweep *sweep, const Value *value) {
    Adjoint *adjoint = &sweep->adjoints[value->id];
    if (adjoint->parts.count == 0)
        return;
    const Type *type = adjoint_type(sweep, value);
    int axis = adjoint->axis;
    const Dim *end = dim_constant(sweep->context, 0);
    ValueList pieces = {0};
    for (int position = 0; position < adjoint->parts.count; position++) {
        AdjointPart part = adjoint->parts.items[position];
        add_gap(sweep, &pieces, type, axis, end, part.start);
        LIST_APPEND(sweep->context, &pieces, part.value);
        end = end_of_part(sweep, part, axis);
    }
    add_gap(sweep, &pieces, type, axis, end, type_dim(sweep->builder->function, type, axis));
    adjoint->parts.count = 0;
    add_adjoint(sweep, value,
                build_op(sweep->builder, OP_CONCAT, type, (Attributes){.axis = axis}, pieces.count,
                         pieces.items));
}

void add_adjoint_part(Sweep *sweep, const Value *value, int axis, const Dim *start, Value *term) {
    Context *context = sweep->context;
    Adjoint *adjoint = &sweep->adjoints[value->id];
    AdjointPart part = {start, term};
    int at = 0;
    while (adjoint->axis == axis && at < adjoint->parts.count &&
           dim_at_most(context, end_of_part(sweep, adjoint->parts.items[at], axis), start))
        at++;
    if (at < adjoint->parts.count &&
        (adjoint->axis != axis ||
         !dim_at_most(context, end_of_part(sweep, part, axis), adjoint->parts.items[at].start))) {
        join_parts(sweep, value);
        at = 0;
    }
    adjoint->axis = axis;
    LIST_APPEND(context, &adjoint->parts, part);
    AdjointPart *slot = adjoint->parts.items + at;
    memmove(slot + 1, slot, (adjoint->parts.count - 1 - at) * sizeof part);
    *slot = part;
}

/* ---- Adjoints ---- */

bool has_adjoint(const Sweep *sweep, const Value *value) {
    const Adjoint *adjoint = &sweep->adjoints[value->id];
    return adjoint->sum || adjoint->memory || adjoint->parts.count > 0;
}

Value *adjoint_of(Sweep *sweep, const Value *value) {
    const Adjoint *adjoint = &sweep->adjoints[value->id];
    join_parts(sweep, value);
    if (adjoint->memory)
        return build_memory_op(sweep->builder, OP_READ, adjoint->memory);
    return adjoint->sum ? adjoint->sum : build_zeros(sweep->builder, adjoint_type(sweep, value));
}

void add_adjoint(Sweep *sweep, const Value *value, Value *term) {
    Adjoint *adjoint = &sweep->adjoints[value->id];
    if (!sweep->is_active[value->id] || value_is_zero(term))
        return;
    Builder *builder = sweep->builder;
    term = build_cast(builder, term, adjoint_dtype(value->type->dtype));
    if (adjoint->memory)
        build_write(builder, adjoint->memory,
                    build_binary(builder, OP_ADD, adjoint_of(sweep, value), term));
    else
        adjoint->sum = adjoint->sum ? build_binary(builder, OP_ADD, adjoint->sum, term) : term;
}

Value *adjoint_memory(Sweep *sweep, const Value *value) {
    Adjoint *adjoint = &sweep->adjoints[value->id];
    if (!adjoint->memory)
        *adjoint = (Adjoint){
            .memory = build_memory_op(sweep->builder, OP_VARIABLE, adjoint_of(sweep, value))};
    return adjoint->memory;
}
