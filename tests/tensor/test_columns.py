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
