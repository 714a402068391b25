"""Each function here gives NumPy's answer in silence, or else says where it does not."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw

pytestmark = pytest.mark.filterwarnings("error::tilewright.TileWarning")

ROWS = [0, 2]


def arguments():
    return np.arange(16.0).reshape(4, 4), np.ones((4, 4)), 1


def add_one(y):
    y += 1
    return y


def add_one_and_forget(y):
    y += 1


def disjoint_halves(x, y, k):
    both = x + y
    left, right = both[:, :2], both[:, 2:]
    left *= 2
    return left + right


def interleaved_columns(x, y, k):
    even = x.T[::2]
    x[:, 1::2] = 0
    return even + 1


def neighbouring_rows(x, y, k):
    for i in range(1, 4):
        previous = x[i - 1]
        x[i] = 7
        y[i] += previous
    return y


def an_unnamed_base(x, y, k):
    flat = (x @ y).reshape((16,))
    flat += 1
    return flat


def an_accumulator(x, y, k):
    total = x * 0
    for i in range(3):
        total += y * x[i]
    total += 1
    return total


def an_update_in_the_other_branch(x, y, k):
    z = x + y
    if k:
        z += 1
    else:
        z = z * 2
    return z


def an_early_return(x, y, k):
    z = x + y
    if k == 0:
        z += 1
        return z
    return z * 2


def a_helper_whose_result_replaces_its_argument(x, y, k):
    z = x + y
    z = add_one(z)
    return z


def a_helper_on_a_parameter(x, y, k):
    add_one_and_forget(x)
    return x


def a_copy(x, y, k):
    first = x[0].copy()
    x[0] = x[1]
    x[1] = first
    return x


def one_element(x, y, k):
    corner = x[0, 0]
    x[0, 0] = 9
    corner += 1
    return x * corner


def an_unused_counter(x, y, k):
    spare = x + 1
    spare += 1
    return y


def a_read_before_an_assignment_in_a_loop(x, y, k):
    z = x * 0
    for i in range(3):
        y += z
        z[i] = 1
    return y


def an_update_before_an_assignment_in_a_loop(x, y, k):
    z = x * 0
    same = z
    for i in range(3):
        z += 1
        same[i] = 5
    return z, same


def two_equal_arrays(x, y, k):
    first, second = x * 0, x * 0
    first[0] = 1
    return first, second


def an_item_of_a_list(x, y, k):
    both = [x, y]
    both[0] -= y
    return x


def lists_built_in_subscripts(x, y, k):
    return x[[i * 2 for i in range(2)]], x[ROWS[1:] + ROWS], x[[1] * 2], x[ROWS[:1]], x[tuple(ROWS)]


def an_index_with_an_effect(x, y, k):
    def advance():
        y[0, 0] += 1
        return int(y[0, 0])

    x[advance()] += 10
    return x


def negative_bounds(x, y, k):
    i = k - 4
    return x[i : i + 2], x[i + 1 : i - 1 : -1]


def outcome(function):
    given = arguments()
    results = function(*given)
    return *(results if isinstance(results, tuple) else [results]), *given[:2]


@pytest.mark.parametrize(
    "function",
    [
        disjoint_halves, interleaved_columns, neighbouring_rows, an_unnamed_base, an_accumulator,
        an_update_in_the_other_branch, an_early_return, a_helper_whose_result_replaces_its_argument,
        a_helper_on_a_parameter, a_copy, one_element, an_unused_counter, two_equal_arrays,
        a_read_before_an_assignment_in_a_loop, an_update_before_an_assignment_in_a_loop,
        an_item_of_a_list, lists_built_in_subscripts, an_index_with_an_effect, negative_bounds,
    ],
)  # fmt: skip
def test_numpys_answer_comes_with_no_warning(backend, function):
    for got, wanted in zip(outcome(tw.jit(function)), outcome(function), strict=True):
        assert_array_equal(got, wanted)


def a_row_of_a_parameter(x, y, k):
    row = x[k]
    row -= y[0]  # here
    return row


def a_transpose(x, y, k):
    z = x + y
    flipped = z.T
    flipped *= 2  # here
    return flipped + z


def a_second_name(x, y, k):
    z = x + y
    same = z
    z += 1  # here
    return z, same


def a_view_of_what_is_updated(x, y, k):
    z = x + y
    row = z[0]
    z += 1  # here
    return z + row


def a_swap(x, y, k):
    first = x[0]
    x[0] = x[1]  # here
    x[1] = first
    return x


def a_view_from_before_a_loop(x, y, k):
    first = x[0]
    for i in range(2):
        y[i] = first
        x[0] += 1  # here
    return y


def an_update_that_the_next_trip_would_see(x, y, k):
    z = x + y
    for _ in range(2):
        same = z
        same += 1  # here
        y += same
    return y


def what_a_branch_chose(x, y, k):
    chosen = x if k else y
    chosen += 1  # here
    return chosen


def a_list_in_a_variable(x, y, k):
    rows = [0, 1]
    return x[rows]  # here


def a_global_list(x, y, k):
    x[ROWS] = -1  # here
    return x


def marked_line(function):
    first = function.__code__.co_firstlineno
    with open(__file__) as file:
        return next(n for n, line in enumerate(file, 1) if n > first and line.endswith("# here\n"))


@pytest.mark.parametrize(
    "function",
    [
        a_row_of_a_parameter, a_transpose, a_second_name, a_view_of_what_is_updated, a_swap,
        a_view_from_before_a_loop, an_update_that_the_next_trip_would_see, what_a_branch_chose,
        a_list_in_a_variable, a_global_list,
    ],
)  # fmt: skip
def test_another_answer_comes_with_one_warning_at_its_line(function):
    compiled = tw.jit(function)
    with pytest.warns(tw.TileWarning, match="NumPy") as warned:
        ours = outcome(compiled)
        compiled(*(value.astype(np.float32) for value in arguments()[:2]), 1)
    assert [(each.filename, each.lineno) for each in warned] == [(__file__, marked_line(function))]
    assert not all(map(np.array_equal, ours, outcome(function)))


def a_row_in_a_loop(x, y, k):
    for layer in range(4):
        row = x[layer]
        row -= y[layer]


def a_helper_on_a_computed_array(x, y, k):
    z = x + y
    add_one_and_forget(z)
    return z


def a_helper_on_a_slice(x, y, k):
    add_one_and_forget(x[1:])


@pytest.mark.parametrize(
    "function", [a_row_in_a_loop, a_helper_on_a_computed_array, a_helper_on_a_slice]
)
def test_an_update_that_nothing_reads_is_refused(function):
    with pytest.raises(tw.TileTypeError, match=r"(?s)Nothing reads.*x\[i\] \+= y.*[-+]= "):
        tw.jit(function)(*arguments())


def test_a_list_argument_as_an_index_warns_and_a_tuple_does_not():
    pick, x = tw.jit(lambda x, index: x[index]), arguments()[0]
    assert pick(x, (1, 2)) == x[1, 2]
    with pytest.warns(tw.TileWarning, match=r"x\[index, ...\]"):
        assert pick(x, [1, 2]) == x[1, 2]
    assert_array_equal(tw.jit(lambda x, index: x[index, ...])(x, [1, 2]), x[[1, 2]])


def test_a_mask_that_hides_something_is_reported():
    @tw.kernel
    def clear(x):
        tw.store(x, (0,), 0)

    total = tw.jit(lambda x: tw.sum(x))
    assert total(np.ma.array([1.0, 2.0], mask=False)) == 3
    for call in (total, clear[1]):
        with pytest.warns(tw.TileWarning, match=r"'x' is a masked array.*x\.filled"):
            call(np.ma.array([1.0, 2.0], mask=[0, 1]))


def test_a_slice_whose_bounds_wrap_differently_is_an_error():
    with pytest.raises(tw.TileRuntimeError, match="does not fit"):
        tw.jit(lambda x, i: x[i : i + 2])(np.arange(5), -2)


@pytest.mark.parametrize("parts", [2, 3])
def test_strided_parts_add_up_to_their_dim(backend, parts):
    N = tw.Dim("N")

    @tw.jit
    def regroup(x: tw.Tensor[(N,), tw.int32]) -> tw.Tensor[(N,), tw.int32]:
        return tw.concat([x[first::parts] for first in range(parts)], axis=0) + x

    for x in (np.arange(size, dtype=np.int32) for size in (3, 4, 11)):
        assert_array_equal(regroup(x), np.concatenate([x[at::parts] for at in range(parts)]) + x)


def test_a_size_error_gives_the_values_of_the_dims():
    @tw.jit
    def fifth(x: tw.Tensor[(tw.Dim("N"),), tw.int32]):
        return x[5]

    with pytest.raises(tw.TileRuntimeError, match=r"extent is N\. Here N = 3"):
        fifth(np.zeros(3, np.int32))


# ---- Float arguments ----


def annotated(x, rate: float):
    return x * rate


def decaying(x, rate):
    total = 0.0
    for _ in range(3):
        total += rate
        rate = rate * 0.3 if total > 0.11 else 0.7
    return x * total


def assigned(x, rate):
    x[0] = rate
    x[1:] *= 1 - rate
    return x


@pytest.mark.parametrize(
    "function",
    [
        annotated,
        decaying,
        assigned,
        lambda x, rate: x / (1 - rate * rate),
        lambda x, rate: x * (0.1 if rate > 0 else 0.7),
        lambda x, rate: x + float(-rate),
        lambda x, rate: x * 0 + (rate * 1e300 * 1e-300 == 0.1 * 1e300 * 1e-300),
    ],
)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_float_argument_is_as_precise_as_the_array_beside_it(backend, function, dtype):
    x = np.array([1, 2, 4], dtype)
    assert_array_equal(tw.jit(function)(x.copy(), 0.1), function(x.copy(), 0.1), strict=True)


def ramp(x, steps):
    total = 0.0
    for step in range(steps):
        x = x + 0.1 * step
        total += step / 7
    return x * total


@pytest.mark.parametrize(
    "function",
    [
        ramp,
        lambda x, n: x * (1e300 * n / 1e299),
        lambda x, n: x * (1 / n),
        lambda x, n: x * (n / (n + 4)),
        lambda x, n: x * (1 - 0.999**n),
        lambda x, n: x + (n + 0.1),
        lambda x, n: x * float(n + 2**24),
        lambda x, n: x * 0 + (n + 2**24 == 16777220.0),
        lambda x, n: x * 0 + int((n + 2**24) * 1.0) % 4,
    ],
)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_floats_made_from_an_int_argument_are_pythons(backend, function, dtype):
    x = np.array([1, 2, 4], dtype)
    result, expected = tw.jit(function)(x, 3), function(x, 3)
    assert result.dtype == dtype
    np.testing.assert_allclose(result, expected, rtol=1e-12 if dtype is np.float64 else 2e-7)


def test_a_float_made_from_a_dim_keeps_its_bits(backend):
    @tw.jit
    def scaled(x: tw.Tensor[(tw.Dim("N"),), tw.float64]):
        return x / float(x.shape[0]), x * (1 / float(x.shape[0]))

    assert [result[0] for result in scaled(np.ones(3))] == [1 / 3, 1 / 3]


def test_a_float_argument_reaches_float64_through_every_operation(backend):
    @tw.jit
    def spread(x, pair):
        low, high = pair
        filled = tw.full((2,), low, tw.float64)
        return filled, tw.where(x > 0, x, low), tw.maximum(x, high), tw.astype(low, tw.float64), low

    *results, alone = spread(np.zeros(2), (0.1, 1e300))
    assert [result.max() for result in results] == [0.1, 0.1, 1e300, 0.1]
    assert alone.dtype == np.float32


@pytest.mark.parametrize(
    "unlike, advice, alike",
    [
        (lambda x, on: x * (x != None), "is None", lambda x, on: x * (x is not None)),  # noqa: E711
        (lambda x, on: x * ~on, "Write `not`", lambda x, on: x * (not on) + ~(x > 1)),
        (lambda x, on: x * ~False, "Write `not`", lambda x, on: x * ~3),
        (
            lambda x, on: x * ((x > 0).dtype.name == "bool"),
            "x.dtype == bool",
            lambda x, on: x * ((x > 0).dtype == bool) * (x.dtype.name == "float32"),
        ),
        (
            lambda x, on: x * (x.shape == [3]),
            r"Call tuple\(\)",
            lambda x, on: x * ([*x.shape, 1][:1] == [3]) + (x.shape == [4]),
        ),
    ],
)
def test_comparisons_and_inversions_that_are_not_pythons_warn(unlike, advice, alike):
    x = np.float32([1, 2, 4])
    with tw.backend("sim"):
        with pytest.warns(tw.TileWarning, match=advice):
            tw.jit(unlike)(x, True)
        assert_array_equal(tw.jit(alike)(x, True), alike(x, True))


def test_a_window_longer_than_a_dim_raises():
    @tw.jit
    def sums(x: tw.Tensor[(tw.Dim("N"),)]):
        return np.lib.stride_tricks.sliding_window_view(x, 3).sum(-1)

    with tw.backend("sim"):
        assert sums(np.ones(3)).tolist() == [3]
        with pytest.raises(tw.TileError, match="longer than its axis"):
            sums(np.ones(2))


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16, np.float32])
def test_an_augmented_assignment_casts_back(backend, dtype):
    @tw.jit
    def step(weight, gradient, rate):
        weight -= rate * gradient
        weight[1:] += gradient[1:].astype(tw.float64)

    weight = np.ones(3, dtype)
    step(weight, weight.copy(), 0.25)
    assert weight.tolist() == [0.75, 1.75, 1.75]
    with pytest.raises(tw.TileTypeError, match="int32"):
        step(np.ones(3, np.int32), np.ones(3, np.float32), 0.25)
