/* Builds the tensor function again, with a launch in place of each set of placed regions. An op
 * that needs what a later launch stores waits for it. Ops that only the kernels needed stay
 * behind as dead code. */
#include "ir/language/language.h"
#include "passes/tensor/placed/placed.h"
#include "target/moves.h"

typedef struct {
    Placer *placer;
    Value **copies; /* by value id: the reference that holds it */
    OpList waiting;
} Outliner;

static bool has_operands(const Rewriter *rewriter, const Op *op) {
    for (int position = 0; position < op->operands.count; position++)
        if (!rewrite_value(rewriter, op_operand(op, position)))
            return false;
    return true;
}

/* ---- Launches ---- */

static Value *copy_in_memory(Rewriter *rewriter, const Value *value) {
    Outliner *outliner = rewriter->data;
    Value **copy = &outliner->copies[value->id];
    if (*copy && (*copy)->block->is_open)
        return *copy;
    const Holding *holding = holding_of(outliner->placer, value);
    Value *initial = rewrite_value(rewriter, value);
    const char *reason = !holding->is_exported ? "placed blocks load it"
                         : holding->sink       ? "it is placed in global memory"
                                               : "other blocks, or another kernel, need it";
    if (value->op && value->op->location)
        builder_derive_from(rewriter->builder, holding->sink ? holding->sink : value->op);
    /* The planner computes all terms of a product whose contraction only threads share. */
    if (!holding->is_exported && distribution_of(outliner->placer, value)->partial)
        initial = build_op(rewriter->builder, OP_RESHARD, initial->type,
                           (Attributes){.storage = STORAGE_GLOBAL}, VALUES(initial));
    return *copy =
               build_op(rewriter->builder, holding->is_exported ? OP_EMPTY : OP_VARIABLE,
                        value->type, (Attributes){.text = reason}, !holding->is_exported, &initial);
}

static Value *operand_for(Rewriter *rewriter, PlacedSource source) {
    if (source.kind == SOURCE_COPY)
        return copy_in_memory(rewriter, source.value);
    if (source.kind == SOURCE_DIM)
        return language_extent(rewriter->builder, source.dim, DTYPE_INT64);
    return rewrite_value(rewriter, source.value);
}

static void read_exports(Rewriter *rewriter, const Partition *partition) {
    for (int position = 0; position < partition->stores.count; position++) {
        const Value *value = partition->stores.items[position]->value;
        if (!partition->stores.items[position]->write)
            rewrite_replace(rewriter, value,
                            build_op(rewriter->builder, OP_READ, value->type, NO_ATTRIBUTES,
                                     VALUES(copy_in_memory(rewriter, value))));
    }
}

/* The last store, which is in the author's function even if the work is in a helper. */
static const Op *line_of_launch(const PlacedLaunch *launch) {
    const Partition *partition = launch->partitions.items[0];
    const PlacedStore *store = partition->stores.count ? partition->stores.items[0] : NULL;
    return store && store->reshard ? store->reshard : launch->op;
}

static void build_launch(Rewriter *rewriter, const PlacedLaunch *launch) {
    Outliner *outliner = rewriter->data;
    Builder *builder = rewriter->builder;
    Function *function = builder->function;
    PlacedSourceList sources = {0};
    Function *kernel = emit_placed_kernel(outliner->placer, launch, &sources);
    Value **operands = NEW_ARRAY(builder->context, Value *, 3 + sources.count);
    for (int position = 0; position < sources.count; position++)
        operands[3 + position] = operand_for(rewriter, sources.items[position]);
    builder_derive_from(builder, line_of_launch(launch));
    require_extent_within(builder, launch->blocks, (Range){0, INT32_MAX}, "a mesh of blocks");
    operands[0] =
        build_cast(builder, language_extent(builder, launch->blocks, DTYPE_INT64), DTYPE_INT32);
    operands[1] = operands[2] = build_int32(builder, 1);
    if (launch->runs_if_empty)
        operands[0] = build_binary(builder, OP_MAX, operands[0], operands[1]);
    build_op(builder, OP_LAUNCH, NULL, (Attributes){.offset = function->callees.count},
             3 + sources.count, operands);
    LIST_APPEND(builder->context, &function->callees, kernel);
    for (int number = 0; number < launch->partitions.count; number++)
        read_exports(rewriter, launch->partitions.items[number]);
}

/* ---- What stays on the host ---- */

/* The integers among some values, as they are in the new function. */
static ValueList integers_among(const Rewriter *rewriter, const ValueList *values) {
    ValueList kept = {0};
    for (int position = 0; position < values->count; position++)
        if (is_integral_scalar(values->items[position]))
            LIST_APPEND(rewriter->old->context, &kept,
                        rewrite_value(rewriter, values->items[position]));
    return kept;
}

static void replace_integers(Rewriter *rewriter, const ValueList *old, const ValueList *made) {
    for (int position = 0, next = 0; position < old->count; position++)
        if (is_integral_scalar(old->items[position]))
            rewrite_replace(rewriter, old->items[position], made->items[next++]);
}

/* The host goes through a device loop too, with only its integers, for its checks and for what it
 * counts. */
static void copy_integers(Rewriter *rewriter, const Op *control, const Op *op) {
    const Placer *placer = ((const Outliner *)rewriter->data)->placer;
    Builder *builder = rewriter->builder;
    builder_derive_from(builder, op);
    if (!op_has(op, TRAIT_CONTROL | TRAIT_EXIT)) {
        if (op->code == OP_ASSERT
                ? is_checked_by_host(placer, control, op)
                : op->results.count && holding_of(placer, op_result(op))->is_on_host)
            rewrite_copy(rewriter, op);
        return;
    }
    ValueList operands = integers_among(rewriter, &op->operands);
    if (op->target) {
        build_exit(builder, op->code, rewriter->ops[op->target->id], operands.count,
                   operands.items);
        return;
    }
    Op *copy = rewriter->ops[op->id] =
        build_open(builder, op->code, NO_ATTRIBUTES, operands.count, operands.items);
    for (int region = 0; region < op->region_count; region++) {
        builder_enter(builder, copy->regions[region]);
        replace_integers(rewriter, &op->regions[region]->arguments,
                         &copy->regions[region]->arguments);
        FOR_EACH_OP (inner, op->regions[region])
            copy_integers(rewriter, control, inner);
        builder_leave(builder);
    }
    build_close(builder, copy);
    replace_integers(rewriter, &op->results, &copy->results);
}

static bool host_needs_integers(const Placer *placer, const Op *control) {
    bool is_needed = false;
    FOR_EACH_OP_WITHIN (op, control)
        is_needed |= op->code == OP_ASSERT && is_checked_by_host(placer, control, op);
    for (int position = 0; position < control->results.count; position++)
        is_needed |= holding_of(placer, control->results.items[position])->is_on_host;
    return is_needed;
}

static bool is_exported(const Placer *placer, const Op *op) {
    bool is_found = false;
    for (int position = 0; position < op->results.count; position++)
        is_found |= holding_of(placer, op->results.items[position])->is_exported;
    return is_found;
}

/* What a launch has stored needs no move to global memory, and is a result as it stands. */
static void copy_to_host(Rewriter *rewriter, const Op *op) {
    const Placer *placer = ((const Outliner *)rewriter->data)->placer;
    const Op *move = op->code == OP_OUTPUT ? op_operand(op, 0)->op : op;
    bool is_stored = move && move->code == OP_RESHARD && !op_moves_on_chip(move) &&
                     holding_of(placer, op_operand(move, 0))->is_exported;
    Value *stored = is_stored ? rewrite_value(rewriter, op_operand(move, 0)) : NULL;
    Attributes unpinned = op->attributes; /* the planner makes no moves within a block */
    unpinned.using = NULL;
    builder_derive_from(rewriter->builder, op);
    if (stored && op->code == OP_OUTPUT)
        build_op(rewriter->builder, OP_OUTPUT, NULL, NO_ATTRIBUTES, VALUES(stored));
    else if (stored && !op->attributes.splits)
        rewrite_replace(rewriter, op_result(op), stored);
    else if (op_moves_on_chip(op) && is_move_name(op->attributes.using))
        rewrite_with(rewriter, op, OP_RESHARD, unpinned);
    else
        rewrite_copy(rewriter, op);
}

static void copy_waiting(Rewriter *rewriter, const Block *block) {
    OpList *waiting = &((Outliner *)rewriter->data)->waiting;
    int kept = 0;
    for (int position = 0; position < waiting->count; position++) {
        Op *op = waiting->items[position];
        if (op->block == block && has_operands(rewriter, op))
            copy_to_host(rewriter, op);
        else
            waiting->items[kept++] = op;
    }
    waiting->count = kept;
}

static bool outline_op(Rewriter *rewriter, const Op *op) {
    Outliner *outliner = rewriter->data;
    const OpPlacement *placement = &outliner->placer->ops[op->id];
    if (placement->is_on_device && op->region_count && host_needs_integers(outliner->placer, op))
        copy_integers(rewriter, op, op);
    if (!placement->is_on_device && !is_exported(outliner->placer, op)) {
        if (has_operands(rewriter, op))
            copy_to_host(rewriter, op);
        else
            LIST_APPEND(rewriter->old->context, &outliner->waiting, (Op *)op);
    }
    if (placement->launch) {
        build_launch(rewriter, placement->launch);
        copy_waiting(rewriter, op->block);
    }
    return true;
}

static bool has_reshard(const Function *function) {
    FOR_EACH_NESTED_OP (op, function->body)
        if (op->code == OP_RESHARD)
            return true;
    return false;
}

Function *outline_placed(Function *function, TensorTarget target, RemarkList *remarks) {
    Context *context = function->context;
    if (!has_reshard(function))
        return function;
    function = assign_from_blocks(function);
    Placer placer = {context,
                     function,
                     target,
                     infer_distributions(function),
                     NEW_ARRAY(context, Holding, function->value_count),
                     NEW_ARRAY(context, OpPlacement, function->op_count),
                     .remarks = remarks};
    find_held_values(&placer);
    find_launches(&placer);
    remark_on_reshards(&placer);
    Outliner outliner = {&placer, .copies = NEW_ARRAY(context, Value *, function->value_count)};
    Rewriter *rewriter = rewrite_begin(function, outline_op, &outliner);
    rewriter->builder->function->callees.capacity = 0; /* so that the old list stays as it is */
    return rewrite_run(rewriter);
}
