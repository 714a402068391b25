/* Runs the parts of the analysis on each launch, and adds up what they find. */
#include "analysis/report.h"

#include <math.h>
#include <string.h>

static bool is_same_line(const Location *left, const Location *right) {
    if (!left || !right)
        return left == right;
    return left->line == right->line && strcmp(left->file, right->file) == 0;
}

static bool is_line_of(const void *line, const void *location) {
    return is_same_line(((const Line *)line)->location, location);
}

Cost *report_line(Report *report, const Location *location) {
    uint64_t hash = hash_word(0, location ? (uint64_t)location->line : 0);
    Line *line = table_find(&report->line_table, hash, is_line_of, location);
    if (!line) {
        line = NEW(report->context, Line);
        line->location = location;
        table_put(report->context, &report->line_table, hash, is_line_of, location, line);
        LIST_APPEND(report->context, &report->lines, line);
    }
    return &line->cost;
}

void report_note(Report *report, const Location *location, const char *text) {
    for (int position = 0; position < report->notes.count; position++) {
        const Note *note = &report->notes.items[position];
        if (is_same_line(note->location, location) && strcmp(note->text, text) == 0)
            return;
    }
    LIST_APPEND(report->context, &report->notes, (Note){location, text});
}

void report_assumptions(Report *report, const Profile *profile) {
#define X(assumption, text) text,
    static const char *const TEXTS[] = {ASSUMPTIONS(X)};
#undef X
    FOR_EACH_NESTED_OP (op, profile->function->body)
        if (profile->ops[op->id].assumption)
            report_note(report, op->location, TEXTS[profile->ops[op->id].assumption]);
    if (profile->is_sampled)
        report_note(report, profile->function->location,
                    "blocks and trips differ too much to count them all; counts are from a sample");
}

Workload report_launch(Report *report, const AnalysedKernel *kernel, const Arguments *arguments,
                       TimelineSpanList *spans) {
    ProfileRequest request = {kernel->function, arguments->grid,
                              .parameters = arguments->parameters};
    Workload workload = {report, kernel, arguments, .profile = profile_kernel(&request)};
    if (workload.profile.blocks * arguments->repeats == 0)
        return workload;
    report_assumptions(report, &workload.profile);
    count_sectors(&workload);
    count_traffic(&workload);
    count_peaks(&workload);
    predict_time(&workload, spans);
    return workload;
}

void report_kernel(Report *report, const AnalysedKernel *kernel, const Arguments *arguments) {
    Workload workload = report_launch(report, kernel, arguments, &report->timeline);
    const RemarkList *remarks = &kernel->record->remarks;
    for (int position = 0; position < remarks->count; position++)
        report_note(report, remarks->items[position].location, remarks->items[position].text);
    count_flops(report, &workload.profile, 1);
    report_finish(report, arguments->location);
}

double spans_weight(const TimelineSpanList *spans) {
    double weight = 0;
    for (int position = 0; position < spans->count; position++)
        weight += spans->items[position].weight;
    return weight;
}

/* Places spans one after another, scaled to fill `duration`. Each span runs `repeats` times. */
static void place_spans(Report *report, TimelineSpanList *spans, double start, double duration,
                        double repeats) {
    double weight = spans_weight(spans), before = 0;
    for (int position = 0; weight > 0 && position < spans->count; position++) {
        TimelineSpan *span = &spans->items[position];
        span->start_ns = start + duration * (before / weight);
        before += span->weight;
        span->end_ns = start + duration * (before / weight);
        double length = span->end_ns - span->start_ns, trips = fmax(span->trips, 1);
        if (span->children.count)
            place_spans(report, &span->children, span->start_ns, length / trips, repeats * trips);
        else if (!span->is_overhead)
            report_line(report, span->location)->time_ns += length * repeats;
    }
}

/* A GPU's tensor cores work beside its other units. */
double report_compute_ns(const Report *report) {
    return report->gpu ? fmax(report->matmul_ns, report->vector_ns)
                       : report->matmul_ns + report->vector_ns;
}

/* A call on a GPU starts with a cold cache. */
double report_memory_rate(const Report *report, double distinct_bytes) {
    return report->gpu ? report->rates->memory_bytes : cpu_memory_rate(report->cpu, distinct_bytes);
}

static void note_lack_of_memory(Report *report, const Location *location) {
    const double GIB = 1 << 30;
    if (report->gpu && report->device_bytes > (double)report->gpu->device_bytes)
        report_note(report, location,
                    context_format(report->context,
                                   "this call cannot fit: it holds %.1f GiB of device memory at "
                                   "once, and the %s has %.0f",
                                   ceil(10 * report->device_bytes / GIB) / 10, report->gpu->name,
                                   (double)report->gpu->device_bytes / GIB));
}

void report_finish(Report *report, const Location *location) {
    note_lack_of_memory(report, location);
    Cost *total = &report->total;
    total->time_ns =
        fmax(spans_weight(&report->timeline), fmax(report_compute_ns(report), report->memory_ns));
    place_spans(report, &report->timeline, 0, total->time_ns, 1);
    for (int position = 0; position < report->lines.count; position++) {
        const Cost *cost = &report->lines.items[position]->cost;
        total->flops += cost->flops;
        for (Level level = 0; level < LEVEL_COUNT; level++) {
            total->read[level] += cost->read[level];
            total->written[level] += cost->written[level];
        }
    }
}
