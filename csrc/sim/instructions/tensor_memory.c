/* Blackwell's tensor memory: its allocation, its loads and stores, and the races on it.
 *
 * A block has 128 lanes of 512 32-bit columns; an address is `lane << 16 | column`. Warp w reaches
 * only the 32 lanes from 32 * (w % 4) on. Races are checked in cells of 16 lanes by one column.
 *
 * A load or a store passes through three states, which its record's `kind` holds. It is RUNNING
 * until `tcgen05.wait`, then AWAITED, which orders it for its own warp, and RELEASED at the next
 * `tcgen05.fence::before_thread_sync`. What another agent did counts only from the following
 * `after_thread_sync` on. Triton emits neither fence, so a module that has none is not held to
 * them. */
#include "sim/instructions/block_scales.h"

enum { CELL_LANES = 16, CELL_ROWS = TENSOR_LANES / CELL_LANES, COLUMN_UNIT = 32 };
enum { WARPGROUPS = BLOCK_WARPS / WARPGROUP_WARPS };

static const AccessKind RUNNING = ACCESS_COPYING, AWAITED = ACCESS_STRONG, RELEASED = ACCESS_PLAIN;

typedef struct {
    SimAccess write;
    SimAccess reads[WARPGROUPS + 1]; /* the latest by each warpgroup, and by a product */
    uint32_t sums;                   /* if a product wrote it: its first column and its width */
} TensorCell;

static const uint32_t COPIED = UINT32_MAX; /* as a cell's `sums`: `tcgen05.cp` wrote it */

struct SimTensorMemory {
    uint32_t words[TENSOR_LANES][TENSOR_COLUMNS];
    TensorCell cells[CELL_ROWS][TENSOR_COLUMNS];
    uint32_t allocated; /* a bit for each unit of columns */
    int latest_size;
    const SimInstruction *latest_allocation;
    bool has_relinquished;
};

SimTensorMemory *sim_tensor_memory_create(Context *context) {
    return NEW(context, SimTensorMemory);
}

void sim_tensor_memory_start(ThreadBlock *block) {
    block->tensor_memory->latest_size = TENSOR_COLUMNS;
    block->tensor_memory->has_relinquished = false;
}

void sim_tensor_memory_finish(const ThreadBlock *block) {
    if (!block->tensor_memory->allocated)
        return;
    block->warps->instruction = block->tensor_memory->latest_allocation;
    sim_fault(block->warps, ANY_LANE, "the block exits without freeing its tensor memory");
}

/* ---- Races ---- */

static void check_order(const Accessor *accessor, const SimAccess *earlier, int column) {
    const Warp *warp = accessor->warp;
    bool is_own = earlier->agent == warp->index;
    if (earlier->kind == ACCESS_NONE || (is_own && earlier->kind != RUNNING))
        return;
    const char *fault = NULL, *cause = NULL;
    bool is_seen = warp->clocks.seen[earlier->agent] >= earlier->clock;
    if (earlier->kind == RUNNING || (earlier->kind == ACCESS_ASYNC_PROXY && !is_seen))
        fault = "race with an unfinished asynchronous operation", cause = "wait";
    else if (!is_seen)
        fault = "race on tensor memory", cause = "barrier";
    else if (earlier->kind == AWAITED)
        fault = "missing fence", cause = "tcgen05.fence::before_thread_sync";
    else if (warp->tcgen05_clocks && warp->tcgen05_clocks->seen[earlier->agent] < earlier->clock)
        fault = "missing fence", cause = "tcgen05.fence::after_thread_sync";
    if (fault)
        sim_fault(warp, ANY_LANE,
                  "%s: %s uses column %d of tensor memory too, and no %s comes between", fault,
                  sim_describe_access(warp, earlier), column, cause);
}

/* A copy follows the products that its own thread has issued on the last copy's scales. The manual
 * does not promise that, but Triton and CUTLASS both rely on it. */
static bool recycles_scales(const Accessor *accessor, const TensorCell *cell) {
    const SimAccess *product = &cell->reads[WARPGROUPS];
    return product->kind != ACCESS_NONE && product->agent == accessor->access.agent;
}

/* A product follows the copies that its own thread has issued. */
static bool is_own_copy(const Accessor *accessor, const TensorCell *cell) {
    return cell->sums == COPIED && cell->write.agent == accessor->access.agent;
}

static void write_cell(const Accessor *accessor, TensorCell *cell, int column, uint32_t sums) {
    if (sums == COPIED && is_own_copy(accessor, cell) && recycles_scales(accessor, cell))
        cell->write.kind = cell->reads[WARPGROUPS].kind = ACCESS_NONE;
    if (!sums || sums == COPIED || cell->sums != sums ||
        cell->write.agent != accessor->access.agent)
        check_order(accessor, &cell->write, column);
    for (int reader = 0; reader < COUNT_OF(cell->reads); reader++)
        check_order(accessor, &cell->reads[reader], column);
    *cell = (TensorCell){accessor->access, .sums = sums};
}

static uint32_t units_of(int first, int columns) {
    return (uint32_t)(low_bits((first + columns + COLUMN_UNIT - 1) / COLUMN_UNIT) &
                      ~low_bits(first / COLUMN_UNIT));
}

static uint32_t *access_cells(const Accessor *accessor, const ThreadBlock *block, uint32_t address,
                              int columns, bool writes, uint32_t sums) {
    const Warp *warp = accessor->warp;
    SimTensorMemory *memory = block->tensor_memory;
    int lane = (int)(address >> 16), first = (int)(address & 0xFFFF);
    if (lane % CELL_LANES || lane >= TENSOR_LANES || first + columns > TENSOR_COLUMNS ||
        units_of(first, columns) & ~memory->allocated)
        sim_fault(warp, ANY_LANE,
                  "out of bounds: %d columns from column %d and lane %d are not in allocated "
                  "tensor memory",
                  columns, first, lane);
    int reader =
        accessor->access.kind == ACCESS_ASYNC_PROXY ? WARPGROUPS : warp->number / WARPGROUP_WARPS;
    for (int column = first; column < first + columns; column++) {
        TensorCell *cell = &memory->cells[lane / CELL_LANES][column];
        if (writes) {
            write_cell(accessor, cell, column, sums);
        } else {
            if (!is_own_copy(accessor, cell))
                check_order(accessor, &cell->write, column);
            cell->reads[reader] = accessor->access;
        }
    }
    return &memory->words[lane][first];
}

uint32_t *sim_access_tensor_memory(const Accessor *accessor, const ThreadBlock *block,
                                   uint32_t address, int columns, bool writes) {
    return access_cells(accessor, block, address, columns, writes, 0);
}

uint32_t *sim_accumulate_in_tensor_memory(const Accessor *accessor, const ThreadBlock *block,
                                          uint32_t address, int columns) {
    return access_cells(accessor, block, address, columns, true, address << 16 | columns);
}

uint32_t *sim_copy_to_tensor_memory(const Accessor *accessor, const ThreadBlock *block,
                                    uint32_t address, int columns) {
    return access_cells(accessor, block, address, columns, true, COPIED);
}

/* ---- Allocation ---- */

static int read_size(const Warp *warp, const SimInstruction *instruction) {
    uint64_t columns = sim_uniform(warp, &instruction->operands[1], "a number of columns");
    if (columns < COLUMN_UNIT || columns > TENSOR_COLUMNS || (columns & (columns - 1)))
        sim_fault(warp, ANY_LANE,
                  "tensor memory comes in a power of two from 32 to 512 columns, not %u",
                  (unsigned)columns);
    return (int)columns;
}

static void clear_columns(SimTensorMemory *memory, int first, int columns) {
    for (int lane = 0; lane < TENSOR_LANES; lane++)
        for (int column = first; column < first + columns; column++)
            memory->words[lane][column] = (uint32_t)POISON;
    for (int row = 0; row < CELL_ROWS; row++)
        memset(&memory->cells[row][first], 0, columns * sizeof(TensorCell));
}

/* It takes the last free columns, so that code which assumes column 0 goes wrong. */
static void execute_allocate(Warp *warp, const SimInstruction *instruction) {
    SimTensorMemory *memory = warp->block->tensor_memory;
    int columns = read_size(warp, instruction), first = TENSOR_COLUMNS - columns;
    if (memory->has_relinquished || columns > memory->latest_size)
        sim_fault(warp, ANY_LANE, "a block cannot allocate tensor memory %s",
                  memory->has_relinquished ? "once it has relinquished its permit"
                                           : "in larger pieces than it has before");
    while (first >= 0 && memory->allocated & units_of(first, columns))
        first -= columns;
    warp->must_retry = first < 0;
    if (warp->must_retry)
        return;
    memory->allocated |= units_of(first, columns);
    memory->latest_size = columns;
    memory->latest_allocation = instruction;
    clear_columns(memory, first, columns);
    MemoryRequest request;
    int lane = lowest_bit(warp->active);
    sim_resolve(warp, &instruction->operands[0], instruction->modifiers.space, 1u << lane, 4,
                &request);
    Accessor accessor = accessor_of(warp, ACCESS_PLAIN);
    sim_store(&accessor, &request, lane, &first);
    /* Triton lets TMA overwrite this word with no proxy fence, so the write needs none. */
    warp->clocks.fenced_shared[warp->index] = warp->clocks.seen[warp->index];
    sim_release(warp, NULL);
}

static void execute_free(Warp *warp, const SimInstruction *instruction) {
    int columns = read_size(warp, instruction);
    uint32_t first = (uint32_t)sim_uniform(warp, &instruction->operands[0], "an address");
    if (first % columns || first >= TENSOR_COLUMNS)
        sim_fault(warp, ANY_LANE, "out of bounds: no %d columns were allocated at 0x%x", columns,
                  first);
    Accessor accessor = accessor_of(warp, RELEASED);
    for (uint32_t lane = 0; lane < TENSOR_LANES; lane += CELL_LANES)
        sim_access_tensor_memory(&accessor, warp->block, lane << 16 | first, columns, true);
    warp->block->tensor_memory->allocated &= ~units_of((int)first, columns);
}

static void execute_relinquish(Warp *warp, const SimInstruction *instruction) {
    (void)instruction;
    warp->block->tensor_memory->has_relinquished = true;
}

/* ---- Loads and stores ---- */

/* A form's `operation` is its shape, and whether it stores. */
typedef enum { SHAPE_32X32, SHAPE_16X32_TWICE, SHAPE_16X256 } Shape;
enum { STORES = 4 };

static int registers_per_repeat(const SimInstruction *instruction) {
    return instruction->form->operation % STORES == SHAPE_16X256 ? 4 : 1;
}

/* The lane and the column of a thread's register, as an offset in words. */
static int word_offset(Shape shape, int thread, int item, int second_half) {
    if (shape == SHAPE_32X32)
        return thread * TENSOR_COLUMNS + item;
    if (shape == SHAPE_16X32_TWICE)
        return thread % 16 * TENSOR_COLUMNS + thread / 16 * second_half + item;
    return (thread / 4 + item / 2 % 2 * 8) * TENSOR_COLUMNS + item / 4 * 8 + thread % 4 * 2 +
           item % 2;
}

static uint32_t *claim_columns(Warp *warp, Shape shape, uint32_t address, int second_half,
                               bool stores) {
    int lanes = shape == SHAPE_32X32 ? 32 : 16, first = warp->number % WARPGROUP_WARPS * LANES;
    int columns = warp->instruction->modifiers.count * (shape == SHAPE_16X256 ? 8 : 1);
    int lane = (int)(address >> 16);
    if (warp->active != ALL_LANES)
        sim_fault(warp, ANY_LANE, "an access to tensor memory needs all 32 threads of the warp");
    if (lane < first || lane + lanes > first + LANES)
        sim_fault(warp, ANY_LANE,
                  "out of bounds: this warp reaches lanes %d to %d of tensor memory, and not the "
                  "%d from %d on",
                  first, first + LANES - 1, lanes, lane);
    Accessor accessor = accessor_of(warp, RUNNING);
    if (shape != SHAPE_16X256)
        sim_access_tensor_memory(&accessor, warp->block,
                                 address + (shape == SHAPE_32X32 ? 16 << 16 : second_half), columns,
                                 stores);
    return sim_access_tensor_memory(&accessor, warp->block, address, columns, stores);
}

static void execute_move(Warp *warp, const SimInstruction *instruction) {
    Shape shape = instruction->form->operation % STORES;
    bool stores = instruction->form->operation & STORES;
    const SimOperand *operands = instruction->operands, *place = &operands[!stores];
    const SimOperand *list = &operands[stores ? instruction->operand_count - 1 : 0];
    int second_half = shape == SHAPE_16X32_TWICE ? (uint16_t)operands[stores ? 1 : 2].value : 0;
    uint32_t address = (uint32_t)(sim_uniform(warp, place, "an address") + place->offset);
    uint32_t *words = claim_columns(warp, shape, address, second_half, stores);
    for (int item = 0; item < list->count; item++) {
        RegisterRow row = *rows_of(warp, &list->items[item]);
        FOR_EACH_LANE (lane) {
            uint32_t *word = &words[word_offset(shape, lane, item, second_half)];
            *(stores ? word : &row.lanes[lane]) = stores ? row.lanes[lane] : *word;
        }
        if (!stores)
            sim_write_rows(warp, &list->items[item], &row);
    }
}

static const char *check_move(const SimInstruction *instruction) {
    bool stores = instruction->form->operation & STORES;
    const SimOperand *list = &instruction->operands[stores ? instruction->operand_count - 1 : 0];
    return sim_holds_fragment(list, instruction->types[0],
                              instruction->modifiers.count * registers_per_repeat(instruction))
               ? NULL
               : "has the wrong number or width of registers";
}

/* ---- Waits and fences ---- */

/* Takes the warp's loads, or its stores, from one state to the next. */
static void advance_accesses(Warp *warp, bool stores, AccessKind from, AccessKind to) {
    SimTensorMemory *memory = warp->block->tensor_memory;
    int first_row = warp->number % WARPGROUP_WARPS * LANES / CELL_LANES;
    for (int at = 0; at < LANES / CELL_LANES * TENSOR_COLUMNS; at++) {
        TensorCell *cell = &memory->cells[first_row + at / TENSOR_COLUMNS][at % TENSOR_COLUMNS];
        SimAccess *access = stores ? &cell->write : &cell->reads[warp->number / WARPGROUP_WARPS];
        if (access->kind == from && access->agent == warp->index) {
            access->kind = to;
            access->clock = warp->clocks.seen[warp->index];
        }
    }
}

static void execute_wait(Warp *warp, const SimInstruction *instruction) {
    advance_accesses(warp, instruction->form->operation, RUNNING,
                     warp->tcgen05_clocks ? AWAITED : RELEASED);
}

static void execute_fence_before(Warp *warp, const SimInstruction *instruction) {
    (void)instruction;
    advance_accesses(warp, false, AWAITED, RELEASED);
    advance_accesses(warp, true, AWAITED, RELEASED);
}

static void execute_fence_after(Warp *warp, const SimInstruction *instruction) {
    (void)instruction;
    *warp->tcgen05_clocks = warp->clocks;
}

#define WARP BLACKWELL_ONLY, 86, CONVERGE_WARP
#define REPEATS " sync aligned x1|x2|x4|x8|x16|x32|x64|x128 b32"
#define MOVE_FORMS(name, shape, loaded, stored)                                                    \
    FORM("tcgen05 ld " name REPEATS, loaded, execute_move, shape, WARP, .check = check_move),      \
        FORM("tcgen05 st " name REPEATS, stored, execute_move, (shape) | STORES, WARP,             \
             .check = check_move)

const Form SIM_TENSOR_MEMORY_FORMS[] = {
    FORM("tcgen05 alloc cta_group::1|cta_group::2 sync aligned shared::cta? b32", "mu",
         execute_allocate, 0, WARP),
    FORM("tcgen05 dealloc cta_group::1|cta_group::2 sync aligned b32", "uu", execute_free, 0, WARP),
    FORM("tcgen05 relinquish_alloc_permit cta_group::1|cta_group::2 sync aligned", "",
         execute_relinquish, 0, WARP),
    MOVE_FORMS("32x32b", SHAPE_32X32, "Rm", "mr"),
    MOVE_FORMS("16x32bx2", SHAPE_16X32_TWICE, "Rmi", "mir"),
    MOVE_FORMS("16x256b", SHAPE_16X256, "Rm", "mr"),
    FORM("tcgen05 wait::ld sync aligned", "", execute_wait, false, WARP),
    FORM("tcgen05 wait::st sync aligned", "", execute_wait, true, WARP),
    FORM("tcgen05 fence::before_thread_sync", "", execute_fence_before, 0, BLACKWELL_ONLY, 86),
    FORM("tcgen05 fence::after_thread_sync", "", execute_fence_after, 0, BLACKWELL_ONLY, 86),
    {0},
};
