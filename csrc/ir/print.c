/* IR as text. Values and labels are numbered in the order that they appear, and locations are left
 * out, so equal programs print alike.
 *
 *     kernel "name" {num_warps=4} (%0: *float32 "x" {divisor=16}, ...) {
 *       %3, %4 = opcode ^label %1, %2 {attribute=value, flag} : type, type (%5: type) { ... }
 *     }
 *
 * A tensor function starts with `tensor` instead. A split reads `axis: level "name" (extent,
 * stride, start)`.
 */
#include "ir/ir.h"

#include <inttypes.h>

typedef struct {
    Text text;
    int *value_numbers, *label_numbers; /* by id */
    int value_count, label_count;
    bool in_braces; /* a list of settings has been started */
} IrPrinter;

static void start_setting(IrPrinter *printer, const char *name) {
    text_format(&printer->text, "%s%s", printer->in_braces ? ", " : " {", name);
    printer->in_braces = true;
}

static void end_settings(IrPrinter *printer) {
    text_append(&printer->text, printer->in_braces ? "}" : "");
    printer->in_braces = false;
}

static void print_number(IrPrinter *printer, const char *name, int64_t number, int64_t usual) {
    if (number == usual)
        return;
    start_setting(printer, name);
    text_format(&printer->text, "=%" PRId64, number);
}

static void print_bits(Text *text, const Op *op) {
    DType dtype = op_result(op)->type->dtype;
    if (dtype_is(dtype, KIND_ANY_FLOAT))
        text_format(text, "=0x%" PRIx64, op->attributes.bits);
    else
        text_format(text, "=%" PRId64, bits_to_integer(dtype, op->attributes.bits));
}

static void print_per_axis(Text *text, const int64_t *numbers, int rank) {
    text_append(text, "=[");
    for (int axis = 0; axis < rank; axis++)
        text_format(text, "%s%" PRId64, axis ? ", " : "", numbers[axis]);
    text_append(text, "]");
}

static void print_splits(Text *text, const SplitList *splits) {
    Context *context = text->context;
    text_append(text, "=[");
    for (int position = 0; position < splits->count; position++) {
        const Split *split = &splits->items[position];
        text_format(text, "%s%d: %s ", position ? ", " : "", split->axis,
                    split->is_of_threads ? "thread" : "block");
        text_append_quoted(text, split->name);
        text_format(text, " (%s, %s, %s)", dim_string(context, split->extent),
                    dim_string(context, split->stride), dim_string(context, split->start));
    }
    text_append(text, "]");
}

static void print_layout(Text *text, const MemoryLayout *layout) {
    text_append(text, "=[");
    for (int position = 0; position < layout->modes.count; position++) {
        LayoutMode mode = layout->modes.items[position];
        text_format(text, "%s%d: (%" PRId64 ", %" PRId64 ")", position ? ", " : "", mode.axis,
                    mode.extent, mode.stride);
    }
    text_format(text, "] swizzle (%d, %d, %d)", layout->swizzle.bits, layout->swizzle.base,
                layout->swizzle.shift);
}

static void print_attribute(Text *text, const Op *op, int position) {
    const AttributeInfo *info = attribute_info(position);
    const void *field = (const char *)&op->attributes + info->offset;
    switch (info->form) {
    case FORM_FLAG: break;
    case FORM_INTEGER: text_format(text, "=%d", *(const int *)field); break;
    case FORM_SPLITS: print_splits(text, *(const SplitList *const *)field); break;
    case FORM_LAYOUT: print_layout(text, op->attributes.layout); break;
    case FORM_BITS: print_bits(text, op); break;
    case FORM_PER_AXIS:
        print_per_axis(text, *(const int64_t *const *)field, op_result(op)->type->rank);
        break;
    case FORM_TEXT:
        text_append(text, "=");
        text_append_quoted(text, *(const char *const *)field);
        break;
    case FORM_DIM: text_format(text, "=%s", dim_string(text->context, op->attributes.dim)); break;
    default: text_format(text, "=%s", attribute_choices(info->form)[*(const int *)field]);
    }
}

static void print_attributes(IrPrinter *printer, const Op *op) {
    /* A constant reads better with its zero spelled out. */
    AttributeSet shown = attributes_present(&op->attributes) |
                         (opcode_info(op->code)->attributes & (ATTRIBUTE_BITS | ATTRIBUTE_AXIS));
    for (int position = 0; position < ATTRIBUTE_COUNT; position++) {
        if (shown >> position & 1) {
            start_setting(printer, attribute_info(position)->name);
            print_attribute(&printer->text, op, position);
        }
    }
    end_settings(printer);
}

static void define(IrPrinter *printer, const Value *value) {
    printer->value_numbers[value->id] = printer->value_count;
    text_format(&printer->text, "%%%d", printer->value_count++);
}

static void define_argument(IrPrinter *printer, const Value *argument) {
    define(printer, argument);
    text_format(&printer->text, ": %s", type_string(printer->text.context, argument->type));
}

static void print_ops(IrPrinter *printer, const Block *block);

static void print_region(IrPrinter *printer, const Block *region) {
    text_append(&printer->text, " (");
    for (int position = 0; position < region->arguments.count; position++) {
        text_append(&printer->text, position ? ", " : "");
        define_argument(printer, region->arguments.items[position]);
    }
    text_append(&printer->text, ")");
    print_ops(printer, region);
}

static void print_op(IrPrinter *printer, const Op *op) {
    Text *text = &printer->text;
    for (int position = 0; position < op->results.count; position++) {
        define(printer, op->results.items[position]);
        text_append(text, position + 1 < op->results.count ? ", " : " = ");
    }
    text_append(text, opcode_info(op->code)->name);
    if (op->region_count)
        printer->label_numbers[op->id] = printer->label_count++;
    if (op->region_count || op->target)
        text_format(text, " ^%d", printer->label_numbers[(op->target ? op->target : op)->id]);
    for (int position = 0; position < op->operands.count; position++)
        text_format(text, "%s %%%d", position ? "," : "",
                    printer->value_numbers[op_operand(op, position)->id]);
    print_attributes(printer, op);
    /* Or the next op's results would be read as this one's operands. */
    if (op_has(op, TRAIT_ASYNC) && !op->operands.count && !attributes_present(&op->attributes))
        text_append(text, " {}");
    for (int position = 0; position < op->results.count; position++)
        text_format(text, "%s %s", position ? "," : " :",
                    type_string(text->context, op->results.items[position]->type));
    for (int region = 0; region < op->region_count; region++)
        print_region(printer, op->regions[region]);
    if (op->code == OP_CONSTANT && dtype_is(op_result(op)->type->dtype, KIND_ANY_FLOAT))
        text_format(text, "  # %.9g",
                    bits_to_real(op_result(op)->type->dtype, op->attributes.bits));
}

static void print_ops(IrPrinter *printer, const Block *block) {
    text_append(&printer->text, " {\n");
    FOR_EACH_OP (op, block) {
        text_format(&printer->text, "%*s", 2 * block->depth + 2, "");
        print_op(printer, op);
        text_append(&printer->text, "\n");
    }
    text_format(&printer->text, "%*s}", 2 * block->depth, "");
}

static void print_parameter(IrPrinter *printer, const Value *value, const Parameter *parameter) {
    const Atom *variable = parameter->variable;
    Facts usual = facts_of_type(value->type);
    Range range = variable ? variable->range : value->facts.range;
    define_argument(printer, value);
    text_append(&printer->text, " ");
    text_append_quoted(&printer->text, variable ? variable->name : parameter->name);
    if (variable)
        start_setting(printer, "dim");
    print_number(printer, "divisor", value->facts.divisor, usual.divisor);
    print_number(printer, "low", range.low, usual.range.low);
    print_number(printer, "high", range.high, usual.range.high);
    if (value->type->is_pointer)
        print_number(printer, "alias_groups", value->facts.alias_groups, usual.alias_groups);
    end_settings(printer);
}

static void print_header(IrPrinter *printer, const Function *function) {
    text_append(&printer->text, function->is_tensor ? "tensor " : "kernel ");
    text_append_quoted(&printer->text, function->name);
    print_number(printer, "num_warps", function->hints.num_warps, 0);
    print_number(printer, "num_stages", function->hints.num_stages, 0);
    print_number(printer, "occupancy", function->hints.occupancy, 0);
    print_number(printer, "num_ctas", function->hints.num_ctas, 0);
    if (function->hints.unsigned_scales)
        start_setting(printer, "unsigned_scales");
    if (function->hints.fast_math)
        start_setting(printer, "fast_math");
    if (function->hints.small_extents)
        start_setting(printer, "small_extents");
    if (function->hints.flat_grid)
        start_setting(printer, "flat_grid");
    if (function->hints.fixed_grid)
        start_setting(printer, "fixed_grid");
    if (function->hints.fixed_rounding)
        start_setting(printer, "fixed_rounding");
    end_settings(printer);
    text_append(&printer->text, " (");
    for (int position = 0; position < function->parameters.count; position++) {
        text_append(&printer->text, position ? ",\n  " : "\n  ");
        print_parameter(printer, function->body->arguments.items[position],
                        &function->parameters.items[position]);
    }
    text_append(&printer->text, function->parameters.count ? "\n)" : ")");
}

const char *function_print(const Function *function) {
    IrPrinter printer = {.text = {.context = function->context},
                         .value_numbers = NEW_ARRAY(function->context, int, function->value_count),
                         .label_numbers = NEW_ARRAY(function->context, int, function->op_count)};
    print_header(&printer, function);
    print_ops(&printer, function->body);
    text_append(&printer.text, "\n");
    return text_string(&printer.text);
}
