/* Writing C: statements, loops, types, and arithmetic on scalars and vectors alike.
 *
 * Integers, addresses and narrow floats are held in unsigned types, so nothing can overflow in C's
 * sense; signed operations cast. A scalar bool is 0 or 1. A vector of bools is a mask of all-zero
 * or all-one lanes, as wide as whatever was compared. */
#ifndef TILEWRIGHT_CODEGEN_CPU_WRITER_H
#define TILEWRIGHT_CODEGEN_CPU_WRITER_H

#include "codegen/cpu/machine.h"
#include "passes/passes.h"

/* A C variable or literal. */
typedef struct {
    const char *text;
    DType dtype;
    int bytes, lanes;
    bool is_invariant; /* the same on every trip of the innermost loop */
    bool is_never_nan; /* a float that is never NaN */
} CValue;

/* Somewhere to add statements. */
typedef struct {
    Text *text;
    int depth;
    double trips; /* how often they run for each block of the grid, roughly */
} Section;

typedef struct {
    Context *context;
    const Machine *machine;
    Text declarations;
    Table declared;
    Section code;
    Section hoisted; /* just before the innermost loop, or with no text outside one */
    int name_count;
    double cost; /* statements run for each block */
} Writer;

/* ---- Text (writer.c) ---- */

#define FORMAT(writer, ...) context_format((writer)->context, __VA_ARGS__)

void write_prelude(Writer *writer);
void write_line(Writer *writer, const char *format, ...) PRINTF_LIKE(2, 3);
const char *new_name(Writer *writer, const char *prefix);
const char *integer_text(Writer *writer, int64_t integer);
const char *smaller_of(Writer *writer, const char *left, const char *right);

/* True the first time only, when the caller must add the thing to `declarations`. */
bool is_new_declaration(Writer *writer, const char *name);

/* These return what `close_block` needs. `heading` is such as `if (x)`. */
Section open_block(Writer *writer, const char *heading, double trips);
void close_block(Writer *writer, Section outside);

typedef struct {
    const char *counter;
    Section outside, outer_hoisted;
} Loop;

/* Counts up from `from` while below `to`. Until it is closed, or another is opened inside it,
 * invariant registers are defined before it. */
Loop open_loop(Writer *writer, const char *from, const char *to, int64_t step, double trips);
Loop open_counted_loop(Writer *writer, int64_t from, int64_t to, int64_t step);
void close_loop(Writer *writer, Loop loop);
void stop_hoisting(Writer *writer); /* until the innermost loop closes */

/* Until it is closed, statements go to a C function that is never inlined. */
typedef struct {
    Section code, hoisted;
} FunctionText;

FunctionText open_function(Writer *writer, const char *name, const char *parameters);
void close_function(Writer *writer, FunctionText outside);

/* Statements that run only if `condition` holds, which is seldom. They are written on one line, so
 * that `interleave_lines` keeps them together. */
typedef FunctionText ColdBlock;

ColdBlock open_cold_block(Writer *writer, const char *condition);
void close_cold_block(Writer *writer, ColdBlock outside);

/* Adds the lines of several texts in turn. */
void interleave_lines(Writer *writer, int count, const Text *texts);

/* ---- Registers (writer.c) ---- */

/* A register with no text yet. */
CValue register_form(DType dtype, int lanes);
const char *register_type(Writer *writer, CValue form);
const char *signed_register_type(Writer *writer, CValue form);

/* An lvalue of the register's type at any address. */
const char *memory_at(Writer *writer, CValue form, const char *address);

CValue define(Writer *writer, CValue form, const char *format, ...) PRINTF_LIKE(3, 4);
CValue define_by_assembly(Writer *writer, CValue form, const char *instruction,
                          const char *constraint, const char *inputs);
CValue literal(Writer *writer, DType dtype, uint64_t bits);

/* A variable that `assign` may change. */
CValue define_variable(Writer *writer, CValue initial);
void assign(Writer *writer, CValue variable, CValue value);

/* ---- Arithmetic (arithmetic.c). Scalars mix with vectors ---- */

CValue compute_elementwise(Writer *writer, const Op *op, const CValue *operands);
CValue compute_binary(Writer *writer, Opcode code, CValue left, CValue right);
CValue compute_select(Writer *writer, CValue condition, CValue if_true, CValue if_false);
CValue multiply_add(Writer *writer, CValue left, CValue right, CValue addend);

/* ---- Changes of type and of lanes (convert.c) ---- */

CValue convert(Writer *writer, CValue source, DType dtype);
CValue reinterpret(Writer *writer, CValue source, DType dtype);
CValue splat(Writer *writer, CValue source, int lanes);
CValue resize_mask(Writer *writer, CValue mask, int bytes);
CValue first_lane(Writer *writer, CValue source);

/* Lane i of the result is lane picks[i] of `first` followed by `second`. */
CValue shuffle(Writer *writer, CValue first, CValue second, const int *picks);

/* Memory holds a bool as a byte. Any but zero is read as true, and true is written as 1. */
CValue from_memory_form(Writer *writer, CValue stored, DType dtype);
CValue to_memory_form(Writer *writer, CValue value);

/* ---- What C cannot say, or compilers do not find (instructions.c) ---- */

bool machine_has(const void *machine, const ArithmeticQuery *query);

/* Uses the machine's instruction for `code`, if it has one, and fills in `result->text`. `min`
 * and `max` give the second operand unless the first is strictly beyond it. */
bool try_instruction(Writer *writer, Opcode code, CValue *result, int count,
                     const CValue *operands);

/* A C condition: whether any lane of a mask is true. */
const char *any_lane(Writer *writer, CValue mask);

/* Stores that bypass the caches. They need 16-byte alignment, and a fence before other threads
 * may look. `stream_statements` gives NULL where the machine has none for the value. */
const char *stream_statements(Writer *writer, const char *address, CValue value);
const char *stream_fence(const Machine *machine);

#endif
