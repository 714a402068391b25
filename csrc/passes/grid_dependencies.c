/* Programmatic dependent launch: where a kernel waits for the one before it, and where it lets the
 * one after it start.
 *
 * Waiting earlier and signalling later are always right. So a kernel is left with at most one of
 * each op, outside all control flow, where no pass that pipelines a loop has to know of them:
 *
 *     %w = load ...                         %w = load ...
 *     for %k {                              grid_wait
 *       if %k == 0 { grid_wait }      =>    for %k { ... }
 *       ...                                 launch_dependents
 *       launch_dependents
 *     }
 *
 * The wait also comes before every early exit. A kernel that ended without it would let the next
 * one through while the one before was still running. */
#include "passes/launch_passes.h"

static bool contains(const Op *outer, Opcode code) {
    FOR_EACH_OP_WITHIN (op, outer) {
        if (op->code == code)
            return true;
    }
    return false;
}

static bool reads_memory(const Op *outer) {
    FOR_EACH_OP_WITHIN (op, outer) {
        if (op_has(op, TRAIT_READS))
            return true;
    }
    return false;
}

/* Each is the op of the body that a new op goes before, or NULL for none. */
typedef struct {
    Op *wait, *signal;
} Places;

static Op *place_after(Op *op) {
    return op->next ? op->next : op;
}

static Places places_as_written(const Function *function) {
    Places places = {0};
    Op *first_exit = NULL;
    FOR_EACH_OP (op, function->body) {
        if (!first_exit && (op_has_escape(op) || contains(op, OP_ASSERT)))
            first_exit = op;
        if (!places.wait && contains(op, OP_GRID_WAIT))
            places.wait = first_exit ? first_exit : op;
        if (contains(op, OP_LAUNCH_DEPENDENTS))
            places.signal = place_after(op);
    }
    return places;
}

/* Temporaries share memory, so no access is safe before the wait. The signal follows the wait, so
 * that at most two kernels overlap, and the last load, as CUTLASS's follows its main loop. */
static Places places_in_sequence(const Function *function) {
    Places places = {function->body->first, function->body->first};
    FOR_EACH_OP (op, function->body)
        if (reads_memory(op))
            places.signal = place_after(op);
    return places;
}

static void insert_before(Function *function, Opcode code, Op *place) {
    if (!place)
        return;
    Op *op = op_new(function, code, 0, NULL);
    op->location = place->location;
    op_insert(function, op, function->body, place);
}

void place_grid_dependencies(Function *function, LaunchOverlap overlap) {
    Places places = overlap == OVERLAP_AS_WRITTEN    ? places_as_written(function)
                    : overlap == OVERLAP_IN_SEQUENCE ? places_in_sequence(function)
                                                     : (Places){0};
    OpList written = {0};
    FOR_EACH_NESTED_OP (op, function->body)
        if (op->code == OP_GRID_WAIT || op->code == OP_LAUNCH_DEPENDENTS)
            LIST_APPEND(function->context, &written, op);
    insert_before(function, OP_GRID_WAIT, places.wait);
    insert_before(function, OP_LAUNCH_DEPENDENTS, places.signal);
    for (int position = 0; position < written.count; position++)
        op_unlink(written.items[position]);
}
