"""The Python that surrounds NumPy's functions in real code."""

import functools
import itertools
import math

import numpy as np
import pytest

import tilewright as tw

from .comparing import check, draw

BLUR = np.array([[1, 2, 1], [2, 4, 2]], np.float32)


def iteration(x, n):
    total, dots = np.zeros(7, x.dtype), np.empty(len(x), x.dtype)
    for row in x:
        total += row
    for i, (a, b) in enumerate(zip(x, x[::-1], strict=True)):
        dots[i] = a @ b
    for row in reversed(x):
        total = total / 2 + row
    first, *_, last = x.T
    return total, dots, first * last, np.array([row.max() for row in x[:3]]), np.add(*x[:2])


def numbers_that_become_arrays(x, n):
    total, count, best, where = 0, 0, -np.inf, -1
    for i in range(len(x)):
        total = total + x[i]
        count += np.sum(x[i] > 0)
        if np.float64(x[i].max()) > best:
            best, where = np.float64(x[i].max()), np.argmax(x[i])
    change = 1.0
    while change > 1e-3:
        smaller = total.astype(float) / 2
        change, total = np.abs(smaller - total).max(), smaller.astype(x.dtype)
    return total, count, best, where, (0 if n > 5 else x) + x


def counters(x, n):
    time, best, sizes = 0, np.zeros(10, x.dtype), np.arange(len(x)) % 9 + 1
    while time < 1:
        time += 0.3
    for item in range(len(x)):
        best[sizes[item] :] = np.maximum(best[sizes[item] :], best[: 10 - sizes[item]] + x[item, 0])
        if item > 99:
            break
    for i, j in np.ndindex(2, 2):
        x[i, j] += sum(a * b for a, b in itertools.product(range(3), repeat=2))
    x[3] = range(7)
    x.astype(x.dtype, copy=False)[np.triu_indices_from(x[:7], 1)] = 0
    return time, best, item, np.squeeze(x[: n - 2]), divmod(x, 0.3), (x > 0).astype(np.uint8) > -1


def pythons_functions(x, n):
    corner = abs(x[0, 0])
    return (
        sum(x), sum(x[x > 0]), sum(x[0] > 0), max(x[0]), min(x[x > 0]), any(x[0] > 9),
        all(x[0] < 9), x * math.sqrt(corner), x * math.atan2(n, 2), math.floor(corner * 99),
        round(corner * 99), math.isnan(corner), max(np.where(x[0] == x[0, 1], np.nan, x[0])),
        isinstance(x, np.ndarray), np.isscalar(corner), np.isscalar(x),
        functools.reduce(np.maximum, x[:3]), functools.reduce(lambda a, b: a / 2 - b, [x, n], x),
        [b - a for a, b in itertools.pairwise([x, x * x, x + n])],
    )  # fmt: skip


def constants(x, n):
    with np.errstate(divide="ignore"):
        logarithm = np.log(np.abs(x[0]))
    return (
        logarithm, x / np.sqrt(2), x[: int(np.ceil(5 / 2))], x.reshape(np.prod(x.shape)),
        np.split(x, np.cumsum([1, 2, 4])[:-1], 1), x + np.finfo(x.dtype).eps, x.dtype.type(2) * x,
        x.astype(np.result_type(x, np.int64)), np.issubdtype(x.dtype, np.floating),
        x.dtype.itemsize, x[:2, :3] * BLUR, x[0] * np.hanning(7), x[np.s_[1:, ::2]],
        np.r_[x[0], 0, x[1]], np.c_[x, x[:, 0]],
        np.array([3, 1, 4, 1, 5, 9, 2, 6] * 9).reshape(3, -1),
    )  # fmt: skip


def updates_keep_their_dtype(x, n):
    total, counts = np.zeros(7, np.float32), np.zeros(7, np.uint8)
    total += x[0].astype(float)
    total /= np.arange(1, 8)
    counts += x[0] > 0
    return (
        total,
        counts,
        x.dtype == "float32",
        x.dtype != float,
        x[:2, np.array([True] * 6 + [False])],
    )


def operands_that_kernels_refuse(x, n):
    bytes_, flags = np.abs(x * 9).astype(np.uint8), x > 0
    return (
        flags * (x < 1), flags + (x < -1), flags @ flags.T, bytes_ - np.arange(7), bytes_ + n,
        np.clip(bytes_, -n, n * 90), 3 in bytes_, round(x[0, 0], 2), bytes_ > 0.5,
        bytes_ & np.arange(7), x * [1, 2, 3, 4, 5, 6, 7], x[x.argmax(0), range(7)],
    )  # fmt: skip


@pytest.mark.parametrize(
    "function",
    [
        iteration,
        numbers_that_become_arrays,
        pythons_functions,
        constants,
        counters,
        updates_keep_their_dtype,
        operands_that_kernels_refuse,
    ],
)
def test_it_means_the_same(function):
    """There are too many rows for a loop over them to be unrolled."""
    with tw.backend("sim"):
        check(function, draw(np.float32, 130, 7), 3)


def test_percent_formats(capfd):
    def report(x, n):
        print("%3d%% of %s: %-7.2f|%+.1e %d" % (n, "all", x.sum(), x[0], x[1] * 9))  # noqa: UP031

    report(draw(np.float32, 4), 7)
    expected = capfd.readouterr().out
    tw.jit(report)(draw(np.float32, 4), 7)
    assert capfd.readouterr().out == expected


def test_a_change_to_a_global_array_is_seen():
    scale = np.ones(3)
    scaled = tw.jit(lambda x: x * scale)
    for scale[1] in (2, 5):
        assert scaled(np.ones(3)).tolist() == scale.tolist()


def test_a_masked_assignment_to_a_computed_array_fuses():
    @tw.jit
    def layer(x):
        hidden = x @ x
        hidden[hidden < 0] = 0
        return hidden + 1

    assert tw.analyze(layer, np.ones((64, 64), np.float32), target="a100").launches == 1


def pairs(x, n):
    count = n * (n - 1)
    return np.sum(x) / float(count)


@pytest.mark.parametrize(
    ("function", "fits", "wraps"),
    [
        (pairs, 46341, 46342),
        (lambda x, n: np.abs(x) * pow(n, 3), 1290, 1291),
        (lambda x, n: (n + n) * np.abs(x), 2**30 - 1, 2**30),
        (lambda x, n: np.abs(x) * 2**n, 30, 31),
        (lambda x, n: np.abs(x) * 2**n, 0, 300),
        (lambda x, n: np.abs(x) * (3 << n), 29, 30),
    ],
)
def test_pythons_integers_do_not_wrap_in_numpy_code(backend, function, fits, wraps):
    x = draw(np.float64, 5)
    check(function, x, fits)
    with pytest.raises(tw.TileError, match="int32, which cannot hold this result"):
        tw.jit(function)(x, wraps)


def test_an_int_argument_that_is_an_extent_does_not_wrap_either():
    def scaled(x, n):
        return x[:n] * (n * n)

    x = draw(np.float64, 50_000)
    check(scaled, x, 46340)
    with pytest.raises(tw.TileError, match="int32 cannot hold"):
        tw.jit(scaled)(x, 46341)


def test_an_arrays_integers_wrap_as_numpys_do(backend):
    check(lambda x, n: np.abs(x) + x[0] * x[1] * n, np.array([70001, 90001], np.int32), 3)


def test_or_warns_where_it_would_give_a_number():
    def tests(x, n):
        return np.abs(x) if (n or x[0]) and not (n and x[1] > 99) else x, bool(n and x[0] > 0)

    x = draw(np.float64, 5)
    check(tests, x, 3)
    for function in (lambda x, n: x / (x.std() or 1.0)), (lambda x, n: x * (n > 0 and 2.5)):
        with pytest.warns(tw.TileWarning, match="give a bool"):
            tw.jit(function)(x, 3)


def test_int_of_a_float_argument_is_like_an_int_argument(backend):
    scale, x = tw.jit(lambda x, s: x * int(s)), np.int32([1, 0])
    for s in (-2.9, 2**31 - 0.5, -(2**31) - 0.5):
        np.testing.assert_array_equal(scale(x, s), x * int(s), strict=True)
    with pytest.raises(tw.TileError, match="does not fit an int32"):
        scale(x, 2.0**31)
