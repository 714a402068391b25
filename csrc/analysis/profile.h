/* How often each op runs over a whole grid, and how much of each access is inside its array. */
#ifndef TILEWRIGHT_ANALYSIS_PROFILE_H
#define TILEWRIGHT_ANALYSIS_PROFILE_H

#include "analysis/scalars.h"

/* Each row: what had to be assumed of an op, and how a report says so. */
#define GUESSES(X)                                                                                 \
    X(GUESS_NONE, NULL)                                                                            \
    X(GUESS_BRANCH, "this branch depends on data; each side is taken half the time")               \
    X(GUESS_STAYS, "this exit depends on data; it is not taken")                                   \
    X(GUESS_ONE_TRIP, "this loop's length depends on data; one trip is counted")                   \
    X(GUESS_MOST_TRIPS, "this loop's length depends on data; the most that it can be is counted")  \
    X(GUESS_LATER_TRIPS, "this loop is too long to follow; its later trips are taken to be alike") \
    X(GUESS_CUT_SHORT, "this loop is too long to follow; only its first trips are counted")

#define X(guess, text) guess,
typedef enum { GUESSES(X) } Guess;
#undef X

typedef struct {
    double runs;
    double elements; /* that a load or a store moves, in all its runs */
    Range *reached;  /* by those, along each axis; NULL if none is */
    Guess guess;
} OpCounts;

typedef struct {
    const Function *function;
    const int64_t *grid;
    const Scalar *parameters;
    ValueList wanted; /* scalars to follow, beside those that steer control flow and accesses */
} ProfileRequest;

typedef struct {
    const Function *function;
    double blocks;
    OpCounts *ops;   /* by id; those inside a combine function are left out */
    Range *spans;    /* of the scalars that were followed, by id */
    bool is_sampled; /* blocks and trips were too varied to count one by one */
    AtomList variables;
    int64_t *variable_values;
} Profile;

Profile profile_kernel(const ProfileRequest *request);

static inline double profile_runs(const Profile *profile, const Op *op) {
    return profile->ops[op->id].runs;
}

/* The mean over the times that the loop is reached. */
double profile_trips(const Profile *profile, const Op *loop);

/* These give the call's value to every variable. */
int64_t profile_dim(const Profile *profile, const Dim *dim);
int64_t profile_extent(const Profile *profile, const Type *type, int axis);
double profile_size(const Profile *profile, const Type *type);

static inline bool op_is_loop(const Op *op) {
    return op->code == OP_FOR || op->code == OP_LOOP;
}

#endif
