/* The PTX back end's outline: lower, plan, emit, finish, and wrap the result in a module. */
#include "codegen/ptx/generator.h"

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

static PtxGenerator *generator_new(Function *function, const GpuTarget *target, Budget budget) {
    Context *context = function->context;
    PtxGenerator *generator = NEW(context, PtxGenerator);
    *generator = (PtxGenerator){context,
                                function,
                                target,
                                budget,
                                NEW(context, Code),
                                NEW_ARRAY(context, ValueState, function->value_count),
                                .ops = NEW_ARRAY(context, OpState, function->op_count)};
    generator->program.record.sites = NEW_ARRAY(context, Site, function->op_count);
    *generator->code = (Code){context, target, .scratch_bytes = budget.scratch_bytes,
                              .location = function->location};
    const int *use_counts = function_count_uses(function);
    for (int id = 0; id < function->value_count; id++)
        generator->values[id].use_count = use_counts[id];
    return generator;
}

static PtxGenerator *generate(Function *function, const GpuTarget *target, Budget budget) {
    PtxGenerator *generator = generator_new(function, target, budget);
    plan_threads(generator);
    plan_early_loads(generator);
    plan_laziness(generator);
    plan_rings(generator);
    plan_layouts(generator);

    scope_open(generator->code, SCOPE_PLAIN);
    const ValueList *parameters = &function->body->arguments;
    for (int position = 0; position < parameters->count; position++)
        if (value_state(generator, parameters->items[position])->use_count)
            load_parameter(generator, parameters->items[position]);
    generate_block_indices(generator);
    if (generator->producer_threads)
        generate_producer(generator);
    generate_block(generator, function->body);
    if (!op_has(function->body->last, TRAIT_EXIT))
        emit_return(generator->code, ALWAYS);
    code_finish(generator->code);
    return generator;
}

/* Gives up stages, then rings, then scratch space. */
static PtxGenerator *generate_to_fit(Function *function, const GpuTarget *target) {
    int hinted = function->hints.num_stages;
    Budget budget = {hinted > 0 ? hinted : USUAL_STAGES, USUAL_SCRATCH_BYTES};
    for (;;) {
        PtxGenerator *generator = generate(function, target, budget);
        if (generator->code->shared_bytes <= target->shared_bytes_per_block)
            return generator;
        if (budget.most_stages > 0)
            budget.most_stages = generator->rings.count ? generator->budget.most_stages - 1 : 0;
        else if (budget.scratch_bytes > LEAST_SCRATCH_BYTES)
            budget.scratch_bytes = LEAST_SCRATCH_BYTES;
        else
            context_fail(function->context, ERROR_UNSUPPORTED, function->location,
                         "this kernel needs %d bytes of shared memory, and "
                         "a block on %s can have %d; use smaller tiles",
                         generator->code->shared_bytes, target->name,
                         target->shared_bytes_per_block);
    }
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
    int bytes = 0;
    for (int number = 0; number < program->parameters.count; number++) {
        const PtxParameter *parameter = &program->parameters.items[number];
        text_append(text, number ? ",\n" : "\n");
        if (parameter->tensor_map) {
            text_format(text, "\t.param .align 64 .b8 parameter_%d[%d]", number, TENSOR_MAP_BYTES);
            bytes = ((bytes + 63) & -64) + TENSOR_MAP_BYTES;
        } else {
            int bits = parameter_bits(generator->function->body->arguments.items[parameter->slot]);
            text_format(text, "\t.param .u%d parameter_%d", bits, number);
            bytes = ((bytes + bits / 8 - 1) & -(bits / 8)) + bits / 8;
        }
    }
    if (bytes > MOST_PARAMETER_BYTES)
        context_fail(
            generator->context, ERROR_UNSUPPORTED, generator->function->location,
            "this kernel's arguments take %d bytes, and a GPU accepts %d; pass arrays in a list",
            bytes, MOST_PARAMETER_BYTES);
    if (bytes > USUAL_PARAMETER_BYTES)
        require_version(generator->code, 81);
}

/* An occupancy hint caps each thread's registers, but never below what its accumulators need. */
static void print_launch_bounds(const PtxGenerator *generator, Text *text) {
    int threads = generator->program.threads, blocks = generator->function->hints.occupancy;
    int64_t least_registers = 64 + (generator->accumulators >> generator->code->thread_bits);
    int warpgroups = (threads + (1 << WARPGROUP_BITS) - 1) >> WARPGROUP_BITS;
    blocks = MINIMUM(blocks, REGISTERS_PER_MULTIPROCESSOR /
                                 (least_registers * warpgroups << WARPGROUP_BITS));
    text_format(text, ".reqntid %d\n", threads);
    if (generator->entry_registers)
        text_format(text, ".maxnreg %d\n", generator->entry_registers);
    else if (blocks > 1)
        text_format(text, ".minnctapersm %d\n", blocks);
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
        generator->producer_threads
            ? context_format(code->context, "bar.sync 1, %d", 1 << code->thread_bits)
            : "bar.sync 0";
    code_print(code, barrier, &entry, &files);

    const GpuArchitecture *architecture = gpu_architecture(code->target);
    require_version(code, generator->uses_hopper ? 80 : architecture->ptx_version);
    text_format(&module, ".version %d.%d\n.target sm_%d%s\n.address_size 64\n\n",
                code->version / 10, code->version % 10, architecture->ptx_target,
                generator->uses_hopper ? "a" : "");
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
    Function *lowered = lower(widen_matmuls(function, target), ptx_arithmetic(target), observer);
    PtxGenerator *generator = generate_to_fit(lowered, target);
    PtxProgram *program = &generator->program;
    program->entry = entry_name(function);
    program->threads = (1 << generator->code->thread_bits) + generator->producer_threads;
    program->shared_bytes = generator->code->shared_bytes;
    program->record = (CodeRecord){lowered,
                                   ptx_arithmetic(target),
                                   .sites = program->record.sites,
                                   .threads = program->threads,
                                   .shared_bytes = program->shared_bytes,
                                   .stages = generator->budget.most_stages};
    check_pins(&program->record);
    program->source = print_module(generator);
    return *program;
}
