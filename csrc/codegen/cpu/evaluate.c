/* Gives a tile's elements at one point of a loop nest. Shape ops only change the point at which
 * their operand is read. What does not move with the innermost loop comes out as an invariant
 * scalar, so broadcasting costs nothing inside that loop. */
#include "codegen/cpu/generator.h"

LoopPoint *copy_point(CpuGenerator *generator, const LoopPoint *point) {
    return context_copy(generator->context, point, 1, sizeof *point);
}

/* ---- Views ---- */

const char *stride_text(CpuGenerator *generator, Stride stride) {
    return stride.name ? stride.name : FORMAT(generator, "%" PRId64, stride.bytes);
}

const char *address_at(CpuGenerator *generator, const View *view, const LoopPoint *point) {
    const char *address = view->address;
    for (int axis = 0; axis < view->rank; axis++)
        if (point->axes[axis].text)
            address = FORMAT(generator, "%s + %s * %s", address, point->axes[axis].text,
                             stride_text(generator, view->strides[axis]));
    return address;
}

static int moving_axis(const View *view, const LoopPoint *point) {
    int axis = view->rank - 1;
    while (axis >= 0 && point->axes[axis].step == 0)
        axis--;
    return axis;
}

static bool is_contiguous(const View *view, const LoopPoint *point, int axis) {
    Stride stride = view->strides[axis];
    return point->lanes == 1 ||
           (!stride.name && stride.bytes * point->axes[axis].step == dtype_bytes(view->dtype));
}

static const char *lane_in_memory(CpuGenerator *generator, const View *view, const LoopPoint *point,
                                  int lane) {
    int axis = moving_axis(view, point);
    const char *address =
        FORMAT(generator, "%s + %" PRId64 "ll * %s", address_at(generator, view, point),
               lane * point->axes[axis].step, stride_text(generator, view->strides[axis]));
    return memory_at(generator->writer, register_form(view->dtype, 1), address);
}

bool is_vector_stride(int64_t stride, DType dtype) {
    int64_t bytes = dtype_bytes(dtype);
    return stride == bytes || (stride == 2 * bytes && bytes > 1);
}

/* Reads every other element, with two loads that end at the last one. */
static CValue read_alternate(CpuGenerator *generator, CValue form, const char *address) {
    Writer *writer = generator->writer;
    const char *later = FORMAT(writer, "%s + %d", address, (form.lanes - 1) * form.bytes);
    int *picks = NEW_ARRAY(generator->context, int, form.lanes);
    for (int lane = 0; lane < form.lanes; lane++)
        picks[lane] = 2 * lane + (2 * lane >= form.lanes);
    CValue first = define(writer, form, "%s", memory_at(writer, form, address));
    return shuffle(writer, first, define(writer, form, "%s", memory_at(writer, form, later)),
                   picks);
}

CValue read_view(CpuGenerator *generator, const View *view, const LoopPoint *point) {
    Writer *writer = generator->writer;
    int axis = moving_axis(view, point);
    CValue form = register_form(view->dtype, axis < 0 ? 1 : point->lanes);
    form.is_invariant = axis < 0;
    if (form.lanes > 1 && !is_contiguous(view, point, axis) && !view->strides[axis].name &&
        is_vector_stride(view->strides[axis].bytes * point->axes[axis].step, view->dtype))
        return read_alternate(generator, form, address_at(generator, view, point));
    Text source = {.context = generator->context};
    if (axis < 0 || is_contiguous(view, point, axis))
        text_append(&source, memory_at(writer, form, address_at(generator, view, point)));
    else
        for (int lane = 0; lane < form.lanes; lane++)
            text_format(&source, "%s%s%s", lane ? ", " : "{",
                        lane_in_memory(generator, view, point, lane),
                        lane + 1 < form.lanes ? "" : "}");
    return from_memory_form(writer, define(writer, form, "%s", text_string(&source)), view->dtype);
}

static void write_whole(CpuGenerator *generator, const View *view, const char *address,
                        CValue value) {
    Writer *writer = generator->writer;
    const char *streamed = view->unstreamed ? stream_statements(writer, address, value) : NULL;
    const char *plain =
        FORMAT(generator, "%s = %s;", memory_at(writer, value, address), value.text);
    if (streamed)
        write_line(writer, "if ((%s) & %s) %s else { %s }", address, view->unstreamed, plain,
                   streamed);
    else
        write_line(writer, "%s", plain);
}

void write_view(CpuGenerator *generator, const View *view, const LoopPoint *point, CValue value) {
    Writer *writer = generator->writer;
    int axis = moving_axis(view, point);
    value = to_memory_form(writer, splat(writer, value, axis < 0 ? 1 : point->lanes));
    if (axis < 0 || is_contiguous(view, point, axis))
        write_whole(generator, view, address_at(generator, view, point), value);
    else
        for (int lane = 0; lane < value.lanes; lane++)
            write_line(writer, "%s = %s[%d];", lane_in_memory(generator, view, point, lane),
                       value.text, lane);
}

void write_value(CpuGenerator *generator, const Value *value, const LoopPoint *point,
                 CValue element) {
    const ValueStorage *storage = storage_of(generator, value);
    if (storage->view)
        write_view(generator, storage->view, point, element);
    else
        assign(generator->writer, storage->value, element);
}

/* ---- Shape ops ---- */

/* For each axis of the result of a `permute`, or of a `reshape` that does not regroup, the axis of
 * the operand that it shows; -1 if its extent is 1. */
static void find_source_axes(const Op *op, int *sources) {
    const Type *from = op_operand(op, 0)->type, *to = op_result(op)->type;
    int next = 0;
    for (int axis = 0; axis < to->rank; axis++) {
        if (to->extents[axis] == 1) {
            sources[axis] = -1;
        } else if (op->code == OP_PERMUTE) {
            sources[axis] = (int)op->attributes.axes[axis];
        } else {
            while (from->extents[next] == 1)
                next++;
            sources[axis] = next++;
        }
    }
}

static void split_strides(CpuGenerator *generator, const Op *reshape, const View *source,
                          View *view) {
    const Type *from = op_operand(reshape, 0)->type, *to = op_result(reshape)->type;
    for (int axis = 0, next = 0; axis < from->rank; axis++)
        for (int64_t inner = from->extents[axis]; inner > 1; next++) {
            Stride stride = source->strides[axis];
            inner /= to->extents[next];
            view->strides[next] = (Stride){
                stride.bytes * inner,
                stride.name ? FORMAT(generator, "(%s * %" PRId64 ")", stride.name, inner) : NULL};
        }
}

bool find_view(CpuGenerator *generator, const Value *value, View *view) {
    const Op *op = value->op;
    const Type *type = value->type;
    View source;
    if (storage_of(generator, value)->halo)
        return false;
    if (storage_of(generator, value)->view) {
        *view = *storage_of(generator, value)->view;
        return true;
    }
    if (type->size == 1 || (op->code != OP_RESHAPE && op->code != OP_PERMUTE) ||
        !find_view(generator, op_operand(op, 0), &source))
        return false;
    *view = dense_view(source.address, type->dtype, type->rank, type->extents);
    if (op->code == OP_RESHAPE && reshape_regroups(op)) {
        if (reshape_only_splits(op))
            split_strides(generator, op, &source, view);
        return true;
    }
    int sources[MAX_RANK];
    find_source_axes(op, sources);
    for (int axis = 0; axis < type->rank; axis++)
        if (sources[axis] >= 0)
            view->strides[axis] = source.strides[sources[axis]];
    return true;
}

static Coordinate extracted(CpuGenerator *generator, const Op *op, int axis, Coordinate at) {
    const Value *start = op_operand(op, 1 + axis);
    int64_t step = op->attributes.steps ? op->attributes.steps[axis] : 1;
    if (step == 1 && value_equals_integer(start, 0))
        return at;
    const char *text = FORMAT(generator, "((i64)(i32)%s + %s * %" PRId64 ")",
                              scalar_of(generator, start).text, at.text ? at.text : "0ll", step);
    return (Coordinate){text, at.step * step};
}

LoopPoint *operand_point(CpuGenerator *generator, const Op *op, const LoopPoint *point) {
    const Type *from = op_operand(op, 0)->type;
    LoopPoint *inner = copy_point(generator, &(LoopPoint){.lanes = point->lanes});
    if (op->code == OP_RESHAPE || op->code == OP_PERMUTE) {
        int sources[MAX_RANK];
        find_source_axes(op, sources);
        for (int axis = 0; axis < op_result(op)->type->rank; axis++)
            if (sources[axis] >= 0)
                inner->axes[sources[axis]] = point->axes[axis];
        return inner;
    }
    for (int axis = 0; axis < from->rank; axis++)
        if (from->extents[axis] > 1)
            inner->axes[axis] = op->code == OP_EXTRACT
                                    ? extracted(generator, op, axis, point->axes[axis])
                                    : point->axes[axis];
    return inner;
}

/* ---- Values ---- */

static CValue evaluate_iota(CpuGenerator *generator, Coordinate at, int lanes) {
    CValue form = register_form(DTYPE_INT32, 1);
    form.is_invariant = at.step == 0;
    CValue first = define(generator->writer, form, "%s", at.text ? at.text : "0");
    if (at.step == 0 || lanes == 1)
        return first;
    Text ramp = {.context = generator->context};
    for (int lane = 0; lane < lanes; lane++)
        text_format(&ramp, "%s%" PRIu32, lane ? ", " : "", (uint32_t)(lane * at.step));
    return define(generator->writer, register_form(DTYPE_INT32, lanes), "(%s){%s} + %s",
                  register_type(generator->writer, register_form(DTYPE_INT32, lanes)),
                  text_string(&ramp), first.text);
}

/* With more lanes than an int32 vector has, it compares lanes' numbers with how many are true. */
static CValue evaluate_prefix_mask(CpuGenerator *generator, const Op *op, const LoopPoint *point) {
    Writer *writer = generator->writer;
    const Op *spread = value_from(op_operand(op, 1), OP_BROADCAST);
    CValue limit = spread ? scalar_of(generator, op_operand(spread, 0))
                          : evaluate_uncached(generator, op_operand(op, 1)->op, point);
    CValue form = register_form(dtype_integer(writer->machine->vector_bytes / point->lanes, true),
                                point->lanes);
    Coordinate at = point->axes[0];
    Text lanes = {.context = generator->context};
    for (int lane = 0; lane < form.lanes; lane++)
        text_format(&lanes, "%s%d", lane ? ", " : "", at.step < 0 ? form.lanes - 1 - lane : lane);
    int64_t step = at.step < 0 ? -at.step : at.step;
    int64_t lowest = MINIMUM(at.step, 0) * (form.lanes - 1);
    CValue left =
        define(writer, register_form(DTYPE_INT64, 1), "(i32)%s - ((i64)(%s) + %" PRId64 ")",
               limit.text, at.text ? at.text : "0", lowest);
    CValue count = define(writer, register_form(form.dtype, 1),
                          "(i64)%s <= 0 ? 0 : %s >= %" PRId64 " ? %d : (%s - 1) / %" PRId64 " + 1",
                          left.text, left.text, step * form.lanes, form.lanes, left.text, step);
    return compute_binary(writer, OP_LT, define(writer, form, "{%s}", text_string(&lanes)), count);
}

CValue evaluate_uncached(CpuGenerator *generator, const Op *op, const LoopPoint *point) {
    if (is_widening_cast(op))
        return evaluate_widening_cast(generator, op, point);
    if (is_prefix_mask(op) && point->axes[0].step != 0 &&
        point->lanes * dtype_bytes(DTYPE_INT32) > generator->writer->machine->vector_bytes)
        return evaluate_prefix_mask(generator, op, point);
    if (has_rare_path(generator->schedule.is_rare, op))
        return evaluate_rare_select(generator, op, point);
    if (op_has(op, TRAIT_ELEMENTWISE)) {
        CValue operands[3];
        for (int i = 0; i < op->operands.count; i++)
            operands[i] = evaluate(generator, op_operand(op, i), point);
        return compute_elementwise(generator->writer, op, operands);
    }
    const Type *type = op_result(op)->type;
    if (op->code == OP_CONSTANT)
        return literal(generator->writer, type->dtype, op->attributes.bits);
    if (op->code == OP_IOTA)
        return evaluate_iota(generator, point->axes[0], point->lanes);
    if (op->code == OP_RESHAPE && reshape_regroups(op)) {
        View *view = NEW(generator->context, View); /* too large for a recursive frame */
        if (find_view(generator, op_result(op), view))
            return read_view(generator, view, point);
    }
    return evaluate(generator, op_operand(op, 0), operand_point(generator, op, point));
}

CValue scalar_of(CpuGenerator *generator, const Value *value) {
    CValue scalar = storage_of(generator, value)->value;
    scalar.is_invariant = true;
    return scalar;
}

/* Prefetches in one loop over the tile. For a tile of one row that is the second loop, since the
 * first is already bound by memory. */
static void prefetch_next_tile(CpuGenerator *generator, Prefetch *prefetch,
                               const LoopPoint *point) {
    int now = generator->now;
    if (!prefetch->first_read_at)
        prefetch->first_read_at = now;
    if (point->lanes == 1 || moving_axis(&prefetch->view, point) < 0 ||
        (prefetch->has_one_row && prefetch->first_read_at == now) ||
        (prefetch->prefetched_at && prefetch->prefetched_at != now))
        return;
    prefetch->prefetched_at = now;
    write_line(generator->writer, "__builtin_prefetch((void *)(%s), 0, 2);",
               address_at(generator, &prefetch->view, point));
}

CValue evaluate(CpuGenerator *generator, const Value *value, const LoopPoint *point) {
    ValueStorage *storage = storage_of(generator, value);
    if (value->type->size == 1)
        return scalar_of(generator, value);
    if (storage->point != point) {
        if (storage->prefetch)
            prefetch_next_tile(generator, storage->prefetch, point);
        storage->value = storage->halo   ? read_with_halo(generator, value->op, point)
                         : storage->view ? read_view(generator, storage->view, point)
                                         : evaluate_uncached(generator, value->op, point);
        storage->point = point;
    }
    return storage->value;
}
