/* A `select` with a rare path (ir/rare_paths.h). The path becomes a function that is never inlined,
 * so it takes neither registers nor lanes from the loop, and is compiled once however far that is
 * unrolled:
 *
 *     f32x8 y = fast;
 *     if (any(large)) { f32x8 in = x, out; rare7(&in, &out); y = large ? out : fast; }
 */
#include "codegen/cpu/generator.h"

static bool is_passed(const Value *input) {
    return !value_is_constant(input, NULL);
}

static int widest_in_path(const RarePath *path) {
    int widest = 1;
    for (int i = 0; i < path->ops.count; i++)
        widest = MAXIMUM(widest, dtype_bytes(op_result(path->ops.items[i])->type->dtype));
    for (int i = 0; i < path->inputs.count; i++)
        widest = MAXIMUM(widest, dtype_bytes(path->inputs.items[i]->type->dtype));
    return widest;
}

static View parameter_view(CpuGenerator *generator, int number, const Value *value) {
    return dense_view(FORMAT(generator, "array%d", number), value->type->dtype, 1, &(int64_t){2});
}

/* `held` is by value id. */
static CValue compute_path(CpuGenerator *generator, const RarePath *path, const LoopPoint *point,
                           CValue *held) {
    for (int i = 0; i < path->inputs.count; i++) {
        const Value *input = path->inputs.items[i];
        View view = parameter_view(generator, i, input);
        held[input->id] = is_passed(input) ? read_view(generator, &view, point)
                                           : evaluate_uncached(generator, input->op, point);
    }
    CValue result = {0};
    for (int i = 0; i < path->ops.count; i++) {
        const Op *op = path->ops.items[i];
        CValue operands[3];
        for (int position = 0; position < op->operands.count; position++)
            operands[position] = held[op_operand(op, position)->id];
        result = held[op_result(op)->id] = compute_elementwise(generator->writer, op, operands);
    }
    return result;
}

/* It takes the address of `lanes` elements of each input, and of the result. */
static const char *declare_path(CpuGenerator *generator, const Op *select, const RarePath *path,
                                int lanes) {
    Writer *writer = generator->writer;
    const char *name = FORMAT(writer, "rare%d_x%d", select->id, lanes);
    if (!is_new_declaration(writer, name))
        return name;
    Text parameters = {.context = generator->context};
    for (int i = 0; i < path->inputs.count; i++)
        if (is_passed(path->inputs.items[i]))
            text_format(&parameters, "u64 array%d, ", i);
    text_format(&parameters, "u64 array%d", path->inputs.count);
    FunctionText outside = open_function(writer, name, text_string(&parameters));
    View results = parameter_view(generator, path->inputs.count, op_result(select));
    CValue *held = NEW_ARRAY(generator->context, CValue, generator->function->value_count);
    VectorLoop loop = start_vector_loop(&(LoopPoint){.lanes = 1}, 0, lanes,
                                        choose_lanes(generator, widest_in_path(path), lanes));
    while (continue_vector_loop(generator, &loop))
        write_view(generator, &results, loop.point,
                   compute_path(generator, path, loop.point, held));
    close_function(writer, outside);
    return name;
}

/* `inputs` has a register for each input of the path that is passed. */
static CValue call_path(CpuGenerator *generator, const Op *select, const RarePath *path,
                        const CValue *inputs, int lanes) {
    Writer *writer = generator->writer;
    Text arguments = {.context = generator->context};
    for (int i = 0; i < path->inputs.count; i++)
        if (is_passed(path->inputs.items[i])) {
            CValue copy = to_memory_form(writer, splat(writer, inputs[i], lanes));
            text_format(&arguments, "(u64)&%s, ", define_variable(writer, copy).text);
        }
    DType dtype = op_result(select)->type->dtype;
    CValue result = define(writer, register_form(dtype, lanes), "{0}");
    write_line(writer, "%s(%s(u64)&%s);", declare_path(generator, select, path, lanes),
               text_string(&arguments), result.text);
    return from_memory_form(writer, result, dtype);
}

CValue evaluate_rare_select(CpuGenerator *generator, const Op *select, const LoopPoint *point) {
    Writer *writer = generator->writer;
    RarePath path = find_rare_path(generator->function, generator->schedule.is_rare, select);
    CValue *inputs = NEW_ARRAY(generator->context, CValue, path.inputs.count);
    CValue condition = evaluate(generator, op_operand(select, 0), point);
    CValue usual = evaluate(generator, op_operand(select, 2), point);
    int lanes = MAXIMUM(condition.lanes, usual.lanes);
    for (int i = 0; i < path.inputs.count; i++)
        if (is_passed(path.inputs.items[i])) {
            inputs[i] = evaluate(generator, path.inputs.items[i], point);
            lanes = MAXIMUM(lanes, inputs[i].lanes);
        }
    CValue result = define_variable(writer, splat(writer, usual, lanes));
    ColdBlock branch = open_cold_block(writer, any_lane(writer, condition));
    CValue rare = call_path(generator, select, &path, inputs, lanes);
    assign(writer, result, compute_select(writer, condition, rare, usual));
    close_cold_block(writer, branch);
    return result;
}
