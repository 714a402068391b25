"""Runs a random function on back ends, and compares results and arguments with the model's."""

import contextlib
import linecache
import warnings

import numpy as np

import tilewright as tw

from . import model
from .generator import RATE, Function, M, N

SIMULATED = ["sm_90", "sm_80", "sm_75"]
LAYOUTS = [
    np.copy,
    np.copy,
    np.copy,
    lambda x: np.array(x, order="F"),
    lambda x: np.flip(np.flip(x).copy()) if x.ndim else x.copy(),
    lambda x: np.stack([x, x], -1)[..., 1],
]


def latest(earlier, later):
    return tw.where(later != 0, later, earlier)


def add_to(x, y):
    x += y
    return x


def define(source, name, **names):
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    namespace = {"np": np, "latest": latest, "add_to": add_to, **names}
    exec(compile(source, name, "exec"), namespace)
    return namespace["program"]


class Case:
    def __init__(self, seed):
        self.seed, self.function = seed, Function(seed)
        self.source = self.function.source(annotates=True, copies=False)
        self.compiled = tw.jit(define(self.source, f"<function {seed}>", tw=tw, M=M, N=N))

    def in_numpy(self, copies):
        source = self.function.source(annotates=False, copies=copies)
        with np.errstate(invalid="ignore"):  # of a row that is wholly masked
            return self.outcome(define(source, "<model>", tw=model, **self.function.sizes))

    def outcome(self, function):
        random, arrays = np.random.default_rng(self.seed), []
        for parameter in self.function.parameters:
            shape = tuple(map(self.function.number, parameter.shape))
            values = np.asarray(random.integers(-4, 5, shape), self.function.dtype)
            arrays.append(LAYOUTS[random.integers(len(LAYOUTS))](values))
        return *function(int(random.integers(2)), RATE, *arrays), *arrays

    def check(self, backend):
        options = {"target": SIMULATED[self.seed % 7 % 3]} if backend == "sim" else {}
        with tw.backend(backend, **options), warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always", tw.TileWarning)
            actual = self.outcome(self.compiled)
        for got, wanted in zip(actual, self.in_numpy(copies=True), strict=True):
            assert got.dtype == self.function.dtype, self.source
            assert got.shape == wanted.shape, self.source
            np.testing.assert_array_equal(got, wanted, self.source)
        # Where NumPy's views give another answer, there must have been a warning.
        with contextlib.suppress(ValueError):  # NumPy does not write to a broadcast
            for got, wanted in (
                () if warned else zip(actual, self.in_numpy(copies=False), strict=True)
            ):
                np.testing.assert_array_equal(got, wanted, f"no warning\n{self.source}")
