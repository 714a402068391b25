/* What a call costs: counts for each line of source, a roofline, and a predicted timeline. */
#ifndef TILEWRIGHT_ANALYSIS_REPORT_H
#define TILEWRIGHT_ANALYSIS_REPORT_H

#include "analysis/kernel.h"
#include "analysis/rates.h"
#include "analysis/registers.h"

#include <math.h>

enum { MOST_REGISTERS = 255, REGISTERS_PER_MULTIPROCESSOR = 65536 };

typedef struct {
    double flops, time_ns;
    double read[LEVEL_COUNT], written[LEVEL_COUNT], peak[LEVEL_COUNT];
} Cost;

typedef struct {
    const Location *location;
    Cost cost;
} Line;

typedef struct TimelineSpan TimelineSpan;
typedef LIST_OF(TimelineSpan) TimelineSpanList;

struct TimelineSpan {
    const char *op;
    const Location *location;
    double weight; /* its share of the time of the list that it is in */
    double trips;
    TimelineSpanList children; /* those of one trip */
    bool is_prefetched;        /* a load that takes time only where the loop must wait for it */
    bool is_overhead;          /* a fixed cost, which no line of source is charged for */
    double start_ns, end_ns;
};

typedef struct {
    const Location *location;
    const char *text;
} Note;

/* How one kernel occupies the GPU or the CPU. */
typedef struct {
    const Location *location;
    double launches, blocks;
    int threads, shared_bytes;
    int registers; /* of a thread, roughly */
    int resident;  /* blocks on one multiprocessor */
    double waves, time_ns;
    double block_flops; /* of the mean block's tiles */
    LocationList lines; /* of a tensor function, that were fused into it */
} Occupancy;

typedef struct {
    const Location *location;
    double bytes;
    const char *reason; /* that it is stored */
} Temporary;

typedef struct {
    Context *context;
    const GpuTarget *gpu; /* this or the next */
    const CpuRates *cpu;
    const Rates *rates;

    Cost total;
    LIST_OF(Line *) lines;
    Table line_table;
    LIST_OF(Occupancy) kernels;
    LIST_OF(Note) notes;
    LIST_OF(Temporary) temporaries;
    TimelineSpanList timeline;
    double distinct_bytes;
    double device_bytes; /* arguments, results and temporaries, which all last for the whole call */
    double matmul_ns, vector_ns, memory_ns; /* the roofline's lower bounds on the time */
} Report;

/* The array behind a pointer. */
typedef struct {
    double bytes;     /* of its elements; INFINITY if it is not known, or this is no pointer */
    double footprint; /* of the sectors that they lie in */
    int misalignment; /* of its first element, from a sector */
} ArrayFacts;

#define UNKNOWN_ARRAY ((ArrayFacts){INFINITY, INFINITY, 0})

/* A kernel's arguments. */
typedef struct {
    int64_t grid[3];
    const Scalar *parameters;
    const ArrayFacts *arrays; /* by parameter too */
    double repeats;
    const Location *location; /* that names the launch */
    LocationList lines;
} Arguments;

typedef struct {
    double bytes;           /* in whole sectors */
    const int64_t *strides; /* of a load or a store, in bytes; or NULL */
    bool is_guessed;        /* its addresses depend on data */
} AccessTraffic;

/* The working state for one launch. Figures by op are totals over all blocks. */
typedef struct {
    Report *report;
    const AnalysedKernel *kernel;
    const Arguments *arguments;
    Profile profile;
    AccessTraffic *accesses; /* by op id */
    double distinct_bytes, moved_bytes;
} Workload;

/* ---- The whole (report.c) ---- */

void report_kernel(Report *report, const AnalysedKernel *kernel, const Arguments *arguments);

/* The steps of that, for a call with several launches. A launch adds no flops, and appends spans
 * whose weights are nanoseconds. */
Workload report_launch(Report *report, const AnalysedKernel *kernel, const Arguments *arguments,
                       TimelineSpanList *spans);
void report_assumptions(Report *report, const Profile *profile);
void report_finish(Report *report, const Location *location); /* that of the function called */

double spans_weight(const TimelineSpanList *spans);
double report_compute_ns(const Report *report);
double report_memory_rate(const Report *report, double distinct_bytes);

Cost *report_line(Report *report, const Location *location);
void report_note(Report *report, const Location *location, const char *text);

/* ---- Its parts, in the order that they run ---- */

void count_flops(Report *report, const Profile *profile, double repeats); /* flops.c */
double op_flops(const Profile *profile, const Op *op);
void count_sectors(Workload *workload);                         /* sectors.c */
void count_traffic(Workload *workload);                         /* traffic.c */
void count_peaks(Workload *workload);                           /* peaks.c */
void predict_time(Workload *workload, TimelineSpanList *spans); /* timing.c */

/* The size of the array that an access goes to. */
double array_bytes_of(const Workload *workload, const Op *access);

/* A box of elements, as runs that no gap of a whole sector breaks. Its strides are in bytes. */
typedef struct {
    double count, bytes;
} Runs;

Runs box_runs(int element_bytes, int rank, const int64_t *extents, const int64_t *strides);
double runs_footprint(Runs runs); /* the bytes of their sectors */

#endif
