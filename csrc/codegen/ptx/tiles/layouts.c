/* Chooses a layout for every tile.
 *
 * Matmul results have theirs dictated, as do tiles that an author splits among threads, and loads
 * and stores have one that coalesces. From these anchors, the most important first, a layout
 * spreads to every value that can share it for free. Where two meet, the consumer converts. */
#include "codegen/ptx/generator.h"
#include "codegen/ptx/matmul/fragments.h"
#include "codegen/ptx/schedule/thread_slices.h"
#include "codegen/ptx/tiles/placements.h"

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
    /* From here on, the kind matters more than the tile's size. */
    ANCHOR_MATRICES, /* `ldmatrix` or `stmatrix` is pinned */
    ANCHOR_SOURCE,   /* what a `place` takes, so that it need move nothing */
    ANCHOR_FACTOR,   /* that is placed in registers */
    ANCHOR_ADVISED,  /* by splits that were inferred */
    ANCHOR_SPLIT,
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
    if (from->type->size == 1 || to->type->size == 1 ||
        enclosing_thread_slice(from->block) != enclosing_thread_slice(to->block))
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

static void link_place(LayoutPlanner *planner, const Op *op) {
    const Value *result = op_result(op), *operand = op_operand(op, 0);
    MoveKind pinned = move_named(op->attributes.using);
    if (op->attributes.splits) {
        add_anchor(planner, result, op, op->attributes.storage ? ANCHOR_SPLIT : ANCHOR_ADVISED);
        add_anchor(planner, operand, op, ANCHOR_SOURCE);
    } else if (pinned == MOVE_LOAD_MATRIX || pinned == MOVE_STORE_MATRIX) {
        add_anchor(planner, pinned == MOVE_LOAD_MATRIX ? result : operand, op, ANCHOR_MATRICES);
    } else if (op->attributes.storage != STORAGE_SHARED) {
        link_both_ways(planner, result, operand, NULL);
    }
}

static void link_op(LayoutPlanner *planner, const Op *op) {
    const Value *result = op->results.count ? op_result(op) : NULL;
    if (op_has(op, TRAIT_CONTROL)) {
        link_sources(planner, &op->results, 0);
        if (op_is_loop(op))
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
        link_both_ways(planner, result, op_operand(op, 2), NULL);
        add_anchor(planner, result, op, ANCHOR_MATMUL);
        for (Side side = LEFT; side <= RIGHT; side++)
            if (factor_placed_in(op, side, STORAGE_REGISTERS))
                add_anchor(planner, op_operand(op, side), op, ANCHOR_FACTOR);
            else if (factor_needs_transposing(op, side) && !factor_is_turned_by_matrices(op, side))
                add_anchor(planner, op_operand(op, side), op, ANCHOR_TRANSPOSED);
    } else if (op->code == OP_PLACE) {
        link_place(planner, op);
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

/* Matmuls and placements come first; then larger tiles, whose layouts say all about smaller ones;
 * then the kind, and the width of an element. */
static int64_t anchor_weight(const Anchor *anchor) {
    const Type *type = anchor->value->type;
    int64_t size = anchor->kind >= ANCHOR_MATRICES ? INT32_MAX : type->size;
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
    state->layout =
        layout_among(layout, shape_within(planner->generator->shape, value->block).thread_bits);
}

static void reach(LayoutPlanner *planner, const Value *value) {
    LIST_APPEND(planner->generator->context, &planner->reached, value);
}

static void follow(LayoutPlanner *planner, const Value *from, const Link *link) {
    const ThreadLayout *layout = &value_state(planner->generator, from)->layout;
    bool would_waste_threads = type_bit_count(link->to->type) > type_bit_count(from->type) &&
                               bit_count(threads_giving(layout, UINT32_MAX)) <
                                   shape_within(planner->generator->shape, from->block).thread_bits;
    if (value_state(planner->generator, link->to)->has_layout || would_waste_threads)
        return;
    LinearMap map = link->view ? view_map(link->view) : projection(from->type, link->to->type);
    if (link->view && link->to == op_result(link->view))
        map = linear_transpose(&map);
    assign(planner, link->to, layout_through(layout, &map, type_bits(link->to->type)));
    reach(planner, link->to);
}

static void spread(LayoutPlanner *planner) {
    for (int position = 0; position < planner->reached.count; position++) {
        const Value *value = planner->reached.items[position];
        for (const Link *link = planner->links[value->id]; link; link = link->next)
            follow(planner, value, link);
    }
    planner->reached.count = 0;
}

static ThreadLayout anchor_layout(PtxGenerator *generator, const Anchor *anchor) {
    const Type *type = anchor->value->type;
    switch (anchor->kind) {
    case ANCHOR_MATMUL: return matmul_layout(generator->shape, anchor->op);
    case ANCHOR_SPLIT:
    case ANCHOR_ADVISED:
        return layout_within_registers(
            layout_of_splits(type, anchor->op->attributes.splits, generator->code->thread_bits),
            generator->code->thread_bits);
    case ANCHOR_FACTOR: {
        ThreadLayout layout =
            layout_for_factor(generator, anchor->op, anchor->value != op_operand(anchor->op, 0));
        return factor_fits_registers(anchor->value, layout)
                   ? layout
                   : blocked_layout(generator, type, NO_AXIS, 4);
    }
    case ANCHOR_SOURCE: return value_state(generator, op_result(anchor->op))->layout;
    case ANCHOR_MATRICES: return matrix_layout(type, generator->code->thread_bits);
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

/* The anchors of a slice of threads see a block of that size. */
static void drop_anchor(LayoutPlanner *planner, const Anchor *anchor) {
    PtxGenerator *generator = planner->generator;
    const BlockShape *whole = generator->shape;
    BlockShape narrowed = shape_within(whole, anchor->value->block);
    generator->shape = &narrowed;
    generator->code->thread_bits = narrowed.thread_bits;
    ThreadLayout layout = anchor_layout(generator, anchor);
    generator->shape = whole;
    generator->code->thread_bits = whole->thread_bits;
    assign(planner, anchor->value, layout);
}

void plan_layouts(PtxGenerator *generator) {
    const Function *function = generator->function;
    LayoutPlanner planner = {generator,
                             .links = NEW_ARRAY(generator->context, Link *, function->value_count)};
    FOR_EACH_NESTED_OP (op, function->body)
        link_op(&planner, op);
    const Anchor *anchors = planner.anchors.items, *end = anchors + planner.anchors.count;
    if (planner.anchors.count)
        qsort(planner.anchors.items, planner.anchors.count, sizeof(Anchor), compare_anchors);
    /* An author's own splits are settled first, so that nothing spreads over them. */
    for (const Anchor *anchor = anchors; anchor < end; anchor++)
        if (anchor->kind == ANCHOR_SPLIT)
            drop_anchor(&planner, anchor);
    for (const Anchor *anchor = anchors; anchor < end; anchor++) {
        if (anchor->kind < ANCHOR_SPLIT || anchor == anchors || anchor[-1].kind != anchor->kind)
            spread(&planner);
        bool is_new = !value_state(generator, anchor->value)->has_layout;
        if (is_new)
            drop_anchor(&planner, anchor);
        if (is_new || anchor->kind == ANCHOR_SPLIT)
            reach(&planner, anchor->value);
    }
    spread(&planner);
}
