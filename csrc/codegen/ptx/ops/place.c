/* `place`: moves between registers and shared memory, and between threads, as an author asks. */
#include "codegen/ptx/matmul/matmul.h"
#include "codegen/ptx/tiles/placements.h"

void add_remark(PtxGenerator *generator, const Op *op, const char *text) {
    LIST_APPEND(generator->context, &generator->program.record.remarks,
                (Remark){op->location, text});
}

/* The pinned kind if it can serve; else `usual`. */
static MoveKind choose_move(PtxGenerator *generator, MoveSite site, MoveKind usual) {
    const char *using = site.op->attributes.using;
    MoveKind pinned = move_named(using);
    const char *refusal = pinned < site.first || pinned > site.last
                              ? "it does not move between these storages"
                              : site.refusals[pinned];
    if (using && refusal)
        add_remark(generator, site.op,
                   context_format(generator->context, "this uses %s and not %.100s, since %s",
                                  move_name(usual), using, refusal));
    site.chosen = refusal ? usual : pinned;
    if (site.op->attributes.storage != STORAGE_GLOBAL)
        LIST_APPEND(generator->context, &generator->program.record.moves, site);
    return site.chosen;
}

static const char NO_MATRICES[] =
    "it needs rows of 16 bytes, each divided among four threads in runs of 4 bytes";

/* ---- To shared memory ---- */

static SharedTile allocate_for(PtxGenerator *generator, const Op *op) {
    const Type *type = op_result(op)->type;
    SharedLayout layout;
    int64_t bytes;
    if (op->attributes.layout &&
        arrange_shared(generator->context, type, op->attributes.layout, &layout, &bytes)) {
        SharedBuffer *buffer = new_buffer(generator->code, bytes, PANEL_ALIGNMENT);
        return (SharedTile){buffer, buffer_address(generator->code, buffer), layout, type->dtype};
    }
    if (op->attributes.layout)
        add_remark(generator, op,
                   "the compiler chooses the layout of shared memory here, since only the last "
                   "mode of an axis can have an extent that is no power of two");
    return shared_new_panels(generator->code, type->dtype, type_bits(type),
                             last_axis_bits(type, 1));
}

static void place_in_shared(PtxGenerator *generator, const Op *op) {
    Code *code = generator->code;
    const Value *operand = op_operand(op, 0);
    SharedTile target = allocate_for(generator, op);
    ThreadLayout layout = natural_layout(generator, operand);
    ThreadLayout other = matrix_layout(operand->type, code->thread_bits);
    bool fits = shared_suits_matrices(&target, &layout) && !threads_copying(code, &layout);
    bool could_fit = shared_suits_matrices(&target, &other) && !threads_copying(code, &other);
    MoveSite site = {op, MOVE_STORE_MATRIX, .last = MOVE_STORE_SHARED};
    site.refusals[MOVE_STORE_MATRIX] =
        !gpu_has(code->target, FEATURE_STMATRIX)                ? "it needs sm_90 or later"
        : (fits || could_fit) && !shared_omits_padding(&target) ? NULL
                                                                : NO_MATRICES;
    bool prefers =
        fits && !site.refusals[MOVE_STORE_MATRIX] && shared_prefers_matrices(&target, &layout);
    bool uses_matrices =
        choose_move(generator, site, prefers ? MOVE_STORE_MATRIX : MOVE_STORE_SHARED) ==
        MOVE_STORE_MATRIX;
    Tile tile = tile_in(generator, operand, uses_matrices && !fits ? &other : &layout);
    shared_write_tile(code, &target, &tile, uses_matrices ? MATRICES_ALWAYS : MATRICES_NEVER);
    publish_to_async_proxy(generator);
    bind_staged(generator, op_result(op), target);
}

/* ---- To registers ---- */

static Tile read_from_shared(PtxGenerator *generator, const Op *op, const SharedTile *source,
                             ThreadLayout layout) {
    ThreadLayout other = matrix_layout(op_result(op)->type, generator->code->thread_bits);
    bool fits = shared_suits_matrices(source, &layout);
    MoveSite site = {op, MOVE_LOAD_MATRIX, .last = MOVE_LOAD_SHARED};
    if (!fits && (op->attributes.splits || !shared_suits_matrices(source, &other)))
        site.refusals[MOVE_LOAD_MATRIX] = NO_MATRICES;
    MoveKind usual = shared_prefers_matrices(source, &layout) ? MOVE_LOAD_MATRIX : MOVE_LOAD_SHARED;
    bool uses_matrices = choose_move(generator, site, usual) == MOVE_LOAD_MATRIX;
    SharedPart part = {.variable_offset = word(0),
                       .matrices = uses_matrices ? MATRICES_ALWAYS : MATRICES_NEVER};
    return shared_read(generator->code, source, uses_matrices && !fits ? &other : &layout, &part);
}

static Tile move_between_threads(PtxGenerator *generator, const Op *op,
                                 const ThreadLayout *layout) {
    const Value *operand = op_operand(op, 0);
    ThreadLayout from =
        usage_of(generator, operand)->is_flexible ? *layout : natural_layout(generator, operand);
    MoveSite site = {op, MOVE_NONE, .last = MOVE_EXCHANGE};
    bool stays = converts_in_place(&from, layout),
         can_shuffle = converts_within_warps(&from, layout);
    site.refusals[MOVE_NONE] = stays ? NULL : "some elements change threads";
    site.refusals[MOVE_SHUFFLE] = stays         ? "no element changes threads"
                                  : can_shuffle ? NULL
                                                : "some elements change warps";
    MoveKind kind = choose_move(generator, site,
                                stays         ? MOVE_NONE
                                : can_shuffle ? MOVE_SHUFFLE
                                              : MOVE_EXCHANGE);
    if (kind == MOVE_NONE)
        return tile_in(generator, operand, layout);
    Tile tile = tile_in(generator, operand, &from);
    return (kind == MOVE_SHUFFLE ? tile_shuffle : tile_exchange)(generator->code, &tile, layout);
}

static void remark_on_splits(PtxGenerator *generator, const Op *op, const ThreadLayout *layout) {
    SplitLayout wanted =
        layout_of_splits(op_result(op)->type, op->attributes.splits, generator->code->thread_bits);
    if (!wanted.is_exact)
        add_remark(generator, op,
                   "the same threads share each axis as asked, but they do not hold adjacent "
                   "elements, since a thread's share or an inner mesh axis is no power of two");
    if (!layout_equal(layout, &wanted.layout) && !value_is_constant(op_operand(op, 0), NULL))
        add_remark(generator, op,
                   "this share is too large for one thread, so the threads that would each hold a "
                   "copy divide it among them");
}

void generate_place(PtxGenerator *generator, const Op *op) {
    const Value *result = op_result(op);
    if (op->attributes.storage == STORAGE_SHARED) {
        place_in_shared(generator, op);
        return;
    }
    const ThreadLayout *layout = &value_state(generator, result)->layout;
    if (op->attributes.splits && op->attributes.storage == STORAGE_REGISTERS)
        remark_on_splits(generator, op, layout);
    SharedTile staged;
    bind_tile(generator, result,
              find_only_staged(generator, op_operand(op, 0), &staged)
                  ? read_from_shared(generator, op, &staged, *layout)
                  : move_between_threads(generator, op, layout));
}

/* ---- The factors of a matmul ---- */

bool keep_in_registers(Matmul *matmul, Side side, ThreadLayout layout) {
    Factor *factor = &matmul->factors[side];
    if (factor->is_staged || !factor_placed_in(matmul->op, side, STORAGE_REGISTERS) ||
        !factor_fits_registers(factor->value, layout))
        return false;
    factor->tile = factor_tile(matmul, side, &layout);
    return true;
}

ThreadLayout layout_for_factor(PtxGenerator *generator, const Op *op, int side) {
    Matmul matmul = describe_matmul(generator, op);
    return op_instruction(op) == INSTRUCTION_FMA ? factor_layout(&matmul, side)
                                                 : fragment_layout(&matmul, side);
}

static void remark_on_factor(PtxGenerator *generator, const Op *op, const Site *site, Side side) {
    const Op *place = factor_placed_in(op, side, STORAGE_REGISTERS);
    if (!place)
        return;
    ThreadLayout natural = natural_layout(generator, op_operand(op, side));
    ThreadLayout wanted = layout_for_factor(generator, op, side);
    if (site->reads_shared[side] || !converts_in_place(&natural, &wanted))
        add_remark(
            generator, place,
            place->attributes.splits
                ? "a matmul needs these elements in other threads than this split gives them "
                  "to, so they pass through shared memory"
                : "a matmul cannot take these elements from registers, so they pass through "
                  "shared memory");
}

void remark_on_matmul(PtxGenerator *generator, const Op *op) {
    const SiteList *sites = &generator->program.record.sites;
    const Site *site = sites->items;
    while (site < sites->items + sites->count &&
           (site->op->code != OP_MMA || site->op->provenance != op->provenance))
        site++;
    if (site == sites->items + sites->count)
        return;
    if (site->op->attributes.text)
        add_remark(generator, op, site->op->attributes.text);
    remark_on_factor(generator, op, site, LEFT);
    remark_on_factor(generator, op, site, RIGHT);
    const SplitList *splits = site->op->attributes.splits;
    if (!splits)
        return;
    SplitLayout wanted =
        layout_of_splits(op_result(op)->type, splits, generator->code->thread_bits);
    ThreadLayout layout = matmul_layout(generator->shape, op);
    if (!layout_follows(&layout, &wanted))
        add_remark(generator, op,
                   "tensor cores cannot use this thread split: they say what each lane holds, and "
                   "a warp's share is at least 16 rows by 8 columns. The result is divided their "
                   "way");
}
