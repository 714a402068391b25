/* Runs the work that is placed on a slice of a thread mesh on just those threads.
 *
 *     %a = load ...                         %c = scope {meshes=[threads 128 to 255]} {
 *     %b = place %a {meshes=[...]}    =>      %a = load ...
 *     %c = exp %b                             %b = place %a
 *     %d = add %c, %other                     yield (exp %b) }
 *
 * An op is in the slice that its operands are in, or in that of the one user that it is loaded for.
 * A loop is in a slice if all its work is. Ops of one slice that follow one another share a scope.
 */
#include "codegen/ptx/schedule/thread_slices.h"

#include "passes/rewrite.h"

typedef const SplitList *Slice;

typedef struct {
    Context *context;
    Slice *slices; /* by op id; NULL for the whole block */
    const int *use_counts;
    int *uses_within; /* by value id: of those, in the run that is being built */
    bool *is_in_run;  /* by op id */
    OpList run;
} Slicer;

bool read_thread_slice(const SplitList *meshes, int *first, int *threads) {
    int64_t start, extent;
    if (!meshes || meshes->count != 1 || !dim_is_constant(meshes->items->start, &start) ||
        !dim_is_constant(meshes->items->extent, &extent) || extent < WARP_THREADS ||
        !is_power_of_two(extent) || start % WARP_THREADS || start < 0 ||
        start + extent > 1 << MAX_THREAD_BITS)
        return false;
    *first = (int)start;
    *threads = (int)extent;
    return true;
}

const Op *enclosing_thread_slice(const Block *block) {
    for (; block->owner; block = block->owner->block)
        if (block->owner->code == OP_SCOPE && block->owner->attributes.meshes)
            return block->owner;
    return NULL;
}

BlockShape shape_within(const BlockShape *shape, const Block *block) {
    const Op *scope = enclosing_thread_slice(block);
    BlockShape narrowed = *shape;
    int first, threads;
    if (scope && read_thread_slice(scope->attributes.meshes, &first, &threads))
        narrowed.thread_bits = ceiling_log2(threads);
    return narrowed;
}

/* ---- Which slice each op is in ---- */

static bool is_same_slice(Slice left, Slice right) {
    return left == right || (left && right && splits_share_mesh_axis(left->items, right->items));
}

static Slice slice_of(const Slicer *slicer, const Value *value) {
    const Op *source = value->op ? value->op : value->block->owner;
    return source && (value->op || value->type->size > 1) ? slicer->slices[source->id] : NULL;
}

/* Whether any thread can work it out for itself, wherever it is needed. */
static bool is_everywhere(const TileUsage *usage, const Op *op) {
    return op_has(op, TRAIT_EXIT) ||
           (op->results.count == 1 && !op->region_count &&
            (usage[op_result(op)->id].is_flexible || op_result(op)->type->size == 1));
}

static Slice slice_from_operands(const Slicer *slicer, const Op *op) {
    Slice found = NULL;
    for (int position = 0; position < op->operands.count; position++) {
        Slice slice = slice_of(slicer, op_operand(op, position));
        if (found && slice && !is_same_slice(found, slice))
            return NULL;
        found = slice ? slice : found;
    }
    return found;
}

static void pull_loads(const Slicer *slicer, const Op *place) {
    for (const Value *value = op_operand(place, 0);
         value->op && value->block == place->block && slicer->use_counts[value->id] == 1 &&
         (op_is_view(value->op) || value->op->attributes.storage == STORAGE_REGISTERS) &&
         value->op->code != OP_PLACE;
         value = op_operand(value->op, 0))
        slicer->slices[value->op->id] = slicer->slices[place->id];
}

static void assign_slices(const Slicer *slicer, const TileUsage *usage, const Block *block);

/* The slice of what a loop starts with is tried first, as that of all that it carries. */
static void assign_to_control(const Slicer *slicer, const TileUsage *usage, const Op *op) {
    Slice *own = &slicer->slices[op->id];
    *own = op_is_in_loop(op) || op_has_escape(op) ? NULL : slice_from_operands(slicer, op);
    for (int attempt = 0; attempt < 2; attempt++) {
        for (int region = 0; region < op->region_count; region++)
            assign_slices(slicer, usage, op->regions[region]);
        bool agrees = true;
        FOR_EACH_OP_WITHIN (inner, op)
            agrees &= is_everywhere(usage, inner) || op_has(inner, TRAIT_CONTROL) ||
                      is_same_slice(slicer->slices[inner->id], *own);
        if (agrees || !*own)
            return;
        *own = NULL;
    }
}

static void assign_slices(const Slicer *slicer, const TileUsage *usage, const Block *block) {
    FOR_EACH_OP (op, block) {
        Slice *own = &slicer->slices[op->id];
        if (op_has(op, TRAIT_CONTROL)) {
            assign_to_control(slicer, usage, op);
        } else if (op->code == OP_PLACE && op->attributes.storage != STORAGE_GLOBAL) {
            bool is_usable = read_thread_slice(op->attributes.meshes, &(int){0}, &(int){0});
            *own = is_usable ? op->attributes.meshes : NULL;
            pull_loads(slicer, op);
        } else {
            *own =
                op_has(op, TRAIT_EXIT) || op->attributes.using || op->attributes.order != ORDER_WEAK
                    ? NULL
                    : slice_from_operands(slicer, op);
        }
    }
}

/* ---- Scopes ---- */

static ValueList find_results(const Slicer *slicer) {
    ValueList results = {0};
    for (int number = 0; number < slicer->run.count; number++)
        FOR_EACH_OP_WITHIN (op, slicer->run.items[number])
            for (int position = 0; position < op->operands.count; position++)
                if (op_operand(op, position)->op &&
                    slicer->is_in_run[op_operand(op, position)->op->id])
                    slicer->uses_within[op_operand(op, position)->id]++;
    for (int number = 0; number < slicer->run.count; number++)
        for (int position = 0; position < slicer->run.items[number]->results.count; position++) {
            Value *value = slicer->run.items[number]->results.items[position];
            if (slicer->uses_within[value->id] < slicer->use_counts[value->id])
                LIST_APPEND(slicer->context, &results, value);
        }
    return results;
}

static void close_run(Rewriter *rewriter) {
    Slicer *slicer = rewriter->data;
    Builder *builder = rewriter->builder;
    if (slicer->run.count == 0)
        return;
    ValueList results = find_results(slicer);
    builder_derive_from(builder, slicer->run.items[0]);
    Op *scope =
        build_open(builder, OP_SCOPE,
                   (Attributes){.meshes = slicer->slices[slicer->run.items[0]->id]}, 0, NULL);
    builder_enter(builder, scope->regions[0]);
    RewriteRule rule = rewriter->rule;
    rewriter->rule = NULL;
    for (int number = 0; number < slicer->run.count; number++) {
        rewrite_op(rewriter, slicer->run.items[number]);
        slicer->is_in_run[slicer->run.items[number]->id] = false;
    }
    rewriter->rule = rule;
    Op *exit = build_exit(builder, OP_YIELD, scope, 0, NULL);
    for (int position = 0; position < results.count; position++)
        exit_add_operand(builder, exit, rewrite_value(rewriter, results.items[position]));
    builder_leave(builder);
    build_close(builder, scope);
    for (int position = 0; position < results.count; position++)
        rewrite_replace(rewriter, results.items[position], scope->results.items[position]);
    slicer->run.count = 0;
}

static bool can_go_before_run(const Slicer *slicer, const Op *op) {
    for (int position = 0; position < op->operands.count; position++)
        if (op_operand(op, position)->op && slicer->is_in_run[op_operand(op, position)->op->id])
            return false;
    return !op_has(op, TRAIT_READS | TRAIT_WRITES | TRAIT_CONTROL | TRAIT_EXIT);
}

static bool slice_op(Rewriter *rewriter, const Op *op) {
    Slicer *slicer = rewriter->data;
    Slice slice = slicer->slices[op->id];
    if (op->block->owner && op_has(op->block->owner, TRAIT_COMBINES))
        return false;
    if (slicer->run.count &&
        (slice ? !is_same_slice(slice, slicer->slices[slicer->run.items[0]->id])
               : !can_go_before_run(slicer, op)))
        close_run(rewriter);
    builder_derive_from(rewriter->builder, op);
    if (slice)
        LIST_APPEND(slicer->context, &slicer->run, (Op *)op);
    return slicer->is_in_run[op->id] = slice != NULL;
}

Function *separate_thread_slices(Function *function) {
    Context *context = function->context;
    bool has_slices = false;
    FOR_EACH_NESTED_OP (op, function->body)
        has_slices |= op->attributes.meshes != NULL;
    if (!has_slices)
        return function;
    Slicer slicer = {context, NEW_ARRAY(context, Slice, function->op_count),
                     function_count_uses(function), NEW_ARRAY(context, int, function->value_count),
                     .is_in_run = NEW_ARRAY(context, bool, function->op_count)};
    assign_slices(&slicer, find_tile_usage(function), function->body);
    return rewrite_run(rewrite_begin(function, slice_op, &slicer));
}
