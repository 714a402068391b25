/* Lowers `print`, `probe` and `assert` to atomics and stores on a log that the host reads
 * afterwards.
 *
 * A print claims room with one atomic and stores raw bits; formats never reach generated code. A
 * probe does the same, unless a lower block has been there. A failed assertion records itself and
 * ends its block, with no trap, so a CUDA context survives. That block may hold a lock, so loops
 * that could be waiting for it also watch for a failure. */
#include "passes/launch_passes.h"
#include "passes/rewrite.h"

enum { USUAL_CAPACITY = 1 << 20, PROBE_CAPACITY = 1 << 16, FEWEST_PROBE_RECORDS = 32 };

typedef struct {
    Builder *builder;
    MessageLog *log;
    Value *pointer;
    bool has_assertions;
    int lowered_probes;
    bool *may_wait; /* by op id: it holds an access that can see another block's writes */
} MessageLowering;

int64_t record_words(const Op *print) {
    int64_t words = RECORD_HEADER_WORDS;
    for (int position = 0; position < print->operands.count; position++)
        words += op_operand(print, position)->type->size;
    return words;
}

static Value *advance(Builder *builder, Value *pointer, Value *words) {
    return build_op(builder, OP_OFFSET, pointer->type, NO_ATTRIBUTES, VALUES(pointer, words));
}

/* Returns the old value. UPDATE_CAS replaces only a zero. */
static Value *update_header(const MessageLowering *lowering, int field, AtomicUpdate update,
                            Value *operand) {
    Builder *builder = lowering->builder;
    Value *always = build_integer(builder, type_scalar(builder->function, DTYPE_BOOL), 1);
    bool compares = update == UPDATE_CAS;
    Value *operands[] = {lowering->pointer, build_int64(builder, field), always,
                         compares ? build_int64(builder, 0) : operand, operand};
    Attributes attributes = {.order = ORDER_RELAXED, .scope = SCOPE_DEVICE, .update = update};
    return build_op(builder, OP_ATOMIC, operand->type, attributes, compares ? 5 : 4, operands);
}

/* Stores an int64 tile in row-major order, `offset` words after `pointer`. */
static void store_words(Builder *builder, Value *pointer, int64_t offset, Value *tile) {
    Value *operands[ACCESS_FIRST_AXIS + MAX_RANK * ACCESS_OPERANDS_PER_AXIS] = {
        advance(builder, pointer, build_int64(builder, offset)), tile};
    int count = ACCESS_FIRST_AXIS;
    int64_t stride = tile->type->size;
    for (int axis = 0; axis < tile->type->rank; axis++) {
        stride /= tile->type->extents[axis];
        operands[count++] = build_int64(builder, tile->type->extents[axis]);
        operands[count++] = build_int64(builder, stride);
        operands[count++] = build_int64(builder, 0);
    }
    build_op(builder, OP_STORE, NULL, (Attributes){.no_tma = true}, count, operands);
}

static Value *grid_query(Builder *builder, Opcode code, int axis) {
    const Type *int32 = type_scalar(builder->function, DTYPE_INT32);
    Value *answer = build_op(builder, code, int32, (Attributes){.axis = axis}, 0, NULL);
    return build_cast(builder, answer, DTYPE_INT64);
}

static Value *block_number(Builder *builder) {
    Value *number = grid_query(builder, OP_BLOCK_INDEX, 2);
    for (int axis = 1; axis >= 0; axis--) {
        number = build_binary(builder, OP_MUL, number, grid_query(builder, OP_BLOCK_COUNT, axis));
        number = build_binary(builder, OP_ADD, number, grid_query(builder, OP_BLOCK_INDEX, axis));
    }
    return number;
}

static Value *bits_of(Builder *builder, Value *tile) {
    DType dtype = tile->type->dtype;
    if (dtype_is(dtype, KIND_ANY_FLOAT))
        tile = build_bitcast(builder, tile, dtype_integer(dtype_bytes(dtype), false));
    return build_cast(builder, tile, DTYPE_INT64);
}

/* An `if` with no results is `begin_if`, its first arm, `begin_else`, its second, `end_if`. */
static Op *begin_if(Builder *builder, Value *condition) {
    Op *branch = build_open(builder, OP_IF, NO_ATTRIBUTES, VALUES(condition));
    builder_enter(builder, branch->regions[0]);
    return branch;
}

static void begin_else(Builder *builder, Op *branch, bool first_arm_ends_block) {
    build_exit(builder, OP_YIELD, first_arm_ends_block ? NULL : branch, 0, NULL);
    builder_leave(builder);
    builder_enter(builder, branch->regions[1]);
}

static void end_if(Builder *builder, Op *branch) {
    build_exit(builder, OP_YIELD, branch, 0, NULL);
    builder_leave(builder);
    build_close(builder, branch);
}

static int add_site(const MessageLowering *lowering, const Op *op) {
    LIST_APPEND(lowering->builder->context, &lowering->log->sites, op);
    return lowering->log->sites.count - 1;
}

static void lower_print(MessageLowering *lowering, const Op *print, Value *const *tiles) {
    Builder *builder = lowering->builder;
    int64_t length = record_words(print);
    Value *start =
        update_header(lowering, LOG_CLAIMED_WORDS, UPDATE_ADD, build_int64(builder, length));
    Value *last_start = build_int64(builder, lowering->log->capacity - length);
    Op *fits = begin_if(builder, build_binary(builder, OP_LE, start, last_start));
    Value *record = advance(builder, lowering->pointer, start);
    int first = log_first_record(lowering->log);
    store_words(builder, record, first + RECORD_SITE,
                build_int64(builder, add_site(lowering, print)));
    store_words(builder, record, first + RECORD_BLOCK, block_number(builder));
    int64_t offset = first + RECORD_HEADER_WORDS;
    for (int position = 0; position < print->operands.count; position++) {
        store_words(builder, record, offset, bits_of(builder, tiles[position]));
        offset += tiles[position]->type->size;
    }
    begin_else(builder, fits, false);
    update_header(lowering, LOG_DROPPED_WORDS, UPDATE_ADD, build_int64(builder, length));
    update_header(lowering, LOG_DROPPED_RECORDS, UPDATE_ADD, build_int64(builder, 1));
    end_if(builder, fits);
}

/* Its word of the header holds the highest priority so far, which is that of the lowest block. */
static void lower_probe(MessageLowering *lowering, const Op *probe, Value *const *tiles) {
    Builder *builder = lowering->builder;
    Value *priority =
        build_binary(builder, OP_SUB, build_int64(builder, INT64_MAX), block_number(builder));
    Value *highest = update_header(lowering, LOG_HEADER_WORDS + lowering->lowered_probes++,
                                   UPDATE_MAX, priority);
    Op *is_lowest = build_open_then(builder, build_binary(builder, OP_LE, highest, priority));
    lower_print(lowering, probe, tiles);
    build_close_then(builder, is_lowest);
}

static Value *any_is_false(Builder *builder, Value *conditions) {
    const Type *int32 = type_scalar(builder->function, DTYPE_INT32);
    Value *least = build_cast(builder, conditions, DTYPE_INT32);
    for (int axis = conditions->type->rank - 1; axis >= 0; axis--) {
        Attributes along = {.axis = axis, .commutative = true};
        least =
            build_simple_combine(builder, OP_REDUCE, along, least,
                                 build_integer(builder, int32, INT32_MAX), OP_MIN, NO_ATTRIBUTES);
    }
    least = build_reshape(builder, least, 0, int32->extents);
    return build_binary(builder, OP_EQ, least, build_integer(builder, int32, 0));
}

static void lower_assertion(MessageLowering *lowering, const Op *assertion, Value *conditions) {
    Builder *builder = lowering->builder;
    Op *failed = begin_if(builder, any_is_false(builder, conditions));
    Value *site = build_int64(builder, add_site(lowering, assertion) + 1);
    Value *earlier = update_header(lowering, LOG_FAILED_SITE, UPDATE_CAS, site);
    Value *is_first = build_binary(builder, OP_EQ, earlier, build_int64(builder, 0));
    update_header(lowering, LOG_FAILED_BLOCK, UPDATE_ADD,
                  build_select(builder, is_first, block_number(builder), build_int64(builder, 0)));
    begin_else(builder, failed, true);
    end_if(builder, failed);
}

/* An atomic, unlike a load, gives every thread of a GPU block the same answer. */
static void leave_after_any_failure(const MessageLowering *lowering) {
    Builder *builder = lowering->builder;
    Value *site = update_header(lowering, LOG_FAILED_SITE, UPDATE_OR, build_int64(builder, 0));
    Op *failed = begin_if(builder, build_binary(builder, OP_NE, site, build_int64(builder, 0)));
    begin_else(builder, failed, true);
    end_if(builder, failed);
}

static bool lower_message(Rewriter *rewriter, const Op *op) {
    MessageLowering *lowering = rewriter->data;
    if (op->code == OP_PRINT)
        lower_print(lowering, op, rewrite_operands(rewriter, op));
    else if (op->code == OP_PROBE)
        lower_probe(lowering, op, rewrite_operands(rewriter, op));
    else if (op->code == OP_ASSERT)
        lower_assertion(lowering, op, rewrite_value(rewriter, op_operand(op, 0)));
    else if (op->code == OP_NEXT && op->target->code == OP_LOOP && lowering->has_assertions &&
             lowering->may_wait[op->target->id])
        leave_after_any_failure(lowering);
    return op->code == OP_PRINT || op->code == OP_PROBE || op->code == OP_ASSERT;
}

static void find_messages(MessageLowering *lowering, const Function *function) {
    MessageLog *log = lowering->log;
    FOR_EACH_NESTED_OP (op, function->body) {
        if (op->code == OP_PRINT)
            log->capacity = MAXIMUM(log->capacity, USUAL_CAPACITY + record_words(op));
        if (op->code == OP_PROBE)
            log->capacity =
                MAXIMUM(log->capacity, PROBE_CAPACITY + FEWEST_PROBE_RECORDS * record_words(op));
        log->probe_count += op->code == OP_PROBE;
        lowering->has_assertions |= op->code == OP_ASSERT;
        if (op->code == OP_ATOMIC || (op_has(op, TRAIT_READS) && op->attributes.order))
            for (const Op *outer = op->block->owner; outer; outer = outer->block->owner)
                lowering->may_wait[outer->id] = true;
    }
}

const Function *lower_messages(const Function *function, MessageLog *log) {
    MessageLowering lowering = {.log = log,
                                .may_wait = NEW_ARRAY(function->context, bool, function->op_count)};
    find_messages(&lowering, function);
    log->is_used = lowering.has_assertions || log->capacity > 0;
    if (!log->is_used)
        return function;
    Rewriter *rewriter = rewrite_begin(function, lower_message, &lowering);
    Function *lowered = rewriter->builder->function;
    lowering.builder = rewriter->builder;
    lowering.pointer = function_add_parameter(lowered, type_pointer(lowered, DTYPE_INT64),
                                              (Parameter){.name = "log"});
    lowering.pointer->facts.divisor = sizeof(int64_t);
    lowering.pointer->facts.alias_groups = UINT64_C(1) << 63;
    return rewrite_run(rewriter);
}
