/* Reads what print.c writes. It bypasses the builder, so nothing is folded, and it leaves scope
 * and types to the verifier. Values and labels may have any names. */
#include "ir/ir.h"
#include "ir/scanner.h"

#include <limits.h>

typedef struct {
    const char *name;
    void *node;
} NameBinding;

typedef struct {
    Scanner scanner;
    Function *function;
    Table values, labels;
    AtomList variables;
} IrParser;

typedef LIST_OF(const char *) NameList;

static bool has_name(const void *binding, const void *name) {
    return strcmp(((const NameBinding *)binding)->name, name) == 0;
}

static void bind(IrParser *parser, Table *table, const char *name, void *node) {
    uint64_t hash = hash_bytes(name, strlen(name));
    if (table_find(table, hash, has_name, name))
        SCANNER_FAIL(&parser->scanner, "'%s' is defined twice", name);
    NameBinding *binding = NEW(parser->function->context, NameBinding);
    *binding = (NameBinding){name, node};
    table_put(parser->function->context, table, hash, has_name, name, binding);
}

static void *parse_use(IrParser *parser, const Table *table) {
    Scanner before = parser->scanner;
    const char *name = scan_word(&parser->scanner);
    const NameBinding *binding = table_find(table, hash_bytes(name, strlen(name)), has_name, name);
    if (!binding)
        SCANNER_FAIL(&before, "'%s' is not defined", name);
    return binding->node;
}

static const char *parse_value_name(IrParser *parser) {
    scan_expect(&parser->scanner, "%");
    return scan_word(&parser->scanner);
}

/* The position of the next word among `count` names. */
static int parse_choice(Scanner *scanner, const char *what, int count,
                        const char *(*name_of)(int)) {
    for (int position = 0; position < count; position++)
        if (scan_accept(scanner, name_of(position)))
            return position;
    Scanner before = *scanner;
    SCANNER_FAIL(&before, "'%s' is not %s", scan_word(scanner), what);
}

static const char *name_of_dtype(int position) {
    return dtype_name(position);
}

static const char *name_of_opcode(int position) {
    return opcode_info(position)->name;
}

static const char *name_of_attribute(int position) {
    return attribute_info(position)->name;
}

static void require_room_for_axis(Scanner *scanner, int rank) {
    if (rank == MAX_RANK)
        SCANNER_FAIL(scanner, "a tile has at most %d axes", MAX_RANK);
}

static const Type *parse_type(IrParser *parser) {
    Scanner *scanner = &parser->scanner;
    bool is_pointer = scan_accept(scanner, "*");
    DType dtype = parse_choice(scanner, "a dtype", DTYPE_COUNT, name_of_dtype);
    if (is_pointer)
        return type_pointer(parser->function, dtype);
    const Dim *dims[MAX_RANK];
    int rank = 0;
    for (bool is_tile = scan_accept(scanner, "[");
         is_tile && scan_list_continues(scanner, "]", rank); rank++) {
        require_room_for_axis(scanner, rank);
        dims[rank] = scan_dim(scanner, &parser->variables);
    }
    return type_symbolic(parser->function, dtype, rank, dims);
}

/* Always MAX_RANK long, so that a list that is too short for its op is wrong, but safe to read. */
static const int64_t *parse_per_axis(Scanner *scanner) {
    int64_t *numbers = NEW_ARRAY(scanner->context, int64_t, MAX_RANK);
    scan_expect(scanner, "[");
    for (int axis = 0; scan_list_continues(scanner, "]", axis); axis++) {
        require_room_for_axis(scanner, axis);
        numbers[axis] = scan_integer(scanner, INT32_MIN, INT32_MAX);
    }
    return numbers;
}

static const Dim *parse_dim_after(IrParser *parser, const char *token) {
    scan_expect(&parser->scanner, token);
    return scan_dim(&parser->scanner, &parser->variables);
}

static const SplitList *parse_splits(IrParser *parser) {
    Scanner *scanner = &parser->scanner;
    SplitList *splits = NEW(scanner->context, SplitList);
    scan_expect(scanner, "[");
    while (scan_list_continues(scanner, "]", splits->count)) {
        Split split = {.axis = (int)scan_integer(scanner, 0, MAX_RANK - 1)};
        scan_expect(scanner, ":");
        split.is_of_threads = scan_accept(scanner, "thread");
        if (!split.is_of_threads)
            scan_expect(scanner, "block");
        split.name = scan_string(scanner);
        split.extent = parse_dim_after(parser, "(");
        split.stride = parse_dim_after(parser, ",");
        split.start = parse_dim_after(parser, ",");
        scan_expect(scanner, ")");
        LIST_APPEND(scanner->context, splits, split);
    }
    return splits;
}

static int parse_integer_after(Scanner *scanner, const char *token, int low, int high) {
    scan_expect(scanner, token);
    return (int)scan_integer(scanner, low, high);
}

static const MemoryLayout *parse_layout(Scanner *scanner) {
    MemoryLayout *layout = NEW(scanner->context, MemoryLayout);
    scan_expect(scanner, "[");
    while (scan_list_continues(scanner, "]", layout->modes.count)) {
        LayoutMode mode = {.axis = (int)scan_integer(scanner, 0, MAX_RANK - 1)};
        scan_expect(scanner, ":");
        mode.extent = parse_integer_after(scanner, "(", 1, INT32_MAX);
        mode.stride = parse_integer_after(scanner, ",", 0, INT32_MAX);
        scan_expect(scanner, ")");
        LIST_APPEND(scanner->context, &layout->modes, mode);
    }
    scan_expect(scanner, "swizzle");
    layout->swizzle.bits = parse_integer_after(scanner, "(", 0, 20);
    layout->swizzle.base = parse_integer_after(scanner, ",", 0, 20);
    layout->swizzle.shift = parse_integer_after(scanner, ",", -20, 20);
    scan_expect(scanner, ")");
    return layout;
}

static int parse_enumerated(Scanner *scanner, const AttributeInfo *info) {
    const char *const *choices = attribute_choices(info->form);
    for (int choice = 0; choices[choice]; choice++)
        if (scan_accept(scanner, choices[choice]))
            return choice;
    SCANNER_FAIL(scanner, "'%s' has an unknown value", info->name);
}

static void parse_attribute(IrParser *parser, Attributes *attributes) {
    Scanner *scanner = &parser->scanner;
    const AttributeInfo *info =
        attribute_info(parse_choice(scanner, "an attribute", ATTRIBUTE_COUNT, name_of_attribute));
    void *field = (char *)attributes + info->offset;
    if (info->form != FORM_FLAG)
        scan_expect(scanner, "=");
    switch (info->form) {
    case FORM_FLAG: *(bool *)field = true; break;
    case FORM_INTEGER: *(int *)field = (int)scan_integer(scanner, 0, INT_MAX); break;
    case FORM_SPLITS: *(const SplitList **)field = parse_splits(parser); break;
    case FORM_LAYOUT: attributes->layout = parse_layout(scanner); break;
    case FORM_BITS: attributes->bits = scan_integer(scanner, INT64_MIN, INT64_MAX); break;
    case FORM_PER_AXIS: *(const int64_t **)field = parse_per_axis(scanner); break;
    case FORM_TEXT: *(const char **)field = scan_string(scanner); break;
    case FORM_DIM: attributes->dim = scan_dim(scanner, &parser->variables); break;
    default: *(int *)field = parse_enumerated(scanner, info);
    }
}

static void parse_ops(IrParser *parser, Block *block);

static void parse_region(IrParser *parser, Block *region) {
    scan_expect(&parser->scanner, "(");
    while (scan_list_continues(&parser->scanner, ")", region->arguments.count)) {
        const char *name = parse_value_name(parser);
        scan_expect(&parser->scanner, ":");
        bind(parser, &parser->values, name,
             block_add_argument(parser->function, region, parse_type(parser)));
    }
    parse_ops(parser, region);
}

static NameList parse_result_names(IrParser *parser) {
    NameList names = {0};
    if (*parser->scanner.next == '%')
        while (scan_list_continues(&parser->scanner, "=", names.count))
            LIST_APPEND(parser->function->context, &names, parse_value_name(parser));
    return names;
}

static void parse_operands(IrParser *parser, Op *op) {
    Scanner *scanner = &parser->scanner;
    for (bool more = *scanner->next == '%'; more; more = scan_accept(scanner, ",")) {
        scan_expect(scanner, "%");
        LIST_APPEND(scanner->context, &op->operands, parse_use(parser, &parser->values));
    }
}

static void parse_results(IrParser *parser, Op *op, NameList names) {
    for (int position = 0; position < names.count; position++) {
        scan_expect(&parser->scanner, position ? "," : ":");
        bind(parser, &parser->values, names.items[position],
             op_add_result(parser->function, op, parse_type(parser)));
    }
    int64_t number = (int64_t)op->attributes.bits;
    if (names.count && number < 0 && number >= op_result(op)->facts.range.low)
        op->attributes.bits = bits_from_integer(op_result(op)->type->dtype, number);
}

static void parse_op(IrParser *parser, Block *block) {
    Scanner *scanner = &parser->scanner;
    const Location *location = scanner_location(scanner);
    NameList names = parse_result_names(parser);
    Op *op = op_new(parser->function, parse_choice(scanner, "an op", OPCODE_COUNT, name_of_opcode),
                    0, NULL);
    op->location = location;
    op->provenance = op->id + 1;
    op_insert(parser->function, op, block, NULL);
    if (op->region_count && scan_accept(scanner, "^"))
        bind(parser, &parser->labels, scan_word(scanner), op);
    if (op_has(op, TRAIT_EXIT) && scan_accept(scanner, "^"))
        op_set_target(parser->function, op, parse_use(parser, &parser->labels));
    parse_operands(parser, op);
    if (scan_accept(scanner, "{"))
        for (int count = 0; scan_list_continues(scanner, "}", count); count++)
            parse_attribute(parser, &op->attributes);
    parse_results(parser, op, names);
    for (int region = 0; region < op->region_count; region++)
        parse_region(parser, op->regions[region]);
}

static void parse_ops(IrParser *parser, Block *block) {
    scan_expect(&parser->scanner, "{");
    while (!scan_accept(&parser->scanner, "}"))
        parse_op(parser, block);
}

/* If the next setting is `name`, reads its number. */
static bool parse_setting(Scanner *scanner, const char *name, Range allowed, int64_t *number) {
    if (!scan_accept(scanner, name))
        return false;
    scan_expect(scanner, "=");
    *number = scan_integer(scanner, allowed.low, allowed.high);
    return true;
}

/* Returns whether the setting says that the parameter is a dim. */
static bool parse_fact(Scanner *scanner, Facts *facts) {
    if (parse_setting(scanner, "divisor", (Range){1, 1 << 30}, &facts->divisor) ||
        parse_setting(scanner, "low", facts->range, &facts->range.low) ||
        parse_setting(scanner, "high", facts->range, &facts->range.high) ||
        parse_setting(scanner, "alias_groups", RANGE_ANY, (int64_t *)&facts->alias_groups))
        return false;
    scan_expect(scanner, "dim");
    return true;
}

static void parse_parameter(IrParser *parser) {
    Scanner *scanner = &parser->scanner;
    const char *name = parse_value_name(parser);
    scan_expect(scanner, ":");
    const Type *type = parse_type(parser);
    Parameter parameter = {.name = scan_string(scanner)};
    Facts facts = facts_of_type(type);
    bool is_dim = false;
    if (scan_accept(scanner, "{"))
        for (int count = 0; scan_list_continues(scanner, "}", count); count++)
            is_dim |= parse_fact(scanner, &facts);
    if (is_dim) {
        const Dim *dim = dim_variable(scanner->context, parameter.name, facts.range);
        dim_collect_variables(scanner->context, dim, &parser->variables);
        parameter.variable = dim->terms[0].factors[0];
    }
    Value *value = function_add_parameter(parser->function, type, parameter);
    value->facts = facts;
    bind(parser, &parser->values, name, value);
}

static void parse_hint(Scanner *scanner, Hints *hints) {
    const Range allowed = {0, INT_MAX};
    int64_t number;
    if (parse_setting(scanner, "num_warps", allowed, &number)) {
        hints->num_warps = (int)number;
    } else if (parse_setting(scanner, "num_stages", allowed, &number)) {
        hints->num_stages = (int)number;
    } else if (parse_setting(scanner, "occupancy", allowed, &number)) {
        hints->occupancy = (int)number;
    } else if (parse_setting(scanner, "num_ctas", allowed, &number)) {
        hints->num_ctas = (int)number;
    } else if (scan_accept(scanner, "small_extents")) {
        hints->small_extents = true;
    } else if (scan_accept(scanner, "unsigned_scales")) {
        hints->unsigned_scales = true;
    } else if (scan_accept(scanner, "flat_grid")) {
        hints->flat_grid = true;
    } else if (scan_accept(scanner, "fixed_grid")) {
        hints->fixed_grid = true;
    } else if (scan_accept(scanner, "fixed_rounding")) {
        hints->fixed_rounding = true;
    } else {
        scan_expect(scanner, "fast_math");
        hints->fast_math = true;
    }
}

Function *function_parse(Context *context, const char *text) {
    IrParser parser = {.scanner = scanner_start(context, text)};
    Scanner *scanner = &parser.scanner;
    const Location *location = scanner_location(scanner);
    bool is_tensor = scan_accept(scanner, "tensor");
    if (!is_tensor)
        scan_expect(scanner, "kernel");
    Function *function = parser.function = function_new(context, scan_string(scanner), location);
    function->is_tensor = is_tensor;
    if (scan_accept(scanner, "{"))
        for (int count = 0; scan_list_continues(scanner, "}", count); count++)
            parse_hint(scanner, &function->hints);
    scan_expect(scanner, "(");
    while (scan_list_continues(scanner, ")", function->parameters.count))
        parse_parameter(&parser);
    parse_ops(&parser, function->body);
    if (*scanner->next)
        SCANNER_FAIL(scanner, "there is more text after the kernel");
    function_verify(function);
    return function;
}
