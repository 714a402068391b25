/* Operations on the bits of elements. Packing is little-endian, and is spelled with shifts, so
 * that no back end has to know about it. */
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
