/* Memory on a device. A GPU has one stream-ordered pool, so neither allocating nor freeing waits.
 */
#ifndef TILEWRIGHT_RUNTIME_MEMORY_H
#define TILEWRIGHT_RUNTIME_MEMORY_H

#include "runtime/device.h"

/* For work in the session's stream. It is freed when the session ends. */
void *session_allocate(Session *session, size_t bytes);

/* The same, holding a copy of host memory that the caller may free at once. */
void *session_upload(Session *session, const void *host, size_t bytes);

/* Memory that outlives its session, which must be in the default stream. */
typedef struct {
    void *address;
    size_t bytes;
    bool is_pooled;
    bool is_shared; /* set by the owner, once another stream or library may use it */
} DeviceMemory;

DeviceMemory memory_allocate(Session *session, size_t bytes);
void memory_free(Session *session, DeviceMemory allocation);

/* Waits for all the device's work, and frees what was kept for that. */
void memory_synchronize(Session *session);

#endif
