/* What a kernel printed, and whether an assertion failed. */
#ifndef TILEWRIGHT_RUNTIME_MESSAGES_H
#define TILEWRIGHT_RUNTIME_MESSAGES_H

#include "runtime/call.h"

typedef struct {
    const char *output;
    size_t output_length;
    const Op *failed_assertion;
    const char *failure;
} Messages;

/* From the log's header and its records. */
Messages messages_read(Call *call, const MessageLog *log, const int64_t *header,
                       const int64_t *records, int64_t word_count);

#endif
