"""Every way of multiplying tiles gives NumPy's answer, exactly."""

import kernels
import ml_dtypes
import numpy as np
import pytest
from kernels import poison, wide
from numpy.testing import assert_array_equal

import tilewright as tw

Int = tw.Constant[int]
BFLOAT16, E4M3, E5M2 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2


def product_kernel(operand=None, **hints):
    @tw.kernel(**hints)
    def product(a, b, c, TM: Int, TN: Int, TK: Int):
        i, j = tw.bid(0), tw.bid(1)
        total = tw.zeros((TM, TN), c.dtype)
        for k in range(tw.cdiv(a.shape[1], TK)):
            left, right = tw.load(a, (i, k), (TM, TK)), tw.load(b, (k, j), (TK, TN))
            if operand is not None:
                left, right = left.astype(operand), right.astype(operand)
            total = tw.mma(left, right, total)
        tw.store(c, (i, j), total)

    return product


def check_product(gpu, kernel, a, b, tiles, total=np.float32):
    c = np.full((a.shape[0], b.shape[1]), 77, total)
    grid = tw.cdiv(c.shape[0], tiles[0]), tw.cdiv(c.shape[1], tiles[1])
    counters = gpu.run(kernel, grid, a, b, c, *tiles)
    assert_array_equal(c, wide(a) @ wide(b))
    return counters, (kernel, a, b, c, *tiles)


@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
@pytest.mark.parametrize("tiles", [(64, 16, 16), (64, 32, 32), (128, 64, 64), (64, 128, 128)])
def test_each_swizzle_and_transposition(gpu, small, orders, tiles):
    a = np.asarray(small(136, 272, dtype=np.float16), order=orders[0])
    b = np.asarray(small(272, 72, dtype=np.float16), order=orders[1])
    counters, _ = check_product(gpu, product_kernel(), a, b, tiles)
    assert counters.bank_conflicts == 0


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(
    ("dtype", "total", "instructions"),
    [
        (BFLOAT16, np.float32, ["fma.rn.f32", "m16n8k16.row.col.f32.bf16", "k16.f32.bf16"]),
        (np.float16, np.float16, ["m16n8k8.row.col.f32.f16", "m16n8k16", "m64n64k16"]),
        (E4M3, np.float32, ["m16n8k8", "m16n8k16", "k32.f32.e4m3.e4m3"]),
        (E5M2, np.float32, ["m16n8k8", "m16n8k16", "k32.f32.e5m2.e5m2"]),
        (np.int8, np.int32, ["mad.lo.s32", "m16n8k32.row.col.s32.s8", "k32.s32.s8.s8"]),
        (np.float32, np.float32, ["fma.rn.f32"] * 3),
        (np.float64, np.float64, ["fma.rn.f64"] * 3),
    ],
)
def test_each_dtype(gpu, small, order, dtype, total, instructions):
    a, b = small(80, 96, dtype=dtype), np.asarray(small(96, 48, dtype=dtype), order=order)
    _, launch = check_product(gpu, product_kernel(), a, b, (64, 64, 32), total)
    assert instructions[["sm_75", "sm_80", "sm_90"].index(gpu.target)] in gpu.source(*launch)
    gpu.assemble(*launch)


@pytest.mark.parametrize("order", ["C", "F"])
def test_tfloat32_is_cast_from_a_pipelined_load(gpu, small, order):
    a, b = small(80, 96), np.asarray(small(96, 48), order=order)
    counters, launch = check_product(gpu, product_kernel(tw.tfloat32), a, b, (64, 64, 32))
    source = gpu.source(*launch)
    assert ("tf32.tf32" in source and "cp.async" in source) == (gpu.target != "sm_75")
    assert counters.bank_conflicts == 0
    gpu.assemble(*launch)


def test_float32_keeps_every_bit(gpu):
    a, b = np.full((64, 32), 1 + 2.0**-20, np.float32), np.eye(32, dtype=np.float32)
    check_product(gpu, product_kernel(), a, b, (64, 32, 32))


def test_signed_times_unsigned_bytes(gpu):
    random = np.random.default_rng(0)
    a = random.integers(-128, 128, (32, 64)).astype(np.int8)
    b = random.integers(0, 256, (64, 32)).astype(np.uint8)
    check_product(gpu, product_kernel(), a, b, (32, 32, 64), np.int32)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(
    "tiles",
    [(1, 1, 1), (1, 64, 32), (64, 1, 16), (2, 4, 16), (8, 8, 8), (16, 8, 4), (96, 48, 48),
     (65, 17, 21), (3, 5, 100), (64, 24, 40), (16, 16, 1000), (128, 128, 100)],
)  # fmt: skip
def test_tiles_of_any_shape(gpu, small, dtype, tiles):
    m, n, k = (extent + extent // 2 for extent in tiles)
    a, b = small(m, k, dtype=dtype), small(k, n, dtype=dtype)
    check_product(gpu, product_kernel(), a, b, tiles)


def test_padding_of_the_contraction_adds_nothing(gpu, small):
    @tw.kernel
    def shifted(a, b, c):
        left, right = 1 / tw.load(a, (0, 0), (64, 24)), tw.load(b, (0, 0), (24, 16)) + 1
        tw.store(c, (0, 0), tw.mma(left, right, tw.zeros((64, 16), tw.float32)))

    a, b = np.full((64, 24), 0.5, np.float16), small(24, 16, dtype=np.float16)
    c = kernels.poison(64, 16)
    gpu.run(shifted, 1, a, b, c)
    assert_array_equal(c, 1 / wide(a) @ (wide(b) + 1))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(
    "shape", [(1, 64, 32, 16), (2, 32, 16, 32), (3, 5, 7, 20), (16, 16, 8, 16)]
)
def test_batches(gpu, small, dtype, shape):
    @tw.kernel
    def batched(a, b, c, B: Int, M: Int, N: Int, K: Int):
        left, right = tw.load(a, (0, 0, 0), (B, M, K)), tw.load(b, (0, 0, 0), (B, K, N))
        tw.store(c, (0, 0, 0), tw.mma(left, right, tw.load(c, (0, 0, 0), (B, M, N))))

    batch, m, n, k = shape
    a, b, c = small(batch, m, k, dtype=dtype), small(batch, k, n, dtype=dtype), small(batch, m, n)
    expected = wide(a) @ wide(b) + c
    gpu.run(batched, 1, a, b, c, *shape)
    assert_array_equal(c, expected)


@pytest.mark.parametrize("warps", [1, 2, 4, 8, 16, 32])
@pytest.mark.parametrize("tiles", [(64, 32, 16), (128, 256, 32)])
def test_any_number_of_warps(hopper, small, warps, tiles):
    a, b = small(128, 64, dtype=np.float16), small(64, 256, dtype=np.float16)
    _, launch = check_product(hopper, product_kernel(num_warps=warps), a, b, tiles)
    if warps >= 4:
        hopper.assemble(*launch)


@pytest.mark.parametrize("stages", [1, 2, 3, 7, 16])
@pytest.mark.parametrize("depth", [0, 32, 64, 352])
def test_any_number_of_stages_and_trips(gpu, small, stages, depth):
    a, b = small(64, 352, dtype=np.float16)[:, :depth], small(depth, 64, dtype=np.float16)
    check_product(gpu, product_kernel(num_stages=stages), a, b, (64, 64, 32))


@pytest.mark.parametrize(
    ("view", "copy"),
    [
        (np.s_[:, :64], "cp.async.bulk"),
        (np.s_[::-1, :64], "cp.async.cg"),
        (np.s_[:, 1:65], "ld.global"),
        (np.s_[:, ::2], "ld.global"),
    ],
)
def test_arrays_that_tma_cannot_take_fall_back(hopper, small, view, copy):
    a, b = (small(64, 128, dtype=np.float16)[view] for _ in range(2))
    _, launch = check_product(hopper, product_kernel(), a, b, (64, 64, 32))
    assert copy in hopper.source(*launch)
    assert "wgmma" in hopper.source(*launch)


@pytest.mark.parametrize("grid", [(1, 1), (3, 8), (2, 9), (5, 19)])
def test_reordered_blocks_still_cover_the_grid(ampere, small, grid):
    a, b = small(16 * grid[0], 16, dtype=np.float16), small(16, 8 * grid[1], dtype=np.float16)
    check_product(ampere, product_kernel(), a, b, (16, 8, 16))


def test_stages_give_way_until_the_tiles_fit(gpu, small):
    depth = {"sm_75": 128, "sm_80": 256, "sm_90": 256}[gpu.target]
    a, b = small(128, 512, dtype=np.float16), small(512, 128, dtype=np.float16)
    check_product(gpu, product_kernel(num_stages=4), a, b, (128, 128, depth))


@pytest.mark.parametrize("depth", [512, 260])
def test_a_contraction_too_long_for_shared_memory_goes_in_pieces(gpu, small, depth):
    a, b = small(128, 512, dtype=np.float16), small(512, 128, dtype=np.float16)
    check_product(gpu, product_kernel(), a, b, (128, 128, depth))


def test_tiles_that_cannot_fit_are_refused_with_the_numbers(ampere):
    a = np.zeros((512, 512), np.float16)
    with pytest.raises(tw.TileUnsupportedFeatureError, match=r"262656 bytes.*a100.*166912"):
        ampere.source(kernels.matmul, a, a, a.copy(), 4096, 8, 32)


@pytest.mark.parametrize("tiles", [(128, 128, 64), (128, 256, 64)])
def test_matmul_neither_spills_nor_serialises(gpu, tiles):
    a, b, c = (np.zeros((512, 512), np.float16) for _ in range(3))
    report = gpu.assemble(kernels.matmul, a, b, c, *tiles)
    assert " 0 bytes spill stores" in report
    assert "serializ" not in report


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("tiles", [(64, 64, 64), (128, 128, 64), (128, 128, 128), (32, 16, 32)])
def test_attention(gpu, normal, causal, tiles):
    q, k, v = (normal(1, 256, tiles[0], dtype=np.float16) for _ in range(3))
    out = kernels.poison(*q.shape, dtype=np.float16)
    arguments = q, k, v, out, 0.1, *tiles, causal
    counters = gpu.run(kernels.attention, (256 // tiles[1], 1), *arguments)
    kernels.assert_close(out, kernels.attention_reference(q, k, v, 0.1, causal))
    assert counters.bank_conflicts == 0
    if causal:
        report = gpu.assemble(kernels.attention, *arguments)
        assert " 0 bytes spill stores" in report
        assert "serializ" not in report


def test_attention_multiplies_during_its_softmax_and_skips_idle_rescaling(hopper):
    q, k, v, out = (np.zeros((1, 256, 128), np.float16) for _ in range(4))
    source = hopper.source(kernels.attention, q, k, v, out, 0.1, 128, 128, 64, False)
    softmax, rescaling = source.index("ex2.approx"), source.index("vote.sync")
    assert source.index("m64n128k16") < source.index("wait_group.sync.aligned 1") < softmax
    assert "wait_group.sync.aligned 0" in source[softmax:rescaling]


def test_shared_memory_is_not_reused_while_wgmma_reads_it(hopper, small):
    @tw.kernel
    def twice(a, b, c):
        left, right = tw.load(a, (0, 0), (64, 64)) + 1, tw.load(b, (0, 0), (64, 16)) + 1
        tw.store(c, (0, 0), tw.mma(left, right, tw.zeros((64, 16), tw.float32)).reshape((16, 64)))

    a, b, c = small(64, 64, dtype=np.float16), small(64, 16, dtype=np.float16), small(64, 16).T
    hopper.run(twice, 1, a, b, c)
    assert_array_equal(c, ((wide(a) + 1) @ (wide(b) + 1)).reshape(16, 64))


@pytest.mark.parametrize("exponents", [(-20, 20), (-149, 128)], ids=["moderate", "extreme"])
def test_a_product_divided_by_its_rows_is_rounded_once(ampere, exponents):
    @tw.kernel
    def normalised(x, divisors, out):
        nothing, at = tw.zeros((64, 16), tw.float16), (tw.bid(0), 0)
        product = tw.mma(nothing, tw.transpose(nothing), tw.zeros((64, 64), tw.float32))
        tw.store(out, at, (tw.load(x, at, (64, 64)) - product) / tw.load(divisors, at, (64, 1)))

    random = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        x, divisors = (
            np.ldexp(random.uniform(-1, 1, shape), random.integers(*exponents, shape)).astype("f")
            for shape in [(1024, 64), (1024, 1)]
        )
        x[:, 5:7], x[:64, :2], x[64, :3] = (0, -0.0), (np.inf, np.nan), 3 * 2.0**-149
        divisors[[16, 17, 18, 19, 64], 0] = 0, -0.0, np.inf, np.nan, 6
        divisors[512:] = abs(divisors[512:])
        expected, out = x / divisors, kernels.poison(1024, 64)
    ampere.run(normalised, 16, x, divisors, out)
    assert_array_equal(out, expected)
    assert_array_equal(np.signbit(out[out == 0]), np.signbit(expected[out == 0]))
    assert "fma.rm.f32" in ampere.source(normalised, x, divisors, out)


@pytest.mark.parametrize("target", ["h100", "b200"])
@pytest.mark.parametrize("half", [0, 1])
def test_a_factor_narrower_than_the_swizzled_rows_that_it_is_cut_from(
    make_gpu, small, target, half
):
    @tw.kernel
    def product(a, b, c):
        right = tw.extract(tw.load(b, (0, 0), (64, 64)), (0, half), (64, 32))
        tw.store(
            c, (0, 0), tw.mma(tw.load(a, (0, 0), (64, 64)), right, tw.zeros((64, 32), c.dtype))
        )

    (a, b), c = small(2, 64, 64, dtype=np.float16), kernels.poison(64, 32)
    make_gpu(target).run(product, 1, a, b, c)
    assert_array_equal(c, wide(a) @ wide(b[:, 32 * half : 32 * half + 32]))


@pytest.mark.parametrize("target", ["a100", "h100"])
@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32])
def test_computed_bytes_are_turned_with_no_bank_conflicts(make_gpu, small, target, dtype):
    @tw.kernel
    def product(a, b, c):
        total = tw.zeros((64, 128), tw.int32)
        for k in range(2):
            right = (tw.load(b, (k, 0), (64, 128)) + 1).astype(tw.int8)
            total = tw.mma(tw.load(a, (0, k), (64, 64)), right, total)
        tw.store(c, (0, 0), total)

    a, b, c = small(64, 128, dtype=np.int8), small(128, 128, dtype=dtype), np.zeros((64, 128), "i4")
    counters = make_gpu(target).run(product, 1, a, b, c)
    assert_array_equal(c, wide(a) @ (wide(b) + 1))
    assert counters.bank_conflicts == 0


@pytest.mark.parametrize("target", ["h100", "b200"])
def test_a_factor_whose_rows_are_merged_from_runs_of_16_bytes(make_gpu, small, target):
    @tw.kernel
    def blocked(a, b, c):
        left = tw.load(a, (0, 0, 0), (8, 32, 8)).permute((0, 2, 1)).reshape((64, 32))
        zeros = tw.zeros((64, 64), tw.float32)
        tw.store(c, (0, 0), tw.mma(left, tw.load(b, (0, 0), (32, 64)), zeros))

    a, b, c = small(8, 32, 8, dtype=np.float16), small(32, 64, dtype=np.float16), poison(64, 64)
    make_gpu(target).run(blocked, 1, a, b, c)
    assert_array_equal(c, wide(a).transpose(0, 2, 1).reshape(64, 32) @ wide(b))
