/* What a call knows of its arrays as a set: streams, devices and overlap. This runs at every
 * launch, so it formats nothing and allocates nothing unless it fails or the call is large. */
#include "runtime/call.h"

#include <inttypes.h>
#include <stdlib.h>

#define START_IN(list, storage)                                                                    \
    ((list).items = (storage), (list).count = 0, (list).capacity = COUNT_OF(storage))

void call_begin(Call *call) {
    /* The storage and the error's text are large, and are written before they are read. */
    memset(&call->context, 0, offsetof(Context, error));
    memset(&call->key, 0, offsetof(Call, key_storage) - offsetof(Call, key));
    START_IN(call->key, call->key_storage);
    START_IN(call->slots, call->slot_storage);
    START_IN(call->arrays, call->array_storage);
    call->key.items[call->key.count++] = (KeyEntry){.kind = ENTRY_DEVICE};
}

Array *call_new_array(Call *call, const Name *name, const Rule *rule) {
    if (call->arrays.count == call->arrays.capacity)
        call->arrays.items = list_grow(&call->context, call->arrays.items, call->arrays.count,
                                       &call->arrays.capacity, sizeof(Array));
    Array *array = &call->arrays.items[call->arrays.count++];
    array->name = *name;
    array->rule = rule;
    array->device = NULL;
    array->is_read_only = array->is_result = false;
    array->row = -1;
    return array;
}

static const char *name_of(Call *call, const Array *array) {
    return name_string(&call->context, &array->name);
}

void call_meet_stream(Call *call, void *stream) {
    if ((uintptr_t)stream == CUDA_LEGACY_STREAM)
        stream = NULL;
    if (!call->has_stream)
        call->stream = stream;
    call->has_stream = true;
    bool is_new = stream != call->stream;
    for (int position = 0; position < call->other_streams.count; position++)
        is_new &= stream != call->other_streams.items[position];
    if (is_new)
        LIST_APPEND(&call->context, &call->other_streams, stream);
}

const Device *call_find_device(Call *call) {
    const Array *first = NULL;
    FOR_EACH_ARRAY (array, call) {
        if (array->device && first && array->device != first->device)
            CALL_FAIL(call, ERROR_VALUE,
                      "argument '%s' is on %s, but '%s' is on %s; copy them to one device",
                      name_of(call, first), first->device->name, name_of(call, array),
                      array->device->name);
        if (array->device && !first)
            first = array;
    }
    call->has_device_arrays = first != NULL;
    return first ? first->device : NULL;
}

/* ---- Overlap ---- */

static int compare_spans(const void *left, const void *right) {
    uintptr_t first = (*(Array *const *)left)->low, second = (*(Array *const *)right)->low;
    return (first > second) - (first < second);
}

/* For the few arrays of most calls, qsort's overhead would be a tenth of the launch. */
static void sort_few_spans(Array **arrays, int count) {
    for (int next = 1; next < count; next++)
        for (int place = next; place > 0 && arrays[place]->low < arrays[place - 1]->low; place--) {
            Array *lower = arrays[place];
            arrays[place] = arrays[place - 1];
            arrays[place - 1] = lower;
        }
}

static int alias_root(const KeyEntry *key, int entry) {
    while (key[entry].alias_group != entry)
        entry = key[entry].alias_group;
    return entry;
}

static void merge_alias_groups(KeyEntry *key, int left, int right) {
    left = alias_root(key, left);
    right = alias_root(key, right);
    key[MAXIMUM(left, right)].alias_group = MINIMUM(left, right);
}

static void find_overlaps(Call *call) {
    int count = call->arrays.count;
    Array *few[COUNT_OF(call->array_storage)];
    Array **sorted = count <= COUNT_OF(few) ? few : NEW_ARRAY(&call->context, Array *, count);
    for (int position = 0; position < count; position++)
        sorted[position] = &call->arrays.items[position];
    if (sorted == few)
        sort_few_spans(sorted, count);
    else
        qsort(sorted, (size_t)count, sizeof *sorted, compare_spans);

    const Array *leader = NULL;
    uintptr_t end = 0;
    for (int position = 0; position < count; position++) {
        Array *array = sorted[position];
        array->cluster = (int)(array - call->arrays.items);
        if (array->low == array->high)
            continue;
        if (array->low < end) {
            array->cluster = leader->cluster;
            merge_alias_groups(call->key.items, leader->entry, array->entry);
        } else {
            leader = array;
        }
        end = MAXIMUM(end, array->high);
    }
}

static bool needs_flat_grid(Call *call) {
    const int32_t *grid = call->grid;
    if (grid[1] <= MAX_CUDA_GRID_HEIGHT && grid[2] <= MAX_CUDA_GRID_HEIGHT)
        return false;
    if ((int64_t)grid[0] * grid[1] * grid[2] > INT32_MAX)
        CALL_FAIL(call, ERROR_VALUE,
                  "on a GPU, a grid with more than %d blocks along axis 1 or 2 may have at most %d "
                  "in all, but this is (%d, %d, %d); put its longest axis first",
                  MAX_CUDA_GRID_HEIGHT, INT32_MAX, grid[0], grid[1], grid[2]);
    return true;
}

void call_find_alias_groups(Call *call) {
    find_overlaps(call);
    FOR_EACH_ARRAY (array, call)
        call->key.items[array->entry].alias_group = alias_root(call->key.items, array->entry);
}

void call_set_grid(Call *call, const int32_t grid[3]) {
    memcpy(call->grid, grid, sizeof call->grid);
    if (call->device->kind != DEVICE_CPU && needs_flat_grid(call))
        call->key.items[0].layout |= CALL_FLAT_GRID;
}
