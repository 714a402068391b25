/* A graph holds its kernels' arguments, so it serves one exact call: the same stream, addresses,
 * dims and scalars. Any other call makes its launches one by one, and a graph is never updated.
 * Pools and caching allocators hand out the same few addresses in a steady loop, so several calls
 * are remembered.
 *
 * Graphs are built node by node. Capturing a stream would be shorter, but while a capture is open,
 * another thread's cudaDeviceSynchronize fails. Temporaries are allocated outside the graph. */
#include "runtime/graphs.h"

#include <stdatomic.h>
#include <stdlib.h>

enum {
    REMEMBERED_CALLS = 8,
    FEWEST_LAUNCHES = 4,
    MOST_LAUNCHES = 1024,
    FIRST_PATIENCE = 2,
    MOST_PATIENCE = 1 << 20,
    REPLAYS_TO_PAY_OFF = 16,
};

typedef struct {
    uint64_t *words; /* the slots, the addresses before the call and after it; NULL if unused */
    void *stream, *graph;
    uint64_t runs, replays, last_use;
} RememberedCall;

struct GraphCache {
    pthread_mutex_t lock;
    RememberedCall calls[REMEMBERED_CALLS];
    uint64_t clock;
    uint64_t patience; /* the runs of a call before it gets a graph */
    bool is_refused;   /* by the driver */
};

struct GraphDraft {
    Session *session;
    const RepeatableCall *call;
    void *graph, *last_node, *instance;
};

static _Atomic uint64_t graphs_launched, graphs_refused;

GraphCounts graph_counts(void) {
    return (GraphCounts){graphs_launched, graphs_refused};
}

GraphCache *graph_cache_new(Context *context) {
    GraphCache *cache = NEW(context, GraphCache);
    *cache = (GraphCache){.lock = PTHREAD_MUTEX_INITIALIZER, .patience = FIRST_PATIENCE};
    return cache;
}

/* ---- Building ---- */

void graph_add_launch(GraphDraft *draft, void *kernel, const CudaLaunchConfig *config,
                      void **arguments) {
    CudaKernelNode parameters = {.grid = config->grid,
                                 .block = config->block,
                                 .shared_bytes = config->shared_bytes,
                                 .arguments = arguments,
                                 .kernel = kernel};
    CudaGraphEdge edge = {0};
    if (config->attribute_count > 0)
        edge = (CudaGraphEdge){CUDA_PORT_PROGRAMMATIC, .type = CUDA_EDGE_PROGRAMMATIC};
    void *node = NULL;
    CUDA_CALL(draft->session, cuGraphAddKernelNode_v2, &node, draft->graph, NULL, 0, &parameters);
    if (draft->last_node)
        CUDA_CALL(draft->session, cuGraphAddDependencies_v2, draft->graph, &draft->last_node, &node,
                  &edge, 1);
    draft->last_node = node;
}

static void fill_and_instantiate(void *data) {
    GraphDraft *draft = data;
    CUDA_CALL(draft->session, cuGraphCreate, &draft->graph, 0);
    draft->call->run(draft->call->data, draft);
    CUDA_CALL(draft->session, cuGraphInstantiateWithFlags, &draft->instance, draft->graph, 0);
}

/* Building is no work in any stream, so it must not disturb a capture that a thread has open.
 * NULL if it fails; nothing has run by then. */
static void *build_graph(Session *session, const RepeatableCall *call) {
    const CudaApi *api = &session->device->api;
    GraphDraft draft = {session, call, .graph = NULL};
    int mode = CUDA_CAPTURE_RELAXED;
    CUDA_CALL(session, cudaThreadExchangeStreamCaptureMode, &mode);
    bool is_built = context_try(session->context, fill_and_instantiate, &draft);
    if (draft.graph)
        api->cuGraphDestroy(draft.graph);
    api->cudaThreadExchangeStreamCaptureMode(&mode);
    return is_built ? draft.instance : NULL;
}

/* ---- Remembering ---- */

static size_t bytes_of(int words) {
    return (size_t)words * sizeof(uint64_t);
}

static uint64_t *addresses_before(const RememberedCall *known, const RepeatableCall *call) {
    return known->words + call->slot_count;
}

static uint64_t *addresses_after(const RememberedCall *known, const RepeatableCall *call) {
    return addresses_before(known, call) + call->address_count;
}

static bool is_same_call(const RememberedCall *known, const RepeatableCall *call, void *stream) {
    return known->words && known->stream == stream &&
           !memcmp(known->words, call->slots, bytes_of(call->slot_count)) &&
           !memcmp(addresses_before(known, call), call->addresses, bytes_of(call->address_count));
}

static void forget(const CudaApi *api, RememberedCall *known) {
    int mode = CUDA_CAPTURE_RELAXED;
    if (known->graph) {
        api->cudaThreadExchangeStreamCaptureMode(&mode);
        api->cuGraphExecDestroy(known->graph);
        api->cudaThreadExchangeStreamCaptureMode(&mode);
    }
    free(known->words);
    *known = (RememberedCall){0};
}

void graph_cache_clear(Session *session, void *cache) {
    for (int position = 0; position < REMEMBERED_CALLS; position++)
        forget(&session->device->api, &((GraphCache *)cache)->calls[position]);
}

/* A new call takes the place of the one that was least recently made. If that one's graph cost
 * more than it saved, later calls have to repeat for twice as long. */
static RememberedCall *remember(Session *session, GraphCache *cache, const RepeatableCall *call) {
    RememberedCall *oldest = cache->calls;
    for (RememberedCall *known = cache->calls; known < cache->calls + REMEMBERED_CALLS; known++) {
        if (is_same_call(known, call, session->stream))
            return known;
        oldest = known->last_use < oldest->last_use ? known : oldest;
    }
    if (oldest->graph && oldest->replays < REPLAYS_TO_PAY_OFF)
        cache->patience = MINIMUM(2 * cache->patience, MOST_PATIENCE);
    forget(&session->device->api, oldest);
    oldest->stream = session->stream;
    oldest->words = malloc(bytes_of(call->slot_count + 2 * call->address_count + 1));
    if (!oldest->words)
        context_fail(session->context, ERROR_MEMORY, NULL, "out of memory");
    memcpy(oldest->words, call->slots, bytes_of(call->slot_count));
    memcpy(addresses_before(oldest, call), call->addresses, bytes_of(call->address_count));
    return oldest;
}

/* ---- Running ---- */

typedef struct {
    Session *session;
    GraphCache *cache;
    const RepeatableCall *call;
} GraphRequest;

static void give_graph(const GraphRequest *request, RememberedCall *known) {
    const RepeatableCall *call = request->call;
    known->graph = build_graph(request->session, call);
    memcpy(addresses_after(known, call), call->addresses, bytes_of(call->address_count));
    memcpy(call->addresses, addresses_before(known, call), bytes_of(call->address_count));
    request->cache->is_refused = !known->graph;
    graphs_refused += !known->graph;
}

static void run_with_cache(void *data) {
    const GraphRequest *request = data;
    const RepeatableCall *call = request->call;
    GraphCache *cache = request->cache;
    RememberedCall *known = remember(request->session, cache, call);
    known->last_use = ++cache->clock;
    bool is_due = known->graph || (known->runs >= cache->patience && !cache->is_refused);
    /* Under the caller's own capture, the launches become nodes of the caller's graph. */
    bool may_replay = is_due && !session_is_capturing(request->session);
    if (may_replay && !known->graph)
        give_graph(request, known);
    if (may_replay && known->graph) {
        CUDA_CALL(request->session, cuGraphLaunch, known->graph, request->session->stream);
        memcpy(call->addresses, addresses_after(known, call), bytes_of(call->address_count));
        known->replays++;
        graphs_launched++;
        return;
    }
    int64_t launches = call->run(call->data, NULL);
    known->runs += launches >= FEWEST_LAUNCHES && launches <= MOST_LAUNCHES;
}

/* CUDA's graphs are not thread-safe. A thread that finds the cache in use does without it. */
void graph_run_or_replay(Session *session, GraphCache *cache, const RepeatableCall *call) {
    if (pthread_mutex_trylock(&cache->lock) != 0) {
        call->run(call->data, NULL);
        return;
    }
    bool has_succeeded =
        context_try(session->context, run_with_cache, &(GraphRequest){session, cache, call});
    pthread_mutex_unlock(&cache->lock);
    if (!has_succeeded)
        context_fail_again(session->context);
}
