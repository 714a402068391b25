"""Reductions and scans. Each is a ufunc's `reduce` or `accumulate`, or is made of those."""

from __future__ import annotations

import builtins
import functools
import math
from typing import Any

import numpy as np

from .._errors import TileTypeError, TileUnsupportedFeatureError, TileValueError
from .._language import reductions as tw
from .._language.compiler import emit
from .._language.elementwise import exp, log
from .._language.elementwise import where as select
from .._language.literals import untyped
from .._language.tiles import Tile
from .elementwise import apply, isclose
from .formulas import FORMULAS, RUNNING_EXTREMES, is_differentiated
from .operands import (
    along,
    asarray,
    axes_of,
    axis_of,
    broadcast,
    cast,
    dtype_from,
    dtype_of,
    flat_if_none,
    fold_taps,
    has_few_taps,
    is_bool,
    is_float,
    join,
    size_of,
    taps,
    truth,
    widened,
    with_extent,
)
from .table import implements

_MAX = functools.partial(tw.max, propagate_nan=True)
_MIN = functools.partial(tw.min, propagate_nan=True)

# The reductions that the core has, by ufunc. On bools, sums and products saturate.
_BUILT_IN: dict[str, Any] = {
    "add": tw.sum,
    "multiply": tw.prod,
    "maximum": _MAX,
    "minimum": _MIN,
    "fmax": tw.max,
    "fmin": tw.min,
}
_INVERSES: dict[np.ufunc, np.ufunc] = {np.subtract: np.add, np.divide: np.multiply}
_ON_BOOLS = {"add": tw.max, "logical_or": tw.max, "multiply": tw.min, "logical_and": tw.min}


def identity_of(ufunc: np.ufunc, x: Tile) -> Tile:
    """The value that `ufunc` leaves any element of `x` unchanged by."""
    name, dtype = ufunc.__name__, dtype_of(x)
    if name in ("fmax", "fmin") and is_float(x):
        return cast(math.nan, dtype)
    if name in ("maximum", "minimum", "fmax", "fmin"):
        limits: Any = (False, True) if is_bool(x) else (-math.inf, math.inf)
        if dtype.kind in "iu":
            limits = np.iinfo(dtype).min, np.iinfo(dtype).max
        return cast(limits["min" in name], dtype)
    if ufunc.identity is None or name not in FORMULAS:
        raise TileUnsupportedFeatureError(
            f"{name} is not associative, so it cannot combine elements in parallel; write a loop"
        )
    return cast(np.array(ufunc.identity).astype(dtype).item(), dtype)


def _combine(ufunc: np.ufunc, x: Tile, axis: int, *, is_scan: bool) -> Tile:
    """Along one axis, which stays, with the ufunc's formula as the combine function."""
    work = cast(x, np.int32) if is_bool(x) else widened(x)
    identity = cast(identity_of(ufunc, x), work.dtype)
    op = emit("open_combine", ufunc.__name__, is_scan, work, identity, axis, False)
    pair = [cast(each, bool) if is_bool(x) else each for each in emit("enter", op, 0)]
    formulas = FORMULAS | RUNNING_EXTREMES if is_float(x) else FORMULAS
    combined = cast(formulas[ufunc.__name__](*pair), work.dtype)
    return cast(emit("close_combine", op, combined, True)[0], x.dtype)


def reduced_shape(x: Tile, axes: tuple[int, ...], keepdims: Any) -> tuple[Any, ...]:
    """The shape of a reduction's result."""
    kept = (axis for axis in range(x.ndim) if keepdims or axis not in axes)
    return tuple(1 if axis in axes else x.shape[axis] for axis in kept)


def _log_sum_exp(x: Tile, axes: tuple[int, ...]) -> Tile:
    """In the form that the planner computes online."""
    largest = _MAX(x, axes, keepdims=True)
    shift = select(abs(largest) < math.inf, largest, 0)
    return shift + log(tw.sum(exp(x - shift), axes, keepdims=True))


def _reduce_axes(ufunc: np.ufunc, x: Tile, axes: tuple[int, ...], keepdims: bool) -> Tile:
    name, shape = ufunc.__name__, reduced_shape(x, axes, keepdims)
    if size_of(x, axes) == 0:
        return broadcast(identity_of(ufunc, x), shape)
    if ufunc is np.logaddexp:
        return cast(_log_sum_exp(widened(x), axes), x.dtype).reshape(shape)
    # A chain of pairwise extremes would not share the gradient evenly among ties.
    if has_few_taps(x, axes) and not (name in RUNNING_EXTREMES and is_differentiated()):
        total = fold_taps(FORMULAS[name], map(widened, taps(x, axes)))
        return cast(total, x.dtype).reshape(shape)
    if is_bool(x) and name in _ON_BOOLS:
        count = size_of(x, axes)
        if isinstance(count, int):
            return cast(_ON_BOOLS[name](x, axes, keepdims=keepdims), bool)
    elif name in _BUILT_IN:
        return cast(_BUILT_IN[name](x, axes, keepdims=keepdims), x.dtype)
    for axis in axes:
        x = _combine(ufunc, x, axis, is_scan=False)
    return x.reshape(shape)


def reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    *,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Tile:
    x = asarray(array)
    axes = () if not x.shape and axis in (0, -1) else axes_of(axis, x.ndim)
    x = cast(x, dtype_from(ufunc.reduce, x, dtype=dtype))
    if ufunc in _INVERSES and len(axes) == 1 and where is True and initial is None:
        rest = reduce(_INVERSES[ufunc], along(x, axes[0], 1), axes, x.dtype, keepdims=True)
        return apply(ufunc, along(x, axes[0], 0, 1), rest).reshape(reduced_shape(x, axes, keepdims))
    may_be_empty = where is not True or size_of(x, axes) == 0
    if may_be_empty and initial is None and ufunc.identity is None:
        raise TileValueError(f"{ufunc.__name__} of no elements has no value; give `initial`")
    if where is not True:
        x = select(broadcast(truth(where), x.shape), x, identity_of(ufunc, x))
    total = _reduce_axes(ufunc, x, axes, bool(keepdims))
    return total if initial is None else apply(ufunc, asarray(initial, x.dtype), total)


def accumulate(ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None) -> Tile:
    x = asarray(array)
    axis = axis_of(axis, x.ndim)
    x = cast(x, dtype_from(ufunc.accumulate, x, dtype=dtype))
    if ufunc in _INVERSES and x.shape[axis] != 1:
        first, rest = (
            along(x, axis, 0, 1),
            accumulate(_INVERSES[ufunc], along(x, axis, 1), axis, x.dtype),
        )
        return join([first, apply(ufunc, first, rest)], axis)
    if ufunc in (np.add, np.multiply) and not is_bool(x):
        return (tw.cumsum if ufunc is np.add else tw.cumprod)(x, axis)
    return _combine(ufunc, x, axis, is_scan=True)


def _without_nans(a: Any, value: float) -> Tile:
    a = asarray(a)
    return select(a != a, value, a) if is_float(a) else a


# ---- Sums, products and extremes ----


@implements("sum")
def sum(a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Tile:
    return reduce(np.add, a, axis, dtype, **options)


@implements("prod")
def prod(a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Tile:
    return reduce(np.multiply, a, axis, dtype, **options)


@implements("nansum")
def nansum(a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Tile:
    return sum(_without_nans(a, 0), axis, dtype, **options)


@implements("nanprod")
def nanprod(a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Tile:
    return prod(_without_nans(a, 1), axis, dtype, **options)


def _reduction(ufunc: np.ufunc, *names: str) -> Any:
    """One of those that take no dtype."""
    return implements(*names)(lambda a, axis=None, **options: reduce(ufunc, a, axis, **options))


max = _reduction(np.maximum, "max", "amax")
min = _reduction(np.minimum, "min", "amin")
nanmax = _reduction(np.fmax, "nanmax")
nanmin = _reduction(np.fmin, "nanmin")
any = _reduction(np.logical_or, "any")
all = _reduction(np.logical_and, "all")


@implements("ptp")
def ptp(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return apply(np.subtract, max(a, axis, keepdims=keepdims), min(a, axis, keepdims=keepdims))


@implements("count_nonzero")
def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Tile:
    return sum(truth(a), axis, keepdims=keepdims)


@implements("allclose")
def allclose(a: Any, b: Any, *tolerances: Any, **options: Any) -> Any:
    return all(isclose(a, b, *tolerances, **options))


@implements("array_equal")
def array_equal(a1: Any, a2: Any, equal_nan: Any = False) -> Any:
    x, y = asarray(a1), asarray(a2)
    if x.shape != y.shape:
        gaps = [m - n for m, n in zip(x.shape, y.shape, strict=False)]
        if x.ndim == y.ndim and not builtins.any(isinstance(gap, int) and gap for gap in gaps):
            raise TileTypeError(f"the shapes {x.shape} and {y.shape} may or may not be equal")
        return False
    is_equal = apply(np.equal, x, y)
    return all(is_equal | ((x != x) & (y != y)) if equal_nan else is_equal)


def _position(find: Any, name: str, *, keeps_nan: bool) -> Any:
    @implements(name)
    def position(a: Any, axis: Any = None, *, keepdims: Any = False) -> Tile:
        a = asarray(a)
        x, axis_in_x = flat_if_none(a, axis)
        found = cast(find(x, axis_in_x, propagate_nan=keeps_nan), np.intp)
        axes = tuple(range(a.ndim)) if axis is None else (axis_in_x,)
        return found.reshape(reduced_shape(a, axes, keepdims))

    return position


argmax = _position(tw.argmax, "argmax", keeps_nan=True)
argmin = _position(tw.argmin, "argmin", keeps_nan=True)
nanargmax = _position(tw.argmax, "nanargmax", keeps_nan=False)
nanargmin = _position(tw.argmin, "nanargmin", keeps_nan=False)


# ---- Scans ----


@implements("cumsum")
def cumsum(a: Any, axis: Any = None, dtype: Any = None) -> Tile:
    return accumulate(np.add, *flat_if_none(a, axis), dtype)


@implements("cumprod")
def cumprod(a: Any, axis: Any = None, dtype: Any = None) -> Tile:
    return accumulate(np.multiply, *flat_if_none(a, axis), dtype)


def _cumulative(ufunc: np.ufunc, name: str) -> None:
    @implements(name)
    def cumulative(
        x: Any, /, *, axis: Any = None, dtype: Any = None, include_initial: Any = False
    ) -> Tile:
        if axis is None and asarray(x).ndim > 1:
            raise TileValueError("it needs an `axis`, unless the array is a vector")
        x, axis = flat_if_none(x, axis)
        totals = accumulate(ufunc, x, axis, dtype)
        initial = broadcast(identity_of(ufunc, totals), with_extent(x.shape, axis, 1))
        return join([initial, totals], axis) if include_initial else totals


_cumulative(np.add, "cumulative_sum")
_cumulative(np.multiply, "cumulative_prod")


@implements("nancumsum")
def nancumsum(a: Any, axis: Any = None, dtype: Any = None) -> Tile:
    return cumsum(_without_nans(a, 0), axis, dtype)


@implements("nancumprod")
def nancumprod(a: Any, axis: Any = None, dtype: Any = None) -> Tile:
    return cumprod(_without_nans(a, 1), axis, dtype)


# ---- Moments ----


def _average(x: Tile, axis: Any, keepdims: Any, where: Any, ddof: Any = 0) -> Tile:
    """The sum of floats over their count less `ddof`."""
    if where is True:
        count = size_of(x, axes_of(axis, x.ndim))
    else:
        count = sum(broadcast(truth(where), x.shape), axis, keepdims=keepdims)
    count = cast(count, x.dtype)
    if not (isinstance(ddof, int) and ddof == 0):
        count = apply(np.maximum, count - cast(ddof, x.dtype), 0)
    return sum(x, axis, keepdims=keepdims, where=where) / count


def _as_floats(a: Any, dtype: Any) -> tuple[Tile, Any]:
    """The array in the dtype that its moments are computed in, and the dtype of those."""
    a = asarray(a)
    dtype = dtype_from(np.mean, a, dtype=dtype)
    x = cast(a, dtype)
    return widened(x) if is_float(x) else cast(x, np.float64), dtype


@implements("mean")
def mean(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False, where: Any = True
) -> Tile:
    x, dtype = _as_floats(a, dtype)
    return cast(_average(x, axis, keepdims, where), dtype)


@implements("var")
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: Any = False,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Tile:
    x, dtype = _as_floats(a, dtype)
    centred = x - (_average(x, axis, True, where) if mean is None else asarray(mean, x.dtype))
    ddof = ddof if correction is None else correction
    return cast(_average(centred * centred, axis, keepdims, where, ddof), dtype)


def _root(total: Any, order: Any = 2) -> Any:
    """Its gradient at zero is zero, as that of PyTorch's norms is, and not NaN."""
    is_zero = apply(np.equal, total, 0)
    safe = select(is_zero, 1, total)
    return select(is_zero, 0, apply(np.sqrt, safe) if order == 2 else safe ** (1 / order))


@implements("std")
def std(a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Tile:
    x, dtype = _as_floats(a, dtype)
    return cast(_root(var(x, axis, **options)), dtype)


def _skipping_nans(moment: Any, name: str) -> None:
    @implements(name)
    def skipping(a: Any, *arguments: Any, where: Any = True, **options: Any) -> Any:
        a = asarray(a)
        made = moment(a, *arguments, where=(a == a) & truth(where), **options)
        ddof = options.get("correction", options.get("ddof"))
        if ddof is None or not is_float(a):
            return made
        counted = {"axis": options.get("axis", (*arguments, None)[0])}
        count = sum((a == a) & truth(where), **counted, keepdims=options.get("keepdims", False))
        return select(apply(np.greater, count, ddof), made, math.nan)


_skipping_nans(mean, "nanmean")
_skipping_nans(var, "nanvar")
_skipping_nans(std, "nanstd")


@implements("average")
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: Any = False, *, keepdims: Any = False
) -> Any:
    a = asarray(a)
    axes = axes_of(axis, a.ndim)
    if weights is None:
        result = mean(a, axis, keepdims=keepdims)
        scale = cast(size_of(a, axes), result.dtype)
    else:
        weights = asarray(weights)
        dtype = dtype_from(lambda x, w: np.average(x, weights=w), a, weights)
        if weights.shape != a.shape:
            if axis is None or weights.shape != tuple(a.shape[each] for each in axes):
                raise TileValueError(f"weights of shape {weights.shape} do not fit axis={axis}")
            weights = weights.permute(tuple(sorted(range(len(axes)), key=axes.__getitem__)))
            weights = weights.reshape(reduced_shape(a, tuple({*range(a.ndim)} - {*axes}), True))
        weights = cast(weights, dtype)
        scale = sum(weights, axis, keepdims=keepdims)
        result = sum(cast(a, dtype) * weights, axis, keepdims=keepdims) / scale
    return (result, broadcast(scale, result.shape)) if returned else result


# ---- Norms ----


def _vector_norm(x: Tile, order: Any, axes: tuple[int, ...]) -> Any:
    if order in (None, 2):
        return _root(sum(x * x, axes, keepdims=True))
    if order == math.inf:
        return max(abs(x), axes, keepdims=True, initial=0)
    if order == -math.inf:
        return min(abs(x), axes, keepdims=True)
    if order in (0, 1):
        return sum(abs(x) if order else x != 0, axes, x.dtype, keepdims=True)
    if isinstance(order, str):
        raise TileValueError(f"vectors have no norm of order {order!r}")
    total = sum(abs(x) ** order, axes, keepdims=True)
    return _root(total, order) if order > 0 else total ** (1 / order)


def _matrix_norm(x: Tile, order: Any, axes: tuple[int, ...]) -> Any:
    if order in (None, "fro", "f"):
        return _vector_norm(x, 2, axes)
    if order not in (1, -1, math.inf, -math.inf):
        raise TileUnsupportedFeatureError(
            f"the matrix norm of order {order!r} needs a factorisation, which is not supported"
        )
    summed, compared = axes if abs(order) == 1 else axes[::-1]
    return (max if order > 0 else min)(sum(abs(x), summed, keepdims=True), compared, keepdims=True)


def _norm(measure: Any, x: Any, order: Any, axes: tuple[int, ...], keepdims: Any) -> Tile:
    if isinstance(order := untyped(order), Tile):
        raise TileValueError("ord must be known at compile time; annotate it with tw.Constant")
    floats, dtype = _as_floats(x, None)
    return cast(measure(floats, order, axes), dtype).reshape(reduced_shape(floats, axes, keepdims))


@implements("linalg.norm")
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Tile:
    x = asarray(x)
    axes = axes_of(axis, x.ndim)
    if len(axes) not in (1, 2) and builtins.any(each is not None for each in (ord, axis)):
        raise TileValueError(f"a norm is over one axis or two, not {len(axes)}")
    return _norm(_matrix_norm if len(axes) == 2 else _vector_norm, x, ord, axes, keepdims)


@implements("linalg.vector_norm")
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Tile:
    x = asarray(x)
    return _norm(_vector_norm, x, ord, axes_of(axis, x.ndim), keepdims)


@implements("linalg.matrix_norm")
def matrix_norm(x: Any, /, *, keepdims: Any = False, ord: Any = "fro") -> Tile:
    return norm(x, ord, (-2, -1), keepdims)
