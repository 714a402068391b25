/* Builds the instruction stream: formats, value numbering, and motion out of loops. */
#include "codegen/ptx/code/code.h"

#include <string.h>

enum { MAX_TEXT = 1024, MAX_USES = 160, MAX_INSTRUCTIONS = 1 << 19, MAX_BUFFER_BYTES = 1 << 24 };

int width_bits(Width width) {
    return width == WIDTH_PREDICATE ? 1 : 8 << width;
}

const char *width_type(Width width) {
    static const char *const TYPES[] = {"pred", "b16", "b32", "b64"};
    return TYPES[width];
}

Operand immediate(Width width, int64_t value) {
    int64_t extended[] = {value & 1, (int16_t)value, (int32_t)value, value};
    return (Operand){extended[width], width, false};
}

static Operand register_in(Code *code, Width width, const Scope *scope) {
    LIST_APPEND(code->context, &code->registers, (PtxRegister){.width = width, .scope = scope});
    return (Operand){code->registers.count - 1, width, true};
}

Operand new_register(Code *code, Width width) {
    return register_in(code, width, code->scope);
}

Operand *new_registers(Code *code, Width width, int count) {
    Operand *registers = NEW_ARRAY(code->context, Operand, count);
    for (int position = 0; position < count; position++)
        registers[position] = new_register(code, width);
    return registers;
}

/* PTX spells a true predicate -1. */
static Operand as_move_source(Operand operand) {
    if (!operand.is_register && operand.width == WIDTH_PREDICATE)
        operand.value = -operand.value;
    return operand;
}

Operand in_register(Code *code, Operand operand) {
    if (operand.is_register)
        return operand;
    return compute(code, operand.width, "mov.%s %n, %r", width_type(operand.width),
                   as_move_source(operand));
}

/* ---- Formats ---- */

typedef struct {
    Code *code;
    int length, use_count;
    char text[MAX_TEXT];
    RegisterUse uses[MAX_USES];
} Draft;

enum { NOT_YET_NUMBERED = -1 };

static void draft_begin(Draft *draft, Code *code) {
    draft->code = code;
    draft->length = draft->use_count = 0;
}

static void put_character(Draft *draft, char character) {
    if (draft->length == MAX_TEXT || draft->use_count == MAX_USES)
        context_fail(draft->code->context, ERROR_INTERNAL, draft->code->location,
                     "a PTX instruction is too long");
    draft->text[draft->length++] = character;
}

static void put_string(Draft *draft, const char *string) {
    while (*string)
        put_character(draft, *string++);
}

static void put_digits(Draft *draft, uint64_t value, unsigned base, int least_digits) {
    if (value >= base || least_digits > 1)
        put_digits(draft, value / base, base, least_digits - 1);
    put_character(draft, "0123456789ABCDEF"[value % base]);
}

static void put_integer(Draft *draft, int64_t value) {
    if (value < 0)
        put_character(draft, '-');
    put_digits(draft, value < 0 ? -(uint64_t)value : (uint64_t)value, 10, 1);
}

static void put_use(Draft *draft, int number, bool is_read, bool is_written) {
    put_character(draft, '$');
    draft->uses[draft->use_count++] = (RegisterUse){number, is_read, is_written};
}

static void put_register(Draft *draft, Operand operand) {
    put_use(draft, in_register(draft->code, operand).value, true, false);
}

static void put_operand(Draft *draft, Operand operand) {
    if (operand.is_register)
        put_register(draft, operand);
    else
        put_integer(draft, operand.value);
}

static void put_float(Draft *draft, Operand operand) {
    if (operand.is_register || operand.width == WIDTH_16) {
        put_register(draft, operand);
    } else if (operand.width == WIDTH_32) {
        put_string(draft, "0f");
        put_digits(draft, (uint32_t)operand.value, 16, 8);
    } else {
        put_string(draft, "0d");
        put_digits(draft, operand.value, 16, 16);
    }
}

static void put_address(Draft *draft, PtxAddress address) {
    put_character(draft, '[');
    put_register(draft, address.base);
    if (address.offset) {
        put_character(draft, '+');
        put_integer(draft, address.offset);
    }
    put_character(draft, ']');
}

static void put_list(Draft *draft, char kind, int count, const Operand *operands) {
    for (int position = 0; position < count; position++) {
        put_string(draft, position ? ", " : "{");
        put_use(draft, in_register(draft->code, operands[position]).value, kind != 'W',
                kind != 'R');
    }
    put_character(draft, '}');
}

static void put_format(Draft *draft, const char *format, va_list arguments) {
    for (; *format; format++) {
        if (*format != '%') {
            put_character(draft, *format);
            continue;
        }
        switch (*++format) {
        case 's': put_string(draft, va_arg(arguments, const char *)); break;
        case 'd': put_integer(draft, va_arg(arguments, int)); break;
        case 'r': put_operand(draft, va_arg(arguments, Operand)); break;
        case 'f': put_float(draft, va_arg(arguments, Operand)); break;
        case 'v': put_register(draft, va_arg(arguments, Operand)); break;
        case 'a': put_address(draft, va_arg(arguments, PtxAddress)); break;
        case 'w': put_use(draft, va_arg(arguments, Operand).value, false, true); break;
        case 'n': put_use(draft, NOT_YET_NUMBERED, false, true); break;
        default: {
            int count = va_arg(arguments, int);
            put_list(draft, *format, count, va_arg(arguments, const Operand *));
        }
        }
    }
    put_character(draft, '\0');
}

/* ---- Instructions ---- */

static PtxInstruction *append(Code *code, Scope *scope, Role role) {
    if (++code->emitted_count > MAX_INSTRUCTIONS)
        context_fail(code->context, ERROR_UNSUPPORTED, code->location,
                     "this kernel needs more than %d GPU instructions; use smaller tiles, and "
                     "loop over them",
                     MAX_INSTRUCTIONS);
    PtxInstruction *instruction = NEW(code->context, PtxInstruction);
    *instruction = (PtxInstruction){
        .role = role, .scope = scope, .slice = code->slice, .location = code->location};
    *(scope->last ? &scope->last->next : &scope->first) = instruction;
    scope->last = instruction;
    return instruction;
}

static PtxInstruction *append_draft(const Draft *draft, Scope *scope, Role role) {
    Context *context = draft->code->context;
    PtxInstruction *instruction = append(draft->code, scope, role);
    instruction->text = context_copy(context, draft->text, draft->length, 1);
    instruction->uses = context_copy(context, draft->uses, draft->use_count, sizeof *draft->uses);
    instruction->use_count = draft->use_count;
    return instruction;
}

static bool computes_draft(const void *item, const void *key) {
    const PtxInstruction *instruction = item;
    const Draft *draft = key;
    if (strcmp(instruction->text, draft->text) != 0)
        return false;
    for (int use = 0; use < draft->use_count; use++)
        if (draft->uses[use].is_read && draft->uses[use].number != instruction->uses[use].number)
            return false;
    return true;
}

/* The innermost scope of the registers that a draft reads; NULL if there are none. */
static const Scope *draft_floor(const Draft *draft, uint64_t *hash) {
    const Scope *floor = NULL;
    for (const RegisterUse *use = draft->uses; use < draft->uses + draft->use_count; use++) {
        if (!use->is_read)
            continue;
        const Scope *scope = draft->code->registers.items[use->number].scope;
        if (!floor || scope->depth > floor->depth)
            floor = scope;
        *hash = hash_word(*hash, use->number);
    }
    return floor;
}

Operand compute(Code *code, Width width, const char *format, ...) {
    Draft draft;
    draft_begin(&draft, code);
    va_list arguments;
    va_start(arguments, format);
    put_format(&draft, format, arguments);
    va_end(arguments);

    uint64_t hash = hash_bytes(draft.text, draft.length);
    const Scope *floor = draft_floor(&draft, &hash);
    PtxInstruction *instruction = table_find(&code->computed, hash, computes_draft, &draft);
    if (!instruction || !scope_is_visible(code, instruction->scope)) {
        Scope *scope = scope_hoisted(code, floor);
        for (int use = 0; use < draft.use_count; use++)
            if (draft.uses[use].is_written)
                draft.uses[use].number = register_in(code, width, scope).value;
        instruction = append_draft(&draft, scope, ROLE_VALUE);
        table_put(code->context, &code->computed, hash, computes_draft, &draft, instruction);
    }
    const RegisterUse *result = instruction->uses;
    while (!result->is_written)
        result++;
    return (Operand){result->number, width, true};
}

static PtxInstruction *emit_list(Code *code, Role role, Operand guard, const char *prefix,
                                 const char *format, va_list arguments) {
    Draft draft;
    draft_begin(&draft, code);
    if (guard.is_register) {
        put_string(&draft, prefix);
        put_register(&draft, guard);
        put_character(&draft, ' ');
    }
    put_format(&draft, format, arguments);
    for (int use = 0; guard.is_register && use < draft.use_count; use++)
        draft.uses[use].is_read = true; /* a register keeps its value if the guard fails */
    PtxInstruction *instruction = append_draft(&draft, code->scope, role);
    instruction->is_guarded = guard.is_register;
    return instruction;
}

static PtxInstruction *emit(Code *code, Role role, Operand guard, const char *prefix,
                            const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    PtxInstruction *instruction = emit_list(code, role, guard, prefix, format, arguments);
    va_end(arguments);
    return instruction;
}

void emit_value(Code *code, Operand guard, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (!operand_is(guard, 0))
        emit_list(code, ROLE_VALUE, guard, "@", format, arguments);
    va_end(arguments);
}

void emit_effect(Code *code, Operand guard, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (!operand_is(guard, 0))
        emit_list(code, ROLE_EFFECT, guard, "@", format, arguments);
    va_end(arguments);
}

void emit_move(Code *code, Operand variable, Operand source) {
    emit(code, source.is_register ? ROLE_MOVE : ROLE_VALUE, ALWAYS, "", "mov.%s %w, %r",
         width_type(variable.width), variable, as_move_source(source));
}

Operand emit_copy(Code *code, Operand source) {
    Operand copy = new_register(code, source.width);
    emit_move(code, copy, source);
    return copy;
}

void emit_hold(Code *code, int count, const Operand *registers) {
    for (int position = 0; position < count; position++)
        emit(code, ROLE_EFFECT, ALWAYS, "", "%r", registers[position])->text = NULL;
}

void require_feature(Code *code, GpuFeature feature) {
    code->features |= feature;
    require_version(code, gpu_feature_version(code->target, feature));
}

void require_version(Code *code, int version) {
    code->version = MAXIMUM(code->version, version);
}

/* ---- Control flow ---- */

int new_label(Code *code) {
    return code->label_count++;
}

void emit_label(Code *code, int label) {
    append(code, code->scope, ROLE_LABEL)->label = label;
}

void emit_branch(Code *code, Operand guard, int label) {
    if (!operand_is(guard, 0))
        emit(code, ROLE_BRANCH, guard, "@", "bra L%d", label)->label = label;
}

void emit_branch_unless(Code *code, Operand guard, int label) {
    if (!operand_is(guard, 1))
        emit(code, ROLE_BRANCH, guard, "@!", "bra L%d", label)->label = label;
}

void emit_return(Code *code, Operand guard) {
    if (!operand_is(guard, 0))
        emit(code, ROLE_RETURN, guard, "@", "ret");
}

void scope_open(Code *code, ScopeKind kind) {
    Scope *parent = code->scope, *scope = NEW(code->context, Scope);
    *scope = (Scope){.parent = parent, .kind = kind};
    if (parent) {
        scope->depth = parent->depth + 1;
        scope->loop_depth = parent->loop_depth + (kind == SCOPE_LOOP);
    }
    code->scope = scope;
}

/* The instructions join the parent's only now, so what was hoisted meanwhile comes before them. */
void scope_close(Code *code) {
    Scope *scope = code->scope, *parent = scope->parent;
    if (scope->first) {
        *(parent->last ? &parent->last->next : &parent->first) = scope->first;
        parent->last = scope->last;
    }
    code->scope = parent;
}

bool scope_is_visible(const Code *code, const Scope *scope) {
    const Scope *around = code->scope;
    while (around->depth > scope->depth)
        around = around->parent;
    return around == scope;
}

Scope *scope_hoisted(const Code *code, const Scope *floor) {
    Scope *best = code->scope;
    int depth = floor ? floor->depth : 0;
    for (Scope *scope = best; scope->depth > depth && scope->kind != SCOPE_COLD;
         scope = scope->parent)
        if (scope->kind == SCOPE_LOOP)
            best = scope->parent;
    return best;
}

/* ---- Memory shared by threads ---- */

SharedBuffer *new_buffer(Code *code, int64_t bytes, int alignment) {
    SharedBuffer *buffer = NEW(code->context, SharedBuffer);
    *buffer = (SharedBuffer){.number = code->buffers.count,
                             .bytes = MINIMUM(bytes, MAX_BUFFER_BYTES),
                             .alignment = alignment};
    LIST_APPEND(code->context, &code->buffers, buffer);
    return buffer;
}

Operand buffer_address(Code *code, const SharedBuffer *buffer) {
    Operand start = compute(code, WIDTH_32, "mov.b32 %n, shared_memory");
    return compute(code, WIDTH_32, "add.s32 %n, %r, #%d", start, buffer->number);
}

static void emit_mark(Code *code, AccessMark mark) {
    append(code, code->scope, ROLE_MARK)->mark = context_copy(code->context, &mark, 1, sizeof mark);
}

void mark_buffer(Code *code, SharedBuffer *buffer, bool writes) {
    Footprint footprint = {.shared_reads = writes ? 0 : UINT64_MAX,
                           .shared_writes = writes ? UINT64_MAX : 0};
    emit_mark(code, (AccessMark){.footprint = footprint, .buffer = buffer});
}

void claim_buffer(Code *code, SharedBuffer *buffer) {
    emit_mark(code, (AccessMark){{.shared_writes = UINT64_MAX}, buffer, .is_probe = true});
}

void mark_global(Code *code, uint64_t reads, uint64_t writes) {
    emit_mark(code, (AccessMark){.footprint = {.global_reads = reads, .global_writes = writes}});
}

void await_footprint(Code *code, Footprint footprint) {
    emit_mark(code, (AccessMark){.footprint = footprint, .is_probe = true});
}

void emit_barrier(Code *code) {
    append(code, code->scope, ROLE_BARRIER);
}

void code_finish(Code *code) {
    for (PtxInstruction *instruction = code->scope->first; instruction;
         instruction = instruction->next)
        LIST_APPEND(code->context, &code->listing, instruction);
    remove_dead_instructions(code);
    coalesce_moves(code);
    allocate_buffers(code);
    place_barriers(code);
}
