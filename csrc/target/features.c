/* What each generation of GPU can do, and the switches that turn optional paths off. */
#include "target/target.h"

#include "base/text.h"

#include <string.h>

enum {
    AMPERE = FEATURE_CP_ASYNC | FEATURE_WIDE_MMA | FEATURE_HALF_MIN_MAX | FEATURE_BFLOAT16 |
        FEATURE_NAN_MIN_MAX,
    ADA = AMPERE | FEATURE_FLOAT8_CASTS,
    SINCE_HOPPER = ADA | FEATURE_BFLOAT16_ADD | FEATURE_STMATRIX | FEATURE_VECTOR_ATOMICS,
    HOPPER = SINCE_HOPPER | FEATURE_TMA | FEATURE_WGMMA,
};

/* Newest first. A GPU belongs to the first row that it reaches. */
static const GpuArchitecture ARCHITECTURES[] = {
    {.since = 91, .ptx_target = 90, .ptx_version = 78, .float8_ptx_version = 78, SINCE_HOPPER},
    {.since = 90, .ptx_target = 90, .ptx_version = 78, .float8_ptx_version = 78, HOPPER},
    {.since = 89, .ptx_target = 89, .ptx_version = 78, .float8_ptx_version = 81, ADA},
    {.since = 80, .ptx_target = 80, .ptx_version = 70, .features = AMPERE},
    {.since = 75, .ptx_target = 75, .ptx_version = 65},
};

static const struct {
    const char *name;
    GpuFeature feature;
} OPTIONAL_PATHS[] = {
    {"tma", FEATURE_TMA},           {"wgmma", FEATURE_WGMMA},     {"cp.async", FEATURE_CP_ASYNC},
    {"clusters", FEATURE_CLUSTERS}, {"tcgen05", FEATURE_TCGEN05},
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
