"""Python's `math` and `round` on run-time scalars. They give Python's numbers, as `float` does."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from .._language.compiler import emit
from .._language.dtypes import float64
from .._language.tiles import Tile
from .._tensor.numpy_code import as_python_number
from .._tensor.python_numbers import python_type
from .elementwise import round
from .formulas import FORMULAS
from .operands import cast, is_float

# Those whose ufunc has another name, apart from `asin` for `arcsin` and its like.
_UFUNCS = {"pow": "power", "round": "rint"}
_TO_INTEGERS = ("floor", "ceil", "trunc", "round")
_OTHERWISE_IN_MATH = ("remainder", "ldexp", "frexp", "modf", "gcd", "lcm")


def apply(name: str, arguments: tuple[Any, ...]) -> Any:
    """None if there is no such function."""
    if name == "round" and len(arguments) == 2 and isinstance(arguments[0], Tile):
        rounded = round(*arguments)
        return as_python_number(rounded) if python_type(arguments[0]) else rounded
    ufunc = _UFUNCS.get(name) or re.sub("^a(?=sin|cos|tan)", "arc", name)
    if ufunc not in FORMULAS or name in _OTHERWISE_IN_MATH:
        return None
    has_arrays = any(getattr(each, "shape", ()) for each in arguments)
    if has_arrays or len(arguments) != getattr(np, ufunc, np.exp).nin:
        return None
    made = FORMULAS[ufunc](*(cast(each, float64) for each in arguments))
    if name in _TO_INTEGERS:
        return as_python_number(made, int)
    return emit("weaken", made) if is_float(made) else made
