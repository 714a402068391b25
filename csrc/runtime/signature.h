/* What a kernel's annotations ask of its arguments, and how its dims follow from their shapes. */
#ifndef TILEWRIGHT_RUNTIME_SIGNATURE_H
#define TILEWRIGHT_RUNTIME_SIGNATURE_H

#include "ir/ir.h"

/* Each row: the kind, and its name in Python. */
#define RULE_KINDS(X)                                                                              \
    X(RULE_ANY, "any")                                                                             \
    X(RULE_CONSTANT, "constant")                                                                   \
    X(RULE_SCALAR, "scalar")                                                                       \
    X(RULE_ARRAY, "array")                                                                         \
    X(RULE_LIST, "list")         /* of arrays that follow items[0] */                              \
    X(RULE_TUPLE, "tuple")       /* with a rule for each item */                                   \
    X(RULE_REPEATED, "repeated") /* a tuple of any length, whose items follow items[0] */

#define X(kind, name) kind,
typedef enum { RULE_KINDS(X) } RuleKind;
#undef X

typedef LIST_OF(int) AxisList;

typedef struct Rule {
    RuleKind kind;
    bool allows_none;
    bool is_wide;  /* an array's extents and strides are int64 */
    bool is_typed; /* a scalar with `dtype`, or an array with `dtype` and `shape` */
    DType dtype;
    LIST_OF(const Dim *) shape;
    AxisList static_extents, static_strides; /* negative axes count from the end */
    LIST_OF(struct Rule) items;
} Rule;

/* For an item of a tuple or a list. A rule with no items, such as "constant", holds for each. */
static inline const Rule *rule_of_item(const Rule *rule, int index) {
    return rule->items.count ? &rule->items.items[rule->kind == RULE_TUPLE ? index : 0] : rule;
}

/* One way to find a variable: from an extent whose dim holds no other unknown. */
typedef struct {
    int variable;
    const Rule *rule;
    int axis;
    bool is_linear;
} Equation;

typedef struct {
    Rule parameters; /* a tuple */
    AtomList variables;
    LIST_OF(Equation) equations; /* in the order to try them; one variable's are adjacent */
} Signature;

/* Fills in the variables and equations, or refuses a signature that leaves a dim unknown. */
void signature_plan_dims(Context *context, Signature *signature);

/* A value of `dim` to compile for when there is no array: one that aligns rows, if any does. */
int64_t dim_example(Context *context, const Dim *dim);

#endif
