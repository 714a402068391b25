/* Operations on the bits of elements. Packing is little-endian, and is spelled with shifts, so
 * that no back end has to know about it. */
#include "ir/block_scales.h"
#include "ir/language/language.h"

static int bit_width(Builder *builder, DType dtype) {
    if (dtype == DTYPE_BOOL || dtype == DTYPE_INDEX)
        TYPE_ERROR(builder, "%s has no fixed bit pattern; convert with tw.astype instead",
                   dtype_name(dtype));
    return dtype == DTYPE_FLOAT4_E2M1FN ? 4 : dtype_bytes(dtype) * 8;
}

Value *language_bitcast(Builder *builder, SourceOperand tile, DType dtype) {
    Value *value = operand_as_data(builder, tile);
    int from = bit_width(builder, value->type->dtype), to = bit_width(builder, dtype);
    if (from != to)
        TYPE_ERROR(builder,
                   "bitcast needs equal widths, but %s has %d bits and %s has %d; see "
                   "tw.pack_to_bytes and tw.unpack_from_bytes",
                   dtype_name(value->type->dtype), from, dtype_name(dtype), to);
    return build_bitcast(builder, value, dtype);
}

static DType unsigned_holding(int bits) {
    return dtype_integer(MAXIMUM(bits / 8, 1), false);
}

/* The position of each of the `count` pieces of a word, as a row. */
static Value *piece_shifts(Builder *builder, DType word, int count, int piece_bits) {
    return with_integer(builder, OP_MUL, iota_along(builder, word, count, 1, 2), piece_bits);
}

static Value *split_words(Builder *builder, Value *words, int word_bits, int piece_bits) {
    Value *shifts = piece_shifts(builder, words->type->dtype, word_bits / piece_bits, piece_bits);
    Value *pieces = with_broadcast(builder, OP_SHR, reshape_along(builder, words, 0, 2), shifts);
    pieces = build_cast(builder, pieces, unsigned_holding(piece_bits));
    return piece_bits < 8 ? with_integer(builder, OP_AND, pieces, (1 << piece_bits) - 1) : pieces;
}

static Value *join_pieces(Builder *builder, Value *pieces, int piece_bits, int word_bits) {
    int count = word_bits / piece_bits;
    if (pieces->type->size % count != 0)
        TYPE_ERROR(builder, "%lld elements of %d bits do not fill whole elements of %d bits",
                   (long long)pieces->type->size, piece_bits, word_bits);
    DType word = unsigned_holding(word_bits);
    Value *rows = build_reshape(builder, pieces, 2, (int64_t[]){pieces->type->size / count, count});
    rows = with_broadcast(builder, OP_SHL, build_cast(builder, rows, word),
                          piece_shifts(builder, word, count, piece_bits));
    Value *zero = build_integer(builder, type_scalar(builder->function, word), 0);
    return build_simple_combine(builder, OP_REDUCE, (Attributes){.axis = 1, .commutative = true},
                                rows, zero, OP_OR, NO_ATTRIBUTES);
}

/* The same bits, as a flat tile of another dtype. */
static Value *reinterpret(Builder *builder, Value *value, DType dtype) {
    int from = bit_width(builder, value->type->dtype), to = bit_width(builder, dtype);
    value = build_bitcast(builder, value, unsigned_holding(from));
    if (from > to)
        value = split_words(builder, value, from, to);
    else if (from < to)
        value = join_pieces(builder, value, from, to);
    return build_bitcast(builder, reshape_along(builder, value, 0, 1), dtype);
}

Value *language_pack(Builder *builder, SourceOperand tile) {
    return reinterpret(builder, operand_as_data(builder, tile), DTYPE_UINT8);
}

Value *language_unpack(Builder *builder, SourceOperand bytes, DType dtype) {
    Value *value = operand_as_data(builder, bytes);
    if (value->type->dtype != DTYPE_UINT8 || value->type->rank != 1)
        TYPE_ERROR(builder, "unpack_from_bytes takes a uint8 tile of rank 1, but it has %s",
                   type_string(builder->context, value->type));
    return reinterpret(builder, value, dtype);
}

/* ---- Pairs of float4 elements along an axis ---- */

static Value *permuted(Builder *builder, Value *tile, const int64_t *axes) {
    int64_t extents[MAX_RANK];
    for (int axis = 0; axis < tile->type->rank; axis++)
        extents[axis] = tile->type->extents[axes[axis]];
    const Type *type = type_tile(builder->function, tile->type->dtype, tile->type->rank, extents);
    return build_op(builder, OP_PERMUTE, type, (Attributes){.axes = axes}, VALUES(tile));
}

static Value *swapped_with_last(Builder *builder, Value *tile, int axis) {
    int last = tile->type->rank - 1;
    int64_t *axes = NEW_ARRAY(builder->context, int64_t, last + 1);
    for (int position = 0; position <= last; position++)
        axes[position] = position == axis ? last : position == last ? axis : position;
    return permuted(builder, tile, axes);
}

static Value *reshaped_like(Builder *builder, Value *tile, const Type *type, int axis) {
    type = type_with_extent(builder->function, type, axis,
                            type->extents[axis] * tile->type->size / type->size);
    return build_reshape(builder, tile, type->rank, type->extents);
}

static Value *reinterpret_along(Builder *builder, Value *tile, int axis, DType dtype) {
    tile = swapped_with_last(builder, tile, axis);
    Value *flat = reinterpret(builder, tile, dtype);
    return swapped_with_last(builder,
                             reshaped_like(builder, flat, tile->type, tile->type->rank - 1), axis);
}

/* The bytes that a flat tile was unpacked from, or NULL. Unpacking them again must give the same
 * value, by CSE. */
static Value *unpacked_from(Builder *builder, const Value *elements) {
    for (const Op *op = elements->op; op && op_has(op, TRAIT_ELEMENTWISE | TRAIT_VIEW);) {
        Value *source =
            op_operand(op, value_from(op_operand(op, 0), OP_CONSTANT) ? op->operands.count - 1 : 0);
        if (source->type->size != elements->type->size)
            return source->type->dtype == DTYPE_UINT8 &&
                           reinterpret(builder, source, DTYPE_FLOAT4_E2M1FN) == elements
                       ? reshape_along(builder, source, 0, 1)
                       : NULL;
        op = source->op;
    }
    return NULL;
}

static int64_t step_of(const Type *type, int axis) {
    return axis == type->rank - 1 ? 1 : type->extents[axis + 1] * step_of(type, axis + 1);
}

/* Follows views back to where the elements were unpacked, and makes the same views of the bytes.
 * NULL if neighbours along the axis do not come from one byte. */
static Value *find_pairs(Builder *builder, const Value *tile, int axis) {
    const Op *op = tile->op;
    if (!op || tile->type->extents[axis] % 2)
        return NULL;
    if (op->code == OP_BITCAST)
        return tile->type->rank == 1 ? unpacked_from(builder, tile) : NULL;
    if (op->code == OP_PERMUTE) {
        Value *pairs = find_pairs(builder, op_operand(op, 0), (int)op->attributes.axes[axis]);
        return pairs ? permuted(builder, pairs, op->attributes.axes) : NULL;
    }
    const Type *from = op->code == OP_RESHAPE ? op_operand(op, 0)->type : NULL;
    for (int source = 0; from && source < from->rank; source++)
        if (from->extents[source] > 1 && step_of(from, source) == step_of(tile->type, axis)) {
            Value *pairs = find_pairs(builder, op_operand(op, 0), source);
            return pairs ? reshaped_like(builder, pairs, tile->type, axis) : NULL;
        }
    return NULL;
}

Value *build_float4_pairs(Builder *builder, Value *tile, int axis) {
    const Op *batch = value_from(tile, OP_BROADCAST);
    if (batch && op_operand(batch, 0)->type->rank &&
        type_same_extent(op_operand(batch, 0)->type, axis, tile->type, axis)) {
        const Type *type =
            type_with_extent(builder->function, tile->type, axis, tile->type->extents[axis] / 2);
        return build_broadcast(builder, build_float4_pairs(builder, op_operand(batch, 0), axis),
                               type);
    }
    Value *pairs = find_pairs(builder, tile, axis);
    return pairs ? pairs : reinterpret_along(builder, tile, axis, DTYPE_UINT8);
}

Value *build_float4_elements(Builder *builder, Value *pairs, int axis) {
    return reinterpret_along(builder, pairs, axis, DTYPE_FLOAT4_E2M1FN);
}
