"""Reductions down the columns of a matrix, and the blocks and tiles that they get."""

import numpy as np
import pytest

import tilewright as tw


def down_columns(x):
    return x.sum(0), x.argmax(0), x.cumsum(0), x[:, 0] @ x, x - x.max(0)


@pytest.mark.parametrize("dtype", [np.float32, np.int16])
@pytest.mark.parametrize("shape", [(768, 512), (1100, 300), (1331, 250)])
def test_they_are_exact_on_small_integers(shape, dtype):
    x = np.random.default_rng(0).integers(-4, 5, shape).astype(dtype)
    with tw.backend("cpu"):
        results = tw.jit(down_columns)(x)
    for result, expected in zip(results, down_columns(x), strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize(("shape", "width"), [((768, 3072), 32), ((20000, 300), 100)])
def test_a_cpus_tiles_are_wide_and_leave_no_edge(shape, width):
    @tw.jit
    def total(x):
        return x.sum(0)

    report = tw.analyze(total, tw.Tensor[shape, tw.float32], target="cpu")
    assert [kernel.blocks for kernel in report.kernels] == [shape[1] // width]


def test_a_cpus_tiles_stay_wide_under_two_reductions():
    total = tw.jit(lambda x: x.sum((0, 1)))
    report = tw.analyze(total, tw.Tensor[(16, 256, 4096), tw.float32], target="cpu")
    assert report.kernels[0].blocks <= 4096 // 64


# Each with the most times that it may read its argument. Tiles of a product share their factors.
TALL = {
    "sum": (lambda x: x.sum(0), 1),
    "position": (lambda x: x.argmin(0), 1),
    "extremes": (lambda x: (x.max(0), x.min(0), np.abs(x).sum(0)), 1),
    "transposed": (lambda x: (x.T * 2).sum(1), 1),
    "gram matrix": (lambda x: x.T @ x, 4),
    "range": (lambda x: (x - x.min(0)) * (x.max(0) - x.min(0)), 2),
    "deviations": (lambda x: np.abs(x - x.max(0)).sum(0), 2),
}


@pytest.mark.parametrize("shape", [(72_000, 16), (70_001, 17)])
@pytest.mark.parametrize("name", TALL)
def test_a_tall_table_is_exact_on_small_integers(backend, name, shape):
    function, _ = TALL[name]
    x = np.random.default_rng(0).integers(1, 9, shape).astype(np.float32)
    x[-1, 0], x[:, 1] = 0, -x[:, 1]
    np.testing.assert_array_equal(tw.jit(function)(x), function(x), strict=True)


@pytest.mark.parametrize(("target", "least"), [("cpu", 16), ("h100", 132)])
@pytest.mark.parametrize("rows", [500_000, 500_009])
@pytest.mark.parametrize("name", TALL)
def test_many_blocks_share_each_pass_over_a_tall_table(name, rows, target, least):
    function, passes = TALL[name]
    report = tw.analyze(tw.jit(function), tw.Tensor[(rows, 32), tw.float32], target=target)
    assert report.kernels[0].blocks >= least
    assert report.traffic["gmem"].read < (passes + 0.25) * rows * 32 * 4
    if name == "deviations":
        assert sum(kernel.blocks >= least for kernel in report.kernels) == 2


@pytest.mark.parametrize("shape", [(2**22,), (2**22 + 5,), (500_000, 32)])
def test_each_part_finds_its_maximum_and_position_together(shape):
    best = tw.jit(lambda x: tw.argmax(x, 0))
    report = tw.analyze(best, tw.Tensor[shape, tw.float32], target="h100")
    assert len(report.kernels) == 2
    assert report.traffic["gmem"].read < 1.1 * np.prod(shape) * 4


def test_only_equal_reductions_are_merged(backend):
    def summary(x):
        return np.max(x, 0), np.nanmax(x, 0), np.min(x, 0), np.max(x, 1), np.cumsum(x, 0)[0]

    x = np.float32([[1, np.nan, 3], [4, 5, 0], [2, 8, 1]])
    np.testing.assert_array_equal(tw.jit(summary)(x), summary(x))


@pytest.mark.parametrize("rows", [64, 500_000])
def test_a_reduction_that_is_written_twice_is_computed_once(rows):
    def twice(x):
        return (x - np.abs(x[::2]).min(0)) * np.abs(x[::2]).min(0)

    def once(x):
        least = np.abs(x[::2]).min(0)
        return (x - least) * least

    table = tw.Tensor[(rows, 64), tw.float32]
    sources = [tw.compile(tw.jit(f), table, target="h100").source for f in (twice, once)]
    assert sources[0].count("min.") == sources[1].count("min.") > 0


def test_reductions_are_not_merged_across_a_change(backend):
    @tw.kernel
    def add_one(x):
        tw.store(x, (0, 0), tw.load(x, (0, 0), (4, 4)) + 1)

    def totals(x, alias, trips):
        found = [x.sum(0)]
        x[0] = 7
        found.append(x.sum(0))
        alias[1] = 9
        found.append(x.sum(0))
        for _ in range(trips):
            x[2] += 1
        found.append(x.sum(0))
        add_one[1](x)
        return np.stack([*found, x.sum(0)])

    x = np.zeros((4, 4), np.float32)
    assert tw.jit(totals)(x, x, 3).T.tolist() == [[0, 7, 16, 19, 23]] * 4


def test_ties_share_a_gradient_evenly_beside_a_maximum_along_one_axis(backend):
    x = np.float32([[5, 5, 1], [5, 2, 0]])
    gradient = tw.grad(lambda x: 3 * x.max((0, 1)) + 0 * x.max(0).sum())(x)
    np.testing.assert_allclose(gradient, x == 5)
