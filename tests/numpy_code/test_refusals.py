"""What is left out, or differs from NumPy, says so at its line."""

import numpy as np
import pytest

import tilewright as tw

TABLE, LARGE = np.arange(4.0), np.zeros(5000)


def assigning_to_a_global(x):
    TABLE[0] = x[0, 0]


def raising_on_data(x):
    if x.sum() > 0:
        raise ValueError(f"the sum is {x.sum():.1f}")


def raising_on_a_shape(x):
    if x.ndim != 1:
        raise ValueError("a vector, please")
    return x[0, 0, 0]


def a_counter_that_outgrows_its_array(x):
    for i in range(300):
        x[0] = np.minimum(x[0].astype(np.uint8), i)


def two_masks(x):
    x[x > 0] = x[x < 0]


def a_mask_that_has_changed(x):
    chosen = x[x > 0]
    x[0] = -1
    x[x > 0] = chosen


def too_few_values(x):
    x[x > 0] = [1, 2]


def a_view_from_before_the_loop(x):
    row = x[0]
    for j in range(1, 200):
        row[j % 4] = row[j % 4 - 1] + 1


def a_shape_that_outlasts_its_loop(x):
    i = 0
    while True:
        part = x[:i] + 1
        if part.sum() > 5:
            break
        i += 1
    return part.sum()


def a_slice_past_the_end(x):
    for i in range(200):
        x[0, :i] += 1


@pytest.mark.parametrize(
    "function, words",
    [
        (lambda x: np.unique(x), "np.unique: .* depend on data"),
        (lambda x: x.nonzero(), "depend on data"),
        (lambda x: np.where(x > 0), "depend on data"),
        (lambda x: x[x > 0], "depends on data"),
        (lambda x: np.sort(x[x > 0]), "np.sort: .*depends on data"),
        (lambda x: x[x[0] > 0, [0, 1]], "depends on data"),
        (lambda x: np.repeat(x[0], x.argmax(0)), "depend on data"),
        (lambda x: np.bincount(x.argmax(0)), "shape of a result cannot depend on data"),
        (lambda x: np.bincount(x.argmax(0) + 9, minlength=3), "as large as minlength"),
        (lambda x: np.bincount(x.argmax(0) - 1, x[0], 3), "no negative values"),
        (lambda x: np.histogram(x, "auto"), "depend on data"),
        (lambda x: np.histogram(x * np.nan), "finite"),
        (lambda x: np.linalg.inv(x), "np.linalg.inv: matrix factorisations"),
        (lambda x: np.linalg.norm(x, 2), "factorisation"),
        (lambda x: np.fft.rfft(x), "np.fft.rfft: complex numbers"),
        (lambda x: np.zeros(3, complex), "complex numbers"),
        (lambda x: x.astype(np.complex64), "complex numbers"),
        (lambda x: x + np.random.rand(), "tw.random"),
        (lambda x: np.random.default_rng(0), "tw.random"),
        (lambda x: np.load("weights.npy"), "outside the function"),
        (lambda x: np.packbits(x > 0), "np.packbits: it is not supported"),
        (lambda x: np.power.reduce(x), "not associative"),
        (lambda x: np.power.at(x, [0, 0], 2), "only these work: add"),
        (lambda x: np.pad(x, 1, "median"), "'median' is not supported"),
        (lambda x: x.sum(2), "np.sum: axis 2 is out of bounds"),
        (lambda x: x.sum(dim=0), "axis="),
        (lambda x: np.mean(x, weights=x), "np.mean: .*keyword 'weights'"),
        (lambda x: x[:0].max(), "give `initial`"),
        (lambda x: x[x > 9].max(), "selects nothing"),
        (lambda x: np.add(x.astype(np.uint8), 300), "300 does not fit"),
        (lambda x: np.sqrt(x, out=x.astype(int)), "does not go in"),
        (lambda x: np.einsum("ij,jk", x, x[:3]), "4 is not 3"),
        (lambda x: np.split(x, 3), "equal parts"),
        (lambda x: x[0, 0] + LARGE, "pass it as an argument"),
        (assigning_to_a_global, "global array"),
        (raising_on_data, "the sum is 16.0"),
        (raising_on_a_shape, "a vector, please"),
        (a_counter_that_outgrows_its_array, "does not fit in uint8"),
        (two_masks, "different masks"),
        (a_mask_that_has_changed, "different masks"),
        (too_few_values, "as many elements"),
        (a_view_from_before_the_loop, "take it inside the loop"),
        (a_shape_that_outlasts_its_loop, "cannot outlast the loop"),
        (a_slice_past_the_end, "does not fit axis 1"),
        (lambda x: np.quantile(x, [0.5, 50]), "q must be from 0 to 1"),
        (lambda x: np.quantile(x, x[0] * 2), "q must be from 0 to 1"),
        (lambda x: x[[True, False]], "does not fit axes"),
        (lambda x: np.take(x, x[0]), "must be integers"),
        (lambda x: np.insert(x[0], 9, 1), "outside an axis"),
        (lambda x: np.ix_(x[0] > 0), "would depend on data"),
        (lambda x: np.convolve(x[0, : x[0].argmax() + 2], x[1, :3], "same").sum(), "the longer"),
        (lambda x: x.reshape(x.argmax() + 2, -1).sum(), r"become \(<run-time value> . 2, -1\)"),
    ],
)
def test_it_is_refused(function, words):
    with tw.backend("sim"), pytest.raises(tw.TileError, match=f"(?s){words}.*test_refusals.py"):
        tw.jit(function)(np.ones((4, 4)))


@pytest.mark.parametrize("length", [2, 4])
def test_a_constant_mask_must_be_as_long_as_a_dim(length):
    @tw.jit
    def ends(x: tw.Tensor[tw.Dim("n"), tw.float64]):
        return x[[True, False, True]]

    with tw.backend("sim"):
        np.testing.assert_array_equal(ends(np.arange(3.0)), [0, 2])
        with pytest.raises(tw.TileRuntimeError, match=f"does not fit axes.*n = {length}"):
            ends(np.ones(length))


def two_names_for_one_buffer(x, y):
    u, old, new = x.copy(), x.copy(), y.copy()
    for _ in range(200):
        new[1:] = u[:-1] - old[1:]
        old, u = u, new
    return u


def a_name_that_a_branch_shares(x, y):
    total = x * 0
    for i in range(200):
        y[0] += 1
        total += x
        if i == 1:
            x = y
    return total


def a_loop_over_a_slice_that_it_changes(x, y):
    for i, row in enumerate(x[:-1]):
        x[i + 1] += row


def an_argument_that_is_swapped_in(x, y):
    spare = x.copy()
    for _ in range(200):
        spare[1:] = x[:-1]
        x, spare = spare, x
    return x


def swapped_buffers(x, y):
    for _ in range(200):
        y[1:] = x[:-1]
        x, y = y, x


@pytest.mark.parametrize(
    "function, words",
    [
        (lambda x, y: np.arange(4) / 4, r"float32 here.*float64.*np.divide"),
        (lambda x, y: x / np.sum(y > 0), r"float32 here.*float64.*np.divide"),
        (lambda x, y: np.arange(4) > 1.7e9, "np.greater"),
        (lambda x, y: x.transpose(0, 1), "x.T"),
        (lambda x, y: x * isinstance(tw.sum(y), np.floating), "no instance"),
        (two_names_for_one_buffer, "another name"),
        (a_name_that_a_branch_shares, "another name"),
        (a_loop_over_a_slice_that_it_changes, "does not reach a slice"),
        (an_argument_that_is_swapped_in, "leaves 'x' as it was"),
        (swapped_buffers, "leaves '[xy]' as it was"),
    ],
)
def test_a_difference_warns(function, words):
    with tw.backend("sim"), pytest.warns(tw.TileWarning, match=words) as warned:
        tw.jit(function)(*np.ones((2, 4, 4), np.float32))
    assert [each.filename for each in warned] == [__file__]
