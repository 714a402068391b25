"""Loops over an edge tile stop early, and still give what the whole, padded tile would."""

import re

import numpy as np
import pytest

import tilewright as tw

ROWS, COLUMNS = 16, 256


@tw.kernel
def centre(x, out, totals, shift):
    i = tw.bid(0)
    for j in range(2):
        tile = tw.load(x, (i, j + shift), (ROWS, COLUMNS), padding_mode=tw.PaddingMode.ZERO) + 3
        total = tw.sum(tile, 1, keepdims=True)
        tw.store(out, (i, j), tile - total)
        tw.store(totals, (i, j), total)


@tw.kernel
def mix_rows(x, out):
    tile = tw.load(x, (0, 0), (ROWS, COLUMNS), padding_mode=tw.PaddingMode.ZERO) + 3
    tw.store(out, (0, 0), tile - tw.sum(tile, 0, keepdims=True))


def integers(shape):
    return np.random.default_rng(shape).integers(-99, 99, shape, np.int32)


@pytest.mark.parametrize("shift", [-1, 0, 1])
@pytest.mark.parametrize(
    ("read", "written", "total_rows"),
    [
        ((3, 5), (3, 5), 3),
        ((17, 320), (17, 320), 1),
        ((2, 300), (30, 9), 20),
        ((32, 1), (1, 512), 32),
    ],
)
def test_edge_tiles_at_any_position(read, written, total_rows, shift):
    x, out, totals = integers(read), integers(written), integers((total_rows, 2))
    centre[2](x, out, totals, shift)
    padded = np.pad(x, ((0, 2 * ROWS - read[0]), (COLUMNS, 3 * COLUMNS - read[1]))) + 3
    tiles = padded.reshape(2 * ROWS, 4, COLUMNS)[:, shift + 1 : shift + 3]
    expected = (tiles - tiles.sum(2, keepdims=True)).reshape(2 * ROWS, -1)
    np.testing.assert_array_equal(out, expected[: written[0], : written[1]])
    np.testing.assert_array_equal(totals, tiles.sum(2)[:total_rows])


def test_rows_that_are_summed_together_are_all_computed():
    x, out = integers((3, 5)), integers((3, 5))
    mix_rows[1](x, out)
    np.testing.assert_array_equal(out, x + 3 - x.sum(0) - 3 * ROWS)


def test_nothing_is_divided_by_rows_that_were_skipped():
    @tw.kernel
    def shares(x, out):
        tile = tw.load(x, (0, 0, 0), (ROWS, 8, 64), padding_mode=tw.PaddingMode.ZERO)
        count = tw.sum(tile & 1, 2, keepdims=True) + 1
        tw.store(out, (0, 0), tw.sum(tile // count, 1))

    x, out = integers((3, 8, 64)), integers((3, 64))
    shares[1](x, out)
    np.testing.assert_array_equal(out, (x // ((x & 1).sum(2, keepdims=True) + 1)).sum(1))
    assert not re.search(r"< rows\d+;", tw.compile(shares, x, out, target="cpu").source)


def test_no_loop_covers_the_whole_of_a_padded_tile():
    source = tw.compile(centre, *[integers((3, 5))] * 3, 0, target="cpu").source
    assert re.search(r"< rows\d+;", source) and re.search(r"< span\d+;", source)
    assert not re.search(rf"j\d+ < ({ROWS}|{COLUMNS});", source)


def test_a_symbolic_vector_of_any_length():
    @tw.jit
    def summarise(x: tw.Tensor[(tw.Dim("length"),)]):
        return x * 2 + 1, (x + 3).sum(), (x - 100).max()

    for length in (1, 63, 64, 65, 8191, 8192, 8193, 32768 + 70):
        x = integers(length)
        for actual, expected in zip(summarise(x), summarise.__wrapped__(x), strict=True):
            np.testing.assert_array_equal(actual, expected)
