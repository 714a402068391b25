/* What grouping, tiling and emission share.
 *
 * A kernel stores some arrays. Its variables count along their axes and along those that it
 * reduces. A node is a value at a point, which gives each axis a coordinate: a dim that is affine
 * in the variables. Views only change the point, so they compose and cost nothing. Once each
 * variable has a size, a node is a tile with an axis for each variable that it depends on.
 *
 *     y = x.T / sum(x.T, 1)     variables i, j; and k, which the sum consumes
 *
 *     div at (i, j)  ->  load x at (j, i)
 *                    ->  sum at (i, 0), along k  ->  load x at (k, i)
 */
#ifndef TILEWRIGHT_PASSES_TENSOR_GRAPH_H
#define TILEWRIGHT_PASSES_TENSOR_GRAPH_H

#include "passes/tensor/rewrite/rewrites.h"

enum { MOST_VARIABLES = 64, MOST_SOURCES = 6, MOST_WORK = 1 << 20 };

typedef uint64_t VariableSet;
typedef struct FusionNode FusionNode;
typedef LIST_OF(FusionNode *) NodeList;

#define ALL_VARIABLES (~(VariableSet)0)

/* All but counters are derived, and have no loop or blocks of their own. */
typedef enum {
    VARIABLE_COUNTER,
    VARIABLE_GATHERED,  /* the values of the node `positions` */
    VARIABLE_SHIFTED,   /* `definition`, which may leave its extent, as in a part of a `concat` */
    VARIABLE_QUOTIENT,  /* of `parent` by `divisor`, as under a reshape that merged two axes */
    VARIABLE_REMAINDER, /* likewise */
    VARIABLE_DIVIDED,   /* `dividend / divisor`: a quotient that has no axis of its own */
    VARIABLE_WRAPPED,   /* `dividend % divisor`, likewise */
} VariableKind;

typedef struct Variable {
    VariableKind kind;
    VariableSet bit;
    const Dim *symbol, *extent;
    VariableSet bases; /* that it is derived from, directly or not */
    FusionNode *positions;
    const Dim *definition;
    struct Variable *parent, *dividend;
    int64_t divisor;

    const Dim *units;     /* the blocks that the author split it among, or NULL */
    bool is_inner;        /* a reduction or a product consumes it */
    bool is_local;        /* each block runs over all of it */
    bool is_whole;        /* in one tile, so that several consumers can share it */
    NodeList sweep;       /* the reductions and products that one loop along it computes */
    int64_t granule;      /* its size is 1 or a multiple of this, so that tiles divide as it does */
    int64_t period;       /* if not 0, a size that divides this keeps a wrapped part of it affine */
    int64_t size;         /* of a tile along it */
    int64_t largest_size; /* for calls in which its extent is short; else 0 */

    /* The variable whose tile axis it runs along: itself, or what a shifted one follows step for
     * step. NULL if there is none, so that an address which holds it needs a gather. */
    const struct Variable *follows;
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
    VariableSet uses;           /* in its point */
    VariableSet context;        /* in the points of all that it is computed for */
    bool is_factor;             /* of a product */
    VariableSet factor_repeats; /* that the factor which it is part of does not run along */
    double overlap;             /* how many windows hold each of its elements; or 0 */
    int depth, visit;

    /* It is loaded, or is a host scalar, or is computed from its operands. */
    BufferAddress address;
    NodeList operands;
    Variable *along;  /* that it reduces, scans or contracts along */
    VariableSet made; /* that it derives for its operands */

    VariableSet reaches; /* that its tile depends on; set by tiling */
    bool is_measured;
    struct EmittedTile *tile;
    FusionNode *assumed; /* the operand that a select gives, in a branch where its mask is full */
    Value **results;     /* of its reduction, or of the loop of its sweep */
};

typedef struct {
    FusionNode *node;
    BufferAddress address;
    const Op *put; /* if it is scattered; else NULL */
    FusionNode *mask;
    VariableSet gathered; /* from its positions */
} KernelStore;

/* The loaded arrays and the reductions that a value is most directly computed from. */
typedef struct {
    int count;
    const Value *items[MOST_SOURCES];
} Sources;

struct FusedKernel {
    const Op *op; /* where it runs */
    LIST_OF(Variable *) variables;
    VariableSet domain;
    NodeList nodes;
    LIST_OF(KernelStore) stores;
    bool is_flat, takes_more_stores;
    Variable *scanned; /* its one store is of a scan that loops along this */
    bool has_product, has_windows;
    bool unfolds_windows;   /* see rewrite/windows.h */
    int warps;              /* that its tiles need; or 0, to leave that to the back end */
    int64_t whole_elements; /* the product of the whole variables' bounds */
    TensorLaunch launch;
};

/* What is known of a value, and what has been decided. */
typedef struct {
    const Value *value;
    TensorBuffer *home;
    bool is_on_host;
    bool is_given;          /* a reference, or a value that control flow leaves in its home */
    bool inherits_home;     /* a join, from an operand that is not needed again */
    bool is_launched;       /* an argument of an author's kernel */
    bool is_used_in_place;  /* a reference that is launched on, or written after it is made */
    const char *must_store; /* why, or NULL */
    bool is_fetched;        /* and then read by the host */
    bool is_dense;          /* it can be computed at a flat point */
    bool has_windows; /* it repeats elements, as sliding windows do, so it is large to store */
    bool has_product; /* among what it is computed from, if nothing is stored */
    const Op
        *double_buffered_by; /* a write that puts it in the spare of a reference that it reads */
    const Op *copies_border; /* for that: the write itself, or its loop if once is enough */
    int work;                /* per element, if nothing before it were stored */
    int expiry;              /* the time of the first write to memory that it depends on */
    int last_use;            /* of it, or of anything that may be computed from it lazily */
    Sources sources;
    NodeList demands;
} ValuePlan;

typedef struct {
    Context *context;
    Function *function;
    TensorTarget target;
    CostModel model;
    const Distribution *distributions;
    int *starts, *ends; /* the time of each op, and of the last op inside it, by id */
    ValuePlan *values;  /* by id */
    StepList *steps;    /* that each op gives rise to, by id */
    LIST_OF(FusedKernel *) kernels;
    const bool *is_scores, *is_light; /* by value id: see rewrite/rematerialise.c */
    int visits;
    Schedule *schedule;
} FusionPlanner;

static inline ValuePlan *plan_of(const FusionPlanner *planner, const Value *value) {
    return &planner->values[value->id];
}

static inline int64_t bound_of(const Dim *extent) {
    return dim_range(extent).high;
}

/* Runs over the variables of `kernel` that are in `set`, in the order that they were made. */
#define FOR_EACH_VARIABLE(variable, kernel, set)                                                   \
    for (Variable *variable = next_variable(kernel, set, 0); variable;                             \
         variable = next_variable(kernel, set, variable->bit))

static inline Variable *next_variable(const FusedKernel *kernel, VariableSet set,
                                      VariableSet after) {
    set &= after ? ~(after | (after - 1)) : ALL_VARIABLES;
    int number = set ? __builtin_ctzll(set) : MOST_VARIABLES;
    return number < kernel->variables.count ? kernel->variables.items[number] : NULL;
}

/* Whether the kernel computes it as a matrix product, and does not load it. */
static inline bool node_is_product(const FusionNode *node) {
    return node->along && node->value->op->code == OP_MMA;
}

/* The list must not grow meanwhile. */
#define FOR_EACH_NODE(node, list)                                                                  \
    for (FusionNode **node##_at = (list)->items, *node = listed_node(list, node##_at); node;       \
         node = listed_node(list, ++node##_at))

static inline FusionNode *listed_node(const NodeList *list, FusionNode **at) {
    return at && at < list->items + list->count ? *at : NULL;
}

/* ---- The stages ---- */

void analyse_values(FusionPlanner *planner); /* group/values.c */
void group_kernels(FusionPlanner *planner);  /* group/grouping.c */

void choose_tiles(FusionPlanner *planner, FusedKernel *kernel);
void emit_tensor_kernel(FusionPlanner *planner, FusedKernel *kernel, TensorLaunch *launch);
void add_narrow_launches(FusionPlanner *planner, FusedKernel *kernel); /* tile/short_extents.c */
void plan_memory(FusionPlanner *planner);                              /* memory.c */

/* ---- group/index_maps.c ---- */

Variable *add_variable(FusionPlanner *planner, FusedKernel *kernel, const Dim *extent);
VariableSet variables_in(const FusedKernel *kernel, const Dim *dim);
Variable *variable_in_term(const FusedKernel *kernel, const Term *term);

/* The variable that `dim` is, or NULL. */
Variable *variable_named_by(const FusedKernel *kernel, const Dim *dim);

/* The host scalar that a name in a dim stands for. */
const Value *scalar_named(const FusionPlanner *planner, const char *name);
const Dim *dim_of_scalar(FusionPlanner *planner, const Value *scalar);

/* With no variable, the part of `dim` that has none. */
const Dim *coefficient_of(FusionPlanner *planner, const FusedKernel *kernel, const Dim *dim,
                          const Variable *variable);

int count_coordinates(const IndexMap *point, const Type *type);
bool points_equal(const IndexMap *left, const IndexMap *right, const Type *type);

/* The point of a view's operand, given that of its result. */
IndexMap point_through_view(FusionPlanner *planner, const Op *view, const IndexMap *point);

/* `type` is that of the point, which may be any reshaping of a row-major buffer. */
BufferAddress address_in(FusionPlanner *planner, TensorBuffer *buffer, const Type *type,
                         const IndexMap *point);

/* The variable along the result of a sort, or NULL if that has one element for each row. */
Variable *variable_of_ranks(const FusionNode *sort);

/* ---- group/sweeps.c ---- */

/* The node under a member of a sweep that is computed from the sweep's running maximum, and the
 * node of that maximum; or NULL. */
FusionNode *running_exponential_of(FusionNode *member, FusionNode **maximum);

/* ---- tile/ ---- */

/* The extent that one block covers of a variable that is not simply cut into tiles; else NULL. */
const Dim *share_of(FusionPlanner *planner, const Variable *variable);

/* The variables of a product, by which of its factors depend on them. */
typedef struct {
    VariableSet batch, rows, columns;
} ProductRoles;

ProductRoles product_roles(const FusionNode *product);
bool product_needs_mma(const FusionNode *product);

#endif
