"""`mma_scaled` on the block-scaled instructions of sm_100 and sm_120."""

import re

import numpy as np
import pytest
from block_scaling import FORMATS, interleaved, load_elements, random_operand, scaled_matmul
from kernels import Int, poison
from ml_dtypes import float4_e2m1fn, float8_e4m3fn, float8_e8m0fnu
from numpy.testing import assert_array_equal
from ptx.test_blackwell import main_loop

import tilewright as tw


@pytest.fixture
def b200(make_gpu):
    return make_gpu("b200")


@pytest.fixture(params=["b200", "rtx5090"])
def blackwell(request, make_gpu):
    return make_gpu(request.param)


def check_matmul(gpu, name, tiles, shape, arrange=np.asarray, **hints):
    """Returns the launch: the kernel and its arguments."""
    m, n, k = shape
    a, b, c = random_operand(name, m, k), random_operand(name, n, k, 1), poison(m, n)
    arguments = a.stored, arrange(a.scales), b.stored, arrange(b.scales), c, *tiles
    launch = scaled_matmul.replace_hints(**hints), *arguments, FORMATS[name][2]
    gpu.run(launch[0], (-(-m // tiles[0]), -(-n // tiles[1])), *launch[1:])
    assert_array_equal(c, a.values @ b.values.T)
    return launch


def notes(gpu, *launch):
    return " ".join(note.text for note in tw.analyze(*launch, grid=1, target=gpu.target).notes)


@pytest.mark.parametrize("arrange", [interleaved, np.asarray])
@pytest.mark.parametrize("name", FORMATS)
def test_each_format(blackwell, name, arrange):
    launch = check_matmul(blackwell, name, (128, 128, 128), (128, 128, 768), arrange)
    assert "block_scale" in blackwell.source(*launch)
    assert "bf16" not in blackwell.source(*launch)


@pytest.mark.parametrize("name", ["mxfp8", "nvfp4"])
def test_the_code_assembles_with_no_spills(blackwell, name):
    launch = check_matmul(blackwell, name, (128, 128, 128), (128, 128, 128), interleaved)
    assert " 0 bytes spill stores" in blackwell.assemble(*launch)


@pytest.mark.parametrize("name", ["mxfp8", "mxfp4", "nvfp4"])
@pytest.mark.parametrize("blocks", [1, 2])
def test_no_thread_touches_interleaved_scales_or_their_factors(b200, name, blocks):
    rows = 128 * blocks
    hints = {"num_ctas": blocks, "unsigned_scales": name == "nvfp4"}
    launch = check_matmul(b200, name, (rows, 256, 128), (rows, 256, 640), interleaved, **hints)
    loop = main_loop(b200.source(*launch))
    assert f"tcgen05.cp.cta_group::{blocks}" in loop
    assert not re.search(r"bar\.sync|[ls][dt]\.(shared|global)|mbarrier\.arrive\.shared", loop)


@pytest.mark.parametrize(
    ("name", "tiles", "shape", "arrange", "hints"),
    [
        ("mxfp8", (128, 16, 32), (130, 20, 96), np.asarray, {}),
        ("mxfp8", (96, 48, 96), (100, 48, 224), np.asfortranarray, {}),
        ("nvfp4", (192, 192, 192), (190, 180, 400), np.asarray, {}),
        ("mxfp4", (128, 32, 64), (128, 32, 192), np.asfortranarray, {"num_warps": 8}),
        ("mxfp4", (256, 128, 256), (256, 128, 512), interleaved, {}),
        ("mxfp8", (256, 128, 128), (256, 128, 256), interleaved, {"num_warps": 4}),
        ("nvfp4", (128, 384, 128), (128, 384, 256), interleaved, {"num_warps": 4}),
        ("mxfp8", (256, 64, 128), (256, 64, 384), np.asarray, {"num_ctas": 2}),
        ("mxfp8", (128, 128, 1024), (128, 128, 2048), interleaved, {}),
    ],
)
def test_each_shape_in_tensor_memory(b200, name, tiles, shape, arrange, hints):
    assert "block_scale" in b200.source(*check_matmul(b200, name, tiles, shape, arrange, **hints))


@pytest.mark.parametrize("tiles", [(8, 8, 64), (48, 24, 192), (16, 64, 128)])
def test_each_shape_in_registers(make_gpu, tiles):
    gpu = make_gpu("rtx5090")
    assert "block_scale" in gpu.source(*check_matmul(gpu, "nvfp4", tiles, (50, 30, 400)))


@pytest.mark.parametrize("setting", ["tma", "tma,cp.async"])
def test_scales_come_by_any_path(blackwell, monkeypatch, setting):
    monkeypatch.setenv("TILEWRIGHT_GPU_DISABLE", setting)
    launch = check_matmul(blackwell, "mxfp4", (128, 128, 128), (128, 128, 640), interleaved)
    assert "block_scale" in blackwell.source(*launch)


@pytest.mark.parametrize(
    ("target", "tiles", "setting", "cause"),
    [
        ("b200", (64, 32, 64), "", "more than 64 rows"),
        ("b200", (128, 32, 32), "", "64 float4 elements"),
        ("b200", (128, 32, 64), "scales", "TILEWRIGHT_GPU_DISABLE"),
        ("rtx5090", (32, 32, 96), "", "64 float4 elements"),
        ("rtx5090", (32, 32, 64), "scales", "TILEWRIGHT_GPU_DISABLE"),
    ],
)
def test_a_note_says_why_it_is_in_bfloat16(make_gpu, monkeypatch, target, tiles, setting, cause):
    monkeypatch.setenv("TILEWRIGHT_GPU_DISABLE", setting)
    gpu = make_gpu(target)
    launch = check_matmul(gpu, "nvfp4", tiles, (128, 32, 192))
    assert "block_scale" not in gpu.source(*launch)
    assert cause in notes(gpu, *launch)


@tw.kernel
def two_products(a, a_scales, b, b_scales, c):
    first, second = tw.zeros((128, 256), tw.float32), tw.ones((128, 256), tw.float32)
    for k in range(a.shape[1] // 32):
        left = load_elements(a, (0, k), 128, 64), tw.load(a_scales, (0, k), (128, 2))
        right = load_elements(b, (0, k), 256, 64).transpose()
        scales = tw.load(b_scales, (0, k), (256, 2)).transpose()
        first = tw.mma_scaled(*left, right, scales, first)
        second = tw.mma_scaled(*left, right, scales, second)
    tw.atomic_add(c, (tw.zeros((1, 1), tw.int32),) * 2, tw.sum(first + second, keepdims=True))


def test_scales_give_way_if_the_sums_fill_tensor_memory(b200):
    a, b = random_operand("mxfp4", 128, 128), random_operand("mxfp4", 256, 128, 1)
    launch = *a[:2], *b[:2], np.zeros((1, 1), "f4")
    b200.run(two_products, 1, *launch)
    assert launch[-1] == (2 * a.values @ b.values.T + 1).sum()
    assert "kind::f16" in b200.source(two_products, *launch)
    assert "do not fit tensor memory" in notes(b200, two_products, *launch)


@tw.kernel
def from_bytes(a, a_scales, c):
    """Everything is stored as uint8."""
    sums = tw.zeros((128, 128), tw.float32)
    for k in range(a.shape[1] // 128):
        flat = tw.load(a, (0, k), (128, 128)).reshape((-1,))
        left = tw.unpack_from_bytes(flat, tw.float8_e4m3fn).reshape((128, 128))
        digits = tw.load(a_scales, (0, k, 0, 0), (1, 1, 32, 16)).reshape((32, 4, 4))
        scales = tw.bitcast(digits.permute((1, 0, 2)).reshape((128, 4)), tw.float8_e8m0fnu)
        sums = tw.mma_scaled(left, scales, left.transpose(), scales.transpose(), sums)
    tw.store(c, (0, 0), sums)


def test_a_bitcast_of_bytes_is_free(b200):
    a, c = random_operand("mxfp8", 128, 384), poison(128, 128)
    launch = a.stored.view("u1"), interleaved(a.scales).view("u1").reshape(1, 3, 32, 16), c
    b200.run(from_bytes, 1, *launch)
    assert_array_equal(c, a.values @ a.values.T)
    assert "ld.shared" not in main_loop(b200.source(from_bytes, *launch))


@tw.kernel
def quantising(x, pairs, pair_scales, c, ROWS: Int):
    """The left factor and its scales are computed. The right one has its pairs along its rows."""
    runs = tw.load(x, (0, 0), (ROWS, 128)).reshape((ROWS, 4, 32))
    scales = tw.max(runs, 2, keepdims=True) / 4
    left = (runs / scales).astype(tw.float4_e2m1fn).reshape((ROWS, 128))
    left_scales = scales.reshape((ROWS, 4)).astype(tw.float8_e8m0fnu)
    right = load_elements(pairs, (0, 0), 128, 32)
    right_scales = tw.load(pair_scales, (0, 0), (4, 32))
    sums = tw.load(c, (0, 0), (ROWS, 32))
    tw.store(c, (0, 0), tw.mma_scaled(left, left_scales, right, right_scales, sums))


def test_factors_that_are_computed_or_packed_the_other_way(blackwell):
    random = np.random.default_rng(0)
    x = random.integers(-4, 5, (128, 4, 32)).astype("f4")
    x[..., 0] = 4
    x = (x * np.exp2(random.integers(-2, 3, (128, 4, 1)), dtype="f4")).reshape(128, 128)
    nibbles = random.integers(0, 16, (128, 32), np.uint8)
    scales, c = np.exp2(random.integers(-2, 3, (4, 32))), np.ones((128, 32), "f4")
    launch = x, nibbles[:, ::2] | nibbles[:, 1::2] << 4, scales.astype(float8_e8m0fnu), c, 128
    blackwell.run(quantising, 1, *launch)
    assert_array_equal(c, 1 + x @ (nibbles.view(float4_e2m1fn).astype("f8") * scales.repeat(32, 0)))
    assert "block_scale" in blackwell.source(quantising, *launch)


@tw.kernel
def batched(a, a_scales, b, b_scales, c):
    left = load_elements(a, (0, 0), 16, 64)
    right = tw.load(b, (0, 0, 0), (3, 64, 8))
    scales = tw.load(a_scales, (0, 0), (16, 2)), tw.load(b_scales, (0, 0, 0), (3, 2, 8))
    zeros = tw.zeros((3, 16, 8), tw.float32)
    tw.store(c, (0, 0, 0), tw.mma_scaled(left, scales[0], right, scales[1], zeros))


def test_a_batch_shares_one_factor(backend, make_gpu):
    a, b = random_operand("mxfp4", 16, 64), random_operand("mxfp4", 24, 64, 1)
    elements = (b.values / b.scales.astype("f8").repeat(32, 1)).astype(float4_e2m1fn)
    right, scales, values = (x.reshape(3, 8, -1).transpose(0, 2, 1) for x in (elements, *b[1:]))
    for run in (batched[1], lambda *launch: make_gpu("rtx5090").run(batched, 1, *launch)):
        c = poison(3, 16, 8)
        run(a.stored, a.scales, right, scales, c)
        assert_array_equal(c, a.values @ values)


def test_extreme_scales(blackwell):
    a, b = (np.ones((rows, 32), float8_e4m3fn) for rows in (128, 16))
    powers = np.resize([-127, -100, 0, 100, 119, np.nan], (128, 1))
    scales, c = np.exp2(powers).astype(float8_e8m0fnu), poison(128, 16)
    others = np.full((16, 1), 2, float8_e8m0fnu)
    blackwell.run(scaled_matmul, 1, a, scales, b, others, c, 128, 16, 32, 32)
    assert_array_equal(c, 64 * np.exp2(powers).repeat(16, 1))


def times(operand, multipliers):
    """An NVFP4 operand with each of its scales multiplied."""
    scales = (operand.scales.astype("f8") * multipliers).astype(float8_e4m3fn)
    return operand._replace(scales=scales, values=operand.values * multipliers.repeat(16, 1))


@pytest.mark.parametrize(
    ("tiles", "arrange", "hints"),
    [
        ((128, 128, 128), interleaved, {}),
        ((256, 128, 64), interleaved, {"num_ctas": 2}),
        ((96, 24, 192), np.asarray, {}),
        ((128, 16, 64), np.asfortranarray, {"num_warps": 8}),
    ],
)
def test_negative_scales(blackwell, tiles, arrange, hints):
    """The trips have: many, none, one on the left, one -0 on the right, and a NaN with its sign."""
    (m, n, k), random = tiles, np.random.default_rng(0)
    left, right = (np.ones((rows, 5, k // 16)) for rows in (m, n))
    for multipliers in left, right:
        multipliers[:, 0] = random.choice([-1, 1, -0.0, -(2.0**-3)], multipliers[:, 0].shape)
    left[-1, 2, -1], right[5, 3, 1], left[9, 4, 2] = -1, -0.0, np.copysign(np.nan, -1)
    a = times(random_operand("nvfp4", m, 5 * k), left.reshape(m, -1))
    b = times(random_operand("nvfp4", n, 5 * k, 1), right.reshape(n, -1))
    kernel, c = scaled_matmul.replace_hints(**hints), np.zeros((m, n), "f4")
    launch = a.stored, arrange(a.scales), b.stored, arrange(b.scales), c, *tiles, 16
    blackwell.run(kernel, 1, *launch)
    assert_array_equal(c, a.values @ b.values.T)
    assert "block_scale" in blackwell.source(kernel, *launch)


def test_unsigned_scales_promises_that_no_scale_is_negative(blackwell):
    a, c = random_operand("nvfp4", 128, 64), poison(128, 128)
    launch, promising = (
        (*a[:2], *a[:2], c, 128, 128, 64, 16),
        scaled_matmul.replace_hints(unsigned_scales=True),
    )
    assert notes(blackwell, scaled_matmul, *launch).count("unsigned_scales=True") == 1
    assert "negative" not in notes(blackwell, promising, *launch)
    a.scales[77, 2] = -1
    check_matmul(blackwell, "nvfp4", (128, 128, 128), (128, 128, 256), unsigned_scales=True)
    with (
        tw.backend("sim", target=blackwell.target),
        pytest.raises(tw.sim.SimulationError, match="negative"),
    ):
        promising[1](*launch)


def test_a_report_counts_each_float4_and_its_higher_rate():
    def report(name):
        a = random_operand(name, 128, 8192)
        launch = (a.stored, interleaved(a.scales)) * 2 + (poison(128, 128), 128, 128, 256, 32)
        return tw.analyze(scaled_matmul, *launch, grid=1, target="b200")

    narrow, wide = report("mxfp4"), report("mxfp8")
    assert narrow.flops == wide.flops == 2 * 128 * 128 * 8192
    assert narrow.compute_ns == wide.compute_ns / 2


def test_a_report_leaves_out_the_path_for_negative_scales():
    a = random_operand("nvfp4", 128, 1024)
    launch = (a.stored, interleaved(a.scales)) * 2 + (poison(128, 128), 128, 128, 128, 16)
    signed, unsigned = (
        tw.analyze(kernel, *launch, grid=1, target="b200")
        for kernel in (scaled_matmul, scaled_matmul.replace_hints(unsigned_scales=True))
    )
    assert signed.flops == 2 * 128 * 128 * 1024
    assert not any("branch" in note.text for note in signed.notes)
    assert signed.traffic["rmem"].read < unsigned.traffic["rmem"].read + a.stored.size
    assert signed.peak["rmem"] < unsigned.peak["rmem"] + a.scales.size
    sites = tw.candidates(scaled_matmul, *launch, target="b200")
    assert [site.op for site in sites].count("matmul") == 1


@tw.kernel
def through_float4(x, pairs, halves):
    small = tw.load(x, 0, 1024).astype(tw.float4_e2m1fn)
    tw.store(pairs, 0, tw.pack_to_bytes(small))
    tw.store(halves, 0, small.astype(tw.float16))


def test_casts_of_float4_are_instructions(blackwell):
    x = np.r_[-np.inf, np.inf, -0.0, np.nan, np.arange(-510, 510) / 64].astype("f4")
    launch = x, np.zeros(512, np.uint8), poison(1024, dtype="f2")
    blackwell.run(through_float4, 1, *launch)
    small = np.where(np.isnan(x), 0, x).astype(float4_e2m1fn)
    assert_array_equal(launch[1], small.view("u1")[::2] | small.view("u1")[1::2] << 4)
    assert_array_equal(launch[2].view("u2"), small.astype("f2").view("u2"))
    source = blackwell.source(through_float4, *launch)
    assert "cvt.rn.satfinite.e2m1x2.f32" in source
    assert "cvt.rn.f16x2.e2m1x2" in source
    blackwell.assemble(through_float4, *launch)


@tw.kernel
def unlike_runs(a, b, b_scales, c):
    """The left scales are one constant, with runs twice as long as the right ones."""
    scales = tw.full((128, 2), 4, tw.float8_e8m0fnu), tw.load(b_scales, (0, 0), (16, 4)).transpose()
    left, right = load_elements(a, (0, 0), 128, 64), load_elements(b, (0, 0), 16, 64).transpose()
    zeros = tw.zeros((128, 16), tw.float32)
    tw.store(c, (0, 0), tw.mma_scaled(left, scales[0], right, scales[1], zeros))


def test_each_side_has_its_own_length_of_run(backend):
    a, b = random_operand("mxfp4", 128, 64), random_operand("mxfp4", 16, 64, 1)
    left, right = (x.values / x.scales.astype("f8").repeat(32, 1) for x in (a, b))
    scales, c = np.exp2(np.arange(64) % 5).reshape(16, 4), poison(128, 16)
    unlike_runs[1](a.stored, b.stored, scales.astype(float8_e8m0fnu), c)
    assert_array_equal(c, 4 * left @ (right * scales.repeat(16, 1)).T)
