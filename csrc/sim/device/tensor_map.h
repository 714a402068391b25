/* The simulator's own encoding of a tensor map; the hardware's is opaque too. */
#ifndef TILEWRIGHT_SIM_DEVICE_TENSOR_MAP_H
#define TILEWRIGHT_SIM_DEVICE_TENSOR_MAP_H

#include "sim/parse/module.h"

enum { MOST_TENSOR_AXES = 5 };

typedef struct {
    uint64_t address;
    uint64_t strides[MOST_TENSOR_AXES]; /* in bytes; the first is the size of an element */
    uint64_t extents[MOST_TENSOR_AXES];
    uint16_t box[MOST_TENSOR_AXES];
    uint16_t rank, swizzle_bytes;
    uint8_t data_type, fills_with_nan;
    uint64_t checksum;
} TensorMap;

/* False if these 128 bytes were not made by `sim_encode_tensor_map`. */
bool sim_decode_tensor_map(const void *bytes, TensorMap *map);
const PtxType *sim_tensor_map_type(const TensorMap *map);

/* Swizzling permutes the 16-byte chunks of each span by the number of the 128-byte line. */
static inline uint32_t swizzled(uint32_t address, int swizzle_bytes) {
    return swizzle_bytes ? address ^ (address >> 3 & (swizzle_bytes - 16)) : address;
}

#endif
