"""Sorting and searching, and what is built on them: quantiles, histograms and interpolation."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._errors import TileTypeError, TileUnsupportedFeatureError, TileValueError
from .._language import sorting
from .._language.compiler import emit
from .._language.elementwise import floor, maximum, minimum
from .._language.elementwise import where as select
from .._language.literals import untyped
from .._language.tiles import Tile
from . import reductions
from .creation import linspace, zeros
from .elementwise import apply
from .indexing import take_along_axis, taken
from .operands import (
    along,
    asarray,
    axes_of,
    broadcast,
    cast,
    dtype_from,
    dtype_of,
    extent_of,
    flat_if_none,
    is_constant,
    is_float,
    known,
    operand,
    promoted,
    ravel,
    result_type,
    size_of,
    tensor_builder,
    whole_arrays,
)
from .rearranging import diff
from .shapes import moveaxis, unstack
from .table import implements

# Up to this many sorted elements are compared with each value at once, and not searched.
_MOST_COMPARED = 16

# Every sort is stable, which satisfies any `kind`. A sorted array is partitioned everywhere.


@implements("sort")
def sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Tile:
    return sorting.sort(*flat_if_none(a, axis))


@implements("argsort")
def argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Tile:
    return cast(sorting.argsort(*flat_if_none(a, axis)), np.intp)


implements("partition")(lambda a, kth, axis=-1, kind=None: sort(a, axis))
implements("argpartition")(lambda a, kth, axis=-1, kind=None: argsort(a, axis))


@implements("lexsort")
def lexsort(keys: Any, axis: Any = -1) -> Tile:
    first, *others = unstack(keys) if isinstance(keys, Tile) else keys
    order = argsort(first, axis)
    for key in others:
        order = take_along_axis(order, argsort(take_along_axis(key, order, axis), axis), axis)
    return order


# ---- Searching ----


def _precedes(element: Tile, value: Tile, side: str) -> Tile:
    """Whether `value` belongs after `element`, with NaN as the largest."""
    if side == "left":
        return (element < value) | ((value != value) & (element == element))
    return (element <= value) | (value != value)


@implements("searchsorted")
def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Tile:
    table, values = promoted(asarray(a), asarray(v))
    if side not in ("left", "right") or table.ndim != 1:
        raise TileValueError("it takes a vector, and a side that is 'left' or 'right'")
    table = table if sorter is None else taken(table, 0, asarray(sorter))
    (extent,) = table.shape
    most = extent if isinstance(extent, int) else min(extent._range()[1] or 2**31, 2**31 - 1)
    if most <= _MOST_COMPARED or not tensor_builder():
        column = table.reshape((extent,) + (1,) * values.ndim)
        return reductions.sum(_precedes(column, values, side), 0)
    # A binary search finds one bit of the count at each step.
    count, last = cast(0, np.int32), cast(extent, np.int32) - 1
    for bit in reversed(range(most.bit_length())):
        probe = count + (2**bit - 1)
        element = emit("take", table, 0, (minimum(probe, last),), False)
        count = select((probe <= last) & _precedes(element, values, side), probe + 1, count)
    return cast(count, np.intp)


@implements("digitize")
def digitize(x: Any, bins: Any, right: Any = False) -> Tile:
    edges, side = asarray(bins), "left" if right else "right"
    is_falling = (along(edges, 0, -1) < along(edges, 0, 0, 1)).reshape(())
    rank = searchsorted(select(is_falling, along(edges, 0, step=-1), edges), x, side)
    return select(is_falling, cast(edges.shape[0], np.intp) - rank, rank)


@implements("isin")
def isin(element: Any, test_elements: Any, assume_unique: Any = False, invert: Any = False) -> Tile:
    x, wanted = promoted(asarray(element), asarray(test_elements))
    wanted = ravel(wanted)
    if tensor_builder() and wanted.shape[0] not in range(_MOST_COMPARED + 1):
        wanted = sort(wanted)
        at = minimum(searchsorted(wanted, x), cast(wanted.shape[0], np.intp) - 1)
        is_found = taken(wanted, 0, at) == x
    else:
        is_found = reductions.any(wanted.reshape(wanted.shape + (1,) * x.ndim) == x, 0)
    return ~is_found if invert else is_found


@implements("interp")
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Tile:
    x, points, values = (asarray(each, float) for each in (x, xp, fp))
    if points.ndim != 1 or points.shape != values.shape:
        raise TileValueError(f"xp and fp must be vectors of one length, not {points.shape}")
    last, passed = cast(points.shape[0], np.intp) - 1, searchsorted(points, x, "right")
    before, after = maximum(passed - 1, 0), minimum(passed, last)
    (x0, x1), (y0, y1) = ([taken(y, 0, at) for at in (before, after)] for y in (points, values))
    is_flat = (before == after) | (x == x0)
    slope = (y1 - y0) / select(is_flat, 1, x1 - x0)
    y = select(is_flat & (x == x), y0, slope * (x - x0) + y0)
    y = y if left is None else select(x < x0, cast(left, float), y)
    return y if right is None else select(x > x1, cast(right, float), y)


# ---- Quantiles ----

# The weight of the upper neighbour, from the fractional position between the two.
_METHODS: dict[str, Any] = {
    "linear": lambda position: position - floor(position),
    "median": lambda position: position - floor(position),  # which adds the two, as NumPy's does
    "lower": lambda position: position * 0,
    "higher": lambda position: cast(position > floor(position), float),
    "midpoint": lambda position: cast(position > floor(position), float) / 2,
    "nearest": lambda position: apply(np.rint, position) - floor(position),
}


def _quantiles(
    a: Tile, q: Tile, dtype: Any, axis: Any, method: str, keepdims: Any, skips_nans: bool
) -> Tile:
    a = a if is_float(a) else cast(a, dtype)
    if method not in _METHODS:
        raise TileUnsupportedFeatureError(f"the method {method!r} is not supported")
    axes = axes_of(axis, a.ndim)
    kept = reductions.reduced_shape(a, axes, False)
    shape = q.shape + reductions.reduced_shape(a, axes, keepdims)
    if size_of(a, axes) == 0:
        return broadcast(cast(math.nan, dtype), shape)
    rows = moveaxis(a, axes, tuple(range(-len(axes), 0))).reshape((*kept, size_of(a, axes)))
    rows, last = sort(rows), cast(size_of(a, axes), float) - 1
    if skips_nans:
        last = cast(reductions.sum(rows == rows, -1, keepdims=True), float) - 1
    position = broadcast(ravel(cast(q, float)) * maximum(last, 0), (*kept, size_of(q)))
    weight, below = _METHODS[method](position), cast(position, np.intp)
    low, high = (take_along_axis(rows, below + step) for step in (weight == 1, weight > 0))
    if is_float(a):
        weight, gap = cast(weight, dtype), high - low
        between = select(weight < 0.5, low + gap * weight, high - gap * (1 - weight))
        low = select(low == high, low, (low + high) / 2 if method == "median" else between)
        largest = along(rows, len(kept), -1)
        low = low if skips_nans else select(largest != largest, largest, low)
    return moveaxis(low, -1, 0).reshape(shape)


def _check_quantiles(q: Any, whole: int) -> None:
    message = f"q must be from 0 to {whole}"
    if not is_constant(given := known(q)):
        emit("assert_", reductions.all((q >= 0) & (q <= whole)), message)
    elif not all(0 <= each <= whole for each in np.ravel(untyped(given))):
        raise TileValueError(f"{message}, not {untyped(given)}")


def _order_statistics(prefix: str) -> None:
    def quantile_in(whole: int) -> Any:
        def quantile(
            a: Any, q: Any, axis: Any = None, *, method: Any = "linear", keepdims: Any = False
        ) -> Tile:
            a, q = asarray(a), operand(q)
            _check_quantiles(q, whole)
            asked = np.quantile if whole == 1 else np.percentile
            dtype = dtype_from(lambda a, q: asked(a, q, method=method), a, q)
            return _quantiles(
                a, cast(q, float) / whole, dtype, axis, method, keepdims, bool(prefix)
            )

        return quantile

    @implements(f"{prefix}median")
    def median(a: Any, axis: Any = None, *, keepdims: Any = False) -> Tile:
        a = asarray(a)
        return _quantiles(
            a, asarray(0.5), dtype_from(np.median, a), axis, "median", keepdims, bool(prefix)
        )

    implements(f"{prefix}quantile")(quantile_in(1))
    implements(f"{prefix}percentile")(quantile_in(100))


_order_statistics("")
_order_statistics("nan")


# ---- Counting ----


def _totals(bins: Tile, count: Any, weights: Tile | None) -> Tile:
    """The weight or the number of elements in each bin. A bin outside the range is skipped."""
    if weights is not None and weights.shape != bins.shape:
        raise TileValueError(f"weights of shape {weights.shape} do not fit data of {bins.shape}")
    totals = whole_arrays().copy(zeros(count, np.intp if weights is None else weights.dtype))
    unwrapped = cast(cast(bins, np.int64), np.uint64)
    whole_arrays().assign(totals, unwrapped, 1 if weights is None else weights, "add")
    return totals


@implements("bincount")
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Tile:
    x, count = asarray(x), extent_of(minlength)
    if x.ndim != 1 or is_float(x):
        raise TileTypeError(f"it takes a vector of integers, not {x.dtype} of shape {x.shape}")
    if count == 0:
        count = extent_of(reductions.max(cast(x, np.intp), initial=-1) + 1)
    totals = _totals(x, count, None if weights is None else asarray(weights, float))
    if weights is None:
        is_complete = reductions.sum(totals) == x.shape[0]
    else:
        is_complete = reductions.all((x >= 0) & apply(np.less, x, count))
    emit(
        "assert_",
        is_complete,
        "np.bincount takes no negative values, and here none as large as minlength, since the "
        "length of its result cannot depend on data",
    )
    return totals


def _even_edges(x: Tile, count: Any, limits: Any) -> Tile:
    if limits is None:
        limits = (reductions.min(x), reductions.max(x)) if size_of(x) != 0 else (0, 1)
    low, high = map(operand, limits)
    dtype = result_type(low, high, x)
    low, high = (cast(each, dtype_from(np.linspace, low, high)) for each in (low, high))
    emit("assert_", (low <= high) & (high - low < math.inf), "the range must be finite and rising")
    margin = cast(low == high, low.dtype) / 2
    return linspace(
        low - margin, high + margin, count + 1, dtype=dtype if dtype.kind == "f" else float
    )


def _even_bins(x: Tile, edges: Tile) -> Tile:
    """An estimate is off by one at most, which the edges themselves put right."""
    low, high = (end.reshape(()) for end in (along(edges, 0, 0, 1), along(edges, 0, -1)))
    count = cast(edges.shape[0] - 1, np.int32)
    guess = cast((x - low) * (cast(count, x.dtype) / (high - low)), np.int32)
    guess = minimum(maximum(guess, 0), count - 1)
    start, end = (emit("take", edges, 0, (at,), False) for at in (guess, guess + 1))
    return select(x <= high, minimum(guess - (x < start) + (x >= end), count - 1), -1)


def _binned(a: Any, bins: Any, limits: Any) -> tuple[Tile, Tile]:
    """The bin of each element, which is out of range if it has none, and the edges."""
    x = ravel(asarray(a))
    if isinstance(bins, str):
        raise TileUnsupportedFeatureError(f"with bins={bins!r}, its shape would depend on data")
    if not asarray(bins).shape:
        count = extent_of(bins)
        if isinstance(count, int) and count < 1:
            raise TileValueError(f"the number of bins must be positive, not {count}")
        edges = _even_edges(x, count, limits)
        wide = np.result_type(dtype_of(edges), np.float32)
        return _even_bins(cast(x, wide), cast(edges, wide)), edges
    edges = asarray(bins)
    is_on_last_edge = apply(np.equal, x, along(edges, 0, -1))
    return searchsorted(edges, x, "right") - 1 - is_on_last_edge, edges


@implements("histogram")
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Tile, Tile]:
    which, edges = _binned(a, bins, range)
    totals = _totals(
        which, edges.shape[0] - 1, None if weights is None else ravel(asarray(weights))
    )
    if density:
        totals = (
            cast(totals, float) / cast(diff(edges), float) / reductions.sum(totals, dtype=float)
        )
    return totals, edges


@implements("histogram_bin_edges")
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None) -> Tile:
    return _binned(a, bins, range)[1]


@implements("histogram2d")
def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, *, weights: Any = None
) -> tuple[Tile, ...]:
    is_pair = isinstance(bins, (tuple, list)) and len(bins) == 2
    samples = promoted(*(asarray(each, None if range is None else float) for each in (x, y)))
    axes = zip(samples, bins if is_pair else (bins, bins), range or (None, None), strict=True)
    (row, row_edges), (column, column_edges) = (_binned(*axis) for axis in axes)
    shape = row_edges.shape[0] - 1, column_edges.shape[0] - 1
    width = cast(shape[1], np.intp)
    which = select((column >= 0) & (column < width), row * width + column, -1)
    totals = _totals(which, math.prod(shape), None if weights is None else asarray(weights, float))
    return cast(totals, float).reshape(shape), row_edges, column_edges
