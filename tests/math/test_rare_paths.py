"""Huge angles and huge quotients take a branch. Each element must get the path that it needs,
whatever its neighbours are and wherever the operation stands."""

import ml_dtypes
import numpy as np
import pytest
from elementwise import apply, assert_same_values

import tilewright as tw

LIMITS = {np.float32: 2.0**17, np.float64: 2.0**40}


def with_outliers(*shape, dtype=np.float32, one_in=97):
    generator = np.random.default_rng(sum(shape))
    x = generator.uniform(-9, 9, shape)
    return np.where(generator.random(shape) < 1 / one_in, x * 1e16, x).astype(dtype)


def assert_close(actual, expected, tolerance=1e-6):
    np.testing.assert_allclose(actual.astype(np.float64), expected, tolerance, tolerance)


@pytest.mark.parametrize("dtype", LIMITS)
@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_angles_on_both_sides_of_the_limit(backend, name, dtype):
    turns = np.round(LIMITS[dtype] / (np.pi / 2) * np.geomspace(1 / 64, 64, 3000))
    x = np.concatenate([turns * np.pi / 2, (turns + 0.5) * np.pi / 2]).astype(dtype)
    expected = getattr(np, name)(x.astype(np.float64))
    errors = abs(apply(getattr(tw, name), x) - expected) / np.spacing(abs(expected).astype(dtype))
    assert errors.max() <= (5 if name == "tan" else 2.5)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_remainders_on_both_sides_of_the_limit(backend, normal, dtype):
    """Near multiples of the divisor are where a rounded quotient is off by one."""
    divisors = (normal(6000) / 1024).astype(dtype)
    quotients = np.round(np.geomspace(1, 2.0 ** (ml_dtypes.finfo(dtype).nmant + 6), 6000))
    x = (divisors.astype(np.float64) * quotients * np.sign(normal(6000))).astype(dtype)
    with np.errstate(invalid="ignore"):
        expected = np.mod(x.astype(np.float64), divisors.astype(np.float64)).astype(dtype)
    assert_same_values(apply(tw.mod, x, divisors), expected)


def test_an_element_does_not_depend_on_its_neighbours(backend):
    x = with_outliers(2048, one_in=3)
    ordinary = abs(x) < 10
    assert_same_values(apply(tw.sin, x)[ordinary], apply(tw.sin, x[ordinary]))


PROGRAMS = {
    "shared": lambda x, y: np.sin(x) * np.cos(x) + np.sin(y),
    "nested": lambda x, y: np.sin(x % 1e12) + np.cos(y % (x * x + 1e9)),
    "broadcast": lambda x, y: np.sin(x[:, :1]) * np.cos(y[:1]) + x[:1] % np.float32(3),
    "both broadcast": lambda x, y: x[:, :1] % (abs(y[:1]) + 1) % 7,
    "transposed": lambda x, y: np.sin(x).T + np.cos(y.T),
    "strided": lambda x, y: np.sin(x[::2, ::3]),
    "reduced": lambda x, y: np.sin(x).sum(0) + np.cos(y).max(0),
    "scanned": lambda x, y: np.cumsum(np.sin(x), 1),
    "multiplied": lambda x, y: np.cos(np.sin(x) @ np.cos(y).T),
    "scalar": lambda x, y: np.sin(x.max()) + np.sin(y),
    "selected": lambda x, y: np.where(abs(x) < 10, 1, np.sin(x)),
    "narrowed": lambda x, y: (np.sin(x) > 0.5).astype(np.int8) + (np.cos(y) > 0.5),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_among_other_operations(backend, name):
    x, y = with_outliers(2, 37, 70)
    x[3, 0], y[0, 5] = 1e9, -1e15
    assert_close(tw.jit(PROGRAMS[name])(x, y), PROGRAMS[name](x, y), 2e-5)


def test_in_a_loop_and_a_branch(backend):
    @tw.kernel
    def waves(x, out, steps):
        tile, total = tw.load(x, (0, 0), (16, 32)), tw.zeros((16, 32), tw.float32)
        for step in range(steps):
            total += tw.sin(tile)
            if step == 1:
                total += tw.cos(tile)
            tile *= 2.0**9
        tw.store(out, (0, 0), total)

    x, out = with_outliers(16, 32), np.zeros((16, 32), np.float32)
    waves[1](x, out, 4)
    angles = [x.astype(np.float64) * 2.0 ** (9 * step) for step in range(4)]
    assert_close(out, np.sin(angles).sum(0) + np.cos(angles[1]))


def test_in_a_combine_function(backend):
    x = np.random.default_rng(0).choice(np.float32([3, 5, 2**40, 3 * 2**70]), 256)
    total = apply(lambda t: tw.scan(t, 0, lambda a, b: (a % 7 + b % 7) % 7, 0.0) % 7, x)
    assert total.tolist() == [sum(map(int, x[: end + 1])) % 7 for end in range(256)]
