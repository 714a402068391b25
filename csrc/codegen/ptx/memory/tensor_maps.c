/* TMA copies. The launch encodes a tensor map for each array and tile shape; a copy moves one box
 * of it, which is one swizzled panel of the tile. */
#include "codegen/ptx/generator.h"

typedef struct {
    Operand map;
    int rank;
    Operand coordinates[MAX_TMA_RANK];
    int panel_count, panel_width, panel_bytes;
} Boxes;

static LaunchValue launch_value(const Value *value) {
    LaunchValue known = {.slot = NO_SLOT};
    if (!value_is_integer(value, &known.constant))
        known.slot = value_as_parameter(value)->position;
    return known;
}

/* The contiguous axis first, and then the others from the last, as the panels have them. */
static int map_axis(const Op *access, int position) {
    int contiguous = access_contiguous_axis(access), axis = access_type(access)->rank - position;
    return position == 0 ? contiguous : axis - (axis <= contiguous);
}

static const TensorMapPlan *plan_map(PtxGenerator *generator, const Op *access) {
    const Type *type = access_type(access);
    TensorMapPlan *plan = NEW(generator->context, TensorMapPlan);
    plan->pointer_slot = value_as_parameter(op_operand(access, 0))->position;
    plan->element_bytes = dtype_bytes(type->dtype);
    plan->rank = type->rank;
    for (int position = 0; position < type->rank; position++) {
        int axis = map_axis(access, position);
        plan->extents[position] = launch_value(access_axis(access, axis).extent);
        plan->strides[position] = launch_value(access_axis(access, axis).stride);
        plan->box[position] = 1 << ceiling_log2(type->extents[axis]);
    }
    plan->swizzle_bytes =
        panel_row_bytes(axis_bits(type, map_axis(access, 0)), plan->element_bytes);
    plan->box[0] = plan->swizzle_bytes / plan->element_bytes;
    return plan;
}

static bool values_equal(LaunchValue left, LaunchValue right) {
    return left.slot == right.slot && left.constant == right.constant;
}

static bool plans_equal(const TensorMapPlan *left, const TensorMapPlan *right) {
    bool is_equal = left && left->pointer_slot == right->pointer_slot && left->rank == right->rank;
    for (int axis = 0; is_equal && axis < right->rank; axis++)
        is_equal = left->box[axis] == right->box[axis] &&
                   values_equal(left->extents[axis], right->extents[axis]) &&
                   values_equal(left->strides[axis], right->strides[axis]);
    return is_equal;
}

static Operand map_address(PtxGenerator *generator, const TensorMapPlan *plan) {
    PtxProgram *program = &generator->program;
    int number = 0;
    while (number < program->parameters.count &&
           !plans_equal(program->parameters.items[number].tensor_map, plan))
        number++;
    if (number == program->parameters.count)
        LIST_APPEND(generator->context, &program->parameters, (PtxParameter){NO_SLOT, plan});
    Operand address = compute(generator->code, WIDTH_64, "mov.b64 %n, parameter_%d", number);
    return compute(generator->code, WIDTH_64, "cvta.param.u64 %n, %r", address);
}

/* Coordinates have 32 bits, so a start that is far outside becomes one just before the array. */
static Boxes find_boxes(PtxGenerator *generator, const Op *access) {
    Code *code = generator->code;
    const Type *type = access_type(access);
    const TensorMapPlan *plan = plan_map(generator, access);
    Boxes boxes = {map_address(generator, plan), type->rank, .panel_width = plan->box[0]};
    for (int position = 0; position < type->rank; position++) {
        int axis = map_axis(access, position);
        const Value *start = access_axis(access, axis).start;
        int64_t padded = 1ll << ceiling_log2(type->extents[axis]);
        Operand wide = scalar_operand(generator, start);
        Operand fits = ALWAYS;
        if (!range_within(start->facts.range, (Range){-padded, INT32_MAX}))
            fits = integer_compare(code, UNSIGNED, integer_add(code, wide, like(wide, padded)),
                                   IS_AT_MOST, like(wide, INT32_MAX + padded));
        boxes.coordinates[position] =
            choose(code, fits, integer_resize(code, SIGNED, wide, WIDTH_32), word(-padded));
    }
    boxes.panel_count = (1 << ceiling_log2(type->extents[map_axis(access, 0)])) / boxes.panel_width;
    boxes.panel_bytes = padded_bytes(type) / boxes.panel_count;
    return boxes;
}

static void next_panel(Code *code, Boxes *boxes) {
    boxes->coordinates[0] = integer_add(code, boxes->coordinates[0], word(boxes->panel_width));
}

void emit_tma_load(PtxGenerator *generator, const Op *load, const SharedTile *target,
                   PtxAddress barrier) {
    Boxes boxes = find_boxes(generator, load);
    for (int panel = 0; panel < boxes.panel_count; panel++) {
        emit_effect(generator->code, ALWAYS,
                    "cp.async.bulk.tensor.%dd.shared::cluster.global.mbarrier::complete_tx::bytes "
                    "%a, [%r, %R], %a",
                    boxes.rank, (PtxAddress){target->base, panel * boxes.panel_bytes}, boxes.map,
                    boxes.rank, boxes.coordinates, barrier);
        next_panel(generator->code, &boxes);
    }
}

/* A store may not start before its array; the instruction table allows none that straddles that. */
void emit_tma_store(PtxGenerator *generator, const Op *store, const Tile *tile) {
    Code *code = generator->code;
    const Type *type = access_type(store);
    SharedTile source = stage_tile(generator, tile, axis_bits(type, access_contiguous_axis(store)));
    order_before_access(generator, store);
    mark_buffer(code, source.buffer, false);
    Boxes boxes = find_boxes(generator, store);
    Operand issues = integer_compare(code, UNSIGNED, thread_number(code), IS_EQUAL, word(0));
    for (int axis = 0; axis < boxes.rank; axis++)
        issues = bitwise_and(
            code, issues,
            integer_compare(code, SIGNED, word(0), IS_AT_MOST, boxes.coordinates[axis]));
    for (int panel = 0; panel < boxes.panel_count; panel++) {
        emit_effect(code, issues,
                    "cp.async.bulk.tensor.%dd.global.shared::cta.bulk_group [%r, %R], %a",
                    boxes.rank, boxes.map, boxes.rank, boxes.coordinates,
                    (PtxAddress){source.base, panel * boxes.panel_bytes});
        next_panel(code, &boxes);
    }
    emit_effect(code, ALWAYS, "cp.async.bulk.commit_group");
    emit_effect(code, ALWAYS, "cp.async.bulk.wait_group.read 0");
}
