"""A repeated call of a tensor function replays as one CUDA graph, and gives the same results."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw

N = tw.Dim("N")


def rotate(x: tw.Tensor[N], step, trips):
    """Each trip is a launch, which writes the spare of `x`. An odd number leaves `x` there."""
    for _ in range(trips):
        x[:] = np.roll(x, 1) + step


@pytest.fixture
def replays(backend):
    """The number of graphs launched so far."""
    if backend == "cpu":
        pytest.skip("a CPU has no graphs")
    before = tw._core.count_graphs()[0]
    return lambda: tw._core.count_graphs()[0] - before


class Rotated:
    """An array on the device, and what it should hold."""

    def __init__(self, size):
        self.expected = np.arange(size, dtype=np.int32)
        self.array = tw.to_device(self.expected)

    def call(self, function, step, trips):
        function(self.array, step, trips)
        self.expected = np.roll(self.expected, trips) + step * trips

    def check(self):
        assert_array_equal(self.array.numpy(), self.expected)


@pytest.mark.parametrize("trips", [4, 5])
def test_a_replay_reads_the_arrays_as_they_are_now(replays, trips):
    function, x = tw.jit(rotate), Rotated(100)
    for _ in range(30):
        x.call(function, 3, trips)
    x.check()
    assert replays() > 0


def test_other_pointers_dims_and_scalars_never_get_the_wrong_graph(replays):
    function, arrays = tw.jit(rotate), [Rotated(size) for size in (100, 100, 96)]
    random = np.random.default_rng(0)
    for which, step, trips, calls in random.integers((0, 1, 4, 1), (3, 3, 6, 8), (40, 4)).tolist():
        x = arrays[which]
        for _ in range(calls):
            x.call(function, step, trips)
        x.check()
    assert replays() > 0


def test_results_are_new_arrays_on_every_call(replays):
    @tw.jit
    def powers(x):
        y = x
        for _ in range(5):
            y = y @ x
        return y

    x = np.eye(64, k=1, dtype=np.float16)
    placed, kept = tw.to_device(x), []
    for number in range(8):
        result = powers(placed)
        kept += [result] * (number % 3 == 0)
    assert len({id(result) for result in kept}) == 3
    for each in [*kept, result]:
        assert_array_equal(each.numpy(), np.eye(64, k=6))


def test_threads_share_a_function(backend, replays):
    function = tw.jit(rotate)

    def work(step):
        with tw.backend(backend):
            x = Rotated(100)
            for _ in range(60):
                x.call(function, step, 5)
            x.check()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_the_stand_in_for_an_empty_array_is_not_kept_in_a_graph():
    """Its tensor map points to zeros that last for one call."""

    @tw.jit
    def repeated(a: tw.Tensor[(64, 16 * tw.Dim("K", 0, 9)), tw.float16], out):
        for trip in range(4):
            out[trip] = a @ a.T + 1

    with tw.backend("sim", target="h100"):
        out = tw.to_device(np.zeros((4, 64, 64), np.float16))
        for depth, graphs in (16, 2), (0, 0):
            a, before = tw.to_device(np.ones((64, depth), np.float16)), tw._core.count_graphs()[0]
            for _ in range(4):
                repeated(a, out)
            assert (out.numpy() == depth + 1).all()
            assert tw._core.count_graphs()[0] - before == graphs


def reads_back(x, step, trips):
    for _ in range(trips):
        if tw.max(x) > -1:
            x[:] = np.roll(x, 1) + step


@pytest.mark.parametrize(
    ("body", "trips", "disabled"),
    [(rotate, 3, ""), (rotate, 1025, ""), (reads_back, 5, ""), (rotate, 5, "graphs")],
)
def test_what_is_not_replayed(replays, monkeypatch, body, trips, disabled):
    monkeypatch.setenv("TILEWRIGHT_GPU_DISABLE", disabled)
    function, x = tw.jit(body), Rotated(100)
    for _ in range(8):
        x.call(function, 1, trips)
    x.check()
    assert replays() == 0
