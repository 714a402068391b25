"""ATen's operators, as short compositions of our own operations and of `_numpy`'s.

They hold no type rules. Each is told the shape and dtype that the FX graph gives its result, and
what it returns is cast to that. As in PyTorch, narrow floats are computed on in float32.
"""

from . import (
    attention,
    convolution,
    creation,
    indexing,
    pointwise,
    pooling,
    reductions,
    searching,
    shapes,
)
from .table import lower, lowering_of

__all__ = [  # the modules fill the table
    "attention",
    "convolution",
    "creation",
    "indexing",
    "lower",
    "lowering_of",
    "pointwise",
    "pooling",
    "reductions",
    "searching",
    "shapes",
]
