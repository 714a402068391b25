/* Names and their scopes: registers, labels, and variables laid out in each space. */
#include "sim/parse/parser.h"

enum { MOST_ROWS = 1 << 21, MOST_VARIABLE_BYTES = 1 << 26, MOST_ALIGNMENT = 1 << 16 };

static bool is_same_symbol(const void *item, const void *key) {
    const Symbol *a = item, *b = key;
    return a->scope == b->scope && a->length == b->length &&
           memcmp(a->name, b->name, a->length) == 0;
}

static uint64_t hash_symbol(const Symbol *symbol) {
    return hash_word(hash_bytes(symbol->name, symbol->length), (uintptr_t)symbol->scope);
}

static Symbol *find_here(const PtxParser *parser, const SymbolScope *scope, const char *name,
                         int length) {
    Symbol key = {.scope = scope, .name = name, .length = length};
    return table_find(&parser->symbols, hash_symbol(&key), is_same_symbol, &key);
}

/* A register range such as `%r<9>` is stored under the key `%r<`, which cannot be an identifier. */
static Token range_name(char *buffer, Token name, int length) {
    memcpy(buffer, name.text, length);
    buffer[length] = '<';
    return (Token){TOKEN_WORD, buffer, length + 1, name.line};
}

static const Symbol *find_range(const PtxParser *parser, const SymbolScope *scope, Token name) {
    char buffer[256];
    int64_t number = 0, scale = 1;
    for (int length = name.length - 1; length > 0 && length < COUNT_OF(buffer) && scale < INT32_MAX;
         length--, scale *= 10) {
        int digit = name.text[length] - '0';
        if (digit < 0 || digit > 9)
            break;
        number += digit * scale;
        const Symbol *range =
            find_here(parser, scope, range_name(buffer, name, length).text, length + 1);
        if (range && number < range->value && (digit || scale == 1))
            return range;
    }
    return NULL;
}

Symbol *sim_symbol_add(PtxParser *parser, const SymbolScope *scope, Token name, SymbolKind kind) {
    if (find_here(parser, scope, name.text, name.length))
        sim_syntax_error(parser, "`%.*s` is declared twice", name.length, name.text);
    Symbol *symbol = NEW(parser->context, Symbol);
    *symbol = (Symbol){.scope = scope, .name = name.text, .length = name.length, .kind = kind};
    table_put(parser->context, &parser->symbols, hash_symbol(symbol), is_same_symbol, symbol,
              symbol);
    return symbol;
}

/* A register of a range gets its own symbol when it is first used, so a vast range costs nothing.
 */
Symbol *sim_symbol_find(PtxParser *parser, const SymbolScope *scope, Token name) {
    for (; scope; scope = scope->outer) {
        Symbol *symbol = find_here(parser, scope, name.text, name.length);
        const Symbol *range = symbol ? NULL : find_range(parser, scope, name);
        if (range) {
            symbol = sim_symbol_add(parser, scope, name, SYMBOL_REGISTER);
            symbol->type = range->type;
        }
        if (symbol)
            return symbol;
    }
    return NULL;
}

int sim_add_rows(PtxParser *parser, int bits) {
    int first = parser->module->row_count;
    if (first > MOST_ROWS)
        sim_syntax_error(parser, "the kernel uses more than %d registers", MOST_ROWS);
    parser->module->row_count += bits == 64 ? 2 : 1;
    return first;
}

static const PtxType *parse_type(PtxParser *parser) {
    Token name = parser->token;
    const PtxType *type =
        name.text[0] == '.' ? sim_type_find(name.text + 1, name.length - 1) : NULL;
    if (!type || type->bits == 4)
        sim_expected(parser, "a type");
    sim_next_token(parser);
    return type;
}

void sim_parse_registers(PtxParser *parser) {
    const PtxType *type = parse_type(parser);
    do {
        Token name = sim_expect_word(parser);
        if (sim_accept(parser, "<")) {
            name = range_name(NEW_ARRAY(parser->context, char, name.length + 1), name, name.length);
            Symbol *range = sim_symbol_add(parser, parser->scope, name, SYMBOL_REGISTER_RANGE);
            range->type = type;
            range->value = sim_parse_integer(parser, 0, INT32_MAX);
            sim_expect(parser, ">");
        } else {
            sim_symbol_add(parser, parser->scope, name, SYMBOL_REGISTER)->type = type;
        }
    } while (sim_accept(parser, ","));
    sim_expect(parser, ";");
}

static int parse_alignment(PtxParser *parser) {
    int alignment =
        sim_accept(parser, ".align") ? (int)sim_parse_integer(parser, 1, MOST_ALIGNMENT) : 1;
    if (alignment & (alignment - 1))
        sim_syntax_error(parser, "an alignment must be a power of two, not %d", alignment);
    return alignment;
}

/* Attributes such as `.ptr.global.align 16` are only hints. */
static void skip_pointer_attributes(PtxParser *parser) {
    if (!sim_accept(parser, ".ptr"))
        return;
    sim_accept(parser, ".global");
    parse_alignment(parser);
}

/* 0 for an array of unknown size. */
static int parse_size(PtxParser *parser, const PtxType *type) {
    int64_t bytes = type->bits / 8;
    if (!bytes)
        sim_syntax_error(parser, "only a register can be a predicate");
    while (sim_accept(parser, "[")) {
        bool is_unknown = sim_token_is(parser->token, "]");
        bytes *=
            is_unknown ? 0 : sim_parse_integer(parser, 0, MOST_VARIABLE_BYTES / MAXIMUM(bytes, 1));
        sim_expect(parser, "]");
    }
    return (int)bytes;
}

static int *end_of_space(SimModule *module, Space space) {
    switch (space) {
    case SPACE_SHARED: return &module->static_shared_end;
    case SPACE_LOCAL: return &module->local_bytes;
    case SPACE_PARAM: return &module->parameter_bytes;
    default: return &module->variable_bytes;
    }
}

static int place(PtxParser *parser, Space space, int bytes, int alignment) {
    int *end = end_of_space(parser->module, space);
    int start = (*end + alignment - 1) & -alignment;
    *end = start + bytes;
    if (*end > MOST_VARIABLE_BYTES)
        sim_syntax_error(parser, "variables take more than %d bytes", MOST_VARIABLE_BYTES);
    return start;
}

static void parse_initial_value(PtxParser *parser, const Symbol *variable) {
    SimModule *module = parser->module;
    if (module->variable_bytes > parser->variable_capacity) {
        uint8_t *larger = NEW_ARRAY(parser->context, uint8_t, 2 * module->variable_bytes);
        if (module->variables)
            memcpy(larger, module->variables, parser->variable_capacity);
        module->variables = larger;
        parser->variable_capacity = 2 * module->variable_bytes;
    }
    if (!sim_accept(parser, "="))
        return;
    bool is_list = sim_accept(parser, "{");
    int64_t at = variable->value;
    do {
        uint64_t bits = sim_literal_bits(parser, sim_parse_number(parser), variable->type);
        if (at >= module->variable_bytes)
            sim_syntax_error(parser, "there are more initial values than elements");
        memcpy(module->variables + at, &bits, variable->type->bits / 8);
        at += variable->type->bits / 8;
    } while (is_list && sim_accept(parser, ","));
    if (is_list)
        sim_expect(parser, "}");
}

void sim_parse_variable(PtxParser *parser, Space space) {
    int alignment = parse_alignment(parser);
    const PtxType *type = parse_type(parser);
    skip_pointer_attributes(parser);
    Token name = sim_expect_word(parser);
    int bytes = parse_size(parser, type);
    alignment = MAXIMUM(alignment, type->bits / 8);
    Symbol *variable = sim_symbol_add(parser, parser->scope, name, SYMBOL_VARIABLE);
    variable->type = type;
    variable->space = space;
    variable->is_dynamic = space == SPACE_SHARED && !bytes;
    if (variable->is_dynamic)
        parser->dynamic_alignment = MAXIMUM(parser->dynamic_alignment, alignment);
    else
        variable->value = place(parser, space, bytes, alignment);
    if (space == SPACE_PARAM)
        LIST_APPEND(parser->context, &parser->module->parameters,
                    (EntryParameter){sim_token_text(parser, name), (int)variable->value, bytes});
    if (space == SPACE_GLOBAL || space == SPACE_CONST)
        parse_initial_value(parser, variable);
}
