/* `reshard`, and mesh coordinates. */
#include "algebra/linear_layout.h"
#include "algebra/mesh.h"
#include "ir/language/language.h"

static const char *name_mesh_axes(Context *context, const SplitList *splits, int axis) {
    Text text = {.context = context};
    text_format(&text, " (axis %d, over", axis);
    for (int position = 0; position < splits->count; position++)
        if (splits->items[position].axis == axis)
            text_format(&text, " %s=%s", splits->items[position].name,
                        dim_string(context, splits->items[position].extent));
    text_append(&text, ")");
    return text_string(&text);
}

/* From the three numbers of a swizzle, and then the axis, extent and stride of each mode. */
static const MemoryLayout *read_layout(Context *context, Integers numbers) {
    if (numbers.count < 3)
        return NULL;
    const int64_t *triple = numbers.items;
    MemoryLayout *layout = NEW(context, MemoryLayout);
    layout->swizzle = (Swizzle){(int)triple[0], (int)triple[1], (int)triple[2]};
    for (triple += 3; triple + 3 <= numbers.items + numbers.count; triple += 3)
        LIST_APPEND(context, &layout->modes, (LayoutMode){(int)triple[0], triple[1], triple[2]});
    return layout;
}

Value *language_reshard(Builder *builder, SourceOperand array, Storage storage,
                        const SplitList *splits, const SplitList *meshes, Integers layout,
                        const char *using) {
    Context *context = builder->context;
    Value *value = operand_as_data(builder, array);
    for (int axis = 0; axis < value->type->rank; axis++)
        mesh_share(context, builder->location, type_dim(builder->function, value->type, axis),
                   splits_count_units(context, splits, axis, true),
                   name_mesh_axes(context, splits, axis));
    const Dim *threads = dim_constant(context, 1);
    for (int position = 0; position < splits->count; position++) {
        const Split *split = &splits->items[position];
        require_extent_within(builder, split->extent, (Range){0, INT64_MAX}, "a mesh");
        threads = split->is_of_threads ? dim_multiply(context, threads, split->extent) : threads;
    }
    require_extent_within(builder, threads, (Range){0, 1 << MAX_THREAD_BITS}, "a mesh of threads");
    Attributes attributes = {.storage = storage,
                             .splits = splits->count ? splits : NULL,
                             .using = using,
                             .layout = read_layout(context, layout),
                             .meshes = meshes->count ? meshes : NULL};
    return build_op(builder, OP_RESHARD, value->type, attributes, VALUES(value));
}

Value *language_coordinate(Builder *builder, const SplitList *axis) {
    return build_op(builder, OP_COORDINATE, type_scalar(builder->function, DTYPE_INDEX),
                    (Attributes){.splits = axis}, 0, NULL);
}
