/* `printf` and `assert_`. A format is checked against its operands and rewritten in a plain form,
 * with no length modifiers, so that whatever prints it can trust it. */
#include "ir/language/language.h"

enum { MAX_DIGITS = 3 };

/* One `%...` of a format. */
typedef struct {
    const char *start;
    int style_length; /* of the percent sign, flags, width and precision */
    int length;
    char letter;
} FormatSpecifier;

static const char *skip_number(Builder *builder, const char *cursor) {
    size_t digits = strspn(cursor, "0123456789");
    if (digits > MAX_DIGITS)
        TYPE_ERROR(builder, "a width or a precision has at most %d digits", MAX_DIGITS);
    return cursor + digits;
}

static FormatSpecifier read_conversion(Builder *builder, const char *start) {
    const char *cursor = start + 1;
    cursor = skip_number(builder, cursor + MINIMUM(strspn(cursor, "-+ #0"), 5));
    if (*cursor == '.')
        cursor = skip_number(builder, cursor + 1);
    int style_length = (int)(cursor - start);
    cursor += strspn(cursor, "hlLjzt");
    return (FormatSpecifier){start, style_length, (int)(cursor - start) + (*cursor != 0), *cursor};
}

static char checked_letter(Builder *builder, FormatSpecifier conversion, DType dtype,
                           bool allows_default) {
    bool is_float = dtype_is(dtype, KIND_ANY_FLOAT);
    const char *letters = is_float ? "feEFgGaA" : "diuoxX";
    /* Python's `d` prints unsigned values too. */
    if (allows_default && (conversion.letter == 'v' || (conversion.letter == 'd' && !is_float)))
        return dtype_is(dtype, KIND_UNSIGNED) ? 'u' : letters[0];
    if (!conversion.letter || !strchr(letters, conversion.letter))
        TYPE_ERROR(builder, "the format '%.*s' cannot print %s; end it with one of '%s'",
                   conversion.length, conversion.start, dtype_name(dtype), letters);
    return conversion.letter;
}

void language_print(Builder *builder, const char *format, SourceOperands operands,
                    bool allows_default) {
    Text text = {.context = builder->context};
    Value **values = NEW_ARRAY(builder->context, Value *, operands.count);
    int count = 0;
    for (const char *percent = strchr(format, '%'); percent; percent = strchr(format, '%')) {
        if (percent[1] == '%') {
            text_append_bytes(&text, format, percent + 2 - format);
            format = percent + 2;
            continue;
        }
        if (count == operands.count)
            TYPE_ERROR(builder,
                       "the format has more conversions than the %d values given; write %%%% for "
                       "a percent sign",
                       count);
        FormatSpecifier conversion = read_conversion(builder, percent);
        values[count] = operand_alone(builder, operands.items[count]);
        text_append_bytes(&text, format, percent + conversion.style_length - format);
        text_format(
            &text, "%c",
            checked_letter(builder, conversion, values[count++]->type->dtype, allows_default));
        format = percent + conversion.length;
    }
    if (count != operands.count)
        TYPE_ERROR(builder, "the format has %d conversions, but there are %d values", count,
                   operands.count);
    text_append(&text, format);
    if (text.length > 0)
        build_op(builder, OP_PRINT, NULL, (Attributes){.text = text_string(&text)}, count, values);
}

void language_assert(Builder *builder, SourceOperand condition, const char *message) {
    Value *value = operand_alone(builder, condition);
    if (value->type->dtype != DTYPE_BOOL)
        TYPE_ERROR(builder, "the condition must be bool, not %s; write a comparison",
                   dtype_name(value->type->dtype));
    Attributes attributes = {.text = context_format(builder->context, "%s", message)};
    build_op(builder, OP_ASSERT, NULL, attributes, VALUES(value));
}
