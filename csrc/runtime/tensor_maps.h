/* The tensor maps that TMA copies read. */
#ifndef TILEWRIGHT_RUNTIME_TENSOR_MAPS_H
#define TILEWRIGHT_RUNTIME_TENSOR_MAPS_H

#include "runtime/call.h"

void tensor_map_get(Session *session, const TensorMapPlan *plan, const uint64_t *slots,
                    CudaTensorMap *map);

/* The address on the device of a map for each array of a list, laid out as `plan` says. */
void *tensor_maps_of_list(Session *session, const TensorMapPlan *plan, const Call *call);

#endif
