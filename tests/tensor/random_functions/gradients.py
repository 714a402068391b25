"""Checks the gradient of a random function against finite differences of NumPy's answer."""

import warnings

import numpy as np

import tilewright as tw

from . import model
from .check import SIMULATED, define
from .generator import RATE, Function, M, N

STEP = 1e-7

LOSSES = """
{header}
    total = 0
    for result in inner(k, rate, {names}):
        total = total + tw.sum(np.sin(result * 0.3 + 1), None)
    return total

{header_of_second}
    total = 0
    for gradient in tw.grad(loss, {positions})(k, rate, {names}):
        total = total + tw.sum(np.sin(gradient * 0.01), None)
    return total

program = loss, second
"""


class GradientCase:
    """Its inputs are not whole numbers, so that few of them lie at a kink or a jump."""

    def __init__(self, seed, order=1):
        self.seed, self.order, self.function = seed, order, Function(seed)
        self.positions = tuple(range(1, 2 + len(self.function.parameters)))
        self.source = self.with_losses(self.function.source(annotates=True, copies=False))
        random = np.random.default_rng(seed)
        shapes = [tuple(map(self.function.number, each.shape)) for each in self.function.parameters]
        self.k = int(random.integers(2))
        self.point = [RATE, *(random.uniform(-4, 4, shape) for shape in shapes)]
        self.direction = [0.0, *(random.normal(size=shape) for shape in shapes)]

    def with_losses(self, source):
        source = source.replace(f"tw.{self.function.dtype}", "tw.float64").replace("1.1e10", "1.1")
        header = source.partition("\n")[0]
        return source.replace("def program", "def inner") + LOSSES.format(
            header=header.replace("program", "loss"),
            header_of_second=header.replace("program", "second"),
            names=", ".join(each.name for each in self.function.parameters),
            positions=self.positions[1:],
        )

    def at(self, function, offset):
        moved = [x + offset * d for x, d in zip(self.point, self.direction, strict=True)]
        return function(self.k, moved[0], *map(np.array, moved[1:]))

    def compare(self, function, reference):
        """Returns whether the function is smooth enough there for differences to say anything."""
        value, gradients = self.at(tw.value_and_grad(function, self.positions[1:]), 0)
        below, centre, above = (float(self.at(reference, side * STEP)) for side in (-1, 0, 1))
        terms = [g * d for g, d in zip(gradients, self.direction[1:], strict=True)]
        scale = np.sqrt(sum((term**2).sum() for term in terms)) + abs(centre) * 1e-3 + 1
        is_smooth = abs(above + below - 2 * centre) / STEP < 1e-4 * scale
        if not is_smooth and (np.isfinite(scale) or "np.inf" in self.source):
            return False  # a row that is wholly masked has no gradient
        slope = sum(term.sum() for term in terms)
        same_value = abs(value - centre) <= 1e-6 * (abs(centre) + scale)
        # A kink on each side can pass for smoothness, and a shorter step stays between them.
        same_slope = (
            abs(slope - (above - below) / (2 * STEP)) < 2e-4 * scale
            or abs(slope - self.difference(reference, STEP / 10)) < 2e-4 * scale
        )
        if not (same_value and same_slope) and np.isfinite(scale) and self.is_rough(reference):
            return False
        assert same_value and same_slope, self.source
        return True

    def difference(self, reference, step):
        return (float(self.at(reference, step)) - float(self.at(reference, -step))) / (2 * step)

    def is_rough(self, reference):
        """Whether the reference leaves a straight line between the steps. Three points can miss
        that, as with `% 7` of a sum that is zero but for rounding."""
        values = np.array([float(self.at(reference, x)) for x in np.linspace(-STEP, STEP, 33)])
        bends = np.abs(values - np.linspace(values[0], values[-1], len(values)))
        rounding = 1e-4 * STEP * (abs(values[0]) * 1e-3 + 1)
        return bends.max() > 1e-2 * abs(values[-1] - values[0]) + rounding

    def check(self, backend):
        if self.function.dtype == "int32":
            return False
        loss, second = define(self.source, f"<gradient {self.seed}>", tw=tw, M=M, N=N)
        plain = self.with_losses(self.function.source(annotates=False, copies=True))
        in_numpy, _ = define(plain, "<model>", tw=model, **self.function.sizes)
        options = {"target": SIMULATED[self.seed % 7 % 3]} if backend == "sim" else {}
        with tw.backend(backend, **options), warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore", tw.TileWarning)
            if self.order == 1:
                return self.compare(loss, in_numpy)
            return self.compare(second, tw.jit(second))
