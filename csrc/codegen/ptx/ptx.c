/* The PTX back end's outline: schedule, emit, finish, and wrap the result in a module. */
#include "codegen/ptx/code/depth_first.h"
#include "codegen/ptx/memory/async.h"
#include "codegen/ptx/memory/tensor_memory.h"

enum {
    USUAL_STAGES = 4,
    USUAL_SCRATCH_BYTES = 32 * 1024,
    LEAST_SCRATCH_BYTES = 8 * 1024,
    TENSOR_MAP_BYTES = 128,
    USUAL_PARAMETER_BYTES = 4096,
    MOST_PARAMETER_BYTES = 32764,
};

static int parameter_bits(const Value *parameter) {
    return dtype_bytes(held_dtype(parameter->type)) == 8 ? 64 : 32;
}

static void load_parameter(PtxGenerator *generator, const Value *parameter) {
    Code *code = generator->code;
    PtxProgram *program = &generator->program;
    DType dtype = held_dtype(parameter->type);
    int bits = parameter_bits(parameter);
    Operand value = compute(code, bits == 64 ? WIDTH_64 : WIDTH_32,
                            "ld.param.b%d %n, [parameter_%d]", bits, program->parameters.count);
    LIST_APPEND(generator->context, &program->parameters,
                (PtxParameter){parameter->position, NULL});
    value = element_wrapped(code, dtype, value);
    bind_scalar(generator, parameter,
                dtype == DTYPE_BOOL ? integer_compare(code, UNSIGNED, value, IS_UNEQUAL, word(0))
                                    : integer_resize(code, UNSIGNED, value, dtype_width(dtype)));
}

static PtxGenerator *generator_new(const GpuSchedule *schedule, SharedBudget budget) {
    const Function *function = schedule->function;
    Context *context = function->context;
    const BlockShape *shape = context_copy(context, &schedule->shape, 1, sizeof *shape);
    PtxGenerator *generator = NEW(context, PtxGenerator);
    *generator = (PtxGenerator){context,
                                function,
                                shape->target,
                                shape,
                                budget,
                                find_tile_usage(function),
                                find_rare_values(function),
                                NEW(context, Code),
                                NEW_ARRAY(context, ValueState, function->value_count),
                                .labels = NEW_ARRAY(context, OpLabels, function->op_count)};
    generator->program.record = (CodeRecord){schedule->lowered, ptx_arithmetic(shape->target),
                                             schedule->sites, .stages = schedule->stages};
    *generator->code =
        (Code){context, shape->target, .thread_bits = shape->thread_bits,
               .scratch_bytes = budget.scratch_bytes, .location = function->location};
    return generator;
}

static PtxGenerator *generate(const GpuSchedule *schedule, SharedBudget budget) {
    PtxGenerator *generator = generator_new(schedule, budget);
    const Block *body = schedule->function->body;
    FOR_EACH_OP (op, schedule->lowered->body)
        generator->program.has_grid_wait |= op->code == OP_GRID_WAIT;
    plan_layouts(generator);
    plan_accumulators(generator);
    scope_open(generator->code, SCOPE_PLAIN);
    for (int position = 0; position < body->arguments.count; position++)
        if (usage_of(generator, body->arguments.items[position])->use_count)
            load_parameter(generator, body->arguments.items[position]);
    generate_prologue(generator);
    generate_block(generator, body);
    if (!op_has(body->last, TRAIT_EXIT))
        emit_return(generator->code, ALWAYS);
    code_finish(generator->code);
    order_divisions_depth_first(generator->code);
    drop_blocked_turns(generator->code);
    return generator;
}

typedef struct {
    const Function *function;
    const GpuTarget *target;
    const PassObserver *observer;
    int64_t shared_bytes; /* that the latest attempt needed */
} Fitting;

/* Gives up stages, down to two. NULL if the kernel still does not fit. */
static PtxGenerator *generate_within(Fitting *fitting, SharedBudget budget) {
    const GpuTarget *target = fitting->target;
    for (;;) {
        GpuSchedule schedule = schedule_for_gpu(fitting->function, target, ptx_arithmetic(target),
                                                budget, fitting->observer);
        fitting->shared_bytes = schedule.ring_bytes;
        if (schedule.ring_bytes <= target->shared_bytes_per_block) {
            PtxGenerator *generator = generate(&schedule, budget);
            fitting->shared_bytes = generator->code->shared_bytes;
            if (fitting->shared_bytes <= target->shared_bytes_per_block)
                return generator;
        }
        if (schedule.stages <= 2)
            return NULL;
        budget.most_stages = schedule.stages - 1;
    }
}

static bool has_matmul_in_loop(const Function *function) {
    FOR_EACH_NESTED_OP (op, function->body)
        if (op->code == OP_MMA && op_is_in_loop(op))
            return true;
    return false;
}

static PtxGenerator *generate_to_fit(Fitting *fitting) {
    const Function *function = fitting->function;
    int stages = function->hints.num_stages > 0 ? function->hints.num_stages : USUAL_STAGES;
    const SharedBudget budgets[] = {
        {false, stages, .scratch_bytes = USUAL_SCRATCH_BYTES},
        {true, stages, .scratch_bytes = USUAL_SCRATCH_BYTES},
        {true, MINIMUM(stages, 2), .scratch_bytes = LEAST_SCRATCH_BYTES},
        {true, 1, .scratch_bytes = LEAST_SCRATCH_BYTES},
        {false, 0, .scratch_bytes = USUAL_SCRATCH_BYTES},
        {false, 0, .scratch_bytes = LEAST_SCRATCH_BYTES},
        {true, 0, .scratch_bytes = LEAST_SCRATCH_BYTES},
        {false, 0, LEAST_SCRATCH_BYTES, .is_tight = true}};
    bool can_stream = has_matmul_in_loop(function);
    for (const SharedBudget *budget = budgets; budget < budgets + COUNT_OF(budgets); budget++) {
        PtxGenerator *generator =
            budget->streams && !can_stream ? NULL : generate_within(fitting, *budget);
        if (generator)
            return generator;
    }
    context_fail(function->context, ERROR_UNSUPPORTED, function->location,
                 "this kernel needs %lld bytes of shared memory, and a block on %s can have %d; "
                 "use smaller tiles",
                 (long long)fitting->shared_bytes, fitting->target->name,
                 fitting->target->shared_bytes_per_block);
}

/* The user's name, as far as PTX can spell it, so that profilers show it. */
static const char *entry_name(const Function *function) {
    char *name = context_format(function->context, "tilewright_%.100s", function->name);
    for (char *letter = name; *letter; letter++) {
        int lower = *letter | 0x20;
        if (!(lower >= 'a' && lower <= 'z') && !(*letter >= '0' && *letter <= '9'))
            *letter = '_';
    }
    return name;
}

static void print_parameters(const PtxGenerator *generator, Text *text) {
    const PtxProgram *program = &generator->program;
    Value *const *slots = generator->function->body->arguments.items;
    int bytes = 0;
    for (int number = 0; number < program->parameters.count; number++) {
        const PtxParameter *parameter = &program->parameters.items[number];
        text_append(text, number ? ",\n" : "\n");
        if (parameter->tensor_map && parameter->tensor_map->list_slot == NO_SLOT) {
            text_format(text, "\t.param .align 64 .b8 parameter_%d[%d]", number, TENSOR_MAP_BYTES);
            bytes = ((bytes + 63) & -64) + TENSOR_MAP_BYTES;
        } else {
            int bits = parameter->tensor_map ? 64 : parameter_bits(slots[parameter->slot]);
            text_format(text, "\t.param .u%d parameter_%d", bits, number);
            bytes = ((bytes + bits / 8 - 1) & -(bits / 8)) + bits / 8;
        }
    }
    int most = gpu_has(generator->target, FEATURE_LARGE_PARAMETERS) ? MOST_PARAMETER_BYTES
                                                                    : USUAL_PARAMETER_BYTES;
    if (bytes > most)
        context_fail(
            generator->context, ERROR_UNSUPPORTED, generator->function->location,
            "this kernel's arguments take %d bytes, and a GPU accepts %d; pass arrays in a list",
            bytes, most);
    if (bytes > USUAL_PARAMETER_BYTES)
        require_feature(generator->code, FEATURE_LARGE_PARAMETERS);
}

/* ptxas caps registers so that `.minnctapersm` blocks fit a multiprocessor. Told nothing, it aims
 * at a number of its own, and may spill to reach one that shared memory or the tiles rule out. */
static int resident_blocks(const PtxGenerator *generator) {
    enum { LARGE_BLOCK = 512 };
    int hinted = generator->function->hints.occupancy;
    int blocks = MINIMUM(blocks_within_registers(generator->shape),
                         generator->target->shared_bytes_per_multiprocessor /
                             (generator->program.shared_bytes + RESERVED_SHARED_BYTES));
    blocks = MAXIMUM(blocks, 1);
    if (hinted)
        return MINIMUM(blocks, hinted);
    return blocks == 1 || generator->program.threads >= LARGE_BLOCK ? blocks : 0;
}

static void print_launch_bounds(const PtxGenerator *generator, Text *text) {
    text_format(text, ".reqntid %d\n", generator->program.threads);
    if (generator->code->cluster_blocks)
        text_format(text, ".explicitcluster\n.reqnctapercluster %d, 1, 1\n",
                    generator->code->cluster_blocks);
    if (generator->shape->entry_registers)
        text_format(text, ".maxnreg %d\n", generator->shape->entry_registers);
    else if (resident_blocks(generator))
        text_format(text, ".minnctapersm %d\n", resident_blocks(generator));
}

static const char *print_module(const PtxGenerator *generator) {
    Code *code = generator->code;
    Text entry = {.context = code->context}, files = entry, module = entry;
    text_format(&entry, ".visible .entry %s(", generator->program.entry);
    print_parameters(generator, &entry);
    text_append(&entry, "\n)\n");
    print_launch_bounds(generator, &entry);
    text_append(&entry, "{\n");
    /* The producer warp takes no part in the others' barriers. */
    const char *barrier =
        generator->shape->producer_threads
            ? context_format(code->context, "bar.sync 1, %d", 1 << code->thread_bits)
            : "bar.sync 0";
    code_print(code, barrier, &entry, &files);

    const GpuArchitecture *architecture = gpu_architecture(code->target);
    require_version(code, architecture->ptx_version);
    text_format(&module, ".version %d.%d\n.target sm_%d%s\n.address_size 64\n\n",
                code->version / 10, code->version % 10, architecture->ptx_target,
                code->features & ARCHITECTURE_SPECIFIC ? "a" : "");
    if (code->buffers.count)
        text_format(&module, ".extern .shared .align %d .b8 shared_memory[];\n\n", PANEL_ALIGNMENT);
    text_append_bytes(&module, entry.bytes, entry.length);
    text_format(&module, "}\n%s", text_string(&files));
    return text_string(&module);
}

PtxProgram ptx_generate(const Function *function, const GpuTarget *target,
                        const PassObserver *observer) {
    if (!gpu_architecture(target))
        context_fail(function->context, ERROR_UNSUPPORTED, function->location,
                     "%s has compute capability %d.%d, and Tilewright needs 7.5 or later; use the "
                     "'cpu' back end",
                     target->name, target->capability / 10, target->capability % 10);
    int parts;
    Fitting fitting = {legalise_for_gpu(function, target, &parts, observer), target,
                       .observer = observer};
    PtxGenerator *generator = generate_to_fit(&fitting);
    PtxProgram *program = &generator->program;
    program->entry = entry_name(function);
    program->record.parts = program->parts = parts;
    program->record.threads = program->threads =
        (1 << generator->shape->thread_bits) + generator->shape->producer_threads;
    program->record.shared_bytes = program->shared_bytes =
        MAXIMUM(generator->code->shared_bytes, shared_bytes_to_claim(generator));
    program->record.code = generator->code;
    program->record.register_limit =
        register_limit_among(generator->shape, resident_blocks(generator));
    check_pins(&program->record);
    program->source = print_module(generator);
    return *program;
}
