/* The order of the shared passes. */
#include "ir/axis_facts.h"
#include "passes/passes.h"

static Function *after(const char *pass, Function *function, const PassObserver *observer) {
    if (observer)
        observer->observe(observer->data, pass, function);
    return function;
}

static Function *without_dead_code(Function *function, const PassObserver *observer) {
    remove_dead_code(function);
    return after("remove_dead_code", function, observer);
}

static Function *with_invariants_hoisted(Function *function, const PassObserver *observer) {
    hoist_invariants(function);
    return after("hoist_invariants", function, observer);
}

Function *decide_rounding(Function *function, const PassObserver *observer) {
    mark_softmax(function);
    return after("fuse_multiply_add", fuse_multiply_add(function), observer);
}

Function *optimise(Function *function, const PassObserver *observer) {
    /* Dead uses must go before contraction counts uses. */
    function = without_dead_code(function, observer);
    if (!function->hints.fixed_rounding)
        function = decide_rounding(function, observer);
    function = after("count_while_loops", count_while_loops(function), observer);
    function = after("canonicalise_induction_variables", canonicalise_induction_variables(function),
                     observer);
    function = with_invariants_hoisted(function, observer);
    facts_propagate(function);
    /* Ops from different loops may now stand side by side. */
    function = after("simplify", simplify(function), observer);
    return without_dead_code(function, observer);
}

Function *lower(const Function *function, Arithmetic arithmetic, const PassObserver *observer) {
    Function *lowered = after("lower_index", lower_index(function), observer);
    lowered = after("orient_indexed", orient_indexed(lowered), observer);
    lowered = after("lower_arithmetic", lower_arithmetic(lowered, arithmetic), observer);
    lowered = without_dead_code(lowered, observer);
    return with_invariants_hoisted(lowered, observer);
}
