"""Seeded calls with random dtypes, shapes, axes and keywords, beside NumPy's own.

NUMPY_SEEDS=5000 pytest tests/numpy_code/test_random_calls.py
"""

import os
import random
import warnings

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from tensor.building import built

import tilewright as tw
from tilewright import _numpy

from .comparing import INTEGERS, assert_same, draw, flattened

DTYPES = [np.bool_, *INTEGERS, *[np.float32, np.float64] * 3]
EXTENTS = [0, 1, 2, 3, 5, 8, 33]
SPECIALS = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0]
REDUCTIONS = [
    np.sum, np.prod, np.max, np.min, np.mean, np.var, np.std, np.any, np.all, np.ptp, np.nansum,
    np.nanmax, np.nanmin, np.nanmean, np.nanvar, np.count_nonzero, np.median, np.nanmedian,
    np.logaddexp.reduce,
    np.logical_xor.reduce, np.bitwise_or.reduce, np.fmin.reduce, np.linalg.norm, np.average,
]  # fmt: skip
ALONG_AN_AXIS = [
    np.argmax, np.argmin, np.cumsum, np.nancumsum, np.sort, np.diff, np.flip, np.squeeze,
    np.expand_dims, np.minimum.accumulate, np.logical_and.accumulate,
]  # fmt: skip
MODES = ["constant", "edge", "wrap", "reflect", "symmetric", "minimum"]


class Calls:
    """Each method gives a function, its arguments after the array, and its keywords."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        shape = self.random.choices(EXTENTS, [1, 4, 4, 4, 4, 4, 2], k=self.up_to(3))
        self.x = draw(self.random.choice(DTYPES), *shape, seed=seed)
        if self.x.dtype.kind == "f" and self.x.size and self.flip():
            self.x.flat[::5] = self.random.choices(SPECIALS, k=len(self.x.flat[::5]))

    def flip(self):
        return self.random.random() < 0.5

    def up_to(self, most):
        return self.random.randint(1, most)

    def offset(self, most=9):
        return self.random.randint(-most, most)

    def axis(self):
        return self.random.randrange(-self.x.ndim, self.x.ndim)

    def axes(self):
        return tuple(self.random.sample(range(self.x.ndim), self.up_to(self.x.ndim)))

    def reduction(self):
        axis = self.random.choice([None, self.axis(), self.axes()])
        return self.random.choice(REDUCTIONS), (), {"axis": axis, "keepdims": self.flip()}

    def along_an_axis(self):
        return self.random.choice(ALONG_AN_AXIS), (), {"axis": self.axis()}

    def pad(self):
        widths = [(abs(self.offset()), abs(self.offset(2))) for _ in self.x.shape]
        return np.pad, (widths, self.random.choice(MODES)), {}

    def with_a_count(self):
        """NumPy lets a wrong count pass if there are no elements."""
        functions = [np.roll, np.array_split, np.delete] + [np.take, np.repeat] * bool(self.x.size)
        function = self.random.choice(functions)
        return function, (self.offset(4),), {"axis": self.axis()}

    def of_matrices(self):
        function = self.random.choice([np.triu, np.tril, np.diagonal, np.trace, np.diag, np.rot90])
        return function, (self.offset(4),), {}

    def windows(self):
        axes = self.axes()
        return sliding_window_view, ([self.up_to(3) for _ in axes], axes), {}

    def tile(self):
        return np.tile, ([abs(self.offset(3)) for _ in range(self.up_to(4))],), {}

    def contraction(self):
        """Of the array with itself. Axes of one extent may share a label."""
        terms = [
            "".join(
                chr(ord("a") + EXTENTS.index(extent) * 2 + self.flip()) for extent in self.x.shape
            )
            for _ in range(self.up_to(3))
        ]
        labels = sorted({*"".join(terms)})
        output = "".join(self.random.sample(labels, min(len(labels), abs(self.offset(3)))))
        return np.einsum, (f"{','.join(terms)}->{output}", len(terms)), {}

    def next(self):
        kinds = [self.along_an_axis, self.pad, self.with_a_count, self.of_matrices, self.windows]
        return self.random.choice([*kinds, self.tile, self.contraction, *[self.reduction] * 3])()


def run(call, x, function, arguments, keywords):
    if function is np.einsum:
        return call(function, arguments[0], *[x] * arguments[1])
    return call(function, x, *arguments, **keywords)


def plainly(function, *arguments, **keywords):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return function(*arguments, **keywords)


@pytest.mark.parametrize("seed", range(int(os.environ.get("NUMPY_SEEDS", 100))))
def test_a_random_call(seed):
    calls = Calls(seed)
    while True:
        chosen = calls.next()
        try:
            expected = flattened(run(plainly, calls.x, *chosen))
            break
        except (ValueError, TypeError, IndexError, ZeroDivisionError):
            continue
    if chosen[0] is np.einsum:  # where infinities cancel depends on the order of the sums
        calls.x = np.where(np.isinf(calls.x), 1, calls.x).astype(calls.x.dtype)
        expected = [run(plainly, calls.x, *chosen)]
    with tw.backend("sim"):
        results = built(lambda builder, x, n: run(_numpy.call, x, *chosen))(calls.x, 0)
    for pair in zip(flattened(results), expected, strict=True):
        assert_same(*pair, f"{chosen} on {calls.x.dtype}{calls.x.shape}")
