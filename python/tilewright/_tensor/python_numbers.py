"""Which run-time scalars would be Python's own numbers, if the function ran with no decorator.

NumPy needs to know, since a Python number takes the dtype of the array beside it, and a NumPy
scalar may widen that array:

    x * n               n is an argument or a loop's counter: a Python int
    x * counts[0]       an element of an array: an np.int64

A Python float is a weak float; see `weak_floats`. An integer or a bool has `_is_element` if its
origin is known, and otherwise counts as Python's if it is an int32.
"""

from __future__ import annotations

from typing import Any

from .._core import Dim
from .._language.dtypes import bool_, index, int32, int64
from .._language.tiles import Tile

_HOLD_PYTHON_INTEGERS = (bool_, int32, int64)


def is_float_tile(value: Any) -> bool:
    return isinstance(value, Tile) and value.dtype._kind == "f"


def is_weak_float(value: Any) -> bool:
    return isinstance(value, Tile) and hasattr(value, "_wide")


def python_type(value: Any) -> type | None:
    """`bool`, `int` or `float` for a Python number, or for a scalar that stands for one."""
    if not isinstance(value, Tile):
        kind = int if isinstance(value, Dim) else type(value)
        return kind if kind in (bool, int, float) else None
    if is_weak_float(value):
        return float
    if value.dtype is index:
        return int
    is_presumed = value.dtype is int32 and not value.shape and value._constant is None
    if getattr(value, "_is_element", not is_presumed):
        return None
    return bool if value.dtype is bool_ else int


def mark_as_pythons(scalar: Tile) -> Tile:
    scalar._is_element = scalar.dtype not in _HOLD_PYTHON_INTEGERS
    return scalar


def mark_as_numpys(scalar: Tile) -> Tile:
    scalar._is_element = True
    return scalar
