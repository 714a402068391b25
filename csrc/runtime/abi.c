#include "runtime/abi.h"

#include <inttypes.h>

/* ---- Flattening. It formats nothing, and allocates nothing unless the call is large ---- */

static const char *name_of(Call *call, const Array *array) {
    return name_string(&call->context, &array->name);
}

static void check_type(Call *call, const Array *array, DType dtype, int rank, const char *whose) {
    if (array->dtype != dtype || array->rank != rank)
        CALL_FAIL(call, ERROR_TYPE,
                  "argument '%s' is a %s array of rank %d, but %s is %s of rank %d",
                  name_of(call, array), dtype_name(array->dtype), array->rank, whose,
                  dtype_name(dtype), rank);
}

/* An (n, 1) array has two strides of 1. Knowing the outer one speeds up tall tiles, but would cost
 * an annotated array, which promises one compile for all sizes, a second one. */
static unsigned unit_axes(const Array *array) {
    unsigned axes = 0;
    for (int axis = array->rank - 1; axis >= 0; axis--)
        if (array->strides[axis] == 1 &&
            (!axes || (array->extents[axis] > 1 && !array->rule->is_typed)))
            axes |= 1u << axis;
    return axes;
}

static KeyEntry entry_of(const Array *array, EntryKind kind) {
    KeyEntry entry = {.kind = kind, .dtype = array->dtype, .rank = array->rank};
    entry.alias_group = array->entry;
    entry.unit_axes = unit_axes(array);
    for (int axis = 0; axis < array->rank; axis++) {
        entry.wide_extents |= (array->extents[axis] > INT32_MAX) << axis;
        entry.wide_strides |= (array->strides[axis] != (int32_t)array->strides[axis]) << axis;
    }
    return entry;
}

static int static_axis(Call *call, const Array *array, const char *setting, int axis) {
    if (axis < -array->rank || axis >= array->rank)
        CALL_FAIL(call, ERROR_VALUE, "%s names axis %d, but argument '%s' has rank %d", setting,
                  axis, name_of(call, array), array->rank);
    return axis < 0 ? axis + array->rank : axis;
}

/* Puts the static sizes in the key from `*entry` on, or checks them against those that an earlier
 * array of the same list put there. */
static void key_static_sizes(Call *call, const Array *array, const char *setting,
                             const AxisList *axes, const int64_t *sizes, int *entry) {
    for (int position = 0; position < axes->count; position++, ++*entry) {
        int axis = static_axis(call, array, setting, axes->items[position]);
        if (*entry == call->key.count)
            call_add_entry(call, (KeyEntry){.kind = ENTRY_INTEGER, .value = sizes[axis]});
        if (call->key.items[*entry].value != sizes[axis])
            CALL_FAIL(call, ERROR_VALUE,
                      "the arrays of a list must agree on axis %d, which is in %s, but '%s' has "
                      "%" PRId64 " and the first has %" PRId64,
                      axis, setting, name_of(call, array), sizes[axis],
                      call->key.items[*entry].value);
    }
}

static void apply_rule(Call *call, Array *array) {
    const Rule *rule = array->rule;
    array_find_span(&call->context, array);
    if (rule->kind != RULE_ARRAY)
        return;
    if (rule->is_typed)
        check_type(call, array, rule->dtype == DTYPE_COUNT ? array->dtype : rule->dtype,
                   rule->shape.count, "its annotation");
    int entry = array->entry + 1;
    key_static_sizes(call, array, "static_shape_dims", &rule->static_extents, array->extents,
                     &entry);
    key_static_sizes(call, array, "static_stride_dims", &rule->static_strides, array->strides,
                     &entry);
}

void abi_add_array(Call *call, Array *array) {
    array->entry = call->key.count;
    array->slot = call->slots.count;
    call_add_entry(call, entry_of(array, ENTRY_ARRAY));
    apply_rule(call, array);
    for (int axis = 0; call->is_tensor && !array->rule->is_typed && axis < array->rank; axis++)
        call_add_entry(call, (KeyEntry){.kind = ENTRY_INTEGER, .value = array->extents[axis]});
    call_add_slot(call, (uintptr_t)array->address);
    for (int axis = 0; axis < array->rank; axis++)
        call_add_slot(call, (uint64_t)array->extents[axis]);
    for (int axis = 0; axis < array->rank; axis++)
        call_add_slot(call, (uint64_t)array->strides[axis]);
}

static void join_list(Call *call, Array *array, const Array *first) {
    check_type(call, array, first->dtype, first->rank, "the first of its list");
    array->entry = first->entry;
    array->slot = first->slot;
    KeyEntry own = entry_of(array, ENTRY_LIST), *shared = &call->key.items[array->entry];
    shared->unit_axes &= own.unit_axes;
    shared->wide_extents |= own.wide_extents;
    shared->wide_strides |= own.wide_strides;
}

void abi_add_list_element(Call *call, Array *array, int index, int length) {
    if (index > 0) {
        join_list(call, array, array - index);
    } else {
        array->entry = call->key.count;
        array->slot = call->slots.count;
        call_add_entry(call, entry_of(array, ENTRY_LIST));
        call_add_slot(call, 0); /* the table has no address until it is complete */
        call_add_slot(call, (uint64_t)length);
    }
    apply_rule(call, array);
    array->row = call->rows.count;
    LIST_APPEND(&call->context, &call->rows, (intptr_t)array->address);
    for (int axis = 0; axis < array->rank; axis++)
        LIST_APPEND(&call->context, &call->rows, array->extents[axis]);
    for (int axis = 0; axis < array->rank; axis++)
        LIST_APPEND(&call->context, &call->rows, array->strides[axis]);
}

/* ---- Alignment, which only the keys of GPU code hold ---- */

static unsigned layout_of(const Array *array, unsigned units, unsigned ignored) {
    uint64_t bytes = (uint64_t)dtype_bytes(array->dtype);
    uint64_t offsets = (uintptr_t)array->address, lengths = 0;
    bool is_positive = true;
    for (int axis = 0; axis < array->rank; axis++) {
        if (ignored >> axis & 1)
            continue;
        if (units >> axis & 1)
            lengths |= (uint64_t)array->extents[axis] * bytes;
        else
            offsets |= (uint64_t)array->strides[axis] * bytes;
        is_positive &= array->extents[axis] > 0 && array->strides[axis] > 0;
    }
    return (offsets % VECTOR_BYTES ? 0 : LAYOUT_ALIGNED) |
           ((offsets | lengths) % VECTOR_BYTES ? 0 : LAYOUT_WHOLE_VECTORS) |
           (is_positive ? LAYOUT_POSITIVE : 0);
}

/* Libraries give an axis of extent 1 any stride. No address depends on that stride, so it is
 * ignored where it alone would spoil the layout. */
static void ignore_idle_strides(KeyEntry *entry, const Array *array) {
    enum { IDEAL = LAYOUT_ALIGNED | LAYOUT_WHOLE_VECTORS | LAYOUT_POSITIVE };
    if (entry->layout == IDEAL)
        return;
    unsigned idle = 0, units = entry->unit_axes;
    for (int axis = 0; axis < array->rank; axis++)
        idle |= (unsigned)(array->extents[axis] == 1) << axis;
    for (int axis = array->rank - 1; axis >= 0 && !(units & ~idle); axis--)
        if (array->strides[axis] == 1 && array->extents[axis] > 1)
            units = 1u << axis;
    if (idle && (units & ~idle) && layout_of(array, units, idle) == IDEAL) {
        entry->layout = IDEAL;
        entry->unit_axes = units & ~idle;
        entry->ignored_strides = idle;
    }
}

static void key_alignment(Call *call, const Array *array) {
    KeyEntry *entry = &call->key.items[array->entry];
    bool is_first = array == call->arrays.items || array[-1].entry != array->entry;
    entry->layout = layout_of(array, entry->unit_axes, 0) & (is_first ? ~0u : entry->layout);
    if (entry->kind == ENTRY_ARRAY)
        ignore_idle_strides(entry, array);
}

/* A tensor function takes extents, and the strides of a row-major array, from its shapes. What a
 * kernel's key says of those would only make it compile again for some of its sizes. */
static void forget_sizes(KeyEntry *entry, const Array *array, bool is_gpu) {
    entry->layout &= LAYOUT_ALIGNED;
    entry->wide_extents = 0;
    if (!array_is_row_major(array))
        return;
    entry->value = 0;
    entry->layout = LAYOUT_ROW_MAJOR;
    if (is_gpu && (uintptr_t)array->address % VECTOR_BYTES == 0)
        entry->layout |= LAYOUT_ALIGNED;
}

/* TMA needs at least 8 rows of 16 bytes, so no reshaping of so few bytes has too long an axis. */
static bool has_small_extents(const Call *call) {
    FOR_EACH_ARRAY (array, call) {
        if (array->high - array->low >= 1ull << 34 || call->key.items[array->entry].wide_extents)
            return false;
    }
    return true;
}

void abi_seal(Call *call, const Device *device) {
    bool is_gpu = device->kind != DEVICE_CPU;
    call->device = device;
    call->key.items[0].value = (intptr_t)device;
    if (is_gpu && call->is_tensor && has_small_extents(call))
        call->key.items[0].layout |= CALL_SMALL_EXTENTS;
    call_find_alias_groups(call);
    FOR_EACH_ARRAY (array, call) {
        if (is_gpu)
            key_alignment(call, array);
        if (call->is_tensor)
            forget_sizes(&call->key.items[array->entry], array, is_gpu);
    }
}

/* ---- The slots that follow the arguments ---- */

const IntegerGuard *abi_find_guard(const IntegerGuardList *guards, int slot) {
    for (int position = 0; position < guards->count; position++)
        if (guards->items[position].slot == slot)
            return &guards->items[position];
    return NULL;
}

void abi_add_integer_dims(Call *call, const IntegerGuardList *guards, const Function *function) {
    for (int position = 0; position < guards->count; position++)
        if (guards->items[position].is_dim)
            call_add_slot(call, call->slots.items[guards->items[position].slot]);
    while (call->slots.count < function->parameters.count &&
           function->parameters.items[call->slots.count].is_rebound)
        call_add_slot(call, function->parameters.items[call->slots.count].variable->range.low);
}

void abi_add_result(Call *call, Array *array) {
    array_find_span(&call->context, array);
    array->is_result = true;
    array->cluster = call->arrays.count - 1;
    array->slot = call->slots.count;
    call_add_slot(call, (uintptr_t)array->address);
}

/* ---- Exported code ---- */

void abi_generalise(Call *call, Generality generality) {
    FOR_EACH_ARRAY (array, call) {
        KeyEntry *entry = &call->key.items[array->entry];
        if (generality >= FOR_UNALIGNED)
            entry->layout = entry->ignored_strides = 0;
        if (generality >= FOR_ANY_VIEW) {
            entry->unit_axes = 0;
            entry->alias_group = call->arrays.items[0].entry;
        }
    }
}

const char *abi_unmet_need(const Call *call, const Array *array, const KeyEntry *assumed) {
    bool is_aligned = (uintptr_t)array->address % VECTOR_BYTES == 0;
    if (assumed->layout & LAYOUT_ALIGNED && !is_aligned)
        return "start at a multiple of 16 bytes";
    if (assumed->layout & LAYOUT_ROW_MAJOR)
        return array_is_row_major(array) ? NULL : "be row-major, with no gaps";
    for (int axis = 0; axis < array->rank; axis++)
        if ((assumed->unit_axes >> axis & 1 && array->strides[axis] != 1) ||
            (assumed->ignored_strides >> axis & 1 && array->extents[axis] != 1))
            return "be contiguous along the same axis as its example";
    KeyEntry own = entry_of(array, ENTRY_ARRAY);
    unsigned wide = (own.wide_strides & ~assumed->wide_strides) |
                    (call->is_tensor ? 0 : own.wide_extents & ~assumed->wide_extents);
    if (wide && !array->rule->is_wide)
        return "have extents and strides that fit int32";
    return assumed->layout & ~layout_of(array, assumed->unit_axes, assumed->ignored_strides)
               ? "have rows that start and end at multiples of 16 bytes, and positive strides"
               : NULL;
}

/* ---- Describing ---- */

typedef struct {
    Context *context;
    const KeyEntry *next;
    bool is_tensor;
    AbiSlotList *slots;
    int *groups; /* by key entry, the alias group's number plus 1 */
    int group_count;
} KeyReader;

static int add_slot(KeyReader *reader, AbiSlotList *slots, AbiSlot slot) {
    LIST_APPEND(reader->context, slots, slot);
    return slots->count - 1;
}

static int alias_group(KeyReader *reader, const KeyEntry *entry) {
    int *group = &reader->groups[entry->alias_group];
    *group = *group ? *group : ++reader->group_count;
    return *group - 1;
}

static int elements_per_vector(const KeyEntry *entry) {
    return VECTOR_BYTES / dtype_bytes(entry->dtype);
}

static AbiSlot size_slot(const AbiArgument *array, const char *name, bool is_wide, bool is_aligned,
                         int64_t low) {
    return (AbiSlot){name, is_wide || array->rule->is_wide ? DTYPE_INT64 : DTYPE_INT32,
                     .divisor = is_aligned ? elements_per_vector(array->entry) : 1,
                     .range = {low, INT64_MAX}};
}

static AbiSize describe_extent(KeyReader *reader, AbiSlotList *slots, const AbiArgument *array,
                               const char *name, int axis) {
    const KeyEntry *entry = array->entry;
    AbiSlot slot = size_slot(array, context_format(reader->context, "%s.shape[%d]", name, axis),
                             entry->wide_extents >> axis & 1,
                             entry->unit_axes >> axis & 1 && entry->layout & LAYOUT_WHOLE_VECTORS,
                             entry->layout & LAYOUT_POSITIVE ? 1 : 0);
    AbiSize size = {.slot = add_slot(reader, slots, slot)};
    if (array->rule->is_typed && dim_is_constant(array->rule->shape.items[axis], &size.known))
        size.is_known = size.is_static = true;
    return size;
}

static AbiSize describe_stride(KeyReader *reader, AbiSlotList *slots, const AbiArgument *array,
                               const char *name, int axis) {
    const KeyEntry *entry = array->entry;
    bool is_unit = entry->unit_axes >> axis & 1, is_ignored = entry->ignored_strides >> axis & 1;
    AbiSlot slot = size_slot(array, context_format(reader->context, "%s.strides[%d]", name, axis),
                             entry->wide_strides >> axis & 1,
                             entry->layout & LAYOUT_ALIGNED && !is_unit && !is_ignored,
                             entry->layout & LAYOUT_POSITIVE && !is_ignored ? 1 : INT64_MIN);
    return (AbiSize){add_slot(reader, slots, slot), is_unit, .known = 1,
                     .substitute = is_ignored ? elements_per_vector(entry) : 0};
}

static void read_static_sizes(KeyReader *reader, const AxisList *axes, int rank, AbiSize *sizes) {
    for (int position = 0; position < axes->count; position++) {
        AbiSize *size = &sizes[(axes->items[position] + rank) % rank];
        size->is_known = size->is_static = true;
        size->known = reader->next++->value;
    }
}

static const Dim **read_shape(KeyReader *reader, const AbiArgument *array) {
    if (array->rule->is_typed)
        return array->rule->shape.items;
    const Dim **shape = NEW_ARRAY(reader->context, const Dim *, array->entry->rank);
    for (int axis = 0; axis < array->entry->rank; axis++)
        shape[axis] = dim_constant(reader->context, reader->next++->value);
    return shape;
}

static void describe_array(KeyReader *reader, AbiSlotList *slots, AbiArgument *array,
                           const char *name) {
    const KeyEntry *entry = array->entry;
    int divisor = entry->layout & LAYOUT_ALIGNED ? VECTOR_BYTES : dtype_bytes(entry->dtype);
    AbiSlot address = {name,    entry->dtype, true,
                       divisor, RANGE_ANY,    .alias_group = alias_group(reader, entry)};
    array->slot = add_slot(reader, slots, address);
    array->extents = NEW_ARRAY(reader->context, AbiSize, entry->rank);
    array->strides = NEW_ARRAY(reader->context, AbiSize, entry->rank);
    for (int axis = 0; axis < entry->rank; axis++)
        array->extents[axis] = describe_extent(reader, slots, array, name, axis);
    for (int axis = 0; axis < entry->rank; axis++)
        array->strides[axis] = describe_stride(reader, slots, array, name, axis);
    read_static_sizes(reader, &array->rule->static_extents, entry->rank, array->extents);
    read_static_sizes(reader, &array->rule->static_strides, entry->rank, array->strides);
    array->shape = reader->is_tensor ? read_shape(reader, array) : NULL;
}

static void describe_list(KeyReader *reader, AbiArgument *list, const char *name) {
    Context *context = reader->context;
    add_slot(reader, reader->slots,
             (AbiSlot){name, DTYPE_INT64, true, sizeof(int64_t), RANGE_ANY,
                       .alias_group = alias_group(reader, list->entry)});
    add_slot(reader, reader->slots,
             (AbiSlot){context_format(context, "len(%s)", name), DTYPE_INT32, .divisor = 1,
                       .range = {1, INT64_MAX}});
    AbiArgument element = {list->entry, .rule = rule_of_item(list->rule, 0)};
    describe_array(reader, &list->columns, &element, context_format(context, "%s[i]", name));
    LIST_APPEND(context, &list->items, element);
}

static AbiArgument describe(KeyReader *reader, const Rule *rule, const char *name);

static void describe_record(KeyReader *reader, AbiArgument *record, const char *name) {
    const RecordType *type = (const RecordType *)record->entry->value;
    for (int index = 0; index < type->labels.count; index++) {
        AbiArgument field =
            describe(reader, rule_of_item(rule_of_record(record->rule, type), index),
                     context_format(reader->context, "%s%s", name, type->labels.items[index]));
        LIST_APPEND(reader->context, &record->items, field);
    }
}

static AbiArgument describe(KeyReader *reader, const Rule *rule, const char *name) {
    const KeyEntry *entry = reader->next++;
    AbiArgument argument = {entry, rule, .slot = reader->slots->count};
    if (entry->kind == ENTRY_SCALAR)
        add_slot(reader, reader->slots,
                 (AbiSlot){name, entry->dtype, .divisor = 1, .range = RANGE_ANY});
    else if (entry->kind == ENTRY_ARRAY)
        describe_array(reader, reader->slots, &argument, name);
    else if (entry->kind == ENTRY_LIST)
        describe_list(reader, &argument, name);
    else if (entry->kind == ENTRY_RECORD)
        describe_record(reader, &argument, name);
    for (int index = 0; entry->kind == ENTRY_TUPLE && index < entry->value; index++) {
        AbiArgument item = describe(reader, rule_of_item(rule, index),
                                    context_format(reader->context, "%s[%d]", name, index));
        LIST_APPEND(reader->context, &argument.items, item);
    }
    return argument;
}

AbiArgument abi_describe(Call *call, const Name *names, AbiSlotList *slots) {
    const Signature *signature = call->signature;
    Context *context = &call->context;
    KeyReader reader = {context, call->key.items + 1, call->is_tensor, slots,
                        .groups = NEW_ARRAY(context, int, call->key.count)};
    AbiArgument all = {0};
    for (int position = 0; position < signature->parameters.items.count; position++) {
        AbiArgument argument = describe(&reader, &signature->parameters.items.items[position],
                                        names[position].parameter);
        LIST_APPEND(context, &all.items, argument);
    }
    for (int position = 0; position < signature->variables.count; position++) {
        const Atom *variable = signature->variables.items[position];
        add_slot(&reader, slots,
                 (AbiSlot){variable->name, DTYPE_INDEX, .divisor = 1, .range = variable->range,
                           .variable = variable});
    }
    return all;
}
