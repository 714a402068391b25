"""Products of few rows, whose weights are unpacked in registers.

The weights and their scales are exact in float32 and so are the sums, so these compare for
equality. Each function is plain NumPy, and is its own reference."""

import re

import numpy as np
import pytest
from ml_dtypes import bfloat16

import tilewright as tw

RANDOM = np.random.default_rng(0)


def small(*shape, dtype=np.float32):
    return RANDOM.integers(-4, 5, shape).astype(dtype)


def widened(x, w, scales):
    return x @ w.astype(np.float32).reshape(len(w), -1).T


def by_groups(x, w, scales):
    return x @ (w.astype(np.int8).astype(np.float32) * scales[..., None]).reshape(len(w), -1).T


def repeated_scales(x, w, scales):
    return x @ (w.reshape(len(w), -1) * np.repeat(scales, w.shape[2], 1)).T


def on_the_left(x, w, scales):
    return ((w * scales[..., None]).reshape(len(w), -1) @ x.T).T


def interleaved(x, w, scales):
    codes = (w[..., None] >> np.arange(2, dtype=np.uint8) * 4) & 15
    groups = codes.reshape(*scales.shape, -1).astype(np.float32) - 8
    return x @ (groups * scales[..., None]).reshape(len(w), -1).T


def halves(x, w, scales):
    codes = (w[:, :, None] >> np.arange(2, dtype=np.uint8)[:, None] * 4) & 15
    groups = (codes.astype(np.int8) - 8).astype(np.float32) * scales[..., None, None]
    return x @ groups.reshape(len(w), -1).T


def concatenated(x, w, scales):
    codes = np.concatenate([w & 15, w >> 4], -1).astype(np.float32)
    return x @ (codes * codes * scales[..., None] - 3).reshape(len(w), -1).T


def signed_codes(x, w, scales):
    shifted = w.astype(np.int8)[..., None] << 4 - np.arange(2, dtype=np.int8) * 4
    return x @ ((shifted >> 4) * scales[..., None, None]).reshape(len(w), -1).T


def two_bits(x, w, scales):
    codes = (w[..., None] >> np.arange(4, dtype=np.uint8) * 2) & 3
    return x @ ((codes + 5) * scales[..., None, None]).reshape(len(w), -1).T


def zero_points(x, w, scales):
    codes = np.stack([w & 15, w >> 4], -1).astype(np.int32)
    centred = codes - (scales * 8).astype(np.int32)[..., None, None]
    return x @ (centred.astype(np.float32) * scales[..., None, None]).reshape(len(w), -1).T


def in_bfloat16(x, w, scales):
    codes = np.stack([w & 15, w >> 4], -1).astype(bfloat16)
    groups = (codes - 8).astype(bfloat16) * (scales * 77).astype(bfloat16)[..., None, None]
    return x @ groups.astype(np.float32).reshape(len(w), -1).T


def check(function, per_byte, rows, columns=7, groups=3, group_bytes=16):
    w = RANDOM.integers(256, size=(columns, groups, group_bytes), dtype=np.uint8)
    arguments = small(rows, groups * group_bytes * per_byte), w, small(columns, groups) / 4
    np.testing.assert_array_equal(tw.jit(function)(*arguments), function(*arguments))
    return arguments


SPELLINGS = [
    (widened, 1),
    (by_groups, 1),
    (repeated_scales, 1),
    (on_the_left, 1),
    (interleaved, 2),
    (halves, 2),
    (concatenated, 2),
    (signed_codes, 2),
    (two_bits, 4),
    (zero_points, 2),
    (in_bfloat16, 2),
]


@pytest.mark.parametrize("rows", [1, 5])
@pytest.mark.parametrize(("function", "per_byte"), SPELLINGS)
def test_quantised_weights(function, per_byte, rows):
    check(function, per_byte, rows)


@pytest.mark.parametrize("name", ["", "portable"])
@pytest.mark.parametrize("rows", [3, 29, 40])
@pytest.mark.parametrize("function", [interleaved, halves])
def test_groups_that_end_inside_a_vector(monkeypatch, function, rows, name):
    monkeypatch.setenv("TILEWRIGHT_CPU_MACHINE", name)
    check(function, 2, rows, columns=19, group_bytes=21)


@pytest.mark.parametrize(
    "function", [interleaved, halves, concatenated, signed_codes, zero_points, in_bfloat16]
)
def test_four_bit_weights_are_looked_up_and_never_stored(monkeypatch, function):
    monkeypatch.setenv("TILEWRIGHT_CPU_MACHINE", "avx512")
    arguments = small(2, 1024), np.zeros((512, 32, 16), np.uint8), small(512, 32)
    source = tw.compile(tw.jit(function), *arguments, target="cpu").source
    assert "vpermps" in source and "transpose_" not in source and "next kernel" not in source


def shifts(count):
    return np.arange(count, dtype=np.int32) * (32 // count)


def plain_columns(x, w, scales):
    return x @ (w >> 28).astype(np.float32)


def packed_down(x, w, scales):
    """Eight rows to a word, as in GPTQ."""
    codes = (w[:, None] >> shifts(8)[:, None] & 15).reshape(len(scales), -1, w.shape[1])
    return x @ ((codes.astype(np.float32) - 8) * scales[:, None]).reshape(-1, w.shape[1])


def packed_across(x, w, scales):
    """Eight columns to a word, as in AWQ."""
    codes = (w[..., None] >> shifts(8) & 15).reshape(len(scales), -1, scales.shape[1])
    return x @ ((codes.astype(np.float32) - 8) * scales[:, None]).reshape(len(w), -1)


def transposed_on_the_left(x, w, scales):
    return ((w >> 28).astype(np.float32).T @ x.T).T


@pytest.mark.parametrize(
    ("function", "rows", "depth", "columns", "words"),
    [
        (plain_columns, 1, 77, 83, (77, 83)),
        (plain_columns, 32, 77, 83, (77, 83)),
        (transposed_on_the_left, 3, 77, 83, (77, 83)),
        (packed_down, 1, 96, 37, (12, 37)),
        (packed_down, 11, 96, 80, (12, 80)),
        (packed_across, 1, 48, 256, (48, 32)),
        (packed_across, 7, 48, 136, (48, 17)),
    ],
)
def test_weights_along_the_columns(machine, function, rows, depth, columns, words):
    w = RANDOM.integers(-(2**31), 2**31, words, np.int32)
    arguments = small(rows, depth), w, small(3, columns) / 4
    np.testing.assert_array_equal(tw.jit(function)(*arguments), function(*arguments))


@pytest.mark.parametrize("rows", [1, 4])
def test_weights_along_the_columns_are_never_stored(monkeypatch, rows):
    monkeypatch.setenv("TILEWRIGHT_CPU_MACHINE", "avx512")
    arguments = small(rows, 1024), np.zeros((128, 2048), np.int32), small(8, 2048)
    source = tw.compile(tw.jit(packed_down), *arguments, target="cpu").source
    loop = source[source.index("FMA(vfmadd") : source.rindex("FMA(vfmadd")]
    assert loop.count("FMA(") >= 32 * rows - 1
    assert not re.search(r"^ *\*\(any_", loop, re.MULTILINE) and "transpose_" not in source


@pytest.mark.parametrize("is_along_depth", [False, True])
def test_padded_rows_still_meet_infinite_weights(is_along_depth):
    @tw.kernel
    def product(x, w, out):
        left = tw.load(x, (0, 0), (30, 256), padding_mode=tw.PaddingMode.ZERO)
        tw.store(
            out,
            (0, 0),
            tw.mma(left, tw.load(w, (0, 0), (256, 150)), tw.load(out, (0, 0), (30, 150))),
        )

    x, w, out = small(2, 256), small(256, 150), np.ones((30, 150), np.float32)
    w[200, 70], w[0, 149] = np.inf, np.nan
    with np.errstate(invalid="ignore"):
        expected = (np.pad(x, ((0, 28), (0, 0)))[..., None] * w).sum(1) + 1
    product[1](x, np.asfortranarray(w) if is_along_depth else w, out)
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("dtype", [np.int8, np.float32])
def test_a_depth_of_one(dtype):
    @tw.jit
    def outer(x, w, sums):
        return tw.mma(x, w.T, sums)

    x, w = small(8, 1, dtype=dtype), small(1063, 1, dtype=dtype)
    sums = small(8, 1063, dtype=np.int32 if dtype is np.int8 else dtype)
    np.testing.assert_array_equal(outer(x, w, sums), x * w.T + sums)


def test_an_infinity_is_counted_once_where_vectors_overlap():
    x, w = np.ones((2, 45), np.float32), small(8, 45, dtype=bfloat16)
    w[3, 30], x[1, 31], w[:, 31] = np.inf, np.inf, 2
    expected = (x[:, None] * w.astype(np.float32)).sum(-1)
    np.testing.assert_array_equal(tw.jit(widened)(x, w, w), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_a_sum_of_products_in_batches(dtype):
    def weighted(w, x):
        return (w.astype(dtype) * x.astype(dtype)[:, None]).sum(-1, dtype=dtype)

    w, x = small(3, 10, 200, dtype=np.int8), small(3, 200, dtype=np.int8)
    np.testing.assert_array_equal(tw.jit(weighted)(w, x), weighted(w, x))


def test_any_number_of_rows():
    @tw.jit
    def linear(x: tw.Tensor[(tw.Dim("rows"), 96)], w):
        return x @ w.T + 1

    w = small(80, 96)
    for rows in (0, 1, 2, 9, 70):
        x = small(rows, 96)
        np.testing.assert_array_equal(linear(x, w), x @ w.T + 1)


def test_weights_in_groups_are_prefetched_as_they_stream():
    @tw.jit
    def linear(x, codes, scales):
        return x @ (codes.astype(np.float32) * scales[..., None]).reshape(len(codes), -1).T

    arrays = np.ones((1, 576), "f4"), np.ones((4096, 18, 32), "i1"), np.ones((4096, 18), "f4")
    source = tw.compile(linear, *arrays, target="cpu").source
    assert re.search(r"prefetch\(\(void \*\)\((\w+) .*\n\s*\1 \+= ", source)
