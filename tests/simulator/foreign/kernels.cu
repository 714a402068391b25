// CUDA C whose PTX comes from nvcc and from NVIDIA's own headers. Each kernel is built alone.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda.h>
#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/ptx>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp4.h>
#include <cuda_fp8.h>
#include <cuda_pipeline.h>

namespace groups = cooperative_groups;
#define KERNEL extern "C" __global__ void

// Writes one row of `out` for each value.
template <typename T, typename... Values> __device__ void put(T *out, Values... values) {
    int row = 0;
    ((out[row++ * blockDim.x + threadIdx.x] = values), ...);
}

#ifdef DEPENDENT_LAUNCH // sm_90
/* One warp waits for the launch before, and the barrier orders the other after it. `step` is
 * constant, so it may be read first, and through the read-only path. */
KERNEL dependent_launch(const int *step, int *total) {
    int added = __ldg(step + threadIdx.x);
    if (threadIdx.x < 32)
        cudaGridDependencySynchronize();
    __syncthreads();
    cudaTriggerProgrammaticLaunchCompletion();
    total[blockIdx.x * 64 + threadIdx.x] += added;
}
#endif

#ifdef MATH_LIBRARY // sm_75
KERNEL math_library(const float *xs, double *out) {
    float x = xs[threadIdx.x];
    double wide = x;
    put(out, expf(x), logf(fabsf(x)), sinf(x), tanhf(x), erff(x), atan2f(x, 3), cbrtf(x),
        fmodf(x, 0.75f), exp(wide), log(fabs(wide)), rsqrt(fabs(wide)));
}
#endif

#ifdef INTEGER_INTRINSICS // sm_75
KERNEL integer_intrinsics(const long long *xs, const long long *ys, long long *out) {
    long long x = xs[threadIdx.x], y = ys[threadIdx.x];
    int a = x, b = y;
    __int128 square = (__int128)x * x + ((__int128)y << 40);
    put(out, x / y, x % y, __mul64hi(x, y), __mulhi(a, b), __popcll(x), __clz(a), __ffs(a),
        __brev(a), __funnelshift_l(a, b, 7), __byte_perm(a, b, 0x5140), __sad(a, b, 1),
        __dp4a(a, b, 5), x >> (b & 63), (signed char)(a >> 9), (long long)(square >> 64));
}
#endif

#ifdef NARROW_FLOATS // sm_90
KERNEL narrow_floats(const float *xs, const float *ys, float *out) {
    float x = xs[threadIdx.x], y = ys[threadIdx.x];
    half2 pair = __floats2half2_rn(x, y), fused = __hfma2(pair, pair, __lowhigh2highlow(pair));
    nv_bfloat162 brains = __floats2bfloat162_rn(x, y), squares = __hmul2(brains, brains);
    float2 e4m3 = float2(__nv_fp8x2_e4m3(make_float2(x, y)));
    put(out, __low2float(fused), __high2float(fused), __low2float(squares), __high2float(squares),
        e4m3.x, e4m3.y, float(__nv_fp8_e5m2(x)), __low2float(__hlt2(pair, fused)));
}
#endif

#ifdef WARP_INTRINSICS // sm_80
KERNEL warp_intrinsics(const int *xs, int *out) {
    int x = xs[threadIdx.x], trips = 0;
    for (int left = x; left > 1; left = left % 2 ? 3 * left + 1 : left / 2)
        trips++;
    auto eight = groups::tiled_partition<8>(groups::this_thread_block());
    put(out, trips, __shfl_up_sync(~0u, x, 3, 16), __shfl_down_sync(~0u, x, 3, 16),
        __shfl_sync(~0u, x, 5, 8), __shfl_xor_sync(~0u, x, 9), (int)__ballot_sync(~0u, x & 1),
        (int)__match_any_sync(~0u, x % 3), __reduce_max_sync(~0u, x),
        groups::reduce(eight, x, groups::plus<int>()), __syncthreads_count(x & 1));
}
#endif

#ifdef SWITCH_AND_LOCALS // sm_75
__constant__ int PRIMES[8] = {2, 3, 5, 7, 11, 13, 17, 19};

KERNEL switch_and_locals(const int *xs, int *out, int count) {
    __shared__ int staged[64];
    int counts[8] = {};
#pragma unroll 1
    for (int at = 0; at < count; at++)
        counts[(xs[at] + threadIdx.x) % 8] += PRIMES[at % 8];
    staged[threadIdx.x] = -xs[threadIdx.x];
    const int *volatile either = threadIdx.x % 2 ? staged + threadIdx.x : xs + threadIdx.x;
    put(out, counts[xs[threadIdx.x] % 8], *either);
}
#endif

#ifdef THREAD_LOCKS // sm_75
KERNEL thread_locks(int *lock, int *count) {
    cuda::atomic_ref<int, cuda::thread_scope_device> held(*lock);
    while (held.exchange(1, cuda::memory_order_acquire))
        ;
    *count += 1;
    held.store(0, cuda::memory_order_release);
}
#endif

#ifdef GRID_BARRIER // sm_80
// Each block writes its own element, and after the barrier its neighbour's.
KERNEL grid_barrier(int *arrived, int *values) {
    values[blockIdx.x * blockDim.x + threadIdx.x] = blockIdx.x;
    __syncthreads();
    if (threadIdx.x == 0) {
        __threadfence();
        atomicAdd(arrived, 1);
        while (*(volatile int *)arrived < gridDim.x)
            ;
        __threadfence();
    }
    __syncthreads();
    values[(blockIdx.x + 1) % gridDim.x * blockDim.x + threadIdx.x] += 1000;
}
#endif

#ifdef STAGED_COPIES // sm_80
// Reverses two runs of 64: one awaited by its group, and one on an mbarrier.
KERNEL staged_copies(const float2 *xs, float2 *out) {
    __shared__ float2 staged[2][64];
#pragma nv_diag_suppress static_var_with_dynamic_init
    __shared__ cuda::barrier<cuda::thread_scope_block> copied;
    if (threadIdx.x == 0)
        init(&copied, 64);
    __pipeline_memcpy_async(&staged[0][threadIdx.x], &xs[threadIdx.x], 8, 4);
    __pipeline_commit();
    __pipeline_wait_prior(0);
    __syncthreads();
    cuda::memcpy_async(&staged[1][threadIdx.x], &xs[64 + threadIdx.x], cuda::aligned_size_t<8>(8),
                       copied);
    copied.arrive_and_wait();
    put(out, staged[0][63 - threadIdx.x], staged[1][63 - threadIdx.x]);
}
#endif

#ifdef BULK_COPIES // sm_90
// Adds a row of 32 to each row of a box that hangs over the array's corner.
KERNEL bulk_copies(const __grid_constant__ CUtensorMap map, const int *row, int *out) {
    namespace ptx = cuda::ptx;
    __shared__ alignas(1024) int box[8][32], sums[8][32], addends[32];
    __shared__ uint64_t full;
    if (threadIdx.x == 0) {
        ptx::mbarrier_init(&full, 1);
        ptx::fence_mbarrier_init(ptx::sem_release, ptx::scope_cluster);
        ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, &full,
                                       sizeof box + sizeof addends);
        ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, box, &map, {-4, -1},
                                  &full);
        ptx::cp_async_bulk(ptx::space_cluster, ptx::space_global, addends, row, sizeof addends,
                           &full);
    }
    __syncthreads();
    while (!ptx::mbarrier_try_wait_parity(&full, 0))
        ;
    int line = threadIdx.x / 32, column = threadIdx.x % 32;
    sums[line][column] = box[line][column] + addends[column];
    ptx::fence_proxy_async();
    __syncthreads();
    if (threadIdx.x == 0) {
        ptx::cp_async_bulk(ptx::space_global, ptx::space_shared, out, sums, sizeof sums);
        ptx::cp_async_bulk_commit_group();
        ptx::cp_async_bulk_wait_group_read(ptx::n32_t<0>());
    }
}
#endif

#ifdef CLUSTER_NEIGHBOURS // sm_90
// Each block reads its neighbour's shared memory, and adds to the first block's.
KERNEL __cluster_dims__(4) cluster_neighbours(int *out) {
    __shared__ int values[64], total;
    groups::cluster_group cluster = groups::this_cluster();
    values[threadIdx.x] = blockIdx.x * 64 + threadIdx.x;
    if (threadIdx.x == 0)
        total = 0;
    cluster.sync();
    int value = cluster.map_shared_rank(values, (cluster.block_rank() + 1) % 4)[threadIdx.x];
    atomicAdd(cluster.map_shared_rank(&total, 0), value);
    cluster.sync();
    out[blockIdx.x * 64 + threadIdx.x] = value + (cluster.block_rank() ? 0 : total);
}
#endif

#if __CUDA_ARCH__ == 1000
// A barrier, with the fences for tensor memory that the PTX manual asks for.
__device__ void pass_on() {
    cuda::ptx::tcgen05_fence_before_thread_sync();
    __syncthreads();
    cuda::ptx::tcgen05_fence_after_thread_sync();
}
#endif

#ifdef TENSOR_MEMORY_FENCES // sm_100
// One warpgroup stores to tensor memory and the other loads.
KERNEL tensor_memory_fences(uint32_t *out) {
    namespace ptx = cuda::ptx;
    __shared__ uint32_t base;
    if (threadIdx.x < 32) {
        ptx::tcgen05_alloc(ptx::cta_group_1, &base, 64);
        ptx::tcgen05_relinquish_alloc_permit(ptx::cta_group_1);
    }
    pass_on();
    uint32_t address = base + ((threadIdx.x & 96) << 16) + 62, pair[] = {threadIdx.x, 7};
    if (threadIdx.x < 128) {
        ptx::tcgen05_st_32x32b(address, pair);
        ptx::tcgen05_wait_st();
    }
    pass_on();
    if (threadIdx.x >= 128) {
        ptx::tcgen05_ld_32x32b(pair, address);
        ptx::tcgen05_wait_ld();
        out[threadIdx.x - 128] = pair[0] * pair[1];
    }
    pass_on();
    if (threadIdx.x < 32)
        ptx::tcgen05_dealloc(ptx::cta_group_1, base, 64);
}
#endif

#ifdef FLOAT4_CASTS // sm_100
KERNEL float4_casts(const float *xs, const float *ys, float *out) {
    __nv_fp4x2_e2m1 pair(float2{xs[threadIdx.x], ys[threadIdx.x]});
    put(out, float(pair.__x), float2(pair).x, float2(pair).y);
}
#endif

#ifdef BYTE_PRODUCTS // sm_90
#include <cute/tensor.hpp>

// a @ b.T, of 64 x 32 and 16 x 32 unsigned bytes: by `mma.sync`, and below that by `wgmma`.
KERNEL byte_products(const uint8_t *a, const uint8_t *b, int *out) {
    using namespace cute;
    __shared__ alignas(1024) uint8_t left_bytes[64 * 32], right_bytes[16 * 32];
    using Rows = GMMA::Layout_K_SW32_Atom<uint8_t>;
    auto left = make_tensor(make_smem_ptr(left_bytes), tile_to_shape(Rows{}, Shape<_64, _32>{}));
    auto right = make_tensor(make_smem_ptr(right_bytes), tile_to_shape(Rows{}, Shape<_16, _32>{}));
    for (int at = threadIdx.x; at < 64 * 32; at += 128) {
        left(at / 32, at % 32) = a[at];
        if (at < 16 * 32)
            right(at / 32, at % 32) = b[at];
    }
    cuda::ptx::fence_proxy_async();
    __syncthreads();
    auto half = [&](int which) {
        return make_tensor(out + which * 64 * 16, Layout<Shape<_64, _16>, Stride<_16, _1>>{});
    };

    auto warps = make_tiled_mma(SM80_16x8x32_S32U8U8S32_TN{}, Layout<Shape<_4, _1>>{});
    auto lane = warps.get_slice(threadIdx.x);
    auto first = lane.partition_fragment_A(left);
    auto second = lane.partition_fragment_B(right);
    auto sums = lane.partition_fragment_C(half(0));
    copy(lane.partition_A(left), first);
    copy(lane.partition_B(right), second);
    clear(sums);
    gemm(warps, first, second, sums);
    copy(sums, lane.partition_C(half(0)));

    auto group = make_tiled_mma(SM90_64x16x32_S32U8U8_SS_TN{});
    auto member = group.get_slice(threadIdx.x);
    auto totals = member.partition_fragment_C(half(1));
    clear(totals);
    warpgroup_fence_operand(totals);
    warpgroup_arrive();
    gemm(group, member.partition_fragment_A(left), member.partition_fragment_B(right), totals);
    warpgroup_commit_batch();
    warpgroup_wait<0>();
    warpgroup_fence_operand(totals);
    copy(totals, member.partition_C(half(1)));
}
#endif

#ifdef UNSIGNED_BYTES // sm_100
#include <cute/arch/copy_sm90_desc.hpp>
#include <cute/tensor.hpp>

// CUTLASS gives the descriptors for 128 rows by 16 columns, with rows of 32 swizzled bytes.
template <typename Left, typename Right>
__device__ void multiply_bytes(uint8_t *left, uint8_t *right, uint32_t sums) {
    using namespace cute;
    constexpr UMMA::Major K = UMMA::Major::K;
    auto describe = [](uint8_t *tile, auto rows) -> uint64_t {
        auto layout = tile_to_shape(UMMA::Layout_K_SW32_Atom<uint8_t>{}, make_shape(rows, _32{}));
        return UMMA::make_umma_desc<K>(make_tensor(make_smem_ptr(tile), layout));
    };
    cuda::ptx::tcgen05_mma(cuda::ptx::kind_i8, cuda::ptx::cta_group_1, sums, describe(left, _128{}),
                           describe(right, _16{}),
                           uint32_t(UMMA::make_instr_desc<Left, Right, int32_t, 128, 16, K, K>()), false);
}

// a @ b.T for each signedness of each, side by side. The tensor maps are prefetched.
KERNEL unsigned_bytes(const __grid_constant__ CUtensorMap a, const __grid_constant__ CUtensorMap b,
                      uint32_t *out) {
    namespace ptx = cuda::ptx;
    __shared__ alignas(1024) uint8_t left[128 * 32], right[16 * 32];
    __shared__ uint64_t full, done;
    __shared__ uint32_t base;
    if (threadIdx.x < 32)
        ptx::tcgen05_alloc(ptx::cta_group_1, &base, 64);
    if (threadIdx.x == 0) {
        cute::prefetch_tma_descriptor(&a);
        cute::prefetch_tma_descriptor(&b);
        ptx::mbarrier_init(&full, 1);
        ptx::mbarrier_init(&done, 1);
    }
    pass_on();
    if (threadIdx.x == 0) {
        ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, &full,
                                       sizeof left + sizeof right);
        ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, left, &a, {0, 0}, &full);
        ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, right, &b, {0, 0}, &full);
        while (!ptx::mbarrier_try_wait_parity(&full, 0))
            ;
        multiply_bytes<uint8_t, uint8_t>(left, right, base);
        multiply_bytes<uint8_t, int8_t>(left, right, base + 16);
        multiply_bytes<int8_t, uint8_t>(left, right, base + 32);
        multiply_bytes<int8_t, int8_t>(left, right, base + 48);
        ptx::tcgen05_commit(ptx::cta_group_1, &done);
    }
    while (!ptx::mbarrier_try_wait_parity(&done, 0))
        ;
    ptx::tcgen05_fence_after_thread_sync();
    uint32_t sums[64];
    ptx::tcgen05_ld_32x32b(sums, base + ((threadIdx.x & 96) << 16));
    ptx::tcgen05_wait_ld();
    for (int column = 0; column < 64; column++)
        out[threadIdx.x * 64 + column] = sums[column];
    pass_on();
    if (threadIdx.x < 32)
        ptx::tcgen05_dealloc(ptx::cta_group_1, base, 64);
}
#endif
