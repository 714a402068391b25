/* Predicts the time of a launch from the demands of its ops.
 *
 * A block that is alone on a multiprocessor runs its ops in sequence, except for prefetched loads.
 * Blocks that share a multiprocessor hide each other's latency, until its busiest pipe is
 * saturated. The grid runs in waves of as many blocks as fit. A CPU core is modelled as a
 * multiprocessor that holds one block. */
#include "analysis/demand.h"

#include <math.h>

enum {
    CPU_OVERLAP = 3, /* prefetching hides all but a third of the lesser of memory and arithmetic */
};

typedef struct {
    const Workload *workload;
    double active_units;
    double busy[PIPE_COUNT]; /* for the whole block */
} Clock;

/* The time of a sequence of ops, over all their executions in an average block. */
typedef struct {
    double serial;
    double background; /* transfers that run ahead of the ops */
    bool is_awaiting;  /* a load was just issued, so the next one overlaps its latency */
    TimelineSpanList spans;
} TimedSection;

static void time_block(Clock *clock, const Block *block, TimedSection *stretch);

static double longest(const double *busy) {
    double most = 0;
    for (Pipe pipe = 0; pipe < PIPE_COUNT; pipe++)
        most = fmax(most, busy[pipe]);
    return most;
}

/* A block of the kernel's grid is timed as all its parts in turn. Each is a block on the GPU. */
static double parts_of(const Workload *workload) {
    return MAXIMUM(workload->kernel->record->parts, 1);
}

static double latency_of(const Workload *workload, const Op *op) {
    return workload->report->rates->latency_ns * profile_runs(&workload->profile, op) *
           parts_of(workload) / workload->profile.blocks;
}

static void add_span(const Clock *clock, TimedSection *stretch, TimelineSpan span) {
    if (span.weight > 0)
        LIST_APPEND(clock->workload->report->context, &stretch->spans, span);
}

static void time_op(Clock *clock, const Op *op, TimedSection *stretch) {
    const Workload *workload = clock->workload;
    PipeDemand demand = op_demand(workload, op, clock->active_units);
    for (Pipe pipe = 0; pipe < PIPE_COUNT; pipe++)
        clock->busy[pipe] += demand.busy[pipe];
    double own = longest(demand.busy) + demand.wait;
    bool is_prefetched = kernel_prefetches(workload->kernel, op) && op_is_in_loop(op);
    if (is_prefetched) {
        stretch->background += own;
    } else if (own > 0) {
        bool reads = op_has(op, TRAIT_READS);
        own += reads && !stretch->is_awaiting ? latency_of(workload, op) : 0;
        stretch->is_awaiting = reads;
        stretch->serial += own;
    }
    add_span(clock, stretch,
             (TimelineSpan){op_title(op), op->location, own, .trips = 1,
                            .is_prefetched = is_prefetched});
}

/* With n stages, a load has n - 1 trips in which to arrive. Only the first is waited for. */
static void time_loop(Clock *clock, const Op *loop, TimedSection *outer) {
    const Workload *workload = clock->workload;
    TimedSection body = {0};
    time_block(clock, loop->regions[0], &body);
    double trips = profile_trips(&workload->profile, loop), time = body.serial;
    if (body.background > 0) {
        int lead = workload->kernel->record->stages - 1;
        double latency = latency_of(workload, loop);
        time = lead > 0 ? latency + fmax(fmax(time, body.background), latency * trips / lead)
                        : time + body.background + latency * trips;
    }
    for (int position = 0; position < body.spans.count; position++)
        if (body.spans.items[position].is_prefetched)
            body.spans.items[position].weight *= (time - body.serial) / body.background;
    outer->serial += time;
    outer->is_awaiting = false;
    add_span(clock, outer,
             (TimelineSpan){"loop", loop->location, time, trips, .children = body.spans});
}

static void time_block(Clock *clock, const Block *block, TimedSection *stretch) {
    FOR_EACH_OP (op, block) {
        if (profile_runs(&clock->workload->profile, op) == 0)
            return;
        if (op_is_loop(op))
            time_loop(clock, op, stretch);
        else if (!op_has(op, TRAIT_CONTROL))
            time_op(clock, op, stretch);
        else
            for (int region = 0; region < op->region_count; region++)
                time_block(clock, op->regions[region], stretch);
    }
}

/* ---- Occupancy and waves ---- */

static void fit_on_gpu(const Workload *workload, Occupancy *occupancy) {
    Report *report = workload->report;
    const GpuTarget *gpu = report->gpu;
    int needed = workload->kernel->registers, most = workload->kernel->record->register_limit;
    if (needed > most)
        report_note(report, occupancy->location,
                    context_format(report->context,
                                   "registers spill: each thread needs about %d, and "
                                   "can have %d; use smaller tiles",
                                   needed, most));
    /* Given room, ptxas takes about a fifth more than it must, to start loads early. */
    occupancy->registers = MINIMUM(needed + needed / 5, most);
    int by_registers = REGISTERS_PER_MULTIPROCESSOR / (occupancy->registers * occupancy->threads);
    int by_shared =
        gpu->shared_bytes_per_multiprocessor / (occupancy->shared_bytes + RESERVED_SHARED_BYTES);
    int by_threads = gpu->threads_per_multiprocessor / occupancy->threads;
    int resident = MINIMUM(by_threads, gpu->blocks_per_multiprocessor);
    occupancy->resident = MAXIMUM(1, MINIMUM(resident, MINIMUM(by_registers, by_shared)));
}

static void note_unused_cluster(const Workload *workload, const Location *location) {
    Report *report = workload->report;
    int hinted = workload->kernel->function->hints.num_ctas;
    bool has_clusters = gpu_has(report->gpu, FEATURE_CLUSTERS);
    if (hinted > 1 && (!has_clusters || workload->kernel->record->parts < hinted))
        report_note(
            report, location,
            context_format(
                report->context, "num_ctas=%d is not obeyed: %s", hinted,
                has_clusters
                    ? "so many parts of a block would repeat most of its work, or meet in memory"
                    : "this GPU has no clusters, or they are turned off"));
}

static double wave_ns(const Workload *workload, double blocks, TimelineSpanList *spans) {
    double units = workload->report->rates->units, together = ceil(blocks / units);
    Clock clock = {workload, .active_units = blocks / together};
    TimedSection stretch = {0};
    time_block(&clock, workload->kernel->function->body, &stretch);
    *spans = stretch.spans;
    double busiest = longest(clock.busy);
    double overlap = workload->report->gpu ? sqrt(together) : CPU_OVERLAP;
    return (busiest * together + fmax(stretch.serial - busiest, 0) / overlap) / parts_of(workload);
}

static void append_scaled(Context *context, TimelineSpanList *spans, const TimelineSpanList *more,
                          double total) {
    double weight = spans_weight(more);
    for (int position = 0; position < more->count; position++) {
        TimelineSpan span = more->items[position];
        span.weight *= total / weight;
        LIST_APPEND(context, spans, span);
    }
}

void predict_time(Workload *workload, TimelineSpanList *spans) {
    Report *report = workload->report;
    const AnalysedKernel *kernel = workload->kernel;
    double blocks = workload->profile.blocks * parts_of(workload),
           repeats = workload->arguments->repeats;
    Occupancy occupancy = {workload->arguments->location,
                           repeats,
                           blocks,
                           MAXIMUM(kernel->record->threads, 1),
                           kernel->record->shared_bytes,
                           .resident = 1,
                           .lines = workload->arguments->lines};
    if (report->gpu) {
        fit_on_gpu(workload, &occupancy);
        note_unused_cluster(workload, occupancy.location);
    }
    double room = (double)occupancy.resident * report->rates->units;
    double full_waves = floor(blocks / room), rest = blocks - full_waves * room;
    TimelineSpanList of_block = {0};
    double time = rest > 0 ? wave_ns(workload, rest, &of_block) : 0;
    if (full_waves > 0)
        time += full_waves * wave_ns(workload, room, &of_block);
    FOR_EACH_KERNEL_OP (op, kernel->function)
        occupancy.block_flops +=
            op_flops(&workload->profile, op) * profile_runs(&workload->profile, op) / blocks;
    occupancy.waves = blocks / room;
    occupancy.time_ns = (report->rates->launch_ns + time) * repeats;
    LIST_APPEND(report->context, &report->kernels, occupancy);
    LIST_APPEND(report->context, spans,
                (TimelineSpan){"launch", occupancy.location, report->rates->launch_ns * repeats,
                               .trips = 1, .is_overhead = true});
    append_scaled(report->context, spans, &of_block, time * repeats);
}
