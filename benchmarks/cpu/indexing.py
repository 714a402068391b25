"""Sorting, scatters and random numbers, as tensor functions. Both sides allocate their results."""

import numpy as np
from measure import Peer, compare
from numpy.testing import assert_allclose, assert_array_equal
from throughput import normal, pytorch

import tilewright as tw

COUNT = 1 << 22


def on_cpu(function, *arguments):
    compiled = tw.jit(function)

    def call():
        with tw.backend("cpu"):
            return compiled(*arguments)

    return call


def ranks_as(expected, x):
    """Checks values, and that the positions hold them: PyTorch's top-k breaks ties as it likes."""

    def check(result):
        values, positions = map(np.asarray, result)
        assert_array_equal(values, expected)
        assert_array_equal(np.take_along_axis(x, positions, -1), expected)

    return check


def topk():
    def with_constant_k(x, k: tw.Constant[int]):
        return tw.topk(x, k)

    def with_any_k(x, k):
        return tw.topk(x, k)

    for rows, width, k in [(16384, 64, 4), (4096, 1024, 8), (64, 50257, 50), (1, COUNT, 100)]:
        x = normal(rows, width)
        peers = pytorch(lambda torch, x, k=k: torch.topk(x, k), x)
        check, work = ranks_as(-np.sort(-x)[:, :k], x), f"top {k} of {rows} x {width}"
        yield from compare(work, on_cpu(with_constant_k, x, k), check, peers)
        yield from compare(f"{work}, k at run time", on_cpu(with_any_k, x, k), check, peers)


def sort():
    def with_positions(x):
        return tw.sort(x), tw.argsort(x)

    for shape, dtype in [
        ((32768, 32), "float32"),
        ((1024, 1024), "float32"),
        ((1, 1 << 20), "float32"),
        ((1, 1 << 20), "float64"),
    ]:
        x = np.random.default_rng(0).standard_normal(shape, dtype)
        peers = pytorch(lambda torch, x: torch.sort(x), x)
        work = f"sort with positions, {shape[0]} x {shape[1]} {dtype}"
        yield from compare(work, on_cpu(with_positions, x), ranks_as(np.sort(x), x), peers)


def histogram():
    for bins in (256, 1 << 16):
        x = np.random.default_rng(0).integers(bins, size=COUNT)

        def count(x, bins=bins):
            return np.bincount(x, minlength=bins)

        expected = np.unique(x, return_counts=True)[1]
        peers = [Peer("NumPy's bincount", lambda x=x: count(x))]
        peers += pytorch(lambda torch, x: torch.bincount(x), x)
        work = f"histogram, {COUNT} int64 in {bins} bins"
        yield from compare(
            work, on_cpu(count, x), lambda got, e=expected: assert_array_equal(got, e), peers
        )


def embedding_gradient():
    words, width, count = 50257, 768, 16384
    tokens = np.random.default_rng(0).integers(words, size=count)
    rows = normal(count, width)

    def gradient(tokens, rows):
        table = np.zeros((words, width), np.float32)
        np.add.at(table, tokens, rows)
        return table

    def with_torch(torch, tokens, rows):
        return torch.zeros(words, width).index_add_(0, tokens, rows)

    expected = gradient(tokens, rows)
    return compare(
        f"embedding gradient, {count} rows into {words} x {width}",
        on_cpu(gradient, tokens, rows),
        lambda got: assert_allclose(got, expected, atol=1e-5),
        pytorch(with_torch, tokens, rows),
    )


def random():
    def check(drawn):
        moments = [np.mean(np.asarray(drawn, np.float64) ** power) for power in (1, 2, 3, 4)]
        assert_allclose(moments, [0, 1, 0, 3], atol=0.03)

    generator = np.random.Generator(np.random.SFC64(0))  # its fastest
    ours = on_cpu(lambda seed: tw.random.normal(seed, tw.arange(COUNT, dtype=tw.int32)), 0)
    peer = Peer("NumPy", lambda: generator.standard_normal(COUNT, np.float32))
    return compare(f"{COUNT} normal random numbers", ours, check, [peer])


SUITES = {suite.__name__: suite for suite in (topk, sort, histogram, embedding_gradient, random)}
