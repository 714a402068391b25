/* Runs the schedule of a tensor function. The call has a slot for each parameter, and then the
 * address of each result. */
#ifndef TILEWRIGHT_RUNTIME_SEQUENCE_H
#define TILEWRIGHT_RUNTIME_SEQUENCE_H

#include "runtime/executable.h"
#include "runtime/messages.h"

/* Sets the dtype, the rank and the extents that a result has in this call. */
void sequence_describe_result(const Artefact *artefact, Call *call, int number, Array *shape);

/* What all its temporaries take, if `call->workspace` is to hold them. */
size_t sequence_workspace_bytes(const Artefact *artefact, Call *call);

/* On a CPU: whether it has no loop, and each of its kernels is brief. */
bool sequence_is_brief(const Executable *executable, Call *call);

/* With `may_replay`, a call that has been made before may run as one CUDA graph. */
void sequence_run(Session *session, const Executable *executable, Call *call, Messages *messages,
                  bool may_replay);

#endif
