/* The devices of an exported function. Each exported file has its own copy of the run time, so the
 * state here is that of one function. */
#include "runtime/export/exported.h"

#include "runtime/processor.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_DEVICES = 64 };

static struct {
    pthread_mutex_t lock; /* is held to write the others */
    LoadedExport *_Atomic loaded[MOST_DEVICES];
    CudaApi cuda;
    atomic_bool has_cuda;
} process = {.lock = PTHREAD_MUTEX_INITIALIZER};

static bool try_with_lock(Context *context, void (*job)(void *data), void *data) {
    pthread_mutex_lock(&process.lock);
    bool has_succeeded = context_try(context, job, data);
    pthread_mutex_unlock(&process.lock);
    return has_succeeded;
}

/* ---- The CPU ---- */

void exported_open_cpu(Context *context, const Exported *exported, int ordinal, Device *device) {
    if (!processor_can_run(machine_find(exported->machine)))
        context_fail(context, ERROR_UNSUPPORTED, NULL,
                     "this code needs %s, which this processor lacks; export it for cpu:%s",
                     exported->machine, processor_best_machine()->name);
    *device = (Device){DEVICE_CPU, host_api(), ordinal, .name = "cpu"};
}

/* ---- GPUs ---- */

static void open_cuda_13(void *context) {
    cuda_library_open(context, "libcudart.so.13", &process.cuda);
}

static void open_cuda_12(void *context) {
    cuda_library_open(context, "libcudart.so.12", &process.cuda);
}

static void open_cuda(void *data) {
    Context *context = data;
    if (process.has_cuda || context_try(context, open_cuda_13, context)) {
        process.has_cuda = true;
        return;
    }
    const char *first = context_format(context, "%s", context->error.message);
    if (!context_try(context, open_cuda_12, context))
        context_fail(context, ERROR_UNSUPPORTED, NULL, "CUDA cannot be used: %s; %s", first,
                     context_format(context, "%s", context->error.message));
    process.has_cuda = true;
}

int exported_current_gpu(Context *context) {
    if (!process.has_cuda && !try_with_lock(context, open_cuda, context))
        context_fail_again(context);
    int ordinal = 0, status = process.cuda.cudaGetDevice(&ordinal);
    if (status != CUDA_OK)
        device_check(context, &(Device){.api = process.cuda, .name = "cuda"}, "cudaGetDevice",
                     status);
    return ordinal;
}

static int most_shared_bytes(const Exported *exported) {
    int most = 0;
    for (int variant = 0; variant < exported->variants.count; variant++) {
        const Artefact *artefact = exported->variants.items[variant].artefact;
        for (int number = 0; number < artefact->kernels.count; number++)
            most = MAXIMUM(most, artefact->kernels.items[number].ptx.shared_bytes);
    }
    return most;
}

void exported_open_gpu(Context *context, const Exported *exported, int ordinal, Device *device) {
    *device = (Device){DEVICE_CUDA, process.cuda, .ordinal = ordinal};
    snprintf(device->name, sizeof device->name, "cuda:%d", ordinal);
    device_query(context, device);
    const GpuTarget *gpu = &device->target;
    if (gpu->capability < exported->capability ||
        (gpu->capability > exported->capability && exported->is_for_one_architecture))
        context_fail(context, ERROR_UNSUPPORTED, NULL,
                     "this code is for sm_%d%s, but %s is sm_%d; export it for that",
                     exported->capability,
                     exported->is_for_one_architecture ? " alone" : " or later", device->name,
                     gpu->capability);
    if (most_shared_bytes(exported) > gpu->shared_bytes_per_block)
        context_fail(context, ERROR_UNSUPPORTED, NULL,
                     "this code needs %d bytes of shared memory, but a block on %s can have %d; "
                     "export it for sm_%d",
                     most_shared_bytes(exported), device->name, gpu->shared_bytes_per_block,
                     gpu->capability);
}

/* ---- Loading ---- */

typedef struct {
    const Exported *exported;
    int ordinal;
    LoadedExport *loaded;
} ExportLoading;

static void load_variant(LoadedExport *loaded, const ExportedVariant *variant,
                         Executable *executable) {
    *executable = executable_new(&loaded->context, variant->artefact, &loaded->device);
    for (int number = 0; variant->entries && number < variant->artefact->kernels.count; number++)
        executable->kernels[number].cpu.entry = variant->entries[number];
    Session session = {&loaded->context, &loaded->device, .is_outside_capture = true};
    if (loaded->device.kind != DEVICE_CPU && !session_run(&session, executable_load, executable))
        context_fail_again(&loaded->context);
}

static void load_variants(void *data) {
    const ExportLoading *job = data;
    const Exported *exported = job->exported;
    LoadedExport *loaded = job->loaded;
    if (process.loaded[job->ordinal])
        return;
    exported->open_device(&loaded->context, exported, job->ordinal, &loaded->device);
    loaded->device.state = &loaded->state;
    loaded->executables = NEW_ARRAY(&loaded->context, Executable, exported->variants.count);
    for (int number = 0; number < exported->variants.count; number++)
        load_variant(loaded, &exported->variants.items[number], &loaded->executables[number]);
    process.loaded[job->ordinal] = loaded;
}

/* The driver keeps pointers into whatever it has begun to load, so that is never freed. */
static void discard(LoadedExport *loaded) {
    if (loaded->executables)
        return;
    context_release(&loaded->context);
    free(loaded);
}

const LoadedExport *exported_load(Context *context, const Exported *exported, int ordinal) {
    if (ordinal < 0 || ordinal >= MOST_DEVICES)
        context_fail(context, ERROR_VALUE, NULL, "there is no device cuda:%d", ordinal);
    if (process.loaded[ordinal])
        return process.loaded[ordinal];
    LoadedExport *loaded = calloc(1, sizeof *loaded);
    if (!loaded)
        context_fail(context, ERROR_MEMORY, NULL, "out of memory");
    loaded->state = (DeviceState){.lock = PTHREAD_MUTEX_INITIALIZER};
    bool has_succeeded =
        try_with_lock(&loaded->context, load_variants, &(ExportLoading){exported, ordinal, loaded});
    context->error = loaded->context.error;
    discard(loaded);
    if (!has_succeeded)
        context_fail_again(context);
    return process.loaded[ordinal];
}
