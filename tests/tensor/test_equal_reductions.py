"""A reduction that is written twice is computed once."""

import numpy as np
import pytest

import tilewright as tw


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

    def loss(x):
        y = x + 1
        return 3 * y.max((0, 1)) + 0 * y.max(0).sum()

    np.testing.assert_allclose(tw.grad(loss)(x), x == 5)
