/* The order of work from the front end's IR to C or PTX. */
#include "runtime/plan.h"

#include "runtime/sequence.h"

#include <stdlib.h>

static void check_pass(void *data, const char *pass, Function *function) {
    Plan *plan = data;
    function_verify(function);
    const char *text = function_print(function);
    LIST_APPEND(function->context, &plan->passes, (PassText){pass, text});
    if (strcmp(text, function_print(function_parse(function->context, text))) != 0)
        context_fail(function->context, ERROR_INTERNAL, NULL,
                     "after the pass '%s', the IR does not survive printing and parsing", pass);
}

static const Function *observed(const PassObserver *observer, const char *pass,
                                const Function *function) {
    if (observer)
        observer->observe(observer->data, pass, (Function *)function);
    return function;
}

void plan_compile(Plan *plan, Function *function) {
    const PassObserver *observer = plan->checks_passes ? &(PassObserver){check_pass, plan} : NULL;
    if (function->is_tensor) {
        sequence_compile(plan, function, observer);
        return;
    }
    plan->optimised = optimise(function, observer);
    plan->effects = find_parameter_effects(plan->optimised);
    const Function *lowered = lower_messages(plan->optimised, &plan->log);
    if (plan->log.is_used)
        observed(observer, "lower_messages", lowered);
    if (plan->has_flat_grid)
        lowered = observed(observer, "flatten_grid", flatten_grid(lowered));
    if (plan->device->kind == DEVICE_CPU) {
        CpuProgram program = cpu_generate(lowered, observer);
        plan->source = program.source;
        plan->record = program.record;
        plan->cpu.scratch_bytes = program.scratch_bytes;
        plan->cpu.block_cost = program.block_cost;
    } else {
        const GpuTarget *target = gpu_target_without(function->context, &plan->device->target,
                                                     getenv("TILEWRIGHT_GPU_DISABLE"));
        plan->ptx = ptx_generate(lowered, target, observer);
        plan->source = plan->ptx.source;
        plan->record = plan->ptx.record;
    }
}
