/* The op table. It drives the enum, typing, verification, printing, parsing and effects.
 *
 * Each row: the opcode, its name in IR text, its type rule (see typing.c), the kinds of dtype that
 * it accepts, its traits, and the attributes that it may have. Operands never broadcast or promote
 * here: the language layer spells both out. Every op is defined for every input. */
#ifndef TILEWRIGHT_IR_OPCODES_H
#define TILEWRIGHT_IR_OPCODES_H

#include "ir/attributes.h"
#include "ir/dtype.h"

typedef enum {
    TRAIT_ELEMENTWISE = 1, /* all operands and the result have one shape */
    TRAIT_COMMUTATIVE = 2,
    TRAIT_READS = 4,  /* memory, through operand 0 */
    TRAIT_WRITES = 8, /* memory through operand 0, or the message log */
    TRAIT_CONTROL = 16,
    TRAIT_EXIT = 32,      /* ends a block */
    TRAIT_COMBINES = 64,  /* has one closed region of scalar arithmetic */
    TRAIT_COMPOUND = 128, /* `lower_arithmetic` can rewrite it with simpler ops */
    TRAIT_WHOLE = 256,    /* only in tensor functions */
    TRAIT_VIEW = 512,     /* each element of the result is an element of operand 0 */
    TRAIT_ASYNC = 1024,   /* starts, orders or awaits background work on a GPU; stays in place */
} Trait;

#define EACH TRAIT_ELEMENTWISE
#define SYMMETRIC (TRAIT_ELEMENTWISE | TRAIT_COMMUTATIVE)
#define COMPOUND (TRAIT_ELEMENTWISE | TRAIT_COMPOUND)
#define ROUNDED (ATTRIBUTE_ROUNDING | ATTRIBUTE_FLUSH)
#define ORDERED (ATTRIBUTE_ORDER | ATTRIBUTE_SCOPE)
#define LOADED                                                                                     \
    (ORDERED | ATTRIBUTE_USING | ATTRIBUTE_STORAGE | ATTRIBUTE_READ_ONLY | ATTRIBUTE_STREAMED |    \
     ATTRIBUTE_TRIMMED)
#define PLACED                                                                                     \
    (ATTRIBUTE_STORAGE | ATTRIBUTE_SPLITS | ATTRIBUTE_USING | ATTRIBUTE_LAYOUT | ATTRIBUTE_MESHES)
#define EXPONENTIAL (ROUNDED | ATTRIBUTE_BELOW_MAXIMUM | ATTRIBUTE_STREAMED)
#define EXTREME (ATTRIBUTE_PROPAGATE_NAN | ATTRIBUTE_FLUSH)

/* clang-format off */
#define OPCODES(X) \
    /* Every element is `bits`. */ \
    X(CONSTANT, "constant", constant, KIND_ANY, 0, ATTRIBUTE_BITS) \
    /* 0, 1, 2, ... as a rank-1 int32 tile. A whole array may also be int64. */ \
    X(IOTA, "iota", iota, KIND_SIGNED, 0, 0) \
    /* The value of `dim`, as an index. */ \
    X(DIM, "dim", dim, KIND_SIGNED, 0, ATTRIBUTE_DIM) \
    X(BLOCK_INDEX, "block_index", grid, KIND_SIGNED, 0, ATTRIBUTE_AXIS) \
    X(BLOCK_COUNT, "block_count", grid, KIND_SIGNED, 0, ATTRIBUTE_AXIS) \
    /* Its first operand, promised to be a multiple of `divisor`, and to lie between the other */ \
    /* two if there are three. */ \
    X(ASSUME, "assume", assume, KIND_INTEGER, EACH, ATTRIBUTE_DIVISOR) \
    \
    /* Integers wrap. */ \
    X(ADD, "add", binary, KIND_NUMBER, SYMMETRIC, ROUNDED) \
    X(SUB, "sub", binary, KIND_NUMBER, EACH, ROUNDED) \
    X(MUL, "mul", binary, KIND_NUMBER, SYMMETRIC, ROUNDED) \
    X(DIV, "div", binary, KIND_FLOAT, EACH, ROUNDED) \
    X(FMA, "fma", ternary, KIND_FLOAT, EACH, ATTRIBUTE_FLUSH) \
    X(SQRT, "sqrt", unary, KIND_FLOAT, EACH, ROUNDED) \
    X(NEG, "neg", unary, KIND_NUMBER, EACH, 0) \
    X(ABS, "abs", unary, KIND_NUMBER, EACH, 0) \
    X(FLOOR, "floor", unary, KIND_FLOAT, EACH, 0) \
    X(CEIL, "ceil", unary, KIND_FLOAT, EACH, 0) \
    /* A NaN loses to a number unless `propagate_nan`. Of +0 and -0, either may win. */ \
    X(MIN, "min", binary, KIND_NUMBER, SYMMETRIC, EXTREME) \
    X(MAX, "max", binary, KIND_NUMBER, SYMMETRIC, EXTREME) \
    X(AND, "and", binary, KIND_BITWISE, SYMMETRIC, 0) \
    X(OR, "or", binary, KIND_BITWISE, SYMMETRIC, 0) \
    X(XOR, "xor", binary, KIND_BITWISE, SYMMETRIC, 0) \
    /* Machine forms, made only by lowering, which keeps their operands in the domain: a count */ \
    /* below the width; a divisor that is neither 0 nor, for signed dtypes, -1. These truncate. */ \
    X(RAW_SHL, "raw_shl", binary, KIND_INTEGER, EACH, 0) \
    X(RAW_SHR, "raw_shr", binary, KIND_INTEGER, EACH, 0) \
    X(QUOTIENT, "quotient", binary, KIND_INTEGER, EACH, 0) \
    /* NumPy's values throughout, but a float `floordiv` is the floor of the rounded quotient. */ \
    X(SHL, "shl", binary, KIND_INTEGER, COMPOUND, 0) \
    X(SHR, "shr", binary, KIND_INTEGER, COMPOUND, 0) \
    X(FLOORDIV, "floordiv", binary, KIND_NUMBER, COMPOUND, 0) \
    X(CDIV, "cdiv", binary, KIND_INTEGER, COMPOUND, 0) \
    X(MOD, "mod", binary, KIND_NUMBER, COMPOUND, 0) \
    X(POW, "pow", binary, KIND_NUMBER, COMPOUND, 0) \
    X(ATAN2, "atan2", binary, KIND_FLOAT, COMPOUND, 0) \
    X(RSQRT, "rsqrt", unary, KIND_FLOAT, COMPOUND, ROUNDED) \
    X(EXP, "exp", unary, KIND_FLOAT, COMPOUND, EXPONENTIAL) \
    X(EXP2, "exp2", unary, KIND_FLOAT, COMPOUND, EXPONENTIAL) \
    X(EXPM1, "expm1", unary, KIND_FLOAT, COMPOUND, ROUNDED) \
    X(LOG, "log", unary, KIND_FLOAT, COMPOUND, ROUNDED) \
    X(LOG2, "log2", unary, KIND_FLOAT, COMPOUND, ROUNDED) \
    X(LOG1P, "log1p", unary, KIND_FLOAT, COMPOUND, ROUNDED) \
    X(SIN, "sin", unary, KIND_FLOAT, COMPOUND, ROUNDED) \
    X(COS, "cos", unary, KIND_FLOAT, COMPOUND, ROUNDED) \
    X(TAN, "tan", unary, KIND_FLOAT, COMPOUND, ROUNDED) \
    X(SINH, "sinh", unary, KIND_FLOAT, COMPOUND, ROUNDED) \
    X(COSH, "cosh", unary, KIND_FLOAT, COMPOUND, ROUNDED) \
    X(TANH, "tanh", unary, KIND_FLOAT, COMPOUND, ROUNDED) \
    X(ERF, "erf", unary, KIND_FLOAT, COMPOUND, ROUNDED) \
    X(SIGMOID, "sigmoid", unary, KIND_FLOAT, COMPOUND, ROUNDED) \
    /* (uint64 key, uint64 counter): the first two words of Philox 4x32-10, the first one low. */ \
    X(PHILOX, "philox", binary, KIND_UNSIGNED, COMPOUND, 0) \
    /* With a NaN operand only `ne` is true. */ \
    X(EQ, "eq", compare, KIND_NUMBER, SYMMETRIC, 0) \
    X(NE, "ne", compare, KIND_NUMBER, SYMMETRIC, 0) \
    X(LT, "lt", compare, KIND_NUMBER, EACH, 0) \
    X(LE, "le", compare, KIND_NUMBER, EACH, 0) \
    /* (condition, if true, if false) */ \
    X(SELECT, "select", select, KIND_ANY, EACH, ATTRIBUTE_RARE) \
    /* To bool: not zero. Integer to integer wraps. Float to integer truncates and saturates, */ \
    /* and NaN gives 0. To float: one rounding, as `float_encode` describes. */ \
    X(CAST, "cast", cast, KIND_ANY, EACH, ATTRIBUTE_ROUNDING) \
    /* Between dtypes with as many bytes, bool excepted. */ \
    X(BITCAST, "bitcast", bitcast, KIND_ANY, EACH, 0) \
    \
    /* From rank 0, or from the same rank by stretching axes of extent 1. */ \
    X(BROADCAST, "broadcast", broadcast, KIND_ANY, TRAIT_VIEW, 0) \
    /* Keeps the row-major order. */ \
    X(RESHAPE, "reshape", reshape, KIND_ANY, TRAIT_VIEW, 0) \
    /* Axis i of the result is axis axes[i] of the operand. */ \
    X(PERMUTE, "permute", permute, KIND_ANY, TRAIT_VIEW, ATTRIBUTE_AXES) \
    /* (tile, an int32 start per axis): result[i] = tile[start + i * steps[axis]]. The language */ \
    /* layer clamps a run-time start, so every element is inside the tile. Of a whole array, */ \
    /* the starts are int64, and the language layer asserts as much. */ \
    X(EXTRACT, "extract", extract, KIND_ANY, TRAIT_VIEW, ATTRIBUTE_STEPS) \
    X(CONCAT, "concat", concat, KIND_ANY, 0, ATTRIBUTE_AXIS) \
    /* (n tiles of one shape, n scalar constants that are the identity). The region takes the n */ \
    /* earlier values and then the n later ones. It is associative, and commutes only if */ \
    /* `commutative`. A reduction keeps its axis, with extent 1. A scan is inclusive; with */ \
    /* `reverse` it runs from the end, and "earlier" means nearer the end. */ \
    X(REDUCE, "reduce", combine, KIND_ANY, TRAIT_COMBINES, ATTRIBUTE_AXIS | ATTRIBUTE_COMMUTATIVE) \
    X(SCAN, "scan", combine, KIND_ANY, TRAIT_COMBINES, \
      ATTRIBUTE_AXIS | ATTRIBUTE_COMMUTATIVE | ATTRIBUTE_REVERSE) \
    /* (uint32 or uint64 keys), or (uint64 keys, uint32 positions, which break ties). Sorts */ \
    /* along the last axis, and gives the last operand in that order. A shorter result has */ \
    /* only the least. In the front end's tensor functions, positions count along the axis. */ \
    X(SORT, "sort", sort, KIND_UNSIGNED, 0, 0) \
    /* A `sort` of rows that rise and then fall, and whose length is a power of two. */ \
    X(BITONIC_MERGE, "bitonic_merge", sort, KIND_UNSIGNED, 0, 0) \
    /* (tile, int32 positions): NumPy's `take_along_axis`. The language layer clamps them. */ \
    X(TAKE_ALONG, "take_along", take_along, KIND_ANY, 0, ATTRIBUTE_AXIS) \
    /* (left, right, accumulator), all of rank 2, or of rank 3 with one batch extent. Whole */ \
    /* arrays may have more batch axes. Two more operands scale equal runs of left and right */ \
    /* along the contraction; a uint8 factor then holds two float4 elements in each byte. */ \
    /* `text` says why scales were applied beforehand instead. */ \
    X(MMA, "mma", mma, KIND_ANY, 0, \
      ATTRIBUTE_FAST_ACCUMULATE | ATTRIBUTE_USING | ATTRIBUTE_SPLITS | ATTRIBUTE_TEXT) \
    /* Its operand, moved to `storage` and divided among threads by `splits`, on a GPU. With no */ \
    /* storage it moves nothing, and only says how the tile is best divided. */ \
    X(PLACE, "place", reshard, KIND_ANY, 0, PLACED) \
    \
    /* (pointer, int64 count of elements) */ \
    X(OFFSET, "offset", offset, KIND_ANY, 0, 0) \
    /* (int64 table pointer, int64 address read from that table): an array in a list. */ \
    X(TO_POINTER, "to_pointer", to_pointer, KIND_ANY, 0, 0) \
    /* (pointer, scalar padding or stored tile, then int64 extent, stride and start for each */ \
    /* axis of the tile), in elements. Element i is inside if 0 <= start + i < extent on every */ \
    /* axis. Outside, a load gives the padding and a store does nothing. See `access_axis`. */ \
    X(LOAD, "load", load, KIND_ANY, TRAIT_READS, LOADED | ATTRIBUTE_NO_TMA | ATTRIBUTE_BYTES) \
    X(STORE, "store", store, KIND_ANY, TRAIT_WRITES, \
      ORDERED | ATTRIBUTE_NO_TMA | ATTRIBUTE_USING | ATTRIBUTE_STORAGE) \
    /* (pointer, int64 offsets, mask, padding or stored values), the last three of one shape. */ \
    X(GATHER, "gather", gather, KIND_ANY, TRAIT_READS, LOADED) \
    /* A scatter with an `update` combines with what is there, an element at a time in row-major */ \
    /* order, and not atomically. Only the planner makes one, for the CPU. */ \
    X(SCATTER, "scatter", scatter, KIND_ANY, TRAIT_WRITES, ORDERED | ATTRIBUTE_UPDATE) \
    /* (pointer, offsets, mask, values), or for `cas` (pointer, offsets, mask, expected, */ \
    /* desired), which compares bits. Gives the old values, and operand 3 where masked off. */ \
    X(ATOMIC, "atomic", atomic, KIND_NUMBER, TRAIT_READS | TRAIT_WRITES, \
      ORDERED | ATTRIBUTE_UPDATE) \
    /* (uint64 pointer, then int64 length, count and offset): leaves the `count` least keys of a */ \
    /* row at its start, in order, or unless `in_place` their positions. It may overwrite the */ \
    /* rest, and twice its length from that offset on. Only the planner makes one, for the CPU. */ \
    X(SORT_ROW, "sort_row", sort_row, KIND_ANY, TRAIT_READS | TRAIT_WRITES, ATTRIBUTE_IN_PLACE) \
    /* Any tiles. `text` is a printf format with one conversion for each; a tile of rank above 0 */ \
    /* prints as nested lists. */ \
    X(PRINT, "print", print, KIND_ANY, TRAIT_WRITES, ATTRIBUTE_TEXT) \
    /* Tiles, which the host hands to the front end's probe number `offset`, such as a */ \
    /* breakpoint. Only the lowest block that gets here is heard. */ \
    X(PROBE, "probe", probe, KIND_ANY, TRAIT_WRITES, ATTRIBUTE_OFFSET) \
    /* A bool tile. If any element is false the block stops and the launch reports `text`. */ \
    X(ASSERT, "assert", assert, KIND_BOOL, TRAIT_WRITES, ATTRIBUTE_TEXT) \
    /* Where launches overlap: waits until the kernel before has finished; lets the next start. */ \
    X(GRID_WAIT, "grid_wait", wait, KIND_ANY, TRAIT_ASYNC, 0) \
    X(LAUNCH_DEPENDENTS, "launch_dependents", wait, KIND_ANY, TRAIT_ASYNC, 0) \
    \
    /* Made only by the passes that schedule a kernel for a GPU, in codegen/ptx/schedule. */ \
    /* A circular queue in shared memory, as an int32 handle: `stages` of `bytes` each, filled */ \
    /* by the instruction `using`. With cp.async a stage outlasts its own turn by `lag` turns. */ \
    /* With TMA, `lag` makes each release wait for the tcgen05 products before it. */ \
    X(RING, "ring", ring, KIND_ANY, TRAIT_ASYNC, \
      ATTRIBUTE_STAGES | ATTRIBUTE_BYTES | ATTRIBUTE_LAG | ATTRIBUTE_USING | ATTRIBUTE_SCOPE) \
    /* (ring, int32 stage): the tile at `offset` in that stage, contiguous along `axis`. It */ \
    /* stands for memory: copies write it, and every other use reads what it holds then. */ \
    /* With `bytes`, here and on its load, its rows are that long and have no swizzle. */ \
    X(SLOT, "slot", slot, KIND_ANY, TRAIT_ASYNC, \
      ATTRIBUTE_OFFSET | ATTRIBUTE_AXIS | ATTRIBUTE_TRIMMED | ATTRIBUTE_BYTES) \
    /* Start to copy into a slot, with zeros as padding. The operands are those of `store` and */ \
    /* `scatter`, with the slot as the tile. */ \
    X(ASYNC_LOAD, "async_load", store, KIND_ANY, TRAIT_READS | TRAIT_ASYNC, ATTRIBUTE_READ_ONLY) \
    X(ASYNC_GATHER, "async_gather", scatter, KIND_ANY, TRAIT_READS | TRAIT_ASYNC, \
      ATTRIBUTE_READ_ONLY) \
    /* With the scope of a cluster, all its blocks make this load, and share the work. */ \
    X(TMA_LOAD, "tma_load", store, KIND_ANY, TRAIT_READS | TRAIT_ASYNC, \
      ATTRIBUTE_READ_ONLY | ATTRIBUTE_SCOPE) \
    /* Closes a group of `async_load` and `async_gather`, which may be empty. */ \
    X(ASYNC_COMMIT, "async_commit", wait, KIND_ANY, TRAIT_ASYNC, 0) \
    /* (ring): the whole block waits until at most `pending` of the latest groups are unfinished. */ \
    X(ASYNC_WAIT, "async_wait", ring_wait, KIND_ANY, TRAIT_ASYNC, ATTRIBUTE_PENDING) \
    /* Two regions that run side by side: one producer thread, and the warps that hold tiles. */ \
    X(SPECIALIZE, "specialize", scope, KIND_ANY, TRAIT_CONTROL, 0) \
    /* (ring): these give its next stage, once that is free for `bytes` of `tma_load`, or full. */ \
    X(PRODUCER_ACQUIRE, "producer_acquire", next_stage, KIND_ANY, TRAIT_ASYNC, ATTRIBUTE_BYTES) \
    X(CONSUMER_WAIT, "consumer_wait", next_stage, KIND_ANY, TRAIT_ASYNC, 0) \
    /* (ring, stage): frees the stage, unless it is negative. */ \
    X(CONSUMER_RELEASE, "consumer_release", release, KIND_ANY, TRAIT_ASYNC, 0) \
    /* Starts an `mma`. Its result is in flight: it can pass through control flow, to an */ \
    /* `mma_async` that adds to it `in_place`, or after a wait to `mma_result`. */ \
    X(MMA_ASYNC, "mma_async", mma, KIND_ANY, TRAIT_ASYNC, \
      ATTRIBUTE_IN_PLACE | ATTRIBUTE_USING) \
    /* (sums in flight, factors): multiplies them where they are, in tensor memory. */ \
    X(MMA_SCALE, "mma_scale", binary, KIND_ANY, TRAIT_ASYNC, 0) \
    /* Waits until at most `pending` are unfinished. Operands keep their registers until then. */ \
    X(MMA_WAIT, "mma_wait", wait, KIND_ANY, TRAIT_ASYNC, ATTRIBUTE_PENDING) \
    X(MMA_RESULT, "mma_result", unary, KIND_ANY, TRAIT_ASYNC, 0) \
    /* Each of two warpgroups waits for its turn to issue products, and then passes it on. */ \
    X(TURN_WAIT, "turn_wait", wait, KIND_ANY, TRAIT_ASYNC, 0) \
    X(TURN_PASS, "turn_pass", wait, KIND_ANY, TRAIT_ASYNC, 0) \
    \
    /* Only in tensor functions. A reference stands for memory; it is an operand of `read`, of */ \
    /* `write` or `put`, of a view that those take, or of an exit, which reads it. */ \
    /* (pointer, int64 stride for each axis): a reference to an argument. */ \
    X(ARGUMENT, "argument", argument, KIND_ANY, TRAIT_WHOLE | TRAIT_READS, 0) \
    /* (initial value): a reference to new memory. Here and next, `text` tells a report why. */ \
    X(VARIABLE, "variable", unary, KIND_ANY, TRAIT_WHOLE | TRAIT_READS, ATTRIBUTE_TEXT) \
    /* A reference to new memory that holds anything. */ \
    X(EMPTY, "empty", empty, KIND_ANY, TRAIT_WHOLE | TRAIT_READS, ATTRIBUTE_TEXT) \
    /* (three int32 extents of a grid, then a reference or a scalar for each of the parameters */ \
    /* of the function's callee number `offset`) */ \
    X(LAUNCH, "launch", launch, KIND_ANY, TRAIT_WHOLE | TRAIT_READS | TRAIT_WRITES, \
      ATTRIBUTE_OFFSET) \
    /* (integer): from here on, the value of the dim that parameter number `offset` binds, */ \
    /* or the nearest in its range. It is how a loop's counter comes to be an extent. */ \
    X(BIND_DIM, "bind_dim", bind_dim, KIND_ANY, TRAIT_WHOLE | TRAIT_WRITES, ATTRIBUTE_OFFSET) \
    X(READ, "read", unary, KIND_ANY, TRAIT_WHOLE | TRAIT_READS | TRAIT_VIEW, 0) \
    /* (a reference or a part of one, a value of that type) */ \
    X(WRITE, "write", write, KIND_ANY, TRAIT_WHOLE | TRAIT_WRITES, 0) \
    /* The function's next result. Only in its body, outside all control flow. */ \
    X(OUTPUT, "output", output, KIND_ANY, TRAIT_WHOLE | TRAIT_WRITES, 0) \
    /* (array, int64 positions for each of some axes from `axis` on). The positions have one */ \
    /* shape, which replaces those axes. A position outside its axis gives zero. */ \
    X(TAKE, "take", take, KIND_ANY, TRAIT_WHOLE, ATTRIBUTE_AXIS) \
    /* (a reference or a view of one, values, mask, positions as for `take`): updates the */ \
    /* elements that `take` would give, where the mask holds and the positions are inside. Of */ \
    /* several values for one element, `exchange` keeps the last, and `min` and `max` a NaN. */ \
    /* The planner sets `order` if blocks may store equal values to one element. */ \
    X(PUT, "put", put, KIND_ANY, TRAIT_WHOLE | TRAIT_WRITES, \
      ATTRIBUTE_AXIS | ATTRIBUTE_UPDATE | ATTRIBUTE_ORDER) \
    /* Axis i of the result moves along each axis of the operand whose bit is set in axes[i]. */ \
    /* So axes=[1, 1] gives the sliding windows of a vector, and axes=[3] a matrix's diagonal. */ \
    X(WINDOW, "window", window, KIND_ANY, TRAIT_WHOLE | TRAIT_VIEW, ATTRIBUTE_AXES) \
    /* Each unit's place along the one mesh axis in `splits`, as an index. */ \
    X(COORDINATE, "coordinate", coordinate, KIND_SIGNED, TRAIT_WHOLE, ATTRIBUTE_SPLITS) \
    /* Its operand, placed anew. */ \
    X(RESHARD, "reshard", reshard, KIND_ANY, TRAIT_WHOLE | TRAIT_VIEW, PLACED) \
    \
    /* Requests for gradients, which passes/tensor/gradient carries out and removes. */ \
    /* Its operand, as a new variable to differentiate by; and its operand, as a constant. */ \
    X(INDEPENDENT, "independent", unary, KIND_ANY, TRAIT_WHOLE | TRAIT_READS, 0) \
    X(STOP_GRADIENT, "stop_gradient", unary, KIND_ANY, TRAIT_WHOLE, 0) \
    /* (`offset` results of `independent`, then pairs of a value and its cotangent) */ \
    X(BACKWARD, "backward", wait, KIND_ANY, TRAIT_WHOLE | TRAIT_WRITES, ATTRIBUTE_OFFSET) \
    /* (a result of `independent`): what the `backward` before it found for that. */ \
    X(GRADIENT, "gradient", unary, KIND_ANY, TRAIT_WHOLE | TRAIT_READS, 0) \
    /* (inputs): a `scope` whose region takes the inputs, and has a `pullback` before its exit. */ \
    X(CUSTOM_VJP, "custom_vjp", loop, KIND_ANY, TRAIT_WHOLE | TRAIT_CONTROL, 0) \
    /* (the outputs): its region takes their cotangents, and yields those of the inputs. */ \
    X(PULLBACK, "pullback", loop, KIND_ANY, TRAIT_WHOLE | TRAIT_CONTROL, 0) \
    \
    /* Control flow is the same for a whole block of the grid. Results come from `yield` exits. */ \
    /* (scalar condition); two regions. With `rare`, the first seldom runs. */ \
    X(IF, "if", branch, KIND_ANY, TRAIT_CONTROL, ATTRIBUTE_RARE) \
    /* One region, run once: somewhere for an early `return` to go. With `meshes`, a GPU runs */ \
    /* it on just those threads. */ \
    X(SCOPE, "scope", scope, KIND_ANY, TRAIT_CONTROL, ATTRIBUTE_MESHES) \
    /* (start, stop, step, initial values). The region takes the counter and the carried values. */ \
    /* It runs as Python's range does, with no overflow, and not at all if the step is 0. The */ \
    /* results are the carried values when the range ends, unless a `yield` leaves first. */ \
    /* With `commutative`, no trip touches memory that another one writes. */ \
    X(FOR, "for", counted_loop, KIND_INTEGER, TRAIT_CONTROL, ATTRIBUTE_COMMUTATIVE) \
    /* (initial values). Repeats until a `yield`; its results need not match what it carries. */ \
    X(LOOP, "loop", loop, KIND_ANY, TRAIT_CONTROL, 0) \
    /* Leaves `target`, any op around it, with these results. No target: leaves the kernel. */ \
    X(YIELD, "yield", yield, KIND_ANY, TRAIT_EXIT, 0) \
    /* Starts the next trip of `target`, any loop around it, with these carried values. */ \
    X(NEXT, "next", next, KIND_ANY, TRAIT_EXIT, 0)
/* clang-format on */

#define X(identifier, ...) OP_##identifier,
typedef enum { OPCODES(X) OPCODE_COUNT } Opcode;
#undef X

typedef struct {
    const char *name;
    Kind kinds;
    unsigned traits;
    AttributeSet attributes;
} OpcodeInfo;

const OpcodeInfo *opcode_info(Opcode code);

/* The dtype of the result of an elementwise op that is no cast, given that of its last operand. */
DType elementwise_dtype(Opcode code, DType operand);

/* The elementwise op by which an update other than `exchange` and `cas` combines two values. */
Opcode update_opcode(AtomicUpdate update);

#endif
