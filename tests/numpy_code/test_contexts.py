"""NumPy's functions on tiles, on dims, and under a builder with no source text."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from tensor.building import built

import tilewright as tw
from tilewright import _numpy

from .comparing import assert_same, check, draw, flattened

N, M = tw.Dim("N", 4), tw.Dim("M", 4)


def on_a_matrix(x):
    return (
        np.log10(np.abs(x) + 1), x.clip(-1, 1).round(1), x.sum(0), x.var(1, ddof=1),
        np.nanmax(x, 0), x.argmin(1), (x > 1).any(0), x.cumsum(1), np.logaddexp.reduce(x, 1), x.T,
        x.reshape(2, 2, -1), np.stack([x, np.flip(x, 1)]), np.roll(x, 3, 1), np.tile(x, 2),
        np.repeat(x, 2, 0), np.pad(x, 1), np.pad(x, 2, "edge"), np.pad(x, 2, "reflect"), np.diff(x),
        np.triu(x), np.delete(x[:4], 0, 0), np.insert(x, 0, 1, 1), np.einsum("ij,kj->ik", x, x),
        np.dot(x.T, x).diagonal(), np.outer(x[0], x[1]), sliding_window_view(x, 3, 1).sum(-1),
        np.zeros_like(x), np.arange(x.shape[1]), np.linspace(0, 1, len(x)), np.eye(len(x)),
        np.linalg.norm(x, axis=0), x.take([2, 0], 1), np.searchsorted(np.arange(x.shape[1]), x * 3),
        np.split(np.hstack([x, x]), 2, 1)[1],
    )  # fmt: skip


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_on_tiles(dtype):
    @tw.kernel
    def run(x, outputs):
        for out, tile in zip(outputs, on_a_matrix(tw.load(x, (0, 0), (4, 6))), strict=True):
            tw.store(out, (0,) * out.ndim, tile)

    x = draw(dtype, 4, 6)
    expected = on_a_matrix(x)
    outputs = tuple(np.zeros(each.shape, each.dtype) for each in expected)
    with tw.backend("sim"):
        run[1](x, outputs)
    for position, pair in enumerate(zip(outputs, expected, strict=True)):
        assert_same(*pair, f"value {position}")


def test_a_constant_call_does_not_widen_a_tile():
    @tw.kernel
    def scale(x):
        tw.store(x, (0,), tw.load(x, (0,), (4,)) * np.sqrt(4))

    x = np.ones(4, np.float32)
    scale[1](x)
    assert x.tolist() == [2] * 4


def test_on_dims():
    def function(x: tw.Tensor[(N * 2, M * 2), tw.float32]):
        x[x < -2] = 0
        return on_a_matrix(x)

    compiled = tw.jit(function)
    with tw.backend("sim"):
        for shape in [(8, 10), (22, 40)]:
            check(function, draw(np.float32, *shape), compiled=compiled)


def test_without_source_text(backend):
    def body(call, x):
        weights = call(np.exp, call(np.tril, x))
        call(np.add.at, weights, [0, 0], 1)
        return call(np.einsum, "ij,kj", weights, x), call(np.hypot.reduce, x), call(np.std, x, 1)

    x = draw(np.float32, 4, 6)
    results = built(lambda builder, x, n: body(_numpy.call, x))(x, 0)
    expected = body(lambda function, *arguments: function(*arguments), x)
    for pair in zip(flattened(results), expected, strict=True):
        assert_same(*pair)


def test_a_convolution_is_one_product_that_stores_no_windows():
    @tw.jit
    def convolve(image, weights):
        windows = sliding_window_view(
            np.pad(image, ((0, 0), (1, 1), (1, 1), (0, 0))), (3, 3), (1, 2)
        )
        return np.einsum("nhwcij,ijcf->nhwf", windows, weights)

    arguments = np.ones((8, 32, 32, 64), np.float16), np.ones((3, 3, 64, 64), np.float16)
    source = tw.compile(convolve, *arguments, target="a100").source
    assert "mma.sync" in source and source.count(".entry") == 1
