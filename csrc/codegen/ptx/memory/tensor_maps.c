/* TMA copies. The launch encodes a tensor map for each array and tile shape; a copy moves one box
 * of it, which is one swizzled panel of the tile.
 *
 * A slice of an array has an extent that only the kernel knows, and must be padded at its own edge.
 * Its map gives the sliced axis, of stride s, a fixed extent B = 2^30, and adds two axes. For a
 * tile at row r of the whole array, with n rows left in the slice:
 *
 *     extent    stride       coordinate
 *     B         s            B - n          so the hardware pads from the tile's row n on
 *     2^31      s            r + n
 *     2^31      2^34 - s     B              B * 2^34 wraps to 0, which leaves the address r * s
 */
#include "codegen/ptx/memory/async.h"
#include "codegen/ptx/memory/tensor_memory.h"

enum { SLICE_EXTENT = 1 << 30 };
static const int64_t ADDED_EXTENT = 1ll << 31, WRAPPING_STRIDE_BYTES = 1ll << 34;

typedef struct {
    Operand map;
    bool is_of_list;
    int rank;
    Operand coordinates[MAX_TMA_RANK];
    Panels panels;
    int panel_width;
} Boxes;

static LaunchValue launch_constant(int64_t constant) {
    return (LaunchValue){NO_SLOT, constant, 0};
}

static LaunchValue launch_value(const ArrayOrigin *origin, const Value *value) {
    int64_t constant;
    return value_is_integer(value, &constant) ? launch_constant(constant)
                                              : (LaunchValue){origin_slot(origin, value), 0, 1};
}

/* The contiguous axis first, and then the others from the last, as the panels have them. */
static int map_axis(const Op *access, int position) {
    int contiguous = access_contiguous_axis(access), axis = access_type(access)->rank - position;
    return position == 0 ? contiguous : axis - (axis <= contiguous);
}

static void add_axis(TensorMapPlan *plan, LaunchValue extent, LaunchValue stride, int64_t box) {
    plan->extents[plan->rank] = extent;
    plan->strides[plan->rank] = stride;
    plan->box[plan->rank++] = (int)box;
}

static const TensorMapPlan *plan_map(Context *context, const Op *access, const ArrayOrigin *origin,
                                     const Panels *panels) {
    const Type *type = access_type(access);
    TensorMapPlan *plan = NEW(context, TensorMapPlan);
    *plan = (TensorMapPlan){origin->list ? origin->list->position : NO_SLOT,
                            origin_slot(origin, origin->pointer), dtype_bytes(type->dtype),
                            .row_bytes = panels->is_unswizzled ? VECTOR_BYTES : panels->row_bytes};
    for (int position = 0; position < type->rank; position++) {
        int axis = map_axis(access, position);
        AccessAxis along = access_axis(access, axis);
        add_axis(plan,
                 axis == origin->sliced_axis ? launch_constant(SLICE_EXTENT)
                                             : launch_value(origin, along.extent),
                 launch_value(origin, along.stride), panels->extents[axis]);
    }
    if (origin->sliced_axis == NO_AXIS)
        return plan;
    LaunchValue stride = launch_value(origin, access_axis(access, origin->sliced_axis).stride);
    LaunchValue wrapping = {
        stride.slot, WRAPPING_STRIDE_BYTES / plan->element_bytes - stride.constant, -stride.factor};
    add_axis(plan, launch_constant(ADDED_EXTENT), stride, 1);
    add_axis(plan, launch_constant(ADDED_EXTENT), wrapping, 1);
    return plan;
}

static bool values_equal(LaunchValue left, LaunchValue right) {
    return left.slot == right.slot && left.constant == right.constant &&
           left.factor == right.factor;
}

static bool plans_equal(const TensorMapPlan *left, const TensorMapPlan *right) {
    bool is_equal = left && left->list_slot == right->list_slot &&
                    left->pointer_slot == right->pointer_slot && left->rank == right->rank &&
                    left->row_bytes == right->row_bytes;
    for (int axis = 0; is_equal && axis < right->rank; axis++)
        is_equal = left->box[axis] == right->box[axis] &&
                   values_equal(left->extents[axis], right->extents[axis]) &&
                   values_equal(left->strides[axis], right->strides[axis]);
    return is_equal;
}

static Operand map_address(PtxGenerator *generator, const ArrayOrigin *origin,
                           const TensorMapPlan *plan) {
    Code *code = generator->code;
    PtxProgram *program = &generator->program;
    int number = 0;
    while (number < program->parameters.count &&
           !plans_equal(program->parameters.items[number].tensor_map, plan))
        number++;
    if (number == program->parameters.count)
        LIST_APPEND(generator->context, &program->parameters, (PtxParameter){NO_SLOT, plan});
    if (!origin->list) {
        Operand address = compute(code, WIDTH_64, "mov.b64 %n, parameter_%d", number);
        return compute(code, WIDTH_64, "cvta.param.u64 %n, %r", address);
    }
    Operand maps = compute(code, WIDTH_64, "ld.param.b64 %n, [parameter_%d]", number);
    if (!origin->row)
        return maps;
    Operand row = integer_resize(code, UNSIGNED, scalar_operand(generator, origin->row), WIDTH_64);
    return integer_add(code, maps, integer_multiply(code, row, like(row, LIST_MAP_BYTES_PER_WORD)));
}

/* A map in global memory may be where an earlier launch had another, which TMA has cached. */
static void acquire_map(Code *code, Operand map) {
    require_feature(code, FEATURE_GLOBAL_TENSOR_MAPS);
    emit_effect(code, ALWAYS, "fence.proxy.tensormap::generic.acquire.sys [%r], 128", map);
}

/* What one block copies of a load's tile: all of it, unless the load is multicast. */
static MulticastShare share_of(const PtxGenerator *generator, const Op *load) {
    const Op *slot = op_operand(load, 1)->op;
    if (load->attributes.scope == SCOPE_CLUSTER && is_paired(generator))
        return generator->tensor_memory->half;
    return load->attributes.scope == SCOPE_CLUSTER
               ? multicast_share(slot, generator->code->cluster_blocks)
               : (MulticastShare){panels_of_op(slot), .axis = NO_AXIS};
}

void acquire_maps_of_element(PtxGenerator *generator, const Op *element) {
    FOR_EACH_NESTED_OP (op, element->block) {
        ArrayOrigin origin;
        if (op->code != OP_TMA_LOAD || !find_array_origin(op, &origin) ||
            origin.pointer != op_result(element))
            continue;
        Panels panels = share_of(generator, op).panels;
        const TensorMapPlan *plan = plan_map(generator->context, op, &origin, &panels);
        acquire_map(generator->code, map_address(generator, &origin, plan));
    }
}

void prefetch_tensor_maps(PtxGenerator *generator) {
    Code *code = generator->code;
    FOR_EACH_NESTED_OP (op, generator->function->body) {
        ArrayOrigin origin;
        if (op->code != OP_TMA_LOAD || !find_array_origin(op, &origin) || origin.list)
            continue;
        Panels panels = share_of(generator, op).panels;
        int known = generator->program.parameters.count;
        Operand map =
            map_address(generator, &origin, plan_map(generator->context, op, &origin, &panels));
        if (generator->program.parameters.count > known)
            emit_effect(code,
                        integer_compare(code, UNSIGNED, thread_number(code), IS_EQUAL, word(0)),
                        "prefetch.tensormap [%r]", map);
    }
}

/* Coordinates have 32 bits, so a start that is far outside becomes one just before the array. */
static Operand plain_coordinate(PtxGenerator *generator, const Op *access, int axis) {
    Code *code = generator->code;
    const Value *start = access_axis(access, axis).start;
    int64_t padded = 1ll << ceiling_log2(access_type(access)->extents[axis]);
    Operand wide = scalar_operand(generator, start), fits = ALWAYS;
    if (!range_within(start->facts.range, (Range){-padded, INT32_MAX}))
        fits = integer_compare(code, UNSIGNED, integer_add(code, wide, like(wide, padded)),
                               IS_AT_MOST, like(wide, INT32_MAX + padded));
    return choose(code, fits, integer_resize(code, SIGNED, wide, WIDTH_32), word(-padded));
}

/* As an unsigned number, a start before the slice is past its end, and leaves no rows. */
static Operand sliced_coordinate(PtxGenerator *generator, const Op *access,
                                 const ArrayOrigin *origin, Boxes *boxes) {
    Code *code = generator->code;
    AccessAxis along = access_axis(access, origin->sliced_axis);
    Operand extent = scalar_operand(generator, along.extent);
    Operand passed =
        integer_minimum(code, UNSIGNED, scalar_operand(generator, along.start), extent);
    Operand rows = integer_minimum(code, UNSIGNED, integer_subtract(code, extent, passed),
                                   like(extent, SLICE_EXTENT));
    Operand first = origin->first ? scalar_operand(generator, origin->first)
                                  : like(extent, origin->constant_first);
    Operand end = integer_add(code, first, integer_add(code, passed, rows));
    boxes->coordinates[boxes->rank - 2] = integer_resize(code, UNSIGNED, end, WIDTH_32);
    boxes->coordinates[boxes->rank - 1] = word(SLICE_EXTENT);
    return integer_subtract(code, word(SLICE_EXTENT),
                            integer_resize(code, UNSIGNED, rows, WIDTH_32));
}

static Boxes find_boxes(PtxGenerator *generator, const Op *access, Panels panels) {
    ArrayOrigin origin;
    find_array_origin(access, &origin);
    const TensorMapPlan *plan = plan_map(generator->context, access, &origin, &panels);
    Boxes boxes = {map_address(generator, &origin, plan), plan->list_slot != NO_SLOT, plan->rank,
                   .panels = panels, .panel_width = plan->box[0]};
    for (int position = 0; position < access_type(access)->rank; position++) {
        int axis = map_axis(access, position);
        boxes.coordinates[position] = axis == origin.sliced_axis
                                          ? sliced_coordinate(generator, access, &origin, &boxes)
                                          : plain_coordinate(generator, access, axis);
    }
    return boxes;
}

static void next_panel(Code *code, Boxes *boxes) {
    boxes->coordinates[0] = integer_add(code, boxes->coordinates[0], word(boxes->panel_width));
}

static void step_to_own_share(Code *code, const Op *load, MulticastShare share, Boxes *boxes) {
    for (int position = 0; position < access_type(load)->rank; position++)
        if (map_axis(load, position) == share.axis)
            boxes->coordinates[position] = integer_multiply_add(
                code, cluster_rank(code), word(share.length), boxes->coordinates[position]);
}

/* A block of a pair keeps its share to itself, at the start of the slot. */
void generate_tma_load(PtxGenerator *generator, const Op *op) {
    Code *code = generator->code;
    const Op *slot = op_operand(op, 1)->op;
    SharedTile target;
    find_staged(generator, op_result(slot), &target);
    PtxAddress barrier = full_barrier(generator, slot);
    MulticastShare share = share_of(generator, op);
    Boxes boxes = find_boxes(generator, op, share.panels);
    step_to_own_share(code, op, share, &boxes);
    bool is_for_pair =
        is_paired(generator) && op_operand(slot, 0)->op->attributes.scope == SCOPE_CLUSTER;
    bool is_multicast = share.axis != NO_AXIS && !is_for_pair;
    bool is_local =
        gpu_has(generator->target, FEATURE_TMA_WITHIN_BLOCK) && !is_multicast && !is_for_pair;
    const char *copy = context_format(
        code->context, "cp.async.bulk.tensor.%dd%s.shared::%s.global.mbarrier::complete_tx::bytes",
        boxes.rank, is_for_pair ? ".cta_group::2" : "", is_local ? "cta" : "cluster");
    if (is_multicast)
        target.base =
            integer_multiply_add(code, cluster_rank(code), word(share.bytes), target.base);
    for (int panel = 0; panel < boxes.panels.count; panel++) {
        PtxAddress place = {target.base, panel * boxes.panels.bytes};
        if (is_multicast)
            emit_effect(code, ALWAYS, "%s.multicast::cluster %a, [%r, %R], %a, %v", copy, place,
                        boxes.map, boxes.rank, boxes.coordinates, barrier, cluster_mask(code));
        else
            emit_effect(code, ALWAYS, "%s %a, [%r, %R], %a", copy, place, boxes.map, boxes.rank,
                        boxes.coordinates, barrier);
        next_panel(code, &boxes);
    }
}

/* A store in a loop runs on during the next trip, from a buffer of its own. That trip's store waits
 * for all of it, and not only for its reads, since the two may write the same place. */
static SharedTile stage_for_store(PtxGenerator *generator, const Op *store, const Tile *tile) {
    Code *code = generator->code;
    bool is_repeated = op_is_in_loop(store);
    if (is_repeated) {
        emit_effect(code, ALWAYS, "cp.async.bulk.wait_group 0");
        emit_barrier(code);
    }
    SharedTile source =
        stage_tile(generator, tile, axis_bits(access_type(store), access_contiguous_axis(store)));
    source.buffer->lives_from_start = source.buffer->lives_to_end = is_repeated;
    return source;
}

void finish_tma_stores(PtxGenerator *generator) {
    bool may_be_running = false;
    FOR_EACH_NESTED_OP (op, generator->function->body)
        may_be_running |= op->code == OP_STORE && op_is_in_loop(op);
    if (may_be_running && (generator->shape->takes_tma || generator->shape->pins_tma))
        emit_effect(generator->code, ALWAYS, "cp.async.bulk.wait_group.read 0");
}

/* A store may not start before its array; the instruction table allows none that straddles that. */
void emit_tma_store(PtxGenerator *generator, const Op *store, const Tile *tile) {
    Code *code = generator->code;
    const Type *type = access_type(store);
    SharedTile source = stage_for_store(generator, store, tile);
    order_before_access(generator, store);
    mark_buffer(code, source.buffer, false);
    Boxes boxes =
        find_boxes(generator, store, panels_of(type, access_contiguous_axis(store), false));
    if (boxes.is_of_list)
        acquire_map(code, boxes.map);
    Operand issues = integer_compare(code, UNSIGNED, thread_number(code), IS_EQUAL, word(0));
    for (int axis = 0; axis < boxes.rank; axis++)
        issues = bitwise_and(
            code, issues,
            integer_compare(code, SIGNED, word(0), IS_AT_MOST, boxes.coordinates[axis]));
    for (int panel = 0; panel < boxes.panels.count; panel++) {
        emit_effect(code, issues,
                    "cp.async.bulk.tensor.%dd.global.shared::cta.bulk_group [%r, %R], %a",
                    boxes.rank, boxes.map, boxes.rank, boxes.coordinates,
                    (PtxAddress){source.base, panel * boxes.panels.bytes});
        next_panel(code, &boxes);
    }
    emit_effect(code, ALWAYS, "cp.async.bulk.commit_group");
    if (!op_is_in_loop(store))
        emit_effect(code, ALWAYS, "cp.async.bulk.wait_group.read 0");
}
