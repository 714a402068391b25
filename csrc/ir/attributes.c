#include "ir/attributes.h"

#define X(identifier, field, Field, form)                                                          \
    {#field, form, offsetof(Attributes, field), sizeof(Field)},
static const AttributeInfo INFO[] = {ATTRIBUTES(X)};
#undef X

const AttributeInfo *attribute_info(int position) {
    return &INFO[position];
}

const char *const *attribute_choices(AttributeForm form) {
    static const char *const ROUNDINGS[] = {"nearest_even", "to_zero",     "down", "up",
                                            "nearest_away", "approximate", "full", NULL};
    static const char *const ORDERS[] = {"weak", "relaxed", "acquire", "release", "acq_rel", NULL};
    static const char *const SCOPES[] = {"none", "block", "cluster", "device", "system", NULL};
    static const char *const UPDATES[] = {"exchange", "add", "min", "max", "and",
                                          "or",       "xor", "cas", "mul", NULL};
    static const char *const STORAGES[] = {"gmem", "smem", "rmem", NULL};
    switch (form) {
    case FORM_STORAGE: return STORAGES;
    case FORM_ROUNDING: return ROUNDINGS;
    case FORM_ORDER: return ORDERS;
    case FORM_SCOPE: return SCOPES;
    case FORM_UPDATE: return UPDATES;
    default: return NULL;
    }
}

AttributeSet attributes_present(const Attributes *attributes) {
#define X(identifier, field, ...) | (attributes->field ? ATTRIBUTE_##identifier : 0)
    return 0 ATTRIBUTES(X);
#undef X
}

bool splits_share_mesh_axis(const Split *left, const Split *right) {
    return left->is_of_threads == right->is_of_threads &&
           dim_compare(left->extent, right->extent) == 0 &&
           dim_compare(left->stride, right->stride) == 0 &&
           dim_compare(left->start, right->start) == 0;
}

SplitList splits_on(Context *context, const SplitList *splits, int axis, bool includes_threads) {
    SplitList chosen = {0};
    for (int position = 0; position < splits->count; position++) {
        const Split *split = &splits->items[position];
        if (split->axis == axis && (includes_threads || !split->is_of_threads))
            LIST_APPEND(context, &chosen, *split);
    }
    return chosen;
}

const Dim *splits_count_units(Context *context, const SplitList *splits, int axis,
                              bool counts_threads) {
    const Dim *units = dim_constant(context, 1);
    for (int position = 0; position < splits->count; position++) {
        const Split *split = &splits->items[position];
        if (split->axis == axis && (counts_threads || !split->is_of_threads))
            units = dim_multiply(context, units, split->extent);
    }
    return units;
}

static bool attribute_equal(const AttributeInfo *info, const void *left, const void *right,
                            int rank) {
    switch (info->form) {
    case FORM_PER_AXIS:
        return memcmp(*(const int64_t *const *)left, *(const int64_t *const *)right,
                      rank * sizeof(int64_t)) == 0;
    case FORM_TEXT: return strcmp(*(const char *const *)left, *(const char *const *)right) == 0;
    case FORM_DIM: return dim_compare(*(const Dim *const *)left, *(const Dim *const *)right) == 0;
    default: return memcmp(left, right, info->size) == 0;
    }
}

bool attributes_equal(const Attributes *left, const Attributes *right, int rank) {
    AttributeSet present = attributes_present(left);
    if (present != attributes_present(right))
        return false;
    for (; present; present &= present - 1) {
        const AttributeInfo *info = &INFO[__builtin_ctzll(present)];
        if (!attribute_equal(info, (const char *)left + info->offset,
                             (const char *)right + info->offset, rank))
            return false;
    }
    return true;
}
