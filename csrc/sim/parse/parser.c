/* Reads a PTX module's directives and statements, and decodes each instruction as it goes. */
#include "sim/parse/parser.h"

#include <stdlib.h>

enum {
    LONGEST_TEXT_IN_MIB = 64,
    DEEPEST_SCOPE = 64,
    MOST_STATIC_SHARED_BYTES = 48 * 1024,
    MOST_LOCAL_BYTES = 512 * 1024,
};

/* ---- Source locations ---- */

typedef struct {
    int64_t key[3];
    const void *value;
} LocationEntry;

static bool has_key(const void *item, const void *key) {
    return memcmp(item, key, sizeof(int64_t[3])) == 0;
}

static const void *look_up(const Table *table, const int64_t key[3]) {
    const LocationEntry *entry =
        table_find(table, hash_bytes(key, sizeof entry->key), has_key, key);
    return entry ? entry->value : NULL;
}

static void remember(PtxParser *parser, Table *table, const int64_t key[3], const void *value) {
    LocationEntry *entry = NEW(parser->context, LocationEntry);
    *entry = (LocationEntry){{key[0], key[1], key[2]}, value};
    table_put(parser->context, table, hash_bytes(key, sizeof entry->key), has_key, key, entry);
}

static void parse_file(PtxParser *parser) {
    int64_t key[3] = {sim_parse_integer(parser, 0, INT32_MAX)};
    remember(parser, &parser->files, key, sim_parse_string(parser));
    while (sim_accept(parser, ","))
        sim_parse_number(parser);
}

static Location *parse_place(PtxParser *parser, int64_t place[3]) {
    for (int part = 0; part < 3; part++)
        place[part] = sim_parse_integer(parser, 0, INT32_MAX);
    Location *location = NEW(parser->context, Location);
    location->line = (int)place[1];
    LIST_APPEND(parser->context, &parser->file_uses, (FileUse){location, place[0]});
    return location;
}

static void parse_location(PtxParser *parser) {
    int64_t place[3], call[3];
    Location *location = parse_place(parser, place);
    if (sim_accept(parser, ",")) {
        sim_expect(parser, "function_name");
        sim_expect_word(parser);
        if (sim_accept(parser, "+"))
            sim_parse_number(parser);
        sim_expect(parser, ",");
        sim_expect(parser, "inlined_at");
        const Location *bare = parse_place(parser, call), *known = look_up(&parser->places, call);
        location->caller = known ? known : bare;
    }
    remember(parser, &parser->places, place, location);
    parser->location = location->line ? location : NULL;
}

static void name_files(PtxParser *parser) {
    for (int position = 0; position < parser->file_uses.count; position++) {
        const FileUse *use = &parser->file_uses.items[position];
        const char *name = look_up(&parser->files, (int64_t[3]){use->file});
        use->location->file = name ? name : "<unknown>";
    }
}

/* ---- The body ---- */

static bool has_mnemonic(const void *item, const void *key) {
    return sim_token_is(*(const Token *)key, ((const SimInstruction *)item)->mnemonic);
}

/* Each distinct mnemonic is matched once. */
static const SimInstruction *decode(PtxParser *parser, Token mnemonic) {
    uint64_t hash = hash_bytes(mnemonic.text, mnemonic.length);
    SimInstruction *decoded = table_find(&parser->mnemonics, hash, has_mnemonic, &mnemonic);
    if (decoded)
        return decoded;
    decoded = NEW(parser->context, SimInstruction);
    decoded->mnemonic = sim_token_text(parser, mnemonic);
    decoded->guard = -1;
    const char *problem = sim_decode_mnemonic(parser->context, parser->module, decoded);
    if (problem)
        sim_syntax_error(parser, "`%.200s` %s", decoded->mnemonic, problem);
    table_put(parser->context, &parser->mnemonics, hash, has_mnemonic, &mnemonic, decoded);
    return decoded;
}

/* Copies of cp.async give their size as an operand. Bulk copies and matrices move 16 bytes. */
static int shared_access_size(const SimInstruction *instruction) {
    const Modifiers *modifiers = &instruction->modifiers;
    const char *letters = instruction->form->operands;
    if (strncmp(letters, "mmi", 3) == 0)
        return (int)instruction->operands[2].value;
    bool may_be_shared = modifiers->space == SPACE_GENERIC || modifiers->space == SPACE_SHARED;
    bool is_typed_access =
        strchr(letters, 'm') && instruction->types[0] && !instruction->m && !strpbrk(letters, "rR");
    return may_be_shared && is_typed_access ? access_bytes(instruction) : 0;
}

static void note_tcgen05(PtxParser *parser, const SimInstruction *instruction) {
    SimModule *module = parser->module;
    int blocks = instruction->modifiers.group_blocks;
    module->uses_tensor_memory = true;
    module->has_tcgen05_fences |= strstr(instruction->mnemonic, ".fence") != NULL;
    if (!blocks)
        return;
    if (module->tcgen05_blocks && module->tcgen05_blocks != blocks)
        sim_syntax_error(parser, "all of a kernel's tcgen05 instructions must have one .cta_group");
    if (module->cluster_blocks % blocks)
        sim_syntax_error(parser, ".cta_group::2 needs clusters with an even number of blocks");
    module->tcgen05_blocks = blocks;
}

static void parse_instruction(PtxParser *parser, Token mnemonic, const SimOperand *guard) {
    SimInstruction instruction = *decode(parser, mnemonic);
    instruction.location = parser->location;
    instruction.line = mnemonic.line;
    if (guard) {
        instruction.guard = guard->row;
        instruction.is_guard_negated = guard->is_negated;
    }
    sim_parse_operands(parser, &instruction);
    const char *problem = instruction.form->check ? instruction.form->check(&instruction) : NULL;
    if (problem)
        sim_syntax_error(parser, "`%s` %s", instruction.mnemonic, problem);
    sim_expect(parser, ";");
    if (strncmp(instruction.mnemonic, "tcgen05.", 8) == 0)
        note_tcgen05(parser, &instruction);
    parser->module->shared_access_sizes |= shared_access_size(&instruction);
    LIST_APPEND(parser->context, &parser->module->instructions, instruction);
}

static void parse_label_or_instruction(PtxParser *parser) {
    if (sim_accept(parser, "@")) {
        SimOperand guard = sim_parse_guard(parser);
        parse_instruction(parser, sim_expect_word(parser), &guard);
        return;
    }
    Token word = sim_expect_word(parser);
    if (sim_accept(parser, ":"))
        sim_symbol_add(parser, parser->scope, word, SYMBOL_LABEL)->value =
            parser->module->instructions.count;
    else
        parse_instruction(parser, word, NULL);
}

static void open_scope(PtxParser *parser) {
    SymbolScope *scope = NEW(parser->context, SymbolScope);
    *scope = (SymbolScope){parser->scope, parser->scope ? parser->scope->depth + 1 : 0};
    if (scope->depth > DEEPEST_SCOPE)
        sim_syntax_error(parser, "braces nest more than %d deep", DEEPEST_SCOPE);
    parser->scope = scope;
}

static void skip_pragma(PtxParser *parser) {
    do
        sim_parse_string(parser);
    while (sim_accept(parser, ","));
    sim_expect(parser, ";");
}

/* The directives that may stand both inside and outside the entry. */
static void parse_directive(PtxParser *parser) {
    static const char *const SPACES[] = {[SPACE_GLOBAL] = ".global",
                                         [SPACE_SHARED] = ".shared",
                                         [SPACE_LOCAL] = ".local",
                                         [SPACE_CONST] = ".const"};
    sim_accept(parser, ".extern");
    for (int space = 0; space < COUNT_OF(SPACES); space++) {
        if (SPACES[space] && sim_accept(parser, SPACES[space])) {
            sim_parse_variable(parser, space);
            sim_expect(parser, ";");
            return;
        }
    }
    if (sim_accept(parser, ".file"))
        parse_file(parser);
    else if (sim_accept(parser, ".pragma"))
        skip_pragma(parser);
    else if (sim_token_is(parser->token, ".func"))
        sim_syntax_error(parser, "the simulator does not run calls; inline every function");
    else
        sim_expected(parser, "a directive that the simulator knows");
}

static void parse_body(PtxParser *parser) {
    sim_expect(parser, "{");
    for (const SymbolScope *outside = parser->scope->outer; parser->scope != outside;) {
        if (sim_accept(parser, "{"))
            open_scope(parser);
        else if (sim_accept(parser, "}"))
            parser->scope = parser->scope->outer;
        else if (sim_accept(parser, ".loc"))
            parse_location(parser);
        else if (sim_accept(parser, ".reg"))
            sim_parse_registers(parser);
        else if (parser->token.text[0] == '.')
            parse_directive(parser);
        else
            parse_label_or_instruction(parser);
    }
    SimInstruction last = *decode(parser, (Token){TOKEN_WORD, "exit", 4, parser->line});
    LIST_APPEND(parser->context, &parser->module->instructions, last);
}

/* ---- The entry and the module ---- */

static int parse_block_size(PtxParser *parser, int sizes[3]) {
    for (int axis = 0; axis < 3; axis++)
        sizes[axis] =
            !axis || sim_accept(parser, ",") ? (int)sim_parse_integer(parser, 1, 1024) : 1;
    return sizes[0] * sizes[1] * sizes[2];
}

static void parse_cluster_size(PtxParser *parser) {
    int sizes[3], blocks = parser->module->cluster_blocks = parse_block_size(parser, sizes);
    if (parser->module->capability < 90)
        sim_syntax_error(parser, "clusters need .target sm_90 or later");
    if (blocks > MOST_BLOCKS || blocks != sizes[0])
        sim_syntax_error(parser, "the simulator runs clusters of up to %d blocks, along x",
                         MOST_BLOCKS);
}

static void parse_launch_bounds(PtxParser *parser) {
    SimModule *module = parser->module;
    for (;;) {
        if (sim_accept(parser, ".reqntid"))
            module->most_threads = parse_block_size(parser, module->required_threads);
        else if (sim_accept(parser, ".maxntid"))
            module->most_threads = parse_block_size(parser, (int[3]){0});
        else if (sim_accept(parser, ".minnctapersm"))
            module->least_blocks = (int)sim_parse_integer(parser, 1, 1024);
        else if (sim_accept(parser, ".maxnreg"))
            module->most_registers = (int)sim_parse_integer(parser, 1, 1024);
        else if (sim_accept(parser, ".reqnctapercluster"))
            parse_cluster_size(parser);
        else if (!sim_accept(parser, ".explicitcluster"))
            return;
    }
}

static void parse_entry(PtxParser *parser) {
    if (parser->module->entry)
        sim_syntax_error(parser, "the simulator runs modules with one entry, and this is a second");
    parser->module->entry = sim_token_text(parser, sim_expect_word(parser));
    open_scope(parser);
    if (sim_accept(parser, "(") && !sim_accept(parser, ")")) {
        do {
            sim_expect(parser, ".param");
            sim_parse_variable(parser, SPACE_PARAM);
        } while (sim_accept(parser, ","));
        sim_expect(parser, ")");
    }
    parse_launch_bounds(parser);
    parse_body(parser);
}

static int least_version(const SimModule *module) {
    static const int VERSIONS[][2] = {{120, 87}, {100, 86}, {89, 78}, {86, 71}, {80, 70}, {75, 63}};
    for (int row = 0; row < COUNT_OF(VERSIONS); row++)
        if (module->capability >= VERSIONS[row][0])
            return MAXIMUM(VERSIONS[row][1], module->is_specific ? 80 : 0);
    return 0;
}

static void parse_target(PtxParser *parser) {
    SimModule *module = parser->module;
    const char *name = sim_token_text(parser, sim_expect_word(parser));
    char *end = NULL;
    long capability = strncmp(name, "sm_", 3) == 0 ? strtol(name + 3, &end, 10) : 0;
    module->is_specific = capability >= 90 && strcmp(end, "a") == 0;
    int own = parser->target->capability;
    if (!end || (module->is_specific ? own != capability : *end || capability > own))
        sim_syntax_error(parser, "code for %.40s cannot run on the simulated %s, which is sm_%d",
                         name, parser->target->name, own);
    module->capability = (int)capability;
    if (module->version < least_version(module))
        sim_syntax_error(parser, "%s needs .version %d.%d or later", name,
                         least_version(module) / 10, least_version(module) % 10);
    if (sim_accept(parser, ","))
        sim_expect(parser, "debug");
}

static void parse_header(PtxParser *parser) {
    sim_expect(parser, ".version");
    const char *version = parser->token.text;
    if (parser->token.kind != TOKEN_NUMBER || parser->token.length != 3 || version[1] != '.')
        sim_expected(parser, "a version such as 8.0");
    parser->module->version = (version[0] - '0') * 10 + version[2] - '0';
    sim_next_token(parser);
    sim_expect(parser, ".target");
    parse_target(parser);
    sim_expect(parser, ".address_size");
    sim_expect(parser, "64");
}

static void skip_section(PtxParser *parser) {
    while (!sim_accept(parser, "}"))
        if (sim_next_token(parser).kind == TOKEN_END)
            sim_expected(parser, "`}`");
}

static void check_size(const PtxParser *parser, const char *what, int bytes, int limit) {
    if (bytes > limit)
        context_fail(parser->context, ERROR_SIMULATION, NULL,
                     "the kernel has %d bytes of %s, and the limit is %d", bytes, what, limit);
}

static void finish(PtxParser *parser) {
    SimModule *module = parser->module;
    if (!module->entry)
        sim_expected(parser, "an .entry");
    check_size(parser, "static shared memory", sim_module_static_shared_bytes(module),
               MOST_STATIC_SHARED_BYTES);
    check_size(parser, "local memory", module->local_bytes, MOST_LOCAL_BYTES);
    check_size(parser, "parameters", module->parameter_bytes, module->version >= 81 ? 32764 : 4352);
    int alignment = parser->dynamic_alignment;
    module->dynamic_shared_start = (module->static_shared_end + alignment - 1) & -alignment;
    sim_resolve_references(parser);
    name_files(parser);
}

static void parse_module(void *data) {
    PtxParser *parser = data;
    if (strlen(parser->cursor) > LONGEST_TEXT_IN_MIB << 20)
        context_fail(parser->context, ERROR_SIMULATION, NULL,
                     "the PTX is longer than %d MiB, the most that the simulator reads; use "
                     "smaller tiles or unroll less",
                     LONGEST_TEXT_IN_MIB);
    SimModule *module = parser->module = NEW(parser->context, SimModule);
    /* What the system keeps for itself comes first. */
    module->shared_start =
        parser->target->shared_bytes_per_multiprocessor - parser->target->shared_bytes_per_block;
    module->static_shared_end = module->shared_start;
    module->cluster_blocks = 1;
    sim_add_rows(parser, 64);
    open_scope(parser);
    sim_next_token(parser);
    parse_header(parser);
    while (parser->token.kind != TOKEN_END) {
        if (!sim_accept(parser, ".visible"))
            sim_accept(parser, ".weak");
        if (sim_accept(parser, ".entry"))
            parse_entry(parser);
        else if (sim_accept(parser, ".section"))
            skip_section(parser);
        else
            parse_directive(parser);
    }
    finish(parser);
}

const SimModule *sim_module_load(Context *context, const GpuTarget *target, const char *text) {
    PtxParser parser = {.context = context,
                        .target = target,
                        .cursor = text,
                        .line = 1,
                        .token.line = 1,
                        .dynamic_alignment = 16};
    return context_try(context, parse_module, &parser) ? parser.module : NULL;
}

const char *sim_module_entry(const SimModule *module) {
    return module->entry;
}

int sim_module_parameter_count(const SimModule *module) {
    return module->parameters.count;
}

SimParameter sim_module_parameter(const SimModule *module, int position) {
    const EntryParameter *parameter = &module->parameters.items[position];
    return (SimParameter){parameter->name, parameter->bytes};
}

int sim_module_static_shared_bytes(const SimModule *module) {
    return module->static_shared_end - module->shared_start;
}
