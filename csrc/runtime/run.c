/* Host arrays bound for a GPU are staged there. Arrays whose spans overlap share one allocation
 * and keep their offsets in it, so strides, alignment and overlap all carry over. A timing run
 * stages whatever the kernel may write, on any device, and copies nothing back. */
#include "runtime/run.h"

#include "runtime/memory.h"
#include "runtime/sequence.h"

typedef struct {
    uintptr_t high;
    bool needs_staging;
    char *staged; /* of the lowest byte */
} Cluster;

static const ParameterEffects *effects_on(const Run *run, const Array *array) {
    return &run->executable->artefact->effects[array->slot];
}

void run_check_writes(const Run *run) {
    FOR_EACH_ARRAY (array, run->call) {
        if (array->is_read_only && array->low != array->high && effects_on(run, array)->is_written)
            CALL_FAIL(run->call, ERROR_VALUE,
                      "argument '%s' is read-only, but the %s may write to it; pass a "
                      "writable copy",
                      name_string(&run->call->context, &array->name), call_noun(run->call));
    }
}

/* ---- Staging ---- */

static bool needs_staging(const Run *run, const Array *array) {
    if (array->low == array->high)
        return false;
    if (!array->device && run->call->device->kind != DEVICE_CPU)
        return true;
    return run->is_timing_run && effects_on(run, array)->is_written;
}

/* By the position of each one's lowest array; NULL if all arrays are used where they are. */
static Cluster *find_clusters(const Run *run) {
    Call *call = run->call;
    bool has_staging = false;
    FOR_EACH_ARRAY (array, call) {
        has_staging |= needs_staging(run, array);
    }
    if (!has_staging)
        return NULL;
    Cluster *clusters = NEW_ARRAY(&call->context, Cluster, call->arrays.count);
    FOR_EACH_ARRAY (array, call) {
        Cluster *cluster = &clusters[array->cluster];
        cluster->high = MAXIMUM(cluster->high, array->high);
        cluster->needs_staging |= needs_staging(run, array);
    }
    return clusters;
}

static char *staged_address(const Call *call, const Cluster *clusters, const Array *array) {
    uintptr_t low = call->arrays.items[array->cluster].low;
    return clusters[array->cluster].staged + ((uintptr_t)array->address - low);
}

static void declare_view(Session *session, const Array *array, const char *staged) {
    int64_t strides[MAX_RANK];
    array_strides_in_bytes(array, strides);
    CUDA_CALL(session, declare_view, staged, dtype_bytes(array->dtype), array->rank, array->extents,
              strides);
}

/* A breakpoint shows every array of its kernel, even one that the kernel leaves alone. */
static bool has_probes(const Run *run) {
    const Artefact *artefact = run->executable->artefact;
    for (int number = 0; number < artefact->kernels.count; number++)
        if (artefact->kernels.items[number].log.probe_count > 0)
            return true;
    return false;
}

static void stage_array(Session *session, const Run *run, Cluster *clusters, const Array *array) {
    Call *call = run->call;
    Cluster *cluster = &clusters[array->cluster];
    if (!cluster->staged) {
        uintptr_t low = call->arrays.items[array->cluster].low;
        size_t lead = low % CUDA_ALLOCATION_ALIGNMENT;
        cluster->staged = (char *)session_allocate(session, lead + (cluster->high - low)) + lead;
    }
    char *staged = staged_address(call, clusters, array);
    /* A kernel may write only part of an array, so even an output has to go there first. */
    if (!array->is_result &&
        (effects_on(run, array)->is_read || effects_on(run, array)->is_written || has_probes(run)))
        array_copy_to_staging(session, array, staged);
    if (session->device->api.declare_view)
        declare_view(session, array, staged);
    if (array->row < 0)
        call->slots.items[array->slot] = (uintptr_t)staged;
    else
        call->rows.items[array->row] = (intptr_t)staged;
}

static void copy_back(Session *session, const Run *run, const Cluster *clusters) {
    FOR_EACH_ARRAY (array, run->call) {
        if (clusters[array->cluster].staged && effects_on(run, array)->is_written)
            array_copy_from_staging(session, array, staged_address(run->call, clusters, array));
    }
}

/* ---- Lists and the log ---- */

static void place_tables(Session *session, Call *call) {
    int64_t *rows = call->rows.items;
    if (call->device->kind != DEVICE_CPU)
        rows = session_upload(session, rows, (size_t)call->rows.count * sizeof *rows);
    FOR_EACH_ARRAY (array, call) {
        if (array->row >= 0 && !call->slots.items[array->slot])
            call->slots.items[array->slot] = (uintptr_t)(rows + array->row);
    }
}

/* NULL if it neither prints nor asserts. A tensor function reads its kernels' logs itself. */
static const MessageLog *log_of(const Run *run) {
    const Artefact *artefact = run->executable->artefact;
    return !artefact->schedule && artefact->kernels.items[0].log.is_used
               ? &artefact->kernels.items[0].log
               : NULL;
}

/* ---- The launch ---- */

/* A CUDA graph replays only the stream's work, with none of the host's part. */
static void adapt_to_capture(Session *session, const Run *run, bool has_staging) {
    Call *call = run->call;
    const char *obstacle = run->is_timing_run     ? "tuning"
                           : has_staging          ? "a launch on host arrays"
                           : call->rows.count > 0 ? "a launch on a list of arrays"
                           : log_of(run)          ? "a kernel that prints or asserts"
                           : run->executable->artefact->depends_on_data
                               ? "a tensor function whose branches, bounds or checks depend on data"
                               : NULL;
    bool waits = call->other_streams.count > 0 || call->has_hidden_stream;
    if ((!obstacle && !waits) || !session_is_capturing(session))
        return;
    if (obstacle)
        CALL_FAIL(call, ERROR_UNSUPPORTED, "%s cannot be captured in a CUDA graph", obstacle);
    call->other_streams.count = 0; /* waiting for a stream outside a capture would end it */
    call->has_hidden_stream = false;
}

static void run_in_session(Session *session, void *data) {
    Run *run = data;
    Call *call = run->call;
    Cluster *clusters = find_clusters(run);
    adapt_to_capture(session, run, clusters != NULL);
    for (int position = 0; position < call->other_streams.count; position++)
        session_order(session, call->other_streams.items[position], session->stream);
    FOR_EACH_ARRAY (array, call) {
        if (clusters && clusters[array->cluster].needs_staging)
            stage_array(session, run, clusters, array);
    }
    if (call->rows.count > 0)
        place_tables(session, call);
    int64_t *log = log_of(run) ? messages_open(session, call, log_of(run), NULL) : NULL;
    run->messages.is_quiet = run->is_timing_run;

    void *clock = run->is_timing_run ? session_start_clock(session) : NULL;
    run->may_be_queued = call->device->kind == DEVICE_CUDA && !clusters && !log && !clock;
    if (run->executable->artefact->schedule)
        sequence_run(session, run->executable, call, &run->messages,
                     !clusters && !clock && call->rows.count == 0);
    else
        executable_launch(session, run->executable, 0, call);
    if (run->is_timing_run)
        run->seconds = session_read_clock(session, clock);

    for (int position = 0; position < call->other_streams.count; position++)
        session_order(session, session->stream, call->other_streams.items[position]);
    /* Once we release an array, its library may read it or reuse its memory at once. */
    if (call->has_hidden_stream)
        session_wait(session);
    if (log)
        messages_collect(session, call, log_of(run), log, &run->messages);
    if (clusters && !run->is_timing_run) {
        session_wait(session); /* so that a kernel's fault is known before any array changes */
        copy_back(session, run, clusters);
        session_wait(session);
    }
}

bool run_is_brief(const Run *run) {
    if (run->call->device->kind != DEVICE_CPU || run->is_timing_run)
        return false;
    if (run->executable->artefact->schedule)
        return sequence_is_brief(run->executable, run->call);
    CpuLaunch launch = executable_cpu_launch(run->executable, 0, run->call);
    return pool_launch_is_brief(&launch);
}

static void launch_without_session(void *data) {
    const Run *run = data;
    executable_launch(NULL, run->executable, 0, run->call);
}

bool run_execute(Run *run) {
    Call *call = run->call;
    bool needs_session = call->device->kind != DEVICE_CPU || call->rows.count > 0 ||
                         run->is_timing_run || run->executable->artefact->schedule || log_of(run);
    if (!needs_session)
        return context_try(&call->context, launch_without_session, run);
    Session session = {.context = &call->context, .device = call->device, .stream = call->stream};
    return session_run(&session, run_in_session, run);
}
