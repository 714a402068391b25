"""The core's `put` and `window`, against NumPy's `ufunc.at`, indexed assignment and strides."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from tensor.building import built

import tilewright as tw

PARAMETERS = "x, positions, values, mask"
UFUNCS = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


def putter(update, axis=0):
    def body(builder, x, positions, values, mask):
        positions, values, mask = builder.use((positions, values, mask))
        builder.core.emit("put", x, axis, positions, True, values, mask, update)

    return built(body, PARAMETERS)


def apply(update, x, index, values):
    if update == "assign":
        x[index] = values
    else:
        with np.errstate(invalid="ignore"):
            UFUNCS[update].at(x, index, values)
    return x


@pytest.mark.parametrize("update", ["assign", *UFUNCS])
@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.uint8, np.float16, np.bool_])
def test_updates_with_repeated_positions(backend, update, dtype):
    random = np.random.default_rng(0)
    x, values = (random.integers(0, 3, (rows, 19)).astype(dtype) for rows in (23, 40))
    if np.dtype(dtype).kind == "f":
        x[2, 3] = values[5, 7] = np.nan
    rows = random.integers(-23, 23, 40)
    expected = apply(update, x.copy(), rows, values)
    putter(update)(x, (rows,), values, True)
    assert_array_equal(x, expected)


@pytest.mark.parametrize("update", ["assign", "add"])
def test_masked_and_outside_positions_are_skipped(backend, normal, update):
    random = np.random.default_rng(0)
    x, values = normal(3, 6, 10)[:, :, ::2], normal(3, 70, 9)
    rows, columns = random.integers(-6, 9, (70, 1)), random.integers(0, 5, (70, 9), np.int32)
    mask = random.random(values.shape) < 0.7
    kept = np.nonzero(mask & (rows < 6))
    index = kept[0], rows[kept[1], 0], columns[kept[1:]]
    expected = apply(update, x.copy(), index, values[kept])
    putter(update, 1)(x, (rows, columns), values, mask)
    assert_allclose(x, expected, atol=1e-5)


@pytest.mark.parametrize(("update", "count"), [("add", 70_001), ("max", 1 << 16)])
def test_many_updates_to_few_elements(backend, update, count):
    random = np.random.default_rng(0)
    bins, values = random.integers(0, 20, count), random.integers(-999, 999, count, np.int32)
    x = np.arange(25, dtype=np.int32) - 9999
    expected = apply(update, x.copy(), bins, values)
    putter(update)(x, (bins,), values, True)
    assert_array_equal(x, expected)
    assert (
        "__atomic" not in tw.compile(putter(update), x, (bins,), values, True, target="cpu").source
    )


def test_values_and_positions_may_come_from_the_array_itself(backend):
    def body(builder, x, *_):
        builder.core.emit("put", x, 0, (builder.use(x),), True, builder.use(x + 1), None, "add")

    x = np.random.default_rng(0).integers(0, 9000, 9000)
    expected = apply("add", x.copy(), x.copy(), x + 1)
    built(body, PARAMETERS)(x, 0, 0, 0)
    assert_array_equal(x, expected)


@pytest.mark.parametrize(
    "tie",
    [
        np.diagonal,
        np.trace,
        lambda y: y[np.arange(6), np.arange(6)],
        lambda y: np.pad(y, ((1, 0), (0, 0))).diagonal(),
        lambda y: sliding_window_view(y, 3, 0).diagonal(0, 0, 1).T.diagonal(),
    ],
)
def test_a_view_that_ties_two_axes_sees_whole_rows(backend, normal, tie):
    def function(x):
        rows = np.cumsum(x, 1), np.cumsum(x, 0), np.sort(x), x @ x, x - x.max(1, keepdims=True)
        return tuple(tie(each) for each in rows)

    x = normal(6, 6)
    for got, wanted in zip(tw.jit(function)(x), function(x), strict=True):
        assert_allclose(got, wanted, atol=1e-5)


def test_temporaries_whose_size_is_a_square_of_an_int_argument(backend):
    def function(x, y, k, n):
        z = x + 1
        y[k[0], 1] += x[::-1].sum()
        z[:n, n:] -= z[:, k][:n, n:]
        return z

    x, k = np.arange(16.0).reshape(4, 4), np.array([3, 0, 3, 1])
    assert_array_equal(tw.jit(function)(x, x + 0, k, 3), function(x, x + 0, k, 3))


def test_windows_and_diagonals(backend, normal):
    def body(builder, x, *_):
        windows = builder.emit("window", x * 2, (7, 9, 3, 2), (1, 2, 1, 2))
        return windows, tw.max(windows, (2, 3)), builder.emit("window", x, (9,), (3,))

    x = normal(9, 10)
    windows, pooled, diagonal = built(body, PARAMETERS)(x, 0, 0, 0)
    assert_array_equal(windows, sliding_window_view(x * 2, (3, 2)))
    assert_array_equal(pooled, sliding_window_view(x * 2, (3, 2)).max((2, 3)))
    assert_array_equal(diagonal, np.diagonal(x))


def test_the_last_value_in_row_major_order_stays(backend):
    @tw.jit
    def assign(x, positions, values):
        x[positions] = values

    x, positions = np.zeros(3), np.array([[1, 0], [0, 2]], order="F")
    assign(x, positions, np.array([[1.0, 2.0], [3.0, 4.0]], order="F"))
    assert x.tolist() == [3, 1, 4]
