/* The GPUs, as data. Each figure names its source, or says that it is assumed:
 *
 *   [1] glennklockwood.com/garden/processors/h100
 *   [2] glennklockwood.com/garden/processors/A100
 *   [3] sysrqmts.com/gpus/compare/nvidia-a100-sxm4-40-gb-vs-nvidia-tesla-t4
 *   [4] docs.rs/oxicuda-driver/0.2.0, DeviceOccupancyInfo
 *   [5] archive-lib.hpctech.co.jp/gpuproduct/nvidia-h100.html
 *   [6] aiminingco.com/gpu/h200/specs
 *   [7] zhangjun.github.io/post/20251005_28d02a18f877_gpu_arch.html
 *   [8] mikamirai.com/blog/gpu-memory-bandwidth */
#include "target/target.h"

#include "base/text.h"

#include <stdio.h>
#include <string.h>

enum { KIB = 1024 };

/* clang-format off */

/* All assumed. A call starts with a cold cache, as under `tw.benchmark`. */
#define ASSUMED_RATES .issue_share = 1, .least_lanes = 128, .warm_size = 0, .launch_ns = 3000

#define HOPPER(gpu, memory_rate) { \
    gpu, 90, \
    .multiprocessors = 132,                       /* [1] */ \
    .shared_bytes_per_block = 227 * KIB,          /* [4] */ \
    .shared_bytes_per_multiprocessor = 228 * KIB, /* [5] */ \
    .threads_per_multiprocessor = 2048,           /* [4] */ \
    .blocks_per_multiprocessor = 32,              /* assumed */ \
    .clock_ghz = 1.83,                            /* [1] */ \
    .rates = { \
        .units = 132, \
        .float32_flops = 66.9e3, .float64_flops = 33.5e3, /* [1] */ \
        .tensor_flops = {1978.9e3, 989.4e3, 494.7e3},     /* [1] */ \
        .memory_bytes = (memory_rate), \
        .cache_bytes = 9000, /* assumed: 3/4 of the peak in [8] */ \
        .latency_ns = 400,   /* [8] */ \
        ASSUMED_RATES, \
    }, \
}

/* An architecture stands for its first GPU here. */
static const GpuTarget TARGETS[] = {
    {
        "t4", 75,
        .multiprocessors = 40,                       /* [3] */
        .shared_bytes_per_block = 64 * KIB,          /* [4] */
        .shared_bytes_per_multiprocessor = 64 * KIB, /* [4] */
        .threads_per_multiprocessor = 1024,          /* [4] */
        .blocks_per_multiprocessor = 16,             /* assumed */
        .clock_ghz = 1.59,                           /* [3] */
        .rates = {
            .units = 40,
            .float32_flops = 8141, .float64_flops = 254.4, /* [3] */
            .tensor_flops = {130e3, 65e3, 0},              /* [7] */
            .memory_bytes = 320,                           /* [3] */
            .cache_bytes = 1300, .latency_ns = 400,        /* assumed */
            ASSUMED_RATES,
        },
    },
    {
        "a100", 80, /* SXM4 with 80 GB */
        .multiprocessors = 108,                       /* [2] */
        .shared_bytes_per_block = 163 * KIB,          /* the next, less 1 KiB as on Hopper */
        .shared_bytes_per_multiprocessor = 164 * KIB, /* [4] */
        .threads_per_multiprocessor = 2048,           /* [4] */
        .blocks_per_multiprocessor = 32,              /* assumed */
        .clock_ghz = 1.41,                            /* [3] */
        .rates = {
            .units = 108,
            .float32_flops = 19.5e3, .float64_flops = 9.7e3, /* [2] */
            .tensor_flops = {624e3, 312e3, 156e3},           /* [2] */
            .memory_bytes = 2039,                            /* [2] */
            .cache_bytes = 5000, .latency_ns = 400,          /* assumed */
            ASSUMED_RATES,
        },
    },
    HOPPER("h100", 3350), /* SXM5 [5] */
    HOPPER("h200", 4800), /* the same chip with faster memory [1] [6] */
};

/* clang-format on */

const GpuTarget *gpu_target_find(const char *name) {
    for (const GpuTarget *target = TARGETS; target < TARGETS + COUNT_OF(TARGETS); target++) {
        char architecture[16];
        snprintf(architecture, sizeof architecture, "sm_%d", target->capability);
        if (strcmp(name, target->name) == 0 || strcmp(name, architecture) == 0)
            return target;
    }
    return NULL;
}

const char *gpu_target_names(Context *context) {
    Text names = {.context = context};
    for (int row = 0; row < COUNT_OF(TARGETS); row++) {
        if (row == 0 || TARGETS[row].capability != TARGETS[row - 1].capability)
            text_format(&names, "%s'sm_%d'", row ? ", " : "", TARGETS[row].capability);
        text_format(&names, ", '%s'", TARGETS[row].name);
    }
    return text_string(&names);
}
