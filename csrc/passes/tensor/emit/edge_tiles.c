/* Most tiles of a masked row are wholly visible, and only the last has padding. So on a CPU the
 * scores and their maximum are computed in two forms, and a test on positions picks one.
 *
 *     if the tile may be masked or ragged:  x = select(inside, select(mask, s, -inf), -inf)
 *     else:                                 x = s
 *
 * The PTX back end skips such selects by itself, with no second copy of the code. */
#include "passes/tensor/emit/emitter.h"

#include <math.h>

typedef struct {
    Emitter *emitter;
    const FusionNode *maximum;
    FusionNode *x;
    NodeList arithmetic; /* the nodes from `x` down that each form computes for itself */
    NodeList masks;      /* those of them that the second form leaves out */
    Value *is_edge;
} EdgeSplitter;

/* The operand of a select that is not a constant, if the other is; or the one that is not -inf. */
static int visible_side(const FusionNode *select) {
    uint64_t bits;
    const Value *last = select->operands.items[2]->value;
    if (!value_is_constant(last, &bits))
        return 2;
    bool is_lower =
        !value_is_constant(select->operands.items[1]->value, NULL) ||
        (dtype_is(last->type->dtype, KIND_FLOAT) && bits_to_real(last->type->dtype, bits) < 0);
    return is_lower ? 1 : 2;
}

static void note_mask(EdgeSplitter *splitter, FusionNode *select) {
    Emitter *emitter = splitter->emitter;
    Value *hides = may_have_outcome(emitter, select->operands.items[0], visible_side(select) == 2,
                                    splitter->maximum->along);
    if (value_equals_integer(hides, 1))
        return;
    LIST_APPEND(emitter->context, &splitter->masks, select);
    splitter->is_edge = build_binary(emitter->builder, OP_OR, splitter->is_edge, hides);
}

/* Loads and products are emitted here, once for both forms. */
static void find_arithmetic(EdgeSplitter *splitter, FusionNode *node, int visit) {
    const Op *op = node->address.buffer ? NULL : node->value->op;
    if (node->visit == visit || node->tile || !(node->reaches & splitter->maximum->along->bit))
        return;
    node->visit = visit;
    if (!op || !op_has(op, TRAIT_ELEMENTWISE | TRAIT_VIEW) || node->made) {
        if (!op || op->code != OP_IOTA)
            emit_node(splitter->emitter, node);
        else
            LIST_APPEND(splitter->emitter->context, &splitter->arithmetic, node);
        return;
    }
    FOR_EACH_NODE (operand, &node->operands)
        find_arithmetic(splitter, operand, visit);
    if (!node->tile)
        LIST_APPEND(splitter->emitter->context, &splitter->arithmetic, node);
    if (!node->tile && op->code == OP_SELECT)
        note_mask(splitter, node);
}

static EmittedTile step_and_pad(const EdgeSplitter *splitter, Value **running) {
    Emitter *emitter = splitter->emitter;
    step_reduction(emitter, splitter->maximum, running);
    Value *lowest = real_tile(emitter, splitter->x->value->type->dtype, -INFINITY).value;
    return fill_padding(emitter, splitter->x, splitter->maximum->along, lowest);
}

static void emit_form(const EdgeSplitter *splitter, Op *branch, bool is_edge, const Axes *axes,
                      Value *running) {
    Emitter *emitter = splitter->emitter;
    TileRange *window = window_of(emitter, splitter->maximum->along), outside = *window;
    builder_enter(emitter->builder, window->block = branch->regions[!is_edge]);
    window->is_ragged &= is_edge;
    FOR_EACH_NODE (mask, &splitter->masks)
        mask->assumed = is_edge ? NULL : mask->operands.items[visible_side(mask)];
    Value *x = arrange(emitter, step_and_pad(splitter, &running), axes);
    build_exit(emitter->builder, OP_YIELD, branch, VALUES(x, running));
    builder_leave(emitter->builder);
    *window = outside;
    FOR_EACH_NODE (node, &splitter->arithmetic) {
        node->tile = NULL;
        node->assumed = NULL;
    }
}

static EmittedTile emit_both_forms(const EdgeSplitter *splitter, Value **running) {
    Emitter *emitter = splitter->emitter;
    Axes axes = extend_axes(emitter, (Axes){0}, splitter->maximum->reaches);
    axes = extend_axes(emitter, axes, splitter->maximum->along->bit);
    Op *branch = build_open(emitter->builder, OP_IF, NO_ATTRIBUTES, VALUES(splitter->is_edge));
    emit_form(splitter, branch, true, &axes, *running);
    emit_form(splitter, branch, false, &axes, *running);
    build_close(emitter->builder, branch);
    *running = branch->results.items[1];
    return (EmittedTile){branch->results.items[0], .axes = axes};
}

void step_maximum(Emitter *emitter, const FusionNode *maximum, Value **running) {
    Builder *builder = emitter->builder;
    const TileRange *window = window_of(emitter, maximum->along);
    Value *end =
        build_binary(builder, OP_ADD, window->start, wide_integer(emitter, maximum->along->size));
    EdgeSplitter splitter = {
        emitter, maximum, maximum->operands.items[0],
        .is_edge = build_binary(builder, OP_LT, window->is_ragged ? window->limit : end, end)};
    bool may_split = !emitter->planner->target.gpu && emitter->kernel->has_product;
    if (may_split)
        find_arithmetic(&splitter, splitter.x, ++emitter->planner->visits);
    EmittedTile x = may_split && (window->is_ragged || splitter.masks.count > 0)
                        ? emit_both_forms(&splitter, running)
                        : step_and_pad(&splitter, running);
    splitter.x->tile = context_copy(emitter->context, &x, 1, sizeof x);
}
