/* Loads any text as PTX and, if that works, runs it briefly. Only a crash is a finding. */
#include "sim/simulator.h"

#include <stdlib.h>
#include <string.h>

enum { ARRAY_BYTES = 1 << 14, SHARED_BYTES = 96 << 10, MOST_PARAMETERS = 64 };

static bool always(void *data) {
    (void)data;
    return true;
}

/* By its size, a parameter gets an array, a tensor map of it, or a small number. */
static void launch(Context *context, SimDevice *device, const SimModule *module, uint32_t threads) {
    static uint32_t numbers[1 << 13] = {64};
    void *array = sim_allocate(device, ARRAY_BYTES), *parameters[MOST_PARAMETERS];
    uint8_t map[SIM_TENSOR_MAP_BYTES];
    SimTensorMapRequest request = {.rank = 2,
                                   .address = array,
                                   .extents = (uint64_t[]){128, 128},
                                   .strides = (uint64_t[]){128},
                                   .box = (uint32_t[]){128, 64},
                                   .element_strides = (uint32_t[]){1, 1},
                                   .swizzle = 3};
    if (!sim_encode_tensor_map(context, map, &request))
        abort();
    for (int position = 0; position < sim_module_parameter_count(module); position++) {
        int bytes = sim_module_parameter(module, position).bytes;
        parameters[position] = bytes == sizeof array ? (void *)&array
                               : bytes == sizeof map ? (void *)map
                                                     : numbers;
    }
    sim_launch(
        context, device,
        &(SimLaunch){module, {2, 1, 1}, {threads, 1, 1}, SHARED_BYTES, parameters, {always}});
}

/* Each of these has instructions that the others lack. */
static const GpuTarget *target_of(const char *text) {
    return gpu_target_find(strstr(text, "sm_100")   ? "b200"
                           : strstr(text, "sm_120") ? "rtx5090"
                                                    : "h100");
}

static uint32_t threads_of(const char *text) {
    const char *bound = strstr(text, "ntid ");
    return bound ? (uint32_t)strtoul(bound + strlen("ntid "), NULL, 10) : 128;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Context context = {0};
    char *text = strndup((const char *)data, size);
    const GpuTarget *target = target_of(text);
    uint32_t threads = threads_of(text);
    const SimModule *module = sim_module_load(&context, target, text);
    free(text);
    if (module && sim_module_parameter_count(module) <= MOST_PARAMETERS) {
        SimDevice *device = sim_device_create(target);
        launch(&context, device, module, threads);
        sim_device_destroy(device);
    }
    context_release(&context);
    return 0;
}
