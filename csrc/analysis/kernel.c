#include "analysis/kernel.h"

#include "analysis/registers.h"

bool op_has_choice(const Op *op) {
    return op->code == OP_MMA || op->code == OP_LOAD || op->code == OP_GATHER ||
           op->code == OP_STORE;
}

/* Finds the lowered form of each matmul, load and store by its provenance. Ops that share a
 * provenance, such as the two loads of a fused `a + b`, keep their order. */
static const Site **match_sites(const Function *function, const CodeRecord *record) {
    Context *context = function->context;
    const Site **sites = NEW_ARRAY(context, const Site *, function->op_count);
    const SiteList *lowered = &record->sites;
    bool *is_claimed = NEW_ARRAY(context, bool, lowered->count);
    FOR_EACH_NESTED_OP (op, function->body)
        for (int position = 0; op_has_choice(op) && !sites[op->id] && position < lowered->count;
             position++) {
            const Op *match = lowered->items[position].op;
            if (is_claimed[position] || match->code != op->code ||
                match->provenance != op->provenance)
                continue;
            sites[op->id] = &lowered->items[position];
            is_claimed[position] = true;
        }
    return sites;
}

AnalysedKernel kernel_describe(const Function *optimised, const CodeRecord *record) {
    return (AnalysedKernel){
        optimised,
        record,
        match_sites(optimised, record),
        find_expansions(optimised, record->arithmetic, optimised->hints.fast_math),
        find_request_shapes(optimised, record),
        record->code ? registers_needed(record->code) : 0};
}

bool kernel_uses(const AnalysedKernel *kernel, const Op *op, InstructionKind kind) {
    return kernel->sites[op->id] && instruction_choose(kernel->sites[op->id]) == kind;
}

bool kernel_drops(const AnalysedKernel *kernel, const Op *op) {
    return kernel->record->threads && op_has_choice(op) && !kernel->sites[op->id];
}

const MoveSite *kernel_move(const AnalysedKernel *kernel, const Op *op) {
    for (int position = 0; op->code == OP_PLACE && position < kernel->record->moves.count;
         position++) {
        const MoveSite *site = &kernel->record->moves.items[position];
        if (site->op->provenance == op->provenance &&
            site->op->attributes.storage == op->attributes.storage)
            return site;
    }
    return NULL;
}

bool kernel_prefetches(const AnalysedKernel *kernel, const Op *op) {
    return kernel_uses(kernel, op, INSTRUCTION_TMA_LOAD) ||
           kernel_uses(kernel, op, INSTRUCTION_CP_ASYNC) ||
           kernel_uses(kernel, op, INSTRUCTION_CP_ASYNC_GATHER);
}

bool op_only_views(const Op *op) {
    return (op_has(op, TRAIT_VIEW) && op->code != OP_EXTRACT && !op_has(op, TRAIT_WHOLE)) ||
           op->code == OP_ASSUME || op->code == OP_BITCAST ||
           (op->code == OP_PLACE && op->attributes.storage == STORAGE_GLOBAL);
}

const Value *value_under_views(const Value *value) {
    while (value->op && op_only_views(value->op))
        value = op_operand(value->op, 0);
    return value;
}

Level kernel_level(const AnalysedKernel *kernel, const Value *value) {
    const Op *source = value_under_views(value)->op;
    if (!source || !(kernel->sites[source->id] || source->code == OP_PLACE))
        return LEVEL_REGISTERS;
    bool is_placed =
        source->attributes.storage == STORAGE_SHARED && op_result(source)->type->size > 1;
    return is_placed || kernel_prefetches(kernel, source) ? LEVEL_SHARED : LEVEL_REGISTERS;
}

double type_bytes(const Type *type) {
    return (double)type->size * dtype_bytes(type->dtype);
}

static bool is_position(const Type *type) {
    return type->is_pointer || (type->rank == 0 && dtype_is(type->dtype, KIND_BITWISE));
}

bool op_is_addressing(const Op *op) {
    if (op_has(op, TRAIT_READS | TRAIT_WRITES) || op->results.count != 1)
        return false;
    return is_position(op_result(op)->type) &&
           (op->operands.count == 0 || is_position(op_operand(op, 0)->type));
}

bool op_is_on_rare_path(const Op *op) {
    for (const Block *block = op->block; block->owner; block = block->owner->block)
        if (block->owner->attributes.rare && block == block->owner->regions[0])
            return true;
    return false;
}

const char *op_title(const Op *op) {
    return op->code == OP_MMA ? "matmul" : opcode_info(op->code)->name;
}
