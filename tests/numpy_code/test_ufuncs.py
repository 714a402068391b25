"""Every real ufunc, on special values and every dtype."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw

from .comparing import FLOATS, INTEGERS, assert_same, check, draw, flattened

UFUNCS = sorted(
    {each for each in vars(np).values() if isinstance(each, np.ufunc) and not each.signature}
    - {np.isnat},
    key=lambda ufunc: ufunc.__name__,
)
# Of two zeros either may win, and NumPy's own answer depends on the processor or the dtype.
UNSIGNED_ZEROS = {np.maximum, np.minimum, np.fmax, np.fmin, np.nextafter}


def special_values(dtype):
    if dtype is np.bool_:
        return np.array([False, True])
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        small = np.array([0, 1, 2, 3, 7, 12, 63, 100, -1, -2, -9]).astype(dtype)
        return np.append(small, np.array([limits.min + 1, limits.max], dtype))
    limits = np.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, limits.tiny, 1e-3, 0.1, 0.5, 0.99, 1, 1.5, 2.5, 3, 77]
    sizes = np.array([*sizes, limits.max, np.inf], dtype)
    return np.concatenate([sizes, -sizes, np.array([np.nan], dtype)])


def operands_of(ufunc, x, y):
    return (x,) if ufunc.nin == 1 else (x, y)


def expected_of(ufunc, x, y):
    """None if NumPy refuses these operands."""
    try:
        with np.errstate(all="ignore"):
            return ufunc(*operands_of(ufunc, x, y))
    except (TypeError, ValueError):
        return None


def check_all(ufuncs, x, y):
    if x.dtype.kind != "f":  # NumPy's reciprocal of 0 is whatever C makes of an infinity
        ufuncs = [ufunc for ufunc in ufuncs if ufunc is not np.reciprocal]
    expected = {ufunc: expected_of(ufunc, x, y) for ufunc in ufuncs}
    taken = tuple(ufunc for ufunc in ufuncs if expected[ufunc] is not None)
    results = tw.jit(lambda x, y: [ufunc(*operands_of(ufunc, x, y)) for ufunc in taken])(x, y)
    for ufunc, result in zip(taken, results, strict=True):
        for got, wanted in zip(flattened(result), flattened(expected[ufunc]), strict=True):
            assert_same(got, wanted, ufunc.__name__, scaled=False)
            if ufunc not in UNSIGNED_ZEROS:
                zeros = (wanted == 0) & (got == 0)
                assert_array_equal(
                    np.signbit(got[zeros]), np.signbit(wanted[zeros]), ufunc.__name__
                )


@pytest.mark.parametrize("dtype", [*FLOATS, np.bool_, np.int8, np.uint16, np.int32, np.uint64])
def test_special_values(dtype):
    values = special_values(dtype)
    with tw.backend("sim"):
        check_all(UFUNCS, values[:, None], values)


def test_ordinary_values(backend):
    check_all(UFUNCS, draw(np.float32, 37) * 2, draw(np.float32, 37, seed=1))


@pytest.mark.parametrize(
    "left, right",
    [
        (np.int8, np.uint8), (np.int64, np.uint64), (np.uint8, np.float16), (np.int32, np.float32),
        (np.bool_, np.int16), (np.float16, np.float64), (np.float32, np.int8),
    ],
)  # fmt: skip
def test_mixed_dtypes(left, right):
    some = [
        np.add,
        np.divide,
        np.maximum,
        np.less,
        np.equal,
        np.bitwise_or,
        np.ldexp,
        np.logical_or,
    ]
    with tw.backend("sim"):
        check_all(some, special_values(left)[:, None], special_values(right))


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.float16, np.float32])
def test_python_numbers_are_weak_and_elements_are_not(dtype):
    def function(x, count, rate, counts):
        return (
            np.add(x, 1), np.add(x, 0.5), np.multiply(x, count), np.multiply(rate, x),
            np.add(x, counts[0]), np.add(x, counts.max() + 1), np.less(x, 1000),
            np.greater(x, -count), np.sqrt(count), np.exp(rate), np.add(count, 1),
            np.add(x, np.float32(2)), np.where(x > 5, x, 0), np.where(x > 5, 1, 0),
            np.where(x > 5, rate, count),
        )  # fmt: skip

    with tw.backend("sim"):
        check(function, draw(dtype, 9), 3, 0.1, draw(np.int32, 2))


def test_keywords_and_methods(backend):
    def function(x, y, bits):
        np.multiply(x, 2, out=x)
        np.add(y, 1, y)
        np.divide(x, y, out=y, where=x > 0)
        sums = np.zeros_like(x[0])
        x.sum(0, out=sums)
        return (
            np.add(bits, bits, dtype=np.float32), np.add(x, y, dtype=np.int32, casting="unsafe"),
            np.subtract.outer(x[0], y), np.maximum.reduce(x), np.add.reduce(bits, (0, 1)),
            np.logaddexp.reduce(x, 1), np.hypot.reduce(x, None), np.bitwise_and.reduce(bits, 1),
            np.logical_xor.reduce(x > 0, 1, keepdims=True), np.maximum.accumulate(x, 1),
            np.multiply.accumulate(bits), np.logical_or.accumulate(x > 1, 1),
            np.bitwise_xor.accumulate(bits, 1), np.logaddexp.accumulate(x, axis=1), sums,
        )  # fmt: skip

    check(function, draw(np.float32, 5, 19), draw(np.float32, 5, 19, seed=1), draw(np.uint8, 5, 19))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
def test_other_elementwise_functions(dtype):
    def function(x, y):
        return (
            np.clip(x, -1, 1), x.clip(0), x.clip(max=y), np.clip(x, y, 2.5),
            np.clip(x, -99999, None), np.round(x), x.round(2), np.around(x, -1), np.fix(x),
            np.nan_to_num(x), np.nan_to_num(x, nan=1, posinf=2), np.isposinf(x), np.isneginf(x),
            np.isclose(x, y), np.isclose(x, y, 0.5, equal_nan=True), np.allclose(x, x),
            np.array_equal(x, x), np.select([x < 0, y > 1], [x, y], 7), np.sinc(np.clip(y, -3, 3)),
            x.real, x.imag, np.reciprocal(x + (x == 0).astype(x.dtype)), np.polyval([2, 0, 1], y),
            np.polyval(y[:3], np.clip(y, -3, 3)),
        )  # fmt: skip

    x = special_values(dtype)
    with tw.backend("sim"):
        check(function, x, draw(dtype, len(x)), scaled=False)


def test_a_casting_rule_takes_our_dtypes():
    @tw.jit
    def narrowed(x, dtype):
        return x.astype(dtype, casting="same_kind").astype(np.float32, casting="safe")

    x = np.float32([1, 257])
    assert narrowed(x, tw.bfloat16).tolist() == [1, 256]
    with pytest.raises(tw.TileTypeError, match="'same_kind' does not cast float32 to int32"):
        narrowed(x, tw.int32)
