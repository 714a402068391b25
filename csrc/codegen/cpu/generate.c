/* The entry function: it unpacks the parameters, then runs the kernel for each of its blocks. */
#include "codegen/cpu/cpu.h"
#include "codegen/cpu/generator.h"
#include "codegen/cpu/prepare_gemm.h"

#include <math.h>

static const char entry_heading[] =
    "void " CPU_ENTRY_NAME "(const u64 *slots, const i32 *grid, i64 first, i64 end, "
    "void *scratch_start, const Support *support)";

static void unpack_parameters(CpuGenerator *generator, const Function *function) {
    Writer *writer = generator->writer;
    const int *uses = function_count_uses(function);
    for (int i = 0; i < function->body->arguments.count; i++) {
        const Value *parameter = function->body->arguments.items[i];
        if (uses[parameter->id] == 0)
            continue;
        DType dtype = parameter->type->is_pointer ? DTYPE_UINT64 : parameter->type->dtype;
        CValue bits = define(writer, register_form(dtype_integer(dtype_bytes(dtype), false), 1),
                             "slots[%d]", i);
        storage_of(generator, parameter)->value =
            from_memory_form(writer, reinterpret(writer, bits, dtype), dtype);
    }
}

static void emit_entry(CpuGenerator *generator, const Function *function) {
    Writer *writer = generator->writer;
    Section file = open_block(writer, entry_heading, 1);
    write_line(writer, "u64 scratch = (u64)scratch_start;");
    unpack_parameters(generator, function);
    plan_spans(generator, function);
    write_line(writer, "i32 block0 = first %% grid[0], block1 = first / grid[0] %% grid[1], "
                       "block2 = first / grid[0] / grid[1];");
    generator->prologue = writer->code;
    Text blocks = {.context = generator->context};
    writer->code.text = &blocks;
    Section entry = open_block(writer, "for (; first < end; first++)", 1);
    emit_block(generator, function->body);
    write_line(writer, "next_block:");
    write_line(writer, "if (++block0 == grid[0]) block0 = 0, block1++;");
    write_line(writer, "if (block1 == grid[1]) block1 = 0, block2++;");
    close_block(writer, entry);
    if (generator->has_streamed)
        write_line(writer, "%s", stream_fence(writer->machine));
    text_append(file.text, text_string(&blocks));
    close_block(writer, file);
}

CpuProgram cpu_generate(const Function *function, const Machine *machine,
                        const PassObserver *observer) {
    Context *context = function->context;
    Arithmetic arithmetic = {machine_has, machine};
    function = lower(prepare_gemm(function, machine), arithmetic, observer);
    CodeRecord record = {.function = function, .arithmetic = arithmetic};
    check_pins(&record);

    Text code = {.context = context};
    Writer writer = {context, machine, .declarations = code, .code = {&code, .trips = 1}};
    CpuGenerator generator = {&writer, context, function, schedule_function(function),
                              .storages = NEW_ARRAY(context, ValueStorage, function->value_count)};
    generator.scratch.expiring = NEW_ARRAY(context, ScratchBuffer *, generator.schedule.end_time);
    write_prelude(&writer);
    emit_entry(&generator, function);
    text_append(&writer.declarations, text_string(&code));

    /* A processor runs about two of these statements in a cycle. */
    double cost = fmax(writer.cost / 2, generator.is_open_ended ? CPU_OPEN_ENDED_COST : 1);
    return (CpuProgram){text_string(&writer.declarations), (size_t)generator.scratch.bytes,
                        (int64_t)fmin(cost, 1e15), record};
}
