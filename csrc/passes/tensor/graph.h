/* What the stages of scheduling share.
 *
 * A kernel stores one array. Its variables count along that array's axes and along those that it
 * reduces. A node is a value at a point, which gives each axis a coordinate: a dim that is affine
 * in the variables. Views only change the point, so they compose and cost nothing. Once each
 * variable has a size, a node is a tile with an axis for each variable that it depends on. */
#ifndef TILEWRIGHT_PASSES_TENSOR_GRAPH_H
#define TILEWRIGHT_PASSES_TENSOR_GRAPH_H

#include "ir/builder.h"
#include "passes/tensor/schedule.h"

enum { MOST_VARIABLES = 64 };

typedef uint64_t VariableSet;
typedef struct FusionNode FusionNode;

typedef struct {
    VariableSet bit;
    const Dim *symbol, *extent;
    const Dim *units;      /* the blocks that the author split it among, or NULL */
    FusionNode *positions; /* it is no counter, but stands for this node's values */
    bool is_inner;         /* a reduction or a product consumes it */
    bool is_local;         /* each block runs over all of it */
    bool is_whole;         /* in one tile, so that several consumers can share it */
    int64_t widest;        /* the most that it may measure and still become whole */
    int64_t size;          /* of a tile along it */
} Variable;

typedef struct {
    bool is_flat; /* it has just one coordinate, which counts elements in row-major order */
    const Dim *coordinates[MAX_RANK];
} IndexMap;

typedef struct {
    TensorBuffer *buffer;
    const Dim *offset; /* in elements */
} BufferAddress;

typedef struct FusedKernel FusedKernel;

struct FusionNode {
    FusedKernel *kernel;
    const Value *value;
    IndexMap point;
    VariableSet uses;    /* in its point */
    VariableSet context; /* in the points of all that it is computed for */
    VariableSet reaches; /* that its tile depends on; set by tiling */
    bool is_measured;
    bool is_factor; /* of a product */
    int depth;

    BufferAddress
        address; /* if it is loaded; otherwise it is a host scalar, or computed from these: */
    LIST_OF(FusionNode *) operands;
    Variable *along; /* that it reduces, scans, contracts or takes along */
    struct EmittedTile *tile;
};

typedef LIST_OF(FusionNode *) NodeList;

struct FusedKernel {
    const Op *op; /* where it runs */
    LIST_OF(Variable *) variables;
    VariableSet domain;
    NodeList nodes;
    FusionNode *root;
    BufferAddress destination;
    Variable *scanned; /* the root is a scan that loops along it */
    bool has_product;
    int64_t whole_elements; /* the product of the whole variables' bounds */
    TensorLaunch launch;
};

/* What is known of a value, and what has been decided. */
typedef struct {
    const Value *value;
    TensorBuffer *home;
    bool is_on_host;
    bool is_given;    /* a reference, or a value that control flow leaves in its home */
    bool is_required; /* it must be stored */
    bool is_fetched;  /* and then read by the host */
    bool is_dense;    /* it can be computed at a flat point */
    int work;         /* per element, if nothing before it were stored */
    int expiry;       /* the time of the first write to memory that it depends on */
    NodeList demands;
} ValuePlan;

/* A target's tastes. Sizes count elements. */
typedef struct {
    int64_t tile;           /* for elementwise work */
    int64_t tile_of_rows;   /* for whole rows, which are gone over several times */
    int64_t looped_tile;    /* for what a block reduces as it streams by */
    int64_t run;            /* along a contiguous axis, at least */
    int64_t whole;          /* of all whole variables together */
    int64_t widest_product; /* of a row of a product that stays in its kernel */
    int64_t product_tile, rows, columns, depth_bytes;
    int64_t blocks; /* that keep the machine busy */
} TileHeuristics;

typedef struct {
    Context *context;
    Function *function;
    TensorTarget target;
    TileHeuristics heuristics;
    const Distribution *distributions;
    ValuePlan *values; /* by id */
    StepList *steps;   /* that each op gives rise to, by id */
    LIST_OF(FusedKernel *) kernels;
    Schedule *schedule;
} FusionPlanner;

static inline ValuePlan *plan_of(const FusionPlanner *planner, const Value *value) {
    return &planner->values[value->id];
}

/* Runs over the variables of `kernel` that are in `set`, in the order that they were made. */
#define FOR_EACH_VARIABLE(variable, kernel, set)                                                   \
    for (Variable *variable = next_variable(kernel, set, 0); variable;                             \
         variable = next_variable(kernel, set, variable->bit))

static inline Variable *next_variable(const FusedKernel *kernel, VariableSet set,
                                      VariableSet after) {
    set &= after ? ~(after | (after - 1)) : ~(VariableSet)0;
    int number = set ? __builtin_ctzll(set) : MOST_VARIABLES;
    return number < kernel->variables.count ? kernel->variables.items[number] : NULL;
}

static inline int64_t saturating_product(int64_t left, int64_t right) {
    return range_multiply((Range){left, left}, (Range){right, right}).high;
}

/* ---- placement.c ---- */

/* By value id. Refuses what cannot be placed. */
Distribution *infer_distributions(Function *function);

/* ---- shared_memory.c ---- */

void check_shared_memory(Function *function, const Distribution *distributions,
                         const GpuTarget *gpu);

/* ---- coordinates.c ---- */

/* Replaces each use of a mesh coordinate with an array of the coordinates of its elements' owners.
 */
Function *spread_coordinates(Function *function);

/* ---- splitting.c ---- */

/* Spells out the sums that blocks share, as a part for each block and then a sum of the parts. */
Function *split_sums(Function *function, const Distribution *distributions, TensorTarget target);

/* ---- combine_copies.c ---- */

/* What the combine function of `model` gives for these arguments, which have one shape. */
Value **build_combine_body(Builder *builder, const Op *model, Value *const *arguments);
Op *build_combine_like(Builder *builder, const Op *model, Attributes attributes,
                       Value *const *operands);

/* ---- survey.c ---- */

void survey_values(FusionPlanner *planner);
TensorBuffer *new_temporary(FusionPlanner *planner, const Type *type);

/* What an exit's operand becomes. */
const Value *exit_destination(const Op *exit, int position);

/* ---- points.c ---- */

Variable *add_variable(FusionPlanner *planner, FusedKernel *kernel, const Dim *extent);
VariableSet variables_in(const FusedKernel *kernel, const Dim *dim);

/* The variable that `dim` is, or NULL. */
Variable *variable_named_by(const FusedKernel *kernel, const Dim *dim);

/* The host scalar that a name in a dim stands for. */
const Value *scalar_named(const FusionPlanner *planner, const char *name);

/* With no variable, the part of `dim` that has none. */
const Dim *coefficient_of(FusionPlanner *planner, const FusedKernel *kernel, const Dim *dim,
                          const Variable *variable);

bool is_row_major(FusionPlanner *planner, const Op *argument);
int count_coordinates(const IndexMap *point, const Type *type);

/* The point of a view's operand, given that of its result. */
IndexMap point_through_view(FusionPlanner *planner, const Op *view, const IndexMap *point);

/* `type` is that of the point, which may be any reshaping of a row-major buffer. */
BufferAddress address_in(FusionPlanner *planner, TensorBuffer *buffer, const Type *type,
                         const IndexMap *point);

/* ---- admission.c ---- */

/* Whether a value is best computed within all the kernels that demand it. If so, their variables
 * are made to suit it. */
bool admit_value(FusionPlanner *planner, const Value *value);

/* Gives a reduction, scan or product its variable. */
void choose_along(FusionPlanner *planner, FusionNode *node);

/* ---- fusion.c, tiling.c, emit.c ---- */

void fuse_kernels(FusionPlanner *planner);
TileHeuristics tile_heuristics(TensorTarget target);
void choose_tiles(FusionPlanner *planner, FusedKernel *kernel);
void emit_tensor_kernel(FusionPlanner *planner, FusedKernel *kernel);

/* The extent that one block covers of a variable that is not simply cut into tiles; else NULL. */
const Dim *share_of(FusionPlanner *planner, const Variable *variable);

/* The variables of a product, by which of its factors depend on them. */
typedef struct {
    VariableSet batch, rows, columns;
} ProductRoles;

ProductRoles product_roles(const FusionNode *product);
bool product_needs_mma(const FusionNode *product);

#endif
