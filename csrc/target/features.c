/* What each generation of GPU can do, and the switches that turn optional paths off. */
#include "target/target.h"

#include "base/text.h"

#include <limits.h>
#include <string.h>

enum {
    TURING = FEATURE_LARGE_PARAMETERS | FEATURE_GRAPHS | FEATURE_SPLIT_K,
    AMPERE = TURING | FEATURE_CP_ASYNC | FEATURE_WIDE_MMA | FEATURE_HALF_MIN_MAX |
        FEATURE_BFLOAT16 | FEATURE_NAN_MIN_MAX,
    ADA = AMPERE | FEATURE_FLOAT8_CASTS | FEATURE_FLOAT8_MMA,
    SINCE_HOPPER = AMPERE | FEATURE_FLOAT8_CASTS | FEATURE_BFLOAT16_ADD | FEATURE_STMATRIX |
        FEATURE_VECTOR_ATOMICS | FEATURE_OVERLAP,
    WITH_TMA = SINCE_HOPPER | FEATURE_TMA | FEATURE_PERSISTENT | FEATURE_GLOBAL_TENSOR_MAPS |
        FEATURE_SETMAXNREG,
    HOPPER = WITH_TMA | FEATURE_WGMMA | FEATURE_CLUSTERS | FEATURE_TURNS,
    BLACKWELL = WITH_TMA | FEATURE_TMA_WITHIN_BLOCK | FEATURE_TMA_FOR_MMA_SYNC | FEATURE_SCALES,
};

/* Newest first. A GPU belongs to the first row that it reaches. Those between the known
 * architectures get code that any later GPU can run. */
static const GpuArchitecture ARCHITECTURES[] = {
    {.since = 121, .ptx_target = 90, .ptx_version = 78, SINCE_HOPPER | FEATURE_FLOAT8_MMA},
    {.since = 120, .ptx_target = 120, .ptx_version = 87, BLACKWELL | FEATURE_FLOAT8_MMA},
    {.since = 101, .ptx_target = 90, .ptx_version = 78, SINCE_HOPPER},
    {.since = 100,
     .ptx_target = 100,
     .ptx_version = 86,
     BLACKWELL | FEATURE_CLUSTERS | FEATURE_TCGEN05 | FEATURE_PAIRS},
    {.since = 90, .ptx_target = 90, .ptx_version = 78, HOPPER},
    {.since = 89, .ptx_target = 89, .ptx_version = 78, ADA},
    {.since = 80, .ptx_target = 80, .ptx_version = 70, AMPERE},
    {.since = 75, .ptx_target = 75, .ptx_version = 65, TURING},
};

/* Features that need a later PTX than their architecture does, up to some `.target`. */
static const struct {
    GpuFeature feature;
    int ptx_version, last_target;
} LATE_FEATURES[] = {
    {FEATURE_WGMMA, 80, INT_MAX},
    {FEATURE_FLOAT8_CASTS, 81, 89},
    {FEATURE_VECTOR_ATOMICS, 81, INT_MAX},
    {FEATURE_LARGE_PARAMETERS, 81, INT_MAX},
    {FEATURE_GLOBAL_TENSOR_MAPS, 83, INT_MAX},
    {FEATURE_FLOAT8_MMA, 84, INT_MAX},
    {FEATURE_SCALES, 88, 100},
};

static const struct {
    const char *name;
    GpuFeature feature;
} OPTIONAL_PATHS[] = {
    {"tma", FEATURE_TMA},
    {"wgmma", FEATURE_WGMMA},
    {"cp.async", FEATURE_CP_ASYNC},
    {"clusters", FEATURE_CLUSTERS},
    {"tcgen05", FEATURE_TCGEN05},
    {"float8", FEATURE_FLOAT8_MMA},
    {"turns", FEATURE_TURNS},
    {"pairs", FEATURE_PAIRS},
    {"overlap", FEATURE_OVERLAP},
    {"graphs", FEATURE_GRAPHS},
    {"persistent", FEATURE_PERSISTENT},
    {"split-k", FEATURE_SPLIT_K},
    {"scales", FEATURE_SCALES},
};

const GpuArchitecture *gpu_architecture(const GpuTarget *target) {
    for (int row = 0; row < COUNT_OF(ARCHITECTURES); row++)
        if (target->capability >= ARCHITECTURES[row].since)
            return &ARCHITECTURES[row];
    return NULL;
}

bool gpu_has(const GpuTarget *target, GpuFeature feature) {
    return gpu_architecture(target)->features & ~target->disabled & feature;
}

int gpu_feature_version(const GpuTarget *target, GpuFeature feature) {
    const GpuArchitecture *architecture = gpu_architecture(target);
    for (int row = 0; row < COUNT_OF(LATE_FEATURES); row++)
        if (LATE_FEATURES[row].feature == feature &&
            architecture->ptx_target <= LATE_FEATURES[row].last_target)
            return MAXIMUM(LATE_FEATURES[row].ptx_version, architecture->ptx_version);
    return architecture->ptx_version;
}

/* CUDA 12.n reads PTX 8.n up to 12.5, and one version less from 12.6 on. */
void gpu_limit_to_driver(GpuTarget *target, int driver_version) {
    int newest = 80 + (driver_version - 12000) / 10 - (driver_version >= 12060);
    for (int row = 0; row < COUNT_OF(LATE_FEATURES); row++)
        if (gpu_feature_version(target, LATE_FEATURES[row].feature) > newest)
            target->disabled |= LATE_FEATURES[row].feature;
    if (driver_version < FIRST_DRIVER_WITH_OVERLAP_IN_GRAPHS)
        target->disabled |= FEATURE_OVERLAP | FEATURE_GRAPHS;
}

static GpuFeature find_optional_path(Context *context, const char *name) {
    Text names = {.context = context};
    for (int row = 0; row < COUNT_OF(OPTIONAL_PATHS); row++) {
        if (strcmp(name, OPTIONAL_PATHS[row].name) == 0)
            return OPTIONAL_PATHS[row].feature;
        text_format(&names, "%s'%s'", row ? ", " : "", OPTIONAL_PATHS[row].name);
    }
    context_fail(context, ERROR_VALUE, NULL,
                 "TILEWRIGHT_GPU_DISABLE names '%.80s'; it takes any of %s, with commas between",
                 name, text_string(&names));
}

const GpuTarget *gpu_target_without(Context *context, const GpuTarget *target, const char *paths) {
    GpuTarget *reduced = context_copy(context, target, 1, sizeof *target);
    char *rest = context_format(context, "%s", paths ? paths : "");
    for (const char *name; (name = strtok_r(rest, ", ", &rest));)
        reduced->disabled |= find_optional_path(context, name);
    return reduced;
}
