/* Warp specialisation: one thread of an extra warp issues all TMA loads, and the other warps
 * consume them. Both get a copy of the kernel, and DCE leaves the producer only its control flow
 * and scalars.
 *
 *     for %k {                        %ring = ring {stages=4}
 *       %a = load {using="tma"}       specialize {
 *       %sum = mma %a, ...       =>     for %k { %s = producer_acquire %ring
 *     }                                          tma_load ..., (slot %ring, %s) }
 *                                     } {
 *                                       for %k { %s = consumer_wait %ring
 *                                                %sum = mma (slot %ring, %s), ...
 *                                                consumer_release %ring, %s }
 *                                     }
 *
 * The producer runs ahead as far as the rings allow, across loops and branches. Both sides meet the
 * loads in the same order, so each ring need only count its stages. */
#include "codegen/ptx/schedule/rings.h"
#include "passes/rewrite.h"

typedef struct {
    RingAssignment assignment;
    bool is_producer;
} Specializer;

static int transferred_bytes(const LoadGroup *group) {
    int64_t bytes = 0;
    for (int position = 0; position < group->loads.count; position++) {
        Panels panels = panels_of_op(group->loads.items[position]);
        bytes += panels.bytes * panels.count;
    }
    return (int)MINIMUM(bytes, group->bytes);
}

static Value *next_stage(Builder *builder, const LoadGroup *group, bool is_producer) {
    Value *ring = group->ring->handle;
    if (!is_producer)
        return build_op(builder, OP_CONSUMER_WAIT, ring->type, NO_ATTRIBUTES, VALUES(ring));
    return build_op(builder, OP_PRODUCER_ACQUIRE, ring->type,
                    (Attributes){.bytes = transferred_bytes(group)}, VALUES(ring));
}

static void rewrite_load(Rewriter *rewriter, const Op *load, LoadGroup *group) {
    const Specializer *specializer = rewriter->data;
    Builder *builder = rewriter->builder;
    if (load == group->loads.items[0])
        group->stage = next_stage(builder, group, specializer->is_producer);
    Value **operands = rewrite_operands(rewriter, load);
    operands[1] = build_slot(builder, &specializer->assignment, load, group->stage);
    if (specializer->is_producer)
        build_op(
            builder, OP_TMA_LOAD, NULL,
            (Attributes){.read_only = true,
                         .scope = is_multicast(rewriter->old, load) ? SCOPE_CLUSTER : SCOPE_NONE},
            load->operands.count, operands);
    rewrite_replace(rewriter, op_result(load), operands[1]);
}

static void release_after(Rewriter *rewriter, const Op *op) {
    const RingAssignment *assignment = &((const Specializer *)rewriter->data)->assignment;
    for (int number = 0; number < assignment->rings.count; number++) {
        const RingPlan *ring = assignment->rings.items[number];
        for (int position = 0; ring->is_tma && ring->is_in_loop && position < ring->groups.count;
             position++)
            if (ring->groups.items[position]->last_use == op)
                build_op(rewriter->builder, OP_CONSUMER_RELEASE, NULL, NO_ATTRIBUTES,
                         VALUES(ring->handle, ring->groups.items[position]->stage));
    }
}

static LoadGroup *tma_group(const Specializer *specializer, const Op *op) {
    LoadGroup *group = specializer->assignment.group_of[op->id];
    return group && group->ring->is_tma ? group : NULL;
}

static bool specialize_op(Rewriter *rewriter, const Op *op) {
    const Specializer *specializer = rewriter->data;
    if (tma_group(specializer, op))
        rewrite_load(rewriter, op, tma_group(specializer, op));
    else
        rewrite_copy(rewriter, op);
    if (!specializer->is_producer)
        release_after(rewriter, op);
    return true;
}

/* The producer must leave the kernel wherever the others do, but only while it has loads to come.
 */
static void build_producer(Rewriter *rewriter) {
    const Block *body = rewriter->old->body;
    const Op *last = body->first;
    FOR_EACH_OP (outer, body)
        FOR_EACH_OP_WITHIN (op, outer)
            last = tma_group(rewriter->data, op) ? outer : last;
    if (last->next && last->next->code == OP_LAUNCH_DEPENDENTS)
        last = last->next;
    for (const Op *op = body->first; op != last->next; op = op->next)
        rewrite_op(rewriter, op);
    if (op_falls_through(last))
        build_exit(rewriter->builder, OP_YIELD, NULL, 0, NULL);
}

static bool are_scalars(const ValueList *values) {
    for (int position = 0; position < values->count; position++)
        if (values->items[position]->type->size != 1)
            return false;
    return true;
}

static bool needs_no_tiles(const Block *producer) {
    FOR_EACH_NESTED_OP (op, producer) {
        if (op_has(op, TRAIT_CONTROL | TRAIT_EXIT)
                ? !are_scalars(&op->operands)
                : !op_has(op, TRAIT_ASYNC) && !op_is_replayable(op))
            return false;
    }
    return true;
}

Function *specialize_warps(const Function *function, int stages) {
    Specializer specializer = {assign_rings(function), .is_producer = true};
    Rewriter *rewriter = rewrite_begin(function, specialize_op, &specializer);
    Builder *builder = rewriter->builder;
    for (int number = 0; number < specializer.assignment.rings.count; number++)
        if (specializer.assignment.rings.items[number]->is_tma)
            build_ring(builder, specializer.assignment.rings.items[number], stages, 0);
    Op *sides = build_open(builder, OP_SPECIALIZE, NO_ATTRIBUTES, 0, NULL);
    builder_enter(builder, sides->regions[0]);
    build_producer(rewriter);
    builder_leave(builder);
    specializer.is_producer = false;
    builder_enter(builder, sides->regions[1]);
    rewrite_block(rewriter, function->body);
    builder_leave(builder);
    build_close(builder, sides);
    remove_dead_code(builder->function);
    return needs_no_tiles(sides->regions[0]) ? builder->function : NULL;
}
