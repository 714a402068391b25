/* CUDA graphs on simulated devices. A node keeps a copy of its kernel's arguments, as a real one
 * does. Only a chain of kernels is accepted: nodes with no path between them would run at once. */
#include "sim/device/cuda_table.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

typedef struct SimNode {
    void *kernel;
    CudaLaunchConfig config;
    CudaLaunchAttribute overlap;
    void **arguments;
    struct SimNode *next; /* to be added */
    bool is_next_linked;
} SimNode;

/* It stands for its instances too, and cannot change once it has one. */
typedef struct {
    Context context;
    SimNode *first, *last;
    atomic_int handles;
    bool is_instantiated;
} SimGraph;

static int create(void **handle, unsigned flags) {
    SimGraph *graph = *handle = flags ? NULL : calloc(1, sizeof *graph);
    if (!graph)
        return flags ? CUDA_INVALID_VALUE : CUDA_OUT_OF_MEMORY;
    graph->handles = 1;
    return CUDA_OK;
}

static int destroy(void *handle) {
    SimGraph *graph = handle;
    if (--graph->handles == 0) {
        context_release(&graph->context);
        free(graph);
    }
    return CUDA_OK;
}

typedef struct {
    SimGraph *graph;
    const CudaKernelNode *given;
} NodeRequest;

static void append_node(void *data) {
    SimGraph *graph = ((NodeRequest *)data)->graph;
    const CudaKernelNode *given = ((NodeRequest *)data)->given;
    const SimModule *module = sim_cuda_module_of(given->kernel);
    int count = sim_module_parameter_count(module);
    SimNode *node = NEW(&graph->context, SimNode);
    *node =
        (SimNode){given->kernel,
                  {given->grid, given->block, given->shared_bytes, .attributes = &node->overlap},
                  {CUDA_LAUNCH_OVERLAPS, .value = 1},
                  .arguments = NEW_ARRAY(&graph->context, void *, count)};
    for (int position = 0; position < count; position++)
        node->arguments[position] = context_copy(&graph->context, given->arguments[position],
                                                 sim_module_parameter(module, position).bytes, 1);
    *(graph->last ? &graph->last->next : &graph->first) = node;
    graph->last = node;
}

static int add_node(void **node, void *handle, void *const *dependencies, size_t count,
                    const CudaKernelNode *given) {
    (void)dependencies;
    SimGraph *graph = handle;
    if (graph->is_instantiated || count > 0 || given->function || !given->kernel || given->extra)
        return CUDA_INVALID_VALUE;
    if (!context_try(&graph->context, append_node, &(NodeRequest){graph, given}))
        return CUDA_OUT_OF_MEMORY;
    *node = graph->last;
    return CUDA_OK;
}

static int add_edges(void *handle, void *const *from, void *const *to, const CudaGraphEdge *edges,
                     size_t count) {
    static const CudaGraphEdge PLAIN,
        PROGRAMMATIC = {CUDA_PORT_PROGRAMMATIC, .type = CUDA_EDGE_PROGRAMMATIC};
    for (size_t position = 0; position < count; position++) {
        SimNode *leader = from[position], *follower = to[position];
        bool overlaps = !memcmp(&edges[position], &PROGRAMMATIC, sizeof *edges);
        if (((SimGraph *)handle)->is_instantiated || leader->next != follower ||
            leader->is_next_linked ||
            (!overlaps && memcmp(&edges[position], &PLAIN, sizeof *edges) != 0))
            return CUDA_INVALID_VALUE;
        leader->is_next_linked = true;
        follower->config.attribute_count = overlaps;
    }
    return CUDA_OK;
}

static int instantiate(void **instance, void *handle, unsigned long long flags) {
    SimGraph *graph = handle;
    for (const SimNode *node = graph->first; node; node = node->next)
        if (flags || (node->next && !node->is_next_linked))
            return CUDA_INVALID_VALUE;
    graph->is_instantiated = true;
    graph->handles++;
    *instance = graph;
    return CUDA_OK;
}

/* A graph overlaps neither the work before it nor the work after. */
static int launch(void *instance, void *stream) {
    CudaApi api = sim_cuda_api();
    int status = CUDA_OK;
    for (const SimNode *node = ((SimGraph *)instance)->first; node && !status; node = node->next) {
        CudaLaunchConfig config = node->config;
        config.stream = stream;
        status = api.cuLaunchKernelEx(&config, node->kernel, node->arguments, NULL);
    }
    return status ? status : api.cudaStreamSynchronize(stream);
}

void sim_cuda_add_graphs(CudaApi *api) {
    api->cuGraphCreate = create;
    api->cuGraphAddKernelNode_v2 = add_node;
    api->cuGraphAddDependencies_v2 = add_edges;
    api->cuGraphInstantiateWithFlags = instantiate;
    api->cuGraphLaunch = launch;
    api->cuGraphDestroy = api->cuGraphExecDestroy = destroy;
}
