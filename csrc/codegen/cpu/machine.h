/* The kinds of processor that generated C serves. */
#ifndef TILEWRIGHT_CODEGEN_CPU_MACHINE_H
#define TILEWRIGHT_CODEGEN_CPU_MACHINE_H

#include "base/context.h"

typedef enum { ISA_PORTABLE = 1, ISA_NEON = 2, ISA_AVX2 = 4, ISA_AVX512 = 8 } InstructionSet;

/* Families of dot-product instructions, which select microkernels. A portable machine that has one
 * computes it in plain C, so that its packing can be tested on any processor. */
typedef enum {
    DOT_X86_PAIRS = 1,
    DOT_AVX_VNNI = 2,
    DOT_AVX512_VNNI = 4,
    DOT_AVX512_BF16 = 8,
    DOT_ARM_DOTPROD = 16,
    DOT_ARM_I8MM = 32,
    DOT_ARM_BF16 = 64,
} DotProducts;

enum { SMALLEST_VECTOR_BYTES = 16, CACHE_LINE_BYTES = 64 };

typedef struct {
    const char *name;
    InstructionSet instructions;
    int vector_bytes, vector_registers;
    const char *flags; /* for gcc and clang alike */
    unsigned dot_products;
} Machine;

const Machine *machine_find(const char *name); /* NULL if there is none */

#endif
