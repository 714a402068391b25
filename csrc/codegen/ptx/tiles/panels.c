#include "codegen/ptx/tiles/panels.h"

#include "ir/axis_facts.h"
#include "target/instructions.h"

enum { ROWS_IN_SWIZZLE = 8, SHORT_ROW_BYTES = 64 };

/* Rows of 64 bytes are read as fast as rows of 128. Shorter ones would slow TMA. */
static int choose_row_bytes(const Type *type, int axis, bool is_trimmed) {
    int element = dtype_bytes(type->dtype),
        longest = panel_row_bytes(axis_bits(type, axis), element);
    bool is_short = is_trimmed && type->extents[axis] * element % longest == SHORT_ROW_BYTES;
    return is_short ? SHORT_ROW_BYTES : longest;
}

/* Only the outermost axis of a panel can lose its padding and leave the offsets linear. */
static Panels panels_with_rows(const Type *type, int contiguous_axis, bool is_trimmed,
                               int row_bytes) {
    int element = dtype_bytes(type->dtype);
    Panels panels = {.row_bytes = row_bytes};
    panels.bytes = panels.padded_bytes = panels.row_bytes;
    bool is_outermost = is_trimmed;
    for (int axis = 0; axis < type->rank; axis++) {
        int64_t extent = type->extents[axis], padded = 1ll << ceiling_log2(extent);
        if (axis == contiguous_axis) {
            int64_t width = panels.extents[axis] = panels.row_bytes / element;
            panels.count = round_up(is_trimmed ? extent : padded, width) / width;
            continue;
        }
        panels.extents[axis] =
            is_outermost ? MINIMUM(round_up(extent, ROWS_IN_SWIZZLE), padded) : padded;
        is_outermost &= extent == 1;
        panels.bytes *= panels.extents[axis];
        panels.padded_bytes *= padded;
    }
    return panels;
}

Panels panels_of(const Type *type, int contiguous_axis, bool is_trimmed) {
    return panels_with_rows(type, contiguous_axis, is_trimmed,
                            choose_row_bytes(type, contiguous_axis, is_trimmed));
}

int unswizzled_row_bytes(const Op *load) {
    enum { LONGEST_BOX = 256 };
    const Type *type = op_result(load)->type;
    int64_t length = type->extents[type->rank - 1];
    return dtype_bytes(type->dtype) == 1 && staged_axis(load) == type->rank - 1 &&
                   is_power_of_two(length) && length >= VECTOR_BYTES && length <= LONGEST_BOX
               ? (int)length
               : 0;
}

int staged_axis(const Op *op) {
    int axis = op->code == OP_SLOT   ? op->attributes.axis
               : op->code == OP_LOAD ? access_contiguous_axis(op)
                                     : inner_axis(op_result(op)->type);
    return axis == NO_AXIS ? op_result(op)->type->rank - 1 : axis;
}

Panels panels_of_op(const Op *op) {
    const Type *type = op_result(op)->type;
    if (!op->attributes.bytes)
        return panels_of(type, staged_axis(op), op->attributes.trimmed);
    Panels panels =
        panels_with_rows(type, staged_axis(op), op->attributes.trimmed, op->attributes.bytes);
    panels.is_unswizzled = true;
    return panels;
}

SharedLayout slot_layout(const Op *slot) {
    const Type *type = op_result(slot)->type;
    Panels panels = panels_of_op(slot);
    SharedLayout layout = {
        .offsets = panels.is_unswizzled
                       ? linear_identity(type_bits(type))
                       : swizzled_panels(type_bits(type), axis_bits(type, staged_axis(slot)),
                                         dtype_bytes(type->dtype), panels.row_bytes)};
    if (panels.bytes * panels.count < padded_bytes(type))
        layout.panels = panels;
    return layout;
}

SharedLayout layout_of_view(const SharedLayout *layout, const Op *view) {
    uint32_t corner = 0;
    LinearMap map = op_is_aligned_extract(view, &corner)
                        ? projection(op_result(view)->type, op_operand(view, 0)->type)
                        : view_map(view);
    return (SharedLayout){linear_compose(&layout->offsets, &map), layout_offset(layout, corner),
                          layout->panels, layout->pitches};
}

bool offset_is_trimmed_away(const SharedLayout *layout, uint32_t offset) {
    const Panels *panels = &layout->panels;
    return panels->count && (offset % panels->padded_bytes >= panels->bytes ||
                             offset / panels->padded_bytes >= panels->count);
}

uint32_t offset_after_trimming(const SharedLayout *layout, uint32_t offset) {
    const Panels *panels = &layout->panels;
    if (!panels->count)
        return offset;
    return offset / panels->padded_bytes * panels->bytes + offset % panels->padded_bytes;
}
