/* Computes vectors of a factor that lies along the depth, in registers.
 *
 * Where a weight depends on 4 bits and on values that its group shares, as `(q - 8) * scale` does,
 * the expression is computed once for all 16 codes. AVX-512 then looks a vector of weights up with
 * one permute, and they have the very bits that the expression would give. */
#include "algebra/linear_layout.h"
#include "codegen/cpu/factors.h"
#include "codegen/cpu/gemm.h"

enum { TABLE_LANES = 16, LONGEST_PHASE_AXIS = 4, MOST_VISITS = 200 };

static bool is_inlined_arithmetic(const CpuGenerator *generator, const Value *value) {
    return schedule_of(generator, value)->is_inlined && op_has(value->op, TRAIT_ELEMENTWISE);
}

/* ---- Tables of 16 weights ---- */

/* The integer that a code is, or is cast from. */
static const Value *bits_of(const Value *code) {
    return code->type->dtype == DTYPE_FLOAT32 && value_from(code, OP_CAST) ? op_operand(code->op, 0)
                                                                           : code;
}

static bool can_be_code(const Value *value) {
    const Value *bits = bits_of(value);
    Range range = bits->facts.range;
    return dtype_is(bits->type->dtype, KIND_INTEGER) && range.low >= -TABLE_LANES &&
           range.low <= TABLE_LANES && range.high < range.low + TABLE_LANES;
}

typedef struct {
    const DepthMajor *factor;
    const Value *code;
    int count;
    const Value *steps[MOST_VISITS]; /* the arithmetic that has been met, users first */
} CodeSearch;

static bool leaf_varies(const DepthMajor *factor, const Value *leaf) {
    const Type *type = (value_from(leaf, OP_BROADCAST) ? op_operand(leaf->op, 0) : leaf)->type;
    unsigned axes = 0;
    for (int axis = 0; !value_from(leaf, OP_CONSTANT) && axis < type->rank; axis++)
        axes |= (unsigned)(type->extents[axis] > 1) << axis;
    return axes & (factor->unrolled | 1u << factor->vector_axis);
}

/* Whether `value` varies within a group, other than through the code. */
static bool varies(CodeSearch *search, const Value *value) {
    if (!is_inlined_arithmetic(search->factor->generator, value))
        return leaf_varies(search->factor, value);
    for (int i = 0; i < search->count; i++)
        if (search->steps[i] == value)
            return false; /* it has been counted */
    if (search->count == MOST_VISITS)
        return true;
    search->steps[search->count++] = value;
    bool does = false;
    for (int i = 0; value != search->code && i < value->op->operands.count; i++)
        does |= varies(search, op_operand(value->op, i));
    return does;
}

static const Value *find_code(const DepthMajor *factor) {
    CodeSearch whole = {.factor = factor};
    if (factor->generator->writer->machine->instructions != ISA_AVX512 ||
        factor->lanes != TABLE_LANES || factor->value->type->dtype != DTYPE_FLOAT32 ||
        !varies(&whole, factor->value))
        return NULL;
    for (int i = 0; i < whole.count; i++)
        if (can_be_code(whole.steps[i]) &&
            !varies(&(CodeSearch){factor, .code = whole.steps[i]}, factor->value))
            return whole.steps[i];
    return NULL;
}

/* Skips the ops that keep an integer's low 4 bits, or add a constant to them. */
static const Value *skip_to_low_bits(const CpuGenerator *generator, const Value *value,
                                     uint64_t *added) {
    for (uint64_t bits; is_inlined_arithmetic(generator, value); value = op_operand(value->op, 0)) {
        const Op *op = value->op;
        bool has_constant = op->operands.count == 2 && value_is_constant(op_operand(op, 1), &bits);
        if (added && has_constant && (op->code == OP_ADD || op->code == OP_SUB))
            *added += op->code == OP_ADD ? bits : -bits;
        else if (has_constant ? op->code != OP_AND || (~bits & 15)
                              : (op->code != OP_CAST && op->code != OP_BITCAST) ||
                                    !dtype_is(op_operand(op, 0)->type->dtype, KIND_INTEGER))
            break;
    }
    return value;
}

static CValue widen(Writer *writer, CValue value) {
    bool is_signed = dtype_is(value.dtype, KIND_SIGNED);
    return convert(writer, splat(writer, value, TABLE_LANES), dtype_integer(4, is_signed));
}

/* 32-bit lanes whose low 4 bits are the value's. Widening comes first, so that the phases share it,
 * and the other bits are not cleared, as the permute ignores them. */
static CValue evaluate_low_bits(CpuGenerator *generator, const Value *value,
                                const LoopPoint *point) {
    Writer *writer = generator->writer;
    value = skip_to_low_bits(generator, value, NULL);
    const Op *op = schedule_of(generator, value)->is_inlined ? value->op : NULL;
    if (op && (op->code == OP_BROADCAST || (op->code == OP_RESHAPE && !reshape_regroups(op))))
        return evaluate_low_bits(generator, op_operand(op, 0), operand_point(generator, op, point));
    if (op && op->code == OP_RAW_SHR) {
        CValue source = widen(writer, evaluate(generator, op_operand(op, 0), point));
        CValue count = convert(writer, evaluate(generator, op_operand(op, 1), point), source.dtype);
        return compute_binary(writer, OP_RAW_SHR, source, count);
    }
    CValue condition =
        op && op->code == OP_SELECT ? evaluate(generator, op_operand(op, 0), point) : (CValue){0};
    if (condition.lanes != 1)
        return widen(writer, evaluate(generator, value, point));
    const char *if_true = evaluate_low_bits(generator, op_operand(op, 1), point).text;
    const char *if_false = evaluate_low_bits(generator, op_operand(op, 2), point).text;
    return define(writer, register_form(DTYPE_UINT32, TABLE_LANES), "%s ? %s : %s", condition.text,
                  if_true, if_false);
}

CValue compute_weight_table(const DepthLoop *loop, const char *column) {
    const DepthMajor *factor = loop->factor;
    CpuGenerator *generator = factor->generator;
    if (!factor->code)
        return (CValue){0};
    const Value *bits = bits_of(factor->code);
    uint64_t added = 0;
    skip_to_low_bits(generator, bits, &added);
    int64_t low = bits->facts.range.low;
    Text codes = {.context = generator->context};
    for (int lane = 0; lane < TABLE_LANES; lane++)
        text_format(&codes, "%" PRId64 ", ", low + (int64_t)((lane + added - low) % TABLE_LANES));
    LoopPoint *point = copy_point(generator, &loop->groups.point);
    point->lanes = TABLE_LANES;
    point->axes[factor->column_axis].text = column;
    ValueStorage *storage = storage_of(generator, factor->code);
    storage->point = point;
    storage->value =
        define(generator->writer, register_form(factor->code->type->dtype, TABLE_LANES), "{%s}",
               text_string(&codes));
    return evaluate(generator, factor->value, point);
}

/* ---- Loops along the depth ---- */

/* The last axis that fills a vector, if only phases follow it; else the last of all. */
static int choose_vector_axis(const DepthMajor *factor) {
    const Type *type = factor->value->type;
    int last = inner_axis(type);
    for (int axis = last; axis > factor->column_axis; axis--) {
        int64_t stride = factor->strides[axis];
        if (stride > MOST_PHASES || !is_power_of_two(stride))
            break;
        if (type->extents[axis] > MOST_PHASES || type->extents[axis] > type->extents[last])
            return axis;
    }
    return last;
}

DepthMajor describe_depth_major(CpuGenerator *generator, const Op *mma) {
    DepthMajor factor = {generator, depth_major_factor(mma), op_result(mma)->type->rank - 2,
                         .phases = 1};
    if (!factor.value)
        return factor;
    const Type *type = factor.value->type;
    int64_t stride = 1;
    for (int axis = type->rank - 1; axis > factor.column_axis; stride *= type->extents[axis--])
        factor.strides[axis] = stride;
    factor.vector_axis = choose_vector_axis(&factor);
    for (int axis = type->rank - 1; axis > factor.column_axis; axis--) {
        bool is_short = axis == factor.vector_axis - 1 && factor.phases == 1 &&
                        type->extents[axis] <= LONGEST_PHASE_AXIS;
        if (axis > factor.vector_axis || is_short) {
            factor.unrolled |= 1u << axis;
            factor.phases *= (int)type->extents[axis];
        }
    }
    factor.lanes = choose_lanes(generator, widest_in(generator, factor.value),
                                type->extents[factor.vector_axis]);
    factor.code = find_code(&factor);
    return factor;
}

int64_t count_depth_trips(const DepthMajor *factor) {
    const Type *type = factor->value->type;
    int64_t run = type->extents[factor->vector_axis], first = factor->column_axis + 1;
    int64_t depth = factor->strides[first] * type->extents[first];
    return depth / run / factor->phases * divide_up(run, factor->lanes);
}

void open_depth(DepthLoop *loop, const DepthMajor *factor, const LoopPoint *batch) {
    *loop = (DepthLoop){.factor = factor};
    unsigned skipped = ((2u << factor->column_axis) - 1) | 1u << factor->vector_axis;
    open_rows(factor->generator, &loop->groups, factor->value->type, skipped | factor->unrolled);
    if (factor->column_axis > 0)
        loop->groups.point.axes[0] = batch->axes[0];
}

const char *hide_bound(Writer *writer, const char *bound) {
    const char *name = new_name(writer, "bound");
    write_line(writer, "i64 %s = %s; __asm__(\"\" : \"+r\"(%s));", name, bound, name);
    return name;
}

bool continue_depth(DepthLoop *loop) {
    const DepthMajor *factor = loop->factor;
    Writer *writer = factor->generator->writer;
    int64_t extent = factor->value->type->extents[factor->vector_axis];
    if (loop->done > 0)
        close_loop(writer, loop->loop);
    if (loop->done == extent) {
        close_rows(factor->generator, &loop->groups);
        return false;
    }
    int64_t first = loop->done ? extent - factor->lanes : 0;
    loop->overlap = (int)(loop->done - first);
    loop->done = loop->done ? extent : extent - extent % factor->lanes;
    int64_t trips = (loop->done - first) / factor->lanes;
    const char *end = integer_text(writer, loop->done);
    loop->loop = open_loop(writer, integer_text(writer, first),
                           loop->hides_end && trips > 1 ? hide_bound(writer, end) : end,
                           factor->lanes, (double)trips);
    return true;
}

static LoopPoint *phase_point(const DepthLoop *loop, int phase) {
    const DepthMajor *factor = loop->factor;
    const Type *type = factor->value->type;
    LoopPoint *point = copy_point(factor->generator, &loop->groups.point);
    point->lanes = factor->lanes;
    point->axes[factor->vector_axis] = (Coordinate){loop->loop.counter, 1};
    for (int axis = type->rank - 1; axis >= 0; axis--)
        if (factor->unrolled >> axis & 1) {
            point->axes[axis].text =
                integer_text(factor->generator->writer, phase % type->extents[axis]);
            phase /= (int)type->extents[axis];
        }
    return point;
}

Coordinate depth_position(const DepthLoop *loop, int phase) {
    const DepthMajor *factor = loop->factor;
    const LoopPoint *point = phase_point(loop, phase);
    Text sum = {.context = factor->generator->context};
    for (int axis = factor->column_axis + 1; axis < factor->value->type->rank; axis++)
        if (point->axes[axis].text)
            text_format(&sum, " + %s * %" PRId64, point->axes[axis].text, factor->strides[axis]);
    return (Coordinate){FORMAT(factor->generator, "(0%s)", text_string(&sum)),
                        factor->strides[factor->vector_axis]};
}

CValue read_weights(const DepthLoop *loop, const char *column, int phase, CValue table) {
    const DepthMajor *factor = loop->factor;
    CpuGenerator *generator = factor->generator;
    Writer *writer = generator->writer;
    LoopPoint *point = phase_point(loop, phase);
    point->axes[factor->column_axis].text = column;
    if (!factor->code)
        return splat(writer, evaluate(generator, factor->value, point), factor->lanes);
    const Value *bits = skip_to_low_bits(generator, bits_of(factor->code), &(uint64_t){0});
    CValue codes = evaluate_low_bits(generator, bits, point);
    return define_by_assembly(writer, register_form(DTYPE_FLOAT32, TABLE_LANES),
                              "vpermps %2, %1, %0", "v",
                              FORMAT(writer, "\"v\"(%s), \"v\"(%s)", codes.text, table.text));
}

static const Value *search_for_load(CpuGenerator *generator, const Value *value, int *budget) {
    if (!schedule_of(generator, value)->is_inlined || --*budget < 0)
        return value_from(value, OP_LOAD) && value->type->size > 1 ? value : NULL;
    const Value *largest = NULL;
    for (int i = 0; i < value->op->operands.count; i++) {
        const Value *load = search_for_load(generator, op_operand(value->op, i), budget);
        largest = load && (!largest || load->type->size > largest->type->size) ? load : largest;
    }
    return largest;
}

const Value *find_streamed_load(CpuGenerator *generator, const Value *value) {
    return search_for_load(generator, value, &(int){MOST_VISITS});
}
