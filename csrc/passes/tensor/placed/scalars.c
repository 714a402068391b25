/* A placed kernel's parameters, and a block's coordinates. */
#include "ir/language/language.h"
#include "passes/tensor/placed/emitter.h"

/* They are named by position alone, so that like kernels print alike. */
Value *placed_parameter(PlacedEmitter *emitter, PlacedSource source, const Type *type,
                        Facts facts) {
    Function *function = emitter->builder->function;
    for (int position = 0; position < emitter->sources->count; position++) {
        PlacedSource known = emitter->sources->items[position];
        if (known.kind == source.kind && known.value == source.value &&
            (!source.dim || dim_compare(known.dim, source.dim) == 0))
            return function->body->arguments.items[position];
    }
    const char *name = context_format(
        emitter->context, "%s%d", type->is_pointer ? "array" : "scalar", emitter->sources->count);
    LIST_APPEND(emitter->context, emitter->sources, source);
    Value *parameter = function_add_parameter(function, type, (Parameter){.name = name});
    parameter->facts = facts;
    return parameter;
}

Value *passed_dim(PlacedEmitter *emitter, const Dim *dim) {
    int64_t integer;
    if (dim_is_constant(dim, &integer))
        return build_int64(emitter->builder, integer);
    return placed_parameter(emitter, (PlacedSource){SOURCE_DIM, .dim = dim},
                            type_scalar(emitter->builder->function, DTYPE_INT64),
                            (Facts){dim_range(dim), dim_divisibility(dim), 0});
}

Value *passed_scalar(PlacedEmitter *emitter, const Value *scalar) {
    const Type *type = type_of_window(emitter, scalar->type->dtype, &(BlockWindow){0});
    uint64_t bits;
    if (value_is_constant(scalar, &bits))
        return build_constant(emitter->builder, type, bits);
    if (value_from(scalar, OP_DIM))
        return build_cast(emitter->builder, passed_dim(emitter, scalar->op->attributes.dim),
                          type->dtype);
    Facts facts = scalar->facts;
    if (dtype_is(type->dtype, KIND_SIGNED))
        facts.divisor =
            MAXIMUM(facts.divisor, dim_divisibility(language_polynomial(emitter->context, scalar)));
    return placed_parameter(emitter, (PlacedSource){SOURCE_SCALAR, .value = scalar}, type, facts);
}

/* ---- Coordinates ---- */

static Value *narrow_dim(PlacedEmitter *emitter, const Dim *dim) {
    return build_cast(emitter->builder, passed_dim(emitter, dim), DTYPE_INT32);
}

/* Any block gets a coordinate that exists, even one outside the mesh, which stores nothing. */
static Value *coordinate_along(PlacedEmitter *emitter, const Split *split) {
    Context *context = emitter->context;
    Builder *builder = emitter->builder;
    Value *zero = build_int32(builder, 0), *one = build_int32(builder, 1);
    Value *number = build_binary(builder, OP_SUB, emitter->unit, narrow_dim(emitter, split->start));
    number = build_binary(builder, OP_FLOORDIV, build_binary(builder, OP_MAX, number, zero),
                          build_binary(builder, OP_MAX, narrow_dim(emitter, split->stride), one));
    const Dim *end =
        dim_add(context, split->start, dim_multiply(context, split->extent, split->stride));
    if (dim_compare(end, emitter->launch->blocks) == 0)
        return number;
    return build_binary(builder, OP_MOD, number,
                        build_binary(builder, OP_MAX, narrow_dim(emitter, split->extent), one));
}

static Value *evaluated_atom(PlacedEmitter *emitter, const Atom *atom) {
    Builder *builder = emitter->builder;
    if (!atom->name) {
        Value *numerator = evaluated_dim(emitter, atom->numerator);
        return build_binary(builder, OP_FLOORDIV, numerator,
                            evaluated_dim(emitter, atom->denominator));
    }
    const Split *split = split_named(emitter->placer, atom->name);
    const Value *scalar = value_named(emitter->placer, atom->name);
    if (!split && !scalar)
        return passed_dim(emitter, dim_variable(emitter->context, atom->name, atom->range));
    Value *value = split ? coordinate_along(emitter, split)
                         : tile_of_share(emitter, find_scalar_share(emitter->placer,
                                                                    emitter->partition, scalar));
    return build_cast(builder, value, DTYPE_INT64);
}

Value *evaluated_dim(PlacedEmitter *emitter, const Dim *dim) {
    Builder *builder = emitter->builder;
    Value *sum = build_int64(builder, 0);
    for (const Term *term = dim->terms; term < dim->terms + dim->count; term++) {
        Value *product = build_int64(builder, term->coefficient);
        for (int factor = 0; factor < term->degree; factor++)
            product = build_binary(builder, OP_MUL, product,
                                   evaluated_atom(emitter, term->factors[factor]));
        sum = build_binary(builder, OP_ADD, sum, product);
    }
    return sum;
}

Value *is_first_owner(PlacedEmitter *emitter, const Value *value) {
    Context *context = emitter->context;
    Placer *placer = emitter->placer;
    Builder *builder = emitter->builder;
    const Dim *owners = count_owners(placer, value);
    Value *exists = build_binary(builder, OP_LT, build_int64(builder, 0),
                                 emitter->launch->runs_if_empty ? passed_dim(emitter, owners)
                                                                : build_int64(builder, 1));
    if (dim_compare(owners, emitter->launch->blocks) == 0)
        return exists;
    const SplitList *splits = &distribution_of(placer, value)->splits;
    const Dim *owner = block_scope(placer, value).start;
    for (const Split *split = splits->items; split < splits->items + splits->count; split++)
        if (!split->is_of_threads)
            owner = dim_add(context, owner,
                            dim_multiply(context, coordinate_of(placer, split), split->stride));
    return build_binary(builder, OP_AND, exists,
                        build_binary(builder, OP_EQ,
                                     build_cast(builder, emitter->unit, DTYPE_INT64),
                                     evaluated_dim(emitter, owner)));
}
