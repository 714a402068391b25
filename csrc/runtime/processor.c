#include "runtime/processor.h"

#include "runtime/system.h"

typedef struct {
    unsigned instruction_sets, dot_products;
    unsigned slow_dot_products; /* which run, but gain nothing */
} ProcessorFeatures;

#if defined(__x86_64__)
#include <cpuid.h>

/* Older compilers have no name for it. */
static bool has_avx_vnni(void) {
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax >> 4 & 1);
}

static ProcessorFeatures read_features(void) {
    __builtin_cpu_init(); /* an exported function may be called from a constructor */
    /* Every processor with these two also has F16C. */
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return (ProcessorFeatures){0};
    bool has_avx512 = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512vl");
    return (ProcessorFeatures){
        .instruction_sets = ISA_AVX2 | (has_avx512 ? ISA_AVX512 : 0),
        .dot_products = DOT_X86_PAIRS | (has_avx_vnni() ? DOT_AVX_VNNI : 0) |
                        (__builtin_cpu_supports("avx512vnni") ? DOT_AVX512_VNNI : 0) |
                        (__builtin_cpu_supports("avx512bf16") ? DOT_AVX512_BF16 : 0),
        /* Intel's cores multiply no faster with the BF16 instruction than in float32. */
        .slow_dot_products = __builtin_cpu_is("intel") ? DOT_AVX512_BF16 : 0,
    };
}
#elif defined(__aarch64__)
static ProcessorFeatures read_features(void) {
    return (ProcessorFeatures){ISA_NEON, .dot_products = system_arm_dot_products()};
}
#else
static ProcessorFeatures read_features(void) {
    return (ProcessorFeatures){0};
}
#endif

static bool features_suffice(ProcessorFeatures features, const Machine *machine) {
    return machine->instructions == ISA_PORTABLE ||
           ((machine->instructions & features.instruction_sets) &&
            !(machine->dot_products & ~features.dot_products));
}

bool processor_can_run(const Machine *machine) {
    return features_suffice(read_features(), machine);
}

const Machine *processor_best_machine(void) {
    static const char *const fastest_first[] = {"avx512-bf16", "avx512-vnni", "avx512",
                                                "avx2-vnni",   "avx2",        "neon-i8mm",
                                                "neon-dot",    "neon"};
    ProcessorFeatures features = read_features();
    features.dot_products &= ~features.slow_dot_products;
    for (int i = 0; i < COUNT_OF(fastest_first); i++)
        if (features_suffice(features, machine_find(fastest_first[i])))
            return machine_find(fastest_first[i]);
    return machine_find("portable");
}
