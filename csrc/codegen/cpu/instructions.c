/* Vector instructions that C's operators do not reach. They are written as inline assembly, which
 * gcc and clang read alike, where their builtins differ and their headers take half a second to
 * compile. x86's fma is the exception, as the compiler must choose among its three forms. */
#include "codegen/cpu/writer.h"

#define X86 (ISA_AVX2 | ISA_AVX512)
#define ANY_DTYPE DTYPE_COUNT

typedef struct {
    Opcode code;
    DType operand, result;
    unsigned machines;
    const char *assembly; /* %0 is the result; NEON's fma has the addend there too */
} InlineAssembly;

#define SAME(code, dtype, machines, assembly)                                                      \
    {code, DTYPE_##dtype, DTYPE_##dtype, machines, assembly}
#define CAST(from, to, machines, assembly) {OP_CAST, DTYPE_##from, DTYPE_##to, machines, assembly}
#define EXTREMES(dtype, machines, suffix)                                                          \
    SAME(OP_MIN, dtype, machines, "vmin" suffix " %2, %1, %0"),                                    \
        SAME(OP_MAX, dtype, machines, "vmax" suffix " %2, %1, %0")
#define INTEGER_EXTREMES(dtype, suffix)                                                            \
    SAME(OP_MIN, dtype, X86, "vpmin" suffix " %2, %1, %0"),                                        \
        SAME(OP_MAX, dtype, X86, "vpmax" suffix " %2, %1, %0")
#define FLOAT_INSTRUCTIONS(dtype, x86, neon)                                                       \
    EXTREMES(dtype, X86, x86), SAME(OP_SQRT, dtype, X86, "vsqrt" x86 " %1, %0"),                   \
        SAME(OP_FLOOR, dtype, ISA_AVX2, "vround" x86 " $9, %1, %0"),                               \
        SAME(OP_CEIL, dtype, ISA_AVX2, "vround" x86 " $10, %1, %0"),                               \
        SAME(OP_FLOOR, dtype, ISA_AVX512, "vrndscale" x86 " $9, %1, %0"),                          \
        SAME(OP_CEIL, dtype, ISA_AVX512, "vrndscale" x86 " $10, %1, %0"),                          \
        SAME(OP_SQRT, dtype, ISA_NEON, "fsqrt %0" neon ", %1" neon),                               \
        SAME(OP_FLOOR, dtype, ISA_NEON, "frintm %0" neon ", %1" neon),                             \
        SAME(OP_CEIL, dtype, ISA_NEON, "frintp %0" neon ", %1" neon),                              \
        SAME(OP_FMA, dtype, ISA_NEON, "fmla %0" neon ", %1" neon ", %2" neon)

static const InlineAssembly instructions[] = {
    FLOAT_INSTRUCTIONS(FLOAT32, "ps", ".4s"),
    FLOAT_INSTRUCTIONS(FLOAT64, "pd", ".2d"),
    INTEGER_EXTREMES(INT8, "sb"),
    INTEGER_EXTREMES(INT16, "sw"),
    INTEGER_EXTREMES(INT32, "sd"),
    INTEGER_EXTREMES(UINT8, "ub"),
    INTEGER_EXTREMES(UINT16, "uw"),
    INTEGER_EXTREMES(UINT32, "ud"),
    {OP_MUL, DTYPE_UINT32, DTYPE_UINT64, X86, "vpmuludq %2, %1, %0"},
    {OP_SELECT, DTYPE_BOOL, ANY_DTYPE, ISA_AVX2, "vpblendvb %1, %2, %3, %0"},
    CAST(INT8, INT16, X86, "vpmovsxbw %1, %0"),
    CAST(UINT8, UINT16, X86, "vpmovzxbw %1, %0"),
    CAST(INT8, INT32, X86, "vpmovsxbd %1, %0"),
    CAST(UINT8, UINT32, X86, "vpmovzxbd %1, %0"),
    CAST(INT16, INT32, X86, "vpmovsxwd %1, %0"),
    CAST(UINT16, UINT32, X86, "vpmovzxwd %1, %0"),
    CAST(INT32, INT64, X86, "vpmovsxdq %1, %0"),
    CAST(UINT32, UINT64, X86, "vpmovzxdq %1, %0"),
    CAST(FLOAT32, FLOAT64, X86, "vcvtps2pd %1, %0"),
    CAST(FLOAT16, FLOAT32, X86, "vcvtph2ps %1, %0"),
    CAST(FLOAT32, FLOAT16, X86, "vcvtps2ph $0, %1, %0"),
    CAST(FLOAT16, FLOAT32, ISA_NEON, "fcvtl %0.4s, %1.4h"),
    CAST(FLOAT32, FLOAT16, ISA_NEON, "fcvtn %0.4h, %1.4s"),
};

static const InlineAssembly *find(const Machine *machine, Opcode code, DType operand,
                                  DType result) {
    for (int i = 0; i < COUNT_OF(instructions); i++) {
        const InlineAssembly *row = &instructions[i];
        if (row->code == code && row->operand == operand && row->machines & machine->instructions &&
            (row->result == result || row->result == ANY_DTYPE))
            return row;
    }
    return NULL;
}

bool machine_has(const void *machine, const ArithmeticQuery *query) {
    AttributeSet attributes = attributes_present(&query->attributes);
    if (query->code == OP_MIN || query->code == OP_MAX)
        return attributes == ATTRIBUTE_PROPAGATE_NAN && dtype_bytes(query->operand) >= 4;
    return query->code == OP_CAST && attributes == 0 &&
           find(machine, OP_CAST, query->operand, query->result);
}

/* On x86, clang accepts an 8-byte vector as a register operand only if it is typed as a double. */
static const char *input_text(Writer *writer, const InlineAssembly *row, CValue operand) {
    if (row->machines == ISA_NEON || operand.lanes * operand.bytes >= SMALLEST_VECTOR_BYTES)
        return operand.text;
    return FORMAT(writer, "(union { %s from; f64 to; }){%s}.to", register_type(writer, operand),
                  operand.text);
}

/* x86 widens as it loads in fewer micro-ops than it does from a register. */
static const char *input_constraint(const InlineAssembly *row, int position) {
    if (row->machines == ISA_NEON)
        return row->code == OP_FMA && position == 2 ? "\"0\"" : "\"w\"";
    bool widens = row->code == OP_CAST && dtype_bytes(row->operand) < dtype_bytes(row->result);
    return widens ? "VECTOR_OR_MEMORY" : "\"v\"";
}

static CValue use_assembly(Writer *writer, const InlineAssembly *row, CValue form, int count,
                           const CValue *operands) {
    Text inputs = {.context = writer->context};
    for (int i = 0; i < count; i++)
        text_format(&inputs, "%s%s(%s)", i ? ", " : "", input_constraint(row, i),
                    input_text(writer, row, operands[i]));
    return define_by_assembly(writer, form, row->assembly, row->machines == ISA_NEON ? "w" : "v",
                              text_string(&inputs));
}

static CValue use_x86_fma(Writer *writer, CValue form, const CValue *operands) {
    int bytes = form.bytes * form.lanes;
    const char *width = bytes == 64 ? "512_mask" : bytes == 32 ? "256" : "";
    return define(writer, form, "FMA(vfmaddp%c%s, %s, %s, %s%s)", form.bytes == 4 ? 's' : 'd',
                  width, operands[0].text, operands[1].text, operands[2].text,
                  bytes == 64 ? ", -1, 4" : "");
}

/* Adds zero lanes, or drops the last ones. */
static CValue with_lanes(Writer *writer, CValue source, int lanes) {
    Text list = {.context = writer->context};
    if (source.lanes == 1)
        text_append(&list, source.text);
    for (int lane = 0; source.lanes > 1 && lane < MINIMUM(lanes, source.lanes); lane++)
        text_format(&list, "%s%s[%d]", lane ? ", " : "", source.text, lane);
    source.lanes = lanes;
    return define(writer, source, "{%s}", text_string(&list));
}

/* C has no other way to convert halves, so too few are padded to a vector that will do. */
static CValue convert_halves(Writer *writer, const InlineAssembly *row, CValue form,
                             CValue source) {
    int lanes = form.lanes, fewest = row->machines == ISA_NEON ? 4 : 8;
    if (lanes >= fewest)
        return use_assembly(writer, row, form, 1, &source);
    source = with_lanes(writer, source, fewest);
    form.lanes = fewest;
    return with_lanes(writer, use_assembly(writer, row, form, 1, &source), lanes);
}

bool try_instruction(Writer *writer, Opcode code, CValue *result, int count,
                     const CValue *operands) {
    const InlineAssembly *row = find(writer->machine, code, operands[0].dtype, result->dtype);
    bool is_whole = result->lanes * result->bytes >= SMALLEST_VECTOR_BYTES &&
                    result->lanes * operands[0].bytes >= SMALLEST_VECTOR_BYTES / 2;
    if (row && (row->operand == DTYPE_FLOAT16 || row->result == DTYPE_FLOAT16))
        *result = convert_halves(writer, row, *result, operands[0]);
    else if (is_whole && row)
        *result = use_assembly(writer, row, *result, count, operands);
    else if (is_whole && code == OP_FMA && writer->machine->instructions & X86)
        *result = use_x86_fma(writer, *result, operands);
    else
        return false;
    return true;
}

const char *any_lane(Writer *writer, CValue mask) {
    int bytes = mask.lanes * mask.bytes;
    if (mask.lanes == 1)
        return mask.text;
    Text test = {.context = writer->context};
    if (writer->machine->instructions & X86 && bytes >= SMALLEST_VECTOR_BYTES) {
        /* These builtins are among the few that gcc and clang share. */
        const char *words = signed_register_type(writer, register_form(DTYPE_INT32, bytes / 4));
        const char *reals = register_type(writer, register_form(DTYPE_FLOAT32, bytes / 4));
        if (bytes == 64)
            text_format(&test, "__builtin_ia32_cmpd512_mask((%s)%s, (%s){0}, 4, -1)", words,
                        mask.text, words);
        else if (mask.bytes >= 4)
            text_format(&test, "__builtin_ia32_movmskps%s((%s)%s)", bytes == 32 ? "256" : "", reals,
                        mask.text);
    }
    if (test.length)
        return FORMAT(writer, "%s != 0", text_string(&test));
    for (int lane = 0; lane < mask.lanes; lane++)
        text_format(&test, "%s%s[%d]", lane ? " | " : "", mask.text, lane);
    return FORMAT(writer, "(%s) != 0", text_string(&test));
}

const char *stream_fence(const Machine *machine) {
    return machine->instructions & X86 ? "__asm__ volatile(\"sfence\" ::: \"memory\");" : NULL;
}

const char *stream_statements(Writer *writer, const char *address, CValue value) {
    int pieces = value.lanes * value.bytes / SMALLEST_VECTOR_BYTES;
    if (pieces == 0 || !stream_fence(writer->machine))
        return NULL;
    CValue piece = register_form(DTYPE_FLOAT32, 4);
    const char *extract =
        writer->machine->instructions == ISA_AVX2 ? "vextractf128" : "vextractf32x4";
    Text text = {.context = writer->context};
    text_format(&text, "__asm__(\"vmovntps %%x1, %%0\" : \"=m\"(%s) : \"v\"(%s));",
                memory_at(writer, piece, address), value.text);
    for (int i = 1; i < pieces; i++)
        text_format(
            &text,
            " { %s piece; __asm__ volatile(\"%s $%d, %%2, %%1; vmovntps %%1, %%0\" : \"=m\"(%s), "
            "\"=&v\"(piece) : \"v\"(%s)); }",
            register_type(writer, piece), extract, i,
            memory_at(writer, piece, FORMAT(writer, "%s + %d", address, i * SMALLEST_VECTOR_BYTES)),
            value.text);
    return text_string(&text);
}
