/* Loads and stores of whole tiles.
 *
 * A tile that lies inside its array, with its rows contiguous, is used where it is. Any other goes
 * through scratch, moved by the support routines. The choice is made at run time by pointing the
 * tile's view at one or the other, so the loops that use it are compiled only once. */
#include "codegen/cpu/generator.h"

enum { SMALLEST_COPIED_TILE = 1024 };

/* In bytes. */
enum {
    LARGEST_PREFETCHED_TILE = 128 << 10,
    SHORTEST_STREAMED_ROW = 1024,
    SMALLEST_STREAMED_ARRAY = 32 << 20
};

static const char *byte_stride(CpuGenerator *generator, const Op *op, int axis) {
    return FORMAT(generator, "%s * %d", scalar_of(generator, access_axis(op, axis).stride).text,
                  dtype_bytes(access_type(op)->dtype));
}

static CValue is_inside_from(CpuGenerator *generator, const Op *op, int first_axis) {
    const Type *type = access_type(op);
    Text test = {.context = generator->context};
    for (int axis = first_axis; axis < type->rank; axis++) {
        AccessAxis along = access_axis(op, axis);
        const char *start = scalar_of(generator, along.start).text;
        if (along.start->facts.range.low < 0)
            text_format(&test, "((i64)%s >= 0) & ", start);
        text_format(&test, "((i64)%s <= (i64)(%s - %" PRId64 ")) & ", start,
                    scalar_of(generator, along.extent).text, type->extents[axis]);
    }
    return define(generator->writer, register_form(DTYPE_BOOL, 1), "%s1", text_string(&test));
}

static CValue is_inside(CpuGenerator *generator, const Op *op) {
    return is_inside_from(generator, op, 0);
}

static const char *first_address(CpuGenerator *generator, const Op *op) {
    const char *address = scalar_of(generator, op_operand(op, 0)).text;
    for (int axis = 0; axis < access_type(op)->rank; axis++)
        if (!value_equals_integer(access_axis(op, axis).start, 0))
            address = FORMAT(generator, "%s + %s * %s", address,
                             scalar_of(generator, access_axis(op, axis).start).text,
                             byte_stride(generator, op, axis));
    return address;
}

static bool has_contiguous_rows(const Op *op) {
    return value_equals_integer(access_axis(op, inner_axis(access_type(op))).stride, 1);
}

/* Points a view of scratch at the array instead, if the tile is inside it. */
static void redirect(CpuGenerator *generator, const Op *op, View *view, CValue inside) {
    Writer *writer = generator->writer;
    const Type *type = access_type(op);
    CValue form = register_form(DTYPE_UINT64, 1);
    view->address = define(writer, form, "%s ? %s : %s", inside.text, first_address(generator, op),
                           view->address)
                        .text;
    for (int axis = 0; axis < inner_axis(type); axis++)
        if (type->extents[axis] > 1)
            view->strides[axis].name =
                define(writer, form, "%s ? %s : %" PRId64, inside.text,
                       byte_stride(generator, op, axis), view->strides[axis].bytes)
                    .text;
}

static const char *window_size(CpuGenerator *generator, const Op *op, int axis) {
    const Type *type = access_type(op);
    const ValueStorage *loaded = op->code == OP_LOAD ? storage_of(generator, op_result(op)) : NULL;
    if (loaded && loaded->span && axis == type->rank - 1)
        return loaded->span;
    if (loaded && loaded->row_span && axis == outer_axis(type) && axis < inner_axis(type))
        return loaded->row_span;
    return integer_text(generator->writer, type->extents[axis]);
}

/* The arguments that the support routines share. */
static const char *window_arguments(CpuGenerator *generator, const Op *op, const View *tile) {
    const Type *type = access_type(op);
    Text text = {.context = generator->context};
    text_format(&text, "%s, %s, %d, %d, (Axis[]){", tile->address,
                scalar_of(generator, op_operand(op, 0)).text, dtype_bytes(type->dtype), type->rank);
    for (int axis = 0; axis < type->rank; axis++) {
        AccessAxis along = access_axis(op, axis);
        text_format(&text, "{%s, %s, %s, %s, %s}%s", window_size(generator, op, axis),
                    stride_text(generator, tile->strides[axis]),
                    scalar_of(generator, along.extent).text, byte_stride(generator, op, axis),
                    scalar_of(generator, along.start).text, axis + 1 < type->rank ? ", " : "}");
    }
    return text_string(&text);
}

static void call_support(CpuGenerator *generator, const Op *op, const View *tile,
                         const CValue *inside, const char *routine) {
    Writer *writer = generator->writer;
    const char *guard = inside ? FORMAT(generator, "if (!%s) ", inside->text) : "";
    const char *arguments = window_arguments(generator, op, tile);
    if (op->code == OP_LOAD) {
        CValue padding = scalar_of(generator, op_operand(op, 1));
        padding = reinterpret(writer, padding, dtype_integer(padding.bytes, false));
        write_line(writer, "%s%s(%s, %s);", guard, routine, arguments, padding.text);
    } else {
        write_line(writer, "%s%s(%s);", guard, routine, arguments);
    }
    writer->cost += writer->code.trips * (double)access_type(op)->size / (inside ? 8 : 1);
}

void emit_fence(CpuGenerator *generator, const Op *op, MemoryOrder side) {
    if (op->attributes.order == side || op->attributes.order == ORDER_ACQ_REL)
        write_line(generator->writer, "__atomic_thread_fence(%s);",
                   side == ORDER_ACQUIRE ? "__ATOMIC_ACQUIRE" : "__ATOMIC_RELEASE");
}

/* Predicts that a load advances by the same distance as it did last time. */
static Prefetch *predict_next_tile(CpuGenerator *generator, const Op *op, const View *view) {
    const Type *type = access_type(op);
    bool moves = false;
    for (int axis = 0; axis < type->rank; axis++)
        moves |= !value_is_constant(access_axis(op, axis).start, NULL);
    if (!moves || type->size * dtype_bytes(type->dtype) > LARGEST_PREFETCHED_TILE)
        return NULL;
    Writer *writer = generator->writer;
    const char *last = new_name(writer, "last"), *address = first_address(generator, op);
    text_format(generator->prologue.text, "  u64 %s = 0;\n", last);
    Prefetch *prefetch = NEW(generator->context, Prefetch);
    prefetch->has_one_row = type->size == type->extents[inner_axis(type)];
    prefetch->view = *view;
    prefetch->view.address = define(writer, register_form(DTYPE_UINT64, 1),
                                    "%s + (%s ? %s - %s : 0)", address, last, address, last)
                                 .text;
    write_line(writer, "%s = %s;", last, address);
    return prefetch;
}

/* If the tile must be in memory, its rows are copied here, in the machine's widest vectors. */
static void load_with_halo(CpuGenerator *generator, const Op *op) {
    const Value *tile = op_result(op);
    ValueStorage *storage = storage_of(generator, tile);
    CValue has_whole_rows = is_inside_from(generator, op, tile->type->rank - 1);
    call_support(generator, op, storage->view, &has_whole_rows, "support->read");
    storage->halo = start_halo(generator, op, has_whole_rows);
    if (schedule_of(generator, tile)->is_read_by_element)
        return;
    fill_view(generator, storage->view, tile);
    storage->halo = NULL;
}

/* Whether copying the tile is worth code of its own, in the machine's widest vectors. */
static bool has_vector_rows(const Op *op) {
    const Type *type = access_type(op);
    int inner = inner_axis(type), bytes = dtype_bytes(type->dtype);
    const Value *step = access_axis(op, inner).stride;
    bool is_alternate = op->code == OP_LOAD && value_equals_integer(step, 2) &&
                        is_vector_stride(2 * (int64_t)bytes, type->dtype);
    return (has_contiguous_rows(op) || is_alternate) && type->size >= SMALLEST_COPIED_TILE &&
           type->extents[inner] * bytes >= SMALLEST_VECTOR_BYTES;
}

/* Moves a tile between scratch and its array: here if `is_plain`, and otherwise by `routine`. */
static void copy_tile(CpuGenerator *generator, const Op *op, const View *tile, CValue is_plain,
                      const char *routine) {
    const Type *type = access_type(op);
    int inner = inner_axis(type);
    call_support(generator, op, tile, &is_plain, routine);
    View array = {first_address(generator, op), type->dtype, .rank = type->rank};
    for (int axis = 0; axis < inner; axis++)
        array.strides[axis].name = FORMAT(generator, "(%s)", byte_stride(generator, op, axis));
    array.strides[inner].bytes =
        access_axis(op, inner).stride->facts.range.low * dtype_bytes(type->dtype);
    Section outside = open_block(generator->writer, FORMAT(generator, "if (%s)", is_plain.text), 1);
    copy_view(generator, op->code == OP_LOAD ? tile : &array, op->code == OP_LOAD ? &array : tile,
              type);
    close_block(generator->writer, outside);
}

static void load_tile(CpuGenerator *generator, const Op *op) {
    const Value *tile = op_result(op);
    ValueStorage *storage = storage_of(generator, tile);
    allocate_value(generator, tile, NULL);
    if (has_halo(op)) {
        load_with_halo(generator, op);
        return;
    }
    if (!has_contiguous_rows(op) || schedule_of(generator, tile)->needs_copy) {
        if (has_vector_rows(op) && !storage->span)
            copy_tile(generator, op, storage->view, is_inside(generator, op), "support->read");
        else
            call_support(generator, op, storage->view, NULL, "support->read");
        return;
    }
    CValue inside = is_inside(generator, op);
    if (schedule_of(generator, tile)->is_reread) /* vectors that cross cache lines load slowly */
        inside = define(generator->writer, inside, "%s & ((%s) %% %d == 0)", inside.text,
                        first_address(generator, op), generator->writer->machine->vector_bytes);
    call_support(generator, op, storage->view, &inside, "support->read");
    redirect(generator, op, storage->view, inside);
    storage->prefetch = predict_next_tile(generator, op, storage->view);
}

void emit_load(CpuGenerator *generator, const Op *op) {
    if (op_result(op)->type->size > 1) {
        load_tile(generator, op);
    } else {
        CValue inside = is_inside(generator, op), padding = scalar_of(generator, op_operand(op, 1));
        storage_of(generator, op_result(op))->value =
            read_element(generator, op, inside, first_address(generator, op), padding);
    }
    emit_fence(generator, op, ORDER_ACQUIRE);
}

/* A run-time condition for using non-temporal stores, or NULL if they never apply. They suit an
 * array too large for the caches, as they avoid reading each line before writing it, unless the
 * kernel reads the array anyway. */
static const char *should_stream(CpuGenerator *generator, const Op *op) {
    const Type *type = access_type(op);
    int bytes = dtype_bytes(type->dtype);
    if (!stream_fence(generator->writer->machine) || !has_contiguous_rows(op) ||
        type->extents[inner_axis(type)] * bytes < SHORTEST_STREAMED_ROW ||
        op_operand(op, 0)->facts.alias_groups & generator->schedule.observed_groups)
        return NULL;
    const char *size = FORMAT(generator, "%dull", bytes);
    for (int axis = 0; axis < type->rank; axis++)
        size = FORMAT(generator, "%s * %s", size,
                      scalar_of(generator, access_axis(op, axis).extent).text);
    generator->has_streamed = true;
    return define(generator->writer, register_form(DTYPE_BOOL, 1), "%s >= %d", size,
                  SMALLEST_STREAMED_ARRAY)
        .text;
}

static void produce(CpuGenerator *generator, View *target, const Value *tile) {
    if (!schedule_of(generator, tile)->is_deferred) {
        fill_view(generator, target, tile);
        return;
    }
    storage_of(generator, tile)->view = target;
    (tile->op->code == OP_SCAN ? emit_combine : emit_indexed)(generator, tile->op);
}

static bool is_same_window(const Op *load, const Op *store) {
    bool is_same = type_same_shape(access_type(load), access_type(store));
    for (int i = 0; is_same && i < load->operands.count; i++)
        is_same = i == 1 || op_operand(load, i) == op_operand(store, i);
    return is_same;
}

/* A run-time condition for storing directly to the array while the tile is being computed, or
 * NULL if that is never safe. Where the store overwrites its own input, each element must depend
 * only on the element that it replaces. */
static const char *is_safe_in_place(CpuGenerator *generator, const Op *op,
                                    const ValueList *readers) {
    const Type *type = access_type(op);
    if (!has_contiguous_rows(op) || op->attributes.order != ORDER_WEAK)
        return NULL;
    if (readers->count == 0)
        return "1";
    for (int i = 0; i < readers->count; i++)
        if (pointers_may_alias(op_operand(readers->items[i]->op, 0), op_operand(op, 0)) &&
            (!is_same_window(readers->items[i]->op, op) ||
             storage_of(generator, readers->items[i])->view->buffer->sole_reader != 1))
            return NULL;
    /* Rows must not overlap one another. */
    const char *test = "1",
               *reach = integer_text(generator->writer, type->extents[inner_axis(type)]);
    for (int axis = inner_axis(type) - 1; axis >= 0; axis--)
        if (type->extents[axis] > 1) {
            const char *stride = scalar_of(generator, access_axis(op, axis).stride).text;
            test = FORMAT(generator, "%s & ((i64)%s >= (i64)(%s))", test, stride, reach);
            reach = FORMAT(generator, "%s * %" PRId64, stride, type->extents[axis]);
        }
    return test;
}

/* Where a store's tile is computed: in its array if that is safe, and otherwise in scratch. */
typedef struct {
    View *target;
    const View *staged;
    const CValue *is_direct; /* NULL if it never is */
    const char *routine;     /* that moves it out of scratch */
} StoreSite;

static const char *write_routine(CpuGenerator *generator, const char *streams) {
    return streams ? FORMAT(generator, "(%s ? support->stream : support->write)", streams)
                   : "support->write";
}

static StoreSite prepare_store(CpuGenerator *generator, const Op *op, const ValueList *readers) {
    Writer *writer = generator->writer;
    const char *streams = should_stream(generator, op);
    StoreSite site = {NEW(generator->context, View),
                      reserve_tile(generator, access_type(op), generator->now),
                      .routine = write_routine(generator, streams)};
    *site.target = *site.staged;
    const char *is_safe = is_safe_in_place(generator, op, readers);
    if (!is_safe)
        return site;
    CValue direct = define(writer, register_form(DTYPE_BOOL, 1), "%s & %s",
                           is_inside(generator, op).text, is_safe);
    site.is_direct = context_copy(generator->context, &direct, 1, sizeof direct);
    redirect(generator, op, site.target, direct);
    if (streams)
        site.target->unstreamed =
            define(writer, register_form(DTYPE_UINT64, 1), "%s & %s ? %d : -1", direct.text,
                   streams, SMALLEST_VECTOR_BYTES - 1)
                .text;
    return site;
}

static void store_held_tile(CpuGenerator *generator, const Op *op, const View *held) {
    const char *streams = should_stream(generator, op),
               *routine = write_routine(generator, streams);
    if (!has_vector_rows(op)) {
        call_support(generator, op, held, NULL, routine);
        return;
    }
    CValue is_plain = define(generator->writer, register_form(DTYPE_BOOL, 1), "%s & !%s",
                             is_inside(generator, op).text, streams ? streams : "0");
    copy_tile(generator, op, held, is_plain, routine);
}

static void store_tiles(CpuGenerator *generator, const OpList *stores, const ValueList *readers) {
    const Op *first = stores->items[0];
    View held;
    if (stores->count == 1 && readers->count == 0 && access_type(first)->dtype != DTYPE_BOOL &&
        find_view(generator, op_operand(first, 1), &held)) {
        store_held_tile(generator, first, &held);
        return;
    }
    StoreSite *sites = NEW_ARRAY(generator->context, StoreSite, stores->count);
    Fill *fills = NEW_ARRAY(generator->context, Fill, stores->count);
    for (int i = 0; readers->count > 0 && i < stores->count; i++)
        find_reads(generator, stores->items[i]);
    for (int i = 0; i < stores->count; i++) {
        sites[i] = prepare_store(generator, stores->items[i], readers);
        fills[i] = (Fill){sites[i].target, op_operand(stores->items[i], 1)};
    }
    if (stores->count == 1)
        produce(generator, sites[0].target, fills[0].value);
    else
        compute_together(generator, fills, stores->count);
    for (int i = 0; i < stores->count; i++)
        call_support(generator, stores->items[i], sites[i].staged, sites[i].is_direct,
                     sites[i].routine);
}

void emit_store(CpuGenerator *generator, const Op *op) {
    const Value *tile = op_operand(op, 1);
    emit_fence(generator, op, ORDER_RELEASE);
    const OpSchedule *schedule = &generator->schedule.ops[op->id];
    if (schedule->stores.count == 0)
        return;
    if (tile->type->size > 1) {
        store_tiles(generator, &schedule->stores, &schedule->last_readers);
    } else {
        CValue inside = is_inside(generator, op);
        write_element(generator, op, inside, first_address(generator, op),
                      scalar_of(generator, tile));
    }
}
