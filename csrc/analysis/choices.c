/* For matmuls, loads and stores, repeats instruction selection on the Site that the back end
 * recorded. For elementwise ops, compares the lowering with and without `fast_math`. */
#include "analysis/choices.h"

static const char NATIVE[] = "native", SPECIAL[] = "special-function", SOFTWARE[] = "software";

static void add_option(Context *context, Choice *choice, const char *name, const char *refusal) {
    LIST_APPEND(context, &choice->options, (Option){name, refusal});
}

static const char *describe_tiles(Context *context, const Op *op) {
    if (op->code == OP_GATHER)
        return context_format(context, "%s, gathered", type_string(context, op_result(op)->type));
    if (op->code != OP_MMA)
        return type_string(context, access_type(op));
    return context_format(context, "%s @ %s", type_string(context, op_operand(op, 0)->type),
                          type_string(context, op_operand(op, 1)->type));
}

/* A CPU has one way to do each. */
static Choice choose_instruction(const AnalysedKernel *kernel, const Op *op) {
    Context *context = kernel->function->context;
    Choice choice = {op->code == OP_GATHER ? "load" : op_title(op), describe_tiles(context, op),
                     op->location, .provenance = op->provenance};
    const Site *site = kernel->sites[op->id];
    if (!site) {
        choice.chosen = op->code == OP_MMA ? "fma" : op_title(op);
        add_option(context, &choice, choice.chosen, NULL);
        return choice;
    }
    choice.chosen = instruction_info(instruction_choose(site))->name;
    for (InstructionKind kind = 0; kind < INSTRUCTION_KIND_COUNT; kind++)
        if (instruction_info(kind)->code == op->code && instruction_is_listed(site->target, kind))
            add_option(context, &choice, instruction_info(kind)->name, site_refusal(*site, kind));
    return choice;
}

/* A load that has already put a tile where it belongs leaves nothing to choose. */
static void list_move(const AnalysedKernel *kernel, const MoveSite *site, ChoiceList *choices) {
    Context *context = kernel->function->context;
    const Op *op = site->op, *load = value_from(value_under_views(op_operand(op, 0)), OP_LOAD);
    if (load && load->provenance == op->provenance && site->chosen == MOVE_NONE)
        return;
    Choice choice = {"move", type_string(context, op_result(op)->type), op->location,
                     op->provenance, .chosen = move_name(site->chosen)};
    for (MoveKind kind = site->first; kind <= site->last; kind++)
        add_option(context, &choice, move_name(kind), site->refusals[kind]);
    LIST_APPEND(context, choices, choice);
}

static const char *form_of(Expansion expansion) {
    return expansion.special ? SPECIAL : expansion.is_rewritten ? SOFTWARE : NATIVE;
}

static Choice choose_arithmetic(Context *context, const Op *op, Expansion actual, Expansion exact,
                                Expansion fast) {
    const Type *operand = op_operand(op, op->operands.count - 1)->type;
    const char *chosen = form_of(actual);
    Choice choice = {"elementwise",
                     context_format(context, "%s %s", op_title(op), type_string(context, operand)),
                     op->location, op->provenance, .chosen = chosen};
    const char *lacking = context_format(context, "the target has none for `%s` on %s",
                                         op_title(op), dtype_name(operand->dtype));
    const char *const forms[] = {NATIVE, SPECIAL, SOFTWARE};
    for (int position = 0; position < COUNT_OF(forms); position++) {
        const char *form = forms[position], *refusal = lacking;
        if (form == chosen)
            refusal = NULL;
        else if (form == form_of(fast))
            refusal = "it is less accurate; allow it with fast_math=True";
        else if (form == form_of(exact))
            refusal = "fast_math prefers the quicker form; leave it out to get this one";
        else if (form == SOFTWARE)
            refusal = "the hardware does it in fewer instructions";
        add_option(context, &choice, form, refusal);
    }
    return choice;
}

void list_choices(const AnalysedKernel *kernel, ChoiceList *choices) {
    const Function *function = kernel->function;
    Context *context = function->context;
    bool is_fast = function->hints.fast_math;
    const Expansion *other = find_expansions(function, kernel->record->arithmetic, !is_fast);
    const Expansion *exact = is_fast ? other : kernel->expansions;
    const Expansion *fast = is_fast ? kernel->expansions : other;
    FOR_EACH_KERNEL_OP (op, function) {
        if (op_is_on_rare_path(op))
            continue;
        if (op_has_choice(op) && !kernel_drops(kernel, op))
            LIST_APPEND(context, choices, choose_instruction(kernel, op));
        else if (kernel_move(kernel, op))
            list_move(kernel, kernel_move(kernel, op), choices);
        else if (op_has(op, TRAIT_ELEMENTWISE) && !op_only_views(op) && !op_is_addressing(op))
            LIST_APPEND(context, choices,
                        choose_arithmetic(context, op, kernel->expansions[op->id], exact[op->id],
                                          fast[op->id]));
    }
}
