#include "runtime/executable.h"

#include "runtime/tensor_maps.h"

enum { USUAL_PARAMETERS = 64, USUAL_TENSOR_MAPS = 8 };

Executable executable_new(Context *context, const Artefact *artefact, const Device *device) {
    LoadedKernel *kernels = NEW_ARRAY(context, LoadedKernel, artefact->kernels.count);
    for (int number = 0; number < artefact->kernels.count; number++) {
        const CpuProgram *program = &artefact->kernels.items[number].cpu;
        kernels[number].cpu = (CpuKernel){NULL, program->scratch_bytes, program->block_cost};
    }
    bool has_graphs = artefact->can_be_graph && gpu_has(&device->target, FEATURE_GRAPHS);
    return (Executable){artefact, device, kernels, has_graphs ? graph_cache_new(context) : NULL};
}

/* ---- Loading ---- */

typedef struct {
    Session *session;
    const PtxProgram *ptx;
    LoadedKernel *kernel;
} Loading;

static void load(void *data) {
    const Loading *loading = data;
    Session *session = loading->session;
    LoadedKernel *kernel = loading->kernel;
    CUDA_CALL(session, cudaLibraryLoadData, &kernel->library, loading->ptx->source,
              kernel->jit.names, kernel->jit.values, COUNT_OF(kernel->jit.names), NULL, NULL, 0);
    CUDA_CALL(session, cudaLibraryGetKernel, &kernel->function, kernel->library,
              loading->ptx->entry);
    /* Needed past 48 KiB. It also brings the code onto the device now, not at the first launch. */
    CUDA_CALL(session, cudaFuncSetAttribute, kernel->function, CUDA_DYNAMIC_SHARED_LIMIT,
              loading->ptx->shared_bytes);
}

static void load_with_log(Loading loading) {
    Context *context = loading.session->context;
    JitOptions *jit = &loading.kernel->jit;
    *jit = (JitOptions){
        .names = {CUDA_JIT_ERROR_LOG, CUDA_JIT_ERROR_LOG_BYTES},
        .values = {jit->errors, (void *)(sizeof jit->errors - 1)},
    };
    if (!context_try(context, load, &loading))
        context_fail(context, context->error.kind, context->error.location, "%s%s%s",
                     context->error.message, jit->errors[0] ? "\n" : "", jit->errors);
}

void executable_load(Session *session, void *executable) {
    const Executable *self = executable;
    for (int number = 0; number < self->artefact->kernels.count; number++)
        load_with_log(
            (Loading){session, &self->artefact->kernels.items[number].ptx, &self->kernels[number]});
}

void executable_unload(Session *session, void *executable) {
    const Executable *self = executable;
    for (int number = 0; number < self->artefact->kernels.count; number++)
        if (self->kernels[number].library)
            CUDA_CALL(session, cudaLibraryUnload, self->kernels[number].library);
}

/* ---- Launching ---- */

static CudaExtents physical_grid(const CompiledKernel *kernel, Call *call) {
    const PtxProgram *ptx = &kernel->ptx;
    const int32_t *grid = call->grid;
    int64_t blocks = (int64_t)grid[0] * ptx->parts;
    bool is_flat = kernel->optimised->hints.flat_grid;
    for (int axis = 0; is_flat && axis < 3; axis++)
        call_add_slot(call, (uint64_t)grid[axis]);
    blocks *= is_flat ? (int64_t)grid[1] * grid[2] : 1;
    if (blocks > INT32_MAX)
        CALL_FAIL(call, ERROR_VALUE,
                  "this kernel's tiles are worked in %d parts, which makes more blocks than a GPU "
                  "can launch; use a smaller grid",
                  ptx->parts);
    return is_flat ? (CudaExtents){blocks, 1, 1} : (CudaExtents){blocks, grid[1], grid[2]};
}

static CudaTensorMap *allocate_tensor_map(Context *context) {
    uintptr_t room = (uintptr_t)context_allocate(context, 2, sizeof(CudaTensorMap));
    return (CudaTensorMap *)(room + -room % alignof(CudaTensorMap));
}

static void submit(Session *session, const PtxProgram *ptx, void *function, CudaExtents grid,
                   void **values, const Call *call) {
    CudaExtents block = {ptx->threads, 1, 1};
    bool overlaps = call->may_overlap && ptx->has_grid_wait &&
                    gpu_has(&session->device->target, FEATURE_OVERLAP);
    if (!overlaps && !call->graph) {
        CUDA_CALL(session, cudaLaunchKernel, function, grid, block, values,
                  (size_t)ptx->shared_bytes, session->stream);
        return;
    }
    CudaLaunchAttribute overlap = {CUDA_LAUNCH_OVERLAPS, .value = 1};
    CudaLaunchConfig config = {grid, block, ptx->shared_bytes, session->stream, &overlap, overlaps};
    if (call->graph)
        graph_add_launch(call->graph, function, &config, values);
    else
        CUDA_CALL(session, cuLaunchKernelEx, &config, function, values, NULL);
}

static void launch_on_gpu(Session *session, const CompiledKernel *kernel, void *function,
                          Call *call) {
    const PtxProgram *ptx = &kernel->ptx;
    CudaExtents grid = physical_grid(kernel, call);
    int count = ptx->parameters.count, map_count = 0;
    void *usual[USUAL_PARAMETERS];
    CudaTensorMap maps[USUAL_TENSOR_MAPS];
    void **values = count <= COUNT_OF(usual) ? usual : NEW_ARRAY(session->context, void *, count);
    for (int position = 0; position < count; position++) {
        const PtxParameter *parameter = &ptx->parameters.items[position];
        const TensorMapPlan *plan = parameter->tensor_map;
        if (!plan) {
            values[position] = &call->slots.items[parameter->slot];
        } else if (plan->list_slot != NO_SLOT) {
            values[position] = NEW(session->context, void *);
            *(void **)values[position] = tensor_maps_of_list(session, plan, call);
        } else {
            values[position] = map_count < COUNT_OF(maps) ? &maps[map_count++]
                                                          : allocate_tensor_map(session->context);
            tensor_map_get(session, plan, call->slots.items, values[position]);
        }
    }
    submit(session, ptx, function, grid, values, call);
}

CpuLaunch executable_cpu_launch(const Executable *executable, int number, const Call *call) {
    return (CpuLaunch){
        .kernel = &executable->kernels[number].cpu,
        .slots = call->slots.items,
        .grid = {call->grid[0], call->grid[1], call->grid[2]},
        .interrupt = call->interrupt,
    };
}

static void launch_on_cpu(CpuLaunch launch, Call *call) {
    PoolOutcome outcome = pool_run(&launch);
    if (outcome == POOL_OUT_OF_MEMORY)
        CALL_FAIL(call, ERROR_MEMORY, "out of memory");
    if (outcome == POOL_STOPPED)
        CALL_FAIL(call, ERROR_RUNTIME, "the launch was stopped");
}

void executable_launch(Session *session, const Executable *executable, int number, Call *call) {
    const Device *device = executable->device;
    if (device->api.set_interrupt)
        device->api.set_interrupt(call->interrupt);
    if (device->kind == DEVICE_CPU)
        launch_on_cpu(executable_cpu_launch(executable, number, call), call);
    else
        launch_on_gpu(session, &executable->artefact->kernels.items[number],
                      executable->kernels[number].function, call);
}
