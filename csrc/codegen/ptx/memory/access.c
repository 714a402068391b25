/* Loads and stores of tiles.
 *
 * A tile that lies wholly inside its array takes a path with no checks and the widest vectors. Any
 * other takes one in which each vector is guarded, and is no wider than the array's edge allows. */
#include "codegen/ptx/generator.h"

enum { SECTOR_BYTES = 32 };

/* ptxas turns a short branch back into guards, and then both paths are issued. */
enum { FEWEST_CHECKS_WORTH_A_BRANCH = 4, FEWEST_COPIES_WORTH_A_BRANCH = 8 };

/* One axis. The element with coordinate c is inside the array if lead <= c < room. */
typedef struct {
    uint32_t bits;
    Operand stride; /* in bytes */
    Operand lead, room;
    bool is_uniform; /* all of the tile is inside along this axis, or none of it */
} Axis;

typedef struct {
    PtxGenerator *generator;
    Code *code;
    const Op *op;
    const Type *type;
    ThreadLayout layout;
    Axis axes[MAX_RANK];
    Operand origin;    /* the address of the thread's first element */
    Operand is_inside; /* along the uniform axes */
    Operand is_interior;
    Tile tile;                /* being loaded or stored */
    const SharedTile *target; /* of an asynchronous copy */
} TileAccess;

static Operand wide(int64_t value) {
    return immediate(WIDTH_64, value);
}

static Operand clamp_to_tile(Code *code, Operand count, int64_t extent) {
    return integer_resize(code, UNSIGNED,
                          integer_minimum(code, UNSIGNED, count, like(count, extent)), WIDTH_32);
}

static bool is_always_inside(AccessAxis along, int64_t extent) {
    Range start = along.start->facts.range;
    return start.low >= 0 && along.extent->facts.range.low >= extent &&
           start.high <= along.extent->facts.range.low - extent;
}

/* A start and an extent, in 32 bits if both fit. As an unsigned number, a negative start is past
 * the end. */
static void read_bounds(PtxGenerator *generator, AccessAxis along, Operand *start,
                        Operand *extent) {
    Code *code = generator->code;
    Range both = range_union(along.start->facts.range, along.extent->facts.range);
    Width width = range_within(both, (Range){0, UINT32_MAX}) ? WIDTH_32 : WIDTH_64;
    *start = integer_resize(code, UNSIGNED, scalar_operand(generator, along.start), width);
    *extent = integer_resize(code, UNSIGNED, scalar_operand(generator, along.extent), width);
    if (along.extent->facts.range.low < 0)
        *extent = integer_maximum(code, SIGNED, *extent, wide(0));
}

static void bound_axis(TileAccess *access, int position) {
    Code *code = access->code;
    Axis *axis = &access->axes[position];
    AccessAxis along = access_axis(access->op, position);
    int64_t length = access->type->extents[position], padded = 1ll << bit_count(axis->bits);
    bool is_aligned = along.start->facts.divisor >= padded || length == 1;
    axis->is_uniform = true;
    if (is_always_inside(along, length))
        return;
    Operand start, extent;
    read_bounds(access->generator, along, &start, &extent);
    if (length == 1 || (is_aligned && along.extent->facts.divisor >= padded)) {
        access->is_inside = bitwise_and(code, access->is_inside,
                                        integer_compare(code, UNSIGNED, start, IS_LESS, extent));
        return;
    }
    bool may_straddle_zero = !is_aligned && along.start->facts.range.low < 0;
    Operand passed = integer_minimum(code, may_straddle_zero ? SIGNED : UNSIGNED, start, extent);
    Operand before = may_straddle_zero ? integer_minimum(code, SIGNED, start, wide(0)) : wide(0);
    axis->is_uniform = false;
    axis->room = clamp_to_tile(code, integer_subtract(code, extent, passed), length);
    axis->lead = clamp_to_tile(code, integer_subtract(code, wide(0), before), length);
    Operand is_full =
        bitwise_and(code, integer_compare(code, SIGNED, axis->room, IS_EQUAL, word(length)),
                    integer_compare(code, SIGNED, axis->lead, IS_EQUAL, word(0)));
    access->is_interior = bitwise_and(code, access->is_interior, is_full);
}

/* Terms that change in a loop are added last, so that the sum of the rest leaves it. */
static void find_origin(TileAccess *access) {
    Code *code = access->code;
    access->origin = scalar_operand(access->generator, op_operand(access->op, 0));
    for (int position = 0; position < access->type->rank; position++) {
        const Axis *axis = &access->axes[position];
        Operand coordinate = thread_coordinate(code, &access->layout, axis->bits);
        access->origin =
            integer_multiply_add(code, integer_resize(code, UNSIGNED, coordinate, WIDTH_64),
                                 axis->stride, access->origin);
    }
    for (int varies = 0; varies < 2; varies++)
        for (int position = 0; position < access->type->rank; position++) {
            const Value *start = access_axis(access->op, position).start;
            if ((start->block->depth >= access->op->block->depth) == varies)
                access->origin =
                    integer_multiply_add(code, scalar_operand(access->generator, start),
                                         access->axes[position].stride, access->origin);
        }
}

static TileAccess access_begin(PtxGenerator *generator, const Op *op, const ThreadLayout *layout) {
    Code *code = generator->code;
    TileAccess access = {
        generator, code, op, access_type(op), *layout, .is_inside = ALWAYS, .is_interior = ALWAYS};
    for (int position = 0; position < access.type->rank; position++) {
        access.axes[position].bits = axis_bits(access.type, position);
        access.axes[position].stride =
            integer_multiply(code, scalar_operand(generator, access_axis(op, position).stride),
                             wide(dtype_bytes(access.type->dtype)));
        bound_axis(&access, position);
    }
    access.is_interior = bitwise_and(code, access.is_interior, access.is_inside);
    find_origin(&access);
    return access;
}

/* Each row's address is one addition away from that of an earlier row. */
static PtxAddress element_address(const TileAccess *access, uint32_t index) {
    PtxAddress address = {access->origin, 0};
    for (int position = 0; position < access->type->rank; position++) {
        const Axis *axis = &access->axes[position];
        for (uint32_t rest = bits_extract(index, axis->bits); rest; rest ^= highest_bit(rest)) {
            Operand step = integer_multiply(access->code, axis->stride, wide(highest_bit(rest)));
            if (!step.is_register && step.value >= -(1 << 22) && step.value <= 1 << 22)
                address.offset += step.value;
            else
                address.base = integer_add(access->code, address.base, step);
        }
    }
    return address;
}

/* What is the same for all of a thread's elements is folded into the room of one axis. */
static Operand element_guard(const TileAccess *access, uint32_t index, bool is_checked,
                             Operand always) {
    Code *code = access->code;
    Operand guard = ALWAYS;
    if (is_checked)
        always = bitwise_and(code, always, access->is_inside);
    for (int position = 0; position < access->type->rank; position++) {
        const Axis *axis = &access->axes[position];
        Operand within = is_within_axis(code, &access->layout, access->type, position, index);
        if (is_checked && !axis->is_uniform && !operand_is(within, 0)) {
            Operand mine = thread_coordinate(code, &access->layout, axis->bits);
            Operand step = word(bits_extract(index, axis->bits));
            Operand room = integer_subtract(code, choose(code, always, axis->room, word(0)), mine);
            within = integer_compare(code, SIGNED, step, IS_LESS, room);
            if (!operand_is(axis->lead, 0))
                within = bitwise_and(code, within,
                                     integer_compare(code, SIGNED,
                                                     integer_subtract(code, axis->lead, mine),
                                                     IS_AT_MOST, step));
            always = ALWAYS;
        }
        guard = bitwise_and(code, guard, within);
    }
    return bitwise_and(code, guard, always);
}

/* The index bits of the widest vector, of up to `bytes`, that each thread holds. */
static uint32_t vector_within(const Op *op, const ThreadLayout *layout, int bytes) {
    const Type *type = access_type(op);
    int axis = access_contiguous_axis(op);
    uint32_t along = axis == NO_AXIS ? 0 : axis_bits(type, axis), bits = 0;
    for (int width = dtype_bytes(type->dtype);
         width < bytes && lowest_bit(along) & layout->registers; width *= 2)
        bits |= take_lowest_bit(&along);
    return bits;
}

typedef void (*VectorMove)(TileAccess *access, const VectorShape *shape, uint32_t index,
                           bool is_checked);

static void move_vectors(TileAccess *access, VectorMove move, uint32_t bits, bool is_checked,
                         const TileVariable *result) {
    VectorShape shape = vector_shape(bits);
    uint32_t index = 0;
    do
        move(access, &shape, index, is_checked);
    while ((index = next_subset(index, access->layout.registers & ~bits)));
    if (result)
        variable_assign(access->code, result, &access->tile);
}

static void move_tile(TileAccess *access, VectorMove move) {
    Code *code = access->code;
    uint32_t interior = vector_within(access->op, &access->layout, access_vector_bytes(access->op));
    uint32_t edge =
        vector_within(access->op, &access->layout, access_edge_vector_bytes(access->op));
    record_access(access->generator, access->op, &access->layout, interior, edge);
    bool has_many_checks =
        1 << bit_count(access->layout.registers & ~edge) >=
        (access->target ? FEWEST_COPIES_WORTH_A_BRANCH : FEWEST_CHECKS_WORTH_A_BRANCH);
    if (!access->is_interior.is_register || (interior == edge && !has_many_checks)) {
        bool is_checked = !operand_is(access->is_interior, 1);
        move_vectors(access, move, is_checked ? edge : interior, is_checked, NULL);
        return;
    }
    TileVariable loaded = variable_new(code, &access->layout, access->type->dtype, interior);
    const TileVariable *result = access->op->code == OP_LOAD && !access->target ? &loaded : NULL;
    int at_edge = new_label(code), done = new_label(code);
    emit_branch_unless(code, access->is_interior, at_edge);
    scope_open(code, SCOPE_PLAIN);
    move_vectors(access, move, interior, false, result);
    emit_branch(code, ALWAYS, done);
    scope_close(code);
    emit_label(code, at_edge);
    scope_open(code, SCOPE_COLD);
    move_vectors(access, move, edge, true, result);
    scope_close(code);
    emit_label(code, done);
    if (result)
        access->tile = variable_read(code, result);
}

/* The adjacent bytes that one instruction of a warp touches, up to a sector. */
static int run_bytes(const Op *op, const ThreadLayout *layout) {
    const Type *type = access_type(op);
    int axis = access_contiguous_axis(op), bytes = dtype_bytes(type->dtype);
    uint32_t together =
        vector_within(op, layout, access_vector_bytes(op)) | layout_lane_bits(layout);
    uint32_t along = axis == NO_AXIS ? 0 : axis_bits(type, axis);
    while (bytes < SECTOR_BYTES && take_lowest_bit(&along) & together)
        bytes *= 2;
    return bytes;
}

/* Keeps a layout unless it wastes enough of each sector to pay for a conversion. */
static ThreadLayout coalesced_layout(const PtxGenerator *generator, const Op *op,
                                     ThreadLayout wanted) {
    ThreadLayout best = access_layout(generator, op);
    if (op->attributes.storage == STORAGE_REGISTERS) /* the author says which thread moves what */
        return wanted;
    bool is_small = bit_count(best.registers) == 0;
    return is_small || run_bytes(op, &wanted) >= run_bytes(op, &best) ? wanted : best;
}

/* ---- Loads ---- */

static void load_vector(TileAccess *access, const VectorShape *shape, uint32_t index,
                        bool is_checked) {
    Code *code = access->code;
    DType dtype = access->type->dtype;
    bool is_ordered = access->op->attributes.order != ORDER_WEAK;
    Operand guard = element_guard(access, index, is_checked,
                                  is_ordered ? is_first_copy(code, &access->layout) : ALWAYS);
    Vector vector = vector_new(code, dtype, shape);
    if (!operand_is(guard, 1)) {
        Tile padding = tile_filled(code, &(ThreadLayout){.registers = vector_bits(shape)}, dtype,
                                   scalar_operand(access->generator, op_operand(access->op, 1)));
        Vector packed = vector_pack(code, &padding, shape, 0);
        for (int position = 0; position < vector.count; position++)
            emit_move(code, vector.words[position], packed.words[position]);
    }
    emit_global_load(access->generator, access->op, guard, shape, &vector,
                     element_address(access, index));
    vector_unpack(code, &vector, &access->tile, shape, index);
}

void generate_load(PtxGenerator *generator, const Op *op) {
    ThreadLayout layout =
        op->attributes.storage == STORAGE_SHARED
            ? access_layout(generator, op)
            : coalesced_layout(generator, op, value_state(generator, op_result(op))->layout);
    TileAccess access = access_begin(generator, op, &layout);
    access.tile = tile_new(generator->code, &layout, access.type->dtype);
    order_before_access(generator, op);
    move_tile(&access, load_vector);
    order_after_access(generator, op, &access.tile);
}

static void copy_vector(TileAccess *access, const VectorShape *shape, uint32_t index,
                        bool is_checked) {
    shared_copy_async(access->code, access->target, &access->layout, shape, index,
                      element_address(access, index),
                      element_guard(access, index, is_checked, ALWAYS));
}

void generate_async_load(PtxGenerator *generator, const Op *op) {
    SharedTile target;
    find_staged(generator, op_operand(op, 1), &target);
    ThreadLayout layout = copying_layout(generator, op);
    TileAccess access = access_begin(generator, op, &layout);
    access.target = &target;
    order_before_access(generator, op);
    move_tile(&access, copy_vector);
}

/* ---- Stores ---- */

static void store_vector(TileAccess *access, const VectorShape *shape, uint32_t index,
                         bool is_checked) {
    Code *code = access->code;
    Vector vector = vector_pack(code, &access->tile, shape, index);
    Operand guard = element_guard(access, index, is_checked, is_first_copy(code, &access->layout));
    emit_global_store(access->generator, access->op, guard, shape, &vector,
                      element_address(access, index));
}

/* Barriers do not order TMA's writes with a thread's, or with anything that comes after. */
static bool is_unordered(const PtxGenerator *generator, const Op *store) {
    bool is_later = false; /* all of a loop around the store is, on the next trip */
    FOR_EACH_NESTED_OP (op, generator->function->body) {
        if (op == store ||
            (op_is_loop(op) && !op->attributes.commutative && op_encloses(op, store->block)))
            is_later = true;
        else if (op_has(op, is_later ? TRAIT_READS | TRAIT_WRITES : TRAIT_WRITES) &&
                 (pointers_may_alias(op_operand(op, 0), op_operand(store, 0)) ||
                  (is_later && op->attributes.order != ORDER_WEAK)))
            return false;
    }
    return true;
}

static bool is_stored_by_tma(PtxGenerator *generator, const Op *op, bool is_rearranged) {
    const Type *type = access_type(op);
    bool is_placed = op->attributes.storage != STORAGE_GLOBAL;
    int room = (op_is_in_loop(op) ? 2 : 4) * generator->budget.scratch_bytes;
    bool lacks_room =
        !generator->budget.most_stages || type->size * dtype_bytes(type->dtype) > room;
    Site site = {generator->target,
                 op,
                 .has_small_extents = generator->function->hints.small_extents,
                 .lacks_room = lacks_room,
                 .follows_wgmma = generator->shape->takes_tma,
                 .is_rearranged = is_rearranged,
                 .is_unordered = (is_rearranged || is_placed) && is_unordered(generator, op),
                 .is_placed = is_placed};
    if (!is_rearranged || !generator->shape->takes_tma || generator->code->slice)
        site.avoided = 1u << INSTRUCTION_TMA_STORE;
    LIST_APPEND(generator->context, &generator->program.record.sites, site);
    return instruction_choose(&site) == INSTRUCTION_TMA_STORE;
}

void generate_store(PtxGenerator *generator, const Op *op) {
    const Value *stored = op_operand(op, 1);
    ThreadLayout natural = usage_of(generator, stored)->is_flexible
                               ? access_layout(generator, op)
                               : natural_layout(generator, stored);
    ThreadLayout layout = coalesced_layout(generator, op, natural);
    if (is_stored_by_tma(generator, op, !layout_equal(&layout, &natural))) {
        Tile tile = tile_in(generator, stored, &natural);
        emit_tma_store(generator, op, &tile);
        return;
    }
    Tile tile = tile_in(generator, stored, &layout);
    TileAccess access = access_begin(generator, op, &layout);
    access.tile = tile;
    order_before_access(generator, op);
    move_tile(&access, store_vector);
}
