/* Each refusal is a sentence that a kernel's author can act on. */
#include "target/instructions.h"

#include "algebra/linear_layout.h"
#include "ir/axis_facts.h"
#include "ir/block_scales.h"

#include <string.h>

enum { WARPGROUP_WARPS = 4, WGMMA_ROWS = 64, MAX_TMA_BOX = 256, SMALLEST_STAGED_BYTES = 256 };

static const char *lack_of(const Site *site, GpuFeature feature, const char *reason) {
    bool is_in_hardware = gpu_architecture(site->target)->features & feature;
    return is_in_hardware ? "TILEWRIGHT_GPU_DISABLE turns it off" : reason;
}

/* ---- Matmuls ---- */

Site unscheduled_matmul_site(const Function *function, const GpuTarget *target, const Op *matmul) {
    int warps = function->hints.num_warps;
    return (Site){target, matmul, warps > 0 ? warps : WARPGROUP_WARPS,
                  .left = op_operand(matmul, 0)->type->dtype,
                  .right = op_operand(matmul, 1)->type->dtype};
}

int tensor_core_depth(const GpuTarget *target, DType operand) {
    return (gpu_has(target, FEATURE_WIDE_MMA) ? 32 : 16) / dtype_bytes(operand);
}

static bool is_byte_integer(DType dtype) {
    return dtype == DTYPE_INT8 || dtype == DTYPE_UINT8;
}

bool dtype_is_float8(DType dtype) {
    return dtype == DTYPE_FLOAT8_E4M3FN || dtype == DTYPE_FLOAT8_E5M2;
}

static int64_t extent_from_end(const Value *tile, int distance) {
    return distance <= tile->type->rank ? tile->type->extents[tile->type->rank - distance] : 1;
}

static const char *refuse_scales(const Site *site) {
    const Op *op = site->op;
    DType scales = mma_scales(op, 0)->type->dtype;
    bool is_mx = scales == DTYPE_FLOAT8_E8M0FNU && mma_scaled_run(op) == 32;
    bool is_nvfp4 =
        scales == DTYPE_FLOAT8_E4M3FN && mma_scaled_run(op) == 16 && mma_is_of_float4(op);
    if (site->target->outgrown & FEATURE_SCALES)
        return "the scales do not fit tensor memory beside the sums; use smaller tiles";
    if (!gpu_has(site->target, FEATURE_SCALES))
        return lack_of(site, FEATURE_SCALES, "only sm_100 and sm_120 have block scales");
    if (!(is_mx && (mma_is_of_float4(op) || dtype_is_float8(site->left))) && !is_nvfp4)
        return "it takes a float8_e8m0fnu scale for every 32 elements, or a float8_e4m3fn one for "
               "every 16";
    return mma_depth_bytes(op) % 32
               ? "the contraction must be a multiple of 32 bytes, or 64 float4 elements"
               : NULL;
}

static const char *refuse_tensor_cores(const Site *site) {
    if (mma_is_scaled(site->op))
        return refuse_scales(site);
    bool is_narrow =
        site->left == DTYPE_FLOAT16 || site->left == DTYPE_BFLOAT16 || site->left == DTYPE_TFLOAT32;
    if (site->left == DTYPE_FLOAT32)
        return "tensor cores would round float32; cast the operands to tfloat32 to allow that";
    if (!(is_narrow && site->left == site->right) &&
        !(is_byte_integer(site->left) && is_byte_integer(site->right)) &&
        !(dtype_is_float8(site->left) && dtype_is_float8(site->right)))
        return "tensor cores take float16, bfloat16, tfloat32, float8 or 8-bit integer operands";
    if (2 * extent_from_end(op_operand(site->op, 0), 1) <=
        tensor_core_depth(site->target, site->left))
        return "the contraction is too short for one instruction; make it 32 bytes or more";
    return NULL;
}

static const char *refuse_tcgen05(const Site *site) {
    const Value *result = op_result(site->op);
    if (site->target->outgrown & FEATURE_TCGEN05)
        return "the kernel's sums do not fit tensor memory together; use smaller tiles";
    if (!gpu_has(site->target, FEATURE_TCGEN05))
        return lack_of(site, FEATURE_TCGEN05, "only sm_100 has it");
    if (site->warps < WARPGROUP_WARPS)
        return "it takes a group of four warps; raise num_warps";
    if (extent_from_end(result, 3) > 1)
        return "it multiplies one pair of matrices; loop over the batch";
    if (mma_is_scaled(site->op) && extent_from_end(result, 2) <= WGMMA_ROWS)
        return "with block scales, the result needs more than 64 rows";
    if (extent_from_end(result, 2) < WGMMA_ROWS || extent_from_end(result, 1) < 16)
        return "the result needs at least 64 rows and 16 columns";
    return refuse_tensor_cores(site);
}

static const char *refuse_wgmma(const Site *site) {
    const Value *result = op_result(site->op);
    if (!gpu_has(site->target, FEATURE_WGMMA))
        return lack_of(site, FEATURE_WGMMA, "only sm_90 has it");
    if (site->warps < WARPGROUP_WARPS)
        return "it takes a group of four warps; raise num_warps";
    if (extent_from_end(result, 3) > 1)
        return "it multiplies one pair of matrices; loop over the batch";
    if (extent_from_end(result, 2) < WGMMA_ROWS || extent_from_end(result, 1) < 8)
        return "the result needs at least 64 rows and 8 columns";
    if (is_byte_integer(site->left) && site->left != site->right)
        return "it needs a recent driver to mix int8 with uint8";
    return refuse_tensor_cores(site);
}

static const char *refuse_mma_sync(const Site *site) {
    if (mma_is_scaled(site->op) && !gpu_has(site->target, FEATURE_FLOAT8_MMA))
        return lack_of(site, FEATURE_FLOAT8_MMA, "it has block scales only on sm_120");
    if (!gpu_has(site->target, FEATURE_WIDE_MMA) && site->left != DTYPE_FLOAT16)
        return "before sm_80 it takes float16 operands only";
    if (dtype_is_float8(site->left) && !gpu_has(site->target, FEATURE_FLOAT8_MMA))
        return "float8 operands are widened to float16 for it";
    return refuse_tensor_cores(site);
}

const char *why_scales_are_applied(const Site *site) {
    unsigned features = gpu_architecture(site->target)->features;
    if (!(features & FEATURE_SCALES))
        return NULL;
    return features & FEATURE_TCGEN05 ? refuse_tcgen05(site) : refuse_mma_sync(site);
}

bool instruction_is_fed_by_tma(const GpuTarget *target, InstructionKind matmul) {
    return matmul == INSTRUCTION_MMA_SYNC ? gpu_has(target, FEATURE_TMA_FOR_MMA_SYNC)
                                          : matmul != INSTRUCTION_FMA;
}

/* ---- Loads and stores ---- */

static const char NO_TMA[] = "it is used on sm_90, sm_100 and sm_120 only";
static const char NO_ROOM[] = "shared memory has no room for the tile; use smaller tiles";

static int known_divisor(const Value *value) {
    return MAXIMUM(1, MINIMUM(value->facts.divisor, VECTOR_BYTES));
}

int access_contiguous_axis(const Op *access) {
    const Type *type = access_type(access);
    for (int axis = type->rank - 1; axis >= 0; axis--)
        if (type->extents[axis] > 1 && value_equals_integer(access_axis(access, axis).stride, 1))
            return axis;
    return NO_AXIS;
}

int access_vector_bytes(const Op *access) {
    const Type *type = access_type(access);
    int contiguous = access_contiguous_axis(access), element = dtype_bytes(type->dtype);
    if (contiguous == NO_AXIS || access->attributes.order != ORDER_WEAK)
        return element;
    int64_t bytes = known_divisor(op_operand(access, 0));
    for (int axis = 0; axis < type->rank; axis++) {
        AccessAxis along = access_axis(access, axis);
        int64_t extent = type->extents[axis], start = known_divisor(along.start);
        int64_t step = axis == contiguous ? MINIMUM(start, extent & -extent)
                                          : known_divisor(along.stride) * (extent > 1 ? 1 : start);
        bytes = MINIMUM(bytes, step * element);
    }
    return MAXIMUM(bytes, element);
}

int access_edge_vector_bytes(const Op *access) {
    int contiguous = access_contiguous_axis(access), bytes = access_vector_bytes(access);
    if (contiguous == NO_AXIS)
        return bytes;
    int run = known_divisor(access_axis(access, contiguous).extent);
    return MINIMUM(bytes, run * dtype_bytes(access_type(access)->dtype));
}

int indexed_run(const Op *op) {
    if (op->attributes.order != ORDER_WEAK)
        return 1;
    return MINIMUM(indexed_vector_length(op),
                   VECTOR_BYTES / dtype_bytes(op_operand(op, 0)->type->dtype));
}

static bool may_straddle_start(const Op *access, int axis) {
    const Facts *start = &access_axis(access, axis).start->facts;
    return start->range.low < 0 && start->divisor < access_type(access)->extents[axis] &&
           !(value_from(access_axis(access, axis).start, OP_MUL) &&
             value_equals_integer(op_operand(access_axis(access, axis).start->op, 1),
                                  access_type(access)->extents[axis]));
}

static const char *refuse_sliced_axis(const Op *access, int axis) {
    if (axis == access_contiguous_axis(access))
        return "the array is sliced along its contiguous axis; slice it before the launch";
    if (access_type(access)->rank + 2 > MAX_TMA_RANK)
        return "an array that is sliced in the kernel can have at most three axes";
    if (!range_within(access_axis(access, axis).extent->facts.range, (Range){0, INT32_MAX}))
        return "the slice's extent must fit 32 bits";
    return may_straddle_start(access, axis) ? "the tile may hang over the start of the slice"
                                            : NULL;
}

static const char *refuse_tensor_map_axis(const Site *site, const ArrayOrigin *origin, int axis) {
    const Op *access = site->op;
    const Type *type = access_type(access);
    AccessAxis along = access_axis(access, axis);
    bool is_sliced = axis == origin->sliced_axis;
    /* A dim may turn out to be zero, and the launch then makes the map of an empty array. */
    Range extents = site->has_small_extents ? (Range){0, INT64_MAX} : (Range){1, INT32_MAX};
    if (!is_known_at_launch(origin, along.stride))
        return "the array's strides are worked out in the kernel";
    if (value_equals_integer(along.stride, 0) ||
        !range_within(along.stride->facts.range, is_sliced ? (Range){1, INT32_MAX} : extents) ||
        (!is_sliced && !range_within(along.extent->facts.range, extents)))
        return "every extent and stride must be positive and fit 32 bits";
    if (axis != access_contiguous_axis(access)) {
        if (known_divisor(along.stride) * dtype_bytes(type->dtype) < VECTOR_BYTES)
            return "every stride but one must be a multiple of 16 bytes";
        if (type->extents[axis] > MAX_TMA_BOX)
            return "the tile has more than 256 rows";
    }
    return is_sliced ? refuse_sliced_axis(access, axis) : NULL;
}

static const char *refuse_tensor_map(const Site *site) {
    const Type *type = access_type(site->op);
    int contiguous = access_contiguous_axis(site->op);

    if (site->op->attributes.no_tma)
        return "allow_tma is off";
    if (access_vector_bytes(site->op) < VECTOR_BYTES)
        return "the array needs an axis of stride 1, and an address and rows aligned to 16 bytes";
    if (type->rank > MAX_TMA_RANK)
        return "the array has more than five axes";
    if (type->extents[contiguous] * dtype_bytes(type->dtype) < VECTOR_BYTES ||
        (type->size / type->extents[contiguous] < 8 && !site->is_unswizzled))
        return "the tile needs at least 8 rows of 16 bytes";
    ArrayOrigin origin;
    if (!find_array_origin(site->op, &origin))
        return "the array is chosen by a branch, or sliced more than once; do that before the "
               "launch";
    if (origin.list && !gpu_has(site->target, FEATURE_GLOBAL_TENSOR_MAPS))
        return "for an array of a list, it needs a driver for CUDA 12.3 or later";
    const char *refusal = NULL;
    for (int axis = 0; axis < type->rank && !refusal; axis++)
        refusal = refuse_tensor_map_axis(site, &origin, axis);
    return refusal;
}

static const char *refuse_staging(const Site *site) {
    const Type *type = op_result(site->op)->type;
    const Value *filler = op_operand(site->op, site->op->code == OP_GATHER ? 3 : 1);
    uint64_t padding;
    if (site->op->attributes.storage == STORAGE_REGISTERS)
        return "it fills shared memory, and this tile is placed in registers";
    if (site->is_placed && type->size * dtype_bytes(type->dtype) < SMALLEST_STAGED_BYTES &&
        (!site->op->attributes.using || type->size == 1))
        return "the tile has fewer than 256 bytes";
    if (!site->is_placed &&
        (!site->feeds_matmul || type->size * dtype_bytes(type->dtype) < SMALLEST_STAGED_BYTES))
        return "only matmul operands of 256 bytes or more are copied in the background";
    if (!value_is_constant(filler, &padding) || padding != 0)
        return "it pads with zeros only";
    return site->lacks_room ? NO_ROOM : NULL;
}

static const char *refuse_tma_load(const Site *site) {
    if (!gpu_has(site->target, FEATURE_TMA))
        return lack_of(site, FEATURE_TMA, NO_TMA);
    const char *refusal = refuse_staging(site);
    if (!refusal)
        refusal = site->feeds_wgmma || site->is_placed
                      ? refuse_tensor_map(site)
                      : "it is used only to feed tensor cores, and on sm_90 only wgmma";
    if (refusal)
        return refusal;
    if (site->has_loose_scales)
        return "threads must rearrange these scales; store each 128 rows by 4 together, as tensor "
               "memory has them";
    if (!site->is_read_only)
        return "the kernel may write this array, or waits for someone else to";
    if (!site->producer_can_follow)
        return "where or whether it loads depends on tiles or atomics; use scalars for that";
    return NULL;
}

static const char *refuse_cp_async(const Site *site) {
    if (!gpu_has(site->target, FEATURE_CP_ASYNC))
        return lack_of(site, FEATURE_CP_ASYNC, "it needs sm_80 or later");
    if (site->op->attributes.order != ORDER_WEAK)
        return "it cannot be ordered";
    if (site->op->code == OP_GATHER &&
        indexed_run(site->op) * dtype_bytes(op_result(site->op)->type->dtype) < 4)
        return "some axis must index aligned runs of at least 4 bytes, masked alike";
    if (site->op->code == OP_LOAD &&
        (access_edge_vector_bytes(site->op) < 4 || access_contiguous_axis(site->op) == NO_AXIS))
        return "the array needs an axis of stride 1, and rows aligned to at least 4 bytes";
    const char *refusal = refuse_staging(site);
    if (!refusal && !site->loop_can_prefetch && !site->runs_once)
        return "it must be directly in a counted loop that does not write this array, whose "
               "counter gives the address, with num_stages of 2 or more";
    return refusal;
}

static const char *refuse_tma_store(const Site *site) {
    const Type *type = access_type(site->op);
    if (!gpu_has(site->target, FEATURE_TMA))
        return lack_of(site, FEATURE_TMA, NO_TMA);
    if (!site->follows_wgmma && !site->is_placed)
        return "it is used only in kernels that use tensor cores, and on sm_90 wgmma";
    const char *refusal = refuse_tensor_map(site);
    if (refusal)
        return refusal;
    if (site->lacks_room)
        return NO_ROOM;
    if (!site->is_rearranged && !site->is_placed)
        return "the tile is already laid out for direct stores";
    if (!site->is_unordered)
        return "other accesses must follow it";
    if (!is_power_of_two(type->size))
        return "the tile's extents must be powers of two";
    if (access_edge_vector_bytes(site->op) < VECTOR_BYTES)
        return "the array's rows must be a multiple of 16 bytes long";
    for (int axis = 0; axis < type->rank; axis++)
        if (may_straddle_start(site->op, axis))
            return "the tile may hang over the start of the array";
    return NULL;
}

static const char *refuse_nothing(const Site *site) {
    (void)site;
    return NULL;
}

static const InstructionInfo INSTRUCTIONS[INSTRUCTION_KIND_COUNT] = {
    [INSTRUCTION_TCGEN05] = {"tcgen05", OP_MMA, refuse_tcgen05},
    [INSTRUCTION_WGMMA] = {"wgmma", OP_MMA, refuse_wgmma},
    [INSTRUCTION_MMA_SYNC] = {"mma.sync", OP_MMA, refuse_mma_sync},
    [INSTRUCTION_FMA] = {"fma", OP_MMA, refuse_nothing},
    [INSTRUCTION_TMA_LOAD] = {"tma", OP_LOAD, refuse_tma_load},
    [INSTRUCTION_CP_ASYNC] = {"cp.async", OP_LOAD, refuse_cp_async},
    [INSTRUCTION_LOAD] = {"ld.global", OP_LOAD, refuse_nothing},
    [INSTRUCTION_CP_ASYNC_GATHER] = {"cp.async", OP_GATHER, refuse_cp_async},
    [INSTRUCTION_GATHER] = {"ld.global", OP_GATHER, refuse_nothing},
    [INSTRUCTION_TMA_STORE] = {"tma", OP_STORE, refuse_tma_store},
    [INSTRUCTION_STORE] = {"st.global", OP_STORE, refuse_nothing},
};

const InstructionInfo *instruction_info(InstructionKind kind) {
    return &INSTRUCTIONS[kind];
}

bool instruction_is_listed(const GpuTarget *target, InstructionKind kind) {
    return kind != INSTRUCTION_TCGEN05 || gpu_architecture(target)->features & FEATURE_TCGEN05;
}

static bool is_passed_over(const InstructionInfo *info, const Site *site) {
    const char *pinned = site->op->attributes.using;
    if (!pinned && site->avoided >> (info - INSTRUCTIONS) & 1)
        return true;
    return (pinned && strcmp(pinned, info->name) != 0 && info->refusal != refuse_nothing) ||
           info->refusal(site);
}

InstructionKind instruction_choose(const Site *site) {
    InstructionKind kind = 0;
    while (INSTRUCTIONS[kind].code != site->op->code || is_passed_over(&INSTRUCTIONS[kind], site))
        kind++;
    return kind;
}

InstructionKind op_instruction(const Op *op) {
    Opcode code = op->code == OP_RING ? OP_LOAD : op->code;
    InstructionKind kind = 0;
    if (op->code == OP_MMA_ASYNC)
        return op->attributes.using ? INSTRUCTION_TCGEN05 : INSTRUCTION_WGMMA;
    while (INSTRUCTIONS[kind].code != code ||
           (INSTRUCTIONS[kind].refusal != refuse_nothing &&
            !(op->attributes.using && strcmp(op->attributes.using, INSTRUCTIONS[kind].name) == 0)))
        kind++;
    return kind;
}
