/* Descriptions of the GPUs that code is generated for, and of how fast machines go. */
#ifndef TILEWRIGHT_TARGET_TARGET_H
#define TILEWRIGHT_TARGET_TARGET_H

#include "base/context.h"

/* How fast a whole GPU or CPU goes, in flops or bytes per nanosecond. */
typedef struct {
    double units; /* multiprocessors, or threads */
    double float32_flops, float64_flops;
    double tensor_flops[3]; /* for operands of 1, 2 and 4 bytes; 0 with no such tensor cores */
    double issue_share;     /* of the multiply-add rate, that other elementwise code reaches */
    double least_lanes;     /* an instruction on fewer elements is no quicker */
    double memory_bytes, cache_bytes;
    double latency_ns, launch_ns;
} Rates;

/* What a GPU can do beyond sm_75. Code asks `gpu_has`, and never compares capabilities. */
typedef enum {
    /* Optional paths, which TILEWRIGHT_GPU_DISABLE can turn off. */
    FEATURE_CP_ASYNC = 1 << 0,
    FEATURE_TMA = 1 << 1,
    FEATURE_WGMMA = 1 << 2,
    FEATURE_CLUSTERS = 1 << 3, /* with TMA multicast */
    FEATURE_TCGEN05 = 1 << 4,
    FEATURE_FLOAT8_MMA = 1 << 15, /* `mma.sync` on it, at full speed */
    FEATURE_TURNS = 1 << 19,      /* two warpgroups take turns at wgmma */
    FEATURE_PAIRS = 1 << 20,      /* two blocks make one tcgen05 product */
    FEATURE_OVERLAP = 1 << 24,    /* programmatic dependent launch */
    FEATURE_GRAPHS = 1 << 25,     /* a repeated call of a tensor function is one CUDA graph */
    FEATURE_PERSISTENT = 1 << 26, /* a block of a tensor function's matmul loops over tiles */
    FEATURE_SPLIT_K = 1 << 27,    /* blocks share the contraction of one with few tiles */
    FEATURE_SCALES = 1 << 21,     /* tensor cores apply the scales of `mma_scaled` */

    FEATURE_WIDE_MMA = 1 << 5, /* `mma.sync` 32 bytes deep, on bfloat16, tfloat32 and int8 too */
    FEATURE_HALF_MIN_MAX = 1 << 6, /* `min` and `max` on float16 */
    FEATURE_NAN_MIN_MAX = 1 << 7,  /* their `.NaN` forms */
    FEATURE_BFLOAT16 = 1 << 8,     /* casts to it, casts of pairs, `fma`, `min` and `max` */
    FEATURE_BFLOAT16_ADD = 1 << 9, /* `add`, `sub`, `mul` and atomic `add` on it */
    FEATURE_FLOAT8_CASTS = 1 << 10,
    FEATURE_STMATRIX = 1 << 11,
    FEATURE_VECTOR_ATOMICS = 1 << 12,     /* `.v2`, `.v4` and `.v8` forms of `atom` and `red` */
    FEATURE_LARGE_PARAMETERS = 1 << 13,   /* more than 4 KB of them */
    FEATURE_GLOBAL_TENSOR_MAPS = 1 << 14, /* as well as those that are parameters */
    FEATURE_SETMAXNREG = 1 << 16,
    FEATURE_TMA_WITHIN_BLOCK = 1 << 17, /* a load can name `.shared::cta` */
    FEATURE_TMA_FOR_MMA_SYNC = 1 << 18, /* TMA is the best way to feed `mma.sync` too */

    /* Code that uses one of these runs on its own architecture only, such as `sm_90a`. */
    ARCHITECTURE_SPECIFIC = FEATURE_WGMMA | FEATURE_TCGEN05 | FEATURE_SETMAXNREG |
        FEATURE_CLUSTERS | FEATURE_SCALES,
} GpuFeature;

/* Capabilities and versions are written without their dot: 90 and 78 for sm_90 and PTX 7.8. */
typedef struct {
    int since; /* the first capability that it covers */
    int ptx_target, ptx_version;
    unsigned features;
} GpuArchitecture;

/* The most shared memory that the system of any GPU keeps for itself in each block. */
enum { RESERVED_SHARED_BYTES = 1024 };

/* A real device is described by its own attributes; the named ones come from a table. */
typedef struct {
    const char *name;
    int capability; /* 90 for compute capability 9.0 */
    int multiprocessors;
    int shared_bytes_per_block; /* the most that a kernel can opt in to */
    int shared_bytes_per_multiprocessor;
    unsigned disabled; /* features that the user has turned off, or that its driver lacks */
    unsigned outgrown; /* those among them that lack room for the kernel being compiled */

    /* Only for analysis, and only in the table. */
    int threads_per_multiprocessor, blocks_per_multiprocessor;
    int64_t device_bytes; /* of global memory */
    double clock_ghz;
    Rates rates;
} GpuTarget;

const GpuArchitecture *gpu_architecture(const GpuTarget *target); /* NULL if it is too old */
bool gpu_has(const GpuTarget *target, GpuFeature feature);

/* The version of PTX that code needs in order to use a feature on this target. */
int gpu_feature_version(const GpuTarget *target, GpuFeature feature);

enum { FIRST_DRIVER_WITH_OVERLAP_IN_GRAPHS = 12030 };

/* Turns off what a CUDA driver cannot assemble. Its version is written as 12040 for 12.4. */
void gpu_limit_to_driver(GpuTarget *target, int driver_version);

/* A copy with the optional paths in a list such as "tma,wgmma" turned off. `paths` may be NULL. */
const GpuTarget *gpu_target_without(Context *context, const GpuTarget *target, const char *paths);

/* By GPU ("h100") or architecture ("sm_90"); NULL if there is none. */
const GpuTarget *gpu_target_find(const char *name);

/* Every accepted name, quoted, for messages. */
const char *gpu_target_names(Context *context);

#endif
