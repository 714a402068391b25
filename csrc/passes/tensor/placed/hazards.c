/* Whether the blocks of a launch, which run in no order, can read and write an array in place.
 *
 * A block owns a slab of an array that it writes: its own positions along the split axes, and all
 * of the others. Any accesses within that slab keep their order, and no other block makes any. */
#include "ir/language/language.h"
#include "passes/tensor/placed/placed.h"

#include <stdlib.h>

static const Value *underlying_reference(const Value *value) {
    while (value_from(value, OP_EXTRACT))
        value = op_operand(value->op, 0);
    return value_is_reference(value) ? value : NULL;
}

static bool uses_memory_of(const Op *op, const Value *reference) {
    for (int position = 0; position < op->operands.count; position++) {
        const Value *other = underlying_reference(op_operand(op, position));
        if (other && op->code != OP_EXTRACT && references_may_alias(other, reference))
            return true;
    }
    return false;
}

PlacedStore *describe_write(Placer *placer, const Op *write) {
    if (write->code != OP_WRITE)
        return NULL;
    const Value *place = op_operand(write, 0), *value = op_operand(write, 1);
    if (value_from(value, OP_RESHAPE) && !holding_of(placer, value)->is_held)
        value = op_operand(value->op, 0);
    const Op *reshard = holding_of(placer, value)->is_held ? NULL : value_from(value, OP_RESHARD);
    value = reshard ? op_operand(reshard, 0) : value;
    const Holding *holding = holding_of(placer, value);
    if (!holding->is_held || holding->refusal || refuse_storing(placer, value))
        return NULL;
    PlacedStore store = {value, write, reshard, .window = own_window(placer, value)};
    if (!reshape_window(placer, value->type, place->type, &store.window))
        return NULL;
    for (; !value_is_reference(place); place = op_operand(place->op, 0))
        if (!operand_window(placer, place->op, 0, &store.window))
            return NULL;
    return context_copy(placer->context, &store, 1, sizeof store);
}

bool touches_written_memory(const Placer *placer, const Op *writer, const Op *last) {
    FOR_EACH_OP_WITHIN (write, writer)
        for (const Op *op = writer->next;
             write->code == OP_WRITE && op && start_of(placer, op) <= end_of(placer, last);
             op = op_following(op, writer->block))
            if (uses_memory_of(op, written_reference(write)))
                return true;
    return false;
}

bool has_change_between(const Placer *placer, int first, int last) {
    for (int position = 0; position < placer->changes.count; position++) {
        const Op *change = placer->changes.items[position];
        int time = start_of(placer, change);
        if (first < time && time <= last && !placer->ops[change->id].is_on_device)
            return true;
    }
    return false;
}

/* ---- Slabs ---- */

static AtomList variables_of(const Placer *placer, const Dim *dim) {
    AtomList variables = {0};
    dim_collect_variables(placer->context, dim, &variables);
    return variables;
}

static bool differs_by_block(const Placer *placer, BlockWindowAxis axis) {
    AtomList variables = variables_of(placer, axis.start);
    for (int position = 0; position < variables.count; position++)
        if (split_named(placer, variables.items[position]->name))
            return true;
    return false;
}

static bool is_in_slab(Placer *placer, const PlacedStore *store, const Value *reference,
                       const BlockWindow *window) {
    bool is_inside = reference == written_reference(store->write);
    for (int axis = 0; is_inside && axis < window->rank; axis++)
        is_inside = !differs_by_block(placer, store->window.axes[axis]) ||
                    window_axes_equal(store->window.axes[axis], window->axes[axis]);
    return is_inside;
}

/* ---- Loops ---- */

static bool changes_in(const Placer *placer, const Op *loop, const Value *scalar) {
    return holding_of(placer, scalar)->ready > start_of(placer, loop);
}

/* How far `start` moves from one trip to the next, if it follows one counter alone; else 0. */
static int64_t movement_of(Placer *placer, const Op *outermost, const Value *start) {
    const Dim *polynomial = language_polynomial(placer->context, start);
    int64_t movement = 0, step;
    for (const Term *term = polynomial->terms; term < polynomial->terms + polynomial->count; term++)
        for (int factor = 0; factor < term->degree; factor++) {
            const char *name = term->factors[factor]->name;
            const Value *scalar = name ? value_named(placer, name) : NULL;
            if (!scalar || !changes_in(placer, outermost, scalar))
                continue;
            const Op *loop = scalar->op || scalar->position ? NULL : scalar->block->owner;
            if (movement || term->degree > 1 || !loop || loop->code != OP_FOR ||
                changes_in(placer, outermost, op_operand(loop, 0)) ||
                !value_is_integer(op_operand(loop, 2), &step))
                return 0;
            movement = saturating_product(llabs(step), llabs(term->coefficient));
        }
    return movement;
}

/* A slab may move from trip to trip, if it clears those that the other blocks have had. */
static bool keeps_slabs_apart(Placer *placer, const PlacedStore *store, const Op *loop, int axis) {
    int moves = 0;
    for (const Value *place = op_operand(store->write, 0); !value_is_reference(place);
         place = op_operand(place->op, 0)) {
        const Value *start = op_operand(place->op, 1 + axis);
        int64_t extent = place->type->extents[axis];
        int64_t span = saturating_product(extent, llabs(place->op->attributes.steps[axis]));
        if (changes_in(placer, loop, start) &&
            (++moves > 1 || extent == SYMBOLIC || movement_of(placer, loop, start) < span))
            return false;
    }
    return true;
}

static bool is_inside(const Op *control, const PlacedStore *store) {
    return store->write && op_encloses(control, store->write->block);
}

const char *refuse_loop_stores(Placer *placer, const Partition *partition, const Op *loop) {
    static const char OVERLAP[] = "different blocks may write the same elements on different trips";
    PlacedStore **stores = partition->stores.items, **end = stores + partition->stores.count;
    for (PlacedStore **store = stores; store < end; store++) {
        for (int axis = 0; is_inside(loop, *store) && axis < (*store)->window.rank; axis++)
            if (differs_by_block(placer, (*store)->window.axes[axis]) &&
                !keeps_slabs_apart(placer, *store, loop, axis))
                return OVERLAP;
        for (PlacedStore **other = stores; is_inside(loop, *store) && other < end; other++) {
            const Value *reference =
                is_inside(loop, *other) ? written_reference((*other)->write) : NULL;
            if (reference && references_may_alias(reference, written_reference((*store)->write)) &&
                !is_in_slab(placer, *store, reference, &(*other)->window))
                return OVERLAP;
        }
    }
    return NULL;
}

/* ---- Reads ---- */

static const PlacedStore *store_of(const Partition *partition, const Op *write) {
    for (int position = 0; position < partition->stores.count; position++)
        if (partition->stores.items[position]->write == write)
            return partition->stores.items[position];
    return NULL;
}

/* The load is built where `read` stands, so it keeps its order with the block's own stores. */
static bool is_ordered_with(Placer *placer, const Share *share, const Op *read, const Op *write) {
    const PlacedStore *store = store_of(share->partition, write);
    const Op *launched_at = share->partition->launch->op;
    return store && share->value == op_result(read) && !share->is_gathered &&
           (read->block == launched_at->block || read->block->depth > launched_at->block->depth) &&
           window_ready_time(placer, &share->window) <= start_of(placer, read) &&
           dim_compare(count_owners(placer, store->value), share->partition->size) == 0 &&
           is_in_slab(placer, store, op_operand(read, 0), &share->window);
}

bool can_read_in_place(Placer *placer, const Share *share, const Op *read) {
    const Op *launched_at = share->partition->launch->op;
    bool is_nested = read->block->depth > launched_at->block->depth;
    const Op *first = read;
    while (is_nested && first->block != launched_at->block)
        first = first->block->owner;
    const Op *loop = is_nested ? NULL : loop_around_use(launched_at, op_result(read));
    int last = end_of(placer, loop ? loop : launched_at);
    for (int position = 0; position < placer->changes.count; position++) {
        const Op *change = placer->changes.items[position];
        if (start_of(placer, first) < start_of(placer, change) &&
            start_of(placer, change) <= last && uses_memory_of(change, op_operand(read, 0)) &&
            !is_ordered_with(placer, share, read, change))
            return false;
    }
    return true;
}
