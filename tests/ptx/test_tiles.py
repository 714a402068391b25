"""Changes of shape and layout, reductions and scans, on tiles of every size."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw


def check(gpu, shape, function, reference, dtype=np.int32, **hints):
    @tw.kernel(**hints)
    def apply(x, out):
        result = function(tw.load(x, (0,) * x.ndim, shape))
        tw.store(out, (0,) * out.ndim, result)

    x = np.random.default_rng(0).integers(-99, 99, shape).astype(dtype)
    expected = np.asarray(reference(x))
    out = np.zeros(expected.shape, expected.dtype)
    counters = gpu.run(apply, 1, x, out)
    assert_array_equal(out, expected)
    return counters, gpu.source(apply, x, out)


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.float16, np.float64])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [((2, 2), (1, 0)), ((96, 5), (1, 0)), ((8, 32, 16), (2, 0, 1)), ((2,) * 9, range(8, -1, -1))],
)
def test_permutations_have_no_bank_conflicts(gpu, dtype, shape, axes):
    axes = tuple(axes)
    counters, _ = check(gpu, shape, lambda t: t.permute(axes), lambda x: x.transpose(axes), dtype)
    assert counters.bank_conflicts == 0


@pytest.mark.parametrize(
    ("shape", "other"),
    [((96,), (12, 8)), ((96,), (8, 12)), ((3, 5, 7), (15, 7)), ((100, 300), (300, 100))],
)
def test_reshapes_that_move_padding(gpu, shape, other):
    check(gpu, shape, lambda t: t.reshape(other), lambda x: x.reshape(other))


def test_a_tile_larger_than_shared_memory_is_transposed_in_rounds(gpu):
    check(gpu, (256, 256), lambda t: t + tw.transpose(t), lambda x: x + x.T)


@pytest.mark.parametrize(
    ("take", "stays_in_registers"),
    [
        (lambda t: t[32:], True),
        (lambda t: t[:, 1::2], True),
        (lambda t: t[16:40, 3::4], True),
        (lambda t: t[1:], False),
        (lambda t: t[:, 5:60:3], False),
        (lambda t: t[7:8, 9:10], False),
    ],
)
def test_slices(ampere, take, stays_in_registers):
    _, source = check(ampere, (64, 64), take, take)
    assert ("shared" not in source) == stays_in_registers


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("shape", [(64, 64), (3, 5), (1024, 1)])
def test_concatenation(ampere, shape, axis):
    check(
        ampere,
        shape,
        lambda t: tw.concat([t, -t, t + 1], axis=axis),
        lambda x: np.concatenate([x, -x, x + 1], axis),
    )


def compose(slope, offset, next_slope, next_offset):
    """Composition of affine maps, which does not commute."""
    return slope * next_slope, offset * next_slope + next_offset


def composed_prefixes(x, axis):
    steps = [(row | 1, row) for row in np.moveaxis(x, axis, 0)[..., None]]
    prefixes = [steps[0]]
    for step in steps[1:]:
        prefixes.append(compose(*prefixes[-1], *step))
    return np.moveaxis(np.stack([offset[..., 0] for _, offset in prefixes]), 0, axis)


SHAPES = [((1,), 0), ((1000,), 0), ((4096,), 0), ((96, 20), 0), ((96, 20), 1), ((4, 64, 8), 1)]


@pytest.mark.parametrize("warps", [1, 4, 32])
@pytest.mark.parametrize(("shape", "axis"), SHAPES)
def test_a_reduction_keeps_its_operands_in_order(ampere, shape, axis, warps):
    check(
        ampere,
        shape,
        lambda t: tw.reduce((t | 1, t), axis, compose, (1, 0), keepdims=True)[1],
        lambda x: composed_prefixes(x, axis).take([-1], axis),
        num_warps=warps,
    )


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(("dtype", "warps"), [(np.int8, 32), (np.int16, 1), (np.int64, 4)])
@pytest.mark.parametrize(("shape", "axis"), SHAPES)
def test_a_scan_keeps_its_operands_in_order(ampere, shape, axis, dtype, warps, reverse):
    flip = functools.partial(np.flip, axis=axis) if reverse else np.asarray
    check(
        ampere,
        shape,
        lambda t: tw.scan((t | 1, t), axis, compose, (1, 0), reverse=reverse)[1],
        lambda x: flip(composed_prefixes(flip(x), axis)),
        dtype,
        num_warps=warps,
    )


def test_rows_that_fit_a_warp_are_reduced_without_shared_memory(ampere):
    _, source = check(
        ampere,
        (16, 512),
        lambda t: t - tw.max(t, 1, keepdims=True),
        lambda x: x - x.max(1, keepdims=True),
    )
    assert "shfl.sync" in source
    assert "shared" not in source


def test_halves_are_added_in_pairs(gpu):
    _, source = check(gpu, (1024,), lambda t: t + t, lambda x: x + x, np.float16)
    assert source.count("add.rn.f16x2") == 4
    assert "{%h" not in source


def test_a_tile_too_large_for_a_block_is_refused_with_the_numbers(ampere):
    with pytest.raises(tw.TileUnsupportedFeatureError, match=r"1048576 elements.*524288"):
        check(ampere, (513, 513), lambda t: t, lambda x: x)


@pytest.mark.parametrize("first", [-200, -64, -63, 0, 63, 64, 2**31 - 100])
@pytest.mark.parametrize(
    "mask",
    [
        lambda where, rows, columns, x: where(rows >= columns, x, 0),
        lambda where, rows, columns, x: where(rows > columns, x, 0),
        lambda where, rows, columns, x: where(rows < columns, 0, x),
        lambda where, rows, columns, x: where(rows <= columns, 0, x),
        lambda where, rows, columns, x: where((columns <= rows) & (rows < columns + 150), x, 0),
        lambda where, rows, columns, x: where((columns > rows) | (columns < -20), 0, x),
    ],
)
def test_masks_are_skipped_only_where_they_hide_nothing(ampere, mask, first):
    @tw.kernel
    def masked(x, out, first):
        rows = tw.arange(64, dtype=tw.int32)[:, None] + 64
        for j in range(3):
            columns = first + j + tw.arange(128, dtype=tw.int32)[None, :]
            tw.store(out, (j, 0), mask(tw.where, rows, columns, tw.load(x, (j, 0), (64, 128))))

    x, out = np.ones((192, 128), np.int32), np.full((192, 128), 9, np.int32)
    ampere.run(masked, 1, x, out, first)
    rows, columns = np.arange(64, 128)[:, None], np.arange(128, dtype=np.int32) + np.int32(first)
    assert_array_equal(out, np.vstack([mask(np.where, rows, columns + j, 1) for j in range(3)]))


def test_too_much_code_is_refused_with_the_number(ampere):
    @tw.kernel
    def endless(x):
        tile = tw.load(x, (0,), (2**19,))
        for _ in tw.static_iter(range(600)):
            tile = tile * tile + tile * 3
        tw.store(x, (0,), tile - tw.sum(tile))

    with pytest.raises(tw.TileUnsupportedFeatureError, match="more than 524288 GPU instructions"):
        ampere.source(endless, np.zeros(4, np.float32))
