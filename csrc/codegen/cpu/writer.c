/* Statements go into the current section, and types into the declarations when first named. The
 * body of a loop is collected apart and joined when it closes, which is all that hoisting needs. */
#include "codegen/cpu/writer.h"

#include "codegen/cpu/support.h"

#include <inttypes.h>
#include <math.h>

enum { DEEPEST_INDENT = 16 };

static const char prelude[] =
    "typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32;\n"
    "typedef signed char i8; typedef short i16; typedef int i32;\n"
    "typedef unsigned long long u64; typedef long long i64; typedef float f32; typedef double "
    "f64;\n"
    "#define X2(x) x, x\n#define X4(x) X2(x), X2(x)\n#define X8(x) X4(x), X4(x)\n"
    "#define X16(x) X8(x), X8(x)\n#define X32(x) X16(x), X16(x)\n#define X64(x) X32(x), X32(x)\n"
    "#ifdef __clang__\n"
    "#define SHUFFLE(Picks, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)\n"
    "#define VECTOR_OR_MEMORY \"v\"\n" /* given the choice, it would always go through memory */
    "#else\n"
    "#define SHUFFLE(Picks, a, b, ...) __builtin_shuffle(a, b, (Picks){__VA_ARGS__})\n"
    "#define VECTOR_OR_MEMORY \"vm\"\n"
    "#endif\n"
    "#if __clang_major__ >= 17\n"
    "#define FMA(name, a, b, c, ...) __builtin_elementwise_fma(a, b, c)\n"
    "#else\n"
    "#define FMA(name, ...) __builtin_ia32_##name(__VA_ARGS__)\n"
    "#endif\n" CPU_SUPPORT_DECLARATIONS;

void write_prelude(Writer *writer) {
    text_format(&writer->declarations, "// flags: %s\n%s", writer->machine->flags, prelude);
}

static Text *start_line(Writer *writer, Section section) {
    writer->cost += section.trips;
    text_format(section.text, "%*s", 2 * MINIMUM(section.depth, DEEPEST_INDENT), "");
    return section.text;
}

void write_line(Writer *writer, const char *format, ...) {
    Text *text = start_line(writer, writer->code);
    va_list arguments;
    va_start(arguments, format);
    text_format_list(text, format, arguments);
    va_end(arguments);
    text_append(text, "\n");
}

const char *new_name(Writer *writer, const char *prefix) {
    return FORMAT(writer, "%s%d", prefix, writer->name_count++);
}

const char *integer_text(Writer *writer, int64_t integer) {
    return FORMAT(writer, "%" PRId64, integer);
}

const char *smaller_of(Writer *writer, const char *left, const char *right) {
    return FORMAT(writer, "(%s < %s ? %s : %s)", left, right, left, right);
}

static bool is_same_name(const void *item, const void *key) {
    return strcmp(item, key) == 0;
}

bool is_new_declaration(Writer *writer, const char *name) {
    uint64_t hash = hash_bytes(name, strlen(name));
    if (table_find(&writer->declared, hash, is_same_name, name))
        return false;
    table_put(writer->context, &writer->declared, hash, is_same_name, name, (void *)name);
    return true;
}

/* ---- Blocks and loops ---- */

Section open_block(Writer *writer, const char *heading, double trips) {
    Section outside = writer->code;
    write_line(writer, "%s%s{", heading, *heading ? " " : "");
    writer->code.depth++;
    writer->code.trips *= trips;
    return outside;
}

void close_block(Writer *writer, Section outside) {
    writer->code = outside;
    write_line(writer, "}");
}

Loop open_loop(Writer *writer, const char *from, const char *to, int64_t step, double trips) {
    Loop loop = {new_name(writer, "j"), writer->code, writer->hoisted};
    writer->hoisted = writer->code;
    writer->code.text = NEW(writer->context, Text);
    writer->code.text->context = writer->context;
    const char *j = loop.counter;
    open_block(
        writer,
        FORMAT(writer, "for (i64 %s = %s; %s < %s; %s += %" PRId64 ")", j, from, j, to, j, step),
        trips);
    return loop;
}

Loop open_counted_loop(Writer *writer, int64_t from, int64_t to, int64_t step) {
    return open_loop(writer, integer_text(writer, from), integer_text(writer, to), step,
                     ceil((double)(to - from) / (double)step));
}

void close_loop(Writer *writer, Loop loop) {
    text_append(loop.outside.text, text_string(writer->code.text));
    close_block(writer, loop.outside);
    writer->hoisted = loop.outer_hoisted;
}

void stop_hoisting(Writer *writer) {
    writer->hoisted.text = NULL;
}

FunctionText open_function(Writer *writer, const char *name, const char *parameters) {
    FunctionText outside = {writer->code, writer->hoisted};
    writer->code = (Section){.text = NEW(writer->context, Text)};
    writer->code.text->context = writer->context;
    stop_hoisting(writer);
    open_block(writer,
               FORMAT(writer, "static __attribute__((noinline)) void %s(%s)", name, parameters), 0);
    return outside;
}

void close_function(Writer *writer, FunctionText outside) {
    text_format(&writer->declarations, "%s}\n", text_string(writer->code.text));
    writer->code = outside.code;
    writer->hoisted = outside.hoisted;
}

ColdBlock open_cold_block(Writer *writer, const char *condition) {
    ColdBlock outside = {writer->code, writer->hoisted};
    writer->code = (Section){.text = NEW(writer->context, Text)};
    writer->code.text->context = writer->context;
    stop_hoisting(writer);
    write_line(writer, "if (__builtin_expect(%s, 0)) {", condition);
    return outside;
}

void close_cold_block(Writer *writer, ColdBlock outside) {
    char *line = FORMAT(writer, "%s}", text_string(writer->code.text));
    for (char *end = strchr(line, '\n'); end; end = strchr(end, '\n'))
        *end = ' ';
    writer->code = outside.code;
    writer->hoisted = outside.hoisted;
    write_line(writer, "%s", line);
}

void interleave_lines(Writer *writer, int count, const Text *texts) {
    size_t *done = NEW_ARRAY(writer->context, size_t, count);
    for (bool is_finished = false; !is_finished;) {
        is_finished = true;
        for (int i = 0; i < count; i++) {
            if (done[i] == texts[i].length)
                continue;
            size_t length = strcspn(texts[i].bytes + done[i], "\n") + 1;
            text_append_bytes(writer->code.text, texts[i].bytes + done[i], length);
            done[i] += length;
            is_finished = false;
        }
    }
}

/* ---- Registers ---- */

CValue register_form(DType dtype, int lanes) {
    return (CValue){.dtype = dtype, .bytes = dtype_bytes(dtype), .lanes = lanes};
}

static const char *named_type(Writer *writer, char letter, CValue form) {
    const char *element = FORMAT(writer, "%c%d", letter, 8 * form.bytes);
    if (form.lanes == 1)
        return element;
    const char *name = FORMAT(writer, "%sx%d", element, form.lanes);
    if (is_new_declaration(writer, name))
        text_format(&writer->declarations, "typedef %s %s __attribute__((vector_size(%d)));\n",
                    element, name, form.bytes * form.lanes);
    return name;
}

const char *register_type(Writer *writer, CValue form) {
    bool is_float = form.dtype == DTYPE_FLOAT32 || form.dtype == DTYPE_FLOAT64;
    return named_type(writer, is_float ? 'f' : 'u', form);
}

const char *signed_register_type(Writer *writer, CValue form) {
    return named_type(writer, 'i', form);
}

const char *memory_at(Writer *writer, CValue form, const char *address) {
    const char *type = register_type(writer, form);
    const char *name = FORMAT(writer, "any_%s", type);
    if (is_new_declaration(writer, name))
        text_format(&writer->declarations,
                    "typedef %s %s __attribute__((aligned(1), may_alias));\n", type, name);
    return FORMAT(writer, "*(%s *)(%s)", name, address);
}

/* Names the register, and begins the line that declares it. */
static Text *start_definition(Writer *writer, CValue *form) {
    bool is_hoisted = form->is_invariant && writer->hoisted.text;
    Text *text = start_line(writer, is_hoisted ? writer->hoisted : writer->code);
    form->text = new_name(writer, "t");
    text_format(text, "%s %s", register_type(writer, *form), form->text);
    return text;
}

CValue define(Writer *writer, CValue form, const char *format, ...) {
    Text *text = start_definition(writer, &form);
    text_append(text, " = ");
    va_list arguments;
    va_start(arguments, format);
    text_format_list(text, format, arguments);
    va_end(arguments);
    text_append(text, ";\n");
    return form;
}

CValue define_by_assembly(Writer *writer, CValue form, const char *instruction,
                          const char *constraint, const char *inputs) {
    Text *text = start_definition(writer, &form);
    text_format(text, "; __asm__(\"%s\" : \"=%s\"(%s) : %s);\n", instruction, constraint, form.text,
                inputs);
    return form;
}

/* Exact, and unlike printf's %a, the same in every locale. */
static const char *real_literal(Writer *writer, double value, const char *suffix) {
    const char *sign = signbit(value) ? "-" : "";
    if (isinf(value))
        return FORMAT(writer, "(%s__builtin_inf%s())", sign, suffix);
    int exponent;
    uint64_t digits = (uint64_t)ldexp(frexp(fabs(value), &exponent), 53);
    int zeros = digits ? __builtin_ctzll(digits) : 53;
    return FORMAT(writer, "(%s0x%" PRIx64 "p%d%s)", sign, digits >> zeros, exponent - 53 + zeros,
                  suffix);
}

CValue literal(Writer *writer, DType dtype, uint64_t bits) {
    CValue result = register_form(dtype, 1);
    result.is_invariant = true;
    if (dtype != DTYPE_FLOAT32 && dtype != DTYPE_FLOAT64) {
        result.text = FORMAT(writer, "%" PRIu64 "%s", bits, result.bytes == 8 ? "ull" : "u");
        return result;
    }
    double value = bits_to_real(dtype, bits);
    if (isnan(value))
        return reinterpret(writer, literal(writer, dtype_integer(result.bytes, false), bits),
                           dtype);
    result.text = real_literal(writer, value, dtype == DTYPE_FLOAT32 ? "f" : "");
    result.is_never_nan = true;
    return result;
}

CValue define_variable(Writer *writer, CValue initial) {
    initial.is_invariant = initial.is_never_nan = false;
    return define(writer, initial, "%s", initial.text);
}

void assign(Writer *writer, CValue variable, CValue value) {
    value = splat(writer, value, variable.lanes);
    if (value.dtype == DTYPE_BOOL)
        value = resize_mask(writer, value, variable.bytes);
    write_line(writer, "%s = %s;", variable.text, value.text);
}
