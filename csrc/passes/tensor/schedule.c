/* The order of the stages. */
#include "passes/tensor/graph.h"
#include "passes/tensor/host_sizes.h"
#include "passes/tensor/persistent.h"
#include "passes/tensor/rewrite/rematerialise.h"
#include "passes/tensor/rewrite/unpacking.h"
#include "passes/tensor/rewrite/windows.h"
#include "passes/tensor/tile/thread_meshes.h"

static Function *after(const char *pass, Function *function, const PassObserver *observer) {
    remove_dead_code(function);
    if (observer)
        observer->observe(observer->data, pass, function);
    return function;
}

static Function *rewrite(Function *function, TensorTarget target, const PassObserver *observer) {
    function = spread_coordinates(drop_loop_checks(function));
    const Distribution *written = infer_distributions(function);
    after("remove_dead_code", function, observer);
    if (target.gpu)
        check_shared_memory(function, written, target.gpu);
    function =
        after("view_rows_before_products", view_rows_before_products(function, written), observer);
    function = after("order_windows", order_windows(function, target), observer);
    function = after("stack_unpacked_fields", stack_unpacked_fields(function, target), observer);
    function = after("legalise_puts", legalise_puts(function, target), observer);
    function = after("split_sorts", split_sorts(function, target), observer);
    function = after("select_fills", select_fills(function), observer);
    function = after("merge_writes", merge_writes(function), observer);
    function = after("sum_picked_products", sum_picked_products(function), observer);
    function = after("merge_reductions", merge_reductions(function), observer);
    function = after("make_reductions_online", make_reductions_online(function, target), observer);
    function = after("chunk_products", chunk_products(function, target), observer);
    function = after("split_batches", split_batches(function, target), observer);
    function = after("split_sums", split_sums(function, infer_distributions(function)), observer);
    function = after("split_long_axes", split_long_axes(function, target), observer);
    function = decide_rounding(function, observer);
    remove_dead_code(function);
    return function;
}

LocationList lines_of_launch(const Op *launch, const Function *callee) {
    LocationList lines = {0};
    LIST_APPEND(callee->context, &lines, launch->location);
    FOR_EACH_NESTED_OP (op, callee->body)
        if (!is_authors_kernel(callee) && op->location && op->operands.count > 0)
            LIST_APPEND(callee->context, &lines, op->location);
    return lines;
}

static Schedule *new_schedule(Function *function) {
    Context *context = function->context;
    Schedule *schedule = NEW(context, Schedule);
    schedule->function = function;
    schedule->distributions = infer_distributions(function);
    FOR_EACH_OP (op, function->body)
        if (op->code == OP_OUTPUT)
            LIST_APPEND(context, &schedule->results, op_operand(op, 0)->type);
    schedule->effects =
        NEW_ARRAY(context, ParameterEffects, function->parameters.count + schedule->results.count);
    return schedule;
}

/* The kernel's main launch, and those for calls with smaller sizes, in the order to try them. */
static void make_launches(FusionPlanner *planner, FusedKernel *kernel) {
    TensorLaunch *launch = &kernel->launch;
    choose_tiles(planner, kernel);
    emit_tensor_kernel(planner, kernel, launch);
    if (add_smaller_blocks(planner, kernel))
        return;
    pass_sizes_from_host(planner, launch);
    TensorLaunch *plain = schedule_persistently(planner, kernel);
    add_narrow_launches(planner, kernel);
    for (int number = 0; number < launch->narrower.count; number++)
        pass_sizes_from_host(planner, launch->narrower.items[number]);
    if (plain)
        LIST_APPEND(planner->context, &launch->narrower, plain);
}

const Schedule *schedule_tensor_function(Function *function, TensorTarget target,
                                         const PassObserver *observer) {
    Context *context = function->context;
    function = rewrite(function, target, observer);
    RemarkList remarks = {0};
    const Function *placed = function;
    function = after("outline_placed", outline_placed(function, target, &remarks), observer);
    Schedule *schedule = new_schedule(function);
    schedule->placed = placed;
    schedule->remarks = remarks;
    FusionPlanner planner = {context,
                             function,
                             target,
                             cost_model(target),
                             schedule->distributions,
                             .starts = NEW_ARRAY(context, int, function->op_count),
                             .ends = NEW_ARRAY(context, int, function->op_count),
                             .values = NEW_ARRAY(context, ValuePlan, function->value_count),
                             .steps = NEW_ARRAY(context, StepList, function->op_count),
                             .schedule = schedule};
    analyse_values(&planner);
    group_kernels(&planner);
    for (int position = 0; position < planner.kernels.count; position++)
        make_launches(&planner, planner.kernels.items[position]);
    plan_memory(&planner);
    return schedule;
}
