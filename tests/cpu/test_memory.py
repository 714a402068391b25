"""Tiles used in place, staged at edges, transposed, gathered and updated atomically."""

import ctypes
import mmap

import numpy as np
import pytest

import tilewright as tw

Int = tw.Constant[int]


def numbered(*shape, dtype=np.float32):
    return (np.arange(np.prod(shape)) % 251).reshape(shape).astype(dtype)


@tw.kernel
def increment(x, out):
    index = tw.bid(0) - 1, tw.bid(1) - 1, tw.bid(2) - 1
    tw.store(out, index, tw.load(x, index, (2, 17, 19)) + 1)


VIEWS = {
    "plain": lambda a: a[:5, :40, :40],
    "transposed": lambda a: a.transpose(1, 2, 0)[:5, :40, :40],
    "reversed": lambda a: a[::-1, ::-1, ::-1][:5, :40, :40],
}


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32, np.float64])
def test_any_strides_and_tiles_past_every_edge(dtype):
    for source in VIEWS.values():
        for target in VIEWS.values():
            x = source(numbered(41, 42, 43, dtype=dtype))
            actual, expected = np.zeros((2, 41, 42, 43), dtype)
            increment[5, 5, 5](x, target(actual))
            target(expected)[...] = x + 1
            np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32, np.float64])
def test_transposes(dtype):
    @tw.kernel
    def transpose(x, plain, doubled):
        tile = tw.load(x, (0, 0), (70, 90))
        tw.store(plain, (0, 0), tw.transpose(tile))
        tw.store(doubled, (0, 0), tw.transpose(tile + tile) + 1)

    x, (plain, doubled) = numbered(70, 90, dtype=dtype), np.zeros((2, 90, 70), dtype)
    transpose[1](x, plain, doubled)
    np.testing.assert_array_equal(plain, x.T)
    np.testing.assert_array_equal(doubled, (x + x).T + 1)


def between_guard_pages():
    """A page of floats. Touching a byte before or after it kills the process."""
    memory = np.frombuffer(mmap.mmap(-1, 3 * mmap.PAGESIZE), np.float32).reshape(3, -1)
    for page in memory[0], memory[2]:
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(page.ctypes.data), mmap.PAGESIZE, 0) == 0
    return memory[1]


def test_nothing_outside_an_array_is_touched():
    @tw.kernel
    def spill(x, out):
        at = tw.bid(0) * 100 - 103 + tw.arange(100, dtype=tw.int32)
        tw.scatter(x, at, tw.gather(x, at) + 1)
        tw.store(out, (tw.bid(0) - 1,), tw.load(out, (tw.bid(0) - 1,), (100,)) + 2)

    x, out = between_guard_pages(), between_guard_pages()
    spill[len(x) // 100 + 3](x, out)
    assert (x == 1).all() and (out == 2).all()


def test_a_loaded_tile_keeps_its_values_when_the_array_changes():
    @tw.kernel
    def exchange(x, y, trips):
        first = tw.load(x, (0,), (64,))
        for _ in range(trips):
            tw.store(y, (0,), tw.load(y, (0,), (64,)) + first)

    memory = numbered(65)
    expected = np.concatenate([memory[:1], memory[1:] + 3 * memory[:64]])
    exchange[1](memory[:64], memory[1:], 3)
    np.testing.assert_array_equal(memory, expected)


@tw.kernel
def window(x, gathered, scattered, start, low, high):
    at = start + tw.arange(70, dtype=tw.int32)
    mask = (at > low) & (at <= high)
    tw.store(gathered, (0,), tw.gather(x, at, mask=mask, padding_value=-1))
    tw.scatter(scattered, at, tw.arange(70, dtype=tw.int32), mask=mask)


@pytest.mark.parametrize("start", [-(2**31), -80, -5, 0, 13, 45, 99, 100, 2**31 - 20])
@pytest.mark.parametrize(("low", "high"), [(-(2**31), 2**31 - 1), (20, 61), (30, 30), (50, 10)])
def test_contiguous_gathers_and_scatters(start, low, high):
    x, gathered, scattered = (
        numbered(100, dtype=np.int32),
        np.zeros(70, np.int32),
        np.full(100, -1, np.int32),
    )
    window[1](x, gathered, scattered, start, low, high)
    at = start + np.arange(70)
    chosen = (at > low) & (at <= high) & (at >= 0) & (at < 100)
    expected = np.full(100, -1)
    expected[at[chosen]] = np.arange(70)[chosen]
    np.testing.assert_array_equal(gathered, np.where(chosen, at, -1))
    np.testing.assert_array_equal(scattered, expected)


def test_a_mask_whose_ramp_wraps():
    @tw.kernel
    def masked(x, out, start):
        at = tw.arange(64, dtype=tw.int32)
        tw.store(out, (0,), tw.gather(x, at, mask=at + start < 0, padding_value=-1))

    x, out = numbered(64), np.zeros(64, np.float32)
    masked[1](x, out, 2**31 - 10)
    np.testing.assert_array_equal(out, np.where(np.arange(64) >= 10, x, -1))


def test_rows_gathered_from_a_table():
    @tw.kernel
    def look_up(table, rows, out):
        at = tw.load(rows, (0,), (4,))[:, None], tw.arange(48, dtype=tw.int32)[None, :]
        tw.store(out, (0, 0), tw.gather(table, at))

    table, out = numbered(9, 43), np.ones((4, 48), np.float32)
    look_up[1](table, np.array([8, -1, 0, 9]), out)
    expected = np.zeros((4, 48))
    expected[[0, 2], :43] = table[[8, 0]]
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize(
    ("dtype", "blocks"), [(np.int32, 20000), (np.float32, 20000), (np.float16, 500)]
)
def test_atomics_lose_no_update(dtype, blocks):
    @tw.kernel
    def count(totals):
        tw.atomic_add(totals, tw.arange(64, dtype=tw.int32) % 16, 1)

    totals = np.zeros(16, dtype)
    count[blocks](totals)
    assert (totals == 4 * blocks).all()


def test_blocks_may_spin_on_a_lock():
    @tw.kernel
    def locked(lock, totals):
        while tw.atomic_cas(lock, 0, 0, 1) == 1:
            pass
        updated = tw.load(totals, (0,), (64,)) + 1
        tw.store(totals, (0,), updated)
        tw.atomic_xchg(lock, 0, 0)

    totals = np.zeros(64, np.int32)
    locked[20000](np.zeros(1, np.int32), totals)
    assert (totals == 20000).all()


@pytest.mark.parametrize("offset", [0, 1])
def test_arrays_large_enough_to_bypass_the_caches(offset):
    @tw.kernel
    def spread(x, computed, copied, scanned):
        row = tw.load(x, (tw.bid(0), 0), (1, 1001))
        for column in range(2):
            tw.store(computed, (tw.bid(0), column), row + 1)
            tw.store(copied, (tw.bid(0), column), row)
            tw.store(scanned, (tw.bid(0), column), tw.cumsum(row, 1, reverse=True))

    x = numbered(4300, 1001, dtype=np.int32)
    outputs = np.zeros((3, 4300, 2001), np.int32)
    spread[4300](x, *outputs[:, :, offset : offset + 2000])
    for actual, tile in zip(outputs, [x + 1, x, x[:, ::-1].cumsum(1)[:, ::-1]], strict=True):
        np.testing.assert_array_equal(actual[:, offset : offset + 2000], np.tile(tile, 2)[:, :2000])
        assert not actual[:, offset - 1].any()


def test_a_gather_is_not_delayed_past_a_store_to_its_array():
    @tw.kernel
    def reverse(x):
        tw.store(x, (0,), tw.gather(x, 63 - tw.arange(64, dtype=tw.int32)))

    x = numbered(64)
    reverse[1](x)
    np.testing.assert_array_equal(x, numbered(64)[::-1])


@tw.kernel
def update(x, ROWS: Int):
    tw.store(x, (0, 0), tw.load(x, (0, 0), (ROWS, 32)) + 1)


def test_an_update_in_place_reads_only_old_values():
    memory = numbered(128)
    update[1](memory.reshape(4, 32), 4)
    np.testing.assert_array_equal(memory, numbered(128) + 1)
    overlapping_rows = np.lib.stride_tricks.as_strided(memory, (4, 32), (64, 4))
    update[1](overlapping_rows, 4)
    np.testing.assert_array_equal(memory[:80], numbered(80) + 2)


@pytest.mark.parametrize(
    "change", [lambda t: t, lambda t: t + t[:1], lambda t: t + t[:, :1], lambda t: t.transpose()]
)
@pytest.mark.parametrize("shift", [0, 3])
def test_a_store_over_the_tile_that_it_reads(change, shift):
    @tw.kernel
    def overwrite(x):
        tw.store(x.slice(1, shift, shift + 32), (0, 0), change(tw.load(x, (0, 0), (32, 32))))

    x = numbered(32, 40)
    overwrite[1](x)
    np.testing.assert_array_equal(x[:, shift : shift + 32], change(numbered(32, 40)[:, :32]))


def test_offsets_beyond_32_bits():
    @tw.kernel
    def last_rows(x):
        at = tw.full((2, 1), 4097, tw.int32) + tw.arange(2, dtype=tw.int32)[:, None]
        tw.scatter(x, (at, tw.arange(64, dtype=tw.int32)[None, :]), tw.uint8(3))
        tw.store(x, (2049, 0), tw.load(x, (2048, 0), (2, 64)) + 1)

    x = np.frombuffer(mmap.mmap(-1, 4100 << 20), np.uint8).reshape(4100, -1)
    last_rows[1](x)
    np.testing.assert_array_equal(x[4096:, 63:65], [[0, 0], [3, 0], [1, 0], [4, 0]])


@pytest.mark.parametrize("columns", [20, 17])
@pytest.mark.parametrize("use", ["elementwise", "merged", "column", "overwritten", "carried"])
def test_rows_that_hang_over_the_edge(use, columns):
    """The taps of a padded convolution: whole rows are outside the array, and others inside."""

    def taps(x, padded):
        above, below = padded[:, :-2], padded[:, 2:]
        if use == "merged":
            return above.reshape(-1, 20) @ below[0].T
        if use == "column":
            return above[:, :, 3] - below[:, :, 19]
        if use == "overwritten":
            x[...] = above[..., :columns] * 2 + below[..., :columns]
            return x
        for _ in range(3 if use == "carried" else 1):
            above = above * 2 + below
        return above

    def function(x):
        return taps(x, np.pad(x, ((0, 0), (1, 1), (0, 20 - columns))))

    x = np.arange(3 * 24 * columns, dtype=np.float32).reshape(3, 24, columns) % 61
    np.testing.assert_array_equal(tw.jit(function)(x.copy()), function(x.copy()))


@pytest.mark.parametrize("dtype", [np.int16, np.float32, np.float64])
@pytest.mark.parametrize("shape", [(5, 3), (40, 7), (33, 49), (67, 70)])
def test_rows_that_end_inside_a_vector(dtype, shape):
    @tw.kernel
    def rework(x, alternate, out, rows: Int, columns: Int):
        tile = tw.load(x, (0, 0), (rows, columns))
        tw.store(x, (0, 0), tile * 3 + tw.load(alternate, (0, 0), (rows, columns)))
        tw.store(out, (0, 0), tw.load(x, (0, 0), (rows, columns)).transpose() + 1)

    def rework_arrays(x, wide):
        x[...] = x * 3 + wide[:, ::2]
        return x.T + 1

    x, wide = numbered(*shape, dtype=dtype), numbered(shape[0], 2 * shape[1] - 1, dtype=dtype)
    expected = rework_arrays(x.copy(), wide)
    np.testing.assert_array_equal(tw.jit(rework_arrays)(x.copy(), wide), expected)
    out = np.zeros(shape[::-1], dtype)
    rework[1](x, wide[:, ::2], out, *shape)
    np.testing.assert_array_equal(out, expected)
