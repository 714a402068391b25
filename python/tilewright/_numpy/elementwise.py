"""Calls of ufuncs, and the other functions that work element by element."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._errors import TileTypeError, TileUnsupportedFeatureError, TileValueError
from .._language.elementwise import where as select_elements
from .._language.tiles import Tile, binary
from .formulas import COMPARISONS, FORMULAS, isinf, maximum, minimum, rint, trunc
from .operands import (
    NumPyDType,
    asarray,
    broadcast,
    cast,
    dtype_from,
    dtype_of,
    finfo,
    integer,
    is_bool,
    is_float,
    operand,
    promoted,
    to_numpy,
    truth,
    weak_type,
)
from .table import implements


def _loop(ufunc: np.ufunc, given: list[Any], dtype: Any, casting: Any) -> tuple[NumPyDType, ...]:
    """The dtypes that NumPy would compute in, and then those of its results."""
    kinds: list[Any] = [weak_type(x) or dtype_of(x) for x in given]
    if not any(isinstance(kind, np.dtype) for kind in kinds):
        kinds = [np.dtype(kind) for kind in kinds]
    options: dict[str, Any] = {"casting": casting}
    if dtype is not None:
        options["signature"] = (None,) * ufunc.nin + (to_numpy(dtype),) * ufunc.nout
    return ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout), **options)


def _comparable(x: Any, other: Any) -> Any:
    """A Python integer compares by its value, even beside a dtype that cannot hold it."""
    if weak_type(x) is not int or dtype_of(other).kind not in "iu":
        return x
    limits = np.iinfo(dtype_of(other))
    if isinstance(x, int):
        return x if limits.min <= x <= limits.max else cast(x, np.asarray(x).dtype)
    return cast(x, np.int64)


def apply(
    ufunc: np.ufunc, *operands: Any, dtype: Any = None, casting: Any = "same_kind", order: Any = "K"
) -> Any:
    formula = FORMULAS.get(ufunc.__name__)
    if formula is None:
        raise TileUnsupportedFeatureError(f"the ufunc {ufunc.__name__} is not supported")
    if len(operands) != ufunc.nin:
        raise TileTypeError(f"it takes {ufunc.nin} operands, but has {len(operands)}")
    given = [operand(x) for x in operands]
    if ufunc.__name__ in COMPARISONS:
        given = [_comparable(*given), _comparable(*given[::-1])]
    loop = _loop(ufunc, given, dtype, casting)
    made = formula(*map(cast, given, loop))
    if ufunc.nout == 1:
        return cast(made, loop[-1])
    return tuple(map(cast, made, loop[ufunc.nin :]))


def outer(ufunc: np.ufunc, x: Any, y: Any, /, **options: Any) -> Any:
    x, y = asarray(x), asarray(y)
    return apply(ufunc, x.reshape(x.shape + (1,) * y.ndim), y, **options)


@implements("where")
def where(condition: Any, /, *choices: Any) -> Tile:
    if not choices:
        raise TileUnsupportedFeatureError(
            "with one argument, the shape of its result would depend on data; "
            "write np.where(mask, x, y), or assign with x[mask] = ..."
        )
    x, y = choices
    return select_elements(truth(condition), *promoted(x, y))


@implements("select")
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Tile:
    if len(condlist) != len(choicelist) or not condlist:
        raise TileValueError("it needs a choice for each condition, and at least one")
    chosen, *choices = promoted(default, *choicelist)
    for condition, choice in zip(condlist[::-1], choices[::-1], strict=True):
        chosen = select_elements(truth(condition), choice, chosen)
    return chosen


def _within(number: Any, extreme: str, limit: int) -> Any:
    """A run-time integer is an int32, so a limit beyond that cannot matter to it."""
    is_needed = type(number) is int or -(2**31) < limit < 2**31 - 1
    return binary(extreme, number, int(limit)) if is_needed else number


def _bounded(x: Tile, bound: Tile, extreme: Any, is_beyond: Tile) -> Any:
    """A float that equals its bound keeps the whole gradient, which `extreme` would share."""
    return (
        select_elements(is_beyond | (bound != bound), bound, x)
        if is_float(x)
        else extreme(x, bound)
    )


@implements("clip")
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Tile:
    a = asarray(a)
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    if dtype_of(a).kind in "iu":  # a Python integer beyond the dtype is no bound at all
        limits = np.iinfo(dtype_of(a))
        low = _within(low, "maximum", limits.min) if weak_type(low) is int else low
        high = _within(high, "minimum", limits.max) if weak_type(high) is int else high
    clipped, *bounds = promoted(a, *(bound for bound in (low, high) if bound is not None))
    if low is not None:
        clipped = _bounded(clipped, bounds[0], maximum, clipped < bounds[0])
    if high is not None:
        clipped = _bounded(clipped, bounds[-1], minimum, clipped > bounds[-1])
    return clipped


@implements("round", "around")
def round(a: Any, decimals: Any = 0) -> Tile:
    a, decimals = asarray(a), integer(decimals, "decimals")
    dtype = dtype_from(lambda x: np.round(x, decimals), a)
    if decimals >= 0 and not is_float(a):
        return cast(a, dtype)
    x, scale = a if is_float(a) else cast(a, np.float64), 10.0 ** abs(decimals)
    if decimals:
        x = rint(x * scale) / scale if decimals > 0 else rint(x / scale) * scale
    x = x if decimals else rint(x)
    return cast(x if is_float(a) else cast(x, np.uint64 if dtype.kind == "u" else np.int64), dtype)


@implements("fix")
def fix(x: Any) -> Tile:
    x = asarray(x)
    return cast(trunc(x) if is_float(x) else x, dtype_from(np.fix, x))


@implements("nan_to_num")
def nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Tile:
    x = asarray(x)
    if not is_float(x):
        return x
    most = float(finfo(x.dtype).max)
    high = cast(most if posinf is None else posinf, x.dtype)
    low = cast(-most if neginf is None else neginf, x.dtype)
    finite = select_elements(isinf(x), select_elements(x > 0, high, low), x)
    return select_elements(x != x, cast(nan, x.dtype), finite)


@implements("isposinf")
def isposinf(x: Any) -> Any:
    return apply(np.equal, x, math.inf)


@implements("isneginf")
def isneginf(x: Any) -> Any:
    return apply(np.equal, x, -math.inf)


@implements("isclose")
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Tile:
    a, b, _ = promoted(a, b, 1.0)
    is_near = abs(a - b) <= cast(atol, b.dtype) + cast(rtol, b.dtype) * abs(b)
    is_close = (is_near & (abs(b) < math.inf)) | (a == b)
    return is_close | ((a != a) & (b != b)) if equal_nan else is_close


@implements("sinc")
def sinc(x: Any) -> Any:
    angle = apply(np.multiply, asarray(x), math.pi)
    angle = select_elements(angle == 0, float(finfo(angle.dtype).eps), angle)
    return apply(np.sin, angle) / angle


@implements("real", view=True)
def real(val: Any) -> Tile:
    return asarray(val)


@implements("imag")
def imag(val: Any) -> Tile:
    val = asarray(val)
    return broadcast(cast(0, val.dtype), val.shape)


@implements("polyval")
def polyval(p: Any, x: Any) -> Any:
    from .shapes import unstack

    x = asarray(x)
    total = imag(cast(x, np.int8) if is_bool(x) else x)
    for coefficient in unstack(p):
        total = apply(np.add, apply(np.multiply, total, x), coefficient)
    return total
