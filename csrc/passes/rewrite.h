/* Passes that replace ops do so by building the function anew. The builder then applies folding
 * and CSE to whatever a rule exposes, facts stay right, and the old function stays as it was. */
#ifndef TILEWRIGHT_PASSES_REWRITE_H
#define TILEWRIGHT_PASSES_REWRITE_H

#include "ir/builder.h"

typedef struct Rewriter Rewriter;

/* Sees each old op in order, with the builder at its place and location. To replace it, a rule
 * builds, calls `rewrite_replace` for each result, and returns true. Otherwise it is copied. */
typedef bool (*RewriteRule)(Rewriter *rewriter, const Op *op);

struct Rewriter {
    Builder *builder;
    const Function *old;
    RewriteRule rule;
    void *data;          /* the rule's own */
    bool index_as_int64; /* copied types lose the `index` dtype */
    Value **values;      /* the new value for each old id */
    Op **ops;            /* the new op for each old op with regions */
};

/* Copies the header and the parameters. The caller may then append parameters or build a
 * prologue, before `rewrite_run` goes through the body. */
Rewriter *rewrite_begin(const Function *old, RewriteRule rule, void *data);
Function *rewrite_run(Rewriter *rewriter);

/* For rules that place ops themselves. `rewrite_op` tries the rule first; `rewrite_copy` tries it
 * only inside the op's regions. */
void rewrite_block(Rewriter *rewriter, const Block *block);
void rewrite_op(Rewriter *rewriter, const Op *op);
void rewrite_copy(Rewriter *rewriter, const Op *op);

/* Replaces an op that has no regions with another on the same operands. */
Value *rewrite_with(Rewriter *rewriter, const Op *op, Opcode code, Attributes attributes);

/* Between `rewrite_open` and `rewrite_close`, the caller fills the regions of the copy. It may make
 * a loop carry more values, which each exit to that loop must then give. */
Op *rewrite_open(Rewriter *rewriter, const Op *op, ValueList more_carried);
void rewrite_exit(Rewriter *rewriter, const Op *exit, ValueList more);
void rewrite_close(Rewriter *rewriter, const Op *op);

#define NO_VALUES ((ValueList){0})
#define VALUE_LIST(...)                                                                            \
    ((ValueList){(Value *[]){__VA_ARGS__}, COUNT_OF(((Value *[]){__VA_ARGS__})), 0})

Value *rewrite_value(const Rewriter *rewriter, const Value *old);
Value **rewrite_operands(const Rewriter *rewriter, const Op *old);
void rewrite_replace(Rewriter *rewriter, const Value *old, Value *replacement);

#endif
