"""A vector with a symbolic length may be far shorter than its tile, or end in any tile."""

import numpy as np

import tilewright as tw

N = tw.Dim("N")


@tw.jit
def summarise(x: tw.Tensor[(N,)], count):
    return x * 2 + 1, (x + 3).sum(), (x - 100).max(), x[:count] - np.arange(count)


def test_every_length_gets_all_its_elements_and_none_of_the_padding():
    for length in (1, 63, 64, 65, 300, 8191, 8192, 8193, 32768 + 70):
        x, count = np.arange(length) % 37 - 50, length // 2
        with tw.backend("cpu"):
            results = summarise(x, count)
        for actual, expected in zip(results, summarise.__wrapped__(x, count), strict=True):
            np.testing.assert_array_equal(actual, expected)
