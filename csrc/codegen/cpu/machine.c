/* Flags name features, not a model, so the cache key that holds them is right on any computer. */
#include "codegen/cpu/machine.h"

#include <string.h>

#define AVX2_FLAGS "-mavx2 -mfma -mf16c -mtune=haswell"
#define AVX512_FLAGS                                                                               \
    "-mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c -mtune=skylake-avx512 "               \
    "-mprefer-vector-width=512"

enum { PORTABLE, PORTABLE_WIDE, NEON, AVX2, AVX512 };

static const Machine machines[] = {
    [PORTABLE] = {"portable", ISA_PORTABLE, 16, 16, "-lm"},
    /* Runs the loops and shuffles that AVX-512 gets on any processor, slowly. */
    [PORTABLE_WIDE] = {"portable-wide", ISA_PORTABLE, 64, 32, "-lm"},
    [NEON] = {"neon", ISA_NEON, 16, 32, "-mno-outline-atomics"},
    [AVX2] = {"avx2", ISA_AVX2, 32, 16, AVX2_FLAGS},
    [AVX512] = {"avx512", ISA_AVX512, 64, 32, AVX512_FLAGS},
};

static int detect(void) {
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl"))
        return AVX512;
    /* Every processor with these two also has F16C. */
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? AVX2 : PORTABLE;
#elif defined(__aarch64__)
    return NEON;
#else
    return PORTABLE;
#endif
}

const Machine *machine_of_host(void) {
    return &machines[detect()];
}

const Machine *machine_find(const char *name) {
    for (int i = 0; i < COUNT_OF(machines); i++)
        if (strcmp(name, machines[i].name) == 0)
            return &machines[i];
    return NULL;
}
