"""Operators keep Tilewright's rules of promotion. In NumPy code, a difference earns a warning."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._language.tiles import Tile
from .operands import dtype_from, dtype_of, is_bool, weak_type

UFUNCS = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "//": np.floor_divide,
    "%": np.remainder,
    "**": np.power,
    "@": np.matmul,
    "&": np.bitwise_and,
    "|": np.bitwise_or,
    "^": np.bitwise_xor,
    "<<": np.left_shift,
    ">>": np.right_shift,
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}


def _rounded_comparison(ufunc: np.ufunc, left: Any, right: Any) -> str | None:
    """Wide integers meet floats in float32. Beside a small literal that changes no answer."""
    for integers, floats in ((left, right), (right, left)):
        is_wide = dtype_of(integers).kind in "iu" and dtype_of(integers).itemsize > 2
        is_narrow = weak_type(floats) is float or dtype_of(floats).name in ("float16", "float32")
        is_small = isinstance(floats, float) and not 2**23 <= abs(floats) < math.inf
        if is_wide and not weak_type(integers) and is_narrow and not is_small:
            return (
                "this compares integers as float32, which rounds those above 2**24, where NumPy "
                f"compares them as float64. For that, write np.{ufunc.__name__}(x, y)"
            )
    return None


def difference(symbol: str, left: Any, right: Any, result: Tile) -> str | None:
    """What to tell the author, if NumPy's result would have another dtype."""
    ufunc = UFUNCS[symbol]
    if weak_type(left) and weak_type(right):
        return None
    if is_bool(result):
        return _rounded_comparison(ufunc, left, right)
    try:
        theirs = dtype_from(ufunc, left, right)
    except TypeError:
        return None
    if (theirs == dtype_of(result) and not weak_type(result)) or theirs.kind not in "iuf":
        return None
    return (
        f"`{symbol}` gives {result.dtype} here, where NumPy's would give {theirs}. For that, write "
        f"np.{ufunc.__name__}(x, y); to have {result.dtype} in both, cast the operands with .astype"
    )
