/* Blocks and control flow. An exit writes its operands to its target's variables and buffers and
 * then jumps to a label, so leaving several levels at once needs nothing more. */
#include "codegen/cpu/generator.h"

enum { GUESSED_TRIPS = 8 };

/* ---- Passing values on ---- */

/* A parallel copy: all operands are read before any target is overwritten, through a temporary
 * where necessary. */
static void transfer(CpuGenerator *generator, const Op *exit, Value *const *targets) {
    int count = exit->operands.count;
    ValueStorage *waiting = NEW_ARRAY(generator->context, ValueStorage, count);
    find_reads(generator, exit);
    for (int i = 0; i < count; i++) {
        const Value *source = op_operand(exit, i);
        const View *target = storage_of(generator, targets[i])->view;
        if (!target)
            waiting[i].value = define_variable(generator->writer, scalar_of(generator, source));
        else if (target->buffer->read_at == generator->now && target->buffer->sole_reader != i)
            target = waiting[i].view = reserve_tile(generator, source->type, generator->now);
        if (target)
            fill_view(generator, target, source);
    }
    for (int i = 0; i < count; i++) {
        const ValueStorage *storage = storage_of(generator, targets[i]);
        if (waiting[i].view)
            copy_view(generator, storage->view, waiting[i].view, targets[i]->type);
        else if (!storage->view)
            assign(generator->writer, storage->value, waiting[i].value);
    }
}

static void emit_exit(CpuGenerator *generator, const Op *exit) {
    const Op *target = exit->target;
    if (!target) {
        write_line(generator->writer, "goto next_block;");
    } else if (exit->code == OP_NEXT) {
        transfer(generator, exit, target->regions[0]->arguments.items + loop_first_carried(target));
        write_line(generator->writer, "goto next%d;", target->id);
    } else {
        transfer(generator, exit, target->results.items);
        write_line(generator->writer, "goto end%d;", target->id);
    }
}

static void reserve_throughout(CpuGenerator *generator, const Op *op, const Value *value) {
    const View *view = storage_of(generator, value)->view;
    if (view)
        view->buffer->reserved_until =
            MAXIMUM(view->buffer->reserved_until, generator->schedule.ops[op->id].end);
}

static void allocate_results(CpuGenerator *generator, const Op *op) {
    for (int i = 0; i < op->results.count; i++) {
        allocate_value(generator, op->results.items[i], NULL);
        reserve_throughout(generator, op, op->results.items[i]);
    }
}

/* ---- Loops ---- */

static void start_carried(CpuGenerator *generator, const Op *loop) {
    ScratchBuffer **recyclable = find_reads(generator, loop);
    Value *const *carried = loop->regions[0]->arguments.items + loop_first_carried(loop);
    for (int i = loop_first_initial(loop); i < loop->operands.count; i++, carried++) {
        allocate_value(generator, *carried, recyclable[i]);
        reserve_throughout(generator, loop, *carried);
        const ValueStorage *storage = storage_of(generator, *carried);
        if (storage->view)
            fill_view(generator, storage->view, op_operand(loop, i));
        else
            assign(generator->writer, storage->value, scalar_of(generator, op_operand(loop, i)));
    }
}

/* Counting trips in advance, as an unsigned number, means that no bound can overflow. */
static const char *count_trips(CpuGenerator *generator, const Op *loop) {
    Writer *writer = generator->writer;
    DType dtype = op_operand(loop, 0)->type->dtype;
    DType wide = dtype_is(dtype, KIND_SIGNED) ? DTYPE_INT64 : DTYPE_UINT64;
    CValue start = convert(writer, scalar_of(generator, op_operand(loop, 0)), wide);
    CValue stop = convert(writer, scalar_of(generator, op_operand(loop, 1)), wide);
    CValue step = convert(writer, scalar_of(generator, op_operand(loop, 2)), wide);
    const char *type = wide == DTYPE_INT64 ? "i64" : "u64";
    return FORMAT(generator,
                  "(%s)%s > 0 && (%s)%s < (%s)%s ? (%s - %s - 1) / %s + 1 : "
                  "(%s)%s < 0 && (%s)%s > (%s)%s ? (%s - %s - 1) / -%s + 1 : 0",
                  type, step.text, type, start.text, type, stop.text, stop.text, start.text,
                  step.text, type, step.text, type, start.text, type, stop.text, start.text,
                  stop.text, step.text);
}

static double estimate_trips(CpuGenerator *generator, const Op *loop) {
    int64_t start, stop, step;
    if (loop->code == OP_FOR && value_is_integer(op_operand(loop, 0), &start) &&
        value_is_integer(op_operand(loop, 1), &stop) &&
        value_is_integer(op_operand(loop, 2), &step) && step != 0 &&
        (double)stop / (double)step >= (double)start / (double)step)
        return ((double)stop - (double)start) / (double)step + 1;
    generator->is_open_ended = true;
    return GUESSED_TRIPS;
}

static void emit_region(CpuGenerator *generator, const Block *region, const char *heading) {
    Section outside = open_block(generator->writer, heading, 1);
    emit_block(generator, region);
    close_block(generator->writer, outside);
}

static void emit_trips(CpuGenerator *generator, const Op *loop, const char *heading) {
    Section outside = open_block(generator->writer, heading, estimate_trips(generator, loop));
    emit_block(generator, loop->regions[0]);
    write_line(generator->writer, "next%d:;", loop->id);
    close_block(generator->writer, outside);
}

/* The results live where the carried values do. */
static void emit_for(CpuGenerator *generator, const Op *loop) {
    Writer *writer = generator->writer;
    Value *const *arguments = loop->regions[0]->arguments.items;
    start_carried(generator, loop);
    for (int i = 0; i < loop->results.count; i++) {
        const ValueStorage *carried =
            storage_of(generator, arguments[loop_first_carried(loop) + i]);
        *storage_of(generator, loop->results.items[i]) = *carried;
    }
    CValue counter = define_variable(writer, scalar_of(generator, op_operand(loop, 0)));
    storage_of(generator, arguments[0])->value = counter;
    const char *left = new_name(writer, "trips");
    emit_trips(generator, loop,
               FORMAT(generator, "for (u64 %s = %s; %s; %s--, %s += %s)", left,
                      count_trips(generator, loop), left, left, counter.text,
                      scalar_of(generator, op_operand(loop, 2)).text));
}

static void emit_control(CpuGenerator *generator, const Op *op) {
    if (op->code != OP_FOR)
        allocate_results(generator, op);
    if (op->code == OP_FOR) {
        emit_for(generator, op);
    } else if (op->code == OP_LOOP) {
        start_carried(generator, op);
        emit_trips(generator, op, "for (;;)");
    } else if (op->code == OP_IF) {
        emit_region(generator, op->regions[0],
                    FORMAT(generator, "if (%s)", scalar_of(generator, op_operand(op, 0)).text));
        emit_region(generator, op->regions[1], "else");
    } else {
        emit_region(generator, op->regions[0], "");
    }
    write_line(generator->writer, "end%d:;", op->id);
    for (int i = 0; i < op->results.count; i++) {
        const Value *result = op->results.items[i];
        if (storage_of(generator, result)->view)
            storage_of(generator, result)->view->buffer->needed_until =
                schedule_of(generator, result)->last_use;
    }
}

/* ---- Blocks ---- */

static void emit_grid_value(CpuGenerator *generator, const Op *op) {
    CValue *value = &storage_of(generator, op_result(op))->value;
    *value = define(generator->writer, register_form(op_result(op)->type->dtype, 1),
                    op->code == OP_BLOCK_INDEX ? "block%d" : "grid[%d]", op->attributes.axis);
}

static void emit_pointer(CpuGenerator *generator, const Op *op) {
    CValue address = scalar_of(generator, op_operand(op, 1));
    address.dtype = DTYPE_UINT64;
    if (op->code == OP_OFFSET)
        address = define(generator->writer, address, "%s + %s * %d",
                         scalar_of(generator, op_operand(op, 0)).text, address.text,
                         dtype_bytes(op_result(op)->type->dtype));
    storage_of(generator, op_result(op))->value = address;
}

static void (*const emitters[OPCODE_COUNT])(CpuGenerator *, const Op *) = {
    [OP_BLOCK_INDEX] = emit_grid_value,
    [OP_BLOCK_COUNT] = emit_grid_value,
    [OP_CONCAT] = emit_concat,
    [OP_REDUCE] = emit_combine,
    [OP_SCAN] = emit_combine,
    [OP_SORT] = emit_sort,
    [OP_SORT_ROW] = emit_sort,
    [OP_BITONIC_MERGE] = emit_sort,
    [OP_TAKE_ALONG] = emit_take_along,
    [OP_MMA] = emit_mma,
    [OP_OFFSET] = emit_pointer,
    [OP_TO_POINTER] = emit_pointer,
    [OP_LOAD] = emit_load,
    [OP_STORE] = emit_store,
    [OP_GATHER] = emit_indexed,
    [OP_SCATTER] = emit_indexed,
    [OP_ATOMIC] = emit_indexed,
    [OP_IF] = emit_control,
    [OP_SCOPE] = emit_control,
    [OP_FOR] = emit_control,
    [OP_LOOP] = emit_control,
    [OP_YIELD] = emit_exit,
    [OP_NEXT] = emit_exit,
};

void emit_block(CpuGenerator *generator, const Block *block) {
    FOR_EACH_OP (op, block) {
        generator->now = generator->schedule.ops[op->id].start;
        emit_spans(generator, op);
        const ValueSchedule *result =
            op->results.count ? schedule_of(generator, op_result(op)) : NULL;
        if (result && (result->is_inlined || result->is_deferred))
            continue;
        if (emitters[op->code])
            emitters[op->code](generator, op);
        else
            emit_computed(generator, op);
    }
}
