/* How a partition gets its shares of one op's results, and what that demands of the operands. */
#include "ir/language/language.h"
#include "passes/tensor/placed/placed.h"

enum { DEEPEST_SHARE = 100, MOST_WINDOWS = 16 };

static Share *find_or_add(Placer *placer, Share wanted) {
    ShareList *shares = &holding_of(placer, wanted.value)->shares;
    FOR_EACH_SHARE (share, shares)
        if (share->partition == wanted.partition && share->move == wanted.move &&
            share->is_imported == wanted.is_imported && share->is_gathered == wanted.is_gathered &&
            windows_equal(&share->window, &wanted.window)) {
            share->depth = MAXIMUM(share->depth, wanted.depth);
            return share;
        }
    Share *share = context_copy(placer->context, &wanted, 1, sizeof wanted);
    LIST_APPEND(placer->context, shares, share);
    return share;
}

Share *demand_share(Placer *placer, Partition *partition, const Value *value,
                    const BlockWindow *window) {
    return find_or_add(placer, (Share){partition, value, .window = *window});
}

Share *demand_own_share(Placer *placer, Partition *partition, const Value *value) {
    BlockWindow window = own_window(placer, value);
    return demand_share(placer, partition, value, &window);
}

void demand_starts(Placer *placer, Partition *partition, const Op *write) {
    for (const Value *place = op_operand(write, 0); !value_is_reference(place);
         place = op_operand(place->op, 0))
        for (int position = 1; position < place->op->operands.count; position++)
            demand_own_share(placer, partition, op_operand(place->op, position));
}

Share *find_scalar_share(const Placer *placer, const Partition *partition, const Value *value) {
    Share *found = NULL;
    FOR_EACH_SHARE (share, &holding_of(placer, value)->shares)
        found = share->partition == partition && (!found || found->is_imported) ? share : found;
    return found;
}

static bool is_open(const Share *share, const Partition *partition) {
    return share->partition == partition && share->source == SHARE_UNDECIDED && !share->is_imported;
}

Share *hold_whole_share(Placer *placer, Partition *partition, const Value *value) {
    Share *whole = demand_own_share(placer, partition, value);
    whole->source = SHARE_COMPUTED;
    whole->depth = 0;
    FOR_EACH_SHARE (share, &holding_of(placer, value)->shares)
        if (is_open(share, partition)) {
            share->source = SHARE_CUT;
            LIST_APPEND(placer->context, &share->operands, whole);
        }
    return whole;
}

/* ---- Computing ---- */

static bool find_operand_windows(Placer *placer, const Op *op, const BlockWindow *window,
                                 BlockWindow *windows) {
    for (int position = 0; position < op->operands.count; position++) {
        windows[position] = *window;
        if (!operand_window(placer, op, position, &windows[position]) ||
            refuse_window(placer, &windows[position]))
            return false;
    }
    return op->operands.count > 0 || op->code == OP_CONSTANT || op->code == OP_IOTA;
}

static bool compute_share(Placer *placer, Share *share) {
    const Op *op = share->value->op;
    BlockWindow *windows = NEW_ARRAY(placer->context, BlockWindow, op->operands.count);
    if (share->depth > DEEPEST_SHARE || !find_operand_windows(placer, op, &share->window, windows))
        return false;
    share->source = SHARE_COMPUTED;
    const Op *move = op_moves_on_chip(op) ? op : op_has(op, TRAIT_VIEW) ? share->move : NULL;
    /* Only a window that waits for a loop's counter is built by its user, and not in its turn. */
    bool waits = window_ready_time(placer, &share->window) > start_of(placer, op) ||
                 share->value->type->rank == 0;
    for (int position = 0; position < op->operands.count; position++) {
        Share wanted = {share->partition,
                        op_operand(op, position),
                        windows[position],
                        .move = position == 0 ? move : NULL,
                        .is_imported = crosses_blocks(placer, op, position),
                        .is_gathered =
                            op->code == OP_TAKE && position == 0 && !picks_from_tile(placer, op),
                        .depth = waits ? share->depth + 1 : 0};
        wanted.is_imported |= wanted.is_gathered && !value_from(wanted.value, OP_READ);
        Share *operand = find_or_add(placer, wanted);
        LIST_APPEND(placer->context, &share->operands, operand);
    }
    return true;
}

/* ---- Reading in place ---- */

/* Row-major memory can be read as any reshaping of itself. */
static bool read_in_place(Placer *placer, Share *share) {
    const Op *op = share->value->op;
    const Op *read = op->code == OP_RESHAPE ? value_from(op_operand(op, 0), OP_READ) : op;
    if (!read || read->code != OP_READ ||
        (read != op && !reference_is_row_major(placer->function, op_operand(read, 0))) ||
        !can_read_in_place(placer, share, read))
        return false;
    share->source = SHARE_LOADED;
    share->reference = op_operand(read, 0);
    return true;
}

/* ---- An op ---- */

static int count_open(const Placer *placer, const Partition *partition, const Op *op) {
    int count = 0;
    for (int position = 0; position < op->results.count; position++)
        FOR_EACH_SHARE (share, &holding_of(placer, op->results.items[position])->shares)
            count += is_open(share, partition);
    return count;
}

static bool has_own_tile(Placer *placer, const Partition *partition, const Op *op) {
    const Value *result = op_result(op);
    if (op_has(op, TRAIT_VIEW)          ? !op_moves_on_chip(op)
        : op_has(op, TRAIT_ELEMENTWISE) ? count_open(placer, partition, op) == 1
                                        : op->operands.count == 0)
        return false;
    BlockWindow own = own_window(placer, result);
    return (holding_of(placer, result)->is_held || op->results.count > 1 || op->code == OP_CONCAT ||
            op->code == OP_SCAN || op->code == OP_SORT) &&
           !refuse_window(placer, &own);
}

static bool compute_whole(Placer *placer, Partition *partition, const Op *op) {
    BlockWindow own = own_window(placer, op_result(op));
    if (refuse_window(placer, &own) ||
        !find_operand_windows(placer, op, &own,
                              NEW_ARRAY(placer->context, BlockWindow, op->operands.count)))
        return false;
    for (int position = 0; position < op->results.count; position++)
        compute_share(placer, hold_whole_share(placer, partition, op->results.items[position]));
    return true;
}

const char *compute_shares(Placer *placer, Partition *partition, const Op *op) {
    const Holding *holding = holding_of(placer, op_result(op));
    int count = count_open(placer, partition, op);
    if (count == 0 || holding->refusal)
        return count ? holding->refusal : NULL;
    if (has_own_tile(placer, partition, op) && compute_whole(placer, partition, op))
        return NULL;
    FOR_EACH_SHARE (share, &holding->shares) {
        if (!is_open(share, partition))
            continue;
        if (op->code == OP_DIM)
            share->source = SHARE_PASSED;
        else if (op->code == OP_READ || op->results.count > 1 ||
                 (count > MOST_WINDOWS && !op_has(op, TRAIT_VIEW) && op->operands.count > 0) ||
                 !compute_share(placer, share))
            read_in_place(placer, share);
    }
    if (count_open(placer, partition, op) == 0 ||
        (op->code == OP_RESHAPE && holding->is_held && compute_whole(placer, partition, op)))
        return NULL;
    return op->code == OP_READ
               ? "it reads an array that other blocks, or earlier lines, may have changed"
               : context_format(placer->context, "`%s` cannot be done on a block's share",
                                opcode_info(op->code)->name);
}
