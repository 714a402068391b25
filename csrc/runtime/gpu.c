/* Loads PTX, packs its parameters and queues it, on a real GPU or a simulated one. */
#include "runtime/sequence.h"

enum { USUAL_PARAMETERS = 64, USUAL_TENSOR_MAPS = 8 };

static void load(void *data) {
    Session *session = ((void **)data)[0];
    Plan *plan = ((void **)data)[1];
    CUDA_CALL(session, cudaLibraryLoadData, &plan->library, plan->source, plan->jit.names,
              plan->jit.values, COUNT_OF(plan->jit.names), NULL, NULL, 0);
    CUDA_CALL(session, cudaLibraryGetKernel, &plan->kernel, plan->library, plan->ptx.entry);
    /* Needed past 48 KiB. It also brings the code onto the device now, not at the first launch. */
    CUDA_CALL(session, cudaFuncSetAttribute, plan->kernel, CUDA_DYNAMIC_SHARED_LIMIT,
              plan->ptx.shared_bytes);
}

static void load_with_log(Session *session, Plan *plan) {
    Context *context = session->context;
    plan->jit = (JitOptions){
        .names = {CUDA_JIT_ERROR_LOG, CUDA_JIT_ERROR_LOG_BYTES},
        .values = {plan->jit.errors, (void *)(sizeof plan->jit.errors - 1)},
    };
    if (!context_try(context, load, (void *[]){session, plan}))
        context_fail(context, context->error.kind, context->error.location, "%s%s%s",
                     context->error.message, plan->jit.errors[0] ? "\n" : "", plan->jit.errors);
}

void plan_load(Session *session, void *unloaded) {
    PlanList kernels = plan_kernels(unloaded);
    for (int number = 0; number < kernels.count; number++)
        load_with_log(session, &kernels.items[number]);
}

void plan_unload(Session *session, void *plan) {
    PlanList kernels = plan_kernels(plan);
    for (int number = 0; number < kernels.count && kernels.items[number].library; number++)
        CUDA_CALL(session, cudaLibraryUnload, kernels.items[number].library);
}

static uint64_t value_at_launch(const Call *call, LaunchValue value) {
    return value.constant +
           (value.slot == NO_SLOT ? 0 : value.factor * call->slots.items[value.slot]);
}

static void encode_tensor_map(Session *session, const Call *call, const TensorMapPlan *plan,
                              CudaTensorMap *map) {
    static const int TYPES[] = {
        [1] = CUDA_MAP_UINT8, [2] = CUDA_MAP_UINT16, [4] = CUDA_MAP_UINT32, [8] = CUDA_MAP_UINT64};
    /* By units of 32 bytes. */
    static const int SWIZZLES[] = {[0] = CUDA_MAP_NO_SWIZZLE,
                                   [1] = CUDA_MAP_SWIZZLE_32,
                                   [2] = CUDA_MAP_SWIZZLE_64,
                                   [4] = CUDA_MAP_SWIZZLE_128};
    uint64_t extents[MAX_TMA_RANK], strides[MAX_TMA_RANK + 1] = {0};
    uint32_t box[MAX_TMA_RANK], steps[MAX_TMA_RANK];
    for (int axis = 0; axis < plan->rank; axis++) {
        extents[axis] = value_at_launch(call, plan->extents[axis]);
        strides[axis] = value_at_launch(call, plan->strides[axis]) * (uint64_t)plan->element_bytes;
        box[axis] = (uint32_t)plan->box[axis];
        steps[axis] = 1;
    }
    CUDA_CALL(session, cuTensorMapEncodeTiled, map, TYPES[plan->element_bytes],
              (uint32_t)plan->rank, (void *)call->slots.items[plan->pointer_slot], extents,
              strides + 1, box, steps, CUDA_MAP_NO_INTERLEAVE, SWIZZLES[plan->row_bytes / 32],
              CUDA_MAP_PROMOTE_128, CUDA_MAP_FILL_ZERO);
}

static CudaTensorMap *allocate_tensor_map(Context *context) {
    uintptr_t room = (uintptr_t)context_allocate(context, 2, sizeof(CudaTensorMap));
    return (CudaTensorMap *)(room + -room % alignof(CudaTensorMap));
}

static CudaExtents physical_grid(const Plan *plan, Call *call) {
    const int32_t *grid = call->grid;
    int64_t blocks = (int64_t)grid[0] * plan->ptx.parts;
    if (!plan->has_flat_grid)
        return (CudaExtents){blocks, grid[1], grid[2]};
    for (int axis = 0; axis < 3; axis++)
        call_add_slot(call, (uint64_t)grid[axis]);
    blocks *= (int64_t)grid[1] * grid[2];
    if (blocks > INT32_MAX)
        CALL_FAIL(call, ERROR_VALUE,
                  "this kernel's tiles are worked in %d parts, which makes more blocks than a GPU "
                  "can launch; use a smaller grid",
                  plan->ptx.parts);
    return (CudaExtents){blocks, 1, 1};
}

void plan_launch_on_gpu(Session *session, const Plan *plan, Call *call) {
    CudaExtents grid = physical_grid(plan, call);
    int count = plan->ptx.parameters.count, map_count = 0;
    void *usual[USUAL_PARAMETERS];
    CudaTensorMap maps[USUAL_TENSOR_MAPS];
    void **values = count <= COUNT_OF(usual) ? usual : NEW_ARRAY(session->context, void *, count);
    for (int position = 0; position < count; position++) {
        const PtxParameter *parameter = &plan->ptx.parameters.items[position];
        if (!parameter->tensor_map) {
            values[position] = &call->slots.items[parameter->slot];
            continue;
        }
        /* Unlike the runtime's calls, the driver's do not give a new thread its context. */
        if (map_count == 0)
            CUDA_CALL(session, cudaSetDevice, session->device->ordinal);
        values[position] =
            map_count < COUNT_OF(maps) ? &maps[map_count++] : allocate_tensor_map(session->context);
        encode_tensor_map(session, call, parameter->tensor_map, values[position]);
    }
    CUDA_CALL(session, cudaLaunchKernel, plan->kernel, grid, (CudaExtents){plan->ptx.threads, 1, 1},
              values, (size_t)plan->ptx.shared_bytes, session->stream);
}
