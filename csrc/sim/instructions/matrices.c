/* A warp's matrix instructions: `ldmatrix`, `stmatrix`, `movmatrix` and `mma.sync`.
 *
 * All fragments are made of one 8 x 16-byte block, held in one register of each lane: a lane has
 * word `lane % 4` of row `lane / 4`. The registers of operand A go down M first and then along K.
 * Those of B hold its columns as rows. Each lane's accumulator elements come in pairs of adjacent
 * columns, whatever their width.
 *
 * Products are summed in double and rounded once for each instruction. */
#include "sim/instructions/block_scales.h"

#include <math.h>

enum { MATRIX_ROW_BYTES = 16 };

/* ---- Moving matrices of 8 x 8 halves ---- */

static RegisterRow transposed(const RegisterRow *matrix) {
    uint16_t from[8][8], to[8][8];
    memcpy(from, matrix, sizeof from);
    for (int row = 0; row < 8; row++)
        for (int column = 0; column < 8; column++)
            to[row][column] = from[column][row];
    RegisterRow result;
    memcpy(&result, to, sizeof to);
    return result;
}

static void require_whole_warp(const Warp *warp) {
    if (warp->active != ALL_LANES)
        sim_fault(warp, ANY_LANE,
                  "a matrix instruction needs all 32 threads of the warp, and some have exited or "
                  "never existed");
}

/* Eight lanes give the addresses of each matrix's rows. */
static void resolve_rows(Warp *warp, const SimOperand *address, MemoryRequest *request) {
    require_whole_warp(warp);
    uint32_t lanes = (uint32_t)low_bits(8 * warp->instruction->modifiers.count);
    sim_resolve(warp, address, warp->instruction->modifiers.space, lanes, MATRIX_ROW_BYTES,
                request);
    if (request->space != SPACE_SHARED || request->lanes != lanes)
        sim_fault(warp, ANY_LANE, "out of bounds: a matrix row is not in shared memory");
    sim_count(warp->cluster->grid, request);
}

static void execute_load_matrix(Warp *warp, const SimInstruction *instruction) {
    MemoryRequest request;
    resolve_rows(warp, &instruction->operands[1], &request);
    Accessor accessor = accessor_of(warp, ACCESS_PLAIN);
    for (int item = 0; item < instruction->modifiers.count; item++) {
        RegisterRow matrix;
        for (int row = 0; row < 8; row++)
            sim_load(&accessor, &request, 8 * item + row, &matrix.lanes[4 * row]);
        if (instruction->modifiers.is_transposed)
            matrix = transposed(&matrix);
        sim_write_rows(warp, &instruction->operands[0].items[item], &matrix);
    }
}

static void execute_store_matrix(Warp *warp, const SimInstruction *instruction) {
    MemoryRequest request;
    resolve_rows(warp, &instruction->operands[0], &request);
    Accessor accessor = accessor_of(warp, ACCESS_PLAIN);
    for (int item = 0; item < instruction->modifiers.count; item++) {
        const RegisterRow *held = rows_of(warp, &instruction->operands[1].items[item]);
        RegisterRow matrix = instruction->modifiers.is_transposed ? transposed(held) : *held;
        for (int row = 0; row < 8; row++)
            sim_store(&accessor, &request, 8 * item + row, &matrix.lanes[4 * row]);
    }
}

static void execute_transpose(Warp *warp, const SimInstruction *instruction) {
    require_whole_warp(warp);
    RegisterRow matrix = transposed(rows_of(warp, &instruction->operands[1]));
    sim_write_rows(warp, &instruction->operands[0], &matrix);
}

/* ---- Fragments ---- */

static int per_register(const PtxType *type) {
    return MAXIMUM(32 / type->bits, 1);
}

bool sim_holds_fragment(const SimOperand *list, const PtxType *type, int elements) {
    for (int item = 0; item < list->count; item++)
        if (list->items[item].bits != MAXIMUM(type->bits, 32))
            return false;
    return list->count * per_register(type) == elements;
}

void sim_unpack_fragment(const RegisterRow *rows, const PtxType *type, double *matrix, int row_step,
                         int column_step) {
    int parts = per_register(type);
    for (int part = 0; part < parts; part++) {
        double values[LANES];
        sim_decode(rows, type, part, values);
        for (int row = 0; row < 8; row++)
            for (int word = 0; word < 4; word++)
                matrix[row * row_step + (word * parts + part) * column_step] =
                    values[4 * row + word];
    }
}

void sim_read_left_fragment(const Warp *warp, const SimOperand *list, const PtxType *type,
                            WarpMma *product) {
    int halves = product->m / 8;
    for (int item = 0; item < list->count; item++)
        sim_unpack_fragment(rows_of(warp, &list->items[item]), type,
                            &product->a[item % halves * 8][item / halves * 4 * per_register(type)],
                            DEEPEST_MATRIX, 1);
}

/* The position of lane 0's `element`th accumulator element. Other lanes' are offset from it by
 * whole rows and by pairs of columns. */
static double *accumulator_element(const WarpMma *product, int element) {
    return &product->sums[element / 2 % 2 * 8 * product->n + element / 4 * 8 + element % 2];
}

void sim_read_accumulator(const Warp *warp, const SimOperand *list, const PtxType *type,
                          WarpMma *product) {
    int parts = per_register(type), n = product->n;
    for (int element = 0; element < list->count * parts; element++) {
        double values[LANES], *sums = accumulator_element(product, element);
        sim_decode(rows_of(warp, &list->items[element / parts]), type, element % parts, values);
        FOR_EACH_LANE (lane)
            sums[lane / 4 * n + lane % 4 * 2] = values[lane];
    }
}

static void write_accumulator(Warp *warp, const SimOperand *list, const PtxType *type,
                              const WarpMma *product) {
    int parts = per_register(type), n = product->n;
    RegisterRow result[2];
    for (int element = 0; element < list->count * parts; element++) {
        double values[LANES], *sums = accumulator_element(product, element);
        FOR_EACH_LANE (lane)
            values[lane] = sums[lane / 4 * n + lane % 4 * 2];
        if (type->kind == KIND_FLOAT)
            sim_encode(values, type, &(Modifiers){0}, element % parts, result);
        else if (warp->instruction->modifiers.is_satfinite)
            FOR_EACH_LANE (lane)
                result->lanes[lane] = (int32_t)MAXIMUM(MINIMUM(values[lane], INT32_MAX), INT32_MIN);
        else
            FOR_EACH_LANE (lane)
                result->lanes[lane] = (uint32_t)(int64_t)values[lane];
        if (element % parts == parts - 1)
            sim_write_rows(warp, &list->items[element / parts], result);
    }
}

/* A 4 x 8 microkernel, whose accumulators stay in vector registers. */
VECTORISED void sim_accumulate(const WarpMma *product) {
    typedef double Four __attribute__((vector_size(32), aligned(8)));
    int n = product->n;
    for (int column = 0; column < n; column += 8) {
        for (int top = 0; top < product->m; top += 4) {
            Four sums[8];
#pragma GCC unroll 8
            for (int at = 0; at < 8; at++)
                sums[at] = *(Four *)&product->sums[(top + at / 2) * n + column + at % 2 * 4];
            for (int depth = 0; depth < product->k; depth++) {
#pragma GCC unroll 8
                for (int at = 0; at < 8; at++)
                    sums[at] += product->a[top + at / 2][depth] *
                                *(Four *)&product->b[depth * n + column + at % 2 * 4];
            }
#pragma GCC unroll 8
            for (int at = 0; at < 8; at++)
                *(Four *)&product->sums[(top + at / 2) * n + column + at % 2 * 4] = sums[at];
        }
    }
}

void sim_multiply_into(Warp *warp, const SimOperand *list, const PtxType *type, WarpMma *product) {
    sim_accumulate(product);
    write_accumulator(warp, list, type, product);
}

/* ---- Block scales ---- */

static double decode_scale(const Warp *warp, uint8_t bits, bool is_e4m3) {
    if (!is_e4m3)
        return bits == 0xFF ? NAN : ldexp(1, bits - 127);
    if (bits >> 7)
        sim_fault(warp, ANY_LANE,
                  "a float8_e4m3fn scale is negative, which block-scaled products leave undefined");
    return float_decode(&(FloatFormat){4, 3, 0, SPECIALS_NAN, false}, bits);
}

void sim_apply_scales(const Warp *warp, ScaleBytes bytes, uint32_t word, double *elements,
                      int depth, int step) {
    if (bytes.first_byte % bytes.count || bytes.first_byte >= 4)
        sim_fault(warp, ANY_LANE, "misaligned: %d scales cannot start at byte %d of a word",
                  bytes.count, bytes.first_byte);
    int run = depth / bytes.count;
    for (int part = 0; part < bytes.count; part++) {
        double scale = decode_scale(warp, word >> 8 * (bytes.first_byte + part), bytes.is_e4m3);
        for (int at = part * run; at < (part + 1) * run; at++)
            elements[at * step] *= scale;
    }
}

/* Of the four lanes that hold a row of A, two give the scales of it and of the row eight below. One
 * of the four that hold a column of B gives its scales. A selector is a byte, and which lanes. */
static void scale_fragments(const Warp *warp, const SimInstruction *instruction, WarpMma *product) {
    for (int side = 0; side < 2; side++) {
        const SimOperand *scales = &instruction->operands[4 + 2 * side],
                         *selector = scales[1].items;
        const Modifiers *modifiers = &instruction->modifiers;
        ScaleBytes bytes = {(uint16_t)sim_uniform(warp, &selector[0], "a selector"),
                            product->k / modifiers->scaled_elements, modifiers->has_e4m3_scales};
        int giver = (uint16_t)sim_uniform(warp, &selector[1], "a selector") * (side ? 1 : 2);
        if (giver >= 4)
            sim_fault(warp, ANY_LANE, "out of bounds: a selector names no lane of its four");
        for (int line = 0; line < (side ? product->n : product->m); line++)
            sim_apply_scales(
                warp, bytes, rows_of(warp, scales)->lanes[line % 8 * 4 + giver + line / 8],
                side ? product->b + line : product->a[line], product->k, side ? product->n : 1);
    }
}

/* ---- mma.sync ---- */

static void execute_multiply(Warp *warp, const SimInstruction *instruction) {
    const SimOperand *operands = instruction->operands;
    const PtxType *const *types = instruction->types;
    require_whole_warp(warp);
    double b[DEEPEST_MATRIX * 8], sums[16 * 8];
    WarpMma product;
    product.m = instruction->m, product.n = 8, product.k = instruction->k, product.b = b,
    product.sums = sums;
    sim_read_left_fragment(warp, &operands[1], types[1], &product);
    for (int item = 0; item < operands[2].count; item++)
        sim_unpack_fragment(rows_of(warp, &operands[2].items[item]), types[2],
                            &b[item * 4 * per_register(types[2]) * 8], 1, 8);
    if (instruction->modifiers.scaled_elements)
        scale_fragments(warp, instruction, &product);
    sim_read_accumulator(warp, &operands[3], types[3], &product);
    sim_multiply_into(warp, &operands[0], types[0], &product);
}

static const char *check_multiply(const SimInstruction *instruction) {
    int m = instruction->m, n = instruction->n, k = instruction->k;
    int elements[] = {m * n, m * k, k * n, m * n};
    for (int operand = 0; operand < 4; operand++)
        if (!sim_holds_fragment(&instruction->operands[operand], instruction->types[operand],
                                elements[operand] / LANES))
            return "has a fragment with the wrong number or width of registers";
    return NULL;
}

static const char *check_scaled_multiply(const SimInstruction *instruction) {
    return instruction->operands[5].count == 2 && instruction->operands[7].count == 2
               ? check_multiply(instruction)
               : "needs a byte and a thread in each selector";
}

static const char *check_matrix_list(const SimInstruction *instruction) {
    const SimOperand *list = &instruction->operands[instruction->form->operation];
    return sim_holds_fragment(list, instruction->types[0], 2 * instruction->modifiers.count)
               ? NULL
               : "needs one 32-bit register for each matrix";
}

#define MATRICES " sync aligned m8n8 x1|x2|x4 trans? shared|shared::cta? b16"
#define BYTES " satfinite? s32 s8|u8 s8|u8 s32"
#define EIGHTS " e4m3|e5m2 e4m3|e5m2 "
#define MULTIPLY_FORM(words, capability, version)                                                  \
    FORM("mma sync aligned row col " words, "Rrrr", execute_multiply, 0, capability, version,      \
         CONVERGE_WARP, .check = check_multiply)
#define SCALED_FORM(words)                                                                         \
    FORM("mma sync aligned row col block_scale " words, "Rrrrurur", execute_multiply, 0,           \
         SM_120_ONLY, 87, CONVERGE_WARP, .check = check_scaled_multiply)

const Form SIM_MATRIX_FORMS[] = {
    FORM("ldmatrix" MATRICES, "Rm", execute_load_matrix, 0, 75, 65, CONVERGE_WARP,
         .check = check_matrix_list),
    FORM("stmatrix" MATRICES, "mr", execute_store_matrix, 1, 90, 78, CONVERGE_WARP,
         .check = check_matrix_list),
    FORM("movmatrix sync aligned m8n8 trans b16", "Uu", execute_transpose, 0, 75, 78,
         CONVERGE_WARP),
    MULTIPLY_FORM("m16n8k8 f32 f16 f16 f32", 75, 65),
    MULTIPLY_FORM("m16n8k8 f16 f16 f16 f16", 75, 65),
    MULTIPLY_FORM("m16n8k16 f32 f16 f16 f32", 80, 70),
    MULTIPLY_FORM("m16n8k16 f16 f16 f16 f16", 80, 70),
    MULTIPLY_FORM("m16n8k8|m16n8k16 f32 bf16 bf16 f32", 80, 70),
    MULTIPLY_FORM("m16n8k4|m16n8k8 f32 tf32 tf32 f32", 80, 70),
    MULTIPLY_FORM("m8n8k16" BYTES, 75, 65),
    MULTIPLY_FORM("m16n8k16|m16n8k32" BYTES, 80, 70),
    MULTIPLY_FORM("m16n8k32 f32" EIGHTS "f32", 89, 84),
    MULTIPLY_FORM("m16n8k16 f32" EIGHTS "f32", 89, 87),
    MULTIPLY_FORM("m16n8k16|m16n8k32 f16" EIGHTS "f16", 89, 87),
    MULTIPLY_FORM("m8n8k4 rn? f64 f64 f64 f64", 80, 70),
    MULTIPLY_FORM("m16n8k4|m16n8k8|m16n8k16 rn? f64 f64 f64 f64", 90, 78),
    SCALED_FORM("m16n8k32 kind::mxf8f6f4 scale_vec::1X f32" EIGHTS "f32 ue8m0"),
    SCALED_FORM("m16n8k64 kind::mxf4|kind::mxf4nvf4 scale_vec::2X f32 e2m1 e2m1 f32 ue8m0"),
    SCALED_FORM("m16n8k64 kind::mxf4nvf4 scale_vec::4X f32 e2m1 e2m1 f32 ue4m3"),
    {0},
};
