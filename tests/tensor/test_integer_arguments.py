"""An int argument as an extent, an axis or a position in a list."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tilewright as tw


@pytest.mark.parametrize(
    "function, compiles",
    [
        (lambda x, n: x * n, 1),
        (lambda x, n: np.arange(n).astype(np.float32) * 2.5 + n, 1),
        (lambda x, n: np.zeros((n, 2 * n + 1)) + x[0, 0], 1),
        (lambda x, n: x[:, :n].sum(1) / n, 1),
        (lambda x, n: x[n // 2 :], 1),
        (lambda x, n: x.reshape((n, -1)), 3),
        (lambda x, n: x[None, None].sum(axis=n), 3),
        (lambda x, n: (x, -x, x * 2, x.T)[n], 3),
        (lambda x, n: np.ones((n, 6)).sum(0) + x if n > 1 else x[0], 3),
    ],
)
def test_one_compile_serves_every_value_if_it_can(backend, normal, function, compiles):
    x, compiled = normal(4, 6), tw.jit(function)
    for n in (1, 2, 3, 2):
        assert_allclose(compiled(x, n), function(x, n), rtol=1e-5, strict=False)
    assert len(compiled._programs()) == compiles
    assert_allclose(compiled(x, np.int64(1)), function(x, 1), rtol=1e-5, strict=False)


def test_each_integer_has_its_own_role(normal):
    @tw.jit
    def mixed(x, gain, shape, count, keep):
        return x.reshape(shape).sum(0, keepdims=keep)[..., :count] * gain

    x = normal(24)
    calls = [
        (2, (4, 6), 1, True),
        (5, (4, 6), 3, True),
        (2, (3, 8), 3, False),
        (2, (3, 8), -3, False),
    ]
    for call in calls * 2:
        expected = mixed.__wrapped__(x, *call)
        assert mixed(x, *call).shape == expected.shape
        assert_allclose(mixed(x, *call), expected, rtol=1e-5)
    assert len(mixed._programs()) == 3


def test_it_can_be_analysed():
    ones = tw.jit(lambda n: tw.ones((n, 4), tw.float32))
    assert [tw.analyze(ones, n).device_bytes for n in (10, 1000)] == [160, 16000]


def test_a_changed_global_replaces_only_the_stale_code():
    gain = 1
    pick = tw.jit(lambda x, n: (x, x * 2)[n] * gain)
    for gain in (1, 3, 5):
        assert [pick(np.ones(1), n).item() for n in (0, 1, 0)] == [gain, 2 * gain, gain]
    assert len(pick._programs()) == 2


def test_compiling_for_many_values_warns_once():
    pick = tw.jit(lambda x, n: ((x,) * 20)[n])
    with tw.backend("sim"), warnings.catch_warnings(record=True) as given:
        warnings.simplefilter("always")
        for n in range(12):
            pick(np.ones(1), n)
    (warning,) = given
    assert "'n' at compile time" in str(warning.message) and warning.filename == __file__


def test_an_annotated_integer_stays_a_scalar():
    @tw.jit
    def fill(n: tw.int32):
        return tw.ones((n,), tw.int8)

    with pytest.raises(tw.TileTypeError, match="'n' is a run-time scalar"):
        fill(3)
