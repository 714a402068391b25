/* What a kernel printed, and whether an assertion failed. */
#ifndef TILEWRIGHT_RUNTIME_MESSAGES_H
#define TILEWRIGHT_RUNTIME_MESSAGES_H

#include "runtime/call.h"
#include "runtime/memory.h"

typedef struct {
    bool is_quiet; /* prints are dropped */
    Text output;
    const Op *failed_assertion;
    const char *failure;
} Messages;

/* Empties a log, which is allocated if `words` is NULL, and makes it the call's next slot. */
int64_t *messages_open(Session *session, Call *call, const MessageLog *log, int64_t *words);

/* Waits for the launch, and adds what it left in the log. */
void messages_collect(Session *session, Call *call, const MessageLog *log, const int64_t *words,
                      Messages *messages);

#endif
