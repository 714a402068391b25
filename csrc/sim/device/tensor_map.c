/* Encodes tensor maps, within the limits that the driver sets. */
#include "sim/device/tensor_map.h"

#include "base/table.h"

_Static_assert(sizeof(TensorMap) <= SIM_TENSOR_MAP_BYTES, "a tensor map has 128 bytes");

/* By CUtensorMapDataType. */
static const char *const ELEMENT_TYPES[] = {"u8",  "u16", "u32", "s32", "u64",
                                            "s64", "f16", "f32", "f64", "bf16"};

const PtxType *sim_tensor_map_type(const TensorMap *map) {
    return sim_type_find(ELEMENT_TYPES[map->data_type], strlen(ELEMENT_TYPES[map->data_type]));
}

static uint64_t checksum_of(const TensorMap *map) {
    return hash_bytes(map, offsetof(TensorMap, checksum)) | 1;
}

bool sim_decode_tensor_map(const void *bytes, TensorMap *map) {
    memcpy(map, bytes, sizeof *map);
    return map->checksum == checksum_of(map);
}

typedef struct {
    Context *context;
    const SimTensorMapRequest *request;
    TensorMap map;
} Encoding;

static void require(const Encoding *encoding, bool holds, const char *rule, uint64_t value) {
    if (!holds)
        context_fail(encoding->context, ERROR_SIMULATION, NULL, "a tensor map's %s, not %lld", rule,
                     (long long)value);
}

static void encode_axis(Encoding *encoding, int axis) {
    const SimTensorMapRequest *request = encoding->request;
    uint64_t extent = request->extents[axis], box = request->box[axis];
    require(encoding, extent >= 1 && extent <= 1ull << 32, "extents must be from 1 to 2^32",
            extent);
    require(encoding, box >= 1 && box <= 256, "box extents must be from 1 to 256", box);
    require(encoding, request->element_strides[axis] == 1,
            "element strides must be 1 in the simulator", request->element_strides[axis]);
    encoding->map.extents[axis] = extent;
    encoding->map.box[axis] = (uint16_t)box;
    if (axis) {
        uint64_t stride = encoding->map.strides[axis] = request->strides[axis - 1];
        require(encoding, stride % 16 == 0 && stride < 1ull << 40,
                "strides must be multiples of 16 bytes, from 0 to 2^40", stride);
    }
}

static void encode(void *data) {
    Encoding *encoding = data;
    const SimTensorMapRequest *request = encoding->request;
    TensorMap *map = &encoding->map;
    require(encoding, request->data_type >= 0 && request->data_type < COUNT_OF(ELEMENT_TYPES),
            "data type must be from 0 to 9 in the simulator", request->data_type);
    require(encoding, request->rank >= 1 && request->rank <= MOST_TENSOR_AXES,
            "rank must be from 1 to 5", request->rank);
    require(encoding, (uintptr_t)request->address % 16 == 0, "address must be 0 modulo 16",
            (uintptr_t)request->address % 16);
    require(encoding, request->interleave == 0, "interleave must be 0 in the simulator",
            request->interleave);
    require(encoding, request->swizzle >= 0 && request->swizzle <= 3,
            "swizzle mode must be from 0 to 3", request->swizzle);
    require(encoding, request->l2_promotion >= 0 && request->l2_promotion <= 3,
            "L2 promotion must be from 0 to 3", request->l2_promotion);
    map->address = (uintptr_t)request->address;
    map->rank = request->rank;
    map->data_type = request->data_type;
    map->swizzle_bytes = request->swizzle ? 16 << request->swizzle : 0;
    map->fills_with_nan = request->out_of_bounds_fill;
    const PtxType *type = sim_tensor_map_type(map);
    require(encoding,
            request->out_of_bounds_fill == 0 ||
                (request->out_of_bounds_fill == 1 && type->kind == KIND_FLOAT),
            "fill must be 0, or 1 for floats", request->out_of_bounds_fill);
    map->strides[0] = type->bits / 8;
    for (int axis = 0; axis < map->rank; axis++)
        encode_axis(encoding, axis);
    uint64_t row_bytes = map->box[0] * map->strides[0];
    require(encoding, row_bytes % 16 == 0, "box rows must be a multiple of 16 bytes", row_bytes);
    require(encoding, !map->swizzle_bytes || row_bytes <= map->swizzle_bytes,
            "box rows must have no more bytes than its swizzle", row_bytes);
    map->checksum = checksum_of(map);
}

bool sim_encode_tensor_map(Context *context, void *map, const SimTensorMapRequest *request) {
    Encoding encoding = {.context = context, .request = request};
    if (!context_try(context, encode, &encoding))
        return false;
    memset(map, 0, SIM_TENSOR_MAP_BYTES);
    memcpy(map, &encoding.map, sizeof encoding.map);
    return true;
}
