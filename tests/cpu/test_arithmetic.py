"""Vector and scalar code for each dtype. Tiles of 131 elements get both, on every machine."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import tilewright as tw

SIZE = 131
INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
FLOATS = [np.float16, bfloat16, np.float32, np.float64]


def samples(dtype, seed):
    generator = np.random.default_rng(seed)
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        values = generator.integers(limits.min, limits.max, SIZE, dtype, endpoint=True)
        special = np.array([0, 1, 2, 7, limits.min, limits.max, limits.max - 1], dtype)
    else:
        values = (generator.standard_normal(SIZE) * 200).astype(dtype)
        special = [
            0,
            np.nan,
            np.inf,
            -np.inf,
            -0.5,
            127.9,
            -128.9,
            255.5,
            2.0**31,
            -(2.0**63),
            2.0**64,
        ]
        with np.errstate(over="ignore"):
            special = np.array(special).astype(dtype)
    return np.where(generator.random(SIZE) < 0.5, values, generator.choice(special, SIZE))


def run_each(functions, outputs, x, y):
    """One kernel for all the functions, as compiling is what takes the time."""

    @tw.kernel
    def kernel(x, y, outputs):
        a, b = tw.load(x, (0,), (SIZE,)), tw.load(y, (0,), (SIZE,))
        for i in tw.static_iter(range(len(functions))):
            tw.store(outputs[i], (0,), functions[i](a, b).astype(outputs[i].dtype))

    kernel[1](x, y, tuple(outputs))


def check_pairs(pairs, x, y):
    with np.errstate(all="ignore"):
        expected = [reference(x, y) for _, reference in pairs]
    outputs = [np.zeros_like(array) for array in expected]
    run_each(tuple(function for function, _ in pairs), outputs, x, y)
    for number, (actual, wanted) in enumerate(zip(outputs, expected, strict=True)):
        np.testing.assert_array_equal(actual, wanted, f"function {number}")


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_wrap_and_compare_as_in_numpy(machine, dtype):
    pairs = [
        (lambda a, b: a * b - a, lambda a, b: a * b - a),
        (lambda a, b: a // b, np.floor_divide),
        (
            lambda a, b: (a >> (b & 7)) ^ (a << (b & 7)),
            lambda a, b: (a >> (b & 7)) ^ (a << (b & 7)),
        ),
        (
            lambda a, b: tw.maximum(a, b) - tw.minimum(abs(a), b),
            lambda a, b: np.maximum(a, b) - np.minimum(abs(a), b),
        ),
        (lambda a, b: (a < b) ^ (a == 1), lambda a, b: (a < b) ^ (a == 1)),
    ]
    check_pairs(pairs, samples(dtype, 0), samples(dtype, 1))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_floats_round_as_in_numpy(machine, dtype):
    pairs = [
        (lambda a, b: tw.sqrt(abs(a)) / -b, lambda a, b: np.sqrt(abs(a)) / -b),
        (lambda a, b: tw.floor(a) - tw.ceil(b), lambda a, b: np.floor(a) - np.ceil(b)),
        (lambda a, b: tw.maximum(a, b), np.fmax),
        (lambda a, b: tw.minimum(a, 3.0), lambda a, b: np.fmin(a, 3)),
        (lambda a, b: tw.minimum(a, b, propagate_nan=True), np.minimum),
        (lambda a, b: tw.maximum(a, 3.0, propagate_nan=True), lambda a, b: np.maximum(a, 3)),
        (lambda a, b: tw.where(a != b, a, 1), lambda a, b: np.where(a != b, a, 1)),
    ]
    check_pairs(pairs, samples(dtype, 0), samples(dtype, 1))


def saturated(values, dtype):
    limits = np.iinfo(dtype)
    numbers = np.nan_to_num(values.astype(np.float64)).tolist()
    return np.array([min(max(int(number), limits.min), limits.max) for number in numbers], dtype)


@pytest.mark.parametrize(
    "source", [np.int8, np.uint16, np.uint32, np.int64, np.float16, np.float32, np.float64]
)
def test_casts(machine, source):
    x = samples(source, 0)
    targets = [np.bool_, *INTEGERS, np.float32, np.float64] + [np.float16] * (source == np.float32)
    outputs = [np.zeros(SIZE, dtype) for dtype in targets]
    run_each((lambda a, b: a,) * len(targets), outputs, x, x)
    for dtype, actual in zip(targets, outputs, strict=True):
        with np.errstate(all="ignore"):
            wanted = (
                saturated(x, dtype) if source in FLOATS and dtype in INTEGERS else x.astype(dtype)
            )
        np.testing.assert_array_equal(actual, wanted, str(dtype))


def test_any_byte_but_zero_is_true(machine):
    raw = samples(np.uint8, 0)
    outputs = [np.zeros(SIZE, bool), np.zeros(SIZE, bool), np.zeros(SIZE, np.float64)]
    functions = (lambda a, b: a, lambda a, b: a ^ b, lambda a, b: a)
    run_each(functions, outputs, raw.view(bool), np.ones(SIZE, bool))
    np.testing.assert_array_equal(outputs[0].view(np.uint8), raw != 0)
    np.testing.assert_array_equal(outputs[1].view(np.uint8), raw == 0)
    np.testing.assert_array_equal(outputs[2], raw != 0)


def fields(x):
    """Some of these wrap before the cast, and the others can be computed after it."""
    halves = np.concatenate([x & 15, x >> 4])
    narrow = [
        halves.astype(np.int8) - 8, halves.astype(np.uint8) - 8, x + 100, (x >> 1) + 64,
        (x >> 1) - 65, (x ^ 85) | 2, 3 - (x & 7), x.astype(np.int8) >> 2, x.astype(np.uint8) >> 2,
        x.astype(np.uint16) >> 3, (x << 4) >> 4, np.where(x > 3, x & 3, x >> 5),
    ]  # fmt: skip
    joined = np.concatenate([each.astype(np.float32) for each in narrow])
    return joined, narrow[0].astype(np.uint32), narrow[1].astype(np.int32)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16])
def test_narrow_integers_wrap_before_they_are_widened(machine, dtype):
    x = np.arange(-300, 300).astype(dtype)
    for result, expected in zip(tw.jit(fields)(x), fields(x), strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
def test_a_mask_on_positions_beside_narrow_elements(machine, dtype):
    views = (slice(0, 200), slice(599, 399, -1), slice(0, 600, 3), slice(599, 0, -3))

    @tw.kernel
    def keep_before(x, out, limit):
        for row, view in tw.static_iter(enumerate(views)):
            mask = (tw.arange(600, dtype=tw.int32) < limit)[view]
            tw.store(out, (row, 0), tw.where(mask, tw.load(x, 0, 200), 0)[None, :])

    x, out = np.arange(1, 201).astype(dtype), np.zeros((4, 200), dtype)
    for limit in (-(2**31), -1, 0, 1, 63, 64, 65, 199, 300, 401, 535, 599, 2**31 - 1):
        keep_before[1](x, out, limit)
        expected = [np.where(np.arange(600)[view] < limit, x, 0) for view in views]
        np.testing.assert_array_equal(out, expected)
