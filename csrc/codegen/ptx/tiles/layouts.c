/* Chooses a layout for every tile.
 *
 * Matmul results have theirs dictated, and loads and stores have one that coalesces. From these
 * anchors, the most important first, a layout spreads to every value that can share it for free.
 * Where two meet, the consumer converts. */
#include "codegen/ptx/generator.h"
#include "codegen/ptx/matmul/fragments.h"

#include <stdlib.h>

/* Adjacent lanes get adjacent runs of up to `run` elements along `axis`. */
static ThreadLayout blocked_layout(const PtxGenerator *generator, const Type *type, int axis,
                                   int run) {
    ThreadLayout layout = {0};
    int thread_bits = generator->code->thread_bits;
    uint32_t along = axis == NO_AXIS ? type_bits(type) : axis_bits(type, axis);
    uint32_t across = type_bits(type) & ~along;
    along &= ~lowest_bits(along, MINIMUM(ceiling_log2(run), type_bit_count(type) - thread_bits));
    for (int thread = 0; thread < thread_bits; thread++) {
        /* A row that one warp holds is reduced with no barrier. */
        bool takes_row = thread >= LANE_BITS && generator->shape->reduces_rows && across;
        layout.threads[thread] = take_lowest_bit(along && !takes_row ? &along : &across);
    }
    layout_complete(&layout, type_bits(type));
    return layout;
}

ThreadLayout access_layout(const PtxGenerator *generator, const Op *access) {
    const Type *type = access->code == OP_SLOT ? op_result(access)->type : access_type(access);
    if (access->code == OP_SLOT)
        return blocked_layout(generator, type, access->attributes.axis,
                              VECTOR_BYTES / dtype_bytes(type->dtype));
    return blocked_layout(generator, type, access_contiguous_axis(access),
                          access_vector_bytes(access) / dtype_bytes(type->dtype));
}

typedef struct Link {
    const Value *to;
    const Op *view; /* between the two, or NULL if coordinates carry over */
    struct Link *next;
} Link;

typedef enum {
    ANCHOR_ANY,
    ANCHOR_INDEXED,
    ANCHOR_ACCESS,
    ANCHOR_COPY,
    ANCHOR_TRANSPOSED,
    ANCHOR_MATMUL
} AnchorKind;

typedef struct {
    const Value *value;
    const Op *op;
    AnchorKind kind;
    int order;
} Anchor;

typedef struct {
    PtxGenerator *generator;
    Link **links; /* by value */
    LIST_OF(Anchor) anchors;
    LIST_OF(const Value *) reached;
} LayoutPlanner;

static void link_one_way(LayoutPlanner *planner, const Value *from, const Value *to,
                         const Op *view) {
    if (from->type->size == 1 || to->type->size == 1)
        return;
    Link link = {to, view, planner->links[from->id]};
    planner->links[from->id] = context_copy(planner->generator->context, &link, 1, sizeof link);
}

/* A flexible value takes its consumer's layout, and has no say in it. */
static void link_both_ways(LayoutPlanner *planner, const Value *consumer, const Value *source,
                           const Op *view) {
    link_one_way(planner, consumer, source, view);
    if (!usage_of(planner->generator, source)->is_flexible)
        link_one_way(planner, source, consumer, view);
}

static void add_anchor(LayoutPlanner *planner, const Value *value, const Op *op, AnchorKind kind) {
    Anchor anchor = {value, op, kind, planner->anchors.count};
    if (value->type->size > 1)
        LIST_APPEND(planner->generator->context, &planner->anchors, anchor);
}

static void link_sources(LayoutPlanner *planner, const ValueList *values, int first) {
    for (int position = first; position < values->count; position++) {
        ValueList sources = {0};
        value_collect_sources(planner->generator->context, values->items[position], &sources);
        for (int source = 0; source < sources.count; source++)
            link_both_ways(planner, values->items[position], sources.items[source], NULL);
        add_anchor(planner, values->items[position], NULL, ANCHOR_ANY);
    }
}

static void link_operands(LayoutPlanner *planner, const Value *consumer, const Op *op, int first) {
    for (int position = first; position < op->operands.count; position++)
        if (op_operand(op, position) != consumer)
            link_both_ways(planner, consumer, op_operand(op, position), NULL);
}

static void link_combine(LayoutPlanner *planner, const Op *op) {
    link_operands(planner, op_operand(op, 0), op, 1);
    for (int position = 0; position < op->results.count; position++) {
        link_one_way(planner, op_operand(op, 0), op->results.items[position], NULL);
        if (op->code == OP_SCAN)
            link_one_way(planner, op->results.items[position], op_operand(op, 0), NULL);
    }
}

static void link_op(LayoutPlanner *planner, const Op *op) {
    const Value *result = op->results.count ? op_result(op) : NULL;
    if (op_has(op, TRAIT_CONTROL)) {
        link_sources(planner, &op->results, 0);
        if (op->code == OP_FOR || op->code == OP_LOOP)
            link_sources(planner, &op->regions[0]->arguments, loop_first_carried(op));
    } else if (op_has(op, TRAIT_COMBINES)) {
        link_combine(planner, op);
    } else if (op->code == OP_BROADCAST) {
        link_one_way(planner, result, op_operand(op, 0), NULL);
    } else if (op_is_view(op)) {
        link_both_ways(planner, result, op_operand(op, 0), op);
    } else if (op_has(op, TRAIT_ELEMENTWISE) || op->code == OP_EXTRACT || op->code == OP_CONCAT ||
               op->code == OP_MMA_RESULT) {
        link_operands(planner, result, op, 0);
    } else if (op_is_matmul(op)) {
        link_operands(planner, result, op, 2);
        add_anchor(planner, result, op, ANCHOR_MATMUL);
        for (Side side = LEFT; side <= RIGHT; side++)
            if (factor_needs_transposing(op, side))
                add_anchor(planner, op_operand(op, side), op, ANCHOR_TRANSPOSED);
    } else if (op->code == OP_LOAD || op->code == OP_STORE || op->code == OP_SLOT) {
        add_anchor(planner, result ? result : op_operand(op, 1), op, ANCHOR_ACCESS);
    } else if (op->code == OP_ASYNC_GATHER) {
        link_both_ways(planner, op_operand(op, 1), op_operand(op, 2), NULL);
        add_anchor(planner, op_operand(op, 1), op, ANCHOR_COPY);
    } else if (op->code == OP_GATHER || op->code == OP_SCATTER || op->code == OP_ATOMIC) {
        const Value *moved = result ? result : op_operand(op, 3);
        link_operands(planner, moved, op, 1);
        add_anchor(planner, moved, op, ANCHOR_INDEXED);
    }
    for (int position = 0; position < op->results.count; position++)
        add_anchor(planner, op->results.items[position], op, ANCHOR_ANY);
}

/* Matmuls come first; then larger tiles, whose layouts say all about smaller ones; then the kind,
 * and the width of an element. */
static int64_t anchor_weight(const Anchor *anchor) {
    const Type *type = anchor->value->type;
    int64_t size = anchor->kind == ANCHOR_MATMUL ? INT32_MAX : type->size;
    return size << 8 | anchor->kind << 4 | dtype_bytes(type->dtype);
}

static int compare_anchors(const void *left_item, const void *right_item) {
    const Anchor *left = left_item, *right = right_item;
    if (anchor_weight(left) != anchor_weight(right))
        return anchor_weight(left) < anchor_weight(right) ? 1 : -1;
    return left->order - right->order;
}

static void assign(LayoutPlanner *planner, const Value *value, ThreadLayout layout) {
    ValueState *state = value_state(planner->generator, value);
    state->has_layout = true;
    state->layout = layout;
    LIST_APPEND(planner->generator->context, &planner->reached, value);
}

static void follow(LayoutPlanner *planner, const Value *from, const Link *link) {
    const ThreadLayout *layout = &value_state(planner->generator, from)->layout;
    bool would_waste_threads = type_bit_count(link->to->type) > type_bit_count(from->type) &&
                               threads_copying(planner->generator->code, layout);
    if (value_state(planner->generator, link->to)->has_layout || would_waste_threads)
        return;
    LinearMap map = link->view ? view_map(link->view) : projection(from->type, link->to->type);
    if (link->view && link->to == op_result(link->view))
        map = linear_transpose(&map);
    assign(planner, link->to, layout_through(layout, &map, type_bits(link->to->type)));
}

static void spread(LayoutPlanner *planner) {
    for (int position = 0; position < planner->reached.count; position++) {
        const Value *value = planner->reached.items[position];
        for (const Link *link = planner->links[value->id]; link; link = link->next)
            follow(planner, value, link);
    }
    planner->reached.count = 0;
}

static ThreadLayout anchor_layout(const PtxGenerator *generator, const Anchor *anchor) {
    const Type *type = anchor->value->type;
    switch (anchor->kind) {
    case ANCHOR_MATMUL: return matmul_layout(generator->shape, anchor->op);
    case ANCHOR_TRANSPOSED:
        return transposing_layout(generator->shape, anchor->op,
                                  anchor->value != op_operand(anchor->op, 0));
    case ANCHOR_ACCESS: return access_layout(generator, anchor->op);
    case ANCHOR_COPY: return copying_layout(generator, anchor->op);
    case ANCHOR_INDEXED:
        return blocked_layout(generator, type, NO_AXIS, indexed_width(generator, anchor->op));
    default: return blocked_layout(generator, type, NO_AXIS, 4);
    }
}

void plan_layouts(PtxGenerator *generator) {
    const Function *function = generator->function;
    LayoutPlanner planner = {generator,
                             .links = NEW_ARRAY(generator->context, Link *, function->value_count)};
    FOR_EACH_NESTED_OP (op, function->body)
        link_op(&planner, op);
    if (planner.anchors.count)
        qsort(planner.anchors.items, planner.anchors.count, sizeof(Anchor), compare_anchors);
    for (int position = 0; position < planner.anchors.count; position++) {
        const Anchor *anchor = &planner.anchors.items[position];
        if (anchor->kind != ANCHOR_MATMUL)
            spread(&planner);
        if (!value_state(generator, anchor->value)->has_layout)
            assign(&planner, anchor->value, anchor_layout(generator, anchor));
    }
    spread(&planner);
}
