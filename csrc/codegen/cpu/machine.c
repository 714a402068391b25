/* Flags name features, not a model, so the cache key that holds them is right on any computer. */
#include "codegen/cpu/machine.h"

#include <string.h>

#define AVX2_FLAGS "-mavx2 -mfma -mf16c -mtune=haswell"
#define AVX512_FLAGS                                                                               \
    "-mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c -mtune=skylake-avx512 "               \
    "-mprefer-vector-width=512"
#define NEON_FLAGS "-mno-outline-atomics"

enum {
    WITH_AVX_VNNI = DOT_X86_PAIRS | DOT_AVX_VNNI,
    WITH_VNNI = DOT_X86_PAIRS | DOT_AVX512_VNNI,
    WITH_BF16 = WITH_VNNI | DOT_AVX512_BF16,
    WITH_I8MM = DOT_ARM_DOTPROD | DOT_ARM_I8MM | DOT_ARM_BF16,
};

/* x86's dot products are inline assembly and need no flag, which an older compiler would refuse. */
static const Machine machines[] = {
    {"avx2", ISA_AVX2, 32, 16, AVX2_FLAGS, DOT_X86_PAIRS},
    {"avx2-vnni", ISA_AVX2, 32, 16, AVX2_FLAGS, WITH_AVX_VNNI},
    {"avx512", ISA_AVX512, 64, 32, AVX512_FLAGS, DOT_X86_PAIRS},
    {"avx512-vnni", ISA_AVX512, 64, 32, AVX512_FLAGS, WITH_VNNI},
    {"avx512-bf16", ISA_AVX512, 64, 32, AVX512_FLAGS, WITH_BF16},
    {"neon", ISA_NEON, 16, 32, NEON_FLAGS, 0},
    {"neon-dot", ISA_NEON, 16, 32, NEON_FLAGS " -march=armv8.2-a+dotprod", DOT_ARM_DOTPROD},
    {"neon-i8mm", ISA_NEON, 16, 32, NEON_FLAGS " -march=armv8.2-a+dotprod+i8mm+bf16", WITH_I8MM},
    {"portable", ISA_PORTABLE, 16, 16, "-lm", 0},
    /* These run the loops, shuffles and packing of the machines above on any processor, slowly. */
    {"portable-wide", ISA_PORTABLE, 64, 32, "-lm", 0},
    {"portable-avx2", ISA_PORTABLE, 32, 16, "-lm", DOT_X86_PAIRS},
    {"portable-avx2-vnni", ISA_PORTABLE, 32, 16, "-lm", WITH_AVX_VNNI},
    {"portable-avx512-bf16", ISA_PORTABLE, 64, 32, "-lm", WITH_BF16},
    {"portable-neon-dot", ISA_PORTABLE, 16, 32, "-lm", DOT_ARM_DOTPROD},
    {"portable-neon-i8mm", ISA_PORTABLE, 16, 32, "-lm", WITH_I8MM},
};

const Machine *machine_find(const char *name) {
    for (int i = 0; i < COUNT_OF(machines); i++)
        if (strcmp(name, machines[i].name) == 0)
            return &machines[i];
    return NULL;
}
