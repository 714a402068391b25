#include "codegen/ptx/tiles/tile.h"

DType held_dtype(const Type *type) {
    return type->is_pointer ? DTYPE_INT64 : type->dtype;
}

Width dtype_width(DType dtype) {
    if (dtype == DTYPE_BOOL)
        return WIDTH_PREDICATE;
    int bytes = dtype_bytes(dtype);
    return bytes == 8 ? WIDTH_64 : bytes == 2 ? WIDTH_16 : WIDTH_32;
}

Signedness dtype_signedness(DType dtype) {
    return dtype_is(dtype, KIND_SIGNED) ? SIGNED : UNSIGNED;
}

Operand element_constant(DType dtype, uint64_t bits) {
    return immediate(dtype_width(dtype), dtype == DTYPE_INT8 ? (int8_t)bits : (int64_t)bits);
}

static Operand byte_of(Code *code, DType dtype, Operand whole, int part) {
    if (!whole.is_register)
        return element_constant(dtype, (uint8_t)((uint64_t)whole.value >> 8 * part));
    return compute(code, WIDTH_32, "bfe.%s %n, %r, %d, 8", dtype == DTYPE_INT8 ? "s32" : "u32",
                   whole, 8 * part);
}

Operand element_wrapped(Code *code, DType dtype, Operand element) {
    return dtype_bytes(dtype) == 1 ? byte_of(code, dtype, element, 0) : element;
}

Tile tile_new(Code *code, const ThreadLayout *layout, DType dtype) {
    Tile tile = {*layout, dtype, NULL};
    tile.elements = NEW_ARRAY(code->context, Operand, tile_count(&tile));
    return tile;
}

Tile tile_filled(Code *code, const ThreadLayout *layout, DType dtype, Operand element) {
    Tile tile = tile_new(code, layout, dtype);
    for (int position = 0; position < tile_count(&tile); position++)
        tile.elements[position] = element;
    return tile;
}

Tile tile_slice(Code *code, const Tile *tile, uint32_t bits, uint32_t index) {
    ThreadLayout layout = tile->layout;
    layout.registers &= ~bits;
    Tile slice = tile_new(code, &layout, tile->dtype);
    for (int position = 0; position < tile_count(&slice); position++)
        slice.elements[position] = *tile_at(tile, tile_index(&slice, position) | (index & bits));
    return slice;
}

void tile_insert(Tile *tile, const Tile *slice, uint32_t index) {
    for (int position = 0; position < tile_count(slice); position++)
        *tile_at(tile, tile_index(slice, position) | index) = slice->elements[position];
}

Tile tile_distinct(Code *code, const Tile *tile) {
    uint32_t repeating = tile->layout.registers;
    for (int position = 0; position < tile_count(tile); position++) {
        uint32_t index = tile_index(tile, position);
        for (uint32_t bits = index & repeating; bits; bits &= bits - 1)
            if (!operands_equal(tile->elements[position], *tile_at(tile, index ^ lowest_bit(bits))))
                repeating ^= lowest_bit(bits);
    }
    return tile_slice(code, tile, repeating, 0);
}

Tile tile_through(Code *code, const Tile *source, const ThreadLayout *layout,
                  const LinearMap *map) {
    Tile tile = tile_new(code, layout, source->dtype);
    for (int position = 0; position < tile_count(&tile); position++)
        tile.elements[position] = *tile_at(source, linear_apply(map, tile_index(&tile, position)));
    return tile;
}

Tile tile_padded_with(Code *code, const Tile *tile, const Type *type, int axis, Operand filler) {
    Tile padded = tile_new(code, &tile->layout, tile->dtype);
    for (int position = 0; position < tile_count(tile); position++) {
        Operand within =
            is_within_axis(code, &tile->layout, type, axis, tile_index(tile, position));
        padded.elements[position] = choose(code, within, tile->elements[position], filler);
    }
    return padded;
}

Operand thread_coordinate(Code *code, const ThreadLayout *layout, uint32_t axis_bits) {
    uint32_t images[MAX_THREAD_BITS];
    for (int thread = 0; thread < MAX_THREAD_BITS; thread++)
        images[thread] = bits_extract(layout->threads[thread], axis_bits);
    return thread_image(code, images);
}

ThreadLayout layout_among(ThreadLayout layout, int thread_bits) {
    for (int thread = thread_bits; thread < MAX_THREAD_BITS; thread++) {
        layout.registers |= layout.threads[thread];
        layout.threads[thread] = 0;
    }
    return layout;
}

uint32_t threads_giving(const ThreadLayout *layout, uint32_t bits) {
    uint32_t threads = 0;
    for (int thread = 0; thread < MAX_THREAD_BITS; thread++)
        if (layout->threads[thread] & bits)
            threads |= 1u << thread;
    return threads;
}

uint32_t threads_copying(const Code *code, const ThreadLayout *layout) {
    return ((1u << code->thread_bits) - 1) & ~threads_giving(layout, UINT32_MAX);
}

Operand is_first_copy(Code *code, const ThreadLayout *layout) {
    return thread_matches(code, threads_copying(code, layout), 0);
}

Operand is_within_axis(Code *code, const ThreadLayout *layout, const Type *type, int axis,
                       uint32_t index) {
    int64_t extent = type->extents[axis];
    if (is_power_of_two(extent))
        return ALWAYS;
    uint32_t bits = axis_bits(type, axis);
    int64_t room = extent - bits_extract(index, bits);
    if (room <= 0 || bits_extract(layout_thread_bits(layout), bits) < room)
        return room > 0 ? ALWAYS : NEVER;
    return integer_compare(code, SIGNED, thread_coordinate(code, layout, bits), IS_LESS,
                           word(room));
}

Operand is_within_tile(Code *code, const ThreadLayout *layout, const Type *type, uint32_t index) {
    Operand within = ALWAYS;
    for (int axis = 0; axis < type->rank; axis++)
        within = bitwise_and(code, within, is_within_axis(code, layout, type, axis, index));
    return within;
}

/* ---- Packing ---- */

static Operand remember_part(Code *code, Operand part, Operand whole, int position) {
    if (part.is_register) {
        code->registers.items[part.value].whole = whole;
        code->registers.items[part.value].part = position;
    }
    return part;
}

static bool are_parts_of(const Code *code, const Operand *parts, int count, Operand *whole) {
    for (int position = 0; position < count; position++) {
        if (!parts[position].is_register)
            return false;
        const PtxRegister *part = &code->registers.items[parts[position].value];
        if (position == 0)
            *whole = part->whole;
        if (!whole->is_register || !operands_equal(part->whole, *whole) || part->part != position)
            return false;
    }
    return true;
}

Operand pack_halves(Code *code, Operand low, Operand high) {
    Operand whole;
    if (!low.is_register && !high.is_register)
        return word((uint16_t)low.value | (uint32_t)high.value << 16);
    if (are_parts_of(code, (Operand[]){low, high}, 2, &whole))
        return whole;
    return compute(code, WIDTH_32, "mov.b32 %n, {%v, %v}", low, high);
}

void unpack_halves(Code *code, Operand packed, Operand halves[2]) {
    Operand low = compute(code, WIDTH_16, "mov.b32 {%n, %n}, %v", packed);
    halves[0] = remember_part(code, low, packed, 0);
    halves[1] = remember_part(code, (Operand){low.value + 1, WIDTH_16, true}, packed, 1);
}

/* Where a byte can be taken from: the word that it was unpacked from, or its own register. */
static Operand byte_source(const Code *code, Operand byte, int *part) {
    const PtxRegister *known = byte.is_register ? &code->registers.items[byte.value] : NULL;
    *part = known && known->whole.is_register ? known->part : 0;
    return known && known->whole.is_register ? known->whole : byte;
}

static Operand pair_bytes(Code *code, Operand low, Operand high) {
    if (!low.is_register && !high.is_register)
        return word((uint8_t)low.value | (uint8_t)high.value << 8);
    int parts[2];
    Operand first = byte_source(code, low, &parts[0]), second = byte_source(code, high, &parts[1]);
    return compute(code, WIDTH_32, "prmt.b32 %n, %v, %v, %d", first, second,
                   parts[0] | (4 + parts[1]) << 4);
}

Operand pack_bytes(Code *code, const Operand *bytes, int count) {
    Operand whole;
    if (count == 1)
        return bytes[0];
    if (are_parts_of(code, bytes, count, &whole))
        return whole;
    Operand low = pair_bytes(code, bytes[0], bytes[1]);
    if (count == 2)
        return low;
    Operand high = pair_bytes(code, bytes[2], bytes[3]);
    if (!low.is_register && !high.is_register)
        return word(low.value | high.value << 16);
    return compute(code, WIDTH_32, "prmt.b32 %n, %v, %v, 0x5410", low, high);
}

/* ---- Vectors ---- */

VectorShape vector_shape(uint32_t bits) {
    VectorShape shape = {0};
    while (bits)
        shape.bits[shape.count++] = take_lowest_bit(&bits);
    return shape;
}

static uint32_t vector_index(const VectorShape *shape, int position) {
    uint32_t index = 0;
    for (int bit = 0; bit < shape->count; bit++)
        if (position >> bit & 1)
            index |= shape->bits[bit];
    return index;
}

uint32_t vector_bits(const VectorShape *shape) {
    return vector_index(shape, (1 << shape->count) - 1);
}

const char *vector_type(DType dtype, const VectorShape *shape) {
    static const char *const TYPES[] = {"u8", "u16", "b32", "v2.b32", "v4.b32"};
    if (dtype_bytes(dtype) == 8)
        return shape->count ? "v2.b64" : "b64";
    if (dtype == DTYPE_INT8 && shape->count == 0)
        return "s8";
    return TYPES[bit_position(dtype_bytes(dtype)) + shape->count];
}

static int elements_per_word(DType dtype, const VectorShape *shape) {
    return MINIMUM(1 << shape->count, MAXIMUM(1, 4 / dtype_bytes(dtype)));
}

Vector vector_new(Code *code, DType dtype, const VectorShape *shape) {
    int per_word = elements_per_word(dtype, shape);
    Width width = per_word > 1 || dtype == DTYPE_BOOL ? WIDTH_32 : dtype_width(dtype);
    Vector vector = {.count = (1 << shape->count) / per_word};
    for (int position = 0; position < vector.count; position++)
        vector.words[position] = new_register(code, width);
    return vector;
}

Vector vector_pack(Code *code, const Tile *tile, const VectorShape *shape, uint32_t index) {
    int per_word = elements_per_word(tile->dtype, shape);
    Vector vector = {.count = (1 << shape->count) / per_word};
    for (int position = 0; position < vector.count; position++) {
        Operand parts[4] = {0};
        for (int part = 0; part < per_word; part++) {
            parts[part] = *tile_at(tile, index | vector_index(shape, position * per_word + part));
            if (tile->dtype == DTYPE_BOOL)
                parts[part] = choose(code, parts[part], word(1), word(0));
        }
        vector.words[position] = dtype_bytes(tile->dtype) == 2 && per_word == 2
                                     ? pack_halves(code, parts[0], parts[1])
                                     : pack_bytes(code, parts, per_word);
    }
    return vector;
}

void unpack_bytes(Code *code, DType dtype, Operand packed, int count, Operand *bytes) {
    for (int part = 0; part < count; part++)
        bytes[part] = remember_part(code, byte_of(code, dtype, packed, part), packed, part);
}

static void unpack_word(Code *code, DType dtype, Operand packed, int count, Operand parts[4]) {
    parts[0] = packed;
    if (count > 1 && dtype_bytes(dtype) == 2)
        unpack_halves(code, packed, parts);
    else if (count > 1)
        unpack_bytes(code, dtype, packed, count, parts);
    for (int part = 0; part < count && dtype == DTYPE_BOOL; part++)
        parts[part] = integer_compare(code, UNSIGNED, parts[part], IS_UNEQUAL, word(0));
}

void vector_unpack(Code *code, const Vector *vector, Tile *tile, const VectorShape *shape,
                   uint32_t index) {
    int per_word = elements_per_word(tile->dtype, shape);
    for (int position = 0; position < vector->count; position++) {
        Operand parts[4] = {0};
        unpack_word(code, tile->dtype, vector->words[position], per_word, parts);
        for (int part = 0; part < per_word; part++)
            *tile_at(tile, index | vector_index(shape, position * per_word + part)) = parts[part];
    }
}

/* ---- Variables ---- */

TileVariable variable_new(Code *code, const ThreadLayout *layout, DType dtype, uint32_t preferred) {
    uint32_t bits =
        layout->registers & preferred ? layout->registers & preferred : layout->registers;
    int room = dtype == DTYPE_BOOL ? 0 : ceiling_log2(4 / dtype_bytes(dtype));
    TileVariable variable = {*layout, dtype, .packing = vector_shape(lowest_bits(bits, room))};
    variable.count = 1 << (bit_count(layout->registers) - variable.packing.count);
    variable.registers =
        new_registers(code, variable.packing.count ? WIDTH_32 : dtype_width(dtype), variable.count);
    return variable;
}

static uint32_t variable_index(const TileVariable *variable, int position) {
    return bits_deposit(position, variable->layout.registers & ~vector_bits(&variable->packing));
}

void variable_assign(Code *code, const TileVariable *variable, const Tile *tile) {
    for (int position = 0; position < variable->count; position++) {
        uint32_t index = variable_index(variable, position);
        emit_move(code, variable->registers[position],
                  variable->packing.count
                      ? vector_pack(code, tile, &variable->packing, index).words[0]
                      : tile->elements[position]);
    }
}

static Tile variable_tile(Code *code, const TileVariable *variable, bool is_copied) {
    Tile tile = tile_new(code, &variable->layout, variable->dtype);
    for (int position = 0; position < variable->count; position++) {
        Operand held = variable->registers[position];
        Vector vector = {1, {is_copied ? emit_copy(code, held) : held}};
        if (variable->packing.count)
            vector_unpack(code, &vector, &tile, &variable->packing,
                          variable_index(variable, position));
        else
            tile.elements[position] = vector.words[0];
    }
    return tile;
}

Tile variable_read(Code *code, const TileVariable *variable) {
    return variable_tile(code, variable, true);
}

Tile variable_in_place(Code *code, const TileVariable *variable) {
    return variable_tile(code, variable, false);
}
