/* Prints the finished instruction stream, with the user's source lines for profilers. */
#include "codegen/ptx/code/code.h"

#include <stdlib.h>
#include <string.h>

static const char *const REGISTER_PREFIXES[WIDTH_COUNT] = {"%p", "%h", "%r", "%d"};

typedef struct {
    const Code *code;
    Text text;
    int *names; /* by register, counting from 1 within its width */
    int name_counts[WIDTH_COUNT];
    LIST_OF(const char *) files;
    const Location *location;
} PtxPrinter;

/* Most of a listing is register numbers, and printf would be most of the time to generate it. */
static void print_number(Text *text, int number) {
    char digits[12], *start = digits + sizeof digits;
    do
        *--start = (char)('0' + number % 10);
    while (number /= 10);
    text_append_bytes(text, start, digits + sizeof digits - start);
}

static void print_register(PtxPrinter *printer, int number) {
    Width width = printer->code->registers.items[number].width;
    if (!printer->names[number])
        printer->names[number] = ++printer->name_counts[width];
    text_append_bytes(&printer->text, REGISTER_PREFIXES[width], 2);
    print_number(&printer->text, printer->names[number]);
}

static void print_location(PtxPrinter *printer, const Location *location) {
    if (!location || !location->file || location == printer->location)
        return;
    printer->location = location;
    int file = 0;
    while (file < printer->files.count && strcmp(printer->files.items[file], location->file) != 0)
        file++;
    if (file == printer->files.count)
        LIST_APPEND(printer->code->context, &printer->files, location->file);
    text_format(&printer->text, "\t.loc %d %d %d\n", file + 1, location->line,
                location->column + 1);
}

static void print_instruction(PtxPrinter *printer, const PtxInstruction *instruction,
                              const char *text) {
    const char *ending = *text == '{' ? "\n" : ";\n"; /* a block is no statement */
    print_location(printer, instruction->location);
    text_append_bytes(&printer->text, "\t", 1);
    for (const RegisterUse *use = instruction->uses; *text;) {
        size_t plain = strcspn(text, "$#");
        text_append_bytes(&printer->text, text, plain);
        text += plain;
        if (*text == '$') {
            print_register(printer, use++->number);
            text++;
        } else if (*text == '#') {
            char *end;
            long buffer = strtol(text + 1, &end, 10);
            print_number(&printer->text, printer->code->buffers.items[buffer]->offset);
            text = end;
        }
    }
    text_append(&printer->text, ending);
}

static bool jumps_to_next(const Code *code, int position) {
    int label = code->listing.items[position]->label;
    while (++position < code->listing.count) {
        const PtxInstruction *next = code->listing.items[position];
        if (next->role == ROLE_LABEL && next->label == label)
            return true;
        if (next->role != ROLE_LABEL && next->role != ROLE_REMOVED && next->role != ROLE_MARK)
            break;
    }
    return false;
}

static bool *find_targets(const Code *code) {
    bool *is_target = NEW_ARRAY(code->context, bool, code->label_count);
    for (int position = code->listing.count - 1; position >= 0; position--) {
        PtxInstruction *instruction = code->listing.items[position];
        if (instruction->role != ROLE_BRANCH)
            continue;
        if (jumps_to_next(code, position))
            instruction->role = ROLE_REMOVED;
        else
            is_target[instruction->label] = true;
    }
    return is_target;
}

void code_print(const Code *code, const char *barrier, Text *body, Text *files) {
    PtxPrinter printer = {code, .text = {.context = code->context},
                          .names = NEW_ARRAY(code->context, int, code->registers.count)};
    const bool *is_target = find_targets(code);
    for (int position = 0; position < code->listing.count; position++) {
        const PtxInstruction *instruction = code->listing.items[position];
        if (instruction->role == ROLE_BARRIER && instruction->slice)
            print_instruction(&printer, instruction,
                              context_format(code->context, "bar.sync %d, %d",
                                             instruction->slice->barrier,
                                             instruction->slice->threads));
        else if (instruction->role == ROLE_BARRIER)
            print_instruction(&printer, instruction, barrier);
        else if (instruction->role == ROLE_LABEL && is_target[instruction->label])
            text_format(&printer.text, "L%d:\n", instruction->label);
        else if (instruction->text && instruction->role != ROLE_REMOVED)
            print_instruction(&printer, instruction, instruction->text);
    }
    for (Width width = 0; width < WIDTH_COUNT; width++)
        if (printer.name_counts[width])
            text_format(body, "\t.reg .%s %s<%d>;\n", width_type(width), REGISTER_PREFIXES[width],
                        printer.name_counts[width] + 1);
    text_append_bytes(body, printer.text.bytes, printer.text.length);
    for (int file = 0; file < printer.files.count; file++) {
        text_format(files, ".file %d ", file + 1);
        text_append_quoted(files, printer.files.items[file]);
        text_append(files, "\n");
    }
}
