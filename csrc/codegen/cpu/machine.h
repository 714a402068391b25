/* The kinds of processor that generated C serves. */
#ifndef TILEWRIGHT_CODEGEN_CPU_MACHINE_H
#define TILEWRIGHT_CODEGEN_CPU_MACHINE_H

#include "base/context.h"

typedef enum { ISA_PORTABLE = 1, ISA_NEON = 2, ISA_AVX2 = 4, ISA_AVX512 = 8 } InstructionSet;

enum { SMALLEST_VECTOR_BYTES = 16, CACHE_LINE_BYTES = 64 };

typedef struct {
    const char *name;
    InstructionSet instructions;
    int vector_bytes, vector_registers;
    const char *flags; /* for gcc and clang alike */
} Machine;

const Machine *machine_of_host(void);
const Machine *machine_find(const char *name); /* NULL if there is none */

#endif
