"""Tiles that overflow the registers or shared memory, and extents that are no power of two."""

import itertools
import re

import kernels
import ml_dtypes
import numpy as np
import pytest
from kernels import wide
from numpy.testing import assert_array_equal

import tilewright as tw

MATRIX = tw.Tensor[(4096, 4096), tw.float16]


def assert_clean(report):
    assert int(re.search(r"(\d+) bytes spill stores", report)[1]) <= 64
    assert "serializ" not in report


@pytest.mark.parametrize(
    "tiles", [(128, 256, 128), (128, 192, 128), (128, 128, 176), (256, 128, 80)]
)
def test_large_attention_neither_spills_nor_serialises(hopper, normal, tiles):
    depth, rows, keys = tiles
    q, out = (
        normal(1, rows + 8, depth, dtype=np.float16),
        np.zeros((1, rows + 8, depth), np.float16),
    )
    k, v = normal(2, 1, 2 * keys, depth, dtype=np.float16)
    hopper.run(kernels.attention, (2, 1), q, k, v, out, 0.1, *tiles, False)
    kernels.assert_close(out, kernels.attention_reference(q, k, v, 0.1, False))
    assert_clean(hopper.assemble(kernels.attention, q, k, v, out, 0.1, *tiles, False))


@pytest.mark.parametrize("tiles", [(256, 256, 64), (128, 512, 64), (128, 128, 512)])
def test_large_matmuls_stay_pipelined_and_in_registers(hopper, ampere, tiles):
    for gpu in (hopper, ampere):
        assert_clean(gpu.assemble(kernels.matmul, MATRIX, MATRIX, MATRIX, *tiles))
        assert "cp.async" in gpu.source(kernels.matmul, MATRIX, MATRIX, MATRIX, *tiles)


def test_a_kernel_in_parts_sees_its_own_grid_and_makes_small_writes_once(gpu, normal):
    @tw.kernel
    def scale(x, counts):
        tw.store(x, (tw.bid(0), 0), tw.load(x, (tw.bid(0), 0), (512, 256)) * tw.num_blocks(0))
        tw.atomic_add(counts, (tw.bid(0),), 1)

    x, counts = normal(1100, 250), np.zeros(4, np.int32)
    expected = x * 3
    gpu.run(scale, 3, x, counts)
    assert_array_equal(x, expected)
    assert counts.tolist() == [1, 1, 1, 0]


def test_an_atomic_of_block_scope_holds_for_all_the_parts(hopper):
    @tw.kernel(num_ctas=2)
    def histogram(x, counts):
        tw.atomic_add(counts, tw.load(x, (0,), (4096,)), 1, memory_scope=tw.MemoryScope.BLOCK)

    x, counts = np.arange(4096, dtype=np.int32) % 8, np.zeros(8, np.int32)
    hopper.run(histogram, 1, x, counts)
    assert counts.tolist() == [512] * 8
    assert "red.relaxed.gpu" in hopper.source(histogram, x, counts)


def test_a_kernel_whose_parts_would_meet_in_memory_stays_whole(ampere, normal):
    @tw.kernel
    def transpose_in_place(x):
        tw.store(x, (0, 0), tw.transpose(tw.load(x, (0, 0), (256, 256))))

    x = normal(256, 256)
    expected = x.T.copy()
    ampere.run(transpose_in_place, 1, x)
    assert_array_equal(x, expected)


def test_a_kernel_that_overwrites_its_loop_bound_stays_whole(hopper):
    @tw.kernel(num_ctas=2)
    def drain(x, count):
        tile = tw.load(x, (0, 0), (128, 64))
        for _ in range(tw.load(count, (0,), ())):
            tile = tile * 2
        tw.store(x, (0, 0), tile)
        tw.store(count, (0,), 0)

    x = np.ones((128, 64), np.float32)
    hopper.run(drain, 1, x, np.int32([3]))
    assert (x == 8).all()


@pytest.mark.parametrize("columns", [8, 96, 176, 192])
def test_wgmma_is_as_wide_as_the_tile(hopper, columns):
    source = hopper.source(kernels.matmul, MATRIX, MATRIX, MATRIX, 128, columns, 64)
    assert set(re.findall(r"m64n(\d+)k16", source)) == {str(columns)}


def test_padding_is_neither_multiplied_nor_loaded(hopper, ampere, small):
    a, b = small(128, 64, dtype=np.float16), small(64, 256, dtype=np.float16)
    for gpu in (hopper, ampere):
        c = np.zeros((128, 192), np.float16)
        with tw.backend("sim", target=gpu.target), tw.sim.profile() as counters:
            arrays = [tw.to_device(x) for x in (a, b, c)]
            kernels.matmul[1, 1](*arrays, 128, 192, 64)
        assert_array_equal(arrays[2].numpy(), wide(a) @ wide(b[:, :192]))
        assert counters.global_sectors * 32 == a.nbytes + b[:, :192].nbytes + c.nbytes
    source = ampere.source(kernels.matmul, a, b, c, 128, 192, 64)
    warps = int(re.search(r"reqntid (\d+)", source)[1]) // 32
    assert source.count("mma.sync") * warps * 16 * 8 * 16 == 128 * 192 * 64


def test_float8_products_are_added_while_the_next_one_runs(hopper, small):
    a, b = (small(128, 320, dtype=ml_dtypes.float8_e4m3fn) for _ in range(2))
    arguments = a, b.T, np.zeros((128, 128), np.float32), 128, 128, 64
    hopper.run(kernels.matmul, (1, 1), *arguments)
    assert_array_equal(arguments[2], wide(a) @ wide(b.T))
    steps = re.findall(
        r"wait_group.sync|commit_group.sync|add.rn.f32", hopper.source(kernels.matmul, *arguments)
    )
    order = [step[:3] for step, _ in itertools.groupby(steps)]
    assert order == ["wai", "com", "add", "wai", "com", "add", "wai", "add"]
    assert_clean(hopper.assemble(kernels.matmul, *arguments))


@pytest.mark.parametrize("bounds", [(0, 75), (75, 200), (130, 130), (150, 900), (500, 600)])
@pytest.mark.parametrize("tile", [-1, 0, 1])
def test_tma_pads_a_slice_at_its_own_edges(hopper, small, bounds, tile):
    @tw.kernel
    def ragged(a, b, c, first, last, tile):
        left = tw.load(a.slice(0, first, last), (tile, 0), (64, 64))
        product = tw.mma(left, tw.load(b, (0, 0), (64, 64)), tw.zeros((64, 64), tw.float32))
        tw.store(c.slice(0, first, last), (tile, 0), product.astype(tw.float16))
        tw.store(c, (4, 0), product.astype(tw.float16))

    a, b = small(200, 64, dtype=np.float16), small(64, 64, dtype=np.float16)
    c, expected = np.full((2, 320, 64), 9, np.float16)
    part = (a[slice(*bounds)] @ b)[64 * tile :][: 64 * (tile >= 0)]
    expected[bounds[0] + 64 * tile :][: len(part)] = part
    expected[256:] = np.pad(part, ((0, 64 - len(part)), (0, 0)))
    hopper.run(ragged, 1, a, b, c, *bounds, tile)
    assert_array_equal(c[:200], expected[:200])
    assert_array_equal(c[256:], expected[256:])
    sites = tw.candidates(ragged, a, b, c, *bounds, tile, target="h100")
    assert [site.chosen for site in sites if site.op == "load"] == ["tma", "tma"]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
@pytest.mark.parametrize("keeps_old", [False, True])
def test_atomic_adds_move_vectors(gpu, small, dtype, keeps_old):
    @tw.kernel
    def accumulate(x, total, old, KEEPS_OLD: tw.Constant[bool]):
        positions = tw.arange(1024, dtype=tw.int32)
        before = tw.atomic_add(total, positions, tw.load(x, (tw.bid(0),), (1024,)))
        if KEEPS_OLD:
            tw.store(old, (tw.bid(0),), before)

    x, total, old = small(2048, dtype=dtype), np.ones(1000, dtype), np.zeros(2048, dtype)
    gpu.run(accumulate, 2, x, total, old, keeps_old)
    assert_array_equal(wide(total), 1 + wide(x[:1000]) + wide(x[1024:2024]))
    assert not keeps_old or ((old[:1000] == 1) | (old[1024:2024] == 1)).all()
    source = gpu.source(accumulate, x, total, old, keeps_old)
    gpu.assemble(accumulate, x, total, old, keeps_old)
    if gpu.target == "sm_90" or dtype == np.float16:
        assert ("atom." in source) == keeps_old
        assert re.search(r"add\.v4\." if gpu.target == "sm_90" else "f16x2", source)
