/* Instruction selection for matmuls, loads and gathers. It works out what the kernel around each op
 * allows, asks the table in target/instructions.c, and writes the answer on the op.
 *
 *     %a = load ...      =>     %a = load ... {read_only, using="tma"}
 *     %s = mma %a, ...          %s = mma %a, ... {using="wgmma"}
 *
 * Only the operands of a matmul, and what is placed in shared memory, are copied in the background.
 */
#include "codegen/ptx/matmul/scales.h"
#include "codegen/ptx/schedule/rings.h"
#include "codegen/ptx/schedule/thread_slices.h"
#include "passes/rewrite.h"

typedef struct {
    bool feeds_matmul, feeds_wgmma, feeds_address;
    bool has_chunks, has_loose_scales; /* see matmul/scales.h; the latter only for tcgen05 */
} TileDestinations;

typedef struct {
    const BlockShape *shape;
    int most_stages;
    bool has_producer, trims;
    const TileUsage *usage;
    TileDestinations *destinations; /* by value id */
    bool *is_read_only;             /* by op id */
    SiteList *sites;
} Selector;

static InstructionKind choose_matmul(const Selector *selector, const Op *op) {
    Site site = matmul_site(selector->shape, op);
    return instruction_choose(&site);
}

/* A read may see a write from anywhere in the kernel, or another block's after an acquire. */
static bool *find_read_only(const Function *function) {
    bool *is_read_only = NEW_ARRAY(function->context, bool, function->op_count);
    uint64_t changing = 0;
    FOR_EACH_NESTED_OP (op, function->body)
        changing |= op_has(op, TRAIT_WRITES) ? op_operand(op, 0)->facts.alias_groups : 0;
    FOR_EACH_NESTED_OP (op, function->body) {
        if (op_acquires(op))
            changing = UINT64_MAX;
        if (op_is_loop(op) && !op_is_in_loop(op))
            changing |= changing_groups(op->regions[0]);
        is_read_only[op->id] = op_is_read(op) && !may_see_changes(op, changing);
    }
    return is_read_only;
}

static TileDestinations destinations_in_matmul(const Selector *selector, const Op *op,
                                               int position) {
    InstructionKind kind = choose_matmul(selector, op);
    TileDestinations destinations = {.feeds_matmul = true,
                                     instruction_is_fed_by_tma(selector->shape->target, kind)};
    if (position >= MMA_FIRST_SCALE) {
        Side side = position - MMA_FIRST_SCALE;
        destinations.has_chunks = scales_are_cut_from_chunks(op, side);
        destinations.has_loose_scales = kind == INSTRUCTION_TCGEN05 && !destinations.has_chunks;
    }
    return destinations;
}

/* Elementwise ops count only in a loop: what comes before it is done just once. */
static TileDestinations destinations_through(const Selector *selector, const Op *op, int position) {
    if (op->code == OP_MMA)
        return position == 2 ? (TileDestinations){0}
                             : destinations_in_matmul(selector, op, position);
    if (op->code == OP_PLACE && op->attributes.storage != STORAGE_GLOBAL)
        return (TileDestinations){0};
    if (op_is_read(op) || op->region_count || op->results.count != 1)
        return (TileDestinations){.feeds_address = op_is_read(op)};
    TileDestinations result = selector->destinations[op_result(op)->id];
    bool passes_on = op_is_rearrangement(op) || op->code == OP_EXTRACT ||
                     (op_has(op, TRAIT_ELEMENTWISE) && op_is_in_loop(op));
    return passes_on ? result : (TileDestinations){.feeds_address = result.feeds_address};
}

static void find_destinations(const Selector *selector, const Block *block) {
    FOR_EACH_OP_REVERSED (op, block) {
        for (int region = 0; region < op->region_count; region++)
            find_destinations(selector, op->regions[region]);
        for (int position = 0; position < op->operands.count; position++) {
            TileDestinations *known = &selector->destinations[op_operand(op, position)->id];
            TileDestinations more = destinations_through(selector, op, position);
            known->feeds_matmul |= more.feeds_matmul;
            known->feeds_wgmma |= more.feeds_wgmma;
            known->feeds_address |= more.feeds_address;
            known->has_chunks |= more.has_chunks;
            known->has_loose_scales |= more.has_loose_scales;
        }
    }
}

/* wgmma cannot be kept from reading padding, so tiles keep theirs unless none is read. */
static bool can_trim(const Selector *selector, const Function *function) {
    FOR_EACH_NESTED_OP (op, function->body)
        if (op->code == OP_MMA &&
            matmul_reads_padding(selector->shape, op, choose_matmul(selector, op)))
            return false;
    return true;
}

static bool block_streams(const Block *block) {
    FOR_EACH_OP (op, block)
        if (op->attributes.streamed)
            return true;
    return false;
}

/* Groups of copies are counted, so a loop that streams cannot skip some, or mix in others. */
static bool can_prefetch(const Selector *selector, const Op *load, const Function *function) {
    const Op *loop = load->block->owner;
    if (!loop || loop->code != OP_FOR || selector->most_stages < 2)
        return false;
    if (block_streams(load->block) && !(load->attributes.streamed && loop_runs_every_trip(loop)))
        return false;
    return trace_address(load, NEW_ARRAY(function->context, bool, function->op_count));
}

static Site read_site(const Selector *selector, const Op *op, const Function *function) {
    TileDestinations destinations = selector->destinations[op_result(op)->id];
    bool is_placed = op->attributes.storage == STORAGE_SHARED;
    bool is_staged = (destinations.feeds_matmul || is_placed) && !destinations.feeds_address &&
                     op->attributes.storage != STORAGE_REGISTERS &&
                     !enclosing_thread_slice(op->block);
    /* TMA takes a warp of its own, so a kernel that has no other use for it must ask. */
    bool only_if_pinned = is_placed && !destinations.feeds_wgmma;
    bool could_have_producer =
        selector->has_producer || (only_if_pinned && !selector->shape->pins_tma);
    return (Site){selector->shape->target,
                  op,
                  .feeds_matmul = is_staged && destinations.feeds_matmul,
                  .feeds_wgmma = destinations.feeds_wgmma,
                  .is_unswizzled = destinations.has_chunks,
                  .has_loose_scales = destinations.has_loose_scales,
                  .is_read_only = selector->is_read_only[op->id],
                  .runs_once = !op_is_in_loop(op),
                  .loop_can_prefetch = is_staged && can_prefetch(selector, op, function),
                  .producer_can_follow = is_staged && could_have_producer &&
                                         find_last_use(function, selector->usage, op),
                  .has_small_extents = function->hints.small_extents,
                  .lacks_room = !selector->most_stages,
                  .is_placed = is_staged && is_placed,
                  .avoided = only_if_pinned ? 1u << INSTRUCTION_TMA_LOAD : 0};
}

static bool has_placed_load(const Function *function) {
    FOR_EACH_NESTED_OP (op, function->body)
        if (op_is_read(op) && op->attributes.storage == STORAGE_SHARED)
            return true;
    return false;
}

static bool select_op(Rewriter *rewriter, const Op *op) {
    if (op->code != OP_MMA && !op_is_read(op))
        return false;
    const Selector *selector = rewriter->data;
    Site site =
        op_is_read(op) ? read_site(selector, op, rewriter->old) : matmul_site(selector->shape, op);
    LIST_APPEND(rewriter->old->context, selector->sites, site);
    Attributes attributes = op->attributes;
    attributes.using = instruction_info(instruction_choose(&site))->name;
    attributes.read_only = site.is_read_only;
    attributes.trimmed = site.feeds_matmul && selector->trims;
    /* Chunks of scales are not multicast, as each block of a pair needs all of them. */
    if (site.is_unswizzled) {
        attributes.bytes = unswizzled_row_bytes(op);
        attributes.scope = attributes.order == ORDER_WEAK ? SCOPE_NONE : attributes.scope;
    }
    rewrite_with(rewriter, op, op->code, attributes);
    return true;
}

Function *select_instructions(const Function *function, const BlockShape *shape, int most_stages,
                              bool has_producer, SiteList *sites) {
    Selector selector = {
        shape,
        most_stages,
        has_producer,
        .usage = has_producer || has_placed_load(function) ? find_tile_usage(function) : NULL,
        .destinations = NEW_ARRAY(function->context, TileDestinations, function->value_count),
        .is_read_only = find_read_only(function),
        .sites = sites};
    selector.trims = can_trim(&selector, function);
    find_destinations(&selector, function->body);
    return rewrite_run(rewrite_begin(function, select_op, &selector));
}
