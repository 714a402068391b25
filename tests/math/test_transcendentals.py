"""The error bounds of docs/math.md, against NumPy in float64 and mpmath beyond it."""

import re
from pathlib import Path

import ml_dtypes
import mpmath
import numpy as np
import pytest
import scipy.special
from elementwise import TILE, all_pairs, apply, assert_same_values, every_pattern, random_patterns

import tilewright as tw

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

REFERENCES = {
    "sqrt": (np.sqrt, mpmath.sqrt),
    "rsqrt": (lambda x: 1 / np.sqrt(x), lambda x: 1 / mpmath.sqrt(x)),
    "exp": (np.exp, mpmath.exp),
    "exp2": (np.exp2, lambda x: 2**x),
    "expm1": (np.expm1, mpmath.expm1),
    "log": (np.log, mpmath.log),
    "log2": (np.log2, lambda x: mpmath.log(x, 2)),
    "log1p": (np.log1p, mpmath.log1p),
    "sin": (np.sin, mpmath.sin),
    "cos": (np.cos, mpmath.cos),
    "tan": (np.tan, mpmath.tan),
    "sinh": (np.sinh, mpmath.sinh),
    "cosh": (np.cosh, mpmath.cosh),
    "tanh": (np.tanh, mpmath.tanh),
    "erf": (scipy.special.erf, mpmath.erf),
    "sigmoid": (
        lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x))),
        lambda x: 1 / (1 + mpmath.exp(-x)),
    ),
    "pow": (np.power, mpmath.power),
    "atan2": (np.arctan2, mpmath.atan2),
}
BINARY = ["pow", "atan2"]
# Among the closest that floats come to a multiple of pi / 2.
NEAR_QUARTER_TURNS = [6381956970095103 * 2.0**797, 16367173 * 2.0**72, 252.898209, 45.553093477052]


def stated_bound(name):
    manual = (Path(__file__).parents[2] / "docs" / "math.md").read_text()
    return float(re.search(rf"^\|[^|]*`{name}`[^|]*\| ([\d.]+) ", manual, re.MULTILINE)[1])


def special_values(dtype):
    limits = ml_dtypes.finfo(dtype)
    sizes = [0, 0.5, 1, 2, 3, 2.5, np.inf, limits.max, limits.tiny, limits.smallest_subnormal]
    return np.array([*sizes, *np.negative(sizes), np.nan]).astype(dtype)


def samples(dtype, count, seed=0):
    """Every size of number, and more of them where functions turn, overflow and underflow."""
    generator, limits = np.random.default_rng(seed), np.finfo(dtype)
    edges = np.log([limits.max, limits.tiny, limits.smallest_subnormal])
    centres = [0, 1, -1, *edges, -edges[0], *edges / np.log(2)]
    parts = [generator.normal(0, scale, count) for scale in (0.5, 3, 100)]
    parts.append(
        generator.choice(centres, count)
        + generator.normal(size=count) * 2.0 ** generator.uniform(-20, 1, count)
    )
    parts += [
        np.arange(1, count // 4) * np.pi / 2,
        NEAR_QUARTER_TURNS,
        random_patterns(dtype, count, seed),
    ]
    return np.concatenate([np.asarray(part).astype(dtype) for part in parts])


def arguments(name, dtype, count):
    if name not in BINARY:
        return [np.concatenate([special_values(dtype), samples(dtype, count)])]
    x, y = samples(dtype, count), np.random.default_rng(2).permutation(samples(dtype, count, 1))
    if name == "pow":
        # Exponents that take the result anywhere between underflow and overflow.
        reach = np.random.default_rng(3).uniform(-1.2, 1.05, len(x)) * np.log(np.finfo(dtype).max)
        y = np.where(x > 0, reach / np.log(x), np.round(y)).astype(dtype)
    return [
        np.concatenate(parts)
        for parts in zip(all_pairs(special_values(dtype)), (x, y), strict=True)
    ]


def check_error(actual, expected, correction, bound, inputs):
    """The true value is `expected` + `correction` ULPs. Infinity counts as one past the largest."""
    limits, wide = ml_dtypes.finfo(actual.dtype), actual.astype(np.float64)
    rounded = expected.astype(actual.dtype).astype(np.float64)
    np.testing.assert_array_equal(np.isnan(wide), np.isnan(expected))
    np.testing.assert_array_equal(
        np.signbit(wide[wide == wide]), np.signbit(expected[wide == wide])
    )
    exponent = np.frexp(np.clip(abs(expected), float(limits.tiny), float(limits.max)))[1]
    shift = limits.nmant + 1 - exponent
    beyond = np.ldexp(1.0, limits.maxexp + shift)
    got, wanted = (np.clip(np.ldexp(x, shift), -beyond, beyond) for x in (wide, expected))
    errors = np.nan_to_num(abs(got - wanted - correction))
    worst = errors.argmax()
    assert errors[worst] <= bound, ([x[worst] for x in inputs], wide[worst], rounded[worst])


@pytest.mark.parametrize("name", REFERENCES)
def test_float32(backend, name):
    inputs = arguments(name, np.float32, 20_000)
    expected = REFERENCES[name][0](*(x.astype(np.float64) for x in inputs))
    check_error(apply(getattr(tw, name), *inputs), expected, 0, stated_bound(name), inputs)


@pytest.mark.parametrize("name", REFERENCES)
def test_float64(backend, name):
    inputs = arguments(name, np.float64, 500)
    usual, precise = REFERENCES[name]
    expected = usual(*inputs)
    correction = np.zeros(len(expected))
    is_ordinary = np.isfinite([expected, *inputs]).all(0) & (
        np.array([expected, *inputs]) != 0
    ).all(0)
    with mpmath.workprec(120):
        for position in np.flatnonzero(is_ordinary & (abs(expected) != 1)):
            exact = precise(*(mpmath.mpf(x[position]) for x in inputs)).real
            unit = mpmath.ldexp(1, max(int(np.frexp(expected[position])[1]) - 53, -1074))
            correction[position] = (exact - expected[position]) / unit
    check_error(apply(getattr(tw, name), *inputs), expected, correction, stated_bound(name), inputs)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("name", REFERENCES)
def test_every_half_pattern(backend, name, dtype):
    inputs = [every_pattern(dtype), random_patterns(dtype, 65536)][: 1 + (name in BINARY)]
    # A signalling NaN is left to the hardware where a NaN does not decide the result.
    inputs = [np.where(np.isnan(x), dtype(np.nan), x) for x in inputs]
    expected = REFERENCES[name][0](*(x.astype(np.float64) for x in inputs))
    check_error(apply(getattr(tw, name), *inputs), expected, 0, 0.52, inputs)


@pytest.mark.parametrize("exponent", [1, 2, 3, -1, 0.5, 4])
def test_a_constant_exponent(backend, exponent):
    (x,) = arguments("exp", np.float32, 500)
    expected = np.power(x.astype(np.float64), np.full(len(x), exponent, np.float64))
    check_error(apply(lambda t: t**exponent, x), expected, 0, stated_bound("pow"), [x])


@pytest.mark.parametrize("name", ["exp", "exp2"])
@pytest.mark.parametrize("subtrahend", [lambda t: 1.0, lambda t: t * 0.25, lambda t: tw.max(-t)])
def test_the_exponential_of_any_other_difference_keeps_its_bound(backend, name, subtrahend):
    x = np.linspace(-140, 0, 1024, dtype=np.float32) * (0.5 if name == "exp" else 1)
    exponents = apply(lambda t: t - subtrahend(t), x)
    exponential = getattr(tw, name)
    actual = apply(lambda t: exponential(t - subtrahend(t)), x)
    check_error(actual, getattr(np, name)(exponents.astype(np.float64)), 0, stated_bound(name), [x])


def test_the_exponential_in_a_softmax_is_as_good_as_its_argument(backend):
    x = np.linspace(-79, 1, TILE, dtype=np.float32)
    actual = apply(lambda t: tw.exp(t - tw.max(t)), x)
    expected = np.exp((x - np.float32(1)).astype(np.float64))
    check_error(actual, expected, 0, 2 + 1.2 * 81, [x])
    near = abs(x - 1) < 2
    check_error(actual[near], expected[near], 0, 2 + 1.2 * 2, [x[near]])


def test_full_rounding_overrides_every_shortcut(backend):
    x = np.linspace(-104, 89, 5000, dtype=np.float32)
    full = tw.RoundingMode.FULL
    actual = apply(lambda t: tw.exp(t - 1.0, rounding_mode=full), x, fast_math=True)
    expected = np.exp((x - np.float32(1)).astype(np.float64))
    check_error(actual, expected, 0, stated_bound("exp"), [x])


@pytest.mark.parametrize("name", [name for name in REFERENCES if name not in BINARY])
def test_fast_math_stays_close(backend, name):
    x = np.linspace(0.01, 1.5, 1000, dtype=np.float32)
    actual = apply(getattr(tw, name), x, fast_math=True)
    np.testing.assert_allclose(actual, REFERENCES[name][0](x.astype(np.float64)), 1e-3, 1e-6)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_float_remainder_is_exact(backend, dtype):
    wild = random_patterns(dtype, 5000), random_patterns(dtype, 5000, 1)
    x, y = (
        np.concatenate(parts) for parts in zip(all_pairs(special_values(dtype)), wild, strict=True)
    )
    expected = np.mod(x.astype(np.float64), y.astype(np.float64)).astype(dtype)
    assert_same_values(apply(tw.mod, x, y), expected)
