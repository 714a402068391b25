/* Casts, and moves between lanes. gcc vectorises a conversion only if it at most doubles or halves
 * the width, so wider ones are spelled in such steps. */
#include "codegen/cpu/writer.h"

#include <math.h>

static CValue with_dtype(CValue source, DType dtype) {
    CValue form = register_form(dtype, source.lanes);
    form.is_invariant = source.is_invariant;
    return form;
}

/* C's own conversion, which must be defined for the value. */
static CValue convert_once(Writer *writer, CValue source, DType dtype) {
    CValue form = with_dtype(source, dtype);
    if (try_instruction(writer, OP_CAST, &form, 1, &source))
        return form;
    const char *from = dtype_is(source.dtype, KIND_SIGNED) ? signed_register_type(writer, source)
                                                           : register_type(writer, source);
    const char *to = dtype_is(dtype, KIND_SIGNED) ? signed_register_type(writer, form)
                                                  : register_type(writer, form);
    if (source.lanes == 1)
        return define(writer, form, "(%s)(%s)%s", to, from, source.text);
    return define(writer, form, "(%s)__builtin_convertvector((%s)%s, %s)",
                  register_type(writer, form), from, source.text, to);
}

/* Keeps the signedness. */
static CValue resize_integer(Writer *writer, CValue source, int bytes) {
    bool is_signed = dtype_is(source.dtype, KIND_SIGNED);
    CValue direct = with_dtype(source, dtype_integer(bytes, is_signed));
    if (source.bytes != bytes && try_instruction(writer, OP_CAST, &direct, 1, &source))
        return direct;
    while (source.bytes != bytes) {
        int step = source.bytes < bytes ? source.bytes * 2 : source.bytes / 2;
        source =
            convert_once(writer, source, dtype_integer(source.lanes > 1 ? step : bytes, is_signed));
    }
    return source;
}

static CValue real_constant(Writer *writer, DType dtype, double value) {
    return literal(writer, dtype, bits_from_real(dtype, value));
}

/* Values that C cannot convert, NaN among them, are replaced by zero first and mended after. */
static CValue saturate(Writer *writer, CValue source, DType dtype) {
    bool is_signed = dtype_is(dtype, KIND_SIGNED);
    int bytes = dtype_bytes(dtype), digits = 8 * bytes - is_signed;
    CValue low = real_constant(writer, source.dtype, is_signed ? -ldexp(1, digits) : 0);
    CValue high = real_constant(writer, source.dtype, ldexp(1, digits));
    CValue fits = compute_binary(writer, OP_AND, compute_binary(writer, OP_LE, low, source),
                                 compute_binary(writer, OP_LT, source, high));
    CValue safe = compute_select(writer, fits, source, real_constant(writer, source.dtype, 0));
    DType wide = bytes < 4 ? DTYPE_INT32 : dtype;
    uint64_t largest = UINT64_MAX >> (64 - digits);
    CValue result =
        compute_select(writer, compute_binary(writer, OP_LE, high, source),
                       literal(writer, wide, largest), convert_once(writer, safe, wide));
    if (is_signed)
        result = compute_select(writer, compute_binary(writer, OP_LT, source, low),
                                literal(writer, wide, largest + 1), result);
    return reinterpret(writer, resize_integer(writer, result, bytes), dtype);
}

CValue convert(Writer *writer, CValue source, DType dtype) {
    bool from_integer = dtype_is(source.dtype, KIND_INTEGER);
    bool to_integer = dtype_is(dtype, KIND_INTEGER);
    if (source.dtype == dtype)
        return source;
    if (dtype == DTYPE_BOOL)
        return compute_binary(writer, OP_NE, source, literal(writer, source.dtype, 0));
    if (source.dtype == DTYPE_BOOL) {
        CValue one = literal(writer, dtype, to_integer ? 1 : bits_from_real(dtype, 1));
        return compute_select(writer, source, one, literal(writer, dtype, 0));
    }
    if (from_integer && to_integer)
        return reinterpret(writer, resize_integer(writer, source, dtype_bytes(dtype)), dtype);
    if (to_integer)
        return saturate(writer, source, dtype);
    if (from_integer && source.bytes < 4)
        source = convert(writer, source, DTYPE_INT32);
    return convert_once(writer, source, dtype);
}

CValue reinterpret(Writer *writer, CValue source, DType dtype) {
    CValue form = with_dtype(source, dtype);
    const char *from = register_type(writer, source), *to = register_type(writer, form);
    form.text = source.text;
    if (strcmp(from, to) == 0)
        return form;
    if (source.lanes > 1)
        return define(writer, form, "(%s)%s", to, source.text);
    return define(writer, form, "(union { %s from; %s to; }){%s}.to", from, to, source.text);
}

CValue splat(Writer *writer, CValue source, int lanes) {
    if (source.lanes == lanes)
        return source;
    CValue form = source;
    form.lanes = lanes;
    if (source.dtype != DTYPE_BOOL)
        return define(writer, form, "{X%d(%s)}", lanes, source.text);
    form.bytes = MINIMUM(4, writer->machine->vector_bytes / lanes);
    return define(writer, form, "{X%d((u%d)-%s)}", lanes, 8 * form.bytes, source.text);
}

CValue resize_mask(Writer *writer, CValue mask, int bytes) {
    if (mask.lanes == 1)
        return mask;
    mask.dtype = dtype_integer(mask.bytes, true);
    mask = resize_integer(writer, mask, bytes);
    mask.dtype = DTYPE_BOOL;
    return mask;
}

CValue first_lane(Writer *writer, CValue source) {
    if (source.lanes == 1)
        return source;
    CValue form = with_dtype(source, source.dtype);
    form.lanes = 1;
    form.is_never_nan = source.is_never_nan;
    return define(writer, form, source.dtype == DTYPE_BOOL ? "%s[0] & 1" : "%s[0]", source.text);
}

CValue shuffle(Writer *writer, CValue first, CValue second, const int *picks) {
    second = splat(writer, second, first.lanes);
    if (first.dtype == DTYPE_BOOL)
        second = resize_mask(writer, second, first.bytes);
    Text list = {.context = writer->context};
    for (int lane = 0; lane < first.lanes; lane++)
        text_format(&list, ", %d", picks[lane]);
    CValue form = first;
    form.is_invariant &= second.is_invariant;
    form.is_never_nan &= second.is_never_nan;
    return define(writer, form, "SHUFFLE(%s, %s, %s%s)", signed_register_type(writer, form),
                  first.text, second.text, text_string(&list));
}

CValue from_memory_form(Writer *writer, CValue stored, DType dtype) {
    if (dtype != DTYPE_BOOL)
        return stored;
    stored.dtype = DTYPE_UINT8;
    return convert(writer, stored, DTYPE_BOOL);
}

CValue to_memory_form(Writer *writer, CValue value) {
    if (value.dtype != DTYPE_BOOL || value.lanes == 1)
        return value;
    value = resize_mask(writer, value, 1);
    value.dtype = DTYPE_UINT8;
    return define(writer, value, "%s & 1", value.text);
}
