"""Products and reductions over sliding windows, which are never stored."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose

import tilewright as tw


def channels_last(x, w):
    windows = sliding_window_view(np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0))), (3, 3), (1, 2))
    return np.einsum("nhwcij,ijcf->nhwf", windows, w)


def channels_first(x, w):
    windows = sliding_window_view(x, (3, 2), (2, 3))[:, :, ::2, ::2]
    return np.maximum(np.einsum("fcij,nchwij->nfhw", w, windows), 0)


def weight_gradient(x, y):
    return np.tensordot(sliding_window_view(x, 4, 1), y, ((0, 1), (0, 1)))


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (channels_last, [(2, 9, 7, 32), (3, 3, 32, 20)]),
        (channels_last, [(1, 30, 30, 3), (3, 3, 3, 8)]),
        (channels_first, [(3, 48, 11, 8), (17, 48, 3, 2)]),
        (weight_gradient, [(3, 203, 5), (3, 200, 6)]),
    ],
)
def test_a_convolution_is_one_product(backend, normal, function, shapes):
    x, w = (normal(*shape) for shape in shapes)
    assert_allclose(tw.jit(function)(x, w), function(x, w), atol=2e-4)
    report = tw.analyze(tw.jit(function), x, w, target="cpu" if backend == "cpu" else "a100")
    assert report.launches == 1 and not report.temporaries


def test_only_a_gpu_stores_windows_rather_than_rearrange_many_filters(backend, normal):
    x, w = normal(1, 16, 9, 8), normal(64, 16, 3, 2)
    assert_allclose(tw.jit(channels_first)(x, w), channels_first(x, w), atol=2e-4)
    (stored,) = tw.analyze(tw.jit(channels_first), x, w, target="a100").temporaries
    assert stored.bytes == 4 * (16 * 3 * 2) * (4 * 4)
    assert not tw.analyze(tw.jit(channels_first), x, w, target="cpu").temporaries


@pytest.mark.parametrize(
    ("shape", "size", "step"),
    [
        ((1, 40, 14, 14), 3, 1),
        ((3, 35, 15, 9), 3, 2),
        ((2, 3, 50, 61), 7, 2),
        ((1, 9, 5, 530), 3, 1),
    ],
)
def test_two_padded_convolutions_with_channels_first(backend, normal, shape, size, step):
    def convolve(x, w):
        padded = np.pad(x, ((0, 0), (0, 0), (1, 2), (2, 1)))
        windows = sliding_window_view(padded, (size, size), (2, 3))[:, :, ::step, ::step]
        return np.maximum(np.einsum("fcij,nchwij->nfhw", w, windows), 0)

    def both(x, first, second):
        return convolve(convolve(x, first), second)

    arrays = normal(*shape), normal(20, shape[1], size, size) / 16, normal(9, 20, size, size) / 16
    assert_allclose(tw.jit(both)(*arrays), both(*arrays), atol=1e-4)


def test_a_convolution_takes_any_batch(backend, normal):
    @tw.jit
    def batched(x: tw.Tensor[(tw.Dim("N"), 5, 6, 16)], w):
        return channels_last(x, w)

    x, w = normal(7, 5, 6, 16), normal(3, 3, 16, 4)
    assert_allclose(batched(x, w), channels_last(x, w), atol=1e-4)
    assert not tw.analyze(batched, x, w, target="cpu").temporaries


def test_a_costly_value_is_computed_once_for_all_its_windows(backend, normal):
    def moving_average(x):
        return sliding_window_view(np.exp(np.sin(x)), 200).mean(-1)

    x = normal(5000)
    assert_allclose(tw.jit(moving_average)(x), moving_average(x), rtol=1e-5)
    temporaries = tw.analyze(tw.jit(moving_average), x, target="cpu").temporaries
    assert [each.bytes for each in temporaries] == [x.nbytes]


@pytest.mark.parametrize("shape", [(2, 9, 7, 40), (1, 3, 70, 128)])
def test_a_depthwise_convolution_stores_no_padded_copy_on_the_cpu(backend, normal, shape):
    def depthwise(x, w):
        windows = sliding_window_view(np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0))), (3, 3), (1, 2))
        return np.einsum("nhwcij,ijc->nhwc", windows, w)

    x, w = normal(*shape), normal(3, 3, shape[-1])
    assert_allclose(tw.jit(depthwise)(x, w), depthwise(x, w), atol=1e-5)
    assert not tw.analyze(tw.jit(depthwise), x, w, target="cpu").temporaries


@pytest.mark.parametrize("widths", [((1, 1), (1, 1)), ((0, 3), (2, 0))])
def test_a_product_is_stored_straight_into_its_padded_array(backend, normal, widths):
    def padded(a, b):
        return np.pad(np.maximum(a @ b, 0), widths, constant_values=7)

    a, b = normal(70, 40), normal(40, 50)
    assert_allclose(tw.jit(padded)(a, b), padded(a, b), atol=1e-4)
    assert not tw.analyze(tw.jit(padded), a, b, target="cpu").temporaries
