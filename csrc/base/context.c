#include "base/context.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SMALLEST_CHUNK = 1024, LARGEST_CHUNK = 1 << 20, BYTES_BETWEEN_POLLS = 4 << 20 };

struct Chunk {
    Chunk *previous;
    alignas(max_align_t) char bytes[];
};

#ifdef TILEWRIGHT_SANITIZE
/* Each allocation gets a chunk of its exact size, so that AddressSanitizer sees overruns. Tests
 * reach these counters through ctypes: the allocation that takes the first to zero fails. */
__attribute__((visibility("default"))) _Atomic long context_countdown, context_live_chunks;
#define PACKS_CHUNKS false
#define MUST_FAIL() (--context_countdown == 0)
#define COUNT_CHUNKS(change) (context_live_chunks += (change))
#else
#define PACKS_CHUNKS true
#define MUST_FAIL() false
#define COUNT_CHUNKS(change) ((void)0)
#endif

void context_release(Context *context) {
    while (context->chunks) {
        Chunk *previous = context->chunks->previous;
        free(context->chunks);
        COUNT_CHUNKS(-1);
        context->chunks = previous;
    }
    context->free_start = context->free_end = NULL;
    context->total_bytes = 0;
}

/* Chunks double with the arena, so a small job stays small and a large one calls malloc rarely. */
static void add_chunk(Context *context, size_t needed) {
    size_t size = MINIMUM(context->total_bytes + SMALLEST_CHUNK, (size_t)LARGEST_CHUNK);
    size = PACKS_CHUNKS ? MAXIMUM(size, needed) : needed;
    bool passes_mark = context->total_bytes % BYTES_BETWEEN_POLLS + size >= BYTES_BETWEEN_POLLS;
    if (passes_mark && is_interrupted(context->interrupt))
        context_fail(context, ERROR_RUNTIME, NULL, "the work was stopped");
    Chunk *chunk = MUST_FAIL() ? NULL : malloc(sizeof(Chunk) + size);
    if (!chunk)
        context_fail(context, ERROR_MEMORY, NULL, "out of memory");
    COUNT_CHUNKS(1);
    chunk->previous = context->chunks;
    context->chunks = chunk;
    context->free_start = chunk->bytes;
    context->free_end = chunk->bytes + size;
    context->total_bytes += size;
}

void *context_allocate(Context *context, size_t count, size_t item_size) {
    size_t size;
    if (__builtin_mul_overflow(count, item_size, &size) || size > SIZE_MAX / 2)
        context_fail(context, ERROR_MEMORY, NULL, "out of memory");
    if (PACKS_CHUNKS)
        size = (size + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
    if (!context->chunks || size > (size_t)(context->free_end - context->free_start))
        add_chunk(context, size);
    void *memory = context->free_start;
    context->free_start += size;
    return memset(memory, 0, size);
}

void *context_copy(Context *context, const void *items, size_t count, size_t item_size) {
    void *copy = context_allocate(context, count, item_size);
    return count ? memcpy(copy, items, count * item_size) : copy;
}

char *context_format(Context *context, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *text = context_allocate(context, size, 1);
    va_start(arguments, format);
    vsnprintf(text, size, format, arguments);
    va_end(arguments);
    return text;
}

bool context_try(Context *context, void (*job)(void *data), void *data) {
    sigjmp_buf boundary;
    sigjmp_buf *outer = context->boundary;
    context->boundary = &boundary;
    if (sigsetjmp(boundary, 0)) { /* on macOS, setjmp saves the signal mask by a system call */
        context->boundary = outer;
        return false;
    }
    job(data);
    context->boundary = outer;
    return true;
}

void context_fail(Context *context, ErrorKind kind, const Location *location, const char *format,
                  ...) {
    /* The arguments may point into the previous message, when an error is being reworded. */
    Diagnostic error = {.kind = kind, .location = location};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error.message, sizeof error.message, format, arguments);
    va_end(arguments);
    context->error = error;
    context_fail_again(context);
}

void context_fail_again(Context *context) {
    siglongjmp(*context->boundary, 1);
}
