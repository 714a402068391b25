/* Replays the launches of a tensor function as one CUDA graph, once a call has been repeated. */
#ifndef TILEWRIGHT_RUNTIME_GRAPHS_H
#define TILEWRIGHT_RUNTIME_GRAPHS_H

#include "runtime/device.h"

/* What an executable remembers of its latest calls. Any thread may use it. */
typedef struct GraphCache GraphCache;
GraphCache *graph_cache_new(Context *context);

/* A job for a session. A graph that is running is left to finish. */
void graph_cache_clear(Session *session, void *cache);

/* A graph that is being built, in which each kernel follows the one before. */
typedef struct GraphDraft GraphDraft;
void graph_add_launch(GraphDraft *draft, void *kernel, const CudaLaunchConfig *config,
                      void **arguments);

/* One call. Its launches must follow from its slots and its buffers' addresses alone. */
typedef struct {
    const uint64_t *slots;
    uint64_t *addresses; /* which it may swap as it goes */
    int slot_count, address_count;

    /* Makes the launches, or adds them to `draft` if that is given. Returns how many, or 0 if they
     * cannot be replayed after all. */
    int64_t (*run)(void *data, GraphDraft *draft);
    void *data;
} RepeatableCall;

/* Does what `call->run(call->data, NULL)` would. */
void graph_run_or_replay(Session *session, GraphCache *cache, const RepeatableCall *call);

/* Over the whole process, for `tilewright doctor`. */
typedef struct {
    uint64_t launched, refused;
} GraphCounts;

GraphCounts graph_counts(void);

#endif
