/* A static profile, by abstract interpretation of the kernel's scalars over intervals.
 *
 * One walk covers a whole range of blocks or loop iterations. If every branch, trip count and array
 * edge is the same across that range, the walk counts all of it at once. If not, the walk stops and
 * names the induction variables that made the difference, and the range of the outermost one is
 * split in two. So counts are exact, and the time taken depends on the number of distinct cases and
 * not on the number of blocks.
 *
 * If there are too many cases, profiling starts again at a coarser resolution, where one sample
 * stands for each range that is still undecided after a few splits. */
#include "analysis/profile.h"

#include "analysis/control_slice.h"

#include <math.h>

enum {
    GRID_AXES = 3,
    FUEL = 60000,              /* scalar ops that one attempt may run */
    OUT_OF_FUEL = SOURCE_DATA, /* which is never a reason to split */
    LONGEST_BELIEVED_LOOP = 1 << 20,
    PEELING_SPLITS = 2,
};

typedef struct {
    int splits;
    uint64_t serial_trips;
} Resolution;

/* Tried in order. The last one always finishes. */
static const Resolution RESOLUTIONS[] = {{64, 4096}, {9, 256}, {5, 16}, {0, 1}};

/* One op's share of a walk. Those that run as often as the op before them are not entered. */
typedef struct {
    const Op *op;
    double runs, elements;
} WalkEntry;

typedef struct {
    double leaving, repeating; /* the runs that have reached its `yield` and its `next` exits */
} Flow;

typedef struct {
    Context *context;
    const ProfileRequest *request;
    Profile profile;
    ControlSlice slice;
    const Resolution *resolution;
    Scalar *values, *incoming; /* the second holds what a loop will carry into its next trip */
    Scalar block_index[GRID_AXES];
    Flow *flows;
    LIST_OF(WalkEntry) entries;
    uint64_t
        undecided; /* the variables that left a condition undecided; if any, the walk unwinds */
    int64_t fuel;
    int samples;
    bool has_repeated; /* the innermost `loop` has had a trip */

    /* Only for `sample_kernel`. */
    SampleVisitor visit;
    void *visitor_data;
    uint64_t budget; /* the samples left for the axes and loops within the present one */
} Walker;

/* A grid axis, or the counter of `loop`: `start + step * position`. */
typedef struct {
    const Op *loop;
    int level; /* the axes come first, then each depth of nesting */
    int64_t start, step;
} InductionVariable;

static void walk_block(Walker *walker, const Block *block, double runs);
static void walk_grid(Walker *walker, int level, double runs);

static Scalar value_of(const Walker *walker, const Value *value) {
    return walker->values[value->id];
}

static void assign(Walker *walker, const Value *value, Scalar scalar) {
    Range *span = &walker->profile.spans[value->id];
    walker->values[value->id] = scalar;
    *span = range_union(*span, scalar.range);
}

static bool can_give_up(const Walker *walker) {
    return walker->resolution->splits > 0;
}

static void assumption(Walker *walker, const Op *op, Assumption assumption) {
    walker->profile.ops[op->id].assumption = assumption;
}

/* Stops the walk if splitting the ranges of `sources` might decide a condition. Splitting cannot
 * decide one that depends on loaded data. */
static bool needs_split(Walker *walker, uint64_t sources) {
    walker->undecided |= sources & SOURCE_DATA ? 0 : sources;
    return walker->undecided != 0;
}

/* ---- Ranges of blocks and trips ---- */

/* Counters nested too deeply for a bit of their own are as unknown as data. */
static uint64_t source_of(const InductionVariable *counter) {
    return counter->level < 63 ? (uint64_t)2 << counter->level : SOURCE_DATA;
}

static uint64_t sources_outside(const InductionVariable *counter) {
    return source_of(counter) == SOURCE_DATA ? UINT64_MAX : source_of(counter) - 1;
}

static void walk_piece(Walker *walker, const InductionVariable *counter, uint64_t first,
                       uint64_t count, double runs) {
    int64_t from = (int64_t)((uint64_t)counter->start + (uint64_t)counter->step * first);
    int64_t to = (int64_t)((uint64_t)from + (uint64_t)counter->step * (count - 1));
    Scalar value = scalar_within((Range){MINIMUM(from, to), MAXIMUM(from, to)}, source_of(counter));
    if (counter->loop) {
        assign(walker, counter->loop->regions[0]->arguments.items[0], value);
        walk_block(walker, counter->loop->regions[0], runs);
    } else {
        walker->block_index[counter->level] = value;
        walk_grid(walker, counter->level + 1, runs);
    }
}

double sample_fraction(int number) {
    return fmod(0.5 + 0.6180339887 * number, 1);
}

static void walk_sample(Walker *walker, const InductionVariable *counter, uint64_t first,
                        uint64_t count, double runs) {
    double fraction = sample_fraction(walker->samples++);
    walker->profile.is_sampled |= count > 1;
    walk_piece(walker, counter, first + (uint64_t)(fraction * (double)count), 1,
               runs * (double)count);
}

/* Cuts the range into as many equal strata as the budget allows, and samples each. */
static void walk_strata(Walker *walker, const InductionVariable *counter, uint64_t count,
                        double runs) {
    uint64_t budget = walker->budget, strata = MINIMUM(count, budget);
    walker->budget = budget / strata;
    for (uint64_t stratum = 0, first = 0; stratum < strata; stratum++) {
        uint64_t length = (count - first) / (strata - stratum);
        walk_sample(walker, counter, first, length, runs);
        first += length;
    }
    walker->budget = budget;
}

/* The last position, and then the first, are those most likely to differ from the rest. */
static void sweep(Walker *walker, const InductionVariable *counter, uint64_t first, uint64_t count,
                  double runs, int splits) {
    if (count == 0 || walker->undecided)
        return;
    if (walker->visit) {
        walk_strata(walker, counter, count, runs);
        return;
    }
    int entered = walker->entries.count;
    if (can_give_up(walker)) {
        walk_piece(walker, counter, first, count, runs * (double)count);
        if (!walker->undecided || walker->undecided & sources_outside(counter))
            return;
    }
    walker->undecided = 0;
    walker->entries.count = entered;
    if (splits >= walker->resolution->splits) {
        walk_sample(walker, counter, first, count, runs);
        return;
    }
    uint64_t head = splits >= PEELING_SPLITS ? count / 2 : splits ? 1 : count - 1;
    sweep(walker, counter, first, head, runs, splits + 1);
    sweep(walker, counter, first + head, count - head, runs, splits + 1);
}

static void walk_grid(Walker *walker, int level, double runs) {
    if (level == GRID_AXES)
        walk_block(walker, walker->profile.function->body, runs);
    else
        sweep(walker, &(InductionVariable){.level = level, .step = 1}, 0,
              (uint64_t)walker->request->grid[level], runs, 0);
}

/* ---- Control flow ---- */

/* Several exits are reached together only if data chooses among them. */
static Scalar join(Scalar earlier, Scalar later, bool is_first) {
    return is_first ? later : scalar_within(range_union(earlier.range, later.range), SOURCE_DATA);
}

static void walk_exit(Walker *walker, const Op *exit, double runs) {
    if (!exit->target)
        return;
    Flow *flow = &walker->flows[exit->target->id];
    bool is_next = exit->code == OP_NEXT;
    double *reached = is_next ? &flow->repeating : &flow->leaving;
    Value *const *targets =
        is_next ? exit->target->regions[0]->arguments.items + loop_first_carried(exit->target)
                : exit->target->results.items;
    for (int position = 0; position < exit->operands.count; position++) {
        Scalar *incoming = &walker->incoming[targets[position]->id];
        *incoming = join(*incoming, value_of(walker, op_operand(exit, position)), *reached == 0);
    }
    *reached += runs;
}

/* Whether a side of a branch ends a loop or the kernel. */
static bool side_leaves(const Op *branch, int side) {
    const Op *last = branch->regions[side]->last;
    return last->code == OP_YIELD && (!last->target || op_is_loop(last->target));
}

static double guess_branch(Walker *walker, const Op *branch) {
    if (branch->attributes.rare)
        return 0;
    if (side_leaves(branch, 0) == side_leaves(branch, 1)) {
        assumption(walker, branch, ASSUME_BRANCH);
        return 0.5;
    }
    assumption(walker, branch, walker->has_repeated ? ASSUME_ONE_TRIP : ASSUME_STAYS);
    return side_leaves(branch, 0) == walker->has_repeated;
}

static void walk_branch(Walker *walker, const Op *branch, double runs) {
    Scalar condition = value_of(walker, op_operand(branch, 0));
    if (needs_split(walker, condition.sources))
        return;
    double taken = condition.sources ? guess_branch(walker, branch) : condition.range.low != 0;
    walk_block(walker, branch->regions[0], runs * taken);
    walk_block(walker, branch->regions[1], runs * (1 - taken));
}

/* Returns its number of trips. */
static uint64_t begin_counter(Walker *walker, const Op *loop, InductionVariable *counter) {
    Scalar start = value_of(walker, op_operand(loop, 0));
    Scalar stop = value_of(walker, op_operand(loop, 1));
    Scalar step = value_of(walker, op_operand(loop, 2));
    uint64_t sources = start.sources | stop.sources | step.sources;
    if (needs_split(walker, sources))
        return 0;
    *counter =
        (InductionVariable){loop, GRID_AXES + loop->block->depth, start.range.low, step.range.low};
    uint64_t trips = range_length(start.range.low, stop.range.high, step.range.low);
    if (!sources)
        return trips;
    bool is_bounded = step.range.low > 0 && trips <= LONGEST_BELIEVED_LOOP;
    assumption(walker, loop, is_bounded ? ASSUME_MOST_TRIPS : ASSUME_ONE_TRIP);
    counter->start = MAXIMUM(counter->start, 0);
    return is_bounded ? trips : 1;
}

/* Returns the runs that go on to another trip. */
static double walk_trip(Walker *walker, const Op *loop, double runs) {
    const ValueList *arguments = &loop->regions[0]->arguments;
    for (int position = loop_first_carried(loop); position < arguments->count; position++)
        assign(walker, arguments->items[position],
               walker->incoming[arguments->items[position]->id]);
    Flow *flow = &walker->flows[loop->id];
    flow->repeating = 0;
    walk_block(walker, loop->regions[0], runs);
    return flow->repeating;
}

/* Multiplies all that has been counted from entry `first` on. */
static void scale_entries(Walker *walker, int first, double factor) {
    for (int position = first; position < walker->entries.count; position++) {
        walker->entries.items[position].runs *= factor;
        walker->entries.items[position].elements *= factor;
    }
}

/* Ends a loop as a `yield` of what it carries would. */
static void finish_loop(Walker *walker, const Op *loop, double runs, bool knows_carried) {
    Flow *flow = &walker->flows[loop->id];
    for (int position = 0; runs > 0 && position < loop->results.count; position++) {
        Scalar *result = &walker->incoming[loop->results.items[position]->id];
        *result = knows_carried && flow->leaving == 0
                      ? walker->incoming[loop->regions[0]->arguments.items[position + 1]->id]
                      : UNKNOWN_SCALAR;
    }
    flow->leaving += runs;
}

static void walk_counted_loop(Walker *walker, const Op *loop, double runs) {
    InductionVariable counter = {0};
    uint64_t trips = begin_counter(walker, loop, &counter);
    if (!walker->slice.is_serial[loop->id]) {
        sweep(walker, &counter, 0, trips, runs, 0);
        finish_loop(walker, loop, runs, false);
        return;
    }
    uint64_t followed =
        MINIMUM(trips, walker->visit ? walker->budget : walker->resolution->serial_trips);
    uint64_t budget = walker->budget;
    walker->budget /= MAXIMUM(followed, 1);
    for (uint64_t trip = 0; trip < followed && runs > 0 && !walker->undecided; trip++) {
        int first_entry = walker->entries.count;
        assign(walker, loop->regions[0]->arguments.items[0],
               scalar_exactly((int64_t)((uint64_t)counter.start + (uint64_t)counter.step * trip)));
        runs = walk_trip(walker, loop, runs);
        if (runs > 0 && trip + 1 == followed && followed < trips) {
            assumption(walker, loop, ASSUME_LATER_TRIPS);
            scale_entries(walker, first_entry, (double)(trips - trip));
        }
    }
    walker->budget = budget;
    finish_loop(walker, loop, runs, followed == trips);
}

static void walk_open_loop(Walker *walker, const Op *loop, double runs) {
    bool outer_has_repeated = walker->has_repeated;
    for (walker->has_repeated = false; runs > 0 && !walker->undecided;
         walker->has_repeated = true) {
        runs = walk_trip(walker, loop, runs);
        if (walker->fuel < 0 && runs > 0) {
            assumption(walker, loop, ASSUME_CUT_SHORT);
            finish_loop(walker, loop, runs, false);
            break;
        }
    }
    walker->has_repeated = outer_has_repeated;
}

/* Returns the runs that go on to the next op. */
static double walk_control(Walker *walker, const Op *op, double runs) {
    walker->flows[op->id] = (Flow){0};
    const ValueList *arguments = &op->regions[0]->arguments;
    for (int carried = loop_first_carried(op); carried < arguments->count; carried++) {
        int initial = loop_first_initial(op) + carried - loop_first_carried(op);
        walker->incoming[arguments->items[carried]->id] = value_of(walker, op_operand(op, initial));
    }
    switch (op->code) {
    case OP_IF: walk_branch(walker, op, runs); break;
    case OP_FOR: walk_counted_loop(walker, op, runs); break;
    case OP_LOOP: walk_open_loop(walker, op, runs); break;
    default: walk_block(walker, op->regions[0], runs); break;
    }
    for (int position = 0; position < op->results.count; position++)
        assign(walker, op->results.items[position],
               walker->incoming[op->results.items[position]->id]);
    return walker->flows[op->id].leaving;
}

/* ---- Accesses and arithmetic ---- */

/* How many of a tile's positions on one axis are inside the array. If its position depends on data,
 * all are assumed to be. */
static double count_inside(Walker *walker, const Op *access, int axis, Range *reached) {
    Scalar extent = value_of(walker, access_axis(access, axis).extent);
    Scalar start = value_of(walker, access_axis(access, axis).start);
    int64_t length = access_type(access)->extents[axis];
    Range end = range_add(start.range, (Range){length, length});
    *reached = (Range){MAXIMUM(start.range.low, 0), MINIMUM(end.high, extent.range.high)};
    if (reached->high <= reached->low)
        return 0;
    if (start.range.low < 0 || end.high > extent.range.low)
        needs_split(walker, start.sources | extent.sources);
    return (double)MINIMUM(length, reached->high - reached->low);
}

static void walk_access(Walker *walker, const Op *access, double runs) {
    int rank = access_type(access)->rank;
    Range reached[MAX_RANK];
    double elements = runs;
    for (int axis = 0; axis < rank; axis++)
        elements *= count_inside(walker, access, axis, &reached[axis]);
    if (elements == 0 || walker->undecided)
        return;
    LIST_APPEND(walker->context, &walker->entries, (WalkEntry){access, .elements = elements});
    OpCounts *tally = &walker->profile.ops[access->id];
    if (!tally->reached)
        tally->reached = context_copy(walker->context, reached, rank, sizeof *reached);
    for (int axis = 0; axis < rank; axis++)
        tally->reached[axis] = range_union(tally->reached[axis], reached[axis]);
}

static Scalar evaluate(const Walker *walker, const Op *op) {
    switch (op->code) {
    case OP_CONSTANT: return scalar_from_bits(op_result(op)->type, op->attributes.bits);
    case OP_DIM: return scalar_exactly(profile_dim(&walker->profile, op->attributes.dim));
    case OP_BLOCK_INDEX: return walker->block_index[op->attributes.axis];
    case OP_BLOCK_COUNT: return scalar_exactly(walker->request->grid[op->attributes.axis]);
    default:
        if (op_is_scalar_arithmetic(op))
            return scalar_evaluate(op, walker->values);
        return scalar_within(op_result(op)->facts.range, SOURCE_DATA);
    }
}

static bool starts_stretch(const Op *op) {
    return !op->previous || op_has(op->previous, TRAIT_CONTROL);
}

static void walk_block(Walker *walker, const Block *block, double runs) {
    for (const Op *op = block->first; op && runs > 0 && !walker->undecided; op = op->next) {
        if (starts_stretch(op))
            LIST_APPEND(walker->context, &walker->entries, (WalkEntry){op, .runs = runs});
        if (walker->visit)
            walker->visit(walker->visitor_data, op, walker->values, runs);
        else if (op->code == OP_LOAD || op->code == OP_STORE)
            walk_access(walker, op, runs);
        if (op_has(op, TRAIT_CONTROL))
            runs = walk_control(walker, op, runs);
        else if (op_has(op, TRAIT_EXIT))
            walk_exit(walker, op, runs);
        else if (op->results.count && walker->slice.is_in_slice[op_result(op)->id])
            assign(walker, op_result(op), evaluate(walker, op));
        else
            continue;
        if (--walker->fuel < 0 && can_give_up(walker))
            walker->undecided |= OUT_OF_FUEL;
    }
}

/* ---- The whole ---- */

static void begin_attempt(Walker *walker) {
    const Function *function = walker->profile.function;
    walker->profile.ops = NEW_ARRAY(walker->context, OpCounts, function->op_count);
    walker->profile.is_sampled = false;
    walker->entries.count = 0;
    walker->undecided = 0;
    walker->fuel = FUEL;
    for (int id = 0; id < function->value_count; id++) {
        walker->values[id] = UNKNOWN_SCALAR;
        walker->profile.spans[id] = (Range){INT64_MAX, INT64_MIN};
    }
    for (int position = 0; position < function->parameters.count; position++)
        assign(walker, function->body->arguments.items[position],
               walker->request->parameters[position]);
}

static void add_up(Walker *walker) {
    OpCounts *tallies = walker->profile.ops;
    for (int position = 0; position < walker->entries.count; position++) {
        const WalkEntry *entry = &walker->entries.items[position];
        tallies[entry->op->id].runs += entry->runs;
        tallies[entry->op->id].elements += entry->elements;
    }
    FOR_EACH_NESTED_OP (op, walker->profile.function->body)
        if (!starts_stretch(op))
            tallies[op->id].runs = tallies[op->previous->id].runs;
}

static Profile profile_new(const ProfileRequest *request) {
    const Function *function = request->function;
    Context *context = function->context;
    const int64_t *grid = request->grid;
    Profile profile = {function, (double)grid[0] * (double)grid[1] * (double)grid[2],
                       .spans = NEW_ARRAY(context, Range, function->value_count),
                       .variable_values = NEW_ARRAY(context, int64_t, function->parameters.count)};
    for (int position = 0; position < function->parameters.count; position++) {
        const Atom *variable = function->parameters.items[position].variable;
        if (!variable)
            continue;
        profile.variable_values[profile.variables.count] = request->parameters[position].range.high;
        LIST_APPEND(context, &profile.variables, variable);
    }
    return profile;
}

static Walker walker_new(const ProfileRequest *request) {
    const Function *function = request->function;
    Context *context = function->context;
    return (Walker){context,
                    request,
                    profile_new(request),
                    find_control_slice(function, request->wanted),
                    RESOLUTIONS,
                    NEW_ARRAY(context, Scalar, function->value_count),
                    NEW_ARRAY(context, Scalar, function->value_count),
                    .flows = NEW_ARRAY(context, Flow, function->op_count)};
}

void sample_kernel(const ProfileRequest *request, int budget, SampleVisitor visit, void *data) {
    Walker walker = walker_new(request);
    walker.resolution = &RESOLUTIONS[COUNT_OF(RESOLUTIONS) - 1];
    walker.visit = visit;
    walker.visitor_data = data;
    walker.budget = (uint64_t)budget;
    begin_attempt(&walker);
    walk_grid(&walker, 0, 1);
}

Profile profile_kernel(const ProfileRequest *request) {
    Walker walker = walker_new(request);
    for (;; walker.resolution++) {
        begin_attempt(&walker);
        walk_grid(&walker, 0, 1);
        if (!walker.undecided)
            break;
    }
    add_up(&walker);
    return walker.profile;
}

/* The test of a `while` comes first in its body, and runs once more than the rest. */
double profile_trips(const Profile *profile, const Op *loop) {
    double trips = loop->code == OP_FOR ? profile_runs(profile, loop->regions[0]->first) : 0;
    for (int exit = 0; loop->code == OP_LOOP && exit < loop->exits.count; exit++)
        if (loop->exits.items[exit]->code == OP_NEXT)
            trips += profile_runs(profile, loop->exits.items[exit]);
    return trips > 0 ? trips / profile_runs(profile, loop) : 0;
}

int64_t profile_dim(const Profile *profile, const Dim *dim) {
    Context *context = profile->function->context;
    int64_t value;
    if (!dim_evaluate(dim, &profile->variables, profile->variable_values, &value))
        context_fail(context, ERROR_OVERFLOW, profile->function->location,
                     "%s overflows or divides by zero for these dims", dim_string(context, dim));
    return value;
}

int64_t profile_extent(const Profile *profile, const Type *type, int axis) {
    return type->extents[axis] == SYMBOLIC ? profile_dim(profile, type->dims[axis])
                                           : type->extents[axis];
}

double profile_size(const Profile *profile, const Type *type) {
    double size = 1;
    for (int axis = 0; axis < type->rank; axis++)
        size *= (double)profile_extent(profile, type, axis);
    return size;
}
