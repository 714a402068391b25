/* A context owns the memory and the error of one job, such as one compile.
 *
 * Memory comes from an arena and is released all at once, so no code below the boundary frees
 * anything or checks for NULL. An error unwinds to the innermost `context_try`. */
#ifndef TILEWRIGHT_BASE_CONTEXT_H
#define TILEWRIGHT_BASE_CONTEXT_H

#include <setjmp.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PRINTF_LIKE(format_position, first_argument)                                               \
    __attribute__((format(printf, format_position, first_argument)))
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define MINIMUM(a, b) ((a) < (b) ? (a) : (b))
#define MAXIMUM(a, b) ((a) > (b) ? (a) : (b))

/* Each row: the kind, and the Python class that reports it. */
#define ERROR_KINDS(X)                                                                             \
    X(ERROR_INTERNAL, "TileInternalError")                                                         \
    X(ERROR_MEMORY, "MemoryError")                                                                 \
    X(ERROR_SYNTAX, "TileSyntaxError")                                                             \
    X(ERROR_TYPE, "TileTypeError")                                                                 \
    X(ERROR_VALUE, "TileValueError")                                                               \
    X(ERROR_OVERFLOW, "TileOverflowError")                                                         \
    X(ERROR_UNSUPPORTED, "TileUnsupportedFeatureError")                                            \
    X(ERROR_RECURSION, "TileRecursionError")                                                       \
    X(ERROR_RUNTIME, "TileRuntimeError")                                                           \
    X(ERROR_SIMULATION, "SimulationError")

#define X(kind, python_class) kind,
typedef enum { ERROR_KINDS(X) } ErrorKind;
#undef X

/* A span of the user's source. Lines count from 1; columns count UTF-8 bytes from 0, as Python's
 * `ast` does. An empty span stands for the whole line. */
typedef struct Location {
    const char *file;
    int line, column, end_column;
    const struct Location *caller; /* the call that this code was inlined into, or NULL */
} Location;

typedef struct {
    ErrorKind kind;
    const Location *location; /* may be NULL */
    char message[1024];       /* held in place, so that running out of memory can be reported */
} Diagnostic;

/* Polled during long work, on the thread that began it; true abandons the work. */
typedef struct {
    bool (*should_stop)(void *data); /* may be NULL */
    void *data;
} Interrupt;

static inline bool is_interrupted(Interrupt interrupt) {
    return interrupt.should_stop && interrupt.should_stop(interrupt.data);
}

typedef struct Chunk Chunk;

/* A zeroed Context is ready for use. */
typedef struct {
    Chunk *chunks;
    char *free_start, *free_end;
    size_t total_bytes;
    sigjmp_buf *boundary;
    Interrupt interrupt; /* polled as a large arena grows, which spares every pass its own check */
    Diagnostic error;
} Context;

void context_release(Context *context);

/* Zeroed memory for `count` items, aligned for any type. */
void *context_allocate(Context *context, size_t count, size_t item_size);
void *context_copy(Context *context, const void *items, size_t count, size_t item_size);
char *context_format(Context *context, const char *format, ...) PRINTF_LIKE(2, 3);

#define NEW(context, Type) ((Type *)context_allocate(context, 1, sizeof(Type)))
#define NEW_ARRAY(context, Type, count) ((Type *)context_allocate(context, count, sizeof(Type)))

/* Runs `job(data)`. Returns false, with `context->error` filled in, if it failed. */
bool context_try(Context *context, void (*job)(void *data), void *data);

_Noreturn void context_fail(Context *context, ErrorKind kind, const Location *location,
                            const char *format, ...) PRINTF_LIKE(4, 5);

/* Passes on the error of a `context_try` that failed. */
_Noreturn void context_fail_again(Context *context);

#endif
