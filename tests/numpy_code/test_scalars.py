"""In NumPy code, scalars are Python's or NumPy's just as they are with no decorator."""

import copy
import math

import numpy as np
import pytest

import tilewright as tw

from .comparing import check, draw

SCALE = 1 / np.sqrt(3)
HALVES, SINGLES, COUNTS = draw(np.float16, 6), draw(np.float32, 6), np.int32([3, 1, 2, 70000])


@pytest.fixture(autouse=True)
def on_the_simulator():
    with tw.backend("sim"):
        yield


def numbers_taken_from_arrays(halves, singles, counts):
    return (
        singles * int(counts.sum()),
        np.multiply(singles, counts[1].item()),
        np.multiply(singles, counts.tolist()[0]),
        np.multiply(halves, float(singles.sum())),
        np.multiply(singles, singles.astype(float).max().item()),
        np.multiply(singles, math.floor(singles[0] * 9)),
        np.multiply(singles, round(float(singles[0]), 1)),
        np.multiply(singles, counts[1]),
        np.multiply(singles, SCALE),
        singles.reshape(np.array([2, 3]).tolist()),
        np.zeros(int(SCALE * 9)),
    )


def counters(halves, singles, counts):
    total = np.zeros_like(singles)
    for i in range(counts[:3].sum()):
        total = total + singles * i
    return total


def an_update_before_the_first_call(halves, singles, counts):
    total = singles + singles
    total += singles.astype(float)
    return np.exp(total), total * SCALE


def scalars_that_a_loop_carries(halves, singles, counts):
    element, number, hashed = counts[1], int(counts[:3].sum()), 0
    for i in range(200):
        element, number, hashed = element + 1, number + 1, hashed * 31 + counts[i % 4]
    return np.multiply(singles, element), np.multiply(singles, number), hashed


def neighbours(halves, singles, counts):
    total = np.zeros_like(singles)
    for at, (first, second) in enumerate(zip(singles, singles[1:])):  # noqa: B905, RUF007
        total[at] = second - first
    for element, at in zip(singles, (4, 5)):  # noqa: B905
        total[at] += element
    return total, list(map(np.abs, singles))


def names_for_one_container(halves, singles, counts):
    options = same = {"gain": 1}
    options |= {"gain": 2}
    _, *rest = [halves, singles]
    rest.append(counts)
    return np.abs(singles) * same["gain"], rest


def pythons_extremes(halves, singles, counts):
    nan, number = np.sqrt(-abs(singles[0])), singles[1]
    return max(nan, number), max(number, nan), min(nan, 1.0), min(number, nan, singles[2])


def copies(halves, singles, counts):
    state = {"weights": [singles], "steps": 1}
    deep, shallow = copy.deepcopy(state), copy.copy(state)
    deep["weights"][0][0] = 7
    shallow["weights"][0][1] = 8
    shallow["steps"] = 2
    return deep["weights"], copy.copy(counts), state["steps"]


@pytest.mark.parametrize(
    "function",
    [
        numbers_taken_from_arrays,
        counters,
        scalars_that_a_loop_carries,
        neighbours,
        names_for_one_container,
        an_update_before_the_first_call,
        pythons_extremes,
        copies,
    ],
)
def test_it_means_the_same(function):
    check(function, HALVES, SINGLES, COUNTS)


def test_each_kind_of_scalar_argument_promotes_as_in_numpy():
    def scale(x, s):
        return np.multiply(x, s)

    compiled = tw.jit(scale)
    for s in (3, np.int64(3), np.uint8(3), 0.1, np.float64(0.1), np.float32(0.1), np.float16(3), 4):
        for x in (HALVES, COUNTS):
            check(scale, x, s, compiled=compiled)


def test_a_numpy_integer_is_an_extent_too():
    def batches(x, size):
        total = np.zeros(size, x.dtype)
        for start in range(0, len(x), size):
            total += x[start : start + size]
        return total

    check(batches, SINGLES, np.int64(3))


def test_outside_numpy_code_a_numpy_scalar_is_a_python_number():
    assert tw.jit(lambda x, s: x * s * SCALE)(SINGLES, np.float64(2)).dtype == np.float32


@pytest.mark.parametrize("value", [3, 2.5, True, np.float32(2), np.int64(2), SINGLES])
def test_classes_and_attributes_are_those_of_plain_python(value):
    def questions(x, value):
        kinds = int, float, bool, np.floating, np.integer, np.ndarray
        names = "shape", "size", "sum", "__len__", "bit_length"
        answers = [isinstance(value, kind) for kind in kinds] + [type(value) is int]
        answers += [hasattr(value, name) for name in names]
        return np.array(answers), np.abs(x) * getattr(value, "size", 2)

    check(questions, SINGLES, value)


def test_pythons_floats_keep_their_bits():
    got = tw.jit(lambda x, s: (s / 3, float(np.sum(x)), 0.1))(np.array([0.1]), 0.1)
    assert [each.item() for each in got] == [0.1 / 3, 0.1, 0.1]


def test_floor_division_of_floats_is_exact():
    check(lambda x, s: (np.abs(x) // s, x // 0.1, x // 0.5, 1 // s), np.arange(7.0), 0.1)


def test_pythons_bools_add_as_integers_and_numpys_do_not():
    def count(x, n):
        return (n > 0) + (n > 1), True + (n > 1), (x.max() > 0) + (x[0] < 9)

    assert [each.item() for each in tw.jit(count)(SINGLES, 3)] == [2, 2, True]


def test_the_checks_of_a_counter_cost_no_launch():
    def differences(x, out):
        for i in range(1, len(x) - 1):
            out[i] = np.abs(x[i + 1] - x[i - 1])

    x = np.ones((200, 8), np.float32)
    assert "assert" not in tw.compile(tw.jit(differences), x, x.copy(), target="cpu").ir
