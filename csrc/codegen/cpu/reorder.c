/* Ops whose order of elements depends on data: sorts, which call radix_sort.c, and `take_along`. */
#include "codegen/cpu/generator.h"

enum { STATEMENTS_PER_SORTED = 40, STATEMENTS_PER_SELECTED = 4, LONGEST_CACHED_ROW = 1 << 16 };

/* A row that is not too long has its spare room in scratch, which stays in the cache. */
static void sort_in_memory(CpuGenerator *generator, const Op *op) {
    const char *row = scalar_of(generator, op_operand(op, 0)).text;
    const char *length = scalar_of(generator, op_operand(op, 1)).text;
    const View *spare = reserve_view(generator, DTYPE_UINT64, 1, &(int64_t){2 * LONGEST_CACHED_ROW},
                                     generator->now);
    write_line(
        generator->writer,
        "support->sort(&(SortJob){%s, %s, %s, %s <= %d ? %s : %s + %s * 8, 8, 1, %s, %s, 0});", row,
        op->attributes.in_place ? "0" : row, row, length, LONGEST_CACHED_ROW, spare->address, row,
        scalar_of(generator, op_operand(op, 3)).text, length,
        scalar_of(generator, op_operand(op, 2)).text);
    generator->is_open_ended = true;
}

static void sort_tile(CpuGenerator *generator, const Op *op) {
    const Value *keys = op_operand(op, 0), *result = op_result(op);
    int last = keys->type->rank - 1;
    int64_t length = keys->type->extents[last], kept = result->type->extents[last],
            room = 3 * length;
    const char *words = compute_in_scratch(generator, keys)->address;
    const char *positions =
        op->operands.count > 1 ? compute_in_scratch(generator, op_operand(op, 1))->address : "0";
    const View *spare = reserve_view(generator, DTYPE_UINT64, 1, &room, generator->now);
    allocate_value(generator, result, NULL);
    ValueStorage *storage = storage_of(generator, result);
    const View *target =
        storage->view ? storage->view : reserve_tile(generator, result->type, generator->now);
    Writer *writer = generator->writer;
    write_line(writer,
               "support->sort(&(SortJob){%s, %s, %s, %s, %d, %" PRId64 ", %" PRId64 ", %" PRId64
               ", %d});",
               words, positions, target->address, spare->address, dtype_bytes(keys->type->dtype),
               keys->type->size / length, length, kept, op->code == OP_BITONIC_MERGE);
    writer->cost += writer->code.trips * (double)(keys->type->size * STATEMENTS_PER_SELECTED +
                                                  result->type->size * STATEMENTS_PER_SORTED);
    if (!storage->view)
        assign(writer, storage->value, read_view(generator, target, &(LoopPoint){.lanes = 1}));
}

void emit_sort(CpuGenerator *generator, const Op *op) {
    (op->code == OP_SORT_ROW ? sort_in_memory : sort_tile)(generator, op);
}

void emit_take_along(CpuGenerator *generator, const Op *op) {
    const Value *result = op_result(op);
    View source;
    if (!find_view(generator, op_operand(op, 0), &source))
        source = *compute_in_scratch(generator, op_operand(op, 0));
    allocate_value(generator, result, NULL);
    Rows rows;
    open_rows(generator, &rows, result->type, 0);
    stop_hoisting(generator->writer);
    const LoopPoint *point = copy_point(generator, &rows.point);
    LoopPoint *wanted = copy_point(generator, point);
    wanted->axes[op->attributes.axis].text =
        FORMAT(generator, "(i64)%s", evaluate(generator, op_operand(op, 1), point).text);
    write_value(generator, result, point, read_view(generator, &source, wanted));
    close_rows(generator, &rows);
}
