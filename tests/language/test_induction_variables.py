"""Carried counters, offsets and `while` loops are rewritten; Python's own loops give the values."""

import numpy as np
import pytest

import tilewright as tw

RANGES = [(0, 5, 1), (3, 20, 4), (9, -7, -3), (4, 4, 1), (5, 0, 2), (2**31 - 9, 2**31 - 1, 5)]


def wrapped(value, dtype):
    return np.array(value % 2**64, np.uint64).astype(dtype)


@pytest.mark.parametrize("bounds", RANGES)
@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_a_carried_counter_wraps_as_repeated_addition_does(backend, bounds, dtype):
    @tw.kernel
    def count(seen, last, start, stop, step):
        mine, lanes, trip = tw.astype(100, seen.dtype), tw.arange(4, dtype=seen.dtype), 0
        for _ in range(start, stop, step):
            tw.store(seen, (trip, 0), (lanes + mine)[None, :])
            mine, lanes, trip = mine + 77, lanes - 3, trip + 1
        tw.store(last, (0,), lanes + mine)

    seen, last = np.zeros((8, 4), dtype), np.zeros(4, dtype)
    count[1](seen, last, *bounds)
    trips = len(range(*bounds))
    expected = [[wrapped(100 + 74 * trip + lane, dtype) for lane in range(4)] for trip in range(9)]
    np.testing.assert_array_equal(seen[:trips], np.array(expected[:trips]).reshape(-1, 4))
    np.testing.assert_array_equal(last, expected[trips])
    assert not seen[trips:].any()
    assert "next ^0\n" in tw.compile(count, seen, last, *bounds).ir


@pytest.mark.parametrize("stop", [-1, 0, 31, 32, 33, 100])
def test_a_while_loop_that_counts_becomes_a_for(backend, stop):
    @tw.kernel
    def count(out, stop):
        position, total = 0, 0
        while position <= tw.minimum(stop, 1000):
            total += position * position
            position += 32
        tw.store(out, (0,), total)
        tw.store(out, (1,), position)

    out, positions = np.zeros(2, np.int32), range(0, stop + 1, 32)
    count[1](out, stop)
    assert out.tolist() == [sum(p * p for p in positions), 32 * len(positions)]
    assert " loop " not in tw.compile(count, out, stop).ir


def test_a_break_returns_the_counter_of_its_own_trip(backend):
    @tw.kernel
    def search(x, out):
        position = 10
        for i in range(x.shape[0]):
            if tw.load(x, (i,), ()) < 0:
                break
            position += 3
        tw.store(out, (0,), position)

    out = np.zeros(1, np.int32)
    search[1](np.array([1, 2, -1, 4], np.int32), out)
    assert out[0] == 16


@pytest.mark.parametrize("page", [4, 32, 48])
def test_a_paged_gather_with_carried_positions(backend, normal, page):
    @tw.kernel
    def read(table, pool, out, PAGE: tw.Constant[int]):
        positions = tw.arange(32, dtype=tw.int32)
        for i in range(3):
            pages = tw.gather(table, positions // PAGE)
            tw.store(out, (i,), tw.gather(pool, pages * PAGE + positions % PAGE))
            positions += 32

    table = np.random.default_rng(0).permutation(96 // page).astype(np.int32)
    pool, out = normal(96), np.zeros(96, np.float32)
    read[1](table, pool, out, page)
    np.testing.assert_array_equal(out, pool.reshape(-1, page)[table].ravel())


def test_a_gather_and_a_scatter_that_run_down_the_first_axis(backend, normal):
    @tw.kernel
    def turn(x, out):
        indices = tw.arange(8, dtype=tw.int32)[None, :], tw.arange(32, dtype=tw.int32)[:, None]
        tw.scatter(out, indices, tw.gather(x, indices) + indices[0])

    x, out = normal(7, 28), np.zeros((7, 28), np.float32)
    turn[1](x, out)
    np.testing.assert_array_equal(out, x + np.arange(7, dtype=np.float32)[:, None])
